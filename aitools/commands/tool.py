"""ai-tool gives the model tools."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from aitools.ask.option_table import listed
from aitools.commands import boundary
from aitools.commands.base import Group, pass_console
from aitools.commands.options import chat_options, is_for_all, json_option, together
from aitools.core import codec
from aitools.terminal import listing
from aitools.terminal.console import Console, ask_approval, one_line, write_json, write_line

if TYPE_CHECKING:
    from aitools.chats.toolset import Toolset
    from aitools.tools.definitions import Entry

_LABEL_WIDTH = len("description: ")

names_argument = click.argument("names", metavar="NAME...", nargs=-1, required=True)


def with_toolset(function: Callable[..., Any]) -> Any:
    """Add -c, -t and --global, and pass the console and the `Toolset` that they choose."""

    @wraps(function)
    def call(console: Console, chat: str | None, thread: str | None, is_global: bool, **options: Any) -> Any:
        from aitools.chats.toolset import Toolset

        if is_for_all(chat, thread, is_global):
            return function(console, Toolset(None), **options)
        from aitools.chats.position import select

        return function(console, Toolset(select(chat, thread)), **options)

    global_option = click.option("-g", "--global", "is_global", is_flag=True, help="The tools that every chat has.")
    return together(chat_options, global_option, pass_console)(call)


@click.group(
    "ai-tool", cls=Group, examples=["ai-tool add myfuncs.py", "ai-tool add --trust df", "ai-tool", "ai-tool rm df"]
)
def cli() -> None:
    """Give the model tools: Python functions, programs and MCP servers.

    Unless it is added with --sandbox, a tool runs with all of your rights, and piped data can steer the model.
    """


@cli.command(
    examples=[
        "ai-tool add myfuncs.py --only now,roll",
        "ai-tool add --sandbox --trust grep",
        "ai-tool add --name history -- git log --oneline",
        "ai-tool add --spec tools.json --handler ./handle.sh",
        "ai-tool add --mcp files -- npx -y @modelcontextprotocol/server-filesystem .",
        "ai-tool add --mcp wiki https://wiki.example.com/mcp --token-env WIKI_TOKEN",
    ]
)
@click.argument("words", metavar="[FILE.py | COMMAND... | URL]", nargs=-1, type=click.Path(readable=False))
@click.option("--only", metavar="A,B", multiple=True, help="Add only these of the tools.")
@click.option("--trust/--ask", default=None, help="Run without asking, or ask first. Only Python files need no yes.")
@click.option("--sandbox/--no-sandbox", default=None, help="Run with no network and no write access (bubblewrap).")
@click.option("--keep-env", metavar="VARIABLE", multiple=True, help="Let the tool see this key, which is withheld.")
@click.option("--python", metavar="PATH", help="The interpreter or virtual environment for a Python file.")
@click.option("--program", is_flag=True, help="Run a .py file as a program, instead of offering its functions.")
@click.option("--name", metavar="NAME", help="The name of a program's tool.")
@click.option("--description", metavar="TEXT", help="What the model is told about a program.")
@click.option("--spec", metavar="FILE.json", type=click.Path(readable=False), help="Tools in OpenAI's format.")
@click.option("--handler", metavar="COMMAND", help="The program that runs the tools of --spec.")
@click.option("--mcp", metavar="NAME", help="Add the tools of the MCP server at URL, or started by COMMAND.")
@click.option("--token-env", metavar="VARIABLE", help="The variable that holds an MCP server's bearer token.")
@click.option("--header-env", metavar="HEADER=VARIABLE", multiple=True, help="Send a variable to an MCP server.")
@with_toolset
def add(console: Console, toolset: "Toolset", only: Sequence[str], trust: bool | None, **given: Any) -> None:
    """Add a Python file's functions, a program, a spec's tools or an MCP server's.

    Put -- before a command that has options of its own. Adding again brings a source's tools up to date.
    """
    from aitools.tools.kinds import AddOptions

    added = toolset.add(AddOptions(**given), listed(",".join(only)), trust, console.notify)
    asks = toolset.rows([(added[0], False)])[0]["approval"] == "ask"
    console.note(f"added {_names(added)} to {toolset.label}" + ("; each call needs your yes" if asks else ""))


@cli.command("list", examples=["ai-tool list", "ai-tool list --global --json"])
@json_option
@with_toolset
def list_tools(console: Console, toolset: "Toolset", as_json: bool) -> None:
    """List the chat's tools and the global ones."""
    rows = toolset.rows(toolset.visible())
    listing.show(rows, ("name", "kind", "scope", "status", "approval", "source"), as_json)
    if not rows:
        console.note("there are no tools; add some with 'ai-tool add FILE.py'")


