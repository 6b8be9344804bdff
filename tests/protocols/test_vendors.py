"""What particular vendors, clouds and models are sent, and what the user is told when they refuse a setting."""

import json
import socket

import jsonschema
import pytest

from aitools.config import providers, settings
from aitools.core.errors import NoToolsError, RejectedError, TemporaryError, UsageError
from aitools.core.events import ignore
from aitools.core.messages import Message, Request, ToolSpec, user_message
from aitools.protocols import adapter
from aitools.providers import discovery
from tests.protocols.test_bodies import through
from tests.protocols.wires import WIRES
from tests.providers.support import HELLO, KEY, PDF, PERSON, WEATHER, add, ask, client
from tests.server import error

EITHER = {
    "type": "object",
    "properties": {"page": {"type": "string"}},
    "required": ["page"],
    "oneOf": [
        {"$ref": "#/$defs/byId"},
        {"properties": {"key": {"type": "string"}, "url": {}}, "required": ["key", "url"]},
    ],
    "allOf": [{"properties": {"deep": {"type": "boolean"}}, "required": ["deep"]}],
    "$defs": {"byId": {"properties": {"key": {"type": "integer"}}, "required": ["key"]}},
}


def test_a_tool_with_alternatives_is_declared_as_one_object(bare):
    request = HELLO._replace(tools=[ToolSpec("find", "", EITHER)])
    flat = client("claude").body(request)["tools"][0]["input_schema"]
    assert flat == client("groq").body(request)["tools"][0]["function"]["parameters"]
    assert client("openai").body(request)["tools"][0]["parameters"] == EITHER
    assert not flat.keys() & {"oneOf", "allOf"} and "oneOf" in flat["description"]
    assert (list(flat["properties"]), flat["required"]) == (["page", "deep", "key", "url"], ["deep", "key", "page"])
    for more in ({"key": 1}, {"key": "a", "url": "b"}):
        for schema in (EITHER, flat):
            jsonschema.validate({"page": "p", "deep": True} | more, schema)


def test_a_refused_tool_is_named(ai, server):
    server.script(error(400, "tools.0.custom.input_schema: not supported"))
    with pytest.raises(RejectedError, match="the tool get_weather"):
        ask(HELLO._replace(tools=[WEATHER]))


def test_a_model_without_tools_is_told_apart_from_other_mistakes(server):
    add("p", server.url)
    server.script(error(400, "smol does not support tools"))
    with pytest.raises(NoToolsError):
        ask(HELLO._replace(tools=[WEATHER]))
    add("p", server.url, lacks=["tools"])
    with pytest.raises(NoToolsError):
        ask(HELLO._replace(tools=[WEATHER]))


def test_a_refused_parameter_is_named_on_each_protocol(wire, server):
    field = {"gemini": "max_output_tokens", "ollama": "num_predict", "responses": "max_output_tokens"}
    server.script(wire.error(400, f"Unsupported value of '{field.get(wire.name, 'max_tokens')}'"))
    with pytest.raises(RejectedError, match="ai-param unset max_tokens") as caught:
        ask(max_tokens=5, temperature=1)
    assert "temperature" not in str(caught.value)


@pytest.mark.parametrize(
    ("scope", "place"),
    [(["--global"], "globally"), ([], "in the chat 'my work'"), (["-t", "legal"], "in the thread 'legal'")],
)
def test_the_command_in_the_error_unsets_the_parameter(ai, server, scope, place):
    server.default = lambda seen: error(400, "'temperature' is not supported") if "temperature" in seen.body else "ok"
    ai("chat", "new", "my work")
    ai("param", "set", "temperature", "0.2", *scope)
    send = ["send", *(scope if "-t" in scope else []), "hi"]
    told = ai(*send, status=3).err
    assert f"temperature is set {place}" in told
    ai.sh(told.partition("run: ")[2])
    ai(*send)


