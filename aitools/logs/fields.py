"""This module finds and names the fields of a log's lines."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from aitools.logs import stamps, templates
from aitools.logs.templates import Role, Template

_MOST_FIELDS = 40  # A digest would have no room to describe more.
_AFTER_KEY = re.compile(rb'.*=.*|[\\"]*:(?:\\?")?|":.*')  # the gap between a key and its value
_DATE_PART = rf"(?<![\d.:])\d\d?:\d\d(?![\d:])|\b(?:{'|'.join(stamps.WEEKDAYS)}|\d{{4}}-\d\d-\d\d)\b"

UNITS = {b"": 1.0, b"ns": 1e-9, b"us": 1e-6, "µs".encode(): 1e-6, b"ms": 1e-3}
UNITS |= dict.fromkeys(b"s sec secs second seconds % B bytes x C F rps qps".split(), 1.0)
UNITS |= dict.fromkeys("°C °F €".encode().split(), 1.0)
UNITS |= dict.fromkeys(b"m min mins minute minutes".split(), 60.0) | dict.fromkeys(b"h hour hours".split(), 3600.0)
UNITS |= {
    prefix + suffix: 1024.0**power
    for power, prefixes in enumerate(([b"k", b"K"], [b"M"], [b"G"], [b"T"]), 1)
    for prefix in prefixes
    for suffix in (b"", b"B", b"b", b"i", b"iB", b"bps")
}
_QUANTITY = re.compile(
    rb"(?:\$|\xe2\x82\xac|\xc2\xa3)?([-+]?\d{1,15}(?:\.\d+)?(?:e[-+]\d\d?)?)([^\d\s./]*)(?:/s(?:ec)?)?\.?"
)
_DURATION = re.compile(
    rb"""(?x) (?:(\d{1,6}):)? (\d{1,6}): (\d{1,2}(?:\.\d+)?) \.?  # 1:02:03
    | (?:PT)?(?=\d) (?:(\d{1,6})(?:H|h(?:ours?)?))?  # Go's 1h2m3s, ISO's PT1H2M3S, and 2min3sec
      (?:(\d{1,6})(?:M|m(?:in(?:ute)?s?)?))? (?:(\d{1,6}(?:\.\d+)?)(?:S|s(?:ec(?:ond)?s?)?))? \.?
    """
)
_SPACED_DURATION = (  # as in `1h 2m` and `2 min 3 sec`
    rb"(?x) (?<![\w.]) (?: \d+\ ?h(?:ours?)?\ (?=\d+\ ?m) | (?=\d+\ ?m[a-z]*\ \d) ) \d+\ ?m(?:in(?:ute)?s?)?"
    rb"(?:\ [\d.]+\ ?s(?:ec(?:ond)?s?)?)? \b"
)


class Column(NamedTuple):
    """A Column says which words of a kind's lines hold one field."""

    name: str
    word: int  # the index of the first, among the words of the line
    length: int  # in words: two with a unit, and three for 00:21:25
    joint: bytes  # between them
    is_id: bool  # by its position, as in sshd[123], so that its size means nothing

    def of(self, words: list[bytes], width: int) -> list[bytes]:
        """Return this field's values, given the `words` of lines that have `width` words each."""
        parts = [words[self.word + step :: width] for step in range(self.length)]
        return list(map(self.joint.join, zip(*parts, strict=True))) if self.length > 1 else parts[0]


def field_columns(template: Template, example: bytes) -> list[Column]:
    """Return a column for each value in a kind's lines, except its times."""
    example = templates.glued(example)
    durations = dict(stamps.durations(example.decode("latin-1")))
    durations |= dict(one.span() for one in re.finditer(_SPACED_DURATION, example))
    times = time_words(example)
    found = list(templates.find_words(example))
    roles = (*template.roles, Role.FIXED)
    result: list[Column] = []
    for index, word in enumerate(found):
        is_time = index in times or any(start < word.start(2) < end for start, end in durations.items())
        end = durations.get(word.start(2))
        if end or (not is_time and roles[index] not in (Role.FIXED, Role.UNIT, Role.PRIORITY)):
            name = _name(found, roles, index)
            name = "duration" if end and name in ("in", "after", "number", "port") else name
            whole = example[word.start(2) : end] if end else b""
            length = len(templates.words(whole)) or 1 + (roles[index + 1] is Role.UNIT)
            is_id = name in ("pid", "port", "line") and b"=" not in word[1] and word[2].isdigit()
            repeats = sum(column.name.partition(" (")[0] == name for column in result)
            name = f"{name} ({repeats + 1})" if repeats else name
            result.append(Column(name, index, length, b":" if b":" in whole else b"", is_id))
    return result[:_MOST_FIELDS]


