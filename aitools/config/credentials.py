"""Where a provider's key comes from: a command, a variable, or the private key file, in that order."""

import os
from pathlib import Path
from typing import NamedTuple

from aitools.config import files, paths, providers
from aitools.config.presets import BEARER_VARIABLES, PRESETS, Provider
from aitools.core import codec
from aitools.core.errors import UsageError

COMMAND = "the key command"
FILE = "the key file"
_COMMAND_SECONDS = 120  # long enough to unlock a password manager


class Key(NamedTuple):
    value: str
    source: str

    def __repr__(self) -> str:
        return f"Key(from {self.source})"

    @property
    def is_token(self) -> bool:
        """Whether it is a bearer token, such as Google's OAuth token or the JWT that Microsoft Entra issues."""
        is_jwt = self.value.startswith("eyJ") and self.value.count(".") == 2
        return self.source in BEARER_VARIABLES or is_jwt or self.value.startswith("ya29.")


def secret_variables() -> set[str]:
    """Every environment variable that may hold a provider's key."""
    usual = {variable for preset in PRESETS.values() for variable in preset.key_variables}
    return usual | {entry["key_env"] for entry in providers.entries().values() if "key_env" in entry}


def variable_set(provider: Provider) -> str | None:
    return next((name for name in provider.key_variables if os.environ.get(name, "").strip()), None)


def source(provider: Provider) -> str | None:
    """Where the key would come from. This runs no command."""
    if provider.key_command:
        return COMMAND
    return variable_set(provider) or (FILE if provider.name in _saved() else None)


def missing(provider: Provider) -> str:
    variable = min(provider.key_variables, key=lambda name: name in BEARER_VARIABLES)
    return f"no key for {provider.name}; set {variable}, or run 'ai-provider key {provider.name}', which cron sees too"


def fetch(provider: Provider) -> Key | None:
    """The key, or None if the provider has none and needs none."""
    origin = source(provider)
    if origin is None:
        if provider.needs_key:
            raise UsageError(missing(provider))
        return None
    if origin == FILE and _path().stat().st_mode & 0o077:
        raise UsageError(f"other users can reach your keys; run: chmod 600 {_path()}")
    text = _run(provider) if origin == COMMAND else _saved()[provider.name] if origin == FILE else os.environ[origin]
    return Key(clean(text, f"the key for {provider.name} from {origin}"), origin)


def account_headers(provider: Provider) -> dict[str, str]:
    """The headers that say which account pays, from the variables that the vendor's own SDK reads."""
    given = {header: name for header, name in provider.header_variables.items() if os.environ.get(name, "").strip()}
    return {header: clean(os.environ[name], name) for header, name in given.items()}


def clean(text: str, what: str) -> str:
    """A key without the line end or quotes that it was saved with. The errors never repeat it."""
    key = text.strip().strip("\"'")
    if not key:
        raise UsageError(f"{what} is empty")
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise UsageError(f"{what} holds a space, a line break or a character that no key has; give the key alone")
    return key


def save(name: str, key: str | None) -> bool:
    """Keep a key, or forget it if `key` is None. Returns whether there was one before."""
    with files.lock(paths.config_dir() / ".keys.lock"):
        keys = _saved()
        had_one = keys.pop(name, None) is not None
        if key or had_one:
            files.write_whole(_path(), codec.dumpb(keys | ({name: key} if key else {}), indent=True), locked=True)
    return had_one


def _path() -> Path:
    return paths.config_dir() / "keys.json"


def _saved() -> dict[str, str]:
    return {name: str(key) for name, key in (files.read_object(_path()) or {}).items()}


def _run(provider: Provider) -> str:
    """The first line that the command prints, which is where `pass` and its kin put the secret."""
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
