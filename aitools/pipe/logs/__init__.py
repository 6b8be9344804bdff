"""The formatter `logs`: each kind of line once, as a real example with its count and span.

Lines are of one kind only if they differ in nothing but times and words with digits in them. Even then, another
status or exit code makes another kind, and a field that takes few values has them listed.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from aitools.core.errors import LimitError
from aitools.pipe import log_shapes
from aitools.pipe.clean import has_mac_line_ends
from aitools.pipe.hiding import without_keys
from aitools.pipe.limits import to_bytes, too_big
from aitools.pipe.log_tally import Field, Kind, Tally
from aitools.pipe.masking import Masker

LEGEND_START = "Collapsed log"
_BATCH = 1 << 19
_MEMORY = 32 << 20  # for the tallies, unless `max_input` allows more
_MOST_LISTED = 6
_MOST_RARE = 3
_RARE = 0.01
_CODE = rb"[1-5]0\d|4[12]\d|0x[08cC][0-9A-Fa-f]{7}|[A-Z]{1,8}-?\d{1,6}"  # HTTP, Windows, ORA-00600


def summaries(blocks: Iterable[str], limit: int, masker: Masker, *, may_restart: bool) -> Iterator[str]:
    """One summary of the log. If it does not fit, a LimitError, or with `may_restart` one for each stretch."""
    tally, line = Tally(), 1
    for entries in _batches(without_keys(blocks, masker), limit):
        before = tally.lines
        tally.add(entries, line)
        line += tally.lines - before
        if tally.kept > limit or tally.memory > max(limit, _MEMORY):
            if not may_restart:
                raise _too_varied(tally, limit)
            yield _summary(tally, masker)
            tally = Tally()
    summary = _summary(tally, masker)
    if len(summary) > limit and not may_restart:
        raise _too_varied(tally, limit)
    yield summary


def _too_varied(tally: Tally, limit: int) -> LimitError:
    what = f"the log has too many distinct lines ({len(tally.kinds):,} in its first {tally.lines:,}); their tally"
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


def _summary(tally: Tally, masker: Masker) -> str:
    kinds = sorted(tally.kinds.values(), key=lambda kind: kind.first_line)
    body = "".join(chain.from_iterable(_describe(kind, masker) for kind in kinds))
    if all(kind.count == 1 for kind in kinds):
        return masker.mask(body)
    legend = (
        f"{LEGEND_START} of {tally.lines} lines. Lines differing only in numbers, ids and times are shown once: the"
        " first, after [xCOUNT to LAST TIME or lines FIRST-LAST]. Unmarked lines occurred once."
        " '~' adds the values that a field took, or a variant.\n"
    )
    return legend + masker.mask(body)


def _describe(kind: Kind, masker: Masker) -> Iterator[str]:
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
        # The example itself may be the odd one, and must not pass for the rule.
        is_misleading = any(field.firsts[value] == kind.example for value in odd)
        is_listed = _is_worth_listing(field, kind.count) and (is_misleading or len(field.counts) - len(odd) > 1)
        if is_listed:
            listings.append(", ".join(_listed(field, masker)))
        elif is_misleading:
            odd.append(field.counts.most_common(1)[0][0])
        for value in odd:
            if not is_listed or field.counts[value] <= _RARE**2 * kind.count + 1:
                rare.setdefault(field.firsts[value], field.counts[value])
    if listings := list(dict.fromkeys(filter(None, listings))):
        yield f"~ {' | '.join(listings)}\n"
    for entry, count in rare.items():
        if entry != kind.example:
            yield f"~ x{count} {_shown(entry)}"


def _rare_values(field: Field, total: int) -> list[bytes | int]:
    rare = [value for value, count in field.counts.items() if count <= _RARE * total]
    if field.by_length:  # a number far longer than the others, such as the one slow request
        usual = max((int(length) for length in field.counts if length not in rare), default=0)
        return sorted((length for length in rare if int(length) > usual), key=int)[-1:]
    if len(rare) > _MOST_RARE:
        rare = [value for value in rare if field.counts[value] == 1]
    return rare if len(rare) <= _MOST_RARE else []


def _is_worth_listing(field: Field, total: int) -> bool:
    """Whether the values are a few that recur, or look like codes or names, rather than ids or measurements."""
    values = [value for value in field.counts if isinstance(value, bytes)]
    if len(values) < 2:
        return False
    if any(re.search(rb"\d\.\d", value) for value in values):  # addresses and fractions
        return len(values) <= _MOST_LISTED and total >= 10 * len(values)
    if total >= 20 * len(values) or all(re.fullmatch(_CODE, value) for value in values):
        return True
    are_names = all(re.search(rb"[g-zG-Z]{3}", value) and len(value) <= 40 for value in values)
    return len(values) <= _MOST_LISTED and (total >= 3 * len(values) or b"0" in values or are_names)


def _listed(field: Field, masker: Masker) -> Iterator[str]:
    for value, count in field.counts.most_common():
        assert isinstance(value, bytes)
        entry = field.firsts[value]
        # Away from its line, nothing would show that a value is a secret.
        if to_bytes(masker.mask(entry.decode())).count(value) >= entry.count(value):
            yield f"{value.decode()} x{count}"


def _shown(entry: bytes) -> str:
    return entry.decode().replace("\r\n", "\n")
