"""The parser reads a log once, and gives each line its time, its template and its level."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aitools.core.errors import LimitError
from aitools.core.values import show_size
from aitools.logs import keys
from aitools.logs.grouping import TOO_VARIED, Grouper, Places, Scan
from aitools.logs.stamps import DAY
from aitools.logs.templates import LONGEST_LINE, Template
from aitools.logs.times import FIRST_SLOT, SLOT, Clock

Times = NDArray[np.int64]

_BATCH = 1 << 20
_LONGEST_HELD = 32 << 20
_MOST_LEVELS = 256  # Each has a number of one byte.


class Origins(NamedTuple):
    """Origins says where each of some lines of a merged log is from."""

    files: Places  # indexes into the log's files
    lines: Places  # numbers within those, from 1
    series: Places  # Lines of different series are never of one kind.


class ParsedLines(NamedTuple):
    """A ParsedLines is some consecutive lines of a log, with what the parser found in each."""

    whole_lines: list[bytes]  # without their ends
    lines: list[bytes]  # cut to LONGEST_LINE
    scan: Scan
    templates: Places  # indexes into `Parser.templates`, or NO_TEMPLATE or TOO_VARIED
    times: Times  # provisional, until they have been through `Parser.final_times`
    novel: list[int]  # the indexes of the lines that are the first with their fixed words
    origins: Origins | None = None


class Parser:
    """A Parser reads one log. The `known` templates, as from an earlier run, keep their lines and their indexes."""

    def __init__(self, known: Iterable[Template] = ()) -> None:
        self.clock = Clock()
        self.level_names = [""]
        self.starts: dict[int, int] = {}  # In a merged log, this has the time at which each series begins.
        self._grouper = Grouper(known)
        self._level_indexes: dict[int, int | None] = {}  # which word of each template is the level

    @property
    def templates(self) -> list[Template]:
        return self._grouper.templates

    def forget_templates(self) -> None:
        """Start again with no templates, to make room for those of the next stretch of a very varied log."""
        self._grouper, self._level_indexes = Grouper(), {}

    def batches(self, blocks: Iterable[str], most_lines: int = 50_000) -> Iterator[ParsedLines]:
        """Yield the log in batches that are the same however the input arrived."""
        for text, times in self.clock.read(even_blocks(blocks)):
            every = text.encode(errors="replace").split(b"\n")[: len(times)]
            for start in range(0, len(every), most_lines):
                own = slice(start, start + most_lines)
                yield self.parse(every[own], np.array(times[own], np.int64))

    def parse(self, whole: list[bytes], times: Times, origins: Origins | None = None) -> ParsedLines:
        """Parse a batch of lines whose times are known."""
        lines = [line[:LONGEST_LINE] for line in whole] if max(map(len, whole)) > LONGEST_LINE else whole
        scan = Scan(lines)
        indexes, novel = self._grouper.indexes(scan)
        return ParsedLines(whole, lines, scan, indexes, times, novel, origins)

    def levels(self, batch: ParsedLines) -> NDArray[np.uint8]:
        """Return each line's level as an index into `level_names`, which is 0 for a line without one."""
        distinct, firsts, inverse = np.unique(batch.templates, return_index=True, return_inverse=True)
        for template, first in zip(distinct.tolist(), firsts.tolist(), strict=True):
            if template >= 0 and template not in self._level_indexes:
                self._level_indexes[template] = keys.level_index(batch.lines[first])
        offsets = np.array(list(map(self._level_indexes.get, distinct.tolist())), float)[inverse]
        for line in np.flatnonzero(batch.templates == TOO_VARIED).tolist():
            offsets[line] = keys.level_index(batch.lines[line])
        lines = np.flatnonzero(~np.isnan(offsets))
        words = batch.scan.first_words[lines] + offsets[lines].astype(np.intp)
        _, firsts, inverse = np.unique(batch.scan.hashes[words], return_index=True, return_inverse=True)
        names = [keys.level_name(batch.scan.word(words[first]), is_first=not offsets[lines[first]]) for first in firsts]
        self.level_names += [name for name in dict.fromkeys(names) if name not in self.level_names]
        del self.level_names[_MOST_LEVELS:]
        numbers = {name: number for number, name in enumerate(self.level_names)}
        levels = np.zeros(len(batch.lines), np.uint8)
        levels[lines] = np.array([numbers.get(name, 0) for name in names], np.uint8)[inverse]
        return levels

    def final_times(self, times: Times) -> Times:
        """Convert the times of batches to seconds since 1970 on the log's own clock, once the log has been read."""
        return final_times(times, self.clock.settle())


def final_times(times: Times, slots: Sequence[int]) -> Times:
    """Do for an array what `Clock.final` does for one time, given the day of each slot."""
    if not slots:
        return times
    indexes, since_start = np.divmod(times - FIRST_SLOT, SLOT)
    return np.where(indexes < 0, times, np.take(slots, indexes, mode="clip") + since_start - DAY)


def even_blocks(blocks: Iterable[str]) -> Iterator[str]:
    """Yield the text in blocks of about one size, with a newline alone at the end of each line."""
    held: list[str] = []
    size = 0
    for block in blocks:
        held.append(block if "\n" in block else block.replace("\r", "\n"))
        if (size := size + len(block)) > _BATCH:
            text, start = "".join(held), 0
            while end := text.find("\n", start + _BATCH) + 1:
                yield _without_returns(text[start:end])
                start = end
            held, size = [text[start:]], len(text) - start
        if size > _LONGEST_HELD:
            raise LimitError(
                f"one line of the log is over {show_size(_LONGEST_HELD)}; use '-f text --split' to ask in parts"
            )
    yield _without_returns("".join(held))


def _without_returns(text: str) -> str:
    return text.replace("\r\n", "\n") if "\r" in text else text
