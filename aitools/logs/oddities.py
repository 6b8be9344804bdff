"""Oddities are what the tally's exact counts show of a field, and a series of its sample may not."""

import math
from collections.abc import Iterator

import numpy as np

from aitools.logs.baseline import Baseline
from aitools.logs.changes import Change, ChangeShape, change_of
from aitools.logs.detector import ABOVE_RIVAL, Shift, beyond_chance
from aitools.logs.samples import FEW_VALUES, FieldSample, as_text
from aitools.logs.series import Floats, Measure, SeriesName, linear_below, quantile, ratio
from aitools.logs.tally import ABSENCES, EXTREMES, Absence, Extreme, Row

_FEWEST_FOR_OUTLIERS = 8  # Fewer values have gaps between them by chance.
_GAP, _FEW_GAP, _FEW = 2, 1.3, 1 / 30  # Outliers lie beyond a gap of this ratio, or of that one if they are so few.
_OUTLIER_RATIO = 1.8  # A value that is nearer to the median must be three times as far beyond chance.
_MOST_HIGH, _MOST_LOW = 0.5, 0.2  # Larger shares of the values are no outliers.
# Outliers within this share of the log are an event, unless that hour is always so off.
_BRIEF, _DAILY_RATIO = 0.2, 1.5
_CLUSTER, _CLUSTER_ROWS = 30, 8  # So many extreme lines, between fewer rows of a sample than this, are an event too.
_FEWEST_SIGHTINGS, _FEWEST_MISSED = 20, 3  # A value must have come so often, and miss so many turns, to be missed.
_FAIR_TURN = 0.9  # One of several hosts that take turns waits at least this share of a whole round.
_CLUMPED = 0.3  # Values that repeat the one before more often than this come in clumps, and do not take turns.
_DOMINANT_SHARE, _DOMINANT_RATIO, _DOMINANT_AMONG = 0.3, 6, 8  # So one address stands out from the many that visit.
_RARE_RATIO, _RARE_SHARE = 5, 0.02  # A rare value is this many times rarer than the next, and has at most this share.


def oddities(field: FieldSample, baseline: Baseline, tests: int) -> Iterator[Change]:
    """Yield a field's outliers, absences, rare values and dominant value. It is one of so many `tests`."""
    is_setting = field.distinct <= FEW_VALUES
    rare = list(_rare_values(field)) if field.sizes is None or is_setting else []
    if field.sizes is None:
        yield from _absences(field, baseline, tests)
        yield from _dominant_value(field)
    elif not rare:
        for sign in (1, -1):
            yield from _outliers(field, field.sizes, sign, baseline, tests)
        if field.is_no_number.any() and field.value(int(field.is_no_number.argmax())).isalpha():
            start, end = field.sample.positions[field.is_no_number][[0, -1]]
            series, shift = field.series(Measure.NOT_NUMBER, field.is_no_number), Shift(start, end, 1, 0)
            yield change_of(series, shift, {field.sample.kind.key: field.sample}, ChangeShape.RARE)
    yield from rare


def _outliers(field: FieldSample, sizes: Floats, sign: int, baseline: Baseline, tests: int) -> Iterator[Change]:
    """Yield a change for the values that lie far above the rest, or with a negative `sign` far below."""
    sample, kind, timeline = field.sample, field.sample.kind, field.sample.timeline
    extremes, signed = field.tally.highest if sign > 0 else field.tally.lowest, sign * sizes
    exact = np.array([sign * extreme.size for extreme in extremes])
    ties = signed[signed == exact[-1]][np.count_nonzero(exact == exact[-1]) :]
    bound = _outlier_bound(np.concatenate((exact, ties, signed[signed < exact[-1]])), sign)
    usual = quantile(sizes[signed < (bound or math.inf)]) if (signed < (bound or math.inf)).any() else 0
    if bound is not None:
        extremes, sampled = extremes[: np.count_nonzero(exact >= bound)], sample.positions[signed >= bound]
    elif sign > 0 and kind.stride > 1 and exact[0] > exact[-1] >= 2 * usual > 0:
        extremes, sampled = _crowded(field, extremes), np.empty(0)
    else:
        return
    if not extremes:
        return
    lines = len(extremes) if len(extremes) < EXTREMES else max(EXTREMES, len(sampled) * kind.stride)
    positions = np.append(timeline.positions([extreme.row for extreme in extremes]), sampled)
    start, end = float(positions.min()), float(positions.max())
    is_inside = sample.between(start, end)
    crowding = (lines - 1) * math.log(len(sizes) / (1 + is_inside.sum()))
    is_event = lines > 2 and end - start < _BRIEF * (timeline.end - timeline.start) and crowding > beyond_chance(tests)
    if is_event and (is_inside := is_inside[~field.is_no_number]).any():
        series = field.series(Measure.NUMBER, sizes[~field.is_no_number], np.flatnonzero(~field.is_no_number))
        expected = baseline.expected(series, np.ones(len(is_inside), np.bool_))
        is_event = ratio(*(series.value_at(quantile(some)) for some in (expected[is_inside], expected))) < _DAILY_RATIO
    subject, shape = (
        SeriesName(Measure.NUMBER, kind.key, field.name),
        ChangeShape.CLUSTER if is_event else ChangeShape.OUTLIERS,
    )
    yield Change(subject, shape, start, end, extremes[0].size, usual, lines, kind=kind, rows=(extremes[0].row,))


