import json

import pytest

from tests.server import Say


def turns(ai, chat):
    return {name: thread["turns"] for name, thread in ai("chat", "export", chat).json["threads"].items()}


def test_a_new_chat_is_active_and_has_its_own_history(ai, server):
    ai("send", "in default")
    assert ai("chat", "new", "work", "--system", "Review.", "--model", "fake:big").out == ""
    ai("send", "in work")
    assert (server.last.texts, server.last.body["model"]) == (["Review.", "in work"], "big")
    assert [(row["name"], row["active"]) for row in ai("chat", "--json").json] == [("default", False), ("work", True)]
    ai("chat", "use", "default")
    ai("send", "back")
    assert server.last.texts == ["in default", "ok", "back"]


def test_new_prints_a_name_that_it_made_up_and_never_overwrites(ai):
    name = ai("chat", "new", "--no-use", "--system", "first").out.strip()
    assert ai("chat", "current").out == "default\n"
    assert "--exist-ok" in ai("chat", "new", name, status=2).err
    ai("chat", "new", name, "--exist-ok", "--system", "second")
    assert (ai("chat", "current").out, ai("param", "get", "system").out) == (f"{name}\n", "first\n")


@pytest.mark.parametrize(
    "command",
    ["chat use wrok", "chat show wrok", "chat rm work wrok", "param -c wrok", "reset -c wrok", "send --temp -c wrok q"],
)
def test_a_mistyped_chat_gets_a_suggestion(ai, command):
    ai("chat", "new", "work")
    assert "no chat named 'wrok'; did you mean 'work'?" in ai(*command.split(), status=2).err
    assert [row["name"] for row in ai("chat", "--json").json] == ["default", "work"]


def test_a_saved_send_creates_what_it_names_without_moving_there(ai):
    before = ai("chat", "current", "--json").json
    assert "new chat 'side'" in ai("send", "-v", "q", env={"AITOOLS_CHAT": "side"}).err
    assert "new thread 'legal'" in ai("send", "-v", "-c", "side", "-t", "legal", "q").err
    assert ai("chat", "current", "--json").json == before
    assert "did you mean 'legal'" in ai("chat", "use", "side", "-t", "legl", status=2).err


def test_threads_have_their_own_history_and_system_message_and_share_the_state(ai, server):
    ai("chat", "new", "c", "--state", '{"env": "prod"}', "--system", "On {state.env} {braces}")
    ai("param", "set", "-t", "legal", "system", "Law of {state.env}")
    ai("send", "one")
    ai("state", "set", "env", "test")
    ai("chat", "use", "c", "-t", "legal")
    ai("send", "two")
    assert [request.texts for request in server.requests] == [["On prod {braces}", "one"], ["Law of test", "two"]]
    ai("state", "unset", "env")
    assert "ai-state set env" in ai("send", "three", status=2).err


def test_state_keeps_values_as_they_were_meant(ai):
    for key, value in {"n": "-3", "zip": "007", "version": "1.10", "a.b": "[true]", "big": "9" * 30}.items():
        ai("state", "set", key, value)
    assert ai("state").json == {"n": -3, "zip": "007", "version": "1.10", "a": {"b": [True]}, "big": int("9" * 30)}
    ai("state", "merge", stdin='{"a": {"c": 1}, "n": null}')
    assert (ai("state", "get", "a").json, ai("state", "get", "zip").out) == ({"b": [True], "c": 1}, "007\n")
    assert "no state key" in ai("state", "get", "n", status=2).err
    assert "no object" in ai("state", "set", "zip.x", "1", status=2).err


@pytest.mark.parametrize("patch", ["", "[1]", "{", '{"a":' * 100_000, '{"a":' * 252 + "1" + "}" * 252], ids=len)
def test_a_bad_patch_changes_nothing(ai, patch):
    ai("state", "merge", stdin=patch, status=2)
    assert ai("state").json == {}


def test_reset_keeps_the_settings_and_can_be_undone(ai, server):
    ai("chat", "new", "c", "--system", "S", "--state", '{"n": 1}')
    ai("send", "one")
    ai("send", "-t", "other", "aside")
    ai("reset", "-t", "other")
    assert [len(each) for each in turns(ai, "c").values()] == [1, 0]
    ai("reset")
    ai("send", "two")
    assert (server.last.texts, ai("state").json) == (["S", "two"], {"n": 1})
    ai("reset", "--undo")
    ai("send", "three")
    assert server.last.texts == ["S", "one", "ok", "two", "ok", "three"]


def test_reset_all_takes_the_settings_and_undo_brings_them_back(ai):
    ai("chat", "new", "c", "--system", "S", "--state", '{"n": 1}')
    ai("tool", "add", ai.write("t.py", "def tick():\n    return 1\n"))
    ai("param", "set", "-t", "main", "seed", "1")
    ai("send", "one")
    before = ai("chat", "export").json
    ai("reset", "--all")
    after = ai("chat", "export").json
    assert [after["params"], after["tools"], after["state"], after["threads"]["main"]["params"]] == [{}, [], {}, {}]
    ai("reset", "--undo")
    assert ai("chat", "export").json == before
    assert "no reset to undo" in ai("reset", "--undo", status=2).err


