"""Opens a question's data or one of its attachments, and tells text from an image, a PDF or Parquet."""

import os
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain
from typing import Any

from aitools.core import codec, tokens
from aitools.core.errors import LimitError, UsageError
from aitools.core.messages import Attachment
from aitools.pipe import stdin
from aitools.pipe.limits import MOST_CHARACTERS_PER_TOKEN, gather
from aitools.pipe.prepare import DATA_TYPES, Pipeline
from aitools.pipe.text import PARQUET, media_type

LARGEST_WINDOW = 4 << 20  # characters; no model could read more, so no more is held in order to be read again


class Input:
    """Text, a JSON value or Parquet. `path` is None for the question's own data."""

    def __init__(self, path: str | None, data: Any, pipeline: Pipeline, *, is_parquet: bool = False) -> None:
        self.path, self.data, self.is_parquet = path, data, is_parquet
        self.file = pipeline.masker.mask(_name(path)) if path and path != stdin.PATH else None
        self.is_value = not isinstance(data, DATA_TYPES)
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
        return tokens.estimate(self.whole if picks else start)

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
