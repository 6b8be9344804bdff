"""These classes mask the secret cells in the rows of a table, and leave every other byte as it is."""

import re
from collections.abc import Callable
from typing import NamedTuple, Protocol

from aitools.secrets.names import LIKELY, NONE, Hint, hint_of, is_secret, secrets_among
from aitools.secrets.restore import PLACEHOLDER_SIZE
from aitools.secrets.search import Hide, Span, line_end, regex, replace

RULE = rb"(?:[-+=|: \t]|\xe2[\x94\x95].)*+\r?$"  # This matches a drawn rule, or an empty line.
# A Markdown fence, the next file or diff, a shell's prompt, the end of COPY or psql's count ends a table.
_BOUNDARY = rb"```|==> |diff |\$ |\\\.\r?$|\([0-9]+ rows?\)"
_DASHES = rb"-++(?:  ++-++)++ *+\r?\n"  # These stand beneath the names of aligned columns.
_MAX_STRAY_LINES = 3  # A table ends after more lines than this in a row that are not its rows.
_BATCH_BYTES = 1 << 15


IsHeader = Callable[[int, int], bool]
"""An IsHeader tells whether the line between two offsets heads a table."""


class Columns(NamedTuple):
    """Columns says how many columns a table has, and which of them may hold secrets."""

    size: int
    hints: dict[int, Hint]  # Only the secret columns are in it, by their indexes.
    label: int | None = None  # In a table of names and values, this column holds the names that give the hints.

    def hint(self, index: int, label: bytes) -> Hint:
        """Return the hint for the cell at `index`, in a row whose label column holds `label`."""
        hint = self.hints.get(index, NONE)
        return hint if self.label is None else min(hint, hint_of(label.strip(b" \"'`")))


class Rows(Protocol):
    """Rows masks the rows of one table, which may run on over several blocks."""

    def mask(self, data: bytes, start: int, pieces: list[bytes], is_header: IsHeader) -> int:
        """Add the masked rows from `start` on to `pieces`. Return the offset where the table or the data ends."""


