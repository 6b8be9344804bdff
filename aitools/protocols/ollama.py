"""This adapter speaks Ollama's own API, the only one in which it can be told not to cut the input."""

import re
from collections.abc import Iterator
from typing import ClassVar

from aitools.config.presets import is_in_cloud
from aitools.core.events import ReasoningDelta, TextDelta
from aitools.core.messages import Message, Request, Usage
from aitools.protocols import adapter
from aitools.protocols.adapter import (
    Adapter,
    Delta,
    Draft,
    Fetch,
    Json,
    ModelInfo,
    arguments_object,
    count,
    function_tools,
    joined_text,
    present,
)


class OllamaAdapter(Adapter):
    fields: ClassVar = {
        "max_tokens": "num_predict",
        "temperature": "temperature",
        "top_p": "top_p",
        "seed": "seed",
        "stop": "stop",
        "reasoning_effort": "think",
    }
    lacking_efforts = ("between_tools", "minimal", "xhigh")
    overflow_advice = "Ollama's window is small unless you raise it, as with 'ai-param set context_window 16384'."

    def path(self) -> str:
        return "api/chat"

    def body(self, request: Request) -> Json:
        messages = [{"role": "system", "content": request.system}] if request.system else []
        for message in self.history(request):
            messages += _messages(message, self.own_payload(message))
        body = {"model": self.model, "messages": messages, "stream": self.params["stream"]}
        body |= {"truncate": False, "shift": False}
        options = self.settings() | present(num_ctx=self.params["context_window"])
        if effort := options.pop("think", None):
            body["think"] = effort != "none" and effort
        if request.schema is not None:
            body["format"] = request.schema or adapter.ANY_JSON
        return body | present(tools=function_tools(request.tools), options=options)

    def read(self, events: Iterator[Json], draft: Draft, request: Request) -> Iterator[Delta]:
        thoughts: list[str] = []
        for event in events:
            message = event.get("message") or {}
            thoughts.append(message.get("thinking") or "")
            yield ReasoningDelta(thoughts[-1])
            yield TextDelta(message.get("content") or "")
            for call in message.get("tool_calls") or ():
                draft.add_call(call.get("id"), call["function"]["name"], call["function"].get("arguments"))
            if event.get("done"):
                counts = {name: event.get(name) for name in ("prompt_eval_count", "eval_count")}
                draft.set_usage(Usage(count(counts, "prompt_eval_count"), count(counts, "eval_count")), counts)
                draft.end(event.get("done_reason") or "no finish reason")
                # Without its thinking, a model loses its plan between one call and the next.
                draft.payload = present(thinking=draft.calls and "".join(thoughts))
                return

    def models(self, fetch: Fetch) -> Iterator[ModelInfo]:
        for model in fetch("api/tags", None)["models"] or ():
            name, family = model["name"], (model.get("details") or {}).get("family", "")
            stated = model.get("capabilities")  # Older servers list none.
            chats = "completion" in stated if stated else not re.search("embed|bert", f"{name} {family}")
            is_remote = model.get("remote_host") or model.get("remote_model") or is_in_cloud(name)
            yield ModelInfo(name, chats=chats, is_remote=bool(is_remote))

    def window(self, fetch: Fetch) -> int | None:
        """Return the window in use, which is settled when the model is loaded. The trained one is often far larger."""
        if asked := self.params.get("api.options.num_ctx"):
            return int(asked) if isinstance(asked, int) else None
        for model in fetch("api/ps", None)["models"] or ():
            if model["name"] in (self.model, f"{self.model}:latest"):
                return count(model, "context_length") or None
        return None


def _messages(message: Message, own: Json) -> list[Json]:
    if message.role == "tool":
        return [
            {"role": "tool", "content": result.text, "tool_name": result.name, "tool_call_id": result.call_id}
            for result in message.results
        ]
    images = [attachment.data for attachment in message.attachments]
    calls = [
        {"id": call.id, "function": {"name": call.name, "arguments": arguments_object(call)}} for call in message.calls
    ]
    fields = present(images=images, thinking=own.get("thinking"), tool_calls=calls)
    return [{"role": message.role, "content": joined_text(message), **fields}]
