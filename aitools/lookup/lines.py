"""Text and logs as a table of lines. They are kept as they come, and become a table at the first look-up.

A digest often answers the question by itself, and then the table would have been half of the work.
"""

import os
from array import array
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from aitools.config import files
from aitools.lookup.wording import excerpt
from aitools.pipe.logs.times import Clock, moment

_BATCH = 1 << 20
_SHOWN = 5
_TRIED = 1000  # lines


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
        from aitools.lookup import sql
        from aitools.lookup.staging import Staging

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
