"""Lets a request go only once the most that it can cost is set aside under every cap."""

import threading
import time
from collections.abc import Sequence

from aitools.core.errors import AitoolsError, CapError, StoreError, UsageError
from aitools.core.pool import OrderedLock
from aitools.costs.caps import Cap, Quote, Reservation, Room
from aitools.costs.journal import Journal
from aitools.costs.prices import price_due
from aitools.providers.model import Allowance
from aitools.store.ledger import UNFORESEEN, Ledger
from aitools.store.protocol import Store

_FIRST_PAUSE = 0.005  # This many seconds pass between looks at what others hold.
_LONGEST_PAUSE = 0.2
_LEAST_HOLD = 1e-15  # A hold also shows that a request is under way, so it is never zero dollars.
# Far from every budget, one transaction sets aside a credit for the requests of the next moment too.
_CREDIT_SECONDS = 0.25
_CREDIT_REQUESTS = 200
_CREDIT_SHARE = 0.02  # It takes at most this share of what is free.


class Gate:
    """Keeps what has been spent, plus the worst case of every open request, within the caps.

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
        give_up, pause = time.monotonic() + self._deadline, _FIRST_PAUSE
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
                    pause = min(pause * 2, _LONGEST_PAUSE)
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
            if self._is_shared and getattr(self.journal.store, "is_in_memory", False):
                raise StoreError("a store in memory knows nothing of what other processes spend")
            return self._try_in_ledger(quote, rooms, own)
        except AitoolsError as error:
            raise UsageError(
                f"the budget cannot be checked, so nothing was sent: {error}\n"
                "A budget needs a store that can be written, also under --temp. 'ai-param' shows where it is set."
            ) from error

    def _try_in_ledger(self, quote: Quote, rooms: list[Room], own: float) -> Reservation | None:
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
        reservation = quote.reserve(rooms, is_alone=not own)
        if not (reservation or own):  # The answers that have been paid for come in before a refusal.
            self._refusal = quote.refusal(rooms)
        return reservation

    def _hold(self, quote: Quote, reservation: Reservation | None) -> Reservation | None:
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
