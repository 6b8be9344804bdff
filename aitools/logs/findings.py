"""A kind's lines are held here as a series in time, with the helpers that put findings about them into words."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from aitools.core.values import counted as exactly_counted
from aitools.logs import stats, templates, times
from aitools.logs.fields import field_number
from aitools.logs.tally import FieldTally, LineKind, Row

_LEAST_SECONDS = 10  # in a shorter log, line numbers tell more than whole seconds do
_SPANS = (("day", times.DAY), ("hour", 3600), ("minute", 60), ("second", 1))

MOST_GROUPS = 40  # values of a field, such as hosts, that may each be looked at alone


class Timeline:
    """A Timeline gives each of some rows a position: its time, or its line number in a log without times."""

    def __init__(self, rows: Iterable[Row], lines: int) -> None:
        self._clock = times.Clock()
        ordered = sorted(dict(rows).items())
        text = "".join(text.decode(errors="replace") + "\n" for _, text in ordered)
        provisional = [time for _, block in self._clock.read([text]) for time in block]
        self._clock.settle()
        read = [None if time == times.NO_TIME else self._clock.final(time) for time in provisional]
        found = [time for time in read if time is not None]
        self.has_times = 4 * self._clock.timed_lines > len(read) and max(found) - min(found) >= _LEAST_SECONDS
        self.start, self.end = (min(found), max(found)) if self.has_times else (1, lines)
        self.is_moved = self._clock.is_moved
        self._times = {}
        if self.has_times:
            last = found[0]
            for (line, _), time in zip(ordered, read, strict=True):
                self._times[line] = last = last if time is None else time

    def of(self, row: Row) -> int:
        """Return the position of a row."""
        return self._times.get(row.line, row.line)

    def at(self, position: float, *, in_full: bool = False) -> str:
        """Write a position as a time or a line number."""
        if not self.has_times:
            return f"line {int(position)}"
        return self._clock.show(position, with_date=in_full or self.start // times.DAY != self.end // times.DAY)

    def span(self, start: float, end: float) -> str:
        """Write a span of positions, as in "from 10:00:00 to 10:05:00 (5 minutes)"."""
        if start == end:
            return f"at {self.at(start)}"
        if end >= self.end:
            return f"from {self.at(start)} to the end"
        return f"from {self.at(start)} to {self.at(end)}" + f" ({duration(end - start)})" * self.has_times

    def whole(self) -> str:
        """Write the span of the whole log, with its time zone if it has one."""
        offset = self._clock.offset
        zone = "" if offset is None else " UTC" + f"{offset / 3600:+g}" * bool(offset)
        return f"from {self.at(self.start, in_full=True)} to {self.at(self.end, in_full=True)}{zone}"

    def rates(self, *rates: float) -> list[str]:
        """Write rates, which are given in lines per position, all in one unit."""
        if not self.has_times:
            return [f"{amount(100 * min(rate, 1))}% of all lines" for rate in rates]
        name, length = next((span for span in _SPANS[::-1] if span[1] * max(rates) >= 5), _SPANS[0])
        return [f"{amount(rate * length)} per {name}" if rate * length >= 0.005 else "hardly any" for rate in rates]


def duration(seconds: float) -> str:
    name, length = next((span for span in _SPANS if seconds >= 2 * span[1]), _SPANS[-1])
    return counted(round(seconds / length), name)


def amount(size: float) -> str:
    """Write a number to two significant digits, or as a whole number from ten on."""
    return f"{size:,.0f}" if size >= 10 or not size else f"{round(size, 1 - math.floor(math.log10(size))):g}"


def counted(count: float, noun: str = "line", *, is_exact: bool = True) -> str:
    return "about " * (not is_exact) + exactly_counted(count, noun)


def times_as_much(level: float, usual: float) -> str:
    """Return a clause such as ", 3 times higher", or nothing if the ratio is small or huge."""
    size = stats.ratio(level, usual)
    return f", {amount(size)} times {'higher' if level > usual else 'lower'}" if 2 <= size < 10_000 else ""


def brief(value: bytes) -> str:
    """Write a field's value, shortened if it is long."""
    return shown(templates.unglued(value), 60)


