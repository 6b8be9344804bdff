"""Every send comes through `send`, which turns options into a stream of events and keeps the turn on record."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from itertools import islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Self

from aitools.ask.agent import Agent, AgentRun, StoredThread, open_toolbox, resolve_params
from aitools.ask.context import History, answer_room, cut_text
from aitools.ask.fitting import Inputs, Written, needs_tools
from aitools.ask.question import Question, read_messages, read_question, with_its_table
from aitools.ask.send_options import RowOptions, SendOptions
from aitools.config import files, settings
from aitools.core import messages
from aitools.core.errors import AitoolsError, DataTooLargeError, NoToolsError, StoreError, UsageError, WindowError
from aitools.core.events import Event, Notice, Notify, Preview, Result, TextDelta, ToolFinished, ToolStarted
from aitools.core.messages import Message, Request, Text, Usage, user_message
from aitools.core.params import Params
from aitools.core.records import ANSWERED, Turn, TurnStatus, new_id
from aitools.core.values import counted
from aitools.input.pipeline import Pipeline
from aitools.kept.lookups import Lookups, TurnData
from aitools.kept.wording import QUERY
from aitools.secrets.masker import Masker

if TYPE_CHECKING:
    from aitools.kept.cache import Kept
    from aitools.kept.row_job import QueryTables

_SLOW_READ_SECONDS = 0.25  # If the data takes longer to read, the turn is put on record without waiting for it.
_MAX_SAVES_PER_REPLY = 32  # A save writes the whole turn, so with more tool calls than this, not each gets its own.
_MAX_UNFINISHED_BYTES = 256 * 1024  # No more than this is kept of a reply that never ended.
_MAX_EARLIER_DATA = 8  # A follow-up can look things up in the data of this many earlier turns.
_MAX_CITED_TURNS = 20  # What was shown before this many turns has long left the context.
_LARGE_QUESTION_TOKENS = 30_000  # A smaller question is not worth loading the table of prices for.

_NOT_QUERIED = "the model ran no query, so it answered from the outline and its few rows alone"
_WAS_CUT = (
    "the model saw only the first rows of its query's result; ai-query prints all the rows that answer a question"
)
_UNSEEN = "(The data of my last message never reached you. If this is about that data, say that you do not have it.)"


def _last_question(thread: StoredThread | None) -> tuple[Turn, Question]:
    """Return the last turn, and the question that sends it again."""
    if not thread:
        raise UsageError("there is nothing to retry outside a chat")
    if not (turn := next(thread.turns(), None)):
        raise UsageError(f"there is nothing to retry in thread {thread.name!r} of chat {thread.chat.name!r}")
    if (question := Question.of(turn)).is_unread:
        cause = f" ({turn.error})" if turn.error else ""
        raise UsageError(f"the last question failed before its data was kept{cause}; pipe the data in again")
    return turn, question


def _read_history(thread: StoredThread, without: str = "") -> History:
    """Return a thread's history, leaving out the turn whose id is `without`."""
    with_data = thread.chat.store.turns(thread.chat.name, thread.name, with_data=True)
    return History(thread.turns(), with_data, without=without)


