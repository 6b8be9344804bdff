"""The caps that are in force, and what a request is expected to take from them."""

import time
from shlex import join
from typing import NamedTuple

from aitools.config import settings
from aitools.core.errors import CapError
from aitools.core.messages import Usage
from aitools.core.params import Params, variable
from aitools.core.values import plain_number, show_dollars
from aitools.costs.rates import Price

_SHORT_ANSWER = 32  # tokens; with nothing to go by, a request is sent if there is room for this many
_LONG_ANSWER = 4096  # and this many are set aside
_MARGIN = 1.5  # since input tokens are only estimated
_ROUNDING = 1e-12
_WHEN = {"day": "today", "month": "this month", None: "so far"}


class Cap(NamedTuple):
    amount: float
    period: str | None  # day or month; None for `max_cost`
    source: str  # where it was set
    chat: str | None = None  # the only one that it counts
    thread: str = ""

    def since(self) -> str:
        return time.strftime("%Y-%m-%d" if self.period == "day" else "%Y-%m-01")

    def has_room(self, dollars: float) -> bool:
        return dollars <= self.amount + _ROUNDING

    def refusal(self, spent: float, expected: float) -> CapError:
        return CapError(
            f"{show_dollars(spent)} was spent {_WHEN[self.period]}, and the next request (about "
            f"{show_dollars(expected)}) would pass {self._describe()}, so it was not sent\n"
            + self._how_to_raise(spent + expected)
        )

    def cut_off(self, tokens: int) -> CapError:
        return CapError(
            f"the answer was cut off after {tokens:,} tokens, where it reached {self._describe()}\n"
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
        place = ["-c", self.chat, *(["-t", self.thread] if self.thread else [])] if self.chat else ["--global"]
        return join(["ai-param", "set", name, value, *place])


def caps_in_force(params: Params) -> list[Cap]:
    """`max_cost`, and every budget: one that is set at a higher level adds to those below, and lifts none."""
    chat, thread = settings.place_of(params)
    found: dict[str, Cap] = {}
    for source, layer in settings.layers_of(params).items():
        place = {"chat": (chat, ""), "thread": (chat, thread)}.get(source, (None, ""))
        if layer.get("max_cost") is not None:
            found["max_cost"] = Cap(layer["max_cost"], None, source, *place)
        if layer.get("budget"):
            amount, period = layer["budget"].split("/")
            found[source] = Cap(float(amount), period, source, *place)
    return list(found.values())


class Forecast:
    """What a model's next call will cost, judging by its earlier ones."""

    def __init__(self, price: Price, max_tokens: int | None) -> None:
        self._price, self._max_tokens = price, max_tokens
        self.calls = 0
        self._output = 0
        self._surplus = self._dearest = 0.0  # the surplus is what they cost beyond the estimate of their input
        self._usual_output, self._usual_cost = _SHORT_ANSWER, 0.0

    def assume(self, cost: float, calls: int, output: int) -> None:
        """Start from what other commands have spent on this model."""
        if calls:
            self._usual_output, self._usual_cost = output // calls, cost / calls

    def learn(self, asked: Usage, output: int, cost: float) -> None:
        self.calls += 1
        self._output += output
        self._surplus += cost - self._cost(asked, output)
        self._dearest = max(self._dearest, cost)

    def expected(self, asked: Usage) -> float:
        """What must be left for the request to be sent. `asked` holds its input and its tier."""
        usual = self._output // self.calls if self.calls else self._usual_output
        return self._cost(asked, self._max_tokens or usual) + max(0, self._surplus / (self.calls or 1))

    def most(self, asked: Usage) -> float:
        """What is set aside for it."""
        if self.calls:
            return max(self.expected(asked), self._dearest) * _MARGIN
        return (
            max(self.expected(asked), self._cost(asked, self._max_tokens or _LONG_ANSWER), self._usual_cost) * _MARGIN
        )

    def affordable(self, asked: Usage, dollars: float) -> int | None:
        """The tokens of answer that `dollars` pay for. None if they are many, since a model may refuse a high limit."""
        sent, long = self._cost(asked, 0), self._cost(asked, _LONG_ANSWER)
        if self._max_tokens or long <= max(dollars, sent):
            return None
        return max(_SHORT_ANSWER, round(_LONG_ANSWER * (dollars - sent) / (long - sent)))

    def _cost(self, asked: Usage, output: int) -> float:
        return self._price.cost(asked._replace(output=output), time.time())
