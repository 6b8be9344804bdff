"""This process does one look-up: it reads a job as JSON on stdin, and writes `text` and `is_error` to stdout.

`is_error` means that the call was wrong, which the model can correct. Any other failure is an exit status, with its
cause as the last line on stderr.
"""

import re
import sys
from collections.abc import Iterator
from typing import Any

import duckdb

from aitools.core import codec
from aitools.core.messages import CUT_RESULT
from aitools.query.wording import OUTLIERS, QUERY
from aitools.tables import outline, sql
from aitools.tables.sql import Connection, identifier, literal, quoted

_MOST_ROWS = 1000
_MOST_MATCHES = 100
_MOST_CONTEXT = 50
_LONGEST_LINE = 2000
_NO_VALUE = "[no value was found; text is compared exactly, and ILIKE ignores case]"
_NO_OUTLIER = "[none; this view misses odd text, odd values that are common, and all in a very small table]"
_WHOLE_ROWS = (
    "\nFor the rows with the highest value, use SELECT * ... ORDER BY ... DESC LIMIT 3. For totals, use GROUP BY."
)
# What a query can bring about by itself. Any other error, such as a damaged file or a full disk, is not the model's.
_QUERY_ERRORS = (
    duckdb.ProgrammingError,
    duckdb.DataError,
    duckdb.NotSupportedError,
    duckdb.PermissionException,
    duckdb.TransactionException,
)


class _Refusal(Exception):
    pass


def main() -> None:
    job = codec.loads(sys.stdin.buffer.read())
    try:
        connection = sql.connect(":memory:", job["spill"])
        tables = _open(connection, job["tables"], job["most_spilled"])
        text, is_error = _answer(connection, tables, job)
    except duckdb.Error as error:
        sys.exit(sql.first_line(error))
    sys.stdout.buffer.write(codec.dumpb({"text": text, "is_error": is_error}))


def _answer(connection: Connection, tables: dict[str, str], job: dict[str, Any]) -> tuple[str, bool]:
    """The text for the model, and whether it tells of a mistake in the call."""
    try:
        if job["tool"] != QUERY.name:
            return _search(connection, tables, job["arguments"], job["size"]), False
        query = codec.scrub(job["arguments"]["sql"])
        if OUTLIERS in query.lower():  # it takes a pass over the data
            outline.create_outliers_view(connection, OUTLIERS, {name: tables[name] for name in job["outlined"]})
        return _query(connection, _mended(connection, tables, query), job["size"]), False
    except (duckdb.OutOfMemoryException, MemoryError):
        return "the query ran out of memory; filter or aggregate more", True
    except _QUERY_ERRORS as error:
        return _explain(connection, tables, error)[: max(job["size"], 1000)], True
    except _Refusal as refusal:
        return str(refusal), True


def _open(connection: Connection, databases: dict[str, str], most_spilled: int) -> dict[str, str]:
    """Offer each table under its name, then shut every other door. Gives the tables' full names."""
    full_names = {}
    for number, (name, path) in enumerate(databases.items()):
        full_names[name] = f"_{number}.main.{sql.TABLE}"
        connection.execute(f"ATTACH {literal(path)} AS _{number} (READ_ONLY)")
        connection.execute(f"CREATE VIEW {quoted(name)} AS FROM {full_names[name]}")
    connection.execute(f"SET max_temp_directory_size = '{most_spilled}B'")
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")
    return full_names


def _mended(connection: Connection, tables: dict[str, str], text: str) -> str:
    """The query with quotes around names such as %CPU, if it is wrong without them.

    A small model leaves them out, and does so again however it is told.
    """
    names = {name for table in tables.values() for name in connection.sql(f"FROM {table}").columns}
    odd = [name for name in names if not name.isidentifier() and re.search("[A-Za-z]", name) and name in text]
    if not odd:
        return text
    try:
        if [statement.type for statement in connection.extract_statements(text)] == [duckdb.StatementType.SELECT]:
            connection.execute(f"DESCRIBE {text}").fetchall()
    except (duckdb.BinderException, duckdb.ParserException):
        bare = "|".join(map(re.escape, sorted(odd, key=len, reverse=True)))
        pattern = rf"""'[^']*'|"[^"]*"|`[^`]*`|(?<!\w)({bare})(?!\w)"""
        return re.sub(pattern, lambda found: quoted(found[1]) if found[1] else found[0], text)
    return text


def _query(connection: Connection, text: str, size: int) -> str:
    statements = connection.extract_statements(text)
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise _Refusal("only one SELECT can run in a call: the data is read-only, and PIVOT needs its IN list")
    result = connection.sql(text)
    # DuckDB spells the values, since Python would round some and cannot hold others.
    as_text = result.project(", ".join(f"CAST(#{at + 1} AS VARCHAR)" for at in range(len(result.columns))))
    rows = as_text.limit(_MOST_ROWS + 1).fetchall()
    header = "\t".join(map(_cell, result.columns))
    lines = list(_within(("\t".join(map(_cell, row)) for row in rows[:_MOST_ROWS]), size - len(header.encode())))
    if len(lines) < len(rows):
        total = len(rows) if len(rows) <= _MOST_ROWS else result.count("*").fetchall()[0][0]
        header = f"{CUT_RESULT} {len(lines)} of {total} rows; aggregate or filter to cover them all]\n{header}"
    if not rows or rows == [(None,)]:
        lines.append(_NO_OUTLIER if OUTLIERS in text.lower() else _NO_VALUE)
    return "\n".join([header, *lines])


