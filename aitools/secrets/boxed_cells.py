"""The rows of a table whose cells are parted by bars are masked with the help of the columns' widths.

Such a table does not quote a bar or a line end inside a cell, so only the widths can tell those from the real ones.
"""

import re

from aitools.secrets.cells import RULE, Columns, Delimited
from aitools.secrets.names import LIKELY, NONE, Hint, is_secret
from aitools.secrets.search import Hide, Span, regex, replace
from aitools.tables import boxed

_UNPADDED_BAR = rb"(?<=[^ \n]\|)|(?<=\|)[^ \r\n]"
_UNFRAMED_LINE_END = rb"(?<=[^|\r]\n)|(?<=[^|]\r\n)"
_CONTINUED_LINE_END = rb"(?<=[+.\xb5\xa6]\n)|(?<=[+.\xb5\xa6]\r\n)"


class Barred(Delimited):
    """Barred masks the tables of psql, mysql and sqlite3, with or without a box, and those of Markdown."""

    def __init__(self, columns: Columns, separator: bytes, hide: Hide, header: bytes, margin: bytes = b"") -> None:
        super().__init__(columns, separator, hide, margin)
        self._is_padded = b" " + separator in header
        self._is_framed = header.lstrip().startswith(separator) and header.rstrip().endswith(separator)
        self._open_end = () if header.endswith(b" ") else (" ",)  # A space after the last bar is then in a cell.
        self._widths: list[int] = []  # These are known once the rule has been read.
        self._is_drawn = False
        self._unfinished: tuple[int, int] | None = None  # A short line ended in this column, at this width.

    def _regular_rows(self, batch: bytes, pieces: list[bytes]) -> int:
        if self._columns.label is not None or self._unfinished or (self._is_padded and not self._widths):
            return 0
        odd = rb"[|\n](?:%s|%s)" % (_UNPADDED_BAR, _UNFRAMED_LINE_END if self._is_framed else _CONTINUED_LINE_END)
        if self._is_drawn and (found := regex(odd).search(batch)):
            batch = batch[: batch.rfind(b"\n", 0, found.start()) + 1]
        return super()._regular_rows(batch, pieces) if batch else 0

    def _ends_table(self, line: bytes) -> bool:
        return not self._is_in_cell() and super()._ends_table(line)

    def _may_be_header(self, line: bytes) -> bool:
        return not self._is_in_cell() and super()._may_be_header(line)

    def _is_in_cell(self) -> bool:
        """Tell whether the next line must continue a cell, because that cell has not filled its column yet."""
        if not (self._unfinished and self._is_drawn and self._is_framed):
            return False
        column, used = self._unfinished
        return used < self._widths[column]

    def _row(self, line: bytes) -> bytes:
        margin = regex(self._margin).match(line)
        start = margin.end() if margin else 0
        text = line[start:].rstrip(b"\r\n").decode(errors="surrogateescape")
        is_short = self._is_in_cell() and len(text) < sum(self._widths)
        if regex(RULE).match(line, start) and boxed.widths_of(text) and not is_short:
            self._read_rule(text)
            return line
        if line.startswith((b"@@", b"-[ RECORD")) or not (self._is_row(line) or self._unfinished):
            return line
        first, pieces = self._pieces(text)
        spans: list[Span] = []
        for index, piece in enumerate(pieces, first):
            before, cell = self._inside(piece, index)
            spans.append((start + len(before), start + len(before) + len(cell)))
            start += len(piece.encode(errors="surrogateescape")) + len(self._separator)
        label = self._columns.label
        if label is not None and 0 <= label - first < len(spans):  # A row's further lines do not repeat its name.
            self._label = line[slice(*spans[label - first])] or self._label
        secrets = [
            part.span()
            for at, span in enumerate(spans)
            if (hint := self._hint(at, first, len(spans))) and is_secret(line[slice(*span)], hint)
            for part in regex(rb"[^\r]++").finditer(line, *span)
        ]
        return replace(line, secrets, self._hide)

    def _read_rule(self, rule: str) -> None:
        """Take the columns' widths from the first drawn rule that fits the header."""
        self._unfinished = None
        widths = boxed.widths_of(rule)
        widths = [len(rule) - len(rule.lstrip()), *widths, 0] if self._is_framed else widths
        if not self._widths and len(widths) == self._columns.size:
            self._widths, self._is_drawn = widths, self._is_padded and bool(re.fullmatch(boxed.RULE, rule.strip()))

    def _is_whole(self, pieces: list[str]) -> bool:
        """Tell whether the pieces of a line make exactly one row."""
        return len(pieces) == self._columns.size and not (self._is_framed and (pieces[0] + pieces[-1]).strip())

    def _is_lined_up(self, pieces: list[str]) -> bool:
        """Tell whether the cells before the last piece fill their columns."""
        return len(pieces) > 2 and list(map(boxed.screen_width, pieces[:-1])) == self._widths[: len(pieces) - 1]

    def _pieces(self, text: str) -> tuple[int, list[str]]:
        """Return the column that a line starts in, and the pieces of text between its bars."""
        bar, size = self._separator.decode(), self._columns.size
        is_in_cell = self._is_in_cell()
        column, used = self._unfinished or (0, 0)
        self._unfinished = None
        if bar == "│":  # Then `|` is a character like any other.
            text = text.replace("|", "!")
        elif not text.isascii():
            text = text.replace("│", "…")
        every = re.split(boxed.UNESCAPED, text)
        if self._is_padded:
            fitted = boxed.cut_at_bars(text, self._widths)
            if list(map(boxed.screen_width, fitted)) == self._widths:
                return 0, fitted
            goes_on = is_in_cell or (
                self._is_drawn and self._is_framed and self._is_lined_up(fitted) and text.endswith(self._open_end)
            )
            for pieces in () if goes_on else (re.split(boxed.PADDED, text), fitted):
                if self._is_whole(pieces):
                    return 0, pieces
        if self._is_drawn and self._is_framed:
            pieces = boxed.cut_at_bars(text, [max(0, self._widths[column] - used), *self._widths[column + 1 :]])
            if not column and not self._is_lined_up(pieces) and self._is_whole(every):
                return 0, every
            if not column and pieces[0].strip() and not pieces[-1].strip():  # The row's start passed for a whole row.
                column = max(0, size - len(pieces))
        else:
            pieces = every
            if column + len(pieces) > size or (self._is_padded and len(pieces) == 1):
                column = used = 0
        if 1 < column + len(pieces) < size:
            self._unfinished = column + len(pieces) - 1, used * (len(pieces) == 1) + boxed.screen_width(pieces[-1]) + 1
        return column, pieces

    def _inside(self, piece: str, column: int) -> tuple[bytes, bytes]:
        """Return what precedes a cell's value, and the value without padding, backticks or psql's marks."""
        start, end = 0, len(piece)
        if self._is_drawn:
            is_full = column < len(self._widths) and boxed.screen_width(piece) == self._widths[column]
            start = int(piece.startswith(boxed.WRAPS))
            end -= is_full and piece.endswith(boxed.LINE_ENDS + boxed.WRAPS)
        value = piece[start:end].strip(" ").removeprefix("`").removesuffix("`")
        before = piece[: piece.find(value, start)]
        return before.encode(errors="surrogateescape"), value.encode(errors="surrogateescape")

    def _hint(self, at: int, first: int, count: int) -> Hint:
        """Return the strongest hint among the columns that the piece with the index `at` may belong to."""
        extra = max(0, first + count - self._columns.size)
        columns = list(range(max(0, first + at - extra), first + at + 1))
        is_sure = self._is_drawn and self._is_framed
        if first and count > 1 and not is_sure:  # It may be a short row of its own.
            columns.append(at)
        hint = max((self._columns.hint(column, self._label) for column in columns), default=NONE)
        is_stray = not self._is_in_cell() and (self._stray_lines and first + count != self._columns.size)
        return min(hint, LIKELY) if is_stray else hint
