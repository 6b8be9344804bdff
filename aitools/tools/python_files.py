"""These tools are the functions of a Python file, which a worker runs under the file's own interpreter."""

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

_INSTALL_LIMITS = Limits(seconds=1800, output=64 * 1024**2)

# The worker is loaded under a package name of its own, so that nothing else of ours enters the user's interpreter.
_START = (
    "import sys; sys.path[:] = filter(None, sys.path);"
    "sys.version_info < (3, 9) and sys.exit('tools need Python 3.9 or later');"
    "package = sys.modules['_aitools'] = type(sys)('_aitools'); package.__path__ = [sys.argv[1]];"
    "from _aitools.tools.python_worker import main; main()"
)
_LEAST_IMPORT_SECONDS = 60  # a short `tool_timeout` is meant for calls, and must not make a slow file look broken


def _locate_interpreter(python: str) -> str:
    """The interpreter that `--python` names: a path, a name on PATH, or the folder of a virtual environment."""
    given = os.path.expanduser(python)
    found = shutil.which(os.path.join(given, "bin", "python")) or shutil.which(given)
    if not found:
        raise UsageError(f"no Python at {python!r}; give --python an interpreter, or a virtual environment's folder")
    return os.path.abspath(found)  # with links kept: a virtual environment's interpreter is one


def _interpreter_for_script(path: str, source: bytes, notify: Notify) -> str | None:
    """An interpreter that has what the file's header asks for, or None if it asks for nothing."""
    header = _header(source)
    packages, wanted = header.get("dependencies", []), header.get("requires-python", "")
    if not (isinstance(packages, list) and all(isinstance(item, str) for item in (*packages, wanted))):
        raise CallError("its PEP 723 header must have a list of texts in dependencies, and text in requires-python")
    if not packages and _fits(wanted):
        return None
    if uv := shutil.which("uv"):
        notify(Notice("note", f"preparing the environment of {path} with uv"))
        _run(uv, "sync", "--quiet", "--script", path)
        return _run(uv, "python", "find", "--script", path)
    if not _fits(wanted):
        raise CallError(f"it needs Python {wanted}; install uv, which fetches one, or add it with --python")
    folder = files.cache_dir() / "environments" / sha256(codec.dumpb([sys.version, sorted(packages)])).hexdigest()[:16]
    python, finished = str(folder / "bin" / "python"), folder / "finished"
    with files.lock(folder.with_suffix(".lock")):
        if not (finished.exists() and os.path.exists(python)):
            notify(Notice("note", f"installing {', '.join(packages)} for {path}"))
            _run(sys.executable, "-I", "-m", "venv", "--clear", str(folder))
            _run(python, "-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--", *packages)
            files.write_whole(finished, b"")
    return python


def _header(source: bytes) -> dict[str, Any]:
    text = decode(source).replace("\r\n", "\n")
    block = re.search(r"(?m)^# /// script[ \t]*\n((?:#(?: .*)?\n)+)# ///[ \t]*$", text)
    if not block:
        return {}
    import tomllib

    try:
        return tomllib.loads("\n".join(line[2:] for line in block[1].split("\n")))
    except tomllib.TOMLDecodeError as error:
        raise CallError(f"its PEP 723 header is not TOML: {error}") from None


def _fits(wanted: str) -> bool:
    if not wanted:
        return True
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        return ".".join(map(str, sys.version_info[:3])) in SpecifierSet(wanted)
    except InvalidSpecifier:
        raise CallError(f"its requires-python must be like '>=3.11', not {wanted!r}") from None


def _run(*command: str) -> str:
    ran = run(Launch(command), b"", _INSTALL_LIMITS)
    if ran.failed:
        cause = " ".join(decode(ran.err or ran.out).split())[-400:] or ran.problem
        raise CallError(f"its packages could not be installed: {cause}")
    return decode(ran.out).strip()


# A Python file's functions as tools. Only a worker ever imports the file, and its description is cached by content.


