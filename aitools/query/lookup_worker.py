"""This process does one look-up: it reads a job as JSON on stdin, and writes `text` and `is_error` to stdout.

`is_error` means that the call was wrong, which the model can correct. Any other failure is an exit status, with its
cause as the last line on stderr.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb

from aitools.core import codec
from aitools.core.messages import CUT_RESULT
from aitools.query import log_fields
from aitools.query.lines import LineTable
from aitools.query.wording import OUTLIERS, QUERY
from aitools.tables import arithmetic, outline, sql
from aitools.tables.sql import APART, Connection, identifier, literal, quoted

_MAX_ROWS = 1000
_MAX_MATCHES = 100
_MAX_CONTEXT_LINES = 50
_MAX_LINE_LENGTH = 2000  # Of a longer line, a search shows only the part around the match.
_MAX_COLUMNS_LISTED = 40
_MIN_ERROR_LENGTH = 1000  # An error is not cut shorter than this, since the model needs it to correct its call.
_NOTE_BYTES = 150  # This much of a result's size is left for the note that it was cut.
_NOTES_SHARE = 4  # The notes on the fields of a log take at most one part in so many of a result.
_MIN_RESULT_BYTES = 100
_BOUNDS = {"from_line": "number >=", "to_line": "number <=", "since": "time >=", "until": "time <="}
_NO_VALUE = "[no value was found; text is compared exactly, and ILIKE ignores case]"
_NO_OUTLIER = "[none; this view misses odd text, odd values that are common, and all in a very small table]"
_WHOLE_ROWS_ADVICE = (
    "\nFor the rows with the highest value, use SELECT * ... ORDER BY ... DESC LIMIT 3. For totals, use GROUP BY."
)
# A query can cause these by itself. Any other error, such as a damaged file or a full disk, is not the model's fault.
_QUERY_ERRORS = (
    duckdb.ProgrammingError,
    duckdb.DataError,
    duckdb.NotSupportedError,
    duckdb.PermissionException,
    duckdb.TransactionException,
)


class _Refusal(Exception):
    """A call is wrong. The message tells the model how to correct it."""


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
    """Return the text for the model, and whether it reports a mistake in the call."""
    try:
        if job["tool"] != QUERY.name:
            return _search(connection, tables, job["arguments"], job["size"]), False
        query = codec.scrub(job["arguments"]["sql"])
        if OUTLIERS in query.lower():  # The view takes a pass over the data, so it is made only on demand.
            outline.create_outliers_view(connection, OUTLIERS, {name: tables[name] for name in job["outlined"]})
        notes = ""
        for name, path in job["tables"].items():
            if (facts := LineTable(Path(path)).facts()) and facts.fields:
                notes += log_fields.create_view(connection, name, tables[name], facts.fields, query)
        notes = notes[: job["size"] // _NOTES_SHARE]
        query = _with_quoted_names(connection, tables, query)
        return _query(connection, query, job["size"] - len(notes.encode())) + notes, False
    except (duckdb.OutOfMemoryException, MemoryError):
        return "the query ran out of memory; filter or aggregate more", True
    except _QUERY_ERRORS as error:
        return _explain(connection, tables, error)[: max(job["size"], _MIN_ERROR_LENGTH)], True
    except _Refusal as refusal:
        return str(refusal), True


def _open(connection: Connection, databases: dict[str, str], max_spill_bytes: int) -> dict[str, str]:
    """Attach each table read-only under its name, then disable file and network access. Return their full names."""
    full_names = {}
    connection.execute(f"CREATE SCHEMA {APART}")
    for number, (name, path) in enumerate(databases.items()):
        full_names[name] = f"_{number}.main.{sql.TABLE}"
        connection.execute(f"ATTACH {literal(path)} AS _{number} (READ_ONLY)")
        connection.execute(f"CREATE VIEW {quoted(name)} AS FROM {full_names[name]}")
        if _has_own_columns(connection, full_names[name]):
            apart = f"_{number}.main.{APART}"
            connection.execute(f"CREATE VIEW {APART}.{quoted(name)} AS FROM {apart}")
            if connection.sql(f"FROM {apart} LIMIT 1").fetchall():
                full_names[f"{APART}.{name}"] = apart
    connection.execute(f"SET max_temp_directory_size = '{max_spill_bytes}B'")
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")
    return full_names


def _has_own_columns(connection: Connection, table: str) -> bool:
    """Tell whether a table is surely not one of lines, whose database holds nothing else."""
    found = f"FROM duckdb_tables() WHERE database_name = {literal(table.partition('.')[0])} AND table_name = '{APART}'"
    return bool(connection.sql(found).fetchall())


def _columns(connection: Connection, table: str) -> list[str]:
    """Return the columns that a query finds under a table's name, which for a log include its fields."""
    return connection.sql(f"FROM {'.'.join(map(quoted, table.split('.')))}").columns


