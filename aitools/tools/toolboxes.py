"""A toolbox is built from stored tools and `--tool` files, or from a program's own callables."""

import copy
import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from aitools.config import settings
from aitools.core.chat_state import scratch_editor
from aitools.core.errors import AitoolsError, UsageError
from aitools.core.events import Notice
from aitools.core.messages import ToolCall, ToolSpec
from aitools.core.toolbox import Approve, EditState, Proposal, Toolbox
from aitools.process.scope import CallError, Scope
from aitools.tools import definitions, kinds, runner
from aitools.tools.definitions import Entry, Trust, effective, set_trust
from aitools.tools.kinds import GoneError, Kind, Signature, ToolContext
from aitools.tools.runner import Runner, Tool

Resolve = Callable[[str], Callable[..., Any] | None]


def build_toolbox(
    chat_tools: Sequence[dict[str, Any]] | None, files: Sequence[str], context: ToolContext, approve: Approve
) -> Toolbox:
    """Build a send's toolbox. For each name, `files` win over the chat's tools, and those over the global ones.

    If `chat_tools` is None, the global tools are left out too.
    """
    builder = Builder(context, approve)
    tools: dict[str, Tool] = {}
    for file in files:
        from aitools.tools.python_files import PythonKind

        tools |= {entry.name: builder.tool(entry, "trusted") for entry in PythonKind(context).unstored(file)}
    stored = settings.read()
    for entry, is_global in effective(chat_tools, stored["tools"]) if chat_tools is not None else ():
        if entry.enabled and entry.name not in tools:
            tools[entry.name] = builder.stored_tool(entry, entry.trust(stored["trust"]), is_global)
    return builder.toolbox(list(tools.values()))


class Builder:
    """A Builder makes tools from entries, and holds what they share: their kinds and the user's approvals."""

    def __init__(self, context: ToolContext, approve: Approve) -> None:
        self._context = context
        self._approve = approve
        self._kinds: dict[str, Kind] = {}
        self._always: set[str] = set()
        self._asking = threading.Lock()

    def toolbox(self, tools: Sequence[Tool]) -> Toolbox:
        return Runner(tools, [kind.close for kind in self._kinds.values()])

    def stored_tool(self, entry: Entry, trust: Trust, is_global: bool) -> Tool:
        """Make the tool for a stored entry. If that fails, the error says how to remove the entry."""
        try:
            return self.tool(entry, trust)
        except UsageError as error:
            what = entry.path if entry.path and not isinstance(error, GoneError) else entry.name
            where = ["--global"] if is_global else ["-c", self._context.chat_name]
            command = shlex.join(["ai-tool", "rm", *where, what])
            raise UsageError(f"{error}\nMend it, or remove it with: {command}") from None

    def tool(self, entry: Entry, trust: Trust) -> Tool:
        """Make the tool for an entry. A foreign one keeps its stored signature, since nothing of it may run yet."""
        kind = self._kinds.setdefault(entry.kind, kinds.kind_of(entry)(self._context))
        signature = Signature(entry.description, entry.parameters) if trust == "foreign" else kind.describe(entry)
        spec = ToolSpec(entry.name, signature.description, signature.parameters)
        # Nobody is asked about a call whose arguments are wrong, so those are checked first.
        strict = signature.strict and trust == "trusted"
        return Tool(
            spec, partial(self._call, kind, entry), partial(self._allow, entry, trust), signature.stateful, strict
        )

    def _allow(self, entry: Entry, trust: Trust, call: ToolCall) -> bool | None:
        """Tell whether a call may run, asking the user if need be. Return None if there is nobody to ask."""
        if trust == "trusted":
            return True
        proposal = Proposal(*call)
        proposal.runs, proposal.foreign = kinds.runs(entry), trust == "foreign"
        with self._asking:
            answer = "yes" if entry.name in self._always else self._approve(proposal)
            if answer == "always":
                self._always.add(entry.name)
                try:
                    set_trust([entry], "trusted")
                except AitoolsError as error:
                    self._context.notify(Notice("warning", f"'always' holds only for this command: {error}"))
        return None if answer is None else answer in ("yes", "always")

    def _call(self, kind: Kind, entry: Entry, arguments: dict[str, Any], scope: Scope) -> Any:
        shown = self._context.params["tool_output_limit"]
        try:
            value = kind.call(entry, arguments, scope)
        except CallError as error:
            raise CallError(runner.as_result(runner.bounded(str(error), shown))) from None
        return runner.as_result(runner.bounded(value, shown) if isinstance(value, str) else value)


def function_toolbox(
    tools: Sequence[Callable[..., Any] | Mapping[str, Any]], resolve: Resolve | None, edit_state: EditState | None
) -> Toolbox:
    """Build a toolbox of callables, and of schemas in OpenAI's format whose callables `resolve` finds at each call."""
    edit_state = edit_state or scratch_editor({})
    made = [
        _from_schema(tool, resolve, edit_state) if isinstance(tool, Mapping) else _from_callable(tool, edit_state)
        for tool in tools
    ]
    given = [tool.spec.name for tool in made]
    if twice := next((name for name in given if given.count(name) > 1), None):
        raise UsageError(f"two tools are named {twice!r}; give each a name of its own")
    mapped = definitions.portable_names(given)
    return Runner(tool._replace(spec=tool.spec._replace(name=mapped[tool.spec.name])) for tool in made)


def _from_callable(target: Callable[..., Any], edit_state: EditState) -> Tool:
    from aitools.tools.python_worker import Function, UnsupportedError

    name = getattr(getattr(target, "func", target), "__name__", type(target).__name__)
    try:
        function = Function(target)
    except (UnsupportedError, TypeError, ValueError) as error:
        raise UsageError(f"{name} cannot be a tool: {error}") from None

    def run(arguments: dict[str, Any], scope: Scope) -> Any:
        return _call(partial(function.call, arguments), edit_state if function.stateful else None, scope)

    return Tool(definitions.spec_of_function(name, function.doc, function.schema), run, stateful=function.stateful)


def _from_schema(schema: Mapping[str, Any], resolve: Resolve | None, edit_state: EditState) -> Tool:
    """Make a tool of a schema, whose callable `resolve` finds anew at each call."""
    from aitools.tools.python_worker import STATE, finish

    spec = definitions.parse_spec(schema, "the tools")
    if resolve is None:
        raise UsageError(f"the tool {spec.name!r} is only a schema; pass resolve=, which maps a name to a callable")

    def run(arguments: dict[str, Any], scope: Scope) -> Any:
        import inspect

        target = resolve(spec.name)
        if target is None:
            raise CallError(f"the tool {spec.name!r} is not available")
        try:
            # A schema may have a `state` of its own, such as a part of an address.
            stateful = STATE in inspect.signature(target).parameters and STATE not in spec.parameters["properties"]
        except ValueError:
            stateful = False
        if stateful:
            return _call(lambda state: finish(target(**arguments | {STATE: state})), edit_state, scope)
        return _call(lambda state: finish(target(**arguments)), None, scope)

    return Tool(spec, run)


def _call(work: Callable[[dict[str, Any] | None], Any], edit_state: EditState | None, scope: Scope) -> Any:
    """Run `work`. With `edit_state` it gets a copy of the state, whose changes are saved unless it is cancelled."""
    from aitools.tools.python_worker import apply_changes, state_changes

    if edit_state is None:
        return runner.as_result(work(None))
    with edit_state() as state:
        scope.check()
        draft = copy.deepcopy(state)
        value = work(draft)
        scope.check()
        apply_changes(state_changes(state, draft), state)
    return runner.as_result(value)
