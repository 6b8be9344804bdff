"""Many workers against a provider's rate limit, on a simulated clock."""

import heapq
import math
import random
import time
from datetime import UTC, datetime

import pytest

from aitools.providers import retry
from tests.protocols.wires import WIRES
from tests.providers.support import HELLO, client
from tests.server import Raw


class FixedWindow:
    def __init__(self, limit, period):
        self.limit, self.period, self.start, self.used = limit, period, -0.3 * period, 0

    def take(self, now):
        """Whether the request is accepted, what remains, when all is back, and when to retry."""
        if now >= self.start + self.period:
            self.start, self.used = now - (now - self.start) % self.period, 0
        self.used += 1
        reset = self.start + self.period - now
        return self.used <= self.limit, max(0, self.limit - self.used), reset, reset


class Bucket:
    def __init__(self, limit, period):
        self.limit, self.period, self.level, self.at = limit, period, limit, 0

    def take(self, now):
        rate = self.limit / self.period
        self.level, self.at = min(self.limit, self.level + (now - self.at) * rate), now
        accepted = self.level >= 1
        self.level -= accepted
        return accepted, int(self.level), (self.limit - self.level) / rate, (1 - self.level) / rate


def simulate(monkeypatch, provider, records, workers, *, headers, latency=0.2):
    """The seconds that a run takes, and the refusals that it meets."""
    responses, idle, done, refusals = [], workers, 0, 0

    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            nonlocal idle, done
            self.now += seconds + 1e-9
            while responses and responses[0][0] <= self.now:
                _, place, accepted, stated, wait = heapq.heappop(responses)
                throttle.observe(place, stated)
                if not accepted:
                    throttle.pause(place, wait)
                idle, done = idle + 1, done + accepted

    clock, throttle = Clock(), retry.Throttle()
    monkeypatch.setattr(retry, "time", clock)
    random.seed(1)
    while done < records:
        if not idle:
            clock.sleep(max(0, responses[0][0] - clock.now))
            continue
        place = throttle.wait(1)
        accepted, remaining, reset, wait = provider.take(clock.now)
        stated = {"limit": provider.limit, "remaining": remaining, "reset": f"{reset:.3f}s"} if headers else {}
        stated = {f"x-ratelimit-{name}-requests": str(value) for name, value in stated.items()}
        heapq.heappush(
            responses, (clock.now + (latency if accepted else 0.02), place, accepted, stated, math.ceil(wait))
        )
        idle, refusals = idle - 1, refusals + (not accepted)
    return clock.now, refusals


@pytest.mark.parametrize("headers", [True, False])
@pytest.mark.parametrize(("limit", "period"), [(20, 1), (5, 1), (100, 10), (120, 60)])
@pytest.mark.parametrize("kind", [FixedWindow, Bucket])
def test_workers_find_the_rate_with_few_refusals(monkeypatch, kind, limit, period, headers):
    records, workers = 1000, 64
    seconds, refusals = simulate(monkeypatch, kind(limit, period), records, workers, headers=headers)
    assert refusals <= workers + records * (0.01 if headers else 0.12)
    assert seconds <= (1.25 if headers else 1.6) * records * period / limit


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        (
            {
                "x-ratelimit-limit-requests": "9",
                "x-ratelimit-remaining-requests": "0",
                "x-ratelimit-reset-requests": "1m6.5s",
            },
            66.5,
        ),
        (
            {
                "x-ratelimit-limit-tokens": "9000",
                "x-ratelimit-remaining-tokens": "1",
                "x-ratelimit-reset-tokens": "800ms",
            },
            0.8,
        ),
        ({"anthropic-ratelimit-requests-remaining": "0", "anthropic-ratelimit-requests-reset": "IN 30"}, 30),
        ({"x-ratelimit-limit-req-minute": "60", "x-ratelimit-remaining-req-minute": "0"}, 1),
        ({"x-ratelimit-remaining-requests": "1"}, 0),
        ({"x-ratelimit-remaining-requests": "-1", "x-ratelimit-reset-requests": "9s"}, 0),
        ({"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "7h"}, 0),
    ],
)
def test_a_quota_that_is_used_up_holds_the_next_request_back(ai, server, pauses, headers, wait):
    soon = datetime.fromtimestamp(time.time() + 30, UTC).isoformat().replace("+00:00", "Z")
    stated = {name: soon if value == "IN 30" else value for name, value in headers.items()}
    server.script(Raw(WIRES["chat"].whole("ok", [], "stop"), headers=stated))
    shared = client()
    for _ in range(2):
        list(shared.stream(HELLO))
    assert sum(pauses) == pytest.approx(wait, rel=0.2)


def test_headers_that_make_no_sense_are_ignored():
    odd = {
        "x-ratelimit-remaining-tokens": "NaN",
        "x-ratelimit-remaining-requests": "0",
        "x-ratelimit-limit-requests": "0",
    }
    assert retry.quotas(odd, retry.Sent(), 0) == {}
