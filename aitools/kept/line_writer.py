"""This module writes a text or a log to a LineTable. Beside a log's lines go their times, levels and kinds."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from random import Random

import numpy as np
from numpy.typing import NDArray

from aitools.core import codec
from aitools.core.messages import estimate_tokens
from aitools.core.text import excerpt
from aitools.kept.lines import ORIGIN, PARSED_LINE, LineTable, LogFacts
from aitools.logs import keys, stamps
from aitools.logs.detect import looks_like_log
from aitools.logs.keys import FieldKey
from aitools.logs.merging import MergedLog
from aitools.logs.parser import Origins, ParsedLines, Parser, even_blocks
from aitools.logs.times import NO_TIME, moment

_BATCH_CHARACTERS = 1 << 20
_LOG_SAMPLE_LINES = 300  # This many lines decide whether a text is a log.
_SAMPLED_LINES = 16  # So many lines of each batch show which fields are common.
_MOST_NOVEL_LINES = (
    20_000  # The first line of each new form may have a rare field, but a varied log has no end of them.
)
_LONGEST_NAME = 200
_MOST_FIELDS, _MOST_LISTED = 300, 30
_COMMON_SHARE = 0.1  # A log has levels, or fields, if this share of its lines do.
_OWN_COLUMNS = ("line", "text", "time", "level", "kind")
_FILE_COLUMNS = {"file": ("file VARCHAR", ""), "file_line": ("file_line BIGINT", "its number in that file")}


class LogRecorder:
    """A LogRecorder adds a log to a LineTable, batch by batch. A merged log has the names of its `files`."""

    def __init__(self, table: LineTable, name: str, files: Sequence[str] = ()) -> None:
        self._table, self._name, self._files = table, name, files
        self._is_file_seen = np.zeros(len(files), np.bool_)
        self._file_has_levels = self._file_has_fields = False
        self._fields: Counter[FieldKey] = Counter()  # how many of the sampled lines have each
        self._repeats: set[FieldKey] = set()  # These hold what the column of their name does.
        self._sampled = self._novel = self._levelled = 0
        self._first_time = NO_TIME
        self._has_kinds = False
        self._chance = Random(0)

    def add(self, parser: Parser, batch: ParsedLines, kinds: NDArray[np.integer] | None = None) -> None:
        """Add lines, with the number that each one's kind has in the digest, if there is one."""
        rows = np.zeros(len(batch.lines), PARSED_LINE)
        rows["time"], rows["level"], rows["kind"] = batch.times, parser.levels(batch), 0 if kinds is None else kinds
        origins = _packed(batch.origins.files, batch.origins.lines) if batch.origins else b""
        self._table.append(batch.whole_lines, rows.tobytes(), origins)
        if batch.origins:
            self._sample_files(batch.whole_lines, batch.origins, rows["level"])
        self._has_kinds = kinds is not None
        self._levelled += int(np.count_nonzero(rows["level"]))
        if self._first_time == NO_TIME:
            self._first_time = int(batch.times[np.argmax(batch.times != NO_TIME)])
        sampled = self._chance.choices(range(len(rows)), k=_SAMPLED_LINES)
        novel = batch.novel[: max(0, _MOST_NOVEL_LINES - self._novel)]
        self._sampled, self._novel = self._sampled + len(sampled), self._novel + len(novel)
        for index, weight in chain(dict.fromkeys(novel, 0).items(), Counter(sampled).items()):
            for key, value in dict(keys.keys(batch.whole_lines[index].decode())).items():
                if key.path == ("time",) and key not in self._fields and any(stamps.layouts(str(value))):
                    self._repeats.add(key)
                if key in self._fields or len(self._fields) < _MOST_FIELDS:
                    self._fields[key] += weight

    def _sample_files(self, lines: list[bytes], origins: Origins, levels: NDArray[np.uint8]) -> None:
        """Judge each new file by itself, so that a small log keeps its columns beside a large one that has none."""
        for file in np.unique(origins.files[~self._is_file_seen[origins.files]]).tolist():
            self._is_file_seen[file] = True
            own = np.flatnonzero(origins.files == file)
            self._file_has_levels |= bool(np.count_nonzero(levels[own]) >= _COMMON_SHARE * len(own))
            if not self._file_has_fields:
                found = [any(keys.keys(lines[index].decode())) for index in own[:_SAMPLED_LINES].tolist()]
                self._file_has_fields = sum(found) > _COMMON_SHARE * len(found)

    def finish(self, parser: Parser) -> str:
        """Write down what holds for the whole log, and return the table's definition."""
        clock, slots = parser.clock, parser.clock.settle()
        has_levels = self._levelled >= _COMMON_SHARE * (clock.timed_lines or self._table.count)
        has_levels |= self._file_has_levels
        levels = parser.level_names if has_levels else []
        facts = LogFacts(slots, levels, self._has_kinds, self._columns(has_levels), clock.offset)
        self._table.write_facts(facts)
        assumed = ""
        if self._first_time != NO_TIME and not clock.knows_weekdays:
            assumed = f", with a date assumed so that it starts at '{moment(clock.final(self._first_time))}'"
        columns, line, whose = [], "from 1", "log's own"
        if self._files:
            self._table.write_files(self._files)
            columns, line, whose = list(_FILE_COLUMNS.values()), "from 1, in time order through all the files", "common"
        columns.append(
            ("time TIMESTAMP", f"on the {whose} clock{assumed}; a line without one has that of the line before")
        )
        if has_levels:
            columns.append(
                ("level VARCHAR", ", ".join({name.upper(): name for name in facts.levels[1:_MOST_LISTED]}.values()))
            )
        if facts.has_kinds:
            columns.append(("kind INTEGER", "the #N of the digest"))
        if names := ['"' + name.replace('"', '""') + '"' for name in facts.fields]:
            more = f"; {len(names) - _MOST_LISTED} rarer ones too" if names[_MOST_LISTED:] else ""
            columns.append(
                (", ".join(names[:_MOST_LISTED]), f"the lines' fields; numbers are typed, without units{more}")
            )
        return self._table.definition(self._name, columns, line)

    def _columns(self, has_levels: bool) -> dict[str, list[FieldKey]]:
        """Return the fields by the names of their columns, the commonest first."""
        if max(self._fields.values(), default=0) < _COMMON_SHARE * self._sampled and not self._file_has_fields:
            return {}
        by_name: dict[str, list[FieldKey]] = {}
        for key, _ in self._fields.most_common():
            name = ".".join(key.path)
            if (
                name
                and name.isprintable()
                and key not in self._repeats
                and not (has_levels and name.lower() == "level")
            ):
                by_name.setdefault(name, []).append(key)
        # SQL ignores the case of a name, so `Host` beside `host` becomes `Host_2`.
        own = [*_OWN_COLUMNS, *(_FILE_COLUMNS if self._files else ())]
        folded = codec.distinct([*own, *map(str.lower, by_name)])[len(own) :]
        return {
            name + new[len(name.lower()) :]: found for (name, found), new in zip(by_name.items(), folded, strict=True)
        }


