"""A column's type is proposed from some of its cells, together with a test that all the others must pass.

The patterns mean the same to Python and to DuckDB. In the SQL, CELL stands for the cell's text.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from aitools.tables.needs import DATE_ORDERS, DECIMAL_MARKS, UNIT, Need
from aitools.tables.sql import literal

CELL = "<cell>"


class ColumnType(NamedTuple):
    """A ColumnType is an SQL type, with the SQL that tests a cell's text and converts it."""

    name: str = "VARCHAR"
    test: str = ""  # SQL that is true of a cell that fits; without it, any cell does
    value: str = CELL  # SQL for such a cell's value
    note: str = ""  # for the outline
    decimal_mark: str = ""  # where the cells leave no doubt about it
    spelling: tuple[str, ...] = ()  # for a saved query, as in a Need
    is_empty: bool = False  # No cell has a value.
    is_mixed: bool = False  # It is text because some cells have digits, but are not spelt as its numbers or dates are.


class Marks(NamedTuple):
    """Marks says whether a lone mark before three digits, as in 1.234 and 1,234, is decimal. None means unknown."""

    is_point_decimal: bool | None
    is_comma_decimal: bool | None
    may_be_stored: bool = False  # Some cells may be numbers that a program has stored, whose point is always decimal.


TEXT = ColumnType()
JSON = ColumnType("JSON", f"json_valid({CELL})", f"CAST({CELL} AS JSON)")
_NULL = "NULL"  # as mysql and many exports print it
_PADDING = " \xa0"
FILLED = f"nullif(nullif(trim({CELL}, '{_PADDING}'), ''), '{_NULL}')"
_BOOLEAN = ColumnType("BOOLEAN", f"lower({CELL}) IN ('true', 'false')", f"CAST({CELL} AS BOOLEAN)")
_SAY_WHICH = "; say which you took"
_LONGEST_TYPED = 80  # characters

# Spaces at the end of a text, a single one at its start, no-break spaces and the way its accents are stored cannot be
# seen, so they must not part one value into two. More spaces at the start are indentation.
_HAS_SPACES = f"(suffix({CELL}, ' ') OR contains({CELL}, '\xa0') OR (prefix({CELL}, ' ') AND NOT prefix({CELL}, '  ')))"
_TRIMMED = f"nullif(regexp_replace(rtrim(replace({CELL}, '\xa0', ' '), ' '), '^ ([^ ])', '\\1'), '')"
_COMPOSED = f"nfc_normalize(if({_HAS_SPACES}, {_TRIMMED}, {CELL}))"
_EVENED = f"if(contains({CELL}, chr(0)), {CELL}, {_COMPOSED})"  # nfc_normalize would stop at a NUL.
# Nearly every cell is ASCII with no space at either end, which is far quicker to see.
_IS_PLAIN = f"(strlen({CELL}) = length({CELL}) AND NOT prefix({CELL}, ' ') AND NOT suffix({CELL}, ' '))"
TIDIED = ColumnType(value=f"if({_IS_PLAIN}, {CELL}, {_EVENED})")
TIDY = ColumnType(test=f"if({_IS_PLAIN}, true, NOT {_HAS_SPACES} AND nfc_normalize({CELL}) = {CELL})")
_EMPTY = TIDIED._replace(test=f"{FILLED} IS NULL", is_empty=True)

# Chinese and Japanese keyboards type these in full width.
_NARROW = "0123456789+-.,/:"
_WIDE = "".join(chr(ord(character) + 0xFEE0) for character in _NARROW)

_NO_VALUE = r"""(?ix)
      [-\u2010-\u2015\u2212_.?*/:]{1,5}                                 # -  --  ..  ?
    | \#[^\W\d]\S{0,11}[!?] | \#{2,}                                    # a spreadsheet's errors: #DIV/0!  ####
    | \#?[^\W\d][./]\ ?[^\W\d]\.? | \\N                                 # an abbreviation: n/a  #N/A  k.A.  \N
    | [(<\[]? (?:na|-?nan|nat|nil|null|none|missing|unknown) [)>\]]?    # what programs print: NaN  <none>
"""
_WORD = r"(?i)(?!inf(?:inity)?$)[^\W\d_]{2}(?:[^\W\d_]|[ .]){0,18}"  # A single letter is a code, as the X of 21, 22, X.


