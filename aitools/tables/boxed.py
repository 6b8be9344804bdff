"""This reader takes a table that is drawn with bars and a rule: by psql, mysql or sqlite3, or in Markdown."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, groupby
from typing import NamedTuple

from aitools.core.errors import UsageError
from aitools.tables import records
from aitools.tables.aligned import MOST_TITLE_LINES, SAMPLE_LINES, WRAPPED, noting_misfits, on_screen
from aitools.tables.records import FOOTER, Hints, Lines, Record, Records, content, whole

RULE = r"(?!│)[-+=\u2500-\u257f]{3,}+"  # unlike Markdown's, it is as wide as the columns
# psql's marks stand in place of the padding: at the right edge of a cell that goes on, and at the left where it wraps.
LINE_ENDS, WRAPS = ("+", "↵"), (".", "…")
PADDED = r"(?<![^ +↵.…])[|│](?![^ .…])"  # any other is part of a cell
UNESCAPED = r"(?<!\\)[|│]"

_MARKDOWN_RULE = r" *+\|?(?: *+:?-++:? *+\|)++(?: *+:?-++:?)?"
_UNESCAPED_BAR = r"(?<!\\)\|"
_MARKS = LINE_ENDS + WRAPS
_MARKED = r"[+↵.…](?:[|│]|$)"
_MASKED = r"^.MASKED_\w{12} *+.$"  # which is no longer as wide as its column


# Which of the bars in a row of a boxed table part its cells. The reader and the masker must agree on that.


def widths_of(rule: str) -> list[int]:
    """Return the widths of the columns that a rule shows, with their padding."""
    return list(map(len, re.findall("[-=─━═:]+", rule)))


def screen_width(piece: str) -> int:
    """Return how many columns a piece of text takes on a terminal, with any spaces at its end."""
    return len(on_screen(piece + "|")) - 1


def cut_at_bars(row: str, widths: Sequence[int]) -> list[str]:
    """Cut a row at its padded bars, except those that the columns' widths show to be inside a cell."""
    pieces = re.split(PADDED, row)
    sizes = [screen_width(piece) + 1 for piece in pieces]
    cells: list[str] = []
    at = start = 0
    while at < len(pieces):
        count = 1
        if len(cells) < len(widths):
            room = widths[len(cells)] + 1
            ends = list(accumulate(sizes[at : at + room + 1]))
            count = len(ends) if ends[-1] < room else ends.index(room) + 1 if room in ends else 1
        size = sum(map(len, pieces[at : at + count])) + count
        cells.append(row[start : start + size - 1])
        at, start = at + count, start + size
    return cells


class _Box(NamedTuple):
    """A _Box knows how one table is drawn, and reads its rows."""

    header: tuple[str, ...]
    is_markdown: bool
    is_framed: bool  # there are bars at both ends of a row too
    widths: list[int]

    def pieces(self, line: str) -> list[str]:
        """Return what stands between the bars of a line, with its padding."""
        found = self._unframed(re.split(_UNESCAPED_BAR if self.is_markdown else PADDED, content(line)))
        if len(found) > len(self.widths):  # a bar in a cell, if the others stand where the columns end
            fitted = self._unframed(cut_at_bars(content(line), [0] * self.is_framed + self.widths))
            closed = zip(fitted if self.is_framed else fitted[:-1], self.widths, strict=False)
            if all(piece in found or screen_width(piece) == width for piece, width in closed):
                return fitted
        return found

    def _unframed(self, pieces: list[str]) -> list[str]:
        if not self.is_framed:
            return pieces
        return [] if pieces[0].strip() or pieces[-1].strip() else pieces[1:-1]

    def is_row(self, line: str) -> bool:
        if self.is_markdown:
            return "|" in line
        return line.startswith(("|", "│") if self.is_framed else " ")

    def is_unfinished(self, held: list[str]) -> bool:
        """Tell whether the row goes on in the next line. psql marks such a cell, and mysql just prints the line end."""
        line = content(held[-1])
        if self.is_markdown:
            return False
        if self.is_framed and not line.rstrip().endswith(("|", "│")):
            return True
        if self.is_framed and line.endswith(" ") and 0 < len(self.pieces("".join(held))) < len(self.header):
            return True
        return bool(re.search(_MARKED, line)) and any(self._marks(self.pieces(line)))

    def value(self, text: str) -> dict[str, str] | str:
        """Return a row as a dict, or as its text if it does not fit the columns."""
        cells = self.pieces(text)
        if self.is_markdown:
            cells = [cell.replace("\\|", "|") for cell in cells]
        elif "\n" in content(text):
            cells = self._joined([self.pieces(line) for line in content(text).split("\n")]) or cells
        if len(cells) != len(self.header):
            return content(text)
        return {name: cell.strip(" ") for name, cell in zip(self.header, cells, strict=True)}

    def _marks(self, pieces: list[str]) -> list[bool]:
        marks = [piece.endswith(_MARKS) for piece in pieces]
        if not self.is_framed and screen_width(pieces[-1]) != self.widths[-1] and not re.search(_MASKED, pieces[-1]):
            marks[-1] = False  # a value such as A+
        return marks

    def _joined(self, lines: list[list[str]]) -> list[str]:
        """Return the cells of a row that psql has spread over several lines."""
        if any(len(pieces) != len(self.header) for pieces in lines):
            return []
        cells = [""] * len(self.header)
        for pieces in lines:
            for at, (piece, goes_on) in enumerate(zip(pieces, self._marks(pieces), strict=True)):
                if goes_on and piece.endswith(WRAPS):
                    cells[at] += piece[1:-1]
                else:
                    cells[at] += piece[1:-1].rstrip(" ") + "\n" if goes_on else piece[1:].rstrip(" ")
        return cells


