"""A Markdown table, drawn to fit the terminal."""

import io
import re

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table as Grid
from rich.text import Text

from aitools.terminal import inline
from aitools.terminal.screen import BOLD, PLAIN, Style, paint

_SAMPLE_ROWS = 10  # are held back to size the columns by; later rows appear as they come
_NARROWEST = 8
_BETWEEN = 3
_CELL_PIECE = r"\\\||`[^`]*`|."


class Table:
    def __init__(self, header: str, rule: str, width: int) -> None:
        self._console = Console(file=io.StringIO(), width=width, height=1, force_terminal=True, color_system="standard")
        self._header = _row(header, BOLD)
        self._justify = dict(enumerate(_justify(cell.plain) for cell in _row(rule, PLAIN)))
        self._rows: list[list[Text]] = []
        self._wanted: list[int] = []
        self._has_begun = False

    def add(self, line: str) -> str:
        self._rows.append(_row(line, PLAIN))
        return self.flush() if self._has_begun or len(self._rows) >= _SAMPLE_ROWS else ""

    def flush(self) -> str:
        """Draw the rows that were held back."""
        rows, self._rows = self._rows, []
        if self._has_begun and not rows:
            return ""
        for row in (self._header, *rows):
            self._wanted += [2] * (len(row) - len(self._wanted))
            self._wanted[: len(row)] = map(max, self._wanted, (cell.cell_len for cell in row))
        self._header += [Text()] * (len(self._wanted) - len(self._header))
        widths = _share(self._wanted, self._console.width - _BETWEEN * (len(self._wanted) - 1))
        with self._console.capture() as drawn:
            self._console.print(self._grid(rows, widths) if widths else self._records(rows), crop=False)
        self._has_begun = True
        return "".join(line.rstrip(" ") + "\n" for line in drawn.get().removesuffix("\n").split("\n"))

    def _grid(self, rows: list[list[Text]], widths: list[int]) -> Grid:
        grid = Grid(box=box.MINIMAL, show_edge=False, pad_edge=False, show_header=not self._has_begun, header_style="")
        for index, (title, width) in enumerate(zip(self._header, widths, strict=True)):
            grid.add_column(title, width=width, justify=self._justify.get(index, "left"), overflow="fold")
        for row in rows:
            grid.add_row(*row)
        return grid

    def _records(self, rows: list[list[Text]]) -> Text:
        """With too many columns for the terminal, each cell gets a line."""
        lines = []
        for row in rows or [[]]:
            filled = row + [Text()] * (len(self._header) - len(row))
            lines += [*(title + ": " + cell for title, cell in zip(self._header, filled, strict=True)), Text()]
        return Text("\n").join(lines)


def _row(line: str, style: Style) -> list[Text]:
    cells: list[list[str]] = [[]]
    for piece in re.findall(_CELL_PIECE, line.strip().removeprefix("|")):
        if piece == "|":
            cells.append([])
        else:
            cells[-1].append(piece.replace("\\|", "|"))
    texts = ("".join(pieces).strip().replace("\t", " ") for pieces in (cells if cells[-1] else cells[:-1]))
    return [Text.from_ansi("".join(paint(*span) for span in inline.parse(text, style))) for text in texts]


def _justify(rule: str) -> JustifyMethod:
    return "left" if not rule.endswith(":") else "center" if rule.startswith(":") else "right"


def _share(wanted: list[int], room: int) -> list[int] | None:
    """Narrow the widest columns until all fit. None if that would leave them unreadable."""
    for most in range(max(room, 0), _NARROWEST - 1, -1):
        if sum(min(width, most) for width in wanted) <= room:
            return [min(width, most) for width in wanted]
    return None
