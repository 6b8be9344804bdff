"""A kind of tool is a subclass of Kind, which finds and calls its tools. Each is imported when first needed."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from aitools.core.errors import UsageError
from aitools.core.events import Notify
from aitools.core.messages import ToolSpec
from aitools.core.params import Params
from aitools.core.toolbox import EditState
from aitools.process.scope import CallError, Scope
from aitools.tools import definitions, runner
from aitools.tools.definitions import Entry

if TYPE_CHECKING:
    from aitools.process.child import Launch, Ran

# This maps a stored entry's `kind` to a module and class. `ai-tool add` takes the first that accepts its arguments.
KINDS = {
    "mcp": "mcp:McpKind",
    "handler": "programs:HandlerKind",
    "python": "python_files:PythonKind",
    "program": "programs:ProgramKind",
}

_SANDBOX_CHECK_SECONDS = 30  # The check runs an empty command, so this only stops a bubblewrap that hangs.


class AddOptions(NamedTuple):
    """AddOptions holds the arguments of `ai-tool add`."""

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


class ToolContext(NamedTuple):
    """A ToolContext holds what tools need from the command that runs them."""

    params: Params
    notify: Notify
    chat_name: str
    edit_state: EditState
    variables: Mapping[str, str] = {}  # added to the environment of each tool


class Signature(NamedTuple):
    """A Signature says what a tool does and takes. `stateful` and `strict` mean what they do in `runner.Tool`."""

    description: str
    parameters: Mapping[str, Any]
    stateful: bool = False
    strict: bool = False


class GoneError(UsageError):
    """One tool is gone, though its file may still hold others."""


class Kind:
    """A Kind adds and calls one kind of tool. One instance serves all such tools in a toolbox."""

    label: ClassVar[str]  # what a message about its options calls it
    options: ClassVar[Sequence[str]]  # the `AddOptions` that are for this kind alone
    needs: ClassVar[Sequence[str]]  # the fields without which an entry is damaged
    trusted_by_default: ClassVar[bool] = False  # true if its tools run without approval, unless added with --ask

    def __init__(self, context: ToolContext) -> None:
        self.context = context

    @staticmethod
    def accepts(given: AddOptions) -> bool:
        """Tell whether the arguments of `ai-tool add` are meant for this kind."""
        raise NotImplementedError

    def identify(self, given: AddOptions) -> dict[str, Any]:
        """Return the stored keys that identify the source, with `kind` first."""
        raise NotImplementedError

    def discover(self, given: AddOptions, source: Entry, earlier: Sequence[Entry]) -> list[Entry]:
        """Return a source's tools. `source` holds their shared keys, and `earlier` the tools that it gave last time."""
        raise NotImplementedError

    def call(self, entry: Entry, arguments: dict[str, Any], scope: Scope) -> Any:
        """Call a tool and return text or JSON data, or raise CallError."""
        raise NotImplementedError

    @staticmethod
    def runs(entry: Entry) -> str:
        """Describe what a call would run, for the user who must approve it."""
        return shlex.join(entry.command)

    @staticmethod
    def peek(entry: Entry) -> Signature:
        """Return the newest signature that can be had without running anything, or raise UsageError."""
        if entry.command and not os.path.exists(entry.command[0]):
            raise GoneError(f"the tool {entry.name} needs {entry.command[0]}, which is gone")
        return Signature(entry.description, entry.parameters)

    def describe(self, entry: Entry) -> Signature:
        """Return the tool's current signature, running code to get it if need be."""
        return self.peek(entry)

    def close(self) -> None:
        """Stop the processes and connections that outlast a call."""

    def launch(self, entry: Entry, command: Sequence[str], variables: Mapping[str, str] = {}) -> "Launch":
        """Return the Launch for a command, with the entry's sandbox and the secret variables that it may see."""
        from aitools.process.child import Launch

        return Launch(command, entry.sandbox, entry.keep, {**self.context.variables, **variables})

    def run(
        self, launch: "Launch", stdin: bytes, scope: Scope, *, replies: bool = False, min_seconds: float = 0
    ) -> "Ran":
        """Run a process within the limits for tools, but give it at least `min_seconds`."""
        from aitools.process.child import Limits, run

        limits = Limits(
            max(min_seconds, self.context.params["tool_timeout"]), runner.max_output_bytes(self.context.params)
        )
        return run(launch, stdin, limits, scope, replies=replies)


