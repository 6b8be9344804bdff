"""Taking things out of a chat: for now (`reset`), or for good."""

import math
from typing import Any

from aitools.chat.chat import Chat, Thread
from aitools.core.errors import IncompleteError, UsageError
from aitools.core.records import ChatRecord, Turn
from aitools.store.protocol import Store


def reset(chat: Chat, thread: str | None, *, everything: bool) -> int:
    """Hide the history of a thread, or of all, and count its turns. `everything` takes the settings along."""
    chat.ensure()
    if not everything:
        return chat.store.reset(chat.name, thread, {})
    with chat.edit_state() as state:
        kept = _settings(chat, thread)
        count = chat.store.reset(chat.name, thread, kept)
        _clear(chat, kept, state)
    return count


def undo_reset(chat: Chat, thread: str | None) -> None:
    """Bring back what the last reset took. Where something has been set since, that stays."""
    chat.ensure()
    with chat.edit_state() as state:
        kept = chat.store.unreset(chat.name, thread)
        if kept is None:
            raise UsageError(f"chat {chat.name!r} has no reset to undo" + (f" of just {thread!r}" if thread else ""))

        def restored(record: ChatRecord) -> ChatRecord:
            taken = {tool.get("name") for tool in record.tools}
            tools = [tool for tool in kept.get("tools", ()) if tool.get("name") not in taken]
            return record._replace(params=kept.get("params", {}) | record.params, tools=tools + record.tools)

        chat.update(restored)
        state.update(kept.get("state", {}) | state)
        for name, params in kept.get("threads", {}).items():
            chat.store.update_thread(chat.name, name, params.__or__)


def purge(chat: Chat, thread: str | None, *, everything: bool) -> None:
    """As `reset`, for good, and with what earlier resets hid."""
    chat.ensure()
    if everything:
        with chat.edit_state() as state:
            _clear(chat, _settings(chat, thread), state)
    names = [thread] if thread else [record.name for record in chat.threads()]
    chat.store.erase_threads(chat.name, names, keep_empty=True)
    if not thread:
        chat.store.erase_resets(chat.name, math.inf)
    scrub(chat.store)


def undo_turn(thread: Thread) -> Turn:
    turn = next(thread.turns(), None)
    if not turn:
        raise UsageError(f"there is nothing to undo in thread {thread.name!r} of chat {thread.chat.name!r}")
    thread.chat.store.erase_turn(thread.chat.name, turn.id)
    scrub(thread.chat.store)
    return turn


def prune(chat: Chat, before: float, *, dry: bool) -> list[str]:
    """Erase the history of the threads last used before a time, and name them. The caller scrubs the store."""
    idle = [thread for thread in chat.threads() if thread.used < before and (thread.turns or not thread.params)]
    if not dry:
        for keep in (True, False):  # a thread with parameters of its own is a setting, so it stays
            names = [thread.name for thread in idle if bool(thread.params) == keep]
            chat.store.erase_threads(chat.name, names, keep_empty=keep)
        chat.store.erase_resets(chat.name, before)
    return [thread.name for thread in idle]


def scrub(store: Store) -> None:
    if not store.scrub():
        raise IncompleteError(
            "it is erased, but traces remain in the store's files: a reader has them open, or the disk is full.\n"
            "The next undo, rm, prune or --purge clears them too."
        )


def _settings(chat: Chat, thread: str | None) -> dict[str, Any]:
    found: dict[str, Any] = {
        "threads": {each.name: each.params for each in chat.threads() if each.params and thread in (None, each.name)}
    }
    if not thread:
        record = chat.record
        found |= {"params": record.params, "tools": record.tools, "state": record.state}
    return {kind: settings for kind, settings in found.items() if settings}


def _clear(chat: Chat, settings: dict[str, Any], state: dict[str, Any]) -> None:
    for name in settings.get("threads", ()):
        chat.store.update_thread(chat.name, name, lambda params: {})
    if settings.keys() - {"threads"}:
        chat.update(lambda record: record._replace(params={}, tools=[]))
        state.clear()
