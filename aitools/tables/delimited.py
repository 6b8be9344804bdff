"""This module finds and lays out CSV and TSV, as people and spreadsheets save them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from aitools.tables import headers
from aitools.tables.headers import is_header
from aitools.tables.layout import FOOTER, MARK, ROW_COUNT, FoundTable, Span, TableLayout, content
from aitools.tables.records import Hints, Lines

DELIMITERS = "\t;,|"  # On a tie the first wins, since a file with semicolons has decimal commas.
COMMENT = r'"?(?:# |##|// )'
_SAMPLE_LINES = 100
_LONGEST_SAMPLED = 1 << 18  # A longer first line is more likely JSON or a script than a header.
_MOST_TITLE_ROWS = 20
_EVEN = 0.9  # With this share of rows as wide as the first, the delimiters are no accident.
_MOSTLY = 0.8
_FEW_ROWS = 4  # This many lines of prose may have one comma each by chance.
_QUOTED = r'"[^"]*+(?:""[^"]*+)*+'  # This matches a quoted cell up to its closing quote.
_PLAIN = r"[^\W\d][\w .,%/()#?&$€£'-]{0,30}|" + headers.YEAR


class Delimited(TableLayout):
    """Delimited is the layout of CSV and TSV. A quote that is out of place is part of its cell, as is usual in TSV."""

    def __init__(self, heading: str, delimiter: str) -> None:
        _, *others = re.sub(_QUOTED + '"', "", heading).split(delimiter)
        self.delimiter = delimiter
        self.is_spaced = bool(others) and all(cell.startswith(" ") for cell in others)
        sign, space = re.escape(delimiter), " *+" if self.is_spaced else ""
        self._cell = rf'{sign}{space}(?:"([^"]*+(?:""[^"]*+)*+)"(?={sign}|\Z)|([^{sign}]*+))'
        sound = rf'{space}(?:{_QUOTED}"|(?!")[^{sign}]*+)'
        self._row = rf"(?:{sound}{sign})*+(?:{sound}|{space}(?P<open>{_QUOTED}))"
        super().__init__(heading)

    def spans(self, row: str) -> list[Span]:
        # The pattern expects a delimiter before every cell.
        found = re.finditer(self._cell, self.delimiter + content(row))
        return [(cell.start(cell.lastindex or 0) - 1, cell.end(cell.lastindex or 0) - 1) for cell in found]

    def cells(self, row: str) -> list[str]:
        if '"' not in row and not self.is_spaced:
            return content(row).split(self.delimiter)
        return [
            plain or quoted.replace('""', '"')
            for quoted, plain in re.findall(self._cell, self.delimiter + content(row))
        ]

    def under(self, heading: str) -> Self:
        return type(self)(heading, next((sign for sign in self.delimiter + DELIMITERS if sign in heading), ","))

    def is_sound(self, row: str) -> bool:
        """Tell whether a row's quotes are in order and closed."""
        return self.is_open(row) is False

    def fits(self, row: str, count: int) -> bool:
        return count == len(self.names) or self.is_sound(row)

    def is_row(self, line: str) -> bool:
        return self.delimiter in line or line.startswith('"') or len(self.names) == 1

    def is_end(self, above: str, line: str, below: str) -> bool:
        if above.isspace() and self.delimiter in line and len(cells := self.cells(line)) != len(self.names):
            return all(cells) and self.is_sound(line) and is_header(cells, [], ())
        return super().is_end(above, line, below)

    def further_lines(self, line: str, following: Iterator[str]) -> int:
        if not self.is_open(line):
            return 0
        for count, below in enumerate(following, 1):
            if '"' in below and not (is_open := self.is_open('"' + below)):
                return 0 if is_open is None else count
        return 0

    def carried(self, row: str, line: str) -> str:
        if self.is_open(row):
            return "" if self.is_open('"' + line) is None else self.delimiter * (len(self.spans(row + '"')) - 1) + '"'
        # `psql -A` and sqlite3 print a cell's line ends without quotes.
        is_cut = self.delimiter == "|" and "|" in row and (row + line).count("|") < len(self.names)
        return "|" * row.count("|") if is_cut and row.count("|") < len(self.names) - 1 else ""

    def readings(self, carried: str, line: str) -> list[list[Span]]:
        is_open = self.is_open(carried + line)
        joined = self.spans(carried + line + '"' if is_open else carried + line)
        if not is_open:
            return [joined]
        # If the quote turns out to be a stray one, each line is a row.
        alone = [(start + len(carried), end + len(carried)) for start, end in self.spans(line)]
        is_row = len(alone) == len(self.names)
        if carried and '"' not in line:
            return [alone] if is_row else [joined, alone]
        return [joined, alone] if is_row or not carried else [joined]

    def plain_row(self, wanted: Sequence[int], batch: bytes) -> bytes:
        if not self.delimiter.isascii():
            return b""
        sign, size = re.escape(self.delimiter.encode()), len(self.names)
        other = last = rb'(?:[^%s"\n]*+|"[^"\n]*+(?:""[^"\n]*+)*+")' % sign
        cell = rb' *+(?:"(?=[^%s"\n]*+"))?+)([^%s"`\t-\r ]*+)("?+ *+' % (sign, sign)
        outline = batch.translate(None, bytes(range(256)).translate(None, self.delimiter.encode() + b'"\n'))
        if not outline.replace(self.delimiter.encode() * (size - 1) + b"\n", b""):  # With no odd rows, this is quicker.
            other, last, cell = rb"[^%s]*+" % sign, rb".*+", rb" *+)([^%s`\t-\r ]*+)( *+" % sign
        elif b'"' not in outline:
            other = last = rb"[^%s\n]*+" % sign
        cells = [other] * (size - 1) + [last]
        return sign.join(cell if index in wanted else each for index, each in enumerate(cells)) + rb"\r?\n"

    def is_one_row(self, row: str) -> bool:
        """If most of its lines could be rows, the quotes may be stray ones."""
        counts = [line.count(self.delimiter) + 1 for line in content(row).split("\n")]
        return len(self.names) == 1 or 2 * counts.count(len(self.names)) <= len(counts)

    def is_open(self, row: str) -> bool | None:
        """Tell whether a row ends inside quotes, or return None if a quote is out of place."""
        if '"' not in row:
            return False
        found = re.fullmatch(self._row, content(row))
        return found["open"] is not None if found else None


