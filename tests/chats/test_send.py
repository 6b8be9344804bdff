import base64
import json
import os
import signal
import subprocess
import threading

import pytest

from tests.server import Say, error
from tests.shell import finish

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def test_a_plain_send_prints_the_answer_and_nothing_else(ai, server):
    server.script(Say(["Hel", "lo"]))
    ran = ai("send", "say", "hello")
    assert (ran.out, ran.err) == ("Hello\n", "")
    assert server.last.body["messages"] == [{"role": "user", "content": "say hello"}]


def test_the_answer_is_printed_as_it_comes(ai, server):
    gate = threading.Event()
    server.script(Say(["first\n", gate, "second\n"]))
    process = ai.start("send", "hi")
    assert process.stdout.readline() == b"first\n"
    gate.set()
    assert finish(process).out == "second\n"


@pytest.mark.parametrize(
    ("flags", "reads", "saves"),
    [([], True, True), (["--no-history"], False, True), (["--no-save"], True, False), (["--temp"], False, False)],
)
def test_reading_history_and_saving_are_chosen_apart(ai, server, flags, reads, saves):
    ai("send", "one")
    ai("send", *flags, "two")
    assert server.last.texts == ["one", "ok"] * reads + ["two"]
    ai("send", "three")
    assert server.last.texts == ["one", "ok"] + ["two", "ok"] * saves + ["three"]


@pytest.mark.parametrize("flag", ["--temp", "--no-save", "--dry-run"])
def test_a_send_that_is_not_saved_writes_only_its_count(ai, flag):
    ai("send", flag, "private question", stdin="private data")
    counted = set() if flag == "--dry-run" else {"chats.db", "chats.db.locks"}
    assert {path.name for path in ai.home.iterdir()} == {"settings.json", *counted}
    assert (ai.files_holding("private"), ai("chat", "threads", "--json").json[0]["turns"]) == ([], 0)


def test_a_dry_run_prints_exactly_what_would_be_sent(ai, server):
    ai("send", "one")
    dry = ai("send", "--dry-run", "-s", "be brief", "-p", "api.top_k=3", "two")
    assert len(server.requests) == 1
    assert "tokens" in dry.err
    ai("send", "-s", "be brief", "-p", "api.top_k=3", "two")
    assert dry.json == server.last.body


def test_history_keeps_what_was_sent_when_the_format_changes(ai, server):
    ai("chat", "new", "c")
    ai("send", "-f", "table", "q", stdin='[{"a": 1}]')
    sent = server.last.texts[0]
    ai("param", "set", "context_format", "{prompt}: {data}")
    ai("send", "again", stdin="x")
    assert server.last.texts == [sent, "ok", "again: x"]


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--json", "--test", "q"],
        ["--retry", "q"],
        ["--retry"],
        ["--new", "-t", "x", "q"],
        ["--messages", "q"],
        ["-c", "", "q"],
        ["-c", "a\nb", "q"],
        ["--no-such-option"],
        ["what", "does", "rm", "-r", "do"],
    ],
)
def test_wrong_usage_is_status_2_and_sends_and_stores_nothing(ai, server, arguments):
    ran = ai("send", *arguments, status=2)
    assert (ran.out, server.requests) == ("", [])
    assert ran.err.startswith("ai-send: ")
    assert len(ran.err.splitlines()) <= 2
    assert not (ai.home / "chats.db").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["-p", "seed", "q"],
        ["-p", "temperature=hot", "q"],
        ["-f", "tabel", "q"],
        ["--schema", "missing.json", "q"],
        ["--schema", '{"type": 5}', "q"],
    ],
)
def test_a_wrong_value_is_status_2_and_sends_nothing(ai, server, arguments):
    ran = ai("send", *arguments, status=2)
    assert (ran.out, server.requests) == ("", [])
    assert ran.err.startswith("ai-send: ") and len(ran.err.splitlines()) <= 2


