import os
import subprocess
import time
from textwrap import dedent

from aitools.core.messages import ToolCall
from aitools.core.toolbox import Outcome
from tests.server import Say


def add_python(ai, source, *options, name="funcs.py"):
    path = ai.write(name, dedent(source))
    ai("tool", "add", name, *options)
    return path


def add_script(ai, body, *options, name="job"):
    path = ai.write(name, f"#!/bin/sh\n{dedent(body)}\n", 0o755)
    ai("tool", "add", *options, f"./{name}")
    return path


def offered(server):
    """The tools in the last request, by name."""
    return {tool["function"]["name"]: tool["function"] for tool in server.last.body.get("tools", [])}


def tool_results(server):
    """The results of the last reply's calls."""
    messages = server.last.body["messages"]
    start = max(index for index, message in enumerate(messages) if message["role"] == "assistant")
    return [message["content"] for message in messages[start:] if message["role"] == "tool"]


def call(ai, server, *calls, options=(), env=None):
    """Have the model make these calls in one reply, and return what it is told."""
    server.script(Say(calls=calls), "finished")
    assert ai("send", "go", *options, env=env).out == "finished\n"
    return tool_results(server)


def outcomes(toolbox, *calls):
    """Run (name, arguments) pairs, and return their outcomes in the same order."""
    made = [ToolCall(str(index), name, arguments) for index, (name, arguments) in enumerate(calls)]
    found = {event.call.id: event for event in toolbox.run(made) if isinstance(event, Outcome)}
    return [found[call.id] for call in made]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def alive(pid):
    """A zombie is dead, though a container's first process may never collect it."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def pids_in(path, count):
    eventually(lambda: os.path.exists(path) and len(path.read_text().split()) >= count)
    return [int(word) for word in path.read_text().split()]


def all_gone(pids):
    eventually(lambda: not any(map(alive, pids)))
