"""Text to records, as a stream. Each kind of input has a module whose `read` declines when it is not sure."""

import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import chain

from aitools.core.errors import UsageError
from aitools.pipe.readers.arrays import unrolled
from aitools.pipe.readers.records import Hints, Line, Lines, Records, content, split, whole

# The modules, in the order in which they are tried, and their kinds. Input that none of them takes is lines.
READERS = {"documents": {"json", "jsonl"}, "boxed": {"columns"}, "delimited": {"csv", "tsv"}, "columns": {"columns"}}


def read(text: Iterable[str], limit: int, hints: Hints) -> Records:
    """Lines and JSON Lines are yielded as they arrive, unless a table is possible: that takes a look at some rows."""
    return read_lines(enumerate(split(by_item(text, limit, hints), limit), 1), limit, hints)


def by_item(text: Iterable[str], limit: int, hints: Hints) -> Iterable[str]:
    """The text, as JSON Lines if it is an array that is over `limit`."""
    return unrolled(text, limit) if "json" in hints.kinds else text


def read_lines(numbered: Iterator[Line], limit: int, hints: Hints) -> Records:
    """`read`, for text that has been split already. `limit` is the most that one record may take."""
    lines = Lines(numbered, limit)
    if hints.kind != "lines" and _opens_fence(lines):
        opening = next(lines)
        closing: list[Line] = []
        lines = Lines(_inside_fence(lines, closing), limit)
        return _structured(lines, hints) or Records("lines", map(whole, chain([opening], lines, closing)))
    return _structured(lines, hints) or Records("lines", map(whole, lines))


def _structured(lines: Lines, hints: Hints) -> Records | None:
    for module, kinds in READERS.items():
        if kinds.intersection(hints.kinds) and lines.peek(1):
            found: Records | None = import_module(f"{__name__}.{module}").read(lines, hints)
            if found:
                return found
    if hints.header and hints.kind == "lines":
        raise UsageError("--header is for tables, and the input is read as lines; use '-i csv'")
    is_called_a_table = hints.header or (hints.header is False and hints.fields)
    return _structured(lines, hints._replace(kind="csv")) if is_called_a_table and not hints.is_named else None


def _opens_fence(lines: Lines) -> bool:
    """Data copied from a chat or a README comes with its code fence."""
    return any(
        re.fullmatch(r"```(?:jsonl?|ndjson|[ct]sv|te?xt|md|markdown)?", content(text)) for _, text in lines.peek(1)
    )


def _inside_fence(lines: Lines, closing: list[Line]) -> Iterator[Line]:
    """The lines, except that a fence which ends the text is moved to `closing`."""
    for line in lines:
        if line[1].strip() == "```" and len(rest := lines.peek(10)) < 10 and not any(text.strip() for _, text in rest):
            closing += [line, *lines]
        else:
            yield line