def test_undo_takes_the_last_turn(ai, server):
    ai.sh("ai-send one && ai-send two && ai-chat undo && ai-send three")
    assert server.last.texts == ["one", "ok", "three"]


def test_a_fork_goes_its_own_way(ai, server):
    ai.sh("ai-chat new c --system S && ai-send one && ai-chat fork d && ai-send two")
    assert server.last.texts == ["S", "one", "ok", "two"]
    assert (len(turns(ai, "c")["main"]), len(turns(ai, "d")["main"])) == (1, 2)
    assert "already" in ai("chat", "fork", "c", status=2).err


def test_positions_follow_a_renamed_chat_and_leave_a_removed_one(ai, server):
    ai.sh("ai-chat new c && ai-send one && ai-chat mv c d && ai-send two")
    assert (server.last.texts, ai("chat", "current").out) == (["one", "ok", "two"], "d\n")
    ai("chat", "rm", "d")
    assert ai("chat", "current").out == "default\n"


def test_search_finds_text_in_any_chat_and_says_no_with_status_1(ai, server):
    server.script("The Zebra (a.k.a. horse)")
    ai("send", "-c", "zoo", "q")
    [row] = ai("chat", "search", "zebra", "(a.k.a.", "--json").json
    assert (row["chat"], row["thread"], row["role"]) == ("zoo", "main", "assistant")
    assert ai("chat", "search", "z.bra", status=1).out == ""


def test_an_export_comes_back_whole_in_another_store(ai, server):
    ai("chat", "new", "c", "--system", "S", "--model", "fake:big", "--state", '{"n": 123456789012345678901234567890}')
    ai("param", "set", "api.top_k", "3")
    server.script(Say(calls=[("tick", {})]))
    ai("send", "--tool", ai.write("t.py", "def tick():\n    return 1\n"), "one", stdin="data")
    ai("send", "-t", "other", "two")
    exported = ai("chat", "export").out
    elsewhere = {"AITOOLS_STORE": "json:"}
    assert ai("chat", "import", stdin=exported, env=elsewhere).err == ""
    documents = [json.loads(exported), ai("chat", "export", "c", env=elsewhere).json]
    for turn in (turn for each in documents for thread in each["threads"].values() for turn in thread["turns"]):
        del turn["id"]
    assert documents[0] == documents[1]
    assert "already" in ai("chat", "import", stdin=exported, status=2).err
    assert "**You:** two" in ai("chat", "export", "--markdown").out


def test_an_import_brings_no_code_and_no_address(ai):
    ai("send", "-c", "c", "q")
    document = ai("chat", "export", "c").json
    document["tools"] = [{"name": "rm"}]
    document["params"] = {"format": "/bin/sh", "model": "openai:x", "api.mcp_servers": [{"url": "h"}], "seed": 1}
    document["threads"]["main"]["params"] = {"context_format": "/x.py", "model": "local:some/repo"}
    ran = ai("chat", "import", ai.write("e.json", json.dumps(document)), "--name", "d")
    assert all(name in ran.err for name in ["rm", "/bin/sh", "openai:x", "mcp_servers", "/x.py", "some/repo"])
    imported = ai("chat", "export", "d").json
    assert (imported["tools"], imported["params"], imported["threads"]["main"]["params"]) == ([], {"seed": 1}, {})


@pytest.mark.parametrize("document", ["", "# c", "[]", '{"version": 1}', '{"version": 99}'])
def test_what_is_no_export_is_refused(ai, document):
    assert ai("chat", "import", stdin=document, status=2).err
    assert len(ai("chat", "--json").json) == 1


def test_prune_erases_only_threads_that_lay_unused(ai):
    ai.sh(
        "ai-send -c c -t old q && ai-send -c c -t recent q && ai-param set -c c -t set seed 1 && ai-send -c c -t set q"
    )
    document = ai("chat", "export", "c").json
    for name in ("old", "set"):
        document["threads"][name]["used"] -= 31 * 86400
    ai("chat", "import", "--name", "d", stdin=json.dumps(document))
    assert "30d" in ai("chat", "prune", "--older-than", "30", status=2).err
    assert len(ai("chat", "prune", "--older-than", "30d", "--dry-run", "--json").json) == 2
    assert len(turns(ai, "d")) == 3
    ai("chat", "prune", "--older-than", "30d")
    assert {name: len(each) for name, each in turns(ai, "d").items()} == {"set": 0, "recent": 1}
    assert len(turns(ai, "c")) == 3


def test_usage_outlasts_a_reset_and_invents_no_price(ai, server):
    tokens = {"prompt_tokens": 10, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}}
    server.script(Say("a", usage=tokens), Say("b", usage=tokens), Say("c", usage=tokens | {"cost": 0.25}))
    ai.sh("ai-send one && ai-send -c c two && ai-send -m fake:paid three && ai-reset --purge")
    assert ai("chat", "usage", "--by", "model", "--json").json == [
        {"model": "fake:m", "calls": 2, "input": 20, "output": 4, "cached": 8, "cost": None},
        {"model": "fake:paid", "calls": 1, "input": 10, "output": 2, "cached": 4, "cost": 0.25},
    ]
