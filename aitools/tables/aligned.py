"""This reader takes columns aligned under a header, as `ps`, `df`, `docker` and `kubectl` print them.

A row is cut by position, which copes with empty cells and spaces inside cells. A row that a long value has pushed
out of line is cut at its spaces instead, if that can mean only one thing. Any other row is kept whole.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify, ignore
from aitools.tables.records import (
    Hints,
    Lines,
    Record,
    Records,
    column_names,
    content,
    folded,
    is_header,
    is_number,
    whole,
)

Span = tuple[int, int]

SAMPLE_LINES = 500
MOST_TITLE_LINES = 8
WRAPPED = "some rows take several lines; print the table as CSV, or use '-i lines'"
_WIDEST_HEADER = 1000
_FILLER = "\0"  # stands for the second half of a wide character
_BRANCHES = ("│", "├", "└", "|", "`-")  # of a tree in the first column, as from `findmnt`
_RULE = r"[-=─━ +]*+"
_NAME = r"[%#(\[]?[\w%#][\w%#/:.()\[\]+*-]*+(?<!:)|[%#]"
_ONE_NAME = r"[A-Z][a-z]+ [a-z]+"  # as `Mounted on`, whatever happens to line up beneath it


class _Layout(NamedTuple):
    """A _Layout says where the columns of a table are, and what its rows have in common."""

    spans: list[Span]  # of the names in the header
    cuts: list[int]  # a position between each column and the next
    numeric: frozenset[int] = frozenset()  # the columns that hold a number in every aligned row
    has_spaces: bool = False  # inside a cell other than the last
    has_gaps: bool = False  # an empty cell before a filled one


def read(lines: Lines, hints: Hints) -> Records | None:
    """Read the input as aligned columns, or return None if it has no sure header."""
    if hints.header is False:
        if hints.is_named:
            raise UsageError("aligned columns are found by their header; '-i lines' takes the input as it is")
        return None
    sample = [text[: 4 * _WIDEST_HEADER] for _, text in lines.peek(SAMPLE_LINES)]
    # Programs pad a decomposed accent as one place or as two.
    for draw in (_composed, on_screen) if any(_composed(text) != on_screen(text) for text in sample) else (on_screen,):
        if found := _table(lines, list(map(draw, sample)), hints, draw):
            return found
    if hints.is_named and any(not re.fullmatch(_RULE, text.strip()) for text in sample):
        raise UsageError("the input has no header to find columns by; '-i lines' takes it as it is")
    return None


def _table(lines: Lines, sample: list[str], hints: Hints, draw: Callable[[str], str]) -> Records | None:
    """Try each of the first lines as the header. `draw` gives a line one character for each column on the screen."""
    starts = [index for index, line in enumerate(sample) if line and not re.fullmatch(_RULE, line)]
    tries = [(at, False) for at in starts[:MOST_TITLE_LINES]] + [(at, True) for at in starts[:1] if hints.is_named]
    for at, is_forced in tries:
        has_rule = any(line and re.fullmatch(_RULE, line) for line in sample[at + 1 : at + 2])
        rows = [line for line in sample[at + 1 + has_rule :] if line]
        if len(sample[at]) > _WIDEST_HEADER or not (is_forced or _is_heading(sample[at], rows)):
            continue
        if has_rule and not is_forced and "  " not in sample[at] and " " not in sample[at + 1]:
            continue  # an underlined title
        layout = _layout(sample[at], rows, hints.fields)
        cells = [sample[at][start:end].replace(_FILLER, "") for start, end in layout.spans]
        is_said = has_rule or (bool(hints.header) and at == starts[0])
        is_sure = _is_sure(cells, rows, layout, is_said, hints.fields)
        if is_forced or (is_sure and _are_titles(sample[:at], rows, layout)):
            below = sample[at + 2 :] if has_rule else []
            is_wrapped = _is_wrapped(below, layout)
            if is_wrapped and hints.is_named:
                raise UsageError(WRAPPED)
            if not hints.is_named and (is_wrapped or any(map(_heads_table, below, below[1:]))):
                return None
            title = lines.take(at)
            heading = lines.take(1 + has_rule)
            header = column_names(_as_written(cells, heading))
            parse = partial(_value, header=header, layout=layout, draw=draw)
            records = noting_misfits(_records(lines, parse, has_rule), hints.notify)
            return Records("columns", records, header, title + heading, title.strip() or None, parse=parse)
    return None


def _heads_table(line: str, below: str) -> bool:
    """Tell whether a line is the header of another table, with a rule `below` it."""
    is_ruled = "  " in below.strip() and re.fullmatch(_RULE, below.rstrip())
    return bool(is_ruled) and _is_heading(line, [below]) and not any(map(is_number, line.split()))


def _is_wrapped(lines: list[str], layout: _Layout) -> bool:
    """Tell whether cells take several lines, in which case sqlite3 puts an empty line between all rows."""
    rows = [_by_position(line, layout) if line else None for line in lines]
    is_parted = any(not line and row and sum(map(bool, row)) > 1 for line, row in zip(lines, rows[1:], strict=False))
    return is_parted and any(above and row and not row[0] for above, row in pairwise(rows))


def _records(lines: Lines, parse: Callable[[str], dict[str, str] | str], has_rule: bool) -> Iterator[Record]:
    """Yield a record for each row. From the header of another table on, lines are kept whole."""
    for number, text in lines:
        if has_rule and any(_heads_table(text, below) for _, below in lines.peek(1)):
            yield from (whole(line) for line in chain([(number, text)], lines) if line[1].strip())
        elif text.strip(" \t\r\n"):
            yield Record(parse(text), text, number)


def noting_misfits(rows: Iterator[Record], notify: Notify) -> Iterator[Record]:
    """Pass the rows on, with a note at the first one that does not fit the columns."""
    for row in rows:
        if isinstance(row.value, str):
            notify(Notice("note", f"line {row.line} does not fit the columns; such lines are kept whole"))
            notify = ignore
            row = row._replace(role="misfit")
        yield row


def _value(text: str, header: tuple[str, ...], layout: _Layout, draw: Callable[[str], str]) -> dict[str, str] | str:
    cells = _cells(draw(text), layout)
    return dict(zip(header, _as_written(cells, text), strict=True)) if cells else content(text)


def on_screen(text: str) -> str:
    """Return the line with one character for each column that it takes on a terminal."""
    line = text.rstrip(" \t\r\n")
    if line.isascii():
        return line
    return "".join(letter + _FILLER if unicodedata.east_asian_width(letter) in "WF" else letter for letter in line)


def _composed(text: str) -> str:
    return on_screen(unicodedata.normalize("NFC", text))


def _as_written(cells: list[str], text: str) -> list[str]:
    """Return the cells with their accents stored as in the `text` that they were cut from."""
    if unicodedata.is_normalized("NFC", text):
        return cells
    written = {unicodedata.normalize("NFC", word): word for word in text.split()}
    return [" ".join(written.get(word, word) for word in cell.split(" ")) for cell in cells]


def _words(line: str) -> list[Span]:
    return [word.span() for word in re.finditer("[^ ]+", line)]


def _is_heading(line: str, rows: list[str]) -> bool:
    """Tell whether a line could be a header: it has several words like names, in a table padded with spaces."""
    unmarked = "".join(letter for letter in line if unicodedata.category(letter) not in ("Mn", "Mc"))
    words = unmarked.replace(_FILLER, "").split()
    is_padded = any("  " in text for text in [line, *rows[:20]])
    return len(words) > 1 and is_padded and "\t" not in line and all(re.fullmatch(_NAME, word) for word in words)


def _layout(heading: str, rows: list[str], fields: Collection[str]) -> _Layout:
    spans = _name_spans(heading, rows, fields)
    is_tight = any(right[0] - left[1] == 1 for left, right in pairwise(spans))
    cuts = [_cut(left[1], right[0], rows, is_tight) for left, right in pairwise(spans)]
    layout = _Layout(spans, cuts)
    aligned = [cells for row in rows if (cells := _by_position(row, layout))]
    return layout._replace(
        numeric=frozenset(
            index for index in range(len(spans)) if aligned and all(cells[index][:1].isdigit() for cells in aligned)
        ),
        has_spaces=any(" " in cell for cells in aligned for cell in cells[:-1]),
        has_gaps=any(not left and right for cells in aligned for left, right in pairwise(cells)),
    )


def _name_spans(heading: str, lines: list[str], fields: Collection[str]) -> list[Span]:
    """Return the spans of the header's names. Two words with one space between may be one name, as `Mounted on` is."""
    words = _words(heading)
    rows = [_words(line[: len(heading) + 200]) for line in lines]
    edges = [({start for start, _ in row}, {end for _, end in row}) for row in rows]
    apart: dict[Span, bool | None] = {}
    for left, right in pairwise(words):
        if right[0] - left[1] == 1:
            crossings = [bool(line[left[1] : right[0]].strip()) for line in lines]
            both = sum(
                (left[0] in starts or left[1] in ends) and (right[0] in starts or right[1] in ends) and not crosses
                for crosses, (starts, ends) in zip(crossings, edges, strict=True)
            )
            pair = heading[left[0] : right[1]]
            if re.fullmatch(_ONE_NAME, pair) or any(folded(pair) in folded(name) for name in fields):
                apart[right] = False
            elif both and 4 * both >= sum(crossings):
                apart[right] = True
            elif any(crossings) or (heading[right[0]].islower() and heading[left[0]].isupper()):
                apart[right] = False
            else:
                apart[right] = (
                    all(any(line[start:end].strip() for line in lines) for start, end in (left, right)) or None
                )
    # With nothing beneath to go by, a table that parts other names by one space may part these so too.
    is_tight = any(apart.values())
    spans = words[:1]
    for word in words[1:]:
        verdict = apart.get(word, True)
        if verdict or (verdict is None and is_tight):
            spans.append(word)
        else:
            spans[-1] = spans[-1][0], word[1]
    labelled = sum(row[0][1] < spans[0][0] and len(row) > 1 and row[0][0] == 0 for row in rows if row)
    return [(0, 0), *spans] if 2 * labelled > len(rows) else spans  # row labels with no name above, as from `free`


