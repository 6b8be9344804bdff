"""Stdin, files and a program's values become one stream of records, which may be grouped or sampled."""

import math
import os
import re
import stat
import threading
import time
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, tee
from typing import Any, NamedTuple

from aitools.core import codec
from aitools.core.errors import AitoolsError, UsageError
from aitools.core.events import Notice, Notify, ignore
from aitools.core.groups import GroupLimits, GroupTimeouts, groups
from aitools.core.messages import Attachment, estimate_tokens
from aitools.core.text import clean
from aitools.input import stdin
from aitools.input.decode import STRAY, decode, marked_encoding, media_type
from aitools.input.pipeline import Pipeline
from aitools.secrets.masker import Masker
from aitools.tables import records
from aitools.tables.layout import content
from aitools.tables.records import JSON_FORMATS, TABLE_FORMATS, Hints, Original, Record, Records, with_heads

_FORMATS_BY_SUFFIX = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_MAX_SEARCHED_RECORDS = 1000  # A field that the first JSON records lack is looked for in this many.
_CHECKED_ROWS = 10_000  # This many rows of the files are read for faults before anything is paid for.
_PIECE_BYTES = 8192  # Any worker may be the one that reads, and malloc keeps the largest buffer of each thread.

_LONGEST_PATH = 1 << 16  # Anything longer is no path, and would fill memory if it were held until its end.
_SUBSTITUTION = r"/(?:dev|proc/self)/fd/(?![012]$)\d+"  # A shell passes <(command) as a path such as /dev/fd/63.
_SPECIAL_FILES = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}

_INSPECTED_LINES = 20  # This many lines are enough to show whether an input lists paths.
# This matches the name of a document or of source code, such as README.md or main.py.
_DOCUMENT = (
    r"(?i).*\.(?:md|rst|adoc|tex|html?|xml|eml|rtf|py|[cm]?[jt]sx?|[ch](?:pp)?|cc|cs|go|rs|java|kt|swift|rb|php|lua"
    r"|sh|sql|css|tf|ya?ml|toml)"
)
_ASKS_ABOUT_WHOLE = r"(?i)\b(?:this|each|these) (?:\w+ )?(?:file|document|module|script)s?\b"
_ASKS_FOR_OVERVIEW = r"(?i)\A\W*(?:\w+ )?(?:summar|review)"
_ASKS_ABOUT_LINES = r"(?i)\b(?:line|row|record)s?\b"
_ASKS_ABOUT_NAMES = r"(?i)\b(?:file ?names?|names? (?:of|for)|paths?|renam\w+|extensions?)\b"

# An estimate of the cost reads no further ahead than this, so that it neither fills memory nor holds up the run.
_MAX_AHEAD_ITEMS = 50_000
_MAX_AHEAD_CHARACTERS = 16 << 20
_MAX_AHEAD_SECONDS = 2
_SILENCE_SECONDS = 0.25  # An input that brings nothing for this long is live, and is not waited for.


class Feed:
    """A Feed is a file, stdin, or with no path a list of records. What is known of it grows as it is read."""

    def __init__(self, path: str = "") -> None:
        self.path = path
        self.name = "(standard input)" if path == stdin.PATH else path
        self.format_by_suffix = _FORMATS_BY_SUFFIX.get(os.path.splitext(path)[1].lower())
        self.records = Records("lines", iter(()))
        self.encoding = "utf-8"
        self.has_mark = False  # It starts with a byte-order mark.
        self.is_copied = False  # Its records are copied into the output, so every byte must be decoded.
        self.is_dropped = False  # The rest of it is not wanted.
        self.size = self._size() if path else None  # Only a regular file has a size.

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
        _refuse_output(status, self.name)
        return status.st_size


def _refuse_output(status: os.stat_result, name: str) -> None:
    """Refuse an input that is also the file on stdout."""
    with suppress(OSError):
        if stat.S_ISREG(status.st_mode) and os.path.samestat(status, os.fstat(1)):
            fate = "" if status.st_size else ", and '>' has emptied it"  # With '>>' it would be read without end.
            raise UsageError(f"{name} is also the output{fate}; write to another file")


class Item(NamedTuple):
    """An Item is what one answer is about: a record, a group of records, or a whole file."""

    source: Feed
    record: Record  # A group's record has the list of its values, and all of its text.
    is_group: bool = False
    is_file: bool = False  # The record is the path of what is to be sent.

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
        if not self.source.path:
            return f"record {self.record.line}"
        return ("" if self.source.path == stdin.PATH else f"{self.source.name}, ") + f"line {self.record.line}"


class Unusable(UsageError):
    """One record cannot be read, or does not have what the prompt needs. The others may."""


