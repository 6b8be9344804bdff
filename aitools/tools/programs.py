"""These tools are programs: either one tool each, or the handler of all that a spec file defines."""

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
_LONGEST_COMMENT = 1000


# A program as a tool. No shell is involved, so every argument reaches it as text.


class ProgramKind(Kind):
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
    """A command that works from any folder and under cron's PATH. One word may be a whole quoted command."""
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
    """`git log` is git_log, and `bash /x/backup.sh` is backup."""
    if script := _script(command):
        return os.path.splitext(os.path.basename(script))[0]
    words = [word for word in command[1:2] if re.fullmatch(r"[a-z][a-z-]*", word)]
    return "_".join([re.sub(r"\.[a-z]+$", "", os.path.basename(command[0])), *words])


def _summary(command: Sequence[str]) -> str:
    """The script's leading comment, else the manual's summary, else just what is run."""
    program = os.path.basename(command[0])
    runs = f"Runs: {' '.join([program, *map(os.path.basename, command[1:])])} ARGS"
    script = _script(command)
    # The first comment of an installed script is mostly its licence.
    summary = _leading_comment(script) if script else _whatis(command[0]) or _leading_comment(command[0])
    return f"{summary}\n{runs}" if summary and len(command) > 1 and not script else summary or runs


def _names_file(word: str) -> bool:
    return ("/" in word or "." in word) and os.path.isfile(word)


def _script(command: Sequence[str]) -> str | None:
    """The script that an interpreter is given, if that is what this command is."""
    interpreter = re.fullmatch(r"(ba|da|z|k)?sh|python[\d.]*|perl|ruby|node|php|lua", os.path.basename(command[0]))
    return next((word for word in command[1:] if _names_file(word)), None) if interpreter else None


def _leading_comment(path: str) -> str:
    try:
        with open(path, "rb") as file:
            head = file.read(8192)
    except OSError:
        return ""
    text = re.sub(r"\A#!.*\n", "", head.decode("utf-8-sig", "backslashreplace").replace("\r\n", "\n"))
    text = re.sub(r"(?m)^# *(shellcheck |-\*-|vim:|SPDX-).*\n", "", text).lstrip()
    if docstring := re.match(r'(?s)"""(.*?)"""', text):
        return docstring[1].strip()[:_LONGEST_COMMENT]
    comment = re.match(r"(?:(?:#|//).*\n?)*", text)
    return re.sub(r"(?m)^(#+|//+) ?", "", comment[0]).strip()[:_LONGEST_COMMENT] if comment else ""


def _whatis(path: str) -> str:
    """Only for a program in a system folder: the user's own `backup` is not the one in the manual."""
    if not path.startswith(("/usr/", "/bin/", "/sbin/", "/opt/homebrew/", "/nix/")):
        return ""
    from aitools.process.child import Launch, Limits, run

    name = os.path.basename(path)
    try:
        listed = run(Launch(["whatis", name]), b"", Limits(5, 1024**2)).checked_text()
    except CallError:
        return ""
    found = re.search(rf"(?m)(?:^|, ){re.escape(name)} ?\([168]\w*\).*? - (.+)", listed)
    return found[1].strip() if found else ""


class HandlerKind(Kind):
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
            if (
                problem := json_documents.schema_fault(schema)
                if schema["type"] == "object"
                else 'their "type" must be "object"'
            ):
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
        Kind.peek(entry)
        if not (spec := definitions.read_specs(entry.path).get(entry.function)):
            raise GoneError(f"{entry.path} no longer defines the tool {entry.function}")
        return Signature(spec.description, spec.parameters)
