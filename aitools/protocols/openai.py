"""These adapters speak OpenAI's two protocols: Chat Completions, which many servers copy, and Responses."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any, ClassVar
from urllib.parse import quote

from aitools import net
from aitools.config import presets
from aitools.config.presets import PRESETS, Provider
from aitools.core import codec
from aitools.core.events import ReasoningDelta, TextDelta
from aitools.core.messages import Attachment, Message, Request, Usage
from aitools.core.params import PARAMS, Params
from aitools.protocols import adapter, billing, faults, stream
from aitools.protocols.adapter import (
    Adapter,
    Delta,
    Draft,
    Fetch,
    Json,
    ModelInfo,
    arguments_text,
    content_parts,
    count,
    data_url,
    declaration,
    function_tools,
    is_lone,
    joined_text,
    present,
)
from aitools.protocols.faults import Fault

_WINDOW_FIELDS = ("context_length", "context_window", "max_context_length", "max_model_len")
_EXPLICIT = {"mode": "explicit"}
_CACHE_READ_FIELDS = ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
_CACHE_WRITE_FIELDS = ("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")

_CAP_NAMES = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}

_ENDS = ("response.completed", "response.incomplete", "response.failed")


class OpenAIAdapter(Adapter):
    def models(self, fetch: Fetch) -> Iterator[ModelInfo]:
        listing = fetch("../models" if presets.DEPLOYMENTS in str(self.provider.url) else "models", None)
        for model in listing if isinstance(listing, list) else listing["data"]:
            sizes = [*(count(model, field) for field in _WINDOW_FIELDS), count(model, "meta", "n_ctx")]
            yield ModelInfo(model["id"], next(filter(None, sizes), None))

    def window(self, fetch: Fetch) -> int | None:
        if not self.provider.lists_windows and any(self.provider.url == preset.url for preset in PRESETS.values()):
            return None
        may_be_llamacpp = not self.provider.needs_key or presets.is_loopback(str(self.provider.url))
        return (may_be_llamacpp and stream.llama_properties(fetch).window) or super().window(fetch)

    def adjust(self, fault: Fault, sent: Json) -> bool:
        if self._places_cache() and "prompt_cache" in fault.detail:  # a gateway that is behind the times
            self.provider = self.provider._replace(cache_breakpoints=False)
            return True
        return False

    def _places_cache(self) -> bool:
        return self.provider.cache_breakpoints and self.traits.cache_breakpoints

    def _cache_options(self, request: Request) -> Json:
        return {"prompt_cache_options": _EXPLICIT} if self._places_cache() and is_lone(request) else {}

    def _cached_part(self, kind: str, system: str) -> list[Json] | None:
        """The system message with a cache breakpoint after it, where the model takes one."""
        return [{"type": kind, "text": system, "prompt_cache_breakpoint": _EXPLICIT}] if self._places_cache() else None


def _read_usage(reported: Json, sent: str, written: str, tier: object) -> Usage:
    """`sent` and `written` are the protocol's names for the two counts."""
    input, output = count(reported, sent), count(reported, written)
    places = (reported.get(f"{sent}_details"), reported)
    cached = max(count(place, name) for place in places for name in _CACHE_READ_FIELDS)
    cache_write = max(count(place, name) for place in places for name in _CACHE_WRITE_FIELDS)
    reasoning = count(reported, f"{written}_details", "reasoning_tokens")
    # xAI and Gemini count reasoning only in the total. Some gateways do the same with cached input.
    apart = count(reported, "total_tokens") - input - output
    if input and apart > 0 and (apart == reasoning or (not reasoning and apart != cached + cache_write)):
        output, reasoning = output + apart, apart
    elif apart == cached + cache_write or input < cached + cache_write:
        input += cached + cache_write
    tier = billing.tier_of(reported | present(service_tier=tier))
    return Usage(input, output, cached, billing.reported_cost(reported), cache_write, reasoning, tier)


