"""User code runs in a child process, without our secrets, within limits, and in a sandbox if asked."""

import errno
import os
import selectors
import shutil
import signal
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from aitools.config import files, providers
from aitools.core import codec
from aitools.core.toolbox import IN_TOOL_VARIABLE, UNSAVED_VARIABLE
from aitools.core.values import show_size
from aitools.process import reaper
from aitools.process.scope import CallError, Scope, timed_out

# Each architecture has its audit number in the kernel, and its number for the system call `socket`.
_MACHINES = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198), "riscv64": (0xC00000F3, 198)}
_IO_URING_SETUP = 425
_X32_CALLS = 0x40000000

# The watcher is a shell that reads the child's pid from us. If the pipe then closes without a second line, we have been
# killed, and the watcher runs the reaper on the child.
_WATCHER = 'read pid || exit; read done || exec "$0" -IS "$1" "$pid"'
# We limit the data segment and not the address space, because threads reserve gigabytes that they never use. The data
# limit does count each thread's stack, so stacks are reset to the usual 8 MiB. A system may refuse either limit, as
# macOS does the first, so the shell's complaint is kept out of the child's stderr.
_WITH_MEMORY_LIMIT = '{ ulimit -d "$0"; ulimit -S -s 8192; } 2>/dev/null; exec "$@"'

_POLL_SECONDS = 0.05  # An exit is noticed this soon, even if a process that the child left behind holds its pipes.
_EXIT_SECONDS = 2  # A worker that has replied gets this long for its exit handlers and threads.
_STDERR_SHOWN_BYTES = 4096  # Only the end of stderr is shown, since that is where the cause of a failure is.
PIPE_CHUNK_BYTES = 65536  # This is the capacity of a pipe on Linux.
_NOT_PRIVATE_BITS = 0o177  # We write our files with the mode 600, so a file with any of these bits is not ours.


@contextmanager
def _sandbox_wrapper() -> Iterator[tuple[list[str], list[int]]]:
    """Yield the bubblewrap command that goes before the child's, and the descriptors that it must inherit."""
    bwrap, machine = shutil.which("bwrap"), os.uname().machine
    if not bwrap:
        raise CallError("the sandbox needs bubblewrap (bwrap, on Linux), which is not installed")
    if machine not in _MACHINES:
        raise CallError(f"the sandbox does not know this kind of machine ({machine})")
    reading, writing = os.pipe()
    try:
        with open(writing, "wb") as file:
            file.write(_seccomp_filter(*_MACHINES[machine]))
        words = [bwrap, "--unshare-all", "--cap-drop", "ALL", "--seccomp", str(reading), "--ro-bind", "/", "/"]
        words += ["--dev", "/dev", "--proc", "/proc", "--setenv", "TMPDIR", "/dev/shm"]
        for path in _private_files():
            words += ["--ro-bind", "/dev/null", path]
        yield [*words, "--"], [reading]
    finally:
        os.close(reading)


def _private_files() -> list[str]:
    """Return the paths of our keys and settings, to hide them. The user's own files in that folder stay readable."""
    found = files.config_dir().glob("*")
    kept = (path for path in found if path.is_file() and not path.stat().st_mode & _NOT_PRIVATE_BITS)
    # Drafts and SQLite's side files come and go, and bubblewrap fails on a path that has gone.
    lasting = (
        path for path in kept if not path.name.startswith(".") and not path.name.endswith(("-wal", "-shm", ".py"))
    )
    return [str(path.resolve()) for path in lasting]