def _with_quoted_names(connection: Connection, tables: dict[str, str], text: str) -> str:
    """Put quotes around column names that are not identifiers, if the query fails without them.

    A small model leaves the quotes out, and does so again however it is told.
    """
    names = {name for table in tables for name in _columns(connection, table)}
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
    """Run one SELECT, and return as many of its rows as fit in `size` bytes."""
    statements = connection.extract_statements(text)
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise _Refusal("only one SELECT can run in a call: the data is read-only, and PIVOT needs its IN list")
    nothing = _NO_OUTLIER if OUTLIERS in text.lower() else _NO_VALUE
    return arithmetic.run(connection, text, lambda result: _shown(result, size, nothing))


def _shown(result: duckdb.DuckDBPyRelation, size: int, nothing: str) -> str:
    """Return the rows that fit in `size` bytes, with tabs between the cells. `nothing` remarks on an empty result."""
    # DuckDB spells the values, since Python would round some and cannot hold others.
    as_text = result.project(", ".join(f"CAST(#{at + 1} AS VARCHAR)" for at in range(len(result.columns))))
    rows = as_text.limit(_MAX_ROWS + 1).fetchall()
    header = "\t".join(map(_cell, result.columns))
    lines = list(_lines_that_fit(("\t".join(map(_cell, row)) for row in rows[:_MAX_ROWS]), size - len(header.encode())))
    if len(lines) < len(rows):
        total = len(rows) if len(rows) <= _MAX_ROWS else result.count("*").fetchall()[0][0]
        header = f"{CUT_RESULT} {len(lines)} of {total} rows; aggregate or filter to cover them all]\n{header}"
    if not rows or rows == [(None,)]:
        lines.append(nothing)
    return "\n".join([header, *lines])


def _cell(text: str | None) -> str:
    """Write one value, as a JSON string if it could otherwise be taken for NULL or for several cells."""
    if text is None:
        return "NULL"
    return codec.dumps(text) if text in ("", "NULL") or re.search('^"|[\t\r\n]', text) else text


def _lines_that_fit(lines: Iterator[str], size: int) -> Iterator[str]:
    """Yield the lines that fit in `size` bytes, with room left for a note. The first is cut if it must be."""
    room = max(size - _NOTE_BYTES, _MIN_RESULT_BYTES)
    for number, line in enumerate(lines):
        raw = line.encode()
        if len(raw) >= room:
            if not number:
                yield f"{raw[:room].decode(errors='ignore')}[cut: it has {len(line)} characters]"
            return
        room -= len(raw) + 1
        yield line


