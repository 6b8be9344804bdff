"""These functions find where a series of events, flags or numbers departs from the rest of itself.

A stretch counts if a likelihood ratio says that it is no chance, and if it is large. It must also stand well above
the fourth best stretch: what happens again and again, as hourly jobs and sawtooth heaps do, is the log's normal state.

Among many series some look odd by chance. So a search that is one of many `tests` asks that much more.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate, chain, pairwise, repeat
from operator import mul, sub
from statistics import correlation, median_low
from typing import NamedTuple

from aitools.logs.grouping import Item

Score = Callable[[float, float, float, float], float]
"""Of a stretch, from its count and length, and those of the rest."""

_CELLS = 400  # in the first, coarse search
_RIVALS = 4
_ABOVE_RIVALS = 3
_ODDS = 20_000  # against a change by chance, if lines were independent. They never quite are.


class Stretch(NamedTuple):
    """A Stretch is a range of indexes, with the log likelihood ratio that it differs from the rest."""

    start: int
    end: int  # exclusive
    strength: float


class Shift(NamedTuple):
    """A Shift is a stretch of a series, with the level inside it and the usual level outside it.

    If it is gradual, those are the levels at its end and at its start.
    """

    start: int
    end: int
    level: float
    usual: float
    is_gradual: bool = False
    is_tail: bool = False  # the levels are those of the highest tenth, since the median did not move


def quantile(ordered: Sequence[float], share: float) -> float:
    return ordered[min(len(ordered) - 1, int(share * len(ordered)))]


def ratio(one: float, other: float) -> float:
    """Return the larger size divided by the smaller, or infinity if they differ in sign."""
    if one * other <= 0:
        return 1 if one == other else math.inf
    return max(one / other, other / one)


def between(positions: Sequence[int], start: int, end: int) -> slice:
    """Return the slice of the sorted positions that lie from `start` to `end`, both included."""
    return slice(bisect_left(positions, start), bisect_right(positions, end))


def count_between(positions: Sequence[int], start: int, end: int) -> int:
    return len(range(len(positions))[between(positions, start, end)])


def beyond_chance(tests: float) -> float:
    """Return the log likelihood ratio that none of so many tests should reach by chance."""
    return math.log(_ODDS * tests)


def gaps(positions: Sequence[int]) -> list[int]:
    """Return the indexes of the events that follow a silence."""
    lengths = list(map(sub, positions[1:], positions))
    if len(lengths) < 15:
        return []
    ordered = sorted(lengths)
    usual, long = max(quantile(ordered, 0.5), 1), max(quantile(ordered, 0.9), 1)
    if len(lengths) < 50 and long > 1.5 * usual:  # too few to say how long a gap may be
        long = ordered[-2]
    # Events that come at random leave much longer gaps by chance than those that come on a beat.
    by_chance = beyond_chance(len(lengths)) / 2.3 * min(1, (long / usual - 1) / 1.2)
    least = max(long * max(3, by_chance), _ABOVE_RIVALS * ordered[-_RIVALS], 5)
    return [place for place, length in enumerate(lengths, 1) if length > least] if ordered[-1] > least else []


def has_beat(positions: Sequence[int]) -> bool:
    """Tell whether the events, or clumps of them, come at a regular interval, apart from their longest gaps."""
    ordered: list[int] = sorted(map(sub, positions[1:], positions))[: 1 - _RIVALS]
    totals = list(accumulate(ordered))
    beat = ordered[bisect_left(totals, totals[-1] / 2)]
    return sum(length for length in ordered if abs(length - beat) <= beat / 4) > 0.75 * totals[-1]


def rate_shifts(positions: Sequence[int], weights: Sequence[int], start: int, end: int, tests: int) -> list[Shift]:
    """Find where events come much more or less often. Each stands for its weight in lines. A shift spans positions."""
    unit = max(weights)
    totals = [0, *accumulate(weights)]
    xs = sorted({start, end, *positions, *map((1).__add__, positions)})
    ys = [totals[bisect_left(positions, x)] / unit for x in xs]
    mean = ys[-1] / (end - start)

    def rate(left: float, right: float) -> float:
        return (totals[bisect_left(positions, right)] - totals[bisect_left(positions, left)]) / max(right - left, 1)

    slopes = [mean * factor for factor in (1, 2, 8, 50, -1, -0.5, -0.1)]
    found = _stretches(xs, ys, slopes, _poisson, tests)
    spans = [(xs[stretch.start], xs[stretch.end]) for stretch in found]
    clump = _clump(positions, sorted([start, end, *chain(*spans)]))
    least = clump * beyond_chance(tests * len(xs) / clump)
    spans = [span for span, stretch in zip(spans, found, strict=True) if stretch.strength >= least]
    rest = end - start - sum(right - left for left, right in spans)
    usual = max(0, totals[-1] - sum(rate(*span) * (span[1] - span[0]) for span in spans)) / max(rest, 1)
    tenth = (end - start) / 10
    first, last = rate(start, start + tenth), rate(end - tenth, end)
    drift = [Shift(start, end, last, first, is_gradual=True)] if min(first, last) and ratio(first, last) > 2.5 else []
    shifts = []
    for left, right in spans:
        level, base = rate(left, right), usual * (usual * rest > 0.5)
        is_long = right - left > tenth
        margin = min(4 / max(level, base), tenth) + tenth / 10
        if is_long and left - start <= margin and len(spans) == 1:  # tell what came after, not what came before
            left, right, level, base = right, end, base, level
        elif is_long and end - right <= margin:
            right = end
        edge = left if left > start else right
        width = min(right - left, max((end - start) / 25, 40 / max(level, base)))
        jump = ratio(rate(max(start, edge - width), edge), rate(edge, min(end, edge + width)))
        if drift and right == end and jump < max(1.6, ratio(level, base) ** 0.6) and len(spans) == 1:
            return drift
        if ratio(level, base) >= (1.6 if jump >= 1.6 else 5):
            shifts.append(Shift(left, right, level, base))
    profile = [rate(start + step * 2 * tenth, start + (step + 1) * 2 * tenth) for step in range(5)]
    is_even = max(abs(after - before) for before, after in pairwise(profile)) < 0.5 * abs(profile[-1] - profile[0])
    is_sure = _poisson(first * tenth / unit, tenth, last * tenth / unit, tenth) > clump * beyond_chance(tests)
    if drift and is_sure and _is_monotone(profile) and (is_even or not shifts):
        return drift + [shift for shift in shifts if shift.end - shift.start < tenth]
    return shifts


def _clump(positions: Sequence[int], edges: Sequence[int]) -> float:
    """Estimate how many events come at once, as a request's retries do. Between two `edges` they have one rate."""
    events = clumps = 0
    for left, right in pairwise(edges):
        own = positions[bisect_left(positions, left) : bisect_left(positions, right)]
        if own and (apart := (right - left) / len(own) / 20) >= 0.5:  # else whole seconds are too coarse to tell
            events += len(own)
            clumps += 1 + sum(map(apart.__lt__, map(sub, own[1:], own)))
    return min(max(0.95 * events / max(clumps, 1), 1), 8)  # some are close by chance