class ChatCompletionsAdapter(OpenAIAdapter):
    fields: ClassVar = {name: name for name, param in PARAMS.items() if param.to_provider}

    def __init__(self, provider: Provider, model: str, params: Params) -> None:
        super().__init__(provider, model, params)
        self._renames = provider.renames
        self._padding: Json = {}
        self._has_renamed_cap = False

    def path(self) -> str:
        dated = presets.DEPLOYMENTS in str(self.provider.url)
        return f"{quote(self.model, safe='')}/chat/completions" if dated else "chat/completions"

    def body(self, request: Request) -> Json:
        system = request.system and (self._cached_part("text", request.system) or request.system)
        messages = [{"role": "system", "content": system}] if system else []
        for message in self.history(request):
            messages += self._messages(message)
        body = {"model": self.model, "messages": messages, "stream": self.params["stream"], **self.settings()}
        if self.params["stream"]:
            body["stream_options"] = {"include_usage": True}
        if request.schema is not None:
            body["response_format"] = {"type": "json_schema", "json_schema": adapter.named_schema(request.schema)}
        body |= present(tools=function_tools(request.tools)) | self._cache_options(request)
        return {name: value for usual, value in body.items() if (name := self._renames.get(usual, usual))}

    def adjust(self, fault: Fault, sent: Json) -> bool:
        if "stream_options" in sent and "stream_options" in fault.detail:
            self._renames = {**self._renames, "stream_options": None}
            return True
        if "reasoning_content" in fault.detail and re.search("passed back|missing", fault.detail):
            self._padding = {"reasoning_content": ""}  # DeepSeek wants the field even on another model's answers
            return True
        if re.search("reasoning_(content|details)|signature", fault.detail):
            return self.stop_replaying()
        for name, other in _CAP_NAMES.items():
            is_named = name in sent and "max_completion_tokens" in fault.detail
            if is_named and self.params["max_tokens"] and not self._has_renamed_cap:
                self._renames, self._has_renamed_cap = {**self._renames, "max_tokens": other}, True
                return True
        return super().adjust(fault, sent)

    def _messages(self, message: Message) -> list[Json]:
        if message.role == "tool":
            return [{"role": "tool", "tool_call_id": each.call_id, "content": each.text} for each in message.results]
        if message.attachments:
            attach = partial(_chat_attachment, pdf_part=self.provider.pdf_part)
            parts = content_parts(message, lambda text: {"type": "text", "text": text}, attach)
            return [{"role": message.role, "content": parts}]
        own = self.own(message)
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments_text(call)}}
            | present(extra_content=own.get("extras", {}).get(call.id))
            for call in message.calls
        ]
        fields = {"role": message.role, "content": joined_text(message), **present(tool_calls=calls)}
        return [fields | self._padding | own.get("fields", {}) if message.role == "assistant" else fields]

    def read(self, events: Iterator[Json], draft: Draft, request: Request) -> Iterator[Delta]:
        calls, refusal, tier = _CallBuffer(), "", None
        thoughts: list[str] = []
        details: list[Any] = []
        is_whole, usage = False, None
        for event in events:
            is_whole = is_whole or (event is net.DONE and bool(usage))
            tier = event.get("service_tier") or tier
            if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
                draft.set_usage(_read_usage(usage, "prompt_tokens", "completion_tokens", tier), usage)
            choice: Json = next((each for each in event.get("choices") or () if not each.get("index")), {})
            if choice.get("error"):
                raise faults.from_event(choice)
            delta = choice.get("delta") or choice.get("message") or {}
            is_whole = is_whole or (isinstance(event, net.WholeDocument) and bool(choice.get("message")))
            if thought := delta.get("reasoning_content") or delta.get("reasoning"):
                yield ReasoningDelta(thought)
            thoughts.append(delta.get("reasoning_content") or "")
            details += delta.get("reasoning_details") or ()
            refusal += delta.get("refusal") or ""
            yield from _content(delta.get("content"))
            for piece in delta.get("tool_calls") or ():
                draft.grow(calls.add(piece))
            if reason := choice.get("finish_reason") or (is_whole and not draft.finish and self._unstated(draft)):
                draft.end("refusal" if refusal else reason, refusal)
            if draft.finish and (reason or delta):
                extras = calls.add_to(draft)
                # Only a chat with tools needs the reasoning back; elsewhere it would be paid for on every later turn.
                fields = present(
                    reasoning_content=request.tools and "".join(thoughts), reasoning_details=_joined(details)
                )
                draft.payload = present(fields=fields, extras=extras)

    def _unstated(self, draft: Draft) -> str | None:
        """The finish reason of a reply that came whole but names none, as from Snowflake and some gateways."""
        caps = (self.params.get(name) for name in ("api.max_completion_tokens", "api.max_tokens", "max_tokens"))
        cap: Any = next(filter(None, caps), None)
        if not cap:
            return "stop"
        return None if not draft.usage or not draft.usage.output else "length" if draft.usage.output >= cap else "stop"


