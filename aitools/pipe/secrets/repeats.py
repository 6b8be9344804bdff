"""Finds secrets again where they stand alone, at a cost that does not grow with their number."""

from collections.abc import Collection, Iterator
from itertools import filterfalse

from aitools.pipe.secrets.automaton import Automaton
from aitools.pipe.secrets.search import Span, regex

_WORDS = bytes(byte if chr(byte).isalnum() or byte > 127 else 32 for byte in range(256))
# Too short, a word or two, a number, or what could as well be a stretch of JSON or of a table's row.
_ORDINARY = rb'(?!(?s:.){8})|[A-Za-z]*+(?:[-_. ][A-Za-z]*+)?$|[\W0-9]*+$|.*"[:,]|(?=\D*+$).*[,;|\t]'
_DISTINCTIVE = rb"(?=.{8})(?:[A-Za-z]++[0-9]|[0-9]++[A-Za-z]|(?:[a-z]*+[A-Z]){3}[a-z]++[A-Z])"  # of single words
_SHORTEST = 8
_MOST_SHAPES = 16
_FEW = 8  # up to this many, a search for each is quicker than cutting the text into words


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
