"""A column is secret if its name in the table's header suggests so, however the table is printed.

A line that names a secret is tried as a header: of SQL or JSON rows, of delimited or boxed cells, or of aligned
columns. If it could also be a row, prose or code, the hints are lowered to LIKELY, so that only random-looking cells
are masked.
"""

from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO
from itertools import islice

from aitools.core.errors import AitoolsError
from aitools.core.events import ignore
from aitools.secrets.cells import Columns, HeaderTrust, Rows, Tuples, decoded, encoded, lines_from, rows_under
from aitools.secrets.names import KEY, LIKELY, NONE, PASSWORD, Hint, hint_of, is_foreign, looks_random
from aitools.secrets.search import Hide, regex
from aitools.tables import table_records
from aitools.tables.aligned import Aligned, are_words_names
from aitools.tables.boxed import Boxed
from aitools.tables.delimited import Delimited
from aitools.tables.layout import SAMPLE_LINES, TableLayout
from aitools.tables.records import TABLE_FORMATS, Hints, Lines

_RULE = rb"(?:[-+=|: \t]|\xe2[\x94\x95].)*+\r?$"  # This matches a drawn rule, or an empty line.
_WORDS_IN_NAME = 4
# In a table of names and values, one of the first heads the names, and the values' headers end in one of the second.
_LABEL_COLUMNS = (
    b"name key variable variablename setting settingname parameter parameterkey option optionname field property"
    b" metakey configkey"
).split()
_VALUE_COLUMNS = (b"value", b"setting")
_BARS = (b"|", "│".encode())
_SEPARATORS = (b"\t", *_BARS, b",", b";")
_MAX_HEADER_LENGTH = 20_000
# A brace, an assignment, a time, JSON, an address or a method call shows that a line is not a header.
_NOT_A_HEADER = rb'\{|=(?![^(),]{0,20}\))|[0-9]:[0-9]|":|://|\.\w++\('
# This matches CSV that starts with a plain name and has no time or address for a cell. It overrules the above.
_CSV_HEADER = rb'(?:"[^"]*+"|[\w\x80-\xff #.-]*+)(?:[,;\t](?![0-9][-0-9 T/.]*+:|\w++://)(?:"[^"]*+"|[^",;\t]*+))++'
# No name is a number other than a year, a mail address, the path of a file or a placeholder.
_VALUE = rb"^(?!(?:19|20)..$)[0-9]++$|@[\w-]++\.|/[\w.-]*\.[a-z]++$|MASKED_"
_LINE_NUMBER = rb" ++[0-9]++\t"  # `cat -n` and `nl` put this before each line.
_NOTE = rb"(?: ?(?:\([^()=]++\)|\[[^\[\]]++\]))?"  # A column's name may end in a note, such as (required).
_COPY = rb"(?i)COPY \S++ \(([^()]++)\) FROM stdin"
_INSERT = rb"(?i)(?:INSERT|REPLACE) (?:\w++ ){0,2}?INTO [^\s(]++ ?\(([^()]{1,4000}+)\)"
# JSON's rows are headed by a list of names, or of objects that each have a name.
_JSON_HEADER = rb"""(?x)
      (?: \[\s*+ | "(?:columns|headers?|fields)":[ ]? ) \[ \s*+ ( (?: "[^"\n]{0,80}+" ,? \s*+ ){2,200}+ ) \],
    | "(?:columns|fields)":[ ]? \[ \s*+ ( (?: \{ [^{}]{0,400}+ \} ,? \s*+ ){2,200}+ ) \],
"""
_INDENTED_NAME = rb'\s++(?:\{? ?"name": ?"[^"]*+".*|"[^"]*+",?)'  # Such a line may be a part of that list.
_JSON_LEAD = 80  # What shows the list to be a header starts at most this many bytes before it.


