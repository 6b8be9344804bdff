"""A saved baseline judges a log slice by slice, as a job that runs from cron would."""

import json
import math
import random
from datetime import UTC, datetime
from functools import cache

import pytest

from aitools.logs import history as saved_baseline
from aitools.logs.changes import merged
from aitools.logs.history import SavedBaseline
from aitools.logs.parser import Parser
from aitools.logs.series import Measure
from aitools.logs.tally import Tally

HOUR, DAY = 3600, 86_400
THURSDAY = int(datetime(2026, 3, 5, tzinfo=UTC).timestamp())
USERS = ("alice", "bob", "carol", "dave", "erin", "frank", "grace")


def lines(chance, start, end, incident=None):
    """Return a span of a service's log. It has busy days, quiet nights and weekends, and a backup each night."""
    events = []
    for minute in range(start, end, 60):
        busy = (0.15 + 0.85 * math.sin(math.pi * minute / DAY) ** 2) * (0.5 if minute // DAY % 7 in (2, 3) else 1)
        took, build = 40 * (1 + busy) * (8 if incident == "slow" else 1), "b42" if incident == "build" else "b41"
        for _ in range(sum(chance.random() < busy for _ in range(8))):
            values = f"build={build} took={took * chance.lognormvariate(0, 0.3):.0f}ms"
            events.append((minute + chance.randrange(60), f"INFO served a page to {chance.choice(USERS)} {values}"))
        if chance.random() < (1 if incident == "errors" else 0.01):
            events += [(minute + chance.randrange(60), "ERROR upstream refused")] * (3 if incident == "errors" else 1)
        if minute % DAY // 600 == 12:
            events += [(minute + second, f"INFO saved table {second}") for second in range(0, 60, 15)]
        if incident != "stop":
            events.append((minute, f"INFO alive loss={'nan' if incident == 'nan' else f'{chance.gauss(1, 0.1):.3f}'}"))
    return "".join(f"{datetime.fromtimestamp(at, UTC):%FT%TZ} {text}\n" for at, text in sorted(events))


def tallied(text, templates=()):
    tally = Tally(Parser(templates))
    for batch in tally.parser.batches([text]):
        tally.add(batch)
    return tally


@cache
def known_templates():
    return tuple(tallied(lines(random.Random(0), THURSDAY, THURSDAY + 6 * HOUR)).parser.templates)


def judge(history, text):
    return history.judge(tallied(text, known_templates()))


def run(history, chance, end, incident=None, step=600):
    """Yield the judgement of each slice until `end`."""
    for start in range(history.end // 600 * 600 + 600, end, step):
        judged = judge(history, lines(chance, start, start + step, incident))
        history = judged.history
        yield judged


def news(judged):
    return [change for change in merged(judged.changes) if change.is_news]


def learned(chance, start, end):
    return judge(SavedBaseline(), lines(chance, start, end)).history


@pytest.fixture(scope="module")
def thursday_noon():
    history = learned(random.Random(0), THURSDAY - 3 * DAY, THURSDAY + 12 * HOUR)
    return SavedBaseline.from_saved(json.loads(json.dumps(history.saved())))


def test_days_and_nights_and_a_first_weekend_are_no_news(thursday_noon):
    slices = run(thursday_noon, random.Random(1), THURSDAY + 3 * DAY, step=HOUR)
    assert [change for judged in slices for change in news(judged)] == []


@pytest.mark.parametrize(
    ("incident", "measure", "name", "is_up"),
    [
        ("slow", Measure.NUMBER, "took", True),
        ("errors", Measure.RATE, "upstream refused", True),
        ("build", Measure.SHARE, "b42", True),
        ("nan", Measure.NOT_NUMBER, "loss", True),
        ("stop", Measure.RATE, "alive", False),
    ],
)
def test_an_incident_has_one_identity_while_it_lasts_and_then_ends(thursday_noon, incident, measure, name, is_up):
    chance, start = random.Random(2), THURSDAY + 12 * HOUR
    during = list(run(thursday_noon, chance, start + 2400, incident))
    found = [
        [
            change
            for change in news(judged)
            if change.subject.measure is measure and name in " ".join(change.subject[1:])
        ]
        for judged in during[2 if incident == "stop" else 1 :]  # It takes over 20 missed lines to be sure of a stop.
    ]
    assert [len(changes) for changes in found] == [1] * len(found)
    assert {(change.identity, change.is_up) for [change] in found} == {(found[0][0].identity, is_up)}
    assert abs(found[-1][0].start - start) <= 600
    after = list(run(during[-1].history, chance, start + 2400 + 1800))
    assert [change for judged in after[1:] for change in news(judged)] == []


def test_a_history_stays_small_however_long_and_varied_the_log(monkeypatch):
    monkeypatch.setattr(saved_baseline, "_MOST_RATES", 10)
    monkeypatch.setattr(saved_baseline, "_MOST_FIELD_SERIES", 10)
    chance, history, sizes = random.Random(0), SavedBaseline(), []
    for day in range(1, 40, 3):
        at = f"{datetime.fromtimestamp(THURSDAY + day * DAY, UTC):%FT%TZ}"
        text = "".join(f"{at} {''.join(chance.choices('ghijklmn', k=9))} size={chance.random()}\n" for _ in range(30))
        history = judge(history, text).history
        sizes.append(len(json.dumps(history.saved())))
    assert history.end - history.start <= 8 * DAY
    assert sizes[-1] < 1.5 * sizes[4] < 200_000


def test_a_history_of_another_version_is_refused():
    with pytest.raises(ValueError, match="version 99"):
        SavedBaseline.from_saved({"version": 99})
