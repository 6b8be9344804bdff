"""What a released version stored opens whole. The files in format1/ were written by it, and are never changed."""

import multiprocessing
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from aitools import open_store
from aitools.store import sql_store

STORED = Path(__file__).with_name("format1")


def write_format_1(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript((STORED / "chats.sql").read_text())
        connection.execute("PRAGMA journal_mode = WAL")
    return path


@pytest.mark.parametrize("kind", ["sqlite", "json", "export"])
def test_format_1_opens_whole(ai, server, kind):
    settings = (STORED / "settings.json").read_text().replace("http://server.invalid/v1", server.url)
    ai.write("home/aitools/settings.json", settings)
    if kind == "sqlite":
        write_format_1(ai.home / "chats.db")
    elif kind == "json":
        ai.env["AITOOLS_STORE"] = f"json:{shutil.copytree(STORED, ai.folder / 'chats')}"
    else:
        ai("chat", "import", STORED / "work.json")
    ai("chat", "use", "work")
    if kind != "export":
        ai("reset", "--undo")
        assert [(row["name"], row["approval"]) for row in ai("tool", "--json").json] == [("echo", "trusted")]
    ai("send", "next")
    system, hidden, _, data, *rest = server.last.texts
    assert (system, hidden, server.last.body["seed"]) == ("For us", "hidden question", 7)
    assert "some data" in data
    assert rest == ["", "hi\n", "first answer", "capped question", "half", "next"]
    ai("send", "-t", "legal", "next")
    assert (server.last.body["temperature"], server.last.texts[1][0]["type"]) == (0.5, "image_url")
    assert "failed question" in ai("chat", "show").out
    assert sum(row["calls"] for row in ai("chat", "usage", "--json").json) == 7


def totals(url):
    with closing(open_store(url)) as store:
        threads = store.threads("work")
        assert store.totals("work")[:2] == (len(threads), sum(thread.turns for thread in threads))
        return store.totals("work")[:2]


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def old_url(request, tmp_path):
    path = write_format_1(tmp_path / "old.db")
    if request.param == "sqlite":
        return f"sqlite:{path}"
    url = request.getfixturevalue(f"{request.param}_url")
    with closing(sqlite3.connect(path)) as source, pytest.importorskip("psycopg").connect(url) as target:
        target.execute(";".join(sql_store.CREATE_SCHEMA[: -len(sql_store.upgrade_schema(1, ""))]))
        for table in ("ai_chats", "ai_threads", "ai_turns", "ai_resets", "ai_spent"):
            for row in source.execute(f"SELECT * FROM {table}"):
                target.execute(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)
        target.execute("CREATE TABLE ai_format AS SELECT 1 AS version")
    return url


def killed_in_upgrade(url, step):
    def upgrade(version, where):
        yield from real(version, where)[:step]
        os.kill(os.getpid(), signal.SIGKILL)

    real, sql_store.upgrade_schema = sql_store.upgrade_schema, upgrade
    open_store(url).names()


def test_an_upgrade_survives_a_kill_at_each_step_and_many_at_once(old_url):
    context = multiprocessing.get_context("fork")
    for step in range(len(sql_store.upgrade_schema(1, "")) + 1):
        (doomed := context.Process(target=killed_in_upgrade, args=(old_url, step))).start()
        doomed.join()
        assert doomed.exitcode == -signal.SIGKILL
    with context.Pool(8) as pool:
        assert set(pool.map(totals, [old_url] * 8, 1)) == {(2, 4)}
