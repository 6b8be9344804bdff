"""Rows of totals are found by their numbers, which are the sums of other rows, and by how unlike those they look.

A real row may equal such a sum too, by chance or because the books balance. So a sum alone only raises a doubt.
With sure totals go the other statistics of their footer, the sums that are carried forward, and their differences.
In a table of several files, each file has its own totals.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial, reduce
from itertools import groupby, pairwise, product
from typing import NamedTuple

from aitools.tables.needs import NUMERIC
from aitools.tables.sql import TABLE, Connection, identifier, literal

_SUM = (
    "(?:grand |sub-? ?)?(?:total(?:s|e|es)?|totaal|sum|summa|suma|soma|somme|razem|итого|всего|[合小总總総][計计]|합계)"
    "|(?:gesamt|zwischen|end)?summe|(?:ins)?gesamt"
)
_STATISTIC = "average|avg|mean|count|durchschnitt|mittelwert|anzahl|moyenne"
_GAP = "[[:space:][:punct:][:digit:]€£]"
_EDGE = 8  # This many rows at each end are looked at, which is enough for a footer with all the usual statistics.
_MOST_LABELLED = 5000  # rows
_MOST_INCOMPLETE = 1000  # If more rows lack a column's cell, that is ordinary.
_MOST_SECTIONS = 6  # With more, one of the ways to add and subtract them would fit a row by chance.
_MOST_GROUPS = 100  # that a subtotal of subtotals may take in
_MOST_COLUMNS = 30  # of each type
_FEW_ROWS = 3  # Fewer rows than this often add up to the next one by chance.
_MANY_DIGITS = 4  # A sum with this many significant digits is seldom met by chance.
_ROUNDING_SHARE = 0.01  # Rounded parts miss their total by no more, as 33, 33 and 33 miss 100.
_SURE = 2  # points of evidence
_STALE_SHARE = 0.5  # A total that was not updated, or that covers rows which were left out, is at least so much.
_NEAR_SHARE = 0.05  # A row that looks like any other must be so near to the sum of `_MANY_ROWS` to raise a doubt.
_SOME_ROWS, _MANY_ROWS = 5, 10  # Among fewer, a real row is often as large as all the others.
_STATISTICS = ("count", "avg", "median", "min", "max", "stddev_samp", "stddev_pop")
_LONGEST_CONDITION = 300  # characters, so that the outline shows all of it


class FoundTotals(NamedTuple):
    """FoundTotals has the roles of the rows that are no data, by their indexes, and the rows that perhaps are none."""

    roles: dict[int, str]
    doubtful: list[int]  # These indexes count only the rows that stay.


class _Run(NamedTuple):
    """A _Run sums up some rows: their count, each column's filled cells, and the sum of each column of numbers."""

    rows: int
    filled: Sequence[int]
    sums: Sequence[float]

    def plus(self, other: "_Run", sign: int = 1) -> "_Run":
        filled = [own + sign * more for own, more in zip(self.filled, other.filled, strict=True)]
        sums = [own + sign * more for own, more in zip(self.sums, other.sums, strict=True)]
        return _Run(self.rows + sign * other.rows, filled, sums)

    def lacks(self, others: "_Run") -> set[int]:
        """Return the columns that are empty here, though all the `others` fill them."""
        counts = enumerate(zip(self.filled, others.filled, strict=True))
        return {index for index, (own, count) in counts if not own and count == others.rows}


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

    @property
    def has_numbers(self) -> bool:
        return any(self.run.filled[: len(self.run.sums)])


class _Columns(NamedTuple):
    """_Columns has the indexes of the columns that are looked at, and SQL for the table with c0, c1 and so on."""

    source: str
    numbers: list[int]
    texts: list[int]
    dates: list[int]
    units: list[float]  # the last place of each column of numbers


_Statistics = Callable[[list[_Part]], list[list[float]]]


def find(connection: Connection, *, has_files: bool = False) -> FoundTotals:
    """Find the rows of TABLE that hold totals or subtotals, below the rows that they sum up or above them.

    If it `has_files`, its last column names each row's.
    """
    table, columns = connection.table(TABLE), _columns(connection, has_files)
    files = _files(connection, columns, f"c{len(table.columns) - 1}") if has_files else {range(len(table)): True}
    suspects = _suspects(connection, columns, files) if columns.numbers else {}
    starts = [rows.start for rows in files]
    parts = _parts(connection, columns, suspects, starts) if suspects else []
    by_file = [list(own) for _, own in groupby(parts, lambda part: bisect_right(starts, part.start))]
    roles, doubts = dict[int, str](), set[int]()
    for step in (1, -1):
        for own in by_file:
            if own[0].looks and (left := [part for part in own[::step] if part.start not in roles]):
                found, unsure = _judge(left, columns.units, partial(_statistics, connection, columns))
                roles |= found
                doubts |= unsure
        roles |= _like_other_files([own[::step][-1] for own in by_file], roles)
    apart = sorted(roles)
    return FoundTotals(roles, [index - bisect_right(apart, index) for index in sorted(doubts - roles.keys())])


