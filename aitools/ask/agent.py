"""The agent takes a question through the tool loop to a checked answer, and needs no store.

The loop adds to a list of messages, and yields an event after each addition.
"""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing
from typing import Any, Protocol

from aitools.ask.checks import AnswerCheck, Unmet
from aitools.ask.context import History, ModelCalls, Window, cut_text
from aitools.ask.question import with_instruction
from aitools.ask.send_options import ToolOptions
from aitools.config import settings
from aitools.core import codec, messages
from aitools.core.chat_state import as_text, fill, scratch_editor
from aitools.core.errors import AitoolsError, IncompleteError
from aitools.core.events import (
    Confirm,
    Event,
    Notice,
    Notify,
    Preview,
    Reply,
    Result,
    TextDelta,
    ToolFinished,
    ToolStarted,
    ignore,
)
from aitools.core.messages import (
    FINAL_TOOL,
    Message,
    Querying,
    Request,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    total_usage,
    user_message,
)
from aitools.core.params import Layer, Params
from aitools.core.records import ChatRecord, Turn
from aitools.core.toolbox import UNSAVED_VARIABLE, Outcome, Toolbox
from aitools.costs.meter import CostMeter
from aitools.input.pipeline import Pipeline
from aitools.providers.client import Client
from aitools.secrets.masker import PLACEHOLDER_NOTE, Masker
from aitools.secrets.restore import Restorer, holds_placeholder
from aitools.store.ledger import NO_CHAT
from aitools.store.protocol import Store

Call = Callable[[list[Message]], Iterator[Event]]
Present = Callable[[Outcome, int], ToolResult]
"""A Present turns an outcome into what the model reads, given how many results must still share the room."""

_LEAST_RESULT_BYTES = 100  # The model gets this much of a result, however little room there is.


def _run_loop(
    messages: list[Message], call: Call, toolbox: Toolbox | None, present: Present, limit: int, lookups: Collection[str]
) -> Generator[Event, None, Reply]:
    """Call the model, and the tools that it asks for, until it answers. `messages` may end in unanswered calls.

    Only the tools named in `lookups` may be given a placeholder, since their data holds the same ones.
    """
    for _ in range(limit):
        yield from _answer_calls(messages, toolbox, present, lookups)
        for event in call(messages):
            if isinstance(event, Reply):
                reply = event
                messages.append(reply.message)
            yield event
        if not reply.message.calls:
            return reply
        if FINAL_TOOL in lookups and any(each.name == FINAL_TOOL for each in reply.message.calls):
            yield from _answer_calls(messages, toolbox, present, lookups)
            for result in messages[-1].results:
                if result.name == FINAL_TOOL and not result.is_error:
                    # Some providers refuse a history in which a question follows a result, so the turn gets an answer.
                    messages.append(Message("assistant", (Text(result.text),)))
                    return Reply(messages[-1], "stop", reply.model)
    raise IncompleteError(
        "the model was still calling tools when max_interactions was used up.\n"
        f"Go on with 'ai-send --retry', or raise it with 'ai-param set max_interactions {max(2 * limit, 20)}'."
    )


def _answer_calls(
    messages: list[Message], toolbox: Toolbox | None, present: Present, lookups: Collection[str]
) -> Iterator[Event]:
    """Run those of the last reply's calls that have no result yet, and add each result to `messages` as it comes."""
    asking = len(messages) - (2 if messages[-1].role == "tool" else 1)
    calls = messages[asking].calls
    results: dict[str, ToolResult | None] = dict.fromkeys(call.id for call in calls)  # This fixes their order.
    results |= {result.call_id: result for result in messages[-1].results}
    waiting = [call for call in calls if not results[call.id]]
    if not waiting:
        return
    unasked, left = [], len(waiting)
    with closing(_run(waiting, toolbox, lookups)) as happenings:
        for happening in happenings:
            if isinstance(happening, ToolStarted):
                yield happening
            elif happening.unasked:
                unasked.append(happening.call.name)
            else:
                result = results[happening.call.id] = present(happening, left)
                left -= 1
                messages[asking + 1 :] = [Message("tool", tuple(filter(None, results.values())))]
                yield ToolFinished(result)
    if unasked:
        raise IncompleteError(
            f"the tool {unasked[0]!r} did not run: it needs a yes, and there is no terminal to ask on.\n"
            f"Allow it with 'ai-tool trust {unasked[0]}' (and its -c CHAT or --global), "
            "or for one send with -y, unless 'ai-tool list' shows it as foreign."
        )


