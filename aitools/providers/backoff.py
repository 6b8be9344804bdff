"""When to send, and when to try again. All threads that share a model share its rate limits."""

import threading
import time
from collections.abc import Mapping

from aitools.core.events import Notice, Notify
from aitools.providers import rate_limits
from aitools.providers.failures import Fault
from aitools.providers.rate_limits import Pace, Quota, Sent

_FIRST_SECONDS = 0.5
_LONGEST_SECONDS = 30
_LONGEST_ASKED_SECONDS = 120
_POLL_SECONDS = 0.05  # a response that is still on its way may show that a quota has room


class Throttle:
    """Lets requests through one by one, each when the provider is likely to accept it."""

    def __init__(self) -> None:
        self.successes = 0
        self._queue = threading.Lock()
        self._lock = threading.Lock()
        self._resume_at = self._next_at = 0.0
        self._sent = Sent()
        self._quotas: dict[str, Quota] = {}
        self._first_informed = 0  # the first request that was sent with a quota known
        self._pace = Pace()

    def wait(self, tokens: int, until: float = float("inf")) -> Sent | None:
        """Wait for a request's turn, and return its place. None if that would come after `until`."""
        if not self._queue.acquire(timeout=min(max(0, until - time.monotonic()), threading.TIMEOUT_MAX)):
            return None
        try:
            while True:
                with self._lock:
                    now = time.monotonic()
                    ready = (quota.ready_at(self._sent, tokens) for quota in self._quotas.values())
                    # A quota that is used up for hours is left for the provider to explain.
                    by_quota = max((at for at in ready if at < now + _LONGEST_ASKED_SECONDS), default=0)
                    by_pace = max(self._resume_at, self._next_at)
                    if max(by_pace, by_quota) <= now:
                        self._next_at = now + self._pace.gap(now)
                        self._sent = Sent(self._sent.requests + 1, self._sent.tokens + tokens)
                        return self._sent
                if max(by_pace, now) > until:
                    return None
                time.sleep(by_pace - now if by_pace > now else min(by_quota - now, _POLL_SECONDS))
        finally:
            self._queue.release()

    def observe(self, place: Sent, headers: Mapping[str, str]) -> None:
        """Take in the quotas that the response to a request states."""
        if not (stated := rate_limits.quotas(headers, place, time.monotonic())):
            return
        with self._lock:
            if not self._quotas:
                self._first_informed = self._sent.requests + 1
            for name, quota in stated.items():
                if name not in self._quotas or self._quotas[name].after < place:
                    self._quotas[name] = quota

    def pause(self, place: Sent, seconds: float) -> bool:
        """Hold back all requests after the refusal of one. False if they were held back already."""
        with self._lock:
            now = time.monotonic()
            is_new = self._resume_at <= now
            self._resume_at = max(self._resume_at, now + seconds + _jitter(seconds) / 4)
            if place.requests >= self._first_informed:
                self._pace.refused(seconds)
        return is_new


class Retry:
    """The tries of one request. Its deadline runs from the first, and covers them all with the waits between."""

    def __init__(self, name: str, throttle: Throttle, params: Mapping[str, float], tokens: int, notify: Notify) -> None:
        self._name, self._throttle, self._params, self._tokens, self._notify = name, throttle, params, tokens, notify
        self._failures, self._successes = 0, throttle.successes
        self.restart()

    def restart(self) -> None:
        """Wait for a turn, and give the request its whole deadline from then."""
        self._place = self._throttle.wait(self._tokens) or Sent()
        self._until = time.monotonic() + self._params["deadline"]

    @property
    def seconds_left(self) -> float:
        return self._until - time.monotonic()

    def observe(self, headers: Mapping[str, str]) -> None:
        self._throttle.observe(self._place, headers)

    def next_turn(self) -> bool:
        """Wait until the request may be sent again. False if its deadline comes first."""
        place = self._throttle.wait(self._tokens, self._until)
        self._place = place or self._place
        return place is not None

    def again(self, fault: Fault) -> bool:
        """Whether a fault earns another try. If so, this first waits for it."""
        if fault.kind not in ("rate", "temporary", "files", "malformed"):
            return False
        if fault.kind in ("rate", "files") and self._successes != self._throttle.successes:
            self._failures = 0  # others are getting through: the limit is a queue, not an outage
        self._failures, self._successes = self._failures + 1, self._throttle.successes
        if fault.wait is not None and fault.wait > _LONGEST_ASKED_SECONDS:
            fault.advising(f"It asks for a wait of {fault.wait:.0f} s; try again then.")
            return False
        if self._failures > self._params["retries"]:
            return False
        usual = 0 if fault.kind == "malformed" else _FIRST_SECONDS * 2 ** min(self._failures - 1, 10)
        seconds = min(usual, _LONGEST_SECONDS) if fault.wait is None else fault.wait
        if seconds < self.seconds_left:
            self._wait(fault, seconds)
            if self.next_turn():
                return True
        fault.advising("There is no time for another try; try again later, or raise the parameter 'deadline'.")
        return False

    def _wait(self, fault: Fault, seconds: float) -> None:
        shared = fault.kind == "rate" or fault.wait is not None
        if fault.kind != "files" and (not shared or self._throttle.pause(self._place, seconds)):
            cause = f"failed with status {fault.status}" if fault.status else "gave no answer"
            self._notify(Notice("note", f"{self._name} {cause}; trying again in {seconds:.2g} s"))
        if not shared:
            time.sleep(min(seconds + _jitter(seconds), max(0, self.seconds_left)))


def _jitter(seconds: float) -> float:
    """A little more, so that those who failed together do not return together."""
    import random

    return random.uniform(0, min(seconds / 4, 1))
