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
_OLD_VERSION = "2023-06-01"  # the newer one refuses temperature, top_p and top_k
_OLD_VERTEX_VERSION = "vertex-2023-10-16"
_USUAL_CAP = 16384  # the protocol demands a cap, and a reply that is not streamed must not take too long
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
        self.max_output = (params["stream"] and self.traits.max_output) or _USUAL_CAP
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
        if "cache_control" in fault.detail and "cache_control" in sent:  # a gateway that is behind the times
            self._caches = False
            return True
        if self._version == _VERSION and re.search("(api|anthropic).version", fault.detail):
            self._version = _OLD_VERSION  # Bedrock lacks the newer one for some models
            return True
        if most := re.search(r"max_tokens: \d+ > (\d+)", fault.detail):
            cap = int(most[1])
        elif sizes := re.search(r"exceed context limit: (\d+) \+ \d+ > (\d+)", fault.detail):
            cap = int(sizes[2]) - int(sizes[1])
        elif re.search("max.(output.)?tokens", fault.detail) and self.max_output > _USUAL_CAP:
            cap = _USUAL_CAP  # A gateway has refused it in its own words.
        else:
            return False
        if self.params["max_tokens"] or cap < 1024:
            return False
        self.max_output = cap
        return True

    def _content(self, request: Request) -> tuple[Json, str]:
        """The system message, tools and messages, and a digest of them all.

        Thinking is valid only after the very prefix that it was made from, so it goes back only while that is so.
        """
        system = request.system and [{**_text(request.system), "cache_control": _CACHE}]
        tools = [declaration(tool, "input_schema", flat=True) for tool in request.tools]
        content = present(system=system, tools=tools)
        prefix = hashlib.sha256(codec.dumpb(content))
        content["messages"] = []
        for message in self.history(request):
            own = self.own(message)
            blocks = own["blocks"] if own.get("after") == prefix.hexdigest() else _blocks(message)
            content["messages"].append({"role": "user" if message.role == "tool" else message.role, "content": blocks})
            prefix.update(codec.dumpb(blocks))
        return content, prefix.hexdigest()

    def read(self, events: Iterator[Json], draft: Draft, request: Request) -> Iterator[Delta]:
        blocks: dict[int, Json] = {}
        pieces: dict[tuple[int, str], list[str]] = {}
        usage: Json = {}
        stop: Json = {}
        for event in events:
            kind = event.get("type")
            if reported := event.get("message", event).get("usage"):
                usage |= {name: value for name, value in reported.items() if value is not None}
                draft.set_usage(_usage(usage), usage)
            if kind == "content_block_start":
                blocks[event["index"]] = event["content_block"]
                yield from _deltas(event["content_block"])
            elif kind == "content_block_delta":
                for field in event["delta"].keys() & _DELTA_FIELDS:
                    pieces.setdefault((event["index"], field), []).append(event["delta"][field])
                draft.grow(len(event["delta"].get("partial_json", "")) + len(event["delta"].get("signature", "")))
                yield from _deltas(event["delta"])
            elif kind == "message_delta" and event["delta"].get("stop_reason"):
                stop = event["delta"]
            elif kind == "message":
                blocks, stop = dict(enumerate(event["content"])), event
                yield from (delta for block in event["content"] for delta in _deltas(block))
            if kind in ("message", "message_stop") and stop.get("stop_reason"):
                for (index, field), texts in pieces.items():
                    blocks[index][field] = (blocks[index].get(field) or "") + "".join(texts)
                self._conclude(list(blocks.values()), stop, draft, request)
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
        for page in pages(
            fetch, "models?limit=1000", "after_id", lambda page: page.get("has_more") and page["last_id"]
        ):
            yield from (ModelInfo(model["id"], count(model, "max_input_tokens") or None) for model in page["data"])

    def window(self, fetch: Fetch) -> int | None:
        return count(fetch(f"models/{quote(self.model, safe='')}", None), "max_input_tokens") or None


class VertexAnthropicAdapter(AnthropicAdapter):
    """Claude on Google Vertex: the model is named in the path, and the version in the body."""

    def path(self) -> str:
        return f"models/{quote(self.model, safe='@')}:{'streamRawPredict' if self.params['stream'] else 'rawPredict'}"

    def headers(self) -> dict[str, str]:
        return {}

    def body(self, request: Request) -> Json:
        body = {name: value for name, value in super().body(request).items() if name != "model"}
        return body | {"anthropic_version": _VERSION if self._version == _VERSION else _OLD_VERTEX_VERSION}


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
