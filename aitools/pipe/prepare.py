"""The one way in, for stdin, attachments, tool results, the library's data and bulk records:

    decode -> clean -> mask -> read records -> format

Masking comes before anything that takes the text apart, so no reader or formatter ever sees a secret.
"""

import os
from collections.abc import Iterable, Iterator
from itertools import tee
from typing import TYPE_CHECKING, Any, NamedTuple

from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import Notify, ignore
from aitools.core.params import Params
from aitools.pipe import stdin
from aitools.pipe.clean import clean
from aitools.pipe.formatters import FORMATTERS, SCRIPT, Format
from aitools.pipe.limits import MOST_CHARACTERS_PER_TOKEN, checked
from aitools.pipe.reading import AS_IT_IS, Reading
from aitools.pipe.secrets.masker import Masker
from aitools.pipe.text import decode_exactly, spell_strays

if TYPE_CHECKING:
    from aitools.pipe.readers.records import Hints, Records

Data = str | bytes | os.PathLike[str] | Iterator[bytes]
"""Text, its bytes, its file, or its bytes as they arrive."""

DATA_TYPES = (str, bytes, os.PathLike, Iterator)
_PIECE = 1 << 20


class Pipeline(NamedTuple):
    """The stages, under the parameters `format`, `input` and `max_input`."""

    params: Params
    masker: Masker
    notify: Notify = ignore
    reading: Reading = AS_IT_IS

    def blocks(self, data: Data) -> Iterator[str]:
        """Cleaned and masked blocks of whole lines, as they arrive and without limit."""
        blocks = self.masker.stream(self._cleaned(self._decoded(data)))
        if not self.reading.is_narrowed:
            return blocks
        from aitools.pipe.logs.narrow import narrowed

        return narrowed(blocks, self.reading.since, self.reading.until)

    def records(self, data: Data, hints: "Hints") -> "Records":
        """Masked records, as they arrive, each with its `original`."""
        from aitools.pipe import readers
        from aitools.pipe.originals import with_originals
        from aitools.pipe.readers.records import JSON_KINDS, Lines, split

        limit = self.params["max_input"]
        exact, as_it_came = tee(readers.by_item(self._decoded(data), limit, hints))
        cleaned, unmasked = tee(self._cleaned(exact))
        found = readers.read(self.masker.stream(cleaned), limit, hints)
        own = readers.read(unmasked, limit, hints._replace(notify=ignore)).rows if found.kind in JSON_KINDS else None
        return with_originals(found, Lines(enumerate(split(as_it_came, limit), 1), limit), own)

    def text(self, data: Data) -> str:
        """The whole input, formatted. Empty input gives ""."""
        form, limit = self._format(), self.params["max_input"]
        if form.takes_any_size or self.reading.fields:
            blocks = self.blocks(data)
        elif self.reading.is_narrowed:
            blocks = checked(self.blocks(data), limit)
        else:  # a refusal should not wait for the masking
            blocks = self.masker.stream(checked(self._cleaned(self._decoded(data)), limit))
        return self.formatted(blocks)

    def formatted(self, blocks: Iterator[str]) -> str:
        """What `blocks` gave, as the formatter writes it."""
        return self._as_sent(self._format().load().render(blocks, self.params, self.reading, self.notify))

    def parts(self, value: Any, tokens: int) -> Iterator[str]:
        """`value`, formatted lazily, in parts of at most `tokens` estimated tokens."""
        data = value if isinstance(value, DATA_TYPES) else codec.dumps_data(value)
        tokens = max(1, min(tokens, self.params["max_input"] // MOST_CHARACTERS_PER_TOKEN))  # for a part must fit too
        parts = self._format().load().parts(self.blocks(data), self.params, self.reading, self.notify, tokens)
        return map(self._as_sent, parts)

    def value(self, value: Any) -> str:
        """What a program gives: `Data`, or anything that JSON can hold."""
        if isinstance(value, DATA_TYPES):
            return self.text(value)
        has_records = bool(value) and isinstance(value, dict | list | tuple) and self._format().takes_records
        # As JSON it is written already.
        stays = not has_records or (self.params["format"] == "json" and not self.reading.fields)
        as_json = self._replace(params={**self.params, "input": "json"})
        return (self._plain() if stays else as_json).text(codec.dumps_data(value)).removesuffix("\n")

    def result(self, value: Any) -> str:
        """A tool's result. Text is only cleaned and masked; a list or an object goes through the formatter."""
        return self._plain().text(value) if isinstance(value, str) else self.value(value)

    def _decoded(self, data: Data) -> Iterator[str]:
        if isinstance(data, str):
            return (data[start : start + _PIECE] for start in range(0, len(data), _PIECE))
        chunks = stdin.file_chunks(data) if isinstance(data, os.PathLike) else data
        return decode_exactly([chunks] if isinstance(chunks, bytes) else chunks, self.reading.encoding, self.notify)

    def _cleaned(self, text: Iterable[str]) -> Iterator[str]:
        return clean(spell_strays(text, self.reading.encoding, self.notify), self.notify)

    def _format(self) -> Format:
        name = self.params["format"]
        form = FORMATTERS.get(name, SCRIPT)
        if self.reading.fields and form is FORMATTERS["text"]:
            form = FORMATTERS["table"]
        if self.reading.fields and not form.takes_records:
            raise UsageError(f"--fields picks columns, and '-f {name}' keeps whole lines; use '-f table' or '-f json'")
        return form

    def _plain(self) -> "Pipeline":
        return Pipeline({**self.params, "format": "text"}, self.masker, self.notify)

    def _as_sent(self, text: str) -> str:
        """A script may bring secrets of its own."""
        return self.masker.mask(text) if self._format() is SCRIPT else text
