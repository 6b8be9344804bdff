"""The formatter `logs`: each kind of line once, as a real example with its count and span.

Lines are of one kind only if they differ in nothing but times and words with digits in them. Even then, another
status or exit code makes another kind, and a field that takes few values has them listed.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, repeat

from aitools.core.errors import LimitError
from aitools.pipe import log_shapes
from aitools.pipe.clean import has_mac_line_ends
from aitools.pipe.hiding import without_keys
from aitools.pipe.limits import to_bytes, too_big
from aitools.pipe.masking import Masker

LEGEND_START = "Collapsed log"
_BATCH = 1 << 19
_MEMORY = 32 << 20  # for the tallies, unless `max_input` allows more
_OVERHEAD = 250  # bytes that Python needs to keep one more thing
_MOST_VALUES = 32  # a field with more is an id or a measurement
_MOST_LISTED = 6
_MOST_RARE = 3
_RARE = 0.01
_OUTLINES_KEPT = 1 << 22


class _Field:
    """How often each value of a field occurred, or once there are too many, each length of value."""

    __slots__ = ("by_length", "counts", "firsts")

    def __init__(self) -> None:
        self.by_length = False
        self.counts: Counter[bytes | int] = Counter()
        self.firsts: dict[bytes | int, bytes] = {}

    def add(self, values: Sequence[bytes], entries: Sequence[bytes]) -> int:
        """Return the growth in memory."""
        held = self._size()
        if not self.by_length and len(self.counts.keys() | set(values)) > _MOST_VALUES:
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
        return (self._size() - held) * (len(entries[0]) // 2 + _OVERHEAD // 2)

    def _size(self) -> int:
        return len(self.firsts) + 2 * bool(self.firsts)


class _Kind:
    __slots__ = ("count", "example", "fields", "first_line", "last", "last_line", "positions")

    def __init__(self, example: bytes, line: int, positions: tuple[int, ...]) -> None:
        self.example = self.last = example
        self.first_line = self.last_line = line
        self.count = 0
        self.positions = positions
        self.fields: list[_Field] = []

    def add(self, entries: list[bytes], last_line: int) -> int:
        """Return the growth in memory. Most of a log that will not collapse is single lines, which get no tallies."""
        is_second = self.count == 1
        self.count += len(entries)
        self.last, self.last_line = entries[-1], last_line
        if self.count == 1 or not self.positions:
            return 0
        self.fields = self.fields or [_Field() for _ in self.positions]
        entries = [self.example, *entries] if is_second else entries
        values = log_shapes.fields(b"".join(entries))
        width = len(values) // len(entries)
        return sum(field.add(values[at::width], entries) for at, field in zip(self.positions, self.fields, strict=True))


class _Tally:
    def __init__(self) -> None:
        self.kinds: dict[tuple[bytes, ...], _Kind] = {}
        self.lines = self.kept = self.memory = 0
        self._shapes: dict[bytes, log_shapes.Shape] = {}
        self._keys: dict[bytes, bytes] = {}
        self._keys_size = 0

    def add(self, entries: list[bytes], first_line: int) -> None:
        numbers = list(accumulate(map(bytes.count, entries, repeat(b"\n")), initial=first_line))
        self.lines += numbers[-1] - first_line
        for key, members in self._by_key(entries).items():
            example = entries[members[0]]
            if key not in self._shapes:
                is_huge = len(key) > log_shapes.LONGEST_COMPARED
                self._shapes[key] = log_shapes.Shape((), ()) if is_huge else log_shapes.shape(key, example)
                self.memory += len(key) + _OVERHEAD
            shape = self._shapes[key]
            for verdict, alike in _by_verdict(entries, members, shape.verdicts).items():
                if not (kind := self.kinds.get((key, *verdict))):
                    kind = self.kinds[key, *verdict] = _Kind(entries[alike[0]], numbers[alike[0]], shape.others)
                    self.kept += len(kind.example)
                    self.memory += len(kind.example) + _OVERHEAD
                self.memory += kind.add([entries[index] for index in alike], numbers[alike[-1]])

    def _by_key(self, entries: list[bytes]) -> dict[bytes, list[int]]:
        if self._keys_size > _OUTLINES_KEPT:
            self._keys, self._keys_size = {}, 0
        keys, longest = self._keys, log_shapes.LONGEST_COMPARED
        groups: dict[bytes, list[int]] = defaultdict(list)
        compared = entries if max(map(len, entries)) <= longest else [e if len(e) <= longest else b"" for e in entries]
        for index, outline in enumerate(log_shapes.outlines(compared)):
            if (key := keys.get(outline)) is None:
                if outline:
                    key = keys[outline] = log_shapes.key(outline)
                    self._keys_size += len(outline) + _OVERHEAD
                else:
                    key = entries[index]
            groups[key].append(index)
        groups.pop(b"", None)  # blank lines
        return groups


def summaries(blocks: Iterable[str], limit: int, masker: Masker, *, may_restart: bool) -> Iterator[str]:
    """One summary of the log. If it does not fit, a LimitError, or with `may_restart` one for each stretch."""
    tally, line = _Tally(), 1
    for entries in _batches(without_keys(blocks, masker), limit):
        before = tally.lines
        tally.add(entries, line)
        line += tally.lines - before
        if tally.kept > limit or tally.memory > max(limit, _MEMORY):
            if not may_restart:
                raise _too_varied(tally, limit)
            yield _summary(tally, masker)
            tally = _Tally()
    summary = _summary(tally, masker)
    if len(summary) > limit and not may_restart:
        raise _too_varied(tally, limit)
    yield summary


def _too_varied(tally: _Tally, limit: int) -> LimitError:
    what = f"the log has too many distinct lines ({len(tally.kinds):,} kinds in {tally.lines:,} lines): keeping them"
    return too_big(what, limit, "narrow it with grep or tail, use --split to ask in parts")


def _batches(blocks: Iterable[str], limit: int) -> Iterator[list[bytes]]:
    held = bytearray()
    is_mac = None
    enough = _BATCH
    for block in chain(filter(None, blocks), [""]):
        is_mac = has_mac_line_ends(block) if is_mac is None else is_mac
        held += to_bytes(re.sub("\r\n?", "\n", block) if is_mac else block).replace(b"\0", b"\\x00")
        if not block:
            if held:
                yield log_shapes.entries(bytes(held if held.endswith(b"\n") else held + b"\n"))
        elif len(held) >= enough:
            # The last entries wait, because the next block may add to their stack trace.
            entries = log_shapes.entries(bytes(held[: held.rfind(b"\n") + 1]))[:-3]
            del held[: sum(map(len, entries))]
            if len(held) > max(limit, 2 * _BATCH):
                raise too_big("one entry of the log", limit, "use '-f text --split' to ask in parts")
            enough = max(_BATCH, min(2 * len(held), limit))
            if entries:
                yield entries


def _by_verdict(
    entries: list[bytes], members: list[int], positions: tuple[int, ...]
) -> dict[tuple[bytes, ...], list[int]]:
    if not positions:
        return {(): members}
    values = log_shapes.fields(b"".join([entries[index] for index in members]))
    width = len(values) // len(members)
    # A long number after such a label may well be an id, and is left to the ordinary tallies.
    columns = ([value if len(value.strip(b"-.")) <= 3 else b"" for value in values[at::width]] for at in positions)
    groups = defaultdict(list)
    for index, verdict in zip(members, zip(*columns, strict=True), strict=True):
        groups[verdict].append(index)
    return groups


def _summary(tally: _Tally, masker: Masker) -> str:
    kinds = sorted(tally.kinds.values(), key=lambda kind: kind.first_line)
    body = "".join(chain.from_iterable(_describe(kind, masker) for kind in kinds))
    if all(kind.count == 1 for kind in kinds):
        return masker.mask(body)
    legend = (
        f"{LEGEND_START} of {tally.lines} lines. Lines differing only in numbers, ids and times are shown once: the"
        " first, after [xCOUNT to LAST TIME or lines FIRST-LAST]. Unmarked lines occurred once."
        " '~' adds the values that a field took, or a rare variant.\n"
    )
    return legend + masker.mask(body)


def _describe(kind: _Kind, masker: Masker) -> Iterator[str]:
    if kind.count == 1:
        yield _shown(kind.example)
        return
    time = log_shapes.time_of(kind.last)
    span = f"to {time.decode()}" if time else f"lines {kind.first_line}-{kind.last_line}"
    yield f"[x{kind.count} {span}] {_shown(kind.example)}"
    rare: dict[bytes, int] = {}
    listings = []
    for field in kind.fields:
        odd = _rare_values(field, kind.count)
        for value in odd:
            rare.setdefault(field.firsts[value], field.counts[value])
        if _is_worth_listing(field, kind.count) and len(field.counts) - len(odd) > 1:
            listings.append(", ".join(_listed(field, masker)))
    if listings := list(dict.fromkeys(filter(None, listings))):
        yield f"~ {' | '.join(listings)}\n"
    for entry, count in rare.items():
        if entry != kind.example:
            yield f"~ x{count} {_shown(entry)}"


def _rare_values(field: _Field, total: int) -> list[bytes | int]:
    rare = [value for value, count in field.counts.items() if count <= _RARE * total]
    if field.by_length:  # a number far longer than the others, such as the one slow request
        usual = max((length for length in field.counts if length not in rare), default=0)
        rare = [length for length in rare if int(length) > int(usual)]
        return sorted(rare, key=int)[-1:]
    return rare if len(rare) <= _MOST_RARE else []


def _is_worth_listing(field: _Field, total: int) -> bool:
    """Whether the values are a few that recur, or look like codes or names, rather than ids or measurements."""
    values = [value for value in field.counts if isinstance(value, bytes)]
    if not values:
        return False
    is_code = rb"[1-5][0-2]\d|0x[0-9A-Fa-f]{1,8}|[A-Z]{1,8}-?\d+|.*[g-zG-Z]{3}.*"
    return (
        total >= 20 * len(values)
        or (len(values) <= _MOST_LISTED and (total >= 3 * len(values) or b"0" in values))
        or (len(values) <= _MOST_LISTED and all(re.fullmatch(is_code, value[:80]) for value in values))
    )


def _listed(field: _Field, masker: Masker) -> Iterator[str]:
    for value, count in field.counts.most_common():
        assert isinstance(value, bytes)
        entry = field.firsts[value]
        # Away from its line, nothing would show that a value is a secret.
        if to_bytes(masker.mask(entry.decode())).count(value) >= entry.count(value):
            yield f"{value.decode()} x{count}"


def _shown(entry: bytes) -> str:
    return entry.decode().replace("\r\n", "\n")
