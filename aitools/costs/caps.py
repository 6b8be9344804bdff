"""A request is sent only once the most that it can cost is set aside under every cap that is in force.

A request's worst case is its input at the dearest rate, plus an answer as long as the limit that it carries. A high
limit makes other requests wait for the money, and a low one cuts off an answer that could have been paid for. So a lone
request takes much of what is free, while each of many records takes a modest share, and is asked again with more if
that turns out too little.
"""

import threading
import time
from collections.abc import Sequence
from shlex import join
from typing import NamedTuple

from aitools.config import settings
from aitools.core import messages, pool
from aitools.core.errors import AitoolsError, CapError, StoreError, UsageError
from aitools.core.messages import Usage
from aitools.core.params import Params, variable
from aitools.core.pool import OrderedLock
from aitools.core.values import plain_number, show_dollars
from aitools.costs.prices import Price, WorstRates, price_due
from aitools.costs.spending import Journal
from aitools.protocols.billing import Terms
from aitools.providers.model import Allowance, AnswerSeen, ModelCall
from aitools.store.ledger import UNFORESEEN, Ledger
from aitools.store.protocol import Store

# These are lengths of answers, in tokens.
_LEAST_LIMIT = 16  # Every provider accepts this limit.
_SHORT_ANSWER = 32  # With nothing to go by, a request is sent if this much can be paid for.
_LEAST_FOR_RECORD = 1024  # A record waits rather than go with less.
_ENOUGH_FOR_RECORD = 8192  # A record takes no more, since some providers count the limit against their rate limits.
_LEAST_FOR_LONE = 16_384  # A lone request waits rather than go with less.
_LOST_ANSWER = 8192  # After a time-out or a lost connection, the provider is taken to have written this much.
_FAST_TOKENS_PER_SECOND = 200  # If it had longer to work, it is taken to have written this fast all the while.
_HEADROOM = 2  # A limit is at least this many times the longest answer so far.

# Until one answer has shown that the price is right, requests go together only while they hold this share of the money.
_UNPROVEN_SHARE = 0.01
_ROUNDING = 1e-12  # Sums of dollars are floats, so a request that fits exactly needs this much slack.
_WHEN = {"day": "today", "month": "this month", None: "so far"}

# The pause between looks at what others hold doubles, from the first of these to the second.
_FIRST_PAUSE_SECONDS = 0.005
_LONGEST_PAUSE_SECONDS = 0.2
_LEAST_HOLD = 1e-15  # A hold also shows that a request is under way, so it is never zero dollars.
# Far from every budget, one transaction sets aside a credit for the requests of the next moment too.
_CREDIT_SECONDS = 0.25
_CREDIT_REQUESTS = 200
_CREDIT_SHARE = 0.02  # It takes at most this share of what is free.


class Cap(NamedTuple):
    """A Cap is a limit in dollars: the `max_cost` of one command, or a budget for a day or a month."""

    amount: float
    period: str | None  # It is "day" or "month" for a budget, and None for `max_cost`.
    source: str  # This names the layer of parameters that set it.
    chat: str | None = None  # If there is one, only this chat's calls count.
    thread: str = ""

    def since(self) -> str:
        """Return the first day of a budget's current period."""
        return time.strftime("%Y-%m-%d" if self.period == "day" else "%Y-%m-01")

    def refusal(self, spent: float, needed: float) -> CapError:
        """Return the error for a request that could exceed this cap."""
        return CapError(
            f"{show_dollars(spent)} was spent {_WHEN[self.period]}, and the next request (up to "
            f"{show_dollars(needed)}) could exceed {self._describe()}, so it was not sent\n"
            + self._how_to_raise(spent + needed)
        )

    def cut_off(self, tokens: int, *, is_shared: bool) -> CapError:
        """Return the error for an answer that reached the limit which this cap put on it."""
        cause = "which was its share of" if is_shared else "where it reached"
        return CapError(
            f"the answer was cut off after {tokens:,} tokens, {cause} {self._describe()}\n"
            + self._how_to_raise(self.amount)
        )

    def _describe(self) -> str:
        if not self.period:
            return f"the max_cost of {show_dollars(self.amount)}"
        whose = f" for chat {self.chat!r}" if self.chat else ""
        return f"the budget of {show_dollars(self.amount)} a {self.period}{whose}"

    def _how_to_raise(self, needed: float) -> str:
        higher = plain_number(float(f"{2 * max(self.amount, needed):.2g}"))
        name, value = ("budget", f"{higher}/{self.period}") if self.period else ("max_cost", higher)
        return f"To raise the cap: {self._how_to_set(name, value)}"

    def _how_to_set(self, name: str, value: str) -> str:
        if self.source == "flag":
            return f"-p {name}={value}"
        if self.source == "environment":
            return f"export {variable(name)}={value}"
        scope = ["-c", self.chat, *(["-t", self.thread] if self.thread else [])] if self.chat else ["--global"]
        return join(["ai-param", "set", name, value, *scope])


