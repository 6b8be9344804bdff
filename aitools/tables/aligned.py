"""This module finds and lays out columns that are padded with spaces, as `ps`, `df` and `kubectl` print them.

A row is cut by position, which copes with empty cells and spaces inside cells. A row that a long value has pushed
out of line is cut at its spaces instead, if that can mean only one thing.
"""

import re
import unicodedata
from collections.abc import Collection, Sequence
from copy import copy
from itertools import accumulate, pairwise, takewhile
from typing import Self

from aitools.core.errors import UsageError
from aitools.tables.headers import PLACEHOLDER, column, folded, is_header, is_number, is_numeric, is_units
from aitools.tables.layout import (
    MARK,
    MOST_TITLE_LINES,
    SAMPLE_LINES,
    WRAPPED,
    FoundTable,
    Span,
    TableLayout,
    content,
    letter_width,
    unpadded,
)
from aitools.tables.records import Hints, Lines

_WIDEST_HEADER = 1000
_TRIAL_ROWS = 20  # These few show a line of prose to be no header, at a small part of the cost.
_MOSTLY = 0.8  # In a sure table, this share of the lines are rows, and this share of those have several cells.
_SURE_IN_LINE = 0.65  # In a sure table, this share of the cells start or end where their names do.
_NAME = r"[%#(\[]?[\w%#][\w%#/:.()\[\]+*-]*+(?<!:)|[%#]"
_PHRASE = "[^ ]++(?: [^ ]++)*+"
_ONE_NAME = r"[A-Z][a-z]+ [a-z]+"  # This is one name, as `Mounted on` is, whatever happens to line up beneath it.
_BRANCHES = ("│", "├", "└", "|", "`-")  # These draw a tree in the first column, as `findmnt` does.
_MOSTLY_IN_LINE = 0.7  # A row with empty cells is cut by position only if this share of the others line up.


