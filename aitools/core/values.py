"""These functions parse values as people type them, and word values for people to read.

A parser takes text or a JSON value. It raises ValueError with a description of what it wanted.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from aitools.core import codec

When = str | datetime | timedelta
"""A When is a time or an age, which `moments.parse` reads."""

Parser = Callable[[Any], Any]

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmg", 1) for suffix in ("", "b", "ib")
}
_TIME_UNITS = {
    0.001: "ms millisecond milliseconds",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    604800: "w week weeks",
}
_SECONDS = {"": 1} | {unit: length for length, units in _TIME_UNITS.items() for unit in units.split()}
_MAX_QUANTITY = 10**12  # No size or time that anyone means has more digits.
_A_SIZE = "a size, such as 4096, 32KiB or 64M"
_A_DURATION = "a time, such as 30, 90s, 5m, 12h or 30d"


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("text")
    return codec.scrub(value)


def boolean(value: Any) -> bool:
    truth = _TRUTH.get(str(value).strip().lower())
    if truth is None:
        raise ValueError("true or false")
    return truth


def integer(least: int) -> Parser:
    """Return a parser of whole numbers that are `least` or more."""

    def parse(value: Any) -> int:
        if not re.fullmatch(r"\s*-?[0-9]+(_[0-9]+)*\s*", str(value)) or int(value) < least:
            raise ValueError(f"a whole number, {least} or more")
        return int(value)

    return parse


def number(least: float, most: float) -> Parser:
    """Return a parser of numbers from `least` to `most`."""

    def parse(value: Any) -> float:
        try:
            if least <= float(str(value)) <= most:
                return float(value)
        except ValueError:
            pass
        raise ValueError(f"a number from {least} to {most}")

    return parse


def size(value: Any) -> int:
    """Parse a size such as 4096 or 32KiB as bytes. K, M and G are always powers of 1024."""
    return max(1, int(_above_zero(_quantity(value, _BYTES, _A_SIZE), _A_SIZE)))


def seconds(value: Any) -> float:
    """Parse a duration above zero, such as 90s, 1.5h or "2 days", as seconds. A number alone is seconds."""
    return _above_zero(seconds_or_zero(value), _A_DURATION)


def seconds_or_zero(value: Any) -> float:
    """Parse a duration as `seconds` does, but accept zero too."""
    return _quantity(value, _SECONDS, _A_DURATION)


def interval(value: Any) -> float:
    """Parse the time between two rounds of work as `seconds` does. It may be a week at most."""
    with suppress(ValueError):
        if (length := seconds(value)) <= _SECONDS["w"]:
            return length
    raise ValueError("a time of at most a week, such as 30, 90s, 5m or 12h")


def dollars(value: Any) -> float:
    """Parse an amount such as 5, $0.25 or 1e-06."""
    match = re.fullmatch(r"\$? *((?:[0-9]{1,12}\.?[0-9]*|\.[0-9]+)(?:e-[0-9]+)?)", str(value).strip().lower())
    if not match:
        raise ValueError("US dollars, such as 5 or 0.25")
    return float(match[1])


def price(value: Any) -> str:
    """Parse the rates INPUT/OUTPUT[/CACHED[/CACHE_WRITE]], and return them in the form that is stored."""
    try:
        rates = list(map(dollars, value if isinstance(value, list | tuple) else str(value).split("/")))
    except ValueError:
        rates = []
    if not 2 <= len(rates) <= 4:
        raise ValueError("dollars for a million tokens as INPUT/OUTPUT, such as 0.25/2")
    return "/".join(map(plain_number, rates))


def budget(value: Any) -> str:
    """Parse a budget such as 5/day, and return it in the form that is stored."""
    amount, _, period = (part.strip() for part in str(value).lower().partition("/"))
    with suppress(ValueError):
        if period in ("day", "month"):
            return f"{plain_number(dollars(amount))}/{period}"
    raise ValueError("dollars for a day or a month, such as 5/day or 100/month")


def texts(value: Any) -> list[str]:
    """Parse one string, or a JSON array of them, as a list."""
    items = codec.loads_or_text(value) if isinstance(value, str) else value
    if not isinstance(items, list | tuple):
        items = [value]
    if not all(isinstance(item, str) and item for item in items):
        raise ValueError("text, or a JSON array of texts")
    return list(items)


def counted(count: float, noun: str) -> str:
    """Write a count with its noun, as in "1 row" or "2,000 rows"."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def show_size(count: float) -> str:
    """Write a number of bytes in the largest unit that fits, as in "1.5 MiB"."""
    for unit in ("bytes", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} GiB"


def plain_number(number: float) -> str:
    """Write a number with no exponent and no trailing zeros."""
    return f"{number:.12f}".rstrip("0").removesuffix(".")


def show_dollars(amount: float) -> str:
    """Write an amount to the cent, or with three significant digits if it is under a dollar."""
    whole, _, decimals = plain_number(float(f"{amount:.3g}") if amount < 1 else round(amount, 2)).partition(".")
    return f"${int(whole):,}.{decimals:0<2}"


def describe_cost(cost: float | None) -> str:
    return "cost unknown" if cost is None else show_dollars(cost)


def _quantity(value: Any, units: Mapping[str, float], wanted: str) -> float:
    """Parse a number that is not negative, and multiply it by the unit that follows it."""
    match = re.fullmatch(r"([0-9.+][0-9._e+-]*?) *([a-z]*)", str(value).strip().lower())
    with suppress(ValueError):
        if match and match[2] in units and float(match[1]) < _MAX_QUANTITY:
            amount = float(match[1]) * units[match[2]]
            return int(amount) if amount.is_integer() else amount
    raise ValueError(wanted)


def _above_zero(amount: float, wanted: str) -> float:
    if not amount:
        raise ValueError(wanted)
    return amount
