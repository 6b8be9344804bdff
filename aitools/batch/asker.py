"""One record's request, from any thread: what it costs is counted, and its failure is its own."""

from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from aitools.batch.prompt import Prompt, Unusable
from aitools.batch.sources import Item
from aitools.chat.exchange import Exchange, Run, collect
from aitools.chat.expect import Unmet
from aitools.core.errors import (
    AitoolsError,
    FilteredError,
    IncompleteError,
    LimitError,
    RejectedError,
    TemporaryError,
    WindowError,
)
from aitools.core.events import Event, ToolStarted
from aitools.core.messages import ToolCall, Usage
from aitools.pipe.masking import Masker, holds_placeholder

if TYPE_CHECKING:
    from aitools.batch.journal import Journal

_OF_ONE_RECORD = (Unusable, FilteredError, RejectedError, LimitError, IncompleteError, TemporaryError)
_BUILT_FIRST = 1000
_BUILT_LATER = 50  # one request in this many


class Answer(NamedTuple):
    item: Item
    text: str = ""
    value: Any = None  # the checked answer: parsed JSON, or a verdict
    error: AitoolsError | None = None
    was_asked: bool = True  # not a blank line, and not answered in an earlier run
    had_secrets: bool = False


class Asker(NamedTuple):
    exchange: Exchange
    prompt: Prompt
    on_usage: Callable[[Usage], None]
    on_call: Callable[[Item, ToolCall], None]
    journal: "Journal | None" = None

    def start(self, item: Item) -> tuple[Run | None, Masker]:
        masker = self.exchange.masker()  # a fresh one, or it would keep every secret of an endless input
        question = self.prompt.about(item, self.exchange.params, masker, self.exchange.notify)
        return (self.exchange.start(question.messages, masker) if question else None), masker

    def ask(self, numbered: tuple[int, Item]) -> Answer:
        """An error that would hit every record, such as a bad key, is raised."""
        position, item = numbered
        try:
            run, masker = self.start(item)
            return self._answer(position, item, run, masker) if run else Answer(item, was_asked=False)
        except _OF_ONE_RECORD as error:
            return Answer(item, error=error.with_traceback(None), was_asked=not isinstance(error, Unusable))

    def _answer(self, position: int, item: Item, run: Run, masker: Masker) -> Answer:
        journal, asked = self.journal, tuple(run.messages)
        had_secrets = bool(masker.count) and holds_placeholder(asked[-1].text)
        if journal and (kept := journal.find(position, asked)) and (recalled := self._recall(kept, masker)):
            return Answer(item, *recalled, was_asked=False)
        try:
            result = collect(self._reported(item, run) if self.exchange.toolbox else run.events())
        finally:
            for usage in run.usages:
                self.on_usage(usage)
        if journal:
            journal.keep(position, asked, masker.mask(result.messages[-1].text))
        return Answer(item, result.text, result.value, had_secrets=had_secrets)

    def _reported(self, item: Item, run: Run) -> Generator[Event, None, None]:
        for event in run.events():
            if isinstance(event, ToolStarted):
                self.on_call(item, event.call)
            yield event

    def _recall(self, kept: str, masker: Masker) -> tuple[str, Any] | None:
        """None if the answer holds a secret that the record does not, and so cannot be made whole again."""
        expect = self.exchange.expect
        try:
            text, value = expect.read(kept, masker.restore) if expect else (masker.restore(kept), None)
        except Unmet:
            return None
        return None if holds_placeholder(text) else (text, value)


def forecast(asker: Asker, items: Iterable[Item], show: Callable[[dict[str, Any]], None]) -> tuple[int, int]:
    """The number of requests and their estimated tokens. `show` gets the first body. A long input is sampled."""
    count = tokens = estimate = 0
    for item in items:
        if count < _BUILT_FIRST or count % _BUILT_LATER == 0:
            run = None
            with suppress(Unusable):
                run = asker.start(item)[0]
            if not run:
                continue
            with suppress(WindowError):
                body, estimate = run.preview()
                if not tokens:
                    show(body)
        elif not item.record.text.strip():
            continue
        count, tokens = count + 1, tokens + estimate
    return count, tokens
