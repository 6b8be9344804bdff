"""A workbook's library gives each cell's value, and this module finds where the user sees something else.

That is a percentage, an id with leading zeros, a merged cell, a formula with no saved result, and in ods an error.
"""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import product
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

Look = Callable[[Any], Any]
"""A Look turns a cell's value into what the user sees."""

_MAX_EXACT = 2**53  # A float holds every whole number up to this.
_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}
_LITERAL = r'"[^"]*"|\\.'
_SCAN_BYTES = 4 << 20
_OPEN_DOCUMENT = "{urn:oasis:names:tc:opendocument:xmlns:"
_TABLE, _OFFICE = f"{_OPEN_DOCUMENT}table:1.0}}", f"{_OPEN_DOCUMENT}office:1.0}}"
_CALC_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"
# This matches a formula that has no result after it, as in <c r="B2"><f>A2*2</f><v/></c>.
_UNSAVED_FORMULA = rb"""(?x)
    <(?:\w+:)?f (?: [ ][^<>]*+(?<=/)> | (?:[ ][^<>]*+)?> (?P<formula>[^<]*+) </(?:\w+:)?f> )
    \s*+ (?: <(?:\w+:)?v (?: [ ]?/> | ></(?:\w+:)?v> ) \s*+ )?
    </(?:\w+:)?c>
"""


class Looks:
    """Looks holds, for one sheet, the cells that the user sees as other than their values."""

    def __init__(self) -> None:
        self.by_column: defaultdict[int, dict[int, Look]] = defaultdict(dict)
        self.corners: list[tuple[int, int]] = []  # These are the cells that the library may take to be empty.
        self.formulas = 0
        self._merged: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)  # Each is a top and a bottom row.
        self._above: dict[int, Any] = {}

    def replace(self, row: int, column: int, text: str) -> None:
        self.by_column[column][row] = lambda _: text
        self.corners.append((row, column))

    def merge(self, top: int, column: int, bottom: int) -> None:
        if bottom > top:
            self._merged[column].append((top, bottom))

    def applied(self, values: Sequence[Any], top: int, column: int) -> Sequence[Any]:
        """Return the values of a column from the row `top` on, as the user sees them. Rows must come in order."""
        if looks := self.by_column.get(column):
            values = [look(value) if (look := looks.get(row)) else value for row, value in enumerate(values, top)]
        if merged := self._merged.get(column):
            values = list(values)
            if not top:
                merged.sort(reverse=True)
            for index, value in enumerate(values):
                while merged and merged[-1][1] < top + index:
                    merged.pop()
                is_covered = merged and merged[-1][0] < top + index and value == ""
                # A label is true of each row that it spans, but an amount that was repeated would be counted twice.
                if is_covered and not isinstance(self._above[column], float | int):
                    values[index] = self._above[column]
                self._above[column] = values[index]
        return values


def number_text(number: float) -> str:
    """Return a number with the 15 digits that a spreadsheet shows, or with all of them if it is whole."""
    return str(int(number)) if abs(number) <= _MAX_EXACT and number == int(number) else f"{number:.15g}"


def read_looks(content: bytes) -> tuple[Callable[[str], Looks], bool]:
    """Return what finds the looks of a named sheet, and whether its merged cells are left to the library."""
    if not content.startswith(b"PK"):
        return _Xls(content).looks, True
    archive = zipfile.ZipFile(io.BytesIO(content))
    if "content.xml" in archive.namelist():
        return _ods_looks(archive).__getitem__, False
    if "xl/workbook.xml" in archive.namelist():
        return _Xlsx(archive).looks, False
    return lambda sheet: Looks(), True  # This is xlsb.


@cache
def _look(number_format: str) -> Look | None:
    """Return the look of a format for percentages, such as 0.0%, or for ids, such as 000 or "INV-"0000."""
    pieces = re.findall(rf"{_LITERAL}|\[[^]]*\]|[_*].|.", number_format)
    pieces = pieces[: pieces.index(";")] if ";" in pieces else pieces  # Later sections are for negative numbers.
    signs = [piece for piece in pieces if len(piece) == 1]
    if "%" in signs:
        return _percentage
    if signs.count("0") > 1 and set(signs) <= set("0-() "):
        return partial(_padded, [piece for piece in pieces if piece[0] not in "[_*"])
    return None


