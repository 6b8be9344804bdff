"""This module reads what a line names itself: its level, and the keys of its JSON or `key=value` fields."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from aitools.core import codec
from aitools.logs import templates

# These patterns mean the same to Python and to DuckDB.
QUOTED_VALUE = r'"(?:[^"\\]|\\.)*"'
BEFORE_KEY = r"(?:^|[\s,;|(\[{])"
_KEY = r"[A-Za-z_][\w.-]{0,60}"
_DEEPEST = 4  # An object below so many others stays one field.

_LEVEL_KEY = rb"(?i)(?:log[_.]?)?level(?:_?name)?|lvl|@l|(?:error_)?severity(?:_?text)?|(?-i:PRIORITY)"
_LEVEL = rb"""(?xi) (?:\w+\.)?  # as in production.ERROR and daemon.err
    (?: trace|debug|fine|verbose|info|information|notice|warn|warning|error|err|severe|crit|critical|alert|emerg|fatal
      | panic | (?-i:VRB|TRC|DBG|INF|WRN|FTL) )
"""
_POSTGRES_LEVELS = (b"LOG", b"DETAIL", b"HINT", b"CONTEXT", b"STATEMENT")  # A colon and two spaces follow them.
_CISCO_CODE = rb"%[\w-]+-([0-7])-\w+"  # Its digit is a level of syslog.
_SYSLOG_LEVELS = ("EMERG", "ALERT", "CRIT", "ERROR", "WARNING", "NOTICE", "INFO", "DEBUG")
_NUMBERED = dict(enumerate(_SYSLOG_LEVELS)) | {
    10: "TRACE",
    20: "DEBUG",
    30: "INFO",
    40: "WARN",
    50: "ERROR",
    60: "FATAL",
}
_LETTERED = {name[:1].encode(): name for name in ("VERBOSE", "DEBUG", "INFO", "WARNING", "ERROR", "FATAL")}
_HEADER_WORDS = 24  # A level without a key is among so many words. A time alone may take eight.


class FieldKey(NamedTuple):
    """A FieldKey says how to find a field in a line."""

    path: tuple[str, ...]  # through nested objects
    is_json: bool
    is_number: bool = False  # JSON has it without quotes.


def keys(line: str) -> Iterator[tuple[FieldKey, Any]]:
    """Yield the fields of a line with their values: those of a JSON object that ends it, and the pairs before that."""
    if (start := line.find("{")) >= 0:
        with suppress(ValueError, RecursionError):
            yield from _members((), codec.loads(line[start:]))
            line = line[:start]
    for pair in re.finditer(rf"{BEFORE_KEY}({_KEY})=(?!=)({QUOTED_VALUE})?", line):
        yield FieldKey((pair[1],), is_json=False), pair[2] or line[pair.end() :].partition(" ")[0]


def _members(path: tuple[str, ...], value: Any) -> Iterator[tuple[FieldKey, Any]]:
    if isinstance(value, dict) and len(path) < _DEEPEST:
        for name, member in value.items():
            yield from _members((*path, name), member)
    else:
        yield FieldKey(path, is_json=True, is_number=isinstance(value, int | float | codec.Number)), value


def level_index(line: bytes) -> int | None:
    """Return the index of the word that is a line's level, if it has one.

    One before all keys and quotes comes first. Of those with a key, the outermost does, and a name before a number.
    """
    found = [word.groups() for word in templates.find_words(templates.glued(line))]
    keyed = [
        index
        for index, (gap, word) in enumerate(found)
        if index
        and re.fullmatch(_LEVEL_KEY, found[index - 1][1])
        and (b'":' in gap.replace(b" ", b"") or (b"=" in gap and word.isalpha()))
        and level_name(word)
    ]
    unkeyed = _unkeyed_level(found)
    if keyed and (unkeyed is None or any(re.search(b'["={]', gap) for gap, _ in found[: unkeyed + 1])):
        depths = list(accumulate(gap.count(b"{") - gap.count(b"}") for gap, _ in found))
        return min(keyed, key=lambda index: (depths[index], found[index][1].isdigit()))
    return 0 if unkeyed is None and re.match(rb"[IWEF]\d{4,8} \d\d:|<\d{1,3}>", line) else unkeyed


def _unkeyed_level(found: list[tuple[bytes, ...]]) -> int | None:
    """Return the first word that stands as a level does, unless it names a thread, as in `[trace] ERROR`."""
    indexes = _unkeyed_levels(found)
    first = next(indexes, None)
    if first is not None and found[first][1].islower() and next(indexes, None) == first + 1:
        return first + 1 if found[first + 1][1].isupper() else first
    return first


def _unkeyed_levels(found: list[tuple[bytes, ...]]) -> Iterator[int]:
    """Yield the indexes of the words that stand as a level does: in capitals, in brackets, or just after the time."""
    is_after_values = False
    for index, ((gap, word), (next_gap, _)) in enumerate(pairwise([*found[:_HEADER_WORDS], (b" ", b"")])):
        around = gap + next_gap[:1]
        is_letter = word in _LETTERED and (is_after_values or around in (b" []", b'":""', b'": ""'))
        if is_letter or (word in _POSTGRES_LEVELS and next_gap.startswith(b":  ")) or re.fullmatch(_CISCO_CODE, word):
            yield index
        elif re.fullmatch(_LEVEL, word) and b"=" not in around and not next_gap.startswith(b'":'):
            is_set_off = next_gap[:1] in (b"]>|\t" if index else b"]>|\t:")
            if word.rpartition(b".")[2].isupper() or is_set_off or is_after_values:
                yield index
        is_after_values = (is_after_values or not index) and templates.outline(word) == templates.VALUE


def level_name(word: bytes, *, is_first: bool = False) -> str:
    """Return a level as it is written, or its name if it is a code. The first word may be klog's or syslog's code."""
    if is_first and re.fullmatch(rb"\d{1,3}", word):
        return _SYSLOG_LEVELS[int(word) % len(_SYSLOG_LEVELS)]
    if code := re.fullmatch(_CISCO_CODE, word):
        return _SYSLOG_LEVELS[int(code[1])]
    if re.fullmatch(rb"[VDIWEF]\d*", word):
        return _LETTERED[word[:1]]
    if re.fullmatch(rb"\d\d?", word):
        return _NUMBERED.get(int(word), "")
    name = word.rpartition(b".")[2]
    return name.decode() if re.fullmatch(rb"[A-Za-z]{3,12}", name) else ""
