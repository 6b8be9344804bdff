"""ai-map asks the same of every record."""

import os
from typing import Any

import click

from aitools.ask.option_table import MAP
from aitools.commands import boundary, bulk
from aitools.commands.base import pass_console
from aitools.terminal.console import Console, write, write_bytes


@click.command(
    "ai-map",
    cls=bulk.BulkCommand,
    table=MAP,
    examples=[
        'ai-map -j 16 "translate to French" < titles.txt',
        'ai-map --pack 20 --choices good,bad "how is {review}?" reviews.csv > labelled.csv',
        "find . -name '*.pdf' | ai-map --files --output csv summarise",
        'ai-map --resume job.resume --output jsonl "summarise" tickets.jsonl > summaries.jsonl',
        'tail -f app.log | ai-map --every 60 -f logs "what went wrong, if anything?"',
    ],
)
@click.argument("prompt", required=False)
@bulk.paths_argument
@pass_console
def cli(console: Console, /, **typed: Any) -> int:
    """Ask PROMPT about each record of the FILEs or of stdin, and print the answers in the same order.

    Records are the rows of a table, the items of JSON or YAML, the messages of mail, or else lines. A PDF, a Word
    file or an image is one record. A FILE may be compressed, or be a folder or an archive.
    Where PROMPT names a {FIELD}, only the named fields are sent; write {{WORD}} for the braces themselves.
    Equal records are asked about once.

    A record that fails is named on stderr and gets an empty answer, and the status is the highest among the failures.
    The chat gives its parameters, but no history is read or written.
    """
    from aitools.bulk.output import Output

    given = bulk.merge_typed(MAP, typed, console)
    thread, asked = bulk.request(given, console)
    default_format = "text" if asked.is_grouped else None
    output = Output(given["output"] or default_format, asked.check.schema if asked.check else None, console.notify)
    show = write if os.isatty(1) else lambda text: write_bytes(output.encode(text))
    with bulk.open_batch(thread, asked._replace(for_person=os.isatty(1), on_feed=output.accept), console) as batch:
        if asked.dry_run:
            return bulk.show_preview(batch, console)
        for answer in bulk.answers(batch, console):
            show(output.line(answer))
        show(output.head())
        return batch.totals.status


def main() -> None:
    boundary.run(cli)
