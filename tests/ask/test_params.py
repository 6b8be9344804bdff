import threading
from typing import get_type_hints

import pytest

from aitools.core.params import PARAMS, Params
from tests.server import Say, error

TOOLS = "import time\ndef nap():\n    time.sleep(30)\ndef flood():\n    return 'x' * 500\n"
DATA = '[{"a": 1}]'


def sent(field, expected):
    return lambda ai, server: ai("send", "q") and server.last.body[field] == expected


def message_holds(text, data=DATA, *flags):
    return lambda ai, server: ai("send", *flags, "q", stdin=data) and text in server.last.texts[-1]


def fails(status, *replies, flags=(), data=None):
    def check(ai, server):
        server.script(*replies)
        ai("send", "--tool", ai.write("t.py", TOOLS), *flags, "q", stdin=data, status=status)
        return len(server.requests) == len(replies)

    return check


def result_holds(tool, text):
    def check(ai, server):
        server.script(Say(calls=[(tool, {})]))
        ai("send", "--tool", ai.write("t.py", TOOLS), "q")
        return text in server.last.texts[-1]

    return check


def forgets(ai, server):
    ai("send", "one")
    ai("send", "two", stdin="data")
    return len(server.last.texts) == 1


def refuses_when_full(ai, server):
    ai("send", "one")
    return "ai-chat new" in ai("send", "-p", "context_size=1", "two", status=6).err


def falls_back(ai, server):
    server.script(error(503, "down"))
    return ai("send", "-p", "retries=0", "q") and server.last.body["model"] == "spare"


EFFECTS = {
    "model": ("fake:other", sent("model", "other")),
    "system": (
        "Be brief.",
        sent("messages", [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "q"}]),
    ),
    "max_tokens": ("9", sent("max_tokens", 9)),
    "temperature": ("0", sent("temperature", 0)),
    "top_p": ("0.5", sent("top_p", 0.5)),
    "seed": ("-1", sent("seed", -1)),
    "stop": ('["a", "b"]', sent("stop", ["a", "b"])),
    "reasoning_effort": ("low", sent("reasoning_effort", "low")),
    "service_tier": ("flex", sent("service_tier", "flex")),
    "digest_size": ("300", message_holds("CREATE TABLE", "10:00:00 disk 1 is fine\n" * 100, "-f", "logs")),
    "deadline": ("300ms", fails(4, Say([threading.Event()]))),
    "fallback": ("fake:spare", falls_back),
    "api.extra.top_k": ("3", sent("extra", {"top_k": 3})),
    "context_size": ("1", forgets),
    "context_window": ("10", fails(6, data="word " * 100)),
    "on_full": ("error", refuses_when_full),
    "format": ("table", message_holds("a\n1\n")),
    "input": ("lines", message_holds('\\"a\\"', DATA, "-f", "json")),
    "context_format": ("{prompt} <- {data}", message_holds(f"q <- {DATA}")),
    "pipe_starts_thread": ("yes", forgets),
    "mask_secrets": ("off", message_holds("hunter2", "DB_PASSWORD=hunter2")),
    "max_input": ("1K", fails(6, data="x" * 1025)),
    "max_data": ("50", message_holds("CREATE TABLE data", "name,age\n" + "Ann,30\n" * 50)),
    "max_kept": ("1K", fails(6, flags=["-f", "query"], data="x" * 1025)),
    "max_parts": ("2", fails(6, flags=["--split", "-p", "context_window=1000"], data="some words\n" * 3000)),
    "max_interactions": ("2", fails(5, *[Say(calls=[("flood", {})])] * 2)),
    "tool_timeout": ("0.5s", result_holds("nap", "0.5")),
    "tool_output_limit": ("200", result_holds("flood", "x" * 200 + "\n[cut")),
    "timeout": ("300ms", fails(4, Say([threading.Event()]), flags=["-p", "retries=0"])),
    "retries": ("0", fails(4, error(500, "down"))),
    "price": ("0/1000", lambda ai, server: ai("send", "--output", "json", "q").json["usage"]["cost"] == 0.005),
    "max_cost": ("0.001", fails(6, flags=["-p", "price=100/100"])),
    "budget": ("0.001/day", fails(6, flags=["-p", "price=100/100"])),
    "stream": ("false", lambda ai, server: ai("send", "q").out == "ok\n" and not server.last.body.get("stream")),
}


