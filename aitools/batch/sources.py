"""Stdin and files as one stream of records, each handed on as soon as it has arrived."""

import os
import re
import stat
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from aitools.core.errors import AitoolsError, UsageError
from aitools.core.events import Notice, ignore
from aitools.pipe import stdin
from aitools.pipe.prepare import Pipeline
from aitools.pipe.readers import fields
from aitools.pipe.readers.records import JSON_KINDS, TABLE_KINDS, Hints, Record, Records
from aitools.pipe.secrets.masker import Masker
from aitools.pipe.text import STRAY, marked_encoding

_KINDS_BY_SUFFIX = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_LOOK_AHEAD = 1000  # JSON records in which to look for a field that the first ones lack
_CHECKED_ROWS = 10_000  # of a file, before anything is paid for
_PIECE = 8192  # any worker may be the one that reads, and malloc keeps the largest buffer of each thread


class Source:
    """Where records come from: a file, stdin, or with no path a list. What is known of it grows as it is read."""

    def __init__(self, path: str = "") -> None:
        self.path = path
        self.name = "(standard input)" if path == stdin.PATH else path
        self.kind = _KINDS_BY_SUFFIX.get(os.path.splitext(path)[1].lower())
        self.records = Records("lines", iter(()))
        self.encoding = "utf-8"
        self.has_mark = False  # a byte-order mark
        self.is_copied = False  # into output that is text, where a byte that was not decoded has no place
        self.is_dropped = False  # the rest of it is not wanted
        self.size = self._size() if path else None  # only a regular file has one

    def _size(self) -> int | None:
        try:
            status = os.stat(0 if self.path == stdin.PATH else self.path)
        except OSError as error:
            raise UsageError(
                f"cannot read {self.name}: {error.strerror}; a prompt of several words needs quotes"
            ) from None
        if stat.S_ISDIR(status.st_mode):
            raise UsageError(f"{self.name} is a folder; name the files in it")
        if not stat.S_ISREG(status.st_mode):
            return None
        refuse_output(status, self.name)
        return status.st_size


def refuse_output(status: os.stat_result, name: str) -> None:
    with suppress(OSError):
        if stat.S_ISREG(status.st_mode) and os.path.samestat(status, os.fstat(1)):
            fate = "" if status.st_size else ", and '>' has emptied it"  # with '>>' it would be read without end
            raise UsageError(f"{name} is also the output{fate}; write to another file")


class Item(NamedTuple):
    """What one answer is about."""

    source: Source
    record: Record  # of a group: the list of its values, and all of its text
    is_group: bool = False
    is_file: bool = False  # the record is the path of what is to be sent

    @property
    def is_blank(self) -> bool:
        return not self.record.text.strip() or (self.record.value == "" and not self.is_group)

    @property
    def place(self) -> str:
        if self.is_file:
            return str(self.record.value)
        if not self.source.path:
            return f"record {self.record.line}"
        return ("" if self.source.path == stdin.PATH else f"{self.source.name}, ") + f"line {self.record.line}"


class Unusable(UsageError):
    """One record cannot be read, or does not have what the prompt needs. The others may."""


class Reader(NamedTuple):
    pipeline: Pipeline
    names: Sequence[str]  # the fields that the records must have
    accept: Callable[[Source], None]  # sees each source as soon as its kind is known, and may refuse it
    inspect: Callable[[Source, bytes], None] = lambda source, start: None  # sees its first bytes, and may refuse it

    def items(self, sources: Sequence[Source]) -> Iterator[Item]:
        """Files are all looked into first, so that a fault in the last is found before the first is paid for."""
        trial = self._replace(pipeline=self.pipeline._replace(masker=Masker(enabled=False), notify=ignore))
        for source in sources:
            if source.size and source.path != stdin.PATH and (sources[1:] or source.kind in TABLE_KINDS):
                deque(islice(trial._items(Source(source.path)), max(1, _CHECKED_ROWS // len(sources))), 0)
        for source in sources:
            yield from self._items(source)

    def _items(self, source: Source) -> Iterator[Item]:
        try:
            descriptor = 0 if source.path == stdin.PATH else os.open(source.path, os.O_RDONLY)
        except OSError as error:
            raise UsageError(f"cannot read {source.name}: {error.strerror}") from None
        try:
            source.records = self._open(source, descriptor)
            self.accept(source)
            _require_decoded(source, source.records.original_head, 1)
            for record in source.records.rows:
                _require_decoded(source, record.original.text, record.line)
                yield Item(source, record)
                if source.is_dropped:
                    return
        except AitoolsError as error:
            if source.path != stdin.PATH:
                error.args = (f"{source.name}: {error}",)
            raise
        finally:
            if descriptor:
                os.close(descriptor)

    def _open(self, source: Source, descriptor: int) -> Records:
        notify, named = self.pipeline.notify, self.pipeline.reading.encoding
        seen: list[Any] = []  # the records so far, while a field is being looked for

        def chunks() -> Iterator[bytes]:
            if not stdin.is_ready(stdin.HINT_SECONDS, descriptor):
                notify(Notice("note", f"waiting for records from {source.name}"))
            for index, chunk in enumerate(stdin.chunks(descriptor, source.name)):
                if not index:
                    self.inspect(source, chunk)
                    marked = marked_encoding(chunk, named)
                    source.encoding, source.has_mark = marked or named or source.encoding, bool(marked)
                yield from (chunk[start : start + _PIECE] for start in range(0, len(chunk), _PIECE))
                # A live input may take for ever to show a name to be wrong.
                if seen and not stdin.is_ready(stdin.HINT_SECONDS, descriptor):
                    fields.require(self.names, seen)

        found = self.pipeline.records(chunks(), self._hints(source))
        if found.header:
            fields.require(self.names, [dict.fromkeys(found.header)])
            return found
        held: list[Record] = []
        unseen = list(self.names)
        while unseen and len(held) < _LOOK_AHEAD and (record := next(found.rows, None)):
            held.append(record)
            seen.append(record.value)
            unseen = [name for name in unseen if fields.lookup(record.value, name) is fields.MISSING]
        if held:
            fields.require(unseen, seen)
        seen.clear()
        return found._replace(rows=chain(held, found.rows))

    def _hints(self, source: Source) -> Hints:
        """Looking for a table delays live input, so that takes a reason."""
        params, _, notify, reading = self.pipeline
        kind = params["input"]
        if kind == "auto" and source.kind in TABLE_KINDS:
            kind = source.kind
        candidates = JSON_KINDS + (TABLE_KINDS if self.names or reading.header is not None else ())
        if source.kind == "jsonl":  # not `kind`, under which one broken line would end the run
            candidates = ("jsonl",)
        return Hints(kind, candidates, self.names, reading.header, notify, sends_records_only=True)


def _require_decoded(source: Source, text: str, line: int) -> None:
    if source.is_copied and not text.isascii() and re.search(STRAY, text):
        raise UsageError(
            f"line {line} is not {source.encoding.upper()}, so it could not be given back as it is;"
            " name the right --encoding, such as cp1252"
        )
