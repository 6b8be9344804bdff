import json
import re
from pathlib import Path

import pytest

import aitools
from aitools.config.presets import LOCAL, PRESETS
from aitools.core import params
from aitools.core.messages import Message, Querying, Request, Text, ToolCall, ToolResult, ToolSpec, user_message
from aitools.embedded.engine import EmbeddedAdapter, with_json_calls, with_queries
from aitools.embedded.prompts import called_by_block, is_query_due
from aitools.kept.wording import PRINT, QUERY, SEARCH

BLOCK = '```sql\nSELECT "a b" FROM data\n```'
ARGUMENTS = json.dumps({"sql": 'SELECT "a b" FROM data'}, separators=(",", ":"))
QUERYING = Querying({QUERY.name, SEARCH.name}, QUERY.name)
CALL = '{"name": "query_data", "arguments": {"sql": "SELECT 1"}}'


def read(text, size, tools=("query_data",), after=None):
    """With `after`, the message that it replies to, SQL is looked for."""
    events = [{"choices": [{"delta": {"content": text[at : at + size]}}]} for at in range(0, len(text), size)]
    events += [{"choices": [{"delta": {}, "finish_reason": "stop"}]}, {"choices": [], "usage": {}}]
    events = with_queries(iter(events), Request([after]), QUERY.name) if after else with_json_calls(iter(events), tools)
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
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


def result(is_error=False):
    return Message("tool", (ToolResult("1", QUERY.name, "{42}", is_error),))


@pytest.mark.parametrize("size", [1, 2, 5, 100])
@pytest.mark.parametrize("after", [user_message("q"), result(is_error=True)], ids=["question", "error"])
def test_a_block_of_sql_is_a_query_and_the_guess_after_it_is_never_shown(size, after):
    pieces, calls = read(f"Run `this`:\n{BLOCK}\nIt gives 7.", size, after=after)
    assert ("".join(pieces).strip(), calls) == ("Run `this`:", [{"name": QUERY.name, "arguments": ARGUMENTS}])


@pytest.mark.parametrize("size", [1, 4, 100])
def test_an_answer_may_quote_its_query_and_other_code_is_text(size):
    for text, after in [
        (f"It is 42, by\n{BLOCK}\nas asked.", result()),
        ("```sh\nkill 7\n```", user_message("q")),
        (BLOCK[:-5], user_message("q")),
    ]:
        pieces, calls = read(text, size, after=after)
        assert ("".join(pieces), calls) == (text, [])
    assert read(BLOCK, size, after=result()) == ([], [{"name": QUERY.name, "arguments": ARGUMENTS}])


def test_the_model_gets_a_guide_for_the_look_ups_and_its_queries_back_as_it_wrote_them():
    own = [Message("assistant", (ToolCall("2", "f", "{}"),)), Message("tool", (ToolResult("2", "f", "ok"),))]
    queried = Message("assistant", (Text("Well.\n"), ToolCall("1", QUERY.name, ARGUMENTS)))
    tools = [QUERY, SEARCH, ToolSpec("f", "Mine.", {"type": "object"})]
    request = Request([user_message("q"), *own, queried, result()], "Be kind.", tools, {}, QUERYING)
    adapter = EmbeddedAdapter(PRESETS[LOCAL], "m", params.resolve([]))
    body = adapter.body(request)
    assert [tool["function"]["name"] for tool in body["tools"]] == ["f"]
    assert [message["role"] for message in body["messages"]][2:] == ["assistant", "tool", "assistant", "user"]
    system, *_, query, answer = (message["content"] for message in body["messages"])
    assert system.startswith("Be kind.\n\nTo see the user's data") and query == f"Well.\n\n{BLOCK}" and "{42}" in answer
    assert "digest" in adapter.body(request._replace(querying=QUERYING._replace(is_log=True)))["messages"][0]["content"]
    assert "response_format" in body and "grammar" not in body
    follow_up = request._replace(messages=[*request.messages, user_message("and?")], turn_start=len(request.messages))
    due = adapter.body(follow_up._replace(querying=QUERYING._replace(is_due=True)))
    assert "grammar" in due and "response_format" not in due
    cut = Message("tool", (ToolResult("1", QUERY.name, "[only the first 2 of 9 rows]\nn\n1\n2"),))
    assert "too many rows" in adapter.body(request._replace(messages=[queried, cut]))["messages"][-1]["content"]
    queries_only = request._replace(tools=tools[:2])
    assert adapter.enforces(queries_only) and not adapter.enforces(request)
    assert not adapter.enforces(queries_only._replace(messages=request.messages[:1]))
    reasoning = EmbeddedAdapter(PRESETS[LOCAL], "m", params.resolve([{"reasoning_effort": "low"}]))
    first = queries_only._replace(messages=request.messages[:1], querying=QUERYING._replace(is_due=True))
    assert adapter.enforces(first) and not reasoning.enforces(first)


