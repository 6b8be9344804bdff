"""Numbers that lie far from the rest of their column. Asked what is unusual, a model would make up thresholds."""

import math
import re
from collections.abc import Mapping

from aitools.lookup.sql import Connection, literal, quoted
from aitools.lookup.wording import OUTLIERS

NUMERIC = "DECIMAL|DOUBLE|FLOAT|U?(?:TINY|SMALL|BIG|HUGE)?INT(?:EGER)?$"
_LARGEST = 1e100  # the square of a larger number could overflow


def moments(connection: Connection, table: str, column: str) -> tuple[float, float]:
    """The mean and the standard deviation, or zeros unless most cells are numbers. One `n/a` makes a column text."""
    numbers = f"SELECT TRY_CAST({quoted(column)} AS DOUBLE) AS x FROM {table} WHERE {quoted(column)} IS NOT NULL"
    finite = f"SELECT if(abs(x) < {_LARGEST}, x, NULL) AS x FROM ({numbers})"
    found = connection.sql(f"SELECT avg(x), stddev_pop(x) FROM ({finite}) HAVING 2 * count(x) > count(*)").fetchall()
    return found[0] if found else (0, 0)


def beyond_chance(count: int) -> float:
    """The standard deviations that hardly any of `count` normal values would reach."""
    return math.sqrt(2 * math.log(max(count, 1))) + 1


def create_view(connection: Connection, tables: Mapping[str, str]) -> None:
    """One view for all of `tables`, which gives each one's full name, with the furthest rows first."""
    parts = ["SELECT '' AS source, '' AS cells, '' AS why, 0::DOUBLE AS deviations WHERE false"]
    parts += filter(None, (_rows(connection, name, table) for name, table in tables.items()))
    connection.execute(f"CREATE VIEW {OUTLIERS} AS {' UNION ALL '.join(parts)} ORDER BY deviations DESC")


def _rows(connection: Connection, name: str, table: str) -> str:
    shape = connection.sql(f"FROM {table}")
    least = beyond_chance(shape.count("*").fetchall()[0][0])
    distances, reasons = [], []
    for column, kind in zip(shape.columns, shape.types, strict=True):
        mean, deviation = moments(connection, table, column) if re.match(f"{NUMERIC}|VARCHAR$", str(kind)) else (0, 0)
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
