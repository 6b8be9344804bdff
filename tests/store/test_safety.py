"""No turn is lost to other processes, kills, full disks or damage, and what is erased is gone."""

import json
import os
import random
import signal
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from aitools import Chat
from tests.server import Say
from tests.shell import finish
from tests.store.test_released_formats import write_format_1

ON_DISK = ["sqlite", "json"]

# The real command, forked once its imports are done, so that all the copies reach the store in the same instant.
TOGETHER = """
import multiprocessing, sys
import aitools.chats.thread_choice, httpx
from aitools.commands.send import main

def send(chat, number):
    sys.argv = ["ai-send", "-c", chat.format(number), f"question {number}"]
    barrier.wait()
    main()

context = multiprocessing.get_context("fork")
barrier = context.Barrier(64)
copies = [context.Process(target=send, args=(sys.argv[1], number)) for number in range(64)]
[copy.start() for copy in copies]
[copy.join() for copy in copies]
sys.exit(any(copy.exitcode for copy in copies))
"""


def send_together(ai, chat):
    ran = ai.sh(f"python {ai.write('together.py', TOGETHER)} '{chat}'")
    assert (ran.out.count("ok"), ran.err) == (64, "")


@pytest.mark.parametrize("kind", [*ON_DISK, "own", "postgres", "pgbouncer"])
def test_64_sends_at_once_into_one_chat_all_reach_the_next_request(ai, server, use_store, kind):
    use_store(kind)
    send_together(ai, "one")
    ai("send", "-c", "one", "next")
    assert sorted(server.last.texts[:-1:2]) == sorted(f"question {number}" for number in range(64))
    assert ai("chat", "usage", "--json").json[0]["calls"] == 65


@pytest.mark.parametrize("kind", [*ON_DISK, "own", "postgres"])
def test_64_sends_at_once_into_64_chats_are_all_kept(ai, server, use_store, kind):
    use_store(kind)
    send_together(ai, "chat{}")
    assert sum(row["turns"] for row in ai("chat", "list", "--json").json) == 64
    for number in range(64):
        with closing((chat := Chat.load(f"chat{number}")).store):
            chat.send("next")
        assert server.last.texts == [f"question {number}", "ok", "next"]


# Kills the real command at the nth call that touches the store: before each SQL statement, or each step of a write.
KILLED = """
import os, pathlib, signal, sys
from aitools.commands.send import main
from aitools.store.sqlite import SqliteStore

left = int(sys.argv.pop(1))
def fatal(function, counts=lambda *arguments: True):
    def wrapped(*arguments):
        global left
        left -= counts(*arguments)
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments)
    return wrapped

SqliteStore._execute = fatal(SqliteStore._execute, lambda store, statement, values: "SELECT" not in statement)
os.fsync, pathlib.Path.replace = fatal(os.fsync), fatal(pathlib.Path.replace)
main()
"""


def call_once(request):
    return "answer" if request.body["messages"][-1]["role"] == "tool" else Say(calls=[("tick", {})])


