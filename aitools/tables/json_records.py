"""This reader takes JSON: an array of any size, a list inside an object, several documents, or JSON Lines."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from json import JSONDecodeError, JSONDecoder
from typing import Any, NamedTuple

import orjson

from aitools.core import codec
from aitools.core.errors import LimitError, UsageError
from aitools.core.events import Notice, Notify
from aitools.core.text import too_big
from aitools.tables.records import MISSING, Hints, Line, Lines, Record, Records, field_value, whole

_BATCH = 100  # items in a block
_STRETCH = 1 << 16  # characters of an array that are cut into items at once
_BEFORE_ITEM = r"\s*+(?:\]\s*+\[\s*+)?+,?+\s*+"  # also between pages of one list, as from `gh api --paginate`

MAX_DEPTH = 200
_LIST_NAMES = {"items", "data", "results", "result", "value", "values", "records", "rows", "entries", "hits", "nodes"}
_IDENTITY = {"id", "name", "uuid", "title", "level"}  # an object with one of these is a thing, not a wrapper
_ENVELOPE = (
    r"(?i)^(?:ok|success|status|code|message|errors?|kind|object|api_?version|took|limit|offset|size|_\w+|@.+)$"
    r"|total|count$|pag(?:e|ing|ination)|next|prev|cursor|token$|meta|links?$|more$|truncated|incomplete|timed_out"
)

_ListReader = Callable[[tuple[str, ...], list[Any]], Iterator[Record]]  # This takes the path to a list, and the list.

_value_at = codec.exact_reader()
_pass_over = JSONDecoder(parse_int=len, parse_float=len, strict=False).raw_decode  # quicker, if only the end is wanted
_blank = re.compile(r"[ \t\r\n\x1e]*").match  # jq --seq puts a record separator before each document


def unrolled(text: Iterable[str], limit: int, eagerly_from: int | None = None) -> Iterator[str]:
    """Yield the text unchanged, or as JSON Lines if it begins with an array of objects that is longer than `limit`.

    A shorter array is unrolled too if it is valid, and has more than `eagerly_from` characters.
    """
    chunks = iter(text)
    held: list[str] = []
    start, size, has_lines = "", 0, False
    for chunk in chunks:
        held.append(chunk)
        start = (start + "".join(chunk[:200].split()))[:3]
        first, newline, _ = chunk.partition("\n")
        is_closed = "\n]" in chunk or (newline and not has_lines and first.rstrip().endswith("]"))
        size, has_lines = size + len(chunk), has_lines or bool(newline)
        if is_closed or not '[{"'.startswith(start):
            break
        if size > limit:
            yield from _items("".join(held).lstrip()[1:], chunks, limit)
            return
    if eagerly_from is not None and size > eagerly_from and start == '[{"':
        following = next(filter(str.strip, chunks), "")
        with suppress(UsageError):  # The reader says what is wrong.
            lines = [] if following else list(_items("".join(held).lstrip()[1:], chunks, limit))
            if "".join(lines[:2]).count("\n") > 1:  # A single line would be taken for the whole document.
                held = lines
        held.append(following)
    yield from chain(held, chunks)


def _items(text: str, chunks: Iterator[str], limit: int) -> Iterator[str]:
    """Yield a line for each item of an array, given the text after its opening bracket."""
    count, has_more = 0, True
    while True:
        lines, done = _whole_items(text)
        for start in range(0, len(lines), _BATCH):
            yield "\n".join([*lines[start : start + _BATCH], ""])
        text, count = text[done:], count + len(lines)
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


def _whole_items(text: str) -> tuple[list[str], int]:
    """Return the items in a part of an array of which nothing is still to come, and the offset at which they end."""
    decode = JSONDecoder(parse_int=str, parse_float=str).raw_decode
    gap = re.compile(_BEFORE_ITEM).match
    lines: list[str] = []
    done, is_regular = 0, True
    with suppress(ValueError, RecursionError):
        while (found := gap(text, done)) and (end := decode(text, start := found.end())[1]) < len(text):
            items, length = _like_items(text, start, end) if is_regular else (None, 0)
            is_regular = items is not None
            lines += items or [_on_one_line(text[start:end])]
            done = start + length if items else end
    return lines, done


def _like_items(text: str, start: int, end: int) -> tuple[list[str] | None, int]:
    """Return many items from `start` at once, and their length, by cutting wherever the text is as it is at `end`.

    That is where the first item ends and the next one begins. If some piece is then no JSON, the items are None.
    """
    joint = re.compile(r'(\}\s*,\s*)(\{\s*"[^"\\]*")').match(text, end - 1)
    length = text.rfind(joint[0], start, start + _STRETCH) + 1 - start if joint else 0
    if not joint or length <= 0:
        return [], 0
    items = _on_one_line(text[start : start + length].replace(joint[0], "}\0" + joint[2])).split("\0")
    try:
        deque(map(orjson.loads, items), maxlen=0)
    except orjson.JSONDecodeError:
        return None, 0
    return items, length


def _on_one_line(text: str) -> str:
    return text.replace("\n", " ").replace("\r", " ")


class _Batch(NamedTuple):
    """A _Batch has some whole lines, and either the documents in them or the reason why there are none."""

    lines: list[Line]
    documents: list[Record]
    error: str | None = None


def read(lines: Lines, hints: Hints) -> Records | None:
    """Read the input as JSON, after any `//` comments at its start, or return None if it is not JSON."""
    comments: list[Line] = []
    while len(comments) < 20 and _opening(lines).startswith("//"):
        comments.append(next(lines))
    found = _read(lines, hints)
    if not found:
        lines.give_back(comments)
        return None
    if not (title := "".join(text for _, text in comments).strip()):
        return found
    return found._replace(beside={"//": title, **found.beside} if found.beside else title)


def _read(lines: Lines, hints: Hints) -> Records | None:
    is_named, notify = hints.is_named, hints.notify
    if not is_named and not _opening(lines).startswith(("{", "[", "\x1e")):
        return None
    batches = _batches(lines)
    first = next(batches, None)
    if first is None:
        return Records("json", iter(())) if is_named else None
    if first.error and not is_named:
        lines.give_back(first.lines)
        if re.match(r'\s*(?:\[\s*)?\{\s*"', "".join(text[:80] for _, text in first.lines[:5])):
            notify(Notice("warning", f"the input is read as lines, since it is not valid JSON: {first.error}"))
        return None
    return _records(first, batches, hints)


def _records(first: _Batch, batches: Iterator[_Batch], hints: Hints) -> Records:
    """Return the items of a lone document's list, or else the documents themselves."""
    seen = [first]
    is_jsonl = hints.format == "jsonl" or (hints.formats == ("jsonl",) and len(first.lines) == 1)
    # Only what could be one document full of records has to wait for the next line.
    if not is_jsonl and len(first.documents) == 1 and list_path((document := first.documents[0]).value) is not None:
        if second := next(batches, None):
            seen.append(second)
        elif found := unwrapped(document, partial(_listed, document), hints, is_one_line=len(first.lines) == 1):
            return found
    rows = _rows(chain(seen, batches), hints.is_named, hints.notify)
    if is_jsonl or (hints.format != "json" and len(first.lines) == len(first.documents) == 1):
        return Records("jsonl", rows)
    # These may be the pages of one list, as from `gh api --paginate`.
    pages = (_elements(row, 0) if holds_objects(row.value) else [row] for row in rows)
    return Records("json", chain.from_iterable(pages))


