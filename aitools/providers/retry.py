"""Requests are sent, and sent again, only as fast as their provider allows.

A `Quota` is a rate limit that headers state, and a `Pace` is one that only refusals show. All threads that share a
model wait at one `Throttle` for both, and each request has a `Retry` that counts its tries against its deadline.
"""

import re
import threading
import time
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from aitools.core.events import Notice, Notify
from aitools.core.params import Params
from aitools.protocols.faults import Fault

# Each names the headers of a quota's `limit`, `remaining` and `reset`, and says whether it counts input tokens.
_HEADERS = {
    "x-ratelimit-{}-requests": False,  # OpenAI, Azure and Groq
    "x-ratelimit-{}-tokens": True,
    "x-ratelimit-{}-req-minute": False,  # Mistral
    "x-ratelimit-{}-tokens-minute": True,
    "anthropic-ratelimit-requests-{}": False,
    "anthropic-ratelimit-tokens-{}": True,
    "anthropic-ratelimit-input-tokens-{}": True,
    "anthropic-ratelimit-output-tokens-{}": False,  # Output is unknown beforehand, so this counts once it is used up.
}
_UNITS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600}
_MINUTE = 60
_PROBE_SECONDS = 1  # Requests go this far apart when a quota is used up and nobody says for how long.

_STEADY_RESET_SECONDS = 2  # A shorter reset cannot show whether a quota refills steadily.
_RESET_TOLERANCE_SECONDS = 1.5  # Headers round their times to the second.

_STORM = 3  # This many refusals in one round show that the rate is far too high.
_CUT = 0.75  # After any refusal, the rate falls to this share at most.
_WORK_PER_PAUSE = 4  # A round is never slowed to last more than this many times its pause.
_LEAST_PAUSE_SECONDS = 0.1
# The rate has doubled after this many requests, or this many seconds' worth of them if that is more.
_DOUBLING_REQUESTS = 20
_DOUBLING_SECONDS = 4

_FIRST_SECONDS = 0.5  # The first retry waits this long, and each further one twice as long.
_MAX_DOUBLINGS = 10
_LONGEST_SECONDS = 30
_LONGEST_ASKED_SECONDS = 120  # A provider that asks for a longer wait is not tried again.
_POLL_SECONDS = 0.05  # A response that is still on its way may show that a quota has room.


class Sent(NamedTuple):
    """This is a running total of what was sent. Its value at one request marks that request among the others."""

    requests: int = 0
    tokens: int = 0


