"""Stored tools, and this host's trust in them.

An entry is one tool, as a JSON object:

    name, description, parameters   what the model sees, as it was when the tool was added
    kind                            python, program, handler or mcp
    function                        its own name in its file or on its server
    path, python                    a Python file and its interpreter, or a spec file
    command, folder                 a program, a handler or a server, and where the server starts
    server, url, headers            an MCP server's name and address, and the variable that fills each header
    sandbox, keep                   how its process is confined, and the secret variables that it may see
    added_to                        the chat, so that trusting a program in one chat does not trust it in all
    enabled
"""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any, Literal

from aitools.config import settings
from aitools.core import codec
from aitools.core.messages import ToolCall

Entry = dict[str, Any]
Trust = Literal["trusted", "ask", "foreign"]
"""A foreign entry was not made on this host, or was altered since: nothing that it names is touched without a yes."""


class Proposal(ToolCall):
    """A call that needs a yes, with what the user must know besides its name, which a foreign entry chooses freely."""

    runs: str
    foreign: bool


def trust_of(entry: Entry, records: Mapping[str, Any]) -> Trust:
    level = records.get(_key(entry))
    return "trusted" if level == "trusted" else "ask" if level == "ask" else "foreign"


def set_trust(entries: Iterable[Entry], level: Trust) -> None:
    with settings.edit() as stored:
        stored["trust"].update({_key(entry): level for entry in entries})


def effective(chat_entries: Sequence[Entry], global_entries: Sequence[Entry]) -> list[tuple[Entry, bool]]:
    """Each name's entry, and whether it is global. The chat's wins, even if it is disabled."""
    winners = {str(entry.get("name")): (entry, True) for entry in global_entries}
    winners |= {str(entry.get("name")): (entry, False) for entry in chat_entries}
    return [winners[name] for name in sorted(winners)]


def source(entry: Entry) -> str:
    """The file, command or address behind a tool."""
    return str(entry.get("url") or entry.get("path") or shlex.join(map(str, entry.get("command", ()))))


def runs(entry: Entry) -> str:
    """All that a call would set going, in words."""
    command = shlex.join(map(str, entry.get("command", ())))
    what = {
        "python": f"the function {entry.get('function')} in {entry.get('path')}",
        "handler": f"{command} {entry.get('function')}",
        "mcp": f"{entry.get('function')} on the MCP server {entry.get('url') or command}",
    }.get(entry.get("kind", ""), command)
    given = [*entry.get("keep", ()), *entry.get("headers", {}).values()]
    details = (
        entry.get("python") and f"under {entry['python']}",
        entry.get("folder") and f"from {entry['folder']}",
        given and f"given ${', $'.join(map(str, given))}",
        entry.get("sandbox") and "in the sandbox",
    )
    return ", ".join([what, *(detail for detail in details if detail)])


def _key(entry: Entry) -> str:
    definition = {name: value for name, value in entry.items() if name != "enabled"}
    return "tool:" + sha256(codec.dumpb(_in_order(definition))).hexdigest()[:32]


def _in_order(value: Any) -> Any:
    """A store may give keys back in another order, and numbers in another spelling."""
    if isinstance(value, dict):
        return {name: _in_order(value[name]) for name in sorted(value)}
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(value)
    return [_in_order(item) for item in value] if isinstance(value, list) else value
