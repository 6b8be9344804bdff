"""ai-map asks the same of every record."""

import os
from typing import Any

import click

from aitools.commands import boundary, bulk, options
from aitools.commands.base import pass_console
from aitools.commands.prompt_files import PromptCommand, prompt_file_options
from aitools.core import values
from aitools.core.errors import UsageError
from aitools.terminal.console import Console, write, write_bytes


def _interval(typed: str) -> float:
    try:
        return values.interval(typed)
    except ValueError as wanted:
        raise UsageError(f"--every takes {wanted}, not {typed!r}") from None


@click.command(
    "ai-map",
    cls=PromptCommand,
    examples=[
        'ai-map -j 16 "translate to French" < titles.txt',
        'ai-map --pack 20 --choices good,bad "how is {review}?" reviews.csv > labelled.csv',
        "find . -name '*.pdf' | ai-map --files --output csv summarise",
        'ai-map --resume job.resume --output jsonl "summarise" tickets.jsonl > summaries.jsonl',
        'tail -f app.log | ai-map --every 60 -f logs "what went wrong, if anything?"',
    ],
    sections={"--prompt-file": "Prompt and model", "--format": "Records", **bulk.SECTIONS, "--json": "Answers"},
)
@click.argument("prompt", required=False)
@bulk.files_argument
@prompt_file_options
@options.chat_options
@options.param_options
@options.format_option
@options.input_option
@click.option("--window", metavar="N", type=click.IntRange(1), help="Ask about groups of N records.")
@click.option(
    "--every",
    metavar="SECONDS",
    type=_interval,
    help="Ask about the records that arrive within this time: 30, 90s, 5m.",
)
@bulk.work_options
@click.option("--json", "as_json", is_flag=True, help="Each answer is valid JSON.")
@options.schema_option
@options.choices_option
@click.option(
    "--output",
    type=click.Choice(["text", "jsonl", "csv"]),
    help="A line, an object or a row for each record. The default is csv for CSV and TSV input, and else text.",
)
@pass_console
def cli(console: Console, /, **given: Any) -> int:
    """Ask PROMPT about each record of the FILEs or of stdin, and print the answers in the same order.

    Records are lines, unless the input is JSON or JSON Lines, a file is named .csv or .tsv, or -i says otherwise.
    Where PROMPT names a {FIELD}, only the named fields are sent; write {{WORD}} for the braces themselves.
    Equal records are asked about once.

    A record that fails is named on stderr and gets an empty answer, and the status is the highest among the failures.
    The chat gives its parameters, but no history is read or written.
    """
    from aitools.ask import checks
    from aitools.bulk.output import Output

    is_grouped = given["window"] or given["every"]
    options.at_most_one(cli, given, options.ANSWER_FORMS)
    if is_grouped and given["output"] == "csv":
        raise UsageError("--output csv has a row for each record, not for each group; use text or jsonl")
    check = checks.from_options(given["as_json"], given["schema"], given["choices"])
    output = Output(
        given["output"] or ("text" if is_grouped else None), check.schema if check else None, console.notify
    )
    show = write if os.isatty(1) else lambda text: write_bytes(output.encode(text))
    with bulk.open_batch(given, console, check=check, for_person=os.isatty(1), on_source=output.accept) as batch:
        if given["dry_run"]:
            return bulk.show_preview(batch, console)
        for answer in bulk.answers(batch, console):
            show(output.line(answer))
        show(output.head())
        return batch.totals.status


def main() -> None:
    boundary.run(cli)
