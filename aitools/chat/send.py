"""The one way to send: from options to a stream of events that ends with the `Result`."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from aitools.chat.agent import Agent, open_toolbox, resolve_params
from aitools.chat.context import answer_room
from aitools.chat.history import History
from aitools.chat.inputs import Inputs, needs_tools
from aitools.chat.options import SendOptions
from aitools.chat.question import Question, read_messages, read_question
from aitools.chat.recorder import StoredThread, TurnRecorder, last_question, read_history
from aitools.config import paths, settings
from aitools.core import tokens
from aitools.core.errors import AitoolsError, DataTooLargeError, NoToolsError, StoreError, UsageError, WindowError
from aitools.core.events import Event, Notice, Notify, Preview, Result, TextDelta, ToolFinished, ToolStarted
from aitools.core.messages import Request, Usage, user_message
from aitools.core.records import ANSWERED, Turn
from aitools.core.values import counted
from aitools.pipe.prepare import Pipeline
from aitools.pipe.secrets.masker import Masker

if TYPE_CHECKING:
    from aitools.lookup.kept import Kept

_LARGE_QUESTION = 30_000  # tokens; a smaller one is not worth loading the table of prices for
_NOT_QUERIED = "the model ran no query, so it answered from the outline and its few rows alone"
_UNSEEN = "(The data of my last message never reached you. If this is about that data, say that you do not have it.)"


def send(
    thread: StoredThread | None, options: SendOptions, on_begin: Callable[[], None] = lambda: None
) -> Generator[Event, None, None]:
    """Ask on a thread, or with None in no chat. `on_begin` is called once the turn is on record.

    An error follows the `Result` if that is only part of an answer, or could not be saved.
    """
    if options.messages is None and options.data is None and options.skip_empty:
        return
    if options.messages is None and not (options.prompt.strip() or options.has_data or options.retry):
        raise UsageError("there is nothing to ask; give a prompt, or pipe one in")
    if options.split and options.params.get("format") == "query":
        raise UsageError("--split has the model read all of the data, and '-f query' none of it; choose one")
    params = resolve_params((thread or settings).resolve, options.params, options.notify, dry=options.dry_run)
    _clear_stale_data(options.notify)
    masker = Masker(params["mask_secrets"])
    replaces, question = last_question(thread) if options.retry else (None, None)
    if options.messages is not None:
        system, question = read_messages(options, params, masker)
        params["system"] = options.params.get("system") or system or params["system"]
    elif thread and options.history and not (options.retry or options.has_data):
        options = _after_failure(thread, options)
    chat = thread.chat if thread else None
    so_far = question or Question.unread(options, masker)
    with TurnRecorder(thread if options.saves else None, so_far, replaces, on_begin) as recorder:
        if options.stdin_was_empty:
            raise UsageError(
                "stdin was empty, so there is nothing to judge or ask about; did the command before it fail?\n"
                "Add -r to send nothing and exit 0 when that happens, or -n to ask without data."
            )
        agent = Agent(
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
        with closing(agent):
            recorder.model = agent.client.model
            yield from _Send(thread, options, agent, masker, recorder, replaces).events(question)


def _clear_stale_data(notify: Notify) -> None:
    """Every send sees to this, since the next one with large data may never come."""
    with suppress(OSError):
        if any(paths.kept_dir().iterdir()):
            from aitools.lookup import kept

            try:
                kept.clear_stale()
            except StoreError as error:
                notify(Notice("warning", f"kept data that is no longer wanted remains in the cache: {error}"))


def _after_failure(thread: StoredThread, options: SendOptions) -> SendOptions:
    """Tell the user that the last question got no answer, and the model if it could take older data for that one's."""
    last = next(thread.turns(), None)
    if not last or last.status in ANSWERED or (last.status == "running" and not last.has_data):
        return options
    fate = f"failed ({last.error})" if last.status == "failed" else "was killed, or is still running"
    is_lost = Question.of(last).is_unread
    remedy = "the data was not kept for --retry, so pipe it in again" if is_lost else "'ai-send --retry' asks it again"
    lost = "neither it nor its data is" if last.has_data else "it is not"
    options.notify(Notice("warning", f"the last question {fate}, so {lost} sent with this one; {remedy}"))
    return options._replace(remark=_UNSEEN) if last.has_data and read_history(thread).pinned_size else options


