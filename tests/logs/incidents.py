"""Seeded logs with one planted incident, or none, and a judge of whether a digest shows it."""

import json
import math
import random
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from aitools.logs.changes import ChangeShape
from aitools.logs.parser import Parser
from aitools.logs.report import Report
from aitools.logs.series import ALL_LINES, Measure
from aitools.logs.tally import Tally

HOSTS = ("web1", "web2", "web3", "alpha", "bravo", "delta")
USERS = ("alice", "bob", "carol", "dave", "erin", "frank", "grace", "heidi", "ivan", "judy")
PATHS = ("/", "/api/orders", "/api/items/{}", "/login", "/static/app.js", "/users/{}/cart")
_YEAR = 365 * 86_400
_GAUGES = ("goroutines", "threads", "fds", "connections", "widgets")


def _pairs(values):
    return " ".join(f"{key}={value}" for key, value in values.items())


def _prose(values):
    return re.sub(r"(?<=\d)(m?s)\b", r" \1", ", ".join(f"{key} {value}" for key, value in values.items()))


def _access(at, level, message, values):
    if message != "request done":
        return f"{at:%Y/%m/%d %T} [{level.lower()}] 7#7: {message}, {_prose(values)}"
    request = '{client} - {user} [{at:%d/%b/%Y:%T} +0000] "GET {path} HTTP/1.1" {status} 512 "-" "app/{version}" {took}'
    return request.format(at=at, **values)


FORMATS = {
    "iso": lambda at, level, message, values: f"{at:%FT%T.%f}Z {level} {message} {_pairs(values)}",
    "syslog": lambda at, level, message, values: f"{at:%b %e %T} gate app[412]: {message}: {_prose(values)}",
    "json": lambda at, level, message, values: json.dumps(
        {"level": level, "msg": message, **values, "time": f"{at:%FT%T}Z"}
    ),
    "access": _access,
    "klog": lambda at, level, message, values: f'{level[0]}{at:%m%d %T.%f}  1 main.go:52] "{message}" {_pairs(values)}',
    "epoch": lambda at, level, message, values: f"{at.timestamp():.3f} [{level}] {message} {_pairs(values)}",
    "untimed": lambda at, level, message, values: f"{level}: {message} ({_prose(values)})",
}
OTHER_FORMATS = {
    "docker": lambda at, level, message, values: json.dumps(
        {"log": f"{level} {message} {_pairs(values)}\n", "stream": "stdout", "time": f"{at:%FT%T.%f}000Z"},
        separators=(",", ":"),
    ),
    "journal": lambda at, level, message, values: f"{at:%FT%T}+0200 gate app[9]: <{level}> {message} {_pairs(values)}",
    "java": lambda at, level, message, values: (
        f"{at:%F %T},{at.microsecond // 1000:03} {level:5} [pool-1-thread-{at.microsecond % 9}] c.a.App - {message}"
        f" {{{', '.join(f'{key}: {value}' for key, value in values.items())}}}"
    ),
    "pino": lambda at, level, message, values: json.dumps(
        {
            "level": {"INFO": 30, "WARN": 40, "ERROR": 50}[level],
            "time": int(at.timestamp() * 1000),
            **values,
            "msg": message,
        },
        separators=(",", ":"),
    ),
    "apache": lambda at, level, message, values: (
        f"[{at:%a %b %d %T %Y}] [{level.lower()}] {message} | {_prose(values)}"
    ),
}


def rate_of(words, change):
    """Tell whether a change is in the rate of a kind that has these words."""
    return change.subject.measure is Measure.RATE and words in change.subject.kind


def number_rose(change, times):
    return change.subject.measure in (Measure.NUMBER, Measure.TAIL) and change.is_up and change.size >= times


def value_rose(value, change):
    return value in change.subject.value and change.is_up


