"""What ai-map prints for each record."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from aitools.batch.run import Answer
from aitools.batch.sources import Source
from aitools.core import codec

if TYPE_CHECKING:
    from aitools.batch.sheet import Sheet


class Output:
    """`kind` is text, jsonl or csv, or None to go by the first input. A `schema` means that answers are JSON."""

    def __init__(self, kind: str | None, schema: Mapping[str, Any] | None) -> None:
        self._kind, self._schema = kind, schema
        self._sheet: Sheet | None = None
        self._head = ""

    def accept(self, source: Source) -> None:
        self._kind = self._kind or ("csv" if source.records.dialect else "text")
        if self._sheet:
            self._sheet.accept(source)
        elif self._kind == "csv":
            from aitools.batch import sheet

            self._sheet = sheet.Sheet(source, self._schema)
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
            return codec.dumps({"input": answer.item.record.value, "output": output, "error": error}) + "\n"
        if self._schema is not None and answer.text:
            return codec.dumps(answer.value) + "\n"
        return answer.text.strip().replace("\r\n", "\n").replace("\n", "\\n").replace("\r", "\\r") + "\n"


def cause(error: Exception) -> str:
    """An error without its line of advice."""
    return str(error).partition("\n")[0]
