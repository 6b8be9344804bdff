"""The tally is the one pass over a log, which counts each kind of line and its fields in bounded memory."""

import math
import random
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from aitools.logs import templates
from aitools.logs.fields import UNITS, Column, field_columns, field_number
from aitools.logs.grouping import NO_TEMPLATE, TOO_VARIED, Places, Scan, Sizes, groups
from aitools.logs.parser import ParsedLines, Parser
from aitools.logs.templates import Role, Template

EXTREMES = 200  # lines kept at each end of a number's range
_MOST_VALUES = 200  # a field with more is not counted by value

_START = 1000  # lines
_END = 4  # batches that are kept whole
_KIND_SAMPLE = 16_384  # a kind with no more lines keeps them all
_ALL_SAMPLES = 40 << 20  # bytes
_ROW_COST = 150
_MOST_VERDICTS = 30  # kinds that one template may split into
_BEFORE, _AFTER = 5, 25  # lines kept around the first line of a kind of failure
_MOST_SURROUNDINGS = 16 << 20  # bytes


_ID_NAME = re.compile(
    r"(?i)(?:.*[_.-])?(?:[a-z]?id|port|seq\w*|line|thread|worker|job|task|shard|partition|version|user|order|item|node"
    r"|request|req|session|trace|span|block|txn?|index|ts|uptime|step|epoch|iteration|status|code)|\w+(?-i:I[dD])"
)


class Row(NamedTuple):
    """A Row is one line of a log, with its number."""

    line: int
    text: bytes


def _named_id(column: Column, words: list[bytes]) -> Column:
    """Mark a column as an id if its name says so, and its value has no unit."""
    word, name = words[column.word], column.name.partition(" (")[0]
    is_measured = column.length > 1 or (word[-1:] not in b"0123456789." and field_number(word) is not None)
    return column._replace(is_id=bool(_ID_NAME.fullmatch(name)) and (name == "uptime" or not is_measured))


class Values:
    """Values gives access to one column's values in some of the lines of a scan."""

    def __init__(self, column: Column, scan: Scan, places: Places, lines: Places) -> None:
        """`places` are the indexes of the lines in the scan, and `lines` are their numbers in the log."""
        self._column, self._scan, self._places, self._lines = column, scan, places, lines
        self._words = scan.first_words[places] + column.word
        self._units = sum(
            (scan.hashes[self._words + step] * np.uint64(3**step) for step in range(1, column.length)), np.uint64(0)
        )
        self.hashes = scan.hashes[self._words] + self._units

    def value(self, place: int) -> bytes:
        first = int(self._words[place])
        return self._column.joint.join(map(self._scan.word, range(first, first + self._column.length)))

    def row(self, place: int) -> Row:
        return Row(int(self._lines[place]), self._scan.lines[self._places[place]])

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
            sizes[odd] = np.array([field_number(self.value(place)) for place in odd[firsts].tolist()], np.float64)[
                inverse
            ]
        return sizes


class Extreme(NamedTuple):
    """An Extreme is one of a number's highest or lowest values, with its line."""

    size: float
    value: bytes
    row: Row


class FieldTally:
    """A FieldTally keeps what a sample of the lines could miss: rare values, and both ends of a number's range."""

    def __init__(self, column: Column) -> None:
        self.column = column
        self.counts: Counter[bytes] | None = Counter()  # None once there are too many values
        self.firsts: dict[bytes, Row] = {}
        self.lasts: dict[bytes, Row] = {}
        self.highest: list[Extreme] = []
        self.lowest: list[Extreme] = []
        self.is_number = not column.is_id

    @property
    def is_tallied(self) -> bool:
        return self.is_number or self.counts is not None

    def add(self, values: Values) -> None:
        if self.counts is not None:
            self._count(values, self.counts)
        if self.is_number and (
            self.highest or field_number(values.value(0)) is not None or field_number(values.value(-1))
        ):
            sizes = values.sizes()
            _keep_extremes(self.highest, -1, sizes, values)
            _keep_extremes(self.lowest, 1, sizes, values)
        self.is_number = bool(self.highest)

    def _count(self, values: Values, counts: Counter[bytes]) -> None:
        if len(np.unique(values.hashes[: 2 * _MOST_VALUES])) <= _MOST_VALUES:
            for places in islice(groups(values.hashes), _MOST_VALUES + 1):
                value = values.value(places[0])
                if value not in counts:
                    self.firsts[value] = values.row(places[0])
                counts[value] += len(places)
                self.lasts[value] = values.row(places[-1])
            if len(counts) <= _MOST_VALUES:
                return
        self.counts, self.firsts, self.lasts = None, {}, {}


