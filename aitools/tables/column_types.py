"""A column's type is proposed from some of its cells, together with a test that all the others must pass.

The patterns mean the same to Python and to DuckDB. In the SQL, CELL stands for the cell's text.
"""

import re
from collections import Counter
from collections.abc import Collection
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from aitools.tables.sql import literal

CELL = "<cell>"


class ColumnType(NamedTuple):
    """A ColumnType is an SQL type, with the SQL that tests a cell's text and converts it."""

    name: str = "VARCHAR"
    test: str = ""  # SQL that is true of a cell that fits; without it, any cell does
    value: str = CELL  # SQL for such a cell's value
    note: str = ""  # for the outline
    decimal_mark: str = ""  # where the cells leave no doubt about it


class Marks(NamedTuple):
    """Marks says whether a lone mark before three digits, as in 1.234 and 1,234, is decimal. None means unknown."""

    is_point_decimal: bool | None
    is_comma_decimal: bool | None


TEXT = ColumnType()
JSON = ColumnType("JSON", f"json_valid({CELL})", f"CAST({CELL} AS JSON)")
_NULL = "NULL"  # as mysql and many exports print it
FILLED = f"nullif(nullif(trim({CELL}, ' '), ''), '{_NULL}')"
_EMPTY = ColumnType(test=f"{FILLED} IS NULL")
_BOOLEAN = ColumnType("BOOLEAN", f"lower({CELL}) IN ('true', 'false')", f"CAST({CELL} AS BOOLEAN)")
_SAY_WHICH = "; say which you took"
_LONGEST_TYPED = 80  # characters


def propose(name: str, cells: Collection[str], marks: Marks) -> ColumnType:
    """Return the type that at least half of the distinct `cells` fit, so that the outline can name the others."""
    filled = [text for cell in dict.fromkeys(cells) if (text := cell.strip(" ")) not in ("", _NULL)]
    if not filled:
        return _EMPTY
    short = [cell for cell in filled if len(cell) <= _LONGEST_TYPED]
    booleans = sum(cell.lower() in ("true", "false") for cell in short)
    fitting, best = max(_number(name, short, marks), _date(short), (booleans, _BOOLEAN), key=lambda pair: pair[0])
    if 2 * fitting < len(filled):
        return TEXT
    if best.test and any(cell in ("", _NULL) or cell != cell.strip(" ") for cell in cells):
        value = best.value if best.name == TEXT.name else best.value.replace(CELL, FILLED)
        return best._replace(test=f"({FILLED} IS NULL OR {best.test.replace(CELL, FILLED)})", value=value)
    return best


def _matches(pattern: str) -> str:
    return f"regexp_full_match({CELL}, {literal(pattern)})"


_CURRENCY = "[$€£¥₹]|(?:USD|EUR|GBP|CHF) "
_UNIT = "[ \xa0]?(?:[%$€£¥₹]|USD|EUR|GBP|CHF|ms|kg|km|cm|mm|[kKMGT]i?B)"
_MINUS = "\N{MINUS SIGN}"
_SPACES = " \xa0\u202f"
_NUMBER = (
    rf"(?P<sign>[-+({_MINUS}]?)(?P<currency>{_CURRENCY}|)(?P<inner>-?)(?P<digits>[0-9.,'{_SPACES}]*[0-9])"
    rf"(?P<exponent>[eE][-+]?[0-9]{{1,2}}|)(?P<unit>{_UNIT}|)(?P<after>[-)]?)"
)
# Before the currency, after it, and after the number.
_PLAIN_SIGNS = {("", "", ""), ("-", "", "")}
_SIGNS = _PLAIN_SIGNS | {("+", "", ""), (_MINUS, "", ""), ("", "-", ""), ("", "", "-"), ("(", "", ")")}
# The decimal mark and the thousands separator. Of two that fit equally well, the first is taken.
_STYLES = [(".", ""), (",", ""), (".", ","), (",", "."), *((mark, gap) for gap in "'" + _SPACES for mark in ".,")]
_DOUBLE_DIGITS = 17
# Only the last word of a name says what it is: a `release_cost` is a number, and a `tax_period` is not.
_LAST_WORD = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:%s)$"
_CODE_NAME = _LAST_WORD % "(?:version|ver|release|section|chapter|code)(?:[ _]?(?:no|number))?"
_QUANTITY_NAME = _LAST_WORD % (
    "(?:amount|price|cost|total|sum|balance|revenue|sale|salary|fee|tax|rate|score|weight|quantity|qty|percent|pct"
    "|ratio|average|avg|mean|height|width|length|distance|temperature|duration|latency|second|hour|ms|kg|km|usd|eur)s?"
)
QUANTITY_CELL = "[^0-9. ]|[.]0[0-9]"  # no version or period is -2, 2 kg, 2.00 or 2.05


