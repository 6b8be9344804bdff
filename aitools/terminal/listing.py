"""Listings: aligned columns, or JSON."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from aitools.core import codec
from aitools.terminal import console
from aitools.terminal.safe import one_line


def show(rows: Sequence[Mapping[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    """Print `columns` of each row under a header, with a star on an `active` row. JSON has all the keys of each row."""
    if as_json:
        console.write_json(rows)
        return
    if not rows:
        return
    lines = [[column.upper() for column in columns], *([_cell(row[column]) for column in columns] for row in rows)]
    if "active" in rows[0] and "active" not in columns:
        marks = ["", *("*" if row["active"] else "" for row in rows)]
        lines = [[mark, *line] for mark, line in zip(marks, lines, strict=True)]
    if os.isatty(1):
        from aitools.terminal import fitting

        console.write_bytes(fitting.fit(lines).encode())
        return
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    console.write_line("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def _cell(value: Any) -> str:
    return "-" if value is None else one_line(value if isinstance(value, str) else codec.dumps(value))
