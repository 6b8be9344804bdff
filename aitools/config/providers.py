"""The user's providers are found, added and changed here, and their keys are fetched.

A provider is a preset, one that the user added, or a preset that the user changed. An entry under `providers` in the
settings has a `url`, and may have the rest of `_FIELDS`. With `pinned`, it only records where a preset was when the
user chose it.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from aitools.config import files, presets, settings
from aitools.config.presets import ALIASES, BEARER_VARIABLES, MODEL_FAMILIES, PRESETS, Provider, own_server
from aitools.core import codec, params
from aitools.core.errors import UsageError, unknown
from aitools.core.events import Notice, Notify

_FIELDS: dict[str, type] = {
    "url": str,
    "protocol": str,
    "model": str,
    "key_env": str,
    "key_command": str,
    "headers": dict,
    "lacks": list,
}

COMMAND = "the key command"
KEY_FILE = "the key file"
_COMMAND_SECONDS = 120  # This is long enough to unlock a password manager.


def entries() -> dict[str, dict[str, Any]]:
    """Return the providers in the settings, by name."""
    stored: dict[str, Any] = settings.read()["providers"]
    for name, entry in stored.items():
        if not isinstance(entry, dict) or any(
            not isinstance(entry[key], _FIELDS[key]) for key in _FIELDS.keys() & entry
        ):
            raise UsageError(f"the provider {name!r} is damaged in the settings; run 'ai-provider rm {name}'")
    return stored


def names() -> list[str]:
    return list(dict.fromkeys([*settings.read()["providers"], *PRESETS, *ALIASES]))


def spelling(name: str) -> str:
    """Return the one name that stands for all of a provider's aliases."""
    return ALIASES.get(name.lower(), name.lower())


def find(name: str) -> Provider:
    if provider := _known(name):
        return provider
    raise unknown("provider", spelling(name), names(), "'ai-provider list' shows them, and 'ai-provider add' adds one")


def _known(name: str) -> Provider | None:
    stored = entries()
    name = name if name in stored else spelling(name)
    return build(name, stored.get(name, {})) if name in stored or name in PRESETS else None


def build(name: str, entry: Mapping[str, Any]) -> Provider:
    """Make a provider from its preset, the environment and its entry in the settings, of which the later wins."""
    provider = PRESETS.get(name) or own_server(name, None)
    url = entry.get("url") or url_from_environment(provider)
    if url and provider.routes and presets.is_cloud_root(url):
        routes = tuple(route for route in provider.routes if entry.get("protocol", route.protocol) == route.protocol)
        only = tuple(route._replace(models="") for route in routes) if "protocol" in entry else routes
        provider = provider._replace(url=url.strip().rstrip("/"), routes=only)
    elif url:
        provider = _at_url(provider, url, entry.get("protocol"))
    if "key_env" in entry:
        provider = provider._replace(key_variables=(entry["key_env"],), needs_key=True)
    changed = {key: entry[key] for key in ("protocol", "model", "key_command", "headers") if key in entry}
    return provider._replace(**changed, lacks=(*provider.lacks, *entry.get("lacks", ())))


def _at_url(provider: Provider, url: str, protocol: str | None) -> Provider:
    """Return the provider moved to a URL, with whatever that shows about it."""
    if provider.name not in PRESETS and presets.is_azure(url):
        provider = PRESETS["azure"]._replace(name=provider.name, url_variable=None)
    parts = presets.split_address(url)
    shown = next((route.protocol for route in provider.routes if route.path in parts.path), None)
    usual = shown or provider.protocol
    if parts.port == presets.OLLAMA_PORT:
        usual = "ollama"  # In its other protocols, it cuts input silently.
    address = presets.read_address(url, protocol or usual, azure=bool(provider.key_header))
    if presets.DEPLOYMENTS in address.url:
        provider = provider._replace(key_header=PRESETS["azure"].key_header, pdf_part=PRESETS["azure"].pdf_part)
    model = address.model or provider.model
    return provider._replace(url=address.url, protocol=address.protocol or usual, model=model, routes=())


