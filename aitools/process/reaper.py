"""The reaper ends a process and all that it started.

The watcher in `child` runs this file as a script if we are killed outright, so it imports only the standard library.
"""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

GRACE_SECONDS = 0.5  # A process gets this long to clean up between SIGTERM and SIGKILL.
_POLL_SECONDS = 0.005


def reap(leader: int, has_ended: Callable[[], bool]) -> None:
    """Send SIGTERM to the session `leader` and its descendants, and SIGKILL to those that are left a moment later."""
    members = _family(leader, set())
    send(leader, signal.SIGTERM, members)
    deadline = time.monotonic() + GRACE_SECONDS
    while not has_ended() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    send(leader, signal.SIGKILL, _family(leader, members))


def send(leader: int, number: int, others: set[int] | frozenset[int] = frozenset()) -> None:
    """Signal the group `leader`, and those of `others` that are outside it."""
    with suppress(OSError):
        os.killpg(leader, number)
    for pid in others:
        with suppress(OSError):
            if os.getpgid(pid) != leader:
                os.kill(pid, number)


def _family(leader: int, known: set[int]) -> set[int]:
    """Return the pids of the session's processes, of those in `known`, and of all their descendants.

    Signalling the process group is not enough, since `timeout` and `setsid` leave it. Without /proc the result is
    empty.
    """
    children: dict[int, list[int]] = {}
    waiting = []
    for name in os.listdir("/proc") if os.path.isdir("/proc/self") else ():
        if name.isdigit():
            with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
                parent, _, session = map(int, file.read().rpartition(b")")[2].split()[1:4])
                children.setdefault(parent, []).append(int(name))
                if session == leader or int(name) in known:
                    waiting.append(int(name))
    found = set()
    while waiting:
        found.add(pid := waiting.pop())
        waiting += children.pop(pid, ())
    return found


if __name__ == "__main__":
    reap(int(sys.argv[1]), lambda: not _family(int(sys.argv[1]), set()))
