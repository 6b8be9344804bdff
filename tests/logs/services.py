"""Seeded logs of made-up services, with many kinds, fields and values, over hours or over days and nights."""

import itertools
import math
import random
from datetime import UTC, datetime, timedelta

from aitools.logs.series import ALL_LINES
from tests.logs.incidents import FORMATS, OTHER_FORMATS, Case, number_rose, rate_of, value_rose


def _requests_fell(change):
    return (rate_of(ALL_LINES, change) or rate_of("request done", change)) and not change.is_up


INCIDENTS = {
    "surge": lambda change: rate_of("request done", change) and change.is_up,
    "drop": _requests_fell,
    "silence": _requests_fell,
    "slow": lambda change: change.subject.field == "took" and number_rose(change, 2),
    "step": lambda change: change.subject.field == "took" and number_rose(change, 2) and change.is_lasting,
    "burst": lambda change: rate_of("upstream refused", change) and change.is_up,
    "new": lambda change: value_rose("b42", change) and change.usual == 0,
    "misses": lambda change: change.subject.field == "hit_rate" and 0.89 <= change.value < 0.91,
    "long job": lambda change: change.subject.field == "job_time" and change.value == 21 * 60 + 25,
    "silent host": lambda change: change.subject.value == "node3" and change.value == 0,
}
HOUR, DAY = 3600, 86_400
_NOUNS = "cart mail index ledger photo route queue badge quota lease shard token invoice report topic"
_VERBS = "loaded saved checked merged synced parsed signed queued renewed copied listed scored"
_NAMES = "amber birch cedar dune elm fern grove heath iris jade kelp larch moss nettle oak pine"


