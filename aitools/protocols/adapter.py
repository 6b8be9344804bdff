"""An adapter builds one wire protocol's requests and reads its replies. It does no I/O of its own.

Here are the base class, the draft that a reply is read into, and what the adapters share for building requests. That
includes fitting the user's JSON Schema to what a provider enforces. The answer is checked against the original anyway.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, ClassVar, NamedTuple
from urllib.parse import urlencode

from aitools.config import presets, providers
from aitools.config.presets import Provider
from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import Finish, ReasoningDelta, TextDelta
from aitools.core.messages import (
    BYTES_PER_TOKEN,
    Attachment,
    Message,
    Part,
    Request,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
)
from aitools.core.params import Params
from aitools.protocols import PROTOCOLS, billing, faults
from aitools.protocols.faults import Fault

MAX_ANSWER = 8 * 1024**2  # The longest answers that models allow have about a tenth as many characters.
_MAX_COUNT = 10**13  # A larger count of tokens is nonsense.
_CALL_SIZE = 1024  # Each call counts as this many characters more, which bounds their number too.
_CALL_ID_LENGTH = 9  # Every provider accepts an id of nine letters or digits.

# Gateways pass on each other's finish reasons, so one list serves all protocols.
_STOPPED = ("stop", "end_turn", "stop_sequence", "tool_calls", "tool_use", "function_call", "tool_call")
_STOPPED_ELSEWHERE = ("eos", "eos_token", "end", "complete", "completed")
_CUT_OFF = (
    *("length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"),
    "continuation",
)
_BLOCKED = (
    *("content_filter", "refusal", "safety", "recitation", "blocklist", "prohibited_content", "spii", "language"),
    *("escalation", "model_armor", "pup_limited_disabled", "sensitive", "guardrail_intervened"),
)
_ABORTED = ("error", "abort", "network_error", "insufficient_system_resource")
_MALFORMED = ("malformed_function_call", "unexpected_tool_call", "schema_enforcement_failed")

Schema = Mapping[str, Any]

ANY_JSON = {"anyOf": [{"type": name} for name in ("object", "array", "string", "number", "boolean", "null")]}
"""Servers take an empty schema, and their JSON modes, to mean an object."""

_STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf"),
    *("$ref", "$defs", "$schema", "title", "description"),
}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_ROOT = (*_COMBINATORS, "enum", "const", "not")

Delta = TextDelta | ReasoningDelta
Json = dict[str, Any]
Fetch = Callable[[str, Json | None], Any]
"""A Fetch gets the JSON at a path below the provider's URL. Given a body, it does so by POST."""

# Not every model has the outer levels of effort. `between_tools` is how some of Anthropic's spell `none`.
_NEXT_EFFORT = {"none": "between_tools", "between_tools": "minimal", "minimal": "low", "max": "xhigh", "xhigh": "high"}
_USUAL_MAX_OUTPUT = 128_000  # Few models write more tokens. One that writes fewer refuses this, and then gets less.