def time_words(glued_line: bytes) -> set[int]:
    """Return the indexes of the words that are part of a time or a date."""
    line = templates.unglued(glued_line.replace(templates.QUOTED, b"_")).decode(errors="surrogateescape")
    found = [stamp for layout, stamp in stamps.layouts(line) if not layout.may_be_number]
    found += re.finditer(_DATE_PART, line)
    spans = [[len(line[:offset].encode(errors="surrogateescape")) for offset in one.span()] for one in found]
    words = enumerate(templates.find_words(glued_line))
    return {index for index, word in words if any(start < word.end() and word.start(2) < end for start, end in spans)}


def _name(found: list[re.Match[bytes]], roles: Sequence[Role], index: int) -> str:
    """Make up a name for the value at a word's index, from its form and the words around it."""
    gap, word = found[index].groups()
    before = found[index - 1][2] if index and roles[index - 1] is Role.FIXED else b""
    if word.endswith(templates.QUOTED):
        return "agent" if index and found[index - 1][2].endswith(templates.QUOTED) else "referrer"
    if gap == b":" and word.isdigit() and (b"." in before or not before):
        return "line" if before else "port"
    if before[:1].isalpha() and _AFTER_KEY.fullmatch(gap):
        return before.decode(errors="replace")
    return _name_by_form(gap, word, roles[index - 1], roles[index]) or _name_in_sentence(found, roles, index, before)


def _name_by_form(gap: bytes, word: bytes, role_before: Role, role: Role) -> str | None:
    """Name a value that its form or its role gives away, as in an access log."""
    if re.fullmatch(rb"\d+(?:\.\d+){3}", word):
        return "address"
    if word in templates.METHODS:
        return "method"
    if word.startswith(b"/"):
        return "path"
    if role is Role.STATUS:
        return "status"
    if word.isdigit() and role_before is Role.STATUS:
        return "bytes"
    return "pid" if word.isdigit() and gap.endswith(b"[") else None


def _name_in_sentence(found: list[re.Match[bytes]], roles: Sequence[Role], index: int, before: bytes) -> str:
    """Name a value after its neighbour, as in `retry 3` and `in 12 rows`, or else by what it is."""
    word, is_last = found[index][2], index == len(found) - 1
    is_named, is_number = before[:1].isalpha() and not before.isupper(), field_number(word) is not None
    has_noun = not is_last and roles[index + 1] is Role.FIXED and found[index + 1][1] == b" "
    if has_noun and is_number and not (is_named and len(before) > len("in")):
        return found[index + 1][2].decode(errors="replace")
    if is_named:
        return before.decode(errors="replace")
    if not is_number:
        return "value"
    return "duration" if word.endswith(b"s") else "last number" if is_last else "number"


@lru_cache(1 << 14)
def field_number(value: bytes) -> float | None:
    """Return the size of a value such as `12`, `99%`, `1.5s` or `3MiB`, with times in seconds and sizes in bytes."""
    if found := _QUANTITY.fullmatch(value.replace(templates.COMMA, b"")):
        scale = UNITS.get(found[2])
        return None if scale is None else float(found[1]) * scale
    if found := _DURATION.fullmatch(value):
        return sum(float(part or 0) * unit for part, unit in zip(found.groups(), (stamps.HOUR, 60, 1) * 2, strict=True))
    parts = value.split(b"/")
    if len(parts) in (2, 5) and None not in (sizes := list(map(field_number, parts))):
        return sizes[0 if len(parts) == 2 else -1]  # 45/50 is used out of a limit, and HAProxy's last timer the total
    return None
