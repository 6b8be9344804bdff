"""This reader takes YAML as JSON is taken: each document is a record, or each item of a lone document's list.

A value becomes a number, a boolean or null only if JSON would spell it so. So `no`, `007` and `1.10` stay as written.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, chain
from typing import Any, NamedTuple

from aitools.core import codec
from aitools.core.errors import LimitError, UsageError
from aitools.core.events import Notice
from aitools.core.text import too_big
from aitools.tables.json_records import MAX_DEPTH, holds_objects, list_path, unwrapped
from aitools.tables.records import Hints, Line, Lines, Record, Records, whole

_SUFFIXES = (".yaml", ".yml")
_SAMPLE_LINES = 60  # Comments, such as a licence, may fill half of these.
# This matches the start of a line such as `name: web` or `  - "a b":`, but not text that is padded to columns.
_KEY = r"""( *+(?:- )?)([\w$@/][\w./$@-]*+|"[^"\n]*+"|'[^'\n]*+'):(?: (?! )| *+\r?$)"""
_MARKER = r"(?:---|\.\.\.)(?:\s|$)"
_NUMBER = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][-+]?[0-9]{1,2})?"  # A longer exponent is part of a hash.
_CONSTANTS = {"": None, "~": None} | {
    spelling: value
    for word, value in {"null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_STANDARD_TAG = "tag:yaml.org,2002:"
# Aliases may make the input this many times longer, and add this many characters besides.
_MAX_EXPANSION, _FREE_EXPANSION = 100, 1 << 20
_MERGE = "<<"

_json_at = codec.exact_reader()


class _Document(NamedTuple):
    """A _Document has some whole lines, and either the record in them or the reason why there is none."""

    lines: list[Line]
    record: Record | None = None
    starts: dict[int, list[int]] = {}  # noqa: RUF012  # By a list's id, these are the offsets of its items and its end.
    error: str = ""
    is_cut: bool = False  # The error is that the text ends too early.


def read(lines: Lines, hints: Hints) -> Records | None:
    """Read the input as YAML if the user or the file's name says that it is, or if its start leaves no doubt."""
    if not (hints.is_named or hints.file.lower().endswith(_SUFFIXES) or is_surely_yaml(lines)):
        return None
    documents = _documents(lines)
    if not (first := next(documents, None)):
        return Records("json", iter(()))
    if first.error and not (hints.is_named or first.is_cut):
        lines.give_back(first.lines)
        hints.notify(Notice("warning", f"the input is read as lines, since it is not valid YAML: {first.error}"))
        return None
    seen = [first]
    # Only what could be one document full of records has to wait for the next.
    if first.record and list_path(first.record.value) is not None:
        if second := next(documents, None):
            seen.append(second)
        elif found := unwrapped(first.record, lambda _, items: _items(first, items), hints):
            return found._replace(is_yaml=True)
    return Records("json", _rows(chain(seen, documents), hints), is_yaml=True)


def is_surely_yaml(lines: Lines) -> bool:
    """Tell whether the input begins with nothing but keys and items, and has a structure that headers and logs lack."""
    keys: set[str] = set()
    has_structure, previous = False, ""
    for line in _sample(lines):
        key = re.match(_KEY, line)
        if re.match(_MARKER, line):
            has_structure |= len(keys) > 1
            keys.clear()
        elif key and not key[1]:
            if key[2] in keys:
                return False
            keys.add(key[2])
        elif not previous or not line.startswith((" ", "- ")):
            if not (key and key[1] == "- "):
                return False
        elif key:
            has_structure |= _is_nested(key, previous)
        previous = line
    return has_structure


def _sample(lines: Lines) -> Iterator[str]:
    """Yield the first lines that are not blank or comments. None is consumed, or waited for before it is wanted."""
    for count in range(1, _SAMPLE_LINES + 1):
        if len(ahead := lines.peek(count)) < count:
            return
        if (line := ahead[-1][1]).strip() and not line.lstrip().startswith(("#", "%YAML")):
            yield line


def _is_nested(key: re.Match[str], previous: str) -> bool:
    """Tell whether a key is the first in a block that the previous line opens, or the second in a list's item."""
    if not (above := re.match(_KEY, previous)):
        return False
    opens_block = not previous[above.end() :].strip() and len(key[1]) > len(above[1])
    return opens_block or (above[1].endswith("- ") and key[1] == " " * len(above[1]))


def _rows(documents: Iterator[_Document], hints: Hints) -> Iterator[Record]:
    warned = False
    for document in documents:
        if document.record:
            value = document.record.value
            yield from _items(document, value) if holds_objects(value) else [document.record]
            continue
        if hints.is_named or document.is_cut:
            raise UsageError(f"the input is not valid YAML: {document.error}; '-i lines' takes it as it is")
        if not warned:
            warned = True
            hints.notify(Notice("warning", f"lines that are not valid YAML are kept whole: {document.error}"))
        yield from map(whole, document.lines)


def _items(document: _Document, items: list[Any]) -> Iterator[Record]:
    """Yield a list's items, each with its own lines as its text, or with its JSON if it shares a line."""
    ends = list(accumulate(len(text) for _, text in document.lines))
    indexes = [bisect_right(ends, offset) for offset in document.starts[id(items)]]
    has_own_lines = len(set(indexes)) == len(indexes)
    for value, first, last in zip(items, indexes, indexes[1:], strict=False):
        text = "".join(text for _, text in document.lines[first:last]) if has_own_lines else codec.dumps(value)
        yield Record(value, text, document.lines[0][0] + first)


def _documents(lines: Lines) -> Iterator[_Document]:
    """Yield each document that is not empty. The lines after it are left unread."""
    allowance = _FREE_EXPANSION
    while held := _next_document(lines):
        text = "".join(text for _, text in held)
        allowance += _MAX_EXPANSION * len(text)
        builder = _Builder(min(allowance, lines.limit))
        document = builder.parse(held, text)
        allowance -= builder.size
        if document.error or document.record:
            yield document


def _next_document(lines: Lines) -> list[Line]:
    held: list[Line] = []
    size, has_begun = 0, False
    for line in lines:
        text = line[1]
        is_marker = text.startswith(("---", "...")) and re.match(_MARKER, text)
        if is_marker and has_begun and text[0] == "-":
            lines.give_back([line])
            break
        held.append(line)
        if (size := size + len(text)) > lines.limit:
            raise too_big("one YAML document", lines.limit, "use '-f text --split'")
        if is_marker and text[0] == ".":
            break
        has_begun = has_begun or text.lstrip()[:1] not in ("", "#", "%")
    return held


class _Node(NamedTuple):
    """A _Node is a value, with its size in characters and its depth once all its aliases are expanded."""

    value: Any
    size: int
    depth: int


class _Builder:
    """A _Builder makes a document's value from the parser's events. An alias shares its anchor's value."""

    def __init__(self, max_size: int) -> None:
        self.size = 0
        self._max_size = max_size
        self._anchors: dict[str, _Node] = {}
        self._starts: dict[int, list[int]] = {}
        self._deepest = 0

    def parse(self, lines: list[Line], text: str) -> _Document:
        import yaml

        self._next = getattr(yaml, "CBaseLoader", yaml.BaseLoader)(text).get_event
        try:
            self._next()  # This is the start of the stream, and the next is that of the document, or the stream's end.
            value = self._value(self._next(), 0) if isinstance(self._next(), yaml.DocumentStartEvent) else None
            while self._next():  # An error may still follow.
                pass
        except yaml.MarkedYAMLError as error:
            if "nesting depth" in str(error.problem):  # The parser looks ahead, and may meet its own limit first.
                self._grow(0, MAX_DEPTH + 1)
            offset = error.problem_mark.index if error.problem_mark else 0
            number = lines[0][0] + text.count("\n", 0, min(offset, len(text) - 1))
            return _Document(lines, error=f"{error.problem} at line {number}", is_cut=offset >= len(text))
        except yaml.YAMLError as error:
            return _Document(lines, error=str(error).partition("\n")[0])
        return _Document(lines, None if value is None else Record(value, text, lines[0][0]), self._starts)

    def _value(self, event: Any, depth: int) -> Any:
        name = type(event).__name__
        if name == "AliasEvent":
            # An anchor may have been masked together with the secret that it stood before.
            node = self._anchors.get(event.anchor) or _Node(f"*{event.anchor}", 1, 0)
            self._grow(node.size, depth + node.depth)
            return node.value
        size, deepest, self._deepest = self.size, self._deepest, depth
        own_tag = event.tag if event.tag and not event.tag.startswith(_STANDARD_TAG) and event.tag != "!" else ""
        if name == "ScalarEvent":
            self.size += len(event.value) + 1
            is_typed = not event.style and not own_tag and event.tag not in ("!", f"{_STANDARD_TAG}str")
            value = _typed(event.value) if is_typed else f"{own_tag} {event.value}" if own_tag else event.value
        else:
            self._grow(1, depth + 1)
            value = self._list(depth + 1) if name == "SequenceStartEvent" else self._mapping(depth + 1)
            value = {own_tag: value} if own_tag else value
        if event.anchor:
            self._anchors[event.anchor] = _Node(value, self.size - size, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _list(self, depth: int) -> list[Any]:
        items: list[Any] = []
        starts = []
        while True:
            event = self._next()
            starts.append(event.start_mark.index)
            if type(event).__name__ == "SequenceEndEvent":
                self._starts[id(items)] = starts
                return items
            items.append(self._value(event, depth))

    def _mapping(self, depth: int) -> dict[str, Any]:
        pairs: list[tuple[str, Any]] = []
        merged: dict[str, Any] = {}
        while type(event := self._next()).__name__ != "MappingEndEvent":
            key, value = self._value(event, depth), self._value(self._next(), depth)
            if key == _MERGE and (isinstance(value, dict) or holds_objects(value)):
                for each in [value] if isinstance(value, dict) else value:
                    merged = each | merged  # Of the mappings that are merged, an earlier one wins.
            elif isinstance(key, dict) and value is None:
                raise _template_error(event)
            else:
                pairs.append((event.value if hasattr(event, "value") else codec.dumps(key), value))
        return merged | codec.keeping_repeats(pairs) if merged else codec.keeping_repeats(pairs)

    def _grow(self, size: int, depth: int) -> None:
        self.size, self._deepest = self.size + size, max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise LimitError(f"the YAML is nested more than {MAX_DEPTH} deep; '-f text' sends it as it is")
        if size > 1 and self.size > self._max_size:
            raise LimitError("the YAML's aliases expand to far more than its size; '-f text' sends it as it is")


def _template_error(event: Any) -> Exception:
    """Return the error for a template's {{ name }}, which YAML would take for a mapping with a mapping as its key."""
    import yaml

    return yaml.MarkedYAMLError(problem="found a template's {{", problem_mark=event.start_mark)


def _typed(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if not (text[0] in "-0123456789" and re.fullmatch(_NUMBER, text)):
        return text
    return _json_at(text, 0)[0]


def has_comments(text: str) -> bool:
    """Tell whether YAML has a comment below its first value. One above it may be the title of an export."""
    import yaml

    end = 0
    with suppress(yaml.YAMLError):
        for token in yaml.scan(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)) if "#" in text else ():
            assert token.start_mark and token.end_mark
            if end and "#" in text[end : token.start_mark.index]:
                return True
            if end or isinstance(token, yaml.ScalarToken):
                end = token.end_mark.index
    return False
