"""ai-send sends one question, with any piped data, and prints the answer."""

import os
import re
import shlex
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from aitools.ask.option_table import SEND, Given
from aitools.commands import boundary, options
from aitools.commands.base import pass_console
from aitools.core.errors import AitoolsError, DataTooLargeError, Status, UsageError, WindowError
from aitools.core.events import Event
from aitools.terminal.console import Console

if TYPE_CHECKING:
    from aitools.ask.send_options import SendOptions
    from aitools.chats.position import Selection
    from aitools.chats.thread_choice import Placement


# The command that is suggested for a retry in parts repeats these options, in these spellings.
_KEPT_IN_A_RETRY = {
    "model": "-m",
    "system": "-s",
    "schema": "--schema",
    "choices": "--choices",
    "prompt_file": "-P",
    "var": "--var",
    "param": "-p",
    "json": "--json",
    "test": "--test",
    "code": "-x",
}


class SendCommand(options.RequestCommand):
    """A SendCommand joins its arguments into the prompt."""

    def read_arguments(self, ctx: click.Context, args: list[str]) -> None:
        words, files = options.prompt_and_files(ctx.params.get("prompt", ()))
        # In `ai-send what does rm -r do`, -r was meant as a word, and as an option it would send nothing.
        if "\0".join(word for word in words if word != "--") not in "\0".join(word for word in args if word != "--"):
            raise UsageError("an option stands between the words of the prompt; put the prompt in quotes")
        # Only the options that were typed are in `ctx.params`.
        _refuse_file_names(words, names_files="attach" in ctx.params or "prompt_file" in ctx.params)
        if files:
            ctx.params["attach"] = (*ctx.params.get("attach", ()), files)
        ctx.params["prompt"] = " ".join(words)


def _refuse_file_names(words: tuple[str, ...], *, names_files: bool) -> None:
    """Refuse a file's name as a word of the prompt, since the model would make up what is in the file.

    An ordinary word such as `notes` may be a file's name by chance, so it must usually look like a path. Any word is
    suspect beside a quoted prompt, or where an option `names_files`, as when `-a *` has expanded to several names.
    """
    is_any_word_suspect = names_files or any(" " in word for word in words)
    for word in words:
        if (is_any_word_suspect or re.search("[./]", word)) and os.path.isfile(word):
            name = shlex.quote(word)
            raise UsageError(
                f"{name} is a file, and as a word of the prompt it would not be read.\n"
                f"Put the prompt in quotes and the files after it, or give each its own -a ('-a {name}')."
                " To send only its name, put it inside the quotes."
            )


@click.command(
    "ai-send",
    cls=SendCommand,
    table=SEND,
    examples=[
        'ps aux | ai-send "which are unusual"',
        'ai-send "why that one?"',
        'ai-send "why did payments fail?" api/app.log* pay/app.log*',
        'journalctl -b | ai-send -f logs "what went wrong?"',
        'df -h | ai-send --temp --test "is every disk under 90% full?" || echo look',
        'while read -r word; do ai-send -n --temp "define $word"; done < words.txt',
    ],
)
@click.argument("prompt", nargs=-1, metavar="[PROMPT]... [FILE]...")
@pass_console
def cli(console: Console, /, **typed: Any) -> int:
    """Ask a language model, with stdin as context.

    The words of PROMPT are the question, and piped data is what it is about. With no PROMPT, the data is the question.
    Files and folders beside a quoted PROMPT are attached.
    The answer goes to stdout, and the turn is saved, so the next ai-send can follow up.
    """
    from aitools.ask.send_options import SendOptions

    given = options.merge_typed(SEND, typed, console)
    # This much of the request cannot be wrong, and is what a failure is recorded with.
    bare = SendOptions(
        given["prompt"], attachments=given["attach"], save=not given["no_save"], dry_run=given["dry_run"]
    )
    try:
        selection = options.select(given, settle=bare.saves)
        asked = request(given, selection, console)
    except UsageError as error:
        with suppress(AitoolsError):  # The first failure is the one to report.
            _record_failure(bare, given, error)
        raise
    options.note_system_message(selection, asked.params, console)
    if given["messages"]:
        piped = read_stdin(None, asked)
        if not piped and asked.skip_empty:
            return Status.OK
        asked = asked._replace(messages=piped or iter(()))
    elif not (given["no_stdin"] or given["retry"]):
        piped = read_stdin(selection, asked)
        asked = asked._replace(data=piped, stdin_was_empty=not piped and misses_data(given["test"]))
    return ask(selection, asked, given, typed, console)


