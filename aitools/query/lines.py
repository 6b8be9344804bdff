"""A text or a log is kept as a table with a row for each line."""

import os
from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

from aitools.config import files
from aitools.core.text import excerpt
from aitools.logs.detect import looks_like_log
from aitools.logs.times import Clock, moment

_BATCH_BYTES = 1 << 20
_EXAMPLE_LINES = 5  # This many lines are shown from each end of a text.
_EXAMPLE_LENGTH = 160
_DATE_TRIAL_LINES = 1000  # If this many lines have no ambiguous date, the rest are not searched for one.
_LOG_SAMPLE_LINES = 300  # This many lines decide whether a text gets a column of times.


class LineTable:
    """A LineTable keeps a text or a log as a table with a row for each line.

    The lines go into plain files beside `database`, which is built from them only at the first look-up. A digest often
    answers the question by itself, and then building the database would have been half of the work.
    """

    def __init__(self, database: Path) -> None:
        self.count = 0
        self._database = database
        self._lines, self._kinds, self._timed = (database.with_suffix(end) for end in (".lines", ".kinds", ".timed"))
        self._digested = database.with_suffix(".digested")
        self._first: list[bytes] = []
        self._last: list[bytes] = []

    def append(self, lines: list[bytes], kinds: Sequence[int] = ()) -> None:
        """Add lines, and for a log the number that each one's kind has in the digest."""
        _append(self._lines, b"\n".join([*lines, b""]))
        if kinds:
            _append(self._kinds, array("I", kinds).tobytes())
        self.count += len(lines)
        self._first += lines[: 2 * _EXAMPLE_LINES - len(self._first)]
        self._last = (self._last + lines[-_EXAMPLE_LINES:])[-_EXAMPLE_LINES:]

    @property
    def is_digested(self) -> bool:
        return self._digested.exists()

    def mark_digested(self) -> None:
        """Note that the model was sent a digest of these lines."""
        _append(self._digested, b"")

    def add_times(self) -> None:
        """Note that the table is to have a column with each line's time."""
        _append(self._timed, b"")

    def definition(self, name: str) -> str:
        """Return the CREATE TABLE statement that describes the table to the model."""
        columns = ["line BIGINT, -- from 1", "text VARCHAR,"]
        if self._timed.exists():
            remark = f"on the log's own clock{self._assumed_date()}; a line without one has that of the line before"
            columns.append(f"time TIMESTAMP, -- {remark}")
        if self._kinds.exists():
            columns.append("kind INTEGER, -- the #N of the digest")
        columns[-1] = columns[-1].replace(",", "", 1)  # No comma follows the last column.
        # Any other name may be a keyword, which it would take loading DuckDB to know.
        spelt = name if name == "data" else f'"{name}"'
        heading = f"CREATE TABLE {spelt} ( -- {self.count} rows, one for each line"
        return "\n  ".join([heading, *columns]) + "\n);\n"

    def _assumed_date(self) -> str:
        """Return a remark on the date that is assumed for a log without years, which the model could not guess."""
        clock = Clock()
        for line in self._first:
            if (time := clock.read(line.decode())) is not None:
                return "" if clock.has_years else f", with a date assumed so that it starts at '{moment(time)}'"
        return ""

    def examples(self) -> str:
        """Return the first and last few lines, as SQL comments."""
        shown = dict(enumerate(self._first if self.count <= 2 * _EXAMPLE_LINES else self._first[:_EXAMPLE_LINES], 1))
        shown |= dict(enumerate(self._last, self.count - len(self._last) + 1))
        return "".join(
            f"-- line {number}: {excerpt(line.decode(), _EXAMPLE_LENGTH)}\n" for number, line in shown.items()
        )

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
        """Return a clock for the log, after reading ahead for a date that shows whether 03/04 has the day first."""
        trial = Clock()
        with open(self._lines, "rb") as source:
            for number, line in enumerate(source):
                trial.read(line.decode())
                if trial.is_day_first is not None or (number > _DATE_TRIAL_LINES and not trial.has_guessed):
                    break
        return Clock(is_day_first=trial.is_day_first if trial.has_guessed else None)

    def _load(self, draft: Path, check: Callable[[], None]) -> None:
        """Load the lines into the database `draft`, and then move that to its final path."""
        from aitools.tables import sql
        from aitools.tables.staging import Staging

        clock = self._clock() if self._timed.exists() else None
        has_kinds = self._kinds.exists()
        staging = Staging(draft.with_suffix(""), keeps_empty_text=True)
        number, time = 0, ""
        with (
            closing(staging),
            open(self._lines, "rb") as source,
            open(self._kinds if has_kinds else os.devnull, "rb") as ids,
        ):
            while batch := source.readlines(_BATCH_BYTES):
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
        if clock:
            columns.append(("time TIMESTAMP", "make_timestamp(c2::BIGINT * 1000000)"))
        if has_kinds:
            columns.append(("kind INTEGER", "c3"))
        with sql.creating(draft) as connection:
            connection.execute(f"CREATE TABLE {sql.TABLE} ({', '.join(definition for definition, _ in columns)})")
            for rows_sql in staging.sources():
                values = ", ".join(value for _, value in columns)
                connection.execute(f"INSERT INTO {sql.TABLE} SELECT {values} FROM {rows_sql}")
                check()
        draft.replace(self._database)


def _append(path: Path, content: bytes) -> None:
    with open(files.open_private(path, os.O_WRONLY | os.O_APPEND), "ab") as file:
        file.write(content)


def add_lines(name: str, database: Path, lines: Iterable[str]) -> str:
    """Store text as a table of lines, and return its definition with a few examples."""
    table, rest = LineTable(database), iter(lines)
    first = list(islice(rest, _LOG_SAMPLE_LINES))
    if looks_like_log("\n".join(first)):
        table.add_times()
    batch: list[bytes] = []
    size = 0
    for line in chain(first, rest):
        batch.append(line.encode(errors="backslashreplace"))
        if (size := size + len(line) + 1) > _BATCH_BYTES:
            table.append(batch)
            batch, size = [], 0
    table.append(batch)
    return table.definition(name) + table.examples()
