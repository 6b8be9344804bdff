"""When to try again. One rate limit pauses every thread that shares the client."""

import threading
import time
from collections.abc import Callable

from aitools.core.events import Notice, Notify
from aitools.providers.failures import Fault

_FIRST_SECONDS = 0.5
_LONGEST_SECONDS = 30
_LONGEST_ASKED_SECONDS = 120


class Backoff:
    def __init__(self, name: str, retries: int, notify: Notify) -> None:
        self._name = name
        self._retries = retries
        self._notify = notify
        self._lock = threading.Lock()
        self._resume_at = 0.0
        self._successes = 0

    def succeeded(self) -> None:
        self._successes += 1

    def wait_for_turn(self) -> None:
        while (left := self._resume_at - time.monotonic()) > 0:
            time.sleep(left + _jitter(left))

    def policy(self) -> Callable[[Fault], bool]:
        """For one request: a function that says whether a fault earns another try, and first waits if so."""
        failures, successes = 0, self._successes

        def again(fault: Fault) -> bool:
            nonlocal failures, successes
            if fault.kind not in ("rate", "temporary"):
                return False
            if fault.kind == "rate" and successes != self._successes:
                failures = 0  # others are getting through: the limit is a queue, not an outage
            failures, successes = failures + 1, self._successes
            if fault.wait is not None and fault.wait > _LONGEST_ASKED_SECONDS:
                fault.advising(f"It asks for a wait of {fault.wait:.0f} s; try again then.")
                return False
            if failures > self._retries:
                return False
            usual = min(_FIRST_SECONDS * 2 ** min(failures - 1, 10), _LONGEST_SECONDS)
            self._pause(fault, usual if fault.wait is None else fault.wait)
            return True

        return again

    def _pause(self, fault: Fault, seconds: float) -> None:
        shared = fault.kind == "rate" or fault.wait is not None
        with self._lock:
            now = time.monotonic()
            is_news = self._resume_at <= now
            if shared:
                self._resume_at = max(self._resume_at, now + seconds)
        if is_news:
            cause = f"failed with status {fault.status}" if fault.status else "gave no answer"
            self._notify(Notice("note", f"{self._name} {cause}; trying again in {seconds:.2g} s"))
        if not shared:
            time.sleep(seconds + _jitter(seconds))


def _jitter(seconds: float) -> float:
    """A little more, so that those who failed together do not return together."""
    import random

    return random.uniform(0, min(seconds / 4, 1))
