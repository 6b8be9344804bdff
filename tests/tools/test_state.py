from tests.server import Say
from tests.shell import finish
from tests.tools.helpers import add_python, call, offered

SOURCE = """
    import subprocess, time
    def bump(state):
        n = state.get("n", 0)
        time.sleep(0.02)
        state["n"] = n + 1
        return state["n"]
    def forget(key: str, state): del state[key]
    def fails(state):
        state["n"] = 99
        raise ValueError("no")
    def spoils(state): state["n"] = {1}
    def loose(state, **others): return sorted(state)
    def nested(state):
        ran = subprocess.run(["ai-state", "set", "n", "5"], capture_output=True, text=True)
        return f"{ran.returncode} {ran.stderr}"
"""


def test_sixteen_sends_at_once_lose_no_update(ai, server):
    ai("chat", "new", "work", "--state", '{"other": [123456789012345678901234567890, true]}')
    add_python(ai, SOURCE, "--only", "bump")
    server.default = lambda seen: "done" if seen.body["messages"][-1]["role"] == "tool" else Say(calls=[("bump", {})])
    for process in [ai.start("send", "-c", "work", "-t", f"t{number}", "go") for number in range(16)]:
        finish(process)
    assert ai("state").json == {"other": [123456789012345678901234567890, True], "n": 16}
    assert offered(server)["bump"]["parameters"]["properties"] == {}
    assert call(ai, server, ("bump", {}), options=["-t", "another"]) == ["17"]


def test_changes_are_made_in_order_and_saved_only_on_success(ai, server):
    ai("chat", "new", "work", "--state", '{"old": 1}')
    add_python(ai, SOURCE)
    names = ["bump", "fails", "bump", "spoils", "bump"]
    results = call(ai, server, *[(name, {}) for name in names], ("forget", {"key": "old"}))
    assert results[0:5:2] == ["1", "2", "3"]
    assert "must stay JSON" in results[3]
    assert ai("state").json == {"n": 3}


def test_the_model_cannot_supply_the_state(ai, server):
    add_python(ai, SOURCE)
    refused, ignored = call(ai, server, ("bump", {"state": {"n": 5}}), ("loose", {"state": {"forged": 1}}))
    assert "'state' was unexpected" in refused
    assert "forged" not in ignored


def test_no_save_leaves_the_state(ai, server):
    add_python(ai, SOURCE)
    assert call(ai, server, ("bump", {}), ("bump", {}), options=["--no-save"]) == ["1", "2"]
    assert ai("state").json == {}


def test_nested_use_fails_at_once(ai, server):
    ai("chat", "new", "work", "--no-use")
    add_python(ai, SOURCE, "-c", "work")
    (result,) = call(ai, server, ("nested", {}), options=["-c", "work"])
    assert result.startswith("2 ")
    assert "held" in result
