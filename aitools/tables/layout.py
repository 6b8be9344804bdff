"""A layout says where the cells are in the rows under one header, whether they are delimited, boxed or aligned.

It gives them as spans. The reader slices those and the masker replaces them, so the two cannot disagree. The masker
sees one line at a time and must miss nothing, so it also asks for every other way in which a line could be read.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from aitools.tables.headers import Rows, folded, is_number

Span = tuple[int, int]

MARK = "\ufeff"  # Each of the files that `cat` has joined may start with a byte-order mark.
ROW_COUNT = r"\((\d+) rows?\)"  # This is psql's last line.
FOOTER = rf"{ROW_COUNT}|\d+ rows? in set\b.*|Time: [\d.,]+ ms.*"
SAMPLE_LINES = 500  # This many lines show how padded columns are laid out.
MOST_TITLE_LINES = 8
WRAPPED = "some rows take several lines; print the table as CSV, or use '-i lines'"
# A Markdown fence, the next file or diff, a shell's prompt, the end of COPY or psql's count ends a table.
_BOUNDARY = rf"```|==> |diff |\$ |\\\.\r?$|{ROW_COUNT}"


class TableLayout:
    """A TableLayout finds the cells in the rows under the header `heading`."""

    delimiter = " "
    is_ruled = False  # A rule has been seen beneath the header.
    is_plainly_named = False  # The table has one column, in which no cell could be taken for its name.

    def __init__(self, heading: str) -> None:
        self.heading = heading.removeprefix(MARK)
        self.head = self.heading  # The reader adds any titles and the rule.
        self.names = [cell.strip() for cell in self.cells(self.heading)]
        self.keys = tuple(folded(name) for name in self.names if name)
        self.fields: tuple[str, ...] = ()  # The reader sets these to the names that its records use.

    def spans(self, row: str) -> list[Span]:
        """Return the span of each cell in a row. There may be more or fewer of them than there are names."""
        raise NotImplementedError

    def under(self, heading: str) -> Self:
        """Return the layout of the same sort of table under another header."""
        raise NotImplementedError

    def cells(self, row: str) -> list[str]:
        """Return the value of each cell in a row."""
        return [row[start:end] for start, end in self.spans(row)]

    def fits(self, row: str, count: int) -> bool:
        """Tell whether a row that has `count` cells can be matched with the names."""
        return count == len(self.names)

    def is_row(self, line: str) -> bool:
        """Tell whether a line looks meant as a row."""
        return self.delimiter in line

    def take_rule(self, line: str) -> bool:
        """Tell whether a line is a rule, and learn from it what it shows of the columns."""
        return False

    def is_end(self, above: str, line: str, below: str) -> bool:
        """Tell whether something else begins at `line`, such as another table. `below` is empty if it is unknown."""
        return bool(re.match(_BOUNDARY, line)) and not self.is_row(line)

    def further_lines(self, line: str, following: Iterator[str]) -> int:
        """Return how many of the following lines belong to the row that starts with `line`."""
        return 0

    def is_one_row(self, row: str) -> bool:
        """Tell whether the lines that `further_lines` has joined could not be several rows."""
        return False

    def carried(self, row: str, line: str) -> str:
        """If `line` may continue `row`, return a text that stands for the row so far. Otherwise return nothing."""
        return ""

    def readings(self, carried: str, line: str) -> list[list[Span]]:
        """Return the cells of `carried + line` in each way that they could be read, with the likeliest first."""
        return [self.spans(line)]

    def plain_row(self, wanted: Sequence[int], batch: bytes) -> bytes:
        """Return a pattern for those rows of a batch that can be read in only one way, or nothing if there is none.

        Put in brackets, it has a group for each wanted cell and for the text between them, so it splits a batch fast.
        """
        return b""

    def header_offset(self, row: str) -> int | None:
        """Return the offset in a row at which the header is repeated, or None if it is not.

        Its names may be in another order, and some may be added or left out. It starts inside the row if that row
        ended a file with no final line end.
        """
        if len(self.keys) < 2:
            is_same = row.removeprefix(MARK) == self.heading
            return 0 if is_same and (self.is_plainly_named or row.startswith(MARK)) else None
        text = folded(row)
        may_have_all = self.keys[0] in text and self.keys[-1] in text
        if (may_have_all or text.lstrip(f' "|│{MARK}').startswith(self.keys)) and self._is_repeated_by(self.under(row)):
            return 0
        return self._joined_header(row) if may_have_all else None

    def _is_repeated_by(self, other: "TableLayout") -> bool:
        own, found = set(self.keys), set(other.keys)
        if found >= own:
            return not any(map(is_number, found - own))
        return found < own and len(found) == len(other.names) > 1

    def _joined_header(self, row: str) -> int | None:
        """Return the offset of a header with just these names that follows a whole row on its line."""
        name = "|".join(re.escape(name) for name in sorted(filter(None, self.names), key=len, reverse=True))
        between = f'[ "{re.escape(self.delimiter)}]'
        pattern = rf'(?i){MARK}?"?(?:{name})(?:{between}++(?:{name})){{{len(self.keys) - 1}}}{between}*+\r?$'
        found = re.search(pattern, row)
        if not found or len(self.spans(row[: found.start()])) != len(self.names):
            return None
        return found.start() if set(self.under(found[0]).keys) == set(self.keys) else None


class FoundTable(NamedTuple):
    """A FoundTable says how the table at the start of an input is laid out, and where its rows begin."""

    layout: TableLayout
    titles: int  # the number of lines above the header
    head: int  # the number of lines above the first row
    sample: Rows  # the cells of the first rows
    has_header: bool | None = True  # None means that the first row is taken for one with no sure sign


def content(line: str) -> str:
    """Return a line without its line end."""
    return line.removesuffix("\n").removesuffix("\r")


def unpadded(row: str, start: int, end: int) -> Span:
    """Return a span without the spaces at its ends."""
    cell = row[start:end].lstrip(" ")
    return end - len(cell), end - len(cell) + len(cell.rstrip(" "))


def screen_width(text: str) -> int:
    """Return how many columns a text takes on a terminal."""
    return len(text) if text.isascii() else sum(map(letter_width, text))


def letter_width(letter: str) -> int:
    if unicodedata.category(letter) == "Mn" or "\u1160" <= letter <= "\u11ff":  # These join the letter before them.
        return 0
    return 2 if unicodedata.east_asian_width(letter) in "WF" else 1