def _keep_extremes(kept: list[Extreme], sign: int, sizes: Sizes, values: Values) -> None:
    """Keep the lines whose size times `sign` is least."""
    places = np.flatnonzero(sign * sizes < (sign * kept[-1].size if len(kept) == EXTREMES else math.inf))
    for place in places[np.argsort(sign * sizes[places], kind="stable")[:EXTREMES]].tolist():
        kept.append(Extreme(float(sizes[place]), values.value(place), values.row(place)))
    kept.sort(key=lambda extreme: sign * extreme.size)
    del kept[EXTREMES:]


class LineKind:
    """A LineKind has the count of one kind of line, an even sample of its lines, and a tally of each field."""

    def __init__(self, number: int, template: Template, verdicts: Sequence[bytes], first: Row) -> None:
        self.number, self.template = number, template
        self.verdicts = [verdict for verdict in verdicts if verdict]
        self.first = self.last = first
        self.count = 0
        self.sample: list[Row] = []
        self.stride = 1  # the lines that one row of the sample stands for
        self.severity = templates.severity(template, verdicts)

    @cached_property
    def fields(self) -> list[FieldTally]:
        """Return the fields' tallies. They are made when first needed, at the latest before the sample loses a line."""
        words = templates.words(self.first.text)
        made = [FieldTally(_named_id(column, words)) for column in field_columns(self.template, self.first.text)]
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
        """Halve the sample until it has at most `most` rows.

        A random row of each pair stays, because every second line may be from the same host.
        """
        while len(self.sample) > most:
            _ = self.fields
            self.sample = [self.sample[place] for place in _one_in(2, len(self.sample), chance)]
            self.stride *= 2


def _one_in(stride: int, count: int, chance: random.Random) -> list[int]:
    """Return one random index from each run of `stride` among `count`."""
    places = (start + int(stride * chance.random()) for start in range(0, count, stride))
    return [place for place in places if place < count]


class Tally:
    """A Tally sorts a log's lines into kinds, batch by batch, and keeps the lines that the digest may show."""

    def __init__(self, parser: Parser) -> None:
        self.parser = parser
        self.kinds: list[LineKind] = []
        self.lines = 0
        self.unsorted = 0  # lines that came when there was no room for another kind
        self.start: list[bytes] = []
        self._by_template: dict[int, dict[tuple[bytes, ...], LineKind]] = {}
        self._judged: dict[int, list[tuple[int, Role]]] = {}
        self._chance = random.Random(0)
        self._kind_sample = _KIND_SAMPLE
        self._end: deque[tuple[int, list[bytes]]] = deque(maxlen=_END)
        self._surroundings: dict[int, bytes] = {}
        self._surroundings_size = 0

    def add(self, batch: ParsedLines) -> Places:
        """Count a batch of lines, and return the number of each line's kind, or 0 for a line that has none."""
        lines, scan, indexes = batch.lines, batch.scan, batch.templates
        self.start = self.start or lines[:_START]
        start, known = self.lines + 1, len(self.kinds)
        numbers = np.zeros(len(lines), np.intp)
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
            if kind.severity == templates.FAILED and self._surroundings_size < _MOST_SURROUNDINGS:
                at = kind.first.line - start
                around = lines[max(0, at - _BEFORE) : at + _AFTER]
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

    def _by_kind(self, index: int, scan: Scan, places: Places) -> Iterator[tuple[LineKind, Places]]:
        """Divide the lines of one template into kinds by their status, level or exit code."""
        template = self.parser.templates[index]
        known = self._by_template.setdefault(index, {})
        firsts, keys = scan.first_words[places], np.zeros(len(places), np.uint64)
        if not known:
            self._judged[index] = _verdict_places(template, scan, firsts)
        judged = self._judged[index]
        for place, _ in judged:
            keys = keys * np.uint64(31) + scan.hashes[firsts + place]
        members: dict[LineKind, list[Places]] = {}
        for alike in groups(keys):
            verdicts = tuple(templates.verdict(scan.word(firsts[alike[0]] + place), role) for place, role in judged)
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
        """Thin every kind's sample until all of them together fit in their share of memory."""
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
    """Return the indexes and roles of the words that are verdicts. A number with too many values is not one."""
    found = []
    for place, role in enumerate(template.roles):
        if role in templates.VERDICTS:
            words = [scan.word(first + place) for first in firsts[:200].tolist()]
            verdicts = [templates.verdict(word, role) for word in words]
            if len(set(verdicts)) <= _MOST_VERDICTS and 4 * verdicts.count(b"") <= len(verdicts):
                found.append((place, role))
    return found
