"""All readers share these types, and these ways to take lines, to name columns and to find a field."""

import io
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

from aitools.core import codec
from aitools.core.errors import UsageError, unknown
from aitools.core.events import Notify, ignore
from aitools.core.params import INPUTS
from aitools.core.text import HEAD, has_mac_line_ends, too_big
from aitools.tables.headers import folded
from aitools.tables.layout import TableLayout, content

JSON_FORMATS = ("json", "jsonl")
TABLE_FORMATS = ("csv", "tsv", "columns")

Line = tuple[int, str]
"""A line's number, from 1, and its text with its line end."""

Role = Literal["row", "title", "header", "units", "note", "misfit"]
"""A Role says what some lines are to their table. Only a row is data.

A header repeats the first one, and a title stands above it. A note is a comment or a footer. A misfit may be meant as
a row, but fits the columns in no way, or in two.
"""

MISSING: Any = object()
_MOST_NAMES = 2000


class Hints(NamedTuple):
    """Hints holds what is known of an input before it is read."""

    format: str = "auto"  # as the parameter `input` names it
    candidates: Collection[str] = INPUTS  # the formats that `auto` may find
    fields: Collection[str] = ()  # names that the user expects, which help to tell a header from data
    header: bool | None = None
    notify: Notify = ignore
    sends_records_only: bool = False  # what stands beside the records would reach no model
    file: str = ""  # the name of the input's file, whose extension may tell the format
    is_strict: bool = False  # commas divide the cells, the first row is the header, and all others are data
    has_stored_numbers: bool = False  # it was made from a sheet or a database, whose numbers have a decimal point
    sample_lines: int | None = None  # only this many lines are waited for, to find the layout of a live table

    @property
    def is_named(self) -> bool:
        return self.format != "auto"

    @property
    def formats(self) -> Collection[str]:
        return (self.format,) if self.is_named else self.candidates

    @property
    def delimited_format(self) -> str:
        """Return "csv" or "tsv" if the user or the file's name says so, and otherwise nothing."""
        named = self.format if self.is_named else self.file.lower().rpartition(".")[2] if "." in self.file else ""
        return named if named in ("csv", "tsv") else ""


class Original(NamedTuple):
    """An Original is a record as the user has it, neither cleaned nor masked."""

    value: Any
    text: str


class Record(NamedTuple):
    """A Record is one item of input: a line, a row of a table, or a JSON value."""

    value: Any  # a row of a table is a dict; a line, or a row that fits no columns, is its text without the line end
    text: str  # as it came, with its line end if it had one
    line: int  # where it starts
    original: Original = Original(None, "")  # kept only for bulk work
    role: Role = "row"  # in a table, the value of anything but a row is its text
    layout: TableLayout | None = None  # that of the header which a row stands under
    original_head: str = ""  # that header as it came, kept only for bulk work


class Dialect(NamedTuple):
    """A Dialect says how a CSV or TSV file was written. Its names are those of `csv.writer`."""

    delimiter: str
    lineterminator: str
    skipinitialspace: bool


class Records(NamedTuple):
    """Records is a stream of records, with what the reader has found out about the input."""

    format: str  # one of the values of the parameter `input`, other than auto
    rows: Iterator[Record]
    header: tuple[str, ...] = ()  # a table's column names, made distinct
    head: str = ""  # all the text above a table's first row, as it came
    beside: Any = None  # what is no record: the title above a table, or the rest of the object around a JSON list
    dialect: Dialect | None = None
    width: int = 0  # the cells of a delimited header as it was written, with any empty ones at its end
    null: str | None = None  # the word that the program which printed this table has for no value
    original_head: str = ""  # kept only for bulk work
    is_yaml: bool = False  # It is read as JSON is, but people leave a version such as 1.10 without quotes.
    # Given the lines that come next, this returns the names of their cells, or None if only the reader can tell.
    columns_of: Callable[[str], tuple[str, ...] | None] = lambda block: None

    @property
    def other_lines(self) -> list[str]:
        """Return what was in the input but in no record, as lines of text."""
        if isinstance(self.beside, dict):
            return [f"Beside the records: {codec.dumps(self.beside)}"]
        return self.beside.splitlines() if self.beside else []


def whole(line: Line) -> Record:
    """Return a record whose value is the whole line."""
    return Record(content(line[1]), line[1], line[0])


class Lines:
    """Lines is an iterator over numbered lines that reads only when it must, and can take lines back."""

    def __init__(self, source: Iterator[Line], limit: int) -> None:
        self.limit = limit
        self._source = source
        self._ahead: deque[Line] = deque()

    def __iter__(self) -> "Lines":
        return self

    def __next__(self) -> Line:
        return self._ahead.popleft() if self._ahead else next(self._source)

    def peek(self, count: int) -> list[Line]:
        """Return the next `count` lines without consuming them, or fewer if they are very long."""
        found, size = [], 0
        for line in islice(self, count):
            found.append(line)
            size += len(line[1])
            if size > 1 << 20:
                break
        self.give_back(found)
        return found

    def give_back(self, lines: list[Line]) -> None:
        self._ahead.extendleft(reversed(lines))

    def row(self, line: str, layout: TableLayout) -> str:
        """Return the row that starts with `line`, and consume any further lines of it."""
        seen: list[Line] = []

        def following() -> Iterator[str]:
            size = 0
            while size <= self.limit and (below := next(self, None)):
                seen.append(below)
                size += len(below[1])
                yield below[1]

        count = layout.further_lines(line, following())
        if not seen:
            return line
        self.give_back(seen)
        return line + self.take(count)

    def below(self) -> str:
        """Return the next line without consuming it, or nothing at the end."""
        if not self._ahead:
            self._ahead.extend(islice(self._source, 1))
        return self._ahead[0][1] if self._ahead else ""

    def take(self, count: int) -> str:
        """Consume the next `count` lines, and return their text."""
        return "".join(text for _, text in islice(self, count))


