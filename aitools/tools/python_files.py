"""The public functions of a Python file are tools.

Only a worker process ever imports the file, under the interpreter that the file needs. The worker's description of the
functions is cached until the file, or a neighbour that it imports, changes.
"""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, NamedTuple

from aitools import __version__
from aitools.config import files
from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify
from aitools.core.messages import ToolSpec
from aitools.core.toolbox import STATE_LOCK_VARIABLE
from aitools.process.child import Launch, Limits, Ran, decode, run
from aitools.process.scope import CallError, Scope
from aitools.tools import definitions, runner
from aitools.tools.definitions import Entry
from aitools.tools.kinds import AddOptions, GoneError, Kind, Signature, ToolContext, absolute, entries

_INSTALL_LIMITS = Limits(seconds=1800, output=64 * 1024**2)  # A package may be huge, or be built from source.
_MAX_INSTALL_ERROR_LENGTH = 400  # Only the end of an installer's output is shown, since it holds the cause.
_MAX_IMPORT_ERROR_LENGTH = 500  # An exception's message may quote any amount of data.

# The worker is loaded under a package name of its own, so that nothing else of ours enters the user's interpreter.
_START_WORKER = (
    "import sys; sys.path[:] = filter(None, sys.path);"
    "sys.version_info < (3, 9) and sys.exit('tools need Python 3.9 or later');"
    "package = sys.modules['_aitools'] = type(sys)('_aitools'); package.__path__ = [sys.argv[1]];"
    "from _aitools.tools.python_worker import main; main()"
)
_MIN_IMPORT_SECONDS = 60  # A short `tool_timeout` is meant for calls, and must not make a slow import look broken.

# A PEP 723 header is TOML in comments:
#
#     # /// script
#     # dependencies = ["httpx"]
#     # ///
_HEADER = r"(?m)^# /// script[ \t]*\n((?:#(?: .*)?\n)+)# ///[ \t]*$"


def _locate_interpreter(python: str) -> str:
    """Find the interpreter that --python names by a path, a name on PATH or a virtual environment's folder."""
    given = os.path.expanduser(python)
    found = shutil.which(os.path.join(given, "bin", "python")) or shutil.which(given)
    if not found:
        raise UsageError(f"no Python at {python!r}; give --python an interpreter, or a virtual environment's folder")
    return os.path.abspath(found)  # Links are not resolved, since a virtual environment's interpreter is a link.


def _interpreter_for_script(path: str, source: bytes, notify: Notify) -> str | None:
    """Return an interpreter that has what the file's PEP 723 header asks for, or None if ours will do."""
    header = _header(source)
    packages, wanted = header.get("dependencies", []), header.get("requires-python", "")
    if not (isinstance(packages, list) and all(isinstance(item, str) for item in (*packages, wanted))):
        raise CallError("its PEP 723 header must have a list of texts in dependencies, and text in requires-python")
    if not packages and _is_python_suitable(wanted):
        return None
    if uv := shutil.which("uv"):
        notify(Notice("note", f"preparing the environment of {path} with uv"))
        _run_installer(uv, "sync", "--quiet", "--script", path)
        return _run_installer(uv, "python", "find", "--script", path)
    if not _is_python_suitable(wanted):
        raise CallError(f"it needs Python {wanted}; install uv, which fetches one, or add it with --python")
    folder = files.cache_dir() / "environments" / sha256(codec.dumpb([sys.version, sorted(packages)])).hexdigest()[:16]
    python, finished = str(folder / "bin" / "python"), folder / "finished"
    with files.lock(folder.with_suffix(".lock")):
        if not (finished.exists() and os.path.exists(python)):
            notify(Notice("note", f"installing {', '.join(packages)} for {path}"))
            _run_installer(sys.executable, "-I", "-m", "venv", "--clear", str(folder))
            _run_installer(
                python, "-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--", *packages
            )
            files.write_whole(finished, b"")
    return python


def _header(source: bytes) -> dict[str, Any]:
    """Parse a file's PEP 723 header. The result is empty if it has none."""
    text = decode(source).replace("\r\n", "\n")
    block = re.search(_HEADER, text)
    if not block:
        return {}
    import tomllib

    try:
        return tomllib.loads("\n".join(line[2:] for line in block[1].split("\n")))
    except tomllib.TOMLDecodeError as error:
        raise CallError(f"its PEP 723 header is not TOML: {error}") from None


