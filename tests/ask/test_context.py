import itertools
import json
import random

import pytest

from aitools import Chat, MemoryStore
from aitools.ask.context import fit_turns
from aitools.chats.position import Position
from aitools.core.records import Turn
from tests.server import Say, error


def small_model(window, *, says_size=True, per_token=3):
    """A server's reply function, for a model with a tokenizer of its own and a window of `window` tokens."""

    def reply(request):
        size = len(json.dumps(request.body["messages"])) // per_token
        if size <= window:
            return Say("noted", usage={"prompt_tokens": size, "completion_tokens": 1})
        reply.overflows += 1
        detail = f"This model's maximum context length is {window} tokens." if says_size else "Too long."
        return error(400, detail, code="context_length_exceeded")

    reply.overflows = 0
    return reply


def question(number):
    return f"question {number}: " + "some words " * 20


def fill(count, chat=None, **params):
    Position().choose("default", "main")  # so that the commands go on where the library was
    chat = chat or Chat.open()
    for number in range(count):
        chat.send(question(number), params=params)


@pytest.mark.parametrize("says_size", [True, False])
def test_200_turns_in_a_small_window_succeed_and_mostly_repeat_the_prefix(ai, server, says_size):
    server.default = model = small_model(3200, says_size=says_size)
    fill(200, Chat.open(store=MemoryStore()), system="Always.")
    sent = [json.dumps(request.body["messages"]) for request in server.requests]
    assert all(request.texts[0] == "Always." for request in server.requests)
    pairs = (zip(*pair, strict=False) for pair in itertools.pairwise(sent))
    repeated = sum(1 for pair in pairs for _ in itertools.takewhile(lambda both: both[0] == both[1], pair))
    assert repeated / sum(map(len, sent)) >= 0.8
    assert model.overflows <= 2


def test_a_window_that_the_provider_states_is_never_overrun(ai, server):
    server.default = model = small_model(2000, per_token=2)
    server.pages["/v1/models"] = {"data": [{"id": "m", "context_length": 2000}]}
    fill(40)
    assert model.overflows == 0


def test_show_marks_the_context_and_a_larger_budget_brings_turns_back(ai, server):
    ai("param", "set", "context_size", "400")
    fill(12)
    marks = [turn["in_context"] for turn in ai("chat", "show", "--json").json["threads"]["main"]["turns"]]
    ai("send", "--no-save", "next")
    assert 0 < sum(marks) < 12
    assert server.last.texts[:-1:2] == [question(number) for number, mark in enumerate(marks) if mark]
    ai("param", "set", "context_size", "4000")
    ai("send", "next")
    assert len(server.last.texts) == 25


def test_piped_data_stays_on_top_of_the_budget(ai, server):
    data = "word " * 60_000
    ai("send", "read this", stdin=data)
    for number in range(5):
        ai("send", "-p", "context_size=200", question(number))
    assert data in server.last.texts[0]
    assert question(0) not in server.last.texts
    assert server.last.texts[-3] == question(3)


def test_data_that_no_longer_fits_is_left_out_with_a_warning(ai, server):
    ai("send", "read this", stdin="word " * 5000)
    server.default = small_model(1000)
    assert "left out" in ai("send", "-m", "fake:small", "and now?").err
    assert server.last.texts == ["and now?"]


def test_a_question_that_cannot_fit_prints_a_command_that_works(ai, server):
    server.default = small_model(2000)
    rows = "".join(f"row {number}\n" for number in range(2000))
    ran = ai("send", "-f", "text", "which are unusual", stdin=rows, status=6)
    assert ai.sh(ran.err.splitlines()[-1]).out == "noted\n"
    assert all(
        any(f"row {number}\\n".encode() in each.raw for each in server.requests[1:]) for number in (0, 999, 1999)
    )
    assert ai("send", "why?").out == "noted\n"


@pytest.mark.parametrize("known", [True, False])
def test_a_tool_result_is_cut_to_the_room_that_is_left(ai, server, known):
    server.script(Say(calls=[("flood", {})]))
    server.default = small_model(1000)
    tool = ai.write("t.py", "def flood():\n    return 'word ' * 5000\n")
    assert ai("send", "--tool", tool, *["-p", "context_window=1000"] * known, "q").out == "noted\n"
    assert server.last.texts[-1].startswith("word " * 100)
    assert "[cut" in server.last.texts[-1]


def test_summaries_stand_in_for_old_turns_and_build_on_each_other(ai, server):
    asked = []

    def reply(request):
        if "Summarize" not in request.texts[-1]:
            return "noted"
        asked.append(request.texts[-1])
        return f"summary {len(asked)}"

    server.default = reply
    fill(30, on_full="summarize", context_size=600)
    assert 2 <= len(asked) <= 8
    assert "summary 1" in asked[1]
    assert f"summary {len(asked)}" in server.last.texts[0]
    assert all(question(number) in "".join([*asked, *server.last.texts]) for number in range(30))
    assert ai("chat", "usage", "--json").json[0]["calls"] == 30 + len(asked)


def test_a_summary_that_fails_does_not_break_the_chat(ai, server):
    fill(5)
    server.script(error(400, "no summaries"))
    ran = ai("send", "-p", "on_full=summarize", "-p", "context_size=150", "next")
    assert (ran.out, "no summary" in ran.err) == ("ok\n", True)


@pytest.mark.parametrize("seed", range(20))
def test_fitting_keeps_an_unbroken_end_within_budget_and_is_stable(seed):
    chance = random.Random(seed)
    for _ in range(50):
        sizes = [chance.choice([1, 10, 50, 400]) for _ in range(chance.randrange(1, 30))]
        turns = [Turn(str(seq), 0, "", False, (), "", size=size, seq=seq) for seq, size in enumerate(sizes, 1)]
        pinned, budget, floor = chance.choice([None, *turns]), chance.randrange(800), chance.randrange(len(turns))
        kept = fit_turns(reversed(turns), floor, budget, pinned)
        assert kept.floor >= floor
        assert kept.turns == [turn for turn in turns if turn.seq > kept.floor or turn is pinned]
        assert sum(turn.size for turn in kept.turns if turn is not pinned) <= budget
        assert turns[-1] in kept.turns or turns[-1].size > budget
        assert fit_turns(reversed(turns), kept.floor, budget, pinned) == kept
