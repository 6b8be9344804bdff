"""What ai-map and ai-grep share: from their options to a stream of answers, with failures and progress on stderr."""

import os
import select
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from itertools import islice
from typing import NamedTuple, Self

from aitools.batch.asker import Answer, Asker, forecast
from aitools.batch.ledger import Ledger
from aitools.batch.ordered import AHEAD, in_order, usable_jobs
from aitools.batch.output import cause
from aitools.batch.prompt import Prompt
from aitools.batch.sources import STDIN, Item, Reader, Source
from aitools.chat.equip import chat_toolbox
from aitools.chat.exchange import Exchange
from aitools.chat.expect import Expect
from aitools.chat.select import Choice
from aitools.chat.window import Window
from aitools.commands.options import approver, param_flags
from aitools.core.errors import AitoolsError, RejectedError, Status, TemporaryError
from aitools.core.events import Notice
from aitools.core.messages import ToolCall
from aitools.terminal.answer import calling
from aitools.terminal.console import Console, write_json
from aitools.terminal.progress import Progress

_OUTAGE = 8  # failures in a row, at the least, that show the cause not to be the records
_COUNTED = 1_000_000  # records that a dry run reads of an input that may have no end


class Arguments(NamedTuple):
    prompt: str
    files: tuple[str, ...]
    chat: str | None
    thread: str | None
    model: str | None
    system: str | None
    assignments: tuple[str, ...]
    input_kind: str | None
    fields: list[str]
    encoding: str | None
    jobs: int
    tools: bool
    yes: bool
    dry_run: bool
    formatter: str | None = None


class Bulk(ExitStack):
    """One run. Leaving it, for whatever reason, records the usage. `status` is the highest among the failures."""

    def __init__(self, given: Arguments, console: Console) -> None:
        super().__init__()
        self._given, self._console = given, console
        self.prompt = Prompt(given.prompt, given.fields)
        self.sources = [Source(path) for path in given.files or [STDIN]]
        self.status = Status.OK
        self.prints = True
        needs_keyboard = (given.tools and not given.yes) or (not given.files and os.isatty(0))
        self.progress = Progress(console, wanted=not needs_keyboard)
        self._done = self._failed = self._masked = self._characters = self._outage = 0
        self._advised: set[str] = set()
        self._is_open = True

    def open(self, expect: Expect | None, *, for_person: bool) -> Self:
        given, notify = self._given, self._notify
        choice = Choice(given.chat, given.thread, settle=False)
        choice.require()
        named = {"model": given.model, "system": given.system, "format": given.formatter, "input": given.input_kind}
        params, chat = choice.thread.resolve(param_flags(given.assignments, **named)), choice.chat
        toolbox = chat_toolbox(chat, params, notify, approver(given.yes)) if given.tools else None
        self.exchange = Exchange(
            params,
            state=chat.record.state,
            toolbox=toolbox,
            expect=expect,
            notify=notify,
            dry=given.dry_run,
            for_person=for_person,
        )
        self.callback(self.exchange.close)
        self._jobs = usable_jobs(self.exchange.client.model, given.jobs)
        self._ledger = Ledger(chat, self.exchange.client.model, self._console.notify)
        self.callback(self._finish)
        self.asker = Asker(self.exchange, self.prompt, self._ledger.add, self._show_call)
        return self

    def items(self, accept: Callable[[Source], None] = lambda source: None) -> Iterator[Item]:
        reader = Reader(self.exchange.params, self.prompt.fields, self._given.encoding, self._notify, accept)
        return reader.items(self.sources)

    def answers(self, items: Iterator[Item], ahead: int = AHEAD) -> Iterator[Answer]:
        """In the order of `items`. A failure has been reported by the time that it is yielded."""
        exchange = self.exchange
        if not exchange.toolbox:  # with nothing to trim, each worker would ask the provider for its window in vain
            exchange.window = Window(exchange.client, exchange.params["context_window"], offline=True)
        exchange.client.warm()
        self.enter_context(self.progress)
        stream = self.enter_context(closing(in_order(enumerate(items), self.asker.ask, self._jobs, self._tick, ahead)))
        return self._watched(stream)

    def preview(self, items: Iterator[Item]) -> int:
        """A dry run."""
        has_end = all(source.size is not None for source in self.sources)
        count, tokens = forecast(self.asker, items if has_end else islice(items, _COUNTED), write_json)
        more = " so far; the input goes on" if next(items, None) else ""
        self._console.activity(f"{count:,} request{'s' * (count != 1)}, about {tokens:,} tokens in all{more}")
        return Status.OK

    def _watched(self, answers: Generator[Answer, None, None]) -> Iterator[Answer]:
        has_worked = False
        for answer in answers:
            if answer.item.source.is_dropped:
                continue
            error = answer.error
            if isinstance(error, RejectedError) and not has_worked:
                raise error  # so far, nothing shows that the record is at fault and not the settings
            self._done += 1
            self._masked += answer.had_secrets
            self._characters += len(answer.item.record.text)
            if error:
                self._report(answer.item, error)
            yield answer
            has_worked = has_worked or bool(answer.text)
            if answer.was_asked:
                self._outage = self._outage + 1 if isinstance(error, TemporaryError | RejectedError) else 0
            if error and self._outage >= max(_OUTAGE, self._jobs):
                raise type(error)(f"stopped, since the last {self._outage} records all failed; try again later")

    def _report(self, item: Item, error: AitoolsError) -> None:
        self._failed += 1
        self.status = max(self.status, error.status)
        advice = str(error).partition("\n")[2]
        self._console.say(f"{item.place}: {cause(error) if advice in self._advised else error}")
        if len(self._advised) < 100:
            self._advised.add(advice)

    def _tick(self) -> None:
        if self.prints and _has_lost_its_reader():
            raise BrokenPipeError
        self._ledger.update()
        sizes = [source.size for source in self.sources]
        share = self._characters / sum(filter(None, sizes)) if any(sizes) and None not in sizes else None
        failed = f" ({self._failed:,} failed)" if self._failed else ""
        rate = self._done / self.progress.seconds
        self.progress.show(f"{self._done:,} done{failed}, {rate:,.1f}/s, {self._ledger.tokens:,} tokens", share)

    def _notify(self, notice: Notice) -> None:
        if self._is_open:  # a worker may outlive the run, and must not hold stderr while Python shuts down
            self._console.notify(notice)

    def _show_call(self, item: Item, call: ToolCall) -> None:
        self._console.activity(f"{item.place}: {calling(call)}")

    def _finish(self) -> None:
        self._is_open = False
        self._ledger.update(last=True)
        if self._masked:
            self._console.note(f"masked secrets in {self._masked:,} of {self._done:,} records")
        if self._failed and self._done > 1:
            self._console.say(f"{self._failed:,} of {self._done:,} records failed")


def _has_lost_its_reader() -> bool:
    """Whether stdout is a pipe that was closed. A write would show it, but each record until then costs money."""
    poll = select.poll()
    poll.register(1, 0)
    return any(events & select.POLLERR for _, events in poll.poll(0))
