"""ai-map and ai-grep share how they read their arguments, start a run, and report on it."""

import os
import re
import select
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from aitools.ask.option_table import Given, Sections
from aitools.commands import options
from aitools.core.errors import Status
from aitools.core.values import counted
from aitools.terminal.console import Console, write_json

if TYPE_CHECKING:
    from aitools.bulk.batch_options import BatchOptions
    from aitools.bulk.packing import Answer
    from aitools.bulk.run import Batch
    from aitools.chats.threads import Thread


_MAX_REMEMBERED_ADVICE = 100  # Advice is given once, and this bounds the memory that takes.
_SPELT_LIKE_A_PATH = r"-|\S*(/\S*|\.\w{1,8})"  # Such as -, logs/app or app.log.

paths_argument = click.argument(
    "paths", nargs=-1, metavar="[FILE]...", type=click.Path(readable=False, allow_dash=True)
)


def is_spelt_like_a_path(argument: str) -> bool:
    return bool(re.fullmatch(_SPELT_LIKE_A_PATH, argument))


class BulkCommand(options.RequestCommand):
    """A BulkCommand takes a prompt and then files. With a prompt file, the prompt may be left out."""

    def read_arguments(self, ctx: click.Context, args: list[str]) -> None:
        typed, first = ctx.params, ctx.params.get("prompt")
        if "prompt_file" in typed:
            if first and (os.path.exists(first) or is_spelt_like_a_path(first)):
                typed["paths"] = (typed.pop("prompt"), *typed.get("paths", ()))
        elif first is None and "var" not in typed:
            raise click.MissingParameter(ctx=ctx, param=self.params[0])


def merge_typed(table: Sections, typed: Given, console: Console) -> Given:
    """Return the merged values for what was typed. A variable's value cannot name a field in the prompt."""
    from aitools.bulk.prompt import as_plain_text

    return options.merge_typed(table, typed, console, as_plain_text)


def request(given: Given, console: Console) -> tuple["Thread | None", "BatchOptions"]:
    """Return the thread, if one is used, and the run that the merged values ask for, with this command's streams."""
    from aitools.bulk.batch_options import batch_options
    from aitools.terminal.answer import calling

    reads_keyboard = not given["paths"] and os.isatty(0)
    console.shows_progress = not (reads_keyboard or (given["tools"] and not given["yes"]))
    selection = options.select(given, settle=False)
    asked = batch_options(options.with_system_read(given), selection.thread.resolve if selection else None)
    options.note_system_message(selection, asked.params, console)
    if selection:
        selection.require()
    return selection.thread if selection else None, asked._replace(
        tools=asked.tools._replace(approve=options.approver(given["yes"])) if asked.tools else None,
        confirm=None if reads_keyboard else options.confirmer(given["yes"]),
        notify=console.notify,
        on_call=lambda item, call: console.activity(f"{item.label}: {calling(call)}"),
        on_tick=_check_reader,
    )


@contextmanager
def open_batch(thread: "Thread | None", asked: "BatchOptions", console: Console) -> Iterator["Batch"]:
    """Open the run, and at its end report the failures and how well a sample agreed."""
    from aitools.bulk.run import Batch

    batch = Batch(thread, asked)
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
    """Yield the answers, and name each failure on stderr before it is yielded."""
    advised: set[str] = set()
    for answer in batch.answers():
        if answer.error:
            cause, _, advice = str(answer.error).partition("\n")
            console.say(f"{answer.item.label}: {cause if advice in advised else answer.error}")
            if len(advised) < _MAX_REMEMBERED_ADVICE:
                advised.add(advice)
        yield answer


def show_preview(batch: "Batch", console: Console) -> int:
    """Print a dry run's first request, and the estimate for all."""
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
    if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):  # ksh and Node.js make their pipes of sockets.
        return
    poll = select.poll()
    poll.register(1, select.POLLRDBAND)  # macOS reports nothing unless it is asked for some event.
    events = dict(poll.poll(0)).get(1, 0)
    if events & select.POLLHUP and stat.S_ISSOCK(mode) and not events & select.POLLERR:
        os.write(1, b"")  # The other end may only have stopped writing, and then this succeeds.
    elif events & (select.POLLERR | select.POLLHUP):  # Linux reports the first, and macOS the second.
        raise BrokenPipeError
