"""The toolbox: checks each call of a reply, asks where it must, and runs them side by side."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from queue import SimpleQueue
from typing import Any, NamedTuple

from aitools.core.errors import AitoolsError
from aitools.core.events import ToolStarted
from aitools.core.messages import ToolCall, ToolSpec
from aitools.core.toolbox import Outcome
from aitools.process.scope import CallError, Scope, all_at_once
from aitools.tools import arguments

MOST_AT_ONCE = 32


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
            given = arguments.parse(call.arguments)
            if not tool.strict:
                arguments.check(given, tool.spec.parameters)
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
            arguments.check(job.arguments, job.tool.spec.parameters)
        raise


def _failure(call: ToolCall, error: BaseException) -> Outcome:
    if isinstance(error, CallError | AitoolsError):
        return Outcome(call, str(error), True)
    from aitools.process.host import explain

    return Outcome(call, explain(error), True)