class _Row(NamedTuple):
    text: str
    line: int  # counted from 0
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


class _Guess(NamedTuple):
    """A _Guess says how well one delimiter explains the start of the input."""

    rank: tuple[float, ...]  # A better guess sorts higher.
    is_sure: bool  # This is surely a table.
    table: FoundTable


def find(lines: Lines, hints: Hints) -> FoundTable | None:
    """Find the delimiter that fits best, and the header. Return None if the input is not surely a table."""
    sample = [text for _, text in lines.peek(_SAMPLE_LINES)]
    if len(sample[0]) > _LONGEST_SAMPLED and not hints.delimited_format:
        return None
    sample[1:] = [text[:_LONGEST_SAMPLED] for text in sample[1:]]
    declared = re.fullmatch(r"sep=(.)", content(sample[0]))  # This is Excel's way to name the delimiter.
    if declared:
        sample[0] = "\n"
    guesses = (_guess(sample, sign, hints) for sign in (declared[1] if declared else _delimiters_to_try(sample)))
    best = max(filter(None, guesses), key=lambda guess: guess.rank, default=None)
    if not best:
        return None
    # Only the names that the user asks for can show a table of one column, or of no rows.
    has_fields = hints.fields and set(map(headers.folded, hints.fields)) <= set(best.table.layout.keys)
    is_table = best.is_sure or hints.delimited_format or declared or (has_fields and hints.header is not False)
    return best.table if is_table else None


def _delimiters_to_try(sample: list[str]) -> list[str]:
    """Return the delimiters that occur. Any other gives one column, so one of those is enough."""
    text = "".join(sample)
    absent = next((sign for sign in "," + DELIMITERS if sign not in text), "")
    return [sign for sign in DELIMITERS if sign == absent or sign in text]


def _guess(sample: list[str], delimiter: str, hints: Hints) -> _Guess | None:
    """Read the sample with one delimiter, and judge whether that makes it a table."""
    rows = list(_rows(sample, 0, Delimited("", delimiter)))
    if not rows:
        return None
    top = rows[0 if hints.header is False else _header_index(rows, hints)]
    layout = Delimited(top.text, delimiter)
    first, *below = [*_rows(sample, top.line, layout)] or [top]
    data, is_alone = _body([row for row in below if row.text not in sample[: top.line]], first, layout)
    layout.is_plainly_named = bool(data) and headers.are_values(data)
    data = [cells for cells in data if cells != first.cells or not layout.is_plainly_named]
    has_header = _has_header(first.cells, data, hints)
    head = first.line + (0 if has_header is False else content(first.text).count("\n") + 1)
    table = FoundTable(layout, first.line, head, data, has_header)
    is_sound = layout.is_sound(first.text.removeprefix(MARK))
    is_known = bool(data) and bool(has_header or hints.header is False)
    is_sure = is_sound and is_alone and is_known and _is_regular(first, layout, table)
    return _Guess(_rank(first, layout, table, is_sure, hints), is_sure, table)


