"""In YAML and indented JSON, a name can give away all the lines that are indented below it.

Three such blocks are read:

- In text under a secret name, such as `password: |`, every line is a secret.
- In a list under a name such as `api_keys:`, the items that look random are secrets.
- In the `data` of a Kubernetes Secret, every value is a secret. kubectl prints `kind` after `data`, so in a live input
  the kind may not have arrived yet. Values that are plausible base64 are then masked.
"""

import binascii
from collections.abc import Generator, Iterator
from typing import NamedTuple

from aitools.secrets import names
from aitools.secrets.names import FAINT, LIKELY, PASSWORD, Hint, hint_of
from aitools.secrets.search import QUOTED, SearchText, Span, line_end, regex

_KIND_REACH = 1500  # A document's `kind` is sought this many bytes above its data, which the masker's overlap covers.
_NAME_REACH = 200  # The `name` that belongs to a `value` is sought this many bytes above it.
_MIN_KEY_BYTES = 16  # Base64 that decodes to fewer bytes, and not to text, is more likely a word than a key.

_LIST_NAMES = (b"passwords:", b"keys:", b"tokens:", b"secrets:")
_GRAPH = rb"(?:\| )++ *?(?=[-+])|(?:\| )++| ++(?=\+)"  # `git log --graph` draws this before each line of a diff.
_MARGIN = rb"(?:%s)?+(?!---)[-+]?[ -]*+" % _GRAPH  # Indentation may include a diff's sign and a list's dash.
# This matches a line that opens a block, such as `data:`, `"data": {` or `password: |-`.
_OPENER = _MARGIN + rb"""(["']?([\w./-]{1,100}+)["']?):(?: ++([|>][-+0-9]{0,2}|\{))? *+(?:#.*+)?\r?\n"""
_ENTRY = (
    rb"""(?:["']?[\w./-]++["']?: ++|(?<=- ))"""  # After a name or a list's dash
    rb"(?:(?P<text>[|>][-+0-9]{0,2})\s*$"  # comes the sign that text follows below,
    rb"""|"(%s)"|'(.*)'|(?P<bare>[^\s#].*?)(?: #.*)?\s*$)""" % QUOTED  # or a value.
)
_KIND_FIELD = rb"""["']?kind["']?: ?["']?(\w++)"""
_INLINE_MEMBER = rb""" *+["']?[\w./-]++["']?: *+(?:"(%s)"|'([^'\n]*+)'|null\b|([^\s"',{}\[\]]++)) *+,?""" % QUOTED


class _Block(NamedTuple):
    """A _Block is the lines that are indented more than `indent`, which is that of the name above them."""

    indent: int
    hint: Hint | None  # This is None for Kubernetes data whose `kind` is not known yet.
    text_indent: int | None = None  # Lines that are indented more than this are text, with no names in them.


class Blocks:
    """Blocks finds the secrets below a name, and keeps a block open from one piece of the input to the next."""

    anchors = (b"data:", b'data":', b": |", b": >", *_LIST_NAMES)

    def __init__(self) -> None:
        self._open: _Block | None = None

    def find(self, text: SearchText) -> Iterator[Span]:
        """Yield the secrets in the block that is still open, and in each one that opens in `text`."""
        data, start = text.data, text.start
        done = yield from self._read(data, start)
        for _, first, last in text.hits(self.anchors):
            if first < start:
                continue
            if data.startswith((b"{", b" {"), last):
                yield from _inline_data(text, first, last)
            if first >= done:
                line_start, done = text.line(first)
                if block := _opened_by(data, line_start, done):
                    self._open = block
                    done = yield from self._read(data, done)

    def _read(self, data: bytes, start: int) -> Generator[Span, None, int]:
        """Yield the secrets of the open block from `start` on, and return the offset at which it ends."""
        while (block := self._open) and start < len(data):
            end = line_end(data, start)
            line = data[start:end].rstrip()
            margin = regex(_MARGIN).match(line)
            indent = margin.end() if margin else 0
            if line.strip(b"+- |") or not margin:  # A blank line does not end a block, but `---` does.
                if indent <= block.indent:
                    self._open = None
                    break
                if block.text_indent is not None and indent > block.text_indent:
                    indent = len(line) - len(line[1:].lstrip())  # In text, a dash is not part of the margin.
                    if not names.is_stand_in(line[indent:]) and not line.endswith(b"-----"):
                        yield start + indent, start + len(line)
                else:
                    yield from self._entry(block, line, start, indent)
            start = end
        return start

    def _entry(self, block: _Block, line: bytes, start: int, indent: int) -> Iterator[Span]:
        """Yield the secret on a line such as `name: value` or `- value`, and note whether secret text follows it."""
        entry = regex(_ENTRY).match(line, indent)
        name = line[indent:].partition(b":")[0]
        opens_text = entry and entry["text"] and (block.hint == PASSWORD or hint_of(name) >= LIKELY)
        self._open = block._replace(text_indent=indent if opens_text else None)
        if not entry or entry["text"]:
            return
        first, last = entry.span(entry.lastindex or 0)
        if block.hint is None or block.hint == PASSWORD:
            is_secret = entry["bare"] not in (b"null", b"null,") and _is_secret_data(line[first:last], block)
        else:
            hint = block.hint if first <= indent + 1 else FAINT  # A field of an item says less than a plain item.
            is_secret = names.is_secret(line[first:last], hint) and not name.lower().endswith((b"name", b"id"))
        if is_secret:
            yield start + first, start + last


