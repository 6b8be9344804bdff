"""A program can be one tool, or the handler of all the tools that a spec file defines."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from typing import Any

from aitools.core import codec, json_documents
from aitools.core.errors import UsageError
from aitools.core.messages import ToolSpec
from aitools.process.scope import CallError, Scope
from aitools.tools import definitions, runner
from aitools.tools.definitions import Entry
from aitools.tools.kinds import AddOptions, GoneError, Kind, Signature, absolute, entries

_PARAMETERS = {
    "type": "object",
    "properties": {
        "args": {"type": "array", "items": {"type": "string"}, "description": "Command-line arguments. No shell."}
    },
    "additionalProperties": False,
}
_MAX_COMMENT_LENGTH = 1000  # A script's comment becomes its description, which is sent with every request.
_HEAD_BYTES = 8192  # This much of a script is read to find that comment.
_WHATIS_SECONDS, _WHATIS_BYTES = 5, 1024**2  # The manual's summary is optional, so adding a tool must not hang on it.


class ProgramKind(Kind):
    """A program takes the model's arguments on its command line. No shell is involved, so each arrives as text."""

    label = "a program"
    options = ("program", "name", "description")
    needs = ("command",)

    @staticmethod
    def accepts(given: AddOptions) -> bool:
        return True

    def identify(self, given: AddOptions) -> dict[str, Any]:
        return {"kind": "program", "command": locate(given.words)}

    def discover(self, given: AddOptions, source: Entry, earlier: Sequence[Entry]) -> list[Entry]:
        name, description = given.name or _default_name(source.command), given.description or _summary(source.command)
        return entries([ToolSpec(name, description, _PARAMETERS)], source)

    def call(self, entry: Entry, arguments: dict[str, Any], scope: Scope) -> Any:
        ran = self.run(self.launch(entry, [*entry.command, *map(codec.scrub, arguments.get("args", []))]), b"", scope)
        value = runner.structured(ran.checked_text(), self.context.params)
        return ran.report() if isinstance(value, str) else value


def locate(words: Sequence[str]) -> list[str]:
    """Make a command's paths absolute, so that it works from any folder and under cron's PATH.

    A single word may be a whole quoted command.
    """
    if len(words) == 1 and not os.path.exists(words[0]):
        try:
            words = shlex.split(words[0])
        except ValueError as error:
            raise UsageError(f"cannot read the command {words[0]!r}: {error}") from None
    if not words:
        raise UsageError("the command is empty")
    first = os.path.expanduser(words[0])
    program = shutil.which(first) or shutil.which(os.path.abspath(first))
    if program is None:
        if os.path.isfile(first):
            raise UsageError(f"{first} is not executable; run chmod +x on it, or name its interpreter first")
        raise UsageError(f"no program named {first!r}; give its path, or a Python file that ends in .py")
    return [os.path.abspath(program), *(os.path.abspath(word) if _names_file(word) else word for word in words[1:])]


def _default_name(command: Sequence[str]) -> str:
    """Name a tool after its command, so that `git log` is git_log and `bash /x/backup.sh` is backup."""
    if script := _script(command):
        return os.path.splitext(os.path.basename(script))[0]
    words = [word for word in command[1:2] if re.fullmatch(r"[a-z][a-z-]*", word)]
    return "_".join([re.sub(r"\.[a-z]+$", "", os.path.basename(command[0])), *words])


def _summary(command: Sequence[str]) -> str:
    """Describe a command by its script's leading comment or the manual's summary, or else by what it runs."""
    runs = f"Runs: {' '.join(map(os.path.basename, command))} ARGS"
    if script := _script(command):
        return _leading_comment(script) or runs
    # The manual comes first, since the first comment of an installed script is usually its licence.
    summary = _whatis(command[0]) or _leading_comment(command[0])
    if summary and len(command) > 1:
        return f"{summary}\n{runs}"
    return summary or runs


def _names_file(word: str) -> bool:
    return ("/" in word or "." in word) and os.path.isfile(word)


