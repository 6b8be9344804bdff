"""ai-provider, keys, addresses and the first pick."""

import json
import stat

import pytest

from aitools.config import presets, providers, settings
from aitools.core.errors import UsageError
from aitools.core.events import ignore
from aitools.providers import discovery
from tests.protocols.wires import WIRES
from tests.providers.support import KEY, PNG, add, client
from tests.server import error

AZURE = "https://r.openai.azure.com"


def listed(shell, **options):
    return {row["name"]: row for row in shell("provider", "--json", **options).json}


def test_add_use_send_and_remove(bare, server):
    bare("provider", "add", "Lab", "--url", f"{server.url}/chat/completions", "--header", "X-Team: ops")
    bare("provider", "use", "lab:qwen3:8b")
    assert bare("send", "hi").out == "ok\n"
    assert (server.last.path, server.last.body["model"]) == ("/v1/chat/completions", "qwen3:8b")
    assert server.last.headers["x-team"] == "ops" and "authorization" not in server.last.headers
    assert "*  lab " in bare("provider").out
    assert "still lab:qwen3:8b" in bare("provider", "rm", "lab").err
    assert "no provider named 'lab'" in bare("send", "hi", status=2).err


def test_list_shows_every_preset_and_loads_no_http(bare):
    rows = listed(bare, env={"GROQ_API_KEY": KEY})
    wanted = "openai azure anthropic gemini ollama groq cohere huggingface maritalk mistral deepseek openrouter xai"
    assert set(rows) == {*wanted.split(), "together", "bedrock", "vertex", "llama.cpp", "lmstudio", "vllm", "local"}
    assert (rows["groq"]["key"], rows["openai"]["key"]) == ("GROQ_API_KEY", None)
    assert rows["local"]["supports"] == ["chat", "tools", "schema"]
    assert "httpx" not in bare("provider", env={"PYTHONVERBOSE": "1"}).err


@pytest.mark.parametrize(
    "arguments",
    [
        ["add", "a:b", "--url", "http://h"],
        ["add", "local", "--url", "http://h"],
        ["add", "x"],
        ["add", "x", "--url", "ftp://h"],
        ["add", "x", "--url", "http://h:port"],
        ["add", "x", "--url", f"https://me:{KEY}@h"],
        ["add", "x", "--url", f"https://h/v1?key={KEY}"],
        ["add", "x", "--url", "http://h", "--key-env", KEY],
        ["add", "x", "--url", "http://h", "--header", "a: b\r\nc: d"],
        ["key", "openai", KEY],
        ["key", "openai"],
        ["use", "opnai"],
        ["use", "azure:d"],
        ["use", "local:absent.gguf"],
        ["rm", "openai"],
        ["check"],
    ],
    ids=" ".join,
)
def test_bad_input_is_refused_briefly_and_changes_nothing(bare, arguments):
    ran = bare("provider", *arguments, status=2)
    assert ran.out == "" and ran.err.count("\n") <= 2 and KEY not in ran.err
    assert not (bare.home / "settings.json").exists()


def test_model_names(ai):
    assert providers.canonical_model("Claude") == "anthropic:claude-haiku-5-5"
    assert providers.canonical_model("google:x") == "gemini:x"
    for typed, advice in {
        "gpt-x": "openai:gpt-x",
        "qwen3:8b": "ollama:qwen3:8b",
        "llama3": "ollama:llama3",
        "gemma3": "ollama:gemma3",
        "antropic:x": "did you mean 'anthropic'",
        "fake": "fake:MODEL",
    }.items():
        with pytest.raises(UsageError, match=advice):
            providers.canonical_model(typed)


@pytest.mark.parametrize("typed", [f"{KEY}\r\n".encode(), f'"{KEY}"'.encode("utf-8-sig"), KEY.encode("utf-16")])
def test_a_key_from_stdin_is_kept_in_one_private_file(ai, server, typed):
    ai("provider", "key", "fake", stdin=typed)
    ai("send", "hi")
    assert server.last.headers["authorization"] == f"Bearer {KEY}"
    [path] = ai.files_holding(KEY)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    ai("provider", "rm", "fake")
    assert not ai.files_holding(KEY)


