"""ai-map: its options. `mapping` does the work."""

from typing import Any

import click

from aitools.commands import boundary, bulk_options, options
from aitools.commands.base import Command, pass_console
from aitools.terminal.console import Console


@click.command(
    "ai-map",
    cls=Command,
    examples=[
        'ai-map -j 16 "translate to French" < titles.txt',
        'ai-map "is {review} positive or negative? One word." reviews.csv > labelled.csv',
        'ai-map --resume job.resume --output jsonl "summarise" tickets.jsonl > summaries.jsonl',
        'tail -f app.log | ai-map --every 60 -f logs "what went wrong, if anything?"',
    ],
)
@click.argument("prompt")
@bulk_options.files_argument
@options.chat_options
@options.param_options
@click.option("-f", "--format", "formatter", metavar="FORMAT", help="text, json, table, logs, or the path of a script.")
@options.input_option
@bulk_options.work_options
@click.option("--window", metavar="N", type=click.IntRange(1), help="Ask about groups of N records.")
@click.option(
    "--every",
    metavar="SECONDS",
    type=click.FloatRange(0, 86400 * 7, min_open=True),
    help="Ask about the records that arrive within this time.",
)
@click.option("--json", "as_json", is_flag=True, help="Each answer is valid JSON.")
@options.schema_option
@click.option(
    "--output",
    type=click.Choice(["text", "jsonl", "csv"]),
    help="A line, an object or a row for each record. The default is csv for CSV and TSV input, and else text.",
)
@click.option(
    "--resume",
    metavar="FILE",
    type=click.Path(readable=False),
    help="Keep the answers in FILE, and do not ask again for those that it has.",
)
@pass_console
def cli(console: Console, /, **given: Any) -> int:
    """Ask PROMPT about each record of the FILEs or of stdin, and print the answers in the same order.

    Records are lines, unless the input is JSON or JSON Lines, a file is named .csv or .tsv, or -i says otherwise.
    Where PROMPT names a {FIELD}, only the named fields are sent; write {{WORD}} for the braces themselves.

    A record that fails is named on stderr and gets an empty answer, and the status is the highest among the failures.
    The chat gives its parameters, but no history is read or written.
    """
    from aitools.commands.mapping import map_records

    return map_records(console, **given)


def main() -> None:
    boundary.run(cli)
