import pytest

from tests.tools.helpers import add_python, add_script, call, offered


def listed(ai, *options):
    return {row["name"]: (row["scope"], row["status"]) for row in ai("tool", "list", "--json", *options).json}


def test_the_chats_tool_wins_over_a_global_one(ai, server):
    add_python(ai, "def who(): return 'global'\ndef everywhere(): pass", "--global", name="all.py")
    ai("chat", "new", "work")
    add_python(ai, "def who(): return 'chat'")
    assert listed(ai) == {"everywhere": ("global", "enabled"), "who": ("chat", "enabled")}
    assert call(ai, server, ("who", {})) == ["chat"]
    assert call(ai, server, ("who", {}), options=["-c", "default"]) == ["global"]
    assert "--global" in ai("tool", "rm", "everywhere", status=2).err
    ai("tool", "rm", "--global", "all.py")
    assert listed(ai) == {"who": ("chat", "enabled")}


def test_a_global_tool_is_disabled_for_one_chat(ai, server):
    add_python(ai, "def who(): pass", "--global")
    ai.sh("ai-chat new work && ai-tool disable who && ai-send hi")
    assert "tools" not in server.last.body
    assert listed(ai, "-c", "default") == {"who": ("global", "enabled")}
    ai.sh("ai-tool enable who && ai-send hi")
    assert list(offered(server)) == ["who"]
    assert listed(ai) == {"who": ("global", "enabled")}


def test_a_disabled_tool_is_not_called_and_may_be_broken(ai, server):
    add_python(ai, "def kept(): pass", name="kept.py")
    path = add_python(ai, "def who(): pass")
    path.unlink()
    assert listed(ai)["who"] == ("chat", "missing")
    ai("tool", "disable", "who")
    assert "no tool named" in call(ai, server, ("who", {}))[0]


def test_replacing_a_tool_from_another_source_warns(ai):
    add_python(ai, "def who(): pass")
    assert ai("tool", "add", "funcs.py").err == ""
    ai.write("other.py", "def who(): pass")
    assert "funcs.py" in ai("tool", "add", "other.py").err


def test_a_mistyped_name_removes_nothing(ai):
    add_python(ai, "def first(): pass\ndef second(): pass")
    assert "did you mean 'second'" in ai("tool", "rm", "first", "secnd", status=2).err
    assert len(listed(ai)) == 2
    assert "removed first from chat 'default'" in ai("tool", "rm", "-v", "first").err


def test_list_and_show_say_what_runs(ai):
    path = add_python(ai, 'def roll(sides: int = 6):\n    "Roll a die."')
    assert ai("tool").out.splitlines()[1].split() == ["roll", "python", "chat", "enabled", "trusted", str(path)]
    shown = ai("tool", "show", "roll").out
    assert all(part in shown for part in ("Roll a die.", str(path), '"default": 6'))
    assert ai("tool", "show", "roll", "--json").json["parameters"]["properties"]["sides"]["type"] == "integer"


def test_run_types_values_by_the_schema(ai):
    add_python(ai, "def echo(code: str, count: int, tags: list[str], on: bool = False): return [code, count, tags, on]")
    assert ai("tool", "run", "echo", "code=007", "count=7", "tags=1", "tags=a=b", "on=true").json == [
        "007",
        7,
        ["1", "a=b"],
        True,
    ]
    assert ai("tool", "run", "echo", "code=", "count=1", 'tags=["x"]').json == ["", 1, ["x"], False]
    assert "not of type 'integer'" in ai("tool", "run", "echo", "code=", "count=x", "tags=", status=2).err
    assert "ARG=VALUE" in ai("tool", "run", "echo", "x", status=2).err


def test_run_needs_no_second_yes_prints_all_and_reports_failure(ai):
    add_script(ai, 'seq 100000; exit "$1"')
    assert len(ai("tool", "run", "job", "args=0").out.split()) == 100000
    failed = ai("tool", "run", "job", "args=3", status=5)
    assert (failed.out, "exited with status 3" in failed.err) == ("", True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a Python file"),
        (["missing.py"], "No such file"),
        (["no-such-program"], "no program named"),
        (["plain.sh"], "chmod +x"),
        (["funcs.py", "--python", "nowhere"], "no Python at"),
        (["funcs.py", "--name", "x"], "--name goes only with a program"),
        (["--spec", "x.json"], "--handler"),
        (["--global", "-c", "default", "cat"], "--global"),
        (["--mcp", "x", "http://user:hunter2@127.0.0.1:1/"], "--token-env"),
        (["--mcp", "x", "--token-env", "sk-hunter2", "http://127.0.0.1:1/"], "name of an environment variable"),
    ],
)
def test_wrong_usage_is_explained_and_stores_nothing(ai, arguments, cause):
    ai.write("funcs.py", "def f(): pass")
    ai.write("plain.sh", "echo")
    error = ai("tool", "add", *arguments, status=2).err
    assert cause in error
    assert "hunter2" not in error
    assert not ai.files_holding('"function"')


def test_listing_and_a_simple_call_load_no_heavy_library(ai, server):
    add_python(ai, "def add(a: int, b: list[str] | None = None): return a")
    profiled = {"PYTHONPROFILEIMPORTTIME": "1"}
    loaded = ai.sh("ai-tool --help; ai-tool list; ai-tool run add a=1 b=x", env=profiled).err
    assert "click" in loaded
    assert not [name for name in ("httpx", "pydantic", "jsonschema", "docstring_parser") if name in loaded]
