"""The start of an input shows whether it is a table, one JSON document, a log or other text."""

import os
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from aitools.core.errors import AitoolsError
from aitools.core.events import ignore
from aitools.input.attached import START_CHARACTERS, Input, naming
from aitools.secrets.masker import Masker
from aitools.sources.source import Source
from aitools.tables.glance import is_plain_table

if TYPE_CHECKING:
    from aitools.tables.records import Records
    from aitools.tables.sql import Connection

Shape = Literal["table", "json", "log", "text"]

_SAMPLE_CHARACTERS = 1 << 18  # No more than this of the start is looked at.
_TEXT_SAMPLE_CHARACTERS = 1 << 13  # Among many files, less is looked at of one whose name suggests no format.
_OPENING_BYTES = 32  # These hold a stamp and a little of what follows it.
_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_MANY_TEXTS = 20  # After so many texts, an extension is taken to mean text.
_OPENS_JSON = r'\s*(?:\[\s*)*(?:\{\s*"(?:[^"\\\n]|\\.)*"\s*:|\[\s*(?:"[^"\n]*"|-?[0-9.]+)\s*,)'  # {"a":  or  [1,
_LOG_FIELDS = {"level", "severity", "lvl", "log.level", "levelname", "priority", "msg", "log"}
_MESSAGE_FIELDS = {"msg", "message", "log"}


class Survey(NamedTuple):
    """A Survey is what the start of an input shows."""

    shape: Shape
    columns: frozenset[str] = frozenset()  # These are its own names for its columns, in one case.
    head: str = ""  # This is the text above a table's rows.


class Surveyor:
    """A Surveyor looks at many inputs. A table or a log that begins as an earlier one did needs no reader.

    Nor does a small file with an extension under which nearly all have been plain text, as in source code.
    """

    def __init__(self) -> None:
        self._by_header: dict[bytes, Survey] = {}
        self._texts: Counter[str] = Counter()  # Under each extension, any other shape outweighs many texts.
        self._connection: Connection | None = None
        self._log_openings: set[bytes] = set()

    def survey(self, item: Input) -> Survey:
        source = item.source
        if not source or source.is_pipe or _is_written(item):
            return _surveyed(item, _SAMPLE_CHARACTERS)
        if item.is_parquet:
            return Survey("table", self._parquet_columns(source))
        first_line = next(source.chunks(), b"").partition(b"\n")[0] if item.format in ("csv", "tsv", "text") else b""
        if first_line in self._by_header:
            return self._by_header[first_line]
        # The logs of one program begin alike but for their digits.
        opening = first_line[:_OPENING_BYTES].translate(_AS_ZEROS) if item.format == "text" else b""
        if opening in self._log_openings:
            return Survey("log")
        suffix = os.path.splitext(source.path)[1]
        if self._texts[suffix] > _MANY_TEXTS and _may_be_plain_text(source):
            return Survey("text")
        found = _of_copy(item)
        self._texts[suffix] += 1 if found.shape == "text" else -_MANY_TEXTS
        if first_line and found.head.count("\n") == 1:
            self._by_header[first_line] = found
        if found.shape == "log" and b"0:00:00" in opening:
            self._log_openings.add(opening)
        return found

    def _parquet_columns(self, source: Source) -> frozenset[str]:
        """Return the names in a Parquet file, or none if it is damaged, which loading it will report."""
        from tempfile import NamedTemporaryFile

        import duckdb

        from aitools.tables import sql
        from aitools.tables.headers import folded

        self._connection = self._connection or sql.connect(":memory:", "")
        with suppress(duckdb.Error, OSError), NamedTemporaryFile() as copy:
            if not source.file:
                copy.writelines(source.chunks())
                copy.flush()
            path = sql.path(Path(source.file or copy.name).absolute())
            table = self._connection.sql(f"FROM read_parquet({path}, hive_partitioning = false)")
            return frozenset(map(folded, table.columns))
        return frozenset()


def _may_be_plain_text(source: Source) -> bool:
    """Tell whether a file is small, and has neither the name of a format nor the times of a log."""
    is_small = source.length and source.length < _SAMPLE_CHARACTERS
    return (
        source.format == "text" and bool(is_small) and not re.search(rb":\d\d", source.start(_TEXT_SAMPLE_CHARACTERS))
    )


def _of_copy(item: Input) -> Survey:
    """Survey a copy of an input, so that the starts of thousands of files are not all held."""
    copy = Input(item.file, item.source, item.pipeline._replace(masker=Masker(False), notify=ignore))
    with naming(item.file):
        found = _surveyed(copy, _TEXT_SAMPLE_CHARACTERS if item.format == "text" else _SAMPLE_CHARACTERS)
        if found.shape == "json" and not found.columns:  # It may be a list that the sample has cut.
            return _of_records(copy, None) or found
    return found


def shape_of(item: Input) -> Shape:
    """Return an input's shape. A table has rows and columns, and `json` is a document that is no list of records."""
    return _surveyed(item, _SAMPLE_CHARACTERS).shape


