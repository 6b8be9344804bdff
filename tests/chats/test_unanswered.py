"""Empty pipes, sends that fail early, and windows that were misread: no answer is about the wrong data."""

import json
import shutil
import signal
import subprocess
import threading
import time

import pytest

import aitools
from tests.server import Say, error
from tests.shell import finish

LINES = "".join(f"line {number} of the input\n" for number in range(600))


@pytest.mark.parametrize(
    "line",
    [
        "true | ai-send q",
        "echo | ai-send -c work q",
        "ai-send q < empty",
        "true | timeout 60 ai-send q",
        "true | { ai-send q || ai-send -m fake:backup q; }",
        "true | ./wrapper",
        "x=$(true | ai-send q)",
        "true | ai-send -a wrapper q",
        "sh -c 'true | ai-send q'",
        "zsh -fc 'sleep 0.3 | ai-send q'",
        "fish -Nc 'true | ai-send q'",
    ],
)
def test_an_empty_pipe_that_a_shell_made_is_status_2(ai, server, line):
    if not shutil.which(program := line.split()[0]) and program in ("zsh", "fish"):
        pytest.skip(f"{program} is not installed")
    ai.write("empty", "")
    ai.write("wrapper", "#!/bin/sh\nai-send q\nexit $?\n", 0o755)
    ran = ai.sh(f"{line}; exit $?", status=2)
    assert "-r" in ran.err and "-n" in ran.err
    assert (ran.out, server.requests) == ("", [])


def test_the_ways_out_of_an_empty_pipe(ai, server):
    assert ai.sh("true | ai-send -r a; true | ai-send -n b; ai-send c < /dev/null").err == ""
    assert server.last.texts == ["b", "ok", "c"]


