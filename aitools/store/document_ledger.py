"""The ledger of a store that keeps documents. It is one more of them."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from aitools.core.version import FORMAT_VERSION, check_format
from aitools.store import format
from aitools.store.ledger import ESTIMATED, PRICED, Hold, Spent, UsageEntry

LEDGER_ID = "@usage"  # no chat's id holds an @


class _Content(NamedTuple):
    entries: dict[tuple[str, ...], UsageEntry]
    holds: list[Hold]


class DocumentLedger:
    def __init__(
        self,
        load: Callable[[], dict[str, Any] | None],
        save: Callable[[dict[str, Any]], None],
        lock: Callable[[], AbstractContextManager[None]],
        where: str,
    ) -> None:
        self._load, self._save, self._lock, self._where = load, save, lock, where
        self._own = threading.local()  # its `content` is there while this thread holds the lock

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._lock():
            before = self._content()
            self._own.content = after = _Content(dict(before.entries), list(before.holds))
            try:
                yield
            finally:
                del self._own.content
            if after != before:
                entries = list(map(_write_entry, after.entries.values()))
                holds = [hold._asdict() for hold in after.holds]
                self._save({"version": FORMAT_VERSION, "entries": entries, "holds": holds})

    def add(self, entries: Iterable[UsageEntry]) -> None:
        sums = self._own.content.entries
        for entry in entries:
            sums[entry.key] = entry.plus(sums.get(entry.key))

    def drop(self, entries: Iterable[UsageEntry]) -> None:
        for entry in entries:
            self._own.content.entries.pop(entry.key, None)

    def entries(self, since: str = "", chat: str | None = None, basis: str = "") -> Iterator[UsageEntry]:
        for entry in list(self._content().entries.values()):
            if entry.day >= since and chat in (None, entry.chat) and entry.basis.startswith(basis):
                yield entry

    def spent(self, since: str, chat: str | None = None, model: str | None = None) -> Spent:
        known = (entry for entry in self.entries(since, chat) if entry.basis in (PRICED, ESTIMATED))
        rows = [(each.usage.cost, each.calls, each.usage.output) for each in known if model in (None, each.model)]
        return Spent(*map(sum, zip(*rows, strict=True)))

    def holds(self, now: float) -> list[Hold]:
        return [hold for hold in self._content().holds if hold.until > now]

    def hold(self, hold: Hold, now: float) -> None:
        others = [each for each in self.holds(now) if each.owner != hold.owner]
        self._own.content.holds[:] = [*others, hold] if hold.amount else others

    def _content(self) -> _Content:
        content: _Content | None = getattr(self._own, "content", None)
        if content:
            return content
        if (stored := self._load()) is None:
            return _Content({}, [])
        try:
            check_format(stored.get("version"), self._where)
            entries = {entry.key: entry for entry in map(_read_entry, stored["entries"])}
            return _Content(entries, [Hold(**hold) for hold in stored["holds"]])
        except format.MALFORMED as error:
            raise format.damaged(self._where, error) from error


def _write_entry(entry: UsageEntry) -> dict[str, Any]:
    return entry._asdict() | {"usage": entry.usage.as_json()}


def _read_entry(stored: dict[str, Any]) -> UsageEntry:
    day, model, calls, usage = format.read_spend(stored)
    return UsageEntry(day, str(stored["chat"]), model, str(stored["basis"]), calls, usage)
