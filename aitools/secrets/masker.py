"""The masker replaces the secrets in a text by placeholders, and remembers them so that they can be put back.

Each block of lines goes through these finders, in this order:

- `patterns.PrivateKeys` masks the lines of private keys.
- `tables.Tables` masks the secret columns of tables.
- The rules of `patterns` find secrets by their form, such as a vendor's token or the password in a URL. Those of
  `pairs` find values beside a name that suggests a secret, and `blocks.Blocks` finds them in the lines below one.
- `Repeats` finds the secrets that are known by now, wherever else they appear.

`names` judges names and values for all of them.
"""

import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import chain, filterfalse, islice
from pathlib import Path

from aitools.config import files
from aitools.core.errors import StoreError
from aitools.core.text import has_mac_line_ends
from aitools.secrets import pairs, patterns, restore
from aitools.secrets.automaton import Automaton
from aitools.secrets.blocks import Blocks
from aitools.secrets.names import looks_random
from aitools.secrets.patterns import PrivateKeys
from aitools.secrets.restore import PREFIX, Quoting, Restorer, Secret
from aitools.secrets.search import Hide, SearchText, Span, regex, replace
from aitools.secrets.tables import GetHints, Tables

_ANCHORS, _RULES = zip(*patterns.RULES, *pairs.RULES, strict=True)
_ANCHOR_GROUPS = (_ANCHORS, Blocks.anchors, Tables.anchors)
_OVERLAP = 2000  # This many bytes of a block are read again before the next, for a name whose value is yet to come.
_MAX_DEPTH = 4  # Strings within strings are unescaped to this depth.
_LONG_SECRET = 200  # Anchors inside a longer secret are skipped, or each would have it read again.
_MAX_HEADER_LENGTH = 20_000  # A longer first line is not taken for the header of a CSV file.
_COLUMN_NAME = rb'(?:"[^"\n]*+"|[\w\x80-\xff][\w\x80-\xff .%#/()?-]*+|)'
_CSV_HEADER = rb"%s([,;\t])%s(?:\1%s)*+\r?\n" % (_COLUMN_NAME, _COLUMN_NAME, _COLUMN_NAME)
_DECLARED_HEADER = rb"sep=[:=]\r?\n.*+"  # With such a separator, each name would seem to be assigned the next.
_ESCAPED_COLOUR = rb"[\xf8-\xfc]u001[bB]\[[0-9;]{0,32}+[mK]"  # This is JSON's \u001b[31m, as `_unescaped` leaves it.
_MAX_COLOURED_SECRETS = 20  # Keeping a string's colours costs a pass over it for each secret.
_ESCAPES = ((b'\\"', b'"'), (b"\\n", b"\n"), (b"\\r", b"\r"), (b"\\t", b"\t"))

_PUNCTUATION_TO_SPACES = bytes(byte if chr(byte).isalnum() or byte > 127 else 32 for byte in range(256))
# A secret with punctuation is not sought elsewhere if it matches this, since harmless text could equal it.
_ORDINARY_PHRASE = (
    rb"(?!(?s:.){8})"  # It is short,
    rb"|[A-Za-z]*+(?:[-_. ][A-Za-z]*+)?$"  # or a word or two,
    rb"|[\W0-9]*+$"  # or has no letter,
    rb'|.*"[:,]|(?=\D*+$).*[,;|\t]'  # or could be a stretch of JSON or of a table's row.
)
# A secret of one word is sought elsewhere only if it mixes letters with digits, or changes case often.
_DISTINCTIVE_WORD = rb"(?=.{8})(?:[A-Za-z]++[0-9]|[0-9]++[A-Za-z]|(?:[a-z]*+[A-Z]){3}[a-z]++[A-Z])"
_MIN_REPEAT_LENGTH = 8  # Both patterns above ask for this length.
# So many secrets of one length, with none a character longer or shorter, were made by a program and are no words.
_MIN_GENERATED = 8
_MIN_GENERATED_DIGITS = 12  # Shorter numbers would equal amounts and ids by chance.
_MAX_EXTENTS = 16  # This bounds the work for a word that many secrets share.
_FEW_SECRETS = 8  # Up to this many, a search for each is quicker than cutting the text into words.
_LONG_WORD = 6  # Most words are shorter, so a pattern that passes over them is quicker than looking each one up.
# In a prompt, a value is a word, or what stands between spaces less the marks of the sentence, or what is quoted.
_TYPED_VALUES = (rb"\w{8,}", rb"""[^\s"'`(]\S{6,}[^\s"'`).,:;?]""", rb"""(?<=["'`])[^\n"'`]{8,}+(?=["'`])""")