def _has_header(cells: list[str], data: list[list[str]], hints: Hints) -> bool | None:
    """Tell whether the first row is a header, or return None if nothing shows it."""
    if hints.header is not None:
        return hints.header
    body = data[1:] if data and headers.is_units(data[0], data[1:]) else data
    return False if headers.is_data(cells, body, hints.fields) else is_header(cells, body, hints.fields) or None


def _shares(data: headers.Rows, width: int) -> tuple[float, float]:
    """Return the share of the rows that have `width` cells, and the share that have more than one."""
    if not data:
        return 1, 0
    return sum(len(cells) == width for cells in data) / len(data), sum(len(cells) > 1 for cells in data) / len(data)


def _is_plain(row: _Row) -> bool:
    return all(re.fullmatch(_PLAIN, headers.folded(cell)) for cell in _looks(row) if cell.strip())


def _is_tidy(first: _Row, layout: Delimited, table: FoundTable) -> bool:
    """Tell whether the first row is a header of short, plain names, as a program writes them."""
    are_short = all(len(cell.split()) < 4 for cell in first.cells)
    return bool(table.has_header) and are_short and not layout.is_spaced and _is_plain(first)


def _is_regular(first: _Row, layout: Delimited, table: FoundTable) -> bool:
    """Tell whether the rows are too regular for prose or code. The less tidy the first is, the more that takes."""
    width, is_long = len(first.cells), len(table.sample) > _FEW_ROWS
    fit, divided = _shares(table.sample, width)
    if first.filled == 1:
        return layout.is_plainly_named and _is_tidy(first, layout, table)
    if layout.delimiter == "|" and any(cell != cell.strip() for cell in first.cells):  # It is a box with no rule.
        return False
    if _is_tidy(first, layout, table):
        return divided >= 0.5
    is_no_accident = fit >= _EVEN and (width > 2 or is_long or _is_plain(first))
    return is_no_accident and not _is_code_or_prose(first, layout.is_spaced, is_long)


def _rank(first: _Row, layout: Delimited, table: FoundTable, is_sure: bool, hints: Hints) -> tuple[float, ...]:
    width, is_tab, is_sound = len(first.cells), layout.delimiter == "\t", layout.is_sound(first.text.removeprefix(MARK))
    fit, divided = _shares(table.sample, width)
    if width == 1:  # The delimiter must cut no cell, and a comma is what most programs would have used.
        return False, False, False, is_sound, fit, layout.delimiter == ","
    # Cells often hold commas, but hardly ever the same number of tabs.
    is_tabbed = is_tab and first.filled > 1 and divided > 0 and (fit >= _EVEN or hints.delimited_format == "tsv")
    is_ragged = not layout.is_spaced and (divided >= _MOSTLY or (width > 2 and divided > 0))
    is_divided = fit >= _MOSTLY or is_ragged or _is_tidy(first, layout, table)
    return is_tabbed, is_sure, is_divided, is_sound, round(fit, 1), width * (2 if is_tab else 1)


def _rows(sample: list[str], start: int, layout: Delimited) -> Iterator[_Row]:
    """Yield the rows that are not empty, from the line with the index `start` on."""
    lines = Lines(enumerate(sample[start:], start), _LONGEST_SAMPLED)
    for number, line in lines:
        text = lines.row(line, layout)
        if "".join(cells := layout.cells(text.removeprefix(MARK))).strip():
            yield _Row(text, number, cells)


def _body(rows: list[_Row], first: _Row, layout: Delimited) -> tuple[list[list[str]], bool]:
    """Return the rows' cells in the order of the first header, and whether no other table follows psql's count."""
    data: list[list[str]] = []
    current, follows_header = layout, False
    for index, row in enumerate(rows):
        if is_row_count(row.text, layout, row.line - first.line - 1):
            return data, all(re.fullmatch(FOOTER, content(later.text)) for later in rows[index:])
        offset = layout.header_offset(row.text)
        cells = current.cells(row.text[:offset])
        if offset is None and _follows_gap(rows, index) and headers.heads_another_table(cells, layout.names, data):
            break
        if current.keys != layout.keys:
            named = dict(zip(map(headers.folded, current.names), cells, strict=False))
            cells = [named.get(headers.folded(name), "") for name in layout.names]
        # The sample may end inside quotes.
        if current.is_open(row.text) and data:
            break
        if offset != 0 and not (follows_header and data[:1] == [cells]):  # Units are repeated with their header.
            data.append(cells)
        follows_header = offset is not None
        if offset is not None:
            current = layout.under(row.text[offset:])
    return data, True


