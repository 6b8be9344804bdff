"""This adapter speaks generateContent, of Google's Gemini API."""

from collections.abc import Iterator
from itertools import groupby
from typing import ClassVar
from urllib.parse import quote

from aitools.core.events import ReasoningDelta, TextDelta
from aitools.core.messages import Attachment, Message, Request, Usage
from aitools.protocols import billing, faults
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
    pages,
    present,
)
from aitools.protocols.faults import Fault

# This is "skip_thought_signature_validator" in base64. It stands in for the signature of another model's call.
_UNSIGNED = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="


class GeminiAdapter(Adapter):
    key_header = "x-goog-api-key"
    fields: ClassVar = {
        "max_tokens": "maxOutputTokens",
        "temperature": "temperature",
        "top_p": "topP",
        "seed": "seed",
        "stop": "stopSequences",
        "reasoning_effort": "thinkingConfig",
        "service_tier": "serviceTier",
    }
    lacking_efforts = ("between_tools", "max")
    effort_refusal = "think|contains an invalid argument"

    def path(self) -> str:
        return f"{self._resource()}:{'streamGenerateContent?alt=sse' if self.params['stream'] else 'generateContent'}"

    def _resource(self) -> str:
        return f"models/{quote(self.model.removeprefix('models/'), safe='')}"

    def enforces(self, request: Request) -> bool:
        return True

    def body(self, request: Request) -> Json:
        config = self.settings()
        tier = config.pop("serviceTier", None)
        if effort := config.get("thinkingConfig"):
            config["thinkingConfig"] = {"thinkingBudget": 0} if effort == "none" else {"thinkingLevel": effort.upper()}
        if request.schema or (request.schema is not None and not request.tools):
            config |= {"responseMimeType": "application/json", **present(responseJsonSchema=request.schema)}
        functions = [declaration(tool, "parametersJsonSchema") for tool in request.tools]
        return {"contents": self._contents(request)} | present(
            systemInstruction=request.system and {"parts": [{"text": request.system}]},
            tools=functions and [{"functionDeclarations": functions}],
            generationConfig=config,
            serviceTier=tier,
        )

    def adjust(self, fault: Fault, sent: Json) -> bool:
        return "signature" in fault.detail and self.stop_replaying()

    def _contents(self, request: Request) -> list[Json]:
        contents = []
        gemini_ids: set[str] = set()  # A result names its call's id only if Gemini gave that id.
        for message in self.history(request):
            parts = self.own_payload(message).get("parts") or _parts(message, gemini_ids)
            gemini_ids = {part["functionCall"].get("id") for part in parts if "functionCall" in part}
            contents.append({"role": "model" if message.role == "assistant" else "user", "parts": parts})
        return contents

    def read(self, events: Iterator[Json], draft: Draft, request: Request) -> Iterator[Delta]:
        parts: list[Json] = []
        for event in events:
            candidate = _candidate(event)
            if usage := event.get("usageMetadata"):
                draft.set_usage(_usage(usage), usage)
            for part in (candidate.get("content") or {}).get("parts") or ():
                parts.append(part)
                if call := part.get("functionCall"):
                    draft.add_call(call.get("id"), call["name"], call.get("args"))
                elif part.get("text"):
                    yield ReasoningDelta(part["text"]) if part.get("thought") else TextDelta(part["text"])
            if reason := candidate.get("finishReason"):
                draft.end(reason, candidate.get("finishMessage"))
            if draft.finish and any(map(_must_go_back, parts)):
                draft.payload = {"parts": _compact(parts)}

    def models(self, fetch: Fetch) -> Iterator[ModelInfo]:
        for page in pages(fetch, "models?pageSize=1000", "pageToken", lambda page: page.get("nextPageToken")):
            for model in page.get("models", ()):
                chats = "generateContent" in model.get("supportedGenerationMethods", ["generateContent"])
                yield ModelInfo(model["name"].removeprefix("models/"), count(model, "inputTokenLimit") or None, chats)

    def window(self, fetch: Fetch) -> int | None:
        return count(fetch(self._resource(), None), "inputTokenLimit") or None


def _candidate(event: Json) -> Json:
    """Return an event's first candidate for the answer, unless the request itself was blocked."""
    if reason := (event.get("promptFeedback") or {}).get("blockReason"):
        raise faults.filtered(f"its content filter blocked the request ({reason})")
    candidates: list[Json] = event.get("candidates") or [{}]
    return candidates[0]


def _must_go_back(part: Json) -> bool:
    """Tell whether later requests need this part as it came."""
    return "thoughtSignature" in part or "functionCall" in part


def _usage(usage: Json) -> Usage:
    reasoning = count(usage, "thoughtsTokenCount")
    return Usage(
        count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount"),
        count(usage, "candidatesTokenCount") + reasoning,
        count(usage, "cachedContentTokenCount"),
        reasoning=reasoning,
        tier=billing.tier_of(usage),
    )


def _compact(parts: list[Json]) -> list[Json]:
    """Join the pieces of plain text. A part with a signature must go back exactly as it came."""
    joined: list[Json] = []
    for plain, group in groupby(parts, lambda part: part.keys() == {"text"}):
        if not plain:
            joined += [part for part in group if "thoughtSignature" in part or not part.get("thought")]
        elif text := "".join(part["text"] for part in group):
            joined.append({"text": text})
    return joined


def _parts(message: Message, gemini_ids: set[str]) -> list[Json]:
    parts = content_parts(message, lambda text: {"text": text}, _attachment)
    for index, call in enumerate(message.calls):
        signature = {} if index else {"thoughtSignature": _UNSIGNED}
        parts.append({"functionCall": {"name": call.name, "args": arguments_object(call)}, **signature})
    for result in message.results:
        response = {"name": result.name, "response": {"error" if result.is_error else "output": result.text}}
        parts.append({"functionResponse": response | present(id=result.call_id in gemini_ids and result.call_id)})
    return parts


def _attachment(attachment: Attachment) -> Json:
    return {"inlineData": {"mimeType": attachment.media_type, "data": attachment.data}}
