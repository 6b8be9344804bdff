"""ai-param shows and sets parameters."""

import os
from typing import Any

import click

from aitools.chats.position import Selection, select
from aitools.chats.threads import ParamsView, global_params
from aitools.commands import boundary, options
from aitools.commands.base import Group, Setter, minding_price, pass_console
from aitools.config import settings
from aitools.core import codec, params
from aitools.core.chat_state import as_text
from aitools.terminal import listing
from aitools.terminal.console import Console, one_line, write_line

_VALUE_WIDTH = 32  # A longer value would push the descriptions off the screen.

_scope = options.together(
    options.chat_options, click.option("--global", "is_global", is_flag=True, help="The level below every chat.")
)


@click.group(
    "ai-param",
    cls=Group,
    examples=["ai-param", "ai-param set reasoning_effort low", "ai-param set --global model ollama:qwen3"],
)
def cli() -> None:
    """Read and set parameters.

    The later wins: built-in, global, chat, thread, environment (AITOOLS_MODEL and so on), flag.
    A change is for the whole chat, unless -t or --global is given.
    """


@cli.command("list", examples=["ai-param list -c work", "ai-param list --json"])
@_scope
@options.json_option
def list_params(chat: str | None, thread: str | None, is_global: bool, as_json: bool) -> None:
    """Show each parameter's value, where that came from, and what it means."""
    rows = list(_in_force(chat, thread, is_global).values())
    if not as_json:
        rows.append({"name": "api.NAME", "value": None, "source": "built-in", "description": params.API_DESCRIPTION})
        for row in rows:
            row["value"] = None if row["value"] is None else one_line(as_text(row["value"]), _VALUE_WIDTH)
    listing.show(rows, ["name", "value", "source", "description"], as_json)


@cli.command(examples=["ai-param get model", "ai-param get context_format"])
@click.argument("name")
@_scope
@options.json_option
def get(name: str, chat: str | None, thread: str | None, is_global: bool, as_json: bool) -> None:
    """Print the value in force, or nothing if there is none."""
    value = _in_force(chat, thread, is_global).get(params.canonical(name), {}).get("value")
    if as_json or value is not None:
        write_line(codec.dumps(value) if as_json else as_text(value))


@cli.command(
    "set",
    examples=[
        "ai-param set max_tokens 500",
        "ai-param set -t legal system 'You are a lawyer.'",
        "ai-param set api.top_k 20",
    ],
    cls=Setter,
)
@click.argument("name")
@click.argument("value")
@_scope
@pass_console
def set_param(console: Console, name: str, value: str, chat: str | None, thread: str | None, is_global: bool) -> None:
    """Check a value and store it. A thread named with -t is created if need be.

    Put -- before text that starts with a dash.
    """
    name = params.canonical(name)
    level, label = _level(chat, thread, is_global, new_thread=True)
    with minding_price(level, console):
        level[name] = value
    console.note(f"set {name} for {label}")
    if os.environ.get(params.variable(name)):
        console.warn(f"{params.variable(name)} is set, and wins over this")


@cli.command(examples=["ai-param unset reasoning_effort"])
@click.argument("name")
@_scope
@pass_console
def unset(console: Console, name: str, chat: str | None, thread: str | None, is_global: bool) -> None:
    """Remove a value, so that the level below shows through."""
    level, label = _level(chat, thread, is_global, new_thread=False)
    name = name if name in level else params.canonical(name)
    if name in level:
        del level[name]
        console.note(f"unset {name} for {label}")
    else:
        console.warn(f"{name} was not set for {label}; 'ai-param' shows where its value comes from")


def _level(chat: str | None, thread: str | None, is_global: bool, *, new_thread: bool) -> tuple[ParamsView, str]:
    """Return the parameters of the level that the options choose, and a label for it."""
    if options.is_for_all(chat, thread, is_global):
        return global_params(), "all chats"
    selection = Selection(chat, thread)
    selection.require(thread=not new_thread)
    return (selection.thread if selection.named_thread else selection.chat).params, selection.describe()


def _in_force(chat: str | None, thread: str | None, is_global: bool) -> dict[str, dict[str, Any]]:
    """Return a row for each parameter in force, by name, with its value, source and description."""
    if options.is_for_all(chat, thread, is_global):
        layers: dict[str, params.Layer] = {"global": settings.read()["params"]}
    else:
        layers = select(chat, thread).layers()
    in_force = settings.ResolvedParams(layers)
    return {
        name: {
            "name": name,
            "value": value,
            "source": in_force.sources.get(name, "built-in"),
            "description": params.PARAMS[name].description if name in params.PARAMS else params.API_DESCRIPTION,
        }
        for name, value in in_force.items()
    }


def main() -> None:
    boundary.run(cli)
