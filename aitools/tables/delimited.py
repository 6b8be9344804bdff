"""This reader takes CSV and TSV, as people and spreadsheets save them.

Every cell stays text.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import Notice
from aitools.tables import records
from aitools.tables.aligned import noting_misfits
from aitools.tables.records import FOOTER, ROW_COUNT, Dialect, Hints, Line, Lines, Record, Records, content, whole

_SAMPLE_LINES = 100
_LONGEST_SAMPLED = 1 << 18
_MOST_TITLE_ROWS = 20
_DELIMITERS = "\t;,|"  # on a tie the first wins: a file with semicolons has decimal commas
_RETURN = "\ud800"  # half a surrogate pair, which no decoded text holds
_PLAIN = r"[^\W\d][\w .,%/()#?&$€£'-]{0,30}|" + records.YEAR
_CHOICE = "say --header if it does, or --no-header if it is data"


class _Row(NamedTuple):
    cells: list[str]
    lines: list[Line]
    is_misquoted: bool = False

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


class _Guess(NamedTuple):
    """A _Guess says how well one delimiter explains the start of the input."""

    is_sure: bool  # that this is a table at all
    is_divided: bool  # into columns, by this delimiter
    fit: float  # the share of rows that are as wide as the first
    dialect: Dialect
    first: _Row  # the header, or the first row of a table that has none
    has_header: bool | None  # None if its looks do not tell


def read(lines: Lines, hints: Hints) -> Records | None:
    """Read the input with the delimiter that fits best, or return None if it is not surely a table."""
    csv.field_size_limit(max(csv.field_size_limit(), min(lines.limit, 2**31 - 1)))
    sample = lines.peek(_SAMPLE_LINES)
    if len(sample[0][1]) > _LONGEST_SAMPLED and not hints.is_named:
        return None
    sample[1:] = [(number, text[:_LONGEST_SAMPLED]) for number, text in sample[1:]]
    declared = re.fullmatch(r"sep=(.)", content(sample[0][1]))  # Excel's way to name the delimiter
    body = sample[bool(declared) :]
    guesses = [_guess(body, delimiter, hints) for delimiter in (declared[1] if declared else _DELIMITERS)]
    best = max(filter(None, guesses), key=_rank, default=None)
    if not best or not (best.is_sure or hints.is_named or declared or _has_fields(best.first, hints)):
        return None
    if best.has_header is None and hints.is_named:
        number, text = best.first.lines[0]
        raise UsageError(f"cannot tell whether line {number}, {content(text)[:60]!r}, names the columns; {_CHOICE}")
    declaration = lines.take(bool(declared))
    title = lines.take(best.first.lines[0][0] - body[0][0])
    head = declaration + title + lines.take(len(best.first.lines) if best.has_header else 0)
    cells = best.first.cells if best.has_header else [""] * len(best.first.cells)
    if not best.has_header and hints.header is None:
        hints.notify(Notice("note", "the first row is taken as data, in column1, column2 and so on; see --header"))
    width = len(cells) if best.has_header else 0
    # Spreadsheets pad rows with separators. A column that has no name counts only where it has a value.
    while best.has_header and not cells[-1].strip():
        cells.pop()
    header, dialect = records.column_names(cells), best.dialect
    beside = "\n".join(filter(None, (line.rstrip(dialect.delimiter + " ") for line in title.splitlines())))
    name = "tsv" if dialect.delimiter == "\t" else "csv"
    rows, parse = (
        _records(lines, header, dialect, hints, best.first.lines[-1][0]),
        partial(_parse, header=header, dialect=dialect),
    )
    return Records(name, rows, header, head, beside or None, dialect, parse, width, columns_of=lambda block: header)


def cells_of(text: str, dialect: Dialect) -> tuple[list[str], bool]:
    """Return a row's cells, and whether its quotes are in order."""
    try:
        return next(_reader([text], dialect)), True
    except csv.Error:
        return content(text).split(dialect.delimiter), False


def _has_fields(row: _Row, hints: Hints) -> bool:
    """Tell whether a row has all the names that the user asks for. Only that shows a table of one column or no rows."""
    names = set(map(records.folded, hints.fields))
    return bool(names) and hints.header is not False and names <= set(map(records.folded, row.cells))


def _rank(guess: _Guess) -> tuple[bool, bool, float, int]:
    """Return a key by which a better guess sorts higher."""
    width = len(guess.first.cells)
    weight = 2 if guess.dialect.delimiter == "\t" and width > 1 else 1
    if width == 1:  # the delimiter must cut no cell, and a comma is what most programs would have used
        return False, False, guess.fit, guess.dialect.delimiter == ","
    return guess.is_sure, guess.is_divided, round(guess.fit, 1), weight * width


