"""The pipeline is the one way in, for stdin, attachments, tool results, the library's data and bulk records:

    decode -> clean -> mask -> read records -> format

Masking comes before anything that takes the text apart, so no reader or formatter ever sees a secret.
"""

import os
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib import import_module
from itertools import chain, tee
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from aitools.core import codec, messages
from aitools.core.errors import LimitError, UsageError
from aitools.core.events import Notify, ignore
from aitools.core.messages import Attachment
from aitools.core.params import Params
from aitools.core.text import MOST_CHARACTERS_PER_TOKEN, checked, clean, gather
from aitools.input import stdin
from aitools.input.decode import AS_IT_IS, PARQUET, Reading, decode_exactly, media_type, spell_strays
from aitools.secrets.masker import Masker

if TYPE_CHECKING:
    from aitools.tables.records import Hints, Records

Data = str | bytes | os.PathLike[str] | Iterator[bytes]
"""Text, its bytes, its file, or its bytes as they arrive."""

_DATA_TYPES = (str, bytes, os.PathLike, Iterator)
_PIECE = 1 << 20

LARGEST_WINDOW = 4 << 20  # characters; no model could read more, so no more is held in order to be read again


# How data is written for the model. A formatter is an object with two functions, over cleaned and masked blocks:
#
# render(blocks, params, reading, notify) -> str
# parts(blocks, params, reading, notify, tokens) -> Iterator[str]


class Formatter(Protocol):
    def render(self, blocks: Iterator[str], params: Params, reading: Reading, notify: Notify) -> str: ...

    def parts(
        self, blocks: Iterator[str], params: Params, reading: Reading, notify: Notify, tokens: int
    ) -> Iterator[str]: ...


class Format(NamedTuple):
    source: str  # MODULE:NAME, in this package
    takes_records: bool = False  # so it can pick fields, and write a tool's result
    takes_any_size: bool = False  # `max_input` limits what it keeps, and not the input

    def load(self) -> Formatter:
        module, _, name = self.source.partition(":")
        return cast(Formatter, getattr(import_module(f"{__package__}.{module}"), name))


