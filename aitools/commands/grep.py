"""ai-grep: its options. `grepping` does the work."""

from typing import Any

import click

from aitools.commands import boundary, bulk_options, options
from aitools.commands.base import Command, pass_console
from aitools.core.params import INPUTS
from aitools.terminal.console import Console


@click.command(
    "ai-grep",
    cls=Command,
    examples=[
        'tail -f app.log | ai-grep "a customer could not pay"',
        'ai-grep -n -m 5 "is this a security problem?" auth.log',
        'ai-grep -v "is {comment} spam?" comments.csv > kept.csv',
    ],
)
@click.argument("prompt", metavar="QUESTION")
@bulk_options.files_argument
@click.option("-v", "--invert-match", "inverts", is_flag=True, help="Select the records for which the answer is no.")
@click.option("-c", "--count", "counts", is_flag=True, help="Print only how many records were selected.")
@click.option("-n", "--line-number", "numbers", is_flag=True, help="Put the line number before each record.")
@click.option("-q", "--quiet", is_flag=True, help="Print nothing, and stop at the first selected record.")
@click.option("-m", "--max-count", metavar="N", type=click.IntRange(0), help="Stop after N selected records of a file.")
@click.option(
    "-H",
    "--with-filename/--no-filename",
    "names",
    default=None,
    help="Put the file's name before each record. The default is to do so for several files.",
)
@options.make_chat_options(short=False)
@options.make_param_options(short=False)
@click.option("--input", "input_kind", type=click.Choice(INPUTS, case_sensitive=False), help="How to read the data.")
@bulk_options.work_options
@click.option("--verbose", is_flag=True, help="Show notes even when stderr is not a terminal.")
@pass_console
def cli(console: Console, /, quiet: bool, verbose: bool, **given: Any) -> int:
    """Print the records of the FILEs or of stdin for which the answer to QUESTION is yes.

    Records are read as by ai-map, and QUESTION may name a {FIELD}. A table's header is printed above its first match.

    The status is 0 if a record was selected and 1 if none was. A record that could not be judged is named on stderr,
    is selected neither with nor without -v, and makes the status 2 or more.
    """
    from aitools.commands.grepping import grep_records

    console.quiet, console.verbose = quiet, verbose
    return grep_records(console, **given)


def main() -> None:
    boundary.run(cli)
