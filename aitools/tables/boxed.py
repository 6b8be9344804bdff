"""This module finds and lays out a table that is drawn with bars: by psql, mysql or sqlite3, or in Markdown."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise, takewhile
from typing import Self

from aitools.core.errors import UsageError
from aitools.tables.headers import PLACEHOLDER
from aitools.tables.layout import (
    MARK,
    MOST_TITLE_LINES,
    SAMPLE_LINES,
    WRAPPED,
    FoundTable,
    Span,
    TableLayout,
    content,
    screen_width,
    unpadded,
)
from aitools.tables.records import Hints, Lines

DRAWN_RULE = r"(?!│)[-+=\u2500-\u257f]{3,}+"  # Unlike Markdown's, it is as wide as the columns.
_MARKDOWN_RULE = r" *+\|?(?: *+:?-++:? *+\|)++(?: *+:?-++:?)?"
# psql's marks stand in place of the padding: at the right edge of a cell that goes on, and at the left where it wraps.
_LINE_ENDS, _WRAPS = ("+", "↵"), (".", "…")
_PLAIN_CELL = r"(?![.…])[^{bar}\r\n]*+(?<![\\+↵.…])"  # It has none of those marks, and does not escape the next bar.
_MOST_OVERFLOW = 2000  # A boxed row that is this much longer than its rule has lost its end.


class Boxed(TableLayout):
    """Boxed is the layout of such a table. A cell's own bars and line ends are told by the columns' widths."""

    def __init__(self, heading: str, rule: str = "") -> None:
        self.delimiter = "│" if "│" in heading else "|"
        self.is_framed = heading.lstrip(f" {MARK}").startswith(self.delimiter)  # There are bars at both ends too.
        self.widths: list[int] = []  # These include the padding. Markdown has none, since it need not line up.
        super().__init__(heading)
        bar = re.escape(self.delimiter)
        cells = f"{_PLAIN_CELL}(?:{bar}{_PLAIN_CELL}){{{max(0, len(self.names) - 1)}}}".replace("{bar}", bar)
        self._plain = re.compile((bar + cells + bar if self.is_framed else cells) + r"(?=\r?\n?\Z)")
        self.take_rule(rule)

    def take_rule(self, line: str) -> bool:
        is_drawn = re.fullmatch(DRAWN_RULE, line.strip())
        if not is_drawn and not re.fullmatch(_MARKDOWN_RULE, line.rstrip()):
            return False
        if not self.is_ruled:
            widths = list(map(len, re.findall("[-=─━═:]+", line)))
            self.is_ruled = len(widths) == len(self.names)
            self.widths = widths if is_drawn and self.is_ruled else []
        return bool(is_drawn or not self.widths)

    def spans(self, row: str) -> list[Span]:
        return [unpadded(row, *piece) for piece in self._marked_off(content(row))]

    def cells(self, row: str) -> list[str]:
        if cells := self.plain_cells(row):
            return cells
        lines = content(row).split("\n")
        if len(lines) > 1 and self._goes_on(lines[0]):
            return self._joined(list(map(content, lines)))
        return [cell if self.widths else cell.replace("\\|", "|") for cell in super().cells(row)]

    def under(self, heading: str) -> Self:
        return type(self)(heading)

    def fits(self, row: str, count: int) -> bool:
        return count == len(self.names) and (not self.is_framed or row.rstrip().endswith(self.delimiter))

    def is_row(self, line: str) -> bool:
        return self.delimiter in line or (len(self.names) == 1 and line.startswith(" "))

    def is_end(self, above: str, line: str, below: str) -> bool:
        # In a frame, a rule stands below the last row too.
        may_begin = above.isspace() or (bool(self.widths) and not self.is_framed)
        return (may_begin and _begins_table(line, below)) or super().is_end(above, line, below)

    def further_lines(self, line: str, following: Iterator[str]) -> int:
        if self.plain_cells(line):
            return 0
        row, count = line, 0
        while (goes_on := self._goes_on(line)) or (self.is_framed and self.widths and not self._is_full(row)):
            line = next(following, "")
            if not line or not (goes_on or self.carried(row, line)):
                break
            row, count = row + line, count + 1
        return count

    def is_one_row(self, row: str) -> bool:
        return self.is_framed and self._is_full(row)

    def carried(self, row: str, line: str) -> str:
        """mysql just prints a line end in a cell, so a row goes on until it has filled its columns."""
        if not (self.is_framed and self.widths and row.startswith(self.delimiter)) or self._is_full(row):
            return ""
        if self._is_full(row + line) or (self._open_cell(row + line) and not self._is_full(line)):
            return row
        # The row is out of line, so it ends where the next one or a rule begins.
        is_next = self._is_closed(line) or self._open_cell(line)[1:] or re.fullmatch(DRAWN_RULE, line.strip())
        is_over = (line.isspace() and self._is_closed(row)) or len(row) > sum(self.widths) + _MOST_OVERFLOW
        return "" if is_next or is_over else row

    def readings(self, carried: str, line: str) -> list[list[Span]]:
        row = content(carried + line)
        if self.is_framed and self.widths and (edges := self._open_cell(row)):
            end = len(row.removesuffix(f" {self.delimiter}"))  # The row may be whole after all, and needs that bar.
            unfinished = [unpadded(row, left + 1, right) for left, right in pairwise([*edges, end])]
            return (
                [unfinished, self.spans(row)]
                if self._is_closed(row) and row[-1] == content(self.heading)[-1]
                else [unfinished]
            )
        spans = self.spans(row)
        return [spans] if len(spans) >= len(self.names) or carried else [spans, Boxed(self.heading).spans(row)]

    def plain_row(self, wanted: Sequence[int], batch: bytes) -> bytes:
        if not self.is_ruled or self.delimiter != "|" or b"\\|" in batch:
            return b""
        cell = rb" *+(?![.\x80-\xff]))([^|`\t-\r ]*+)((?<![+.\x80-\xff]) *+"  # It has none of psql's marks.
        cells = rb"\|".join(cell if index in wanted else rb"[^|\n]*+" for index in range(len(self.names)))
        # A line of a row that mysql has spread over several is too short.
        is_full = rb"(?=[^\r\n]{%d}\r?\n)" % (sum(self.widths) + len(self.widths) + 1) if self.widths else b""
        return (is_full + rb"\|%s\|" % cells if self.is_framed else cells) + rb"\r?\n"

    def plain_cells(self, row: str) -> list[str]:
        """Return the cells of a row that is one whole line with just the bars that it needs, as is usual, or none."""
        if not self.is_ruled or not (line := self._plain.match(row)):
            return []
        if not self.is_framed:
            return [piece.strip(" ") for piece in line[0].split(self.delimiter)]
        is_full = not self.widths or line.end() == sum(self.widths) + len(self.widths) + 1
        return [piece.strip(" ") for piece in line[0][1:-1].split(self.delimiter)] if is_full else []

    def _edges(self, row: str) -> list[int]:
        """Return the offsets of the bars that could part cells, and of the row's ends where no bar stands there."""
        bar = re.escape(self.delimiter)
        pattern = rf"(?<![^ +↵.…]){bar}(?![^ .…])" if self.widths else rf"(?<!\\){bar}"
        bars = [found.start() for found in re.finditer(pattern, row)]
        if not self.is_framed:
            return [-1, *bars, len(row)]
        if not bars or row[: bars[0]].strip():
            return []
        return [*bars, len(row)] if row[bars[-1] + 1 :].strip() or len(bars) == 1 else bars

    def _pieces(self, row: str) -> list[Span]:
        """Return what stands between the bars of a row, with its padding."""
        edges = self._edges(row)
        if len(edges) > len(self.widths) + 1 > 1:
            # Some bars are inside cells. If all columns but one line up from either side, that one has the rest.
            left = _lined_up(row, edges, self.widths[:-1])
            later = edges[edges.index(left[-1]) + 1 :]
            right = _lined_up(row, later[::-1], self.widths[len(left) :][::-1] if self.is_framed else [])
            is_settled = len(left) + len(right) > len(self.widths)
            edges = left + (right[::-1] if is_settled else later[: later.index(right[-1])] + right[::-1])
        return [(left + 1, right) for left, right in pairwise(edges)]

    def _marked_off(self, row: str) -> list[Span]:
        """Return the pieces of a row without the marks by which psql says that a cell goes on."""
        pieces = self._pieces(row)
        if not self.widths:
            return pieces
        marks = self._marks(row, pieces)
        return [
            (start + row.startswith(_WRAPS, start), end - mark)
            for (start, end), mark in zip(pieces, marks, strict=True)
        ]

    def _marks(self, row: str, pieces: list[Span]) -> list[bool]:
        marks = [row.endswith(_LINE_ENDS + _WRAPS, *piece) for piece in pieces]
        if marks and marks[-1] and pieces[-1][1] == len(row):  # No bar follows, so it may be a value such as A+.
            last = row[pieces[-1][0] :]
            is_full = screen_width(last) == self.widths[-1] or re.fullmatch(f".{PLACEHOLDER} *+.", last)
            marks[-1] = bool(is_full) and not self.is_framed
        return marks

    def _goes_on(self, line: str) -> bool:
        line = content(line)
        return bool(self.widths and re.search(r"[+↵.…](?:[|│]|$)", line)) and any(self._marks(line, self._pieces(line)))

    def _joined(self, lines: list[str]) -> list[str]:
        """Return the cells of a row that psql has spread over several lines."""
        cells = [""] * len(self.names)
        for line in lines:
            if len(pieces := self._pieces(line)) != len(cells):
                return []
            for index, ((start, end), goes_on) in enumerate(zip(pieces, self._marks(line, pieces), strict=True)):
                text = line[start + 1 : end - goes_on]
                is_wrapped = goes_on and line.endswith(_WRAPS, start, end)
                cells[index] += text if is_wrapped else text.rstrip(" ") + ("\n" if goes_on else "")
        return [cell.strip(" ") for cell in cells]

    def _is_closed(self, row: str) -> bool:
        """Tell whether a framed row has a bar at both ends, and enough between them."""
        return len(self._edges(content(row))) > len(self.names) and row.rstrip().endswith(self.delimiter)

    def _is_full(self, row: str) -> bool:
        """Tell whether a framed row fills all its columns exactly."""
        edges = _lined_up(row, self._edges(content(row)), self.widths)
        return len(edges) > len(self.widths) and row[edges[-1] :].rstrip() == self.delimiter

    def _open_cell(self, row: str) -> list[int]:
        """If a framed row lines up, but ends in a cell that has room left, return the bars up to that cell."""
        row = content(row)
        edges = _lined_up(row, [edge for edge in self._edges(row) if edge < len(row)], self.widths)
        has_room = (
            0 < len(edges) <= len(self.widths) and _cell_width(row[edges[-1] + 1 :]) < self.widths[len(edges) - 1]
        )
        return edges if has_room else []


