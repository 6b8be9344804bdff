"""Listings: aligned columns, or JSON."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from aitools.core import codec
from aitools.terminal import console, pager, screen
from aitools.terminal.safe import one_line

_BATCH = 200  # rows that are aligned together; a column only ever grows wider


def show(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    """Print `columns` of each row under a header, with a star on an `active` row. JSON has all the keys of each row."""
    rows, on_terminal = iter(rows), os.isatty(1)
    if as_json:
        pager.write_json(rows, indent=on_terminal)
        return
    widths: list[int] = []
    while batch := list(islice(rows, _BATCH)):
        lines = [[column.upper() for column in columns], *([_cell(row[column]) for column in columns] for row in batch)]
        if "active" in batch[0] and "active" not in columns:
            marks = ["", *("*" if row["active"] else "" for row in batch)]
            lines = [[mark, *line] for mark, line in zip(marks, lines, strict=True)]
        is_first = not widths
        needed = [max(map(screen.cells if on_terminal else len, cells)) for cells in zip(*lines, strict=True)]
        widths, lines = list(map(max, needed, widths or needed)), lines if is_first else lines[1:]
        if on_terminal:
            from aitools.terminal import fitting

            console.write_bytes(fitting.fit(lines, widths, has_header=is_first).encode())
        else:
            console.write_line("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def _cell(value: Any) -> str:
    return "-" if value is None else one_line(value if isinstance(value, str) else codec.dumps(value))
