"""Stdin and files as one stream of records, each handed on as soon as it has arrived."""

import codecs
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from aitools.batch.originals import Originals
from aitools.core.errors import AitoolsError, UsageError
from aitools.core.events import Notice, Notify, ignore
from aitools.core.params import Params
from aitools.pipe import fields, records, stdin
from aitools.pipe.lines import Record, Records
from aitools.pipe.text import decode

STDIN = "-"
_KINDS_BY_SUFFIX = {".csv": "csv", ".tsv": "tsv"}
_LOOK_AHEAD = 1000  # JSON records in which to look for a field that the first ones lack
_PIECE = 8192  # any worker may be the one that reads, and malloc keeps the largest buffer of each thread
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Source:
    """One file, or stdin. What is known of it grows as it is read."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.name = "(standard input)" if path == STDIN else path
        self.records = Records("lines", iter(()))
        self.has_mark = False  # a byte-order mark
        self.originals: Originals | None = None
        self.is_dropped = False  # the rest of it is not wanted
        try:
            status = os.stat(0 if path == STDIN else path)
        except OSError as error:
            raise UsageError(
                f"cannot read {self.name}: {error.strerror}; a prompt of several words needs quotes"
            ) from None
        self.size = status.st_size if stat.S_ISREG(status.st_mode) else None
        if stat.S_ISDIR(status.st_mode):
            raise UsageError(f"{self.name} is a folder; name the files in it")
        with suppress(OSError):
            if self.size and os.path.samestat(status, os.fstat(1)):  # it would be read, and paid for, without end
                raise UsageError(f"{self.name} is also the output; write to another file")


class Item(NamedTuple):
    """What one request is about."""

    source: Source
    record: Record  # of a group: the list of its values, and all of its text
    secrets: tuple[str, ...] = ()  # lines of a private key, which look like nothing by themselves
    is_group: bool = False

    @property
    def place(self) -> str:
        return ("" if self.source.path == STDIN else f"{self.source.name}, ") + f"line {self.record.line}"


class Reader(NamedTuple):
    params: Params
    names: Sequence[str]  # the fields that the records must have
    encoding: str | None
    notify: Notify
    accept: Callable[[Source], None]  # sees each source as soon as its kind is known, and may refuse it

    def items(self, sources: Sequence[Source]) -> Iterator[Item]:
        """Files are all looked into first, so that a fault in the last is found before the first is paid for."""
        for path in [source.path for source in sources if source.size and source.path != STDIN and sources[1:]]:
            next(self._replace(notify=ignore)._items(Source(path)), None)
        for source in sources:
            yield from self._items(source)

    def _items(self, source: Source) -> Iterator[Item]:
        try:
            descriptor = 0 if source.path == STDIN else os.open(source.path, os.O_RDONLY)
        except OSError as error:
            raise UsageError(f"cannot read {source.name}: {error.strerror}") from None
        try:
            source.records = self._open(source, descriptor)
            self.accept(source)
            in_key = False
            for record in source.records.rows:
                secrets: tuple[str, ...] = ()
                if isinstance(record.value, str) and (in_key or "PRIVATE KEY" in record.value):
                    in_key, secrets = _key_lines(record.value, in_key)
                yield Item(source, record, secrets)
                if source.is_dropped:
                    return
        except AitoolsError as error:
            if source.path != STDIN:
                error.args = (f"{source.name}: {error}",)
            raise
        finally:
            if descriptor:
                os.close(descriptor)

    def _open(self, source: Source, descriptor: int) -> Records:
        seen: list[Any] = []  # the records so far, while a field is being looked for

        def chunks() -> Iterator[bytes]:
            if not stdin.is_ready(stdin.HINT_SECONDS, descriptor):
                self.notify(Notice("note", f"waiting for records from {source.name}"))
            for index, chunk in enumerate(stdin.chunks(descriptor, source.name)):
                source.has_mark = source.has_mark or (not index and chunk.startswith(_MARKS))
                if source.originals:
                    source.originals.feed(chunk)
                yield from (chunk[start : start + _PIECE] for start in range(0, len(chunk), _PIECE))
                # A live input may take for ever to show a name to be wrong.
                if seen and not stdin.is_ready(stdin.HINT_SECONDS, descriptor):
                    fields.require(self.names, seen)

        found = self._read(decode(chunks(), self.encoding, self.notify), source.path)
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

    def _read(self, text: Iterator[str], path: str) -> Records:
        kind = self.params["input"]
        if kind == "auto":
            kind = _KINDS_BY_SUFFIX.get(os.path.splitext(path)[1].lower(), kind)
        kinds = records.JSON_KINDS + (records.TABLE_KINDS if self.names else ())
        params = {**self.params, "input": kind}
        found = records.read(text, params, candidates=kinds, fields=self.names, notify=self.notify)
        if kind != "auto" or found.kind != "lines" or not self.names:
            return found
        # A table of one column or no rows looks like plain lines, but its first line is known: it holds the fields.
        first = list(islice(found.rows, 1))
        rows = chain(first, found.rows)
        cells = {cell.strip(' "').casefold() for row in first for cell in re.split("[,;\t]", row.value)}
        if not cells.issuperset(name.casefold() for name in self.names):
            return found._replace(rows=rows)
        lines = (row.text for row in rows)
        return records.read(lines, {**params, "input": "csv"}, fields=self.names, notify=self.notify)


def _key_lines(line: str, in_key: bool) -> tuple[bool, tuple[str, ...]]:
    """Whether a private key goes on after this line, and the piece of it that the line holds."""
    begin, end = line.rfind("-----BEGIN "), line.rfind("-----END ")
    if begin >= 0 or end >= 0:
        return begin > end and "PRIVATE KEY" in line[begin:], ()
    pieces = re.findall(r"[A-Za-z0-9+/=]{40,}+|^\s*+[A-Za-z0-9+/=]++\s*+$", line)
    return in_key, tuple(piece.strip() for piece in pieces if in_key)
