"""This module says which lines of a log may share one answer under `--by-kind`.

They must have one template. Where that has few distinct values, as a status or a command has, they must agree too, and
everywhere they must agree on zero, on signs and on failures. It learns from the lines that it has seen, so it suits a
live log.
"""

import re
from collections import Counter
from collections.abc import Hashable
from functools import lru_cache
from http import HTTPStatus
from itertools import takewhile

from aitools.logs import fields, templates
from aitools.logs.templates import LONGEST_LINE, VERDICTS, Role, Template

_FEW = 8  # A location with no more distinct values has few.
_SOME, _LINES_PER_VALUE = 50, 20  # So has one with up to so many, if they are seen this often on average.
_MOST_COMBINATIONS = 100  # With more than this in one template, its location with the most values counts as many.
_MOST_TEMPLATES = 5000  # What was learned of older ones is forgotten, which costs requests but mixes no kinds.

_STATUSES = {b"%d" % code for code in (*HTTPStatus, 444, 460, 463, 499, *range(520, 531), 561, 598, 599)}
_NUMBER = re.compile(rb"([-+$]?)(\d+(?:\.\d*)?)[^\d\s]*")  # such as 0, -1.5 and 12ms
_RUN = re.compile(rb"[A-Za-z0-9\x80-\xf4]+")  # of letters and digits, in any script
_PLAIN = re.compile(rb"(?![a-fA-F]+$)\D{2,}")  # a run that is a word, and no part of an id
# A status must stay a word of its own in `/a?page=12,502`, where it could pass for a part of the query or the number.
_BEFORE_CODE = re.compile(rb"[,;|](?=\d{3}\b)(?:(?<!:\d\d,)|(?=\d{3},))")

_Values = tuple[bytes, ...]


class _TemplateValues:
    """_TemplateValues has the distinct values at each location of one template, for as long as they are few."""

    def __init__(self, template: Template, example: bytes) -> None:
        times = fields.time_words(templates.glued(example))
        self._own = [
            index for index, role in enumerate(template.roles) if role is not Role.FIXED and index not in times
        ]
        self.count = 0
        self.few: dict[int, set[bytes]] = {index: set() for index in range(2 * len(self._own))}
        self._statuses: Counter[int] = Counter()  # how often each location holds an HTTP status
        self._firsts: dict[_Values, _Values] = {}  # For each combination of values, this has the first line's.

    def _values(self, line: list[bytes]) -> list[bytes]:
        """Return a line's values, and then the plain words within each, which may be few where the values are many."""
        own = [line[index] for index in self._own]
        return [*own, *map(words_within, own)]

    def count_values(self, line: list[bytes]) -> None:
        self.count += 1
        words = self._values(line)
        for index, seen in self.few.items():
            self._statuses[index] += is_status(words[index])
            if len(seen) <= _SOME:
                seen.add(words[index])

    def combination(self, line: list[bytes]) -> _Values:
        """Return the values that decide this line's kind, as the first line of that kind had them."""
        most = min(_SOME, max(_FEW, self.count // _LINES_PER_VALUE))
        # Statuses always split a kind, however many there are.
        sizes = {index: len(seen) for index, seen in self.few.items() if 2 * self._statuses[index] <= self.count}
        for index in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if sizes[index] > most or (sizes[index] > 1 and len(self._firsts) > _MOST_COMBINATIONS):
                self._merge(index)
        values = tuple(word if index in self.few else _class_of(word) for index, word in enumerate(self._values(line)))
        return self._firsts.setdefault(values, values)

    def _merge(self, index: int) -> None:
        """Treat a location as one with many values. The kinds that it split become one, with the first one's answer."""
        del self.few[index]
        earlier, self._firsts = self._firsts, {}
        for values, first in earlier.items():
            self._firsts.setdefault((*values[:index], _class_of(values[index]), *values[index + 1 :]), first)


class LineKinds:
    """LineKinds sorts the lines of one log into kinds, one by one."""

    def __init__(self) -> None:
        self._templates: dict[_Values, _TemplateValues] = {}

    def preview(self, line: str) -> None:
        """Count the values of a line that is yet to come, so that the first lines need not show which are few."""
        if found := self._parse(line):
            found[2].count_values(found[1])

    def of(self, line: str, *, is_previewed: bool = False) -> Hashable:
        """Return a key that is equal for lines of one kind."""
        if not (found := self._parse(line)):
            return line
        template, words, values = found
        if not is_previewed:
            values.count_values(words)
        # A plain word under a key may be a verdict, and so may a labelled code, however many there are.
        verdicts = [
            templates.verdict(word, role) if role in VERDICTS else word
            for word, role in zip(words, template.roles, strict=True)
            if role in VERDICTS or role is Role.SETTING
        ]
        return template.words, tuple(verdicts), values.combination(words)

    def _parse(self, line: str) -> tuple[Template, list[bytes], _TemplateValues] | None:
        text = line.encode(errors="replace").replace(b"\n", b" ")
        if len(text) > LONGEST_LINE:
            return None
        text = _BEFORE_CODE.sub(rb"\g<0> ", text)
        template = _template(templates.outline(text))
        values = self._templates.pop(template.words, None) or _TemplateValues(template, text)
        self._templates[template.words] = values
        if len(self._templates) > _MOST_TEMPLATES:
            del self._templates[next(iter(self._templates))]
        return template, templates.words(text), values


_template = lru_cache(4096)(templates.template)


@lru_cache(4096)
def is_status(word: bytes) -> bool:
    """Tell whether a word is an HTTP status, or ends in one as Squid's TCP_MISS/502 does."""
    return templates.unglued(word).rpartition(b"/")[2] in _STATUSES


@lru_cache(4096)
def words_within(value: bytes) -> bytes:
    """Return the plain words in a path, a URL or an id, such as `spool failed xml` for /spool/failed/42.xml."""
    runs = _RUN.findall(value)
    if len(runs) == 1 or templates.NAME.fullmatch(value):
        return b""
    return b" ".join(filter(_PLAIN.fullmatch, runs))


@lru_cache(4096)
def _class_of(word: bytes) -> bytes:
    """Return what still counts of a value at a location with many.

    That is which of its numbers are zero or negative, whether `3/3` is full, and whether it names a failure.
    """
    parts = word.split(b"/")
    marks = [b"full"] if len(parts) == 2 and parts[0] == parts[1] else []
    for index, number in enumerate(takewhile(bool, map(_NUMBER.fullmatch, parts))):
        if number and not float(number[2]):
            marks.append(b"zero at %d" % index)
        elif number and number[1] == b"-":
            marks.append(b"negative at %d" % index)
    if templates.FAILURE.search(word.replace(b"_", b" ")):
        marks.append(b"failed")
    return b"; ".join([b"many", *marks])  # No value is like this, as none has a semicolon.
