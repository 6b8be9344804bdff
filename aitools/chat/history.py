"""A thread's history as one send sees it, and the context that it yields."""

from collections.abc import Iterable, Iterator
from itertools import takewhile, tee
from typing import NamedTuple

from aitools.chat import context
from aitools.chat.window import Window
from aitools.core import tokens
from aitools.core.messages import Message, Text, user_message
from aitools.core.params import Params
from aitools.core.records import ANSWERED, Cut, Turn

_CREDIBLE_SCALES = (0.3, 4.0)
_TELLING_TOKENS = 200  # in a smaller request, the provider's own framing outweighs the text


class Plan(NamedTuple):
    turns: list[Turn]  # oldest first
    cut: Cut
    lost_data: bool  # the latest piped data had to be left out
    is_cut_by_window: bool  # turns are left out that `context_size` would allow

    @property
    def messages(self) -> list[Message]:
        return [*_summary_messages(self.cut.summary), *(message for turn in self.turns for message in turn.messages)]


class History:
    """Reads turns, newest first, only as far as they are needed, and each only once.

    `cut` starts as the last answered request's, and follows this send's requests.
    """

    def __init__(self, turns: Iterable[Turn] = (), with_data: Iterable[Turn] = (), *, without: str = "") -> None:
        def usable(turn: Turn) -> bool:
            return turn.status in ANSWERED and turn.id != without

        self._turns: Iterator[Turn] = filter(usable, turns)
        latest = next(self._read(), None)
        # A floor above its own turn was read just before the thread was erased, and would hide the new turns.
        self.cut = latest.cut if latest and latest.cut.floor < latest.seq else Cut()
        self._pinned = next(filter(usable, with_data), None) if latest else None

    @property
    def pinned_size(self) -> int:
        return self._pinned.size if self._pinned else 0

    @property
    def pinned_messages(self) -> tuple[Message, ...]:
        return self._pinned.messages if self._pinned else ()

    @property
    def kept(self) -> str:
        """The kept data that a follow-up is about."""
        return self._pinned.kept if self._pinned else ""

    def plan(self, fixed: int, params: Params, window: Window | None) -> Plan:
        """The context for a request whose other parts come to `fixed` estimated tokens."""
        plan = self._plan_within(fixed, params, None)
        needed = (fixed + sum(turn.size for turn in plan.turns)) * self.cut.scale
        size = window.size(max(needed, self.cut.limits[1])) if window else params["context_window"]
        return self._plan_within(fixed, params, size) if size else plan

    def newly_left_out(self, plan: Plan) -> list[Turn]:
        """The turns, oldest first, that `plan` leaves out and the last request did not."""
        above = takewhile(lambda turn: turn.seq > self.cut.floor, self._read())
        return [turn for turn in above if turn.seq <= plan.cut.floor][::-1]

    def calibrate(self, reported: float, estimated: int) -> None:
        least, most = _CREDIBLE_SCALES
        if estimated >= _TELLING_TOKENS and least <= reported / estimated <= most:
            self.cut = self.cut._replace(scale=round(reported / estimated, 3))

    def _plan_within(self, fixed: int, params: Params, window: int | None) -> Plan:
        cut, pinned = self.cut, self._pinned
        summary = cut.summary if params["on_full"] == "summarize" else ""
        summary_size = tokens.estimate_messages(_summary_messages(summary))
        budget = params["context_size"] / cut.scale
        if window:
            room = (window - context.answer_room(window, params["max_tokens"])) / cut.scale - fixed
            if pinned and pinned.size > room:
                pinned = None
            room -= pinned.size if pinned else 0
            budget = min(budget, room)
        if summary_size > budget:
            summary, summary_size = "", 0
        fit = context.fit(self._read(), cut.floor, max(0, budget - summary_size), pinned)
        old_size, old_window = cut.limits
        if cut.floor and (params["context_size"] > old_size or 0 < old_window < (window or float("inf"))):
            refilled = context.fit(self._read(), 0, max(0, budget - summary_size), pinned, context.REFILL_TO)
            fit = min(fit, refilled, key=lambda fit: fit.floor)
        is_cut_by_window = bool(fit.floor) and budget < params["context_size"] / cut.scale
        cut = Cut(fit.floor, (params["context_size"], window or 0), cut.scale, summary if fit.floor else "")
        return Plan(fit.turns, cut, pinned is not self._pinned, is_cut_by_window)

    def _read(self) -> Iterator[Turn]:
        self._turns, from_the_start = tee(self._turns)
        return from_the_start


def _summary_messages(summary: str) -> list[Message]:
    # Not in the system message: it retells piped data, which must not gain that authority.
    if not summary:
        return []
    return [user_message(f"A summary of our conversation so far:\n{summary}"), Message("assistant", (Text("Noted."),))]
