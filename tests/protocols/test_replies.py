"""Replies as vendors and gateways really send them."""

import json
import random

import pytest

from aitools.core.errors import AitoolsError, FilteredError, IncompleteError
from aitools.core.messages import Request, Usage, user_message
from aitools.protocols import faults
from tests.protocols.wires import THOUGHT, WIRES
from tests.providers.support import HELLO, WEATHER, add, ask
from tests.server import Raw, Say, error

CHAT = WIRES["chat"]
DONE = b"data: [DONE]\n\n"
USAGE = {"prompt_tokens": 9, "completion_tokens": 2}
CALL = [("get_weather", {"city": "Oslo"})]


def stream(*events):
    return Raw(tuple(each if isinstance(each, bytes) else CHAT.frame(each) for each in events))


def delta(reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": reason}]}


def said(phase, text):
    content = [{"type": "output_text", "text": text}]
    return {"id": phase, "type": "message", "role": "assistant", "phase": phase, "content": content}


def response(*items):
    def reply(seen):
        whole = {"status": "completed", "output": items}
        events = []
        for index, item in enumerate(items):
            events += [{"type": "response.output_item.added", "output_index": index, "item": item | {"content": []}}]
            for part in item.get("content", ()):
                events += [{"type": "response.output_text.delta", "output_index": index, "delta": part["text"]}]
        return stream(*events, {"type": "response.completed", "response": whole}) if seen.body["stream"] else Raw(whole)

    return reply


@pytest.mark.parametrize("streamed", [True, False])
def test_commentary_is_the_answer_only_if_nothing_else_is(server, streamed):
    add("p", server.root, protocol="responses")
    aside = said("commentary", "Let me look.")
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    server.script(response(aside, said("final_answer", "Yes")), response(aside), response(aside, call))
    replies = [ask(stream=streamed).message for _ in range(3)]
    assert [message.text for message in replies] == ["Yes", "Let me look.", ""]
    assert replies[0].payload.data["items"][0] == aside


def test_commentary_is_not_glued_to_a_records_answer(bare, server):
    add("p", server.root, protocol="responses")
    server.default = response(said("commentary", "positive"), said("final_answer", "positive"))
    assert bare("map", "mood?", stdin="great\n").out == "positive\n"


LONE_CLOSE = ["No, wait. 40% is under the limit.\n", "</think>\n\n", "Yes"]


def test_reasoning_with_only_a_closing_tag_is_left_out_of_what_is_held(ai, server):
    server.default = Say(LONE_CLOSE)
    ai("send", "--test", "ok?")
    assert ai("grep", "ok?", stdin="disk 40%\n").out == "disk 40%\n"
    assert ai("map", "ok?", stdin="disk 40%\n").out == "Yes\n"
    assert ai("send", "-p", "stream=false", "ok?").out == "Yes\n"


def test_a_lone_closing_tag_on_each_protocol(wire, server):
    server.default = wire.reply(LONE_CLOSE)
    assert ask().message.text == "Yes"
    assert ask(Request([user_message("Repeat: a\n</think>\nb")])).message.text == "".join(LONE_CLOSE)


@pytest.mark.parametrize(
    ("written", "answer"),
    [
        ("Hm.</think>Yes", "Yes"),
        ("</think>\nYes", "Yes"),
        ("Use </think> to close it.", None),
        ("It is `</think>`, I believe.", None),
        ("It ends with\n</think>\n", None),
        ("```\n</think>\n```", None),
        ('{"tag": "a</think>b"}', None),
    ],
)
def test_an_answer_may_quote_the_closing_tag(ai, server, written, answer):
    server.script(written)
    assert ask().message.text == (answer or written)


WHOLE = {"choices": [{"message": {"content": "Lyon"}, "finish_reason": ""}]}
LYON, COUNTS = delta(content="Lyon"), {"choices": [], "usage": USAGE}


@pytest.mark.parametrize(
    ("reply", "cap", "finish"),
    [
        (Raw(WHOLE), None, "stop"),
        (Raw(WHOLE), 2, None),
        (Raw(WHOLE | {"usage": USAGE}), 3, "stop"),
        (stream(LYON, COUNTS, DONE), None, "stop"),
        (stream(LYON, COUNTS, DONE), 2, "length"),
        (stream(LYON, COUNTS), None, None),
        (stream(LYON, DONE), None, None),
        (stream(COUNTS, LYON, DONE), None, None),
        (stream(WHOLE), None, None),
    ],
)
def test_no_finish_reason_is_success_only_for_a_reply_that_is_plainly_whole(ai, server, reply, cap, finish):
    server.script(reply)
    if finish:
        assert ask(max_tokens=cap)[1] == finish
    else:
        with pytest.raises(IncompleteError, match="no finish reason"):
            ask(max_tokens=cap)


def ending(wire, reason, text="half"):
    """A whole reply with this finish reason."""
    whole = wire.whole(text, [], "stop")
    if wire.name == "responses":
        return Raw(whole | {"status": "incomplete", "incomplete_details": {"reason": reason}})
    stop = next(word for word in ('"stop"', '"end_turn"', '"STOP"') if word in json.dumps(whole))
    return Raw(json.dumps(whole).replace(stop, json.dumps(reason)).encode())


def test_only_known_good_finish_reasons_are_success(wire, server):
    server.script(ending(wire, "MAX_TOKENS"))
    assert ask().finish == "length"
    for reason, status in {
        "network_error": 4 if wire.name == "responses" else 5,
        "novel": 5,
        "ESCALATION": 3,
        "MODEL_ARMOR": 3,
        "PUP_LIMITED_DISABLED": 3,
    }.items():
        server.script(ending(wire, reason))
        with pytest.raises(AitoolsError, match=reason) as caught:
            ask(retries=0)
        assert caught.value.status == status


@pytest.mark.parametrize("seed", range(12))
def test_calls_come_whole_however_their_pieces_are_numbered(ai, server, seed):
    chance, events = random.Random(seed), []
    fresh_ids, fresh_indexes = seed % 2, seed // 2 % 2
    calls = [("weather", '{"city":"Oslo"}'), ("weather", '{"city":"Rome"}'), ("time", "{}")]
    for number, (name, arguments) in enumerate(calls):
        cuts = [0, *sorted(chance.choices(range(len(arguments)), k=3)), len(arguments)]
        for at in range(4):
            function = {"arguments": arguments[cuts[at] : cuts[at + 1]]} | ({} if at else {"name": name})
            id = f"c{len(events)}" if fresh_ids or not at else None
            events += [
                delta(tool_calls=[{"index": len(events) if fresh_indexes else number, "id": id, "function": function}])
            ]
    server.script(stream(*events, delta("tool_calls"), DONE))
    assert [call[1:] for call in ask().message.calls] == calls


@pytest.mark.parametrize(
    ("more", "usage"),
    [
        ({"total_tokens": 311, "completion_tokens_details": {"reasoning_tokens": 300}}, Usage(9, 302, reasoning=300)),
        ({"completion_tokens_details": {"reasoning_tokens": 300}}, Usage(9, 302, reasoning=300)),
        ({"total_tokens": 311}, Usage(9, 302, reasoning=300)),
        ({"total_tokens": 11, "completion_tokens_details": {"reasoning_tokens": 1}}, Usage(9, 2, reasoning=1)),
        ({"total_tokens": 16, "prompt_tokens_details": {"cached_tokens": 5}}, Usage(14, 2, 5)),
        ({"cost_in_usd_ticks": 25_000_000}, Usage(9, 2, cost=0.0025)),
    ],
)
def test_reasoning_and_cost_that_are_counted_apart(ai, server, more, usage):
    server.script(Say("Lyon", usage=USAGE | more))
    assert ask().message.usage == usage


DETAILS = {"cached_tokens": 5, "cache_write_tokens": 4}, {"reasoning_tokens": 3}
REPORTS = {
    "chat": {
        "service_tier": "flex",
        "usage": {"prompt_tokens": 11, "completion_tokens": 7}
        | {"prompt_tokens_details": DETAILS[0], "completion_tokens_details": DETAILS[1]},
    },
    "responses": {
        "service_tier": "flex",
        "usage": {"input_tokens": 11, "output_tokens": 7}
        | {"input_tokens_details": DETAILS[0], "output_tokens_details": DETAILS[1]},
    },
    "anthropic": {
        "usage": {"input_tokens": 2, "cache_read_input_tokens": 5, "cache_creation_input_tokens": 4}
        | {"output_tokens": 7, "output_tokens_details": {"thinking_tokens": 3}, "service_tier": "flex"}
    },
    "gemini": {
        "usageMetadata": {"promptTokenCount": 11, "cachedContentTokenCount": 5, "trafficType": "ON_DEMAND_FLEX"}
        | {"candidatesTokenCount": 4, "thoughtsTokenCount": 3}
    },
}


@pytest.mark.parametrize("protocol", REPORTS)
def test_what_an_exact_price_needs_is_reported_and_stored(bare, server, protocol):
    add("p", server.root, protocol=protocol)
    server.script(Raw(WIRES[protocol].whole("ok", [], "stop") | REPORTS[protocol]))
    usage = Usage(11, 7, 5, None, 0 if protocol == "gemini" else 4, 3, "flex").as_json()
    assert bare("send", "--output", "json", "-p", "service_tier=flex", "hi").json["usage"] == usage
    assert server.last.body["serviceTier" if protocol == "gemini" else "service_tier"] == "flex"
    [thread] = bare("chat", "export").json["threads"].values()
    assert thread["turns"][0]["messages"][-1]["usage"] == usage


@pytest.mark.parametrize("number", ["1e30", "NaN", "-Infinity", "9" * 40])
def test_an_absurd_count_leaves_the_answer_without_usage(wire, server, number):
    raw = json.dumps(wire.whole("ok", [], "stop")).replace(": 11", f": {number}").replace(": 2,", f": {number},")
    server.script(Raw(raw.encode()))
    message = ask().message
    assert (message.text, message.usage) == ("ok", None)


@pytest.mark.parametrize(
    "code",
    [
        *("bio_policy", "misalignment_policy_violation", "image_content_policy_violation"),
        *("image_too_large", "data_residency_mismatch", "empty_image_file"),
    ],
)
def test_a_permanent_error_inside_a_stream_is_not_retried(server, code):
    add("p", server.root, protocol="responses")
    failed = {"status": "failed", "error": {"code": code, "message": "no"}, "output": []}
    server.default = stream({"type": "response.failed", "response": failed})
    with pytest.raises(AitoolsError) as caught:
        ask()
    assert (caught.value.status, len(server.requests)) == (3, 1)
    assert isinstance(caught.value, FilteredError) == ("policy" in code)


def test_ollama_gets_its_thinking_back_with_its_calls(bare, server):
    add("p", server.root, protocol="ollama")
    wire = WIRES["ollama"]
    server.script(wire.reply(calls=CALL, thinks=True), wire.reply("Mild.", thinks=True))
    asking = ask().message
    answer = ask(Request([*HELLO.messages, asking])).message
    assert (server.last.body["messages"][1]["thinking"], answer.payload) == (THOUGHT, None)


MALFORMED = {
    "chat": error(400, "missing city", type="invalid_request_error", code="tool_use_failed"),
    "gemini": Raw({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": "missing city"}]}),
    "anthropic": Raw(
        WIRES["anthropic"].whole("", [("c", "get_weather", {})], None)
        | {"stop_reason": "schema_enforcement_failed", "stop_details": {"explanation": "missing city"}}
    ),
}


@pytest.mark.parametrize("protocol", MALFORMED)
def test_a_malformed_call_is_handed_back_to_the_model(server, protocol):
    add("p", server.root, protocol=protocol)
    request = HELLO._replace(tools=[WEATHER])
    server.script(MALFORMED[protocol], WIRES[protocol].reply(calls=CALL))
    assert [json.loads(call.arguments) for call in ask(request).message.calls] == [{"city": "Oslo"}]
    assert b"missing city" in server.last.raw
    server.default = MALFORMED[protocol]
    with pytest.raises(IncompleteError, match="missing city"):
        ask(request, retries=1)
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("status", "text", "expected", "window"),
    [
        (400, "9000 tokens will not fit: this model runs with a context length of only 4096 tokens.", 6, 4096),
        (400, "Input is too long for requested model.", 6, None),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000 `inputs` tokens", 6, 4096),
        (400, "string too long. Expected a string with maximum length 10485760, but got more", 6, None),
        (400, "Invalid 'user': string too long. Expected a string with maximum length 64, but got 70", 3, None),
        (400, "too many tokens: max tokens must be less than or equal to 4096", 3, None),
        (429, "exceeded_current_quota_error", 3, None),
    ],
)
def test_what_an_errors_words_mean(status, text, expected, window):
    found = faults.from_response(status, {}, text.encode()).error("p", [])
    assert (found.status, getattr(found, "window", None)) == (expected, window)


def test_a_spend_limit_gets_advice_about_the_account():
    text = b"You have reached your specified workspace API usage limits."
    assert "credit and limits" in str(faults.from_response(400, {}, text).error("p", []))


def test_a_closing_stop_does_not_undo_the_token_cap(ai, server):
    server.script(stream(delta("length", content="half"), delta("stop"), DONE))
    assert ask().finish == "length"
