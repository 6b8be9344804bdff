"""Fallbacks, deadlines, replies with no end, and the meter that sees every call."""

import gzip
import json
import socket
import threading
import time
from itertools import chain, repeat

import pytest

import aitools
from aitools.config import settings
from aitools.core import params
from aitools.core.errors import AitoolsError, IncompleteError, LimitError, TemporaryError
from aitools.core.events import ignore
from aitools.core.messages import Usage
from aitools.providers.client import Client
from aitools.providers.model import Permit
from tests.protocols.wires import WIRES
from tests.providers.support import HELLO, add, ask, client
from tests.server import Raw, Say, Server, error

CAPPED = "ulimit -v 500000; "


@pytest.fixture
def spare(ai):
    """A second server, as the provider `spare`."""
    other = Server()
    other.default = "from the spare"
    with settings.edit() as stored:
        stored["providers"]["spare"] = {"url": other.url}
        stored["params"] |= {"fallback": ["spare:b"], "retries": 0}
    yield other
    other.stop()


def test_a_fallback_gets_the_same_data_and_history_and_is_named(ai, server, spare):
    ai("chat", "new", "work")
    ai("send", "earlier")
    server.default = error(503, "busy")
    ran = ai("send", "-s", "Be terse.", "--output", "json", "what broke?", stdin="disk full")
    assert (ran.json["text"], ran.json["model"]) == ("from the spare", "spare:b")
    assert spare.last.body["messages"] == server.last.body["messages"]
    assert b"earlier" in spare.last.raw and b"disk full" in spare.last.raw
    assert ran.err.count("\n") == 1 and "spare:b" in ran.err and "busy" in ran.err
    stored = ai("chat", "export").json
    assert stored["threads"]["main"]["turns"][-1]["model"] == "spare:b"
    assert {spend["model"]: spend["calls"] for spend in stored["spent"]} == {client().model: 1, "spare:b": 1}


def test_a_run_warns_once_and_does_not_wait_for_the_first_model_on_each_record(ai, server, spare):
    server.default = error(503, "busy")
    ran = ai("map", "-j", "2", "q", stdin="".join(f"{number}\n" for number in range(20)))
    assert (ran.out, ran.err.count("fallback")) == ("from the spare\n" * 20, 1)
    assert len(server.requests) <= 4


def test_a_fallback_is_a_warning_once_for_each_outage(ai, server, spare):
    down = error(503, "busy")
    server.script(down, down, down, "up again", down)
    ran = [ai("send", "--temp", *flags, "q") for flags in ([], [], ["-v"], [], [])]
    assert ["spare:b" in each.err for each in ran] == [True, False, True, False, True]
    assert ["warning" in each.err for each in ran] == [True, False, False, False, True]


@pytest.mark.filterwarnings("ignore:.*fallback")
def test_the_library_falls_back_too(server, spare):
    server.default = error(429, "slow down")
    assert aitools.complete("hi").model == "spare:b"


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (error(401, "no"), 3),
        (error(400, "no"), 3),
        (Say("", finish="content_filter"), 3),
        (WIRES["chat"].billing(), 3),
        (WIRES["chat"].overflow(), 6),
        (Say(["half", None]), 5),
    ],
)
def test_a_refusal_or_printed_text_moves_nothing(server, spare, reply, status):
    server.default = reply
    with pytest.raises(AitoolsError) as caught:
        ask()
    assert (caught.value.status, spare.requests) == (status, [])


def test_fallbacks_are_tried_in_turn_and_one_that_is_too_small_is_passed_over(server, spare):
    server.default = error(503, "busy")
    spare.script(error(500, "down too"), WIRES["chat"].overflow())
    with pytest.raises(TemporaryError, match=r"(?s)busy.*spare:a failed too.*down too.*spare:b failed too"):
        ask(fallback=["spare:a", "spare:b"])
    spare.script(error(400, "refused"))
    with pytest.raises(AitoolsError, match=r"busy.*refused"):
        ask(fallback=["spare:a", "spare:b"])
    assert [seen.body["model"] for seen in spare.requests] == ["a", "b", "a"]


def test_the_first_model_is_used_again_once_it_is_back(server, spare, monkeypatch):
    monkeypatch.setattr("aitools.providers.client._COOL_DOWN_SECONDS", 0)
    server.script(*[error(503, "busy")] * 3)
    shared = client(service_tier="flex", **{"api.extra": 1})
    assert [list(shared.stream(HELLO))[-1].model for _ in range(4)] == ["spare:b"] * 3 + [shared.model]
    assert not spare.last.body.keys() & {"service_tier", "extra"}


def test_one_failure_moves_only_its_own_request(server, spare):
    server.script(error(503, "busy"))
    shared = client()
    assert [list(shared.stream(HELLO))[-1].model for _ in range(2)] == ["spare:b", shared.model]


def test_a_misspelt_fallback_is_refused_before_any_outage(ai, server):
    assert "did you mean 'ollama'" in ai("send", "-p", "fallback=openai, olama:m", "hi", status=2).err
    assert server.requests == []
    assert [params.check("fallback", value)[1] for value in ("none", "", '["a:x,y"]')] == [[], [], ["a:x,y"]]


def test_an_import_brings_no_fallback_to_a_new_address(ai):
    ai("chat", "new", "work")
    ai("param", "set", "fallback", "groq")
    assert "fallback" in ai("chat", "import", "-", "--name", "copy", stdin=ai("chat", "export").out).err
    assert ai("param", "get", "fallback", "-c", "copy").out == ""


