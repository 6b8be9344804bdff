"""Tells a table's header from its data, and names its columns."""

import re
from collections.abc import Collection, Sequence

from aitools.core import codec

_USUAL_NAMES = (
    "address age amount answer author category city code comment company count country date department description"
    " email host id key label login message name note notes password path phone price product question region role"
    " score size state status subject text time title type url user username value version year"
)
_NUMBER_OR_DATE = r"[-+$€£(\[]?\d[-+\d.,:/ TZ]*+[%)\]]?|0x[\da-fA-F]+|\[?\d{2,4}[-/:.]\d\d.*"
_YEAR = r"(?:19|20)\d\d(?:-\d\d)?"


def is_number(cell: str) -> bool:
    """Also true of dates, times and addresses."""
    return bool(re.fullmatch(_NUMBER_OR_DATE, cell.strip()[:100]))


def could_be_header(cells: Sequence[str], expected: Collection[str]) -> bool:
    """A number in a row makes it data, unless the other cells are plainly names, as in `country,2023,2024`."""
    numbers = [cell.strip() for cell in cells if is_number(cell)]
    if not numbers or any(cell.strip() in expected for cell in cells):
        return True
    are_years = len(numbers) > 1 and all(re.fullmatch(_YEAR, number) for number in numbers)
    return len(numbers) < len(cells) and (are_years or _usual(cells, expected) > len(numbers))


def is_header(cells: Sequence[str], rows: Sequence[Sequence[str]], expected: Collection[str]) -> bool:
    """Whether there is a positive sign: a usual name, or a cell written unlike all of those below it."""
    if not rows or not could_be_header(cells, expected):
        return False
    if _usual(cells, expected):
        return True
    for index, name in enumerate(cells):
        below = [_style(row[index]) for row in rows if index < len(row) and row[index].strip()]
        style = _style(name)
        if below and style not in ("digits", "address", "other") and style not in below:
            is_typed = below.count("digits") + below.count("address") >= 0.8 * len(below)
            if is_typed or len(below) > 2 or style == "upper":
                return True
    return False


def names(cells: Sequence[str]) -> tuple[str, ...]:
    return tuple(codec.distinct(cell.strip() or unnamed(index) for index, cell in enumerate(cells)))


def unnamed(index: int) -> str:
    return f"column{index + 1}"


def _usual(cells: Sequence[str], expected: Collection[str]) -> int:
    known = {*_USUAL_NAMES.split(), *(name.lower() for name in expected)}
    spelt = [cell.strip().lower() for cell in cells]
    return sum(name in known or (name.isidentifier() and name.rpartition("_")[2] in known) for name in spelt)


def _style(cell: str) -> str:
    cell = cell.strip()[:100]
    if is_number(cell) or cell[:1].isdigit():
        return "digits"
    if "@" in cell or "://" in cell or cell.startswith("/"):
        return "address"
    if not cell[:1].isalpha():
        return "other"
    return "upper" if cell.isupper() and len(cell) > 1 else "title" if cell[0].isupper() else "lower"
