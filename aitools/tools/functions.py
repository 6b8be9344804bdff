"""The library's tools: callables in this process, each call in a thread."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from aitools.core.errors import UsageError
from aitools.core.state import scratch_editor
from aitools.core.toolbox import EditState, Toolbox
from aitools.process.scope import CallError, Scope
from aitools.tools import output, specs
from aitools.tools.runner import Runner, Tool
from aitools.tools.worker.function import STATE, Function, finish
from aitools.tools.worker.hints import UnsupportedError
from aitools.tools.worker.results import apply_changes, state_changes

Resolve = Callable[[str], Callable[..., Any] | None]


def function_toolbox(
    tools: Sequence[Callable[..., Any] | Mapping[str, Any]], resolve: Resolve | None, edit_state: EditState | None
) -> Toolbox:
    """`tools` holds callables, or schemas in OpenAI's format whose callables `resolve` finds at each call."""
    edit_state = edit_state or scratch_editor({})
    made = [
        _from_schema(x, resolve, edit_state) if isinstance(x, Mapping) else _from_callable(x, edit_state) for x in tools
    ]
    given = [tool.spec.name for tool in made]
    if twice := next((name for name in given if given.count(name) > 1), None):
        raise UsageError(f"two tools are named {twice!r}; give each a name of its own")
    mapped = specs.portable_names(given)
    return Runner(tool._replace(spec=tool.spec._replace(name=mapped[tool.spec.name])) for tool in made)


def _from_callable(target: Callable[..., Any], edit_state: EditState) -> Tool:
    name = getattr(getattr(target, "func", target), "__name__", type(target).__name__)
    try:
        function = Function(target)
    except (UnsupportedError, TypeError, ValueError) as error:
        raise UsageError(f"{name} cannot be a tool: {error}") from None

    def run(arguments: dict[str, Any], scope: Scope) -> Any:
        return _call(partial(function.call, arguments), edit_state if function.stateful else None, scope)

    return Tool(specs.from_function(name, function.doc, function.schema), run, stateful=function.stateful)


def _from_schema(schema: Mapping[str, Any], resolve: Resolve | None, edit_state: EditState) -> Tool:
    spec = specs.parse_one(schema, "the tools")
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
        return _call(
            lambda state: finish(target(**arguments | ({STATE: state} if stateful else {}))),
            edit_state if stateful else None,
            scope,
        )

    return Tool(spec, run)


def _call(work: Callable[[dict[str, Any] | None], Any], edit_state: EditState | None, scope: Scope) -> Any:
    if edit_state is None:
        return output.as_result(work(None))
    with edit_state() as state:
        scope.check()
        draft = copy.deepcopy(state)
        value = work(draft)
        scope.check()
        apply_changes(state_changes(state, draft), state)
    return output.as_result(value)
