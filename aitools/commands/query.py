"""ai-query prints the rows that answer a question, or those of a saved query."""

import os
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from aitools.ask.option_table import QUERY, Given
from aitools.commands import boundary, bulk, options, send
from aitools.commands.base import pass_console
from aitools.core.errors import Status, UsageError
from aitools.terminal.console import Console

if TYPE_CHECKING:
    from aitools.ask.rows import Prepared
    from aitools.ask.send_options import SendOptions


class QueryCommand(options.RequestCommand):
    """A QueryCommand takes a question and then files. With --sql or a prompt file, there may be only files."""

    def read_arguments(self, ctx: click.Context, args: list[str]) -> None:
        typed = ctx.params
        words, files = typed.pop("question", None), tuple(typed.pop("paths", ()))
        if words and not files and "sql" not in typed and "prompt_file" not in typed and os.path.isfile(words):
            raise UsageError(f"{words} is a file; put a question before it, or give a query with --sql")
        if words and (os.path.exists(words) or bulk.is_spelt_like_a_path(words)):
            if "sql" in typed or "prompt_file" in typed:
                words, files = None, (words, *files)
            elif files and os.path.exists(words):
                words, files = _question_among((words, *files))
        if words is not None:
            typed["prompt"] = words
        if files:
            typed["attach"] = (*typed.get("attach", ()), files)


def _question_among(arguments: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    """Return a quoted question that follows files, and those files. Otherwise the first argument is the question."""
    words, files = options.prompt_and_files(arguments)
    return (words[0], files) if files else (arguments[0], arguments[1:])


@click.command(
    "ai-query",
    cls=QueryCommand,
    table=QUERY,
    examples=[
        'ai-query "revenue for each customer in 2026" sales.csv customers.xlsx > revenue.csv',
        'ai-query --save late.sql "orders that are late, by carrier" orders.csv',
        "ai-query --sql late.sql -a orders=tonight.csv",
        'ai-query --output chart "errors in each hour" app.log',
        'ai-query "open tickets" t.csv | ai-map --choices billing,bug "topic?" | ai-query "count by answer"',
    ],
)
@click.argument("question", required=False)
@bulk.paths_argument
@pass_console
def cli(console: Console, /, **typed: Any) -> int:
    """Print the rows that answer QUESTION, from the tables or logs in the FILEs or on stdin.

    The model sees an outline, and writes one SQL query. The query runs on this machine, and its whole result goes to
    stdout with the real values. With no input, the question is about the data of the last ai-send or ai-query.

    --save keeps the query, and --sql runs it again with no model. The status is 1 if there are no rows, and 5 if the
    model gives no query that runs.
    """
    from aitools.ask.rows import RowStream, Runner
    from aitools.kept.row_job import in_worker
    from aitools.terminal.rows import show

    given = options.merge_typed(QUERY, typed, console)
    given = {**given, "output": given["output"] or ("table" if os.isatty(1) else None)}
    asked, prepared = (_ask if given["sql"] is None else _load)(given, console)
    if not (prepared and asked.rows):
        return Status.OK
    runner: Runner = in_worker
    if given["sql"] is not None:  # The user's own query is spared the start of a second process.
        from aitools.kept.row_worker import in_this_process

        runner = in_this_process
    with closing(RowStream(prepared, asked.rows, console.notify, runner)) as stream:
        return Status.OK if show(stream.heading, stream.batches()) else Status.NO


def _ask(given: Given, console: Console) -> tuple["SendOptions", "Prepared | None"]:
    """Have the model write the query. There is none after a dry run, or if -r has found no data."""
    from aitools.ask.send_options import query_options
    from aitools.chats.querying import as_send, prepared_by
    from aitools.terminal import answer

    selection = options.select(given, settle=not (given["no_save"] or given["dry_run"]))
    asked = query_options(options.with_system_read(given), selection.thread.resolve if selection else None)
    asked = asked._replace(notify=console.notify, shows_cost=console.verbose, confirm=options.confirmer(given["yes"]))
    asked = as_send(asked)
    options.note_system_message(selection, asked.params, console)
    if not given["no_stdin"]:
        piped = send.read_stdin(selection, asked)
        asked = asked._replace(data=piped, stdin_was_empty=not piped and send.misses_data())
    result = answer.show(send.events(selection, asked, given), console, "none", live=False)
    if not result:
        return asked, None
    prepared = prepared_by(result)
    console.note(f"the query is:\n{prepared.query.sql.strip()}")
    return asked, prepared


def _load(given: Given, console: Console) -> tuple["SendOptions", "Prepared | None"]:
    """Load the data for the user's own query. Only with no input does it need a chat, for that thread's data."""
    from aitools.ask import rows
    from aitools.ask.send_options import query_options
    from aitools.config import settings

    asked = query_options(given)._replace(notify=console.notify)
    query = rows.read_query(given["sql"])
    if not given["no_stdin"]:
        asked = _with_stdin(asked)
    if asked.skip_empty and asked.data is None:
        return asked, None
    names_chat = given["chat"] or given["thread"]
    selection = options.select(given, settle=False) if names_chat or not asked.has_data else None
    params = (selection.thread if selection else settings).resolve(asked.params)
    if selection and not asked.has_data and asked.history:
        from aitools.chats.sending import thread_tables

        selection.require()
        if tables := thread_tables(selection.current_thread(), params):
            return asked, rows.with_earlier_data(query, tables, params)
    return asked, rows.with_inputs(query, asked, params)


def _with_stdin(asked: "SendOptions") -> "SendOptions":
    """Add any piped data. If a pipe was to give the only input and is empty, older data must not stand in for it."""
    from aitools.input import stdin

    data = stdin.wait_for_data(asked.notify, lambda: None) if stdin.is_piped() else None
    if data is None and not (asked.attachments or asked.skip_empty) and send.misses_data():
        raise UsageError("stdin was empty, so there is nothing to query; did the command before it fail?")
    return asked._replace(data=data)


def main() -> None:
    boundary.run(cli)
