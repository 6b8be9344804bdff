"""Text to records, as a stream. Each kind of input has a module that reads it, or declines when it is not sure."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from aitools.core.events import Notify, ignore
from aitools.core.params import Params
from aitools.pipe import columns, delimited, documents
from aitools.pipe.lines import Line, Lines, Records, content, split, whole

JSON_KINDS = ("json", "jsonl")
TABLE_KINDS = ("csv", "tsv", "columns")


def read(
    text: Iterable[str],
    params: Params,
    *,
    candidates: Collection[str] = JSON_KINDS + TABLE_KINDS,
    fields: Collection[str] = (),
    notify: Notify = ignore,
) -> Records:
    """Read the kind that the parameter `input` names, or under `auto` whichever of `candidates` fits, or else lines.

    Lines and JSON Lines are yielded as they arrive, unless a table is among the candidates: that takes a look at the
    rows below the header. `fields` are names that the user expects, which help to tell a header from data.
    """
    kind, limit = params["input"], params["max_input"]
    lines = Lines(enumerate(split(text, limit), 1), limit)
    is_named = kind != "auto"
    kinds = {kind} if is_named else set(candidates)
    fence: list[Line] = []
    if kinds - {"lines"} and _opens_fence(lines):
        opening = next(lines)
        lines = Lines(_inside_fence(lines, fence), limit)
        inner = _structured(lines, kinds, is_named, fields, notify)
        return inner or Records("lines", map(whole, chain([opening], lines, fence)))
    return _structured(lines, kinds, is_named, fields, notify) or Records("lines", map(whole, lines))


def _structured(
    lines: Lines, kinds: set[str], is_named: bool, fields: Collection[str], notify: Notify
) -> Records | None:
    if not lines.peek(1):
        return None
    found = documents.read(lines, kinds, is_named, notify) if kinds & set(JSON_KINDS) else None
    if not found and kinds & {"csv", "tsv"}:
        found = delimited.read(lines, kinds, is_named, fields, notify)
    if not found and "columns" in kinds:
        found = columns.read(lines, is_named, fields, notify)
    return found


def _opens_fence(lines: Lines) -> bool:
    """Data copied from a chat or a README comes with its code fence."""
    return any(re.fullmatch(r"```(?:jsonl?|ndjson|[ct]sv|text)?", content(text)) for _, text in lines.peek(1))


def _inside_fence(lines: Lines, closing: list[Line]) -> Iterator[Line]:
    """The lines, except that a fence which ends the text is moved to `closing`."""
    for line in lines:
        if line[1].strip() == "```" and len(rest := lines.peek(10)) < 10 and not any(text.strip() for _, text in rest):
            closing += [line, *lines]
        else:
            yield line
