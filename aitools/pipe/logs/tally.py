"""The one pass over a log. In bounded memory it keeps each kind's count, a sample of its lines, and its extremes."""

import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from aitools.core.errors import LimitError
from aitools.core.values import show_size
from aitools.pipe.logs import fields, kinds
from aitools.pipe.logs.fields import FieldTally, Row, Values
from aitools.pipe.logs.grouping import NO_TEMPLATE, TOO_VARIED, Grouper
from aitools.pipe.logs.kinds import LONGEST_LINE, Role, Template
from aitools.pipe.logs.scan import Places, Scan, groups

_BATCH = 1 << 20
_LONGEST_HELD = 32 << 20
_START = 1000  # lines
_END = 4  # batches that are kept whole
_KIND_SAMPLE = 16_384  # a kind with no more lines keeps them all
_ALL_SAMPLES = 40 << 20  # bytes
_ROW_COST = 150
_MOST_VERDICTS = 30  # kinds that one template may split into
_BEFORE, _AFTER = 5, 25  # lines kept around the first line of a kind of failure
_MOST_SURROUNDINGS = 16 << 20  # bytes


class LineKind:
    def __init__(self, number: int, template: Template, verdicts: Sequence[bytes], first: Row) -> None:
        self.number, self.template = number, template
        self.verdicts = [verdict for verdict in verdicts if verdict]
        self.first = self.last = first
        self.count = 0
        self.sample: list[Row] = []
        self.stride = 1  # the lines that one row of the sample stands for
        self.severity = kinds.severity(template, verdicts)

    @cached_property
    def fields(self) -> list[FieldTally]:
        """Made when first needed, at the latest before the sample loses a line."""
        made = [FieldTally(column) for column in fields.columns(self.template, self.first.text)]
        scan, lines = Scan([row.text for row in self.sample]), np.array([row.line for row in self.sample])
        for field in made:
            field.add(Values(field.column, scan, np.arange(len(lines)), lines))
        return made

    def add(self, scan: Scan, places: Places, lines: Places, chance: random.Random) -> None:
        self.count += len(places)
        self.last = Row(int(lines[-1]), scan.lines[places[-1]])
        if self.stride > 1:
            for field in self.fields:
                if field.is_tallied:
                    field.add(Values(field.column, scan, places, lines))
            sampled = _one_in(self.stride, len(places), chance)
            places, lines = places[sampled], lines[sampled]
        self.sample += map(Row, lines.tolist(), map(scan.lines.__getitem__, places.tolist()))

    def thin(self, most: int, chance: random.Random) -> None:
        """One row of each pair stays. A random one, because every second line may be from the same host."""
        while len(self.sample) > most:
            _ = self.fields
            self.sample = [self.sample[place] for place in _one_in(2, len(self.sample), chance)]
            self.stride *= 2


def _one_in(stride: int, count: int, chance: random.Random) -> list[int]:
    places = (start + int(stride * chance.random()) for start in range(0, count, stride))
    return [place for place in places if place < count]


class Tally:
    def __init__(self) -> None:
        self.kinds: list[LineKind] = []
        self.lines = 0
        self.unsorted = 0  # lines that came when there was no room for another kind
        self.start: list[bytes] = []
        self._grouper = Grouper()
        self._by_template: dict[int, dict[tuple[bytes, ...], LineKind]] = {}
        self._judged: dict[int, list[tuple[int, Role]]] = {}
        self._chance = random.Random(0)
        self._kind_sample = _KIND_SAMPLE
        self._end: deque[tuple[int, list[bytes]]] = deque(maxlen=_END)
        self._surroundings: dict[int, bytes] = {}
        self._surroundings_size = 0

    def add(self, lines: list[bytes]) -> Places:
        """Return the number of each line's kind, or 0 for a line of none."""
        if max(map(len, lines)) > LONGEST_LINE:
            lines = [line[:LONGEST_LINE] for line in lines]
        self.start = self.start or lines[:_START]
        start, known = self.lines + 1, len(self.kinds)
        scan = Scan(lines)
        numbers = np.zeros(len(lines), np.intp)
        indexes = self._grouper.indexes(scan)
        for places in groups(indexes):
            if (index := int(indexes[places[0]])) == TOO_VARIED:
                self.unsorted += len(places)
            elif index != NO_TEMPLATE:
                for kind, own in self._by_kind(index, scan, places):
                    kind.add(scan, own, own + start, self._chance)
                    kind.thin(self._kind_sample, self._chance)
                    numbers[own] = kind.number
        self.lines += len(lines)
        self._end.append((start, lines))
        for kind in self.kinds[known:]:
            if kind.severity == kinds.FAILED and self._surroundings_size < _MOST_SURROUNDINGS:
                at = kind.first.line - start
                around = lines[max(0, at - _BEFORE) : at + _AFTER]
                self._surroundings.update(enumerate(around, start + max(0, at - _BEFORE)))
                self._surroundings_size += sum(map(len, around))
        self._bound_samples()
        return numbers

    def kept_lines(self) -> dict[int, bytes]:
        """By their numbers: the end of the log, and what is around the first line of each kind of failure."""
        kept = dict(self._surroundings)
        for start, lines in self._end:
            kept.update(enumerate(lines, start))
        return kept

    def _by_kind(self, index: int, scan: Scan, places: Places) -> Iterator[tuple[LineKind, Places]]:
        """Parts the lines of one template by their status, level or exit code."""
        template = self._grouper.templates[index]
        known = self._by_template.setdefault(index, {})
        firsts, keys = scan.first_words[places], np.zeros(len(places), np.uint64)
        if not known:
            self._judged[index] = _verdict_places(template, scan, firsts)
        judged = self._judged[index]
        for place, _ in judged:
            keys = keys * np.uint64(31) + scan.hashes[firsts + place]
        members: dict[LineKind, list[Places]] = {}
        for alike in groups(keys):
            verdicts = tuple(kinds.verdict(scan.word(firsts[alike[0]] + place), role) for place, role in judged)
            if verdicts not in known and len(known) >= _MOST_VERDICTS:
                verdicts = ()
            if verdicts not in known:
                first = int(places[alike[0]])
                row = Row(self.lines + 1 + first, scan.lines[first])
                known[verdicts] = LineKind(len(self.kinds) + 1, template, verdicts, row)
                self.kinds.append(known[verdicts])
            members.setdefault(known[verdicts], []).append(places[alike])
        return ((kind, np.sort(np.concatenate(parts))) for kind, parts in members.items())

    def _bound_samples(self) -> None:
        while (
            self._kind_sample > 16
            and sum(
                len(kind.sample) * ((len(kind.first.text) + len(kind.last.text)) // 2 + _ROW_COST)
                for kind in self.kinds
            )
            > _ALL_SAMPLES
        ):
            self._kind_sample //= 2
            for kind in self.kinds:
                kind.thin(self._kind_sample, self._chance)


def _verdict_places(template: Template, scan: Scan, firsts: Places) -> list[tuple[int, Role]]:
    """Where the lines have verdicts. A number that only stands where one might is known by its many values."""
    found = []
    for place, role in enumerate(template.roles):
        if role in kinds.VERDICTS:
            words = [scan.word(first + place) for first in firsts[:200].tolist()]
            verdicts = [kinds.verdict(word, role) for word in words]
            if len(set(verdicts)) <= _MOST_VERDICTS and 4 * verdicts.count(b"") <= len(verdicts):
                found.append((place, role))
    return found


def batches(blocks: Iterable[str], most_lines: int = 50_000) -> Iterator[list[bytes]]:
    """The lines without their ends, in batches that are the same however the input arrived."""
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
