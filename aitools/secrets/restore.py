"""Secrets are put back into an answer in place of their placeholders.

A model may move a placeholder, say from a URL into a JSON string. So the quoting around it is read from its line, and
the secret is escaped to suit that quoting.
"""

import re
from contextlib import suppress
from typing import NamedTuple

from aitools.core import codec

PREFIX = "MASKED_"
DIGITS = 12
PLACEHOLDER_SIZE = len(PREFIX) + DIGITS
PLACEHOLDER = r"(?i)MASKED\\?_([0-9a-f]{12})"  # A model may change its case, or escape it for Markdown.
_PARTIAL_PLACEHOLDER = r"(?i)(?:m|ma|mas|mask|maske|masked\\?(?:_[0-9a-f]{0,11})?)\Z"

QUOTING_REACH = 2000  # This many characters before a placeholder, on its line, decide its quoting.
_OPENER_REACH = 200  # The start of a URL, a tag or a single-quoted argument is sought this far back.
_SIGN_REACH = 100  # The sign that introduces a string is sought this far back, across white space.
_MAX_NESTED_STRINGS = 4  # The masker looks no deeper either.

Quoting = tuple[str, ...]
"""A Quoting lists the layers around a value, outermost first. ("json", "url") is a URL in a JSON string."""

_BACKSLASHED = ("json", "double")  # These escape alike, but a shell's "a\b" is not JSON.
_ESCAPED_SINGLE_QUOTE = {"sql": "''", "shell": "'\\''", "code": "\\'"}
_OPEN_SINGLE_QUOTE = r"""(?x)
    (?: (?P<shell> \w= | [ ]-[\w-]++[ ] )       # PASSWORD='  or  --password '
      | (?P<code> [=(,\[][ ]? | ':[ ] )         # password = '  or  login('
      | (?P<sql> [\w:-][ ] )                    # IDENTIFIED BY '  or YAML's  password: '
    ) '\Z
"""


def digests(text: str) -> set[str]:
    """Return the digits of every placeholder in a text, in lower case."""
    return {digest.lower() for digest in re.findall(PLACEHOLDER, text)} if "masked" in text.lower() else set()


def holds_placeholder(text: str) -> bool:
    """Tell whether a text holds a placeholder, even one cut short. A name like masked_20240115.png is not one."""
    whole, cut = r"(?i:MASKED\\?_[0-9a-f]{12})(?![0-9]|\.[a-z])", r"MASKED\\?_(?=[0-9]*[a-f])[0-9a-f]{8}"
    return "masked" in text.lower() and bool(re.search(rf"{whole}|{cut}", text))


def quoting_at(text: str, offset: int) -> Quoting:
    """Return the quoting that is open at `offset`, as far as the start of its line shows it."""
    line = text[max(0, offset - QUOTING_REACH) : offset].rpartition("\n")[2]
    layers: list[str] = []
    while len(layers) < _MAX_NESTED_STRINGS and (opened := _open_string(line)):
        layer, line = opened
        layers.append(layer)
    before = line[-_OPENER_REACH:]
    if re.search(r"://[^\s:/@]*+:\Z|[?&][\w.-]++=\Z", before):
        layers.append("url")
    elif re.search(r"<\w[^<>]*+>\Z", before):
        layers.append("xml")
    elif single := re.search(_OPEN_SINGLE_QUOTE, before):
        layers.append(str(single.lastgroup))
    return tuple(layers)


def _open_string(line: str) -> tuple[str, str] | None:
    """Return the layer of the double-quoted string that is open at the end of `line`, and its text so far."""
    closed = re.match(r'(?:[^"]++|"(?:[^"\\]++|\\.|"")*+")*+', line)
    start = closed.end() if closed else 0
    if start == len(line):
        return None
    before, inside = line[:start], line[start + 1 :]
    if re.search(r"(?:^|[,;\t])\Z", before) and not re.search(r'^\s|^\[|[\[{]"|":', before):
        return "csv", inside.replace('""', '"')
    if re.search(r'(?:^|[\[{,]|":)\s*+\Z', before[-_SIGN_REACH:]):
        layer = "json"
    elif re.search(r"[=:(>-]\s*+\Z", before[-_SIGN_REACH:]):
        layer = "double"
    else:
        return None  # These are quotation marks in prose.
    return layer, re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[1], inside).rpartition("\n")[2]