def propose(name: str, cells: Collection[str], marks: Marks, need: Need | None = None) -> ColumnType:
    """Return the type that at least half of the distinct `cells` fit, so that the outline can name the others.

    What a saved query `need`s settles all that the cells leave open.
    """
    if need and need.type == TEXT.name:
        return TIDY
    if need and (mark := need.choice(DECIMAL_MARKS)):
        marks = Marks(mark == ".", mark == ",", marks.may_be_stored)
    narrow = [cell if cell.isascii() else cell.translate(str.maketrans(_WIDE, _NARROW)) for cell in cells]
    best = _proposed(name, narrow, marks, need)
    if narrow == list(cells) or best.name == TEXT.name:
        return best
    narrowed = f"translate({CELL}, '{_WIDE}', '{_NARROW}')"
    return best._replace(test=best.test.replace(CELL, narrowed), value=best.value.replace(CELL, narrowed))


def _proposed(name: str, cells: list[str], marks: Marks, need: Need | None) -> ColumnType:
    is_no_value = re.compile(_NO_VALUE).fullmatch
    filled = [text for cell in dict.fromkeys(cells) if (text := cell.strip(_PADDING)) and not is_no_value(text)]
    if not filled:
        return _EMPTY._replace(name=need.type, value="NULL", spelling=need.spelling) if need else _EMPTY
    short = [cell for cell in filled if len(cell) <= _LONGEST_TYPED]
    booleans = sum(cell.lower() in ("true", "false") for cell in short)
    options = [_number(name, short, marks, need), _date(name, short, need), (booleans, _BOOLEAN)]
    fitting, best = max(options, key=lambda option: option[0])
    if 2 * fitting < len(filled) or best == TEXT:
        return TIDY
    return _allowing_padding(best, cells)


def _allowing_padding(best: ColumnType, cells: list[str]) -> ColumnType:
    """Return a type that also takes blank and padded cells, if there are any among these."""
    if best.test and any(cell in ("", _NULL) or cell != cell.strip(_PADDING) for cell in cells):
        value = TIDIED.value if best.name == TEXT.name else best.value.replace(CELL, FILLED)
        return best._replace(test=f"({FILLED} IS NULL OR {best.test.replace(CELL, FILLED)})", value=value)
    return best


def words_among(misfits: Collection[str]) -> list[str] | None:
    """Return None unless all these cells could mark a missing number or date, and then those that are plain words.

    One word of any language, such as `pending`, can be such a mark. Several are values, and so is `<5` or `12a`.
    """
    words = [cell for cell in misfits if not re.fullmatch(_NO_VALUE, cell.strip(_PADDING))]
    spellings = {word.strip(_PADDING).lower() for word in words}
    return words if len(spellings) <= 1 and all(re.fullmatch(_WORD, word) for word in spellings) else None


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
_STORED = "-?[0-9]{1,3}[.][0-9]{3}%?"  # A stored number that is written so looks like one with thousands.
_DOUBLE_DIGITS = 17
_QUICK_DIGITS, _MOST_DIGITS = 18, 38  # DuckDB holds so many in 64 and in 128 bits.
_MOST_SCIENTIFIC_PLACES = 12  # Numbers with exponents that need more are measurements, not amounts.
# Only the last word of a name says what it is: a `release_cost` is a number, and a `tax_period` is not.
_LAST_WORD = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:%s)$"
_CODE_NAME = _LAST_WORD % "(?:version|ver|release|section|chapter|code)(?:[ _]?(?:no|number))?"
_QUANTITY_NAME = _LAST_WORD % (
    "(?:amount|price|cost|total|sum|balance|revenue|sale|salary|fee|tax|rate|score|weight|quantity|qty|percent|pct"
    "|ratio|average|avg|mean|height|width|length|distance|temperature|duration|latency|second|hour|ms|kg|km|usd|eur)s?"
)
QUANTITY_CELL = "[^0-9. ]|[.]0[0-9]"  # no version or period is -2, 2 kg, 2.00 or 2.05


