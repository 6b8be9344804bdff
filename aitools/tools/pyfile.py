"""Python files as tools. A file is only ever imported by a worker, and its description is cached by content."""

import os
import sys
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aitools import __version__
from aitools.config import files, paths
from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import Notify
from aitools.core.params import Params
from aitools.process.scope import CallError, Scope
from aitools.tools.entries import Entry

if TYPE_CHECKING:
    from aitools.process.run import Ran

Description = dict[str, Any]
"""`functions` (each with description, parameters and stateful), `skipped`, `python`, and the `digests` of the files."""

# The worker's modules are loaded under a name of their own, so that nothing else of ours enters the user's interpreter.
_START = (
    "import sys; sys.path[:] = filter(None, sys.path);"
    "sys.version_info < (3, 9) and sys.exit('tools need Python 3.9 or later');"
    "package = sys.modules['_aitools'] = type(sys)('_aitools'); package.__path__ = [sys.argv[1]];"
    "from _aitools.tools.worker.main import main; main()"
)
_LEAST_IMPORT_SECONDS = 60  # a short `tool_timeout` is meant for calls, and must not make a slow file look broken


def cached(entry: Entry) -> Description | None:
    """The description, if the file and the neighbours that it imports are as they were."""
    known = files.read_cached(_cache_path(entry))
    if known and os.path.exists(known["python"]) and all(_digest(path) == x for path, x in known["digests"].items()):
        return known
    return None


def describe(entry: Entry, params: Params, notify: Notify, scope: Scope | None = None) -> Description:
    """Import the file to see what it defines."""
    from aitools.tools import interpreter
    from aitools.tools.docstrings import document

    path = entry["path"]
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the tool file {path}: {error.strerror}") from None
    patient = {**params, "tool_timeout": max(params["tool_timeout"], _LEAST_IMPORT_SECONDS), "tool_output_limit": 0}
    try:
        python = entry.get("python") or interpreter.for_script(path, source, notify) or sys.executable
        reply, ran = ask_worker(entry, python, {}, patient, scope or Scope())
    except CallError as error:
        raise UsageError(f"cannot import the tool file {path}: {error}") from None
    if "functions" not in reply:
        cause = " ".join((reply.get("error") or f"{ran.problem}. {ran.last_words}").split())[:500]
        hint = "; name its packages in a PEP 723 header, or add it with --python" if "ModuleNotFound" in cause else ""
        raise UsageError(f"cannot import the tool file {path}: {cause}{hint}")
    functions = {}
    for name, found in reply["functions"].items():
        description, parameters = document(found["doc"], found["schema"])
        functions[name] = {"description": description, "parameters": parameters, "stateful": found["stateful"]}
    digests = {path: sha256(source).hexdigest()} | {file: _digest(file) for file in reply["neighbours"]}
    described = {"functions": functions, "skipped": reply["skipped"], "python": python, "digests": digests}
    files.write_cached(_cache_path(entry), described)
    return described


def ask_worker(
    entry: Entry, python: str, request: dict[str, Any], params: Params, scope: Scope, variables: Mapping[str, str] = {}
) -> "tuple[dict[str, Any], Ran]":
    """The worker's reply, which is empty if it died first, and how its process went."""
    from aitools.process.child import Launch
    from aitools.process.run import Limits, run
    from aitools.tools.output import most_bytes

    limits = Limits(params["tool_timeout"], most_bytes(params))
    command = [python, "-u", "-c", _START, str(Path(__file__).parents[1])]
    launch = Launch(command, entry.get("sandbox", False), entry.get("keep", ()), variables)
    stdin = codec.dumpb({"path": entry["path"], "most": limits.output, **request})
    ran = run(launch, stdin, limits, scope, replies=True)
    return ran.reply, ran


def call(
    entry: Entry, python: str, request: dict[str, Any], params: Params, scope: Scope, variables: Mapping[str, str] = {}
) -> tuple[Any, dict[str, Any]]:
    """A function's result and its changes to the state. What it printed stands in for a result of None."""
    reply, ran = ask_worker(entry, python, {"function": entry["function"], **request}, params, scope, variables)
    if "value" not in reply:
        raise CallError(ran.report(reply.get("error") or f"{ran.problem} before it gave a result"))
    return (ran.report() if reply["value"] is None else reply["value"]), reply["state"]


def _cache_path(entry: Entry) -> Path:
    identity = [__version__, entry["path"], entry.get("python") or sys.executable, bool(entry.get("python"))]
    return paths.cache_dir() / "tools" / f"{sha256(codec.dumpb(identity)).hexdigest()[:32]}.json"


def _digest(path: str) -> str | None:
    try:
        return sha256(Path(path).read_bytes()).hexdigest()
    except OSError:
        return None
