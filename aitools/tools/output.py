"""A tool's result in the form that the tool loop takes: text, or an array or object for the formatter."""

from typing import Any

from aitools.core import codec
from aitools.core.params import Params
from aitools.core.state import MAX_DEPTH
from aitools.process.scope import CallError

NOTHING = "(done, with no output)"
_CUT = "\n[the rest was cut]"
_MARGIN = 16 * 1024  # the loop makes the real cut, after masking, and must see any secret that lies across it


def as_result(value: Any) -> Any:
    if isinstance(value, list | dict):
        level = [value]
        for _ in range(MAX_DEPTH):
            inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
            if not (level := [item for item in inner if isinstance(item, list | dict)]):
                return value
        raise CallError(f"the tool's result is nested more than {MAX_DEPTH} levels deep")
    if value is None or value == "":
        return NOTHING
    return codec.scrub(value) if isinstance(value, str) else codec.dumps(value)


def is_formatted(params: Params) -> bool:
    return params["format"] not in ("text", "auto")


def most_bytes(params: Params) -> int:
    """How much of a tool's output is read."""
    from aitools.tools.worker.results import MOST_BYTES

    return max(MOST_BYTES, 2 * int(params["tool_output_limit"]))


def bounded(text: str, shown: int) -> str:
    most = shown + _MARGIN
    return text if len(text) <= most else text[:most] + _CUT


def structured(text: str, params: Params) -> Any:
    """The array or object that `text` spells, or else `text`. Unformatted, it goes as it came, with nothing respelt."""
    value = codec.loads_or_text(text) if is_formatted(params) and text.lstrip()[:1] in ("[", "{") else text
    return value if isinstance(value, list | dict) else text
