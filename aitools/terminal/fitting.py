"""Fits a listing to the terminal's width. Nothing is cut: what has no room in its row goes below it."""

from collections.abc import Sequence

from aitools.terminal import screen
from aitools.terminal.screen import BOLD, DIM, PLAIN, cells, paint

_GAP = "  "
_BELOW = " " * 4
_NARROWEST = 36  # a last column is wrapped in place if it gets this much room


def fit(lines: Sequence[Sequence[str]], widths: Sequence[int], *, has_header: bool) -> str:
    """`lines` holds printable text, and `widths` the room that each column of it needs."""
    width = screen.size().columns
    starts = [sum(widths[:index]) + len(_GAP) * index for index in range(len(widths))]
    kept = max(1, sum(start + own <= width for start, own in zip(starts, widths, strict=True)))
    if kept == len(widths) - 1 and width - starts[-1] >= _NARROWEST:
        kept += 1
    header_style, below_style = (BOLD, DIM) if screen.is_capable() else (PLAIN, PLAIN)
    shown = []
    for number, line in enumerate(lines, 0 if has_header else 1):
        lead = "".join(
            cell + " " * (own - cells(cell)) + _GAP for cell, own in zip(line[: kept - 1], widths, strict=False)
        )
        rows = _wrapped(lead, line[kept - 1], width)
        below = _wrapped(_BELOW, _GAP.join(line[kept:]), width) if set(line[kept:]) - {"-", ""} else []
        shown += [paint(row, PLAIN if number else header_style) for row in rows]
        shown += [paint(row, below_style if number else header_style) for row in below]
    return "\n".join(shown) + "\n"


def _wrapped(lead: str, text: str, width: int) -> list[str]:
    indent = cells(lead)
    if indent + cells(text) <= width:
        return [(lead + text).rstrip()]
    from aitools.terminal.flow import wrap

    return [(" " * indent if index else lead) + row for index, row in enumerate(wrap(text, max(1, width - indent)))]
