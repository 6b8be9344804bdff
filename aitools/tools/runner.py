"""The runner checks each call of a reply, asks where it must, runs the calls, and bounds their results."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from itertools import islice
from queue import SimpleQueue
from typing import Any, NamedTuple

from aitools.core import codec, json_documents
from aitools.core.chat_state import MAX_DEPTH
from aitools.core.errors import AitoolsError, UsageError
from aitools.core.events import ToolStarted
from aitools.core.messages import ToolCall, ToolSpec
from aitools.core.params import Params
from aitools.core.toolbox import Outcome
from aitools.process.scope import CallError, Scope, all_at_once

_MOST_PROBLEMS = 5
_LONGEST_PROBLEM = 300

NOTHING = "(done, with no output)"
_CUT = "\n[the rest was cut]"
_MARGIN = 16 * 1024  # the loop makes the real cut, after masking, and must see any secret that lies across it

MOST_AT_ONCE = 32


def _parse_arguments(text: str) -> dict[str, Any]:
    try:
        arguments = codec.loads(text.strip() or "{}", strict=True)
    except ValueError as error:
        raise CallError(f"the arguments are not valid JSON: {error}") from None
    if arguments is None:
        arguments = {}
    if not isinstance(arguments, dict):
        raise CallError("the arguments must be a JSON object, with each argument under its name")
    return arguments


def assigned_arguments(assignments: Sequence[str], spec: ToolSpec) -> dict[str, Any]:
    """Reads `ARG=VALUE` words. The schema says which values are text, so `007` stays `007` where it should."""
    given: dict[str, list[str]] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UsageError(f"arguments look like ARG=VALUE, not {assignment!r}; see 'ai-tool show {spec.name}'")
        given.setdefault(name, []).append(value)
    arguments = {}
    for name, values in given.items():
        schema = spec.parameters.get("properties", {}).get(name)
        array = _option(schema, "array")
        if array is not None and not (len(values) == 1 and isinstance(codec.loads_or_text(values[0]), list)):
            arguments[name] = [_typed(value, array.get("items")) for value in values]
        elif len(values) > 1:
            raise UsageError(f"{name} is given twice, but is not a list")
        else:
            arguments[name] = _typed(values[0], None if array is not None else schema)
    return arguments


def _option(schema: Any, kind: str) -> Mapping[str, Any] | None:
    """The part of `schema` that allows this type, if one does."""
    for option in (schema, *schema.get("anyOf", ())) if isinstance(schema, Mapping) else ():
        kinds = option.get("type") if isinstance(option, Mapping) else None
        if kind in (kinds if isinstance(kinds, list) else [kinds]):
            return dict(option)
    return None


def _typed(text: str, schema: Any) -> Any:
    return text if _option(schema, "string") else codec.loads_or_text(text)


def check_arguments(arguments: dict[str, Any], schema: Mapping[str, Any]) -> None:
    """Raises a CallError from which the model can correct its call."""
    errors = json_documents.schema_validator(schema).iter_errors(arguments)
    problems = []
    for found in islice(errors, _MOST_PROBLEMS):
        # For an optional value, say what is wrong with it, rather than that it is not null either.
        optional = found.validator == "anyOf" and found.validator_value[1:] == [{"type": "null"}]
        error = found.context[0] if optional else found
        where = ".".join(map(str, error.absolute_path))
        message = error.message
        if len(message) > _LONGEST_PROBLEM:  # the message quotes the value, and its point comes last
            message = f"{message[:40]}...{message[-_LONGEST_PROBLEM:]}"
        problems.append(f"{where}: {message}" if where else message)
    if problems:
        raise CallError("invalid arguments: " + "; ".join(problems))


def as_result(value: Any) -> Any:
    if isinstance(value, list | dict):
        level = [value]
        for _ in range(MAX_DEPTH):
            inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
            if not (level := [item for item in inner if isinstance(item, list | dict)]):
                return value
        raise CallError(f"the tool's result is nested more than {MAX_DEPTH} levels deep")
    if value is None or value == "":
        return NOTHING
    return codec.scrub(value) if isinstance(value, str) else codec.dumps(value)


def is_formatted(params: Params) -> bool:
    return params["format"] not in ("text", "auto")


def most_bytes(params: Params) -> int:
    """How much of a tool's output is read."""
    from aitools.tools.python_worker import MOST_BYTES

    return max(MOST_BYTES, 2 * int(params["tool_output_limit"]))