# keep_alive needs a real model, and is tested with one.
@pytest.mark.parametrize("name", [*sorted(PARAMS.keys() - {"keep_alive"}), "api.extra.top_k"])
def test_every_parameter_has_an_effect(ai, server, name):
    value, has_effect = EFFECTS[name]
    ai("chat", "new", "c")
    ai("param", "set", name, value)
    assert has_effect(ai, server)


def test_no_sampling_parameter_is_sent_unless_set(ai, server):
    ai("send", "q")
    assert not server.last.body.keys() & {name for name, param in PARAMS.items() if param.to_provider}


def test_the_later_source_wins_and_is_named(ai, server):
    def seed(**options):
        [row] = [row for row in ai("param", "list", "-t", "main", "--json", **options).json if row["name"] == "seed"]
        return row["value"], row["source"]

    assert seed() == (None, "built-in")
    for value, (source, flags) in enumerate({"global": ["--global"], "chat": [], "thread": ["-t", "main"]}.items()):
        ai("param", "set", "seed", value, *flags)
        assert seed() == (value, source)
    assert seed(env={"AITOOLS_SEED": "3"}) == (3, "environment")
    ai("send", "-p", "seed=4", "q", env={"AITOOLS_SEED": "3"})
    assert server.last.body["seed"] == 4
    ai("param", "unset", "seed", "-t", "main")
    assert ai("param", "get", "seed").out == "1\n"


@pytest.mark.parametrize("name", ["MaxInteractions", "max-interactions", "MAX_INTERACTIONS"])
def test_other_spellings_of_a_name(ai, name):
    ai("param", "set", name, "7")
    assert ai("param", "get", "max_interactions").out == "7\n"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("temprature", "1", "did you mean 'temperature'"),
        ("temperature", "0,2", "a number from 0 to 2"),
        ("temperature", "nan", "a number"),
        ("max_tokens", "1.5", "a whole number"),
        ("max_input", "lots", "a size"),
        ("on_full", "drop", "one of trim"),
        ("format", "missing.py", "the path of a script"),
        ("context_format", "only {prompt}", "{data}"),
        ("model", "opnai:x", "openai"),
    ],
)
def test_a_bad_value_is_refused_and_not_stored(ai, name, value, message):
    before = ai("param", "--json").json
    assert message in ai("param", "set", name, value, status=2).err
    assert ai("param", "--json").json == before


def test_text_that_starts_with_a_dash_is_never_taken_apart(ai):
    ai("param", "set", "system", "- be terse", status=2)
    assert "set system for chat 'default'" in ai("param", "set", "-v", "system", "--", "- be terse").err
    assert ai("param", "get", "system").out == "- be terse\n"


def test_a_script_is_stored_by_its_absolute_path(ai):
    path = ai.write("f.py", "def format(records):\n    return 'x'\n")
    ai("param", "set", "format", "f.py")
    assert ai("param", "get", "format").out == f"{path}\n"


def test_a_value_spoilt_by_hand_is_named_and_can_be_unset(ai):
    ai.write("home/aitools/settings.json", '{"params": {"timeout": "soon"}}')
    assert "global parameters: timeout" in ai("send", "q", status=2).err
    ai("param", "unset", "--global", "timeout")
    assert ai("param", "get", "timeout").out == "300\n"


def test_the_typed_parameters_are_the_declared_ones():
    def type_of(param):
        parsed = get_type_hints(param.parse)["return"]
        return parsed | None if param.default is None else parsed

    assert get_type_hints(Params) == {name: type_of(param) for name, param in PARAMS.items()}