def _script(command: Sequence[str]) -> str | None:
    """Return the script that the command gives to an interpreter, or None if it is not such a command."""
    interpreter = re.fullmatch(r"(ba|da|z|k)?sh|python[\d.]*|perl|ruby|node|php|lua", os.path.basename(command[0]))
    return next((word for word in command[1:] if _names_file(word)), None) if interpreter else None


def _leading_comment(path: str) -> str:
    """Return the docstring or comment at the top of a script, without the #! line and lines for other tools."""
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return ""
    text = re.sub(r"\A#!.*\n", "", head.decode("utf-8-sig", "backslashreplace").replace("\r\n", "\n"))
    text = re.sub(r"(?m)^# *(shellcheck |-\*-|vim:|SPDX-).*\n", "", text).lstrip()
    if docstring := re.match(r'(?s)"""(.*?)"""', text):
        return docstring[1].strip()[:_MAX_COMMENT_LENGTH]
    comment = re.match(r"(?:(?:#|//).*\n?)*", text)
    return re.sub(r"(?m)^(#+|//+) ?", "", comment[0]).strip()[:_MAX_COMMENT_LENGTH] if comment else ""


def _whatis(path: str) -> str:
    """Return the manual's summary of a program in a system folder. A user's own `backup` is not the manual's."""
    if not path.startswith(("/usr/", "/bin/", "/sbin/", "/opt/homebrew/", "/nix/")):
        return ""
    from aitools.process.child import Launch, Limits, run

    name = os.path.basename(path)
    try:
        listed = run(Launch(["whatis", name]), b"", Limits(_WHATIS_SECONDS, _WHATIS_BYTES)).checked_text()
    except CallError:
        return ""
    # A line looks like "ls (1) - list directory contents". Sections 1, 6 and 8 hold commands.
    found = re.search(rf"(?m)(?:^|, ){re.escape(name)} ?\([168]\w*\).*? - (.+)", listed)
    return found[1].strip() if found else ""


class HandlerKind(Kind):
    """A handler takes the tool's name as its last argument, and the model's arguments as JSON on stdin."""

    label = "--spec"
    options = ("spec", "handler")
    needs = ("command", "path", "function")

    @staticmethod
    def accepts(given: AddOptions) -> bool:
        return bool(given.spec or given.handler)

    def identify(self, given: AddOptions) -> dict[str, Any]:
        if given.words or not (given.spec and given.handler):
            raise UsageError("give both --spec FILE.json and --handler COMMAND, with the whole command in quotes")
        return {"kind": "handler", "path": absolute(given.spec), "command": locate([given.handler])}

    def discover(self, given: AddOptions, source: Entry, earlier: Sequence[Entry]) -> list[Entry]:
        found = definitions.read_specs(source.path).values()
        if not os.path.isfile(source.path):
            raise UsageError(f"{given.spec} is read again at each send, so it must be a file that stays")
        for name, _, schema in found:
            is_object = schema["type"] == "object"
            problem = json_documents.schema_fault(schema) if is_object else 'their "type" must be "object"'
            if problem:
                raise UsageError(f"the parameters of {name!r} in {source.path} are not valid: {problem}")
        return entries(found, source)

    def call(self, entry: Entry, arguments: dict[str, Any], scope: Scope) -> Any:
        launch = self.launch(entry, [*entry.command, entry.function], {"AITOOLS_TOOL_SPEC": entry.path})
        ran = self.run(launch, codec.dumpb(arguments) + b"\n", scope)
        return runner.structured(ran.checked_text() or ran.report(), self.context.params)

    @staticmethod
    def runs(entry: Entry) -> str:
        return f"{shlex.join(entry.command)} {entry.function}"

    @staticmethod
    def peek(entry: Entry) -> Signature:
        Kind.peek(entry)  # This raises if the handler is gone.
        if not (spec := definitions.read_specs(entry.path).get(entry.function)):
            raise GoneError(f"{entry.path} no longer defines the tool {entry.function}")
        return Signature(spec.description, spec.parameters)
