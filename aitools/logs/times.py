"""The clock gives each line of a log its time.

A time is whole seconds since 1970 on the log's own clock, which is the first zone that the log names. So a first line
that says 14:00 is at 14:00, whatever its zone.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import groupby, pairwise
from operator import itemgetter

from aitools.logs import stamps
from aitools.logs.stamp_reader import KnownLayouts, StampReader
from aitools.logs.stamps import DAY as DAY
from aitools.logs.stamps import HOUR, NO_STAMP, TIME_OF_DAY, UPTIME, Layout, Stamp, TimeFormat, WrittenTime

NO_TIME = -(1 << 62)
YEAR = 365 * DAY
# A time whose date only the rest of the log can settle is given a slot far in the future, one for each such date.
FIRST_SLOT, SLOT = DAY << 24, 4 * DAY  # A slot has room on both sides of its day for the shift between two zones.

Extent = tuple[int, int]
"""An Extent is the earliest and the latest time of a log."""

_EPOCH = datetime(1970, 1, 1)
_LONGEST_SILENCE = 18 * HOUR  # In a log without dates, a longer step forward is taken for a step back.
# An order of day, month and year is ruled out if it makes a step this many times longer than another order does: a
# month for two hours across midnight, or a year for a day.
_ABSURD_STEP = 300
_BREAK = 300 * DAY  # A log without years that jumps this far has been put in the wrong year.
_JUMP = 45  # A step of more days than this between two lines is no ordinary pause, nor the next file of a rotation.
_LEAP_CYCLE = 4  # One of so many years has a February 29.
_FAR_LONGER = 10  # An order of day and month is ruled out if it makes several files cover so many times more days.
_SECONDS = {"": 0} | {text: number for number in range(100) for text in (str(number), f"{number:02}")}


def seconds(when: datetime) -> int:
    """Return the time that a clock shows at `when`."""
    return (when.replace(tzinfo=None) - _EPOCH) // timedelta(seconds=1)


def moment(time: float) -> datetime:
    return _EPOCH + timedelta(seconds=time)


class _Calendar:
    """A _Calendar settles what one format leaves open: the order of day, month and year, and the year itself."""

    def __init__(self, form: TimeFormat, text: str) -> None:
        self.format, self.has_year = form, form.has_year
        self.separator = "".join(re.findall("[-/.]", text)[:1])  # between the numbers of a date
        self.orders = list(range(len(form.orders)))  # those that are still possible
        self.is_mixed = False  # Some dates fit only one order, and some only another.
        self.slots: list[tuple[int, WrittenTime]] = []  # the open dates in the order of the log, by their slots
        self.years_back = 0  # Other files show that dates without years are this much older than they could be.
        self._indexes: dict[tuple[int | None, ...], int] = {}  # where each date is in that list, at the latest
        self._is_unordered = False  # The dates jump back, so their order says nothing about their years.
        self._last: WrittenTime | None = None

    def rule_out(self, written: WrittenTime) -> None:
        """Drop the orders in which this date is impossible, or absurdly far from the last one."""
        last, self._last = self._last, written
        if last and last.days == written.days:
            return
        days = {order: day for order in self.orders if (day := written.days[order]) is not None}
        self.is_mixed |= not days
        if last and days and self.has_year:
            steps = {order: abs(days[order] + written.seconds - last.time(order)) for order in days}
            longest = _ABSURD_STEP * max(min(steps.values()), HOUR)
            days = {order: day for order, day in days.items() if steps[order] <= longest}
        self.orders = list(days) or self.orders

    def slot(self, written: WrittenTime, unused: int) -> int:
        """Return the slot of an open date. It gets the `unused` one if it is new, or if it has come round again."""
        index = self._indexes.get(written.days)
        if self.slots and not self.has_year:
            step = (written.time(0) - self.slots[-1][1].time(0) + YEAR // 2) % YEAR - YEAR // 2
            self._is_unordered |= step < -_JUMP * DAY or (step > _JUMP * DAY and index is not None)
        if index is None or not (self.has_year or self._is_unordered or index >= len(self.slots) - _JUMP):
            self._indexes[written.days] = index = len(self.slots)
            self.slots.append((unused, written))
        return self.slots[index][0]

    @property
    def order(self) -> int:
        """Return the likeliest order, which is the one in which the log covers the least time."""
        return min(self.orders, key=lambda order: sum(abs(b - a) for a, b in pairwise(self.days(order))))

    @property
    def is_ambiguous(self) -> bool:
        return self.is_mixed or any(self.days(order) != self.days(self.orders[0]) for order in self.orders[1:])

    def final_days(self, asked: int | None) -> dict[int, int]:
        """Return the day of each slot. See `Clock.settle` for `asked`."""
        days = self.days(self.order)
        if days and not self.has_year and asked is not None and (years := round((min(days) - asked) / YEAR)) > 0:
            earlier = _in_sequence(days, days[-1] - years * YEAR)
            days = earlier if asked < max(earlier) + DAY else days
        return {slot: day for (slot, _), day in zip(self.slots, days, strict=True)}

    def days(self, order: int) -> list[int]:
        """Return the day of each open date, if its numbers are in this order."""
        days = [written.time(order) - written.seconds for _, written in self.slots]
        if self.has_year or not days:
            return days
        days = self._latest_days(days)
        return _in_sequence(days, days[-1] - self.years_back * YEAR) if self.years_back else days

    def _latest_days(self, days: list[int]) -> list[int]:
        if not self._is_unordered:
            return _as_late_as_possible(days)
        # A log with lines on both sides of today's date is taken to start after its longest pause.
        ordered = sorted(days)
        pauses = [b - a for a, b in pairwise([ordered[-1] - YEAR, *ordered])]
        start = pauses.index(max(pauses)) if pauses[0] <= _JUMP * DAY < max(pauses) else 0
        ordered = ordered[start:] + ordered[:start]
        return list(map(dict(zip(ordered, _as_late_as_possible(ordered), strict=True)).__getitem__, days))


def _as_late_as_possible(days: list[int]) -> list[int]:
    """Give a sequence of dates the latest years that put none in the future, and that have any February 29."""
    tries = (_in_sequence(days, days[-1] - years * YEAR) for years in range(_LEAP_CYCLE))
    return next((one for one in tries if all(abs(b - a) < _BREAK for a, b in pairwise(one))), days)


def _in_sequence(days: list[int], end: int) -> list[int]:
    """Move dates to earlier years, so that the last is near `end`, and each of the others is near the one after it."""
    moved = []
    for day in reversed(days):
        written, candidates = moment(day), []
        for year in range(moment(end).year - 1, min(moment(end).year + 1, written.year) + 1):
            with suppress(ValueError):  # It is February 29.
                candidates.append(seconds(written.replace(year=year)))
        end = min(candidates, key=lambda candidate: abs(candidate - end), default=day)
        moved.append(end)
    return moved[::-1]


class Clock:
    """A Clock reads the times of one log. What its lines leave open, such as the year, it settles at the end."""

    def __init__(self, known: KnownLayouts | None = None) -> None:
        self.offset: int | None = None  # seconds east of UTC
        self.zone = ""  # the first that the log names, as it is written
        self.is_moved = False  # Some line is an hour from that zone, as in summer time.
        self.timed_lines = 0  # those with a stamp of their own
        self._reader = StampReader(known)
        self._calendars: dict[TimeFormat, _Calendar] = {}
        self._slots: list[int] = []  # the day that each slot stands for
        self._time = NO_TIME  # of the last line
        self._today = stamps.today()

    @property
    def has_dates(self) -> bool:
        return any(form.has_date for form in self._calendars)

    @property
    def has_years(self) -> bool:
        return self.has_dates and all(form.has_year for form in self._calendars if form.has_date)

    @property
    def has_undated_part(self) -> bool:
        return self._reader.has_undated_part

    @property
    def is_uptime(self) -> bool:
        return list(self._calendars) == [UPTIME]

    @property
    def is_ambiguous(self) -> bool:
        """Tell whether the dates so far can be read in more than one order, as 03/04/2026 can."""
        return any(calendar.is_ambiguous for calendar in self._calendars.values())

    @property
    def knows_weekdays(self) -> bool:
        return self.has_years and not self.is_ambiguous

    @property
    def calendars(self) -> list[_Calendar]:
        """Return a calendar for each format of dates in the log."""
        return [calendar for calendar in self._calendars.values() if calendar.format.has_date]

    def milliseconds(self, text: str) -> list[int]:
        """Return the fraction of a second in each of the lines that were last read, or nothing if they have none."""
        return self._reader.layout.milliseconds(text) if self._reader.layout else []

    def read(self, blocks: Iterable[str]) -> Iterator[tuple[str, list[int]]]:
        """Yield blocks of whole lines as they arrive, each with the provisional time of every line.

        A line without a stamp has the time of the line above, or NO_TIME. See `final` for what is provisional.
        """
        for text, found, layouts in self._reader.read(blocks):
            self._today = stamps.today()
            yield text, self._times(found, layouts) if layouts else [NO_TIME] * len(found)

    def settle(self, asked: int | None = None) -> list[int]:
        """Decide the open dates by all that has been read, and return the day of each slot.

        A log without years ends as late as it can without a line in the future. But if the user has `asked` for a time
        long before that, the log is from then.
        """
        for calendar in self._calendars.values():
            for slot, day in calendar.final_days(asked).items():
                self._slots[slot] = day
        return self._slots

    def end_near(self, time: float) -> None:
        """Settle the order of day and month by the time at which the last line was written, if one order fits that."""
        for one in self._calendars.values():
            near = [order for order in one.orders if one.slots and abs(one.days(order)[-1] - time) < 2 * DAY]
            one.orders = near or one.orders

    def final(self, time: int) -> int:
        """Convert a provisional time. Until `settle`, an open date is the latest that it can be."""
        if time < FIRST_SLOT:
            return time
        slot, since_start = divmod(time - FIRST_SLOT, SLOT)
        return self._slots[slot] + since_start - DAY

    def show(self, time: float, *, with_date: bool) -> str:
        """Write a final time with no more than the log says of its date. An ambiguous date is as the log has it."""
        if self.is_uptime:
            return f"second {int(time)}"
        if not (with_date and self.has_dates):
            return f"{moment(time):%T}"
        form = "%Y-%m-%d" if self.has_years else "%b %d"
        for calendar in self._calendars.values():
            if calendar.is_ambiguous:
                numbers = [f"%{letter}" for letter in calendar.format.orders[calendar.order]]
                form = calendar.separator.join(numbers + re.findall("%Y", calendar.format.head + calendar.format.tail))
        return moment(time).strftime(f"{form} %T")

    def _times(self, found: list[Stamp], layouts: list[Layout]) -> list[int]:
        """Convert stamps in the order of their lines. Decoding is slow, so it is done only for a new minute."""
        times: list[int] = []
        recent: dict[TimeFormat, tuple[str, str, int | None]] = {}  # The lines of several logs may alternate.
        for (head, tail), run in groupby(found, itemgetter(0, 2)):
            form = layouts[len(times)].format
            if head and recent.get(form, NO_STAMP)[:2] != (head, tail):
                recent[form] = head, tail, self._minute(form, head, tail)
            if head and (minute := recent[form][2]) is not None:
                own = [minute + _SECONDS[second] for _, second, _ in run]
                self._time, self.timed_lines = own[-1], self.timed_lines + len(own)
                times += own
            else:
                times += [self._time for _ in run]
        return times

    def _minute(self, form: TimeFormat, head: str, tail: str) -> int | None:
        """Return the provisional time of a stamp without its seconds."""
        if not (written := stamps.decode(form, head, tail, self._today)):
            return None
        if not (calendar := self._calendars.get(form)):
            calendar = self._calendars[form] = _Calendar(form, head + tail)
        if len(form.orders) > 1:
            calendar.rule_out(written)
        time, shift = written.time(calendar.orders[0]), self._shift(written.zone) if written.zone else 0
        if form is TIME_OF_DAY:  # The log starts within the last day, and a step far back is midnight.
            is_first = self._time == NO_TIME
            latest = seconds(datetime.now()) + HOUR if is_first else self.final(self._time) + _LONGEST_SILENCE
            time += (latest - time) // DAY * DAY
        elif form.has_date and (len(calendar.orders) > 1 or not calendar.has_year):
            if (slot := calendar.slot(written, len(self._slots))) == len(self._slots):
                self._slots.append(max(day for day in written.days if day is not None))
            time = FIRST_SLOT + slot * SLOT + DAY + written.seconds
        return time + shift

    def _shift(self, zone: str) -> int:
        """Return what to add to a time in this zone to put it on the log's clock."""
        self.zone = self.zone or zone
        if self.offset is None:
            self.offset = stamps.zone_offset(self.zone, zone)
        offset = stamps.zone_offset(zone, self.zone)
        if offset is None or self.offset is None:
            return 0
        self.is_moved |= 0 < abs(self.offset - offset) <= HOUR
        return self.offset - offset


