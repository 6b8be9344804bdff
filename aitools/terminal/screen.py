"""What the terminal on stdout can show: its size, its styles, and how much room text takes there."""

import os
import unicodedata

Style = tuple[int, ...]
"""Select Graphic Rendition codes. The colours are the terminal's own eight, which suit light and dark themes alike."""

PLAIN: Style = ()
BOLD, DIM, ITALIC, UNDERLINE, STRUCK = (1,), (2,), (3,), (4,), (9,)
RED, GREEN, YELLOW, BLUE, MAGENTA, CYAN = (31,), (32,), (33,), (34,), (35,), (36,)


def is_capable() -> bool:
    """Whether stdout is a terminal that understands styles."""
    return os.isatty(1) and os.environ.get("TERM") != "dumb"


def has_colour() -> bool:
    return not os.environ.get("NO_COLOR")


def size() -> os.terminal_size:
    """A terminal that was never given a size reports zeros."""
    columns, lines = os.get_terminal_size(1)
    return os.terminal_size((columns or 80, lines or 24))


def paint(text: str, style: Style) -> str:
    """`text` in a style that ends with it, so that an interrupted answer leaves none behind."""
    codes = style if not style or has_colour() else [code for code in style if code < RED[0]]
    return f"\x1b[{';'.join(map(str, codes))}m{text}\x1b[0m" if codes and text else text


def cells(text: str) -> int:
    """The columns that printable text takes."""
    return len(text) if text.isascii() else sum(map(_cells, text))


def _cells(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
