"""ai-chat talk. Its options are ai-send's own."""

from typing import Any

import click

from aitools.commands import options, send
from aitools.commands.base import Command, pass_console
from aitools.terminal.console import Console

_FOR_DATA = ("continues", "formatter", "input_kind", "fields", "encoding", "header", "since", "until", "attachments")
_FOR_EVERY_SEND = ("tool_files", "no_tools", "yes")


@click.command(
    cls=Command,
    params=[each for each in send.cli.params if each.name in ("prompt", "new", *_FOR_DATA, *_FOR_EVERY_SEND)],
    examples=["ai-chat talk", "ai-chat talk -c work -t legal", 'git diff | ai-chat talk "what could break?"'],
)
@options.chat_options
@options.param_options
@pass_console
def talk(console: Console, /, **given: Any) -> None:
    """Hold a conversation at a prompt.

    PROMPT is the first question, and piped data goes with the first question. Enter sends, and Alt-Enter starts a new
    line. Ctrl-C stops an answer, and Ctrl-D leaves. /help lists the slash commands.
    """
    from aitools.commands.repl import Repl

    for_data = {name: given.pop(name) for name in _FOR_DATA}
    Repl(given, for_data, console).run(" ".join(given["prompt"]))
