"""Several commands share these options."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import click

from aitools.core import params
from aitools.core.errors import UsageError
from aitools.core.events import Confirm
from aitools.core.toolbox import Approve, Proposal

if TYPE_CHECKING:
    from aitools.terminal.console import Answer


F = TypeVar("F", bound=Callable[..., Any])

ANSWER_FORMS = ("as_json", "schema", "choices", "test", "code")
_PARAMETER_OPTIONS = {"model": "model", "system": "system", "formatter": "format", "input_kind": "input"}


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator that adds `options` in the order given."""

    def add(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return add


def _names(short: str, long: str, with_short: bool) -> list[str]:
    return [short, long] if with_short else [long]


def make_chat_options(*, short: bool = True) -> Callable[[F], F]:
    return together(
        click.option(*_names("-c", "--chat", short), metavar="CHAT", help="Use this chat instead of the active one."),
        click.option(*_names("-t", "--thread", short), metavar="THREAD", help="Use this thread of the chat."),
    )


def make_param_options(*, short: bool = True) -> Callable[[F], F]:
    """This call's parameters. `param_flags` gathers them."""
    return together(
        click.option(*_names("-m", "--model", short), metavar="MODEL", help="The model, as PROVIDER:MODEL."),
        click.option(
            *_names("-s", "--system", short), metavar="TEXT", help="The system message for this call, or @FILE."
        ),
        click.option(
            *_names("-p", "--param", short),
            "assignments",
            metavar="NAME=VALUE",
            multiple=True,
            help="Set a parameter for this call; repeatable.",
        ),
    )


def make_input_option(*, short: bool = True) -> Callable[[F], F]:
    kinds = click.Choice(params.INPUTS, case_sensitive=False)
    return click.option(*_names("-i", "--input", short), "input_kind", type=kinds, help="How to read the data.")


def at_most_one(command: click.Command, given: Mapping[str, Any], names: Iterable[str]) -> None:
    """Refuse two of these options together."""
    used = [each.opts[-1] for name in names if given.get(name) for each in command.params if each.name == name]
    if len(used) > 1:
        raise UsageError(f"{used[0]} cannot be used with {used[1] if used[1].startswith('-') else 'a prompt'}")


def is_for_all(chat: str | None, thread: str | None, is_global: bool) -> bool:
    if is_global and (chat or thread):
        raise UsageError("--global cannot be used with --chat or --thread")
    return is_global


def listed(text: str | None) -> list[str]:
    return [item.strip() for item in (text or "").split(",") if item.strip()]


def assigned(assignments: Iterable[str], option: str) -> dict[str, str]:
    found = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UsageError(f"{option} takes NAME=VALUE, not {assignment!r}")
        found[name] = value
    return found


def param_flags(given: Mapping[str, Any]) -> dict[str, Any]:
    """The checked parameters from `-p NAME=VALUE` and from the options that stand for one parameter each."""
    flags = assigned(given.get("assignments", ()), "--param")
    named = {name: given[option] for option, name in _PARAMETER_OPTIONS.items() if given.get(option) is not None}
    if "system" in named:
        from aitools.ask.prompt_file import system_message

        named["system"] = system_message(named["system"])
    return params.check_all(flags | named)


chat_options: Callable[[Any], Any] = make_chat_options()
thread_option = click.option("-t", "--thread", metavar="THREAD", help="Use this thread of the chat.")
param_options: Callable[[Any], Any] = make_param_options()
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
format_option = click.option(
    "-f", "--format", "formatter", metavar="FORMAT", help=f"{', '.join(params.FORMATS)}, or the path of a script."
)
input_option: Callable[[Any], Any] = make_input_option()
fields_option = click.option(
    "--fields", metavar="A,B.C", callback=lambda context, option, value: listed(value), help="Send only these fields."
)
encoding_option = click.option("--encoding", metavar="NAME", help="The data's encoding, if it is not UTF-8.")
header_option = click.option(
    "--header/--no-header", default=None, help="Whether a table's first row holds the names of its columns."
)
schema_option = click.option(
    "--schema", metavar="SCHEMA", help="The answer is JSON of this shape: 'name, age int', a JSON Schema, or its file."
)
choices_option = click.option("--choices", metavar="A,B,C", help="The answer is exactly one of these.")
yes_option = click.option(
    "-y", "--yes", is_flag=True, help="Do not ask before a run of over $1, or a tool that was added on this host."
)


def confirmer(yes: bool) -> Confirm | None:
    """How a large run gets its yes, where someone is watching."""

    def confirm(statement: str) -> bool:
        from aitools.terminal import console

        return console.confirm(statement)

    return None if yes or not os.isatty(2) else confirm


def approver(yes: bool) -> Approve:
    """How a tool gets its yes: from -y if it was added on this host, or from the terminal."""

    def approve(call: Proposal) -> "Answer | None":
        from aitools.terminal.console import ask_approval

        return "yes" if yes and not call.foreign else ask_approval(call)

    return approve