class Reader(NamedTuple):
    """A Reader reads the records of files and of stdin. `accept` and `inspect` may refuse a source."""

    pipeline: Pipeline
    names: Sequence[str]  # The records must have these fields.
    accept: Callable[[Feed], None]  # This sees each source as soon as its format is known.
    inspect: Callable[[Feed, bytes], None] = lambda source, start: None  # This sees its first bytes.

    def items(self, sources: Sequence[Feed]) -> Iterator[Item]:
        """Yield the records. All files are checked first, so that a fault in the last costs no requests."""
        trial = self._replace(pipeline=self.pipeline._replace(masker=Masker(enabled=False), notify=ignore))
        for source in sources:
            if source.size and source.path != stdin.PATH and (sources[1:] or source.format_by_suffix in TABLE_FORMATS):
                deque(islice(trial._items(Feed(source.path)), max(1, _CHECKED_ROWS // len(sources))), 0)
        for source in sources:
            yield from self._items(source)

    def _items(self, source: Feed) -> Iterator[Item]:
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
                if record.role != "header":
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

    def _open(self, source: Feed, descriptor: int) -> Records:
        """Begin to read a source, and refuse it if its records lack one of `names`."""
        notify, named = self.pipeline.notify, self.pipeline.reading.encoding
        seen: list[Any] = []  # This holds the records so far, while a field is being looked for.

        def chunks() -> Iterator[bytes]:
            if not stdin.is_ready(stdin.HINT_SECONDS, descriptor):
                notify(Notice("note", f"waiting for records from {source.name}"))
            for index, chunk in enumerate(stdin.chunks(descriptor, source.name)):
                if not index:
                    self.inspect(source, chunk)
                    marked = marked_encoding(chunk, named)
                    source.encoding, source.has_mark = marked or named or source.encoding, bool(marked)
                yield from (chunk[start : start + _PIECE_BYTES] for start in range(0, len(chunk), _PIECE_BYTES))
                # A live input may take for ever to show a name to be wrong.
                if seen and not stdin.is_ready(stdin.HINT_SECONDS, descriptor):
                    records.require_fields(self.names, seen)

        found = self.pipeline.records(chunks(), self._hints(source))
        if found.header:
            records.require_fields(self.names, [dict.fromkeys(found.header)])
            return found
        held: list[Record] = []
        unseen = list(self.names)
        while unseen and len(held) < _MAX_SEARCHED_RECORDS and (record := next(found.rows, None)):
            held.append(record)
            seen.append(record.value)
            unseen = [name for name in unseen if records.field_value(record.value, name) is records.MISSING]
        if held:
            records.require_fields(unseen, seen)
        seen.clear()
        return found._replace(rows=chain(held, found.rows))

    def _hints(self, source: Feed) -> Hints:
        """Say which formats a source may have. Looking for a table delays live input, so that takes a reason."""
        params, _, notify, reading = self.pipeline
        input_format = params["input"]
        if input_format == "auto" and source.format_by_suffix in TABLE_FORMATS:
            input_format = source.format_by_suffix
        candidates = JSON_FORMATS + (TABLE_FORMATS if self.names or reading.header is not None else ())
        # If JSON Lines were named as the format, one broken line would end the run.
        if source.format_by_suffix == "jsonl":
            candidates = ("jsonl",)
        return Hints(input_format, candidates, self.names, reading.header, notify, sends_records_only=True)


def _require_decoded(source: Feed, text: str, line: int) -> None:
    """Refuse text with a byte that was not decoded, if it is to be copied into the output."""
    if source.is_copied and not text.isascii() and re.search(STRAY, text):
        raise UsageError(
            f"line {line} is not {source.encoding.upper()}, so it could not be given back as it is;"
            " name the right --encoding, such as cp1252"
        )


def _file_item(source: Feed, path: str, number: int) -> Item:
    return Item(source, Record(path, f"{path}\n", number, Original(path, f"{path}\n")), is_file=True)


def listed(source: Feed, paths: Sequence[str], *, null: bool) -> Iterator[Item]:
    """Return an item for each of `paths`, where `-` stands for those on stdin."""
    each = (found for path in paths for found in (_piped_paths(null) if path == stdin.PATH else [path]) if found)
    return (_file_item(source, path, number) for number, path in enumerate(each, 1))


def _piped_paths(null: bool) -> Iterator[str]:
    rest = b""
    for chunk in stdin.chunks():
        if not null and b"\0" in chunk:
            raise UsageError("the paths on stdin are parted by NULs; add -0")
        *paths, rest = re.split(b"\0" if null else rb"\r?\n", rest + chunk)
        yield from map(os.fsdecode, paths)
        if len(rest) > _LONGEST_PATH:
            raise UsageError(f"with --files, stdin must list paths, {'parted by NULs' if null else 'one to a line'}")
    yield os.fsdecode(rest)


def read_file(path: str, pipeline: Pipeline) -> tuple[str | Attachment, str]:
    """Return a file as it is to be sent, and its text as it came if the run has seen a secret."""
    try:
        _require_file(path)
        with open(path, "rb") as file:
            content = stdin.read_whole(stdin.chunks(file.fileno(), "it"), pipeline.params["max_input"], "it")
        if media := media_type(content[:16]):
            return Attachment(media, b64encode(content).decode(), ""), ""
        text = pipeline.text(content)
    except OSError as error:
        raise Unusable(f"cannot read it: {error.strerror}") from None
    except (UsageError, ValueError) as error:
        raise Unusable(str(error)) from None
    return text, "".join(decode([content], pipeline.reading.encoding)) if pipeline.masker.count else ""


def _require_file(path: str) -> None:
    """Refuse what is no regular file before it is opened, since opening a pipe or a device may wait for ever."""
    status = os.stat(path)
    is_substitution = stat.S_ISFIFO(status.st_mode) and re.fullmatch(_SUBSTITUTION, path)
    if not (stat.S_ISREG(status.st_mode) or is_substitution):
        raise Unusable(f"it is {_SPECIAL_FILES.get(stat.S_IFMT(status.st_mode), 'a device')}, not a regular file")
    _refuse_output(status, "it")


class FilesAdvice:
    """FilesAdvice warns of an input that looks meant for --files, and refuses it if the prompt suggests so too."""

    def __init__(self, prompt: str, notify: Notify) -> None:
        self._prompt, self._notify = prompt, notify
        self._has_warned = False

    def inspect(self, source: Feed, start: bytes) -> None:
        is_named = source.path != stdin.PATH
        if is_named and (media := media_type(start[:16])):
            by_line = ", or pipe in its lines from pdftotext" if media.endswith("pdf") else ""
            raise UsageError(f"it is {media}, not text; add --files to send it whole{by_line}")
        if _are_paths(start):
            how = f"--files < {source.name}" if is_named else "--files -0" if b"\0" in start else "--files"
            sign = "the records are paths, and only their names would be sent"
            self._advise(sign, f"Use {how} to send each file", is_sure=not self._asks(_ASKS_ABOUT_NAMES))
        elif is_named and not source.format_by_suffix and not self._asks(_ASKS_ABOUT_LINES):
            is_document, is_about_whole = re.fullmatch(_DOCUMENT, source.path), self._asks(_ASKS_ABOUT_WHOLE)
            if is_document or is_about_whole:
                is_sure = is_about_whole or self._asks(_ASKS_FOR_OVERVIEW)
                sign = "each line would be asked about by itself, not the document as a whole"
                self._advise(sign, "Use --files to ask once about each file", is_sure=is_sure)

    def _asks(self, pattern: str) -> bool:
        return bool(re.search(pattern, self._prompt))

    def _advise(self, sign: str, remedy: str, *, is_sure: bool) -> None:
        text = f"{sign}.\n{remedy}, or '--input lines' if that is what you want."
        if is_sure:
            raise UsageError(text)
        if not self._has_warned:
            self._has_warned = True
            self._notify(Notice("warning", text))


def _are_paths(start: bytes) -> bool:
    """Tell whether most of the first lines name something that exists. Plain words may do so by chance."""
    lines = re.split(rb"[\0\r\n]+", start[:_LONGEST_PATH], maxsplit=_INSPECTED_LINES)[:_INSPECTED_LINES]
    exists = {line: os.path.exists(line) for line in lines if line}
    has_file = any(os.path.isfile(line) and re.search(b"[./]", line) for line in exists)
    return has_file and 2 * sum(exists.values()) > len(exists)


def given(source: Feed, values: Iterable[Any], pipeline: Pipeline, *, are_paths: bool) -> Iterator[Item]:
    """Yield an item for each of a program's values. They are masked as one text, since a key may span lines."""

    def is_path(value: Any) -> bool:
        return isinstance(value, os.PathLike) or (are_paths and isinstance(value, str | bytes))

    numbered = enumerate(values, 1)
    entries, ahead = tee((number, each, "" if is_path(each) else _text(number, each)) for number, each in numbered)
    masked = pipeline.masker.stream(content("".join(clean([text]))) + "\n" for _, _, text in ahead)
    read_json = codec.exact_reader()
    for (number, value, text), line in zip(entries, masked, strict=True):
        original = Original(value, text)
        if is_path(value):
            item = _file_item(source, os.fsdecode(value), number)
            yield item._replace(record=item.record._replace(original=original))
            continue
        try:
            sent = content(line) if isinstance(value, str) else read_json(line, 0)[0]
        except ValueError:  # A secret stood where JSON takes no text, so this record goes as text.
            sent = content(line)
        yield Item(source, Record(sent, line, number, original))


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
        return item.source is previous.source


def sampled(items: Iterator[Item], count: int, seed: int | bytes | None) -> Iterator[Item]:
    """Read all the items, and yield `count` of those that are not blank, drawn evenly and in their order."""
    import heapq
    import random

    chance = random.Random(seed)
    numbered = enumerate(item for item in items if not item.is_blank)
    yield from (item for _, item in sorted(heapq.nsmallest(count, numbered, key=lambda _: chance.random())))


def _joined(group: list[Item]) -> Item:
    """Return a group of records as one item."""
    records = [item.record for item in group]
    own = [record.original for record in records]
    original = Original([each.value for each in own], _lines(each.text for each in own))
    joined = Record([record.value for record in records], with_heads(records), records[0].line, original)
    return Item(group[0].source, joined, True)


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
