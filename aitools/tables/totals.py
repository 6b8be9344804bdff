"""Rows of totals are found by their numbers, which are the sums of other rows, and by how unlike those they look.

A real row may equal such a sum too, by chance or because the books balance. So a sum alone only raises a doubt.
In a table of several files, each file has its own totals.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from aitools.tables.needs import NUMERIC
from aitools.tables.sql import TABLE, Connection, identifier, literal

_SUM = (
    "(?:grand |sub-? ?)?(?:total(?:s|e|es)?|totaal|sum|summa|suma|soma|somme|razem|итого|всего|[合小总總総][計计]|합계)"
    "|(?:gesamt|zwischen|end)?summe|(?:ins)?gesamt"
)
_STATISTIC = "average|avg|mean|count|durchschnitt|mittelwert|anzahl|moyenne"
_GAP = "[[:space:][:punct:][:digit:]€£]"
_EDGE = 5  # This many rows at each end are looked at. Those between are only if one of them is labelled as a total.
_MOST_LABELLED = 5000  # rows
_MOST_GROUPS = 100  # that a subtotal of subtotals may take in
_MOST_COLUMNS = 30  # of each type
_FEW_ROWS = 3  # Fewer rows than this often add up to the next one by chance.
_MANY_DIGITS = 4  # A sum with this many significant digits is seldom met by chance.
_ROUNDING_SHARE = 0.01  # Rounded parts miss their total by no more, as 33, 33 and 33 miss 100.
_SURE = 2  # points of evidence


class FoundTotals(NamedTuple):
    roles: dict[int, str]  # of the rows that are no data, by their indexes
    doubt: str  # about a row that stays


class _Run(NamedTuple):
    """A _Run sums up some rows: their count, each column's filled cells, and the sum of each column of numbers."""

    rows: int
    filled: Sequence[int]
    sums: Sequence[float]

    def plus(self, other: "_Run", sign: int = 1) -> "_Run":
        filled = [own + sign * more for own, more in zip(self.filled, other.filled, strict=True)]
        sums = [own + sign * more for own, more in zip(self.sums, other.sums, strict=True)]
        return _Run(self.rows + sign * other.rows, filled, sums)


class _Looks(NamedTuple):
    """_Looks says what a row has besides its numbers."""

    labels: list[str | None]  # its cells of text
    has_date: bool
    is_blank: bool  # It has no label or date, as most rows do.
    is_bare: bool  # A label is a word for a total and nothing else.
    is_named: bool  # A label has such a word.
    is_statistic: bool  # A label has a word for an average or a count.

    @property
    def is_labelled(self) -> bool:
        return self.is_blank or self.is_named or self.is_statistic


class _Part(NamedTuple):
    """A _Part is a row that could hold totals, or all the rows between two such, which have no `looks`."""

    start: int
    run: _Run
    looks: _Looks | None


class _Columns(NamedTuple):
    """_Columns has the indexes of the columns that are looked at, and SQL for the table with c0, c1 and so on."""

    source: str
    numbers: list[int]
    texts: list[int]
    dates: list[int]


def find(connection: Connection, *, has_files: bool = False) -> FoundTotals:
    """Find the rows of TABLE that hold totals or subtotals, below the rows that they sum up or above them.

    If it `has_files`, its last column names each row's.
    """
    table = connection.sql(f"FROM {TABLE}")
    types = list(map(str, table.types))

    def having(pattern: str) -> list[int]:
        own = types[:-1] if has_files else types
        return [index for index, name in enumerate(own) if re.match(pattern, name)][:_MOST_COLUMNS]

    renamed = f"{TABLE} AS renamed({_listed('c{}', range(len(types)))})"  # One of its columns may be called rowid.
    columns = _Columns(renamed, having(NUMERIC), having("VARCHAR"), having("DATE|TIME"))
    units = [10.0 ** -int(types[index].partition(",")[2][:-1] or 0) for index in columns.numbers]
    files = _files(connection, columns, f"c{len(types) - 1}") if has_files else {range(len(table)): True}
    suspects = _suspects(connection, columns, files)
    starts = [rows.start for rows in files]
    parts = _parts(connection, columns, suspects, starts) if suspects else []
    by_file = [list(own) for _, own in groupby(parts, lambda part: bisect_right(starts, part.start))]
    roles, doubts = dict[int, str](), list[_Part]()
    for step in (1, -1):
        for own in by_file:
            if own[0].looks and (left := [part for part in own[::step] if part.start not in roles]):
                found, unsure = _walk(left, units)
                roles |= found
                doubts += unsure[::-1]
        roles |= _like_other_files([own[::step][-1] for own in by_file], roles)
    for start, run, looks in doubts:
        if start not in roles and looks:
            return FoundTotals(roles, _doubt(run, looks, columns, table.columns))
    return FoundTotals(roles, "")


