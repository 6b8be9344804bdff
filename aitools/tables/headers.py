"""These rules tell a table's header, and a row of units, from its data by how their cells are written."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import pairwise

Rows = Sequence[Sequence[str]]

# These words name a column far more often than they fill a cell. Nothing else tells `Name,City` from `Ann,Paris`.
_USUAL_WORDS = (
    "account address age amount answer article author body brand caption category city class code color colour"
    " comment company complaint content cost count country created currency customer date department description"
    " details division document duration email employee event feedback field file first full gender group headline"
    " host id input ip issue item key kind label lang language last level line link location login manager message"
    " method model month name note number order output owner password path person phone phrase post prediction price"
    " priority product prompt qty quantity query question rating reason region remark request response result review"
    " role score sentence sentiment size sku source state status subject summary supplier surname tag target task team"
    " term text ticket time timestamp title topic total transcript translation tweet type unit url user username"
    " utterance value vendor version website word year"
)
_USUAL = frozenset(_USUAL_WORDS.split())
_SURE_NAMES = ("id", "name", "email", "date", "description", "title", "text", "url")  # even among unknown ones
_NUMBER_OR_DATE = r"[-+$€£(\[]?\d[-+\d.,:/ TZ]*+[%)\]]?|0x[\da-fA-F]+|\[?\d{2,4}[-/:.]\d\d.*"
_LONE_VALUE = (  # unlike a line of a log, which may only begin with one
    r"[-+(]?[$€£]?\d[-+\d.,:/TZeE]*+(?: \d\d?:[-+\d.:Z]++)?(?: ?[^\d\s,;|]{1,3})?|[\w.+-]++@[\w.-]++|\w++://\S++"
)
_NO_VALUE = r"(?i)#?n/?a|nan|null|none|unknown|missing|tbd|#.*[!?]|[-.:?\u2013\u2014]*"
_UNIT = r"[(\[].*[)\]]|(?i:units?)"  # Unlike kg, these are plainly no data even in a column of text.
_MOSTLY = 0.8  # A column is of one sort if this share of its cells are, which allows for missing values.
_WORDS_IN_NAME = 4
_WORDS_IN_UNIT = 3
YEAR = r"(?:19|20)\d\d(?:-\d\d)?"
PLACEHOLDER = r"MASKED_\w{12}"


def is_number(cell: str) -> bool:
    """Tell whether a cell is a number, or is made of digits as a date, a time or an IP address is."""
    return bool(re.fullmatch(_NUMBER_OR_DATE, cell.strip()[:100]))


def are_values(rows: Rows) -> bool:
    """Tell whether the rows are one column of numbers, dates or addresses. Any other column looks like lines."""
    fitting = sum(not any(row[1:]) and bool(re.fullmatch(_LONE_VALUE, row[0].strip())) for row in rows)
    is_underline = any(re.fullmatch("[-=]{3,}", row[0]) for row in rows[:1])
    return fitting >= _MOSTLY * len(rows) and not is_underline


def is_data(cells: Sequence[str], rows: Rows, expected: Collection[str]) -> bool:
    """Tell whether a first row is surely data.

    It is if it holds an address or a number, unless the other cells are plainly names, or the number is a year above
    other numbers.
    """
    if _is_expected(cells, expected):
        return False
    numbers = [index for index, cell in enumerate(cells) if is_number(cell)]
    if not numbers:
        return any(
            _style(cell) == "address" and _is_like(cell, column(rows, index)) for index, cell in enumerate(cells)
        )
    below = [cell for index in numbers for cell in column(rows[:2], index)]
    are_years = all(re.fullmatch(YEAR, cells[index].strip()) for index in numbers)
    are_years = are_years and not (below and all(re.fullmatch(YEAR, cell) for cell in below))
    are_names = _usual(cells) > len(numbers) or (are_years and (len(numbers) > 1 or _usual(cells) > 0))
    return len(numbers) == len(cells) or not are_names


def is_header(cells: Sequence[str], rows: Rows, expected: Collection[str]) -> bool:
    """Tell whether a first row is surely a header.

    It is if it has a name that the user expects, or usual names, or cells that are written unlike all those below them.
    """
    if _is_expected(cells, expected):
        return True
    named = {index: cell.strip() for index, cell in enumerate(cells) if cell.strip()}
    if is_data(cells, rows, expected) or "address" in map(_style, named.values()):
        return False
    if _are_years(named, rows) or any(_heads_values(cell, column(rows, index)) for index, cell in named.items()):
        return True
    if any(cell in column(rows, index) for index, cell in named.items()):
        return False
    return _are_usual(list(named.values())) or _differ_in_case(named, rows)


def is_units(cells: Sequence[str], rows: Rows) -> bool:
    """Tell whether a row holds only units: short words above columns of numbers, such as `,kg,(m)`.

    A plain word above a column of text makes it data, since `Ann,absent,sick` has the same form as `name,kg,m`.
    """
    filled = {index: cell.strip() for index, cell in enumerate(cells) if not re.fullmatch(_NO_VALUE, cell.strip())}
    if any(is_number(cell) or len(cell.split()) > _WORDS_IN_UNIT for cell in filled.values()):
        return False
    if any(cell in column(rows, index) for index, cell in filled.items()):
        return False
    numeric = {index for index in filled if is_numeric(column(full_rows(rows), index))}
    return bool(numeric) and all(index in numeric or re.fullmatch(_UNIT, cell) for index, cell in filled.items())


def heads_another_table(cells: Sequence[str], names: Sequence[str], rows: Rows) -> bool:
    """Tell whether a row below a gap is the header of something other than the `rows`, which have these `names`.

    It is if it has no number, has a word where they have numbers, and shares a name with them or has usual ones.
    """
    words = {index: cell.strip() for index, cell in enumerate(cells) if not re.fullmatch(_NO_VALUE, cell.strip())}
    if len(words) < 2 or any(map(is_number, words.values())):
        return False
    is_named = _is_expected(list(words.values()), names) or _are_usual(list(words.values()))
    return is_named and any(is_numeric(column(full_rows(rows), index)) for index in words)


def is_numeric(cells: Sequence[str]) -> bool:
    """Tell whether a column's filled cells are mostly numbers or dates."""
    return sum(map(is_number, cells)) >= _MOSTLY * len(cells) > 0


