"""Which chat and thread a send goes to."""

import shutil
import subprocess
import sys

import pytest

from tests.shell import finish

# A shell that runs each line it is given, and says when that is done.
OBEY = 'while read -r line; do eval "$line" </dev/null; echo "done $?"; done'


class Tty:
    def __init__(self, ai):
        self.terminal = ai.terminal(f"stty -echo; {OBEY}")

    def run(self, line):
        self.terminal.type(line + "\n")
        self.terminal.expect("done 0")

    def close(self):
        self.terminal.type("exit\n")
        self.terminal.finish()


class Job:
    """A session with no terminal, whose parent has a scheduler's name."""

    def __init__(self, ai, scheduler="cron"):
        parent = ai.folder / scheduler
        if not parent.exists():
            shutil.copy(shutil.which("bash"), parent)
        line = [parent, "-c", 'setsid -w bash -c "$0"; true', OBEY]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(line, env=ai.env, cwd=ai.folder, start_new_session=True, bufsize=0, **pipes)

    def run(self, line):
        self.process.stdin.write(f"{{ {line}; }} >/dev/null\n".encode())
        assert self.process.stdout.readline() == b"done 0\n"

    def close(self):
        finish(self.process)


needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="imitates a scheduler with setsid")


def test_data_beside_a_prompt_starts_a_thread_that_follow_ups_stay_on(ai, server):
    ai("send", "q", stdin="yesterday")
    assert "-C" in ai("send", "-v", "q", stdin="today").err
    ai("send", "why?")
    ai("send", stdin="and how?")
    ai("send", "-C", "compare", stdin="more")
    assert "today" in server.last.texts[0]
    assert server.last.texts[2:6] == ["why?", "ok", "and how?", "ok"]
    assert b"yesterday" not in server.last.raw
    assert "yesterday" in ai("chat", "show").out


def test_an_empty_pipe_does_not_send_old_data_again(ai, server):
    ai("send", "one")
    assert ai("send", "two", stdin="").err == ""
    assert server.last.texts == ["one", "ok", "two"]
    ai("send", "q", stdin="private")
    assert "-n" in ai("send", "three", stdin="").err
    assert server.last.texts == ["three"]


def test_a_named_chat_keeps_one_thread_until_asked(ai, server):
    ai("chat", "new", "work")
    ai("send", "q", stdin="first")
    ai("send", "q", stdin="second")
    assert len(server.last.texts) == 3
    ai("send", "--new", "fresh")
    ai("send", "more")
    assert server.last.texts == ["fresh", "ok", "more"]


def test_a_send_that_is_not_saved_does_not_move_the_position(ai, server):
    ai("send", "one")
    ai("send", "--no-save", "q", stdin="data")
    assert len(server.last.texts) == 1
    ai("send", "two")
    assert server.last.texts == ["one", "ok", "two"]


@needs_linux
def test_two_terminals_and_two_jobs_never_carry_each_others_data(ai, server):
    callers = {"tty1": Tty(ai), "tty2": Tty(ai), "job1": Job(ai), "job2": Job(ai, "systemd")}
    for name, caller in callers.items():
        caller.run(f"ai-send hello-{name}")
    callers["job1"].run("ai-chat new nightly")
    for line in ("echo data-{0} | ai-send about-{0}", "timeout 60 nohup ai-send more-{0} | cat"):
        for name, caller in callers.items():
            caller.run(line.format(name))
    for request, name in zip(server.requests, [*callers] * 3, strict=True):
        assert [each for each in callers if each.encode() in request.raw] == [name]
    assert [len(request.texts) for request in server.requests[-4:]] == [3] * 4
    late = [Tty(ai), Job(ai)]
    for caller in late:
        caller.run('ai-send alone && [ "$(ai-chat current)" = default ]')
        assert server.last.texts == ["alone"]
    for caller in [*callers.values(), *late]:
        caller.close()
    assert ai("chat", "current", "--json").json == {"chat": "default", "thread": "main"}


@needs_linux
def test_a_new_terminal_starts_in_the_chat_last_chosen_in_one_and_nobody_else_does(ai):
    def is_in(caller, chat):
        caller.run(f'[ "$(ai-chat current)" = {chat} ]')
        caller.close()

    old, chooser = Tty(ai), Tty(ai)
    old.run("ai-chat current")
    chooser.run("ai-chat new work")
    is_in(chooser, "work")
    is_in(Tty(ai), "work")
    is_in(old, "default")
    is_in(Job(ai), "default")
    assert ai("chat", "current").out == "default\n"


def test_dead_positions_are_cleaned_up(ai):
    for _ in range(4):
        ai("chat", "current")
    assert len(list(ai.home.glob("state/positions/*/*-*.json"))) == 1


def test_a_send_never_falls_back_to_default_when_the_active_chat_is_gone(ai, server):
    ai.env["AITOOLS_STORE"] = "json:"
    ai("chat", "new", "private")
    (ai.home / "chats" / "private.json").unlink()
    assert "'private' is gone" in ai("send", "q", status=2).err
    assert server.requests == []