_TEXT = Format("text_formatters:TEXT")
FORMATTERS = {
    "auto": _TEXT,  # these two are text wherever there can be no look-ups, as for a record or a tool's result
    "query": _TEXT,
    "text": _TEXT,
    "json": Format("record_formatters:JSON", takes_records=True),
    "table": Format("record_formatters:TABLE", takes_records=True),
    "logs": Format("text_formatters:LOGS", takes_any_size=True),
}
_SCRIPT = Format("record_formatters:SCRIPT", takes_records=True)  # for any other name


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
        from aitools.logs.times import narrowed

        return narrowed(blocks, self.reading.since, self.reading.until)

    def records(self, data: Data, hints: "Hints") -> "Records":
        """Masked records, as they arrive, each with its `original`."""
        from aitools.tables import reader
        from aitools.tables.reader import with_originals
        from aitools.tables.records import JSON_KINDS, Lines, split

        limit = self.params["max_input"]
        exact, as_it_came = tee(reader.by_item(self._decoded(data), limit, hints))
        cleaned, unmasked = tee(self._cleaned(exact))
        found = reader.read(self.masker.stream(cleaned), limit, hints)
        own = reader.read(unmasked, limit, hints._replace(notify=ignore)).rows if found.kind in JSON_KINDS else None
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
        data = value if isinstance(value, _DATA_TYPES) else codec.dumps_data(value)
        tokens = max(1, min(tokens, self.params["max_input"] // MOST_CHARACTERS_PER_TOKEN))  # for a part must fit too
        parts = self._format().load().parts(self.blocks(data), self.params, self.reading, self.notify, tokens)
        return map(self._as_sent, parts)

    def value(self, value: Any) -> str:
        """What a program gives: `Data`, or anything that JSON can hold."""
        if isinstance(value, _DATA_TYPES):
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
        form = FORMATTERS.get(name, _SCRIPT)
        if self.reading.fields and form is FORMATTERS["text"]:
            form = FORMATTERS["table"]
        if self.reading.fields and not form.takes_records:
            raise UsageError(f"--fields picks columns, and '-f {name}' keeps whole lines; use '-f table' or '-f json'")
        return form

    def _plain(self) -> "Pipeline":
        return Pipeline({**self.params, "format": "text"}, self.masker, self.notify)

    def _as_sent(self, text: str) -> str:
        """A script may bring secrets of its own."""
        return self.masker.mask(text) if self._format() is _SCRIPT else text


class Input:
    """Text, a JSON value or Parquet. `path` is None for the question's own data."""

    def __init__(self, path: str | None, data: Any, pipeline: Pipeline, *, is_parquet: bool = False) -> None:
        self.path, self.data, self.is_parquet = path, data, is_parquet
        self.file = pipeline.masker.mask(_name(path)) if path and path != stdin.PATH else None
        self.is_value = not isinstance(data, _DATA_TYPES)
        self.pipeline = pipeline._replace(params={**pipeline.params, "input": "json"}) if self.is_value else pipeline
        self.can_be_read_again = not is_parquet
        self._held: list[str] = []
        self._length = 0

    @property
    def size(self) -> int | None:
        """In bytes, if it is a file."""
        with suppress(OSError):
            return os.stat(self.path if self.path and self.file else 0).st_size or None
        return None

    def blocks(self) -> Iterator[str]:
        """All of it, cleaned and masked."""
        yield from self._held
        for block in self._unread:
            self._length += len(block)
            if self._length > LARGEST_WINDOW:
                self.can_be_read_again, self._held = False, []
            else:
                self._held.append(block)
            yield block

    def start(self, length: int) -> str:
        """More than `length` characters, unless that is all of it."""
        while self._length <= length and (block := next(self._unread, None)) is not None:
            self._held.append(block)
            self._length += len(block)
        return "".join(self._held)

    def tokens(self, budget: int) -> int:
        """What it takes whole, or `budget` and one if it is plainly more."""
        picks, limit = bool(self.pipeline.reading.fields), self.pipeline.params["max_input"]
        most = limit if picks else budget * MOST_CHARACTERS_PER_TOKEN
        if self.is_parquet or len(start := self.start(most)) > most:
            return budget + 1
        return messages.estimate_tokens(self.whole if picks else start)

    @cached_property
    def whole(self) -> str:
        """As it came, or as a table of the fields that were picked."""
        if self.pipeline.reading.fields:
            text = self.pipeline.formatted(self.blocks())
        else:
            text = gather(self.blocks(), self.pipeline.params["max_input"])
        return text.removesuffix("\n") if self.is_value else text

    @cached_property
    def _unread(self) -> Iterator[str]:
        return self.pipeline.blocks(codec.dumps_data(self.data) if self.is_value else self.data)


def open_input(path: str | None, data: Any, pipeline: Pipeline) -> Input | Attachment:
    """The attachment at `path`, or with None the question's own `data`, which is also what `-` attaches."""
    if path not in (None, stdin.PATH):
        chunks = stdin.file_chunks(path or "")
    elif isinstance(data, os.PathLike):
        chunks = stdin.file_chunks(data)
    elif isinstance(data, bytes | Iterator):
        chunks = iter([data]) if isinstance(data, bytes) else data
    elif path is None:
        return Input(path, data, pipeline)
    else:
        chunks = iter(())
    first = next(chunks, b"")
    chunks = chain([first], chunks)
    if path is not None and not first:
        raise UsageError("it is empty")
    if path is not None and (kind := media_type(first[:16])):
        content = stdin.read_whole(chunks, pipeline.params["max_input"], "it")
        return Attachment(kind, b64encode(content).decode(), os.path.basename(_name(path)))
    is_parquet = first.startswith(PARQUET) and pipeline.params["format"] in ("auto", "query")
    return Input(path, chunks, pipeline, is_parquet=is_parquet)


@contextmanager
def naming(path: str | None) -> Iterator[None]:
    """Say in an error which attachment it is about."""
    try:
        yield
    except (UsageError, LimitError) as error:
        if path is None:
            raise
        raise type(error)(f"cannot attach {_name(path)}: {error}") from None


def _name(path: str) -> str:
    return "stdin" if path == stdin.PATH else codec.scrub(getattr(path, "label", path))  # see `RelativePath`
