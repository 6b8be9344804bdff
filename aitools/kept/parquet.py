"""A Parquet file is staged as it is, but for the columns that may hold a secret, which go through the masker as CSV."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path

import duckdb

from aitools.config import files
from aitools.core.errors import LimitError, UsageError
from aitools.core.events import ignore
from aitools.core.text import to_bytes
from aitools.input.decode import AS_IT_IS
from aitools.input.pipeline import Pipeline
from aitools.secrets.names import ANCHORS, hint_of
from aitools.secrets.search import hits, line_end
from aitools.tables import sql
from aitools.tables.column_types import CELL, JSON, TIDIED, ColumnType
from aitools.tables.load import RawColumn, Staged, StagedFile
from aitools.tables.records import require_fields
from aitools.tables.sql import Connection

_BATCH, _BATCH_CHARACTERS = 8192, 1 << 19  # the most rows that are fetched at once, and their usual size
# A lone return becomes a line end. Cleaning would take it for a progress bar's, and drop the start of the row.
_QUOTED = r"""'"' || regexp_replace(replace({0}, '"', '""'), '\r+([^\r\n]|$)', chr(10) || '\1', 'g') || '"' """
_AS_CELL = rf"""if(regexp_matches({{0}}, '[",\r\n]'), {_QUOTED}, coalesce({{0}}, ''))"""
_MOST_NAMES = 500  # In a batch with more words like "key", judging each would take longer than masking the rows.
_PATH = "(path of the file)"  # No column of the user's is likely to have this name.
_NESTED = r"STRUCT|MAP|UNION|JSON|VARIANT|.*\]$"
_TEXTUAL = "VARCHAR|BLOB|ENUM|GEOMETRY"


class Parquet:
    """Parquet reads files as one table. `count` is told the bytes that they unpack to, and may raise to stop.

    If there are several `paths`, each is named by its number, from 1.
    """

    def __init__(
        self, connection: Connection, paths: Sequence[Path], pipeline: Pipeline, count: Callable[[int], None]
    ) -> None:
        self._connection, self._path, self._count = connection, paths[0], count
        self._pipeline = pipeline._replace(reading=AS_IT_IS)
        # Prefetching takes a whole row group into memory. Without it, DuckDB reads a page of each column at a time.
        connection.execute("SET disable_parquet_prefetching = true")
        options = f"hive_partitioning = false, union_by_name = {len(paths) > 1}, filename = '{_PATH}'"
        reading = f"read_parquet([{', '.join(map(sql.path, paths))}], {options})"
        table = connection.sql(f"SELECT * EXCLUDE ({sql.quoted(_PATH)}) FROM {reading}")
        if picked := pipeline.reading.fields:
            require_fields(picked, [dict.fromkeys(table.columns)])
            table = table.project(", ".join(map(sql.quoted, picked)))
        self._names, self._types = sql.distinct_names(table.columns), list(map(str, table.types))
        cells = ", ".join(f"{sql.quoted(name)} AS p{index}" for index, name in enumerate(picked or table.columns))
        self._source = f"(SELECT {cells}, {sql.quoted(_PATH)} AS path FROM {reading})"

    def blocks(self) -> Iterator[str]:
        """Yield all the rows as masked CSV, for a table that has files of other formats too."""
        columns = range(len(self._names))
        lines = chain([self._header(columns, ())], self._lines(columns, self._source, ()))
        return self._pipeline.blocks(map(to_bytes, lines))

    def stage(self, names: Sequence[str] = ()) -> Staged:
        """Mask what must be, and return the rows. If there are several files, `names` has theirs."""
        [(rows,)] = self._connection.sql(f"SELECT count(*) FROM {self._source}").fetchall()
        self._count(rows * len(self._names))  # Each cell counts as a byte, besides the text that is read.
        # Only text can hold a secret, and a number whose column is named like one.
        exposed = [
            index
            for index, (name, type_name) in enumerate(zip(self._names, self._types, strict=True))
            if re.match(f"{_NESTED}|{_TEXTUAL}", type_name) or hits(ANCHORS, name.lower().encode())
        ]
        cells = [
            f"nullif({self._text(index)}, '')" if index in exposed else f"p{index}" for index in range(len(self._names))
        ]
        source = self._source
        if exposed and (rows <= _BATCH or not all(map(self._is_harmless, exposed))):
            source += f" POSITIONAL JOIN {self._masked(exposed)} AS masked"
            source += " WHERE masked.c0 NOTNULL OR error('masking ran some of its rows together')"
            for number, index in enumerate(exposed, 1):
                cells[index] = f"masked.c{number}"
        columns = [
            RawColumn(self._pipeline.masker.mask(name), _declared(type_name, is_text=index in exposed))
            for index, (name, type_name) in enumerate(zip(self._names, self._types, strict=True))
        ]
        cells = [f"{cell} AS c{index}" for index, cell in enumerate(cells)]
        cells += ["parse_filename(path, true)::INT AS file"] if names else []
        return Staged(columns, [f"(SELECT {', '.join(cells)} FROM {source})"], files=list(map(StagedFile, names)))

    def _is_harmless(self, index: int) -> bool:
        """Tell from a column's distinct values, which are often few, that the pipeline would change nothing for it."""
        quiet = self._pipeline._replace(notify=ignore)
        header = self._header([index])
        batches = self._lines([index], f"(SELECT DISTINCT p{index} FROM {self._source})")
        with suppress(duckdb.OutOfMemoryException):  # Values that are many and long must be read by rows.
            texts = (header + batch for batch in batches)
            return all(not _names_a_secret(to_bytes(text)) and "".join(quiet.blocks(text)) == text for text in texts)
        return False

    def _masked(self, columns: Sequence[int]) -> str:
        """Write these columns to a CSV file through the masker, and return SQL that reads it."""
        path, longest = self._path.with_suffix(".csv"), 0
        batches = chain([self._header(columns)], self._lines(columns, self._source))
        with open(files.open_private(path, os.O_WRONLY), "wb") as file:
            for block in self._pipeline.blocks(map(to_bytes, batches)):
                longest = max(longest, file.write(to_bytes(block)))
        return sql.read_csv(path, len(columns) + 1, 2 * longest)

    def _header(self, columns: Sequence[int], extra: Sequence[str] = ("(row)",)) -> str:
        names = [self._names[index] for index in columns]
        return ",".join([*extra, *(name if name.isidentifier() else sql.quoted(name) for name in names)]) + "\n"

    def _lines(self, columns: Sequence[int], source: str, extra: Sequence[str] = ("1",)) -> Iterator[str]:
        """Yield batches of rows as CSV. An `extra` first column keeps an empty row from being a blank line."""
        connection, cells = self._connection, ", ".join([*extra, *(_AS_CELL.format(self._text(i)) for i in columns)])
        sql.interruptibly(connection, lambda: connection.execute(f"SELECT concat_ws(',', {cells}) FROM {source}"))
        rows = 1  # The batches grow once it is known how long the rows are.
        while batch := sql.interruptibly(connection, partial(connection.fetchmany, rows)):
            text = "".join([f"{line}\n" for (line,) in batch])
            self._count(len(text))
            rows = max(1, min(_BATCH, len(batch) * _BATCH_CHARACTERS // len(text)))
            yield text

    def _text(self, index: int) -> str:
        return f"to_json(p{index})::VARCHAR" if re.match(_NESTED, self._types[index]) else f"p{index}::VARCHAR"


@contextmanager
def reporting_errors(names: Mapping[Path, str]) -> Iterator[None]:
    """Translate the errors that DuckDB raises while it reads Parquet files, but not those of a full disk.

    `names` says what to call each.
    """
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise LimitError(
            "the Parquet file's pages are too large to read within the memory limit.\n"
            "Pick some columns with --fields, or write it again with smaller row groups or as CSV."
        ) from None
    except duckdb.Error as error:
        if "Could not write" in str(error):
            raise
        cause = sql.first_line(error)
        for path, name in names.items():
            cause = cause.replace(str(path), name)
        damaged = next((name for path, name in names.items() if len(names) > 1 and _is_damaged(path)), "the input")
        raise UsageError(f"cannot read {damaged} as Parquet: {cause}") from None


def _is_damaged(path: Path) -> bool:
    """Tell whether a file cannot be read by itself. DuckDB does not say which of several has failed."""
    reading = f"SELECT max(hash(COLUMNS(*))) FROM read_parquet({sql.path(path)}, hive_partitioning = false)"
    with suppress(duckdb.Error), sql.connect(":memory:", "") as connection:
        sql.interruptibly(connection, lambda: connection.execute(reading).fetchall())
        return False
    return True


def _names_a_secret(lines: bytes) -> bool:
    """Tell whether a cell could be the name of a secret, whose value would be in another cell of its row."""
    if len(found := hits(ANCHORS, lines.lower())) > _MOST_NAMES:
        return True
    for _, start, _ in found:
        if hint_of(lines[lines.rfind(b"\n", 0, start) + 1 : line_end(lines, start)].removeprefix(b"1,").strip(b'"\n')):
            return True
    return False


def _declared(type_name: str, *, is_text: bool) -> ColumnType:
    """Return the column type for one that the file declares. If its cells come as text, they may be placeholders."""
    if re.match(_NESTED, type_name):
        return JSON
    if re.match(_TEXTUAL, type_name):
        return TIDIED
    test = f"TRY_CAST({CELL} AS {type_name}) IS NOT NULL" if is_text else ""
    return ColumnType(type_name, test, f"CAST({CELL} AS {type_name})")
