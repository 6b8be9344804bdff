"""Replaces secrets by placeholders on the way in, and puts them back on the way out."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from aitools.config import files, paths
from aitools.core.errors import StoreError
from aitools.pipe import secrets

_PREFIX = "MASKED_"
_DIGITS = 12
_PLACEHOLDER = r"(?i)MASKED\\?_([0-9a-f]{8,12})"  # also as a model may spoil it: cut, recased or escaped for Markdown
_REPEATS_SOUGHT = 32  # each costs a pass over the text


def holds_placeholder(text: str) -> bool:
    return "masked" in text.lower() and bool(re.search(_PLACEHOLDER, text))


class Masker:
    """Remembers, in memory alone, the secrets of one call."""

    def __init__(self, enabled: bool = True) -> None:
        self.enabled = enabled
        self._secrets: dict[str, str] = {}
        self._distinctive: list[str] = []
        self._held = ""

    @property
    def count(self) -> int:
        return len(self._secrets)

    def mask(self, text: str) -> str:
        """`text` with a placeholder for each secret. Masking it again changes nothing."""
        if not self.enabled:
            return text
        raw = text.encode(errors="surrogatepass")
        if spans := secrets.find(raw):
            pieces, done = [], 0
            for start, end in spans:
                pieces += [raw[done:start], self.hide(raw[start:end].decode(errors="surrogatepass")).encode()]
                done = end
            text = b"".join([*pieces, raw[done:]]).decode(errors="surrogatepass")
        # A secret that was recognised in one place is as secret where it stands alone.
        for secret in sorted(self._distinctive, key=len, reverse=True):
            if secret in text:
                text = text.replace(secret, self.hide(secret))
        return text

    def hide(self, secret: str) -> str:
        """The placeholder for a value that is known to be secret: a keyed hash, so it cannot be guessed back."""
        if not self.enabled or not secret or holds_placeholder(secret):
            return secret
        from hashlib import blake2s

        raw = secret.encode(errors="surrogatepass")
        digest = blake2s(raw, key=_key(paths.config_dir()), digest_size=_DIGITS // 2).hexdigest()
        if digest not in self._secrets:
            self._secrets[digest] = secret
            if len(self._distinctive) < _REPEATS_SOUGHT and secrets.looks_random(raw):
                self._distinctive.append(secret)
        return _PREFIX + digest

    def restore(self, text: str) -> str:
        """`text` with the secrets of this call put back. Other placeholders stay."""
        if not self._secrets:
            return text
        return re.sub(_PLACEHOLDER, lambda match: self._secrets.get(match[1].lower(), match[0]), text)

    def restore_piece(self, piece: str, *, last: bool = False) -> str:
        """`restore` for a stream: an end that may be the start of a placeholder waits for the next piece."""
        text, self._held = self._held + piece, ""
        if self._secrets and not last:
            unfinished = r"(?i)(?:m|ma|mas|mask|maske|masked\\?(?:_[0-9a-f]{0,11})?)\Z"
            if match := re.compile(unfinished).search(text, max(0, len(text) - len(_PREFIX) - _DIGITS)):
                text, self._held = text[: match.start()], match[0]
        return self.restore(text)


@cache
def _key(folder: Path) -> bytes:
    """This host's hashing key. With nowhere to keep one, placeholders are stable for this process only."""
    path, fresh = folder / "mask.key", os.urandom(32)
    with suppress(StoreError):
        if not path.exists():
            with files.lock(folder / ".mask.lock"):
                if not path.exists():
                    files.write_whole(path, fresh, locked=True)
        return path.read_bytes()[:32]
    return fresh
