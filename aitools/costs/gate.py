"""Lets a request go only once its cost is set aside under every cap."""

import threading
import time
from collections.abc import Hashable, Sequence

from aitools.core.errors import AitoolsError, CapError, StoreError, UsageError
from aitools.core.messages import Usage
from aitools.core.pool import OrderedLock
from aitools.costs.caps import Cap, Forecast
from aitools.costs.journal import Journal
from aitools.costs.prices import price_due
from aitools.providers.model import Allowance
from aitools.store.ledger import Ledger
from aitools.store.protocol import Store

_FIRST_PAUSE = 0.005  # seconds between looks at what others hold
_LONGEST_PAUSE = 0.2
_LEAST_HOLD = 1e-15  # dollars; a hold also shows that a request is under way
# Far from every budget, one transaction sets aside a credit for the requests of the next moment too.
_CREDIT_SECONDS = 0.25
_CREDIT_CALLS = 200
_CREDIT_SHARE = 0.02  # of what is free


class Gate:
    """A request is refused only for what has been spent. What is merely set aside makes it wait, since most comes back.

    So near a cap requests go one at a time, and however many share it, only the last can pass it.
    """

    def __init__(self, caps: Sequence[Cap], store: Store | None, chat: str, deadline: float) -> None:
        self._budgets = [cap for cap in caps if cap.period]
        self._max_cost = next((cap for cap in caps if not cap.period), None)
        self.journal = Journal(store, chat, self._held) if self._budgets else Journal(store, chat)
        self._is_shared = any(cap.source == "global" for cap in self._budgets)
        self._deadline = deadline
        self._queue = OrderedLock()  # requests go in their order, so that the answers before a refusal have no gaps
        self._changed = threading.Condition()
        self._holds: dict[Hashable, float] = {}
        self._spent = self._credit = self._credit_until = 0.0
        self._spent_under: dict[Cap, float] = {}  # as last seen
        self._seen: set[str] = set()  # models
        self._refusal: CapError | None = None

    def admit(self, call: Hashable, model: str, asked: Usage, forecast: Forecast) -> Allowance | None:
        """Wait until the request may go. With little left, its answer may be only so long."""
        give_up, pause = time.monotonic() + self._deadline, _FIRST_PAUSE
        with self._queue:
            try:
                while not (self._refusal or self._try(call, model, asked, forecast)):
                    if time.monotonic() > give_up:
                        raise CapError(
                            "what is left under the cap stayed set aside for other requests; try again later"
                        )
                    with self._changed:
                        self._changed.wait(pause)
                    pause = min(pause * 2, _LONGEST_PAUSE)
            except BaseException:
                self.settle(call, 0)
                raise
            if self._refusal:
                raise CapError(*self._refusal.args)
            cap, spent = min(self._spent_under.items(), key=lambda each: each[0].amount - each[1])
        tokens = forecast.affordable(asked, cap.amount - spent)
        return Allowance(tokens, cap.cut_off(tokens)) if tokens else None

    def settle(self, call: Hashable, cost: float) -> None:
        with self._changed:
            self._holds.pop(call, None)
            self._spent += cost
            self._changed.notify_all()

    def _held(self) -> float:
        with self._changed:
            return sum(self._holds.values()) + self._credit_left()

    def _credit_left(self) -> float:
        return self._credit if time.monotonic() < self._credit_until else 0

    def _try(self, call: Hashable, model: str, asked: Usage, forecast: Forecast) -> bool:
        with self._changed:
            own, spent = sum(self._holds.values()), self._spent
        if own and not forecast.calls:  # the first answer shows what the others are likely to cost
            return False
        if self._max_cost and not self._fits(self._max_cost, spent, own, 0, asked, forecast):
            return False
        most = max(forecast.most(asked), _LEAST_HOLD)
        with self._changed:
            if not self._budgets or most <= self._credit_left():
                self._holds[call], self._credit = most, self._credit - most
                return True
            self._credit = 0

        def reserve(ledger: Ledger) -> float:
            self._prepare(ledger, model, forecast)
            others = [hold for hold in ledger.holds(time.time()) if hold.owner != self.journal.owner]
            credit = most * _CREDIT_CALLS if forecast.calls else 0
            for cap in self._budgets:
                held = sum(hold.amount for hold in others if cap.chat in (None, hold.chat))
                if not self._fits(cap, ledger.spent(cap.since(), cap.chat).cost, own, held, asked, forecast):
                    return 0
                credit = min(credit, max(0, cap.amount - self._spent_under[cap] - own - held - most) * _CREDIT_SHARE)
            with self._changed:
                self._holds[call], self._credit, self._credit_until = most, credit, time.monotonic() + _CREDIT_SECONDS
            return most + credit

        try:
            if self._is_shared and getattr(self.journal.store, "is_in_memory", False):
                raise StoreError("a store in memory knows nothing of what other processes spend")
            return bool(self.journal.write(reserve))
        except AitoolsError as error:
            raise UsageError(
                f"the budget cannot be checked, so nothing was sent: {error}\n"
                "A budget needs a store that can be written, also under --temp. 'ai-param' shows where it is set."
            ) from error

    def _prepare(self, ledger: Ledger, model: str, forecast: Forecast) -> None:
        since = min(cap.since() for cap in self._budgets)
        price_due(ledger, since)
        if model not in self._seen:
            self._seen.add(model)
            forecast.assume(*ledger.spent(since, model=model))

    def _fits(self, cap: Cap, spent: float, own: float, others: float, asked: Usage, forecast: Forecast) -> bool:
        """`own` and `others` are what this command and other ones hold."""
        self._spent_under[cap] = spent
        if cap.has_room(spent + (expected := forecast.expected(asked))):
            return not (own or others) or cap.has_room(spent + own + others + forecast.most(asked))
        if not own:  # the answers that have been paid for come in first
            self._refusal = cap.refusal(spent, expected)
        return False
