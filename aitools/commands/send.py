"""ai-send sends one question, with any piped data, and prints the answer."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from aitools.commands import boundary, options
from aitools.commands.base import pass_console
from aitools.commands.prompt_files import PromptCommand, prompt_file_options, select_with_params, uses_chat
from aitools.core.errors import AitoolsError, DataTooLargeError, Status, UsageError, WindowError
from aitools.core.params import Layer
from aitools.terminal.console import Console

if TYPE_CHECKING:
    from aitools.ask.send_options import SendOptions
    from aitools.chats.caller import Placement
    from aitools.chats.position import Selection


_EXCLUSIVE = (
    options.ANSWER_FORMS,
    ("continues", "new", "retry"),
    ("thread", "new"),
    ("no_stdin", "skip_empty"),
)
_NOT_WITH = {
    "retry": ("prompt", "attachments", "fields", "formatter", "input_kind", "encoding", "since", "until", "skip_empty"),
    "messages": (
        *("prompt", "chat", "thread", "continues", "new", "retry", "attachments", "split", "no_stdin"),
        *("fields", "formatter", "input_kind", "since", "until", "tool_files", "prompt_file"),
    ),
    "split": ("attachments",),
}
_AS_THEY_ARE = ("attachments", "retry", "split", "dry_run", "skip_empty")


class _WithWords(PromptCommand):
    def check_words(self, given: Mapping[str, Any], args: list[str]) -> None:
        """In `ai-send what does rm -r do`, -r was meant as a word, and as an option it would send nothing."""
        typed = "\0".join(word for word in args if word != "--")
        if "\0".join(word for word in given["prompt"] if word != "--") not in typed:
            raise UsageError("an option stands between the words of the prompt; put the prompt in quotes")
        _refuse_file_names(given["prompt"], bool(given["attachments"] or given["prompt_file"]))


def _refuse_file_names(words: tuple[str, ...], has_attachments: bool) -> None:
    """As a word of the prompt, a file would not be read, and the model would make up what is in it."""
    has_whole_prompt = has_attachments or any(" " in word for word in words)
    for word in words:
        if (has_whole_prompt or re.search("[./]", word)) and os.path.isfile(word):
            name = shlex.quote(word)
            raise UsageError(
                f"{name} is a file, and as a word of the prompt it would not be read.\n"
                f"Give each file its own -a ('-a {name}'), or use '< {name}'. To send only its name, put the whole"
                " prompt in quotes."
            )


@click.command(
    "ai-send",
    cls=_WithWords,
    examples=[
        'ps aux | ai-send "which are unusual"',
        'ai-send "why that one?"',
        'journalctl -b | ai-send -f logs "what went wrong?"',
        'df -h | ai-send --temp --test "is every disk under 90% full?" || echo look',
        'while read -r word; do ai-send -n --temp "define $word"; done < words.txt',
    ],
    sections={
        "--prompt-file": "Prompt and model",
        "--chat": "Conversation",
        "--format": "Data",
        "--tool": "Tools",
        "--json": "Answer",
        "--dry-run": "Other",
    },
)
@click.argument("prompt", nargs=-1)
@prompt_file_options
@options.param_options
@options.chat_options
@click.option("-C", "--continue", "continues", is_flag=True, help="Stay on the current thread, even with piped data.")
@click.option("--new", is_flag=True, help="Start a fresh thread.")
@click.option("--no-history", is_flag=True, help="Send no earlier turns.")
@click.option("--no-save", is_flag=True, help="Store nothing.")
@click.option("--temp", is_flag=True, help="Both --no-history and --no-save.")
@click.option("--retry", is_flag=True, help="Send the last question again, with its data and finished tool calls.")
@options.format_option
@options.input_option
@options.fields_option
@options.encoding_option
@options.header_option
@click.option("--since", metavar="TIME", help="Only a log's lines from this time or age on: 14:00, 2026-03-01, 2h.")
@click.option("--until", metavar="TIME", help="Only a log's lines up to this time or age.")
@click.option(
    "-a",
    "--attach",
    "attachments",
    metavar="FILE",
    type=click.Path(readable=False, allow_dash=True),
    multiple=True,
    help="Attach text, an image or a PDF; - is stdin; repeatable.",
)
@click.option("--split", is_flag=True, help="Ask about input that is too big in parts, and merge the answers.")
@click.option("-n", "--no-stdin", is_flag=True, help="Do not read stdin.")
@click.option("-r", "--no-run-if-empty", "skip_empty", is_flag=True, help="With no data, send nothing and exit 0.")
@click.option("--messages", is_flag=True, help="Stdin is a JSON array of {role, content}: one request, no chat.")
@click.option(
    "--tool",
    "tool_files",
    metavar="FILE",
    type=click.Path(readable=False),
    multiple=True,
    help="Offer this file's tools for this call; repeatable.",
)
@click.option("--no-tools", is_flag=True, help="Offer none of the chat's or the global tools.")
@options.yes_option
@click.option("--json", "as_json", is_flag=True, help="The answer is valid JSON, or nothing is printed.")
@options.schema_option
@options.choices_option
@click.option("--test", is_flag=True, help="Ask for yes or no, and exit 0 for yes, 1 for no and 5 if unclear.")
@click.option("-x", "--code", is_flag=True, help="Print the first code block alone.")
@click.option(
    "--output",
    type=click.Choice(["text", "json", "events"]),
    default="text",
    help="The answer alone, one JSON object, or JSON Lines as things happen.",
)
@click.option("--dry-run", is_flag=True, help="Print the request body; send and store nothing.")
@pass_console
def cli(console: Console, /, **given: Any) -> int:
    """Ask a language model, with stdin as context.

    The words of PROMPT are the question, and piped data is what it is about. With no PROMPT, the data is the question.
    The answer goes to stdout, and the turn is saved, so the next ai-send can follow up.
    """
    refuse_clashes(given)
    if given["messages"]:
        asked = send_options(given, options.param_flags(given), console)
        piped = read_stdin(None, asked)
        if not piped and asked.skip_empty:
            return Status.OK
        return ask(None, asked._replace(messages=piped or iter(())), given, console)
    try:
        asked = send_options(given, {}, console)
        selection, flags = select_with_params(given, console, settle=asked.saves)
    except UsageError as error:
        with suppress(AitoolsError):  # the first failure is the one to report
            _record_failure(given, error)
        raise
    asked = asked._replace(params=flags)
    if not (given["no_stdin"] or given["retry"]):
        piped = read_stdin(selection, asked)
        asked = asked._replace(data=piped, stdin_was_empty=not piped and misses_data(given["test"]))
    return ask(selection, asked, given, console)


def _record_failure(given: Mapping[str, Any], error: UsageError) -> None:
    """After a wrong parameter, system message or schema. A slow producer is not waited for."""
    from aitools.ask.send_options import SendOptions
    from aitools.chats.caller import record_failure
    from aitools.chats.position import Selection
    from aitools.input import stdin

    asked = SendOptions(
        prompt=" ".join(given["prompt"]),
        data=iter(()) if stdin.is_piped() and not given["no_stdin"] else None,
        attachments=given["attachments"],
        save=not (given["no_save"] or given["temp"]),
        dry_run=given["dry_run"],
    )
    if asked.saves and uses_chat(given) and (asked.prompt or asked.has_data) and not given["retry"]:
        record_failure(Selection(given["chat"], given["thread"]), asked, _placement(given), error)


def _placement(given: Mapping[str, Any]) -> "Placement":
    return "new" if given["new"] else "continue" if given["continues"] else "auto"


def refuse_clashes(given: Mapping[str, Any]) -> None:
    for names in (*_EXCLUSIVE, *((name, other) for name, others in _NOT_WITH.items() for other in others)):
        options.at_most_one(cli, given, names)


def send_options(given: Mapping[str, Any], flags: Layer, console: Console) -> "SendOptions":
    """What this command's options ask for, before any data."""
    from aitools.ask import checks
    from aitools.ask.send_options import SendOptions, ToolOptions
    from aitools.input.decode import Reading

    plain = checks.VERDICT if given["test"] else checks.CODE if given["code"] else None
    return SendOptions(
        prompt=" ".join(given["prompt"]),
        reading=Reading.of(given),
        params=flags,
        tools=ToolOptions(not given["no_tools"], given["tool_files"], approve=options.approver(given["yes"])),
        check=checks.from_options(given["as_json"], given["schema"], given["choices"]) or plain,
        history=not (given["no_history"] or given["temp"]),
        save=not (given["no_save"] or given["temp"]),
        hold_remarks=not os.isatty(1) and given["output"] != "events",
        for_person=os.isatty(1),
        shows_cost=given["output"] != "text" or console.verbose,
        confirm=options.confirmer(given["yes"]),
        notify=console.notify,
        **{name: given[name] for name in _AS_THEY_ARE},
    )


