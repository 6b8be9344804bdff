"""Which price holds for a model: the user's, none at all for one that runs here, or the table's."""

from collections.abc import Iterable
from functools import cached_property
from urllib.parse import urlsplit

from aitools.config import models, providers, settings
from aitools.config.presets import LOCAL, PRESETS, Provider
from aitools.core.params import Params
from aitools.costs.rates import FREE, Price, flat
from aitools.costs.table import PriceTable
from aitools.store.ledger import DUE, PRICED, UNKNOWN, Ledger, UsageEntry

_VENDORS = {"bedrock": "aws", "vertex": "google"}  # where the table has another name than ours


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
        is_ollamas_own = models.is_in_cloud(name) or urlsplit(provider.url or "").hostname == "ollama.com"
        if provider.name == LOCAL or (provider.protocol == "ollama" and not is_ollamas_own):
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
        return providers.canonical_model(model) if model == self._params["model"] else str(model)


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
