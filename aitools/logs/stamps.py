"""A stamp is a time as a log writes it. This module has the formats of stamps, and finds them in lines."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from enum import IntEnum
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple

HOUR, DAY = 3600, 86400
_NOON = 12
_EPOCH = date(1970, 1, 1)
_ZONES_AHEAD = timedelta(hours=14)  # A log's clock may be this far ahead of this machine's.

Stamp = tuple[str, str, str]
"""The text up to the minute, the seconds, and what follows them. Mostly only the seconds change."""
NO_STAMP = ("", "", "")

_MONTH_NAMES = (  # in English, German, French, Spanish, Italian, Portuguese, Dutch and Swedish
    "january januar jänner janvier enero gennaio janeiro januari",
    "february februar février febrero febbraio fevereiro februari",
    "march märz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei maj",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus augusti",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
)
MONTHS = {
    name[:length]: number
    for number, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in (3, 4, 5, None)
    if name[:length] != "jui"  # This starts both juin and juillet.
}
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")

_ZONES = {  # the names in winter and in summer, and the winter's hours east of UTC
    "HST HDT": -10, "AKST AKDT": -9, "PST PDT": -8, "MST MDT": -7, "CST CDT": -6, "EST EDT": -5, "AST ADT": -4,
    "NST NDT": -3.5, "GMT BST": 0, "GMT IST": 0, "WET WEST": 0, "CET CEST": 1, "MET MEST": 1, "MEZ MESZ": 1,
    "EET EEST": 2, "IST IDT": 2, "SAST": 2, "MSK": 3, "HKT": 8, "SGT": 8, "AWST": 8, "JST": 9, "KST": 9,
    "ACST ACDT": 9.5, "AEST AEDT": 10, "NZST NZDT": 12,
}  # fmt: skip
_SHARED_NAMES = ("CST", "IST", "PST", "AST")  # These also mean China, India, the Philippines and Arabia.
ZONE_NAMES = ("UTC", *dict.fromkeys(" ".join(_ZONES).split()))

_ZONE = rf"""
    Z\b
    | (?: (?:UTC|GMT) (?![-+]\d+[a-zA-Z]) [-+](?:1[0-4]|0?\d)  # GMT+1
      | (?!(?<=\ )...\ [a-z]) [-+](?:0\d|1[0-4]) )  # the +05 of +05:30, but not the -12 of ` -12 dBm`
      (?::?[0-5]\d)? (?![\d.])
    | (?:{"|".join(ZONE_NAMES)})\b
