"""The records of a run are one stream of items, which may be grouped, sampled or read ahead."""

import math
import os
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import tee
from typing import Any, NamedTuple

from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.groups import GroupLimits, GroupTimeouts, groups
from aitools.core.messages import estimate_tokens
from aitools.core.text import clean
from aitools.input import stdin
from aitools.input.pipeline import Pipeline
from aitools.sources.source import STDIN, Source
from aitools.tables.layout import content
from aitools.tables.records import Original, Record, Records, with_heads

# An estimate of the cost reads no further ahead than this, so that it neither fills memory nor holds up the run.
_MAX_AHEAD_ITEMS = 50_000
_MAX_AHEAD_CHARACTERS = 16 << 20
_MAX_AHEAD_SECONDS = 2
_SILENCE_SECONDS = 0.25  # An input that brings nothing for this long is live, and is not waited for.


class Feed:
    """A Feed is a source of records, or with no path a list of them. What is known of it grows as it is read."""

    def __init__(self, path: str = "", *, is_pipe: bool = False, size: int | None = None) -> None:
        self.path = path
        self.name = "(standard input)" if path == STDIN else path
        self.source: Source | None = None  # An empty file has none, and a pipe has none until it is opened.
        self.is_pipe = is_pipe
        self.size = size  # This is the length of all its records, if that is known.
        self.records = Records("lines", iter(()))
        self.encoding = "utf-8"
        self.has_mark = False  # It starts with a byte-order mark.
        self.is_copied = False  # Its records are copied into the output, so every byte must be decoded.
        self.resume_file = ""  # A list of paths may name this, which is a database, but no input.
        self.is_dropped = False  # The rest of it is not wanted.

    @classmethod
    def of(cls, source: Source) -> "Feed":
        # The record of an image or a PDF is its name.
        feed = cls(source.stored_path, size=len(source.stored_path) + 1 if source.media_type else source.length)
        feed.source = source
        feed.name += f" ({source.part})" if source.part else ""
        return feed


def refuse_output(status: os.stat_result, name: str) -> None:
    """Refuse an input that is also the file on stdout."""
    with suppress(OSError):
        if stat.S_ISREG(status.st_mode) and os.path.samestat(status, os.fstat(1)):
            fate = "" if status.st_size else ", and '>' has emptied it"  # With '>>' it would be read without end.
            raise UsageError(f"{name} is also the output{fate}; write to another file")


class Item(NamedTuple):
    """An Item is what one answer is about: a record, a group of records, or a whole file."""

    feed: Feed
    record: Record  # A group's record has the list of its values, and all of its text.
    is_group: bool = False
    is_file: bool = False  # The record is the path of what is to be sent.
    sources: tuple[Source, ...] = ()  # These are in that file, if it has been opened.

    @property
    def is_blank(self) -> bool:
        """Tell whether there is nothing to ask about. A misfit may be a row, but a title, a note or units are not."""
        is_aside = self.record.role not in ("row", "misfit")
        return is_aside or not self.record.text.strip() or (self.record.value == "" and not self.is_group)

    @property
    def label(self) -> str:
        """Return what a message calls this item, such as "app.log, line 3"."""
        if self.is_file:
            return str(self.record.value)
        if not self.feed.path:
            return f"record {self.record.line}"
        unit = "message" if self.feed.source and self.feed.source.format == "mail" else "line"
        return ("" if self.feed.path == STDIN else f"{self.feed.name}, ") + f"{unit} {self.record.line}"


class Unusable(UsageError):
    """One record cannot be read, or does not have what the prompt needs. The others may."""


def file_item(feed: Feed, given: str | bytes | os.PathLike[str], sources: tuple[Source, ...] = ()) -> Item:
    path = os.fsdecode(given)
    return Item(feed, Record(path, f"{path}\n", 1, Original(given, f"{path}\n")), is_file=True, sources=sources)


def held(source: Source, pipeline: Pipeline) -> Source:
    """Return a source that can be read more than once, which for a pipe means holding it in memory."""
    if not source.is_pipe:
        return source
    content = stdin.read_whole(source.chunks(), pipeline.params["max_input"], "it")
    return source._replace(chunks=lambda: iter([content]), length=len(content), is_pipe=False)