def settle_together(series: Sequence[Sequence[Clock]], known: Extent | None, asked: int | None) -> None:
    """Let the files of one log decide what each leaves open: the order of day and month, and the year.

    Each of the `series` has the clocks of one file's rotations, the oldest first. `known` is the extent of the times
    that leave nothing open. See `Clock.settle` for `asked`.
    """
    calendars = [[calendar for clock in clocks for calendar in clock.calendars] for clocks in series]
    dated = _choose_orders(calendars, [*(known or ())])
    if any(yearless := [[one for one in own if not one.has_year] for own in calendars]):
        _choose_years(yearless, dated, asked)


def _choose_orders(series: Sequence[Sequence[_Calendar]], dated: list[int]) -> list[int]:
    """Choose the order of day and month for each format of each series. Return the extent of the `dated` lines then."""
    groups: dict[tuple[int, TimeFormat], list[_Calendar]] = {}
    for index, calendars in enumerate(series):
        for calendar in calendars:
            groups.setdefault((index, calendar.format), []).append(calendar)
    for group in sorted(groups.values(), key=lambda group: min(len(one.orders) for one in group)):  # surest first
        _choose_order(group, dated if group[0].has_year else [])
        if group[0].has_year and not any(one.is_ambiguous for one in group):
            days = [*dated, *(day for one in group for day in one.days(one.order))]
            dated = [min(days), max(days)]
    return dated