def may_be_labels(name: str, cells: Collection[str], kind: ColumnType) -> bool:
    """Tell whether these numbers could be versions or periods, among which 3.10 is not 3.1, and comes after 3.9."""
    has_hundredths = bool(re.fullmatch(r"DECIMAL\(\d+,(?!1\))\d+\)", kind.name))
    shown = " ".join(cells).replace(_NULL, "")
    return has_hundredths and not re.search(_QUANTITY_NAME, name) and not re.search(QUANTITY_CELL, shown)


def _digits(mark: str, separator: str, whole: int = 38, scale: int = 38) -> str:
    """Return a pattern for numbers with up to `whole` and `scale` digits on either side of the mark.

    It allows no leading zero, since 007 is a code.
    """
    integer = f"0|[1-9][0-9]{{0,{whole - 1}}}"
    if separator and whole >= 6:
        integer += f"|[1-9][0-9]{{0,2}}(?:[{separator}][0-9]{{3}}){{1,{whole // 3 - 1}}}"
    fraction = f"[{mark}][0-9]{{1,{scale}}}"
    return f"(?:(?:{integer})(?:{fraction})?|{fraction})" if scale else f"(?:{integer})"


def _number(name: str, cells: list[str], marks: Marks) -> tuple[int, ColumnType]:
    """Return how many cells are numbers of one spelling, and their type."""
    parse = re.compile(_NUMBER).fullmatch
    found = [match for cell in cells if (match := parse(cell)) and _sign(match) in _SIGNS]
    if not found:
        return 0, TEXT
    units = Counter(match.group("currency", "unit") for match in found).most_common(1)[0][0]
    found = [match for match in found if match.group("currency", "unit") == units]

    @cache
    def fitting(style: tuple[str, str]) -> list[re.Match[str]]:
        fits = re.compile(_digits(*style)).fullmatch
        return [match for match in found if fits(match["digits"])]

    fits_all = (style for style in _STYLES if len(fitting(style)) == len(found))
    style = next(fits_all, None) or max(_STYLES, key=lambda style: len(fitting(style)))
    numbers = fitting(style)
    if not numbers or _are_codes(name, numbers, *style):
        return 0, TEXT
    mark = style[0]
    marked = [match[0] for match in numbers if mark in match["digits"]]
    other = ("," if mark == "." else ".", mark)
    if marked and not style[1] and len(fitting(other)) == len(numbers):
        is_decimal = marks.is_point_decimal if mark == "." else marks.is_comma_decimal
        column = _numeric(numbers, *(style if is_decimal else other))
        if is_decimal is None:
            doubt = f"kept as text: in {literal(marked[0])}, '{mark}' may mark decimals or thousands"
            column = ColumnType(test=column.test, note=doubt + _SAY_WHICH)
        return len(numbers), column
    return len(numbers), _numeric(numbers, *style)._replace(decimal_mark=mark if marked or style[1] else "")


def _sign(number: re.Match[str]) -> tuple[str, str, str]:
    return number["sign"], number["inner"], number["after"]


def _are_codes(name: str, numbers: list[re.Match[str]], mark: str, separator: str) -> bool:
    """Tell whether these are telephone numbers, addresses, versions or hashes, which can be spelt as numbers are."""
    scales = {len(match["digits"].partition(mark)[2]) for match in numbers}
    if len(scales) > 1 and re.search(_CODE_NAME, name):
        return True  # 3.10 is not 3.1
    return scales == {0} and (
        separator == " "
        or all(match["digits"].count(".") == 3 for match in numbers)
        or any(match["sign"] == "+" and len(match["digits"]) > 6 for match in numbers)
        or any(match["exponent"][1:].isdigit() for match in numbers)
    )


