"""ai-reset starts a chat afresh."""

import click

from aitools.chats import manage
from aitools.chats.position import Selection
from aitools.commands import boundary, options
from aitools.commands.base import Command, pass_console
from aitools.core.errors import UsageError
from aitools.core.values import counted
from aitools.terminal.console import Console


@click.command(
    "ai-reset", cls=Command, examples=["ai-reset", "ai-reset --undo", "ai-reset -c work -t legal", "ai-reset --purge"]
)
@options.chat_options
@click.option("--all", "everything", is_flag=True, help="Clear parameters, tools and state too.")
@click.option("--undo", is_flag=True, help="Take the last reset back.")
@click.option("--purge", is_flag=True, help="Erase for good, with whatever earlier resets hid.")
@pass_console
def cli(console: Console, chat: str | None, thread: str | None, everything: bool, undo: bool, purge: bool) -> None:
    """Clear the chat's history, or with -t one thread's.

    Parameters, tools and state stay. The history is hidden rather than erased, so that --undo can bring it back.
    """
    if undo and (everything or purge):
        raise UsageError("--undo cannot be used with --all or --purge")
    selection = Selection(chat, thread)
    selection.require()
    only, label = selection.named_thread, selection.describe()
    if undo:
        manage.undo_reset(selection.chat, only)
        console.note(f"took back the last reset of {label}")
    elif purge:
        manage.purge(selection.chat, only, everything=everything)
        console.note(f"erased the history of {label} for good")
    else:
        count = manage.reset(selection.chat, only, everything=everything)
        console.note(f"cleared {counted(count, 'turn')} from {label}; --undo takes that back")


def main() -> None:
    boundary.run(cli)
