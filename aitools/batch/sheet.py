"""ai-map's CSV output: each row as it came, with the answer's cells after it."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from aitools.batch.sources import Source
from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.state import as_text
from aitools.pipe import headers
from aitools.pipe.lines import Dialect, Record, Records, content

if TYPE_CHECKING:
    from aitools.batch.run import Answer

_USUAL = Dialect(",", "\n", False)
_FORMULA = r"[\t\r]|\s*+[-+=@\uff0d\uff0b\uff1d\uff20]"  # some spreadsheets take the full-width forms too
_NUMBER = r"[-+][0-9]++(?:[.,][0-9]++)?(?:[eE][-+]?[0-9]++)?%?"


def cells(row: str, dialect: Dialect) -> tuple[list[str], bool]:
    """A row's cells, and whether its quotes are in order."""
    try:
        return _rows(row, dialect, strict=True)[0], True
    except csv.Error:
        return content(row).split(dialect.delimiter), False


def header_cells(table: Records) -> list[str]:
    """The header as it was written, with the empty cells that spreadsheets pad it with. Empty if there is none."""
    if not table.dialect or (table.header[:1] == (headers.unnamed(0),) and table.header[0] not in table.head):
        return []
    return _rows(table.head, table.dialect, strict=False)[-1]


class Sheet:
    """With a schema for an object, the answer has a column for each property. `first` sets the dialect."""

    def __init__(self, first: Source, schema: Mapping[str, Any] | None) -> None:
        table = first.records
        self._table, self._has_mark, self._is_json = table, first.has_mark, schema is not None
        self._properties = list((schema or {}).get("properties", ()))
        self._dialect = table.dialect or _USUAL
        self._header = header_cells(table)
        self._width = len(self._header or table.header) or 1
        if self._width == 1 and not first.path.lower().endswith(".tsv"):  # then the file shows no delimiter
            self._dialect = self._dialect._replace(delimiter=",")
        self._separator = self._dialect.delimiter + " " * self._dialect.skipinitialspace

    def accept(self, source: Source) -> None:
        if source.records.header != self._table.header:
            raise UsageError("its columns are not those of the first file; use --output jsonl, or a run for each file")

    def head(self) -> str:
        table = self._table
        own = table.header or ("input",)
        names = codec.distinct([*own, *(self._properties or ["answer"])])[len(own) :]
        if not table.dialect:
            return self._line([*map(self._cell, [*own, *names])])
        # Without its byte-order mark, Excel would take the file for another encoding.
        mark = "\ufeff" * self._has_mark
        return mark + (self._line([content(table.head), *map(self._cell, names)]) if self._header else table.head)

    def row(self, answer: "Answer") -> str:
        values = [answer.value if self._is_json else answer.text.strip()]
        if self._properties:
            found = answer.value if isinstance(answer.value, dict) else {}
            values = [found.get(name) for name in self._properties]
        before, after = self._input(answer.item.record, answer.item.source.records.dialect)
        return self._line([*before, *map(self._cell, values), *after])

    def _input(self, record: Record, dialect: Dialect | None) -> tuple[list[str], list[str]]:
        """The text that goes before the answer, and any cells beyond the header, which go after it."""
        if not dialect:
            is_row = self._table.header and isinstance(record.value, dict)
            values = [record.value.get(name) for name in self._table.header] if is_row else [record.value]
            return [*map(self._cell, values), *[""] * (self._width - len(values))], []
        found, is_sound = cells(record.text, dialect)
        padding = [""] * (self._width - len(found))
        is_alike = dialect.delimiter == self._dialect.delimiter and (is_sound or dialect.delimiter == "\t")
        if is_alike and len(found) <= self._width:
            return [content(record.text), *padding], []
        quoted = list(map(_quoted, found))
        return [*quoted[: self._width], *padding], quoted[self._width :] if any(found[self._width :]) else []

    def _cell(self, value: Any) -> str:
        text = "" if value is None else as_text(value)
        if re.match(_FORMULA, text) and not re.fullmatch(_NUMBER, text):
            text = f"'{text}"
        if self._dialect.delimiter == "\t" and not re.search(r'^"|[\t\r\n]|[,;]\s*+[-+=@]', text):
            return text  # most readers of TSV know no quotes
        return _quoted(text, self._dialect.delimiter)

    def _line(self, pieces: Sequence[str]) -> str:
        return self._separator.join(pieces) + self._dialect.lineterminator


def _quoted(text: str, delimiter: str = "|") -> str:
    """Unlike csv.writer, this quotes every usual delimiter: a spreadsheet may split on another, and find a formula."""
    return '"' + text.replace('"', '""') + '"' if delimiter in text or re.search(r'[",;\t\r\n]|^ ', text) else text


def _rows(text: str, dialect: Dialect, *, strict: bool) -> list[list[str]]:
    source = io.StringIO(text, "")
    return list(
        csv.reader(source, delimiter=dialect.delimiter, skipinitialspace=dialect.skipinitialspace, strict=strict)
    )
