"""This module finds the headers of tables that have a secret column, however the table is printed."""

from aitools.secrets.cells import RULE, Aligned, Columns, Delimited, Rows, Tuples
from aitools.secrets.names import ANCHORS, KEY, LIKELY, NONE, PASSWORD, Hint, hint_of, is_foreign, looks_random
from aitools.secrets.search import Hide, SearchText, Span, hits, line_before, regex

_ANCHORS = (*ANCHORS, b"value", b"-[ record ")
_LABELS = b"name key variable variablename setting settingname parameter parameterkey option optionname field".split()
_LABELS += b"property metakey configkey".split()
_VALUES = (b"value", b"parametervalue", b"optionvalue", b"metavalue", b"configvalue", b"settingvalue", b"setting")
_SEPARATORS = (b"\t", b"|", "│".encode(), b",", b";")
_WIDEST_HEADER = 20_000
_NOT_A_HEADER = rb'\{|=(?![^(),]{0,20}\))|[0-9]:[0-9]|":|://|\.\w++\('
# CSV that starts with a plain name and has no time or address for a cell. One odd name does not make it code.
_NAMES = rb'(?:"[^"]*+"|[\w\x80-\xff #.-]*+)(?:[,;\t](?![0-9][-0-9 T/.]*+:|\w++://)(?:"[^"]*+"|[^",;\t]*+))++'
_LINE_NUMBER = rb"^ ++[0-9]++\t"  # of `cat -n` and `nl`
_NOTE = rb"(?: ?(?:\([^()=]++\)|\[[^\[\]]++\]))?"  # after a column's name
_COPY = rb"(?i)COPY \S++ \(([^()]++)\) FROM stdin"
_INSERT = rb"(?i)(?:INSERT|REPLACE) (?:\w++ ){0,2}?INTO [^\s(]++ ?\(([^()]{1,4000}+)\)"
_JSON_ROWS = rb"""(?:\[\s*+|"columns": ?)\[((?:"[^"\n]{0,80}+",? ?){2,200}+)\],"""


