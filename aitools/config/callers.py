"""The processes on whose behalf this one runs: its ancestors, as far as they are one terminal, job or program."""

import os
from typing import NamedTuple

from aitools.config import processes
from aitools.config.processes import Process
from aitools.core.toolbox import IN_TOOL_VARIABLE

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


class Callers(NamedTuple):
    chain: list[Process]  # this process, and then its callers, the nearest first
    session: int
    is_terminal: bool
    has_lost_leader: bool  # as under nohup, once the terminal is closed
    realm: str  # processes of different realms share nothing
    former_realm: str  # what earlier releases called it where there is no /proc


def find() -> Callers:
    """The ancestors up to the session's leader and, with no terminal, the program that launched that."""
    session = os.getsid(0)
    own = processes.find(os.getpid()) or Process(os.getpid(), 0, processes.now(), "", ())
    chain, is_scheduled = [own], False
    while chain[-1].pid != session and (parent := _parent(chain[-1], session)):
        if is_scheduled := _is_scheduler(parent):  # BusyBox's crond gives a job no session of its own
            break
        chain.append(parent)
    leader = chain[-1] if chain[-1].pid == session else processes.find(session)
    is_terminal = not is_scheduled and _has_terminal()
    if leader and not is_scheduled and not _is_scheduler(leader):
        chain += [] if leader is chain[-1] else [leader]  # an orphan still belongs to its session
        if not is_terminal and not os.environ.get(IN_TOOL_VARIABLE):
            chain += _launchers(leader)
    job = " ".join(os.environ.get(variable, "") for variable in _JOB_VARIABLES)
    realm, former_realm = f"{processes.namespace()} {job}", f"{os.uname().nodename} {job}"
    chain[1:] = [process for process in chain[1:] if process.name not in _WRAPPERS]
    return Callers(chain, session, is_terminal, not leader and not is_scheduled, realm, former_realm)


def _parent(process: Process, session: int) -> Process | None:
    """Only in the same session. Init adopts orphans, so it counts only as a container's own script or program."""
    if processes.session_of(process.parent) != session or (process.parent == 1 and session != 1):
        return None
    return processes.find(process.parent)


def _launchers(leader: Process) -> list[Process]:
    """The program that started a session, with any wrappers and subshells that it did so through."""
    found: list[Process] = []
    process = processes.find(leader.parent)
    while process and process.pid != 1 and not _is_scheduler(process):
        if found and found[-1].name not in _WRAPPERS and not _is_subshell(found[-1], process):
            break
        found.append(process)
        process = processes.find(process.parent)
    return found


def _is_subshell(process: Process, parent: Process) -> bool:
    return process.program in processes.SHELLS and process.words == parent.words


def _is_scheduler(process: Process) -> bool:
    name = process.program if process.name == "busybox" else process.name
    return name.lower()[:15] in _SCHEDULERS


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NOCTTY))
    except OSError:
        return False
    return True
