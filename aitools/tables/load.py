"""Records and Parquet files are loaded into DuckDB, where a column gets a type only if every cell fits it."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import duckdb

from aitools.config import files
from aitools.core import codec
from aitools.core.errors import AitoolsError, LimitError, UsageError
from aitools.core.text import to_bytes
from aitools.tables import reader, sql
from aitools.tables.column_types import (
    CELL,
    FILLED,
    JSON,
    QUANTITY_CELL,
    TEXT,
    ColumnType,
    Marks,
    may_be_labels,
    propose,
)
from aitools.tables.records import JSON_FORMATS, Hints, Line, require_fields, select_fields, split, unnamed_columns
from aitools.tables.sql import TABLE, Connection, distinct_names, identifier, literal, path, quoted

_CHUNK = 48 << 20

_MOST_COLUMNS = 300  # unless the header has more; JSON with ids for keys would have no end of them
_MOST_ALIKE = 20  # fields
_SCALARS = {str, int, codec.Number}  # `str` spells them as the input did
_BATCH = 1 << 18  # characters
_OTHER, _UNPARSED, _VALUE, _ENTRIES = ("other",), ("unparsed",), ("value",), ("entries",)

_Key = tuple[str, ...] | str
"""A top-level field is its name, and a nested one its path. The columns that we add are paths of one name."""

_SAMPLE_ROWS, _SAMPLE_CELLS = 400, 20_000
_MOST_MISFITS = 50  # that are looked at in one round
_MOST_ROUNDS = 8
# Where decimals are written with a comma, spreadsheets part cells with semicolons.
_USUAL_MARKS = {",": Marks(True, False), ";": Marks(None, None)}

_PARQUET_BATCH = 8192  # rows
_AS_CELL = r"""if(regexp_matches({0}, '[",\r\n]'), '"' || replace({0}, '"', '""') || '"', {0})"""


class _Chunk(NamedTuple):
    path: Path
    width: int


class Staging:
    """A Staging holds rows in temporary CSV files until they are loaded.

    Its columns are c0, c1 and so on. Rows may grow wider as they come, and then the earlier ones lack cells.
    """

    def __init__(self, folder: Path, delimiter: str = ",", *, keeps_empty_text: bool = False) -> None:
        self.width = 0
        self._folder, self._delimiter, self._keeps_empty_text = folder, delimiter, keeps_empty_text
        self._chunks: list[_Chunk] = []
        self._file: BinaryIO | None = None
        self._longest = 0

    def write_rows(self, rows: Sequence[Sequence[str | None]], width: int) -> None:
        join = self._delimiter.join
        lines = [
            join(["" if cell is None else '"' + cell.replace('"', '""') + '"' for cell in row])
            + self._delimiter * (width - max(len(row), 1))
            for row in rows
        ]
        self.write("\n".join([*lines, ""]), width, max(map(len, lines), default=0))

    def write(self, text: str, width: int, longest: int) -> None:
        """Add whole rows of CSV, each with `width` cells and at most `longest` characters."""
        if not self._file or width != self.width or self._file.tell() > _CHUNK:
            self.close()
            self._chunks.append(_Chunk(self._folder / f"staged{len(self._chunks)}.csv", width))
            self._file = os.fdopen(files.open_private(self._chunks[-1].path, os.O_WRONLY | os.O_TRUNC), "wb")
            self._file.write(self._delimiter.join(["header"] * width).encode() + b"\n")
            self.width = width
        size = self._file.write(to_bytes(text))
        self._longest = max(self._longest, longest + size - len(text))

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def sources(self) -> list[str]:
        """Return SQL for the rows of each file, in order. Reading them one by one bounds DuckDB's memory."""
        self.close()
        return list(map(self._source, self._chunks))

    def load(self, connection: Connection, columns: Sequence[tuple[str, str]]) -> Iterator[float]:
        """Move the rows into a new table, given each column's definition and value. Yield the share that is done."""
        connection.execute(f"CREATE TABLE {TABLE} ({', '.join(definition for definition, _ in columns)})")
        for done, (chunk, source) in enumerate(zip(self._chunks, self.sources(), strict=True), 1):
            connection.execute(f"INSERT INTO {TABLE} SELECT {', '.join(value for _, value in columns)} FROM {source}")
            chunk.path.unlink()
            yield done / len(self._chunks)
        connection.execute("CHECKPOINT")

    def _source(self, chunk: _Chunk) -> str:
        line = max(self._longest + 16 * chunk.width, 1 << 20)
        columns = ", ".join(f"c{at}: 'VARCHAR'" for at in range(chunk.width))
        missing = "".join(f", NULL::VARCHAR AS c{at}" for at in range(chunk.width, self.width))
        return (
            f"(SELECT *{missing} FROM read_csv({path(chunk.path)}, columns = {{{columns}}}, auto_detect = false,"
            f" header = true, delim = {literal(self._delimiter)}, quote = '\"', escape = '\"', new_line = '\\n',"
            f" allow_quoted_nulls = {not self._keeps_empty_text}, hive_partitioning = false,"
            f" max_line_size = {line}, buffer_size = {max(line + 1, 8 << 20)}))"
        )