def _outlier_bound(values: Floats, sign: int) -> float | None:
    """Return the least of the values that a gap sets far above the others. They were multiplied by `sign`."""
    count, ordered = len(values), np.sort(values)
    if count < _FEWEST_FOR_OUTLIERS or ordered[0] == ordered[-1]:
        return None
    levels, steps = np.arcsinh(ordered / linear_below(ordered)), np.diff(ordered)
    above = 1 - np.arange(1, count) / count
    is_gap = np.diff(levels) >= np.log(np.where(above <= _FEW, _FEW_GAP, _GAP))
    is_gap &= above <= (_MOST_HIGH if sign > 0 else _MOST_LOW)
    if np.count_nonzero(steps) > 1:  # The least step that a whole number can take is no gap.
        is_gap &= steps > steps[steps > 0].min()
    far = math.sqrt(2 * math.log(count)) + 1.5  # No normal value among so many is this many deviations out.
    scale = levels if sign > 0 else ordered  # Values spread out upwards, but not towards zero.
    for first in (np.flatnonzero(is_gap) + 1).tolist():
        deviation = (scale[first * 9 // 10] - scale[first // 2]) / 1.28  # A normal ninth decile is this far out.
        is_large = ratio(ordered[first], ordered[first // 2]) >= _OUTLIER_RATIO
        if scale[first] - scale[first // 2] > far * deviation * (1 if is_large else ABOVE_RIVAL):
            return float(ordered[first])
    return None


def _crowded(field: FieldSample, highest: list[Extreme]) -> list[Extreme]:
    """Return the highest values that came so close together that the sample may have no row among them."""
    positions = field.sample.timeline.positions([extreme.row for extreme in highest])
    order = positions.argsort()
    rows = field.sample.positions.searchsorted(positions[order])
    close = np.flatnonzero(rows[_CLUSTER:] - rows[:-_CLUSTER] < _CLUSTER_ROWS)
    run = close[close - close[:1] == np.arange(len(close))]
    return [highest[index] for index in np.sort(order[run[0] : run[-1] + _CLUSTER + 1])] if len(run) else []


def _absences(field: FieldSample, baseline: Baseline, tests: int) -> Iterator[Change]:
    """Yield a change for each value, such as a host, that once stayed away far longer than it otherwise does."""
    tally, sample, kind = field.tally, field.sample, field.sample.kind
    for value, count in (tally.counts or {}).items():
        if count < _FEWEST_SIGHTINGS or len(tally.absences[value]) < ABSENCES or as_text(value) not in field.watched:
            continue
        last = Absence(kind.count - tally.last_indexes[value], tally.lasts[value], kind.last)
        longest, *_, rival = sorted([*tally.absences[value], last], reverse=True)[:ABSENCES]
        mean = max(kind.count - longest.wait + 1, count + 1) / count
        scale = -1 / math.log(1 - 1 / mean)  # Among random lines, waits are exponential on this scale.
        start, end = sample.timeline.of(longest.before) + 1, sample.timeline.of(longest.after) - (longest is not last)
        due = kind.count * (end - start) / (1 + np.ptp(sample.positions))
        is_replaced = longest.wait > due * (1 - 1 / mean / 2) and sample.timeline.has_times
        is_regular = mean >= _FAIR_TURN * field.distinct and 2 * rival.wait < scale * math.log(count / ABSENCES)
        if is_regular and not is_replaced and field.stickiness < _CLUMPED:
            least = max(
                2 * rival.wait, _FEWEST_MISSED * mean + 1
            )  # The values take turns, and one left its turns empty.
        elif kind.stride > 1:
            least = max(ABOVE_RIVAL * rival.wait, scale / (1 - field.stickiness) * beyond_chance(tests * count))
        else:  # The detector has seen every line.
            continue
        if longest.wait > least and start < end:
            series, shift = field.share_series(as_text(value)), Shift(start, end, 0, 1 / mean)
            if not baseline.is_daily(series, start, end, shift.usual):
                yield change_of(series, shift, {kind.key: sample})._replace(rows=(longest.before,))


def _dominant_value(field: FieldSample) -> Iterator[Change]:
    """Yield the one value of many that is in most of the lines, if there is one."""
    if len(field.firsts) >= _DOMINANT_AMONG:
        (value, count), (_, second) = field.commonest.most_common(2)
        least = max(_DOMINANT_SHARE * field.sample.kind.count, _DOMINANT_RATIO * max(second, 2))
        if (
            count >= least
            and as_text(value).strip("-")
            and len(rows := np.flatnonzero(field.has_value(as_text(value))))
        ):
            first, last = field.sample.rows[rows[0]], field.sample.rows[rows[-1]]
            yield _counted(field, ChangeShape.DOMINANT, value, second, first, last)


def _rare_values(field: FieldSample) -> Iterator[Change]:
    """Yield the few values that are far rarer than all the others."""
    ranked, tally = field.commonest.most_common() if field.tally.counts else [], field.tally
    for split in range(max(1, len(ranked) - FEW_VALUES), len(ranked)):
        usual, count = ranked[split - 1][1], ranked[split][1]
        # Among several common values, the gap must be twice as wide.
        if usual >= _RARE_RATIO * min(split, 2) * count and count <= max(2, _RARE_SHARE * field.sample.kind.count):
            for value, _ in ranked[split:]:
                yield _counted(field, ChangeShape.RARE, value, usual, tally.firsts[value], tally.lasts[value])
            return


def _counted(field: FieldSample, shape: ChangeShape, value: bytes, other: int, first: Row, last: Row) -> Change:
    """Make a change of a value's count. Its `usual` is the share of the `other` count, which is next in size."""
    kind, count = field.sample.kind, field.commonest[value]
    start, end = sorted(field.sample.timeline.positions([first, last]).tolist())
    subject = SeriesName(Measure.SHARE, kind.key, field.name, as_text(value))
    return Change(subject, shape, start, end, count / kind.count, other / kind.count, count, kind=kind, rows=(first,))
