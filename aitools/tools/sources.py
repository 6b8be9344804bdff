"""Makes entries from what the user names: a Python file, a program, a spec with its handler, or an MCP server.

`options` holds the keys that all the entries of one source share, such as `sandbox`.
"""

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify
from aitools.core.messages import ToolSpec
from aitools.core.params import Params
from aitools.process.scope import CallError
from aitools.tools import names, pyfile
from aitools.tools.entries import Entry


class Wanted(NamedTuple):
    """The arguments of `ai-tool add`."""

    words: Sequence[str]
    sandbox: bool | None
    keep_env: Sequence[str]
    python: str | None
    program: bool
    name: str | None
    description: str | None
    spec: str | None
    handler: str | None
    mcp: str | None
    token_env: str | None
    header_env: Sequence[str]


# The options that belong to one kind of source, and that kind in words.
_BELONGING = {
    "python": (("python",), "a Python file"),
    "program": (("program", "name", "description"), "a program"),
    "handler": (("spec", "handler"), "--spec"),
    "mcp": (("token_env", "header_env"), "--mcp"),
}


def discover(wanted: Wanted, known: Sequence[Entry], params: Params, notify: Notify) -> list[Entry]:
    """All the tools of the one source that is wanted. If it is among `known`, its sandbox and interpreter stay."""
    kind, words = _kind(wanted), wanted.words
    earlier = _earlier(wanted, kind, known)
    sandbox = any(entry["sandbox"] for entry in earlier) if wanted.sandbox is None else wanted.sandbox
    options: Entry = {"sandbox": sandbox, "keep": [_variable(name) for name in wanted.keep_env]}
    if sandbox:
        _check_sandbox()
    if kind == "python":
        if python := wanted.python or next((entry["python"] for entry in earlier if "python" in entry), None):
            options["python"] = _interpreter(python)
        return python_file(words[0], options, params, notify)
    if wanted.mcp:
        return _mcp(wanted.mcp, words, options | {"headers": _headers(wanted)}, params)
    if wanted.spec and wanted.handler:
        return _handler(wanted.spec, [wanted.handler], options)
    return _program(words, wanted.name, wanted.description, options)


def _earlier(wanted: Wanted, kind: str, known: Sequence[Entry]) -> list[Entry]:
    from aitools.tools import programs

    if kind == "program":
        mark: Entry = {"command": programs.locate(wanted.words)}
    else:
        mark = {"server": wanted.mcp} if wanted.mcp else {"path": _absolute(wanted.spec or wanted.words[0])}
    return [entry for entry in known if entry.items() >= mark.items()]


def _kind(wanted: Wanted) -> str:
    first = wanted.words[0] if wanted.words else ""
    is_quoted_command = " " in first and not os.path.exists(first)  # such as "python3 report.py"
    is_python = first.endswith(".py") and not is_quoted_command and not wanted.program
    kind = "mcp" if wanted.mcp else "handler" if wanted.spec or wanted.handler else "python" if is_python else "program"
    for other, (options, named) in _BELONGING.items():
        for option in options:
            if other != kind and getattr(wanted, option):
                raise UsageError(f"--{option.replace('_', '-')} goes only with {named}; see 'ai-tool add --help'")
    if kind == "handler":
        if wanted.words or not (wanted.spec and wanted.handler):
            raise UsageError("give both --spec FILE.json and --handler COMMAND, with the whole command in quotes")
    elif not wanted.words:
        raise UsageError("name a Python file, a command, or an MCP server's command or URL; see 'ai-tool add --help'")
    if kind == "python" and len(wanted.words) > 1:
        raise UsageError("add one Python file at a time, and pick its functions with --only")
    return kind


def _variable(name: str) -> str:
    """The error does not repeat it, as a shell may have put the secret itself there."""
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name) and name not in os.environ:
        raise UsageError("give the name of an environment variable, such as WIKI_TOKEN, with no $ before it")
    return name


def _headers(wanted: Wanted) -> dict[str, str]:
    headers = {"Authorization": _variable(wanted.token_env)} if wanted.token_env else {}
    for assignment in wanted.header_env:
        header, _, variable = assignment.partition("=")
        if not (variable and re.fullmatch(r"[A-Za-z0-9_-]+", header)):
            raise UsageError("--header-env takes HEADER=VARIABLE, such as X-Api-Key=WIKI_KEY")
        headers[header] = _variable(variable)
    return headers


