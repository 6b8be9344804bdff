"""A query's rows go to stdout as they come: as lines, as a table or as a chart."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from aitools.kept.row_job import Batch, Heading
from aitools.tables.needs import NUMERIC
from aitools.terminal.console import one_line, write, write_bytes


def show(heading: Heading, batches: Iterable[Batch]) -> bool:
    """Print the rows under their header, and tell whether there were any."""
    has_rows = False

    def noted() -> Iterator[Any]:
        nonlocal has_rows
        for batch in batches:
            has_rows = True
            yield batch

    if heading.output == "chart":
        from aitools.terminal import chart

        chart.show(heading.columns, heading.types, (row for batch in noted() for row in batch))
    elif heading.output == "table":
        from aitools.terminal.listing import show_aligned

        numbers = [index for index, name in enumerate(heading.types) if re.match(NUMERIC, name)]
        lines = ([one_line(cell or "") for cell in row] for batch in noted() for row in batch)
        show_aligned(list(map(one_line, heading.columns)), lines, numbers)
    else:
        write(heading.header)
        for batch in noted():
            if os.isatty(1):
                write(batch.decode(errors="backslashreplace"))
            else:
                write_bytes(batch)
    return has_rows
