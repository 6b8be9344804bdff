"""A `Journal` writes a command's calls to the ledger, and the functions here add up what was spent."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from aitools.core import moments
from aitools.core.errors import AitoolsError, StoreError
from aitools.core.messages import total_usage
from aitools.core.records import new_id
from aitools.costs.prices import PriceTable, price_due, priced
from aitools.store.choose import default_store
from aitools.store.ledger import DUE, ESTIMATED, Hold, Ledger, UsageEntry, as_spending
from aitools.store.protocol import Store, carried_usage, ledger_usage

HOLD_SECONDS = 10  # A killed process's hold expires after this time.
_RENEW_SECONDS = 2  # A hold is renewed several times within its life, so that one slow write does not lose it.
_WRITE_SECONDS = 0.25  # Entries are gathered for this long, so that bulk work pays for few transactions.
_RETRY_SECONDS = 5  # A store that has failed is left alone for this long.


class Journal:
    """A Journal gathers one command's entries, and writes them to the ledger from a thread of its own.

    With no `store`, it uses the default one. `held` returns the dollars to keep set aside for a budget.
    """

    def __init__(self, store: Store | None, chat: str, held: Callable[[], float] = lambda: 0) -> None:
        self._store, self._opened = store, ExitStack()
        self._chat, self._held = chat, held
        self.owner = new_id()
        self._unwritten: dict[tuple[str, ...], UsageEntry] = {}
        self._adding, self._writing = threading.Lock(), threading.Lock()
        self._closed = threading.Event()
        self._writer: threading.Thread | None = None
        self._renew_at: float | None = None  # It is None while nothing is held.

    @property
    def store(self) -> Store:
        if self._store is None:
            self._store = self._opened.enter_context(default_store())
        return self._store

    def add(self, entry: UsageEntry) -> None:
        with self._adding:
            self._unwritten[entry.key] = entry.plus(self._unwritten.get(entry.key))
        self._keep_writing()

    def write(self, reserve: Callable[[Ledger], float] | None = None) -> float:
        """Bring the ledger's entries and the hold up to date.

        `reserve` then sees the locked ledger, and returns more dollars to set aside, which this returns too.
        """
        with self._writing:
            # The hold is read before the entries, so that a call which ends meanwhile is not missed by both.
            held = 0 if self._closed.is_set() else self._held()
            with self._adding:
                entries, self._unwritten = list(self._unwritten.values()), {}
            try:
                more = self._commit(entries, held, reserve)
            except BaseException:
                for entry in entries:
                    self.add(entry)
                raise
            self._renew_at = time.monotonic() + _RENEW_SECONDS if held + more else None
        if more:
            self._keep_writing()
        return more

    def close(self) -> None:
        """Write what is left, and give up the hold."""
        self._closed.set()
        if self._writer:
            self._writer.join()
        with self._opened:
            if self._unwritten or self._renew_at:
                self.write()

    def _commit(self, entries: list[UsageEntry], held: float, reserve: Callable[[Ledger], float] | None) -> float:
        """Write entries and the hold in one transaction, and return the dollars that `reserve` added to the hold."""
        store = self.store
        if (ledger := store.ledger) is None:
            if reserve:
                raise StoreError(f"the store {store.location} has no ledger")
            if entries and self._chat and store.chat(self._chat):
                store.spend(self._chat, as_spending(entries))
            return 0
        with ledger.locked():
            ledger.add(entries)
            more = reserve(ledger) if reserve else 0
            if held + more or self._renew_at:
                now = time.time()
                ledger.hold(Hold(self.owner, self._chat, held + more, now + HOLD_SECONDS), now)
        return more

    def _keep_writing(self) -> None:
        """Start the thread that writes, unless it runs already or the journal is closed."""
        with self._adding:
            if not (self._writer or self._closed.is_set()):
                writer = threading.Thread(target=self._write_until_closed, daemon=True)
                try:
                    writer.start()
                except RuntimeError:  # A container may allow no more threads. `close` still writes.
                    return
                self._writer = writer

    def _write_until_closed(self) -> None:
        pause = _WRITE_SECONDS
        while not self._closed.wait(pause):
            renew_at = self._renew_at
            try:
                if self._unwritten or (renew_at and renew_at < time.monotonic()):
                    self.write()
                pause = _WRITE_SECONDS
            except AitoolsError:  # `close` reports it, if it lasts.
                pause = _RETRY_SECONDS


def first_day(since: str) -> str:
    """Return the day in which the time or age `since` lies. Usage is kept by the day, so all of that day counts."""
    return time.strftime("%Y-%m-%d", time.localtime(moments.timestamp(since, "--since")))


def read_entries(store: Store, chats: Iterable[str], only: str | None = None, since: str = "") -> list[UsageEntry]:
    """Return the priced entries of all calls, or of the chat `only`, and the usage that `chats` hold themselves."""
    ledger = store.ledger
    if ledger is not None and any(ledger.entries(basis=DUE)):
        with suppress(StoreError), ledger.locked():  # In a read-only store, they are priced anew each time.
            price_due(ledger, "")
    own = (entry for chat in chats for entry in carried_usage(store, chat) if entry.day >= since)
    return [*priced(ledger_usage(store, only, since)), *own]


def add_up(entries: Iterable[UsageEntry], keys: Sequence[str]) -> list[dict[str, Any]]:
    """Return a row of sums for each combination of `keys`.

    A row's `cost` is None if that of any call is. `known_cost` is then the cost of the other calls.
    """
    groups: dict[tuple[str, ...], list[UsageEntry]] = {}
    for entry in entries:
        columns = {"chat": entry.chat, "model": entry.model, "day": entry.day, "month": entry.day[:7]}
        groups.setdefault(tuple(columns[key] for key in keys), []).append(entry)
    return [
        {key: value or None for key, value in zip(keys, group, strict=True)} | _sums(groups[group])
        for group in sorted(groups)
    ]


def remarks(entries: Sequence[UsageEntry]) -> Iterator[str]:
    """Yield notes on what the sums rest on: missing prices, estimates, and the age of the table of prices."""
    if unpriced := sorted({entry.model for entry in entries if entry.usage.cost is None}):
        yield f"no price was known for {', '.join(unpriced)}; 'ai-param set price INPUT/OUTPUT' prices later calls"
    if estimated := sum(entry.calls for entry in entries if entry.basis == ESTIMATED and entry.usage.cost):
        yield f"the provider reported no usage for {estimated:,} of the calls, so their cost is an estimate"
    if (table := PriceTable()).is_used:
        yield f"listed prices are from {table.describe()}"


def _sums(entries: list[UsageEntry]) -> dict[str, Any]:
    usage = total_usage(entry.usage for entry in entries)
    known = round(sum(entry.usage.cost or 0 for entry in entries), 12)
    unpriced = sum(entry.calls for entry in entries if entry.usage.cost is None)
    estimated = sum(entry.calls for entry in entries if entry.basis == ESTIMATED)
    return {
        "calls": sum(entry.calls for entry in entries),
        **usage._replace(cost=None if unpriced else known).as_json(),
        **({"known_cost": known, "unpriced_calls": unpriced} if unpriced and known else {}),
        **({"estimated_calls": estimated} if estimated else {}),
    }
