"""The adapters against software that we did not write."""

import json
from contextlib import ExitStack
from functools import cache

import pytest

from aitools.core.errors import UsageError, WindowError
from aitools.core.messages import Request, user_message
from tests.providers import real
from tests.providers.support import HELLO, PERSON, TOOL_FILE, WEATHER, add, ask, client

pytestmark = pytest.mark.xdist_group("real")
any_model = pytest.mark.parametrize("model", [real.TINY], ids=["tiny"])  # for tests of the server alone


@pytest.fixture
def model():
    return real.SMALL


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """Gives the URL of a server with a model. Each is started once, when it is first needed."""
    with ExitStack() as stack:
        yield cache(lambda server, model: stack.enter_context(server(tmp_path_factory.mktemp("real"), model)))


@pytest.fixture(scope="module")
def tiny_llama(tmp_path_factory):
    """With a window of 256 tokens, and a template that has no place for tools."""
    with real.llama_server(tmp_path_factory.mktemp("tiny"), real.TINY, "--chat-template", "chatml", "-c", "256") as url:
        yield url


@pytest.fixture(params=["chat", "responses", "anthropic", "ollama"])
def protocol(request, bare, serve, model):
    url = serve(real.ollama_server if request.param == "ollama" else real.llama_server, model)
    bare("provider", "add", "real", "--url", url, "--protocol", request.param)
    bare("provider", "use", "real")
    bare("param", "set", "--global", "timeout", "60")
    bare("param", "set", "--global", "retries", "0")
    return request.param


def test_tool_round_trip(protocol, bare):
    options = ["--tool", bare.write("w.py", TOOL_FILE), "-p", "temperature=0", "-p", "max_tokens=80"]
    result = bare("send", *options, "--output", "json", "What is the weather in Lisbon?").json
    assert [call["name"] for call in result["tool_calls"]] == ["get_weather"]
    assert "19" in result["text"]
    assert result["usage"]["input"] > 200


@any_model
@pytest.mark.parametrize("stream", [True, False])
def test_the_token_cap_is_reported(protocol, stream):
    reply = ask(Request([user_message("Tell a long story.")]), max_tokens=4, temperature=0, stream=stream)
    assert reply.finish == "length" and reply.message.text


@any_model
def test_input_is_never_cut(protocol):
    with pytest.raises(WindowError) as caught:
        ask(Request([user_message("one two three " * 600)]))
    assert (caught.value.window or client().window()) == 1024


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
def test_an_answer_that_fills_the_window_is_reported(tiny_llama, protocol):
    add("real", tiny_llama, protocol=protocol)
    reply = ask(Request([user_message("Write a very long story about a dragon, in ten chapters.")]), temperature=0)
    assert (reply.finish, sum(reply.message.usage[:2])) == ("length", 256)


def test_a_schema_is_met(protocol):
    request = Request([user_message("Her name is Ada. What is her name?")], schema=PERSON | {"maxProperties": 1})
    if protocol in ("responses", "anthropic"):  # llama-server ignores their schema fields
        request = request._replace(system=f"Reply with JSON alone, like {json.dumps({'name': 'Bob'})}")
    assert json.loads(ask(request, temperature=0, max_tokens=40).message.text)["name"] == "Ada"


def test_tools_that_the_template_would_drop_are_an_error(tiny_llama):
    add("plain", tiny_llama)
    assert client().window() == 256
    with pytest.raises(UsageError, match="does not support tools"):
        ask(HELLO._replace(tools=[WEATHER]), max_tokens=1)
