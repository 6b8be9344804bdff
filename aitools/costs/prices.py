"""These classes find the price that holds for a model, and work out what a call costs.

A price comes from the parameter `price`, or from the table in the package genai-prices. Importing that takes longer
than a whole send, so what was looked up is cached, and a call can be counted first and priced later.
"""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from datetime import time as time_of_day
from functools import cache, cached_property
from importlib.util import find_spec
from itertools import product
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
_DAY_SECONDS = 86400

Steps = Sequence[Sequence[float]]
"""Steps pair a size with dollars for a million tokens. A request whose input exceeds the size pays that for all."""
Rates = Mapping[str, Steps]
"""Rates have steps for input and output, and may have them for cached, cache_write, reasoning and request."""

# Each category of rate has a field in the table, and a factor that turns the field into dollars for a million.
_RATE_FIELDS = {
    "input": ("input_mtok", 1),
    "output": ("output_mtok", 1),
    "cached": ("cache_read_mtok", 1),
    "cache_write": ("cache_write_mtok", 1),
    "reasoning": ("output_reasoning_mtok", 1),
    "request": ("requests_kcount", 1000),
}
_TIER_KEYS = ("service_tier", "speed")
_LONG_AGO = date(2000, 1, 1)  # This is before any price in the table.

_FILE = "prices.json"

_VENDORS = {"bedrock": "aws", "vertex": "google"}  # The table has other names than ours for these providers.


class WorstRates(NamedTuple):
    """WorstRates are the most dollars that all of a request's input can cost, and each token of its answer."""

    input: float
    output: float


class Price(NamedTuple):
    """A Price holds a model's rates over time.

    Each of `periods` is the UTC date from which it holds, the UTC time from which it holds on each day, and the rates
    by service tier, where "" is the standard one. They are sorted by date and time.
    """

    periods: Sequence[Sequence[Any]]
    is_for_any_tier: bool = False

    def covers(self, tier: str | None) -> bool:
        """Tell whether the rates of this service tier are known."""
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

        def charge(count: int, category: str, otherwise: str = "") -> float:
            steps = rates.get(category) or rates.get(otherwise) or [(0, 0)]
            return count * next((rate for size, rate in reversed(steps) if usage.input > size), steps[0][1])

        return (
            charge(max(0, usage.input - usage.cached - usage.cache_write), "input")
            + charge(usage.cached, "cached", "input")
            + charge(usage.cache_write, "cache_write", "input")
            + charge(max(0, usage.output - usage.reasoning), "output")
            + charge(usage.reasoning, "reasoning", "output")
            + charge(1, "request")
        ) / _MILLION


def flat_price(price: str) -> Price:
    """Make a price that is the same at every time and tier from the parameter `price`."""
    given = zip(("input", "output", "cached", "cache_write"), price.split("/"), strict=False)
    return Price([("", "", {"": {category: [(0, float(rate))] for category, rate in given}})], is_for_any_tier=True)


FREE = flat_price("0/0")


def published_price(vendor: str, name: str) -> Price | None:
    """Look a model up in genai-prices, at every moment at which its price changes. `vendor` is an id there or a URL."""
    from genai_prices.data_snapshot import get_snapshot

    try:
        by_id, by_url = (None, vendor) if "://" in vendor else (vendor, None)
        provider, model = get_snapshot().find_provider_model(name, None, by_id, by_url)
    except LookupError:
        return None
    is_own = any(model is each for each in provider.models)  # The tiers of a borrowed price are another vendor's.
    tiers = {"": None, **(_service_tiers(model) if is_own else {})}
    periods = []
    for day, start in product(sorted({_LONG_AGO, *_changes(model)}), _daily_changes(model)):
        moment = datetime.combine(day, start, UTC)
        rates = {tier: _rates(model.get_prices(moment, context)) for tier, context in tiers.items()}
        periods.append((day.isoformat(), start.isoformat(), rates))
    # The table leaves out the rates of a free model, but also those of one that has no fixed price.
    _, _, latest = periods[-1]
    is_known = name.endswith(":free") or latest[""].keys() >= {"input", "output"}
    return Price(periods) if is_known else None


def _service_tiers(model: "ModelInfo") -> dict[str, "PriceContext"]:
    """Return each tier or speed that has prices of its own, with the context that selects those in the table."""
    variants = model.price_variants or []
    return {str(each.when[key]): each.when for each in variants for key in _TIER_KEYS if list(each.when) == [key]}


def _daily_changes(model: "ModelInfo") -> list[time_of_day]:
    """Return midnight and the times in UTC at which a model's price changes every day, in order."""
    from genai_prices.types import TimeOfDateConstraint

    hours = [each for each in _constraints(model) if isinstance(each, TimeOfDateConstraint)]
    return sorted({time_of_day(), *(_in_utc(edge) for each in hours for edge in (each.start_time, each.end_time))})


def _published_edition() -> tuple[str, str]:
    """Return the table's version, and the day of its last change of price that was in force at installation."""
    import genai_prices
    from genai_prices.data_snapshot import get_snapshot

    installed = date.fromtimestamp(os.stat(genai_prices.__file__).st_mtime)
    changes = (day for provider in get_snapshot().providers for model in provider.models for day in _changes(model))
    return genai_prices.__version__, max((day for day in changes if day <= installed), default=installed).isoformat()


