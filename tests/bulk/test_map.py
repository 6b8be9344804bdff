import json
import re
import signal
import subprocess
import threading
import time

import pytest

from tests.bulk.replies import by_record, calls, numbers, record_of, shout
from tests.server import Raw, Say, error
from tests.shell import finish

SCHEMA = '{"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}'


def test_answers_come_in_input_order_whichever_is_ready_first(ai, server):
    last_came = threading.Event()
    server.default = by_record({"n0": Say([last_came, "N0"]), "n19": lambda seen: last_came.set() or "N19"})
    ran = ai("map", "shout", stdin=numbers(20))
    assert (ran.out, ran.err) == (numbers(20).upper(), "")


def test_jobs_are_that_many_requests_at_once(ai, server):
    barrier = threading.Barrier(12, timeout=30)
    server.default = lambda seen: str(barrier.wait())
    assert sorted(map(int, ai("map", "-j", 12, "q", stdin=numbers(12)).out.split())) == list(range(12))


def test_the_chat_gives_its_parameters_but_no_history_and_only_usage_is_kept(ai, server):
    ai("chat", "new", "work", "--system", "Be terse.")
    ai("send", "earlier")
    ai("map", "-p", "temperature=0.5", "q", stdin="apple\npear\n")
    assert all(each.texts[0] == "Be terse." and len(each.texts) == 2 for each in server.requests[1:])
    assert server.last.body["temperature"] == 0.5
    assert calls(ai) == 3 and not ai.files_holding("apple")


def test_there_is_exactly_one_line_for_each_record(ai, server):
    server.default = by_record({"a": "one\ntwo\r\nthree\r!\n"})
    assert ai("map", "q", stdin="a\n\n  \r\nb").out == "one\\ntwo\\nthree\\r!\n\n\nB\n"
    assert len(server.requests) == 2


def test_no_input_is_no_request(ai, server):
    assert ai("map", "q", stdin="").out == ai("map", "q").out == ""
    assert not server.requests


def test_failed_records_are_named_and_the_highest_status_wins(ai, server):
    server.default = by_record(
        {
            "b": Say("half", finish="length"),
            "c": error(400, "too long", code="context_length_exceeded"),
            "d": error(400, "no", code="content_filter"),
            "e": error(500, "oops"),
        }
    )
    ran = ai("map", "-p", "retries=0", "q", ai.write("in.txt", "a\nb\nc\nd\ne\nf\n"), status=6)
    assert ran.out == "A\n\n\n\n\nF\n"
    assert re.findall(r"in.txt, line (\d)", ran.err) == ["2", "3", "4", "5"] and "4 of 6 records failed" in ran.err


def test_jsonl_output_has_the_input_the_output_and_the_error(ai, server):
    server.script('{"n": 1}', "no", "still no")
    records = '{"id": 123456789012345678901234567890}\n{"id": 2}\n'
    ran = ai("map", "-j", 1, "--schema", SCHEMA, "--output", "jsonl", "q", stdin=records, status=5)
    first, second = map(json.loads, ran.out.splitlines())
    assert first == {"input": {"id": 123456789012345678901234567890}, "output": {"n": 1}, "error": None}
    assert second["output"] is None and "not valid JSON" in second["error"]


def test_a_json_answer_is_one_line_of_json(ai, server):
    server.default = '{\n  "n": 1,\n  "s": "a\\nb"\n}'
    assert ai("map", "--json", "q", stdin="a\n").out == '{"n":1,"s":"a\\nb"}\n'


def test_a_bad_key_stops_the_run(ai, server):
    server.default = error(401, "bad key")
    ran = ai("map", "-j", 4, "q", stdin=numbers(500), status=3)
    assert ran.out == "" and ran.err.count("bad key") == 1 and len(server.requests) <= 4


