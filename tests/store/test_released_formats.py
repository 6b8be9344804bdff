"""What a released version stored opens whole. The files in format1/ were written by it, and are never changed."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

STORED = Path(__file__).with_name("format1")


@pytest.mark.parametrize("kind", ["sqlite", "json", "export"])
def test_format_1_opens_whole(ai, server, kind):
    settings = (STORED / "settings.json").read_text().replace("http://server.invalid/v1", server.url)
    ai.write("home/aitools/settings.json", settings)
    if kind == "sqlite":
        with closing(sqlite3.connect(ai.home / "chats.db")) as connection:
            connection.executescript((STORED / "chats.sql").read_text())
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