class Aligned(TableLayout):
    """Aligned is the layout of such columns."""

    def __init__(
        self, heading: str, rows: Sequence[str], expected: Collection[str] = (), by_screen: bool = True
    ) -> None:
        """`rows` show which words make one name. Without `by_screen`, a wide letter is padded as any other is."""
        self._by_screen = by_screen
        self.columns = _name_spans(self._drawn(heading)[0], [self._drawn(row)[0] for row in rows], expected)
        if len(self.columns) == 1 and heading.isupper():  # The rows are not padded, so only their words can be counted.
            self.columns = _words(self._drawn(heading)[0])
        placed = [[row[start:end] for start, end in spans] for row in rows if (spans := self.by_position(row))]
        by_column = enumerate(zip(*placed, strict=True))
        self.numeric = {index for index, cells in by_column if all(cell[:1].isdigit() for cell in cells)}
        self._has_spaces = any(" " in cell for cells in placed for cell in cells[:-1])
        self._has_gaps = any(not left and right for cells in placed for left, right in pairwise(cells))
        super().__init__(heading)

    @classmethod
    def fitted(cls, heading: str, rows: Sequence[str], expected: Collection[str] = ()) -> Self:
        """Return the layout that most rows line up with. Some programs count letters, and others screen columns."""
        rows = [row for row in rows if row.strip() and not is_dashes(row)]
        ways = [True] if all(map(str.isascii, [heading, *rows])) else [True, False]
        layouts = [cls(heading, rows, expected, by_screen) for by_screen in ways]
        if len(layouts) > 1:
            layouts.sort(key=lambda layout: -sum(layout.in_line(row).count(True) for row in rows))
        return layouts[0]

    def refitted(self, rows: Sequence[str]) -> Self:
        other = self.fitted(self.heading, rows)
        other.is_ruled = self.is_ruled
        return other

    def under(self, heading: str) -> Self:
        other, heading = copy(self), heading.removeprefix(MARK)
        known = "".join(f"{re.escape(name)}(?![^ ])|" for name in self.names if " " in name)
        other.columns = [word.span() for word in re.finditer(f"(?i){known}[^ ]++", self._drawn(heading)[0])]
        other.columns[:0] = [] if self.names[0] else [(0, 0)]
        other.is_ruled = False
        TableLayout.__init__(other, heading)
        numeric = {self.names[index] for index in self.numeric}
        other.numeric = {index for index, name in enumerate(other.names) if name in numeric}
        return other

    def spans(self, row: str) -> list[Span]:
        phrases = _words(content(row), _PHRASE)
        if row.isascii() and [start for start, _ in phrases] == [start for start, _ in self.columns]:
            return phrases  # Each cell starts under its name and has a clear gap before it, as is usual.
        count, placed = len(self.columns), self.by_position(row)
        filled = [span for span in placed if span[0] < span[1]]
        if len(filled) == count:
            return placed
        words = _words(content(row))
        if placed and (filled == words or self.is_in_line(row)):
            return placed
        if len(words) < count:
            return placed
        if len(phrases) == count and all(right[0] - left[1] > 1 for left, right in pairwise(self.columns)):
            return phrases
        is_unambiguous = not self._has_spaces and not (self._has_gaps and len(words) > count)
        if is_unambiguous and all(row[words[index][0]].isdigit() for index in self.numeric):
            return [*words[: count - 1], (words[count - 1][0], words[-1][1])]
        return []

    def plain_row(self, wanted: Sequence[int], batch: bytes) -> bytes:
        """Match a row whose cells are all in line. A wanted cell is one word, and its group holds its padding too."""
        if not self.names[0]:
            return b""
        # Where cells are one word each, one space parts them. Otherwise it takes two.
        word, last = rb"[!-~]++", len(self.columns) - 1
        phrase = rb"%s(?: %s)*+" % (word, word)
        cell, gap = (phrase, rb"(?<=  )") if self._has_spaces else (word, b"")
        pattern = rb"(?!-) *+"
        for index, (start, end) in enumerate(self.columns):
            starts, ends = (rb"(?<=(?m:^).{%d})" % offset for offset in (start, end))
            if index in wanted:
                pattern += starts + (rb")([!-_a-~]++)( *+" if index == last else rb")([!-_a-~]++ ++)(")
            else:
                own = phrase if index == last else cell
                pattern += rb"(?:%s%s|%s%s) %s" % (starts, own, own, ends, b"*+" if index == last else b"++")
            pattern += b"" if index == last else gap
        return pattern + rb"\r?\n"

    def by_position(self, row: str) -> list[Span]:
        """Cut a row between the names, or return nothing if its cells do not line up with them."""
        drawn, offsets = self._drawn(row)
        return [(offsets[start], offsets[end]) for start, end in self._placed(drawn)]

    def in_line(self, row: str) -> list[bool]:
        """Tell for each filled cell whether it starts or ends where its name does, or is masked."""
        drawn = self._drawn(row)[0]
        cells = self._placed(drawn)
        if not cells and "MASKED_" in drawn and len(words := _words(drawn)) == len(self.columns):
            cells = [word for word in words if word[0] <= drawn.find("MASKED_")]  # It has pushed the rest aside.
        return [
            start == name[0] or end == name[1] or drawn.startswith("MASKED_", start)
            for (start, end), name in zip(cells, self.columns, strict=False)
            if start < end
        ]

    def is_in_line(self, row: str) -> bool:
        in_line = self.in_line(row)
        return sum(in_line) >= _MOSTLY_IN_LINE * len(in_line)

    def is_row(self, line: str) -> bool:
        return sum(self.in_line(line)) >= min(2, len(self.names))

    def take_rule(self, line: str) -> bool:
        is_rule = not self.is_ruled and is_dashes(line)
        self.is_ruled |= is_rule
        return is_rule

    def is_end(self, above: str, line: str, below: str) -> bool:
        if above.isspace() and self.heading.isupper() and line.isupper() and not self.is_row(line):
            return is_heading(line, []) and not any(map(is_number, line.split()))
        if self.is_ruled and "  " in below.strip() and is_dashes(below):
            return is_heading(line, [below]) and not any(map(is_number, line.split()))
        return super().is_end(above, line, below)

    def readings(self, carried: str, line: str) -> list[list[Span]]:
        spans, words = self.spans(line), _words(content(line))
        if not spans:  # Any word could be in any column.
            return [[], words[:1], *([word] * len(self.names) for word in words[1:])]
        if spans == words or self._is_neat(line, spans):
            return [spans]
        # Stray spaces may have moved cells under other names, so the row is also read by counting.
        counted = (self._by_words(words), _words(content(line), _PHRASE))
        return [spans, *(cells for cells in counted if len(cells) == len(spans) and cells != spans)]

    def _is_neat(self, row: str, spans: list[Span]) -> bool:
        """Tell whether every cell stands in line with its name, and has no gap that could part two cells."""
        is_in_line = spans == self.by_position(row) and all(self.in_line(row))
        return is_in_line and not any("  " in row[start:end] for start, end in spans)

    def _by_words(self, words: list[Span]) -> list[Span]:
        """Give each column as many of a row's words as its name has, or one each if that does not come out."""
        counts = [len(name.split()) or 1 for name in self.names]
        if len(words) != sum(counts):
            return words
        return [(words[first][0], words[last - 1][1]) for first, last in pairwise(accumulate(counts, initial=0))]

    def _drawn(self, line: str) -> tuple[str, Sequence[int]]:
        """Return a line with one letter for each column on the screen, and the offset in the line of each."""
        line = line.rstrip(" \t\r\n")
        if line.isascii() or not self._by_screen:
            return line, range(len(line) + 1)
        offsets = [offset for offset, letter in enumerate(line) for _ in range(letter_width(letter))]
        return "".join(map(line.__getitem__, offsets)), [*offsets, len(line)]

    def _placed(self, row: str) -> list[Span]:
        cuts = [_cut(row, left[1], *right) for left, right in pairwise(self.columns)]
        if -1 in cuts:
            return []
        spans = []
        for index, ((left, right), (first, last)) in enumerate(
            zip(pairwise([0, *cuts, len(row)]), self.columns, strict=True)
        ):
            start, end = unpadded(row, left, right)
            cell, is_last = row[start:end], index == len(cuts)
            is_astray = first < last and (end <= first or (start >= last and not is_last))
            is_torn = (
                not is_last and " " in cell and ("   " in cell or not (start == first or end == last or first == last))
            )
            if cell and (is_astray or is_torn) and not (index == 0 and cell.startswith(_BRANCHES)):
                return []
            spans.append((start, end))
        return spans