def test_an_outage_stops_the_run(ai, server):
    server.default = error(503, "down")
    assert "stopped" in ai("map", "-j", 2, "-p", "retries=0", "q", stdin=numbers(500), status=4).err
    assert len(server.requests) <= 24


def test_a_rate_limit_pauses_every_worker(ai, server):
    together, came = threading.Barrier(4, timeout=30), []

    def first_wave(seen):
        if together.wait():
            time.sleep(0.5)  # so that the limit is heard of first
            return shout(seen)
        came.append(time.monotonic())
        return Raw({"error": "slow down"}, 429, {"Retry-After": "1"})

    server.script(*[first_wave] * 4)
    server.default = lambda seen: came.append(time.monotonic()) or shout(seen)
    assert ai("map", "-j", 4, "q", stdin=numbers(12)).out == numbers(12).upper()
    assert came[1] - came[0] >= 1


@pytest.mark.parametrize(
    "lines", [("one", "two"), ("a", "b"), ('{"a":"one"}', '{"a":"two"}'), ("[info] one", "[info] two")]
)
def test_each_live_line_is_answered_as_it_comes(ai, server, lines):
    server.default = shout
    process = ai.start("map", "q", stdin=subprocess.PIPE, bufsize=0)
    for line in lines:
        process.stdin.write(f"{line}\n".encode())
        assert process.stdout.readline().decode() == f"{line.upper()}\n"
    finish(process)


def test_a_closed_pipe_ends_an_endless_run(ai, server):
    ran = ai.sh("seq inf | ai-map q | head -3; echo ${PIPESTATUS[1]}")
    assert (ran.out, ran.err) == ("ok\nok\nok\n141\n", "")
    assert len(server.requests) < 300 and calls(ai) >= 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_still_counts_its_usage(ai, server, number):
    process = ai.start("map", "q", stdin=subprocess.PIPE, bufsize=0)
    process.stdin.write(b"a\nb\n")
    assert process.stdout.readline() + process.stdout.readline() == b"ok\nok\n"
    process.send_signal(number)
    assert process.wait(60) == -number and process.stderr.read() == b""
    assert calls(ai) == 2


def test_secrets_are_masked_and_put_back(ai, server):
    server.default = record_of
    key = ["-----BEGIN RSA PRIVATE KEY-----", "MIIEow" + "Ab3/" * 15, "c2hvcnQ=", "-----END RSA PRIVATE KEY-----"]
    text = "\n".join(["DB_PASSWORD=hunter2hunter2", *key, "plain"]) + "\n"
    assert ai("map", "q", stdin=text).out == text
    assert ai("map", "--window", 2, "q", stdin=text).out.replace("\\n", "\n") == text
    sent = b"".join(each.raw for each in server.requests).decode()
    assert not any(secret in sent for secret in ("hunter2", *key[1:3])) and "plain" in sent


def test_colour_codes_are_not_sent(ai, server):
    ai("map", "q", stdin="\x1b[31mred\x1b[0m\n")
    assert record_of(server.last) == "red"


def test_tools_are_offered_only_on_request(ai, server):
    ai("tool", "add", ai.write("t.py", 'def now() -> str:\n    """The time."""\n    return "noon"\n'))
    ai("map", "q", stdin="a\n")
    assert "tools" not in server.last.body
    server.default = lambda seen: seen.texts[-1] if len(seen.texts) > 1 else Say(calls=[("now", {})])
    ran = ai("map", "--tools", "q", stdin=numbers(3))
    assert ran.out == "noon\n" * 3 and "line 2: calling now" in ran.err


def test_a_window_is_a_group_of_lines(ai, server):
    server.default = shout
    assert ai("map", "--window", 2, "q", stdin=numbers(5)).out == "N0\\nN1\nN2\\nN3\nN4\n"


