"""A send on a thread: read the history, run the exchange, and keep the turn on record at every step."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress

from aitools.chat.chat import Thread
from aitools.chat.exchange import Exchange
from aitools.chat.history import History
from aitools.chat.question import Question
from aitools.core import tokens
from aitools.core.errors import AitoolsError, StoreError, UsageError, WindowError
from aitools.core.events import Event, Result, ToolFinished, ToolStarted
from aitools.core.messages import Message, Text, Usage
from aitools.core.records import ANSWERED, Turn, TurnStatus, new_id, spend_now
from aitools.pipe.masking import Masker


def last_question(thread: Thread) -> tuple[Turn, Question]:
    """The last turn, and the question that sends it again. Tool calls that finished are part of that question."""
    turn = next(thread.turns(), None)
    if not turn:
        raise UsageError(f"there is nothing to retry in thread {thread.name!r} of chat {thread.chat.name!r}")
    messages = turn.messages
    if messages[-1].role == "assistant" and not messages[-1].calls:
        messages = messages[:-1]
    return turn, Question(turn.prompt, messages, turn.has_data, turn.data)


class Send:
    """One question on a thread. `replaces` is the turn that it retries, and `spent` what it has cost already."""

    def __init__(
        self,
        thread: Thread,
        exchange: Exchange,
        question: Question,
        masker: Masker,
        *,
        history: bool = True,
        replaces: Turn | None = None,
        spent: Sequence[Usage] = (),
    ) -> None:
        self._thread, self._question, self._replaces, self._spent = thread, question, replaces, spent
        self._store, self._chat, self._model = thread.chat.store, thread.chat.name, exchange.client.model
        self._history = read_history(thread, replaces.id if replaces else "") if history else History()
        self._has_history = history
        self.run = exchange.start(question.messages, masker, self._history)

    def unsaved(self) -> Generator[Event, None, None]:
        with closing(self.run.events()) as events:
            yield from map(self._placed, events)

    def saved(self, on_begin: Callable[[], None] = lambda: None) -> Generator[Event, None, None]:
        """As `unsaved`, on record. If the answer cannot be saved, it is still yielded before the error."""
        self._turn = self._begin()
        ended = False
        try:
            on_begin()
            with closing(self.unsaved()) as events:
                for event in events:
                    if isinstance(event, ToolStarted):
                        self._turn = self._turn._replace(started=(*self._turn.started, event.call.id))
                    if isinstance(event, ToolStarted | ToolFinished):
                        self._save("running")
                    if isinstance(event, Result):
                        ended = True
                        yield from self._finish(event)
                    else:
                        yield event
        except BaseException as error:
            if not ended:
                self._fail(error)
            raise

    def _placed(self, event: Event) -> Event:
        return event._replace(chat=self._chat, thread=self._thread.name) if isinstance(event, Result) else event

    def _begin(self) -> Turn:
        question, old = self._question, self._replaces
        turn = Turn(new_id(), time.time(), question.prompt, question.has_data, tuple(self.run.messages), self._model)
        if not self._has_history:  # it says nothing of where the thread's context starts, so it hands that on
            turn = turn._replace(cut=read_history(self._thread).cut)
        if old and old.status not in ANSWERED:
            turn = turn._replace(id=old.id, seq=old.seq, started=old.started)
            if self._store.save(self._chat, turn):
                return turn
        self._thread.chat.ensure()
        return self._store.begin(self._chat, self._thread.name, turn)

    def _save(self, status: TurnStatus, error: str = "") -> bool:
        messages = tuple(self.run.messages)
        if self.run.unfinished:
            messages += (Message("assistant", (Text("".join(self.run.unfinished)),)),)
        size = tokens.estimate_messages(messages) if status in ANSWERED else 0
        cut = self._history.cut if self._has_history else self._turn.cut
        turn = self._turn._replace(messages=messages, status=status, size=size, cut=cut, error=error)
        spent = spend_now(self._model, [*self._spent, *self.run.usages]) if status != "running" else []
        return self._store.save(self._chat, turn, spent)

    def _finish(self, result: Result) -> Generator[Event, None, None]:
        old = self._replaces
        try:
            if not self._save("capped" if result.finish == "length" else "done"):
                raise StoreError("the thread was erased meanwhile")
            if old and old.status in ANSWERED:
                self._store.save(self._chat, old._replace(status="failed", error="replaced by a retry"))
        except AitoolsError as error:
            yield result
            raise StoreError(f"the answer was not saved: {error}") from error
        yield result

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, WindowError):
            self._turn = self._turn._replace(data=self._question.data)
        with suppress(AitoolsError):  # the first failure is the one to report
            self._save("failed", str(error).partition("\n")[0] if isinstance(error, AitoolsError) else "interrupted")


def read_history(thread: Thread, without: str = "") -> History:
    with_data = thread.chat.store.turns(thread.chat.name, thread.name, with_data=True)
    return History(thread.turns(), with_data, without=without)
