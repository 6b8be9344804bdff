"""ai-watch reads what is new in a log, and speaks only when something starts or ends."""

import os
from typing import TYPE_CHECKING, Any

import click

from aitools.ask.option_table import WATCH
from aitools.commands import boundary, bulk, options
from aitools.commands.base import pass_console
from aitools.core.errors import UsageError
from aitools.terminal.console import Console, one_line, visible, write

if TYPE_CHECKING:
    from aitools.watching.events import WatchEvent

_REPORT_WIDTH = 100


class WatchCommand(bulk.BulkCommand):
    """A WatchCommand takes a question and then files, or with --list and --forget neither."""

    def read_arguments(self, ctx: click.Context, args: list[str]) -> None:
        typed = ctx.params
        if actions := typed.keys() & {"is_listing", "forget"}:
            if len(actions) > 1 or typed.keys() - actions - {"output", "quiet", "verbose"}:
                raise UsageError("--list and --forget take no question, file or other option")
            return
        super().read_arguments(ctx, args)
        if "prompt_file" not in typed and os.path.isfile(typed.get("prompt", "")):
            raise UsageError(f"{typed['prompt']} is a file; put a question before it")


@click.command(
    "ai-watch",
    cls=WatchCommand,
    table=WATCH,
    examples=[
        'ai-watch "does this need a person?" /var/log/app.log',
        'journalctl -u api --since -1h | ai-watch --name api --exec ./page-me "are customers affected?"',
        'ai-watch --dry-run --since 1d "is something broken?" /var/log/syslog',
        "ai-watch --list",
    ],
)
@click.argument("prompt", metavar="QUESTION", required=False)
@bulk.paths_argument
# These are no rows of the table, so that a prompt file can neither run a command nor erase a watch.
@click.option("--exec", "command", metavar="COMMAND", help="Give the output to this shell command, on its stdin.")
@click.option("--list", "is_listing", is_flag=True, help="Show the watches and their open incidents.")
@click.option("--forget", metavar="NAME", help="Erase a watch.")
@pass_console
def cli(
    console: Console, /, command: str | None = None, is_listing: bool = False, forget: str | None = None, **typed: Any
) -> None:
    """Read what is new in the FILEs or on stdin, and print only when a problem starts or ends.

    Run it from cron. It follows rotated and compressed copies by itself, and compares the new lines with what earlier
    runs saw. The model is asked QUESTION only about what is unusual, and a yes gives one alert.

    The status is 0 if the run was completed, with or without an alert. After a failure, the next run does the same
    lines again.
    """
    from aitools.watching import run, state

    given = options.with_system_read(options.merge_typed(WATCH, typed, console))
    is_json = given["output"] == "jsonl"
    if is_listing:
        _show_watches(is_json)
    elif forget is not None:
        state.StateFile(forget).forget()
    else:
        if not given["paths"] and os.isatty(0):
            raise UsageError("there is nothing to watch; name a log, or pipe one in")
        if command is not None and not command.strip():
            raise UsageError("the command of --exec is empty, so every alert would be lost")
        asked = run.watch_options(given)._replace(paths=given["paths"] or ["-"], notify=console.notify)
        run.run_watch(asked, lambda events: _deliver(events, is_json, None if asked.dry_run else command))


def _deliver(events: "list[WatchEvent]", is_json: bool, command: str | None) -> None:
    """Print the events, or give them to a command. They may reach a terminal later, so no control code stays."""
    from aitools.watching.events import as_json_lines, as_text, hand_to

    harmless = [
        each._replace(
            report=visible(each.report), findings=[*map(visible, each.findings)], lines=[*map(visible, each.lines)]
        )
        for each in events
    ]
    text = as_json_lines(harmless) if is_json else as_text(harmless)
    if command:
        hand_to(command, text)
    else:
        write(text)


def _show_watches(is_json: bool) -> None:
    from aitools.core import codec
    from aitools.watching.run import watches

    for watch in watches():
        if is_json:
            write(f"{codec.dumps(watch)}\n")
            continue
        write(f"{watch['name']}: {one_line(watch['question'], _REPORT_WIDTH)}\n")
        write(f"  {one_line(', '.join(watch['paths']))}; last run {watch['last_run'] or 'failed'}\n")
        for each in watch["incidents"]:
            write(f"  incident {each['incident']}, since {each['since']}: {one_line(each['report'], _REPORT_WIDTH)}\n")


def main() -> None:
    boundary.run(cli)
