"""The masker takes input through every finder, replaces secrets by placeholders, and remembers them."""

import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import filterfalse, islice
from pathlib import Path

from aitools.config import files
from aitools.core.errors import StoreError
from aitools.core.text import has_mac_line_ends
from aitools.secrets import pairs, patterns, restore
from aitools.secrets.automaton import Automaton
from aitools.secrets.columns import Tables
from aitools.secrets.pairs import Blocks
from aitools.secrets.patterns import PrivateKeys
from aitools.secrets.restore import PREFIX, Place, Restorer, Secret
from aitools.secrets.search import Hide, SearchText, Span, hits, regex, replace

_ANCHORS, _RULES = zip(*patterns.RULES, *pairs.RULES, strict=True)
_KEPT = 2000  # bytes of a block that are read again before the next, for a name whose value is yet to come
_DEEPEST = 4  # strings within strings
_NAME = rb'(?:"[^"\n]*+"|[\w\x80-\xff][\w\x80-\xff .%#/()?-]*+|)'
_HEADER = rb"%s([,;\t])%s(?:\1%s)*+\r?\n" % (_NAME, _NAME, _NAME)  # of CSV
_COLOUR = rb"[\xf8-\xfc]u001[bB]\[[0-9;]{0,32}+[mK]"  # as `_unescaped` leaves it
_MOST_COLOURED = 20  # secrets in one string, each of which costs a pass over it
_ESCAPES = ((b'\\"', b'"'), (b"\\n", b"\n"), (b"\\r", b"\r"), (b"\\t", b"\t"))

_WORDS = bytes(byte if chr(byte).isalnum() or byte > 127 else 32 for byte in range(256))
# Too short, a word or two, a number, or what could as well be a stretch of JSON or of a table's row.
_ORDINARY = rb'(?!(?s:.){8})|[A-Za-z]*+(?:[-_. ][A-Za-z]*+)?$|[\W0-9]*+$|.*"[:,]|(?=\D*+$).*[,;|\t]'
_DISTINCTIVE = rb"(?=.{8})(?:[A-Za-z]++[0-9]|[0-9]++[A-Za-z]|(?:[a-z]*+[A-Z]){3}[a-z]++[A-Z])"  # of single words
_SHORTEST = 8
_MOST_SHAPES = 16
_FEW = 8  # up to this many, a search for each is quicker than cutting the text into words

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


class SecretScanner:
    def __init__(self, hide: Hide, depth: int = 0) -> None:
        self._hide, self._depth = hide, depth
        self._tables, self._blocks = Tables(hide), Blocks()
        self._kept = b""
        self._separator: bytes | None = None

    def mask(self, block: bytes) -> bytes:
        if self._separator is None:
            header = regex(_HEADER).match(block, 0, 20_000)
            self._separator = header[1] if header else b""
        text = SearchText(self._kept + self._tables.mask(block, self._separator), len(self._kept), self._separator)
        data = text.data
        self._kept = data if len(data) <= _KEPT else data[-_KEPT:].partition(b"\n")[2]
        spans, strings = self._find(text)
        for start, end in self._blocks.find(text):
            if not self._separator:
                spans.append((start, end))
            elif not text.cell(start):
                spans.append(text.confined(start, (start, end)))
        spans = [span for span in spans if span[0] >= text.start]
        if strings:  # one that is a secret as a whole, or in which every value is, needs no look inside
            taken = {self._string(text, start) for start, _ in sorted(spans)}
            strings = {string for string in strings - taken if string[0] >= text.start}
        masked = {string: new for string in sorted(strings) if (new := self._inside(data[string[0] : string[1]]))}
        return replace(data, spans, self._hide, masked)[text.start :]

    def _find(self, text: SearchText) -> tuple[list[Span], set[Span]]:
        """The secrets, and the strings that must be unescaped before they can be searched."""
        data = text.data
        spans: list[Span] = []
        strings: set[Span] = set()
        has_escapes = self._depth < _DEEPEST and (b"\\" in data or (b'"' if self._separator else b'""') in data)
        skipped = (0, 0)
        for index, start, end in hits(_ANCHORS, text.lower):
            if skipped[0] <= start < skipped[1]:
                continue
            if has_escapes and (string := self._string(text, start)):
                strings.add(skipped := string)
                continue
            for span in _RULES[index](text, start, end):
                spans.append(span)
                if span[1] - span[0] > 200:  # or a run of anchors in it would have it read again and again
                    skipped = span
        return spans, strings

    def _string(self, text: SearchText, position: int) -> Span | None:
        return text.cell(position) if self._separator else text.escaped_string(position)

    def _inside(self, string: bytes) -> bytes | None:
        """A string may hold a whole document. It is masked as that document, and then spelt as it was."""
        is_cell = self._separator or b'""' in string.replace(b'\\"', b"_")
        inner, spell = _undoubled(string) if is_cell else _unescaped(string, self._depth)
        plain = regex(_COLOUR).sub(b"", inner)  # as in Docker's log of a program that prints in colour
        found: dict[bytes, bytes] = {}

        def hide(secrets: list[bytes]) -> list[bytes]:
            placeholders = self._hide(list(map(spell, secrets)))
            found.update(zip(secrets, placeholders, strict=True))
            return placeholders

        masked = SecretScanner(hide, self._depth + 1).mask(plain)
        if masked == plain:
            return None
        return spell(masked if plain == inner else _with_colours(inner, masked, found))


