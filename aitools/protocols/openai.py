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

_OTHER_LIMIT_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}

_ENDS = ("response.completed", "response.incomplete", "response.failed")


class OpenAIAdapter(Adapter):
    """This is what the two protocols share: the list of models, and breakpoints for the cache."""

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
        if self._marks_cache() and "prompt_cache" in fault.detail:  # A gateway may be behind the times.
            self.provider = self.provider._replace(cache_breakpoints=False)
            return True
        return False

    def _limit(self, *api_params: str) -> int | None:
        """Return the limit on the answer: the first of `api_params` that is set, or else `max_tokens`."""
        limits: list[Any] = [self.params.get(name) for name in (*api_params, "max_tokens")]
        return next(filter(None, limits), None)

    def _marks_cache(self) -> bool:
        return self.provider.cache_breakpoints and self.traits.cache_breakpoints

    def _cache_options(self, request: Request) -> Json:
        return {"prompt_cache_options": _EXPLICIT} if self._marks_cache() and is_lone(request) else {}

    def _cached_part(self, part_type: str, system: str) -> list[Json] | None:
        """Return the system message with a cache breakpoint after it, where the model takes one."""
        part = {"type": part_type, "text": system, "prompt_cache_breakpoint": _EXPLICIT}
        return [part] if self._marks_cache() else None


def _read_usage(reported: Json, sent: str, written: str, tier: object) -> Usage:
    """Read a reply's usage. `sent` and `written` are the protocol's names for the counts of input and output."""
    input, output = count(reported, sent), count(reported, written)
    sources = (reported.get(f"{sent}_details"), reported)
    cached = max(count(source, name) for source in sources for name in _CACHE_READ_FIELDS)
    cache_write = max(count(source, name) for source in sources for name in _CACHE_WRITE_FIELDS)
    reasoning = count(reported, f"{written}_details", "reasoning_tokens")
    # xAI and Gemini count reasoning only in the total. Some gateways do the same with cached input.
    apart = count(reported, "total_tokens") - input - output
    if input and apart > 0 and (apart == reasoning or (not reasoning and apart != cached + cache_write)):
        output, reasoning = output + apart, apart
    elif apart == cached + cache_write or input < cached + cache_write:
        input += cached + cache_write
    if reasoning > output:  # The output cannot have included it, whatever the total says.
        output += reasoning
    tier = billing.tier_of(reported | present(service_tier=tier))
    return Usage(input, output, cached, billing.reported_cost(reported), cache_write, reasoning, tier)


class ChatCompletionsAdapter(OpenAIAdapter):
    fields: ClassVar = {name: name for name, param in PARAMS.items() if param.to_provider}

    def __init__(self, provider: Provider, model: str, params: Params) -> None:
        super().__init__(provider, model, params)
        self._renames = provider.renames
        self._padding: Json = {}
        self._has_renamed_limit = False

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
            self._padding = {"reasoning_content": ""}  # DeepSeek wants the field even on another model's answers.
            return True
        if re.search("reasoning_(content|details)|signature", fault.detail):
            return self.stop_replaying()
        for name, other in _OTHER_LIMIT_NAME.items():
            is_named = name in sent and "max_completion_tokens" in fault.detail
            if is_named and self.params["max_tokens"] and not self._has_renamed_limit:
                self._renames, self._has_renamed_limit = {**self._renames, "max_tokens": other}, True
                return True
        return super().adjust(fault, sent)

    def _messages(self, message: Message) -> list[Json]:
        if message.role == "tool":
            return [{"role": "tool", "tool_call_id": each.call_id, "content": each.text} for each in message.results]
        if message.attachments:
            attach = partial(_chat_attachment, pdf_part=self.provider.pdf_part)
            parts = content_parts(message, lambda text: {"type": "text", "text": text}, attach)
            return [{"role": message.role, "content": parts}]
        own = self.own_payload(message)
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments_text(call)}}
            | present(extra_content=own.get("extras", {}).get(call.id))
            for call in message.calls
        ]
        fields = {"role": message.role, "content": joined_text(message), **present(tool_calls=calls)}
        return [fields | self._padding | own.get("fields", {}) if message.role == "assistant" else fields]

    def read(self, events: Iterator[Json], draft: Draft, request: Request) -> Iterator[Delta]:
        limit = self._limit("api.max_completion_tokens", "api.max_tokens")
        # Only a chat with tools needs the reasoning back. Elsewhere it would be paid for on every later turn.
        return _ChatReader(draft, limit, keeps_reasoning=bool(request.tools)).deltas(events)


