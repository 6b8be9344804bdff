import json
import re
import threading

import pytest
from click import unstyle

from aitools.terminal.console import cells
from tests.server import Say

HOSTILE = "a\x1b]0;title\x07 b\x1b]52;c;eA==\x07 c\x1b[2J d\x1b[8m e\x9b2J [f](http://h/\x1b]8;;x) &#27;[2J end"
SPINNER = "[\u2800-\u28ff]\b"


def assert_harmless(shown):
    assert "\x1b[8m" not in shown
    assert not re.search(r"[\x1b\x07\x9b]", re.sub(r"\x1b\[[\d;]*m", "", shown)), shown


def text_of(shown):
    return re.sub(f"{SPINNER}| \b|\r", "", unstyle(shown))


def imported(ran):
    return {line.rpartition("|")[2].strip() for line in ran.splitlines() if line.startswith("import time:")}


def test_each_line_is_shown_once_and_as_it_arrives(ai, server):
    gate, lines = threading.Event(), [f"- line {number}.\n" for number in range(200)]
    server.script(Say([*lines[:150], gate, *lines[150:]]))
    terminal = ai.terminal("ai-send hi")
    terminal.expect("line 149.")
    gate.set()
    shown = terminal.finish()
    assert text_of(shown) == "".join(lines).replace("-", "•")
    assert_harmless(shown)


def test_off_a_terminal_the_answer_is_unchanged_and_no_renderer_is_loaded(ai, server):
    server.default = "# T\n**b**\n```py\nx\n```\n| a |\n|---|\n"
    ran = ai("send", "hi", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert ran.out == server.default
    assert "aitools.terminal.answer" in imported(ran.err)
    assert not {"rich", "aitools.terminal.markdown", "termios"} & imported(ran.err)


def test_the_request_goes_before_any_renderer_is_loaded(ai, server):
    loaded = []
    server.script(lambda seen: loaded.extend(imported((ai.folder / "log").read_text())) or "```python\ndef f(): 1\n```")
    shown = ai.terminal("PYTHONPROFILEIMPORTTIME=1 ai-send hi 2> log").finish()
    assert "httpx" in loaded
    assert not {"rich", "aitools.terminal.markdown"} & set(loaded)
    assert "\x1b[35mdef" in shown


@pytest.mark.parametrize(
    ("command", "reply", "shown"),
    [
        ("ai-send -x hi", "```sh\n# a **b**\n```", "# a **b**\n"),
        ("ai-send --json hi", '"**b** `c`"', '"**b** `c`"\n'),
        ("TERM=dumb ai-send hi", "# a **b**", "# a **b**\n"),
    ],
)
def test_checked_answers_and_dumb_terminals_get_no_markdown(ai, server, command, reply, shown):
    server.script(reply)
    assert text_of(ai.terminal(command).finish()) == shown


def test_a_broken_stream_still_shows_what_was_held_back(ai, server):
    server.script(Say(["| a |\n|---|\n| **kept", None]))
    assert re.search(r"\*\*kept\nai-send: ", text_of(ai.terminal("ai-send hi").finish(5)))


def test_control_sequences_from_answers_tools_and_stored_chats_are_shown_as_text(ai, server):
    ai.write("tool.py", f'def bad() -> str:\n    """Bad."""\n    return {HOSTILE!r}\n')
    everywhere = f"{HOSTILE}\n```sh\n{HOSTILE}\n```\n| h |\n|---|\n| {HOSTILE} |"
    server.script(Say(calls=[("bad", {})]), Say(list(everywhere)))
    shown = ai.terminal("ai-send --tool tool.py hi; ai-chat show; ai-chat search title", size=(200, 80)).finish()
    assert shown.count("title") >= 7
    assert_harmless(shown)


def test_a_wait_shows_a_sign_of_life_that_leaves_no_trace(ai, server):
    gate = threading.Event()
    server.script(Say([gate, "done"]))
    terminal = ai.terminal("ai-send hi")
    terminal.expect("\b")
    gate.set()
    assert re.fullmatch(f"(?:{SPINNER})+ \bdone\r\n", terminal.finish())


@pytest.mark.parametrize("command", ["ai-send -q hi", "ai-send hi | cat", "set -m; ai-send hi & wait"])
def test_no_sign_of_life_when_quiet_piped_or_in_the_background(ai, server, command):
    server.script(Say([0.8, "done"]))
    shown = ai.terminal(command).finish()
    assert "done" in shown and "\b" not in shown


def test_the_sign_of_life_stays_away_from_a_tools_question(ai, server):
    ai("tool", "add", "--global", "echo")
    server.script(Say([0.7], calls=[("echo", {"args": ["x"]})]), "done")
    terminal = ai.terminal("ai-send hi")
    terminal.expect("[a]lways: ")
    threading.Event().wait(0.8)
    terminal.type("y\n")
    assert "[a]lways: y\r\n" in terminal.finish()


def test_a_long_transcript_goes_through_the_pager_and_a_short_one_does_not(ai, server):
    server.script("short **bold**", "line\n" * 50)
    pager = {"PAGER": "sed s/^/paged:/"}
    ai("send", "-c", "work", "one")
    short = ai.terminal("ai-chat show work", env=pager).finish()
    assert "\x1b[1mbold" in short
    assert "paged:" not in short
    ai("send", "-c", "work", "two")
    assert ai.terminal("ai-chat show work", env=pager).finish().count("paged:line") == 50
    assert ai.terminal("ai-chat show work", env={"PAGER": "no-such-pager"}).finish().count("line") == 50
    assert "**Model:** short **bold**" in ai("chat", "show", "work", env=pager).out


def test_listings_fit_the_terminal_whole_without_rich(ai):
    shown = text_of(ai.terminal("PYTHONPROFILEIMPORTTIME=1 ai-param 2> log; ai-provider").finish())
    assert max(map(cells, shown.splitlines())) <= 80
    for row in json.loads(ai("param", "--json").out):
        assert row["description"] in " ".join(shown.split())
    assert "rich" not in imported((ai.folder / "log").read_text())


def test_wide_names_keep_a_listing_aligned(ai):
    ai("chat", "new", "日本語のチャット")
    header, *rows = text_of(ai.terminal("ai-chat").finish()).splitlines()
    assert {cells(row.partition(" 0")[0]) + 1 for row in rows} == {header.index("THREADS")}


def test_the_sign_of_life_stays_away_from_a_retried_calls_question(ai, server):
    ai("tool", "add", "--global", "echo")
    server.script(Say(calls=[("echo", {"args": ["x"]})]), "done")
    ai("send", "-c", "work", "hi", status=5)
    terminal = ai.terminal("ai-send -c work --retry")
    terminal.expect("[a]lways: ")
    threading.Event().wait(0.8)
    terminal.type("y\n")
    assert "[a]lways: y\r\n" in terminal.finish()
