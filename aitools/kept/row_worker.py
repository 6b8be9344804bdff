"""This process runs a final query: it reads a RowJob on stdin, and writes a Heading and then batches of rows to stdout.

All of them are pickled, and so is an error that ends the rows early. None comes last.
"""

import pickle
import resource
import signal
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import duckdb

from aitools.core import codec
from aitools.core.errors import AitoolsError, IncompleteError, LimitError, UsageError
from aitools.core.events import Notice
from aitools.core.values import counted
from aitools.kept import row_text
from aitools.kept.database import QUERY_ERRORS, Database, Refusal
from aitools.kept.row_job import GIVE_IT_AGAIN, MEMORY_BYTES, Batch, Heading, RowJob
from aitools.secrets.restore import DIGITS, PREFIX
from aitools.tables import arithmetic, sql
from aitools.tables.arithmetic import Relation
from aitools.tables.needs import Needs, of_column
from aitools.tables.sql import APART, identifier, literal, quoted

_Result = TypeVar("_Result")

_BATCH_ROWS = 8192
_DATA_FIELD = 5  # In statm, this counts the pages of data.
_LONGEST_TIMER_SECONDS = 10**7  # macOS refuses a timer that is ten times as long.
_GRACE_SECONDS = 5  # A query that has been interrupted gets this long to notice.
_PLACEHOLDER = literal(f"{PREFIX}[0-9a-f]{{{DIGITS}}}")


def main() -> None:
    def write(piece: Heading | Batch | AitoolsError | None) -> None:
        pickle.dump(piece, sys.stdout.buffer)
        sys.stdout.buffer.flush()

    try:
        for piece in _pieces(pickle.load(sys.stdin.buffer)):
            write(piece)
    except AitoolsError as error:
        write(error)
    write(None)


