"""What every wire protocol provides. An adapter builds requests and reads replies; it does no I/O of its own."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, ClassVar, NamedTuple
from urllib.parse import urlencode

from aitools.config import models
from aitools.config.presets import Provider
from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import ReasoningDelta, TextDelta
from aitools.core.messages import Attachment, Message, Part, Request, Text, ToolCall, ToolResult, ToolSpec
from aitools.core.params import Params
from aitools.providers import billing
from aitools.providers.failures import Fault
from aitools.providers.protocols import PROTOCOLS, schemas
from aitools.providers.protocols.draft import Draft

Delta = TextDelta | ReasoningDelta
Json = dict[str, Any]
Fetch = Callable[[str, Json | None], Any]
"""Gets the JSON at a path below the provider's URL; with a body, by POST."""

# Not every model has the outer levels of effort. `between_tools` is how some of Anthropic's spell `none`.
_NEXT_EFFORT = {"none": "between_tools", "between_tools": "minimal", "minimal": "low", "max": "xhigh", "xhigh": "high"}
_USUAL_MAX_OUTPUT = 128_000  # Few models write more tokens. One that writes fewer refuses this, and then gets less.


class ModelInfo(NamedTuple):
    name: str
    window: int | None = None
    chats: bool = True  # false for an embedding model
    is_remote: bool = False  # the server passes its requests on to another host


class Adapter(ABC):
    """What `adjust` learns is kept in attributes that it replaces, never mutates: each try works on a shallow copy."""

    key_header: ClassVar[str | None] = None  # None: a bearer token
    fields: ClassVar[Mapping[str, str]]  # the protocol's name for each parameter that it has
    lacking_efforts: ClassVar[tuple[str, ...]] = ("between_tools",)
    effort_refusal: ClassVar[str] = "think|effort|reasoning"  # how its servers refuse a level of effort
    overflow_advice: ClassVar[str | None] = None

    def __init__(self, provider: Provider, model: str, params: Params) -> None:
        self.provider = provider
        self.model = model
        self.params = params
        self.traits = models.traits(model)
        self.origin = f"{provider.protocol} {provider.url or provider.name} {model}"
        self.schemas = provider.schemas
        self.effort = self._offered(params["reasoning_effort"])
        self.max_output = self.traits.max_output or _USUAL_MAX_OUTPUT
        self._replays = True

    @abstractmethod
    def path(self) -> str: ...

    @abstractmethod
    def body(self, request: Request) -> Json: ...

    @abstractmethod
    def read(self, events: Iterator[Json], draft: Draft, request: Request) -> Iterator[Delta]:
        """Yield the text and fill in `draft`, from a stream's events or from one whole reply."""

    @abstractmethod
    def models(self, fetch: Fetch) -> Iterator[ModelInfo]: ...

    def window(self, fetch: Fetch) -> int | None:
        return next((model.window for model in self.models(fetch) if model.name == self.model), None)

    def headers(self) -> dict[str, str]:
        return {}

    def tier_headers(self) -> dict[str, str]:
        """Return the header that asks for the service tier, for a provider that refuses one in the body."""
        name, tier = self.provider.tier_header, self.params["service_tier"]
        if not name or billing.is_standard(tier):
            return {}
        if not re.fullmatch(r"[\w-]+", tier, re.ASCII):
            raise UsageError(f"service_tier must be one word, such as flex or priority, not {tier!r}")
        return {name: tier}

    def enforces(self, request: Request) -> bool:
        """Whether the protocol can hold this request's answer to its schema.

        Most servers do that with a grammar, which leaves the model no way to call a tool.
        """
        return not request.tools

    def adjust(self, fault: Fault, sent: Json) -> bool:
        """Learn from the refusal of something that the user did not ask for. True means: build it again and resend."""
        return False

    def step_effort(self, fault: Fault) -> bool:
        """After a refusal of the least or the most effort, move to the next level. False if there is none."""
        if self.effort not in _NEXT_EFFORT or not re.search(self.effort_refusal, fault.detail):
            return False
        self.effort = self._offered(_NEXT_EFFORT[self.effort])
        return True

    def _offered(self, effort: str | None) -> str | None:
        while effort in (*self.lacking_efforts, *self.traits.refused_efforts):
            effort = _NEXT_EFFORT[effort]
        return effort

    def settings(self) -> Json:
        """The parameters that the user set, under the protocol's names."""
        given = {name: self.params[name] for name in self.fields} | {"reasoning_effort": self.effort}
        if self.provider.tier_header:
            given["service_tier"] = None
        return {self.fields[name]: value for name, value in given.items() if value is not None}

    def own(self, message: Message) -> Json:
        """A message's payload, if it came from this very server and model."""
        payload = message.payload if self._replays else None
        return payload.data if payload and payload.origin == self.origin and isinstance(payload.data, dict) else {}

    def stop_replaying(self) -> bool:
        """Send no more payloads, since one was refused. False if that was tried already."""
        replayed, self._replays = self._replays, False
        return replayed

    def history(self, request: Request) -> Iterator[Message]:
        """The messages as any provider accepts them: no empty answer, and no call id that it would refuse."""
        seen: set[str] = set()
        ids: dict[str, str] = {}
        for message in request.messages:
            if message.role == "user":
                yield message
                continue
            parts: list[Part] = []
            for part in message.parts:
                if isinstance(part, ToolCall):
                    fits = re.fullmatch(self.provider.call_ids, part.id) and part.id not in seen
                    keep = fits or self.own(message)
                    ids[part.id] = part.id if keep else _short_id(f"{len(seen)} {part.id}")
                    part = part._replace(id=ids[part.id])
                    seen.add(part.id)
                elif isinstance(part, ToolResult):
                    part = part._replace(call_id=ids.get(part.call_id, part.call_id))
                elif isinstance(part, Text) and not part.text.strip():
                    continue
                parts.append(part)
            if parts:
                yield message._replace(parts=tuple(parts))


