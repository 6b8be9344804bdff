"""Text becomes a stream of records through the first reader that is sure of it.

Each reader is a module whose `read` returns None when it is not sure. Input that none of them takes is read as lines.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import chain

from aitools.core.errors import UsageError
from aitools.tables.json_records import unrolled
from aitools.tables.layout import content
from aitools.tables.records import (
    JSON_FORMATS,
    TABLE_FORMATS,
    Hints,
    Line,
    Lines,
    Original,
    Record,
    Records,
    split,
    whole,
)

# These are the modules, in the order in which they are tried, and their formats.
READERS = {"json_records": JSON_FORMATS, "yaml_records": ("yaml",), "table_records": TABLE_FORMATS}


def read(text: Iterable[str], limit: int, hints: Hints) -> Records:
    """Read text as records. Lines and JSON Lines come as they arrive, but a possible table needs some rows first."""
    return read_lines(enumerate(split(by_item(text, limit, hints), limit), 1), limit, hints)


def by_item(text: Iterable[str], limit: int, hints: Hints) -> Iterable[str]:
    """Return the text unchanged, or as JSON Lines if it is an array that is longer than `limit`."""
    return unrolled(text, limit) if "json" in hints.formats else text


def read_lines(numbered: Iterator[Line], limit: int, hints: Hints) -> Records:
    """Do as `read` does for text that is already split into lines. No record may be longer than `limit`."""
    lines = Lines(numbered, limit)
    if hints.format != "lines" and _opens_fence(lines):
        opening = next(lines)
        closing: list[Line] = []
        lines = Lines(_inside_fence(lines, closing), limit)
        return _structured(lines, hints) or Records("lines", map(whole, chain([opening], lines, closing)))
    return _structured(lines, hints) or Records("lines", map(whole, lines))


def _structured(lines: Lines, hints: Hints) -> Records | None:
    """Return the records of the first reader that takes the input, or None if none does."""
    for module, formats in READERS.items():
        if set(formats).intersection(hints.formats) and lines.peek(1):
            found: Records | None = import_module(f"{__package__}.{module}").read(lines, hints)
            if found:
                return found
    if hints.header and hints.format == "lines":
        raise UsageError("--header is for tables, and the input is read as lines; use '-i csv'")
    return None


def _opens_fence(lines: Lines) -> bool:
    """Tell whether the input starts with a code fence, as data from a chat or a README does."""
    return any(
        re.fullmatch(r"```(?:jsonl?|ndjson|ya?ml|[ct]sv|te?xt|md|markdown)?", content(text))
        for _, text in lines.peek(1)
    )


def _inside_fence(lines: Lines, closing: list[Line]) -> Iterator[Line]:
    """Yield the lines, but move a fence that ends the text to `closing`."""
    for line in lines:
        if line[1].strip() == "```" and len(rest := lines.peek(10)) < 10 and not any(text.strip() for _, text in rest):
            closing += [line, *lines]
        else:
            yield line


def with_originals(found: Records, lines: Lines, unmasked: Iterator[Record] | None) -> Records:
    """Give each masked record its original from `lines`, which are the input as it came.

    Cleaning and masking keep the number of lines, so a record's line number finds its original. But one line of JSON
    may hold many records, so for JSON the `unmasked` records are needed too.
    """
    head = ""
    if found.head:
        is_fenced = lines.peek(1)[0][1].startswith("```") and not found.head.startswith("```")
        lines.take(is_fenced)
        head = _same_lines(found.head, lines)
    found = found._replace(original_head=head)
    return found._replace(rows=_paired(found, lines, unmasked))


def renumbered(rows: Iterator[Record], numbers: deque[int]) -> Iterator[Record]:
    """Give each record the number of its line in a larger input. `numbers` has that of every line that was read."""
    taken = number = 0
    for record in rows:
        while taken < record.line and numbers:
            taken, number = taken + 1, numbers.popleft()
        yield record._replace(line=number + record.line - taken)


def _paired(found: Records, lines: Lines, unmasked: Iterator[Record] | None) -> Iterator[Record]:
    """Yield each record with its original, and an empty record for each blank line among JSON Lines."""
    keeps_blanks, head = found.format == "jsonl", found.original_head
    for record in found.rows:
        for line in lines:
            if line[0] >= record.line:
                lines.give_back([line])
                break
            if keeps_blanks and line[1].isspace():
                yield _blank(line)
        if unmasked is None:
            original = _original(record, lines, head)
            head = original.text if record.layout and record.text == record.layout.head else head
        elif (own := next(unmasked, None)) and own.line == record.line:
            is_whole = own.text.endswith(("\n", "\r")) or own.value == own.text
            original = Original(own.value, _same_lines(own.text, lines) if is_whole else own.text)
        else:
            raise UsageError(f"line {record.line} is no longer JSON with its secrets masked; use '-i lines'")
        yield record._replace(original=original, original_head=head)
    if keeps_blanks:
        yield from (_blank(line) for line in lines if line[1].isspace())


def _original(record: Record, lines: Lines, head: str) -> Original:
    """Take the original of a line or a row from `lines`. `head` is the header above it, as that came."""
    text, layout = _same_lines(record.text, lines), record.layout
    if layout and record.text == content(record.text) and (offset := layout.header_offset(text)):
        lines.give_back([(record.line + text.count("\n", 0, offset), text[offset:])])
        text = text[:offset]
    if text == record.text:
        return Original(record.value, text)
    if not layout or record.role != "row":
        return Original(content(text), text)
    from aitools.tables.table_records import reread

    return Original(reread(layout, text, head), text)


def _same_lines(text: str, lines: Lines) -> str:
    """Take as many of `lines` as `text` has, whichever way they end."""
    newlines, returns = content(text).count("\n"), content(text).count("\r")
    taken = []
    for _, line in lines:
        taken.append(line)
        if newlines <= 0 and content(line).count("\r") >= returns:
            break
        newlines, returns = newlines - line.count("\n"), returns - line.count("\r")
    return "".join(taken)


def _blank(line: Line) -> Record:
    """Return the record for a blank line among JSON Lines, which is no document but stays in the output."""
    number, text = line
    return Record("", text, number, Original("", text))
