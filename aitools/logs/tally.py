"""The tally is the one pass over a log, which counts each kind of line and its fields in bounded memory."""

import math
import random
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from aitools.logs import templates
from aitools.logs.fields import UNITS, Column, field_columns, field_number
from aitools.logs.grouping import NO_TEMPLATE, TOO_VARIED, Places, Scan, Sizes, groups
from aitools.logs.parser import ParsedLines, Parser, Times
from aitools.logs.templates import Role, Template

EXTREMES = 200  # So many lines are kept at each end of a number's range, to count outliers exactly.
ABSENCES = 4  # The longest absence of a value is judged by the fourth longest.
MOST_GROUPS = 40  # A field with no more values, such as hosts, has each of them watched.
_MOST_VALUES = 200  # A field with more is most likely an id, and is not counted by value.
_PROBES = 8  # A field is parsed as a number if more than one in so many of its values is one.
_MOST_VERDICTS, _VERDICT_PROBES = 30, 200  # A word with more values in so many lines is no status or exit code.
_LEAST_VERDICT_SHARE = 0.75  # Nor is one that is less often spelled like one.

_KIND_SAMPLE, _LEAST_SAMPLE = 16_384, 16  # The first shows a change in 0.1% of a kind, and the second a few examples.
_ALL_SAMPLES, _ROW_COST = 40 << 20, 190  # The samples get this many bytes, and Python needs so many more for a row.
_START_LINES = 1000  # A build makes itself known within these.
_END_BATCHES = 4  # A build's failure is most often in these last few MB.
_BEFORE, _AFTER = 5, 25  # These lines around the first of a kind of failure hold its cause and its stack trace.
_MOST_SURROUNDINGS = 16 << 20  # bytes


class Row(NamedTuple):
    """A Row is one line of a log, with its number and its provisional time."""

    line: int
    text: bytes
    time: int


class LineSelection(NamedTuple):
    """A LineSelection is a selection from the lines of a scan."""

    scan: Scan
    indexes: Places  # in the scan
    numbers: Places  # in the log
    times: Times

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "LineSelection":
        numbers, texts, times = zip(*rows, strict=True)
        return cls(Scan(list(texts)), np.arange(len(rows)), np.array(numbers), np.array(times))

    def only(self, chosen: Places | list[int]) -> "LineSelection":
        return LineSelection(self.scan, self.indexes[chosen], self.numbers[chosen], self.times[chosen])

    def row(self, index: int) -> Row:
        return Row(int(self.numbers[index]), self.scan.lines[self.indexes[index]], int(self.times[index]))

    def rows(self) -> Iterator[Row]:
        texts = map(self.scan.lines.__getitem__, self.indexes.tolist())
        return map(Row, self.numbers.tolist(), texts, self.times.tolist())


class Values:
    """Values gives access to one column's values in some lines."""

    def __init__(self, column: Column, lines: LineSelection) -> None:
        self._column, self._scan, self.row = column, lines.scan, lines.row
        self._words = self._scan.first_words[lines.indexes] + column.word
        # Each further word has its own multiplier, so that 00:01:02 and 00:02:01 differ.
        units = (self._scan.hashes[self._words + step] * np.uint64(3**step) for step in range(1, column.length))
        self._units = sum(units, np.uint64(0))
        self.hashes = self._scan.hashes[self._words] + self._units

    def value(self, index: int) -> bytes:
        first = int(self._words[index])
        return self._column.joint.join(map(self._scan.word, range(first, first + self._column.length)))

    def has_numbers(self) -> bool:
        probes = range(len(self.hashes))[:: math.ceil(len(self.hashes) / _PROBES)]
        return _PROBES * sum(field_number(self.value(index)) is not None for index in probes) > len(probes)

    def sizes(self) -> Sizes:
        """Return the `field_number` of each value, or NaN where there is none."""
        sizes, lengths, rests = self._scan.decimals(self._words)
        is_odd = lengths == 0
        endings, firsts, inverse = np.unique(rests + self._units, return_index=True, return_inverse=True)
        if len(endings) > _MOST_VALUES:
            is_odd[:] = True
        else:
            scales = [UNITS.get(self.value(first)[lengths[first] :], math.nan) for first in firsts.tolist()]
            sizes *= np.array(scales)[inverse]
            is_odd |= np.isnan(sizes)
        if len(odd := np.flatnonzero(is_odd)):  # such as -3 and 1m30s
            _, firsts, inverse = np.unique(self.hashes[odd], return_index=True, return_inverse=True)
            parsed = [field_number(self.value(index)) for index in odd[firsts].tolist()]
            sizes[odd] = np.array(parsed, np.float64)[inverse]
        return sizes


