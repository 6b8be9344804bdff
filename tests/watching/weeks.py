"""A made-up service is watched through the library, on a clock that is moved by hand."""

import math
import os
import random
from datetime import UTC, datetime
from unittest import mock

import aitools

HOUR, DAY = 3600, 86_400
MONDAY = int(datetime(2026, 3, 2, tzinfo=UTC).timestamp())
INCIDENTS = ("new error", "surge", "slow", "silence", "flapping")
_USERS = ("alice", "bob", "carol", "dave", "erin", "frank", "grace", "heidi", "ivan")


def minute(chance, at, incident=None):
    """Return a minute of the log. It has busy days, quiet nights and weekends, and a backup each night."""
    busy = (0.1 + 0.9 * math.sin(math.pi * at / DAY) ** 2) * (0.4 if at // DAY % 7 in (2, 3) else 1)
    took, lines = 40 * (1 + busy) * (20 if incident == "slow" else 1), ["INFO heartbeat ok"]
    for _ in range(sum(chance.random() < busy for _ in range(20))):
        status, path = chance.choices((200, 304, 404), (90, 8, 2))[0], chance.choice(("cart", "item", "search"))
        lines.append(
            f"INFO GET /{path}/{chance.randrange(999)} {status} took={took * chance.lognormvariate(0, 0.3):.0f}ms"
        )
    chances = {
        f"INFO session opened for {chance.choice(_USERS)}": busy,
        f"WARN cache miss key={chance.randrange(10**6)}": busy / 5,
        "ERROR upstream refused": 0.01,
    }
    lines += [line for line, share in chances.items() if chance.random() < share]
    lines += [f"INFO saved table {number}" for number in range(4)] * (at % DAY // 600 == 12)
    lines += ["ERROR upstream refused"] * 4 * (incident == "surge")
    lines += [f"ERROR payment {chance.randrange(10**5)} was lost"] * 2 * (incident == "new error")
    lines += ["FATAL replica is unreachable"] * (incident == "flapping")
    timed = sorted((at + chance.randrange(60), line) for line in lines if incident != "silence")
    return "".join(f"{datetime.fromtimestamp(time, UTC):%FT%TZ} {line}\n" for time, line in timed)


def model(request):
    """Answer as a sensible reader would, from what a finding says and shows."""
    text = request.texts[-1]
    if "yes or no" not in text:
        return "Something is wrong."
    is_surge = "surged" in text and "upstream refused" in text
    signs = ("was lost", "FATAL", "silent for", "took rose", "took is far higher", "ms at")
    return "yes" if is_surge or any(sign in text for sign in signs) else "no"


def plan(seed, days=7):
    """Return the start, the end and the name of one incident of each sort, on different days."""
    chance = random.Random(seed)
    starts = [MONDAY + day * DAY + 60 * chance.randrange(18 * 60) for day in sorted(chance.sample(range(1, days), 5))]
    names = chance.sample(INCIDENTS, len(INCIDENTS))
    return [(start, start + 60 * chance.randrange(60, 180), name) for start, name in zip(starts, names, strict=True)]


def watch_at(now, path, **keywords):
    with mock.patch("aitools.watching.run.time.time", return_value=now):
        return aitools.watch("does this need a person?", path, **keywords)


def append(path, text, now):
    if text:
        with path.open("a") as file:
            file.write(text)
        os.utime(path, (now, now))


def _incident_at(at, incidents):
    """Return the incident that shows in a minute. One that flaps is away for 20 minutes in every 40."""
    for first, last, name in incidents:
        if first <= at < last and not (name == "flapping" and (at - first) // 1200 % 2):
            return name
    return None


def simulate(path, seed, start, end, incidents=(), step=600):
    """Yield the time of each run with each of its events. The log is rotated at midnight."""
    chance = random.Random(seed)
    for now in range(start + step, end + 1, step):
        for at in range(now - step, now, 60):
            if at % DAY == 0 and path.exists():
                path.rename(f"{path}.1")
                path.touch()
            append(path, minute(chance, at, _incident_at(at, incidents)), at + 59)
        yield from ((now, event) for event in watch_at(now, path))