def doubt(connection: Connection, indexes: list[int], *, has_files: bool = False) -> str:
    """Say how to leave out the rows of TABLE that have these indexes, since they may hold totals."""
    if not indexes:
        return ""
    source, numbers, texts, dates, _ = _columns(connection, has_files)
    names, chosen = connection.table(TABLE).columns, texts + dates + numbers
    cells = f"SELECT {_listed('c{}::VARCHAR', chosen)} FROM {source} WHERE {_among(indexes)}"
    rows = [dict(zip(chosen, row, strict=True)) for row in connection.sql(cells).fetchall()]

    def condition(keys: Sequence[int]) -> str:
        spelt = [(identifier(names[key]), key) for key in keys]
        tests = [
            [f"{name} IS NULL" if row[key] is None else f"{name} = {literal(row[key])}" for name, key in spelt]
            for row in rows
        ]
        return " OR ".join(dict.fromkeys(map(" AND ".join, tests)))

    # The first condition that fits no other row is taken: on one column, on one and a number, or on all of them.
    labels = [key for key in texts + dates if rows[0][key] is not None]
    keys = [*([key] for key in labels + chosen), *product(labels, numbers[-1:]), chosen]
    conditions = [each for each in map(condition, keys) if len(each) <= _LONGEST_CONDITION]
    subject, supposed = ("a counted row", "if it does") if len(rows) == 1 else (f"{len(rows)} counted rows", "if so")
    for where in dict.fromkeys(conditions):
        if len(connection.sql(f"FROM {TABLE} WHERE {where}")) == len(rows):
            return f"{subject} may hold totals; {supposed}, add WHERE ({where}) IS NOT TRUE"
    return f"{subject} may hold totals, such as: {', '.join(filter(None, rows[-1].values()))}"


def _columns(connection: Connection, has_files: bool) -> _Columns:
    types = list(map(str, connection.table(TABLE).types))

    def having(pattern: str) -> list[int]:
        own = types[:-1] if has_files else types
        return [index for index, name in enumerate(own) if re.match(pattern, name)][:_MOST_COLUMNS]

    renamed = f"{TABLE} AS renamed({_listed('c{}', range(len(types)))})"  # One of its columns may be called rowid.
    units = [10.0 ** -int(types[index].partition(",")[2][:-1] or 0) for index in having(NUMERIC)]
    return _Columns(renamed, having(NUMERIC), having("VARCHAR"), having("DATE|TIME"), units)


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


def _listed(form: str, indexes: Iterable[int]) -> str:
    return ", ".join(map(form.format, indexes))


def _among(indexes: Iterable[int]) -> str:
    """Return SQL that is true of the rows with these indexes. DuckDB reads one text faster than many literals."""
    return f"(rowid IN (SELECT unnest('{list(indexes)}'::BIGINT[])))"


def _suspects(connection: Connection, columns: _Columns, files: Mapping[range, bool]) -> dict[int, _Looks]:
    """Return the rows that could hold totals, by their indexes. `files` says which need no label to be suspected."""
    source, _, texts, dates, _ = columns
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
    if marked and len(labelled := rows(is_labelled)) < most:  # A difference of totals stands right below one.
        found |= labelled | rows(_among(index + 1 for index in labelled))
    counts = zip(texts + dates, filled, strict=True)
    gaps = [f"c{index} ISNULL" for index, own in counts if 0 < count - own <= min(own, _MOST_INCOMPLETE)]
    if gaps and len(incomplete := rows(f"({' OR '.join(gaps)}) AND NOT ({has_date})")) <= _MOST_INCOMPLETE:
        found |= incomplete
    return found


def _parts(connection: Connection, columns: _Columns, suspects: dict[int, _Looks], files: list[int]) -> list[_Part]:
    """Cut the table into the suspects and the runs between them, and at the first row of each of the `files`."""
    source, numbers, texts, dates, _ = columns
    starts = sorted({*files, *suspects, *(index + 1 for index in suspects)})
    part = f"sum({_among(starts)}::INT) OVER (ROWS UNBOUNDED PRECEDING)"
    filled, sums = _listed("count(c{})", numbers + texts + dates), _listed("coalesce(fsum(c{}), 0)", numbers)
    parted = f"SELECT *, rowid AS index, {part} AS part FROM {source}"
    runs = connection.sql(f"SELECT min(index), count(*), [{filled}], [{sums}] FROM ({parted}) GROUP BY part ORDER BY 1")
    return [_Part(start, _Run(*run), suspects.get(start)) for start, *run in runs.fetchall()]


