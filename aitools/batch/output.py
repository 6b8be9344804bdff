"""What ai-map and ai-grep print for each record."""

import codecs
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from aitools.batch.sources import Source
from aitools.batch.tasks import Answer
from aitools.core import codec
from aitools.core.events import Notice, Notify
from aitools.pipe.limits import to_bytes
from aitools.pipe.text import encode_exactly

if TYPE_CHECKING:
    from aitools.batch.sheet import Sheet

_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r"})


class Output:
    """`kind` is text, jsonl or csv, or None to go by the first input. A `schema` means that answers are JSON."""

    def __init__(self, kind: str | None, schema: Mapping[str, Any] | None, notify: Notify) -> None:
        self._kind, self._schema, self._notify = kind, schema, notify
        self._sheet: Sheet | None = None
        self._encoder: codecs.IncrementalEncoder | None = None
        self._head = ""

    def accept(self, source: Source) -> None:
        self._kind = self._kind or ("csv" if source.records.dialect else "text")
        source.is_copied = self._kind != "text"
        if self._sheet:
            self._sheet.accept(source)
        elif self._kind == "csv":
            from aitools.batch import sheet

            self._sheet = sheet.Sheet(source, self._schema, self._notify)
            self._encoder = codecs.getincrementalencoder(source.encoding)()
            self._head = self._sheet.head()

    def head(self) -> str:
        """What stands above the first record, the first time that it is asked for."""
        head, self._head = self._head, ""
        return head

    def line(self, answer: Answer) -> str:
        if self._sheet:
            return self.head() + self._sheet.row(answer)
        if self._kind == "jsonl":
            output = None if answer.error else answer.text.strip() if self._schema is None else answer.value
            error = answer.error and cause(answer.error)
            return codec.dumps({"input": answer.item.record.original.value, "output": output, "error": error}) + "\n"
        if self._schema is not None and answer.text:
            return codec.dumps(answer.value) + "\n"
        return answer.text.strip().replace("\r\n", "\n").translate(_ESCAPES) + "\n"

    def encode(self, text: str) -> bytes:
        """A table keeps the encoding that it came in. All else is UTF-8."""
        if not self._encoder:
            return to_bytes(text)
        try:
            return self._encoder.encode(text)
        except UnicodeEncodeError as error:
            lacks = f"the input's encoding has no {text[error.start]!r}, so answers spell such characters as \\uNNNN"
            self._notify(Notice("warning", f"{lacks}; --output jsonl is UTF-8"))
            self._encoder.errors = "backslashreplace"
            return self._encoder.encode(text)


def as_it_came(text: str, source: Source) -> bytes:
    """Original text, byte for byte. UTF-16 and UTF-32, which no line-based tool could read on, become UTF-8."""
    encoding = source.encoding if "\n".encode(source.encoding) == b"\n" else "utf-8"
    return encode_exactly(text, encoding)


def cause(error: Exception) -> str:
    """An error without its line of advice."""
    return str(error).partition("\n")[0]