class _CallBuffer:
    """Puts tool calls together from their pieces, which not every server numbers properly."""

    def __init__(self) -> None:
        self._calls: list[Json] = []
        self._by_index: dict[int | None, Json] = {}

    def add(self, piece: Json) -> int:
        """Returns the size of its arguments."""
        function, index, id = piece.get("function") or {}, piece.get("index"), piece.get("id")
        arguments = function.get("arguments") or ""
        text = arguments if isinstance(arguments, str) else codec.dumps(arguments)
        call = self._by_index.get(index)
        if call is None or _starts_another(call, id, function.get("name"), text):
            call = {"id": None, "name": "", "arguments": [], "extra": None}
            self._calls.append(call)
        self._by_index[index] = self._by_index[None] = call
        call.update(present(id=call["id"] or id, name=function.get("name"), extra=piece.get("extra_content")))
        if text:
            call["arguments"].append(text)
        return len(text)

    def add_to(self, draft: Draft) -> Json:
        """Give `draft` the calls, and return what must go back with each, by its id."""
        calls: list[Json] = []
        for call in self._calls:
            if call["name"] or not calls:
                calls.append(call | {"arguments": list(call["arguments"])})
            else:  # it never got a name, so it is the rest of the call before it, under another index
                calls[-1]["arguments"] += call["arguments"]
        draft.calls = []
        for call in calls:
            draft.add_call(call["id"], call["name"], "".join(call["arguments"]))
        return {made.id: call["extra"] for made, call in zip(draft.calls, calls, strict=True) if call["extra"]}


def _starts_another(call: Json, id: str | None, name: str | None, text: str) -> bool:
    """A new id alone proves nothing, since some servers give one to each piece."""
    if not (name and call["name"]) or (id and id == call["id"]):
        return False
    if id and call["id"] and (name != call["name"] or not call["arguments"]):
        return True
    # Parsing the arguments anew for each piece would take quadratic time, so first see whether they could end here.
    could_end = call["arguments"] and call["arguments"][-1].rstrip()[-1:] in "}" and text.lstrip()[:1] in "{"
    return bool(could_end) and isinstance(codec.loads_or_text("".join(call["arguments"])), dict)


def _joined(details: list[Json]) -> list[Json]:
    """OpenRouter streams a block of reasoning in pieces, with the signature last, and wants it back whole."""
    blocks: list[Json] = []
    for (kind, _), group in groupby(details, lambda detail: (detail.get("type"), detail.get("index"))):
        pieces = list(group)
        if kind == "reasoning.text":
            fields = {name: value for piece in pieces for name, value in piece.items() if value is not None}
            pieces = [fields | {"text": "".join(piece.get("text") or "" for piece in pieces)}]
        blocks += pieces
    return blocks


def _content(content: Any) -> Iterator[Delta]:
    if isinstance(content, str):
        yield TextDelta(content)
        return
    for block in content or ():  # Mistral's reasoning models
        if block.get("type") == "thinking":
            yield from (ReasoningDelta(delta.text) for delta in _content(block.get("thinking")))
        elif block.get("type") == "text":
            yield TextDelta(block["text"])


def _chat_attachment(attachment: Attachment, pdf_part: str | None) -> Json:
    if attachment.is_image:
        return {"type": "image_url", "image_url": {"url": data_url(attachment)}}
    if pdf_part == "document_url":
        return {"type": pdf_part, pdf_part: data_url(attachment)}
    return {"type": "file", "file": {"filename": attachment.name, "file_data": data_url(attachment)}}


