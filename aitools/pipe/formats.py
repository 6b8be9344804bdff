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


class Formatter:
    """Reads the input, and writes any run of its `values` with what belongs above them."""

    def __init__(
        self, blocks: Iterable[str], params: Params, fields: Sequence[str], masker: Masker, notify: Notify
    ) -> None:
        self._params, self._masker, self._notify = params, masker, notify
        self._format: str = params["format"]
        self._records = records.read(hiding.without_keys(blocks, masker), params, fields=fields, notify=notify)
        self._is_plain = self._records.kind == "lines"
        if fields:
            # Hidden first, because the field that names a secret may not be among those picked.
            hidden = (row._replace(value=hiding.hide(row.value, masker)) for row in self._records.rows)
            self._records = field_names.select(self._records._replace(rows=hidden), fields)
        self._is_hidden = bool(fields)
        if self._records.beside and self._format not in FORMATS:
            shown = masker.mask(_preface(self._records, masker).strip())[:200]
            notify(Notice("note", f"the formatter gets only the records, and not this: {shown}"))

    def values(self) -> Iterator[Any]:
        for row in self._records.rows:
            yield row.value if self._is_plain or self._is_hidden else hiding.hide(row.value, self._masker)

    def write_all(self) -> str:
        limit = self._params["max_input"]
        values, size = [], 0
        for value in self.values():
            values.append(value)
            # With fields picked, the input may be any size, so what is kept of it is measured here.
            if self._is_hidden and (size := size + len(codec.dumpb(value))) > limit:
                raise too_big("what is picked from the input", limit, "use --split to ask in parts")
        if not values and self._is_plain:
            return ""
        return self.write(values)

    def write(self, values: Sequence[Any]) -> str:
        found, masker = self._records, self._masker
        if self._is_plain and values:
            values = masker.mask("\n".join(values)).split("\n")
        if self._format not in FORMATS:
            from aitools.pipe.scripts import format_records

            if masker.count and not self._is_plain:  # a secret may stand alone above the place that gave it away
                values = [hiding.hide(value, masker) for value in values]
            return masker.mask(format_records(self._format, values, self._params, self._notify))
        if self._format == "json":
            pieces = chain([found.head if not values and not found.beside else ""], table.as_json(values))
        else:
            pieces = chain(table.as_table(values, found.header, found.kind in records.JSON_KINDS))
        ways_out = "use '-f table' or --fields to send less, --split to ask in parts"
        text = gather(
            chain([_preface(found, masker)], pieces), self._params["max_input"], "the formatted input", ways_out
        )
        return masker.mask(text)


def _preface(found: Records, masker: Masker) -> str:
    if isinstance(found.beside, dict):
        return f"Beside the records: {codec.dumps(hiding.hide(found.beside, masker))}\n"
    return f"{found.beside}\n" if found.beside else ""