def test_a_typed_key_is_hidden_and_an_open_key_file_is_refused(ai):
    terminal = ai.terminal("ai-provider key fake")
    terminal.expect("Key for fake")
    terminal.type(KEY + "\n")
    assert KEY not in terminal.finish()
    ai.files_holding(KEY)[0].chmod(0o644)
    assert "chmod 600" in ai("send", "hi", status=2).err


def test_a_saved_key_does_not_follow_a_provider_to_another_host(ai):
    ai("provider", "key", "fake", stdin=KEY)
    assert "forgotten" in ai("provider", "add", "fake", "--url", "https://elsewhere.invalid").err
    assert not ai.files_holding(KEY)


def test_key_command_leaves_stdin_alone_and_its_failure_is_clear(ai, server):
    ai("provider", "add", "fake", "--key-command", f"cat; printf '{KEY}\\nnote: x\\n'")
    ai("send", "count", stdin="piped rows")
    assert server.last.headers["authorization"] == f"Bearer {KEY}" and b"piped rows" in server.last.raw
    ai("provider", "add", "fake", "--key-command", "exit 9")
    assert "status 9" in ai("send", "hi", status=2).err
    ai("send", "--dry-run", "hi")


def test_a_missing_or_malformed_key_is_status_2(bare, server):
    add("p", server.url, key_env="MY_KEY")
    assert "set MY_KEY" in bare("send", "hi", status=2).err
    assert KEY not in bare("send", "--traceback", "hi", status=2, env={"MY_KEY": f"{KEY}\nmore"}).err
    assert server.requests == []
    assert {"MY_KEY", "OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"} <= providers.secret_variables()


def test_what_a_provider_lacks_is_an_error(ai, server):
    ai("provider", "add", "fake", "--without", "images")
    assert "does not support images" in ai("send", "-a", ai.write("a.png", PNG), "hi", status=2).err
    assert server.requests == []


@pytest.mark.parametrize(
    ("pasted", "base", "protocol", "model"),
    [
        ("/", "/openai/v1", "responses", None),
        ("/openai/v1/chat/completions", "/openai/v1", "chat", None),
        ("/openai/responses?api-version=V", "/openai?api-version=V", "responses", None),
        ("/openai/deployments/d/chat/completions?api-version=V", "/openai/deployments?api-version=V", "chat", "d"),
    ],
)
def test_azure_from_a_pasted_url(bare, pasted, base, protocol, model):
    bare("provider", "add", "work", "--url", AZURE + pasted)
    found = providers.find("work")
    assert (found.url, found.protocol, found.model, found.key_header) == (AZURE + base, protocol, model, "api-key")


def test_azure_by_key_and_by_token_in_both_forms(bare, server):
    dated = "/openai/deployments/dep/chat/completions?api-version=2025-01-01"
    bare("provider", "add", "azure", "--url", server.root + dated)
    bare("send", "-m", "azure", "hi", env={"AZURE_OPENAI_API_KEY": KEY})
    assert (server.last.path, server.last.headers["api-key"]) == (dated, KEY)
    bare("provider", "add", "azure", "--url", server.root, "--key-command", "echo eyJa.b.c")
    server.script(WIRES["responses"].reply("ok"))
    bare("send", "-m", "azure:dep", "hi")
    assert (server.last.path, server.last.body["model"]) == ("/openai/v1/responses", "dep")
    assert server.last.headers["authorization"] == "Bearer eyJa.b.c" and "api-key" not in server.last.headers


def test_ollama_addresses(bare):
    for value, url in {
        "box": "http://box:11434",
        ":9": "http://127.0.0.1:9",
        "0.0.0.0": "http://127.0.0.1:11434",
        "[::1]:9": "http://[::1]:9",
        "http://box/path": "http://box/path",
        "ollama.com": "https://ollama.com",
    }.items():
        assert presets.ollama_host(value) == url
    found = providers.build("box", {"url": "http://box:11434/v1"})
    assert (found.url, found.protocol) == ("http://box:11434", "ollama")


