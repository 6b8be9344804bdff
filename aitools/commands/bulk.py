"""ai-map and ai-grep share these options, and what they say on stderr."""

import os
import select
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from aitools.commands import options
from aitools.commands.prompt_files import select_with_params
from aitools.core.errors import Status
from aitools.core.values import counted
from aitools.terminal.console import Console, write_json

if TYPE_CHECKING:
    from aitools.bulk.packing import Answer
    from aitools.bulk.run import Batch


_MOST_JOBS = 512  # each takes a thread and a file descriptor
_MOST_ADVICE = 100  # kinds of it that are remembered, so as not to be repeated

SECTIONS = {"--jobs": "Requests"}

files_argument = click.argument(
    "files", nargs=-1, metavar="[FILE]...", type=click.Path(readable=False, allow_dash=True)
)
work_options: Callable[[Any], Any] = options.together(
    click.option(
        "--files",
        "whole_files",
        is_flag=True,
        help="Each FILE, or each path on stdin, is one record: text, image or PDF.",
    ),
    click.option("-0", "--null", is_flag=True, help="As --files, with NULs between the paths on stdin."),
    options.fields_option,
    options.encoding_option,
    options.header_option,
    click.option("--limit", metavar="N", type=click.IntRange(1), help="Take only the first N records."),
    click.option(
        "--sample",
        metavar="N",
        type=click.IntRange(1),
        help="Take N records at random. With --pack or --by-kind, also ask each alone, and say how many agree.",
    ),
    click.option(
        "-j",
        "--jobs",
        metavar="N",
        type=click.IntRange(1, _MOST_JOBS),
        default=8,
        show_default=True,
        help="Requests at once.",
    ),
    click.option("--pack", metavar="N", type=click.IntRange(1), help="Put up to N records in one request."),
    click.option(
        "--by-kind",
        is_flag=True,
        help="Log lines of one kind share the first one's answer. Not for questions about their numbers, times or ids.",
    ),
    click.option("--no-dedup", is_flag=True, help="Ask about each of equal records."),
    click.option(
        "--resume",
        metavar="FILE",
        type=click.Path(readable=False),
        help="Keep the answers in FILE, and do not ask again for those that it has.",
    ),
    click.option("--tools", is_flag=True, help="Offer the chat's tools."),
    options.yes_option,
    click.option("--dry-run", is_flag=True, help="Print the first request and an estimate for all; send nothing."),
)


@contextmanager
def open_batch(given: Mapping[str, Any], console: Console, *, prints: bool = True, **more: Any) -> Iterator["Batch"]:
    """The run that the options ask for. `more` are its options that the command works out itself."""
    from aitools.ask.send_options import ToolOptions
    from aitools.bulk.batch_options import BatchOptions
    from aitools.bulk.run import Batch
    from aitools.input.decode import Reading
    from aitools.terminal.answer import calling

    is_typed = not given["files"] and os.isatty(0)
    console.shows_progress = not (is_typed or (given["tools"] and not given["yes"]))
    selection, flags = select_with_params(given, console, settle=False)
    if selection:
        selection.require()
    asked = BatchOptions(**{name: given[name] for name in BatchOptions._fields if name in given})._replace(
        whole_files=given["whole_files"] or given["null"],
        dedup=not given["no_dedup"],
        reading=Reading.of(given),
        params=flags,
        tools=ToolOptions(approve=options.approver(given["yes"])) if given["tools"] else None,
        confirm=None if is_typed else options.confirmer(given["yes"]),
        notify=console.notify,
        on_call=lambda item, call: console.activity(f"{item.place}: {calling(call)}"),
        on_tick=_check_reader if prints else lambda: None,
        **more,
    )
    batch = Batch(selection.thread if selection else None, asked)
    try:
        with batch:
            yield batch
    finally:
        totals = batch.totals
        if totals.compared:
            console.activity(totals.agreement())
        if totals.failed and totals.records > 1:
            console.say(f"{totals.failed:,} of {totals.records:,} records failed")


def answers(batch: "Batch", console: Console) -> Iterator["Answer"]:
    """A failure has been named on stderr by the time that it is yielded."""
    advised: set[str] = set()
    for answer in batch.answers():
        if answer.error:
            cause, _, advice = str(answer.error).partition("\n")
            console.say(f"{answer.item.place}: {cause if advice in advised else answer.error}")
            if len(advised) < _MOST_ADVICE:
                advised.add(advice)
        yield answer


def show_preview(batch: "Batch", console: Console) -> int:
    from aitools.terminal.answer import show_estimate

    preview, goes_on = batch.preview()
    if preview.body:
        write_json(preview.body)
    more = " so far; the input goes on" if goes_on else ""
    console.activity(f"{counted(preview.requests, 'request')}, about {preview.tokens:,} tokens in all{more}")
    show_estimate(preview, console)
    return Status.OK


def _check_reader() -> None:
    """Stop if stdout is a pipe that was closed. A write would show it, but each record until then costs money."""
    mode = os.fstat(1).st_mode
    if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):  # ksh and Node.js make their pipes of sockets
        return
    poll = select.poll()
    poll.register(1, select.POLLRDBAND)  # macOS reports nothing unless it is asked for some event
    events = dict(poll.poll(0)).get(1, 0)
    if events & select.POLLHUP and stat.S_ISSOCK(mode) and not events & select.POLLERR:
        os.write(1, b"")  # the other end may only have stopped writing, and then this succeeds
    elif events & (select.POLLERR | select.POLLHUP):  # Linux reports the first, and macOS the second
        raise BrokenPipeError
