"""Staged rows are loaded into a table, where a column gets a type only if every cell fits it."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from aitools.core.text import excerpt
from aitools.tables import column_types, totals
from aitools.tables.column_types import CELL, FILLED, NUMERIC, QUANTITY_CELL, TEXT, TIDIED, TIDY, ColumnType, Marks
from aitools.tables.sql import APART, TABLE, Connection, distinct_names, identifier, literal, per_column, quoted

_SAMPLE_ROWS, _SAMPLE_CELLS = 400, 20_000
_MOST_MISFITS = 50  # distinct ones of a column that are looked at in one round
_MOST_ROUNDS = 8
_CHECKED_SHARE = 0.3  # of the time that loading takes
_POINT_IS_DECIMAL = Marks(True, None)


class RawColumn(NamedTuple):
    """A RawColumn is a staged column, with what its input says about it."""

    name: str
    declared: ColumnType | None = None  # It is checked too, if it has a test.
    note: str = ""
    is_quoted: bool = False  # Its cells are JSON strings, which a program would not write for 250 and 250.0 alike.
    is_bare: bool = False  # Its cells are JSON numbers, which are numbers however they are spelt.


class Staged(NamedTuple):
    """Staged is a table that is ready to be loaded. A source is SQL for some rows, in the columns c0, c1 and so on."""

    columns: Sequence[RawColumn]
    sources: Sequence[str]
    apart: Sequence[str] = ()  # the sources of what is no row, each with its role, line and text
    marks: Marks = _POINT_IS_DECIMAL


class TypedColumn(NamedTuple):
    """A TypedColumn is a column with its type, whose note says what the model must know about it."""

    name: str
    type: ColumnType
    missing: ColumnType | None = None  # the type of a second column, if this one has marks for a missing value


class LoadedTable(NamedTuple):
    columns: list[TypedColumn]
    doubt: str  # about a row that was kept though it may hold totals


def load(connection: Connection, staged: Staged, progress: Callable[[float], None]) -> LoadedTable:
    """Load the rows into TABLE, and what is no row into APART."""
    connection.execute(f"CREATE TABLE {APART} (role VARCHAR, line BIGINT, text VARCHAR)")
    for source in staged.apart:
        connection.execute(f"INSERT INTO {APART} FROM {source}")
    columns, counts = _load_rows(connection, staged, progress)
    found = totals.find(connection)
    if found.roles:
        # Only numbers show which rows are totals, but such a row's label or average may have spoilt a column's type.
        connection.execute(f"DROP TABLE {TABLE}")
        sources = _set_apart(connection, staged, counts, found.roles)
        columns, _ = _load_rows(connection, staged._replace(sources=sources), lambda share: None)
    connection.execute("CHECKPOINT")
    return LoadedTable(columns, found.doubt)


def _load_rows(
    connection: Connection, staged: Staged, progress: Callable[[float], None]
) -> tuple[list[TypedColumn], list[int]]:
    """Make the table. Return its columns, and the number of rows from each source."""
    typed = choose_types(connection, staged.sources, staged.columns, staged.marks)
    cells = list(enumerate(typed))
    for index, (name, _, missing) in enumerate(typed):
        if missing:
            cells.append((index, TypedColumn(f"{name}_missing", missing)))
    names = distinct_names(column.name for _, column in cells)
    columns = [column._replace(name=name) for name, (_, column) in zip(names, cells, strict=True)]
    connection.execute(
        f"CREATE TABLE {TABLE} ({', '.join(f'{quoted(each.name)} {each.type.name}' for each in columns)})"
    )
    values = ", ".join(column.type.value.replace(CELL, f"c{index}") for index, column in cells)
    counts: list[int] = []
    for source in staged.sources:
        progress(_CHECKED_SHARE + (1 - _CHECKED_SHARE) * len(counts) / len(staged.sources))
        counts.append(connection.execute(f"INSERT INTO {TABLE} SELECT {values} FROM {source}").fetchall()[0][0])
    return columns, counts


def _set_apart(connection: Connection, staged: Staged, counts: list[int], roles: Mapping[int, str]) -> list[str]:
    """Copy the rows that have `roles`, by their indexes, to APART as they came. Return sources without them."""
    cells = [f"{literal(f'{column.name}: ')} || c{index}" for index, column in enumerate(staged.columns)]
    sources, start = [], 0
    for source, count in zip(staged.sources, counts, strict=True):
        if own := {index - start + 1: role for index, role in roles.items() if 0 <= index - start < count}:
            role = f"MAP {own!r}[row_number() OVER ()]"
            numbered = f"(SELECT *, {role} AS role FROM {source})"
            text = f"concat_ws(', ', {', '.join(cells)})"
            connection.execute(f"INSERT INTO {APART} SELECT role, NULL, {text} FROM {numbered} WHERE role NOTNULL")
            source = f"(FROM {numbered} WHERE role IS NULL)"
        sources.append(source)
        start += count
    return sources


class _Misfits(NamedTuple):
    """_Misfits has the number of a column's cells that do not fit a type, and some of those with their counts."""

    total: int
    counts: dict[str, int]


