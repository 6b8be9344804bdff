"""Finds a provider by name: a preset, one that the user added, or a preset that the user changed.

An entry under `providers` in the settings has a `url`, and may have `protocol`, `model`, `key_env`, `key_command`,
`headers` and `lacks`. With `pinned`, it only records where a preset was when the user chose it.
"""

import os
import re
from collections.abc import Mapping
from typing import Any

from aitools.config import addresses, settings
from aitools.config.presets import ALIASES, LOCAL, MODEL_FAMILIES, PRESETS, Provider, own_server
from aitools.core.errors import UsageError, unknown

_FIELDS = {"url": str, "protocol": str, "model": str, "key_env": str, "key_command": str}
_FIELDS_OF_MANY = {"headers": dict, "lacks": list}


def entries() -> dict[str, dict[str, Any]]:
    stored: dict[str, Any] = settings.read()["providers"]
    for name, entry in stored.items():
        kinds = (_FIELDS | _FIELDS_OF_MANY).items()
        sound = isinstance(entry, dict) and all(isinstance(entry[key], kind) for key, kind in kinds if key in entry)
        if not sound:
            raise UsageError(f"the provider {name!r} is damaged in the settings; run 'ai-provider rm {name}'")
    return stored


def names() -> list[str]:
    return list(dict.fromkeys([*settings.read()["providers"], *PRESETS, *ALIASES]))


def spelling(name: str) -> str:
    """The one name that stands for all of a provider's aliases."""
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
    provider = PRESETS.get(name) or own_server(name, None)
    url = entry.get("url") or url_from_environment(provider)
    if url and provider.routes and addresses.is_cloud_root(url):
        routes = tuple(route for route in provider.routes if entry.get("protocol", route.protocol) == route.protocol)
        only = tuple(route._replace(models="") for route in routes) if "protocol" in entry else routes
        provider = provider._replace(url=url.strip().rstrip("/"), routes=only)
    elif url:
        provider = _at(provider, url, entry.get("protocol"))
    if "key_env" in entry:
        provider = provider._replace(key_variables=(entry["key_env"],), needs_key=True)
    changed = {key: entry[key] for key in ("protocol", "model", "key_command", "headers") if key in entry}
    return provider._replace(**changed, lacks=(*provider.lacks, *entry.get("lacks", ())))


def _at(provider: Provider, url: str, protocol: str | None) -> Provider:
    """The provider at a URL, with whatever that shows about it."""
    if provider.name not in PRESETS and addresses.is_azure(url):
        provider = PRESETS["azure"]._replace(name=provider.name, url_variable=None)
    parts = addresses.split(url)
    shown = next((route.protocol for route in provider.routes if route.path in parts.path), None)
    usual = shown or provider.protocol
    if parts.port == addresses.OLLAMA_PORT:
        usual = "ollama"  # in its other protocols, it cuts input silently
    address = addresses.read(url, protocol or usual, azure=bool(provider.key_header))
    if addresses.DEPLOYMENTS in address.url:
        provider = provider._replace(key_header=PRESETS["azure"].key_header, pdf_part=PRESETS["azure"].pdf_part)
    model = address.model or provider.model
    return provider._replace(url=address.url, protocol=address.protocol or usual, model=model, routes=())


def _routed(provider: Provider, model: str) -> Provider:
    """A cloud, at the path and in the protocol in which it serves this model."""
    route = next((route for route in provider.routes if re.search(route.models, model)), None)
    if not route or not provider.url:
        return provider
    return provider._replace(url=addresses.read(provider.url + route.path, route.protocol).url, protocol=route.protocol)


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
        return addresses.split(value).geturl()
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
    """The provider in `PROVIDER[:MODEL]`, and the model's name there."""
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
    return _routed(provider, wanted), _absolute(wanted) if provider.name == LOCAL else wanted


def canonical_model(model: str) -> str:
    provider, name = resolve(model)
    return f"{provider.name}:{name}"


def _is_typo(name: str) -> bool:
    """Whether this is more likely a misspelt provider than a model, such as llama3, with its provider left out."""
    from difflib import get_close_matches

    return not any(map(str.isdigit, name)) and bool(get_close_matches(name.lower(), names()))


def _likely_owner(model: str) -> str:
    if model.lower().endswith(".gguf"):
        return LOCAL
    return MODEL_FAMILIES.get(model.lower().partition("-")[0], "ollama")


def _absolute(model: str) -> str:
    """A path is made absolute, so that cron finds it. OWNER/REPO and OWNER/REPO/FILE.gguf are on the hub."""
    path = os.path.expanduser(model)
    is_path = os.path.exists(path) or path.startswith((".", "/")) or (path.endswith(".gguf") and path.count("/") < 2)
    return os.path.abspath(path) if is_path else model