def adapter_for(provider: Provider, model: str, params: Params) -> Adapter:
    if provider.protocol not in PROTOCOLS:
        raise UsageError(f"{provider.name} has an unknown protocol; 'ai-provider add {provider.name}' sets another")
    module, _, name = PROTOCOLS[provider.protocol].partition(":")
    adapter: Adapter = getattr(import_module(f"{__package__}.{module}"), name)(provider, model, params)
    return adapter


def pages(fetch: Fetch, path: str, parameter: str, cursor_of: Callable[[Json], Any]) -> Iterator[Json]:
    """Each page of a list. A cursor that comes a second time ends it."""
    seen, query = set(), ""
    while True:
        page = fetch(path + query, None)
        yield page
        cursor = cursor_of(page)
        if not cursor or cursor in seen:
            return
        seen.add(cursor)
        query = "&" + urlencode({parameter: cursor})


def present(**fields: Any) -> Json:
    """The fields that hold something. Providers refuse null, and several refuse an empty list."""
    return {name: value for name, value in fields.items() if value}


def joined_text(message: Message) -> str:
    """For a protocol that takes one string."""
    return "\n\n".join(part.text for part in message.parts if isinstance(part, Text))


def content_parts(
    message: Message, text: Callable[[str], Json], attachment: Callable[[Attachment], Json]
) -> list[Json]:
    return [
        attachment(part) if isinstance(part, Attachment) else text(part.text)
        for part in message.parts
        if isinstance(part, Attachment) or (isinstance(part, Text) and part.text.strip())
    ]


def data_url(attachment: Attachment) -> str:
    return f"data:{attachment.media_type};base64,{attachment.data}"


def capability_for(attachment: Attachment) -> str:
    return "images" if attachment.is_image else "pdf"


def arguments_object(call: ToolCall) -> Json:
    """A past call's arguments. If they were malformed, its result says so, and servers refuse to see them again."""
    value = codec.loads_or_text(call.arguments)
    return value if isinstance(value, dict) else {}


def arguments_text(call: ToolCall) -> str:
    return call.arguments if arguments_object(call) else "{}"


def declaration(tool: ToolSpec, schema_field: str = "parameters", *, flat: bool = False) -> Json:
    """`flat` is for a protocol that refuses anyOf and its kin at the root of a tool's schema."""
    schema = {"type": "object", "properties": {}, **(schemas.flat(tool.parameters) if flat else tool.parameters)}
    return {"name": tool.name, **present(description=tool.description), schema_field: schema}


def function_tools(tools: Sequence[ToolSpec]) -> list[Json]:
    return [{"type": "function", "function": declaration(tool, flat=True)} for tool in tools]


def is_lone(request: Request) -> bool:
    """Whether it may get no follow-up. Writing it to the provider's cache would then cost more for nothing."""
    return not request.tools and len(request.messages) == 1


def _short_id(text: str) -> str:
    import hashlib

    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:9]
