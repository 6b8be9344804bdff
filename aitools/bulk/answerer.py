"""The answerer gets each record its answer in the cheapest way, keeps the totals, and says when to stop."""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from functools import partial
from itertools import count, takewhile

from aitools.ask.agent import Agent, AgentRun, collect
from aitools.ask.checks import Unmet
from aitools.ask.context import Window
from aitools.bulk.batch_options import BatchOptions
from aitools.bulk.job import digest
from aitools.bulk.packing import Answer, Origin, Packer, RequestLimits, Task, ask_in_packs
from aitools.bulk.prompt import Prompt, Subject
from aitools.bulk.saved_answers import AnswerCache, ResumeFile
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
from aitools.core.messages import Usage
from aitools.core.values import counted, describe_cost
from aitools.costs.meter import CostMeter
from aitools.input.pipeline import Pipeline
from aitools.protocols.adapter import capability_for

_OUTAGE = 8  # temporary failures in a row, each of which has had its retries
_STREAK = 20  # other failures in a row
_REMEMBERED = 4096

_OF_ONE_RECORD = (Unusable, FilteredError, RejectedError, LimitError, IncompleteError, TemporaryError)
"""Any other error stops the run, and so does a `CapError`."""
_TRIES_OF_A_KIND = 3  # lines, before the rest share their failure
_DRAIN_SECONDS = 10


class RunTotals:
    """The figures of a run so far. `status` is the highest among the records that failed."""

    def __init__(self, meter: CostMeter) -> None:
        self.records = self.failed = self.repeats = self.resumed = self.masked = 0
        self.requests = self.asked_again = 0  # the latter are records that their pack left with no answer
        self.compared = self.agreed = 0  # of a sample, with the answers that its records get alone
        self.status = Status.OK
        self._meter = meter
        self._started = time.monotonic()
        self._lock = threading.Lock()  # the workers count requests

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

    def count_asked_again(self, count: int) -> None:
        with self._lock:
            self.asked_again += count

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
    """Counts failures in a row, in the order in which their requests began: a failure is often quicker than an answer.

    `probe` asks about a harmless record, and tells whether that worked. Threads share a breaker.
    """

    def __init__(self, jobs: int, probe: Callable[[], bool]) -> None:
        self.error: AitoolsError | None = None  # why the run must stop
        self._jobs, self._probe = jobs, probe
        self._lock = threading.Lock()
        self._numbers = count()
        self._failures: dict[int, bool] = {}  # by the request's number: whether it counts

    def begin(self) -> int:
        """A number for a request, unless the run has been stopped. It waits while a probe is out."""
        with self._lock:
            if self.error:
                raise self.error
            return next(self._numbers)

    def stop(self, error: AitoolsError) -> None:
        self.error = self.error or error

    def failed(self, number: int, error: AitoolsError | None) -> None:
        """With no `error`, this failure says nothing of the run: it neither adds to a streak nor ends one."""
        with self._lock:
            failures = self._failures
            failures[number] = error is not None
            if len(failures) > _REMEMBERED:
                del failures[next(iter(failures))]
            if self.error or not error:
                return
            sides = (takewhile(failures.__contains__, side) for side in (count(number, -1), count(number + 1)))
            streak = sum(failures[each] for side in sides for each in side)
            if streak < max(self._jobs, _OUTAGE if isinstance(error, TemporaryError) else _STREAK):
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


