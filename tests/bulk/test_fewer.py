"""Repeats, kinds, limits and samples, and what a run says that it spent."""

import json
import os
import random
import re
from collections import Counter

import pytest

import aitools
from aitools.bulk import answer_store
from tests.bulk.replies import by_record, each, record_of, shout
from tests.server import Say, error

EVENTS = [
    "INFO order {} accepted",
    "ERROR payment {} declined",
    "INFO GET /cart/{} status=200",
    "INFO GET /cart/{} status=503",
]


def log(count):
    return "".join(f"2026-03-01T10:00:{n % 60:02}Z {EVENTS[n % 4].format(n)}\n" for n in range(count))


@pytest.mark.parametrize(("options", "requests"), [([], 30), (["--no-dedup"], 40)])
def test_equal_requests_are_asked_once(ai, server, options, requests):
    server.default = lambda seen: Say([0.01, seen.texts[-1].split('"')[1]])
    rows = [f"{n},t{n - (n % 4 == 3)}" for n in range(40)]
    ran = ai("map", *options, "about {text}", ai.write("in.csv", "id,text\n" + "\n".join(rows)))
    assert ran.out.split()[1:] == [f"{row},{row.split(',')[1]}" for row in rows]
    assert len(server.requests) == requests


def test_with_tools_each_repeat_is_asked(ai, server):
    assert [result.text for result in aitools.map("q", ["a", "a", "a"], tools=[os.getcwd])] == ["ok"] * 3
    assert len(server.requests) == 3


def test_repeats_are_found_on_disk_too(ai, server, monkeypatch):
    monkeypatch.setattr(answer_store, "_MAX_BYTES_IN_MEMORY", 1000)
    server.default, chance = shout, random.Random(1)
    records = [f"n{chance.randrange(40)}" for _ in range(2000)]
    assert [result.text for result in aitools.map("q", iter(records))] == list(map(str.upper, records))
    assert len(server.requests) == 40


def test_a_repeat_shares_a_refusal_but_not_a_temporary_failure(ai, server):
    server.script(error(400, "bad text"), error(503, "down"))
    found = aitools.map("q", ["a", "a", "b", "b", "b"], jobs=1, params={"retries": 0})
    assert [result.error and result.error.status for result in found] == [3, 3, 4, None, None]
    assert len(server.requests) == 3


def test_lines_of_a_kind_share_an_answer(ai, server):
    server.default = lambda seen: "yes" if re.search("ERROR|=503", record_of(seen)) else "no"
    path = ai.write("app.log", log(4000))
    # Order 0 is asked apart from the others, as every zero is.
    assert "5 requests" in ai("grep", "--by-kind", "--dry-run", "q", path).err
    for _ in range(2):
        ran = ai("grep", "--by-kind", "--resume", "job", "q", path)
        assert ran.out.splitlines() == log(4000).splitlines()[1::2] and len(server.requests) == 5


def test_a_status_that_nothing_labels_sets_a_piped_line_apart(ai, server):
    server.default = lambda seen: "yes" if " 502 " in record_of(seen) else "no"
    lines = [f"https 10.0.0.1:{4000 + n} 0.001 {502 if n % 90 == 89 else 200} 34 {n + 1000}" for n in range(300)]
    assert ai("grep", "--by-kind", "q", stdin="\n".join(lines)).out.splitlines() == lines[89::90]
    assert len(server.requests) < 12


def test_kinds_go_in_packs_and_a_sample_checks_them(ai, server):
    server.default = each(lambda record: "yes" if " 4 " in record else "no")
    found = aitools.grep("q", log(48).splitlines(), by_kind=True, pack=10, sample=48)
    assert len(list(found)) == 11 and (found.totals.agreed, found.totals.compared, len(server.requests)) == (38, 48, 49)


def test_a_line_does_not_get_the_secret_of_the_first_of_its_kind(ai, server):
    server.default = record_of
    text = "login DB_PASSWORD=hunter2hunter2\nlogin DB_PASSWORD=swordfish99sword\n"
    assert ai("map", "--by-kind", "q", stdin=text).out == text


def test_a_limit_reads_no_further(ai, server):
    server.default = shout
    assert ai.sh("seq inf | ai-map --limit 3 q").out == "1\n2\n3\n" and len(server.requests) == 3


def test_a_sample_is_even_and_in_order(ai, server):
    counts = Counter()
    for seed in range(40):
        found = aitools.map("{a}", [{"a": "same", "n": n} for n in range(10)], sample=5, params={"seed": seed})
        taken = [result.input["n"] for result in found]
        assert len(taken) == 5 and taken == sorted(set(taken))
        counts.update(taken)
    assert all(10 <= counts[n] <= 30 for n in range(10))


@pytest.mark.parametrize("command", ["map", "grep"])
def test_a_run_ends_with_its_totals(ai, server, command):
    server.default = Say("yes", usage={"prompt_tokens": 1000, "completion_tokens": 2})
    totals = r"4 records \(1 repeated\), 3 requests, 3,000 tokens in and 6 out, cost unknown, [\d.]+ s"
    assert re.fullmatch(f"ai-{command}: {totals}\n", ai(command, "--verbose", "q", stdin="a\nb\na\nc\n").err)


@pytest.mark.parametrize("options", [[], ["--choices", "x,y"], ["--pack", 2, "--schema", "label"]])
def test_all_that_is_shared_comes_before_the_record(ai, server, options):
    text = ai("map", "--dry-run", *options, "my prompt", stdin="first\nsecond\n").json["messages"][-1]["content"]
    assert text.startswith("my prompt") and re.search(r'first(","2":"second"})?\n</data>\Z', text)


def test_a_context_format_of_ones_own_keeps_its_order(ai, server):
    ai("map", "-p", "context_format={data} -- {prompt}", "q", stdin="a\n")
    assert server.last.texts == ["a -- q"]


@pytest.mark.parametrize(
    ("said", "found"),
    [("good", "good"), ("**Not Good**.", "not good"), ('"C++"', "C++"), ('{"answer": "C"}', "C"), ("good or C", None)],
)
def test_a_choice_is_exact_or_an_error(ai, server, said, found):
    server.default = said
    [result] = aitools.map("q", ["a"], choices=["good", "not good", "C", "C++"])
    assert result.value == found if found else result.error.status == 5


def test_choices_in_a_send_and_in_the_library(ai, server):
    server.script("It depends.", "B", "b.", "c", "c")
    assert ai("send", "--choices", "a, b", "q").out == "b\n"
    assert aitools.complete("q", choices=["a", "b"]).value == "b"
    assert ai("send", "--choices", "a,b", "q", status=5).out == ""
    for wrong in (["a,,b"], ["a"], ["a,b", "--json"]):
        ai("send", "--choices", *wrong, "q", status=2)


def test_a_choice_is_plain_text_in_jsonl(ai, server):
    server.default = by_record({"a": "Yes"})
    assert json.loads(ai("map", "--choices", "yes,no", "--output", "jsonl", "q", stdin="a").out)["output"] == "yes"
