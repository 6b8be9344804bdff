"""Cuts input into parts that each fit a number of tokens, holding little more than one part at a time."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TypeVar

from aitools.core.tokens import estimate
from aitools.pipe.limits import MOST_CHARACTERS_PER_TOKEN

Item = TypeVar("Item")

_AIM = 0.97  # a little under the limit, so that the next try seldom misses it too


def of_records(items: Iterator[Item], write: Callable[[Sequence[Item]], str], tokens: int) -> Iterator[str]:
    """Each part is `write` of a run of items. Only an item that is too big by itself is cut inside."""
    held: list[Item] = []
    count = 8
    while held := held + list(islice(items, max(0, count - len(held)))):
        count = min(count, len(held))
        cost = estimate(text := write(held[:count]))
        while cost < 0.85 * tokens and count < tokens:  # grow, but not past one item for each token
            wanted = min(4 * count, max(count + 1, int(count * _AIM * tokens / cost)))
            held += islice(items, max(0, wanted - len(held)))
            if len(held) == count:
                break
            count = min(wanted, len(held))
            cost = estimate(text := write(held[:count]))
        while cost > tokens and count > 1:
            count = max(1, min(count - 1, int(count * _AIM * tokens / cost)))
            cost = estimate(text := write(held[:count]))
        yield from [text] if cost <= tokens else of_text([text], tokens)
        del held[:count]


def of_text(blocks: Iterable[str], tokens: int, head: str = "") -> Iterator[str]:
    """The text itself, cut between lines where it can be, with `head` above each part."""
    if 2 * estimate(head) > tokens:  # it would leave no room for the rest
        blocks, head = chain([head], blocks), ""
    window = tokens * MOST_CHARACTERS_PER_TOKEN
    held = ""
    for block in chain(filter(None, blocks), [""]):
        held += block
        start = 0
        while len(held) - start > (window if block else 0):
            text = held[start : start + window]
            while (cost := estimate(head + text)) > tokens and len(text) > 1:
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
