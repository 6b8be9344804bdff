"""The formatters that work on records: `json`, `table` and scripts."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from aitools.core import codec
from aitools.core.events import Notice, Notify
from aitools.core.params import FORMATS, Params
from aitools.pipe import fields as field_names
from aitools.pipe import hiding, records, table
from aitools.pipe.limits import gather, too_big
from aitools.pipe.lines import Records
from aitools.pipe.masking import Masker

_RECORD_OVERHEAD = 32


class Formatter:
    """Reads the input, and writes any run of its `values` together with what stood around the records."""

    def __init__(
        self, blocks: Iterable[str], params: Params, fields: Sequence[str], masker: Masker, notify: Notify
    ) -> None:
        self._params, self._masker, self._notify = params, masker, notify
        self._format: str = params["format"]
        found = records.read(hiding.without_keys(blocks, masker), params, fields=fields, notify=notify)
        self._is_plain = found.kind == "lines"
        if not self._is_plain:  # first, because the field that names a secret may not be among those picked
            found = found._replace(rows=hiding.hide_all(found.rows, masker))
        self._records = field_names.select(found, fields) if fields else found
        self._is_picked = bool(fields)
        self._beside = _beside(self._records, masker)
        if self._beside and self._format not in FORMATS:
            notify(Notice("note", f"the formatter gets only the records, and not this: {self._beside[0][:200]}"))

    def values(self) -> Iterator[Any]:
        return (row.value for row in self._records.rows)

    def write_all(self) -> str:
        limit = self._params["max_input"]
        values, size = [], 0
        for value in self.values():
            values.append(value)
            # With fields picked, the input may be any size, so what is kept of it is measured here.
            if self._is_picked and (size := size + len(codec.dumpb(value)) + _RECORD_OVERHEAD) > limit:
                raise too_big("what is picked from the input", limit, "use --split to ask in parts")
        return "" if self._is_plain and not values else self.write(values)

    def write(self, values: Sequence[Any]) -> str:
        found, masker = self._records, self._masker
        if self._is_plain:  # together, because a secret may take several lines
            values = masker.mask("\n".join(values)).split("\n")
        if self._format not in FORMATS:
            from aitools.pipe.scripts import format_records

            if masker.count and not self._is_plain:  # a secret may stand alone above the place that gave it away
                values = [hiding.hide(value, masker) for value in values]
            return masker.mask(format_records(self._format, values, self._params, self._notify))
        pieces: Iterable[str]
        if self._format == "json":
            # A name that no record uses would be lost, so then the header goes as it came.
            unused = set(found.header).difference(*(value for value in values if isinstance(value, dict)))
            above = masker.mask(found.head).splitlines() if unused and not self._is_picked else self._beside
            pieces = table.as_json([*above, *values] if found.header else [*values, *above])
        else:
            rows = table.as_table(values, found.header, found.kind in records.JSON_KINDS)
            lines = [f"{line}\n" for line in self._beside]
            pieces = chain(lines, rows) if found.header else chain(rows, lines)
        ways_out = "use '-f table' or --fields to send less, --split to ask in parts"
        return masker.mask(gather(pieces, self._params["max_input"], "the formatted input", ways_out) or "[]\n")


def _beside(found: Records, masker: Masker) -> list[str]:
    """What was in the input but in no record, as lines of text."""
    if isinstance(found.beside, dict):
        return [f"Beside the records: {codec.dumps(hiding.hide(found.beside, masker))}"]
    return masker.mask(found.beside).splitlines() if found.beside else []
