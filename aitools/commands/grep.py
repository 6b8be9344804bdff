"""ai-grep prints the records for which the model answers yes."""

import os
from typing import TYPE_CHECKING, Any

import click

from aitools.ask.option_table import GREP, Given
from aitools.commands import boundary, bulk
from aitools.commands.base import pass_console
from aitools.core.errors import Status
from aitools.terminal.console import Console, write, write_bytes

if TYPE_CHECKING:
    from aitools.bulk.run import Batch
    from aitools.bulk.sources import Source


@click.command(
    "ai-grep",
    cls=bulk.BulkCommand,
    table=GREP,
    examples=[
        'tail -f app.log | ai-grep "a customer could not pay"',
        'ai-grep -n -m 5 "is this a security problem?" auth.log',
        'ai-grep --by-kind "does this need a person to act?" app.log',
        'ai-grep --files "is this an invoice?" *.pdf',
        'ai-grep -v "is {comment} spam?" comments.csv > kept.csv',
    ],
)
@click.argument("prompt", metavar="QUESTION", required=False)
@bulk.paths_argument
@pass_console
def cli(console: Console, /, **typed: Any) -> int:
    """Print the records of the FILEs or of stdin for which the answer to QUESTION is yes.

    Records are read as by ai-map, and QUESTION may name a {FIELD}. A table's header is printed above its first match.
    With --files, the names of the files are printed.

    The status is 0 if a record was selected and 1 if none was. A record that could not be judged is named on stderr,
    is selected neither with nor without -v, and makes the status 2 or more.
    """
    from aitools.ask.checks import VERDICT

    given = bulk.merge_typed(GREP, typed, console)
    thread, asked = bulk.request(given, console)
    # The model's own words are never printed, so a placeholder in them does no harm, as with an answer for a person.
    asked = asked._replace(check=VERDICT, for_person=True, may_end_early=bool(given["max_count"] or given["quiet"]))
    if given["quiet"]:  # Nothing is printed, so it does not matter whether stdout has a reader.
        asked = asked._replace(on_tick=lambda: None)
    with bulk.open_batch(thread, asked, console) as batch:
        return bulk.show_preview(batch, console) if asked.dry_run else _print_matches(batch, given, console)


def _print_matches(batch: "Batch", given: Given, console: Console) -> int:
    counts, numbers, max_count = given["count"], given["line_number"], given["max_count"]
    names = all(source.name for source in batch.sources) and (
        len(batch.sources) > 1 if given["with_filename"] is None else given["with_filename"]
    )
    found = dict.fromkeys(batch.sources, 0)
    shown_header: tuple[str, ...] = ()
    for answer in bulk.answers(batch, console) if max_count != 0 else ():
        source, record = answer.item.source, answer.item.record
        if not answer.error and bool(answer.value) != given["invert_match"]:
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