def python_file(file: str, options: Entry, params: Params, notify: Notify, *, fresh: bool = True) -> list[Entry]:
    shared = {"kind": "python", "path": _absolute(file), **options}
    described = (None if fresh else pyfile.cached(shared)) or pyfile.describe(shared, params, notify)
    for name, reason in described["skipped"].items():
        notify(Notice("warning" if fresh else "note", f"{name} was left out: {reason}"))
    if not described["functions"]:
        raise UsageError(f"{file} defines no public function that can be a tool; to run it as a program, use --program")
    found = (ToolSpec(name, x["description"], x["parameters"]) for name, x in described["functions"].items())
    return _entries(found, shared)


def _interpreter(python: str) -> str:
    """The interpreter that `--python` names: a path, a name on PATH, or the folder of a virtual environment."""
    import shutil

    given = os.path.expanduser(python)
    found = shutil.which(os.path.join(given, "bin", "python")) or shutil.which(given)
    if not found:
        raise UsageError(f"no Python at {python!r}; give --python an interpreter, or a virtual environment's folder")
    return os.path.abspath(found)  # with links kept: a virtual environment's interpreter is one


def _program(words: Sequence[str], name: str | None, description: str | None, options: Entry) -> list[Entry]:
    from aitools.tools import programs

    command = programs.locate(words)
    spec = ToolSpec(
        name or programs.default_name(command), description or programs.describe(command), programs.PARAMETERS
    )
    return _entries([spec], {"kind": "program", "command": command, **options})


def _handler(spec_file: str, words: Sequence[str], options: Entry) -> list[Entry]:
    from aitools.tools import arguments, programs, specs

    path = _absolute(spec_file)
    found = specs.read(path).values()
    if not os.path.isfile(path):
        raise UsageError(f"{spec_file} is read again at each send, so it must be a file that stays")
    for spec in found:
        if problem := arguments.schema_problem(spec.parameters):
            raise UsageError(f"the parameters of {spec.name!r} in {path} are not valid: {problem}")
    return _entries(found, {"kind": "handler", "path": path, "command": programs.locate(words), **options})


def _mcp(name: str, words: Sequence[str], options: Entry, params: Params) -> list[Entry]:
    """Starts or contacts the server once, to list its tools."""
    from aitools.tools import programs
    from aitools.tools.mcp.server import Server

    shared = {"kind": "mcp", "server": name, **options}
    if len(words) == 1 and "://" in words[0].partition(" ")[0]:
        from aitools.tools.mcp.http import check_url

        if options.get("sandbox") or options.get("keep"):
            raise UsageError("--sandbox and --keep-env are for a server that runs here, not for one at a URL")
        shared["url"] = check_url(words[0])
    elif options.get("headers"):
        raise UsageError("--token-env and --header-env are for a server at a URL")
    else:
        shared |= {"command": programs.locate(words), "folder": os.getcwd()}
    server = Server(shared, params)
    try:
        found = server.list_tools()
    except CallError as error:
        raise UsageError(f"cannot list the tools of {name}: {' '.join(str(error).split())}") from None
    finally:
        server.close()
    if not found:
        raise UsageError(f"the MCP server {name} has no tools")
    return _entries(found, shared, f"{name}_")


def _check_sandbox() -> None:
    """Refuse now what would fail at every call."""
    from aitools.process.child import Launch
    from aitools.process.run import Limits, run

    try:
        ran = run(Launch(["/bin/sh", "-c", ":"], sandbox=True), b"", Limits(30, 65536))
    except CallError as error:
        raise UsageError(f"{str(error).removeprefix('not run: ')}; install it, or leave out --sandbox") from None
    if ran.failed:
        raise UsageError(f"bubblewrap does not work here ({ran.last_words}); mend that, or leave out --sandbox")


def _absolute(file: str) -> str:
    return os.path.abspath(os.path.expanduser(file))


def _entries(found: Iterable[ToolSpec], shared: Entry, prefix: str = "") -> list[Entry]:
    by_name = {prefix + spec.name: spec for spec in found}
    mapped = names.portable(by_name)
    return [spec._asdict() | {"name": mapped[name], "function": spec.name} | shared for name, spec in by_name.items()]
