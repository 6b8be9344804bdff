"""What the system says of other processes: from /proc on Linux, and from `ps` elsewhere."""

import os
import stat
import sys
import time
from contextlib import suppress
from functools import cache
from typing import NamedTuple

HAS_PROC = sys.platform == "linux"
SHELLS = {"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "ksh93", "mksh", "nu", "pwsh", "tcsh", "yash", "zsh"}
FOREIGN_SECONDS = 30 * 86400  # what another `namespace` left is kept this long, since it may still be in use there
_BOOT_ID_FILE = "/proc/sys/kernel/random/boot_id"
_BOOT_ID_COMMAND = ("/usr/sbin/sysctl", "-n", "kern.bootsessionuuid")
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"


class Process(NamedTuple):
    pid: int
    parent: int
    started: int  # on the clock of `now`
    name: str  # of a script that was run by its #! line, the script's
    words: tuple[str, ...]  # its command line

    @property
    def id(self) -> str:
        """A pid is used again, but not with the same start."""
        return f"{self.pid}@{self.started}"

    @property
    def program(self) -> str:
        """What runs: the interpreter of a script, or the applet of BusyBox."""
        names = [os.path.basename(word) for word in self.words[:2]] or [self.name]
        return names[-1 if names[0] == "busybox" else 0].removeprefix("-")


def find(pid: int) -> Process | None:
    """None if it has ended, or cannot be seen."""
    if pid <= 0:  # the parent of what `docker exec` starts
        return None
    return _from_proc(pid) if HAS_PROC else _from_ps(pid)


def is_running(process_id: str) -> bool:
    process = find(pid_of(process_id))
    return process is not None and process.id == process_id


def pid_of(process_id: str) -> int:
    return int(process_id.partition("@")[0])


def session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def live_sessions() -> set[int | None]:
    listed = os.listdir("/proc") if HAS_PROC else _ps("-A", "-o", "pid=")
    return {session_of(int(pid)) for pid in listed if pid.isdigit()}


def stream_of(pid: int, descriptor: int) -> os.stat_result | None:
    """None if it cannot be seen."""
    try:
        return os.stat(f"/proc/{pid}/fd/{descriptor}") if HAS_PROC else None
    except OSError:
        return None


def pipe_of(pid: int, descriptor: int) -> int | None:
    """Its inode, if it is a pipe."""
    stream = stream_of(pid, descriptor)
    return stream.st_ino if stream and stat.S_ISFIFO(stream.st_mode) else None


def pipes_after(process: Process, parent: Process) -> list[int]:
    """The pipes that a stage's output goes through, to the end of its pipeline."""
    found: list[int] = []
    if pipe := pipe_of(process.pid, 1):
        stages = {}
        with suppress(OSError):
            children = _read(f"/proc/{parent.pid}/task/{parent.pid}/children") if parent.program in SHELLS else ""
            stages = {pipe_of(child, 0): pipe_of(child, 1) for child in map(int, children.split())}
        while pipe and pipe not in found:
            found.append(pipe)
            pipe = stages.get(pipe)
    return found


def now() -> int:
    """Clock ticks since the boot on Linux, and seconds since 1970 elsewhere."""
    if sys.platform == "linux" and HAS_PROC:
        return int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK"))
    return int(time.time())


@cache
def namespace() -> str:
    """Where process ids mean what they do here: this boot of this machine, and on Linux this container.

    The host's name is only the last resort, since macOS changes it with the network.
    """
    with suppress(OSError):
        return f"{_read(_BOOT_ID_FILE)} {os.readlink('/proc/self/ns/pid')}"
    with suppress(OSError):
        if boot_id := _words_of(*_BOOT_ID_COMMAND):
            return boot_id[0]
    return os.uname().nodename


def _from_proc(pid: int) -> Process | None:
    try:
        name, _, rest = _read(f"/proc/{pid}/stat").partition("(")[2].rpartition(")")
        words = _read(f"/proc/{pid}/cmdline").split("\0")
    except OSError:
        return None
    fields = rest.split()
    if not fields or fields[0] in "ZX":
        return None
    return Process(pid, int(fields[1]), int(fields[19]), name, tuple(filter(None, words)))


def _from_ps(pid: int) -> Process | None:
    if session_of(pid) is None:  # far cheaper than asking ps
        return None
    fields = _ps("-ww", "-o", "state=,ppid=,lstart=,args=", "-p", str(pid))
    if len(fields) < 8 or fields[0].startswith("Z"):
        return None
    import calendar

    _, parent, _, month, day, clock, year, *words = fields
    started = calendar.timegm((int(year), _MONTHS.index(month) // 3 + 1, int(day), *map(int, clock.split(":"))))
    return Process(pid, int(parent), started, os.path.basename(words[0]).removesuffix(":"), tuple(words))


def _read(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read())


def _ps(*options: str) -> list[str]:
    return _words_of("/bin/ps", *options)


def _words_of(*command: str) -> list[str]:
    import subprocess

    ran = subprocess.run(command, capture_output=True, env={"LC_ALL": "C", "TZ": "UTC"})
    return os.fsdecode(ran.stdout).split()
