"""The finders of secrets share one search for their anchors, and the lines and strings around each hit.

An anchor is a short fixed string that must be there for a secret to be there, such as `ghp_` or `pass`. A pattern is
compiled only once its anchor has been seen, and is tried only there. Each repeat in it is bounded, or cannot be read
again from a later anchor, so the time is linear on any input.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property

from aitools.secrets.automaton import Automaton, Hit

Span = tuple[int, int]
"""A Span is the offsets at which some bytes start and end."""

Anchors = tuple[bytes, ...]

Hide = Callable[[list[bytes]], list[bytes]]
"""A Hide turns secrets into placeholders. It takes many at a time, since a column may hold millions."""

QUOTED = rb'(?:[^"\\\n]++|\\.|"")*+'  # This matches the inside of a string in JSON, CSV and most languages.
# In single quotes, SQL and YAML double a quote, and a shell writes '\'' or '"'"'. Code and libpq write \', but that may
# also be a backslash that ends the string, so this reading counts only if it leads to a closing quote.
SINGLE_QUOTED = rb"""(?:(?:\\.|[^'\\\n]){0,4096}+(?='(?![\w'\\]|"'"))|(?:[^'\n]|''|'\\''|'"'"'){0,4096}+)"""
_LONG_TEXT = 30_000  # A shorter text takes less time to search than the faster automaton takes to build.


@cache
def regex(pattern: bytes) -> re.Pattern[bytes]:
    """Compile a pattern on its first use. This is faster than the cache of `re`, and never forgets."""
    return re.compile(pattern)


@cache
def _automaton(anchors: Anchors, is_for_long_text: bool) -> Automaton:
    return Automaton(anchors, is_for_long_text=is_for_long_text)


def hits(anchors: Anchors, lower: bytes) -> list[Hit]:
    """Return the index, start and end of every anchor in lower-cased text, in the order of their ends."""
    return _automaton(anchors, len(lower) > _LONG_TEXT).find(lower)


@cache
def _joined(groups: tuple[Anchors, ...]) -> tuple[Anchors, list[tuple[int, int]]]:
    """Return the anchors of all groups, and for each one the index of its group and its index in that."""
    return sum(groups, ()), [(number, index) for number, group in enumerate(groups) for index in range(len(group))]


def line_end(data: bytes, offset: int) -> int:
    """Return the offset at which the line that holds `offset` ends and the next one starts."""
    return data.find(b"\n", offset) + 1 or len(data)


def line_before(data: bytes, start: int) -> bytes:
    """Return the line above the one that begins at `start`."""
    return data[data.rfind(b"\n", 0, start - 1) + 1 : start] if start else b""


def replace(data: bytes, spans: Iterable[Span], hide: Hide, ready: Mapping[Span, bytes] | None = None) -> bytes:
    """Replace each of `spans` by a placeholder, and each span in `ready` by the text that is given for it.

    Spans that overlap count as one secret.
    """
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


def _span_holding(spans: list[Span], offset: int) -> Span | None:
    """Return the one of the sorted `spans` that holds `offset`, if any does."""
    index = bisect_left(spans, (offset + 1, 0)) - 1
    return spans[index] if index >= 0 and offset < spans[index][1] else None


class SearchText:
    """A SearchText is a block that is being searched. It keeps what it learns about a line for the next hit there."""

    def __init__(self, data: bytes, start: int, separator: bytes, groups: tuple[Anchors, ...]) -> None:
        """The bytes before `start` repeat the end of the previous block. `separator` is empty unless this is CSV.

        `groups` holds the anchors of every finder, so that one pass serves them all.
        """
        self.data, self.start, self.separator, self._groups = data, start, separator, groups
        self._cells: list[Span] | None = None
        self._without_escapes: set[Span] = set()
        self._line = (0, 0)
        self._has_escapes: bool | None = None
        self._strings: list[Span] | None = None
        self._separators: bytes | None = None

    def hits(self, anchors: Anchors) -> list[Hit]:
        """Return the hits of one of the groups of anchors."""
        return self._hits[self._groups.index(anchors)]

    @cached_property
    def _hits(self) -> list[list[Hit]]:
        anchors, owners = _joined(self._groups)
        found: list[list[Hit]] = [[] for _ in self._groups]
        for joined_index, start, end in hits(anchors, self.data.lower()):
            group, index = owners[joined_index]
            found[group].append((index, start, end))
        return found

    def line(self, offset: int) -> Span:
        """Return the line that holds `offset`, with its line end."""
        if not self._line[0] <= offset < self._line[1]:
            self._line = self.data.rfind(b"\n", 0, offset) + 1, line_end(self.data, offset)
            self._strings = self._separators = self._has_escapes = None
        return self._line

    def string(self, offset: int) -> Span | None:
        """Return the inside of the double-quoted string that holds `offset`, if there is one."""
        line = self.line(offset)
        if self._strings is None:
            found = regex(b'"(%s)(")?' % QUOTED).finditer(self.data, *line)
            self._strings = [match.span(1) for match in found if match[2]]
        return _span_holding(self._strings, offset)

    def escaped_string(self, offset: int) -> Span | None:
        """Return the same as `string`, but only if the string has an escape in it."""
        line = self.line(offset)
        if self._has_escapes is None:
            self._has_escapes = self.data.find(b"\\", *line) >= 0 or self.data.find(b'""', *line) >= 0
        if self._has_escapes and (string := self.string(offset)) and string not in self._without_escapes:
            if self.data.find(b"\\", *string) >= 0 or self.data.find(b'"', *string) >= 0:
                return string
            self._without_escapes.add(string)
        return None

    def cell(self, offset: int) -> Span | None:
        """Return the inside of the quoted CSV cell that holds `offset`, which may cover several lines."""
        if self._cells is None:
            cell = rb'(?<![^\n%s])"((?:[^"]++|"")*+)("(?![^\r\n%s]))?' % (self.separator, self.separator)
            self._cells = [match.span(1) for match in regex(cell).finditer(self.data, self.start) if match[2]]
        return _span_holding(self._cells, offset)

    def _separators_at(self, offset: int) -> bytes:
        """Return the separators that this line has as many of as its neighbour, as the rows of a table do."""
        start, end = self.line(offset)
        if self._separators is None:
            lines = self.data[start:end], line_before(self.data, start) or self.data[end : line_end(self.data, end)]
            own, other = (regex(rb'"[^"]*+"').sub(b"", line) for line in lines)
            self._separators = bytes(sign for sign in b",;|" if own.count(sign) == other.count(sign) > 0)
        return self._separators

    def confined(self, anchor: int, span: Span) -> Span:
        """Shorten the `span` of a value that was found from `anchor`, so that it stays inside its string or cell."""
        start, end = span
        if not regex(rb'^[ :\]}]|[",;|\t]').search(self.data[start:end]):
            return span  # It holds nothing that could end a string or a cell.
        # Quoted cells are searched by themselves, so this one is not quoted. A first line may only look like a header.
        if self.separator and self.line(anchor)[0]:
            cut = regex(b'["%s]' % self.separator).search(self.data, start, end)
            return start, cut.start() if cut else end
        if (around := self.string(anchor)) and start == around[1] + 1:
            return start, start  # What looked like the value's opening quote closes the anchor's string.
        if around := self.string(start):
            return start, min(end, around[1])
        if self.data[start - 1 : start] == b"'" == self.data[end : end + 1]:
            return span
        cuts = (self.data.find(sign, start, end) for sign in self._separators_at(start))
        return start, min((cut for cut in cuts if cut >= 0), default=end)