class TurnRecorder:
    """A TurnRecorder keeps one turn in the store up to date, so that a failure or a kill leaves it on record.

    `question` is what is known of the question so far, and `replaces` is the turn that is being retried.
    With no thread, nothing is recorded.
    """

    def __init__(
        self, thread: StoredThread | None, question: Question, replaces: Turn | None, on_begin: Callable[[], None]
    ) -> None:
        self.question = question
        self.model = ""
        self.location = (thread.chat.name, thread.name) if thread else None
        self._thread, self._replaces, self._on_begin = thread, replaces, on_begin
        self._run: AgentRun | None = None
        self._history: History | None = None
        self._turn: Turn | None = None
        self._started: list[str] = []  # These are the ids of the tool calls that have started.
        self._marked: set[str] = set()  # These calls are on record as started, ahead of time.
        self._is_over = False
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None

    @property
    def has_paid(self) -> bool:
        """Tell whether the model has replied to any request of this turn."""
        return bool(self._run and self._run.usages)

    def __enter__(self) -> Self:
        if self._thread and self.question.is_unread:  # A kill leaves no time to say that the data never came.
            self._timer = threading.Timer(_SLOW_READ_SECONDS, self._begin_early)
            self._timer.daemon = True
            self._timer.start()
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._stop_timer()
        if not self._thread or self._is_over:
            return
        with suppress(AitoolsError):  # The first failure is the one to report.
            if error:
                self._fail(self._thread, error)
            elif self._turn:  # There turned out to be nothing to send.
                self._thread.chat.store.erase_turn(self._thread.chat.name, self._turn.id)

    def record(
        self, question: Question, run: AgentRun, history: History | None, fresh: "Kept | None"
    ) -> Generator[Event, None, None]:
        """Yield a run's events, and save its turn. An answer that cannot be saved is yielded before the error.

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
        """Put a call on record before it runs. Very many are marked at once, so a kill may leave some unstarted."""
        self._started.append(call_id)
        if call_id not in self._marked:
            calls = next(message.calls for message in reversed(run.messages) if message.role == "assistant")
            self._marked = {call.id for call in calls} if len(calls) > _MAX_SAVES_PER_REPLY else set()
            self._save(thread, "running")

    def _tool_finished(self, thread: StoredThread, run: AgentRun) -> None:
        """Save a call's result. Of very many, save only at intervals until the last few."""
        asked, answered = (len(message.parts) for message in run.messages[-2:])
        if asked - answered < _MAX_SAVES_PER_REPLY or answered % (asked // _MAX_SAVES_PER_REPLY) == 0:
            self._save(thread, "running")

    def _begin_early(self) -> None:
        """Put the question on record while its data is still being read."""
        with self._lock, suppress(AitoolsError):  # It recurs, and is reported, once the question has been read.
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
        turn = Turn(new_id(), time.time(), question.prompt, question.has_data, messages, self.model)
        turn = turn._replace(kept=question.kept, tables=question.tables)
        # A send without history hands on where the thread's context starts, since the next one reads it here.
        if self._run and not self._history:
            turn = turn._replace(cut=_read_history(thread).cut)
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
        """Write the turn as it now stands, and tell whether it was still in the store."""
        assert self._turn
        turn, run = self._turn._replace(status=status, error=error), self._run
        ahead = self._marked if status == "running" else ()
        turn = turn._replace(started=tuple(dict.fromkeys((*turn.started, *self._started, *ahead))))
        if run:
            text = cut_text("".join(run.unfinished), _MAX_UNFINISHED_BYTES)
            unfinished = [Message("assistant", (Text(text),))] if text else []
            turn = turn._replace(messages=(*run.messages, *unfinished))
        if self._history:
            turn = turn._replace(cut=self._history.cut)
        if status in ANSWERED:
            turn = turn._replace(size=messages.estimate_messages(turn.messages), data="")
        return thread.chat.store.save(thread.chat.name, turn)

    def _finish(self, thread: StoredThread, result: Result) -> Iterator[Event]:
        """Save the answered turn, mark the answer that it replaces as failed, and yield the result."""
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
        """Save the turn as failed. Data that did not fit is kept with it, for --retry --split."""
        if not self._turn:
            if self._run:  # It is the store that failed.
                return
            self._begin(thread)
        if isinstance(error, WindowError) and self._turn:
            self._turn = self._turn._replace(data=self.question.data)
        self._save(
            thread, "failed", str(error).partition("\n")[0] if isinstance(error, AitoolsError) else "interrupted"
        )


def _turns_with_data(thread: StoredThread) -> list[Turn]:
    """Return the answered turns whose data a question on this thread can reach, newest first."""
    turns = thread.chat.store.turns(thread.chat.name, thread.name, with_data=True)
    return [turn for turn in islice(turns, _MAX_EARLIER_DATA) if turn.status in ANSWERED]


def _messages_since(thread: StoredThread | None, first: Turn | None) -> list[Message]:
    """Return the messages of a turn and of the latest turns after it."""
    if not (thread and first):
        return []
    later = takewhile(lambda turn: turn.seq > first.seq, islice(thread.turns(), _MAX_CITED_TURNS))
    return [message for turn in (first, *later) for message in turn.messages]


def _rests_on_cut_result(result: Result) -> bool:
    """Tell whether the last query of a turn had more rows than the model was shown. An earlier one only explored."""
    queries = [[each for each in message.results if each.name == QUERY.name] for message in result.messages]
    last = next((found for found in reversed(queries) if any(not each.is_error for each in found)), [])
    return any(each.text.startswith(messages.CUT_RESULT) for each in last)


def _can_query(agent: Agent) -> bool:
    """Tell whether the agent could query a whole table. If not, it answers from reading the table."""
    has_namesake = agent.toolbox and any(spec.name == QUERY.name for spec in agent.toolbox.specs)
    return agent.params["format"] == "auto" and agent.params["max_interactions"] > 1 and not has_namesake


def _open_data(source: Question | Turn, stack: ExitStack) -> TurnData | None:
    """Open the data of a question or a turn, or return None if it has none or its kept data is gone."""
    if not source.kept:
        return TurnData(None, source.tables, source.messages) if source.tables else None
    from aitools.kept.cache import find

    kept = find(source.kept)
    return TurnData(stack.enter_context(closing(kept)), source.tables, source.messages) if kept else None


def _reachable_data(
    about: Question | Turn, thread: StoredThread | None, replaces: Turn | None, stack: ExitStack
) -> list[TurnData]:
    """Open the data of the question or turn that is asked `about`, and then the thread's earlier data."""
    latest_turn = about if isinstance(about, Turn) else replaces
    answered = _turns_with_data(thread) if thread else ()
    earlier = [turn for turn in answered if not (latest_turn and turn.id == latest_turn.id)]
    if not (latest := _open_data(about, stack)):
        raise UsageError(
            "the data that this question is about is no longer kept: "
            "it expired, made room for other data, or was removed or damaged.\n"
            "Pipe it in again, or start afresh with --new."
        )
    return [latest, *filter(None, (_open_data(turn, stack) for turn in earlier))]


def thread_tables(thread: StoredThread, params: Params) -> "QueryTables | None":
    """Return the tables that a follow-up on this thread could query, if there are any."""
    about = _read_history(thread).pinned
    if not about or not (about.kept or about.tables):
        return None
    with ExitStack() as stack, closing(Lookups(_reachable_data(about, thread, None, stack), params, None)) as lookups:
        return lookups.tables()


@contextmanager
def _looking_up(
    agent: Agent, about: Question | Turn, thread: StoredThread | None, replaces: Turn | None, rows: RowOptions | None
) -> Iterator[Lookups]:
    """Let the agent reach the data that it is asked `about`, and with `rows` end its turn with a query."""
    if about.kept and "tools" not in agent.client.provider.supports:
        raise needs_tools(agent.params)
    own = agent.toolbox
    with ExitStack() as stack:
        data = _reachable_data(about, thread, replaces, stack)
        lookups = Lookups(data, agent.params, own, prints=bool(rows), output=rows.output if rows else None)
        agent.toolbox = stack.enter_context(closing(lookups))
        # A follow-up may need no query, but one whose answer has a fixed form could not choose to make one.
        is_new = isinstance(about, Question)
        agent.querying = lookups.querying if is_new or agent.check else lookups.querying._replace(is_due=False)
        try:
            yield lookups
        finally:
            agent.toolbox, agent.querying = own, None


def send(
    thread: StoredThread | None, options: SendOptions, on_begin: Callable[[], None] = lambda: None
) -> Generator[Event, None, None]:
    """Ask on a thread, or with None in no chat. `on_begin` is called once the turn is on record.

    An error follows the `Result` if that is only part of an answer, or could not be saved.
    """
    if options.messages is None and options.data is None and options.skip_empty:
        return
    _require_question(options)
    params = resolve_params((thread or settings).resolve, options.params, options.notify, dry=options.dry_run)
    if options.rows:  # A query needs all of the data kept as tables, however small it is.
        params["format"] = "query"
    _clear_stale_data(options.notify)
    masker = Masker(params["mask_secrets"], for_joins=True)
    replaces, question = _last_question(thread) if options.retry else (None, None)
    if options.messages is not None:
        question = _given_messages(options, params, masker)
    elif thread:
        options = _with_earlier_secrets(thread, _after_failure(thread, options), masker)
    so_far = question or Question.unread(options, masker)
    with TurnRecorder(thread if options.saves else None, so_far, replaces, on_begin) as recorder:
        if options.stdin_was_empty:
            raise UsageError(
                "stdin was empty, so there is nothing to judge or ask about; did the command before it fail?\n"
                "Add -r to send nothing and exit 0 when that happens, or -n to ask without data."
            )
        with closing(_open_agent(thread, options, params)) as agent:
            recorder.model = agent.client.model
            yield from _Send(thread, options, agent, masker, recorder, replaces).events(question)


def _require_question(options: SendOptions) -> None:
    """Refuse options that ask nothing, or that cannot be obeyed together."""
    if options.messages is None and not (options.prompt.strip() or options.has_data or options.retry):
        raise UsageError("there is nothing to ask; give a prompt, or pipe one in")
    if options.split and options.params.get("format") == "query":
        raise UsageError("--split has the model read all of the data, and '-f query' none of it; choose one")


def _given_messages(options: SendOptions, params: Params, masker: Masker) -> Question:
    """Return the question of --messages. A system message among them goes into `params`, unless -s gave one."""
    system, question = read_messages(options, params, masker)
    params["system"] = options.params.get("system") or system or params["system"]
    return question


def _open_agent(thread: StoredThread | None, options: SendOptions, params: Params) -> Agent:
    chat = thread.chat if thread else None
    return Agent(
        params,
        chat=chat,
        state=chat.record.state if chat else None,
        toolbox=open_toolbox(chat, params, options.tools, options.notify, save=options.saves),
        check=options.check,
        notify=options.notify,
        dry=options.dry_run,
        for_person=options.for_person,
        shows_cost=options.shows_cost,
        confirm=options.confirm,
    )


def _clear_stale_data(notify: Notify) -> None:
    """Remove kept data that has expired. Every send does so, since the next one with large data may never come."""
    with suppress(OSError):
        if any(files.kept_dir().iterdir()):
            from aitools.kept.cache import clear_stale

            clear_stale(notify)


def _after_failure(thread: StoredThread, options: SendOptions) -> SendOptions:
    """Warn the user of a follow-up to a question that got no answer, and return the options to send it with.

    They have a remark for the model, if it could take older data for the data of that question.
    """
    if not options.history or options.retry or options.has_data:
        return options
    last = next(thread.turns(), None)
    if not last or last.status in ANSWERED or (last.status == "running" and not last.has_data):
        return options
    fate = f"failed ({last.error})" if last.status == "failed" else "was killed, or is still running"
    is_lost = Question.of(last).is_unread
    remedy = "the data was not kept for --retry, so pipe it in again" if is_lost else "'ai-send --retry' asks it again"
    lost = "neither it nor its data is" if last.has_data else "it is not"
    options.notify(Notice("warning", f"the last question {fate}, so {lost} sent with this one; {remedy}"))
    return options._replace(remark=_UNSEEN) if last.has_data and _read_history(thread).pinned_size else options


def _with_earlier_secrets(thread: StoredThread, options: SendOptions, masker: Masker) -> SendOptions:
    """Mask in the prompt the secrets of the thread's earlier data, or no query for one of them would find it."""

    @cache
    def earlier() -> bytes:
        turns = _turns_with_data(thread)
        texts = [message.text.encode(errors="replace") for turn in turns for message in turn.messages]
        with ExitStack() as stack:
            opened = filter(None, (_open_data(turn, stack) for turn in turns))
            return b"".join([*texts, *(data.kept.placeholders() for data in opened if data.kept)])

    if not options.history:
        return options
    return options._replace(prompt=masker.mask_known(options.prompt, earlier))


class _Send:
    """A _Send is a send whose model is known. It reads the data, cuts it up if that is wanted, and asks."""

    def __init__(
        self,
        thread: StoredThread | None,
        options: SendOptions,
        agent: Agent,
        masker: Masker,
        recorder: TurnRecorder,
        replaces: Turn | None,
    ) -> None:
        self._thread, self._options, self._agent = thread, options, agent
        self._masker, self._recorder, self._replaces = masker, recorder, replaces
        self._has_looked_up = False
        self._inputs: Inputs | None = None

    def events(self, question: Question | None) -> Iterator[Event]:
        """Yield the events of the answer to `question`, or with None to the question that the options describe."""
        options = self._options
        try:
            if options.split and (follow_up := self._about_documents(question)):
                yield from self._in_parts(follow_up)
            elif options.split and (options.has_data or self._replaces):
                yield from self._in_parts(question)
            elif question:
                yield from self._ask(question)
            else:
                yield from self._read_and_ask()
        except WindowError as error:
            asked = self._recorder.question
            if options.split or options.rows or options.attachments or not (asked.data and asked.prompt):
                raise WindowError(f"{error}\nSend less, or choose a model with a larger window (-m).") from error
            raise DataTooLargeError(str(error), self._recorder.location) from error
        finally:
            if count := self._masker.count:
                options.notify(Notice("note", f"masked {counted(count, 'secret')}"))

    def _about_documents(self, stored: Question | None) -> Question | None:
        """Return a follow-up as a question with its thread's kept data, if there is a document among that."""
        options, thread = self._options, self._thread
        if options.has_data or (stored and stored.has_data) or not (thread and options.history):
            return None
        if not ((about := _read_history(thread).pinned) and about.kept):
            return None
        with _looking_up(self._agent, about, None, None, None) as lookups:
            question = stored or Question.unread(options, self._masker)
            return question._replace(kept=about.kept) if lookups.documents else None

    def _read_and_ask(self) -> Iterator[Event]:
        """Read the data and ask. If a refusal shows the window, or that the model has no tools, write it again."""
        options, agent = self._options, self._agent
        pipeline = Pipeline(agent.params, self._masker, options.notify, options.reading)
        has_tools = "tools" in agent.client.provider.supports
        if options.rows and not has_tools:
            raise UsageError(f"{agent.params['model']} has no tools to give a query with; choose another model (-m)")
        refusal: AitoolsError | None = None
        refused: Kept | None = None
        prompt, for_rows = options.prompt or agent.system, bool(options.rows)
        inputs = Inputs(
            pipeline, options.data, options.attachments, prompt=prompt, reuses=options.save, for_rows=for_rows
        )
        self._inputs = inputs if options.has_data else None
        with closing(inputs):
            while True:
                written = inputs.write(
                    self._room, has_tools=has_tools, takes_pdf="pdf" in agent.client.provider.supports
                )
                if not (question := read_question(options, written, agent.params, self._masker)):
                    return
                if refusal and question.messages == self._recorder.question.messages:
                    raise refusal
                if refused:
                    refused.discard()
                try:
                    yield from self._ask(question, written.kept)
                    break
                except (WindowError, NoToolsError) as error:
                    if not self._may_try_again(error, refusal, written.kept):
                        raise
                    has_tools, refusal, refused = has_tools and isinstance(error, WindowError), error, written.kept
                    if not inputs.can_write_again:
                        raise error if has_tools or not written.kept else needs_tools(agent.params) from None
            self._note_if_unqueried(written)

    def _may_try_again(self, error: AitoolsError, earlier: AitoolsError | None, kept: "Kept | None") -> bool:
        """Tell whether a refusal is new, cost nothing, and could be avoided by writing the data in another form."""
        if self._recorder.has_paid or self._options.dry_run or type(error) is type(earlier):
            return False
        # Only the look-up tools can be done without.
        return isinstance(error, WindowError) or bool(kept and not (self._agent.toolbox or self._options.rows))

    def _note_if_unqueried(self, written: Written) -> None:
        if written.needs_query and self._recorder.has_paid and not (self._has_looked_up or self._options.rows):
            self._options.notify(Notice("note", _NOT_QUERIED))

    def _room(self, wanted: int) -> int:
        """Return how many of the `wanted` tokens of data the model's window has room for."""
        agent = self._agent
        tools = agent.toolbox.specs if agent.toolbox else ()
        fixed = messages.estimate_request(Request([user_message(self._options.prompt)], agent.system, tools))
        if not (window := agent.window.size(wanted + fixed)):
            return wanted
        return min(wanted, int(window - answer_room(window, agent.params["max_tokens"]) - fixed))

    def _in_parts(self, stored: Question | None) -> Iterator[Event]:
        """Ask about the data in parts, or whole if it fits. It is the `stored` question's, or else the input."""
        from aitools.bulk.split import Splitter

        options = self._options
        splitter = Splitter(self._agent, stored.prompt if stored else options.prompt, self._masker)
        was_refused = bool(self._replaces and self._replaces.model == self._agent.client.model)
        parts = splitter.cut_stored(stored, was_refused) if stored else splitter.cut_input(options)
        if len(parts) < 2:
            whole = with_its_table(splitter.whole(parts), self._agent.params, options.reading)
            try:
                yield from self._ask(whole)
                return
            except WindowError:  # It only seemed to fit.
                if not (whole.data and whole.prompt) or self._recorder.has_paid:
                    raise
            parts = splitter.cut_stored(whole, True)
        if options.dry_run:
            yield self._previewed(splitter.preview(parts))
        else:
            if self._agent.meter.would_ask():
                self._agent.meter.confirm(splitter.preview(parts))
            store = self._thread.chat.store if self._thread and options.saves else None
            yield from self._ask(splitter.reduce(parts, store))
            splitter.finish()

    def _ask(self, question: Question, fresh: "Kept | None" = None) -> Iterator[Event]:
        """Ask with the thread's history, and with look-ups if there is kept data. This send has kept `fresh`."""
        thread, options, history = self._thread, self._options, None
        if thread and options.history:
            history = _read_history(thread, self._replaces.id if self._replaces else "")
        about = question if question.has_data or not history else history.pinned
        if not about or not (about.kept or (about.tables and (options.rows or _can_query(self._agent)))):
            if options.rows:
                raise UsageError("there is no table or log to query; name a file, or pipe one in")
            yield from self._run(question, history)
            return
        with _looking_up(self._agent, about, thread if history else None, self._replaces, options.rows) as lookups:
            if lookups.documents and not options.rows:
                yield from self._from_passages(question, history, fresh, lookups.documents)
                return
            with closing(self._run(question, history, fresh)) as events:
                for event in events:
                    yield self._with_query(event, lookups) if isinstance(event, Result) else event

    def _from_passages(
        self, question: Question, history: History | None, fresh: "Kept | None", documents: Sequence[Path]
    ) -> Iterator[Event]:
        """Ask about documents, and then say how much of them was read and whether the citations are of that."""
        from aitools.ask import passages

        options, agent = self._options, self._agent
        is_follow_up = history and not question.has_data
        if history and is_follow_up and not (options.retry or options.messages):
            size = agent.params["digest_size"]
            tokens = min(size, (self._room(history.pinned_size + 2 * size) - history.pinned_size) // 2)
            question = passages.with_passages(question, documents, tokens, history.pinned_messages, agent.params)
        earlier = _messages_since(self._thread, history.pinned) if history and is_follow_up else []
        if not options.dry_run:
            passages.require_answerable(agent, question, documents, earlier, self._masker)
        with closing(self._run(question, history, fresh)) as events:
            for event in events:
                if not isinstance(event, Result) or options.dry_run:
                    yield event
                    continue
                shown = [*earlier, *event.messages]
                source = passages.source_line(agent, event.text, question.prompt, shown)
                if source and not (options.hold_remarks and agent.toolbox):
                    yield TextDelta(source)
                yield event._replace(text=event.text + source)
                for notice in passages.reviewed(event.text, documents, shown):
                    options.notify(notice)

    def _with_query(self, result: Result, lookups: Lookups) -> Result:
        """Return the result with the model's final query as its value, if there is one."""
        if not lookups.final:
            return result
        from aitools.ask.rows import Prepared

        query = lookups.final._replace(question=self._recorder.question.prompt)
        return result._replace(value=Prepared(query, lookups.tables(), self._agent.params, self._masker, self._inputs))

    def _run(
        self, question: Question, history: History | None, fresh: "Kept | None" = None
    ) -> Generator[Event, None, None]:
        """Yield the events of one question as the caller is to see them, or the preview of a dry run."""
        thread, options = self._thread, self._options
        run = self._agent.start(question.messages, self._masker, history or History())
        if options.dry_run:
            yield self._previewed(run.preview())
            return
        meter = self._agent.meter
        if options.confirm and messages.estimate_messages(question.messages) > _LARGE_QUESTION_TOKENS:
            meter.confirm(run.preview())
        holds_text = options.hold_remarks and self._agent.toolbox
        with closing(self._recorder.record(question, run, history, fresh)) as events:
            for event in events:
                if isinstance(event, Result):
                    # The meter has also counted the parts of a split, and the tries that failed.
                    result = event._replace(usage=meter.usage)
                    yield result._replace(chat=thread.chat.name, thread=thread.name) if thread else result
                    if not options.rows and _rests_on_cut_result(result):
                        options.notify(Notice("warning", _WAS_CUT))
                elif isinstance(event, ToolStarted | ToolFinished):
                    is_lookup = event[0].name in self._agent.lookups
                    self._has_looked_up |= is_lookup
                    yield event._replace(is_lookup=is_lookup)
                elif not (holds_text and isinstance(event, TextDelta)):
                    yield event

    def _previewed(self, preview: Preview) -> Result:
        return Result("", "stop", self._agent.client.model, Usage(), (), preview=self._agent.meter.estimate(preview))
