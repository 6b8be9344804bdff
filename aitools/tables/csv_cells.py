"""Text is written as a cell of CSV or TSV that no spreadsheet will run as a formula.

The patterns mean the same to Python and to DuckDB, which applies them to the rows of a query.
"""

import re

# DuckDB's \s is only ASCII, so white space is spelt out.
_SPACES = "[\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]*"
# A spreadsheet runs a cell that starts like =1+1 as a formula, and some take the full-width signs too.
FORMULA = f"^(?:[\t\r]|{_SPACES}[-+=@\uff0d\uff0b\uff1d\uff20])"
# A signed number such as -1.5e3 or +20% starts like a formula, but is harmless.
SIGNED_NUMBER = "[-+][0-9]+(?:[.,][0-9]+)?(?:[eE][-+]?[0-9]+)?%?"


def needing_quotes(delimiter: str) -> str:
    """Return a pattern that is found in each cell that must be quoted.

    Any usual delimiter counts, since a spreadsheet may split on another and find a formula.
    """
    if delimiter == "\t":  # Most readers of TSV know no quotes, so it gets as few as can be.
        return f'^"|[\t\r\n]|[,;]{_SPACES}[-+=@]'
    return f'[",;\t\r\n]|^ |{re.escape(delimiter)}'


def quoted_cell(text: str, delimiter: str = "|") -> str:
    return '"' + text.replace('"', '""') + '"' if re.search(needing_quotes(delimiter), text) else text


def safe_cell(text: str, delimiter: str) -> str:
    """Write text as one cell, with an apostrophe before what would be a formula."""
    is_formula = re.search(FORMULA, text) and not re.fullmatch(SIGNED_NUMBER, text)
    return quoted_cell(f"'{text}" if is_formula else text, delimiter)
