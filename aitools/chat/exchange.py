"""From a question to a checked answer, with no store. One `Exchange` may serve many questions, from many threads."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

from aitools.chat.caller import Caller
from aitools.chat.context import cut_text
from aitools.chat.expect import Expect, Unmet
from aitools.chat.history import History
from aitools.chat.loop import run_loop
from aitools.chat.question import with_instruction
from aitools.chat.window import Window
from aitools.core import codec, tokens
from aitools.core.errors import AitoolsError, IncompleteError
from aitools.core.events import Event, Notice, Notify, Reply, Result, TextDelta, ignore
from aitools.core.messages import Message, Request, ToolResult, Usage, total_usage, user_message
from aitools.core.params import Params
from aitools.core.state import as_text, fill
from aitools.core.toolbox import Outcome, Toolbox
from aitools.pipe.masking import Masker, holds_placeholder
from aitools.pipe.render import render_value
from aitools.providers.client import Client

_LEAST_RESULT = 100  # bytes that the model gets of a result, however little room there is


class Exchange:
    """A model, with the parameters, tools and kind of answer to use it with. It owns `toolbox`.

    A `dry` one makes no request and saves nothing. With `for_person`, an answer may show a placeholder.
    """

    def __init__(
        self,
        params: Params,
        *,
        state: Mapping[str, Any] | None = None,
        toolbox: Toolbox | None = None,
        expect: Expect | None = None,
        notify: Notify = ignore,
        dry: bool = False,
        for_person: bool = False,
    ) -> None:
        if not params["model"]:
            from aitools.providers.pick import first_pick

            params = {**params, "model": first_pick(notify, save=not dry)}
        self.params, self.toolbox, self.expect, self.notify = params, toolbox, expect, notify
        self.for_person = for_person
        self.system = fill(params["system"] or "", state or {})
        self.client = Client(params, notify)
        self.window = Window(self.client, params["context_window"], offline=dry)

    def masker(self) -> Masker:
        return Masker(self.params["mask_secrets"])

    def start(self, messages: Iterable[Message], masker: Masker, history: History | None = None) -> "Run":
        """One question's run. Nothing is sent until its `events` are read."""
        return Run(self, messages, masker, history or History())

    def close(self) -> None:
        self.client.close()
        if self.toolbox:
            self.toolbox.close()


class Run:
    """One question. `messages` and `usages` grow as it goes, and are there to read after a failure too."""

    def __init__(self, exchange: Exchange, messages: Iterable[Message], masker: Masker, history: History) -> None:
        self._exchange, self._masker = exchange, masker
        expect, toolbox = exchange.expect, exchange.toolbox
        self.messages = with_instruction(messages, expect.instruction) if expect else list(messages)
        self.unfinished: list[str] = []  # the pieces of a reply that has not ended
        system = masker.mask(exchange.system) or None
        frame = Request((), system, toolbox.specs if toolbox else (), expect.schema if expect else None)
        self._caller = Caller(exchange.client, exchange.window, exchange.params, frame, history, exchange.notify)

    @property
    def usages(self) -> list[Usage]:
        return self._caller.usages

    def preview(self) -> tuple[dict[str, Any], int]:
        """The body of the first request, and its estimated tokens."""
        request = self._caller.request(self.messages)
        return self._exchange.client.body(request), tokens.estimate_request(request)

    def events(self) -> Generator[Event, None, None]:
        """Everything that happens, ending in a `Result`. If that is only part of an answer, an error follows it."""
        exchange = self._exchange
        expect, limit = exchange.expect, exchange.params["max_interactions"]
        for is_last_chance in (not (expect and expect.second_chance and limit > 1), True):
            calls_left = max(1, limit - len(self.usages))
            reply = yield from run_loop(self.messages, self._call, exchange.toolbox, self._present, calls_left)
            try:
                result = self._conclude(reply)
                break
            except Unmet as problem:
                if is_last_chance:
                    raise IncompleteError(str(problem)) from None
                self.messages.append(user_message(f"That will not do: {problem}. Reply with the corrected JSON alone."))
        yield result
        if reply.finish == "length":
            raise IncompleteError("the answer was cut off at the token limit; raise max_tokens, or ask it to go on")
        if holds_placeholder(result.text) and not exchange.for_person:
            raise IncompleteError(
                "the answer holds a placeholder (MASKED_...) for a secret that this call has not seen.\n"
                "Pipe the data in again, so that the secret can be put back."
            )

    def _call(self, messages: list[Message]) -> Iterator[Event]:
        for event in self._caller.call(messages):
            if isinstance(event, TextDelta):
                self.unfinished.append(event.text)
                if text := self._masker.restore_piece(event.text):
                    yield TextDelta(text)
                continue
            if isinstance(event, Reply):
                if text := self._masker.restore_piece("", last=True):
                    yield TextDelta(text)
                self.unfinished.clear()
            yield event

    def _conclude(self, reply: Reply) -> Result:
        expect, text, value = self._exchange.expect, reply.message.text, None
        if not text.strip():
            capped = "; it used up max_tokens before it began" if reply.finish == "length" else "; try again"
            raise IncompleteError(f"the model gave an empty answer{capped}")
        if not expect:
            text = self._masker.restore(text)
        elif reply.finish == "length":
            text = ""  # what has not been checked is not handed on
        else:
            text, value = expect.read(text, self._masker.restore)
        model = self._exchange.client.model
        return Result(text, reply.finish, model, total_usage(self.usages), tuple(self.messages), value)

    def _present(self, outcome: Outcome, sharing: int) -> ToolResult:
        params, notify = self._exchange.params, self._exchange.notify
        try:
            text = render_value(outcome.value, params, self._masker, notify)
        except AitoolsError as error:
            notify(Notice("warning", f"the result of {outcome.call.name} is sent as JSON: {error}"))
            text = self._masker.mask(as_text(outcome.value))
        text = codec.scrub(text)
        size = min(len(text.encode()), params["tool_output_limit"])
        wanted = tokens.estimate(text[:size])
        share = self._caller.room(self.messages, wanted * sharing) / sharing / wanted
        size = min(size, max(_LEAST_RESULT, int(size * share)))
        return ToolResult(outcome.call.id, outcome.call.name, cut_text(text, size), outcome.is_error)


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
