"""This module masks the secret cells in the rows of a table, and leaves every other byte in its place."""

import re
from collections.abc import Callable
from typing import NamedTuple, Protocol

from aitools.secrets.names import LIKELY, NONE, Hint, hint_of, is_secret, secrets_among
from aitools.secrets.restore import PLACEHOLDER_SIZE
from aitools.secrets.search import Hide, Span, line_end, regex, replace

RULE = rb"(?:[-+=|: \t]|\xe2[\x94\x95].)*+\r?$"  # or an empty line
_BOUNDARY = rb"```|==> |diff |\$ |\\\.\r?$|\([0-9]+ rows?\)"
_DASHES = rb"-++(?:  ++-++)++ *+\r?\n"  # beneath the names of aligned columns
_MOST_STRAY_LINES = 3
_BATCH = 1 << 15


IsHeader = Callable[[int, int], bool]
"""Whether the line between two positions heads a table."""


class Columns(NamedTuple):
    size: int
    hints: dict[int, Hint]  # of the secret ones
    label: int | None = None  # in a table of names and values, the column of the names, which then give the hint

    def hint(self, index: int, label: bytes) -> Hint:
        hint = self.hints.get(index, NONE)
        return hint if self.label is None else min(hint, hint_of(label.strip(b" \"'`")))


class Rows(Protocol):
    def mask(self, data: bytes, start: int, pieces: list[bytes], is_header: IsHeader) -> int:
        """Add the masked rows from `start` on to `pieces`. Returns where the table ends, or else the end of `data`."""


