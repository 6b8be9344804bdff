"""The formatter `json`: an array, with a line for each record."""

from collections.abc import Iterator, Sequence
from typing import Any

from aitools.core import codec
from aitools.core.events import Notify
from aitools.core.params import Params
from aitools.pipe.formatters.by_record import ByRecord, Write
from aitools.pipe.readers.records import Records


def _writer(found: Records, params: Params, notify: Notify) -> Write:
    def write(values: Sequence[Any]) -> Iterator[str]:
        # A name that no record uses would be lost, so then the header goes as it came.
        unused = set(found.header).difference(*(value for value in values if isinstance(value, dict)))
        other = found.head.splitlines() if unused else found.other_lines
        yield "["
        for index, value in enumerate([*other, *values] if found.header else [*values, *other]):
            yield (",\n" if index else "") + codec.dumps(value)
        yield "]\n"

    return write


render, parts = ByRecord(_writer).render, ByRecord(_writer).parts
