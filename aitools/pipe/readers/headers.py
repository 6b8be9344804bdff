"""Tells a table's header from its data, and names its columns."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import pairwise

from aitools.core import codec

Rows = Sequence[Sequence[str]]

# Words that name a column far more often than they fill a cell.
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
_SURE_NAMES = ("id", "name", "email", "date", "description", "title", "text", "url")  # even among unknown ones
_NUMBER_OR_DATE = r"[-+$€£(\[]?\d[-+\d.,:/ TZ]*+[%)\]]?|0x[\da-fA-F]+|\[?\d{2,4}[-/:.]\d\d.*"
_LONE_VALUE = (  # unlike a line of a log, which may only begin with one
    r"[-+(]?[$€£]?\d[-+\d.,:/TZeE]*+(?: \d\d?:[-+\d.:Z]++)?(?: ?[^\d\s,;|]{1,3})?|[\w.+-]++@[\w.-]++|\w++://\S++"
)
_NO_VALUE = r"(?i)n/?a|nan|null|none|unknown"
YEAR = r"(?:19|20)\d\d(?:-\d\d)?"


def is_number(cell: str) -> bool:
    """Also true of dates, times and addresses."""
    return bool(re.fullmatch(_NUMBER_OR_DATE, cell.strip()[:100]))


def are_values(rows: Rows) -> bool:
    """Whether the rows are one column of numbers, dates or addresses, by which alone that differs from lines."""
    fitting = sum(not any(row[1:]) and bool(re.fullmatch(_LONE_VALUE, row[0].strip())) for row in rows)
    is_underline = any(re.fullmatch("[-=]{3,}", row[0]) for row in rows[:1])
    return fitting >= 0.8 * len(rows) and not is_underline


def is_data(cells: Sequence[str], rows: Rows, expected: Collection[str]) -> bool:
    """A number makes a row data, unless the other cells are plainly names, or it is a year above other numbers."""
    numbers = [index for index, cell in enumerate(cells) if is_number(cell)]
    if not numbers or _is_expected(cells, expected):
        return False
    below = [cell for index in numbers for cell in _column(rows[:2], index)]
    are_years = all(re.fullmatch(YEAR, cells[index].strip()) for index in numbers)
    are_years = are_years and not (below and all(re.fullmatch(YEAR, cell) for cell in below))
    are_names = _usual(cells) > len(numbers) or (are_years and (len(numbers) > 1 or _usual(cells) > 0))
    return len(numbers) == len(cells) or not are_names


def is_header(cells: Sequence[str], rows: Rows, expected: Collection[str]) -> bool:
    """Whether there is a sure sign of names: the user's own, usual ones, or cells written unlike all those below."""
    if _is_expected(cells, expected):
        return True
    if is_data(cells, rows, expected):
        return False
    named = {index: cell.strip() for index, cell in enumerate(cells) if cell.strip()}
    styles = {index: _style(cell) for index, cell in named.items()}
    below = {index: [_style(cell) for cell in _column(rows, index)] for index in named}
    if "address" in styles.values():
        return False
    if _are_years(named, rows):
        return True
    for index, found in below.items():
        is_word = re.search(r"[^\W\d]|[#%]", named[index]) and not re.fullmatch(_NO_VALUE, named[index])
        if is_word and styles[index] not in found and _share(found, "digits", "address") >= 0.8:
            return True
    if any(cell in _column(rows, index) for index, cell in named.items()) and not _is_repeated(cells, rows):
        return False
    is_usual = 2 * _usual(cells) >= len(named) > 0 or any(cell.lower() in _SURE_NAMES for cell in named.values())
    if is_usual and all(cell.count(" ") < 4 for cell in named.values()):
        return True
    kinds = set(styles.values())
    is_uniform = len(kinds) == 1 and kinds.isdisjoint(("digits", "other")) and all(map(_is_brief, named.values()))
    if len(named) == 1:  # one cell may be written differently by chance
        least = 5 if "title" not in kinds else len(rows) + 1
    else:
        least = 1 if "upper" in kinds else 2 if "lower" in kinds else 3
    return is_uniform and any(kinds.isdisjoint(found) and len(found) >= least for found in below.values())


def names(cells: Sequence[str]) -> tuple[str, ...]:
    return tuple(codec.distinct(cell.strip() or unnamed(index) for index, cell in enumerate(cells)))


def unnamed(index: int) -> str:
    return f"column{index + 1}"


def folded(name: str) -> str:
    """The name, whatever its case and however its accents are stored."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def _are_years(named: dict[int, str], rows: Rows) -> bool:
    """Whether years head columns of other numbers: one year after another, or beside a usual name."""
    years = {index: cell for index, cell in named.items() if re.fullmatch(YEAR, cell)}
    below = [cell for index in years for cell in _column(rows, index)]
    steps = {int(right[:4]) - int(left[:4]) for left, right in pairwise(years.values())}
    others = sum(is_number(cell) and not re.fullmatch(YEAR, cell) for cell in below)
    return (steps in ({1}, {-1}) or _usual(list(named.values())) > 0) and others >= 0.8 * len(below) > 0


def _column(rows: Rows, index: int) -> list[str]:
    return [row[index].strip() for row in rows if index < len(row) and row[index].strip()]


def _share(styles: list[str], *wanted: str) -> float:
    return sum(map(styles.count, wanted)) / len(styles) if styles else 0


def _is_expected(cells: Sequence[str], expected: Collection[str]) -> bool:
    return not set(map(folded, expected)).isdisjoint(map(folded, cells))


def _is_repeated(cells: Sequence[str], rows: Rows) -> bool:
    """Files that were joined with `cat` repeat the header, but only as a whole."""
    return len(cells) > 1 and all(row == cells for row in rows if any(map(str.__eq__, row, cells)))


def _is_brief(cell: str) -> bool:
    return cell.count(" ") < (1 if cell.islower() else 3) and not cell.endswith((".", "!", "?"))


def _usual(cells: Sequence[str]) -> int:
    """How many cells are spelt as `name`, `Customer Names`, `order_ref` or `orderId` are."""
    known = set(_USUAL_WORDS.split())
    count = 0
    for cell in cells:
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[^\W\d_]", cell[:100])
        found = [word.lower() in known or word.lower().removesuffix("s") in known for word in words]
        count += any(found) and (all(found) or bool(re.fullmatch("[A-Za-z_]+", cell.strip())))
    return count


def _style(cell: str) -> str:
    cell = cell.strip()[:100]
    if is_number(cell) or cell[:1].isdigit():
        return "digits"
    if re.search(r"\w@\w|://|^/\w", cell):
        return "address"
    if not cell[:1].isalpha():
        return "other"
    return "upper" if cell.isupper() and len(cell) > 1 else "title" if cell[0].isupper() else "lower"