def split(text: Iterable[str], limit: int) -> Iterator[str]:
    """Yield each line with its line end, as soon as that has arrived."""
    return chain.from_iterable(line_batches(text, limit))


def line_batches(text: Iterable[str], limit: int) -> Iterator[list[str]]:
    """Yield the whole lines that each chunk completes. The start of the text decides what ends a line."""
    chunks = filter(None, text)
    head = ""
    for chunk in chunks:
        head += chunk
        first, ended, rest = head.partition("\n")
        # A return in the first line may be a line end or data, and only what follows shows which.
        if len(head) > HEAD or rest.strip() or (ended and "\r" not in first[:-1]):
            break
    newline = "" if has_mac_line_ends(head) else "\n"
    held: list[str] = []
    size = 0
    for chunk in chain([head], chunks):
        if "\n" in chunk or (not newline and "\r" in chunk):
            lines = io.StringIO("".join([*held, chunk]), newline).readlines()
            held = [] if lines[-1].endswith("\n") else [lines.pop()]
            size = sum(map(len, held))
            yield lines
        else:
            held.append(chunk)
            size += len(chunk)
        if size > limit:
            raise too_big("one line", limit, "use '-f text --split' to ask in parts")
    yield io.StringIO("".join(held), newline).readlines()


def with_heads(rows: Iterable[Record]) -> str:
    """Join some records' text, with each header that they stand under. A repeated header itself is left out."""
    texts: list[str] = []
    layout = None
    for row in rows:
        if row.role != "header":
            texts += [row.layout.head, row.text] if row.layout and row.layout is not layout else [row.text]
            layout = row.layout
    return "".join(text if text.endswith(("\n", "\r")) else f"{text}\n" for text in texts if text)


def unnamed_columns(index: int) -> str:
    """Return the name for a column that has none."""
    return f"column{index + 1}"


def column_names(cells: Sequence[str]) -> tuple[str, ...]:
    """Return a distinct name for each cell of a header, and make one up for an empty cell."""
    return tuple(codec.distinct(cell.strip() or unnamed_columns(index) for index, cell in enumerate(cells)))


def field_value(value: Any, name: str) -> Any:
    """Return a field's value, or MISSING. A dotted name that passes through a list with no index gives a list."""
    if isinstance(value, list):
        index, _, rest = name.partition(".")
        if re.fullmatch("[0-9]{1,9}", index):
            item = value[int(index)] if int(index) < len(value) else MISSING
            return field_value(item, rest) if rest else item
        return [found for item in value if (found := field_value(item, name)) is not MISSING] or MISSING
    if not isinstance(value, dict):
        return MISSING
    if name in value:
        return value[name]
    parts = name.split(".")
    for count in range(1, len(parts)):
        key = ".".join(parts[:count])
        if key in value and (found := field_value(value[key], ".".join(parts[count:]))) is not MISSING:
            return found
    wanted = folded(name)
    alike = [item for key, item in value.items() if folded(key) == wanted]
    return alike[0] if len(alike) == 1 else MISSING


def require_fields(names: Iterable[str], values: Sequence[Any]) -> None:
    """Raise UsageError, with a suggestion, for a name that none of the records' `values` has."""
    for name in names:
        if all(field_value(value, name) is MISSING for value in values):
            known = list(dict.fromkeys(islice((path for value in values for path in _paths(value)), _MOST_NAMES)))
            if not known:
                raise UsageError(
                    f"no field named {name!r}: the input is plain lines; if it is not, name its format with -i"
                )
            raise unknown("field", name, known, "there are " + ", ".join(known[:12]) + (", ..." * (len(known) > 12)))


def select_fields(records: Records, names: Sequence[str]) -> Records:
    """Keep only the named fields. In JSON, a name is known to be wrong only after the last record."""
    if records.header:
        require_fields(names, [dict.fromkeys(records.header)])
    elif records.format == "lines":
        require_fields(names, [record.value for record in islice(records.rows, 1)] or [dict.fromkeys(names)])
    rows = _selected(records.rows, names, bool(records.header))
    return records._replace(rows=rows, header=tuple(names), head="", beside=None)


def _selected(rows: Iterator[Record], names: Sequence[str], are_known: bool) -> Iterator[Record]:
    unseen = [] if are_known else list(names)
    sample: list[Any] = []
    for record in rows:
        picked = {name: found for name in names if (found := field_value(record.value, name)) is not MISSING}
        if unseen:
            unseen = [name for name in unseen if name not in picked]
            sample += [record.value] if len(sample) < 20 else []
        # A line that could not be taken apart may hold the field, so it stays.
        yield record if isinstance(record.value, str) else record._replace(value=picked)
    if sample:
        require_fields(unseen, sample)


def _paths(value: Any) -> Iterator[str]:
    """Yield the dotted name of every field in a value."""
    if isinstance(value, list):
        for item in value[:1]:
            yield from _paths(item)
    elif isinstance(value, dict):
        yield from value
        for key, item in value.items():
            yield from (f"{key}.{path}" for path in _paths(item))