def _percentage(value: Any) -> Any:
    return f"{value * 100:.15g}%" if type(value) in (float, int) else value


def _padded(pieces: list[str], value: Any) -> Any:
    if type(value) not in (float, int) or value < 0 or value != int(value):
        return value
    places = pieces.count("0")
    digits = str(int(value)).zfill(places)
    groups = iter([digits[: len(digits) - places + 1], *digits[len(digits) - places + 1 :]])
    return "".join(next(groups) if piece == "0" else piece.strip('"').removeprefix("\\") for piece in pieces)


class _Xlsx:
    """_Xlsx searches the XML of sheets for the few cells that matter, since parsing it would take far longer."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        targets = {each.get("Id"): each.get("Target", "") for each in self._parsed("xl/_rels/workbook.xml.rels")}
        self._members = {}
        for sheet in self._parsed("xl/workbook.xml").iterfind("{*}sheets/*"):
            target = targets[next(value for key, value in sheet.items() if key.endswith("}id"))]
            self._members[sheet.get("name")] = "xl/" + target.removeprefix("/").removeprefix("xl/")
        styles = self._parsed("xl/styles.xml")
        own = {each.get("numFmtId", ""): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")}
        formats = [
            (_BUILT_IN_FORMATS | own).get(each.get("numFmtId", ""), "") for each in styles.iterfind("{*}cellXfs/*")
        ]
        self._styles = {b"%d" % index: look for index, code in enumerate(formats) if (look := _look(code))}

    def looks(self, sheet: str) -> Looks:
        looks = Looks()
        for xml in self._pieces(self._members[sheet]):
            if self._styles:
                self._find_styled(xml, looks)
            if b"f>" in xml or b' si="' in xml:  # The second marks a cell that shares another's formula.
                self._find_formulas(xml, looks)
        for letters, top, bottom in re.findall(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"', xml):
            looks.merge(int(top) - 1, _column(letters), int(bottom) - 1)
        return looks

    def _find_styled(self, xml: bytes, looks: Looks) -> None:
        wanted = b"|".join(self._styles)
        # A cell's position may stand before or after its style. An empty cell, which ends in "/>", does not matter.
        before = re.findall(rb' r="([A-Z]+)(\d+)"(?: t="n")? s="(%s)"[^<>]*+(?<!/)>' % wanted, xml)
        after = re.findall(rb' s="(%s)"[^<>]*? r="([A-Z]+)(\d+)"' % wanted, xml) if b'" r="' in xml else []
        for letters, row, style in [*before, *((letters, row, style) for style, letters, row in after)]:
            looks.by_column[_column(letters)][int(row) - 1] = self._styles[style]

    def _find_formulas(self, xml: bytes, looks: Looks) -> None:
        from html import unescape

        for found in re.finditer(_UNSAVED_FORMULA, xml):
            cell = xml[xml.rfind(b"<", 0, found.start()) : found.start()]
            position = re.search(rb' r="([A-Z]+)(\d+)"', cell)
            if position and b't="str"' not in cell:  # With that type, the result was saved, and is empty text.
                formula = unescape((found["formula"] or b"(a formula)").decode(errors="replace"))
                looks.replace(int(position[2]) - 1, _column(position[1]), f"={formula}")
                looks.formulas += 1

    def _pieces(self, member: str) -> Iterator[bytes]:
        """Yield a sheet's XML in pieces of whole rows, in which every cell says where it is, and then the rest."""
        names = {name.lower(): name for name in self._archive.namelist()}
        positions, rest = None, b""
        with self._archive.open(names[member.lower()]) as file:
            while more := file.read(max(_SCAN_BYTES, len(rest))):
                xml, end, rest = (rest + more).rpartition(b"row>")
                if not positions and (first := re.search(rb"<(?:\w+:)?c(?: [^<>]*)?>", xml)):
                    positions = _Positions(are_given=b' r="' in first[0])
                yield positions.added(xml + end) if positions else b""
        yield rest

    def _parsed(self, member: str) -> Element:
        return ElementTree.fromstring(self._archive.read(member) if member in self._archive.namelist() else "<none/>")


