"""ai-map: from its options to a line for each record."""

import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from aitools.batch.output import Output
from aitools.batch.sources import Item
from aitools.chat import expect
from aitools.commands.bulk import Arguments, Bulk
from aitools.core.errors import UsageError
from aitools.terminal.console import Console, write


def map_records(
    console: Console,
    *,
    window: int | None,
    every: float | None,
    as_json: bool,
    schema: str | None,
    output: str | None,
    resume: str | None,
    **shared: Any,
) -> int:
    given = Arguments(**shared)
    if as_json and schema:
        raise UsageError("--json cannot be used with --schema")
    if resume and every:
        raise UsageError("--resume cannot be used with --every, whose groups differ from run to run; use --window")
    expected = expect.from_options(as_json, schema)
    with Bulk(given, console) as bulk:
        if window or every:
            if bulk.prompt.named:
                raise UsageError(f"a group of records has no one {{{bulk.prompt.named[0]}}}; pick it with --fields")
            if output == "csv":
                raise UsageError("--output csv has a row for each record, not for each group; use text or jsonl")
            output = output or "text"
        bulk.open(expected, for_person=os.isatty(1))
        writer = Output(output, expected.schema if expected else None)
        items = bulk.items(writer.accept)
        if window or every:
            items = _grouped(bulk, items, window, every)
        if given.dry_run:
            return bulk.preview(items)
        if resume:
            from aitools.batch.journal import Journal

            journal = bulk.enter_context(closing(Journal(resume, bulk.exchange, given.prompt)))
            bulk.asker = bulk.asker._replace(journal=journal)
        for answer in bulk.answers(items):
            write(writer.line(answer))
        bulk.progress.clear()
        write(writer.head())
        return bulk.status


def _grouped(bulk: Bulk, items: Iterator[Item], window: int | None, every: float | None) -> Iterator[Item]:
    from aitools.batch.groups import grouped
    from aitools.batch.split import part_size

    # With no number given, a burst must still fit the model.
    return grouped(items, window, every, None if window else max(1, part_size(bulk.exchange, bulk.prompt.text)))