def unwrapped(document: Record, records_of: _ListReader, hints: Hints, *, is_one_line: bool = False) -> Records | None:
    """Return the records of a lone document's list, with the rest of the document beside them.

    Return None if an object that seems to wrap a list is itself the record. It is if it looks like a line of JSON
    Lines, or if it holds the fields that the user asks for.
    """
    path, items = list_path(document.value) or (), document.value
    for key in path:
        items = items[key]
    beside = (_without(document.value, path) or None) if path else None
    if beside and hints.fields and not hints.is_named:
        is_lacking = any(field_value(items, name) is MISSING for name in hints.fields)
        if is_lacking and all(field_value(document.value, name) is not MISSING for name in hints.fields):
            return None
    elif beside and hints.sends_records_only and not hints.fields and not _is_envelope(beside):
        if is_one_line and not hints.is_named:
            return None
        rest = codec.dumps(beside)[:200]
        hints.notify(Notice("warning", f"each item is sent without {rest}; as jsonl, the whole is one record"))
    return Records("json", records_of(path, items), beside=beside)


def _is_envelope(rest: dict[str, Any]) -> bool:
    """Tell whether what stands around a list only describes the reply, as paging and status do."""
    return all(
        re.search(_ENVELOPE, key) or (key.lower() in _LIST_NAMES and isinstance(item, dict) and _is_envelope(item))
        for key, item in rest.items()
    )


def _opening(lines: Lines) -> str:
    """Return the first line that is not blank. A reader of live input must not look further."""
    for count in range(1, 10):
        if text := "".join(text[:1000] for _, text in lines.peek(count)).lstrip(" \t\r\n"):
            return text
    return ""


def _rows(batches: Iterator[_Batch], is_named: bool, notify: Notify) -> Iterator[Record]:
    warned = False
    for batch in batches:
        if batch.error and is_named:
            raise UsageError(f"the input is not valid JSON: {batch.error}; '-i lines' takes it as it is")
        if batch.error and not warned:
            warned = True
            notify(Notice("warning", f"lines that are not valid JSON are kept whole: {batch.error}"))
        yield from map(whole, batch.lines) if batch.error else batch.documents


def _batches(lines: Lines) -> Iterator[_Batch]:
    is_by_line = False
    for line in lines:
        if line[1].isspace():
            continue
        batch, is_unfinished = _parse([line])
        # Among JSON Lines, a line that was cut short must not swallow the next.
        if is_unfinished and (not is_by_line or line[1].strip() in ("{", "[")):
            batch = _continued(line, lines)
        elif not batch.error:
            is_by_line = True
        yield batch