def _routed(provider: Provider, model: str) -> Provider:
    """Return a cloud at the path, and with the protocol, at which it serves this model."""
    route = next((route for route in provider.routes if re.search(route.models, model)), None)
    if not route or not provider.url:
        return provider
    return provider._replace(
        url=presets.read_address(provider.url + route.path, route.protocol).url, protocol=route.protocol
    )


def url_of(provider: Provider) -> str:
    if not provider.url:
        advice = provider.url_advice or f"run 'ai-provider add {provider.name} --url URL'"
        raise UsageError(f"{provider.name} has no URL; {advice}")
    return provider.url


def url_from_environment(provider: Provider) -> str | None:
    value = provider.url_from(os.environ.get(provider.url_variable or "", "").strip())
    if not value:
        return None
    try:
        return presets.split_address(value).geturl()
    except UsageError as error:
        raise UsageError(f"{provider.url_variable}: {error}") from None


def pin(stored: dict[str, Any], name: str) -> None:
    """Record where a preset is now, so that a variable exported later for some other program cannot move it."""
    entry = stored["providers"].get(name)
    if name in PRESETS and PRESETS[name].url_variable and (entry is None or entry.get("pinned")):
        url = url_from_environment(PRESETS[name]) or (entry or {}).get("url") or PRESETS[name].url
        if url:
            stored["providers"][name] = {"url": url, "pinned": True}


def put_model(level: dict[str, Any], model: str) -> None:
    """Set a canonical model among one level's parameters. A price that was meant for another would defeat the caps."""
    preset = PRESETS.get(model.partition(":")[0])
    is_wrongly_free = preset and preset.needs_key and level.get("price") == "0/0" and "model" not in level
    if is_wrongly_free or level.get("model", model) != model:
        level.pop("price", None)
    level["model"] = model


def choose(model: str) -> None:
    """Make a canonical model the global one."""
    with settings.edit() as stored:
        put_model(stored["params"], model)
        pin(stored, model.partition(":")[0])


def resolve(model: str) -> tuple[Provider, str]:
    """Return the provider in `PROVIDER[:MODEL]`, and the model's name there."""
    name, _, wanted = (part.strip() for part in model.partition(":"))
    provider = _known(name)
    if not provider and not _is_typo(name):
        raise UsageError(
            f"no provider named {name!r}; a model is written PROVIDER:MODEL, as in {_likely_owner(model)}:{model}\n"
            "'ai-provider list' shows the providers."
        )
    provider = provider or find(name)
    wanted = wanted or provider.model or ""
    if not wanted:
        raise UsageError(f"name a model, as {provider.name}:MODEL; 'ai-provider models {provider.name}' lists them")
    if provider.model_suffix:
        wanted = _absolute(wanted, provider.model_suffix)
    return _routed(provider, wanted), wanted


def canonical_model(model: str) -> str:
    """Return a model as PROVIDER:MODEL, with no alias and no default left out."""
    provider, name = resolve(model)
    return f"{provider.name}:{name}"


def _is_typo(name: str) -> bool:
    """Tell whether this is more likely a misspelt provider than a model, such as llama3, without its provider."""
    from difflib import get_close_matches

    return not any(map(str.isdigit, name)) and bool(get_close_matches(name.lower(), names()))


def _likely_owner(model: str) -> str:
    """Guess the provider of a model that was named without one."""
    for preset in PRESETS.values():
        if preset.model_suffix and model.lower().endswith(preset.model_suffix):
            return preset.name
    return MODEL_FAMILIES.get(model.lower().partition("-")[0], "ollama")


def _absolute(model: str, suffix: str) -> str:
    """Make a model's path absolute, so that cron finds it. OWNER/REPO and OWNER/REPO/FILE name one on the hub."""
    path = os.path.expanduser(model)
    is_path = os.path.exists(path) or path.startswith((".", "/")) or (path.endswith(suffix) and path.count("/") < 2)
    return os.path.abspath(path) if is_path else model


class Key(NamedTuple):
    """A Key is a secret, and where it came from. Its repr leaves the secret out."""

    value: str
    source: str

    def __repr__(self) -> str:
        return f"Key(from {self.source})"

    @property
    def is_token(self) -> bool:
        """Tell whether it is a bearer token, such as Google's OAuth token or the JWT that Microsoft Entra issues."""
        is_jwt = self.value.startswith("eyJ") and self.value.count(".") == 2
        return self.source in BEARER_VARIABLES or is_jwt or self.value.startswith("ya29.")