class Delimited:
    """CSV and its kin, pg_dump's COPY, and a diff of any of these."""

    def __init__(self, columns: Columns, separator: bytes, hide: Hide, margin: bytes = b"") -> None:
        """`margin` is a pattern for what stands before each row: a diff's sign, or the number of the line."""
        self._columns, self._separator, self._hide, self._margin = columns, separator, hide, margin
        self._has_quotes = separator in b",;\t"
        self._strays = 0
        self._is_paused = False  # by a line that is no row, after which another table may begin
        self._open: int | None = None  # the column of a quoted cell that runs on from the line before
        self._label = b""

    def mask(self, data: bytes, start: int, pieces: list[bytes], is_header: IsHeader) -> int:
        size = _BATCH
        while start < len(data):
            if self._open is None and not self._is_paused and not self._margin and len(self._separator) == 1:
                stop = line_end(data, start + size)
                start += self._regular_rows(data[start:stop], pieces)
                size = _BATCH if start == stop else _BATCH // 32  # or each odd row would cost a whole batch
                if start == stop:
                    continue
            end = line_end(data, start)
            line = data[start:end]
            may_be_header = self._may_be_header(line)
            if self._open is None and (self._ends_table(line) or (may_be_header and is_header(start, end))):
                return start
            pieces.append(self._row(line))
            start = end
        return start

    def _regular_rows(self, batch: bytes, pieces: list[bytes]) -> int:
        """Takes the rows that have the right cells on one line, many at a time. Returns how many bytes it took."""
        columns = self._columns
        wanted = sorted({*columns.hints, *([] if columns.label is None else [columns.label])})
        parts = _row_pattern(self._separator, columns.size, wanted, batch).split(batch)
        left, step = parts[-2], 2 * len(wanted) + 3
        if left:
            del parts[-step:]
        places = {index: slice(2 * order + 2, None, step) for order, index in enumerate(wanted)}
        for index, hint in columns.hints.items():
            cells = parts[places[index]]
            if columns.label is None:
                parts[places[index]] = self._hidden(cells, hint)
            else:
                parts[places[index]] = [
                    self._hide([cell])[0] if is_secret(cell, columns.hint(index, label)) else cell
                    for cell, label in zip(cells, parts[places[columns.label]], strict=True)
                ]
        del parts[step - 1 :: step]
        pieces.append(b"".join(parts))
        return len(batch) - len(left or b"")

    def _hidden(self, cells: list[bytes], hint: Hint) -> list[bytes]:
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
        if self._is_row(line):
            if line.count(self._separator) >= self._columns.size - 1:
                self._strays, self._is_paused = 0, False
            return False
        self._is_paused = True
        if not regex(RULE).match(line) and not line.startswith((b"@@", b"-[ RECORD", b"#")):
            self._strays += 1
        is_end_of_box = line.isspace() and not self._has_quotes
        return is_end_of_box or self._strays > _MOST_STRAY_LINES or bool(regex(_BOUNDARY).match(line))

    def _row(self, line: bytes) -> bytes:
        if self._open is None and (regex(RULE).match(line) or line.startswith(b"@@") or not self._is_row(line)):
            return line
        opened, is_stray = self._open, False
        if opened is not None and b'"' not in line and line.count(self._separator) == self._columns.size - 1:
            self._open, is_stray = None, self._separator != b"\t"  # like a whole row, so the quote may be a stray one
        cells, first = self._cells(line)
        self._open = opened if is_stray else self._open
        is_stray = is_stray or bool(self._strays and len(cells) != self._columns.size)
        if self._columns.label is not None and 0 <= self._columns.label - first < len(cells):
            self._label = line[slice(*cells[self._columns.label - first])]
        hints = {index: LIKELY if is_stray else self._columns.hint(index, self._label) for index in self._columns.hints}
        if (extra := first + len(cells) - self._columns.size) > 0:  # an unquoted separator may have moved the secret
            hints = {index + extra: min(hint, LIKELY) for index, hint in hints.items()} | hints
        spans = [
            part.span()
            for index, (start, end) in enumerate(cells, first)
            if index in hints and is_secret(line[start:end], hints[index])
            for part in regex(rb"[^\r]++").finditer(line, start, end)
        ]
        return replace(line, spans, self._hide)

    def _cells(self, line: bytes) -> tuple[list[Span], int]:
        """The inside of each cell on a line, and the column of the first."""
        separator, size = re.escape(self._separator), len(line.rstrip(b"\r\n"))
        plain = rb" *+(`?)(?P<plain>(?:\\\||(?!`? *+(?:%s|$)) *+.)*+)`? *+(?:%s|$)" % (separator, separator)
        inside = rb'(?P<quoted>(?:[^"]|"")*+)(?:(?P<closed>") *+(?:%s|$)|$)' % separator
        cells: list[Span] = []
        margin = regex(self._margin).match(line)
        position, first = margin.end() if margin else 0, self._open or 0
        while position <= size:
            pattern = inside if self._open is not None else rb' *+"%s' % inside
            match = regex(pattern).match(line, position, size) if self._has_quotes else None
            self._open = first + len(cells) if match and not match["closed"] else None
            match = match or regex(plain).match(line, position, size)
            if not match:
                break
            cells.append(match.span("plain" if "plain" in match.re.groupindex else "quoted"))
            if self._open is not None:
                break
            position = match.end() + (not line.endswith(self._separator, position, match.end()))
        return cells, first


def _row_pattern(separator: bytes, size: int, wanted: list[int], batch: bytes) -> re.Pattern[bytes]:
    """A whole row, in groups: each wanted cell, and what lies between. Or else, in the last group, all that is left."""
    sign = re.escape(separator)
    other = last = rb'(?:[^%s"\n]*+|"[^"\n]*+(?:""[^"\n]*+)*+")' % sign
    cell = rb' *+(?:"(?=[^%s"\n]*+"))?+)([^%s"`\\\t-\r ]*+)("?+ *+' % (sign, sign)
    outline = batch.translate(None, bytes(range(256)).translate(None, separator + b'"\n'))
    if not outline.replace(separator * (size - 1) + b"\n", b""):  # no quotes or odd rows, so a quicker pattern will do
        other, last, cell = rb"[^%s]*+" % sign, rb".*+", rb" *+)([^%s`\\\t-\r ]*+)( *+" % sign
    elif b'"' not in outline:
        other = last = rb"[^%s\n]*+" % sign
    cells = [cell if index in wanted else other if index < size - 1 else last for index in range(size)]
    return re.compile(rb"(%s\r?\n)|((?s:.+))" % sign.join(cells))


