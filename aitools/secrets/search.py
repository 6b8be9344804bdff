"""The finders share one pass that finds all their anchors, and the lines and strings around a hit.

A pattern is compiled only once its anchor has been seen, and is tried only there. Each repeat in it is bounded, or
cannot be read again from a later anchor, so the time is linear on any input.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from aitools.secrets.automaton import Automaton, Hit

Span = tuple[int, int]
Hide = Callable[[list[bytes]], list[bytes]]
"""From secrets, as the text spells them, to their placeholders. Many at a time, since a column may hold millions."""

QUOTED = rb'(?:[^"\\\n]++|\\.|"")*+'  # the inside of a string in JSON, CSV and most languages
_MUCH_TEXT = 30_000  # a shorter text takes less time to search than the faster automaton takes to build


@cache
def regex(pattern: bytes) -> re.Pattern[bytes]:
    return re.compile(pattern)


@cache
def _automaton(anchors: tuple[bytes, ...], is_for_much: bool) -> Automaton:
    return Automaton(anchors, is_for_much=is_for_much)


def hits(anchors: tuple[bytes, ...], lower: bytes) -> list[Hit]:
    """The index, start and end of every anchor in lower-cased text, in the order of their ends."""
    return _automaton(anchors, len(lower) > _MUCH_TEXT).find(lower)


def line_end(data: bytes, position: int) -> int:
    """Where the next line starts."""
    return data.find(b"\n", position) + 1 or len(data)


def line_before(data: bytes, start: int) -> bytes:
    """The line above the one that begins at `start`."""
    return data[data.rfind(b"\n", 0, start - 1) + 1 : start] if start else b""


def replace(data: bytes, spans: Iterable[Span], hide: Hide, ready: Mapping[Span, bytes] | None = None) -> bytes:
    """`data` with a placeholder for each span, and the text that is `ready` for others. Overlaps are one secret."""
    ready = ready or {}
    merged: list[Span] = []
    for start, end in sorted([*spans, *ready]):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    if not merged:
        return data
    placeholders = iter(hide([data[start:end] for start, end in merged if (start, end) not in ready]))
    pieces: list[bytes] = []
    done = 0
    for start, end in merged:
        pieces += data[done:start], ready.get((start, end)) or next(placeholders)
        done = end
    return b"".join([*pieces, data[done:]])


def _around(spans: list[Span], position: int) -> Span | None:
    index = bisect_left(spans, (position + 1, 0)) - 1
    return spans[index] if index >= 0 and position < spans[index][1] else None


class SearchText:
    """A block that is being searched. What is learnt about a line is kept for the next hit on it."""

    def __init__(self, data: bytes, start: int, separator: bytes) -> None:
        """What precedes `start` is the end of the block before. There is a `separator` if the input is CSV."""
        self.data, self.lower, self.start, self.separator = data, data.lower(), start, separator
        self._cells: list[Span] | None = None
        self._plain: set[Span] = set()
        self._line = (0, 0)
        self._has_escapes: bool | None = None
        self._strings: list[Span] | None = None
        self._separators: bytes | None = None

    def line(self, position: int) -> Span:
        if not self._line[0] <= position < self._line[1]:
            self._line = self.data.rfind(b"\n", 0, position) + 1, line_end(self.data, position)
            self._strings = self._separators = self._has_escapes = None
        return self._line

    def string(self, position: int) -> Span | None:
        """The inside of the double-quoted string that holds `position`."""
        line = self.line(position)
        if self._strings is None:
            found = regex(b'"(%s)(")?' % QUOTED).finditer(self.data, *line)
            self._strings = [match.span(1) for match in found if match[2]]
        return _around(self._strings, position)

    def escaped_string(self, position: int) -> Span | None:
        """`string`, if it has an escape in it."""
        line = self.line(position)
        if self._has_escapes is None:
            self._has_escapes = self.data.find(b"\\", *line) >= 0 or self.data.find(b'""', *line) >= 0
        if self._has_escapes and (string := self.string(position)) and string not in self._plain:
            if self.data.find(b"\\", *string) >= 0 or self.data.find(b'"', *string) >= 0:
                return string
            self._plain.add(string)
        return None

    def cell(self, position: int) -> Span | None:
        """The inside of the quoted cell of CSV that holds `position`, over however many lines."""
        if self._cells is None:
            cell = rb'(?<![^\n%s])"((?:[^"]++|"")*+)("(?![^\r\n%s]))?' % (self.separator, self.separator)
            self._cells = [match.span(1) for match in regex(cell).finditer(self.data, self.start) if match[2]]
        return _around(self._cells, position)

    def _separators_at(self, position: int) -> bytes:
        """The characters that part cells, if this line has as many of them as its neighbour, like a table's row."""
        start, end = self.line(position)
        if self._separators is None:
            lines = self.data[start:end], line_before(self.data, start) or self.data[end : line_end(self.data, end)]
            own, other = (regex(rb'"[^"]*+"').sub(b"", line) for line in lines)
            self._separators = bytes(sign for sign in b",;|" if own.count(sign) == other.count(sign) > 0)
        return self._separators

    def confined(self, anchor: int, span: Span) -> Span:
        """`span`, cut so that it runs neither out of a string nor into the next cell."""
        start, end = span
        if not regex(rb'^[ :\]}]|[",;|\t]').search(self.data[start:end]):
            return span
        if self.separator:  # quoted cells are searched by themselves, so this one is not quoted
            cut = regex(b'["%s]' % self.separator).search(self.data, start, end)
            return start, cut.start() if cut else end
        if (around := self.string(anchor)) and start == around[1] + 1:
            return start, start  # what looked like the value's opening quote closes the anchor's string
        if around := self.string(start):
            return start, min(end, around[1])
        if self.data[start - 1 : start] == b"'" == self.data[end : end + 1]:
            return span
        cuts = (self.data.find(sign, start, end) for sign in self._separators_at(start))
        return start, min((cut for cut in cuts if cut >= 0), default=end)