def test_a_capped_answer_is_status_5_and_stays_in_the_context(ai, server):
    server.script(Say("half", finish="length"))
    ran = ai("send", "q", status=5)
    assert (ran.out, "token limit" in ran.err) == ("half\n", True)
    ai("send", "go on")
    assert server.last.texts == ["q", "half", "go on"]


@pytest.mark.parametrize(
    ("reply", "status"), [(Say("half", finish=None), 5), ("", 5), (Say(finish="length"), 5), (error(401, "no"), 3)]
)
def test_a_failed_turn_is_on_record_out_of_the_context_and_can_be_retried(ai, server, reply, status):
    ai("chat", "new", "c")
    server.script(reply)
    ai("send", "q", stdin="the data", status=status)
    sent = server.last.texts
    assert "failed, left out" in ai("chat", "show").out
    assert ai("send", "--dry-run", "other").json["messages"] == [{"role": "user", "content": "other"}]
    assert ai("send", "--retry").out == "ok\n"
    assert server.last.texts == sent
    assert ai("chat", "threads", "--json").json[0]["turns"] == 1


def test_retrying_an_answered_turn_replaces_it_only_on_success(ai, server):
    server.script("poor", error(401, "no"), "better")
    ai("send", "q")
    ai("send", "--retry", status=3)
    ai("chat", "undo")
    assert ai("send", "--dry-run", "x").json["messages"][1]["content"] == "poor"
    ai("send", "--retry")
    assert server.last.texts == ["q"]
    ai("send", "next")
    assert server.last.texts == ["q", "better", "next"]


def test_a_retry_does_not_repeat_finished_tool_calls(ai, server):
    ai("tool", "add", ai.write("t.py", "def pay():\n    open('paid', 'a').write('x')\n    return 'paid'\n"))
    server.script(Say(calls=[("pay", {})]), error(401, "no"), "done")
    ai("send", "pay it", status=3)
    assert ai("send", "--retry").out == "done\n"
    assert server.last.texts == ["pay it", "", "paid"]
    assert (ai.folder / "paid").read_text() == "x"


def test_off_a_terminal_only_the_final_reply_is_printed(ai, server):
    ai("tool", "add", ai.write("t.py", "def tick():\n    return 1\n"))
    server.script(*[Say("Let me look.", [("tick", {})]), "It is 1."] * 2)
    ran = ai("send", "q")
    assert (ran.out, ran.err) == ("It is 1.\n", "ai-send: calling tick {}\n")
    assert ai("send", "-q", "q").err == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_send_quietly_and_by_that_signal(ai, server, number):
    server.script(Say(["so far\n", threading.Event()]))
    process = ai.start("send", "q")
    assert process.stdout.readline() == b"so far\n"
    process.send_signal(number)
    assert finish(process, status=-number).err == ""
    shown = ai("chat", "show").out
    assert "so far" in shown
    assert "interrupted" in shown


