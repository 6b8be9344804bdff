"""How the digest writes lines, times and amounts."""

import math
from collections.abc import Iterable

from aitools.core import values
from aitools.pipe.logs import kinds, stats, times
from aitools.pipe.logs.fields import Row

_LEAST_SECONDS = 10  # in a shorter log, line numbers tell more than whole seconds do
_SPANS = (("day", times.DAY), ("hour", 3600), ("minute", 60), ("second", 1))


class Timeline:
    """Where each of some rows is in the log: at a time, or in a log without times at its line number."""

    def __init__(self, rows: Iterable[Row], lines: int) -> None:
        self._clock = times.Clock()
        ordered = sorted(dict(rows).items())
        read = [self._clock.read(text.decode(errors="replace")) for _, text in ordered]
        if self._clock.has_guessed and self._clock.is_day_first:
            self._clock = times.Clock(is_day_first=True)
            read = [self._clock.read(text.decode(errors="replace")) for _, text in ordered]
        found = [time for time in read if time is not None]
        self.has_times = 4 * len(found) > len(read) and max(found) - min(found) >= _LEAST_SECONDS
        self.start, self.end = (min(found), max(found)) if self.has_times else (1, lines)
        self.is_moved = self._clock.is_moved
        self._times = {}
        if self.has_times:
            last = found[0]
            for (line, _), time in zip(ordered, read, strict=True):
                self._times[line] = last = last if time is None else time

    def of(self, row: Row) -> int:
        return self._times.get(row.line, row.line)

    def at(self, position: float, *, in_full: bool = False) -> str:
        if not self.has_times:
            return f"line {int(position)}"
        if self._clock.is_uptime:
            return f"second {int(position)}"
        is_dated = self._clock.has_dates and (in_full or self.start // times.DAY != self.end // times.DAY)
        date = "%Y-%m-%d " if self._clock.has_years else "%b %d "
        return times.moment(position).strftime(f"{date * is_dated}%H:%M:%S")

    def span(self, start: float, end: float) -> str:
        """As in "from 10:00:00 to 10:05:00 (5 minutes)"."""
        if start == end:
            return f"at {self.at(start)}"
        if end >= self.end:
            return f"from {self.at(start)} to the end"
        return f"from {self.at(start)} to {self.at(end)}" + f" ({duration(end - start)})" * self.has_times

    def whole(self) -> str:
        """The log's own span, with its zone if it has one."""
        offset = self._clock.offset
        zone = "" if offset is None else " UTC" + f"{offset / 3600:+g}" * bool(offset)
        return f"from {self.at(self.start, in_full=True)} to {self.at(self.end, in_full=True)}{zone}"

    def rates(self, *rates: float) -> list[str]:
        """Lines for each position, all in one unit."""
        if not self.has_times:
            return [f"{amount(100 * min(rate, 1))}% of all lines" for rate in rates]
        name, length = next((span for span in _SPANS[::-1] if span[1] * max(rates) >= 5), _SPANS[0])
        return [f"{amount(rate * length)} per {name}" if rate * length >= 0.005 else "hardly any" for rate in rates]


def duration(seconds: float) -> str:
    name, length = next((span for span in _SPANS if seconds >= 2 * span[1]), _SPANS[-1])
    return counted(round(seconds / length), name)


def amount(size: float) -> str:
    """To two digits, or whole."""
    return f"{size:,.0f}" if size >= 10 or not size else f"{round(size, 1 - math.floor(math.log10(size))):g}"


def counted(count: float, noun: str = "line", *, is_exact: bool = True) -> str:
    return "about " * (not is_exact) + values.counted(count, noun)


def times_as_much(level: float, usual: float) -> str:
    size = stats.ratio(level, usual)
    return f", {amount(size)} times {'higher' if level > usual else 'lower'}" if 2 <= size < 10_000 else ""


def brief(value: bytes) -> str:
    return shown(kinds.unglued(value), 60)


def shown(text: str | bytes, width: int) -> str:
    """The text, or if it is too long its start, its end and any failure that it names between them."""
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    if len(text) <= width:
        return text
    head, tail = width * 2 // 3, width // 3
    failure = kinds.FAILURE.search(text.encode("ascii", "replace"))
    if failure and head < failure.start() < len(text) - tail:
        middle = text[max(tail, failure.start() - 30) :][:tail]
        return f"{text[:tail]}[...]{middle}[...]{text[-tail:]}"
    return f"{text[:head]}[...]{text[-tail:]}"
