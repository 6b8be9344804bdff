"""Each look-up runs in a process of its own, which the system holds to a time and a memory limit.

A mistake in a call goes back to the model, and so does a query that takes too much time or memory. Any other failure
ends the send, since the model could not correct it and would answer without the data.
"""

import errno
import os
import sys
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import BoundedSemaphore
from typing import Any

from aitools.config import files
from aitools.core import codec
from aitools.core.errors import AitoolsError, IncompleteError, LimitError, StoreError
from aitools.core.events import ToolStarted, ignore
from aitools.core.messages import ToolCall, ToolSpec
from aitools.core.params import Params
from aitools.core.records import WholeTable
from aitools.core.toolbox import Outcome
from aitools.kept.cache import Kept
from aitools.kept.keeper import Keeper
from aitools.kept.lines import LineTable
from aitools.kept.row_job import MEMORY_BYTES
from aitools.kept.saved import FinalQuery
from aitools.kept.wording import CAUTIONS, NEEDS_WHOLE, ONE_RESULT, PRINT, READ, SEARCH, TRY_AGAIN, needs_whole_input
from aitools.process.child import Launch, Limits, Ran, ending, run
from aitools.process.scope import CallError, Scope
from aitools.tables.needs import Need
from aitools.tools.runner import Runner, Tool

Table = Path | list[tuple[WholeTable, str]]
"""A Table is a database among the kept data, or the files of a table that went whole, each with its text."""

_SMALLEST_RESULT_BYTES = 2000
# The worker's output is its result in JSON, where a byte may become an escape, or else an error.
_JSON_GROWTH = 8
_SPARE_OUTPUT_BYTES = 1024**2
_MOST_AT_ONCE = 2  # A reply may hold dozens of calls, and each may take all of that memory.
_MAX_FAILED_FINALS = 4  # A model that has not mended its query by then only repeats it.
_ERASED = "the data was erased meanwhile; pipe it in again"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class LookupCalls:
    """This runs the calls of the look-ups `specs` over `tables`. The `outlined` ones are searched for unusual rows.

    Words are sought in the `documents`, unless a call names another. Tables that went whole are loaded when it is made,
    and last until it is closed. The turn holds their text, so a follow-up can load them again.
    """

    def __init__(
        self,
        specs: Sequence[ToolSpec],
        tables: Mapping[str, Table],
        outlined: Sequence[str],
        documents: Sequence[str],
        params: Params,
        output: str | None,
    ) -> None:
        self.final: FinalQuery | None = None
        self._outlined, self._params, self._output = outlined, params, output
        self._documents = documents
        self._takes_final, self._failed_finals = PRINT in specs, 0
        self._slots = BoundedSemaphore(_MOST_AT_ONCE)
        self._runner = Runner(Tool(spec, partial(self._call, spec.name)) for spec in specs)
        self._keeper: Keeper | None = None
        self.definitions = self._cautions = ""
        self.databases = {name: self._database(name, table) for name, table in tables.items()}

    @property
    def kept(self) -> list[Kept]:
        """Return the folder of the tables that went whole, if there are any."""
        return [self._keeper.kept] if self._keeper else []

    def run(self, calls: Sequence[ToolCall]) -> Generator[ToolStarted | Outcome, None, None]:
        if len(finals := [call for call in calls if call.name == PRINT.name]) > 1:
            yield from (Outcome(call, ONE_RESULT, is_error=True) for call in finals)
            calls = [call for call in calls if call not in finals]
        with closing(self._runner.run(calls)) as happenings:
            for happening in happenings:
                if isinstance(happening, Outcome):
                    if isinstance(happening.value, Exception):
                        raise happening.value
                    happening = self._noted(happening)
                yield happening

    def _noted(self, outcome: Outcome) -> Outcome:
        """Return an outcome with any cautions that are due, or end the send if too many final queries have failed."""
        if outcome.call.name == PRINT.name and self._takes_final:
            if not outcome.is_error:
                return outcome
            self._failed_finals += 1
            if self._failed_finals >= _MAX_FAILED_FINALS:
                cause = outcome.value.removesuffix(TRY_AGAIN)
                raise IncompleteError(f"the model gave no query that runs; its last one failed with:\n{cause}")
        cautions, self._cautions = self._cautions, ""
        return outcome._replace(value=outcome.value + cautions)

    def close(self) -> None:
        self._runner.close()
        if self._keeper:
            self._keeper.kept.close()

    def _database(self, name: str, table: Table) -> Path:
        """Return a table's database. The model has seen no outline of a whole one, so its first result has cautions."""
        if isinstance(table, Path):
            return table
        self._keeper = self._keeper or Keeper(self._params["max_kept"], ignore)
        database, definition, cautions = self._keeper.add_whole(name, table, self._params)
        if name in self._outlined:
            self.definitions += definition
            self._cautions += CAUTIONS.format(name, " ".join(cautions.split())) if cautions else ""
        return database

    def _call(self, tool: str, arguments: dict[str, Any], scope: Scope) -> str | Exception:
        """Run one look-up. A failure of ours is returned for `run` to raise, since the model sees what this raises."""
        if tool == NEEDS_WHOLE.name:
            return needs_whole_input()
        if tool == READ.name or (tool == SEARCH.name and self._documents and not arguments.get("pattern")):
            return self._in_documents(tool, arguments)
        job = {"tool": tool, "arguments": arguments, "outlined": self._outlined, "output": self._output}
        try:
            with self._slots:
                ran = _look_up(job, self.databases, self._params, scope)
            reply = _reply(ran)
        except (OSError, StoreError, CallError) as error:
            return _failure(str(error))
        except Exception as error:
            return error
        if reply.get("is_error"):
            raise CallError(reply["text"])
        if tool == PRINT.name:
            needs = {
                table: {name: Need(type_name, tuple(spelling)) for name, type_name, spelling in columns}
                for table, columns in reply["needs"].items()
            }
            self.final = FinalQuery(reply["sql"], needs)
        return str(reply["text"])

    def _in_documents(self, tool: str, arguments: dict[str, Any]) -> str | Exception:
        from aitools.kept import document_calls

        documents = {name: path for name, path in self.databases.items() if LineTable(path).index.exists()}
        if not documents.keys() >= set(self._documents):
            return IncompleteError(_ERASED)
        if tool == SEARCH.name and not arguments.get("words"):
            raise CallError("give either words or a pattern")
        try:
            if tool == READ.name:
                return document_calls.read(documents, arguments, _result_size(self._params))
            return document_calls.search(documents, self._documents, arguments, _result_size(self._params))
        except IncompleteError as error:
            return error


