"""The digest of a log, and the commands that send one."""

import itertools
import random
import re
from datetime import UTC, datetime, timedelta, timezone

import pytest
from pytest import approx

from aitools.core.errors import LimitError
from aitools.core.messages import estimate_tokens
from aitools.logs import grouping, tally
from aitools.logs.changes import ChangeShape
from aitools.logs.digest import digest
from aitools.logs.series import Measure
from tests.input.helpers import parts, pieces, rendered
from tests.logs import incidents, services

TEN = datetime(2026, 3, 1, 10, tzinfo=UTC).timestamp()
STEP, DRIFT = ChangeShape.STEP, ChangeShape.DRIFT


def at(second):
    return f"2026-03-01T{10 + second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}Z"


def text_of(lines):
    return "".join(f"{line}\n" for line in lines)


def told(lines, tokens=800):
    found = digest([text_of(lines)], tokens)
    assert not found.is_whole
    assert estimate_tokens(found.text) <= tokens
    return found.text


def changes(lines, tokens=800):
    return incidents.reported(text_of(lines), tokens)


def news(lines):
    return [change for change in changes(lines) if change.is_news]


def like(text=None, **wanted):
    """Return a test of whether a change, or its subject, has these attributes. `text` is the subject's value."""

    def is_it(change):
        found = {name: getattr(change if hasattr(change, name) else change.subject, name) for name in wanted}
        return found == wanted and text in (None, change.subject.value)

    return is_it


def words(chance, count):
    return " ".join("".join(chance.choices("ghijklmnop", k=7)) for _ in range(count))


def requests(slow, count=1000):
    return [f"{at(n)} GET /item/{n} duration={30_000 + n if n in slow else 30 + n * 7 % 15}ms" for n in range(count)]


def test_a_log_that_fits_goes_whole():
    text = "10:00:01 /dev/sda1 41% used\n10:00:03 /dev/sda3 100% used\nconfig reloaded pool=50\nconfig reloaded pool=5"
    assert digest([text], 200) == (text, True)


