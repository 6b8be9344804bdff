"""Parquet as CSV text, so that it is masked as every other table is, and the types to give its columns again."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import duckdb

from aitools.config import files
from aitools.core.errors import AitoolsError, LimitError, UsageError
from aitools.lookup import sql
from aitools.lookup.column_types import CELL, JSON, TEXT, ColumnType
from aitools.pipe.readers import fields

_BATCH = 8192  # rows
_AS_CELL = r"""if(regexp_matches({0}, '[",\r\n]'), '"' || replace({0}, '"', '""') || '"', {0})"""


class Parquet:
    """The text has one more column in front, so that the reader skips no row for being empty."""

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
                fields.require(picked, [dict.fromkeys(self._connection.sql(self._query).columns)])
                self._query += f" SELECT {', '.join(map(sql.quoted, picked))}"
            self._rows = self._connection.sql(self._query)
        except duckdb.Error as error:
            raise self._failure(error) from None
        self.types = {at: _declared(str(kind)) for at, kind in enumerate(self._rows.types, 1)}

    def text(self) -> Iterator[bytes]:
        cells = [f"to_json(#{at})" if kind is JSON else f"#{at}" for at, kind in self.types.items()]
        written = [_AS_CELL.format(f"coalesce(CAST({cell} AS VARCHAR), '')") for cell in cells]
        names = sql.distinct_names(self._rows.columns)
        header = ["(row)", *(name if name.isidentifier() else sql.quoted(name) for name in names)]
        yield f"{','.join(header)}\n".encode()
        try:
            query = f"SELECT concat_ws(',', '1', {', '.join(written)}) FROM ({self._query})"
            sql.interruptibly(self._connection, lambda: self._connection.execute(query))
            while batch := sql.interruptibly(self._connection, lambda: self._connection.fetchmany(_BATCH)):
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
    if re.match(r"STRUCT|MAP|UNION|JSON|VARIANT|.*\]$", kind):
        return JSON
    if re.match("VARCHAR|BLOB|ENUM|GEOMETRY", kind):
        return TEXT
    return ColumnType(kind, f"TRY_CAST({CELL} AS {kind}) IS NOT NULL", f"CAST({CELL} AS {kind})")