def test_a_refused_parameter_from_the_environment_or_a_flag(ai, server):
    server.default = error(400, "unknown fields: seed, top_k")
    told = ai("map", "-p", "api.top_k=3", "q", stdin="a\n", env={"AITOOLS_SEED": "1"}, status=3).err
    assert "unset AITOOLS_SEED" in told and "api.top_k is set for this call" in told


@pytest.mark.parametrize(
    "text",
    [
        "too many tokens: max tokens must be less than or equal to 4096",
        "This model's maximum context length is 4096 tokens. However, you requested 8006 tokens",
    ],
)
def test_an_error_about_max_tokens_is_no_overflow(ai, server, text):
    server.script(error(400, text))
    with pytest.raises(RejectedError, match="max_tokens is set"):
        ask(max_tokens=8000)


@pytest.mark.parametrize(
    ("model", "effort", "sent"),
    [
        ("gemini", "none", '"thinkingLevel": "MINIMAL"'),
        ("gemini:gemini-2.5-pro", "none", '"thinkingBudget": 0'),
        ("gemini", "max", '"thinkingLevel": "XHIGH"'),
        ("claude", "none", '"type": "disabled"'),
        ("claude", "minimal", '"effort": "low"'),
        ("claude:claude-sonnet-5-5", "none", '"type": "between_tools"'),
        ("claude:claude-opus-5-6", "none", '"effort": "low"'),
        ("openai", "none", '"effort": "none"'),
        ("openai", "minimal", '"effort": "low"'),
        ("ollama:m", "minimal", '"think": "low"'),
        ("ollama:m", "xhigh", '"think": "high"'),
    ],
)
def test_an_effort_that_a_model_lacks_becomes_its_nearest(bare, model, effort, sent):
    assert sent in json.dumps(client(model, reasoning_effort=effort).body(HELLO))


def test_a_refused_effort_steps_to_the_lowest_that_works_and_stays_there(wire, server):
    complaint = "Request contains an invalid argument." if wire.name == "gemini" else "bad thinking or effort"
    server.default = lambda seen: wire.reply("ok")(seen) if b'"low"' in seen.raw.lower() else wire.error(400, complaint)
    shared = client(reasoning_effort="none")
    list(shared.stream(HELLO))
    tries = len(server.requests)
    assert list(shared.stream(HELLO))[-1].message.text == "ok"
    assert 2 <= tries <= 3 and len(server.requests) == tries + 1


def test_one_bad_request_does_not_change_the_effort_of_the_next(server):
    add("p", server.root, protocol="gemini")
    server.default = error(400, "Request contains an invalid argument.")
    shared = client(reasoning_effort="none")
    with pytest.raises(RejectedError, match="reasoning_effort"):
        list(shared.stream(HELLO))
    assert "thinkingBudget" in json.dumps(shared.body(HELLO))


@pytest.mark.parametrize("protocol", ["responses", "chat"])
def test_openai_writes_only_the_system_message_of_a_lone_request_to_its_cache(bare, server, protocol):
    add("openai", server.url, protocol=protocol, key_command=f"echo {KEY}")
    lone = HELLO._replace(system="Rules.")
    body = client("openai").body(lone)
    [system] = body.get("input", body.get("messages"))[0]["content"]
    assert body["prompt_cache_options"] == system["prompt_cache_breakpoint"] == {"mode": "explicit"}
    assert "instructions" not in body
    assert "prompt_cache_options" not in client("openai").body(Request([user_message("a"), user_message("b")]))
    assert "prompt_cache" not in json.dumps([client(model).body(lone) for model in ("openai:gpt-5.4", "groq:gpt-6")])
    server.script(error(400, "Unknown parameter: prompt_cache_options"), WIRES[protocol].reply("ok"))
    ask(lone, "openai")
    assert b"prompt_cache" not in server.last.raw and b"Rules." in server.last.raw
    path = {"responses": "responses.response_create_params", "chat": "chat.completion_create_params"}[protocol]
    kinds = pytest.importorskip(f"openai.types.{path}")
    [kind] = [value for name, value in vars(kinds).items() if name.endswith("ParamsStreaming")]
    assert through(kind, body) == body


