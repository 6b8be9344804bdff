"""ai-send: its options. `sending` does the work."""

from typing import Any

import click

from aitools.commands import boundary, options
from aitools.commands.base import Command, pass_console
from aitools.core.errors import UsageError
from aitools.terminal.console import Console

_EXCLUSIVE = (
    ("as_json", "schema", "test", "code"),
    ("continues", "new", "retry"),
    ("thread", "new"),
    ("no_stdin", "skip_empty"),
)
_NOT_WITH = {
    "retry": ("prompt", "attachments", "fields", "formatter", "input_kind", "encoding", "skip_empty"),
    "messages": (
        *("prompt", "chat", "thread", "continues", "new", "retry", "attachments", "split", "no_stdin"),
        *("fields", "formatter", "input_kind", "tool_files"),
    ),
    "split": ("attachments",),
}


class _Send(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """In `ai-send what does rm -r do`, -r was meant as a word, and as an option it would send nothing."""
        typed = "\0".join(word for word in args if word != "--")
        rest = super().parse_args(ctx, args)
        if "\0".join(word for word in ctx.params["prompt"] if word != "--") not in typed:
            raise UsageError("an option stands between the words of the prompt; put the prompt in quotes")
        return rest


@click.command(
    "ai-send",
    cls=_Send,
    examples=[
        'ps aux | ai-send "which are unusual"',
        'ai-send "why that one?"',
        'journalctl -b | ai-send -f logs "what went wrong?"',
        'df -h | ai-send --temp --test "is every disk under 90% full?" || echo look',
        'while read -r word; do ai-send -n --temp "define $word"; done < words.txt',
    ],
)
@click.argument("prompt", nargs=-1)
@options.chat_options
@click.option("-C", "--continue", "continues", is_flag=True, help="Stay on the current thread, even with piped data.")
@click.option("--new", is_flag=True, help="Start a fresh thread.")
@click.option("--no-history", is_flag=True, help="Send no earlier turns.")
@click.option("--no-save", is_flag=True, help="Store nothing.")
@click.option("--temp", is_flag=True, help="Both --no-history and --no-save.")
@click.option("--retry", is_flag=True, help="Send the last question again, with its data and finished tool calls.")
@options.param_options
@click.option("-f", "--format", "formatter", metavar="FORMAT", help="text, json, table, logs, or the path of a script.")
@options.input_option
@options.fields_option
@options.encoding_option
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
    from aitools.commands.sending import Arguments, send

    clashes = [[name for name in group if given[name]] for group in _EXCLUSIVE]
    clashes += [[name, other] for name, others in _NOT_WITH.items() for other in others if given[name] and given[other]]
    for names in clashes:
        if len(names) > 1:
            first, second = (option.opts[-1] for name in names[:2] for option in cli.params if option.name == name)
            raise UsageError(f"{first} cannot be used with {second if second.startswith('-') else 'a prompt'}")
    return send(Arguments(**given), console)


def main() -> None:
    boundary.run(cli)
