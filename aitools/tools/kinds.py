"""This module says what every kind of tool provides, and loads a kind when a tool of it is met."""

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

# A stored entry's `kind`, and its module and class. `ai-tool add` takes the first that accepts.
KINDS = {
    "mcp": "mcp:McpKind",
    "handler": "programs:HandlerKind",
    "python": "python_files:PythonKind",
    "program": "programs:ProgramKind",
}


class AddOptions(NamedTuple):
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


class ToolContext(NamedTuple):
    """What tools take from the command that runs them."""

    params: Params
    notify: Notify
    chat_name: str
    edit_state: EditState
    variables: Mapping[str, str] = {}  # for their environment


class Signature(NamedTuple):
    description: str
    parameters: Mapping[str, Any]
    stateful: bool = False
    strict: bool = False  # see `Tool`


class GoneError(UsageError):
    """One tool is gone, though its file may still hold others."""


class Kind:
    """One instance serves all the tools of its kind in a toolbox, and holds what they share."""

    label: ClassVar[str]  # in a message about its options
    options: ClassVar[Sequence[str]]  # the `AddOptions` that are for this kind alone
    needs: ClassVar[Sequence[str]]  # the fields without which an entry is damaged
    unasked: ClassVar[bool] = False  # whether its tools need no yes, unless the user says so

    def __init__(self, context: ToolContext) -> None:
        self.context = context

    @staticmethod
    def accepts(given: AddOptions) -> bool:
        raise NotImplementedError

    def identify(self, given: AddOptions) -> dict[str, Any]:
        """The stored keys that say what the source is, `kind` first."""
        raise NotImplementedError

    def discover(self, given: AddOptions, source: Entry, earlier: Sequence[Entry]) -> list[Entry]:
        """The tools of a source, which holds the keys that they share. `earlier` came from its last adding."""
        raise NotImplementedError

    def call(self, entry: Entry, arguments: dict[str, Any], scope: Scope) -> Any:
        """Text or JSON data. Raises CallError."""
        raise NotImplementedError

    @staticmethod
    def runs(entry: Entry) -> str:
        return shlex.join(entry.command)

    @staticmethod
    def peek(entry: Entry) -> Signature:
        """The newest description that can be had without running anything. Raises UsageError if there is none."""
        if entry.command and not os.path.exists(entry.command[0]):
            raise GoneError(f"the tool {entry.name} needs {entry.command[0]}, which is gone")
        return Signature(entry.description, entry.parameters)

    def describe(self, entry: Entry) -> Signature:
        """The tool as it is now."""
        return self.peek(entry)

    def close(self) -> None:
        """Stop what outlasts a call."""

    def launch(self, entry: Entry, command: Sequence[str], variables: Mapping[str, str] = {}) -> "Launch":
        from aitools.process.child import Launch

        return Launch(command, entry.sandbox, entry.keep, {**self.context.variables, **variables})

    def run(self, launch: "Launch", stdin: bytes, scope: Scope, *, replies: bool = False, least: float = 0) -> "Ran":
        """Within the limits for tools, but with no fewer seconds than `least`."""
        from aitools.process.child import Limits, run

        limits = Limits(max(least, self.context.params["tool_timeout"]), runner.most_bytes(self.context.params))
        return run(launch, stdin, limits, scope, replies=replies)


def entries(found: Iterable[ToolSpec], source: Entry, prefix: str = "") -> list[Entry]:
    by_name = {prefix + spec.name: spec for spec in found}
    names = definitions.portable_names(by_name)
    return [
        Entry.read(spec._asdict() | {"name": names[name], "function": spec.name} | source.stored)
        for name, spec in by_name.items()
    ]


def absolute(file: str) -> str:
    return os.path.abspath(os.path.expanduser(file))


def variable_name(name: str) -> str:
    """The error does not repeat it, as a shell may have put the secret itself there."""
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name) and name not in os.environ:
        raise UsageError("give the name of an environment variable, such as WIKI_TOKEN, with no $ before it")
    return name


# The kinds of tool. Each is loaded only when a tool of that kind is met.


def kind_of(entry: Entry) -> type[Kind]:
    if entry.kind in KINDS and entry.name and entry.parameters:
        kind = _load(entry.kind)
        if all(getattr(entry, field) for field in kind.needs):
            return kind
    raise UsageError(f"the stored tool {entry.name!r} is damaged, or from a newer aitools")


def runs(entry: Entry) -> str:
    """All that a call would set going, in words."""
    given = [*entry.keep, *map(str, entry.headers.values())]
    details = (
        entry.python and f"under {entry.python}",
        entry.folder and f"from {entry.folder}",
        f"given ${', $'.join(given)}" if given else "",
        "in the sandbox" if entry.sandbox else "",
    )
    return ", ".join([(_load(entry.kind) if entry.kind in KINDS else Kind).runs(entry), *filter(None, details)])


def discover(given: AddOptions, known: Sequence[Entry], context: ToolContext) -> list[Entry]:
    """All the tools of the one source that is given. If it is among `known`, its sandbox stays."""
    kinds = [_load(name) for name in KINDS]
    chosen = next(kind for kind in kinds if kind.accepts(given))
    for other in kinds:
        for option in other.options:
            if other is not chosen and getattr(given, option):
                raise UsageError(f"--{option.replace('_', '-')} goes only with {other.label}; see 'ai-tool add --help'")
    if not (given.words or given.spec or given.handler):
        raise UsageError("name a Python file, a command, or an MCP server's command or URL; see 'ai-tool add --help'")
    kind = chosen(context)
    source = Entry.read(kind.identify(given))
    earlier = [entry for entry in known if entry.origin == source._replace(name=entry.name).origin]
    sandbox = any(entry.sandbox for entry in earlier) if given.sandbox is None else given.sandbox
    source = source.changed(sandbox=sandbox, keep=[variable_name(name) for name in given.keep_env])
    if sandbox:
        _check_sandbox()
    return kind.discover(given, source, earlier)


def _load(name: str) -> type[Kind]:
    module, _, class_name = KINDS[name].partition(":")
    kind: type[Kind] = getattr(import_module(f"{__package__}.{module}"), class_name)
    return kind


def _check_sandbox() -> None:
    """Refuse now what would fail at every call."""
    from aitools.process.child import Launch, Limits, run

    try:
        ran = run(Launch(["/bin/sh", "-c", ":"], sandbox=True), b"", Limits(30, 65536))
    except CallError as error:
        raise UsageError(f"{error}; install it, or leave out --sandbox") from None
    if ran.failed:
        raise UsageError(f"bubblewrap does not work here ({ran.last_words}); mend that, or leave out --sandbox")