def may_be_labels(name: str, cells: Collection[str], column_type: ColumnType, *, is_quoted: bool) -> bool:
    """Tell whether these numbers could be versions or codes, among which 3.10 is not 3.1, and comes after 3.9."""
    if not column_type.name.startswith("DECIMAL") or re.search(_QUANTITY_NAME, name):
        return False
    shown = " ".join(cells).replace(_NULL, "")
    return is_quoted or not (column_type.name.endswith(",1)") or re.search(QUANTITY_CELL, shown))


def _digits(mark: str, separator: str, whole: int = _MOST_DIGITS, scale: int = _MOST_DIGITS) -> str:
    """Return a pattern for numbers with up to `whole` and `scale` digits on either side of the mark.

    It allows no leading zero, since 007 is a code.
    """
    integer = f"0|[1-9][0-9]{{0,{whole - 1}}}"
    if separator and whole >= 6:
        integer += f"|[1-9][0-9]{{0,2}}(?:[{separator}][0-9]{{3}}){{1,{whole // 3 - 1}}}"
    fraction = f"[{mark}][0-9]{{1,{scale}}}"
    return f"(?:(?:{integer})(?:{fraction})?|{fraction})" if scale else f"(?:{integer})"


def _number(name: str, cells: list[str], marks: Marks, need: Need | None) -> tuple[int, ColumnType]:
    """Return how many cells are numbers of one spelling, and their type."""
    found = _with_usual_unit(cells)
    numbers, (mark, separator) = _in_usual_style(found, need.choice(DECIMAL_MARKS) if need else "")
    if not numbers or (not need and _are_codes(name, numbers, mark, separator)):
        return 0, TEXT
    column = _with_settled_mark(numbers, mark, separator, marks, need.scale if need else 0)
    is_open = marks.may_be_stored and column.name != TEXT.name and DECIMAL_MARKS[","] in column.spelling
    return len(numbers), _without_stored(numbers, column) if is_open else column


def _without_stored(numbers: list[re.Match[str]], column: ColumnType) -> ColumnType:
    """Keep a type with a decimal comma from taking a stored 1.234 for 1234."""
    if stored := next((match[0] for match in numbers if re.fullmatch(_STORED, match[0])), ""):
        return ColumnType(test=column.test, note=_either_mark(stored, "."))
    return column._replace(test=f"({column.test} AND NOT {_matches(_STORED)})")


def _either_mark(cell: str, mark: str) -> str:
    return f"kept as text: in {literal(cell)}, '{mark}' may mark decimals or thousands{_SAY_WHICH}"


def _with_settled_mark(numbers: list[re.Match[str]], mark: str, separator: str, marks: Marks, scale: int) -> ColumnType:
    """Return the type for numbers of one style. Where their mark could also part thousands, `marks` decides."""
    marked = [match[0] for match in numbers if mark in match["digits"]]
    other = ("," if mark == "." else ".", mark)
    if separator or not marked or len(_in_style(numbers, other)) < len(numbers):
        return _numeric(numbers, mark, separator, scale)._replace(decimal_mark=mark if marked or separator else "")
    is_decimal = marks.is_point_decimal if mark == "." else marks.is_comma_decimal
    column = _numeric(numbers, mark, "", scale) if is_decimal else _numeric(numbers, *other, scale)
    return ColumnType(test=column.test, note=_either_mark(marked[0], mark)) if is_decimal is None else column


def _with_usual_unit(cells: list[str]) -> list[re.Match[str]]:
    """Return the cells that look like numbers, and have the commonest currency and unit among those."""
    by_unit = defaultdict(list)
    for match in map(re.compile(_NUMBER).fullmatch, cells):
        if match and _sign(match) in _SIGNS:
            by_unit[match.group("currency", "unit")].append(match)
    return max(by_unit.values(), key=len, default=[])


def _in_usual_style(found: list[re.Match[str]], likely_mark: str) -> tuple[list[re.Match[str]], tuple[str, str]]:
    """Return the numbers that are written in the style which fits most of them, and that style."""
    first, *others = sorted(_STYLES, key=lambda style: style[0] != likely_mark)
    best = _in_style(found, first), first
    for style in others:
        if len(best[0]) < len(found) and len(numbers := _in_style(found, style)) > len(best[0]):
            best = numbers, style
    return best