def test_a_closed_pipe_ends_the_send_quietly(ai, server):
    server.script(Say(["line\n", 0.01] * 3000))
    ran = ai.sh("ai-send q | head -1; exit ${PIPESTATUS[0]}", status=141)
    assert (ran.out, ran.err) == ("line\n", "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_an_answer_that_cannot_be_written_is_status_5(ai):
    assert "stdout" in ai.sh("ai-send q > /dev/full", status=5).err


def test_closed_streams_change_nothing_but_what_needs_them(ai, server):
    assert ai.sh("ai-send -v q <&- 2>&-").out == "ok\n"
    assert "stdout" in ai.sh("ai-send --temp q >&-", status=5).err
    ai.sh("ai-send 2>&-", status=2)


def test_a_stdout_that_does_not_block_gets_the_whole_answer(ai, server):
    server.script("word " * 100_000)
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    process = ai.start("send", "q", stdout=writing)
    os.close(writing)
    with open(reading, "rb", buffering=0) as pipe:
        assert sum(map(len, iter(lambda: pipe.read(64), b""))) == 500_001
    finish(process)


def test_odd_characters_are_printed_stored_and_sent_again(ai, server):
    server.script("a\ud83d b\u2028c\0")
    assert ai.sh("ai-send $'caf\\xe9'").out == "a\ufffd b\u2028c\0\n"
    ai("send", "next")
    assert server.last.texts == ["caf\ufffd", "a\ufffd b\u2028c\0", "next"]


def test_output_json_is_one_object(ai, server):
    server.script(Say(calls=[("tick", {})]), Say("hi", usage={"prompt_tokens": 1000, "completion_tokens": 2}))
    summary = ai("send", "--tool", ai.write("t.py", "def tick():\n    return 1\n"), "--output", "json", "q").json
    assert summary.pop("usage")["output"] == 7
    call = {"id": "call_1_0", "name": "tick", "arguments": {}}
    expected = {"text": "hi", "finish": "stop", "model": "fake:m", "tool_calls": [call]}
    assert summary == expected | ai("chat", "current", "--json").json


def test_output_events_tells_each_step(ai, server):
    server.script(Say(calls=[("tick", {})]), Say(["a", "b"]))
    ran = ai("send", "--tool", ai.write("t.py", "def tick():\n    return 1\n"), "--output", "events", "q")
    events = [json.loads(line) for line in ran.out.splitlines()]
    assert [event["type"] for event in events] == [
        "reply",
        "tool_call",
        "tool_result",
        "text",
        "text",
        "reply",
        "result",
    ]
    assert (events[2]["text"], events[-1]["text"]) == ("1", "ab")


def test_messages_are_one_request_outside_any_chat(ai, server):
    roles = ["system", "user", "assistant", "user"]
    messages = [{"role": role, "content": str(number)} for number, role in enumerate(roles)]
    assert ai("send", "--messages", stdin=json.dumps(messages)).out == "ok\n"
    assert server.last.body["messages"] == messages
    assert [row["chat"] for row in ai("chat", "usage", "--json").json] == [None]


@pytest.mark.parametrize("given", ["", "{}", "[]", '[{"role": "cat", "content": "x"}]', '[{"role": "user"}]', "[1]"])
def test_malformed_messages_are_refused(ai, given):
    assert "message" in ai("send", "--messages", stdin=given, status=2).err


def test_attachments_are_told_apart_by_content(ai, server):
    ai.write("picture.txt", PNG)
    ai.write("notes.png", "\ufeffDB_PASSWORD=hunter2\n".encode("utf-16-le"))
    ai.sh("ai-send -a picture.txt -a notes.png -a <(echo from a pipe) 'what are these?'")
    image, *texts = server.last.texts[-1]
    assert image["image_url"]["url"] == "data:image/png;base64," + base64.b64encode(PNG).decode()
    text = "".join(part["text"] for part in texts)
    assert all(piece in text for piece in ["DB_PASSWORD=MASKED_", "notes.png", "from a pipe", "what are these?"])


@pytest.mark.parametrize("options", [[], ["-a", "-"]])
def test_an_image_on_stdin_is_attached(ai, server, options):
    ai("send", *options, "q", stdin=PNG)
    assert server.last.texts[0][0]["type"] == "image_url"


def test_attachments_count_against_max_input(ai):
    assert "max_input" in ai.sh("ai-send -f text -p max_input=1M -a <(yes) q", status=6).err


def test_no_run_if_empty_sends_nothing(ai, server):
    assert ai("send", "-r", "q", stdin=" \n").out == ""
    assert server.requests == []
    assert ai("send", "-r", "q", stdin="data").out == "ok\n"


def test_no_stdin_leaves_a_read_loop_its_lines(ai, server):
    ai.sh("printf 'a\\nb\\n' | while read -r word; do ai-send -n --temp $word; done")
    assert [request.texts for request in server.requests] == [["a"], ["b"]]


def test_a_silent_pipe_gets_one_hint_and_is_waited_for(ai, server):
    process = ai.start("send", "q", stdin=subprocess.PIPE)
    assert b"use -n" in process.stderr.readline()
    ran = finish(process, "late data")
    assert (ran.out, ran.err) == ("ok\n", "")
    assert "late data" in server.last.texts[0]
