"""The time of each line of a log, and narrowing by time."""

import random
import re
from datetime import UTC, datetime, timedelta
from itertools import count, permutations

import pytest

from aitools.core.errors import UsageError
from aitools.logs import narrowing, stamps, times
from aitools.logs.digest import digest
from aitools.logs.line_kinds import LineKinds
from aitools.logs.narrowing import narrowed
from tests.logs.time_formats import FORMATS, START, STEP, line

NOW = datetime(2024, 6, 1, 12)


def set_now(monkeypatch, now):
    fixed = type("Fixed", (datetime,), {"now": classmethod(lambda cls: now)})
    for module in (stamps, times):
        monkeypatch.setattr(module, "datetime", fixed)


@pytest.fixture
def in_2024(monkeypatch):
    set_now(monkeypatch, NOW)


def moments(lines, size=1000):
    """Return the time of each line, when the lines arrive `size` at a time."""
    clock = times.Clock()
    blocks = ("".join(f"{one}\n" for one in lines[start : start + size]) for start in range(0, len(lines), size))
    found = [time for _, block in clock.read(blocks) for time in block]
    clock.settle()
    return [None if time == times.NO_TIME else times.moment(clock.final(time)) for time in found]


def read(*lines):
    return [time and str(time) for time in moments(lines)]


def kept(lines, since, until=None):
    return "".join(narrowed([f"{one}\n" for one in lines], since, until)).splitlines()


def every(numbers):
    return [START + number * STEP for number in numbers]


@pytest.mark.parametrize("form", stamps.FORMATS, ids=lambda form: form.example)
def test_each_format_reads_its_example(form, in_2024):
    [(head, second, tail)] = stamps.Layout(form, "", stamps.Standing.LEADING).stamps(form.example)
    written = stamps.decode(form, head, tail, stamps.today())
    time = times.moment(written.time(0) + int(second))
    assert time == datetime(*((2024, 3, 5) if form.has_date else (1970, 1, 1)), 14, 2, 7)
    assert f"{moments([form.example])[0]:%T}" == "14:02:07"


@pytest.mark.parametrize("row", ["2021-01-01 00:00:00,ann,3", "2021-01-01 00:00:00 ann 3"])
def test_a_row_of_data_that_starts_with_a_date_has_the_time_of_the_line_above(row):
    lines = [line("{t:%F %T}.123 UTC [7] ERROR:  bad row", number) for number in range(8)]
    assert moments([*lines[:3], row, lines[3], row, row, *lines[4:]]) == every([0, 1, 2, 2, 3, 3, 3, 4, 5, 6, 7])


