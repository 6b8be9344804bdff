"""Keeps one question's inputs as tables, and gives the text that the model gets in place of each."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, AnyStr

from aitools.config import paths
from aitools.core import codec
from aitools.core.errors import LimitError
from aitools.core.events import Notice, Notify
from aitools.core.values import show_size
from aitools.lookup import kept
from aitools.lookup.lines import LineTable
from aitools.lookup.wording import HAS_OUTLIERS, NOT_SEEN, OUTLIERS, excerpt
from aitools.pipe.opening import Input
from aitools.pipe.readers.records import Hints, Records
from aitools.pipe.reading import Reading

if TYPE_CHECKING:
    from aitools.lookup.column_types import ColumnType
    from aitools.lookup.rows import RowStager

_READING = 0.4  # the share of a table's time that goes by before its rows are loaded
_PROGRESS_STEP = 4 << 20
_DEFINITION_TOKENS = 80
_BATCH = 1 << 20
_TELLING_LINES = 300
_MOST_BESIDE = 500  # characters


class Keeper:
    """`limit` is `max_kept`. DuckDB is imported only for a table with columns of its own."""

    def __init__(self, limit: int, notify: Notify) -> None:
        self._has_outline = self._has_outliers = False
        self._limit, self._notify = limit, notify
        self._taken = 0
        self._shows_progress = False
        with _needing_room():
            self.kept = kept.create()

    @property
    def remark(self) -> str:
        """For the model, after the question."""
        return NOT_SEEN.format(HAS_OUTLIERS * self._has_outliers) * self._has_outline

    def add_table(self, item: Input, budget: int) -> str:
        """An outline within `budget` tokens."""
        from aitools.lookup.rows import RowStager

        self._has_outline = True
        params, reading = item.pipeline.params, item.pipeline.reading
        with self._adding(_table_name(item.file)) as (name, database):
            if item.is_parquet:
                blocks, declared = self._unpack(name, item)
                hints = Hints("csv", header=True)
            else:
                blocks, declared = self._counted(name, item.blocks(), item.size), {}
                hints = Hints(params["input"], fields=reading.fields, header=reading.header, notify=self._notify)
            rows = RowStager(blocks, params["max_input"], hints, self.kept.folder)
            if rows.records.kind == "lines":
                return _add_lines(name, database, (row.value for row in rows.records.rows))
            outline = self._add_rows(name, database, rows, declared, budget)
        return self._add_beside(name, rows.records, budget // 2) + outline

    def add_log(self, item: Input, budget: int) -> str:
        """A digest within `budget` tokens."""
        from aitools.pipe.logs.digest import digest

        with self._adding(_table_name(item.file)) as (name, database):
            table, blocks = LineTable(database), self._counted(name, item.blocks(), item.size)
            found = digest(blocks, max(budget - _DEFINITION_TOKENS, budget // 2), lookups=True, keep=table.append)
            if found.is_whole:
                return found.text
            table.add_times()
            table.mark_digested()
            return f"{table.definition(name)}\n{found.text}"  # a small model answers about what it read last

    def _add_beside(self, table: str, records: Records, budget: int) -> str:
        """What was in the input but in no row: whole if it is short, and otherwise as a table of its own."""
        from aitools.lookup.rows import RowStager

        lines = records.other_lines
        if sum(len(line) + 20 for line in lines) <= _MOST_BESIDE:
            return "".join(f"-- Also in the input: {excerpt(line, _MOST_BESIDE)}\n" for line in lines)
        with self._adding(f"{table}_rest") as (name, database):
            if isinstance(records.beside, dict):
                text = codec.dumps(records.beside)
                rows = RowStager([text], len(text), Hints("jsonl"), self.kept.folder)
                outline = self._add_rows(name, database, rows, {}, budget)
            else:
                outline = _add_lines(name, database, lines)
        return f"-- What the input holds beside the rows of {table}:\n{outline}\n"

    def _unpack(self, name: str, item: Input) -> tuple[Iterator[str], dict[int, "ColumnType"]]:
        """Parquet as masked CSV, and its columns' types."""
        from aitools.lookup.parquet import Parquet

        pipeline, before = item.pipeline, self._taken
        parquet = Parquet(self._counted(name, item.data, item.size), self.kept.folder, pipeline.reading.fields)
        self._taken = before  # what counts is the size that it unpacks to
        as_csv = pipeline._replace(params={**pipeline.params, "input": "csv"}, reading=Reading(header=True))
        return self._counted(name, as_csv.blocks(parquet.text()), None), parquet.types

    @contextmanager
    def _adding(self, wanted: str) -> Iterator[tuple[str, Path]]:
        """A new table's name, and the place for its database."""
        name = codec.distinct([OUTLIERS, *self.kept.tables, wanted])[-1]
        database = self.kept.next_database
        try:
            with _needing_room():
                yield name, database
                if any(database.parent.glob(f"{database.stem}.*")):  # a log that goes whole leaves none
                    self.kept.add_table(name)
                kept.make_room(self.kept, self._limit)
        finally:
            self._progress("", 1)
            self._shows_progress = False

    def _add_rows(
        self, name: str, database: Path, rows: "RowStager", declared: Mapping[int, "ColumnType"], budget: int
    ) -> str:
        from aitools.lookup import sql
        from aitools.lookup.load import load
        from aitools.lookup.outline import outline

        with closing(rows.staging):
            rows.stage()

        def progress(share: float) -> None:
            self._progress(f"loading {name}", _READING + (0.99 - _READING) * share)

        def fill() -> str:
            columns = load(connection, rows, declared, progress)
            text, has_outliers = outline(connection, name, columns, budget)
            self._has_outliers |= has_outliers
            return text

        with sql.creating(database) as connection:
            return sql.interruptibly(connection, fill)

    def _counted(self, name: str, pieces: Iterator[AnyStr], size: int | None) -> Iterator[AnyStr]:
        read, shown = 0, 0
        for piece in pieces:
            length = len(piece) if isinstance(piece, bytes) or piece.isascii() else len(piece.encode(errors="replace"))
            read, self._taken = read + length, self._taken + length
            if self._taken > self._limit:
                raise kept.too_much(self._limit)
            if read > shown + _PROGRESS_STEP:
                shown, self._shows_progress = read, True
                # A pipe does not say how long it is, so then the bar creeps towards the end of its stretch.
                share = min(1, read / size) if size else read / (read + 50 * _PROGRESS_STEP)
                self._progress(f"reading {name}: {show_size(read)}", _READING * share)
            yield piece

    def _progress(self, text: str, share: float) -> None:
        if self._shows_progress:
            self._notify(Notice("progress", text, share))


@contextmanager
def _needing_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "make room there, set AITOOLS_HOME elsewhere, or use '-f text'"
        raise LimitError(f"cannot keep the data in {paths.kept_dir()}: {error.strerror or error}; {advice}") from None


def _table_name(file: str | None) -> str:
    """A name that SQL can spell without quotes, unless it is a keyword."""
    if file is None:
        return "data"
    name = re.sub(r"\W+", "_", os.path.splitext(os.path.basename(file))[0].lower()).strip("_")[:60]
    return name if name[:1].isalpha() else f"file_{name}".rstrip("_")


def _add_lines(name: str, database: Path, lines: Iterable[str]) -> str:
    from aitools.pipe.logs.detect import looks_like_log

    table, rest = LineTable(database), iter(lines)
    first = list(islice(rest, _TELLING_LINES))
    if looks_like_log("\n".join(first)):
        table.add_times()
    batch: list[bytes] = []
    size = 0
    for line in chain(first, rest):
        batch.append(line.encode(errors="backslashreplace"))
        if (size := size + len(line) + 1) > _BATCH:
            table.append(batch)
            batch, size = [], 0
    table.append(batch)
    return table.definition(name) + table.examples()