def test_pdfs_at_mistral_and_azure(bare):
    request = Request([Message("user", (PDF,))])
    [part] = client("mistral").body(request)["messages"][0]["content"]
    assert part == {"type": "document_url", "document_url": f"data:application/pdf;base64,{PDF.data}"}
    add("azure", "https://r.openai.azure.com")
    assert "pdf" in providers.find("azure").supports
    add("azure", "https://r.openai.azure.com/openai/deployments/d")
    with pytest.raises(UsageError, match="does not support pdf"):
        client().body(request)


def test_claude_may_write_as_much_as_it_can(bare):
    names = ("claude-haiku-5-5", "claude-haiku-4-5", "claude-3-haiku")
    assert [client(f"claude:{name}").body(HELLO)["max_tokens"] for name in names] == [128000, 64000, 16384]


def test_a_gateway_that_refuses_claudes_own_limit_gets_a_lower_one(server):
    add("p", server.root, protocol="anthropic")
    server.script(error(400, "max_tokens is more than your plan allows"), WIRES["anthropic"].reply("ok"))
    ask(model="p:claude-haiku-5-5")
    assert [seen.body["max_tokens"] for seen in server.requests] == [128000, 16384]


def test_anthropics_older_version_is_tried_if_the_newer_is_refused(server):
    add("p", server.root, protocol="anthropic")
    server.script(error(400, "Invalid API version"), WIRES["anthropic"].reply("ok"))
    ask()
    assert [seen.headers["anthropic-version"] for seen in server.requests] == ["2026-10-21", "2023-06-01"]


def test_anthropic_gets_definitions_and_the_formats_that_it_enforces():
    day = {"type": "string", "format": "date"}
    schema = {"type": "object", "properties": {"who": {"$ref": "#/definitions/p"}, "day": day}}
    fitted = adapter.closed_schema(schema | {"definitions": {"p": PERSON}})
    assert fitted["properties"] == {"who": {"$ref": "#/$defs/p"}, "day": day}
    assert fitted["$defs"]["p"]["additionalProperties"] is False