def entries(found: Iterable[ToolSpec], source: Entry, prefix: str = "") -> list[Entry]:
    """Make an entry for each tool of a source, under a name that providers accept."""
    by_name = {prefix + spec.name: spec for spec in found}
    names = definitions.portable_names(by_name)
    return [
        Entry.read(spec._asdict() | {"name": names[name], "function": spec.name} | source.stored)
        for name, spec in by_name.items()
    ]


def absolute(file: str) -> str:
    return os.path.abspath(os.path.expanduser(file))


def variable_name(name: str) -> str:
    """Return `name` if it can be the name of an environment variable, or raise UsageError.

    The error does not repeat it, since a shell may have put the secret itself there.
    """
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name) and name not in os.environ:
        raise UsageError("give the name of an environment variable, such as WIKI_TOKEN, with no $ before it")
    return name


def kind_of(entry: Entry) -> type[Kind]:
    """Return the entry's kind, or raise UsageError if that is unknown or the entry lacks what it needs."""
    if entry.kind in KINDS and entry.name and entry.parameters:
        kind = _load(entry.kind)
        if all(getattr(entry, field) for field in kind.needs):
            return kind
    raise UsageError(f"the stored tool {entry.name!r} is damaged, or from a newer aitools")


def runs(entry: Entry) -> str:
    """Describe all that a call would run, with its interpreter, folder, secrets and sandbox."""
    kind = _load(entry.kind) if entry.kind in KINDS else Kind
    details = [kind.runs(entry)]
    if entry.python:
        details.append(f"under {entry.python}")
    if entry.folder:
        details.append(f"from {entry.folder}")
    if variables := [*entry.keep, *entry.headers.values()]:
        details.append("given " + ", ".join(f"${variable}" for variable in variables))
    if entry.sandbox:
        details.append("in the sandbox")
    return ", ".join(details)


def discover(given: AddOptions, known: Sequence[Entry], context: ToolContext) -> list[Entry]:
    """Return all the tools of the source that is given. If it is among `known`, it keeps its sandbox by default."""
    kind = _choose_kind(given)(context)
    source = Entry.read(kind.identify(given))
    # A program's origin includes its name, which is not known yet, so the same command under any name counts.
    earlier = [entry for entry in known if entry.origin == source._replace(name=entry.name).origin]
    sandbox = any(entry.sandbox for entry in earlier) if given.sandbox is None else given.sandbox
    source = source.changed(sandbox=sandbox, keep=[variable_name(name) for name in given.keep_env])
    if sandbox:
        _check_sandbox()
    return kind.discover(given, source, earlier)


def _choose_kind(given: AddOptions) -> type[Kind]:
    """Return the kind that the arguments are meant for. An option of another kind, or no source, is an error."""
    kinds = [_load(name) for name in KINDS]
    chosen = next(kind for kind in kinds if kind.accepts(given))
    for other in kinds:
        for option in other.options:
            if other is not chosen and getattr(given, option):
                raise UsageError(f"--{option.replace('_', '-')} goes only with {other.label}; see 'ai-tool add --help'")
    if not (given.words or given.spec or given.handler):
        raise UsageError("name a Python file, a command, or an MCP server's command or URL; see 'ai-tool add --help'")
    return chosen


def _load(name: str) -> type[Kind]:
    module, _, class_name = KINDS[name].partition(":")
    kind: type[Kind] = getattr(import_module(f"{__package__}.{module}"), class_name)
    return kind


def _check_sandbox() -> None:
    """Raise UsageError if the sandbox does not work here, since every call of the tool would then fail."""
    from aitools.process.child import PIPE_CHUNK_BYTES, Launch, Limits, run

    try:
        ran = run(Launch(["/bin/sh", "-c", ":"], sandbox=True), b"", Limits(_SANDBOX_CHECK_SECONDS, PIPE_CHUNK_BYTES))
    except CallError as error:
        raise UsageError(f"{error}; install it, or leave out --sandbox") from None
    if ran.failed:
        raise UsageError(f"bubblewrap does not work here ({ran.last_words}); mend that, or leave out --sandbox")
