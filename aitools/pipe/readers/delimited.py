"""Records from CSV and TSV, as people and spreadsheets save them. Every cell stays text."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify
from aitools.pipe.readers import headers
from aitools.pipe.readers.records import Dialect, Hints, Line, Lines, Record, Records, content

_SAMPLE_LINES = 100
_LONGEST_SAMPLED = 1 << 18
_MOST_TITLE_ROWS = 20
_DELIMITERS = {"tsv": "\t", "csv": ";,|"}  # on a tie the first wins: a file with semicolons has decimal commas


class _Row(NamedTuple):
    cells: list[str]
    lines: list[Line]
    is_misquoted: bool = False

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


class _Guess(NamedTuple):
    is_sure: bool
    fit: float  # the share of rows that are as wide as the header
    dialect: Dialect
    first: _Row  # the header, or the first row of a table that has none
    has_header: bool


def read(lines: Lines, hints: Hints) -> Records | None:
    is_named, fields, notify = hints.is_named, hints.fields, hints.notify
    csv.field_size_limit(max(csv.field_size_limit(), min(lines.limit, 2**31 - 1)))
    sample = lines.peek(_SAMPLE_LINES)
    if len(sample[0][1]) > _LONGEST_SAMPLED and not is_named:
        return None
    sample[1:] = [(number, text[:_LONGEST_SAMPLED]) for number, text in sample[1:]]
    delimiters = "".join(_DELIMITERS[kind] for kind in _DELIMITERS if kind == "tsv" or hints.kind != "tsv")
    if declared := re.fullmatch(r"sep=(.)", content(sample[0][1])):  # Excel's way to name the delimiter
        delimiters, is_named = declared[1], True
    body = sample[bool(declared) :]
    guesses = [guess for delimiter in delimiters if (guess := _guess(body, delimiter, fields))]
    best = max(guesses, key=_rank, default=None)
    if not best or not (best.is_sure or is_named):
        return None
    declaration = lines.take(bool(declared))
    title = lines.take(best.first.lines[0][0] - body[0][0])
    head = declaration + title + lines.take(len(best.first.lines) if best.has_header else 0)
    cells = best.first.cells if best.has_header else [""] * len(best.first.cells)
    if not best.has_header:
        notify(Notice("note", "the first row is data, so the columns are named column1, column2 and so on"))
    # Spreadsheets pad rows with separators. A column that has no name counts only where it has a value.
    while best.has_header and not cells[-1].strip():
        cells.pop()
    header = headers.names(cells)
    rows = _records(_rows(lines, best.dialect), header, best.dialect, is_named, notify)
    beside = "\n".join(filter(None, (line.rstrip(best.dialect.delimiter + " ") for line in title.splitlines())))
    return Records("tsv" if best.dialect.delimiter == "\t" else "csv", rows, header, head, beside or None, best.dialect)


def _rank(guess: _Guess) -> tuple[bool, bool, float, int]:
    width = len(guess.first.cells)
    return guess.is_sure, width > 1, round(guess.fit, 1), width if guess.dialect.delimiter != "\t" else 2 * width


def _guess(sample: list[Line], delimiter: str, fields: Collection[str]) -> _Guess | None:
    rows = list(_rows(Lines(iter(sample), 0), Dialect(delimiter, "\n", False)))
    if not rows:
        return None
    at = _header_position(rows, fields)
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
    width = len(first.cells)
    fit = sum(len(row.cells) == width for row in below) / len(below) if below else 1
    divided = sum(len(row.cells) > 1 for row in below) / len(below) if below else 0
    is_plain = all(
        re.fullmatch(r"[^\W\d][\w .,%/()#?&$€£'-]{0,30}", cell.strip()) for cell in first.cells if cell.strip()
    )
    is_tidy = is_plain and not is_spaced and all(cell.strip().count(" ") < 3 for cell in first.cells)
    # Prose and code have commas too. The less the first row looks like names, the more regular the rest must be.
    if is_tidy:
        is_regular = divided >= 0.5 and (fit >= 0.5 or not at)
    else:
        is_regular = fit >= 0.9 and (width > 2 or is_plain or len(below) > 4) and not _is_code_or_prose(first.cells)
    is_sure = (
        is_regular
        and first.filled > 1
        and not first.is_misquoted
        and not (delimiter == "|" and any(cell != cell.strip() for cell in first.cells))  # a drawn table
        and (not at or len(below) >= at or fit == 1)
        and headers.is_header(first.cells, [row.cells for row in below], fields)
    )
    return _Guess(is_sure, fit, dialect, first, is_sure or headers.could_be_header(first.cells, fields))


def _is_code_or_prose(cells: list[str]) -> bool:
    is_sentence = all(cell.startswith(" ") for cell in cells[1:]) and any(cell.count(" ") > 3 for cell in cells)
    return is_sentence or any(
        cell.count("(") != cell.count(")") or cell.count("[") != cell.count("]") or re.search(r'[={}"]|: ', cell)
        for cell in cells
    )


def _header_position(rows: list[_Row], fields: Collection[str]) -> int:
    """Titles, export details and group names stand above the header, and fill fewer cells than it does."""
    usual_width = Counter(len(row.cells) for row in rows[::-1]).most_common(1)[0][0]
    best = 0
    for index, row in enumerate(rows[1:_MOST_TITLE_ROWS], 1):
        above = rows[best]
        if above.filled > 1 and len(above.cells) >= usual_width and above.filled >= usual_width - 1:
            break
        if row.filled > above.filled:
            if not headers.could_be_header(row.cells, fields):
                if row.filled >= usual_width:
                    break
            elif above.filled < 2 or headers.is_header(row.cells, [row.cells for row in rows[index + 1 :]], fields):
                best = index
    return best


def _rows(lines: Lines, dialect: Dialect) -> Iterator[_Row]:
    """The rows that hold anything."""
    taken: list[Line] = []

    def source() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line[1]

    while True:
        reader = csv.reader(
            source(), delimiter=dialect.delimiter, skipinitialspace=dialect.skipinitialspace, strict=True
        )
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield _Row(cells, taken[:])
                taken.clear()
            return
        except csv.Error:
            # The quotes are then part of the text, as is usual in TSV, and the row ends with its line.
            lines.give_back(taken[1:])
            yield _Row(content(taken[0][1]).split(dialect.delimiter), taken[:1], is_misquoted=True)
            taken.clear()


def _records(
    rows: Iterator[_Row], header: tuple[str, ...], dialect: Dialect, is_named: bool, notify: Notify
) -> Iterator[Record]:
    warned = False
    for cells, lines, is_misquoted in rows:
        number, text = lines[0][0], "".join([text for _, text in lines])
        value: dict[str, str] | str = dict(zip(header, cells, strict=False))
        extra = [(headers.unnamed(at), cells[at]) for at in range(len(header), len(cells)) if cells[at].strip()]
        problem = None
        if is_misquoted and len(cells) != len(header):
            if is_named:
                raise UsageError(f"line {number} has a quote out of place; mend it, or use '-i lines'")
            value, problem = content(text), "has a quote out of place; such lines are kept whole"
        elif extra:
            value = codec.keeping_repeats([*zip(header, cells, strict=False), *extra])
            problem = f"has more cells than the header; is a {dialect.delimiter!r} in it unquoted? The rest are kept"
        if problem and not warned:
            warned = True
            notify(Notice("warning", f"line {number} {problem}"))
        yield Record(value, text, number)