def settle_for_query(item: Input, columns: Collection[str]) -> None:
    """Have an input read as a query expects it, which needs these `columns` if it has been written already.

    A log in JSON is a table of lines, as any other log is. A first line with all the columns' names is a header, and so
    is a lone line of names, which is what a query with no rows prints.
    """
    params, _, _, reading = item.pipeline
    first, _, rest = ("" if item.is_parquet else item.start(START_CHARACTERS)).lstrip().partition("\n")
    if first.startswith("{"):
        if params["input"] == "auto" and shape_of(item) == "log":
            item.pipeline = item.pipeline._replace(params={**params, "input": "lines"})
    elif reading.header is None:
        cells = {cell.strip('"\r ').lower() for cell in re.split("[,;|\t]", first)}
        is_bare_header = not rest and len(cells) > 1 and all(map(str.isidentifier, cells))
        if is_bare_header or (columns and cells.issuperset(map(str.lower, columns))):
            item.pipeline = item.pipeline._replace(reading=reading._replace(header=True))


def is_table(item: Input) -> bool:
    """Tell whether an input is a table, without the work of telling a log from other text."""
    start, pipeline = item.start(START_CHARACTERS).strip(), item.pipeline
    if pipeline.params["input"] == "auto" and not pipeline.reading.is_narrowed and is_plain_table(start + "\n"):
        return True  # This spares the commonest send the import of the readers.
    found = ("\n" in start or "\r" in start or start.startswith(("[", "{"))) and _of_records(item, _SAMPLE_CHARACTERS)
    return bool(found and found.shape == "table")


def _surveyed(item: Input, length: int) -> Survey:
    """Survey an input by the first `length` characters."""
    if _is_written(item):
        return Survey("text")
    if found := _of_records(item, length):
        return found
    sample, pipeline = item.start(min(length, START_CHARACTERS))[:length], item.pipeline
    is_log = _looks_like_log(sample)
    if pipeline.params["input"] == "auto" and re.match(_OPENS_JSON, sample) and not is_log:
        return Survey("json")  # The document goes on past the sample.
    return Survey("log" if pipeline.reading.is_narrowed or is_log else "text")


def _is_written(item: Input) -> bool:
    """Tell whether an input is source code, or the text of a PDF or of a Word file, whatever its start looks like."""
    from aitools.documents.passages import is_code

    params, _, _, reading = item.pipeline
    if not item.source or params["input"] != "auto" or reading.fields or reading.is_narrowed:
        return False
    return (
        bool(item.source.media_type) or item.format == "word" or (item.format == "text" and is_code(item.source.path))
    )


def _of_records(item: Input, length: int | None) -> Survey | None:
    """Survey an input in whose start a reader finds records, and return None for any other.

    With no `length`, it is read as far as its first records need.
    """
    from aitools.tables.headers import folded
    from aitools.tables.records import JSON_FORMATS

    named, reading = item.pipeline.params["input"], item.pipeline.reading
    if item.is_parquet:
        return Survey("table")
    is_called_a_table = bool(reading.fields) or named not in ("auto", "lines", "json", "yaml")
    sample = _whole_lines(item, length or _SAMPLE_CHARACTERS)
    try:
        records = _records(item, sample if length else None)
        first, second = next(records.rows, None), next(records.rows, None)
    except AitoolsError:  # The cut may be to blame. If it is not, loading the input will say what is wrong.
        return Survey("table" if is_called_a_table else "json")
    names = reading.fields or records.header or (first.value if first and isinstance(first.value, dict) else ())
    table = Survey("table", frozenset(map(folded, names)), records.head)
    if is_called_a_table or records.format not in ("lines", *JSON_FORMATS):
        return table
    if records.format == "lines":
        return None
    if records.format == "jsonl" and first and _is_log_entry(first.value) and _looks_like_log(sample):
        return Survey("log")
    return table if second else table._replace(shape="json")


def _whole_lines(item: Input, length: int) -> str:
    """Return at most `length` characters of an input's start, cut at the end of a line if there is one."""
    start = item.start(min(length, START_CHARACTERS))
    sample = start[:length]
    return sample[: sample.rfind("\n") + 1] if len(start) > length and "\n" in sample else sample


def _records(item: Input, sample: str | None) -> "Records":
    """Return the records in a sample of an input, or with none, in all of it."""
    from aitools.tables import reader

    params = item.pipeline.params
    hints = item.pipeline.reading.hints(params)
    if sample is None:
        return reader.read(reader.by_item(item.blocks(), _SAMPLE_CHARACTERS, hints), params["max_input"], hints)
    return reader.read([sample], _SAMPLE_CHARACTERS, hints)


def _is_log_entry(value: object) -> bool:
    """Tell whether a JSON record has the fields that loggers write."""
    fields = set(map(str.lower, value)) if isinstance(value, dict) else set()
    return bool(fields & _LOG_FIELDS and fields & _MESSAGE_FIELDS)


def _looks_like_log(sample: str) -> bool:
    from aitools.logs.detect import is_transcript, looks_like_log

    return looks_like_log(sample) and not is_transcript(sample)
