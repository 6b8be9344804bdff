"""Reads the time of a log's line.

A time is whole seconds since 1970 on the log's own clock: the line that says 14:00 is at 14:00, whatever its zone.
"""

import re
from datetime import datetime, timedelta
from functools import cache

from aitools.pipe.logs import zones

DAY = 86400
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")

_EPOCH = datetime(1970, 1, 1)
_NEAR_START = 48  # characters within which a time is the line's own, and not one that its message mentions
_MONTH = "|".join(MONTHS)
_ZONE_NAME = rf"(?:{'|'.join(zones.NAMES)})\b"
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
        self._last = near
        self._minute, self._minute_text, self._minute_place = 0, "", 0
        self._first_zone = self._minute_zone = ""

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
            self.offset = zones.offset(self._first_zone, zone)
        offset = zones.offset(zone, self._first_zone)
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