def is_dashes(line: str) -> bool:
    return bool(line.strip() and re.fullmatch(r"[-=─━ +]++", line.rstrip()))


def is_heading(line: str, rows: Sequence[str]) -> bool:
    """Tell whether a line could head aligned columns: it has several names, in a table padded with spaces."""
    is_padded = any("  " in text.rstrip() for text in [line, *rows[:_TRIAL_ROWS]])
    return len(line.split()) > 1 and is_padded and "\t" not in line and are_words_names(line)


def are_words_names(line: str) -> bool:
    words = "".join(letter for letter in line if unicodedata.category(letter) not in ("Mn", "Mc")).split()
    return all(re.fullmatch(_NAME, word) for word in words)


def _words(line: str, pattern: str = "[^ ]++") -> list[Span]:
    return [word.span() for word in re.finditer(pattern, line)]


def _cut(row: str, after: int, start: int, end: int) -> int:
    """Return the offset of a space between one name, which ends at `after`, and the next. Return -1 for none."""
    if start > len(row):
        return len(row)
    # A right-aligned cell may have a space of its own just before the name's start.
    may_be_inside = row[start - 2] != " " and row[end - 1 : end].strip() and not row[end : end + 1].strip()
    if row[start - 1] == " " and not may_be_inside:
        return start - 1
    gaps = [(len(gap[0]), gap.end() - 1) for gap in re.compile(" +").finditer(row, after, start)]
    return max(gaps)[1] if gaps else -1