def first_table(start: bytes, hints: Hints | None, hide: Hide) -> tuple[Rows, int] | None:
    """Return a masker for the table that the reader finds at the start of an input, and the offset of its header."""
    lines = list(islice(BytesIO(start), SAMPLE_LINES))
    try:
        table = table_records.find(
            Lines(enumerate(map(decoded, lines), 1), len(start)),
            (hints or Hints())._replace(candidates=TABLE_FORMATS, notify=ignore),
        )
    except AitoolsError:  # The reader will say so itself, if it is asked.
        return None
    if not table or table.has_header is False:
        return None
    trust = HeaderTrust(partial(_columns_of, max_hint=PASSWORD, is_sure=True), is_first=True)
    rows = rows_under(table.layout, trust, hide, len(encoded(table.layout.heading)))
    return rows, sum(map(len, lines[: table.titles]))


def table_under(data: bytes, start: int, end: int, lines_above: list[bytes], hide: Hide) -> Rows | Tuples | None:
    """Return a masker for the table that the line between two offsets heads, if it has a secret column."""
    line = data[start : min(end, start + _MAX_HEADER_LENGTH)].rstrip(b"\r\n")
    names, header_end = _bracketed_names(data, start, line)
    if names and not _is_data(names) and (columns := _secret_columns(names)).hints:
        return Tuples(columns, hide, header_end - start)
    found = _dump(line) or _printed(line, lines_above[0], lines_above[1], lambda: lines_from(data, end))
    rows = rows_under(*found, hide, end - start) if found else None
    return rows if rows and rows.columns.hints else None


def _bracketed_names(data: bytes, start: int, line: bytes) -> tuple[list[bytes], int]:
    """Return the names of an INSERT or of JSON's rows that the line at `start` has a part in, and where they end."""
    header, end = None, start + len(line)
    if (b"INTO " in line or b"into " in line) and (header := regex(_INSERT).search(data, start, end)):
        return header[1].split(b","), header.end()
    if b'["' in line or b'[{"' in line:
        header = regex(_JSON_HEADER).search(data, start, end)
    elif b'"' in line and regex(_INDENTED_NAME).fullmatch(line):
        opener = data.rfind(b"[", max(0, start - _MAX_HEADER_LENGTH), start)
        closer = data.find(b"],", start, start + _MAX_HEADER_LENGTH)
        if opener >= 0 and closer >= 0 and data.find(b"]", opener, start) < 0:
            header = regex(_JSON_HEADER).search(data, max(0, opener - _JSON_LEAD), closer + len(b"],"))
    if not header or header.end() <= start:
        return [], start
    name = rb'"([^"]*+)"' if header[1] else rb'"name": ?"([^"]*+)"'
    return regex(name).findall(header[1] or header[2]), header.end()


def _trust(max_hint: Hint, margin: bytes = b"", needs_rule: bool = False) -> HeaderTrust:
    return HeaderTrust(partial(_columns_of, max_hint=max_hint), margin=margin, needs_rule=needs_rule)


def _dump(line: bytes) -> tuple[TableLayout, HeaderTrust] | None:
    """Try the line as the start of a record in psql's expanded display, or of pg_dump's COPY."""
    if line.startswith(b"-[ RECORD "):
        return Boxed("name | value", "-+-"), _trust(PASSWORD)
    if line[:5].upper() == b"COPY " and (copy := regex(_COPY).match(line)):
        return Delimited(decoded(copy[1].replace(b", ", b",").replace(b",", b"\t")), "\t"), _trust(PASSWORD)
    return None


def _printed(
    line: bytes, higher: bytes, above: bytes, below: Callable[[], list[str]]
) -> tuple[TableLayout, HeaderTrust] | None:
    """Try the line as a header of names, given the two lines above it."""
    if line.count(b'"') % 2 and regex(rb'(?:^|[,;\t])"[^"]*+\Z').search(above):  # A name is wrapped.
        line, above, higher = above.rstrip() + b" " + line, higher, b""
    if line.startswith(b"@@ "):  # Git repeats a line from above the hunk here, which may be the header.
        line, above = b" " + line.rpartition(b"@@ ")[2], b"@@"
    elif not line.strip() or (regex(_NOT_A_HEADER).search(line) and not regex(_CSV_HEADER).fullmatch(line)):
        return None
    elif above.strip() and regex(_RULE).match(above) and not regex(_RULE).match(higher):
        above = higher  # This is the first row, and the header stands above the rule.
    is_diff = above.startswith((b"@@", b"-")) and line.startswith((b" ", b"+", b"-")) and not regex(_RULE).match(above)
    margin = b"." if is_diff else _LINE_NUMBER if regex(_LINE_NUMBER).match(line) else b""
    own, over = (regex(b"^" + margin).sub(b"", text) for text in (line, above))
    if found := _divided(own, b"@@" if is_diff else over, is_second=not higher):
        return found[0], _trust(found[1], margin)
    return _aligned(line, above, below)


