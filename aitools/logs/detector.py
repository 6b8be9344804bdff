"""The detector finds the stretches in which a series departs from its baseline.

It takes the stretch with the highest likelihood ratio, gives that stretch a level of its own, and searches again.
Real logs are far from random, so a stretch is a shift only if it passes all of these tests:

1. It is beyond chance, allowing for the number of series and for lines that come in clumps.
2. It stands well above its rivals. What happens all through the log, as an hourly job does, is normal.
3. It is large, and larger still if it has no sudden edge.
4. It does not happen at the same time on other days.
"""

import math
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aitools.logs.baseline import LATE, LONG_QUIET, Baseline
from aitools.logs.series import (
    ALL_LINES,
    Floats,
    Measure,
    Series,
    deviation,
    overlap,
    quantile,
    ratio,
    running_sum,
    unique,
)
from aitools.logs.stamps import DAY, HOUR

_ODDS = 100_000  # These are the odds against a false alarm in a log whose lines are independent.
_MOST_STRETCHES = 8  # A digest has no room for more from one series.
_SLOPES = np.array([0.25, 0.5, 0.9, 2, 8, 50])  # Each is best at finding a shift of about twice as many variances.
FEWEST_NUMBERS, _FEWEST_LINES = 12, 3  # Fewer values cannot show what is usual, and fewer lines are no stretch.
_LEAST_SCORE_NOISE = 0.4  # Normal noise gives scores this deviation, so a number without noise gets no less.
_LONG, _MARGIN = 0.1, 0.03  # A long stretch is this share of its series, and reaches an end that is this near.

_BLOCK, _MOST_BLOCKS = 6, 1000  # Clumping is measured in blocks of this variance, which are longer than a clump.
_CLOSE, _SPARSE = 0.05, 0.5  # Random lines seldom come within this share of their mean wait, or share so sparse a cell.
# Rivals must be in different parts, so one long incident is not several.
_PARTS, _PARTS_PER_DAY, _MOST_PARTS = 8, 4, 32
RIVAL, ABOVE_RIVAL = 4, 3  # What comes four times, and in a quarter of the parts, is normal up to thrice its strength.

_RATE_RATIO, _NUMBER_RATIO, _SHARE_RATIO = 1.8, 1.5, 3  # A smaller shift is seldom worth a reader's time.
_SHARE_GAIN = 0.3  # A common value cannot triple, so this difference is enough.
_STEADY_RATIO, _STEADY_DEVIATIONS, _FEWEST_STEADY = 1.15, 5, 36  # This ratio counts in a number known to hardly move.
_NEAR_LIMIT = 0.8  # A number that is usually this near to 1 or 100 is judged by what is left: 98% to 90% is 5 times.
_ROUNDING = 2  # A small whole number triples within this many of its least steps.
_UNCOMMON = 0.005  # A few values are a shift only if less than this share of the others are as far out.
_SUDDEN = 0.5  # An edge is sudden if this much of the shift happens there.
_EDGE_SHARE, _EDGE_LINES, _EDGE_NUMBERS = 0.01, 16, 4  # An edge is this share of the log, or enough for these counts.
_SMOOTH_RATE_RATIO, _SMOOTH_NUMBER_RATIO = 5, 2.5  # Traffic and load wander by less than this in any log.

_RAMP_BLOCKS, _SHORTEST_RAMP = 24, 4  # A drift is fitted to so many blocks, and takes at least a sixth of them.
_RAMP_FIT, _ABOVE_STEP = 0.15, 0.6  # It leaves at most these shares of the variance, and of what a step would leave.
_DRIFT_RATE_RATIO = 2.5  # The traffic of a morning drifts by less.
_NEAR_RAMP = 0.05  # A drift is told by its very first and last values, if they are within this share of its height.

_ON_BEAT, _REGULAR = 0.25, 0.75  # Lines are regular if waits within a quarter of the beat fill this share of the time.
# A wait of this many beats has missed one. That is news of a daily job, but a heartbeat must miss two.
_OFF_BEAT = 1.75
_SURE_BEAT = 9  # Random waits are this alike, as a log likelihood ratio, about once in ten thousand times.
_MOST_GAPS, _WAITS_PER_GAP = 2, 30  # More gaps are a habit, and so is a second one among fewer waits.
_FEW_IN_RUN = 5  # A job whose runs have fewer lines, and not always as many, may have a run with none.
_SHORTEST_GAP = 10  # A gap of fewer seconds may be rounding.


