"""The values of a sheet or a database are written as CSV. Working by columns is several times faster."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import orjson

_SIGNS = '",\r\n;|\t'  # A cell with another delimiter is quoted too, so that no reader takes it to divide the row.
_NEEDS_QUOTES = re.compile(f"[{_SIGNS}]").search


def csv_block(columns: Iterable[Sequence[str]]) -> bytes:
    """Return rows of CSV, given the text of each column's cells."""
    written = [[_quoted(text) for text in texts] if _needs_quotes("".join(texts)) else texts for texts in columns]
    lines = map(",".join, zip(*written, strict=True)) if len(written) > 1 else (text or '""' for text in written[0])
    # A byte that was not UTF-8 is passed on as it was. A NUL would make the whole table count as binary.
    return ("\n".join(lines) + "\n").encode(errors="surrogateescape").replace(b"\0", b"\\x00")


def csv_header(names: Sequence[str]) -> bytes:
    """Return a header whose first name is always quoted, so that it differs from a row with the same values."""
    first = '"' + names[0].replace('"', '""') + '"'
    return (",".join([first, *map(_quoted, names[1:])]) + "\n").encode(errors="surrogateescape")


def texts_of(values: Sequence[Any], text_of: Callable[[Any], str]) -> Sequence[str]:
    """Return the text of each value in a column. Text and integers stand as they are, and need no `text_of`."""
    types = set(map(type, values))
    if types == {str}:
        return values
    if types == {int}:
        return orjson.dumps(values).decode()[1:-1].split(",")
    return list(map(text_of, values))


def _needs_quotes(text: str) -> bool:
    return any(sign in text for sign in _SIGNS)


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES(text) else text
