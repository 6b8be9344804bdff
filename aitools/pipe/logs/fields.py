"""The values in a kind of line: what each is called, what number it is, and exact tallies in bounded memory."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import compress
from operator import add
from typing import NamedTuple

from aitools.pipe.logs import kinds, times
from aitools.pipe.logs.kinds import Role, Template

EXTREMES = 200  # lines kept at each end of a number's range
_MOST_VALUES = 200  # a field with more is not counted by value
_MOST_FIELDS = 40

_SCALES = {b"ns": 1e-9, b"us": 1e-6, "µs".encode(): 1e-6, b"ms": 1e-3, b"min": 60.0, b"h": 3600.0}
_SCALES |= dict.fromkeys(b"s sec secs second seconds % B bytes x C F rps qps".split(), 1.0)
_SCALES |= dict.fromkeys(b"m minute minutes".split(), 60.0)
_SCALES |= {
    prefix + suffix: 1024.0**power
    for power, prefixes in enumerate(([b"k", b"K"], [b"M"], [b"G"], [b"T"]), 1)
    for prefix in prefixes
    for suffix in (b"", b"B", b"b", b"i", b"iB", b"bps")
}
_QUANTITY = re.compile(rb"([-+]?\d{1,15}(?:\.\d+)?(?:e[-+]\d\d?)?)([^\d\s./]*)(?:/s(?:ec)?)?\.?")
_DURATION = re.compile(rb"(?:(\d{1,6})h)?(\d{1,2})m(\d{1,2}(?:\.\d+)?)s")
_ID_NAME = re.compile(
    r"(?i)(?:.*[_.-])?(?:[a-z]?id|port|seq\w*|line|thread|worker|job|task|shard|partition|version|user|order|item|node"
    r"|request|req|session|trace|span|block|txn?|offset|index|ts|uptime|step|epoch|iteration|status|code)|\w+(?-i:I[dD])"
)


class Row(NamedTuple):
    line: int
    text: bytes


class Column(NamedTuple):
    name: str
    place: int  # among the line's words
    has_unit: bool  # in the next word
    is_id: bool  # by its name or its place, so that its size means nothing

    def of(self, words: list[bytes], width: int) -> list[bytes]:
        """Its values, from the `words` of lines with `width` words each."""
        values = words[self.place :: width]
        return list(map(add, values, words[self.place + 1 :: width])) if self.has_unit else values


def columns(template: Template, example: bytes) -> list[Column]:
    """The values of a kind, but for its times."""
    spans = times.spans(example.decode("latin-1"))
    found = list(kinds.find_words(example))
    roles = (*template.roles, Role.FIXED)
    result: list[Column] = []
    for place, word in enumerate(found):
        is_time = any(start < word.end() and word.start(2) < end for start, end in spans)
        if not is_time and roles[place] not in (Role.FIXED, Role.UNIT, Role.PRIORITY):
            name, has_unit = _name(found, roles, place), roles[place + 1] is Role.UNIT
            is_id = bool(_ID_NAME.fullmatch(name))
            is_measured = has_unit or (word[2][-1:] not in b"0123456789." and number(word[2]) is not None)
            repeats = sum(column.name.partition(" (")[0] == name for column in result)
            name = f"{name} ({repeats + 1})" if repeats else name
            result.append(Column(name, place, has_unit, is_id and (name == "uptime" or not is_measured)))
    return result[:_MOST_FIELDS]


def _name(found: list[re.Match[bytes]], roles: Sequence[Role], place: int) -> str:
    gap, word = found[place].groups()
    before = found[place - 1][2] if place and roles[place - 1] is Role.FIXED else b""
    after = found[place + 1] if place + 1 < len(found) and roles[place + 1] is Role.FIXED else None
    is_named = before[:1].isalpha() and not before.isupper()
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
    if gap in (b"[", b")[") and word.isdigit():
        return "pid"
    if after and after[1] == b" " and number(word) is not None and (not is_named or len(before) < 3):
        return after[2].decode(errors="replace")
    if is_named:
        return before.decode(errors="replace")
    return "duration" if word.endswith(b"s") and number(word) is not None else "value"


@lru_cache(1 << 14)
def number(value: bytes) -> float | None:
    """The size of a value such as `12`, `99%`, `1.5s` or `3MiB`, in seconds or bytes if it has such a unit."""
    if found := _QUANTITY.fullmatch(value):
        scale = _SCALES.get(found[2]) if found[2] else 1.0
        return None if scale is None else float(found[1]) * scale
    if found := _DURATION.fullmatch(value):
        return int(found[1] or 0) * 3600 + int(found[2]) * 60 + float(found[3])
    return None


def numbers(values: Collection[bytes]) -> dict[bytes, float]:
    """The `number` of each of these distinct values that has one."""
    first = _QUANTITY.fullmatch(next(iter(values), b""))
    if first and (not first[2] or first[2] in _SCALES):  # usually all have one unit, and then C can do the work
        bare = b" ".join([*values, b""]).replace(first[2] + b" ", b" ")
        if not bare.translate(None, b"0123456789. ") and max(map(len, values)) <= 15:
            try:
                sizes = map(float, bare.split())
                return dict(zip(values, map(_SCALES[first[2]].__mul__, sizes) if first[2] else sizes, strict=True))
            except ValueError:
                pass
    return {value: size for value in values if (size := number(value)) is not None}


class Extreme(NamedTuple):
    size: float
    value: bytes
    row: Row


class Field:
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

    def add(self, values: Sequence[bytes], lines: Sequence[int], texts: Sequence[bytes]) -> None:
        distinct: Collection[bytes]
        if self.counts is None:
            distinct = set(values)
        else:
            distinct = {values[0]: len(values)} if values.count(values[0]) == len(values) else Counter(values)
            self.counts.update(distinct)
            if len(self.counts) > _MOST_VALUES:
                self.counts, self.firsts, self.lasts = None, {}, {}
            else:
                backwards = values[::-1]
                for value in distinct:
                    if value not in self.firsts:
                        first = values.index(value)
                        self.firsts[value] = Row(lines[first], texts[first])
                    last = -1 - backwards.index(value)
                    self.lasts[value] = Row(lines[last], texts[last])
        if self.is_number:
            sizes = numbers(distinct)
            self.is_number = bool(self.highest) or (2 * len(sizes) >= len(distinct))
            if sizes and self.is_number:
                for kept, sign in ((self.highest, -1), (self.lowest, 1)):
                    _keep_extremes(kept, sign, sizes, values, lines, texts)


def _keep_extremes(
    kept: list[Extreme],
    sign: int,
    sizes: dict[bytes, float],
    values: Sequence[bytes],
    lines: Sequence[int],
    texts: Sequence[bytes],
) -> None:
    """Keep the lines whose size times `sign` is least."""
    bound = kept[-1].size if len(kept) == EXTREMES else sign * math.inf
    beats, best = (bound.__gt__, heapq.nsmallest) if sign > 0 else (bound.__lt__, heapq.nlargest)
    if wanted := set(best(EXTREMES, list(compress(sizes, map(beats, sizes.values()))), key=sizes.__getitem__)):
        places = list(compress(range(len(values)), map(wanted.__contains__, values)))
        for place in best(EXTREMES, places, key=lambda place: sizes[values[place]]):
            kept.append(Extreme(sizes[values[place]], values[place], Row(lines[place], texts[place])))
        kept.sort(key=lambda extreme: sign * extreme.size)
        del kept[EXTREMES:]