def _numeric(numbers: list[re.Match[str]], mark: str, separator: str) -> ColumnType:
    """Return the narrowest type that holds these numbers exactly, with a test for cells that are spelt like them."""
    parts = [match["digits"].replace(separator, "").partition(mark) for match in numbers]
    whole, scale = max(len(part[0]) for part in parts), max(len(part[2]) for part in parts)
    whole = max(1, -(-whole // 3) * 3 if separator else whole)
    has_exponents = any(match["exponent"] for match in numbers)
    if has_exponents:
        values = [
            Decimal(f"{part[0]}.{part[2]}{match['exponent']}") for part, match in zip(parts, numbers, strict=True)
        ]
        if any(len(value.as_tuple().digits) > _DOUBLE_DIGITS for value in values):
            return TEXT
        digits = _digits(mark, separator, _DOUBLE_DIGITS, scale) + "(?:[eE][-+]?[0-9]{1,2})?"
        places = max(0, *(-int(value.as_tuple().exponent) for value in values))
        name = f"DECIMAL(38,{places})" if places <= 12 and max(values) < 10**18 else "DOUBLE"
    elif whole + scale > 38:
        return TEXT
    else:
        width = 18 if whole + scale <= 18 else 38
        name = f"DECIMAL({width},{scale})" if scale else "BIGINT" if width == 18 else "HUGEINT"
        digits = _digits(mark, separator, width - scale, scale)
    currency, unit = numbers[0].group("currency", "unit")
    signs = sorted(_PLAIN_SIGNS | set(map(_sign, numbers)))
    spellings = [
        _verbatim(before + currency + inner) + digits + _verbatim(unit + after) for before, inner, after in signs
    ]
    text = CELL
    for old, new in [(currency, ""), (unit, ""), (separator, ""), (mark.strip("."), ".")]:
        text = f"replace({text}, {literal(old)}, '{new}')" if old else text
    if any(before in ("(", _MINUS) or after for before, _, after in signs):
        text = rf"regexp_replace({text}, '^[({_MINUS}]([^)]*)\)?$|^(.*)-$', '-\1\2')"
    example = max((match[0] for match in numbers), key=len)
    note = "" if text == CELL else f"was written like {literal(example)}"
    test = _matches("|".join(spellings))
    if has_exponents:  # no pattern can tell how many places such a number needs
        test += f" AND TRY_CAST({text} AS {name})::VARCHAR::DOUBLE IS NOT DISTINCT FROM TRY_CAST({text} AS DOUBLE)"
    return ColumnType(name, test, f"CAST({text} AS {name})", note)


def _verbatim(text: str) -> str:
    return "".join(f"[{letter}]" for letter in text)


_ISO_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_TIME = r"[T ](?:[01][0-9]|2[0-3]):[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6}0{0,3})?)?"
_ISO_ZONED = _ISO_DAY + _ISO_TIME + "(?:Z|[-+][0-9]{2}(?::?[0-9]{2})?)"
_ISO = f"{_ISO_DAY}(?:{_ISO_TIME})?"
_DAYS = ["%Y/%m/%d", "%Y-%m-%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"]
_DAY_FIRST, _MONTH_FIRST = ["%d/%m/%Y", "%d-%m-%Y"], ["%m/%d/%Y", "%m-%d-%Y"]
_TIMES = ["", " %H:%M", " %H:%M:%S", "T%H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_DIRECTIVES = {"%Y": "[0-9]{4}", "%b": "[A-Za-z]{3}", "%B": "[A-Za-z]{4,9}", "%p": "[AP]M"}


def _date(cells: list[str]) -> tuple[int, ColumnType]:
    """Return how many cells are dates or times, and their type."""
    cells = [cell for cell in cells if re.search("[0-9]{4}", cell) and re.search("[-/. ].*[-/. ]", cell)]
    zoned = [cell for cell in cells if re.fullmatch(_ISO_ZONED, cell)]
    if 2 * len(zoned) > len(cells):
        note = f"shown in UTC; was written like {literal(zoned[0])}"
        return len(zoned), _dated("TIMESTAMPTZ", _ISO_ZONED, f"TRY_CAST({CELL} AS TIMESTAMPTZ)", note)
    iso = [cell for cell in cells if re.fullmatch(_ISO, cell)]
    others = [cell for cell in cells if not re.fullmatch(_ISO, cell)]
    by_day, by_month = (_parse_dates(others, _DAYS + order) for order in (_DAY_FIRST, _MONTH_FIRST))
    parsed = max(by_day, by_month, key=len)
    name = "TIMESTAMP" if any(":" in cell for cell in [*iso, *parsed]) else "DATE"
    if not parsed:
        return len(iso), _dated(name, _ISO if name == "TIMESTAMP" else _ISO_DAY, f"TRY_CAST({CELL} AS {name})")

    def column(dates: dict[str, str]) -> ColumnType:
        formats = sorted(set(dates.values()))
        value = f"try_strptime({CELL}, [{', '.join(map(literal, formats))}])"
        patterns = list(map(_date_pattern, formats))
        if iso:
            patterns.append(_ISO if name == "TIMESTAMP" else _ISO_DAY)
            value = f"if({_matches(_ISO)}, TRY_CAST({CELL} AS TIMESTAMP), {value})"
        return _dated(name, "|".join(patterns), f"CAST({value} AS {name})")

    count = len(iso) + sum(cell in parsed for cell in others)
    if by_day.keys() == by_month.keys() and by_day != by_month:
        example = next(cell for cell in by_day if by_day[cell] != by_month[cell])
        doubt = f"kept as text: {literal(example)} may have the day or the month first{_SAY_WHICH}"
        return count, ColumnType(test=f"{column(by_day).test} AND {column(by_month).test}", note=doubt)
    return count, column(parsed)


def _dated(name: str, pattern: str, value: str, note: str = "") -> ColumnType:
    return ColumnType(name, f"{_matches(pattern)} AND {value} IS NOT NULL", value, note)


def _date_pattern(form: str) -> str:
    return re.sub("%.", lambda found: _DIRECTIVES.get(found[0], "[0-9]{1,2}"), form.replace(".", "[.]"))


def _parse_dates(cells: list[str], days: list[str]) -> dict[str, str]:
    """Return the format of each cell that is a date."""
    found: dict[str, str] = {}
    for form in (day + time for day in days for time in _TIMES) if cells else ():
        for cell in filter(re.compile(_date_pattern(form)).fullmatch, cells):
            try:
                datetime.strptime(cell, form)
            except ValueError:
                continue
            found[cell] = form
    return found
