"""These classes replace the secret cells that a table's layout gives, and leave every other byte as it is.

Where a row could be read in several ways, every cell that could be the secret is masked.
"""

import re
from collections.abc import Callable
from copy import copy
from functools import partial
from itertools import islice, pairwise, takewhile, tee
from typing import NamedTuple

from aitools.secrets.names import ANCHORS, KEY, LIKELY, NONE, Hint, hint_of, is_secret, is_secret_cell, secrets_among
from aitools.secrets.restore import PLACEHOLDER_SIZE
from aitools.secrets.search import Hide, hits, line_before, line_end, regex
from aitools.tables.aligned import Aligned
from aitools.tables.boxed import Boxed
from aitools.tables.delimited import Delimited
from aitools.tables.layout import SAMPLE_LINES, Span, TableLayout, screen_width

_NO_STRAY = r"[-+=|: \t\u2500-\u257f]*+\r?$|@@|-\[ RECORD|#"  # A rule, an empty line or a comment may stand in a table.
_MAX_STRAY_LINES = 3  # A table in other text ends after more lines than this in a row that are not its rows.
_BATCH_BYTES = 1 << 16
_MIN_BATCH_ROWS = 3
_WAIT_LINES = 20
_SAMPLE_BYTES = 1 << 13
_SAMPLE_ROWS = 20  # This many aligned rows show which words of the header make one name.
_MIN_RANDOM_CELLS = 8  # Once a column has so many random cells, and few others, those are secrets too.
_RANDOM_SHARE = 0.8

TableAt = Callable[[int, int], "Rows | Tuples | None"]
"""A TableAt returns a masker for the table that the line between two offsets heads, if it heads one."""

Progress = tuple[int, "Rows | Tuples | None"]
"""A Progress is the offset up to which a block has been masked, and the masker for what follows, if any."""


class Columns(NamedTuple):
    """Columns says which columns of a table may hold secrets."""

    hints: dict[int, Hint]  # Only the secret columns are in it, by their indexes.
    label: int | None = None  # In a table of names and values, this column holds the names that give the hints.

    def hint(self, index: int, label: bytes) -> Hint:
        """Return the hint for the cell at `index`, in a row whose label column holds `label`."""
        hint = self.hints.get(index, NONE)
        return hint if self.label is None else min(hint, hint_of(label.strip(b" \"'`")))


class HeaderTrust(NamedTuple):
    """A HeaderTrust says how far a header is believed, which holds for any repeat of it too."""

    judge: Callable[[TableLayout], Columns]
    is_first: bool = False  # The reader takes the input for this table, so stray lines do not end it.
    margin: bytes = b""  # This is a pattern for what stands before each row: a diff's sign, or the line's number.
    needs_rule: bool = False  # The header is trusted only if a rule stands beneath it.


