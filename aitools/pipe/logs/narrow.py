"""`--since` and `--until`: only the lines of a log that are within a span of time."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import chain
from typing import Literal, NamedTuple

from aitools.core import values
from aitools.core.errors import UsageError
from aitools.pipe import stdin
from aitools.pipe.logs import times
from aitools.pipe.reading import When

_AGE = r"-?(\d+(?:\.\d+)?) ?(s|m|h|d|w)(?:(?:ec(?:ond)?|in(?:ute)?|our|r|ay|eek)s?)?(?: ago)?"
_DAYS_BACK = {"today": 0, "yesterday": 1}


class Bound(NamedTuple):
    seconds: int
    scale: Literal["clock", "utc", "day"]  # on the log's own clock, since 1970 in UTC, or since midnight

    def on(self, clock: times.Clock) -> int:
        """A log that names no zone is taken to be in this machine's."""
        if self.scale != "utc":
            return self.seconds
        if clock.offset is None:
            return times.seconds(datetime.fromtimestamp(self.seconds))
        return self.seconds + clock.offset


def bound(when: When, option: str) -> Bound:
    try:
        return _bound(when.strip() if isinstance(when, str) else when)
    except (ValueError, OverflowError):
        examples = "14:00, '2026-03-01 14:00', yesterday or 2h"
        raise UsageError(f"{option} takes a time or an age, such as {examples}, not {when!r}") from None


def _bound(when: When) -> Bound:
    if isinstance(when, timedelta):
        return _bound(datetime.now().astimezone() - when)
    if isinstance(when, datetime):
        return Bound(int(when.timestamp()), "utc") if when.tzinfo else Bound(times.seconds(when), "clock")
    word = str(when).lower()
    if age := re.fullmatch(_AGE, word):
        return _bound(timedelta(seconds=values.seconds(age[1] + age[2])))
    if word == "now":
        return _bound(timedelta())
    if word in _DAYS_BACK:
        midnight = datetime.now().replace(hour=0, minute=0, second=0) - timedelta(days=_DAYS_BACK[word])
        return _bound(midnight.astimezone())
    if clock := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", word):
        return Bound(int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3] or 0), "day")
    if re.match(r"\d{4}-\d\d-\d\d", word):
        return _bound(datetime.fromisoformat(word.upper()))
    reader = times.Clock()  # as the log itself writes it
    time = reader.read(str(when).removeprefix("@"))
    if time is None or not reader.has_dates:
        raise ValueError(when)
    return Bound(time, "clock") if reader.offset is None else Bound(time - reader.offset, "utc")


def narrowed(blocks: Iterable[str], since: When | None, until: When | None) -> Iterator[str]:
    """A line without a time, such as one of a stack trace, goes with the line above it. Both ends are included."""
    start = None if since is None else bound(since, "--since")
    end = None if until is None else bound(until, "--until")
    return _narrowed(iter(blocks), start, end)


def _narrowed(blocks: Iterator[str], start: Bound | None, end: Bound | None) -> Iterator[str]:
    first, trial = next(blocks, ""), times.Clock()
    for line in first.split("\n", 100)[:100]:
        trial.read(line)
    blocks = chain([first], blocks)
    if trial.has_guessed or any(one and one.scale == "day" for one in (start, end)):
        yield from _in_two_passes(blocks, start, end)
        return
    dated = [one.seconds for one in (start, end) if one and one.scale == "clock"]  # a log without years is from then
    yield from _between(blocks, start, end, times.Clock(min(dated, default=None)))


def _in_two_passes(blocks: Iterable[str], start: Bound | None, end: Bound | None) -> Iterator[str]:
    """Only the whole log shows which is its latest 14:00, and whether its dates have the day or the month first."""
    with stdin.spool() as spool:
        for block in blocks:
            spool.write(block.encode(errors="replace"))

        def again() -> Iterator[str]:
            spool.seek(0)
            return (b"".join(lines).decode() for lines in iter(lambda: spool.readlines(1 << 20), []))

        earliest, latest = _extent(again(), clock := times.Clock())
        if clock.has_guessed and clock.is_day_first:
            earliest, latest = _extent(again(), times.Clock(is_day_first=True))
        if clock.has_guessed and clock.is_day_first is None and any(one and one.scale != "day" for one in (start, end)):
            raise UsageError("the log's dates could have the day or the month first; give a time alone, or use grep")

        def dated(one: Bound) -> Bound:
            time = (latest or 0) - ((latest or 0) - one.seconds) % times.DAY
            is_after_log = time < (earliest or 0) and time + times.DAY - (latest or 0) < (earliest or 0) - time
            return Bound(time + times.DAY * is_after_log, "clock")

        start = dated(start) if start and start.scale == "day" else start
        if end and end.scale == "day":
            after = start and start.on(clock)
            end = dated(end) if after is None else Bound(after + (end.seconds - after) % times.DAY, "clock")
        yield from _between(
            again(), start, end, times.Clock(is_day_first=clock.is_day_first if clock.has_guessed else None)
        )


def _extent(blocks: Iterable[str], clock: times.Clock) -> tuple[int | None, int | None]:
    earliest = latest = None
    for block in blocks:
        found = [time for time in (earliest, latest, *map(clock.read, block.split("\n"))) if time is not None]
        earliest, latest = min(found, default=None), max(found, default=None)
    return earliest, latest


def _between(blocks: Iterable[str], start: Bound | None, end: Bound | None, clock: times.Clock) -> Iterator[str]:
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
        span = " to ".join(times.moment(time).strftime(form) for time in (first, last))
        raise UsageError(f"no line of the log is within --since and --until; it runs from {span}")
