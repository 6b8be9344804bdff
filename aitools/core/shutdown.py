"""This module ends the runs that a program leaves half read, while they can still write their turn and count.

Python would close them only once it can neither import a module nor start a thread, and the stores are closed.
"""

import atexit
import weakref
from collections.abc import Generator
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_runs: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()


def closed_at_exit(run: Generator[T, None, None]) -> Generator[T, None, None]:
    _runs.add(run)
    return run


def _close_all() -> None:
    for run in list(_runs):
        with suppress(ValueError):  # another thread is reading it
            run.close()


# The last hook runs first. The first `finalize` adds the one that closes the stores, so it must come before ours.
weakref.finalize(_runs, _runs.clear)
atexit.register(_close_all)