class Answerer(ExitStack):
    """`plan` sees the records in order, `work` runs in many threads, and `settle` is for the one that prints."""

    def __init__(
        self, agent: Agent, prompt: Prompt, pipeline: Pipeline, options: BatchOptions, totals: RunTotals, jobs: int
    ) -> None:
        super().__init__()
        self._prompt, self._pipeline, self._masker = prompt, pipeline, pipeline.masker
        self._options, self._totals, self._jobs = options, totals, jobs
        self._check, self._instruction = agent.check, agent.check.instruction if agent.check else ""
        self._shared = [self._masker.mask(text) for text in (agent.system, "" if prompt.named else prompt.template)]
        self._supports = agent.client.provider.supports
        self._shares = options.by_kind or (options.dedup and not agent.toolbox)
        self._cache = self.enter_context(closing(AnswerCache(_TRIES_OF_A_KIND if options.by_kind else 1)))
        self._under_way: set[bytes] = set()
        self._positions = count()
        self._breaker, self._slots = Breaker(jobs, self._probe), threading.Semaphore(jobs)
        self._resume = self._open_resume(agent)
        self.limits = RequestLimits(1, 1)
        self._packer = self._make_packer(agent) if (options.pack or 1) > 1 else None
        self._agent = copy(agent)  # which adds no instruction at the end, since the prompt puts that first
        self._agent.check = agent.check and agent.check._replace(instruction="")
        if not agent.toolbox:  # with nothing to trim, each worker would ask the provider for its window in vain
            self._agent.window = Window(agent.client, agent.params["context_window"], offline=True)

    def plan(self, item: Item) -> Task:
        """The record's task, with its answer if that takes no request."""
        task = Task(next(self._positions), item)
        if not self._prepare(task):
            return task
        if self._shares:
            task.key = digest(self._identity(task.subject))
        if self._resume:
            task.fingerprint = digest(self._prompt.fingerprint(task.subject, self._instruction, self._pipeline))
            if (kept := self._resume.find(task.position, task.fingerprint)) and self._adopt(task, kept, "resumed"):
                if self._options.by_kind and self._cache.get(task.key) is None:
                    self._cache.put(task.key, kept)
                return task
        if task.key in self._under_way:
            task.is_repeat = True
        elif task.key and not self._from_cache(task):
            self._under_way.add(task.key)
        return task

    def work(self, chunk: list[Task]) -> list[Task]:
        """If the run is stopped, some tasks are left with no answer."""
        if tasks := [task for task in chunk if task.needs_request]:
            with self._slots, self._stopping():
                self._ask(tasks)
            self._under_way.difference_update(task.key for task in tasks)
        return chunk

    def settle(self, task: Task) -> Answer:
        """The answer, once all before it are settled. A repeat that cannot share the first one's is asked now."""
        if not (task.answer or (task.key and self._from_cache(task))):
            with self._slots, self._stopping():
                self._ask([task])
        if not task.answer:
            self._drain()
            raise self._breaker.error or AssertionError
        return task.answer

    def alone(self, item: Item) -> Answer:
        """A fresh answer, which is neither shared nor kept."""
        task = Task(0, item)
        if self._prepare(task):
            self._ask_alone(task)
        assert task.answer
        return task.answer

    def pretend(self, chunk: list[Task]) -> list[Subject]:
        """For a dry run: what `work` would put in a request."""
        tasks = [task for task in chunk if task.needs_request]
        for key in filter(None, (task.key for task in tasks)):
            self._cache.put(key, "")
            self._under_way.discard(key)
        return [task.subject for task in tasks]

    def subject(self, item: Item) -> Subject | None:
        """What `alone` would ask about."""
        task = Task(0, item)
        return task.subject if self._prepare(task) else None

    def preview(self, subjects: list[Subject]) -> Preview:
        return (self._packer.start(subjects) if self._packer and subjects[1:] else self._start(subjects[0])).preview()

    def _open_resume(self, agent: Agent) -> ResumeFile | None:
        path, is_dry = self._options.resume, self._options.dry_run
        if not path or (is_dry and not (os.path.isfile(path) and os.path.getsize(path))):
            return None
        return self.enter_context(closing(ResumeFile(path, agent, self._prompt.text, shares=self._shares, dry=is_dry)))

    def _make_packer(self, agent: Agent) -> Packer:
        from aitools.bulk.split import part_size

        self.limits = RequestLimits(self._options.pack or 1, max(1, part_size(agent, self._prompt.text)))
        return Packer(agent, self._prompt, agent.check, self._pipeline)

    def _prepare(self, task: Task) -> bool:
        """Whether there is something to ask. If not, the task is finished."""
        try:
            subject = self._prompt.subject(task.item, self._pipeline)
            if subject and subject.attachment and (need := capability_for(subject.attachment)) not in self._supports:
                raise Unusable(f"{self._agent.client.model} does not support {need}; choose another model")
        except _OF_ONE_RECORD as error:
            task.finish(Answer(task.item, error=error.with_traceback(None), origin="none"))
            return False
        if subject:
            task.subject = subject
        else:
            task.finish(Answer(task.item, origin="none"))
        return bool(subject)

    def _identity(self, subject: Subject) -> object:
        if subject.attachment:
            return [subject.text, subject.attachment.data]
        if not self._options.by_kind:
            return subject.text
        from aitools.logs.templates import kind_of

        return repr(kind_of(subject.text))

    def _from_cache(self, task: Task) -> bool:
        found = self._cache.get(task.key)
        if isinstance(found, AitoolsError):
            task.finish(Answer(task.item, error=found, origin="repeat"))
        elif found == "":  # as a dry run has left it
            task.finish(Answer(task.item, origin="repeat"))
        return bool(task.answer) or (isinstance(found, str) and self._adopt(task, found, "repeat"))

    def _adopt(self, task: Task, said: str, origin: Origin) -> bool:
        """Take what the model said elsewhere, if it suits this record."""
        if answer := self._as_answer(task, said, origin):
            task.finish(answer)
        return bool(answer)

    def _as_answer(self, task: Task, said: str, origin: Origin) -> Answer | None:
        """Return the answer, unless what was said is wrong in form or holds another record's secret."""
        restorer = self._masker.restorer([*self._shared, task.subject.text], task.subject.typed)
        try:
            text, value = self._check.read(said, restorer.restore) if self._check else (restorer.restore(said), None)
        except Unmet:
            return None
        if self._masker.holds_placeholder(text):
            return None
        return Answer(task.item, text, value, origin=origin, had_secrets=bool(restorer))

    def _ask(self, tasks: list[Task]) -> None:
        if self._packer and tasks[1:]:
            ask_in_packs(tasks, partial(self._ask_pack, self._packer))
        for task in tasks:
            if not task.answer:
                self._totals.count_asked_again(len(tasks) > 1)
                self._ask_alone(task)

    def _ask_alone(self, task: Task) -> None:
        number = self._breaker.begin()
        try:
            run = self._start(task.subject)
            result = self._run(run, task.item)
        except CapError:
            raise
        except _OF_ONE_RECORD as error:
            self._fail([task], number, error)
            return
        task.finish(Answer(task.item, result.text, result.value, had_secrets=bool(run.restorer)))
        self._keep(task, result.messages[-1].text)

    def _ask_pack(self, packer: Packer, tasks: list[Task]) -> list[Task]:
        """Finish all of the tasks or none, and return those that have no usable answer."""
        number = self._breaker.begin()
        try:
            reply = self._run(packer.start([task.subject for task in tasks]), tasks[0].item).messages[-1].text
        except CapError:
            raise
        except TemporaryError as error:
            self._fail(tasks, number, error)
            return []
        except _OF_ONE_RECORD as error:
            self._breaker.failed(number, None)
            if isinstance(error, LimitError) or (error.result and error.result.finish == "length"):
                self.limits.count = min(self.limits.count, (len(tasks) + 1) // 2)
            return tasks
        said = {task: text for task, text in zip(tasks, packer.answers(reply, len(tasks)), strict=True) if text}
        answers = {task: answer for task in said if (answer := self._as_answer(task, said[task], "asked"))}
        if lacking := [task for task in tasks if task not in answers]:
            self._breaker.failed(number, None)
            return lacking
        for task in tasks:
            task.finish(answers[task])
            self._keep(task, said[task])
        return []

    def _start(self, subject: Subject) -> AgentRun:
        messages = self._prompt.messages(subject, self._instruction, self._pipeline)
        return self._agent.start(messages, self._masker, typed=subject.typed)

    def _run(self, run: AgentRun, item: Item) -> Result:
        with self._counting(run):
            return collect(self._reported(run, item) if self._agent.toolbox else run.events())

    @contextmanager
    def _counting(self, run: AgentRun) -> Iterator[None]:
        least = 1  # a request that failed has no usage
        try:
            yield
        except CapError:
            least = 0
            raise
        finally:
            self._totals.count_requests(max(least, len(run.usages)))

    def _reported(self, run: AgentRun, item: Item) -> Generator[Event, None, None]:
        for event in run.events():
            if isinstance(event, ToolStarted):
                self._options.on_call(item, event.call)
            yield event

    def _keep(self, task: Task, said: str) -> None:
        if task.key:
            self._cache.put(task.key, said)
        if self._resume and task.fingerprint:
            self._resume.keep(task.position, task.fingerprint, self._masker.mask(said))

    def _fail(self, tasks: list[Task], number: int, error: AitoolsError) -> None:
        """A record that failed in an earlier run too is no sign of an outage, so each run gets further."""
        is_news = False
        error.__traceback__ = error.__context__ = error.__cause__ = error.result = None  # they hold the request
        for task in tasks:
            task.finish(Answer(task.item, error=error))
            if task.key and not isinstance(error, TemporaryError):
                self._cache.put_failure(task.key, error)
            resume = self._resume if task.fingerprint else None
            is_news |= not (resume and resume.note_failure(task.position, task.fingerprint))
        self._breaker.failed(number, error if is_news else None)

    def _probe(self) -> bool:
        """One call, in which no tool is run."""
        run = self._start(self._prompt.example())
        try:
            with self._counting(run), closing(run.events()) as events:
                return any(isinstance(event, Reply) for event in events)
        except CapError:
            raise
        except _OF_ONE_RECORD:
            return False

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        """An error of the whole run is raised only when its turn comes, so the answers before it are printed."""
        try:
            yield
        except AitoolsError as error:
            self._breaker.stop(error)

    def _drain(self) -> None:
        """Requests that are still open are paid for, so they get a moment to end, and to be kept and counted."""
        deadline = time.monotonic() + _DRAIN_SECONDS
        for _ in range(self._jobs):
            self._slots.acquire(timeout=max(0, deadline - time.monotonic()))