def add_lines(name: str, database: Path, lines: Iterable[str]) -> str:
    """Store text as a table of lines, and return its definition with a few examples."""
    table, rest = LineTable(database), iter(lines)
    first = list(islice(rest, _LOG_SAMPLE_LINES))
    if looks_like_log("\n".join(first)):
        parser, recorder = Parser(), LogRecorder(table, name)
        for parsed in parser.batches("".join(f"{line}\n" for line in batch) for batch in _batches(chain(first, rest))):
            recorder.add(parser, parsed)
        return recorder.finish(parser) + table.examples()
    for batch in _batches(chain(first, rest)):
        table.append([line.encode(errors="backslashreplace") for line in batch])
    return table.definition(name) + table.examples()


def add_merged(name: str, database: Path, log: MergedLog, progress: Callable[[float], None]) -> str:
    """Store a merged log as a table of lines, and return its definition with a few examples."""
    table = LineTable(database)
    recorder = LogRecorder(table, name, log.names)
    for batch in log.batches(progress):
        recorder.add(log.parser, batch)
    return f"{recorder.finish(log.parser)}-- {log.heading()}{table.examples()}"


def add_texts(name: str, database: Path, texts: Iterable[tuple[str, Iterable[str]]], tokens: int) -> str:
    """Store files, given as names with blocks, as one table of lines. Return its definition, and name the files."""
    table, names, listed = LineTable(database), list[str](), list[str]()
    for file, blocks in texts:
        before = table.count
        for text in filter(None, even_blocks(blocks)):
            lines = text.removesuffix("\n").encode(errors="backslashreplace").split(b"\n")
            numbers = np.arange(len(lines)) + table.count - before + 1
            table.append(lines, origins=_packed(np.full(len(lines), len(names)), numbers))
        names.append(file)
        if (
            tokens := tokens - estimate_tokens(entry := f"{excerpt(file, _LONGEST_NAME)} ({table.count - before:,})")
        ) >= 0:
            listed.append(entry)
    table.append([])  # The files may all be blank.
    table.write_files(names)
    if len(listed) < len(names):
        listed.append(f"and {len(names) - len(listed):,} more")
    definition = table.definition(name, [_FILE_COLUMNS["file"]], "from 1 in each file")
    return f"{definition}-- The files, with their lines: {', '.join(listed)}\n"


def _packed(files: NDArray[np.integer], lines: NDArray[np.integer]) -> bytes:
    origins = np.zeros(len(files), ORIGIN)
    origins["file"], origins["file_line"] = files, lines
    return origins.tobytes()


def _batches(lines: Iterable[str]) -> Iterator[list[str]]:
    batch, size = [], 0
    for line in lines:
        batch.append(line)
        if (size := size + len(line) + 1) > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch
