"""The time and the kind of a log's line, and narrowing by time."""

import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from aitools.core.errors import UsageError
from aitools.logs import templates, times
from aitools.logs.detect import looks_like_log
from aitools.logs.grouping import Scan
from aitools.logs.times import narrowed
from tests.logs import incidents

NEAR = times.seconds(datetime(2024, 3, 5))


def read(*lines):
    clock = times.Clock(NEAR)
    return [time and str(times.moment(time)) for time in map(clock.read, lines)]


@pytest.mark.parametrize(
    "line",
    [
        "Mar  5 14:02:07 gate sshd[9]: closed",
        "Mar 05 14:02:07.123456 gate kernel: up",
        "2024-03-05T14:02:07.123456789Z stdout F ready at 09:00:00",
        "2024-03-05T14:02:07+0530 gate app[1]: up",
        "2024-03-05 14:02:07,747 - INFO up",
        "2024/03/05 14:02:07 [error] 7#7: up",
        '10.0.0.1 - - [05/Mar/2024:14:02:07 -0800] "GET / HTTP/1.1" 200 5',
        "[Tue Mar 05 14:02:07.123 2024] [notice] up",
        "E0305 14:02:07.123456       1 main.go:9] down",
        '{"expires":"2031-01-01T00:00:00Z","time":"2024-03-05T14:02:07Z"}',
        '{"level":"info","ts":1709647327.25}',
        '{"__REALTIME_TIMESTAMP":"1709647327250000"}',
        "1709647327250 up",
        "type=LOGIN msg=audit(1709647327.250:9): up",
        "Mar 5, 2024 2:02:07 PM org.app.Main run",
        "05.03.2024 14:02:07 up",
        "[14:02:07] up",
        "bob logged in 14:02:07",
        "job took 00:21:25 until 14:02:07",
    ],
)
def test_a_time_is_read_as_its_log_writes_it(line):
    assert read(line) == ["2024-03-05 14:02:07"]


@pytest.mark.parametrize("line", ["aa:12:10:11:12:ff up", "order 1709647327", "ratio 12:30", "2024-02-30 10:00:00 x"])
def test_what_is_no_time(line):
    assert read(line) == [None]


def test_the_order_of_lines_settles_years_days_and_zones():
    assert read("Dec 31 23:59:59 a", "Jan  1 00:00:01 b") == ["2023-12-31 23:59:59", "2024-01-01 00:00:01"]
    assert read("12:00:00 a", "23:59:59 a", "00:00:01 b")[1:] == ["2024-03-05 23:59:59", "2024-03-06 00:00:01"]
    assert read("2024-03-31T01:59:00+01:00", "2024-03-31T03:01:00+02:00")[1] == "2024-03-31 02:01:00"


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
    assert templates.kind_of(cold) == templates.kind_of(warm)
    moment = datetime(2024, 3, 5, 0, 30, tzinfo=UTC) - timedelta(hours=hours)
    assert list(narrowed([f"{cold.replace('-05 ', '-01 ')}\n{warm}\n"], moment, moment)) == [f"{warm}\n"]


def test_a_session_id_after_the_zone_is_no_offset():
    assert read("2024-03-05 14:02:07 UTC-6a1b.3-LOG", "2024-03-05 14:02:08 UTC-7c.1-LOG")[1] == "2024-03-05 14:02:08"


def test_a_name_of_several_zones_is_not_guessed():
    clock = times.Clock()
    assert clock.read("2024-03-05 00:00:00 CST up") == NEAR
    assert clock.offset is None


@pytest.mark.parametrize(
    ("form", "alike", "others"),
    [
        ('10.0.0.1 - - [05/Mar/2024:14:02:07] "GET /a/7?b=c HTTP/1.1" {} 17', ["200"], ["404", "500"]),
        ("Mar 5 14:02:07 gate sshd[9]: Invalid user {} from 10.0.0.1", ["bob", "eve", "test1"], []),
        ("job 7 exit code {}", ["0"], ["1", "137"]),
        ("app.service: Main process exited, status={}", ["0/SUCCESS"], ["1/FAILURE"]),
        ('{{"level":{},"msg":"done"}}', ["30"], ["50", '"info"', '"error"']),
        ("{}0305 14:02:07.123 1 a.go:9] done", ["I"], ["E", "W"]),
        ("scan id=7 decision={}", ["pass"], ["quarantine", "review"]),
        ("request {} took 12 ms", ["7", "3f2a9c", "deadbeefcafe", "/a/b", "db.example.com"], ["failed"]),
    ],
)
def test_lines_share_a_kind_only_with_the_same_verdict(form, alike, others):
    assert len({templates.kind_of(form.format(word)) for word in alike}) == 1
    assert len({templates.kind_of(form.format(word)) for word in alike + others}) == 1 + len(others)