def _is_python_suitable(wanted: str) -> bool:
    """Tell whether our own interpreter meets a `requires-python` specifier."""
    if not wanted:
        return True
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        return ".".join(map(str, sys.version_info[:3])) in SpecifierSet(wanted)
    except InvalidSpecifier:
        raise CallError(f"its requires-python must be like '>=3.11', not {wanted!r}") from None


def _run_installer(*command: str) -> str:
    ran = run(Launch(command), b"", _INSTALL_LIMITS)
    if ran.failed:
        cause = " ".join(decode(ran.err or ran.out).split())[-_MAX_INSTALL_ERROR_LENGTH:] or ran.problem
        raise CallError(f"its packages could not be installed: {cause}")
    return decode(ran.out).strip()


class _Description(NamedTuple):
    """A description holds what the worker found in a file."""

    python: str  # the interpreter that runs the file
    functions: dict[str, Signature]
    skipped: dict[str, str]  # each function that cannot be a tool, and the reason

    def signature(self, entry: Entry) -> Signature:
        if reason := self.skipped.get(entry.function):
            raise GoneError(f"{entry.function} in {entry.path} cannot be a tool: {reason}")
        if entry.function not in self.functions:
            raise GoneError(f"{entry.path} no longer defines the tool {entry.function}")
        return self.functions[entry.function]


class PythonKind(Kind):
    label = "a Python file"
    options = ("python",)
    needs = ("path", "function")
    trusted_by_default = True

    def __init__(self, context: ToolContext) -> None:
        super().__init__(context)
        self._described: dict[tuple[str, str], _Description] = {}

    @staticmethod
    def accepts(given: AddOptions) -> bool:
        first = given.words[0] if given.words else ""
        is_quoted_command = " " in first and not os.path.exists(first)  # such as "python3 report.py"
        return first.endswith(".py") and not is_quoted_command and not given.program

    def identify(self, given: AddOptions) -> dict[str, Any]:
        if len(given.words) > 1:
            raise UsageError("add one Python file at a time, and pick its functions with --only")
        return {"kind": "python", "path": absolute(given.words[0])}

    def discover(self, given: AddOptions, source: Entry, earlier: Sequence[Entry]) -> list[Entry]:
        if python := given.python or next((entry.python for entry in earlier if entry.python), None):
            source = source.changed(python=_locate_interpreter(python))
        return self._entries(source, self._import(source, Scope()), "warning")

    def unstored(self, file: str) -> list[Entry]:
        """Return the tools of a file that is given for one send."""
        source = Entry.read({"kind": "python", "path": absolute(file)})
        return self._entries(source, self._description(source, Scope()), "note")

    def call(self, entry: Entry, arguments: dict[str, Any], scope: Scope) -> Any:
        described = self._description(entry, scope)  # A foreign entry is first imported here, after approval.
        request = {"function": entry.function, "arguments": arguments}
        if not described.signature(entry).stateful:
            return _value(self._run_worker(entry, described.python, request, scope))
        from aitools.tools.python_worker import apply_changes

        with self.context.edit_state() as state:
            # With the chat named, a bare `ai-state` in the tool meets the lock instead of changing another chat.
            variables = dict.fromkeys((STATE_LOCK_VARIABLE, "AITOOLS_CHAT"), self.context.chat_name)
            ran = self._run_worker(entry, described.python, request | {"state": state}, scope, variables)
            value = _value(ran)
            apply_changes(ran.reply["state"], state)
        return value

    @staticmethod
    def runs(entry: Entry) -> str:
        return f"the function {entry.function} in {entry.path}"

    @staticmethod
    def peek(entry: Entry) -> Signature:
        if not os.path.exists(entry.path):
            raise UsageError(f"{entry.path} is gone")
        return described.signature(entry) if (described := _cached(entry)) else Kind.peek(entry)

    def describe(self, entry: Entry) -> Signature:
        return self._description(entry, Scope()).signature(entry)

    def _entries(self, source: Entry, described: _Description, level: Literal["note", "warning"]) -> list[Entry]:
        for name, reason in described.skipped.items():
            self.context.notify(Notice(level, f"{name} was left out: {reason}"))
        if not described.functions:
            advice = "to run it as a program, use --program"
            raise UsageError(f"{source.path} defines no public function that can be a tool; {advice}")
        specs = [ToolSpec(name, found.description, found.parameters) for name, found in described.functions.items()]
        return entries(specs, source)

    def _description(self, entry: Entry, scope: Scope) -> _Description:
        key = entry.path, entry.python
        if key not in self._described:
            self._described[key] = _cached(entry) or self._import(entry, scope)
        return self._described[key]

    def _import(self, entry: Entry, scope: Scope) -> _Description:
        """Have a worker import and describe the file, and cache the description."""
        path = entry.path
        try:
            source = Path(path).read_bytes()
        except OSError as error:
            raise UsageError(f"cannot read the tool file {path}: {error.strerror}") from None
        try:
            python = entry.python or _interpreter_for_script(path, source, self.context.notify) or sys.executable
            ran = self._run_worker(entry, python, {}, scope, min_seconds=_MIN_IMPORT_SECONDS)
        except CallError as error:
            raise UsageError(f"cannot import the tool file {path}: {error}") from None
        if "functions" not in (reply := ran.reply):
            raise UsageError(f"cannot import the tool file {path}: {_import_problem(ran)}")
        functions = {}
        for name, found in reply["functions"].items():
            spec = definitions.spec_of_function(name, found["doc"], found["schema"])
            functions[name] = Signature(spec.description, spec.parameters, found["stateful"], found["strict"])._asdict()
        digests = {path: sha256(source).hexdigest()} | {file: _digest(file) for file in reply["neighbours"]}
        cached = {"functions": functions, "skipped": reply["skipped"], "python": python, "digests": digests}
        files.write_cached(_cache_path(entry), cached)
        return _parse_description(cached)

    def _run_worker(
        self,
        entry: Entry,
        python: str,
        request: dict[str, Any],
        scope: Scope,
        variables: Mapping[str, str] = {},
        min_seconds: float = 0,
    ) -> Ran:
        launch = self.launch(entry, [python, "-u", "-c", _START_WORKER, str(Path(__file__).parents[1])], variables)
        stdin = codec.dumpb({"path": entry.path, "max_size": runner.max_output_bytes(self.context.params), **request})
        return self.run(launch, stdin, scope, replies=True, min_seconds=min_seconds)


