"""This process does one look-up: it reads a job as JSON on stdin, and writes `text` and `is_error` to stdout.

`is_error` means that the call was wrong, which the model can correct. Any other failure is an exit status, with its
cause as the last line on stderr. A final query is only tried here, and comes back with what it `needs`.
"""

import re
import sys
from collections.abc import Iterator
from typing import Any

import duckdb

from aitools.core import codec
from aitools.core.messages import CUT_RESULT
from aitools.kept.database import QUERY_ERRORS, Database, Refusal
from aitools.kept.row_text import require_fit
from aitools.kept.wording import OUTLIERS, PRINT, PRINTED, SEARCH, TRY_AGAIN
from aitools.tables import arithmetic, sql
from aitools.tables.sql import literal, quoted

_MAX_ROWS = 1000
_TRIED_ROWS = 200_000  # A final query is tried on this many rows, since all of them may never be wanted.
_MAX_MATCHES = 100
_MAX_CONTEXT_LINES = 50
_MAX_LINE_LENGTH = 2000  # Of a longer line, a search shows only the part around the match.
_MIN_ERROR_LENGTH = 1000  # An error is not cut shorter than this, since the model needs it to correct its call.
_NOTE_BYTES = 150  # This much of a result's size is left for the note that it was cut.
_NOTES_SHARE = 4  # The notes on the fields of a log take at most one part in so many of a result.
_MIN_RESULT_BYTES = 100
_BOUNDS = {"from_line": "line >=", "to_line": "line <=", "since": "time >=", "until": "time <="}
_NO_VALUE = "[no value was found; text is compared exactly, and ILIKE ignores case]"
_NO_OUTLIER = "[none; this view misses odd text, odd values that are common, and all in a very small table]"


def main() -> None:
    job = codec.loads(sys.stdin.buffer.read())
    try:
        reply = _answer(Database(job["tables"], job["spill"], job["most_spilled"]), job)
    except duckdb.Error as error:
        sys.exit(sql.first_line(error))
    sys.stdout.buffer.write(codec.dumpb(reply))