class Delimited:
    """Delimited masks the rows of CSV, TSV and pg_dump's COPY, and of a diff of any of these."""

    def __init__(self, columns: Columns, separator: bytes, hide: Hide, margin: bytes = b"") -> None:
        """`margin` is a pattern for what stands before each row: a diff's sign, or the number of the line."""
        self._columns, self._separator, self._hide, self._margin = columns, separator, hide, margin
        self._has_quotes = separator in b",;\t"
        self._stray_lines = 0
        self._is_paused = False  # A line that is not a row has come, so another table may begin.
        self._open_column: int | None = None  # A quoted cell in this column runs on from the previous line.
        self._label = b""

    def mask(self, data: bytes, start: int, pieces: list[bytes], is_header: IsHeader) -> int:
        size = _BATCH_BYTES
        while start < len(data):
            if self._open_column is None and not self._is_paused and not self._margin and len(self._separator) == 1:
                stop = line_end(data, start + size)
                start += self._regular_rows(data[start:stop], pieces)
                # After an odd row the batch is small, or each such row would cost a whole batch.
                size = _BATCH_BYTES if start == stop else _BATCH_BYTES // 32
                if start == stop:
                    continue
            end = line_end(data, start)
            line = data[start:end]
            may_be_header = self._may_be_header(line)
            if self._open_column is None and (self._ends_table(line) or (may_be_header and is_header(start, end))):
                return start
            pieces.append(self._row(line))
            start = end
        return start

    def _regular_rows(self, batch: bytes, pieces: list[bytes]) -> int:
        """Mask in one pass the leading rows that are whole on one line each, and return their size in bytes."""
        columns = self._columns
        wanted = sorted({*columns.hints, *([] if columns.label is None else [columns.label])})
        parts = _row_pattern(self._separator, columns.size, wanted, batch).split(batch)
        left, step = parts[-2], 2 * len(wanted) + 3
        if left:
            del parts[-step:]
        slices = {index: slice(2 * order + 2, None, step) for order, index in enumerate(wanted)}
        for index, hint in columns.hints.items():
            cells = parts[slices[index]]
            if columns.label is None:
                parts[slices[index]] = self._hidden(cells, hint)
            else:
                parts[slices[index]] = [
                    self._hide([cell])[0] if is_secret(cell, columns.hint(index, label)) else cell
                    for cell, label in zip(cells, parts[slices[columns.label]], strict=True)
                ]
        del parts[step - 1 :: step]
        pieces.append(b"".join(parts))
        return len(batch) - len(left or b"")

    def _hidden(self, cells: list[bytes], hint: Hint) -> list[bytes]:
        """Return the cells of a column with a placeholder for each secret."""
        secrets = secrets_among(cells, hint)
        placeholders = self._hide(secrets)
        if len(secrets) == len(cells):
            return placeholders
        return list(map(dict(zip(secrets, placeholders, strict=True)).get, cells, cells))

    def _is_row(self, line: bytes) -> bool:
        return self._separator in line or (self._has_quotes and line.startswith(b'"'))

    def _may_be_header(self, line: bytes) -> bool:
        return self._is_paused or not self._is_row(line) or bool(self._margin and line.startswith(b"+"))

    def _ends_table(self, line: bytes) -> bool:
        """Tell whether the table ends before this line, and keep count of the lines that are not rows."""
        if self._is_row(line):
            if line.count(self._separator) >= self._columns.size - 1:
                self._stray_lines, self._is_paused = 0, False
            return False
        self._is_paused = True
        if not regex(RULE).match(line) and not line.startswith((b"@@", b"-[ RECORD", b"#")):
            self._stray_lines += 1
        is_end_of_box = line.isspace() and not self._has_quotes
        return is_end_of_box or self._stray_lines > _MAX_STRAY_LINES or bool(regex(_BOUNDARY).match(line))

    def _row(self, line: bytes) -> bytes:
        """Mask one line that `_regular_rows` could not take."""
        if self._open_column is None and (regex(RULE).match(line) or line.startswith(b"@@") or not self._is_row(line)):
            return line
        opened, is_stray = self._open_column, False
        if opened is not None and b'"' not in line and line.count(self._separator) == self._columns.size - 1:
            # The line looks like a whole row, so the quote that opened the cell may be a stray one.
            self._open_column, is_stray = None, self._separator != b"\t"
        cells, first = self._cells(line)
        self._open_column = opened if is_stray else self._open_column
        is_stray = is_stray or bool(self._stray_lines and len(cells) != self._columns.size)
        if self._columns.label is not None and 0 <= self._columns.label - first < len(cells):
            self._label = line[slice(*cells[self._columns.label - first])]
        hints = {index: LIKELY if is_stray else self._columns.hint(index, self._label) for index in self._columns.hints}
        if (extra := first + len(cells) - self._columns.size) > 0:  # An unquoted separator may have moved the secret.
            hints = {index + extra: min(hint, LIKELY) for index, hint in hints.items()} | hints
        spans = [
            part.span()
            for index, (start, end) in enumerate(cells, first)
            if index in hints and is_secret(line[start:end], hints[index])
            for part in regex(rb"[^\r]++").finditer(line, start, end)
        ]
        return replace(line, spans, self._hide)

    def _cells(self, line: bytes) -> tuple[list[Span], int]:
        """Return the inside of each cell on a line, and the column of the first."""
        separator, size = re.escape(self._separator), len(line.rstrip(b"\r\n"))
        plain = rb" *+(`?)(?P<plain>(?:\\\||(?!`? *+(?:%s|$)) *+.)*+)`? *+(?:%s|$)" % (separator, separator)
        inside = rb'(?P<quoted>(?:[^"]|"")*+)(?:(?P<closed>") *+(?:%s|$)|$)' % separator
        cells: list[Span] = []
        margin = regex(self._margin).match(line)
        offset, first = margin.end() if margin else 0, self._open_column or 0
        while offset <= size:
            pattern = inside if self._open_column is not None else rb' *+"%s' % inside
            match = regex(pattern).match(line, offset, size) if self._has_quotes else None
            self._open_column = first + len(cells) if match and not match["closed"] else None
            match = match or regex(plain).match(line, offset, size)
            if not match:
                break
            cells.append(match.span("plain" if "plain" in match.re.groupindex else "quoted"))
            if self._open_column is not None:
                break
            offset = match.end() + (not line.endswith(self._separator, offset, match.end()))
        return cells, first


