"""A small model often writes a tool call as plain text, without the tags by which llama.cpp would know it."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from aitools.core.records import new_id
from aitools.providers.protocols.base import Json

_OPENING = '{"name":'
_CALL = r'(?ms)^ *\{\s*"name":\s*"(?P<name>[^"]+)",\s*"arguments":\s*(?P<arguments>.*)\}\s*(?:</tool_call>\s*)?\Z'


class BareCall(NamedTuple):
    remark: str  # the text before it
    name: str
    arguments: str


def with_bare_calls(
    events: Iterator[Json], showable: Callable[[str], int], find: Callable[[str], BareCall | None]
) -> Iterator[Json]:
    """Chat Completions events, in which the call that `find` sees in the whole reply has become a true call.

    Of the reply so far, `showable` says how many characters need not be held back.
    """
    text, shown, has_calls = "", 0, False
    for event in events:
        if choices := event.get("choices"):
            choice = dict(choices[0])
            part = "message" if "message" in choice else "delta"
            delta = choice[part] = dict(choice.get(part) or {})
            text += delta.get("content") or ""
            has_calls = has_calls or bool(delta.get("tool_calls"))
            end = len(text) if has_calls or choice.get("finish_reason") else showable(text)
            if choice.get("finish_reason") and not has_calls and (call := find(text)):
                function = {"name": call.name, "arguments": call.arguments}
                delta["tool_calls"] = [{"index": 0, "id": new_id(), "type": "function", "function": function}]
                choice["finish_reason"], end = "tool_calls", len(call.remark.rstrip())
            delta["content"], shown = text[shown:end], max(shown, end)
            event = {**event, "choices": [choice]}
        yield event


def with_json_calls(events: Iterator[Json], tools: Collection[str]) -> Iterator[Json]:
    """A call of one of `tools` starts a line and ends the reply. Text is held back only while all of it may be one.

    Its arguments may be malformed. The model is then told so, as with any other call, and can try again.
    """

    def showable(text: str) -> int:
        return 0 if _OPENING.startswith(re.sub(r"\s", "", text[:50])[: len(_OPENING)]) else len(text)

    def find(text: str) -> BareCall | None:
        found = re.search(_CALL, text)
        if not found or found["name"] not in tools:
            return None
        return BareCall(text[: found.start()], found["name"], found["arguments"])

    return with_bare_calls(events, showable, find) if tools else events
