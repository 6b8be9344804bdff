"""This module finds the price that holds for a model, and works out what a call costs."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from datetime import time as time_of_day
from functools import cache, cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from aitools.config import files, providers, settings
from aitools.config.presets import PRESETS, Provider
from aitools.core.messages import Usage
from aitools.core.params import Params
from aitools.core.values import counted
from aitools.protocols.billing import is_standard
from aitools.store.ledger import DUE, PRICED, UNKNOWN, Ledger, UsageEntry

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, PriceContext

_MILLION = 10**6

Steps = Sequence[Sequence[float]]
"""Pairs of a size and dollars a million. A request with more input tokens than the size pays that rate for all."""
Rates = Mapping[str, Steps]
"""By kind: input and output, and where they differ cached, cache_write, reasoning and request."""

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

_FILE = "prices.json"

_VENDORS = {"bedrock": "aws", "vertex": "google"}  # where the table has another name than ours


class WorstRates(NamedTuple):
    """The most dollars for all of a request's input, and for each token of its answer."""

    input: float
    output: float


class Price(NamedTuple):
    """`periods` holds the rates by service tier, from a UTC date and, on each day, from a UTC time, in that order."""

    periods: Sequence[Sequence[Any]]
    is_for_any_tier: bool = False

    def covers(self, tier: str | None) -> bool:
        return self.is_for_any_tier or is_standard(tier) or tier in self.periods[-1][2]

    def cost(self, usage: Usage, moment: float) -> float | None:
        """Return the dollars for a call, or None if the rates of its tier are unknown."""
        return self._cost(usage, moment) if self.covers(usage.tier) else None

    def worst_rates(self, input: int, tier: str | None, moment: float) -> WorstRates:
        """Return the dearest rates for a request with this many tokens of input, at a tier that is covered."""
        asked = Usage(input, tier=tier)
        plain, written = self._cost(asked, moment), self._cost(asked._replace(cache_write=input), moment)
        answers = (asked._replace(output=_MILLION, reasoning=reasoning) for reasoning in (0, _MILLION))
        return WorstRates(max(plain, written), (max(self._cost(each, moment) for each in answers) - plain) / _MILLION)

    def _cost(self, usage: Usage, moment: float) -> float:
        date, clock = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(moment)).split()
        by_tier = next(rates for day, start, rates in reversed(self.periods) if day <= date and start <= clock)
        rates: Rates = by_tier.get(usage.tier) or by_tier[""]

        def charge(count: int, kind: str, otherwise: str = "") -> float:
            steps = rates.get(kind) or rates.get(otherwise) or [(0, 0)]
            return count * next((rate for size, rate in reversed(steps) if usage.input > size), steps[0][1])

        return (
            charge(max(0, usage.input - usage.cached - usage.cache_write), "input")
            + charge(usage.cached, "cached", "input")
            + charge(usage.cache_write, "cache_write", "input")
            + charge(max(0, usage.output - usage.reasoning), "output")
            + charge(usage.reasoning, "reasoning", "output")
            + charge(1, "request")
        ) / _MILLION


def flat(price: str) -> Price:
    """From the parameter `price`."""
    given = zip(("input", "output", "cached", "cache_write"), price.split("/"), strict=False)
    return Price([("", "", {"": {kind: [(0, float(rate))] for kind, rate in given}})], is_for_any_tier=True)


FREE = flat("0/0")


# Reads prices out of genai-prices. Importing it takes longer than a whole send, so `PriceTable` keeps what it finds.


def published_price(vendor: str, name: str) -> Price | None:
    """`vendor` is an id in the table, or a URL. The table is asked about every moment at which a price changes."""
    from genai_prices.data_snapshot import get_snapshot
    from genai_prices.types import TimeOfDateConstraint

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
    starts = {time_of_day(), *(_in_utc(edge) for each in hours for edge in (each.start_time, each.end_time))}
    periods = []
    for day in sorted({_LONG_AGO, *_changes(model)}):
        for start in sorted(starts):
            moment = datetime.combine(day, start, UTC)
            rates = {tier: _rates(model.get_prices(moment, context)) for tier, context in tiers.items()}
            periods.append((day.isoformat(), start.isoformat(), rates))
    # The table leaves out the rates of a free model, but also those of one that has no fixed price.
    is_known = name.endswith(":free") or all(rates[""].keys() >= {"input", "output"} for _, _, rates in periods[-1:])
    return Price(periods) if is_known else None


def _published_edition() -> tuple[str, str]:
    """The table's version, and the last change of price that it records. One that was only announced does not count."""
    import genai_prices
    from genai_prices.data_snapshot import get_snapshot

    installed = date.fromtimestamp(os.stat(genai_prices.__file__).st_mtime)
    changes = (day for provider in get_snapshot().providers for model in provider.models for day in _changes(model))
    return genai_prices.__version__, max((day for day in changes if day <= installed), default=installed).isoformat()


def _constraints(model: "ModelInfo") -> list[Any]:
    conditional = model.prices if isinstance(model.prices, list) else []
    return [each.constraint for group in (conditional, model.price_variants or []) for each in group]


def _changes(model: "ModelInfo") -> list[date]:
    from genai_prices.types import StartDateConstraint

    return [each.start_date for each in _constraints(model) if isinstance(each, StartDateConstraint)]


def _in_utc(clock: time_of_day) -> time_of_day:
    return datetime.combine(_LONG_AGO, clock, clock.tzinfo or UTC).astimezone(UTC).time()


def _rates(price: "ModelPrice") -> Rates:
    from genai_prices.types import TieredPrices

    rates = {}
    for kind, (field, factor) in _KINDS.items():
        if (rate := getattr(price, field)) is not None:
            is_tiered = isinstance(rate, TieredPrices)
            steps = [(0, rate.base), *((tier.start, tier.price) for tier in rate.tiers)] if is_tiered else [(0, rate)]
            rates[kind] = [(size, float(dollars * factor)) for size, dollars in steps]
    return rates