def _cut(start: int, end: int, rows: list[str], is_tight: bool) -> int:
    """Return the offset at which to cut between two names, which is the end of the gap that the fewest rows cross."""
    filled = [sum(row[position : position + 1].strip() != "" for row in rows) for position in range(start, end)]
    least = min(filled)
    lanes = list(re.finditer(" +", "".join(" " if count == least else "x" for count in filled)))
    lane = max(lanes, key=lambda lane: len(lane[0]))
    if len(lane[0]) <= 1 + is_tight:  # spaces inside cells may line up too, as in a column of dates
        lane = lanes[-1] if lanes[-1].end() == end - start else lanes[0]
    return start + lane.end() - 1


def _pieces(row: str, layout: _Layout) -> list[tuple[str, int]]:
    """Return each cell of a row with its offset."""
    pieces = []
    for start, end in pairwise([0, *layout.cuts, max(len(row), 1 << 20)]):
        cell = row[start:end].lstrip(" ")
        pieces.append((cell.rstrip(" "), min(end, len(row)) - len(cell)))
    return pieces


def _by_position(row: str, layout: _Layout) -> list[str] | None:
    """Cut a row at the layout's offsets, or return None if its cells do not line up with the names."""
    if any(row[cut : cut + 1].strip() for cut in layout.cuts):
        return None
    pieces = _pieces(row, layout)
    for index, ((cell, at), (start, end)) in enumerate(zip(pieces, layout.spans, strict=True)):
        is_last = index == len(layout.cuts)
        is_astray = start < end and (at + len(cell) <= start or (at >= end and not is_last))
        is_in_line = at == start or at + len(cell) == end or start == end
        is_torn = not is_last and " " in cell and (not is_in_line or "   " in cell)
        if cell and (is_astray or is_torn) and not (index == 0 and cell.startswith(_BRANCHES)):
            return None
    return [cell.replace(_FILLER, "") for cell, _ in pieces]