def choose_types(
    connection: Connection, sources: Sequence[str], columns: Sequence[RawColumn], marks: Marks = _POINT_IS_DECIMAL
) -> list[TypedColumn]:
    """Propose types from a sample, add the cells that do not fit them to the sample, and repeat until none changes."""
    source = f"({' UNION ALL '.join(f'FROM {source}' for source in sources)})"
    count = min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(columns) + 10)
    samples: dict[int, list[str]] = {index: [] for index, column in enumerate(columns) if not column.declared}
    for row in connection.sql(f"FROM {sources[0]} LIMIT {count}").fetchall() if samples else ():
        for index, sample in samples.items():
            if row[index] is not None:
                sample.append(row[index])
    declared = {index: column.declared for index, column in enumerate(columns) if column.declared}
    checked: dict[int, ColumnType] = {}
    misfits: dict[int, _Misfits] = {}
    for _ in range(_MOST_ROUNDS):
        proposed = _propose_all(columns, samples, marks) | declared
        changed = {index: each for index, each in proposed.items() if each != checked.get(index)}
        if not changed:
            break
        checked |= changed
        misfits |= _find_misfits(connection, source, changed)
        for index in changed.keys() & samples.keys():
            samples[index] += misfits[index].counts
    marked = _with_missing_values(connection, source, checked, misfits)
    typed = [
        _typed(name, column.note, checked[index], misfits[index], has_marks=index in marked)
        for index, (name, column) in enumerate(zip(distinct_names(each.name for each in columns), columns, strict=True))
    ]
    suspects = {}
    for index, sample in samples.items():
        name, _, _, is_quoted, is_bare = columns[index]
        numbers = [cell for cell in sample if cell not in misfits[index].counts]
        if not is_bare and column_types.may_be_labels(name, numbers, typed[index].type, is_quoted=is_quoted):
            suspects[index] = _label_finder(f"c{index}", typed[index].type, is_quoted=is_quoted)
    for index, (cell,) in zip(suspects, per_column(connection, source, list(suspects.values())), strict=True):
        if cell is not None:
            typed[index] = _as_labels(typed[index], cell)
    return typed


def _propose_all(columns: Sequence[RawColumn], samples: Mapping[int, list[str]], marks: Marks) -> dict[int, ColumnType]:
    def proposed(marks: Marks) -> dict[int, ColumnType]:
        names = {index: "" if columns[index].is_bare else columns[index].name for index in samples}
        return {index: column_types.propose(name, samples[index], marks) for index, name in names.items()}

    # Where one column shows how this file writes decimals, that settles 1.234 in another.
    first = proposed(marks)
    seen = {each.decimal_mark for each in first.values()} - {""}
    shown = Marks("." in seen, "," in seen) if len(seen) == 1 else Marks(None, None)
    return proposed(shown) if seen and shown != marks else first


def _find_misfits(connection: Connection, source: str, types: Mapping[int, ColumnType]) -> dict[int, _Misfits]:
    """Check every cell of these columns against its type, in one pass."""
    found = {index: _Misfits(0, {}) for index in types}
    odd = {
        index: f"CASE WHEN NOT ({each.test.replace(CELL, f'c{index}')}) THEN left(c{index}, 200) END AS odd{index}"
        for index, each in types.items()
        if each.test
    }
    if not odd:
        return found
    names = ", ".join(f"odd{index}" for index in odd)
    rows = f"FROM (SELECT {', '.join(odd.values())} FROM {source}) WHERE coalesce({names}) NOTNULL"
    cells = f"SELECT unnest({list(odd)}) AS index, unnest([{names}]) AS cell FROM ({rows})"
    counted = f"SELECT index, cell, count(*) AS count FROM ({cells}) WHERE cell NOTNULL GROUP BY ALL"
    # The order of the hashes is always the same, and yet draws from the whole input.
    some = f"SELECT index, sum(count), min_by((cell, count), hash(cell), {_MOST_MISFITS}) FROM ({counted}) GROUP BY 1"
    return found | {index: _Misfits(total, dict(pairs)) for index, total, pairs in connection.sql(some).fetchall()}


