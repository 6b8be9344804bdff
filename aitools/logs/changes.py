"""A change is what the detector reports. This module gives it its evidence, and reports each event once."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from aitools.logs import templates
from aitools.logs.detector import ABOVE_RIVAL, RIVAL, Shift
from aitools.logs.samples import FieldSample, Sample
from aitools.logs.series import ALL_LINES, FAILURES, Measure, Series, SeriesName, overlap, ratio
from aitools.logs.tally import LineKind, Row

_SAME_EVENT = 0.5  # Changes that overlap by this share of their time are one event.
_LEAST_SIZE, _ODD_SIZE, _LARGEST_SIZE = 4, 8, 64  # News ranks by its ratio within these, and an oddity in between.
_LINES_OF_TOTAL = 100  # A change in several kinds, which has no example, ranks as one in a kind of so many warnings.
_MOST_TOLD = 2  # Further kinds that show the same event are only named.


class ChangeShape(Enum):
    """A ChangeShape says how a series changed. The first four are news, and the others are only unusual."""

    STEP = auto()  # It had another value for a while, or from then on.
    DRIFT = auto()  # It moved gradually.
    RESTART = auto()  # A number that climbs fell back.
    CLUSTER = auto()  # Outliers came close together.
    OUTLIERS = auto()
    CLIMB = auto()  # A number never fell. A counter does that, and so does a leak.
    RARE = auto()
    DOMINANT = auto()  # One of many values is in most lines.
    ORDINARY = auto()  # It made a step that is likely a night or a weekend.


class Change(NamedTuple):
    """A Change says what had which value in place of its usual one, and when. Times are positions on a Timeline.

    A rate is in lines per second, a share is from 0 to 1, and a number is in seconds, in bytes or as it was written.
    """

    subject: SeriesName
    shape: ChangeShape
    start: float
    end: float
    value: float
    usual: float
    lines: float = 0  # This many show it. The count is an estimate if the kind was sampled.
    strength: float = math.inf  # the log likelihood ratio
    is_lasting: bool = False  # It goes on to the end of the log.
    kind: LineKind | None = None  # This is None for several kinds, and for one that a slice lacks.
    rows: tuple[Row, ...] = ()  # the evidence
    likewise: tuple[LineKind, ...] = ()  # other kinds that changed with it

    @property
    def is_up(self) -> bool:
        return self.value > self.usual

    @property
    def is_news(self) -> bool:
        return self.shape in (ChangeShape.STEP, ChangeShape.DRIFT, ChangeShape.RESTART, ChangeShape.CLUSTER)

    @property
    def is_silence(self) -> bool:
        return self.subject.kind == ALL_LINES and not self.value

    @property
    def identity(self) -> str:
        """Return a name for what changed and in which direction, which is the same in every run that sees it."""
        measure, kind, field, value, _ = self.subject
        if measure is Measure.TAIL:  # A slowdown may show first in the tail, or in one host.
            measure, value = Measure.NUMBER, ""
        return "\t".join((measure.value, kind, field, value, "up" if self.is_up else "down"))

    @property
    def size(self) -> float:
        """Return how many times higher or lower than usual the value is."""
        return ratio(self.value, self.usual)

    @property
    def weight(self) -> float:
        """Return how much the change matters. A step in severity, or being news, is worth four times the size."""
        size = 2 * self.size if self.subject.measure is Measure.NUMBER else self.size  # Numbers move less than rates.
        size = min(max(size, _LEAST_SIZE), _LARGEST_SIZE) if self.is_news else _ODD_SIZE
        severity, count = (self.kind.severity, self.kind.count) if self.kind else (templates.WARNED, _LINES_OF_TOTAL)
        return math.log2(size) + 2 * severity + math.log10(count) + 2 * self.is_news


def change_of(
    series: Series, shift: Shift, samples: Mapping[str, Sample], shape: ChangeShape = ChangeShape.STEP
) -> Change:
    """Make a change of a shift in a series, with evidence from the samples."""
    start, end, scale = float(shift.start), float(shift.end), series.stride if series.is_rate else 1
    hits, weight = series.sums(start, end)
    sample = samples.get(series.subject.kind)
    change = Change(
        series.subject,
        ChangeShape.DRIFT if shift.is_drift else ChangeShape.ORDINARY if shift.is_ordinary else shape,
        start,
        end,
        float(shift.value * scale),
        float(shift.usual * scale),
        round(float(weight if series.is_number else hits) * series.stride),
        shift.strength,
        is_lasting=bool(end >= series.ends[-1] and shape is not ChangeShape.RESTART),
        kind=sample.kind if sample else None,
    )
    if change.is_silence:
        return change._replace(rows=_rows_around(change, samples.values()))
    if sample and (field := sample.fields.get(series.subject.field) if series.subject.field else None):
        return change._replace(rows=_rows_with_value(change, field))
    if sample:  # This is its first line, or if it has none the last one before it.
        return change._replace(rows=(sample.rows[max(0, int(sample.positions.searchsorted(start)) - (not hits))],))
    return change


def _rows_around(change: Change, samples: Iterable[Sample]) -> tuple[Row, ...]:
    """Return the last row before a silence, and the first after it."""
    before, after = [], []
    for sample in samples:
        index = int(sample.positions.searchsorted(change.start))
        before += [(sample.positions[at], sample.rows[at]) for at in range(index)[-1:]]
        after += [(sample.positions[at], sample.rows[at]) for at in range(index, len(sample.rows))[:1]]
    return tuple(row for _, row in sorted(before)[-1:] + sorted(after)[:1])


def _rows_with_value(change: Change, field: FieldSample) -> tuple[Row, ...]:
    """Return the row that shows a change in a field best: a number's extreme, or else the first with the value."""
    sample, (measure, _, _, value, group) = field.sample, change.subject
    is_inside = sample.between(change.start, change.end)
    if measure is Measure.SHARE:
        has_value = field.has_value(value)
        last_seen = np.flatnonzero(has_value & (sample.positions < change.start))[-1:]
        indexes = np.append(np.flatnonzero(has_value & is_inside), last_seen)
    elif field.sizes is None or measure is Measure.NOT_NUMBER:
        indexes = np.flatnonzero(is_inside & field.is_no_number)
    else:
        indexes = field.groups.get(group, np.flatnonzero(~field.is_no_number))
        indexes = indexes[is_inside[indexes]]
        if measure is not Measure.REPEAT:
            extreme = (field.tally.highest if change.is_up else field.tally.lowest)[0]
            if not group and change.start <= sample.timeline.of(extreme.row) <= change.end:
                return (extreme.row,)
            indexes = indexes[np.argsort(field.sizes[indexes] * (-1 if change.is_up else 1))]
    return tuple(sample.rows[index] for index in indexes[:1])


