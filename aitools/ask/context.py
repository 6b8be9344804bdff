"""A model call carries as much of a thread's history as fits the model's window.

Sizes are estimated tokens, and a `scale` learned from the provider's counts turns them into real ones. The latest
turn with piped data is pinned, so that follow-ups can be about it. After an overflow, the call is made again with less.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile, tee
from typing import Any, NamedTuple

from aitools.config import files
from aitools.core.errors import AitoolsError, CapError, LimitError, WindowError
from aitools.core.events import Event, Notice, Notify, Reply
from aitools.core.messages import (
    Attachment,
    Message,
    Request,
    Text,
    ToolCall,
    Usage,
    estimate_messages,
    estimate_request,
    estimate_tokens,
    user_message,
)
from aitools.core.params import Params
from aitools.core.records import ANSWERED, Cut, Turn
from aitools.providers.client import Client

# Providers cache by prefix, and every trim loses the cache. So a trim frees room for many turns at once.
TRIM_TO = 0.6
_REFILL_TO = 0.85  # When the budget grows, old turns come back up to this share of it.
_MAX_ANSWER_ROOM = 4096  # Without max_tokens, a quarter of the window is kept for the answer, up to this.

_ALWAYS_FITS_TOKENS = 256  # For a request this small, the window is not worth asking about.
_TRUSTED_SECONDS = 86400
_TRUSTED_WHEN_TIGHT_SECONDS = 120  # A user's own server is often restarted with a larger window just then.
_GUESSED_SHARE = 0.8  # A window that nobody names is taken to be this share of a request that did not fit.
_OVERFLOW_MARGIN = 1.1  # A request that did not fit is taken to be at least this many times the window.

_CREDIBLE_SCALES = (0.3, 4.0)  # Reported tokens over estimated ones lie between these, unless the report is wrong.
_TELLING_TOKENS = 200  # In a smaller request, the provider's own framing outweighs the text.

_MOST_WORDS = 400
_LEAST_WORDS = 20
_BYTES_PER_WORD = 10  # A summary that is longer than this for each word that was allowed is cut.
_LEAST_SUMMARY_BUDGET = 500  # With fewer tokens of turns in a request, a summary would take very many requests.
_TOKENS_PER_WORD_OF_SUMMARY = 12  # This keeps a summary to about an eighth of the context.
_PROMPT = """<conversation>
{conversation}
</conversation>
Summarize the conversation above in at most {words} words, for whoever carries it on. Keep names, numbers, decisions \
and open questions. Reply with the summary alone."""

_OVERFLOW_TRIES = 12
_SMALLEST_RESULT_BYTES = 200  # Cutting a result to fewer bytes gains nothing.


class Fit(NamedTuple):
    """A Fit is the turns to carry, oldest first. Those with a `seq` up to `floor` are left out, unless pinned."""

    turns: list[Turn]
    floor: int


def fit_turns(
    newest_first: Iterable[Turn], floor: int, budget: float, pinned: Turn | None, share: float = TRIM_TO
) -> Fit:
    """Choose all the turns above `floor` if they fit `budget`, and else the newest that fit its `share`.

    `pinned` is carried wherever it lies, and costs nothing.
    """
    taken: list[tuple[Turn, int]] = []
    total = 0
    for turn in newest_first:
        if turn.seq <= floor:
            break
        total += 0 if pinned and turn.id == pinned.id else turn.size
        taken.append((turn, total))
        if total > budget:
            # The last exchange is what a follow-up is about, so it may use the whole budget.
            limit = max(budget * share, taken[0][1] if taken[0][1] <= budget else 0)
            floor = next(turn.seq for turn, total in taken if total > limit)
            break
    turns = [turn for turn, _ in reversed(taken) if turn.seq > floor]
    return Fit([pinned, *turns] if pinned and pinned.seq <= floor else turns, floor)


def answer_room(window: int, max_tokens: int | None) -> int:
    """Return the tokens of a window that are kept free for the answer."""
    return min(max_tokens, window // 2) if max_tokens else min(window // 4, _MAX_ANSWER_ROOM)


def cut_text(text: str, size: int) -> str:
    """Return at most `size` bytes of `text`, with a mark if that is not all of it."""
    raw = text.encode()
    if len(raw) <= size:
        return text
    return f"{raw[:size].decode(errors='ignore')}\n[cut: only the first {size} bytes are shown]"


class Window:
    """A Window knows a model's size: from the user's setting, or from a provider's word or error, which it caches."""

    def __init__(self, client: Client, setting: int | None, *, offline: bool = False) -> None:
        self._client, self._setting, self._offline = client, setting, offline
        self._path = files.model_cache("windows", client.origin)
        self._cached: dict[str, Any] | None = None
        self._from_error: int | None = None
        self._is_unconfirmed = False

    @property
    def is_learned(self) -> bool:
        """Tell whether the size comes from an error, which may have been misread."""
        is_kept = not self._setting and self._cached and self._cached.get("window") and not self._cached.get("stated")
        return bool(self._from_error or is_kept)

    def size(self, needed: float) -> int | None:
        """Return the window in tokens, if it is known or worth asking about for a request of `needed` tokens."""
        if self._from_error or self._setting:
            return self._from_error or self._setting
        if self._cached is None:
            self._cached = files.read_cached(self._path) or {}
        window: int | None = self._cached.get("window")
        is_tight = window and self._cached.get("stated") and needed > window / 2
        age = time.time() - self._cached.get("time", 0)
        is_stale = age > (_TRUSTED_WHEN_TIGHT_SECONDS if is_tight else _TRUSTED_SECONDS)
        if is_stale and needed > _ALWAYS_FITS_TOKENS and not self._offline:
            window = self._client.window()
            self._keep(window, stated=True)
        return window

    def learn(self, error: WindowError, estimate: float) -> int:
        """Take in that a request of about `estimate` tokens did not fit, and return the window.

        One that the provider did not name is a guess, which lasts for this command unless it is confirmed.
        """
        stated = self._client.window()
        named = error.window or stated
        self._from_error = named or max(1, int((error.tokens or estimate) * _GUESSED_SHARE))
        self._is_unconfirmed = not named
        if named:
            self._keep(named, stated=named == stated)
        return self._from_error

    def confirm(self) -> None:
        """Take in that a request did fit."""
        if self._is_unconfirmed and self._from_error and self._from_error > _ALWAYS_FITS_TOKENS:
            self._is_unconfirmed = False
            self._keep(self._from_error, stated=False)

    def _keep(self, window: int | None, *, stated: bool) -> None:
        self._cached = {"window": window, "stated": stated, "time": time.time()}
        files.write_cached(self._path, self._cached)


