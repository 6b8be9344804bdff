"""Logs that are given together are one log."""

import gzip
import json
import random
import re
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from aitools.core.events import ignore
from aitools.logs import merging
from aitools.logs.merging import MergedLog
from aitools.logs.times import moment
from tests.server import Say

START = datetime(2024, 3, 5, 10)
TRACE = ["Traceback (most recent call last):", '  File "pay.py", line 3, in charge', "PoolError: since 10:00:00.999"]


def at(second, hours=0):
    return START + timedelta(seconds=second, hours=hours)


def text_of(lines):
    return "".join(f"{line}\n" for line in lines)


def write_rotations(ai, name, lines):
    third = len(lines) // 3
    ai.write(f"{name}.2.gz", gzip.compress(text_of(lines[:third]).encode()))
    ai.write(f"{name}.1", text_of(lines[third : 2 * third]))
    ai.write(name, text_of(lines[2 * third :]))
    return [name, f"{name}.1", f"{name}.2.gz"]


def two_services(ai, seconds):
    """Write a line for each second in each service. Payments fail in the last tenth of them."""
    api = [f"{at(n, -5):%FT%T}.100-05:00 INFO served request {n} in {n % 7}ms" for n in range(seconds)]
    pay = [
        json.dumps(
            {"ts": f"{at(n, 9):%FT%T}.050+09:00", "req": n, "file": "pay.go"}
            | ({"level": "error", "msg": "pool is empty"} if n >= 0.9 * seconds else {"level": "info", "msg": "paid"})
        )
        for n in range(seconds)
    ]
    return write_rotations(ai, "api/app.log", api) + write_rotations(ai, "pay/app.log", pay)


def rows(ai, *arguments, sql="SELECT file, time, text FROM logs ORDER BY line", env=None):
    ran = ai("query", "--sql", sql, "--output", "jsonl", *(f"-a{one}" for one in arguments), env=env)
    return [tuple(json.loads(line).values()) for line in ran.out.splitlines()], ran.err


def merged(logs, since=None, until=None):
    """Return the time and the text of each line, and what the model is told."""
    with closing(MergedLog(((name, [text_of(lines)]) for name, lines in logs.items()), (since, until), ignore)) as log:
        batches = list(log.batches(lambda share: None))
        times = [str(moment(time)) if time > 0 else None for batch in batches for time in batch.times.tolist()]
        return times, [line.decode() for batch in batches for line in batch.whole_lines], log.heading()


def test_two_services_get_one_digest_and_one_table_on_one_clock(ai, server):
    queries = [
        "SELECT count(*) FROM app a JOIN app p USING (time) WHERE a.file ^@ 'api' AND p.file ^@ 'pay'",
        "SELECT file, file_line, line, time, file_2 FROM app WHERE level = 'error' AND req = 2700",
    ]
    calls = [*(("query_data", {"sql": sql}) for sql in queries), ("search_data", {"pattern": "request 1000 "})]
    server.script(Say(calls=calls), "the pool")
    ran = ai("send", "why did payments fail?", *two_services(ai, 3000))
    assert (ran.out, ran.err) == ("the pool\n", "")
    digest = server.requests[0].texts[-1]
    assert digest.count("Digest of a log of 6,000 lines, from 2024-03-05 10:00:00 to 2024-03-05 10:49:59 UTC") == 1
    assert re.search(r"from 10:45:00.*\n +pay/app\.log: .*pool is empty", digest)
    joined, error, found = (text.splitlines()[1] for text in server.last.texts[-3:])
    assert joined == "3000"
    assert error.split("\t") == ["pay/app.log", "701", "5401", "2024-03-05 10:45:00", "pay.go"]
    assert found.startswith("2002 api/app.log.1: 2024-03-05T05:16:40.100-05:00 INFO")


@pytest.mark.parametrize("options", [[], ["-f", "text"], ["--param", "max_data=5000"]])
def test_a_span_applies_to_the_whole_and_what_fits_goes_whole(ai, server, options):
    ai("send", *options, "--since", "10:16:39", "--until", "10:16:40", "what is this?", *two_services(ai, 3000))
    assert re.findall(r"(?m)^(\S+)\| .*req\D+(\d+)", server.last.texts[-1]) == [
        ("pay.2", "999"),
        ("api.2", "999"),
        ("pay.1", "1000"),
        ("api.1", "1000"),
    ]


def test_a_span_that_no_file_reaches_is_refused(ai):
    ran = ai("send", "--since", "2025-01-01", "what is this?", *two_services(ai, 30), status=2)
    assert "from 2024-03-05 10:00:00 to 2024-03-05 10:00:29" in ran.err


