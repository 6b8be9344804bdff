"""What a store keeps."""

import os
import time
from typing import Any, Literal, NamedTuple

from aitools.core.messages import Message, Usage, total_usage

DEFAULT_CHAT = "default"
MAIN_THREAD = "main"

TurnStatus = Literal["running", "done", "capped", "failed"]
ANSWERED: tuple[TurnStatus, ...] = ("done", "capped")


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
    seq: int = 0  # its place in the thread, which the store gives it

    @property
    def usage(self) -> Usage:
        return total_usage(message.usage for message in self.messages if message.usage)


class ThreadRecord(NamedTuple):
    name: str
    params: dict[str, Any]
    turns: int
    used: float  # when its last turn began, or else when it was made


class Spend(NamedTuple):
    """Tokens used on one day with one model. Resetting a chat does not undo what it cost."""

    day: str
    model: str
    calls: int
    usage: Usage


def new_id() -> str:
    return os.urandom(12).hex()


def spend_now(model: str, usages: list[Usage]) -> list[Spend]:
    return [Spend(time.strftime("%Y-%m-%d"), model, len(usages), total_usage(usages))] if usages else []


def add_spends(first: Spend, second: Spend) -> Spend:
    return first._replace(calls=first.calls + second.calls, usage=total_usage([first.usage, second.usage]))
