"""The look-up tools. Each call runs in a process of its own, which the system holds to a time and a memory limit."""

import sys
from collections.abc import Generator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import BoundedSemaphore
from typing import Any

from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import ToolStarted
from aitools.core.messages import Querying, ToolCall
from aitools.core.params import Params
from aitools.core.toolbox import Outcome, Toolbox
from aitools.lookup.kept import Kept
from aitools.lookup.lines import LineTable
from aitools.lookup.wording import EARLIER, LOG_GUIDE, QUERY, SEARCH, TABLE_GUIDE
from aitools.process.child import Launch
from aitools.process.run import Limits, run
from aitools.process.scope import CallError, Scope
from aitools.tools.runner import Runner, Tool

_MEMORY = 900 * 1024**2
_SMALLEST_RESULT = 2000
_MOST_AT_ONCE = 2  # a reply may hold dozens of calls, and each may take all of that memory


class Lookups:
    """A toolbox of the look-ups over `data`, which is newest first, beside the user's `own` tools."""

    names = frozenset({QUERY.name, SEARCH.name})

    def __init__(self, data: Sequence[Kept], params: Params, own: Toolbox | None) -> None:
        self._data, self._params, self._own = data, params, own
        self._turns = BoundedSemaphore(_MOST_AT_ONCE)
        query = QUERY._replace(description=QUERY.description + EARLIER * (len(data) > 1))
        self._runner = Runner(Tool(spec, partial(self._call, spec.name)) for spec in (query, SEARCH))
        # A digest says what is in a log, but an outline does not say what is in a table.
        self._outlined = [name for name, database in data[0].tables.items() if not LineTable(database).is_digested]
        is_log = not self._outlined
        self.querying = Querying(LOG_GUIDE if is_log else TABLE_GUIDE, self.names, QUERY.name, is_due=not is_log)
        self.specs = [*self._runner.specs, *(own.specs if own else ())]
        for spec in own.specs if own else ():
            if spec.name in self.names:
                raise UsageError(f"your tool {spec.name!r} has the name of a look-up; rename it, or use '-f text'")

    def run(self, calls: Sequence[ToolCall]) -> Generator[ToolStarted | Outcome, None, None]:
        others = [call for call in calls if self._own and call.name not in self.names]
        if self._own and others:  # first, since they may have questions for the user
            yield from self._own.run(others)
        yield from self._runner.run([call for call in calls if not self._own or call.name in self.names])

    def close(self) -> None:
        """Leaves the user's own toolbox open."""
        self._runner.close()

    def _call(self, tool: str, arguments: dict[str, Any], scope: Scope) -> str:
        with self._turns:
            job = {"tool": tool, "arguments": arguments, "outlined": self._outlined}
            return _look_up(job, _tables(self._data), self._params, scope)


def _tables(data: Sequence[Kept]) -> dict[str, Path]:
    """A name means the newest table that had it. The one before that is NAME_2, and so on."""
    tables = [table for kept in data for table in kept.tables.items()]
    return dict(zip(codec.distinct(name for name, _ in tables), (path for _, path in tables), strict=True))


def _look_up(job: dict[str, Any], tables: dict[str, Path], params: Params, scope: Scope) -> str:
    if not tables:
        raise CallError("the data has been erased")
    for database in tables.values():
        LineTable(database).build(scope.check)
    # In bytes, since a token of digits is little more than one.
    size = min(params["tool_output_limit"], max(params["max_data"], _SMALLEST_RESULT))
    with TemporaryDirectory(dir=next(iter(tables.values())).parent) as spill:
        job |= {"tables": {name: str(path) for name, path in tables.items()}, "size": size}
        job |= {"spill": spill, "most_spilled": params["max_kept"]}
        # With -P, a file in the working directory cannot stand in for a module.
        launch = Launch([sys.executable, "-P", "-m", "aitools.lookup.worker"], memory=_MEMORY)
        ran = run(launch, codec.dumpb(job), Limits(params["tool_timeout"], 8 * size + (1 << 20)), scope)
    if ran.failed:
        raise CallError(f"the look-up failed: {ran.problem}. {ran.last_words}".strip())
    reply = codec.loads(ran.out)
    if reply["is_error"]:
        raise CallError(reply["text"])
    return str(reply["text"])