def read(lines: Lines, hints: Hints) -> Records | None:
    """Read the input as a table drawn with bars, or return None if it is not one."""
    top = [text.rstrip() for _, text in lines.peek(MOST_TITLE_LINES + 2)]
    found = next(((at, box) for at in range(len(top) - 1) if (box := _box(top[at], top[at + 1]))), None)
    if not found or hints.header is False:
        return None
    at, box = found
    titles = [line for line in top[:at] if line and not re.fullmatch(RULE, line)]
    if any("|" in line or "│" in line for line in titles):  # the header has several lines
        return None
    below = lines.peek(SAMPLE_LINES)[at + 2 :]
    if _is_wrapped([text.rstrip() for _, text in below], box):
        if hints.is_named:
            raise UsageError(WRAPPED)
        return None
    sample = [row.value for row in _rows(Lines(iter(below), lines.limit), box)]
    strays = sum(isinstance(value, str) for value in sample)
    if not hints.is_named and (5 * strays > len(sample) + 3 or len(titles) > len(sample) + 1):
        return None  # a document with a table in it
    rows = noting_misfits(_rows(lines, box), hints.notify)
    null = "NULL" if box.is_framed and not box.is_markdown else None
    return Records(
        "columns", rows, box.header, lines.take(at + 2), "\n".join(titles) or None, parse=box.value, null=null
    )


def _box(heading: str, rule: str) -> _Box | None:
    """Return the table that begins with these two lines, if one does."""
    is_markdown = bool(re.fullmatch(_MARKDOWN_RULE, rule))
    if not is_markdown and not re.fullmatch(RULE, rule):
        return None
    box = _Box((), is_markdown, heading.lstrip().startswith(("|", "│")), widths_of(rule))
    names = box.pieces(heading)
    if not names or len(names) != len(box.widths):
        return None
    is_centred = heading.startswith(" ") and "  " not in heading.strip() and len(rule) > len(heading)
    if len(names) == 1 and not box.is_framed and not is_centred:
        return None  # an underlined title, or the header of aligned columns
    return box._replace(header=records.column_names(names))


def _is_wrapped(lines: list[str], box: _Box) -> bool:
    """Tell whether cells take several lines, in which case sqlite3 rules off every row."""
    groups: list[list[str]] = []
    for is_row, group in groupby(lines, box.is_row):
        found = list(group)
        if is_row:
            groups.append(found)
        elif len(found) > 1 or not re.fullmatch(RULE, found[0]):
            break
    further = ([box.pieces(line) for line in group[1:]] for group in groups)
    return len(groups) > 1 and any(rows and not any(all(map(str.strip, row)) for row in rows) for rows in further)


def _goes_on(lines: Lines, box: _Box) -> bool:
    """Tell whether the next line is a row, and not the header of another table."""
    first, second, *_ = [*(text.rstrip() for _, text in lines.peek(2)), "", ""]
    return box.is_row(first) and not _box(first, second)


def _rows(lines: Lines, box: _Box) -> Iterator[Record]:
    """Yield a record for each row. Whatever follows the table is kept whole, since it may be another table."""
    for number, text in lines:
        if box.is_markdown and text.isspace() and _goes_on(lines, box):
            continue
        if not box.is_row(text):
            rest = chain([(number, text)], lines)
            yield from (whole(line) for line in rest if not re.fullmatch(f"|{RULE}|{FOOTER}", line[1].strip()))
            return
        held, size = [text], len(text)
        while box.is_unfinished(held) and size < lines.limit and (line := next(lines, None)):
            held.append(line[1])
            size += len(line[1])
        yield Record(box.value(text := "".join(held)), text, number)