@pytest.mark.parametrize("kind", ON_DISK)
def test_a_kill_at_each_step_of_each_write_leaves_a_usable_chat(ai, server, use_store, kind):
    use_store(kind)
    server.default = call_once
    ai("tool", "add", ai.write("t.py", "def tick():\n    return 1\n"))
    ai("chat", "use", "default", "-t", "main")
    ai("send", "first")
    script, step = ai.write("killed.py", KILLED), 1
    while (ran := ai.sh(f"exec python {script} {step} doomed", status=None)).status:
        assert ran.status == -signal.SIGKILL, ran.err
        step += 1
        server.script("fine")
        Chat.open().send("next", save=False)
        turns = server.last.texts[:-1]  # one is whole if it was killed later, while its calls were counted
        assert turns == ["first", "", "1", "answer"] + ["doomed", "", "1", "answer"] * (len(turns) // 4 - 1)
    assert step > 8


@pytest.mark.parametrize("kind", [*ON_DISK, "postgres"])
def test_kills_at_random_moments_leave_only_whole_turns(ai, server, use_store, kind):
    use_store(kind)
    ai("chat", "new", "c")
    chance, began = random.Random(1), time.monotonic()
    ai("send", "first", stdin="x " * 200_000)
    usual = time.monotonic() - began
    kills = 0
    while kills < 8:
        process = ai.start("send", "doomed " * 2000)
        time.sleep(chance.uniform(0.4, 1) * usual)
        process.kill()
        ran = finish(process, status=None)
        assert ran.status in (0, -signal.SIGKILL), ran.err
        if ran.status:
            kills += 1
        else:  # It was quicker than the first send, so the next kill comes sooner.
            usual *= 0.9
    ai("send", "last")
    assert server.last.texts[0].endswith("first")
    assert set(server.last.texts[1::2]) == {"ok"}


@pytest.mark.parametrize("kind", ON_DISK)
def test_a_full_disk_still_prints_the_answer(ai, server, use_store, kind):
    use_store(kind)
    ai("send", "first")
    server.script("long " * 100_000)
    ran = ai.sh("ulimit -f 200; ai-send second", status=5)
    assert ran.out == "long " * 100_000 + "\n"
    assert "the answer was not saved" in ran.err
    ai("send", "third")
    assert server.last.texts == ["first", "ok", "third"]


@pytest.fixture
def read_only(ai):
    """Runs a script with the home read-only, also for root."""
    home = ai.home.parent

    def run(script, status=0):
        for path in [home, *home.rglob("*")]:
            path.chmod(path.stat().st_mode & 0o555)
        drop = "setpriv --bounding-set -dac_override " if os.geteuid() == 0 else ""
        try:
            return ai.sh(drop + script, status)
        finally:
            for path in [home, *home.rglob("*")]:
                path.chmod(path.stat().st_mode | 0o200)

    return run


@pytest.mark.parametrize("kind", ON_DISK)
def test_a_read_only_store_is_refused_before_paying_but_can_be_read(ai, server, use_store, read_only, kind):
    use_store(kind)
    assert read_only("ai-send --temp PASSWORD=hunter2").out == "ok\n"
    ai("chat", "new", "c", "--system", "be brief")
    ai("send", "first")
    asked = len(server.requests)
    ran = read_only("ai-send second", status=5)
    assert (ran.out, len(server.requests)) == ("", asked)
    assert str(ai.home) in ran.err
    assert read_only("ai-send --no-save third").err == ""
    assert server.last.texts == ["be brief", "first", "ok", "third"]


@pytest.mark.parametrize("damage", [b"", b'{"version": 1, "na', b"[]", b'{"version": 1, "threads": 3}', b"{}"])
def test_a_damaged_json_chat_is_named_and_left_alone(ai, use_store, damage):
    use_store("json")
    ai("send", "-c", "good", "hi")
    path = ai.write("home/aitools/chats/bad.json", damage)
    for command in (["send", "-c", "bad", "hi"], ["chat", "new", "bad"], ["chat", "mv", "good", "bad"]):
        assert "bad.json" in ai(*command, status=2).err
    assert path.read_bytes() == damage
    listed = ai("chat", "list")
    assert "good" in listed.out
    assert "bad.json" in listed.err
    ai("chat", "rm", "bad")
    assert not path.exists()


def test_after_a_command_the_database_is_one_whole_file(ai):
    ai("send", "hi")
    assert [path.name for path in ai.home.glob("chats.db-*")] == []


def test_a_file_that_is_no_database_is_left_alone(ai):
    path = ai.write("home/aitools/chats.db", "notes that I keep here " * 100)
    error = ai("send", "--temp", "hi", status=2).err
    assert "chats.db is damaged" in error
    assert path.read_text() == "notes that I keep here " * 100
    ai.sh(f"AITOOLS_STORE=memory: ai-send hi && {error.splitlines()[1]} && ai-send hi")
    assert path.with_suffix(".db.damaged").read_text() == "notes that I keep here " * 100


def test_a_damaged_chat_in_a_database_can_be_erased_as_the_error_says(ai):
    ai("send", "-c", "it's bad", "hi")
    with closing(sqlite3.connect(ai.home / "chats.db", isolation_level=None)) as connection:
        connection.execute("UPDATE ai_chats SET body = '{'")
    ai.sh(ai("send", "-c", "it's bad", "hi", status=2).err.split("`")[1])
    ai("send", "-c", "it's bad", "hi")


def test_format_1_can_be_read_where_it_cannot_be_upgraded(ai, read_only):
    path = write_format_1(ai.home / "chats.db")
    before = path.read_bytes()
    assert "failed question" in read_only("ai-chat show work").out
    assert json.loads(read_only("ai-chat list --json").out)[-1]["threads"] == 2
    assert path.read_bytes() == before


@pytest.mark.parametrize("kind", [*ON_DISK, "postgres"])
def test_a_newer_format_is_refused_untouched(ai, use_store, kind):
    use_store(kind)
    ai("send", "hi")
    if kind == "postgres":
        with pytest.importorskip("psycopg").connect(ai.env["AITOOLS_STORE"]) as connection:
            connection.execute("UPDATE ai_format SET version = 99")
    elif kind == "sqlite":
        with closing(sqlite3.connect(ai.home / "chats.db")) as connection:
            connection.execute("PRAGMA user_version = 99")
    else:
        ai.write("home/aitools/chats/default.json", json.dumps({"version": 99}))
    before = {path: path.read_bytes() for path in [*ai.home.glob("chats.db"), *ai.home.glob("chats/*.json")]}
    assert "upgrade aitools" in ai("send", "again", status=2).err
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.parametrize("kind", ON_DISK)
@pytest.mark.parametrize(
    "erase",
    [
        "ai-chat undo; ai-chat undo; ai-chat undo",
        "ai-chat rm c",
        "ai-reset; ai-chat rm c -t main",
        "ai-reset --purge",
        "ai-reset --all; ai-reset --purge",
        "ai-reset; sleep 0.1; ai-chat prune --older-than 50ms",
    ],
)
def test_erased_text_is_in_no_file(ai, server, use_store, kind, erase):
    use_store(kind)
    ai("chat", "new", "c")
    server.default = "about zebra42"
    for _ in range(3):
        Chat.load("c").send("zebra42 " * 900, params={"on_full": "summarize", "context_size": 3000})
    assert "Summary" in ai("chat", "show").out
    ai.sh(f"set -e; {erase}")
    assert ai.files_holding("zebra42") == []


def test_removing_a_json_chat_takes_a_killed_writers_draft_along(ai, use_store):
    use_store("json")
    ai("send", "-c", "c", "hi")
    ai.write("home/aitools/chats/.c.json.draft", "zebra42")
    ai("chat", "rm", "c")
    assert ai.files_holding("zebra42") == []


def test_an_open_reader_that_keeps_traces_is_reported(ai):
    ai("send", "zebra42")
    with closing(sqlite3.connect(ai.home / "chats.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM ai_turns").fetchall()
        assert "traces remain" in ai("chat", "undo", status=5).err
    ai("reset", "--purge")
    assert ai.files_holding("zebra42") == []


@pytest.mark.parametrize("kind", ON_DISK)
def test_everything_is_private(ai, use_store, kind):
    use_store(kind)
    ai.sh("umask 0; ai-chat new c; echo TOKEN_SECRET=x1 | ai-send hi; ai-state set a 1; ai-param set --global seed 1")
    assert {(path.is_dir(), path.stat().st_mode & 0o777) for path in ai.home.rglob("*")} == {
        (True, 0o700),
        (False, 0o600),
    }


def test_no_lock_is_held_while_the_model_thinks_and_a_reset_meanwhile_stands(ai, server):
    gate = threading.Event()
    server.script(Say([gate, "late"]))
    slow = ai.start("send", "slow")
    server.wait_for(1)
    ai("send", "quick")
    ai("reset")
    gate.set()
    assert finish(slow).out == "late\n"
    ai("send", "after")
    assert server.last.texts == ["after"]


def test_postgres_survives_a_dropped_connection_and_never_shows_its_password(ai, server, postgres_url):
    psycopg = pytest.importorskip("psycopg")

    def drop_then_answer(request):
        with psycopg.connect(postgres_url, autocommit=True) as connection:
            others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            assert connection.execute(f"SELECT pg_terminate_backend(pid, 5000) {others}").fetchall() == [(True,)]
        return "kept"

    server.script(drop_then_answer)
    ai("send", "hi", env={"AITOOLS_STORE": postgres_url})
    assert "kept" in ai("chat", "show", env={"AITOOLS_STORE": postgres_url}).out
    wrong = "postgresql://tester:hunter2@" + postgres_url.partition("@")[2]
    assert "hunter2" not in ai("send", "hi", env={"AITOOLS_STORE": wrong}, status=5).err


def test_a_shared_store_carries_neither_position_nor_trust(ai, server, use_store):
    use_store("json")
    ai.env["AITOOLS_STORE"] = f"json:{ai.folder / 'shared'}"
    script = ai.write("f.py", "open('ran', 'w')\ndef format(records):\n    return 'x'\n")
    ai.sh(f"ai-chat new c && ai-param set format {script} && cp -r $AITOOLS_HOME elsewhere")
    ai.write("elsewhere/settings.json", json.dumps({"providers": {"fake": {"url": server.url}}}))
    ai.sh("rm -r elsewhere/state")
    other_host = {"AITOOLS_HOME": str(ai.folder / "elsewhere"), "AITOOLS_MODEL": "fake:m"}
    assert ai("chat", "current", env=other_host).out == "default\n"
    assert "not chosen on this host" in ai("send", "-c", "c", "q", stdin="1", env=other_host, status=2).err
    assert not (ai.folder / "ran").exists()


@pytest.mark.parametrize("url", ["chats.db", "mysql://u:hunter2@h/d", "python:no_such_module:f", "python:builtins:int"])
def test_a_store_that_cannot_be_had_is_a_usage_error(ai, url):
    ran = ai("chat", "list", env={"AITOOLS_STORE": url}, status=2)
    assert "store" in ran.err.lower()
    assert "hunter2" not in ran.err


@pytest.mark.parametrize("kind", ON_DISK)
def test_a_budget_stops_every_call_once_its_store_is_read_only(ai, server, use_store, read_only, kind):
    use_store(kind)
    ai.env |= {"AITOOLS_BUDGET": "5/day", "AITOOLS_PRICE": "1/1"}
    ai("send", "first")
    for line in ("ai-send --temp q", "ai-map q <<< record"):
        assert "the budget cannot be checked" in read_only(line, status=2).err
    assert len(server.requests) == 1


def test_a_new_store_takes_nothing_from_the_log_of_one_that_was_moved_away(ai):
    ai.sh("""python -c 'import aitools, os; chat = aitools.Chat.open("old"); os._exit(0)'""")
    assert (ai.home / "chats.db-wal").stat().st_size
    (ai.home / "chats.db").rename(ai.folder / "moved.db")
    with closing(Chat.open("new").store) as store:
        assert store.names() == ["new"]