def _with_missing_values(
    connection: Connection, source: str, types: Mapping[int, ColumnType], misfits: Mapping[int, _Misfits]
) -> Collection[int]:
    """Return the columns of numbers or dates whose misfits are all marks for a missing value."""
    worded = {}  # This has the number of cells that hold a word, which is a mark only among more numbers than that.
    for index, (total, counts) in misfits.items():
        is_ordered = total and re.match(f"{NUMERIC}|DATE|TIME", types[index].name)
        if is_ordered and total == sum(counts.values()) and (words := column_types.words_among(counts)) is not None:
            worded[index] = sum(counts[word] for word in words)
    unsure = [index for index, count in worded.items() if count]
    counting = [f"count({FILLED.replace(CELL, f'c{index}')})" for index in unsure]
    for index, (filled,) in zip(unsure, per_column(connection, source, counting), strict=True):
        if worded[index] >= filled - misfits[index].total:
            del worded[index]
    return worded


def _typed(name: str, note: str, tried: ColumnType, misfits: _Misfits, *, has_marks: bool) -> TypedColumn:
    """Return a column with the type that was tried, or as text with the reason if some cells do not fit that."""
    examples = ", ".join(literal(excerpt(cell, 30)) for cell in list(misfits.counts)[:3])
    chosen, missing = tried, None
    if has_marks:
        remark = "; ".join(filter(None, [tried.note, f"{misfits.total} cells like {examples} were made NULL"]))
        chosen = tried._replace(value=f"CASE WHEN {tried.test} THEN {tried.value} END", note=remark)
        mark = f"CASE WHEN NOT ({tried.test}) THEN {TIDIED.value} END"
        missing = ColumnType(value=mark, note=f"has those cells of {identifier(name)}")
    elif misfits.total and tried == TIDY:
        chosen = TIDIED._replace(note=f"spaces around {misfits.total} cells were trimmed, or their accents composed")
    elif misfits.total and tried.name in (TEXT.name, "JSON"):
        chosen = TIDIED._replace(note=tried.note)
    elif misfits.total:
        remark = f"text because of {misfits.total} cells like {examples}"
        if re.match(NUMERIC, tried.name) and not all(map(str.isdigit, misfits.counts)):
            remark += f"; the others as numbers: TRY_{tried.value.replace(CELL, identifier(name))}"
            if re.search("[0-9]", examples):
                remark += ", which drops those cells, so convert them too or say that they are left out"
        chosen = TIDIED._replace(note=remark)
    return TypedColumn(name, chosen._replace(note="; ".join(filter(None, [note, chosen.note]))), missing)


def _label_finder(column: str, number: ColumnType, *, is_quoted: bool) -> str:
    """Return an aggregate that gives a cell which shows these numbers to be versions or codes, or else NULL.

    A program that prints numbers pads all of them with zeros, or none. So 3.10 beside 3.9 may not be a number.
    """
    value = number.value.replace(CELL, column)
    cell = f"if({value} IS NULL, NULL, {FILLED.replace(CELL, column)})"
    places = f"length(split_part({cell}, '.', 2))"
    padded = f"FILTER ({cell} LIKE '%.%0')"
    is_label = f"max({places}) {padded} > min(nullif({places}, 0))"
    is_label += f" AND NOT bool_or(regexp_matches({cell}, '{QUANTITY_CELL}'))"
    if is_quoted:
        is_label += f" OR count(DISTINCT {cell}) > count(DISTINCT {value})"
    return f"if({is_label}, max(({places}, {cell})) {padded}[2], NULL)"


def _as_labels(column: TypedColumn, cell: str) -> TypedColumn:
    """Return a column of numbers as text, since `cell` is another value than it would be without its last zeros."""
    name = identifier(column.name)
    parts = f"string_split({FILLED.replace(CELL, name) if FILLED in column.type.value else name}, '.')"
    note = (
        f"kept as text, so that {literal(cell.rstrip('0').rstrip('.'))} is not {literal(cell)}; versions and periods"
        f" sort by TRY_CAST({parts} AS BIGINT[]); if they are quantities, TRY_CAST it AS {column.type.name}"
    )
    return TypedColumn(column.name, TIDIED._replace(note=note))
