"""A question's data and attachments are opened as inputs, which can be looked at and then read more than once."""

import os
import re
import weakref
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from aitools.config import files
from aitools.core import codec, messages
from aitools.core.errors import LimitError, UsageError
from aitools.core.events import Notice, Notify, ignore
from aitools.core.messages import Attachment
from aitools.core.text import MOST_CHARACTERS_PER_TOKEN, gather
from aitools.input import stdin
from aitools.input.decode import Reading
from aitools.input.pipeline import DATA_TYPES, Pipeline
from aitools.secrets.masker import Masker
from aitools.sources.finder import Finder
from aitools.sources.source import CHUNK_BYTES, STDIN, Source

START_CHARACTERS = 1 << 16  # This much of an input shows what it is.
LARGEST_WINDOW = 4 << 20  # No model could read more characters, so no more are held in memory to be read again.
_NAMED = r"(?s)([^\W\d]\w*)=(.+)"  # pods=dumps/*.yaml
_MOST_ALIKE_NOTICES = 3
_TWO_FORMS = ("pdf", "html", "image")  # These are read once to choose their form, and again to be sent.

Attached = str | tuple[str, ...]
"""What is attached is a path, a pattern or `-`, perhaps after NAME=, or a list of paths that were given together."""


class BlockSpool:
    """A BlockSpool holds the blocks of any number of inputs in one nameless file, in `folder` or else in TMPDIR."""

    def __init__(self, folder: Path | None) -> None:
        from tempfile import TemporaryFile

        self._file = TemporaryFile(dir=folder)  # noqa: SIM115

    def add(self, block: str) -> tuple[int, int]:
        """Store a block, and return its offset and size."""
        return self._file.seek(0, os.SEEK_END), self._file.write(block.encode(errors="surrogatepass"))

    def read(self, offset: int, size: int) -> str:
        self._file.seek(offset)
        return self._file.read(size).decode(errors="surrogatepass")

    def close(self) -> None:
        with suppress(OSError):  # On a full disk the last bytes cannot be written, and nobody wants them.
            self._file.close()


class _HeldBlocks:
    """_HeldBlocks holds masked blocks to be read again. They then come with the copies of later secrets masked too."""

    def __init__(self, masker: Masker) -> None:
        self.start: list[str] = []
        self.length = 0
        self.is_whole = True
        self.spool: BlockSpool | None = None
        self._masker = masker
        self._spooled: list[tuple[int, int]] = []
        self._known: list[int] = []  # For each block, this is how many secrets were known when it was masked.

    def add(self, block: str, *, is_start: bool = False) -> None:
        """Hold a block. With no spool, those past LARGEST_WINDOW are lost, unless they are of the start."""
        self.length += len(block)
        if self.spool and self.is_whole and (self._spooled or not is_start):
            self._spooled.append(self.spool.add(block))
        elif is_start or self.length <= LARGEST_WINDOW:
            self.start.append(block)
        else:
            self.is_whole = False
            return
        self._known.append(self._masker.count)

    def __iter__(self) -> Iterator[str]:
        for known, block in zip(self._known, self._blocks(), strict=False):
            yield block if known == self._masker.count else self._masker.mask_repeats(block)

    def has_missed_secrets(self) -> bool:
        early = takewhile(lambda known: known < self._masker.count, self._known)
        return any(self._masker.mask_repeats(block) != block for _, block in zip(early, self._blocks(), strict=False))

    def _blocks(self) -> Iterator[str]:
        yield from self.start
        if self.spool:
            yield from (self.spool.read(*extent) for extent in self._spooled)


class _Replay:
    """A _Replay keeps a nameless copy of what a pipe gives, so that `chunks` can start anew."""

    def __init__(self, unread: Iterator[bytes]) -> None:
        self._unread, self._stack = unread, ExitStack()
        self._copy = self._stack.enter_context(files.spool())
        weakref.finalize(self, self._stack.close)

    def chunks(self) -> Iterator[bytes]:
        offset = 0
        while chunk := self._chunk_at(offset):
            offset += len(chunk)
            yield chunk

    def _chunk_at(self, offset: int) -> bytes:
        try:
            self._copy.seek(offset)
            if not (chunk := self._copy.read(CHUNK_BYTES)):
                self._copy.write(chunk := next(filter(None, self._unread), b""))
        except OSError:
            with self._stack:  # The spool says what to do about a full disk.
                raise
        return chunk


