"""What each protocol is sent, checked against the vendors' own SDK types where those are installed."""

import json
from collections.abc import Iterator

import pytest

from aitools.core.errors import UsageError
from aitools.core.messages import Message, Request, Text, ToolCall, ToolResult, ToolSpec, user_message
from aitools.protocols import adapter
from tests.protocols.wires import SIGNATURE, WIRES
from tests.providers.support import HELLO, IMAGE, KEY, PDF, PERSON, WEATHER, add, ask, client
from tests.server import Raw, error

FOREIGN = [
    Message("user", (IMAGE, PDF, Text("look"))),
    Message("assistant", (Text("On it."), ToolCall("functions.f:0", "get_weather", '{"city": '))),
    Message("tool", (ToolResult("functions.f:0", "get_weather", "bad JSON", is_error=True),)),
    Message("assistant", (ToolCall("functions.f:0", "get_weather", '{"city": "Oslo"}'),)),
    Message("tool", (ToolResult("functions.f:0", "get_weather", ""),)),
    Message("assistant", ()),
    user_message("go on"),
]
GIVEN = {"max_tokens": 50, "reasoning_effort": "low"}


def with_own_turn(server, wire, request, model=None):
    """`request`, followed by this provider's own signed tool call and its result."""
    server.script(wire.reply("Hm.", [("get_weather", {"city": "Rome"})], thinks=True))
    said = ask(request, model).message
    result = Message("tool", (ToolResult(said.calls[0].id, "get_weather", "warm"),))
    return request._replace(messages=[*request.messages, said, result])


def full_body(server, protocol, **given):
    add("p", server.root, protocol=protocol, key_command=f"echo {KEY}")
    request = Request(FOREIGN, "Be brief.", [WEATHER, ToolSpec("now", "", {})], PERSON)
    return client(**GIVEN, **given).body(with_own_turn(server, WIRES[protocol], request))


def through(kind, body):
    """`body` as a TypedDict sees it: wrong values raise, and unknown keys vanish."""
    import pydantic

    def settle(value):
        if isinstance(value, dict):
            return {key: settle(item) for key, item in value.items()}
        return [settle(item) for item in value] if isinstance(value, list | Iterator) else value

    adapter = pydantic.TypeAdapter(kind)  # lazy iterators need it to stay alive
    return settle(adapter.validate_python(body))


def test_chat_body_fits_the_openai_sdk(server):
    kinds = pytest.importorskip("openai.types.chat.completion_create_params")
    body = full_body(server, "chat", temperature=1, top_p=0.5, seed=1, stop=["x"])
    del body["messages"][-2]["reasoning_details"]  # OpenRouter's own, sent back only there
    body["response_format"] = client().body(HELLO._replace(schema=PERSON))["response_format"]
    assert through(kinds.CompletionCreateParamsStreaming, body) == body


def test_responses_body_fits_the_openai_sdk(server):
    kinds = pytest.importorskip("openai.types.responses.response_create_params")
    body = full_body(server, "responses", temperature=1, top_p=0.5)
    body["text"] = client("openai").body(HELLO._replace(schema=PERSON, tools=[WEATHER]))["text"]
    assert through(kinds.ResponseCreateParamsStreaming, body) == body
    assert body["store"] is False and SIGNATURE in json.dumps(body)


def test_anthropic_body_fits_its_sdk(server):
    kinds = pytest.importorskip("anthropic.types.message_create_params")
    body = full_body(server, "anthropic", stop=["x"])
    assert through(kinds.MessageCreateParamsStreaming, body) == body
    assert body["output_config"].keys() == {"effort", "format"} and SIGNATURE in json.dumps(body)


def test_gemini_body_fits_its_sdk(server):
    kinds = pytest.importorskip("google.genai.types")
    body = full_body(server, "gemini", temperature=1, top_p=0.5, seed=1, stop=["x"])
    assert body.keys() == {"contents", "systemInstruction", "tools", "generationConfig"}
    pieces = [(kinds.Content, each) for each in (*body["contents"], body["systemInstruction"])]
    for kind, piece in [*pieces, (kinds.Tool, body["tools"][0]), (kinds.GenerationConfig, body["generationConfig"])]:
        assert kind.model_validate_json(json.dumps(piece)).model_dump(by_alias=True, exclude_none=True).keys() == set(
            piece
        )
    calls = [part for content in body["contents"] for part in content["parts"] if "functionCall" in part]
    assert len(calls) == 3 and all(part["thoughtSignature"] for part in calls)


def test_foreign_history_is_made_acceptable(bare):
    body = client("mistral", seed=4, max_tokens=9).body(Request(FOREIGN))
    calls = [call for message in body["messages"] for call in message.get("tool_calls", ())]
    ids = [call["id"] for call in calls]
    assert len(set(ids)) == 2 and all(id.isalnum() and len(id) == 9 for id in ids)
    assert [message["tool_call_id"] for message in body["messages"] if message["role"] == "tool"] == ids
    assert calls[0]["function"]["arguments"] == "{}"
    assert len(body["messages"]) == len(FOREIGN) - 1
    assert body.keys() == {"model", "messages", "stream", "random_seed", "max_tokens"}


