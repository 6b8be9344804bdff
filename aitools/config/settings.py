"""This host's settings file holds the global `params` and `tools`, added `providers`, and `trust`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from aitools.config import files, presets
from aitools.core import codec, params
from aitools.core.errors import UsageError
from aitools.core.records import FORMAT_VERSION, check_format

FILE_NAME = "settings.json"


def read() -> dict[str, Any]:
    """Return the settings, with an empty section for each that the file lacks."""
    path = files.config_dir() / FILE_NAME
    stored = files.read_object(path) or {}
    check_format(stored.get("version", FORMAT_VERSION), str(path))
    empty = {"version": FORMAT_VERSION, "params": {}, "providers": {}, "tools": [], "trust": {}}
    for section, default in empty.items():
        if not isinstance(stored.get(section, default), type(default)):
            raise UsageError(f"{path} is damaged (look at {section!r}); mend it or move it away")
    return empty | stored


@contextmanager
def edit() -> Iterator[dict[str, Any]]:
    """Change the settings without losing another process's change."""
    folder = files.config_dir()
    with files.lock(folder / ".settings.lock"):
        settings = read()
        yield settings
        files.write_whole(folder / FILE_NAME, codec.dumpb(settings, indent=True) + b"\n", locked=True)


def layers(stored: dict[str, params.Layer], flags: params.Layer) -> dict[str, params.Layer]:
    """Return each source of parameters by its name, weakest first. `stored` holds a chat's and a thread's."""
    found = {source: params.check_stored(own, source) for source, own in {"global": read()["params"], **stored}.items()}
    return {**found, "environment": params.from_environment(), "flag": flags}


class FileParams(dict[str, Any]):
    """FileParams are a call's parameters, with the `locations` in a prompt file at which some of them were set."""

    def __init__(self, flags: params.Layer, locations: dict[str, str]) -> None:
        super().__init__(flags)
        self.locations = locations


class ResolvedParams(dict[str, Any]):
    """ResolvedParams are the parameters that named `layers` put in force. They remember where each was set."""

    def __init__(self, layers: dict[str, params.Layer], chat: str = "", thread: str = "") -> None:
        model = params.resolve(layers.values())["model"]
        super().__init__(params.resolve([presets.defaults_for(model), *layers.values()]))
        self.sources = {name: source for source, layer in layers.items() for name in layer}
        self.layers, self.chat, self.thread = layers, chat, thread

    def how_to_unset(self, name: str) -> str:
        """Say where a parameter is set, and how the user can remove it."""
        from shlex import join

        chat = ["-c", self.chat]
        stored = {
            "global": ("globally", ["--global"]),
            "chat": (f"in the chat {self.chat!r}", chat),
            "thread": (f"in the thread {self.thread!r}", [*chat, "-t", self.thread]),
        }
        source = self.sources.get(name)
        if source in stored:
            scope, options = stored[source]
            return f"{name} is set {scope}; to remove it, run: {join(['ai-param', 'unset', name, *options])}"
        if source == "environment":
            return f"{name} is set in the environment; to remove it, run: unset {params.variable(name)}"
        if isinstance(flags := self.layers.get("flag"), FileParams) and name in flags.locations:
            return f"{name} is set in {flags.locations[name]}; remove it there."
        return f"{name} is set for this call, by a flag (-p) or keyword; leave that out."


def layers_of(resolved: params.Layer) -> dict[str, params.Layer]:
    """Return the sources of these parameters. Those in a plain dictionary count as flags."""
    return resolved.layers if isinstance(resolved, ResolvedParams) else {"flag": resolved}


def chat_and_thread_of(resolved: params.Layer) -> tuple[str, str]:
    """Return the names of the chat and the thread that these parameters are for, or empty ones."""
    return (resolved.chat, resolved.thread) if isinstance(resolved, ResolvedParams) else ("", "")


def in_force(layers: dict[str, params.Layer], chat: str = "", thread: str = "") -> params.Params:
    """Return the parameters that these layers put in force, typed, as a `ResolvedParams` that knows their sources."""
    return cast(params.Params, ResolvedParams(layers, chat, thread))


def resolve(flags: params.Layer) -> params.Params:
    """Return the parameters that are in force outside any chat."""
    return in_force(layers({}, flags))


def trust_script(name: str, value: Any) -> None:
    """Note that a parameter's script was chosen on this host. A store may be shared, so it cannot vouch for one."""
    if path := params.script_path(name, value):
        with edit() as settings:
            settings["trust"][f"script:{path}"] = True


def is_trusted_script(path: str) -> bool:
    """Tell whether this script was chosen on this host."""
    return f"script:{path}" in read()["trust"]