@cli.command(examples=["ai-tool show now", "ai-tool show myfuncs.py --json"])
@click.argument("name")
@json_option
@with_toolset
def show(console: Console, toolset: "Toolset", name: str, as_json: bool) -> None:
    """Show what a tool runs, and what the model is told about it."""
    rows = toolset.rows(toolset.find([name]))
    if as_json:
        write_json(rows[0] if rows[0]["name"] == name else rows)
        return
    blocks = []
    for row in rows:
        lines = {key: one_line(str(row[key])) for key in ("name", "runs", "scope", "status", "approval")}
        lines |= {"description": str(row["description"]), "parameters": codec.dumps(row["parameters"], indent=True)}
        indent = "\n" + " " * _LABEL_WIDTH
        blocks.append(
            "\n".join(f"{key}:".ljust(_LABEL_WIDTH) + text.replace("\n", indent) for key, text in lines.items())
        )
    write_line("\n\n".join(blocks))


@cli.command(examples=["ai-tool run roll sides=20", "ai-tool run df args=-h args=/home"])
@click.argument("name")
@click.argument("assignments", metavar="[ARG=VALUE]...", nargs=-1)
@with_toolset
def run(console: Console, toolset: "Toolset", name: str, assignments: Sequence[str]) -> None:
    """Call a tool yourself, as the model would, and print its result.

    A value is text where the tool takes text, and otherwise JSON. Repeat an argument to make a list.
    """
    value = toolset.run(name, assignments, ask_approval, console.notify)
    if isinstance(value, str):
        write_line(value)
    else:
        write_json(value)


@cli.command("rm", examples=["ai-tool rm now", "ai-tool rm myfuncs.py", "ai-tool rm --global df"])
@names_argument
@with_toolset
def remove(console: Console, toolset: "Toolset", names: Sequence[str]) -> None:
    """Remove tools. A file or an MCP server's name stands for all of its tools."""
    console.note(f"removed {_names(toolset.remove(names))} from {toolset.label}")


@cli.command(examples=["ai-tool enable df"])
@names_argument
@with_toolset
def enable(console: Console, toolset: "Toolset", names: Sequence[str]) -> None:
    """Offer tools to the model again."""
    console.note(f"enabled {_names(toolset.enable(names, True))} in {toolset.label}")


@cli.command(examples=["ai-tool disable df", "ai-tool disable myfuncs.py"])
@names_argument
@with_toolset
def disable(console: Console, toolset: "Toolset", names: Sequence[str]) -> None:
    """Keep tools, but stop offering them. A global tool can be disabled for one chat."""
    console.note(f"disabled {_names(toolset.enable(names, False))} in {toolset.label}")


@cli.command(examples=["ai-tool trust df", "ai-tool trust --ask myfuncs.py"])
@names_argument
@click.option("--ask", is_flag=True, help="Ask before each call again.")
@with_toolset
def trust(console: Console, toolset: "Toolset", names: Sequence[str], ask: bool) -> None:
    """Let tools run on this host without a question."""
    changed = _names(toolset.trust(names, "ask" if ask else "trusted", console.notify))
    console.note(f"{changed} will {'ask first' if ask else 'run without asking'} in {toolset.label}")


def _names(entries: Sequence["Entry"]) -> str:
    return ", ".join(entry.name for entry in entries)


def main() -> None:
    boundary.run(cli)
