"""The embedded model queries kept data by writing SQL in a code block, which is on record as a call of the tool.

Inside a JSON string, a small model writes far worse SQL, and leaves out the quotes that it would have to escape.
"""

import re
from collections.abc import Iterator

from aitools.core import codec
from aitools.core.messages import CUT_RESULT, Message, Querying, Request, Text, ToolResult, user_message
from aitools.providers.local.bare_calls import BareCall, with_bare_calls
from aitools.providers.protocols.base import Json

ONLY_A_QUERY = r'root ::= "```sql\n" [^`]+ "```"'  # a grammar

_FENCE = "```sql\n"
_WORDS_IN_ROW = 5  # fewer are a figure with its label
_SHOWN_LINES = 7
_BRIEF = "You are a helpful assistant in a Unix terminal. Unless asked for more, answer in a few sentences."
_AFTER_VALUES = (
    "The query ran over all of the data, and gave:\n{}\n\n"
    "Answer my question from this result, in a sentence, unless I asked for another form."
)
# Told only that, it describes a row without saying which. Told this of a number, it queries again for ever.
_AFTER_ROWS = (
    "The query ran over all of the data, and gave:\n{}\n\n"
    "I cannot see this result. Answer my last question from it, and quote any names, commands and lines in it in full."
)
# Shown hundreds of numbers, it takes a minute to read them, and then makes up their sum.
_AFTER_MANY_VALUES = (
    "The query gave too many rows to show. They begin:\n{}\n\n"
    "If I asked how much or how many, reply with a new query that adds them up with SUM. "
    "Otherwise give these, and say that there are more."
)
_AFTER_ERROR = "The query failed:\n{}\n\nReply with a corrected query."


def as_text(request: Request, querying: Querying) -> Request:
    """The request with a guide in place of the look-up tools, and with past queries as the model wrote them."""
    return request._replace(
        system=f"{request.system or _BRIEF}\n\n{querying.guide}",
        tools=[tool for tool in request.tools if tool.name not in querying.lookups],
        messages=[_as_text(message, querying.tool) for message in request.messages],
    )


def _as_text(message: Message, tool: str) -> Message:
    if {part.name for part in message.calls or message.results} != {tool}:
        return message
    if message.results:
        return user_message("\n\n".join(map(_told, message.results)))
    blocks = (f"{_FENCE}{_sql(call.arguments)}\n```" for call in message.calls)
    return Message("assistant", (Text("\n\n".join([message.text.rstrip(), *blocks]).lstrip()),))


def _told(result: ToolResult) -> str:
    if result.is_error:
        return _AFTER_ERROR.format(result.text)
    if _has_many_values(result):
        return _AFTER_MANY_VALUES.format("\n".join(result.text.splitlines()[1:_SHOWN_LINES]))
    return (_AFTER_ROWS if _has_rows(result) else _AFTER_VALUES).format(result.text)


def _has_rows(result: ToolResult) -> bool:
    return any(len(line.split()) >= _WORDS_IN_ROW for line in result.text.splitlines()[1:] if line[:1] != "[")


def _has_many_values(result: ToolResult) -> bool:
    return result.text.startswith(CUT_RESULT) and not _has_rows(result)


def _sql(arguments: str) -> str:
    value = codec.loads_or_text(arguments)
    return str(value.get("sql", arguments)) if isinstance(value, dict) else arguments


def with_queries(events: Iterator[Json], request: Request, tool: str) -> Iterator[Json]:
    """The first block of SQL in the reply becomes a call. What follows it is dropped, since it can only be a guess.

    Once there is a result, an answer may quote its query. Only a reply that starts with a block is then a call.
    """
    has_result = any(not (result.is_error or _has_many_values(result)) for result in request.messages[-1].results)

    def start(text: str) -> int:
        """Where the block starts, or may turn out to."""
        at = text.find(_FENCE)
        if at < 0:
            at = len(text) - max(size for size in range(len(_FENCE)) if text.endswith(_FENCE[:size]))
        return len(text) if has_result and text[:at].strip() else at

    def find(text: str) -> BareCall | None:
        at = start(text)
        block = re.match(f"(?s){_FENCE}(.*?)```", text[at:])
        return block and BareCall(text[:at], tool, codec.dumps({"sql": block[1].strip()}))

    return with_bare_calls(events, start, find)