class ResponsesAdapter(OpenAIAdapter):
    fields: ClassVar = {
        "max_tokens": "max_output_tokens",
        "temperature": "temperature",
        "top_p": "top_p",
        "reasoning_effort": "reasoning",
        "service_tier": "service_tier",
    }

    def path(self) -> str:
        return "responses"

    def enforces(self, request: Request) -> bool:
        return self.provider.needs_key or super().enforces(request)

    def body(self, request: Request) -> Json:
        items = [item for message in self.history(request) for item in self._items(message)]
        tools = [{"type": "function", **declaration(tool), "strict": False} for tool in request.tools]
        system = request.system
        if system and (cached := self._cached_part("input_text", system)):  # `instructions` can hold no breakpoint
            system, items = None, [{"role": "developer", "content": cached}, *items]
        body = {"model": self.model, **present(instructions=system), "input": items, **present(tools=tools)}
        body |= {"stream": self.params["stream"], "store": False, **self.settings(), **self._cache_options(request)}
        if "reasoning" in body:
            body["reasoning"] = {"effort": body["reasoning"]}
        if request.schema is not None:
            body["text"] = {"format": {"type": "json_schema", **adapter.named_schema(request.schema)}}
        return body

    def adjust(self, fault: Fault, sent: Json) -> bool:
        if "encrypted" in fault.detail:  # made under another account, or expired
            return self.stop_replaying()
        return super().adjust(fault, sent)

    def _items(self, message: Message) -> list[Json]:
        if message.role == "tool":
            return [
                {"type": "function_call_output", "call_id": result.call_id, "output": result.text}
                for result in message.results
            ]
        if message.attachments:
            parts = content_parts(message, lambda text: {"type": "input_text", "text": text}, _responses_attachment)
            return [{"role": message.role, "content": parts}]
        if items := self.own(message).get("items"):
            return list(items)
        calls = [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments_text(call)}
            for call in message.calls
        ]
        said = {"type": "message", "role": message.role, "content": joined_text(message)}
        return [said, *calls] if said["content"] or not calls else calls

    def read(self, events: Iterator[Json], draft: Draft, request: Request) -> Iterator[Delta]:
        items: list[Json] = []
        asides: set[object] = set()  # the ids and places of messages that are no part of the answer
        streamed = False
        for event in events:
            kind = event.get("type", "")
            if kind == "response.output_item.added" and _is_aside(event["item"]):
                asides |= {event["item"].get("id"), event.get("output_index")} - {None}
            elif kind == "response.output_text.delta":
                is_aside = event.get("item_id") in asides or event.get("output_index") in asides
                streamed = streamed or (bool(event["delta"]) and not is_aside)
                yield ReasoningDelta(event["delta"]) if is_aside else TextDelta(event["delta"])
            elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
                yield ReasoningDelta(event["delta"])
            elif kind == "response.output_item.done":
                items.append(event["item"])
            elif kind in _ENDS or "output" in event:
                response = event.get("response", event)
                items = items or response.get("output") or []
                _conclude(response, items, draft)
                cap: Any = self.params.get("api.max_output_tokens") or self.params["max_tokens"]
                if cap and draft.usage and draft.usage.output >= cap:
                    draft.finish = "length"  # llama.cpp and Ollama call such an answer complete
                if not streamed:
                    answer = _joined_for_responses(
                        [item for item in items if not _is_aside(item)], "output_text", "text"
                    )
                    yield TextDelta(
                        answer if answer or draft.calls else _joined_for_responses(items, "output_text", "text")
                    )
                return


def _is_aside(item: Json) -> bool:
    """A message in any phase but the final one is commentary. It is the answer only if nothing else is."""
    return item.get("phase") not in (None, "final_answer")


def _conclude(response: Json, items: list[Json], draft: Draft) -> None:
    if usage := response.get("usage"):
        draft.set_usage(_read_usage(usage, "input_tokens", "output_tokens", response.get("service_tier")), usage)
    status = response.get("status") or "completed"
    if response.get("error") or status == "failed":
        raise faults.from_event({"error": response.get("error") or "no reason given"})
    refusal = _joined_for_responses(items, "refusal", "refusal")
    draft.end("refusal" if refusal else (response.get("incomplete_details") or {}).get("reason") or status, refusal)
    for call in items:
        if call["type"] == "function_call":
            draft.add_call(call.get("call_id"), call["name"], call.get("arguments"))
            call["call_id"] = draft.calls[-1].id
    # With nothing stored there, reasoning that came without its encrypted content cannot be referred to again.
    whole = all(item.get("encrypted_content") for item in items if item["type"] == "reasoning")
    if whole and any(item["type"] == "reasoning" or item.get("phase") for item in items):
        draft.payload = {"items": items}


def _joined_for_responses(items: list[Json], kind: str, field: str) -> str:
    parts = (part for item in items if item["type"] == "message" for part in item["content"])
    return "".join(part[field] for part in parts if part["type"] == kind)


def _responses_attachment(attachment: Attachment) -> Json:
    if attachment.is_image:
        return {"type": "input_image", "image_url": data_url(attachment), "detail": "auto"}
    return {"type": "input_file", "filename": attachment.name, "file_data": data_url(attachment)}
