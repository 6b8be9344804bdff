"""ai-grep prints the records for which the model answers yes."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from aitools.ask.option_table import GREP, Given
from aitools.commands import boundary, bulk
from aitools.commands.base import pass_console
from aitools.core.errors import Status
from aitools.terminal.console import Console, write, write_bytes

if TYPE_CHECKING:
    from aitools.bulk.run import Batch
    from aitools.bulk.sources import Feed, Item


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
    With --files, and for a PDF, a Word file or an image, the name of the file is printed.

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
    """Print the selected records, or their counts, and return the exit status."""
    printer, max_count = _Printer(batch.feeds, given), given["max_count"]
    found: Counter[Feed] = Counter()
    for answer in bulk.answers(batch, console) if max_count != 0 else ():
        feed = answer.item.feed
        if not answer.error and bool(answer.value) != given["invert_match"]:
            if given["quiet"]:
                return Status.OK
            found[feed] += 1
            if not given["count"]:
                printer.print_match(answer.item)
        feed.is_dropped = found[feed] == max_count
        if feed.is_dropped and feed is batch.feeds[-1]:
            break
    if given["count"] and not given["quiet"]:
        printer.print_counts(found)
    return batch.totals.status or (Status.OK if any(found.values()) else Status.NO)


class _Printer:
    """A _Printer writes matches and counts as grep does, with a file's name and a line number where they are wanted."""

    def __init__(self, feeds: Sequence["Feed"], given: Given) -> None:
        self._feeds, self._wants_names = feeds, given["with_filename"]
        self._shows_numbers = given["line_number"]
        self._name_end = "\0" if given["print0"] else "\n"
        self._shown_shape: tuple[tuple[str, ...], str] = ((), "")

    def print_match(self, item: "Item") -> None:
        feed, record = item.feed, item.record
        if item.is_file:
            _print_name(record.value, self._name_end)
            return
        prefix = self._name_prefix(feed) + (f"{record.line}:" if self._shows_numbers else "")
        header = record.layout.fields if record.layout else ()
        # Columns that are padded may stand elsewhere under a later header. With a prefix, the output is no table.
        shape = (header, "" if feed.records.dialect else record.original_head)
        if not prefix and shape != self._shown_shape:
            self._shown_shape = shape
            _print("", feed, record.original_head)
        _print(prefix, feed, record.original.text)

    def print_counts(self, counts: Mapping["Feed", int]) -> None:
        for feed in self._feeds:
            write(f"{self._name_prefix(feed)}{counts.get(feed, 0)}\n")

    def _name_prefix(self, feed: "Feed") -> str:
        is_wanted = len(self._feeds) > 1 if self._wants_names is None else self._wants_names
        return f"{feed.name}:" if is_wanted and feed.name else ""


def _print_name(path: str, end: str) -> None:
    if os.isatty(1):
        write(path + end)
    else:
        write_bytes(os.fsencode(path + end))


def _print(prefix: str, feed: "Feed", text: str) -> None:
    """Print a record as one line or more: cleaned for a terminal, and otherwise in the bytes that it came in."""
    from aitools.core.text import clean
    from aitools.input.decode import as_it_came

    if not text:
        return
    end = "" if text.endswith(("\n", "\r")) else "\n"
    if os.isatty(1):
        write(prefix + "".join(clean([text])) + end)
    else:
        write_bytes(os.fsencode(prefix) + as_it_came(text + end, feed.encoding))


def main() -> None:
    boundary.run(cli)
