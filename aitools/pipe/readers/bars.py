"""Which of the bars in a row of a boxed table part its cells. The reader and the masker must agree on that."""

import re
from collections.abc import Sequence
from itertools import accumulate

from aitools.pipe.readers.columns import on_screen

RULE = r"(?!│)[-+=\u2500-\u257f]{3,}+"  # unlike Markdown's, it is as wide as the columns
# psql's marks stand in place of the padding: at the right edge of a cell that goes on, and at the left where it wraps.
LINE_ENDS, WRAPS = ("+", "↵"), (".", "…")
PADDED = r"(?<![^ +↵.…])[|│](?![^ .…])"  # any other is part of a cell
UNESCAPED = r"(?<!\\)[|│]"


def widths_of(rule: str) -> list[int]:
    """Of the columns, with their padding."""
    return list(map(len, re.findall("[-=─━═:]+", rule)))


def width(piece: str) -> int:
    return len(on_screen(piece + "|")) - 1


def cut(row: str, widths: Sequence[int]) -> list[str]:
    """What stands between the padded bars, but for those that the widths of the columns put inside a cell."""
    pieces = re.split(PADDED, row)
    sizes = [width(piece) + 1 for piece in pieces]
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
