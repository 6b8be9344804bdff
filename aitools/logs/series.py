"""A series is one thing that is measured over time: a rate of lines, a number in them, or a share of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Seconds = float | list[float] | NDArray[Any]  # one position, or several
Flags = NDArray[np.bool_]

ALL_LINES, FAILURES, ROUTINE = TOTALS = "all lines", "failures", "routine lines"  # Each stands for several kinds.
_LINEAR_BELOW = 0.1  # Ratios say little between values that are below this share of a number's median.


class Measure(Enum):
    """A Measure says what the values of a series are. Of two that show one event, the earlier one is reported."""

    RATE = "rate"  # lines per second
    NOT_NUMBER = "not a number"  # the share of lines in which a field is no number
    NUMBER = "number"  # a field's size
    REPEAT = "repeat"  # the share of lines in which a number is the same as in the line before
    SHARE = "share"  # the share of lines in which a field has one value
    TAIL = "tail"  # the share of lines in which a number is several times its median


class SeriesName(NamedTuple):
    """A SeriesName names a series, in terms that are the same in every slice of a log."""

    measure: Measure
    kind: str  # a kind's key, or one of TOTALS
    field: str = ""
    value: str = ""  # for a SHARE the value, and for a TAIL the multiple of the median
    group: str = ""  # such as "host web1", if only the lines with that value are measured


class Span(Protocol):
    """A Span is anything with a first and a last second."""

    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...


@dataclass(frozen=True)
class Series:
    """A Series is a row of cells in time order. A cell is one line, or a span of time with the mean value in it.

    In a log without times, line numbers take the place of seconds.
    """

    subject: SeriesName
    starts: Floats
    ends: Floats  # the last second in each cell
    values: Floats
    weights: Floats  # seconds for a RATE, and otherwise lines
    stride: int = 1  # the lines that each counted line stands for, if they are a sample
    has_unit: bool = False  # A number is written with a unit, other than one of time.
    stickiness: float = 0  # the chance that a line only repeats the value before it, as the lines of one visit do

    @property
    def is_rate(self) -> bool:
        return self.subject.measure is Measure.RATE

    @property
    def is_number(self) -> bool:
        return self.subject.measure is Measure.NUMBER

    def cut(self, edges: Floats, silences: Sequence[Span] = ()) -> "Series":
        """Return a rate with its cells divided at the `edges`, and with no weight during the `silences`."""
        if not len(edges) and not silences:
            return self
        edges = np.append(edges, [(silence.start, silence.end + 1) for silence in silences])
        starts = unique(np.append(self.starts, edges[(self.starts[0] < edges) & (edges <= self.ends[-1])]))
        ends, cells = np.append(starts[1:] - 1, self.ends[-1]), self.starts.searchsorted(starts, "right") - 1
        weights = (self.weights / (self.ends + 1 - self.starts))[cells] * (ends + 1 - starts)
        for silence in silences:
            weights[(silence.start <= starts) & (starts <= silence.end)] = 0
        return replace(self, starts=starts, ends=ends, values=self.values[cells], weights=weights)

    @cached_property
    def levels(self) -> Floats:
        """Return the values on the scale on which they are averaged, which for a number is logarithmic."""
        return np.arcsinh(self.values / self._linear_below) if self.is_number else self.values

    def value_at(self, level: float) -> float:
        """Convert a level back to a value."""
        return float(np.sinh(level) * self._linear_below) if self.is_number else level

    @cached_property
    def _linear_below(self) -> float:
        return linear_below(self.values)

    @cached_property
    def _running_sums(self) -> tuple[Floats, Floats]:
        return running_sum(self.levels * self.weights), running_sum(self.weights)

    def sums(self, starts: Seconds, ends: Seconds) -> tuple[Floats, Floats]:
        """Return the weighted sum of the levels, and the sum of the weights, in each span of seconds."""
        if self.is_rate:  # A span may hold a part of a cell.
            edges = np.append(self.starts, self.ends[-1] + 1)
            totals, weights = (
                np.interp(np.add(ends, 1), edges, sums) - np.interp(starts, edges, sums) for sums in self._running_sums
            )
            return totals, weights
        firsts, stops = self.ends.searchsorted(starts), self.starts.searchsorted(ends, "right")
        totals, weights = (sums[stops] - sums[firsts] for sums in self._running_sums)
        return totals, weights

    def mean(self, starts: Seconds, ends: Seconds) -> Floats:
        """Return the mean level in each span of seconds, or NaN where nothing was measured."""
        totals, weights = self.sums(starts, ends)
        return totals / np.where(weights > 0, weights, np.nan)


def linear_below(values: Floats) -> float:
    """Return the size below which values are compared by difference, since zero has no logarithm."""
    sizes = np.abs(values[values != 0])
    return _LINEAR_BELOW * quantile(sizes) if len(sizes) else 1


def running_sum(values: Floats) -> Floats:
    """Return the sum of the values before each index, and then their total."""
    return np.concatenate(([0.0], values.cumsum()))


def quantile(values: Floats, share: float = 0.5) -> float:
    """Return the value that `share` of the others lie below. It is one of the values, and quicker than numpy's."""
    index = min(int(share * len(values)), len(values) - 1)
    return float(np.partition(values, index)[index])


def unique(values: NDArray[Any]) -> NDArray[Any]:
    """Return the distinct values in order. Unless it is asked to count, numpy first imports its masked arrays."""
    return np.unique(values, return_counts=True)[0]


def ratio(one: float, other: float) -> float:
    """Return the larger size divided by the smaller, or infinity if one is zero or they differ in sign."""
    if one * other <= 0:
        return 1 if one == other else np.inf
    return max(one / other, other / one)


def deviation(values: Floats) -> float:
    """Estimate the standard deviation from the deciles, which outliers do not move."""
    return (quantile(values, 0.9) - quantile(values, 0.1)) / 2.56  # Those of a normal variable are this far apart.


def overlap(one: Span, other: Span) -> float:
    """Return the share of two spans' joint extent that lies in both."""
    shared = min(one.end, other.end) + 1 - max(one.start, other.start)
    return max(shared, 0) / (max(one.end, other.end) + 1 - min(one.start, other.start))
