"""A call of user code fails with a CallError, and is cancelled through a Scope.

These are apart from `child`, so that using them does not import `subprocess`.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class CallError(Exception):
    """A call of user code went wrong. For a tool, the message goes to the model."""


def timed_out(seconds: float) -> str:
    return f"timed out after {seconds:g} s and was stopped"


class Scope:
    """A Scope tracks the calls that are under way, so that another thread can cancel them all."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stoppers: list[Callable[[], None]] = []
        self._stopped = False

    def check(self) -> None:
        """Raise CallError if the scope has been stopped."""
        if self._stopped:
            raise CallError("the call was cancelled")

    @contextmanager
    def stopping(self, stop: Callable[[], None]) -> Iterator[None]:
        """Have `stop` called if the scope is stopped during this block."""
        with self._lock:
            self.check()
            self._stoppers.append(stop)
        try:
            yield
        finally:
            with self._lock:
                self._stoppers.remove(stop)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            stoppers = list(self._stoppers)
        all_at_once(stoppers)


def all_at_once(jobs: list[Callable[[], None]]) -> None:
    """Run the jobs in parallel and wait for them, since each may spend a moment waiting for a process to end."""
    threads = [threading.Thread(target=job, daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