def runs(flags: Sequence[int], tests: int) -> list[Stretch]:
    """Find the stretches in which the flags that are 1 crowd together, the strongest first."""
    ys = [0, *accumulate(flags)]
    share = ys[-1] / len(flags)
    if ys[-1] < 3 or share == 1:
        return []
    slopes = [share, (1 + share) / 2, min(8 * share, (1 + share) / 2)]
    return _stretches(range(len(ys)), ys, slopes, _binomial, tests)


def level_shifts(values: Sequence[float], tests: int) -> list[Shift]:
    """Find where a number is much higher or lower than elsewhere. A shift spans indexes of `values`."""
    count = len(values)
    ordered = sorted(values)
    if count < 12 or ordered[0] == ordered[-1]:
        return []
    noise = 0.6 * quantile(sorted(map(abs, map(sub, values[1:], values))), 0.75)  # the usual step between neighbours
    cuts = [quantile(ordered, share).__lt__ for share in (0.5, 0.9, 0.99)]
    cuts += [quantile(ordered, share).__gt__ for share in (0.5, 0.1, 0.01)]
    cuts += [ordered[0].__ge__, ordered[-1].__le__]
    fewer = math.isqrt(tests)
    firsts = [
        found[0] for flags in dict.fromkeys(bytes(map(cut, values)) for cut in cuts) if (found := runs(flags, fewer))
    ]
    least = beyond_chance(tests * len(cuts) * count)
    for first in sorted(firsts, key=lambda stretch: -stretch.strength):
        level, usual = _levels(values, [first])
        if ratio(level, usual) < 1.05:
            continue
        # Halfway between the two levels is where their edges show best.
        middle = math.sqrt(level * usual) if min(level, usual) > 0 else (level + usual) / 2
        found = runs(bytes(map(middle.__lt__ if level > usual else middle.__gt__, values)), fewer)
        if shifts := [shift for stretch in found if (shift := _shift(values, stretch, found, noise, least))]:
            return shifts[:1] if shifts[0].is_gradual else [shift for shift in shifts if not shift.is_gradual]
    for start, end, _ in (first for first in firsts if first.strength >= least):
        level, usual = (quantile(sorted(part), 0.9) for part in (values[start:end], [*values[:start], *values[end:]]))
        if end - start >= 30 and level >= 2.5 * usual > 0:
            return [Shift(start, end, level, usual, is_tail=True)]
    drift = _drift(values, noise) if _trend(values) > beyond_chance(tests) else None
    return [drift] if drift and abs(drift.level - drift.usual) > 4 * noise else []