PLACEHOLDER_NOTE = (
    "Each MASKED_ word stands for a secret, and is turned back into that secret wherever you write it. "
    "Copy it exactly to keep the secret; write REDACTED instead to leave the secret out."
)

# To bound memory, secrets are forgotten a generation at a time, so at least the latest generation's are known.
_GENERATION_SECRETS = 50_000
_GENERATION_BYTES = 16 << 20
_OLDER_REPEATS = 5_000  # When repeats are forgotten, they are still sought of this many secrets.
# The tables of one question are joined on their secrets, so it seeks repeats of far more. A million take 100 to 250 MB.
MAX_JOINED_SECRETS = 3_000_000
_PINNED_SECRETS = 200  # The first ones are never forgotten, since those of a prompt go with every record of a long run.
_KEY_BYTES = 32  # This is the longest key that BLAKE2s takes.
_QUOTING_REACH_BYTES = 4 * restore.QUOTING_REACH  # A character takes up to four bytes.
_CELL_QUOTINGS = (("csv",), ("json",))  # Whatever reads a table undoes these, so a join compares what is inside.
_PREFIX = PREFIX.encode()
_SWAPPED_ENDS = bytes.maketrans(b"\r\n", b"\n\r")


class SecretScanner:
    """A SecretScanner masks the blocks of one document, and starts another scanner for a document inside a string."""

    def __init__(self, hide: Hide, depth: int = 0, hints: GetHints | None = None) -> None:
        self._hide, self._depth = hide, depth
        self._tables, self._blocks = Tables(hide, hints), Blocks()
        self._overlap = b""
        self._separator: bytes | None = None

    def mask(self, block: bytes) -> bytes:
        """Return the next block of whole lines, masked."""
        if self._separator is None:
            header = regex(_CSV_HEADER).match(block, 0, _MAX_HEADER_LENGTH)
            self._separator = header[1] if header else b""
        text = SearchText(self._overlap + block, len(self._overlap), self._separator, _ANCHOR_GROUPS)
        if (masked_block := self._tables.mask(block, text)) is not block:
            text = SearchText(self._overlap + masked_block, text.start, text.separator, _ANCHOR_GROUPS)
        data = text.data
        self._overlap = data if len(data) <= _OVERLAP else data[-_OVERLAP:].partition(b"\n")[2]
        spans, strings = self._find(text)
        declared = found.end() if (found := regex(_DECLARED_HEADER).match(data)) else 0
        spans = [span for span in (*spans, *self._find_in_blocks(text)) if span[0] >= max(text.start, declared)]
        if strings:  # A string in which a secret has been found from outside needs no look inside.
            taken = {self._string_to_unescape(text, start) for start, _ in sorted(spans)}
            strings = {string for string in strings - taken if string[0] >= text.start}
        masked = {string: new for string in sorted(strings) if (new := self._masked_string(data[slice(*string)]))}
        return replace(data, spans, self._hide, masked)[text.start :]

    def _find_in_blocks(self, text: SearchText) -> Iterator[Span]:
        """Yield the secrets in blocks of YAML or JSON. In CSV, each is confined to its cell."""
        for start, end in self._blocks.find(text):
            if not self._separator:
                yield start, end
            elif not text.cell(start):  # A quoted cell is searched by itself.
                yield text.confined(start, (start, end))

    def _find(self, text: SearchText) -> tuple[list[Span], set[Span]]:
        """Run each rule at its anchors. Return the secrets, and the strings that must be unescaped to be searched."""
        data = text.data
        spans: list[Span] = []
        strings: set[Span] = set()
        has_escapes = self._depth < _MAX_DEPTH and (b"\\" in data or (b'"' if self._separator else b'""') in data)
        skipped = (0, 0)
        for index, start, end in text.hits(_ANCHORS):
            if skipped[0] <= start < skipped[1]:
                continue
            if has_escapes and (string := self._string_to_unescape(text, start)):
                strings.add(skipped := string)
                continue
            for span in _RULES[index](text, start, end):
                spans.append(span)
                if span[1] - span[0] > _LONG_SECRET:
                    skipped = span
        return spans, strings

    def _string_to_unescape(self, text: SearchText, offset: int) -> Span | None:
        """Return the quoted CSV cell, or the string with escapes, that holds `offset`."""
        return text.cell(offset) if self._separator else text.escaped_string(offset)

    def _masked_string(self, string: bytes) -> bytes | None:
        """Mask the inside of a string as a document of its own, and escape it again. Return None if nothing changes."""
        is_cell = self._separator or b'""' in string.replace(b'\\"', b"_")
        inner, spell = _undoubled(string) if is_cell else _unescaped(string, self._depth)
        plain = regex(_ESCAPED_COLOUR).sub(b"", inner)  # Docker's log of a program may keep its colours.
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
    """Return `masked` with its colour codes put back, or without them if one stood inside a secret."""
    if len(found) > _MAX_COLOURED_SECRETS:
        return masked
    for secret, placeholder in found.items():
        coloured = coloured.replace(secret, placeholder)
    return coloured if regex(_ESCAPED_COLOUR).sub(b"", coloured) == masked else masked


