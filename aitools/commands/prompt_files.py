"""With -P, a prompt file gives a command its prompt, and values for the options that are left open."""

import os
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from aitools.commands import options
from aitools.commands.base import Command
from aitools.core import values
from aitools.core.errors import UsageError
from aitools.core.params import Layer
from aitools.core.stored import DEFAULT_CHAT
from aitools.terminal.console import Console, write_line

if TYPE_CHECKING:
    from aitools.ask.prompt_file import PromptFile
    from aitools.chats.position import Selection


_RIVALS = (  # one of these on the command line displaces the others in the file
    set(options.ANSWER_FORMS),
    {"chat", "thread", "continues", "new", "retry", "temp"},
    {"no_stdin", "skip_empty"},
    {"limit", "sample"},
)
_NEED_A_CHAT = ("chat", "thread", "continues", "new", "retry")

prompt_file_options: Callable[[Any], Any] = options.together(
    click.option(
        "-P", "--prompt-file", metavar="PROMPT_FILE", help="Take the prompt and options from this file or saved prompt."
    ),
    click.option("--var", "variables", metavar="VAR=VALUE", multiple=True, help="Fill in {var.VAR} there; repeatable."),
)


class PromptCommand(Command):
    """A command with `prompt_file_options`. Its callback gets `prompt_file` as a `PromptFile`, or None."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        if not {"-h", "--help"}.isdisjoint(args) and (help_option := self.get_help_option(ctx)):
            found = self.make_parser(ctx).parse_args(list(args))[0]
            if found.get(str(help_option.name)) is True and isinstance(name := found.get("prompt_file"), str):
                write_line(_help(_open(name), str(self.name)))
                ctx.exit()
        rest = super().parse_args(ctx, list(args))
        self.check_words(ctx.params, args)
        given = ctx.params
        if given["prompt_file"] is not None:
            given["prompt_file"] = file = _open(given["prompt_file"])
            file.bind(options.assigned(given["variables"], "--var"))
            self._fill_options(ctx, file)
            _fill_prompt(given, file)
        elif given["variables"]:
            raise UsageError("--var fills in a prompt file; name one with -P")
        elif given["prompt"] is None:
            raise click.MissingParameter(ctx=ctx, param=self.params[0])
        return rest

    def check_words(self, given: Mapping[str, Any], args: list[str]) -> None:
        """Refuse arguments that were not meant as they would be taken."""

    def _fill_options(self, ctx: click.Context, file: "PromptFile") -> None:
        by_key = {
            word[2:].replace("-", "_"): (option, word in option.secondary_opts)
            for option in self.params
            for word in (*option.opts, *option.secondary_opts)
            if word.startswith("--") and (option.expose_value or option.name in ("quiet", "verbose"))
        }
        typed = {str(each.name) for each in self.params}
        typed = {name for name in typed if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE}
        displaced = typed.union(*(rivals for rivals in _RIVALS if rivals & typed))
        for key, (value, line) in file.options(by_key).items():
            option, is_negated = by_key[key]
            try:
                if option.multiple:  # the file's and the command line's add up
                    ctx.params[str(option.name)] = (*value, *ctx.params[str(option.name)])
                elif option.name not in displaced and value is not None:
                    value = option.process_value(ctx, _as_typed(option, value, is_negated))
                    ctx.params.update({str(option.name): value} if option.expose_value else {})
            except click.BadParameter as error:
                raise file.error(line, f"{key}: {error.message}") from None
            except ValueError as wanted:
                raise file.error(line, f"{key} must be {wanted}") from None


def uses_chat(given: Mapping[str, Any]) -> bool:
    """A prompt file uses none, unless an option asks for one."""
    return not given["prompt_file"] or any(given.get(name) for name in _NEED_A_CHAT)


def select_with_params(given: Mapping[str, Any], console: Console, *, settle: bool) -> tuple["Selection | None", Layer]:
    """The chat, if one is used, and this call's parameters."""
    flags, file = options.param_flags(given), given["prompt_file"]
    if not uses_chat(given):
        return None, file.params(flags, None)
    from aitools.chats.position import Selection

    selection = Selection(given["chat"], given["thread"], settle=settle)
    flags = file.params(flags, selection.thread.resolve) if file else flags
    if selection.chat.name != DEFAULT_CHAT and (console.verbose or os.isatty(2)):
        from aitools.config.settings import ResolvedParams

        if ResolvedParams(selection.thread.layers(flags)).sources.get("system") in ("chat", "thread"):
            console.note(f"using the system message of chat {selection.chat.name!r}")
    return selection, flags


def _open(name: str) -> "PromptFile":
    from aitools.ask.prompt_file import PromptFile

    return PromptFile(name)


def _as_typed(option: click.Parameter, value: Any, is_negated: bool) -> Any:
    if isinstance(option, click.Option) and option.is_flag:
        return values.boolean(value) != is_negated
    if option.name == "schema" and isinstance(value, dict):
        from aitools.core import codec

        return codec.dumps(value)
    if not isinstance(value, list):
        return values.text(value)
    if any("," in values.text(item) for item in value):
        raise ValueError("a list of items with no comma in them")
    return ",".join(value)


def _fill_prompt(given: dict[str, Any], file: "PromptFile") -> None:
    words = given["prompt"]
    if isinstance(words, tuple):
        is_asked = not (given["retry"] or given["messages"])
        given["prompt"] = tuple(filter(None, [file.prompt(" ".join(words))])) if is_asked else words
        return
    # In ai-map and ai-grep, the first argument is a FILE after all if it is one or is spelt like one.
    if words and (os.path.exists(words) or re.fullmatch(r"-|\S*(/\S*|\.\w{1,8})", words)):
        given["files"], words = (words, *given["files"]), ""
    from aitools.bulk.prompt import as_plain_text

    given["prompt"] = file.prompt(words or "", as_plain_text)


def _help(file: "PromptFile", command: str) -> str:
    lines = [f"Usage: {file.path} [--var VAR=VALUE]... [OPTIONS] [ARGS]...", ""]
    lines += [f"  {line}" for line in file.description.strip().splitlines()] + [""] * bool(file.description)
    if file.variables:
        width = max(map(len, file.variables))
        lines.append("Variables:")
        for name, default in file.variables.items():
            lines.append(f"  {name:{width}}  {'required' if default is None else f'default: {default}'}")
        lines.append("")
    return "\n".join([*lines, f"'{command} --help' lists the options."])
