"""Stages the records that the ordinary reader gives, as rows under column names.

Python reads a tenth as fast as DuckDB. So once the reader has found a CSV file's dialect and header, the blocks that
can be read in only one way go to DuckDB as they are, and the reader gets the rest.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from aitools.core import codec
from aitools.lookup.sql import identifier
from aitools.lookup.staging import Staging
from aitools.pipe import readers
from aitools.pipe.readers import fields, headers
from aitools.pipe.readers.records import JSON_KINDS, Hints, Line, split

_MOST_COLUMNS = 300  # unless the header has more; JSON with ids for keys would have no end of them
_MOST_ALIKE = 20  # fields
_SCALARS = {str, int, codec.Number}  # `str` spells them as the input did
_BATCH = 1 << 18  # characters
_OTHER, _UNPARSED, _VALUE, _ENTRIES = ("other",), ("unparsed",), ("value",), ("entries",)

_Key = tuple[str, ...] | str
"""A top-level field is its name, and a nested one its path. The columns that we add are paths of one name."""


class RowStager:
    """Looks at the start of the input when it is made, and reads the rest in `stage`."""

    def __init__(self, blocks: Iterable[str], limit: int, hints: Hints, folder: Path) -> None:
        self._handed = self._consumed = 0  # the last line that the reader was given, and that its records cover
        self._can_bypass = False
        self._positions: dict[_Key, int] = {}
        self._batch: list[list[str | None]] = []
        self._is_lone = False  # the input is one JSON document
        self._notes: dict[_Key, str] = {
            _OTHER: "the fields that have no column",
            _UNPARSED: "whole lines that did not fit the columns",
        }
        self.json_columns: set[int] = set()  # those with a list or an object in some cell
        records = readers.read_lines(self._numbered(readers.by_item(blocks, limit, hints), limit), limit, hints)
        self.records = fields.select(records, list(hints.fields)) if hints.fields else records
        self._is_json = records.kind in JSON_KINDS
        dialect = None if hints.fields else records.dialect
        is_plain = dialect and dialect.delimiter in ",;|\t" and not dialect.skipinitialspace and len(records.header) > 1
        self._delimiter = dialect.delimiter if dialect and is_plain else ""  # of the blocks that may bypass the reader
        self.staging = Staging(folder, self._delimiter or ",", keeps_empty_text=self._is_json)

    @property
    def names(self) -> list[str]:
        return [key if isinstance(key, str) else ".".join(key) for key in self._positions]

    @property
    def notes(self) -> dict[int, str]:
        """What the outline says of the columns that we added."""
        return {self._positions[key]: note for key, note in self._notes.items() if key in self._positions}

    def stage(self) -> None:
        header, null = self.records.header, self.records.null
        self._positions = {name: at for at, name in enumerate(header)}
        self._most_columns = max(_MOST_COLUMNS, len(header))
        self._can_bypass = bool(self._delimiter)
        size = 0
        first = list(islice(self.records.rows, 2 if self._is_json else 0))
        self._is_lone = len(first) == 1
        for record in chain(first, self.records.rows):
            if isinstance(record.value, str) and '"' not in record.value:  # not misquoted, so the table has ended
                self._can_bypass = False
            cells = self._cells(record.value)
            self._batch.append([None if cell == null else cell for cell in cells] if null else cells)
            self._consumed = record.line + record.text.count("\n") - 1
            if (size := size + len(record.text)) > _BATCH:
                self._flush()
                size = 0
        if not self._positions:
            self._positions[_VALUE] = 0
        self._flush()

    def _flush(self) -> None:
        self.staging.write_rows(self._batch, max(len(self._positions), 1))
        self._batch = []

    def _cells(self, value: Any) -> list[str | None]:
        if not self._is_json and isinstance(value, dict) and tuple(value) == self.records.header:
            return list(value.values())
        cells: list[str | None] = [None] * len(self._positions)
        others: list[tuple[str, Any]] = []
        if isinstance(value, list):
            value = {headers.unnamed(at): item for at, item in enumerate(value)}
        if isinstance(value, dict):
            self._spread((), value, cells, others)
        else:
            self._put(_VALUE if self._is_json else _UNPARSED, value, cells)
        if others:
            self._put(_OTHER, codec.keeping_repeats(others), cells)
        return cells

    def _spread(
        self, path: tuple[str, ...], value: dict[str, Any], cells: list[str | None], others: list[tuple[str, Any]]
    ) -> None:
        """Objects become columns. Lists and maps stay whole, since a column for each item would defeat counting."""
        positions = self._positions
        if self._is_lone and _is_map(value):
            column = identifier(".".join(path or _ENTRIES))
            self._notes[path or _ENTRIES] = (
                f"{len(value)} entries; join json_each({column}) for the key and value of each"
            )
            self._put(path or _ENTRIES, value, cells)
            return
        for name, item in value.items():
            key, kind = (*path, name) if path else name, type(item)
            if kind in _SCALARS and (at := positions.get(key)) is not None:  # nearly every cell, so spared a call
                cells[at] = str(item)
            elif kind is dict and item:
                self._spread((*path, name), item, cells, others)
            elif key in positions or len(positions) < self._most_columns:
                self._put(key, item, cells)
            else:
                others.append((".".join((*path, name)), item))

    def _put(self, key: _Key, item: Any, cells: list[str | None]) -> None:
        if (at := self._positions.setdefault(key, len(cells))) == len(cells):
            cells.append(None)
        if item is not None:
            cells[at] = item if isinstance(item, str) else codec.dumps(item)
        if isinstance(item, (dict, list)):
            self.json_columns.add(at)

    def _numbered(self, blocks: Iterable[str], limit: int) -> Iterator[Line]:
        for text in split(self._irregular(blocks), limit):
            self._handed += 1
            yield self._handed, text

    def _irregular(self, blocks: Iterable[str]) -> Iterator[str]:
        """The blocks that the reader must see. The others are staged here."""
        ends_line = True
        for block in filter(None, blocks):
            if self._can_bypass and ends_line and self._consumed == self._handed and self._bypass(block):
                self._handed = self._consumed = self._handed + block.count("\n")
            else:
                ends_line = block.endswith("\n")
                yield block

    def _bypass(self, block: str) -> bool:
        delimiter, width = self._delimiter, len(self.records.header)
        padding = delimiter * (len(self._positions) - width)
        if not _is_regular(block, delimiter, width, allows_breaks=not padding and delimiter != "\t"):
            return False
        if self._batch:
            self._flush()
        text = block.replace("\r\n", "\n") if "\r" in block else block
        text = text.replace("\n", padding + "\n") if padding else text
        self.staging.write(text, len(self._positions), len(block) + len(padding))
        return True


def _is_regular(block: str, delimiter: str, width: int, *, allows_breaks: bool) -> bool:
    """Whether the block is whole rows of `width` cells, none of them blank, with quotes only as RFC 4180 has them."""
    if not block.endswith("\n") or re.search(rf'\n[\s"{delimiter}]*?\n', "\n" + block):
        return False
    if '"' not in block:
        others = bytes(range(256)).translate(None, f"{delimiter}\r\n".encode())
        skeleton = block.encode(errors="replace").translate(None, others)
        if b"\r" in skeleton and block.count("\r\n") == skeleton.count(b"\r"):
            skeleton = skeleton.replace(b"\r", b"")
        return skeleton == (delimiter * (width - 1) + "\n").encode() * skeleton.count(b"\n")
    inside = '[^"\r]*+' if allows_breaks else '[^"\r\n]*+'
    cell = f'(?>"{inside}(?:""{inside})*+"|[^"\r\n{delimiter}]*+)'
    return bool(re.fullmatch(f"(?:{cell}(?:[{delimiter}]{cell}){{{width - 1}}}\r?\n)*+", block))


def _is_map(value: dict[str, Any]) -> bool:
    """Whether the keys are ids rather than the names of fields."""
    return len(value) > (_MOST_ALIKE if len(set(map(type, value.values()))) == 1 else _MOST_COLUMNS)
