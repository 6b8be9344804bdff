"""The runner checks each call of a reply, asks where it must, runs the calls, and bounds their results."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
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

_MAX_PROBLEMS = 5  # A few problems are enough for the model to correct its call.
# A validator's message quotes the wrong value and then makes its point, so a long one loses its middle.
_PROBLEM_START_LENGTH, _PROBLEM_END_LENGTH = 40, 300

_NO_OUTPUT = "(done, with no output)"
_CUT = "\n[the rest was cut]"
_MASKING_MARGIN = 16 * 1024  # The tool loop makes the real cut after masking, and must see a secret that spans it.

_MAX_PARALLEL_CALLS = 32  # A reply may hold any number of calls, and each takes a thread and often a process.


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
    """Parse `ARG=VALUE` words. The schema says which values are text, so `007` stays `007` where it should."""
    given: dict[str, list[str]] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UsageError(f"arguments look like ARG=VALUE, not {assignment!r}; see 'ai-tool show {spec.name}'")
        given.setdefault(name, []).append(value)
    arguments = {}
    for name, values in given.items():
        schema = spec.parameters.get("properties", {}).get(name)
        array = _alternative(schema, "array")
        if array is not None and not (len(values) == 1 and isinstance(codec.loads_or_text(values[0]), list)):
            arguments[name] = [_typed(value, array.get("items")) for value in values]
        elif len(values) > 1:
            raise UsageError(f"{name} is given twice, but is not a list")
        else:
            arguments[name] = _typed(values[0], None if array is not None else schema)
    return arguments


def _alternative(schema: Any, json_type: str) -> Mapping[str, Any] | None:
    """Return `schema` or the first member of its `anyOf` that allows `json_type`, or None if none does."""
    if not isinstance(schema, Mapping):
        return None
    for option in (schema, *schema.get("anyOf", ())):
        allowed = option.get("type") if isinstance(option, Mapping) else None
        if json_type in (allowed if isinstance(allowed, list) else [allowed]):
            return dict(option)
    return None


def _typed(text: str, schema: Any) -> Any:
    return text if _alternative(schema, "string") else codec.loads_or_text(text)


def check_arguments(arguments: dict[str, Any], schema: Mapping[str, Any]) -> None:
    """Check arguments against their schema, and raise a CallError from which the model can correct its call."""
    errors = json_documents.schema_validator(schema).iter_errors(arguments)
    problems = []
    for found in islice(errors, _MAX_PROBLEMS):
        # For an optional value, say what is wrong with it, rather than that it is not null either.
        optional = found.validator == "anyOf" and found.validator_value[1:] == [{"type": "null"}]
        error = found.context[0] if optional else found
        where = ".".join(map(str, error.absolute_path))
        message = error.message
        if len(message) > _PROBLEM_END_LENGTH:
            message = f"{message[:_PROBLEM_START_LENGTH]}...{message[-_PROBLEM_END_LENGTH:]}"
        problems.append(f"{where}: {message}" if where else message)
    if problems:
        raise CallError("invalid arguments: " + "; ".join(problems))


def as_result(value: Any) -> Any:
    """Turn what a tool returned into an Outcome's value: an array or object as it is, and anything else as text."""
    if isinstance(value, list | dict):
        if _is_too_deep(value):
            raise CallError(f"the tool's result is nested more than {MAX_DEPTH} levels deep")
        return value
    if value is None or value == "":
        return _NO_OUTPUT
    return codec.scrub(value) if isinstance(value, str) else codec.dumps(value)


def _is_too_deep(value: list[Any] | dict[str, Any]) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        if not (level := [item for item in inner if isinstance(item, list | dict)]):
            return False
    return True


def is_formatted(params: Params) -> bool:
    """Tell whether the chat has a formatter that tools' JSON results go through."""
    return params["format"] not in ("text", "auto")


def max_output_bytes(params: Params) -> int:
    """Return how many bytes of a tool's output are read."""
    from aitools.tools.python_worker import MAX_OUTPUT_BYTES

    return max(MAX_OUTPUT_BYTES, 2 * int(params["tool_output_limit"]))


def bounded(text: str, shown: int) -> str:
    """Cut text that is far longer than the `shown` characters that the model will get."""
    max_size = shown + _MASKING_MARGIN
    return text if len(text) <= max_size else text[:max_size] + _CUT


