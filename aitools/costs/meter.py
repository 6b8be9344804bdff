"""The meter counts and prices every model call, and holds it to the caps."""

import math
import threading
import time
from functools import partial
from typing import TYPE_CHECKING

from aitools.config import providers
from aitools.core import messages
from aitools.core.errors import AitoolsError, CapError
from aitools.core.events import Confirm, Estimate, Notice, Notify, Preview
from aitools.core.messages import Usage, total_usage
from aitools.core.params import Params, model_of
from aitools.core.values import counted, describe_cost, show_dollars
from aitools.costs.prices import FREE, PriceList, due_basis
from aitools.costs.spending import Journal
from aitools.protocols.billing import terms_of
from aitools.providers.client import fallback_params
from aitools.providers.model import AnswerSeen, ModelCall, Permit
from aitools.store.ledger import ESTIMATED, NO_CHAT, PRICED, UNFORESEEN, UNKNOWN, UsageEntry
from aitools.store.protocol import Store

if TYPE_CHECKING:
    from aitools.costs.caps import Forecast, Gate, Quote


ASK_ABOVE_DOLLARS = 1.0  # With no cap, a user at a terminal is asked before a run costs more.
_TEMPLATE_TOKENS = 20  # An open model's chat template adds about this many to each request.
_ASSUMED_ANSWER_TOKENS = 200  # An estimate uses this if nothing says how long the answers will be.


class _Call:
    """A _Call is a request that has been permitted, and whose usage has yet to be counted."""

    def __init__(self, call: ModelCall) -> None:
        self.model, self.tier = f"{call.provider.name}:{call.model}", call.terms.tier
        self.started = time.time()
        self.quote: Quote | None = None  # It has one under a cap.
        self._request = call.request

    def used(self, reported: Usage | None, written: AnswerSeen) -> Usage:
        """Return the usage to pay for. Where the provider has not reported all of it, a cap needs an estimate."""
        usage = reported or Usage(
            messages.estimate_request(self._request), written.characters // messages.BYTES_PER_TOKEN
        )
        if self.quote and not (reported and written.ending in ("whole", "length")):
            unreported = self.quote.unreported_output(written, time.time() - self.started)
            usage = usage._replace(output=max(usage.output, unreported))
        return usage._replace(tier=usage.tier or self.tier)