class _ChatReader:
    """This reads one reply in Chat Completions, from a stream's events or from one whole document."""

    def __init__(self, draft: Draft, limit: int | None, *, keeps_reasoning: bool) -> None:
        self._draft, self._limit, self._keeps_reasoning = draft, limit, keeps_reasoning
        self._calls = _CallBuffer()
        self._thoughts: list[str] = []
        self._reasoning_details: list[Json] = []
        self._refusal = ""
        self._tier: object = None

    def deltas(self, events: Iterator[Json]) -> Iterator[Delta]:
        is_whole = has_usage = False
        for event in events:
            choice = _first_choice(event)
            # A reply is known to be whole if it is one document, or if its stream ends in its usage and [DONE].
            if (event is net.DONE and has_usage) or (isinstance(event, net.WholeDocument) and choice.get("message")):
                is_whole = True
            has_usage = self._take_usage(event)
            if choice.get("error"):
                raise faults.from_event(choice)
            delta = choice.get("delta") or choice.get("message") or {}
            yield from self._take_delta(delta)
            if choice.get("finish_reason") or is_whole or self._draft.finish:
                self._conclude(choice.get("finish_reason"), is_whole=is_whole, has_more=bool(delta))

    def _take_usage(self, event: Json) -> bool:
        """Keep the event's usage, and tell whether it had any."""
        self._tier = event.get("service_tier") or self._tier
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self._draft.set_usage(_read_usage(usage, "prompt_tokens", "completion_tokens", self._tier), usage)
        return bool(usage)

    def _take_delta(self, delta: Json) -> Iterator[Delta]:
        """Yield a delta's reasoning and text, and keep the rest of it for the end."""
        if thought := delta.get("reasoning_content"):
            self._thoughts.append(thought)
        if thought := thought or delta.get("reasoning"):
            yield ReasoningDelta(thought)
        self._reasoning_details += delta.get("reasoning_details") or ()
        self._refusal += delta.get("refusal") or ""
        yield from _content(delta.get("content"))
        for piece in delta.get("tool_calls") or ():
            self._draft.grow(self._calls.add(piece))

    def _conclude(self, reason: str | None, *, is_whole: bool, has_more: bool) -> None:
        """Complete the draft. Some servers send more after the finish reason, and it is then completed again."""
        draft = self._draft
        if not reason and is_whole and not draft.finish:
            reason = self._unstated_reason()
        if reason:
            draft.end("refusal" if self._refusal else reason, self._refusal)
        if draft.finish and (reason or has_more):
            reasoning = "".join(self._thoughts) if self._keeps_reasoning else ""
            fields = present(reasoning_content=reasoning, reasoning_details=_joined_details(self._reasoning_details))
            draft.payload = present(fields=fields, extras=self._calls.add_to(draft))

    def _unstated_reason(self) -> str | None:
        """Infer the finish reason of a reply that came whole but names none, as from Snowflake and some gateways."""
        if not self._limit:
            return "stop"
        usage = self._draft.usage
        if not usage or not usage.output:
            return None
        return "length" if usage.output >= self._limit else "stop"


def _first_choice(event: Json) -> Json:
    choices: list[Json] = event.get("choices") or []
    for choice in choices:
        if not choice.get("index"):
            return choice
    return {}


class _CallBuffer:
    """This puts tool calls together from their pieces, which not every server numbers properly."""

    def __init__(self) -> None:
        self._calls: list[Json] = []
        self._by_index: dict[int | None, Json] = {}

    def add(self, piece: Json) -> int:
        """Take in one piece of a call, and return the size of its arguments."""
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
            else:  # It never got a name, so it is the rest of the call before it, under another index.
                calls[-1]["arguments"] += call["arguments"]
        draft.calls = []
        for call in calls:
            draft.add_call(call["id"], call["name"], "".join(call["arguments"]))
        return {made.id: call["extra"] for made, call in zip(draft.calls, calls, strict=True) if call["extra"]}


def _starts_another(call: Json, id: str | None, name: str | None, text: str) -> bool:
    """Tell whether a piece begins a new call. A new id alone proves nothing, since some servers give each piece one."""
    if not (name and call["name"]) or (id and id == call["id"]):
        return False
    if id and call["id"] and (name != call["name"] or not call["arguments"]):
        return True
    # Parsing the arguments anew for each piece would take quadratic time, so first see whether they could end here.
    could_end = call["arguments"] and call["arguments"][-1].rstrip()[-1:] in "}" and text.lstrip()[:1] in "{"
    return bool(could_end) and isinstance(codec.loads_or_text("".join(call["arguments"])), dict)


def _joined_details(details: list[Json]) -> list[Json]:
    """Join each block of reasoning. OpenRouter streams one in pieces, with the signature last, and wants it whole."""
    blocks: list[Json] = []
    for (detail_type, _), group in groupby(details, lambda detail: (detail.get("type"), detail.get("index"))):
        pieces = list(group)
        if detail_type == "reasoning.text":
            fields = {name: value for piece in pieces for name, value in piece.items() if value is not None}
            pieces = [fields | {"text": "".join(piece.get("text") or "" for piece in pieces)}]
        blocks += pieces
    return blocks


