"""The pipeline is the one way in, for stdin, attachments, tool results, the library's data and bulk records:

    decode -> clean -> mask -> read records -> format

Masking comes before anything that takes the text apart, so no reader or formatter ever sees a secret.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import tee
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import Notify, ignore
from aitools.core.params import Params
from aitools.core.text import MOST_CHARACTERS_PER_TOKEN, checked, clean
from aitools.input.decode import AS_IT_IS, Reading, decode_exactly, spell_strays
from aitools.secrets.masker import Masker
from aitools.sources.source import file_chunks

if TYPE_CHECKING:
    from aitools.sources.source import Source
    from aitools.tables.records import Hints, Records

Data = str | bytes | os.PathLike[str] | Iterator[bytes]
"""Data is text, its bytes, the path of its file, or its bytes as they arrive."""

DATA_TYPES = (str, bytes, os.PathLike, Iterator)
_CHUNK_CHARACTERS = 1 << 20


class Formatter(Protocol):
    """A Formatter writes cleaned and masked blocks of input as the text that the model is sent."""

    def render(self, blocks: Iterator[str], params: Params, reading: Reading, notify: Notify) -> str:
        """Return the whole input as one text."""

    def parts(
        self, blocks: Iterator[str], params: Params, reading: Reading, notify: Notify, tokens: int
    ) -> Iterator[str]:
        """Yield the input in parts of at most `tokens` estimated tokens."""


class Format(NamedTuple):
    """A Format says where a formatter is and what it can take, so that it need not be imported until it is used."""

    source: str  # This is MODULE:NAME, for a module in this package.
    takes_records: bool = False  # If so, it can pick fields, and write a tool's result.
    takes_any_size: bool = False  # If so, `max_input` limits what it keeps, and not the input.

    def load(self) -> Formatter:
        module, _, name = self.source.partition(":")
        return cast(Formatter, getattr(import_module(f"{__package__}.{module}"), name))


_TEXT = Format("text_formatters:TEXT")
FORMATTERS = {
    "auto": _TEXT,  # These two mean text wherever there can be no look-ups, as for a record or a tool's result.
    "query": _TEXT,
    "text": _TEXT,
    "json": Format("record_formatters:JSON", takes_records=True),
    "table": Format("record_formatters:TABLE", takes_records=True),
    "logs": Format("text_formatters:LOGS", takes_any_size=True),
}
_SCRIPT = Format("record_formatters:SCRIPT", takes_records=True)  # Any other name is the path of a script.


class Pipeline(NamedTuple):
    """A Pipeline runs data through the stages, as the parameters `format`, `input` and `max_input` say."""

    params: Params
    masker: Masker
    notify: Notify = ignore
    reading: Reading = AS_IT_IS

    def blocks(self, data: Data) -> Iterator[str]:
        """Return cleaned and masked blocks of whole lines, as they arrive and with no limit on their total size."""
        blocks = self.masker.stream(self._cleaned(self._decoded(data)), None if self.reading.is_code else self.hints)
        if not self.reading.is_narrowed:
            return blocks
        from aitools.logs.narrowing import narrowed

        return narrowed(blocks, self.reading.since, self.reading.until)

    def for_source(self, source: "Source") -> "Pipeline":
        """Return the pipeline that reads a source, of which more may be known than the user has said."""
        params, reading = self.params, self.reading
        if source.part or source.format == "mail":
            params = {**params, "input": "strict-csv" if source.header else "csv" if source.part else "jsonl"}
        header = reading.header if source.header is None else source.header
        reading = reading._replace(encoding=source.encoding or reading.encoding, header=header, file=source.path)
        return self._replace(params=params, reading=reading._replace(has_stored_numbers=bool(source.part)))

    def hints(self) -> "Hints":
        return self.reading.hints(self.params, self.notify)

    def records(self, data: Data, hints: "Hints") -> "Records":
        """Return masked records as they arrive, each with its unmasked `original`."""
        from aitools.tables import reader
        from aitools.tables.reader import with_originals
        from aitools.tables.records import JSON_FORMATS, Lines, line_batches, split

        # The text is read masked, for the model, and as it came, for the output. Only JSON needs parsing twice.
        limit, text, numbers = self.params["max_input"], self._decoded(data), deque[int]()
        if self.reading.is_narrowed:
            from aitools.logs.narrowing import narrowed

            text = narrowed(map("".join, line_batches(text, limit)), self.reading.since, self.reading.until, numbers)
        exact, as_it_came = tee(reader.by_item(text, limit, hints))
        cleaned, unmasked = tee(self._cleaned(exact))
        found = reader.read(self.masker.stream(cleaned, lambda: hints), limit, hints)
        unmasked_rows = None
        if found.format in JSON_FORMATS:
            unmasked_rows = reader.read(unmasked, limit, hints._replace(notify=ignore)).rows
        found = with_originals(found, Lines(enumerate(split(as_it_came, limit), 1), limit), unmasked_rows)
        return found._replace(rows=reader.renumbered(found.rows, numbers)) if self.reading.is_narrowed else found

    def text(self, data: Data) -> str:
        """Return the whole input, formatted. An empty input gives an empty text."""
        form, limit = self._format(), self.params["max_input"]
        if form.takes_any_size or self.reading.fields:
            blocks = self.blocks(data)
        elif self.reading.is_narrowed:
            blocks = checked(self.blocks(data), limit)
        else:  # The size is checked first, since a refusal should not wait for the masking.
            blocks = self.masker.stream(checked(self._cleaned(self._decoded(data)), limit), self.hints)
        return self.formatted(blocks)

    def formatted(self, blocks: Iterator[str]) -> str:
        """Format blocks that are already cleaned and masked."""
        return self._mask_script_output(self._format().load().render(blocks, self.params, self.reading, self.notify))

    def parts(self, value: Any, tokens: int) -> Iterator[str]:
        """Format `value` lazily, in parts of at most `tokens` estimated tokens."""
        data = value if isinstance(value, DATA_TYPES) else codec.dumps_data(value)
        tokens = max(1, min(tokens, self.params["max_input"] // MOST_CHARACTERS_PER_TOKEN))  # A part must fit too.
        parts = self._format().load().parts(self.blocks(data), self.params, self.reading, self.notify, tokens)
        return map(self._mask_script_output, parts)

    def value(self, value: Any) -> str:
        """Format what a program has passed, which is `Data` or anything that JSON can hold."""
        if isinstance(value, DATA_TYPES):
            return self.text(value)
        has_records = bool(value) and isinstance(value, dict | list | tuple) and self._format().takes_records
        wants_plain_json = self.params["format"] == "json" and not self.reading.fields
        if has_records and not wants_plain_json:
            pipeline = self._replace(params={**self.params, "input": "json"})
        else:
            pipeline = self._as_text()
        return pipeline.text(codec.dumps_data(value)).removesuffix("\n")

    def result(self, value: Any) -> str:
        """Format a tool's result. Text is only cleaned and masked, but a list or an object goes to the formatter."""
        return self._as_text().text(value) if isinstance(value, str) else self.value(value)

    def _decoded(self, data: Data) -> Iterator[str]:
        if isinstance(data, str):
            return (data[start : start + _CHUNK_CHARACTERS] for start in range(0, len(data), _CHUNK_CHARACTERS))
        chunks = file_chunks(data) if isinstance(data, os.PathLike) else data
        return decode_exactly([chunks] if isinstance(chunks, bytes) else chunks, self.reading.encoding, self.notify)

    def _cleaned(self, text: Iterable[str]) -> Iterator[str]:
        return clean(spell_strays(text, self.reading.encoding, self.notify), self.notify)

    def _format(self) -> Format:
        """Return the format to use. With --fields, plain text becomes a table."""
        name = self.params["format"]
        form = FORMATTERS.get(name, _SCRIPT)
        if self.reading.fields and form is FORMATTERS["text"]:
            form = FORMATTERS["table"]
        if self.reading.fields and not form.takes_records:
            raise UsageError(f"--fields picks columns, and '-f {name}' keeps whole lines; use '-f table' or '-f json'")
        return form

    def _as_text(self) -> "Pipeline":
        return Pipeline({**self.params, "format": "text"}, self.masker, self.notify)

    def _mask_script_output(self, text: str) -> str:
        """Mask again what a user's script has written, since it may have brought secrets of its own."""
        return self.masker.mask(text) if self._format() is _SCRIPT else text
