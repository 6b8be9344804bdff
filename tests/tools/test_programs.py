import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests.shell import BIN
from tests.tools.helpers import add_python, add_script, call, eventually, offered

WEATHER = {
    "name": "weather.now",
    "description": "The weather.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string", "minLength": 2}}, "required": ["city"]},
}
HANDLER = '#!/bin/sh\necho "$1 $(cat) $AITOOLS_TOOL_SPEC"\n'


def test_shell_syntax_reaches_the_program_as_text(ai, server):
    add_script(ai, 'printf "<%s>" "$@"', "--trust")
    words = ["a; touch made", "$(touch made)", "`touch made`", "*", "", "two\nlines"]
    assert call(ai, server, ("job", {"args": words})) == ["".join(f"<{word}>" for word in words)]
    assert not (ai.folder / "made").exists()


def test_a_failure_gives_the_status_and_both_streams(ai, server):
    add_script(ai, "echo partial; echo why >&2; exit 4", "--trust")
    ai("tool", "add", "--trust", "yes")
    failed, nul, flood = call(ai, server, ("job", {}), ("job", {"args": ["a\0b"]}), ("yes", {}))
    assert "the tool exited with status 4\nstderr: why\nstdout: partial" in failed
    assert "null byte" in nul
    assert "stopped after more than" in flood
    assert len(flood) < 34000


def test_a_program_is_described_by_option_comment_or_manual(ai, server):
    add_script(
        ai, "# shellcheck disable=all\n# Rotates the logs.\n# Takes a count.\n\n# Not this.\n:", name="rotate.sh"
    )
    add_script(ai, "# Ignored.\n:", "--description", "Given.", "--name", "my job")
    ai.write("report.py", '"""Makes a report."""\nprint(1)')
    ai("tool", "add", sys.executable, "report.py")
    ai.write("bin/whatis", '#!/bin/sh\necho "$1 (3) - a function"; echo "$1 (1)   - from the manual"', 0o755)
    ai("tool", "add", "cat", env={"PATH": f"{ai.folder}/bin:{ai.env['PATH']}"})
    ai("send", "hi")
    assert {name: tool["description"] for name, tool in offered(server).items()} == {
        "cat": "from the manual",
        "my_job": "Given.",
        "report": "Makes a report.",
        "rotate": "Rotates the logs.\nTakes a count.",
    }


def test_fixed_arguments_come_first_and_work_from_any_folder(ai):
    ai.write("notes.txt", "one\ntwo\n")
    ai("tool", "add", "--name", "notes", "--", "cat", "-n", "notes.txt")
    assert ai.sh(f"cd / && PATH={BIN} ai-tool run notes args=/dev/null").out.split() == ["1", "one", "2", "two"]


@pytest.mark.parametrize(
    ("document", "encoding"),
    [([{"type": "function", "function": WEATHER}], "utf-8"), ({"tools": [WEATHER]}, "utf-8-sig"), (WEATHER, "utf-16")],
)
def test_a_handler_gets_the_name_the_arguments_and_the_spec(ai, server, document, encoding):
    spec = ai.write("tools.json", json.dumps(document).encode(encoding))
    ai.write("handle", HANDLER, 0o755)
    ai("tool", "add", "--spec", "tools.json", "--handler", "./handle", "--trust")
    good, bad = call(ai, server, ("weather_now", {"city": "Oslo"}), ("weather_now", {"city": "x"}))
    assert good == f'weather.now {{"city":"Oslo"}} {spec}\n'
    assert "too short" in bad
    assert offered(server)["weather_now"]["parameters"] == WEATHER["parameters"]


def test_a_handler_that_ignores_large_arguments_still_answers(ai, server):
    ai.write("tools.json", json.dumps(WEATHER))
    ai("tool", "add", "--spec", "tools.json", "--handler", "echo handled", "--trust")
    assert call(ai, server, ("weather_now", {"city": "x " * 40_000})) == ["handled weather.now\n"]