class Tables:
    def __init__(self, hide: Hide) -> None:
        self._hide = hide
        self._rows: Rows | None = None  # of the table that the last block ended in
        self._above = [b"", b""]  # that block's last lines

    def mask(self, data: bytes, separator: bytes) -> bytes:
        """There is a `separator` if the input as a whole is CSV."""
        pieces: list[bytes] = []
        done = seen = self._read(data, 0, pieces)
        text = SearchText(data if done < len(data) else b"", 0, separator)
        is_assigned = regex(rb'[\w.-]{0,64}+(?:"?=|":|:(?!"? *+[,;\t|\r\n]))').match
        for _, hit, _ in hits(_ANCHORS, text.lower):
            if hit < seen or is_assigned(data, hit):
                continue
            start, seen = text.line(hit)
            table = self._table_at(data, start, seen) if start >= done else None
            if table and not (separator and text.cell(start)):  # the inside of a cell is searched by itself
                self._rows, first = table
                pieces.append(data[done:first])
                done = self._read(data, first, pieces)
                seen = max(seen, done)
        self._above = self._lines_above(data, len(data))
        return b"".join([*pieces, data[done:]]) if pieces else data

    def _read(self, data: bytes, start: int, pieces: list[bytes]) -> int:
        if not self._rows:
            return start
        end = self._rows.mask(data, start, pieces, lambda first, last: bool(self._table_at(data, first, last)))
        if end < len(data):
            self._rows = None
        return end

    def _lines_above(self, data: bytes, start: int) -> list[bytes]:
        """The two lines above `start`, which may lie in the block before."""
        last = line_before(data, start)
        higher = line_before(data, start - len(last))
        return [*self._above, *filter(None, [higher, last])][-2:]

    def _table_at(self, data: bytes, start: int, end: int) -> tuple[Rows, int] | None:
        """The table whose header is this line, and where its reading begins."""
        line = data[start : min(end, start + _WIDEST_HEADER)].rstrip(b"\r\n")
        if line.startswith(b"-[ RECORD "):  # psql's expanded display
            return self._barred(Columns(2, {1: PASSWORD}, label=0), b"|", b"name | value"), end
        if line[:5].upper() == b"COPY " and (copy := regex(_COPY).match(line)):
            columns = _columns(copy[1].split(b","))
            return columns and (Delimited(columns, b"\t", self._hide), end)
        if (b"INTO " in line or b"into " in line or b'["' in line) and (table := self._tuples(line, start)):
            return table
        if not line.strip():
            return None
        higher, above = self._lines_above(data, start)
        if line.count(b'"') % 2 and regex(rb'(?:^|[,;\t])"[^"]*+\Z').search(above):  # a name that is wrapped
            line, above, higher = above.rstrip() + b" " + line, higher, b""
        if line.startswith(b"@@ "):  # git repeats a line from above the hunk here, which may be the header
            line, above = b" " + line.rpartition(b"@@ ")[2], b"@@"
        elif regex(_NOT_A_HEADER).search(line) and not regex(_NAMES).fullmatch(line):
            return None
        elif above.strip() and regex(RULE).match(above) and not regex(RULE).match(higher):
            above = higher  # this is the first row, and that was the header
        is_first = not above
        if delimited := self._delimited(line, above, is_second=not higher):
            return delimited, end
        aligned = self._aligned(line, above, is_first)
        return (aligned, start) if aligned else None

    def _tuples(self, line: bytes, start: int) -> tuple[Rows, int] | None:
        header = regex(_INSERT).search(line) or regex(_JSON_ROWS).search(line)
        if header and (columns := _columns(header[1].split(b","))):
            return Tuples(columns, self._hide), start + header.end()
        return None

    def _delimited(self, line: bytes, above: bytes, *, is_second: bool) -> Rows | None:
        is_diff = (
            above.startswith((b"@@", b"-")) and line.startswith((b" ", b"+", b"-")) and not regex(RULE).match(above)
        )
        margin = b"^." if is_diff else _LINE_NUMBER if regex(_LINE_NUMBER).match(line) else b""
        if margin:
            line, above = regex(margin).sub(b"", line), regex(_LINE_NUMBER).sub(b"", above)
        unquoted = regex(rb'"[^"]*+"').sub(b"", line)
        tight = unquoted.strip().replace(b", ", b"")  # a name may hold commas of its own
        separator = max(_SEPARATORS, key=lambda sign: (tight.count(sign), unquoted.count(sign)))
        if separator not in unquoted and (unquoted or above):  # else it is one quoted name
            return None
        cells = regex(rb'(?:^|%s)((?:"[^"]*+"|(?!%s).)*+)' % ((b"\\" + separator,) * 2)).findall(line)
        is_boxed = separator in (b"|", "│".encode())
        is_loose = not is_boxed and separator + b" " in unquoted
        is_indented = line.startswith((b"  ", b"\t", b"#")) and not is_boxed
        if is_boxed and sum(map(bool, map(bytes.strip, cells))) == 1 and not line.lstrip().startswith(separator):
            return None  # a command that is piped into the next line
        if is_indented and (is_loose or not cells[-1].strip()):
            return None  # code
        is_csv = bool(regex(_NAMES).fullmatch(line))
        if not is_csv and any(map(_is_code, cells)):
            return None
        is_prose = is_loose and bool(above)
        # A cell of a row may happen to say "password". But group names or another table may stand above a header too.
        is_doubtful = is_prose or (not is_diff and _follows_row(cells, above, separator, is_second))
        if is_doubtful and not (is_csv and max(map(_hint_of_column, cells[1:]), default=NONE) >= KEY):
            return None
        is_doubtful = is_doubtful or (is_loose and b" " in b"".join(map(bytes.strip, cells)))
        columns = _columns(cells, LIKELY if is_doubtful else PASSWORD)
        if columns and is_boxed:
            return self._barred(columns, separator, line, margin)
        return columns and Delimited(columns, separator, self._hide, margin)

    def _barred(self, columns: Columns, bar: bytes, header: bytes, margin: bytes = b"") -> Rows:
        from aitools.secrets.boxed_cells import Barred  # which loads the readers

        return Barred(columns, bar, self._hide, header, margin)

    def _aligned(self, line: bytes, above: bytes, is_first: bool) -> Rows | None:
        name = rb"\S++(?: \S++)*+" if b"  " in line.strip() or not line.isupper() else rb"\S++"
        spans: list[Span] = [match.span() for match in regex(name).finditer(line)]
        cells = [line[start:end] for start, end in spans]
        if not all(regex(rb"[A-Za-z%#][\w%#/.()-]*+(?: [\w()]++){0,3}").fullmatch(cell) for cell in cells):
            return None
        is_clear = line.isupper() or all(cell[:1].isupper() for cell in cells) or (is_first and not hint_of(cells[0]))
        needs_rule = False
        if len(cells) == 1:  # a word alone on its line is more often a heading
            is_clear = False
            if b" " in cells[0] or not (is_first or line.startswith(b" ")) or line.startswith(b"    "):
                return None
        elif not line.isupper() and len(regex(name).findall(above)) == len(cells) and not regex(RULE).match(above):
            needs_rule = is_clear = True
        if not is_clear and max(map(hint_of, cells)) < KEY:
            return None
        columns = _columns(cells, PASSWORD if is_clear else LIKELY)
        return columns and Aligned(columns, spans, self._hide, needs_rule=needs_rule)


