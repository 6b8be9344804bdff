"""A text or a log is kept as a table with a row for each line."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from aitools.config import files
from aitools.core import codec
from aitools.core.text import excerpt
from aitools.logs.keys import FieldKey

PARSED_LINE = [("time", "<i8"), ("kind", "<u4"), ("level", "u1")]  # These are numpy types.
ORIGIN = [("file", "<u4"), ("file_line", "<i8")]

_LOADED_BYTES = 4 << 20  # So much of the text is loaded at once.
_LOADED_LINES = 50_000
_EXAMPLE_LINES = 5  # This many lines are shown from each end of a text.
_EXAMPLE_LENGTH = 160


class LogFacts(NamedTuple):
    """LogFacts is what a log's table needs that is known only once the whole log has been parsed."""

    slots: list[int]  # the days that settle the provisional times
    levels: list[str]  # by their numbers, or none if the log has no levels
    has_kinds: bool
    fields: dict[str, list[FieldKey]]  # by the names of their columns
    offset: int | None = None  # how many seconds the log's clock is east of UTC, if the log says


class LineTable:
    """A LineTable keeps a text or a log as a table with a row for each line.

    The lines go into plain files beside `database`, which is built from them only at the first look-up. A digest often
    answers the question by itself, and then building the database would have been wasted. A document's lines are in its
    `index` instead, which stays.
    """

    def __init__(self, database: Path) -> None:
        self.count = 0
        self._database, self.index = database, database.with_suffix(".index")
        self._lines, self._parsed, self._facts, self._digested = (
            database.with_suffix(end) for end in (".lines", ".parsed", ".facts", ".digested")
        )
        self._origins, self._files = database.with_suffix(".origins"), database.with_suffix(".files")
        self._first: list[bytes] = []
        self._last: list[bytes] = []

    def append(self, lines: list[bytes], parsed: bytes = b"", origins: bytes = b"") -> None:
        """Add lines, for a log with a PARSED_LINE for each, and for several files with an ORIGIN for each."""
        _append(self._lines, b"\n".join([*lines, b""]))
        if parsed:
            _append(self._parsed, parsed)
        if origins:
            _append(self._origins, origins)
        self.count += len(lines)
        self._first += lines[: 2 * _EXAMPLE_LINES - len(self._first)]
        self._last = (self._last + lines[-_EXAMPLE_LINES:])[-_EXAMPLE_LINES:]

    @property
    def is_digested(self) -> bool:
        return self._digested.exists()

    def mark_digested(self) -> None:
        """Note that the model was sent a digest of these lines."""
        _append(self._digested, b"")

    def write_files(self, names: Sequence[str]) -> None:
        """Write down the names of the files that the origins refer to."""
        _append(self._files, codec.dumpb(list(names)))

    def write_facts(self, facts: LogFacts) -> None:
        fields = {name: list(map(list, keys)) for name, keys in facts.fields.items()}
        _append(self._facts, codec.dumpb(facts._asdict() | {"fields": fields}))

    def facts(self) -> LogFacts | None:
        """Return the facts of a log, or None for any other table."""
        if not self._facts.exists():
            return None
        facts = LogFacts(**codec.loads(self._facts.read_bytes()))
        return facts._replace(fields={name: list(map(FieldKey._make, keys)) for name, keys in facts.fields.items()})

    def definition(self, name: str, more: Sequence[tuple[str, str]] = (), line: str = "from 1") -> str:
        """Return the CREATE TABLE statement for the model, given `more` columns with their remarks, and `line`'s."""
        columns = [("line BIGINT", line), ("text VARCHAR", ""), *more]
        commas = [","] * (len(columns) - 1) + [""]
        lines = [
            f"{column}{comma} -- {remark}".removesuffix(" -- ")
            for (column, remark), comma in zip(columns, commas, strict=True)
        ]
        # Any other name may be a keyword, which it would take loading DuckDB to know.
        spelt = name if name == "data" else f'"{name}"'
        return "\n  ".join([f"CREATE TABLE {spelt} ( -- {self.count} rows, one for each line", *lines]) + "\n);\n"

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
                load = self._load_document if self.index.exists() else self._load
                load(Path(scratch, "draft.duckdb"), check)
                for end in (".lines", ".parsed", ".kinds", ".timed", ".origins", ".files"):
                    self._database.with_suffix(end).unlink(missing_ok=True)

    def _load(self, draft: Path, check: Callable[[], None]) -> None:
        """Load the lines into the database `draft`, and then move that to its final path."""
        import numpy as np

        from aitools.logs.parser import final_times
        from aitools.tables import sql

        is_older = self._database.with_suffix(".timed").exists()
        facts = self._parse_older(draft.with_suffix(".parsed")) if is_older else self.facts()
        names = np.array(codec.loads(self._files.read_bytes()) if self._files.exists() else [], object)
        columns = _columns(facts, has_files=bool(len(names)))
        with sql.creating(draft) as connection:
            connection.execute(f"CREATE TABLE {sql.TABLE} ({', '.join(columns)})")
            connection.begin()  # In one transaction, the rows are written once, and not to a journal first.
            done = 0
            for text in self._blocks():
                check()
                lines = np.array(text.split("\n")[:-1], object)
                batch = {"line": np.arange(done, done + len(lines)) + 1, "text": lines}
                if facts:
                    path = draft.with_suffix(".parsed") if is_older else self._parsed
                    parsed = np.fromfile(path, PARSED_LINE, len(lines), offset=done * np.dtype(PARSED_LINE).itemsize)
                    batch |= {name: parsed[name].copy() for name in ("kind", "level")}
                    batch["time"] = final_times(parsed["time"].copy(), facts.slots)
                if len(names):
                    origins = np.fromfile(self._origins, ORIGIN, len(lines), offset=done * np.dtype(ORIGIN).itemsize)
                    batch |= {"file": names[origins["file"]], "file_line": origins["file_line"].copy()}
                connection.register("batch", batch)
                connection.execute(f"INSERT INTO {sql.TABLE} SELECT {', '.join(columns.values())} FROM batch")
                done += len(lines)
                batch.clear()  # The transaction holds on to all that was registered.
            connection.execute("COMMIT; CHECKPOINT")
        draft.replace(self._database)

    def _load_document(self, draft: Path, check: Callable[[], None]) -> None:
        import numpy as np

        from aitools.documents.index import open_index
        from aitools.tables import sql

        with open_index(self.index) as index, sql.creating(draft) as connection:
            columns = _columns(None, has_files=True)
            if any(file.pages for file in index.files):
                columns["page INTEGER"] = "nullif(page, 0)"
            if converted := [sql.literal(file.name) for file in index.files if file.numbering == "converted"]:
                columns["converted BOOLEAN"] = f"file IN ({', '.join(converted)})"
            connection.execute(f"CREATE TABLE {sql.TABLE} ({', '.join(columns)})")
            connection.begin()
            rows = ((*line, file.name) for file in index.files for line in index.lines(file))
            while found := list(islice(rows, _LOADED_LINES)):
                check()
                lines, pages, texts, names = zip(*found, strict=True)
                batch = {"file_line": np.array(lines), "page": np.array(pages)}
                batch |= {"text": np.array(texts, object), "file": np.array(names, object)}
                connection.register("batch", batch)
                connection.execute(f"INSERT INTO {sql.TABLE} SELECT {', '.join(columns.values())} FROM batch")
                batch.clear()
            connection.execute("COMMIT; CHECKPOINT")
        draft.replace(self._database)

    def _blocks(self) -> Iterator[str]:
        with open(self._lines, "rb") as source:
            while block := source.read(_LOADED_BYTES) + source.readline():
                yield block.replace(b"\r\n", b"\n").decode() if b"\r" in block else block.decode()

    def _parse_older(self, parsed: Path) -> LogFacts:
        """Write a PARSED_LINE for each line of a log that an earlier release kept, which stored only their kinds."""
        import numpy as np

        from aitools.logs.times import Clock

        clock, kinds, done = Clock(), self._database.with_suffix(".kinds"), 0
        for _, times in clock.read(self._blocks()):
            rows = np.zeros(len(times), PARSED_LINE)
            rows["time"] = times
            if kinds.exists():
                rows["kind"] = np.fromfile(kinds, np.uint32, len(rows), offset=done * np.uint32().itemsize)
            _append(parsed, rows.tobytes())
            done += len(rows)
        return LogFacts(clock.settle(), [], kinds.exists(), {}, clock.offset)


def _columns(facts: LogFacts | None, *, has_files: bool) -> dict[str, str]:
    """Return the definition of each of a table's columns, with the SQL for its value in a batch."""
    from aitools.logs.times import NO_TIME
    from aitools.tables import sql

    # Compressing the text would double the time that the first look-up takes.
    columns = {"line BIGINT": "line", "text VARCHAR USING COMPRESSION uncompressed": "text"}
    if has_files:  # Texts have no order among them, so their lines have only the numbers that they have in the files.
        columns |= {"file VARCHAR": "file", "file_line BIGINT" if facts else "line BIGINT": "file_line"}
    if facts:
        columns["time TIMESTAMP"] = f"make_timestamp(nullif(time, {NO_TIME}) * 1000000)"
    if facts and facts.levels:  # A query need not know whether this log writes `error` or `ERROR`.
        columns["level VARCHAR COLLATE NOCASE"] = f"[{', '.join(map(sql.literal, facts.levels[1:]))}][level]"
    if facts and facts.has_kinds:
        columns["kind INTEGER"] = "nullif(kind, 0)"
    return columns


def _append(path: Path, content: bytes) -> None:
    with open(files.open_private(path, os.O_WRONLY | os.O_APPEND), "ab") as file:
        file.write(content)
