"""The values in a kind of line: what each is called, what number it is, and exact tallies in bounded memory."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from aitools.pipe.logs import kinds, times
from aitools.pipe.logs.kinds import Role, Template
from aitools.pipe.logs.scan import Places, Scan, Sizes, groups

EXTREMES = 200  # lines kept at each end of a number's range
_MOST_VALUES = 200  # a field with more is not counted by value
_MOST_FIELDS = 40

_UNITS = {b"": 1.0, b"ns": 1e-9, b"us": 1e-6, "µs".encode(): 1e-6, b"ms": 1e-3, b"min": 60.0, b"h": 3600.0}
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
    line: int
    text: bytes


class Column(NamedTuple):
    name: str
    place: int  # among the line's words
    length: int  # in words: two with a unit, and three for 00:21:25
    joint: bytes  # between them
    is_id: bool  # by its name or its place, so that its size means nothing

    def of(self, words: list[bytes], width: int) -> list[bytes]:
        """Its values, from the `words` of lines with `width` words each."""
        parts = [words[self.place + step :: width] for step in range(self.length)]
        return list(map(self.joint.join, zip(*parts, strict=True))) if self.length > 1 else parts[0]


def columns(template: Template, example: bytes) -> list[Column]:
    """The values of a kind, but for its times."""
    example = kinds.glued(example)
    durations = dict(times.durations(example.decode("latin-1")))
    spans = [*times.spans(example.decode("latin-1")), *durations.items()]
    found = list(kinds.find_words(example))
    roles = (*template.roles, Role.FIXED)
    result: list[Column] = []
    for place, word in enumerate(found):
        is_time = any(start < word.end() and word.start(2) < end for start, end in spans)
        end = durations.get(word.start(2))
        if end or (not is_time and roles[place] not in (Role.FIXED, Role.UNIT, Role.PRIORITY)):
            name = _name(found, roles, place)
            name = "duration" if end and name in ("in", "after", "number", "port") else name
            length = example.count(b":", word.start(2), end) + 1 if end else 1 + (roles[place + 1] is Role.UNIT)
            is_measured = length > 1 or (word[2][-1:] not in b"0123456789." and number(word[2]) is not None)
            is_id = bool(_ID_NAME.fullmatch(name)) and (name == "uptime" or not is_measured)
            repeats = sum(column.name.partition(" (")[0] == name for column in result)
            name = f"{name} ({repeats + 1})" if repeats else name
            result.append(Column(name, place, length, b":" if end else b"", is_id))
    return result[:_MOST_FIELDS]


def _name(found: list[re.Match[bytes]], roles: Sequence[Role], place: int) -> str:
    gap, word = found[place].groups()
    before = found[place - 1][2] if place and roles[place - 1] is Role.FIXED else b""
    after = found[place + 1] if place + 1 < len(found) and roles[place + 1] is Role.FIXED else None
    is_named = before[:1].isalpha() and not before.isupper()
    if word.endswith(kinds.QUOTED):
        return "agent" if place and found[place - 1][2].endswith(kinds.QUOTED) else "referrer"
    if gap == b":" and word.isdigit() and (b"." in before or not before):
        return "line" if before else "port"
    if before[:1].isalpha() and (b"=" in gap or gap.lstrip(b'\\"') in (b":", b':"', b':\\"') or gap[:2] == b'":'):
        return before.decode(errors="replace")
    if re.fullmatch(rb"\d+(?:\.\d+){3}", word):
        return "address"
    if word in kinds.METHODS or word.startswith(b"/"):
        return "method" if word in kinds.METHODS else "path"
    if roles[place] is Role.STATUS:
        return "status"
    if roles[place - 1] is Role.STATUS and word.isdigit():
        return "bytes"
    if gap.endswith(b"[") and word.isdigit():
        return "pid"
    if after and after[1] == b" " and number(word) is not None and (not is_named or len(before) < 3):
        return after[2].decode(errors="replace")
    if is_named:
        return before.decode(errors="replace")
    if number(word) is None:
        return "value"
    return "duration" if word.endswith(b"s") else "last number" if place == len(found) - 1 else "number"


@lru_cache(1 << 14)
def number(value: bytes) -> float | None:
    """The size of a value such as `12`, `99%`, `1.5s`, `0:21:25` or `3MiB`: with such a unit, in seconds or bytes."""
    if found := _QUANTITY.fullmatch(value.replace(kinds.COMMA, b"")):
        scale = _UNITS.get(found[2])
        return None if scale is None else float(found[1]) * scale
    if found := _DURATION.fullmatch(value):
        return int(found[1] or 0) * 3600 + int(found[2]) * 60 + float(found[3])
    parts = value.split(b"/")
    if len(parts) in (2, 5) and None not in (sizes := list(map(number, parts))):
        return sizes[0 if len(parts) == 2 else -1]  # 45/50 is used out of a limit, and HAProxy's last timer the total
    return None


class Values:
    """A column's values in some of the lines of a scan."""

    def __init__(self, column: Column, scan: Scan, places: Places, lines: Places) -> None:
        """`places` are those of the lines in the scan, and `lines` their numbers in the log."""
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
        """The `number` of each value, or NaN."""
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
            sizes[odd] = np.array([number(self.value(place)) for place in odd[firsts].tolist()], np.float64)[inverse]
        return sizes


class Extreme(NamedTuple):
    size: float
    value: bytes
    row: Row


class FieldTally:
    """What a sample of the lines could miss: rare values, and both ends of a number's range."""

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
        if self.is_number and (self.highest or number(values.value(0)) is not None or number(values.value(-1))):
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