def _seccomp_filter(architecture: int, socket_call: int) -> bytes:
    """Build a seccomp program that allows only Internet sockets, which the empty network namespace confines.

    A read-only mount does not stop a connection to a Unix socket, and Docker's or tmux's would undo the sandbox.
    """
    import socket

    load, if_equal, if_at_least, give = 0x20, 0x15, 0x35, 0x06
    allow, refuse = 0x7FFF0000, 0x00050000 | errno.EACCES
    program = [  # operation, lines to skip if true, lines to skip if false, operand
        (load, 0, 0, 4),  # the architecture
        (if_equal, 0, 8, architecture),
        (load, 0, 0, 0),  # the call's number
        (if_at_least, 6, 0, _X32_CALLS),
        (if_equal, 5, 0, _IO_URING_SETUP),  # io_uring could open a socket without that call.
        (if_equal, 0, 3, socket_call),
        (load, 0, 0, 16),  # its first argument
        (if_equal, 1, 0, socket.AF_INET),
        (if_equal, 0, 1, socket.AF_INET6),
        (give, 0, 0, allow),
        (give, 0, 0, refuse),
    ]
    return b"".join(struct.pack("=HBBI", *line) for line in program)


class Launch(NamedTuple):
    """A Launch says what to run, and with which environment and restrictions."""

    command: Sequence[str]
    sandbox: bool = False
    keep: Sequence[str] = ()  # secret variables that the user gave to this code
    variables: Mapping[str, str] = {}
    folder: str | None = None
    memory: int | None = None  # the limit in bytes, which Linux enforces and macOS does not


def _environment(launch: Launch) -> dict[str, str]:
    """Return the child's environment, which is ours without the secrets, the store and the thread."""
    withheld = {*providers.secret_variables(), "AITOOLS_STORE", "AITOOLS_THREAD"}.difference(launch.keep)
    variables = {name: value for name, value in os.environ.items() if name not in withheld}
    if "AITOOLS_STORE" in withheld and os.environ.get("AITOOLS_STORE"):
        variables[UNSAVED_VARIABLE] = "1"  # Otherwise its sends would be saved in a store that the user did not choose.
    return {**variables, IN_TOOL_VARIABLE: "1", **launch.variables}


class Child:
    """A Child is a process whose three streams are pipes, and which does not outlive us.

    It has no controlling terminal, so it cannot read the keyboard or answer a question.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running = False
        self._stopped = False

    def start(self, launch: Launch, inherit: Sequence[int] = ()) -> subprocess.Popen[bytes]:
        """Start the process, passing it the descriptors in `inherit`, or raise CallError."""
        with self._lock, ExitStack() as stack:
            if self._stopped:
                raise CallError("the call was cancelled")
            command = list(launch.command)
            if launch.memory:
                command = ["/bin/sh", "-c", _WITH_MEMORY_LIMIT, str(launch.memory // 1024), *command]
            if launch.sandbox:
                prefix, descriptors = stack.enter_context(_sandbox_wrapper())
                command, inherit = prefix + command, [*inherit, *descriptors]
            variables = _environment(launch)
            watcher = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHER, sys.executable, reaper.__file__],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=variables,
                start_new_session=True,
            )
            try:
                self.process = subprocess.Popen(
                    command,
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=variables,
                    cwd=launch.folder,
                    pass_fds=inherit,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                watcher.communicate()
                raise CallError(f"cannot run {command[0]}: {getattr(error, 'strerror', error)}") from None
            assert watcher.stdin
            watcher.stdin.write(b"%d\n" % self.process.pid)
            self._watcher, self._running = watcher, True
            return self.process

    def stop(self) -> None:
        """End the process and all that it started. Any thread may call this.

        If the process has already exited, whatever it moved out of its process group is left running.
        """
        with self._lock:
            self._stopped = True
            if not self._running:
                return
            if self.process.poll() is None:
                reaper.reap(self.process.pid, lambda: self.process.poll() is not None)
            else:
                reaper.send(self.process.pid, signal.SIGKILL)
            # A process that became root, or is stuck in the kernel, will not die.
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(reaper.GRACE_SECONDS)
            self._watcher.communicate(b"\n")
            self._running = False


def ending(status: int | None) -> str:
    """Describe how a process ended, as in "exited with status 1"."""
    if status is not None and status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


class Limits(NamedTuple):
    seconds: float
    output: int  # bytes on stdout and stderr together


class Ran(NamedTuple):
    """Ran holds the output of a finished process, and says how it ended."""

    out: bytes
    err: bytes
    reply: dict[str, Any]  # empty if none was asked for, or the process died first
    status: int | None
    stopped: str | None  # why we ended it, if we did, as in "timed out"
    flooded: bool  # true if it printed more than the limit

    @property
    def failed(self) -> bool:
        return bool(self.status or self.stopped)

    @property
    def problem(self) -> str:
        return f"the tool {self.stopped or ending(self.status)}"

    @property
    def last_words(self) -> str:
        """Return the last line of stderr."""
        return decode(self.err[-_STDERR_SHOWN_BYTES:]).strip().rpartition("\n")[2]

    def checked_text(self) -> str:
        """Return stdout. If the process failed, raise a CallError that holds all that it printed."""
        if self.failed:
            raise CallError(self.report(self.problem))
        return decode(self.out)

    def report(self, headline: str = "") -> str:
        """Return what the process printed, under `headline`. Stderr comes first, since a long result loses its end."""
        lines = [headline] if headline else []
        err = decode(self.err[-_STDERR_SHOWN_BYTES:]).strip()
        if len(self.err) > _STDERR_SHOWN_BYTES:
            err = "..." + err
        if err:
            lines.append(f"stderr: {err}")
        if out := decode(self.out):
            lines.append(f"stdout: {out}" if lines else out)
        return "\n".join(lines)


def decode(raw: bytes | bytearray) -> str:
    return raw.decode("utf-8-sig", "backslashreplace")


def run(launch: Launch, stdin: bytes, limits: Limits, scope: Scope | None = None, *, replies: bool = False) -> Ran:
    """Run a command to its end, within `limits`. Raise CallError only if it cannot be started.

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
        stopped = _communicate(process, stdin, buffers, limits)
    out, err, *line = map(bytes, buffers.values())
    reply = codec.loads(line[0]) if line and line[0].endswith(b"\n") else {}
    return Ran(out, err, reply, process.returncode, stopped, len(out) + len(err) > limits.output)


