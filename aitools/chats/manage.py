"""These functions list and search chats, and take things out of them, for now or for good.

They go through a chat a page at a time where its store can, so that a chat of any size takes little memory.
"""

import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice, takewhile
from typing import Any, NamedTuple

from aitools.chats.threads import Chat, Thread
from aitools.core import messages, moments
from aitools.core import params as parameters
from aitools.core.errors import AitoolsError, IncompleteError, UsageError
from aitools.core.events import Notice, Notify, ignore
from aitools.core.messages import Attachment, ToolCall, user_message
from aitools.core.records import DEFAULT_CHAT, ChatRecord, ThreadRecord, Turn
from aitools.store.protocol import Store, carried_usage

_EXCERPT_MARGIN = 60  # An excerpt has this many characters on each side of a match, so that it fits about one line.
_THREADS_PER_ERASURE = 20_000  # One transaction erases no more, so that sends need not wait long for it.


class NextContext(NamedTuple):
    """A NextContext names the turns that a thread's next request would carry, and has the summary of the rest."""

    ids: set[str]
    summary: str


def show_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def readable_chats(store: Store, notify: Notify) -> Iterator[Chat]:
    """Yield every chat but the damaged ones, and warn of each of those."""
    for name in store.names():
        try:
            if store.chat(name):
                yield Chat(store, name)
        except UsageError as error:
            notify(Notice("warning", str(error)))


def list_chats(store: Store, active: str, notify: Notify) -> Iterator[dict[str, Any]]:
    """Yield a row for each chat. The default chat is listed even before it is stored."""

    def row(chat: Chat) -> dict[str, Any]:
        threads, turns, used = store.totals(chat.name)
        counts = {"threads": threads, "turns": turns, "used": None if used is None else show_time(used)}
        return {"active": chat.name == active, "name": chat.name, **counts, "model": chat.record.params.get("model")}

    if DEFAULT_CHAT not in store.names():
        yield row(Chat(store, DEFAULT_CHAT))
    yield from map(row, readable_chats(store, notify))


def list_threads(chat: Chat, current: str | None, *, newest_first: bool) -> Iterator[dict[str, Any]]:
    """Yield a row for each thread. The current thread is listed as the newest if it has not been used yet."""
    is_unused = current is not None and not chat.thread(current).exists
    row: dict[str, Any] = {"active": True, "name": current, "turns": 0, "used": None, "params": {}}
    unused = [row] if is_unused else []
    if newest_first:
        yield from unused
    for name, params, turns, used in chat.store.scan_threads(chat.name, newest_first=newest_first):
        yield {"active": name == current, "name": name, "turns": turns, "used": show_time(used), "params": params}
    if not newest_first:
        yield from unused


def context_finder(chat: Chat) -> Callable[[ThreadRecord, Iterable[Turn]], NextContext]:
    """Return a function that takes a scanned thread of this chat, and finds what a short question would carry."""
    from aitools.ask.context import History, Window
    from aitools.providers.client import Client

    layers = chat.thread().layers()

    def resolve(own: dict[str, Any]) -> parameters.Params:
        return parameters.resolve((layers | {"thread": parameters.check_stored(own, "thread")}).values())

    usual = resolve({})

    @cache
    def window(model: str | None, setting: int | None) -> Window | None:
        with suppress(UsageError):  # A chat can be read after its provider is gone.
            if model:
                return Window(Client(parameters.resolve([{"model": model}]), ignore), setting, offline=True)
        return None

    def next_context(thread: ThreadRecord, turns: Iterable[Turn]) -> NextContext:
        if isinstance(turns, Sequence):
            history = History(reversed(turns), (turn for turn in reversed(turns) if turn.has_data))
        else:  # The scan would give them oldest first, so they are read again from the newest.
            history = History(*(chat.store.turns(chat.name, thread.name, with_data=only) for only in (False, True)))
        params = resolve(thread.params) if thread.params else usual
        fixed = messages.estimate_messages([user_message(params["system"] or "")])
        plan = history.plan(fixed, params, window(params["model"], params["context_window"]))
        return NextContext({turn.id for turn in plan.turns}, history.cut.summary)

    return next_context


def search_chats(chats: Iterable[Chat], thread: str | None, words: str) -> Iterator[dict[str, Any]]:
    """Yield a row for each message that holds `words`, in any letter case.

    This is a plain scan, because an index would keep erased text.
    """
    pattern = re.compile(re.escape(words), re.IGNORECASE)
    for chat in chats:
        for record, turns in chat.store.scan(chat.name, thread, newest_first=True, holding=words):
            for turn in turns:
                for role, text in _texts(turn):
                    if match := pattern.search(text):
                        excerpt = " ".join(
                            text[max(0, match.start() - _EXCERPT_MARGIN) : match.end() + _EXCERPT_MARGIN].split()
                        )
                        found = {"chat": chat.name, "thread": record.name, "turn": turn.seq}
                        yield found | {"time": show_time(turn.created), "role": role, "text": excerpt}


def _texts(turn: Turn) -> Iterator[tuple[str, str]]:
    """Yield the role and the searchable text of each part of a turn's messages."""
    for message in turn.messages:
        for part in message.parts:
            if isinstance(part, ToolCall):
                yield message.role, f"{part.name} {part.arguments}"
            else:
                yield message.role, part.name if isinstance(part, Attachment) else part.text


