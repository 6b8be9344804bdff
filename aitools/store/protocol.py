"""This module says what a store does, and how a whole chat is read from one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, cast

from aitools.core.errors import UsageError
from aitools.core.stored import Archive, ChatRecord, Spend, ThreadRecord, Turn

Change = Callable[[dict[str, Any]], dict[str, Any]]

ThreadTurns = tuple[ThreadRecord, Iterable[Turn]]


# What a store does. Each method is atomic, and none holds a lock after it returns.


class Store(Protocol):
    def names(self) -> list[str]:
        """The chats, in order of name."""

    def chat(self, name: str) -> ChatRecord | None: ...

    def create(self, archive: Archive) -> bool:
        """Add a chat with all that it holds. False if the name is taken."""

    def archive(self, name: str, thread: str | None = None, holding: str = "") -> Archive | None:
        """A chat with all its threads, or just one, less what a reset hid.

        To spare a search some work, turns that lack the text `holding`, in any letter case, may be left out.
        """

    def update(self, name: str, change: Callable[[ChatRecord], ChatRecord]) -> None:
        """Change a chat's parameters, tools or state."""

    def rename(self, old: str, new: str) -> bool:
        """False if the new name is taken."""

    def remove(self, name: str) -> None: ...

    def lock_state(self, name: str) -> AbstractContextManager[None]:
        """Wait for this chat's state lock, which holds up nothing but its other users."""

    def threads(self, chat: str) -> list[ThreadRecord]:
        """In order of last use."""

    def thread_params(self, chat: str, thread: str) -> dict[str, Any] | None:
        """None if there is no such thread."""

    def update_thread(self, chat: str, thread: str, change: Change) -> None:
        """Change a thread's parameters, creating the thread if need be."""

    def begin(self, chat: str, thread: str, turn: Turn) -> Turn:
        """Put a turn at the end of a thread, creating the thread if need be. Returns it with its `seq`."""

    def save(self, chat: str, turn: Turn) -> bool:
        """Record a begun turn's progress or end. One that was reset stays reset; False if it was erased."""

    def turns(self, chat: str, thread: str, *, with_data: bool = False) -> Iterator[Turn]:
        """Newest first, read only as far as they are taken."""

    def reset(self, chat: str, thread: str | None, kept: dict[str, Any]) -> int:
        """Hide the turns of a thread, or of all, and count them. `kept` is given back by `unreset`."""

    def unreset(self, chat: str, thread: str | None) -> dict[str, Any] | None:
        """Take back the last reset, or the last of just this thread. None if there is none."""

    def erase_turn(self, chat: str, turn_id: str) -> None: ...

    def erase_threads(self, chat: str, threads: Sequence[str], *, keep_empty: bool) -> None:
        """Erase these threads' turns, hidden ones too, and unless `keep_empty` the threads themselves."""

    def erase_resets(self, chat: str, before: float) -> None:
        """Erase for good what was reset before this time."""

    def scrub(self) -> bool:
        """Clear what was erased out of the store's files. False if some of it may still be there."""

    def spend(self, chat: str, spent: Sequence[Spend]) -> None:
        """Add to the usage that a chat holds itself. Calls are counted there only if the store has no `ledger`."""

    def spending(self, chat: str) -> list[Spend]: ...

    def close(self) -> None: ...


def vanished(chat: str) -> UsageError:
    return UsageError(f"no chat named {chat!r}; it may just have been removed or renamed")


def taken(chat: str) -> UsageError:
    return UsageError(f"there is already a chat named {chat!r}; choose another name")


# Going through a whole chat. The SQL stores do it a page at a time; any other store is read in one piece.


class Totals(NamedTuple):
    threads: int = 0
    turns: int = 0
    used: float | None = None


class Scanner(Protocol):
    """What a store may do besides `Store`, so that a chat of any size takes little memory."""

    def totals(self, chat: str) -> Totals: ...

    def scan_threads(self, chat: str, *, newest_first: bool = False) -> Iterator[ThreadRecord]:
        """In order of last use."""

    def scan(
        self, chat: str, thread: str | None = None, *, newest_first: bool = False, holding: str | None = None
    ) -> Iterator[ThreadTurns]:
        """Every thread in order of last use, or just one, each with its turns, oldest first.

        `holding` makes it a search: turns come newest first, and those that lack the text may be left out.
        """

    def create_from(self, record: ChatRecord, threads: Iterable[ThreadTurns], spent: Sequence[Spend]) -> bool:
        """As `Store.create`, going through `threads` once."""

    def kept_ids(self) -> set[str]:
        """Each `Turn.kept` in the store. Those of turns that a reset hid may be missing."""


def scanner(store: Store) -> Scanner:
    return cast(Scanner, store) if hasattr(store, "scan_threads") else _WholeScanner(store)


class _WholeScanner:
    def __init__(self, store: Store) -> None:
        self._store = store

    def totals(self, chat: str) -> Totals:
        threads = self._store.threads(chat)
        return Totals(len(threads), sum(each.turns for each in threads), threads[-1].used) if threads else Totals()

    def scan_threads(self, chat: str, *, newest_first: bool = False) -> Iterator[ThreadRecord]:
        threads = self._store.threads(chat)
        return reversed(threads) if newest_first else iter(threads)

    def scan(
        self, chat: str, thread: str | None = None, *, newest_first: bool = False, holding: str | None = None
    ) -> Iterator[ThreadTurns]:
        archive = self._store.archive(chat, thread, holding or "")
        threads = archive.threads if archive else ()
        for record, turns in reversed(threads) if newest_first else threads:
            yield record, turns if holding is None else turns[::-1]

    def create_from(self, record: ChatRecord, threads: Iterable[ThreadTurns], spent: Sequence[Spend]) -> bool:
        held = {each.name: (each, list(turns)) for each, turns in threads}
        counted = [(each._replace(turns=len(turns)), turns) for each, turns in held.values()]
        return self._store.create(Archive(record, counted, spent))

    def kept_ids(self) -> set[str]:
        if hasattr(self._store, "kept_ids"):  # it can see the turns that a reset hid, too
            return cast(Scanner, self._store).kept_ids()
        threads = (pair for chat in self._store.names() for pair in self.scan(chat))
        return {turn.kept for _, turns in threads for turn in turns if turn.kept}
