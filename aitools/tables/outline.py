"""The model gets this outline in place of a table: a CREATE TABLE with comments, and a view of outliers."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from aitools.core import messages
from aitools.core.text import excerpt
from aitools.tables.column_types import CELL
from aitools.tables.sql import TABLE, Connection, identifier, literal, quoted

if TYPE_CHECKING:
    from aitools.tables.load import TypedColumn

_NUMERIC = "DECIMAL|DOUBLE|FLOAT|U?(?:TINY|SMALL|BIG|HUGE)?INT(?:EGER)?$"
_LARGEST = 1e100  # the square of a larger number could overflow

_MOST_GROUPS = 300_000  # distinct values, past which counting each would take more memory than it is worth
_MOST_LISTED = 8
_FEW_ROWS = 8
_UNUSUAL = 3  # standard deviations
_MOST_DESCRIBED = 120  # columns
_TOTAL = r"(?i)\s*(?:grand )?(?:totals?|totale|sum|summe|gesamt(?:summe)?)\b[ :]*"
_FOOTER = 4  # rows


# Numbers that lie far from the rest of their column. Asked what is unusual, a model would make up thresholds.


def _moments(connection: Connection, table: str, column: str) -> tuple[float, float]:
    """Return a column's mean and standard deviation, or zeros unless most cells are numbers. It may be of text."""
    numbers = f"SELECT TRY_CAST({quoted(column)} AS DOUBLE) AS x FROM {table} WHERE {quoted(column)} IS NOT NULL"
    finite = f"SELECT if(abs(x) < {_LARGEST}, x, NULL) AS x FROM ({numbers})"
    found = connection.sql(f"SELECT avg(x), stddev_pop(x) FROM ({finite}) HAVING 2 * count(x) > count(*)").fetchall()
    return found[0] if found else (0, 0)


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
    distances, reasons = [], []
    for column, kind in zip(shape.columns, shape.types, strict=True):
        mean, deviation = _moments(connection, table, column) if re.match(f"{_NUMERIC}|VARCHAR$", str(kind)) else (0, 0)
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


class Outline(NamedTuple):
    text: str
    has_outliers: bool


def outline(connection: Connection, name: str, columns: "Sequence[TypedColumn]", budget: int) -> Outline:
    """Describe a table in as much detail as fits in `budget` tokens."""
    count: int = _row(connection, f"SELECT count(*) FROM {TABLE}")[0]
    facts = [_facts(connection, column) for column in columns[:_MOST_DESCRIBED]]
    rows = _examples(connection, facts, count)
    head = f"CREATE TABLE {identifier(name)} ( -- {count} rows{_totals(connection, facts, count)}"
    for listed in (_MOST_LISTED, 3, 1, 0):
        lines = [_definition(fact, count, listed) for fact in facts]
        if messages.estimate_tokens("\n".join(lines)) <= 0.7 * budget:
            break
    lines = _fitting(lines, budget) or lines[:1]
    if len(lines) < len(columns):
        lines.append(f"  -- and {len(columns) - len(lines)} more columns, which DESCRIBE {identifier(name)} lists")
    else:
        lines[-1] = _definition(facts[-1], count, listed, comma="")
    text = "\n".join([head, *lines, ");"])
    if rows and len(facts) == len(columns):
        shown = _fitting(rows, budget - messages.estimate_tokens(text))
        text = "\n".join([text, *["-- A few of the rows:"] * bool(shown), *shown])
    return Outline(text + "\n", any(max(fact.spread) > _beyond_chance(count) for fact in facts))


def _row(connection: Connection, query: str) -> tuple[Any, ...]:
    return connection.sql(query).fetchall()[0]


def _fitting(lines: list[str], budget: int) -> list[str]:
    """Return as many of the first lines as fit in `budget` tokens."""
    for number, line in enumerate(lines):
        if (budget := budget - messages.estimate_tokens(line)) < 0:
            return lines[:number]
    return lines