def _files(connection: Connection, columns: _Columns, file: str) -> dict[range, bool]:
    """Return the indexes of each file's rows, and whether a first or last number in it is the sum of the others."""
    ends = [(f"arg_{end}(c{index}, rowid)", f"c{index}") for index in columns.numbers for end in ("min", "max")]
    sums = " OR ".join(f"abs(2 * {end}::DOUBLE - fsum({cell})) < 1e-9 * abs({end}::DOUBLE)" for end, cell in ends)
    query = f"SELECT min(rowid), max(rowid) + 1, {sums or 'false'} FROM {columns.source} GROUP BY {file} ORDER BY 1"
    return {range(start, stop): bool(adds_up) for start, stop, adds_up in connection.sql(query).fetchall()}


def _like_other_files(ends: list[_Part], roles: dict[int, str]) -> dict[int, str]:
    """Return the role of each row at a file's end that is labelled as the totals at the same end of another file are.

    A file with one row or none cannot show by its numbers that it has totals.
    """
    labelled = {start: (*looks.labels, looks.has_date) for start, _, looks in ends if looks and looks.is_labelled}
    known = {labels for start, labels in labelled.items() if roles.get(start) == "totals" and any(labels[:-1])}
    return {start: "totals" for start, labels in labelled.items() if labels in known and start not in roles}


def _doubt(row: _Run, looks: _Looks, columns: _Columns, names: list[str]) -> str:
    """Say how to leave out a row that may hold totals."""
    cells = [(index, literal(label)) for index, label in zip(columns.texts, looks.labels, strict=True) if label][:2]
    if not looks.is_bare:
        cells += [(index, f"{value:.15g}") for index, value in zip(columns.numbers, row.sums, strict=True) if value][:2]
    where = " AND ".join(f"{identifier(names[index])} = {cell}" for index, cell in cells)
    return f"a counted row may hold totals; if it does, add WHERE ({where}) IS NOT TRUE"


def _listed(form: str, indexes: Iterable[int]) -> str:
    return ", ".join(map(form.format, indexes))


def _among(indexes: Iterable[int]) -> str:
    """Return SQL that is true of the rows with these indexes. DuckDB reads one text faster than many literals."""
    return f"(rowid IN (SELECT unnest('{list(indexes)}'::BIGINT[])))"


def _suspects(connection: Connection, columns: _Columns, files: Mapping[range, bool]) -> dict[int, _Looks]:
    """Return the rows that could hold totals, by their indexes. `files` says which need no label to be suspected."""
    source, _, texts, dates = columns
    counting = f"SELECT count(*), [{_listed('count(c{})', texts + dates)}] FROM {source}"
    [(count, filled)] = connection.sql(counting).fetchall()
    text = f"lower(concat_ws(chr(9), {_listed('c{}', texts) or 'NULL'}))"
    has_date = " OR ".join(f"c{index} NOTNULL" for index in dates) or "false"
    is_blank = f"({2 * max(filled, default=0) > count} AND {text} = '' AND NOT ({has_date}))"
    is_bare = f"regexp_matches({text}, '(^|\\t){_GAP}*({_SUM}){_GAP}*($|\\t)')"
    is_named, is_statistic = (
        f"regexp_matches({text}, '(^|{_GAP})({words})($|{_GAP})')" for words in (_SUM, _STATISTIC)
    )
    is_labelled, most = f"({is_blank} OR {is_named} OR {is_statistic})", _MOST_LABELLED + 2 * _EDGE * len(files)

    def rows(condition: str) -> dict[int, _Looks]:
        facts = f"rowid, [{_listed('c{}', texts)}], {has_date}, {is_blank}, {is_bare}, {is_named}, {is_statistic}"
        found = connection.sql(f"SELECT {facts} FROM {source} WHERE {condition} LIMIT {most}").fetchall()
        return {index: _Looks(*looks) for index, *looks in found}

    def edges(chosen: Iterable[range]) -> list[int]:
        return [index for own in chosen for index in {*own[:_EDGE], *own[-_EDGE:]}]

    # The inner query keeps the patterns from being tried on every row.
    at_edges = f"(SELECT *, rowid FROM {source} WHERE {_among(edges(files))} LIMIT {most})"
    marked = {index for (index,) in connection.sql(f"SELECT rowid FROM {at_edges} WHERE {is_labelled}").fetchall()}
    chosen = [own for own, adds_up in files.items() if adds_up or not marked.isdisjoint(edges([own]))]
    found = rows(_among(edges(chosen)))
    labelled = rows(is_labelled) if marked else {}
    return found | labelled if len(labelled) < most else found


