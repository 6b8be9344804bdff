import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from aitools.core.params import resolve
from aitools.process.child import Launch
from aitools.process.scope import Scope
from aitools.tools import mcp_client as client
from aitools.tools.mcp_transports import Http, Stdio
from tests.server import Raw, Say, Server
from tests.shell import finish
from tests.tools.helpers import all_gone, call, offered, pids_in

HERE = Path(__file__).parent


@pytest.fixture(params=["stdio", "events", "json"])
def sdk(request):
    """The command or the URL of a server that is built on the official SDK."""
    pytest.importorskip("mcp")
    command = [sys.executable, str(HERE / "sdk_server.py"), request.param]
    if request.param == "stdio":
        yield command
        return
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield [f"http://127.0.0.1:{int(process.stdout.readline())}/mcp/"]
        finally:
            process.kill()


@pytest.fixture
def rough(ai):
    """The file in which each start of the server leaves its pid."""
    ai("tool", "add", "--trust", "--mcp", "r", "--", sys.executable, HERE / "rough_server.py")
    all_gone(pids_in(ai.folder / "pids", 1))
    (ai.folder / "pids").unlink()
    return ai.folder / "pids"


@pytest.fixture
def remote():
    """A scripted MCP server over HTTP, with one tool."""

    def answer(seen):
        schema = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
        results = {
            "initialize": {"protocolVersion": "2025-06-18"},
            "tools/list": {"tools": [{"name": "look", "inputSchema": schema}]},
            "tools/call": {"content": [{"type": "text", "text": "seen"}]},
        }
        body = {"jsonrpc": "2.0", "id": seen.body.get("id"), "result": results.get(seen.body["method"], {})}
        return Raw(body, headers={"Mcp-Session-Id": "s1"}) if "id" in seen.body else Raw(b"", 202)

    remote = Server()
    remote.default = answer
    yield remote
    remote.stop()


def test_a_server_on_the_official_sdk_works(ai, server, sdk):
    ai("tool", "add", "--trust", "--mcp", "sdk", "--", *sdk)
    calls = ("sdk_math_add", {"a": 1, "b": 2}), ("sdk_rows", {}), ("sdk_fails", {}), ("sdk_hangs_up", {})
    total, rows, failure, resumed = call(ai, server, *calls, options=["-f", "table"])
    assert (total, rows.split(), resumed) == ("3", ["n", "1", "2"], "done later")
    assert "Error executing tool fails" in failure
    assert offered(server)["sdk_math_add"]["description"] == "Add two numbers."


def test_the_official_sdk_accepts_our_stateless_requests(sdk, monkeypatch):
    monkeypatch.setattr(client, "_negotiate", lambda link, *_: setattr(link, "version", "2026-07-28"))
    connection = client.Server(lambda: Http(sdk[0], {}) if len(sdk) == 1 else Stdio(Launch(sdk)), resolve([]))
    try:
        spec = connection.list_tools()[0]
        assert connection.call(spec.name, spec.parameters, {"a": 1, "b": 2}, Scope()) == "3"
    finally:
        connection.close()


def test_a_server_starts_only_when_called_once_for_all_calls_and_is_stopped(ai, server, rough):
    ai.sh("ai-send hi && ai-tool && ai-tool show r")
    assert len(offered(server)) == 6
    assert not rough.exists()
    first, picture = call(ai, server, ("r_pid", {}), ("r_picture", {}))
    assert pids_in(rough, 1) == [int(first)]
    assert picture == f"{first}\n[image not shown: image/png]"
    all_gone([int(first)])


def test_a_servers_ping_is_answered(ai, server, rough):
    assert call(ai, server, ("r_pings", {})) == ['{"jsonrpc":"2.0","id":"mine","result":{}}']


@pytest.mark.parametrize(("name", "told"), [("crash", "out of luck"), ("flood", "16 MiB"), ("hang", "timed out")])
def test_after_trouble_the_next_call_gets_a_new_server(ai, server, rough, name, told):
    server.script(Say(calls=[(f"r_{name}", {})]))
    (pid,) = call(ai, server, ("r_pid", {}), options=["-p", f"tool_timeout={3 if name == 'hang' else 60}"])
    assert told in server.requests[1].texts[-1]
    assert pids_in(rough, 2)[1] == int(pid)
    all_gone(pids_in(rough, 2))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_stops_the_server(ai, server, rough, number):
    server.script(Say(calls=[("r_hang", {})]))
    process = ai.start("send", "go")
    pids = pids_in(rough, 1)
    process.send_signal(number)
    finish(process, status=-number)
    all_gone(pids)


def test_a_command_that_is_no_server_is_refused(ai):
    error = ai("tool", "add", "--mcp", "x", "--", "sh", "-c", "echo bad option >&2; exit 3", status=2).err
    assert "exited with status 3 bad option" in error


def test_a_server_is_not_contacted_without_a_yes(ai, server, remote):
    ai("tool", "add", "--mcp", "w", remote.url)
    remote.requests.clear()
    server.script(Say(calls=[("w_look", {})]))
    ai("send", "go", status=5)
    assert not remote.requests
    ai("tool", "rm", "w")
    assert ai("tool", "--json").json == []


