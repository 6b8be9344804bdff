"""These are the types that a store takes and returns, and the version of their format."""

import os
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from aitools.core.errors import UsageError
from aitools.core.messages import Message, Usage, total_usage

DEFAULT_CHAT = "default"
MAIN_THREAD = "main"
MAX_NAME_BYTES = 80  # A name this long still fits a file name when every byte is escaped.

TurnStatus = Literal["running", "done", "capped", "failed"]
ANSWERED: tuple[TurnStatus, ...] = ("done", "capped")

FORMAT_VERSION = 1  # Every stored JSON document has this version. The SQL tables have their own.


class ChatRecord(NamedTuple):
    """A ChatRecord is a chat without its threads."""

    name: str
    created: float
    params: dict[str, Any]
    tools: list[dict[str, Any]]
    state: dict[str, Any]


class Cut(NamedTuple):
    """A Cut says where a request's history began. The next request begins there too, so that its prefix is cached."""

    floor: int = 0  # Turns up to this `seq` were left out.
    limits: tuple[int, int] = (0, 0)  # This context size and window (0 if unknown) led to the cut.
    scale: float = 1.0  # This is the ratio of reported tokens to estimated tokens.
    summary: str = ""  # It sums up the turns that were left out.


class WholeTable(NamedTuple):
    """A WholeTable says where a turn's messages hold a table that went whole, and how to read it for a query."""

    name: str  # Those of one turn that share a name are one table.
    file: str  # This is empty for the question's own data.
    start: int  # These are offsets in the text of all the messages together.
    end: int
    input: str  # These two are the parameter `input`, and the choice of --header or --no-header.
    header: bool | None


class Turn(NamedTuple):
    """A Turn is a question, any tool calls with their results, and the answer, all exactly as they were sent."""

    id: str
    created: float
    prompt: str  # These are the user's own words, without the data.
    has_data: bool
    messages: tuple[Message, ...]
    model: str
    status: TurnStatus = "running"
    size: int = 0  # It is in estimated tokens.
    cut: Cut = Cut()
    error: str = ""
    started: tuple[str, ...] = ()  # These are the ids of the tool calls that were started.
    data: str = ""  # Data is saved here only when it did not fit, for a retry in parts.
    seq: int = 0  # The store numbers a thread's turns in rising order.
    kept: str = ""  # This is the id of its data in the cache, for look-ups.
    tables: tuple[WholeTable, ...] = ()

    @property
    def usage(self) -> Usage:
        return total_usage(message.usage for message in self.messages if message.usage)


class ThreadRecord(NamedTuple):
    """A ThreadRecord is a thread without its turns, of which it has only the number."""

    name: str
    params: dict[str, Any]
    turns: int
    used: float  # This is when its last turn began, or else when it was made.


class Spend(NamedTuple):
    """A Spend is one day's usage of one model, in the form that an export or a chat itself holds.

    Users' own stores take and return it. Everything else works on the ledger's `UsageEntry`.
    """

    day: str
    model: str
    calls: int
    usage: Usage


class Archive(NamedTuple):
    """An Archive is a whole chat, as it is created, forked, exported and imported. Turns are oldest first."""

    chat: ChatRecord
    threads: Sequence[tuple[ThreadRecord, Sequence[Turn]]] = ()
    spent: Sequence[Spend] = ()


def check_name(noun: str, name: str) -> str:
    """Return `name` if it can name a chat or a thread, whichever `noun` says, or else raise a UsageError."""
    if not name.strip() or not name.isprintable() or len(name.encode()) > MAX_NAME_BYTES:
        raise UsageError(f"{name!r} cannot name a {noun}; use 1 to {MAX_NAME_BYTES} bytes of printable text")
    return name


def new_id() -> str:
    """Return a random id. If it were longer, some ids would look like numbers that need the slow, exact JSON reader."""
    return os.urandom(8).hex()


def check_format(version: object, where: str, newest: int = FORMAT_VERSION) -> None:
    """Refuse stored data that has no format version, or one that is newer than this release knows."""
    if not isinstance(version, int):
        raise UsageError(f"{where} has no format version, so it is damaged or not from aitools; it was left untouched")
    if version > newest:
        raise UsageError(f"{where} has format {version}, and this aitools knows only {newest}; upgrade aitools")