def _cell(text: str | None) -> str:
    if text is None:
        return "NULL"
    return codec.dumps(text) if text in ("", "NULL") or re.search('^"|[\t\r\n]', text) else text


def _within(lines: Iterator[str], size: int) -> Iterator[str]:
    """The lines that fit in `size` bytes, with room left for a note. The first is cut if it must be."""
    room = max(size - 150, 100)
    for number, line in enumerate(lines):
        raw = line.encode()
        if len(raw) >= room:
            if not number:
                yield f"{raw[:room].decode(errors='ignore')}[cut: it has {len(line)} characters]"
            return
        room -= len(raw) + 1
        yield line


def _search(connection: Connection, tables: dict[str, str], arguments: dict[str, Any], size: int) -> str:
    named = arguments.get("table")
    if named and named not in tables:
        raise _Refusal(f"there is no table named {named!r}; there are: {', '.join(tables)}")
    names = [named] if named else list(tables)
    return "\n".join(_search_table(connection, name, tables[name], arguments, size // len(names)) for name in names)


def _search_table(connection: Connection, name: str, table: str, arguments: dict[str, Any], size: int) -> str:
    shape = connection.sql(f"FROM {table}")
    columns = shape.columns
    if columns[:2] == ["line", "text"] and set(columns[2:]) <= {"time", "kind"}:
        unit, number, text = "line", "line", "text"
    else:
        unit = "row"
        number = "row_number() OVER ()" if "rowid" in map(str.lower, columns) else "rowid + 1"
        cells = ", ".join(f"coalesce(CAST({quoted(column)} AS VARCHAR), '')" for column in columns)
        text = f"concat_ws(chr(9), {cells})"
    times = [column for column, kind in zip(columns, shape.types, strict=True) if re.match("DATE|TIMES", str(kind))]
    if not times and (arguments.get("since") or arguments.get("until")):
        raise _Refusal(f"{name} has no times; use from_line and to_line")
    time = quoted(times[0]) if times else "NULL"
    lines = f"(SELECT {number} AS number, {text} AS text, {time} AS time FROM {table})"
    pattern = literal(arguments["pattern"])
    conditions = [f"regexp_matches(text, {pattern}, 'i')"]
    for key, test in [("from_line", "number >="), ("to_line", "number <="), ("since", "time >="), ("until", "time <=")]:
        if bound := arguments.get(key):
            is_time = isinstance(bound, str)
            conditions.append(f"{test} {f'CAST({literal(bound)} AS TIMESTAMP)' if is_time else int(bound)}")
    found = f"SELECT count(*), min(number, {_MOST_MATCHES}) FROM {lines} WHERE {' AND '.join(conditions)}"
    total, matches = connection.sql(found).fetchall()[0]
    heading = f"{name}: {total} matching {unit}{'' if total == 1 else 's'}"
    if not total:
        return heading
    context = min(max(int(arguments.get("context") or 0), 0), _MOST_CONTEXT)
    wanted = {near for match in matches for near in range(match - context, match + context + 1)}
    where = f"number BETWEEN {min(wanted)} AND {max(wanted)} AND number IN ({', '.join(map(str, wanted))})"
    # Of a long line, the part around the match is shown.
    longest = min(_LONGEST_LINE, size // 2)
    start = f"greatest(1, strpos(text, regexp_extract(text, {pattern}, 0, 'i')) - {longest // 4})"
    part = f"'[part of ' || length(text) || ' characters] ' || substr(text, {start}, {longest})"
    written = f"replace(if(length(text) > {longest}, {part}, text), chr(10), '\\n')"
    rows = connection.sql(f"SELECT number, {written} FROM {lines} WHERE {where} ORDER BY number").fetchall()
    # As in grep, a colon marks a match and a dash its context.
    shown = list(_within((f"{at}{':' if at in matches else '-'} {line}" for at, line in rows), size))
    count = sum(at in matches for at, _ in rows[: len(shown)])
    heading += f"; the first {count} follow" * (count < total)
    return "\n".join([heading, *["\t".join(map(_cell, columns))] * (unit == "row"), *shown])


def _explain(connection: Connection, tables: dict[str, str], error: duckdb.Error) -> str:
    """DuckDB's own message, with the names that a small model tends to get wrong."""
    message = str(error).partition("\n\nLINE")[0].partition("\n\tCandidate functions")[0].strip()
    # DuckDB suggests ANY_VALUE, which would put some other row's cell beside a MAX.
    message = re.sub(r"\nEither add it .*ANY_VALUE.*", _WHOLE_ROWS, message)
    if isinstance(error, duckdb.BinderException | duckdb.CatalogException | duckdb.ParserException):
        for name, table in tables.items():
            columns = connection.sql(f"FROM {table}").columns
            message += f"\nTable {identifier(name)} has: {', '.join(map(identifier, columns[:40]))}"
    return f"{message}\nCorrect the call and try again."


if __name__ == "__main__":
    main()
