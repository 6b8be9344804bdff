"""The files of a merged log each have a clock of their own, and are put on a common one."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import groupby
from operator import attrgetter
from typing import IO

import numpy as np

from aitools.core.events import Notice, Notify
from aitools.core.values import counted
from aitools.logs.parser import Times, even_blocks, final_times
from aitools.logs.stamp_reader import KnownLayouts
from aitools.logs.stamps import DAY, HOUR
from aitools.logs.times import FIRST_SLOT, NO_TIME, Clock, Extent, moment, settle_together

ROW_BYTES = 4 * 8  # An index has a row of four numbers for each line. The last two say where its text starts and ends.
_MOST_NAMED = 8
_PACKED = r"\.(?:gz|bz2|xz|zst)$"
_ROTATION = r"""(?x)
    (?: [-_.] (?P<date> \d{4}-?\d\d-?\d\d [-_.T\d]*? )  # app.log-20260301 or app-2026-03-01.log
      | \. (?P<number> \d{1,4} )  # app.log.2 or app.2.log
    ) (?= (?:\.[a-z]+)? $ )
"""


class LogFile:
    """A LogFile is one of the files of a merged log. Those that are rotations of each other share a `series`."""

    def __init__(self, name: str, index: IO[bytes], known: KnownLayouts) -> None:
        self.name, self.clock, self._index = name, Clock(known), index
        self.lines = 0
        self.is_cut = False  # It starts inside a stack trace, as a rotation may.
        self.fixed: list[int] = []  # the extremes of those of its times whose dates are not open
        self.extent: Extent | None = None  # on the common clock
        self.is_local = False  # It names no zone that is known, and is taken to be in this machine's.
        self._shift = 0  # what puts its times on the common clock
        self._blocks: list[tuple[int, int]] = []  # the offset of each in the index, and its rows
        self.plain_name = plain = re.sub(_PACKED, "", name)
        found = re.search(_ROTATION, plain)
        self.series = plain[: found.start()] + plain[found.end() :] if found else plain
        # By their names, rotations with a date come in its order, then numbers count down, and the live file is last.
        self.age = (0, found["date"], 0) if found and found["date"] else (1, "", -int(found["number"] if found else -1))

    def read(self, blocks: Iterable[str], text: IO[bytes]) -> "LogFile":
        """Add the file to `text` and to the index, where a row begins with the provisional time and its fraction."""
        for block, found in self.clock.read(even_blocks(blocks)):
            data = block.encode(errors="replace") + (b"" if block.endswith("\n") else b"\n")
            ends, times = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")), np.array(found, np.int64)
            if not self.lines and found[0] == NO_TIME:
                self.is_cut = bool(re.search(rb"(?m)^[ \t]+\S", data[: ends[found.count(NO_TIME) - 1]]))
            if len(fixed := times[(times != NO_TIME) & (times < FIRST_SLOT)]):
                self.fixed += int(fixed.min()), int(fixed.max())
            fractions = np.array(self.clock.milliseconds(block) or [0] * len(times), np.int64)
            rows = np.column_stack([times, fractions, np.append(0, ends[:-1] + 1) + text.tell(), ends + text.tell()])
            self._blocks.append((self._index.tell(), len(rows)))
            self._index.write(rows.tobytes())
            text.write(data)
            self.lines += len(rows)
        return self

    def blocks(self) -> Iterator[tuple[int, Times, Times]]:
        """Yield each block's offset in the index, its rows, and their times on the common clock."""
        slots = self.clock.settle()
        for offset, count in self._blocks:
            rows = read_rows(self._index, offset, count)
            times = final_times(rows[:, 0], slots).copy()
            is_timed = times != NO_TIME
            if self.is_local:  # Summer time may start or end within the file.
                hours, inverse = np.unique(times[is_timed] // HOUR, return_inverse=True)
                times[is_timed] -= np.array([_local_offset(hour * HOUR) for hour in hours.tolist()], np.int64)[inverse]
            times[is_timed] += self._shift
            yield offset, rows, times

    def move(self, seconds: int) -> None:
        """Add to the file's times, and find its extent anew."""
        self._shift += seconds
        blocks = (times[times != NO_TIME] for _, _, times in self.blocks())
        self.extent = _extent(int(time) for times in blocks if len(times) for time in (times.min(), times.max()))


class CommonClock:
    """A CommonClock settles the times of the files that are `given`. See `Clock.settle` for `asked`.

    Its `files` are in the order that their lines take where times are equal, and its `remarks` are for the model.
    """

    def __init__(self, given: Sequence[LogFile], asked: int | None, notify: Notify) -> None:
        self.clock = Clock()  # This writes the common times.
        self.remarks: list[str] = []
        self._notify = notify
        ranks = {name: rank for rank, name in enumerate(dict.fromkeys(file.series for file in given))}
        files = sorted(given, key=lambda file: (ranks[file.series], file.age))
        timed = [file for file in files if file.clock.timed_lines]
        if timed := [file for file in timed if not file.clock.is_uptime] or timed:
            self._settle(timed, asked)
            self._choose_zone(timed)
            self._choose_days(timed)
            unsure = [file for file in timed if file.clock.is_ambiguous]
            self._warn("the dates of {} may have the day or the month first; the likelier is assumed", unsure)
            self._warn("no line of {} has a time of day, so its lines come first", [f for f in files if not f.extent])
        self.files = sorted(files, key=lambda file: (ranks[file.series], file.extent or (0, 0)))

    def _settle(self, timed: Sequence[LogFile], asked: int | None) -> None:
        fixed = _extent(time for file in timed if file.clock.has_dates for time in file.fixed)
        settle_together([[file.clock for file in own] for own in by_series(timed)], fixed, asked)
        for file in timed:
            file.move(0)
        self.clock = copy(max((file.clock for file in timed), key=attrgetter("knows_weekdays", "has_dates")))
        yearless = [file for file in timed if file.clock.has_dates and not file.clock.has_years]
        if yearless and self.clock.has_years:
            self.remarks.append(f"The year of {listed(yearless)} is assumed.")

    def _choose_zone(self, timed: Sequence[LogFile]) -> None:
        """Use the zone that all the logs begin in, or else UTC. Beside a file that names none, use this machine's."""
        local = [file for file in timed if file.clock.offset is None]
        if len(local) == len(timed) and len({file.clock.zone for file in timed}) == 1:
            return
        if extent := extent_of(local):
            offset = _local_offset(extent[0])
        else:
            first, *others = {own[0].clock.offset or 0 for own in by_series(timed)}
            offset = 0 if others else first
        for file in timed:
            file.is_local = file.clock.offset is None
            file.move(offset - (file.clock.offset or 0))
        zones = {(file.series, file.clock.offset) for file in timed}
        self.clock.offset = offset
        self.clock.is_moved = any(file.clock.is_moved for file in timed) or len(zones) > len(dict(zones))
        self._tell_zones(timed, offset)

    def _tell_zones(self, timed: Sequence[LogFile], offset: int) -> None:
        if others := {file.clock.offset or 0 for file in timed if not file.is_local} - {offset}:
            self._notify(Notice("note", f"the logs are put on one clock, {_zone(offset)}"))
            self.remarks.append(f"The common clock is {_zone(offset)}.")
        for other in sorted(others):
            named = listed(file for file in timed if file.clock.offset == other)
            self.remarks.append(f"The text of {named} is in {_zone(other)}.")
        if local := [file for file in timed if file.is_local]:
            text = f"zone of {listed(local)} is not stated, and is assumed to be this machine's, {_zone(offset)}"
            self.remarks.append(f"The {text}.")
            # One who has set TZ needs no mail from cron about it.
            self._notify(Notice("note" if "TZ" in os.environ else "warning", f"the {text}; set TZ to name another"))

    def _choose_days(self, timed: Sequence[LogFile]) -> None:
        """Move a file whose times have no dates by whole days, so that it ends nearest to where the others do."""
        undated = [file for file in timed if not file.clock.has_dates and not file.clock.is_uptime]
        others = extent_of(file for file in timed if file.clock.has_dates) or extent_of(undated[:1])
        for file in undated:
            if others and file.extent:
                file.move(round((others[1] - file.extent[1]) / DAY) * DAY)
        if len(timed) > 1:
            self._warn("the times of {} have no dates, and are assumed to end on the day that the others do", undated)

    def _warn(self, text: str, named: Sequence[LogFile]) -> None:
        """Tell the user and the model what was assumed of some files, if there are any."""
        if named:
            self._notify(Notice("warning", text.format(listed(named))))
            self.remarks.append(f"{text.capitalize().format(listed(named))}.")


def read_rows(index: IO[bytes], offset: int, count: int) -> Times:
    index.seek(offset)
    return np.frombuffer(index.read(count * ROW_BYTES), np.int64).reshape(count, -1)


def extent_of(files: Iterable[LogFile]) -> Extent | None:
    return _extent(time for file in files for time in file.extent or ())


def listed(named: Iterable[LogFile], about: Callable[[list[LogFile]], str] = lambda rotations: "") -> str:
    """Name a few series of files, each with what there is to say `about` it, and count the other files."""
    series = by_series(named)
    names = [
        (f"{own[0].name} to {own[-1].name}" if own[1:] else own[0].name) + about(own) for own in series[:_MOST_NAMED]
    ]
    more = sum(map(len, series[_MOST_NAMED:]))
    return ", ".join(names) + (f" and {counted(more, 'more file')}" if more else "")


def by_series(files: Iterable[LogFile]) -> list[list[LogFile]]:
    """Group files that are in the order of their series."""
    return [list(own) for _, own in groupby(files, attrgetter("series"))]


def _extent(times: Iterable[int]) -> Extent | None:
    return (min(every), max(every)) if (every := list(times)) else None


def _local_offset(time: int) -> int:
    """Return how many seconds this machine's zone is east of UTC when its clock shows a time."""
    return time - int(moment(time).timestamp())


def _zone(offset: int) -> str:
    hours, minutes = divmod(abs(offset) // 60, 60)
    return f"UTC{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"
