"""Logs that are given together are merged into one, in time order and on one clock.

Each file is read once, with a clock of its own, into a temporary file. Only an index of the lines is then sorted, in
pieces, so memory does not grow with the log, in whatever order its lines are.
"""

import math
import mmap
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, pairwise, takewhile
from operator import itemgetter, mul
from typing import IO

import numpy as np

from aitools.config import files
from aitools.core.errors import UsageError
from aitools.core.events import Notify
from aitools.core.messages import estimate_tokens
from aitools.core.text import MOST_CHARACTERS_PER_TOKEN
from aitools.core.values import When, counted
from aitools.logs.common_clock import ROW_BYTES, CommonClock, LogFile, by_series, extent_of, listed, read_rows
from aitools.logs.narrowing import TimeSpan, nothing_within
from aitools.logs.parser import Origins, ParsedLines, Parser, Times
from aitools.logs.stamp_reader import KnownLayouts
from aitools.logs.times import NO_TIME

# A row of the index has these cells once its time is settled. Rows are sorted by the first two.
_MILLISECOND, _ORIGIN, _START, _END = range(4)
_LINE_BITS = 40  # An origin has the line's number in so many bits, and the file's index above them.
_PIECE_ROWS = 256  # Sorting holds about one piece for each file that is being written at that time.
_BATCH_ROWS, _BATCH_BYTES = 50_000, 1 << 20
_MAPPED_BYTES = 1 << 20  # Less text than this is simply held in memory.
_MOST_SERIES_APART = 12  # With more series, as of many hosts, a kind for each of them would crowd the digest.


