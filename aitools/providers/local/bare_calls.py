"""A small model often writes a tool call as plain JSON, without the tags by which llama.cpp would know it."""

import re
from collections.abc import Collection, Iterator, Sequence

from aitools.core.messages import ToolSpec
from aitools.core.records import new_id
from aitools.providers.protocols.base import Json

_OPENING = '{"name":'
_CALL = r'(?ms)^ *\{\s*"name":\s*"(?P<name>[^"]+)",\s*"arguments":\s*(?P<arguments>.*)\}\s*(?:</tool_call>\s*)?\Z'


def call_schema(tools: Sequence[ToolSpec]) -> Json:
    """The schema of a reply that is a call of one of `tools`."""
    shapes = [{"name": {"const": tool.name}, "arguments": tool.parameters} for tool in tools]
    return {"anyOf": [{"type": "object", "properties": shape, "required": list(shape)} for shape in shapes]}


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
    """What comes before a call that starts a line and ends the text, and that call.

    Its arguments may be malformed. The model is then told so, as with any other call, and can try again.
    """
    found = re.search(_CALL, text)
    if not found or found["name"] not in tools:
        return text, None
    function = {"name": found["name"], "arguments": found["arguments"]}
    return text[: found.start()].strip(), {"index": 0, "id": new_id(), "type": "function", "function": function}
