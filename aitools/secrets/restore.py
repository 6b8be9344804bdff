"""This module knows placeholders, and puts secrets back into an answer, each spelt as its place needs."""

import re
from contextlib import suppress
from typing import NamedTuple

from aitools.core import codec

PREFIX = "MASKED_"
DIGITS = 12
PLACEHOLDER_SIZE = len(PREFIX) + DIGITS
_PLACEHOLDER = r"(?i)MASKED\\?_([0-9a-f]{12})"  # also as a model may spoil it: recased, or escaped for Markdown
REACH = 2000  # how much of its line before a placeholder decides its place

Place = tuple[str, ...]
"""The quotings around a value, outermost first: ("json", "url") is the password of a URL in a JSON string."""

_QUOTED = ("json", "double")  # spelt alike, but a shell's "a\b" is no JSON
_SINGLE = {"sql": "''", "shell": "'\\''", "code": "\\'"}

_UNFINISHED = r"(?i)(?:m|ma|mas|mask|maske|masked\\?(?:_[0-9a-f]{0,11})?)\Z"


def digests(text: str) -> set[str]:
    return {digest.lower() for digest in re.findall(_PLACEHOLDER, text)} if "masked" in text.lower() else set()


def holds_placeholder(text: str) -> bool:
    """Also one that a model has cut short, but not a name such as masked_20240115.png."""
    whole, cut = r"(?i:MASKED\\?_[0-9a-f]{12})(?![0-9]|\.[a-z])", r"MASKED\\?_(?=[0-9]*[a-f])[0-9a-f]{8}"
    return "masked" in text.lower() and bool(re.search(rf"{whole}|{cut}", text))


def place_of(text: str, position: int) -> Place:
    line = text[max(0, position - REACH) : position].rpartition("\n")[2]
    place: list[str] = []
    while len(place) < 4 and (opened := _open_string(line)):
        quoting, line = opened
        place.append(quoting)
    if re.search(r"://[^\s:/@]*+:\Z|[?&][\w.-]++=\Z", line[-200:]):
        place.append("url")
    elif re.search(r"<\w[^<>]*+>\Z", line[-200:]):
        place.append("xml")
    elif single := re.search(r"(?:(?P<shell>\w=| -[\w-]++ )|(?P<code>[=(,\[] ?|': )|(?P<sql>[\w:-] ))'\Z", line[-200:]):
        place.append(str(single.lastgroup))
    return tuple(place)


def _open_string(line: str) -> tuple[str, str] | None:
    """The quoting of the string that is open at the end of `line`, and its text so far."""
    closed = re.match(r'(?:[^"]++|"(?:[^"\\]++|\\.|"")*+")*+', line)
    start = closed.end() if closed else 0
    if start == len(line):
        return None
    before, inside = line[:start], line[start + 1 :]
    if re.search(r"(?:^|[,;\t])\Z", before) and not re.search(r'^\s|^\[|[\[{]"|":', before):
        return "csv", inside.replace('""', '"')
    if re.search(r'(?:^|[\[{,]|":)\s*+\Z', before[-100:]):
        quoting = "json"
    elif re.search(r"[=:(>-]\s*+\Z", before[-100:]):
        quoting = "double"
    else:
        return None  # quotation marks in prose
    return quoting, re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[1], inside).rpartition("\n")[2]


def value_of(spelt: str, place: Place) -> str:
    for quoting in place:
        if quoting in _QUOTED:
            with suppress(ValueError):
                spelt = codec.loads(f'"{spelt}"')
        elif quoting == "csv":
            spelt = spelt.replace('""', '"')
        elif quoting == "url":
            from urllib.parse import unquote

            spelt = unquote(spelt)
        elif quoting == "xml":
            from html import unescape

            spelt = unescape(spelt)
        else:
            spelt = spelt.replace("''", "'")
    return spelt


def _spell(value: str, place: Place) -> str:
    for quoting in reversed(place):
        if quoting in _QUOTED:
            value = codec.dumps(value)[1:-1]
        elif quoting == "csv":
            value = value.replace('"', '""')
        elif quoting == "url":
            value = re.sub(
                r'[\s"\x27#%&+/:<>?@\[\\\]]', lambda sign: "".join(map("%{:02X}".format, sign[0].encode())), value
            )
        elif quoting == "xml":
            value = value.replace("&", "&amp;").replace("<", "&lt;")
        else:
            value = (value.replace("\\", "\\\\") if quoting == "code" else value).replace("'", _SINGLE[quoting])
    return value


class Secret(NamedTuple):
    spelt: str  # as the input had it
    places: tuple[Place, ...] = ()  # where it stood; noted only if that has a bearing on its spelling

    def spelt_for(self, place: Place) -> str:
        if place in self.places:
            return self.spelt  # so that a file which is piped through comes out byte for byte
        return _spell(value_of(self.spelt, self.places[0] if self.places else ()), place)


class Restorer:
    """For one answer. It is true if it has anything to put back."""

    def __init__(self, secrets: dict[str, Secret]) -> None:
        self._secrets = secrets  # by the digits of their placeholders
        self._line = self._held = ""

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def restore(self, text: str) -> str:
        """`text` with the secrets put back. Other placeholders stay."""
        return self._restore(text, 0)

    def feed(self, piece: str) -> str:
        """`restore` for a stream: an end that may be the start of a placeholder waits for the next piece."""
        if not self:
            return piece
        text = self._held + piece
        unfinished = re.compile(_UNFINISHED).search(text, max(0, len(text) - PLACEHOLDER_SIZE))
        cut = unfinished.start() if unfinished else len(text)
        start, text, self._held = len(self._line), self._line + text[:cut], text[cut:]
        self._line = text[-REACH:].rpartition("\n")[2]
        return self._restore(text, start)

    def flush(self) -> str:
        """What `feed` still holds, at the end of a reply."""
        held, self._held, self._line = self._held, "", ""
        return held

    def _restore(self, text: str, start: int) -> str:
        pieces: list[str] = []
        for match in re.compile(_PLACEHOLDER).finditer(text, start) if self else ():
            if secret := self._secrets.get(match[1].lower()):
                is_plain = secret.spelt.isalnum()
                spelt = secret.spelt if is_plain else secret.spelt_for(place_of(text, match.start()))
                pieces += text[start : match.start()], spelt
                start = match.end()
        return "".join([*pieces, text[start:]])
