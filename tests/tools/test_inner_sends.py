"""An ai-send that a tool runs."""

import pytest

from tests.server import Say


@pytest.fixture(autouse=True)
def nested(ai, server):
    ai.write("inner.py", "import os\ndef inner(): os.system('ai-send -n --no-tools whisper')")

    def answer(seen):
        is_first = seen.body.get("tools") and seen.body["messages"][-1]["role"] != "tool"
        return Say(calls=[("inner", {})]) if is_first else "ok"

    server.default = answer


def inner_texts(server):
    return [seen.texts for seen in server.requests if seen.texts[-1] == "whisper"]


@pytest.mark.parametrize(
    ("line", "is_saved"),
    [
        ("ai-send --tool inner.py go", True),
        ("ai-send --temp --tool inner.py go", False),
        ("ai-send --no-save --tool inner.py go", False),
        ("AITOOLS_STORE=memory: ai-send --tool inner.py go", False),
        ("ai-tool add inner.py && echo a | ai-map --tools go", False),
    ],
)
def test_it_follows_up_on_nobody_and_is_as_private_as_its_caller(ai, server, line, is_saved):
    ai.sh(f"echo payroll | ai-send q && {line}")
    assert inner_texts(server) == [["whisper"]]
    assert bool([path for path in ai.files_holding("whisper") if "inner.py" not in str(path)]) == is_saved