def _search(connection: Connection, tables: dict[str, str], arguments: dict[str, Any], size: int) -> str:
    """Search the table that is named, or else every table, each within an equal share of `size`."""
    named = arguments.get("table")
    if named and named not in tables:
        raise _Refusal(f"there is no table named {named!r}; there are: {', '.join(tables)}")
    names = [named] if named else list(tables)
    return "\n".join(_search_table(connection, name, tables[name], arguments, size // len(names)) for name in names)


def _search_table(connection: Connection, name: str, table: str, arguments: dict[str, Any], size: int) -> str:
    """Search one table, and return the count of matches and then the first ones with their context, as grep would."""
    relation = connection.sql(f"FROM {table}")
    is_text = _is_lines(relation) and not _has_own_columns(connection, table)
    time = _time_column(relation)
    if not time and (arguments.get("since") or arguments.get("until")):
        raise _Refusal(f"{name} has no times; use from_line and to_line")
    number, text = ("line", "text") if is_text else _row_as_line(relation.columns)
    lines = f"(SELECT {number} AS number, {text} AS text, {time or 'NULL'} AS time FROM {table})"
    found = f"SELECT count(*), min(number, {_MAX_MATCHES}) FROM {lines} WHERE {_search_condition(arguments)}"
    total, matches = connection.sql(found).fetchall()[0]
    heading = f"{name}: {total} matching {'line' if is_text else 'row'}{'' if total == 1 else 's'}"
    if not total:
        return heading
    rows = connection.sql(_context_query(lines, matches, arguments, size)).fetchall()
    # As in grep, a colon marks a match and a dash its context.
    shown = list(_lines_that_fit((f"{at}{':' if at in matches else '-'} {line}" for at, line in rows), size))
    if (count := sum(at in matches for at, _ in rows[: len(shown)])) < total:
        heading += f"; the first {count} follow"
    if not is_text:
        heading += "\n" + "\t".join(map(_cell, relation.columns))
    return "\n".join([heading, *shown])


def _is_lines(relation: duckdb.DuckDBPyRelation) -> bool:
    """Tell whether a table has the columns of a text or a log."""
    has_lines = relation.columns[:2] == ["line", "text"] and relation.types[:2] == ["BIGINT", "VARCHAR"]
    return has_lines and set(relation.columns[2:]) <= {"time", "level", "kind"}


def _time_column(relation: duckdb.DuckDBPyRelation) -> str | None:
    """Return the quoted name of the first column of dates or timestamps, if there is one."""
    for column, column_type in zip(relation.columns, relation.types, strict=True):
        if str(column_type).startswith(("DATE", "TIMESTAMP")):
            return quoted(column)
    return None


def _row_as_line(columns: list[str]) -> tuple[str, str]:
    """Return SQL for a row's number, and for its cells as one line with tabs between them."""
    number = "row_number() OVER ()" if "rowid" in map(str.lower, columns) else "rowid + 1"
    cells = ", ".join(f"coalesce(CAST({quoted(column)} AS VARCHAR), '')" for column in columns)
    return number, f"concat_ws(chr(9), {cells})"


def _search_condition(arguments: dict[str, Any]) -> str:
    """Return the SQL condition for the lines that match a search's pattern within its bounds."""
    conditions = [f"regexp_matches(text, {literal(arguments['pattern'])}, 'i')"]
    for key, comparison in _BOUNDS.items():
        if bound := arguments.get(key):
            value = f"CAST({literal(bound)} AS TIMESTAMP)" if isinstance(bound, str) else int(bound)
            conditions.append(f"{comparison} {value}")
    return " AND ".join(conditions)


def _context_query(lines: str, matches: list[int], arguments: dict[str, Any], size: int) -> str:
    """Return SQL for the number and text of each match and of the lines around it. A long line is cut to its match."""
    context = min(max(int(arguments.get("context") or 0), 0), _MAX_CONTEXT_LINES)
    wanted = {near for match in matches for near in range(match - context, match + context + 1)}
    where = f"number BETWEEN {min(wanted)} AND {max(wanted)} AND number IN ({', '.join(map(str, wanted))})"
    longest, pattern = min(_MAX_LINE_LENGTH, size // 2), literal(arguments["pattern"])
    start = f"greatest(1, strpos(text, regexp_extract(text, {pattern}, 0, 'i')) - {longest // 4})"
    excerpt = f"'[part of ' || length(text) || ' characters] ' || substr(text, {start}, {longest})"
    written = f"replace(if(length(text) > {longest}, {excerpt}, text), chr(10), '\\n')"
    return f"SELECT number, {written} FROM {lines} WHERE {where} ORDER BY number"


def _explain(connection: Connection, tables: dict[str, str], error: duckdb.Error) -> str:
    """Return DuckDB's message, with the names of the tables and columns, which a small model tends to get wrong."""
    message = str(error).partition("\n\nLINE")[0].partition("\n\tCandidate functions")[0].strip()
    # DuckDB suggests ANY_VALUE, which would put some other row's cell beside a MAX.
    message = re.sub(r"\nEither add it .*ANY_VALUE.*", _WHOLE_ROWS_ADVICE, message)
    if isinstance(error, duckdb.BinderException | duckdb.CatalogException | duckdb.ParserException):
        for name in tables:
            columns = _columns(connection, name)
            spelt = ".".join(map(identifier, name.split(".")))
            message += f"\nTable {spelt} has: {', '.join(map(identifier, columns[:_MAX_COLUMNS_LISTED]))}"
    return f"{message}\nCorrect the call and try again."


if __name__ == "__main__":
    main()
