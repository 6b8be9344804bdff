"""The keeper stores a question's large inputs as tables, and returns the outline or digest that is sent for each."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, AnyStr

from aitools import __version__
from aitools.config import files
from aitools.core import codec
from aitools.core.errors import LimitError
from aitools.core.events import Notice, Notify
from aitools.core.messages import estimate_tokens
from aitools.core.params import Params
from aitools.core.records import WholeTable
from aitools.core.text import excerpt
from aitools.core.values import show_size
from aitools.input.attached import BlockSpool, FileNotices, Input, naming
from aitools.input.datasets import Dataset
from aitools.input.decode import Reading
from aitools.input.pipeline import Pipeline
from aitools.kept import cache
from aitools.kept.cache import Loaded
from aitools.kept.lines import LineTable
from aitools.kept.wording import CITE_HEADINGS, HAS_OUTLIERS, NOT_SEEN, ONLY_PASSAGES, OUTLIERS, QUERY_TABLES
from aitools.secrets.masker import MAX_JOINED_SECRETS, Masker
from aitools.tables.needs import Needs, of_table
from aitools.tables.records import Hints, Records

if TYPE_CHECKING:
    from aitools.documents.passages import Numbering
    from aitools.logs.merging import MergedLog
    from aitools.tables.load import Staged
    from aitools.tables.sql import Connection

    _Stage = Callable[[Connection, Path], AbstractContextManager[Staged]]  # This stages rows in a scratch folder.

_MAX_INLINE_CHARACTERS = 500  # More text than this beside a table's rows becomes a table of its own.
_INLINE_OVERHEAD = 20  # The label of each such line takes about this many characters.

_OUTLINE_SHARE = 0.05  # A document's outline may take this share of its tokens. Passages answer more questions.

_READING_SHARE = 0.4  # This share of a table's time goes by before its rows are loaded.
_LOADED_SHARE = 0.99  # The progress bar stops short of its end, since the outline is still to be made.
_PROGRESS_STEP_BYTES = 4 << 20
_TYPICAL_PIPE_BYTES = 50 * _PROGRESS_STEP_BYTES  # For an input of unknown size, the bar is half way at this size.


class Keeper:
    """A Keeper stores the inputs of one question, up to `limit` bytes, which is the parameter `max_kept`.

    If it `reuses`, it takes what an earlier question has loaded of the same unchanged files.
    With `needs`, the tables are for a query that has been written already, so no model needs their outlines.
    It imports DuckDB only for a table that has columns of its own.
    """

    def __init__(self, limit: int, notify: Notify, *, reuses: bool = False, needs: Needs | None = None) -> None:
        self._needs = needs
        self.has_reused = False
        self._reuses = reuses
        self._loaded: dict[str, Loaded] = {}  # By their keys, a later question may reuse these.
        self._notices: list[Notice] = []
        self._has_outline = self._has_outliers = self._has_passages = self._has_converted = False
        self._secrets_at_indexing: int | None = None
        self._limit, self._tell = limit, notify
        self._kept_bytes = self._read_bytes = self._shown_bytes = 0
        self._shows_progress = False
        with _reporting_disk_errors():
            self.kept = cache.create()

    @property
    def remark(self) -> str:
        """Return the reminder, to follow the question, that the model has not seen all. It may be empty."""
        if self._has_passages:
            cite, tables = CITE_HEADINGS if self._has_converted else "", QUERY_TABLES if self._has_outline else ""
            return ONLY_PASSAGES.format(cite=cite, tables=tables)
        return NOT_SEEN.format(HAS_OUTLIERS if self._has_outliers else "") if self._has_outline else ""

    @property
    def needs_query(self) -> bool:
        """Tell whether the model has nothing but outlines to answer from."""
        return self._has_outline and not self._has_passages

    def may_hold_any(self, secrets: int) -> bool:
        """Tell whether some of the `secrets` known by now may be in clear in what was reused or indexed."""
        return self.has_reused or (self._secrets_at_indexing is not None and self._secrets_at_indexing < secrets)

    def add_document(self, document: Dataset, question: str, budget: int) -> str:
        """Index a document, and return its outline and its best passages for a question, within `budget` tokens."""
        from aitools.kept.document_calls import excerpts

        self._has_passages = True
        self._has_converted |= any(_numbering(item) == "converted" for item in document.items)
        database, tokens = self.kept.next_database, int(budget * _OUTLINE_SHARE)
        outline = self._once(document, ("document", tokens), partial(self._add_document, document, tokens))
        return outline + excerpts([database], question, budget - estimate_tokens(outline), fills=True)

    def _add_document(self, document: Dataset, tokens: int) -> str:
        from aitools.documents.index import DocumentText, open_index, write_index
        from aitools.documents.outline import outline

        masker = document.items[0].pipeline.masker
        with self._adding(document.name) as (name, database):
            named = self._named_blocks(name, document)
            if masker.enabled:  # A secret that is recognised in the last file must not be indexed from the first.
                deque((block for _, blocks in named for block in blocks), 0)
                named = self._blocks_again(name, document)
            if self._secrets_at_indexing is None:
                self._secrets_at_indexing = masker.count
            numberings = map(_numbering, document.items)
            texts = (DocumentText(file, how, blocks) for (file, blocks), how in zip(named, numberings, strict=True))
            write_index(path := LineTable(database).index, texts)
        with open_index(path) as index:
            return outline(index, tokens)

    def _blocks_again(self, name: str, document: Dataset) -> Iterator[tuple[str, Iterator[str]]]:
        for number, item in enumerate(document.items):
            self._progress(f"indexing {name}", _READING_SHARE + (1 - _READING_SHARE) * number / len(document.items))
            yield item.file or "stdin", item.blocks()

    def add_table(self, dataset: Dataset, budget: int | None) -> str:
        """Store a dataset as a table, and return its outline within `budget` tokens.

        With no budget, return only what a model that has read the input cannot see there, which may be nothing.
        """
        self._has_outline = True
        has_lines = dataset.is_merged or (dataset.shape == "text" and len(dataset.items) > 1)
        add = self._add_files_of_lines if has_lines else self._add_table
        return self._once(dataset, ("table", budget), partial(add, dataset, budget))

    def _add_files_of_lines(self, dataset: Dataset, budget: int | None) -> str:
        from aitools.kept.line_writer import add_merged, add_texts

        with self._adding(dataset.name) as (name, database):
            if not dataset.is_merged:
                return add_texts(name, database, self._named_blocks(name, dataset), budget or 0)
            with self._merged(name, dataset) as log:
                return add_merged(name, database, log, partial(self._merging_progress, name))

    def _add_table(self, dataset: Dataset, budget: int | None) -> str:
        from aitools.tables.staging import RowStager

        item = dataset.items[0]
        params, reading = item.pipeline.params, item.pipeline.reading
        with self._adding(dataset.name) as (name, database):
            if all(each.is_parquet for each in dataset.items):
                return self._add_rows(name, database, partial(self._staged_parquet, name, dataset), budget)
            if len(dataset.items) > 1 and dataset.shape == "table":
                return self._add_rows(name, database, partial(self._staged_files, name, dataset), budget)
            blocks = (block for each in dataset.items for block in each.blocks())
            rows = RowStager(params["max_input"])
            rows.open(self._counted(name, blocks, dataset.size), reading.hints(params, self._notify))
            if rows.records.format == "lines":
                return _add_lines(name, database, (row.value for row in rows.records.rows))
            outline = self._add_rows(name, database, rows.stage, budget)
        if budget is None and self._needs is None:
            return outline
        return self._add_beside(name, rows.records, (budget or 0) // 2) + outline

    def add_whole(self, name: str, files: Sequence[tuple[WholeTable, str]], params: Params) -> tuple[Path, str, str]:
        """Store a table whose files the model has read. Return its database, its definition, and its cautions."""
        from aitools.tables.outline import bare_definition

        def item(table: WholeTable, text: str) -> Input:
            pipeline = Pipeline({**params, "input": table.input}, Masker(False), reading=Reading(header=table.header))
            return Input(table.file or None, text + "\n", pipeline)

        database = self.kept.next_database
        cautions = self.add_table(Dataset(name, [item(*file) for file in files], "table"), None)
        # Text that only looked like a table has become lines, and then the cautions are their definition.
        return database, bare_definition(database, name) if database.exists() else cautions, cautions

    def add_log(self, log: Dataset, budget: int, spare: int = 0) -> str:
        """Store a log as a table of lines, and return its digest within `budget` tokens.

        A log that fits in those, or a merged one that fits in `spare` tokens, is returned whole instead.
        """
        spare = spare if log.is_merged else 0
        return self._once(log, ("log", budget, spare), partial(self._add_log, log, budget, spare))

    def _add_log(self, log: Dataset, budget: int, spare: int) -> str:
        from aitools.kept.line_writer import LogRecorder
        from aitools.logs.digest import digest, merged_digest

        with self._adding(log.name) as (name, database):
            table = LineTable(database)
            if log.is_merged:
                with self._merged(name, log) as merged:
                    keep, progress = LogRecorder(table, name, merged.names), partial(self._merging_progress, name)
                    found = merged_digest(merged, budget, spare, keep=keep, progress=progress)
            else:
                blocks = self._counted(name, log.items[0].blocks(), log.size)
                found = digest(blocks, budget, keep=LogRecorder(table, name))
            if not found.is_whole:
                table.mark_digested()
            return found.text

    def _merged(self, name: str, log: Dataset) -> "closing[MergedLog]":
        from aitools.logs.merging import MergedLog

        return closing(MergedLog(self._named_blocks(name, log), log.span, self._notify))

    def _named_blocks(self, name: str, dataset: Dataset) -> Iterator[tuple[str, Iterator[str]]]:
        size = dataset.size
        return ((item.file or "stdin", self._counted(name, item.blocks(), size)) for item in dataset.items)

    def _merging_progress(self, name: str, share: float) -> None:
        self._progress(f"merging {name}", _READING_SHARE + (_LOADED_SHARE - _READING_SHARE) * share)

    def finish(self, masker: Masker) -> None:
        """Keep what later questions need, such as the placeholders by which their prompts spell a secret alike."""
        if masker.has_forgotten:
            problem = f"the data holds over {MAX_JOINED_SECRETS:,} secrets, too many to mask every copy of each alike"
            self._notify(Notice("warning", f"{problem}; a join on a masked column may miss rows"))
        if masker.placeholders:
            with _reporting_disk_errors():
                self.kept.add_placeholders(bytes(masker.placeholders))
        # Secrets are put back into an answer only by the masker that has read them, so such data is always read again.
        if not masker.count:
            self.kept.offer(self._loaded)

    def new_spool(self) -> BlockSpool:
        with _reporting_disk_errors():
            return BlockSpool(self.kept.folder)

    def _once(self, dataset: Dataset, asked: object, load: Callable[[], str]) -> str:
        """Return what `load` gives, or what it gave an earlier question with the same files that `asked` alike."""
        key = _key(dataset, asked) if self._reuses else None
        with _reporting_disk_errors():
            loaded = cache.reuse(key, self.kept) if key else None
        if key and loaded:
            self.has_reused = True
            self._has_outliers |= loaded.has_outliers
            self._count(loaded.size)
            for warning in loaded.warnings:
                self._tell(Notice("warning", warning))
        else:
            tables, size, self._notices = len(self.kept.tables), self._kept_bytes, []
            text = load()
            warnings = [notice.text for notice in self._notices if notice.level == "warning"]
            loaded = Loaded(
                list(self.kept.tables)[tables:], text, self._has_outliers, self._kept_bytes - size, warnings
            )
        if key:
            self._loaded[key] = loaded
        return loaded.text

    def _notify(self, notice: Notice) -> None:
        if notice.level != "progress":
            self._notices.append(notice)
        self._tell(notice)

    def _add_beside(self, table: str, records: Records, budget: int) -> str:
        """Describe what the input held outside its rows. If that is long, store it as a table of its own."""
        from aitools.tables.staging import RowStager

        lines = records.other_lines
        if sum(len(line) + _INLINE_OVERHEAD for line in lines) <= _MAX_INLINE_CHARACTERS:
            return "".join(f"-- Also in the input: {excerpt(line, _MAX_INLINE_CHARACTERS)}\n" for line in lines)
        with self._adding(f"{table}_rest") as (name, database):
            if isinstance(records.beside, dict):
                text = codec.dumps(records.beside)
                rows = RowStager(len(text))
                rows.open([text], Hints("jsonl"))
                outline = self._add_rows(name, database, rows.stage, budget)
            else:
                outline = _add_lines(name, database, lines)
        return f"-- What the input holds beside the rows of {table}:\n{outline}\n"

    @contextmanager
    def _staged_files(self, name: str, dataset: Dataset, connection: "Connection", folder: Path) -> Iterator["Staged"]:
        from aitools.tables.union import UnionStager

        size, notices = dataset.size, FileNotices(self._notify)
        with closing(UnionStager(dataset.items[0].pipeline.params["max_input"], connection, folder)) as stager:
            for item in dataset.items:
                hints = item.pipeline.reading.hints(item.pipeline.params, notices.about(item.file))
                with naming(item.file):
                    if item.is_parquet:
                        blocks = self._parquet_as_csv(name, item, size, folder)
                        stager.add(item.file or "stdin", blocks, Hints("csv", header=True, has_stored_numbers=True))
                    else:
                        stager.add(item.file or "stdin", self._counted(name, item.blocks(), size), hints)
            staged = stager.staged()
        yield staged

    @contextmanager
    def _staged_parquet(
        self, name: str, dataset: Dataset, connection: "Connection", folder: Path
    ) -> Iterator["Staged"]:
        from aitools.kept import parquet

        size, items = dataset.size, dataset.items
        paths = [self._copied(name, item, size, folder / f"{number}.parquet") for number, item in enumerate(items, 1)]
        names = [item.file or "stdin" for item in items] if len(items) > 1 else []
        with parquet.reporting_errors(dict(zip(paths, names or ["the input"], strict=True))):
            yield parquet.Parquet(connection, paths, items[0].pipeline, self._count).stage(names)

    def _parquet_as_csv(self, name: str, item: Input, size: int | None, folder: Path) -> Iterator[str]:
        from aitools.kept import parquet
        from aitools.tables import sql

        path = self._copied(name, item, size, folder / "input.parquet")
        with parquet.reporting_errors({path: "the input"}), sql.connect(":memory:", str(folder)) as connection:
            yield from parquet.Parquet(connection, [path], item.pipeline, self._count).blocks()

    def _copied(self, name: str, item: Input, size: int | None, path: Path) -> Path:
        """Copy a Parquet file to `path`. Its index is at its end, so it cannot be streamed."""
        before = self._kept_bytes
        with open(files.open_private(path, os.O_WRONLY | os.O_TRUNC), "wb") as file:
            file.writelines(self._counted(name, item.data(), size))
        self._kept_bytes = before  # What counts is the size that it unpacks to.
        return path

    @contextmanager
    def _adding(self, wanted: str) -> Iterator[tuple[str, Path]]:
        """Give a free name and a database's path for a new table, and register the table once it is written."""
        name = codec.distinct([OUTLIERS, *self.kept.tables, wanted])[-1]
        database = self.kept.next_database
        try:
            with _reporting_disk_errors():
                yield name, database
                if any(database.parent.glob(f"{database.stem}.*")):  # A log that is sent whole leaves no files.
                    self.kept.add_table(name)
                cache.make_room(self.kept, self._limit)
        finally:
            self._progress("", 1)
            self._shows_progress = False
            self._read_bytes = self._shown_bytes = 0

    def _add_rows(self, name: str, database: Path, stage: "_Stage", budget: int | None) -> str:
        """Load rows into a database, and return the table's outline, or with no budget its cautions."""
        from tempfile import TemporaryDirectory

        from aitools.tables import sql
        from aitools.tables.load import load
        from aitools.tables.outline import cautions, outline

        def progress(share: float) -> None:
            self._progress(f"loading {name}", _READING_SHARE + (_LOADED_SHARE - _READING_SHARE) * share)

        def fill() -> str:
            table = load(connection, staged, progress, of_table(self._needs or {}, name))
            if self._needs is not None:
                return ""
            if budget is None:
                return cautions(connection, name, table)
            text, has_outliers = outline(connection, name, table, budget)
            self._has_outliers |= has_outliers
            return text

        with (
            TemporaryDirectory(dir=database.parent) as scratch,
            sql.creating(database) as connection,
            stage(connection, Path(scratch)) as staged,
        ):
            return sql.interruptibly(connection, fill)

    def _count(self, size: int) -> None:
        self._kept_bytes += size
        if self._kept_bytes > self._limit:
            raise cache.too_much(self._limit)

    def _counted(self, name: str, pieces: Iterator[AnyStr], size: int | None) -> Iterator[AnyStr]:
        """Pass pieces on, count them against the limit, and show progress. `size` is that of the dataset, if known."""
        for piece in pieces:
            length = len(piece) if isinstance(piece, bytes) or piece.isascii() else len(piece.encode(errors="replace"))
            read = self._read_bytes = self._read_bytes + length
            self._count(length)
            if read > self._shown_bytes + _PROGRESS_STEP_BYTES:
                self._shown_bytes, self._shows_progress = read, True
                # A pipe does not say how long it is, so then the bar creeps towards the end of its share.
                share = min(1, read / size) if size else read / (read + _TYPICAL_PIPE_BYTES)
                self._progress(f"reading {name}: {show_size(read)}", _READING_SHARE * share)
            yield piece

    def _progress(self, text: str, share: float) -> None:
        if self._shows_progress:
            self._notify(Notice("progress", text, share))


