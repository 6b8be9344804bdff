"""Reads prices out of genai-prices. Importing it takes longer than a whole send, so `table` keeps what it finds."""

import os
from datetime import UTC, date, datetime, time
from typing import Any

import genai_prices
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import (
    ModelInfo,
    ModelPrice,
    PriceContext,
    StartDateConstraint,
    TieredPrices,
    TimeOfDateConstraint,
)

from aitools.costs.rates import Price, Rates

# Each kind of rate, with its name in the table and the factor that makes it dollars a million.
_KINDS = {
    "input": ("input_mtok", 1),
    "output": ("output_mtok", 1),
    "cached": ("cache_read_mtok", 1),
    "cache_write": ("cache_write_mtok", 1),
    "reasoning": ("output_reasoning_mtok", 1),
    "request": ("requests_kcount", 1000),
}
_TIER_KEYS = ("service_tier", "speed")
_LONG_AGO = date(2000, 1, 1)


def look_up(vendor: str, name: str) -> Price | None:
    """`vendor` is an id in the table, or a URL. The table is asked about every moment at which a price changes."""
    try:
        by_id, by_url = (None, vendor) if "://" in vendor else (vendor, None)
        provider, model = get_snapshot().find_provider_model(name, None, by_id, by_url)
    except LookupError:
        return None
    is_own = any(model is each for each in provider.models)  # the tiers of a borrowed price are another vendor's
    variants = model.price_variants or [] if is_own else []
    tiers: dict[str, PriceContext | None] = {"": None}
    for variant in variants:
        tiers |= {str(variant.when[key]): variant.when for key in _TIER_KEYS if list(variant.when) == [key]}
    hours = [each for each in _constraints(model) if isinstance(each, TimeOfDateConstraint)]
    starts = {time(), *(_in_utc(edge) for each in hours for edge in (each.start_time, each.end_time))}
    periods = []
    for day in sorted({_LONG_AGO, *_changes(model)}):
        for start in sorted(starts):
            moment = datetime.combine(day, start, UTC)
            rates = {tier: _rates(model.get_prices(moment, context)) for tier, context in tiers.items()}
            periods.append((day.isoformat(), start.isoformat(), rates))
    # The table leaves out the rates of a free model, but also those of one that has no fixed price.
    is_known = name.endswith(":free") or all(rates[""].keys() >= {"input", "output"} for _, _, rates in periods[-1:])
    return Price(periods) if is_known else None


def edition() -> tuple[str, str]:
    """The table's version, and the last change of price that it records. One that was only announced does not count."""
    installed = date.fromtimestamp(os.stat(genai_prices.__file__).st_mtime)
    changes = (day for provider in get_snapshot().providers for model in provider.models for day in _changes(model))
    return genai_prices.__version__, max((day for day in changes if day <= installed), default=installed).isoformat()


def _constraints(model: ModelInfo) -> list[Any]:
    conditional = model.prices if isinstance(model.prices, list) else []
    return [each.constraint for group in (conditional, model.price_variants or []) for each in group]


def _changes(model: ModelInfo) -> list[date]:
    return [each.start_date for each in _constraints(model) if isinstance(each, StartDateConstraint)]


def _in_utc(clock: time) -> time:
    return datetime.combine(_LONG_AGO, clock, clock.tzinfo or UTC).astimezone(UTC).time()


def _rates(price: ModelPrice) -> Rates:
    rates = {}
    for kind, (field, factor) in _KINDS.items():
        if (rate := getattr(price, field)) is not None:
            is_tiered = isinstance(rate, TieredPrices)
            steps = [(0, rate.base), *((tier.start, tier.price) for tier in rate.tiers)] if is_tiered else [(0, rate)]
            rates[kind] = [(size, float(dollars * factor)) for size, dollars in steps]
    return rates
