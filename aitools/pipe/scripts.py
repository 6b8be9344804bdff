"""Runs the user's formatter and `context_format` scripts.

Each runs in a process of its own, so that nothing it prints, reads or raises touches this command's streams.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify
from aitools.core.params import Params
from aitools.pipe.limits import gather
from aitools.pipe.stdin import chunks as read_chunks
from aitools.pipe.text import decode


def format_records(path: str, values: Sequence[Any], params: Params, notify: Notify) -> str:
    what = f"the formatter {path}"
    if not path.endswith(".py"):
        return _run(what, [path], b"".join(codec.dumpb(value) + b"\n" for value in values), params, notify)
    text = _call(what, path, "format", [values], params, notify)
    if not isinstance(text, str):
        raise UsageError(f"{what} must return text from format(records), not a list")
    return text


def build_messages(path: str, data: str, prompt: str, params: Params, notify: Notify) -> list[str]:
    what = f"the context_format {path}"
    built = _call(what, path, "build", [data, prompt, dict(params)], params, notify)
    messages = [codec.scrub(text) for text in ([built] if isinstance(built, str) else built) if text]
    if not messages:
        raise UsageError(f"{what} returned no text from build(data, prompt, params)")
    return messages


def _call(what: str, path: str, function: str, arguments: list[Any], params: Params, notify: Notify) -> Any:
    # -P keeps the working directory, which may be anybody's, off the module path.
    command = [sys.executable, "-P", "-m", "aitools.pipe.script_host", path, function]
    if not (result := _run(what, command, codec.dumpb(arguments), params, notify)):
        raise UsageError(f"{what} ended with no result")
    return codec.loads(result)


def _run(what: str, command: list[str], stdin: bytes, params: Params, notify: Notify) -> str:
    from tempfile import TemporaryFile

    # Files, unlike pipes, need no threads to feed and drain them while the output is held to its limit.
    with TemporaryFile() as source, TemporaryFile() as errors:
        source.write(stdin)
        source.seek(0)
        try:
            process = subprocess.Popen(command, stdin=source, stdout=subprocess.PIPE, stderr=errors)
        except OSError as error:
            advice = "a formatter is a .py file, or an executable (chmod +x) that starts with #!"
            raise UsageError(f"{what} cannot be run: {error.strerror}; {advice}") from None
        with process:
            assert process.stdout
            try:
                chunks = read_chunks(process.stdout.fileno(), what)
                output = gather(decode(chunks), params["max_input"], f"the output of {what}", "make it print less")
                status = process.wait()
            except UsageError:
                raise UsageError(f"{what} printed binary data, not text") from None
            finally:
                process.kill()
        errors.seek(max(0, errors.seek(0, os.SEEK_END) - 4096))
        said = errors.read().decode(errors="replace").strip()
    if status:
        cause = said.splitlines()[-1][:500] if said else "it gave no reason"
        raise UsageError(
            f"{what} failed" + ("" if command[0] == sys.executable else f" with status {status}") + f": {cause}"
        )
    if said:
        notify(Notice("note", f"{what} printed: {said}"))
    return output
