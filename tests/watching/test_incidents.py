"""What counts as one incident, seen through `aitools.watch`."""

import random
from typing import get_type_hints

import pytest

import aitools
from aitools.watching import library
from aitools.watching.state import StateFile
from tests.watching import weeks
from tests.watching.service import QUESTION, Service, model


def watch(service, **keywords):
    return aitools.watch(QUESTION, service.path, name="app", **keywords)


def told(service, **keywords):
    return [(each.event, each.incident) for each in watch(service, **keywords)]


def test_a_no_is_remembered_until_the_question_changes(service, server):
    for _ in range(3):
        service.write("WARN cache is cold")
        assert (watch(service), len(server.requests)) == ([], 1)
    service.write("WARN cache is cold")
    server.script("yes")
    assert [each.event for each in aitools.watch("is the cache cold?", service.path, name="app")] == ["alert"]


def test_a_problem_that_flaps_is_one_incident(service, server):
    events = []
    for run in range(40):
        service.write(*["FATAL replica is unreachable"] * (run < 30 and run % 5 < 2))
        service.minutes(10)
        events += told(service)
    assert (events, len(server.requests)) == ([("alert", 1), ("resolved", 1)], 2)


def test_an_incident_is_told_again_when_it_gets_much_worse(service):
    events = []
    for count in (1, 3, 200, 200):
        lines = [f"{service.line()[:20]} FATAL disk failed\n"] * count
        service.path.write_text(service.path.read_text() + "".join(lines))
        service.minutes(10)
        events.append(told(service))
    assert events == [[("alert", 1)], [], [("alert", 1)], []]


def test_a_fault_that_comes_back_is_news_although_another_has_kept_its_incident_open(service):
    service.write("FATAL disk failed", "FATAL the queue has no reader")
    assert told(service) == [("alert", 1)]
    service.minutes(70)
    service.write("FATAL the queue has no reader")
    assert told(service) == []
    service.write("FATAL disk failed")
    assert told(service) == [("alert", 2)]


def test_a_fault_that_comes_back_is_news_in_a_log_of_nothing_but_faults(ai, server):
    server.default, service, events = model, Service(ai), []
    for pause in (0, weeks.HOUR, 3 * weeks.DAY):
        service.now += pause
        service.write("FATAL disk failed")
        events.append(told(service))
    assert events == [[("alert", 1)], [], [("alert", 1)]]


def test_a_change_in_another_field_of_a_line_is_another_incident(ai, server):
    server.default = lambda request: "yes" if " rose " in request.texts[-1] else model(request)
    service, chance, events = Service(ai), random.Random(0), []
    for count, load, queue in ((900, 1, 1), (60, 20, 1), (60, 20, 1), (60, 20, 20)):
        service.write(
            *(
                f"INFO load={load * chance.gauss(50, 5):.1f} queue={queue * chance.gauss(50, 5):.1f}"
                for _ in range(count)
            )
        )
        events.append(told(service))
    assert events == [[], [("alert", 1)], [], [("alert", 2)]]


def test_a_flood_of_new_kinds_is_grouped_and_capped_and_the_alert_says_so(service, server):
    for is_first in (True, False):
        for _ in range(400):
            service.next_is_fault()
        service.append(400)
        events = watch(service)
        assert [each.event for each in events] == ["alert"] * is_first
        assert all("flood" in " ".join(each.findings) and len(each.lines) <= 100 for each in events)
    assert len(server.requests) <= 5


def test_events_that_the_program_fails_to_deliver_come_again(service):
    service.fault()
    with pytest.raises(ZeroDivisionError):
        watch(service, deliver=lambda events: 1 / 0)
    got = []
    assert watch(service, deliver=got.extend) == got and [each.lines for each in got] == [service.written[-1:]]
    assert watch(service) == []


def test_the_library_takes_data_in_place_of_stdin(service):
    service.fault()
    data = service.path.read_text()
    assert [len(aitools.watch(QUESTION, data=data, name="pipe")) for _ in range(2)] == [1, 0]
    with pytest.raises(aitools.UsageError, match="nothing to watch"):
        aitools.watch(QUESTION)


def test_a_binary_file_is_refused_but_a_log_with_a_hole_or_in_utf_16_is_read(ai, server):
    server.default = model
    binary = ai.write("logs/wtmp", b"\7\0\0\0root\0\0tty1\0\0FATAL\n" * 9)
    with pytest.raises(aitools.UsageError, match="binary"):
        aitools.watch(QUESTION, binary)
    ai.write("logs/crashed.log", b"started\n\0\0\0\0FATAL disk failed\n")
    ai.write("logs/wide.log", "FATAL the queue has no reader\n".encode("utf-16"))
    [alert] = aitools.watch(QUESTION, binary.parent)
    assert alert.lines == ["FATAL disk failed", "FATAL the queue has no reader"]


def test_the_keywords_type_has_every_keyword():
    assert set(get_type_hints(library.WatchKeywords)) == set(library.WATCH.keywords)


def test_a_day_with_five_incidents_gives_five_alerts_and_five_resolutions(ai, server):
    """This is a short form of the weeks in benchmarks/watch.py: two days are learned at once, and one is run."""
    server.default, start = weeks.model, weeks.MONDAY + 2 * weeks.DAY
    chance, path = random.Random(0), ai.folder / "app.log"
    weeks.append(path, "".join(weeks.minute(chance, at) for at in range(weeks.MONDAY, start, 60)), start - 1)
    starts = [start + (1 + 4 * index) * weeks.HOUR + 180 for index in range(len(weeks.INCIDENTS))]
    plan = [(first, first + weeks.HOUR, name) for first, name in zip(starts, weeks.INCIDENTS, strict=True)]
    events = list(weeks.simulate(path, 0, start, start + 21 * weeks.HOUR, plan))
    assert [each.event for _, each in events] == ["alert", "resolved"] * 5
    runs = [time // 600 - first // 600 for (time, _), first in zip(events[::2], starts, strict=True)]
    assert set(runs) <= {1, 2}, runs
    assert len(server.requests) < 20


def test_the_state_stops_growing_although_new_kinds_never_stop(service, monkeypatch):
    monkeypatch.setattr("aitools.watching.findings._MOST_KINDS", 40)
    monkeypatch.setattr("aitools.watching.findings._MOST_TEMPLATES", 20)
    monkeypatch.setattr("aitools.logs.history._MOST_RATES", 10)
    chance, sizes = random.Random(0), []
    for _ in range(24):
        service.now += 15 * weeks.DAY // 2
        service.write(*(" ".join("".join(chance.choices("ghklmnop", k=6)) for _ in range(4)) for _ in range(5)))
        watch(service)
        sizes.append(StateFile("app").path.stat().st_size)
    assert sizes[-1] < 1.1 * sizes[11]
