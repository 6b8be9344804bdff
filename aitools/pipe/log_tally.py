"""Counts the kinds of entry in a log, and the values that their fields take, in bounded memory for each kind."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, repeat
from operator import itemgetter
from typing import TypeVar

from aitools.pipe import log_shapes

Item = TypeVar("Item")

_OVERHEAD = 250  # bytes that Python needs to keep one more thing
_MOST_VALUES = 32  # a field with more is an id or a measurement


class Field:
    """How often each value of a field occurred, or once there are too many, each length of value."""

    __slots__ = ("by_length", "counts", "firsts")

    def __init__(self) -> None:
        self.by_length = False
        self.counts: Counter[bytes | int] = Counter()
        self.firsts: dict[bytes | int, bytes] = {}

    def add(self, values: Sequence[bytes], entries: Sequence[bytes]) -> int:
        """Return how many more entries are now held."""
        held = len(self.firsts)
        if values.count(values[0]) == len(values) and values[0] in self.firsts:
            self.counts[values[0]] += len(values)
            return 0
        if not self.by_length and held + len(values) > _MOST_VALUES and len({*self.firsts, *values}) > _MOST_VALUES:
            self.by_length, counts, firsts = True, self.counts, self.firsts
            self.counts, self.firsts = Counter(), {}
            for value, entry in firsts.items():
                assert isinstance(value, bytes)
                self.counts[len(value)] += counts[value]
                self.firsts.setdefault(len(value), entry)
        seen: Sequence[bytes | int] = list(map(len, values)) if self.by_length else values
        self.counts.update(seen)
        for value in list(self.counts)[len(self.firsts) :]:
            self.firsts[value] = entries[seen.index(value)]
        return len(self.firsts) - held


class Kind:
    __slots__ = ("count", "example", "fields", "first_line", "last", "last_line", "positions")

    def __init__(self, example: bytes, line: int, positions: tuple[int, ...]) -> None:
        self.example = self.last = example
        self.first_line = self.last_line = line
        self.count = 0
        self.positions = positions
        self.fields: list[Field] = []

    def add(self, entries: Sequence[bytes], columns: list[Sequence[bytes]], last_line: int) -> int:
        """Return the growth in memory. Most of a log that will not collapse is single lines, which get no tallies."""
        growth = 0
        if self.count + len(entries) > 1:
            if not self.fields:
                self.fields = [Field() for _ in self.positions]
                growth = 2 * _OVERHEAD * len(self.fields)
                if self.count:
                    for field, column in zip(self.fields, _columns([self.example], self.positions), strict=True):
                        field.add(column, [self.example])
            more = sum(field.add(column, entries) for field, column in zip(self.fields, columns, strict=True))
            growth += more * (len(self.example) + _OVERHEAD) // 2
        self.count += len(entries)
        self.last, self.last_line = entries[-1], last_line
        return growth


class Tally:
    def __init__(self) -> None:
        self.kinds: dict[tuple[bytes, ...], Kind] = {}
        self.lines = self.kept = self.memory = 0
        self._shapes: dict[bytes, log_shapes.Shape] = {}
        self._keys = log_shapes.Keys()

    def add(self, entries: list[bytes], first_line: int) -> None:
        numbers = list(accumulate(map(bytes.count, entries, repeat(b"\n")), initial=first_line))
        self.lines += numbers[-1] - first_line
        groups = _grouped(self._keys.of(entries))
        groups.pop(b"", None)
        for key, members in groups.items():
            self._add_alike(key, _picked(entries, members), _picked(numbers, members))

    def _add_alike(self, key: bytes, entries: Sequence[bytes], numbers: Sequence[int]) -> None:
        if not (shape := self._shapes.get(key)):
            shape = self._shapes[key] = log_shapes.shape(key, entries[0])
            self.memory += min(len(key), log_shapes.LONGEST_COMPARED) + _OVERHEAD
        columns = _columns(entries, shape.varying)
        if not shape.verdicts:
            self._add_kind((key,), shape, entries, columns, numbers)
            return
        # A long number after such a label may well be an id, and is left to the ordinary tallies.
        verdicts = (
            [value if len(value.strip(b"-.")) <= 3 else b"" for value in columns[shape.varying.index(position)]]
            for position in shape.verdicts
        )
        for verdict, members in _grouped(zip(*verdicts, strict=True)).items():
            picked = [_picked(column, members) for column in columns]
            self._add_kind((key, *verdict), shape, _picked(entries, members), picked, _picked(numbers, members))

    def _add_kind(
        self,
        key: tuple[bytes, ...],
        shape: log_shapes.Shape,
        entries: Sequence[bytes],
        columns: list[Sequence[bytes]],
        numbers: Sequence[int],
    ) -> None:
        if not (kind := self.kinds.get(key)):
            kind = self.kinds[key] = Kind(entries[0], numbers[0], shape.varying)
            self.kept += len(kind.example)
            self.memory += len(kind.example) + _OVERHEAD
        self.memory += kind.add(entries, columns, numbers[-1])


def _grouped(keys: Iterable[Item]) -> dict[Item, list[int]]:
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return groups


def _picked(items: Sequence[Item], indices: list[int]) -> Sequence[Item]:
    if len(indices) == len(items):
        return items
    return itemgetter(*indices)(items) if len(indices) > 1 else [items[indices[0]]]


def _columns(entries: Sequence[bytes], positions: tuple[int, ...]) -> list[Sequence[bytes]]:
    """The values at each position, of entries that are alike."""
    values = log_shapes.fields(b"".join(entries)) if positions else []
    return [values[position :: len(values) // len(entries)] for position in positions]
