"""One suite for all five protocols."""

import json
import socket
import threading

import pytest

from aitools.core.errors import AitoolsError, FilteredError, UsageError, WindowError
from aitools.core.events import ReasoningDelta, TextDelta
from aitools.core.messages import Message, Request, Text
from tests.protocols.wires import SIGNATURE, THOUGHT, WIRES
from tests.providers.support import HELLO, IMAGE, KEY, PDF, PERSON, PNG, TOOL_FILE, WEATHER, add, ask, client
from tests.server import Raw

CALLS = [("get_weather", {"city": "Lisbon"}), ("get_weather", {"city": "Oslo"})]
PAGE = b"<html><head><title>Gateway login</title></head><body>Sign in</body></html>"


def in_order(raw, *texts):
    places = [raw.find(text.encode()) for text in texts]
    return -1 not in places and places == sorted(places)


def test_text_and_follow_up(wire, bare, server):
    server.script(wire.reply(["It is ", "blue."]), wire.reply("Scattering."))
    first = bare("send", "-s", "Be terse.", "sky colour?")
    assert (first.out, first.err, server.last.path) == ("It is blue.\n", "", wire.path)
    assert b"Be terse." in server.last.raw
    result = bare("send", "--output", "json", "why so?").json
    assert (result["text"], result["usage"]["input"], result["usage"]["output"]) == ("Scattering.", 11, 7)
    assert in_order(server.last.raw, "sky colour?", "It is blue.", "why so?")


def test_parallel_tool_calls(wire, bare, server):
    server.script(wire.reply("Looking.", CALLS), wire.reply("Mild in both."))
    assert bare("send", "--tool", bare.write("w.py", TOOL_FILE), "weather?").out == "Mild in both.\n"
    assert b"Get the current weather" in server.requests[0].raw
    assert in_order(server.last.raw, "weather?", "Looking.", "Lisbon", "Oslo", "degrees in Lisbon", "degrees in Oslo")


def test_schema_goes_in_the_protocols_own_field(wire, bare, server):
    server.script(wire.reply('{"name": "Ada"}'))
    assert bare("send", "--schema", json.dumps(PERSON), "who?").json == {"name": "Ada"}
    schema = server.last.body
    for key in {
        "chat": ("response_format", "json_schema", "schema"),
        "responses": ("text", "format", "schema"),
        "anthropic": ("output_config", "format", "schema"),
        "gemini": ("generationConfig", "responseJsonSchema"),
        "ollama": ("format",),
    }[wire.name]:
        schema = schema[key]
    assert schema["properties"] == PERSON["properties"]


def test_a_schema_that_the_server_refuses_goes_in_words(wire, server):
    server.script(wire.error(400, "this schema is not supported"), wire.reply("{}"))
    assert ask(HELLO._replace(schema=PERSON)).message.text == "{}"
    assert b"matching this JSON Schema" in server.last.raw
    assert b'"properties"' not in server.last.raw


def test_image_is_sent(wire, bare, server):
    server.script(wire.reply("A dot."))
    assert bare("send", "-a", bare.write("dot.png", PNG), "what is it?").out == "A dot.\n"
    assert IMAGE.data.encode() in server.last.raw


def test_pdf_is_sent_or_refused_but_never_dropped(wire):
    request = Request([Message("user", (PDF, Text("sum up")))])
    if wire.name == "ollama":
        with pytest.raises(UsageError, match="does not support pdf"):
            ask(request)
    else:
        assert PDF.data in json.dumps(client().body(request))


def test_overflow_gives_the_sizes(wire, server):
    server.script(wire.overflow())
    with pytest.raises(WindowError) as caught:
        ask()
    assert (caught.value.window, caught.value.tokens, len(server.requests)) == (512, 900, 1)


def test_overflow_with_nothing_to_trim_is_status_6(wire, bare, server):
    server.default = wire.overflow()
    assert bare("send", "hi", status=6).out == ""


