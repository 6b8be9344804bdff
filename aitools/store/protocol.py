"""`Store` is the base class of everything that keeps chats.

A subclass writes the abstract methods. The others have defaults, which a store may replace to save time or memory.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple

from aitools.core.errors import UsageError
from aitools.core.records import Archive, ChatRecord, Spend, ThreadRecord, Turn
from aitools.store.ledger import CARRIED, Ledger, UsageEntry

Change = Callable[[dict[str, Any]], dict[str, Any]]

ThreadTurns = tuple[ThreadRecord, Iterable[Turn]]


class Totals(NamedTuple):
    """Totals count a chat's threads and turns, and say when it was last used."""

    threads: int = 0
    turns: int = 0
    used: float | None = None


class Store:
    """A Store keeps chats. Each abstract method is atomic, and none holds a lock after it returns."""

    is_in_memory = False
    """This is true of a store that no other process can see, and whose chats end with it."""

    has_connection = False
    """This is true of a store that is slow to open, so that the library's calls should share one."""

    @cached_property
    def location(self) -> str:
        """Return a name that tells this store from others on the host. The default is the name of its class."""
        return type(self).__qualname__

    @cached_property
    def ledger(self) -> Ledger | None:
        """Return the count of model calls. With none, each chat counts its own by `spend`, and no budget can hold."""
        return None

    # These methods are about chats.

    @abstractmethod
    def names(self) -> list[str]:
        """Return the names of the chats, sorted."""

    @abstractmethod
    def chat(self, name: str) -> ChatRecord | None:
        """Return a chat without its threads, or None if there is no such chat."""

    @abstractmethod
    def create(self, archive: Archive) -> bool:
        """Add a chat with all that it holds. Return False if the name is taken."""

    @abstractmethod
    def archive(self, name: str, thread: str | None = None, holding: str = "") -> Archive | None:
        """Return a chat with all its threads, or just one, without the turns that a reset hid.

        To spare a search some work, turns that lack the text `holding`, in any letter case, may be left out.
        """

    @abstractmethod
    def update(self, name: str, change: Callable[[ChatRecord], ChatRecord]) -> None:
        """Change a chat's parameters, tools or state."""

    @abstractmethod
    def rename(self, old: str, new: str) -> bool:
        """Rename a chat. Return False if the new name is taken."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Erase a chat with all that it holds."""

    @abstractmethod
    def lock_state(self, name: str) -> AbstractContextManager[None]:
        """Wait for this chat's state lock, which blocks only others who want the same lock."""

    @abstractmethod
    def spend(self, chat: str, spent: Sequence[Spend]) -> None:
        """Add to the usage that a chat holds itself. Calls are counted there only if the store has no `ledger`."""

    @abstractmethod
    def spending(self, chat: str) -> list[Spend]:
        """Return the usage that a chat holds itself, by day and model."""

    # These methods are about threads and turns.

    @abstractmethod
    def threads(self, chat: str) -> list[ThreadRecord]:
        """Return a chat's threads in order of last use."""

    @abstractmethod
    def thread_params(self, chat: str, thread: str) -> dict[str, Any] | None:
        """Return a thread's own parameters, or None if there is no such thread."""

    @abstractmethod
    def update_thread(self, chat: str, thread: str, change: Change) -> None:
        """Change a thread's parameters, creating the thread if need be."""

    @abstractmethod
    def begin(self, chat: str, thread: str, turn: Turn) -> Turn:
        """Put a turn at the end of a thread, creating the thread if need be, and return the turn with its `seq`."""

    @abstractmethod
    def save(self, chat: str, turn: Turn) -> bool:
        """Record a begun turn's progress or end. A turn that was reset stays reset. Return False if it was erased."""

    @abstractmethod
    def turns(self, chat: str, thread: str, *, with_data: bool = False) -> Iterator[Turn]:
        """Yield a thread's turns, or only those that have data, newest first. Read no more of them than are taken."""

    @abstractmethod
    def reset(self, chat: str, thread: str | None, kept: dict[str, Any]) -> int:
        """Hide the turns of one thread, or of all, and return their number. `unreset` gives `kept` back."""

    @abstractmethod
    def unreset(self, chat: str, thread: str | None) -> dict[str, Any] | None:
        """Take back the last reset, or the last of just this thread. Return its `kept`, or None if there is none."""

    @abstractmethod
    def erase_turn(self, chat: str, turn_id: str) -> None:
        """Erase one turn for good."""

    @abstractmethod
    def erase_threads(self, chat: str, threads: Sequence[str], *, keep_empty: bool) -> None:
        """Erase these threads' turns, hidden ones too, and unless `keep_empty` the threads themselves."""

    @abstractmethod
    def erase_resets(self, chat: str, before: float) -> None:
        """Erase for good what was reset before this time."""

    # A store that has files or a connection of its own replaces these methods.

    def scrub(self) -> bool:
        """Clear what was erased out of the store's files. Return False if some of it may still be there."""
        return True

    def close(self) -> None:
        """Release files and connections. The store opens them again if it is used later."""

    def close_soon(self) -> None:
        """Close the store, now or after a pause in which another call could use its connection."""
        self.close()

    # These methods read or write a chat in one piece. A store replaces them to go a page at a time.

    def totals(self, chat: str) -> Totals:
        """Count a chat's threads, and the turns that no reset has hidden."""
        threads = self.threads(chat)
        return Totals(len(threads), sum(each.turns for each in threads), threads[-1].used) if threads else Totals()

    def scan_threads(self, chat: str, *, newest_first: bool = False) -> Iterator[ThreadRecord]:
        """Yield a chat's threads in order of last use."""
        threads = self.threads(chat)
        return reversed(threads) if newest_first else iter(threads)

    def scan(
        self, chat: str, thread: str | None = None, *, newest_first: bool = False, holding: str | None = None
    ) -> Iterator[ThreadTurns]:
        """Yield every thread in order of last use, or just one, each with its turns, oldest first.

        `holding` makes it a search: turns come newest first, and those that lack the text may be left out.
        """
        archive = self.archive(chat, thread, holding or "")
        threads = archive.threads if archive else ()
        for record, turns in reversed(threads) if newest_first else threads:
            yield record, turns if holding is None else turns[::-1]

    def create_from(self, record: ChatRecord, threads: Iterable[ThreadTurns], spent: Sequence[Spend]) -> bool:
        """Do what `create` does, going through `threads` once. Of two threads with one name, the later counts."""
        by_name = {each.name: (each, list(turns)) for each, turns in threads}
        counted = [(each._replace(turns=len(turns)), turns) for each, turns in by_name.values()]
        return self.create(Archive(record, counted, spent))

    def kept_ids(self) -> set[str]:
        """Return each `Turn.kept` in the store. Those of turns that a reset hid may be missing."""
        threads = (pair for chat in self.names() for pair in self.scan(chat))
        return {turn.kept for _, turns in threads for turn in turns if turn.kept}


def ledger_usage(store: Store, chat: str | None = None, since: str = "") -> list[UsageEntry]:
    """Return the ledger's entries for one chat or for all, from the day `since`. A store with no ledger has none."""
    return [] if store.ledger is None else list(store.ledger.entries(since, chat))


def carried_usage(store: Store, chat: str) -> list[UsageEntry]:
    """Return the usage that a chat holds itself, as entries."""
    spent = store.spending(chat)
    record = store.chat(chat) if spent else None
    basis = f"{CARRIED}{record.created if record else ''}"
    return [UsageEntry(day, chat, model, basis, calls, usage) for day, model, calls, usage in spent]


def vanished(chat: str) -> UsageError:
    """Return the error for a chat that was there a moment ago."""
    return UsageError(f"no chat named {chat!r}; it may just have been removed or renamed")


def taken(chat: str) -> UsageError:
    """Return the error for a chat's name that is already in use."""
    return UsageError(f"there is already a chat named {chat!r}; choose another name")
