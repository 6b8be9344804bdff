"""A command's callers are the processes on whose behalf it runs: its shell, script, editor or job.

They are found by walking up the process tree, through /proc on Linux and `ps` elsewhere. The walk covers the command's
session and, if there is no terminal, the program that launched the session. It stops below init and below a scheduler
such as cron or sshd, because the jobs of those have nothing to do with each other.
"""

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
FOREIGN_SECONDS = 30 * 86400  # The files of another `namespace` are kept this long, since it may still use them.
_BOOT_ID_FILE = "/proc/sys/kernel/random/boot_id"
_BOOT_ID_COMMAND = ("/usr/sbin/sysctl", "-n", "kern.bootsessionuuid")
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"
_MAX_NAME_LENGTH = 15  # Linux cuts the name of a process here, so the names below are cut too.

# The children of these programs are unrelated to each other.
_SCHEDULERS = {
    *("cron", "crond", "anacron", "fcron", "supercronic", "run-parts", "atd", "atrun"),
    *("init", "systemd", "launchd", "supervisord", "runsv", "runsvdir", "s6-supervise", "s6-svscan", "supervise"),
    *("sshd", "sshd-session", "dropbear", "inetd", "xinetd", "tmux", "tmux: server", "screen"),
    *("containerd-shim", "conmon", "tini", "dumb-init", "docker-init"),
    *("gitlab-runner", "runner.listener", "buildkite-agent"),
}
# These programs run one command for their own caller, so they are not callers themselves.
_WRAPPERS = {"timeout", "gtimeout", "time", "setsid", "flock", "strace", "sudo", "doas", "uv", "caffeinate"}
# A runner that is not known by name, such as Jenkins's `java`, still tells its jobs apart by these variables.
_JOB_VARIABLES = ("CI_JOB_ID", "BUILD_TAG", "BUILDKITE_JOB_ID", "SYSTEM_JOBID", "SUPERVISOR_PROCESS_NAME")


class Process(NamedTuple):
    pid: int
    parent: int
    started: int  # on the clock of `now`
    name: str  # the executable's name, or the script's if it was run by its #! line
    words: tuple[str, ...]  # its command line

    @property
    def id(self) -> str:
        """Return an id that includes the start time, so that it stays unique when the pid is reused."""
        return f"{self.pid}@{self.started}"

    @property
    def program(self) -> str:
        """Return the name of the running program, which is the interpreter for a script and the applet for BusyBox."""
        names = [os.path.basename(word) for word in self.words[:2]] or [self.name]
        return names[-1 if names[0] == "busybox" else 0].removeprefix("-")


def find_process(pid: int) -> Process | None:
    """Return the process with this pid, or None if it has ended or cannot be seen."""
    if pid <= 0:  # A process that `docker exec` starts has the parent 0.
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
    """Return the ids of the sessions that have at least one process."""
    listed = os.listdir("/proc") if HAS_PROC else _ps("-A", "-o", "pid=")
    return {_session_of(int(pid)) for pid in listed if pid.isdigit()}


def stream_of(pid: int, descriptor: int) -> os.stat_result | None:
    """Return the status of a process's open file, or None if it cannot be seen."""
    try:
        return os.stat(f"/proc/{pid}/fd/{descriptor}") if HAS_PROC else None
    except OSError:
        return None


def pipe_of(pid: int, descriptor: int) -> int | None:
    """Return the inode of a process's open file if that is a pipe, or else None."""
    stream = stream_of(pid, descriptor)
    return stream.st_ino if stream and stat.S_ISFIFO(stream.st_mode) else None


def pipes_after(process: Process, parent: Process) -> list[int]:
    """Return the inodes of the pipes that a process's output goes through, to the end of its pipeline."""
    found: list[int] = []
    if pipe := pipe_of(process.pid, 1):
        stages = {}  # This maps each sibling's input pipe to its output pipe.
        with suppress(OSError):
            children = _read(f"/proc/{parent.pid}/task/{parent.pid}/children") if parent.program in SHELLS else ""
            stages = {pipe_of(child, 0): pipe_of(child, 1) for child in map(int, children.split())}
        while pipe and pipe not in found:
            found.append(pipe)
            pipe = stages.get(pipe)
    return found


