"""What the readers of records share: lines with a look ahead, and the shapes that they return."""

import io
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from aitools.core import codec
from aitools.core.events import Notify, ignore
from aitools.core.params import INPUTS
from aitools.pipe.clean import HEAD, has_mac_line_ends
from aitools.pipe.limits import too_big

JSON_KINDS = ("json", "jsonl")
TABLE_KINDS = ("csv", "tsv", "columns")
ROW_COUNT = r"\((\d+) rows?\)"  # psql's last line
FOOTER = rf"{ROW_COUNT}|\d+ rows? in set\b.*|Time: [\d.,]+ ms.*"

Line = tuple[int, str]
"""A line's number, from 1, and its text with its line end."""


class Hints(NamedTuple):
    """What is known of the input before it is read."""

    kind: str = "auto"  # as the parameter `input` names it
    candidates: Collection[str] = INPUTS  # the kinds that `auto` may find
    fields: Collection[str] = ()  # names that the user expects, which help to tell a header from data
    header: bool | None = None
    notify: Notify = ignore
    sends_records_only: bool = False  # what stands beside the records would reach no model

    @property
    def is_named(self) -> bool:
        return self.kind != "auto"

    @property
    def kinds(self) -> Collection[str]:
        return (self.kind,) if self.is_named else self.candidates


class Original(NamedTuple):
    """A record as the user has it: neither cleaned nor masked."""

    value: Any
    text: str


class Record(NamedTuple):
    value: Any  # a row of a table is a dict; a line, or a row that fits no columns, is its text without the line end
    text: str  # as it came, with its line end if it had one
    line: int  # where it starts
    original: Original = Original(None, "")  # kept only for bulk work


class Dialect(NamedTuple):
    """How a CSV or TSV file was written. The names are those of `csv.writer`."""

    delimiter: str
    lineterminator: str
    skipinitialspace: bool


def content(line: str) -> str:
    """A line without its line end."""
    return line.removesuffix("\n").removesuffix("\r")


class Records(NamedTuple):
    kind: str  # one of the values of the parameter `input`, other than auto
    rows: Iterator[Record]
    header: tuple[str, ...] = ()  # a table's column names, made distinct
    head: str = ""  # all the text above a table's first row, as it came
    beside: Any = None  # what is no record: the title above a table, or the rest of the object around a JSON list
    dialect: Dialect | None = None
    parse: Callable[[str], Any] = content  # the value of a line or row of this input, given its text
    width: int = 0  # the cells of a delimited header as it was written, with any empty ones at its end
    null: str | None = None  # the word that the program which printed this table has for no value
    original_head: str = ""  # kept only for bulk work

    @property
    def other_lines(self) -> list[str]:
        """What was in the input but in no record, as lines of text."""
        if isinstance(self.beside, dict):
            return [f"Beside the records: {codec.dumps(self.beside)}"]
        return self.beside.splitlines() if self.beside else []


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
