"""A column is secret if its name in the table's header suggests so, however the table is printed.

Each line that holds a secret word is tried as a header: of SQL or JSON rows, of delimited cells, or of aligned columns.
If it is one, a class from `cells` or `boxed_cells` masks the rows below it. If the line could also be a row, prose or
code, the hints are lowered to LIKELY, so that only random-looking cells are masked.
"""

from aitools.secrets.cells import RULE, Aligned, Columns, Delimited, Rows, Tuples
from aitools.secrets.names import ANCHORS, KEY, LIKELY, NONE, PASSWORD, Hint, hint_of, is_foreign, looks_random
from aitools.secrets.search import Hide, SearchText, Span, hits, line_before, regex

_ANCHORS = (*ANCHORS, b"value", b"-[ record ")
# In a table of names and values, the two columns are headed by one of each of these.
_LABEL_COLUMNS = (
    b"name key variable variablename setting settingname parameter parameterkey option optionname field property"
    b" metakey configkey"
).split()
_VALUE_COLUMNS = b"value parametervalue optionvalue metavalue configvalue settingvalue setting".split()
_SEPARATORS = (b"\t", b"|", "│".encode(), b",", b";")
_MAX_HEADER_LENGTH = 20_000
# A brace, an assignment, a time, JSON, an address or a method call shows that a line is not a header.
_NOT_A_HEADER = rb'\{|=(?![^(),]{0,20}\))|[0-9]:[0-9]|":|://|\.\w++\('
# This matches CSV that starts with a plain name and has no time or address for a cell. It overrules the above.
_CSV_HEADER = rb'(?:"[^"]*+"|[\w\x80-\xff #.-]*+)(?:[,;\t](?![0-9][-0-9 T/.]*+:|\w++://)(?:"[^"]*+"|[^",;\t]*+))++'
_LINE_NUMBER = rb"^ ++[0-9]++\t"  # `cat -n` and `nl` put this before each line.
_NOTE = rb"(?: ?(?:\([^()=]++\)|\[[^\[\]]++\]))?"  # A column's name may end in a note, such as (required).
_COPY = rb"(?i)COPY \S++ \(([^()]++)\) FROM stdin"
_INSERT = rb"(?i)(?:INSERT|REPLACE) (?:\w++ ){0,2}?INTO [^\s(]++ ?\(([^()]{1,4000}+)\)"
_JSON_ROWS = rb"""(?:\[\s*+|"columns": ?)\[((?:"[^"\n]{0,80}+",? ?){2,200}+)\],"""


