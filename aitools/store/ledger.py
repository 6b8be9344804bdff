"""The ledger is the count of model calls.

It holds no text, and stands apart from the chats, so that it outlives them.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from aitools.core.messages import Usage, total_usage
from aitools.core.stored import Spend

NO_CHAT = ""

# An entry's basis says what its cost rests on. The last two are prefixes, which details follow.
PRICED = "priced"
ESTIMATED = "estimated"  # The provider did not report all of the usage.
UNKNOWN = "unknown"
UNFORESEEN = "unforeseen"  # Under a cap, the provider served a tier that was not asked for and has no price.
DUE = "due "  # The entry is one call, whose price has yet to be looked up.
CARRIED = "carried "  # A chat held this usage itself, after an import or from format 1. No budget counts it.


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
