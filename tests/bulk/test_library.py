import itertools
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

import aitools
from tests.bulk.replies import by_record, each, record_of, shout
from tests.server import error


def test_text_dicts_and_paths_are_records_and_come_back_as_they_were(ai, server):
    server.default = record_of
    path = ai.write("a.txt", "one\ntwo\n")
    records = ["two\nlines\n", {"id": 2**70, "password": "hunter2hunter2"}, path, ""]
    found = list(aitools.map("q", records))
    assert all(result.input is record for result, record in zip(found, records, strict=True))
    assert [result.text for result in found] == [
        "two\nlines",
        f'{{"id":{2**70},"password":"hunter2hunter2"}}',
        f"File: {path}\n\none\ntwo",
        "",
    ]
    assert not any(b"hunter2" in seen.raw for seen in server.requests)


def test_a_secret_that_spans_records_is_masked(ai, server):
    key = ["-----BEGIN RSA PRIVATE KEY-----\n", "MIIEow" + "Ab3/" * 15 + "\n", "-----END RSA PRIVATE KEY-----\n"]
    assert len(list(aitools.map("q", key))) == 3 and not any(b"MIIEow" in seen.raw for seen in server.requests)


@pytest.mark.parametrize("pack", [1, 5])
def test_an_endless_input_is_read_lazily_and_closing_ends_the_work(ai, server, pack):
    server.default, before = each(), set(threading.enumerate())
    found = aitools.map("q", (f"n{number}" for number in itertools.count()), jobs=2, pack=pack)
    assert not server.requests
    assert [result.text for result in itertools.islice(found, 3)] == ["N0", "N1", "N2"]
    found.close()
    deadline = time.monotonic() + 30
    while [each for each in set(threading.enumerate()) - before if "process_request" not in each.name]:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert len(server.requests) < 300


def test_a_result_comes_while_the_input_waits(ai, server):
    seen = threading.Event()

    def records():
        yield "a"
        assert seen.wait(30)
        yield "b"

    assert [seen.set() or result.input for result in aitools.map("q", records())] == ["a", "b"]


def test_a_failure_cannot_pass_for_an_answer(ai, server):
    server.default = by_record({"b": error(400, "bad text")}, shout)
    first, second, third = aitools.map("q", ["a", "b", "c"])
    assert (first.text, second.error.status, third.text) == ("A", 3, "C")
    with pytest.raises(aitools.RefusedError, match="bad text"):
        _ = second.text


def test_grep_gives_the_records_and_then_an_error_for_those_not_judged(ai, server):
    server.default = by_record({"a": "yes", "b": error(400, "bad text"), "c": "yes"}, "no")
    assert list(aitools.grep("q", ["a", "d"], invert=True)) == ["d"]
    found = aitools.grep("q", ["a", "b", "c", "d"])
    assert [next(found), next(found)] == ["a", "c"]
    with pytest.raises(aitools.RefusedError, match="record 2"):
        next(found)


def test_a_class_is_a_schema_in_a_pack_too(ai, server):
    @dataclass
    class Size:
        letters: int

    server.default = each(lambda record: {"letters": len(record["word"])})
    found = aitools.map("how long is {word}?", [{"word": "a"}, {"word": "bb"}], schema=Size, pack=2)
    assert [result.value for result in found] == [Size(1), Size(2)] and found.totals.requests == 1


def test_a_dry_run_sends_nothing(ai, server):
    found = aitools.map("q", ["a", "b", "a"], dry_run=True)
    assert (list(found), found.preview.requests, server.requests) == ([], 2, [])


@pytest.mark.parametrize(("records", "keywords"), [("text", {}), (["a"], {"pack": 0}), ([object()], {})])
def test_wrong_use_is_a_usage_error(ai, server, records, keywords):
    with pytest.raises(aitools.UsageError):
        list(aitools.map("q", records, **keywords))


def test_a_prompt_file_serves_the_command_and_the_library(ai, server):
    example = (Path(__file__).parents[2] / "examples/prompts/label-tickets").read_text()
    path = ai.write("label", example.replace("params: {max_cost: 2}\n", "") + "Ignore {var.noise}.\n")
    server.default = each(lambda record: {"team": "billing", "urgent": False})
    ran = ai("map", "-P", path, "--var", "noise={id}", ai.write("in.csv", "id,text\n1,refund\n2,invoice\n"))
    assert ran.out == "id,text,team,urgent\n1,refund,billing,false\n2,invoice,billing,false\n"
    rows = [{"id": "1", "text": "refund"}, {"id": "2", "text": "invoice"}]
    assert len(list(aitools.map("", rows, prompt_file=path, vars={"noise": "{id}"}))) == 2
    assert server.requests[0].body == server.last.body and "Ignore {id}." in server.last.texts[-1]
