"""The output of ai-map and ai-grep has a line or a row for each record, as text, JSON or CSV."""

import codecs
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from aitools.bulk.packing import Answer
from aitools.bulk.sources import Feed
from aitools.core import codec
from aitools.core.chat_state import as_text
from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify
from aitools.core.text import to_bytes
from aitools.tables.csv_cells import quoted_cell, safe_cell
from aitools.tables.delimited import Delimited
from aitools.tables.records import Dialect, Record

_USUAL_DIALECT = Dialect(",", "\n", False)

_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r"})


class Sheet:
    """A Sheet writes CSV or TSV: each record's own cells and then its answer, in the dialect of the `first` input.

    With a schema for an object, the answer has a column for each property.
    """

    def __init__(self, first: Feed, schema: Mapping[str, Any] | None, notify: Notify) -> None:
        table = first.records
        self._first, self._table, self._is_json, self._notify = first, table, schema is not None, notify
        self._properties = list(dict.fromkeys(_properties(schema, schema or {}, set())))
        self._dialect = table.dialect or _USUAL_DIALECT
        self._width = table.width or len(table.header) or 1
        # A file of one column shows no delimiter, so the reader's guess is not followed.
        if self._width == 1 and not (first.source and first.source.format == "tsv") and "," not in table.head:
            self._dialect = self._dialect._replace(delimiter=",")
        self._separator = self._dialect.delimiter + (" " if self._dialect.skipinitialspace else "")
        self._has_warned = False

    def accept(self, feed: Feed) -> None:
        """Refuse a further input whose rows could not stand under the same header."""
        other_way = "name the {FIELD}s of one table" if feed.source and feed.source.part else "a run for each file"
        ways_out = f"use --output jsonl, or {other_way}"
        if set(feed.records.header) != set(self._table.header):
            raise UsageError(f"its columns are not those of the first input; {ways_out}")
        if feed.has_mark and not self._first.encoding.lower().startswith("utf"):
            raise UsageError(f"its encoding is not that of the first file; {ways_out}")

    def head(self) -> str:
        """Return the input's header, with the answer's columns added."""
        table = self._table
        own = table.header or ("input",)
        names = codec.distinct([*own, *(self._properties or ["answer"])])[len(own) :]
        # Without its byte-order mark, Excel would take the file for another encoding.
        mark = "\ufeff" if self._first.has_mark else ""
        if not table.dialect:
            return mark + self._line([*map(self._cell, [*own, *names])])
        if not table.width:
            return mark + table.original_head
        return mark + self._line([table.original_head.rstrip("\r\n"), *map(self._cell, names)])

    def row(self, answer: Answer) -> str:
        values = [answer.value if self._is_json else answer.text.strip()]
        if self._properties:
            found = answer.value if isinstance(answer.value, dict) else {}
            values = [found.get(name) for name in self._properties]
            if not self._has_warned and (others := found.keys() - self._properties):
                self._has_warned = True
                lost = f"{answer.item.label}: {min(others)!r} is not in the schema, so it has no column"
                self._notify(Notice("warning", f"{lost}; --output jsonl keeps it"))
        before, after = self._input(answer.item.record)
        return self._line([*before, *map(self._cell, values), *after])

    def _input(self, record: Record) -> tuple[list[str], list[str]]:
        """Return the record's cells that go before the answer, and any beyond the header, which go after it."""
        layout, value, text, header = record.layout, record.original.value, record.original.text, self._table.header
        if not isinstance(layout, Delimited):
            values = [value.get(name) for name in header] if header and isinstance(value, dict) else [value]
            added = [value[name] for name in value if name not in header] if header and isinstance(value, dict) else []
            return [*map(self._cell, values), *[""] * (self._width - len(values))], list(map(self._cell, added))
        found, is_sound = layout.cells(text), layout.is_sound(text) or layout.delimiter == "\t"
        if layout.fields != header and isinstance(value, dict):  # A later header has put the columns in another order.
            found = [*(value.get(name, "") for name in header), *[""] * (self._width - len(header))]
            found, is_sound = found + [value[name] for name in value if name not in header], False
        padding = [""] * (self._width - len(found))
        if is_sound and layout.delimiter == self._dialect.delimiter and len(found) <= self._width:
            return [text.rstrip("\r\n"), *padding], []
        quoted = list(map(quoted_cell, found))
        return [*quoted[: self._width], *padding], quoted[self._width :] if any(found[self._width :]) else []

    def _cell(self, value: Any) -> str:
        """Write a value as one cell, which no spreadsheet will run as a formula."""
        return safe_cell("" if value is None else as_text(value), self._dialect.delimiter)

    def _line(self, pieces: Sequence[str]) -> str:
        return self._separator.join(pieces) + self._dialect.lineterminator


