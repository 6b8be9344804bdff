"""The values from ai-map, ai-grep or the library become one typed request for a run over many records here."""

from collections.abc import Callable, Iterable, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from aitools.ask.checks import AnswerCheck
from aitools.ask.option_table import Given
from aitools.ask.send_options import ResolveParams, ToolOptions, check_of, params_of
from aitools.bulk.sources import Feed, Item
from aitools.core.events import Confirm, Notify, ignore
from aitools.core.messages import ToolCall
from aitools.core.params import Layer
from aitools.input.decode import AS_IT_IS, Reading


class BatchOptions(NamedTuple):
    """BatchOptions says what a run over many records is to do."""

    prompt: str
    files: Sequence[str] = ()  # With none, stdin is read.
    records: Iterable[Any] | None = None  # A program gives these instead of `files`.
    whole_files: bool = False  # Each file is one record, and stdin may list their paths.
    null: bool = False  # NULs separate those paths.
    reading: Reading = AS_IT_IS
    params: Layer = MappingProxyType({})
    tools: ToolOptions | None = None
    check: AnswerCheck | None = None
    jobs: int = 8
    dedup: bool = True
    pack: int | None = None
    by_kind: bool = False
    limit: int | None = None
    sample: int | None = None
    window: int | None = None
    every: float | None = None
    resume: str | None = None
    dry_run: bool = False
    may_end_early: bool = False  # The caller may stop early, so little is asked in advance.
    for_person: bool = False  # An answer may then show a placeholder.
    confirm: Confirm | None = None  # This asks before a large run.
    notify: Notify = ignore
    on_feed: Callable[[Feed], None] = lambda feed: None  # It is called once the format is known, and may raise.
    on_call: Callable[[Item, ToolCall], None] = lambda item, call: None
    on_tick: Callable[[], None] = lambda: None  # It is called a few times a second, and may raise to stop the run.

    @property
    def is_grouped(self) -> bool:
        return bool(self.window or self.every)


def batch_options(given: Given, resolve: ResolveParams | None = None) -> BatchOptions:
    """Return the run that merged values ask for. The caller adds what concerns its own streams and callbacks."""
    return BatchOptions(
        prompt=given["prompt"],
        files=given["paths"],
        whole_files=given["files"] or given["null"],
        null=given["null"],
        reading=Reading.of(given),
        check=check_of(given),
        params=params_of(given, resolve),
        tools=ToolOptions() if given["tools"] else None,
        jobs=given["jobs"],
        dedup=not given["no_dedup"],
        pack=given["pack"],
        by_kind=given["by_kind"],
        limit=given["limit"],
        sample=given["sample"],
        window=given["window"],
        every=given["every"],
        resume=given["resume"] or None,
        dry_run=given["dry_run"],
    )
