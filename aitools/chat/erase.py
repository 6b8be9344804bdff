"""Taking things out of a chat: for now (`reset`), or for good."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice, takewhile
from typing import Any

from aitools.chat.chat import Chat, Thread
from aitools.core.errors import AitoolsError, IncompleteError, UsageError
from aitools.core.records import ChatRecord, ThreadRecord, Turn
from aitools.store.ledger import keep_usage
from aitools.store.protocol import Store
from aitools.store.scan import scanner

_BATCH = 20_000  # threads that one transaction erases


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
    with erasing(chat.store):
        if thread:
            chat.store.erase_threads(chat.name, [thread], keep_empty=True)
        else:
            for batch in _batches(_threads(chat)):
                chat.store.erase_threads(chat.name, [each.name for each in batch], keep_empty=True)
            chat.store.erase_resets(chat.name, math.inf)


def undo_turn(thread: Thread) -> Turn:
    turn = next(thread.turns(), None)
    if not turn:
        raise UsageError(f"there is nothing to undo in thread {thread.name!r} of chat {thread.chat.name!r}")
    with erasing(thread.chat.store):
        thread.chat.store.erase_turn(thread.chat.name, turn.id)
    return turn


def prune(chat: Chat, before: float, *, dry: bool) -> Iterator[str]:
    """Erase the history of the threads last used before a time, as they are named. Use it within `erasing`."""
    old = takewhile(lambda thread: thread.used < before, _threads(chat))
    for batch in _batches(thread for thread in old if thread.turns or not thread.params):
        for keep in () if dry else (True, False):  # a thread with parameters of its own is a setting, so it stays
            names = [thread.name for thread in batch if bool(thread.params) == keep]
            chat.store.erase_threads(chat.name, names, keep_empty=keep)
        yield from (thread.name for thread in batch)
    if not dry:
        chat.store.erase_resets(chat.name, before)


def remove(chat: Chat) -> None:
    """Erase a chat, all but the count of its calls. Use it within `erasing`."""
    with suppress(UsageError):  # a damaged chat can be erased too
        keep_usage(chat.store, chat.name)
    chat.store.remove(chat.name)


@contextmanager
def erasing(store: Store) -> Iterator[None]:
    """After the block, clear what it erased out of the cache and the store's files, or say why not."""
    from aitools.lookup import kept

    referred = kept.referred_to(store)
    yield
    remains = []
    try:
        kept.clear_erased(store, referred)
    except AitoolsError as error:
        remains.append(f"its kept data could not be cleared: {error}")
    if not store.scrub():
        remains.append("traces remain in the store's files: a reader has them open, or the disk is full")
    if remains:
        raise IncompleteError(
            f"it is erased, but {'; and '.join(remains)}.\nThe next undo, rm, prune or --purge tries again."
        )


def _threads(chat: Chat) -> Iterator[ThreadRecord]:
    return scanner(chat.store).scan_threads(chat.name)


def _batches(threads: Iterable[ThreadRecord]) -> Iterator[list[ThreadRecord]]:
    rest = iter(threads)
    return iter(lambda: list(islice(rest, _BATCH)), [])


def _settings(chat: Chat, thread: str | None) -> dict[str, Any]:
    found: dict[str, Any] = {
        "threads": {each.name: each.params for each in _threads(chat) if each.params and thread in (None, each.name)}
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
