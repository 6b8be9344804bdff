"""This module reads the time of a log's line, and keeps the lines that are within `--since` and `--until`."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import chain
from typing import Literal, NamedTuple

from aitools.config import files
from aitools.core import moments
from aitools.core.errors import UsageError
from aitools.core.values import When

_HOUR = 3600
_SEASONS = {  # the names in winter and in summer, and the winter's hours east of UTC
    ("HST", "HDT"): -10,
    ("AKST", "AKDT"): -9,
    ("PST", "PDT"): -8,
    ("MST", "MDT"): -7,
    ("CST", "CDT"): -6,
    ("EST", "EDT"): -5,
    ("AST", "ADT"): -4,
    ("NST", "NDT"): -3.5,
    ("GMT", "BST"): 0,
    ("GMT", "IST"): 0,
    ("WET", "WEST"): 0,
    ("CET", "CEST"): 1,
    ("MET", "MEST"): 1,
    ("MEZ", "MESZ"): 1,
    ("EET", "EEST"): 2,
    ("IST", "IDT"): 2,
    ("ACST", "ACDT"): 9.5,
    ("AEST", "AEDT"): 10,
    ("NZST", "NZDT"): 12,
}
_AMBIGUOUS = ("CST", "IST", "PST", "AST")  # also China, India, the Philippines and Arabia

ZONE_NAMES = ("UTC", *dict.fromkeys(name for pair in _SEASONS for name in pair))

DAY = 86400
NO_TIME = -(1 << 62)
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")

_EPOCH = datetime(1970, 1, 1)
_NEAR_START = 48  # characters within which a time is the line's own, and not one that its message mentions
_MONTH = "|".join(MONTHS)
_ZONE_NAME = rf"(?:{'|'.join(ZONE_NAMES)})\b"
_OFFSET = r"(?:(?:UTC|GMT)(?![-+]\d+[a-zA-Z])[-+](?:1[0-4]|0?\d)|[-+](?:0\d|1[0-4]))(?::?[0-5]\d)?(?![\d.])"
_CLOCK = (
    r"(?<![\d.])(?<![\da-fA-F]{2}:\d\d:)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d)(?:[.,]\d+|:\d{3})?)?"
    rf"(?!:?\d)(?: ?(?P<half>[AP]M)\b)?(?: ?(?P<zone>Z\b|{_OFFSET}|{_ZONE_NAME})(?: \(?{_ZONE_NAME})?)?"
)
_DATES = (  # each ends where the clock starts
    r"(?P<year>\d{4})[-/.]?(?P<month>\d\d)[-/.]?(?P<day>\d\d)[-T _,]+",
    rf"(?P<day>\d\d?)[ /-](?P<month>{_MONTH})[ /-](?P<year>\d{{4}})[ :,]+",
    rf"(?P<month>{_MONTH}) +(?P<day>\d\d?),? (?:(?P<year>\d{{4}}),? )?",
    r"(?P<month>\d\d?)(?P<mark>[-/.])(?P<day>\d\d?)(?P=mark)(?P<year>\d{4})[ :,]+",
    r"(?P<year>\d\d)/(?P<month>\d\d)/(?P<day>\d\d) ",
    r"(?:[IWEF]|(?=\d\d-))(?P<month>\d\d)-?(?P<day>\d\d) ",  # Kubernetes' klog, and Android
)
_KEY = r"""(?i:\b(?:time(?:stamp)?|ts|t|date(?:time)?|asctime|_+realtime_timestamp)\\?"?\s?[=:]\s?\\?"?)"""
_NUMBER = rf"(?:^\[?|{_KEY}|audit\()(?P<epoch>[12]\d{{9}})(?:\d{{3}}){{0,3}}(?:\.\d+)?(?![\w-])"
_DATE_PART = (
    r"(?<![\d.:])\d\d?:\d\d(?![\d:])|"
    + rf"\b(?:{'|'.join(WEEKDAYS)}|\d{{4}}-\d\d-\d\d|(?<=:\d\d )(?:19|20)\d\d(?=\]))\b"
)
_DURATION = (  # known by its name, since it looks like a time of day. After "in" it must also be under an hour.
    r"(?i)(?:(?:took|elapsed|duration|runtime|uptime|spent|waited|lag|delay|latency|(?<![a-z])(?:ran|age))"
    r"""(?:[ _]?time)?[\\"':= ]+|(?:\b(?:in|after)|(?<=[a-z])(?<!start)(?<!end)[ _]?time)[\\"':= ]+(?=00?:\d\d:))"""
    r"(\d+(?::[0-5]\d){1,2}(?:\.\d+)?)(?![\d:]| ?[AP]M)"
)
_UPTIME = r"(?:<\d+>)?\[ *(\d+)\.\d{3,}\]"
_compiled = cache(re.compile)


