"""Two lines are of one kind if they differ only in values, and have the same level, status and verdict."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from aitools.logs.stamps import MONTHS, ZONE_NAMES

VALUE = b"0"  # stands for a word that varies
QUOTED = b"\xfe"  # ends the referrer and the agent of an access log. No UTF-8 text has it.
VARYING = b"0123456789/" + QUOTED  # a word with one of these does
WARNED, FAILED = 1, 2
LONGEST_LINE = 8192  # bytes of a line that the digest reads

_SEPARATORS = b"\"'(),:;<=>?&[]{|}\\"
_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))
_ZEROS = bytes.maketrans(VARYING, VALUE * len(VARYING))
_GLUED, _GLUE = b"?&= ;(),:", bytes(range(0xF5, 0xFE))
_GLUING = bytes.maketrans(_SEPARATORS + b"\t" + _GLUED, b"_" * (len(_SEPARATORS) + 1) + _GLUE)
_UNGLUING = bytes.maketrans(_GLUE, _GLUED)
_SUMMER = b"+01:00"  # where winter's offset is written Z, which has no colon to make another word
COMMA = b",".translate(_GLUING)
_THOUSANDS = re.compile(  # a lookbehind has one length
    rb",(?=\d{3}(?!\d))(?:%s)"
    % b"|".join(rb"(?<=[= ]\d{%d}%s,)" % (digits, rb",\d{3}" * more) for more in range(3) for digits in (1, 2, 3))
)
_QUERY = re.compile(rb'\?[^\s"]+')
_REFERRER_AND_AGENT = re.compile(rb' "([^"\n]{0,2000})" "([^"\n]{0,2000})"')
_LETTER = rb"[^\s%s]" % re.escape(_SEPARATORS)
_REST_OF_WORD = re.compile(rb"0%s+" % _LETTER)
_GAP = _SEPARATORS + b" \t\r\v\f"
_WORD = re.compile(rb"([\s%s]*+)(%s++)" % (re.escape(_SEPARATORS), _LETTER))

FAILURE = re.compile(
    rb"(?i)(?<![a-z])(?:err|fail(?:s|ed|ing|ures?)?|fatal|crit(?:ical)?|emerg|alert|severe|panic(?:ked)?|denied|refused"
    rb"|rejected|abort(?:ed|ing)?|killed|oom|segfault|timed out|unable|cannot|could not|crash(?:ed)?|corrupt(?:ed)?"
    rb"|unreachable|unavailable|unhealthy|deadlock|out of memory|no space|traceback)(?![a-z])|(?:error|exception)s?\b"
)
_WARNING = re.compile(rb"(?i)\b(?:warn|timeout|retry|slow|invalid|lost|dropp|exceed|exhaust|down\b)")
_CALM = re.compile(rb"\b(?:INFO|DEBUG|level (?:info|debug))\b")
_NAMES_OF_COUNTS = (b"errors", b"failures", b"failed", b"err")
_OUTCOMES = re.compile(
    rb"(?i)ok|up|down|on|off|trace|debug|info|notice|warn(?:ing)?|succe\w+|pass(?:ed)?|allow\w*|deny|accept\w*|reject"
    rb"|drop\w*|block\w*|timeout|(?:in)?valid|healthy|start\w*|stop\w*|open\w*|close\w*|(?:en|dis)abled|skipped|not?"
)
_CODE_KEY = re.compile(
    rb"(?i).*(?:status|(?<!en)(?<!de)(?<!zip)(?<!post)code|severity)|(?:log[_.]?)?level|lvl|priority"
    rb"|exit(?:ed)?|rc|ret|retval|err(?:no|or)?|signal|sqlstate"
)
_STATUS_KEY = re.compile(rb"(?i)return(?:ed|s)|resp(?:onse|onded)?|result|http|got|gave|with|completed|sc")
_MESSAGE_KEY = re.compile(
    rb"(?i).*(?:msg|message|event|reason|error|exception|outcome|verdict|action|result|state|levelname)|log|text"
)
_IDENTITY_KEY = re.compile(
    rb"(?i).*(?:user(?:name)?|host(?:name)?|[_.-]id|uuid|path|file)|id|\w+(?-i:Id)|logname|login|account|customer|tenant"
    rb"|client|peer|node|pod|email|from|to|ur[il]|session|trace|request"
)
NAME = re.compile(rb"[a-f-]{8,}|[A-F-]{8,}|.+@.+\..+|[\w.-]+\.(?:com|net|org|edu|gov|io|internal|local)")
_HEX_PAIR = re.compile(rb"[a-f]{2}|[A-F]{2}")
UNIT = "[nmu]?s|µs|secs?|seconds?|mins?|minutes?|h|hours?|[kKMGT]i?B|B|bytes"
_UNIT = re.compile(UNIT.encode())
_DATE_WORDS = frozenset(b"Mon Tue Wed Thu Fri Sat Sun Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec AM PM".split())
_HALVES = frozenset("am pm a. p. a.m. p.m. 上午 下午 午前 午後 오전 오후".encode().split())  # of a day
_MONTHS = frozenset(name.encode() for name in MONTHS)  # Some are English words too, so they count only beside a date.
_ZONES = frozenset(name.encode() for name in ZONE_NAMES)
METHODS = frozenset(b"GET HEAD POST PUT PATCH DELETE OPTIONS".split())
_CODE = re.compile(rb"-?\d{1,3}\.?|[A-Z]{1,5}-?\d{3,5}|0x[\dA-Fa-f]{1,8}|\d[\dA-Z]{3,4}|\d+/[A-Z]+")
_STATUS = re.compile(rb"[01]|101|20[0-6]|30[1-478]|40\d|41[0-5]|42[29]|499|50[0-4]")


class Role(Enum):
    """A Role says what one word of a template is."""

    FIXED = auto()
    VALUE = auto()
    SETTING = auto()  # a plain word under a key that we do not know, such as `cache=miss`
    UNIT = auto()  # of the number before it
    CODE = auto()  # a number that is labelled as a status, a level or an exit code
    STATUS = auto()  # a number that stands where an HTTP status might
    PRIORITY = auto()  # the first word, if it holds klog's level or syslog's priority


VERDICTS = (Role.CODE, Role.STATUS, Role.PRIORITY)  # where another value is another event


class Template(NamedTuple):
    """A Template is the words that lines of one form share, with the role of each."""

    words: tuple[bytes, ...]  # with VALUE for those that vary
    roles: tuple[Role, ...]


def glued(text: bytes) -> bytes:
    """Make one word each of `1,000`, a URL's query, a referrer and an agent, which would otherwise make new kinds."""
    # A search for one byte is many times faster than one for several, so it comes first.
    if b'"' in text and b'" "' in text:
        text = _REFERRER_AND_AGENT.sub(lambda found: _glued_pair(found[1], found[2]), text)
    if b"+" in text:
        text = text.replace(_SUMMER, _SUMMER.translate(_GLUING))
    text = _THOUSANDS.sub(COMMA, text)
    return _QUERY.sub(lambda found: found[0].translate(_GLUING), text)


