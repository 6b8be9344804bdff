"""What the readers of records share: lines with a look ahead, and the shapes that they return."""

import io
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from aitools.core import codec
from aitools.core.events import Notify, ignore
from aitools.pipe.clean import has_mac_line_ends
from aitools.pipe.limits import too_big

JSON_KINDS = ("json", "jsonl")
TABLE_KINDS = ("csv", "tsv", "columns")

Line = tuple[int, str]
"""A line's number, from 1, and its text with its line end."""


class Hints(NamedTuple):
    """What is known of the input before it is read."""

    kind: str = "auto"  # as the parameter `input` names it
    candidates: Collection[str] = ()  # the kinds that `auto` may find; all, if empty
    fields: Collection[str] = ()  # names that the user expects, which help to tell a header from data
    header: bool | None = None
    notify: Notify = ignore

    @property
    def is_named(self) -> bool:
        return self.kind != "auto"


class Record(NamedTuple):
    value: Any  # a row of a table is a dict; a line, or a row that fits no columns, is its text without the line end
    text: str  # as it came, with its line end if it had one
    line: int  # where it starts


class Dialect(NamedTuple):
    """How a CSV or TSV file was written. The names are those of `csv.writer`."""

    delimiter: str
    lineterminator: str
    skipinitialspace: bool


class Records(NamedTuple):
    kind: str  # one of the values of the parameter `input`, other than auto
    rows: Iterator[Record]
    header: tuple[str, ...] = ()  # a table's column names, made distinct
    head: str = ""  # all the text above a table's first row, as it came
    beside: Any = None  # what is no record: the title above a table, or the rest of the object around a JSON list
    dialect: Dialect | None = None

    @property
    def other_lines(self) -> list[str]:
        """What was in the input but in no record, as lines of text."""
        if isinstance(self.beside, dict):
            return [f"Beside the records: {codec.dumps(self.beside)}"]
        return self.beside.splitlines() if self.beside else []


def content(line: str) -> str:
    """A line without its line end."""
    return line.removesuffix("\n").removesuffix("\r")


def whole(line: Line) -> Record:
    return Record(content(line[1]), line[1], line[0])


class Lines:
    """An iterator that reads only when it must, and takes lines back."""

    def __init__(self, source: Iterator[Line], limit: int) -> None:
        self.limit = limit
        self._source = source
        self._ahead: deque[Line] = deque()

    def __iter__(self) -> "Lines":
        return self

    def __next__(self) -> Line:
        return self._ahead.popleft() if self._ahead else next(self._source)

    def peek(self, count: int) -> list[Line]:
        """The next `count` lines, or fewer if they are very long."""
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

    def take(self, count: int) -> str:
        return "".join(text for _, text in islice(self, count))


def split(text: Iterable[str], limit: int) -> Iterator[str]:
    """Each line with its line end, as soon as that has arrived."""
    return chain.from_iterable(_batches(text, limit))


def _batches(text: Iterable[str], limit: int) -> Iterator[list[str]]:
    newline = None
    held: list[str] = []
    size = 0
    for chunk in filter(None, text):
        if newline is None and ("\n" in chunk or "\r" in chunk[:-1]):
            newline = "" if has_mac_line_ends("".join([*held, chunk])) else "\n"
        if "\n" in chunk or (newline == "" and "\r" in chunk):
            lines = io.StringIO("".join([*held, chunk]), newline).readlines()
            held = [] if lines[-1].endswith("\n") else [lines.pop()]
            size = sum(map(len, held))
            yield lines
        else:
            held.append(chunk)
            size += len(chunk)
        if size > limit:
            raise too_big("one line", limit, "use '-f text --split' to ask in parts")
    yield io.StringIO("".join(held), "\n" if newline is None else newline).readlines()