def _zone_offset(zone: str, other: str) -> int | None:
    """Seconds east of UTC. A name that several zones have is known only if `other` is its name in the other season."""
    signed = zone.removeprefix("UTC").removeprefix("GMT")
    if signed in ("", "Z"):
        return 0
    if signed[0] in "+-":
        digits = signed[1:].replace(":", "")
        hours, minutes = (digits[:-2], digits[-2:]) if len(digits) > 2 else (digits, "0")
        return (int(hours) * _HOUR + int(minutes) * 60) * (-1 if signed[0] == "-" else 1)
    for pair, winter in _SEASONS.items():
        if zone in pair and (zone not in _AMBIGUOUS or {zone, other} == set(pair)):
            return int((winter + pair.index(zone)) * _HOUR)
    return None


# Reads the time of a log's line.
#
# A time is whole seconds since 1970 on the log's own clock: the line that says 14:00 is at 14:00, whatever its zone.


def seconds(moment: datetime) -> int:
    """The time that a clock shows at `moment`."""
    return (moment.replace(tzinfo=None) - _EPOCH) // timedelta(seconds=1)


def moment(time: float) -> datetime:
    return _EPOCH + timedelta(seconds=time)


def spans(line: str) -> list[tuple[int, int]]:
    """Where the line has times, with their dates."""
    found = [(date.start() if (date := _date(clock)) else clock.start(), clock.end()) for clock in _clocks(line)]
    found += [part.span() for part in _compiled(_DATE_PART).finditer(line)]
    if number := _compiled(_NUMBER).search(line):
        found.append((number.start("epoch"), number.end()))
    if uptime := _compiled(_UPTIME).match(line):
        found.append(uptime.span())
    return found


def durations(line: str) -> list[tuple[int, int]]:
    """Where the line has a length of time that is written like a time of day, as in `took 00:21:25`."""
    return [found.span(1) for found in _compiled(_DURATION).finditer(line)]