def test_a_formatter_of_records_gets_each_file_by_itself(ai, server):
    ai("send", "--fields", "req", "--since", "2024-03-05T10:00:28Z", "what is this?", *two_services(ai, 30)[3:])
    assert re.findall(r"(?m)^\d+$", server.last.texts[-1]) == ["28", "29"]


def test_a_file_without_a_zone_is_not_shifted_and_the_assumption_is_told(ai):
    ai.write("a.log", text_of(f"{at(n):%FT%T}Z INFO zoned {n}" for n in (0, 2, 4)))
    ai.write("b.log", text_of(f"{at(n, 9):%b %e %T} host local {n}" for n in (1, 3, 5)))
    found, _ = rows(ai, "logs=*.log", env={"TZ": "JST-9"})
    assert [(time, text[-1]) for _, time, text in found] == [(f"2024-03-05T19:00:0{n}", str(n)) for n in range(6)]
    ai.env.pop("TZ", None)
    assert "the zone of b.log is not stated" in ai("send", "what is this?", "a.log", "b.log").err


def test_one_of_two_alike_services_is_seen_to_stop_and_a_file_without_times_is_no_change(ai, server):
    for name, seconds in (("a.log", 3000), ("b.log", 2000)):
        ai.write(name, text_of(f"{at(n)} INFO served request {n}" for n in range(seconds)))
    ai.write("c.log", "INFO loaded a plug-in\n" * 9000)
    ai("send", "what changed?", "a.log", "b.log", "c.log")
    changes = server.last.texts[-1].partition("Changes over time:")[2].partition("\n\n")[0]
    assert re.search(r"stopped: none from 10:33:\d\d.*\n +b\.log: ", changes) and "c.log" not in changes


@pytest.mark.parametrize(("level", "is_news"), [("INFO", False), ("ERROR", True)])
def test_a_log_that_does_not_reach_as_far_back_is_no_change_unless_it_is_of_errors(ai, server, level, is_news):
    ai.write("a.log", text_of(f"{at(n)} INFO served request {n}" for n in range(6000)))
    ai.write("b.log", text_of(f"{at(n)} {level} payment {n}" for n in range(4000, 6000)))
    ai("send", "what changed?", "a.log", "b.log")
    assert ("None found." in server.last.texts[-1]) != is_news


def test_files_that_follow_one_another_are_one_log_whatever_their_names(ai, server):
    for name, start in (("monday.txt", 0), ("tuesday.txt", 3000)):
        ai.write(name, text_of(f"{at(start + n)} INFO served request {n % 7}" for n in range(3000)))
    ai("send", "what changed?", "tuesday.txt", "monday.txt")
    assert "None found." in server.last.texts[-1] and "#1 (6,000 lines" in server.last.texts[-1]


def test_a_secret_is_masked_in_every_file(ai, server):
    secret = "hunter2-Xq81vLp0zz"
    ai.write("a.log", text_of(f"{at(n)} INFO tried {secret}" for n in range(3000)))
    ai.write("b.log", text_of(f"{at(n)} INFO password={secret}" for n in range(3000)))
    server.script(Say(calls=[("search_data", {"pattern": "tried"})]))
    ai("send", "what is this?", "a.log", "b.log")
    assert secret.encode() not in server.last.raw and "3000 matching lines" in server.last.texts[-1]


def test_a_file_that_is_named_twice_counts_once(ai):
    files = two_services(ai, 30)
    assert ai("query", "--sql", "SELECT count(*) AS n FROM app", "./api/app.log", *files).out == '{"n":60}\n'


def test_a_model_without_tools_gets_the_digest(ai, server):
    ai("provider", "add", "plain", "--url", server.url, "--without", "tools")
    ai("send", "-m", "plain:m", "-p", "context_window=8000", "why did payments fail?", *two_services(ai, 3000))
    assert "tools" not in server.last.body and "Digest of a log of 6,000 lines" in server.last.texts[-1]


@pytest.mark.parametrize("line", [f"{at(9)} INFO reopened", json.dumps({"time": str(at(9)), "msg": "reopened"})])
def test_a_file_that_was_just_rotated_is_part_of_the_log(ai, line):
    ai.write("messages", text_of([line]))
    ai.write("messages.1", text_of(f"{at(n)} up" for n in range(5)))
    assert [row[0] for row in rows(ai, "logs=messages*")[0]] == ["messages.1"] * 5 + ["messages"]