def read_stdin(selection: "Selection | None", asked: "SendOptions") -> Iterator[bytes] | None:
    """None if there is nothing on it. A wait for the producer is used to load what the send will need."""
    from aitools.ask.agent import warm_up
    from aitools.config import settings
    from aitools.input import stdin

    def meanwhile() -> None:
        with suppress(AitoolsError):  # reported in due course
            if not asked.dry_run:
                warm_up((selection.thread if selection else settings).resolve(asked.params))

    return stdin.wait_for_data(asked.notify, meanwhile) if stdin.is_piped() else None


def misses_data(is_verdict: bool = False) -> bool:
    """Whether a stdin that held nothing was meant to hold data. No verdict is given on an empty one in any case."""
    from aitools.input import stdin

    if not stdin.is_piped():
        return False
    from aitools.input.stdin import is_made_by_shell

    return is_verdict or is_made_by_shell()


def ask(selection: "Selection | None", asked: "SendOptions", given: Mapping[str, Any], console: Console) -> int:
    """Send, and show what happens."""
    from aitools.chats.caller import send_as_caller
    from aitools.chats.sending import send
    from aitools.terminal import answer

    events = send_as_caller(selection, asked, _placement(given)) if selection else send(None, asked)
    try:
        result = answer.show(events, console, given["output"], live=not asked.check)
    except DataTooLargeError as error:
        raise WindowError(f"{error}\n{_way_out(error.place, given)}") from error
    return Status.NO if given["test"] and result and not result.value else Status.OK


def _way_out(place: tuple[str, str] | None, given: Mapping[str, Any]) -> str:
    if not place:
        return "Add --split to ask about it in parts, or send less: -f query, -f logs, --fields or head."
    command = ["ai-send", "--retry", "--split", "-c", place[0], "-t", place[1]]
    valued = {"-m": "model", "-s": "system", "--schema": "schema", "--choices": "choices"}
    command += [word for option, name in valued.items() if given[name] for word in (option, given[name])]
    if given["prompt_file"]:
        command += ["-P", given["prompt_file"].path, *(word for each in given["variables"] for word in ("--var", each))]
    command += [word for assignment in given["assignments"] for word in ("-p", assignment)]
    command += [flag for flag, name in {"--json": "as_json", "--test": "test", "-x": "code"}.items() if given[name]]
    return f"Send less (-f query, -f logs, --fields, head), or ask about it in parts with:\n  {shlex.join(command)}"


def main() -> None:
    boundary.run(cli)