class Extreme(NamedTuple):
    """An Extreme is one of a number's highest or lowest values, with its line."""

    size: float
    value: bytes
    row: Row


class Absence(NamedTuple):
    """An Absence is a wait between two lines that have one value, measured in lines of their kind."""

    wait: int
    before: Row
    after: Row


class FieldTally:
    """A FieldTally keeps what a sample could miss: rare values, a value's absences, and a number's extremes."""

    def __init__(self, column: Column, values: Values) -> None:
        self.column = column
        self.counts: Counter[bytes] | None = Counter()  # None once there are too many values
        self.firsts: dict[bytes, Row] = {}
        self.lasts: dict[bytes, Row] = {}
        self.last_indexes: dict[bytes, int] = {}  # among the lines of the kind
        self.absences: dict[bytes, list[Absence]] = defaultdict(list)  # the longest first
        self.highest: list[Extreme] = []
        self.lowest: list[Extreme] = []
        self.is_number = not column.is_id and values.has_numbers()
        self.add(values)

    def add(self, values: Values) -> None:
        if self.counts is not None:
            self._count(values, self.counts)
        if self.is_number:
            sizes = values.sizes()
            _keep_extremes(self.highest, -1, sizes, values)
            _keep_extremes(self.lowest, 1, sizes, values)

    def _count(self, values: Values, counts: Counter[bytes]) -> None:
        distinct = len(set(values.hashes[: 2 * _MOST_VALUES].tolist()))
        if distinct <= _MOST_VALUES:
            earlier = counts.total()
            for indexes in islice(groups(values.hashes), _MOST_VALUES + 1):
                value = values.value(indexes[0])
                if value not in counts:
                    self.firsts[value] = values.row(indexes[0])
                if (
                    max(distinct, len(counts)) <= MOST_GROUPS
                    and not self.is_number
                    and (earlier or len(indexes) > ABSENCES)
                ):
                    self._keep_absences(value, values, indexes, earlier)
                counts[value] += len(indexes)
                self.lasts[value], self.last_indexes[value] = values.row(indexes[-1]), earlier + int(indexes[-1])
            if len(counts) <= _MOST_VALUES:
                return
        self.counts, self.firsts, self.lasts = None, {}, {}

    def _keep_absences(self, value: bytes, values: Values, indexes: Places, earlier: int) -> None:
        """Keep the longest waits before the lines at `indexes`, which follow `earlier` lines of the kind."""
        kept = self.absences[value]
        if value in self.lasts:
            wait = earlier + int(indexes[0]) - self.last_indexes[value]
            kept.append(Absence(wait, self.lasts[value], values.row(indexes[0])))
        waits = indexes[1:] - indexes[:-1]
        if len(waits) and (len(kept) <= ABSENCES or waits.max() > kept[ABSENCES - 1].wait):
            for at in waits.argsort()[-ABSENCES:].tolist():
                kept.append(Absence(int(waits[at]), values.row(indexes[at]), values.row(indexes[at + 1])))
        kept[:] = sorted(kept, reverse=True)[:ABSENCES]