class Shift(NamedTuple):
    """A Shift is a span in which a series has another value than usual. A drift goes from `usual` to `value`."""

    start: float
    end: float
    value: float
    usual: float
    strength: float = math.inf  # the log likelihood ratio
    is_drift: bool = False
    is_ordinary: bool = False  # It is likely a night or a weekend that has no other to be compared with.


class _Stretch(NamedTuple):
    cells: slice
    sign: int  # 1 for a rise, and -1 for a fall
    strength: float


def beyond_chance(tests: float) -> float:
    """Return the log likelihood ratio that none of so many tests should reach by chance."""
    return math.log(_ODDS * tests)


def shifts(series: Series, baseline: Baseline, tests: float) -> list[Shift]:
    """Return the shifts in a series, which is one of so many `tests`."""
    values = series.values
    if len(values) < (FEWEST_NUMBERS if series.is_number else _FEWEST_LINES) or values.min() == values.max():
        return []
    if not series.is_number and values @ series.weights < _FEWEST_LINES:
        return []
    found = _search(_Model(series, baseline), beyond_chance(tests * len(values)))
    if series.is_rate:
        found += [gap for gap in _gaps(series, baseline, tests) if not any(overlap(gap, one) for one in found)]
    return found


def _search(model: "_Model", least: float) -> list[Shift]:
    """Return the shifts among a series' strongest stretches, which need the `least` strength."""
    series, signs, found = model.series, [1, -1], list[Shift]()
    while signs and len(model.stretches) < _MOST_STRETCHES:
        stretch = model.strongest(slice(0, len(series.values)), signs)
        if stretch.strength < least:
            break
        if model.share(stretch.cells) > _LONG and (drift := _drift(model, stretch.strength)):
            found += [drift] if _is_large_drift(series, drift) else []
            break
        if not model.add(model.from_change(stretch)):
            break
        if not model.is_sure(stretch, least):
            signs.remove(stretch.sign)
        elif (step := _step(model, model.stretches[-1])) and not any(_is_echo(series, step, one) for one in found):
            found.append(step)
    return found


def _is_echo(series: Series, shift: Shift, stronger: Shift) -> bool:
    """Tell whether a shift only refines a stronger one, or is a surge that owes most of its lines to it."""
    if (shift.value > shift.usual) != (stronger.value > stronger.usual) or not overlap(shift, stronger):
        return False
    (own, shared), _ = series.sums(
        [shift.start, max(shift.start, stronger.start)], [shift.end, min(shift.end, stronger.end)]
    )
    return overlap(shift, stronger) > _LONG or (series.is_rate and shift.value > shift.usual and 2 * shared > own)