def test_anthropic_thinking_goes_back_only_after_the_same_prefix(bare, server):
    add("p", server.root, protocol="anthropic")
    request = with_own_turn(server, WIRES["anthropic"], Request(FOREIGN, "Be brief.", [WEATHER]))
    assert SIGNATURE in json.dumps(client().body(request))
    for changed in ({"system": "Be long."}, {"tools": ()}, {"messages": request.messages[6:]}):
        sent = json.dumps(client().body(request._replace(**changed)))
        assert SIGNATURE not in sent and "Rome" in sent
    assert SIGNATURE not in json.dumps(client("p:another").body(request))


@pytest.mark.parametrize(
    ("protocol", "complaint"),
    [
        ("anthropic", "The block is bound to a different conversation"),
        ("responses", "The encrypted content could not be verified"),
        ("chat", "property 'reasoning_details' is unsupported"),
        ("gemini", "Corrupted thought signature"),
    ],
)
def test_a_refused_signature_is_dropped_and_the_chat_goes_on(bare, server, protocol, complaint):
    add("p", server.root, protocol=protocol)
    request = with_own_turn(server, WIRES[protocol], HELLO)
    server.script(error(400, complaint), WIRES[protocol].reply("fine"))
    assert ask(request).message.text == "fine"
    assert [SIGNATURE.encode() in seen.raw for seen in server.requests[1:]] == [True, False]


def test_anthropic_caches_what_will_be_sent_again(bare):
    lone, talk = (client("claude").body(Request(messages, "Rules.")) for messages in (HELLO.messages, FOREIGN))
    assert "cache_control" in lone["system"][0] and "cache_control" not in lone
    assert talk["cache_control"] == {"type": "ephemeral"}


def test_anthropic_lowers_its_own_cap_and_picks_the_version(bare, server):
    add("p", server.root, protocol="anthropic")
    server.default = WIRES["anthropic"].reply("ok")
    server.script(error(400, "max_tokens: 16384 > 4096, which is the maximum allowed"))
    ask()
    assert (server.last.body["max_tokens"], server.last.headers["anthropic-version"]) == (4096, "2026-10-21")
    ask(temperature=0)
    assert server.last.headers["anthropic-version"] == "2023-06-01"


def test_chat_learns_which_fields_a_server_takes(ai, server):
    server.script(error(422, "extra field: stream_options"), error(400, "Use 'max_completion_tokens' instead."))
    ask(max_tokens=5)
    assert server.last.body.keys() == {"model", "messages", "stream", "max_completion_tokens"}


def test_reasoning_goes_back_whole_to_a_server_that_demands_it(ai, server):
    pieces = [{"text": "a"}, {"text": "b"}, {"signature": "s"}]
    deltas = [
        {"reasoning_content": piece.get("text"), "reasoning_details": [{"type": "reasoning.text", **piece}]}
        for piece in pieces
    ]
    events = [{"choices": [{"delta": delta, "finish_reason": "stop"}]} for delta in [*deltas, {"content": "hi"}]]
    server.script(Raw(tuple(map(WIRES["chat"].frame, events))), error(400, "reasoning_content must be passed back"))
    request = Request(FOREIGN, tools=[WEATHER])
    ask(request._replace(messages=[*FOREIGN, ask(request).message, user_message("more")]))
    answers = [message for message in server.last.body["messages"] if message["role"] == "assistant"]
    assert [answer["reasoning_content"] for answer in answers] == ["", "", "ab"]
    assert answers[-1]["reasoning_details"] == [{"type": "reasoning.text", "text": "ab", "signature": "s"}]


def test_openai_base_url_may_name_a_server_without_responses(bare, server):
    server.script(error(404, "Not Found"))
    assert bare("send", "-m", "openai", "hi", env={"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": KEY}).out == "ok\n"
    assert [seen.path for seen in server.requests] == ["/v1/responses", "/v1/chat/completions"]


def test_ollama_may_never_cut_the_input(bare):
    body = client("ollama:m", context_window=16384, reasoning_effort="none").body(HELLO)
    assert (body["truncate"], body["shift"], body["think"]) == (False, False, False)
    assert body["options"] == {"num_ctx": 16384}


@pytest.mark.parametrize(("model", "given"), [("openai", {"stop": ["x"]}), ("claude", {"seed": 1})])
def test_a_parameter_that_the_protocol_lacks_is_an_error(bare, model, given):
    with pytest.raises(UsageError, match=f"does not support {next(iter(given))}"):
        client(model, **given).body(HELLO)


@pytest.mark.parametrize("schema", [{}, {"type": "array"}])
@pytest.mark.parametrize("model", ["openai", "groq", "claude"])
def test_a_root_that_is_no_object_is_not_forced_into_one(bare, model, schema):
    body = client(model).body(HELLO._replace(schema=schema))
    assert not body.keys() & {"text", "response_format", "output_config"}
    assert ("array" in json.dumps(body)) == bool(schema)


def test_strict_mode_only_for_a_schema_that_meets_its_rules():
    closed = PERSON | {"additionalProperties": False}
    assert adapter.is_strict_schema(closed)
    for loose in (PERSON, closed | {"required": []}, closed | {"properties": {"name": PERSON}}, closed | {"not": {}}):
        assert not adapter.is_strict_schema(loose)


def test_closing_a_schema_never_forbids_what_it_allowed():
    fitted = adapter.closed_schema({"type": "object", "properties": {"age": {"type": "integer", "minimum": 0}}})
    assert fitted["properties"]["age"] == {"type": "integer", "description": '{"minimum":0}'}
    for free in ({"type": "object"}, PERSON | {"additionalProperties": {"type": "string"}}):
        with pytest.raises(ValueError):
            adapter.closed_schema(free)