def _row_pattern(separator: bytes, size: int, wanted: list[int], batch: bytes) -> re.Pattern[bytes]:
    """Return a pattern that splits a row into each wanted cell and the text between them.

    At the first line that is no such row, its last group takes all that is left.
    """
    sign = re.escape(separator)
    other = last = rb'(?:[^%s"\n]*+|"[^"\n]*+(?:""[^"\n]*+)*+")' % sign
    cell = rb' *+(?:"(?=[^%s"\n]*+"))?+)([^%s"`\\\t-\r ]*+)("?+ *+' % (sign, sign)
    outline = batch.translate(None, bytes(range(256)).translate(None, separator + b'"\n'))
    if not outline.replace(separator * (size - 1) + b"\n", b""):  # Without quotes or odd rows, this is quicker.
        other, last, cell = rb"[^%s]*+" % sign, rb".*+", rb" *+)([^%s`\\\t-\r ]*+)( *+" % sign
    elif b'"' not in outline:
        other = last = rb"[^%s\n]*+" % sign
    cells = [cell if index in wanted else other if index < size - 1 else last for index in range(size)]
    return re.compile(rb"(%s\r?\n)|((?s:.+))" % sign.join(cells))


class Aligned:
    """Aligned masks columns that are lined up with spaces. It widens a secret column to hold a placeholder."""

    def __init__(self, columns: Columns, spans: list[Span], hide: Hide, *, needs_rule: bool = False) -> None:
        """With `needs_rule`, the header is trusted only if a line of dashes stands beneath it."""
        self._columns, self._spans, self._hide, self._needs_rule = columns, spans, hide, needs_rule
        self._line_count = 0
        self._gaps: list[int] = []  # These are the offsets of the gaps in the rule, if there is one.
        self._follows_blank = False
        self._label = b""
        self._padding: dict[int, int] | None = None  # Each secret column is widened by this many spaces.

    def mask(self, data: bytes, start: int, pieces: list[bytes], is_header: IsHeader) -> int:
        rows: list[tuple[bytes, dict[int, Span]]] = []
        while start < len(data):
            end = line_end(data, start)
            line = data[start:end]
            if self._ends_table(line) or (self._line_count > 2 and regex(_DASHES).match(data, end)):
                break
            rows.append((line, {} if self._padding is None and not rows else self._secrets(line)))
            start = end
        if self._padding is None:
            starts = [first for first, _ in self._spans]
            self._padding = {
                index: max(0, PLACEHOLDER_SIZE + 2 - starts[index + 1] + starts[index])
                for index in self._columns.hints
                if index + 1 < len(starts) and any(index in secrets for _, secrets in rows)
            }
        pieces += [self._masked(line, secrets, self._padding) for line, secrets in rows]
        return start

    def _ends_table(self, line: bytes) -> bool:
        """Tell whether the table ends before this line.

        An empty line does not end a table that has a rule, because sqlite3 puts one between all rows once a cell has
        several lines.
        """
        self._line_count += 1
        if self._line_count == 2:
            if regex(_DASHES).match(line):
                self._gaps = [gap.start() for gap in regex(rb"  -").finditer(line)]
            elif self._needs_rule:
                return True
        follows_blank, self._follows_blank = self._follows_blank, not line.strip()
        if self._follows_blank:
            return not self._gaps
        if follows_blank and line.isascii() and any(line[at : at + 2].strip() for at in self._gaps):
            return True
        return bool(regex(_BOUNDARY).match(line))

    def _cell(self, line: bytes, index: int) -> Span:
        """Return the span of the cell that a line has in the column at `index`."""
        first, last = self._spans[index]
        after = self._spans[index + 1][0] if index + 1 < len(self._spans) else last
        if not line.isascii():  # The header's offsets count characters.
            shown = line.decode(errors="surrogateescape")
            first, last, after = (len(shown[:at].encode(errors="surrogateescape")) for at in (first, last, after))
        if not first or line[first - 2 : first] == b"  ":
            lined_up = regex(rb"\S++(?: \S++)*+").match(line, first)
            if lined_up and (index + 1 == len(self._spans) or lined_up.end() < after):
                return lined_up.span()
        for cell in (rb"\S++(?: \S++)*+", rb"\S++"):  # A long value may have pushed the row out of line.
            cells = [match.span() for match in regex(cell).finditer(line)]
            if len(cells) == len(self._spans):
                return cells[index]
        return next(((start, end) for start, end in cells if start < last and end > first), (0, 0))

    def _secrets(self, line: bytes) -> dict[int, Span]:
        """Return the spans of a line's secret cells, by their columns."""
        columns = self._columns
        if columns.label is not None:  # A row's further lines do not repeat its name.
            self._label = line[slice(*self._cell(line, columns.label))] or self._label
        label = self._label
        cells = {index: self._cell(line, index) for index in columns.hints}
        return {index: at for index, at in cells.items() if is_secret(line[at[0] : at[1]], columns.hint(index, label))}

    def _masked(self, line: bytes, secrets: dict[int, Span], extra: dict[int, int]) -> bytes:
        """Return the line with its secrets replaced, and each secret column widened by its `extra` spaces."""
        for index in reversed(self._columns.hints):
            more = extra.get(index, 0)
            if index in secrets:
                start, end = secrets[index]
                rest = line[end:].lstrip(b" ")
                width = len(line[start : len(line) - len(rest)].decode(errors="surrogateescape")) + more
                [placeholder] = self._hide([line[start:end]])
                line = line[:start] + (
                    placeholder.ljust(width - 2) + b"  " + rest if rest.strip() else placeholder + line[end:]
                )
            elif more and (gap := line.rfind(b" ", 0, self._spans[index + 1][0])) >= 0 and line[gap:].strip():
                line = line[:gap] + b" " * more + line[gap:]
        return line