class Clock:
    """Reads a log's lines in their order, which settles the year or the day where a line does not give it."""

    def __init__(self, near: int | None = None, is_day_first: bool | None = None) -> None:
        """A log without years or days is taken to begin `near` that time, or else in the recent past."""
        self.offset: int | None = None  # seconds east of UTC, from the first line that says
        self.is_moved = False  # some line is an hour from that, as in summer time
        self.has_dates = self.has_years = self.is_uptime = False
        self.is_day_first = is_day_first  # in a date such as 03/04/2026, once some date has shown it
        self.has_guessed = False  # at such a date, before any had
        self.timed_lines = 0
        self._last = near
        self._minute, self._minute_text, self._minute_place = 0, "", 0
        self._first_zone = self._minute_zone = ""

    @property
    def knows_weekdays(self) -> bool:
        return self.has_years and not self.has_guessed

    def show(self, time: float, *, with_date: bool) -> str:
        """Write a time with no more than the log says of its date."""
        if self.is_uptime:
            return f"second {int(time)}"
        date = "%Y-%m-%d " if self.has_years else "%b %d "
        return moment(time).strftime(f"{date}%T" if with_date and self.has_dates else "%T")

    def read(self, line: str) -> int | None:
        """The line's time, or None if it has none."""
        if self._minute_text and (at := line.find(self._minute_text, 0, self._minute_place)) >= 0:
            at += len(self._minute_text)
            # In autumn the same minute comes twice.
            if (second := line[at : at + 2]).isdecimal() and self._minute_zone in line[at : at + _NEAR_START]:
                return self._minute + int(second)
        time = self._parse(line[:4096])
        self._last = self._last if time is None else time
        return time

    def _parse(self, line: str) -> int | None:
        if uptime := _compiled(_UPTIME).match(line):
            self.is_uptime = not self.has_dates
            return int(uptime[1][:10]) if self.is_uptime else None
        clock = next(iter(_clocks(line)), None)
        date = _date(clock) if clock else None
        if not clock or line.startswith("{") or (date or clock).start() > _NEAR_START // 4:
            if number := _compiled(_NUMBER).search(line):
                self.has_dates = self.has_years = True
                return int(number["epoch"]) + self._shift(0)
            if keyed := _compiled(_KEY + r"(?=\d{4}-)").search(line):
                clock = next(iter(_clocks(line, keyed.end())), None)
                date = _date(clock) if clock else None
        if not clock or (not date and (self.has_dates or clock.start() > _NEAR_START)):
            return None
        try:
            minute = self._read_minute(clock, date)
        except ValueError:  # no such date
            return None
        if clock["second"]:
            self._minute, self._minute_text = minute, line[(date or clock).start() : clock.start("second")]
            self._minute_place, self._minute_zone = clock.end() + _NEAR_START // 2, clock["zone"] or ""
        return minute + int(clock["second"] or 0)

    def _read_minute(self, clock: re.Match[str], date: re.Match[str] | None) -> int:
        hour = int(clock["hour"])
        if clock["half"]:
            hour = hour % 12 + (12 if clock["half"] == "PM" else 0)
        time = hour * 3600 + int(clock["minute"]) * 60
        if date:
            time += self._read_day(date, clock)
            self.has_dates = True
        elif self._last is None:  # within the last day
            time += (seconds(datetime.now()) + 3600 - time) // DAY * DAY
        else:  # a step far back is midnight
            time += (self._last + DAY * 3 // 4 - time) // DAY * DAY
        return time + (self._read_zone(clock["zone"]) if clock["zone"] else 0)

    def _read_zone(self, zone: str) -> int:
        self._first_zone = self._first_zone or zone
        if self.offset is None:
            self.offset = _zone_offset(self._first_zone, zone)
        offset = _zone_offset(zone, self._first_zone)
        return 0 if offset is None or self.offset is None else self._shift(offset)

    def _read_day(self, date: re.Match[str], clock: re.Match[str]) -> int:
        parts = date.groupdict()
        month = int(parts["month"]) if parts["month"].isdigit() else MONTHS.index(parts["month"]) + 1
        day = int(parts["day"])
        after = _compiled(r"(?: [A-Z]{3,4})? ((?:19|20)\d\d)\b").match(clock.string, clock.end())
        is_ctime = after and date.string[max(0, date.start() - 4) : date.start()].strip() in WEEKDAYS
        year = int(parts.get("year") or (after[1] if after and is_ctime else 0))
        if not year:
            near = seconds(datetime.now()) + 2 * DAY - 183 * DAY if self._last is None else self._last
            around = moment(near).year
            return _nearest([(around + step, month, day) for step in (0, -1, 1, -2, -3)], near)
        self.has_years = True
        if mark := parts.get("mark"):
            if max(month, day) > 12 or mark == ".":
                self.is_day_first = day <= 12
            self.has_guessed |= self.is_day_first is None and month != day
            month, day = (day, month) if self.is_day_first else (month, day)
        return seconds(datetime(year + 2000 * (year < 100), month, day))

    def _shift(self, offset: int) -> int:
        """What to add to a time in this zone to put it on the log's clock."""
        if self.offset is None:
            self.offset = offset
        self.is_moved |= 0 < abs(self.offset - offset) <= 3600
        return self.offset - offset


def _nearest(dates: list[tuple[int, int, int]], near: int) -> int:
    days = []
    for date in dates:
        try:
            days.append(seconds(datetime(*date)))
        except ValueError:
            continue
    return min(days, key=lambda day: abs(day - near))


def _clocks(line: str, start: int = 0) -> list[re.Match[str]]:
    """Hours and minutes alone are a time only after a date or at the start of the line."""
    found = _compiled(_CLOCK).finditer(line, start)
    return [
        clock
        for clock in found
        if clock.start() <= 1 or _date(clock) or (clock["second"] and clock.start() not in dict(durations(line)))
    ]


def _date(clock: re.Match[str]) -> re.Match[str] | None:
    for pattern in _DATES:
        if date := _compiled(rf"(?<!\d){pattern}$").search(clock.string, max(0, clock.start() - 16), clock.start()):
            return date
    return None


class Bound(NamedTuple):
    seconds: int
    scale: Literal["clock", "utc", "day"]  # on the log's own clock, since 1970 in UTC, or since midnight

    def on(self, clock: Clock) -> int:
        """A log that names no zone is taken to be in this machine's."""
        if self.scale != "utc":
            return self.seconds
        if clock.offset is None:
            return seconds(datetime.fromtimestamp(self.seconds))
        return self.seconds + clock.offset


def bound(when: When, option: str) -> Bound:
    """Parse the value of `--since` or `--until`, which may also be spelt as a log spells its times."""
    typed = moments.parse(when, option, _as_in_a_log)
    if not isinstance(typed, datetime):
        return Bound(typed.hour * _HOUR + typed.minute * 60 + typed.second, "day")
    return Bound(int(typed.timestamp()), "utc") if typed.tzinfo else Bound(seconds(typed), "clock")


def _as_in_a_log(typed: str) -> datetime:
    reader = Clock()
    time = reader.read(typed.removeprefix("@"))
    if time is None or not reader.has_dates:
        raise ValueError(typed)
    return moment(time) if reader.offset is None else moment(time - reader.offset).replace(tzinfo=UTC)


def narrowed(blocks: Iterable[str], since: When | None, until: When | None) -> Iterator[str]:
    """A line without a time, such as one of a stack trace, goes with the line above it. Both ends are included."""
    start = None if since is None else bound(since, "--since")
    end = None if until is None else bound(until, "--until")
    return _narrowed(iter(blocks), start, end)


def _narrowed(blocks: Iterator[str], start: Bound | None, end: Bound | None) -> Iterator[str]:
    first, trial = next(blocks, ""), Clock()
    for line in first.split("\n", 100)[:100]:
        trial.read(line)
    blocks = chain([first], blocks)
    if trial.has_guessed or any(one and one.scale == "day" for one in (start, end)):
        yield from _in_two_passes(blocks, start, end)
        return
    dated = [one.seconds for one in (start, end) if one and one.scale == "clock"]  # a log without years is from then
    yield from _between(blocks, start, end, Clock(min(dated, default=None)))


def _in_two_passes(blocks: Iterable[str], start: Bound | None, end: Bound | None) -> Iterator[str]:
    """Only the whole log shows which is its latest 14:00, and whether its dates have the day or the month first."""
    with files.spool() as spool:
        for block in blocks:
            spool.write(block.encode(errors="replace"))

        def again() -> Iterator[str]:
            spool.seek(0)
            return (b"".join(lines).decode() for lines in iter(lambda: spool.readlines(1 << 20), []))

        earliest, latest = _extent(again(), clock := Clock())
        if clock.has_guessed and clock.is_day_first:
            earliest, latest = _extent(again(), Clock(is_day_first=True))
        if clock.has_guessed and clock.is_day_first is None and any(one and one.scale != "day" for one in (start, end)):
            raise UsageError("the log's dates could have the day or the month first; give a time alone, or use grep")

        def dated(one: Bound) -> Bound:
            time = (latest or 0) - ((latest or 0) - one.seconds) % DAY
            is_after_log = time < (earliest or 0) and time + DAY - (latest or 0) < (earliest or 0) - time
            return Bound(time + DAY * is_after_log, "clock")

        start = dated(start) if start and start.scale == "day" else start
        if end and end.scale == "day":
            after = start and start.on(clock)
            end = dated(end) if after is None else Bound(after + (end.seconds - after) % DAY, "clock")
        yield from _between(again(), start, end, Clock(is_day_first=clock.is_day_first if clock.has_guessed else None))


def _extent(blocks: Iterable[str], clock: Clock) -> tuple[int | None, int | None]:
    earliest = latest = None
    for block in blocks:
        found = [time for time in (earliest, latest, *map(clock.read, block.split("\n"))) if time is not None]
        earliest, latest = min(found, default=None), max(found, default=None)
    return earliest, latest


def _between(blocks: Iterable[str], start: Bound | None, end: Bound | None, clock: Clock) -> Iterator[str]:
    first = last = offset = None
    is_within = is_any = False
    header, low, high = "", 0.0, 0.0
    for block in blocks:
        kept = []
        for line in re.findall(r".*\n|.+", block):
            if (time := clock.read(line)) is not None:
                if first is None or offset != clock.offset:  # a later line may settle the zone
                    if clock.is_uptime:
                        raise UsageError("--since and --until need times of day, and this log counts seconds from boot")
                    first, offset = time if first is None else first, clock.offset
                    low, high = start.on(clock) if start else -1e18, end.on(clock) if end else 1e18
                    if low > high:
                        raise UsageError("--since is later than --until")
                last, is_within = time, low <= time <= high
            elif first is None:
                header = header or line  # a table's names
            if is_within:
                kept.append(line)
        if kept:
            yield "".join(kept if is_any else [header, *kept])
            is_any = True
    if first is None or last is None:
        if header:
            raise UsageError("--since and --until need a log with times, and no line of the input has one")
    elif not is_any:
        form = "%Y-%m-%d %T" if clock.has_years else "%b %d %T" if clock.has_dates else "%T"
        span = " to ".join(moment(time).strftime(form) for time in (first, last))
        raise UsageError(f"no line of the log is within --since and --until; it runs from {span}")
