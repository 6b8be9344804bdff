"""The digest of a log: within a number of tokens, what changed, what is unusual, and each kind of line."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import NamedTuple

from aitools.core.tokens import estimate

Keep = Callable[[list[bytes], list[int]], None]
"""Takes a batch of the log's lines, without their ends, and the number of each one's kind, or 0."""

_MOST_CHARACTERS_PER_TOKEN = 8


class Digest(NamedTuple):
    text: str
    is_whole: bool  # the log fitted, and `text` is the log itself
    lines: int


def digest(blocks: Iterable[str], tokens: int, *, lookups: bool = False, keep: Keep | None = None) -> Digest:
    """`blocks` are whole lines, already masked. With `lookups`, the digest names the tools that reach the rest."""
    blocks = iter(blocks)
    held, size = [], 0
    for block in blocks:
        held.append(block)
        if (size := size + len(block)) > tokens * _MOST_CHARACTERS_PER_TOKEN:
            break
    else:
        if estimate(text := "".join(held)) <= tokens:
            return Digest(text, True, text.count("\n") + (text[-1:] not in ("", "\n")))
    from aitools.pipe.logs import report, tally

    counted = tally.Tally()
    for lines in tally.batches(chain(held, blocks)):
        numbers = counted.add(lines)
        if keep:
            keep(lines, numbers)
    return Digest(report.write(counted, tokens, lookups=lookups), False, counted.lines)