class Tuples:
    """Tuples masks rows in brackets: the values of an SQL INSERT, and JSON's lists of lists."""

    _ITEM = rb"""'((?:[^'\\\n]|''|\\.)*+)'|"((?:[^"\\\n]|\\.)*+)"|[,()\[\];}]|\n(?![\s(\['"0-9]|(?i:values)|\Z)"""

    def __init__(self, columns: Columns, hide: Hide) -> None:
        self._columns, self._hide = columns, hide
        self._indexes: list[int] = []  # This holds the index of the current item in each open bracket.
        self._is_in_list = False  # This is false in the arguments of an SQL function.
        self._label = b""

    def mask(self, data: bytes, start: int, pieces: list[bytes], is_header: IsHeader) -> int:
        indexes = self._indexes
        for match in regex(self._ITEM).finditer(data, start):
            sign = match[0]
            if match.lastindex and indexes:
                value = match[match.lastindex]
                index = indexes[-1] if len(indexes) == 1 or self._is_in_list else indexes[0]
                self._label = value if index == self._columns.label else self._label
                if is_secret(value, self._columns.hint(index, self._label)):
                    pieces += data[start : match.start() + 1], *self._hide([value])
                    start = match.end() - 1
            elif sign in b"([":
                indexes.append(0)
                self._is_in_list = sign == b"["
            elif sign == b"," and indexes:
                indexes[-1] += 1
            elif sign in b")]" and indexes:
                indexes.pop()
            elif not match.lastindex and sign != b",":
                pieces.append(data[start : match.start()])
                return match.start()
        pieces.append(data[start:])
        return len(data)
