"""Sorts lines by their template, and learns which plain words are values too, such as the names of users."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import TypeVar

import numpy as np

from aitools.pipe.logs import kinds
from aitools.pipe.logs.kinds import VALUE, Role, Template
from aitools.pipe.logs.scan import Places, Scan

Item = TypeVar("Item")
Words = tuple[bytes, ...]

NO_TEMPLATE = -1  # a blank line, or a frame of a stack trace
TOO_VARIED = -2  # a line that came when there was no room for another template

_MOST_TEMPLATES = 10_000  # and as many again for failures
_MOST_CACHED = 500_000
_SIBLINGS = 5  # templates that must differ in one word alone for that word to be a value
_LEARNED_WORDS = 60  # the words of a line among which to look
_FRAME = re.compile(rb'\s+(?:at |File "|from 0:0|\.\.\. 0 |0:0 0$|0: )|Traceback \(most|(?:\t|    )[^0]*$')


class Grouper:
    def __init__(self) -> None:
        self.templates: list[Template] = []
        self._indexes: dict[Words, int] = {}
        self._siblings: Counter[int] = Counter()
        # By their length, the places of the templates' last two fixed words, and the words that some have there.
        self._marks: dict[int, dict[tuple[int, ...], set[Words]]] = defaultdict(lambda: defaultdict(set))
        self._cache: dict[int, int] = {}  # by the hash of an outline

    def indexes(self, scan: Scan) -> Places:
        """For each line, its index into `templates`."""
        if len(self._cache) > _MOST_CACHED:
            self._cache = {}
        distinct, firsts, inverse = np.unique(scan.outlines(), return_index=True, return_inverse=True)
        hashes = distinct.tolist()
        new = sorted((first, key) for first, key in zip(firsts.tolist(), hashes, strict=True) if key not in self._cache)
        if len(self.templates) >= _MOST_TEMPLATES:
            self._cache |= {key: TOO_VARIED for first, key in new if self._is_stranger(scan.lines[first])}
        self._learn({key: kinds.outline(scan.lines[first]) for first, key in new if key not in self._cache})
        return np.array([self._cache[key] for key in hashes], np.intp)[inverse]

    def _is_stranger(self, line: bytes) -> bool:
        """Whether the line is sure to get no template when there is no more room. Making one would be slower."""
        words = kinds.words(line)
        if (
            not words
            or line[:1].isspace()
            or (len(self.templates) < 2 * _MOST_TEMPLATES and kinds.FAILURE.search(line))
        ):
            return False
        return not any(tuple(picked(words, places)) in known for places, known in self._marks[len(words)].items())

    def _learn(self, outlines: dict[int, bytes]) -> None:
        """A template stays as it is once it has lines, or its kind would seem to stop when another took them."""
        pending = {}
        for key, outline in outlines.items():
            self._cache[key] = NO_TEMPLATE
            if not _FRAME.match(outline) and (template := kinds.template(outline)).words:
                pending[key] = self._widened(template)
        counted: set[Words] = set()
        while len(self.templates) < _MOST_TEMPLATES and (
            fresh := {found.words for found in pending.values() if found.words not in self._indexes} - counted
        ):
            counted |= fresh
            if len(self._siblings) < 50 * _MOST_TEMPLATES:
                self._siblings.update(hash(blank) for words in fresh for _, blank in _blanks(words))
                # Where some lines have a word with digits, such as web1, a few plain ones are likely to be names too.
                self._siblings.update(dict.fromkeys(map(hash, fresh), _SIBLINGS - 2))
            wider = {template: self._widened(template) for template in set(pending.values())}
            pending = {key: wider[template] for key, template in pending.items()}
        for key, template in pending.items():
            self._cache[key] = self._index(template)

    def _widened(self, template: Template) -> Template:
        if template.words not in self._indexes:
            for place, blank in _blanks(template.words):
                if self._siblings.get(hash(blank), 0) >= _SIBLINGS:
                    roles = (*template.roles[:place], Role.SETTING, *template.roles[place + 1 :])
                    return self._widened(Template(blank, roles))
        return template

    def _index(self, template: Template) -> int:
        if template.words not in self._indexes:
            known = len(self.templates)
            is_failure = known < 2 * _MOST_TEMPLATES and kinds.FAILURE.search(b" ".join(template.words))
            if known >= _MOST_TEMPLATES and not is_failure:
                return TOO_VARIED
            self._indexes[template.words] = known
            self.templates.append(template)
            places = tuple(place for place, word in enumerate(template.words) if word != VALUE)[-2:]
            self._marks[len(template.words)][places].add(tuple(picked(template.words, places)))
        return self._indexes[template.words]


def _blanks(words: Words) -> Iterator[tuple[int, Words]]:
    """The words with each in turn taken for a value, where enough are left to tell one kind from another."""
    if len(words) - words.count(VALUE) > 2 or len(words) > 10:
        for place, word in enumerate(islice(words, _LEARNED_WORDS)):
            if word != VALUE and not kinds.is_outcome(word):
                yield place, (*words[:place], VALUE, *words[place + 1 :])


def grouped(keys: Iterable[Item]) -> dict[Item, list[int]]:
    groups = defaultdict(list)
    for place, key in enumerate(keys):
        groups[key].append(place)
    return groups


def picked(items: Sequence[Item], places: Sequence[int]) -> Sequence[Item]:
    """The items at `places`, which are in order."""
    if len(places) == len(items):
        return items
    return itemgetter(*places)(items) if len(places) > 1 else [items[place] for place in places]
