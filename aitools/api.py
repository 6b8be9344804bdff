"""The library's functions ask a model without a chat."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from aitools.ask.agent import collect
from aitools.ask.keywords import WITHOUT_CHAT, Keywords, QueryKeywords, options_from_keywords
from aitools.ask.send_options import Function, Resolve
from aitools.chats.sending import send
from aitools.core.events import Result

if TYPE_CHECKING:
    from os import PathLike

    from aitools.bulk.library import GrepKeywords, MapKeywords, RecordResult, Results
    from aitools.chats.row_library import QueryRows
    from aitools.watching.events import WatchEvent
    from aitools.watching.library import WatchKeywords


T = TypeVar("T")
Prompt = str | Sequence[Mapping[str, str]]


def complete(prompt: Prompt = "", **keywords: Unpack[Keywords]) -> Result:
    """Ask one question and return the result. `prompt` is text, or a list of `{role, content}`."""
    return run_tools(prompt, (), **keywords)


def run_tools(
    prompt: Prompt = "", tools: Sequence[Function] = (), *, resolve: Resolve | None = None, **keywords: Unpack[Keywords]
) -> Result:
    """Ask as `complete` does, and call `tools` in this process until the model answers.

    A tool is a function, or a schema in OpenAI's format whose function `resolve` finds by name at each call.
    """
    options = options_from_keywords(prompt, keywords, WITHOUT_CHAT)
    return collect(send(None, options._replace(tools=options.tools._replace(functions=tools, resolve=resolve))))


def query(question: str = "", **keywords: Unpack[QueryKeywords]) -> "QueryRows":
    """Return the rows that answer a question about `data` or `attachments`, as ai-query does, or those of `sql`.

    The model is asked at once. The rows come lazily, as dicts of exact values such as `Decimal` and `date`.
    """
    from aitools.chats.row_library import QueryRows

    return QueryRows(question, keywords)


def map(
    prompt: str, records: "Iterable[Any] | PathLike[str]", **keywords: "Unpack[MapKeywords]"
) -> "Results[RecordResult]":
    """Ask about each record, as ai-map does: text, a JSON value such as a dict, or the file at a `Path`.

    A `Path` in place of the records is read as ai-map reads a FILE. The results come lazily and in order. `records` is
    read in other threads, a little ahead of them.
    """
    from aitools.bulk.library import map_records

    return map_records(prompt, records, keywords)


def grep(
    question: str, records: "Iterable[T] | PathLike[str]", *, invert: bool = False, **keywords: "Unpack[GrepKeywords]"
) -> "Results[T]":
    """Yield the records for which the answer is yes, or with `invert` no.

    If some records could not be judged, an error follows the last one.
    """
    from aitools.bulk.library import grep_records

    return grep_records(question, records, keywords, invert=invert)


def watch(question: str, *paths: "str | PathLike[str]", **keywords: "Unpack[WatchKeywords]") -> "list[WatchEvent]":
    """Judge what is new in some logs or in `data`, as one run of ai-watch does, and return what has started or ended.

    The position is saved once `deliver` has returned, so events that it fails to pass on come again.
    """
    from aitools.watching.library import watch_logs

    return watch_logs(question, paths, keywords)
