"""The model gets this outline in place of a table: a CREATE TABLE with comments, and a view of outliers."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from aitools.core import messages
from aitools.core.text import excerpt
from aitools.core.values import counted
from aitools.tables.needs import NUMERIC
from aitools.tables.sql import APART, FILE, TABLE, Connection, connect, identifier, literal, quoted

if TYPE_CHECKING:
    from aitools.tables.load import LoadedTable, TypedColumn

_LARGEST = 1e100  # the square of a larger number could overflow

_MOST_GROUPS = 300_000  # distinct values, past which counting each would take more memory than it is worth
_MOST_LISTED = 8
_FEW_ROWS = 8
_UNUSUAL = 3  # standard deviations
_MOST_DESCRIBED = 120  # columns
_DEFINITION_SHARE = 0.7  # of the budget; the rest is for some rows
_CAUTION_TOKENS = 400
_SMALLEST_FULL = 200  # With fewer tokens than this, there is no room for figures or rows.
_PLACEHOLDER = "MASKED_"
_ROLES = {
    "totals": "totals row",
    "misfit": "unparsed line",
    "header": "repeated header",
    "units": "units row",
    "note": "remark",
}


# Numbers that lie far from the rest of their column. Asked what is unusual, a model would make up thresholds.


def _moments(column: str) -> str:
    """Return aggregates for a column's mean and standard deviation, which is 0 unless most cells are numbers."""
    number = f"TRY_CAST({quoted(column)} AS DOUBLE)"
    finite = f"if(abs({number}) < {_LARGEST}, {number}, NULL)"
    return f"avg({finite}), if(2 * count({finite}) > count({quoted(column)}), stddev_pop({finite}), 0)"


def _beyond_chance(count: int) -> float:
    """Return the number of standard deviations that hardly any of `count` normal values would reach."""
    return math.sqrt(2 * math.log(max(count, 1))) + 1


def create_outliers_view(connection: Connection, view: str, tables: Mapping[str, str]) -> None:
    """Create one view of the outlying rows of all `tables`, furthest first. `tables` maps names to full names."""
    parts = ["SELECT '' AS source, '' AS cells, '' AS why, 0::DOUBLE AS deviations WHERE false"]
    parts += filter(None, (_rows(connection, name, table) for name, table in tables.items()))
    connection.execute(f"CREATE VIEW {view} AS {' UNION ALL '.join(parts)} ORDER BY deviations DESC")


def _rows(connection: Connection, name: str, table: str) -> str:
    """Return SQL for the outlying rows of one table, or an empty string if no number in it varies."""
    shape = connection.sql(f"FROM {table}")
    least = _beyond_chance(shape.count("*").fetchall()[0][0])
    types = zip(shape.columns, map(str, shape.types), strict=True)
    columns = [column for column, type_name in types if re.match(f"{NUMERIC}|VARCHAR$", type_name)]
    moments = _per_column(connection, table, list(map(_moments, columns)))
    distances, reasons = [], []
    for column, (mean, deviation) in zip(columns, moments, strict=True):
        if deviation:
            distances.append(f"abs(TRY_CAST({quoted(column)} AS DOUBLE) - {mean!r}::DOUBLE) / {deviation!r}::DOUBLE")
            said = f"{literal(f'{column} is ')} || {quoted(column)} || ' where the mean is {mean:.6g}'"
            reasons.append(f"if({distances[-1]} > {least}, {said}, NULL)")
    if not distances:
        return ""
    # Each cell has its name, since a small model loses count of columns.
    cells = ", ".join(f"{literal(f'{column}: ')} || {quoted(column)}::VARCHAR" for column in shape.columns)
    furthest = f"greatest({', '.join(distances)})"
    told = f"concat_ws(', ', {cells}), concat_ws('; ', {', '.join(reasons)}), round({furthest}, 1)"
    return f"SELECT {literal(name)}, {told} FROM {table} WHERE {furthest} > {least}"


class _Facts(NamedTuple):
    """_Facts holds the statistics of one column."""

    column: "TypedColumn"
    filled: int = 0
    least: str = ""
    most: str = ""
    spread: tuple[float, float] = (0, 0)  # how many standard deviations the least and the most are from the mean
    mean: float | None = None
    distinct: int | None = None  # None if there are too many to count
    commonest: Sequence[tuple[str, int]] = ()
    shape: str = ""  # of JSON
    masked: int = 0  # cells that hold a placeholder
    twins: Sequence[str] = ()  # two values that differ only in case