def test_the_scan_agrees_with_the_plain_functions():
    chance = random.Random(0)
    pool = [b"a", b"b", b"1", b"/", "é".encode(), b"longer_than_eight", b"=", b":", b"\0", b" ", b" "]
    lines = [b"x" + b"".join(chance.choices(pool, k=chance.randrange(7))) for _ in range(2000)]
    scan = Scan(lines)
    assert [scan.word(number) for number in range(len(scan.hashes))] == templates.words(b" ".join(lines))
    outlines = [tuple(templates.words(templates.outline(line))) for line in lines]
    hashes = scan.outlines().tolist()
    assert len(set(outlines)) == len(set(hashes)) == len(set(zip(outlines, hashes, strict=True)))


def test_logs_are_told_from_other_text():
    for name, form in (incidents.FORMATS | incidents.OTHER_FORMATS).items():
        assert looks_like_log(incidents.generate(0, None, {name: form}, 50).text), name
    assert not looks_like_log("".join(f"line {number} of the input\n" for number in range(500)))
    for text in (__doc__ + "\nThe meeting is at 10:00:00.\nBring 2 pens.\nThank you.\n", Path(__file__).read_text()):
        assert not looks_like_log(text)


TOOLS = {
    "ninja": "[{0}/900] Building CXX object src/a{0}.cpp.o",
    "tap": "ok {0} - sums the cart",
    "node": "# Subtest: sums\n    ok {0} - sums\n      ---\n      duration_ms: 0.4\n      ...",
    "terraform": "\x1b[1maws_s3_object.a[{0}]: Creation complete after 1s [id=a]\x1b[0m",
    "terraform, as gh shows it": "^[[1maws_s3_object.a[{0}]:^[[0m Creation complete after 1s [id=a]",
    "ansible": "TASK [web : copy {0}] ********\nok: [web1]\nchanged: [web2] => (item=a)\n",
    "buildkit": "#7 {0}.25 added a package",
    "ctest": "    Start {0}: cart\n{0}/900 Test #{0}: cart ......   Passed    0.01 sec",
    "apt": "Setting up lib{0} (1.2-3) ...",
}


@pytest.mark.parametrize("step", TOOLS.values(), ids=TOOLS)
def test_a_tools_output_is_a_log_unless_it_is_only_quoted(step):
    output = "".join(step.format(number) + "\n" for number in range(30))
    assert looks_like_log(output)
    assert not looks_like_log(output + "The tool says a line for each step that it takes.\n" * 400)
    assert not looks_like_log(f'import os\nSAMPLE = """\n{output}"""\n' + "os.sync()\n" * 60)


@pytest.mark.parametrize(
    "text",
    [
        "# Building\n\nYou may see:\n\n```\nmake: *** [all] Error 2\n```\nThen ask.\n",
        "package cart\n\nconst sample = `\n=== RUN   TestCart\n`\n",
        "[1/3] A thread on bees\nok 2 more things\n#1 Buy a hive\nStep 1: wait\nok: [laughs] fine\n" * 50,
    ],
    ids=["manual", "program", "chat"],
)
def test_what_only_sounds_like_a_build_is_no_log(text):
    assert not looks_like_log(text)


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
@pytest.mark.parametrize("form", ["%b %e %T", "%F %T", "%T"])
def test_an_age_counts_back_from_now(age, form):
    lines = [f"{datetime.now() - timedelta(hours=hours):{form}} up\n" for hours in (3, 1)]
    assert list(narrowed(lines, age, None)) == lines[1:]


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
    ],
)
def test_what_cannot_be_narrowed_is_refused(text, since, until, message):
    with pytest.raises(UsageError, match=message):
        list(narrowed([text], since, until))


def test_the_command_narrows_before_it_sends(ai, server):
    ai("send", "--since", "13:30", "--until", "14:30", "why?", stdin=DAYS)
    assert "<data>\n2024-03-05T14:00:00+02:00 5/14\n  more\n</data>" in server.last.texts[-1]
    assert "no line of the log" in ai("send", "--since", "1h", "why?", stdin=DAYS, status=2).err
