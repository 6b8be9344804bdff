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
from aitools.core.events import Notice
from aitools.core.params import Params
from aitools.core.values import show_size
from aitools.lookup import kept
from aitools.lookup.lines import LineTable
from aitools.pipe.prepare import Pipeline
from aitools.pipe.readers.records import Hints
from aitools.pipe.reading import Reading

if TYPE_CHECKING:
    from aitools.lookup.column_types import ColumnType
    from aitools.lookup.rows import RowStager

_READING = 0.4  # the share of a table's time that goes by before its rows are loaded
_PROGRESS_STEP = 4 << 20
_DEFINITION_TOKENS = 80
_BATCH = 1 << 20
_TELLING_LINES = 300


class Keeper:
    """What it is given has been cleaned and masked, except for Parquet."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._limit = pipeline, pipeline.params["max_kept"]
        self._taken = 0
        self._shows_progress = False
        with _needing_room():
            self.kept = kept.create()

    def add_text(self, file: str | None, blocks: Iterator[str], size: int | None, budget: int, params: Params) -> str:
        """An outline within `budget` tokens. `file` is None for stdin, and `size` is in bytes, where it is known."""
        from aitools.lookup.rows import RowStager

        reading = self._pipeline.reading
        hints = Hints(params["input"], fields=reading.fields, header=reading.header, notify=self._pipeline.notify)
        with self._adding(file) as (name, database):
            rows = RowStager(self._counted(name, blocks, size), params["max_input"], hints, self.kept.folder)
            if rows.records.kind == "lines":
                return _add_lines(name, database, (row.value for row in rows.records.rows))
            return self._add_rows(name, database, rows, {}, budget)

    def add_parquet(self, file: str | None, chunks: Iterator[bytes], size: int | None, budget: int) -> str:
        from aitools.lookup.parquet import Parquet
        from aitools.lookup.rows import RowStager

        with self._adding(file) as (name, database):
            before = self._taken
            parquet = Parquet(self._counted(name, chunks, size), self.kept.folder, self._pipeline.reading.fields)
            self._taken = before  # what counts is the size that it unpacks to
            as_csv = self._pipeline._replace(
                params={**self._pipeline.params, "input": "csv"}, reading=Reading(header=True)
            )
            blocks = self._counted(name, as_csv.blocks(parquet.text()), None)
            rows = RowStager(blocks, as_csv.params["max_input"], Hints("csv", header=True), self.kept.folder)
            return self._add_rows(name, database, rows, parquet.types, budget)

    def add_log(self, file: str | None, blocks: Iterator[str], size: int | None, budget: int) -> str:
        """A digest within `budget` tokens. A log that fits goes whole, and is not kept."""
        from aitools.pipe.logs.digest import digest

        with self._adding(file) as (name, database):
            table = LineTable(database)
            room = max(budget - _DEFINITION_TOKENS, budget // 2)
            found = digest(self._counted(name, blocks, size), room, lookups=True, keep=table.append)
            if found.is_whole:
                return found.text
            table.add_times()
            return f"{found.text.rstrip()}\n\n{table.definition(name)}"

    @contextmanager
    def _adding(self, file: str | None) -> Iterator[tuple[str, Path]]:
        """A new table's name, and the place for its database."""
        name = codec.distinct([*self.kept.tables, _table_name(file)])[-1]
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
            return outline(connection, name, columns, rows.records.other_lines, budget)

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
            self._pipeline.notify(Notice("progress", text, share))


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
