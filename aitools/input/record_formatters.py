"""The formatters of records write them as JSON, as a table, or through the user's own script."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from aitools.core import codec
from aitools.core.events import Notice, Notify
from aitools.core.params import Params
from aitools.core.text import gather, too_big
from aitools.input.decode import Reading
from aitools.input.text_formatters import parts_of_records
from aitools.tables import reader, records
from aitools.tables.records import JSON_FORMATS, Records

Write = Callable[[Sequence[Any]], Iterable[str]]

_RECORD_OVERHEAD_BYTES = 32  # A picked record counts this much besides its text, so empty ones reach the limit too.
_LONGEST_FLATTENED_LIST = 4  # A longer list of objects would add too many columns, so it stays JSON in one cell.
_MANY_COLUMNS = 24  # Only a table with more columns than this gathers its rare ones in the column `other`.
_RARE_SHARE = 1 / 12  # In fewer of the rows, a column's empty cells cost more than its name would beside each value.


class ByRecord(NamedTuple):
    """A ByRecord is a formatter of records. Its `writer` returns a function that writes a list of their values."""

    writer: Callable[[Records, Params, Notify], Write]

    def render(self, blocks: Iterator[str], params: Params, reading: Reading, notify: Notify) -> str:
        found, limit = _read(blocks, params, reading, notify), params["max_input"]
        values, size = [], 0
        for row in found.rows:
            values.append(row.value)
            # With fields picked, the input may be any size, so what is kept of it is measured here.
            if reading.fields and (size := size + len(codec.dumpb(row.value)) + _RECORD_OVERHEAD_BYTES) > limit:
                raise too_big("what is picked from the input", limit, "use --split to ask in parts")
        return (
            "" if found.format == "lines" and not values else _text(self.writer(found, params, notify)(values), limit)
        )

    def parts(
        self, blocks: Iterator[str], params: Params, reading: Reading, notify: Notify, tokens: int
    ) -> Iterator[str]:
        found = _read(blocks, params, reading, notify)
        write = self.writer(found, params, notify)
        return parts_of_records(
            (row.value for row in found.rows), lambda run: _text(write(run), params["max_input"]), tokens
        )


def _read(blocks: Iterator[str], params: Params, reading: Reading, notify: Notify) -> Records:
    found = reader.read(blocks, params["max_input"], reading.hints(params, notify))
    found = found._replace(rows=(row for row in found.rows if row.role != "header"))
    return records.select_fields(found, reading.fields) if reading.fields else found


def _text(pieces: Iterable[str], limit: int) -> str:
    """Join what a writer gave, within `limit`. No text at all is written as an empty list."""
    ways_out = "use '-f table' or --fields to send less, --split to ask in parts"
    return gather(pieces, limit, "the formatted input", ways_out) or "[]\n"


def _json_writer(found: Records, params: Params, notify: Notify) -> Write:
    def write(values: Sequence[Any]) -> Iterator[str]:
        # A name that no record uses would be lost, so then the header goes as it came.
        unused = set(found.header).difference(*(value for value in values if isinstance(value, dict)))
        other = found.head.splitlines() if unused else found.other_lines
        yield "["
        for index, value in enumerate([*other, *values] if found.header else [*values, *other]):
            yield (",\n" if index else "") + codec.dumps(value)
        yield "]\n"

    return write


JSON = ByRecord(_json_writer)


def _table_writer(found: Records, params: Params, notify: Notify) -> Write:
    other = [f"{line}\n" for line in found.other_lines]

    def write(values: Sequence[Any]) -> Iterator[str]:
        rows = _table(values, found.header, found.format in JSON_FORMATS)
        return chain(other, rows) if found.header else chain(rows, other)

    return write


TABLE = ByRecord(_table_writer)


def _table(values: Sequence[Any], header: Sequence[str], is_typed: bool) -> Iterator[str]:
    """Yield a header and tab-separated rows. `is_typed` means that empty text, null and no value are three things."""
    rows = [_flat(value) if isinstance(value, dict) else value for value in values]
    objects = [row for row in rows if isinstance(row, dict)]
    columns, rare = _columns(objects, header)
    if names := [*columns, "other"] if rare else columns:
        yield "\t".join(_cell(name, True) for name in codec.distinct(names)) + "\n"
    for row in rows:
        if isinstance(row, dict):
            yield _object_row(row, columns, rare, is_typed) + "\n"
        else:
            yield _other_row(row, is_typed, may_have_cells=not objects) + "\n"


def _columns(objects: Sequence[dict[str, Any]], header: Sequence[str]) -> tuple[list[str], set[str]]:
    """Return the names that get a column, in order, and the names that are too rare for one."""
    counts = Counter(key for each in objects for key in each)
    # A picked field that holds an object gives way to its own columns.
    picked = [name for name in header if name in counts or not any(key.startswith(f"{name}.") for key in counts)]
    columns = list(dict.fromkeys([*picked, *counts]))
    if len(columns) <= _MANY_COLUMNS:
        return columns, set()
    rare = {name for name in counts if counts[name] < _RARE_SHARE * len(objects)}
    return [name for name in columns if name not in rare], rare


def _object_row(row: dict[str, Any], columns: Sequence[str], rare: set[str], is_typed: bool) -> str:
    """Write an object as a cell for each column, and then one that holds its `rare` members as JSON."""
    cells = [_cell(row[name], is_typed) if name in row else "" for name in columns]
    if rare and (others := {key: value for key, value in row.items() if key in rare}):
        cells.append(codec.dumps(others))
    return "\t".join(cells).rstrip("\t") or ("{}" if is_typed else "")


def _other_row(value: Any, is_typed: bool, *, may_have_cells: bool) -> str:
    """Write a value that is no object. A list is spread over cells only where no columns have names."""
    if isinstance(value, list) and value and may_have_cells:
        return "\t".join(_cell(item, is_typed) for item in value)
    return _cell(value, is_typed) if is_typed else str(value)


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """Return a record with its nested values under dotted names, such as `status.phase` and `items.0.id`."""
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
    """Return text as it is, unless it would break the row or pass for something else. Write the rest as JSON."""
    if not isinstance(value, str) or "\t" in value or "\n" in value or "\r" in value or value.startswith('"'):
        return codec.dumps(value)
    return f'"{value}"' if is_typed and value in ("", "null", "true", "false", "[]", "{}") else value


def _script_writer(found: Records, params: Params, notify: Notify) -> Write:
    from aitools.input.scripts import format_records

    if other := found.other_lines:
        notify(Notice("note", f"the formatter gets only the records, and not this: {other[0][:200]}"))
    return lambda values: [format_records(params["format"], values, params, notify)]


SCRIPT = ByRecord(_script_writer)
