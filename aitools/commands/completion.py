"""Tab completion goes from the line typed so far to the options and live names that may come next.

The scripts in completions/ run the command with `boundary.COMPLETE_VARIABLE` set to the shell's name and the line as
its argument. The first line of the reply is "files" if the shell should offer files, and each other is a candidate.
A parameter's metavar or name chooses the category of names that is offered for it, such as chats or models.
"""

import os
import re
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from aitools.commands.base import Group, summary
from aitools.core import params
from aitools.core.errors import AitoolsError
from aitools.core.records import DEFAULT_CHAT, MAIN_THREAD
from aitools.terminal.console import write_bytes

if TYPE_CHECKING:
    from aitools.chats.threads import Chat
    from aitools.store.protocol import Store

Names = Iterable[str] | dict[str, str]  # A dict gives each name a description.
LineValues = Mapping[str, str]  # It holds the values that are on the line already, by `label`.

_CATEGORIES = {  # These metavars mean different things in different commands.
    ("ai-param", "NAME"): "PARAMETER",
    ("ai-param", "VALUE"): "SETTING",
    ("ai-provider", "NAME"): "PROVIDER",
    ("ai-state", "KEY"): "STATE_KEY",
    ("ai-tool", "NAME"): "TOOL",
}
_PATHS = {"FILE", "SCHEMA", "PATH", "FORMAT", "COMMAND", "PROMPT_FILE"}
_TAKE_SCRIPTS = ("format", "context_format")

_TIMEOUT_SECONDS = 2  # A store that is locked or out of reach must not freeze the shell.


def label(parameter: click.Parameter) -> str:
    """Return a parameter's metavar, without its brackets and dots."""
    return (parameter.metavar or str(parameter.name).upper()).replace("[", "").replace("]", "").rstrip(".")


def _names_for(
    context: click.Context, target: click.Parameter, given: LineValues, typed: str
) -> tuple[dict[str, str], bool]:
    """Return the values that `target` may take, with descriptions, and whether it may be a file."""
    category = label(target)
    if isinstance(target, click.Argument):
        category = _CATEGORIES.get((str(context.find_root().command.name), category), category)
    elif category == "NAME":
        category = str(target.name).upper()
    files = category in _PATHS or isinstance(target.type, click.Path | click.File)
    try:
        if category == "SETTING":
            files = params.canonical(given["NAME"]) in _TAKE_SCRIPTS
        if category in _SOURCES:
            names = _SOURCES[category](given, typed)
        else:
            names = [item.value for item in target.shell_complete(context, typed) if item.type == "plain"]
        return names if isinstance(names, dict) else dict.fromkeys(names, ""), files
    except AitoolsError:
        return {}, files


def _store() -> "Store":
    from aitools.store.choose import open_store

    return open_store()


def _chat(given: LineValues) -> "Chat":
    from aitools.chats.position import Selection

    return Selection(given.get("CHAT"), None, settle=False).chat


def _chats(given: LineValues, typed: str) -> Names:
    return [DEFAULT_CHAT, *_store().names()]


def _threads(given: LineValues, typed: str) -> Names:
    from aitools.chats.position import recent_threads

    return [MAIN_THREAD, *recent_threads(_chat(given))]


def _providers(given: LineValues, typed: str) -> Names:
    from aitools.config import providers

    return providers.names()


def _models(given: LineValues, typed: str) -> Names:
    """Return the providers, or after the colon the models that are known without asking a server."""
    from aitools.config import providers, settings
    from aitools.store.protocol import ledger_usage

    name, colon, _ = typed.partition(":")
    if not colon:
        return [f"{name}:" for name in _providers(given, typed)]
    store = _store()
    held = (spend.model for chat in store.names() for spend in store.spending(chat))
    used = (*held, *(entry.model for entry in ledger_usage(store)))
    usual = providers.find(name).model
    return [model for model in (settings.read()["params"].get("model"), usual and f"{name}:{usual}", *used) if model]


def _parameters(given: LineValues, typed: str) -> dict[str, str]:
    described = {name: param.description for name, param in params.PARAMS.items()}
    return described | {params.API_PREFIX: params.API_DESCRIPTION}


def _setting(given: LineValues, typed: str) -> Names:
    """Return the usual values of the parameter that the line names."""
    name = params.canonical(given["NAME"])
    return _models(given, typed) if name == "model" else params.PARAMS[name].choices if name in params.PARAMS else ()


