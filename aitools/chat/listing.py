"""Looking through chats: listing and searching. A chat of any size takes little memory."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from aitools.chat.chat import Chat
from aitools.core import params as parameters
from aitools.core import tokens
from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify, ignore
from aitools.core.messages import Attachment, ToolCall, user_message
from aitools.core.records import DEFAULT_CHAT, ThreadRecord, Turn
from aitools.store.protocol import Store
from aitools.store.scan import scanner

_AROUND = 60  # characters on each side of a match


class Carried(NamedTuple):
    """What a thread's next request would carry."""

    ids: set[str]
    summary: str


def when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def readable_chats(store: Store, notify: Notify) -> Iterator[Chat]:
    """Every chat but the damaged ones, each of which gets a warning."""
    for name in store.names():
        try:
            if store.chat(name):
                yield Chat(store, name)
        except UsageError as error:
            notify(Notice("warning", str(error)))


def list_chats(store: Store, active: str, notify: Notify) -> Iterator[dict[str, Any]]:
    def row(chat: Chat) -> dict[str, Any]:
        threads, turns, used = scanner(store).totals(chat.name)
        counts = {"threads": threads, "turns": turns, "used": None if used is None else when(used)}
        return {"active": chat.name == active, "name": chat.name, **counts, "model": chat.record.params.get("model")}

    if DEFAULT_CHAT not in store.names():
        yield row(Chat(store, DEFAULT_CHAT))
    yield from map(row, readable_chats(store, notify))


def list_threads(chat: Chat, current: str | None, *, newest_first: bool) -> Iterator[dict[str, Any]]:
    """The current thread is listed as the newest even if it has not been used yet."""
    is_unused = current is not None and not chat.thread(current).exists
    row: dict[str, Any] = {"active": True, "name": current, "turns": 0, "used": None, "params": {}}
    unused = [row] if is_unused else []
    yield from unused if newest_first else ()
    for name, params, turns, used in scanner(chat.store).scan_threads(chat.name, newest_first=newest_first):
        yield {"active": name == current, "name": name, "turns": turns, "used": when(used), "params": params}
    yield from () if newest_first else unused


def context_finder(chat: Chat) -> Callable[[ThreadRecord, Iterable[Turn]], Carried]:
    """A function from a scanned thread of this chat to what a short question there would carry now."""
    from aitools.chat.history import History
    from aitools.chat.window import Window
    from aitools.providers.client import Client

    layers = chat.thread().layers()

    def resolve(own: dict[str, Any]) -> dict[str, Any]:
        return parameters.resolve((layers | {"thread": parameters.check_stored(own, "thread")}).values())

    usual = resolve({})

    @cache
    def window(model: str | None, setting: int | None) -> Window | None:
        with suppress(UsageError):  # a chat can be read after its provider is gone
            if model:
                return Window(Client(parameters.resolve([{"model": model}]), ignore), setting, offline=True)
        return None

    def carried(thread: ThreadRecord, turns: Iterable[Turn]) -> Carried:
        if isinstance(turns, Sequence):
            history = History(reversed(turns), (turn for turn in reversed(turns) if turn.has_data))
        else:  # the scan has yet to read them, and from the other end
            history = History(*(chat.store.turns(chat.name, thread.name, with_data=only) for only in (False, True)))
        params = resolve(thread.params) if thread.params else usual
        fixed = tokens.estimate_messages([user_message(params["system"] or "")])
        plan = history.plan(fixed, params, window(params["model"], params["context_window"]))
        return Carried({turn.id for turn in plan.turns}, history.cut.summary)

    return carried


def search_chats(chats: Iterable[Chat], thread: str | None, words: str) -> Iterator[dict[str, Any]]:
    """Each message that holds `words`, in any letter case. A plain scan, because an index would keep erased text."""
    pattern = re.compile(re.escape(words), re.IGNORECASE)
    for chat in chats:
        for record, turns in scanner(chat.store).scan(chat.name, thread, newest_first=True, holding=words):
            for turn in turns:
                for role, text in _texts(turn):
                    if match := pattern.search(text):
                        excerpt = " ".join(text[max(0, match.start() - _AROUND) : match.end() + _AROUND].split())
                        place = {"chat": chat.name, "thread": record.name, "turn": turn.seq}
                        yield place | {"time": when(turn.created), "role": role, "text": excerpt}


def _texts(turn: Turn) -> Iterator[tuple[str, str]]:
    for message in turn.messages:
        for part in message.parts:
            if isinstance(part, ToolCall):
                yield message.role, f"{part.name} {part.arguments}"
            else:
                yield message.role, part.name if isinstance(part, Attachment) else part.text
