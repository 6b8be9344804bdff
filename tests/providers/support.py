"""What the provider tests share."""

import base64
from contextlib import closing

from aitools.config import settings
from aitools.core import params
from aitools.core.events import ignore
from aitools.core.messages import Attachment, Request, ToolSpec, user_message
from aitools.providers.client import Client

KEY = "dummy-0123456789-key"
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
IMAGE = Attachment("image/png", base64.b64encode(PNG).decode(), "dot.png")
PDF = Attachment("application/pdf", base64.b64encode(b"%PDF-1.4").decode(), "paper.pdf")
HELLO = Request([user_message("hello")])
PERSON = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
WEATHER = ToolSpec(
    "get_weather",
    "Get the current weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string", "description": "City name"}}, "required": ["city"]},
)
TOOL_FILE = '''
def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"19 degrees in {city}"
'''


def add(name, url, **entry):
    """Add a provider, and make its model `m` the global one."""
    with settings.edit() as stored:
        stored["providers"][name] = {"url": url, **entry}
        stored["params"]["model"] = f"{name}:m"


def client(model=None, notify=ignore, **given):
    chosen = {"model": model} if model else {}
    return Client(params.resolve([settings.read()["params"], chosen, given]), notify)


def ask(request=HELLO, model=None, **given):
    """The reply to one request."""
    with closing(client(model, **given)) as asked:
        return list(asked.stream(request))[-1]
