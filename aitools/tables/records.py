"""All readers share these types, and these ways to tell a header from data, to name columns and to find a field."""

import io
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Any, Literal, NamedTuple

from aitools.core import codec
from aitools.core.errors import UsageError, unknown
from aitools.core.events import Notify, ignore
from aitools.core.params import INPUTS
from aitools.core.text import HEAD, has_mac_line_ends, too_big

JSON_FORMATS = ("json", "jsonl")
TABLE_FORMATS = ("csv", "tsv", "columns")
ROW_COUNT = r"\((\d+) rows?\)"  # psql's last line
FOOTER = rf"{ROW_COUNT}|\d+ rows? in set\b.*|Time: [\d.,]+ ms.*"

Line = tuple[int, str]
"""A line's number, from 1, and its text with its line end."""

Rows = Sequence[Sequence[str]]

Role = Literal["row", "title", "header", "units", "misfit"]
"""A Role says what some lines are to their table. Only a row is data, and a misfit is a line that fits no columns."""

# Words that name a column far more often than they fill a cell.
_USUAL_WORDS = (
    "account address age amount answer article author body brand caption category city class code color colour"
    " comment company complaint content cost count country created currency customer date department description"
    " details division document duration email employee event feedback field file first full gender group headline"
    " host id input ip issue item key kind label lang language last level line link location login manager message"
    " method model month name note number order output owner password path person phone phrase post prediction price"
    " priority product prompt qty quantity query question rating reason region remark request response result review"
    " role score sentence sentiment size sku source state status subject summary supplier surname tag target task team"
    " term text ticket time timestamp title topic total transcript translation tweet type unit url user username"
    " utterance value vendor version website word year"
)
_SURE_NAMES = ("id", "name", "email", "date", "description", "title", "text", "url")  # even among unknown ones
_NUMBER_OR_DATE = r"[-+$€£(\[]?\d[-+\d.,:/ TZ]*+[%)\]]?|0x[\da-fA-F]+|\[?\d{2,4}[-/:.]\d\d.*"
_LONE_VALUE = (  # unlike a line of a log, which may only begin with one
    r"[-+(]?[$€£]?\d[-+\d.,:/TZeE]*+(?: \d\d?:[-+\d.:Z]++)?(?: ?[^\d\s,;|]{1,3})?|[\w.+-]++@[\w.-]++|\w++://\S++"
)
_NO_VALUE = r"(?i)n/?a|nan|null|none|unknown"
YEAR = r"(?:19|20)\d\d(?:-\d\d)?"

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

    @property
    def is_named(self) -> bool:
        return self.format != "auto"

    @property
    def formats(self) -> Collection[str]:
        return (self.format,) if self.is_named else self.candidates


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


class Dialect(NamedTuple):
    """A Dialect says how a CSV or TSV file was written. Its names are those of `csv.writer`."""

    delimiter: str
    lineterminator: str
    skipinitialspace: bool


def content(line: str) -> str:
    """Return a line without its line end."""
    return line.removesuffix("\n").removesuffix("\r")


class Records(NamedTuple):
    """Records is a stream of records, with what the reader has found out about the input."""

    format: str  # one of the values of the parameter `input`, other than auto
    rows: Iterator[Record]
    header: tuple[str, ...] = ()  # a table's column names, made distinct
    head: str = ""  # all the text above a table's first row, as it came
    beside: Any = None  # what is no record: the title above a table, or the rest of the object around a JSON list
    dialect: Dialect | None = None
    parse: Callable[[str], Any] = content  # the value of a line or row of this input, given its text
    width: int = 0  # the cells of a delimited header as it was written, with any empty ones at its end
    null: str | None = None  # the word that the program which printed this table has for no value
    original_head: str = ""  # kept only for bulk work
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

    def take(self, count: int) -> str:
        """Consume the next `count` lines, and return their text."""
        return "".join(text for _, text in islice(self, count))


def split(text: Iterable[str], limit: int) -> Iterator[str]:
    """Yield each line with its line end, as soon as that has arrived."""
    return chain.from_iterable(_batches(text, limit))


def _batches(text: Iterable[str], limit: int) -> Iterator[list[str]]:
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


def is_number(cell: str) -> bool:
    """Tell whether a cell is a number, or is made of digits as a date, a time or an IP address is."""
    return bool(re.fullmatch(_NUMBER_OR_DATE, cell.strip()[:100]))


def are_values(rows: Rows) -> bool:
    """Tell whether the rows are one column of numbers, dates or addresses. Any other column looks like lines."""
    fitting = sum(not any(row[1:]) and bool(re.fullmatch(_LONE_VALUE, row[0].strip())) for row in rows)
    is_underline = any(re.fullmatch("[-=]{3,}", row[0]) for row in rows[:1])
    return fitting >= 0.8 * len(rows) and not is_underline