def _keep_extremes(kept: list[Extreme], sign: int, sizes: Sizes, values: Values) -> None:
    """Keep the lines whose size times `sign` is least."""
    indexes = np.flatnonzero(sign * sizes < (sign * kept[-1].size if len(kept) == EXTREMES else math.inf))
    for index in indexes[np.argsort(sign * sizes[indexes], kind="stable")[:EXTREMES]].tolist():
        kept.append(Extreme(float(sizes[index]), values.value(index), values.row(index)))
    kept.sort(key=lambda extreme: sign * extreme.size)
    del kept[EXTREMES:]


class LineKind:
    """A LineKind has the count of one kind of line, an even sample of its lines, and a tally of each field."""

    def __init__(self, number: int, template: Template, verdicts: Sequence[bytes], first: Row, series: int = 0) -> None:
        self.number, self.template, self.series = number, template, series
        self.verdicts = [verdict for verdict in verdicts if verdict]
        self.first = self.last = first
        self.count = 0
        self.sample: list[Row] = []
        self.stride = 1  # the lines that one row of the sample stands for
        self.severity = templates.severity(template, verdicts)

    @cached_property
    def key(self) -> str:
        """Return a name for the kind that is the same in every run, such as `* GET * took * | 200`."""
        words = [b"*" if word == templates.VALUE else word for word in self.template.words]
        key = templates.unglued(b" ".join([*words, b"|", *self.verdicts])).decode(errors="replace")
        return f"{key} | in log {self.series}" if self.series else key

    @cached_property
    def fields(self) -> list[FieldTally]:
        """Return the fields' tallies. They are made when first needed, at the latest before the sample loses a line."""
        lines = LineSelection.of(self.sample)
        return [FieldTally(column, Values(column, lines)) for column in field_columns(self.template, self.first.text)]

    def add(self, lines: LineSelection, chance: random.Random) -> None:
        self.count += len(lines.indexes)
        self.last = lines.row(-1)
        if self.stride > 1:
            for field in self.fields:
                if field.is_number or field.counts is not None:
                    field.add(Values(field.column, lines))
            lines = lines.only(_one_in(self.stride, len(lines.indexes), chance))
        self.sample += lines.rows()

    def thin(self, most: int, chance: random.Random) -> None:
        """Halve the sample until it has at most `most` rows.

        A random row of each pair stays, because every second line may be from the same host.
        """
        while len(self.sample) > most:
            _ = self.fields
            self.sample = [self.sample[index] for index in _one_in(2, len(self.sample), chance)]
            self.stride *= 2


def _one_in(stride: int, count: int, chance: random.Random) -> list[int]:
    """Return one random index from each run of `stride` among `count`."""
    indexes = (start + int(stride * chance.random()) for start in range(0, count, stride))
    return [index for index in indexes if index < count]


