"""A prompt file holds a prompt with its options, variables and parameters, and runs the same for everyone."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from aitools.ask import checks
from aitools.ask.option_table import AS_PARAMETERS, Option
from aitools.config import files, providers, settings
from aitools.core import codec, params
from aitools.core.chat_state import hide_braces
from aitools.core.errors import UsageError, unknown
from aitools.core.params import Layer, Params
from aitools.input import stdin
from aitools.input.attached import split_name
from aitools.input.decode import decode
from aitools.sources.source import STDIN, file_chunks

_MAX_FILE_BYTES = 1 << 20  # A larger file is data that was named by mistake.
_SUFFIX = ".md"
_VARIABLE = r"\{var\.([^{}\s]+)\}"
_LATE_FRONT_MATTER = r"""(?x)             # As in "# Owner: data team\n---\nfields: name".
    (?:[ \t]*+(?:\#[^\n]*+)?\n)++         # Comments or blank lines come first,
    (---)[ \t]*\n                         # then the line that opens front matter,
    (?:[ \t]*+(?:\#[^\n]*+)?\n)*+         # perhaps more comments,
    [a-z_-]+:\s                           # and a key.
"""
_TEMPLATES = ("system", "context_format")  # These have placeholders of their own, which are filled in later.
# A file may lower these parameters, but not raise them above what the user has set.
_LIMITS = (
    "max_cost",
    "max_tokens",
    "max_interactions",
    "max_parts",
    "max_input",
    "max_kept",
    "deadline",
    "tool_timeout",
)
_THE_USERS_OWN = ("yes", "budget", "price", "prompt_file", "var", "param", "save")
# Without a chat, these ignore the user's global values, so that a file runs the same for everyone.
_PART_OF_THE_PROMPT = ("system", "format", "input", "context_format", "temperature", "top_p", "seed", "stop")


class Setting(NamedTuple):
    """A Setting is a value of the front matter, with the number of its line."""

    value: Any  # It is text, or a list or mapping of further settings.
    line: int


def _parse_front_matter(text: str, first_line: int, error_at: Callable[[int, str], Exception]) -> dict[str, Setting]:
    """Parse YAML into settings. Every scalar stays text, since YAML would read `no` as false and `1.10` as 1.1."""
    import yaml

    seen: set[int] = set()

    def setting(node: yaml.Node, line: int) -> Setting:
        if id(node) in seen:
            raise error_at(line, "an alias (*name) cannot be used here")
        seen.add(id(node))
        if isinstance(node, yaml.ScalarNode):
            # An escape in quotes can spell half of a surrogate pair, which neither a path nor a request can hold.
            return Setting(codec.scrub(node.value) if node.style else Unquoted(node.value) or None, line)
        if isinstance(node, yaml.SequenceNode):
            return Setting([setting(item, line) for item in node.value], line)
        members: dict[str, Setting] = {}
        for key, item in node.value:
            at = first_line + key.start_mark.line
            if not isinstance(key.value, str) or key.value in members:
                raise error_at(at, "this key is given twice, or is no plain name")
            if key.value.startswith("var.") and not item.value:
                raise error_at(at, "a value that starts with a variable needs quotes around it")
            members[key.value] = setting(item, at)
        return Setting(members, line)

    try:
        root = yaml.compose(text, yaml.BaseLoader)
        found = setting(root, first_line).value if root else {}
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = first_line + min(mark.line if mark else 0, text.count("\n") - 1)
        advice = "a value that holds ': ', or starts with { or @, needs quotes"
        raise error_at(line, f"this is not valid YAML ({error.problem}); {advice}") from None
    except (yaml.YAMLError, RecursionError):
        raise error_at(first_line, "the front matter holds a control character, or is nested too deeply") from None
    except (ValueError, OverflowError):  # PyYAML passes on the error of chr().
        raise error_at(first_line, "the front matter holds a \\U escape that is no character") from None
    if not isinstance(found, dict):
        raise error_at(first_line, "the front matter must be lines of 'key: value'")
    return found


class Unquoted(str):
    """An Unquoted is a scalar without quotes. Inside a schema, it may be a number, a switch or null."""


def _plain(setting: Setting, convert: Callable[[str], Any] = str) -> Any:
    """Return a setting's value without line numbers, with `convert` applied to each scalar."""
    if isinstance(value := setting.value, dict):
        return {key: _plain(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, convert) for item in value]
    return None if value is None else convert(value)


class RelativePath(str):
    """A RelativePath comes from a prompt file. The model is told its `label`, which is the same on every host."""

    label: str


def folder() -> Path:
    """Return the folder of saved prompts."""
    return files.config_dir() / "prompts"


def names() -> list[str]:
    """Return the names of the saved prompts."""
    return sorted(path.name.removesuffix(_SUFFIX) for path in folder().glob("[!.]*") if path.is_file())


def read_text(path: str | os.PathLike[str]) -> str:
    """Return the text of a small Unicode file, with Unix line ends."""
    content = stdin.read_whole(file_chunks(path), _MAX_FILE_BYTES, os.fspath(path))

    def refuse(notice: object) -> None:
        raise UsageError(f"{path} is not UTF-8; save it as that")

    return "".join(decode([content], None, refuse)).replace("\r\n", "\n")


def system_message(given: str, base: str = "") -> str:
    """Return the given text itself, or that of the file that `@FILE` names."""
    path = os.path.join(base, os.path.expanduser(given.removeprefix("@")))
    if given.startswith("@") and (os.path.exists(path) or not re.search(r"\s", given)):
        if not (text := read_text(path).strip()):
            raise UsageError(f"{given[1:]} is empty, so there would be no system message")
        return text
    if os.path.isfile(path):
        raise UsageError(f"the system message would be just the name of the file {given}; to read it, write @{given}")
    return given


class PromptFile:
    """A PromptFile is read from a path, or by its name from `folder()`.

    A bare name is never looked up in the working directory, which may be a stranger's.
    """

    def __init__(self, name: str | os.PathLike[str]) -> None:
        self.path = _find(name)
        self._base = os.path.dirname(os.path.realpath(self.path))
        text = read_text(self.path)
        self._settings, self._body = self._split(text)
        self.description = str(_plain(self._settings.pop("description", Setting("", 0))) or "")
        declared = {name: _plain(setting) for name, setting in self._section("vars").items()}
        used = re.findall(_VARIABLE, codec.dumps([self._body.value, _plain(Setting(self._settings, 0))]))
        self.variables: dict[str, str | None] = dict.fromkeys(used) | declared
        """Each variable has its default here, or None if it must be given."""
        self._values: Mapping[str, str | None] = self.variables
        own = self._section("params")
        self._settings = {key.replace("-", "_"): setting for key, setting in self._settings.items()}
        self.parameter_options = {key for key in AS_PARAMETERS if key in self._settings and self._settings[key].value}
        self._params = own | {key: self._settings.pop(key) for key in AS_PARAMETERS if key in self._settings}
        for key, setting in (self._settings | self._params).items():
            if key in _THE_USERS_OWN:
                raise self.error(setting.line, f"{key} is for the user to give, not a prompt file")

    def _split(self, text: str) -> tuple[dict[str, Setting], Setting]:
        """Return the settings of the front matter, and the prompt that follows it. A shebang line is skipped."""

        def line_at(offset: int) -> int:
            return text.count("\n", 0, offset) + 1

        start = re.match(r"(?:#![^\n]*\n?)?(?:\s*^(---)[ \t]*\n)?", text, re.MULTILINE)
        assert start
        offset, line = start.end(), line_at(start.end())
        if not start[1]:
            if late := re.compile(_LATE_FRONT_MATTER).match(text, offset):
                problem = "the front matter must come first; move the comments above it to below this line"
                raise self.error(line_at(late.start(1)), problem)
            return {}, Setting(text[offset:], line)
        if not (end := re.compile(r"(?m)^---[ \t]*$").search(text, offset)):
            raise self.error(line - 1, "the front matter is never closed by a line of ---")
        front_matter = _parse_front_matter(text[offset : end.start()], line, self.error)
        return front_matter, Setting(text[end.end() :], line_at(end.end()))

    def error(self, line: int, problem: object) -> UsageError:
        """Return the error for a problem at a line of this file."""
        return UsageError(f"{self.path}, line {line}: {problem}")

    def bind(self, values: Mapping[str, Any]) -> None:
        """Give variables their values."""
        for name in values.keys() - self.variables.keys():
            known = f"{self.path} has {', '.join(self.variables) or 'none'}"
            raise unknown("variable", name, self.variables, known)
        self._values = self.variables | {name: str(value) for name, value in values.items() if value is not None}

    def prompt(self, further: str = "", quote: Callable[[str], str] = str) -> str:
        """Return the file's prompt, followed by `further`. Each variable's value goes through `quote`."""
        return "\n\n".join(filter(None, [self._fill(*self._body, quote).strip(), further]))

    def help(self) -> str:
        """Return what -h shows: the usage, the description and the variables."""
        lines = [f"Usage: {self.path} [--var VAR=VALUE]... [OPTIONS] [ARGS]...", ""]
        if self.description:
            lines += [*(f"  {line}" for line in self.description.strip().splitlines()), ""]
        if self.variables:
            width = max(map(len, self.variables))
            lines.append("Variables:")
            for name, default in self.variables.items():
                lines.append(f"  {name:{width}}  {'required' if default is None else f'default: {default}'}")
            lines.append("")
        return "\n".join(lines)

    def options(self, known: Mapping[str, Option]) -> dict[str, Any]:
        """Return the parsed value of each option that the file sets, but for those that stand for parameters."""
        by_key = {**known, **{option.opposite: option for option in known.values() if option.opposite}}
        found = {}
        for key, setting in self._settings.items():
            if key not in by_key:
                raise self.error(setting.line, _unknown_key(key, by_key))
            option = by_key[key]
            if (value := self._value(setting, is_typed=key == "schema")) is None:
                continue
            try:
                value = self._with_paths_located(option, option.takes.parse(value))
            except ValueError as wanted:
                raise self.error(setting.line, f"{key} must be {wanted}") from None
            found[option.name] = not value if key == option.opposite else value
        return found

    def _with_paths_located(self, option: Option, value: Any) -> Any:
        """Return an option's value with any paths in it made relative to this file."""
        if option.takes.form == "path" and option.takes.repeats:
            return tuple(map(self._attached if option.name == "attach" else self._located, value))
        is_schema_path = option.name == "schema" and isinstance(value, str) and checks.is_schema_path(value)
        return self._located(value) if option.takes.form == "path" or is_schema_path else value

    def params(self, flags: Layer, resolve: Callable[[Layer], Params] | None) -> dict[str, Any]:
        """Return the file's parameters under the caller's `flags`. `resolve` is that of a thread, if one is named."""
        users = (resolve or settings.resolve)({})
        kept = params.from_environment().keys() - {"system"}
        found = (
            {} if resolve else {name: params.PARAMS[name].default for name in _PART_OF_THE_PROMPT if name not in kept}
        )
        locations = {}
        for key, setting in self._params.items():
            value = self._value(setting, is_typed=key.startswith(params.API_PREFIX))
            try:
                if (name := params.canonical(key)) not in flags and value is not None:
                    if name in _TEMPLATES and isinstance(value, str):
                        value = self._template(name, setting, value)
                    found[name], locations[name] = (
                        self._allowed(name, value, users),
                        f"{self.path}, line {setting.line}",
                    )
            except UsageError as error:
                raise self.error(setting.line, error) from None
        return settings.FileParams(found | dict(flags), locations)

    def _template(self, name: str, setting: Setting, filled: str) -> str:
        """Return the setting as a template, in which only the file's own placeholders and `@` mean anything."""
        if name == "system" and setting.value.startswith("@"):
            text = system_message(filled, self._base)
            if text != filled:
                return self._fill(text, 0, hide_braces)
        return self._fill(setting.value, setting.line, hide_braces)

    def _allowed(self, name: str, value: Any, users: Layer) -> Any:
        """Return the checked value, lowered to the user's own limit, or refuse what a file may not set."""
        if name in ("format", "context_format") and params.script_path(name, str(value)):
            value = str(self._located(str(value)))
        value = params.check(name, value)[1]
        if name in _THE_USERS_OWN or (name == "mask_secrets" and users[name] and not value):
            raise UsageError(f"a prompt file may not change {name}; if you want that, give it with -p")
        lengthens = name.startswith(params.API_PREFIX) and re.search(r"(?i)token|predict|count|\.n$", name)
        if lengthens or not providers.is_safe_to_import(name, value, users["model"]):
            raise UsageError(
                f"a prompt file may not set {name} to {value!r}, which could send data somewhere that you have not "
                f"chosen, or raise the bill.\nIf you want that, give it with '-p {name}=...'."
            )
        if name in _LIMITS and users.get(name) not in (None, params.PARAMS[name].default):
            return min(value, users[name])
        return value

    def _section(self, key: str) -> dict[str, Setting]:
        """Remove a key that holds names with values from the settings, and return those."""
        value, line = self._settings.pop(key, Setting(None, 0))
        if not isinstance(value, dict | None):
            raise self.error(line, f"{key} takes names with values, as in '{key}: {{name: value}}'")
        return value or {}

    def _value(self, setting: Setting, *, is_typed: bool) -> Any:
        """Return a setting with its variables filled in. With `is_typed`, unquoted scalars are read as JSON."""

        def convert(text: str) -> Any:
            filled = self._fill(text, setting.line)
            if "\0" in filled:
                raise self.error(setting.line, "a setting cannot hold a NUL; in double quotes, write \\ as \\\\")
            return codec.loads_or_text(filled) if is_typed and isinstance(text, Unquoted) else filled

        return _plain(setting, convert)

    def _fill(self, text: str, line: int, quote: Callable[[str], str] = str) -> str:
        """Fill in the variables of `text`, which starts at `line`. Line 0 stands for text from another file."""

        def value(found: re.Match[str]) -> str:
            if (given := self._values.get(found[1])) is None:
                problem = f"the variable {found[1]!r} has no value; give it with --var {found[1]}=VALUE"
                raise self.error(line + text.count("\n", 0, found.start()), problem) if line else UsageError(problem)
            return quote(str(given))

        return re.sub(_VARIABLE, value, text)

    def _attached(self, attached: str | tuple[str, ...]) -> str | tuple[str, ...]:
        if isinstance(attached, tuple):
            return tuple(map(self._located, attached))
        name, path = ("", attached) if os.path.lexists(self._located(attached)) else split_name(attached)
        return self._located(path, f"{name}=" if name else "")

    def _located(self, path: str, prefix: str = "") -> RelativePath:
        is_stdin = path == STDIN
        located = RelativePath(prefix + (path if is_stdin else os.path.join(self._base, os.path.expanduser(path))))
        located.label = path
        return located


def _unknown_key(key: str, known: Iterable[str]) -> UsageError:
    if key in params.PARAMS:
        return unknown("key", key, (), "parameters go under params")
    keys = {*known, *AS_PARAMETERS, "description", "vars", "params"}.difference(_THE_USERS_OWN)
    return unknown("key", key, keys, "the keys are the long options")


def _find(name: str | os.PathLike[str]) -> str:
    """Return the path of the prompt file that a name or a path stands for."""
    if not isinstance(name, str) or "/" in name:
        return os.path.expanduser(name)
    for path in (folder() / name, folder() / f"{name}{_SUFFIX}"):
        if os.path.isfile(path):
            return str(path)
    if os.path.isfile(name):
        raise UsageError(f"there is no prompt named {name!r} in {folder()}; for the file here, write ./{name}")
    raise unknown("prompt", name, names(), f"put it in {folder()}, or give its path")
