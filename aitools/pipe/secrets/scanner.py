"""Takes one input through every finder, block by block."""

from collections.abc import Callable

from aitools.pipe.secrets import pairs, rules
from aitools.pipe.secrets.blocks import Blocks
from aitools.pipe.secrets.search import Hide, SearchText, Span, hits, regex, replace
from aitools.pipe.secrets.tables import Tables

_ANCHORS, _RULES = zip(*rules.RULES, *pairs.RULES, strict=True)
_KEPT = 2000  # bytes of a block that are read again before the next, for a name whose value is yet to come
_DEEPEST = 4  # strings within strings
_NAME = rb'(?:"[^"\n]*+"|[\w\x80-\xff][\w\x80-\xff .%#/()?-]*+|)'
_HEADER = rb"%s([,;\t])%s(?:\1%s)*+\r?\n" % (_NAME, _NAME, _NAME)  # of CSV
_COLOUR = rb"[\xf8-\xfc]u001[bB]\[[0-9;]{0,32}+[mK]"  # as `_unescaped` leaves it
_MOST_COLOURED = 20  # secrets in one string, each of which costs a pass over it
_ESCAPES = ((b'\\"', b'"'), (b"\\n", b"\n"), (b"\\r", b"\r"), (b"\\t", b"\t"))


class SecretScanner:
    def __init__(self, hide: Hide, depth: int = 0) -> None:
        self._hide, self._depth = hide, depth
        self._tables, self._blocks = Tables(hide), Blocks()
        self._kept = b""
        self._separator: bytes | None = None

    def mask(self, block: bytes) -> bytes:
        if self._separator is None:
            header = regex(_HEADER).match(block, 0, 20_000)
            self._separator = header[1] if header else b""
        text = SearchText(self._kept + self._tables.mask(block, self._separator), len(self._kept), self._separator)
        data = text.data
        self._kept = data if len(data) <= _KEPT else data[-_KEPT:].partition(b"\n")[2]
        spans, strings = self._find(text)
        for start, end in self._blocks.find(text):
            if not self._separator:
                spans.append((start, end))
            elif not text.cell(start):
                spans.append(text.confined(start, (start, end)))
        spans = [span for span in spans if span[0] >= text.start]
        if strings:  # one that is a secret as a whole, or in which every value is, needs no look inside
            taken = {self._string(text, start) for start, _ in sorted(spans)}
            strings = {string for string in strings - taken if string[0] >= text.start}
        masked = {string: new for string in sorted(strings) if (new := self._inside(data[string[0] : string[1]]))}
        return replace(data, spans, self._hide, masked)[text.start :]

    def _find(self, text: SearchText) -> tuple[list[Span], set[Span]]:
        """The secrets, and the strings that must be unescaped before they can be searched."""
        data = text.data
        spans: list[Span] = []
        strings: set[Span] = set()
        has_escapes = self._depth < _DEEPEST and (b"\\" in data or (b'"' if self._separator else b'""') in data)
        skipped = (0, 0)
        for index, start, end in hits(_ANCHORS, text.lower):
            if skipped[0] <= start < skipped[1]:
                continue
            if has_escapes and (string := self._string(text, start)):
                strings.add(skipped := string)
                continue
            for span in _RULES[index](text, start, end):
                spans.append(span)
                if span[1] - span[0] > 200:  # or a run of anchors in it would have it read again and again
                    skipped = span
        return spans, strings

    def _string(self, text: SearchText, position: int) -> Span | None:
        return text.cell(position) if self._separator else text.escaped_string(position)

    def _inside(self, string: bytes) -> bytes | None:
        """A string may hold a whole document. It is masked as that document, and then spelt as it was."""
        is_cell = self._separator or b'""' in string.replace(b'\\"', b"_")
        inner, spell = _undoubled(string) if is_cell else _unescaped(string, self._depth)
        plain = regex(_COLOUR).sub(b"", inner)  # as in Docker's log of a program that prints in colour
        found: dict[bytes, bytes] = {}

        def hide(secrets: list[bytes]) -> list[bytes]:
            placeholders = self._hide(list(map(spell, secrets)))
            found.update(zip(secrets, placeholders, strict=True))
            return placeholders

        masked = SecretScanner(hide, self._depth + 1).mask(plain)
        if masked == plain:
            return None
        return spell(masked if plain == inner else _with_colours(inner, masked, found))


def _with_colours(coloured: bytes, masked: bytes, found: dict[bytes, bytes]) -> bytes:
    """`masked` with the colour codes that it had. They are left out if one stood inside a secret."""
    if len(found) > _MOST_COLOURED:
        return masked
    for secret, placeholder in found.items():
        coloured = coloured.replace(secret, placeholder)
    return coloured if regex(_COLOUR).sub(b"", coloured) == masked else masked


def _undoubled(cell: bytes) -> tuple[bytes, Callable[[bytes], bytes]]:
    return cell.replace(b'""', b'"'), lambda text: text.replace(b'"', b'""')


def _unescaped(string: bytes, depth: int) -> tuple[bytes, Callable[[bytes], bytes]]:
    """The text in a string, and the way back to exactly the spelling that it had."""
    # Bytes that UTF-8 never has stand for the backslashes meanwhile, and for good in the escapes that stay.
    backslash, other = b"\xff", bytes([0xF8 + depth])
    escapes = [
        (escape, plain) for escape, plain in _ESCAPES if escape in string and (plain == b'"' or plain not in string)
    ]
    inner = string.replace(b"\\\\", backslash)
    for escape, plain in escapes:
        inner = inner.replace(escape, plain)

    def spell(text: bytes) -> bytes:
        text = text.replace(b"\\", b"\\\\")
        for escape, plain in escapes:
            text = text.replace(plain, escape)
        return text.replace(other, b"\\")

    return inner.replace(b"\\", other).replace(backslash, b"\\"), spell
