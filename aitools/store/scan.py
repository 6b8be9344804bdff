"""Going through a whole chat. The SQL stores do it a page at a time; any other store is read in one piece."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, cast

from aitools.core.records import Archive, ChatRecord, Spend, ThreadRecord, Turn
from aitools.store.protocol import Store

ThreadTurns = tuple[ThreadRecord, Iterable[Turn]]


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
