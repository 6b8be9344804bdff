"""These are the look-up tools.

Each call runs in a process of its own, which the system holds to a time and a memory limit.

A mistake in a call goes back to the model, and so does a query that takes too much time or memory. Any other failure
ends the send, since the model could not correct it and would answer without the data.
"""

import errno
import os
import sys
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import BoundedSemaphore
from typing import Any

from aitools.config import files
from aitools.core import codec
from aitools.core.errors import AitoolsError, IncompleteError, LimitError, StoreError, UsageError
from aitools.core.events import ToolStarted
from aitools.core.messages import Querying, ToolCall
from aitools.core.params import Params
from aitools.core.toolbox import Outcome, Toolbox
from aitools.process.child import Launch, Limits, Ran, ending, run
from aitools.process.scope import CallError, Scope
from aitools.query.cache import Kept
from aitools.query.lines import LineTable
from aitools.query.wording import EARLIER, QUERY, SEARCH
from aitools.tools.runner import Runner, Tool

_MEMORY_BYTES = 900 * 1024**2
_SMALLEST_RESULT_BYTES = 2000
# The worker's output is its result in JSON, where a byte may become an escape, or else an error.
_JSON_GROWTH = 8
_SPARE_OUTPUT_BYTES = 1024**2
_MOST_AT_ONCE = 2  # A reply may hold dozens of calls, and each may take all of that memory.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Lookups:
    """This is a toolbox of the look-ups over `data`, which is newest first, beside the user's `own` tools."""

    names = frozenset({QUERY.name, SEARCH.name})

    def __init__(self, data: Sequence[Kept], params: Params, own: Toolbox | None) -> None:
        self._data, self._params, self._own = data, params, own
        self._slots = BoundedSemaphore(_MOST_AT_ONCE)
        query = QUERY._replace(description=QUERY.description + EARLIER) if len(data) > 1 else QUERY
        self._runner = Runner(Tool(spec, partial(self._call, spec.name)) for spec in (query, SEARCH))
        # A digest says what is in a log, but an outline does not say what is in a table.
        self._outlined = [name for name, database in data[0].tables.items() if not LineTable(database).is_digested]
        is_log = not self._outlined
        self.querying = Querying(self.names, QUERY.name, is_log, is_due=not is_log)
        self.specs = [*self._runner.specs, *(own.specs if own else ())]
        for spec in own.specs if own else ():
            if spec.name in self.names:
                raise UsageError(f"your tool {spec.name!r} has the name of a look-up; rename it, or use '-f text'")

    def run(self, calls: Sequence[ToolCall]) -> Generator[ToolStarted | Outcome, None, None]:
        others = [call for call in calls if self._own and call.name not in self.names]
        if self._own and others:  # These go first, since they may have questions for the user.
            yield from self._own.run(others)
        lookups = [call for call in calls if not self._own or call.name in self.names]
        with closing(self._runner.run(lookups)) as happenings:
            for happening in happenings:
                if isinstance(happening, Outcome) and isinstance(happening.value, Exception):
                    raise happening.value
                yield happening

    def close(self) -> None:
        """Stop the look-ups, but leave the user's own toolbox open."""
        self._runner.close()

    def _call(self, tool: str, arguments: dict[str, Any], scope: Scope) -> str | Exception:
        """Run one look-up. A failure of ours is returned for `run` to raise, since the model sees what this raises."""
        job = {"tool": tool, "arguments": arguments, "outlined": self._outlined}
        try:
            with self._slots:
                ran = _look_up(job, _tables(self._data), self._params, scope)
            reply = _reply(ran)
        except (OSError, StoreError, CallError) as error:
            return _failure(str(error))
        except Exception as error:
            return error
        if reply["is_error"]:
            raise CallError(reply["text"])
        return str(reply["text"])


def _tables(data: Sequence[Kept]) -> dict[str, Path]:
    """Return each table's database. A name means the newest table that had it, NAME_2 the one before, and so on."""
    tables = [table for kept in data for table in kept.tables.items()]
    return dict(zip(codec.distinct(name for name, _ in tables), (path for _, path in tables), strict=True))


def _look_up(job: dict[str, Any], tables: dict[str, Path], params: Params, scope: Scope) -> Ran:
    if not tables:
        raise IncompleteError("the data was erased meanwhile; pipe it in again")
    for database in tables.values():
        LineTable(database).build(scope.check)
    # max_data is taken as bytes here, since a token of digits is little more than one byte.
    size = min(params["tool_output_limit"], max(params["max_data"], _SMALLEST_RESULT_BYTES))
    with TemporaryDirectory(dir=next(iter(tables.values())).parent) as spill:
        job |= {"tables": {name: str(path) for name, path in tables.items()}, "size": size}
        job |= {"spill": spill, "most_spilled": params["max_kept"]}
        # With -P, a file in the working directory cannot stand in for a module.
        launch = Launch([sys.executable, "-P", "-m", "aitools.query.lookup_worker"], memory=_MEMORY_BYTES)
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
