"""These types say what goes to a model and comes back, in no provider's terms.

They are named tuples, since a frozen dataclass costs about a millisecond to define on every start. Their tokens are
estimated with no tokenizer, and callers correct the estimate from the usage that providers report.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from aitools.core import codec

MESSAGE_TOKENS = 4  # These are for the role and its separators.
IMAGE_TOKENS = 1500
BYTES_PER_TOKEN = 4  # This serves where only the size of a text is known.
_LARGEST_IMAGE_TOKENS = 6000  # A large photograph costs about this much where it is least scaled down.
_TOOL_USE_TOKENS = 100  # A model's template explains how to call tools, in at least about so many.
_ESTIMATE_MARGIN = 1.5  # A provider's tokenizer may count this many times our estimate.
# In UTF-8, these bytes begin the letters of scripts such as Ethiopic and Khmer. Many tokenizers spell those byte by
# byte, which takes this many more tokens than the margin allows.
_RARE_SCRIPT_BYTES, _RARE_SCRIPT_TOKENS = b"\xe0\xe1", 2
_PDF_CHARACTERS_PER_TOKEN = 50  # This is of base64, for a PDF whose pages cannot be counted.

# This gives each byte a letter for its class: small and capital letters, digits, spaces, line ends and tabs, other
# ASCII, and the first byte of a character of two, three or four bytes.
_BYTE_CLASSES = bytearray(b"." * 0x80 + b"-" * 0x40 + b"2" * 0x20 + b"3" * 0x10 + b"4" * 0x10)
_BYTE_CLASSES[0x61:0x7B], _BYTE_CLASSES[0x41:0x5B], _BYTE_CLASSES[0x30:0x3A] = b"a" * 26, b"A" * 26, b"0" * 10
_BYTE_CLASSES[0x20:0x21], _BYTE_CLASSES[0x09:0x0B] = b" ", b"nn"

# These are the tokens for each class of byte, and for the pairs at which tokenizers break. They were fitted to the
# median of the tokenizers of SmolLM2, Mistral and Llama 4 on prose, code, JSON, tables, logs and six other languages.
_WEIGHTS = {b"a": 0.22, b"A": 0.52, b"0": 1.12, b".": 0.38, b"n": 0.6, b" ": 0.02, b"2": 0.32, b"3": 0.8, b"4": 2.0}
_WEIGHTS |= {b" 0": 1.35, b"aA": 1.3, b"0a": 0.45, b".a": 1.15}

# A long text is estimated from samples that are spread evenly over it.
_SAMPLES = 256
_SAMPLE_CHARACTERS = 2048


class Text(NamedTuple):
    text: str


class Attachment(NamedTuple):
    """An Attachment is an image or a PDF, in base64. Attached text is a `Text`."""

    media_type: str
    data: str
    name: str

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str  # This is JSON as the model wrote it, which may be malformed.


class ToolResult(NamedTuple):
    call_id: str
    name: str
    text: str
    is_error: bool = False


Part = Text | Attachment | ToolCall | ToolResult


class Payload(NamedTuple):
    """A Payload is what a provider needs back unchanged, such as reasoning signatures. Only `origin` may see it."""

    origin: str
    data: Any


class Usage(NamedTuple):
    input: int = 0  # This includes `cached` and `cache_write`.
    output: int = 0  # This includes `reasoning`.
    cached: int = 0
    cost: float | None = None  # It is in US dollars, and None where it is unknown.
    cache_write: int = 0
    reasoning: int = 0
    tier: str | None = None  # The provider says that it used this service tier.
    fallback: str | None = None  # This model used the tokens, in place of the one that was asked for.

    def as_json(self) -> dict[str, Any]:
        """Return the fields, less those details that do not apply."""
        details = ("cache_write", "reasoning", "tier", "fallback")
        return {name: value for name, value in self._asdict().items() if value or name not in details}


def total_usage(usages: Iterable[Usage]) -> Usage:
    """Add up usages. The sum has a cost only if every one has, and a tier only if all share it."""
    input, output, cached, costs, cache_write, reasoning, tiers, _ = zip(*(list(usages) or [Usage()]), strict=True)
    cost, tier = None if None in costs else sum(costs), tiers[0] if len(set(tiers)) == 1 else None
    return Usage(sum(input), sum(output), sum(cached), cost, sum(cache_write), sum(reasoning), tier)


class Message(NamedTuple):
    """A `tool` message holds the results of all the calls in the `assistant` message before it, in their order."""

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]
    payload: Payload | None = None
    usage: Usage | None = None  # This is the usage of the model call that produced it.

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
    """A ToolSpec is a tool as the model sees it."""

    name: str
    description: str
    parameters: Mapping[str, Any]  # This is a JSON Schema.


CUT_RESULT = "[only the first"  # A query's result begins with this if it lacks some rows.
FINAL_TOOL = "print_rows"  # This look-up takes `sql` too. Once a call of it has succeeded, the turn is over.


class Querying(NamedTuple):
    """This describes the look-ups among a request's tools, for an adapter that offers them in a way of its own."""

    lookups: Collection[str]  # These are the tools' names.
    tool: str  # This one takes `sql`.
    is_log: bool = False  # The model has seen only digests of logs, and no outline of a table.
    is_due: bool = False  # An answer to this turn's question could only be a guess without a query.
    is_optional: bool = False  # The model has read all of the data, so one that takes no tools can still answer.
    define: Callable[[], str] = str  # This loads the tables that went whole, and returns their CREATE TABLE statements.
    has_passages: bool = False  # The model has seen passages of a document.


