"""The limits under which all user code runs."""

import sys

import pytest

from aitools.process.child import Launch, Limits, run
from tests.tools.helpers import all_gone, pids_in

SCRIPTS = [("format", "f.sh"), ("format", "f.py"), ("context_format", "c.py")]


def script(ai, name, shell):
    python = f"import subprocess\ndef format(*_): return subprocess.getoutput({shell!r})\nbuild = format\n"
    return ai.write(name, python if name.endswith(".py") else f"#!/bin/sh\n{shell}\n", 0o755)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
@pytest.mark.parametrize(("size", "fits"), [(10, True), (200, False)])
def test_memory_is_capped_by_the_system(size, fits):
    ran = run(Launch([sys.executable, "-c", f"bytearray({size} << 20)"], memory=100 << 20), b"", Limits(60, 4096))
    assert (ran.failed, ran.last_words) == ((False, "") if fits else (True, "MemoryError"))


@pytest.mark.parametrize(("parameter", "name"), SCRIPTS)
def test_a_script_sees_no_keys(ai, server, parameter, name):
    ai.env |= {"OPENAI_API_KEY": "key", "COLOUR": "red"}
    path = script(ai, name, 'echo "[$OPENAI_API_KEY][$COLOUR]"')
    ai("send", "-p", f"{parameter}={path}", "why?", stdin="a\n")
    assert "[][red]" in server.last.texts[-1]


@pytest.mark.parametrize(("parameter", "name"), SCRIPTS[::2])
def test_a_script_that_hangs_is_stopped_with_its_children(ai, server, parameter, name):
    path = script(ai, name, "sleep 1000 & echo $! > pids; wait")
    ran = ai("send", "-p", f"{parameter}={path}", "-p", "tool_timeout=2", "why?", stdin="a\n", status=2)
    assert ("timed out after 2 s" in ran.err, "tool_timeout" in ran.err, server.requests) == (True, True, [])
    all_gone(pids_in(ai.folder / "pids", 1))


def test_a_script_that_floods_is_stopped(ai, server):
    ran = ai("send", "-f", script(ai, "f.sh", "yes"), "-p", "max_input=100000", "why?", stdin="a\n", status=6)
    assert ("print less" in ran.err, server.requests) == (True, [])
