"""A history is a saved baseline: the series of a log's last days, against which its next few lines are judged."""

from binascii import a2b_base64, b2a_base64
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib

from aitools.logs.changes import Change, distinct
from aitools.logs.finder import ChangeFinder, rates_of
from aitools.logs.samples import Sample, Timeline, samples_of
from aitools.logs.series import TOTALS, Floats, Measure, Series, SeriesName, quantile
from aitools.logs.stamps import DAY
from aitools.logs.tally import MOST_GROUPS, Tally

_VERSION = 1
SLOT = 600  # A cell is this many seconds, which is the shortest slot of the baseline.
_MOST_SLOTS = 8 * DAY // SLOT  # Eight days hold the same weekday once before.
_MOST_RATES, _MOST_FIELD_SERIES = 150, 250  # These keep a saved history under a few MB.
_LONGEST_NAME = 2000  # A kind or a value that is longer is not kept, for the same reason.
_STORED = "<f4"  # Its seven digits are enough to see a counter move.
_RATES = SeriesName(Measure.RATE, "")

# A slice comes every few minutes, so it must be judged quickly. A change that shows only slowly is found in its turn.
_MOST_SURPRISING, _TESTED_IN_TURN = 16, 12
_KINDS_WITH_FIELDS = 16  # The fields of so many of a slice's commonest kinds are measured.
_LATEST_SLOTS = 12  # Two hours show the level of the moment.
_LEAST_SPREAD = 0.02  # A series that has hardly moved is taken to vary by this share.


@dataclass
class _Family:
    """A _Family is series with the same weights: all rates, the shares of one field's values, or any other alone.

    A member that a slice lacks is therefore known to be zero there.
    """

    weights: Floats
    totals: dict[SeriesName, Floats] = field(default_factory=dict)  # for each slot, a member's value times the weight
    has_unit: bool = False


