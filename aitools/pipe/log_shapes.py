"""What makes two log entries alike: where an entry ends, its shape, and which of its fields vary.

All of it works on bytes and on whole blocks, so that the loops run in C.
"""

import re
from typing import NamedTuple

_PYTHON_TRACE = rb"Traceback \(most recent.*(?:\n[ \t].*){0,300}+(?:\n[\w.]++(?::.*|\r?)$)?"
_TRACE_LINE = _PYTHON_TRACE + (
    rb"|[ \t]++(?!INFO |WARN )(?:[^\d\s\[]|\d++(?:: | +\|)).*"  # indented, unless by a right-aligned level or time
    rb"|(?:Caused by|During handling of|The above exception|goroutine \d|created by |[Ss]tack (?:back)?trace:|#\d+ ).*"
    rb"|[\w.$]*(?:Error|Exception|Throwable)(?::.*|\r?)$"
    rb"|[\w./*()-]++.*\)\r?(?=\n\t/)"  # a Go frame, above its file
)
_ENTRY = re.compile(
    rb"[ \t].*\n|(?:%s|.*)(?:\n(?![\d\[{])(?:\r?\n)?(?:%s)){0,300}+\n" % (_PYTHON_TRACE, _TRACE_LINE), re.MULTILINE
)

_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_REST_OF_WORD = re.compile(rb"0[0A-Za-z]+")
_SEPARATORS = b"\"'(),/:;<=>?@&[]{|}"
_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))
_FIELD = re.compile(rb"[^\s%s]+" % re.escape(_SEPARATORS))

_MONTH = rb"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DAY = rb"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)"
_DATE_WORD = re.compile(rb"\b(?:%s(?=,? (?:0|%s))|%s(?=[ /-]0)|(?<=0 )[AP]M\b)" % (_DAY, _MONTH, _MONTH))
_HEX_WORD = re.compile(rb"\b(?:[a-f]{8,}|[A-F]{8,})\b|(?<=0[-:])(?:[a-f]{2}){1,2}\b|\b(?:[a-f]{2}){1,2}(?=[-:]0[-:])")
_HOST = re.compile(
    rb"(?<![\w.-])(?=[\w.-]{0,60}0)(?:[\w-]{1,63}+\.){1,12}"
    rb"(?:com|net|org|edu|gov|info|arpa|internal|local|(?!py|sh|js|ts|go|rs|rb|so|cc|cs|md|db|gz|xz|kt|ko)[a-z]{2})(?![\w.(-])"
)
_TIME = re.compile(
    rb"(?:(?:%s,? )?(?:%s +\d\d?,? (?:\d{4} )?|\d\d?[ /-]%s[ /-]\d{4}[ :]|\d{2,4}[-/.]?\d\d[-/.]?\d{2,4}[-T _,]))?"
    rb"(?<!\d)\d\d?:\d\d?:\d\d?(?:[.,:]\d+)?(?: [AP]M)?(?: ?[-+]\d\d:?\d\d|(?: [A-Z]{3})? \d{4}(?=\]|\s*$))?"
    rb"|\b\d{6} \d{6}\b|\b1\d{9}(?:\.\d+|\d{3})?\b|^\[ *\d+\.\d+" % (_DAY, _MONTH, _MONTH)
)
_VERDICT = re.compile(
    rb"(?i)(?:status|(?<![a-z])(?:exit(?:ed|ing)?(?: with)?|rc|ret|retval|errno|signal|level)|(?<!en)(?<!de)code)"
    rb"""[\\"']*[ :=(]+[\\"']*(?=-?0(?![.:/-]?0))|HTTP/0(?:\.0)?\\?"? (?=0)"""
)
LONGEST_COMPARED = 1 << 16
_MOST_KEPT = 1 << 23


class Shape(NamedTuple):
    """The positions, among an entry's `fields`, of those that vary."""

    varying: tuple[int, ...]  # all but times
    verdicts: tuple[int, ...]  # of those, statuses and exit codes, where another value is another event


def entries(block: bytes) -> list[bytes]:
    """Each line of a block that ends in a newline, together with the stack trace below it."""
    return _ENTRY.findall(block)


class Keys:
    """Gives each entry a key that is equal for entries that are alike, and empty for a blank line."""

    def __init__(self) -> None:
        self._known: dict[bytes, bytes] = {}
        self._size = 0

    def of(self, found: list[bytes]) -> list[bytes]:
        if max(map(len, found)) > LONGEST_COMPARED:
            keys = self.of([entry if len(entry) <= LONGEST_COMPARED else b"" for entry in found])
            return [key if len(entry) <= LONGEST_COMPARED else entry for key, entry in zip(keys, found, strict=True)]
        if self._size > _MOST_KEPT:
            self._known, self._size = {}, 0
        known = self._known
        zeroed = b"\0".join(found).translate(_ZEROS).split(b"\0")
        if new := list(set(zeroed).difference(known)):
            # A search that starts at a literal is many times faster, so the front of each word is removed backwards.
            backwards = _REST_OF_WORD.sub(b"0", b"\0".join(new))[::-1]
            outlines = _REST_OF_WORD.sub(b"0", backwards)[::-1].split(b"\0")
            known.update({outline: _key(outline) for outline in set(outlines).difference(known)})
            known.update(zip(new, [known[outline] for outline in outlines], strict=True))
            self._size += 2 * len(backwards) + 100 * len(new)
        return list(map(known.__getitem__, zeroed))


def _key(outline: bytes) -> bytes:
    """An outline has `0` for each word with a digit. Dates, hex, numbered hosts and padding vary too."""
    plain = _HEX_WORD.sub(b"0", _DATE_WORD.sub(b"0", b" ".join(outline.split())))
    return _HOST.sub(b"0.0.0.0", plain).replace(b"[ 0", b"[0").replace(b"( 0", b"(0")


def fields(entry: bytes) -> list[bytes]:
    """Entries with the same `key` have the same number of these."""
    return entry.translate(_SPACES).split()


def shape(entry_key: bytes, example: bytes) -> Shape:
    if len(example) > LONGEST_COMPARED:
        return Shape((), ())
    timeless = fields(_TIME.sub(lambda time: _FIELD.sub(b"\0", time[0]), example))
    verdict_starts = {found.end() for found in _VERDICT.finditer(entry_key)}
    varying, verdicts = [], []
    for index, (field, actual) in enumerate(zip(_FIELD.finditer(entry_key), timeless, strict=True)):
        if b"0" in field[0] and b"\0" not in actual:
            varying.append(index)
            if field.start() in verdict_starts:
                verdicts.append(index)
    return Shape(tuple(varying), tuple(verdicts))


def time_of(entry: bytes) -> bytes | None:
    found = _TIME.search(entry[:200])
    return found[0].lstrip(b"[ ") if found else None