def _follows_gap(rows: list[_Row], index: int) -> bool:
    """Tell whether an empty line stands above the row with this index, or above its title."""
    start = index - 2 if index > 1 and rows[index - 1].filled == 1 else max(index - 1, 0)
    return rows[index].line - rows[start].line > sum(row.text.count("\n") for row in rows[start:index])


def is_row_count(line: str, layout: TableLayout, count: int) -> bool:
    """Tell whether a line is the count of rows that `psql -A` prints. In a lone column, the count must be right."""
    found = line.startswith("(") and re.fullmatch(ROW_COUNT, content(line))
    return bool(found and (len(layout.names) > 1 or found[1] == str(count)))


def _looks(row: _Row) -> list[str]:
    """Return the cells without the quotes that CSV has doubled in them, so that those are not taken for code."""
    return [cell.replace('"', "") if '"' + cell.replace('"', '""') + '"' in row.text else cell for cell in row.cells]


def _is_code_or_prose(row: _Row, is_spaced: bool = False, is_long: bool = False) -> bool:
    """Tell whether a row has signs of code, or is a sentence: `We need a name, a city` or `SELECT a, b`."""
    first, *others = cells = _looks(row)
    is_wordy = any(len(cell.split()) > 4 for cell in cells) and not is_long
    has_verb = " " in first.strip() and not first.islower() and all(map(str.islower, others)) and not is_long
    return (is_spaced and (is_wordy or has_verb)) or any(
        cell.count("(") != cell.count(")") or cell.count("[") != cell.count("]") or re.search(r'[={}"]|: ', cell)
        for cell in cells
    )


def _header_index(rows: list[_Row], hints: Hints) -> int:
    """Return the index of the header's row. Comments, titles and group names may stand above a sure header."""
    usual_width = Counter(len(row.cells) for row in rows[::-1]).most_common(1)[0][0]
    best = widest = 0
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        if re.match(COMMENT, row.text) and index + 1 < len(rows):
            continue
        if rows[best].filled > 1 and set(rows[best].cells) < set(row.cells):  # The header is repeated with more names.
            break
        if index and row.filled >= widest and _stands_over(rows[index:], rows[index - 1], row.filled > widest, hints):
            best = index
        widest = max(widest, row.filled)
        if row.filled > 1 and len(row.cells) >= usual_width and _fills_the_width(rows[index:], usual_width, hints):
            break
    return best


def _fills_the_width(rows: list[_Row], width: int, hints: Hints) -> bool:
    """Tell whether the first of `rows` has too many cells for a title. A header may leave one column unnamed.

    Such a row is a title after all if it holds a number, as `Balance,,5.00` does, or if it lacks its last cell, and the
    first full row has only words, above numbers.
    """
    first = rows[0]
    if first.filled != width - 1:
        return first.filled >= width
    if headers.is_data(first.cells, [], hints.fields):
        return False
    below = [row.cells for row in rows if row.filled >= width]
    if first.cells[-1].strip() or not below or any(map(headers.is_number, below[0])):
        return True
    return not any(headers.is_numeric(headers.column(below[1:], index)) for index in range(width))


def _stands_over(rows: list[_Row], above: _Row, is_wider: bool, hints: Hints) -> bool:
    """Tell whether the first of `rows` is the header of the others."""
    first = rows[0]
    is_apart = bool(re.match(COMMENT, above.text)) or first.line > above.line + above.text.count("\n")
    if not is_wider:  # In one column, only a title that is no name, and a blank line, set a name apart.
        is_title = is_apart and above.line == 0 and not is_header(above.cells, [], hints.fields)
        return is_title and is_header(first.cells, [], hints.fields)
    data = [row.cells for row in rows[1:] if row.cells != above.cells and set(row.cells) != set(first.cells)]
    return _heads_wider_rows(first, above, data, is_apart, hints)


def _heads_wider_rows(first: _Row, above: _Row, data: list[list[str]], is_apart: bool, hints: Hints) -> bool:
    fitting = [cells for cells in data if len(cells) == len(first.cells)]
    is_spaced = all(cell.startswith(" ") for cell in first.cells[1:])
    if not is_apart and (2 * len(fitting) <= len(data) or _is_code_or_prose(first, is_spaced)):
        return False
    if is_header(first.cells, data, hints.fields) or (is_apart and hints.header):
        return True
    # In what is said to be a table, a title needs no sure header below it.
    is_said = hints.header or (hints.delimited_format and above.filled == 1)
    return bool(is_said) and (is_apart or len(first.cells) > 2) and not headers.is_data(first.cells, data, hints.fields)