def test_a_whole_reply_equals_a_streamed_one(wire, server):
    server.default = wire.reply(["a", "b"], CALLS)
    replies = [ask(HELLO._replace(tools=[WEATHER]), stream=stream) for stream in (True, False)]
    for reply in replies:
        calls = [(call.name, json.loads(call.arguments)) for call in reply.message.calls]
        assert (reply.message.text, calls, reply.finish) == ("ab", CALLS, "tool_calls")
        assert len({call.id for call in reply.message.calls}) == 2
    assert replies[0].message.usage == replies[1].message.usage


def test_a_capped_reply_holds_no_calls(wire, server):
    server.script(wire.reply("so", CALLS, "length", thinks=True))
    reply = ask()
    assert (reply.finish, reply.message.parts, reply.message.payload) == ("length", (Text("so"),), None)


def test_reasoning_is_kept_apart(wire, server):
    server.script(wire.reply(["<thi", "nk>hm</th", "ink>\n\n", "Yes, <think> is a tag."], thinks=True))
    *deltas, reply = client().stream(HELLO)
    assert "".join(each.text for each in deltas if isinstance(each, ReasoningDelta)) == THOUGHT + "hm"
    assert "".join(each.text for each in deltas if isinstance(each, TextDelta)) == "Yes, <think> is a tag."
    assert reply.message.text == "Yes, <think> is a tag."


def test_odd_characters_are_printed_stored_and_sent_again(wire, bare, server):
    server.default = wire.reply(["a\u2028b\x85 \ud83d", "\ude00 \udc00 \ud83d"])
    mended = "a\u2028b\x85 \U0001f600 \ufffd \ufffd"
    assert bare("send", "one").out == mended + "\n"
    bare("send", "two")
    assert mended.encode() in server.last.raw


FAILURES = {  # the reply, the status, and the number of requests with two retries
    "bad key": (lambda wire: wire.error(401, f"Incorrect key: {KEY}"), 3, 1),
    "billing": (lambda wire: wire.billing(), 3, 1),
    "unknown model": (lambda wire: wire.error(404, "model 'm' not found"), 3, 1),
    "rate limit": (lambda wire: wire.error(429, "slow down"), 4, 3),
    "server error": (lambda wire: wire.error(500, "oops"), 4, 3),
    "proxy's 502 page": (lambda wire: Raw(PAGE, 502, {"Content-Type": "text/html"}), 4, 3),
    "proxy's 403 page": (lambda wire: Raw(PAGE, 403, {"Content-Type": "text/html"}), 3, 1),
    "proxy's 200 page": (lambda wire: Raw(PAGE, 200, {"Content-Type": "text/html"}), 4, 3),
    "dropped before any text": (lambda wire: Raw((None,)), 4, 3),
    "error in the stream": (lambda wire: wire.reply(finish="error"), 4, 3),
    "error after text": (lambda wire: wire.reply("half", finish="error"), 5, 1),
    "no finish reason": (lambda wire: wire.reply("half", finish=None), 5, 1),
    "no body": (lambda wire: Raw(b""), 5, 1),
    "half a document": (lambda wire: Raw(b'{"choices": [{"mess'), 5, 1),
    "another protocol": (lambda wire: Raw({"choices": 3, "message": 3, "output": 3, "candidates": 3}), 5, 1),
}


@pytest.mark.parametrize("case", FAILURES)
def test_each_failure_has_its_status(wire, server, pauses, case):
    reply, status, requests = FAILURES[case]
    server.default = reply(wire)
    with pytest.raises(AitoolsError) as caught:
        ask(retries=2)
    assert (caught.value.status, len(server.requests)) == (status, requests)
    message = str(caught.value)
    assert message.count("\n") == 1 and KEY not in message and "<html>" not in message


def test_content_filter(wire, server):
    if wire.name == "ollama":
        server.script(wire.error(400, "the request was flagged"))
    server.script(wire.reply("so", finish="filter"))
    with pytest.raises(FilteredError):
        ask()
    assert len(server.requests) == 1


