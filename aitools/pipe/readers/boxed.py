"""Records from a table that is drawn with bars and a rule: by psql, mysql or sqlite3, or in Markdown."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from aitools.pipe.readers import headers
from aitools.pipe.readers.columns import MOST_TITLE_LINES, SAMPLE_LINES, noting_misfits, on_screen
from aitools.pipe.readers.records import Hints, Lines, Record, Records, content, whole

_RULE = r"(?!│)[-+=\u2500-\u257f]{3,}+"
_MARKDOWN_RULE = r" *+\|?(?: *+:?-++:? *+\|)++(?: *+:?-++:?)?"
_FOOTER = r"\(\d+ rows?\)|\d+ rows? in set\b.*|Time: [\d.,]+ ms.*"
_PADDED_BAR = r"(?<![^ +↵])[|│](?![^ ])"  # any other is part of a cell
_UNESCAPED_BAR = r"(?<!\\)\|"
_GOES_ON = ("+", "↵")  # psql's marks, at the right edge of a cell that has another line


class _Box(NamedTuple):
    header: tuple[str, ...]
    is_markdown: bool
    is_framed: bool  # there are bars at both ends of a row too
    last_width: int  # of the last column, if that has no bar after it

    def pieces(self, line: str) -> list[str]:
        """What stands between the bars, with its padding."""
        found = re.split(_UNESCAPED_BAR if self.is_markdown else _PADDED_BAR, content(line))
        if not self.is_framed:
            return found
        return [] if found[0].strip() or found[-1].strip() else found[1:-1]

    def is_row(self, line: str) -> bool:
        if self.is_markdown:
            return "|" in line
        return line.startswith(("|", "│") if self.is_framed else " ")

    def is_unfinished(self, line: str) -> bool:
        """psql marks a cell that holds a line end, and mysql just prints it."""
        if self.is_markdown:
            return False
        if self.is_framed and not line.rstrip().endswith(("|", "│")):
            return True
        return any(mark in line for mark in _GOES_ON) and any(self._marks(self.pieces(line)))

    def value(self, text: str) -> dict[str, str] | str:
        cells = self.pieces(text)
        if self.is_markdown:
            cells = [cell.replace("\\|", "|") for cell in cells]
        elif "\n" in content(text):
            cells = self._joined(list(map(self.pieces, content(text).split("\n")))) or cells
        if len(cells) != len(self.header):
            return content(text)
        return {name: cell.strip(" ") for name, cell in zip(self.header, cells, strict=True)}

    def _marks(self, pieces: list[str]) -> list[bool]:
        marks = [piece.endswith(_GOES_ON) for piece in pieces]
        if not self.is_framed and len(on_screen(pieces[-1])) != self.last_width:  # a value such as A+
            marks[-1] = False
        return marks

    def _joined(self, lines: list[list[str]]) -> list[str]:
        """The cells of a row that psql has spread over several lines."""
        if any(len(pieces) != len(self.header) for pieces in lines):
            return []
        cells = [""] * len(self.header)
        for pieces in lines:
            for at, (piece, goes_on) in enumerate(zip(pieces, self._marks(pieces), strict=True)):
                cells[at] += piece[1:-1].rstrip(" ") + "\n" if goes_on else piece[1:].rstrip(" ")
        return cells


def read(lines: Lines, hints: Hints) -> Records | None:
    top = [text.rstrip() for _, text in lines.peek(MOST_TITLE_LINES + 2)]
    found = next(((at, box) for at in range(len(top) - 1) if (box := _box(top[at], top[at + 1]))), None)
    if not found or hints.header is False:
        return None
    at, box = found
    titles = [line for line in top[:at] if line and not re.fullmatch(_RULE, line)]
    if any("|" in line or "│" in line for line in titles):  # the header has several lines
        return None
    sample = [row.value for row in _rows(Lines(iter(lines.peek(SAMPLE_LINES)[at + 2 :]), lines.limit), box)]
    strays = sum(isinstance(value, str) for value in sample)
    if not hints.is_named and (5 * strays > len(sample) + 3 or len(titles) > len(sample) + 1):
        return None  # a document with a table in it
    rows = noting_misfits(_rows(lines, box), hints.notify)
    null = "NULL" if box.is_framed and not box.is_markdown else None
    return Records(
        "columns", rows, box.header, lines.take(at + 2), "\n".join(titles) or None, parse=box.value, null=null
    )


def _box(heading: str, rule: str) -> _Box | None:
    """The table that begins with these two lines, if one does."""
    is_markdown = bool(re.fullmatch(_MARKDOWN_RULE, rule))
    if not is_markdown and not re.fullmatch(_RULE, rule):
        return None
    stretches = re.findall("[-=─━═]+", rule)
    box = _Box((), is_markdown, heading.lstrip().startswith(("|", "│")), len(stretches[-1]) if stretches else 0)
    names = box.pieces(heading)
    if not names or len(names) != len(stretches):
        return None
    is_centred = heading.startswith(" ") and "  " not in heading.strip() and len(rule) > len(heading)
    if len(names) == 1 and not box.is_framed and not is_centred:
        return None  # an underlined title, or the header of aligned columns
    return box._replace(header=headers.names(names))


def _goes_on(lines: Lines, box: _Box) -> bool:
    """Whether the next line is a row, and not the header of another table."""
    first, second, *_ = [*(text.rstrip() for _, text in lines.peek(2)), "", ""]
    return box.is_row(first) and not _box(first, second)


def _rows(lines: Lines, box: _Box) -> Iterator[Record]:
    """Whatever follows the table is kept whole, since it may be another table."""
    for number, text in lines:
        if box.is_markdown and text.isspace() and _goes_on(lines, box):
            continue
        if not box.is_row(text):
            rest = chain([(number, text)], lines)
            yield from (whole(line) for line in rest if not re.fullmatch(f"|{_RULE}|{_FOOTER}", line[1].strip()))
            return
        held, size = [text], len(text)
        while box.is_unfinished(held[-1]) and size < lines.limit and (line := next(lines, None)):
            held.append(line[1])
            size += len(line[1])
        yield Record(box.value(text := "".join(held)), text, number)
