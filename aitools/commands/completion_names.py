"""The live names that completion offers, chosen by a parameter's metavar or name. Nothing here writes."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from aitools.core import params
from aitools.core.errors import AitoolsError
from aitools.core.records import DEFAULT_CHAT, MAIN_THREAD

if TYPE_CHECKING:
    from aitools.chat.chat import Chat
    from aitools.store.protocol import Store

Names = Iterable[str] | dict[str, str]  # with descriptions, if a dict
Given = Mapping[str, str]  # the values that are on the line already, by `label`

_KINDS = {  # where one metavar means different things, by command
    ("ai-param", "NAME"): "PARAMETER",
    ("ai-param", "VALUE"): "SETTING",
    ("ai-provider", "NAME"): "PROVIDER",
    ("ai-state", "KEY"): "STATE_KEY",
    ("ai-tool", "NAME"): "TOOL",
}
_PATHS = {"FILE", "SCHEMA", "PATH", "FORMAT", "COMMAND", "PROMPT_FILE"}
_TAKE_SCRIPTS = ("format", "context_format")


def label(parameter: click.Parameter) -> str:
    """The metavar, without its brackets and dots."""
    return (parameter.metavar or str(parameter.name).upper()).replace("[", "").replace("]", "").rstrip(".")


def names_for(context: click.Context, target: click.Parameter, given: Given, typed: str) -> tuple[dict[str, str], bool]:
    """The values that `target` may take, and whether it may be a file."""
    kind = label(target)
    if isinstance(target, click.Argument):
        kind = _KINDS.get((str(context.find_root().command.name), kind), kind)
    elif kind == "NAME":
        kind = str(target.name).upper()
    files = kind in _PATHS or isinstance(target.type, click.Path | click.File)
    try:
        if kind == "SETTING":
            files = params.canonical(given["NAME"]) in _TAKE_SCRIPTS
        if kind in _SOURCES:
            names = _SOURCES[kind](given, typed)
        else:
            names = [item.value for item in target.shell_complete(context, typed) if item.type == "plain"]
        return names if isinstance(names, dict) else dict.fromkeys(names, ""), files
    except AitoolsError:
        return {}, files


def _store() -> "Store":
    from aitools.store.choose import open_store

    return open_store()


def _chat(given: Given) -> "Chat":
    from aitools.chat.select import Selection

    return Selection(given.get("CHAT"), None, settle=False).chat


def _chats(given: Given, typed: str) -> Names:
    return [DEFAULT_CHAT, *_store().names()]


def _threads(given: Given, typed: str) -> Names:
    from aitools.chat.select import recent_threads

    return [MAIN_THREAD, *recent_threads(_chat(given))]


def _providers(given: Given, typed: str) -> Names:
    from aitools.config import providers

    return providers.names()


def _models(given: Given, typed: str) -> Names:
    """Providers, and after the colon the models that are known without asking a server."""
    from aitools.config import providers, settings
    from aitools.store.ledger import ledger_of

    name, colon, _ = typed.partition(":")
    if not colon:
        return [f"{name}:" for name in _providers(given, typed)]
    store = _store()
    held = (spend.model for chat in store.names() for spend in store.spending(chat))
    used = (*held, *(entry.model for entry in ledger_of(store).entries()))
    usual = providers.find(name).model
    return [model for model in (settings.read()["params"].get("model"), usual and f"{name}:{usual}", *used) if model]


def _parameters(given: Given, typed: str) -> dict[str, str]:
    described = {name: param.description for name, param in params.PARAMS.items()}
    return described | {params.API_PREFIX: params.API_DESCRIPTION}


def _setting(given: Given, typed: str) -> Names:
    name = params.canonical(given["NAME"])
    return _models(given, typed) if name == "model" else params.PARAMS[name].choices if name in params.PARAMS else ()


def _assignments(given: Given, typed: str) -> Names:
    name, equals, value = typed.partition("=")
    if equals:
        return [f"{name}={each}" for each in _setting({"NAME": name}, value)]
    return {name + "=" * (name in params.PARAMS): text for name, text in _parameters(given, typed).items()}


def _state_keys(given: Given, typed: str) -> Names:
    def keys(holder: dict[str, Any], above: str) -> Iterator[str]:
        for key, value in holder.items():
            yield above + key
            if isinstance(value, dict) and typed.startswith(above + key):
                yield from keys(value, f"{above}{key}.")

    return keys(_chat(given).record.state, "")


def _tool_entries(given: Given) -> dict[str, dict[str, Any]]:
    from aitools.config import settings

    own = [] if "IS_GLOBAL" in given else _chat(given).tools
    return {str(entry.get("name")): entry for entry in (*settings.read()["tools"], *own)}


def _tool_arguments(given: Given, typed: str) -> Names:
    schema = _tool_entries(given).get(given["NAME"], {}).get("parameters", {})
    return [f"{name}=" for name in schema.get("properties", ())]


def _prompts(given: Given, typed: str) -> Names:
    from aitools.chat import prompt_file

    return prompt_file.names()


def _encodings(given: Given, typed: str) -> Names:
    from encodings.aliases import aliases

    return sorted({"latin-1", *(name.replace("_", "-") for name in aliases.values() if not name.endswith("_codec"))})


_SOURCES: dict[str, Callable[[Given, str], Names]] = {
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