class Draft:
    """A Draft holds all that has been read of a reply, apart from its text."""

    def __init__(self) -> None:
        self.calls: list[ToolCall] = []
        self.finish: Finish | None = None  # It is set once all of the answer has come.
        self.usage: Usage | None = None
        self.payload: dict[str, Any] | None = None
        self.size = 0

    def grow(self, size: int) -> None:
        """Count what is kept of the reply against its limit."""
        self.size += size
        if self.size > MAX_ANSWER:
            raise Fault("oversize", f"sent an answer of over {MAX_ANSWER >> 20} MiB")

    def add_call(self, id: str | None, name: str, arguments: Any) -> None:
        if not id or any(call.id == id for call in self.calls):
            id = os.urandom(_CALL_ID_LENGTH).hex()[:_CALL_ID_LENGTH]
        text = arguments if isinstance(arguments, str) else codec.dumps(arguments or {})
        self.grow(len(str(id)) + len(name) + len(text) + _CALL_SIZE)
        self.calls.append(ToolCall(str(id), codec.scrub(name), codec.scrub(text) if text.strip() else "{}"))

    def set_usage(self, usage: Usage, reported: dict[str, Any]) -> None:
        """Keep `usage`, unless it was read from a number such as NaN or 1e30, or is all zeros, as from some proxies."""
        is_sound = all(abs(value) < _MAX_COUNT for value in reported.values() if isinstance(value, int | float))
        if usage.input or usage.output or usage.cost is not None:
            self.usage = usage if is_sound else None

    def usage_so_far(self) -> Usage | None:
        """Return the usage. For a broken stream it is estimated, since the last report may precede the first word."""
        if self.finish or not self.usage:
            return self.usage
        return self.usage._replace(output=max(self.usage.output, self.size // BYTES_PER_TOKEN))

    def end(self, reason: str, explanation: str | None = None) -> None:
        """Take in the finish reason. Only those that are known to be good are success."""
        word = reason.lower().removeprefix("image_")
        cause = f"{reason}: {explanation}" if explanation else reason
        if word in _BLOCKED:
            raise faults.filtered(explanation or f"its content filter stopped the answer ({reason})")
        if word in _ABORTED:
            raise Fault("temporary", f"gave up on the answer ({cause})")
        if word in _MALFORMED:
            raise Fault("malformed", f"rejected what the model wrote ({cause})")
        if word not in (*_STOPPED, *_STOPPED_ELSEWHERE, *_CUT_OFF):
            raise Fault("broken", f"left the answer unfinished ({cause})")
        # A gateway may close the stream with a `stop` of its own, which does not undo a `length`.
        self.finish = "length" if word in _CUT_OFF or self.finish == "length" else "stop"


def count(source: Any, *path: str) -> int:
    """Return a count from nested objects, or 0 if any of them is missing or null."""
    for key in path:
        source = source.get(key) if isinstance(source, dict) else None
    return int(source) if isinstance(source, int | float) and 0 < source < _MAX_COUNT else 0


def is_strict_schema(schema: Any) -> bool:
    """Tell whether every object is closed and requires all its keys, with no keyword that a strict mode may refuse."""
    if not isinstance(schema, Mapping) or not schema.keys() <= _STRICT_KEYWORDS:
        return False
    types, properties = schema.get("type", ()), schema.get("properties", {})
    closed = schema.get("additionalProperties") is False and set(schema.get("required", ())) == set(properties)
    if (("object" in types or properties) and not closed) or not (types or "anyOf" in schema or "$ref" in schema):
        return False
    inner = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    return all(map(is_strict_schema, [*inner, schema.get("items")] if "array" in types else inner))


def named_schema(schema: Schema) -> dict[str, Any]:
    """Return a schema as both of OpenAI's protocols take it."""
    return {"name": "answer", "schema": schema or ANY_JSON, "strict": is_strict_schema(schema)}


def closed_schema(schema: Any) -> dict[str, Any]:
    """Return a schema in Anthropic's subset, with its objects closed and other constraints moved into descriptions.

    Raise ValueError where that would change what the answer can say, as for an object with free keys.
    """
    if not isinstance(schema, Mapping) or not schema.keys() & {"type", "anyOf", "$ref", "enum", "const"}:
        raise ValueError
    schema = _with_defs(schema)
    kept = _STRICT_KEYWORDS | ({"format"} if schema.get("format") in _FORMATS else set())
    fitted = {key: value for key, value in schema.items() if key in kept and key != "$schema"}
    if "object" in schema.get("type", ()):
        if _has_free_keys(schema):
            raise ValueError
        fitted["additionalProperties"] = False
    if rest := {key: value for key, value in schema.items() if key not in kept}:
        fitted["description"] = f"{schema.get('description', '')} {codec.dumps(rest)}".lstrip()
    return fitted | _closed_subschemas(fitted)


def _has_free_keys(schema: Schema) -> bool:
    """Tell whether an object's schema expects keys that it does not name among its properties."""
    properties = schema.get("properties", {})
    if not properties or schema.get("additionalProperties") or "patternProperties" in schema:
        return True
    return not set(schema.get("required", ())) <= set(properties)


def _closed_subschemas(schema: Schema) -> dict[str, Any]:
    """Return those of a schema's keywords that hold further schemas, with each of these closed."""
    closed: dict[str, Any] = {}
    for key in {"properties", "$defs"} & schema.keys():
        closed[key] = {name: closed_schema(inner) for name, inner in schema[key].items()}
    if "anyOf" in schema:
        closed["anyOf"] = [closed_schema(inner) for inner in schema["anyOf"]]
    if "items" in schema:
        closed["items"] = closed_schema(schema["items"])
    return closed


def _with_defs(schema: Schema) -> Schema:
    """Return the schema with `definitions`, and any reference to that, in the newer spelling `$defs`."""
    if "definitions" in schema and "$defs" in schema:
        raise ValueError
    renamed = {"$defs" if key == "definitions" else key: value for key, value in schema.items()}
    if "$ref" in schema:
        renamed["$ref"] = schema["$ref"].replace("#/definitions/", "#/$defs/", 1)
    return renamed


def flat_schema(schema: Schema) -> Schema:
    """Return a tool's schema as one object that allows all that the original does, with its rules put into words."""
    rules = {key: schema[key] for key in _REFUSED_AT_ROOT if key in schema}
    if not rules:
        return schema
    choices: dict[str, list[Any]] = {}
    required = _merge(schema, schema, choices, set())
    merged = {key: value for key, value in schema.items() if key not in (*rules, "required")}
    merged["properties"] = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in choices.items()}
    merged["description"] = f"{schema.get('description', '')} It must also match {codec.dumps(rules)}".lstrip()
    return merged | ({"required": sorted(required)} if required else {})


def _merge(schema: Any, root: Schema, choices: dict[str, list[Any]], followed: set[str]) -> set[str]:
    """Add the properties of `schema` and of its branches to `choices`. Return those that are always required."""
    if not isinstance(schema, Mapping):
        return set()
    for name, inner in schema.get("properties", {}).items():
        if inner not in choices.setdefault(name, []):
            choices[name].append(inner)
    required = set(schema.get("required", ()))
    if (reference := schema.get("$ref")) and reference not in followed:
        followed.add(reference)
        section, _, name = reference.removeprefix("#/").partition("/")
        required |= _merge(root.get(section, {}).get(name), root, choices, followed)
    for key in _COMBINATORS:
        if branches := [_merge(branch, root, choices, followed) for branch in schema.get(key, ())]:
            required |= set.union(*branches) if key == "allOf" else set.intersection(*branches)
    return required


def schema_in_words(request: Request) -> Request:
    """Return the request with its schema as an instruction, for a server that cannot enforce it."""
    text = codec.dumps(request.schema)
    told = [request.system or "", *(message.text for message in request.messages if message.role == "user")]
    if not request.schema or any(text in words for words in told):
        return request._replace(schema=None)
    instruction = f"Answer with JSON alone, matching this JSON Schema: {text}"
    return request._replace(schema=None, system="\n\n".join(filter(None, [request.system, instruction])))


class ModelInfo(NamedTuple):
    name: str
    window: int | None = None
    chats: bool = True  # An embedding model does not.
    is_remote: bool = False  # The server passes its requests on to another host.


class Adapter(ABC):
    """An Adapter speaks one wire protocol to one model.

    Each try works on a shallow copy, so `adjust` keeps what it learns by replacing attributes, never by mutating them.
    """

    key_header: ClassVar[str | None] = None  # Without one, the key goes as a bearer token.
    fields: ClassVar[Mapping[str, str]]  # These are the protocol's names for the parameters that it has.
    lacking_efforts: ClassVar[tuple[str, ...]] = ("between_tools",)
    effort_refusal: ClassVar[str] = "think|effort|reasoning"  # This matches the refusal of a level of effort.
    overflow_advice: ClassVar[str | None] = None
    ask_for_brevity: ClassVar[str] = ""  # These words follow a question about a part of a --split.
    # A model that has this can neither cite nor tell when passages will not do. It is asked first whether a question is
    # about a "topic" or the "whole" text, after these examples.
    ask_for_scope: ClassVar[Request | None] = None

    def __init__(self, provider: Provider, model: str, params: Params) -> None:
        self.provider = provider
        self.model = model
        self.params = params
        self.traits = presets.model_traits(model)
        self.origin = f"{provider.protocol} {provider.url or provider.name} {model}"
        self.schemas = provider.schemas
        self.effort = self._offered(params["reasoning_effort"])
        self.max_output = self.traits.max_output or _USUAL_MAX_OUTPUT
        self._replays = True

    @abstractmethod
    def path(self) -> str:
        """Return the path below the provider's URL to which a request goes."""

    @abstractmethod
    def body(self, request: Request) -> Json:
        """Return the request in the protocol's terms."""

    @abstractmethod
    def read(self, events: Iterator[Json], draft: Draft, request: Request) -> Iterator[Delta]:
        """Yield the text and fill in `draft`, from a stream's events or from one whole reply."""

    @abstractmethod
    def models(self, fetch: Fetch) -> Iterator[ModelInfo]:
        """Yield the models that the provider offers."""

    def check_setup(self) -> None:
        """Raise a `UsageError` if the model surely cannot be reached."""
        providers.url_of(self.provider)

    def window(self, fetch: Fetch) -> int | None:
        """Return the model's window in tokens, if the provider states it."""
        return next((model.window for model in self.models(fetch) if model.name == self.model), None)

    def headers(self) -> dict[str, str]:
        return {}

    def tier_headers(self) -> dict[str, str]:
        """Return the header that asks for the service tier, for a provider that refuses one in the body."""
        name, tier = self.provider.tier_header, self.params["service_tier"]
        if not name or not tier or billing.is_standard(tier):
            return {}
        if not re.fullmatch(r"[\w-]+", tier, re.ASCII):
            raise UsageError(f"service_tier must be one word, such as flex or priority, not {tier!r}")
        return {name: tier}

    def enforces(self, request: Request) -> bool:
        """Tell whether the protocol can hold this request's answer to its schema.

        Most servers do that with a grammar, which leaves the model no way to call a tool.
        """
        return not request.tools

    def adjust(self, fault: Fault, sent: Json) -> bool:
        """Learn from the refusal of something that the user did not ask for, and tell whether to send again."""
        return False

    def step_effort(self, fault: Fault) -> bool:
        """After a refusal of the least or the most effort, move to the next level. Tell whether there is one."""
        if self.effort not in _NEXT_EFFORT or not re.search(self.effort_refusal, fault.detail):
            return False
        self.effort = self._offered(_NEXT_EFFORT[self.effort])
        return True

    def _offered(self, effort: str | None) -> str | None:
        """Return the nearest level of effort that the protocol and the model have."""
        while effort in (*self.lacking_efforts, *self.traits.refused_efforts):
            effort = _NEXT_EFFORT[effort]
        return effort

    def settings(self) -> Json:
        """Return the parameters that the user set, under the protocol's names."""
        given = {name: self.params.get(name) for name in self.fields} | {"reasoning_effort": self.effort}
        if self.provider.tier_header:
            given["service_tier"] = None
        return {self.fields[name]: value for name, value in given.items() if value is not None}

    def own_payload(self, message: Message) -> Json:
        """Return a message's payload, if it came from this very server and model."""
        payload = message.payload if self._replays else None
        return payload.data if payload and payload.origin == self.origin and isinstance(payload.data, dict) else {}

    def stop_replaying(self) -> bool:
        """Send no more payloads, since one was refused. Tell whether any were being sent until now."""
        replayed, self._replays = self._replays, False
        return replayed

    def history(self, request: Request) -> Iterator[Message]:
        """Yield the messages as any provider accepts them, with no empty answer and no call id that it would refuse."""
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
                    keep = fits or self.own_payload(message)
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
    """Yield each page of a list. A cursor that comes a second time ends it."""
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
    """Return the fields that hold something. Providers refuse null, and several refuse an empty list."""
    return {name: value for name, value in fields.items() if value}


def joined_text(message: Message) -> str:
    """Return a message's texts as one, for a protocol that takes only one string."""
    return "\n\n".join(part.text for part in message.parts if isinstance(part, Text))


def content_parts(
    message: Message, text: Callable[[str], Json], attachment: Callable[[Attachment], Json]
) -> list[Json]:
    """Return a message's texts and attachments, each written by the protocol's function for it."""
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
    """Return a past call's arguments, or none if they were malformed, since servers refuse to see those again."""
    value = codec.loads_or_text(call.arguments)
    return value if isinstance(value, dict) else {}


def arguments_text(call: ToolCall) -> str:
    return call.arguments if arguments_object(call) else "{}"


def declaration(tool: ToolSpec, schema_field: str = "parameters", *, flat: bool = False) -> Json:
    """Describe a tool to the model. `flat` is for a protocol that refuses anyOf and its kin at a schema's root."""
    schema = {"type": "object", "properties": {}, **(flat_schema(tool.parameters) if flat else tool.parameters)}
    return {"name": tool.name, **present(description=tool.description), schema_field: schema}


def function_tools(tools: Sequence[ToolSpec]) -> list[Json]:
    return [{"type": "function", "function": declaration(tool, flat=True)} for tool in tools]


def is_lone(request: Request) -> bool:
    """Tell whether a request may well get no follow-up, so that paying to cache it would be a waste."""
    return not request.tools and len(request.messages) == 1


def _short_id(text: str) -> str:
    import hashlib

    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_CALL_ID_LENGTH]