class Outline(NamedTuple):
    text: str
    has_outliers: bool


def outline(connection: Connection, name: str, table: "LoadedTable", budget: int) -> Outline:
    """Describe a table in as much detail as fits in `budget` tokens."""
    count: int = _row(connection, f"SELECT count(*) FROM {TABLE}")[0]
    if budget < _SMALLEST_FULL:
        return Outline(_brief(connection, name, table, count, budget), False)
    facts, width = _all_facts(connection, table), len(table.columns)
    apart = _fitting(_about_rows(connection, name, table), budget // 2)
    budget -= messages.estimate_tokens("\n".join(apart))
    for listed in (_MOST_LISTED, 3, 1, 0):
        lines = [_definition(fact, count, listed) for fact in facts]
        if messages.estimate_tokens("\n".join(lines)) <= _DEFINITION_SHARE * budget:
            break
    lines = _fitting(lines, budget)
    if len(lines) < width:
        lines.append(f"  -- and {width - len(lines)} more columns, which DESCRIBE {identifier(name)} lists")
    else:
        lines[-1] = _definition(facts[-1], count, listed, comma="")
    text = "\n".join([f"CREATE TABLE {identifier(name)} ( -- {count} rows{_from_files(table)}", *lines, ");"])
    rows = _examples(connection, facts, count) if len(facts) == width else []
    if shown := _fitting(rows, budget - messages.estimate_tokens(text)):
        text = "\n".join([text, "-- A few of the rows:", *shown])
    return Outline("\n".join([text, *apart, ""]), any(max(fact.spread) > _beyond_chance(count) for fact in facts))


def _brief(connection: Connection, name: str, table: "LoadedTable", count: int, budget: int) -> str:
    """Describe one of many tables by its columns, and by what about them could mislead the model."""
    columns = _fitting([f"{identifier(each.name)} {each.type.name}" for each in table.columns], budget)
    more = len(table.columns) - len(columns)
    rest = f"; DESCRIBE lists {more} more columns" if more else ""
    definition = f"CREATE TABLE {identifier(name)} ({', '.join(columns)}); -- {count} rows{_from_files(table)}{rest}"
    notes = [f"-- {identifier(each.name)}: {each.type.note}" for each in table.columns if each.type.note]
    return "\n".join([definition, *_fitting([*_about_rows(connection, name, table), *notes], budget), ""])


def cautions(connection: Connection, name: str, table: "LoadedTable") -> str:
    """Say only what the table's text does not show, for a model that has read that. There may be nothing."""
    lines = [f"-- {identifier(name)} has the rows{_from_files(table)}"] if table.files else []
    lines += _about_rows(connection, name, table)
    for fact in _all_facts(connection, table):
        if remarks := _remarks(fact):
            lines.append(f"-- {identifier(name)}.{identifier(fact.column.name)} {fact.column.type.name}: {remarks}")
    shown = _fitting(lines, _CAUTION_TOKENS)
    if len(shown) < len(lines):
        shown.append(f"-- and more; DESCRIBE {identifier(name)} gives the types")
    return "".join(f"{line}\n" for line in shown)


def bare_definition(database: Path, name: str) -> str:
    """Return a stored table's CREATE TABLE statement, with no comments."""
    with connect(str(database), "") as connection:
        table = connection.table(TABLE)
        columns = [f"  {identifier(column)} {type_}" for column, type_ in zip(table.columns, table.types, strict=True)]
    return f"CREATE TABLE {identifier(name)} (\n" + ",\n".join(columns) + "\n);\n"


def _from_files(table: "LoadedTable") -> str:
    return f" of {table.files} files, which {identifier(table.columns[-1].name)} names" if table.files else ""


def _about_rows(connection: Connection, name: str, table: "LoadedTable") -> list[str]:
    """Return lines that tell what was kept apart from the rows, and which row perhaps should have been."""
    lines = [f"-- In {identifier(name)}, {excerpt(table.doubt, 400)}"] if table.doubt else []
    last = f"'in ' || {FILE} || ', ' || text" if table.files else "text"
    found = connection.sql(
        f"SELECT role, count(*), arg_max({last}, rowid) FROM {APART} GROUP BY 1 ORDER BY 1 DESC"
    ).fetchall()
    if found:
        counts = ", ".join(counted(count, _ROLES.get(role, role)) for role, count, _ in found)
        columns = ", ".join(connection.table(APART).columns)
        lines.append(f"-- Not in {identifier(name)}, but in {APART}.{identifier(name)} ({columns}): {counts}")
    for role, count, text in found:
        if role != "header":
            lines.append(f"-- {'The last' if count > 1 else 'The'} {_ROLES.get(role, role)}: {excerpt(text, 200)}")
    return lines


def _row(connection: Connection, query: str) -> tuple[Any, ...]:
    return connection.sql(query).fetchall()[0]


def _per_column(connection: Connection, table: str, aggregates: Sequence[str]) -> tuple[Any, ...]:
    """Return a tuple of values for each list of aggregates, all from one pass over the table."""
    rows = ", ".join(f"row({listed})" for listed in aggregates)
    return _row(connection, f"SELECT {rows} FROM {table}") if aggregates else ()


def _fitting(lines: list[str], budget: int) -> list[str]:
    """Return as many of the first lines as fit in `budget` tokens."""
    for number, line in enumerate(lines):
        if (budget := budget - messages.estimate_tokens(line)) < 0:
            return lines[:number]
    return lines


def _all_facts(connection: Connection, table: "LoadedTable") -> list[_Facts]:
    """Return the statistics of the columns that an outline can describe."""
    columns, aggregates = table.columns[:_MOST_DESCRIBED], []
    for column in columns:
        name = quoted(column.name)
        if _is_ordered(column):
            moments = _moments(column.name) if re.match(NUMERIC, column.type.name) else "NULL, 0"
            aggregates.append(f"count({name}), min({name})::VARCHAR, max({name})::VARCHAR, {moments}")
        else:
            text = f"{name}::VARCHAR"
            sizes = f"approx_count_distinct({text}), sum(strlen({text})), any_value({text})"
            aggregates.append(f"count({name}), count_if(contains({text}, '{_PLACEHOLDER}')), {sizes}")
    found = zip(columns, _per_column(connection, TABLE, aggregates), strict=True)
    return [_range(each, *row) if _is_ordered(each) else _contents(connection, each, *row) for each, row in found]


def _is_ordered(column: "TypedColumn") -> bool:
    return bool(re.match(f"{NUMERIC}|DATE|TIME", column.type.name))


def _range(column: "TypedColumn", filled: int, least: str, most: str, mean: float, deviation: float) -> _Facts:
    if not deviation:
        return _Facts(column, filled, least, most)
    spread = (mean - float(least)) / deviation, (float(most) - mean) / deviation
    return _Facts(column, filled, least, most, spread, mean)


def _contents(
    connection: Connection, column: "TypedColumn", filled: int, masked: int, roughly: int, size: int, example: str
) -> _Facts:
    """Return the facts of a column of text or JSON, which has `roughly` so many values in `size` bytes."""
    name, facts = quoted(column.name), _Facts(column, filled, masked=masked)
    if not filled:
        return facts
    if column.type.name == "JSON":
        first = f"SELECT {name} AS cell FROM {TABLE} WHERE {name} NOTNULL LIMIT 100"
        shape = _row(connection, f"SELECT json_structure(arg_max(cell, strlen(cell))) FROM ({first})")[0]
        items = f"; unnest({identifier(column.name)}::JSON[]) gives a row for each item" if shape[0] == "[" else ""
        return facts._replace(shape=f"like {excerpt(shape, 300)}{items}")
    if roughly > _MOST_GROUPS or roughly * size / filled > 100 * _MOST_GROUPS:
        return facts._replace(commonest=[(example, 1)])
    groups = f"SELECT {name}::VARCHAR AS value, count(*) AS n FROM {TABLE} WHERE {name} NOTNULL GROUP BY 1"
    top = (
        f"SELECT list((value, n) ORDER BY n DESC, value) FROM (FROM groups ORDER BY n DESC, value LIMIT {_MOST_LISTED})"
    )
    cased = "FROM groups WHERE lower(value) IN (SELECT lower(value) FROM groups WHERE lower(value) <> value)"
    alike = f"SELECT [min(value), max(value)] {cased} GROUP BY lower(value) HAVING count(*) > 1"
    twins = f"{alike} ORDER BY sum(n) DESC, 1 LIMIT 1"
    query = f"WITH groups AS MATERIALIZED ({groups}) SELECT count(*), ({top}), ({twins}) FROM groups"
    distinct, commonest, pair = _row(connection, query)
    return facts._replace(distinct=distinct, commonest=commonest, twins=pair or ())


def _definition(facts: _Facts, count: int, listed: int, comma: str = ",") -> str:
    """Return a column's line, naming up to `listed` values. With none, it says only what could mislead the model."""
    column, remarks = facts.column, [_remarks(facts)]
    if listed and facts.filled:
        remarks.insert(0, _values(facts, listed))
    if listed and facts.filled < count:
        remarks.append(f"NULL in {count - facts.filled} rows")
    comment = "; ".join(filter(None, remarks))
    return f"  {identifier(column.name)} {column.type.name}{comma}" + (f" -- {comment}" if comment else "")


def _remarks(facts: _Facts) -> str:
    """Say what about a column could mislead the model."""
    remarks = [facts.column.type.note]
    if facts.masked:
        remarks.append(f"masked: {facts.masked} cells hold placeholders, whose length, order and sum mean nothing")
    if facts.twins:
        twins = " and ".join(literal(excerpt(value, 40)) for value in facts.twins)
        remarks.append(f"some values differ only in case, as {twins}; lower() joins them")
    return "; ".join(filter(None, remarks))


def _values(facts: _Facts, listed: int) -> str:
    """Describe a column's values by their range, an example, or the commonest ones."""
    if not facts.commonest:
        return facts.shape or facts.least if facts.least == facts.most else f"{facts.least} to {facts.most}"
    is_whole = facts.distinct is not None and facts.distinct <= listed
    if not is_whole and facts.commonest[0][1] == 1:
        amount = "all distinct" if facts.distinct else "very many values"
        return f"{amount}, like {literal(excerpt(facts.commonest[0][0], 60))}"
    shown = facts.commonest if is_whole else facts.commonest[: min(listed, 3)]
    values = ", ".join(f"{literal(excerpt(value, 40))} ({count})" for value, count in shown)
    return f"values (rows): {values}" if is_whole else f"{facts.distinct} values, most often {values}"


def _examples(connection: Connection, facts: list[_Facts], count: int) -> list[str]:
    """Return the first row, the rows whose numbers stand out most, and the last row."""
    if not count:
        return []
    cells = ", ".join(f"left({quoted(fact.column.name)}::VARCHAR, 200)" for fact in facts)
    if count <= _FEW_ROWS:
        every = connection.sql(f"SELECT {cells} FROM {TABLE}").fetchall()
        return [_example(f"row {number}", row) for number, row in enumerate(every, 1)]
    first, last = (_row(connection, f"SELECT {cells} FROM {TABLE} LIMIT 1 OFFSET {at}") for at in (0, count - 1))
    labels: dict[tuple[Any, ...], list[str]] = {}
    labels[first] = ["first"]
    ends = [(fact.spread[1], "highest", fact.most, fact.column) for fact in facts if fact.mean is not None]
    ends += [(fact.spread[0], "lowest", fact.least, fact.column) for fact in facts if fact.mean is not None]
    ends.sort(key=lambda end: -round(end[0], 6))
    for spread, end, value, column in ends[:3] + [end for end in ends[3:8] if end[0] > _UNUSUAL]:
        where = f"{quoted(column.name)} = CAST({literal(value)} AS {column.type.name})"
        row = _row(connection, f"SELECT {cells} FROM {TABLE} WHERE {where} LIMIT 1")
        labels.setdefault(row, []).append(f"{end} {identifier(column.name)}" + " by far" * (spread > 2 * _UNUSUAL))
    labels.setdefault(last, ["last"])
    return [_example(", ".join(reasons), row) for row, reasons in labels.items()]


def _example(label: str, row: tuple[Any, ...]) -> str:
    return f"-- {label}: {' | '.join('NULL' if cell is None else excerpt(cell, 100) for cell in row)}"