def _cells(row: str, layout: _Layout) -> list[str] | None:
    """Cut a row by position or else at its spaces. Return None if neither way is sure."""
    count = len(layout.spans)
    placed = _by_position(row, layout)
    words = re.split(" +", row.replace(_FILLER, "").lstrip(" "), maxsplit=count - 1) if count > 1 else [row.strip()]
    if placed and (all(placed) or placed == words + [""] * (count - len(words)) or _is_in_line(row, layout)):
        return placed
    is_unambiguous = not layout.has_spaces and not (layout.has_gaps and " " in words[-1])
    if len(words) == count and is_unambiguous and all(words[index][:1].isdigit() for index in layout.numeric):
        return words
    return placed if len(words) < count else None


def _in_line(row: str, layout: _Layout) -> list[bool]:
    """Tell for each filled cell whether it starts or ends where its name does."""
    pairs = zip(_pieces(row, layout), layout.spans, strict=True)
    return [at == start or at + len(cell) == end for (cell, at), (start, end) in pairs if cell]


def _is_in_line(row: str, layout: _Layout) -> bool:
    in_line = _in_line(row, layout)
    return sum(in_line) >= 0.7 * len(in_line)


def _is_sure(cells: list[str], rows: list[str], layout: _Layout, is_said: bool, fields: Collection[str]) -> bool:
    """Tell whether the header and rows are surely a table.

    `is_said` means that the user, or a rule beneath the line, says that it is a header.
    """
    table = [found for row in rows if (found := _cells(row, layout))]
    in_line = [fits for row in rows if _by_position(row, layout) for fits in _in_line(row, layout)]
    is_named_so = (
        is_said
        or any(cell in fields for cell in cells)
        or all(not cell[:1].islower() for cell in cells)
        or any(all(is_number(row[index]) for row in table if row[index]) for index in layout.numeric)
        or not cells[0]
    )
    return (
        len(cells) > 1
        and len(table) >= max(1, 0.8 * len(rows))
        and sum(sum(map(bool, row)) > 1 for row in table) >= 0.8 * len(table)
        and sum(in_line) >= max(2, 0.65 * len(in_line))
        and all(cell.count(" ") < 3 for cell in cells)
        and is_named_so
        and (is_said or is_header(cells, table, fields))
    )


def _are_titles(above: list[str], rows: list[str], layout: _Layout) -> bool:
    """Tell whether the lines above a header are titles. If they fit its columns, it is only one row among others."""
    titles = [line for line in above if line and not re.fullmatch(_RULE, line)]
    fitting = (line for line in titles if (cells := _by_position(line, layout)) and sum(map(bool, cells)) > 1)
    return len(titles) <= len(rows) and not any(_is_in_line(line, layout) for line in fitting)
