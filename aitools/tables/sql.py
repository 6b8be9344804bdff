"""These functions open DuckDB with our settings, and quote names and values so that SQL takes them as text."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import Thread
from typing import TypeVar

import duckdb

from aitools.core import codec
from aitools.core.errors import LimitError

Connection = duckdb.DuckDBPyConnection
_Result = TypeVar("_Result")

TABLE = "kept"  # each table has a database file of its own, in which this is its name
APART = "apart"  # beside it, this table has what the input held among its rows but is no row
FILE = "file"  # in a table of several files, this column names each row's

_USUAL_LINE, _BUFFER = 1 << 20, 8 << 20  # bytes of CSV; threads lose their way unless a buffer holds several lines
_MOST_THREADS = 4  # each has buffers of its own, which must fit the memory below
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "memory_limit": "512MB",
    # By default there are four of these for each CPU, whatever `threads` says, and each stack counts against the
    # memory limit of a look-up's process. They hide the delays of remote files, of which we read none.
    "async_threads": 0,
    # Above 64 CPUs, the default pins threads to cores, where look-ups that run side by side would meet.
    "pin_threads": "off",
    # A table is written once and never changed, so merging its small row groups would only write it a second time.
    "max_vacuum_tasks": 0,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
}


def connect(database: str, spill: str) -> Connection:
    """Open a database. `spill` is the folder for work that outgrows memory."""
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    connection = duckdb.connect(database, config=_SETTINGS | {"threads": threads, "temp_directory": spill})
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return connection


@contextmanager
def creating(database: Path) -> Iterator[Connection]:
    """Open a new database that only its owner can read, and translate DuckDB's errors of disk and memory."""
    try:
        with connect(str(database), str(database.with_suffix(".spill"))) as connection:
            database.chmod(0o600)
            yield connection
    except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as error:
        raise OSError(first_line(error)) from error
    except duckdb.OutOfMemoryException as error:
        raise LimitError("the rows are too large to load; pick some columns with --fields") from error


def first_line(error: Exception) -> str:
    """Return an error's cause, without DuckDB's advice about settings that the user cannot reach."""
    return str(error).partition("\n")[0]


def interruptibly(connection: Connection, work: Callable[[], _Result], seconds: float | None = None) -> _Result:
    """Do `work` in another thread. In the main one, DuckDB would turn Ctrl-C and SIGTERM into an error of its own.

    After `seconds`, the work is interrupted, and a TimeoutError is raised.
    """
    running: Future[_Result] = Future()

    def run() -> None:
        if running.set_running_or_notify_cancel():
            try:
                running.set_result(work())
            except BaseException as error:
                running.set_exception(error)

    try:
        Thread(target=run).start()  # A signal may come during this call too, when the work has already begun.
        return running.result(seconds)
    finally:
        while not (running.cancel() or running.done()):
            connection.interrupt()
            wait([running], 0.01)


def path(file: Path) -> str:
    """Return a file's path as an SQL literal, escaped so that DuckDB's readers do not take it for a glob."""
    return literal(re.sub(r"[*?\[]", r"[\g<0>]", str(file)))


def read_csv(file: Path, width: int, longest: int, delimiter: str = ",", keeps_empty_text: bool = False) -> str:
    """Return SQL that reads our own CSV as the text columns c0, c1 and so on. No row has more than `longest` bytes."""
    line = max(longest + 16 * width, _USUAL_LINE)
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width))
    return (
        f"read_csv({path(file)}, columns = {{{columns}}}, auto_detect = false, header = true,"
        f" delim = {literal(delimiter)}, quote = '\"', escape = '\"', new_line = '\\n',"
        f" allow_quoted_nulls = {not keeps_empty_text}, hive_partitioning = false,"
        f" max_line_size = {line}, buffer_size = {max(line + 1, _BUFFER)}, parallel = {4 * line <= _BUFFER})"
    )


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def identifier(name: str) -> str:
    """Return a name as the model should write it, in quotes only if it needs them."""
    return name if re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name) and name.lower() not in _keywords() else quoted(name)


def distinct_names(names: Iterable[str]) -> list[str]:
    """Put each name on one line, and number those that differ only in case, which SQL cannot tell apart."""
    composed = (unicodedata.normalize("NFC", codec.scrub(name)) for name in names)
    plain = [re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029]+", " ", name) or "unnamed" for name in composed]
    folded = codec.distinct(name.lower() for name in plain)
    return [name + numbered[len(name.lower()) :] for name, numbered in zip(plain, folded, strict=True)]


@cache
def _keywords() -> frozenset[str]:
    with duckdb.connect(config=_SETTINGS | {"threads": 1}) as connection:
        found = connection.sql("FROM duckdb_keywords() WHERE keyword_category IN ('reserved', 'type_function')")
        return frozenset(row[0] for row in found.fetchall())
