"""The one way to run many records: in order, with the outage policy, the count of usage, and resuming."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import islice
from queue import SimpleQueue
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from aitools.batch.prompt import Prompt, Unusable
from aitools.batch.sources import Item, Reader, Source
from aitools.chat.agent import Agent, AgentRun, collect, open_toolbox, resolve_params
from aitools.chat.answer_checks import AnswerCheck, Unmet
from aitools.chat.chat import Thread
from aitools.chat.options import ToolOptions
from aitools.chat.window import Window
from aitools.core.errors import (
    AitoolsError,
    FilteredError,
    IncompleteError,
    LimitError,
    RejectedError,
    Status,
    TemporaryError,
    UsageError,
    WindowError,
)
from aitools.core.events import Event, Notice, Notify, Preview, ToolStarted, ignore
from aitools.core.messages import ToolCall, Usage
from aitools.core.params import Params
from aitools.core.pool import AHEAD, in_order
from aitools.core.records import spend_now
from aitools.pipe import stdin
from aitools.pipe.prepare import Pipeline
from aitools.pipe.reading import AS_IT_IS, Reading

if TYPE_CHECKING:
    from aitools.batch.resume import ResumeFile

_OF_ONE_RECORD = (Unusable, FilteredError, RejectedError, LimitError, IncompleteError, TemporaryError)
_OUTAGE = 8  # failures in a row, at the least, that show the cause not to be the records
_COUNTED = 1_000_000  # records that a dry run reads of an input that may have no end
_BUILT_FIRST = 1000
_BUILT_LATER = 50  # a dry run builds one request in this many
_SAVE_SECONDS = 10  # a command that follows a log may run until it is killed


class BatchOptions(NamedTuple):
    prompt: str
    files: Sequence[str] = ()  # with none, stdin
    reading: Reading = AS_IT_IS
    params: Params = MappingProxyType({})
    tools: ToolOptions | None = None
    check: AnswerCheck | None = None
    jobs: int = 8
    ahead: int = AHEAD  # records that are read in advance, for each job
    window: int | None = None
    every: float | None = None
    resume: str | None = None
    dry_run: bool = False
    for_person: bool = False  # an answer may show a placeholder
    notify: Notify = ignore
    on_source: Callable[[Source], None] = lambda source: None  # as soon as its kind is known; it may refuse it
    on_call: Callable[[Item, ToolCall], None] = lambda item, call: None
    on_tick: Callable[[], None] = lambda: None  # a few times a second; it may raise to stop the run


class Answer(NamedTuple):
    item: Item
    text: str = ""
    value: Any = None  # the checked answer: parsed JSON, or a verdict
    error: AitoolsError | None = None
    was_asked: bool = True  # not a blank line, and not answered in an earlier run
    had_secrets: bool = False


class Batch(ExitStack):
    """One run, with a thread's parameters. Leaving it records the usage. `status` is the highest of the failures."""

    def __init__(self, thread: Thread, options: BatchOptions) -> None:
        super().__init__()
        self._options, self._chat = options, thread.chat
        self._prompt = Prompt(options.prompt, options.reading.fields)
        if options.resume and options.every:
            raise UsageError("--resume cannot be used with --every, whose groups differ from run to run; use --window")
        if (options.window or options.every) and self._prompt.named:
            raise UsageError(f"a group of records has no one {{{self._prompt.named[0]}}}; pick it with --fields")
        self.sources = [Source(path) for path in options.files or [stdin.PATH]]
        self.status = Status.OK
        self.done = self.failed = 0
        self._masked = self._characters = self._tokens = 0
        self._usages: SimpleQueue[Usage] = SimpleQueue()  # any worker adds; the store is for the caller's thread
        self._unsaved: list[Usage] = []
        self._started = self._saved_at = time.monotonic()
        self._is_open = self._can_save = True
        self._resume: ResumeFile | None = None
        params = resolve_params(thread.resolve, options.params, self._notify, dry=options.dry_run)
        self._agent = Agent(
            params,
            state=thread.chat.record.state,
            toolbox=open_toolbox(thread.chat, params, options.tools._replace(private=True), self._notify)
            if options.tools
            else None,
            check=options.check,
            notify=self._notify,
            dry=options.dry_run,
            for_person=options.for_person,
        )
        # One masker for the run, since a secret may span records, or recur without what gave it away.
        self._masker = self._agent.masker()
        self._pipeline = Pipeline(self._agent.params, self._masker, self._notify, options.reading)
        self.callback(self._agent.close)
        self.callback(self._finish)

    def answers(self) -> Iterator[Answer]:
        """In the order of the records. An error that is not one record's own is raised."""
        agent, options, items = self._agent, self._options, self._items()
        if options.resume:
            from aitools.batch.resume import ResumeFile

            self._resume = self.enter_context(closing(ResumeFile(options.resume, agent, options.prompt)))
        if not agent.toolbox:  # with nothing to trim, each worker would ask the provider for its window in vain
            agent.window = Window(agent.client, agent.params["context_window"], offline=True)
        agent.client.warm()
        jobs, has_worked, outage = agent.usable_jobs(options.jobs), False, 0
        for answer in self.enter_context(
            closing(in_order(enumerate(items), self._ask, jobs, self._tick, options.ahead))
        ):
            if answer.item.source.is_dropped:
                continue
            error = answer.error
            if isinstance(error, RejectedError) and not has_worked:
                raise error  # so far, nothing shows that the record is at fault and not the settings
            self.done += 1
            self._masked += answer.had_secrets
            self._characters += len(answer.item.record.text)
            if error:
                self.failed, self.status = self.failed + 1, max(self.status, error.status)
            yield answer
            has_worked = has_worked or bool(answer.text)
            if answer.was_asked:
                outage = outage + 1 if isinstance(error, TemporaryError | RejectedError) else 0
            if error and outage >= max(_OUTAGE, jobs):
                raise type(error)(f"stopped, since the last {outage} records all failed; try again later")

    def preview(self) -> tuple[Preview, bool]:
        """A dry run, and whether the input goes on beyond what it counted. A long input is sampled."""
        items, has_end = self._items(), all(source.size is not None for source in self.sources)
        body: dict[str, Any] = {}
        count = tokens = estimate = 0
        for item in items if has_end else islice(items, _COUNTED):
            if count < _BUILT_FIRST or count % _BUILT_LATER == 0:
                run = None
                with suppress(Unusable):
                    run = self._start(item)
                if not run:
                    continue
                with suppress(WindowError):
                    preview = run.preview()
                    body, estimate = body or preview.body, preview.tokens
            elif not item.record.text.strip():
                continue
            count, tokens = count + 1, tokens + estimate
        return Preview(body, tokens, count), next(items, None) is not None

    def _items(self) -> Iterator[Item]:
        options = self._options
        items = Reader(self._pipeline, self._prompt.fields, options.on_source).items(self.sources)
        if not (options.window or options.every):
            return items
        from aitools.batch.groups import grouped
        from aitools.chat.split import part_size

        # With no number given, a burst must still fit the model.
        most = None if options.window else max(1, part_size(self._agent, self._prompt.text))
        return grouped(items, options.window, options.every, most)

    def _start(self, item: Item) -> AgentRun | None:
        question = self._prompt.about(item, self._pipeline)
        return self._agent.start(question.messages, self._masker, typed=item.record.original.text) if question else None

    def _ask(self, numbered: tuple[int, Item]) -> Answer:
        position, item = numbered
        try:
            run = self._start(item)
            return self._answer(position, item, run) if run else Answer(item, was_asked=False)
        except _OF_ONE_RECORD as error:
            return Answer(item, error=error.with_traceback(None), was_asked=not isinstance(error, Unusable))

    def _answer(self, position: int, item: Item, run: AgentRun) -> Answer:
        resume, masker, asked = self._resume, self._masker, tuple(run.messages)
        if resume and (kept := resume.find(position, asked)) and (recalled := self._recall(kept, run)):
            return Answer(item, *recalled, was_asked=False)
        try:
            result = collect(self._reported(item, run) if self._agent.toolbox else run.events())
        finally:
            for usage in run.usages:
                self._usages.put(usage)
        if resume:
            resume.keep(position, asked, masker.mask(result.messages[-1].text))
        return Answer(item, result.text, result.value, had_secrets=bool(run.restorer))

    def _reported(self, item: Item, run: AgentRun) -> Generator[Event, None, None]:
        for event in run.events():
            if isinstance(event, ToolStarted):
                self._options.on_call(item, event.call)
            yield event

    def _recall(self, kept: str, run: AgentRun) -> tuple[str, Any] | None:
        """None if the answer holds a secret that the record does not, and so cannot be made whole again."""
        check, restore = self._agent.check, run.restorer.restore
        try:
            text, value = check.read(kept, restore) if check else (restore(kept), None)
        except Unmet:
            return None
        return None if self._masker.holds_placeholder(text) else (text, value)

    def _tick(self) -> None:
        self._options.on_tick()
        self._count_usage(save=time.monotonic() > self._saved_at + _SAVE_SECONDS)
        sizes = [source.size for source in self.sources]
        share = self._characters / sum(filter(None, sizes)) if any(sizes) and None not in sizes else None
        failed = f" ({self.failed:,} failed)" if self.failed else ""
        rate = self.done / (time.monotonic() - self._started)
        self._notify(Notice("progress", f"{self.done:,} done{failed}, {rate:,.1f}/s, {self._tokens:,} tokens", share))

    def _count_usage(self, *, save: bool) -> None:
        """Bulk work leaves no turns, so its usage goes to the store by itself. It does not fail for want of that."""
        for _ in range(self._usages.qsize()):
            self._unsaved.append(usage := self._usages.get())
            self._tokens += usage.input + usage.output
        if not save:
            return
        usages, self._unsaved, self._saved_at = self._unsaved, [], time.monotonic()
        try:
            if usages and self._can_save:
                self._chat.ensure()
                self._chat.store.spend(self._chat.name, spend_now(self._agent.client.model, usages))
        except AitoolsError as error:
            self._can_save = False
            self._options.notify(Notice("warning", f"the usage was not recorded: {error}"))

    def _notify(self, notice: Notice) -> None:
        if self._is_open:  # a worker may outlive the run, and must not hold stderr while Python shuts down
            self._options.notify(notice)

    def _finish(self) -> None:
        self._notify(Notice("progress", ""))
        self._is_open = False
        self._count_usage(save=True)
        if self._masked:
            self._options.notify(Notice("note", f"masked secrets in {self._masked:,} of {self.done:,} records"))