def test_source_files_are_one_table_of_lines(ai, server):
    for number in range(60):
        ai.write(f"src/m{number}.py", f"import os\n\ndef f{number}(a, b):\n    return a, b\n" if number else "")
    sql = "SELECT count(DISTINCT file), count(*), max(line) FROM src"
    server.script(Say(calls=[("query_data", {"sql": sql}), ("search_data", {"pattern": "f42", "context": 1})]))
    ai("send", "-f", "query", "where is it?", "src")
    assert "the table src: file, line, text" in str(server.requests[0].body["tools"])
    counts, found = (text.splitlines()[1:] for text in server.last.texts[-2:])
    assert counts == ["59\t236\t4"]
    assert found == ["src/m42.py:2- ", "src/m42.py:3: def f42(a, b):", "src/m42.py:4-     return a, b"]


def test_a_trace_stays_in_one_piece_even_across_a_rotation():
    other = [f"{at(n // 4):%F %T}.{n % 4 * 250:03} INFO other" for n in range(12)]
    failure, later = f"{at(0):%F %T}.300 ERROR failed", f"{at(2):%F %T}.900 INFO later"
    _, lines, _ = merged({"a.log": [*TRACE[1:], later], "a.log.1": [failure, TRACE[0]], "b.log": other})
    assert lines == [*other[:2], failure, *TRACE, *other[2:], later]


def test_equal_times_keep_the_order_of_the_rotations():
    names = ["a.log", "a.log.1", "a.log.10.gz", "a.log.2.gz"]
    _, lines, _ = merged({name: [f"{START} {name} {n}" for n in range(2)] for name in names})
    assert [line[20:] for line in lines] == [f"{names[index]} {n}" for index in (2, 3, 1, 0) for n in range(2)]


@pytest.mark.parametrize("days_ago", [0, 2, 200])
def test_rotations_without_years_stay_in_sequence_around_any_date(days_ago):
    middle = datetime.now().replace(microsecond=0) - timedelta(days=365 + days_ago)
    logs = {f"syslog.{n}": [f"{middle + timedelta(days=6 - 4 * n):%b %e %T} host n{n}"] for n in range(1, 4)}
    assert [line[-2:] for line in merged(logs)[1]] == ["n3", "n2", "n1"]


def test_a_year_comes_from_the_other_files_or_from_the_span():
    syslog = {"syslog": ["Jan  1 00:00:02 host new"], "syslog.1": ["Dec 31 23:59:58 host old"]}
    expected = ["2019-12-31 23:59:58", "2020-01-01 00:00:00", "2020-01-01 00:00:02"]
    assert merged(syslog | {"app.log": ["2020-01-01 00:00:00 INFO up"]})[0] == expected
    assert merged(syslog, since="2019-12-31 12:00")[0] == expected[::2]


def test_a_live_log_without_years_is_not_moved_to_an_old_file_beside_it():
    now = datetime.now().replace(microsecond=0)
    logs = {"syslog": [f"{now:%b %e %T} host up"], "old.log": [f"{now - timedelta(days=250)} INFO installed"]}
    assert merged(logs, since="2h")[0] == [str(now)]


@pytest.mark.parametrize("other", [{"a.log.1": ["28/03/2024 10:00:00 up"]}, {"b.log": ["2024-04-03 09:00:00 up"]}])
def test_another_file_settles_the_order_of_day_and_month(other):
    times, _, told = merged({"a.log": ["03/04/2024 10:00:00 INFO up"]} | other, since="2024-04-03 09:30")
    assert times == ["2024-04-03 10:00:00"] and "assumed" not in told


def test_files_without_times_or_dates_are_kept_and_named():
    logs = {"a.log": [f"{at(n)} INFO a" for n in (0, 9)], "b.log": ["10:00:05 INFO b"], "c.log": ["INFO c", "INFO d"]}
    times, lines, told = merged(logs, since="10:00:03")
    assert times == [None, None, str(at(5)), str(at(9))] and [line[-1] for line in lines] == list("cdba")
    assert "of b.log have no dates" in told and "No line of c.log has a time" in told


@pytest.mark.parametrize("seed", range(5))
def test_lines_in_any_order_are_all_sorted(seed, monkeypatch):
    monkeypatch.setattr(merging, "_PIECE_ROWS", 7)
    monkeypatch.setattr(merging, "_BATCH_ROWS", 20)
    monkeypatch.setattr(merging, "_MAPPED_BYTES", 1)
    chance, logs = random.Random(seed), {}
    for name in "abcd":
        spread = chance.choice([1, 3, 300])
        logs[name] = [f"{at(n // 3 + chance.randrange(spread))} INFO {name} {n:03}" for n in range(200)]
    assert merged(logs)[1] == sorted(line for lines in logs.values() for line in lines)
