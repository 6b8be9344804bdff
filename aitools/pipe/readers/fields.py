"""Finds a field in a record: `status.phase`, `containers.0.name`, or a column whose own name has a dot in it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from aitools.core.errors import UsageError, unknown
from aitools.pipe.readers.headers import folded
from aitools.pipe.readers.records import Record, Records

MISSING: Any = object()
_MOST_NAMES = 2000


def lookup(value: Any, name: str) -> Any:
    """The field's value, or MISSING. A name that passes through a list, with no index, gives a list."""
    if isinstance(value, list):
        index, _, rest = name.partition(".")
        if re.fullmatch("[0-9]{1,9}", index):
            item = value[int(index)] if int(index) < len(value) else MISSING
            return lookup(item, rest) if rest else item
        return [found for item in value if (found := lookup(item, name)) is not MISSING] or MISSING
    if not isinstance(value, dict):
        return MISSING
    if name in value:
        return value[name]
    parts = name.split(".")
    for count in range(1, len(parts)):
        key = ".".join(parts[:count])
        if key in value and (found := lookup(value[key], ".".join(parts[count:]))) is not MISSING:
            return found
    wanted = folded(name)
    alike = [item for key, item in value.items() if folded(key) == wanted]
    return alike[0] if len(alike) == 1 else MISSING


def require(names: Iterable[str], values: Sequence[Any]) -> None:
    """Raise UsageError, with a suggestion, for a name that none of the records' `values` has."""
    for name in names:
        if all(lookup(value, name) is MISSING for value in values):
            known = list(dict.fromkeys(islice((path for value in values for path in _paths(value)), _MOST_NAMES)))
            if not known:
                raise UsageError(
                    f"no field named {name!r}: the input is plain lines; if it is not, name its kind with -i"
                )
            raise unknown("field", name, known, "there are " + ", ".join(known[:12]) + (", ..." * (len(known) > 12)))


def select(records: Records, names: Sequence[str]) -> Records:
    """Keep only the named fields. In JSON, a name is known to be wrong only after the last record."""
    if records.header:
        require(names, [dict.fromkeys(records.header)])
    elif records.kind == "lines":
        require(names, [record.value for record in islice(records.rows, 1)] or [dict.fromkeys(names)])
    rows = _selected(records.rows, names, bool(records.header))
    return records._replace(rows=rows, header=tuple(names), head="", beside=None)


def _selected(rows: Iterator[Record], names: Sequence[str], are_known: bool) -> Iterator[Record]:
    unseen = [] if are_known else list(names)
    sample: list[Any] = []
    for record in rows:
        picked = {name: found for name in names if (found := lookup(record.value, name)) is not MISSING}
        if unseen:
            unseen = [name for name in unseen if name not in picked]
            sample += [record.value] if len(sample) < 20 else []
        # A line that could not be taken apart may hold the field, so it stays.
        yield record if isinstance(record.value, str) else record._replace(value=picked)
    if sample:
        require(unseen, sample)


def _paths(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value[:1]:
            yield from _paths(item)
    elif isinstance(value, dict):
        yield from value
        for key, item in value.items():
            yield from (f"{key}.{path}" for path in _paths(item))