def decoded(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def rows_under(layout: TableLayout, trust: HeaderTrust, hide: Hide, size: int) -> "Rows":
    """Return a masker for a table whose header takes `size` bytes."""
    return (AlignedRows if isinstance(layout, Aligned) else Rows)(layout, trust, hide, size)


class Rows:
    """Rows masks one table from its header on. The table may run on over several blocks."""

    def __init__(self, layout: TableLayout, trust: HeaderTrust, hide: Hide, heading_size: int) -> None:
        self.layout, self.trust, self._hide, self._heading_size = layout, trust, hide, heading_size
        self.columns = trust.judge(layout)
        self._outer: Rows | None = None  # This table has interrupted that one.
        self._row = ""  # The next line may continue this.
        self._above = layout.heading
        self._label = b""
        self._stray_lines = 0
        self._is_paused = False  # A line that is no row has come, so another table may begin.
        self._batch_size = _BATCH_BYTES
        self._wait = 0  # This many lines are read one by one before another batch is tried.

    def in_place_of(self, other: "Rows | Tuples | None", size_seen: int) -> "Rows":
        """Take over from any masker that has seen this table's start, which is `size_seen` bytes with the header."""
        rows = other if size_seen > 0 and isinstance(other, type(self)) else copy(self)
        rows.layout, rows.trust, rows.columns = self.layout, self.trust, self.columns
        rows._heading_size = max(0, self._heading_size - max(0, size_seen))
        return rows

    def repeated_by(self, line: bytes) -> "Rows | None":
        """Return a masker for the rows below a line, if that repeats this table's header in any order."""
        text = decoded(line[self._margin_end(line, 0) :])
        return self._under(text, len(line)) if self.layout.header_offset(text) == 0 else None

    def mask(self, data: bytes, start: int, pieces: list[bytes], table_at: TableAt) -> Progress:
        """Add the masked rows from `start` on to `pieces`, until the table or the block ends."""
        if not self.columns.hints:
            return start, None
        self._emit(decoded(data[start : start + self._heading_size]), [], pieces)
        start, self._heading_size = start + self._heading_size, 0
        while start < len(data):
            first, end = self._margin_end(data, start), line_end(data, start)
            line = decoded(data[first:end])
            carried = self.layout.carried(self._row, line)
            self._wait -= 1
            if not carried and self._wait < 0 and (size := self._plain_rows(data, start, pieces)):
                start, self._row = start + size, ""
                continue
            if not carried:
                line = self._whole_row(line, data, end)
                end = first + len(encoded(line))
            if progress := self._ending(carried, line, data, (start, end), pieces, table_at):
                return progress
            pieces.append(data[start:first])
            is_rule = not carried and (self.layout.take_rule(line) or line.startswith(("@@", "sep=")))
            self._emit(line, [] if is_rule else self._secrets(carried, line), pieces)
            start, self._row = end, carried + line
            self._above = self._above[-len(self.layout.heading) :] + line if carried else line
        return start, self

    def _ending(
        self, carried: str, line: str, data: bytes, span: Span, pieces: list[bytes], table_at: TableAt
    ) -> Progress | None:
        """If the table ends at or in the line that has this span in the block, say where, and what comes next."""
        start, end = span
        # A name may hold a line end, but the quote that is carried may also be a stray one.
        row = self._above + line if carried and self.layout.header_offset(line) is None else line
        if (offset := self.layout.header_offset(row)) is not None:
            if last_row := line[: max(0, offset - len(row) + len(line))]:
                self._emit(last_row, self._secrets(carried, last_row), pieces)
                start += len(encoded(last_row))
            return start, self._under(row[offset:], end - start)
        if carried:
            return None
        if self._ends_at(line, decoded(data[end : line_end(data, end)])):
            return start, self._outer
        other = self._interruption(line, table_at, start, line_end(data, start))
        return (start, other) if other else None

    def _under(self, heading: str, size: int) -> "Rows":
        return rows_under(self.layout.under(heading), self.trust._replace(needs_rule=False), self._hide, size)

    def _margin_end(self, data: bytes, start: int) -> int:
        margin = self.trust.margin and regex(self.trust.margin).match(data, start)
        return margin.end() if margin else start

    def _ends_at(self, line: str, below: str) -> bool:
        """Tell whether the table ends before this line, and keep count of the lines that are not rows."""
        layout, outer = self.layout, self._outer and self._outer.layout
        if layout.is_end(self._above, line, below) or (outer and len(outer.spans(line)) == len(outer.names) > 1):
            return True
        if layout.is_row(line):
            if self._is_paused and len(layout.spans(line)) == len(layout.names):
                self._stray_lines, self._is_paused = 0, False
            return False
        self._is_paused = True
        self._stray_lines += not re.match(_NO_STRAY, line)
        if isinstance(layout, Boxed) and line.isspace():  # People leave empty lines in Markdown.
            return bool(layout.widths) or not self.trust.is_first
        return self._stray_lines > _MAX_STRAY_LINES and not self.trust.is_first

    def _interruption(self, line: str, table_at: TableAt, start: int, end: int) -> "Rows | Tuples | None":
        """Return a masker for another table that starts at this line. If it may be a row, mask for both tables."""
        other = table_at(start, end)
        if not isinstance(other, Rows):  # An INSERT may also be the text of a cell.
            return other if self._is_paused else None
        if other.trust.is_first:
            return other
        if not self.layout.is_row(line) or (self._is_paused and not self.trust.is_first):
            other._outer = self if self.trust.is_first and isinstance(self.layout, Delimited) else self._outer
            return other
        if other.layout.delimiter == self.layout.delimiter and other.columns.label is self.columns.label is None:
            self.columns = Columns(other.columns.hints | self.columns.hints)
        return None

    def _whole_row(self, line: str, data: bytes, end: int) -> str:
        """Return a line with the rest of its row, which starts at `end`, if the block leaves no doubt of it."""
        following, again = tee(decoded(found[0]) for found in regex(rb".*+\n|.++").finditer(data, end))
        row = line + "".join(islice(again, self.layout.further_lines(line, following)))
        return row if row != line and not self.trust.margin and self.layout.is_one_row(row) else line

    def _secrets(self, carried: str, line: str) -> list[Span]:
        """Return the spans in `line` of all that could be secret cells."""
        layout, row = self.layout, carried + line
        if not (carried or self.trust.is_first or isinstance(layout, Aligned) or layout.is_row(line)):
            return []
        readings = layout.readings(carried, line)
        likeliest, size, label = readings[0], len(layout.names), self.columns.label
        if label is not None and label < len(likeliest):  # A row's further lines do not repeat its name.
            self._label = encoded(row[slice(*likeliest[label])]) or self._label
        # After lines that are no rows, one that does not fit may be prose, where only a random value is a secret.
        is_stray = self._stray_lines > (_MAX_STRAY_LINES if self.trust.is_first else 0)
        found = []
        for index in self.columns.hints:
            hint = self.columns.hint(index, self._label)
            for cells in readings:
                # An unquoted delimiter in an earlier cell moves the secret to the right.
                for moved, (start, end) in enumerate(cells[index : index + 1 + max(0, len(cells) - size)]):
                    is_weak = is_stray or (self._stray_lines and (moved or cells is not likeliest))
                    span = max(0, start - len(carried)), max(0, end - len(carried))
                    found += self._parts(
                        line, span, min(hint, LIKELY) if is_weak else hint, len(readings) > 1 or len(cells) < size
                    )
        return _merged(found)

    def _parts(self, line: str, span: Span, hint: Hint, is_in_doubt: bool) -> list[Span]:
        """Return the spans to replace for one cell: none if it is no secret, and otherwise one on each of its lines."""
        layout, cell = self.layout, line[slice(*span)]
        # Quotes and delimiters must stay where they may be what holds the rows together.
        keeps_signs = isinstance(layout, Delimited) and (is_in_doubt or not layout.is_sound(line))
        signs = '"' + re.escape(layout.delimiter) if keeps_signs else ""
        value = cell.strip(" \r\n" + signs[:1])
        value = value[1:-1] if len(value) > 2 and value[0] == value[-1] == "`" else value
        # The line may begin a repeat of a header that has several lines.
        is_name = is_in_doubt and "\n" in layout.heading.strip() and value in layout.heading
        if is_name or not self._judge(is_in_doubt)(encoded(value), hint):
            return []
        start = span[0] + cell.find(value)
        if not signs and value.isprintable():
            return [(start, start + len(value))]
        part = re.compile(rf"[^ \r\n{signs}]++(?: ++[^ \r\n{signs}]++)*+")
        return [found.span() for found in part.finditer(line, start, start + len(value))]

    def _judge(self, is_in_doubt: bool = False) -> Callable[[bytes, Hint], bool]:
        """Return the test for a cell. Under a sure header it is data, but another table may explain some settings."""
        if self.trust.is_first and self.columns.label is None:
            return partial(is_secret_cell, may_be_prose=is_in_doubt)
        return is_secret

    def _emit(self, line: str, secrets: list[Span], pieces: list[bytes]) -> None:
        done, placeholders = 0, self._hide([encoded(line[start:end]) for start, end in secrets])
        for (start, end), placeholder in zip(secrets, placeholders, strict=True):
            pieces += encoded(line[done:start]), placeholder
            done = end
        pieces.append(encoded(line[done:]))

    def _plain_rows(self, data: bytes, start: int, pieces: list[bytes]) -> int:
        """Mask in one pass the rows from `start` on that can be read in only one way, and return their size."""
        layout, columns = self.layout, self.columns
        wanted = sorted({*columns.hints, *([] if columns.label is None else [columns.label])})
        if self._is_paused or self.trust.margin or wanted[-1] >= len(layout.names):
            return 0
        if isinstance(layout, Boxed) and columns.label is not None:  # A row's further lines do not repeat its name.
            return 0
        batch = self._above_any_header(data[start : line_end(data, start + self._batch_size)])
        if not batch or not (pattern := layout.plain_row(wanted, batch)):
            self._batch_size = 0
            return 0
        parts = regex(rb"(%s)|((?s:.+))" % pattern).split(batch)
        left, step = parts[-2] or b"", 2 * len(wanted) + 3
        if left:
            del parts[-step:]
            # Where odd rows are many, batches cost more than they save.
            self._wait = _WAIT_LINES if len(parts) < step * _MIN_BATCH_ROWS and self._batch_size < _BATCH_BYTES else 0
        # After an odd row the batch is small, or each such row would cost a whole batch.
        self._batch_size = min(_BATCH_BYTES, 4 * (len(batch) - len(left)))
        slices = {index: slice(2 * order + 2, None, step) for order, index in enumerate(wanted)}
        for index in columns.hints:
            labels = None if columns.label is None else parts[slices[columns.label]]
            parts[slices[index]] = self._hidden(parts[slices[index]], index, labels)
        del parts[step - 1 :: step]
        pieces.append(b"".join(parts))
        return len(batch) - len(left)

    def _above_any_header(self, batch: bytes) -> bytes:
        """Return the lines above the first that may repeat this table's header, or head another table."""
        lower, sign = batch.lower(), re.escape(self.layout.delimiter.encode())
        for index in self.columns.hints:
            name = encoded(self.layout.names[index]).lower().replace(b'"', b'""')
            if name in lower and (found := regex(rb'%s[ "]*[%s\r\n]' % (re.escape(name), sign)).search(lower)):
                lower = lower[: lower.rfind(b"\n", 0, found.start()) + 1]
        wordy = b"".join(regex(rb"\n[^0-9\n]*+(?=\n)").findall(b"\n" + lower)) + b"\n"  # Few headers have a digit.
        for _, hit, _ in islice(hits(ANCHORS, wordy), 1):
            lower = lower[: (b"\n" + lower).index(wordy[wordy.rfind(b"\n", 0, hit) : line_end(wordy, hit)])]
        return batch[: len(lower)]

    def _hidden(self, cells: list[bytes], index: int, labels: list[bytes] | None) -> list[bytes]:
        """Return the cells of a column with a placeholder for each secret."""
        if labels is not None:
            hints = (self.columns.hint(index, label) for label in labels)
            return [self._hide([cell])[0] if is_secret(cell, next(hints)) else cell for cell in cells]
        secrets = secrets_among(cells, hint := self.columns.hints[index], self._judge())
        if hint < KEY and len(secrets) >= max(_MIN_RANDOM_CELLS, _RANDOM_SHARE * (len(cells) - cells.count(b""))):
            self.columns.hints[index] = KEY
            secrets = list({*secrets, *secrets_among(cells, KEY, is_secret)})
        elif len(secrets) == len(cells):
            return self._hide(secrets)
        return list(map(dict(zip(secrets, self._hide(secrets), strict=True)).get, cells, cells))


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            start, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((start, end))
    return merged


class AlignedRows(Rows):
    """AlignedRows also widens a secret column to hold a placeholder, so that the table still lines up."""

    layout: Aligned

    def __init__(self, layout: TableLayout, trust: HeaderTrust, hide: Hide, heading_size: int) -> None:
        super().__init__(layout, trust, hide, heading_size)
        self._held: list[tuple[str, list[Span]]] = []  # These are the lines of this block, with their secrets.
        self._sample: list[str] = []
        self._widened: set[int] | None = None  # The names of the widened columns end at these offsets.

    def mask(self, data: bytes, start: int, pieces: list[bytes], table_at: TableAt) -> Progress:
        if not self._heading_size and len(self._sample) < _SAMPLE_ROWS:  # The first block showed too few rows.
            self.layout = self.layout.refitted([*self._sample, *lines_from(data, start)])
            self.columns = self.trust.judge(self.layout)
        end, following = super().mask(data, start, pieces, table_at)
        self._release(pieces, may_go_on=following is self)
        return end, following

    def _release(self, pieces: list[bytes], may_go_on: bool = False) -> None:
        """Add the held lines to `pieces`, masked. The first ones decide which columns are widened."""
        held, self._held = [(line, secrets) for line, secrets in self._held if line], []
        if self._widened is None:
            has_no_rows = may_go_on and len(held) == 1 + self.layout.is_ruled
            self._widened = self._narrow_columns(held, has_no_rows)
        self._sample += [line for line, _ in held if line.rstrip() != self.layout.heading.rstrip()][
            : _SAMPLE_ROWS - len(self._sample)
        ]
        placeholders = iter(self._hide([encoded(line[slice(*span)]) for line, secrets in held for span in secrets]))
        for line, secrets in held:
            pieces.append(encoded(self._masked(line, {span: next(placeholders).decode() for span in secrets})))

    def _ends_at(self, line: str, below: str) -> bool:
        layout = self.layout
        if self.trust.needs_rule and not layout.is_ruled and not layout.take_rule(line):
            return True
        if line.strip():  # An empty line is no end: sqlite3 puts one between all rows once a cell has several lines.
            self._stray_lines = 0 if self._may_be_row(line) else self._stray_lines + 1
        is_other_text = self._above.isspace() and line.strip() and not layout.is_row(line)
        is_over = not self.trust.is_first and (is_other_text or self._stray_lines > _MAX_STRAY_LINES)
        return bool(is_over) or layout.is_end(self._above, line, below)

    def _may_be_row(self, line: str) -> bool:
        """Tell a row, which may be out of line, from prose, which has many words and no padding."""
        words, size = len(line.split()), len(self.layout.names)
        is_padded = "  " in line.strip() and (self.trust.is_first or words <= 2 * size)
        return words == size or is_padded or (self.layout.is_ruled and words == 1) or self.layout.is_row(line)

    def _interruption(self, line: str, table_at: TableAt, start: int, end: int) -> "Rows | Tuples | None":
        return table_at(start, end) if self._above.isspace() and not self.layout.spans(line) else None

    def _emit(self, line: str, secrets: list[Span], pieces: list[bytes]) -> None:
        self._held.append((line, secrets))

    def _plain_rows(self, data: bytes, start: int, pieces: list[bytes]) -> int:
        """Take plain rows in one pass too, once enough rows and a secret have shown the columns and their widths."""
        is_known = len(self._sample) + len(self._held) > _SAMPLE_ROWS and self.columns.label is None
        if not is_known or self._stray_lines or (self._widened is None and not (self._held and self._held[-1][1])):
            return 0
        self._release(pieces)
        if size := super()._plain_rows(data, start, pieces):
            self._above = decoded(line_before(data, start + size))
        return size

    def _hidden(self, cells: list[bytes], index: int, labels: list[bytes] | None) -> list[bytes]:
        values = list(map(bytes.rstrip, cells))
        hidden, (start, end) = super()._hidden(values, index, labels), self.layout.columns[index]
        if index == len(self.layout.columns) - 1:
            return hidden
        extra = PLACEHOLDER_SIZE if any(start < at <= end for at in self._widened or ()) else 0
        return [
            new.ljust(room) if len(new) < (room := len(cell) + extra) else new + cell[len(value) :][:2]
            for cell, value, new in zip(cells, values, hidden, strict=True)
        ]

    def _narrow_columns(self, held: list[tuple[str, list[Span]]], has_no_rows: bool) -> set[int]:
        """Return where the names end of the secret columns that may be too narrow, as far as this block shows."""
        is_narrow = any(end - start < PLACEHOLDER_SIZE for _, secrets in held for start, end in secrets)
        must_guess = has_no_rows and not self.trust.needs_rule and "  " in self.layout.heading
        return {
            end
            for index, ((_, end), (following, _)) in enumerate(pairwise(self.layout.columns))
            if (hint := self.columns.hints.get(index))
            and (is_narrow or (must_guess and hint >= KEY and following - end < PLACEHOLDER_SIZE))
        }

    def _masked(self, line: str, new: dict[Span, str]) -> str:
        """Return a line with the `new` text at its spans, and what follows each widened column moved to the right."""
        columns, widened = self.layout.columns, self._widened or ()
        cells = zip(self.layout.spans(line), columns, strict=False) if widened else ()
        extra = {cell: PLACEHOLDER_SIZE for cell, (start, end) in cells if any(start < at <= end for at in widened)}
        for start, end in sorted({*new, *extra}, reverse=True):
            cell, rest = new.get((start, end), line[start:end]), line[end:].lstrip(" ")
            width, gap = screen_width(line[start:end]), len(line) - len(rest) - end
            if width > PLACEHOLDER_SIZE and screen_width(line[:start]) not in dict(columns):  # It is right-aligned.
                cell = " " * (width - screen_width(cell)) + cell
            room = width + gap + extra.get((start, end), 0) - screen_width(cell)
            line = line[:start] + cell + " " * ((room if room > 0 else min(gap, 2)) if rest.strip() else gap) + rest
        return line


def lines_from(data: bytes, start: int) -> list[str]:
    """Return enough of the lines from `start` on to fit aligned columns to, up to any empty line."""
    lines = decoded(data[start : line_end(data, start + _SAMPLE_BYTES)]).split("\n")
    return list(takewhile(str.strip, lines[:SAMPLE_LINES]))


class Tuples:
    """Tuples masks rows in brackets: the values of an SQL INSERT, and JSON's lists of lists."""

    _ITEM = rb"""'((?:[^'\\\n]|''|\\.)*+)'|"((?:[^"\\\n]|\\.)*+)"|[,()\[\];}]|\n(?![\s(\['"0-9]|(?i:values)|\Z)"""

    def __init__(self, columns: Columns, hide: Hide, heading_size: int) -> None:
        self._columns, self._hide, self._heading_size = columns, hide, heading_size
        self._indexes: list[int] = []  # This holds the index of the current item in each open bracket.
        self._is_in_list = False  # This is false in the arguments of an SQL function.
        self._label = b""

    def mask(self, data: bytes, start: int, pieces: list[bytes], table_at: TableAt) -> "Progress":
        indexes, first, self._heading_size = self._indexes, start + self._heading_size, 0
        for match in regex(self._ITEM).finditer(data, first):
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
                return match.start(), None
        pieces.append(data[start:])
        return len(data), self

    def repeated_by(self, line: bytes) -> None:
        return None
