"""Looking through chats: listing, searching and adding up usage."""

import re
import time
from collections.abc import Iterable, Iterator
from typing import Any

from aitools.chat.chat import Chat
from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify
from aitools.core.messages import Attachment, ToolCall, total_usage
from aitools.core.records import DEFAULT_CHAT, Spend, Turn
from aitools.store.protocol import Store

_AROUND = 60  # characters on each side of a match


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


def list_chats(store: Store, active: str, notify: Notify) -> list[dict[str, Any]]:
    chats = list(readable_chats(store, notify))
    rows = []
    for chat in chats if DEFAULT_CHAT in store.names() else [Chat(store, DEFAULT_CHAT), *chats]:
        threads = chat.threads()
        rows.append(
            {
                "active": chat.name == active,
                "name": chat.name,
                "threads": len(threads),
                "turns": sum(thread.turns for thread in threads),
                "used": when(threads[-1].used) if threads else None,
                "model": chat.record.params.get("model"),
            }
        )
    return rows


def list_threads(chat: Chat, current: str) -> list[dict[str, Any]]:
    rows = [
        {
            "active": each.name == current,
            "name": each.name,
            "turns": each.turns,
            "used": when(each.used),
            "params": each.params,
        }
        for each in chat.threads()
    ]
    if not any(row["active"] for row in rows):
        rows.append({"active": True, "name": current, "turns": 0, "used": None, "params": {}})
    return rows


def search(chats: Iterable[Chat], thread: str | None, words: str) -> Iterator[dict[str, Any]]:
    """Each message that holds `words`, in any letter case. A plain scan, because an index would keep erased text."""
    pattern = re.compile(re.escape(words), re.IGNORECASE)
    for chat in chats:
        for record, turns in reversed(chat.archive(thread, words).threads):
            for turn in reversed(turns):
                for role, text in _texts(turn):
                    if match := pattern.search(text):
                        excerpt = " ".join(text[max(0, match.start() - _AROUND) : match.end() + _AROUND].split())
                        place = {"chat": chat.name, "thread": record.name, "turn": turn.seq}
                        yield place | {"time": when(turn.created), "role": role, "text": excerpt}


def usage(chats: Iterable[Chat], keys: list[str]) -> list[dict[str, Any]]:
    """Tokens for each combination of `keys`, which are among chat, model and day."""
    groups: dict[tuple[str, ...], list[Spend]] = {}
    for chat in chats:
        for spend in chat.store.spending(chat.name):
            place = {"chat": chat.name, "model": spend.model, "day": spend.day}
            groups.setdefault(tuple(place[key] for key in keys), []).append(spend)
    return [
        dict(zip(keys, group, strict=True))
        | {"calls": sum(spend.calls for spend in spends)}
        | total_usage(spend.usage for spend in spends)._asdict()
        for group, spends in sorted(groups.items())
    ]


def _texts(turn: Turn) -> Iterator[tuple[str, str]]:
    for message in turn.messages:
        for part in message.parts:
            if isinstance(part, ToolCall):
                yield message.role, f"{part.name} {part.arguments}"
            else:
                yield message.role, part.name if isinstance(part, Attachment) else part.text
