"""The ledger is the count of model calls. It is kept in SQL tables, or in one JSON document.

It holds no text, and stands apart from the chats, so that it outlives them.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, Protocol

from aitools.core.messages import Usage, total_usage
from aitools.core.records import FORMAT_VERSION, Spend, check_format
from aitools.store import format

NO_CHAT = ""

# An entry's basis says what its cost rests on. The last two are prefixes, which details follow.
PRICED = "priced"
ESTIMATED = "estimated"  # The provider did not report all of the usage.
UNKNOWN = "unknown"
UNFORESEEN = "unforeseen"  # Under a cap, the provider served a tier that was not asked for and has no price.
DUE = "due "  # The entry is one call, whose price has yet to be looked up.
CARRIED = "carried "  # A chat held this usage itself, after an import or from format 1. No budget counts it.

# These name the columns of the table `ai_usage`, which `sql_store` creates.
_KEY = ("day", "chat", "model", "basis", "tier")
_SUMS = ("calls", "input", "output", "cached", "cost", "cache_write", "reasoning")
_COLUMNS = ", ".join(_KEY + _SUMS)
_ADD = f"""INSERT INTO ai_usage ({_COLUMNS}) VALUES ({", ".join("?" * len(_KEY + _SUMS))})
    ON CONFLICT ({", ".join(_KEY)})
    DO UPDATE SET {", ".join(f"{column} = ai_usage.{column} + excluded.{column}" for column in _SUMS)}"""
_SELECTED = "FROM ai_usage WHERE day >= ? AND chat = coalesce(?, chat)"


class UsageEntry(NamedTuple):
    """A UsageEntry is the sum of the calls that share a `key`. All usage is counted, priced and shown as these."""

    day: str
    chat: str
    model: str
    basis: str
    calls: int
    usage: Usage

    @property
    def key(self) -> tuple[str, ...]:
        return self.day, self.chat, self.model, self.basis, self.usage.tier or ""

    def plus(self, other: "UsageEntry | None") -> "UsageEntry":
        """Return this entry with the calls and usage of `other` added."""
        if not other:
            return self
        return self._replace(calls=self.calls + other.calls, usage=total_usage([self.usage, other.usage]))


class Spent(NamedTuple):
    """Spent sums the dollars, calls and output tokens of the calls whose cost is known."""

    cost: float = 0
    calls: int = 0
    output: int = 0


class Hold(NamedTuple):
    """A Hold is dollars that a process has set aside. A live process renews it, so that of a killed one expires."""

    owner: str
    chat: str
    amount: float
    until: float


class Ledger(Protocol):
    """A Ledger keeps a store's usage entries and holds. `since` is a day, and a `chat` or `model` of None means all."""

    def locked(self) -> AbstractContextManager[None]:
        """Begin a transaction that keeps out every other writer. All changes are made inside one."""

    def add(self, entries: Iterable[UsageEntry]) -> None:
        """Add each entry to the one that has the same key, or else as a new one."""

    def drop(self, entries: Iterable[UsageEntry]) -> None:
        """Remove the entries that have these keys."""

    def entries(self, since: str = "", chat: str | None = None, basis: str = "") -> Iterator[UsageEntry]:
        """Yield the entries whose basis starts with `basis`."""

    def spent(self, since: str, chat: str | None = None, model: str | None = None) -> Spent:
        """Sum the entries whose basis is `PRICED` or `ESTIMATED`."""

    def holds(self, now: float) -> list[Hold]:
        """Return the holds that have not expired."""

    def hold(self, hold: Hold, now: float) -> None:
        """Replace the owner's hold, which an amount of 0 removes, and forget the holds that have expired."""


def as_spending(usages: Iterable[UsageEntry | Spend]) -> list[Spend]:
    """Return one sum for each day and model, which is the form in which a chat or an export holds usage."""
    groups: dict[tuple[str, str], list[UsageEntry | Spend]] = {}
    for each in usages:
        groups.setdefault((each.day, each.model), []).append(each)
    return [
        Spend(*key, sum(each.calls for each in group), total_usage(each.usage for each in group))
        for key, group in sorted(groups.items())
    ]


