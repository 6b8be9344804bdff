"""The secret columns of every table in an input are masked, whether it is the whole input or stands in other text.

The reader itself is asked about the table at the start of the input, so whatever it takes for a secret's column is
masked. Any other line that names a secret is judged by `columns`. A text with no such line loads none of that.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from aitools.secrets.names import ANCHORS, hint_of, is_foreign
from aitools.secrets.search import Hide, SearchText, hits, line_before, line_end, regex

if TYPE_CHECKING:
    from aitools.secrets.cells import Rows, Tuples
    from aitools.tables.records import Hints

GetHints = Callable[[], "Hints | None"]
"""A GetHints returns what the reader is told of the input. It is called only if a secret's name is seen."""

_ANCHORS = (*ANCHORS, b"value", b"setting", b"-[ record ")
_TOP_LINES = 40  # The reader finds no header further down.
_START_LINES = 100  # The reader has made up its mind by then.
_START_BYTES = 1 << 18
_ASSIGNED = rb'[\w.-]{0,64}+(?:"?=|":|:(?!"? *+[,;\t|\r\n]))'  # After a secret word, this shows that a value follows.
# These lines are no headers: each has a time before any separator, and neither JSON's strings nor an INSERT.
_LOG_LINES = rb'(?:[^\n",;\t:@]*+(?<=[0-9]):[0-9](?:[^\n"tT]++|(?<![iI][nN])[tT]|[tT](?![oO] ))*+\n)++'
_WORD = rb"[a-z0-9]++"
_PROSE = rb"(?:^| )(?:the|an?|to|of|is|are|for|in|and|or|be|if|with|from|import) "  # A secret's name has no such word.
_NAME_REACH = 40  # A name starts at most this many bytes before its secret word.