@pytest.mark.parametrize("form", FORMATS.values(), ids=FORMATS)
def test_real_layouts_are_read_and_narrowed(form, in_2024):
    lines = [line(form, number) for number in range(16)]
    assert moments(lines) == moments(lines, 1) == every(range(16))
    assert kept(lines, "2024-04-01") == lines[8:]
    busy = [START + timedelta(days=1, seconds=number // 3 * 25) for number in range(30)]
    assert (
        moments(lines[:5] + [line(form, 5 + number, time) for number, time in enumerate(busy)] + lines[8:])[5:35]
        == busy
    )


@pytest.mark.parametrize(
    "line",
    [
        "Mar  5 14:02:07 gate sshd[9]: closed",
        "Mar 05 14:02:07.123456 gate kernel: up",
        "2024-03-05T14:02:07.123456789Z stdout F ready at 09:00:00",
        "2024-03-05T14:02:07+0530 gate app[1]: up",
        "2024-03-05 14:02:07,747 - INFO up",
        "[Tue Mar 05 14:02:07.123 2024] [notice] up",
        '{"expires":"2031-01-01T00:00:00Z","time":"2024-03-05T14:02:07Z"}',
        '{"level":"info","ts":1709647327.25}',
        '{"__REALTIME_TIMESTAMP":"1709647327250000"}',
        "1709647327250 up",
        "type=LOGIN msg=audit(1709647327.250:9): up",
        "Mar 5, 2024 2:02:07 PM org.app.Main run",
        "05.03.2024 14:02:07 up",
    ],
)
def test_one_line_is_enough(line, in_2024):
    assert read(line) == ["2024-03-05 14:02:07"]


@pytest.mark.parametrize("line", ["[14:02:07] up", "bob logged in 14:02:07", "job took 00:21:25 until 14:02:07"])
def test_a_time_of_day_is_within_the_last_day(line, in_2024):
    assert read(line) == ["2024-05-31 14:02:07"]


@pytest.mark.parametrize("line", ["aa:12:10:11:12:ff up", "order 1709647327", "ratio 12:30", "2024-02-30 10:00:00 x"])
def test_what_is_no_time(line):
    assert read(line) == [None]


def test_the_hour_is_read_anew_in_each_line():
    lines = [f"Mar 5, 2024 {time} up" for time in ("2:00:00 AM", "2:00:01 PM", "2:02:00", "12:02:05", "12:00:00 AM")]
    assert [f"{time:%H:%M}" for time in moments(lines)] == ["02:00", "14:00", "02:02", "12:02", "00:00"]


STRAYS = [
    "DETAIL: Failing row contains (5, 2019-05-05 10:00:00).",
    "Expires: Sun, 05 May 2019 10:00:00 GMT",
    '{"created_at":"2019-05-05T10:00:00Z"}',
    "    2019-05-05 10:00:00 | 5",
    "next run at 10:00:00",
    "[   12.345678] usb 1-1: new device",
    "",
]


@pytest.mark.parametrize("seed", range(20))
def test_a_line_without_the_settled_stamp_has_the_time_above(seed, in_2024):
    chance = random.Random(seed)
    form = chance.choice(list(FORMATS.values()))
    lines, wanted = [], []
    for number in range(40):
        strays = chance.sample(STRAYS, chance.choice([0, 0, 1, 3]))
        lines += [line(form, number), *strays]
        wanted += every([number] * (1 + len(strays)))
    assert moments(lines) == moments(lines, chance.randint(1, 30)) == wanted


def test_rows_with_dates_inside_an_entry_are_no_log():
    rows = [f"{number},2019-05-05 10:00:{number:02},ok" for number in range(30)]
    lines = [f"2024-03-05 14:02:{number:02} INFO up" for number in range(40)]
    assert {time.year for time in moments(lines[:20] + rows + lines[20:])} == {2024}


@pytest.mark.parametrize("banner", ["#Date: 2019-05-05 10:00:00", "Built on 2019-05-05 10:00:00", "Welcome"])
def test_a_banner_gives_no_line_its_date(banner, in_2024):
    lines = [line(FORMATS["syslog"], number) for number in range(30)]
    assert moments([banner, *lines], 1) == [None, *every(range(30))]
    assert kept([banner, *lines], "2024-04-01") == [banner, *lines[8:]]
    with pytest.raises(UsageError, match="need a log with times"):
        kept([banner, *(f"step {number}" for number in range(30))], "2024-04-01")


@pytest.mark.parametrize("size", [3, 1000])
@pytest.mark.parametrize("length", [5, 60])
def test_logs_that_were_joined_keep_their_own_times(size, length, in_2024):
    for names in permutations(["syslog", "access log", "log4j2", "PostgreSQL"], 3):
        lines = [line(FORMATS[name], number) for name in (*names, names[0]) for number in range(length)]
        assert moments(lines, size) == every(range(length)) * 4, names


def test_logs_that_are_mixed_keep_their_own_times(in_2024):
    chance, forms = random.Random(0), [FORMATS[name] for name in ("access log", "nginx errors", "Redis", "MongoDB")]
    assert moments([line(chance.choice(forms), number) for number in range(100)]) == every(range(100))


@pytest.mark.parametrize("form", ['{0},"{1}",{2},2019-05-05 10:00:00', "{0}\t{1}\t{2}", '"{1}";"{2}"', "{1}|{2}|ok"])
def test_the_rows_of_a_table_need_no_order(form):
    chance = random.Random(0)
    wanted, names = every(chance.sample(range(50), 50)), ["Ann", "Bo Lee", "Cy van der Berg, Jr", ""]
    assert moments([form.format(number, chance.choice(names), time) for number, time in enumerate(wanted)]) == wanted


def test_the_words_before_the_time_may_vary_in_number():
    threads = ["main", "Service Thread", "the pool of workers"]
    lines = [f"INFO [{threads[number % 5 // 2]}] {time} up" for number, time in enumerate(every(range(50)))]
    assert moments(lines) == every(range(50))


def test_the_order_of_lines_settles_years_days_and_zones(in_2024):
    assert read("Dec 31 23:59:59 a", "Jan  1 00:00:01 b") == ["2023-12-31 23:59:59", "2024-01-01 00:00:01"]
    assert read("12:00:00 a", "23:59:59 a", "00:00:01 b")[1:] == ["2024-06-01 23:59:59", "2024-06-02 00:00:01"]
    assert read("2024-03-31T01:59:00+01:00", "2024-03-31T03:01:00+02:00")[1] == "2024-03-31 02:01:00"


@pytest.mark.parametrize(
    ("first", "days"), [(datetime(2026, 3, 1), 300), (datetime(2026, 1, 1), 90), (datetime(2025, 6, 1), 580)]
)
def test_a_log_without_years_ends_before_now(monkeypatch, first, days):
    set_now(monkeypatch, datetime(2027, 1, 4, 20))
    wanted = [first + timedelta(days=day) for day in range(days)]
    lines = [f"{time:%b %e %T} up" for time in wanted]
    assert moments(lines) == wanted and moments(lines[::-1][:90]) == wanted[::-1][:90]
    assert kept(lines, wanted[-25]) == lines[-25:]
    with pytest.raises(UsageError, match="no line of the log"):
        kept(lines, "2027-01-04 19:00")


@pytest.mark.parametrize(("month", "days"), [(1, 90), (3, 300)])
def test_a_log_without_years_that_is_out_of_order_is_within_one_year(monkeypatch, month, days):
    set_now(monkeypatch, datetime(2027, 1, 4, 20))
    wanted = [datetime(2026, month, 1) + timedelta(days=day) for day in range(days)]
    for order in (wanted * 2, random.Random(0).sample(wanted * 2, 2 * days)):
        assert moments([f"{time:%b %e %T} up" for time in order]) == order


def test_february_29_shows_the_year(monkeypatch):
    set_now(monkeypatch, datetime(2027, 1, 4))
    assert {time.year for time in moments([f"{day} 10:00:00 up" for day in ("Feb 28", "Feb 29", "Mar  1")])} == {2024}


@pytest.mark.parametrize(
    ("winter", "summer", "hours"),
    [
        (" EST", " EDT", -5),
        (" CET", " CEST", 1),
        (" GMT", " BST", 0),
        (" GMT", " IST", 0),
        (" IST", " IDT", 2),
        (" PST", " PDT", -8),
        (" ACST", " ACDT", 9.5),
        (" -0500 EST", " -0400 EDT", -5),
        (" GMT+1", " GMT+2", 1),
        ("Z", "+01:00", 0),
    ],
)
def test_summer_time_changes_neither_the_clock_nor_the_kind(winter, summer, hours):
    cold, warm = (f"2024-03-05 01:30:00{zone} up" for zone in (winter, summer))
    assert read(cold, warm, cold) == ["2024-03-05 01:30:00", "2024-03-05 00:30:00", "2024-03-05 01:30:00"]
    assert read(warm, cold) == ["2024-03-05 01:30:00", "2024-03-05 02:30:00"]
    assert len(set(map(LineKinds().of, (cold, warm)))) == 1
    moment = datetime(2024, 3, 5, 0, 30, tzinfo=UTC) - timedelta(hours=hours)
    assert kept([cold.replace("-05 ", "-01 "), warm], moment, moment) == [warm]


def test_a_session_id_after_the_zone_is_no_offset():
    assert read("2024-03-05 14:02:07 UTC-6a1b.3-LOG", "2024-03-05 14:02:08 UTC-7c.1-LOG")[1] == "2024-03-05 14:02:08"


def test_an_ambiguous_date_is_shown_as_written():
    text = "".join(f"03/04/2026 10:{number // 60:02}:{number % 60:02} job {number} done\n" for number in range(999))
    assert "from 03/04/2026 10:00:00 to 03/04/2026 10:16:38" in digest([text], 300).text


DAYS = "".join(f"2024-03-0{day}T{hour}:00:00+02:00 {day}/{hour}\n  more\n" for day in (4, 5) for hour in (13, 14, 23))


@pytest.mark.parametrize(
    ("since", "until", "wanted"),
    [
        ("2024-03-05", None, "5/13 5/14 5/23"),
        ("2024-03-04 14:00", "2024-03-05 13:00", "4/14 4/23 5/13"),
        (None, "2024-03-04T12:00:00Z", "4/13 4/14"),
        ("14:00", None, "5/14 5/23"),
        ("13:30", "14:30", "5/14"),
        ("23:30", "13:00", "5/13"),
        (datetime(2024, 3, 5, 21, tzinfo=UTC), "1h", "5/23"),
        ("@1709672400", "now", "5/23"),
    ],
)
def test_since_and_until(since, until, wanted):
    kept = "".join(narrowed([DAYS], since, until)).split()
    assert (" ".join(kept[1::3]), set(kept[2::3])) == (wanted, {"more"})


@pytest.mark.parametrize("age", ["90m", "2h", "2 hours ago", timedelta(hours=2)])
@pytest.mark.parametrize("form", ["%b %e %T", "%F %T"])
def test_an_age_counts_back_from_now(age, form):
    lines = [f"{datetime.now() - timedelta(hours=hours):{form}} up\n" for hours in (3, 1)]
    assert "".join(narrowed(lines, age, None)) == lines[1]


def test_a_later_date_settles_whether_days_come_first():
    lines = [f"{day}/04/2026 10:00:00 up\n" for day in (11, 12, 13)]
    assert "".join(narrowed(lines, "2026-04-12", None)) == "".join(lines[1:])


def test_a_log_without_years_is_from_the_year_that_is_asked_for():
    assert list(narrowed(["Jun 14 10:00:00 a\nJun 15 10:00:00 b\n"], "2005-06-15", "2005-07-01")) == [
        "Jun 15 10:00:00 b\n"
    ]


@pytest.mark.parametrize(
    ("text", "since", "until", "message"),
    [
        (DAYS, "soon", None, "takes a time or an age"),
        (DAYS, "1h", None, "it runs from 2024-03-04 13:00:00 to 2024-03-05 23:00:00"),
        (DAYS, "2024-03-05", "2024-03-04", "later than"),
        ("11/04/2026 10:00:00 a\n", "2026-04-11", None, "day or the month"),
        ("no times\n", "1h", None, "need a log with times"),
        ("[   12.345678] usb\n", "1h", None, "from boot"),
        ("12/03/26 10:00:00 a\n", "2026-03-12", None, "day or the month"),
        ("13/04/2026 10:00:00 a\n04/14/2026 10:00:00 b\n", "2026-04-11", None, "day or the month"),
        ("5 maaliskuu 2024 10:00:00 a\n", "1d", None, "no date that can be read"),
        ("10:00:00 a\n", "2024-03-05", None, "no date that can be read"),
        (DAYS + "10:00:00 a\n11:00:00 b\n", "2024-03-05", None, "times without dates"),
        ("2024-03-05 00:00:00 CST up\n", "1h", None, "several zones"),
        (DAYS, "03/04/2024 10:00", None, "takes a time or an age"),
    ],
)
def test_what_cannot_be_narrowed_is_refused(text, since, until, message):
    with pytest.raises(UsageError, match=message):
        list(narrowed([text], since, until))


def test_lines_are_passed_on_as_they_arrive():
    endless = (line(FORMATS["Redis"], number) + "\n" for number in count())
    assert next(narrowed(endless, "2024-05-01", None)) == line(FORMATS["Redis"], 128) + "\n"


def test_what_is_too_early_in_any_year_is_not_held(monkeypatch, in_2024):
    held = []
    dump = narrowing.marshal.dump
    monkeypatch.setattr(narrowing.marshal, "dump", lambda block, file: held.append(block) or dump(block, file))
    lines = [line(FORMATS["syslog"], number) for number in range(200)]
    assert kept(lines, "2024-05-18") == lines[196:] and len(held) < 10


def test_any_text_is_read_without_an_error():
    chance = random.Random(0)
    pieces = [*re.findall(r"\d+|\D", " ".join(form.example for form in stamps.FORMATS)), "\n", "\r", '"t":', "\u0663"]
    examples = [form.example for form in stamps.FORMATS]
    for _ in range(300):
        text = "".join(chance.choice(chance.choice([pieces, examples, ["\n", " "]])) for _ in range(30))
        assert len(moments(text.split("\n"), 3)) == text.count("\n") + 1
        digest([text], 50)


def test_the_command_narrows_before_it_sends(ai, server):
    ai("send", "--since", "13:30", "--until", "14:30", "why?", stdin=DAYS)
    assert "<data>\n2024-03-05T14:00:00+02:00 5/14\n  more\n</data>" in server.last.texts[-1]
    assert "no line of the log" in ai("send", "--since", "1h", "why?", stdin=DAYS, status=2).err


def test_a_new_year_long_ago_asks_for_the_whole_log():
    lines = ["Dec 31 10:00:00 a", "Jan  1 10:00:00 b"]
    assert kept(lines, "2000-01-01") == lines