# Stages the records that the ordinary reader gives, as rows under column names.
#
# Python reads a tenth as fast as DuckDB. So once the reader has found a CSV file's dialect and header, the blocks that
# can be read in only one way go to DuckDB as they are, and the reader gets the rest.


class RowStager:
    """A RowStager stages an input's records as rows. It reads the start when it is made, and the rest in `stage`."""

    def __init__(self, blocks: Iterable[str], limit: int, hints: Hints, folder: Path) -> None:
        self._handed = self._consumed = 0  # the last line that the reader was given, and that its records cover
        self._can_bypass = False
        self._positions: dict[_Key, int] = {}
        self._batch: list[list[str | None]] = []
        self._is_lone = False  # the input is one JSON document
        self._notes: dict[_Key, str] = {
            _OTHER: "the fields that have no column",
            _UNPARSED: "whole lines that did not fit the columns",
        }
        self.json_columns: set[int] = set()  # those with a list or an object in some cell
        records = reader.read_lines(self._numbered(reader.by_item(blocks, limit, hints), limit), limit, hints)
        self.records = select_fields(records, list(hints.fields)) if hints.fields else records
        self._is_json = records.format in JSON_FORMATS
        dialect = None if hints.fields else records.dialect
        is_plain = dialect and dialect.delimiter in ",;|\t" and not dialect.skipinitialspace and len(records.header) > 1
        self._delimiter = dialect.delimiter if dialect and is_plain else ""  # of the blocks that may bypass the reader
        self.staging = Staging(folder, self._delimiter or ",", keeps_empty_text=self._is_json)

    @property
    def names(self) -> list[str]:
        return [key if isinstance(key, str) else ".".join(key) for key in self._positions]

    @property
    def notes(self) -> dict[int, str]:
        """Return what the outline says of the columns that we added, by their indexes."""
        return {self._positions[key]: note for key, note in self._notes.items() if key in self._positions}

    def stage(self) -> None:
        """Read all the records, and write them to the staging files."""
        header, null = self.records.header, self.records.null
        self._positions = {name: at for at, name in enumerate(header)}
        self._most_columns = max(_MOST_COLUMNS, len(header))
        self._can_bypass = bool(self._delimiter)
        size = 0
        first = list(islice(self.records.rows, 2 if self._is_json else 0))
        self._is_lone = len(first) == 1
        for record in chain(first, self.records.rows):
            if isinstance(record.value, str) and '"' not in record.value:  # not misquoted, so the table has ended
                self._can_bypass = False
            cells = self._cells(record.value)
            self._batch.append([None if cell == null else cell for cell in cells] if null else cells)
            self._consumed = record.line + record.text.count("\n") - 1
            if (size := size + len(record.text)) > _BATCH:
                self._flush()
                size = 0
        if not self._positions:
            self._positions[_VALUE] = 0
        self._flush()

    def _flush(self) -> None:
        self.staging.write_rows(self._batch, max(len(self._positions), 1))
        self._batch = []

    def _cells(self, value: Any) -> list[str | None]:
        if not self._is_json and isinstance(value, dict) and tuple(value) == self.records.header:
            return list(value.values())
        cells: list[str | None] = [None] * len(self._positions)
        others: list[tuple[str, Any]] = []
        if isinstance(value, list):
            value = {unnamed_columns(at): item for at, item in enumerate(value)}
        if isinstance(value, dict):
            self._spread((), value, cells, others)
        else:
            self._put(_VALUE if self._is_json else _UNPARSED, value, cells)
        if others:
            self._put(_OTHER, codec.keeping_repeats(others), cells)
        return cells

    def _spread(
        self, path: tuple[str, ...], value: dict[str, Any], cells: list[str | None], others: list[tuple[str, Any]]
    ) -> None:
        """Give each field of an object a column. Lists and maps stay whole, since columns for items defeat counting."""
        positions = self._positions
        if self._is_lone and _is_map(value):
            column = identifier(".".join(path or _ENTRIES))
            self._notes[path or _ENTRIES] = (
                f"{len(value)} entries; join json_each({column}) for the key and value of each"
            )
            self._put(path or _ENTRIES, value, cells)
            return
        for name, item in value.items():
            key, kind = (*path, name) if path else name, type(item)
            if kind in _SCALARS and (at := positions.get(key)) is not None:  # nearly every cell, so spared a call
                cells[at] = str(item)
            elif kind is dict and item:
                self._spread((*path, name), item, cells, others)
            elif key in positions or len(positions) < self._most_columns:
                self._put(key, item, cells)
            else:
                others.append((".".join((*path, name)), item))

    def _put(self, key: _Key, item: Any, cells: list[str | None]) -> None:
        if (at := self._positions.setdefault(key, len(cells))) == len(cells):
            cells.append(None)
        if item is not None:
            cells[at] = item if isinstance(item, str) else codec.dumps(item)
        if isinstance(item, (dict, list)):
            self.json_columns.add(at)

    def _numbered(self, blocks: Iterable[str], limit: int) -> Iterator[Line]:
        for text in split(self._irregular(blocks), limit):
            self._handed += 1
            yield self._handed, text

    def _irregular(self, blocks: Iterable[str]) -> Iterator[str]:
        """Yield the blocks that the reader must see, and stage the others directly."""
        ends_line = True
        for block in filter(None, blocks):
            if self._can_bypass and ends_line and self._consumed == self._handed and self._bypass(block):
                self._handed = self._consumed = self._handed + block.count("\n")
            else:
                ends_line = block.endswith("\n")
                yield block

    def _bypass(self, block: str) -> bool:
        """Stage a block without the reader if it can be read in only one way, and tell whether it was."""
        delimiter, width = self._delimiter, len(self.records.header)
        padding = delimiter * (len(self._positions) - width)
        if not _is_regular(block, delimiter, width, allows_breaks=not padding and delimiter != "\t"):
            return False
        if self._batch:
            self._flush()
        text = block.replace("\r\n", "\n") if "\r" in block else block
        text = text.replace("\n", padding + "\n") if padding else text
        self.staging.write(text, len(self._positions), len(block) + len(padding))
        return True


