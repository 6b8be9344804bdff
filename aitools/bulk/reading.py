"""The files and pipes of a run are read as records. What a record is depends on what each of them is."""

import os
import re
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from aitools.bulk.sources import Feed, Item, file_item, held, refuse_output
from aitools.core.errors import AitoolsError, EmptySpanError, UsageError
from aitools.core.events import Notice, ignore
from aitools.input import stdin
from aitools.input.decode import STRAY, decode, marked_encoding
from aitools.input.pipeline import Pipeline
from aitools.secrets.masker import Masker
from aitools.sources.finder import Finder
from aitools.sources.source import STDIN, Source, descriptor_chunks
from aitools.tables import records
from aitools.tables.records import JSON_FORMATS, TABLE_FORMATS, Hints, Lines, Record, Records

_WHOLE_FORMATS = ("pdf", "word", "image")
_MAX_SEARCHED_RECORDS = 1000  # A field that the first JSON records lack is looked for in this many.
_CHECKED_ROWS = 10_000  # This many rows of the files are read for faults before anything is paid for.
_PIECE_BYTES = 8192  # Any worker may be the one that reads, and malloc keeps the largest buffer of each thread.

_START_BYTES = 1 << 16  # This much of an input shows what it is.
_INSPECTED_LINES = 20  # This many lines are enough to show whether an input lists paths.
# A program that prints a table line by line makes no pause this long, and has shown what it is within the second time.
_PAUSE_SECONDS, _MAX_WAIT_SECONDS = 0.2, 1
# This matches a first line that could begin a table or YAML. Any other is answered with no wait for the next.
_MAY_HAVE_STRUCTURE = rb"[^\n,;\t]{0,60}[,;\t]|---|(?:- )?[\w-]+:\s"


def feeds_of(paths: Sequence[str], find: Callable[[str], list[Source]]) -> list[Feed]:
    """Return a feed for each source at `paths`. A pipe gets one that is opened only in its turn."""
    feeds = []
    for path in paths:
        try:
            status = os.stat(0 if path == STDIN else path)
        except OSError as error:
            if not re.search(r"[*?[]", path) or " " in path:
                name = Feed(path).name
                raise UsageError(
                    f"cannot read {name}: {error.strerror}; a prompt of several words needs quotes"
                ) from None
        else:
            refuse_output(status, Feed(path).name)
            if path == STDIN or not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
                feeds.append(Feed(path, is_pipe=True, size=status.st_size if stat.S_ISREG(status.st_mode) else None))
                continue
        sources = find(path)
        for source in filter(lambda each: each.file, sources):
            refuse_output(os.stat(source.file or ""), source.name)
        feeds += map(Feed.of, sources) if sources else [Feed(path, size=0)]
    return feeds