HOSTS = random.Random(0).choices(["alpha", "beta", "gamma", "delta", "eps", "zeta"], k=1800)
FAULTS = {
    "a disk that fills": (
        [f"{at(60 * n)} disk usage {10 + n}%" for n in range(90)],
        like(shape=DRIFT, usual=10, value=99, start=TEN, end=TEN + 89 * 60),
    ),
    "one of four disks": (
        [f"{at(n)} /dev/sda{d} {used}% used" for n in range(90) for d, used in enumerate((41, 80, 10 + n, 12))],
        like(shape=DRIFT, group="path /dev/sda2", usual=10, value=99, start=TEN),
    ),
    "300 slow": (
        requests(set(random.Random(0).sample(range(1000), 300))),
        like(shape=ChangeShape.OUTLIERS, usual=approx(0.037), lines=300),
    ),
    "20 slow": (
        requests(range(7, 1000, 50)),
        like(shape=ChangeShape.OUTLIERS, lines=20, value=approx(30.957)),
    ),
    "1 slow": (
        requests([31], 60),
        like(lines=1, value=approx(30.031), start=TEN + 31),
    ),
    "slow from then on": (
        requests(range(700, 1000)),
        like(shape=STEP, start=TEN + 700, is_lasting=True, lines=300),
    ),
    "another unit": (
        [f"{at(n)} took {'45s' if n == 9 else '60ms'}" for n in range(99)],
        like(field="took", text="45s", start=TEN + 9),
    ),
    "money": (
        [f"{at(n)} paid=${20 + n % 7 + 2000 * (n >= 700)}.50" for n in range(1000)],
        like(field="paid", usual=approx(23.5), value=approx(2023.5)),
    ),
    "out of a limit": (
        [f"{at(60 * n)} disk usage {10 + n}G/100G" for n in range(90)],
        like(field="usage", shape=DRIFT, is_up=True),
    ),
    "timers": (
        [f"{at(n)} web/s1 0/0/1/{n % 7}/{20 + n % 7 + 3000 * (n >= 700)} done" for n in range(1000)],
        like(shape=STEP, is_up=True, start=TEN + 700, is_lasting=True),
    ),
    "one address": (
        [f"{at(n)} Failed login from {'203.0.113.7' if n % 10 else f'10.0.{n % 7}.{n % 251}'}" for n in range(1000)],
        like(shape=ChangeShape.DOMINANT, text="203.0.113.7", lines=900),
    ),
    "a burst": (
        [f"{at(second)} ERROR db down" for second in (0, *(14_000 + n // 100 for n in range(998)), 30_000)],
        like(measure=Measure.RATE, is_up=True, start=TEN + 14_000, end=TEN + 14_009, lines=998),
    ),
    "a host that stops": (
        [f"{at(n)} host=db{host} alive" for n in range(200) for host in (1, 2, 3) if host != 2 or n <= 120],
        like(text="db2", value=0, start=approx(TEN + 120, abs=1), is_lasting=True),
    ),
    "a named host that stops": (
        [f"{at(n)} {host} agent: alive" for n, host in enumerate(HOSTS) if host != "gamma" or n < 900],
        like(text="gamma", value=0, start=approx(TEN + 900, abs=60)),
    ),
    "thousands": (
        [
            f"{at(n)} sync rows={(900 + n * 7 % 300) // (6 if n >= 300 else 1):,} done at 10:{n // 10:02}"
            for n in range(500)
        ],
        like(field="rows", shape=STEP, usual=approx(1050, abs=50), is_up=False),
    ),
    "a hit rate": (
        [f"{at(n)} cache hit_rate={(0.98 if n < 700 else 0.9) + n % 3 / 1000:.3f}" for n in range(1000)],
        like(usual=approx(0.981), value=approx(0.901), start=TEN + 700, is_lasting=True),
    ),
    "one poor share": (
        [f"{at(n)} cache hits={70 if n == 400 else 97 + n * 7 % 20 / 10}%" for n in range(1000)],
        like(field="hits", usual=approx(98), value=70, lines=1),
    ),
    "a duration like a time": (
        [
            f"{at(n)} backup done in 00:{21 if n >= 700 else 3:02}:{20 + n % 11} at 09:{n // 20:02}:00"
            for n in range(1000)
        ],
        like(field="duration", usual=approx(205), value=1285, start=TEN + 700),
    ),
    "such a duration and no times": (
        [f"job {n} took 0:{21 if n >= 700 else 3:02}:{20 + n % 11}" for n in range(1000)],
        like(field="took", usual=approx(205), value=1285, start=701),
    ),
    "a step in a small kind": (
        [*requests(()), *(f"{at(40 * n)} disk usage {(40 if n < 16 else 97) + n % 3}%" for n in range(24))],
        like(shape=STEP, usual=approx(41), value=98),
    ),
    "no times": (
        [f"job {n} took {900 if n > 399 else 20 + n % 5} ms" for n in range(600)],
        like(shape=STEP, start=401, is_lasting=True),
    ),
    "a loss that becomes nan": (
        [f"step={n} loss={'nan' if n >= 3000 else f'{1 + n * 7 % 13 / 50:.2f}'}" for n in range(4000)],
        like(measure=Measure.NOT_NUMBER, shape=STEP, start=3001, lines=1000),
    ),
    "a loss that is nan now and then": (
        [f"step={n} loss={'nan' if n % 4 == 1 else f'{1 + n * 7 % 13 / 50:.2f}'}" for n in range(4000)],
        like(measure=Measure.NOT_NUMBER, lines=1000),
    ),
    "an uptime that starts again": (
        [f"{at(10 * n)} alive uptime={10 * (n - 300) if n >= 300 else 50_000 + 10 * n}" for n in range(500)],
        like(shape=ChangeShape.RESTART, start=TEN + 3000, usual=52_990, value=0),
    ),
    **{
        f"a leak of {name}": (
            [f"{at(n)} stats {name}={100 + 3 * n}" for n in range(5000)],
            like(field=name, shape=DRIFT, usual=100, value=15_097),
        )
        for name in ("goroutines", "order")
    },
}
DETAILS = {
    "a full disk among other lines": (
        [*requests(()), *(f"{at(1000)} /dev/sda{d} {used}% used" for d, used in enumerate((41, 37, 100, 12)))],
        "/dev/sda2 100% used",
    ),
    "a setting among other lines": (
        [f"{at(0)} config reloaded pool=50", *requests(()), f"{at(999)} config reloaded pool=5", *requests((), 5)],
        "config reloaded pool=5\n",
    ),
    "day first": (
        [f"{11 + n // 200}/04/2026 10:{n % 200 // 4:02}:00 up" for n in range(600)],
        "from 2026-04-11 10:00:00 to 2026-04-13 10:49:00",
    ),
}


@pytest.mark.parametrize(("lines", "is_it"), FAULTS.values(), ids=FAULTS)
def test_the_incident_is_in_the_digest(lines, is_it):
    assert any(map(is_it, changes(lines)))


@pytest.mark.parametrize(("lines", "wanted"), DETAILS.values(), ids=DETAILS)
def test_what_is_no_change_still_shows(lines, wanted):
    assert wanted in told(lines)


@pytest.mark.parametrize("value", ["{n}", "{big}", "{total}", "{uptime}s"])
def test_a_counter_is_no_news_whatever_its_name(value):
    totals = list(itertools.accumulate(random.Random(0).choices(range(1, 900), k=600), initial=20_000))
    values = (value.format(n=500 + n, big=10**7 + 100 * n, total=totals[n], uptime=900 + 5 * n) for n in range(600))
    assert news(f"{at(5 * n)} stats depth={one}" for n, one in enumerate(values)) == []


def test_no_unit_is_assumed_where_m_may_be_minutes_or_thousandths():
    found = changes(f"{at(n)} pod cpu={2 if n >= 700 else f'{200 + n * 7 % 90}m'}" for n in range(1000))
    assert [(change.subject.measure, change.subject.value) for change in found] == [(Measure.SHARE, "2")]


def test_a_host_that_misses_a_few_turns_is_found_in_a_sampled_kind(monkeypatch):
    monkeypatch.setattr(tally, "_KIND_SAMPLE", 200)
    turns = [(n, host) for n in range(900) for host in range(4) if host != 2 or not 400 <= n < 405]
    [change] = news(f"{at(30 * n + host)} alive host=db{host}" for n, host in turns)
    assert (change.subject.value, change.value, change.start) == ("db2", 0, TEN + 30 * 399 + 3)


def test_a_change_is_worded_with_its_size_and_time():
    text = told(requests(range(700, 1000)))
    assert "- duration rose from about 37ms to about 30850ms, 834 times higher, from 10:11:40 to the end" in text
    assert "Changes over time:\nNone found." in told(requests(()))


@pytest.mark.parametrize("is_hit", [True, False])
@pytest.mark.parametrize(
    ("codes", "weights"),
    [
        ((200, 304, 404, 500), (75, 12, 12, 0.3)),
        ((200, 404, 503), (80, 20, 0.1)),
        ((0, 5, 16, 64, 14), (9, 3, 3, 3, 0.1)),
    ],
    ids=["statuses", "three statuses", "other codes"],
)
def test_a_code_without_a_name_is_judged_by_its_values(codes, weights, is_hit):
    chance = random.Random(0)
    drawn = chance.choices(codes, weights, k=3000)
    drawn[2000:2100] = [codes[-1] if is_hit and n % 5 < 2 else code for n, code in enumerate(drawn[2000:2100])]
    found = news(f"{at(n)} GET /a/{n} - 443 - {code} 0 {chance.randrange(20, 90)}" for n, code in enumerate(drawn))
    is_it = like(text=str(codes[-1]), value=approx(0.45, abs=0.05), start=approx(TEN + 2000, abs=9))
    assert any(map(is_it, found)) if is_hit else found == []


def test_generated_incidents_are_shown_and_quiet_logs_have_no_change():
    formats = incidents.FORMATS | incidents.OTHER_FORMATS
    planted = [*incidents.INCIDENTS, None, None, None]
    cases = [incidents.generate(f"test {seed}", incident, formats, 600) for seed, incident in enumerate(planted)]
    missed = [case for case in cases if not incidents.is_shown(case, incidents.reported(case.text))]
    assert len(missed) <= 0.05 * len(cases), [(case.incident, case.format) for case in missed]
    assert all(case.incident for case in missed)


@pytest.mark.parametrize(
    ("incident", "days"), [(None, 0), (None, 2), (None, 4), ("drop", 3), ("slow", 4), ("silence", 3), ("step", 3)]
)
def test_many_kinds_and_days_and_nights_are_no_change_but_an_incident_is(incident, days):
    case = services.generate(f"test {days}", incident, days, 2500)
    assert incidents.is_shown(case, incidents.reported(case.text))


@pytest.mark.parametrize(("incident", "days"), [(None, 3), (None, 9), ("slow", 7)])
def test_a_quiet_weekend_is_no_news_but_an_incident_is(incident, days):
    case = services.generate(f"weekend {days}", incident, days, 1500, has_weekends=True)
    assert incidents.is_shown(case, incidents.reported(case.text))


def test_a_number_is_never_said_to_move_to_where_it_was():
    case = services.generate("days and nights", None, 2, 1000)
    assert all(change.value != change.usual for change in incidents.reported(case.text))


@pytest.mark.parametrize(("missed", "wanted"), [(None, []), (3, [(0, "03-02 02")])])
def test_a_nightly_job_is_news_only_when_it_does_not_run(missed, wanted):
    lines = []
    for day, hour in itertools.product(range(1, 6), range(24)):
        lines += [f"2026-03-0{day} {hour:02}:{minute:02}:00 alive" for minute in range(0, 60, 20)]
        lines += [
            f"2026-03-0{day} 02:{41 + n // 10}:{n % 10:02} saved {n} ok"
            for n in range(80)
            if hour == 2 and day != missed
        ]
    assert [(one.value, f"{datetime.fromtimestamp(one.start, UTC):%m-%d %H}") for one in news(lines)] == wanted


def test_a_day_that_ends_just_before_a_job_is_due_does_not_make_the_job_news():
    first = datetime(2026, 3, 1, 3)
    events = [(second, "alive") for second in range(0, 3 * 86_400 - 200, 100)]
    for day, steps in enumerate([(60, 72, 184, 231), (0, 69, 100, 135), (30, 68, 74, 113)]):
        events += [(day * 86_400 + 1300 + step, "ERROR stale lock") for step in steps]
    assert news(f"{first + timedelta(seconds=second)} {text}" for second, text in sorted(events)) == []


def test_a_few_lines_at_the_edge_of_the_night_may_have_the_nights_values():
    chance, first = random.Random(0), datetime(2026, 3, 1)
    usual = [minute for minute in range(0, 5 * 1440, 10) if not 450 <= minute % 1440 < 520]
    minutes = sorted([*usual, *[2 * 1440 + 485] * 3])
    lines = [
        f"{first + timedelta(minutes=minute)} pool active={chance.randint(50, 60) if is_day else 2}"
        for minute in minutes
        for is_day in [minute % 1440 >= 480 and minute != 2 * 1440 + 485]
    ]
    assert not any(map(like(field="active", is_up=False), news(lines)))


@pytest.mark.parametrize("is_local", [True, False], ids=["local habits", "habits by UTC"])
@pytest.mark.parametrize(
    ("form", "zones"),
    [
        ("{0:%F %T %Z}", [(-5, "EST"), (-4, "EDT")]),
        ("{0:%a %b %d %T %Z %Y}", [(2, "CEST"), (1, "CET")]),
        ("{0:%F %T %z %Z}", [(1, "BST"), (0, "GMT")]),
        ("{1}", [(0, "GMT"), (1, "BST")]),
    ],
    ids=["spring", "autumn", "offset and name", "from Z"],
)
def test_summer_time_is_no_change(form, zones, is_local):
    chance, lines = random.Random(0), []
    for minute in range(5 * 1440):
        hours, name = zones[minute >= 3 * 1440]
        moment = datetime(2026, 3, 5, 6, tzinfo=UTC) + timedelta(minutes=minute)
        local = moment.astimezone(timezone(timedelta(hours=hours), name))
        habit, stamp = local if is_local else moment, form.format(local, local.isoformat().replace("+00:00", "Z"))
        lines += [f"{stamp} served {chance.randrange(20, 90)} rows"] * (
            chance.random() < (0.8 if habit.hour > 14 else 0.1)
        )
        lines += [f"{stamp} saved a table"] * 4 * (habit.hour == 4 and habit.minute < 5)
    assert news(lines) == []
    assert "#3" not in told(lines)


def test_queries_referrers_and_agents_are_values_of_one_kind():
    chance = random.Random(0)
    agents = ["curl/8.5", "Mozilla/5.0 (X11; Linux) Gecko", "-"]
    lines = [
        f'10.0.0.1 - - [{at(n)}] "GET /a{chance.choice(["", "?q=x", "?a=1&b=c"])} HTTP/1.1" 200 5'
        f' "{chance.choice(["-", "https://a.example/"])}" "{"Bad Bot (v2)" if n >= 500 else chance.choice(agents)}"'
        for n in range(600)
    ]
    assert "#1 (600 lines" in told(lines)
    assert any(map(like(field="agent", text="Bad Bot (v2)", usual=0, lines=100), news(lines)))


def test_a_sampled_log_still_shows_the_cause_the_effects_and_the_one_odd_line(monkeypatch):
    monkeypatch.setattr(tally, "_KIND_SAMPLE", 1000)
    lines = list(incidents.pool_outage(25_000))
    lines[20_001] = odd = re.sub(r"duration=\w+", "duration=2m5s", lines[20_001])
    text = told(lines, 2000)
    found, outage = changes(lines, 2000), approx(TEN + 14_514, abs=90)
    assert text.partition("\n- ")[2].startswith("pool_size is 5")
    assert any(map(like(field="pool_size", text="5", start=outage), found))
    assert any(
        map(like(field="duration", shape=STEP, size=approx(7.5, abs=1.5), start=approx(TEN + 14_700, abs=300)), found)
    )
    assert any(incidents.rate_of("ERROR", one) and one.size > 50 and one.start == outage for one in found)
    assert "duration=2m5s" in odd
    assert odd in text
    assert "web-1 (" not in text  # an even spread


@pytest.mark.parametrize("position", [0, 1234, 2999])
@pytest.mark.parametrize(
    ("form", "usual", "odd"),
    [
        ('10.0.0.{} "GET /a/{} HTTP/1.1" {} 17', (200, 304, 404), 500),
        ('{{"job":{},"ms":{},"exitCode":{}}}', (0,), 137),
        ("worker {} request {} -> {}", (200, 201, 204), 500),
        ("task {} in {} ms left {}", (0,), 1),
        ("query {} of {} took {} ms", range(100, 900), 30000),
    ],
)
def test_one_odd_number_survives_as_a_whole_line(form, usual, odd, position, monkeypatch):
    monkeypatch.setattr(tally, "_KIND_SAMPLE", 200)
    chance = random.Random(0)
    numbers = chance.choices(usual, k=3000)
    numbers[position] = odd
    lines = [form.format(chance.randrange(256), chance.randrange(10**5), number) for number in numbers]
    assert f"{lines[position]}\n" in told(lines)


def test_a_stack_trace_stays_with_its_line():
    trace = (
        'ERROR request 7 failed\nTraceback (most recent call last):\n  File "a.py", line 3, in f\n    g()\nKeyError: k'
    )
    text = told([trace, "INFO ok"] * 300)
    assert re.search(r'\(300 lines.*request 7 failed\n +Traceback.*\n +File "a.py".*\n +g\(\)\n +KeyError', text)


def test_plain_words_that_vary_are_values_but_verdicts_are_not():
    chance = random.Random(0)
    text = told([f"login for {words(chance, 1)} was {'denied' if n % 50 else 'accepted'}" for n in range(500)])
    assert re.findall(r"#\d+ \((\d+) lines", text) == ["490", "10"]


BUILD_FAILURES = {
    "go": ["--- FAIL: TestRetry (0.31s)", "    retry_test.go:41: got 3 calls, want 4"],
    "maven": ["[ERROR] CartTest.total:88 expected:<30> but was:<25>", "[ERROR] Tests run: 9, Failures: 1, Errors: 0"],
    "tsc": ["src/cart.ts(12,5): error TS2322: Type 'string' is not assignable to type 'number'."],
    "gcc": ["cart.c:(.text+0x1c): undefined reference to `total'", "make: *** [Makefile:9: cart] Error 1"],
    "rspec": ["  1) Cart sums its lines", "     Failure/Error: expect(total).to eq(30)", "     # ./cart_spec.rb:7"],
    "eslint": ["/src/Cart.tsx", "  7:3  warning  No any", "  88:11  error  'x' is unused"],
    "kotlin": ["e: file:///src/Feed.kt:52:17 Unresolved reference 'size'."],
    "in docker": ["#18 4.21 >       assert total == 30", "#18 4.21 E       assert 25 == 30"],
    "in turbo": ["web:test:   ● Cart sums its lines", "web:test:     Expected: 30"],
}


@pytest.mark.parametrize("is_marked", [True, False])
@pytest.mark.parametrize("failure", BUILD_FAILURES.values(), ids=BUILD_FAILURES)
def test_a_build_keeps_its_failure_and_its_end(failure, is_marked):
    chance = random.Random(0)
    noise = [words(chance, chance.randint(2, 9)) + ("" if n % 9 else " handles errors ... ok") for n in range(700)]
    lines = ["##[group]Run ./check"] * is_marked + [*noise[:300], *failure, *noise[300:], "##[error]Exit code 2."]
    text = told([f"{at(n)} {line}" for n, line in enumerate(lines)], 1000)
    assert [line for line in [*failure, lines[-1]] if line not in text] == []
    assert re.search(r"leaves out the other \d+ lines", text)


def test_errors_that_passing_tests_provoke_do_not_crowd_out_the_failure():
    chance = random.Random(0)
    noise = [
        line
        for _ in range(200)
        for line in (
            f"10:00:01 ERROR {words(chance, 3)}",
            f"IOException: {words(chance, 2)}",
            f"PASS {words(chance, 1)}",
        )
    ]
    frames = [f"    at org.junit.Assert.call(Assert.java:{n})" for n in range(20)]
    failure = [
        "CartTest > sumsLines() ^[[31mFAILED^[[0m",
        "    AssertionError: 25",
        *frames,
        "    at a.Sum.of(Sum.java:7)",
    ]
    text = told(["##[group]Run gradle", *noise[:300], *failure, *noise[300:], "##[error]Exit code 1."], 1000)
    assert "CartTest > sumsLines() FAILED\n    AssertionError: 25\n" in text
    assert "Sum.java:7" in text


def test_more_kinds_than_there_is_room_for_are_counted_and_a_late_failure_is_kept(monkeypatch):
    monkeypatch.setattr(grouping, "_MOST_TEMPLATES", 50)
    chance = random.Random(0)
    lines = [words(chance, 4) for _ in range(900)]
    assert "fatal: gone" in told([*lines[:600], "fatal: gone", *lines[600:]])


class Recorder:
    def __init__(self):
        self.lines = []

    def add(self, parser, batch, kinds):
        self.lines.extend(zip(batch.whole_lines, kinds.tolist(), strict=True))

    def finish(self, parser):
        return "the table"


def test_the_tools_are_named_only_when_they_are_offered():
    text = text_of(requests(()))
    assert "search_data" in digest([text], 500, keep=Recorder()).text
    assert "search_data" not in digest([text], 500).text


def test_every_line_is_kept_with_its_kind():
    digest(["a 1\r\n\nb 2\n" * 500], 300, keep=(kept := Recorder()))
    assert kept.lines == [(b"a 1", 1), (b"", 0), (b"b 2", 2)] * 500


def test_any_text_is_digested_within_its_size_however_it_arrives():
    chance = random.Random(0)
    pool = (
        "Jan Mon 1 07 200 a1 ab - : . 10:00:00 1:11:11 2024-01-11T 10.0.0.1 status = ( [ , é PM -1 0x1f \x0b 1e+11 ms"
    )
    pool = [*pool.split(" "), *'   "\t\0%/', "GET ", "1111111111", "ERROR", "1.1", "1m1s", "9" * 400]
    for _ in range(25):
        shapes = ["".join(chance.choices(pool, k=chance.randrange(14))) for _ in range(chance.randint(1, 5))]
        lines = [re.sub("1", lambda _: str(chance.randrange(12)), chance.choice(shapes)) for _ in range(200)]
        size = chance.choice((200, 500, 3000))
        text = digest([text_of(lines)], size).text
        assert estimate_tokens(text) <= size
        assert text == digest(pieces(text_of(lines), 999), size).text


def test_a_log_may_be_far_larger_than_max_input():
    assert "#1 (60,000 lines" in rendered("tick 1\n" * 60_000, "logs", max_input=1000)


def test_a_counter_that_passes_through_status_codes_is_no_change():
    assert "None found.\n\nKinds of line, each with its count and a real example:\n#1 (900 lines" in told(
        f"10:00:01 GET item {n}" for n in range(900)
    )


def test_an_endless_line_is_refused():
    with pytest.raises(LimitError, match="one line of the log"):
        digest(itertools.repeat("word " * 500_000), 500)


def test_split_shows_every_kind():
    chance = random.Random(0)
    lines = [words(chance, 4) for _ in range(300)]
    found = list(parts(text_of(lines * 3), 500, "logs"))
    assert max(map(estimate_tokens, found)) <= 500
    assert [line for line in lines if line not in "".join(found)] == []


def test_the_command_sends_a_masked_digest_within_digest_size(ai, server):
    lines = [f"{line} password=hunter{n}x" for n, line in enumerate(requests(range(700, 1000)))]
    ai("send", "-f", "logs", "-p", "digest_size=900", "why?", stdin=text_of(lines))
    message = server.last.texts[-1]
    assert "duration rose from about 37ms" in message
    assert "hunter" not in message
    assert estimate_tokens(message) < 1000


def test_each_window_of_ai_map_has_its_own_digest(ai, server):
    ai("map", "-j1", "--window", "500", "-f", "logs", "why?", stdin=text_of(requests(range(700, 1000))))
    assert "Digest of a log of 500 lines, from 2026-03-01 10:08:20" in server.last.texts[-1]
    assert "duration rose" in server.last.texts[-1]