def _constraints(model: "ModelInfo") -> list[Any]:
    """Return the conditions on dates and times of day under which a model's prices hold."""
    conditional = model.prices if isinstance(model.prices, list) else []
    return [each.constraint for group in (conditional, model.price_variants or []) for each in group]


def _changes(model: "ModelInfo") -> list[date]:
    """Return the days on which a model's price changed, or will."""
    from genai_prices.types import StartDateConstraint

    return [each.start_date for each in _constraints(model) if isinstance(each, StartDateConstraint)]


def _in_utc(clock: time_of_day) -> time_of_day:
    return datetime.combine(_LONG_AGO, clock, clock.tzinfo or UTC).astimezone(UTC).time()


def _rates(price: "ModelPrice") -> Rates:
    """Convert one of the table's prices to our rates."""
    from genai_prices.types import TieredPrices

    rates = {}
    for category, (field, factor) in _RATE_FIELDS.items():
        if (rate := getattr(price, field)) is not None:
            is_tiered = isinstance(rate, TieredPrices)
            steps = [(0, rate.base), *((tier.start, tier.price) for tier in rate.tiers)] if is_tiered else [(0, rate)]
            rates[category] = [(size, float(dollars * factor)) for size, dollars in steps]
    return rates


class PriceTable:
    """A PriceTable looks prices up in genai-prices, and caches them until another edition is installed."""

    def __init__(self) -> None:
        cached = files.read_cached(files.cache_dir() / _FILE) or {}
        is_current = cached.get("stamp") == _stamp()
        self._cached: dict[str, Any] = cached if is_current else {"stamp": _stamp(), "models": {}}

    @property
    def is_used(self) -> bool:
        """Tell whether any price has been found in this edition."""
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
        """Give the table's name and age. A price must have been looked up first."""
        version, changed = self._cached["edition"]
        days = int((time.time() - time.mktime(time.strptime(changed, "%Y-%m-%d"))) // _DAY_SECONDS)
        return f"genai-prices {version}, whose newest price is of {changed} ({counted(days, 'day')} old)"


@cache
def _stamp() -> str:
    """Return a text that changes with the installed table. Asking for its version would cost 40 ms."""
    spec = find_spec("genai_prices")
    assert spec and spec.origin
    status = os.stat(spec.origin)
    return f"{status.st_size} {status.st_mtime_ns}"


class PriceList:
    """A PriceList has the prices that hold under one set of parameters. Models are named as PROVIDER:MODEL."""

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
        """Return the model's vendor if `price` would have to load the table, and otherwise None."""
        if model in self._found or self._params["price"]:
            return None
        provider, name = providers.resolve(model)
        vendor = _vendor(provider)
        return vendor if vendor and not self.table.is_cached(vendor, name) else None

    def _find(self, model: str) -> Price | None:
        """Use the parameter `price` if it was set for this model, or else the table.

        For a model that the table lacks, the parameter may still apply although it was set for another.
        """
        own = flat_price(self._params["price"]) if self._params["price"] else None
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
        # Another model's `price` says nothing of a hosted provider's, and at 0 it would lift the caps at any server.
        return own if owner.startswith(f"{provider.name}:") or not (vendor or own == FREE) else None

    def _is_left_over(self, model: str) -> bool:
        """Tell whether `price` was stored with no model beside it, and `model` is a hosted provider's."""
        layers = settings.layers_of(self._params)
        source = next(source for source in reversed(list(layers)) if layers[source].get("price"))
        preset = PRESETS.get(model.partition(":")[0])
        is_stored_alone = source in ("global", "chat", "thread") and not layers[source].get("model")
        return is_stored_alone and bool(preset and preset.needs_key)

    def _priced_model(self) -> str:
        """Return the model that was in force where `price` was set. A flag or fallback may name another."""
        layers = list(settings.layers_of(self._params).values())
        last = max(number for number, layer in enumerate(layers) if layer.get("price"))
        named = (layer["model"] for layer in reversed(layers[: last + 1]) if layer.get("model"))
        model = next(named, self._params["model"])
        return providers.canonical_model(str(model)) if model == self._params["model"] else str(model)


def due_basis(vendor: str, moment: float) -> str:
    """Return the basis for a call that is to be priced later, which holds what that will need."""
    return f"{DUE}{moment} {vendor}"


def priced(entries: Iterable[UsageEntry]) -> list[UsageEntry]:
    """Return the entries, with each that was due priced as of the time of its call."""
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
    """Put a price on the calls that were counted without one. The caller has locked the ledger."""
    if due := list(ledger.entries(since, basis=DUE)):
        ledger.drop(due)
        ledger.add(priced(due))


def _vendor(provider: Provider) -> str | None:
    """Return how the table may know a provider: a hosted preset by its name, and any other by its address."""
    if provider.name in PRESETS:
        return _VENDORS.get(provider.name, provider.name) if PRESETS[provider.name].needs_key else None
    address = urlsplit(provider.url or "")
    is_hosted = address.scheme == "https" and provider.protocol != "ollama"
    return f"https://{address.hostname}{address.path}" if is_hosted else None