class _Description(NamedTuple):
    python: str
    functions: dict[str, Signature]
    skipped: dict[str, str]  # the reason for each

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
    unasked = True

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
        """The tools of a file that is given for one send."""
        source = Entry.read({"kind": "python", "path": absolute(file)})
        return self._entries(source, self._description(source, Scope()), "note")

    def call(self, entry: Entry, arguments: dict[str, Any], scope: Scope) -> Any:
        described = self._description(entry, scope)  # for a foreign entry, only now that the user has said yes
        request = {"function": entry.function, "arguments": arguments}
        if not described.signature(entry).stateful:
            return _value(self._ask(entry, described.python, request, scope))
        from aitools.tools.python_worker import apply_changes

        with self.context.edit_state() as state:
            # With the chat named, a bare `ai-state` in the tool meets the lock instead of changing another chat.
            variables = dict.fromkeys((STATE_LOCK_VARIABLE, "AITOOLS_CHAT"), self.context.chat_name)
            ran = self._ask(entry, described.python, request | {"state": state}, scope, variables)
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
        return entries((ToolSpec(name, x.description, x.parameters) for name, x in described.functions.items()), source)

    def _description(self, entry: Entry, scope: Scope) -> _Description:
        key = entry.path, entry.python
        if key not in self._described:
            self._described[key] = _cached(entry) or self._import(entry, scope)
        return self._described[key]

    def _import(self, entry: Entry, scope: Scope) -> _Description:
        path = entry.path
        try:
            source = Path(path).read_bytes()
        except OSError as error:
            raise UsageError(f"cannot read the tool file {path}: {error.strerror}") from None
        try:
            python = entry.python or _interpreter_for_script(path, source, self.context.notify) or sys.executable
            ran = self._ask(entry, python, {}, scope, least=_LEAST_IMPORT_SECONDS)
        except CallError as error:
            raise UsageError(f"cannot import the tool file {path}: {error}") from None
        if "functions" not in (reply := ran.reply):
            cause = " ".join((reply.get("error") or f"{ran.problem}. {ran.last_words}").split())[:500]
            hint = (
                "; name its packages in a PEP 723 header, or add it with --python" if reply.get("lacks_module") else ""
            )
            raise UsageError(f"cannot import the tool file {path}: {cause}{hint}")
        functions = {}
        for name, found in reply["functions"].items():
            spec = definitions.spec_of_function(name, found["doc"], found["schema"])
            functions[name] = Signature(spec.description, spec.parameters, found["stateful"], found["strict"])._asdict()
        digests = {path: sha256(source).hexdigest()} | {file: _digest(file) for file in reply["neighbours"]}
        known = {"functions": functions, "skipped": reply["skipped"], "python": python, "digests": digests}
        files.write_cached(_cache_path(entry), known)
        return _read(known)

    def _ask(
        self,
        entry: Entry,
        python: str,
        request: dict[str, Any],
        scope: Scope,
        variables: Mapping[str, str] = {},
        least: float = 0,
    ) -> Ran:
        launch = self.launch(entry, [python, "-u", "-c", _START, str(Path(__file__).parents[1])], variables)
        stdin = codec.dumpb({"path": entry.path, "max_size": runner.most_bytes(self.context.params), **request})
        return self.run(launch, stdin, scope, replies=True, least=least)


def _value(ran: Ran) -> Any:
    """What a function printed stands in for a result of None."""
    if "value" not in ran.reply:
        raise CallError(ran.report(ran.reply.get("error") or f"{ran.problem} before it gave a result"))
    return ran.report() if ran.reply["value"] is None else ran.reply["value"]


def _cached(entry: Entry) -> _Description | None:
    """The description, if the file and the neighbours that it imports are as they were."""
    known = files.read_cached(_cache_path(entry))
    if known and os.path.exists(known["python"]) and all(_digest(path) == x for path, x in known["digests"].items()):
        return _read(known)
    return None


def _read(known: dict[str, Any]) -> _Description:
    return _Description(
        known["python"], {name: Signature(**x) for name, x in known["functions"].items()}, known["skipped"]
    )


def _cache_path(entry: Entry) -> Path:
    identity = [__version__, entry.path, entry.python or sys.executable, bool(entry.python)]
    return files.cache_dir() / "tools" / f"{sha256(codec.dumpb(identity)).hexdigest()[:32]}.json"


def _digest(path: str) -> str | None:
    try:
        return sha256(Path(path).read_bytes()).hexdigest()
    except OSError:
        return None
