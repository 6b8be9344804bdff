"""ai-chat talk: a loop that turns each line into ai-send or another command, and runs that in this process."""

import copy
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import islice
from typing import Any

import click

from aitools.chat.select import Choice, fresh_name
from aitools.commands import boundary, options, send, talk_commands
from aitools.commands.talk import FOR_DATA, FOR_EVERY_SEND
from aitools.core import codec, params
from aitools.core.errors import AitoolsError, Status, UsageError
from aitools.core.records import ANSWERED, DEFAULT_CHAT, MAIN_THREAD, check_name
from aitools.pipe import secrets, stdin
from aitools.terminal import prompt
from aitools.terminal.console import Console, write_line

_CHAT, _THREAD = "AITOOLS_CHAT", "AITOOLS_THREAD"
_RECALLED_TURNS = 200
_MOVES = ("new", "use", "fork")
_ERASES = ("undo", "reset")


class Talk:
    def __init__(self, given: dict[str, Any], console: Console) -> None:
        self._terminal = 1 if os.isatty(1) else 2
        if not os.isatty(self._terminal):
            raise UsageError("talk needs a terminal; in a script, use ai-send")
        if given["new"] and given["thread"]:
            raise UsageError("--thread cannot be used with --new")
        self._console = console
        self._flags = options.param_flags(given["assignments"], model=given["model"], system=given["system"])
        self._for_every_send = _as_arguments(given, FOR_EVERY_SEND)
        self._for_data = _as_arguments(given, FOR_DATA)  # these and the data wait for a question that gets an answer
        self._data = b""
        self._unstored: list[tuple[float, str]] = []  # what can be recalled besides the thread's questions
        self._enter(given["chat"], given["thread"], given["new"])

    def run(self, first: str) -> None:
        self._console.note("/help lists the commands, and Ctrl-D leaves")
        if first:
            self._attempt(first, is_question=True)
        while (line := prompt.read(*self._surroundings(), talk_commands.completions)) is not None:
            if line.strip() and not self._attempt(line):
                break

    def _enter(self, chat: str | None, thread: str | None, new: bool) -> None:
        with _choice(chat, thread) as choice:
            choice.announce(self._console.notify)
            if stdin.is_piped() and (piped := stdin.wait_for_data(self._console.notify, lambda: None)):
                self._data = stdin.read_whole(piped, choice.thread.resolve(self._flags)["max_input"], "stdin")
                self._console.note(f"{len(self._data):,} bytes of piped data will go with your first question")
            if choice.chat.name != DEFAULT_CHAT:
                choice.chat.ensure()
            if new:
                os.environ.pop(_THREAD, None)
                choice.position.follow(choice.chat.name, fresh_name())
        # Every command reads these, so -c and -t hold for all slash commands, and the active chat stays as it is.
        os.environ.update({name: value for name, value in {_CHAT: chat, _THREAD: thread}.items() if value})
        if not os.isatty(0):
            os.dup2(os.open(os.ttyname(self._terminal), os.O_RDWR | os.O_NOCTTY), 0)

    def _surroundings(self) -> tuple[str, list[str]]:
        """The prompt's label, and the lines to recall. They come from the store: masked, and never erased ones."""
        with _choice() as choice:
            turns = islice(choice.thread.turns(), _RECALLED_TURNS)
            lines = [(turn.created, turn.prompt) for turn in turns if turn.prompt] + self._unstored
            is_told = choice.named_thread or (choice.chat.name != DEFAULT_CHAT and choice.thread.name != MAIN_THREAD)
            return choice.chat.name + (f"/{choice.thread.name}" if is_told else ""), [line for _, line in sorted(lines)]

    def _attempt(self, line: str, *, is_question: bool = False) -> bool:
        """Deal with one line. False means that the user is leaving."""
        is_stored = False
        try:
            if is_question or not (slash := talk_commands.read(line)):
                is_stored = True  # as an interrupted turn is
                is_stored = self._ask(line) != Status.USAGE
            elif slash[0] == "quit":
                return False
            else:
                self._obey(*slash)
        except AitoolsError as error:
            self._console.say(str(error))
        except KeyboardInterrupt:
            os.write(self._terminal, b"\r  \r")  # over the ^C that the terminal may have echoed
            self._console.note("stopped" + ("; /retry asks again" if is_stored else ""))
        if not is_stored and not secrets.find(line.encode(errors="replace")):
            self._unstored.append((time.time(), line))
        return True

    def _obey(self, name: str, rest: str) -> None:
        arguments = [rest] if name == "system" and rest else talk_commands.words(rest)
        if name in _ERASES:
            self._unstored.clear()
        if name == "help":
            write_line(talk_commands.help_text())
        elif name == "retry":
            self._send(["--retry", *arguments])
        elif name == "attach":
            self._attach(arguments)
        elif name == "thread":
            if not rest:
                raise UsageError("name the thread; /threads lists them")
            os.environ[_THREAD] = check_name("thread", " ".join(arguments))
        elif name in _MOVES:
            self._move(name, arguments)
        elif name in ("model", "system") and not rest:
            with _choice() as choice:
                write_line(choice.thread.resolve(self._flags)[name] or "(not set)")
        else:
            command, start = talk_commands.command(talk_commands.SLASHES[name].stands_for)
            arguments = [*start, *(["--"] if name == "system" else []), *arguments]
            if self._invoke(command, arguments) == Status.OK and command.name == "ai-param":
                self._drop_flag(arguments)

    def _ask(self, question: str) -> int:
        with _as_stdin(self._data):
            return self._send([*self._for_data, "--", question])

    def _send(self, arguments: list[str]) -> int:
        flags = [f"--param={name}={_as_typed(name, value)}" for name, value in self._flags.items()]
        began, status = time.time(), self._invoke(send.cli, [*flags, *self._for_every_send, *arguments])
        if self._data or self._for_data:
            with _choice() as choice:
                turn = next(choice.thread.turns(), None)
            is_carried = turn and turn.created >= began and turn.has_data and turn.status in ANSWERED
            if status == Status.LIMIT:
                self._console.note("the data will not go with your next question")
            if is_carried or status == Status.LIMIT or (status == Status.OK and "--retry" not in arguments):
                self._data, self._for_data = b"", []
        return status

    def _attach(self, paths: list[str]) -> None:
        if not paths:
            raise UsageError("name the files to attach")
        for path in paths:
            if not (os.path.isfile(path) and os.access(path, os.R_OK)):
                raise UsageError(f"there is no readable file at {path}; nothing was attached")
        self._for_data += [f"--attach={os.path.abspath(path)}" for path in paths]
        self._console.note(f"{', '.join(paths)} will go with your next question")

    def _move(self, name: str, arguments: list[str]) -> None:
        """Run a command that changes the active chat, which from then on is the one talked in."""
        held = {variable: os.environ.pop(variable) for variable in (_CHAT, _THREAD) if variable in os.environ}
        source = [f"--{variable.removeprefix('AITOOLS_').lower()}={value}" for variable, value in held.items()]
        command, start = talk_commands.command(talk_commands.SLASHES[name].stands_for)
        has_moved = False
        try:
            status = self._invoke(command, [*start, *(source if name == "fork" else []), *arguments])
            has_moved = status == Status.OK and not {"--no-use", "-h", "--help", "--version"}.intersection(arguments)
        finally:
            os.environ.update({} if has_moved else held)

    def _drop_flag(self, arguments: list[str]) -> None:
        """A parameter that is set during the talk is meant to apply, so it ends a flag of the same name."""
        if arguments[:1] in (["set"], ["unset"]):
            for argument in arguments[1:]:
                with suppress(UsageError):
                    self._flags.pop(params.canonical(argument), None)
                    return

    def _invoke(self, command: click.Command, arguments: list[str]) -> int:
        return boundary.invoke(command, arguments, copy.copy(self._console))  # a -q or -v lasts for one command


