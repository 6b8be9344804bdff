"""Finds secrets again where they stand alone, at a cost that does not grow with their number."""

from collections.abc import Collection, Iterator
from itertools import filterfalse

from ahocorasick_rs import BytesAhoCorasick

from aitools.pipe.secrets.search import Span, regex

_WORDS = bytes(byte if chr(byte).isalnum() or byte > 127 else 32 for byte in range(256))
# A word or two, a number, or what could as well be a stretch of JSON or of a table's row.
_ORDINARY = rb'[A-Za-z]*+(?:[-_. ][A-Za-z]*+)?$|[\W0-9]*+$|.*"[:,]|(?=.*[,;|\t])\D*+$'
_MOST_SHAPES = 16
_FEW = 8  # up to this many, a search for each is quicker than cutting the text into words


class Repeats:
    """Each secret is filed under its longest word, with how far it reaches to either side of that word."""

    def __init__(self) -> None:
        self._words: set[bytes] = set()
        self._shapes: dict[bytes, tuple[Span, ...]] = {}  # for the secrets that are more than one word
        self._phrases: set[bytes] = set()  # those secrets

    def add(self, secrets: Collection[bytes]) -> None:
        """Only distinctive ones are kept: if `postgres` is a password, it is still not hidden everywhere."""
        is_distinctive = regex(rb"(?=.{8})(?:[A-Za-z]++[0-9]|[0-9]++[A-Za-z]|(?:[a-z]*+[A-Z]){3}[a-z]++[A-Z])").match
        words = list(filter(is_distinctive, filter(bytes.isalnum, secrets)))
        self._words.update(words)
        for word in self._shapes.keys() & words if self._shapes else ():
            self._file(word)
        for secret in filterfalse(bytes.isalnum, secrets):
            if len(secret) >= 8 and not regex(_ORDINARY).match(secret):
                self._file(secret)

    def _file(self, secret: bytes) -> None:
        word = max(secret.translate(_WORDS).split(), key=len)
        if word in self._words and word not in self._shapes:  # it is a secret by itself too
            self._phrases.add(word)
            self._shapes[word] = ((0, 0),)
        before = secret.find(word)
        shape, shapes = (before, len(secret) - before - len(word)), self._shapes.get(word, ())
        self._words.add(word)
        self._phrases.add(secret)
        if shape not in shapes:
            self._shapes[word] = (*shapes[-_MOST_SHAPES:], shape)

    def find(self, data: bytes) -> Iterator[Span]:
        if len(self._words) <= _FEW and not any(word in data for word in self._words):
            return
        words = data.replace(b"\\n", b"  ").replace(b"\\t", b"  ") if b"\\" in data else data
        words = words.translate(_WORDS)
        if not (present := list(self._words.intersection(words.split()))):
            return
        search = BytesAhoCorasick([b" %s " % word for word in present])
        for index, start, end in search.find_matches_as_indexes(b" %s " % words, overlapping=True):
            end -= 2
            if present[index] not in self._shapes:
                yield start, end
            for before, after in self._shapes.get(present[index], ()):
                if start >= before and data[start - before : end + after] in self._phrases:
                    yield start - before, end + after
