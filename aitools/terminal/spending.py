"""Shows what was spent."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from aitools.core.values import show_dollars
from aitools.terminal import listing

_COUNTS = ("calls", "input", "cached", "output")
_BAR_WIDTH = 8
_EIGHTHS = " ▏▎▍▌▋▊▉"


def show(rows: Sequence[Mapping[str, Any]], total: Mapping[str, Any], *, keys: Sequence[str]) -> None:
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
    listing.show(lines, [*keys, *_COUNTS, "cost", *[""] * has_bars], as_json=False)


def _known(row: Mapping[str, Any]) -> float:
    return float(row["cost"] or row.get("known_cost", 0))


def _cost(row: Mapping[str, Any]) -> str:
    if row["cost"] is not None:
        return show_dollars(row["cost"])
    return f"{show_dollars(_known(row))}+unknown" if _known(row) else "unknown"
