"""OpenAI's Responses, used without state: nothing is stored there, and each request carries the whole context."""

from collections.abc import Iterator
from typing import ClassVar

from aitools.core.events import ReasoningDelta, TextDelta
from aitools.core.messages import Attachment, Message, Request
from aitools.providers import failures
from aitools.providers.failures import Fault
from aitools.providers.protocols import schemas
from aitools.providers.protocols.base import (
    Delta,
    Json,
    arguments_text,
    content_parts,
    data_url,
    declaration,
    joined_text,
    present,
)
from aitools.providers.protocols.draft import Draft
from aitools.providers.protocols.openai import OpenAIAdapter, read_usage

_ENDS = ("response.completed", "response.incomplete", "response.failed")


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
            body["text"] = {"format": {"type": "json_schema", **schemas.named(request.schema)}}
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
                cap = self.params.get("api.max_output_tokens") or self.params["max_tokens"]
                if cap and draft.usage and draft.usage.output >= cap:
                    draft.finish = "length"  # llama.cpp and Ollama call such an answer complete
                if not streamed:
                    answer = _joined([item for item in items if not _is_aside(item)], "output_text", "text")
                    yield TextDelta(answer if answer or draft.calls else _joined(items, "output_text", "text"))
                return


def _is_aside(item: Json) -> bool:
    """A message in any phase but the final one is commentary. It is the answer only if nothing else is."""
    return item.get("phase") not in (None, "final_answer")


def _conclude(response: Json, items: list[Json], draft: Draft) -> None:
    if usage := response.get("usage"):
        draft.set_usage(read_usage(usage, "input_tokens", "output_tokens", response.get("service_tier")), usage)
    status = response.get("status") or "completed"
    if response.get("error") or status == "failed":
        raise failures.from_event({"error": response.get("error") or "no reason given"})
    refusal = _joined(items, "refusal", "refusal")
    draft.end("refusal" if refusal else (response.get("incomplete_details") or {}).get("reason") or status, refusal)
    for call in items:
        if call["type"] == "function_call":
            draft.add_call(call.get("call_id"), call["name"], call.get("arguments"))
            call["call_id"] = draft.calls[-1].id
    # With nothing stored there, reasoning that came without its encrypted content cannot be referred to again.
    whole = all(item.get("encrypted_content") for item in items if item["type"] == "reasoning")
    if whole and any(item["type"] == "reasoning" or item.get("phase") for item in items):
        draft.payload = {"items": items}


def _joined(items: list[Json], kind: str, field: str) -> str:
    parts = (part for item in items if item["type"] == "message" for part in item["content"])
    return "".join(part[field] for part in parts if part["type"] == kind)


def _attachment(attachment: Attachment) -> Json:
    if attachment.is_image:
        return {"type": "input_image", "image_url": data_url(attachment), "detail": "auto"}
    return {"type": "input_file", "filename": attachment.name, "file_data": data_url(attachment)}
