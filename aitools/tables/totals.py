"""Rows of totals are found by their numbers, which are the sums of other rows, and by how unlike those they look.

A real row may equal such a sum too, by chance or because the books balance. So a sum alone only raises a doubt.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from aitools.tables.column_types import NUMERIC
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
_MOST_COLUMNS = 30  # of numbers, and of others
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


class _Part(NamedTuple):
    """A _Part is a row that could hold totals, or all the rows between two such, which have no `labels`."""

    start: int
    run: _Run
    labels: list[str | None] | None = None  # its cells of text
    has_date: bool = False
    is_bare: bool = False  # A label is a word for a total and nothing else.
    is_named: bool = False  # A label has such a word.
    is_statistic: bool = False  # A label has a word for an average or a count.

    @property
    def has_numbers(self) -> bool:
        return any(self.run.filled[: len(self.run.sums)])

    @property
    def is_blank(self) -> bool:
        return bool(self.labels) and not any(self.run.filled[len(self.run.sums) :])


def find(connection: Connection) -> FoundTotals:
    """Find the rows of TABLE that hold totals or subtotals, below the rows that they sum up or above them."""
    table = connection.sql(f"FROM {TABLE}")
    types = list(map(str, table.types))
    numbers = [index for index, name in enumerate(types) if re.match(NUMERIC, name)][:_MOST_COLUMNS]
    others = [index for index, name in enumerate(types) if re.match("VARCHAR|DATE|TIME", name)][:_MOST_COLUMNS]
    texts = [index for index in others if types[index] == "VARCHAR"]
    units = [10.0 ** -int(types[index].partition(",")[2][:-1] or 0) for index in numbers]
    parts = _parts(connection, len(types), numbers, others, texts)
    roles: dict[int, str] = {}
    doubtful = None
    for ordered in (parts, parts[::-1]):
        found, last = _walk([part for part in ordered if part.start not in roles], units)
        roles, doubtful = roles | found, doubtful or last
    if not doubtful or doubtful.start in roles:
        return FoundTotals(roles, "")
    cells = dict(zip(texts, doubtful.labels or (), strict=False))
    shown = [f"{identifier(table.columns[index])} = {literal(cell)}" for index, cell in cells.items() if cell][:2]
    for index, value in zip(numbers, doubtful.run.sums, strict=True):
        if value and not doubtful.is_bare and len(shown) < 3:
            shown.append(f"{identifier(table.columns[index])} = {value:.15g}")
    return FoundTotals(
        roles, f"a row may hold totals, and is counted; if it does, add WHERE ({' AND '.join(shown)}) IS NOT TRUE"
    )


def _parts(connection: Connection, width: int, numbers: list[int], others: list[int], texts: list[int]) -> list[_Part]:
    """Cut the table into the rows that could hold totals and the runs between them. Columns are given by index."""
    source = f"{TABLE} AS renamed({', '.join(f'c{index}' for index in range(width))})"  # A column may be called rowid.
    labels = ", ".join(f"c{index}" for index in texts)
    joined = f"lower(concat_ws(chr(9), {labels or 'NULL'}))"
    is_bare = f"regexp_matches({joined}, '(^|\\t){_GAP}*({_SUM}){_GAP}*($|\\t)')"
    is_named, is_statistic = (
        f"regexp_matches({joined}, '(^|{_GAP})({words})($|{_GAP})')" for words in (_SUM, _STATISTIC)
    )
    has_date = " OR ".join(f"c{index} NOTNULL" for index in others if index not in texts) or "false"
    is_labelled = f"{is_named} OR {is_statistic} OR ({bool(texts)} AND {joined} = '' AND NOT ({has_date}))"
    [(count,)] = connection.sql(f"SELECT count(*) FROM {TABLE}").fetchall()

    def rows(condition: str) -> dict[int, tuple[list[str | None], bool, bool, bool, bool, bool]]:
        facts = f"rowid, [{labels}], {has_date}, {is_bare}, {is_named}, {is_statistic}, {is_labelled}"
        found = connection.sql(f"SELECT {facts} FROM {source} WHERE {condition} LIMIT {_MOST_LABELLED}").fetchall()
        return {row[0]: row[1:] for row in found}

    suspects = rows(f"rowid < {_EDGE}") | rows(f"rowid >= {count - _EDGE}")
    if any(facts[-1] for facts in suspects.values()) and len(inner := rows(is_labelled)) < _MOST_LABELLED:
        suspects |= inner
    # A part starts at each suspect, and right after it.
    starts = sorted({0, *suspects, *(index + 1 for index in suspects)})
    part = f"sum((rowid IN {starts})::INT) OVER (ROWS UNBOUNDED PRECEDING)"
    if len(suspects) <= 2 * _EDGE:  # This is quicker.
        part = " + ".join(f"(rowid >= {start})::INT" for start in starts)
    filled = ", ".join(f"count(c{index})" for index in numbers + others)
    sums = ", ".join(f"coalesce(fsum(c{index}), 0)" for index in numbers)
    parted = f"SELECT *, rowid AS index, {part} AS part FROM {source}"
    runs = connection.sql(f"SELECT min(index), count(*), [{filled}], [{sums}] FROM ({parted}) GROUP BY part ORDER BY 1")
    return [_Part(start, _Run(*run), *suspects.get(start, ())[:-1]) for start, *run in runs.fetchall()]


def _walk(parts: list[_Part], units: list[float]) -> tuple[dict[int, str], _Part | None]:
    """Return the roles of the rows that sum up those before them, or else the last row if it might be one."""
    roles: dict[int, str] = {}
    points, doubtful = 0, None
    # These are the data so far, and as it was at the start and after each total that no later one has taken in.
    data = _Run(0, [0] * len(parts[0].run.filled), [0] * len(units)) if parts else _Run(0, (), ())
    openings = [data]
    last_data = last_total = -1
    for index, part in enumerate(parts):
        depth, evidence = _best_match(part, data, openings, units)
        if evidence is not None and (evidence >= _SURE or part.is_named or part.is_blank or part.is_statistic):
            roles[part.start], points, last_total = "totals", points + max(evidence, 0), index
            openings[depth + 1 :] = [data]
        else:
            data = data.plus(part.run)
            last_data = index if part.has_numbers else last_data
        if part.is_bare or (evidence is not None and data.rows > _FEW_ROWS - (part.start in roles)):
            doubtful = part if part.is_bare or part.is_named or index >= len(parts) - 1 else doubtful
    # A label that is on a row of data too is a category, all of whose rows must stay together.
    labels = {tuple(part.labels) for part in parts if part.start in roles and part.labels and part.is_named}
    is_category = any(tuple(part.labels or ()) in labels for part in parts if part.start not in roles)
    if points < _SURE or last_data > last_total or is_category:
        return {}, doubtful
    return {part.start: "note" for part in parts[last_total:] if part.labels is not None} | roles, None


def _best_match(part: _Part, data: _Run, openings: list[_Run], units: list[float]) -> tuple[int, int | None]:
    """Return the latest opening since which `part` sums up the data, and the evidence, or None for that."""
    if part.labels is not None:
        for depth in dict.fromkeys([*range(len(openings))[:-_MOST_GROUPS:-1], 0]):
            if (evidence := _evidence(part, data.plus(openings[depth], -1), units)) is not None:
                return depth, evidence
    return 0, None


def _evidence(part: _Part, summed: _Run, units: list[float]) -> int | None:
    """Return the points that speak for a row being the total of `summed`, or None if none of its numbers fits."""
    sums, statistics, unexplained = set(), 0, 0
    for value, total, count, unit in zip(part.run.sums, summed.sums, summed.filled, units, strict=False):
        # Only a row that says what it is may be off by the rounding of its parts, or by its own.
        slack = min(max(unit * (count + 1), 1) / 2, _ROUNDING_SHARE * abs(value))
        if value and math.isclose(value, total, rel_tol=1e-12, abs_tol=slack if part.is_named or part.is_blank else 0):
            sums.add(value)
        elif value and count and (value == count or abs(value - total / count) <= unit / 2):
            statistics += 1
        elif value:
            unexplained += 1
    if not sums:
        return 0 if part.is_statistic and statistics > unexplained else None
    has_gap = any(not own and count == summed.rows for own, count in zip(part.run.filled, summed.filled, strict=True))
    points = 2 if part.is_bare or part.is_blank else int(part.is_named or has_gap)
    if summed.rows >= _FEW_ROWS:
        digits = max(len(f"{abs(value):.15g}".replace(".", "").strip("0")) for value in sums)
        points += (digits >= _MANY_DIGITS) + (len(sums) > 1)
    signs_of_data = [
        part.has_date,
        not has_gap and sum(map(bool, part.labels or ())) > 1,
        not part.is_bare and unexplained >= (len(sums) if has_gap else 1),  # such as an id
        summed.rows < (2 if part.is_bare else _FEW_ROWS),
    ]
    return points - sum(signs_of_data)
