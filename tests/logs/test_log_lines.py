"""The kind, the level and the fields of a log's line, and what counts as a log."""

import random
from pathlib import Path

import pytest

from aitools.logs import templates
from aitools.logs.detect import looks_like_log
from aitools.logs.fields import field_columns, field_number
from aitools.logs.grouping import Scan
from aitools.logs.line_kinds import LineKinds
from aitools.logs.parser import Parser
from tests.logs import incidents


def kinds(lines, *, is_previewed):
    found = LineKinds()
    for line in lines if is_previewed else ():
        found.preview(line)
    return [found.of(line, is_previewed=is_previewed) for line in lines]


@pytest.mark.parametrize(
    ("form", "alike", "others"),
    [
        ('10.0.0.1 - - [05/Mar/2024:14:02:07] "GET /a/7?b=c HTTP/1.1" {} 17', ["200"], ["404", "500"]),
        ("Mar 5 14:02:07 gate sshd[9]: Invalid user {} from 10.0.0.1", [*"abcdefghi", "bob", "eve", "test1"], []),
        ("job 7 exit code {}", ["0"], ["1", "137"]),
        ("app.service: Main process exited, status={}", ["0/SUCCESS"], ["1/FAILURE"]),
        ('{{"level":{},"msg":"done"}}', ["30"], ["50", '"info"', '"error"']),
        ("{}0305 14:02:07.123 1 a.go:9] done", ["I"], ["E", "W"]),
        ("scan id=7 decision={}", ["pass"], ["quarantine", "review"]),
        ("request {} took 12 ms", [*"12345678", "3f2a9c", "deadbeefcafe", "/a/b", "db.example.com"], ["failed"]),
        ("sync done errors={}", [*map(str, range(1, 40))], ["0"]),
        ("queue lag={}", [f"{number}.5s" for number in range(40)], ["0.0s"]),
        ("moved to /spool/{}.xml", [f"done/{number}" for number in range(40)], ["held/7", "failed/7"]),
        ("GET /cb?id={}", [f"{number}&result=ok" for number in range(40)], ["7&result=declined"]),
        ("saw /blog/{}/7", [one + other for one in "ghijklmn" for other in "opqrstuv"], ["error"]),
        ("task gave {}", [f"Order{number}" for number in range(40)], ["S3Exception"]),
        ("passed/broken {}", [f"{number}/0" for number in range(1, 40)], ["12/7", "12/12"]),
        ("timers 0/{}/45", [*map(str, range(1, 40))], ["0", "-1"]),
        ("read gave back {}", [*map(str, range(1, 40))], ["-1"]),
        ("served status={}", ["2xx"], ["5xx"]),
        ("sudo: bob : USER=root ; COMMAND={}", ["/bin/ls"], ["/bin/rm"]),
        ("05/03/2024 02:02:07 {} up", ["a. m.", "p. m."], []),
        ("{} gate cron[9]: up", ["Mar  5 14:02:07", "Apr  6 15:00:00", "mai  7 00:00:00"], []),
    ],
)
def test_lines_share_a_kind_only_with_the_same_verdict(form, alike, others):
    found = kinds([form.format(word) for word in alike + others], is_previewed=True)
    assert len(set(found[: len(alike)])) == 1 and len(set(found)) == 1 + len(others)


REQUESTS = {
    "balancer": 'https {time} app/a {client}:{port} 0.001 {took} {status} {status} 34 {size} "GET /{port} HTTP/1.1"',
    "uWSGI": "[pid: 7|req: {port}/9] {client} GET /{port} => generated {size} bytes in 3 msecs (HTTP/1.1 {status})",
    "Squid": "1709647327.{port} {size} {client} TCP_MISS/{status} {size} GET http://a.example/{port} - text/html",
    "IIS": "2024-03-05 14:02:07 10.0.0.1 GET /a/{port} - 443 - {client} curl/8 - {status} 0 0 {size}",
    "quoted": '"{time}" "{client}" "{status}" "/a/{port}" "{size}"',
    "commas": "{time},{client},/a?page={port},{status},{size}",
    "JSON": '{{"t":"{time}","c":"{client}","s":{status},"d":{took},"host":"web{host}","shard":{shard},"try":{tries}}}',
}


