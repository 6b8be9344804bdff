"""A send yields one stream of events, which are plain values. Every form of output is a consumer of that stream."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from aitools.core.messages import Message, ToolCall, ToolResult, Usage
from aitools.core.values import counted, show_dollars

Finish = Literal["stop", "length", "tool_calls"]


class TextDelta(NamedTuple):
    text: str


class ReasoningDelta(NamedTuple):
    text: str


class Reply(NamedTuple):
    """A Reply ends one model call. Its text is final, and omits any deltas that turned out to be reasoning."""

    message: Message
    finish: Finish
    model: str = ""  # the one that answered, which may be a fallback


class ToolStarted(NamedTuple):
    call: ToolCall
    is_lookup: bool = False  # true for query_data and search_data, and false for the user's tools


class ToolFinished(NamedTuple):
    result: ToolResult
    is_lookup: bool = False


class Estimate(NamedTuple):
    """An Estimate says what some requests would cost, in US dollars."""

    input: float
    output: float
    output_tokens: int  # assumed for each answer
    table: str | None = None  # the name and age of the table that the price came from

    @property
    def total(self) -> float:
        return self.input + self.output

    def describe(self) -> str:
        return (
            f"about {show_dollars(self.total)}: {show_dollars(self.input)} for input, and {show_dollars(self.output)} "
            f"for output, assuming {counted(self.output_tokens, 'token')} in each answer"
        )


class Preview(NamedTuple):
    """A Preview says what a dry run would have sent."""

    body: dict[str, Any]  # the body of the first request
    tokens: int  # estimated, for all the requests
    requests: int = 1
    cost: Estimate | None = None  # None if the price is unknown
    answers_each: float = 1  # the mean number of answers in a request, which is above 1 for packs
    answer_tokens: float | None = None  # the size of each answer, if the form that is asked for fixes it


class Result(NamedTuple):
    """A Result is the last event of a send."""

    text: str
    finish: Finish
    model: str
    usage: Usage
    messages: tuple[Message, ...]  # the question and all that followed, as sent
    value: Any = None  # the checked answer: parsed JSON, a verdict, or a code block
    chat: str | None = None
    thread: str | None = None
    preview: Preview | None = None  # set only for a dry run, which has no answer

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [call for message in self.messages for call in message.calls]


Event = TextDelta | ReasoningDelta | Reply | ToolStarted | ToolFinished | Result


class Notice(NamedTuple):
    """A Notice tells the user something that is not the answer.

    A warning is always shown, and a note only on a terminal or with -v. Progress is shown as a bar on a terminal: each
    such notice replaces the last, and one with no text removes the bar.
    """

    level: Literal["warning", "note", "progress"]
    text: str
    share: float | None = None  # for progress, the fraction of the work that is done, if that is known


Notify = Callable[[Notice], None]
Confirm = Callable[[str], bool]
"""A Confirm tells the user something, and returns whether they want to go on."""


def ignore(notice: Notice) -> None:
    """Discard a notice. This is the `Notify` for work that nobody watches."""
