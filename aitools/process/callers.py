"""This module asks the system about other processes, to find those on whose behalf this one runs."""

import os
import stat
import sys
import time
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from aitools.core.toolbox import IN_TOOL_VARIABLE

HAS_PROC = sys.platform == "linux"
SHELLS = {"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "ksh93", "mksh", "nu", "pwsh", "tcsh", "yash", "zsh"}
FOREIGN_SECONDS = 30 * 86400  # what another `namespace` left is kept this long, since it may still be in use there
_BOOT_ID_FILE = "/proc/sys/kernel/random/boot_id"
_BOOT_ID_COMMAND = ("/usr/sbin/sysctl", "-n", "kern.bootsessionuuid")
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"

# What these start have nothing to do with each other. Names are cut to 15 characters, as Linux cuts them.
_SCHEDULERS = {
    *("cron", "crond", "anacron", "fcron", "supercronic", "run-parts", "atd", "atrun"),
    *("init", "systemd", "launchd", "supervisord", "runsv", "runsvdir", "s6-supervise", "s6-svscan", "supervise"),
    *("sshd", "sshd-session", "dropbear", "inetd", "xinetd", "tmux", "tmux: server", "screen"),
    *("containerd-shim", "conmon", "tini", "dumb-init", "docker-init"),
    *("gitlab-runner", "runner.listener", "buildkite-agent"),
}
# These only stand between a caller and one command.
_WRAPPERS = {"timeout", "gtimeout", "time", "setsid", "flock", "strace", "sudo", "doas", "uv", "caffeinate"}
# A runner that is not known by name, such as Jenkins's `java`, still tells its jobs apart by these.
_JOB_VARIABLES = ("CI_JOB_ID", "BUILD_TAG", "BUILDKITE_JOB_ID", "SYSTEM_JOBID", "SUPERVISOR_PROCESS_NAME")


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


def find_process(pid: int) -> Process | None:
    """None if it has ended, or cannot be seen."""
    if pid <= 0:  # the parent of what `docker exec` starts
        return None
    return _from_proc(pid) if HAS_PROC else _from_ps(pid)


def is_running(process_id: str) -> bool:
    process = find_process(pid_of(process_id))
    return process is not None and process.id == process_id


def pid_of(process_id: str) -> int:
    return int(process_id.partition("@")[0])


def _session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def live_sessions() -> set[int | None]:
    listed = os.listdir("/proc") if HAS_PROC else _ps("-A", "-o", "pid=")
    return {_session_of(int(pid)) for pid in listed if pid.isdigit()}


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
    if _session_of(pid) is None:  # far cheaper than asking ps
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


class Callers(NamedTuple):
    chain: list[Process]  # this process, and then its callers, the nearest first
    session: int
    is_terminal: bool
    has_lost_leader: bool  # as under nohup, once the terminal is closed
    realm: str  # processes of different realms share nothing
    former_realm: str  # what earlier releases called it where there is no /proc


def find_callers() -> Callers:
    """The ancestors up to the session's leader and, with no terminal, the program that launched that."""
    session = os.getsid(0)
    own = find_process(os.getpid()) or Process(os.getpid(), 0, now(), "", ())
    chain, is_scheduled = [own], False
    while chain[-1].pid != session and (parent := _parent(chain[-1], session)):
        if is_scheduled := _is_scheduler(parent):  # BusyBox's crond gives a job no session of its own
            break
        chain.append(parent)
    leader = chain[-1] if chain[-1].pid == session else find_process(session)
    is_terminal = not is_scheduled and _has_terminal()
    if leader and not is_scheduled and not _is_scheduler(leader):
        chain += [] if leader is chain[-1] else [leader]  # an orphan still belongs to its session
        if not is_terminal and not os.environ.get(IN_TOOL_VARIABLE):
            chain += _launchers(leader)
    job = " ".join(os.environ.get(variable, "") for variable in _JOB_VARIABLES)
    realm, former_realm = f"{namespace()} {job}", f"{os.uname().nodename} {job}"
    chain[1:] = [process for process in chain[1:] if process.name not in _WRAPPERS]
    return Callers(chain, session, is_terminal, not leader and not is_scheduled, realm, former_realm)


def _parent(process: Process, session: int) -> Process | None:
    """Only in the same session. Init adopts orphans, so it counts only as a container's own script or program."""
    if _session_of(process.parent) != session or (process.parent == 1 and session != 1):
        return None
    return find_process(process.parent)


def _launchers(leader: Process) -> list[Process]:
    """The program that started a session, with any wrappers and subshells that it did so through."""
    found: list[Process] = []
    process = find_process(leader.parent)
    while process and process.pid != 1 and not _is_scheduler(process):
        if found and found[-1].name not in _WRAPPERS and not _is_subshell(found[-1], process):
            break
        found.append(process)
        process = find_process(process.parent)
    return found


def _is_subshell(process: Process, parent: Process) -> bool:
    return process.program in SHELLS and process.words == parent.words


def _is_scheduler(process: Process) -> bool:
    name = process.program if process.name == "busybox" else process.name
    return name.lower()[:15] in _SCHEDULERS


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NOCTTY))
    except OSError:
        return False
    return True