def test_models_are_paged(bare, server):
    first, second = {"id": "a", "max_input_tokens": 7}, {"id": "b"}
    server.pages["/v1/models?limit=1000"] = {"data": [first], "has_more": True, "last_id": "a"}
    server.pages["/v1/models?limit=1000&after_id=a"] = {"data": [second], "has_more": False}
    server.pages["/v1beta/models?pageSize=1000"] = {
        "models": [{"name": "models/a", "inputTokenLimit": 7}],
        "nextPageToken": "t/1",
    }
    server.pages["/v1beta/models?pageSize=1000&pageToken=t%2F1"] = {"models": [{"name": "models/b"}]}
    for protocol in ("anthropic", "gemini"):
        add("p", server.root, protocol=protocol)
        rows = bare("provider", "models", "--json").json
        assert [(row["model"], row["window"]) for row in rows] == [("p:a", 7), ("p:b", None)]


@pytest.mark.parametrize(
    ("protocol", "path", "page"),
    [
        ("chat", "/props", {"default_generation_settings": {"n_ctx": 77}}),
        ("chat", "/v1/models", [{"id": "x", "context_length": 1}, {"id": "m", "context_length": 77}]),
        ("anthropic", "/v1/models/m", {"max_input_tokens": 77}),
        ("gemini", "/v1beta/models/m", {"inputTokenLimit": 77}),
        ("ollama", "/api/ps", {"models": [{"name": "m:latest", "context_length": 77}]}),
    ],
)
def test_the_window_as_the_provider_states_it(server, protocol, path, page):
    add("p", server.root, protocol=protocol)
    assert client().window() is None
    server.pages[path] = {"data": 1, "models": 1}
    assert client().window() is None
    server.pages[path] = page
    assert client().window() == 77


def test_use_takes_a_servers_only_model(ai, server):
    server.pages["/v1/models"] = {"data": [{"id": "a"}, {"id": "b"}]}
    assert "it has a, b" in ai("provider", "use", "fake", status=2).err
    server.pages["/v1/models"] = {"data": [{"id": "a"}]}
    ai("provider", "use", "fake")
    assert settings.read()["params"]["model"] == "fake:a"


def test_check_ends_as_a_send_would(ai, server):
    assert ai("provider", "check", "--json").json[0]["status"] == "ok"
    server.script(error(401, "no"))
    assert ai("provider", "check", "fake", status=3).out == ""


def test_first_pick_prefers_ollama_and_keeps_its_url(bare, server):
    server.pages["/api/tags"] = {"models": [{"name": name} for name in ("nomic-embed-text", "big:cloud", "qwen3:8b")]}
    server.default = WIRES["ollama"].reply("ok")
    bare("send", "--dry-run", "hi")
    assert not (bare.home / "settings.json").exists()
    first = bare("send", "--temp", "hi", env={"OPENAI_API_KEY": KEY})
    assert "ollama:qwen3:8b" in first.err and "ai-provider use" in first.err
    assert bare("send", "hi", env={"OLLAMA_HOST": "elsewhere.invalid"}).err == ""
    assert len(server.requests) == 2


def test_first_pick_then_the_embedded_model_then_a_key(bare, server, monkeypatch):
    monkeypatch.setattr(discovery, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"(?s)three ways.*Ollama.*install.*OPENAI_API_KEY"):
        discovery.first_pick(ignore)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.root)
    with monkeypatch.context() as patch:
        patch.setattr(discovery, "find_spec", lambda name: True)
        assert discovery.first_pick(ignore, save=False).startswith("local:")
    assert discovery.first_pick(ignore) == "anthropic:claude-haiku-5-5"
    assert providers.find("anthropic").url == listed(bare)["anthropic"]["url"] == server.url
    assert "no key for anthropic" in bare("send", "hi", status=2).err
    assert KEY not in json.dumps(settings.read())