def reset(chat: Chat, thread: str | None, *, everything: bool) -> int:
    """Hide the history of one thread, or of all, and count its turns. With `everything`, the settings go too."""
    chat.ensure()
    if not everything:
        return chat.store.reset(chat.name, thread, {})
    with chat.edit_state() as state:
        kept = _settings(chat, thread)
        count = chat.store.reset(chat.name, thread, kept)
        _clear(chat, kept, state)
    return count


def undo_reset(chat: Chat, thread: str | None) -> None:
    """Bring back what the last reset took. A setting that has been made since then stays."""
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
    """Erase for good what `reset` would hide, and what earlier resets hid."""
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
    """Erase a thread's last turn, and return it."""
    turn = next(thread.turns(), None)
    if not turn:
        raise UsageError(f"there is nothing to undo in thread {thread.name!r} of chat {thread.chat.name!r}")
    with erasing(thread.chat.store):
        thread.chat.store.erase_turn(thread.chat.name, turn.id)
    return turn


def prune_cutoff(older_than: str) -> float:
    """Parse the value of `--older-than`. A time in the future is refused, since a slip there would erase everything."""
    cutoff = moments.timestamp(older_than, "--older-than")
    if cutoff > time.time():
        raise UsageError(f"--older-than {older_than!r} is in the future; to erase every thread, give 'now'")
    return cutoff


def prune(chat: Chat, before: float, *, dry: bool) -> Iterator[str]:
    """Erase the history of the threads last used before a time, and yield their names. Use it within `erasing`."""
    old = takewhile(lambda thread: thread.used < before, _threads(chat))
    for batch in _batches(thread for thread in old if thread.turns or not thread.params):
        if not dry:
            _erase_history(chat, batch)
        yield from (thread.name for thread in batch)
    if not dry:
        chat.store.erase_resets(chat.name, before)


def _erase_history(chat: Chat, threads: Sequence[ThreadRecord]) -> None:
    """Erase threads. One that has parameters of its own is a setting, so it stays and loses only its turns."""
    chat.store.erase_threads(chat.name, [each.name for each in threads if each.params], keep_empty=True)
    chat.store.erase_threads(chat.name, [each.name for each in threads if not each.params], keep_empty=False)


def remove(chat: Chat) -> None:
    """Erase a chat, all but the count of its calls. Use it within `erasing`."""
    with suppress(UsageError):  # A damaged chat can be erased too.
        _keep_usage(chat.store, chat.name)
    chat.store.remove(chat.name)


def _keep_usage(store: Store, chat: str) -> None:
    """Copy to the ledger the usage that a chat holds itself. Doing so again adds nothing."""
    if (ledger := store.ledger) is not None and (entries := carried_usage(store, chat)):
        with ledger.locked():
            ledger.drop(entries)
            ledger.add(entries)


def move_usage(store: Store, old: str, new: str) -> None:
    """Move the ledger's entries to a chat's new name, so that its budget still counts them."""
    if (ledger := store.ledger) is not None:
        with ledger.locked():
            entries = list(ledger.entries(chat=old))
            ledger.drop(entries)
            ledger.add(entry._replace(chat=new) for entry in entries)


@contextmanager
def erasing(store: Store) -> Iterator[None]:
    """After the block, clear what it erased out of the cache and the store's files, or say why not."""
    from aitools.kept.cache import clear_erased, referred_to

    referred = referred_to(store)
    yield
    remains = []
    try:
        clear_erased(store, referred)
    except AitoolsError as error:
        remains.append(f"its kept data could not be cleared: {error}")
    if not store.scrub():
        remains.append("traces remain in the store's files: a reader has them open, or the disk is full")
    if remains:
        raise IncompleteError(
            f"it is erased, but {'; and '.join(remains)}.\nThe next undo, rm, prune or --purge tries again."
        )


def _threads(chat: Chat) -> Iterator[ThreadRecord]:
    return chat.store.scan_threads(chat.name)


def _batches(threads: Iterable[ThreadRecord]) -> Iterator[list[ThreadRecord]]:
    rest = iter(threads)
    return iter(lambda: list(islice(rest, _THREADS_PER_ERASURE)), [])


def _settings(chat: Chat, thread: str | None) -> dict[str, Any]:
    """Return what a reset of everything takes besides turns: parameters, and for a whole chat its tools and state."""
    found: dict[str, Any] = {
        "threads": {each.name: each.params for each in _threads(chat) if each.params and thread in (None, each.name)}
    }
    if not thread:
        record = chat.record
        found |= {"params": record.params, "tools": record.tools, "state": record.state}
    return {section: settings for section, settings in found.items() if settings}


def _clear(chat: Chat, settings: dict[str, Any], state: dict[str, Any]) -> None:
    """Remove the settings that `_settings` found."""
    for name in settings.get("threads", ()):
        chat.store.update_thread(chat.name, name, lambda params: {})
    if settings.keys() - {"threads"}:
        chat.update(lambda record: record._replace(params={}, tools=[]))
        state.clear()