def _divided(line: bytes, above: bytes, *, is_second: bool) -> tuple[TableLayout, Hint] | None:
    """Try the line as names that are parted by commas, semicolons, tabs or bars. Return the strongest hint too."""
    unquoted = regex(rb'"[^"]*+"').sub(b"", line)
    tight = unquoted.strip().replace(b", ", b"")  # A name may hold commas of its own.
    separator = max(_SEPARATORS, key=lambda sign: (tight.count(sign), unquoted.count(sign)))
    if separator not in unquoted and (unquoted or above):  # One quoted name on the first line is a header too.
        return None
    layout = Delimited(decoded(line), decoded(separator))
    cells, is_barred = list(map(encoded, layout.names)), separator in _BARS
    is_loose = not is_barred and separator + b" " in unquoted
    is_csv = bool(regex(_CSV_HEADER).fullmatch(line))
    if not _secret_columns(cells).hints or _is_data(cells) or _is_code(line, cells, is_barred, is_loose, is_csv):
        return None
    # A cell of a row may happen to say "password". But group names or another table may stand above a header too.
    is_doubtful = (is_loose and bool(above)) or _follows_row(cells, above, separator, is_second)
    if is_doubtful and not (is_csv and max(map(_hint_of_column, cells[1:]), default=NONE) >= KEY):
        return None
    max_hint = LIKELY if is_doubtful or (is_loose and b" " in b"".join(cells)) else PASSWORD
    is_boxed = is_barred and (b" " + separator in line or line.startswith(separator))
    return Boxed(decoded(line)) if is_boxed else layout, max_hint


def _aligned(line: bytes, above: bytes, below: Callable[[], list[str]]) -> tuple[TableLayout, HeaderTrust] | None:
    """Try the line as a header whose names are lined up with spaces."""
    is_unpadded = b"  " not in line.strip()
    if is_unpadded and not above and _heads_words(line, below):
        return Delimited(decoded(line), " "), _trust(PASSWORD)
    name = regex(rb"\S++" if is_unpadded and line.isupper() else rb"\S++(?: \S++)*+")
    cells = name.findall(line)
    if b"\t" in line or not all(map(_is_brief, cells)) or not are_words_names(decoded(line)) or _is_data(cells):
        return None
    is_clear = line.isupper() or all(cell[:1].isupper() for cell in cells) or not (above or hint_of(cells[0]))
    needs_rule = False
    if len(cells) == 1:  # A word alone on its line is more often a heading.
        is_clear = False
        if not regex(rb" {1,3}\S++ *+" if above else rb" {0,3}\S++ *+").fullmatch(line):
            return None
    elif not line.isupper() and len(name.findall(above)) == len(cells) and not regex(_RULE).match(above):
        needs_rule = is_clear = True
    if not is_clear and max(map(hint_of, cells)) < KEY:
        return None
    return Aligned.fitted(decoded(line), below()), _trust(PASSWORD if is_clear else LIKELY, needs_rule=needs_rule)


def _heads_words(line: bytes, below: Callable[[], list[str]]) -> bool:
    """Tell whether a line has one space between names, above rows of as many words, with a secret under its name."""
    names = line.split(b" ")
    if not all(map(regex(rb"[A-Za-z_]++").fullmatch, names)) or not (secret := _secret_columns(names).hints):
        return False
    rows = [encoded(row).rstrip().split(b" ") for row in below()]
    is_even = len(rows) > 1 and all(len(row) == len(names) for row in rows)
    return is_even and any(looks_random(row[index]) for row in rows for index in secret)


def _is_brief(name: bytes) -> bool:
    return name.count(b" ") < _WORDS_IN_NAME and not regex(rb"[0-9(\[_]").match(name)


