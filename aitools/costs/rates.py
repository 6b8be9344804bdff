"""What a model charges, and the arithmetic of it."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from aitools.core.messages import Usage
from aitools.providers.billing import is_standard

_MILLION = 10**6

Steps = Sequence[Sequence[float]]
"""Pairs of a size and dollars a million. A request with more input tokens than the size pays that rate for all."""
Rates = Mapping[str, Steps]
"""By kind: input and output, and where they differ cached, cache_write, reasoning and request."""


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