def _continued(first: Line, lines: Lines) -> _Batch:
    """Read on to the end of a document. Tries are spaced so that the work stays linear."""
    held, size, next_try, next_check = [first], len(first[1]), 0, 4096
    for line in lines:
        held.append(line)
        size += len(line[1])
        if size > lines.limit:
            raise too_big(
                "one JSON document", lines.limit, "make JSON Lines of it (jq -c '.items[]'), use '-f text --split'"
            )
        is_closer = line[1].startswith(("}", "]"))
        if (is_closer and size >= next_try) or size >= next_check:
            batch, is_unfinished = _parse(held)
            if not is_unfinished:
                return batch
            # One early check finds out text that only begins like JSON.
            next_try, next_check = 2 * size if is_closer else next_try, next_check if size < next_check else 1 << 62
    return _parse(held)[0]


def _parse(lines: list[Line]) -> tuple[_Batch, bool]:
    """Parse lines into a batch, and tell whether more lines could complete it."""
    text = "".join([text for _, text in lines])
    documents: list[Record] = []
    number, counted = lines[0][0], 0
    start = _skip(text, 0)
    try:
        while start < len(text):
            value, end = _value_at(text, start)
            number += text.count("\n", counted, start)
            counted, following = start, _skip(text, end)
            is_alone = not documents and following == len(text)
            documents.append(Record(value, text if is_alone else text[start:end], number))
            start = following
        if len(text) > 2 * MAX_DEPTH and text.count("{") + text.count("[") > MAX_DEPTH:
            _check_depth([document.value for document in documents])
    except JSONDecodeError as error:
        at = min(error.pos, len(text.rstrip()))
        number, column = lines[0][0] + text.count("\n", 0, at), at - text.rfind("\n", 0, at)
        cause = f"{error.msg.removesuffix(' at').lower()} at line {number}, column {column}"
        return _Batch(lines, [], cause), error.pos >= len(text)
    except RecursionError:
        raise LimitError(f"the JSON is nested more than {MAX_DEPTH} deep; '-f text' sends it as it is") from None
    return _Batch(lines, documents), False


def _check_depth(level: list[Any]) -> None:
    """Raise RecursionError if the values are nested more deeply than MAX_DEPTH."""
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = list(chain.from_iterable(item.values() if isinstance(item, dict) else item for item in containers))
    raise RecursionError


def _skip(text: str, position: int) -> int:
    blank = _blank(text, position)
    assert blank
    return blank.end()


def holds_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def list_path(value: Any) -> tuple[str, ...] | None:
    """Return the keys that lead to a document's list of records, or None if the document is itself a record."""
    if isinstance(value, list):
        return ()
    if not isinstance(value, dict) or _IDENTITY & {key.lower() for key in value}:
        return None
    paths = [
        (key, *path)
        for key, item in value.items()
        if _may_lead_on(key, item, value) and (path := list_path(item)) is not None
    ]
    usual = [path for path in paths if path[0].lower() in _LIST_NAMES]
    if len(usual) == 1:
        return usual[0]
    others = sum(isinstance(item, dict | list) for item in value.values()) - 1
    return paths[0] if len(paths) == 1 and others <= 1 else None


def _may_lead_on(key: str, item: Any, wrapper: dict[str, Any]) -> bool:
    """Tell whether a member of an object could be the list of records, or hold that."""
    if isinstance(item, dict):
        return key.lower() in _LIST_NAMES or len(wrapper) == 1
    return holds_objects(item) or (item == [] and key.lower() in _LIST_NAMES)


def _without(wrapper: dict[str, Any], path: tuple[str, ...]) -> dict[str, Any]:
    """Return a copy of `wrapper` without the list at `path`."""
    rest = dict(wrapper)
    inner = rest.pop(path[0])
    if path[1:] and (inner := _without(inner, path[1:])):
        rest[path[0]] = inner
    return rest


def _listed(document: Record, path: tuple[str, ...], items: list[Any]) -> Iterator[Record]:
    """Return the records of `items`, which is the list at `path` in the document."""
    value, text, position = document.value, document.text, 0
    for key in path:
        position = _skip(text, position) + 1
        for name in value:
            position = _skip(text, _pass_over(text, _skip(text, position))[1]) + 1  # past the key and its colon
            if name == key:
                break
            position = _skip(text, _pass_over(text, _skip(text, position))[1]) + 1
        value = value[key]
    return _elements(document._replace(value=items), position)


def _elements(array: Record, position: int) -> Iterator[Record]:
    """Yield the items of the array that starts at `position` in the record's text."""
    text, number, counted = array.text, array.line, 0
    for value in array.value:
        start = _skip(text, _skip(text, position) + 1)  # past the bracket or comma
        position = _pass_over(text, start)[1]
        number += text.count("\n", counted, start)
        counted = start
        yield Record(value, text[start:position], number)
