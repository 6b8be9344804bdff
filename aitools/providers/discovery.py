"""Questions about a provider itself: which models it has, and whether it works."""

import time
from contextlib import closing
from typing import Any

from aitools.config import credentials, providers
from aitools.core.errors import UsageError
from aitools.core.events import Notify, Reply
from aitools.core.messages import Request, user_message
from aitools.core.params import Params, resolve
from aitools.providers.client import Client
from aitools.providers.model import Meter
from aitools.providers.protocols.base import ModelInfo

LIST_SECONDS = 30
CHECK_PARAMS: Params = {"max_tokens": 16, "fallback": None}  # the fewest tokens that every provider accepts


def models(name: str, params: Params, notify: Notify) -> list[ModelInfo]:
    with closing(Client(resolve([params, {"model": f"{name}:any", "fallback": None}]), notify)) as client:
        return client.models()


def with_model(choice: str, notify: Notify) -> str:
    """PROVIDER[:MODEL] in its canonical form. A server with no default is asked, in case it has just one model."""
    name, _, model = choice.partition(":")
    if model or providers.spelling(name) not in providers.names() or (provider := providers.find(name)).model:
        return providers.canonical_model(choice)
    offered = [each.name for each in models(name, {"retries": 0, "timeout": LIST_SECONDS}, notify) if each.chats]
    if len(offered) != 1:
        listed = ", ".join(offered[:5]) + (", ..." if len(offered) > 5 else "")
        raise UsageError(f"name a model, as {provider.name}:MODEL; it has {listed or 'none'}")
    return f"{provider.name}:{offered[0]}"


def check(params: Params, notify: Notify, meter: Meter) -> dict[str, Any]:
    """Ask the model for a word. Only that proves the address, the key, the credit and the model's name."""
    started = time.monotonic()
    with closing(Client(params, notify, meter=meter)) as client:
        *_, reply = client.stream(Request([user_message("Say OK.")]))
        assert isinstance(reply, Reply)
        seconds = round(time.monotonic() - started, 2)
        provider = client.provider
        found = {"url": provider.url, "key": credentials.source(provider), "window": client.window()}
        return {"model": client.model, "status": "ok", **found, "seconds": seconds}
