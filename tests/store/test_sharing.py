"""One store in several processes: across a fork, and through a pooler."""

import multiprocessing
import time
from contextlib import closing

import pytest

from aitools import Chat

FORKED = """
import os, signal, subprocess, sys, time
from aitools import Chat

chat = Chat.open("c")
chat.send("parent")
parent = os.getpid()
if os.fork():
    sys.exit()
while os.getppid() == parent:
    time.sleep(0.01)
for number in range(20):
    chat.send("child")
    if number == 10:
        subprocess.run(["ai-send", "-c", "c", "command"], check=True)
if sys.argv[1] == "killed":
    os.kill(os.getpid(), signal.SIGTERM)
"""


@pytest.mark.parametrize(
    ("kind", "end"), [("sqlite", "killed"), ("sqlite", "exits"), ("json", "killed"), ("postgres", "exits")]
)
def test_a_child_that_outlives_its_parent_loses_no_turn(ai, use_store, kind, end):
    use_store(kind)
    assert ai.sh(f"python {ai.write('forked.py', FORKED)} {end}").err == ""
    with closing((chat := Chat.load("c")).store):
        prompts = [turn.prompt for turn in chat.thread().turns()][::-1]
    assert prompts == ["parent", *["child"] * 11, "command", *["child"] * 9]


def count(chat):
    for _ in range(3):
        with chat.edit_state() as state:
            seen = state.get("n", 0)
            time.sleep(0.002)
            state["n"] = seen + 1


@pytest.mark.parametrize("kind", ["sqlite", "json", "postgres", "pgbouncer"])
def test_forked_workers_take_turns_at_the_state_even_if_they_outnumber_the_pool(use_store, kind):
    use_store(kind)
    chat = Chat.open("c")
    workers = [multiprocessing.get_context("fork").Process(target=count, args=(chat,)) for _ in range(10)]
    for worker in workers:
        worker.start()
    count(chat)
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0
    with closing(chat.store):
        assert chat.state == {"n": 33}


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_child_does_not_keep_a_lock_that_its_parent_has_let_go(use_store, kind):
    use_store(kind)
    chat = Chat.open("c")
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
    with chat.edit_state():
        child.start()
    with closing(chat.store):
        chat.state["n"] = 1
    assert child.is_alive()
    child.kill()


def test_a_send_reads_a_json_chat_once_and_writes_it_twice(ai, use_store):
    use_store("json")
    ai("send", "first")
    spy = """
import sys
from aitools.commands.send import main
from aitools.store.document_store import JsonStore

def told(function):
    return lambda *arguments: print(function.__name__, file=sys.stderr) or function(*arguments)

JsonStore._parse, JsonStore._put = told(JsonStore._parse), told(JsonStore._put)
main()
"""
    for line in ("python spy.py follow-up", "echo data | python spy.py question"):
        ai.write("spy.py", spy)
        assert ai.sh(line).err.split() == ["_parse", "_put", "_put"]