def in_this_process(job: RowJob) -> Generator[Heading | Batch, None, None]:
    """Run a job in a command's own process, which from now on may grow only by as much as a worker has."""
    with suppress(OSError, ValueError):  # Only Linux has this file, and enforces the limit.
        pages = int(Path("/proc/self/statm").read_text().split()[_DATA_FIELD])
        limit = pages * resource.getpagesize() + MEMORY_BYTES
        resource.setrlimit(resource.RLIMIT_DATA, (limit, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    return _pieces(job)


def _pieces(job: RowJob) -> Generator[Heading | Batch, None, None]:
    """Yield the heading, once the first rows have been computed, and then all the batches."""
    try:
        database = Database(job.tables, job.spill, job.max_spill_bytes)
        try:
            yield from _Run(database, job).pieces()
        finally:
            database.connection.interrupt()  # DuckDB's threads compute ahead, and closing would wait for them.
            database.connection.close()
    except (duckdb.OutOfMemoryException, MemoryError):
        raise LimitError("the query ran out of memory; filter or aggregate more") from None
    except duckdb.Error as error:
        raise IncompleteError(f"the query could not run: {sql.first_line(error)}") from None


class _Run:
    """A _Run computes a job's rows, and turns what goes wrong into an error with the right status."""

    def __init__(self, database: Database, job: RowJob) -> None:
        self._database, self._job = database, job
        self._failure: type[AitoolsError] = UsageError if job.is_users_own else IncompleteError

    def pieces(self) -> Iterator[Heading | Batch]:
        heading, rows = self._in_time(self._start)
        self._failure = IncompleteError
        yield heading
        while rows:
            yield _batch(rows, heading)
            rows = self._in_time(lambda: self._database.connection.fetchmany(_BATCH_ROWS))

    def _in_time(self, work: Callable[[], _Result]) -> _Result:
        """Do some of the query's work. The time that the reader takes between two calls does not count."""
        # Some of DuckDB's loops heed no interrupt, and then this ends the process.
        signal.setitimer(signal.ITIMER_REAL, min(self._job.seconds, _LONGEST_TIMER_SECONDS) + _GRACE_SECONDS)
        try:
            return sql.interruptibly(self._database.connection, work, self._job.seconds)
        except TimeoutError:
            raise self._job.timed_out() from None
        except QUERY_ERRORS as error:
            raise self._failure(f"the query failed: {self._database.explain(error)}") from None
        except Refusal as refusal:
            raise self._failure(str(refusal)) from None
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _start(self) -> tuple[Heading, list[tuple[Any, ...]]]:
        """Start the query, and return its heading and its first rows."""
        database, job = self._database, self._job
        query, _ = database.prepare(job.sql, job.outlined, job.needs)
        _require(database, job.needs)

        def start(result: Relation) -> tuple[Heading, list[tuple[Any, ...]]]:
            row_text.require_fit(result, job.output)
            needs = database.needs(query, result.columns)
            notices = list(chain(_cautions(database, needs), self._about_placeholders(needs, result)))
            text_index = _own_lines(database, needs, result.columns, is_asked_for=job.output == "lines")
            if text_index is not None and job.output in (None, "lines"):  # SELECT * then needs none of a log's fields.
                needs = database.needs(query, ["text"])
            output = job.output or _default_output(database, needs, has_own_lines=text_index is not None)
            names, types = result.columns, row_text.types_of(result)
            heading = Heading(output, names, types, row_text.header(names, output), needs, notices)
            if output == "lines" and text_index is not None:
                heading, result = heading._replace(has_own_lines=True), result.project(f"#{text_index + 1}")
            # A relation would compute all of its rows before it gave the first.
            return heading, database.connection.execute(_spelt(result, output).sql_query()).fetchmany(_BATCH_ROWS)

        return arithmetic.run(database.connection, query, start, starts_wide=True)

    def _about_placeholders(self, needs: Needs, result: Relation) -> Iterator[Notice]:
        """Refuse a query that would take a placeholder for the value. The other lines of a log may still be had."""
        database, masked = self._database, self._job.masked
        for table in masked & needs.keys():
            for column in needs[table]:
                if not _has_placeholder(database.connection.sql(f"SELECT {quoted(column)} FROM {quoted(table)}")):
                    continue
                if not (database.is_lines(table) and column == "text"):
                    raise IncompleteError(f"in the column {identifier(column)}, {GIVE_IT_AGAIN}")
                yield Notice("warning", f"in some lines, {GIVE_IT_AGAIN}")
        if masked and _has_placeholder(result):
            raise IncompleteError(f"in these rows, {GIVE_IT_AGAIN}")


def _has_placeholder(rows: Relation) -> bool:
    found = f"regexp_matches(concat(*COLUMNS(*)), {_PLACEHOLDER})"
    return bool(row_text.as_texts(rows).project(f"{found} AS found").filter("found").limit(1).fetchall())


def _require(database: Database, needs: Needs) -> None:
    """Refuse data that lacks a table or a column that the query was written for, or that has another type there."""
    for table, wanted in needs.items():
        if table not in database.full_names:
            given = f"the input has {', '.join(database.full_names)}" if database.full_names else "there is no input"
            raise UsageError(f"the query needs the table {table}, and {given}; name its file with '-a {table}=FILE'")
        columns = database.columns(table)
        for name, need in wanted.items():
            if not (found := of_column(columns, name)):
                raise UsageError(f"the query needs the column {identifier(name)}.\n{database.describe(table)}")
            if need.has_twin == found.has_twin and need.is_met_by(found):
                continue
            column = f"{identifier(table)}.{identifier(name)}"
            if need.has_twin != found.has_twin:
                change = f"{'now has' if found.has_twin else 'no longer has'} {identifier(f'{name}_2')} beside it"
                advice = "check which column is meant, and then delete its line from the query's needs"
                raise UsageError(f"the query needs {column}, and the input {change}, as a repeated name; {advice}")
            why = database.facts(table).notes.get(name, "").partition("; ")[0]
            raise UsageError(f"the query needs {column} to be {need}, and it is {found}" + (why and f" ({why})"))


def _cautions(database: Database, needs: Needs) -> Iterator[Notice]:
    """Tell the user what the figures leave out, since nobody else is there to say so."""
    for table, columns in needs.items():
        facts = database.facts(table)
        for name in columns:
            if name in facts.with_gaps:
                yield Notice("warning", f"in {table}.{name}, {facts.notes[name].rpartition('; ')[2]}")
        if facts.doubt:
            yield Notice("warning", f"in {table}, {facts.doubt}")
        if apart := database.full_names.get(f"{APART}.{table}"):
            counts = dict(database.connection.sql(f"SELECT role, count(*) FROM {apart} GROUP BY 1").fetchall())
            where = f"not in {table} but in {APART}.{table}"
            if count := counts.get("misfit"):
                yield Notice("warning", f"{counted(count, 'line')} that did not fit the columns: {where}")
            if count := counts.get("totals"):
                yield Notice("note", f"{counted(count, 'row')} of totals: {where}")


def _own_lines(database: Database, needs: Needs, names: list[str], *, is_asked_for: bool) -> int | None:
    """Return the index of the column that holds a log's or a text's own lines, if the result is no more than those."""
    for table, columns in needs.items():
        has_lines = database.is_lines(table) and "text" in columns and "text" in names
        if has_lines and (is_asked_for or names in (["text"], list(database.columns(table)))):
            return names.index("text")
    return None


def _default_output(database: Database, needs: Needs, *, has_own_lines: bool) -> str:
    if has_own_lines:
        return "lines"
    return "jsonl" if needs and all(database.facts(table).is_json for table in needs) else "csv"


def _spelt(result: Relation, output: str) -> Relation:
    if output == "values":
        return row_text.as_values(result)
    return row_text.as_texts(result) if output in ("table", "chart") else row_text.as_lines(result, output)


def _batch(rows: list[tuple[Any, ...]], heading: Heading) -> Batch:
    if heading.output == "values" and {row_text.ZONED, "JSON"}.intersection(heading.types):
        return [tuple(map(_value, row, heading.types)) for row in rows]
    if heading.output in ("values", "table", "chart"):
        return rows
    return "\n".join([*[line for (line,) in rows], ""]).encode()


def _value(cell: Any, type_name: str) -> Any:
    if type_name == row_text.ZONED and isinstance(cell, datetime):
        return cell.replace(tzinfo=UTC)
    return codec.loads(cell) if type_name == "JSON" and cell is not None else cell


if __name__ == "__main__":
    main()