def value_of(spelt: str, quoting: Quoting) -> str:
    """Return the value that `spelt` stands for inside this quoting, by undoing its escapes."""
    for layer in quoting:
        if layer in _BACKSLASHED:
            with suppress(ValueError):
                spelt = codec.loads(f'"{spelt}"')
        elif layer == "csv":
            spelt = spelt.replace('""', '"')
        elif layer == "url":
            from urllib.parse import unquote

            spelt = unquote(spelt)
        elif layer == "xml":
            from html import unescape

            spelt = unescape(spelt)
        else:
            spelt = spelt.replace("''", "'")
    return spelt


def _spell(value: str, quoting: Quoting) -> str:
    """Escape a value so that it can stand inside this quoting."""
    for layer in reversed(quoting):
        if layer in _BACKSLASHED:
            value = codec.dumps(value)[1:-1]
        elif layer == "csv":
            value = value.replace('"', '""')
        elif layer == "url":
            value = re.sub(
                r'[\s"\x27#%&+/:<>?@\[\\\]]', lambda sign: "".join(map("%{:02X}".format, sign[0].encode())), value
            )
        elif layer == "xml":
            value = value.replace("&", "&amp;").replace("<", "&lt;")
        else:
            if layer == "code":
                value = value.replace("\\", "\\\\")
            value = value.replace("'", _ESCAPED_SINGLE_QUOTE[layer])
    return value


class Secret(NamedTuple):
    """A Secret is a value as the input spelt it, with the quotings in which it stood there.

    The escapes of a CSV cell or a JSON string are not in `spelt`, so that a value has one placeholder in both.
    """

    spelt: str
    quotings: tuple[Quoting, ...] = ()  # These are noted only if the secret has a character that quoting changes.
    escaped: tuple[tuple[Quoting, str], ...] = ()  # This is how the input spelt it in a cell, or in a string.

    def as_cell(self) -> str:
        """Return the secret as a table holds it, without the escapes of the CSV cell or the JSON string it was in."""
        outermost = self.quotings[0][:1] if self.quotings else ()
        return value_of(self.spelt, outermost) if outermost in (("csv",), ("json",)) else self.spelt

    def spelt_for(self, quoting: Quoting) -> str:
        """Return the secret as it must be spelt inside `quoting`."""
        # A file that is piped through must come out byte for byte.
        if known := dict(self.escaped).get(quoting):
            return known
        if quoting in self.quotings:
            return self.spelt
        return _spell(value_of(self.spelt, self.quotings[0] if self.quotings else ()), quoting)


class Restorer:
    """A Restorer puts the secrets of one request back into its answer. It is false if there are none."""

    def __init__(self, secrets: dict[str, Secret]) -> None:
        self._secrets = secrets  # The keys are the digits of their placeholders.
        self._line = self._held = ""

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def restore(self, text: str) -> str:
        """Return `text` with the secrets put back. Unknown placeholders stay as they are."""
        return self._restore(text, 0)

    def feed(self, piece: str) -> str:
        """Restore the next piece of a stream. An ending that may start a placeholder is held for the next piece."""
        if not self:
            return piece
        text = self._held + piece
        unfinished = re.compile(_PARTIAL_PLACEHOLDER).search(text, max(0, len(text) - PLACEHOLDER_SIZE))
        cut = unfinished.start() if unfinished else len(text)
        start, text, self._held = len(self._line), self._line + text[:cut], text[cut:]
        self._line = text[-QUOTING_REACH:].rpartition("\n")[2]
        return self._restore(text, start)

    def flush(self) -> str:
        """Return what `feed` still holds at the end of a reply, and start afresh."""
        held, self._held, self._line = self._held, "", ""
        return held

    def _restore(self, text: str, start: int) -> str:
        """Restore `text` from `start` on. What precedes `start` serves only to tell the quoting."""
        pieces: list[str] = []
        for match in re.compile(PLACEHOLDER).finditer(text, start) if self else ():
            if secret := self._secrets.get(match[1].lower()):
                is_plain = secret.spelt.isalnum() and not secret.escaped
                spelt = secret.spelt if is_plain else secret.spelt_for(quoting_at(text, match.start()))
                pieces += text[start : match.start()], spelt
                start = match.end()
        return "".join([*pieces, text[start:]])
