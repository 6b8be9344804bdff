"""What a function returns, and what it did to the chat's state, as JSON data."""

from __future__ import annotations

import enum
import json
import math
from collections import abc
from typing import Any

MOST_BYTES = 4 * 1024**2
"""How much of a tool's output is read, unless `tool_output_limit` asks for more."""


def plain(value: Any, most: int = MOST_BYTES) -> Any:
    """`value` as JSON data. What JSON cannot hold becomes text, and an endless iterator ends after `most` bytes."""
    try:
        return _plain(value, most)
    except RecursionError:
        return repr(value)


def _plain(value: Any, most: int) -> Any:
    if isinstance(value, enum.Enum):
        return _plain(value.value, most)
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, (bytes, bytearray)):
        return value.decode(errors="backslashreplace")
    if isinstance(value, type):
        return str(value)
    if hasattr(value, "model_dump"):
        value = value.model_dump()
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "__dataclass_fields__"):
        import dataclasses

        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "tolist"):
        return _plain(value.tolist(), most)
    elif hasattr(value, "to_dict") and hasattr(value, "columns"):
        return _plain(value.to_dict("records"), most)  # a data frame's text leaves out most of its rows
    if isinstance(value, abc.Mapping):
        return {str(_plain(key, most)): _plain(item, most) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item, most) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted((_plain(item, most) for item in value), key=lambda x: (0, x) if type(x) is int else (1, str(x)))
    if isinstance(value, (abc.Iterator, abc.MappingView, abc.MutableSequence, range)):
        return _drain(value, most)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _drain(source: abc.Iterable[Any] | Any, most: int) -> Any:
    items, size = [], 0
    for item in source:
        items.append(_plain(item, most))
        size += len(json.dumps(items[-1])) + 8  # the extra ends an endless run of tiny items sooner
        if size > most:
            return f"[stopped after {len(items)} items, as there were too many]\n{json.dumps(items)}"
    return items


def state_changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """The keys that a function set and removed, so that all others stay just as they were stored."""
    try:
        changed = {
            key: value
            for key, value in after.items()
            if key not in before or json.dumps(value) != json.dumps(before[key])
        }
        return {"set": json.loads(json.dumps(changed, allow_nan=False)), "unset": [k for k in before if k not in after]}
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"the state must stay JSON, so it was not saved: {error}") from None


def apply_changes(changes: dict[str, Any], state: dict[str, Any]) -> None:
    state.update(changes["set"])
    for key in changes["unset"]:
        del state[key]
