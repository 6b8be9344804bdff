"""The keeper stores a question's large inputs as tables, and gives the text that stands in for each."""

import os
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, AnyStr, Literal

from aitools.config import files
from aitools.core import codec
from aitools.core.errors import AitoolsError, LimitError
from aitools.core.events import Notice, Notify
from aitools.core.text import excerpt
from aitools.core.values import show_size
from aitools.input.decode import Reading
from aitools.input.pipeline import Input, Pipeline
from aitools.logs.detect import looks_like_log
from aitools.logs.times import Clock, moment
from aitools.query import cache
from aitools.query.wording import HAS_OUTLIERS, NOT_SEEN, OUTLIERS
from aitools.tables import reader
from aitools.tables.records import JSON_KINDS, Hints, Records

if TYPE_CHECKING:
    from aitools.tables.column_types import ColumnType
    from aitools.tables.load import RowStager

Kind = Literal["table", "json", "log", "text"]

_LOOKED_AT = 1 << 18
_OPENS_JSON = r'\s*(?:\[\s*)*(?:\{\s*"(?:[^"\\\n]|\\.)*"\s*:|\[\s*(?:"[^"\n]*"|-?[0-9.]+)\s*,)'
_LOG_FIELDS = {"level", "severity", "lvl", "log.level", "levelname", "priority", "msg", "log"}

_BATCH = 1 << 20
_SHOWN = 5
_TRIED = 1000  # lines

_READING = 0.4  # the share of a table's time that goes by before its rows are loaded
_PROGRESS_STEP = 4 << 20
_DEFINITION_TOKENS = 80
_TELLING_LINES = 300
_MOST_BESIDE = 500  # characters


def kind_of_input(start: str, pipeline: Pipeline) -> Kind:
    """A table is anything with rows and columns, and `json` is one document that is no list of records."""
    named, reading = pipeline.params["input"], pipeline.reading
    if reading.fields or named not in ("auto", "lines", "json"):
        return "table"
    is_cut, start = len(start) > _LOOKED_AT, start[:_LOOKED_AT]
    whole_lines = start[: start.rfind("\n") + 1] or start if is_cut else start
    try:
        records = reader.read([whole_lines], _LOOKED_AT, Hints(named, header=reading.header))
        first, second = next(records.rows, None), next(records.rows, None)
    except AitoolsError:  # loading it will say what is wrong, if anything is but the cut
        return "json"
    if records.kind == "lines":
        if named == "auto" and re.match(_OPENS_JSON, start) and not looks_like_log(start):
            return "json"  # a document that goes on past its start
        return "log" if reading.is_narrowed or looks_like_log(start) else "text"
    if records.kind not in JSON_KINDS:
        return "table"
    fields = set(map(str.lower, first.value)) if first and isinstance(first.value, dict) else set()
    if (
        records.kind == "jsonl"
        and fields & _LOG_FIELDS
        and fields & {"msg", "message", "log"}
        and looks_like_log(start)
    ):
        return "log"
    return "table" if second else "json"


# Text and logs as a table of lines. They are kept as they come, and become a table at the first look-up.
#
# A digest often answers the question by itself, and then the table would have been half of the work.


