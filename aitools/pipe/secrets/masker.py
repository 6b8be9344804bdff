"""Replaces secrets by placeholders on the way in, and remembers them for the way out."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from aitools.config import files, paths
from aitools.core.errors import StoreError
from aitools.pipe.secrets import spelling
from aitools.pipe.secrets.keys import PrivateKeys
from aitools.pipe.secrets.repeats import Repeats
from aitools.pipe.secrets.restorer import Restorer, Secret
from aitools.pipe.secrets.scanner import Scanner
from aitools.pipe.secrets.search import regex, replace
from aitools.pipe.secrets.spelling import PREFIX, Place

PLACEHOLDER_NOTE = (
    "Each MASKED_ word stands for a secret, and is turned back into that secret wherever you write it. "
    "Copy it exactly to keep the secret; write REDACTED instead to leave the secret out."
)

# Secrets are forgotten a generation at a time, so at least the latest generation's are known.
_GENERATION = 50_000
_GENERATION_BYTES = 16 << 20
_SOUGHT = 5_000  # of the older generation, so many are still looked for where they stand alone
_PINNED = 200  # the first ones are never forgotten: those of a prompt go with every record of a long run
_PREFIX = PREFIX.encode()


class Masker:
    """Remembers, in memory alone, the secrets of one call. Threads may share it."""

    def __init__(self, enabled: bool = True) -> None:
        self.enabled = enabled
        self.count = 0
        self._lock = threading.Lock()
        self._current: dict[bytes, bytes] = {}  # from placeholder to secret
        self._older: dict[bytes, bytes] = {}
        self._size = 0
        self._places: dict[bytes, tuple[Place, ...]] = {}
        self._repeats = Repeats()

    def mask(self, text: str) -> str:
        """`text` with a placeholder for each secret. Masking it again changes nothing."""
        return "".join(self.stream([text])) if text else text

    def stream(self, blocks: Iterable[str]) -> Iterator[str]:
        """Each block of whole lines of one input, masked, with the lines and line ends that it had."""
        if not self.enabled:
            yield from blocks
            return
        found = _Found()
        keys, scanner = PrivateKeys(found.hide, found.hide_more), Scanner(found.hide)
        for block in blocks:
            raw = block.encode(errors="surrogatepass")
            is_mac = b"\r" in raw and b"\n" not in raw
            data = scanner.mask(keys.mask(raw.replace(b"\r", b"\n") if is_mac else raw))
            with self._lock:
                self._repeats.add(found.secrets.values())
                data = replace(data, self._repeats.find(data), found.hide)
                self._remember(found, data)
            if not found.secrets:
                yield block
                continue
            found.clear()
            yield (data.replace(b"\n", b"\r") if is_mac else data).decode(errors="surrogatepass")

    def restorer(self, sent: Iterable[str], typed: str = "") -> Restorer:
        """For the answer to a request with these texts. Placeholders that were `typed` by its author are left out."""
        if not self.count:
            return Restorer({})
        digests = {digest for text in sent for digest in spelling.digests(text)} - spelling.digests(typed)
        return Restorer({digest: secret for digest in digests if (secret := self._look_up(digest))})

    def restore(self, text: str) -> str:
        """`text` with any secret of this call put back."""
        return self.restorer([text]).restore(text)

    def holds_placeholder(self, text: str) -> bool:
        return self.enabled and spelling.holds_placeholder(text)

    def _look_up(self, digest: str) -> Secret | None:
        placeholder = _PREFIX + digest.encode()
        with self._lock:
            spelt = self._current.get(placeholder) or self._older.get(placeholder)
            return Secret(spelt.decode(errors="surrogatepass"), self._places.get(placeholder, ())) if spelt else None

    def _remember(self, found: "_Found", masked: bytes) -> None:
        if not found.secrets:
            return
        if len(self._current) > _GENERATION or self._size > _GENERATION_BYTES:
            self._older, self._current, self._size = self._current, dict(islice(self._current.items(), _PINNED)), 0
            self._places = {key: places for key, places in self._places.items() if key in self._older}
            self._repeats = Repeats()
            self._repeats.add(
                [*self._current.values(), *islice(reversed(self._older.values()), _SOUGHT), *found.secrets.values()]
            )
        before = len(self._current)
        uncounted = sum(key not in self._current for key in found.continuations)
        self._current.update(found.secrets)
        self.count += len(self._current) - before - uncounted
        joined = b" ".join(found.secrets.values())
        self._size += len(joined)
        if b"://" in masked or b"</" in masked or any(sign in joined for sign in b"\"'\\"):
            self._note_places(found, masked)

    def _note_places(self, found: "_Found", masked: bytes) -> None:
        awkward = {key for key, secret in found.secrets.items() if regex(rb"[^\w.~!*$=-]").search(secret)}
        for match in regex(_PREFIX + rb"[0-9a-f]{12}").finditer(masked) if awkward else ():
            if match[0] in awkward:
                before = masked[max(0, match.start() - 4 * spelling.REACH) : match.start()].rpartition(b"\n")[2]
                line = before.decode(errors="replace")
                place, known = spelling.place_of(line, len(line)), self._places.get(match[0], ())
                if place not in known:
                    self._places[match[0]] = (*known, place)
                    value = spelling.value_of(found.secrets[match[0]].decode(errors="surrogatepass"), place)
                    self._repeats.add([value.encode(errors="surrogatepass")] if "\n" not in value else [])


class _Found:
    """The secrets of one block, under their placeholders."""

    def __init__(self) -> None:
        self.secrets: dict[bytes, bytes] = {}
        self.continuations: set[bytes] = set()
        self._keyed: Any = None

    def hide(self, secret: bytes) -> bytes:
        """A keyed hash, so that even a weak password cannot be guessed back from it."""
        if not self._keyed:
            from hashlib import blake2s

            self._keyed = blake2s(key=_key(paths.config_dir()), digest_size=spelling.DIGITS // 2)
        digest = self._keyed.copy()
        digest.update(secret)
        placeholder: bytes = _PREFIX + digest.hexdigest().encode()
        self.secrets[placeholder] = secret
        return placeholder

    def hide_more(self, part: bytes) -> bytes:
        """For a further line of the secret before."""
        is_new = len(self.secrets)
        placeholder = self.hide(part)
        if len(self.secrets) > is_new:
            self.continuations.add(placeholder)
        return placeholder

    def clear(self) -> None:
        self.secrets.clear()
        self.continuations.clear()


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
