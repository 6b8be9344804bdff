"""Which terminal or job this process belongs to.

Terminal numbers are reused, and /dev/tty looks the same everywhere. The session id with its leader's start time tells
them apart, through pipes, nohup and timeout.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

Kind = Literal["terminal", "job", "other"]

_SCHEDULERS = {"cron", "crond", "anacron", "fcron", "atd", "atrun"}
_SERVICE_MANAGERS = {"systemd", "launchd"}  # everything descends from these, so only a direct child is their job


class Process(NamedTuple):
    name: str
    parent: int
    started: str


def started(session: int) -> str | None:
    """When a session's leader started, or None if it is gone."""
    leader = _process(session)
    return leader.started if leader else None


def kind(session: int) -> Kind:
    with suppress(OSError):
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NOCTTY))
        return "terminal"
    leader = _process(session)
    manager = _process(leader.parent) if leader else None
    if manager and manager.name in _SERVICE_MANAGERS:
        return "job"
    ancestor = _process(os.getppid())
    while ancestor and ancestor.name not in _SCHEDULERS:
        ancestor = _process(ancestor.parent)
    return "job" if ancestor else "other"


def live_sessions() -> set[int]:
    listed = os.listdir("/proc") if sys.platform == "linux" else _ps("-axo", "pid=")
    sessions = set()
    for pid in filter(str.isdigit, listed):
        with suppress(OSError):
            sessions.add(os.getsid(int(pid)))
    return sessions


def _process(pid: int) -> Process | None:
    if pid <= 0:
        return None
    if sys.platform != "linux":
        fields = _ps("-o", "ppid=,lstart=,ucomm=", "-p", str(pid))
        return Process(" ".join(fields[6:]).lower(), int(fields[0]), " ".join(fields[1:6])) if fields else None
    try:
        name, _, rest = Path(f"/proc/{pid}/stat").read_text(errors="replace").partition("(")[2].rpartition(")")
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()  # start times count from the boot
    except OSError:
        return None
    fields = rest.split()
    return Process(name.lower(), int(fields[1]), f"{boot} {fields[19]}")


def _ps(*options: str) -> list[str]:
    import subprocess

    return subprocess.run(["/bin/ps", *options], capture_output=True, text=True, env={"LC_ALL": "C"}).stdout.split()
