"""Seeded logs with one planted incident, or none, and a judge of whether a digest shows it."""

import json
import math
import random
import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

INCIDENTS = ("spike", "zero", "drift", "step", "slow", "burst", "silence", "stop", "new", "dominant", "setting")
HOSTS = ("web1", "web2", "web3", "alpha", "bravo", "delta")
USERS = ("alice", "bob", "carol", "dave", "erin", "frank", "grace", "heidi", "ivan", "judy")
PATHS = ("/", "/api/orders", "/api/items/{}", "/login", "/static/app.js", "/users/{}/cart")
_MOMENT = r"(?=((?:\d\d )?\d\d:\d\d:\d\d|line \d+))"  # with its day, and without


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


class Case(NamedTuple):
    text: str
    incident: str | None
    format: str
    says: str = ""  # a pattern for what changed and by how much
    onsets: tuple[str, ...] = ()  # ways to write a time or a line near its start


def generate(seed, incident, formats=FORMATS, lines=None):
    chance = random.Random(seed)
    name = chance.choice(sorted(formats))
    while name == "untimed" and incident == "silence":
        name = chance.choice(sorted(formats))
    count = lines or chance.choice((600, 1500, 4000))
    span = chance.choice((1800, 7200, 40_000, 86_000))
    origin = datetime(2026, chance.randint(1, 12), chance.randint(1, 28), chance.randrange(24), tzinfo=UTC)
    start = span * chance.uniform(0.15, 0.8)
    end = span if incident in ("step", "drift", "stop") else start + span * chance.uniform(0.02, 0.15)
    factor = chance.choice((2, 3, 7, 30))
    latency, spread = chance.choice((8, 40, 300)), chance.choice((0.15, 0.4, 0.6))
    wave = chance.choice((0, 0.3))  # the traffic of a day
    events = []

    def arrivals(total, low=0, high=span):
        moments = (chance.uniform(low, high) for _ in range(total))
        return [at for at in moments if chance.random() > wave * (1 + math.sin(2 * math.pi * at / span)) / 2]

    def address():
        return "10." + ".".join(str(chance.randrange(250)) for _ in range(3))

    for at in arrivals(count):
        is_hit = start <= at < end
        took = latency * chance.lognormvariate(0, spread) * (factor if is_hit and incident in ("slow", "step") else 1)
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
    says = {
        "spike": r"45s",
        "zero": r"fell .* 0\b|lower .*: 0,",
        "drift": r"rose gradually from about (3|4)\d% .* to (9\d|10\d)%",
        "step": r"rose from about .* to about .* to the end",
        "slow": r"rose from about .* to about|far higher",
        "burst": r"(surged|New).*\n.*upstream refused",
        "silence": r"silent",
        "stop": r"stopped.*\n.*health report",
        "new": r"2\.5\.0 is new",
        "dominant": r"203\.0\.113\.9 (is new|rose)",
        "setting": r"pool is 5 .* usually 50",
        None: "",
    }[incident]
    text = "".join(formats[name](origin + timedelta(seconds=at), *rest) + "\n" for at, *rest in events)
    slack = span * (0.2 if incident == "drift" else 0.025)
    if name == "untimed":
        onsets = [f"line {line}" for line, event in enumerate(events, 1) if abs(event[0] - start) <= slack]
    else:
        onsets = [f"{origin + timedelta(seconds=at):%T}" for at in range(int(start - slack), int(start + slack) + 1)]
    return Case(text, incident, name, says, tuple(onsets))


def is_shown(case, digest):
    """Whether one finding says what changed, by how much, and when. For a quiet log, whether none is a change."""
    if case.incident is None:
        return "Changes over time:\nNone found." in digest
    return any(
        re.search(case.says, finding) and set(re.findall(_MOMENT, finding)) & set(case.onsets)
        for finding in digest.partition("\nKinds of line")[0].split("\n- ")[1:]
    )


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
