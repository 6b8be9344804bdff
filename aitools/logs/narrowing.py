"""This module keeps the lines of a log that are within `--since` and `--until`, and never drops one on a guess."""

import marshal
import math
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain, compress, count
from typing import IO, Literal, NamedTuple

from aitools.config import files
from aitools.core import moments
from aitools.core.errors import EmptySpanError, NoTimesError, UsageError
from aitools.core.values import When
from aitools.logs.stamp_reader import split_lines
from aitools.logs.stamps import DAY, HOUR
from aitools.logs.times import FIRST_SLOT, NO_TIME, Clock, Extent, moment, seconds

_OF_GIT = r"(?:\* )?commit [0-9a-f]{7,}\b|diff --git "

_TimedBlock = tuple[str, list[int], int]  # This has some lines, their times, and the number of the first.


class Bound(NamedTuple):
    """A Bound is one end of the span that the user asked for."""

    seconds: int
    scale: Literal["clock", "utc", "day"]  # on the log's own clock, since 1970 in UTC, or since midnight

    def on(self, clock: Clock) -> int:
        """Return the bound on a log's clock. A log that names no zone is taken to be in this machine's."""
        if self.scale != "utc":
            return self.seconds
        if clock.offset is None:
            return seconds(datetime.fromtimestamp(self.seconds))
        return self.seconds + clock.offset


def bound(when: When, option: str) -> Bound:
    """Parse the value of `--since` or `--until`, which may also be spelt as a log spells its times."""
    typed = moments.parse(when, option, _as_in_a_log)
    if not isinstance(typed, datetime):
        return Bound(typed.hour * HOUR + typed.minute * 60 + typed.second, "day")
    return Bound(int(typed.timestamp()), "utc") if typed.tzinfo else Bound(seconds(typed), "clock")


def _as_in_a_log(typed: str) -> datetime:
    clock = Clock()
    times = [clock.final(times[0]) for _, times in clock.read([typed.removeprefix("@")])]
    if not clock.has_dates or clock.is_ambiguous:
        raise ValueError(typed)
    return moment(times[0]) if clock.offset is None else moment(times[0] - clock.offset).replace(tzinfo=UTC)


class TimeSpan(NamedTuple):
    """A TimeSpan is the stretch of time that the user asked for. Either end may be open."""

    start: Bound | None
    end: Bound | None

    @classmethod
    def of(cls, since: When | None, until: When | None) -> "TimeSpan":
        start = None if since is None else bound(since, "--since")
        return cls(start, None if until is None else bound(until, "--until"))

    @property
    def scales(self) -> set[str]:
        return {one.scale for one in self if one}

    @property
    def asked_time(self) -> int | None:
        """Return a typed time that shows which year the log is from. A January 1 may only mean "all of it"."""
        typed = (one.seconds for one in self if one and one.scale == "clock")
        return next((one for one in typed if f"{moment(one):%j %T}" != "001 00:00:00"), None)

    def doubt(self, clock: Clock) -> str | None:
        """Say why the bounds cannot be compared with the times that a clock has read, if they cannot."""
        if clock.is_uptime:
            return "--since and --until need times of day, and this log counts seconds from boot"
        if clock.has_undated_part:
            return "a part of the log has times without dates; give it apart from the rest, or use grep"
        if self.scales == {"day"}:
            return None
        if not clock.has_dates:
            return "the log's times have no date that can be read; give a time alone, such as 14:00, or use grep"
        if clock.is_ambiguous:
            return "the log's dates could have the day or the month first; give a time alone, or use grep"
        if "utc" in self.scales and clock.zone and clock.offset is None and clock.zone not in time.tzname:
            return f"several zones are called {clock.zone}; give a date and time as the log has it, or set TZ"
        return None

    def limits(self, clock: Clock, extent: Extent) -> tuple[float, float]:
        """Return the span on the log's clock. A time alone is its latest in the log, or its first after the start."""
        low, high = -math.inf, math.inf
        if start := self.start:
            low = _latest(start.seconds, extent) if start.scale == "day" else start.on(clock)
        if (end := self.end) and end.scale == "day":
            high = low + (end.seconds - low) % DAY if start else _latest(end.seconds, extent)
        elif end:
            high = end.on(clock)
        if low > high:
            raise UsageError("--since is later than --until")
        return low, high


def _latest(time_of_day: int, extent: Extent) -> int:
    """Return the last time in a log at which its clock shows this, or else the nearest one outside it."""
    earliest, latest = extent
    found = latest - (latest - time_of_day) % DAY
    return found + DAY if found + DAY - latest < earliest - found else found


def no_times() -> NoTimesError:
    return NoTimesError("--since and --until need a log with times, and no line of the input has one")


