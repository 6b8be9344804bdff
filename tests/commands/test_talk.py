import threading

import pytest

from tests.server import Say, error

UP, READY = "\x1b[A", "\x1b[?2004h"  # bracketed paste is turned on for each prompt
TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


class Talk:
    def __init__(self, ai, command):
        self.terminal = ai.terminal(command, env={"PROMPT_TOOLKIT_NO_CPR": "1"})
        self.terminal.expect(READY)

    def say(self, *lines):
        """Enter each line, and wait for the next prompt."""
        for line in lines:
            self.terminal.type(line + "\r")
            self.terminal.expect(READY)

    def leave(self):
        self.terminal.type("\x04")
        return self.terminal.finish()


@pytest.fixture
def talk(ai):
    started = []

    def start(command="ai-chat talk"):
        started.append(Talk(ai, command))
        return started[-1]

    yield start
    for each in started:
        each.terminal.process.kill()


def test_questions_follow_up_and_are_saved(ai, talk, server):
    server.script("**first**")
    chat = talk("ai-chat talk -c work -s Brief. -p temperature=0.5 -p api.tag='\"7\"'")
    chat.say("one", "", "--two", "/etc/hosts is what?")
    assert "\x1b[1mfirst" in chat.leave()
    assert server.last.texts == ["Brief.", "one", "**first**", "--two", "ok", "/etc/hosts is what?"]
    assert (server.last.body["temperature"], server.last.body["tag"]) == (0.5, "7")
    assert "--two" in ai("chat", "show", "work").out
    assert ai.terminal("ai-chat current").finish().strip() == "default"


def test_a_paste_or_alt_enter_makes_one_message(talk, server):
    chat = talk()
    chat.say("\x1b[200~a\r\nb\n\x1b[201~c\x1b\rd")
    chat.leave()
    assert [request.texts for request in server.requests] == [["a\nb\nc\nd"]]


def test_piped_data_goes_with_the_first_question_alone(talk, server):
    chat = talk("""echo '[{"a": 1, "b": 2}]' | ai-chat talk --fields b""")
    chat.say("what?", "why?")
    chat.leave()
    first, _, second = server.last.texts
    assert "b\n2" in first
    assert first.endswith("what?")
    assert second == "why?"


def test_piped_data_outlasts_a_first_question_that_fails(talk, server):
    server.script(error(401, "bad key"))
    chat = talk("seq 3 | ai-chat talk first")
    chat.say("again")
    assert "bad key" in chat.leave()
    [message] = server.last.texts
    assert "1\n2\n3" in message


def test_ctrl_c_stops_an_answer_and_retry_asks_again(talk, server):
    gate = threading.Event()
    server.script(Say(["half ", gate]))
    chat = talk()
    chat.terminal.type("question\r")
    chat.terminal.expect("half")
    chat.terminal.type("\x03")
    chat.terminal.expect(READY)
    gate.set()
    chat.terminal.type("dropped\x03")
    chat.terminal.expect(READY)
    chat.say("/retry", "next")
    chat.leave()
    assert server.last.texts == ["question", "ok", "next"]


def test_slash_commands_change_what_the_shell_commands_do(ai, talk, server):
    chat = talk("ai-chat talk -c work -m fake:flag")
    chat.say("/system It's - {state.env}", "/state set env 'a b'", "/model fake:other", "one", "/undo", "two")
    assert (server.last.body["model"], server.last.texts) == ("other", ["It's - a b", "two"])
    chat.say("/fork copy", "three", "/use nowhere", "/thread side", "four")
    assert server.last.texts == ["It's - a b", "four"]
    chat.say("/use work", "/reset", "five")
    assert "no chat named 'nowhere'" in chat.leave()
    assert server.last.texts == ["It's - a b", "five"]
    assert [(row["name"], row["turns"]) for row in ai("chat", "threads", "-c", "copy", "--json").json] == [
        ("main", 2),
        ("side", 1),
    ]


def test_a_mistake_is_reported_and_nothing_is_sent(talk, server):
    chat = talk()
    chat.say("/hlep", "/param set 'open", "/param set temperature 9", "/attach nothing", "/help")
    chat.terminal.type("/quit\r")
    shown = chat.terminal.finish()
    for text in ("did you mean '/help'?", "no closing quotation", "temperature must be", "no readable file", "/retry"):
        assert text in shown
    assert not server.requests


def test_tab_completes_and_attach_sends_a_file_once(ai, talk, server):
    ai.write("my notes.txt", "the content")
    chat = talk()
    chat.say("/att\t my\t", "one", "two")
    chat.leave()
    assert server.last.raw.count(b"the content") == 1


def test_recall_holds_neither_secrets_nor_erased_text(ai, talk, server):
    chat = talk("ai-chat talk -c work")
    chat.say(f"use {TOKEN}", "regretted", "/undo", f"/search {TOKEN}")
    chat.terminal.raw, chat.terminal.matched = b"", 0
    chat.say(UP * 5)
    shown = chat.leave()
    assert server.last.texts[-1].startswith("use MASKED_")
    assert TOKEN not in shown
    assert "regretted" not in shown
    assert not ai.files_holding(TOKEN)
    assert not ai.files_holding("regretted")


def test_recall_reaches_back_to_earlier_commands(ai, talk, server):
    ai("send", "-c", "work", "from the shell")
    chat = talk("ai-chat talk -c work")
    chat.say(UP + "!")
    chat.leave()
    assert server.last.texts[-1] == "from the shell!"


def test_the_prompt_names_the_chat_and_the_model_and_exit_leaves(talk, server):
    chat = talk("ai-chat talk -c work")
    chat.terminal.type("exit\r")
    assert "work (fake:m)>" in chat.terminal.finish()
    assert not server.requests


def test_without_a_terminal_it_points_to_ai_send(ai):
    assert "use ai-send" in ai("chat", "talk", status=2).err
