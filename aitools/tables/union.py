"""Several files are staged as one table. Each has a reader of its own, and their columns are matched by name.

Finding a file's layout takes longer than loading a small file. So a file that starts with a header which has been seen
before gets a reader only from its first block that could be read in two ways.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from aitools.core import codec
from aitools.core.events import ignore
from aitools.tables import sql
from aitools.tables.headers import folded
from aitools.tables.load import Staged, StagedFile
from aitools.tables.records import Hints, Line, Record, Records
from aitools.tables.sql import Connection
from aitools.tables.staging import RowStager, Staging, csv_cell

_MOST_REMEMBERED = 1000  # So many headers, names and orders of names are remembered.
_SMALLEST_RUN = 1 << 16  # Python reads fewer characters of JSON in the time that DuckDB takes to begin.


class UnionStager(RowStager):
    """A UnionStager stages the files that are given to `add`, and marks each row with the number of its file."""

    def __init__(self, limit: int, connection: Connection, folder: Path) -> None:
        super().__init__(limit)
        self._connection, self._folder = connection, folder
        self._apart = Staging(folder / "apart")
        self._staging = Staging(folder / "rows", keeps_empty_text=True)
        self._files: list[StagedFile] = []
        self._known: dict[tuple[str, Hints], Records] = {}  # These are by their headers, each of which is one line.
        self._skipped = 0  # So many lines below the header were staged before the file got its reader.
        self._spellings: dict[str, str] = {}
        self._respelt = lru_cache(_MOST_REMEMBERED)(self._first_spellings)

    def add(self, name: str, blocks: Iterable[str], hints: Hints) -> None:
        """Stage all of a file."""
        self._staging.file = self._apart.file = len(self._files) + 1
        blocks = _ending_in_newline(blocks)
        first, self._skipped = next(blocks, ""), 0
        head, key = first[: first.find("\n") + 1], hints._replace(notify=ignore, file="", fields=tuple(hints.fields))
        if not first:  # The file has nothing but an encoding mark.
            self._files.append(StagedFile(name))
            return
        if known := self._known.get((head, key)):
            self._use(known, hints)
            if first := self._bypass_start(chain([first[len(head) :]], blocks)):
                self._read(chain([head + first], blocks), hints._replace(header=True))
        else:
            self._read(chain([first], blocks), hints)
            is_plain = self._delimiter and self.records.head == head and self._has_plain_start
            if is_plain and len(self._known) < _MOST_REMEMBERED:
                self._known[head, key] = self.records
        self._files.append(StagedFile(name, self._marks, self._is_json))

    def close(self) -> None:
        self._staging.close()
        self._apart.close()

    def staged(self) -> Staged:
        """Return the rows of all the files."""
        is_json = all(file.is_json for file in self._files)
        columns = self._columns(is_json=is_json)
        staged = Staged(columns, self._staging.sources(), self._apart.sources())
        return staged._replace(is_json=is_json, may_have_totals=self._may_have_totals, files=self._files)

    def _bypass_start(self, blocks: Iterator[str]) -> str:
        """Stage blocks of rows until one needs the reader, and return that. Return nothing at the end of the file."""
        for block in filter(None, blocks):
            if not self._bypass_csv(block):
                return block
            self._skipped += block.count("\n")
        return ""

    def _read(self, blocks: Iterable[str], hints: Hints) -> None:
        records = self.open(blocks, hints)
        if not self._files:
            self._staging.delimiter = self._delimiter or ","
        self._add_columns(self._respelt(records.header))
        is_envelope = isinstance(records.beside, dict)
        for line in [codec.dumps(records.beside)] if is_envelope else records.other_lines:
            self._apart.write_rows([["envelope" if is_envelope else "title", None, line]], 3)
        self._has_plain_start = False
        self._stage_records(self._apart, self._watched(records.rows))

    def _watched(self, rows: Iterator[Record]) -> Iterator[Record]:
        """Pass records on, and note whether a row comes first. If units do, other files are likely to have them too."""
        for first in rows:
            self._has_plain_start = first.role == "row"
            return chain([first], rows)
        return rows

    def _numbered(self, blocks: Iterable[str]) -> Iterator[Line]:
        for number, text in super()._numbered(blocks):
            yield number, text
            if number == 1:
                self._handed += self._skipped

    def _first_spellings(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Return names as they were first spelt in any file, unless that would make two of them one."""
        spelt = tuple(self._spellings.get(folded(name), name) for name in names)
        if len(self._spellings) < max(_MOST_REMEMBERED, len(names)):
            self._spellings = {folded(name): name for name in reversed(names)} | self._spellings
        return spelt if len(set(spelt)) == len(names) else names

    def _cells(self, value: Any) -> list[str | None]:
        if not isinstance(value, dict):
            return super()._cells(value)
        names = self._respelt(tuple(value))
        if self._is_json:
            return super()._cells(dict(zip(names, value.values(), strict=True)))
        cells: list[str | None] = [None] * len(self._positions)
        for name, cell in zip(names, value.values(), strict=True):
            if (index := self._positions.setdefault(name, len(cells))) == len(cells):
                cells.append(None)
            cells[index] = cell or None  # Only JSON tells empty text from no value.
        return cells

    def _write_block(self, block: str) -> None:
        own, wanted, width = self._delimiter, self._staging.delimiter, len(self._positions)
        indexes = [self._positions[name] for name in self._respelt(self.records.header)]
        if own == wanted and '"' not in block and indexes == list(range(len(indexes))):
            super()._write_block(block)
            return
        cells = _cells_of(block, own)
        if own != wanted and wanted in block:
            cells = [f'"{cell}"' if wanted in cell and cell[0] != '"' else cell for cell in cells]
        columns: list[Iterable[str]] = [*[repeat("")] * width, repeat(f"{self._staging.file}\n")]
        for offset, index in enumerate(indexes):
            columns[index] = cells[offset :: len(indexes)]
        text = "".join(map(wanted.join, zip(*columns, strict=False)))
        self._staging.write(text, width, len(block))

    def _bypass_json(self, blocks: list[str]) -> bool:
        return sum(map(len, blocks)) >= _SMALLEST_RUN and super()._bypass_json(blocks)

    def _add_table(self, table: str, width: int, longest: int) -> None:
        """Move a temporary table's rows to the staged CSV, since one query cannot read thousands of tables."""
        path = self._folder / "lines.csv"
        options = f"HEADER false, FORCE_QUOTE *, DELIMITER {sql.literal(self._staging.delimiter)}"
        copying = f"COPY (SELECT *, {self._staging.file} FROM {table}) TO {sql.literal(str(path))} ({options})"
        sql.interruptibly(self._connection, lambda: self._connection.execute(f"{copying}; DROP TABLE {table}"))
        self._staging.write(path.read_bytes().decode(), width, 2 * longest)


def _cells_of(block: str, delimiter: str) -> Sequence[str]:
    """Return all the cells of some regular rows, with their quotes. An empty cell has none, so that it is NULL."""
    if '"' not in block:
        return block[:-1].replace("\n", delimiter).split(delimiter)
    return re.findall(f'(?:""|({csv_cell(delimiter)}))[{delimiter}\n]', block)


def _ending_in_newline(blocks: Iterable[str]) -> Iterator[str]:
    """Yield the blocks, with a line end after the last if it has none."""
    held = ""
    for block in filter(None, blocks):
        if held:
            yield held
        held = block
    if held:
        yield held if held.endswith(("\n", "\r")) else held + "\n"