def test_only_the_failures_of_this_turn_use_up_the_forced_repairs():
    failure = [Message("assistant", (ToolCall("1", QUERY.name, ARGUMENTS),)), result(is_error=True)]
    earlier = [user_message("q"), *failure * 3, Message("assistant", (Text("I cannot."),))]
    request = Request([*earlier, user_message("again"), *failure], querying=QUERYING)
    assert is_query_due(request._replace(turn_start=len(earlier)))
    assert not is_query_due(request)


def test_only_its_row_and_the_first_pick_know_the_name_of_the_embedded_model():
    source = Path(aitools.__file__).parent
    knowing = [path for path in source.rglob("*.py") if re.search(r'\bLOCAL\b(?! idle)|"local"', path.read_text())]
    outside = {str(path.relative_to(source)) for path in knowing if path.parent.name != "embedded"}
    assert outside == {"config/presets.py", "providers/discovery.py"}


def test_a_table_that_it_has_read_is_defined_and_is_answered_from_reading_once_queries_fail():
    querying = QUERYING._replace(is_optional=True, define=lambda: "CREATE TABLE data (n BIGINT);")
    adapter = EmbeddedAdapter(PRESETS[LOCAL], "m", params.resolve([]))
    call = Message("assistant", (ToolCall("1", QUERY.name, ARGUMENTS),))
    failure = Message("tool", (ToolResult("1", QUERY.name, "no such table", True),))

    def body(failures, schema=None):
        return adapter.body(Request([user_message("q"), *[call, failure] * failures], None, [QUERY], schema, querying))

    assert "(n BIGINT);" in body(0)["messages"][0]["content"] and "grammar" not in body(0)
    assert "grammar" in body(1)
    assert body(2)["messages"] == [{"role": "user", "content": "q"}] and "tools" not in body(2)
    assert "response_format" in body(0, {"type": "object"}) and "tools" not in body(0, {"type": "object"})


def test_for_rows_a_block_is_the_final_query_and_a_follow_up_sees_it_as_text():
    querying = QUERYING._replace(lookups={QUERY.name, PRINT.name})
    printed = [
        Message("assistant", (ToolCall("1", PRINT.name, ARGUMENTS),)),
        Message("tool", (ToolResult("1", PRINT.name, "printed"),)),
        Message("assistant", (Text("printed"),)),
    ]
    request = Request([user_message("q"), *printed, user_message("and?")], None, [QUERY, PRINT], None, querying, 4)
    body = EmbeddedAdapter(PRESETS[LOCAL], "m", params.resolve([])).body(request)
    assert [message["content"] for message in body["messages"]][2:] == [BLOCK, "printed", "printed", "and?"]
    assert ("grammar" in body, "tools" in body) == (True, False)
    assert (called_by_block(querying), called_by_block(QUERYING)) == (PRINT.name, QUERY.name)