def test_the_chat_is_usable_after_each_failure(wire, bare, server):
    bare.env["AITOOLS_RETRIES"] = "0"
    for reply, status, out in [
        (wire.error(401, "no"), 3, ""),
        (wire.error(500, "no"), 4, ""),
        (wire.reply(""), 5, ""),
        (wire.reply("half", finish=None), 5, "half"),
        (wire.reply("capped", finish="length"), 5, "capped"),
    ]:
        server.script(reply)
        ran = bare("send", "try", status=status)
        assert ran.out.strip() == out and ran.err.startswith("ai-send: ")
    server.script(wire.reply("fine"))
    assert bare("send", "go on").out == "fine\n"
    assert b"capped" in server.last.raw and b"half" not in server.last.raw


def test_mute_server_and_refused_connection_are_temporary(wire, server):
    release = threading.Event()
    server.script(Raw((release,)))
    with pytest.raises(AitoolsError, match="timed out") as mute:
        ask(retries=0, timeout=0.1)
    release.set()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        add("down", f"http://127.0.0.1:{closed.getsockname()[1]}", protocol=wire.name)
        with pytest.raises(AitoolsError, match="cannot be reached") as refused:
            ask(retries=0)
    assert mute.value.status == refused.value.status == 4


def test_two_rate_limits_then_one_answer_and_one_turn(wire, bare, server):
    limited = Raw({"error": "slow down"}, 429, {"Retry-After": "0"})
    server.script(limited, limited, wire.reply("at last"), wire.reply("ok"))
    ran = bare("send", "first")
    assert (ran.out, ran.err) == ("at last\n", "")
    bare("send", "second")
    assert (server.last.raw.count(b"first"), server.last.raw.count(b"at last")) == (1, 1)


def test_the_key_is_in_its_header_and_nowhere_else(wire, bare, server):
    server.script(wire.reply("ok"), wire.error(401, f"Incorrect key: {KEY}"))
    runs = [bare("send", "-v", "hi"), bare("send", "--traceback", "hi", status=3)]
    runs += [bare("send", "--dry-run", "hi"), bare("chat", "export"), bare("provider", "list", "--json")]
    assert [name for name, value in server.last.headers.items() if KEY in value] == [wire.key_header]
    assert KEY not in server.last.path + server.last.raw.decode() + "".join(ran.out + ran.err for ran in runs)
    assert not bare.files_holding(KEY)


def test_a_dry_run_is_the_request_with_api_fields_merged(wire, server):
    server.default = wire.reply("ok")
    given = {"temperature": 0, "max_tokens": 99, "api.extra.depth": 2}
    ask(**given)
    assert client(**given).body(HELLO) == server.last.body
    assert server.last.body["extra"] == {"depth": 2}
    assert b'"temperature":0' in server.last.raw and b":99" in server.last.raw
    assert "temperature" not in json.dumps(client().body(HELLO))


def test_changing_provider_keeps_the_calls_and_not_the_signatures(wire, bare, server):
    bare("tool", "add", bare.write("w.py", TOOL_FILE))
    server.script(wire.reply(calls=CALLS, thinks=True), wire.reply("Mild."))
    bare("send", "weather?")
    signs = wire.name != "ollama"
    assert (SIGNATURE.encode() in server.last.raw) == signs
    for other in WIRES.values():
        add("other", f"{server.root}/other", protocol=other.name)
        server.script(other.reply("ok"))
        bare("send", "--no-save", "and now?")
        assert in_order(server.last.raw, "weather?", "Oslo", "degrees in Lisbon", "degrees in Oslo", "Mild.")
        assert SIGNATURE.encode() not in server.last.raw
    server.script(wire.reply("ok"))
    bare("send", "-m", "p:m", "and back?")
    assert (SIGNATURE.encode() in server.last.raw) == signs