def _assignments(given: LineValues, typed: str) -> Names:
    """Return the candidates for NAME=VALUE: names before the equals sign, and values after it."""
    name, equals, value = typed.partition("=")
    if equals:
        return [f"{name}={each}" for each in _setting({"NAME": name}, value)]
    return {f"{name}=" if name in params.PARAMS else name: text for name, text in _parameters(given, typed).items()}


def _state_keys(given: LineValues, typed: str) -> Names:
    def keys(holder: dict[str, Any], above: str) -> Iterator[str]:
        for key, value in holder.items():
            yield above + key
            if isinstance(value, dict) and typed.startswith(above + key):
                yield from keys(value, f"{above}{key}.")

    return keys(_chat(given).record.state, "")


def _tool_entries(given: LineValues) -> dict[str, dict[str, Any]]:
    from aitools.config import settings

    own = [] if "IS_GLOBAL" in given else _chat(given).tools
    return {str(entry.get("name")): entry for entry in (*settings.read()["tools"], *own)}


def _tool_arguments(given: LineValues, typed: str) -> Names:
    schema = _tool_entries(given).get(given["NAME"], {}).get("parameters", {})
    return [f"{name}=" for name in schema.get("properties", ())]


def _prompts(given: LineValues, typed: str) -> Names:
    from aitools.ask import prompt_file

    return prompt_file.names()


def _encodings(given: LineValues, typed: str) -> Names:
    from encodings.aliases import aliases

    return sorted({"latin-1", *(name.replace("_", "-") for name in aliases.values() if not name.endswith("_codec"))})


# Each function gives the live names of one category. None of them writes anything.
_SOURCES: dict[str, Callable[[LineValues, str], Names]] = {
    "CHAT": _chats,
    "THREAD": _threads,
    "MODEL": _models,
    "PROVIDER": _providers,
    "PROVIDER:MODEL": lambda given, typed: (_models if ":" in typed else _providers)(given, typed),
    "FORMAT": lambda given, typed: params.FORMATS,
    "NAME=VALUE": _assignments,
    "PARAMETER": _parameters,
    "SETTING": _setting,
    "STATE_KEY": _state_keys,
    "TOOL": lambda given, typed: list(_tool_entries(given)),
    "ARG=VALUE": _tool_arguments,
    "VARIABLE": lambda given, typed: sorted(os.environ),
    "ENCODING": _encodings,
    "PROMPT_FILE": _prompts,
}


class Offer(NamedTuple):
    """An Offer holds the candidates for one word, and says whether files are candidates too."""

    words: dict[str, str]  # Each candidate for the whole word has its description.
    files: bool = False


class Line(NamedTuple):
    """A Line is a command line split into words."""

    words: list[str]  # They are unquoted, and the last is the one being typed.
    quote: str  # This quote is still open at the end.


def reply(command: click.Command, shell: str, arguments: Sequence[str]) -> None:
    """Answer a completion script. Whatever goes wrong, the user sees only that nothing is offered."""
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.alarm(_TIMEOUT_SECONDS)
    # The PostgreSQL store would make its tables on first use.
    os.environ["PGOPTIONS"] = os.environ.get("PGOPTIONS", "") + " -c default_transaction_read_only=on"
    with suppress(Exception):
        words = split(arguments[0], fish=shell == "fish").words
        start = next((index for index, word in enumerate(words) if os.path.basename(word) == command.name), 0)
        offer = complete(command, words[start + 1 : -1], words[-1])
        if shell == "bash":
            lines = _for_bash(list(offer.words), arguments[0].removesuffix(arguments[1]))
        elif shell == "zsh":
            lines = [re.sub(r"[\\:]", r"\\\g<0>", word) + (text and f":{text}") for word, text in offer.words.items()]
        else:
            lines = [f"{word}\t{text}" for word, text in offer.words.items()]
        write_bytes(os.fsencode("\n".join(["files" if offer.files and not lines else "words", *lines]) + "\n"))


def complete(command: click.Command, before: Sequence[str], typed: str) -> Offer:
    """Return what the word that starts with `typed` may be, after the arguments `before`. No command is run."""
    context = click.Context(command, resilient_parsing=True, **command.context_settings)
    if not isinstance(command, Group):
        return _complete_in(context, before, typed)
    if not (before or typed.startswith("-")):
        return _matching({name: summary(each) for name, each in command.commands.items()}, typed)
    name, *rest = before if before and before[0] in command.commands else (command.default, *before)
    return _complete_in(click.Context(command.commands[name], context, resilient_parsing=True), rest, typed)


