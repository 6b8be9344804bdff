"""A user's formatter or `context_format` script runs in a process of its own, with limits on time and output."""

import sys
from collections.abc import Sequence
from typing import Any

from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify
from aitools.core.params import Params
from aitools.core.text import too_big
from aitools.input.decode import decode
from aitools.process.child import Launch, Limits, Ran, run
from aitools.process.scope import CallError

_MAX_CAUSE_LENGTH = 500
_MAX_NOTE_BYTES = 4096


def format_records(path: str, values: Sequence[Any], params: Params, notify: Notify) -> str:
    """Return the text that a formatter makes of records. A .py file gets a call, and a program gets JSON Lines."""
    what = f"the formatter {path}"
    if path.endswith(".py"):
        text = _call(what, path, "format", [values], params, notify)
        if not isinstance(text, str):
            raise UsageError(f"{what} must return text from format(records), not a list")
        return text
    ran = _run(what, [path], b"".join(codec.dumpb(value) + b"\n" for value in values), params)
    if ran.failed:
        raise _failure(what, ran)
    _show(what, ran.err, notify)
    try:
        return "".join(decode([ran.out]))
    except UsageError:
        raise UsageError(f"{what} printed binary data, not text") from None


def build_messages(path: str, data: str, prompt: str, params: Params, notify: Notify) -> list[str]:
    """Return the messages that a `context_format` script builds from the data and the prompt."""
    what = f"the context_format {path}"
    built = _call(what, path, "build", [data, prompt, dict(params)], params, notify)
    messages = [codec.scrub(text) for text in ([built] if isinstance(built, str) else built) if text]
    if not messages:
        raise UsageError(f"{what} returned no text from build(data, prompt, params)")
    return messages


def _call(what: str, path: str, function: str, arguments: list[Any], params: Params, notify: Notify) -> Any:
    """Call a function of a .py script in `script_host`, and return its result. `what` names the script in errors."""
    request = {"path": path, "function": function, "arguments": arguments, "max_size": _MAX_CAUSE_LENGTH}
    # -P keeps the working directory, which may be anybody's, off the module path.
    command = [sys.executable, "-Pu", "-m", "aitools.input.script_host"]
    ran = _run(what, command, codec.dumpb(request), params, replies=True)
    if "value" not in ran.reply:
        raise _failure(what, ran)
    if len(codec.dumpb(ran.reply["value"])) > params["max_input"]:
        raise too_big(f"the result of {what}", params["max_input"], "make it return less")
    _show(what, ran.out + ran.err, notify)
    return ran.reply["value"]


def _run(what: str, command: list[str], stdin: bytes, params: Params, *, replies: bool = False) -> Ran:
    """Run a script within `tool_timeout` and `max_input`."""
    limits = Limits(params["tool_timeout"], params["max_input"])
    try:
        ran = run(Launch(command), stdin, limits, replies=replies)
    except CallError as error:
        raise UsageError(
            f"{error}; a formatter is a .py file, or an executable (chmod +x) that starts with #!"
        ) from None
    if ran.flooded:
        raise too_big(f"the output of {what}", limits.output, "make it print less")
    return ran


def _failure(what: str, ran: Ran) -> UsageError:
    """Return the error that says why a script failed."""
    if ran.stopped:
        return UsageError(f"{what} failed: {ran.stopped}; give it longer with '-p tool_timeout=SECONDS'")
    cause = " ".join(ran.reply.get("error", ran.last_words).split())[:_MAX_CAUSE_LENGTH]
    status = f" with status {ran.status}" if ran.status else ""
    return UsageError(f"{what} failed{status}: {cause or 'it gave no result and no reason'}")


def _show(what: str, printed: bytes, notify: Notify) -> None:
    """Pass on the end of what a script printed, as a note."""
    if said := printed[-_MAX_NOTE_BYTES:].decode(errors="replace").strip():
        notify(Notice("note", f"{what} printed: {said}"))
