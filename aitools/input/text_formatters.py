"""The formatters `text` and `logs` are here, with the cutting of input into parts that each fit."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, tee
from types import SimpleNamespace
from typing import TypeVar

from aitools.core.events import Notify
from aitools.core.messages import estimate_tokens
from aitools.core.params import Params
from aitools.core.text import MOST_CHARACTERS_PER_TOKEN
from aitools.input.decode import Reading
from aitools.logs.digest import digest, with_every_kind

Item = TypeVar("Item")

_AIM = 0.97  # a little under the limit, so that the next try seldom misses it too

_HEAD = 1 << 16  # characters in which to look for a table's header


def parts_of_records(items: Iterator[Item], write: Callable[[Sequence[Item]], str], tokens: int) -> Iterator[str]:
    """Each part is `write` of a run of items. Only an item that is too big by itself is cut inside."""
    held: list[Item] = []
    count = 8
    while held := held + list(islice(items, max(0, count - len(held)))):
        count = min(count, len(held))
        cost = estimate_tokens(text := write(held[:count]))
        while cost < 0.85 * tokens and count < tokens:  # grow, but not past one item for each token
            wanted = min(4 * count, max(count + 1, int(count * _AIM * tokens / cost)))
            held += islice(items, max(0, wanted - len(held)))
            if len(held) == count:
                break
            count = min(wanted, len(held))
            cost = estimate_tokens(text := write(held[:count]))
        while cost > tokens and count > 1:
            count = max(1, min(count - 1, int(count * _AIM * tokens / cost)))
            cost = estimate_tokens(text := write(held[:count]))
        yield from [text] if cost <= tokens else _parts_of_text([text], tokens)
        del held[:count]


def _parts_of_text(blocks: Iterable[str], tokens: int, head: str = "") -> Iterator[str]:
    """The text itself, cut between lines where it can be, with `head` above each part."""
    if 2 * estimate_tokens(head) > tokens:  # it would leave no room for the rest
        blocks, head = chain([head], blocks), ""
    window = tokens * MOST_CHARACTERS_PER_TOKEN
    held = ""
    for block in chain(filter(None, blocks), [""]):
        held += block
        start = 0
        while len(held) - start > (window if block else 0):
            text = held[start : start + window]
            while (cost := estimate_tokens(head + text)) > tokens and len(text) > 1:
                text = text[: max(1, int(len(text) * _AIM * tokens / cost))]
            if start + len(text) < len(held):
                text = text[: _boundary(text)]
            yield head + text
            start += len(text)
        held = held[start:]


def _boundary(text: str) -> int:
    """Where to end a part: before the least indented line near the end, which starts a record or a log entry."""
    end = "\n" if "\n" in text else "\r"  # among newlines, a return is data
    starts = re.compile(end + r"(?=([ \t]*+)[^\s\])}])").finditer(text, len(text) * 2 // 3)
    if best := min(starts, key=lambda found: (len(found[1]), -found.end()), default=None):
        return best.end()
    for mark, least in ((end, 0), ("},", len(text) // 2), (" ", len(text) // 2), (",", len(text) // 2)):
        if (at := text.rfind(mark, least)) >= 0:
            return at + len(mark)
    placeholder = text.rfind("MASKED_", -18)
    return placeholder if placeholder > 0 else len(text)


def _render_text(blocks: Iterator[str], params: Params, reading: Reading, notify: Notify) -> str:
    return "".join(blocks)


def _text_parts(blocks: Iterator[str], params: Params, reading: Reading, notify: Notify, tokens: int) -> Iterator[str]:
    """A table's header is repeated in each part."""
    blocks, again = tee(blocks)
    cut = _cut(blocks, params, reading, tokens)
    first = list(islice(cut, 2))
    if len(first) < 2:  # cutting a table drops its empty rows, and what needs no cutting goes as it came
        return filter(None, ["".join(again)])
    return chain(first, cut)


def _cut(blocks: Iterator[str], params: Params, reading: Reading, tokens: int) -> Iterator[str]:
    from aitools.tables import reader
    from aitools.tables.records import JSON_KINDS, TABLE_KINDS, Hints

    kind, limit = params["input"], params["max_input"]
    first = ""
    while len(first) <= _HEAD and (block := next(blocks, None)) is not None:
        first += block
    start = first if len(first) <= _HEAD else first[: max(first.rfind(end, 0, _HEAD) for end in "\r\n") + 1]
    hints = Hints("lines" if kind in JSON_KINDS else kind, TABLE_KINDS, header=reading.header)
    table = reader.read([start], limit, hints)
    if table.dialect and start.startswith(table.head):
        # A quoted cell may hold line ends, so only the reader knows where a row ends.
        rows = reader.read(chain([first], blocks), limit, hints).rows
        return parts_of_records((row.text for row in rows), lambda texts: table.head + "".join(texts), tokens)
    head = table.head if start.startswith(table.head) else ""
    return _parts_of_text(chain([first.removeprefix(head)], blocks), tokens, head)


TEXT = SimpleNamespace(render=_render_text, parts=_text_parts)


def _render_digest(blocks: Iterator[str], params: Params, reading: Reading, notify: Notify) -> str:
    return digest(blocks, params["digest_size"]).text


def _digest_parts(
    blocks: Iterator[str], params: Params, reading: Reading, notify: Notify, tokens: int
) -> Iterator[str]:
    return _parts_of_text(with_every_kind(blocks, min(tokens, params["digest_size"])), tokens)


LOGS = SimpleNamespace(render=_render_digest, parts=_digest_parts)