def _guess(sample: list[Line], delimiter: str, hints: Hints) -> _Guess | None:
    """Read the sample with one delimiter, and judge whether that makes it a table."""
    rows = list(_rows(Lines(iter(sample), 0), Dialect(delimiter, "\n", False)))
    end = next(
        (at for at, row in enumerate(rows) if at and _is_footer(row, rows[0].lines[-1][0], len(rows[0].cells))), None
    )
    is_alone = end is None or all(re.fullmatch(FOOTER, content(row.lines[0][1])) for row in rows[end:])
    rows = rows[:end]
    if not rows:
        return None
    at = 0 if hints.header is False else _header_position(rows, hints)
    first = rows[at]
    last_line = first.lines[-1][1]
    is_spaced = len(first.cells) > 1 and all(cell.startswith(" ") for cell in first.cells[1:])
    dialect = Dialect(delimiter, last_line[len(content(last_line)) :] or "\n", is_spaced)
    if is_spaced:
        first, *below = _rows(Lines((line for line in sample if line >= first.lines[0]), 0), dialect)
    else:
        below = rows[at + 1 :]
    if len(sample) == _SAMPLE_LINES and below:
        below = [row for row in below[:-1] if not row.is_misquoted] or below  # the sample may end inside quotes
    width, data = len(first.cells), [row.cells for row in below]
    fit = sum(len(cells) == width for cells in data) / len(data) if data else 1
    divided = sum(len(cells) > 1 for cells in data) / len(data) if data else 0
    has_header = hints.header
    if has_header is None and records.is_header(first.cells, data, hints.fields):
        has_header = True
    elif has_header is None and records.is_data(first.cells, data, hints.fields):
        has_header = False
    is_plain = all(re.fullmatch(_PLAIN, records.folded(cell)) for cell in _looks(first) if cell.strip())
    is_tidy = has_header and is_plain and not is_spaced and all(cell.strip().count(" ") < 3 for cell in first.cells)
    # Prose and code have commas too. The less the first row looks like names, the more regular the rest must be.
    if is_tidy:
        is_regular = divided >= 0.5 or width == 1
    else:
        is_regular = fit >= 0.9 and (width > 2 or is_plain or len(below) > 4) and not _is_code_or_prose(_looks(first))
    is_sure = (
        is_regular
        and is_alone
        and bool(below)
        and (first.filled > 1 or (bool(is_tidy) and records.are_values(data)))
        and not first.is_misquoted
        and not (
            delimiter == "|" and any(cell != cell.strip() for cell in first.cells)
        )  # a boxed table without its rule
        and (bool(has_header) or hints.header is False)
    )
    is_divided = width > 1 and bool(is_tidy or fit >= 0.8 or (divided >= 0.8 and not is_spaced))
    return _Guess(is_sure, is_divided, fit, dialect, first, has_header)


def _is_footer(row: _Row, header_line: int, width: int) -> bool:
    """Tell whether a row is the count of rows that `psql -A` prints.

    In a table of one column it could be a cell, so there the count must be right.
    """
    number, text = row.lines[0]
    found = re.fullmatch(ROW_COUNT, content(text)) if len(row.cells) == 1 else None
    return bool(found and (width > 1 or found[1] == str(number - header_line - 1)))


def _looks(row: _Row) -> list[str]:
    """Return the cells without the quotes that CSV has doubled in them, so that those are not taken for code."""
    text = row.lines[0][1]
    return [cell.replace('"', "") if '"' + cell.replace('"', '""') + '"' in text else cell for cell in row.cells]


def _is_code_or_prose(cells: list[str]) -> bool:
    is_sentence = all(cell.startswith(" ") for cell in cells[1:]) and any(cell.count(" ") > 3 for cell in cells)
    return is_sentence or any(
        cell.count("(") != cell.count(")") or cell.count("[") != cell.count("]") or re.search(r'[={}"]|: ', cell)
        for cell in cells
    )


def _header_position(rows: list[_Row], hints: Hints) -> int:
    """Return the index of the header's row. Comments, titles and group names may stand above a sure header."""
    usual_width = Counter(len(row.cells) for row in rows[::-1]).most_common(1)[0][0]
    best = widest = 0
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        if _is_comment(row) and index + 1 < len(rows):
            continue
        if index and row.filled >= widest and _stands_over(rows[index:], rows[index - 1], row.filled > widest, hints):
            best = index
        widest = max(widest, row.filled)
        if row.filled > 1 and len(row.cells) >= usual_width and row.filled >= usual_width - 1:
            break
    return best


def _is_comment(row: _Row) -> bool:
    return row.cells[0].startswith(("# ", "##", "// "))