def _in_style(found: list[re.Match[str]], style: tuple[str, str]) -> list[re.Match[str]]:
    fits = re.compile(_digits(*style)).fullmatch
    return [match for match in found if fits(match["digits"])]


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


def _narrowest(numbers: list[re.Match[str]], mark: str, separator: str, least_scale: int) -> tuple[str, str] | None:
    """Return the narrowest type that holds these numbers exactly, if any does, and a pattern for what it holds."""
    parts = [match["digits"].replace(separator, "").partition(mark) for match in numbers]
    whole, scale = max(len(part[0]) for part in parts), max(least_scale, *(len(part[2]) for part in parts))
    whole = max(1, -(-whole // 3) * 3 if separator else whole)
    if any(match["exponent"] for match in numbers):
        spelt = (f"{part[0]}.{part[2]}{match['exponent']}" for part, match in zip(parts, numbers, strict=True))
        name = _scientific(list(map(Decimal, spelt)))
        return (name, _digits(mark, separator, _DOUBLE_DIGITS, scale) + "(?:[eE][-+]?[0-9]{1,2})?") if name else None
    if whole + scale > _MOST_DIGITS:
        return None
    width, integer = (_QUICK_DIGITS, "BIGINT") if whole + scale <= _QUICK_DIGITS else (_MOST_DIGITS, "HUGEINT")
    return f"DECIMAL({width},{scale})" if scale else integer, _digits(mark, separator, width - scale, scale)


def _scientific(values: list[Decimal]) -> str | None:
    """Return the type for numbers of which some have exponents, or None if it would lose digits."""
    if any(len(value.as_tuple().digits) > _DOUBLE_DIGITS for value in values):
        return None
    places = max(0, *(-int(value.as_tuple().exponent) for value in values))
    is_modest = places <= _MOST_SCIENTIFIC_PLACES and max(values) < 10**_QUICK_DIGITS
    return f"DECIMAL({_MOST_DIGITS},{places})" if is_modest else "DOUBLE"


def _numeric(numbers: list[re.Match[str]], mark: str, separator: str, least_scale: int) -> ColumnType:
    """Return the type for these numbers, with a test for cells that are spelt like them."""
    if not (narrowest := _narrowest(numbers, mark, separator, least_scale)):
        return TEXT
    name, digits = narrowest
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
    if any(match["exponent"] for match in numbers):  # no pattern can tell how many places such a number needs
        test += f" AND TRY_CAST({text} AS {name})::VARCHAR::DOUBLE IS NOT DISTINCT FROM TRY_CAST({text} AS DOUBLE)"
    return ColumnType(
        name, test, f"CAST({text} AS {name})", note, spelling=_spelling(name, mark, separator, currency + unit)
    )


def _spelling(type_name: str, mark: str, separator: str, unit: str) -> tuple[str, ...]:
    """Return the remarks on some numbers for a saved query. Plain whole ones show no decimal mark."""
    remarks = (DECIMAL_MARKS[mark],) if type_name.startswith(("DECIMAL", "DOUBLE")) or separator else ()
    return (*remarks, UNIT + unit.strip()) if unit else remarks


def _verbatim(text: str) -> str:
    return "".join(f"[{letter}]" for letter in text)


_MOMENT = r"""(?x)                                       # Fri, 9/5/2025, 1:00:59.25 PM +0100
    (?P<weekday> (?i:mon|tue|wed|thu|fri|sat|sun)[a-z]* ,?\ )?
    (?P<first> [0-9]{1,4} | [^\W\d]{3,9} ) (?P<gap1> [-/.]\ ? | \ )
    (?P<second> [0-9]{1,2} | [^\W\d]{3,9} ) (?P<gap2> [-/.,]\ ? | \ )
    (?P<third> [0-9]{1,4} ) (?P<stop> \.? )
    (?: (?P<gap3> ,?\ | T ) (?P<clock> [0-9]{1,2} :[0-9]{2} (?: :[0-9]{2} (?P<fraction> \.[0-9]{1,9} )? )? )
        (?: (?P<gap4> [\ \u202f]? ) [AaPp][Mm] )?
        (?P<zone> \ ?(?:Z|UTC|GMT) | \ ?[-+][0-9]{2}(?::?[0-9]{2})? )?
    )?
"""
_DIRECTIVES = {
    **dict.fromkeys(("%a", "%b"), "[A-Za-z]{3}"),
    **dict.fromkeys(("%A", "%B"), "[A-Za-z]{4,9}"),
    "%Y": "[0-9]{4}",
    "%y": "[0-9]{2}",
    "%f": "[0-9]{1,6}",
    "%n": "[0-9]{7,9}",
    "%p": "[AaPp][Mm]",
    "%z": "[-+][0-9]{2}(?::?[0-9]{2})?",
}
_NAMED_MONTH = r"[^\W\d]{3}\W+(?:19|20)[0-9]{2}\b"  # as in 3 Okt 2025
_ORDERS = ("dmy", "mdy", "ymd")  # Of two that fit equally well, the first is taken, unless that leaves a doubt.
# Dates may have been misread if they spread over more than ten years, or ten times as far as in another reading.
_USUAL_SPAN, _FAR_WIDER = timedelta(days=3653), 10
_MOST_DAYS = 4096  # This many parsed days are remembered, which is more than a sample has.
_MICROSECOND_DIGITS = 6


class _Date(NamedTuple):
    """A _Date is one reading of a cell: its format for strptime, and its day."""

    form: str
    day: datetime


def _date(name: str, cells: list[str], need: Need | None) -> tuple[int, ColumnType]:
    """Return how many cells are dates or times, and their type."""
    if re.search(_CODE_NAME, name):  # 22.04.10 may be a version.
        cells = list(filter(re.compile("[0-9]{4}").search, cells))
    by_zone = defaultdict(list)  # Times with a zone cannot be compared with those that have none.
    for moment in filter(None, map(re.compile(_MOMENT).fullmatch, cells)):
        by_zone[bool(moment["zone"])].append(moment)
    found = max(by_zone.values(), key=len, default=[])
    readings = {order: {each[0]: date for each in found if (date := _read(each, order))} for order in _ORDERS}
    best = max(readings.values(), key=len)
    foreign = [each[0] for each in found if each[0] not in best and re.search(_NAMED_MONTH, each[0])]
    if len(foreign) > 1:
        return len(found), TIDIED._replace(note=f"dates like {literal(foreign[0])} are text, and do not sort by time")
    if need and best and len(as_needed := readings.get(need.choice(DATE_ORDERS), {})) == len(best):
        return len(best), _dated(as_needed)
    return len(best), _unless_ambiguous(best, readings) if best else TEXT


def _unless_ambiguous(best: dict[str, _Date], readings: dict[str, dict[str, _Date]]) -> ColumnType:
    """Return the type for the best reading of some dates, or text if another order of their parts fits as well."""
    for order, rival in readings.items():
        if rival != best and rival.keys() == best.keys() and (order != "ymd" or _is_more_likely(rival, best)):
            example = next(cell for cell in best if best[cell] != rival[cell])
            doubt = f"kept as text: {literal(example)} may have the day or the {'year' if order == 'ymd' else 'month'}"
            return ColumnType(test=f"{_dated(best).test} AND {_dated(rival).test}", note=f"{doubt} first{_SAY_WHICH}")
    return _dated(best)


def _is_more_likely(rival: dict[str, _Date], usual: dict[str, _Date]) -> bool:
    """Tell whether a rare reading puts the dates closer together than the usual one, which scatters them."""
    rival_days, usual_days = (sorted(date.day for date in reading.values()) for reading in (rival, usual))
    rival_span, usual_span = rival_days[-1] - rival_days[0], usual_days[-1] - usual_days[0]
    return usual_span > min(max(rival_span, _USUAL_SPAN), _FAR_WIDER * rival_span)


def _shown_order(moment: re.Match[str], order: str) -> str:
    """Return the order of day, month and year that a cell's shape shows, or `order` if its shape allows that."""
    if moment["first"].isalpha():
        return "mdy"
    if len(moment["first"]) == len("2024"):
        return "ymd"
    if order == "mdy" and (moment["second"].isalpha() or "." in moment["gap1"]):
        return "dmy"
    return "dmy" if order == "ymd" and len(moment["third"]) == len("2024") else order


def _read(moment: re.Match[str], order: str) -> _Date | None:
    """Read a cell with its day, month and year in `order` if it can be, and return None if it is no date."""
    parts, gap1, gap2 = moment.group("first", "second", "third"), moment["gap1"], moment["gap2"]
    is_numeric = "".join(parts).isdigit()
    # 1.2.10 is more often a version than a date, and 10 11 12 three numbers.
    if is_numeric and (gap1 != gap2 or gap1 == " " or (gap1 != "/" and len("".join(parts)) < len("010224"))):
        return None
    first, second, third = map(_directive, _shown_order(moment, order), parts)
    if not (day := _day(" ".join(parts), f"{first} {second} {third}")):
        return None
    weekday = re.sub("[A-Za-z]+", lambda name: "%a" if len(name[0]) == len("Mon") else "%A", moment["weekday"] or "")
    return _Date(f"{weekday}{first}{gap1}{second}{gap2}{third}{moment['stop']}{_time_form(moment)}", day)


@lru_cache(_MOST_DAYS)
def _day(text: str, form: str) -> datetime | None:
    """Parse a day, or return None. This is slow, and asked for each order of the parts and in each round of typing."""
    try:
        return datetime.strptime(text, form)
    except ValueError:
        return None


def _directive(field: str, text: str) -> str:
    """Return strptime's directive for the day, month or year (d, m or y) that is written as `text`."""
    if field == "m" and text.isalpha():
        return "%b" if len(text) == len("Jan") else "%B"
    return "%Y" if field == "y" and len(text) == len("2024") else f"%{field}"


def _time_form(moment: re.Match[str]) -> str:
    """Return strptime's format for what follows the date in a cell."""
    if not moment["clock"]:
        return ""
    is_twelve_hour = moment["gap4"] is not None
    form = moment["gap3"] + ("%I" if is_twelve_hour else "%H") + (":%M:%S" if moment["clock"].count(":") > 1 else ":%M")
    if moment["fraction"]:
        form += ".%n" if len(moment["fraction"][1:]) > _MICROSECOND_DIGITS else ".%f"
    if is_twelve_hour:
        form += f"{moment['gap4']}%p"
    return form + re.sub("[-+].*", "%z", moment["zone"] or "")


def _dated(dates: dict[str, _Date]) -> ColumnType:
    """Return the type for cells that are written in the formats of these dates."""
    forms = sorted({date.form for date in dates.values()})
    example, joined = next(iter(dates)), " ".join(forms)
    name, note = "TIMESTAMP" if ":" in joined else "DATE", ""
    if re.search("%z|Z|UTC|GMT", joined):
        name, note = (
            "TIMESTAMPTZ",
            f"shown in UTC, or in the zone of a log beside it; was written like {literal(example)}",
        )
    if "%y" in joined:
        example = next(cell for cell, date in dates.items() if "%y" in date.form)
        note = f"{literal(example)} was read as {dates[example].day:%Y-%m-%d}, and all years as 1969 to 2068"
    if "%n" in joined:
        name += "_NS"
    values = {}  # Each pattern has the SQL for a cell that matches it.
    for form in forms:
        pattern = re.sub("%.", lambda found: _DIRECTIVES.get(found[0], "[0-9]{1,2}"), form.replace(".", "[.]"))
        parsed = CELL if form == "%Y-%m-%d" else f"try_strptime({CELL}, {literal(form)})"  # A cast is quicker.
        values[pattern] = f"TRY_CAST({parsed} AS {name})"
    checked = f"CASE {' '.join(f'WHEN {_matches(pattern)} THEN {value}' for pattern, value in values.items())} END"
    # A date that starts with a month's name or with all of its year can be read in only one way.
    spelling = tuple(
        remark
        for order, remark in DATE_ORDERS.items()
        if any(re.match(f"(?:%[aA],? )?%{order[0]}", form) for form in forms)
    )
    value = checked if len(values) > 1 else values[pattern]
    return ColumnType(name, f"{checked} IS NOT NULL", value, note, spelling=spelling)