def test_a_window_of_a_table_has_its_header(ai, server):
    server.default = record_of
    table = ai.write("in.csv", "id,name\n1,a\n2,b\n3,c\n")
    assert ai("map", "--window", 2, "q", table).out == "id,name\\n1,a\\n2,b\nid,name\\n3,c\n"
    assert ai("map", "--window", 2, "--fields", "name", "q", table).out == "name\\na\\nb\nname\\nc\n"


def test_every_answers_while_the_input_stays_open(ai, server):
    server.default = shout
    process = ai.start("map", "--every", 0.3, "q", stdin=subprocess.PIPE, bufsize=0)
    for lines, answer in ((b"a\nb\n", b"A\\nB\n"), (b"c\n", b"C\n")):
        process.stdin.write(lines)
        assert process.stdout.readline() == answer
    assert finish(process).out == ""


def test_every_keeps_a_burst_within_the_window(ai, server):
    server.default = lambda seen: str(len(record_of(seen).split()))
    sizes = ai("map", "--every", 600, "-p", "context_window=1000", "q", stdin=numbers(1000)).out.split()
    assert len(sizes) > 1 and sum(map(int, sizes)) == 1000


def test_dry_run_shows_the_first_request_and_an_estimate_for_all(ai, server):
    dry = ("map", "--dry-run", "--no-dedup", "--resume", "r", "q")
    one, many = (ai(*dry, stdin="\n" + "same\n" * count) for count in (1, 3000))
    assert not server.requests and not (ai.folder / "r").exists()
    each = int(re.search(r"1 request, about (\d+) tokens", one.err)[1])
    assert f"3,000 requests, about {3000 * each:,} tokens" in many.err
    ai("map", "q", stdin="same\n")
    assert many.json == server.last.body


def test_a_terminal_shows_progress_and_no_control_sequence_of_the_model(ai, server):
    release = threading.Event()
    server.default = by_record({"n0": "\x1b[2Jx", "n1": Say([release, "last"])})
    ai.write("in.txt", numbers(2))
    terminal = ai.terminal("ai-map q in.txt")
    terminal.expect("50% 1 done")
    terminal.expect(" tokens")
    release.set()
    shown = terminal.finish()
    assert "\\x1b[2Jx" in shown and "\r\x1b[Klast\r\n" in shown


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("ai-map q in.txt missing.txt", "cannot read missing.txt"),
        ("mkdir none; ai-map q in.txt none", "nothing in it"),
        ("ai-map q in.txt >> in.txt", "is also the output"),
        ("ai-map q in.txt /bin/sh", "/bin/sh: the input is binary"),
        ("ai-map '' in.txt", "prompt is empty"),
        ("ai-map -j 0 q in.txt", "--jobs"),
        ("ai-map -c nowhere q in.txt", "no chat named"),
        ("ai-map --window 2 '{a}' in.txt", "--fields"),
        ("ai-map --window 2 --output csv q in.txt", "each group"),
        ("ai-map --every 2 --resume r q in.txt", "--window"),
    ],
)
def test_wrong_usage_is_refused_before_any_request(ai, server, command, complaint):
    ai.write("in.txt", "a\n")
    assert complaint in ai.sh(command, status=2).err
    assert not server.requests


@pytest.mark.parametrize("command", ["map", "grep"])
def test_help_loads_none_of_the_work(ai, command):
    loaded = ai(command, "--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).err
    assert "click" in loaded and not re.search(r"httpx|pydantic|aitools\.bulk", loaded)


def test_long_records_cost_no_request_but_their_own(ai, server):
    ai("map", "--no-dedup", "q", stdin=("word " * 2000 + "\n") * 8)
    assert len(server.requests) == 8 and not server.gets


def test_a_failure_is_not_written_into_the_progress_bar(ai, server):
    release = threading.Event()
    server.script(Say([release, "half"], finish="length"))
    terminal = ai.terminal("echo a | ai-map q > answers")
    terminal.expect("0 done")
    release.set()
    assert "\r\x1b[Kai-map: line 1" in terminal.finish(5)
