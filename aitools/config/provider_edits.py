"""Adds, changes and removes providers in the settings."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from aitools.config import addresses, credentials, providers, settings
from aitools.config.presets import LOCAL, Provider
from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify


def add(name: str, entry: dict[str, Any], notify: Notify) -> Provider:
    """Store a provider in place of any earlier entry of that name."""
    name = providers.spelling(name)
    if name == LOCAL or not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name):
        raise UsageError(f"{name!r} cannot name a provider; use letters, digits, '.', '_' and '-', and not {LOCAL!r}")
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
        provider = providers.build(name, entry | {"url": _with_scheme(url)})
        # A cloud's protocol depends on the model.
        entry = entry | {"url": provider.url} | ({} if provider.routes else {"protocol": provider.protocol})
        if provider.model != providers.build(name, entry).model:  # a deployment, named in the pasted URL
            entry["model"] = provider.model
        stored["providers"][name] = entry
        moved = before and urlsplit(before)[:2] != urlsplit(str(provider.url))[:2]
        if moved and credentials.save(name, None):
            notify(Notice("warning", f"the saved key was for {before}, and is forgotten; run 'ai-provider key {name}'"))
    return provider


def remove(name: str, notify: Notify) -> None:
    """Forget a provider's entry and saved key. A preset is then as it came."""
    with settings.edit() as stored:
        name = name if name in stored["providers"] else providers.find(name).name
        had_entry = name in stored["providers"]
        stored["providers"].pop(name, None)
        if not credentials.save(name, None) and not had_entry:
            raise UsageError(f"{name} is built in, and has no saved key or URL to remove")
        model = str(stored["params"].get("model"))
        if model.partition(":")[0] == name:
            # It stays set: another provider, picked in its place, would get data that was meant for this one.
            notify(Notice("warning", f"the global model is still {model}; 'ai-provider use' chooses another"))


def set_key(provider: Provider, key: str) -> None:
    with settings.edit() as stored:
        if "url" not in stored["providers"].get(provider.name, {}):
            providers.pin(stored, provider.name)
        credentials.save(provider.name, key)


def read_headers(lines: Sequence[str]) -> dict[str, str]:
    headers = {}
    for line in lines:
        header = re.fullmatch(r"([A-Za-z0-9_-]+): *([!-~]([ -~]*[!-~])?) *", line)
        if not header:
            raise UsageError("--header takes 'NAME: VALUE', in ASCII and on one line")
        headers[header[1].lower()] = header[2]
    return headers


def _url(name: str, entry: Any) -> str | None:
    """Where the provider is so far."""
    if isinstance(entry, dict) and isinstance(entry.get("url"), str):
        return str(entry["url"])
    return providers.build(name, {}).url


def _with_scheme(url: str) -> str:
    """HOST:PORT, typed bare, is plain HTTP only on this machine."""
    url = url.strip()
    if "://" in url:
        return url
    return f"http://{url}" if addresses.is_loopback(addresses.split(f"http://{url}").geturl()) else f"https://{url}"
