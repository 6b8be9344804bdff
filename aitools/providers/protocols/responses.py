"""OpenAI's Responses, used without state: nothing is stored there, and each request carries the whole context."""

from collections.abc import Iterator
from typing import ClassVar

from aitools.core.events import ReasoningDelta, TextDelta
from aitools.core.messages import Attachment, Message, Request, Usage
from aitools.providers import failures
from aitools.providers.failures import Fault
from aitools.providers.protocols import schemas
from aitools.providers.protocols.base import (
    Delta,
    Draft,
    Json,
    arguments_text,
    content_parts,
    count,
    data_url,
    declaration,
    is_image,
    joined_text,
    present,
)
from aitools.providers.protocols.chat_completions import OpenAIAdapter

_ENDS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesAdapter(OpenAIAdapter):
    fields: ClassVar = {
        "max_tokens": "max_output_tokens",
        "temperature": "temperature",
        "top_p": "top_p",
        "reasoning_effort": "reasoning",
    }

    def path(self) -> str:
        return "responses"

    def enforces(self, request: Request) -> bool:
        return self.provider.needs_key or super().enforces(request)

    def body(self, request: Request) -> Json:
        items = [item for message in self.history(request) for item in self._items(message)]
        tools = [{"type": "function", **declaration(tool), "strict": False} for tool in request.tools]
        body = {"model": self.model, **present(instructions=request.system), "input": items, **present(tools=tools)}
        body |= {"stream": self.params["stream"], "store": False, **self.settings()}
        if "reasoning" in body:
            body["reasoning"] = {"effort": body["reasoning"]}
        if request.schema is not None:
            body["text"] = {"format": {"type": "json_schema", **schemas.named(request.schema)}}
        return body

    def adjust(self, fault: Fault, sent: Json) -> bool:
        return "encrypted" in fault.detail and self.stop_replaying()  # made under another account, or expired

    def _items(self, message: Message) -> list[Json]:
        if message.role == "tool":
            return [
                {"type": "function_call_output", "call_id": result.call_id, "output": result.text}
                for result in message.results
            ]
        if message.attachments:
            parts = content_parts(message, lambda text: {"type": "input_text", "text": text}, _attachment)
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
        streamed = False
        for event in events:
            kind = event.get("type", "")
            if kind == "response.output_text.delta":
                streamed = True
                yield TextDelta(event["delta"])
            elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
                yield ReasoningDelta(event["delta"])
            elif kind == "response.output_item.done":
                items.append(event["item"])
            elif kind in _ENDS or "output" in event:
                response = event.get("response", event)
                items = items or response.get("output") or []
                _conclude(response, items, draft)
                cap = self.params.get("api.max_output_tokens") or self.params["max_tokens"]
                if cap and draft.usage and draft.usage.output >= cap:
                    draft.finish = "length"  # llama.cpp and Ollama call such an answer complete
                if not streamed:
                    yield from (TextDelta(part["text"]) for part in _parts(items, "output_text"))
                return


def _conclude(response: Json, items: list[Json], draft: Draft) -> None:
    status, reason = response.get("status"), (response.get("incomplete_details") or {}).get("reason")
    if response.get("error") or status == "failed":
        raise failures.from_event({"error": response.get("error") or "no reason given"})
    refusal = "".join(part["refusal"] for part in _parts(items, "refusal"))
    if refusal or reason == "content_filter":
        raise failures.filtered(refusal or "its content filter stopped the answer")
    if status not in ("completed", None) and reason not in ("max_output_tokens", "max_tokens"):
        raise Fault("broken", f"left the answer unfinished ({reason or status})")
    calls = [item for item in items if item["type"] == "function_call"]
    for call in calls:
        draft.add_call(call.get("call_id"), call["name"], call.get("arguments"))
        call["call_id"] = draft.calls[-1].id
    if usage := response.get("usage"):
        cached = count(usage, "input_tokens_details", "cached_tokens")
        draft.usage = Usage(count(usage, "input_tokens"), count(usage, "output_tokens"), cached)
    # With nothing stored there, reasoning that came without its encrypted content cannot be referred to again.
    whole = all(item.get("encrypted_content") for item in items if item["type"] == "reasoning")
    if whole and any(item["type"] == "reasoning" or item.get("phase") for item in items):
        draft.payload = {"items": items}
    draft.finish = "length" if reason else "stop"


def _parts(items: list[Json], kind: str) -> list[Json]:
    return [part for item in items if item["type"] == "message" for part in item["content"] if part["type"] == kind]


def _attachment(attachment: Attachment) -> Json:
    if is_image(attachment):
        return {"type": "input_image", "image_url": data_url(attachment), "detail": "auto"}
    return {"type": "input_file", "filename": attachment.name, "file_data": data_url(attachment)}