def _is_code(cell: bytes) -> bool:
    """As among the arguments of a call, or the branches of a pattern."""
    return cell.count(b"(") != cell.count(b")") or cell.lstrip().startswith((b"r'", b'r"'))


def _follows_row(cells: list[bytes], above: bytes, separator: bytes, is_second: bool) -> bool:
    """Whether the line above is as wide, and too full for a title or the names of groups of columns."""
    filled = sum(bool(cell.strip(b'-+=: \r\n"')) for cell in above.split(separator))
    are_names = is_second and all(regex(rb'"?[A-Za-z\x80-\xff]').match(cell) for cell in cells)
    return above.count(separator) == len(cells) - 1 and filled > max(1, len(cells) // 2 * are_names)


def _name(cell: bytes) -> bytes:
    name = cell.replace("\xa0".encode(), b" ").removeprefix("\ufeff".encode()).strip(b" \t\"'`*")
    return name.strip(b"[]\"'") if name.startswith(b"[") or b"[" not in name else name


def _columns(cells: list[bytes], most: Hint = PASSWORD) -> Columns | None:
    """The secret columns under this header; None if it has none, or is no header."""
    names = list(map(_name, cells))
    colons = [name.endswith(b":") for name in names if name]
    if any(colons) and (all(colons) or not colons[0]):  # unlike a form, where a value follows each label
        names = [name.removesuffix(b":") if name[:1].isupper() else name for name in names]
    hints = {index: min(most, hint) for index, name in enumerate(names) if (hint := _hint_of_column(name))}
    plain = [name.lower().translate(None, b"_ -") for name in names]
    label = next((plain.index(name) for name in _LABELS if name in plain), None)
    value = next((plain.index(name) for name in _VALUES if name in plain), None)
    if not hints and label is not None and value not in (None, label):
        return Columns(len(cells), {value: most}, label)
    is_numbered = names[0].isdigit() and not regex(rb"(?:19|20)..").fullmatch(names[0])  # a year may head a column
    if not hints or is_numbered or any(regex(rb"@[\w-]++\.|MASKED_").search(name) for name in names):
        return None
    if len(names) == 2 and 0 in hints and (looks_random(names[1]) or (names[0].isupper() and names[1].islower())):
        return None  # a name and its value
    return Columns(len(cells), hints)


def _hint_of_column(cell: bytes) -> Hint:
    if not (match := regex(rb"([\w\x80-\xff./#-]++(?: [\w./#-]++){0,3})" + _NOTE).fullmatch(_name(cell))):
        return NONE
    if is_foreign(match[1]):
        return PASSWORD
    return max(hint_of(match[0]), min(hint_of(match[1]), LIKELY)) if match[1].isascii() else NONE