def caps_in_force(params: Params) -> list[Cap]:
    """Return `max_cost` and every budget. A budget in a stronger layer adds to those in weaker ones, and lifts none."""
    chat, thread = settings.chat_and_thread_of(params)
    found: dict[str, Cap] = {}
    for source, layer in settings.layers_of(params).items():
        scope = {"chat": (chat, ""), "thread": (chat, thread)}.get(source, (None, ""))
        if layer.get("max_cost") is not None:
            found["max_cost"] = Cap(layer["max_cost"], None, source, *scope)
        if layer.get("budget"):
            amount, period = layer["budget"].split("/")
            found[source] = Cap(float(amount), period, source, *scope)
    return list(found.values())


class Room(NamedTuple):
    """A Room says how much of a cap is taken, in dollars."""

    cap: Cap
    spent: float
    held: float  # Open requests have set this aside, and most of it will come back.

    @property
    def left(self) -> float:
        """Return the dollars that have not been spent."""
        return self.cap.amount - self.spent + _ROUNDING

    @property
    def free(self) -> float:
        """Return the dollars that are neither spent nor set aside."""
        return self.left - self.held


class Reservation(NamedTuple):
    """A Reservation has the dollars to set aside for a request, and the limit that makes them enough."""

    dollars: float
    allowance: Allowance | None


