"""The command classes add what every command has: -h with examples, -q and -v, --version and --traceback."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from aitools import __version__
from aitools.ask.option_table import QUIET, VERBOSE
from aitools.core.params import Layer
from aitools.terminal.console import Console, write_line

TRACEBACK_OPTION = "--traceback"

pass_console = click.make_pass_decorator(Console)


def _print_version(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        write_line(f"{context.find_root().info_name} (aitools) {__version__}")
        context.exit()


def _set_on_console(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        setattr(context.obj, str(option.name), True)


def summary(command: click.Command) -> str:
    """Return the first sentence of a command's help."""
    return " ".join((command.help or "").split()).partition(". ")[0].removesuffix(".") + "."


class Command(click.Command):
    """A Command has examples and the common options. Use it as `@click.command(cls=Command, examples=[...])`.

    `sections` groups a long list of options: it has a title for the first option of each group.
    """

    def __init__(
        self, *args: Any, examples: Sequence[str], sections: Mapping[str, str] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.examples, self._titles = examples, sections or {}
        self.context_settings.setdefault("help_option_names", ["-h", "--help"])
        self.context_settings.setdefault("max_content_width", 120)
        flag: dict[str, Any] = {"is_flag": True, "expose_value": False}
        if not isinstance(self, click.Group) and not any(each.name == "verbose" for each in self.params):
            noise = {**flag, "callback": _set_on_console}
            self.params += [
                click.Option(["-q", "--quiet"], help=QUIET.help, **noise),
                click.Option(["-v", "--verbose"], help=VERBOSE.help, **noise),
            ]
        self.params += [
            click.Option([TRACEBACK_OPTION], help="Show where an error came from.", **flag),
            click.Option(["--version"], is_eager=True, callback=_print_version, help="Show the version.", **flag),
        ]

    def sections(self, ctx: click.Context) -> dict[str, list[click.Option]]:
        """Return the visible options under their titles."""
        found: dict[str, list[click.Option]] = {}
        title = "Options"
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and not option.hidden:
                title = self._titles.get(option.opts[-1], title)
                found.setdefault(title, []).append(option)
        return found

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self.sections(ctx).items():
            with formatter.section(title):
                formatter.write_dl([record for option in options if (record := option.get_help_record(ctx))])
        if isinstance(self, click.Group):
            self.format_commands(ctx, formatter)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for example in self.examples:
                formatter.write(f"  {example}\n")


class Setter(Command):
    """A Setter is a command whose value may be a negative number."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Unknown options pass only for a number, since click would pick its own letters out of "- be terse".
        ctx.ignore_unknown_options = any(re.fullmatch(r"-[0-9.]+(e-?[0-9]+)?", word) for word in args)
        return super().parse_args(ctx, args)


class Group(Command, click.Group):
    """A Group has subcommands. With none named, it runs `default`, so `ai-chat --json` is `ai-chat list --json`."""

    command_class = Command

    def __init__(self, *args: Any, default: str = "list", **kwargs: Any) -> None:
        super().__init__(*args, no_args_is_help=False, subcommand_metavar="[COMMAND] [ARGS]...", **kwargs)
        self.default = default

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = (*ctx.help_option_names, "--version", TRACEBACK_OPTION)
        first = next((argument for argument in args if argument != TRACEBACK_OPTION), None)
        if (first is None and not ctx.resilient_parsing) or (first and first.startswith("-") and first not in own):
            args = [self.default, *args]
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):  # click would cut each summary at the margin.
            formatter.write_dl([(name, summary(command)) for name, command in self.commands.items()])


@contextmanager
def minding_price(level: Layer, console: Console) -> Iterator[None]:
    """Warn if the block takes away the price that was set at this level."""
    before = level.get("price")
    yield
    if before and "price" not in level:
        console.warn(f"price ({before}) was for the earlier model, and is now unset")
