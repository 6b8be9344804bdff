"""One model call with as much history as fits, tried again with less if the provider says that it does not."""

from collections.abc import Iterator

from aitools.chat import context
from aitools.chat.history import History, Plan
from aitools.chat.window import Window
from aitools.core import tokens
from aitools.core.errors import AitoolsError, CapError, LimitError, WindowError
from aitools.core.events import Event, Notice, Notify, Reply
from aitools.core.messages import Message, Request, Usage, user_message
from aitools.core.params import Params
from aitools.providers.client import Client

_OVERFLOW_TRIES = 12
_SMALLEST_RESULT = 200  # bytes


class ModelCalls:
    """The model calls of one send. `frame` is the request without its messages."""

    def __init__(
        self, client: Client, window: Window, params: Params, frame: Request, history: History, notify: Notify
    ) -> None:
        self._client, self._window, self._params = client, window, params
        self.frame, self._history, self._notify = frame, history, notify
        self._frame_size = tokens.estimate_request(frame)
        self._warned = False
        self.usages: list[Usage] = []

    def request(self, messages: list[Message]) -> Request:
        """What `call` would send first, but for a summary that has yet to be written."""
        return self.frame._replace(messages=[*self._plan(self._size(messages)).messages, *messages])

    def call(self, messages: list[Message]) -> Iterator[Event]:
        """Stream one reply to this turn's `messages`. Tool results among them are cut if nothing else helps."""
        for tries_left in reversed(range(_OVERFLOW_TRIES)):
            fixed = self._size(messages)
            plan = self._settle(self._plan(fixed), fixed)
            carried = plan.messages
            estimate = fixed + sum(turn.size for turn in plan.turns) + tokens.estimate(plan.cut.summary)
            try:
                for event in self._client.stream(self.frame._replace(messages=[*carried, *messages])):
                    if isinstance(event, Reply):
                        self.usages.append(event.message.usage or Usage())
                        self._history.calibrate(self.usages[-1].input, estimate)
                    yield event
                self._window.confirm()
                return
            except WindowError as error:
                window = self._window.learn(error, estimate * plan.cut.scale)
                if not tries_left or not (carried or _halve_results(messages)):
                    raise
                # The request was larger than the window, whatever the estimate said, so the next plan is smaller.
                scale = max(error.tokens or 0, window * 1.1) / estimate
                self._history.cut = plan.cut._replace(scale=scale if error.tokens else max(scale, plan.cut.scale))

    def room(self, used: int, wanted: int) -> float:
        """The estimated tokens that tool results may add to messages of the size `used`."""
        size, scale = self._frame_size + used, self._history.cut.scale
        window = self._window.size((size + wanted) * scale)
        if not window:
            return wanted
        free = (window - context.answer_room(window, self._params["max_tokens"])) / scale - size
        pinned = self._history.pinned_size
        return free - pinned if pinned < free - _SMALLEST_RESULT else free

    def _size(self, messages: list[Message]) -> int:
        return self._frame_size + tokens.estimate_messages(messages)

    def _plan(self, fixed: int) -> Plan:
        limit, needed = self._params["context_window"], int(fixed * self._history.cut.scale)
        if limit and needed > limit:
            raise WindowError(f"the request is about {needed:,} tokens, and context_window is {limit:,}", limit, needed)
        plan = self._history.plan(fixed, self._params, self._window)
        if self._params["on_full"] == "error" and (plan.lost_data or plan.cut.floor > self._history.cut.floor):
            raise LimitError(
                "the chat is full, and on_full is 'error'.\n"
                "Start another with 'ai-chat new', clear it with 'ai-reset', or raise context_size."
            )
        if plan.lost_data and not self._warned:
            self._warned = True
            self._notify(Notice("warning", "the data from an earlier turn does not fit this model, and is left out"))
        return plan

    def _settle(self, plan: Plan, fixed: int) -> Plan:
        """Adopt a plan, with a new summary where that is wanted."""
        if plan.cut.floor > self._history.cut.floor:
            if self._params["on_full"] == "summarize":
                self._history.cut = plan.cut._replace(summary=self._summarize(plan))
                plan = self._plan(fixed)
            self._notify(Notice("note", f"the context is full: {len(plan.turns)} earlier turns are sent in full"))
        if plan.is_cut_by_window and self._window.is_learned and not self._warned:
            self._warned = True
            cause = f"an error showed the model's window to be about {plan.cut.limits[1]:,} tokens"
            self._notify(Notice("warning", f"old turns are left out: {cause}; if it is larger, set context_window"))
        self._history.cut = plan.cut
        return plan

    def _summarize(self, plan: Plan) -> str:
        from aitools.chat.summary import summarize

        def ask(prompt: str) -> str:
            [reply] = [each for each in self._client.stream(Request([user_message(prompt)])) if isinstance(each, Reply)]
            self.usages.append(reply.message.usage or Usage())
            return reply.message.text

        size, window = plan.cut.limits
        budget = int(min(max(size, 500), window / 2 or float("inf")) / plan.cut.scale)
        try:
            return summarize(self._history.cut.summary, self._history.newly_left_out(plan), budget, ask)
        except CapError:
            raise
        except AitoolsError as error:
            self._notify(Notice("warning", f"old turns are left out with no summary: {error}"))
            return plan.cut.summary


def _halve_results(messages: list[Message]) -> bool:
    """Cut this turn's tool results to half the longest. False if they are too short for that to help."""
    longest = max((len(result.text.encode()) for message in messages for result in message.results), default=0)
    if longest <= _SMALLEST_RESULT:
        return False
    for index, message in enumerate(messages):
        if message.results:
            results = (result._replace(text=context.cut_text(result.text, longest // 2)) for result in message.results)
            messages[index] = message._replace(parts=tuple(results))
    return True