def test_an_empty_stdin_that_was_only_inherited_means_no_data(ai, server):
    job = ["sh", "-c", "echo data | ai-send q; ai-send why; exit $?"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    assert finish(subprocess.Popen(job, env=ai.env, start_new_session=True, **pipes), "").err == ""
    assert "data" in server.last.texts[0] and server.last.texts[-1] == "why"


@pytest.mark.parametrize("send", ['ai-send -a "$f" summarise', 'ai-send -s summarise < "$f"'])
def test_each_file_of_a_loop_is_asked_about_alone(ai, server, send):
    for name in "abc":
        ai.write(f"{name}.txt", f"content-{name}")
    ai.sh(f"for f in *.txt; do {send}; done; ai-send why")
    assert [each.raw.count(b"content-") for each in server.requests] == [1, 1, 1, 1]
    assert b"content-c" in server.last.raw


EARLY_FAILURES = [
    "printf '\\177ELF\\1\\0\\0\\0\\0\\0\\0\\0' | ai-send q2",
    "seq 999 | ai-send -f text -p max_input=100 q2",
    "echo NEW | ai-send -m nobody:m q2",
    "ai-send -a missing.txt q2",
    "true | ai-send q2",
    "echo NEW | ai-send -p temperature=warm q2",
    "echo NEW | ai-send --schema missing.json q2",
    "ai-send --split -p context_window=2000 q2 < lines",
]


@pytest.mark.parametrize("failure", EARLY_FAILURES)
def test_a_send_that_fails_early_is_the_last_question(ai, server, failure):
    server.default = lambda seen: error(400, "no") if "is part " in seen.texts[-1] else "ok"
    ai.write("lines", LINES)
    ran = ai.sh(f"echo OLD | ai-send q1; {failure}; ai-send --retry; echo $?; ai-send why")
    assert ran.out == "ok\n2\nok\n"
    assert "pipe the data in again" in ran.err and "the last question failed" in ran.err
    assert server.last.texts == ["why"]


def test_in_a_named_chat_the_model_is_told_and_undo_takes_only_the_failure(ai, server):
    script = f"echo OLD | ai-send q1; {EARLY_FAILURES[1]}; ai-send --no-save why; ai-chat undo; ai-send next"
    ai.sh(script, env={"AITOOLS_CHAT": "work"})
    _, told, after_undo = server.requests
    assert "never reached you" in told.texts[-1]
    assert "OLD" in after_undo.texts[0] and after_undo.texts[1:] == ["ok", "next"]


def test_a_question_with_no_data_that_failed_early_can_be_retried(ai, server):
    ai.sh("ai-send q1; ai-send -m nobody:m q2; ai-send --retry")
    assert server.last.texts == ["q1", "ok", "q2"]


def test_a_follow_up_to_a_killed_send_points_to_retry(ai, server):
    server.script(Say([threading.Event()]))
    process = ai.start("send", "-c", "work", "q", stdin=subprocess.PIPE)
    process.stdin.write(b"DATA")
    process.stdin.close()
    server.wait_for(1)
    process.kill()
    assert process.wait(60) == -signal.SIGKILL
    assert "ai-send --retry" in ai("send", "-c", "work", "--no-save", "why").err
    ai("send", "-c", "work", "--retry")
    assert "DATA" in server.last.texts[0]


def test_a_send_that_is_killed_while_it_reads_is_on_record(ai, server):
    ai("send", "-c", "work", "q1", stdin="OLD")
    process = ai.start("send", "-c", "work", "q2", stdin=subprocess.PIPE)
    process.stdin.write(b"NEW\n")
    process.stdin.flush()
    deadline = time.monotonic() + 60
    while "q2" not in ai("chat", "show", "work").out:
        assert time.monotonic() < deadline
    process.kill()
    assert process.wait(60) == -signal.SIGKILL
    assert "pipe the data in again" in ai("send", "-c", "work", "--retry", status=2).err


def test_slow_data_leaves_one_turn(ai, server):
    ai.sh("{ echo a; sleep 1.5; echo b; } | ai-send -c work q")
    [turn] = aitools.Chat.load("work").thread().turns()
    assert turn.status == "done" and "a\nb" in turn.messages[0].text


def test_an_overflow_that_nothing_confirms_is_not_remembered(ai, server):
    ai("send", "-c", "work", "first " * 300)
    server.default = error(400, "the prompt is too long", code="context_length_exceeded")
    ai("send", "-c", "work", "second", status=6)
    server.default = "ok"
    ai("send", "-c", "work", "third")
    assert server.last.texts[0].startswith("first")


def test_history_that_a_learned_window_leaves_out_is_a_warning(ai, server):
    ai("send", "-c", "work", "first " * 1000)
    server.script(error(400, "the prompt is too long", code="context_length_exceeded"))
    for question in ("second", "third"):
        assert "old turns are left out" in ai("send", "-c", "work", question).err
    assert server.last.texts == ["second", "ok", "third"]


def test_a_system_message_given_for_the_call_wins_over_the_one_in_a_list(ai, server):
    messages = [{"role": "system", "content": "listed"}, {"role": "user", "content": "q"}]
    ai("send", "--messages", "-p", "system=X", stdin=json.dumps(messages))
    aitools.complete(messages, system="X")
    ai("send", "--messages", stdin=json.dumps(messages), env={"AITOOLS_SYSTEM": "X"})
    assert [each.texts[0] for each in server.requests] == ["X", "X", "listed"]


@pytest.mark.parametrize("words", ["-a *.py summarise these", "what went wrong a.py", "explain b.py"])
def test_a_file_is_never_taken_for_a_word_of_the_prompt(ai, server, words):
    for name in ("a.py", "b.py", "notes"):
        ai.write(name, "x")
    assert "-a " in ai.sh(f"ai-send {words}", status=2).err
    ai.sh("ai-send 'rename a.py' && ai-send --temp take notes")
    assert [each.texts for each in server.requests] == [["rename a.py"], ["take notes"]]


def test_the_library_retries_splits_and_previews(ai, server):
    thread = aitools.Chat.open("work", store=aitools.MemoryStore()).thread()
    preview = thread.send("q", data="DATA", dry_run=True).preview
    assert (server.requests, list(thread.turns())) == ([], [])
    server.script(error(401, "bad key"))
    with pytest.raises(aitools.RefusedError):
        thread.send("q", data="DATA")
    assert thread.send(retry=True).text == "ok"
    assert server.last.body == preview.body
    aitools.complete("q", data=LINES, split=True, params={"context_window": 2000})
    assert len(server.requests) > 5 and "Combine" in server.last.texts[-1]


def test_a_follow_up_to_a_send_that_was_skipped_is_not_about_older_data(ai, server):
    ai.sh("echo OLD | ai-send q1; true | ai-send -r q2 && ai-send why")
    assert server.last.texts == ["why"]
