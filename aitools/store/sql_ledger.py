"""The ledger of the SQL stores."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from aitools.core.messages import Usage
from aitools.store.ledger import ESTIMATED, PRICED, Hold, Spent, UsageEntry

_KEY = ("day", "chat", "model", "basis", "tier")
_SUMMED = ("calls", "input", "output", "cached", "cost", "cache_write", "reasoning")
_COLUMNS = ", ".join(_KEY + _SUMMED)
_ADD = f"""INSERT INTO ai_usage ({_COLUMNS}) VALUES ({", ".join("?" * len(_KEY + _SUMMED))})
    ON CONFLICT ({", ".join(_KEY)})
    DO UPDATE SET {", ".join(f"{column} = ai_usage.{column} + excluded.{column}" for column in _SUMMED)}"""
_SELECTED = "FROM ai_usage WHERE day >= ? AND chat = coalesce(?, chat)"


class SqlLedger:
    """`lock` is the statement that keeps out other writers, unless a transaction does so by itself."""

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
            self._sql(_ADD, *entry.key, entry.calls, *(getattr(entry.usage, column) for column in _SUMMED[1:]))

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