"""
_MORNING, _AFTERNOON = "上午|午前|오전", "下午|午後|오후"  # in Chinese, Japanese and Korean
_PARTS = {
    "%Y": r"(?P<y>(?:19|20)\d\d)",
    "%y": r"(?P<y>\d\d)",
    "%m": r"(?P<m>[01]\d)",
    "%d": r"(?P<d>[0-3]\d)",
    "%n": r"(?P<m>[01]?\d)",  # a month that may lack its leading zero
    "%e": r"(?P<d>[0-3]?\d)",  # such a day
    "%b": r"(?P<m>[^\W\d_]{3,10})\.?",
    "%a": rf"(?:(?:{'|'.join(WEEKDAYS)})[a-z]*,? +)?",
    "%1": r"(?P<first>\d\d?)",  # These three are a date's numbers in an order that the format leaves open.
    "%2": r"(?P<second>\d\d?)",
    "%3": r"(?P<third>\d\d)",
    "%_": r"(?:[T_]|[^\w\n]{1,4}(?:(?:at|um|à|[Tt]ime)[^\w\n]{1,4})?)",  # whatever parts a date from its time
    "%R": rf"(?:(?P<early_half>{_MORNING}|{_AFTERNOON}) ?)?(?P<hour>[012]?\d):(?P<minute>[0-5]\d|\d(?=:))",
    "%H": r"(?P<hour>[012]\d)",
    "%k": r"(?P<hour>[012]?\d)",  # an hour that may lack its leading zero
    "%M": r"(?P<minute>[0-5]\d)",
}
_SECONDS = r"(?::([0-6]?[0-9])(?:[.,]\d++|:\d{1,6}+)?)?(?!:?\d)"
_PACKED_SECONDS = r"([0-6][0-9])(?:[.,]\d++|\d{3})?(?!\d)"
_HALF = rf"[AaPp](?:\.[ \xa0\u202f]?)?[Mm]\b(?!-[a-zA-Z])\.?|{_MORNING}|{_AFTERNOON}"  # such as PM, p.m. and p. m.
_HALF_AND_ZONE = rf"(?:[ \xa0\u202f]?(?P<half>{_HALF}))?(?: ?(?P<zone>(?x:{_ZONE}))(?: \(?[A-Z]{{2,3}}T\b)?)?"


class TimeFormat(NamedTuple):
    """A TimeFormat is one way to write a time. Each example means 14:02:07 on March 5, 2024, as far as it says."""

    example: str
    head: str  # the pattern up to the minute, with the directives of _PARTS
    seconds: str = _SECONDS
    tail: str = _HALF_AND_ZONE
    orders: tuple[str, ...] = ("",)  # what %1, %2 and %3 may stand for

    @property
    def has_date(self) -> bool:
        return self not in (TIME_OF_DAY, UPTIME)

    @property
    def has_year(self) -> bool:
        return self is UNIX or bool(re.search("%[Yy3]", self.head + self.tail))


# The head of these two is the number without its last two digits, which take the part of the seconds.
UNIX = TimeFormat("1709647327.25", r"(?<![.-])[12]\d{7}", r"([0-9][0-9])(?:\d{3}){0,3}+(?:\.\d++)?+(?![\w-])", "")
UPTIME = TimeFormat("[50527.250000]", r"\[ *\d{0,8}?", r"([0-9][0-9]?)\.\d{3,}\]", "")
TIME_OF_DAY = TimeFormat(  # It is stricter than the others, so that a MAC address does not pass for it.
    "14:02:07", r"(?<!\.)(?<![\da-fA-F]{2}:\d\d:)%R", r"(?::([0-6][0-9])(?:[.,]\d++|:\d{3})?)?(?!:?\d)"
)
FORMATS = (
    TimeFormat("2024-03-05T14:02:07.123Z", "%a%Y[-/.] ?%n[-/.] ?%e%_%R"),
    TimeFormat("2024-03-05-14.02.07.123456", "%Y[-/.]%m[-/.]%d[-_ T]%H[-.]%M", "[-.]" + _PACKED_SECONDS),
    TimeFormat("20240305-14:02:07:123", "%Y%m%d%_%R"),
    TimeFormat("20240305T140207Z", "%Y%m%d[-_ T.:]?%H%M", _PACKED_SECONDS),
    TimeFormat("240305 14:02:07", "%y%m%d +%R"),
    TimeFormat("240305 140207", "%y%m%d %H%M", _PACKED_SECONDS),
    TimeFormat("2024年3月5日 14:02:07", "%Y年%n月%e日 ?%R"),
    TimeFormat("2024 Mar  5 14:02:07", "%Y[- /]%b[- /]+%e,? ?%a%_?%R"),
    TimeFormat("05/Mar/2024:14:02:07 +0100", r"%a%e\.?(?: de |[- /])?%b(?: de |[- /])?%Y%_%R"),
    TimeFormat("05-Mar-24 14:02:07", "%a%d[- /]%b[- /]%y%_%R"),
    TimeFormat("05-MAR-24 02.02.07.123456 PM", r"%d-%b-%y %H\.%M", r"\." + _PACKED_SECONDS),
    TimeFormat("3月 05, 2024 2:02:07 下午", "%n月 %e, %Y %R"),
    TimeFormat("Mar 5, 2024 2:02:07 PM", "%a%b[- /]+%e(?:st|nd|rd|th)?,?[- /]%Y%_%R"),
    TimeFormat("Tue Mar  5 14:02:07 CET 2024", "%a%b +%e %R", tail=_HALF_AND_ZONE + r" %Y(?![.:]?\w)"),
    TimeFormat("05.03.2024 14:02:07", r"%a%e\.%n\.%Y%_%R"),
    TimeFormat("5.3.2024 14.02.07", r"%e\.%n\.%Y %k\.%M", r"\." + _PACKED_SECONDS),
    TimeFormat("03/05/2024 2:02:07 PM", "%a%1[-/]%2[-/]%Y%_%R", orders=("md", "dm")),
    TimeFormat("03/05/24 14:02:07", "%a%1[-/]%2[-/]%3%_%R", orders=("mdy", "dmy", "ymd")),
    TimeFormat("05.03.24 14:02:07", r"%1\.%2\.%3%_%R", orders=("dmy", "ymd")),
    TimeFormat("14:02:07 2024-03-05", "%R", tail=_HALF_AND_ZONE + r",? %Y-%m-%d(?![\w:]| \d\d?:)"),
    TimeFormat("14:02:07 03/05/2024", "%R", tail=_HALF_AND_ZONE + r",? %1/%2/%Y(?![\w:]| \d\d?:)", orders=("md", "dm")),
    TimeFormat("Mar  5 14:02:07", "%a%b[- /]+%e%_%R"),
    TimeFormat("5 Mar 14:02:07", r"%a%e\.?[- /]%b%_%R"),
    TimeFormat("3月  5 14:02:07", "%n月 *%e日? %R"),
    TimeFormat("03-05 14:02:07.123", "(?<![-/.])%m-%d %R"),
    TimeFormat("03/05 14:02:07", r"(?<![-/.])%1[/.]%2\.?[- ]%R", orders=("md", "dm")),
    TimeFormat("E0305 14:02:07.123456", "[IWEF]%m%d %R"),
    TimeFormat("0305/140207.123", "%m%d/%H%M", _PACKED_SECONDS),
    UNIX,
    TIME_OF_DAY,
    UPTIME,
)
MAY_HAVE_STAMP = r"\d(?::\d|\d{5}|[-.]\d\d[-.]\d|\.\d{3,}\])"  # This is a cheap test that every stamp passes.

_KEY = r"""(?x) (?: \\?["'] (?P<quoted>[\w.@$-]+) \\?["'] \ ?:\ ? | (?P<bare>[\w.@$-]+) = ) (?:\\?["'])? $"""
_USUAL_KEY = r"(?i)[@_$]*(?:time(?:stamp)?|ts?|date(?:_?time)?|asctime|realtime_timestamp|rt)"
_TIME_KEY = r"(?i)time|date|stamp|epoch|_ts$"
_FILE_NAME_END = r"[\w.-]{0,40}?(?:/|\.[a-z])[\w./-]{0,100}[-:]"  # as `grep -H` puts before each line
_DURATION = r"""(?xi)  # It looks like a time of day, so only the word before it tells, as in `took 00:21:25`.
    (?: (?:took|elapsed|duration|runtime|uptime|spent|waited|lag|delay|latency|(?<![a-z])(?:ran|age))
        (?:[ _]?time)? [\\"':= ]+
      | (?: \b(?:in|after) | (?<=[a-z])(?<!start)(?<!end)[ _]?time ) [\\"':= ]+ (?=00?:\d\d:)  # only under an hour
    )
    (\d+ (?::[0-5]\d){1,2} (?:\.\d+)?) (?![\d:]|\ ?[AP]M)
"""
_JSON_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_JSON_START = r'[^"{\n]*+\{'
_DEEPEST = 12  # A record's own time is found after objects that are nested so deeply.
_LONGEST_KEY = 80  # Only so many characters before a stamp are searched for its key.
_LONGEST_SAMPLE = 1 << 14  # So many characters show whether a log's stamps have fractions.
_MOST_STAMPS = 8  # Only so many of one format are considered in a line.
_LEAP_CYCLE = 8  # A February 29 is never more years ago than this.


class Standing(IntEnum):
    """Standing says how much a stamp's location suggests that it is the line's own time."""

    MENTIONED = 0  # It is in a sentence, on an indented line, or under a key that says nothing of time.
    IN_HEADER = 1  # It follows only such things as an address or a level.
    LEADING = 2  # It opens the line, or has a key such as `time`.


class Layout(NamedTuple):
    """A Layout is where one program puts its stamp in a line, and in what format."""

    format: TimeFormat
    before: str  # the pattern for the line up to the stamp
    standing: Standing
    is_nested: bool = False  # It is inside a member of a JSON record, so it may be the time of something else.

    @property
    def may_be_number(self) -> bool:
        """Tell whether this is a long number of which nothing in the line says that it is a time, and not a size."""
        return self.format is UNIX and self.standing is Standing.MENTIONED

    def stamps(self, text: str) -> list[Stamp]:
        """Return the stamp of each line of the text. That is NO_STAMP if it has none in this layout."""
        found: list[Stamp] = []
        for head, second, tail, repeats in _line_pattern(self.format, self.before).findall(text):
            found.append((head, second, tail))
            if repeats:
                found += found[-1:] * repeats.count("\n")
        return found[:-1]  # The pattern also matches the empty end of the text.

    def milliseconds(self, text: str) -> list[int]:
        """Return the fraction of a second in each line's stamp, or nothing if the first lines have none."""
        head = re.sub(r"\(\?P<\w+>", "(?:", _expanded(self.format.head)).replace(")?", "|)")
        pattern = _compiled(rf"(?:{self.before}(?<!\d){head}\D?\d\d[.,:]?(\d{{0,3}})|).*+\n?")
        if not any(pattern.findall(text, 0, _LONGEST_SAMPLE)):
            return []
        return list(map(_milliseconds, pattern.findall(text)[:-1]))


@cache
def _milliseconds(digits: str) -> int:
    return int(digits.ljust(3, "0"))


class WrittenTime(NamedTuple):
    """A WrittenTime is what a stamp says, down to the minute."""

    days: tuple[int | None, ...]  # the day's start in seconds since 1970, in each of the format's orders
    seconds: int  # since then
    zone: str

    def time(self, order: int) -> int:
        """Return the time in one order of the date's numbers, or else in any order that makes them a date."""
        return next(day for day in (self.days[order], *self.days) if day is not None) + self.seconds


_compiled = cache(re.compile)


def today() -> int:
    """Return the start of the latest day on which a line can have been written, in seconds since 1970."""
    return ((datetime.now() + _ZONES_AHEAD).date() - _EPOCH).days * DAY


@cache
def _expanded(pattern: str) -> str:
    return re.sub("%.", lambda directive: _PARTS[directive[0]], pattern)


@cache
def _pattern(form: TimeFormat) -> str:
    """Return the pattern whose three groups are a Stamp."""
    head, tail = (re.sub(r"\(\?P<\w+>", "(?:", _expanded(part)) for part in (form.head, form.tail))
    # Python matches `(?:a|)` much faster than `(?:a)?`, and this pattern runs on every line.
    return re.sub(r"(?<!\\)\)\?(?!\+)", "|)", rf"(?<!\d)({head}){form.seconds}({tail})")


@lru_cache(1024)
def _line_pattern(form: TimeFormat, before: str) -> re.Pattern[str]:
    """Return the pattern for a line's Stamp, and for the lines below that repeat it, as most in a busy log do."""
    same_seconds = re.sub(r"\((?!\?)[^()]*\)", r"\\2", form.seconds)
    return re.compile(rf"(?:{before}{_pattern(form)}|).*+\n?((?:{before}\1{same_seconds}\3.*+\n)*+)")


@lru_cache(4096)
def decode(form: TimeFormat, head: str, tail: str, today: int) -> WrittenTime | None:
    """Return what a stamp says, or None if there is no such time. Without a year, it is no later than `today`."""
    if form in (UNIX, UPTIME):
        return WrittenTime((0,), 100 * int(head.lstrip("[ ") or 0), "Z" if form is UNIX else "")
    parts: dict[str, str] = {}
    for pattern, text in ((form.head, f"{head}:"), (form.tail, tail)):  # A minute of one digit needs its colon.
        found = _compiled(_expanded(pattern)).match(text)
        parts |= found.groupdict("") if found else {}
    if (hour := int(parts["hour"])) >= DAY // HOUR:
        return None
    if (half := parts["half"] or parts.get("early_half")) and hour <= _NOON:
        hour = hour % _NOON + (_NOON if re.match(f"[Pp]|{_AFTERNOON}", half) else 0)
    numbers = [parts.get(name, "") for name in ("first", "second", "third")]
    dates = (parts | dict(zip(order, numbers, strict=False)) for order in form.orders)
    days = tuple(_day(one.get("y"), one["m"], one["d"], today) for one in dates) if form.has_date else (0,)
    if days.count(None) == len(days):
        return None
    return WrittenTime(days, hour * HOUR + int(parts["minute"]) * 60, parts["zone"])


@lru_cache(4096)
def _day(year: str | None, month: str, day: str, today: int) -> int | None:
    """Return the start of a day in seconds since 1970, or None if there is none. A year to come needs four digits."""
    number = int(month) if month.isdecimal() else MONTHS.get(month.lower(), 0)
    this_year = (_EPOCH + timedelta(seconds=today)).year
    years = [int(year) + (2000 if len(year) == 2 else 0)] if year else range(this_year, this_year - _LEAP_CYCLE, -1)
    for candidate in years:
        with suppress(ValueError):
            start = (date(candidate, number, int(day)) - _EPOCH).days * DAY
            if start <= today or (year and (len(year) == 4 or candidate <= this_year)):
                return start
    return None


@lru_cache(256)
def zone_offset(zone: str, other: str) -> int | None:
    """Return seconds east of UTC. A name that several zones share is known only if `other` is its other season's."""
    signed = zone.removeprefix("UTC").removeprefix("GMT")
    if signed in ("", "Z"):
        return 0
    if signed[0] in "+-":
        digits = signed[1:].replace(":", "")
        hours, minutes = (digits[:-2], digits[-2:]) if len(digits) > 2 else (digits, "0")
        return (int(hours) * HOUR + int(minutes) * 60) * (-1 if signed[0] == "-" else 1)
    for names, winter in _ZONES.items():
        seasons = names.split()
        if zone in seasons and (zone not in _SHARED_NAMES or {zone, other} == set(seasons)):
            return int((winter + seasons.index(zone)) * HOUR)
    return None


def layouts(line: str) -> Iterator[tuple[Layout, re.Match[str]]]:
    """Yield each stamp in a line, with the layout that would find it in other lines."""
    dated: list[re.Match[str]] = []
    for form in FORMATS if _compiled(MAY_HAVE_STAMP).search(line) else ():
        if not _compiled(_expanded(form.head)).search(line):  # A whole pattern is slow to compile, for its zones.
            continue
        for found in islice(_compiled(_pattern(form)).finditer(line), _MOST_STAMPS):
            layout = _layout(form, line[: found.start()])
            if decode(form, found[1], found[3], today()) and _is_time(layout, found, dated):
                dated.append(found)
                yield layout, found
            elif "%Y" in form.head and "%b" not in form.head:  # The time after February 30 is no time of day either.
                dated.append(found)


def _is_time(layout: Layout, found: re.Match[str], earlier: list[re.Match[str]]) -> bool:
    """Tell a stamp from what only looks like one: a ratio, a duration, an id, or a part of a file's name."""
    line, start = found.string, found.start()
    if layout.format is TIME_OF_DAY:
        is_part = any(other.start() <= start < other.end() for other in earlier)
        return not is_part and (start <= 1 or bool(found[2] and start not in dict(durations(line))))
    if layout.format is UPTIME:
        return bool(re.fullmatch(r"(?:<\d+>)?", line[:start]))
    if layout.format is UNIX and layout.standing is not Standing.LEADING and "." not in found[0]:
        return not re.search(r"(?i)(?:[a-z] |id\W+)$", line[max(0, start - 8) : start])
    return not _compiled(_FILE_NAME_END).match(line, found.end())


def _layout(form: TimeFormat, before: str) -> Layout:
    """Return the layout of a stamp that follows the text `before`: a key, or so many cells, or so many words."""
    is_nested = False
    if key := _compiled(_KEY).search(before, max(0, len(before) - _LONGEST_KEY)):
        name, first = key["quoted"] or key["bare"], re.escape(key[0][0])
        standing = Standing.IN_HEADER if re.search(_TIME_KEY, name) else Standing.MENTIONED
        standing = Standing.LEADING if re.fullmatch(_USUAL_KEY, name) else standing
        # Stepping from one occurrence of the key's first character to the next is several times faster than `.*?`.
        pattern = rf"(?:[^{first}\n]*+{first})+?(?<![\w\\].){re.escape(key[0][1:])}"
        if key["quoted"] and re.match(_JSON_START, before):
            is_nested = not _compiled(_before_member()).fullmatch(before, 0, key.start())
            pattern = pattern if is_nested else _before_member() + re.escape(key[0])
    elif delimiter := re.search(r'([,;|\t])"?$', before.lstrip()[-2:]):
        cell = rf'(?:"(?:[^"\n]|"")*+"|[^{delimiter[1]}\n]*+)[{delimiter[1]}]'
        cells = re.findall(cell, before)
        pattern, standing = f'(?:{cell}){{{len(cells)}}}"?', _standing_after(cells[0])
    else:
        pattern, standing = _words_pattern(before), _standing_after(before)
    return Layout(form, pattern, Standing.MENTIONED if before[:1].isspace() else standing, is_nested)


@cache
def _before_member() -> str:
    """Return the pattern for a JSON record up to one of its own members. It steps over strings and whole objects."""
    value = _JSON_STRING
    for _ in range(_DEEPEST):
        value = rf'{_JSON_STRING}|\{{(?:[^"{{}}\n]++|{value})*+\}}'
    return rf'{_JSON_START}(?:[^"{{}}\n]*+(?:{value}))*?[^"{{}}\n]*+'


def _words_pattern(before: str) -> str:
    """Return a pattern for as many words as `before` has, and for the punctuation with which it ends."""
    *words, joined = re.split(r"[ \t]+", before.lstrip())
    pattern = r"[ \t]*+" if before[:1].isspace() else ""
    if words:  # A label such as `Expires:` must not pass for a level.
        colon = "(?<=:)" if words[-1].endswith(":") else "(?<!:)"
        pattern += r"\S++[ \t]++" * (len(words) - 1) + rf"\S++{colon}[ \t]++"
    if not re.search(r"\w", joined):
        return pattern + re.escape(joined)
    return pattern + r"\S*?" + (r"[^\W\d]" if joined[-1].isalpha() else re.escape(joined[-1]))


def _standing_after(before: str) -> Standing:
    """Judge a stamp by the text before it, in which two plain words are taken for a sentence."""
    if sum(word.rstrip(":,").isalpha() for word in before.split(" ")[:-1]) > 1:
        return Standing.MENTIONED
    return Standing.IN_HEADER if re.search(r"[\w#]", before) else Standing.LEADING


def durations(line: str) -> list[tuple[int, int]]:
    """Return the span of each length of time that is written like a time of day."""
    return [found.span(1) for found in _compiled(_DURATION).finditer(line)]
