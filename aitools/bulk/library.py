"""`aitools.map` and `aitools.grep` take their keywords and give their results here."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, Self, TypedDict, TypeVar

from aitools.ask import option_table
from aitools.ask.checks import VERDICT
from aitools.ask.keywords import KeywordSet, notify_of
from aitools.ask.send_options import Function, ToolOptions
from aitools.bulk.batch_options import BatchOptions, batch_options
from aitools.bulk.packing import Answer
from aitools.bulk.prompt import as_plain_text
from aitools.bulk.run import Batch
from aitools.core.errors import AitoolsError, UsageError
from aitools.core.events import Notify, Preview
from aitools.core.params import Layer
from aitools.core.shutdown import closed_at_exit
from aitools.core.values import When

T = TypeVar("T")

MAP = KeywordSet(option_table.MAP, own=("tools",))
GREP = KeywordSet(option_table.GREP, own=("tools",))


# These types are for callers' type checkers. A test holds them to the sets above.


class GrepKeywords(TypedDict, total=False):
    model: str
    system: str
    temperature: float
    max_tokens: int
    params: Layer
    fields: Sequence[str]
    encoding: str  # This and `header` are for records that are files.
    header: bool
    since: When  # This and `until` are for records that are given as one Path.
    until: When
    files: bool  # Text is then a path too, as a `Path` always is.
    jobs: int
    dedup: bool
    pack: int
    by_kind: bool
    limit: int
    sample: int
    resume: str | os.PathLike[str]
    tools: Sequence[Function]
    dry_run: bool  # Nothing is sent or yielded, and the estimate is in `preview`.
    prompt_file: str | os.PathLike[str]
    vars: Mapping[str, Any]
    notify: Notify


class MapKeywords(GrepKeywords, total=False):
    schema: Mapping[str, Any] | str | type
    choices: Sequence[str]


class RecordResult:
    """A RecordResult is the answer about `input`. If there is none, `text` and `value` raise `error`."""

    def __init__(self, answer: Answer) -> None:
        self.input: Any = answer.item.record.original.value
        self.error = answer.error
        self._text, self._value = answer.text.strip(), answer.value

    @property
    def text(self) -> str:
        self._require()
        return self._text

    @property
    def value(self) -> Any:
        """Return the value that `schema` or `choices` asked for."""
        self._require()
        return self._value

    def __repr__(self) -> str:
        outcome = f"error={self.error!r}" if self.error else f"text={self._text!r}"
        return f"RecordResult(input={self.input!r}, {outcome})"

    def _require(self) -> None:
        if self.error:
            raise self.error.with_traceback(None)


class Results(Generic[T]):
    """Results is an iterator that asks as it is read. Closing it, or dropping it, ends the run."""

    def __init__(self, options: BatchOptions, select: Callable[[Iterator[Answer]], Iterator[T]]) -> None:
        batch = Batch(None, options)
        self.totals = batch.totals
        self.preview: Preview | None = None
        self._results = closed_at_exit(_run(batch, select))
        if options.dry_run:
            self.close()
            with batch:
                self.preview = batch.preview()[0]

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        return next(self._results)

    def close(self) -> None:
        self._results.close()


def _run(batch: Batch, select: Callable[[Iterator[Answer]], Iterator[T]]) -> Generator[T, None, None]:
    with batch:
        yield from select(batch.answers())


def map_records(
    prompt: str, records: Iterable[Any] | os.PathLike[str], keywords: Mapping[str, Any]
) -> Results[RecordResult]:
    """Start the run behind `aitools.map`."""
    return Results(_options(prompt, records, keywords, MAP), lambda answers: map(RecordResult, answers))


def grep_records(
    prompt: str, records: Iterable[T] | os.PathLike[str], keywords: Mapping[str, Any], *, invert: bool
) -> Results[T]:
    """Start the run behind `aitools.grep`."""

    def select(answers: Iterator[Answer]) -> Iterator[T]:
        worst: tuple[str, AitoolsError] | None = None
        failed = 0
        for answer in answers:
            if answer.error:
                failed += 1
                if not worst or answer.error.status > worst[1].status:
                    worst = answer.item.label, answer.error
            elif bool(answer.value) != invert:
                yield answer.item.record.original.value
        if worst:
            raise type(worst[1])(f"{failed:,} of the records could not be judged, as {worst[0]}: {worst[1]}")

    return Results(_options(prompt, records, keywords, GREP)._replace(check=VERDICT, for_person=True), select)


def _options(
    prompt: str, records: Iterable[Any] | os.PathLike[str], keywords: Mapping[str, Any], keyword_set: KeywordSet
) -> BatchOptions:
    """Return the run that a call asks for."""
    if isinstance(records, str | bytes | Mapping) or not isinstance(records, Iterable | os.PathLike):
        raise UsageError(
            f"the records must be a list or another iterable of them, or a Path, not one {type(records).__name__}"
        )
    functions = keywords.get("tools")
    given = keyword_set.merge({"prompt": prompt, "tools": bool(functions)}, keywords, as_plain_text)
    tools = ToolOptions(functions=functions) if functions else None
    options = batch_options(given)._replace(tools=tools, notify=notify_of(keywords))
    if isinstance(records, os.PathLike):
        return options._replace(files=[os.fsdecode(records)])
    if options.reading.is_narrowed:
        raise UsageError("since and until are for a log; give its Path as the records")
    return options._replace(records=records)
