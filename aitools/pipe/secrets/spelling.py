"""Placeholders, and how a secret is spelt in the place where one stands: in JSON, a CSV cell, a URL, XML."""

import re
from contextlib import suppress

from aitools.core import codec

PREFIX = "MASKED_"
DIGITS = 12
PLACEHOLDER_SIZE = len(PREFIX) + DIGITS
PLACEHOLDER = r"(?i)MASKED\\?_([0-9a-f]{12})"  # also as a model may spoil it: recased, or escaped for Markdown
REACH = 2000  # how much of its line before a placeholder decides its place

Place = tuple[str, ...]
"""The quotings around a value, outermost first: ("json", "url") is the password of a URL in a JSON string."""

_QUOTED = ("json", "double")  # spelt alike, but a shell's "a\b" is no JSON
_SINGLE = {"sql": "''", "shell": "'\\''", "code": "\\'"}


def digests(text: str) -> set[str]:
    return {digest.lower() for digest in re.findall(PLACEHOLDER, text)} if "masked" in text.lower() else set()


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


def spell(value: str, place: Place) -> str:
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