# Each incident has a test of whether a change is that incident.
INCIDENTS = {
    "spike": lambda change: change.value == 45,
    "zero": lambda change: change.subject.field == "orders" and change.value == 0,
    "drift": lambda change: change.shape is ChangeShape.DRIFT and 30 <= change.usual < 50 and change.value >= 90,
    "step": lambda change: change.shape is ChangeShape.STEP and number_rose(change, 1.5) and change.is_lasting,
    "slow": lambda change: number_rose(change, 1.5),
    "burst": lambda change: rate_of("upstream refused", change) and change.is_up,
    "silence": lambda change: rate_of(ALL_LINES, change) and change.value == 0,
    "stop": lambda change: rate_of("health report", change) and change.value == 0,
    "new": lambda change: value_rose("2.5.0", change) and change.usual == 0,
    "dominant": lambda change: value_rose("203.0.113.9", change),
    "setting": lambda change: change.subject.field == "pool" and change.subject.value == "5",
    "leak": lambda change: change.subject.field in _GAUGES and change.shape is ChangeShape.DRIFT and change.size > 2,
    "nan": lambda change: change.subject.field == "loss" and change.subject.measure is Measure.NOT_NUMBER,
    "slow tail": lambda change: number_rose(change, 3),
    "stuck sensor": lambda change: change.subject.field == "temp" and change.subject.measure is Measure.REPEAT,
    "stuck offset": lambda change: change.subject.field == "offset" and change.subject.measure is Measure.REPEAT,
    "restart": lambda change: change.subject.field == "uptime" and change.shape is ChangeShape.RESTART,
}


class Case(NamedTuple):
    """A Case is a log, with a test for the change that was planted in it and the span in which that should start."""

    text: str
    incident: str | None
    format: str
    is_it: Callable | None = None
    onset: tuple[float, float] = (0, 0)  # in seconds since the epoch, or in lines


def _gauges(chance, incident, start, end, span, beats):
    """Yield the time and the values of each line of a process that reports on itself."""
    name, growth, jitter = chance.choice(_GAUGES), chance.choice((3, 20)), chance.choice((0, 4))
    leaked, offset, booted, temp = 0, chance.choice((0, 10**7)), -chance.randrange(2 * span, 10**6), 0
    for at in (span * (beat + 0.5) / beats for beat in range(beats)):
        hit = incident if start <= at < end else None
        leaked += growth * (hit == "leak")
        offset += 0 if hit == "stuck offset" else chance.randint(1, 500)
        booted = start if hit == "restart" else booted
        temp = temp if hit == "stuck sensor" else chance.gauss(21, 0.8)
        yield (
            at,
            {
                name: 100 + leaked + chance.randint(-jitter, jitter),
                "loss": "nan" if hit == "nan" else f"{chance.gauss(0.4, 0.03):.4f}",
                "temp": f"{temp:.2f}",
                "offset": offset,
                "uptime": f"{at - booted:.0f}s",
            },
        )