def secret_variables() -> set[str]:
    """Return every environment variable that may hold a provider's key."""
    usual = {variable for preset in PRESETS.values() for variable in preset.key_variables}
    return usual | {entry["key_env"] for entry in entries().values() if "key_env" in entry}


def key_variable_set(provider: Provider) -> str | None:
    """Return the first of a provider's variables that holds a key."""
    return next((name for name in provider.key_variables if os.environ.get(name, "").strip()), None)


def key_source(provider: Provider) -> str | None:
    """Say where the key would come from, without running any command."""
    if provider.key_command:
        return COMMAND
    return key_variable_set(provider) or (KEY_FILE if provider.name in _saved_keys() else None)


def missing_key(provider: Provider) -> str:
    """Tell the user that a key is missing, and how to give one."""
    variable = min(provider.key_variables, key=lambda name: name in BEARER_VARIABLES)
    return f"no key for {provider.name}; set {variable}, or run 'ai-provider key {provider.name}', which cron sees too"


def fetch_key(provider: Provider) -> Key | None:
    """Return the key, or None if the provider has none and needs none."""
    origin = key_source(provider)
    if origin is None:
        if provider.needs_key:
            raise UsageError(missing_key(provider))
        return None
    if origin == KEY_FILE and _key_file().stat().st_mode & 0o077:
        raise UsageError(f"other users can reach your keys; run: chmod 600 {_key_file()}")
    if origin == COMMAND:
        text = _run_key_command(provider)
    else:
        text = _saved_keys()[provider.name] if origin == KEY_FILE else os.environ[origin]
    return Key(clean_key(text, f"the key for {provider.name} from {origin}"), origin)


def account_headers(provider: Provider) -> dict[str, str]:
    """Return the headers that say which account pays, from the variables that the vendor's own SDK reads."""
    given = {header: name for header, name in provider.header_variables.items() if os.environ.get(name, "").strip()}
    return {header: clean_key(os.environ[name], name) for header, name in given.items()}


def clean_key(text: str, what: str) -> str:
    """Return a key without the line end or quotes that it was saved with. The errors never repeat it."""
    key = text.strip().strip("\"'")
    if not key:
        raise UsageError(f"{what} is empty")
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise UsageError(f"{what} holds a space, a line break or a character that no key has; give the key alone")
    return key


def save_key(name: str, key: str | None) -> bool:
    """Keep a key, or forget it if `key` is None. Tell whether there was one before."""
    with files.lock(files.config_dir() / ".keys.lock"):
        keys = _saved_keys()
        had_one = keys.pop(name, None) is not None
        if key or had_one:
            files.write_whole(_key_file(), codec.dumpb(keys | ({name: key} if key else {}), indent=True), locked=True)
    return had_one


def _key_file() -> Path:
    return files.config_dir() / "keys.json"


def _saved_keys() -> dict[str, str]:
    return {name: str(key) for name, key in (files.read_object(_key_file()) or {}).items()}


def _run_key_command(provider: Provider) -> str:
    """Return the first line that the key command prints, which is where `pass` and its kin put the secret."""
    import subprocess

    try:
        # Stdin holds the user's data. Stderr is let through, since that is where the command says what it needs.
        output = subprocess.check_output(
            str(provider.key_command), shell=True, stdin=subprocess.DEVNULL, timeout=_COMMAND_SECONDS
        )
    except subprocess.CalledProcessError as error:
        problem = f"ended with status {error.returncode}"
    except subprocess.TimeoutExpired:
        problem = f"took over {_COMMAND_SECONDS} s"
    else:
        return output.decode(errors="replace").strip().partition("\n")[0]
    raise UsageError(f"the key command of {provider.name} {problem}; try it in a shell")