def _is_like(cell: str, others: Sequence[str]) -> bool:
    """Tell whether a cell is written as some of the others are, and has at most twice as many words."""
    return _style(cell) in map(_style, others) and len(cell.split()) <= 2 * max(len(other.split()) for other in others)


def is_remark(cell: str, others: Sequence[str]) -> bool:
    """Tell whether a cell is unlike the others in its column, and is words rather than a code such as A17."""
    return bool(others) and not _is_like(cell, others) and not re.fullmatch(r"(?=.*\d)\S++|", cell.strip())


def full_rows(rows: Rows) -> Rows:
    """Return the rows that have several filled cells, as titles and footers have not."""
    return [cells for cells in rows if sum(map(bool, cells)) > 1]


def column(rows: Rows, index: int) -> list[str]:
    """Return the filled cells of one column."""
    return [row[index].strip() for row in rows if index < len(row) and row[index].strip()]


def folded(name: str) -> str:
    """Return a name in a form that ignores its case and how its accents are stored."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def _are_years(named: dict[int, str], rows: Rows) -> bool:
    """Tell whether years head columns of other numbers, either one year after another or beside a usual name."""
    years = {index: cell for index, cell in named.items() if re.fullmatch(YEAR, cell)}
    below = [cell for index in years for cell in column(rows, index) if not re.fullmatch(_NO_VALUE, cell)]
    steps = {int(right[:4]) - int(left[:4]) for left, right in pairwise(years.values())}
    others = sum(_style(cell) == "digits" and not re.fullmatch(YEAR, cell) for cell in below)
    return (steps in ({1}, {-1}) or _usual(list(named.values())) > 0) and others >= _MOSTLY * len(below) > 0


def _heads_values(cell: str, below: list[str]) -> bool:
    """Tell whether a cell is a word above numbers, dates, addresses or masked secrets."""
    styles = list(map(_style, below))
    is_word = re.search(r"[^\W\d]|[#%]", cell) and not re.fullmatch(_NO_VALUE, cell) and _style(cell) not in styles
    return bool(is_word) and styles.count("digits") + styles.count("address") >= _MOSTLY * len(styles) > 0


def _are_usual(names: list[str]) -> bool:
    is_usual = 2 * _usual(names) >= len(names) > 0 or any(name.lower() in _SURE_NAMES for name in names)
    return is_usual and all(name.count(" ") < _WORDS_IN_NAME for name in names)


def _differ_in_case(named: dict[int, str], rows: Rows) -> bool:
    """Tell whether the cells are all in one letter case, which a column below never has in enough rows to be sure."""
    styles = set(map(_style, named.values()))
    if len(styles) != 1 or styles & {"digits", "other"} or not all(map(_is_brief, named.values())):
        return False
    # The more often data is written in a case, the more rows it takes. One cell may differ by chance.
    least = ({"upper": 1, "lower": 2, "title": 3} if len(named) > 1 else {"upper": 5, "lower": 5}).get(min(styles))
    columns = (column(rows, index) for index in named)
    return any(least and len(cells) >= least and styles.isdisjoint(map(_style, cells)) for cells in columns)


def _is_expected(cells: Sequence[str], expected: Collection[str]) -> bool:
    return not set(map(folded, expected)).isdisjoint(map(folded, cells))


def _is_brief(cell: str) -> bool:
    return cell.count(" ") < (1 if cell.islower() else 3) and not cell.endswith((".", "!", "?"))


def _usual(cells: Sequence[str]) -> int:
    """Count the cells that are spelt as usual names are, such as `name`, `Customer Names`, `order_ref` or `orderId`."""
    count = 0
    for cell in cells:
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[^\W\d_]", cell[:100])
        found = [word.lower() in _USUAL or word.lower().removesuffix("s") in _USUAL for word in words]
        count += any(found) and (all(found) or bool(re.fullmatch("[A-Za-z_]+", cell.strip())))
    return count


def _style(cell: str) -> str:
    """Classify how a cell is written: as digits, as an address, or by the case of its letters."""
    cell = cell.strip()[:100]
    if is_number(cell) or cell[:1].isdigit():
        return "digits"
    if re.search(rf"\w@\w|://|^/\w|^{PLACEHOLDER}$", cell):
        return "address"
    if not cell[:1].isalpha():
        return "other"
    return "upper" if cell.isupper() and len(cell) > 1 else "title" if cell[0].isupper() else "lower"