def _choose_order(group: Sequence[_Calendar], dated: Sequence[int]) -> None:
    """Give the calendars of one program's files the order in which they add the least time to the `dated` lines."""

    def added(order: int) -> int:
        days = [*dated, *(day for one in group for day in one.days(order))]
        return max(days) - min(days) - (dated[-1] - dated[0] if dated else 0)

    if orders := sorted((order for order in group[0].orders if all(order in one.orders for one in group)), key=added):
        longest = _FAR_LONGER * (added(orders[0]) + DAY)
        orders = [order for order in orders if added(order) <= longest]
        for calendar in group:
            calendar.orders = orders


def _choose_years(series: Sequence[Sequence[_Calendar]], dated: Sequence[int], asked: int | None) -> None:
    """Move files without years back, so that they are in sequence, and near the lines with years or the asked time."""

    def end(calendar: _Calendar) -> int:
        return max(calendar.days(calendar.order))

    for rotations in series:
        for newer, older in pairwise(rotations[::-1]):
            older.years_back = max(0, round((end(older) - end(newer)) / YEAR))
    every = sorted((calendar for rotations in series for calendar in rotations), key=end)
    starts = [min(calendar.days(calendar.order)) for calendar in every]
    # Files on both sides of today's date seem to be most of a year apart.
    split = next((at for at in range(1, len(every)) if min(starts[at:]) - end(every[at - 1]) > YEAR // 2), len(every))
    for calendar in every[split:]:
        calendar.years_back += 1
    first, last = min(min(one.days(one.order)) for one in every), max(map(end, every))
    years = _years_too_late((first, last), dated, asked)
    for calendar in every:
        calendar.years_back += years


def _years_too_late(extent: Extent, dated: Sequence[int], asked: int | None) -> int:
    """Return how many years earlier a log would be near the `dated` lines, or have the asked time. It may be none."""
    first, last = extent
    if dated:
        years = max(0, round((last - dated[-1]) / YEAR))
        if first - years * YEAR < dated[-1] + _JUMP * DAY and dated[0] - _JUMP * DAY < last - years * YEAR:
            return years
    if asked is None:
        return 0
    years = max(0, round((first - asked) / YEAR))
    return years if asked < last - years * YEAR + DAY else 0
