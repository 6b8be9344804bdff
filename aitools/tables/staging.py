"""An input's records are staged as cells of text, in which DuckDB can check the types before it loads them.

Python reads a tenth as fast as DuckDB. So once the reader has found the columns of CSV or JSON Lines, the blocks that
can be read in only one way go to DuckDB as they are, and the reader gets the rest.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import duckdb

from aitools.config import files
from aitools.core import codec
from aitools.core.text import to_bytes
from aitools.tables import json_records, reader, sql
from aitools.tables.column_types import JSON, Marks
from aitools.tables.layout import content
from aitools.tables.load import RawColumn, Staged
from aitools.tables.records import JSON_FORMATS, Hints, Line, Record, Records, select_fields, split, unnamed_columns
from aitools.tables.sql import Connection, identifier

_CHUNK = 48 << 20  # bytes that are loaded by one statement, which bounds DuckDB's memory
_BATCH = 1 << 18  # characters

_MOST_COLUMNS = 300  # unless the header has more; JSON with ids for keys would have no end of them
_MOST_ALIKE = 20  # fields
_NUMBERS = {int, codec.Number}
_SCALARS = {str, *_NUMBERS}  # `str` spells them as the input did
_OTHER, _VALUE, _ENTRIES = ("other",), ("value",), ("entries",)
# Where decimals are written with a comma, spreadsheets part cells with semicolons.
_USUAL_MARKS = {",": Marks(True, False), ";": Marks(None, None)}

_Key = tuple[str, ...] | str
"""A top-level field is its name, and a nested one its path. The columns that we add are paths of one name."""


class _Chunk(NamedTuple):
    """A _Chunk is a CSV file, or the name of a temporary table."""

    source: Path | str
    width: int


class Staging:
    """A Staging holds rows in CSV files in a scratch folder until they are loaded.

    Its columns are c0, c1 and so on. Rows may grow wider as they come, and then the earlier ones lack cells.
    If `file` is set, each row ends with that number, in the column `file`.
    """

    def __init__(self, stem: Path, delimiter: str = ",", *, keeps_empty_text: bool = False) -> None:
        self._stem, self.delimiter, self._keeps_empty_text = stem, delimiter, keeps_empty_text
        self.file = 0
        self._chunks: list[_Chunk] = []
        self._file: BinaryIO | None = None
        self._longest = 0

    def write_rows(self, rows: Sequence[Sequence[str | None]], width: int) -> None:
        join = self.delimiter.join
        lines = [
            join(["" if cell is None else '"' + cell.replace('"', '""') + '"' for cell in row])
            + self.delimiter * (width - max(len(row), 1))
            for row in rows
        ]
        self.write(self.line_end.join([*lines, ""]), width, max(map(len, lines), default=0))

    @property
    def line_end(self) -> str:
        """Return what follows the cells of a row."""
        return f"{self.delimiter}{self.file}\n" if self.file else "\n"

    def write(self, text: str, width: int, longest: int) -> None:
        """Add whole rows of CSV, each with `width` cells and at most `longest` characters."""
        if not self._file or width != self._chunks[-1].width or self._file.tell() > _CHUNK:
            path = Path(f"{self._stem}{len(self._chunks)}.csv")
            self.add(path, width)
            self._file = os.fdopen(files.open_private(path, os.O_WRONLY | os.O_TRUNC), "wb")
            self._file.write((self.delimiter.join(["header"] * width) + self.line_end).encode())
        size = self._file.write(to_bytes(text))
        self._longest = max(self._longest, longest + size - len(text))

    def add(self, source: Path | str, width: int) -> None:
        """Begin a new chunk, which is a file or a temporary table."""
        self.close()
        self._chunks.append(_Chunk(source, width))

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def sources(self) -> list[str]:
        """Return SQL for the rows of each chunk, in order."""
        self.close()
        sources = []
        for source, width in self._chunks:
            missing = "".join(f", NULL::VARCHAR AS c{index}" for index in range(width, self._chunks[-1].width))
            if isinstance(source, Path):
                written = width + bool(self.file)
                source = sql.read_csv(source, written, self._longest, self.delimiter, self._keeps_empty_text)
            cells = f"* EXCLUDE (c{width}){missing}, c{width}::INT AS file" if self.file else f"*{missing}"
            sources.append(f"(SELECT {cells} FROM {source})")
        return sources


class RowStager:
    """A RowStager stages an input's records as rows. It reads the start in `open`, and the rest in `stage`."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._most_columns = _MOST_COLUMNS
        self._may_have_totals = self._has_yaml = False
        self._positions: dict[_Key, int] = {}
        self._seen: set[tuple[int, type]] = set()  # each column's index, with the type of each of its values
        self._batch: list[list[str | None]] = []
        self._is_lone = False  # the input is one JSON document
        self._notes: dict[_Key, str] = {_OTHER: "the fields that have no column"}

    def open(self, blocks: Iterable[str], hints: Hints) -> Records:
        """Read the start of an input, and return what the reader has found."""
        self._handed = self._consumed = 0  # the last line that the reader was given, and that its records cover
        self._can_bypass = False
        if "json" in hints.formats:
            blocks = json_records.unrolled(blocks, self._limit, eagerly_from=_BATCH)
        records = reader.read_lines(self._numbered(blocks), self._limit, hints)
        self._use(select_fields(records, list(hints.fields)) if hints.fields else records, hints)
        return self.records

    def _use(self, records: Records, hints: Hints) -> None:
        self.records = records
        self._may_have_totals |= not hints.is_strict
        self._has_stored_numbers = hints.has_stored_numbers
        self._has_yaml |= records.is_yaml
        self._is_json = records.format in JSON_FORMATS
        self._has_json_lines = records.format in JSON_FORMATS and not (hints.fields or records.is_yaml)
        dialect = None if hints.fields else records.dialect
        is_plain = dialect and dialect.delimiter in ",;|\t" and not dialect.skipinitialspace and len(records.header) > 1
        self._delimiter = dialect.delimiter if dialect and is_plain else ""  # of the blocks that may bypass the reader

    @contextmanager
    def stage(self, connection: Connection, folder: Path) -> Iterator[Staged]:
        """Read all the records, and write them to files in a scratch folder or to temporary tables."""
        self._connection, self._folder = connection, folder
        self._staging = Staging(folder / "rows", self._delimiter or ",", keeps_empty_text=self._is_json)
        self._add_columns(self.records.header)
        first = list(islice(self.records.rows, 2 if self._is_json else 0))
        self._is_lone = len(first) == 1
        with closing(self._staging), closing(Staging(folder / "apart")) as apart:
            self._stage_records(apart, chain(first, self.records.rows))
            columns = self._columns(is_json=self._is_json)
        yield Staged(
            columns, self._staging.sources(), apart.sources(), self._marks, self._is_json, self._may_have_totals
        )

    @property
    def _marks(self) -> Marks:
        dialect = self.records.dialect
        usual = _USUAL_MARKS.get(dialect.delimiter if dialect and len(self._positions) > 1 else "", Marks(True, None))
        return usual._replace(may_be_stored=self._has_stored_numbers)

    def _add_columns(self, names: Iterable[str]) -> None:
        for name in names:
            self._positions.setdefault(name, len(self._positions))
        self._most_columns = max(self._most_columns, len(self._positions))

    def _stage_records(self, apart: Staging, records: Iterable[Record]) -> None:
        null, size = self.records.null, 0
        self._can_bypass = True
        for record in records:
            if _is_row(record):
                cells = self._cells(record.value)
                self._batch.append([None if cell == null else cell for cell in cells] if null else cells)
            else:
                role = "misfit" if record.role == "row" else record.role
                apart.write_rows([[role, str(record.line), content(record.text)]], 3)
            self._consumed = record.line + record.text.count("\n") - 1
            if (size := size + len(record.text)) > _BATCH:
                self._flush()
                size = 0
        self._flush()

    def _columns(self, *, is_json: bool) -> list[RawColumn]:
        if not self._positions:
            self._positions[_VALUE] = 0
        self._flush()  # Even a table with no rows needs a source.
        return [self._column(key, is_json) for key in self._positions]

    def _column(self, key: _Key, is_json: bool) -> RawColumn:
        index = self._positions[key]
        has_numbers = any((index, number) in self._seen for number in _NUMBERS)
        return RawColumn(
            key if isinstance(key, str) else ".".join(key),
            JSON if (index, dict) in self._seen or (index, list) in self._seen else None,
            self._notes.get(key, ""),
            is_quoted=is_json and not has_numbers,
            is_bare=is_json and has_numbers and not self._has_yaml,
        )

    def _flush(self) -> None:
        self._staging.write_rows(self._batch, max(len(self._positions), 1))
        self._batch = []

    def _cells(self, value: Any) -> list[str | None]:
        if not self._is_json and tuple(value) == self.records.header:
            return list(value.values())
        cells: list[str | None] = [None] * len(self._positions)
        others: list[tuple[str, Any]] = []
        if isinstance(value, list):
            value = {unnamed_columns(index): item for index, item in enumerate(value)}
        if isinstance(value, dict):
            self._spread((), value, cells, others)
        else:
            self._put(_VALUE, value, cells)
        if others:
            self._put(_OTHER, codec.keeping_repeats(others), cells)
        return cells

    def _spread(
        self, path: tuple[str, ...], value: dict[str, Any], cells: list[str | None], others: list[tuple[str, Any]]
    ) -> None:
        """Give each field of an object a column. Lists and maps stay whole, since columns for items defeat counting."""
        positions, seen = self._positions, self._seen
        if self._is_lone and _is_map(value):
            column = identifier(".".join(path or _ENTRIES))
            self._notes[path or _ENTRIES] = (
                f"{len(value)} entries; join json_each({column}) for the key and value of each"
            )
            self._put(path or _ENTRIES, value, cells)
            return
        for name, item in value.items():
            key, item_type = (*path, name) if path else name, type(item)
            if item_type in _SCALARS and (positions.get(key), item_type) in seen:  # nearly every cell
                cells[positions[key]] = str(item)
            elif item_type is dict and item:
                self._spread((*path, name), item, cells, others)
            elif key in positions or len(positions) < self._most_columns:
                self._put(key, item, cells)
            else:
                others.append((".".join((*path, name)), item))

    def _put(self, key: _Key, item: Any, cells: list[str | None]) -> None:
        if (index := self._positions.setdefault(key, len(cells))) == len(cells):
            cells.append(None)
        if item is not None:
            cells[index] = item if isinstance(item, str) else codec.dumps(item)
            self._seen.add((index, type(item)))

    def _numbered(self, blocks: Iterable[str]) -> Iterator[Line]:
        for text in split(self._irregular(blocks), self._limit):
            self._handed += 1
            yield self._handed, text

    def _irregular(self, blocks: Iterable[str]) -> Iterator[str]:
        """Yield the blocks that the reader must see, and stage the others directly."""
        unread, ends_line = filter(None, blocks), True
        streak = 0  # characters of JSON that were staged directly since the last that could not be
        for block in unread:
            run = [block]
            if self._can_bypass and ends_line and self._consumed == self._handed:
                if self._has_json_lines:  # A longer run is quicker, but one odd line sends all of it to the reader.
                    run += _first_blocks(unread, min(8 * streak + _BATCH, _CHUNK))
                if self._bypass_json(run) if self._has_json_lines else self._bypass_csv(block):
                    self._handed = self._consumed = self._handed + sum(text.count("\n") for text in run)
                    streak += sum(map(len, run))
                    continue
            streak, ends_line = 0, run[-1].endswith("\n")
            yield from run

    def _bypass_csv(self, block: str) -> bool:
        """Stage a block without the reader if it can be read in only one way, and tell whether it was."""
        delimiter, header = self._delimiter, self.records.header
        if not delimiter or self.records.columns_of(block) != header:
            return False
        allows_breaks = len(self._positions) == len(header) and delimiter != "\t"
        if not _is_regular(block, delimiter, len(header), allows_breaks=allows_breaks):
            return False
        if self._batch:
            self._flush()
        self._write_block(block.replace("\r\n", "\n") if "\r" in block else block)
        return True

    def _write_block(self, block: str) -> None:
        """Stage regular rows, each with an empty cell for any column that its header lacks."""
        end = self._delimiter * (len(self._positions) - len(self.records.header)) + self._staging.line_end
        text = block if end == "\n" else block.replace("\n", end)
        self._staging.write(text, len(self._positions), len(block) + len(end))

    def _bypass_json(self, blocks: list[str]) -> bool:
        """Stage JSON Lines without the reader if they bring no new field and DuckDB reads them exactly."""
        if _OTHER in self._positions or any(len(block) > self._limit for block in blocks):
            return False
        paths = [() if key == _VALUE else (key,) if isinstance(key, str) else key for key in self._positions]
        model, cells = _json_model(paths)
        path, table = self._folder / "lines.json", f"staged{self._handed}"
        with os.fdopen(files.open_private(path, os.O_WRONLY | os.O_TRUNC), "wb") as file:
            file.write(codec.dumpb(model) + b"\n")
            for raw in map(to_bytes, blocks):
                if not _has_exact_doubles(raw):
                    return False
                file.write(raw)
        # DuckDB takes the fields from the first line alone, and refuses any later line with another or a repeated one.
        reading = (
            f"CREATE TEMPORARY TABLE {table} AS SELECT {', '.join(cells)} FROM read_json({sql.path(path)},"
            " format = 'newline_delimited', records = false, sample_size = 1, hive_partitioning = false,"
            " map_inference_threshold = -1, field_appearance_threshold = 0);"
            f" DELETE FROM {table} WHERE rowid = 0;"  # An OFFSET would leave the reading to one thread.
            f" SELECT 1 FROM {table} WHERE {self._news()} LIMIT 1"
        )
        try:
            if sql.interruptibly(self._connection, lambda: self._connection.execute(reading).fetchall()):
                self._connection.execute(f"DROP TABLE {table}")
                return False
        except duckdb.ProgrammingError:
            return False
        if self._batch:
            self._flush()
        self._add_table(table, len(paths), max(map(len, blocks)))
        return True

    def _add_table(self, table: str, width: int, longest: int) -> None:
        """Stage the rows of a temporary table, of which none had more than `longest` characters."""
        self._staging.add(table, width)

    def _news(self) -> str:
        """Return SQL that is true of a row with a column's first value, or with a list or an object among numbers."""
        known = {index for index, _ in self._seen}
        open_ended = {index for index, value_type in self._seen if value_type in (str, list)}
        signs = [
            f"prefix(c{index}, '[') OR prefix(c{index}, '{{')" if index in known else f"c{index} NOTNULL"
            for index in set(self._positions.values()) - open_ended
        ]
        return " OR ".join(signs) or "false"