def test_a_schemas_reference_is_never_fetched(ai, server):
    schema = {"type": "object", "properties": {"a": {"$ref": f"{server.root}/schema.json"}}}
    ai.write("tools.json", json.dumps({"name": "t", "parameters": schema}))
    ai("tool", "add", "--spec", "tools.json", "--handler", "echo", "--trust")
    assert "Unresolvable" in call(ai, server, ("t", {"a": 1}))[0]
    assert not [seen for seen in server.gets if "schema" in seen.path]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "is not JSON"),
        ("[]", "defines no tool"),
        ('[{"description": "x"}]', "has no name"),
        ('[{"name": "a"}, {"name": "a"}]', "twice"),
        ('{"name": "a", "parameters": {"properties": {"x": {"type": "str"}}}}', "not valid"),
    ],
)
def test_a_bad_spec_is_refused(ai, text, cause):
    ai.write("tools.json", text)
    assert cause in ai("tool", "add", "--spec", "tools.json", "--handler", "echo", status=2).err


def test_the_sandbox_refuses_to_run_without_bubblewrap(ai, server, sandbox):
    add_script(ai, "echo ran > made", "--trust", "--sandbox")
    assert "bubblewrap" in call(ai, server, ("job", {}), env={"PATH": str(BIN)})[0]
    assert not (ai.folder / "made").exists()
    assert "bubblewrap" in ai("tool", "add", "--sandbox", "./job", env={"PATH": str(BIN)}, status=2).err


def test_the_sandbox_takes_away_writing_sockets_and_our_settings(ai, server, sandbox, monkeypatch):
    source = f"""
        import os, socket, tempfile
        def reads(): return open("notes.txt").read()
        async def scratch():
            with tempfile.TemporaryFile() as file: return file.write(b"abc")
        def writes(): open("made", "w").close()
        def network(): socket.create_connection(("127.0.0.1", {server.server_port}), 5)
        def local(): socket.socket(socket.AF_UNIX).connect("listening")
        def settings(): return open({str(ai.home / "settings.json")!r}).read()
        def counts(state): state["n"] = 1
    """
    ai.write("notes.txt", "readable")
    add_python(ai, source, "--sandbox")
    monkeypatch.chdir(ai.folder)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("listening")
        listener.listen()
        names = ["reads", "scratch", "writes", "network", "local", "settings", "counts"]
        reads, scratch, writes, network, local, settings, _ = call(ai, server, *[(name, {}) for name in names])
    assert (reads, scratch) == ("readable", "3")
    assert "Read-only file system" in writes
    assert "ConnectionRefusedError" in network
    assert "PermissionError" in local
    assert "fake" not in settings
    assert ai("state").json == {"n": 1}


def test_a_sandboxed_file_is_confined_while_it_is_described(ai, sandbox):
    ai.write("eager.py", "open('made', 'w')\ndef f(): pass")
    assert "Read-only" in ai("tool", "add", "--sandbox", "eager.py", status=2).err


def test_adding_again_loosens_nothing_unless_told_to(ai, sandbox):
    def settings():
        return [(row["sandbox"], row["approval"], row["status"]) for row in ai("tool", "--json").json]

    add_python(ai, "def a(): pass", "--sandbox", "--ask")
    ai("tool", "disable", "a")
    add_python(ai, "def a(): pass\ndef b(): pass")
    assert settings() == [(True, "ask", "disabled"), (True, "ask", "enabled")]
    ai("tool", "add", "funcs.py", "--no-sandbox", "--trust")
    assert settings() == [(False, "trusted", "disabled"), (False, "trusted", "enabled")]


def test_a_time_out_ends_what_runs_in_the_sandbox(ai, server, sandbox):
    mark = f"1000.{os.getpid()}"
    add_script(ai, f"(setsid sleep {mark} &); echo started; sleep {mark}", "--trust", "--sandbox")
    assert "started" in call(ai, server, ("job", {}), options=["-p", "tool_timeout=2"])[0]
    eventually(lambda: f"sleep {mark}" not in subprocess.check_output(["ps", "-Ao", "args="], text=True))


@pytest.fixture
def sandbox():
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "true"]
    if not shutil.which("bwrap") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("bubblewrap is not usable here")
