"""The ledger is the count of model calls.

It holds no text, and stands apart from the chats, so that it outlives them.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol, cast

from aitools.core.errors import StoreError
from aitools.core.messages import Usage, total_usage
from aitools.core.stored import Spend
from aitools.store.protocol import Store

NO_CHAT = ""

# What an entry's cost rests on. The last two are followed by details.
PRICED = "priced"
ESTIMATED = "estimated"  # the provider reported no usage
UNKNOWN = "unknown"
UNFORESEEN = "unforeseen"  # under a cap, the provider served a tier that was not asked for and has no price
DUE = "due "  # one call, whose price has yet to be looked up
CARRIED = "carried "  # a chat's own record, from an import or from format 1; no budget counts it


class UsageEntry(NamedTuple):
    """The sum of the calls that share a `key`."""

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
        if not other:
            return self
        return self._replace(calls=self.calls + other.calls, usage=total_usage([self.usage, other.usage]))


class Spent(NamedTuple):
    """The sums of the calls whose cost is known."""

    cost: float = 0
    calls: int = 0
    output: int = 0


class Hold(NamedTuple):
    """Dollars that a process has set aside. It renews the hold while it lives, so a killed one's runs out."""

    owner: str
    chat: str
    amount: float
    until: float


class Ledger(Protocol):
    """A store's optional `ledger`. `since` is a day, and a `chat` or `model` of None stands for all."""

    def locked(self) -> AbstractContextManager[None]:
        """A transaction that keeps out every other writer. All changes are made inside one."""

    def add(self, entries: Iterable[UsageEntry]) -> None: ...

    def drop(self, entries: Iterable[UsageEntry]) -> None:
        """Remove the entries that have these keys."""

    def entries(self, since: str = "", chat: str | None = None, basis: str = "") -> Iterator[UsageEntry]:
        """Those whose basis starts with `basis`."""

    def spent(self, since: str, chat: str | None = None, model: str | None = None) -> Spent: ...

    def holds(self, now: float) -> list[Hold]:
        """Those that have not run out."""

    def hold(self, hold: Hold, now: float) -> None:
        """Replace the owner's hold, which an amount of 0 removes, and forget those that have run out."""


def ledger_of(store: Store) -> Ledger:
    return cast(Ledger, store.ledger) if hasattr(store, "ledger") else _ChatLedger(store)


def has_ledger(store: Store) -> bool:
    return hasattr(store, "ledger")


def carried(store: Store, chat: str) -> list[UsageEntry]:
    """What a chat holds of its own usage, as entries."""
    spent = store.spending(chat)
    record = store.chat(chat) if spent else None
    basis = f"{CARRIED}{record.created if record else ''}"
    return [UsageEntry(day, chat, model, basis, calls, usage) for day, model, calls, usage in spent]


def keep_usage(store: Store, chat: str) -> None:
    """Before a chat is removed, copy to the ledger what it holds of its own usage. Doing so again adds nothing."""
    if has_ledger(store) and (entries := carried(store, chat)):
        ledger = ledger_of(store)
        with ledger.locked():
            ledger.drop(entries)
            ledger.add(entries)


def move_usage(store: Store, old: str, new: str) -> None:
    """Let the count follow a chat that was renamed, so that its budget does."""
    ledger = ledger_of(store)
    with ledger.locked():
        entries = list(ledger.entries(chat=old))
        ledger.drop(entries)
        ledger.add(entry._replace(chat=new) for entry in entries)


def as_spending(parts: Iterable[UsageEntry | Spend]) -> list[Spend]:
    """One sum for each day and model, as a chat holds them."""
    groups: dict[tuple[str, str], list[UsageEntry | Spend]] = {}
    for part in parts:
        groups.setdefault((part.day, part.model), []).append(part)
    return [
        Spend(*key, sum(part.calls for part in group), total_usage(part.usage for part in group))
        for key, group in sorted(groups.items())
    ]


class _ChatLedger:
    """For a store that has no ledger, each chat keeps its own count, and nothing can be set aside."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def locked(self) -> AbstractContextManager[None]:
        return nullcontext()

    def add(self, entries: Iterable[UsageEntry]) -> None:
        for entry in entries:
            if entry.chat and self._store.chat(entry.chat):
                self._store.spend(entry.chat, as_spending([entry]))

    def drop(self, entries: Iterable[UsageEntry]) -> None:
        """There are none: `carried` gives what was added."""

    def entries(self, since: str = "", chat: str | None = None, basis: str = "") -> Iterator[UsageEntry]:
        return iter(())

    def spent(self, since: str, chat: str | None = None, model: str | None = None) -> Spent:
        raise self._lacking()

    def holds(self, now: float) -> list[Hold]:
        raise self._lacking()

    def hold(self, hold: Hold, now: float) -> None:
        raise self._lacking()

    def _lacking(self) -> StoreError:
        return StoreError(f"the store {type(self._store).__name__} has no ledger")
