"""A small model often writes a tool call as plain JSON, without the tags by which llama.cpp would know it."""

import re
from collections.abc import Collection, Iterator

from aitools.core import codec
from aitools.core.records import new_id
from aitools.providers.protocols.base import Json

_OPENING = '{"name":'


def with_bare_calls(events: Iterator[Json], tools: Collection[str]) -> Iterator[Json]:
    """Chat Completions events, in which a call of one of `tools` that ends the reply has become a true call.

    Text is held back only while all of the reply may be one.
    """
    text, is_held, has_calls = "", True, False
    for event in events:
        if tools and (choices := event.get("choices")):
            part = "message" if "message" in choices[0] else "delta"
            delta = dict(choices[0].get(part) or {})
            text += delta.get("content") or ""
            has_calls = has_calls or bool(delta.get("tool_calls"))
            is_over = bool(choices[0].get("finish_reason"))
            remark, call = _split(text, tools) if is_over and not has_calls else (text, None)
            if call:
                delta["tool_calls"] = [call]
            if is_held:
                start = re.sub(r"\s", "", text[:50])[: len(_OPENING)]
                is_held = _OPENING.startswith(start) and not (is_over or has_calls)
                delta["content"] = None if is_held else remark
            event = {**event, "choices": [{**choices[0], part: delta}]}
        yield event


def _split(text: str, tools: Collection[str]) -> tuple[str, Json | None]:
    """What comes before a call that starts a line and ends the text, and that call."""
    for start in re.finditer(r'(?m)^ *\{\s*"name"', text):
        if call := _call(text[start.start() :], tools):
            return text[: start.start()].strip(), call
    return text, None


def _call(text: str, tools: Collection[str]) -> Json | None:
    found = codec.loads_or_text(text.strip().removesuffix("</tool_call>"))
    if not isinstance(found, dict) or found.keys() != {"name", "arguments"} or str(found["name"]) not in tools:
        return None
    function = {"name": found["name"], "arguments": codec.dumps(found["arguments"])}
    return {"index": 0, "id": new_id(), "type": "function", "function": function}