def _name_spans(heading: str, lines: list[str], expected: Collection[str]) -> list[Span]:
    """Return the spans of the header's names. Two words with one space between may be one name, as `Mounted on` is."""
    words = _words(heading)
    rows = [_words(line[: len(heading) + 200]) for line in lines]
    edges = [({start for start, _ in row}, {end for _, end in row}) for row in rows]
    apart = {
        right: _are_apart(heading, left, right, lines, edges, expected)
        for left, right in pairwise(words)
        if right[0] - left[1] == 1
    }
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
    return [(0, 0), *spans] if 2 * labelled > len(rows) else spans  # Row labels may have no name, as in `free`.


def _are_apart(
    heading: str,
    left: Span,
    right: Span,
    lines: list[str],
    edges: list[tuple[set[int], set[int]]],
    expected: Collection[str],
) -> bool | None:
    """Tell whether two words with one space between are two names, or return None if the rows do not show it."""
    pair = heading[left[0] : right[1]]
    if re.fullmatch(_ONE_NAME, pair) or any(folded(pair) in folded(name) for name in expected):
        return False
    crossings = [bool(line[left[1] : right[0]].strip()) for line in lines]
    both = sum(
        (left[0] in starts or left[1] in ends) and (right[0] in starts or right[1] in ends) and not crosses
        for crosses, (starts, ends) in zip(crossings, edges, strict=True)
    )
    if both and 4 * both >= sum(crossings):  # Long values cross a real gap too, but not in most rows.
        return True
    if lines and all(_is_pushed_by_mask(line, heading, left[0]) for line in lines):
        return True
    if any(crossings) or (heading[right[0]].islower() and heading[left[0]].isupper()):
        return False
    return all(any(line[start:end].strip() for line in lines) for start, end in (left, right)) or None


def _is_pushed_by_mask(line: str, heading: str, offset: int) -> bool:
    """Tell whether a placeholder that starts by `offset` has pushed a word for each later name out of line."""
    mask, starts = re.search(f"{PLACEHOLDER} {{1,2}}(?=[^ ])", line), dict(_words(heading))
    if not mask or mask.start() > offset or mask.start() not in starts or mask.end() in starts:
        return False
    return len(line[mask.start() :].split()) == len(heading[mask.start() :].split())


def find(lines: Lines, hints: Hints) -> FoundTable | None:
    """Try each of the first lines as the header, and return None if none surely is."""
    if hints.header is False:
        if hints.is_named:
            raise UsageError("aligned columns are found by their header; '-i lines' takes the input as it is")
        return None
    sample = [text[: 4 * _WIDEST_HEADER] for _, text in lines.peek(SAMPLE_LINES)]
    starts = [index for index, line in enumerate(sample) if line.strip() and not is_dashes(line)]
    tables = (_table_at(sample, index, hints, index == starts[0]) for index in starts[:MOST_TITLE_LINES])
    table = next(filter(None, tables), None)
    if not table and hints.is_named and starts:
        table = _table_at(sample, starts[0], hints, is_first=True, is_forced=True)
        if not table:
            raise UsageError("the input has no header to find columns by; '-i lines' takes it as it is")
    is_unclear = table and table.layout.is_ruled and _is_unclear(sample[table.head :], table.layout, hints)
    return None if is_unclear else table


def _is_unclear(lines: list[str], layout: TableLayout, hints: Hints) -> bool:
    """Tell whether an underlined table is better left as lines, since its rows are wrapped or other tables follow."""
    if hints.is_named:
        if _is_wrapped(lines, layout):
            raise UsageError(WRAPPED)
        return False
    headings = (line for line, rule in pairwise(lines) if is_dashes(rule) and layout.is_end("", line, rule))
    return any(layout.header_offset(line) is None for line in headings) or _is_wrapped(lines, layout)