def _is_row(record: Record) -> bool:
    """Tell whether a record is a row of data. The value of a line that no reader could take apart is its text."""
    return record.role == "row" and not (isinstance(record.value, str) and record.value == content(record.text))


def _first_blocks(blocks: Iterator[str], size: int) -> Iterator[str]:
    """Yield blocks until they have `size` characters."""
    while size > 0 and (block := next(blocks, "")):
        size -= len(block)
        yield block


def _json_model(paths: Sequence[tuple[str, ...]]) -> tuple[dict[str, Any], list[str]]:
    """Return an object that has text at each of these paths, and SQL for the cells in one that is shaped like it."""
    parents = {path[:depth] for path in paths for depth in range(len(path))}
    model: dict[str, Any] = {}
    cells = []
    for index, path in enumerate(paths):
        level, cell = model, "json"
        for depth, name in enumerate(path, 1):
            inner = level.setdefault(name, {} if path[:depth] in parents else "text")
            level, cell = inner, f"struct_extract_at({cell}, {list(level).index(name) + 1})"
        cells.append(f"{'NULL::VARCHAR' if path in parents or not path else cell} AS c{index}")
    return model, cells


_DIGITS_TO_ZERO = bytes.maketrans(b"123456789.", b"0" * 10)
_LONG_NUMBER = b"0" * 17  # A double holds any fifteen digits, and this is sixteen with their point.