class Tally:
    """A Tally sorts a log's lines into kinds, batch by batch, and keeps the lines that the digest may show."""

    def __init__(self, parser: Parser) -> None:
        self.parser = parser
        self.kinds: list[LineKind] = []
        self.lines = 0
        self.unsorted = 0  # lines that came when there was no room for another kind
        self.start: list[bytes] = []
        self._by_template: dict[tuple[int, int], dict[tuple[bytes, ...], LineKind]] = {}
        self._verdict_words: dict[tuple[int, int], list[tuple[int, Role]]] = {}
        self._chance = random.Random(0)
        self._kind_sample = _KIND_SAMPLE
        self._end: deque[tuple[int, list[bytes]]] = deque(maxlen=_END_BATCHES)
        self._surroundings: dict[int, bytes] = {}
        self._surroundings_size = 0

    def add(self, batch: ParsedLines) -> Places:
        """Count a batch of lines, and return the number of each line's kind, or 0 for a line that has none."""
        self.start = self.start or batch.lines[:_START_LINES]
        start, known = self.lines + 1, len(self.kinds)
        numbers = np.zeros(len(batch.lines), np.intp)
        series = batch.origins.series if batch.origins else np.zeros(len(numbers), np.intp)
        for indexes in groups(batch.templates * (series.max() + 1) + series):
            if (template := int(batch.templates[indexes[0]])) == TOO_VARIED:
                self.unsorted += len(indexes)
            elif template != NO_TEMPLATE:
                alike = LineSelection(batch.scan, indexes, indexes + start, batch.times[indexes])
                for kind, lines in self._by_kind(template, int(series[indexes[0]]), alike):
                    kind.add(lines, self._chance)
                    kind.thin(self._kind_sample, self._chance)
                    numbers[lines.indexes] = kind.number
        self.lines += len(batch.lines)
        self._end.append((start, batch.lines))
        for kind in self.kinds[known:]:
            if kind.severity == templates.FAILED and self._surroundings_size < _MOST_SURROUNDINGS:
                at = kind.first.line - start
                around = batch.lines[max(0, at - _BEFORE) : at + _AFTER]
                self._surroundings.update(enumerate(around, start + max(0, at - _BEFORE)))
                self._surroundings_size += sum(map(len, around))
        self._bound_samples()
        return numbers

    def kept_lines(self) -> dict[int, bytes]:
        """Return by number the last lines of the log, and those around the first line of each kind of failure."""
        kept = dict(self._surroundings)
        for start, lines in self._end:
            kept.update(enumerate(lines, start))
        return kept

    def _by_kind(self, index: int, series: int, lines: LineSelection) -> Iterator[tuple[LineKind, LineSelection]]:
        """Divide the lines of one template and series into kinds by their status, level or exit code."""
        template, scan = self.parser.templates[index], lines.scan
        known = self._by_template.setdefault((index, series), {})
        firsts, keys = scan.first_words[lines.indexes], np.zeros(len(lines.indexes), np.uint64)
        if not known:
            self._verdict_words[index, series] = _verdict_words(template, scan, firsts)
        words = self._verdict_words[index, series]
        for word, _ in words:
            keys = keys * np.uint64(31) + scan.hashes[firsts + word]
        members: dict[LineKind, list[Places]] = {}
        for alike in groups(keys):
            verdicts = tuple(templates.verdict(scan.word(firsts[alike[0]] + word), role) for word, role in words)
            if verdicts not in known and len(known) >= _MOST_VERDICTS:
                verdicts = ()
            if verdicts not in known:
                known[verdicts] = LineKind(len(self.kinds) + 1, template, verdicts, lines.row(alike[0]), series)
                self.kinds.append(known[verdicts])
            members.setdefault(known[verdicts], []).append(alike)
        for kind, parts in members.items():
            yield kind, lines if len(members) == 1 else lines.only(np.sort(np.concatenate(parts)))

    def _bound_samples(self) -> None:
        """Thin every kind's sample until all of them together fit in their share of memory."""

        def size(kind: LineKind) -> int:
            return len(kind.sample) * ((len(kind.first.text) + len(kind.last.text)) // 2 + _ROW_COST)

        while self._kind_sample > _LEAST_SAMPLE and sum(map(size, self.kinds)) > _ALL_SAMPLES:
            self._kind_sample //= 2
            for kind in self.kinds:
                kind.thin(self._kind_sample, self._chance)


def _verdict_words(template: Template, scan: Scan, firsts: Places) -> list[tuple[int, Role]]:
    """Return the indexes and roles of the words that are verdicts, given the first word of each of some lines."""
    found = []
    for index, role in enumerate(template.roles):
        if role in templates.VERDICTS:
            words = [scan.word(first + index) for first in firsts[:_VERDICT_PROBES].tolist()]
            verdicts = [verdict for word in words if (verdict := templates.verdict(word, role))]
            if len(set(verdicts)) <= _MOST_VERDICTS and len(verdicts) >= _LEAST_VERDICT_SHARE * len(words):
                found.append((index, role))
    return found
