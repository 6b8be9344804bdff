"""What was spent, added up."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

from aitools.core import values
from aitools.core.errors import StoreError, UsageError
from aitools.core.messages import total_usage
from aitools.costs.prices import price_due, priced
from aitools.costs.table import PriceTable
from aitools.store.ledger import DUE, ESTIMATED, UsageEntry, carried, ledger_of
from aitools.store.protocol import Store


def first_day(since: str) -> str:
    """From a date, a month, `today`, `yesterday` or an age. Usage is kept by the day, so all of that day counts."""
    text = since.strip()
    try:
        if re.fullmatch(r"\d{4}-\d\d(-\d\d)?", text):
            return date.fromisoformat(f"{text}-01"[:10]).isoformat()
        days = {"today": 0, "yesterday": 1}.get(text.lower())
        age = values.age(text) if days is None else days * 86400
    except ValueError:
        raise UsageError(
            f"--since takes a date, a month or an age, such as 2027-01-15, 2027-01 or 7d, not {since!r}"
        ) from None
    return time.strftime("%Y-%m-%d", time.localtime(max(0, time.time() - age)))


def read_entries(store: Store, chats: Iterable[str], only: str | None = None, since: str = "") -> list[UsageEntry]:
    """The count of all calls, or of those in the chat `only`, with what `chats` hold of their own."""
    ledger = ledger_of(store)
    if any(ledger.entries(basis=DUE)):
        with suppress(StoreError), ledger.locked():  # in a read-only store, they are priced anew each time
            price_due(ledger, "")
    own = (entry for chat in chats for entry in carried(store, chat) if entry.day >= since)
    return [*priced(ledger.entries(since, only)), *own]


def add_up(entries: Iterable[UsageEntry], keys: Sequence[str]) -> list[dict[str, Any]]:
    """A row for each combination of `keys`. Its `cost` is None if any call's is; `known_cost` is that of the others."""
    groups: dict[tuple[str, ...], list[UsageEntry]] = {}
    for entry in entries:
        place = {"chat": entry.chat, "model": entry.model, "day": entry.day, "month": entry.day[:7]}
        groups.setdefault(tuple(place[key] for key in keys), []).append(entry)
    return [
        {key: value or None for key, value in zip(keys, group, strict=True)} | _sums(groups[group])
        for group in sorted(groups)
    ]


def remarks(entries: Sequence[UsageEntry]) -> Iterator[str]:
    """What the sums rest on."""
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