def _has_exact_doubles(json: bytes) -> bool:
    """Tell whether each fraction keeps its digits as a double, through which DuckDB's reader takes it."""
    if _LONG_NUMBER not in json.translate(_DIGITS_TO_ZERO):
        return True
    long_numbers = re.findall(rb"[\s:,\[]-?+(?=[0-9.]{17})([0-9]++(?:[.eE][-+]?[0-9]++){1,2})\s*+[,\]}]", json)
    return all(repr(float(number)).encode() == number for number in long_numbers)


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
    cell = csv_cell(delimiter, allows_breaks=allows_breaks)
    return bool(re.fullmatch(f"(?:{cell}(?:[{delimiter}]{cell}){{{width - 1}}}\r?\n)*+", block))


def csv_cell(delimiter: str, *, allows_breaks: bool = True) -> str:
    """Return a pattern for a cell that has no quotes, or has them as in RFC 4180."""
    inside = '[^"\r]*+' if allows_breaks else '[^"\r\n]*+'
    return f'(?>"{inside}(?:""{inside})*+"|[^"\r\n{delimiter}]*+)'


def _is_map(value: dict[str, Any]) -> bool:
    """Tell whether an object's keys are ids rather than the names of fields."""
    return len(value) > (_MOST_ALIKE if len(set(map(type, value.values()))) == 1 else _MOST_COLUMNS)