def _opened_by(data: bytes, start: int, end: int) -> _Block | None:
    """Return the block of secrets that the line from `start` to `end` opens, if it opens one."""
    if not (opener := regex(_OPENER).match(data, start, end)):
        return None
    indent, name, style = opener.start(1) - start, opener[2], opener[3]
    is_text = style not in (None, b"{")
    if name in (b"data", b"stringData") and not is_text:
        return _data_block(name, _resource_type(data, start, end, indent), data, start, indent)
    if name == b"value":
        label = regex(rb"""name: ["']?([\w.-]++)["']?\s++\Z""").search(data, max(0, start - _NAME_REACH), start)
        name = label[1] if label else b""
    hint = hint_of(name)
    if is_text and hint:
        return _Block(indent, hint, indent)
    is_list = not style and hint and (name.lower() + b":").endswith(_LIST_NAMES)
    return _Block(indent, min(hint, LIKELY)) if is_list else None


def _data_block(name: bytes, resource_type: bytes | None, data: bytes, start: int, indent: int) -> _Block | None:
    """Return the block for the `data` or `stringData` at `start`, unless it cannot be that of a Kubernetes Secret."""
    if resource_type == b"Secret" or name == b"stringData":
        return _Block(indent, PASSWORD)
    may_be_secret = not resource_type and b"apiVersion" in data[max(0, start - _KIND_REACH) : start]
    return _Block(indent, None) if may_be_secret else None


def _resource_type(data: bytes, start: int, end: int, indent: int) -> bytes | None:
    """Return the `kind` that stands beside the `data` on the line from `start` to `end`, above or below it."""
    drawn = regex(_GRAPH).match(data, start, end)
    graph, indent = rb"[| ]{%d}" % len(drawn[0]) if drawn else b"", indent - (len(drawn[0]) if drawn else 0)
    kind_line = graph + rb"[-+ ]{%d}" % indent + _KIND_FIELD
    deeper_or_blank = graph + rb"[-+]?(?: {%d}.*+| *+)\r?\n" % (indent + 1)
    other_field = graph + rb"[-+ ]?+ {%d}(?![\"']?(?:data|kind)\b)[^\s-].*+\n" % max(0, indent - 1)
    if below := regex(rb"(?:%s|%s){0,2000}+" % (deeper_or_blank, other_field) + kind_line).match(data, end):
        return below[1]
    above = data[max(0, start - _KIND_REACH) : start].rpartition(b"\n---")[2]
    found = regex(rb"(?m)^" + kind_line).findall(above)
    # kubectl puts `data` straight after `apiVersion`. In its lists, a `kind` above that belongs to the previous item.
    return found[-1] if found and not regex(rb"""apiVersion["']?: \S++\s++\Z""").search(above) else None


def _inline_data(text: SearchText, start: int, end: int) -> Iterator[Span]:
    """Yield the values of a Secret's data that is written on one line, in JSON or YAML."""
    data = text.data
    name = regex(rb'(?<![\w-])"?(data|stringData)"?:\Z').search(data, max(0, end - len(b' "stringData":')), end)
    if not name or not (members := regex(rb" ?\{((?:%s)++) *+\}" % _INLINE_MEMBER).match(data, end)):
        return
    line_start, line_stop = text.line(start)
    before = data[max(line_start, start - _KIND_REACH) : name.start()]
    if regex(_MARGIN).fullmatch(before):
        resource_type = _resource_type(data, line_start, line_stop, len(before))
    elif after := regex(rb', ?(?:"?immutable"?: ?\w++, ?)?' + _KIND_FIELD).match(data, members.end()):
        resource_type = after[1]
    else:  # The whole document is on this line, so no `kind` is still to come.
        resource_type = [b"other", *regex(_KIND_FIELD).findall(before)][-1]
    if block := _data_block(name[1], resource_type, data, start, 0):
        for member in regex(_INLINE_MEMBER).finditer(data, *members.span(1)):
            if member.lastindex and _is_secret_data(member[member.lastindex], block):
                yield member.span(member.lastindex)


def _is_secret_data(value: bytes, block: _Block) -> bool:
    """Tell whether a value in a block of data is a secret.

    While the `kind` is unknown, it must be base64 of text or of a key, which the values of a ConfigMap seldom are.
    """
    if block.hint:
        return not names.is_stand_in(value)
    try:
        decoded = binascii.a2b_base64(value, strict_mode=True)
    except binascii.Error:
        return False
    return len(decoded) >= _MIN_KEY_BYTES or bool(regex(rb"[ -~\n]{3,}").fullmatch(decoded))
