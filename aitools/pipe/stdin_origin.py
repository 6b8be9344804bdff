"""Whether a shell made this process's stdin for it, with `|` or `<`, or it was only inherited, as under cron or ssh."""

import os
import stat
from contextlib import suppress

from aitools.config import processes

_WRAPPERS = {"sudo", "doas"}  # they hand their stdin on, but as root, whose descriptors cannot be seen


def is_made_by_shell() -> bool:
    """The maker is the nearest ancestor that has another stdin: subshells, scripts and `timeout` only hand it on."""
    ours = os.fstat(0)
    if stat.S_ISREG(ours.st_mode):
        return True
    if not processes.HAS_PROC:
        return os.isatty(2)
    with suppress(ChildProcessError):  # zsh becomes the last command of a pipeline, whose producer is then its child
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    process = processes.find(os.getppid())
    while process:
        theirs = processes.stream_of(process.pid, 0)
        if process.program not in _WRAPPERS and not (theirs and os.path.samestat(theirs, ours)):
            return process.program in processes.SHELLS
        process = processes.find(process.parent)
    return False