def _is_regular(block: str, delimiter: str, width: int, *, allows_breaks: bool) -> bool:
    """Tell whether a block is whole rows of `width` cells, with no blank row, and quotes only as in RFC 4180."""
    if not block.endswith("\n") or re.search(rf'\n[\s"{delimiter}]*?\n', "\n" + block):
        return False
    if '"' not in block:
        others = bytes(range(256)).translate(None, f"{delimiter}\r\n".encode())
        skeleton = block.encode(errors="replace").translate(None, others)
        if b"\r" in skeleton and block.count("\r\n") == skeleton.count(b"\r"):
            skeleton = skeleton.replace(b"\r", b"")
        return skeleton == (delimiter * (width - 1) + "\n").encode() * skeleton.count(b"\n")
    inside = '[^"\r]*+' if allows_breaks else '[^"\r\n]*+'
    cell = f'(?>"{inside}(?:""{inside})*+"|[^"\r\n{delimiter}]*+)'
    return bool(re.fullmatch(f"(?:{cell}(?:[{delimiter}]{cell}){{{width - 1}}}\r?\n)*+", block))


def _is_map(value: dict[str, Any]) -> bool:
    """Tell whether an object's keys are ids rather than the names of fields."""
    return len(value) > (_MOST_ALIKE if len(set(map(type, value.values()))) == 1 else _MOST_COLUMNS)


class TypedColumn(NamedTuple):
    """A TypedColumn is a loaded column, with the cells that kept it from having a narrower type."""

    name: str
    type: ColumnType
    rejected: ColumnType | None = None  # what it would have been but for some odd cells
    odd_count: int = 0
    odd_cells: Sequence[str] = ()
    note: str = ""