class Input:
    """An Input is a source, text or a JSON value, whose start can be looked at before it is read in full.

    `file` is what the model is told that it is, or None for stdin and for the question's own data.
    """

    def __init__(self, file: str | None, data: Any, pipeline: Pipeline) -> None:
        self.file = file and pipeline.masker.mask(codec.scrub(file))
        self.source = data if isinstance(data, Source) else None
        self.format = self.source.format if self.source else "text"
        self.is_value = not isinstance(data, (Source, *DATA_TYPES))
        named = pipeline._replace(reading=pipeline.reading._replace(file=file or ""))
        self.pipeline = named.for_source(self.source) if self.source else named
        if self.is_value:
            self.pipeline = pipeline._replace(params={**pipeline.params, "input": "json"})
        self._given_file, self._data, self._given_pipeline = file, data, pipeline
        self._held = _HeldBlocks(pipeline.masker)
        self._known_secrets = 0  # So many were known when a Parquet file began to be read.

    @property
    def is_parquet(self) -> bool:
        return self.format == "parquet"

    @property
    def size(self) -> int | None:
        """Return how many bytes there are to read, if that is known."""
        with suppress(OSError):
            if self.source and self.source.path == STDIN and self.source.is_pipe and not self.source.encoding:
                return os.fstat(0).st_size or None
        return self.source.length if self.source else None

    @property
    def can_be_read_again(self) -> bool:
        return not (self.source and self.source.is_pipe) if self.is_parquet else self._held.is_whole

    def data(self) -> Any:
        """Return the input as it came, for a reader that does its own masking."""
        self._known_secrets = self.pipeline.masker.count
        return self.source.chunks() if self.source else self._data

    def blocks(self) -> Iterator[str]:
        """Yield all of the input, cleaned and masked. Past LARGEST_WINDOW, only a spool lets it be read again."""
        yield from self._held
        for block in self._unread:
            self._held.add(block)
            yield block

    def start(self, length: int) -> str:
        """Return the start of the input, with more than `length` characters unless that is all of it."""
        while self._held.length <= length and (block := next(self._unread, None)) is not None:
            self._held.add(block, is_start=True)
        start = ""
        for block in self._held:
            if len(start := start + block) > length:
                break
        return start

    def hold_in(self, spool: BlockSpool) -> None:
        """Hold the rest of the input as it is read, in case a secret in it is recognised too late."""
        self._held.spool = spool

    def has_missed_secrets(self) -> bool:
        """Tell whether a secret that was recognised later, here or in another input, may have been read in clear."""
        if self.is_parquet:
            return self.can_be_read_again and self._known_secrets < self.pipeline.masker.count
        return self._held.has_missed_secrets()

    def is_blank(self) -> bool:
        return not self.is_parquet and not self.start(START_CHARACTERS).strip()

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
    def attachment(self) -> Attachment:
        """Return an image or a PDF as it is."""
        assert self.source
        content = stdin.read_whole(self.source.chunks(), self.pipeline.params["max_input"], "it")
        return Attachment(self.source.media_type, b64encode(content).decode(), os.path.basename(self.file or "stdin"))

    def replayable(self) -> "Input":
        """Return an unread input as one whose `data` can be had again, even if it comes from a pipe."""
        if not (self.source and self.source.is_pipe):
            return self
        source = self.source._replace(chunks=_Replay(self.source.chunks()).chunks)
        return Input(self._given_file, source, self._given_pipeline)

    def remasked(self, masker: Masker) -> "Input":
        """Return the input to be read from its start with another masker. Its notices have been given already."""
        return Input(self._given_file, self._data, self._given_pipeline._replace(masker=masker, notify=ignore))

    def narrowed(self, reading: Reading) -> "Input":
        """Return the input to be read from its start, within the --since and --until of `reading`."""
        return Input(self._given_file, self._data, self._given_pipeline._replace(reading=reading))

    def as_text(self, notify: Notify) -> "Input":
        """Return the text of a PDF or of a web page."""
        from aitools.sources.documents import as_text

        assert self.source
        return Input(self.file, as_text(self.source, notify, self.pipeline.reading.encoding), self._given_pipeline)

    @cached_property
    def _unread(self) -> Iterator[str]:
        with naming(self.file):
            yield from self.pipeline.blocks(codec.dumps_data(self._data) if self.is_value else self.data())


class Argument(NamedTuple):
    """An Argument is the question's own data, one attachment or one list of files, with the inputs found in it."""

    items: list[Input]
    name: str = ""  # The user has chosen this for its table.
    path: str = ""  # This is its only path or pattern, if it has one.
    is_data: bool = False  # It is the question's own data, and holds one input.
    is_tree: bool = False  # A folder, an archive or a pattern in it has given several files.


def split_name(attached: str) -> tuple[str, str]:
    """Return the NAME of NAME=PATH, or an empty one, and the path. A path that exists is never split."""
    named = re.fullmatch(_NAMED, attached) if "=" in attached and not os.path.lexists(attached) else None
    return (named[1], named[2]) if named else ("", attached)