@lru_cache(4096)
def _glued_pair(referrer: bytes, agent: bytes) -> bytes:
    return b' "%s" "%s"' % (referrer.translate(_GLUING) + QUOTED, agent.translate(_GLUING) + QUOTED)


def unglued(word: bytes) -> bytes:
    """Return a word of a `glued` line as it was written."""
    return word.translate(_UNGLUING, QUOTED)


def words(text: bytes) -> list[bytes]:
    """Cut text into words at white space and punctuation."""
    return glued(text).translate(_SPACES).split()


def find_words(line: bytes) -> Iterator[re.Match[bytes]]:
    """Yield a match for each word of a `glued` line, whose groups are the gap before the word and the word."""
    return _WORD.finditer(line.rstrip(_GAP))


def outline(line: bytes) -> bytes:
    """Return the line with VALUE for each word that has a digit or a slash."""
    # A search that starts at a literal is many times faster, so the front of each word is removed backwards.
    backwards = _REST_OF_WORD.sub(VALUE, glued(line).translate(_ZEROS))[::-1]
    return _REST_OF_WORD.sub(VALUE, backwards)[::-1]


def template(outline: bytes) -> Template:
    """Return the template for a line's outline."""
    found = _WORD.findall(outline.rstrip(_GAP))
    plain = [word for _, word in found]
    roles = [_role(before, gap, word) for before, (gap, word) in zip([b"", *plain], found, strict=False)]
    for index in _statuses(found):
        roles[index] = Role.STATUS if plain[index] == VALUE else roles[index]
    for index, role in enumerate(roles):
        if role is Role.UNIT:
            roles[index - 1] = Role.VALUE
    if outline.startswith((b"0 0:0:0 ", b"<0>")):
        roles[0] = Role.PRIORITY
    fixed = (word if role is Role.FIXED else VALUE for word, role in zip(plain, roles, strict=True))
    return Template(tuple(fixed), tuple(roles))