class Request(NamedTuple):
    """A Request is the content of one model call. The model and its settings come from the parameters."""

    messages: Sequence[Message]
    system: str | None = None
    tools: Sequence[ToolSpec] = ()
    schema: Mapping[str, Any] | None = None  # The answer is JSON of this shape, and {} stands for any JSON.
    querying: Querying | None = None
    turn_start: int = 0  # This is the index of the current turn's first message. Those before it are history.

    def without_optional_tools(self) -> "Request":
        """Return the request without look-ups that it can do without, or else this very one."""
        if not (self.querying and self.querying.is_optional):
            return self
        return self._replace(
            tools=[tool for tool in self.tools if tool.name not in self.querying.lookups], querying=None
        )


def estimate_tokens(text: str) -> int:
    """Estimate tokens by weighing each class of byte. Logs and tables cost two to three times as much as prose."""
    if not text:
        return 1
    sample = text
    if len(text) > 2 * _SAMPLES * _SAMPLE_CHARACTERS:
        step = len(text) // _SAMPLES
        sample = "".join([text[start : start + _SAMPLE_CHARACTERS] for start in range(0, step * _SAMPLES, step)])
    count = sample.encode(errors="replace").translate(_BYTE_CLASSES).count
    tokens = sum(weight * count(classes) for classes, weight in _WEIGHTS.items())
    return int(tokens * len(text) / len(sample)) + 1


def estimate_messages(messages: Iterable[Message]) -> int:
    total = 0
    for message in messages:
        total += MESSAGE_TOKENS
        for part in message.parts:
            if isinstance(part, Attachment):
                total += IMAGE_TOKENS if part.is_image else _estimate_pdf(part.data)
            elif isinstance(part, Text):
                total += estimate_tokens(part.text)
            else:
                total += MESSAGE_TOKENS + estimate_tokens(
                    part.name + (part.arguments if isinstance(part, ToolCall) else part.text)
                )
    return total


def estimate_request(request: Request) -> int:
    tools = sum(estimate_tokens(tool.name + tool.description + codec.dumps(tool.parameters)) for tool in request.tools)
    tools += _TOOL_USE_TOKENS if request.tools else 0
    return estimate_messages(request.messages) + estimate_tokens(request.system or "") + tools


def most_input(request: Request) -> int:
    """Return the most input tokens that a provider is likely to charge for, which is what a cap sets aside."""
    schema = estimate_tokens(codec.dumps(request.schema)) if request.schema else 0
    total = int((estimate_request(request) + schema) * _ESTIMATE_MARGIN)
    for message in request.messages:
        texts = [part.text for part in message.parts if isinstance(part, Text | ToolResult) and not part.text.isascii()]
        encoded = "".join(texts).encode(errors="replace")
        total += _RARE_SCRIPT_TOKENS * sum(map(encoded.count, _RARE_SCRIPT_BYTES))
        if message.payload and message.usage:
            total += message.usage.reasoning  # It goes back to the provider, sealed in the payload.
        total += sum(_LARGEST_IMAGE_TOKENS - IMAGE_TOKENS for each in message.attachments if each.is_image)
    return total


def _estimate_pdf(data: str) -> int:
    """Count as the vendors do: each page is sent as its text and as an image."""
    from aitools.core import pdf

    if not (size := pdf.measure(data, estimate_tokens)):
        return IMAGE_TOKENS + len(data) // _PDF_CHARACTERS_PER_TOKEN
    return size.pages * IMAGE_TOKENS + size.text_tokens