class MergedLog:
    """A MergedLog reads `logs`, which are names with masked blocks, and keeps the lines within `span`. Close it."""

    def __init__(
        self, logs: Iterable[tuple[str, Iterable[str]]], span: tuple[When | None, When | None], notify: Notify
    ) -> None:
        self.parser = Parser()
        self.size = 0  # the bytes of the lines that are kept
        self._span = TimeSpan.of(*span)
        self._kept: dict[LogFile, int] = {}  # how many of each file's lines are kept
        self._pieces: list[tuple[int, int, int, int]] = []  # the first two cells of each, its offset and its rows
        with ExitStack() as stack:
            text, self._index, self._origins = (stack.enter_context(files.spool()) for _ in range(3))
            known = KnownLayouts()
            given = [LogFile(name, self._index, known).read(blocks, text) for name, blocks in logs]
            common = CommonClock(given, self._span.asked_time, notify)
            self._files, self._remarks, self.parser.clock = common.files, common.remarks, common.clock
            self._sort_pieces()
            self._text = _mapped(text)
            self.close = stack.pop_all().close
        self._series = np.array(_series_numbers(self._files))
        for series, file in zip(self._series.tolist(), self._files, strict=True):
            if file.extent:
                self.parser.starts[series] = min(file.extent[0], self.parser.starts.get(series, file.extent[0]))
        self.names = [file.name for file in self._files]
        folders = zip(*(name.split("/")[:-1] for name in self.names), strict=False)
        self._folder = "".join(f"{alike[0]}/" for alike in takewhile(lambda alike: len(set(alike)) == 1, folders))

    def whole(self, tokens: int) -> str | None:
        """Return all the lines, each after a short tag for its file, if that fits in `tokens`."""
        if self.size > tokens * MOST_CHARACTERS_PER_TOKEN:
            return None
        tags = _tags([file.plain_name for file in self._files])
        legend = ", ".join(
            f"{tag}| for {file.name}" for tag, file in zip(tags, self._files, strict=True) if self._kept[file]
        )
        parts = [self.heading(f"Each line follows a tag: {legend}.")]
        for lines, _, origins in self._sorted():
            parts += (
                f"{tags[file]}| {line.decode()}\n" for file, line in zip(origins.files.tolist(), lines, strict=True)
            )
        return text if estimate_tokens(text := "".join(parts)) <= tokens else None

    def heading(self, ending: str = "") -> str:
        """Tell the model which files these are, which clock they are on, and what was assumed."""

        def when(rotations: list[LogFile]) -> str:  # A log that starts later than the others would pass for a change.
            extent = extent_of(rotations)
            return f" ({' to '.join(self.parser.clock.show(one, with_date=True) for one in extent)})" if extent else ""

        merged = f"This is {counted(len(self._files), 'file')} merged in time order: {listed(self._files, when)}."
        return " ".join(filter(None, [merged, *self._remarks, ending])) + "\n"

    def batches(self, progress: Callable[[float], None]) -> Iterator[ParsedLines]:
        """Yield the parsed lines in time order, and tell `progress` what share of them is done."""
        done, total = 0, sum(self._kept.values())
        for lines, times, origins in self._sorted():
            self._origins.write(origins.files.astype(np.uint32).tobytes())
            yield self.parser.parse(lines, times, origins)
            progress((done := done + len(lines)) / total)

    def file_of(self, line: int) -> str:
        """Return the name of the file that a line of `batches` is from, without the folder that all of them are in."""
        self._origins.seek((line - 1) * np.uint32().itemsize)
        name = self.names[int(np.frombuffer(self._origins.read(np.uint32().itemsize), np.uint32)[0])]
        return name.removeprefix(self._folder)

    def _limits(self) -> tuple[float, float]:
        """Return the span on the common clock. Refuse it if the times of some file cannot be compared with it."""
        extent = extent_of(self._files)
        if self._span.scales:
            if not extent:
                raise nothing_within(self.parser.clock, None)
            for file in self._files:
                if file.extent and (doubt := self._span.doubt(file.clock)):
                    raise UsageError(f"{file.name}: {doubt}")
            self._remarks.append("Only their lines within the span of time that the user asked for are here.")
        return self._span.limits(self.parser.clock, extent or (0, 0))

    def _sort_pieces(self) -> None:
        """Replace each block's rows by those within the span, sorted and cut into pieces."""
        limits, last = self._limits(), (NO_TIME, 0)
        for index, file in enumerate(self._files):
            is_rotation = index and self._files[index - 1].series == file.series
            last = self._sort_file(index, file, limits, last if is_rotation else None)
        self._pieces.sort()
        if timed := [file for file in self._files if file.extent]:
            if not any(self._kept[file] for file in timed):
                raise nothing_within(self.parser.clock, extent_of(timed))
            # A long file without times must not make the whole log count as one without.
            shares = (file.clock.timed_lines / file.lines if file.extent else 1 for file in self._kept)
            self.parser.clock.timed_lines = round(sum(map(mul, shares, self._kept.values())))

    def _sort_file(
        self, index: int, file: LogFile, limits: tuple[float, float], above: tuple[int, int] | None
    ) -> tuple[int, int]:
        """Sort one file's blocks. Return its last time and fraction, as `above` has those of the rotation before it."""
        last, number = (file.extent[0], 0) if file.extent else (NO_TIME, 0), 1
        if above and file.is_cut and NO_TIME < above[0] <= last[0]:
            last = above
        self._kept[file] = 0
        for offset, rows, times in file.blocks():
            has_no_time = times == NO_TIME if file.extent else np.ones(len(times), np.bool_)
            times[has_no_time] = last[0]
            fractions = _never_falling(np.append(last[0], times), np.append(last[1], rows[:, 1]))[1:]
            is_kept = (times == NO_TIME) | ((limits[0] <= times) & (times <= limits[1]))
            if number == 1 and has_no_time[0] and file.extent and not file.is_cut:  # It may name a table's columns.
                is_kept[0] = limits[0] <= file.extent[1] and file.extent[0] <= limits[1]
            keys = np.where(times == NO_TIME, NO_TIME, times * 1000 + fractions)
            origins = (index << _LINE_BITS) + number + np.arange(len(rows))
            rows = np.column_stack([keys, origins, rows[:, _START:]])[is_kept]
            rows = rows[rows[:, _MILLISECOND].argsort(kind="stable")]
            self._index.seek(offset)
            self._index.write(rows.tobytes())
            for at in range(0, len(rows), _PIECE_ROWS):
                key, origin = rows[at, :_START].tolist()
                self._pieces.append((key, origin, offset + at * ROW_BYTES, min(_PIECE_ROWS, len(rows) - at)))
            self.size += int((rows[:, _END] - rows[:, _START]).sum()) + len(rows)
            self._kept[file] += len(rows)
            last, number = (int(times[-1]), int(fractions[-1])), number + len(times)
        return last

    def _sorted_rows(self) -> Iterator[Times]:
        """Yield all the rows in order. A row is final once it comes before the first of every piece that is unread."""
        held, fresh = np.empty((0, _END + 1), np.int64), list[Times]()
        for (_, _, offset, count), following in pairwise(chain(self._pieces, [(-NO_TIME, 0, 0, 0)])):
            fresh.append(read_rows(self._index, offset, count))
            if len(fresh) * _PIECE_ROWS >= max(_BATCH_ROWS, len(held)) or not following[-1]:
                held, fresh = np.concatenate([held, *fresh]), []
                held = held[np.lexsort((held[:, _ORIGIN], held[:, _MILLISECOND]))]
                keys, origins = held[:, _MILLISECOND], held[:, _ORIGIN]
                final = np.count_nonzero((keys < following[0]) | ((keys == following[0]) & (origins < following[1])))
                yield held[:final]
                held = held[final:]

    def _sorted(self) -> Iterator[tuple[list[bytes], Times, Origins]]:
        """Yield the lines in order, in batches, with their times and origins."""
        for final in self._sorted_rows():
            batch_numbers = np.cumsum(final[:, _END] - final[:, _START] + ROW_BYTES) // _BATCH_BYTES
            for rows in np.split(final, np.flatnonzero(np.diff(batch_numbers)) + 1) if len(final) else ():
                text, keys = self._text, rows[:, _MILLISECOND]
                lines = [text[start:end] for start, end in zip(*rows[:, _START:].T.tolist(), strict=True)]
                indexes, numbers = np.divmod(rows[:, _ORIGIN], 1 << _LINE_BITS)
                if isinstance(text, mmap.mmap):  # The pages that were read would go on counting as our memory.
                    text.madvise(mmap.MADV_DONTNEED)
                yield (
                    lines,
                    np.where(keys == NO_TIME, NO_TIME, keys // 1000),
                    Origins(indexes, numbers, self._series[indexes]),
                )


def _series_numbers(every: Sequence[LogFile]) -> list[int]:
    """Return the number of each file's series. Logs in one folder that follow one another count as one."""
    numbers: dict[str, int] = {}
    ends: list[tuple[str, float]] = []  # the folder of each series so far, and its last time
    extents = {own[0].series: extent_of(own) or (-math.inf, math.inf) for own in by_series(every)}
    for name, (start, end) in sorted(extents.items(), key=itemgetter(1)):
        folder = os.path.dirname(name)
        number = next((at for at, (own, last) in enumerate(ends) if own == folder and last <= start), len(ends))
        if number == _MOST_SERIES_APART:
            return [0] * len(every)
        numbers[name], ends[number : number + 1] = number, [(folder, end)]
    return [numbers[file.series] for file in every]


def _mapped(text: IO[bytes]) -> bytes | mmap.mmap:
    size = text.tell()
    text.seek(0)
    if size < _MAPPED_BYTES:
        return text.read()
    descriptor = text.fileno()  # A spool that was still in memory goes to disk here.
    text.flush()
    return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)


def _never_falling(times: Times, fractions: Times) -> Times:
    """Raise each fraction to the highest above it in its second, so that a line without one stays below its own."""
    runs = np.cumsum(np.diff(times, prepend=times[0]) != 0) * 1000
    raised: Times = np.maximum.accumulate(runs + fractions) - runs
    return raised


def _tags(names: Sequence[str]) -> list[str]:
    """Return for each name the parts of it that not all the others have, such as `api.1` for api/app.log.1."""
    parts = [re.split(r"[/.]", name) for name in names]
    shared = set(parts[0]).intersection(*parts)
    tags = [".".join(part for part in own if part not in shared) or "0" for own in parts]
    return tags if len(set(tags)) == len(tags) else [str(number) for number in range(1, len(names) + 1)]
