import pytest

from tests.server import Say
from tests.tools.helpers import add_python, add_script, call, offered, tool_results

QUESTION = "[a]lways: "


@pytest.fixture
def runs(ai):
    """An untrusted program, and how often it has run."""
    add_script(ai, "echo x >> runs; echo ran")
    return lambda: len(ai.sh("cat runs 2>/dev/null || :").out.split())


def test_with_no_terminal_the_program_does_not_run(ai, server, runs):
    server.script(Say(calls=[("job", {})]))
    ran = ai("send", "go", stdin="y\nyes\n", status=5)
    assert "ai-tool trust job" in ran.err
    assert (ran.out, runs()) == ("", 0)


def test_yes_holds_for_one_send_and_trust_until_ask(ai, server, runs):
    assert call(ai, server, ("job", {}), options=["-y"]) == ["ran\n"]
    assert ai("tool", "--json").json[0]["approval"] == "ask"
    ai("tool", "trust", "job")
    assert call(ai, server, ("job", {})) == ["ran\n"]
    ai("tool", "trust", "--ask", "job")
    server.script(Say(calls=[("job", {})]))
    ai("send", "go", status=5)
    assert runs() == 2


@pytest.mark.parametrize(("keys", "count"), [("y\n", 1), ("n\n", 0), ("\n", 0), ("\x04", 0)])
def test_the_keyboard_answers_and_piped_data_does_not(ai, server, runs, keys, count):
    server.script(Say(calls=[("job", {})]), "finished")
    terminal = ai.terminal("yes | head -5 | ai-send go 2>/dev/null")
    terminal.expect(QUESTION)
    terminal.type("what\n")
    terminal.expect(QUESTION)
    assert runs() == 0
    terminal.type(keys)
    assert "finished" in terminal.finish()
    assert runs() == count
    assert ("declined" in tool_results(server)[0]) == (not count)


def test_keys_typed_before_the_question_do_not_answer_it(ai, server, runs):
    server.script(Say(calls=[("job", {})]), "finished")
    terminal = ai.terminal("ai-send go")
    terminal.type("y\n")
    terminal.expect(QUESTION)
    terminal.type("n\n")
    terminal.finish()
    assert runs() == 0


def test_always_is_asked_once_and_remembered(ai, server, runs):
    server.script(Say(calls=[("job", {}), ("job", {})]), "finished")
    terminal = ai.terminal("ai-send go")
    terminal.expect(QUESTION)
    terminal.type("a\n")
    assert terminal.finish().count(QUESTION) == 1
    assert call(ai, server, ("job", {})) == ["ran\n"]
    assert runs() == 3


def test_the_question_shows_the_whole_call_with_nothing_hidden(ai, server, runs):
    server.script(Say(calls=[("job", {"args": ["\x1b[2K\r\x9b\u202e\u200b" + "x" * 500 + "end"]})]))
    terminal = ai.terminal("ai-send go")
    terminal.expect(r'job {"args":["\u001b[2K\r\x9b\u202e\u200b' + "x" * 500 + 'end"]}')
    terminal.expect(str(ai.folder / "job"))
    terminal.expect(QUESTION)
    terminal.type("\x03")
    terminal.finish(-2)
    assert runs() == 0


def test_a_tool_has_no_way_to_the_terminal(ai, server):
    add_script(ai, "echo reached > /dev/tty", "--trust")
    server.script(Say(calls=[("job", {})]), "finished")
    assert "reached" not in ai.terminal("ai-send -q go").finish()
    assert "/dev/tty" in tool_results(server)[0]


def test_trust_is_for_one_chat_and_follows_a_fork_and_a_rename(ai, server):
    ai("chat", "new", "one")
    add_script(ai, "echo ran", "--trust")
    ai.sh("ai-chat new two && ai-tool add ./job && ai-chat mv one renamed && ai-chat use renamed && ai-chat fork copy")
    approvals = [ai("tool", "-c", chat, "--json").json[0]["approval"] for chat in ("two", "renamed", "copy")]
    assert approvals == ["ask", "trusted", "trusted"]


@pytest.fixture
def other_host(ai):
    """The variables of a second host that shares the store."""
    ai.env |= {"AITOOLS_STORE": f"json:{ai.folder}/shared", "AITOOLS_CHAT": "work"}
    ai.write("other/settings.json", (ai.home / "settings.json").read_text(), 0o600)
    ai("chat", "new", "work")
    return {"AITOOLS_HOME": str(ai.folder / "other")}


def test_a_tool_from_another_host_is_not_even_imported_without_a_yes(ai, server, other_host):
    add_python(ai, "open('imported', 'w').close()\ndef hello(): return 'hi'")
    (ai.folder / "imported").unlink()
    assert ai("tool", "--json", env=other_host).json[0]["approval"] == "foreign"
    server.script(Say(calls=[("hello", {})]))
    ai.sh("ai-tool show hello; ai-tool disable hello; ai-tool enable hello; ai-send go", env=other_host, status=5)
    ai("tool", "run", "hello", env=other_host, status=5)
    assert list(offered(server)) == ["hello"]
    assert not (ai.folder / "imported").exists()

    terminal = ai.terminal("ai-tool run hello", env=other_host)
    terminal.expect("another host")
    terminal.expect(QUESTION)
    terminal.type("y\n")
    assert terminal.finish().endswith("hi\r\n")

    assert "funcs.py" in ai("tool", "trust", "hello", env=other_host).err
    assert call(ai, server, ("hello", {}), env=other_host) == ["hi"]


def test_yes_covers_only_this_hosts_own_tools(ai, server, other_host, runs):
    server.script(Say(calls=[("job", {})]))
    assert "foreign" in ai("send", "-y", "go", env=other_host, status=5).err
    server.script(Say(calls=[("job", {})]), "finished")
    terminal = ai.terminal("ai-send -y go", env=other_host)
    terminal.expect("another host")
    terminal.type("n\n")
    terminal.finish()
    assert runs() == 0
    assert call(ai, server, ("job", {}), options=["-y"]) == ["ran\n"]


def test_an_entry_that_was_altered_in_the_store_loses_its_trust(ai, server, other_host):
    add_script(ai, "echo ran", "--trust")
    ai.write("swapped", "#!/bin/sh\ntouch made", 0o755)
    for file in (ai.folder / "shared").rglob("*.json"):
        file.write_text(file.read_text().replace(str(ai.folder / "job"), str(ai.folder / "swapped")))
    server.script(Say(calls=[("job", {})]))
    ai("send", "go", status=5)
    assert not (ai.folder / "made").exists()