# The table of prices. What has been looked up in it is cached until another edition is installed.


class PriceTable:
    def __init__(self) -> None:
        cached = files.read_cached(files.cache_dir() / _FILE) or {}
        is_current = cached.get("stamp") == _stamp()
        self._cached: dict[str, Any] = cached if is_current else {"stamp": _stamp(), "models": {}}

    @property
    def is_used(self) -> bool:
        return any(self._cached["models"].values())

    def is_cached(self, vendor: str, name: str) -> bool:
        return f"{vendor} {name}" in self._cached["models"]

    def price(self, vendor: str, name: str) -> Price | None:
        if not self.is_cached(vendor, name):
            try:
                price, edition = published_price(vendor, name), _published_edition()
            except (ImportError, AttributeError, TypeError):
                return None  # Any later edition may be installed for its prices, and one may have another shape.
            models = self._cached["models"] | {f"{vendor} {name}": price and price.periods}
            self._cached |= {"models": models, "edition": edition}
            files.write_cached(files.cache_dir() / _FILE, self._cached)
        periods = self._cached["models"][f"{vendor} {name}"]
        return Price(periods) if periods else None

    def describe(self) -> str:
        """Its name and its age, once it has been used."""
        version, changed = self._cached["edition"]
        days = int((time.time() - time.mktime(time.strptime(changed, "%Y-%m-%d"))) // 86400)
        return f"genai-prices {version}, whose newest price is of {changed} ({counted(days, 'day')} old)"


@cache
def _stamp() -> str:
    """Changes with the installed table. Asking for its version would cost 40 ms."""
    spec = find_spec("genai_prices")
    assert spec and spec.origin
    status = os.stat(spec.origin)
    return f"{status.st_size} {status.st_mtime_ns}"


class PriceList:
    """The prices under one set of parameters. Models are named as PROVIDER:MODEL."""

    def __init__(self, params: Params) -> None:
        self._params = params
        self._found: dict[str, Price | None] = {}
        self.from_table: set[str] = set()

    @cached_property
    def table(self) -> PriceTable:
        return PriceTable()

    def price(self, model: str) -> Price | None:
        if model not in self._found:
            self._found[model] = self._find(model)
        return self._found[model]

    def slow_vendor(self, model: str) -> str | None:
        """The model's vendor, if `price` would have to load the table."""
        if model in self._found or self._params["price"]:
            return None
        provider, name = providers.resolve(model)
        vendor = _vendor(provider)
        return vendor if vendor and not self.table.is_cached(vendor, name) else None

    def _find(self, model: str) -> Price | None:
        own = flat(self._params["price"]) if self._params["price"] else None
        if own == FREE and self._is_left_over(model):
            own = None
        owner = self._priced_model() if own else model
        if own and owner == model:
            return own
        provider, name = providers.resolve(model)
        if provider.is_free_for(name):
            return FREE
        if (vendor := _vendor(provider)) and (listed := self.table.price(vendor, name)):
            self.from_table.add(model)
            return listed
        # It says nothing of a hosted provider's prices, and at 0 it would lift every cap at another server too.
        return own if owner.startswith(f"{provider.name}:") or not (vendor or own == FREE) else None

    def _is_left_over(self, model: str) -> bool:
        """Whether `price` is stored with no model beside it, and the one in force by now is a hosted provider's."""
        layers = settings.layers_of(self._params)
        source = next(source for source in reversed(list(layers)) if layers[source].get("price"))
        preset = PRESETS.get(model.partition(":")[0])
        is_stored_alone = source in ("global", "chat", "thread") and not layers[source].get("model")
        return is_stored_alone and bool(preset and preset.needs_key)

    def _priced_model(self) -> str:
        """The model that was in force where `price` was set. A flag or a fallback may since have named another."""
        layers = list(settings.layers_of(self._params).values())
        last = max(number for number, layer in enumerate(layers) if layer.get("price"))
        named = (layer["model"] for layer in reversed(layers[: last + 1]) if layer.get("model"))
        model = next(named, self._params["model"])
        return providers.canonical_model(str(model)) if model == self._params["model"] else str(model)


def due_basis(vendor: str, moment: float) -> str:
    return f"{DUE}{moment} {vendor}"


def priced(entries: Iterable[UsageEntry]) -> list[UsageEntry]:
    """The entries, of which each that was due has been priced as of its own moment."""
    table, found = PriceTable(), []
    for entry in entries:
        if entry.basis.startswith(DUE):
            moment, vendor = entry.basis.removeprefix(DUE).split(" ", 1)
            price = table.price(vendor, entry.model.partition(":")[2])
            usage = entry.usage._replace(cost=price.cost(entry.usage, float(moment)) if price else None)
            entry = entry._replace(basis=UNKNOWN if usage.cost is None else PRICED, usage=usage)
        found.append(entry)
    return found


def price_due(ledger: Ledger, since: str) -> None:
    """Put a price on the calls that were counted without one. The ledger is locked."""
    if due := list(ledger.entries(since, basis=DUE)):
        ledger.drop(due)
        ledger.add(priced(due))


def _vendor(provider: Provider) -> str | None:
    """How the table may know a provider: a hosted preset by name, and any other by its address."""
    if provider.name in PRESETS:
        return _VENDORS.get(provider.name, provider.name) if PRESETS[provider.name].needs_key else None
    address = urlsplit(provider.url or "")
    is_hosted = address.scheme == "https" and provider.protocol != "ollama"
    return f"https://{address.hostname}{address.path}" if is_hosted else None