def _traffic(chance, span, origin, has_weekends):
    """Return a function from the second to the share of the peak's traffic."""
    if span < DAY:
        return lambda at: 1
    night, peak = chance.choice((0.03, 0.1, 0.3)), chance.uniform(0, 24)
    shape = chance.choice(
        (
            lambda hour: (1 + math.cos(hour * math.pi / 12)) / 2,
            lambda hour: math.exp(-((hour - 8) ** 2) / 8) * 0.7 + math.exp(-((hour - 16) ** 2) / 10) * 0.95,
            lambda hour: float(hour < 9.5),
        )
    )
    days = [chance.uniform(0.85, 1) for _ in range(span // DAY + 1)]
    # At a weekend, either all traffic is lower, or the day stays as quiet as the night.
    overall, daytime = chance.choice(((0.2, 1), (0.4, 1), (1, 0.3), (1, 0))) if has_weekends else (1, 1)
    since_monday = origin.weekday() * DAY + origin.hour * HOUR

    def traffic(at):
        busy = (1 - night) * shape((at / HOUR - peak) % 24)
        is_weekend = (since_monday + at) // DAY % 7 >= 5
        return (overall * (night + daytime * busy) if is_weekend else night + busy) * days[int(at // DAY)]

    return traffic


def _field(chance, traffic):
    """A name, and a function from the time to the next value."""
    scale, names = chance.choice((5, 60, 900)), chance.sample(_NAMES.split(), chance.randint(2, 16))
    names = names if chance.random() < 0.6 else [f"n{number}x" for number in range(chance.randint(2, 35))]
    weights = [1 / rank ** chance.choice((1, 2)) for rank in range(1, len(names) + 1)]
    counter, state = itertools.count(), {"gauge": 0.0, "session": names[0]}
    spread, memory = chance.uniform(0.1, 1), chance.choice((0.5, 0.8))

    def gauge(at):
        state["gauge"] = memory * state["gauge"] + chance.gauss(0, 0.05)
        return f"{scale * (1 + state['gauge']):.1f}"

    def session(at):
        state["session"] = chance.choice(names) if chance.random() < 0.5 else state["session"]
        return state["session"]

    fields = {
        "zone": lambda at: chance.choice(names),
        "plan": lambda at: chance.choices(names, weights)[0],
        "tenant": session,
        "region": lambda at: names[0] if chance.random() < 0.9 * traffic(at) else chance.choice(names),
        "trace": lambda at: f"{chance.getrandbits(48):012x}7",
        "spent": lambda at: f"{scale * chance.lognormvariate(0, spread):.1f}ms",
        "waited": lambda at: f"{chance.expovariate(1 / scale):.0f}ms",
        "size": lambda at: f"{scale * chance.paretovariate(1.5):.0f}",
        "attempts": lambda at: 1 + int(chance.expovariate(1.5)),
        "rows": lambda at: chance.randrange(scale),
        "depth": gauge,
        "active": lambda at: round(scale * traffic(at) * chance.uniform(0.8, 1.2)),
        "heap": lambda at: f"{200 + next(counter) % 9 * 40}MB",
        "total": lambda at: next(counter),
        "ratio": lambda at: f"{1 - 0.03 * chance.lognormvariate(0, 0.4):.3f}",
        "cpu": lambda at: f"{100 * chance.betavariate(4, 3):.0f}%",
        "ran": lambda at: str(timedelta(seconds=round(scale * chance.lognormvariate(1, 0.3)))),
    }
    return chance.choice(list(fields.items()))


def _moments(chance, traffic, count, low, high):
    drawn = (chance.uniform(low, high) for _ in itertools.count())
    return list(itertools.islice((at for at in drawn if chance.random() < traffic(at)), count))


def _chatter(chance, traffic, span, lines):
    """The lines that no incident touches: at random, on a beat, in threes, each hour and each night."""
    messages = chance.sample(list(itertools.product(_NOUNS.split(), _VERBS.split())), chance.choice((4, 15, 60)))
    for rank, (noun, verb) in enumerate(messages, 3):
        count = max(3, round(lines / rank / math.log(len(messages))))
        manner = chance.choices(("random", "beat", "threes", "hourly", "nightly"), (10, 3, 2, 1, 2))[0]
        period = DAY if manner == "nightly" else HOUR
        if manner == "beat":
            moments = [span * (beat + chance.random() / 20) / count for beat in range(count)]
        elif manner == "threes":
            moments = [at + step for at in _moments(chance, traffic, count // 3, 0, span) for step in range(3)]
        elif manner != "random" and span >= (2 * DAY if manner == "nightly" else 6 * HOUR):
            starts = [at + chance.uniform(0, 120) for at in range(chance.randrange(period - 900), span, period)]
            sizes = [math.ceil(count / len(starts) * chance.uniform(0.8, 1.2)) for _ in starts]
            moments = [at + chance.uniform(0, 300) for at, size in zip(starts, sizes, strict=True) for _ in range(size)]
        else:
            moments = _moments(chance, traffic, count, 0, span)
        fields = dict(_field(chance, traffic) for _ in range(chance.randrange(7)))
        level = chance.choices(("INFO", "WARN", "ERROR"), (8, 1, 1))[0]
        for at in sorted(at for at in moments if at < span):
            yield at, level, f"{noun}_{verb} {verb} {noun}", {name: value(at) for name, value in fields.items()}


def _heartbeats(chance, span, silent):
    """Yield the lines of four hosts, of which one says nothing in the `silent` span."""
    period = 300 if span > DAY else 60
    for host in range(1, 5):
        for at in range(chance.randrange(period), span - 2, period):
            if host != 3 or not silent[0] <= at < silent[1]:
                yield at + 2 * chance.random(), "INFO", "agent alive", {"host": f"node{host}"}


def generate(seed, incident, days=0, lines=None, has_weekends=False):
    """Return a log of some hours, or of at least `days` days and nights. With `has_weekends`, it has a quiet one."""
    chance = random.Random(seed)
    formats = {name: form for name, form in (FORMATS | OTHER_FORMATS).items() if name not in ("access", "untimed")}
    name, count = chance.choice(sorted(formats)), lines or chance.choice((2000, 5000))
    span = days * DAY + chance.choice((0, 7 * HOUR)) if days else chance.choice((1, 8, 20)) * HOUR
    origin = datetime(2026, chance.randint(1, 11), chance.randint(1, 20), chance.randrange(24), tzinfo=UTC)
    if has_weekends:  # One of its whole days is a Saturday or a Sunday.
        origin += timedelta(days=(chance.choice((5, 6)) - chance.randint(1, days - 1) - origin.weekday()) % 7)
    traffic, factor = _traffic(chance, span, origin, has_weekends), chance.choice((3, 7, 30))
    requests = sorted(_moments(chance, traffic, count, 0, span))
    # An incident lasts for some of the requests, since one that meets none leaves no trace.
    first = int(count * chance.uniform(0.2, 0.8))
    start, end = requests[first :: int(count * chance.uniform(0.03, 0.06))][:2]
    end = {"step": span, "burst": start + 60, "silent host": start + min(1500, span / 8)}.get(incident, end)
    low, high = min(requests[first - 20], start - span / 200), max(requests[first + 20], start + span / 200)
    if incident == "surge":
        requests += _moments(chance, traffic, sum(start <= at < end for at in requests) * min(factor, 7), start, end)
    events = list(_chatter(chance, traffic, span, count))
    if incident == "silent host" or chance.random() < 0.25:
        events += _heartbeats(chance, span, (start, end) if incident == "silent host" else (0, 0))
    strain = chance.choice((0, 1, 2))  # how much slower the peak is
    for at in requests:
        is_hit = start <= at < end
        took = 40 * (1 + strain * traffic(at)) * chance.lognormvariate(0, 0.3)
        values = {
            "build": "b42" if is_hit and incident == "new" else "b41",
            "took": f"{took * (factor if is_hit and incident in ('slow', 'step') else 1):.0f}ms",
            "hit_rate": f"{chance.gauss(0.9 if is_hit and incident == 'misses' else 0.98, 0.004):.3f}",
            "job_time": f"{origin.min + timedelta(seconds=chance.gauss(200, 20)):%T}",
        }
        values["job_time"] = "00:21:25" if is_hit and incident == "long job" else values["job_time"]
        if not (is_hit and incident == "drop" and chance.random() < 0.9):
            events.append((at, "INFO", "request done", values))
    failures = _moments(chance, traffic, count // 50, 0, span)
    failures += _moments(chance, traffic, (incident == "burst") * 5 * factor, start, end)
    events += [(at, "ERROR", "upstream refused", {"id": chance.randrange(10**6)}) for at in failures]
    events = sorted((event for event in events if incident != "silence" or not start <= event[0] < end), key=_time)
    text = "".join(formats[name](origin + timedelta(seconds=at), *rest) + "\n" for at, *rest in events)
    low = min(low, start - 300) if incident == "silent host" else low  # It was last heard a beat earlier.
    return Case(
        text, incident, name, INCIDENTS.get(incident), (origin.timestamp() + low - 1, origin.timestamp() + high)
    )


def _time(event):
    return event[0]