def _facts(connection: Connection, column: "TypedColumn") -> _Facts:
    name, kind = quoted(column.name), column.type.name
    if re.match(f"{_NUMERIC}|DATE|TIME", kind):
        ends = f"count({name}), min({name})::VARCHAR, max({name})::VARCHAR"
        facts = _Facts(column, *_row(connection, f"SELECT {ends} FROM {TABLE}"))
        if not re.match(_NUMERIC, kind) or not facts.filled:
            return facts
        mean, deviation = _moments(connection, TABLE, column.name)
        if not deviation:
            return facts
        spread = (mean - float(facts.least)) / deviation, (float(facts.most) - mean) / deviation
        return facts._replace(spread=spread, mean=mean)
    if kind == "JSON":
        filled = _row(connection, f"SELECT count({name}) FROM {TABLE}")[0]
        longest = f"SELECT {name} AS cell FROM {TABLE} LIMIT 100"
        shape = _row(connection, f"SELECT json_structure(arg_max(cell, strlen(cell))) FROM ({longest})")[0] or ""
        items = f"; unnest({identifier(column.name)}::JSON[]) gives a row for each item" * shape.startswith("[")
        return _Facts(column, filled, shape=shape and f"like {excerpt(shape, 300)}{items}")
    sizes = f"count({name}), approx_count_distinct({name}), avg(strlen({name}::VARCHAR))"
    filled, roughly, length = _row(connection, f"SELECT {sizes} FROM {TABLE}")
    if roughly > _MOST_GROUPS or roughly * (length or 0) > 100 * _MOST_GROUPS:
        example = _row(connection, f"SELECT {name}::VARCHAR FROM {TABLE} WHERE {name} IS NOT NULL LIMIT 1")[0]
        return _Facts(column, filled, commonest=[(example, 1)])
    groups = f"SELECT {name}::VARCHAR AS value, count(*) AS n FROM {TABLE} WHERE {name} IS NOT NULL GROUP BY 1"
    top = connection.sql(f"SELECT *, count(*) OVER () FROM ({groups}) ORDER BY n DESC, value LIMIT {_MOST_LISTED}")
    found = top.fetchall()
    return _Facts(column, filled, distinct=found[0][2] if found else 0, commonest=[row[:2] for row in found])


def _definition(facts: _Facts, count: int, listed: int, comma: str = ",") -> str:
    """Return a column's line, naming up to `listed` values. With none, it says only what could mislead the model."""
    column = facts.column
    remarks = [column.note, column.type.note, _odd_cells(column)]
    if listed and facts.filled:
        remarks.insert(0, _values(facts, listed))
    if listed and facts.filled < count:
        remarks.append(f"NULL in {count - facts.filled} rows")
    comment = "; ".join(filter(None, remarks))
    return f"  {identifier(column.name)} {column.type.name}{comma}" + (f" -- {comment}" if comment else "")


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


def _odd_cells(column: "TypedColumn") -> str:
    """Say which cells kept a column from having a type, and how to convert the others."""
    if not column.rejected or column.rejected.name == "JSON":
        return ""
    cells = ", ".join(literal(excerpt(cell, 30)) for cell in column.odd_cells[:3])
    remark = f"text because of {column.odd_count} cells like {cells}"
    if re.match(_NUMERIC, column.rejected.name) and not all(map(str.isdigit, column.odd_cells)):
        remark += f"; the others as numbers: TRY_{column.rejected.value.replace(CELL, identifier(column.name))}"
        if re.search("[0-9]", cells):
            remark += ", which drops those cells, so convert them too or say that they are left out"
    return remark


def _totals(connection: Connection, facts: list[_Facts], count: int) -> str:
    """Return a warning if one of the last rows seems to hold the sums of the others, which would double every sum."""
    names = [fact.column.name for fact in facts]
    cells = ", ".join(f"{quoted(name)}::VARCHAR" for name in names)
    rows = connection.sql(f"SELECT {cells} FROM {TABLE} LIMIT {_FOOTER} OFFSET {max(1, count - _FOOTER)}").fetchall()
    for back, row in enumerate(reversed(rows)):
        pairs = list(zip(facts, row, strict=True))
        signs = [(fact, cell) for fact, cell in pairs if _is_only(fact, cell) and re.fullmatch(_TOTAL, cell)]
        if not signs and any(cell is None or re.match(_TOTAL, cell) for cell in row):
            signs = [(fact, cell) for fact, cell in pairs if _is_sum(fact, cell)]
        for fact, cell in signs:
            where = f"WHERE {identifier(fact.column.name)} IS DISTINCT FROM {literal(cell)}"
            return f"; {f'row {count - back}' if back else 'the last'} seems to hold totals, so add {where}"
    return ""


def _is_only(facts: _Facts, cell: str | None) -> bool:
    """Tell whether no other row is known to have this value. A label that many rows have is a category."""
    return cell is not None and dict(facts.commonest).get(cell, 1) == 1


def _is_sum(facts: _Facts, cell: str | None) -> bool:
    """Tell whether a cell equals the sum of the others in its column."""
    if not facts.mean or facts.filled < 4 or cell != facts.most:
        return False
    return math.isclose(2 * float(facts.most), facts.mean * facts.filled)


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
