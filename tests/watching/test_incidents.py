"""What counts as one incident, seen through `aitools.watch`."""

import random
import time
from datetime import UTC, datetime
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


def test_an_outage_is_told_again_after_a_calm_although_a_trickle_keeps_its_incident_open(service):
    events = []
    for count in (2, 100, *[2] * 8, 100):
        line = f"{service.line()[:20]} FATAL request failed\n"
        service.path.write_text(service.path.read_text() + line * count)
        service.minutes(10)
        events.append(len(watch(service)))
    assert events == [1, 1, *[0] * 8, 1]


def test_a_fault_that_spreads_to_a_second_thing_is_told_but_not_each_of_many(service):
    events = []
    for disk in "aabbcdefg":
        service.write(f"FATAL disk /dev/sd{disk} failed")
        events.append(len(watch(service)))
    assert events == [1, 0, 1, 0, 1, 0, 0, 0, 0]


def test_things_that_were_failing_before_the_first_run_are_one_incident(ai, server):
    server.default, service, events = model, Service(ai), []
    for rounds in (8, 1):
        for _ in range(rounds):
            service.minutes(20)
            service.write("FATAL disk /dev/sda failed", "FATAL disk /dev/sdb failed")
        events += told(service)
    assert events == [("alert", 1)]


def test_a_no_does_not_cover_a_word_that_was_not_shown(service, server):
    server.default = lambda request: "yes" if "database" in request.texts[-1] else "no"
    service.write(*(f"ERROR connection to {first}{second}ache refused" for first in "ghkl" for second in "mnprs"))
    assert told(service) == []
    service.write("ERROR connection to database refused")
    assert told(service) == [("alert", 1)]


@pytest.mark.parametrize(
    ("line", "values", "fault"),
    [("WARN disk /data is {}% full", (71, 72, 75, 80, 92, 97, 98), 97), ("WARN lag {}s", (2, 5, 30, 40, 900), 900)],
)
def test_a_no_does_not_cover_a_far_graver_number(service, server, line, values, fault):
    server.default = lambda request: "yes" if line.format(fault) in request.texts[-1] else "no"
    events = []
    for value in values:
        service.write(line.format(value))
        events += [value for _ in watch(service)]
    assert (events, len(server.requests)) == ([fault], 4)


def test_a_rise_that_had_a_no_is_asked_about_again_as_soon_as_it_has_grown(service, server):
    chance, asked = random.Random(0), []
    for count, took in ((900, 40), (900, 40), (150, 800), (30, 9000)):
        service.write(*(f"INFO query took={took * chance.gauss(1, 0.1):.0f}ms" for _ in range(count)))
        before = len(server.requests)
        watch(service)
        asked.append(len(server.requests) - before)
    assert asked[1:] == [0, 1, 1] and "In the latest lines" in server.last.texts[-1]


def test_failures_that_grow_slowly_are_one_incident(service, server):
    server.default = lambda request: "yes" if "surged" in request.texts[-1] else "no"
    events = []
    for count in (1, *[0] * 12, 2, 4, 8, 12, 16, 20, 25, 600):
        line = f"{service.line()[:20]} ERROR upstream refused\n"
        service.path.write_text(service.path.read_text() + line * count)
        service.minutes(10)
        events += told(service)
    assert set(events) == {("alert", 1)}


def test_the_start_of_summer_time_is_no_silence_and_no_zone_is_made_up(ai, server):
    server.default, path, zone = model, ai.folder / "app.log", {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}
    change = int(datetime(2026, 3, 29, 1, tzinfo=UTC).timestamp())
    for start, end, extra in ((-7200, -900, ""), (-900, 60, "2026-03-29 03:01:00 FATAL disk failed\n")):
        local = (datetime.fromtimestamp(change + at + 3600 * (1 + (at >= 0)), UTC) for at in range(start, end, 20))
        weeks.append(path, "".join(f"{at:%F %T} INFO served\n" for at in local) + extra, change + end)
        ran = ai("watch", "--output", "jsonl", QUESTION, path, env=zone)
    assert (len(ran.json["findings"]), ran.json["time"]) == (1, "2026-03-29T03:01:00")


def test_a_long_stack_trace_says_how_much_of_it_is_left_out(service):
    service.fault()
    service.path.write_text(service.path.read_text() + "".join(f"\tat a.b(F.java:{at})\n" for at in range(30)))
    [alert] = watch(service)
    assert alert.lines[4:7] == ["\tat a.b(F.java:3)", "[18 left out]", "\tat a.b(F.java:22)"]


def test_a_fault_whose_lines_are_stamped_late_lasts_while_they_come(service):
    events = []
    for is_failing in (True, True, True, False):
        service.minutes(10 if is_failing else 61)
        service.now -= 2 * weeks.HOUR
        service.write(*["FATAL disk failed"] * is_failing)
        service.now += 2 * weeks.HOUR
        events += told(service)
    assert events == [("alert", 1), ("resolved", 1)]