def nothing_within(clock: Clock, extent: Extent | None) -> UsageError:
    """Return the error for a log with no line in the span. One without times has no `extent`."""
    if not extent:
        return no_times()
    shown = " to ".join(clock.show(one, with_date=True) for one in extent)
    return EmptySpanError(f"no line of the log is within --since and --until; it runs from {shown}")


def narrowed(
    blocks: Iterable[str], since: When | None, until: When | None, numbers: deque[int] | None = None
) -> Iterator[str]:
    """Yield the lines in the span, both ends included. A line without a time goes with the line above it.

    The number that each line has in the whole log is added to `numbers` before the line is yielded.
    """
    return _Selector(TimeSpan.of(since, until), numbers).select(blocks)


class _Selector:
    """A _Selector selects lines as they arrive. It holds them back while their dates are in doubt."""

    def __init__(self, span: TimeSpan, numbers: deque[int] | None) -> None:
        self._span, self._numbers = span, numbers
        self._clock = Clock()
        self._extremes: set[int] = set()  # provisional times, among which are the log's earliest and latest
        self._first_line = ""  # It goes along if it has no time, since it may name a table's columns.
        self._has_output = False

    def select(self, blocks: Iterable[str]) -> Iterator[str]:
        clock, next_number = self._clock, 1
        with files.spool() as held:
            for text, times in clock.read(blocks):
                block, next_number = (text, times, next_number), next_number + len(times)
                self._note(text, times)
                if times[-1] == NO_TIME:
                    continue
                if self._can_select():
                    clock.settle()
                    yield from self._within(chain(_emptied(held), [block]))
                elif not self._is_too_early(times):
                    marshal.dump(block, held)
            if not self._extremes:
                if self._first_line:
                    raise nothing_within(clock, None)
                return
            clock.settle(self._span.asked_time)
            if doubt := self._span.doubt(clock):
                raise UsageError(doubt)
            yield from self._within(_emptied(held))
        if not self._has_output:
            raise nothing_within(clock, self._extent())

    def _note(self, text: str, times: list[int]) -> None:
        """Remember the log's first line and its extent."""
        if not (self._first_line or self._extremes) and re.match(_OF_GIT, text):
            raise UsageError("the times in a diff are those of the files' text; give --since and --until to git itself")
        if times[0] == NO_TIME and not self._first_line:
            self._first_line = text[: text.find("\n") + 1] or text
        distinct = sorted(set(times) - {NO_TIME})
        for ordered in (distinct, distinct[::-1]):  # Which provisional day comes first is not yet known.
            self._extremes.update({one // DAY if one >= FIRST_SLOT else 0: one for one in ordered}.values())

    def _extent(self) -> Extent:
        times = list(map(self._clock.final, self._extremes))
        return min(times), max(times)

    def _can_select(self) -> bool:
        """Tell whether no later line can change which of the lines so far are in the span."""
        return "day" not in self._span.scales and self._clock.has_years and not self._span.doubt(self._clock)

    def _is_too_early(self, times: list[int]) -> bool:
        """Tell whether these lines are before the span in any reading, so that a large log need not be held whole."""
        start, clock = self._span.start, self._clock
        if not start or start.scale == "day" or not clock.has_dates:
            return False
        return max(map(clock.final, set(times))) < start.on(clock) - DAY  # The day allows for a zone not yet known.

    def _within(self, blocks: Iterable[_TimedBlock]) -> Iterator[str]:
        low, high = self._limits()
        for text, times, number in blocks:
            inside = {one for one in set(times) if one != NO_TIME and low <= self._clock.final(one) <= high}
            if not inside:
                continue
            if next(one for one in times if one != NO_TIME) in inside:  # What precedes the first time goes with it.
                inside.add(NO_TIME)
            has_first_line = self._has_output or (times[0] == NO_TIME and NO_TIME in inside)
            kept = "".join(compress(split_lines(text), map(inside.__contains__, times)))
            self._has_output = True
            if self._numbers is not None:
                self._numbers += [1] if self._first_line and not has_first_line else []
                self._numbers += compress(count(number), map(inside.__contains__, times))
            yield kept if has_first_line else self._first_line + kept

    def _limits(self) -> tuple[float, float]:
        extent = self._extent() if "day" in self._span.scales else (0, 0)  # Only a time alone depends on it.
        return self._span.limits(self._clock, extent)


def _emptied(held: IO[bytes]) -> Iterator[_TimedBlock]:
    """Yield the blocks that were written to a file, and leave it ready for new ones."""
    size = held.tell()
    held.seek(0)
    while held.tell() < size:
        yield marshal.load(held)
    held.seek(0)