def _result_size(params: Params) -> int:
    """Return the most bytes of a result. It takes max_data as bytes, since a token of digits is little more."""
    return int(min(params["tool_output_limit"], max(params["max_data"], _SMALLEST_RESULT_BYTES)))


def _look_up(job: dict[str, Any], tables: dict[str, Path], params: Params, scope: Scope) -> Ran:
    if not all(database.parent.exists() for database in tables.values()):
        raise IncompleteError(_ERASED)
    for database in tables.values():
        LineTable(database).build(scope.check)
    size = _result_size(params)
    with TemporaryDirectory(dir=next(iter(tables.values())).parent) as spill:
        job |= {"tables": {name: str(path) for name, path in tables.items()}, "size": size}
        job |= {"spill": spill, "most_spilled": params["max_kept"]}
        # With -P, a file in the working directory cannot stand in for a module.
        launch = Launch([sys.executable, "-P", "-m", "aitools.kept.lookup_worker"], memory=MEMORY_BYTES)
        return run(
            launch, codec.dumpb(job), Limits(params["tool_timeout"], _JSON_GROWTH * size + _SPARE_OUTPUT_BYTES), scope
        )


def _reply(ran: Ran) -> dict[str, Any]:
    """Return what the worker answered. Running out of time is an error for the model, and a crash is one of ours."""
    if ran.stopped:
        return {"text": f"the look-up {ran.stopped}", "is_error": True}
    if ran.status:
        raise _failure(f"its process {ending(ran.status)}: {ran.last_words}".removesuffix(": "))
    reply: dict[str, Any] = codec.loads(ran.out)
    return reply


def _failure(cause: str) -> AitoolsError:
    headline = f"a look-up failed: {cause}"
    # DuckDB gives no error number, only the system's text for it.
    if any(os.strerror(number) in cause for number in _NO_ROOM):
        return LimitError(f"{headline}\nMake room in {files.kept_dir()}, and go on with 'ai-send --retry'.")
    return IncompleteError(
        f"{headline}\nMend the cause, and go on with 'ai-send --retry'."
        " If the kept data is damaged, pipe it in again with --new."
    )