def _undoubled(cell: bytes) -> tuple[bytes, Callable[[bytes], bytes]]:
    """Return the text in a CSV cell, and a function that doubles quotes again."""
    return cell.replace(b'""', b'"'), lambda text: text.replace(b'"', b'""')


def _unescaped(string: bytes, depth: int) -> tuple[bytes, Callable[[bytes], bytes]]:
    """Return the text in a string, and a function that escapes text exactly as the string did."""
    # Two bytes that UTF-8 never uses serve as markers. One stands for an escaped backslash while the other escapes are
    # undone. The other stands for the backslash of each escape that stays, such as \u00e9, until `spell` puts it back.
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
    """Repeats finds known secrets where they appear again with no name beside them.

    Only distinctive secrets are sought: if `postgres` is a password, that word is still not hidden everywhere. But
    of a set of generated tokens all are sought, or a join on them would miss the few that happen to look ordinary.

    There may be tens of thousands of secrets, so the text is cut into words, and those are looked up. A secret with
    punctuation in it, called a phrase here, is filed under its longest word. Its extent says how far it reaches to
    either side of that word, and so which bytes to compare once the word is found.
    """

    def __init__(self) -> None:
        self._words: set[bytes] = set()
        self._phrases: set[bytes] = set()
        self._first_phrase: dict[bytes, bytes] = {}  # Most words have only one, whose extent is worked out on demand.
        self._later_extents: dict[bytes, tuple[Span, ...]] = {}
        self._shortest = 2 * _MIN_REPEAT_LENGTH  # No word that is sought is shorter than this.
        self._generated_lengths: set[int] = set()

    def __len__(self) -> int:
        return len(self._words) + len(self._phrases)

    def add(self, secrets: Collection[bytes]) -> None:
        """Seek these secrets from now on."""
        if len(secrets) >= _MIN_GENERATED:
            self._generated_lengths.update(_generated_lengths(secrets))
        words = list(filter(bytes.isalnum, secrets))
        self._words.update(words)
        shortest = min(map(len, words), default=self._shortest)
        self._shortest = min(self._shortest, max(_MIN_REPEAT_LENGTH, shortest))
        if len(words) < len(secrets):
            is_ordinary, generated = regex(_ORDINARY_PHRASE).match, self._generated_lengths
            phrases = filterfalse(bytes.isalnum, secrets)
            self._add_phrases([phrase for phrase in phrases if len(phrase) in generated or not is_ordinary(phrase)])

    def _add_phrases(self, phrases: list[bytes]) -> None:
        self._phrases.update(phrases)
        words = [max(phrase.translate(_PUNCTUATION_TO_SPACES).split(), key=len, default=phrase) for phrase in phrases]
        self._shortest = min(self._shortest, min(map(len, words), default=self._shortest))
        for word, phrase in zip(words, phrases, strict=True):
            if self._first_phrase.setdefault(word, phrase) != phrase:
                extent, extents = _extent(phrase, word), self._later_extents.get(word, ())
                if extent not in extents:
                    self._later_extents[word] = (*extents[-_MAX_EXTENTS:], extent)

    def find(self, data: bytes) -> Iterator[Span]:
        """Yield each repeat of a known secret in `data`."""
        is_few = len(self._words) + len(self._first_phrase) <= _FEW_SECRETS
        if is_few and not any(word in data for word in (*self._words, *self._first_phrase)):
            return
        text = data.replace(b"\\n", b"  ").replace(b"\\t", b"  ") if b"\\" in data else data
        text = b" %s " % text.translate(_PUNCTUATION_TO_SPACES)
        whole_secrets, extents = self._known_words(text)
        if not (present := list(whole_secrets.union(extents))):
            return
        for index, start, end in Automaton([b" %s " % word for word in present]).find(text):
            end -= 2  # The hit has a space at each end, and `text` has one more than `data` at its start.
            if present[index] in whole_secrets:
                yield start, end
            for before, after in extents.get(present[index], ()):
                if start >= before and data[start - before : end + after] in self._phrases:
                    yield start - before, end + after

    def _known_words(self, text: bytes) -> tuple[set[bytes], dict[bytes, tuple[Span, ...]]]:
        """Return the words of `text` that are secrets, and those that may be part of a phrase, with its extents."""
        if self._shortest < _LONG_WORD:
            words = text.split()
        else:
            words = regex(rb" ([^ ][^ ]{%d,}+)" % (self._shortest - 1)).findall(text)
        known = self._words.intersection(words) if self._words else ()
        extents = {
            word: (_extent(self._first_phrase[word], word), *self._later_extents.get(word, ()))
            for word in (self._first_phrase.keys() & words if self._first_phrase else ())
        }
        is_distinctive, generated = regex(_DISTINCTIVE_WORD).match, self._generated_lengths
        return {word for word in known if len(word) in generated or is_distinctive(word)}, extents


