"""Rows on their way into DuckDB: CSV files in which every cell is text and nothing is left to guess."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from aitools.config import files
from aitools.lookup.sql import TABLE, Connection, literal, path
from aitools.pipe.limits import to_bytes

_CHUNK = 48 << 20


class _Chunk(NamedTuple):
    path: Path
    width: int


class Staging:
    """Its columns are c0, c1 and so on. Rows may grow wider as they come, and then the earlier ones lack cells."""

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
        """SQL for the rows of each file, in order. Reading them one by one bounds the memory that DuckDB takes."""
        self.close()
        return list(map(self._source, self._chunks))

    def load(self, connection: Connection, columns: Sequence[tuple[str, str]]) -> Iterator[float]:
        """Move the rows into a new table, given each column's definition and value. Yields the share that is done."""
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