def _stands_over(rows: list[_Row], above: _Row, is_wider: bool, hints: Hints) -> bool:
    """Tell whether the first of `rows` is the header of the others."""
    cells, data = rows[0].cells, [row.cells for row in rows[1:]]
    is_apart = _is_comment(above) or rows[0].lines[0][0] > above.lines[-1][0] + 1
    if not is_wider:  # in one column, only a title that is no name, and a blank line, set a name apart
        is_title = not records.is_header(above.cells, [], hints.fields) and above.lines[0][0] == 1
        return is_apart and is_title and records.is_header(cells, [], hints.fields)
    fitting = sum(len(row) == len(cells) for row in data)
    if not is_apart and (2 * fitting <= len(data) or _is_code_or_prose(_looks(rows[0]))):
        return False
    return records.is_header(cells, data, hints.fields) or (is_apart and bool(hints.header))


def _reader(lines: Iterable[str], dialect: Dialect) -> Iterator[list[str]]:
    """Read rows as csv.reader does, except that a carriage return inside a line does not end the row."""
    has_returns = False

    def shielded(line: str) -> str:
        nonlocal has_returns
        if not (count := line.rstrip("\r\n").count("\r")):
            return line
        has_returns = True
        return line.replace("\r", _RETURN, count)

    delimiter, _, is_spaced = dialect
    for cells in csv.reader(map(shielded, lines), delimiter=delimiter, skipinitialspace=is_spaced, strict=True):
        yield [cell.replace(_RETURN, "\r") for cell in cells] if has_returns else cells


def _rows(lines: Lines, dialect: Dialect) -> Iterator[_Row]:
    """Yield the rows that are not empty."""
    taken: list[Line] = []

    def source() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line[1]

    while True:
        try:
            for cells in _reader(source(), dialect):
                if "".join(cells).strip():
                    yield _Row(cells, taken[:])
                taken.clear()
            return
        except csv.Error:
            # The quotes are then part of the text, as is usual in TSV, and the row ends with its line.
            lines.give_back(taken[1:])
            yield _Row(content(taken[0][1]).split(dialect.delimiter), taken[:1], is_misquoted=True)
            taken.clear()


def _swallows_rows(row: _Row, width: int, delimiter: str) -> bool:
    """Tell whether each line of a row with a quoted line end could be a row itself, so that its quotes may be stray."""
    naive = [text.split(delimiter) for _, text in row.lines]
    if width < 2 or any(len(cells) != width for cells in naive):
        return False
    return all(records.is_number(cells[0]) for cells in naive) or (delimiter == "\t" and len(naive) > 2)


def _records(lines: Lines, header: tuple[str, ...], dialect: Dialect, hints: Hints, top: int) -> Iterator[Record]:
    """Yield a record for each row, and warn once of each way in which rows are malformed."""
    warned: set[str] = set()
    for row in _rows(lines, dialect):
        if len(row.cells) == 1 and _is_footer(row, top, len(header)):  # what follows may be another table
            rest = (whole(line) for line in lines if not re.fullmatch(f"|{FOOTER}", line[1].strip()))
            yield from noting_misfits(rest, hints.notify)
            return
        number, text = row.lines[0][0], "".join([text for _, text in row.lines])
        value = _value(row.cells, row.is_misquoted, text, header)
        problem = None
        if isinstance(value, str):
            if hints.is_named:
                raise UsageError(f"line {number} has a quote out of place; mend it, or use '-i lines'")
            problem = "has a quote out of place; such lines are kept whole"
        elif len(value) > len(header):
            problem = f"has more cells than the header; is a {dialect.delimiter!r} in it unquoted? The rest are kept"
        elif len(row.lines) > 1 and _swallows_rows(row, len(header), dialect.delimiter):
            problem = "opens a quote that takes in lines which look like rows"
            if dialect.delimiter == "\t" and hints.format != "csv":  # much TSV knows no quotes
                advice = "mend it, use '-i csv' if they are one cell, or '-i lines'"
                raise UsageError(f"line {number} {problem}, up to line {row.lines[-1][0]}; {advice}")
        if problem and problem not in warned:
            warned.add(problem)
            hints.notify(Notice("warning", f"line {number} {problem}"))
        yield Record(value, text, number, role="misfit" if isinstance(value, str) else "row")


def _parse(text: str, header: tuple[str, ...], dialect: Dialect) -> dict[str, str] | str:
    cells, is_sound = cells_of(text, dialect)
    return _value(cells, not is_sound, text, header)


def _value(cells: list[str], is_misquoted: bool, text: str, header: tuple[str, ...]) -> dict[str, str] | str:
    """Return a row as a dict, or as its text if a stray quote keeps it from fitting the columns."""
    if is_misquoted and len(cells) != len(header):
        return content(text)
    if extra := [
        (records.unnamed_columns(at), cells[at]) for at in range(len(header), len(cells)) if cells[at].strip()
    ]:
        return codec.keeping_repeats([*zip(header, cells, strict=False), *extra])
    return dict(zip(header, cells, strict=False))