def now() -> int:
    """Return the time on the clock of `Process.started`: ticks since boot on Linux, or else seconds since 1970."""
    if sys.platform == "linux" and HAS_PROC:
        return int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK"))
    return int(time.time())


@cache
def namespace() -> str:
    """Name the scope in which process ids are unique: this boot of this machine, and on Linux this container.

    The host's name is only the last resort, since macOS changes it with the network.
    """
    with suppress(OSError):
        return f"{_read(_BOOT_ID_FILE)} {os.readlink('/proc/self/ns/pid')}"
    with suppress(OSError):
        if boot_id := _output_words(*_BOOT_ID_COMMAND):
            return boot_id[0]
    return os.uname().nodename


def _from_proc(pid: int) -> Process | None:
    try:
        name, _, rest = _read(f"/proc/{pid}/stat").partition("(")[2].rpartition(")")
        words = _read(f"/proc/{pid}/cmdline").split("\0")
    except OSError:
        return None
    fields = rest.split()
    if not fields:
        return None
    state, parent, started = fields[0], fields[1], fields[19]  # proc(5) numbers these fields 3, 4 and 22.
    if state in "ZX":  # A zombie or dead process has ended.
        return None
    return Process(pid, int(parent), int(started), name, tuple(filter(None, words)))


def _from_ps(pid: int) -> Process | None:
    if _session_of(pid) is None:  # This finds an ended process far more cheaply than ps does.
        return None
    # The output looks like "S 812 Mon Jan 4 18:43:13 2027 bash ./script".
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
    return _output_words("/bin/ps", *options)


def _output_words(*command: str) -> list[str]:
    import subprocess

    ran = subprocess.run(command, capture_output=True, env={"LC_ALL": "C", "TZ": "UTC"})
    return os.fsdecode(ran.stdout).split()


class Callers(NamedTuple):
    chain: list[Process]  # this process, and then its callers, the nearest first
    session: int
    is_terminal: bool
    has_lost_leader: bool  # true if the session's leader has ended, as under nohup once the terminal is closed
    realm: str  # the namespace and the CI job; processes of different realms share no position
    former_realm: str  # the realm under which earlier releases stored positions on a system without /proc


def find_callers() -> Callers:
    """Find this process's ancestors up to the session's leader and, with no terminal, the program that launched it."""
    session = os.getsid(0)
    own = find_process(os.getpid()) or Process(os.getpid(), 0, now(), "", ())
    chain, met_scheduler = _ancestry(own, session)
    is_terminal = has_lost_leader = False
    if not met_scheduler:
        leader = chain[-1] if chain[-1].pid == session else find_process(session)
        is_terminal, has_lost_leader = _has_terminal(), leader is None
        if leader and not _is_scheduler(leader):
            if leader is not chain[-1]:  # An orphan still belongs to its session.
                chain.append(leader)
            if not is_terminal and not os.environ.get(IN_TOOL_VARIABLE):
                chain += _launchers(leader)
    chain[1:] = [process for process in chain[1:] if process.name not in _WRAPPERS]
    job = " ".join(os.environ.get(variable, "") for variable in _JOB_VARIABLES)
    return Callers(chain, session, is_terminal, has_lost_leader, f"{namespace()} {job}", f"{os.uname().nodename} {job}")


def _ancestry(process: Process, session: int) -> tuple[list[Process], bool]:
    """Return the process followed by its ancestors in the session, and whether a scheduler cut that list short."""
    chain = [process]
    while chain[-1].pid != session and (parent := _parent(chain[-1], session)):
        if _is_scheduler(parent):  # BusyBox's crond gives a job no session of its own.
            return chain, True
        chain.append(parent)
    return chain, False


def _parent(process: Process, session: int) -> Process | None:
    """Return the parent if it is in the same session.

    Process 1 adopts orphans, so it counts only if it leads the session, as a container's own script or program does.
    """
    if _session_of(process.parent) != session or (process.parent == 1 and session != 1):
        return None
    return find_process(process.parent)


def _launchers(leader: Process) -> list[Process]:
    """Return the program that started a session, preceded by any wrappers and subshells in between."""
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
    return name.lower()[:_MAX_NAME_LENGTH] in _SCHEDULERS


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NOCTTY))
    except OSError:
        return False
    return True