@lru_cache(4096)
def verdict(word: bytes, role: Role) -> bytes:
    """Return the part of a status, code or priority that decides a line's kind.

    A long number may be an id, so has none.
    """
    if role is Role.PRIORITY:
        return word[:1] if word[:1] in b"IWEF" else word if len(word) <= 3 else VALUE
    return word if (_CODE if role is Role.CODE else _STATUS).fullmatch(word) else b""


def severity(found: Template, verdicts: Sequence[bytes]) -> int:
    """Return FAILED, WARNED or 0 for the lines of a template that have these verdicts."""
    # A word such as `errors` before a value is the name of a field, which all is well with as often as not.
    pairs = zip(found.words, (*found.roles[1:], Role.FIXED), strict=True)
    text = b" ".join(word for word, after in pairs if after is Role.FIXED or word.lower() not in _NAMES_OF_COUNTS)
    codes = b" ".join(verdicts)
    if re.search(rb"\b(?:5\d\d|[EF]|13[479])\b", codes) or (FAILURE.search(text) and not _CALM.search(text)):
        return FAILED
    return WARNED if re.search(rb"\b(?:4\d\d|W)\b", codes) or _WARNING.search(text) or FAILURE.search(text) else 0


@lru_cache(1 << 14)
def is_outcome(word: bytes) -> bool:
    """Tell whether a word reports how something went, such as `ok` or `failed`. Such a word is never a value."""
    return bool(_OUTCOMES.fullmatch(word) or FAILURE.search(word))


@lru_cache(1 << 14)
def _role(before: bytes, gap: bytes, word: bytes) -> Role:
    """Return a word's role, given the word before it and the gap between them."""
    if word == VALUE:
        return _role_of_number(before, gap)
    if before == VALUE and gap == b" " and _UNIT.fullmatch(word):
        return Role.UNIT
    if _is_in_date(before, gap, word) or (gap == b":" and before == VALUE and _HEX_PAIR.fullmatch(word)):
        return Role.VALUE
    return Role.FIXED if is_outcome(word) else _role_of_plain_word(before, gap, word)


def _role_of_number(before: bytes, gap: bytes) -> Role:
    if set(gap) & set(b",;]}") or (gap == b" " and before.endswith(b"level")):
        return Role.VALUE
    if _CODE_KEY.fullmatch(before):
        return Role.CODE
    return Role.STATUS if _STATUS_KEY.fullmatch(before) or gap.endswith(b"> ") else Role.VALUE


def _is_in_date(before: bytes, gap: bytes, word: bytes) -> bool:
    """Tell whether a word is the name of a day, its half, a month or a zone."""
    if word in _HALVES:
        return before == VALUE
    if word in _ZONES:
        return before in (VALUE, b"AM", b"PM") and gap in (b" ", b" (")
    return word in _DATE_WORDS or (before in (b"", VALUE) and word.lower().rstrip(b".") in _MONTHS)


def _role_of_plain_word(before: bytes, gap: bytes, word: bytes) -> Role:
    if word in METHODS:
        return Role.SETTING
    if NAME.fullmatch(word) or (before.lower() in (b"user", b"host") and gap == b" " and not word.endswith(b"ed")):
        return Role.VALUE
    is_keyed = gap.rstrip(b"\\\"'") == b"=" or gap.replace(b"\\", b"") in (b'":"', b'": "', b'":', b'": ')
    if not is_keyed or _CODE_KEY.fullmatch(before) or _MESSAGE_KEY.fullmatch(before):
        return Role.FIXED
    return Role.VALUE if _IDENTITY_KEY.fullmatch(before) else Role.SETTING


def _statuses(found: list[tuple[bytes, bytes]]) -> list[int]:
    """Return the index of an access log's status, which follows the request in quotes, or else the path."""
    method = next((index for index, (_, word) in enumerate(found) if word in METHODS), len(found))
    after = range(method + 2, len(found))
    return [index for index in after if found[index][0].lstrip(b"\\") == b'" '][:1] or list(after[:1])
