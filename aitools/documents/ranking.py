"""Passages are ranked for a question by BM25, with what their headings, their neighbours and their files add to it.

The weights were chosen on one half of the sets in docs/benchmarks.md. No rule knows the words of any language.
"""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from heapq import nlargest
from typing import NamedTuple

from aitools.documents.index import Field, Index, IndexedFile, inverse_frequency
from aitools.documents.passages import is_code, is_source_tree
from aitools.documents.terms import Term, phrase, terms, words


class _Scale(NamedTuple):
    """At a _Scale, a match counts for its neighbours too, by `decay` times less with each passage between them."""

    decay: float
    weight: float
    saturation: float  # This is BM25's k1. The lower it is, the more a new term adds and the less a repeated one.


# A topic runs on for many paragraphs of prose or talk, but in code the next function is often about something else.
_PROSE_SCALES, _PROSE_REACH = (_Scale(0.5, 1.0, 1.2), _Scale(0.85, 2.5, 3.0)), 16
_CODE_SCALES, _CODE_REACH = (_Scale(0.5, 0.3, 1.2),), 2
_TITLE_WEIGHT = 0.7  # A match in a heading or a definition adds this much to the one in its text.
_FILE_WEIGHT, _FILE_SATURATION = 1.0, 3.0  # These are for the matches anywhere in a passage's file.
_SHARED_START = 4  # A word of a file's name counts as asked for if a word of the question begins like it.

_MAX_MATCHES = 30_000  # The commonest terms are left out beyond this, since they cost the most and say the least.
_CANDIDATES = 2000  # Of so many passages, the files are weighed,
_SEEDS = 80  # and of so many, the neighbours.

# The words that stand out in the best passages are sought too, since an answer seldom keeps to the question's words.
_FEEDBACK_PASSAGES, _FEEDBACK_TERMS, _FEEDBACK_WEIGHT = 12, 20, 0.3
_COMMON_SHARE = 0.15  # A word that is in more of the passages stands out nowhere.
_MAX_FEEDBACK_MATCHES = 1000
_SURE_PASSAGES = 6  # So many go first for their own words, since one sentence may hold an answer with nothing near it.

# These three apply in a source tree.
_PROSE_IN_TREE = 0.7  # Its manual and its settings repeat the words of the code,
_SIDE_FILE = 0.5  # and so do tests, examples and what was generated.
_SAME_FILE = 0.88  # Each further passage of one file counts for less, so that one wrong guess does not fill the room.
_SIDE_PATH = r"""(?x)
      (?:^|/) (?i: tests? | testdata | __tests__ | specs? | fixtures? | examples? | samples? | bench(?:marks?)?
                 | vendor | third_party | node_modules | dist ) /
    | (?:^|/) (?: test_ | spec_ | conftest\. | (?i:changelog|changes|history|news)(?:\.(?:md|rst|txt))?$ )
    | (?: [._-](?:test|spec|min) | [a-z]Tests? | \.d | -lock ) \.\w+$ | \.(?:lock|map|sum)$
"""


class _Found(NamedTuple):
    """A _Found is a term with its `weight`, which includes its rarity, and how well each passage matches it."""

    term: Term
    weight: float
    passages: dict[int, float]


def ranked(index: Index, question: str) -> list[int]:
    """Return the numbers of the passages that bear on a question, best first."""
    is_tree = is_source_tree([file.name for file in index.files])
    scorer = _Scorer(index, question, is_tree)
    scorer.seek(terms(question))
    scores = scorer.scores()
    if is_tree:
        return _best_first(_spread_over_files(index, scores))
    best, sure = _best_first(scores)[:_FEEDBACK_PASSAGES], _best_first(scorer.own)[:_SURE_PASSAGES]
    scorer.seek(_feedback(index, best), in_names=False)
    return list(dict.fromkeys([*best[:1], *sure, *_best_first(scorer.scores())]))


def _best_first(scores: dict[int, float]) -> list[int]:
    return sorted(scores, key=scores.__getitem__, reverse=True)


def _spread_over_files(index: Index, scores: dict[int, float]) -> dict[int, float]:
    taken: Counter[int] = Counter()
    spread = {}
    for number in _best_first(scores):
        first = index.file_of(number).first
        spread[number] = scores[number] * _SAME_FILE ** taken[first]
        taken[first] += 1
    return spread


def _feedback(index: Index, best: Sequence[int]) -> list[Term]:
    """Return the words that are in several of the best passages, and in few others."""
    counts = Counter(word for number in best for word in dict.fromkeys(words(index.passage(number).text)))
    common = min(_MAX_FEEDBACK_MATCHES, int(_COMMON_SHARE * index.passage_count))
    gains = {}
    for word, count in counts.items():
        if count > 1 and count <= (total := index.count(phrase(word), common)) < common:
            gains[word] = count * math.log(count / len(best) * index.passage_count / total)
    return [Term((phrase(word),), _FEEDBACK_WEIGHT) for word in nlargest(_FEEDBACK_TERMS, gains, key=gains.__getitem__)]


