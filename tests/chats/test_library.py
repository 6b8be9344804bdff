from datetime import date
from decimal import Decimal
from types import MappingProxyType

import pytest

import aitools
from tests.server import Say, error


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def test_complete_uses_no_chat(ai, server):
    result = aitools.complete("q", system="S", temperature=0, params={"api.top_k": 3}, data=[{"a": 1}])
    assert (result.text, result.finish, result.model, result.usage.output) == ("ok", "stop", "fake:m", 5)
    assert (server.last.body["top_k"], server.last.texts[0]) == (3, "S")
    assert '[{"a":1}]' in server.last.texts[1]
    assert aitools.open_store().names() == []


def test_rows_from_a_database_are_sent_exactly(ai, server):
    row = {"total": Decimal("1.10"), "day": date(2024, 3, 1), "by_year": MappingProxyType({2023: 10**30})}
    aitools.complete("q", data=[row])
    list(aitools.map("q", [row]))
    sent = f'{{"total":1.10,"day":"2024-03-01","by_year":{{"2023":{10**30}}}}}'
    assert [sent in request.texts[-1] for request in server.requests] == [True, True]


def test_complete_takes_messages_and_a_schema(ai, server):
    server.script("[1]")
    assert aitools.complete([{"role": "user", "content": "q"}], schema={"type": "array"}).value == [1]


@pytest.mark.parametrize("by_name", [False, True])
def test_run_tools_calls_functions_or_resolves_names(ai, server, by_name):
    server.script(Say(calls=[("add", {"a": 1, "b": 2})]), "3")
    schema = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}
    result = aitools.run_tools("q", [schema], resolve={"add": add}.get) if by_name else aitools.run_tools("q", [add])
    assert (result.text, [call.name for call in result.tool_calls], server.last.texts[-1]) == ("3", ["add"], "3")


def test_half_an_answer_raises_and_is_still_to_be_had(ai, server):
    server.script(Say("half", finish="length"), error(401, "no"))
    with pytest.raises(aitools.IncompleteError) as caught:
        aitools.complete("q")
    assert caught.value.result.text == "half"
    with pytest.raises(aitools.RefusedError):
        aitools.complete("q")


def test_a_misspelt_keyword_is_not_ignored(ai):
    with pytest.raises(TypeError, match="temprature"):
        aitools.complete("q", temprature=0)


def test_the_library_and_the_commands_share_chats(ai, server):
    with pytest.raises(aitools.UsageError):
        aitools.Chat.load("work")
    chat = aitools.Chat.open("work")
    chat.params["system"] = "For {state.who}"
    chat.state["who"] = "us"
    assert chat.thread("legal").send("one").thread == "legal"
    ai("send", "-c", "work", "-t", "legal", "two")
    assert server.last.texts == ["For us", "one", "ok", "two"]
    assert [turn.prompt for turn in chat.thread("legal").turns()] == ["two", "one"]


def test_a_stream_that_is_abandoned_leaves_a_failed_turn(ai, server):
    chat = aitools.Chat.open("c", store=aitools.MemoryStore())
    server.default = Say(["a", "b"])
    assert [type(event).__name__ for event in chat.stream("q")] == ["TextDelta", "TextDelta", "Reply", "Result"]
    events = chat.stream("again")
    assert next(events) == aitools.TextDelta("a")
    events.close()
    assert [turn.status for turn in chat.thread().turns()] == ["failed", "done"]


@pytest.mark.parametrize("save", [True, False])
def test_a_function_changes_the_state_only_in_a_saved_send(ai, server, save):
    def count(state):
        state["n"] = state.get("n", 0) + 1
        return state["n"]

    chat = aitools.Chat.open("c", store=aitools.MemoryStore())
    server.script(*[Say(calls=[("count", {})])] * 2)
    chat.send("q", tools=[count], save=save)
    assert (server.last.texts[-1], dict(chat.state)) == ("2", {"n": 2} if save else {})


def test_every_public_name_is_there():
    assert all(getattr(aitools, name) for name in aitools.__all__)
    assert sorted(" ".join(aitools._EXPORTS.values()).split()) == sorted(aitools.__all__)