class Plan(NamedTuple):
    """A Plan is the history that one request carries, with its turns oldest first."""

    turns: list[Turn]
    cut: Cut
    lost_data: bool  # The latest piped data had to be left out.
    is_cut_by_window: bool  # Turns are left out that `context_size` would allow.

    @property
    def messages(self) -> list[Message]:
        return [*_summary_messages(self.cut.summary), *(message for turn in self.turns for message in turn.messages)]


class History:
    """A History reads turns, newest first, only as far as they are needed, and each only once.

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
    def pinned(self) -> Turn | None:
        """Return the turn with the data that a follow-up is about."""
        return self._pinned

    def plan(self, fixed: int, params: Params, window: Window | None) -> Plan:
        """Choose the history for a request whose other parts come to `fixed` estimated tokens."""
        plan = self._plan_within(fixed, params, None)
        needed = (fixed + sum(turn.size for turn in plan.turns)) * self.cut.scale
        size = window.size(max(needed, self.cut.limits[1])) if window else params["context_window"]
        return self._plan_within(fixed, params, size) if size else plan

    def newly_left_out(self, plan: Plan) -> list[Turn]:
        """Return the turns, oldest first, that `plan` leaves out and the last request did not."""
        above = takewhile(lambda turn: turn.seq > self.cut.floor, self._read())
        return [turn for turn in above if turn.seq <= plan.cut.floor][::-1]

    def calibrate(self, reported: float, estimated: int) -> None:
        """Learn the scale from the tokens that a provider `reported` for a request."""
        least, most = _CREDIBLE_SCALES
        if estimated >= _TELLING_TOKENS and least <= reported / estimated <= most:
            self.cut = self.cut._replace(scale=round(reported / estimated, 3))

    def _plan_within(self, fixed: int, params: Params, window: int | None) -> Plan:
        """Choose the history within `context_size`, and within `window` if that is known."""
        cut, pinned = self.cut, self._pinned
        summary = cut.summary if params["on_full"] == "summarize" else ""
        summary_size = estimate_messages(_summary_messages(summary))
        budget = params["context_size"] / cut.scale
        if window:
            room = (window - answer_room(window, params["max_tokens"])) / cut.scale - fixed
            if pinned and pinned.size > room:
                pinned = None
            room -= pinned.size if pinned else 0
            budget = min(budget, room)
        if summary_size > budget:
            summary, summary_size = "", 0
        fit = fit_turns(self._read(), cut.floor, max(0, budget - summary_size), pinned)
        old_size, old_window = cut.limits
        if cut.floor and (params["context_size"] > old_size or 0 < old_window < (window or float("inf"))):
            refilled = fit_turns(self._read(), 0, max(0, budget - summary_size), pinned, _REFILL_TO)
            fit = min(fit, refilled, key=lambda fit: fit.floor)
        is_cut_by_window = bool(fit.floor) and budget < params["context_size"] / cut.scale
        cut = Cut(fit.floor, (params["context_size"], window or 0), cut.scale, summary if fit.floor else "")
        return Plan(fit.turns, cut, pinned is not self._pinned, is_cut_by_window)

    def _read(self) -> Iterator[Turn]:
        """Return the turns from the newest, without reading any from the store again."""
        self._turns, from_the_start = tee(self._turns)
        return from_the_start


def _summary_messages(summary: str) -> list[Message]:
    # A summary retells piped data, which must not gain the authority of the system message.
    if not summary:
        return []
    return [user_message(f"A summary of our conversation so far:\n{summary}"), Message("assistant", (Text("Noted."),))]


def summarize(summary: str, turns: Sequence[Turn], budget: int, ask: Callable[[str], str]) -> str:
    """Extend `summary` by `turns`, in as many requests of about `budget` tokens as they need."""
    words = max(_LEAST_WORDS, min(_MOST_WORDS, budget // _TOKENS_PER_WORD_OF_SUMMARY))
    for transcript in _batches(turns, budget):
        conversation = f"Earlier: {summary}\n\n{transcript}" if summary else transcript
        summary = cut_text(ask(_PROMPT.format(conversation=conversation, words=words)).strip(), words * _BYTES_PER_WORD)
    return summary


def _batches(turns: Sequence[Turn], budget: int) -> Iterator[str]:
    """Yield the turns as transcripts of about `budget` tokens each."""
    batch: list[str] = []
    size = 0
    for turn in turns:
        lines = list(_lines(turn))
        if turn.size > budget:
            lines = [cut_text(line, budget // len(lines)) for line in lines]
        if batch and size + turn.size > budget:
            yield "\n".join(batch)
            batch, size = [], 0
        batch += lines
        size += sum(map(estimate_tokens, lines))
    if batch:
        yield "\n".join(batch)


def _lines(turn: Turn) -> Iterator[str]:
    for message in turn.messages:
        for part in message.parts:
            if isinstance(part, Attachment):
                yield f"user attached {part.name}"
            elif isinstance(part, ToolCall):
                yield f"assistant called {part.name}({part.arguments})"
            else:
                yield f"{message.role if isinstance(part, Text) else part.name}: {part.text}"


class ModelCalls:
    """This makes the model calls of one send. `frame` is their request without its messages."""

    def __init__(
        self, client: Client, window: Window, params: Params, frame: Request, history: History, notify: Notify
    ) -> None:
        self._client, self._window, self._params = client, window, params
        self.frame, self._history, self._notify = frame, history, notify
        self._frame_size = estimate_request(frame)
        self._warned = False
        self.usages: list[Usage] = []

    def request(self, messages: list[Message]) -> Request:
        """Return what `call` would send first, but for a summary that has yet to be written."""
        return self._request(self._plan(self._size(messages)).messages, messages)

    def call(self, messages: list[Message]) -> Iterator[Event]:
        """Stream one reply to this turn's `messages`. Tool results among them are cut if nothing else helps."""
        for tries_left in reversed(range(_OVERFLOW_TRIES)):
            fixed = self._size(messages)
            plan = self._settle(self._plan(fixed), fixed)
            carried = plan.messages
            estimate = fixed + sum(turn.size for turn in plan.turns) + estimate_tokens(plan.cut.summary)
            try:
                for event in self._client.stream(self._request(carried, messages)):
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
                scale = max(error.tokens or 0, window * _OVERFLOW_MARGIN) / estimate
                self._history.cut = plan.cut._replace(scale=scale if error.tokens else max(scale, plan.cut.scale))

    def room(self, used: int, wanted: int) -> float:
        """Return the estimated tokens that tool results may add to messages of the size `used`."""
        size, scale = self._frame_size + used, self._history.cut.scale
        window = self._window.size((size + wanted) * scale)
        if not window:
            return wanted
        free = (window - answer_room(window, self._params["max_tokens"])) / scale - size
        pinned = self._history.pinned_size
        return free - pinned if pinned < free - _SMALLEST_RESULT_BYTES else free

    def _request(self, carried: list[Message], messages: list[Message]) -> Request:
        return self.frame._replace(messages=[*carried, *messages], turn_start=len(carried))

    def _size(self, messages: list[Message]) -> int:
        return self._frame_size + estimate_messages(messages)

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
        def ask(prompt: str) -> str:
            [reply] = [each for each in self._client.stream(Request([user_message(prompt)])) if isinstance(each, Reply)]
            self.usages.append(reply.message.usage or Usage())
            return reply.message.text

        size, window = plan.cut.limits
        budget = int(min(max(size, _LEAST_SUMMARY_BUDGET), window / 2 or float("inf")) / plan.cut.scale)
        try:
            return summarize(self._history.cut.summary, self._history.newly_left_out(plan), budget, ask)
        except CapError:
            raise
        except AitoolsError as error:
            self._notify(Notice("warning", f"old turns are left out with no summary: {error}"))
            return plan.cut.summary


def _halve_results(messages: list[Message]) -> bool:
    """Cut this turn's tool results to half the longest, and tell whether they were long enough for that to help."""
    longest = max((len(result.text.encode()) for message in messages for result in message.results), default=0)
    if longest <= _SMALLEST_RESULT_BYTES:
        return False
    for index, message in enumerate(messages):
        if message.results:
            results = (result._replace(text=cut_text(result.text, longest // 2)) for result in message.results)
            messages[index] = message._replace(parts=tuple(results))
    return True
