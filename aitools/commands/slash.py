"""The slash commands of ai-chat talk. Most stand for the start of a shell command."""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from importlib import import_module
from typing import NamedTuple

import click

from aitools.commands import completion
from aitools.core.errors import UsageError, unknown


class Slash(NamedTuple):
    usage: str
    description: str
    stands_for: str = ""  # also what its arguments are completed as


SLASHES = {
    "new": Slash("[NAME]", "Create a chat and go there.", "ai-chat new"),
    "use": Slash("CHAT", "Go to another chat.", "ai-chat use"),
    "fork": Slash("[NAME]", "Copy the chat and go on there.", "ai-chat fork"),
    "thread": Slash("THREAD", "Go to a thread, which may be new.", "ai-send --thread"),
    "chats": Slash("", "List the chats.", "ai-chat list"),
    "threads": Slash("", "List the chat's threads.", "ai-chat threads"),
    "show": Slash("", "Show the history.", "ai-chat show"),
    "search": Slash("WORDS", "Find text in all chats.", "ai-chat search"),
    "usage": Slash("", "Show the tokens used.", "ai-chat usage"),
    "retry": Slash("", "Send the last question again.", "ai-send --retry"),
    "attach": Slash("FILE...", "Send files with the next question.", "ai-send --attach"),
    "undo": Slash("", "Erase the last turn.", "ai-chat undo"),
    "reset": Slash("", "Clear the history.", "ai-reset"),
    "model": Slash("[MODEL]", "Show or set the model.", "ai-param set model"),
    "system": Slash("[TEXT]", "Show or set the system message.", "ai-param set system"),
    "param": Slash("...", "Read and set parameters.", "ai-param"),
    "state": Slash("...", "Read and change the state.", "ai-state"),
    "tool": Slash("...", "Manage the tools.", "ai-tool"),
    "provider": Slash("...", "Choose where requests go.", "ai-provider"),
    "help": Slash("", "Show this."),
    "quit": Slash("", "Leave, as exit and Ctrl-D do."),
}
_ALIASES = {"?": "help", "exit": "quit", "bye": "quit", "clear": "reset", "tools": "tool", "params": "param"}
_KEYS = """Enter sends; Alt-Enter starts a new line; Up and Ctrl-R recall; Tab completes.
Ctrl-C stops an answer. A space before a leading / sends it as text.
A command takes the options of the one that it stands for, such as /reset -h."""


def read(line: str) -> tuple[str, str] | None:
    """A slash command's name and the rest of its line. None for a question, as which `/etc/hosts is what?` counts."""
    if line.strip().lower() in ("exit", "quit"):
        return "quit", ""
    match = re.fullmatch(r"/([A-Za-z]+|\?)(?:\s+(.*))?", line, re.DOTALL)
    if not match:
        return None
    name = _ALIASES.get(match[1].lower(), match[1].lower())
    if name not in SLASHES:
        raise unknown("command", f"/{name}", (f"/{each}" for each in SLASHES), "/help lists them")
    return name, (match[2] or "").strip()


def words(text: str) -> list[str]:
    try:
        return [os.path.expanduser(word) for word in shlex.split(text)]
    except ValueError as error:
        raise UsageError(f"{str(error).lower()}; quote as in a shell") from None


def command(line: str) -> tuple[click.Command, list[str]]:
    """The command that a line such as `ai-chat use` starts with, and its arguments."""
    program, *arguments = line.split()
    return import_module(f"aitools.commands.{program.removeprefix('ai-')}").cli, arguments


def help_text() -> str:
    rows = (
        f"{f'/{name} {each.usage}':17}{each.description:36}{each.stands_for}".rstrip() for name, each in SLASHES.items()
    )
    return "\n".join([*rows, "", _KEYS])


def completions(line: str) -> Iterator[tuple[str, int]]:
    """For the text before the cursor: each word that may stand there, and how many characters it replaces."""
    if not line.startswith("/"):
        return
    first, *before = completion.split(line).words
    if not before:
        yield from ((f"/{name}", len(line)) for name in SLASHES if name.startswith(first[1:]))
    elif (slash := SLASHES.get(first[1:])) and slash.stands_for:
        target, arguments = command(slash.stands_for)
        typed = before.pop()
        offer = completion.complete(target, [*arguments, *before], typed)
        found = list(offer.words) or (list(_paths(typed)) if offer.files else [])
        count = len(before) + 2
        start = next(end for end in range(len(line) + 1) if len(completion.split(line[:end]).words) == count)
        yield from ((re.sub(r"""[\s'"\\]""", r"\\\g<0>", word), len(line) - start) for word in found)


def _paths(typed: str) -> Iterator[str]:
    for path in sorted(glob.glob(glob.escape(os.path.expanduser(typed)) + "*")):
        yield path + "/" * os.path.isdir(path)
