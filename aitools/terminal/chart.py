"""Rows are drawn as bars, or as a line if they begin with a time. Each series has a panel and a scale of its own."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice, pairwise
from typing import NamedTuple

from aitools.core.errors import LimitError
from aitools.tables.needs import NUMERIC
from aitools.terminal import console
from aitools.terminal.console import BOLD, CYAN, PLAIN, Style, bar, cells, one_line

_Row = Sequence[str | None]

_MAX_ROWS = 200_000  # The scale depends on every row, so all are held in memory.
_MAX_LINES = 6  # More series over time than this are drawn as bars.
_PIPED_WIDTH = 80
_LABEL_SHARE = 3  # A label takes at most one part in so many of the width.
_MIN_PLOT_WIDTH = 8
_LINE_HEIGHT = 10
_BLANK_BRAILLE = 0x2800
_DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))  # These are a Braille cell's bits, by row and column.
_DOTS_DOWN, _DOTS_ACROSS = len(_DOTS), len(_DOTS[0])


class _Point(NamedTuple):
    """A _Point is a number at a time, each with its spelling."""

    x: float
    y: float
    time: str
    text: str


def show(names: Sequence[str], types: Sequence[str], rows: Iterable[_Row]) -> None:
    """Draw the rows, of which at least one column holds numbers."""
    held = list(islice(rows, _MAX_ROWS + 1))
    if len(held) > _MAX_ROWS:
        raise LimitError(f"a chart can show {_MAX_ROWS:,} rows; ask for totals over longer periods or larger groups")
    width = console.screen_size().columns if os.isatty(1) else _PIPED_WIDTH
    panels = (
        "\n".join([_painted(one_line(title), BOLD), *lines]) for title, lines in _panels(names, types, held, width)
    )
    console.write_bytes(("\n\n".join(panels) + "\n").encode())


def _panels(
    names: Sequence[str], types: Sequence[str], rows: list[_Row], width: int
) -> Iterator[tuple[str, list[str]]]:
    """Yield the title and the lines of each panel."""
    labels, numbers = _labels_and_numbers(types)
    series: dict[str, list[_Row]] = {}
    if labels and re.match("DATE$|TIMESTAMP", types[labels[0]]):
        for row in rows:
            series.setdefault(_label(row, labels[1:]), []).append(row)
    for index in numbers:
        title = f"{names[index]} by {', '.join(names[label] for label in labels)}" if labels else names[index]
        points = {name: _points(own, labels[0], index) for name, own in series.items()}
        if 0 < len(points) <= _MAX_LINES and all(points.values()):
            yield from ((f"{title}: {name}" if name else title, _line(own, width)) for name, own in points.items())
        else:
            yield title, _bars([(_label(row, labels), row[index] or "") for row in rows], width)


def _labels_and_numbers(types: Sequence[str]) -> tuple[list[int], list[int]]:
    """Return the indexes of the labels and of the numbers. A number before a label, such as a year, is a label too."""
    indexes = range(len(types))
    numbers = [index for index in indexes if re.match(NUMERIC, types[index])]
    others = [index for index in indexes if index not in numbers]
    numbers = [index for index in numbers if index > max(others, default=0)] or numbers
    return [index for index in indexes if index not in numbers], numbers


def _label(row: _Row, indexes: Sequence[int]) -> str:
    return one_line(", ".join(row[index] or "-" for index in indexes))


def _value(text: str | None) -> float | None:
    """Return the number in a cell, or None if it has none that can be drawn."""
    return value if text and math.isfinite(value := float(text)) else None


def _bars(pairs: Sequence[tuple[str, str]], width: int) -> list[str]:
    """Draw each label with its number and its bar. Bars start at zero, and a negative one goes to the left of that."""
    label_width = min(max((cells(label) for label, _ in pairs), default=0), width // _LABEL_SHARE)
    number_width = max((len(text) for _, text in pairs), default=0)
    room = max(width - label_width - number_width - len("    "), _MIN_PLOT_WIDTH)
    values = [_value(text) or 0 for _, text in pairs]
    low, high = min([0, *values]), max([0, *values])
    zero = round(_share(0, low, high) * room)
    lines = []
    for (label, text), value in zip(pairs, values, strict=True):
        length = (_share(value, low, high) - _share(0, low, high)) * room
        left, right = "█" * math.ceil(-length), bar(max(0, min(length, room - zero)))
        drawn = left[:zero].rjust(zero) + right
        lines.append(
            f"{_padded(label, label_width)}  {text:>{number_width}}  {_painted(drawn.rstrip(), CYAN)}".rstrip()
        )
    return lines


def _padded(label: str, width: int) -> str:
    if cells(label) > width:
        label = label[:width]
        while label and cells(label) >= width:
            label = label[:-1]
        label += "…"
    return label + " " * (width - cells(label))


def _points(rows: Sequence[_Row], time_index: int, index: int) -> list[_Point]:
    """Return the points in time order, or none if they make no line, as when a row has no time or there is only one."""
    points = []
    for row in rows:
        time, text = row[time_index] or "", row[index] or ""
        try:
            moment = datetime.fromisoformat(time)
        except ValueError:
            return []
        if (value := _value(text)) is not None:
            points.append(_Point(moment.replace(tzinfo=UTC).timestamp(), value, time, text))
    points.sort()
    return points if points and points[0].x < points[-1].x else []


def _line(points: Sequence[_Point], width: int) -> list[str]:
    """Draw a line through every point, so that no peak is lost, with the extremes written at the axes."""
    lowest, highest = min(points, key=lambda point: point.y), max(points, key=lambda point: point.y)
    margin = max(len(lowest.text), len(highest.text))
    columns = max(width - margin - len(" ┤"), _MIN_PLOT_WIDTH)
    height = _LINE_HEIGHT if lowest.y < highest.y else 1
    right, bottom = columns * _DOTS_ACROSS - 1, height * _DOTS_DOWN - 1
    dots = [
        (round(_share(x, points[0].x, points[-1].x) * right), round((1 - _share(y, lowest.y, highest.y)) * bottom))
        for x, y, _, _ in points
    ]
    grid = [[0] * columns for _ in range(height)]
    for (x, y), (next_x, next_y) in set(pairwise(dots)):
        steps = max(next_x - x, abs(next_y - y), 1)
        for step in range(steps + 1):
            column, across = divmod(x + round((next_x - x) * step / steps), _DOTS_ACROSS)
            row, down = divmod(y + round((next_y - y) * step / steps), _DOTS_DOWN)
            grid[row][column] |= _DOTS[down][across]
    marks, lines = {0: highest.text, height - 1: lowest.text}, []
    for index, bits in enumerate(grid):
        drawn = "".join(chr(_BLANK_BRAILLE + each) if each else " " for each in bits).rstrip()
        lines.append(f"{marks.get(index, ''):>{margin}} {'┤' if index in marks else '│'}{_painted(drawn, CYAN)}")
    first, last, indent = points[0].time, points[-1].time, " " * margin
    return [*lines, f"{indent} └{'─' * columns}", f"{indent}  {first} {last.rjust(columns - len(first) - 1)}"]


def _share(value: float, low: float, high: float) -> float:
    """Return how far `value` lies from `low` towards `high`. The halves keep the largest doubles from overflowing."""
    return (value / 2 - low / 2) / (high / 2 - low / 2) if high / 2 > low / 2 else 0


def _painted(text: str, style: Style) -> str:
    return console.paint(text, style if console.is_capable() else PLAIN)
