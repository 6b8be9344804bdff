"""A process for user code: in a session of its own, without our secrets, and never outliving us."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from aitools.config import credentials
from aitools.core.toolbox import IN_TOOL_VARIABLE, UNSAVED_VARIABLE
from aitools.process import reaper
from aitools.process.scope import CallError

# The first line is the child's pid. If the pipe then closes with no second line, we died, and the child must go too.
_WATCHER = 'read pid || exit; read done || exec "$0" -IS "$1" "$pid"'
# Unlike address space, data leaves out what is only reserved, of which threads take gigabytes. It does count each
# thread's stack, so those get the usual 8 MiB however large the user's are. A system may refuse either limit, as macOS
# does the first, and the shell's complaint must not be taken for the child's.
_WITH_MEMORY_LIMIT = '{ ulimit -d "$0"; ulimit -S -s 8192; } 2>/dev/null; exec "$@"'


class Launch(NamedTuple):
    command: Sequence[str]
    sandbox: bool = False
    keep: Sequence[str] = ()  # secret variables that the user gave to this code
    variables: Mapping[str, str] = {}
    folder: str | None = None
    memory: int | None = None  # bytes past which its allocations fail; Linux enforces this, and macOS does not


def _environment(launch: Launch) -> dict[str, str]:
    withheld = {*credentials.secret_variables(), "AITOOLS_STORE", "AITOOLS_THREAD"}.difference(launch.keep)
    variables = {name: value for name, value in os.environ.items() if name not in withheld}
    if "AITOOLS_STORE" in withheld and os.environ.get("AITOOLS_STORE"):
        variables[UNSAVED_VARIABLE] = "1"  # else it would save in a store that the user did not choose
    return {**variables, IN_TOOL_VARIABLE: "1", **launch.variables}


class Child:
    """Its three streams are pipes. With no controlling terminal, it cannot read the keyboard or answer a question."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running = False
        self._stopped = False

    def start(self, launch: Launch, inherit: Sequence[int] = ()) -> "subprocess.Popen[bytes]":
        with self._lock, ExitStack() as stack:
            if self._stopped:
                raise CallError("the call was cancelled")
            command = list(launch.command)
            if launch.memory:
                command = ["/bin/sh", "-c", _WITH_MEMORY_LIMIT, str(launch.memory // 1024), *command]
            if launch.sandbox:
                from aitools.process import sandbox

                prefix, descriptors = stack.enter_context(sandbox.wrapper())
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
        """End it, from any thread. One that ended by itself keeps only what it detached on purpose."""
        with self._lock:
            self._stopped = True
            if not self._running:
                return
            if self.process.poll() is None:
                reaper.reap(self.process.pid, lambda: self.process.poll() is not None)
            else:
                reaper.send(self.process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # one that became root, or is stuck in the kernel, will not die
                self.process.wait(reaper.GRACE)
            self._watcher.communicate(b"\n")
            self._running = False


def ending(status: int | None) -> str:
    """How a process ended, in words."""
    if status is not None and status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"
