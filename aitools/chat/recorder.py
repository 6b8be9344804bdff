"""Keeps a send's turn on record at every step, so that whatever stops it, it is its thread's last question."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, Protocol, Self

from aitools.chat.agent import AgentRun, StoredChat
from aitools.chat.context import cut_text
from aitools.chat.history import History
from aitools.chat.question import Question
from aitools.core import tokens
from aitools.core.errors import AitoolsError, StoreError, UsageError, WindowError
from aitools.core.events import Event, Result, ToolFinished, ToolStarted
from aitools.core.messages import Message, Text
from aitools.core.params import Params
from aitools.core.records import ANSWERED, Turn, TurnStatus, new_id

if TYPE_CHECKING:
    from aitools.lookup.kept import Kept

_PATIENCE_SECONDS = 0.25  # data that is read sooner costs no write of its own
_FEW_CALLS = 32  # a save writes the whole turn, so with more calls than this in a reply, not each gets its own
_MAX_UNFINISHED = 256 * 1024  # bytes that are kept of a reply that never ended


class StoredThread(Protocol):
    """What a send needs of a `Thread`, which stands above it."""

    name: str

    @property
    def chat(self) -> StoredChat: ...

    def resolve(self, flags: Params | None = None) -> dict[str, Any]: ...

    def turns(self) -> Iterator[Turn]: ...


def last_question(thread: StoredThread | None) -> tuple[Turn, Question]:
    """The last turn, and the question that sends it again."""
    if not thread:
        raise UsageError("there is nothing to retry outside a chat")
    if not (turn := next(thread.turns(), None)):
        raise UsageError(f"there is nothing to retry in thread {thread.name!r} of chat {thread.chat.name!r}")
    if (question := Question.of(turn)).is_unread:
        cause = f" ({turn.error})" if turn.error else ""
        raise UsageError(f"the last question failed before its data was kept{cause}; pipe the data in again")
    return turn, question


def read_history(thread: StoredThread, without: str = "") -> History:
    with_data = thread.chat.store.turns(thread.chat.name, thread.name, with_data=True)
    return History(thread.turns(), with_data, without=without)


class TurnRecorder:
    """With no thread, it records nothing. `question` is what is known so far, and `replaces` the turn being retried."""

    def __init__(
        self, thread: StoredThread | None, question: Question, replaces: Turn | None, on_begin: Callable[[], None]
    ) -> None:
        self.question = question
        self.model = ""
        self.place = (thread.chat.name, thread.name) if thread else None
        self._thread, self._replaces, self._on_begin = thread, replaces, on_begin
        self._run: AgentRun | None = None
        self._history: History | None = None
        self._turn: Turn | None = None
        self._started: list[str] = []  # the ids of tool calls
        self._marked: set[str] = set()  # those that are on record as started ahead of time
        self._is_over = False
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None

    @property
    def has_paid(self) -> bool:
        return bool(self._run and self._run.usages)

    def __enter__(self) -> Self:
        if self._thread and self.question.is_unread:  # a kill leaves no time to say that the data never came
            self._timer = threading.Timer(_PATIENCE_SECONDS, self._begin_early)
            self._timer.daemon = True
            self._timer.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._stop_timer()
        if not self._thread or self._is_over:
            return
        with suppress(AitoolsError):  # the first failure is the one to report
            if error:
                self._fail(self._thread, error)
            elif self._turn:  # there turned out to be nothing to send
                self._thread.chat.store.erase_turn(self._thread.chat.name, self._turn.id)

    def record(
        self, question: Question, run: AgentRun, history: History | None, fresh: "Kept | None"
    ) -> Generator[Event, None, None]:
        """The run's events. If the answer cannot be saved, it is still yielded before the error.

        `fresh` is data that was kept for this question, which from now on lasts as long as its turn.
        """
        self._stop_timer()
        self.question, self._run, self._history = question, run, history
        thread = self._thread
        if not thread:
            yield from run.events()
            return
        self._begin(thread)
        if fresh:
            fresh.save(thread.chat.store)
        with closing(run.events()) as events:
            for event in events:
                if isinstance(event, ToolStarted):
                    self._tool_started(thread, run, event.call.id)
                elif isinstance(event, ToolFinished):
                    self._tool_finished(thread, run)
                if isinstance(event, Result):
                    yield from self._finish(thread, event)
                else:
                    yield event

    def _tool_started(self, thread: StoredThread, run: AgentRun, call_id: str) -> None:
        """A call is on record before it runs. Among very many, a kill may leave some marked that had yet to start."""
        self._started.append(call_id)
        if call_id not in self._marked:
            calls = next(message.calls for message in reversed(run.messages) if message.role == "assistant")
            self._marked = {call.id for call in calls} if len(calls) > _FEW_CALLS else set()
            self._save(thread, "running")

    def _tool_finished(self, thread: StoredThread, run: AgentRun) -> None:
        asked, answered = (len(message.parts) for message in run.messages[-2:])
        if asked - answered < _FEW_CALLS or answered % (asked // _FEW_CALLS) == 0:
            self._save(thread, "running")

    def _begin_early(self) -> None:
        with self._lock, suppress(AitoolsError):  # met again, and reported, when the question has been read
            if self._timer and self._thread:
                self._begin(self._thread)

    def _stop_timer(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
                self._timer = None

    def _begin(self, thread: StoredThread) -> None:
        """Put the question on record, over this send's own turn or the unanswered one that it retries."""
        chat, question, is_first = thread.chat, self.question, not self._turn
        messages = tuple(self._run.messages) if self._run else question.messages
        turn = Turn(new_id(), time.time(), question.prompt, question.has_data, messages, self.model, kept=question.kept)
        if self._run and not self._history:  # it says nothing of where the thread's context starts, so it hands that on
            turn = turn._replace(cut=read_history(thread).cut)
        old = self._turn or self._replaces
        if old and old.status not in ANSWERED:
            again = turn._replace(id=old.id, seq=old.seq, started=old.started, data=old.data and question.data)
            self._turn = again if chat.store.save(chat.name, again) else None
        if not self._turn:
            chat.ensure()
            self._turn = chat.store.begin(chat.name, thread.name, turn)
        if is_first:
            self._on_begin()

    def _save(self, thread: StoredThread, status: TurnStatus, error: str = "") -> bool:
        assert self._turn
        turn, run = self._turn._replace(status=status, error=error), self._run
        ahead = self._marked if status == "running" else ()
        turn = turn._replace(started=tuple(dict.fromkeys((*turn.started, *self._started, *ahead))))
        if run:
            text = cut_text("".join(run.unfinished), _MAX_UNFINISHED)
            unfinished = [Message("assistant", (Text(text),))] if text else []
            turn = turn._replace(messages=(*run.messages, *unfinished))
        if self._history:
            turn = turn._replace(cut=self._history.cut)
        if status in ANSWERED:
            turn = turn._replace(size=tokens.estimate_messages(turn.messages), data="")
        return thread.chat.store.save(thread.chat.name, turn)

    def _finish(self, thread: StoredThread, result: Result) -> Iterator[Event]:
        old, self._is_over = self._replaces, True
        self._turn = self._turn and self._turn._replace(model=result.model)
        try:
            if not self._save(thread, "capped" if result.finish == "length" else "done"):
                raise StoreError("the thread was erased meanwhile")
            if old and old.status in ANSWERED:
                thread.chat.store.save(thread.chat.name, old._replace(status="failed", error="replaced by a retry"))
        except AitoolsError as error:
            yield result
            raise StoreError(f"the answer was not saved: {error}") from error
        yield result

    def _fail(self, thread: StoredThread, error: BaseException) -> None:
        if not self._turn:
            if self._run:  # it is the store that failed
                return
            self._begin(thread)
        if isinstance(error, WindowError) and self._turn:
            self._turn = self._turn._replace(data=self.question.data)
        self._save(
            thread, "failed", str(error).partition("\n")[0] if isinstance(error, AitoolsError) else "interrupted"
        )
