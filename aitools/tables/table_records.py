"""This reader finds a table's layout, and gives a record for each row. Every cell stays text.

What is no row of data keeps its place among the records, with a role that says what it is. The rows under a repeated
header are matched with the first header's columns by name.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal

from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import Notice
from aitools.tables import aligned, boxed, delimited, headers
from aitools.tables.boxed import Boxed
from aitools.tables.delimited import Delimited
from aitools.tables.layout import FOOTER, MARK, SAMPLE_LINES, FoundTable, TableLayout, content
from aitools.tables.records import Dialect, Hints, Lines, Record, Records, Role, column_names, unnamed_columns

_FILLER = f"|{boxed.DRAWN_RULE}|{FOOTER}"  # These lines only frame a table.
_MISFIT_SHARE = 0.2  # With more misfits, a boxed table is only a part of the input.
_FEW_LINES = 3
_TOLD = {
    "header": "repeats the header, so it is no row; the columns below it are matched by name",
    "units": "holds units, so it is no row",
    "note": "is a remark and no row; such lines are kept whole",
    "misfit": "does not fit the columns; such lines are kept whole",
}


def find(lines: Lines, hints: Hints) -> FoundTable | None:
    """Return the table that the input surely is, or that the user says it is. No line is consumed."""
    if hints.is_strict:
        heading = Lines(iter(lines.peek(SAMPLE_LINES)[1:]), lines.limit).row(lines.below(), Delimited("", ","))
        return FoundTable(Delimited(heading, ","), 0, content(heading).count("\n") + 1, [])
    has_columns, has_delimiters = "columns" in hints.formats, "csv" in hints.formats or "tsv" in hints.formats
    table = boxed.find(lines, hints) if has_columns else None
    if table and (hints.is_named or not _is_document(table, lines)):
        return table
    table = delimited.find(lines, hints) if has_delimiters else None
    table = table or (aligned.find(lines, hints) if has_columns else None)
    is_called_a_table = not hints.is_named and (hints.header or (hints.header is False and hints.fields))
    return table or (delimited.find(lines, hints._replace(format="csv")) if is_called_a_table else None)


def _is_document(table: FoundTable, lines: Lines) -> bool:
    """Tell whether so much stands around a table that the input is rather a document with a table in it."""
    reader = _RowReader(table, Lines(iter(lines.peek(SAMPLE_LINES)), lines.limit), Hints())
    roles = [record.role for record in reader.records()]
    is_mostly_text = roles.count("misfit") > _MISFIT_SHARE * (len(roles) + _FEW_LINES)
    return is_mostly_text or sum(bool(line.strip()) for line in reader.titles) > len(roles) + 1


def read(lines: Lines, hints: Hints) -> Records | None:
    """Read the input as a table, or return None if it is not surely one."""
    sample = Lines(iter(lines.peek(hints.sample_lines)), lines.limit) if hints.sample_lines else lines
    if not (table := find(sample, hints)):
        return None
    layout = table.layout
    if table.has_header is None:
        row = f"line {lines.peek(table.titles + 1)[-1][0]}, {content(layout.heading)[:60]!r},"
        hints.notify(Notice("warning", f"{row} is taken for the columns' names; say --no-header if it is data"))
    elif not table.has_header and hints.header is None:
        hints.notify(Notice("note", "the first row is taken as data, in column1, column2 and so on; see --header"))
    reader = _RowReader(table, lines, hints)
    titles = (content(text).rstrip(layout.delimiter + " ") for text in reader.titles if not text.startswith("sep="))
    beside = "\n".join(filter(None, titles))
    found = Records("columns", reader.records(), layout.fields, layout.head, beside or None)
    if not isinstance(layout, Delimited):
        return found._replace(null="NULL" if isinstance(layout, Boxed) and layout.is_framed and layout.widths else None)
    return found._replace(
        format="tsv" if layout.delimiter == "\t" else "csv",
        dialect=Dialect(layout.delimiter, layout.heading[len(content(layout.heading)) :] or "\n", layout.is_spaced),
        width=0 if table.has_header is False else len(layout.names),
        columns_of=reader.columns_of,
    )


def reread(layout: TableLayout, text: str, head: str) -> dict[str, str] | str:
    """Return the value of a masked row's original `text`, which stands under the original `head`."""
    names = layout.fields
    if isinstance(layout, aligned.Aligned):  # Masking may have widened a column.
        layout = layout.under(next(line for line in reversed(head.splitlines()) if not aligned.is_dashes(line)))
    cells = layout.cells(text)
    return _value(cells, names) if layout.fits(text, len(cells)) else content(text)


