"""A slice is the new lines of one run, tallied by their kind, with each log's times put on one clock."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from aitools.core.errors import UsageError
from aitools.core.values import When
from aitools.logs.parser import Parser, Times, even_blocks, final_times
from aitools.logs.stamps import DAY, HOUR
from aitools.logs.tally import LineKind, Row, Tally
from aitools.logs.templates import Role, Template
from aitools.logs.times import NO_TIME, Clock
from aitools.watching.state import Pulse, WatchState

_BATCH_LINES = 50_000
_LEAST_PAUSE, _MOST_PAUSES = 600, 50
_LEAST_TIMED = 0.05  # Stack traces may leave few lines with a time, but a date in a smaller share is only quoted.
_LONGEST_ENTRY = 200  # Lines further from each other are not of one entry.
_ENTRY_START, _ENTRY_END = 5, 8  # Of a longer entry, these lines say what failed, and where.
_TIME, _TIME_WITHIN = re.compile(rb"\d\d:\d\d"), 40
_EARLY = 6 * HOUR  # Where the date is open, a line is taken to be at most so much earlier than the one before.
_ROLES = {"f": Role.FIXED, "v": Role.VALUE, "s": Role.SETTING, "u": Role.UNIT}
_ROLES |= {"c": Role.CODE, "t": Role.STATUS, "p": Role.PRIORITY}
_LETTERS = {role: letter for letter, role in _ROLES.items()}


class Wait(NamedTuple):
    """A Wait is a stretch between two lines of a log."""

    seconds: int
    end: int


class LogPart:
    """A LogPart is what one log has added to a slice."""

    def __init__(self, log: str, before: Pulse | None, written: float, last_run: float) -> None:
        self.log, self.before, self.written, self._last_run = log, before, written, last_run
        self.clock = Clock()
        self.lines = 0
        self.first, self.last = 0, before.last if before else 0
        self.longest_wait = Wait(0, 0)
        self.pauses = [Wait(*each) for each in before.pauses] if before else []
        self.has_times = bool(before and before.has_times)
        self.has_zone = not before or before.has_zone
        self.offset = before.offset if before else _local_offset(written)

    def timed(self, provisional: list[int]) -> Times:
        """Return the times of the lines that the clock has just read, in UTC. Every line gets one."""
        times, clock = np.array(provisional, np.int64), self.clock
        is_stamped = times != NO_TIME
        self.lines += len(times)
        if is_stamped.any() and not clock.is_uptime and clock.timed_lines >= _LEAST_TIMED * self.lines:
            clock.end_near(self.written)
            own = self._in_utc(final_times(times[is_stamped], clock.settle()))
            times = np.concatenate((np.full(len(times) - len(own), own[0]), own))
            if not self.has_times:
                self.last, self.has_times = 0, True
        elif self.has_times:  # These are the last lines of an entry that the run before has begun.
            times = np.full(len(times), self.last)
        else:
            start = min(max(self.before.last + 1, self._last_run), self.written) if self.before else self.written
            times = np.linspace(self.written, start, len(times))[::-1].astype(np.int64)
        self._note_waits(times)
        return times

    def _in_utc(self, times: Times) -> Times:
        clock = self.clock
        self.has_zone = clock.offset is not None
        self.offset = _local_offset(self.written) if clock.offset is None else clock.offset
        times = times - self.offset
        # A few lines may not show their date, or the order of its numbers. They then follow the last run's.
        if self.has_times and (clock.is_ambiguous or not clock.has_dates):
            times += ((self.last - _EARLY - int(times[0])) // DAY + 1) * DAY
        if not self.has_zone:  # Summer time may have begun or ended since some of the lines were written.
            hours, places = np.unique(times.clip(DAY, self.written) // HOUR, return_inverse=True)
            offsets = np.array([_local_offset(hour * HOUR) for hour in hours.tolist()])[places]
            times, self.offset = times + self.offset - offsets, int(offsets[-1])
        middle = int(np.sort(times)[(len(times) - 1) // 2])
        # A stray date would move the clock for good, and one before 1970 cannot be shown.
        return np.where((times > max(middle, self.written) + DAY) | (times < DAY), max(middle, DAY), times)

    def _note_waits(self, times: Times) -> None:
        if self.last and times.max() < self.last - DAY:  # The log's clock was set back.
            self.last = 0
        latest = np.maximum.accumulate(np.concatenate(([self.last or times.min()], times)))
        waits = np.diff(latest)
        long = np.flatnonzero(waits > _LEAST_PAUSE)[-_MOST_PAUSES:]
        self.pauses = [*self.pauses, *map(Wait, waits[long].tolist(), latest[long + 1].tolist())][-_MOST_PAUSES:]
        if not self.has_times:
            waits = np.where(latest[1:] == latest[-1], latest[-1] - latest[0], 0)
        self.longest_wait = max(self.longest_wait, Wait(int(waits.max()), int(latest[waits.argmax() + 1])))
        self.first, self.last = min(self.first or int(times.min()), int(times.min())), int(latest[-1])

    def time_of(self, since: When) -> float:
        """Return the time that --since stands for in this log."""
        from aitools.logs.narrowing import TimeSpan

        span = TimeSpan.of(since, None)
        assert span.start
        if span.start.scale == "utc":
            return span.start.seconds
        if not self.has_times:
            raise UsageError(f"--since needs an age for a log without times, such as {self.log}")
        return span.limits(self.clock, (self.first + self.offset, self.last + self.offset))[0] - self.offset


class Slice:
    """A Slice reads logs one after the other. It keeps the latest entry of each kind that `is_of_interest`."""

    def __init__(self, templates: Iterable[str], is_of_interest: Callable[[LineKind], bool]) -> None:
        self.tally = Tally(Parser(map(_template, templates)))
        self.parts: list[LogPart] = []
        self.entries: dict[int, tuple[int, list[bytes]]] = {}  # By a kind's number, this has a first line and the text.
        self.arrivals: dict[int, int] = {}  # And this has the log's clock at its last line, whose own time may lag.
        self._is_of_interest = is_of_interest
        self._first_lines: list[int] = []

    def add(self, log: str, blocks: Iterator[str], state: WatchState, written: float) -> None:
        """Tally a log's new lines, which are masked. It was last `written` at that time of the machine's."""
        part = LogPart(log, state.pulses.get(log), written, state.ran)
        self.parts.append(part)
        self._first_lines.append(self.tally.lines + 1)
        for text, provisional in part.clock.read(even_blocks(blocks)):
            earlier, first_line, times = part.last, self.tally.lines + 1, part.timed(provisional)
            clock = np.maximum.accumulate(times).clip(min(earlier, part.last))
            lines = text.encode(errors="replace").split(b"\n")[: len(times)]
            for start in range(0, len(lines), _BATCH_LINES):
                own, before = slice(start, start + _BATCH_LINES), self.tally.lines
                batch = self.tally.parser.parse(lines[own], times[own])
                self.tally.add(batch)
                for kind in self.tally.kinds:
                    if kind.last.line > before:
                        self.arrivals[kind.number] = int(clock[kind.last.line - first_line])
                    if kind.last.line > before and self._is_of_interest(kind):
                        first, entry = _entry(batch.lines, kind.last.line - before - 1)
                        self.entries[kind.number] = before + first, entry

    def part_of(self, row: Row) -> LogPart:
        """Return the log that has a line."""
        return self.parts[bisect_right(self._first_lines, row.line) - 1]


def _entry(lines: list[bytes], index: int) -> tuple[int, list[bytes]]:
    """Return the index at which the entry with a line begins, and its lines, less the middle of a long stack trace."""
    first, stop = index, index + 1
    while first > max(0, index - _LONGEST_ENTRY) and _goes_on(lines, first):
        first -= 1
    while stop < min(len(lines), first + _LONGEST_ENTRY) and _goes_on(lines, stop):
        stop += 1
    own = [at for at in range(first, stop) if at < first + _ENTRY_START or at >= stop - _ENTRY_END or at == index]
    entry = [lines[first]]
    for before, at in pairwise(own):
        entry += [lines[at]] if at == before + 1 else [b"[%d left out]" % (at - before - 1), lines[at]]
    return first, [line for line in entry if line.strip()]


def _goes_on(lines: list[bytes], index: int) -> bool:
    """Tell whether a line belongs to the one above it: it is indented, or is next to an indented stack trace."""
    line, above, below = lines[index], lines[index - 1], b"".join(lines[index + 1 : index + 2])
    if not line.strip() or line[:1].isspace():
        return True
    # A line that begins an entry has its time or its level in front, and an exception has its name there.
    name = line.partition(b" ")[0].rstrip(b":")
    is_named = (
        name[:1].isalpha() and not name.isupper() and b"=" not in name and not _TIME.search(line, 0, _TIME_WITHIN)
    )
    return is_named and (above[:1].isspace() or below[:1].isspace())


def _local_offset(time: float) -> int:
    offset = datetime.fromtimestamp(time).astimezone().utcoffset()
    return int(offset.total_seconds()) if offset else 0


def stored_template(template: Template) -> str:
    """Return a template as a letter for each word's role, and then the words."""
    return " ".join(["".join(map(_LETTERS.__getitem__, template.roles)), b" ".join(template.words).decode("latin-1")])


def _template(stored: str) -> Template:
    letters, *words = stored.encode("latin-1").split(b" ")
    return Template(tuple(words), tuple(map(_ROLES.__getitem__, letters.decode())))
