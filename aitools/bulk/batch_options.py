"""These options say what a run over many records is to do, whoever asks: ai-map, ai-grep or the library."""

from collections.abc import Callable, Iterable, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from aitools.ask.checks import AnswerCheck
from aitools.ask.send_options import ToolOptions
from aitools.bulk.sources import Item, Source
from aitools.core.errors import UsageError
from aitools.core.events import Confirm, Notify, ignore
from aitools.core.messages import ToolCall
from aitools.core.params import Layer
from aitools.input.decode import AS_IT_IS, Reading

_COUNTS = ("jobs", "pack", "limit", "sample")
_CLASHES = (
    ("resume", "every", "--resume cannot be used with --every, whose groups differ from run to run; use --window"),
    ("pack", "tools", "--pack cannot be used with --tools, since a tool call must belong to one record"),
    ("by_kind", "whole_files", "--by-kind is for the lines of a log, so it cannot be used with --files"),
    ("by_kind", "is_grouped", "--by-kind is for single lines, so it cannot be used with --window or --every"),
    ("whole_files", "is_grouped", "--files cannot be used with --window or --every; --pack N sends N files at once"),
)


class BatchOptions(NamedTuple):
    prompt: str
    files: Sequence[str] = ()  # with none, stdin
    records: Iterable[Any] | None = None  # a program's own, in place of `files`
    whole_files: bool = False  # each file is one record, and stdin lists their paths
    null: bool = False  # NULs part those paths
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
    may_end_early: bool = False  # so little is asked in advance
    for_person: bool = False  # an answer may show a placeholder
    confirm: Confirm | None = None  # asks before a large run
    notify: Notify = ignore
    on_source: Callable[[Source], None] = lambda source: None  # as soon as its kind is known; it may refuse it
    on_call: Callable[[Item, ToolCall], None] = lambda item, call: None
    on_tick: Callable[[], None] = lambda: None  # a few times a second; it may raise to stop the run

    @property
    def is_grouped(self) -> bool:
        return bool(self.window or self.every)

    def validate(self) -> None:
        for name in _COUNTS:
            if (count := getattr(self, name)) is not None and not (isinstance(count, int) and count > 0):
                raise UsageError(f"{name} must be a whole number of 1 or more, not {count!r}")
        for first, second, complaint in _CLASHES:
            if getattr(self, first) and getattr(self, second):
                raise UsageError(complaint)
