"""These functions parse the times and ages that users type, for every option that takes one.

An age is a duration, as `values.seconds` parses it, counted back from now. An ambiguous form is refused.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from datetime import time as time_of_day

from aitools.core.errors import UsageError
from aitools.core.values import When, seconds

_DAYS_BACK = {"today": 0, "yesterday": 1}


def parse(when: When, option: str, read_other: Callable[[str], datetime] | None = None) -> datetime | time_of_day:
    """Parse the time or age that was given for `option`, or raise a UsageError that names the option.

    The result has a zone if it is one instant everywhere, as an age is. A date or time that was typed without a zone
    has none, so the caller picks the clock. `read_other` is tried on any other text, and may raise ValueError.
    """
    try:
        if isinstance(when, datetime):
            return when
        if isinstance(when, timedelta):
            return _ago(when.total_seconds())
        typed = str(when).strip()
        if (found := _calendar_time(typed.lower())) is not None:
            return found
        if reason := _ambiguity(typed):
            raise UsageError(f"{option} {typed!r} is ambiguous: {reason}")
        with suppress(ValueError):
            return _ago(_age(typed))
        if read_other:
            return read_other(typed)
    except (ValueError, OverflowError):
        pass
    raise _not_a_time(when, option)


def timestamp(when: When, option: str) -> float:
    """Parse a time or age as `parse` does, and return it as seconds since 1970, by this machine's clock and zone."""
    found = parse(when, option)
    if isinstance(found, time_of_day):
        raise UsageError(f"{option} {when!r} is ambiguous: it has no date; add one, or write an age such as 12h")
    try:
        return max(0, found.timestamp())
    except (ValueError, OverflowError):
        raise _not_a_time(when, option) from None


def _calendar_time(typed: str) -> datetime | time_of_day | None:
    """Parse a named day, a time of day, an ISO month, date or time, or a Unix time. Return None for any other form."""
    if typed == "now":
        return _ago(0)
    if typed in _DAYS_BACK:
        midnight = datetime.combine(datetime.now(), time_of_day())
        return (midnight - timedelta(days=_DAYS_BACK[typed])).astimezone()
    if re.fullmatch(r"\d\d?(:\d\d){1,2}", typed):
        hour, minute, second = map(int, f"{typed}:0".split(":")[:3])
        return time_of_day(hour, minute, second)
    if re.fullmatch(r"\d{4}-\d\d", typed):
        return datetime.fromisoformat(f"{typed}-01")
    if re.match(r"\d{4}-\d\d-\d\d", typed):
        return datetime.fromisoformat(typed.upper())
    # Ten digits are seconds since 1970. Three, six or nine more are fractions of a second.
    if unix := re.fullmatch(r"@?([12]\d{9})(?:\d{3}){0,3}(?:\.\d+)?", typed):
        return datetime.fromtimestamp(int(unix[1]), UTC)
    return None


def _ambiguity(typed: str) -> str | None:
    """Say why an age could be meant in two ways, if it could. A duration has no such doubt: it is never months."""
    match = re.fullmatch(r"-?[0-9.]+ *(M?)(?i: +ago)?", typed)
    if not match:
        return None
    if match[1]:
        return "M could be minutes or months; write m for minutes, or a number of days such as 180d"
    return "it has no unit; write an age such as 90m, 12h or 30d, or a date such as 2026-03-01"


def _age(typed: str) -> float:
    """Parse a duration with a unit, which "-" may come before or "ago" after, as seconds."""
    match = re.fullmatch(r"-?([0-9.].*?[a-z])(?: +ago)?", typed.lower())
    if not match:
        raise ValueError("an age")
    return seconds(match[1])


def _ago(age_seconds: float) -> datetime:
    """Return the instant that is this long ago. An age that reaches back before 1970 stops there."""
    return datetime.fromtimestamp(max(0, datetime.now(UTC).timestamp() - age_seconds), UTC)


def _not_a_time(when: When, option: str) -> UsageError:
    examples = "2h, 30d, yesterday, 2026-03-01 or '2026-03-01 14:00'"
    return UsageError(f"{option} takes a time or an age, such as {examples}, not {when!r}")