class Tables:
    """Tables masks the secret columns of every table in an input, one block after another."""

    def __init__(self, hide: Hide) -> None:
        self._hide = hide
        self._rows: Rows | None = None  # This masks the table that the last block ended in.
        self._above = [b"", b""]  # These are the last two lines of that block.

    def mask(self, data: bytes, separator: bytes) -> bytes:
        """Return the next block with its secret cells masked. `separator` is empty unless the whole input is CSV."""
        pieces: list[bytes] = []
        done = seen = self._read(data, 0, pieces)
        text = SearchText(data if done < len(data) else b"", 0, separator)
        is_assigned = regex(rb'[\w.-]{0,64}+(?:"?=|":|:(?!"? *+[,;\t|\r\n]))').match
        for _, hit, _ in hits(_ANCHORS, text.lower):
            if hit < seen or is_assigned(data, hit):
                continue
            start, seen = text.line(hit)
            table = self._table_at(data, start, seen) if start >= done else None
            if table and not (separator and text.cell(start)):  # A quoted cell is searched by itself.
                self._rows, first = table
                pieces.append(data[done:first])
                done = self._read(data, first, pieces)
                seen = max(seen, done)
        self._above = self._lines_above(data, len(data))
        return b"".join([*pieces, data[done:]]) if pieces else data

    def _read(self, data: bytes, start: int, pieces: list[bytes]) -> int:
        """Add the masked rows of the open table, if any, to `pieces`. Return the offset at which they end."""
        if not self._rows:
            return start
        end = self._rows.mask(data, start, pieces, lambda first, last: bool(self._table_at(data, first, last)))
        if end < len(data):
            self._rows = None
        return end

    def _lines_above(self, data: bytes, start: int) -> list[bytes]:
        """Return the two lines above `start`, which may lie in the previous block."""
        last = line_before(data, start)
        higher = line_before(data, start - len(last))
        return [*self._above, *filter(None, [higher, last])][-2:]

    def _table_at(self, data: bytes, start: int, end: int) -> tuple[Rows, int] | None:
        """If this line heads a table with a secret column, return a masker for its rows and the offset to start at."""
        line = data[start : min(end, start + _MAX_HEADER_LENGTH)].rstrip(b"\r\n")
        if line.startswith(b"-[ RECORD "):  # This is psql's expanded display.
            return self._barred(Columns(2, {1: PASSWORD}, label=0), b"|", b"name | value"), end
        if line[:5].upper() == b"COPY " and (copy := regex(_COPY).match(line)):
            columns = _secret_columns(copy[1].split(b","))
            return columns and (Delimited(columns, b"\t", self._hide), end)
        if (b"INTO " in line or b"into " in line or b'["' in line) and (table := self._tuples(line, start)):
            return table
        if not line.strip():
            return None
        higher, above = self._lines_above(data, start)
        if line.count(b'"') % 2 and regex(rb'(?:^|[,;\t])"[^"]*+\Z').search(above):  # A name is wrapped.
            line, above, higher = above.rstrip() + b" " + line, higher, b""
        if line.startswith(b"@@ "):  # Git repeats a line from above the hunk here, which may be the header.
            line, above = b" " + line.rpartition(b"@@ ")[2], b"@@"
        elif regex(_NOT_A_HEADER).search(line) and not regex(_CSV_HEADER).fullmatch(line):
            return None
        elif above.strip() and regex(RULE).match(above) and not regex(RULE).match(higher):
            above = higher  # This is the first row, and the header stands above the rule.
        is_first = not above
        if delimited := self._delimited(line, above, is_second=not higher):
            return delimited, end
        aligned = self._aligned(line, above, is_first)
        return (aligned, start) if aligned else None

    def _tuples(self, line: bytes, start: int) -> tuple[Rows, int] | None:
        """Try the line as the start of an SQL INSERT, or of a JSON list of lists whose first list holds the names."""
        header = regex(_INSERT).search(line) or regex(_JSON_ROWS).search(line)
        if header and (columns := _secret_columns(header[1].split(b","))):
            return Tuples(columns, self._hide), start + header.end()
        return None

    def _delimited(self, line: bytes, above: bytes, *, is_second: bool) -> Rows | None:
        """Try the line as a header whose names are parted by commas, semicolons, tabs or bars."""
        is_diff = (
            above.startswith((b"@@", b"-")) and line.startswith((b" ", b"+", b"-")) and not regex(RULE).match(above)
        )
        margin = b"^." if is_diff else _LINE_NUMBER if regex(_LINE_NUMBER).match(line) else b""
        if margin:
            line, above = regex(margin).sub(b"", line), regex(_LINE_NUMBER).sub(b"", above)
        unquoted = regex(rb'"[^"]*+"').sub(b"", line)
        tight = unquoted.strip().replace(b", ", b"")  # A name may hold commas of its own.
        separator = max(_SEPARATORS, key=lambda sign: (tight.count(sign), unquoted.count(sign)))
        if separator not in unquoted and (unquoted or above):  # One quoted name on the first line is a header too.
            return None
        cells = regex(rb'(?:^|%s)((?:"[^"]*+"|(?!%s).)*+)' % ((b"\\" + separator,) * 2)).findall(line)
        is_boxed = separator in (b"|", "│".encode())
        is_loose = not is_boxed and separator + b" " in unquoted
        is_indented = line.startswith((b"  ", b"\t", b"#")) and not is_boxed
        if is_boxed and sum(map(bool, map(bytes.strip, cells))) == 1 and not line.lstrip().startswith(separator):
            return None  # This is a command that is piped into the next line.
        if is_indented and (is_loose or not cells[-1].strip()):
            return None  # This is code.
        is_csv = bool(regex(_CSV_HEADER).fullmatch(line))
        if not is_csv and any(map(_is_code, cells)):
            return None
        is_prose = is_loose and bool(above)
        # A cell of a row may happen to say "password". But group names or another table may stand above a header too.
        is_doubtful = is_prose or (not is_diff and _follows_row(cells, above, separator, is_second))
        if is_doubtful and not (is_csv and max(map(_hint_of_column, cells[1:]), default=NONE) >= KEY):
            return None
        is_doubtful = is_doubtful or (is_loose and b" " in b"".join(map(bytes.strip, cells)))
        columns = _secret_columns(cells, LIKELY if is_doubtful else PASSWORD)
        if columns and is_boxed:
            return self._barred(columns, separator, line, margin)
        return columns and Delimited(columns, separator, self._hide, margin)

    def _barred(self, columns: Columns, bar: bytes, header: bytes, margin: bytes = b"") -> Rows:
        from aitools.secrets.boxed_cells import Barred  # It loads the table readers, which is slow.

        return Barred(columns, bar, self._hide, header, margin)

    def _aligned(self, line: bytes, above: bytes, is_first: bool) -> Rows | None:
        """Try the line as a header whose names are lined up with spaces."""
        name = rb"\S++(?: \S++)*+" if b"  " in line.strip() or not line.isupper() else rb"\S++"
        spans: list[Span] = [match.span() for match in regex(name).finditer(line)]
        cells = [line[start:end] for start, end in spans]
        if not all(regex(rb"[A-Za-z%#][\w%#/.()-]*+(?: [\w()]++){0,3}").fullmatch(cell) for cell in cells):
            return None
        is_clear = line.isupper() or all(cell[:1].isupper() for cell in cells) or (is_first and not hint_of(cells[0]))
        needs_rule = False
        if len(cells) == 1:  # A word alone on its line is more often a heading.
            is_clear = False
            if b" " in cells[0] or not (is_first or line.startswith(b" ")) or line.startswith(b"    "):
                return None
        elif not line.isupper() and len(regex(name).findall(above)) == len(cells) and not regex(RULE).match(above):
            needs_rule = is_clear = True
        if not is_clear and max(map(hint_of, cells)) < KEY:
            return None
        columns = _secret_columns(cells, PASSWORD if is_clear else LIKELY)
        return columns and Aligned(columns, spans, self._hide, needs_rule=needs_rule)


