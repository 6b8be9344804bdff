import random
import subprocess
import threading

import pytest

from aitools.input.decode import as_it_came
from aitools.tables.records import Hints
from tests.bulk.replies import calls, question, record_of
from tests.input.helpers import pieces, pipeline
from tests.server import Say
from tests.shell import finish

LOG = "good\nbad one\n\nfine\nbad two\n"


@pytest.fixture(autouse=True)
def judge(server):
    verdicts = {"bad": "Yes.", "odd": "Perhaps."}
    server.default = lambda seen: next((said for word, said in verdicts.items() if word in question(seen)), "no")


@pytest.mark.parametrize(
    ("options", "out"),
    [
        ([], "bad one\nbad two\n"),
        (["-v"], "good\n\nfine\n"),
        (["-c"], "2\n"),
        (["-vc"], "3\n"),
        (["-n"], "2:bad one\n5:bad two\n"),
        (["-m", 1], "bad one\n"),
        (["-c", "-m", 1], "1\n"),
        (["-q"], ""),
        (["-H", "-m1"], "(standard input):bad one\n"),
    ],
)
def test_options_mean_what_they_do_in_grep(ai, options, out):
    ran = ai("grep", *options, "wrong?", stdin=LOG)
    assert (ran.out, ran.err) == (out, "")


def test_the_question_asks_for_a_verdict_and_its_usage_is_counted(ai, server):
    ai("grep", "--model", "fake:n", "wrong?", stdin="good\n", status=1)
    assert record_of(server.last) == "good" and "yes or no." in question(server.last)
    assert server.last.body["model"] == "n" and calls(ai) == 1


def test_no_match_is_status_1(ai, server):
    assert ai("grep", "-c", "wrong?", stdin="", status=1).out == "0\n"
    assert ai("grep", "-m", 0, "wrong?", stdin=LOG, status=1).out == ""
    assert not server.requests


@pytest.mark.parametrize(("options", "out"), [([], "bad\n"), (["-v"], "good\n"), (["-c"], "1\n")])
def test_a_record_that_could_not_be_judged_is_an_error_and_not_a_no(ai, options, out):
    ran = ai("grep", *options, "wrong?", stdin="good\nodd\nbad\n", status=5)
    assert ran.out == out and "line 2: the answer is not a clear yes or no" in ran.err


def test_quiet_is_no_only_when_every_record_was_judged(ai):
    assert "line 2" in ai("grep", "-q", "wrong?", stdin="good\nodd\n", status=5).err


def test_several_files_are_named_and_each_has_its_own_count(ai):
    for name, text in {"a": LOG, "b": "good\n", "c": "bad three\nbad four"}.items():
        ai.write(name, text)
    assert ai("grep", "-n", "-m1", "wrong?", *"abc").out == "a:2:bad one\nc:1:bad three\n"
    assert ai("grep", "-c", "wrong?", *"abc").out == "a:2\nb:0\nc:2\n"
    assert ai("grep", "--no-filename", "wrong?", *"bc").out == "bad three\nbad four\n"


@pytest.mark.parametrize("options", [[], ["--encoding", "cp1252"]])
def test_records_come_out_byte_for_byte(ai, server, options):
    wanted = b"\x1b[31mbad\x1b[0m  \r\nbad caf\xe9 \\xe9\nbad DB_PASSWORD=hunter2hunter2\n\tbad \xc3\xa9\n"
    assert ai("grep", *options, "wrong?", stdin=b"good \xe9\n" * 120 + wanted).raw == wanted
    assert not any(b"hunter2" in each.raw for each in server.requests)


def test_any_bytes_in_any_chunks_come_back():
    chance = random.Random(3)
    for _ in range(200):
        data = b"a\n" + b"".join(
            chance.choices([b"a", b"\n", b"\r\n", b"\xe9", b"\xc3\xa9", b"\\xe9", b"\r", b"\x1b[1m"], k=40)
        )
        rows = pipeline().records(pieces(data + b".", chance.randint(1, 9)), Hints("lines")).rows
        assert b"".join(as_it_came(row.original.text, "utf-8") for row in rows) == data + b"."


def test_a_table_keeps_its_header_and_whole_rows(ai, server):
    table = ai.write("in.csv", 'id;note\r\n1;good\r\n2;"bad\r\nnews"\r\n')
    assert ai("grep", "is {note} wrong?", table).out == 'id;note\r\n2;"bad\r\nnews"\r\n'
    assert ai("grep", "is {id} wrong?", table, status=1).out == ""


def test_the_items_of_a_json_array_are_records(ai):
    assert ai("grep", "wrong?", stdin='[{"a": "good"}, {"a":  "bad"}]').out == '{"a":  "bad"}\n'


def test_a_live_match_is_printed_at_once(ai):
    process = ai.start("grep", "wrong?", stdin=subprocess.PIPE, bufsize=0)
    process.stdin.write(b"good\nbad\n")
    assert process.stdout.readline() == b"bad\n"
    finish(process)


@pytest.mark.parametrize("option", ["-q", "-m1"])
def test_the_last_wanted_match_ends_the_run_while_input_and_requests_are_open(ai, server, option):
    server.default = lambda seen: "yes" if record_of(seen) == "bad" else Say([threading.Event()])
    process = ai.start("grep", option, "wrong?", stdin=subprocess.PIPE, bufsize=0)
    process.stdin.write(b"bad\nslow\n")
    assert process.wait(30) == 0 and process.stderr.read() == b""