def _import_problem(ran: Ran) -> str:
    cause = " ".join((ran.reply.get("error") or f"{ran.problem}. {ran.last_words}").split())[:_MAX_IMPORT_ERROR_LENGTH]
    if ran.reply.get("lacks_module"):
        return f"{cause}; name its packages in a PEP 723 header, or add it with --python"
    return cause


def _value(ran: Ran) -> Any:
    """Return the function's result, or what it printed if the result is None. Raise CallError if it gave none."""
    if "value" not in ran.reply:
        raise CallError(ran.report(ran.reply.get("error") or f"{ran.problem} before it gave a result"))
    return ran.report() if ran.reply["value"] is None else ran.reply["value"]


def _cached(entry: Entry) -> _Description | None:
    """Return the cached description, unless the file or a neighbour that it imports has changed."""
    cached = files.read_cached(_cache_path(entry))
    if not cached or not os.path.exists(cached["python"]):
        return None
    is_current = all(_digest(path) == digest for path, digest in cached["digests"].items())
    return _parse_description(cached) if is_current else None


def _parse_description(cached: dict[str, Any]) -> _Description:
    functions = {name: Signature(**fields) for name, fields in cached["functions"].items()}
    return _Description(cached["python"], functions, cached["skipped"])


def _cache_path(entry: Entry) -> Path:
    identity = [__version__, entry.path, entry.python or sys.executable, bool(entry.python)]
    return files.cache_dir() / "tools" / f"{sha256(codec.dumpb(identity)).hexdigest()[:32]}.json"


def _digest(path: str) -> str | None:
    try:
        return sha256(Path(path).read_bytes()).hexdigest()
    except OSError:
        return None
