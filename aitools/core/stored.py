"""These are the records that a store keeps, and the version of their format."""

import os
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from aitools.core.errors import UsageError
from aitools.core.messages import Message, Usage, total_usage

DEFAULT_CHAT = "default"
MAIN_THREAD = "main"
MAX_NAME_BYTES = 80  # so that a name still fits a file name with every byte escaped

TurnStatus = Literal["running", "done", "capped", "failed"]
ANSWERED: tuple[TurnStatus, ...] = ("done", "capped")

FORMAT_VERSION = 1


class ChatRecord(NamedTuple):
    name: str
    created: float
    params: dict[str, Any]
    tools: list[dict[str, Any]]
    state: dict[str, Any]


class Cut(NamedTuple):
    """Where a request's history began. The next request begins there too, so that its prefix is already cached."""

    floor: int = 0  # turns up to this `seq` were left out
    limits: tuple[int, int] = (0, 0)  # the context size and the window (0 if unknown) that led to it
    scale: float = 1.0  # reported tokens over estimated tokens
    summary: str = ""  # of the turns that were left out


class Turn(NamedTuple):
    """A question, any tool calls with their results, and the answer: all exactly as sent."""

    id: str
    created: float
    prompt: str  # the user's own words, without the data
    has_data: bool
    messages: tuple[Message, ...]
    model: str
    status: TurnStatus = "running"
    size: int = 0  # estimated tokens
    cut: Cut = Cut()
    error: str = ""
    started: tuple[str, ...] = ()  # the ids of the tool calls that were started
    data: str = ""  # kept apart only when it did not fit, for a retry in parts
    seq: int = 0  # its place in the thread, which the store gives it
    kept: str = ""  # the id of its data in the cache, for look-ups

    @property
    def usage(self) -> Usage:
        return total_usage(message.usage for message in self.messages if message.usage)


class ThreadRecord(NamedTuple):
    name: str
    params: dict[str, Any]
    turns: int
    used: float  # when its last turn began, or else when it was made


class Spend(NamedTuple):
    """Tokens that a chat used on one day with one model, as an export or a store with no ledger holds them."""

    day: str
    model: str
    calls: int
    usage: Usage


class Archive(NamedTuple):
    """A whole chat, as it is created, forked, exported and imported. Turns are oldest first."""

    chat: ChatRecord
    threads: Sequence[tuple[ThreadRecord, Sequence[Turn]]] = ()
    spent: Sequence[Spend] = ()


def check_name(kind: str, name: str) -> str:
    if not name.strip() or not name.isprintable() or len(name.encode()) > MAX_NAME_BYTES:
        raise UsageError(f"{name!r} cannot name a {kind}; use 1 to {MAX_NAME_BYTES} bytes of printable text")
    return name


def new_id() -> str:
    return os.urandom(8).hex()  # any longer, and some would look like numbers that need the slow, exact JSON reader


# The version of every stored JSON document: settings, chats and exports. SQL tables have their own.


def check_format(version: object, where: str, newest: int = FORMAT_VERSION) -> None:
    if not isinstance(version, int):
        raise UsageError(f"{where} has no format version, so it is damaged or not from aitools; it was left untouched")
    if version > newest:
        raise UsageError(f"{where} has format {version}, and this aitools knows only {newest}; upgrade aitools")