def add(name: str, entry: dict[str, Any], notify: Notify) -> Provider:
    """Store a provider in place of any earlier entry of that name."""
    name = spelling(name)
    if name in PRESETS and PRESETS[name].runs_here:
        raise UsageError(f"{name} runs on this machine, and has no URL; give your server another name")
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name):
        raise UsageError(f"{name!r} cannot name a provider; use letters, digits, '.', '_' and '-'")
    if "key_env" in entry and "key_command" in entry:
        raise UsageError("give --key-env or --key-command, not both")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", entry.get("key_env", "_")):
        raise UsageError("--key-env takes the name of a variable, with no '$'; 'ai-provider key' takes a key itself")
    with settings.edit() as stored:
        old = stored["providers"].get(name)
        before = _url(name, old)
        url = entry.get("url") or before
        if not url:
            raise UsageError(f"{name} needs --url URL")
        provider = build(name, entry | {"url": _with_scheme(url)})
        # A cloud's protocol depends on the model.
        entry = entry | {"url": provider.url} | ({} if provider.routes else {"protocol": provider.protocol})
        if provider.model != build(name, entry).model:  # The pasted URL named a deployment.
            entry["model"] = provider.model
        stored["providers"][name] = entry
        moved = before and urlsplit(before)[:2] != urlsplit(str(provider.url))[:2]
        if moved and save_key(name, None):
            notify(Notice("warning", f"the saved key was for {before}, and is forgotten; run 'ai-provider key {name}'"))
    return provider


def remove(name: str, notify: Notify) -> None:
    """Forget a provider's entry and saved key. A preset is then as it came."""
    with settings.edit() as stored:
        name = name if name in stored["providers"] else find(name).name
        had_entry = name in stored["providers"]
        stored["providers"].pop(name, None)
        if not save_key(name, None) and not had_entry:
            raise UsageError(f"{name} is built in, and has no saved key or URL to remove")
        model = str(stored["params"].get("model"))
        if model.partition(":")[0] == name:
            # It stays set: another provider, picked in its place, would get data that was meant for this one.
            notify(Notice("warning", f"the global model is still {model}; 'ai-provider use' chooses another"))


def set_key(provider: Provider, key: str) -> None:
    """Save a key, and pin its provider so that no variable can send the key elsewhere."""
    with settings.edit() as stored:
        if "url" not in stored["providers"].get(provider.name, {}):
            pin(stored, provider.name)
        save_key(provider.name, key)


def read_headers(lines: Sequence[str]) -> dict[str, str]:
    headers = {}
    for line in lines:
        header = re.fullmatch(r"([A-Za-z0-9_-]+): *([!-~]([ -~]*[!-~])?) *", line)
        if not header:
            raise UsageError("--header takes 'NAME: VALUE', in ASCII and on one line")
        headers[header[1].lower()] = header[2]
    return headers


def _url(name: str, entry: Any) -> str | None:
    """Return a provider's URL, from an entry that may be missing or damaged."""
    if isinstance(entry, dict) and isinstance(entry.get("url"), str):
        return str(entry["url"])
    return build(name, {}).url


def _with_scheme(url: str) -> str:
    """Give a bare HOST:PORT its scheme, which is plain HTTP only on this machine."""
    url = url.strip()
    if "://" in url:
        return url
    return f"http://{url}" if presets.is_loopback(presets.split_address(f"http://{url}").geturl()) else f"https://{url}"


def is_safe_to_import(name: str, value: Any, own_model: str | None = None) -> bool:
    """Tell whether a parameter from elsewhere leaves the destination and the price to the user.

    `own_model` is a model that the user chose, beside the global one.
    """
    if name == "fallback":
        return all(is_safe_to_import("model", model, own_model) for model in value)
    if name == "model":
        stored = settings.read()
        own = set(filter(None, [stored["params"].get("model"), own_model]))
        chosen = {*stored["providers"], *(spelling(model.partition(":")[0]) for model in own)}
        chosen -= {preset.name for preset in PRESETS.values() if preset.runs_here}  # It would download any model.
        is_chosen = spelling(value.partition(":")[0]) in chosen
        return value in own or (is_chosen and not presets.is_in_cloud(value))
    if name.startswith(params.API_PREFIX):
        # A request field can name a server for the provider to call, or another provider to pass the request to.
        return isinstance(value, bool | int | float | None)
    return name != "price"  # A low price would defeat every cap.


def lifts_cap(name: str, value: Any) -> bool:
    """Tell whether a parameter from elsewhere would replace a lower `max_cost` of the user's."""
    own = settings.resolve({})["max_cost"] if name == "max_cost" else None
    return own is not None and value > own