class _Model:
    """A _Model explains a series by its baseline, and by a level of its own for each of some stretches."""

    def __init__(self, series: Series, baseline: Baseline) -> None:
        self.series, self.baseline = series, baseline
        self.stretches: list[_Stretch] = []
        self.is_normal = np.ones(len(series.values), np.bool_)  # outside of all stretches
        self._positions = running_sum(series.weights) / series.weights.sum()  # of the cells' edges, from 0 to 1
        self._fit()

    def share(self, cells: slice) -> float:
        return float(self._positions[cells.stop] - self._positions[cells.start])

    def from_change(self, stretch: _Stretch) -> _Stretch:
        """Extend a long stretch to an end that it nearly reaches. If that is the start, return what came after it."""
        first, stop, count = stretch.cells.start, stretch.cells.stop, len(self.is_normal)
        before, after = self._positions[first], 1 - self._positions[stop]
        if not first and stretch.sign < 0 and self.series.is_number:  # It cannot have fallen, so it rose afterwards.
            return _Stretch(slice(stop, count), 1, stretch.strength)
        if self.share(stretch.cells) <= _LONG or min(before, after) >= _MARGIN:
            return stretch
        if before < after:
            return _Stretch(slice(stop, count), -stretch.sign, stretch.strength)
        if before < _MARGIN and first:  # Only a short start is different.
            return _Stretch(slice(0, first), -stretch.sign, stretch.strength)
        return stretch._replace(cells=slice(first, count))

    def add(self, stretch: _Stretch) -> bool:
        """Give a stretch a level of its own, unless that would leave nothing to call normal."""
        is_normal = self.is_normal.copy()
        is_normal[stretch.cells] = False
        if not self.series.weights[is_normal].any() or not self.share(stretch.cells):
            return False
        self.is_normal = is_normal
        self.stretches.append(stretch)
        self._fit()
        return True

    def _fit(self) -> None:
        """Work out what is observed and what is expected in each cell, and the variance of their difference."""
        series = self.series
        self.usual = self.baseline.expected(series, self.is_normal)
        fitted = self.usual.copy()
        for cells in sorted((stretch.cells for stretch in self.stretches), key=self.share, reverse=True):
            weights = series.weights[cells]
            observed, expected = series.levels[cells] @ weights, fitted[cells] @ weights
            if series.is_number or not expected:
                fitted[cells] += (observed - expected) / weights.sum()
            else:
                fitted[cells] *= observed / expected
        if series.is_number:
            # The scores are compressed, so that a heavy tail does not look like a shift.
            errors = (series.levels - fitted) * np.sqrt(series.weights / series.weights.mean())
            scores = np.arcsinh(errors / (2 * _noise(series.levels)))
            self._observed = scores / max(math.sqrt(np.mean(np.diff(scores) ** 2) / 2), _LEAST_SCORE_NOISE)
            self._expected, self._variance = np.zeros(len(fitted)), np.ones(len(fitted))
        else:
            self._observed, self._expected = series.values * series.weights, fitted * series.weights
            self._variance = self._expected if series.is_rate else self._expected * np.maximum(1 - fitted, 0)

    def strongest(self, part: slice, signs: list[int]) -> _Stretch:
        """Return the stretch that differs most from the rest of a part of the series, in one of the directions."""
        every = (self._observed, self._expected, self._variance, self.series.weights)
        sums = np.zeros((len(every), part.stop - part.start + 1))
        np.cumsum([cells[part] for cells in every], axis=1, out=sums[:, 1:])
        observed, expected, variance, _ = sums
        if self.series.is_number:
            expected += variance * observed[-1] / variance[-1]
        elif expected[-1]:
            sums[1:3] *= observed[-1] / expected[-1]
        firsts, stops = np.hstack([_steepest(sign * (observed - expected), variance) for sign in signs])
        whole = sums[:, -1].tolist()
        strengths = [self._strength(inside, whole) for inside in (sums[:, stops] - sums[:, firsts]).T.tolist()]
        best = strengths.index(max(strengths))
        cells = slice(part.start + int(firsts[best]), part.start + int(stops[best]))
        return _Stretch(cells, signs[best // len(_SLOPES)], strengths[best])

    def _strength(self, inside: list[float], whole: list[float]) -> float:
        """Return the log likelihood ratio that a stretch has a level of its own, given sums over it and the whole."""
        (observed, expected, variance, weight), (total, _, all_variance, all_weight) = inside, whole
        if not 0 < weight < all_weight:
            return 0
        if self.series.is_number:
            return (observed - expected) ** 2 / (2 * variance * (1 - variance / all_variance))
        if self.series.is_rate:
            is_large = ratio(observed * (total - expected), (total - observed) * expected) >= _RATE_RATIO
            return _deviance(observed, expected, total) if is_large else 0
        return _deviance(observed, expected, total) + _deviance(
            weight - observed, weight - expected, all_weight - total
        )

    def is_sure(self, stretch: _Stretch, least: float) -> bool:
        """Tell whether a stretch has the `least` strength in spite of repeats and clumps, and exceeds its rivals."""
        series, strength = self.series, stretch.strength
        if series.is_number:  # As in Student's test, few values give only a rough idea of their noise.
            strength = len(series.values) / 2 * math.log(1 + 2 * strength / len(series.values))
        elif series.stickiness:  # A line that repeats the one before it is weaker evidence.
            flags = series.values if stretch.sign > 0 else 1 - series.values
            inside, share = flags[stretch.cells], flags.mean()
            strength -= float(inside[1:] @ inside[:-1]) * math.log(1 + series.stickiness * (1 - share) / share)
        if strength < least * self._dispersion(stretch):
            return False
        return not _Model(series, self.baseline).recurs(stretch.sign, stretch.strength / ABOVE_RIVAL)

    def _dispersion(self, stretch: _Stretch) -> float:
        """Estimate how many times more the series varies than one of independent lines would."""
        cells = self.is_normal.copy()
        clump = 1.0
        if self.series.is_rate:
            cells[stretch.cells] = self.share(stretch.cells) > _LONG
            busy = np.flatnonzero((self._observed > 0) & (self._expected < _SPARSE))
            clumps = 1 + int(np.count_nonzero(np.diff(self._expected.cumsum()[busy]) > _CLOSE))
            clump = max(1, float(self._observed[busy].sum()) / clumps)
        variance, excess = running_sum(self._variance[cells]), running_sum((self._observed - self._expected)[cells])
        if (count := int(min(_MOST_BLOCKS, variance[-1] / _BLOCK))) < RIVAL:
            return clump
        blocks = np.diff(np.interp(np.linspace(0, variance[-1], count + 1), variance, excess))
        # Neighbours are compared and the largest tenth is capped, so that another incident does not hide this one.
        squares = np.diff(blocks) ** 2 / (2 * variance[-1] / count)
        return max(clump, float(np.minimum(squares, quantile(squares, 0.9)).mean()))

    def recurs(self, sign: int, strength: float) -> bool:
        """Tell whether stretches of some strength recur in one direction all through the series."""
        days = (self.series.ends[-1] - self.series.starts[0]) / DAY
        count = int(min(max(_PARTS, _PARTS_PER_DAY * days), _MOST_PARTS))
        edges = unique(self._positions[:-1].searchsorted(np.linspace(0, 1, count + 1))).tolist()
        parts = [slice(*part) for part in pairwise(edges) if self._observed[slice(*part)].any()]
        if len(parts) < (rank := max(RIVAL, count // 4)):
            return False
        rivals = (part for part in parts if self.strongest(part, [sign]).strength > strength)
        return len(list(islice(rivals, rank))) == rank


def _steepest(excess: Floats, variance: Floats) -> list[NDArray[np.intp]]:
    """Return for each slope the ends of the stretch in which a running excess gains most on it, by Kadane's method."""
    heights = np.outer(-_SLOPES, variance)
    heights += excess
    lows = np.minimum.accumulate(heights, axis=1)
    heights -= lows
    stops = heights.argmax(axis=1)
    return [(lows <= lows[np.arange(len(lows)), stops, None]).argmax(axis=1), stops]


def _step(model: _Model, stretch: _Stretch) -> Shift | None:
    """Return the shift that a stretch shows, or None if it is small or daily."""
    series, baseline, (cells, sign, strength) = model.series, model.baseline, stretch
    start, end, weights = float(series.starts[cells.start]), float(series.ends[cells.stop - 1]), series.weights[cells]

    def centre(values: Floats) -> float:
        return quantile(values[cells]) if series.is_number else float(values[cells] @ weights / weights.sum())

    level, value = centre(series.levels), centre(series.values)
    offset = quantile((series.levels - model.usual)[model.is_normal]) if series.is_number else 0
    # The day may begin a little early or late, so the level must also be unusual for the slots before and after.
    earlier, usual, later = (centre(baseline.expected(series, model.is_normal, by)) + offset for by in (-1, 0, 1))
    nearest = series.value_at((max if sign > 0 else min)(earlier, usual, later))
    if sign * (value - nearest) <= 0 or (not series.is_rate and weights.sum() < _FEWEST_LINES):
        return None
    is_few = series.is_number and weights.sum() < FEWEST_NUMBERS
    if is_few and (sign * (series.values[model.is_normal] - value) >= 0).mean() > _UNCOMMON:
        return None
    if not _is_large(model, value, nearest) or baseline.is_daily(series, start, end, usual):
        return None
    if not usual and not series.is_number:  # It is not new if it was in another stretch.
        hits, weight = series.sums(start, end)
        usual = max(0, round(float(series.values @ series.weights - hits), 6)) / float(series.weights.sum() - weight)
    shift = Shift(start, end, value, series.value_at(usual), strength)
    edges = _sudden_edges(series, shift, level, usual)
    least = _SMOOTH_RATE_RATIO if series.is_rate else _SMOOTH_NUMBER_RATIO if series.is_number else 1
    if not len(edges) and ratio(value, nearest) < least:
        return None
    return shift._replace(is_ordinary=_is_ordinary(model, shift, edges))


def _is_large(model: _Model, value: float, usual: float) -> bool:
    series, times, distance = model.series, ratio(value, usual), abs(value - usual)
    if series.is_rate:
        return times >= _RATE_RATIO
    if not series.is_number:
        return times >= _SHARE_RATIO or distance >= _SHARE_GAIN
    distinct, normal = unique(series.values), series.values[model.is_normal]
    if np.ptp(normal) and distance <= _ROUNDING * np.diff(distinct).min():
        return False
    if len(normal) < _FEWEST_STEADY or distance <= _STEADY_DEVIATIONS * deviation(normal):
        return times >= _NUMBER_RATIO
    limit = 1 if distinct[-1] <= 1 else 100
    is_near_limit = _NEAR_LIMIT * limit <= usual and distinct[-1] <= limit
    return times >= _STEADY_RATIO or (is_near_limit and ratio(limit - value, limit - usual) >= 2)


def _sudden_edges(series: Series, shift: Shift, level: float, usual: float) -> Floats:
    """Return a shift's start and its end, each if much of the way between the two levels is covered there."""
    start, stop = shift.start, shift.end + 1
    weight = float(series.sums(start, shift.end)[1])
    share = _EDGE_NUMBERS / weight if series.is_number else _EDGE_LINES / (weight * max(level, usual))
    width = max(min(_EDGE_SHARE * (series.ends[-1] - series.starts[0]), LATE), share * (stop - start))
    width = math.ceil(min(width, stop - start))
    firsts = np.array([start, stop - width, start - width, stop])
    levels = np.append(series.mean(firsts, firsts + width - 1), [level, usual])
    if series.is_rate:  # Rates are compared by ratio, and one line is added so that none is zero.
        levels = np.log(levels + 1 / (stop - start))
    inner, outer, (level, usual) = levels.reshape(3, 2)
    jumps = (inner - outer) / (level - usual)
    edges: Floats = np.array([start, stop])[(jumps >= _SUDDEN) | np.isnan(jumps).all()]
    return edges


def _is_ordinary(model: _Model, shift: Shift, sudden_edges: Floats) -> bool:
    """Tell whether a shift may well be a night or a weekend, at a time whose traffic is only roughly known."""
    series, (start, end, value, usual, *_) = model.series, shift
    if not (series.is_number or series.subject.measure is Measure.TAIL or (value and usual)):
        return False
    is_long = end - start > LONG_QUIET
    swing = ratio(series.value_at(model.usual.min()), series.value_at(model.usual.max()))
    if is_long and ratio(value, usual) < min(swing, _SMOOTH_NUMBER_RATIO):  # No two days are quite alike.
        return True
    if not model.baseline.is_rough(start, end):
        return False
    if is_long and model.baseline.follows_traffic(start, end, sudden_edges, is_fall=value < usual):
        return True
    # A shift that is smaller than the series' own daily swing must be brief, and stand out from the hours around it.
    if ratio(value, usual) >= (max(swing, _SMOOTH_NUMBER_RATIO) if series.is_rate and is_long else swing):
        return False
    return (is_long and series.is_rate) or not len(sudden_edges) or not _stands_out(model, shift)


def _stands_out(model: _Model, shift: Shift) -> bool:
    """Tell whether a shift is also large beside the hour before it and the hour after it."""
    series, (start, end, value, usual, *_) = model.series, shift
    width = min(end + 1 - start, HOUR)
    levels = series.mean([start - width, end + 1], [start - 1, end + width])
    flanks = map(series.value_at, levels[~np.isnan(levels)])
    return all((value > flank) == (value > usual) and _is_large(model, value, flank) for flank in flanks)


def _drift(model: _Model, strength: float) -> Shift | None:
    """Return the drift that explains a rate or a number much better than a step does, if there is one."""
    series = model.series
    cells = np.flatnonzero(model.is_normal & (series.weights > 0))
    weights = series.weights[cells]
    firsts = running_sum(weights).searchsorted(np.linspace(0, weights.sum(), _RAMP_BLOCKS, endpoint=False))
    firsts = unique(firsts[firsts < len(cells)])
    if not (series.is_rate or series.is_number) or len(firsts) < FEWEST_NUMBERS:
        return None
    values, usual = (
        np.array(
            [
                series.value_at(level)
                for level in np.add.reduceat(levels[cells] * weights, firsts) / np.add.reduceat(weights, firsts)
            ]
        )
        for levels in (series.levels, model.usual)
    )
    # Each ramp climbs evenly between two blocks. The constant and the daily cycle are taken out before they are fitted.
    begins, ends = np.triu_indices(len(firsts), 1)
    rests = np.column_stack((values, np.clip((np.arange(len(firsts))[:, None] - begins) / (ends - begins), 0, 1)))
    known = np.column_stack((np.ones(len(firsts)), usual / (np.abs(usual).max() or 1)))
    rests -= known @ np.linalg.lstsq(known, rests, rcond=1e-6)[0]
    rest, ramps = rests[:, 0], rests[:, 1:]
    errors = rest @ rest - (rest @ ramps) ** 2 / np.maximum((ramps**2).sum(axis=0), 1e-9)
    best = errors.argmin()
    if errors[best] >= min(_RAMP_FIT * rest @ rest, _ABOVE_STEP * errors[ends - begins < _SHORTEST_RAMP].min()):
        return None
    levels, very = values[[0, -1]], series.values[[0, -1]]
    first, last = np.where(np.abs(very - levels) < _NEAR_RAMP * np.ptp(levels), very, levels).tolist()
    start, end = cells[firsts[begins[best]]], cells[np.append(firsts, len(cells))[ends[best] + 1] - 1]
    return Shift(float(series.starts[start]), float(series.ends[end]), last, first, strength, is_drift=True)


def _is_large_drift(series: Series, drift: Shift) -> bool:
    is_steady = abs(drift.value - drift.usual) > 2 * _STEADY_DEVIATIONS * _noise(series.values)
    least = _DRIFT_RATE_RATIO if series.is_rate else _STEADY_RATIO if is_steady else _NUMBER_RATIO
    return ratio(drift.value, drift.usual) >= least


def _noise(values: Floats) -> float:
    """Estimate the standard deviation of values from the steps between them, which a shift hardly affects."""
    steps = np.abs(np.diff(values))
    return quantile(steps, 0.75) / 1.63 or float(steps.mean())  # Three normal steps in four are under 1.63 deviations.


def _deviance(observed: float, expected: float, total: float) -> float:
    """Return the log likelihood ratio that a part holds `observed` of `total` events, where `expected` were due."""
    pairs = ((observed, expected), (total - observed, total - expected))
    return sum(count * math.log(count / max(due, 1e-9)) for count, due in pairs if count > 1e-9)


def _gaps(series: Series, baseline: Baseline, tests: float) -> Iterator[Shift]:
    """Yield the gaps that are too short to show in a rate, but far longer than its other waits."""
    busy = np.flatnonzero(series.values)
    starts, ends = series.ends[busy] + 1, np.append(series.starts[busy[1:]], series.ends[-1] + 1) - 1
    # A wait runs from one cell with lines to the next, and leaves out any silence of the whole log.
    waits = np.diff(running_sum(series.weights)[np.append(busy, len(series.values))])
    if len(waits) < RIVAL:
        return
    if beat := beat_of(waits[:-1]):
        is_gap = waits >= beat * (_OFF_BEAT if beat > DAY / 2 else ABOVE_RIVAL)
        if (waits[~is_gap] > _OFF_BEAT * beat).any():  # It misses a beat now and then.
            return
        runs, lines = 1 + np.count_nonzero(waits[:-1] > beat / 2), round(float(series.values @ series.weights))
        if beat > LATE and lines % runs and lines < _FEW_IN_RUN * runs:
            return
    elif series.subject.kind == ALL_LINES:  # The longest waits of random lines grow with the logarithm of their number.
        by_chance = beyond_chance(tests * len(waits)) / math.log(1 + len(waits) / RIVAL)
        is_gap = waits > np.sort(waits)[-RIVAL] * max(ABOVE_RIVAL, by_chance)
    else:
        return
    if (is_gap := is_gap & (waits > _SHORTEST_GAP)).sum() <= (_MOST_GAPS if len(waits) > _WAITS_PER_GAP else 1):
        usual = float(series.values @ series.weights / max(waits[~is_gap].sum(), 1))
        for start, end in zip(starts[is_gap].tolist(), ends[is_gap].tolist(), strict=True):
            if start <= end and not baseline.is_daily(series, start, end, usual):
                yield Shift(start, end, 0, usual)


def beat_of(waits: Floats) -> float | None:
    """Return the interval at which lines, or clumps of them, come, if they are regular."""
    shorter = np.sort(waits)[:-1]
    if not shorter.any():
        return None
    beat = float(shorter[shorter.cumsum().searchsorted(shorter.sum() / 2)])
    on_beat = waits[np.abs(waits - beat) <= min(_ON_BEAT * beat, HOUR + LATE)]  # Summer time moves a job by an hour.
    # A few waits that are very alike prove a beat, and so do many that are roughly alike.
    strength = (len(on_beat) - 1) * math.log(beat / (np.ptp(on_beat) + min(1, _ON_BEAT * beat)))
    is_regular = on_beat.sum() >= _REGULAR * waits[waits < _OFF_BEAT * beat].sum()
    return beat if is_regular and strength > _SURE_BEAT else None
