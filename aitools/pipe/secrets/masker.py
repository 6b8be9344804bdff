"""Replaces secrets by placeholders on the way in, and remembers them for the way out."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from aitools.config import files, paths
from aitools.core.errors import StoreError
from aitools.pipe.clean import has_mac_line_ends
from aitools.pipe.secrets import spelling
from aitools.pipe.secrets.keys import PrivateKeys
from aitools.pipe.secrets.repeats import Repeats
from aitools.pipe.secrets.restorer import Restorer, Secret
from aitools.pipe.secrets.scanner import SecretScanner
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
_SWAPPED_ENDS = bytes.maketrans(b"\r\n", b"\n\r")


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
        found: dict[bytes, bytes] = {}  # in this block, under their placeholders

        def hide(secrets: list[bytes]) -> list[bytes]:
            placeholders = _placeholders(secrets, self._key) if secrets else []
            found.update(zip(placeholders, secrets, strict=True))
            return placeholders

        keys, scanner = PrivateKeys(hide), SecretScanner(hide)
        starts_as_mac = None
        for block in blocks:
            raw = block.encode(errors="surrogatepass")
            if starts_as_mac is None:
                starts_as_mac = "\r" in block and has_mac_line_ends(block)
            is_mac = starts_as_mac or (b"\r" in raw and b"\n" not in raw)
            data = scanner.mask(keys.mask(raw.translate(_SWAPPED_ENDS) if is_mac else raw))
            with self._lock:
                self._repeats.add(found.values())
                data = replace(data, self._repeats.find(data), hide)
                self._remember(found, data, keys.further_lines)
            if not found:
                yield block
                continue
            found.clear()
            yield (data.translate(_SWAPPED_ENDS) if is_mac else data).decode(errors="surrogatepass")

    def restorer(self, sent: Iterable[str], typed: str = "") -> Restorer:
        """For the answer to a request with these texts. Placeholders that were `typed` by its author are left out."""
        if not self.count:
            return Restorer({})
        digests = {digest for text in sent for digest in spelling.digests(text)} - spelling.digests(typed)
        return Restorer({digest: secret for digest in digests if (secret := self._look_up(digest))})

    def holds_placeholder(self, text: str) -> bool:
        return self.enabled and spelling.holds_placeholder(text)

    @cached_property
    def _key(self) -> bytes:
        return _host_key(paths.config_dir())

    def _look_up(self, digest: str) -> Secret | None:
        placeholder = _PREFIX + digest.encode()
        with self._lock:
            spelt = self._current.get(placeholder) or self._older.get(placeholder)
            return Secret(spelt.decode(errors="surrogatepass"), self._places.get(placeholder, ())) if spelt else None

    def _remember(self, found: dict[bytes, bytes], masked: bytes, uncounted: set[bytes]) -> None:
        if not found:
            return
        if len(self._current) > _GENERATION or self._size > _GENERATION_BYTES:
            self._older, self._current, self._size = self._current, dict(islice(self._current.items(), _PINNED)), 0
            self._places = {key: places for key, places in self._places.items() if key in self._older}
            self._repeats = Repeats()
            self._repeats.add(
                [*self._current.values(), *islice(reversed(self._older.values()), _SOUGHT), *found.values()]
            )
        before = len(self._current)
        if uncounted:
            before += sum(secret in uncounted and key not in self._current for key, secret in found.items())
        self._current.update(found)
        self.count += len(self._current) - before
        joined = b"".join(found.values())
        self._size += len(joined)
        if joined.isalnum():  # spelt alike everywhere
            return
        if b"://" in masked or b"</" in masked or any(sign in joined for sign in b"\"'\\\t"):
            self._note_places(found, masked)

    def _note_places(self, found: dict[bytes, bytes], masked: bytes) -> None:
        awkward = {key for key, secret in found.items() if regex(rb"[^\w.~!*$=-]").search(secret)}
        for match in regex(_PREFIX + rb"[0-9a-f]{12}").finditer(masked) if awkward else ():
            if match[0] in awkward:
                before = masked[max(0, match.start() - 4 * spelling.REACH) : match.start()].rpartition(b"\n")[2]
                line = before.decode(errors="replace")
                place, known = spelling.place_of(line, len(line)), self._places.get(match[0], ())
                if place not in known:
                    self._places[match[0]] = (*known, place)
                    value = spelling.value_of(found[match[0]].decode(errors="surrogatepass"), place)
                    self._repeats.add([value.encode(errors="surrogatepass")] if "\n" not in value else [])


def _placeholders(secrets: list[bytes], key: bytes) -> list[bytes]:
    """Keyed hashes, so that even a weak password cannot be guessed back."""
    from hashlib import blake2s

    keyed, digests = blake2s(key=key, digest_size=spelling.DIGITS // 2), []
    for secret in secrets:
        hashed = keyed.copy()
        hashed.update(secret)
        digests.append(hashed.hexdigest())
    return f" {PREFIX}".join(["", *digests]).encode().split()


@cache
def _host_key(folder: Path) -> bytes:
    """This host's hashing key. With nowhere to keep one, placeholders are stable for this process only."""
    path, fresh = folder / "mask.key", os.urandom(32)
    with suppress(StoreError):
        if not path.exists():
            with files.lock(folder / ".mask.lock"):
                if not path.exists():
                    files.write_whole(path, fresh, locked=True)
        return path.read_bytes()[:32]
    return fresh
