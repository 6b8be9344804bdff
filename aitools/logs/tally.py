"""The tally is the one pass over a log, which counts each kind of line and its fields in bounded memory."""

import math
import random
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from aitools.core.errors import LimitError
from aitools.core.values import show_size
from aitools.logs import templates, times
from aitools.logs.grouping import NO_TEMPLATE, TOO_VARIED, Grouper, Places, Scan, Sizes, groups
from aitools.logs.templates import LONGEST_LINE, Role, Template

EXTREMES = 200  # lines kept at each end of a number's range
_MOST_VALUES = 200  # a field with more is not counted by value
_MOST_FIELDS = 40

_UNITS = {b"": 1.0, b"ns": 1e-9, b"us": 1e-6, "µs".encode(): 1e-6, b"ms": 1e-3, b"min": 60.0, b"h": 3600.0}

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


_UNITS |= dict.fromkeys(b"s sec secs second seconds % B bytes x C F rps qps".split(), 1.0)
_UNITS |= dict.fromkeys("°C °F €".encode().split(), 1.0)
_UNITS |= dict.fromkeys(b"m minute minutes".split(), 60.0)
_UNITS |= {
    prefix + suffix: 1024.0**power
    for power, prefixes in enumerate(([b"k", b"K"], [b"M"], [b"G"], [b"T"]), 1)
    for prefix in prefixes
    for suffix in (b"", b"B", b"b", b"i", b"iB", b"bps")
}
_QUANTITY = re.compile(
    rb"(?:\$|\xe2\x82\xac|\xc2\xa3)?([-+]?\d{1,15}(?:\.\d+)?(?:e[-+]\d\d?)?)([^\d\s./]*)(?:/s(?:ec)?)?\.?"
)
_DURATION = re.compile(rb"(?:(\d{1,6})[h:])?(\d{1,6})[m:](\d{1,2}(?:\.\d+)?)[s.]?")
_ID_NAME = re.compile(
    r"(?i)(?:.*[_.-])?(?:[a-z]?id|port|seq\w*|line|thread|worker|job|task|shard|partition|version|user|order|item|node"
    r"|request|req|session|trace|span|block|txn?|index|ts|uptime|step|epoch|iteration|status|code)|\w+(?-i:I[dD])"
)


class Row(NamedTuple):
    """A Row is one line of a log, with its number."""

    line: int
    text: bytes


class Column(NamedTuple):
    """A Column says which words of a kind's lines hold one field."""

    name: str
    place: int  # among the line's words
    length: int  # in words: two with a unit, and three for 00:21:25
    joint: bytes  # between them
    is_id: bool  # by its name or its place, so that its size means nothing

    def of(self, words: list[bytes], width: int) -> list[bytes]:
        """Return this field's values, given the `words` of lines that have `width` words each."""
        parts = [words[self.place + step :: width] for step in range(self.length)]
        return list(map(self.joint.join, zip(*parts, strict=True))) if self.length > 1 else parts[0]


def field_columns(template: Template, example: bytes) -> list[Column]:
    """Return a column for each value in a kind's lines, except its times."""
    example = templates.glued(example)
    durations = dict(times.durations(example.decode("latin-1")))
    spans = [*times.spans(example.decode("latin-1")), *durations.items()]
    found = list(templates.find_words(example))
    roles = (*template.roles, Role.FIXED)
    result: list[Column] = []
    for place, word in enumerate(found):
        is_time = any(start < word.end() and word.start(2) < end for start, end in spans)
        end = durations.get(word.start(2))
        if end or (not is_time and roles[place] not in (Role.FIXED, Role.UNIT, Role.PRIORITY)):
            name = _name(found, roles, place)
            name = "duration" if end and name in ("in", "after", "number", "port") else name
            length = example.count(b":", word.start(2), end) + 1 if end else 1 + (roles[place + 1] is Role.UNIT)
            is_measured = length > 1 or (word[2][-1:] not in b"0123456789." and field_number(word[2]) is not None)
            is_id = bool(_ID_NAME.fullmatch(name)) and (name == "uptime" or not is_measured)
            repeats = sum(column.name.partition(" (")[0] == name for column in result)
            name = f"{name} ({repeats + 1})" if repeats else name
            result.append(Column(name, place, length, b":" if end else b"", is_id))
    return result[:_MOST_FIELDS]


def _name(found: list[re.Match[bytes]], roles: Sequence[Role], place: int) -> str:
    """Make up a name for the value at a word's index, from its form and the words around it."""
    gap, word = found[place].groups()
    before = found[place - 1][2] if place and roles[place - 1] is Role.FIXED else b""
    after = found[place + 1] if place + 1 < len(found) and roles[place + 1] is Role.FIXED else None
    is_named = before[:1].isalpha() and not before.isupper()
    if word.endswith(templates.QUOTED):
        return "agent" if place and found[place - 1][2].endswith(templates.QUOTED) else "referrer"
    if gap == b":" and word.isdigit() and (b"." in before or not before):
        return "line" if before else "port"
    if before[:1].isalpha() and (b"=" in gap or gap.lstrip(b'\\"') in (b":", b':"', b':\\"') or gap[:2] == b'":'):
        return before.decode(errors="replace")
    if re.fullmatch(rb"\d+(?:\.\d+){3}", word):
        return "address"
    if word in templates.METHODS or word.startswith(b"/"):
        return "method" if word in templates.METHODS else "path"
    if roles[place] is Role.STATUS:
        return "status"
    if roles[place - 1] is Role.STATUS and word.isdigit():
        return "bytes"
    if gap.endswith(b"[") and word.isdigit():
        return "pid"
    if after and after[1] == b" " and field_number(word) is not None and (not is_named or len(before) < 3):
        return after[2].decode(errors="replace")
    if is_named:
        return before.decode(errors="replace")
    if field_number(word) is None:
        return "value"
    return "duration" if word.endswith(b"s") else "last number" if place == len(found) - 1 else "number"


@lru_cache(1 << 14)
def field_number(value: bytes) -> float | None:
    """Return the size of a value such as `12`, `99%`, `1.5s` or `3MiB`, with times in seconds and sizes in bytes."""
    if found := _QUANTITY.fullmatch(value.replace(templates.COMMA, b"")):
        scale = _UNITS.get(found[2])
        return None if scale is None else float(found[1]) * scale
    if found := _DURATION.fullmatch(value):
        return int(found[1] or 0) * 3600 + int(found[2]) * 60 + float(found[3])
    parts = value.split(b"/")
    if len(parts) in (2, 5) and None not in (sizes := list(map(field_number, parts))):
        return sizes[0 if len(parts) == 2 else -1]  # 45/50 is used out of a limit, and HAProxy's last timer the total
    return None


class Values:
    """Values gives access to one column's values in some of the lines of a scan."""

    def __init__(self, column: Column, scan: Scan, places: Places, lines: Places) -> None:
        """`places` are the indexes of the lines in the scan, and `lines` are their numbers in the log."""
        self._column, self._scan, self._places, self._lines = column, scan, places, lines
        self._words = scan.first_words[places] + column.place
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
            scales = [_UNITS.get(self.value(first)[lengths[first] :], math.nan) for first in firsts.tolist()]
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
        made = [FieldTally(column) for column in field_columns(self.template, self.first.text)]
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
        """Count a batch of lines, and return the number of each line's kind, or 0 for a line that has none."""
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


def batches(blocks: Iterable[str], most_lines: int = 50_000) -> Iterator[list[bytes]]:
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
