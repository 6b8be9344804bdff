"""The formatter `text`: the input as it came."""

from collections.abc import Iterator
from itertools import chain, islice, tee

from aitools.core.events import Notify
from aitools.core.params import Params
from aitools.pipe.reading import Reading

_HEAD = 1 << 16  # characters in which to look for a table's header


def render(blocks: Iterator[str], params: Params, reading: Reading, notify: Notify) -> str:
    return "".join(blocks)


def parts(blocks: Iterator[str], params: Params, reading: Reading, notify: Notify, tokens: int) -> Iterator[str]:
    """A table's header is repeated in each part."""
    blocks, again = tee(blocks)
    cut = _cut(blocks, params, reading, tokens)
    first = list(islice(cut, 2))
    if len(first) < 2:  # cutting a table drops its empty rows, and what needs no cutting goes as it came
        return filter(None, ["".join(again)])
    return chain(first, cut)


def _cut(blocks: Iterator[str], params: Params, reading: Reading, tokens: int) -> Iterator[str]:
    from aitools.pipe import readers
    from aitools.pipe.parts import of_records, of_text
    from aitools.pipe.readers.records import JSON_KINDS, TABLE_KINDS, Hints

    kind, limit = params["input"], params["max_input"]
    first = ""
    while len(first) <= _HEAD and (block := next(blocks, None)) is not None:
        first += block
    start = first if len(first) <= _HEAD else first[: max(first.rfind(end, 0, _HEAD) for end in "\r\n") + 1]
    hints = Hints("lines" if kind in JSON_KINDS else kind, TABLE_KINDS, header=reading.header)
    table = readers.read([start], limit, hints)
    if table.dialect and start.startswith(table.head):
        # A quoted cell may hold line ends, so only the reader knows where a row ends.
        rows = readers.read(chain([first], blocks), limit, hints).rows
        return of_records((row.text for row in rows), lambda texts: table.head + "".join(texts), tokens)
    head = table.head if start.startswith(table.head) else ""
    return of_text(chain([first.removeprefix(head)], blocks), tokens, head)