class Reader(NamedTuple):
    """A Reader reads the records of files and of stdin."""

    pipeline: Pipeline
    names: Sequence[str]  # The records must have these fields.
    accept: Callable[[Feed], None]  # This sees each feed as soon as its format is known, and may refuse it.

    def items(self, feeds: list[Feed]) -> Iterator[Item]:
        """Yield the records. All files are checked first, so that a fault in the last costs no requests.

        If a pipe turns out to hold several sources, their feeds take its place in `feeds`.
        """
        self._check([feed for feed in feeds if feed.source], is_alone=len(feeds) == 1)
        for index, feed in enumerate(feeds):
            yield from self._piped(feed, feeds, index) if feed.is_pipe else self._stored(feed)
        if not any(feed.source for feed in feeds):  # Even with no records, the output has its header.
            self.accept(feeds[0])

    def _check(self, feeds: list[Feed], *, is_alone: bool) -> None:
        """Read the start of each file, so that any fault there is raised."""
        trial = self._replace(pipeline=self.pipeline._replace(masker=Masker(enabled=False), notify=ignore))
        for feed in trial._unwanted_parts(feeds) if self.names else ():
            feed.is_dropped = True
            self.pipeline.notify(Notice("note", f"left out {feed.name}, which lacks the fields"))
        for feed in feeds:
            assert feed.source
            if not feed.is_dropped and (not is_alone or feed.source.format in TABLE_FORMATS):
                items = trial._items(Feed.of(feed.source), feed.source, is_trial=True)
                deque(islice(items, 1 if feed.source.format == "mail" else max(1, _CHECKED_ROWS // len(feeds))), 0)

    def _unwanted_parts(self, feeds: list[Feed]) -> list[Feed]:
        """Return the sheets and tables that lack fields which another of the same file has."""
        has_fields = {feed: self._has_fields(feed) for feed in feeds if feed.source and feed.source.part}
        paths = {feed.path for feed in has_fields if has_fields[feed]}
        return [feed for feed in has_fields if feed.path in paths and not has_fields[feed]]

    def _has_fields(self, feed: Feed) -> bool:
        assert feed.source
        pipeline = self.pipeline.for_source(feed.source)
        header = pipeline.records(feed.source.chunks(), pipeline.hints()._replace(fields=self.names)).header
        return all(records.field_value(dict.fromkeys(header), name) is not records.MISSING for name in self.names)

    def _stored(self, feed: Feed) -> Iterator[Item]:
        if feed.source and not feed.is_dropped:
            yield from self._items(feed, feed.source)

    def _piped(self, feed: Feed, feeds: list[Feed], index: int) -> Iterator[Item]:
        params, _, notify, _ = self.pipeline
        try:
            descriptor = 0 if feed.path == STDIN else os.open(feed.path, os.O_RDONLY)
        except OSError as error:
            raise UsageError(f"cannot read {feed.name}: {error.strerror}") from None
        try:
            if not stdin.is_ready(stdin.HINT_SECONDS, descriptor):
                notify(Notice("note", f"waiting for records from {feed.name}"))
            sources = Finder(params, notify, takes_images=True).stream(
                descriptor_chunks(descriptor, feed.name), feed.path
            )
            if len(sources) == 1 and not sources[0].part:
                feed.source = sources[0]
                yield from self._items(feed, feed.source, lambda seconds: stdin.is_ready(seconds, descriptor))
            elif sources:
                feeds[index : index + 1] = inside = list(map(Feed.of, sources))
                self._check(inside, is_alone=False)
                yield from self._stored(inside[0])
        finally:
            if descriptor:
                os.close(descriptor)

    def _items(
        self, feed: Feed, source: Source, is_ready: Callable[[float], bool] = lambda _: True, *, is_trial: bool = False
    ) -> Iterator[Item]:
        """Yield a source's records. `is_ready` tells whether more of it comes within some seconds."""
        try:
            if source.format == "image" or (
                source.format in _WHOLE_FORMATS and self.pipeline.params["input"] == "auto"
            ):
                self.accept(feed)
                yield file_item(feed, feed.name, (held(source, self.pipeline),))
                return
            if source.format == "pdf":
                from aitools.sources.documents import as_text

                source = as_text(source, self.pipeline.notify)
            feed.records = self._open(feed, source, is_ready, is_narrowed=not is_trial)
            self.accept(feed)
            _require_decoded(feed, feed.records.original_head, 1)
            for record in feed.records.rows:
                _require_decoded(feed, record.original.text, record.line)
                if record.role != "header":
                    yield Item(feed, record)
                if feed.is_dropped:
                    return
        except EmptySpanError as error:  # As with grep, a log with no line in the span has no match.
            self.pipeline.notify(Notice("note", f"{feed.name}: {error}"))
        except AitoolsError as error:
            if feed.path != STDIN and not str(error).startswith("cannot read "):
                error.args = (f"{feed.name}: {error}",)
            raise

    def _open(self, feed: Feed, source: Source, is_ready: Callable[[float], bool], *, is_narrowed: bool) -> Records:
        """Begin to read a source, and refuse it if its records lack one of `names`."""
        pipeline, rest = self.pipeline.for_source(source), source.chunks()
        named, seen = pipeline.reading.encoding, list[Any]()  # This holds the records while a field is looked for.
        is_open = pipeline.params["input"] == "auto" and source.format == "text"
        start, has_paused = _start(rest, is_ready) if is_open else (next(rest, b""), False)
        marked = marked_encoding(start, named)
        feed.encoding, feed.has_mark = marked or named or feed.encoding, bool(marked)
        if is_open and not self.names:
            self._warn_of_paths(feed, start)

        def chunks() -> Iterator[bytes]:
            for chunk in chain([start], rest):
                yield from (chunk[at : at + _PIECE_BYTES] for at in range(0, len(chunk), _PIECE_BYTES))
                # A live input may take for ever to show a name to be wrong.
                if seen and not is_ready(stdin.HINT_SECONDS):
                    records.require_fields(self.names, seen)

        hints = self._hints(pipeline, source)
        if is_open:
            hints = _by_content(hints, "".join(decode([start], named)), has_paused=has_paused)
        if not is_narrowed:
            pipeline = pipeline._replace(reading=pipeline.reading._replace(since=None, until=None))
        found = self._with_fields(pipeline.records(chunks(), hints), seen)
        return _as_messages(found, feed.name) if source.format == "mail" else found

    def _with_fields(self, found: Records, seen: list[Any]) -> Records:
        if found.header:
            records.require_fields(self.names, [dict.fromkeys(found.header)])
            return found
        ahead: list[Record] = []
        unseen = list(self.names)
        while unseen and len(ahead) < _MAX_SEARCHED_RECORDS and (record := next(found.rows, None)):
            ahead.append(record)
            seen.append(record.value)
            unseen = [name for name in unseen if records.field_value(record.value, name) is records.MISSING]
        if ahead:
            records.require_fields(unseen, seen)
        seen.clear()
        return found._replace(rows=chain(ahead, found.rows))

    def _hints(self, pipeline: Pipeline, source: Source) -> Hints:
        """Say which formats a source may have. Looking for a table delays live input, so that takes a reason."""
        hints = pipeline.hints()._replace(fields=self.names, sends_records_only=True)
        if not hints.is_named and source.format in TABLE_FORMATS:
            return hints._replace(format=source.format)
        if source.format == "jsonl":  # If it were named as the format, one broken line would end the run.
            return hints._replace(candidates=("jsonl",))
        tables = TABLE_FORMATS if self.names or hints.header is not None else ()
        return hints._replace(candidates=(*JSON_FORMATS, *tables, *(["yaml"] if source.format == "yaml" else [])))

    def _warn_of_paths(self, feed: Feed, start: bytes) -> None:
        """Warn if most of the first lines name something that exists. Plain words may do so by chance."""
        lines = re.split(rb"[\0\r\n]+", start[:_START_BYTES], maxsplit=_INSPECTED_LINES)[:_INSPECTED_LINES]
        exists = {line: os.path.exists(line) for line in lines if line}
        has_file = any(os.path.isfile(line) and re.search(b"[./]", line) for line in exists)
        if has_file and 2 * sum(exists.values()) > len(exists):
            how = f"--files < {feed.name}" if feed.path != STDIN else "--files -0" if b"\0" in start else "--files"
            advice = f"Use {how} to send each file, or '--input lines' if the names are what you want."
            self.pipeline.notify(Notice("warning", f"the records are paths, and only their names are sent.\n{advice}"))


def _start(chunks: Iterator[bytes], is_ready: Callable[[float], bool]) -> tuple[bytes, bool]:
    """Return as much of an input as comes without a pause, and whether there was one."""
    start, until = next(chunks, b""), time.monotonic() + _MAX_WAIT_SECONDS
    patience = _PAUSE_SECONDS if re.match(_MAY_HAVE_STRUCTURE, start) else 0
    while len(start) < _START_BYTES:
        if not (time.monotonic() < until and is_ready(patience)) and not _is_lone_header(start):
            return start, True
        if not (more := next(chunks, b"")):
            break
        start += more
    return start, False


def _is_lone_header(start: bytes) -> bool:
    """Tell whether a text is one line, which even with no row below it is surely the names of columns."""
    if b"\n" in start.rstrip() or not re.fullmatch(rb'"?\w+"?(?:[,;\t]"?\w[\w ]*"?)+\s*', start):
        return False
    from aitools.tables.headers import is_header

    return is_header(re.split(r"[,;\t]", start.decode().replace('"', "").strip()), [], ())


def _by_content(hints: Hints, start: str, *, has_paused: bool) -> Hints:
    """Return the hints with what the start of a text surely is: YAML, or CSV or TSV with a header."""
    from aitools.tables.yaml_records import is_surely_yaml

    sample = list(records.split([start], len(start)))
    if sample[1:] and not sample[-1].endswith(("\n", "\r")) and (has_paused or len(start) >= _START_BYTES // 4):
        sample.pop()  # The rest of this line is still to come.
    lines = Lines(enumerate(sample, 1), len(start))
    if is_surely_yaml(lines):
        return hints._replace(candidates=(*hints.candidates, "yaml"))
    if "csv" in hints.candidates or start.lstrip().startswith(("{", "[")) or not re.search(r"[,;\t]", start):
        return hints
    from aitools.tables import delimited

    table = delimited.find(lines, Hints(candidates=("csv", "tsv")))
    if not (table and table.has_header and len(table.layout.names) > 1):
        return hints
    found = "tsv" if table.layout.delimiter == "\t" else "csv"
    return hints._replace(format=found, sample_lines=len(sample) if has_paused else None)


def _as_messages(found: Records, file: str) -> Records:
    """Return mail with a column for each of its fields and for its file, as the output shows it."""
    from aitools.sources.mail import FIELDS

    def with_file(rows: Iterable[Record]) -> Iterator[Record]:
        for row in rows:
            yield row._replace(original=row.original._replace(value={"file": file, **row.original.value}))

    return found._replace(header=("file", *FIELDS), rows=with_file(found.rows))


def _require_decoded(feed: Feed, text: str, line: int) -> None:
    """Refuse text with a byte that was not decoded, if it is to be copied into the output."""
    if feed.is_copied and not text.isascii() and re.search(STRAY, text):
        raise UsageError(
            f"line {line} is not {feed.encoding.upper()}, so it could not be given back as it is;"
            " name the right --encoding, such as cp1252"
        )