def _parts(connection: Connection, columns: _Columns, suspects: dict[int, _Looks], files: list[int]) -> list[_Part]:
    """Cut the table into the suspects and the runs between them, and at the first row of each of the `files`."""
    source, numbers, texts, dates = columns
    starts = sorted({*files, *suspects, *(index + 1 for index in suspects)})
    part = f"sum({_among(starts)}::INT) OVER (ROWS UNBOUNDED PRECEDING)"
    filled, sums = _listed("count(c{})", numbers + texts + dates), _listed("coalesce(fsum(c{}), 0)", numbers)
    parted = f"SELECT *, rowid AS index, {part} AS part FROM {source}"
    runs = connection.sql(f"SELECT min(index), count(*), [{filled}], [{sums}] FROM ({parted}) GROUP BY part ORDER BY 1")
    return [_Part(start, _Run(*run), suspects.get(start)) for start, *run in runs.fetchall()]


def _walk(parts: list[_Part], units: list[float]) -> tuple[dict[int, str], list[_Part]]:
    """Return the roles of the rows that surely sum up those before them, and the rows that perhaps do."""
    data = parts[0].run.plus(parts[0].run, -1)
    openings = [data]  # This is the data as it was at the start, and after each total that no later one has taken in.
    last = max((index for index, part in enumerate(parts) if any(part.run.filled[: len(units)])), default=-1)
    points: dict[int, int] = {}
    doubts = []
    for index, part in enumerate(parts):
        depth, evidence = _best_match(part, data, openings, units)
        if part.looks and (part.looks.is_bare or (evidence is not None and index == last and data.rows >= _FEW_ROWS)):
            doubts.append(part)
        if part.looks and evidence is not None and (evidence >= _SURE or part.looks.is_labelled):
            points[index], openings[depth + 1 :] = max(evidence, 0), [data]
        else:
            data = data.plus(part.run)
    return _roles(parts, points, last), doubts


def _roles(parts: list[_Part], points: dict[int, int], last: int) -> dict[int, str]:
    """Return the roles of the parts that have `points`, if they are sure and end the numbers at the part `last`."""
    if last not in points or sum(points.values()) < _SURE or _splits_a_category(parts, points):
        return {}
    notes = {part.start: "note" for part in parts[last:] if part.looks}
    return notes | {parts[index].start: "totals" for index in points}


def _splits_a_category(parts: list[_Part], found: Collection[int]) -> bool:
    """Tell whether the label of a total is on a row of data too. All the rows of such a category must stay."""
    named = {index: tuple(part.looks.labels) for index, part in enumerate(parts) if part.looks and part.looks.is_named}
    return not {named.get(index) for index in found}.isdisjoint(named[index] for index in named.keys() - found)


def _best_match(part: _Part, data: _Run, openings: list[_Run], units: list[float]) -> tuple[int, int | None]:
    """Return the latest opening since which `part` sums up the data, and the evidence, or None for that."""
    if part.looks:
        for depth in [*range(len(openings))[:-_MOST_GROUPS:-1], 0]:
            if (evidence := _evidence(part.run, part.looks, data.plus(openings[depth], -1), units)) is not None:
                return depth, evidence
    return 0, None


def _evidence(row: _Run, looks: _Looks, summed: _Run, units: list[float]) -> int | None:
    """Return the points that speak for a row being the total of `summed`, or None if none of its numbers fits."""
    sums, statistics, unexplained = _explained(row, summed, units, may_be_rounded=looks.is_labelled)
    if not sums:
        return 0 if looks.is_statistic and statistics > unexplained else None
    has_gap = any(not own and count == summed.rows for own, count in zip(row.filled, summed.filled, strict=True))
    points = 2 if looks.is_bare or looks.is_blank else int(looks.is_named or has_gap)
    if summed.rows >= _FEW_ROWS:
        digits = max(len(f"{abs(value):.15g}".replace(".", "").strip("0")) for value in sums)
        points += (digits >= _MANY_DIGITS) + (len(sums) > 1)
    signs_of_data = [
        looks.has_date,
        not has_gap and sum(map(bool, looks.labels)) > 1,
        not looks.is_bare and unexplained >= (len(sums) if has_gap else 1),  # such as an id
        summed.rows < (2 if looks.is_bare else _FEW_ROWS),
    ]
    return points - sum(signs_of_data)


def _explained(row: _Run, summed: _Run, units: list[float], *, may_be_rounded: bool) -> tuple[set[float], int, int]:
    """Return those of a row's numbers that are sums, how many are averages or counts, and how many are neither."""
    sums, statistics, unexplained = set(), 0, 0
    for value, total, count, unit in zip(row.sums, summed.sums, summed.filled, units, strict=False):
        # Each part may have been rounded to its last place, and the total to a whole number.
        slack = min(max(unit * (count + 1), 1) / 2, _ROUNDING_SHARE * abs(value)) if may_be_rounded else 0
        if value and math.isclose(value, total, rel_tol=1e-12, abs_tol=slack):
            sums.add(value)
        elif value and count and (value == count or abs(value - total / count) <= unit / 2):
            statistics += 1
        elif value:
            unexplained += 1
    return sums, statistics, unexplained
