"""Wraps one line of text at its spaces while the text is still arriving."""

import re
from itertools import groupby

from aitools.terminal.screen import PLAIN, Style, cells, paint

_LONGEST_WORD = 32  # with this much room left, a word is shown before its end is known
# Spaces, a character of a script that is written without spaces, or a word.
_PIECE = r"([ \t]+)|([^\x00-\u2e7f])|[\x00-\x08\n-\x1f!-\u2e7f]+"


class Flow:
    """`first` starts the line and `hanging` each further row; both take `indent` columns.

    A word that is too long for a row is left to the terminal, so that a path or URL can be copied whole.
    Unless `eager`, every word waits until it is known to fit.
    """

    def __init__(self, width: int, first: str = "", hanging: str = "", indent: int = 0, *, eager: bool = True) -> None:
        self._width = width
        self._ample = _LONGEST_WORD if eager else width + 1
        self._hanging, self._indent = (hanging, indent) if indent <= width // 2 else ("", 0)
        self._column = indent
        self._ready: list[tuple[str, Style]] = [(first, PLAIN)]
        self._held: list[tuple[str, Style]] = []  # spaces, then the start of a word that may not fit after them
        self._gap = self._word = 0
        self._is_placed = False  # whether the current word already has its row

    def add(self, text: str, style: Style = PLAIN) -> str:
        """Take more text, and give what can be shown now."""
        for match in re.finditer(_PIECE, text):
            spaces, alone = match.groups()
            is_wide = alone and cells(alone) > 1
            if spaces or is_wide:
                self._end_word()
            if spaces:
                self._held.append((spaces.replace("\t", "    "), style))
                self._gap += len(self._held[-1][0])
                continue
            self._held.append((match[0], style))
            self._word += cells(match[0])
            self._place()
            if is_wide:
                self._end_word()
        return self._take()

    def end(self) -> str:
        self._end_word()
        return self._take() + "\n"

    def _place(self) -> None:
        room = self._width - self._column - self._gap
        if self._is_placed or room >= self._ample or self._column == self._indent:
            self._release()
        elif self._word > room:
            self._ready.append(("\n" + self._hanging, PLAIN))
            self._held = [piece for piece in self._held if piece[0].strip(" ")]
            self._column, self._gap = self._indent, 0
            self._release()

    def _end_word(self) -> None:
        if self._word:
            self._release()
        self._is_placed = False

    def _release(self) -> None:
        self._ready += self._held
        self._column += self._gap + self._word
        if self._column > self._width:
            self._column = (self._column - 1) % self._width + 1
        self._held, self._gap, self._word, self._is_placed = [], 0, 0, True

    def _take(self) -> str:
        ready, self._ready = self._ready, []
        runs = groupby(ready, key=lambda piece: piece[1])
        return "".join(paint("".join(text for text, _ in run), style) for style, run in runs)


def wrap(text: str, width: int) -> list[str]:
    """The rows of a text that is all there."""
    flow = Flow(width, eager=False)
    return (flow.add(text) + flow.end()).split("\n")[:-1]