class Quota(NamedTuple):
    """A Quota is one rate limit, as the response to the request `after` stated it."""

    counts_tokens: bool
    after: Sent
    remaining: float
    limit: float
    seen: float  # This is a time on the monotonic clock.
    reset: float | None  # It is whole again this many seconds after `seen`.

    def ready_at(self, sent: Sent, tokens: int) -> float:
        """Return the time at which there is room for one more request of this size, beside all those sent since."""
        cost = max(1, tokens) if self.counts_tokens else 1
        since = sent.tokens - self.after.tokens if self.counts_tokens else sent.requests - self.after.requests
        lacking = since + min(cost, self.limit or cost) - self.remaining
        if lacking <= 0:
            return 0
        if self.reset is None or not self.limit:
            first = _PROBE_SECONDS if self.reset is None else self.reset
            return self.seen + first + _PROBE_SECONDS * ((lacking - 1) // cost)
        # Most vendors refill a quota steadily over a minute, which shows in a reset that is as long as the use.
        steady_reset = _MINUTE * (1 - self.remaining / self.limit)
        if self.reset > _STEADY_RESET_SECONDS and abs(self.reset - steady_reset) < _RESET_TOLERANCE_SECONDS:
            return self.seen + _MINUTE * lacking / self.limit
        periods = (lacking + self.remaining - 1) // self.limit
        return self.seen + self.reset + periods * max(self.reset, _PROBE_SECONDS)


def quotas(headers: Mapping[str, str], after: Sent, now: float) -> dict[str, Quota]:
    """Return the quotas that a response states, by the pattern of their headers."""
    headers = {name: value for name, value in headers.items() if "ratelimit" in name}
    found = {}
    for pattern, counts_tokens in _HEADERS.items() if headers else ():
        remaining = _amount(headers.get(pattern.format("remaining"), ""))
        limit = _amount(headers.get(pattern.format("limit"), ""))
        if remaining is not None and limit != 0:
            reset = _seconds(headers.get(pattern.format("reset"), ""))
            found[pattern] = Quota(counts_tokens, after, remaining, limit or 0, now, reset)
    return found


def _amount(text: str) -> float | None:
    return float(text) if re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", text) else None  # Azure sends -1 for "unknown".


def _seconds(text: str) -> float | None:
    """Read the seconds until a reset, from a duration such as `2m59.5s` or from an RFC 3339 time."""
    part = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|m|h|$)"
    if re.fullmatch(f"(?:{part})+", text):
        return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(part, text))
    try:
        return max(0, datetime.fromisoformat(text).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


class Pace:
    """A Pace keeps a gap between requests where headers do not suffice. There is none until many are refused at once.

    Time falls into rounds, each ended by a pause for a rate limit. After a storm of refusals, the rate becomes that
    at which the round's requests were accepted. After a few, it drops a little. It then climbs, slowly at first.
    """

    def __init__(self) -> None:
        self._rate: float | None = None  # This is the requests a second at the start of this round.
        self._began: float | None = None
        self._sent = self._refused = 0
        self._pause = 0.0

    def refused(self, pause: float) -> None:
        self._refused += 1
        self._pause = max(self._pause, pause, _LEAST_PAUSE_SECONDS)

    def gap(self, now: float) -> float:
        """Count a request that starts now, and return the seconds until the next may."""
        if self._began is None or self._refused:
            self._rate = self._next_rate(now - (now if self._began is None else self._began))
            self._began, self._sent, self._refused, self._pause = now, 0, 0, 0
        self._sent += 1
        rate = self._current()
        return 1 / rate if rate else 0

    def _current(self) -> float | None:
        """Return the rate now, which has climbed with each request of this round."""
        return self._rate and self._rate * (
            1 + (self._sent / max(_DOUBLING_REQUESTS, _DOUBLING_SECONDS * self._rate)) ** 2
        )

    def _next_rate(self, elapsed: float) -> float | None:
        """Return the rate for the next round, after one that lasted `elapsed` seconds."""
        current, accepted = self._current(), self._sent - self._refused
        if accepted <= 0:  # An outage says nothing about the rate.
            return current
        rates = [current * _CUT] if current else []
        if self._refused >= _STORM:
            rates.append(accepted / max(elapsed, self._pause))
        if not rates:
            return None
        # Some refusals come whatever the rate. Slowing down must not cost far more than the pauses that it saves.
        floor = accepted / (self._pause * _WORK_PER_PAUSE)
        return min(max(min(rates), floor), current or floor * _WORK_PER_PAUSE)


class Throttle:
    """A Throttle lets requests through one by one, each when the provider is likely to accept it."""

    def __init__(self) -> None:
        self.successes = 0
        self._queue = threading.Lock()
        self._lock = threading.Lock()
        self._resume_at = self._next_at = 0.0
        self._sent = Sent()
        self._quotas: dict[str, Quota] = {}
        self._first_informed = 0  # This is the number of the first request that was sent with a quota known.
        self._pace = Pace()

    def wait(self, tokens: int, until: float = float("inf")) -> Sent | None:
        """Wait for a request's turn, and return its mark. Return None if the turn would come after `until`."""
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

    def observe(self, mark: Sent, headers: Mapping[str, str]) -> None:
        """Take in the quotas that the response to a request states."""
        if not (stated := quotas(headers, mark, time.monotonic())):
            return
        with self._lock:
            if not self._quotas:
                self._first_informed = self._sent.requests + 1
            for name, quota in stated.items():
                if name not in self._quotas or self._quotas[name].after < mark:
                    self._quotas[name] = quota

    def pause(self, mark: Sent, seconds: float) -> bool:
        """Hold back all requests after the refusal of one, and tell whether this begins a new pause."""
        with self._lock:
            now = time.monotonic()
            is_new = self._resume_at <= now
            self._resume_at = max(self._resume_at, now + seconds + _jitter(seconds) / 4)
            if mark.requests >= self._first_informed:
                self._pace.refused(seconds)
        return is_new


class Retry:
    """A Retry counts the tries of one request. Its deadline runs from the first, and covers the waits too."""

    def __init__(self, name: str, throttle: Throttle, params: Params, tokens: int, notify: Notify) -> None:
        self._name, self._throttle, self._params, self._tokens, self._notify = name, throttle, params, tokens, notify
        self._failures, self._successes = 0, throttle.successes
        self.restart()

    def restart(self) -> None:
        """Wait for a turn, and give the request its whole deadline from then."""
        self._mark = self._throttle.wait(self._tokens) or Sent()
        self._until = time.monotonic() + self._params["deadline"]

    @property
    def seconds_left(self) -> float:
        return self._until - time.monotonic()

    def observe(self, headers: Mapping[str, str]) -> None:
        self._throttle.observe(self._mark, headers)

    def next_turn(self) -> bool:
        """Wait until the request may be sent again, and tell whether that came before its deadline."""
        mark = self._throttle.wait(self._tokens, self._until)
        self._mark = mark or self._mark
        return mark is not None

    def again(self, fault: Fault) -> bool:
        """Tell whether a fault earns another try, and if so wait for it first."""
        if fault.category not in ("rate", "temporary", "files", "malformed"):
            return False
        if fault.category in ("rate", "files") and self._successes != self._throttle.successes:
            self._failures = 0  # Others are getting through, so the limit is a queue and not an outage.
        self._failures, self._successes = self._failures + 1, self._throttle.successes
        if fault.wait is not None and fault.wait > _LONGEST_ASKED_SECONDS:
            fault.advising(f"It asks for a wait of {fault.wait:.0f} s; try again then.")
            return False
        if self._failures > self._params["retries"]:
            return False
        usual = 0 if fault.category == "malformed" else _FIRST_SECONDS * 2 ** min(self._failures - 1, _MAX_DOUBLINGS)
        seconds = min(usual, _LONGEST_SECONDS) if fault.wait is None else fault.wait
        if seconds < self.seconds_left:
            self._wait(fault, seconds)
            if self.next_turn():
                return True
        fault.advising("There is no time for another try; try again later, or raise the parameter 'deadline'.")
        return False

    def _wait(self, fault: Fault, seconds: float) -> None:
        shared = fault.category == "rate" or fault.wait is not None
        if fault.category != "files" and (not shared or self._throttle.pause(self._mark, seconds)):
            cause = f"failed with status {fault.status}" if fault.status else "gave no answer"
            self._notify(Notice("note", f"{self._name} {cause}; trying again in {seconds:.2g} s"))
        if not shared:
            time.sleep(min(seconds + _jitter(seconds), max(0, self.seconds_left)))


def _jitter(seconds: float) -> float:
    """Return a little time to add to a wait, so that those who failed together do not return together."""
    import random

    return random.uniform(0, min(seconds / 4, 1))
