"""This module shows listings and long documents, fitted to the terminal or as JSON."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import click

from aitools.core import codec, json_documents
from aitools.core.values import show_dollars
from aitools.terminal import console
from aitools.terminal.console import BOLD, DIM, PLAIN, cells, one_line, paint

_BUFFER = 8192  # characters

_GAP = "  "
_BELOW = " " * 4
_NARROWEST = 36  # a last column is wrapped in place if it gets this much room

_BATCH = 200  # rows that are aligned together; a column only ever grows wider

_COUNTS = ("calls", "input", "cached", "output")
_BAR_WIDTH = 8
_EIGHTHS = " ▏▎▍▌▋▊▉"


def show_document(blocks: Iterable[str]) -> None:
    """Print blocks of Markdown: plain off a terminal, and on one rendered, through PAGER if they overfill it."""
    if not console.is_capable():
        write_blocks(blocks)
        return
    from aitools.terminal.markdown import render

    width, height = console.screen_size()
    # One by one, so that an answer that was cut off inside a code block does not turn the rest into code.
    rendered = (("\n" if number else "") + render(block, width) for number, block in enumerate(blocks))
    start = ""
    for text in rendered:
        start += text
        lines = click.unstyle(start).split("\n", height)
        if sum(max(1, -(-console.cells(line) // width)) for line in lines) > height:
            click.echo_via_pager(chain([start], rendered))
            return
    console.write_bytes(start.encode())


def write_blocks(blocks: Iterable[str]) -> None:
    _write(("\n\n" if number else "") + block for number, block in enumerate(blocks))


def write_json(value: object, *, indent: bool) -> None:
    """`value` may hold iterators and `jsonstream.Members`."""
    _write(json_documents.json_pieces(value, indent=indent))


def _write(pieces: Iterable[str]) -> None:
    text = ""
    for piece in pieces:
        text += piece
        if len(text) > _BUFFER:
            console.write(text)
            text = ""
    console.write(text + "\n")


# Fits a listing to the terminal's width. Nothing is cut: what has no room in its row goes below it.


def _fit(lines: Sequence[Sequence[str]], widths: Sequence[int], *, has_header: bool) -> str:
    """`lines` holds printable text, and `widths` the room that each column of it needs."""
    width = console.screen_size().columns
    starts = [sum(widths[:index]) + len(_GAP) * index for index in range(len(widths))]
    kept = max(1, sum(start + own <= width for start, own in zip(starts, widths, strict=True)))
    if kept == len(widths) - 1 and width - starts[-1] >= _NARROWEST:
        kept += 1
    header_style, below_style = (BOLD, DIM) if console.is_capable() else (PLAIN, PLAIN)
    shown = []
    for number, line in enumerate(lines, 0 if has_header else 1):
        lead = "".join(
            cell + " " * (own - cells(cell)) + _GAP for cell, own in zip(line[: kept - 1], widths, strict=False)
        )
        rows = _wrapped(lead, line[kept - 1], width)
        below = _wrapped(_BELOW, _GAP.join(line[kept:]), width) if set(line[kept:]) - {"-", ""} else []
        shown += [paint(row, PLAIN if number else header_style) for row in rows]
        shown += [paint(row, below_style if number else header_style) for row in below]
    return "\n".join(shown) + "\n"


def _wrapped(lead: str, text: str, width: int) -> list[str]:
    indent = cells(lead)
    if indent + cells(text) <= width:
        return [(lead + text).rstrip()]
    from aitools.terminal.markdown import wrap

    return [(" " * indent if index else lead) + row for index, row in enumerate(wrap(text, max(1, width - indent)))]


def show(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    """Print `columns` of each row under a header, with a star on an `active` row. JSON has all the keys of each row."""
    rows, on_terminal = iter(rows), os.isatty(1)
    if as_json:
        write_json(rows, indent=on_terminal)
        return
    widths: list[int] = []
    while batch := list(islice(rows, _BATCH)):
        lines = [[column.upper() for column in columns], *([_cell(row[column]) for column in columns] for row in batch)]
        if "active" in batch[0] and "active" not in columns:
            marks = ["", *("*" if row["active"] else "" for row in batch)]
            lines = [[mark, *line] for mark, line in zip(marks, lines, strict=True)]
        is_first = not widths
        needed = [max(map(console.cells if on_terminal else len, cells)) for cells in zip(*lines, strict=True)]
        widths, lines = list(map(max, needed, widths or needed)), lines if is_first else lines[1:]
        if on_terminal:
            console.write_bytes(_fit(lines, widths, has_header=is_first).encode())
        else:
            console.write_line("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def _cell(value: Any) -> str:
    return "-" if value is None else one_line(value if isinstance(value, str) else codec.dumps(value))


def show_spending(rows: Sequence[Mapping[str, Any]], total: Mapping[str, Any], *, keys: Sequence[str]) -> None:
    """On a terminal, each row has a bar for its dollars, or where nothing is known to cost any, for its tokens."""
    last = {**dict.fromkeys(keys, ""), keys[0]: "total", **total}
    lines = [{**row, "cost": _cost(row), "": ""} for row in (*rows, last)]
    has_bars = os.isatty(1) and len(rows) > 1
    if has_bars:
        sizes = [_known(row) if _known(total) else row["input"] + row["output"] for row in rows]
        largest = max(sizes) or 1
        for line, size in zip(lines, sizes, strict=False):
            full, part = divmod(round(max(0, size / largest) * _BAR_WIDTH * 8), 8)
            line[""] = ("█" * full + _EIGHTHS[part]).rstrip()
    show(lines, [*keys, *_COUNTS, "cost", *[""] * has_bars], as_json=False)


def _known(row: Mapping[str, Any]) -> float:
    return float(row["cost"] or row.get("known_cost", 0))


def _cost(row: Mapping[str, Any]) -> str:
    if row["cost"] is not None:
        return show_dollars(row["cost"])
    return f"{show_dollars(_known(row))}+unknown" if _known(row) else "unknown"
