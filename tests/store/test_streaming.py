"""A big chat is listed, shown, searched and moved a piece at a time."""

import io
import json
import random

import pytest

from aitools import open_store
from aitools.core import codec, json_documents
from aitools.core.messages import user_message
from aitools.core.records import Archive, ChatRecord, ThreadRecord, Turn, new_id


@pytest.fixture
def big():
    def turn(text, seq):
        return Turn(new_id(), 1.0, text, False, (user_message(text),), "fake:m", "done", seq=seq)

    threads = [
        (
            ThreadRecord(f"t{number}", {}, 0, float(number)),
            [turn(f"q{number}.{seq}", seq) for seq in (1, 2)[number % 2 :]],
        )
        for number in range(3000)
    ]
    store = open_store()
    store.create(Archive(ChatRecord("default", 1.0, {}, [], {}), threads))
    yield store
    store.close()


@pytest.mark.parametrize("command", ["show", "search q", "threads", "export --markdown", "show --json"])
def test_the_start_is_printed_without_reading_the_end(ai, big, command):
    is_latest_first = "-" not in command
    far, near = ("t0", "t2999") if is_latest_first else ("t2999", "t0")
    big._sql("UPDATE ai_threads SET params = 'damaged' WHERE name = ?", far)
    ran = ai.sh(f"ai-chat {command} | head -c 400")
    assert (near in ran.out, ran.err) == (True, "")
    assert "damaged" in ai.sh(f"ai-chat {command} >/dev/null", status=2).err


def test_a_long_listing_has_one_header_and_every_row(ai, big):
    header, *rows = ai("chat", "search", "q").out.splitlines()
    assert header.split()[0] == "CHAT"
    assert [row.split()[-1] for row in rows[:3]] == ["q2999.2", "q2998.2", "q2998.1"]
    assert len(set(rows)) == len(ai("chat", "search", "q", "--json").json) == 4500


def test_an_export_comes_back_whatever_the_order_of_its_members(ai, big):
    document = ai("chat", "export").json
    for name, sort_keys in (("same", False), ("sorted", True)):
        ai("chat", "import", "--name", name, stdin=json.dumps(document, sort_keys=sort_keys))
        assert big.threads(name) == big.threads("default")


def test_pruning_goes_on_when_its_reader_has_left(ai, big):
    ai.sh("ai-chat prune --older-than 1d --json | head -c 1")
    assert big.totals("default") == (0, 0, None)


def value(chance, depth):
    kind = chance.randrange(3) if depth else 0
    if kind == 0:
        return chance.choice([None, True, -12.5e-7, 1234567, 10**30, 'a\n"é', ""])
    items = [value(chance, depth - 1) for _ in range(chance.randrange(4))]
    return items if kind == 1 else {f"k{number}": item for number, item in enumerate(items)}


def lazily(whole):
    if isinstance(whole, dict):
        return json_documents.Members((name, lazily(each)) for name, each in whole.items())
    return map(lazily, whole) if isinstance(whole, list) else whole


def read(cursor):
    if cursor.peek() == "{":
        return {name: read(cursor) for name in cursor.names()}
    return list(cursor.items()) if cursor.peek() == "[" else cursor.value()


def test_streamed_json_is_the_same_as_whole_json_wherever_the_blocks_end(monkeypatch):
    chance = random.Random(1)
    for _ in range(500):
        whole, indent = value(chance, 3), chance.random() < 0.5
        text = "".join(json_documents.json_pieces(lazily(whole), indent=indent))
        assert text == codec.dumps(whole, indent=indent)
        monkeypatch.setattr(json_documents, "_CHUNK_CHARACTERS", chance.randint(1, 9))
        assert read(json_documents.Cursor(io.StringIO(text))) == whole
        if isinstance(whole, dict | list):
            with pytest.raises(ValueError):
                json_documents.Cursor(io.StringIO(text[: chance.randrange(len(text))])).skip(2)