class _Positions:
    """_Positions gives cells their positions in a sheet whose writer has left them to be counted."""

    def __init__(self, *, are_given: bool) -> None:
        self._are_given = are_given
        self._row = self._column = 0

    def added(self, xml: bytes) -> bytes:
        return xml if self._are_given else re.sub(rb"(<(?:\w+:)?(row|c))(?=[ />])([^<>]*)", self._numbered, xml)

    def _numbered(self, tag: re.Match[bytes]) -> bytes:
        given = re.search(rb' r="([A-Z]*)(\d+)"', tag[3])
        if tag[2] == b"row":
            self._row, self._column = int(given[2]) if given else self._row + 1, 0
            return tag[0]
        self._column = _column(given[1]) + 1 if given else self._column + 1
        letters, number = b"", self._column
        while number:
            number, letter = divmod(number - 1, 26)
            letters = bytes([ord("A") + letter]) + letters
        return tag[0] if given else b'%s r="%s%d"%s' % (tag[1], letters, self._row, tag[3])


@cache
def _column(letters: bytes) -> int:
    """Return the index of a column such as AB."""
    return letters[-1] - ord("A") + (26 * (_column(letters[:-1]) + 1) if letters[:-1] else 0)


class _Xls:
    """_Xls reads the formats of an xls workbook with xlrd, which is slow, and so reads a sheet only if it must."""

    def __init__(self, content: bytes) -> None:
        import xlrd  # type: ignore[import-untyped]

        book = xlrd.open_workbook(file_contents=content, formatting_info=True, on_demand=True, logfile=io.StringIO())
        formats = (book.format_map.get(style.format_key) for style in book.xf_list)
        self._book, self._styles = book, [each and _look(each.format_str or "") for each in formats]

    def looks(self, sheet: str) -> Looks:
        looks = Looks()
        if any(self._styles):
            cells = self._book.sheet_by_name(sheet)
            for row in range(cells.nrows):
                for column, cell in enumerate(cells.row(row)):
                    if cell.value != "" and (look := self._styles[cell.xf_index]):
                        looks.by_column[column][row] = look
            self._book.unload_sheet(sheet)
        return looks


def _ods_looks(archive: zipfile.ZipFile) -> defaultdict[str, Looks]:
    """Return the looks of each sheet of an ods workbook, which stores the text of each cell beside its value."""
    found: defaultdict[str, Looks] = defaultdict(Looks)
    looks, top = Looks(), 0
    with archive.open("content.xml") as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag == f"{_TABLE}table-row":
                rows, left = range(top, top := top + _repeats(element, "rows-repeated")), 0
                for cell in element:
                    columns = range(left, left := left + _repeats(cell, "columns-repeated"))
                    _add_ods_cell(looks, cell, rows, columns)
                element.clear()
            elif element.tag == f"{_TABLE}table":
                found[element.get(f"{_TABLE}name", "")], looks, top = looks, Looks(), 0
    return found


def _repeats(element: Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _add_ods_cell(looks: Looks, cell: Element, rows: range, columns: range) -> None:
    if (spanned := _repeats(cell, "rows-spanned")) > 1:
        looks.merge(rows[0], columns[0], rows[0] + spanned - 1)
    value_type, formula = cell.get(f"{_OFFICE}value-type"), cell.get(f"{_TABLE}formula")
    shown = "".join(text for line in cell.iterfind("{*}p") for text in line.itertext())
    is_id = value_type == "float" and re.fullmatch(r"0\d[\d-]*", shown)
    if value_type == "percentage":
        for column in columns:
            looks.by_column[column].update(dict.fromkeys(rows, _percentage))
        return
    if formula and not value_type and not len(cell):
        shown = "=" + formula.partition("=")[2]
        looks.formulas += 1
    elif not (is_id or cell.get(_CALC_TYPE) == "error" or (formula and shown.startswith(("#", "Err:")))):
        return
    for row, column in product(rows, columns):
        looks.replace(row, column, shown)