def load(
    connection: Connection, rows: RowStager, declared: Mapping[int, ColumnType], progress: Callable[[float], None]
) -> list[TypedColumn]:
    """Choose a type for each column, load the staged rows, and return the columns.

    If the input has types of its own, `declared` gives them for the columns to keep, by index. They are checked too.
    """
    names, dialect = distinct_names(rows.names), rows.records.dialect
    marks = _USUAL_MARKS.get(dialect.delimiter if dialect and len(names) > 1 else "", Marks(True, None))
    known = dict.fromkeys(rows.json_columns, JSON) | dict(declared)
    chosen = _choose_types(connection, rows.staging.sources(), names, known, marks)
    columns = {at: chosen[at]._replace(note=rows.notes.get(at, "")) for at in declared or range(len(names))}
    progress(0.3)
    definitions = [
        (f"{quoted(column.name)} {column.type.name}", column.type.value.replace(CELL, f"c{at}"))
        for at, column in columns.items()
    ]
    for share in rows.staging.load(connection, definitions):
        progress(0.3 + 0.7 * share)
    return list(columns.values())


def _choose_types(
    connection: Connection, sources: list[str], names: Sequence[str], declared: Mapping[int, ColumnType], marks: Marks
) -> list[TypedColumn]:
    """Propose types from a sample, add the cells that do not fit them to the sample, and repeat until none changes."""
    count = min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(names) + 10)
    rows = connection.sql(f"FROM {sources[0]} LIMIT {count}").fetchall()
    samples = [[row[at] for row in rows if row[at] is not None] for at in range(len(names))]
    checked: dict[int, ColumnType] = {}
    misfits: dict[int, tuple[int, list[str]]] = {}
    for _ in range(_MOST_ROUNDS):
        proposed = _propose_all(names, samples, marks) | dict(declared)
        changed = {at: kind for at, kind in proposed.items() if kind != checked.get(at)}
        if not changed:
            break
        checked |= changed
        misfits |= _find_misfits(connection, sources, changed)
        for at in changed:
            samples[at] += misfits[at][1]
    for at, name in enumerate(names):
        if at not in declared and not misfits[at][0] and may_be_labels(name, samples[at], checked[at]):
            checked[at] = _unless_labels(connection, sources, at, name, checked[at])
    return [
        TypedColumn(name, TEXT, checked[at], *misfits[at]) if misfits[at][0] else TypedColumn(name, checked[at])
        for at, name in enumerate(names)
    ]


def _unless_labels(connection: Connection, sources: list[str], at: int, name: str, kind: ColumnType) -> ColumnType:
    """Return `kind`, or text if the column holds versions or periods.

    A program that prints numbers pads all of them with zeros, or none. So 3.10 beside 3.9 may not be a number.
    """
    connection.execute("CREATE OR REPLACE TEMPORARY TABLE cells (cell VARCHAR)")
    for source in sources:
        connection.execute(f"INSERT INTO cells SELECT DISTINCT {FILLED.replace(CELL, f'c{at}')} FROM {source}")
    places = "length(split_part(cell, '.', 2))"
    query = (
        f"SELECT min(cell) FROM cells WHERE cell LIKE '%0' AND {places} > (SELECT min(nullif({places}, 0)) FROM cells)"
        f" AND NOT EXISTS (FROM cells WHERE regexp_matches(cell, '{QUANTITY_CELL}'))"
    )
    [(cell,)] = connection.sql(query).fetchall()
    if cell is None:
        return kind
    column = FILLED.replace(CELL, identifier(name)) if FILLED in kind.value else identifier(name)
    return ColumnType(
        note=f"kept as text, so that {literal(cell.rstrip('0'))} is not {literal(cell)}; versions and periods sort by"
        f" string_split({column}, '.')::BIGINT[]; if they are quantities, TRY_CAST it AS {kind.name}"
    )


def _propose_all(names: Sequence[str], samples: list[list[str]], marks: Marks) -> dict[int, ColumnType]:
    proposed = [propose(name, sample, marks) for name, sample in zip(names, samples, strict=True)]
    # Where one column shows how this file writes decimals, that settles 1.234 in another.
    if seen := {kind.decimal_mark for kind in proposed} - {""}:
        shown = Marks("." in seen, "," in seen) if len(seen) == 1 else Marks(None, None)
        if shown != marks:
            proposed = [propose(name, sample, shown) for name, sample in zip(names, samples, strict=True)]
    return dict(enumerate(proposed))


