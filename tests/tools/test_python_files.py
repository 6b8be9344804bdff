import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.shell import BIN
from tests.tools.helpers import add_python, call, offered

EXAMPLE = Path(__file__).parents[2] / "examples" / "myfuncs.py"
COUNTS_IMPORTS = """
    with open(__file__ + ".imports", "a") as log:
        log.write("x")
    def hello(): return "hi"
"""


def test_the_example_is_offered_called_and_shown(ai, server):
    assert ai("tool", "add", EXAMPLE).err == ""
    time, number = call(ai, server, ("get_current_time", ""), ("get_random_number", {"low": 7, "high": 7}))
    assert ":" in time
    assert number == "7"
    assert offered(server)["get_random_number"] == {
        "name": "get_random_number",
        "description": "Get a random whole number between low and high.",
        "parameters": {
            "type": "object",
            "properties": {
                "low": {"type": "integer", "description": "The smallest number allowed."},
                "high": {"type": "integer", "description": "The largest number allowed."},
            },
            "required": ["low", "high"],
            "additionalProperties": False,
        },
    }


def test_only_the_files_own_public_functions_become_tools(ai):
    source = """
        import functools, socket
        from os.path import join
        from textwrap import dedent
        class Thing: pass
        def _hidden(): pass
        def plain(): pass
        async def waits(): pass
        @functools.cache
        def cached(x: int): pass
        def impossible(connection: socket.socket): pass
        if __name__ == "__main__":
            raise SystemExit("ran as a script")
    """
    add_python(ai, source)
    assert "impossible was left out" in ai("tool", "add", "funcs.py").err
    assert [row["name"] for row in ai("tool", "--json").json] == ["cached", "plain", "waits"]


def test_only_picks_functions_and_suggests_for_a_typo(ai):
    add_python(ai, "def first(): pass\ndef second(): pass\ndef third(): pass", "--only", "first,third")
    assert "did you mean 'second'" in ai("tool", "add", "funcs.py", "--only", "secnd", status=2).err
    assert [row["name"] for row in ai("tool", "--json").json] == ["first", "third"]


def test_a_file_is_found_from_any_folder_and_imports_its_neighbours_only(ai, server):
    ai.write("lib/helper.py", "WORD = 'neighbour'")
    add_python(ai, "import helper, random\ndef word(): return helper.WORD, random.randint(1, 1)", name="lib/random.py")
    ai.write("elsewhere/json.py", "raise SystemExit('the working folder was on the path')")
    assert ai.sh("cd elsewhere && ai-tool run word").json == ["neighbour", 1]


def test_commands_that_call_no_tool_do_not_import_the_file(ai, server):
    path = add_python(ai, COUNTS_IMPORTS)
    ai.sh("ai-send hi && ai-tool && ai-tool show hello && ai-tool disable hello && ai-tool enable hello")
    assert list(offered(server)) == ["hello"]
    assert Path(f"{path}.imports").read_text() == "x"


def test_a_changed_file_is_described_again_but_a_new_function_needs_add(ai, server):
    path = add_python(ai, "def greet():\n    'Old.'\n    return 1")
    path.write_text("def greet(name: str):\n    'New.'\n    return name\ndef extra(): pass")
    assert call(ai, server, ("greet", {"name": "Ann"})) == ["Ann"]
    assert {name: tool["description"] for name, tool in offered(server).items()} == {"greet": "New."}
    path.write_text("def extra(): pass")
    assert "ai-tool rm -c default greet" in ai("send", "hi", status=2).err
    ai("tool", "add", path)
    assert [row["name"] for row in ai("tool", "--json").json] == ["extra"]


def test_a_changed_neighbour_changes_the_schema(ai, server):
    ai.write("kinds.py", "from typing import Literal\nSize = Literal['s']")
    add_python(ai, "from kinds import Size\ndef order(size: Size): return size")
    ai.write("kinds.py", "from typing import Literal\nSize = Literal['s', 'xl']")
    assert call(ai, server, ("order", {"size": "xl"})) == ["xl"]


