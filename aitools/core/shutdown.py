"""Generators that a program leaves half read are closed at exit, while they can still save their turn and usage.

Python itself would close them later, when it can neither import a module nor start a thread, and the stores are closed.
"""

import atexit
import weakref
from collections.abc import Generator
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_runs: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()


def closed_at_exit(run: Generator[T, None, None]) -> Generator[T, None, None]:
    """Register a generator to be closed at exit, and return it."""
    _runs.add(run)
    return run


def _close_all() -> None:
    for run in list(_runs):
        with suppress(ValueError):  # A generator cannot be closed while another thread is running it.
            run.close()


# Exit hooks run in reverse order. The first use of `finalize` registers the hook that closes the stores, so we force
# that before we register ours.
weakref.finalize(_runs, _runs.clear)
atexit.register(_close_all)
