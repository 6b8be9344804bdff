"""Listings and long documents are fitted to the terminal, or printed plainly or as JSON for a pipe."""

import math
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import click

from aitools.core import codec, json_documents
from aitools.core.values import show_dollars
from aitools.terminal import console
from aitools.terminal.console import BOLD, DIM, PLAIN, bar, cells, one_line, paint

_BUFFER_CHARACTERS = 8192

_GAP = "  "
_BELOW = " " * 4
_MIN_WRAP_WIDTH = 36  # A last column that has this much room is wrapped within it, and not moved below its row.

_BATCH_ROWS = 200  # Rows are aligned in batches so that a long listing streams. A column only ever grows wider.

_COUNTS = ("calls", "input", "cached", "output")
_BAR_COLUMN = ""  # The column of bars has no heading.
_BAR_WIDTH = 8


def show_document(blocks: Iterable[str]) -> None:
    """Print blocks of Markdown. On a terminal they are rendered, and go through PAGER if they overfill it."""
    if not console.is_capable():
        write_blocks(blocks)
        return
    from aitools.terminal.markdown import render

    width, height = console.screen_size()
    # Blocks are rendered apart, so that an answer cut off inside a code block does not turn the rest into code.
    rendered = (("\n" if number else "") + render(block, width) for number, block in enumerate(blocks))
    start = ""
    for text in rendered:
        start += text
        lines = click.unstyle(start).split("\n", height)
        if sum(max(1, math.ceil(cells(line) / width)) for line in lines) > height:
            click.echo_via_pager(chain([start], rendered))
            return
    console.write_bytes(start.encode())


def write_blocks(blocks: Iterable[str]) -> None:
    _write(("\n\n" if number else "") + block for number, block in enumerate(blocks))


def write_json(value: object, *, indent: bool) -> None:
    """Print JSON piece by piece, so that `value` may hold iterators and `json_documents.Members`."""
    _write(json_documents.json_pieces(value, indent=indent))


def _write(pieces: Iterable[str]) -> None:
    text = ""
    for piece in pieces:
        text += piece
        if len(text) > _BUFFER_CHARACTERS:
            console.write(text)
            text = ""
    console.write(text + "\n")


def _fit(lines: Sequence[Sequence[str]], widths: Sequence[int], *, has_header: bool) -> str:
    """Lay out lines of cells for the terminal. Nothing is cut: the columns that have no room go below their row."""
    width = console.screen_size().columns
    kept = _columns_that_fit(widths, width)
    header_style, below_style = (BOLD, DIM) if console.is_capable() else (PLAIN, PLAIN)
    shown = []
    for index, line in enumerate(lines):
        is_header = has_header and index == 0
        *padded, last = line[:kept]
        lead = "".join(cell + " " * (room - cells(cell)) + _GAP for cell, room in zip(padded, widths, strict=False))
        shown += [paint(row, header_style if is_header else PLAIN) for row in _wrapped(lead, last, width)]
        if set(line[kept:]) - {"-", ""}:
            below = _wrapped(_BELOW, _GAP.join(line[kept:]), width)
            shown += [paint(row, header_style if is_header else below_style) for row in below]
    return "\n".join(shown) + "\n"


def _columns_that_fit(widths: Sequence[int], screen_width: int) -> int:
    starts = [sum(widths[:index]) + len(_GAP) * index for index in range(len(widths))]
    count = max(1, sum(start + width <= screen_width for start, width in zip(starts, widths, strict=True)))
    if count == len(widths) - 1 and screen_width - starts[-1] >= _MIN_WRAP_WIDTH:
        return len(widths)
    return count


def _wrapped(lead: str, text: str, width: int) -> list[str]:
    """Wrap text to follow `lead`, with the further rows indented to match."""
    indent = cells(lead)
    if indent + cells(text) <= width:
        return [(lead + text).rstrip()]
    from aitools.terminal.markdown import wrap

    return [(" " * indent if index else lead) + row for index, row in enumerate(wrap(text, max(1, width - indent)))]


def show(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    """Print `columns` of each row under a header, with a star on an `active` row. JSON has all the keys of each row."""
    rows = iter(rows)
    if as_json:
        write_json(rows, indent=os.isatty(1))
    elif (first := next(rows, None)) is not None:
        has_stars = "active" in first and "active" not in columns
        header = [*([""] if has_stars else []), *map(str.upper, columns)]
        show_aligned(header, (_cells(row, columns, has_stars=has_stars) for row in chain([first], rows)))


def show_aligned(header: Sequence[str], lines: Iterable[Sequence[str]], numbers: Collection[int] = ()) -> None:
    """Print lines of printable cells under a header. The columns whose indexes are in `numbers` are set flush right."""
    rest, on_terminal = chain([header], lines), os.isatty(1)
    widths: list[int] = []
    while batch := list(islice(rest, _BATCH_ROWS)):
        is_first = not widths
        needed = [max(map(cells if on_terminal else len, column)) for column in zip(*batch, strict=True)]
        widths = list(map(max, needed, widths or needed))
        if numbers:
            batch = [[c.rjust(widths[i]) if i in numbers else c for i, c in enumerate(line)] for line in batch]
        if on_terminal:
            console.write_bytes(_fit(batch, widths, has_header=is_first).encode())
        else:
            console.write("".join(_GAP.join(map(str.ljust, line, widths)).rstrip() + "\n" for line in batch))


def _cells(row: Mapping[str, Any], columns: Sequence[str], *, has_stars: bool) -> list[str]:
    star = ["*" if row["active"] else ""] if has_stars else []
    return [*star, *(_cell(row[column]) for column in columns)]


def _cell(value: Any) -> str:
    return "-" if value is None else one_line(value if isinstance(value, str) else codec.dumps(value))


def show_spending(rows: Sequence[Mapping[str, Any]], total: Mapping[str, Any], *, keys: Sequence[str]) -> None:
    """Print usage and its total. On a terminal each row has a bar for its cost, or its tokens if no cost is known."""
    last = {**dict.fromkeys(keys, ""), keys[0]: "total", **total}
    lines = [{**row, "cost": _cost_cell(row), _BAR_COLUMN: ""} for row in (*rows, last)]
    columns = [*keys, *_COUNTS, "cost"]
    if os.isatty(1) and len(rows) > 1:
        columns.append(_BAR_COLUMN)
        sizes = [_known_cost(row) if _known_cost(total) else row["input"] + row["output"] for row in rows]
        largest = max(sizes) or 1
        for line, size in zip(lines, sizes, strict=False):
            line[_BAR_COLUMN] = bar(max(0, size / largest) * _BAR_WIDTH)
    show(lines, columns, as_json=False)


def _known_cost(row: Mapping[str, Any]) -> float:
    return float(row["cost"] or row.get("known_cost", 0))


def _cost_cell(row: Mapping[str, Any]) -> str:
    if row["cost"] is not None:
        return show_dollars(row["cost"])
    return f"{show_dollars(_known_cost(row))}+unknown" if _known_cost(row) else "unknown"