def _add_lines(name: str, database: Path, lines: Iterable[str]) -> str:
    """Store lines as a table. That imports numpy, which would take longer than loading a small table of rows."""
    from aitools.kept.line_writer import add_lines

    return add_lines(name, database, lines)


def _numbering(item: Input) -> "Numbering":
    if item.source and item.source.media_type:
        return "pages"
    return "converted" if item.source and item.source.encoding else "lines"


def _key(dataset: Dataset, asked: object) -> str | None:
    """Return a text that is the same whenever loading would give the same, or None if nobody can tell."""
    from hashlib import blake2s

    facts: list[object] = [__version__, dataset.name, dataset.is_merged, asked]
    if dataset.is_merged:  # A file that names no zone is taken to be in this machine's.
        facts += os.environ.get("TZ"), time.tzname, time.timezone
    for item in dataset.items:
        params, _, _, reading = item.pipeline
        if not (item.source and item.source.identity) or dataset.span != (None, None):
            return None
        facts += item.source.identity, item.format, item.file, reading, params["input"], params["mask_secrets"]
    return blake2s(ascii(facts).encode()).hexdigest()


@contextmanager
def _reporting_disk_errors() -> Iterator[None]:
    """Turn an OSError, such as a full disk, into an error that says what to do."""
    try:
        yield
    except OSError as error:
        advice = "make room there, set AITOOLS_HOME elsewhere, or use '-f text'"
        raise LimitError(f"cannot keep the data in {files.kept_dir()}: {error.strerror or error}; {advice}") from None
