"""This module tells whether stdin brings data, and waits for it."""

import os
import select
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain

from aitools.core.errors import LimitError
from aitools.core.events import Notice, Notify
from aitools.core.values import show_size
from aitools.process import callers
from aitools.sources.source import descriptor_chunks

HINT_SECONDS = 3  # After a silence this long, the user is told that the command is waiting for input.
_MAX_BLANK_CHUNKS = 64  # More white space than this counts as data, since it may be endless.

_WRAPPERS = {"sudo", "doas"}  # These hand their stdin on, but run as root, whose descriptors cannot be seen.


def is_piped() -> bool:
    """Tell whether stdin is a pipe, a socket or a file, rather than a terminal, /dev/null or closed."""
    try:
        status = os.fstat(0)
    except OSError:
        return False
    return not (stat.S_ISCHR(status.st_mode) and (os.isatty(0) or status.st_rdev == os.stat(os.devnull).st_rdev))


def wait_for_data(notify: Notify, meanwhile: Callable[[], None]) -> Iterator[bytes] | None:
    """Return all the chunks of stdin, or None if it holds only white space. Call `meanwhile` if there is a wait."""
    if not is_ready(0):
        meanwhile()
        if not is_ready(HINT_SECONDS):
            notify(Notice("warning", "waiting for data on stdin; if none is coming, use -n"))
    rest, seen = descriptor_chunks(), []
    for chunk in rest:
        seen.append(chunk)
        if not chunk.isspace() or len(seen) > _MAX_BLANK_CHUNKS:
            return chain(seen, rest)
    return None


def read_whole(source: Iterable[bytes], limit: int, name: str) -> bytes:
    """Join the chunks, or raise a LimitError as soon as they exceed `limit` bytes."""
    content = bytearray()
    for chunk in source:
        content += chunk
        if len(content) > limit:
            raise LimitError(f"{name} is over max_input ({show_size(limit)}); send less, or raise it with -p")
    return bytes(content)


def is_ready(seconds: float, descriptor: int = 0) -> bool:
    """Tell whether the descriptor has data, or has ended, within `seconds`."""
    return bool(select.select([descriptor], [], [], seconds)[0])


def is_made_by_shell() -> bool:
    """Tell whether a shell set up stdin with a pipe or a redirection, rather than a program that left it open.

    Whoever set it up is the nearest ancestor that has a different stdin, because subshells, scripts and `timeout` only
    hand theirs on.
    """
    ours = os.fstat(0)
    if stat.S_ISREG(ours.st_mode):
        return True
    if not callers.HAS_PROC:
        return os.isatty(2)
    with suppress(ChildProcessError):  # zsh execs the last command of a pipeline, so the producer is our child.
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    process = callers.find_process(os.getppid())
    while process:
        theirs = callers.stream_of(process.pid, 0)
        if process.program not in _WRAPPERS and not (theirs and os.path.samestat(theirs, ours)):
            return process.program in callers.SHELLS
        process = callers.find_process(process.parent)
    return False