def _cell_width(piece: str) -> int:
    return screen_width(piece) - piece.count("\r\n")


def _lined_up(row: str, edges: list[int], widths: Sequence[int]) -> list[int]:
    """Return the first of the edges, and each later one that ends a column, for as long as the columns line up."""
    kept, later = edges[:1], iter(edges[1:])
    for width in widths:
        for count, edge in enumerate(later):
            piece = row[min(kept[-1], edge) + 1 : max(kept[-1], edge)]
            # A masked cell is no longer as wide as its column.
            if _cell_width(piece) == width or (not count and re.search(PLACEHOLDER, piece)):
                kept.append(edge)
                break
            if _cell_width(piece) > width:
                return kept
    return kept


def find(lines: Lines, hints: Hints) -> FoundTable | None:
    """Find the header and its rule, or return None if the input is no boxed table."""
    top = [text for _, text in lines.peek(MOST_TITLE_LINES + 2)]
    index = next((index for index, pair in enumerate(pairwise(top)) if _begins_table(*pair)), None)
    if index is None or hints.header is False:
        return None
    layout = Boxed(top[index], top[index + 1])
    if any(layout.delimiter in line for line in top[:index]):  # The header has several lines.
        return None
    below = [text for _, text in lines.peek(SAMPLE_LINES)[index + 2 :]]
    if not _is_wrapped(below, layout):
        rows = takewhile(lambda line: layout.is_row(line) and layout.header_offset(line) is None, below)
        return FoundTable(layout, index, index + 2, list(map(layout.cells, rows)))
    if hints.is_named:
        raise UsageError(WRAPPED)
    return None


def _begins_table(heading: str, rule: str) -> bool:
    if not rule.lstrip(" |:").startswith(("-", "+", "=")) and rule.isascii():  # This is only a shortcut.
        return False
    layout, text = Boxed(heading, rule), heading.rstrip()
    # psql centres a lone name. Otherwise it is an underlined title, or the header of aligned columns.
    is_centred = text.startswith(" ") and "  " not in text.strip() and len(rule.rstrip()) > len(text)
    return layout.is_ruled and (len(layout.names) > 1 or layout.is_framed or is_centred)


def _is_wrapped(lines: list[str], layout: Boxed) -> bool:
    """Tell whether cells take several lines, in which case sqlite3 rules off every row."""
    groups: list[list[str]] = []
    for is_row, group in groupby(lines, layout.is_row):
        found = list(group)
        if is_row:
            groups.append(found)
        elif len(found) > 1 or not re.fullmatch(DRAWN_RULE, found[0].rstrip()):
            break
    further = ([layout.cells(line) for line in group[1:]] for group in groups)
    return len(groups) > 1 and any(rows and not any(map(all, rows)) for rows in further)