def _value(cells: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    if len(cells) <= len(names):
        return dict(zip(names, cells, strict=False))
    extra = [(unnamed_columns(index), cells[index]) for index in range(len(names), len(cells)) if cells[index].strip()]
    return codec.keeping_repeats([*zip(names, cells, strict=False), *extra])


class _RowReader:
    """A _RowReader takes a table's head from `lines` when it is made, and then reads what follows."""

    def __init__(self, table: FoundTable, lines: Lines, hints: Hints) -> None:
        self._table, self._lines, self._hints = table, lines, hints
        self._first = self._layout = table.layout
        above = (text for _, text in lines.peek(table.titles))
        self.titles = [text for text in above if not re.fullmatch(boxed.DRAWN_RULE, text.strip())]
        self._first.head, self._first.fields = lines.take(table.head), self._names(table.layout)
        full_rows = headers.full_rows([cells for cells in table.sample if len(cells) >= len(self._first.fields)])
        self._rows = full_rows
        self._samples = {name: headers.column(full_rows, index) for index, name in enumerate(self._first.fields)}
        self._is_over = False  # Something else has begun, and only a repeated header brings the table back.
        self._is_after_gap = False  # An empty line has come since the last row, and after it at most titles.
        # Each of several joined files has titles with the same labels, such as `Account`, but with its own values.
        self._title_labels = {label for text in self.titles for label in self._first.cells(text)[:1] if label.strip()}
        self._units: list[str] = []
        self._told: set[str] = set()

    def records(self) -> Iterator[Record]:
        """Yield a record for each row, and for each line that is no row and is more than a frame."""
        above, count = "", 0
        for number, line in self._lines:
            if count and (record := self._plain_boxed_row(line, number, above)):
                above, count = line, count + 1
                yield record
                continue
            text = line if self._is_over else self._lines.row(line, self._layout)
            # Strict tables that are joined quote the first name of each header, which sets it apart from any row.
            is_data = self._table.has_header is False or (self._hints.is_strict and not text.startswith('"'))
            offset = None if is_data else self._first.header_offset(text)
            if offset != 0 and (record := self._record(text[:offset], number, above, count)):
                count += 1
                yield record
            if offset is not None:
                count = 0
                yield self._repeated_header(text[offset:], number + content(text[:offset]).count("\n"))
            above = text

    def _plain_boxed_row(self, line: str, number: int, above: str) -> Record | None:
        """Return the record for a line of a boxed table that can only be a row. This is a shortcut for speed."""
        layout = self._layout
        if not isinstance(layout, Boxed) or layout is not self._first or self._is_over or self.titles:
            return None
        cells = layout.plain_cells(line)
        # A rule has dashes or lines in every cell, and a header starts with a name.
        if len(cells) < 2 or not cells[0].strip("-=:") or headers.folded(cells[0]) in layout.keys or above.isspace():
            return None
        if layout.keys[-1:] and layout.keys[-1] in headers.folded(line):
            return None
        if not layout.is_framed and not self._lines.below().startswith(" "):  # Another table's rule may follow.
            return None
        return Record(dict(zip(layout.fields, cells, strict=True)), line, number, layout=layout)

    def columns_of(self, block: str) -> tuple[str, ...] | None:
        """Return the names of the cells in a block of rows that all have as many, or None if some may be no rows."""
        is_other = self._is_over or self._is_after_gap or self._layout.delimiter != self._first.delimiter
        return None if is_other or self._may_be_no_row.search("\n" + block) else self._layout.fields

    @cached_property
    def _may_be_no_row(self) -> re.Pattern[str]:
        """This matches a line that starts as a header, a title or a comment does, or that may have only one cell."""
        sign, names = re.escape(self._first.delimiter), self._first.names
        starts = [
            f'(?i:{re.escape(name)}) *+"?{sign}' for name in names if self._table.has_header is not False and name
        ]
        starts += [delimited.COMMENT, *(re.escape(content(text).lstrip('"')) for text in self.titles if text.strip())]
        starts += map(re.escape, self._title_labels)
        if self.titles or headers.is_numeric(self._samples[self._first.fields[0]]):
            starts.append(rf'(?!\d)(?:[^"\n]*+"|[^{sign}\n]*+)(?:{sign}(?:"")?){{{len(names) - 1}}}\r?\n')
        return re.compile(f'\n(?:{MARK}|"?(?:{"|".join(starts)}))')

    def _names(self, layout: TableLayout) -> tuple[str, ...]:
        """Return the names for the cells under a header, spelt as in the first one."""
        cells = [""] * len(layout.names) if self._table.has_header is False else layout.names[:]
        # Spreadsheets pad rows with delimiters. A column that has no name counts only where it has a value.
        while isinstance(layout, Delimited) and any(cells) and not cells[-1]:
            cells.pop()
        spelt = {headers.folded(name): name for name in self._first.names if name not in cells}
        return column_names([spelt.get(headers.folded(cell), cell) for cell in cells])

    def _repeated_header(self, text: str, number: int) -> Record:
        self._is_over, layout = False, self._first.under(text)
        if not isinstance(layout, Delimited) and layout.take_rule(self._lines.below()):
            text += self._lines.take(1)
        layout.head, layout.fields = text, self._names(layout)
        is_unchanged = layout.heading == self._layout.heading and self._layout.head.endswith(text.removeprefix(MARK))
        self._layout = self._layout if is_unchanged else layout
        return self._aside("header", text, number)

    def _record(self, text: str, number: int, above: str, count: int) -> Record | None:
        """Return the record for some lines that are not the header. `count` records stand between them and it."""
        layout = self._layout
        cells, is_delimited = layout.cells(text), isinstance(layout, Delimited)
        is_plain = is_delimited and count and len(cells) == len(layout.names) > 1 and cells[1].strip()
        # Nearly every row of a CSV file is spared these checks.
        if (not is_plain or self._is_over or self._is_after_gap or self.titles) and not self._hints.is_strict:
            self._is_over = self._is_over or self._ends_at(text, above, count)
            if self._is_filler(text, cells):
                return None
            if role := self._role(text, cells, above, count):
                return self._aside(role, text, number)
        value = _value(cells, layout.fields)
        has_quotes = '"' in text and not self._hints.is_strict
        if isinstance(layout, Delimited) and (len(value) > len(layout.fields) or has_quotes):
            self._check(layout, text, number, len(value))
        if layout is not self._first:
            value = {name: value[name] for name in self._first.fields if name in value} | value
        return Record(value, text, number, layout=layout)

    def _is_filler(self, text: str, cells: list[str]) -> bool:
        """Tell whether a line is empty or only frames the table, and note any gap that it leaves."""
        if self._is_over or not isinstance(self._layout, Delimited):
            self._is_after_gap = False
            return bool(re.fullmatch(_FILLER, text.strip()))
        is_empty, is_lone = not "".join(cells).strip(), not "".join(cells[1:]).strip()
        is_empty &= not (len(self._layout.names) == 1 and content(text) == '""')  # This is how a lone NULL is written.
        self._is_after_gap = len(self._layout.names) > 1 and (is_empty or (is_lone and self._is_after_gap))
        return is_empty

    def _ends_at(self, text: str, above: str, count: int) -> bool:
        layout = self._layout
        if isinstance(layout, Boxed) and not layout.is_row(text):  # People leave empty lines in Markdown.
            return bool(layout.widths or text.strip())
        if self._is_after_gap and headers.heads_another_table(cells := layout.cells(text), layout.names, self._rows):
            return bool(count) or not headers.is_units(cells, self._rows[1:])
        below = self._lines.below() if layout.is_ruled else ""
        return delimited.is_row_count(text, layout, count) or layout.is_end(above, text, below)

    def _role(self, text: str, cells: list[str], above: str, count: int) -> Role | None:
        """Return the role of some lines, unless they are a row."""
        layout, is_same = self._layout, text.removeprefix(MARK) in self.titles
        is_lone = len(layout.names) > 1 and not "".join(cells[1:]).strip()
        is_odd = is_lone or len(cells) != len(layout.names)
        if (is_same and is_odd) or (self.titles and (is_odd or self._is_like_title(text)) and self._is_header_next()):
            return "header" if is_same else "title"
        if self._is_over or not layout.fits(text, len(cells)):
            return "misfit"
        if not count and self._table.has_header is not False:
            return self._role_of_first(cells)
        return "note" if isinstance(layout, Delimited) and self._is_note(text, cells, above, is_lone) else None

    def _is_like_title(self, text: str) -> bool:
        text = text.removeprefix(MARK)
        return text in self.titles or not self._title_labels.isdisjoint(self._first.cells(text)[:1])

    def _is_header_next(self) -> bool:
        """Tell whether the header is repeated below, with nothing but titles in between."""
        for _, line in self._lines.peek(len(self.titles) + _FEW_LINES):
            if self._first.header_offset(line) == 0:
                return True
            if not self._is_like_title(line) and sum(map(bool, self._layout.cells(line))) > 1:
                break
        return False

    def _role_of_first(self, cells: list[str]) -> Role | None:
        if sorted(cells) == self._units:
            return "header"
        if self._layout.fields == self._first.fields and headers.is_units(cells, self._table.sample[1:]):
            self._units = sorted(cells)
            return "units"
        return None

    def _is_note(self, text: str, cells: list[str], above: str, is_lone: bool) -> bool:
        """Tell whether a line with few cells is a comment or a footer, since it starts unlike any row."""
        is_short, is_comment = len(cells) < len(self._layout.fields), re.match(delimited.COMMENT, text)
        if not (is_lone or is_short):
            return False
        sample = self._samples.get(self._layout.fields[0], [])
        if headers.is_numeric(sample):
            is_apart = is_lone or is_comment or 2 * len(cells) <= len(self._layout.fields)
        else:  # A spreadsheet pads a footer as it does a row with empty cells, but people leave an empty row above it.
            is_apart = is_comment or (is_lone and (is_short or not "".join(self._layout.cells(above)).strip()))
        return bool(is_apart) and headers.is_remark(cells[0], sample)

    def _check(self, layout: Delimited, text: str, number: int, count: int) -> None:
        """Warn of a row that may not be what its writer meant."""
        if count > len(layout.fields):
            problem = f"has more cells than the header; is a {layout.delimiter!r} in it unquoted? The rest are kept"
            self._tell("warning", number, problem)
        elif "\n" in content(text) and not layout.is_one_row(text):
            naive = [line.split(layout.delimiter) for line in content(text).split("\n")]
            problem = "opens a quote that takes in lines which look like rows"
            is_tabbed = layout.delimiter == "\t"  # Much TSV knows no quotes.
            if not all(headers.is_number(cells[0]) for cells in naive) and not (is_tabbed and len(naive) > 2):
                return
            if is_tabbed and self._hints.format != "csv" and all(len(cells) == len(layout.names) for cells in naive):
                advice = "mend it, use '-i csv' if they are one cell, or '-i lines'"
                raise UsageError(f"line {number} {problem}, up to line {number + len(naive) - 1}; {advice}")
            self._tell("warning", number, problem)

    def _aside(self, role: Role, text: str, number: int) -> Record:
        if role == "misfit" and isinstance(self._layout, Delimited) and not self._is_over:
            if self._hints.is_named:
                raise UsageError(f"line {number} has a quote out of place; mend it, or use '-i lines'")
            self._tell("warning", number, "has a quote out of place; such lines are kept whole")
        elif role in _TOLD:
            self._tell("note", number, _TOLD[role])
        return Record(content(text), text, number, role=role, layout=self._layout)

    def _tell(self, level: Literal["note", "warning"], number: int, problem: str) -> None:
        """Tell the user of each sort of problem once."""
        if problem not in self._told:
            self._told.add(problem)
            self._hints.notify(Notice(level, f"line {number} {problem}"))