def split(line: str, *, fish: bool = False) -> Line:
    """Split a line into words as a shell does, with nothing expanded. shlex would not tell of an open quote."""
    escaped = {"": None, '"': '"\\$`', "'": "'\\" if fish else ""}
    words, quote, has_begun, characters = [""], "", False, iter(line)
    for character in characters:
        if character == "\\" and escaped[quote] != "":
            following, special = next(characters, ""), escaped[quote]
            words[-1] += following.strip("\n") if special is None or following in special else character + following
        elif character in (quote or "'\""):
            quote = "" if quote else character
        elif character in " \t\n" and not quote:
            if has_begun:
                words.append("")
            has_begun = False
            continue
        else:
            words[-1] += character
        has_begun = True
    return Line(words, quote)


def _complete_in(context: click.Context, before: Sequence[str], typed: str) -> Offer:
    """Return the offer within one command that has no subcommands."""
    line = _ArgumentReader(context.command.get_params(context))
    for word in before:
        line.read(word)
    if line.awaits_redirection:
        return Offer({}, files=True)
    target, lead = line.awaited_option or next(iter(line.arguments), None), ""
    if not line.awaited_option and line.options and typed.startswith("-"):
        target, value = _read_option(typed, line.options)
        if not target or value is None:
            return _matching({name: option.help or "" for name, option in line.options.items()}, typed)
        lead = typed.removesuffix(value)
    if not target:
        return Offer({})
    names, files = _names_for(context, target, line.given, typed[len(lead) :])
    return _matching({lead + name: text for name, text in names.items()}, typed)._replace(files=files)


class _ArgumentReader:
    """An _ArgumentReader follows the words before the cursor, and knows what may come next."""

    def __init__(self, parameters: Sequence[click.Parameter]) -> None:
        visible = (each for each in parameters if isinstance(each, click.Option) and not each.hidden)
        self.options = {name: each for each in visible for name in (*each.opts, *each.secondary_opts)}
        self.arguments: list[click.Parameter] = [each for each in parameters if isinstance(each, click.Argument)]
        self.given: dict[str, str] = {}
        self.awaited_option: click.Option | None = None  # The next word is its value.
        self.awaits_redirection = False  # The next word is the file after < or >.

    def read(self, word: str) -> None:
        if self.awaits_redirection:
            self.awaits_redirection = False
        elif self.awaited_option:
            self.given[label(self.awaited_option)], self.awaited_option = word, None
        elif re.fullmatch(r"\d?[<>]+", word):
            self.awaits_redirection = True
        elif word == "--":
            self.options = {}
        elif self.options and word.startswith("-") and word != "-":
            option, value = _read_option(word, self.options)
            if option and value is None and _takes_value(option):
                self.awaited_option = option
            elif option:
                self.given[label(option)] = value or ""
        elif self.arguments:
            self.given[label(self.arguments[0])] = word
            if self.arguments[0].nargs != -1:
                del self.arguments[0]


def _takes_value(option: click.Option) -> bool:
    return not (option.is_flag or option.count)


def _read_option(word: str, options: dict[str, click.Option]) -> tuple[click.Option | None, str | None]:
    """Return the last option in `--name=value` or `-abvalue`, and its value if that is in the same word."""
    if word.startswith("--"):
        name, equals, value = word.partition("=")
        return options.get(name), value if equals else None
    option = None
    for index, letter in enumerate(word[1:], 2):
        if (option := options.get(f"-{letter}")) and _takes_value(option):
            return option, word[index:] or None
    return option, None


def _matching(words: dict[str, str], typed: str) -> Offer:
    """Offer the words that start with `typed`, but none with control characters, as a server could send."""
    return Offer({word: text for word, text in words.items() if word.startswith(typed) and word.isprintable()})


def _for_bash(words: list[str], kept: str) -> list[str]:
    """Return the quoted ends of the words, since bash replaces only what follows the last `:`, `=` or open quote."""
    line = split(kept)
    ends = [word[len(line.words[-1]) :] for word in words]
    if line.quote == "'":
        ends = [end.replace("'", "'\\''") for end in ends]
    elif line.quote == '"':
        ends = [re.sub(r'["\\$`]', r"\\\g<0>", end).replace("!", '"\\!"') for end in ends]
    else:
        return [re.sub(r"[^\w%+,./:=\x80-\U0010ffff-]", r"\\\g<0>", end) for end in ends]
    return [end + line.quote if end.endswith(line.quote) else end for end in ends]  # Otherwise bash closes it.