def _generated_lengths(secrets: Collection[bytes]) -> Iterator[int]:
    """Yield the lengths at which these secrets look like the work of a program."""
    counts = Counter(map(len, secrets))
    for length, count in counts.items():
        if count >= _MIN_GENERATED and length >= _MIN_REPEAT_LENGTH and not (counts[length - 1] or counts[length + 1]):
            some = islice((secret for secret in secrets if len(secret) == length), _MIN_GENERATED)
            if length >= _MIN_GENERATED_DIGITS or not all(map(regex(rb"[\W0-9]*+$").match, some)):
                yield length


def _extent(phrase: bytes, word: bytes) -> Span:
    """Return how many bytes of the phrase stand before the word, and how many after it."""
    before = phrase.find(word)
    return before, len(phrase) - before - len(word)


class Masker:
    """A Masker masks the texts of one call, and remembers their secrets in memory only. Threads may share it.

    One that is `for_joins` goes on seeking repeats of its secrets up to MAX_JOINED_SECRETS, and lists `placeholders`.
    """

    def __init__(self, enabled: bool = True, *, for_joins: bool = False) -> None:
        self.enabled = enabled
        self.count = 0
        self.placeholders = bytearray()
        self.has_forgotten = False  # If so, a repeat of some early secret may have stayed in clear.
        self._for_joins = for_joins
        self._lock = threading.Lock()
        self._current: dict[bytes, bytes] = {}  # Each generation maps placeholders to secrets.
        self._older: dict[bytes, bytes] = {}
        self._size = 0
        self._quotings: dict[bytes, tuple[Quoting, ...]] = {}
        self._escaped: dict[bytes, dict[Quoting, str]] = {}
        self._repeats = Repeats()

    def mask(self, text: str) -> str:
        """Return `text` with a placeholder for each secret. Masking it again changes nothing."""
        return "".join(self.stream([text])) if text else text

    def stream(self, blocks: Iterable[str], hints: GetHints | None = lambda: None) -> Iterator[str]:
        """Mask the blocks of one input, which hold whole lines. Each keeps the lines and line ends that it had.

        There are no `hints` if no reader will take the input for a table.
        """
        if not self.enabled:
            yield from blocks
            return
        found: dict[bytes, bytes] = {}  # This maps placeholders to the secrets of the current block.
        hide = self._hider(found)
        keys, scanner = PrivateKeys(hide), SecretScanner(hide, hints=hints)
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
                data = self._remember(found, data, keys.further_lines)
            if not found and len(data) == len(raw):  # A table's column may have been widened for secrets to come.
                yield block
                continue
            found.clear()
            yield (data.translate(_SWAPPED_ENDS) if is_mac else data).decode(errors="surrogatepass")

    def mask_repeats(self, text: str) -> str:
        """Mask, in text that has been masked before, the copies of those secrets that were only recognised later."""
        return self._masked_at(text, self._repeats.find) if self.count else text

    def mask_known(self, text: str, earlier: Callable[[], bytes]) -> str:
        """Mask each value in a prompt whose placeholder is in the `earlier` text, which another call has masked."""

        def find(data: bytes) -> Iterator[Span]:
            for match in chain.from_iterable(regex(form).finditer(data) for form in _TYPED_VALUES):
                is_sought = regex(_DISTINCTIVE_WORD).match(match[0]) or looks_random(match[0])
                if is_sought and _PREFIX in earlier() and _placeholders([match[0]], self._key)[0] in earlier():
                    yield match.span()

        return self._masked_at(text, find) if self.enabled else text

    def restorer(self, sent: Iterable[str], typed: str = "") -> Restorer:
        """Return a restorer for the answer to a request that held the `sent` texts.

        It leaves out the placeholders in `typed`, so that nobody can obtain a secret by typing its placeholder.
        """
        if not self.count:
            return Restorer({})
        digests = {digest for text in sent for digest in restore.digests(text)} - restore.digests(typed)
        return Restorer({digest: secret for digest in digests if (secret := self.secret_of(digest))})

    def holds_placeholder(self, text: str) -> bool:
        """Tell whether masking is on and `text` holds a placeholder."""
        return self.enabled and restore.holds_placeholder(text)

    @cached_property
    def _key(self) -> bytes:
        return host_key(files.config_dir())

    def _hider(self, found: dict[bytes, bytes]) -> Hide:
        """Return a function that gives placeholders, and enters each in `found` with its secret."""

        def hide(secrets: list[bytes]) -> list[bytes]:
            placeholders = _placeholders(secrets, self._key) if secrets else []
            found.update(zip(placeholders, secrets, strict=True))
            return placeholders

        return hide

    def _masked_at(self, text: str, find: Callable[[bytes], Iterator[Span]]) -> str:
        data, found = text.encode(errors="surrogatepass"), dict[bytes, bytes]()
        with self._lock:
            data = replace(data, find(data), self._hider(found))
            data = self._remember(found, data, set())
        return data.decode(errors="surrogatepass") if found else text

    def secret_of(self, digest: str) -> Secret | None:
        """Return the secret whose placeholder has these digits, unless it is unknown or forgotten."""
        placeholder = _PREFIX + digest.encode()
        with self._lock:
            spelt = self._current.get(placeholder) or self._older.get(placeholder)
            quotings, escaped = self._quotings.get(placeholder, ()), self._escaped.get(placeholder, {})
            return Secret(spelt.decode(errors="surrogatepass"), quotings, tuple(escaped.items())) if spelt else None

    def _remember(self, found: dict[bytes, bytes], masked: bytes, uncounted: set[bytes]) -> bytes:
        """Keep and count a block's secrets, and return it. The `uncounted` are further lines of a private key."""
        if not found:
            return masked
        if len(self._current) > _GENERATION_SECRETS or self._size > _GENERATION_BYTES:
            self._start_generation(found.values())
        joined = b"".join(found.values())
        self._size += len(joined)
        # Letters and digits are spelt alike in every quoting.
        if not joined.isalnum() and (b"://" in masked or b"</" in masked or any(sign in joined for sign in b"\"'\\\t")):
            masked = self._note_quotings(found, masked)
        before = len(self._current)
        if uncounted:
            lines = (restore.value_of(line.decode(), ("json",)).encode() for line in uncounted)
            uncounted = uncounted.union(lines)
            before += sum(secret in uncounted and key not in self._current for key, secret in found.items())
        self._current.update(found)
        if self._for_joins and not self.has_forgotten:
            self.placeholders += b"".join(found)
        self.count += len(self._current) - before
        return masked

    def _start_generation(self, latest: Iterable[bytes]) -> None:
        """Forget the older generation of secrets, and let the current one take its place."""
        self._older, self._size = self._current, 0
        self._current = dict(islice(self._older.items(), _PINNED_SECRETS))
        self._quotings = {key: quotings for key, quotings in self._quotings.items() if key in self._older}
        self._escaped = {key: spellings for key, spellings in self._escaped.items() if key in self._older}
        if self._for_joins and len(self._repeats) < MAX_JOINED_SECRETS:
            return
        self._repeats, self.has_forgotten = Repeats(), True
        self._repeats.add([*self._current.values(), *islice(reversed(self._older.values()), _OLDER_REPEATS), *latest])

    def _note_quotings(self, found: dict[bytes, bytes], masked: bytes) -> bytes:
        """Note the quoting around each secret that may be escaped, and seek repeats of its unescaped value too.

        A secret that a CSV cell or a JSON string has escaped gets the placeholder of its value, here and in `found`.
        """
        escapable = {key: secret for key, secret in found.items() if regex(rb"[^\w.~!*$=-]").search(secret)}
        replaced: set[bytes] = set()
        standing: dict[bytes, bytes] = {}

        def noted(match: re.Match[bytes]) -> bytes:
            if (key := match[0]) not in escapable:
                return key
            before = masked[max(0, match.start() - _QUOTING_REACH_BYTES) : match.start()].rpartition(b"\n")[2]
            line, spelt = before.decode(errors="replace"), escapable[key].decode(errors="surrogatepass")
            quoting = restore.quoting_at(line, len(line))
            value = restore.value_of(spelt, quoting).encode(errors="surrogatepass")
            self._repeats.add([value] if value != escapable[key] and b"\n" not in value else [])
            if quoting in _CELL_QUOTINGS and value != escapable[key]:
                replaced.add(key)
                key = _placeholders([value], self._key)[0]
                self._escaped.setdefault(key, {}).setdefault(quoting, spelt)
                standing[key] = value
                return key
            if quoting not in (known := self._quotings.get(key, ())):
                self._quotings[key] = (*known, quoting)
            standing[key] = escapable[key]
            return key

        result = regex(_PREFIX + rb"[0-9a-f]{12}").sub(noted, masked) if escapable else masked
        for key in replaced:
            del found[key]
        found.update(standing)
        return result


def _placeholders(secrets: list[bytes], key: bytes) -> list[bytes]:
    """Return a placeholder for each secret. It is a keyed hash, so that even a weak password cannot be guessed."""
    from hashlib import blake2s

    keyed, digests = blake2s(key=key, digest_size=restore.DIGITS // 2), []
    for secret in secrets:
        hashed = keyed.copy()
        hashed.update(secret)
        digests.append(hashed.hexdigest())
    return f" {PREFIX}".join(["", *digests]).encode().split()


@cache
def host_key(folder: Path) -> bytes:
    """Return this host's hashing key. If it cannot be stored, placeholders are stable only within this process."""
    path, fresh = folder / "mask.key", os.urandom(_KEY_BYTES)
    with suppress(StoreError):
        if not path.exists():
            with files.lock(folder / ".mask.lock"):
                if not path.exists():
                    files.write_whole(path, fresh, locked=True)
        return path.read_bytes()[:_KEY_BYTES]
    return fresh