def _with_colours(coloured: bytes, masked: bytes, found: dict[bytes, bytes]) -> bytes:
    """`masked` with the colour codes that it had. They are left out if one stood inside a secret."""
    if len(found) > _MOST_COLOURED:
        return masked
    for secret, placeholder in found.items():
        coloured = coloured.replace(secret, placeholder)
    return coloured if regex(_COLOUR).sub(b"", coloured) == masked else masked


def _undoubled(cell: bytes) -> tuple[bytes, Callable[[bytes], bytes]]:
    return cell.replace(b'""', b'"'), lambda text: text.replace(b'"', b'""')


def _unescaped(string: bytes, depth: int) -> tuple[bytes, Callable[[bytes], bytes]]:
    """The text in a string, and the way back to exactly the spelling that it had."""
    # Bytes that UTF-8 never has stand for the backslashes meanwhile, and for good in the escapes that stay.
    backslash, other = b"\xff", bytes([0xF8 + depth])
    escapes = [
        (escape, plain) for escape, plain in _ESCAPES if escape in string and (plain == b'"' or plain not in string)
    ]
    inner = string.replace(b"\\\\", backslash)
    for escape, plain in escapes:
        inner = inner.replace(escape, plain)

    def spell(text: bytes) -> bytes:
        text = text.replace(b"\\", b"\\\\")
        for escape, plain in escapes:
            text = text.replace(plain, escape)
        return text.replace(other, b"\\")

    return inner.replace(b"\\", other).replace(backslash, b"\\"), spell


class Repeats:
    """Only distinctive secrets are found: if `postgres` is a password, it is still not hidden everywhere."""

    def __init__(self) -> None:
        self._words: set[bytes] = set()  # the secrets that are one word
        self._phrases: set[bytes] = set()  # the others
        self._first: dict[bytes, bytes] = {}  # each of those under its longest word, unless another was there first
        self._shapes: dict[bytes, tuple[Span, ...]] = {}  # of the rest, under that word
        self._least = 2 * _SHORTEST  # no word that is sought is shorter

    def add(self, secrets: Collection[bytes]) -> None:
        words = list(filter(bytes.isalnum, secrets))
        self._words.update(words)
        self._least = min(self._least, max(_SHORTEST, min(map(len, words), default=self._least)))
        if len(words) < len(secrets):
            self._add_phrases(list(filterfalse(regex(_ORDINARY).match, filterfalse(bytes.isalnum, secrets))))

    def _add_phrases(self, phrases: list[bytes]) -> None:
        self._phrases.update(phrases)
        words = [sorted(phrase.translate(_WORDS).split(), key=len)[-1] for phrase in phrases]
        self._least = min(self._least, min(map(len, words), default=self._least))
        for word, phrase in zip(words, phrases, strict=True):
            if self._first.setdefault(word, phrase) != phrase:
                shape, shapes = _shape(phrase, word), self._shapes.get(word, ())
                if shape not in shapes:
                    self._shapes[word] = (*shapes[-_MOST_SHAPES:], shape)

    def find(self, data: bytes) -> Iterator[Span]:
        is_few = len(self._words) + len(self._first) <= _FEW
        if is_few and not any(word in data for word in (*self._words, *self._first)):
            return
        text = data.replace(b"\\n", b"  ").replace(b"\\t", b"  ") if b"\\" in data else data
        text = b" %s " % text.translate(_WORDS)
        # Most words are short, and it is quicker to pass over them than to look them up.
        words = text.split() if self._least < 6 else regex(rb" ([^ ][^ ]{%d,}+)" % (self._least - 1)).findall(text)
        alone = set(filter(regex(_DISTINCTIVE).match, self._words.intersection(words))) if self._words else set()
        shapes = {
            word: (_shape(self._first[word], word), *self._shapes.get(word, ()))
            for word in (self._first.keys() & words if self._first else ())
        }
        if not (present := list(alone.union(shapes))):
            return
        for index, start, end in Automaton([b" %s " % word for word in present]).find(text):
            end -= 2
            if present[index] in alone:
                yield start, end
            for before, after in shapes.get(present[index], ()):
                if start >= before and data[start - before : end + after] in self._phrases:
                    yield start - before, end + after


def _shape(phrase: bytes, word: bytes) -> Span:
    """How far the phrase reaches to either side of the word."""
    before = phrase.find(word)
    return before, len(phrase) - before - len(word)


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
        digests = {digest for text in sent for digest in restore.digests(text)} - restore.digests(typed)
        return Restorer({digest: secret for digest in digests if (secret := self._look_up(digest))})

    def holds_placeholder(self, text: str) -> bool:
        return self.enabled and restore.holds_placeholder(text)

    @cached_property
    def _key(self) -> bytes:
        return _host_key(files.config_dir())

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
                before = masked[max(0, match.start() - 4 * restore.REACH) : match.start()].rpartition(b"\n")[2]
                line = before.decode(errors="replace")
                place, known = restore.place_of(line, len(line)), self._places.get(match[0], ())
                if place not in known:
                    self._places[match[0]] = (*known, place)
                    value = restore.value_of(found[match[0]].decode(errors="surrogatepass"), place)
                    self._repeats.add([value.encode(errors="surrogatepass")] if "\n" not in value else [])


def _placeholders(secrets: list[bytes], key: bytes) -> list[bytes]:
    """Keyed hashes, so that even a weak password cannot be guessed back."""
    from hashlib import blake2s

    keyed, digests = blake2s(key=key, digest_size=restore.DIGITS // 2), []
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
