"""OpenAI's Chat Completions, as it is spoken by the many servers that copy it."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any, ClassVar
from urllib.parse import quote

from aitools.config import addresses
from aitools.config.presets import Provider
from aitools.core import codec
from aitools.core.events import ReasoningDelta, TextDelta
from aitools.core.messages import Attachment, Message, Request
from aitools.core.params import PARAMS, Params
from aitools.net import framing
from aitools.providers import failures
from aitools.providers.failures import Fault
from aitools.providers.protocols import schemas
from aitools.providers.protocols.base import (
    Delta,
    Json,
    arguments_text,
    content_parts,
    data_url,
    function_tools,
    joined_text,
    present,
)
from aitools.providers.protocols.draft import Draft
from aitools.providers.protocols.openai import OpenAIAdapter, read_usage

_CAP_NAMES = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}


class ChatCompletionsAdapter(OpenAIAdapter):
    fields: ClassVar = {name: name for name, param in PARAMS.items() if param.to_provider}

    def __init__(self, provider: Provider, model: str, params: Params) -> None:
        super().__init__(provider, model, params)
        self._renames = provider.renames
        self._padding: Json = {}
        self._has_renamed_cap = False

    def path(self) -> str:
        dated = addresses.DEPLOYMENTS in str(self.provider.url)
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
            body["response_format"] = {"type": "json_schema", "json_schema": schemas.named(request.schema)}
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
            attach = partial(_attachment, pdf_part=self.provider.pdf_part)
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
            is_whole = is_whole or (event is framing.DONE and bool(usage))
            tier = event.get("service_tier") or tier
            if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
                draft.set_usage(read_usage(usage, "prompt_tokens", "completion_tokens", tier), usage)
            choice: Json = next((each for each in event.get("choices") or () if not each.get("index")), {})
            if choice.get("error"):
                raise failures.from_event(choice)
            delta = choice.get("delta") or choice.get("message") or {}
            is_whole = is_whole or (isinstance(event, framing.WholeDocument) and bool(choice.get("message")))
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
        cap = next(filter(None, caps), None)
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


def _attachment(attachment: Attachment, pdf_part: str | None) -> Json:
    if attachment.is_image:
        return {"type": "image_url", "image_url": {"url": data_url(attachment)}}
    if pdf_part == "document_url":
        return {"type": pdf_part, pdf_part: data_url(attachment)}
    return {"type": "file", "file": {"filename": attachment.name, "file_data": data_url(attachment)}}