@contextmanager
def _choice(chat: str | None = None, thread: str | None = None) -> Iterator[Choice]:
    choice = Choice(chat, thread)
    with closing(choice.chat.store):
        yield choice


def _as_arguments(given: dict[str, Any], names: Sequence[str]) -> list[str]:
    """These of talk's options, written out again for ai-send."""
    arguments = []
    for option in send.cli.params:
        if option.name in names and (value := given[option.name]):
            values = value if option.multiple else [",".join(value) if isinstance(value, list) else value]
            arguments += [option.opts[-1] + ("" if each is True else f"={each}") for each in values]
    return arguments


def _as_typed(name: str, value: Any) -> str:
    return value if isinstance(value, str) and not name.startswith(params.API_PREFIX) else codec.dumps(value)


@contextmanager
def _as_stdin(data: bytes) -> Iterator[None]:
    """Let ai-send find `data` on stdin: in a pipe, since a file would put unmasked secrets on a disk."""
    if not data:
        yield
        return
    terminal, (reading, writing) = os.dup(0), os.pipe()

    def feed() -> None:
        with suppress(OSError), open(writing, "wb") as pipe:
            pipe.write(data)

    threading.Thread(target=feed, daemon=True).start()
    os.dup2(reading, 0)
    os.close(reading)
    try:
        yield
    finally:
        os.dup2(terminal, 0)
        os.close(terminal)