def test_time_in_which_a_service_was_dead_does_not_mend_it(service):
    service.fault()
    watch(service)
    service.now += 3 * weeks.HOUR
    service.minutes(5)
    assert told(service) == []
    service.minutes(55)
    assert told(service) == [("resolved", 1)]


def test_a_job_that_fails_every_hour_is_resolved_too_early_only_once(service):
    events = []
    for _ in range(5):
        service.write("FATAL the job failed")
        events += told(service)
        service.minutes(60)
        events += told(service)
    assert events == [("alert", 1), ("resolved", 1), ("alert", 2)]


@pytest.mark.parametrize("form", ["%d/%m/%Y %T", "%m/%d/%Y %T"])
def test_the_time_of_writing_settles_the_order_of_day_and_month(ai, server, form):
    server.default, path, events = model, ai.folder / "app.log", []
    for start, end in ((-1800, -600), (-600, 600), (600, 3600)):
        times = range(weeks.MONDAY + start, weeks.MONDAY + end, 20)
        lines = [f"{datetime.fromtimestamp(at, UTC):{form}} INFO served\n" for at in times]
        lines[0] = lines[0] if events else lines[0].replace("INFO served", "FATAL disk failed")
        weeks.append(path, "".join(lines), times[-1])
        events += weeks.watch_at(times[-1], path)
    assert [(each.event, each.time[:10]) for each in events] == [("alert", "2026-03-01"), ("resolved", "2026-03-02")]


def test_a_link_that_is_pointed_at_a_new_file_loses_no_line_of_the_old(service, ai):
    (link := ai.folder / "current").symlink_to(service.path)
    aitools.watch(QUESTION, link)
    service.fault()
    link.unlink()
    link.symlink_to(ai.write("logs/next.log", service.line()))
    assert [each.lines for each in aitools.watch(QUESTION, link)] == [service.written[-2:-1]]
    assert aitools.watch(QUESTION, link) == []


def test_two_logs_have_their_own_clocks_and_a_fault_is_told_when_it_reaches_the_second(ai, server):
    server.default, events = model, []
    paths = [ai.write("a.log", ""), ai.write("b.log", "2026-03-02 12:00:00 INFO served\n")]
    for minute, failing in enumerate(([0], [0], [0, 1], [0, 1])):
        for index in failing:
            weeks.append(paths[index], f"2026-03-02 {10 + 2 * index}:0{minute}:00 FATAL disk failed\n", time.time())
        events.append(["b.log" in each.findings[0] for each in aitools.watch(QUESTION, *paths)])
    assert events == [[False], [], [True], []]


def test_each_unit_that_fails_for_the_first_time_is_asked_about(service, server):
    server.default = lambda request: "yes" if "postgresql" in request.texts[-1] else "no"
    for unit in [*(f"{first}{second}upd" for first in "ghkl" for second in "mnpr"), "postgresql"]:
        service.write(f"host systemd[1]: {unit}.service: Failed with result 'exit-code'.")
        assert len(watch(service)) == (unit == "postgresql")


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


@pytest.mark.parametrize(
    ("line", "good", "bad"),
    [
        ("INFO backup finished errors={}", "0", "57"),
        ("INFO backup wrote {} bytes", "5000000", "0"),
        ("INFO queue depth {}", "12", "9000"),
        ("WARN disk /data has {} free", "19%", "0%"),
    ],
)
def test_a_rare_line_whose_number_goes_bad_is_one_incident_until_it_is_good_again(service, server, line, good, bad):
    server.default = lambda request: "yes" if line.format(bad) in request.texts[-1] else "no"

    def rounds(value, count):
        for _ in range(count):
            service.write(line.format(value))
            for _ in range(2):
                service.minutes(70)
                yield from told(service)

    assert list(rounds(good, 8)) == []
    assert list(rounds(bad, 1)) == [("alert", 1)]
    assert list(rounds(bad, 4)) == []
    assert list(rounds(good, 2)) == [("resolved", 1)]


def test_a_no_for_one_port_does_not_cover_another(service, server):
    server.default = lambda request: "yes" if ":5432" in request.texts[-1] else "no"
    for address, events in (("127.0.0.1:8125", []), ("10.0.0.7:8125", []), ("10.0.0.5:5432", [("alert", 1)])):
        service.write(f"ERROR connect ECONNREFUSED {address}")
        assert told(service) == events
    assert len(server.requests) == 3


def test_a_slowdown_that_shows_late_in_a_rare_status_is_the_same_incident(service, server):
    server.default = lambda request: "yes" if "took rose" in request.texts[-1] else "no"
    events = []
    for run in range(30):
        slow = {200: run >= 18, 404: run >= 22}
        service.write(
            *(f"INFO GET /a {code} took={(40 + n) * (8 if slow[code] else 1)}ms" for n in range(15) for code in slow)
        )
        events += told(service)
    assert events == [("alert", 1)] and sum("| 404" in request.texts[-1] for request in server.requests[1:])
