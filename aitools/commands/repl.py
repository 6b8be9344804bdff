"""In the loop behind ai-chat talk, each line is a question to send or a slash command to run."""

import copy
import glob
import os
import re
import shlex
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib import import_module
from itertools import chain, islice
from typing import Any, NamedTuple

import click

from aitools.ask import option_table
from aitools.ask.option_table import SEND
from aitools.ask.question import holds_secret
from aitools.chats import position
from aitools.chats.position import Selection, fresh_name
from aitools.commands import boundary, completion, options, send
from aitools.core import params
from aitools.core.errors import AitoolsError, LimitError, Status, UsageError, unknown
from aitools.core.records import ANSWERED, DEFAULT_CHAT, MAIN_THREAD, check_name
from aitools.input import stdin
from aitools.sources.source import descriptor_chunks
from aitools.terminal import line_editor
from aitools.terminal.console import Console, write_line

_CHAT, _THREAD = "AITOOLS_CHAT", "AITOOLS_THREAD"
_RECALLED_TURNS = 200  # They are read from the store before each prompt, so their number is bounded.
_MOVES = ("new", "use", "fork")
_ERASES = ("undo", "reset")


class Slash(NamedTuple):
    """A Slash describes a slash command. Most stand for the start of a shell command."""

    usage: str
    description: str
    stands_for: str = ""  # Its arguments are completed as for this shell command.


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


def read_slash(line: str) -> tuple[str, str] | None:
    """Return a slash command's name and the rest of its line, or None for a question such as `/etc/hosts is what?`."""
    if line.strip().lower() in ("exit", "quit"):
        return "quit", ""
    match = re.fullmatch(r"/([A-Za-z]+|\?)(?:\s+(.*))?", line, re.DOTALL)
    if not match:
        return None
    name = _ALIASES.get(match[1].lower(), match[1].lower())
    if name not in SLASHES:
        raise unknown("command", f"/{name}", (f"/{each}" for each in SLASHES), "/help lists them")
    return name, (match[2] or "").strip()


def _slash_words(text: str) -> list[str]:
    try:
        return [os.path.expanduser(word) for word in shlex.split(text)]
    except ValueError as error:
        raise UsageError(f"{str(error).lower()}; quote as in a shell") from None


def _slash_command(line: str) -> tuple[click.Command, list[str]]:
    """Return the command that a line such as `ai-chat use` starts with, and its arguments."""
    program, *arguments = line.split()
    return import_module(f"aitools.commands.{program.removeprefix('ai-')}").cli, arguments


def _slash_help() -> str:
    rows = (
        f"{f'/{name} {each.usage}':17}{each.description:36}{each.stands_for}".rstrip() for name, each in SLASHES.items()
    )
    return "\n".join([*rows, "", _KEYS])


def _slash_completions(line: str) -> Iterator[tuple[str, int]]:
    """Yield each word that may complete the text before the cursor, and how many characters it replaces."""
    if not line.startswith("/"):
        return
    first, *before = completion.split(line).words
    if not before:
        yield from ((f"/{name}", len(line)) for name in SLASHES if name.startswith(first[1:]))
    elif (slash := SLASHES.get(first[1:])) and slash.stands_for:
        target, arguments = _slash_command(slash.stands_for)
        typed = before.pop()
        offer = completion.complete(target, [*arguments, *before], typed)
        found = list(offer.words) or (list(_paths(typed)) if offer.files else [])
        count = len(before) + 2
        start = next(end for end in range(len(line) + 1) if len(completion.split(line[:end]).words) == count)
        yield from ((re.sub(r"""[\s'"\\]""", r"\\\g<0>", word), len(line) - start) for word in found)


def _paths(typed: str) -> Iterator[str]:
    for path in sorted(glob.glob(glob.escape(os.path.expanduser(typed)) + "*")):
        yield f"{path}/" if os.path.isdir(path) else path


