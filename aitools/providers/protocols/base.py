"""What every wire protocol provides. An adapter builds requests and reads replies; it does no I/O of its own."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, ClassVar, NamedTuple
from urllib.parse import urlencode

from aitools.config.presets import Provider
from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import Finish, ReasoningDelta, TextDelta
from aitools.core.messages import Attachment, Message, Part, Request, Text, ToolCall, ToolResult, ToolSpec, Usage
from aitools.core.params import PARAMS, Params
from aitools.providers.failures import Fault
from aitools.providers.protocols import PROTOCOLS

Delta = TextDelta | ReasoningDelta
Json = dict[str, Any]
Fetch = Callable[[str, Json | None], Any]
"""Gets the JSON at a path below the provider's URL; with a body, by POST."""


class ModelInfo(NamedTuple):
    name: str
    window: int | None = None
    chats: bool = True  # false for an embedding model


class Draft:
    """A reply while it arrives."""

    def __init__(self) -> None:
        self.calls: list[ToolCall] = []
        self.finish: Finish | None = None  # set once all of the answer is in
        self.usage: Usage | None = None
        self.payload: Json | None = None

    def add_call(self, id: str | None, name: str, arguments: Any) -> None:
        if not id or any(call.id == id for call in self.calls):
            id = os.urandom(5).hex()[:9]  # nine letters or digits suit every provider
        text = arguments if isinstance(arguments, str) else codec.dumps(arguments or {})
        self.calls.append(ToolCall(str(id), codec.scrub(name), codec.scrub(text) if text.strip() else "{}"))


class Adapter(ABC):
    key_header: ClassVar[str | None] = None  # None: a bearer token
    fields: ClassVar[Mapping[str, str]]  # the protocol's name for each parameter that it has
    overflow_advice: ClassVar[str | None] = None

    def __init__(self, provider: Provider, model: str, params: Params) -> None:
        self.provider = provider
        self.model = model
        self.params = params
        self.origin = f"{provider.protocol} {provider.url or provider.name} {model}"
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

    def enforces(self, request: Request) -> bool:
        """Whether the protocol can hold this request's answer to its schema.

        Most servers do that with a grammar, which leaves the model no way to call a tool.
        """
        return not request.tools

    def adjust(self, fault: Fault, sent: Json) -> bool:
        """Learn from the refusal of something that the user did not ask for. True means: build it again and resend."""
        return False

    def settings(self) -> Json:
        """The parameters that the user set, under the protocol's names."""
        given = {name: self.params[name] for name, param in PARAMS.items() if param.to_provider}
        for name, value in given.items():
            if value is not None and name not in self.fields:
                raise UsageError(f"{self.provider.name} does not support {name}; 'ai-param unset {name}' removes it")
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


def is_image(attachment: Attachment) -> bool:
    return attachment.media_type.startswith("image/")


def arguments_object(call: ToolCall) -> Json:
    """A past call's arguments. If they were malformed, its result says so, and servers refuse to see them again."""
    value = codec.loads_or_text(call.arguments)
    return value if isinstance(value, dict) else {}


def arguments_text(call: ToolCall) -> str:
    return call.arguments if arguments_object(call) else "{}"


def declaration(tool: ToolSpec, schema_field: str = "parameters") -> Json:
    schema = {"type": "object", "properties": {}, **tool.parameters}
    return {"name": tool.name, **present(description=tool.description), schema_field: schema}


def function_tools(tools: Sequence[ToolSpec]) -> list[Json]:
    return [{"type": "function", "function": declaration(tool)} for tool in tools]


def count(source: Any, *path: str) -> int:
    """A number in nested objects, any of which may be missing or null."""
    for key in path:
        source = source.get(key) if isinstance(source, dict) else None
    return int(source) if isinstance(source, int | float) else 0


def _short_id(text: str) -> str:
    import hashlib

    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:9]