def _run(
    calls: list[ToolCall], toolbox: Toolbox | None, lookups: Collection[str]
) -> Generator[ToolStarted | Outcome, None, None]:
    """Run the calls, but refuse any that would give a tool a placeholder for a secret."""
    allowed = []
    for call in calls:
        if toolbox is None:
            yield Outcome(call, "There are no tools. Answer without one.", is_error=True)
        elif call.name in lookups:
            allowed.append(call)
        elif holds_placeholder(repr(codec.loads_or_text(call.arguments))):  # JSON can escape any letter.
            yield Outcome(call, "Refused: MASKED_... stands for a hidden secret, and cannot be used.", is_error=True)
        else:
            allowed.append(call)
    if toolbox and allowed:
        yield from toolbox.run(allowed)


class StoredChat(Protocol):
    """This is what a send needs of a `Chat`, which it may not import."""

    name: str
    store: Store

    @property
    def record(self) -> ChatRecord: ...

    def ensure(self) -> None: ...

    def edit_state(self) -> AbstractContextManager[dict[str, Any]]: ...


class StoredThread(Protocol):
    """This is what a send needs of a `Thread`, which it may not import."""

    name: str

    @property
    def chat(self) -> StoredChat: ...

    def resolve(self, flags: Layer | None = None) -> Params: ...

    def turns(self) -> Iterator[Turn]: ...


def resolve_params(resolve: Callable[[Layer], Params], flags: Layer, notify: Notify, *, dry: bool) -> Params:
    """Return the parameters in force, with a model picked if none is set. Some defaults depend on the model."""
    if (params := resolve(flags))["model"]:
        return params
    from aitools.providers.discovery import first_pick

    return resolve({**flags, "model": first_pick(notify, save=not dry)})


def open_toolbox(
    chat: StoredChat | None, params: Params, tools: ToolOptions, notify: Notify, *, save: bool = True
) -> Toolbox | None:
    """Open a send's tools, or return None if it has none. Unless `save`, they work on a copy of the chat's state."""
    entries = _stored_tools(chat, tools)
    if not (tools.functions or tools.files or entries is not None):
        return None
    edit_state = None
    if chat:
        edit_state = chat.edit_state if save else scratch_editor(chat.record.state)
    if tools.functions:
        from aitools.tools.toolboxes import function_toolbox

        return function_toolbox(tools.functions, tools.resolve, edit_state)
    from aitools.tools.kinds import ToolContext
    from aitools.tools.toolboxes import build_toolbox

    variables = {UNSAVED_VARIABLE: "1"} if tools.private or not (save and chat) else {}
    context = ToolContext(params, notify, chat.name if chat else "", edit_state or scratch_editor({}), variables)
    toolbox = build_toolbox(entries, tools.files, context, tools.approve)
    return toolbox if toolbox.specs else None


def _stored_tools(chat: StoredChat | None, tools: ToolOptions) -> list[dict[str, Any]] | None:
    """Return the chat's own tools, which the global ones join. Return None if no stored tool is to be used."""
    if not chat or not tools.stored or tools.functions is not None:
        return None
    entries = chat.record.tools
    return entries if entries or settings.read()["tools"] else None