@pytest.mark.parametrize("is_previewed", [True, False])
@pytest.mark.parametrize("form", REQUESTS.values(), ids=REQUESTS)
def test_one_status_never_shares_a_kind_with_another(form, is_previewed):
    chance = random.Random(0)
    codes = [200, 201, 204, 301, 302, 304, 400, 401, 403, 404, 499, 500, 502, 503]
    statuses = codes + chance.choices(codes, [50] + [1] * 13, k=2000)
    ranges = {"port": 50_000, "size": 9000, "host": 6, "shard": 7, "tries": 5}
    lines = [
        form.format(
            time=f"2024-03-05T14:{number // 60:02}:{number % 60:02}Z",
            client=f"10.0.{chance.randrange(9)}.{chance.randrange(250)}",
            took=f"{chance.uniform(0.01, 2):.3f}",
            status=status,
            **{name: chance.randint(1, most) for name, most in ranges.items()},
        )
        for number, status in enumerate(statuses)
    ]
    found = kinds(lines, is_previewed=is_previewed)
    assert len(set(zip(found, statuses, strict=True))) == len(set(found)) < len(lines) / 8


@pytest.mark.parametrize(
    ("line", "level"),
    [
        ("2024-03-05 14:02:07,747 - WARN  [main] retry after ERROR", "WARN"),
        ("[Tue Mar 05 14:02:07 2024] [core:error] down", "error"),
        ("2024-03-05T14:02:07Z\tinfo\tmain.go:9\tup", "info"),
        ("[2024-03-05 14:02:07] production.ERROR: down", "ERROR"),
        ("E0305 14:02:07.123456       1 main.go:9] down", "ERROR"),
        ("03-05 14:02:07.123  1702  2395 W Window: slow", "WARNING"),
        ("<34>1 2024-03-05T14:02:07Z gate su - - up", "CRIT"),
        ('{"msg":"an ERROR","level":50}', "ERROR"),
        ('{"level":200,"level_name":"INFO"}', "INFO"),
        ('{"t":{"$date":"2024-03-05T14:02:07Z"},"s":"W","msg":"slow"}', "WARNING"),
        ('ts=1709647327 msg="an ERROR" level=debug', "debug"),
        ('{"alert":{"level":"critical"},"level":30}', "INFO"),
        ("2024-03-05T14:02:07Z INF loaded level=debug", "INF"),
        ("2024-03-05 14:02:07 [trace] ERROR a.B - down", "ERROR"),
        ("2024-03-05 14:02:07 UTC [7] STATEMENT:  SELECT 'INFO'", "STATEMENT"),
        ('{"t": {"$date": "2024-03-05T14:02:07Z"}, "s": "E", "msg": "down"}', "ERROR"),
        ("Mar  5 14:02:07: %LINK-3-UPDOWN: down", "ERROR"),
        ("Mar  5 14:02:07 gate app: no error in the info file", ""),
        ("Mar  5 14:02:07 gate battery: level=50 error=none", ""),
        ('{"msg":"done","error":null}', ""),
        ("  at org.app.Main.error(Main.java:9)", ""),
    ],
)
def test_a_level_is_read_as_its_log_writes_it(line, level):
    parser = Parser()
    [[number]] = map(parser.levels, parser.batches([line]))
    assert parser.level_names[number] == level


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("PT0.5S", 0.5), ("PT1H2M3S", 3723), ("1 min 5 sec", 65), ("1h 2m 3s", 3723), ("2 hours 1 minute", 7260)],
)
def test_a_duration_is_one_number(written, seconds):
    line = f"backup done in {written} today".encode()
    [column] = field_columns(templates.template(templates.outline(line)), line)
    words = templates.words(line)
    assert [field_number(value) for value in column.of(words, len(words))] == [seconds]


def test_a_known_template_takes_the_lines_that_fit_it():
    earlier = Parser()
    list(earlier.batches([f"session opened for {name} today\n" for name in ("ann", "bob", "cy", "di", "ed", "flo")]))
    later = Parser(earlier.templates)
    [batch] = later.batches(["session opened for gus today\nsession opened for denied today\n"])
    assert batch.templates.tolist() == [0, 1]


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