def given(feed: Feed, values: Iterable[Any], pipeline: Pipeline, *, are_paths: bool) -> Iterator[Item]:
    """Yield an item for each of a program's values. They are masked as one text, since a key may span lines."""

    def is_path(value: Any) -> bool:
        return isinstance(value, os.PathLike) or (are_paths and isinstance(value, str | bytes))

    numbered = enumerate(values, 1)
    entries, ahead = tee((number, each, "" if is_path(each) else _text(number, each)) for number, each in numbered)
    masked = pipeline.masker.stream(content("".join(clean([text]))) + "\n" for _, _, text in ahead)
    read_json = codec.exact_reader()
    for (number, value, text), line in zip(entries, masked, strict=True):
        if is_path(value):
            yield file_item(feed, value)
            continue
        try:
            sent = content(line) if isinstance(value, str) else read_json(line, 0)[0]
        except ValueError:  # A secret stood where JSON takes no text, so this record goes as text.
            sent = content(line)
        yield Item(feed, Record(sent, line, number, Original(value, text)))


def _text(number: int, value: Any) -> str:
    try:
        return value if isinstance(value, str) else codec.dumps_data(value)
    except TypeError as error:
        raise UsageError(f"record {number} is neither text, a path nor a value that JSON can hold: {error}") from None


def grouped(items: Iterator[Item], count: int | None, seconds: float | None, tokens: int | None) -> Iterator[Item]:
    """Join records into groups. One ends at `count` records, at `tokens`, after `seconds`, or with its file."""
    limits = _WindowLimits(count or math.inf, tokens or math.inf)
    return map(_joined, groups(items, limits.length, timeouts=GroupTimeouts(seconds) if seconds else None))


class _WindowLimits(GroupLimits[Item]):
    def cost(self, item: Item) -> float:
        return estimate_tokens(item.record.text) if self.tokens < math.inf else 1

    def belong_together(self, previous: Item, item: Item) -> bool:
        return item.feed is previous.feed


def sampled(items: Iterator[Item], count: int, seed: int | bytes | None) -> Iterator[Item]:
    """Read all the items, and yield `count` of those that are not blank, drawn evenly and in their order."""
    import heapq
    import random

    chance = random.Random(seed)
    numbered = enumerate(item for item in items if not item.is_blank)
    yield from (item for _, item in sorted(heapq.nsmallest(count, numbered, key=lambda _: chance.random())))


def _joined(group: list[Item]) -> Item:
    """Return a group of records as one item."""
    if group[0].is_file:  # A PDF or an image is alone in its feed, and so in its group.
        return group[0]
    records = [item.record for item in group]
    own = [record.original for record in records]
    original = Original([each.value for each in own], _lines(each.text for each in own))
    joined = Record([record.value for record in records], with_heads(records), records[0].line, original)
    return Item(group[0].feed, joined, True)


def _lines(texts: Iterable[str]) -> str:
    return "".join(text if text.endswith(("\n", "\r")) else f"{text}\n" for text in texts)


class ReadAhead:
    """A ReadAhead reads the items that come at once into `start`, so that the cost of a run can be estimated.

    `is_whole` tells whether those are all. Iterating gives every item, and raises any error in its turn.
    """

    def __init__(self, items: Iterator[Item], tick: Callable[[], None]) -> None:
        self._items, self._read = items, list[Item]()
        self._error: BaseException | None = None
        self._is_wanted, self.is_whole = True, False
        self._reader = threading.Thread(target=self._fill, daemon=True)  # A read from a pipe cannot be called off.
        self._reader.start()
        seen, until = 0, time.monotonic() + _MAX_AHEAD_SECONDS
        while self._reader.is_alive() and time.monotonic() < until:
            self._reader.join(_SILENCE_SECONDS)
            tick()
            if not self._read:
                until = time.monotonic() + _MAX_AHEAD_SECONDS
            elif seen == len(self._read):
                break
            seen = len(self._read)
        self._is_wanted = False
        self.start = self._read[:]

    def __iter__(self) -> Iterator[Item]:
        yield from self.start
        self._reader.join()
        late, self._read, self.start = self._read[len(self.start) :], [], []
        yield from late
        if self._error:
            raise self._error
        yield from self._items

    def _fill(self) -> None:
        characters = 0
        try:
            for item in self._items:
                self._read.append(item)
                characters += len(item.record.text)
                if not self._is_wanted or len(self._read) >= _MAX_AHEAD_ITEMS or characters > _MAX_AHEAD_CHARACTERS:
                    return
            self.is_whole = True
        except BaseException as error:
            self._error = error