def _statistics(connection: Connection, columns: _Columns, parts: list[_Part]) -> list[list[float]]:
    """Return what a footer could say of each column of numbers in these parts, besides its sum."""
    spans = sorted((part.start, part.start + part.run.rows) for part in parts)
    between = [index for (_, stop), (start, _) in pairwise(spans) for index in range(stop, start)]
    rows = f"rowid >= {spans[0][0]} AND rowid < {spans[-1][1]} AND NOT {_among(between)}"
    lists = (", ".join(f"{name}(c{index}::DOUBLE)" for name in _STATISTICS) for index in columns.numbers)
    query = f"SELECT {', '.join(f'[{each}]' for each in lists)} FROM {columns.source} WHERE {rows}"
    return [[value for value in values if value is not None] for values in connection.sql(query).fetchall()[0]]


def _judge(parts: list[_Part], units: list[float], statistics: _Statistics) -> tuple[dict[int, str], set[int]]:
    """Return the roles of the rows that surely sum up those before them, and the rows that perhaps do."""
    last = max((index for index, part in enumerate(parts) if part.has_numbers), default=-1)
    points = _walk(parts, units, is_lenient=True)
    if last not in points:
        strict = _walk(parts, units, is_lenient=False)
        points = points if last not in strict and _are_beyond_chance(parts, points) else strict
    if last not in points:
        points |= _footer(parts[: last + 1], points, units, statistics)
    is_sure = sum(points.values()) >= _SURE if last in points else _are_beyond_chance(parts, points)
    roles = {}
    if is_sure and not _splits_a_category(parts, points):
        notes = parts[last:] if last in points else []
        roles = {part.start: "note" for part in notes if part.looks} | {parts[at].start: "totals" for at in points}
    return roles, {parts[index].start for index in _doubtful(parts[: last + 1], points, units)}


def _walk(parts: list[_Part], units: list[float], *, is_lenient: bool) -> dict[int, int]:
    """Return the points of evidence for each part that sums up some before it.

    A lenient walk also tries the rows that have no label to speak for them: one that lacks a cell, as a sum that is
    carried forward does, or a difference of totals. It gives nothing unless other totals bear them out.
    """
    data = parts[0].run.plus(parts[0].run, -1)
    openings = [data]  # This is the data as it was at the start, and after each total that no later one has taken in.
    points: dict[int, int] = {}
    on_trial = False
    for index, part in enumerate(parts):
        depth, evidence = _best_match(part, data, openings, units)
        if part.looks and evidence is not None:
            is_plain = evidence >= _SURE or part.looks.is_labelled
            if is_plain or (is_lenient and not part.looks.has_date and part.run.lacks(data)):
                on_trial = depth == len(openings) - 1 and (on_trial or not is_plain)
                points[index], openings[depth + 1 :] = max(evidence, 0), [data]
                continue
        if is_lenient and part.looks and not part.looks.has_date and _is_balance(part.run, [*openings, data]):
            points[index] = 1
            if data != openings[-1]:
                openings.append(data)
        else:
            data = data.plus(part.run)
    return {} if on_trial else points


def _is_balance(row: _Run, bounds: list[_Run]) -> bool:
    """Tell whether a row holds the first section's sums, plus or minus each other's, as a profit does.

    The sections lie between the `bounds`, and at least two of them have totals.
    """
    if not 3 < len(bounds) <= _MOST_SECTIONS + 2 or not any(row.sums):
        return False
    first, *others = (after.plus(before, -1) for before, after in pairwise(bounds))
    balances = [first]
    for section in others:
        balances = [balance.plus(section, sign) for balance in balances for sign in (1, -1)]
    return any(all(map(partial(math.isclose, abs_tol=1e-9), row.sums, each.sums)) for each in balances)


def _are_beyond_chance(parts: list[_Part], points: dict[int, int]) -> bool:
    """Tell whether these parts are totals even though rows with none follow them."""
    is_named = any(looks.is_named for index in points if (looks := parts[index].looks))
    is_repeated = sum(each >= _SURE for each in points.values()) > 1
    return is_repeated or (is_named and max(points.values()) > _SURE)


