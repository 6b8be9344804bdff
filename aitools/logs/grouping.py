"""Batches of lines are sorted by their template with numpy, while the grouper learns which plain words are values."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice, pairwise
from operator import itemgetter
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from aitools.logs import templates
from aitools.logs.templates import VALUE, Role, Template

Places = NDArray[np.intp]
Hashes = NDArray[np.uint64]
Sizes = NDArray[np.float64]

_LETTER, _VARYING = 1, 2
_CLASSES = bytes(
    0 if not templates.words(byte) else _LETTER + _VARYING * (byte in templates.VARYING)
    for byte in (bytes([code]) for code in range(256))
)
_ANY_VARYING = np.uint64(int.from_bytes(bytes([_VARYING] * 8)))
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_MOST_DIGITS = 15

Item = TypeVar("Item")
Words = tuple[bytes, ...]

NO_TEMPLATE = -1  # a blank line, or a frame of a stack trace
TOO_VARIED = -2  # a line that came when there was no room for another template

_MOST_TEMPLATES = 10_000  # and as many again for failures
_MOST_CACHED = 500_000  # Each of the two caches has at most so many entries, which bounds memory.
_SIBLINGS = 5  # templates that must differ in one word alone for that word to be a value
_LEAST_FIXED, _LONG_TEMPLATE = 2, 10  # A template keeps so many fixed words, unless its length tells it from others.
_LEARNED_WORDS = 60  # the words of a line among which to look
_FRAME = re.compile(rb'\s+(?:at |File "|from 0:0|\.\.\. 0 |0:0 0$|0: )|Traceback \(most|(?:\t|    )[^0]*$')


@cache
def _weights() -> Hashes:
    """Return a random multiplier for each index that a word can have in its line."""
    return _mixed(_mixed(np.arange(1, templates.LONGEST_LINE + 1, dtype=np.uint64))) | np.uint64(1)


def _mixed(hashes: Hashes) -> Hashes:
    hashes = hashes * _ODD
    return hashes ^ (hashes >> np.uint64(29))


def _eights(data: bytes) -> Hashes:
    """Return, for each offset in the data, the eight bytes from there as one number."""
    return np.ndarray(len(data) - 7, "<u8", data, strides=(1,))


class Scan:
    """A Scan finds and hashes the words of a batch of lines, as `templates.words` cuts them.

    Words are numbered through the whole batch.
    """

    def __init__(self, lines: list[bytes]) -> None:
        self.lines = lines
        self._data = templates.glued(b"\n".join([b"", *lines, b" " * _MOST_DIGITS]))
        self._bytes = np.frombuffer(self._data, np.uint8)
        classes = self._data.translate(_CLASSES)
        is_letter = np.frombuffer(classes, np.uint8) != 0
        edges = np.flatnonzero(is_letter[1:] != is_letter[:-1]) + 1
        self._starts, self._ends = edges[::2].copy(), edges[1::2].copy()
        self._line_starts = np.flatnonzero(self._bytes == ord("\n")) + 1
        self.first_words = np.searchsorted(self._starts, self._line_starts)
        self.hashes, self._is_varying = self._hash(self._starts, self._ends, _eights(classes))

    def _hash(self, starts: Places, ends: Places, classes: Hashes) -> tuple[Hashes, NDArray[np.bool_]]:
        """Return a hash of each word, and whether it holds a digit, a slash or another sign that it varies."""
        eights, lengths = _eights(self._data), ends - starts
        masks = _FIRST_BYTES.take(lengths, mode="clip")
        hashes, found = _mixed(eights[starts] | ~masks), classes[starts] & masks
        longer, offset = np.flatnonzero(lengths > 8), 8
        while len(longer):
            left, at = lengths[longer] - offset, starts[longer] + offset
            masks = _FIRST_BYTES.take(left, mode="clip")
            hashes[longer] = _mixed(hashes[longer] ^ (eights[at] | ~masks))
            found[longer] |= classes[at] & masks
            longer, offset = longer[left > 8], offset + 8
        return hashes, (found & _ANY_VARYING) != 0

    def outlines(self) -> Hashes:
        """Return for each line a hash of its indentation and its `templates.outline`."""
        counts = np.diff(self.first_words)
        indexes = np.arange(len(self.hashes)) - np.repeat(self.first_words[:-1], counts)
        terms = (self.hashes * ~self._is_varying + np.uint64(1)) * _weights()[indexes]
        totals = np.concatenate((np.zeros(1, np.uint64), np.cumsum(terms)))[self.first_words]
        starts = self._line_starts[:-1]
        indents = (self._bytes[starts] <= ord(" ")) * (1 + (self._bytes[starts + 3] == ord(" ")))
        hashes: Hashes = np.diff(totals) + indents.astype(np.uint64)
        return hashes

    def word(self, number: int) -> bytes:
        return self._data[self._starts[number] : self._ends[number]]

    def decimals(self, words: Places) -> tuple[Sizes, Places, Hashes]:
        """Return the number that each word begins with, that number's length, and the word's next eight bytes."""
        starts = self._starts[words]
        sizes, divisors = np.zeros(len(words)), np.ones(len(words))
        lengths = np.zeros(len(words), np.intp)
        is_going, is_fraction = np.ones(len(words), np.bool_), np.zeros(len(words), np.bool_)
        for offset in range(_MOST_DIGITS):
            codes = self._bytes[starts + offset]
            is_digit = is_going & (codes - np.uint8(ord("0")) < 10)
            is_point = is_going & (codes == ord(".")) & ~is_fraction & bool(offset)
            if not (is_going := is_digit | is_point).any():
                break
            sizes = np.where(is_digit, sizes * 10 + (codes - np.uint8(ord("0"))), sizes)
            divisors[is_digit & is_fraction] *= 10
            is_fraction |= is_point
            lengths += is_going
        after = starts + lengths
        rests = _eights(self._data)[after] & _FIRST_BYTES.take(self._ends[words] - after, mode="clip")
        return sizes / divisors, lengths, rests


def groups(keys: Hashes | Places) -> Iterator[Places]:
    """Yield the indexes of each group of equal keys, in the order in which the groups first appear."""
    if (keys == keys[0]).all():
        return iter([np.arange(len(keys))])
    order = np.argsort(keys, kind="stable")
    edges = [0, *(np.flatnonzero(np.diff(keys[order])) + 1).tolist(), len(keys)]
    return iter(sorted((order[start:end] for start, end in pairwise(edges)), key=lambda indexes: int(indexes[0])))


class Grouper:
    """A Grouper assigns lines to templates. A word becomes a value once enough templates differ only in it."""

    def __init__(self, known: Iterable[Template] = ()) -> None:
        self.templates: list[Template] = []
        self._indexes: dict[Words, int] = {}
        self._siblings: Counter[int] = Counter()
        # By their length, the indexes of the templates' last two fixed words, and the words that some have there.
        self._marks: dict[int, dict[tuple[int, ...], set[Words]]] = defaultdict(lambda: defaultdict(set))
        self._cache: dict[int, int] = {}  # by the hash of an outline
        self._known: dict[int, list[Template]] = defaultdict(list)  # by their length
        for template in known:
            self._index(template)
            self._known[len(template.words)].append(template)
        self._uncounted = dict(self._known)

    def indexes(self, scan: Scan) -> tuple[Places, list[int]]:
        """Return each line's index in `templates`, or NO_TEMPLATE or TOO_VARIED, and the lines with a new outline."""
        if len(self._cache) > _MOST_CACHED:
            self._cache = {}
        distinct, firsts, inverse = np.unique(scan.outlines(), return_index=True, return_inverse=True)
        hashes = distinct.tolist()
        new = sorted((first, key) for first, key in zip(firsts.tolist(), hashes, strict=True) if key not in self._cache)
        if len(self.templates) >= _MOST_TEMPLATES:
            self._cache |= {key: TOO_VARIED for first, key in new if self._is_stranger(scan.lines[first])}
        self._learn({key: templates.outline(scan.lines[first]) for first, key in new if key not in self._cache})
        return np.array([self._cache[key] for key in hashes], np.intp)[inverse], [first for first, _ in new]

    def _is_stranger(self, line: bytes) -> bool:
        """Tell cheaply whether a line is sure to get no template, once there is no room for more."""
        words = templates.words(line)
        if (
            not words
            or line[:1].isspace()
            or (len(self.templates) < 2 * _MOST_TEMPLATES and templates.FAILURE.search(line))
        ):
            return False
        return not any(tuple(picked(words, indexes)) in known for indexes, known in self._marks[len(words)].items())

    def _learn(self, outlines: dict[int, bytes]) -> None:
        """Assign a template to each new outline.

        A template stays as it is once it has lines, or its kind would seem to stop when another took them.
        """
        pending = {}
        for key, outline in outlines.items():
            self._cache[key] = NO_TEMPLATE
            if not _FRAME.match(outline) and (template := templates.template(outline)).words:
                pending[key] = self._widened(template)
        # The siblings of a known template may come one by one, in later slices of the log.
        for length in {len(found.words) for found in pending.values() if found.words not in self._indexes}:
            known = self._uncounted.pop(length, ())
            self._siblings.update(hash(blank) for one in known for _, blank in _blanks(one.words))
        counted: set[Words] = set()
        while len(self.templates) < _MOST_TEMPLATES and (
            fresh := {found.words for found in pending.values() if found.words not in self._indexes} - counted
        ):
            counted |= fresh
            if len(self._siblings) < _MOST_CACHED:
                self._siblings.update(hash(blank) for words in fresh for _, blank in _blanks(words))
                # Where some lines have a word with digits, such as web1, a few plain ones are likely to be names too.
                self._siblings.update(dict.fromkeys(map(hash, fresh), _SIBLINGS - 2))
            wider = {template: self._widened(template) for template in set(pending.values())}
            pending = {key: wider[template] for key, template in pending.items()}
        for key, template in pending.items():
            self._cache[key] = self._index(template)

    def _widened(self, template: Template) -> Template:
        """Return the template with a value for each word in which enough other templates differ from it."""
        if template.words not in self._indexes:
            for known in self._known[len(template.words)]:
                if all(map(_covers, known.words, known.roles, template.words)):
                    return known
            for index, blank in _blanks(template.words):
                if self._siblings.get(hash(blank), 0) >= _SIBLINGS:
                    roles = (*template.roles[:index], Role.SETTING, *template.roles[index + 1 :])
                    return self._widened(Template(blank, roles))
        return template

    def _index(self, template: Template) -> int:
        if template.words not in self._indexes:
            known = len(self.templates)
            is_failure = known < 2 * _MOST_TEMPLATES and templates.FAILURE.search(b" ".join(template.words))
            if known >= _MOST_TEMPLATES and not is_failure:
                return TOO_VARIED
            self._indexes[template.words] = known
            self.templates.append(template)
            indexes = tuple(index for index, word in enumerate(template.words) if word != VALUE)[-2:]
            self._marks[len(template.words)][indexes].add(tuple(picked(template.words, indexes)))
        return self._indexes[template.words]


def _covers(known: bytes, role: Role, word: bytes) -> bool:
    """Tell whether a word of a known template stands for a word of a new one."""
    return known == word or (role is Role.SETTING and not templates.is_outcome(word))


def _blanks(words: Words) -> Iterator[tuple[int, Words]]:
    """Yield the words with each in turn replaced by a value, if enough are left to tell one kind from another."""
    if len(words) - words.count(VALUE) > _LEAST_FIXED or len(words) > _LONG_TEMPLATE:
        for index, word in enumerate(islice(words, _LEARNED_WORDS)):
            if word != VALUE and not templates.is_outcome(word):
                yield index, (*words[:index], VALUE, *words[index + 1 :])


def grouped(keys: Iterable[Item]) -> dict[Item, list[int]]:
    """Return the indexes at which each key occurs."""
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return groups


def picked(items: Sequence[Item], indexes: Sequence[int]) -> Sequence[Item]:
    """Return the items at these `indexes`, which must be in order."""
    if len(indexes) == len(items):
        return items
    return itemgetter(*indexes)(items) if len(indexes) > 1 else [items[index] for index in indexes]
