"""Failure and cancellation of a call."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class ToolError(Exception):
    """A call went wrong. The message goes to the model."""


def timed_out(seconds: float) -> str:
    return f"the tool timed out after {seconds:g} s and was stopped"


class Scope:
    """The work that one reply's calls have under way, which another thread can stop."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stoppers: list[Callable[[], None]] = []
        self._stopped = False

    def check(self) -> None:
        if self._stopped:
            raise ToolError("the call was cancelled")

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
    """Do jobs side by side, since each may wait a moment for a process to go."""
    threads = [threading.Thread(target=job, daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