@dataclass(frozen=True)
class SavedBaseline:
    """A SavedBaseline is immutable, so a caller that cannot act on a slice's changes may keep the one that it had."""

    start: int = 0  # the first second that it covers
    end: int = 0  # the last, or 0 if it is empty
    families: Mapping[SeriesName, _Family] = field(default_factory=dict)

    def judge(self, tally: Tally, watched: Collection[SeriesName] = ()) -> "Judgement":
        """Judge a slice of the log that has lines, each with a final time, and fold it into a new history.

        The `watched` series are sure to be tested. Of the others, a slice has time only for some.
        """
        timeline = Timeline(tally, is_slice=True)
        samples = samples_of(tally, timeline)
        end = int(max(timeline.end, self.end))
        oldest = max(self.start, (end // SLOT - _MOST_SLOTS + 1) * SLOT)
        since = max(min(self.end + 1, int(timeline.start)) if self.end else int(timeline.start), oldest)
        history = self._with(_series_of(list(samples.values()), since, end), since, end)
        tested = {*history._worth_testing(since), *watched} if self.end else None
        changes = [change for change in history._changes(samples, tested) if change.end >= since]
        return Judgement(changes, timeline, samples, history)

    def level(self, subject: SeriesName, start: float, end: float) -> float | None:
        """Return a series' mean in the slots that a span touches, or None if nothing was measured there."""
        cells = slice(max(0, int(start) // SLOT - self.start // SLOT), int(end) // SLOT - self.start // SLOT + 1)
        family = self.families.get(_family_key(subject))
        if not (family and subject in family.totals and (weight := family.weights[cells].sum())):
            return None
        return float(family.totals[subject][cells].sum() / weight)

    def without(self, is_unwanted: Callable[[str], bool]) -> "SavedBaseline":
        """Return the history without the series that have such a kind, value or group."""
        families = {}
        for key, family in self.families.items():
            kept = {name: cells for name, cells in family.totals.items() if not is_unwanted(" ".join(name[1:]))}
            if kept:
                families[key] = replace(family, totals=kept)
        return replace(self, families=families)

    def _with(self, every: Iterable[Series], since: int, end: int) -> "SavedBaseline":
        """Return a history that also has the series of a slice, and has lost what is too old or too rare."""
        start = max(self.start if self.end else since, (end // SLOT - _MOST_SLOTS + 1) * SLOT)
        count, dropped = end // SLOT - start // SLOT + 1, start // SLOT - self.start // SLOT

        def moved(cells: Floats) -> Floats:
            return np.concatenate((cells[dropped:], np.zeros(count - len(cells[dropped:]))))

        families = {
            key: _Family(moved(one.weights), {name: moved(cells) for name, cells in one.totals.items()}, one.has_unit)
            for key, one in self.families.items()
        }
        weighed = set()
        for series in every:
            subject, key = series.subject, _family_key(series.subject)
            family = families.setdefault(key, _Family(np.zeros(count), has_unit=series.has_unit))
            totals, weights = _by_slot(series, since, end)
            family.totals.setdefault(subject, np.zeros(count))[-len(totals) :] += totals
            if key not in weighed:
                weighed.add(key)
                family.weights[-len(weights) :] += weights
        # Late lines may fall into seconds that an earlier slice has counted already.
        edges = np.arange(start // SLOT, end // SLOT + 2) * float(SLOT)
        families[_RATES].weights = np.diff(edges.clip(start, end + 1))
        return SavedBaseline(start, end, _bounded(families))

    def _worth_testing(self, since: int) -> list[SeriesName]:
        """Return the series whose new cells are the most surprising, and some others, which take turns."""
        surprises: dict[SeriesName, float] = {}
        for family in self.families.values():
            seen = np.flatnonzero(family.weights)
            levels = np.array(list(family.totals.values()))[:, seen] / family.weights[seen]
            first_new = int(seen.searchsorted(since // SLOT - self.start // SLOT))
            surprises.update(zip(family.totals, _surprises(levels, first_new).tolist(), strict=True))
        names = list(surprises)
        turns = len(names) // _TESTED_IN_TURN + 1
        return sorted(names, key=surprises.__getitem__)[-_MOST_SURPRISING:] + names[self.end // SLOT % turns :: turns]

    def _changes(self, samples: Mapping[str, Sample], tested: Collection[SeriesName] | None) -> Iterator[Change]:
        edges = np.arange(self.start // SLOT, self.end // SLOT + 2) * float(SLOT)
        starts, ends = edges[:-1].clip(self.start), (edges[1:] - 1).clip(max=self.end)
        by_field: dict[tuple[str, str], list[Series]] = defaultdict(list)
        for key, family in self.families.items():
            own = by_field[key.kind, key.field]
            for subject, totals in family.totals.items():
                if tested is None or subject in tested or subject.kind in TOTALS:
                    seen = np.flatnonzero(family.weights)
                    cells = (starts[seen], ends[seen], totals[seen] / family.weights[seen], family.weights[seen])
                    own.append(Series(subject, *cells, 1, family.has_unit))
        rates = {series.subject.kind: series for series in by_field.pop(("", ""))}
        finder = ChangeFinder(rates, samples, len(by_field), has_times=True, is_clock_moved=False)
        yield from finder.in_rates()
        for every in filter(None, by_field.values()):
            yield from distinct(finder.in_field(sorted(every, key=lambda series: series.subject.group)), ())

    def saved(self) -> dict[str, Any]:
        """Return the history as plain values that JSON can hold. The cells are packed, since text is slow to read."""
        families = [
            {"has_unit": family.has_unit, "series": [[name.measure.value, *name[1:]] for name in family.totals]}
            for family in self.families.values()
        ]
        rows = [row for family in self.families.values() for row in (family.weights, *family.totals.values())]
        cells = b2a_base64(isal_zlib.compress(np.array(rows, _STORED).tobytes(), 1), newline=False).decode()
        return {"version": _VERSION, "start": self.start, "end": self.end, "families": families, "cells": cells}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> "SavedBaseline":
        """Rebuild a history from what `saved` returned. Raise ValueError if that is damaged, or of another version."""
        if saved.get("version") != _VERSION:
            raise ValueError(f"the saved baseline is of version {saved.get('version')}, and not {_VERSION}")
        try:
            cells = np.frombuffer(isal_zlib.decompress(a2b_base64(saved["cells"])), _STORED)
        except isal_zlib.error as error:  # type: ignore[misc]
            raise ValueError(error) from None
        rows = iter(cells.astype(float).reshape(-1, saved["end"] // SLOT - saved["start"] // SLOT + 1))
        families = {}
        for one in saved["families"]:
            weights = next(rows)
            totals = {SeriesName(Measure(name), *rest): next(rows) for name, *rest in one["series"]}
            families[_family_key(next(iter(totals)))] = _Family(weights, totals, one["has_unit"])
        return cls(saved["start"], saved["end"], families)


class Judgement(NamedTuple):
    """A Judgement has the changes that reach into a slice, its samples, and the history that includes the slice."""

    changes: list[Change]
    timeline: Timeline
    samples: Mapping[str, Sample]
    history: SavedBaseline


def _surprises(levels: Floats, first_new: int) -> Floats:
    """Score each row by how far its new cells are from all the earlier ones, or from the latest, in deviations."""
    scores = np.zeros(len(levels))
    if 0 < first_new < levels.shape[1]:
        for earlier in (levels[:, :first_new], levels[:, max(0, first_new - _LATEST_SLOTS) : first_new]):
            means = earlier.mean(axis=1, keepdims=True)
            spreads = np.sqrt(np.square(earlier - means).mean(axis=1)) + _LEAST_SPREAD * np.abs(means[:, 0])
            scores = np.maximum(scores, np.abs(levels[:, first_new:] - means).max(axis=1) / (spreads + 1e-9))
    return scores


def _family_key(subject: SeriesName) -> SeriesName:
    if subject.measure is Measure.RATE:
        return _RATES
    return subject._replace(value="") if subject.measure is Measure.SHARE else subject


def _series_of(samples: list[Sample], since: int, end: int) -> Iterator[Series]:
    """Yield every series of a slice, even a constant one, since it may be different in the next."""
    routine = [one for one in samples if not one.kind.severity]
    yield from rates_of(samples, samples, routine, min(since, samples[0].timeline.start), end).values()
    for sample in samples[:_KINDS_WITH_FIELDS]:
        for one in sample.fields.values():
            yield from one.all_series()


def _by_slot(series: Series, since: int, end: int) -> tuple[Floats, Floats]:
    """Return a series' totals and weights in each slot of a span. A number's total is its median times the weight."""
    starts = np.arange(since // SLOT, end // SLOT + 1) * float(SLOT)
    if series.is_rate:
        totals, seconds = series.sums(starts, starts + SLOT - 1)
        return totals * series.stride, seconds
    is_kept = series.starts >= since
    slots, values = (series.starts[is_kept] // SLOT - since // SLOT).astype(np.intp), series.values[is_kept]
    weights = np.bincount(slots, minlength=len(starts)) * np.float64(series.stride)
    totals = np.bincount(slots, values, len(starts)) * np.float64(series.stride)
    for slot in np.flatnonzero(weights).tolist() if series.is_number else ():
        totals[slot] = quantile(values[slots.searchsorted(slot) : slots.searchsorted(slot + 1)]) * weights[slot]
    return totals, weights


def _bounded(families: Mapping[SeriesName, _Family]) -> dict[SeriesName, _Family]:
    """Keep the families with most lines, and their commonest members. A field's groups come after all else."""
    kept, room = {}, _MOST_FIELD_SERIES
    for key, family in sorted(families.items(), key=lambda item: (bool(item[0].group), -item[1].weights.sum())):
        names = [name for name in family.totals if len(name.kind) + len(name.field) + len(name.value) < _LONGEST_NAME]
        names.sort(key=lambda name: (name.kind not in TOTALS, -family.totals[name].sum()))
        names = names[: _MOST_RATES if key.measure is Measure.RATE else MOST_GROUPS]
        if key.measure is not Measure.RATE and (room := room - len(names)) < 0:
            continue
        if names and family.weights.any():
            kept[key] = replace(family, totals={name: family.totals[name] for name in names})
    return kept
