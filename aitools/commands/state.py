"""ai-state shows and changes a chat's JSON state."""

import os

import click

from aitools.chats.position import select
from aitools.commands import boundary, options
from aitools.commands.base import Group, Setter, pass_console
from aitools.core import chat_state, codec
from aitools.core.errors import UsageError
from aitools.terminal.console import Console, write_json, write_line


@click.group(
    "ai-state",
    cls=Group,
    default="show",
    examples=["ai-state", "ai-state set env staging", "ai-param set system 'We work on {state.env}.'"],
)
def cli() -> None:
    """Read and change the chat's JSON state.

    All the chat's threads share it. {state.KEY} in the system message is filled in from it, and a tool with a
    parameter named state can change it. In a KEY, a.b is b inside a.
    """


@cli.command(examples=["ai-state show -c work"])
@options.chat_options
@options.json_option
def show(chat: str | None, thread: str | None, as_json: bool) -> None:
    """Print the state, which is always JSON."""
    write_json(select(chat, thread).chat.record.state)


@cli.command(examples=["ai-state get env", "ai-state get limits.cpu --json"])
@click.argument("key")
@options.chat_options
@options.json_option
def get(key: str, chat: str | None, thread: str | None, as_json: bool) -> None:
    """Print one value: text as it is, and anything else as JSON."""
    value = chat_state.get_key(select(chat, thread).chat.record.state, key)
    write_line(codec.dumps(value) if as_json else chat_state.as_text(value))


@cli.command("set", examples=["ai-state set env staging", "ai-state set limits.cpu 4"], cls=Setter)
@click.argument("key")
@click.argument("value")
@options.chat_options
@pass_console
def set_key(console: Console, key: str, value: str, chat: str | None, thread: str | None) -> None:
    """Set one value. VALUE is JSON if it reads as JSON, and otherwise text."""
    target = select(chat, thread).chat
    with target.edit_state() as kept:
        chat_state.set_key(kept, key, chat_state.typed(value))
    console.note(f"set {key} in the state of chat {target.name!r}")


@cli.command(examples=["ai-state unset env"])
@click.argument("key")
@options.chat_options
@pass_console
def unset(console: Console, key: str, chat: str | None, thread: str | None) -> None:
    """Remove one value."""
    target = select(chat, thread).chat
    with target.edit_state() as kept:
        chat_state.unset_key(kept, key)
    console.note(f"unset {key} in the state of chat {target.name!r}")


@cli.command(examples=["""echo '{"env": "prod", "old": null}' | ai-state merge"""])
@options.chat_options
@pass_console
def merge(console: Console, chat: str | None, thread: str | None) -> None:
    """Apply the JSON merge patch on stdin: objects merge, and null removes a key."""
    from aitools.input import stdin
    from aitools.sources.source import descriptor_chunks

    selected = select(chat, thread)
    if os.isatty(0):
        raise UsageError("pipe in the patch, as in: echo '{\"key\": 1}' | ai-state merge")
    patch = chat_state.read_object(
        stdin.read_whole(descriptor_chunks(), selected.resolve()["max_input"], "stdin"), "the patch"
    )
    with selected.chat.edit_state() as kept:
        merged = codec.merge_patch(kept, patch)
        kept.clear()
        kept.update(merged)
    console.note(f"changed the state of chat {selected.chat.name!r}")


def main() -> None:
    boundary.run(cli)