def shown(text: str | bytes, width: int) -> str:
    """Shorten a long text to its start, its end, and any failure that it names between them."""
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    if len(text) <= width:
        return text
    head, tail = width * 2 // 3, width // 3
    failure = templates.FAILURE.search(text.encode("ascii", "replace"))
    if failure and head < failure.start() < len(text) - tail:
        middle = text[max(tail, failure.start() - 30) :][:tail]
        return f"{text[:tail]}[...]{middle}[...]{text[-tail:]}"
    return f"{text[:head]}[...]{text[-tail:]}"


class Finding(NamedTuple):
    """A Finding is a sentence about a change or an unusual value, with the lines that show it."""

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
        """Return how much the finding matters, by its size and by its kind's severity and count."""
        severity, count = (self.kind.severity, self.kind.count) if self.kind else (1, 1000)
        return min(math.log2(max(self.size, 1)), 6) + 2 * severity + math.log10(count) + 2 * self.is_change


class Series:
    """A Series is a kind's sample in the order of time, with the values of each of its fields."""

    def __init__(self, kind: LineKind, timeline: Timeline) -> None:
        self.kind, self.timeline = kind, timeline
        self.rows = sorted(kind.sample or [kind.first], key=timeline.of)
        self.positions = list(map(timeline.of, self.rows))
        words = templates.words(b"\n".join(row.text for row in self.rows))
        self.values = {
            field: field.column.of(words, len(kind.template.words))
            for field in kind.fields
            if field.counts is None or len(field.counts) > 1
        }
        self.sizes: dict[FieldTally, dict[bytes, float]] = {}  # of the fields that are numbers
        for field, values in self.values.items():
            if field.is_number and not _is_status(field):
                sizes = {value: size for value in set(values) if (size := field_number(value)) is not None}
                if sum(map(sizes.__contains__, values)) >= 0.7 * len(values):
                    self.sizes[field] = sizes

    def counts(self, field: FieldTally) -> Counter[bytes]:
        """Count a field's values. The counts are exact if `is_counted`, and otherwise estimated from the sample."""
        sampled = () if field.counts else Counter(self.values[field]).items()
        return field.counts or Counter({value: count * self.kind.stride for value, count in sampled})

    def is_counted(self, field: FieldTally) -> bool:
        return field.counts is not None or self.kind.stride == 1

    def usual(self, field: FieldTally, values: Sequence[bytes]) -> bytes:
        """Return the median of some values of a numeric field."""
        return sorted(values, key=self.sizes[field].__getitem__)[len(values) // 2]

    def lines(self, rows: int) -> str:
        """Write how many lines this many rows of the sample stand for."""
        return counted(min(rows * self.kind.stride, self.kind.count), is_exact=self.kind.stride == 1)

    def span(self, places: Sequence[int]) -> tuple[int, int]:
        """Return the first and last position of the rows at these indexes."""
        is_last = places[-1] == len(self.rows) - 1 and len(places) > 1
        return self.positions[places[0]], self.timeline.end if is_last else self.positions[places[-1]]


def has_codes(field: FieldTally) -> bool:
    """Tell whether a number has a few whole values with wide gaps between them, which a measurement seldom has."""
    counts = field.counts
    if not counts or len(counts) > min(MOST_GROUPS, counts.total() / 10):
        return False
    is_whole = all(value.removeprefix(b"-").isdigit() for value in counts)
    return is_whole and field.highest[0].size - field.lowest[0].size >= 2 * len(counts)


def _is_status(field: FieldTally) -> bool:
    """Tell whether a number is an HTTP status that nothing in its line marks as one, as in IIS's log."""
    counts = field.counts or Counter()
    known = sum(count for value, count in counts.items() if templates.verdict(value, templates.Role.STATUS))
    return has_codes(field) and all(len(value) == 3 for value in counts) and known >= 0.9 * counts.total()


def peers(series: Series, every: Sequence[Series]) -> int:
    """Return the Bonferroni factor for a kind, weighted by size and severity.

    The weights keep many small or harmless kinds from hiding a change in another.
    """
    sizes = [min(other.kind.count, 1000) for other in every if other.kind.severity >= series.kind.severity]
    return sum(sizes) // min(series.kind.count, 1000)