def test_every_call_passes_the_meter(server, spare):
    calls = []

    def meter(call):
        if len(calls) == 3:
            raise LimitError("too dear")
        assert call.request == HELLO
        return Permit(lambda usage, written: calls.append((call.model, usage)))

    server.script(error(503, "busy"), Raw((None,)))
    spare.script(Say("ok", usage={"prompt_tokens": 3, "completion_tokens": 1}))
    metered = Client(settings.resolve({"retries": 1}), ignore, meter=meter)
    list(metered.stream(HELLO))
    first = metered.model.partition(":")[2]
    assert calls == [(first, Usage()), (first, None), ("b", Usage(3, 1))]
    with pytest.raises(LimitError, match="too dear"):
        list(metered.stream(HELLO))
    assert len(server.requests) + len(spare.requests) == 3


def text_frames(wire, text):
    """The frames that open an answer, and one that carries `text`."""
    frames = list(map(wire.frame, wire.events([text], [], None, False)))
    at = next(index for index, frame in enumerate(frames) if text.encode() in frame)
    return frames[:at], frames[at]


def for_ever(chunk, pause=0):
    return chain.from_iterable(repeat((chunk, pause)))


def test_the_deadline_holds_whatever_keeps_the_connection_alive(wire, server):
    opening, frame = text_frames(wire, "drip")
    server.script(Raw(for_ever(b"\n" if wire.name == "ollama" else b": ping\n\n", 0.02)))
    with pytest.raises(TemporaryError, match="deadline"):
        ask(deadline=0.3)
    server.script(Raw(chain(opening, for_ever(frame, 0.02))))
    with pytest.raises(IncompleteError, match="deadline"):
        ask(deadline=0.7)
    assert len(server.requests) == 2


def test_the_deadline_holds_while_headers_drip_and_between_tries(ai, server):
    def drip():
        with listener.accept()[0] as connection, pytest.raises(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\nX: ")
            while connection.send(b"x"):
                time.sleep(0.02)

    server.script(Raw({"error": "slow down"}, 429, {"Retry-After": "60"}))
    with pytest.raises(TemporaryError, match="deadline"):
        ask(deadline=30)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        add("p", f"http://127.0.0.1:{listener.getsockname()[1]}")
        threading.Thread(target=drip, daemon=True).start()
        with pytest.raises(TemporaryError, match="deadline"):
            ask(deadline=0.3)


def test_a_missed_deadline_leads_to_the_fallback(server, spare):
    server.script(Raw(for_ever(b": ping\n\n", 0.02)))
    assert ask(deadline=1).model == "spare:b"


def test_an_endless_answer_is_cut_off(wire, server):
    opening, frame = text_frames(wire, "x" * 60000)
    server.script(Raw(chain(opening, repeat(frame))))
    with pytest.raises(IncompleteError, match="over 8 MiB"):
        ask()


def test_endless_arguments_of_a_call_are_cut_off(ai, server):
    piece = {"index": 0, "function": {"name": "f", "arguments": "x" * 2000}}
    server.script(Raw(repeat(WIRES["chat"].frame({"choices": [{"delta": {"tool_calls": [piece]}}]}))))
    with pytest.raises(IncompleteError, match="over 8 MiB"):
        ask(deadline=20)


def test_an_endless_answer_takes_little_memory_and_little_of_the_store(ai, server):
    server.script(Raw(repeat(text_frames(WIRES["chat"], "x" * 60000)[1])))
    ai.sh(CAPPED + "ai-send hi > /dev/null", status=5)
    assert len(ai("chat", "export").out) < 1_000_000


@pytest.mark.parametrize(("status", "filler"), [(200, b" "), (200, b"\n"), (200, b"[],"), (500, b"x")])
def test_a_compression_bomb_is_cut_off(ai, server, status, filler):
    bomb = gzip.compress(gzip.compress(b"[" + filler * (24 * 1024**2 // len(filler)), 1))
    server.default = Raw(bomb, status, {"Content-Encoding": "gzip, gzip"})
    assert "No model writes that much" in ai.sh(CAPPED + "ai-send hi", status=5).err
    assert len(server.requests) == 1


def test_a_long_compressed_answer_is_read(ai, server):
    text = "word " * 400_000
    raw = gzip.compress(json.dumps(WIRES["chat"].whole(text, [], "stop")).encode())
    server.script(Raw((raw[:7], raw[7:]), headers={"Content-Encoding": "gzip"}))
    assert ask().message.text == text


def test_running_out_of_file_descriptors_is_not_blamed_on_the_server(ai, server):
    script = """
import resource
from aitools.core.errors import UsageError
from tests.providers.support import HELLO, client
asking = client(retries=0)
list(asking.stream(HELLO))
asking.close()
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
try:
    list(asking.stream(HELLO))
except UsageError as error:
    print(error)
"""
    told = ai.sh(f"python {ai.write('files.py', script)}", env={"PYTHONPATH": __file__.rpartition("/tests/")[0]}).out
    assert "file descriptors" in told and "ulimit -n" in told


def test_more_workers_than_file_descriptors_still_finish(ai, server):
    server.default = Say([0.2, "ok"])
    assert ai.sh("ulimit -n 40; seq 150 | ai-map -j 80 q").out == "ok\n" * 150