def test_openais_account_headers_go_to_openai_alone(ai, server, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj_2")
    ask()
    assert "openai-organization" not in server.last.headers
    add("openai", server.url, protocol="chat", key_command=f"echo {KEY}")
    ask()
    assert (server.last.headers["openai-organization"], server.last.headers["openai-project"]) == ("org-1", "proj_2")


def test_llamacpps_older_port_is_suggested(bare):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        add("llama.cpp", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(TemporaryError, match="use port 8080"):
            ask(retries=0)


VERTEX = "/v1/projects/p/locations/global"


@pytest.mark.parametrize(
    ("model", "root", "protocol", "path"),
    [
        ("bedrock:anthropic.claude-sonnet-5-5", "", "anthropic", "/anthropic/v1/messages"),
        ("bedrock:openai.gpt-6-luna", "", "responses", "/openai/v1/responses"),
        ("bedrock:openai.gpt-oss-120b", "", "chat", "/v1/chat/completions"),
        ("bedrock:any", "/anthropic", "anthropic", "/v1/messages"),
        ("vertex:gemini-3", VERTEX, "gemini", "/publishers/google/models/gemini-3:streamGenerateContent?alt=sse"),
        ("vertex:claude-x@1", VERTEX, "anthropic", "/publishers/anthropic/models/claude-x@1:streamRawPredict"),
        ("vertex:gpt-6-luna", VERTEX, "responses", "/publishers/openai/v1/responses"),
        ("vertex:google/gemini-3", VERTEX, "chat", "/endpoints/openapi/chat/completions"),
    ],
)
def test_a_cloud_is_asked_where_it_serves_the_model_with_a_bearer(bare, server, model, root, protocol, path):
    bare("provider", "add", model.partition(":")[0], "--url", server.root + root, "--key-command", f"echo {KEY}")
    server.script(WIRES[protocol].reply("ok"))
    assert ask(model=model).message.text == "ok"
    assert server.last.path == root + path
    assert {name: value for name, value in server.last.headers.items() if KEY in value} == {
        "authorization": f"Bearer {KEY}"
    }
    if "RawPredict" in path:
        assert "model" not in server.last.body and server.last.body["anthropic_version"]


def test_a_clouds_url_comes_from_its_usual_variables(bare, monkeypatch):
    assert providers.find("bedrock").url is providers.find("vertex").url is None
    for name, value in {
        "AWS_REGION": "eu-west-1",
        "GOOGLE_CLOUD_PROJECT": "p",
        "GOOGLE_CLOUD_LOCATION": "us-east5",
    }.items():
        monkeypatch.setenv(name, value)
    assert providers.resolve("bedrock:qwen.qwen3")[0].url == "https://bedrock-mantle.eu-west-1.api.aws/v1"
    assert providers.find("vertex").url == "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5"
    monkeypatch.setenv("AWS_REGION", "elsewhere.invalid/")
    assert providers.find("bedrock").url is None


def test_googles_oauth_token_is_a_bearer(server):
    add("p", server.root, protocol="gemini", key_command="echo ya29.made-up")
    server.script(WIRES["gemini"].reply("ok"))
    ask()
    assert server.last.headers["authorization"] == "Bearer ya29.made-up" and "x-goog-api-key" not in server.last.headers


def test_the_first_pick_skips_what_ollama_forwards_or_cannot_chat_with(bare, server):
    forwarded = {"name": "assistant:latest", "remote_host": "https://ollama.com"}
    others = [{"name": "e5", "capabilities": ["embedding"]}, {"name": "albert", "capabilities": ["completion"]}]
    server.pages["/api/tags"] = {"models": [forwarded, *others]}
    assert discovery.first_pick(ignore, save=False) == "ollama:albert"


@pytest.mark.parametrize("name", ["model", "fallback"])
def test_a_global_model_keeps_its_url(bare, server, name):
    bare("param", "set", "--global", name, "ollama:m")
    assert settings.read()["providers"]["ollama"] == {"url": server.root, "pinned": True}


def test_claude_on_bedrock_gets_in_words_a_schema_that_it_refuses(ai, server):
    add("bedrock", server.root, key_command="echo key")
    refusal = error(400, "output_config.format: Extra inputs are not permitted")
    server.script(refusal, WIRES["anthropic"].reply('{"name": "Ada"}'))
    assert ai("send", "-m", "bedrock:anthropic.claude-sonnet-5-5", "--schema", "name", "q").json == {"name": "Ada"}
    assert ["output_config" in seen.body for seen in server.requests] == [True, False]


def test_json_that_fails_groqs_own_check_is_asked_for_again(ai, server):
    failure = error(400, "Failed to generate JSON.", code="json_validate_failed", failed_generation="{")
    server.script(failure, '{"name": "Ada"}')
    assert ai("send", "--schema", "name", "q").json == {"name": "Ada"}
    assert "Failed to generate JSON" in server.last.texts[-1]
    server.default = failure
    assert ai("send", "--schema", "name", "q", status=5).out == ""


@pytest.mark.parametrize(("model", "protocol"), [("gemini-3", "gemini"), ("google/gemini-3", "chat")])
def test_vertex_gets_the_tier_in_a_header(ai, server, model, protocol):
    add("vertex", server.root + VERTEX, key_command="echo key")
    server.default, header = WIRES[protocol].reply("ok"), "x-vertex-ai-llm-shared-request-type"
    ai("send", "-m", f"vertex:{model}", "-p", "service_tier=flex", "q")
    assert server.last.headers[header] == "flex" and b"flex" not in server.last.raw
    ai("send", "-m", f"vertex:{model}", "-p", "service_tier=standard", "q")
    assert header not in server.last.headers
    assert "one word" in ai("send", "-m", f"vertex:{model}", "-p", "service_tier=a\nb: c", "q", status=2).err


def test_a_lone_request_at_azure_asks_for_no_cache_write(bare):
    add("azure", "https://r.openai.azure.com")
    assert client("azure:gpt-6-luna").body(HELLO)["prompt_cache_options"] == {"mode": "explicit"}