class Repl:
    """A Repl reads lines at a terminal, and sends or runs each.

    `for_data` holds the options that wait, with the piped data, for a question that gets an answer.
    """

    def __init__(self, typed: dict[str, Any], for_data: dict[str, Any], console: Console) -> None:
        self._terminal = 1 if os.isatty(1) else 2
        if not os.isatty(self._terminal):
            raise UsageError("talk needs a terminal; in a script, use ai-send")
        option_table.refuse_conflicts(typed)
        self._console, self._for_data = console, for_data
        self._flags = options.param_flags(typed)
        self._for_every_send = {each.name: typed[each.name] for each in SEND["Tools"] if each.name in typed}
        self._head: list[bytes] = []  # The start of the piped data is kept, so that it can be sent again.
        self._rest: Iterator[bytes] | None = None  # What is beyond max_input can be sent only once.
        self._unstored: list[tuple[float, str]] = []  # These lines are recalled beside the thread's questions.
        named = {_CHAT: typed.get("chat"), _THREAD: typed.get("thread")}
        self._held = {variable: name or os.environ.get(variable) for variable, name in named.items()}
        position.held.set(self._held)  # So -c and -t hold for all slash commands, and the active chat stays as it is.
        self._enter("new" in typed)

    def run(self, first: str) -> None:
        self._console.note("/help lists the commands, and Ctrl-D leaves")
        if first:
            self._attempt(first, is_question=True)
        while (line := line_editor.read(*self._label_and_history(), _slash_completions)) is not None:
            if line.strip() and not self._attempt(line):
                break

    def _enter(self, new: bool) -> None:
        """Take any piped data, go to the thread, and make stdin the terminal."""
        with _selection() as selection:
            selection.announce(self._console.notify)
            if stdin.is_piped():
                self._take_data(selection.thread.resolve(self._flags)["max_input"])
            if selection.chat.name != DEFAULT_CHAT:
                selection.chat.ensure()
            if new:
                self._held[_THREAD] = None
                selection.position.follow(selection.chat.name, fresh_name())
        if not os.isatty(0):  # The prompt, and commands that ask for something, read the keyboard from stdin.
            os.dup2(os.open(os.ttyname(self._terminal), os.O_RDWR | os.O_NOCTTY), 0)

    def _take_data(self, most: int) -> None:
        """Read up to about `most` bytes of piped data, and leave the rest to be read by the first send."""
        piped, size = stdin.wait_for_data(self._console.notify, lambda: None), 0
        if not piped and send.misses_data():
            raise UsageError("stdin was empty; did the command before this one fail?")
        for chunk in piped or ():
            self._head.append(chunk)
            if (size := size + len(chunk)) > most:
                self._rest = descriptor_chunks(os.dup(0))
                break
        if piped:
            amount = f"over {size:,} bytes" if self._rest else f"{size:,} bytes"
            self._console.note(f"{amount} of piped data will go with your first question")

    def _label_and_history(self) -> tuple[str, list[str]]:
        """Return the prompt's label and the lines to recall, which come from the store and so are masked."""
        with _selection() as selection:
            turns = islice(selection.thread.turns(), _RECALLED_TURNS)
            lines = [(turn.created, turn.prompt) for turn in turns if turn.prompt] + self._unstored
            shows_thread = selection.named_thread or (
                selection.chat.name != DEFAULT_CHAT and selection.thread.name != MAIN_THREAD
            )
            label = selection.chat.name + (f"/{selection.thread.name}" if shows_thread else "")
            model = params.resolve(selection.thread.layers(self._flags).values())["model"]
            return f"{label} ({model.rpartition('/')[2]})" if model else label, [line for _, line in sorted(lines)]

    def _attempt(self, line: str, *, is_question: bool = False) -> bool:
        """Send or run one line, and report any error. Return False if the user is leaving."""
        is_stored = False
        try:
            if is_question or not (command := read_slash(line)):
                is_stored = True  # Even an interrupted turn is stored.
                self._ask(line)
            elif command[0] == "quit":
                return False
            else:
                self._run_command(*command)
        except AitoolsError as error:
            self._console.say(str(error))
        except KeyboardInterrupt:
            os.write(self._terminal, b"\r  \r")  # This erases the ^C that the terminal may have echoed.
            self._console.note("stopped" + ("; /retry asks again" if is_stored else ""))
        self._console.end_progress()
        if not is_stored and not holds_secret(line):
            self._unstored.append((time.time(), line))
        return True

    def _run_command(self, name: str, rest: str) -> None:
        arguments = [rest] if name == "system" and rest else _slash_words(rest)
        if name in _ERASES:
            self._unstored.clear()
        if name == "help":
            write_line(_slash_help())
        elif name == "retry":
            retry = copy.copy(send.cli)
            retry.callback = self._retry
            self._invoke(retry, ["--retry", *arguments])
        elif name == "attach":
            self._attach(arguments)
        elif name == "thread":
            if not rest:
                raise UsageError("name the thread; /threads lists them")
            self._held[_THREAD] = check_name("thread", " ".join(arguments))
        elif name in _MOVES:
            self._move(name, arguments)
        elif name in ("model", "system") and not rest:
            with _selection() as selection:
                write_line(str(selection.thread.resolve(self._flags).get(name) or "(not set)"))
        else:
            self._run_shell_command(name, ["--", *arguments] if name == "system" else arguments)

    def _run_shell_command(self, name: str, arguments: list[str]) -> None:
        """Run the command that a slash command stands for."""
        command, start = _slash_command(SLASHES[name].stands_for)
        arguments = [*start, *arguments]
        if self._invoke(command, arguments) == Status.OK and command.name == "ai-param":
            self._drop_flag(arguments)

    def _ask(self, question: str) -> None:
        """Send a question with any waiting data, which waits on only if a failed send could be tried again."""
        data = chain(self._head, self._rest or ()) if self._head else None
        is_once_only, self._rest = bool(self._rest), None
        try:
            self._send(self._for_data | {"prompt": question}, data, self._console)
        except BaseException as error:
            if isinstance(error, LimitError) or is_once_only:
                self._console.note("the data will not go with your next question")
                self._drop_data()
            raise
        self._drop_data()

    def _retry(self, /, **typed: Any) -> int:
        return self._send(typed, None, click.get_current_context().obj)

    def _send(self, typed: dict[str, Any], data: Iterator[bytes] | None, console: Console) -> int:
        given, began = options.merge_typed(SEND, self._for_every_send | typed, console), time.time()
        try:
            with _selection(given["chat"], given["thread"]) as selection:
                asked = send.request(given, selection, console)
                asked = asked._replace(data=data, params={**self._flags, **asked.params})
                return send.ask(selection, asked, given, typed, console)
        finally:
            with _selection() as selection:
                turn = next(selection.thread.turns(), None)
            if turn and turn.created >= began and turn.has_data and turn.status in ANSWERED:
                self._drop_data()

    def _drop_data(self) -> None:
        # What is attached from here on belongs to the conversation, and starts no new thread.
        self._head, self._for_data = [], {"continue": True}

    def _attach(self, paths: list[str]) -> None:
        if not paths:
            raise UsageError("name the files to attach")
        for path in paths:
            if not os.access(path, os.R_OK):
                raise UsageError(f"there is no readable file at {path}; nothing was attached")
        self._for_data["attach"] = (*self._for_data.get("attach", ()), *map(os.path.abspath, paths))
        self._console.note(f"{', '.join(paths)} will go with your next question")

    def _move(self, name: str, arguments: list[str]) -> None:
        """Run a command that changes the active chat, which from then on is the one talked in."""
        before = dict(self._held)
        source = [f"--{variable.removeprefix('AITOOLS_').lower()}={name}" for variable, name in before.items() if name]
        command, start = _slash_command(SLASHES[name].stands_for)
        self._held.clear()
        has_moved = False
        try:
            status = self._invoke(command, [*start, *(source if name == "fork" else []), *arguments])
            has_moved = status == Status.OK and not {"--no-use", "-h", "--help", "--version"}.intersection(arguments)
        finally:
            if not has_moved:
                self._held.update(before)

    def _drop_flag(self, arguments: list[str]) -> None:
        """Drop the flag of a parameter that ai-param has just changed, so that the change applies."""
        if arguments[:1] in (["set"], ["unset"]):
            for argument in arguments[1:]:
                with suppress(UsageError):
                    self._flags.pop(params.canonical(argument), None)
                    return

    def _invoke(self, command: click.Command, arguments: list[str]) -> int:
        return boundary.invoke(command, arguments, copy.copy(self._console))  # A -q or -v lasts for one command.


@contextmanager
def _selection(chat: str | None = None, thread: str | None = None) -> Iterator[Selection]:
    """Give the current chat and thread, and close their store afterwards."""
    selection = Selection(chat, thread)
    with closing(selection.chat.store):
        yield selection
