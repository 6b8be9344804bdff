"""Runs a process to its end, within a time and a size."""

import os
import selectors
import subprocess
import time
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from aitools.core import codec
from aitools.core.values import show_size
from aitools.process.child import Child, Launch, ending
from aitools.process.scope import CallError, Scope, timed_out

_POLL = 0.05  # how soon an exit is noticed when something that it left behind still holds its pipes
_AFTER_REPLY = 2  # seconds for a worker's exit handlers and threads, once it has answered
_STDERR_SHOWN = 4096


class Limits(NamedTuple):
    seconds: float
    output: int  # bytes on stdout and stderr together


class Ran(NamedTuple):
    out: bytes
    err: bytes
    reply: dict[str, Any]  # empty if none was asked for, or the process died first
    status: int | None
    stopped: str | None  # why we ended it, if we did, as in "timed out"
    flooded: bool  # whether that was for its output

    @property
    def failed(self) -> bool:
        return bool(self.status or self.stopped)

    @property
    def problem(self) -> str:
        return f"the tool {self.stopped or ending(self.status)}"

    @property
    def last_words(self) -> str:
        return decode(self.err[-_STDERR_SHOWN:]).strip().rpartition("\n")[2]

    def checked_text(self) -> str:
        """Stdout. If the process failed, raises a CallError that holds all that it printed."""
        if self.failed:
            raise CallError(self.report(self.problem))
        return decode(self.out)

    def report(self, headline: str = "") -> str:
        """What it printed, under `headline`. Stderr comes first, because a long result loses its end."""
        err = ("..." if len(self.err) > _STDERR_SHOWN else "") + decode(self.err[-_STDERR_SHOWN:]).strip()
        out = decode(self.out)
        parts = [headline, err and f"stderr: {err}", f"stdout: {out}" if out and (headline or err) else out]
        return "\n".join(part for part in parts if part)


def decode(raw: bytes | bytearray) -> str:
    return raw.decode("utf-8-sig", "backslashreplace")


def run(launch: Launch, stdin: bytes, limits: Limits, scope: Scope | None = None, *, replies: bool = False) -> Ran:
    """Raises CallError only if the process cannot be started.

    With `replies`, the command gets one more argument: a descriptor to which it writes a JSON object on one line.
    """
    child = Child()
    with ExitStack() as stack:
        stack.enter_context((scope or Scope()).stopping(child.stop))
        channels = []
        if replies:
            reading, writing = os.pipe()
            stack.callback(os.close, reading)
            channels.append(reading)
            try:
                process = child.start(launch._replace(command=[*launch.command, str(writing)]), [writing])
            finally:
                os.close(writing)
        else:
            process = child.start(launch)
        assert process.stdin and process.stdout and process.stderr
        for stream in (process.stdin, process.stdout, process.stderr):
            stack.enter_context(stream)
        stack.callback(child.stop)
        buffers = {number: bytearray() for number in (process.stdout.fileno(), process.stderr.fileno(), *channels)}
        stopped = _pump(process, stdin, buffers, limits)
    out, err, *line = map(bytes, buffers.values())
    reply = codec.loads(line[0]) if line and line[0].endswith(b"\n") else {}
    return Ran(out, err, reply, process.returncode, stopped, len(out) + len(err) > limits.output)


def _pump(
    process: "subprocess.Popen[bytes]", stdin: bytes, buffers: dict[int, bytearray], limits: Limits
) -> str | None:
    assert process.stdin
    out, err, *reply = buffers.values()
    unsent, deadline = memoryview(stdin), time.monotonic() + limits.seconds
    os.set_blocking(process.stdin.fileno(), False)
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdin, selectors.EVENT_WRITE)
        for number in buffers:
            selector.register(number, selectors.EVENT_READ)
        while selector.get_map():
            exited = process.poll() is not None
            ready = selector.select(0 if exited else _POLL)
            if exited and not ready:
                return None
            for key, _ in ready:
                if key.fd not in buffers:
                    try:
                        unsent = unsent[os.write(key.fd, unsent[:65536]) :]
                    except BrokenPipeError:
                        unsent = unsent[:0]
                    if not unsent:
                        selector.unregister(key.fd)
                        process.stdin.close()
                elif chunk := os.read(key.fd, 65536):
                    buffers[key.fd] += chunk
                else:
                    selector.unregister(key.fd)
            if len(out) + len(err) > limits.output:
                return f"was stopped after more than {show_size(limits.output)} of output"
            if reply and reply[0].endswith(b"\n"):
                deadline = min(deadline, time.monotonic() + _AFTER_REPLY)
            if time.monotonic() > deadline:
                return timed_out(limits.seconds)
    with suppress(subprocess.TimeoutExpired):
        process.wait(deadline - time.monotonic())
        return None
    return timed_out(limits.seconds)
