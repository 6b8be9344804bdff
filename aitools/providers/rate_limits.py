"""How fast a provider lets us go: as its headers state, or as its refusals show. These only count; `backoff` waits."""

import re
import time
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

# The header for each of a quota's `limit`, `remaining` and `reset`, and whether the quota counts input tokens.
_HEADERS = {
    "x-ratelimit-{}-requests": False,  # OpenAI, Azure and Groq
    "x-ratelimit-{}-tokens": True,
    "x-ratelimit-{}-req-minute": False,  # Mistral
    "x-ratelimit-{}-tokens-minute": True,
    "anthropic-ratelimit-requests-{}": False,
    "anthropic-ratelimit-tokens-{}": True,
    "anthropic-ratelimit-input-tokens-{}": True,
    "anthropic-ratelimit-output-tokens-{}": False,  # unknown beforehand, so it holds us back only once it is used up
}
_UNITS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600}
_MINUTE = 60
_PROBE_SECONDS = 1  # between requests, when a quota is used up and nobody says for how long

_STORM = 3  # refusals at once
_CUT = 0.75
_WORK_PER_PAUSE = 4


class Sent(NamedTuple):
    """A running total of what was sent. It also marks one request's place among the others."""

    requests: int = 0
    tokens: int = 0


class Quota(NamedTuple):
    """One limit, as the response to the request `after` stated it."""

    counts_tokens: bool
    after: Sent
    remaining: float
    limit: float
    seen: float  # on the monotonic clock
    reset: float | None  # seconds from then until it is whole again

    def ready_at(self, sent: Sent, tokens: int) -> float:
        """When there is room for one more request of this size, beside all those sent since."""
        cost = max(1, tokens) if self.counts_tokens else 1
        since = sent.tokens - self.after.tokens if self.counts_tokens else sent.requests - self.after.requests
        lacking = since + min(cost, self.limit or cost) - self.remaining
        if lacking <= 0:
            return 0
        if self.reset is None or not self.limit:
            first = _PROBE_SECONDS if self.reset is None else self.reset
            return self.seen + first + _PROBE_SECONDS * ((lacking - 1) // cost)
        # Most vendors refill a quota steadily over a minute, which shows in a reset that is as long as the use.
        if self.reset > 2 and abs(self.reset - _MINUTE * (1 - self.remaining / self.limit)) < 1.5:
            return self.seen + _MINUTE * lacking / self.limit
        periods = (lacking + self.remaining - 1) // self.limit
        return self.seen + self.reset + periods * max(self.reset, _PROBE_SECONDS)


def quotas(headers: Mapping[str, str], after: Sent, now: float) -> dict[str, Quota]:
    """Those that a response states, by their headers' pattern."""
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
    return float(text) if re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", text) else None  # Azure sends -1 for "unknown"


def _seconds(text: str) -> float | None:
    """From a duration such as `2m59.5s`, or from an RFC 3339 time."""
    part = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|m|h|$)"
    if re.fullmatch(f"(?:{part})+", text):
        return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(part, text))
    try:
        return max(0, datetime.fromisoformat(text).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


class Pace:
    """The gap between requests where headers do not suffice. There is none until many are refused at once.

    Time falls into rounds, each ended by a pause for a rate limit. After a storm of refusals, the rate becomes that
    at which the round's requests were accepted. After a few, it drops a little. It then climbs, slowly at first.
    """

    def __init__(self) -> None:
        self._rate: float | None = None  # requests a second, at the start of this round
        self._began: float | None = None
        self._sent = self._refused = 0
        self._pause = 0.0

    def refused(self, pause: float) -> None:
        self._refused += 1
        self._pause = max(self._pause, pause, 0.1)

    def gap(self, now: float) -> float:
        """Count a request that starts now, and return the seconds until the next may."""
        if self._began is None or self._refused:
            self._rate = self._next_rate(now - (now if self._began is None else self._began))
            self._began, self._sent, self._refused, self._pause = now, 0, 0, 0
        self._sent += 1
        rate = self._current()
        return 1 / rate if rate else 0

    def _current(self) -> float | None:
        return self._rate and self._rate * (1 + (self._sent / max(20, 4 * self._rate)) ** 2)

    def _next_rate(self, elapsed: float) -> float | None:
        current, accepted = self._current(), self._sent - self._refused
        if accepted <= 0:  # an outage says nothing about the rate
            return current
        rates = [current * _CUT] if current else []
        if self._refused >= _STORM:
            rates.append(accepted / max(elapsed, self._pause))
        if not rates:
            return None
        # Some refusals come whatever the rate. Slowing down must not cost far more than the pauses that it saves.
        floor = accepted / (self._pause * _WORK_PER_PAUSE)
        return min(max(min(rates), floor), current or floor * _WORK_PER_PAUSE)
