"""What the formatters of records share. Each of them has only to write a run of values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from aitools.core import codec
from aitools.core.events import Notify
from aitools.core.params import Params
from aitools.pipe import readers
from aitools.pipe.limits import gather, too_big
from aitools.pipe.parts import of_records
from aitools.pipe.readers import fields
from aitools.pipe.readers.records import Hints, Records
from aitools.pipe.reading import Reading

Write = Callable[[Sequence[Any]], Iterable[str]]

_RECORD_OVERHEAD = 32


class ByRecord(NamedTuple):
    writer: Callable[[Records, Params, Notify], Write]

    def render(self, blocks: Iterator[str], params: Params, reading: Reading, notify: Notify) -> str:
        found, limit = _read(blocks, params, reading, notify), params["max_input"]
        values, size = [], 0
        for row in found.rows:
            values.append(row.value)
            # With fields picked, the input may be any size, so what is kept of it is measured here.
            if reading.fields and (size := size + len(codec.dumpb(row.value)) + _RECORD_OVERHEAD) > limit:
                raise too_big("what is picked from the input", limit, "use --split to ask in parts")
        return "" if found.kind == "lines" and not values else _text(self.writer(found, params, notify)(values), limit)

    def parts(
        self, blocks: Iterator[str], params: Params, reading: Reading, notify: Notify, tokens: int
    ) -> Iterator[str]:
        found = _read(blocks, params, reading, notify)
        write = self.writer(found, params, notify)
        return of_records((row.value for row in found.rows), lambda run: _text(write(run), params["max_input"]), tokens)


def _read(blocks: Iterator[str], params: Params, reading: Reading, notify: Notify) -> Records:
    hints = Hints(params["input"], fields=reading.fields, header=reading.header, notify=notify)
    found = readers.read(blocks, params["max_input"], hints)
    return fields.select(found, reading.fields) if reading.fields else found


def _text(pieces: Iterable[str], limit: int) -> str:
    ways_out = "use '-f table' or --fields to send less, --split to ask in parts"
    return gather(pieces, limit, "the formatted input", ways_out) or "[]\n"