def _content(content: Any) -> Iterator[Delta]:
    if isinstance(content, str):
        yield TextDelta(content)
        return
    for block in content or ():  # Mistral's reasoning models send a list of blocks.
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
        if system and (cached := self._cached_part("input_text", system)):  # `instructions` can hold no breakpoint.
            system, items = None, [{"role": "developer", "content": cached}, *items]
        body = {"model": self.model, **present(instructions=system), "input": items, **present(tools=tools)}
        body |= {"stream": self.params["stream"], "store": False, **self.settings(), **self._cache_options(request)}
        if "reasoning" in body:
            body["reasoning"] = {"effort": body["reasoning"]}
        if request.schema is not None:
            body["text"] = {"format": {"type": "json_schema", **adapter.named_schema(request.schema)}}
        return body

    def adjust(self, fault: Fault, sent: Json) -> bool:
        if "encrypted" in fault.detail:  # It was made under another account, or has expired.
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
        if items := self.own_payload(message).get("items"):
            return list(items)
        calls = [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments_text(call)}
            for call in message.calls
        ]
        said = {"type": "message", "role": message.role, "content": joined_text(message)}
        return [said, *calls] if said["content"] or not calls else calls

    def read(self, events: Iterator[Json], draft: Draft, request: Request) -> Iterator[Delta]:
        items: list[Json] = []
        asides: set[object] = set()  # These are the ids and indexes of messages that are no part of the answer.
        has_streamed = False
        for event in events:
            match event.get("type"):
                case "response.output_text.delta" if asides and asides & _item_keys(event, event.get("item_id")):
                    yield ReasoningDelta(event["delta"])
                case "response.output_text.delta":
                    has_streamed = has_streamed or bool(event["delta"])
                    yield TextDelta(event["delta"])
                case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                    yield ReasoningDelta(event["delta"])
                case "response.output_item.added" if _is_aside(event["item"]):
                    asides |= _item_keys(event, event["item"].get("id"))
                case "response.output_item.done":
                    items.append(event["item"])
                case event_type if event_type in _ENDS or "output" in event:
                    answer = self._conclude(event.get("response", event), items, draft, has_streamed=has_streamed)
                    if answer is not None:
                        yield TextDelta(answer)
                    return

    def _conclude(self, response: Json, items: list[Json], draft: Draft, *, has_streamed: bool) -> str | None:
        """Complete the draft from the final response, and return the answer unless that `has_streamed` already."""
        items = items or response.get("output") or []
        if usage := response.get("usage"):
            draft.set_usage(_read_usage(usage, "input_tokens", "output_tokens", response.get("service_tier")), usage)
        _take_status(response, items, draft)
        _take_items(items, draft)
        limit = self._limit("api.max_output_tokens")
        if limit and draft.usage and draft.usage.output >= limit:
            draft.finish = "length"  # llama.cpp and Ollama call such an answer complete.
        if has_streamed:
            return None
        answer = _joined_parts([item for item in items if not _is_aside(item)], "output_text", "text")
        return answer if answer or draft.calls else _joined_parts(items, "output_text", "text")


def _item_keys(event: Json, item_id: object) -> set[object]:
    """Return the id and the index of the item that an event is about. A server may give only one of them."""
    return {item_id, event.get("output_index")} - {None}


def _is_aside(item: Json) -> bool:
    """Tell whether a message is commentary, as in any phase but the last. It is the answer only if nothing else is."""
    return item.get("phase") not in (None, "final_answer")


def _take_status(response: Json, items: list[Json], draft: Draft) -> None:
    status = response.get("status") or "completed"
    if response.get("error") or status == "failed":
        raise faults.from_event({"error": response.get("error") or "no reason given"})
    if refusal := _joined_parts(items, "refusal", "refusal"):
        draft.end("refusal", refusal)
    else:
        draft.end((response.get("incomplete_details") or {}).get("reason") or status)


def _take_items(items: list[Json], draft: Draft) -> None:
    """Give the draft the calls among `items`, and the items themselves if they must go back as they came."""
    for call in items:
        if call["type"] == "function_call":
            draft.add_call(call.get("call_id"), call["name"], call.get("arguments"))
            call["call_id"] = draft.calls[-1].id
    # With nothing stored there, reasoning that came without its encrypted content cannot be referred to again.
    can_replay = all(item.get("encrypted_content") for item in items if item["type"] == "reasoning")
    if can_replay and any(item["type"] == "reasoning" or item.get("phase") for item in items):
        draft.payload = {"items": items}


def _joined_parts(items: list[Json], part_type: str, field: str) -> str:
    parts = (part for item in items if item["type"] == "message" for part in item["content"])
    return "".join(part[field] for part in parts if part["type"] == part_type)


def _responses_attachment(attachment: Attachment) -> Json:
    if attachment.is_image:
        return {"type": "input_image", "image_url": data_url(attachment), "detail": "auto"}
    return {"type": "input_file", "filename": attachment.name, "file_data": data_url(attachment)}