def _answer(database: Database, job: dict[str, Any]) -> dict[str, Any]:
    """Return the `text` for the model, and whether it reports a mistake in the call."""
    try:
        if job["tool"] == SEARCH.name:
            return {"text": _search(database, job["arguments"], job["size"])}
        query, notes = database.prepare(codec.scrub(job["arguments"]["sql"]), job["outlined"])
        if job["tool"] == PRINT.name:
            return {"text": PRINTED, "sql": query.strip(), "needs": _tried(database, query, job["output"])}
        notes = notes[: job["size"] // _NOTES_SHARE]
        size, nothing = job["size"] - len(notes.encode()), _NO_OUTLIER if OUTLIERS in query.lower() else _NO_VALUE
        return {"text": arithmetic.run(database.connection, query, lambda rows: _shown(rows, size, nothing)) + notes}
    except (duckdb.OutOfMemoryException, MemoryError):
        problem = "the query ran out of memory; filter or aggregate more"
    except QUERY_ERRORS as error:
        problem = (database.explain(error) + TRY_AGAIN)[: max(job["size"], _MIN_ERROR_LENGTH)]
    except Refusal as refusal:
        problem = str(refusal)
    return {"text": problem, "is_error": True}


def _tried(database: Database, query: str, output: str | None) -> dict[str, list[tuple[Any, ...]]]:
    """Compute the first rows of a final query, so that the model can mend an error. Return what the query needs."""

    def try_out(result: duckdb.DuckDBPyRelation) -> list[str]:
        require_fit(result, output)
        result.limit(_TRIED_ROWS).aggregate("max(hash(*COLUMNS(*)))").fetchall()
        return result.columns

    needs = database.needs(query, arithmetic.run(database.connection, query, try_out, starts_wide=True))
    return {table: [(name, *need) for name, need in columns.items()] for table, columns in needs.items()}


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


def _search(database: Database, arguments: dict[str, Any], size: int) -> str:
    """Search the table that is named, or else every table, each within an equal share of `size`."""
    named, tables = arguments.get("table"), database.full_names
    if named and named not in tables:
        raise Refusal(f"there is no table named {named!r}; there are: {', '.join(tables)}")
    names = [named] if named else list(tables)
    return "\n".join(_search_table(database, name, arguments, size // len(names)) for name in names)


def _search_table(database: Database, name: str, arguments: dict[str, Any], size: int) -> str:
    """Search one table, and return the count of matches and then the first ones with their context, as grep would."""
    connection, table, is_text = database.connection, database.full_names[name], database.is_lines(name)
    relation = connection.sql(f"FROM {table}")
    time = _time_column(relation)
    if not time and (arguments.get("since") or arguments.get("until")):
        raise Refusal(f"{name} has no times; use from_line and to_line")
    columns = f"{_searched_columns(relation.columns, is_text=is_text)}, {time or 'NULL'} AS time"
    lines = f"(SELECT {columns} FROM {table})"
    found = f"SELECT count(*), min(number, {_MAX_MATCHES}) FROM {lines} WHERE {_search_condition(arguments)}"
    total, matches = connection.sql(found).fetchall()[0]
    heading = f"{name}: {total} matching {'line' if is_text else 'row'}{'' if total == 1 else 's'}"
    if not total:
        return heading
    rows = connection.sql(_context_query(lines, matches, arguments, size)).fetchall()
    # As in grep, a colon marks a match and a dash its context.
    shown = list(_lines_that_fit((f"{tag}{':' if at in matches else '-'} {found}" for at, tag, found in rows), size))
    if (count := sum(at in matches for at, _, _ in rows[: len(shown)])) < total:
        heading += f"; the first {count} follow"
    if not is_text:
        heading += "\n" + "\t".join(map(_cell, relation.columns))
    return "\n".join([heading, *shown])


def _time_column(relation: duckdb.DuckDBPyRelation) -> str | None:
    """Return the quoted name of the first column of dates or timestamps, if there is one."""
    for column, column_type in zip(relation.columns, relation.types, strict=True):
        if str(column_type).startswith(("DATE", "TIMESTAMP")):
            return quoted(column)
    return None


def _searched_columns(columns: list[str], *, is_text: bool) -> str:
    """Return SQL for a row's position, the number that bounds apply to, the label that it is shown by, and its text."""
    number, text = ("line", "text") if is_text else _row_as_line(columns)
    line = label = number
    if is_text and "file_line" in columns:
        label = "line || ' ' || file"
    elif is_text and "file" in columns:  # The numbers of the lines start again in each file.
        number, label = "rowid + 1", "file || ':' || line"
        if "converted" in columns:
            label = f"if(converted, file || ', converted line ' || line, {label})"
        if "page" in columns:
            label = f"coalesce(file || ' page ' || page, {label})"
    return f"{number} AS number, {line} AS line, {label} AS label, {text} AS text"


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
    """Return SQL for the number, label and text of each match and its context. A long line is cut to its match."""
    context = min(max(int(arguments.get("context") or 0), 0), _MAX_CONTEXT_LINES)
    wanted = {near for match in matches for near in range(match - context, match + context + 1)}
    where = f"number BETWEEN {min(wanted)} AND {max(wanted)} AND number IN ({', '.join(map(str, wanted))})"
    longest, pattern = min(_MAX_LINE_LENGTH, size // 2), literal(arguments["pattern"])
    start = f"greatest(1, strpos(text, regexp_extract(text, {pattern}, 0, 'i')) - {longest // 4})"
    excerpt = f"'[part of ' || length(text) || ' characters] ' || substr(text, {start}, {longest})"
    written = f"replace(if(length(text) > {longest}, {excerpt}, text), chr(10), '\\n')"
    return f"SELECT number, label, {written} FROM {lines} WHERE {where} ORDER BY number"


if __name__ == "__main__":
    main()
