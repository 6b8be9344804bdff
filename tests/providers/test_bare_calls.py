import json

import pytest
from jsonschema import Draft202012Validator

from aitools.lookup.wording import QUERY, SEARCH
from aitools.providers.local.bare_calls import call_schema, with_bare_calls

CALL = '{"name": "query_data", "arguments": {"sql": "SELECT 1"}}'


def read(text, size, tools=("query_data",)):
    events = [{"choices": [{"delta": {"content": text[at : at + size]}}]} for at in range(0, len(text), size)]
    events += [{"choices": [{"delta": {}, "finish_reason": "stop"}]}, {"choices": [], "usage": {}}]
    deltas = [choice["delta"] for event in with_bare_calls(iter(events), tools) for choice in event["choices"]]
    calls = [call["function"] for delta in deltas for call in delta.get("tool_calls", ())]
    return [delta["content"] for delta in deltas if delta.get("content")], calls


@pytest.mark.parametrize("size", [1, 3, 100])
def test_a_call_without_its_tags_is_a_call(size):
    assert read(f"\n{CALL}\n", size) == ([], [{"name": "query_data", "arguments": '{"sql": "SELECT 1"}'}])


@pytest.mark.parametrize("text", ['{"name": "Ann", "arguments": 2}', '{"name": "query_data"}', f"{CALL} is how", "{"])
def test_any_other_reply_is_text(text):
    pieces, calls = read(text, 2)
    assert ("".join(pieces), calls) == (text, [])


def test_a_call_may_follow_an_apology():
    assert [call["name"] for call in read(f"Sorry. Here it is:\n\n{CALL}", 4)[1]] == ["query_data"]


def test_a_malformed_call_is_not_taken_for_the_answer():
    assert read(CALL.replace('"}}', '";}}'), 4) == ([], [{"name": "query_data", "arguments": '{"sql": "SELECT 1";}'}])


def test_only_what_may_be_a_call_is_held_back():
    assert read("Hello", 2)[0] == ["He", "ll", "o"]
    assert read(CALL, 30, tools=())[0] == [CALL[:30], CALL[30:]]


def test_the_schema_of_a_forced_call_admits_only_calls_of_the_tools():
    fits = Draft202012Validator(call_schema([QUERY, SEARCH])).is_valid
    assert fits(json.loads(CALL))
    assert not fits(json.loads(CALL.replace("query_data", "search_data")))
