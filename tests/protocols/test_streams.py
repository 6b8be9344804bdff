"""Reading replies: recorded streams, servers' quirks, and text cut in awkward places."""

import json
import random
from pathlib import Path

import pytest

from aitools import net
from aitools.config.presets import own_server
from aitools.core import params
from aitools.core.events import TextDelta
from aitools.protocols.adapter import adapter_for
from aitools.protocols.faults import Fault
from aitools.protocols.stream import ReplyReader, ThinkTagParser
from tests.protocols.wires import WIRES
from tests.providers.support import HELLO

RECORDED = sorted(Path(__file__).with_name("recordings").glob("*stream.response.*"))


def read(protocol, chunks):
    provider = own_server("p", "http://host")._replace(protocol=protocol)
    reader = ReplyReader(adapter_for(provider, "m", params.resolve([])), HELLO)
    events = [*reader.deltas(net.documents(chunks)), *reader.end()]
    reply = events.pop()
    assert reply.message.text == "".join(event.text for event in events if isinstance(event, TextDelta))
    return reply


def content(reply):
    return reply.message.text, [call[1:] for call in reply.message.calls], reply.finish, reply.message.usage


def protocol_of(path):
    words = {"messages": "anthropic", "responses": "responses", "api": "ollama"}
    return words.get(path.name.split("-")[1], "chat")


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.name)
def test_a_recording_reads_the_same_when_cut_at_any_byte(path):
    raw, protocol = path.read_bytes(), protocol_of(path)
    whole = read(protocol, [raw])
    if "tool-call" in path.name:
        assert [(call.name, json.loads(call.arguments)) for call in whole.message.calls] == [
            ("get_weather", {"city": "Lisbon"})
        ]
    else:
        assert whole.message.text
    assert read(protocol, [bytes([byte]) for byte in raw]) == whole
    assert all(read(protocol, [raw[:cut], raw[cut:]]) == whole for cut in range(len(raw)))


@pytest.mark.parametrize("wire", WIRES.values(), ids=WIRES)
def test_a_stream_that_stops_at_any_byte_is_whole_or_an_error(wire):
    events = wire.events(["é\u2028", "😀 end"], [("c1", "f", {"a": "ü"})], "stop", True)
    raw = b"".join(map(wire.frame, events))
    whole = content(read(wire.name, [raw]))
    assert whole[0] == "é\u2028😀 end"
    for cut in range(len(raw)):
        assert content(read(wire.name, [raw[:cut], raw[cut:]])) == whole
        try:
            assert content(read(wire.name, [raw[:cut]]))[:3] == whole[:3]
        except (Fault, net.Garbled):
            continue


def chat(*deltas, finish="stop"):
    events = [{"choices": [{"delta": delta}]} for delta in deltas] + [{"choices": [{"finish_reason": finish}]}]
    return read("chat", [b"\xef\xbb\xbf: keep-alive\n\n", *map(WIRES["chat"].frame, events), b"data: [DONE]"])


def piece(name=None, arguments=None, **more):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **more}]}


@pytest.mark.parametrize(
    "deltas",
    [
        [piece("f", '{"a"', id="1"), piece(None, ":1}"), piece("g", "", id="2")],
        [piece("f", '{"a":1}', id="1", index=0), piece("g", "{}", id="2", index=0)],
        [piece("f", {"a": 1}), piece("g", {})],
        [piece("f", '{"a"', id="1", index=0), piece("f", ":1}", id="1", index=0), piece("g", id="1", index=1)],
    ],
    ids=["no index", "always index 0", "no id, and objects", "repeated id and name"],
)
def test_tool_calls_from_careless_servers(deltas):
    reply = chat(*deltas)
    assert [(call.name, json.loads(call.arguments)) for call in reply.message.calls] == [("f", {"a": 1}), ("g", {})]
    assert (reply.finish, len({call.id for call in reply.message.calls})) == ("tool_calls", 2)


def test_content_in_blocks_and_an_unknown_finish_reason():
    blocks = [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}, {"type": "text", "text": "yes"}]
    assert content(chat({"content": blocks}, finish="eos"))[:3] == ("yes", [], "stop")


def test_a_refusal_is_not_an_answer():
    with pytest.raises(Fault) as caught:
        chat({"refusal": "I cannot "}, {"refusal": "help."})
    assert (caught.value.category, caught.value.text) == ("filter", "declined to answer: I cannot help.")


def test_a_server_that_ignores_stream_and_indents_its_json():
    raw = json.dumps(WIRES["chat"].whole("hi", [], "stop"), indent=2).encode()
    assert read("chat", [raw]).message.text == "hi"


@pytest.mark.parametrize(
    ("written", "answer"),
    [
        ("<think>a < b</think>\n\nYes.", "Yes."),
        ("\n <thinking>\nhm\n</thinking>\n    indented", "    indented"),
        ("<think></think>Use </think> to close.", "Use </think> to close."),
        ("<think>\nnever closed </thi", ""),
        ("The tag <think>x</think> is common.", None),
        ("<think> is a tag that some models use.", None),
        ("`<think>` opens it", None),
        ("  <thin ice>", None),
        ("<thi", None),
        ("\n\n  spaced", None),
    ],
)
def test_think_tags_however_the_text_is_cut(written, answer):
    chance = random.Random(1)
    for _ in range(50):
        cuts = [0, *sorted(chance.choices(range(len(written)), k=chance.randrange(12))), len(written)]
        parser = ThinkTagParser()
        deltas = [delta for at in range(len(cuts) - 1) for delta in parser.feed(written[cuts[at] : cuts[at + 1]])]
        deltas += parser.end(finished=True)
        text = "".join(delta.text for delta in deltas if isinstance(delta, TextDelta))
        assert text == (written if answer is None else answer)