class SqlLedger:
    """A SqlLedger is a `Ledger` in the tables of a SQL store.

    `lock` is the statement that keeps out other writers, or None if a transaction does so by itself.
    """

    def __init__(
        self, sql: Callable[..., list[Any]], transaction: Callable[[], AbstractContextManager[None]], lock: str | None
    ) -> None:
        self._sql, self._transaction, self._lock = sql, transaction, lock

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._transaction():
            if self._lock:
                self._sql(self._lock)
            yield

    def add(self, entries: Iterable[UsageEntry]) -> None:
        for entry in entries:
            self._sql(_ADD, *entry.key, entry.calls, *(getattr(entry.usage, column) for column in _SUMS[1:]))

    def drop(self, entries: Iterable[UsageEntry]) -> None:
        for entry in entries:
            self._sql(f"DELETE FROM ai_usage WHERE ({', '.join(_KEY)}) = (?, ?, ?, ?, ?)", *entry.key)

    def entries(self, since: str = "", chat: str | None = None, basis: str = "") -> Iterator[UsageEntry]:
        for row in self._sql(f"SELECT {_COLUMNS} {_SELECTED} AND basis LIKE ?", since, chat, f"{basis}%"):
            day, name, model, found, tier, calls, *sums = row
            yield UsageEntry(day, name, model, found, calls, Usage(*sums)._replace(tier=tier or None))

    def spent(self, since: str, chat: str | None = None, model: str | None = None) -> Spent:
        query = f"""SELECT sum(cost), sum(calls), sum(output) {_SELECTED}
            AND model = coalesce(?, model) AND basis IN (?, ?)"""
        for cost, calls, output in self._sql(query, since, chat, model, PRICED, ESTIMATED):
            if calls:
                return Spent(cost, int(calls), int(output))
        return Spent()

    def holds(self, now: float) -> list[Hold]:
        return [Hold(*row) for row in self._sql("SELECT owner, chat, amount, until FROM ai_holds WHERE until > ?", now)]

    def hold(self, hold: Hold, now: float) -> None:
        self._sql("DELETE FROM ai_holds WHERE owner = ? OR until <= ?", hold.owner, now)
        if hold.amount:
            self._sql("INSERT INTO ai_holds VALUES (?, ?, ?, ?)", *hold)


class _Content(NamedTuple):
    entries: dict[tuple[str, ...], UsageEntry]
    holds: list[Hold]


class DocumentLedger:
    """A DocumentLedger is a `Ledger` in one JSON document, which a transaction loads, changes and saves whole."""

    def __init__(
        self,
        load: Callable[[], dict[str, Any] | None],
        save: Callable[[dict[str, Any]], None],
        lock: Callable[[], AbstractContextManager[None]],
        where: str,
    ) -> None:
        self._load, self._save, self._lock, self._where = load, save, lock, where
        self._local = threading.local()  # It has a `content` while this thread holds the lock.

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._lock():
            before = self._content()
            self._local.content = after = _Content(dict(before.entries), list(before.holds))
            try:
                yield
            finally:
                del self._local.content
            if after != before:
                entries = list(map(_write_entry, after.entries.values()))
                holds = [hold._asdict() for hold in after.holds]
                self._save({"version": FORMAT_VERSION, "entries": entries, "holds": holds})

    def add(self, entries: Iterable[UsageEntry]) -> None:
        sums = self._local.content.entries
        for entry in entries:
            sums[entry.key] = entry.plus(sums.get(entry.key))

    def drop(self, entries: Iterable[UsageEntry]) -> None:
        for entry in entries:
            self._local.content.entries.pop(entry.key, None)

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
        self._local.content.holds[:] = [*others, hold] if hold.amount else others

    def _content(self) -> _Content:
        """Return what this thread's transaction is changing, or else what is stored."""
        content: _Content | None = getattr(self._local, "content", None)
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