def _properties(schema: Any, root: Mapping[str, Any], followed: set[str]) -> Iterator[str]:
    """Yield the names that an object may have, also through references and the schemas that it combines."""
    if not isinstance(schema, Mapping):
        return
    for key, part in schema.items():
        if key == "properties":
            yield from part
        elif key == "$ref" and part.startswith("#/") and part not in followed:
            followed.add(part)
            target: Any = root
            for step in part[2:].split("/"):
                target = target.get(step) if isinstance(target, Mapping) else None
            yield from _properties(target, root, followed)
        elif key in ("allOf", "anyOf", "oneOf", "then", "else"):
            for each in part if isinstance(part, list) else [part]:
                yield from _properties(each, root, followed)


class Output:
    """An Output writes ai-map's answers as text, jsonl or csv. With no `output_format`, the first input decides.

    A `schema` means that the answers are JSON.
    """

    def __init__(self, output_format: str | None, schema: Mapping[str, Any] | None, notify: Notify) -> None:
        self._format, self._schema, self._notify = output_format, schema, notify
        self._sheet: Sheet | None = None
        self._encoder: codecs.IncrementalEncoder | None = None
        self._head = ""

    def accept(self, feed: Feed) -> None:
        """Take note of an input whose format is now known, or refuse one that does not go with the first."""
        self._format = self._format or ("csv" if feed.records.dialect else "text")
        feed.is_copied = self._format != "text"
        if self._sheet:
            self._sheet.accept(feed)
        elif self._format == "csv":
            self._sheet = Sheet(feed, self._schema, self._notify)
            self._encoder = codecs.getincrementalencoder(feed.encoding)()
            self._head = self._sheet.head()

    def head(self) -> str:
        """Return what stands above the first record. Later calls return nothing."""
        head, self._head = self._head, ""
        return head

    def line(self, answer: Answer) -> str:
        if self._sheet:
            return self.head() + self._sheet.row(answer)
        if self._format == "jsonl":
            output = None if answer.error else answer.text.strip() if self._schema is None else answer.value
            error = answer.error and cause(answer.error)
            return codec.dumps({"input": answer.item.record.original.value, "output": output, "error": error}) + "\n"
        if self._schema is not None and answer.text:
            return codec.dumps(answer.value) + "\n"
        return answer.text.strip().replace("\r\n", "\n").translate(_ESCAPES) + "\n"

    def encode(self, text: str) -> bytes:
        """Encode a table as its input was encoded, and any other output as UTF-8."""
        if not self._encoder:  # Only a table has one. It is incremental, so a byte-order mark is written once.
            return to_bytes(text)
        try:
            return self._encoder.encode(text)
        except UnicodeEncodeError as error:
            lacks = f"the input's encoding has no {text[error.start]!r}, so answers spell such characters as \\uNNNN"
            self._notify(Notice("warning", f"{lacks}; --output jsonl is UTF-8"))
            self._encoder.errors = "backslashreplace"  # No later text can fail, so the warning comes once.
            return self._encoder.encode(text)


def cause(error: Exception) -> str:
    """Return an error's message without its line of advice."""
    return str(error).partition("\n")[0]