def _find_misfits(
    connection: Connection, sources: list[str], types: Mapping[int, ColumnType]
) -> dict[int, tuple[int, list[str]]]:
    """Return for each column how many cells do not fit its type, and some of those cells."""
    fails = {
        at: f"c{at} IS NOT NULL AND NOT ({kind.test.replace(CELL, f'c{at}')})"
        for at, kind in types.items()
        if kind.test
    }
    counts = dict.fromkeys(types, 0)
    examples: dict[int, dict[str, None]] = {at: {} for at in types}
    for source in sources if fails else ():
        counting = ", ".join(f"count(CASE WHEN {fail} THEN 1 END)" for fail in fails.values())
        for at, count in zip(fails, connection.sql(f"SELECT {counting} FROM {source}").fetchall()[0], strict=True):
            counts[at] += count
            if count and len(examples[at]) < _MOST_MISFITS:
                # In the order of their hashes, which is always the same and yet draws from the whole file.
                odd = f"SELECT DISTINCT left(c{at}, 200) AS cell FROM {source} WHERE {fails[at]}"
                found = connection.sql(f"FROM ({odd}) ORDER BY hash(cell) LIMIT {_MOST_MISFITS}").fetchall()
                examples[at] |= dict.fromkeys(cell for (cell,) in found)
    return {at: (counts[at], list(examples[at])) for at in types}


class Parquet:
    """Parquet turns a Parquet file into CSV, so that it can be masked as any other input is."""

    def __init__(self, chunks: Iterable[bytes], folder: Path, picked: Sequence[str]) -> None:
        self._path = folder / "input.parquet"  # its index is at its end, so it cannot be read as a stream
        with open(files.open_private(self._path, os.O_WRONLY), "wb") as file:
            file.writelines(chunks)
        self._connection = sql.connect(":memory:", str(folder / "spill"))
        # Prefetching takes a whole row group into memory. Without it, DuckDB reads a page of each column at a time.
        self._connection.execute("SET disable_parquet_prefetching = true")
        self._query = f"FROM read_parquet({sql.path(self._path)}, hive_partitioning = false)"
        try:
            if picked:
                require_fields(picked, [dict.fromkeys(self._connection.sql(self._query).columns)])
                self._query += f" SELECT {', '.join(map(sql.quoted, picked))}"
            self._rows = self._connection.sql(self._query)
        except duckdb.Error as error:
            raise self._failure(error) from None
        self.types = {at: _declared(str(kind)) for at, kind in enumerate(self._rows.types, 1)}

    def text(self) -> Iterator[bytes]:
        """Yield the rows as CSV. An extra first column keeps the reader from skipping an empty row."""
        cells = [f"to_json(#{at})" if kind is JSON else f"#{at}" for at, kind in self.types.items()]
        written = [_AS_CELL.format(f"coalesce(CAST({cell} AS VARCHAR), '')") for cell in cells]
        names = sql.distinct_names(self._rows.columns)
        header = ["(row)", *(name if name.isidentifier() else sql.quoted(name) for name in names)]
        yield f"{','.join(header)}\n".encode()
        try:
            query = f"SELECT concat_ws(',', '1', {', '.join(written)}) FROM ({self._query})"
            sql.interruptibly(self._connection, lambda: self._connection.execute(query))
            while batch := sql.interruptibly(self._connection, lambda: self._connection.fetchmany(_PARQUET_BATCH)):
                yield "".join([f"{line}\n" for (line,) in batch]).encode()
        except duckdb.Error as error:
            raise self._failure(error) from None
        finally:
            self._connection.close()
            self._path.unlink(missing_ok=True)

    def _failure(self, error: duckdb.Error) -> AitoolsError:
        if isinstance(error, duckdb.OutOfMemoryException):
            return LimitError(
                "the Parquet file's pages are too large to read within the memory limit.\n"
                "Pick some columns with --fields, or write it again with smaller row groups or as CSV."
            )
        cause = sql.first_line(error).replace(str(self._path), "the input")
        return UsageError(f"cannot read the input as Parquet: {cause}")


def _declared(kind: str) -> ColumnType:
    """Return the column type for a type that a Parquet file declares."""
    if re.match(r"STRUCT|MAP|UNION|JSON|VARIANT|.*\]$", kind):
        return JSON
    if re.match("VARCHAR|BLOB|ENUM|GEOMETRY", kind):
        return TEXT
    return ColumnType(kind, f"TRY_CAST({CELL} AS {kind}) IS NOT NULL", f"CAST({CELL} AS {kind})")