def _record_failure(bare: "SendOptions", given: Given, error: UsageError) -> None:
    """Record a send that failed on a wrong parameter, system message or schema, without waiting for its data."""
    from aitools.chats.thread_choice import record_failure
    from aitools.input import stdin

    asked = bare._replace(data=iter(()) if stdin.is_piped() and not given["no_stdin"] else None)
    is_question = (asked.prompt or asked.has_data) and not given["retry"]
    if asked.saves and is_question and (selection := options.select(given, settle=True)):
        record_failure(selection, asked, _placement(given), error)


def _placement(given: Given) -> "Placement":
    return "new" if given["new"] else "continue" if given["continue"] else "auto"


def request(given: Given, selection: "Selection | None", console: Console) -> "SendOptions":
    """Return the send that the merged values ask for, with this command's streams but no data yet."""
    from aitools.ask.send_options import send_options

    asked = send_options(options.with_system_read(given), selection.thread.resolve if selection else None)
    return asked._replace(
        tools=asked.tools._replace(approve=options.approver(given["yes"])),
        skip_empty=given["no_run_if_empty"],
        hold_remarks=not os.isatty(1) and given["output"] != "events",
        for_person=os.isatty(1),
        shows_cost=given["output"] != "text" or console.verbose,
        confirm=options.confirmer(given["yes"]),
        notify=console.notify,
    )


def read_stdin(selection: "Selection | None", asked: "SendOptions") -> Iterator[bytes] | None:
    """Return the chunks of stdin, or None if it is empty. While waiting, load what the send will need."""
    from aitools.ask.agent import warm_up
    from aitools.config import settings
    from aitools.input import stdin

    def meanwhile() -> None:
        with suppress(AitoolsError):  # The send itself reports the error.
            if not asked.dry_run:
                warm_up((selection.thread if selection else settings).resolve(asked.params))

    return stdin.wait_for_data(asked.notify, meanwhile) if stdin.is_piped() else None


def misses_data(is_verdict: bool = False) -> bool:
    """Tell whether an empty stdin was meant to hold data. For a verdict, any pipe or file was."""
    from aitools.input import stdin

    if not stdin.is_piped():
        return False
    from aitools.input.stdin import is_made_by_shell

    return is_verdict or is_made_by_shell()


def events(selection: "Selection | None", asked: "SendOptions", given: Given) -> "Generator[Event, None, None]":
    """Return the events of a send on the caller's thread, or with no `selection` in no chat."""
    from aitools.chats.sending import send
    from aitools.chats.thread_choice import send_as_caller

    return send_as_caller(selection, asked, _placement(given)) if selection else send(None, asked)


def ask(selection: "Selection | None", asked: "SendOptions", given: Given, typed: Given, console: Console) -> int:
    """Send the request, show what happens, and return the exit status."""
    from aitools.terminal import answer

    try:
        result = answer.show(events(selection, asked, given), console, given["output"], live=not asked.check)
    except DataTooLargeError as error:
        raise WindowError(f"{error}\n{_way_out(error.chat_and_thread, typed)}") from error
    return Status.NO if given["test"] and result and not result.value else Status.OK


def _way_out(saved_in: tuple[str, str] | None, typed: Given) -> str:
    """Return the advice for data that is too large. `saved_in` names the chat and the thread that hold the turn."""
    if not saved_in:
        return "Add --split to ask about it in parts, or send less: -f query, -f logs, --fields or head."
    command = ["ai-send", "--retry", "--split", "-c", saved_in[0], "-t", saved_in[1]]
    for name, flag in _KEPT_IN_A_RETRY.items():
        value = typed.get(name)
        if value is True:
            command.append(flag)
        elif value:
            command += [word for each in (value if isinstance(value, tuple) else [value]) for word in (flag, each)]
    return f"Send less (-f query, -f logs, --fields, head), or ask about it in parts with:\n  {shlex.join(command)}"


def main() -> None:
    boundary.run(cli)
