"""A final query runs in a process of its own, under the limits of a look-up, and its rows come back as a stream."""

import pickle
import signal
import sys
from collections.abc import Generator, Mapping, Sequence
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple, Self

from aitools.core.errors import AitoolsError, IncompleteError, LimitError
from aitools.core.events import Notice
from aitools.kept.cache import Kept
from aitools.tables.needs import Needs

GIVE_IT_AGAIN = "the thread's data has placeholders in place of its secrets; give the input again for the real values"
MEMORY_BYTES = 900 * 1024**2  # The system holds a look-up or a final query to this.

Batch = bytes | list[tuple[Any, ...]]
"""A Batch is whole lines of output. For `table` and `chart` it is rows of texts, and for `values` rows of values."""


class QueryTables(NamedTuple):
    """QueryTables has the databases that a final query can reach. They stay until their `kept` folders are closed."""

    databases: Mapping[str, Path]
    kept: Sequence[Kept]
    outlined: Sequence[str] = ()  # These are searched for unusual rows.
    masked: frozenset[str] = frozenset()  # These may hold placeholders.

    @classmethod
    def of(cls, kept: Kept | None) -> Self:
        """Return the tables of one folder, which is opened once more so that it outlasts whoever loaded them."""
        return cls(kept.tables, [kept.reopened()]) if kept else cls({}, [])


class RowJob(NamedTuple):
    """A RowJob is a query with all that is needed to run it."""

    sql: str
    needs: Needs
    output: str | None  # This is a choice of --output, or `values` for the library. With None, the data decides.
    tables: Mapping[str, str]  # These are the paths of the databases, by name.
    outlined: Sequence[str]
    masked: frozenset[str]
    is_users_own: bool  # A query that is wrong is then the user's to mend.
    spill: str
    max_spill_bytes: int
    seconds: float  # Each batch may take this long.

    def timed_out(self) -> LimitError:
        return LimitError(f"the query gave no row for {self.seconds:g} s; allow more with '-p tool_timeout=SECONDS'")


class Heading(NamedTuple):
    """A Heading says what the batches after it hold."""

    output: str
    columns: list[str]
    types: list[str]
    header: str  # This stands above the rows of CSV and TSV.
    needs: Needs
    notices: list[Notice]
    has_own_lines: bool = False  # The batches are lines of a log or a text, as they are after cleaning.


def in_worker(job: RowJob) -> Generator[Any, None, None]:
    """Yield a job's Heading, and then each Batch. The worker waits for a slow reader, and ends with this generator."""
    from aitools.process.child import Child, Launch, decode, ending
    from aitools.process.scope import CallError

    child = Child()
    try:
        # With -P, a file in the working directory cannot stand in for a module.
        process = child.start(Launch([sys.executable, "-P", "-m", "aitools.kept.row_worker"], memory=MEMORY_BYTES))
    except CallError as error:
        raise IncompleteError(f"the query could not run: {error}") from None
    assert process.stdin and process.stdout and process.stderr
    with BufferedReader(process.stdout) as pieces, process.stderr:  # type: ignore[type-var]
        try:
            with open(process.stdin.fileno(), "wb", closefd=False) as jobs, process.stdin:
                pickle.dump(job, jobs)
                jobs.flush()
            while (piece := pickle.load(pieces)) is not None:
                if isinstance(piece, AitoolsError):
                    raise piece
                yield piece
        except (EOFError, pickle.UnpicklingError, BrokenPipeError):
            last_words = decode(process.stderr.read()).strip().rpartition("\n")[2]
            if process.wait() == -signal.SIGALRM:
                raise job.timed_out() from None
            cause = f"its process {ending(process.returncode)}: {last_words}".removesuffix(": ")
            raise IncompleteError(f"the query failed: {cause}") from None
        finally:
            child.stop()