class _Send:
    """A send whose model is known: it reads the data, cuts it up if that is wanted, and asks."""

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

    def events(self, question: Question | None) -> Iterator[Event]:
        options = self._options
        try:
            if options.split and (options.data is not None or self._replaces):
                yield from self._in_parts(question)
            elif question:
                yield from self._ask(question)
            else:
                yield from self._read_and_ask()
        except WindowError as error:
            asked = self._recorder.question
            if options.split or options.attachments or not (asked.data and asked.prompt):
                raise WindowError(f"{error}\nSend less, or choose a model with a larger window (-m).") from error
            raise DataTooLargeError(str(error), self._recorder.place) from error
        finally:
            if count := self._masker.count:
                options.notify(Notice("note", f"masked {counted(count, 'secret')}"))

    def _read_and_ask(self) -> Iterator[Event]:
        """Where only a refusal shows the window, or that the model has no tools, the data is written again."""
        options, agent = self._options, self._agent
        pipeline = Pipeline(agent.params, self._masker, options.notify, options.reading)
        has_tools = "tools" in agent.client.provider.supports
        refusal: AitoolsError | None = None
        refused: Kept | None = None
        with closing(Inputs(pipeline, options.data, options.attachments)) as inputs:
            while True:
                written = inputs.write(self._room, has_tools=has_tools)
                if not (question := read_question(options, written, agent.params, self._masker)):
                    return
                if refusal and question.messages == self._recorder.question.messages:
                    raise refusal
                if refused:
                    refused.discard()
                try:
                    yield from self._ask(question, written.kept)
                    if written.remark and self._recorder.has_paid and not self._has_looked_up:
                        options.notify(Notice("note", _NOT_QUERIED))
                    return
                except (WindowError, NoToolsError) as error:
                    if self._recorder.has_paid or options.dry_run or type(error) is type(refusal):
                        raise
                    if isinstance(error, NoToolsError) and (agent.toolbox or not written.kept):
                        raise
                    has_tools, refusal, refused = has_tools and isinstance(error, WindowError), error, written.kept
                    if not inputs.can_write_again:
                        raise error if has_tools or not written.kept else needs_tools(agent.params) from None

    def _room(self, wanted: int) -> int:
        agent = self._agent
        tools = agent.toolbox.specs if agent.toolbox else ()
        fixed = tokens.estimate_request(Request([user_message(self._options.prompt)], agent.system, tools))
        if not (window := agent.window.size(wanted + fixed)):
            return wanted
        return min(wanted, int(window - answer_room(window, agent.params["max_tokens"]) - fixed))

    def _in_parts(self, stored: Question | None) -> Iterator[Event]:
        from aitools.chat.split import Splitter

        options = self._options
        splitter = Splitter(self._agent, stored.prompt if stored else options.prompt, self._masker)
        was_refused = bool(self._replaces and self._replaces.model == self._agent.client.model)
        parts = splitter.cut_stored(stored, was_refused) if stored else splitter.cut_input(options)
        if len(parts) < 2:
            whole = splitter.whole(parts)
            try:
                yield from self._ask(whole)
                return
            except WindowError:  # it only seemed to fit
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
        """`fresh` is data that this send has kept."""
        thread, options, history = self._thread, self._options, None
        if thread and options.history:
            history = read_history(thread, self._replaces.id if self._replaces else "")
        kept = question.kept if question.has_data or not history else history.kept
        if not kept:
            yield from self._run(question, history)
            return
        from aitools.chat.lookups import looking_up

        with looking_up(self._agent, kept, thread if history else None, is_new=question.has_data):
            yield from self._run(question, history, fresh)

    def _run(self, question: Question, history: History | None, fresh: "Kept | None" = None) -> Iterator[Event]:
        thread, options = self._thread, self._options
        run = self._agent.start(question.messages, self._masker, history or History())
        if options.dry_run:
            yield self._previewed(run.preview())
            return
        meter = self._agent.meter
        if options.confirm and tokens.estimate_messages(question.messages) > _LARGE_QUESTION:
            meter.confirm(run.preview())
        holds_text = options.hold_remarks and self._agent.toolbox
        with closing(self._recorder.record(question, run, history, fresh)) as events:
            for event in events:
                if isinstance(event, Result):
                    result = event._replace(usage=meter.usage)  # with the parts of a split, and tries that failed
                    yield result._replace(chat=thread.chat.name, thread=thread.name) if thread else result
                elif isinstance(event, ToolStarted | ToolFinished):
                    is_lookup = event[0].name in self._agent.lookups
                    self._has_looked_up |= is_lookup
                    yield event._replace(is_lookup=is_lookup)
                elif not (holds_text and isinstance(event, TextDelta)):
                    yield event

    def _previewed(self, preview: Preview) -> Result:
        return Result("", "stop", self._agent.client.model, Usage(), (), preview=self._agent.meter.estimate(preview))