def structured(text: str, params: Params) -> Any:
    """Parse text that is a JSON array or object, if a formatter will use it. Otherwise return the text unchanged."""
    value = codec.loads_or_text(text) if is_formatted(params) and text.lstrip()[:1] in ("[", "{") else text
    return value if isinstance(value, list | dict) else text


class Tool(NamedTuple):
    """A Tool is a spec for the model, with the functions that approve and run a call."""

    spec: ToolSpec
    run: Callable[[dict[str, Any], Scope], Any]  # returns text or JSON data, or raises CallError
    allow: Callable[[ToolCall], bool | None] = lambda call: True  # returns None if there is nobody to ask
    stateful: bool = False  # true if it uses the chat's state
    strict: bool = False  # true if `run` refuses wrong arguments itself, so that a good call need not load jsonschema


class _Job(NamedTuple):
    call: ToolCall
    tool: Tool
    arguments: dict[str, Any]


class Runner:
    """A Runner is the Toolbox that runs each call of a reply in a thread of its own."""

    def __init__(self, tools: Iterable[Tool], closers: Sequence[Callable[[], None]] = ()) -> None:
        self._tools = {tool.spec.name: tool for tool in sorted(tools, key=lambda tool: tool.spec.name)}
        self._closers = closers
        self._scopes: set[Scope] = set()
        self.specs = [tool.spec for tool in self._tools.values()]

    def run(self, calls: Sequence[ToolCall]) -> Generator[ToolStarted | Outcome, None, None]:
        # All approvals are asked for before any call starts, so that no result is printed into a question.
        admitted = [self._admit(call) for call in calls]
        yield from (item for item in admitted if isinstance(item, Outcome))
        scope = Scope()
        self._scopes.add(scope)
        try:
            yield from _run_jobs([item for item in admitted if isinstance(item, _Job)], scope)
        finally:
            scope.stop()
            self._scopes.discard(scope)

    def close(self) -> None:
        all_at_once([*(scope.stop for scope in self._scopes.copy()), *self._closers])

    def _admit(self, call: ToolCall) -> _Job | Outcome:
        """Check a call and get its approval. Return the job to run, or the outcome of a call that will not run."""
        tool = self._tools.get(call.name)
        if tool is None:
            names = ", ".join(self._tools)
            return Outcome(call, f"there is no tool named {call.name!r}; there are: {names}", is_error=True)
        try:
            given = _parse_arguments(call.arguments)
            if not tool.strict:
                check_arguments(given, tool.spec.parameters)
        except Exception as error:
            return _failure(call, error)
        allowed = tool.allow(call)
        if allowed is None:
            reason = "not run: it needs the user's approval, and there is no terminal to ask on"
            return Outcome(call, reason, is_error=True, unasked=True)
        if not allowed:
            return Outcome(call, "not run: the user declined this call", is_error=True)
        return _Job(call, tool, given)


def _run_jobs(jobs: list[_Job], scope: Scope) -> Iterator[ToolStarted | Outcome]:
    """Run jobs in parallel. Those that use the state must take turns, and do so in the order that the model gave."""
    stateful = deque(job for job in jobs if job.tool.stateful)
    ready = deque(job for job in jobs if not job.tool.stateful or job is stateful[0])
    finished: SimpleQueue[tuple[_Job, Outcome]] = SimpleQueue()
    running = 0
    while ready or running:
        while ready and running < _MAX_PARALLEL_CALLS:
            job = ready.popleft()
            yield ToolStarted(job.call)
            threading.Thread(target=_work, args=(job, scope, finished), daemon=True).start()
            running += 1
        job, outcome = finished.get()
        running -= 1
        if job.tool.stateful:
            stateful.popleft()
            if stateful:
                ready.appendleft(stateful[0])
        yield outcome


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
        if job.tool.strict:  # The schema's error names every wrong argument, and the tool's only the first.
            check_arguments(job.arguments, job.tool.spec.parameters)
        raise


def _failure(call: ToolCall, error: BaseException) -> Outcome:
    if isinstance(error, CallError | AitoolsError):
        return Outcome(call, str(error), is_error=True)
    from aitools.process.host import explain

    return Outcome(call, explain(error), is_error=True)
