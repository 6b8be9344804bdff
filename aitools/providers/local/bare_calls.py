"""A small model often writes a tool call as plain JSON, without the tags by which llama.cpp would know it."""

import re
from collections.abc import Collection, Iterator

from aitools.core import codec
from aitools.core.records import new_id
from aitools.providers.protocols.base import Json

_OPENING = '{"name":'


def with_bare_calls(events: Iterator[Json], tools: Collection[str]) -> Iterator[Json]:
    """Chat Completions events, in which a reply that is nothing but a call of one of `tools` has become that call."""
    held, may_be_call = "", bool(tools)
    for event in events:
        if may_be_call and (choices := event.get("choices")):
            part = "message" if "message" in choices[0] else "delta"
            delta = dict(choices[0].get(part) or {})
            held += delta.pop("content", None) or ""
            start = re.sub(r"\s", "", held[:50])
            is_over = bool(choices[0].get("finish_reason"))
            may_be_call = _OPENING.startswith(start[: len(_OPENING)]) and not (is_over or delta.get("tool_calls"))
            if is_over and (call := _call(held, tools)):
                delta["tool_calls"] = [call]
            elif not may_be_call:
                delta["content"] = held
            event = {**event, "choices": [{**choices[0], part: delta}]}
        yield event


def _call(text: str, tools: Collection[str]) -> Json | None:
    found = codec.loads_or_text(text.strip().removesuffix("</tool_call>"))
    if not isinstance(found, dict) or found.keys() != {"name", "arguments"} or str(found["name"]) not in tools:
        return None
    function = {"name": found["name"], "arguments": codec.dumps(found["arguments"])}
    return {"index": 0, "id": new_id(), "type": "function", "function": function}
