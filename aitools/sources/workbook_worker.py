"""The worker reads a workbook from stdin, and writes its sheets as CSV in the messages that `workbooks` reads."""

import io
import marshal
import re
import resource
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any

import orjson
from python_calamine import CalamineSheet, CalamineWorkbook, CellError, PasswordError, SheetTypeEnum

from aitools.sources.cell_formats import Looks, number_text, read_looks
from aitools.sources.cells import csv_block, texts_of

_BATCH_CELLS = 50_000
_LENGTH_BYTES = 8
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789.", b"0000000000")
_TOO_LONG = b"0" * 17  # With its point, a number this long has more than the 15 digits that a spreadsheet shows.


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold the cells.
    with suppress(ValueError, OSError):  # macOS refuses this limit, and the user's own may be lower.
        resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[1]), int(sys.argv[1])))
    try:
        _convert(sys.stdin.buffer.read())
    except PasswordError:
        _send("encrypted", "")
    except MemoryError:
        _send("memory", "")
    except BaseException as error:  # A panic in the library is no Exception.
        # The library has no class of error for its own limit on a sheet's cells.
        _send("memory" if "limit exceeded" in str(error) else "damaged", str(error))


def _convert(content: bytes) -> None:
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    looks_of, has_merges = read_looks(content)
    for sheet in workbook.sheets_metadata:
        if sheet.typ != SheetTypeEnum.WorkSheet:
            continue
        with ThreadPoolExecutor(1) as thread:  # The library lets go of the interpreter's lock while it reads.
            pending = thread.submit(looks_of, sheet.name)
            cells = workbook.get_sheet_by_name(sheet.name, load_merged_cells=has_merges)
        looks = pending.result()
        for (top, left), (bottom, _) in cells.merged_cell_ranges if has_merges else ():
            looks.merge(top, left, bottom)
        for block in _blocks(cells, looks):
            _send("rows", sheet.name, block)
        if looks.formulas:
            _send("formulas", sheet.name, looks.formulas)
        del cells


def _blocks(sheet: CalamineSheet, looks: Looks) -> Iterator[bytes]:
    """Yield a sheet as CSV, from its first row and column with a cell. A long run of empty rows is shortened."""
    corners = [*filter(None, [sheet.start, sheet.end]), *looks.corners]
    if not corners:
        return
    left, right = min(column for _, column in corners), max(column for _, column in corners)
    rows = _rows(sheet, left, right, max(row for row, _ in corners))
    blank = b"," * (right - left) + b"\n" if right > left else b'""\n'
    top, has_begun = 0, False
    while batch := list(islice(rows, _BATCH_CELLS // (right - left + 1) + 1)):
        columns = enumerate(zip(*batch, strict=True), left)
        block = csv_block(_texts(looks.applied(values, top, column)) for column, values in columns)
        top += len(batch)
        if not has_begun:
            block = re.sub(rb"\A(?:%s)++" % blank, b"", block)
        if block and block != blank * len(batch):
            has_begun = True
            yield block


def _rows(sheet: CalamineSheet, left: int, right: int, bottom: int) -> Iterator[list[Any]]:
    """Yield the rows from the sheet's top to `bottom`, each with the columns from `left` to `right`."""
    count = 0
    if sheet.start and sheet.end:
        before, after = [""] * (sheet.start[1] - left), [""] * (right - sheet.end[1])
        rows = sheet.iter_rows(preserve_errors=True)
        yield from ([*before, *row, *after] for row in rows) if before or after else rows
        count = sheet.end[0] + 1
    yield from ([""] * (right - left + 1) for _ in range(count, bottom + 1))


def _texts(values: Sequence[Any]) -> Sequence[str]:
    """Return the text of each value in a column. A column of plain numbers or of dates is written in one call."""
    types = set(map(type, values))
    if types <= {float, int}:
        written = orjson.dumps(values)[1:-1] + b","
        if b"e" not in written and _TOO_LONG not in written.translate(_DIGITS_AS_ZEROS):
            return written.decode().replace(".0,", ",").split(",")[:-1]
    elif types == {date}:
        return orjson.dumps(values).decode()[2:-2].split('","')
    return values if types == {str} else texts_of(values, _text)


def _text(value: object) -> str:
    match value:
        case str():
            return value
        case bool():
            return "TRUE" if value else "FALSE"
        case float() | int():
            return number_text(value)
        case CellError():
            return value.value
        case timedelta():
            minutes, seconds = divmod(abs(value.total_seconds()), 60)
            clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
            return f"-{clock}" if value.days < 0 else clock
        case datetime() | time() if value.microsecond:
            return str(value)[:-3]  # A spreadsheet's times are exact only to a millisecond.
    return str(value)


def _send(*message: str | bytes | int) -> None:
    data = marshal.dumps(message)
    sys.stdout.buffer.writelines([len(data).to_bytes(_LENGTH_BYTES), data])
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
