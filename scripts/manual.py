"""The manual pages are written in roff from the commands' own definitions."""

import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import click

from aitools.commands.base import Command, Group, summary
from aitools.commands.repl import SLASHES
from aitools.config.presets import PRESETS
from aitools.core import codec, params
from scripts import manual_text as text

_COMMON = ("help", "version", "traceback")
_ESCAPES = {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", '"': r"\(dq", "~": r"\(ti", "^": r"\(ha"}
_EXAMPLE_WIDTH = 64  # This is what is left of 80 columns at the deepest indent.


def command_page(command: Command, commands: Sequence[Command]) -> str:
    """Return the page of one command. `commands` are all that it may refer to."""
    name = str(command.name)
    subcommands = command.commands if isinstance(command, Group) else {}
    lines = [*_head(name, 1, summary(command)), ".SH SYNOPSIS"]
    for words, each in {f"{name} {word}": each for word, each in subcommands.items()}.items() or [(name, command)]:
        lines += [".HP 4", _synopsis(words, each)]
    lines += [".SH DESCRIPTION", *_paragraphs(command.help)]
    if isinstance(command, Group):
        lines += [*_paragraphs(f"With no subcommand, it runs {command.default}."), ".SH COMMANDS"]
    for word, each in subcommands.items():
        lines += [f'.SS "{_escape(f"{name} {word}")}"', *_paragraphs(each.help), *_options(each, common=False)]
        lines += _examples(each.examples if isinstance(each, Command) else ())
    lines += [".SH OPTIONS", *_options(command, common=False), *_options(command, common=True)]
    if "talk" in subcommands:
        slashes = ((f"/{word} {slash.usage}", slash.description) for word, slash in SLASHES.items())
        lines += ['.SH "SLASH COMMANDS"', *_paragraphs(text.SLASHES), *_terms(slashes)]
    if name == "ai-param" or any("--param" in each.opts for each in command.params):
        lines += _parameters()
    lines += [".SH EXAMPLES", *_examples(command.examples)]
    return _finish([*lines, *_statuses(), *_environment()], [each for each in commands if each is not command], True)


def overview_page(commands: Sequence[Command]) -> str:
    """Return the page aitools(7)."""
    lines = [*_head("aitools", 7, text.SUMMARY), ".SH DESCRIPTION", *_paragraphs(text.DESCRIPTION)]
    lines += [".SH COMMANDS", *_terms((f"{each.name}(1)", summary(each)) for each in commands)]
    for title, body in text.SECTIONS.items():
        lines += [f'.SH "{title}"', *_paragraphs(body)]
    lines += [*_parameters(), ".SH EXAMPLES", *_examples(each.examples[0] for each in commands)]
    lines += [*_statuses(), *_environment(), ".PP", "Each provider reads its usual variables:"]
    named = ((each, [*each.key_variables, *filter(None, [each.url_variable])]) for each in PRESETS.values())
    lines += _terms((each.name, ", ".join(variables)) for each, variables in named if variables)
    return _finish([*lines, ".SH FILES", *_paragraphs(text.FILES_NOTE), *_terms(text.FILES.items())], commands, False)


def _head(name: str, section: int, what: str) -> list[str]:
    # No date and no version, so that a page changes only when its command does. Hyphenation would break option names.
    title = f'.TH {_escape(name.upper())} {section} "" aitools "aitools manual"'
    return [title, ".nh", ".ad l", ".SH NAME", f"{name} \\- {_escape(what[0].lower() + what[1:].rstrip('.'))}"]


def _finish(lines: list[str], others: Sequence[Command], with_overview: bool) -> str:
    """Return the whole page, with SEE ALSO at its end."""
    pages = [*([("aitools", 7)] if with_overview else []), *((str(each.name), 1) for each in others)]
    see_also = ", ".join(f"{_bold(name)}({section})" for name, section in pages)
    return "\n".join([*lines, '.SH "SEE ALSO"', see_also]) + "\n"


def _synopsis(words: str, command: click.Command) -> str:
    required = [
        f"{each.opts[-1]} {_value(each)}" for each in command.params if each.required and each.opts[0][0] == "-"
    ]
    arguments = [_argument(each) for each in command.params if isinstance(each, click.Argument)]
    return f"{_bold(words)} {_escape(' '.join(filter(None, ['[OPTIONS]', *required, *arguments])))}"


def _argument(argument: click.Argument) -> str:
    if argument.metavar is not None:
        return argument.metavar
    shown = _value(argument) if argument.required else f"[{_value(argument)}]"
    return shown if argument.nargs == 1 else f"{shown}..."


def _value(parameter: click.Parameter) -> str:
    """Return how a parameter's value is shown. click's own wording differs between its versions."""
    if parameter.metavar or not isinstance(parameter.type, click.Choice):
        return parameter.metavar or str(parameter.name).upper()
    return "|".join(map(str, parameter.type.choices))


def _options(command: click.Command, *, common: bool) -> Iterator[str]:
    """Yield the entries of the options that every command has, or without `common` those of the others."""
    for option in command.get_params(click.Context(command, **command.context_settings)):
        is_common = any(f"--{name}" in option.opts for name in _COMMON)
        if not isinstance(option, click.Option) or option.hidden or is_common != common:
            continue
        names = ", ".join(map(_bold, sorted([*option.opts, *option.secondary_opts], key=lambda name: name[1] == "-")))
        takes_value = not (option.is_flag or option.count)
        description = "Show the help, with examples." if "--help" in option.opts else option.help or ""
        if takes_value and isinstance(option.default, str | int | float) and "default" not in description.lower():
            description += f" The default is {option.default}."
        yield from (".TP", names + (rf" \fI{_escape(_value(option))}\fR" if takes_value else ""), _line(description))


def _parameters() -> Iterator[str]:
    def describe(param: params.Param) -> str:
        values = f" Values: {', '.join(param.choices)}." if param.choices and "," not in param.description else ""
        default = "Not set by default." if param.default is None else f"The default is {codec.dumps(param.default)}."
        return f"{param.description}{values} {default}"

    yield from (".SH PARAMETERS", *_paragraphs(text.PARAMETERS))
    yield from _terms((name, describe(param)) for name, param in params.PARAMS.items())
    yield from _terms([(f"{params.API_PREFIX}NAME", params.API_DESCRIPTION)])


def _statuses() -> list[str]:
    return ['.SH "EXIT STATUS"', *_terms((str(status), meaning) for status, meaning in text.STATUSES.items())]


def _environment() -> list[str]:
    return [".SH ENVIRONMENT", *_terms(text.ENVIRONMENT.items())]


def _examples(examples: Iterable[str]) -> list[str]:
    lines = [_line(line) for example in examples for line in _continued(example)]
    return [".PP", ".RS 4", ".nf", *lines, ".fi", ".RE"] if lines else []


def _continued(example: str) -> list[str]:
    """Break a long command line as a shell would continue it, and never inside quotes."""
    words = re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", example)
    whole = " ".join(word.replace(" ", "\0") for word in words)
    lines = textwrap.wrap(whole, _EXAMPLE_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    return " \\\n".join(lines).replace("\0", " ").split("\n")


def _terms(terms: Iterable[tuple[str, str]]) -> list[str]:
    """Return a list of terms in bold, each with its meaning."""
    return [line for term, meaning in terms for line in (".TP", _bold(term.strip()), _line(meaning))]


def _paragraphs(body: str | None) -> Iterator[str]:
    for paragraph in inspect.cleandoc(body or "").split("\n\n"):
        if paragraph.startswith("\b"):  # This is click's mark for lines that stay as they are.
            yield from _examples(paragraph.lstrip("\b\n").split("\n"))
        else:
            yield from (".PP", _line(" ".join(paragraph.split())))


def _bold(words: str) -> str:
    return rf"\fB{_escape(words)}\fR"


def _line(words: str) -> str:
    """Return an escaped line of text. roff would take one that starts with a dot for a request."""
    return (r"\&" if words.startswith(".") else "") + _escape(words)


def _escape(words: str) -> str:
    return "".join(_ESCAPES.get(each, each) if each.isascii() else rf"\[u{ord(each):04X}]" for each in words)