class _Scorer:
    """A _Scorer adds up the evidence for each passage. `own` has the scores that passages earn by themselves."""

    def __init__(self, index: Index, question: str, is_tree: bool) -> None:
        self.own: dict[int, float] = defaultdict(float)
        self._index, self._is_tree = index, is_tree
        self._asked = {word[:_SHARED_START] for word in words(question)}
        self._found: dict[tuple[str, ...], _Found] = {}
        self._of_files: dict[int, float] = defaultdict(float)  # A file is known by its first passage.
        self._priors: dict[int, float] = {}

    def seek(self, sought: Iterable[Term], *, in_names: bool = True) -> None:
        """Look terms up, the rarest first."""
        index, left = self._index, _MAX_MATCHES
        counts = {term: index.count(" OR ".join(term.spellings), _MAX_MATCHES + 1) for term in sought}
        for term in sorted(counts, key=counts.__getitem__):
            if (left := left - counts[term]) < 0 and self.own:
                break
            passages = self._matches("words", term) if counts[term] else {}
            found = _Found(term, term.weight * inverse_frequency(len(passages), index.passage_count), passages)
            if self._found.setdefault(term.spellings, found) is found:
                self._add_to_passages(found)
                if in_names and len(index.files) > 1:
                    self._add_names(found)
                if self._is_tree:
                    self._add_to_files(found)

    def scores(self) -> dict[int, float]:
        """Return the full scores of the best passages and of their neighbours."""
        own = self.own
        candidates = {*nlargest(_CANDIDATES, own, key=own.__getitem__), *self._of_files}
        seeds = nlargest(_SEEDS, sorted(candidates), key=lambda number: self._in_file(number, own.get(number, 0)))
        return {
            number: self._in_file(number, score)
            for file, run in self._runs(seeds)
            for number, score in zip(run, self._in_context(file, run), strict=True)
        }

    def _matches(self, field: Field, term: Term) -> dict[int, float]:
        found: dict[int, float] = {}
        for spelling in reversed(term.spellings):
            found |= self._index.matches(field, spelling)
        return found

    def _add_to_passages(self, found: _Found) -> None:
        for number, match in found.passages.items():
            self.own[number] += found.weight * match
        for number, match in self._matches("titles", found.term).items() if found.passages else ():
            self.own[number] += _TITLE_WEIGHT * found.weight * match

    def _add_names(self, found: _Found) -> None:
        """Credit the files whose paths have a term, and up to twice as much if the question has all of their name."""
        index, named = self._index, self._matches("names", found.term)
        weight = min(found.weight, found.term.weight * inverse_frequency(len(named), len(index.files)))
        for first, match in named.items() if len(named) < len(index.files) else ():
            name = words(os.path.splitext(os.path.basename(index.file_of(first).name))[0])
            asked = sum(word[:_SHARED_START] in self._asked for word in name) / max(1, len(name))
            self._of_files[first] += weight * match * (1 + asked)

    def _add_to_files(self, found: _Found) -> None:
        """Score each file as one text, by BM25."""
        index, totals = self._index, defaultdict[int, float](float)
        for number, match in found.passages.items():
            totals[index.file_of(number).first] += match
        for first, total in totals.items():
            length = index.file_of(first).size * len(index.files) / index.size
            self._of_files[first] += _FILE_WEIGHT * found.weight * total / (total + _FILE_SATURATION * (1 + length) / 2)

    def _in_file(self, number: int, score: float) -> float:
        file = self._index.file_of(number)
        if self._is_tree and file.first not in self._priors:
            is_aside = re.search(_SIDE_PATH, file.name.removeprefix(self._index.folder))
            self._priors[file.first] = (1 if is_code(file.name) else _PROSE_IN_TREE) * (_SIDE_FILE if is_aside else 1)
        return (score + self._of_files.get(file.first, 0)) * self._priors.get(file.first, 1)

    def _runs(self, seeds: Iterable[int]) -> list[tuple[IndexedFile, range]]:
        """Return the stretches of passages that are within reach of the seeds."""
        runs: list[tuple[IndexedFile, range]] = []
        for seed in sorted(seeds):
            file = self._index.file_of(seed)
            reach = _CODE_REACH if self._ranks_as_code(file) else _PROSE_REACH
            start, stop = max(file.first, seed - reach), min(file.last, seed + reach) + 1
            if runs and runs[-1][0] is file and start <= runs[-1][1].stop:
                start = runs.pop()[1].start
            runs.append((file, range(start, stop)))
        return runs

    def _in_context(self, file: IndexedFile, run: range) -> list[float]:
        """Return the scores of a run of passages, with each term that is near counted once more at each scale."""
        scores = [self.own.get(number, 0) for number in run]
        for _, weight, passages in self._found.values():
            if passages.keys().isdisjoint(run):
                continue
            matches = [passages.get(number, 0) for number in run]
            for decay, share, saturation in _CODE_SCALES if self._ranks_as_code(file) else _PROSE_SCALES:
                most, nearby = share * weight * (saturation + 1), _smoothed(matches, decay)
                scores = [score + most * near / (near + saturation) for score, near in zip(scores, nearby, strict=True)]
        return scores

    def _ranks_as_code(self, file: IndexedFile) -> bool:
        """All the files of a tree get the same scales, or their scores could not be compared."""
        return self._is_tree or is_code(file.name)


def _smoothed(values: Sequence[float], decay: float) -> list[float]:
    """Add to each value the others, each multiplied by `decay` for every step between them."""
    sums, carried = [], 0.0
    for value in values:
        carried = value + decay * carried
        sums.append(carried)
    carried = 0.0
    for at in range(len(values) - 1, -1, -1):
        sums[at] += decay * carried
        carried = values[at] + decay * carried
    return sums
