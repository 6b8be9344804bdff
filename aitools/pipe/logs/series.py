"""A kind's lines in the order of time, and what can be found in them."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from aitools.pipe.logs import fields, kinds
from aitools.pipe.logs.fields import FieldTally, Row
from aitools.pipe.logs.tally import LineKind
from aitools.pipe.logs.wording import Timeline, counted

MOST_GROUPS = 40  # values of a field, such as hosts, that may each be looked at alone


class Finding(NamedTuple):
    text: str
    rows: tuple[Row, ...]  # that show it
    start: int
    end: int
    topic: tuple[str, bool]  # what moved, and whether up. Findings of one topic and time are one event.
    size: float  # how many times the usual
    kind: LineKind | None = None
    is_change: bool = True

    @property
    def weight(self) -> float:
        severity, count = (self.kind.severity, self.kind.count) if self.kind else (1, 1000)
        return min(math.log2(max(self.size, 1)), 6) + 2 * severity + math.log10(count) + 2 * self.is_change


class Series:
    """A kind's sample in the order of time, with the values of each of its fields."""

    def __init__(self, kind: LineKind, timeline: Timeline) -> None:
        self.kind, self.timeline = kind, timeline
        self.rows = sorted(kind.sample or [kind.first], key=timeline.of)
        self.positions = list(map(timeline.of, self.rows))
        words = kinds.words(b"\n".join(row.text for row in self.rows))
        self.values = {
            field: field.column.of(words, len(kind.template.words))
            for field in kind.fields
            if field.counts is None or len(field.counts) > 1
        }
        self.sizes: dict[FieldTally, dict[bytes, float]] = {}  # of the fields that are numbers
        for field, values in self.values.items():
            if field.is_number and not _is_status(field):
                sizes = {value: size for value in set(values) if (size := fields.number(value)) is not None}
                if sum(map(sizes.__contains__, values)) >= 0.7 * len(values):
                    self.sizes[field] = sizes

    def counts(self, field: FieldTally) -> Counter[bytes]:
        """Exact if `is_counted`, and otherwise from the sample."""
        sampled = () if field.counts else Counter(self.values[field]).items()
        return field.counts or Counter({value: count * self.kind.stride for value, count in sampled})

    def is_counted(self, field: FieldTally) -> bool:
        return field.counts is not None or self.kind.stride == 1

    def usual(self, field: FieldTally, values: Sequence[bytes]) -> bytes:
        """The middle one of some values of a number."""
        return sorted(values, key=self.sizes[field].__getitem__)[len(values) // 2]

    def lines(self, rows: int) -> str:
        return counted(min(rows * self.kind.stride, self.kind.count), is_exact=self.kind.stride == 1)

    def span(self, places: Sequence[int]) -> tuple[int, int]:
        is_last = places[-1] == len(self.rows) - 1 and len(places) > 1
        return self.positions[places[0]], self.timeline.end if is_last else self.positions[places[-1]]


def has_codes(field: FieldTally) -> bool:
    """Whether a number has a few whole values with wide gaps between them, which a measurement seldom has."""
    counts = field.counts
    if not counts or len(counts) > min(MOST_GROUPS, counts.total() / 10):
        return False
    is_whole = all(value.removeprefix(b"-").isdigit() for value in counts)
    return is_whole and field.highest[0].size - field.lowest[0].size >= 2 * len(counts)


def _is_status(field: FieldTally) -> bool:
    """Whether a number is an HTTP status that nothing in its line marks as one, as in IIS's log."""
    counts = field.counts or Counter()
    known = sum(count for value, count in counts.items() if kinds.verdict(value, kinds.Role.STATUS))
    return has_codes(field) and all(len(value) == 3 for value in counts) and known >= 0.9 * counts.total()


def peers(series: Series, every: Sequence[Series]) -> int:
    """Of how many tests this kind counts as one. Many small or harmless kinds must not hide a change in another."""
    sizes = [min(other.kind.count, 1000) for other in every if other.kind.severity >= series.kind.severity]
    return sum(sizes) // min(series.kind.count, 1000)