def _is_code(cell: bytes) -> bool:
    """Tell whether a cell looks like a piece of a call's arguments or of a regular expression."""
    return cell.count(b"(") != cell.count(b")") or cell.lstrip().startswith((b"r'", b'r"'))


def _follows_row(cells: list[bytes], above: bytes, separator: bytes, is_second: bool) -> bool:
    """Tell whether the line above has as many cells, and is too full to be a title or the names of column groups."""
    filled = sum(bool(cell.strip(b'-+=: \r\n"')) for cell in above.split(separator))
    are_names = is_second and all(regex(rb'"?[A-Za-z\x80-\xff]').match(cell) for cell in cells)
    return above.count(separator) == len(cells) - 1 and filled > max(1, len(cells) // 2 * are_names)


def _column_name(cell: bytes) -> bytes:
    """Return a header's cell without its padding, quotes and markup."""
    name = cell.replace("\xa0".encode(), b" ").removeprefix("\ufeff".encode()).strip(b" \t\"'`*")
    return name.strip(b"[]\"'") if name.startswith(b"[") or b"[" not in name else name


def _secret_columns(cells: list[bytes], max_hint: Hint = PASSWORD) -> Columns | None:
    """Return the secret columns under this header, or None if it has none or is not a header."""
    names = list(map(_column_name, cells))
    colons = [name.endswith(b":") for name in names if name]
    if any(colons) and (all(colons) or not colons[0]):  # This is no form, in which a value follows each label.
        names = [name.removesuffix(b":") if name[:1].isupper() else name for name in names]
    hints = {index: min(max_hint, hint) for index, name in enumerate(names) if (hint := _hint_of_column(name))}
    plain = [name.lower().translate(None, b"_ -") for name in names]
    label = next((plain.index(name) for name in _LABEL_COLUMNS if name in plain), None)
    value = next((plain.index(name) for name in _VALUE_COLUMNS if name in plain), None)
    if not hints and label is not None and value not in (None, label):
        return Columns(len(cells), {value: max_hint}, label)
    is_numbered = names[0].isdigit() and not regex(rb"(?:19|20)..").fullmatch(names[0])  # A year may head a column.
    if not hints or is_numbered or any(regex(rb"@[\w-]++\.|MASKED_").search(name) for name in names):
        return None
    if len(names) == 2 and 0 in hints and (looks_random(names[1]) or (names[0].isupper() and names[1].islower())):
        return None  # This is a name and its value.
    return Columns(len(cells), hints)


def _hint_of_column(cell: bytes) -> Hint:
    """Return the hint that a cell of a header gives, which is none unless it looks like a short name."""
    if not (match := regex(rb"([\w\x80-\xff./#-]++(?: [\w./#-]++){0,3})" + _NOTE).fullmatch(_column_name(cell))):
        return NONE
    if is_foreign(match[1]):
        return PASSWORD
    return max(hint_of(match[0]), min(hint_of(match[1]), LIKELY)) if match[1].isascii() else NONE
