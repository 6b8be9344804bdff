"""A send yields one stream of these plain values.

Every kind of output is a consumer of it.
"""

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
    """The end of one model call. Its text is final: it leaves out reasoning that only its end revealed as such."""

    message: Message
    finish: Finish
    model: str = ""  # the one that answered, which may be a fallback


class ToolStarted(NamedTuple):
    call: ToolCall
    is_lookup: bool = False  # in kept data, and not one of the user's tools


class ToolFinished(NamedTuple):
    result: ToolResult
    is_lookup: bool = False


class Estimate(NamedTuple):
    """What requests would cost, in US dollars."""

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
    """What a dry run would have sent."""

    body: dict[str, Any]  # of the first request
    tokens: int  # estimated, for all the requests
    requests: int = 1
    cost: Estimate | None = None  # None if the price is unknown
    answers_each: float = 1  # in a request, on average; a pack asks for many
    answer_tokens: float | None = None  # in each answer, where its form tells


class Result(NamedTuple):
    """The end of a send."""

    text: str
    finish: Finish
    model: str
    usage: Usage
    messages: tuple[Message, ...]  # the question and all that followed, as sent
    value: Any = None  # the checked answer: parsed JSON, a verdict, or a code block
    chat: str | None = None
    thread: str | None = None
    preview: Preview | None = None  # of a dry run, which has no answer

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [call for message in self.messages for call in message.calls]


Event = TextDelta | ReasoningDelta | Reply | ToolStarted | ToolFinished | Result


class Notice(NamedTuple):
    """Something for the user that is not the answer. A warning is always shown; a note, on a terminal or with -v.

    Progress is a bar on a terminal. Each replaces the last, and one with no text takes the bar away.
    """

    level: Literal["warning", "note", "progress"]
    text: str
    share: float | None = None  # of the work that is done, where progress knows it


Notify = Callable[[Notice], None]
Confirm = Callable[[str], bool]
"""Tells the user something, and asks whether to go on."""


def ignore(notice: Notice) -> None:
    """A `Notify` for work that has no audience."""
