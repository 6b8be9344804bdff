"""A history is a saved baseline: the series of a log's last days, against which its next few lines are judged."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from aitools.logs.changes import Change, distinct, merged
from aitools.logs.finder import ChangeFinder, rates_of
from aitools.logs.parser import Parser
from aitools.logs.samples import Sample, Timeline, samples_of
from aitools.logs.series import TOTALS, Floats, Measure, Series, SeriesName, quantile
from aitools.logs.stamps import DAY
from aitools.logs.tally import MOST_GROUPS, Tally
from aitools.logs.templates import Role, Template
from aitools.logs.wording import Wording

_VERSION = 1
_SLOT = 600  # A cell is this many seconds, which is the shortest slot of the baseline.
_MOST_SLOTS = 8 * DAY // _SLOT  # Eight days hold the same weekday once before.
_MOST_RATES, _MOST_FIELD_SERIES, _MOST_TEMPLATES = 150, 250, 1000  # These keep a saved history under a few MB.
_LONGEST_NAME = 2000  # A kind or a value that is longer is not kept, for the same reason.
_DIGITS = 6  # Counters need so many to be seen to move.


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
    templates: tuple[Template, ...] = ()
    families: Mapping[SeriesName, _Family] = field(default_factory=dict)

    def judge(self, blocks: Iterable[str], now: int) -> "Judgement":
        """Judge the lines that were written since the history's end, and fold them into a new history.

        `blocks` are whole lines, already masked. `now` is on the log's clock. Lines without times count as written
        then, and the time until then counts as silent.
        """
        tally = Tally(Parser(self.templates))
        for batch in tally.parser.batches(blocks):
            tally.add(batch)
        timeline = Timeline(tally, now=now)
        samples = samples_of(tally, timeline)
        end = int(max(now, timeline.end, self.end + 1))
        since = max(self.end + 1 if self.end else int(timeline.start), (end // _SLOT - _MOST_SLOTS + 1) * _SLOT)
        history = self._with(_series_of(list(samples.values()), since, end), since, end)
        used = {kind.template for kind in tally.kinds}
        templates = sorted(tally.parser.templates, key=lambda template: template not in used)[:_MOST_TEMPLATES]
        history = replace(history, templates=tuple(templates))
        changes = [change for change in history._changes(samples) if change.end >= since]
        return Judgement(merged(changes), Wording(timeline, samples), history)

    def _with(self, every: Iterable[Series], since: int, end: int) -> "SavedBaseline":
        """Return a history that also has the series of a slice, and has lost what is too old or too rare."""
        first = max(self.start // _SLOT if self.end else since // _SLOT, end // _SLOT - _MOST_SLOTS + 1)
        count, dropped = end // _SLOT - first + 1, first - self.start // _SLOT

        def moved(cells: Floats) -> Floats:
            return np.append(cells[dropped:], np.zeros(count - len(cells[dropped:])))

        families = {
            key: _Family(moved(one.weights), {name: moved(cells) for name, cells in one.totals.items()}, one.has_unit)
            for key, one in self.families.items()
        }
        weighed = set()
        for series in every:
            subject, key = series.subject, _family_key(series.subject)
            family = families.setdefault(key, _Family(np.zeros(count), has_unit=series.has_unit))
            totals, weights = _by_slot(series, since, end)
            family.totals[subject] = family.totals.get(subject, 0) + np.append(np.zeros(count - len(totals)), totals)
            if key not in weighed:
                weighed.add(key)
                family.weights[-len(weights) :] += weights
        return SavedBaseline(
            max(self.start if self.end else since, first * _SLOT), end, self.templates, _bounded(families)
        )

    def _changes(self, samples: Mapping[str, Sample]) -> Iterator[Change]:
        edges = np.arange(self.start // _SLOT, self.end // _SLOT + 2) * float(_SLOT)
        starts, ends = edges[:-1].clip(self.start), (edges[1:] - 1).clip(max=self.end)
        by_field: dict[tuple[str, str], list[Series]] = defaultdict(list)
        for family in self.families.values():
            seen = np.flatnonzero(family.weights)
            for subject, totals in family.totals.items():
                cells = (starts[seen], ends[seen], totals[seen] / family.weights[seen], family.weights[seen])
                by_field[subject.field and subject.kind, subject.field].append(
                    Series(subject, *cells, 1, family.has_unit)
                )
        rates = {series.subject.kind: series for series in by_field.pop(("", ""))}
        finder = ChangeFinder(rates, samples, len(by_field), has_times=True, is_clock_moved=False)
        yield from finder.in_rates()
        for every in by_field.values():
            yield from distinct(finder.in_field(sorted(every, key=lambda series: series.subject.group)), ())

    def saved(self) -> dict[str, Any]:
        """Return the history as plain values that JSON can hold."""
        families = [
            {
                "weights": _plain(family.weights),
                "has_unit": family.has_unit,
                "series": [[name.measure.value, *name[1:], _plain(cells)] for name, cells in family.totals.items()],
            }
            for family in self.families.values()
        ]
        templates = [
            [[word.decode("latin-1") for word in words], [role.name for role in roles]]
            for words, roles in self.templates
        ]
        return {"version": _VERSION, "start": self.start, "end": self.end, "templates": templates, "families": families}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> "SavedBaseline":
        """Rebuild a history from what `saved` returned. Raise ValueError if that is of another version."""
        if saved.get("version") != _VERSION:
            raise ValueError(f"the saved baseline is of version {saved.get('version')}, and not {_VERSION}")
        families = {}
        for one in saved["families"]:
            totals = {SeriesName(Measure(name), *rest): np.array(cells, float) for name, *rest, cells in one["series"]}
            families[_family_key(next(iter(totals)))] = _Family(
                np.array(one["weights"], float), totals, one["has_unit"]
            )
        templates = tuple(
            Template(tuple(word.encode("latin-1") for word in words), tuple(Role[name] for name in roles))
            for words, roles in saved["templates"]
        )
        return cls(saved["start"], saved["end"], templates, families)


@dataclass(frozen=True)
class Judgement:
    """A Judgement has the changes that reach into a slice, their wording, and the history that includes the slice."""

    changes: list[Change]
    wording: Wording
    history: SavedBaseline


def _family_key(subject: SeriesName) -> SeriesName:
    if subject.measure is Measure.RATE:
        return SeriesName(Measure.RATE, "")
    return subject._replace(value="") if subject.measure is Measure.SHARE else subject


def _series_of(samples: list[Sample], since: int, end: int) -> Iterator[Series]:
    """Yield every series of a slice, even a constant one, since it may be different in the next."""
    yield from rates_of(samples, samples, [one for one in samples if not one.kind.severity], since, end).values()
    for sample in samples:
        for one in sample.fields.values():
            yield from one.all_series()


def _by_slot(series: Series, since: int, end: int) -> tuple[Floats, Floats]:
    """Return a series' totals and weights in each slot of a span. A number's total is its median times the weight."""
    starts = np.arange(since // _SLOT, end // _SLOT + 1) * float(_SLOT)
    if series.is_rate:
        totals, seconds = series.sums(starts, starts + _SLOT - 1)
        return totals * series.stride, seconds
    slots = (series.starts.clip(since, end) // _SLOT - since // _SLOT).astype(np.intp)
    weights = np.bincount(slots, series.weights, len(starts)) * np.float64(series.stride)
    totals = np.bincount(slots, series.values, len(starts)) * np.float64(series.stride)
    for slot in np.unique(slots).tolist() if series.is_number else ():
        totals[slot] = quantile(series.values[slots == slot]) * weights[slot]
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


def _plain(cells: Floats) -> list[float]:
    return [int(cell) if cell.is_integer() else float(f"{cell:.{_DIGITS}g}") for cell in cells.tolist()]
