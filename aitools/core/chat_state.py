"""A chat's state is a JSON object, which is read and changed by key and filled into templates.

The key `a.b` means the key `b` inside `a`, unless there is a key spelt `a.b`.
"""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from aitools.core import codec
from aitools.core.errors import UsageError, unknown
from aitools.core.toolbox import EditState

_CODEC_DEPTH = 254  # The JSON codec writes no deeper nesting than this.
MAX_DEPTH = 200  # This leaves room for the levels of a chat's document or a request around the value.
_LEFT_BRACE, _RIGHT_BRACE = "\ufdd0", "\ufdd1"  # Unicode reserves these noncharacters for a program's internal use.


def get_key(state: dict[str, Any], key: str) -> Any:
    holder, last = _locate(state, key)
    if last not in holder:
        above = key.removesuffix(last)
        raise unknown("state key", key, (above + name for name in holder), f"set it with 'ai-state set {key} VALUE'")
    return holder[last]


def set_key(state: dict[str, Any], key: str, value: Any) -> None:
    holder, last = _locate(state, key)
    *parents, last = [last] if last in holder else last.split(".")
    for parent in parents:
        holder = holder.setdefault(parent, {})
        if not isinstance(holder, dict):
            raise UsageError(f"cannot set {key!r}: {parent!r} holds a value that is no object; unset that first")
    holder[last] = value


def unset_key(state: dict[str, Any], key: str) -> None:
    holder, last = _locate(state, key)
    holder.pop(last, None)


def typed(text: str) -> Any:
    """Parse a value that the user typed as JSON, or else keep it as text.

    A number that would be written back differently, such as the version 1.10, stays text.
    """
    value = codec.loads_or_text(text)
    return text if isinstance(value, int | float) and codec.dumps(value) != text.strip() else value


def as_text(value: Any) -> str:
    """Return text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else codec.dumps(value)


def fill(template: str, state: Mapping[str, Any]) -> str:
    """Fill in each `{state.KEY}`. Other braces stay as they are."""
    if "{state." not in template:
        return restore_braces(template)
    pieces = re.split(r"\{state\.([^{}]+)\}", template)
    pieces = [restore_braces(piece) for piece in pieces]
    pieces[1::2] = [as_text(get_key(dict(state), key)) for key in pieces[1::2]]
    return "".join(pieces)


def hide_braces(text: str) -> str:
    """Replace the braces in text, so that inside a template it can neither open nor close a placeholder."""
    return text.replace("{", _LEFT_BRACE).replace("}", _RIGHT_BRACE)


def restore_braces(text: str) -> str:
    """Undo `hide_braces` in the text between a template's placeholders."""
    return text.replace(_LEFT_BRACE, "{").replace(_RIGHT_BRACE, "}")


def read_object(document: str | bytes, what: str) -> dict[str, Any]:
    """Parse a JSON object that a user gave as `what`."""
    try:
        value = codec.loads(document, strict=True)
    except ValueError as error:
        raise UsageError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise UsageError(f'{what} must be a JSON object, such as {{"key": "value"}}')
    return check_storable(value, what)


def check_storable(value: dict[str, Any], what: str) -> dict[str, Any]:
    """Return `value`, or raise UsageError if it could not be written later inside a chat's document or a request."""
    wrapped: Any = value
    for _ in range(_CODEC_DEPTH - MAX_DEPTH):
        wrapped = [wrapped]
    try:
        codec.dumpb(wrapped)
    except (TypeError, RecursionError):
        raise UsageError(f"{what} must be plain JSON, at most {MAX_DEPTH} levels deep") from None
    return value


def scratch_editor(state: dict[str, Any]) -> EditState:
    """Return an editor for a state that lives only in memory.

    As with a chat's state, edits take turns, and an edit is discarded if its block raises.
    """
    lock = threading.Lock()

    @contextmanager
    def edit() -> Iterator[dict[str, Any]]:
        nonlocal state
        with lock:
            draft = codec.loads(codec.dumpb(state))
            yield draft
            state = check_storable(draft, "the state")

    return edit


def _locate(state: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    """Return the innermost object that exists on the way to `key`, and the rest of the key."""
    while key not in state:
        first, dot, rest = key.partition(".")
        if not dot or not isinstance(state.get(first), dict):
            break
        state, key = state[first], rest
    return state, key