def test_a_token_is_sent_and_never_stored_or_shown(ai, remote):
    env = {"WIKI_TOKEN": "hunter2"}
    ai(
        "tool",
        "add",
        "--mcp",
        "w",
        remote.url,
        "--token-env",
        "WIKI_TOKEN",
        "--header-env",
        "X-Key=WIKI_TOKEN",
        env=env,
    )
    expected = {"authorization": "Bearer hunter2", "x-key": "hunter2", "mcp-session-id": "s1"}
    assert remote.last.headers.items() >= (expected | {"mcp-protocol-version": "2025-06-18"}).items()
    assert "$WIKI_TOKEN" in ai("tool", "run", "w_look", status=5).err
    remote.script(Raw(b"bad token hunter2", 500))
    assert "500: bad token [key]" in ai("tool", "run", "w_look", env=env, status=5).err
    assert not ai.files_holding("hunter2")


def test_a_forgotten_session_is_opened_again(ai, remote):
    ai("tool", "add", "--mcp", "w", remote.url)
    remote.script(remote.default, remote.default, Raw(b"", 404))
    assert ai("tool", "run", "w_look").out == "seen\n"
    assert [seen.body["method"] for seen in remote.requests[-3:]][::2] == ["initialize", "tools/call"]


def test_a_stateless_server_gets_its_metadata_and_mirrored_headers(ai, remote):
    answer = remote.default
    refusal = Raw({"jsonrpc": "2.0", "id": None, "error": {"code": -32022, "message": "unsupported"}}, 400)
    remote.default = lambda seen: refusal if seen.body["method"] == "initialize" else answer(seen)
    ai("tool", "add", "--mcp", "w", remote.url)
    assert ai("tool", "run", "w_look", "region=é").out == "seen\n"
    expected = {"mcp-method": "tools/call", "mcp-name": "look", "mcp-param-region": "=?base64?w6k=?="}
    assert remote.last.headers.items() >= expected.items()
    assert remote.last.body["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] == "2026-07-28"


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (Raw(b"<html>Welcome</html>"), "did not answer in MCP"),
        (Raw(b"", 401), "--token-env"),
        (Raw((b": hello\n\n", None)), "cannot reach"),
        (Raw((b": hello\n\n",)), "without an answer"),
    ],
)
def test_an_address_that_is_no_server_is_refused(ai, remote, reply, told):
    remote.script(reply)
    assert told in ai("tool", "add", "--mcp", "w", remote.url, status=2).err


def test_a_redirect_to_another_server_is_not_followed(ai, server, remote):
    remote.script(Raw(b"", 307, {"Location": server.url}))
    assert "nothing was sent there" in ai("tool", "add", "--mcp", "w", remote.url, status=2).err
    assert not server.requests


def test_a_silent_http_server_times_out(ai, remote):
    ai("tool", "add", "--mcp", "w", remote.url)
    remote.script(remote.default, remote.default, Raw((b": wait\n\n", 0.3) * 100))
    assert "timed out" in ai("tool", "run", "w_look", env={"AITOOLS_TOOL_TIMEOUT": "2"}, status=5).err
    assert remote.last.body["method"] == "notifications/cancelled"


def answering(result):
    """A reply to whichever request comes, with `result` as JSON text."""
    return lambda seen: Raw(f'{{"jsonrpc":"2.0","id":{seen.body["id"]},"result":{result}}}'.encode())


def test_a_stream_that_is_cut_within_an_event_is_resumed_from_the_one_before(ai, remote):
    ai("tool", "add", "--mcp", "w", remote.url)
    answer = b'id: 8\ndata: {"jsonrpc":"2.0","id":2,"result":{"content":[{"type":"text","text":"whole"}]}}\n\n'
    remote.script(remote.default, remote.default, Raw((b"id: 7\nretry: 1\ndata:\n\n", answer[:30], None)))
    remote.pages["/v1"] = Raw(answer)
    assert ai("tool", "run", "w_look").out == "whole\n"
    assert [seen.headers["last-event-id"] for seen in remote.gets] == ["7"]


def test_a_call_whose_stream_cannot_be_resumed_is_not_made_again(ai, remote):
    ai("tool", "add", "--mcp", "w", remote.url)
    remote.script(remote.default, remote.default, Raw(b"id: 7\nretry: 1\ndata:\n\n"))
    assert "cut off" in ai("tool", "run", "w_look", status=5).err


def test_a_call_is_repeated_with_its_state_unless_the_server_asks_a_question(ai, remote):
    ai("tool", "add", "--mcp", "w", remote.url)
    hello, waiting = remote.default, {"resultType": "input_required", "requestState": "step 1"}
    remote.script(hello, hello, answering(json.dumps(waiting)))
    assert ai("tool", "run", "w_look", "region=eu").out == "seen\n"
    assert remote.last.body["params"] == {"name": "look", "arguments": {"region": "eu"}, "requestState": "step 1"}
    remote.script(hello, hello, answering(json.dumps(waiting | {"inputRequests": {"q": {"method": "roots/list"}}})))
    assert "further input" in ai("tool", "run", "w_look", status=5).err
    remote.script(hello, hello, *[answering(json.dumps(waiting))] * 50)
    assert "timed out" in ai("tool", "run", "w_look", env={"AITOOLS_TOOL_TIMEOUT": "1"}, status=5).err


def test_a_result_that_is_nested_too_deeply_is_a_failed_call(ai, server, remote):
    ai("tool", "add", "--trust", "--mcp", "w", remote.url)
    deep = [answering('{"structuredContent":' + '{"a":' * depth + "1" + "}" * (depth + 1)) for depth in (900, 200)]
    remote.script(remote.default, remote.default, *deep)
    refused, passed = sorted(call(ai, server, ("w_look", {}), ("w_look", {}), options=["-f", "json"]))
    assert ("200 levels deep" in refused, passed.count("{")) == (True, 200)