def open_arguments(attached: Sequence[Attached], data: Any, pipeline: Pipeline) -> Iterator[Argument]:
    """Yield each argument, opened only when it is reached, since one writer may fill several pipes in turn.

    `-` stands for `data`, which otherwise comes last. Where there are several inputs, --since and --until are left to
    whoever joins them.
    """
    finder, empty = Finder(pipeline.params, pipeline.notify), list[str]()
    given: list[Attached | None] = [*attached]
    if data is not None and not any(isinstance(each, str) and split_name(each)[1] == STDIN for each in attached):
        given.append(None)
    whole_span = pipeline._replace(reading=pipeline.reading._replace(since=None, until=None))
    has_input, notices = False, FileNotices(pipeline.notify)
    for each in given:
        name, paths = _name_and_paths(each)
        found, is_tree = [], False
        for path in paths:
            label = getattr(each, "label", None) or getattr(path, "label", path)  # A prompt file's paths have one.
            of_path = (
                _of_data(data, finder, is_named=each is not None) if path == STDIN else _of_path(path, label, finder)
            )
            found += of_path
            is_tree |= len(of_path) > 1
            empty += [] if of_path else ["stdin" if path == STDIN else label]
        reader = whole_span if len(given) > 1 or len(found) > 1 else pipeline
        items = []
        for file, content in found:
            named = reader._replace(notify=notices.about(file)) if reader is whole_span else reader
            items.append(Input(file, _rereadable(content, pipeline), named))
        if reader is whole_span and pipeline.reading.is_narrowed:  # Only its start shows how each is to be narrowed.
            items = [item.replayable() for item in items]
        has_input |= bool(items)
        yield Argument(items, name, paths[0] if len(paths) == 1 else "", each is None and len(items) == 1, is_tree)
    if empty and not has_input:
        raise UsageError(f"cannot attach {empty[0]}: it is empty")
    if empty:
        pipeline.notify(Notice("note", f"skipped what is empty: {', '.join(empty)}"))


def _name_and_paths(attached: Attached | None) -> tuple[str, Sequence[str]]:
    if isinstance(attached, tuple):
        return "", attached
    name, path = split_name(STDIN if attached is None else attached)
    return name, [path]


def _of_path(path: str, label: str, finder: Finder) -> list[tuple[str | None, Any]]:
    """Return each source at a path, under a name that is spelt as the path's `label` is."""
    located, shown = (os.path.join(os.path.dirname(each), "") for each in (path, label))
    return [
        (shown + source.name.removeprefix(located) if source.name.startswith(located) else source.name, source)
        for source in finder.find(path)
    ]


def _of_data(data: Any, finder: Finder, *, is_named: bool) -> list[tuple[str | None, Any]]:
    """Return the sources in the question's own data, with their names if there are several."""
    if isinstance(data, os.PathLike):
        sources = finder.find(os.fspath(data))
    elif isinstance(data, bytes | Iterator):
        sources = finder.stream(iter([data]) if isinstance(data, bytes) else data)
    else:
        return [] if is_named else [(None, data)]
    if not sources:
        return [] if is_named else [(None, "")]
    return [(source.name if len(sources) > 1 else None, source) for source in sources]


def _rereadable(content: Any, pipeline: Pipeline) -> Any:
    if not (isinstance(content, Source) and content.is_pipe and content.format in _TWO_FORMS):
        return content
    if content.format == "html" and pipeline.params["format"] not in ("auto", "query"):
        return content
    whole = stdin.read_whole(content.chunks(), pipeline.params["max_input"], content.name)
    return content._replace(chunks=lambda: iter([whole]), is_pipe=False, length=len(whole))


class FileNotices:
    """FileNotices says which of several files a notice is about. Of many that are alike, only a few are given."""

    def __init__(self, notify: Notify) -> None:
        self._notify = notify
        self._counts: dict[str, int] = {}

    def about(self, file: str | None) -> Notify:
        return partial(self._tell, file or "stdin")

    def _tell(self, file: str, notice: Notice) -> None:
        alike = re.sub(r"\d+", "", notice.text)  # Each file has its own numbers of lines.
        count = self._counts[alike] = self._counts.get(alike, 0) + 1
        if count <= _MOST_ALIKE_NOTICES:
            self._notify(notice._replace(text=f"{file}: {notice.text}"))
        elif count == _MOST_ALIKE_NOTICES + 1:
            self._notify(notice._replace(text=f"{file}, and perhaps later files: {notice.text}"))


@contextmanager
def naming(file: str | None) -> Iterator[None]:
    """Add an attachment's name to any error about it that is raised inside the block, and does not name it yet."""
    try:
        yield
    except (UsageError, LimitError) as error:
        if file is None or f" {file}:" in str(error) or str(error).startswith("cannot read "):
            raise
        raise type(error)(f"cannot attach {file}: {error}") from None