def _trend(values: Sequence[float]) -> float:
    """Return the log likelihood ratio that the values rise or fall steadily, from their rank correlation with time."""
    ordered, count = sorted(values), len(values)
    ranks = [bisect_left(ordered, value) + bisect_right(ordered, value) for value in values]
    return -(count - 2) / 2 * math.log(max(1 - correlation(ranks, range(count)) ** 2, 1e-3))


def _levels(values: Sequence[float], stretches: Sequence[Stretch]) -> tuple[float, float]:
    """Return the median inside the first stretch, and the median outside all of them."""
    return median_low(values[stretches[0].start : stretches[0].end]), median_low(_outside(values, stretches))


def _length(stretches: Sequence[Stretch]) -> int:
    return sum(end - start for start, end, _ in stretches)


def _outside(values: Sequence[float], stretches: Sequence[Stretch]) -> Sequence[float]:
    return list(chain(*parts(values, stretches)[::2])) or values


def parts(items: Sequence[Item], stretches: Sequence[Stretch]) -> list[Sequence[Item]]:
    """Cut the items at the stretches' edges, into pieces that lie outside and inside a stretch by turns."""
    edges = [0, *sorted(edge for stretch in stretches for edge in stretch[:2]), len(items)]
    return [items[start:end] for start, end in pairwise(edges)]


