"""The table of options becomes click options here, and what was typed becomes the values of a request."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource

from aitools.ask import option_table
from aitools.ask.option_table import Given, Option, Sections, ValueType, as_flag
from aitools.commands.base import Command
from aitools.core.errors import UsageError
from aitools.core.events import Confirm
from aitools.core.params import Layer
from aitools.core.records import DEFAULT_CHAT
from aitools.core.toolbox import Approve, Proposal
from aitools.terminal.console import Console, write_line

if TYPE_CHECKING:
    from aitools.chats.position import Selection
    from aitools.terminal.console import Answer


F = TypeVar("F", bound=Callable[..., Any])


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Return one decorator that adds `options` in the order given."""

    def add(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return add


def from_table(*options: Option) -> Callable[[F], F]:
    """Return one decorator that adds these rows of the table as click options."""
    return together(*(click.option(*flags, **settings) for flags, settings in map(_declaration, options)))


def _declaration(option: Option) -> tuple[list[str], dict[str, Any]]:
    """Return the flags and the settings that declare an option to click."""
    flag = as_flag(option.name)
    settings: dict[str, Any] = {"help": option.help}
    if option.opposite:
        flag += "/" + as_flag(option.opposite)
        settings["default"] = None
    elif option.takes.form == "switch":
        settings["is_flag"] = True
    else:
        settings |= {"type": _click_type(option.takes), "metavar": option.metavar, "multiple": option.takes.repeats}
    if option.default:
        settings |= {"default": option.default, "show_default": option.takes.form == "count"}
    return [option.short, flag] if option.short else [flag], settings


def _click_type(takes: ValueType) -> "click.ParamType[Any]":
    """Return the type from which click shows a range or choices in the help, and completes a value."""
    match takes.form:
        case "path":
            return click.Path(readable=False, allow_dash=True)
        case "count":
            return click.IntRange(takes.least, takes.most)
        case "choice":
            return click.Choice(takes.choices, case_sensitive=not takes.any_case)
        case _:
            return click.STRING


chat_options: Callable[[Any], Any] = from_table(option_table.CHAT, option_table.THREAD)
thread_option: Callable[[Any], Any] = from_table(option_table.THREAD)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class RequestCommand(Command):
    """A RequestCommand takes its options from the table. Its callback gets only those that were typed."""

    def __init__(self, *args: Any, table: Sections, params: list[click.Parameter], **kwargs: Any) -> None:
        declared = map(_declaration, option_table.by_name(table).values())
        params = [*params, *(click.Option(flags, **settings) for flags, settings in declared)]
        titles = {as_flag(options[0].name): title for title, options in table.items()}
        super().__init__(*args, params=params, sections=titles, **kwargs)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        if not {"-h", "--help"}.isdisjoint(args):
            self._show_help_of_prompt_file(ctx, args)
        rest = super().parse_args(ctx, list(args))
        ctx.params = only_typed(ctx)
        self.read_arguments(ctx, args)
        return rest

    def read_arguments(self, ctx: click.Context, args: list[str]) -> None:
        """Check the positional arguments in `ctx.params`, and leave the prompt there as text."""
        raise NotImplementedError

    def _show_help_of_prompt_file(self, ctx: click.Context, args: list[str]) -> None:
        help_option, found = self.get_help_option(ctx), self.make_parser(ctx).parse_args(list(args))[0]
        if help_option and found.get(str(help_option.name)) is True and isinstance(found.get("prompt_file"), str):
            from aitools.ask.prompt_file import PromptFile

            write_line(f"{PromptFile(found['prompt_file']).help()}\n'{self.name} --help' lists the options.")
            ctx.exit()


def only_typed(ctx: click.Context) -> dict[str, Any]:
    """Return the values that stood on the command line, without the defaults that click adds."""
    return {
        name: value
        for name, value in ctx.params.items()
        if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }


def merge_typed(table: Sections, typed: Given, console: Console, quote: Callable[[str], str] = str) -> Given:
    """Return the merged values for what was typed, and apply --quiet and --verbose to the console."""
    from aitools.ask.send_options import merge_options

    given = merge_options(option_table.by_name(table), typed, quote=quote)
    console.quiet |= given["quiet"]
    console.verbose |= given["verbose"]
    return given


def with_system_read(given: Given) -> Given:
    """Return the values with `--system @FILE` replaced by the file's text. The library takes no such spelling."""
    if given.get("system") is None:
        return given
    from aitools.ask.prompt_file import system_message

    return {**given, "system": system_message(given["system"])}


def param_flags(given: Given) -> dict[str, Any]:
    """Return the checked parameters that a command line sets."""
    return option_table.flags_of(with_system_read(given))


def uses_chat(given: Given) -> bool:
    """Tell whether the request uses a chat. One from a prompt file does so only if an option asks for it."""
    if given["messages"]:
        return False
    return not given["prompt_file"] or any(given[name] for name in option_table.CHOOSE_A_CHAT)


def select(given: Given, *, settle: bool) -> "Selection | None":
    """Return the chat and thread of the request, or None if it uses none."""
    if not uses_chat(given):
        return None
    from aitools.chats.position import Selection

    return Selection(given["chat"], given["thread"], settle=settle)


def note_system_message(selection: "Selection | None", flags: Layer, console: Console) -> None:
    """Remind a user who is watching that the chat has a system message of its own."""
    if selection and selection.chat.name != DEFAULT_CHAT and (console.verbose or os.isatty(2)):
        from aitools.config.settings import ResolvedParams

        if ResolvedParams(selection.thread.layers(flags)).sources.get("system") in ("chat", "thread"):
            console.note(f"using the system message of chat {selection.chat.name!r}")


def is_for_all(chat: str | None, thread: str | None, is_global: bool) -> bool:
    """Tell whether --global was given, and refuse it beside a chat or a thread."""
    if is_global and (chat or thread):
        raise UsageError("--global cannot be used with --chat or --thread")
    return is_global


def confirmer(yes: bool) -> Confirm | None:
    """Return the function that asks before a large run, or None with -y or where nobody is watching."""

    def confirm(statement: str) -> bool:
        from aitools.terminal import console

        return console.confirm(statement)

    return None if yes or not os.isatty(2) else confirm


def approver(yes: bool) -> Approve:
    """Return the function that approves a tool call: by -y if the tool was added on this host, or else by asking."""

    def approve(call: Proposal) -> "Answer | None":
        from aitools.terminal.console import ask_approval

        return "yes" if yes and not call.foreign else ask_approval(call)

    return approve


def prompt_and_files(arguments: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the words of the prompt, and the files beside it.

    Any word may be a file's name by chance, so there are files only if the rest is one quoted prompt of several words.
    """
    words = tuple(argument for argument in arguments if not os.path.exists(argument))
    if len(words) != 1 or len(arguments) == 1 or not _has_several_words(words[0]):
        return arguments, ()
    return words, tuple(argument for argument in arguments if argument not in words)


def _has_several_words(text: str) -> bool:
    if text.isascii():
        return any(map(str.isspace, text))
    from aitools.documents.terms import is_unspaced

    return any(each.isspace() or is_unspaced(each) for each in text)