def _footer(parts: list[_Part], points: dict[int, int], units: list[float], statistics: _Statistics) -> dict[int, int]:
    """Return points for the fewest last parts among which one is the total of all above, if they make a footer."""
    kept = [part for index, part in enumerate(parts) if index not in points]
    for cut in range(len(parts) - 1, max(len(parts) - _EDGE - 1, 0), -1):
        above = kept[: cut - sum(index < cut for index in points)]
        if not above or not (looks := parts[cut].looks) or looks.has_date:
            break
        data, block = reduce(_Run.plus, (part.run for part in above)), parts[cut:]
        scores = [max(_best_match(part, data, [data.plus(data, -1)], units)[1] or 0, 0) for part in block]
        if data.rows >= _FEW_ROWS and max(scores) >= _SURE:
            is_footer = _is_footer(block, scores.index(max(scores)), data, statistics(above), units)
            return dict(enumerate(scores, cut)) if is_footer else {}
    return {}


def _is_footer(block: list[_Part], total: int, data: _Run, statistics: list[list[float]], units: list[float]) -> bool:
    """Tell whether the rows around the one with the index `total` belong with it.

    They do if they hold statistics such as a median, or if they stand below it and lack the cells that it lacks.
    """
    gaps = block[total].run.lacks(data)
    others = block[:total] + [part for part in block[total + 1 :] if not _is_alike(part, gaps, data)]
    return all(_holds(part.run, statistics, units) for part in others)


def _is_alike(part: _Part, gaps: set[int], data: _Run) -> bool:
    """Tell whether a part has no numbers, or lacks the cells `gaps` as a total does."""
    return not part.has_numbers or (bool(gaps) and gaps <= part.run.lacks(data))


def _holds(row: _Run, statistics: list[list[float]], units: list[float]) -> bool:
    """Tell whether a row has numbers, and each is among the statistics of its column."""
    cells = zip(row.sums, row.filled, statistics, units, strict=False)
    fits = [any(abs(value - each) <= unit / 2 for each in known) for value, filled, known, unit in cells if filled]
    return bool(fits) and all(fits)


def _doubtful(parts: list[_Part], points: dict[int, int], units: list[float]) -> set[int]:
    """Return the parts that may hold totals. Where some add up, so may any later one that is labelled as a total."""
    found = {index for index, part in enumerate(parts) if part.looks and part.looks.is_bare}
    if any(points.values()):
        later = enumerate(parts[max(points) :], max(points))
        found |= points.keys() | {index for index, part in later if part.looks and part.looks.is_named}
    return {index for index in found | _doubtful_end(parts, found, units) if parts[index].has_numbers}


def _doubtful_end(parts: list[_Part], suspected: set[int], units: list[float]) -> set[int]:
    """Return the last parts that may hold totals, and those below them that lack the same cells."""
    found, gaps, data = set[int](), set[int](), None
    for index, part in enumerate(parts):
        if data and part.has_numbers and part.looks and index >= len(parts) - _EDGE:
            is_last = index == len(parts) - 1
            if index in suspected or _is_alike(part, gaps, data) or _may_be_total(part, data, units, is_last=is_last):
                found.add(index)
                gaps = gaps or part.run.lacks(data)
        if index not in found and index not in suspected:
            data = data.plus(part.run) if data else part.run
    return found


def _may_be_total(part: _Part, data: _Run, units: list[float], *, is_last: bool) -> bool:
    """Tell whether a row near the end is the sum of the data, or is about as large and looks unlike it."""
    if not (looks := part.looks) or data.rows < _FEW_ROWS:
        return False
    if is_last and _evidence(part.run, looks, data, units) is not None:
        return True
    if looks.has_date:
        return False
    shares = [value / total for value, total in zip(part.run.sums, data.sums, strict=True) if total]
    if looks.is_named or part.run.lacks(data):
        return data.rows >= _SOME_ROWS and max(shares, default=0) >= _STALE_SHARE
    return is_last and data.rows >= _MANY_ROWS and any(abs(share - 1) <= _NEAR_SHARE for share in shares)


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
    has_gap = bool(row.lacks(summed))
    points = _points_for_looks(looks, has_gap=has_gap, has_only_sums=not unexplained + statistics)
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


def _points_for_looks(looks: _Looks, *, has_gap: bool, has_only_sums: bool) -> int:
    """Return the points for how unlike the data a row looks. With a gap, it lacks a cell that all the data has."""
    has_nothing_else = has_gap and has_only_sums and not any(looks.labels) and not looks.has_date
    return _SURE if looks.is_bare or looks.is_blank or has_nothing_else else int(looks.is_named or has_gap)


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