def is_data(cells: Sequence[str], rows: Rows, expected: Collection[str]) -> bool:
    """Tell whether a first row is surely data.

    It is if it holds a number, unless the other cells are plainly names, or the number is a year above other numbers.
    """
    numbers = [index for index, cell in enumerate(cells) if is_number(cell)]
    if not numbers or _is_expected(cells, expected):
        return False
    below = [cell for index in numbers for cell in _column(rows[:2], index)]
    are_years = all(re.fullmatch(YEAR, cells[index].strip()) for index in numbers)
    are_years = are_years and not (below and all(re.fullmatch(YEAR, cell) for cell in below))
    are_names = _usual(cells) > len(numbers) or (are_years and (len(numbers) > 1 or _usual(cells) > 0))
    return len(numbers) == len(cells) or not are_names


def is_header(cells: Sequence[str], rows: Rows, expected: Collection[str]) -> bool:
    """Tell whether a first row is surely a header.

    It is if it has a name that the user expects, or usual names, or cells that are written unlike all those below them.
    """
    if _is_expected(cells, expected):
        return True
    if is_data(cells, rows, expected):
        return False
    named = {index: cell.strip() for index, cell in enumerate(cells) if cell.strip()}
    styles = {index: _style(cell) for index, cell in named.items()}
    below = {index: [_style(cell) for cell in _column(rows, index)] for index in named}
    if "address" in styles.values():
        return False
    if _are_years(named, rows):
        return True
    for index, found in below.items():
        is_word = re.search(r"[^\W\d]|[#%]", named[index]) and not re.fullmatch(_NO_VALUE, named[index])
        if is_word and styles[index] not in found and _share(found, "digits", "address") >= 0.8:
            return True
    if any(cell in _column(rows, index) for index, cell in named.items()) and not _is_repeated(cells, rows):
        return False
    is_usual = 2 * _usual(cells) >= len(named) > 0 or any(cell.lower() in _SURE_NAMES for cell in named.values())
    if is_usual and all(cell.count(" ") < 4 for cell in named.values()):
        return True
    kinds = set(styles.values())
    is_uniform = len(kinds) == 1 and kinds.isdisjoint(("digits", "other")) and all(map(_is_brief, named.values()))
    if len(named) == 1:  # one cell may be written differently by chance
        least = 5 if "title" not in kinds else len(rows) + 1
    else:
        least = 1 if "upper" in kinds else 2 if "lower" in kinds else 3
    return is_uniform and any(kinds.isdisjoint(found) and len(found) >= least for found in below.values())


def column_names(cells: Sequence[str]) -> tuple[str, ...]:
    """Return a distinct name for each cell of a header, and make one up for an empty cell."""
    return tuple(codec.distinct(cell.strip() or unnamed_columns(index) for index, cell in enumerate(cells)))


def unnamed_columns(index: int) -> str:
    """Return the name for a column that has none."""
    return f"column{index + 1}"


def folded(name: str) -> str:
    """Return a name in a form that ignores its case and how its accents are stored."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def _are_years(named: dict[int, str], rows: Rows) -> bool:
    """Tell whether years head columns of other numbers, either one year after another or beside a usual name."""
    years = {index: cell for index, cell in named.items() if re.fullmatch(YEAR, cell)}
    below = [cell for index in years for cell in _column(rows, index)]
    steps = {int(right[:4]) - int(left[:4]) for left, right in pairwise(years.values())}
    others = sum(is_number(cell) and not re.fullmatch(YEAR, cell) for cell in below)
    return (steps in ({1}, {-1}) or _usual(list(named.values())) > 0) and others >= 0.8 * len(below) > 0


def _column(rows: Rows, index: int) -> list[str]:
    return [row[index].strip() for row in rows if index < len(row) and row[index].strip()]


def _share(styles: list[str], *wanted: str) -> float:
    return sum(map(styles.count, wanted)) / len(styles) if styles else 0


def _is_expected(cells: Sequence[str], expected: Collection[str]) -> bool:
    return not set(map(folded, expected)).isdisjoint(map(folded, cells))


def _is_repeated(cells: Sequence[str], rows: Rows) -> bool:
    """Tell whether the cells recur only as a whole row, as a header does in files that were joined with `cat`."""
    return len(cells) > 1 and all(row == cells for row in rows if any(map(str.__eq__, row, cells)))


def _is_brief(cell: str) -> bool:
    return cell.count(" ") < (1 if cell.islower() else 3) and not cell.endswith((".", "!", "?"))


def _usual(cells: Sequence[str]) -> int:
    """Count the cells that are spelt as usual names are, such as `name`, `Customer Names`, `order_ref` or `orderId`."""
    known = set(_USUAL_WORDS.split())
    count = 0
    for cell in cells:
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[^\W\d_]", cell[:100])
        found = [word.lower() in known or word.lower().removesuffix("s") in known for word in words]
        count += any(found) and (all(found) or bool(re.fullmatch("[A-Za-z_]+", cell.strip())))
    return count


def _style(cell: str) -> str:
    """Classify how a cell is written: as digits, as an address, or by the case of its letters."""
    cell = cell.strip()[:100]
    if is_number(cell) or cell[:1].isdigit():
        return "digits"
    if re.search(r"\w@\w|://|^/\w", cell):
        return "address"
    if not cell[:1].isalpha():
        return "other"
    return "upper" if cell.isupper() and len(cell) > 1 else "title" if cell[0].isupper() else "lower"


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
