"""The parser reads a log once, and gives each line its time and its template."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aitools.core.errors import LimitError
from aitools.core.values import show_size
from aitools.logs.grouping import Grouper, Places, Scan
from aitools.logs.templates import LONGEST_LINE, Template
from aitools.logs.times import NO_TIME, Clock

Times = NDArray[np.int64]

_BATCH = 1 << 20
_LONGEST_HELD = 32 << 20


class ParsedLines(NamedTuple):
    """A ParsedLines is some consecutive lines of a log, with what the parser found in each."""

    whole_lines: list[bytes]  # without their ends
    lines: list[bytes]  # cut to LONGEST_LINE
    scan: Scan
    templates: Places  # indexes into `Parser.templates`, or NO_TEMPLATE or TOO_VARIED
    times: Times  # provisional, until they have been through `Parser.final_times`


class Parser:
    """A Parser reads one log. The `known` templates, as from an earlier run, keep their lines and their indexes."""

    def __init__(self, known: Iterable[Template] = ()) -> None:
        self.clock = Clock()
        self._grouper = Grouper(known)

    @property
    def templates(self) -> list[Template]:
        return self._grouper.templates

    def forget_templates(self) -> None:
        """Start again with no templates, to make room for those of the next stretch of a very varied log."""
        self._grouper = Grouper()

    def batches(self, blocks: Iterable[str], most_lines: int = 50_000) -> Iterator[ParsedLines]:
        """Yield the log in batches that are the same however the input arrived."""
        last = NO_TIME
        for whole in _batches(blocks, most_lines):
            lines = [line[:LONGEST_LINE] for line in whole] if max(map(len, whole)) > LONGEST_LINE else whole
            read = [self.clock.read(line.decode(errors="replace")) for line in lines]
            self.clock.timed_lines += len(read) - read.count(None)
            times = [last := last if time is None else time for time in read]
            scan = Scan(lines)
            yield ParsedLines(whole, lines, scan, self._grouper.indexes(scan), np.array(times, np.int64))

    def final_times(self, times: Times) -> Times:
        """Convert the times of batches to seconds since 1970 on the log's own clock, once the log has been read."""
        return times


def _batches(blocks: Iterable[str], most_lines: int) -> Iterator[list[bytes]]:
    """Yield the lines without their ends, in batches that are the same however the input arrived."""
    held = bytearray()
    for block in blocks:
        held += (block if "\n" in block else block.replace("\r", "\n")).encode(errors="replace")
        while len(held) > _BATCH and (end := held.find(b"\n", _BATCH)) >= 0:
            yield from _lines(bytes(held[: end + 1]), most_lines)
            del held[: end + 1]
        if len(held) > _LONGEST_HELD:
            raise LimitError(
                f"one line of the log is over {show_size(_LONGEST_HELD)}; use '-f text --split' to ask in parts"
            )
    yield from _lines(bytes(held), most_lines)


def _lines(text: bytes, most: int) -> Iterator[list[bytes]]:
    lines = (text.replace(b"\r\n", b"\n") if b"\r" in text else text).split(b"\n")
    if not lines[-1]:
        lines.pop()
    for start in range(0, len(lines), most):
        yield lines[start : start + most]
