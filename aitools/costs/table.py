"""The table of prices. What has been looked up in it is cached until another edition is installed."""

import os
import time
from functools import cache
from importlib.util import find_spec
from typing import Any

from aitools.config import files, paths
from aitools.core.values import counted
from aitools.costs.rates import Price

_FILE = "prices.json"


class PriceTable:
    def __init__(self) -> None:
        cached = files.read_cached(paths.cache_dir() / _FILE) or {}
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
                from aitools.costs import genai

                price, edition = genai.look_up(vendor, name), genai.edition()
            except (ImportError, AttributeError, TypeError):
                return None  # Any later edition may be installed for its prices, and one may have another shape.
            models = self._cached["models"] | {f"{vendor} {name}": price and price.periods}
            self._cached |= {"models": models, "edition": edition}
            files.write_cached(paths.cache_dir() / _FILE, self._cached)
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
