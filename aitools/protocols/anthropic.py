"""This adapter speaks Anthropic's Messages."""

import hashlib
import re
from collections.abc import Iterator
from typing import ClassVar
from urllib.parse import quote

from aitools.config.presets import Provider
from aitools.core import codec
from aitools.core.events import ReasoningDelta, TextDelta
from aitools.core.messages import Attachment, Message, Request, Usage
from aitools.core.params import Params
from aitools.protocols import adapter, billing
from aitools.protocols.adapter import (
    Adapter,
    Delta,
    Draft,
    Fetch,
    Json,
    ModelInfo,
    arguments_object,
    content_parts,
    count,
    declaration,
    is_lone,
    pages,
    present,
)
from aitools.protocols.faults import Fault

_VERSION = "2026-10-21"
_OLD_VERSION = "2023-06-01"  # The newer one refuses temperature, top_p and top_k.
_OLD_VERTEX_VERSION = "vertex-2023-10-16"
_USUAL_LIMIT = 16384  # The protocol demands a limit, and a reply that is not streamed must not take too long.
_LEAST_LIMIT = 1024  # With less room for the answer, it is better to leave out some history.
_NO_THINKING = {"none": "disabled", "between_tools": "between_tools"}
_CACHE = {"type": "ephemeral"}
_THINKING = ("thinking", "redacted_thinking")
_DELTA_FIELDS = ("text", "thinking", "signature", "partial_json")


class AnthropicAdapter(Adapter):
    key_header = "x-api-key"
    fields: ClassVar = {
        "max_tokens": "max_tokens",
        "temperature": "temperature",
        "top_p": "top_p",
        "stop": "stop_sequences",
        "reasoning_effort": "effort",
        "service_tier": "service_tier",
    }
    lacking_efforts = ("minimal",)

    def __init__(self, provider: Provider, model: str, params: Params) -> None:
        super().__init__(provider, model, params)
        self.max_output = (params["stream"] and self.traits.max_output) or _USUAL_LIMIT
        self._caches = True
        sampling = ("temperature", "top_p", "api.temperature", "api.top_p", "api.top_k")
        self._version = _OLD_VERSION if any(params.get(name) is not None for name in sampling) else _VERSION

    def path(self) -> str:
        return "messages"

    def headers(self) -> dict[str, str]:
        return {"anthropic-version": self._version}

    def enforces(self, request: Request) -> bool:
        try:
            adapter.closed_schema(request.schema)
        except ValueError:
            return False
        return True

    def body(self, request: Request) -> Json:
        body = {"model": self.model, "max_tokens": self.max_output, **self._content(request)[0]}
        body |= {"stream": self.params["stream"], **self.settings()}
        output = present(effort=body.pop("effort", None))
        if self.effort in _NO_THINKING:
            output, body["thinking"] = {}, {"type": _NO_THINKING[self.effort]}
        if request.schema is not None:
            output["format"] = {"type": "json_schema", "schema": adapter.closed_schema(request.schema)}
        if self._caches and not is_lone(request):
            body["cache_control"] = _CACHE
        return body | present(output_config=output)

    def adjust(self, fault: Fault, sent: Json) -> bool:
        if re.search("bound to a different conversation|signature", fault.detail):
            return self.stop_replaying()
        if "cache_control" in fault.detail and "cache_control" in sent:  # A gateway may be behind the times.
            self._caches = False
            return True
        if self._version == _VERSION and re.search("(api|anthropic).version", fault.detail):
            self._version = _OLD_VERSION  # Bedrock lacks the newer one for some models.
            return True
        limit = self._lower_limit(fault)
        if self.params["max_tokens"] or limit < _LEAST_LIMIT:
            return False
        self.max_output = limit
        return True

    def _lower_limit(self, fault: Fault) -> int:
        """Return the limit on the answer that a refusal asks for, or 0 if it is about something else."""
        if most := re.search(r"max_tokens: \d+ > (\d+)", fault.detail):
            return int(most[1])
        if sizes := re.search(r"exceed context limit: (?P<input>\d+) \+ \d+ > (?P<window>\d+)", fault.detail):
            return int(sizes["window"]) - int(sizes["input"])
        if re.search("max.(output.)?tokens", fault.detail) and self.max_output > _USUAL_LIMIT:
            return _USUAL_LIMIT  # A gateway has refused it in its own words.
        return 0

    def _content(self, request: Request) -> tuple[Json, str]:
        """Return the system message, tools and messages, and a digest of them all.

        Thinking is valid only after the very prefix that it was made from, so it goes back only while that is so.
        """
        system = request.system and [{**_text(request.system), "cache_control": _CACHE}]
        tools = [declaration(tool, "input_schema", flat=True) for tool in request.tools]
        content = present(system=system, tools=tools)
        prefix = hashlib.sha256(codec.dumpb(content))
        content["messages"] = []
        for message in self.history(request):
            own = self.own_payload(message)
            blocks = own["blocks"] if own.get("after") == prefix.hexdigest() else _blocks(message)
            content["messages"].append({"role": "user" if message.role == "tool" else message.role, "content": blocks})
            prefix.update(codec.dumpb(blocks))
        return content, prefix.hexdigest()

    def read(self, events: Iterator[Json], draft: Draft, request: Request) -> Iterator[Delta]:
        blocks = _BlockBuffer()
        usage: Json = {}
        stop: Json = {}
        for event in events:
            if reported := event.get("message", event).get("usage"):
                usage |= {name: value for name, value in reported.items() if value is not None}
                draft.set_usage(_usage(usage), usage)
            match event.get("type"):
                case "content_block_delta":
                    draft.grow(blocks.add(event["index"], event["delta"]))
                    yield from _deltas(event["delta"])
                case "content_block_start":
                    blocks.start(event["index"], event["content_block"])
                    yield from _deltas(event["content_block"])
                case "message_delta" if event["delta"].get("stop_reason"):
                    stop = event["delta"]
                case "message_stop" if stop:
                    self._conclude(blocks.joined(), stop, draft, request)
                    return
                case "message":  # This is a whole reply, which was not streamed.
                    for block in event["content"]:
                        yield from _deltas(block)
                    if event.get("stop_reason"):
                        self._conclude(event["content"], event, draft, request)
                        return

    def _conclude(self, blocks: list[Json], stop: Json, draft: Draft, request: Request) -> None:
        draft.end(stop["stop_reason"], (stop.get("stop_details") or {}).get("explanation"))
        for block in blocks:
            if block["type"] == "tool_use":
                draft.add_call(block.get("id"), block["name"], block.pop("partial_json", "") or block.get("input"))
                block.update(id=draft.calls[-1].id, input=arguments_object(draft.calls[-1]))
        if any(block["type"] in _THINKING for block in blocks):
            kept = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
            draft.payload = {"after": self._content(request)[1], "blocks": kept}

    def models(self, fetch: Fetch) -> Iterator[ModelInfo]:
        def cursor(page: Json) -> object:
            return page.get("has_more") and page["last_id"]

        for page in pages(fetch, "models?limit=1000", "after_id", cursor):
            yield from (ModelInfo(model["id"], count(model, "max_input_tokens") or None) for model in page["data"])

    def window(self, fetch: Fetch) -> int | None:
        return count(fetch(f"models/{quote(self.model, safe='')}", None), "max_input_tokens") or None


