"""The formatter `table`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from aitools.core import codec
from aitools.core.events import Notify
from aitools.core.params import Params
from aitools.pipe.formatters.by_record import ByRecord, Write
from aitools.pipe.readers.records import JSON_KINDS, Records

_LONGEST_FLATTENED_LIST = 4
_MANY_COLUMNS = 24
_RARE = 1 / 12  # below this share of the rows, a column's empty cells cost more than its name would in each row


def _writer(found: Records, params: Params, notify: Notify) -> Write:
    other = [f"{line}\n" for line in found.other_lines]

    def write(values: Sequence[Any]) -> Iterator[str]:
        rows = _table(values, found.header, found.kind in JSON_KINDS)
        return chain(other, rows) if found.header else chain(rows, other)

    return write


render, parts = ByRecord(_writer).render, ByRecord(_writer).parts


def _table(values: Sequence[Any], header: Sequence[str], is_typed: bool) -> Iterator[str]:
    """A header, then tab-separated rows. `is_typed` means that empty text, null and no value are three things."""
    rows = [_flat(value) if isinstance(value, dict) else value for value in values]
    records = [row for row in rows if isinstance(row, dict)]
    counts = Counter(key for record in records for key in record)
    # A picked field that holds an object gives way to its own columns.
    columns = [name for name in header if name in counts or not any(key.startswith(f"{name}.") for key in counts)]
    columns = list(dict.fromkeys([*columns, *counts]))
    rare = {name for name in counts if counts[name] < _RARE * len(records)} if len(columns) > _MANY_COLUMNS else set()
    columns = [name for name in columns if name not in rare]
    if columns or rare:
        yield "\t".join(_cell(name, True) for name in codec.distinct([*columns, *["other"] * bool(rare)])) + "\n"
    for row in rows:
        if isinstance(row, dict):
            cells = [_cell(row[name], is_typed) if name in row else "" for name in columns]
            if rare and (others := {key: value for key, value in row.items() if key in rare}):
                cells.append(codec.dumps(others))
            yield ("\t".join(cells).rstrip("\t") or ("{}" if is_typed else "")) + "\n"
        elif isinstance(row, list) and row and not records:
            yield "\t".join(_cell(item, is_typed) for item in row) + "\n"
        else:
            yield (_cell(row, is_typed) if is_typed else row) + "\n"


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    if not any(isinstance(value, dict | list) for value in record.values()):
        return record
    pairs: list[tuple[str, Any]] = []
    for key, value in record.items():
        _flatten(key, value, pairs)
    return codec.keeping_repeats(pairs)


def _flatten(name: str, value: Any, pairs: list[tuple[str, Any]]) -> None:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            _flatten(f"{name}.{key}", item, pairs)
    elif isinstance(value, list) and 0 < len(value) <= _LONGEST_FLATTENED_LIST and isinstance(value[0], dict):
        for index, item in enumerate(value):
            _flatten(f"{name}.{index}", item, pairs)
    else:
        pairs.append((name, value))


def _cell(value: Any, is_typed: bool) -> str:
    """Text as it is, unless it would break the row or pass for something else. All the rest is JSON."""
    if not isinstance(value, str) or "\t" in value or "\n" in value or "\r" in value or value.startswith('"'):
        return codec.dumps(value)
    return f'"{value}"' if is_typed and value in ("", "null", "true", "false", "[]", "{}") else value
