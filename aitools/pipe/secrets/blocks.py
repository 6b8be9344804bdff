"""Secrets in the indented lines below a name: YAML's blocks and lists, and the data of a Kubernetes Secret."""

import binascii
from collections.abc import Generator, Iterator
from typing import NamedTuple

from aitools.pipe.secrets import values
from aitools.pipe.secrets.names import FAINT, LIKELY, PASSWORD, Hint, hint_of
from aitools.pipe.secrets.search import QUOTED, SearchText, Span, hits, line_end, regex

_LISTS = (b"passwords:", b"keys:", b"tokens:", b"secrets:")
_ANCHORS = (b"data:", b'data":', b": |", b": >", *_LISTS)
_MARGIN = rb"(?!---)[-+]?[ -]*+"  # with a diff's sign and a list's dash
_OPENER = _MARGIN + rb"""(["']?([\w./-]{1,100}+)["']?):(?: ++([|>][-+0-9]{0,2}|\{))? *+(?:#.*+)?\r?\n"""
_ENTRY = rb"""(?:["']?[\w./-]++["']?: ++|(?<=- ))(?:([|>][-+0-9]{0,2})\s*$|"(%s)"|'(.*)'|([^\s#].*?)(?: #.*)?\s*$)"""
_KIND = rb"""["']?kind["']?: ?["']?(\w++)"""
_MEMBER = rb""" *+["']?[\w./-]++["']?: *+(?:"(%s)"|'([^'\n]*+)'|null\b|([^\s"',{}\[\]]++)) *+,?""" % QUOTED
_REACH = 1500  # how far above its data a document's kind is sought; less than is kept of the block before


class _Block(NamedTuple):
    indent: int  # of the name above it
    hint: Hint | None  # None for data of a kind not yet known, as in a live input: `kind` may follow `data`
    text_below: int | None = None  # lines that are indented more than this are all value, and have no names


class Blocks:
    def __init__(self) -> None:
        self._open: _Block | None = None

    def find(self, text: SearchText) -> Iterator[Span]:
        data, start = text.data, text.start
        done = yield from self._read(data, start)
        for _, first, last in hits(_ANCHORS, text.lower):
            if first < start:
                continue
            if data.startswith((b"{", b" {"), last):
                yield from _flow_data(text, first, last)
            if first >= done:
                line_start, done = text.line(first)
                if block := _opened(data, line_start, done):
                    self._open = block
                    done = yield from self._read(data, done)

    def _read(self, data: bytes, start: int) -> Generator[Span, None, int]:
        """The secrets of the open block, and then where it ends."""
        while (block := self._open) and start < len(data):
            end = line_end(data, start)
            line = data[start:end].rstrip()
            margin = regex(_MARGIN).match(line)
            indent = margin.end() if margin else 0
            if line.strip(b"+- ") or not margin:
                if indent <= block.indent:
                    self._open = None
                    break
                if block.text_below is not None and indent > block.text_below:
                    indent = len(line) - len(line[1:].lstrip())
                    if not values.is_stand_in(line[indent:]) and not line.endswith(b"-----"):
                        yield start + indent, start + len(line)
                else:
                    yield from self._entry(block, line, start, indent)
            start = end
        return start

    def _entry(self, block: _Block, line: bytes, start: int, indent: int) -> Iterator[Span]:
        entry = regex(_ENTRY % QUOTED).match(line, indent)
        name = line[indent:].partition(b":")[0]
        is_text = entry and entry[1] and (block.hint == PASSWORD or hint_of(name) >= LIKELY)
        self._open = block._replace(text_below=indent if is_text else None)
        if entry and not entry[1]:
            first, last = entry.span(entry.lastindex or 0)
            value = line[first:last]
            if block.hint is None or block.hint == PASSWORD:
                is_secret = _is_secret_data(value, block) and not (entry[4] and value in (b"null", b"null,"))
            else:
                is_secret = values.is_secret(value, block.hint if first <= indent + 1 else FAINT)
                is_secret = is_secret and not name.lower().endswith((b"name", b"id"))
            if is_secret:
                yield start + first, start + last


def _opened(data: bytes, start: int, end: int) -> _Block | None:
    if not (opener := regex(_OPENER).match(data, start, end)):
        return None
    indent, name, style = opener.start(1) - start, opener[2], opener[3]
    is_text = style not in (None, b"{")
    if name in (b"data", b"stringData") and not is_text:
        return _data_block(name, _kind(data, start, end, indent), data, start, indent)
    if name == b"value":
        label = regex(rb"""name: ["']?([\w.-]++)["']?\s++\Z""").search(data, max(0, start - 200), start)
        name = label[1] if label else b""
    hint = hint_of(name)
    if is_text and hint:
        return _Block(indent, hint, indent)
    is_list = not style and hint and (name.lower() + b":").endswith(_LISTS)
    return _Block(indent, min(hint, LIKELY)) if is_list else None


def _data_block(name: bytes, kind: bytes | None, data: bytes, start: int, indent: int) -> _Block | None:
    if kind == b"Secret" or name == b"stringData":
        return _Block(indent, PASSWORD)
    return _Block(indent, None) if not kind and b"apiVersion" in data[max(0, start - _REACH) : start] else None


def _kind(data: bytes, start: int, end: int, indent: int) -> bytes | None:
    """The `kind` that stands beside the `data` on the line from `start` to `end`."""
    sibling = rb"[-+ ]{%d}" % indent
    between = rb"(?:[-+]?(?: {%d}.*+| *+)\r?\n|[-+ ]?+ {%d}(?![\"']?(?:data|kind)\b)[^\s-].*+\n){0,2000}+" % (
        indent + 1,
        max(0, indent - 1),
    )
    if below := regex(between + sibling + _KIND).match(data, end):
        return below[1]
    above = data[max(0, start - _REACH) : start].rpartition(b"\n---")[2]
    kinds = regex(rb"(?m)^" + sibling + _KIND).findall(above)
    # In a list from kubectl, the kind above is that of the item before.
    return kinds[-1] if kinds and not regex(rb"""apiVersion["']?: \S++\s++\Z""").search(above) else None


def _flow_data(text: SearchText, start: int, end: int) -> Iterator[Span]:
    """The values of a Secret's data that is written on one line, in JSON or YAML."""
    data = text.data
    name = regex(rb'(?<![\w-])"?(data|stringData)"?:\Z').search(data, max(0, end - 14), end)
    if not name or not (members := regex(rb" ?\{((?:%s)++) *+\}" % _MEMBER).match(data, end)):
        return
    line_start, line_stop = text.line(start)
    before = data[max(line_start, start - _REACH) : name.start()]
    if regex(_MARGIN).fullmatch(before):
        kind = _kind(data, line_start, line_stop, len(before))
    elif below := regex(rb', ?(?:"?immutable"?: ?\w++, ?)?' + _KIND).match(data, members.end()):
        kind = below[1]
    else:
        kind = [b"other", *regex(_KIND).findall(before)][-1]
    if block := _data_block(name[1], kind, data, start, 0):
        for member in regex(_MEMBER).finditer(data, *members.span(1)):
            if member.lastindex and _is_secret_data(member[member.lastindex], block):
                yield member.span(member.lastindex)


def _is_secret_data(value: bytes, block: _Block) -> bool:
    """While the kind is unknown, only text or a key in base64 is: a ConfigMap's values seldom are that."""
    if block.hint:
        return not values.is_stand_in(value)
    try:
        decoded = binascii.a2b_base64(value, strict_mode=True)
    except binascii.Error:
        return False
    return len(decoded) >= 16 or bool(regex(rb"[ -~\n]{3,}").fullmatch(decoded))