class Forecast:
    """A Forecast says what a model's calls can cost, by its price and by what its earlier calls have shown."""

    def __init__(self, model: str, price: Price | None, terms: Terms) -> None:
        self.model, self._price, self.terms = model, price, terms
        self._unpriced_tier: str | None = None
        self.calls = self.longest_answer = self._output = 0
        self._hidden_input = 0  # The server counted this many more tokens than a request was thought to have at most.
        self._markup = 1.0  # The provider charged this many times the price.
        self._others_answer, self.others_cost = _SHORT_ANSWER, 0.0
        self.note_tier(terms.tier)

    @property
    def usual_answer(self) -> int:
        """Return the mean tokens of an answer, from this command's calls or else from those of others."""
        return max(_LEAST_LIMIT, self._output // self.calls if self.calls else self._others_answer)

    def assume(self, cost: float, calls: int, output: int) -> None:
        """Start from what other commands have spent on this model."""
        if calls:
            self._others_answer, self.others_cost = output // calls, cost / calls

    def note_tier(self, tier: str | None) -> None:
        """Remember that the provider has served this tier, which it may do unasked, if the tier has no price."""
        if self._price and not self._price.covers(tier):
            self._unpriced_tier = tier

    def check_price(self) -> None:
        """Raise an error if no cap can hold for this model."""
        if field := self.terms.uncappable:
            raise UsageError(
                f"a cap is set, but the api.* parameter {field} makes the cost unknown, so nothing was sent\n"
                "Remove it; the parameters 'model' and 'max_tokens' work under a cap."
            )
        if self._price and not self._unpriced_tier:
            return
        tier = f" at the tier {self._unpriced_tier!r}" if self._unpriced_tier else ""
        raise UsageError(
            f"a cap is set, but the price of {self.model}{tier} is unknown, so the request was not sent\n"
            "Give it in dollars for a million tokens: 'ai-param set price INPUT/OUTPUT', or -p price=0/0 if it is free."
        )

    def learn(self, quote: "Quote", used: Usage, cost: float) -> None:
        """Update the forecast from a finished call's answer, input and charge."""
        self.calls += 1
        self._output += used.output // self.terms.choices
        self.longest_answer = max(self.longest_answer, used.output // self.terms.choices)
        self._hidden_input = max(self._hidden_input, used.input - quote.most_input)
        if self._price and (listed := self._price.cost(used._replace(tier=self.terms.tier), time.time())):
            self._markup = max(self._markup, cost / listed)

    def worst_rates(self, most_input: int) -> WorstRates:
        """Return the price's worst rates, raised by the hidden input and the markup seen so far."""
        assert self._price
        input, output = self._price.worst_rates(most_input + self._hidden_input, self.terms.tier, time.time())
        return WorstRates(input * self._markup, output * self._markup * self.terms.choices)


class Quote:
    """A Quote works out one request's limit, and what to set aside for it."""

    def __init__(self, call: ModelCall, forecast: Forecast) -> None:
        self.forecast, self.most_input = forecast, messages.most_input(call.request)
        self._own_limit = call.terms.max_tokens
        self._max_output = self._own_limit or call.max_output()
        self.limit = 0  # This is the limit of the latest reservation.
        self._jobs = pool.current_jobs()
        # Nobody watches the answer to one of many records arrive, so that one can be asked for again.
        self._may_ask_again = bool(self._jobs)
        self.is_routine = self._may_ask_again and not call.was_cut_off

    def reserve(self, rooms: Sequence[Room], *, is_alone: bool) -> Reservation | None:
        """Return what to set aside, or None if the request cannot go now.

        `is_alone` says that this command has no other request open.
        """
        rates = self.forecast.worst_rates(self.most_input)
        left, free = min(room.left for room in rooms), min(room.free for room in rooms)
        highest = self._paid_by(left, rates)
        if highest < self._needed_answer():
            return None
        limit = self._own_limit or min(highest, self._wanted_limit(self._paid_by(self._share(rooms), rates)))
        self.limit, dollars = limit, min(left, rates.input + rates.output * limit)
        if not self.forecast.calls:
            dollars = max(dollars, min(left, self.forecast.others_cost))
            if not is_alone and left - free + dollars > left * _UNPROVEN_SHARE:
                return None
        return Reservation(dollars, self._allowance(limit, highest, rooms)) if dollars <= free else None

    def refusal(self, rooms: Sequence[Room]) -> CapError | None:
        """Return the error, if the request could not go even once all that is set aside has come back."""
        rates, room = self.forecast.worst_rates(self.most_input), min(rooms, key=lambda room: room.left)
        if self._paid_by(room.left, rates) >= self._needed_answer():
            return None
        return room.cap.refusal(room.spent, rates.input + rates.output * self._needed_answer())

    def unreported_output(self, written: AnswerSeen, seconds: float) -> int:
        """Return the tokens of answer to count for a call of this length, if the provider has not reported all."""
        seen = written.characters // messages.BYTES_PER_TOKEN
        unseen = {
            "whole": 0,
            "length": self.limit,
            "lost": max(_LOST_ANSWER, self.forecast.longest_answer, int(seconds * _FAST_TOKENS_PER_SECOND)),
            "stopped": max(self.forecast.usual_answer, self.forecast.longest_answer),
        }
        return max(seen, min(self.limit, unseen[written.ending]))

    def _share(self, rooms: Sequence[Room]) -> float:
        """Return the dollars to take if there are plenty. Half stays free wherever other requests may need it."""
        if self.is_routine:
            return min(room.left for room in rooms) / (2 * self._jobs - 1)
        return min(room.free / 2 if room.cap.period and not self._may_ask_again else room.free for room in rooms)

    def _paid_by(self, dollars: float, rates: WorstRates) -> int:
        """Return the highest limit that these dollars pay for."""
        if rates.input + rates.output * self._max_output <= dollars:
            return self._max_output
        return int((dollars - rates.input) / rates.output) if rates.output else 0

    def _needed_answer(self) -> int:
        """Return the length that must be affordable, since paying for an answer that is sure to be cut is waste."""
        return self._own_limit or min(self.forecast.usual_answer, self._max_output)

    def _wanted_limit(self, affordable: int) -> int:
        """Return the limit to ask for, given the one that the request's share of the money would pay for."""
        least = _HEADROOM * self.forecast.longest_answer
        if not self.is_routine:
            return max(least, _LEAST_FOR_LONE, affordable)
        if not self.forecast.calls:
            return _ENOUGH_FOR_RECORD
        return max(least, _LEAST_FOR_RECORD, min(affordable, _ENOUGH_FOR_RECORD))

    def _allowance(self, limit: int, highest: int, rooms: Sequence[Room]) -> Allowance | None:
        """Return the limit to put on the request, with what is to happen if the answer reaches it."""
        if self._own_limit:
            return None
        if limit == self._max_output:
            return Allowance(limit)
        if limit < highest and self._may_ask_again:
            return Allowance(limit, is_provisional=True)
        room = min(rooms, key=lambda room: room.free if limit < highest else room.left)
        return Allowance(limit, error=room.cap.cut_off(limit, is_shared=limit < highest))


class Gate:
    """A Gate keeps what has been spent, plus the worst case of every open request, within the caps.

    A request is refused only for what has been spent. What is merely set aside makes it wait, since most comes back.
    """

    def __init__(self, caps: Sequence[Cap], store: Store | None, chat: str, deadline: float) -> None:
        self._budgets = [cap for cap in caps if cap.period]
        self._max_cost = next((cap for cap in caps if not cap.period), None)
        self.journal = Journal(store, chat, self._held) if self._budgets else Journal(store, chat)
        self._is_shared = any(cap.source == "global" for cap in self._budgets)
        self._deadline = deadline
        self._queue = OrderedLock()  # Requests go in their order, so that the answers before a refusal have no gaps.
        self._changed = threading.Condition()
        self._holds: dict[Quote, float] = {}
        self._spent = self._credit = self._credit_until = 0.0
        self._budget_rooms: list[Room] = []  # These are as the ledger last showed them.
        self._models_seen: set[str] = set()
        self._refusal: CapError | None = None

    def admit(self, quote: Quote) -> Allowance | None:
        """Wait until the request may go, and return the limit that it must carry, unless it has one of its own."""
        give_up, pause = time.monotonic() + self._deadline, _FIRST_PAUSE_SECONDS
        with self._queue:
            try:
                while not self._refusal:
                    reservation = self._try(quote)
                    quote.forecast.check_price()
                    if reservation:
                        return reservation.allowance
                    if time.monotonic() > give_up:
                        raise CapError(
                            "what is left under the cap stayed set aside for other requests; try again later"
                        )
                    if not self._refusal:
                        with self._changed:
                            self._changed.wait(pause)
                        self._queue.give_way()
                    pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
            except BaseException:
                self.settle(quote, 0)
                raise
            raise CapError(*self._refusal.args)

    def settle(self, quote: Quote, cost: float) -> None:
        """Replace what was set aside for a request by what it has cost."""
        with self._changed:
            unspent = self._holds.pop(quote, 0) - cost
            if self._credit_left():
                self._credit += unspent
            self._spent += cost
            self._changed.notify_all()

    def _held(self) -> float:
        """Return the dollars that this command keeps set aside in the ledger."""
        with self._changed:
            return sum(self._holds.values()) + self._credit_left()

    def _credit_left(self) -> float:
        return max(0, self._credit) if time.monotonic() < self._credit_until else 0

    def _try(self, quote: Quote) -> Reservation | None:
        """Set money aside for the request, if there is enough that nobody holds."""
        with self._changed:
            own = sum(self._holds.values())
            rooms = [Room(self._max_cost, self._spent, own)] if self._max_cost else []
            if not self._budgets:
                return self._hold(quote, self._reserve(quote, rooms, own))
            if quote.is_routine and self._credit_left():
                reservation = quote.reserve([*rooms, *self._budget_rooms], is_alone=not own)
                if reservation and reservation.dollars <= self._credit:
                    self._credit -= reservation.dollars
                    return self._hold(quote, reservation)
            self._credit = 0
        try:
            if self._is_shared and self.journal.store.is_in_memory:
                raise StoreError("a store in memory knows nothing of what other processes spend")
            return self._try_in_ledger(quote, rooms, own)
        except AitoolsError as error:
            raise UsageError(
                f"the budget cannot be checked, so nothing was sent: {error}\n"
                "A budget needs a store with a ledger that can be written, also under --temp. "
                "'ai-param' shows where it is set."
            ) from error

    def _try_in_ledger(self, quote: Quote, rooms: list[Room], own: float) -> Reservation | None:
        """Read the budgets' rooms and set money aside for the request, in one transaction of the ledger."""
        reservation = None

        def reserve(ledger: Ledger) -> float:
            nonlocal reservation
            self._read_history(ledger, quote)
            others = [hold for hold in ledger.holds(time.time()) if hold.owner != self.journal.owner]
            self._budget_rooms = [
                Room(
                    cap,
                    ledger.spent(cap.since(), cap.chat).cost,
                    own + sum(hold.amount for hold in others if cap.chat in (None, hold.chat)),
                )
                for cap in self._budgets
            ]
            reservation = self._reserve(quote, [*rooms, *self._budget_rooms], own)
            if not reservation:
                return 0
            spare = min(room.free for room in self._budget_rooms) - reservation.dollars
            credit = min(reservation.dollars * _CREDIT_REQUESTS, spare * _CREDIT_SHARE) if quote.is_routine else 0
            with self._changed:
                self._hold(quote, reservation)
                self._credit, self._credit_until = credit, time.monotonic() + _CREDIT_SECONDS
                return self._holds[quote] + max(0, credit)

        self.journal.write(reserve)
        return reservation

    def _reserve(self, quote: Quote, rooms: list[Room], own: float) -> Reservation | None:
        """Return the request's reservation. If it has none and waiting cannot help, refuse it and all that follow."""
        reservation = quote.reserve(rooms, is_alone=not own)
        if not (reservation or own):  # The answers that have been paid for come in before a refusal.
            self._refusal = quote.refusal(rooms)
        return reservation

    def _hold(self, quote: Quote, reservation: Reservation | None) -> Reservation | None:
        """Record a reservation, if there is one, as set aside for its request, and return it."""
        if reservation:
            self._holds[quote] = max(reservation.dollars, _LEAST_HOLD)
        return reservation

    def _read_history(self, ledger: Ledger, quote: Quote) -> None:
        """Price the calls that are due, and tell a model's forecast what other commands have seen of it."""
        since, forecast = min(cap.since() for cap in self._budgets), quote.forecast
        price_due(ledger, since)
        if forecast.model not in self._models_seen:
            self._models_seen.add(forecast.model)
            forecast.assume(*ledger.spent(since, model=forecast.model))
            for entry in ledger.entries(since, basis=UNFORESEEN):
                if entry.model == forecast.model:
                    forecast.note_tier(entry.usage.tier)
