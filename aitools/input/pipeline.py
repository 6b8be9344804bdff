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
from itertools import chain, takewhile, tee
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Protocol, cast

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
"""Data is text, its bytes, the path of its file, or its bytes as they arrive."""

_DATA_TYPES = (str, bytes, os.PathLike, Iterator)
_CHUNK_CHARACTERS = 1 << 20
_LENGTH_BYTES = 8  # In a spool, each block follows its length.

START_CHARACTERS = 1 << 16  # This much of an input shows what it is.
LARGEST_WINDOW = 4 << 20  # No model could read more characters, so no more are held to be read again.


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
        blocks = self.masker.stream(self._cleaned(self._decoded(data)))
        if not self.reading.is_narrowed:
            return blocks
        from aitools.logs.narrowing import narrowed

        return narrowed(blocks, self.reading.since, self.reading.until)

    def records(self, data: Data, hints: "Hints") -> "Records":
        """Return masked records as they arrive, each with its unmasked `original`."""
        from aitools.tables import reader
        from aitools.tables.reader import with_originals
        from aitools.tables.records import JSON_FORMATS, Lines, split

        # The text is read masked, for the model, and as it came, for the output. Only JSON needs parsing twice.
        limit = self.params["max_input"]
        exact, as_it_came = tee(reader.by_item(self._decoded(data), limit, hints))
        cleaned, unmasked = tee(self._cleaned(exact))
        found = reader.read(self.masker.stream(cleaned), limit, hints)
        unmasked_rows = None
        if found.format in JSON_FORMATS:
            unmasked_rows = reader.read(unmasked, limit, hints._replace(notify=ignore)).rows
        return with_originals(found, Lines(enumerate(split(as_it_came, limit), 1), limit), unmasked_rows)

    def text(self, data: Data) -> str:
        """Return the whole input, formatted. An empty input gives an empty text."""
        form, limit = self._format(), self.params["max_input"]
        if form.takes_any_size or self.reading.fields:
            blocks = self.blocks(data)
        elif self.reading.is_narrowed:
            blocks = checked(self.blocks(data), limit)
        else:  # The size is checked first, since a refusal should not wait for the masking.
            blocks = self.masker.stream(checked(self._cleaned(self._decoded(data)), limit))
        return self.formatted(blocks)

    def formatted(self, blocks: Iterator[str]) -> str:
        """Format blocks that are already cleaned and masked."""
        return self._mask_script_output(self._format().load().render(blocks, self.params, self.reading, self.notify))

    def parts(self, value: Any, tokens: int) -> Iterator[str]:
        """Format `value` lazily, in parts of at most `tokens` estimated tokens."""
        data = value if isinstance(value, _DATA_TYPES) else codec.dumps_data(value)
        tokens = max(1, min(tokens, self.params["max_input"] // MOST_CHARACTERS_PER_TOKEN))  # A part must fit too.
        parts = self._format().load().parts(self.blocks(data), self.params, self.reading, self.notify, tokens)
        return map(self._mask_script_output, parts)

    def value(self, value: Any) -> str:
        """Format what a program has passed, which is `Data` or anything that JSON can hold."""
        if isinstance(value, _DATA_TYPES):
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
        chunks = stdin.file_chunks(data) if isinstance(data, os.PathLike) else data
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


class HeldBlocks:
    """HeldBlocks holds masked blocks to be read again. They then come with the copies of later secrets masked too."""

    def __init__(self, masker: Masker) -> None:
        self.in_memory: list[str] = []
        self.length = 0
        self.is_whole = True
        self.folder: Path | None = None
        self._masker = masker
        self._file: IO[bytes] | None = None
        self._known: list[int] = []  # For each block, this is how many secrets were known when it was masked.

    def add(self, block: str, max_in_memory: int | None) -> None:
        """Hold a block. Past `max_in_memory` characters it goes into a file with no name, or with no folder is lost."""
        self.length += len(block)
        if max_in_memory is None or self.length <= max_in_memory:
            self.in_memory.append(block)
        elif self.folder:
            from tempfile import TemporaryFile

            self._file = self._file or TemporaryFile(dir=self.folder)  # noqa: SIM115
            data = block.encode(errors="surrogatepass")
            self._file.seek(0, os.SEEK_END)
            self._file.writelines([len(data).to_bytes(_LENGTH_BYTES), data])
        else:
            self.is_whole = False
            return
        self._known.append(self._masker.count)

    def __iter__(self) -> Iterator[str]:
        for known, block in self._numbered():
            yield block if known == self._masker.count else self._masker.mask_repeats(block)

    def has_missed_secrets(self) -> bool:
        early = takewhile(lambda held: held[0] < self._masker.count, self._numbered())
        return any(self._masker.mask_repeats(block) != block for _, block in early)

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # On a full disk the last bytes cannot be written, and nobody wants them.
                self._file.close()

    def _numbered(self) -> Iterator[tuple[int, str]]:
        return zip(self._known, chain(self.in_memory, self._spooled()), strict=False)

    def _spooled(self) -> Iterator[str]:
        if self._file:
            self._file.seek(0)
            while length := self._file.read(_LENGTH_BYTES):
                yield self._file.read(int.from_bytes(length)).decode(errors="surrogatepass")


class Input:
    """An Input is text, a JSON value or Parquet, whose start can be looked at before it is read in full.

    `path` is that of an attachment, or None for the question's own data.
    """

    def __init__(self, path: str | None, data: Any, pipeline: Pipeline, *, is_parquet: bool = False) -> None:
        self.path, self.data, self.is_parquet = path, data, is_parquet
        self.file = pipeline.masker.mask(_name(path)) if path and path != stdin.PATH else None
        self.is_value = not isinstance(data, _DATA_TYPES)
        self.pipeline = pipeline._replace(params={**pipeline.params, "input": "json"}) if self.is_value else pipeline
        self._held = HeldBlocks(pipeline.masker)

    @property
    def size(self) -> int | None:
        """Return the size in bytes if the input is a file, and otherwise None."""
        with suppress(OSError):
            return os.stat(self.path if self.path and self.file else 0).st_size or None
        return None

    @property
    def can_be_read_again(self) -> bool:
        return not self.is_parquet and self._held.is_whole

    def blocks(self) -> Iterator[str]:
        """Yield all of the input, cleaned and masked. Past LARGEST_WINDOW, only `spool` lets it be read again."""
        yield from self._held
        for block in self._unread:
            self._held.add(block, LARGEST_WINDOW)
            yield block

    def start(self, length: int) -> str:
        """Return the start of the input, with more than `length` characters unless that is all of it."""
        while self._held.length <= length and (block := next(self._unread, None)) is not None:
            self._held.add(block, None)
        return "".join(self._held.in_memory)

    def spool(self, folder: Path) -> None:
        """Hold what is too long for memory in a file in `folder`, in case a secret in it is recognised too late."""
        if self.pipeline.masker.enabled:
            self._held.folder = folder

    def has_missed_secrets(self) -> bool:
        """Tell whether `blocks` gave, in clear, a secret that was recognised later, here or in another input."""
        return self._held.has_missed_secrets()

    def close(self) -> None:
        self._held.close()

    def is_blank(self) -> bool:
        return not self.start(START_CHARACTERS).strip()

    def tokens(self, budget: int) -> int:
        """Estimate the tokens of the whole input, or return `budget + 1` without reading on if it has plainly more."""
        has_fields, limit = bool(self.pipeline.reading.fields), self.pipeline.params["max_input"]
        max_length = limit if has_fields else budget * MOST_CHARACTERS_PER_TOKEN
        if self.is_parquet or len(start := self.start(max_length)) > max_length:
            return budget + 1
        return messages.estimate_tokens(self.whole if has_fields else start)

    @cached_property
    def whole(self) -> str:
        """Return the input as it came, or as a table of the fields that were picked."""
        if self.pipeline.reading.fields:
            text = self.pipeline.formatted(self.blocks())
        else:
            text = gather(self.blocks(), self.pipeline.params["max_input"])
        return text.removesuffix("\n") if self.is_value else text

    @cached_property
    def _unread(self) -> Iterator[str]:
        return self.pipeline.blocks(codec.dumps_data(self.data) if self.is_value else self.data)


def open_input(path: str | None, data: Any, pipeline: Pipeline) -> Input | Attachment:
    """Open the attachment at `path`, or the question's own `data` if `path` is None or `-`.

    An attached image or PDF becomes an Attachment, and anything else an Input.
    """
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
    if path is not None and (media := media_type(first)):
        content = stdin.read_whole(chunks, pipeline.params["max_input"], "it")
        return Attachment(media, b64encode(content).decode(), os.path.basename(_name(path)))
    is_parquet = first.startswith(PARQUET) and pipeline.params["format"] in ("auto", "query")
    return Input(path, chunks, pipeline, is_parquet=is_parquet)


@contextmanager
def naming(path: str | None) -> Iterator[None]:
    """Add the attachment's name to any error about it that is raised inside the block."""
    try:
        yield
    except (UsageError, LimitError) as error:
        if path is None:
            raise
        raise type(error)(f"cannot attach {_name(path)}: {error}") from None


def _name(path: str) -> str:
    return "stdin" if path == stdin.PATH else codec.scrub(getattr(path, "label", path))  # A RelativePath has a label.
