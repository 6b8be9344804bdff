"""The look-up tools. Each call runs in a process of its own, which the system holds to a time and a memory limit."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import BoundedSemaphore
from typing import Any

from aitools.core import codec
from aitools.core.params import Params
from aitools.lookup.kept import Kept
from aitools.lookup.lines import LineTable
from aitools.lookup.wording import QUERY, SEARCH
from aitools.process.child import Launch
from aitools.process.run import Limits, run
from aitools.process.scope import CallError, Scope
from aitools.tools.runner import Tool

_MEMORY = 900 * 1024**2
_MOST_AT_ONCE = 2  # a reply may hold dozens of calls, and each may take all of that memory


def lookup_tools(data: Sequence[Kept], params: Params) -> list[Tool]:
    """The tools over `data`, which is newest first."""
    turns = BoundedSemaphore(_MOST_AT_ONCE)

    def call(tool: str, arguments: dict[str, Any], scope: Scope) -> str:
        with turns:
            return _look_up({"tool": tool, "arguments": arguments}, _tables(data), params, scope)

    return [Tool(spec, partial(call, spec.name)) for spec in (QUERY, SEARCH)]


def _tables(data: Sequence[Kept]) -> dict[str, Path]:
    """A name means the newest table that had it. The one before that is NAME_2, and so on."""
    tables = [table for kept in data for table in kept.tables.items()]
    return dict(zip(codec.distinct(name for name, _ in tables), (path for _, path in tables), strict=True))


def _look_up(job: dict[str, Any], tables: dict[str, Path], params: Params, scope: Scope) -> str:
    if not tables:
        raise CallError("the data has been erased")
    for database in tables.values():
        LineTable(database).build(scope.check)
    size = min(params["tool_output_limit"], params["max_data"])  # in bytes: a token of digits is little more than one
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