class Agent:
    """An Agent is a model with its parameters, its tools and the check of its answers. It owns `toolbox`.

    One may serve many questions, from many threads. A `dry` one makes no request and saves nothing. With `for_person`,
    an answer may show a placeholder. Its calls are counted under `chat`. `shows_cost` and `confirm` go to the meter.
    """

    def __init__(
        self,
        params: Params,
        *,
        chat: StoredChat | None = None,
        state: Mapping[str, Any] | None = None,
        toolbox: Toolbox | None = None,
        check: AnswerCheck | None = None,
        notify: Notify = ignore,
        dry: bool = False,
        for_person: bool = False,
        shows_cost: bool = True,
        confirm: Confirm | None = None,
    ) -> None:
        self.params, self.toolbox, self.check, self.notify = params, toolbox, check, notify
        self.for_person = for_person
        self.querying: Querying | None = None  # It is set while there are look-ups.
        self.system = fill(params["system"] or "", state or {})
        store, name = (chat.store, chat.name) if chat else (None, NO_CHAT)
        self.meter = CostMeter(params, notify, store, name, shows_cost=shows_cost, confirm=confirm)
        self.client = Client(params, notify, meter=self.meter)
        self.window = Window(self.client, params["context_window"], offline=dry)

    @property
    def lookups(self) -> Collection[str]:
        """Return the names of those tools that only read kept data, which is masked already."""
        return self.querying.lookups if self.querying else ()

    def usable_jobs(self, wanted: int) -> int:
        """Return how many of the `wanted` requests at once are worth sending to this provider."""
        return min(wanted, self.client.provider.max_jobs or wanted)

    def masker(self) -> Masker:
        return Masker(self.params["mask_secrets"])

    def start(
        self, messages: Iterable[Message], masker: Masker, history: History | None = None, *, typed: str = ""
    ) -> "AgentRun":
        """Return the run of one question. Nothing is sent until its `events` are read.

        `typed` is a record as it came. Placeholders in it are its author's, and get no secret of another record.
        """
        return AgentRun(self, messages, masker, history or History(), typed)

    def close(self) -> None:
        self.meter.close()
        self.client.close()
        if self.toolbox:
            self.toolbox.close()