class Tables:
    """Tables masks one block after another. It has no `hints` inside a string, which no reader will read."""

    anchors = _ANCHORS

    def __init__(self, hide: Hide, hints: GetHints | None) -> None:
        self._hide, self._hints = hide, hints
        self._rows: Rows | Tuples | None = None  # This masks the table that the last block ended in.
        self._above = [b"", b""]  # These are the last two lines of that block.
        self._start = b""
        self._top: list[bytes] = []  # These are the first lines of the start.
        self._found: tuple[int, list[str]] | None = None  # The reader may change its mind as more of the start comes.
        self._is_settled = hints is None  # No more of the start is needed.

    def mask(self, data: bytes, text: SearchText) -> bytes:
        """Return the next block with its secret cells masked, or the same object if it has no table. It ends `text`."""
        if self._is_settled:
            return self._scan(data, text)
        before = len(self._start)
        self._start += data[: line_end(data, _START_BYTES)]
        self._is_settled = len(self._start) > _START_BYTES or self._start.count(b"\n") >= _START_LINES
        for name in ("_first", "_top_words"):
            vars(self).pop(name, None)
        self._top = self._start.split(b"\n", _TOP_LINES)[:_TOP_LINES]
        if not _names_secret(b"\n".join(self._top), in_prose=False) or not self._first:
            return self._scan(data, text)
        rows, offset = self._first
        if (offset, rows.layout.names) == self._found or not rows.columns.hints:
            return self._scan(data, text)
        self._found = offset, rows.layout.names
        titles, rest = data[: max(0, offset - before)], data[max(0, offset - before) :]
        titles = self._scan(titles, SearchText(titles, 0, text.separator, (_ANCHORS,)))
        self._rows = rows.in_place_of(self._rows, before - offset)
        return titles + self._scan(rest, SearchText(rest, 0, text.separator, (_ANCHORS,)))

    @cached_property
    def _first(self) -> "tuple[Rows, int] | None":
        """This holds a masker for the table that the reader finds at the start, and the offset of its header."""
        from aitools.secrets.columns import first_table

        return first_table(self._start, self._hints(), self._hide) if self._hints else None

    def _has_top_words(self, line: bytes) -> bool:
        """Tell whether a line has all the words of one at the top, as a header has that adds columns to the first."""
        words = set() if b":" in line else set(regex(_WORD).findall(line.lower()))  # A log's lines have colons.
        return bool(words) and any(names < words for names in self._top_words)

    @cached_property
    def _top_words(self) -> list[set[bytes]]:
        return [words for line in self._top if len(words := set(regex(_WORD).findall(line.lower()))) > 1]

    def _scan(self, data: bytes, text: SearchText) -> bytes:
        pieces: list[bytes] = []
        done = seen = self._read(data, 0, pieces)
        is_assigned = regex(_ASSIGNED).match
        for index, offset, _ in text.hits(_ANCHORS) if done < len(data) else ():
            hit = offset - text.start
            if hit < seen or is_assigned(data, hit) or not _is_name(data, index, hit):
                continue
            start, seen = data.rfind(b"\n", 0, hit) + 1, line_end(data, hit)
            if not self._found and (entries := regex(_LOG_LINES).match(data, start)):
                seen = entries.end()
                continue
            rows = self._table_at(data, start, seen) if start >= done else None
            if rows and not (text.separator and text.cell(text.start + start)):  # A quoted cell is searched by itself.
                self._rows = rows
                pieces.append(data[done:start])
                done = self._read(data, start, pieces)
                seen = max(seen, done)
        self._above = self._lines_above(data, len(data))
        return b"".join([*pieces, data[done:]]) if pieces else data

    def _read(self, data: bytes, start: int, pieces: list[bytes]) -> int:
        """Add the masked rows of the open table, and of those that follow it at once. Return where they end."""

        def table_at(first: int, last: int) -> "Rows | Tuples | None":
            return self._table_at(data, first, last) if _names_secret(data[first:last]) else None

        while self._rows and start < len(data):
            start, self._rows = self._rows.mask(data, start, pieces, table_at)
        return start

    def _lines_above(self, data: bytes, start: int) -> list[bytes]:
        """Return the two lines above `start`, which may lie in the previous block."""
        last = line_before(data, start)
        higher = line_before(data, start - len(last))
        return [*self._above, *filter(None, [higher, last])][-2:]

    def _table_at(self, data: bytes, start: int, end: int) -> "Rows | Tuples | None":
        """Return a masker for the table that this line heads, if it heads one with a secret column."""
        from aitools.secrets.columns import table_under

        may_repeat = self._found or self._has_top_words(data[start : min(end, start + _START_BYTES)])
        for known in (self._rows, self._first[0] if may_repeat and self._first else None):
            if known and (rows := known.repeated_by(data[start:end])):
                return rows if rows.columns.hints else None
        return table_under(data, start, end, self._lines_above(data, start), self._hide)


def _names_secret(text: bytes, in_prose: bool = True) -> bool:
    """Tell whether a text may hold the name of a secret column. Without `in_prose`, a word in a sentence is none."""
    if text.startswith((b"sep=:", b"sep==")):  # Then no name is assigned a value.
        return True
    found = (hit for index, hit, _ in hits(_ANCHORS, text.lower()) if _is_name(text, index, hit))
    return any(in_prose or not regex(_PROSE).search(_cell_at(text, hit)) for hit in found)


def _cell_at(text: bytes, hit: int) -> bytes:
    parting = regex(rb"[\n,;|\t]|  ")
    return parting.split(text[max(0, hit - _NAME_REACH) : hit])[-1] + parting.split(text[hit : hit + _NAME_REACH])[0]


def _is_name(data: bytes, index: int, hit: int) -> bool:
    """Tell whether a hit of the anchor with this index could be in a column's name."""
    if regex(_ASSIGNED).match(data, hit):
        return False
    if index >= len(ANCHORS) or is_foreign(ANCHORS[index]):
        return True
    word, previous = regex(rb"([A-Za-z]*+)[-_. ]*+([A-Za-z]*+)").findall(data[max(0, hit - _NAME_REACH) : hit][::-1])[0]
    name = word[::-1] + regex(rb"[A-Za-z]{0,%d}" % _NAME_REACH).findall(data, hit, hit + _NAME_REACH)[0]
    return bool(hint_of(name) or hint_of(previous[::-1] + b"_" + name))
