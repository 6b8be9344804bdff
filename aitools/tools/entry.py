"""Stored tools, and this host's trust in them."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any, Literal, NamedTuple

from aitools.config import settings
from aitools.core import codec

Trust = Literal["trusted", "ask", "foreign"]
"""A foreign entry was not made on this host, or was altered since: nothing that it names is touched without a yes."""


class Entry(NamedTuple):
    """One tool, read from a JSON object that has these keys, or those of them that its kind uses."""

    stored: dict[str, Any]  # that object, which is what gets saved: trust is a hash of it, unknown keys and all
    name: str = ""  # these three are what the model sees, as it was when the tool was added
    description: str = ""
    parameters: Mapping[str, Any] = {}
    kind: str = ""
    function: str = ""  # its own name in its file or on its server
    path: str = ""  # a Python file or a spec
    python: str = ""  # the interpreter, if the user named one
    command: Sequence[str] = ()  # a program, a handler or a server
    folder: str = ""  # where a server starts
    server: str = ""
    url: str = ""
    headers: Mapping[str, str] = {}  # the variable that fills each
    sandbox: bool = False
    keep: Sequence[str] = ()  # the secret variables that it may see
    added_to: str = ""  # the chat, so that trusting a program in one chat does not trust it in all
    enabled: bool = True

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "Entry":
        """A value of the wrong type counts as missing, so that a damaged entry can still be listed and removed."""
        return cls(stored, **{key: stored[key] for key in cls._fields[1:] if _fits(stored.get(key), key)})

    def changed(self, **values: Any) -> "Entry":
        return self.read(self.stored | values)

    @property
    def source(self) -> str:
        """The file, command or address behind it."""
        return self.url or self.path or shlex.join(self.command)

    @property
    def origin(self) -> tuple[str, ...]:
        """What tells one source from another. A program is a source of one tool, so it may have two names."""
        shared = self.server or self.path
        return (self.kind, shared) if shared else (self.kind, self.name, self.source)

    def trust(self, records: Mapping[str, Any]) -> Trust:
        level = records.get(_key(self))
        return "trusted" if level == "trusted" else "ask" if level == "ask" else "foreign"


def set_trust(entries: Iterable[Entry], level: Trust) -> None:
    with settings.edit() as stored:
        stored["trust"].update({_key(entry): level for entry in entries})


def effective(chat_tools: Iterable[dict[str, Any]], global_tools: Iterable[dict[str, Any]]) -> list[tuple[Entry, bool]]:
    """Each name's entry, and whether it is global. The chat's wins, even if it is disabled."""
    winners = {entry.name: (entry, True) for entry in map(Entry.read, global_tools)}
    winners |= {entry.name: (entry, False) for entry in map(Entry.read, chat_tools)}
    return [winners[name] for name in sorted(winners)]


def _fits(value: Any, key: str) -> bool:
    hint: Any = Entry.__annotations__[key]
    if hint == Sequence[str]:
        return isinstance(value, list) and all(isinstance(item, str) for item in value)
    return isinstance(value, getattr(hint, "__origin__", hint))


def _key(entry: Entry) -> str:
    definition = {name: value for name, value in entry.stored.items() if name != "enabled"}
    return "tool:" + sha256(codec.dumpb(_in_order(definition))).hexdigest()[:32]


def _in_order(value: Any) -> Any:
    """A store may give keys back in another order, and numbers in another spelling."""
    if isinstance(value, dict):
        return {name: _in_order(value[name]) for name in sorted(value)}
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(value)
    return [_in_order(item) for item in value] if isinstance(value, list) else value