def distinct(found: Sequence[Change], oddities: Iterable[Change]) -> list[Change]:
    """Return the changes and oddities in one field, without those that another of them explains."""
    # Where values take turns, as sessions do, only one that stands well above the others is news.
    by_strength = sorted(found, key=lambda change: change.strength)
    rivals = {one.subject.value: one.strength for one in by_strength if one.subject.measure is Measure.SHARE}
    least = ABOVE_RIVAL * sorted(rivals.values())[-RIVAL] if len(rivals) >= RIVAL else 0

    def precedence(change: Change) -> tuple[int, bool]:
        """Of a value that gives way and the one that takes over, the newcomer comes first."""
        measure = change.subject.measure
        return list(Measure).index(measure), measure is Measure.SHARE and not change.is_up

    news = [one for one in reversed(by_strength) if one.subject.measure is not Measure.SHARE or one.strength > least]
    kept: list[Change] = []
    for change in (*sorted(news, key=precedence), *oddities):
        if not any(_explains(one, change) for one in kept):
            kept.append(change)
    return kept


def _explains_outliers(one: Change, outliers: Change) -> bool:
    """Tell whether a change has most of the lines of some outliers, and is of about their size."""
    is_like = one.is_up == outliers.is_up or one.subject.measure is not Measure.NUMBER
    is_near = one.rows == outliers.rows or outliers.size < ABOVE_RIVAL * one.size
    return is_like and is_near and overlap(one, outliers) > 0 and 2 * one.lines >= outliers.lines


def _explains(one: Change, other: Change) -> bool:
    """Tell whether a change in a field leaves no need to report another in that field."""
    if other.shape in (ChangeShape.OUTLIERS, ChangeShape.CLUSTER):
        return _explains_outliers(one, other)
    if not other.is_news and other.shape is not ChangeShape.ORDINARY:
        return one.is_news or (one.shape is ChangeShape.RARE and other.shape is not ChangeShape.RARE)
    is_new_value = other.subject.measure is one.subject.measure is Measure.SHARE and not other.usual
    if one.subject == other.subject or (one.subject.group and other.subject.group) or is_new_value:
        return one.subject[:4] == other.subject[:4] and overlap(one, other) > _SAME_EVENT
    is_inside = one.start <= (other.start + other.end) / 2 <= one.end and one.end - one.start > other.end - other.start
    return (one.is_news or not other.is_news) and (is_inside or overlap(one, other) > _SAME_EVENT / 2)


def merged(found: Iterable[Change]) -> list[Change]:
    """Return the changes, the weightiest first, with those that show one event in several kinds made into one."""
    events: dict[object, list[list[Change]]] = defaultdict(list)
    for change in sorted(found, key=lambda change: -change.weight):
        topic = (change.subject._replace(kind=""), change.is_up, change.is_news, change.is_silence)
        known = events[ChangeShape.ORDINARY if change.shape is ChangeShape.ORDINARY and not change.is_up else topic]
        if event := next((one for one in known if not change.is_news or overlap(one[0], change) > _SAME_EVENT), None):
            event.append(change)
        else:
            known.append([change])
    told = [change for known in events.values() for event in known for change in _representatives(event)]
    return sorted(told, key=lambda change: -change.weight)


def _representatives(event: Sequence[Change]) -> list[Change]:
    """Return the changes that stand for an event. A total is kept only where a kind or two do not say it."""
    totals = [change for change in event if change.subject.kind in (ALL_LINES, FAILURES)]
    own, most = [change for change in event if change.subject.kind not in (ALL_LINES, FAILURES)], _MOST_TOLD
    if event[0].shape is ChangeShape.ORDINARY:  # The largest is the least likely to be ordinary after all.
        own.sort(key=lambda change: -change.size)
    elif event[0].is_news and event[0].subject.field:  # A value is best seen where it has most lines.
        own, most = sorted(own, key=lambda change: -change.lines), 1
    others = dict.fromkeys(change.kind for change in own[most:] if change.kind and change.kind != own[most - 1].kind)
    if others:
        own[most - 1] = own[most - 1]._replace(likewise=tuple(others))
    return ([] if event[0].is_news and 0 < len(own) <= _MOST_TOLD else totals[:_MOST_TOLD]) + own[:most]