class VertexAnthropicAdapter(AnthropicAdapter):
    """This speaks to Claude on Google Vertex, where the path names the model and the body names the version."""

    def path(self) -> str:
        return f"models/{quote(self.model, safe='@')}:{'streamRawPredict' if self.params['stream'] else 'rawPredict'}"

    def headers(self) -> dict[str, str]:
        return {}

    def body(self, request: Request) -> Json:
        body = {name: value for name, value in super().body(request).items() if name != "model"}
        return body | {"anthropic_version": _VERSION if self._version == _VERSION else _OLD_VERTEX_VERSION}


class _BlockBuffer:
    """This puts a reply's content blocks together from their streamed pieces."""

    def __init__(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}

    def start(self, index: int, block: Json) -> None:
        self._blocks[index] = block

    def add(self, index: int, delta: Json) -> int:
        """Take in one piece of a block, and return the size of what is neither text nor thinking."""
        for field in delta.keys() & _DELTA_FIELDS:
            self._pieces.setdefault((index, field), []).append(delta[field])
        return len(delta.get("partial_json", "")) + len(delta.get("signature", ""))

    def joined(self) -> list[Json]:
        for (index, field), texts in self._pieces.items():
            self._blocks[index][field] = (self._blocks[index].get(field) or "") + "".join(texts)
        return list(self._blocks.values())


def _usage(usage: Json) -> Usage:
    cached, cache_write = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    return Usage(
        count(usage, "input_tokens") + cached + cache_write,
        count(usage, "output_tokens"),
        cached,
        cost=billing.reported_cost(usage),
        cache_write=cache_write,
        reasoning=count(usage, "output_tokens_details", "thinking_tokens"),
        tier=billing.tier_of(usage),
    )


def _deltas(block: Json) -> Iterator[Delta]:
    if block.get("text"):
        yield TextDelta(block["text"])
    elif block.get("thinking"):
        yield ReasoningDelta(block["thinking"])


def _blocks(message: Message) -> list[Json]:
    results = [
        {"type": "tool_result", "tool_use_id": each.call_id, **present(content=each.text, is_error=each.is_error)}
        for each in message.results
    ]
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_object(call)}
        for call in message.calls
    ]
    return [*results, *content_parts(message, _text, _attachment), *calls]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _attachment(attachment: Attachment) -> Json:
    source = {"type": "base64", "media_type": attachment.media_type, "data": attachment.data}
    return {"type": "image" if attachment.is_image else "document", "source": source}