class CostMeter:
    """A CostMeter is the `Meter` of one command or library call. Many threads may share it.

    With no `store`, calls are counted in the default one. Unless it `shows_cost` or has a cap, it never loads the table
    of prices: a call whose price is not at hand is counted as due, and priced by whoever next needs the sum.
    """

    def __init__(
        self,
        params: Params,
        notify: Notify,
        store: Store | None = None,
        chat: str = NO_CHAT,
        *,
        shows_cost: bool = True,
        confirm: Confirm | None = None,
    ) -> None:
        self._params, self._notify, self._chat = params, notify, chat
        self.calls, self.usage = 0, Usage()
        self._prices = PriceList(params)
        self._lock = threading.RLock()
        self._open: set[_Call] = set()
        self._is_closed = False
        self._forecasts: dict[str, Forecast] = {}
        self._gate: Gate | None = None
        if params["budget"] or params["max_cost"] is not None:
            from aitools.costs import caps

            self._gate = caps.Gate(caps.caps_in_force(params), store, chat, params["deadline"])
        self._journal = self._gate.journal if self._gate else Journal(store, chat)
        self._may_defer = not (shows_cost or self._gate) and (store is None or store.ledger is not None)
        self._confirm = None if self._gate else confirm
        self._is_declined = False
        self._asking = threading.Lock()

    @property
    def _model(self) -> str:
        return providers.canonical_model(model_of(self._params))

    def __call__(self, model_call: ModelCall) -> Permit:
        """Wait until a request may be sent, and return the permit through which its usage is reported."""
        call, spent = _Call(model_call), self.usage.cost or 0
        if spent > ASK_ABOVE_DOLLARS or self._is_declined:  # The run's size could not be seen at its start.
            self._ask(f"This has cost {show_dollars(spent)} so far, and is not done.")
        allowance = None
        if self._gate and (forecast := self._forecast(call.model)):
            from aitools.costs.caps import Quote

            call.quote = Quote(model_call, forecast)
            allowance = self._gate.admit(call.quote)
        with self._lock:
            if self._is_closed:  # A worker may outlive its run, and what it sent now would not be counted.
                if self._gate and call.quote:
                    self._gate.settle(call.quote, 0)
                raise CapError("the run has ended, so the request was not sent")
            self._open.add(call)
        return Permit(partial(self._settle, call), allowance)

    def would_ask(self) -> bool:
        """Tell whether `confirm` has anyone to ask, and the model could cost anything."""
        return bool(self._confirm) and self._prices.price(self._model) not in (None, FREE)

    def summary(self) -> str:
        """Describe the tokens and dollars so far. Wait while a question is open, so that no progress hides it."""
        with self._asking:
            usage = self.usage
        return f"{usage.input + usage.output:,} tokens" + (f", {describe_cost(usage.cost)}" if self.calls else "")

    def estimate(self, preview: Preview) -> Preview:
        """Return the preview, with its cost if the price is known."""
        model, count = self._model, preview.requests
        if not (price := self._prices.price(model)):
            return preview
        if price != FREE and not providers.resolve(model)[0].needs_key:
            preview = preview._replace(tokens=preview.tokens + _TEMPLATE_TOKENS * count)
        terms = terms_of(self._params)
        if preview.answer_tokens is None:
            output = terms.max_tokens or round(_ASSUMED_ANSWER_TOKENS * preview.answers_each)
        else:
            output = round(min(preview.answer_tokens * preview.answers_each, terms.max_tokens or math.inf))
        each = Usage(max(1, preview.tokens // (count or 1)), tier=terms.tier)
        sent, whole = (price.cost(usage, time.time()) for usage in (each, each._replace(output=output * terms.choices)))
        if sent is None or whole is None:
            return preview
        table = self._prices.table.describe() if model in self._prices.from_table else None
        return preview._replace(
            cost=Estimate(sent * preview.tokens / each.input, (whole - sent) * count, output, table)
        )

    def confirm(self, preview: Preview, *, goes_on: bool = False) -> None:
        """Ask before a large run, if there is someone to ask and no cap. `goes_on` says that this is only its start."""
        if self._confirm and (cost := self.estimate(preview).cost) and cost.total > ASK_ABOVE_DOLLARS:
            requests = counted(preview.requests, "request")
            subject = f"The first {requests}" if goes_on else requests
            self._ask(f"{subject} would cost {cost.describe()}.")

    def close(self) -> None:
        """Write the count. A failure to do so stops nothing: a budget has been checked before each request."""
        with self._lock:
            self._is_closed = True
        for call in list(self._open):  # The call was given up, but the provider may still charge for it.
            self._settle(call, None, AnswerSeen(0, "stopped"))
        try:
            self._journal.close()
        except AitoolsError as error:
            self._notify(Notice("warning" if self._params["budget"] else "note", f"the usage was not counted: {error}"))

    def _ask(self, statement: str) -> None:
        """Ask the user whether to go on, at most once, and raise CapError if not. Other threads wait for the answer."""
        with self._asking:
            if self._confirm:
                self._is_declined, self._confirm = not self._confirm(statement), None
        if self._is_declined:
            raise CapError("stopped as you chose; -y goes on without asking, and '-p max_cost=DOLLARS' sets a cap")

    def _forecast(self, model: str) -> "Forecast | None":
        """Return a model's forecast, or None if the model is free.

        The first call checks the prices of the fallbacks too, so that a missing one shows before an outage does.
        """
        from aitools.costs.caps import Forecast

        with self._lock:
            if not self._forecasts:
                models = {self._model: self._params} | {model_of(each): each for each in fallback_params(self._params)}
                forecasts = {name: Forecast(name, self._prices.price(name), terms_of(models[name])) for name in models}
                for name, forecast in forecasts.items():
                    if self._prices.price(name) != FREE:
                        forecast.check_price()
                self._forecasts = forecasts
            return None if self._prices.price(model) == FREE else self._forecasts[model]

    def _settle(self, call: _Call, reported: Usage | None, written: AnswerSeen) -> Usage | None:
        """Count a call that has ended, free what was set aside for it, and return its reported usage with the cost."""
        with self._lock:
            if call not in self._open:
                return reported
            self._open.remove(call)
            cost = None
            try:
                if reported == Usage():
                    return reported
                entry = self._entry(call, reported, written)
                usage, cost = entry.usage, entry.usage.cost
                self._journal.add(entry)
                self.calls, self.usage = self.calls + 1, total_usage([self.usage, usage] if self.calls else [usage])
                if call.quote and cost is None:
                    call.quote.forecast.note_tier(usage.tier)
                elif call.quote and cost is not None and written.ending in ("whole", "length"):
                    call.quote.forecast.learn(call.quote, call.used(reported, written), cost)
                return reported and reported._replace(cost=cost)
            finally:
                if self._gate and call.quote:
                    self._gate.settle(call.quote, cost or 0)

    def _entry(self, call: _Call, reported: Usage | None, written: AnswerSeen) -> UsageEntry:
        """Make the ledger's entry for a call.

        Tokens are counted only as reported. Where none were, the cost is estimated, since otherwise no cap would hold.
        """
        usage = (reported or Usage())._replace(tier=(reported and reported.tier) or call.tier)
        basis = PRICED
        if usage.cost is None:
            if self._may_defer and (vendor := self._prices.slow_vendor(call.model)):
                basis = due_basis(vendor, call.started) if reported else UNKNOWN
            else:
                price = self._prices.price(call.model)
                used = call.used(reported, written)
                usage = usage._replace(cost=price.cost(used, call.started) if price else None)
                if usage.cost is None:
                    basis = UNFORESEEN if call.quote else UNKNOWN
                elif used.output > usage.output or not reported:
                    basis = ESTIMATED
        return UsageEntry(time.strftime("%Y-%m-%d"), self._chat, call.model, basis, 1, usage)