@pytest.mark.parametrize("content", [None, "def hello(:", "import no_such_package"])
def test_a_deleted_or_broken_file_is_named_with_a_command_that_removes_it(ai, server, content):
    path = add_python(ai, "def hello(): pass\ndef other(): pass", name="my funcs.py")
    path.unlink() if content is None else path.write_text(content)
    error = ai("send", "hi", status=2).err
    assert str(path) in error
    assert len(error.splitlines()) == 2
    assert not server.requests
    assert len(ai("tool", "--json").json) == 2
    ai("send", "--no-tools", "hi")
    ai.sh(error.partition("remove it with: ")[2] + "ai-send hi")
    assert not offered(server)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = 1\n1 / 0", "ZeroDivisionError: division by zero (bad.py, line 2)"),
        ("def f(:", "SyntaxError"),
        ("import no_such_package", "--python"),
        ("import sys; sys.exit(3)", "sys.exit(3)"),
        ("import os; os._exit(9)", "status 9"),
        ("input()", "EOFError"),
        ("x = 1", "no public function"),
        ("# /// script\n# dependencies = [\n# ///\n", "PEP 723"),
    ],
)
def test_a_file_that_does_not_import_is_refused_in_one_line(ai, source, cause):
    ai.write("bad.py", source)
    error = ai("tool", "add", "bad.py", status=2).err
    assert cause in error
    assert len(error.splitlines()) == 1
    assert ai("tool", "--json").json == []


def test_a_file_saved_on_windows_works(ai):
    ai.write("win.py", '\ufeffdef café():\r\n    """Crème."""\r\n    return "brûlée"\r\n')
    ai("tool", "add", "win.py")
    (row,) = ai("tool", "--json").json
    assert (row["name"].isascii(), row["description"]) == (True, "Crème.")
    assert ai("tool", "run", row["name"], env={"LANG": "C"}).out == "brûlée\n"


def test_a_tool_for_one_send_is_not_stored_and_wins(ai, server):
    add_python(ai, "def who(): return 'stored'\ndef other(): pass")
    ai.write("once.py", "def who(): return 'once'")
    assert call(ai, server, ("who", {}), options=["--tool", "once.py"]) == ["once"]
    assert call(ai, server, ("who", {})) == ["stored"]
    ai("send", "--no-tools", "--tool", "once.py", "hi")
    assert list(offered(server)) == ["who"]


def test_the_users_own_interpreter_needs_none_of_our_packages(ai, server):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ai.folder / "env"], check=True)
    (next(ai.folder.glob("env/lib/*/site-packages")) / "mine.py").write_text("WORD = 'mine'")
    source = """
        import importlib.util, mine
        def look(): return [mine.WORD, importlib.util.find_spec("orjson")]
    """
    add_python(ai, source, "--python", "env")
    ai("tool", "add", "funcs.py")
    assert call(ai, server, ("look", {})) == ['["mine",null]']


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_pep_723_header_gets_its_packages(ai, server, installer):
    if installer == "uv" and not (BIN / "uv").exists():
        pytest.skip("uv is not installed")
    folder = ai.folder / "bin"
    folder.mkdir()
    for name in ("ai-tool", "ai-send", *(["uv"] if installer == "uv" else [])):
        os.symlink(BIN / name, folder / name)
    ai.env |= {"PATH": f"{folder}:/usr/bin:/bin", "PIP_NO_INDEX": "1", "UV_OFFLINE": "1", "UV_PYTHON": sys.executable}
    wheel = ai.folder / "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "WORD = 'installed'")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    source = f"""\
        # /// script
        # requires-python = ">=3.9"
        # dependencies = ["tiny @ {wheel.as_uri()}"]
        # ///
        import tiny
        def word(): return tiny.WORD
    """
    add_python(ai, source)
    assert call(ai, server, ("word", {})) == ["installed"]
