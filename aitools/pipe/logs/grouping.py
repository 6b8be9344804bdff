"""Sorts lines by their template, and learns which plain words are values too, such as the names of users."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import TypeVar

from aitools.pipe.logs import kinds
from aitools.pipe.logs.kinds import VALUE, Role, Template

Item = TypeVar("Item")
Words = tuple[bytes, ...]

NO_TEMPLATE = -1  # a blank line, or a frame of a stack trace
TOO_VARIED = -2  # a line that came when there was no room for another template

_MOST_TEMPLATES = 10_000  # and as many again for failures
_MOST_CACHED = 32 << 20
_SIBLINGS = 5  # templates that must differ in one word alone for that word to be a value
_LEARNED_WORDS = 60  # the words of a line among which to look
_FRAME = re.compile(rb'\s+(?:at |File "|from \S+:0|\.\.\. 0 |/|0: )|Traceback \(most|(?:\t|    )[^0]*$')


class Grouper:
    def __init__(self) -> None:
        self.templates: list[Template] = []
        self._indexes: dict[Words, int] = {}
        self._siblings: Counter[int] = Counter()
        self._cache: dict[bytes, int] = {}  # of zeroed lines and of outlines
        self._cached = 0

    def group(self, lines: list[bytes]) -> dict[int, list[int]]:
        """For each index into `templates`, the places of its lines."""
        if self._cached > _MOST_CACHED:
            self._cache, self._cached = {}, 0
        cache = self._cache
        zeroed = kinds.zeroed(b"\n".join(lines)).split(b"\n")
        if new := [line for line in dict.fromkeys(zeroed) if line not in cache]:
            outlines = kinds.outlines(new)
            self._learn([outline for outline in dict.fromkeys(outlines) if outline not in cache])
            cache.update(zip(new, list(map(cache.__getitem__, outlines)), strict=True))
            self._cached += sum(map(len, new)) + 100 * len(new)
        return grouped(map(cache.__getitem__, zeroed))

    def _learn(self, outlines: list[bytes]) -> None:
        """A template stays as it is once it has lines, or its kind would seem to stop when another took them."""
        pending = {}
        for outline in outlines:
            self._cached += len(outline) + 100
            self._cache[outline] = NO_TEMPLATE
            if not _FRAME.match(outline) and (template := kinds.template(outline)).words:
                pending[outline] = self._widened(template)
        counted: set[Words] = set()
        while len(self.templates) < _MOST_TEMPLATES and (
            fresh := {found.words for found in pending.values() if found.words not in self._indexes} - counted
        ):
            counted |= fresh
            if len(self._siblings) < 50 * _MOST_TEMPLATES:
                self._siblings.update(hash(blank) for words in fresh for _, blank in _blanks(words))
            wider = {template: self._widened(template) for template in set(pending.values())}
            pending = {outline: wider[template] for outline, template in pending.items()}
        for outline, template in pending.items():
            self._cache[outline] = self._index(template)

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
        return self._indexes[template.words]


def _blanks(words: Words) -> Iterator[tuple[int, Words]]:
    """The words with each in turn taken for a value, where enough are left to tell one kind from another."""
    if len(words) - words.count(VALUE) > 2:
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
