"""Whether a shell made this process's stdin for it, with `|` or `<`, or it was only inherited, as under cron or ssh."""

import os
import stat
from contextlib import suppress
from pathlib import Path

_SHELLS = {"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "ksh93", "mksh", "nu", "pwsh", "tcsh", "yash", "zsh"}
_WRAPPERS = {"sudo", "doas"}  # they hand their stdin on, but as root, whose descriptors cannot be seen


def is_made_by_shell() -> bool:
    """The maker is the nearest ancestor that has another stdin: subshells, scripts and `timeout` only hand it on."""
    ours = os.fstat(0)
    if stat.S_ISREG(ours.st_mode):
        return True
    if not os.path.isdir("/proc/self/fd"):
        return os.isatty(2)
    with suppress(ChildProcessError):  # zsh becomes the last command of a pipeline, whose producer is then its child
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    pid = os.getppid()
    with suppress(OSError):
        while pid:
            program = _program(pid)
            if program not in _WRAPPERS and not _has_stdin(pid, ours):
                return program in _SHELLS
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return False


def _program(pid: int) -> str:
    """From the command line, since the process of a script bears the script's name."""
    words = [os.path.basename(word) for word in os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")]
    return words[words[0] == "busybox"].removeprefix("-")


def _has_stdin(pid: int, ours: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.stat(f"/proc/{pid}/fd/0"), ours)
    except OSError:
        return False
