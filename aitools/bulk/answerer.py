"""The answerer gets each record, or each part of a --split, its answer in the cheapest way, and says when to stop."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from copy import copy
from functools import cached_property, partial
from itertools import chain, count, islice, takewhile
from typing import TYPE_CHECKING, NamedTuple

from aitools.ask.agent import Agent, AgentRun, collect
from aitools.ask.checks import Unmet
from aitools.bulk.answer_store import AnswerStore, digest
from aitools.bulk.packing import Answer, Origin, Packer, RequestLimits, Task, ask_in_packs, size_of
from aitools.bulk.prompt import Prompt, Subject
from aitools.bulk.sources import Item, Unusable
from aitools.core.errors import (
    AitoolsError,
    CapError,
    FilteredError,
    IncompleteError,
    LimitError,
    RejectedError,
    Status,
    TemporaryError,
)
from aitools.core.events import Event, Preview, Reply, Result, ToolStarted
from aitools.core.messages import ToolCall, Usage
from aitools.core.pool import AHEAD, in_order
from aitools.core.values import counted, describe_cost
from aitools.costs.meter import CostMeter
from aitools.input.pipeline import Pipeline
from aitools.protocols.adapter import capability_for

if TYPE_CHECKING:
    from aitools.logs.line_kinds import LineKinds

_PREVIEWED_LINES = 2000  # With --by-kind, so many lines of a file are looked at before the first request.
_MAX_TEMPORARY_STREAK = 8  # So many temporary failures in a row, each after its retries, are taken for an outage.
_MAX_STREAK = 20  # So many other failures in a row are unlikely to be the fault of the records.
_REMEMBERED_FAILURES = 4096  # This is far more than the requests that can be open, so no streak is missed.
_DRAIN_SECONDS = 10  # A run that has stopped waits this long for the requests that are still open.
_RECORD_ERRORS = (Unusable, FilteredError, RejectedError, LimitError, IncompleteError, TemporaryError)


def _is_about_record(error: AitoolsError) -> bool:
    """Tell whether other records may succeed after this error. Any other error stops the run."""
    return isinstance(error, _RECORD_ERRORS) and not isinstance(error, CapError)


class RunTotals:
    """RunTotals holds the figures of a run so far. `status` is the highest among the records that failed."""

    def __init__(self, meter: CostMeter) -> None:
        self.records = self.failed = self.repeats = self.resumed = self.masked = 0
        self.requests = self.asked_again = 0  # A record is asked again if its pack leaves it with no answer.
        self.compared = self.agreed = 0  # A sample is compared with the answers that its records get alone.
        self.status = Status.OK
        self._meter = meter
        self._started = time.monotonic()
        self._lock = threading.Lock()  # The workers count requests.

    @property
    def usage(self) -> Usage:
        return self._meter.usage

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def count_answer(self, answer: Answer) -> None:
        self.records += 1
        self.repeats += answer.origin == "repeat"
        self.resumed += answer.origin == "resumed"
        self.masked += answer.had_secrets
        if answer.error:
            self.failed, self.status = self.failed + 1, max(self.status, answer.error.status)

    def count_requests(self, count: int) -> None:
        with self._lock:
            self.requests += count

    def count_asked_again(self) -> None:
        with self._lock:
            self.asked_again += 1

    def progress(self) -> str:
        failed = f" ({self.failed:,} failed)" if self.failed else ""
        return f"{self.records:,} done{failed}, {self.records / self.seconds:,.1f}/s, {self._meter.summary()}"

    def summary(self) -> str:
        usage = self.usage
        details = {
            "repeated": self.repeats,
            "answered earlier": self.resumed,
            "asked again alone": self.asked_again,
            "failed": self.failed,
        }
        among = ", ".join(f"{count:,} {what}" for what, count in details.items() if count)
        cached = f" ({usage.cached:,} cached)" if usage.cached else ""
        parts = [
            counted(self.records, "record") + (f" ({among})" if among else ""),
            counted(self.requests, "request"),
            f"{usage.input:,} tokens in{cached} and {usage.output:,} out",
            describe_cost(usage.cost if self._meter.calls else 0),
            f"{self.seconds:,.1f} s",
        ]
        return ", ".join(parts)

    def agreement(self) -> str:
        share = self.agreed / self.compared
        return f"{self.agreed:,} of {self.compared:,} answers ({share:.0%}) agree with those to each record alone"


class Breaker:
    """A Breaker stops a run after too many failures in a row. Threads share it.

    It counts in the order in which the requests began, since a failure is often quicker than an answer.
    `probe` asks about a harmless record, and tells whether that worked.
    """

    def __init__(self, jobs: int, probe: Callable[[], bool]) -> None:
        self.error: AitoolsError | None = None  # This says why the run must stop.
        self._jobs, self._probe = jobs, probe
        self._lock = threading.Lock()
        self._numbers = count()
        self._failures: dict[int, bool] = {}  # This says, by a request's number, whether its failure counts.

    def begin(self) -> int:
        """Return a number for a request, or raise what has stopped the run. This waits while a probe is out."""
        with self._lock:
            if self.error:
                raise self.error
            return next(self._numbers)

    def stop(self, error: AitoolsError) -> None:
        self.error = self.error or error

    def failed(self, number: int, error: AitoolsError | None) -> None:
        """Note that a request failed. With no `error`, it neither adds to a streak nor ends one."""
        with self._lock:
            failures = self._failures
            failures[number] = error is not None
            if len(failures) > _REMEMBERED_FAILURES:
                del failures[next(iter(failures))]
            if self.error or not error:
                return
            sides = (takewhile(failures.__contains__, side) for side in (count(number, -1), count(number + 1)))
            streak = sum(failures[each] for side in sides for each in side)
            if streak < max(self._jobs, _MAX_TEMPORARY_STREAK if isinstance(error, TemporaryError) else _MAX_STREAK):
                return
            # A refusal is free, so it is worth finding out whose fault it is. A useless answer is paid for.
            if not isinstance(error, TemporaryError | IncompleteError) and self._probe():
                failures.clear()
                return
            advice = "try again later" if isinstance(error, TemporaryError) else "mend the cause, and run it again"
            self.error = type(error)(
                f"stopped, since {streak} requests in a row failed; {advice}.\n"
                "If the records are at fault, a further run with the same --resume FILE gets past them."
            )


class AnswerPolicy(NamedTuple):
    """An AnswerPolicy says how a client of the answerer wants its items answered."""

    jobs: int
    shares: bool = False  # Equal records get the same answer.
    by_kind: bool = False  # Log lines of one kind count as equal.
    needs_all: bool = False  # Any error becomes its task's answer, and no further request is made.
    stays_masked: bool = False  # The answers are for the model to read, so no secret is put back in them.
    on_call: Callable[[Item, ToolCall], None] = lambda item, call: None


class Answerer:
    """An Answerer takes items to their answers: from `store` if it can, and else from the model, alone or in packs.

    Each item is planned as a task in the order of the input, worked on in one of many threads, and then settled by the
    thread that reads the results.
    """

    def __init__(
        self,
        agent: Agent,
        prompt: Prompt,
        pipeline: Pipeline,
        store: AnswerStore,
        totals: RunTotals,
        policy: AnswerPolicy,
        packer: Packer | None = None,
    ) -> None:
        self._prompt, self._pipeline, self._masker = prompt, pipeline, pipeline.masker
        self._store, self._totals, self._policy, self._packer = store, totals, policy, packer
        self._check, self._instruction = agent.check, agent.check.instruction if agent.check else ""
        self._shared = [self._masker.mask(text) for text in (agent.system, "" if prompt.named else prompt.template)]
        self._supports = agent.client.provider.supports
        self._limits = packer.limits if packer else RequestLimits(1, 1)
        self._under_way: set[bytes] = set()
        self._indexes, self._previewed = count(), 0
        self._breaker, self._slots = Breaker(policy.jobs, self._probe), threading.Semaphore(policy.jobs)
        self._agent = copy(agent)  # The prompt puts the instruction first, so this agent must not add it at the end.
        self._agent.check = agent.check and agent.check._replace(instruction="")

    def tasks(
        self, items: Iterator[Item], tick: Callable[[], None], *, is_live: bool = False, ahead: int | None = None
    ) -> Generator[Task, None, None]:
        """Yield each item's task in order. It has no answer yet if it is a repeat, or if the run has been stopped.

        Each job works at most `ahead` requests in advance, or by default as far as memory allows.
        """
        planned = self._limits.deal(items if is_live else self._with_preview(items), self._plan, is_live=is_live)
        size = None if ahead else size_of
        with closing(in_order(planned, self._work, self._policy.jobs, tick, ahead or AHEAD, size)) as worked:
            for tasks in worked:
                yield from tasks

    def settle(self, task: Task) -> Answer:
        """Return a task's answer, or raise what stopped the run. A repeat with no answer to share is asked now."""
        if not (task.answer or (task.key and self._take_repeat(task))):
            with self._slots, self._stopping():
                self._ask([task])
        if not task.answer:
            self.drain()
            raise self._breaker.error or AssertionError
        return task.answer

    def drain(self) -> None:
        """Give the open requests of a stopped run a moment to end, and to be kept and counted, as they are paid for."""
        deadline = time.monotonic() + _DRAIN_SECONDS
        taken = sum(self._slots.acquire(timeout=max(0, deadline - time.monotonic())) for _ in range(self._policy.jobs))
        for _ in range(taken):  # Otherwise a worker that is waiting for a slot would never end.
            self._slots.release()

    def alone(self, item: Item) -> Answer:
        """Return a fresh answer, which is neither shared nor kept."""
        task = Task(0, item)
        if self._prepare(task):
            self._ask_alone(task)
        assert task.answer
        return task.answer

    def subject(self, item: Item) -> Subject | None:
        """Return what `alone` would ask about."""
        task = Task(0, item)
        return task.subject if self._prepare(task) else None

    def pretend(self, items: Iterator[Item]) -> Iterator[list[Task]]:
        """Yield the tasks of a dry run, one request's worth at a time. Repeats of those then count as answered."""
        for tasks in self._limits.deal(self._with_preview(items), self._plan, is_live=False):
            for key in [task.key for task in tasks if task.key and task.needs_request]:
                self._store.keep_for_repeats(key, "")
                self._under_way.discard(key)
            yield tasks

    def preview(self, subjects: list[Subject]) -> Preview:
        """Return the request about these subjects, without sending it."""
        return (self._packer.start(subjects) if self._packer and subjects[1:] else self._start(subjects[0])).preview()

    def _plan(self, item: Item) -> Task:
        """Return an item's task, with its answer if that takes no request."""
        task = Task(next(self._indexes), item)
        if not self._prepare(task):
            return task
        if self._policy.shares:
            task.key = digest(self._identity(task.subject, task.index))
        if self._store.has_file:
            task.fingerprint = digest(self._prompt.fingerprint(task.subject, self._instruction, self._pipeline))
            if (said := self._store.find_earlier(task)) and self._adopt(task, said, "resumed"):
                if self._policy.by_kind and self._store.find_repeat(task.key) is None:
                    self._store.keep_for_repeats(task.key, said)
                return task
        if task.key in self._under_way:
            task.is_repeat = True
        elif task.key and not self._take_repeat(task):
            self._under_way.add(task.key)
        return task

    def _work(self, tasks: list[Task]) -> list[Task]:
        if unanswered := [task for task in tasks if task.needs_request]:
            with self._slots, self._stopping():
                self._ask(unanswered)
            self._under_way.difference_update(task.key for task in unanswered)
        return tasks

    def _prepare(self, task: Task) -> bool:
        """Give a task its subject, and tell whether there is something to ask. If not, the task is finished."""
        try:
            subject = self._prompt.subject(task.item, self._pipeline, self._agent)
            if subject and subject.attachment and (need := capability_for(subject.attachment)) not in self._supports:
                raise Unusable(f"{self._agent.client.model} does not support {need}; choose another model")
        except _RECORD_ERRORS as error:
            task.finish(Answer(task.item, error=error.with_traceback(None), origin="none"))
            return False
        if subject:
            task.subject = subject
        else:
            task.finish(Answer(task.item, origin="none"))
        return bool(subject)

    def _identity(self, subject: Subject, index: int) -> object:
        """Return a value that is equal for the subjects that may share an answer."""
        if subject.attachment:
            return [subject.text, subject.attachment.data]
        if not self._policy.by_kind:
            return subject.text
        return repr(self._kinds.of(subject.text, is_previewed=index < self._previewed))

    @cached_property
    def _kinds(self) -> "LineKinds":
        from aitools.logs.line_kinds import LineKinds

        return LineKinds()

    def _with_preview(self, items: Iterator[Item]) -> Iterator[Item]:
        """Yield the items, once the first of them have shown which of their values set a kind apart."""
        first = list(islice(items, _PREVIEWED_LINES if self._policy.by_kind else 0))
        for item in first:
            if subject := self.subject(item):
                self._kinds.preview(subject.text)
        self._previewed = len(first)
        yield from chain(first, items)

    def _take_repeat(self, task: Task) -> bool:
        """Finish a task with the answer or the error of an equal one, and tell whether that was possible."""
        found = self._store.find_repeat(task.key)
        if isinstance(found, AitoolsError):
            task.finish(Answer(task.item, error=found, origin="repeat"))
        elif found == "":  # A dry run keeps this in place of an answer.
            task.finish(Answer(task.item, origin="repeat"))
        return bool(task.answer) or (isinstance(found, str) and self._adopt(task, found, "repeat"))

    def _adopt(self, task: Task, said: str, origin: Origin) -> bool:
        """Finish a task with what the model said elsewhere, and tell whether that suits its record."""
        if answer := self._as_answer(task, said, origin):
            task.finish(answer)
        return bool(answer)

    def _as_answer(self, task: Task, said: str, origin: Origin) -> Answer | None:
        """Return the answer, unless what was said is wrong in form or holds another record's secret."""
        if self._policy.stays_masked:
            return Answer(task.item, self._masker.mask(said), origin=origin)
        restorer = self._masker.restorer([*self._shared, task.subject.text], task.subject.typed)
        try:
            text, value = self._check.read(said, restorer.restore) if self._check else (restorer.restore(said), None)
        except Unmet:
            return None
        if self._masker.holds_placeholder(text):
            return None
        return Answer(task.item, text, value, origin=origin, had_secrets=bool(restorer))

    def _ask(self, tasks: list[Task]) -> None:
        is_pack = len(tasks) > 1
        if self._packer and is_pack:
            ask_in_packs(tasks, partial(self._ask_pack, self._packer))
        for task in tasks:
            if not task.answer:
                if is_pack:
                    self._totals.count_asked_again()
                self._ask_alone(task)

    def _ask_alone(self, task: Task) -> None:
        number = self._breaker.begin()
        try:
            run = self._start(task.subject)
            result = self._run(run, task.item)
        except AitoolsError as error:
            if self._policy.needs_all:
                task.finish(Answer(task.item, error=error))
            if self._policy.needs_all or not _is_about_record(error):
                raise
            self._fail([task], number, error)
            return
        said = result.messages[-1].text
        text = self._masker.mask(said) if self._policy.stays_masked else result.text
        task.finish(Answer(task.item, text, result.value, had_secrets=bool(run.restorer)))
        self._store.keep(task, said, self._masker)

    def _ask_pack(self, packer: Packer, tasks: list[Task]) -> list[Task]:
        """Finish all of the tasks or none, and return those that have no usable answer."""
        number = self._breaker.begin()
        try:
            reply = self._run(packer.start([task.subject for task in tasks]), tasks[0].item).messages[-1].text
        except TemporaryError as error:
            self._fail(tasks, number, error)
            return []
        except AitoolsError as error:
            if not _is_about_record(error):
                raise
            self._breaker.failed(number, None)
            if isinstance(error, LimitError) or (error.result and error.result.finish == "length"):
                packer.limits.count = min(packer.limits.count, (len(tasks) + 1) // 2)
            return tasks
        return self._share_out(tasks, packer.answers(reply, len(tasks)), number)

    def _share_out(self, tasks: list[Task], texts: list[str], number: int) -> list[Task]:
        """Finish each task of request `number` with its text. If any text is unusable, return those tasks instead."""
        said = {task: text for task, text in zip(tasks, texts, strict=True) if text}
        answers = {task: answer for task in said if (answer := self._as_answer(task, said[task], "asked"))}
        if lacking := [task for task in tasks if task not in answers]:
            self._breaker.failed(number, None)
            return lacking
        for task in tasks:
            task.finish(answers[task])
            self._store.keep(task, said[task], self._masker)
        return []

    def _start(self, subject: Subject) -> AgentRun:
        messages = self._prompt.messages(subject, self._instruction, self._pipeline)
        return self._agent.start(messages, self._masker, typed=subject.typed)

    def _run(self, run: AgentRun, item: Item) -> Result:
        with self._counting(run):
            return collect(self._reporting_calls(run, item) if self._agent.toolbox else run.events())

    @contextmanager
    def _counting(self, run: AgentRun) -> Iterator[None]:
        """Add a run's requests to the totals. One that failed has no usage, and counts unless a cap held it back."""
        least = 1
        try:
            yield
        except CapError:
            least = 0
            raise
        finally:
            self._totals.count_requests(max(least, len(run.usages)))

    def _reporting_calls(self, run: AgentRun, item: Item) -> Generator[Event, None, None]:
        for event in run.events():
            if isinstance(event, ToolStarted):
                self._policy.on_call(item, event.call)
            yield event

    def _fail(self, tasks: list[Task], number: int, error: AitoolsError) -> None:
        """Finish tasks with an error. If all failed in an earlier run too, it is no sign of an outage."""
        is_new = False
        error.__traceback__ = error.__context__ = error.__cause__ = error.result = None  # They hold the request.
        for task in tasks:
            task.finish(Answer(task.item, error=error))
            is_new |= not self._store.keep_failure(task, error, fails_repeats=not isinstance(error, TemporaryError))
        self._breaker.failed(number, error if is_new else None)

    def _probe(self) -> bool:
        """Ask about a harmless record without running any tool, and tell whether the model replied."""
        run = self._start(self._prompt.example())
        try:
            with self._counting(run), closing(run.events()) as events:
                return any(isinstance(event, Reply) for event in events)
        except AitoolsError as error:
            if not _is_about_record(error):
                raise
            return False

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        """Hand an error of the whole run to the breaker, so that the answers before it are printed first."""
        try:
            yield
        except AitoolsError as error:
            self._breaker.stop(error)
