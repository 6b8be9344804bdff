"""What goes to a model and comes back, in no provider's terms.

Records are named tuples throughout: a frozen dataclass costs about a millisecond to define, on every start.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple


class Text(NamedTuple):
    text: str


class Attachment(NamedTuple):
    """An image or a PDF. Attached text is a `Text`."""

    media_type: str
    data: str  # base64
    name: str

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str  # JSON as the model wrote it, which may be malformed


class ToolResult(NamedTuple):
    call_id: str
    name: str
    text: str
    is_error: bool = False


Part = Text | Attachment | ToolCall | ToolResult


class Payload(NamedTuple):
    """What a provider needs back unchanged, such as reasoning signatures. Only `origin` may see it."""

    origin: str
    data: Any


class Usage(NamedTuple):
    input: int = 0  # includes `cached` and `cache_write`
    output: int = 0  # includes `reasoning`
    cached: int = 0
    cost: float | None = None  # US dollars, only where the provider reports them
    cache_write: int = 0
    reasoning: int = 0
    tier: str | None = None  # the service tier that the provider says it used
    fallback: str | None = None  # the model that used these tokens, if it is not the one that was asked for

    def as_json(self) -> dict[str, Any]:
        """The fields, less those details that do not apply."""
        details = ("cache_write", "reasoning", "tier", "fallback")
        return {name: value for name, value in self._asdict().items() if value or name not in details}


def total_usage(usages: Iterable[Usage]) -> Usage:
    """The sum. Its cost is known only if every part's is, and its tier only if all parts share it."""
    input, output, cached, costs, cache_write, reasoning, tiers, _ = zip(*(list(usages) or [Usage()]), strict=True)
    cost, tier = None if None in costs else sum(costs), tiers[0] if len(set(tiers)) == 1 else None
    return Usage(sum(input), sum(output), sum(cached), cost, sum(cache_write), sum(reasoning), tier)


class Message(NamedTuple):
    """A `tool` message holds the results of all the calls in the `assistant` message before it, in their order."""

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]
    payload: Payload | None = None
    usage: Usage | None = None  # of the model call that produced it

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def results(self) -> list[ToolResult]:
        return [part for part in self.parts if isinstance(part, ToolResult)]

    @property
    def attachments(self) -> list[Attachment]:
        return [part for part in self.parts if isinstance(part, Attachment)]


def user_message(text: str) -> Message:
    return Message("user", (Text(text),))


class ToolSpec(NamedTuple):
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: Mapping[str, Any]  # JSON Schema


CUT_RESULT = "[only the first"  # how the result of a query begins if it lacks some rows


class Querying(NamedTuple):
    """How a model that is too small to call the look-up tools well can query kept data. Any other ignores this."""

    guide: str  # stands in for the tools
    lookups: Collection[str]  # their names
    tool: str  # the one that takes `sql`
    is_due: bool = False  # without a query, this reply could only be a guess


class Request(NamedTuple):
    """The content of one model call. The model and its settings come from the parameters."""

    messages: Sequence[Message]
    system: str | None = None
    tools: Sequence[ToolSpec] = ()
    schema: Mapping[str, Any] | None = None  # the answer is JSON of this shape; {} is any JSON
    querying: Querying | None = None
