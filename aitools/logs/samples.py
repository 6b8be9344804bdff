"""This module puts a tally's samples in time order, and makes series of their rates, numbers and shares."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from aitools.logs import templates
from aitools.logs.grouping import Places, groups
from aitools.logs.parser import final_times
from aitools.logs.series import Flags, Floats, Measure, Series, SeriesName, quantile, unique
from aitools.logs.tally import MOST_GROUPS, FieldTally, LineKind, LineSelection, Row, Tally, Values
from aitools.logs.times import NO_TIME

_MOST_SAMPLED = 400  # The commonest kinds are searched for changes, which bounds the time for a varied log.
_LATE_SHARE = 0.01  # A log that begins within this share of the whole begins with the others.
_LEAST_SECONDS = 10  # In a shorter log, line numbers tell more than whole seconds do.
_LEAST_TIMED = 0.05  # Stack traces may leave few lines with a time, but a date in a smaller share is only quoted.
_TAILS = (3, 10)  # The first multiple of the median suits a number that varies little, and the second any other.
_COMMON = 1 / 30  # Of very many values, one is watched if it has this share of the lines, or if it stands out.
_STANDS_OUT, _RIVAL = 3, 4  # It stands out if it is three times as common as the fourth commonest.
_MOST_LABELS = 3  # Each field by which numbers are grouped multiplies the work.
_LEAST_TURNS = 0.05  # A label, such as a host, changes in this share of the lines. A version changes seldom.
_EXPLAINED = 0.7  # A label explains a number if this share of the number's spread is left within its groups.
_LINES_FOR_CODE = 10  # With fewer lines for each value, a measurement has gaps between its values too.
_FAR_LAG, _MOST_STICKY = 6, 0.8  # A visit is over within about so many lines. A value that stays longer is a change.
FEW_VALUES = 3  # A number with no more values is a setting.


class Timeline:
    """A Timeline gives each row a position: its time, or its line number in a log without times."""

    def __init__(self, tally: Tally, *, is_slice: bool = False) -> None:
        """Each line of a slice was given a final time by whoever read it, however brief the slice is."""
        self.clock = tally.parser.clock
        self._final_times = partial(final_times, slots=self.clock.settle())
        rows = (row for kind in tally.kinds for row in (kind.first, kind.last, *kind.sample))
        times = self._final_times(np.fromiter((row.time for row in rows if row.time != NO_TIME), np.int64))
        is_timed = len(times) > 0 and self.clock.timed_lines >= _LEAST_TIMED * sum(kind.count for kind in tally.kinds)
        self.has_times = len(times) > 0 if is_slice else is_timed and bool(np.ptp(times) >= _LEAST_SECONDS)
        ends = (times.min(), times.max()) if self.has_times else (1, tally.lines)
        self.start, self.end = float(ends[0]), float(ends[1])
        self.late_starts = self._find_late_starts(tally) if self.has_times else {}

    def _find_late_starts(self, tally: Tally) -> dict[int, float]:
        """Return the start of each of several logs that begins late, but not of a log of errors, where that is news."""
        routine = Counter[int]()
        for kind in tally.kinds:
            routine[kind.series] += -kind.count if kind.severity else kind.count
        on_time = self.start + _LATE_SHARE * (self.end - self.start)
        return {one: start for one, start in tally.parser.starts.items() if on_time < start and routine[one] > 0}

    def positions(self, rows: Sequence[Row]) -> Floats:
        if self.has_times:
            return np.maximum(self._final_times(np.array([row.time for row in rows], np.int64)), float(self.start))
        return np.array([row.line for row in rows], np.float64)

    def of(self, row: Row) -> float:
        return float(self.positions([row])[0])


class Sample:
    """A Sample is the rows that were kept of one kind, in time order."""

    def __init__(self, kind: LineKind, timeline: Timeline) -> None:
        self.kind, self.timeline = kind, timeline
        self.late_start = timeline.late_starts.get(kind.series)  # Its file does not reach back further than this.
        rows = kind.sample or [kind.first]
        positions = timeline.positions(rows)
        order = positions.argsort(kind="stable")
        self.rows, self.positions = [rows[index] for index in order.tolist()], positions[order]

    @cached_property
    def fields(self) -> dict[str, "FieldSample"]:
        lines = LineSelection.of(self.rows) if self.kind.fields else None
        return {field.column.name: FieldSample(self, field, lines) for field in self.kind.fields if lines}

    @cached_property
    def varying(self) -> list["FieldSample"]:
        """Return the fields that have more than one value."""
        fields = self.fields.values() if self.kind.count > 1 else ()
        return [field for field in fields if field.tally.counts is None or len(field.tally.counts) > 1]

    @cached_property
    def labels(self) -> list["FieldSample"]:
        """Return the fields that may name what a number is about, such as a host. Their few values alternate."""
        few = (field for field in self.varying if field.sizes is None and len(field.firsts) <= MOST_GROUPS)
        return [field for field in few if np.diff(field.codes).astype(bool).mean() > _LEAST_TURNS][:_MOST_LABELS]

    def between(self, start: float, end: float) -> Flags:
        return (start <= self.positions) & (self.positions <= end)


def samples_of(tally: Tally, timeline: Timeline) -> dict[str, Sample]:
    """Return a sample of each of the commonest kinds, by its key."""
    commonest = sorted(tally.kinds, key=lambda kind: -kind.count)[:_MOST_SAMPLED]
    return {kind.key: Sample(kind, timeline) for kind in commonest}


def rate_series(kind: str, samples: Sequence[Sample], start: float, end: float) -> Series:
    """Return the joint rate of some kinds. Each second with lines is a cell, and so is each gap between them."""
    positions = np.concatenate([np.empty(0), *(sample.positions for sample in samples)]).clip(start, end)
    strides = [sample.kind.stride for sample in samples]
    edges = unique(np.concatenate(([start, end + 1], positions, positions + 1)))
    weights = np.repeat(strides, [len(sample.rows) for sample in samples]) / max(strides, default=1)
    lines = np.bincount(edges.searchsorted(positions), weights, len(edges) - 1)
    subject, seconds = SeriesName(Measure.RATE, kind), np.diff(edges)
    return Series(subject, edges[:-1], edges[1:] - 1, lines / seconds, seconds, max(strides, default=1))


class FieldSample:
    """A FieldSample is one field's values in the rows of a sample."""

    def __init__(self, sample: Sample, tally: FieldTally, lines: LineSelection) -> None:
        self.sample, self.tally, self.name = sample, tally, tally.column.name
        values = Values(tally.column, lines)
        # A code numbers each distinct value, and `firsts` has the index of the first row with each code.
        _, self.firsts, self.codes = np.unique(values.hashes, return_index=True, return_inverse=True)
        self.sizes = values.sizes() if tally.is_number and not self._is_status() and not self._is_in_doubt() else None
        if self.sizes is not None and np.isnan(self.sizes).all():
            self.sizes = None
        self.is_no_number = np.ones(len(self.codes), np.bool_) if self.sizes is None else np.isnan(self.sizes)
        self.distinct = len(tally.counts or self.firsts)

    def value_in(self, row: Row) -> bytes:
        return self.tally.column.of(templates.words(row.text), len(self.sample.kind.template.words))[0]

    def value(self, index: int) -> bytes:
        return self.value_in(self.sample.rows[index])

    @cached_property
    def commonest(self) -> Counter[bytes]:
        """Count the values. If there are too many, estimate the counts of the commonest from the sample."""
        if self.tally.counts:
            return self.tally.counts
        counts, stride = np.bincount(self.codes), self.sample.kind.stride
        codes = np.argsort(-counts, kind="stable")[: 2 * _RIVAL + 1].tolist()
        return Counter({self.value(self.firsts[code]): int(counts[code]) * stride for code in codes})

    def has_value(self, text: str) -> Flags:
        """Flag the rows that have a value of `watched`."""
        flags: Flags = self.codes == self.watched.get(text, -1)
        return flags

    @cached_property
    def watched(self) -> dict[str, int]:
        """Return the code of each value whose share is a series."""
        counts = np.bincount(self.codes)
        if self.sizes is not None and not self.has_codes() and len(counts) > FEW_VALUES:
            return {}
        if len(counts) > MOST_GROUPS:
            least = min(_COMMON * len(self.codes), _STANDS_OUT * np.sort(counts)[-_RIVAL])
            counts[counts < max(least, _STANDS_OUT)] = 0
        return {as_text(self.value(self.firsts[code])): code for code in np.flatnonzero(counts).tolist()}

    def has_codes(self) -> bool:
        """Tell whether a number has a few whole values with wide gaps between them, which a measurement seldom has."""
        counts = self.tally.counts
        if not counts or len(counts) > min(MOST_GROUPS, counts.total() / _LINES_FOR_CODE):
            return False
        is_whole = all(value.removeprefix(b"-").isdigit() for value in counts)
        return is_whole and self.tally.highest[0].size - self.tally.lowest[0].size >= 2 * len(counts)

    def _is_status(self) -> bool:
        """Tell whether a number is an HTTP status that nothing in its line marks as one, as in IIS's log."""
        counts = self.tally.counts or Counter()
        known = sum(count for value, count in counts.items() if templates.verdict(value, templates.Role.STATUS))
        return self.has_codes() and all(len(value) == len(b"200") for value in counts) and 2 * known > counts.total()

    def _is_in_doubt(self) -> bool:
        """Tell whether values such as `231m` stand beside bare ones, where `m` may mean minutes or thousandths."""
        if not any(re.fullmatch(rb"[\d.]+m", extreme.value) for extreme in self.tally.highest):
            return False
        return any(extreme.size and extreme.value[-1:].isdigit() for extreme in self.tally.highest + self.tally.lowest)

    def series(self, measure: Measure, values: Floats | Flags, rows: Places | None = None, **names: str) -> Series:
        """Return a series with one of the `values` for each row, or for those at some indexes."""
        kind, positions = self.sample.kind, self.sample.positions if rows is None else self.sample.positions[rows]
        subject, weights = SeriesName(measure, kind.key, self.name, **names), np.ones(len(values))
        has_unit = measure is Measure.NUMBER and self.tally.highest[0].value[-1:] not in b"0123456789s"
        return Series(subject, positions, positions, values.astype(float), weights, kind.stride, has_unit)

    def share_series(self, value: str) -> Series:
        return replace(self.series(Measure.SHARE, self.has_value(value), value=value), stickiness=self.stickiness)

    @cached_property
    def stickiness(self) -> float:
        """Estimate how often a line only repeats the value before it, by comparing neighbours with farther lines."""
        near, far = (np.count_nonzero(self.codes[lag:] != self.codes[:-lag]) for lag in (1, _FAR_LAG))
        return float(np.clip(1 - (near - math.sqrt(near)) / far, 0, _MOST_STICKY)) if near > _FAR_LAG and far else 0

    def all_series(self) -> Iterator[Series]:
        """Yield the share of each watched value, and what can be measured of a number."""
        yield from map(self.share_series, self.watched)
        yield self.series(Measure.NOT_NUMBER, self.is_no_number)
        if self.sizes is None:
            return
        for group, rows in self.groups.items():
            sizes = self.sizes[rows]
            yield self.series(Measure.NUMBER, sizes, rows, group=group)
            yield self.series(Measure.REPEAT, sizes[1:] == sizes[:-1], rows[1:], group=group)
        rows = np.flatnonzero(~self.is_no_number)
        if (median := quantile(self.sizes[rows])) > 0:
            yield from (
                self.series(Measure.TAIL, self.sizes[rows] > times * median, rows, value=str(times)) for times in _TAILS
            )

    @cached_property
    def groups(self) -> dict[str, Places]:
        """Return the rows with a number for each value of each label, and under "" all of them.

        Disks that are each at their own level are only taken one by one.
        """
        assert self.sizes is not None
        sizes = self.sizes
        rows = np.flatnonzero(~self.is_no_number)

        def spread(own: Places) -> float:
            return float(np.abs(sizes[own] - quantile(sizes[own])).sum())

        found = {"": rows}
        for label in self.sample.labels:
            parts = [rows[own] for own in groups(label.codes[rows])]
            named = {f"{label.name} {as_text(label.value(own[0]))}": own for own in parts}
            if len(rows) < _LINES_FOR_CODE * len(parts):
                continue
            if sum(map(spread, parts)) < _EXPLAINED * spread(rows):
                return named
            found |= named
        return found


def as_text(value: bytes) -> str:
    """Return a field's value as it was written."""
    return templates.unglued(value).decode(errors="replace")