class LineTable:
    """The files of the table whose database is `database`."""

    def __init__(self, database: Path) -> None:
        self.count = 0
        self._database = database
        self._lines, self._kinds, self._timed = (database.with_suffix(end) for end in (".lines", ".kinds", ".timed"))
        self._digested = database.with_suffix(".digested")
        self._first: list[bytes] = []
        self._last: list[bytes] = []

    def append(self, lines: list[bytes], kinds: Sequence[int] = ()) -> None:
        _append(self._lines, b"\n".join([*lines, b""]))
        if kinds:
            _append(self._kinds, array("I", kinds).tobytes())
        self.count += len(lines)
        self._first += lines[: 2 * _SHOWN - len(self._first)]
        self._last = (self._last + lines[-_SHOWN:])[-_SHOWN:]

    @property
    def is_digested(self) -> bool:
        return self._digested.exists()

    def mark_digested(self) -> None:
        _append(self._digested, b"")

    def add_times(self) -> None:
        _append(self._timed, b"")

    def definition(self, name: str) -> str:
        columns = ["line BIGINT, -- from 1", "text VARCHAR,"]
        if self._timed.exists():
            remark = f"on the log's own clock{self._assumed_date()}; a line without one has that of the line before"
            columns.append(f"time TIMESTAMP, -- {remark}")
        if self._kinds.exists():
            columns.append("kind INTEGER, -- the #N of the digest")
        columns[-1] = columns[-1].replace(",", "", 1)
        # Any other name may be a keyword, which it would take loading DuckDB to know.
        spelt = name if name == "data" else f'"{name}"'
        heading = f"CREATE TABLE {spelt} ( -- {self.count} rows, one for each line"
        return "\n  ".join([heading, *columns]) + "\n);\n"

    def _assumed_date(self) -> str:
        """A model that guessed another year than we did would find no lines."""
        clock = Clock()
        for line in self._first:
            if (time := clock.read(line.decode())) is not None:
                return "" if clock.has_years else f", with a date assumed so that it starts at '{moment(time)}'"
        return ""

    def examples(self) -> str:
        shown = dict(enumerate(self._first if self.count <= 2 * _SHOWN else self._first[:_SHOWN], 1))
        shown |= dict(enumerate(self._last, self.count - len(self._last) + 1))
        return "".join(f"-- line {number}: {excerpt(line.decode(), 160)}\n" for number, line in shown.items())

    def build(self, check: Callable[[], None]) -> None:
        """Make the database, unless it is there. `check` is called now and then, and may raise to give up."""
        if self._database.exists():
            return
        from tempfile import TemporaryDirectory

        folder = self._database.parent
        with files.lock(self._database.with_suffix(".lock")), TemporaryDirectory(dir=folder) as scratch:
            if not self._database.exists():
                self._load(Path(scratch, "draft.duckdb"), check)
                for path in (self._lines, self._kinds, self._timed):
                    path.unlink(missing_ok=True)

    def _clock(self) -> Clock:
        """Only a later date may show whether 03/04/2026 has the day first."""
        trial = Clock()
        with open(self._lines, "rb") as source:
            for number, line in enumerate(source):
                trial.read(line.decode())
                if trial.is_day_first is not None or (number > _TRIED and not trial.has_guessed):
                    break
        return Clock(is_day_first=trial.is_day_first if trial.has_guessed else None)

    def _load(self, draft: Path, check: Callable[[], None]) -> None:
        from aitools.tables import sql
        from aitools.tables.load import Staging

        clock = self._clock() if self._timed.exists() else None
        has_kinds = self._kinds.exists()
        staging = Staging(draft.parent, keeps_empty_text=True)
        number, time = 0, ""
        with (
            closing(staging),
            open(self._lines, "rb") as source,
            open(self._kinds if has_kinds else os.devnull, "rb") as ids,
        ):
            while batch := source.readlines(_BATCH):
                check()
                kinds = array("I")
                kinds.frombytes(ids.read(kinds.itemsize * len(batch)) or bytes(kinds.itemsize * len(batch)))
                rows = []
                for line, kind in zip(b"".join(batch).decode().split("\n"), kinds, strict=False):
                    number += 1
                    if clock and (found := clock.read(line)) is not None:
                        time = str(found)
                    text = line.removesuffix("\r").replace('"', '""')
                    rows.append(f'{number},"{text}",{time},{kind or ""}\n')
                staging.write("".join(rows), 4, max(map(len, rows)))
        columns = [("line BIGINT", "c0"), ("text VARCHAR", "c1")]
        columns += [("time TIMESTAMP", "make_timestamp(c2::BIGINT * 1000000)")] * bool(clock)
        columns += [("kind INTEGER", "c3")] * has_kinds
        with sql.creating(draft) as connection:
            for _ in staging.load(connection, columns):
                check()
        draft.replace(self._database)


def _append(path: Path, content: bytes) -> None:
    with open(files.open_private(path, os.O_WRONLY | os.O_APPEND), "ab") as file:
        file.write(content)


class Keeper:
    """`limit` is `max_kept`. DuckDB is imported only for a table with columns of its own."""

    def __init__(self, limit: int, notify: Notify) -> None:
        self._has_outline = self._has_outliers = False
        self._limit, self._notify = limit, notify
        self._taken = 0
        self._shows_progress = False
        with _needing_room():
            self.kept = cache.create()

    @property
    def remark(self) -> str:
        """For the model, after the question."""
        return NOT_SEEN.format(HAS_OUTLIERS * self._has_outliers) * self._has_outline

    def add_table(self, item: Input, budget: int) -> str:
        """An outline within `budget` tokens."""
        from aitools.tables.load import RowStager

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
        from aitools.logs.digest import digest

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
        from aitools.tables.load import RowStager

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
        from aitools.tables.load import Parquet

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
                cache.make_room(self.kept, self._limit)
        finally:
            self._progress("", 1)
            self._shows_progress = False

    def _add_rows(
        self, name: str, database: Path, rows: "RowStager", declared: Mapping[int, "ColumnType"], budget: int
    ) -> str:
        from aitools.tables import sql
        from aitools.tables.load import load
        from aitools.tables.outline import outline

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
                raise cache.too_much(self._limit)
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
        raise LimitError(f"cannot keep the data in {files.kept_dir()}: {error.strerror or error}; {advice}") from None


def _table_name(file: str | None) -> str:
    """A name that SQL can spell without quotes, unless it is a keyword."""
    if file is None:
        return "data"
    name = re.sub(r"\W+", "_", os.path.splitext(os.path.basename(file))[0].lower()).strip("_")[:60]
    return name if name[:1].isalpha() else f"file_{name}".rstrip("_")


def _add_lines(name: str, database: Path, lines: Iterable[str]) -> str:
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
