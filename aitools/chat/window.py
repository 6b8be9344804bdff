"""A model's window: as the user set it, as the provider states it, or as an overflow error showed it."""

import time
from typing import Any
from zlib import crc32

from aitools.config import files, paths
from aitools.core.errors import WindowError
from aitools.providers.client import Client

_ALWAYS_FITS = 256  # tokens; a request this small is not worth asking about
_TRUSTED_SECONDS = 86400
_TRUSTED_WHEN_TIGHT_SECONDS = 120  # a local server is often restarted with a larger window just then
_GUESSED_SHARE = 0.8


class Window:
    def __init__(self, client: Client, setting: int | None, *, offline: bool = False) -> None:
        self._client, self._setting, self._offline = client, setting, offline
        self._path = paths.cache_dir() / "windows" / f"{crc32(client.origin.encode()):08x}.json"
        self._fact: dict[str, Any] | None = None
        self._from_error: int | None = None
        self._is_unconfirmed = False

    @property
    def is_learned(self) -> bool:
        """Whether the size comes from an error, which may have been misread."""
        is_kept = not self._setting and self._fact and self._fact.get("window") and not self._fact.get("stated")
        return bool(self._from_error or is_kept)

    def size(self, needed: float) -> int | None:
        """The window in tokens, if it is known or worth asking for with a request of `needed` tokens."""
        if self._from_error or self._setting:
            return self._from_error or self._setting
        if self._fact is None:
            self._fact = files.read_cached(self._path) or {}
        window: int | None = self._fact.get("window")
        is_tight = window and self._fact.get("stated") and needed > window / 2
        age = time.time() - self._fact.get("time", 0)
        is_stale = age > (_TRUSTED_WHEN_TIGHT_SECONDS if is_tight else _TRUSTED_SECONDS)
        if is_stale and needed > _ALWAYS_FITS and not self._offline:
            window = self._client.window()
            self._keep(window, stated=True)
        return window

    def learn(self, error: WindowError, estimate: float) -> int:
        """Take in that a request of about `estimate` tokens did not fit, and return the window.

        One that the provider did not name is a guess, which lasts for this command unless it is confirmed.
        """
        stated = self._client.window()
        named = error.window or stated
        self._from_error = named or max(1, int((error.tokens or estimate) * _GUESSED_SHARE))
        self._is_unconfirmed = not named
        if named:
            self._keep(named, stated=named == stated)
        return self._from_error

    def confirm(self) -> None:
        """Take in that a request did fit."""
        if self._is_unconfirmed and self._from_error and self._from_error > _ALWAYS_FITS:
            self._is_unconfirmed = False
            self._keep(self._from_error, stated=False)

    def _keep(self, window: int | None, *, stated: bool) -> None:
        self._fact = {"window": window, "stated": stated, "time": time.time()}
        files.write_cached(self._path, self._fact)