def generate(seed, incident, formats=FORMATS, lines=None):
    chance = random.Random(seed)
    # A log without times cannot show a silence, and in prose `nan` is a word like any other.
    unfit = {"silence": {"untimed"}, "nan": {"untimed", "syslog", "access", "apache", "java"}}.get(incident, set())
    if not (names := sorted(set(formats) - unfit)):
        raise ValueError(f"none of these formats can show a {incident}")
    name = chance.choice(names)
    count = lines or chance.choice((600, 1500, 4000))
    span = chance.choice((1800, 7200, 40_000, 86_000))
    origin = datetime(2026, chance.randint(1, 12), chance.randint(1, 28), chance.randrange(24), tzinfo=UTC)
    start = span * chance.uniform(0.15, 0.8)
    is_subtle = incident in ("slow tail", "stuck sensor", "stuck offset")  # These need more lines to leave a trace.
    end = start + span * (chance.uniform(0.12, 0.2) if is_subtle else chance.uniform(0.02, 0.15))
    end = span if incident in ("step", "drift", "stop", "leak") else end
    start = chance.choice((0, start)) if incident == "leak" else start
    factor = chance.choice((2, 3, 7, 30))
    latency, spread = chance.choice((8, 40, 300)), chance.choice((0.15, 0.4, 0.6))
    wave = chance.choice((0, 0.3))  # the traffic of a day
    events, slowed = [], []

    def arrivals(total, low=0, high=span):
        moments = (chance.uniform(low, high) for _ in range(total))
        return [at for at in moments if chance.random() > wave * (1 + math.sin(2 * math.pi * at / span)) / 2]

    def address():
        return "10." + ".".join(str(chance.randrange(250)) for _ in range(3))

    for at in arrivals(count):
        is_hit = start <= at < end
        took = latency * chance.lognormvariate(0, spread) * (factor if is_hit and incident in ("slow", "step") else 1)
        if is_hit and incident == "slow tail" and chance.random() < 0.08:
            took *= 30
            slowed.append(at)
        values = {
            "client": "203.0.113.9" if is_hit and incident == "dominant" and chance.random() < 0.8 else address(),
            "user": chance.choice(USERS),
            "path": chance.choice(PATHS).format(chance.randrange(9999)),
            "status": chance.choices((200, 304, 404), (90, 7, 3))[0],
            "version": "2.5.0" if is_hit and incident == "new" and chance.random() < 0.5 else "2.4.1",
            "took": f"{took:.0f}ms",
        }
        events.append((at, "INFO", "request done", values))
    beats = max(80, count // 10)
    for at in (span * beat / beats for beat in range(beats)):
        is_hit = start <= at < end
        used = 40 + chance.gauss(0, 1) + (58 * (at - start) / (span - start) if is_hit and incident == "drift" else 0)
        rate = 0 if is_hit and incident == "zero" else round(chance.gauss(200, 20))
        heap = 100 + at * beats / span % 8 * 50
        values = {"host": chance.choice(HOSTS), "disk": f"{used:.0f}%", "orders": rate, "heap": f"{heap:.0f}MB"}
        if not (is_hit and incident == "stop"):
            events.append((at, "INFO", "health report", values))
    events += [
        (at, "INFO", "runtime stats", values) for at, values in _gauges(chance, incident, start, end, span, beats)
    ]
    end = start + chance.choice((10, span / 50)) if incident == "burst" else end
    for at in arrivals(count // 100) + arrivals((incident == "burst") * (count // 200 + 5) * factor, start, end):
        events.append((at, "ERROR", "upstream refused", {"peer": address(), "id": chance.randbytes(6).hex()}))
    for job in range(12):
        events.append((span * job / 12, "INFO", "config reloaded", {"pool": 50}))
        events += [(span * job / 12 + 1, "WARN", "cache evicted", {"keys": chance.randint(1, 90)}) for _ in range(5)]
    if incident == "setting":
        events.append((start, "INFO", "config reloaded", {"pool": 5}))
    events.sort(key=lambda event: event[0])
    if incident == "silence":
        events = [event for event in events if not start <= event[0] < end]
    if incident == "spike":
        start, _, _, values = next(event for event in events if event[0] >= start and "took" in event[3])
        values["took"] = "45s"
    text = "".join(formats[name](origin + timedelta(seconds=at), *rest) + "\n" for at, *rest in events)
    slack = span * (0.2 if incident in ("drift", "leak") else 0.025)
    low, high = start - slack, min(slowed, default=start) + slack
    if name == "untimed":
        onset = sum(at < low for at, *_ in events), sum(at <= high for at, *_ in events)
    else:
        onset = origin.timestamp() + low - 1, origin.timestamp() + high
    return Case(text, incident, name, INCIDENTS.get(incident), onset)


def reported(text, tokens=2000):
    """Return the changes that the digest of a log has room for."""
    counted = Tally(Parser())
    for batch in counted.parser.batches([text]):
        counted.add(batch)
    report = Report(counted, tokens, "")
    report.write()
    return report.told


def is_shown(case, changes):
    """Tell whether one change is the incident, and starts when it did. For a quiet log, tell whether none is news."""
    if case.incident is None:
        return not any(change.is_news for change in changes)
    low, high = case.onset
    # A format without years leaves the year to be guessed.
    return any(case.is_it(change) and (change.start - low) % _YEAR <= high - low for change in changes)


def pool_outage(count):
    """The lines of a day. At 14:01:54 a pool is shrunk, and for 38 minutes errors rise 160 times and latency 7."""
    chance = random.Random(1)
    start, is_shrunk = 50_514, False
    for number in range(count):
        at = 86_400 * number / count
        moment = datetime(2026, 3, 1) + timedelta(seconds=at)
        head = f"{moment.isoformat('T', 'milliseconds')}Z web-{chance.randint(1, 6)}"
        is_hit, request = start <= at < start + 38 * 60, chance.randbytes(8).hex()
        if (is_hit and not is_shrunk) or number % (count // 12) == 5:
            yield f"{head} INFO config reloaded pool_size={5 if is_hit and not is_shrunk else 50}"
            is_shrunk |= is_hit
        elif chance.random() < (0.16 if is_hit else 0.001):
            yield f"{head} ERROR db timeout waiting for connection req={request} waited={chance.randint(5000, 5100)}ms"
        elif chance.random() < 0.1:
            yield f"{head} DEBUG cache hit key=user:{chance.randrange(10**5)}"
        else:
            status = chance.choice([200] * 30 + [304, 304, 404])
            yield (
                f"{head} INFO GET /api/items/{chance.randrange(10**5)} status={status}"
                f" duration={chance.lognormvariate(3.6, 0.5) * (7 if is_hit else 1):.0f}ms req={request}"
                f" ip=10.0.{chance.randrange(256)}.{chance.randrange(256)}"
            )