def _communicate(
    process: subprocess.Popen[bytes], stdin: bytes, buffers: dict[int, bytearray], limits: Limits
) -> str | None:
    """Feed the process and fill `buffers` until it exits. If it passes a limit first, return the reason to stop it.

    `buffers` is indexed by descriptor, and holds stdout, stderr and perhaps the reply, in that order.
    """
    assert process.stdin
    out, err, *reply = buffers.values()
    unsent, deadline = memoryview(stdin), time.monotonic() + limits.seconds
    os.set_blocking(process.stdin.fileno(), False)
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdin, selectors.EVENT_WRITE)
        for descriptor in buffers:
            selector.register(descriptor, selectors.EVENT_READ)
        while selector.get_map():
            exited = process.poll() is not None
            ready = selector.select(0 if exited else _POLL_SECONDS)
            if exited and not ready:
                return None
            for key, _ in ready:
                if key.fd not in buffers:
                    if not (unsent := _write_some(key.fd, unsent)):
                        selector.unregister(key.fd)
                        process.stdin.close()
                elif chunk := os.read(key.fd, PIPE_CHUNK_BYTES):
                    buffers[key.fd] += chunk
                else:
                    selector.unregister(key.fd)
            if len(out) + len(err) > limits.output:
                return f"was stopped after more than {show_size(limits.output)} of output"
            if reply and reply[0].endswith(b"\n"):
                deadline = min(deadline, time.monotonic() + _EXIT_SECONDS)
            if time.monotonic() > deadline:
                return timed_out(limits.seconds)
    with suppress(subprocess.TimeoutExpired):
        process.wait(deadline - time.monotonic())
        return None
    return timed_out(limits.seconds)


def _write_some(descriptor: int, unsent: memoryview) -> memoryview:
    """Write what the pipe will take and return the rest, which is empty if the reader has closed the pipe."""
    try:
        return unsent[os.write(descriptor, unsent[:PIPE_CHUNK_BYTES]) :]
    except BrokenPipeError:
        return unsent[:0]
