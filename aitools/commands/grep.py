"""ai-grep prints the records for which the model answers yes."""

import os
from typing import TYPE_CHECKING, Any

import click

from aitools.commands import boundary, bulk, options
from aitools.commands.base import pass_console
from aitools.commands.prompt_files import PromptCommand, prompt_file_options
from aitools.core.errors import Status
from aitools.terminal.console import Console, write, write_bytes

if TYPE_CHECKING:
    from aitools.bulk.run import Batch
    from aitools.bulk.sources import Source


@click.command(
    "ai-grep",
    cls=PromptCommand,
    examples=[
        'tail -f app.log | ai-grep "a customer could not pay"',
        'ai-grep -n -m 5 "is this a security problem?" auth.log',
        'ai-grep --by-kind "does this need a person to act?" app.log',
        'ai-grep --files "is this an invoice?" *.pdf',
        'ai-grep -v "is {comment} spam?" comments.csv > kept.csv',
    ],
    sections={
        "--invert-match": "Output",
        "--prompt-file": "Prompt and model",
        "--input": "Records",
        **bulk.SECTIONS,
        "--verbose": "Other",
    },
)
@click.argument("prompt", metavar="QUESTION", required=False)
@bulk.files_argument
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
@click.option("-Z", "--print0", is_flag=True, help="With --files, end each name with a NUL, as xargs -0 wants.")
@prompt_file_options
@options.make_chat_options(short=False)
@options.make_param_options(short=False)
@options.make_input_option(short=False)
@bulk.work_options
@click.option("--verbose", is_flag=True, help="Show notes even when stderr is not a terminal.")
@pass_console
def cli(console: Console, /, quiet: bool, verbose: bool, **given: Any) -> int:
    """Print the records of the FILEs or of stdin for which the answer to QUESTION is yes.

    Records are read as by ai-map, and QUESTION may name a {FIELD}. A table's header is printed above its first match.
    With --files, the names of the files are printed.

    The status is 0 if a record was selected and 1 if none was. A record that could not be judged is named on stderr,
    is selected neither with nor without -v, and makes the status 2 or more.
    """
    from aitools.ask.checks import VERDICT

    console.quiet, console.verbose = quiet, verbose
    # For a person, since the model's own words are never printed.
    more = {"for_person": True, "may_end_early": bool(given["max_count"] or quiet)}
    with bulk.open_batch(given, console, prints=not quiet, check=VERDICT, **more) as batch:
        return bulk.show_preview(batch, console) if given["dry_run"] else _print_matches(batch, given, console)


def _print_matches(batch: "Batch", given: dict[str, Any], console: Console) -> int:
    counts, numbers, max_count = given["counts"], given["numbers"], given["max_count"]
    names = all(source.name for source in batch.sources) and (
        len(batch.sources) > 1 if given["names"] is None else given["names"]
    )
    found = dict.fromkeys(batch.sources, 0)
    shown_header: tuple[str, ...] = ()
    for answer in bulk.answers(batch, console) if max_count != 0 else ():
        source, record = answer.item.source, answer.item.record
        if not answer.error and bool(answer.value) != given["inverts"]:
            if console.quiet:
                return Status.OK
            found[source] += 1
            if answer.item.is_file and not counts:
                _print_name(record.value, "\0" if given["print0"] else "\n")
            elif not counts:
                if not (names or numbers) and source.records.header != shown_header:
                    shown_header = source.records.header
                    _print("", source, source.records.original_head)
                prefix = (f"{source.name}:" if names else "") + (f"{record.line}:" if numbers else "")
                _print(prefix, source, record.original.text)
        source.is_dropped = found[source] == max_count
        if source.is_dropped and source is batch.sources[-1]:
            break
    for source, count in found.items() if counts and not console.quiet else ():
        write(f"{source.name}:{count}\n" if names else f"{count}\n")
    return batch.totals.status or (Status.OK if any(found.values()) else Status.NO)


def _print_name(path: str, end: str) -> None:
    if os.isatty(1):
        write(path + end)
    else:
        write_bytes(os.fsencode(path + end))


def _print(prefix: str, source: "Source", text: str) -> None:
    from aitools.bulk.output import as_it_came
    from aitools.core.text import clean

    if not text:
        return
    end = "" if text.endswith(("\n", "\r")) else "\n"
    if os.isatty(1):
        write(prefix + "".join(clean([text])) + end)
    else:
        write_bytes(os.fsencode(prefix) + as_it_came(text + end, source))


def main() -> None:
    boundary.run(cli)
