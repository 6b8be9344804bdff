"""The files of one table may follow different conventions, as in 1,234.50 and 1.234,50, or 1/13/2026 and 13/1/2026.

A cell such as 1.234 must not be read by another file's convention. So the files of each are typed apart, and a column
has a type only if theirs agree.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from aitools.tables.column_types import TEXT, TIDIED, ColumnType, Marks
from aitools.tables.needs import Need
from aitools.tables.sql import Connection, literal

_MOST_DIGITS = 38
_QUICK_DIGITS = 18
_DIGITS_OF_TYPE = {"BIGINT": _QUICK_DIGITS, "HUGEINT": _MOST_DIGITS}
_TIMES = ("DATE", "TIMESTAMP", "TIMESTAMP_NS")  # Each holds the values of those before it.
_DAY = "(?:1[3-9]|[23][0-9])"  # No month has such a number.
_DAY_FIRST, _MONTH_FIRST = f"{_DAY}[-/][0-9]{{1,2}}[-/]", f"[0-9]{{1,2}}[-/]{_DAY}[-/]"


class Convention(NamedTuple):
    """A Convention is what some files have in common. Files with the same one are typed together."""

    marks: Marks  # These are usual in the files' format.
    is_json: bool
    shown: tuple[bool, ...] = ()  # This says which decimal marks and orders of dates their cells show.


def shown_by_files(
    connection: Connection, source: str, indexes: Collection[int], assumed: Sequence[Convention]
) -> list[Convention]:
    """Return each file's convention, told apart by the cells of some columns wherever the files disagree."""
    signs = [_decimal(".", ","), _decimal(",", "."), _DAY_FIRST, _MONTH_FIRST]
    row = f"concat_ws(chr(9), '', {', '.join(f'c{index}' for index in indexes)}, '')"
    tests = ", ".join(f"bool_or(regexp_matches(cells, {literal(chr(9) + sign)}))" for sign in signs)
    query = f"SELECT file, [{tests}] FROM (SELECT file, {row} AS cells FROM {source}) GROUP BY file"
    shown: dict[int, list[bool]] = dict(connection.sql(query).fetchall())
    has_points, has_commas, *orders = map(any, zip(*shown.values(), strict=True))
    found = []
    for number, convention in enumerate(assumed, 1):
        point, comma, *order = shown.get(number, [False] * len(signs))
        if has_commas and (has_points or convention.marks.is_point_decimal):
            marks = convention.marks if convention.is_json else Marks(None, None, convention.marks.may_be_stored)
            convention = Convention(marks, convention.is_json, (point, comma))
        found.append(convention._replace(shown=(*convention.shown, *order)) if all(orders) else convention)
    return found


def _decimal(mark: str, other: str) -> str:
    """Return a pattern for a cell in which `mark` cannot part thousands: 1.5, 0.125, 1.2345, 1234.567 or 1,234.567."""
    whole = f"[0-9{other}' ]"
    number = f"{whole}*[{mark}](?:[0-9]{{1,2}}|[0-9]{{4,}})|(?:0|{whole}{{3,}}[0-9])[{mark}][0-9]{{3}}"
    return f"[^0-9\t]{{0,5}}(?:{number})[^0-9\t]{{0,5}}\t"


def joined(types: Sequence[ColumnType], number: str) -> ColumnType | None:
    """Return one type for a column that has one of `types` under each convention, or None if none holds them all.

    `number` is SQL for the index of a row's convention.
    """
    filled = [each for each in types if not each.is_empty] or types
    names = {each.name for each in filled}
    name = _holding_all(names)
    if not name or len({Need(each.name, each.spelling).unit for each in filled}) > 1:
        return None
    note = "; ".join(dict.fromkeys(each.note for each in filled if each.note))
    if name == TEXT.name:
        return TIDIED._replace(note=note and f"in some files, {note}")
    values = (f"WHEN {index} THEN CAST({each.value} AS {name})" for index, each in enumerate(types) if each in filled)
    return ColumnType(name, value=f"CASE {number} {' '.join(values)} END", note=note, spelling=_spelling(filled))


def _spelling(types: Sequence[ColumnType]) -> tuple[str, ...]:
    """Return what is true of how the cells of all these types are spelt."""
    return tuple(remark for remark in types[0].spelling if all(remark in each.spelling for each in types))


def as_text(types: Sequence[ColumnType]) -> ColumnType:
    """Return the type for a column whose `types` cannot be joined."""
    ways = dict.fromkeys(
        f"{each.name} ({each.note})" if each.note else each.name for each in types if not each.is_empty
    )
    return TIDIED._replace(note=f"kept as text, since the files differ: {', or '.join(ways)}")


def _holding_all(names: Collection[str]) -> str | None:
    """Return the name of a type that holds all the values of these types, if there is one."""
    if len(names) == 1:
        return next(iter(names))
    if set(names) <= set(_TIMES):
        return max(names, key=_TIMES.index)
    if any(Need(name).family != "number" for name in names):
        return None
    if "DOUBLE" in names:
        return "DOUBLE"
    scale = max(Need(name).scale for name in names)
    widths = {name: _DIGITS_OF_TYPE.get(name) or int(name.removeprefix("DECIMAL(").partition(",")[0]) for name in names}
    if max(width - Need(name).scale for name, width in widths.items()) + scale > _MOST_DIGITS:
        return None
    return f"DECIMAL({_MOST_DIGITS},{scale})" if scale else "HUGEINT"
