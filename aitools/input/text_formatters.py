"""The formatters `text` and `logs` write text for the model, and cut any input into parts that each fit."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, tee
from types import SimpleNamespace
from typing import Generic, TypeVar

from aitools.core.events import Notify
from aitools.core.groups import Lookahead, groups
from aitools.core.messages import estimate_tokens
from aitools.core.params import Params
from aitools.core.text import MOST_CHARACTERS_PER_TOKEN
from aitools.input.decode import Reading
from aitools.logs.digest import digest, with_every_kind
from aitools.secrets.restore import DIGITS, PREFIX

Item = TypeVar("Item")

_TARGET_SHARE = 0.97  # A try aims a little under the limit, so that it seldom misses as the last one did.
_FULL_SHARE = 0.85  # A part that takes this much of its room is not worth writing again with more records.
_FIRST_GUESS = 8  # The first part is tried with this many records, and each later one with as many as the last had.
_MAX_GROWTH = 4  # The next records may be much longer, so a try has at most this many times the records of the last.
_HEAD_CHARACTERS = 1 << 16  # A table's header is looked for in this much of the input.
_PLACEHOLDER_CHARACTERS = len(PREFIX) + DIGITS


def parts_of_records(items: Iterator[Item], write: Callable[[Sequence[Item]], str], tokens: int) -> Iterator[str]:
    """Yield `write` of each group of items that fits in `tokens`. Only an item that is too big alone is cut inside."""
    fit = _WrittenSize(write, tokens)
    for _ in groups(items, fit.length):
        yield from [fit.text] if fit.cost <= tokens else _parts_of_text([fit.text], tokens)


class _WrittenSize(Generic[Item]):
    """This rule for `groups` finds how many items fit by writing them, since a table or a script is no sum of rows.

    `text` is the latest group as it was written, and `cost` is its tokens.
    """

    def __init__(self, write: Callable[[Sequence[Item]], str], tokens: int) -> None:
        self._write, self._tokens, self._count = write, tokens, _FIRST_GUESS
        self.text, self.cost = "", 0

    def length(self, ahead: Lookahead[Item]) -> int:
        self._try(ahead.first(self._count))
        # Items that are written as nothing would let a part grow for ever, so it has at most about one for each token.
        while self.cost < _FULL_SHARE * self._tokens and self._count < self._tokens:
            more = ahead.first(min(_MAX_GROWTH * self._count, max(self._count + 1, self._estimated_count())))
            if len(more) == self._count:
                break
            self._try(more)
        while self.cost > self._tokens and self._count > 1:
            self._try(ahead.first(max(1, min(self._count - 1, self._estimated_count()))))
        return self._count

    def _try(self, items: Sequence[Item]) -> None:
        self._count, self.text = len(items), self._write(items)
        self.cost = estimate_tokens(self.text)

    def _estimated_count(self) -> int:
        return int(self._count * _TARGET_SHARE * self._tokens / self.cost)


def _parts_of_text(blocks: Iterable[str], tokens: int) -> Iterator[str]:
    """Yield the text in parts that fit in `tokens`, cut between lines if possible."""
    window = tokens * MOST_CHARACTERS_PER_TOKEN
    held = ""
    for block in chain(filter(None, blocks), [""]):
        held += block
        start = 0
        while len(held) - start > (window if block else 0):
            text = held[start : start + window]
            while (cost := estimate_tokens(text)) > tokens and len(text) > 1:
                text = text[: max(1, int(len(text) * _TARGET_SHARE * tokens / cost))]
            if start + len(text) < len(held):
                text = text[: _boundary(text)]
            yield text
            start += len(text)
        held = held[start:]


def _boundary(text: str) -> int:
    """Return the index at which to end a part.

    The best is before the least indented line in the last third, since that starts a record or a log entry. Failing
    that, it is after any line, or else after a JSON object, a word or a comma in the second half.
    """
    end = "\n" if "\n" in text else "\r"  # Among newlines, a carriage return is data.
    starts = re.compile(end + r"(?=([ \t]*+)[^\s\])}])").finditer(text, len(text) * 2 // 3)
    if best := min(starts, key=lambda found: (len(found[1]), -found.end()), default=None):
        return best.end()
    for mark, least in ((end, 0), ("},", len(text) // 2), (" ", len(text) // 2), (",", len(text) // 2)):
        if (at := text.rfind(mark, least)) >= 0:
            return at + len(mark)
    placeholder = text.rfind(PREFIX, 1 - _PLACEHOLDER_CHARACTERS)  # Half of one could not be restored.
    return placeholder if placeholder > 0 else len(text)


def _render_text(blocks: Iterator[str], params: Params, reading: Reading, notify: Notify) -> str:
    return "".join(blocks)


def _text_parts(blocks: Iterator[str], params: Params, reading: Reading, notify: Notify, tokens: int) -> Iterator[str]:
    """Return the input in parts, each with the header if the input is a table."""
    blocks, again = tee(blocks)
    cut = _cut(blocks, params, reading, tokens)
    first = list(islice(cut, 2))
    if len(first) < 2:  # Cutting a table drops its empty rows, so what needs no cutting goes as it came.
        return filter(None, ["".join(again)])
    return chain(first, cut)


def _cut(blocks: Iterator[str], params: Params, reading: Reading, tokens: int) -> Iterator[str]:
    """Cut between the rows of a table, and any other input between its lines."""
    from aitools.tables import reader
    from aitools.tables.records import JSON_FORMATS, TABLE_FORMATS, with_heads

    limit, first = params["max_input"], ""
    while len(first) <= _HEAD_CHARACTERS and (block := next(blocks, None)) is not None:
        first += block
    start = first
    if len(first) > _HEAD_CHARACTERS:
        start = first[: max(first.rfind(end, 0, _HEAD_CHARACTERS) for end in "\r\n") + 1]
    hints = reading.hints(params)._replace(candidates=TABLE_FORMATS, fields=())
    if hints.format in (*JSON_FORMATS, "yaml"):
        hints = hints._replace(format="lines")
    table = reader.read([start], limit, hints)
    if table.header and start.startswith(table.head):
        # Only the reader knows where a row ends, and which header it stands under.
        return parts_of_records(reader.read(chain([first], blocks), limit, hints).rows, with_heads, tokens)
    return _parts_of_text(chain([first], blocks), tokens)


TEXT = SimpleNamespace(render=_render_text, parts=_text_parts)


def _render_digest(blocks: Iterator[str], params: Params, reading: Reading, notify: Notify) -> str:
    return digest(blocks, params["digest_size"]).text


def _digest_parts(
    blocks: Iterator[str], params: Params, reading: Reading, notify: Notify, tokens: int
) -> Iterator[str]:
    return _parts_of_text(with_every_kind(blocks, min(tokens, params["digest_size"])), tokens)


LOGS = SimpleNamespace(render=_render_digest, parts=_digest_parts)
