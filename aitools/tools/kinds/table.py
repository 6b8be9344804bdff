"""The kinds of tool. Each is loaded only when a tool of that kind is met."""

from collections.abc import Sequence
from importlib import import_module

from aitools.core.errors import UsageError
from aitools.process.scope import CallError
from aitools.tools.entry import Entry
from aitools.tools.kinds.base import AddOptions, Kind, ToolContext, variable_name

# A stored entry's `kind`, which is also the module's name, and the class. `ai-tool add` takes the first that accepts.
KINDS = {"mcp": "McpKind", "handler": "HandlerKind", "python": "PythonKind", "program": "ProgramKind"}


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
    kind: type[Kind] = getattr(import_module(f"aitools.tools.kinds.{name}"), KINDS[name])
    return kind


def _check_sandbox() -> None:
    """Refuse now what would fail at every call."""
    from aitools.process.child import Launch
    from aitools.process.run import Limits, run

    try:
        ran = run(Launch(["/bin/sh", "-c", ":"], sandbox=True), b"", Limits(30, 65536))
    except CallError as error:
        raise UsageError(f"{error}; install it, or leave out --sandbox") from None
    if ran.failed:
        raise UsageError(f"bubblewrap does not work here ({ran.last_words}); mend that, or leave out --sandbox")