class Aligned:
    """Columns that are lined up with spaces. A secret column is widened, header and all, to hold a placeholder."""

    def __init__(self, columns: Columns, spans: list[Span], hide: Hide, *, needs_rule: bool = False) -> None:
        """With `needs_rule`, the header may be a row of something else, unless dashes stand beneath it."""
        self._columns, self._spans, self._hide, self._needs_rule = columns, spans, hide, needs_rule
        self._count = 0  # of the lines so far
        self._lanes: list[int] = []  # the gaps in the rule, if there is one
        self._follows_blank = False
        self._label = b""
        self._extra: dict[int, int] | None = None  # the spaces to add to each secret column

    def mask(self, data: bytes, start: int, pieces: list[bytes], is_header: IsHeader) -> int:
        rows: list[tuple[bytes, dict[int, Span]]] = []
        while start < len(data):
            end = line_end(data, start)
            line = data[start:end]
            if self._ends_table(line) or (self._count > 2 and regex(_DASHES).match(data, end)):
                break
            rows.append((line, {} if self._extra is None and not rows else self._secrets(line)))
            start = end
        if self._extra is None:
            starts = [first for first, _ in self._spans]
            self._extra = {
                index: max(0, PLACEHOLDER_SIZE + 2 - starts[index + 1] + starts[index])
                for index in self._columns.hints
                if index + 1 < len(starts) and any(index in secrets for _, secrets in rows)
            }
        pieces += [self._masked(line, secrets, self._extra) for line, secrets in rows]
        return start

    def _ends_table(self, line: bytes) -> bool:
        """Once a cell has several lines, sqlite3 puts an empty line between all rows."""
        self._count += 1
        if self._count == 2:
            if regex(_DASHES).match(line):
                self._lanes = [gap.start() for gap in regex(rb"  -").finditer(line)]
            elif self._needs_rule:
                return True
        follows_blank, self._follows_blank = self._follows_blank, not line.strip()
        if self._follows_blank:
            return not self._lanes
        if follows_blank and line.isascii() and any(line[at : at + 2].strip() for at in self._lanes):
            return True
        return bool(regex(_BOUNDARY).match(line))

    def _cell(self, line: bytes, index: int) -> Span:
        first, last = self._spans[index]
        after = self._spans[index + 1][0] if index + 1 < len(self._spans) else last
        if not line.isascii():  # the header's positions are in characters
            shown = line.decode(errors="surrogateescape")
            first, last, after = (len(shown[:at].encode(errors="surrogateescape")) for at in (first, last, after))
        if not first or line[first - 2 : first] == b"  ":
            in_place = regex(rb"\S++(?: \S++)*+").match(line, first)
            if in_place and (index + 1 == len(self._spans) or in_place.end() < after):
                return in_place.span()
        for cell in (rb"\S++(?: \S++)*+", rb"\S++"):  # a long value may have pushed the row out of line
            cells = [match.span() for match in regex(cell).finditer(line)]
            if len(cells) == len(self._spans):
                return cells[index]
        return next(((start, end) for start, end in cells if start < last and end > first), (0, 0))

    def _secrets(self, line: bytes) -> dict[int, Span]:
        columns = self._columns
        if columns.label is not None:  # a row's further lines do not repeat its name
            self._label = line[slice(*self._cell(line, columns.label))] or self._label
        label = self._label
        cells = {index: self._cell(line, index) for index in columns.hints}
        return {index: at for index, at in cells.items() if is_secret(line[at[0] : at[1]], columns.hint(index, label))}

    def _masked(self, line: bytes, secrets: dict[int, Span], extra: dict[int, int]) -> bytes:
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
    """Rows in brackets: the values of an SQL INSERT, and JSON's lists of lists."""

    _ITEM = rb"""'((?:[^'\\\n]|''|\\.)*+)'|"((?:[^"\\\n]|\\.)*+)"|[,()\[\];}]|\n(?![\s(\['"0-9]|(?i:values)|\Z)"""

    def __init__(self, columns: Columns, hide: Hide) -> None:
        self._columns, self._hide = columns, hide
        self._indexes: list[int] = []  # of the item in each open bracket
        self._is_in_list = False  # rather than in the arguments of an SQL function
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