def _shift(values: Sequence[float], stretch: Stretch, every: list[Stretch], noise: float, least: float) -> Shift | None:
    """Return the sudden or gradual shift that a stretch shows, or None if it is too weak or too small."""
    count = len(values)
    start, end, _ = stretch
    level, usual = _levels(values, [stretch, *(other for other in every if other != stretch)])
    rest = sorted(_outside(values, every))
    spread = max(noise, (quantile(rest, 0.9) - quantile(rest, 0.1)) / 2.56)  # a standard deviation
    # Few numbers have two levels so far apart, so for those it matters less how many others were tested.
    if stretch.strength < least and not (abs(level - usual) > 6 * spread and (spread or ratio(level, usual) >= 3)):
        return None
    margin = min(count // 25, (end - start) // 10)
    if start <= margin and end < count - margin and 40 * end > count and 5 * (end - start) >= 4 * _length(every):
        start, end, level, usual = end, count, usual, level
    elif end >= count - margin:
        end = count
    edge = start or end
    width = max(2, min(end - start, count // 25))
    before, after = values[max(0, edge - width) : edge], values[edge : edge + width]
    is_sudden = not after or abs(median_low(after) - median_low(before)) >= 0.6 * abs(level - usual)
    if end == count:
        halves = _profile(values[start:], 3)
        keeps_going = (
            len(halves) == 3 and _is_monotone(halves) and abs(halves[2] - halves[0]) > 0.5 * abs(level - usual)
        )
        if (not is_sudden or keeps_going) and (drift := _drift(values, noise)):
            return drift
    is_large = _is_large(level, usual, noise, spread) if is_sudden else ratio(level, usual) >= 2.5
    return Shift(start, end, level, usual) if is_large else None


def _drift(values: Sequence[float], noise: float) -> Shift | None:
    """Return the gradual shift from the first values to the last, or None if it is small or they only wander."""
    width = max(3, len(values) // 25)
    first, last = median_low(values[:width]), median_low(values[-width:])
    if not _is_large(first, last, noise, 2 * noise):
        return None
    profile = _profile(values, min(40, len(values) // 3))
    calm = max((step for step, level in enumerate(profile) if (level - first) / (last - first) < 0.06), default=0)
    start = calm * len(values) // len(profile) if calm > len(profile) // 10 else 0
    is_plain = ratio(first, last) >= 2 and abs(last - first) > 3 * noise
    if not is_plain and not _is_monotone(_profile(values[start:], 6)):  # it only wanders
        return None
    near = 0.1 * abs(last - first)  # where there is little noise, the very first and last values say it best
    first = values[0] if not start and abs(values[0] - first) < near and noise < near / 3 else first
    last = values[-1] if abs(values[-1] - last) < near else last
    return Shift(start, len(values), last, first, is_gradual=True)


def _is_large(level: float, usual: float, noise: float, spread: float) -> bool:
    """Tell whether a change of level matters. A small one does only in a steady number."""
    times, distance = ratio(level, usual), abs(level - usual)
    return (times >= 1.5 and distance > 0.7 * noise) or (times >= 1.15 and distance > 5 * spread)


def _profile(values: Sequence[float], count: int) -> list[float]:
    """Return the median of each of `count` equal pieces of the values."""
    edges = [len(values) * step // count for step in range(count + 1)]
    return [median_low(values[start:end]) for start, end in pairwise(edges) if end > start]


def _is_monotone(levels: list[float]) -> bool:
    return sorted(levels) in (levels, levels[::-1])


def high_outliers(ordered: Sequence[float]) -> float | None:
    """Return the least of the values that a gap sets far above the usual ones, or None if there are none."""
    count = len(ordered)
    smallest = bisect_right(ordered, 0)
    if count < 8 or smallest == count:
        return None
    lift = 0 if 20 * smallest <= count else ordered[smallest] - ordered[0]  # so that zeros have a logarithm
    for place in range(max(count // 2, 4, 0 if lift else 2 * smallest), count):
        gap = 1.3 if 30 * (count - place) <= count else 2
        if ordered[place] + lift >= gap * (ordered[place - 1] + lift):
            usual, high = ordered[place // 2] + lift, ordered[int(0.9 * place)] + lift
            is_far = math.log((ordered[place] + lift) / usual) > _far(count) * math.log(high / usual) / 1.28
            if is_far and ordered[place] + lift >= (4 if lift else 1.8) * usual:
                return ordered[place]
    return None


def low_outliers(ordered: Sequence[float]) -> float | None:
    """Return the greatest of the values that a gap sets far below the usual ones, or None if there are none."""
    count = len(ordered)
    for place in range(count // 5, -1, -1) if count >= 8 else ():
        if ordered[place + 1] > 0 and ordered[place + 1] >= 2 * ordered[place]:
            rest = count - place - 1
            usual, low = ordered[place + 1 + rest // 2], ordered[place + 1 + rest // 10]
            is_far = usual - ordered[place] > _far(count) * (usual - low) / 1.28
            if is_far or (ordered[place] <= 0 and ordered[place + 1] > max(usual / 5, 5)):
                return ordered[place]
    return None


def _far(count: int) -> float:
    """Return the number of standard deviations that no value among `count` should reach by chance."""
    return math.sqrt(2 * math.log(count)) + 1.5


def _stretches(
    xs: Sequence[float], ys: Sequence[float], slopes: Sequence[float], score: Score, tests: int
) -> list[Stretch]:
    """Find the stretches in which a count climbs faster than a slope, or slower than a negative slope's size.

    `ys` is the running count at each of `xs`.
    """
    step = 1 + len(xs) // _CELLS
    edges = [*range(0, len(xs) - 1, step), len(xs) - 1]
    lengths = [xs[end] - xs[start] for start, end in pairwise(edges)]
    counts = [ys[end] - ys[start] for start, end in pairwise(edges)]
    least = beyond_chance(tests * len(xs))
    found: list[Stretch] = []
    while len(found) < _RIVALS:
        x, y = [0.0, *accumulate(lengths)], [0.0, *accumulate(counts)]
        if not x[-1] or not y[-1]:
            break
        candidates = []
        for slope in slopes:
            start, end = _steepest(x, y, slope)
            count, length = y[end] - y[start], x[end] - x[start]
            if 0 < length < x[-1]:
                candidates.append((score(count, length, y[-1] - count, x[-1] - length), start, end, slope))
        strength, start, end, slope = max(candidates, default=(0, 0, 0, 0))
        if strength < (least / _ABOVE_RIVALS if found else least):
            break
        low, high = edges[max(0, start - 1)], edges[min(len(edges) - 1, end + 1)]
        near = _steepest(xs[low : high + 1], ys[low : high + 1], slope) if strength >= least else (0, 0)
        found.append(Stretch(low + near[0], low + near[1], strength))
        lengths[start:end] = counts[start:end] = [0] * (end - start)
    if len(found) == _RIVALS:
        least = max(least, _ABOVE_RIVALS * min(stretch.strength for stretch in found))
    apart: list[Stretch] = []
    for stretch in found:
        is_apart = all(stretch.end < other.start or other.end < stretch.start for other in apart)
        if stretch.strength >= least and stretch.end > stretch.start and is_apart:
            apart.append(stretch)
    return apart


def _steepest(xs: Sequence[float], ys: Sequence[float], slope: float) -> tuple[int, int]:
    """Return the ends of the stretch that gains most on a slope, or for a negative slope falls furthest behind."""
    line = map(mul, xs, repeat(abs(slope)))
    heights = list(map(sub, ys, line) if slope > 0 else map(sub, line, ys))
    lows = list(accumulate(heights, min))
    rises = list(map(sub, heights, lows))
    end = rises.index(max(rises))
    return end - heights[end::-1].index(lows[end]), end


def _log_likelihood(count: float, length: float) -> float:
    return count * math.log(count / length) if count > 0 else 0


def _poisson(count: float, length: float, others: float, rest: float) -> float:
    """Return the log likelihood ratio that a stretch has a rate of its own, or 0 if the rates are close."""
    if ratio(count / length, others / rest) < 1.8:
        return 0
    return (
        _log_likelihood(count, length) + _log_likelihood(others, rest) - _log_likelihood(count + others, length + rest)
    )


def _binomial(count: float, length: float, others: float, rest: float) -> float:
    """Return the log likelihood ratio that a stretch has a higher share of hits than the rest."""

    def fit(hits: float, tries: float) -> float:
        return _log_likelihood(hits, tries) + _log_likelihood(tries - hits, tries)

    if count / length <= others / rest:
        return 0
    return fit(count, length) + fit(others, rest) - fit(count + others, length + rest)