def _is_code(line: bytes, cells: list[bytes], is_barred: bool, is_loose: bool, is_csv: bool) -> bool:
    """Tell whether a line is a command that is piped into the next, a list of arguments or a regular expression."""
    if is_barred and sum(map(bool, cells)) == 1 and cells[0]:
        return True
    if not is_barred and line.startswith((b"  ", b"\t", b"#")) and (is_loose or not cells[-1]):
        return True
    return not is_csv and any(cell.count(b"(") != cell.count(b")") or cell.startswith((b"r'", b'r"')) for cell in cells)


def _follows_row(cells: list[bytes], above: bytes, separator: bytes, is_second: bool) -> bool:
    """Tell whether the line above has as many cells, and is too full to be a title or the names of column groups."""
    filled = sum(bool(cell.strip(b'-+=: \r\n"')) for cell in above.split(separator))
    are_names = is_second and all(regex(rb"[A-Za-z\x80-\xff]").match(cell) for cell in cells)
    return above.count(separator) == len(cells) - 1 and filled > max(1, len(cells) // 2 * are_names)


def _column_name(cell: bytes) -> bytes:
    """Return a header's cell without its padding, quotes and markup."""
    name = b" ".join(cell.replace("\xa0".encode(), b" ").split()).removeprefix("\ufeff".encode()).strip(b" \t\"'`*")
    return name.strip(b"[]\"'") if name.startswith(b"[") or b"[" not in name else name


def _secret_columns(
    cells: Sequence[bytes], max_hint: Hint = PASSWORD, hint_for: Callable[[bytes], Hint] | None = None
) -> Columns:
    """Return the secret columns under a header. There may be none."""
    names = list(map(_column_name, cells))
    colons = [name.endswith(b":") for name in names if name]
    if any(colons) and (all(colons) or not colons[0]):  # This is no form, in which a value follows each label.
        names = [name.removesuffix(b":") if name[:1].isupper() else name for name in names]
    hints = {
        index: min(max_hint, hint) for index, name in enumerate(names) if (hint := (hint_for or _hint_of_column)(name))
    }
    plain = [name.lower().translate(None, b"_ -") for name in names]
    label = next((plain.index(name) for name in _LABEL_COLUMNS if name in plain), None)
    values = [index for index, name in enumerate(plain) if name.endswith(_VALUE_COLUMNS) and index != label]
    if not hints and label is not None and values:
        return Columns(dict.fromkeys(values, max_hint), label)
    return Columns(hints)


def _columns_of(layout: TableLayout, max_hint: Hint, is_sure: bool = False) -> Columns:
    """Return the secret columns of a layout. With `is_sure`, its header is surely one, whatever its names are like."""

    def hint_for(name: bytes) -> Hint:
        # What seems one name of aligned columns may turn out to be two, once more rows have come.
        words = name.split() if isinstance(layout, Aligned) and name != name.capitalize() else []
        return max(_hint_of_column(name), min(hint_of(name), LIKELY) if is_sure else NONE, *map(_hint_of_column, words))

    return _secret_columns(list(map(encoded, layout.names)), max_hint, hint_for)


def _is_data(cells: Sequence[bytes]) -> bool:
    """Tell whether a line with a secret's name is rather a row, or that name and its value."""
    names = list(map(_column_name, cells))
    if any(map(regex(_VALUE).search, names)):
        return True
    is_pair = len(names) == 2 and _hint_of_column(names[0])
    return bool(is_pair) and (looks_random(names[1]) or (names[0].isupper() and names[1].islower()))


def _hint_of_column(cell: bytes) -> Hint:
    """Return the hint that a cell of a header gives, which is none unless it looks like a short name."""
    if not (match := regex(rb"([\w\x80-\xff./#-]++(?: [\w./#-]++){0,3})" + _NOTE).fullmatch(_column_name(cell))):
        return NONE
    if is_foreign(match[1]):
        return PASSWORD
    if not match[1].isascii():
        return NONE
    # A note leaves the name its hint, unless it makes the column a fact about the secret, as `(last changed)` does.
    whole, bare = hint_of(match[0]), hint_of(match[1])
    return max(whole, bare if whole else min(bare, LIKELY))
