"""Trust is a hash of a tool's stored form, so that form never changes.

released_tools.json holds what the first release stored for `ADD`, with the folder spelt /DIR and the URL as URL.
"""

import json
import sys
from pathlib import Path

from tests.tools.test_mcp import HERE, remote  # noqa: F401

RELEASED = Path(__file__).with_name("released_tools.json")
FILES = {
    "f.py": 'def roll(sides: int = 6, weight: float = 1.0):\n    "Röll."',
    "g.py": "def other(): pass",
    "job": "#!/bin/sh\n# Does a job.",
    "python": f'#!/bin/sh\nexec {sys.executable} "$@"',
    "serve": f"#!/bin/sh\nexec {sys.executable} {HERE / 'rough_server.py'}",
    "spec.json": '{"name": "a.b", "parameters": {"properties": {"n": {"maximum": 1e3}}}}',
}
ADD = """
    ai-tool add -g f.py --keep-env OPENAI_API_KEY && ai-tool add -g g.py --python ./python && ai-tool add -g ./job &&
    ai-tool add -g --spec spec.json --handler ./job && ai-tool add -g --mcp r ./serve --only pid &&
    TOKEN=t ai-tool add -g --mcp w --trust --token-env TOKEN "$URL" && ai-tool disable -g job
"""


def test_each_kind_is_stored_as_the_first_release_stored_it(ai, remote):  # noqa: F811
    for name, text in FILES.items():
        ai.write(name, text + "\n", 0o755)
    ai.sh(ADD, env={"URL": remote.url})
    stored = (ai.home / "settings.json").read_text().replace(str(ai.folder), "/DIR").replace(remote.url, "URL")
    assert json.dumps(json.loads(stored)["tools"]) == json.dumps(json.loads(RELEASED.read_text())["tools"])


def test_trust_that_the_first_release_gave_still_holds(ai):
    settings = ai.home / "settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | json.loads(RELEASED.read_text())))
    assert [row["approval"] for row in ai("tool", "--json").json] == ["trusted"] * 6


def test_a_damaged_or_newer_entry_is_listed_kept_as_it_is_and_removed(ai):
    settings = ai.home / "settings.json"
    odd = [
        {"name": "new", "kind": "wasm", "module": [1]},
        {"name": "bad", "kind": "program", "command": 7, "keep": [1]},
    ]
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"tools": odd}))
    assert [row["name"] for row in ai("tool", "--json").json] == ["bad", "new"]
    assert "ai-tool rm --global bad" in ai("send", "hi", status=2).err
    ai("tool", "rm", "--global", "bad")
    assert json.loads(settings.read_text())["tools"] == odd[:1]