class AgentRun:
    """An AgentRun answers one question. Its `messages` and `usages` grow as it goes, and outlast a failure."""

    def __init__(self, agent: Agent, messages: Iterable[Message], masker: Masker, history: History, typed: str) -> None:
        self._agent, self._masker, self._typed = agent, masker, typed
        check, toolbox = agent.check, agent.toolbox
        self.messages = with_instruction(messages, check.instruction) if check else list(messages)
        self.unfinished: list[str] = []  # These are the pieces of a reply that has not ended.
        self._size = 0  # The tokens in `messages` are added up as results come, since there may be thousands.
        self._system, self._earlier = masker.mask(agent.system), history.pinned_messages
        self.restorer = self._restorer()
        tools, schema = toolbox.specs if toolbox else (), check.schema if check else None
        frame = Request((), self._instructions(), tools, schema, agent.querying)
        self._calls = ModelCalls(agent.client, agent.window, agent.params, frame, history, agent.notify)

    @property
    def usages(self) -> list[Usage]:
        return self._calls.usages

    def preview(self) -> Preview:
        """Return the first request as it would be sent."""
        request = self._calls.request(self.messages)
        return Preview(self._agent.client.body(request), messages.estimate_request(request))

    def events(self) -> Generator[Event, None, None]:
        """Yield all that happens, and then a `Result`. If that is only part of an answer, an error follows it.

        An answer that fails its check is asked for once more.
        """
        agent = self._agent
        check, limit = agent.check, agent.params["max_interactions"]
        for is_last_chance in (not (check and limit > 1), True):
            calls_left = max(1, limit - len(self.usages))
            reply = yield from _run_loop(
                self.messages, self._call, agent.toolbox, self._present, calls_left, agent.lookups
            )
            try:
                result = self._conclude(reply)
                break
            except Unmet as problem:
                if is_last_chance or not check:
                    raise IncompleteError(str(problem)) from None
                self.messages.append(user_message(f"That will not do: {problem}. {check.correction}"))
                # Few servers enforce a schema beside tools, and any query has been made by now.
                self._calls.frame = self._calls.frame.without_optional_tools()
                if check.stricter_schema and "schema" in agent.client.provider.supports:
                    self._calls.frame = self._calls.frame._replace(schema=check.stricter_schema)
        yield result
        if reply.finish == "length":
            raise IncompleteError("the answer was cut off at the token limit; raise max_tokens, or ask it to go on")
        if self._masker.holds_placeholder(result.text) and not agent.for_person:
            raise IncompleteError(
                "the answer holds a placeholder (MASKED_...) for a secret that this call has not seen.\n"
                "Pipe the data in again, so that the secret can be put back."
            )

    def _texts(self, messages: Iterable[Message]) -> Iterator[str]:
        """Yield all that the model is told, which may hold placeholders."""
        yield self._system
        for message in messages:
            if message.role != "assistant":
                yield from (part.text for part in message.parts if isinstance(part, Text | ToolResult))

    def _restorer(self) -> Restorer:
        return self._masker.restorer(self._texts(self.messages), self._typed)

    def _instructions(self) -> str | None:
        """Return the system message, with a note on placeholders if the model sees any.

        The note stays for a follow-up, whose data would otherwise be read again under another system message.
        """
        if not any(map(self._masker.holds_placeholder, self._texts([*self._earlier, *self.messages]))):
            return self._system or None
        return f"{self._system}\n\n{PLACEHOLDER_NOTE}".lstrip()

    def _call(self, messages: list[Message]) -> Iterator[Event]:
        """Make one model call, and put the secrets back into its text as that comes."""
        if messages[-1].results:  # Results may have brought secrets.
            self.restorer = self._restorer()
            self._calls.frame = self._calls.frame._replace(system=self._instructions())
        self._size = 0
        for event in self._calls.call(messages):
            if isinstance(event, TextDelta):
                self.unfinished.append(event.text)
                if text := self.restorer.feed(event.text):
                    yield TextDelta(text)
                continue
            if isinstance(event, Reply):
                if text := self.restorer.flush():
                    yield TextDelta(text)
                self.unfinished.clear()
            yield event

    def _conclude(self, reply: Reply) -> Result:
        """Return the final reply as a checked result, with its secrets put back."""
        check, text, value = self._agent.check, reply.message.text, None
        if not text.strip():
            cause = "; it used up max_tokens before it began" if reply.finish == "length" else "; try again"
            raise IncompleteError(f"the model gave an empty answer{cause}")
        if not check:
            text = self.restorer.restore(text)
        elif reply.finish == "length":
            text = ""  # What has not been checked is not handed on.
        else:
            text, value = check.read(text, self.restorer.restore)
        return Result(text, reply.finish, reply.model, total_usage(self.usages), tuple(self.messages), value)

    def _present(self, outcome: Outcome, sharing: int) -> ToolResult:
        """Format and mask a tool's result, and cut it to its share of the room that `sharing` results have left."""
        params, notify = self._agent.params, self._agent.notify
        try:
            is_masked = outcome.call.name in self._agent.lookups
            text = outcome.value if is_masked else Pipeline(params, self._masker, notify).result(outcome.value)
        except AitoolsError as error:
            notify(Notice("warning", f"the result of {outcome.call.name} is sent as JSON: {error}"))
            text = self._masker.mask(as_text(outcome.value))
        text = codec.scrub(text)
        size = min(len(text.encode()), params["tool_output_limit"])
        wanted = messages.estimate_tokens(text[:size])
        self._size = self._size or messages.estimate_messages(self.messages)
        share = self._calls.room(self._size, wanted * sharing) / sharing / wanted
        size = min(size, max(_LEAST_RESULT_BYTES, int(size * share)))
        result = ToolResult(outcome.call.id, outcome.call.name, cut_text(text, size), outcome.is_error)
        self._size += messages.estimate_messages([Message("tool", (result,))]) - messages.MESSAGE_TOKENS
        return result


def collect(events: Generator[Event, None, None]) -> Result:
    """Run to the end. An error that follows part of an answer carries that part as its `result`."""
    result = None
    try:
        with closing(events):
            for event in events:
                if isinstance(event, Result):
                    result = event
    except AitoolsError as error:
        error.result = result
        raise
    assert result
    return result


def warm_up(params: Params) -> None:
    """Do the slow imports of a send with these parameters now, while there is nothing else to do."""
    if params["model"]:
        Client(params, ignore).warm()