def bounded(text: str, shown: int) -> str:
    most = shown + _MARGIN
    return text if len(text) <= most else text[:most] + _CUT


def structured(text: str, params: Params) -> Any:
    """The array or object that `text` spells, or else `text`. Unformatted, it goes as it came, with nothing respelt."""
    value = codec.loads_or_text(text) if is_formatted(params) and text.lstrip()[:1] in ("[", "{") else text
    return value if isinstance(value, list | dict) else text


class Tool(NamedTuple):
    spec: ToolSpec
    run: Callable[[dict[str, Any], Scope], Any]  # gives text or JSON data, or raises CallError
    allow: Callable[[ToolCall], bool | None] = lambda call: True  # None: there is nobody to ask
    stateful: bool = False
    strict: bool = False  # `run` refuses wrong arguments itself, so a good call need not wait for jsonschema to load


class _Job(NamedTuple):
    call: ToolCall
    tool: Tool
    arguments: dict[str, Any]


class Runner:
    def __init__(self, tools: Iterable[Tool], closers: Sequence[Callable[[], None]] = ()) -> None:
        self._tools = {tool.spec.name: tool for tool in sorted(tools, key=lambda tool: tool.spec.name)}
        self._closers = closers
        self._scopes: set[Scope] = set()
        self.specs = [tool.spec for tool in self._tools.values()]

    def run(self, calls: Sequence[ToolCall]) -> Generator[ToolStarted | Outcome, None, None]:
        # Every question comes before any call starts, so that no result is printed into one.
        admitted = [self._admit(call) for call in calls]
        yield from (item for item in admitted if isinstance(item, Outcome))
        jobs = [item for item in admitted if isinstance(item, _Job)]
        # Calls that use the state would take turns anyway; here they do so in the order that the model gave.
        in_turn = deque(job for job in jobs if job.tool.stateful)
        ready = deque(job for job in jobs if not job.tool.stateful or job is in_turn[0])
        finished: SimpleQueue[tuple[_Job, Outcome]] = SimpleQueue()
        scope, running = Scope(), 0
        self._scopes.add(scope)
        try:
            while ready or running:
                while ready and running < MOST_AT_ONCE:
                    job = ready.popleft()
                    yield ToolStarted(job.call)
                    threading.Thread(target=_work, args=(job, scope, finished), daemon=True).start()
                    running += 1
                job, outcome = finished.get()
                running -= 1
                if job.tool.stateful:
                    in_turn.popleft()
                    if in_turn:
                        ready.appendleft(in_turn[0])
                yield outcome
        finally:
            scope.stop()
            self._scopes.discard(scope)

    def close(self) -> None:
        all_at_once([*(scope.stop for scope in self._scopes.copy()), *self._closers])

    def _admit(self, call: ToolCall) -> _Job | Outcome:
        tool = self._tools.get(call.name)
        if tool is None:
            return Outcome(call, f"there is no tool named {call.name!r}; there are: {', '.join(self._tools)}", True)
        try:
            given = _parse_arguments(call.arguments)
            if not tool.strict:
                check_arguments(given, tool.spec.parameters)
        except Exception as error:
            return _failure(call, error)
        allowed = tool.allow(call)
        if allowed is None:
            return Outcome(
                call, "not run: it needs the user's approval, and there is no terminal to ask on", True, True
            )
        return _Job(call, tool, given) if allowed else Outcome(call, "not run: the user declined this call", True)


def _work(job: _Job, scope: Scope, finished: SimpleQueue[tuple[_Job, Outcome]]) -> None:
    try:
        outcome = Outcome(job.call, _result(job, scope))
    except BaseException as error:
        outcome = _failure(job.call, error)
    finished.put((job, outcome))


def _result(job: _Job, scope: Scope) -> Any:
    try:
        return job.tool.run(job.arguments, scope)
    except CallError:
        if job.tool.strict:  # the schema names every wrong argument, and the tool only the first
            check_arguments(job.arguments, job.tool.spec.parameters)
        raise


def _failure(call: ToolCall, error: BaseException) -> Outcome:
    if isinstance(error, CallError | AitoolsError):
        return Outcome(call, str(error), True)
    from aitools.process.host import explain

    return Outcome(call, explain(error), True)
