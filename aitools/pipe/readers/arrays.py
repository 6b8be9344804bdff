"""A JSON array that is too big to hold, as JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from aitools.core.errors import UsageError
from aitools.pipe.limits import too_big

_BATCH = 100
_BEFORE_ITEM = r"\s*+(?:\]\s*+\[\s*+)?+,?+\s*+"  # also between pages of one list, as from `gh api --paginate`


def unrolled(text: Iterable[str], limit: int) -> Iterator[str]:
    """`text`, unchanged unless it begins with an array of objects that is longer than `limit`."""
    chunks = iter(text)
    held: list[str] = []
    start, size, has_lines = "", 0, False
    for chunk in chunks:
        held.append(chunk)
        start = (start + "".join(chunk[:200].split()))[:3]
        first, newline, _ = chunk.partition("\n")
        is_closed = "\n]" in chunk or (newline and not has_lines and first.rstrip().endswith("]"))
        if is_closed or not '[{"'.startswith(start):
            break
        size, has_lines = size + len(chunk), has_lines or bool(newline)
        if size > limit:
            yield from _items("".join(held).lstrip()[1:], chunks, limit)
            return
    yield from chain(held, chunks)


def _items(text: str, chunks: Iterator[str], limit: int) -> Iterator[str]:
    """A line for each item, from the text after the opening bracket."""
    decode = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode
    gap = re.compile(_BEFORE_ITEM).match
    count = done = 0
    lines: list[str] = []
    has_more = True
    while True:
        start = found.end() if (found := gap(text, done)) else done
        try:
            end = decode(text, start)[1]
        except (ValueError, RecursionError):
            end = len(text)
        if end < len(text):  # so nothing of it is still to come
            lines.append(text[start:end].replace("\n", " ").replace("\r", " ") + "\n")
            count, done = count + 1, end
            if len(lines) == _BATCH:
                yield _taken(lines)
            continue
        yield _taken(lines)
        text, done = text[done:], 0
        if not has_more:
            if text.strip() == "]":
                return
            raise UsageError(f"the input is not valid JSON after item {count:,}; '-i lines' takes it as it is")
        if len(text) > limit:
            raise too_big(f"item {count + 1:,} of the array is not valid JSON, or", limit, "use '-f text --split'")
        wanted = 2 * len(text)  # doubling keeps the work on a long item linear
        while has_more and len(text) <= wanted:
            more = next(chunks, None)
            text, has_more = text + (more or ""), more is not None


def _taken(lines: list[str]) -> str:
    block = "".join(lines)
    lines.clear()
    return block