def _first_rows(lines: list[str], heading: str, titles: list[str]) -> list[str]:
    """Return the lines up to a repeat of the header, below which the columns may stand elsewhere."""
    names = set(heading.split())
    rows = [line for line in lines if line.strip() and line not in titles]
    return rows[:1] + list(takewhile(lambda line: 2 * len(names.intersection(line.split())) <= len(names), rows[1:]))


def _may_head(heading: str, rule: str, rows: list[str], fields: Collection[str]) -> bool:
    """Tell from a few rows whether a line could be their header."""
    is_title = is_dashes(rule) and "  " not in heading.rstrip() and " " not in rule.rstrip()  # It is underlined.
    if is_title or not is_heading(heading, rows):
        return False
    trial = Aligned(heading, rows, fields)
    return len(trial.names) > 1 and 2 * sum(bool(trial.spans(row)) for row in rows) >= len(rows)


def _table_at(
    sample: list[str], index: int, hints: Hints, is_first: bool, is_forced: bool = False
) -> FoundTable | None:
    """Return the table whose header is the line at `index`, if it surely is one or `is_forced`."""
    heading, rule = [*sample[index : index + 2], ""][:2]
    head = index + 1 + is_dashes(rule)
    titles = [line for line in sample[:index] if line.strip() and not is_dashes(line)]
    if len(heading) > _WIDEST_HEADER or not (is_forced or are_words_names(heading)):
        return None
    rows = _first_rows(sample[head:], heading, titles)
    if not is_forced and not _may_head(heading, rule, rows[:_TRIAL_ROWS], hints.fields):
        return None
    layout = Aligned.fitted(heading, rows, hints.fields)
    data = [cells for row in rows if (cells := layout.cells(row))]
    if data and is_units(data[0], data[1:]):
        layout = Aligned.fitted(heading, rows[1:], hints.fields)
    is_said = layout.take_rule(rule) or (bool(hints.header) and is_first)
    is_sure = _line_up(layout, titles, rows, data) and (is_said or _are_names(layout.names, data, hints.fields))
    return FoundTable(layout, index, head, data) if is_sure or is_forced else None


def _line_up(layout: Aligned, titles: list[str], rows: list[str], data: list[list[str]]) -> bool:
    in_line = [fits for row in rows for fits in layout.in_line(row)]
    return (
        len(layout.names) > 1
        and len(titles) <= len(rows)
        # If a line above fits the columns, this header is only a row among others.
        and not any(map(layout.is_in_line, filter(layout.is_row, titles)))
        and all(name.count(" ") < 3 for name in layout.names)
        and len(data) >= max(1, _MOSTLY * len(rows))
        and sum(sum(map(bool, cells)) > 1 for cells in data) >= _MOSTLY * len(data)
        and sum(in_line) >= max(2, _SURE_IN_LINE * len(in_line))
    )


def _are_names(names: list[str], data: list[list[str]], fields: Collection[str]) -> bool:
    """Tell whether some words are surely a header. In lower case they could be a listing, so they need more signs."""
    data = data[1:] if is_units(data[0], data[1:]) else data
    has_sign = (
        any(name in fields for name in names)
        or not any(name[:1].islower() for name in names)
        or not names[0]
        or any(is_numeric(column(data, index)) for index in range(len(names)))
    )
    return has_sign and is_header(names, data, fields)


def _is_wrapped(lines: list[str], layout: TableLayout) -> bool:
    """Tell whether cells take several lines, in which case sqlite3 puts an empty line between all rows."""
    is_parted = any(above.isspace() and layout.is_row(line) for above, line in pairwise(lines))
    further = (line for above, line in pairwise(lines) if above.strip() and line.strip())
    return is_parted and any(layout.cells(line)[:1] == [""] for line in further)
