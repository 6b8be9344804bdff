"""Loads staged rows into a table, in which a column has a type only if every one of its cells fits that."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from aitools.lookup.column_types import (
    CELL,
    FILLED,
    JSON,
    QUANTITY_CELL,
    TEXT,
    ColumnType,
    Marks,
    may_be_labels,
    propose,
)
from aitools.lookup.rows import RowStager
from aitools.lookup.sql import Connection, distinct_names, identifier, literal, quoted

_SAMPLE_ROWS, _SAMPLE_CELLS = 400, 20_000
_MOST_MISFITS = 50  # that are looked at in one round
_MOST_ROUNDS = 8
# Where decimals are written with a comma, spreadsheets part cells with semicolons.
_USUAL_MARKS = {",": Marks(True, False), ";": Marks(None, None)}


class TypedColumn(NamedTuple):
    name: str
    type: ColumnType
    rejected: ColumnType | None = None  # what it would have been but for some odd cells
    odd_count: int = 0
    odd_cells: Sequence[str] = ()
    note: str = ""


def load(
    connection: Connection, rows: RowStager, declared: Mapping[int, ColumnType], progress: Callable[[float], None]
) -> list[TypedColumn]:
    """`declared`, where the input has types of its own, holds the columns to keep by position. They too are checked."""
    names, dialect = distinct_names(rows.names), rows.records.dialect
    marks = _USUAL_MARKS.get(dialect.delimiter if dialect and len(names) > 1 else "", Marks(True, None))
    known = dict.fromkeys(rows.json_columns, JSON) | dict(declared)
    chosen = _choose_types(connection, rows.staging.sources(), names, known, marks)
    columns = {at: chosen[at]._replace(note=rows.notes.get(at, "")) for at in declared or range(len(names))}
    progress(0.3)
    definitions = [
        (f"{quoted(column.name)} {column.type.name}", column.type.value.replace(CELL, f"c{at}"))
        for at, column in columns.items()
    ]
    for share in rows.staging.load(connection, definitions):
        progress(0.3 + 0.7 * share)
    return list(columns.values())


def _choose_types(
    connection: Connection, sources: list[str], names: Sequence[str], declared: Mapping[int, ColumnType], marks: Marks
) -> list[TypedColumn]:
    """Propose types from a sample, add the cells that do not fit them to the sample, and repeat until none changes."""
    count = min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(names) + 10)
    rows = connection.sql(f"FROM {sources[0]} LIMIT {count}").fetchall()
    samples = [[row[at] for row in rows if row[at] is not None] for at in range(len(names))]
    checked: dict[int, ColumnType] = {}
    misfits: dict[int, tuple[int, list[str]]] = {}
    for _ in range(_MOST_ROUNDS):
        proposed = _propose_all(names, samples, marks) | dict(declared)
        changed = {at: kind for at, kind in proposed.items() if kind != checked.get(at)}
        if not changed:
            break
        checked |= changed
        misfits |= _find_misfits(connection, sources, changed)
        for at in changed:
            samples[at] += misfits[at][1]
    for at, name in enumerate(names):
        if at not in declared and not misfits[at][0] and may_be_labels(name, samples[at], checked[at]):
            checked[at] = _unless_labels(connection, sources, at, name, checked[at])
    return [
        TypedColumn(name, TEXT, checked[at], *misfits[at]) if misfits[at][0] else TypedColumn(name, checked[at])
        for at, name in enumerate(names)
    ]


def _unless_labels(connection: Connection, sources: list[str], at: int, name: str, kind: ColumnType) -> ColumnType:
    """A program that prints numbers pads all with zeros, or none. So 3.10 beside 3.9 is not known to be one."""
    connection.execute("CREATE OR REPLACE TEMPORARY TABLE cells (cell VARCHAR)")
    for source in sources:
        connection.execute(f"INSERT INTO cells SELECT DISTINCT {FILLED.replace(CELL, f'c{at}')} FROM {source}")
    places = "length(split_part(cell, '.', 2))"
    query = (
        f"SELECT min(cell) FROM cells WHERE cell LIKE '%0' AND {places} > (SELECT min(nullif({places}, 0)) FROM cells)"
        f" AND NOT EXISTS (FROM cells WHERE regexp_matches(cell, '{QUANTITY_CELL}'))"
    )
    [(cell,)] = connection.sql(query).fetchall()
    if cell is None:
        return kind
    column = FILLED.replace(CELL, identifier(name)) if FILLED in kind.value else identifier(name)
    return ColumnType(
        note=f"kept as text, so that {literal(cell.rstrip('0'))} is not {literal(cell)}; versions and periods sort by"
        f" string_split({column}, '.')::BIGINT[]; if they are quantities, TRY_CAST it AS {kind.name}"
    )


def _propose_all(names: Sequence[str], samples: list[list[str]], marks: Marks) -> dict[int, ColumnType]:
    proposed = [propose(name, sample, marks) for name, sample in zip(names, samples, strict=True)]
    # Where one column shows how this file writes decimals, that settles 1.234 in another.
    if seen := {kind.decimal_mark for kind in proposed} - {""}:
        shown = Marks("." in seen, "," in seen) if len(seen) == 1 else Marks(None, None)
        if shown != marks:
            proposed = [propose(name, sample, shown) for name, sample in zip(names, samples, strict=True)]
    return dict(enumerate(proposed))


def _find_misfits(
    connection: Connection, sources: list[str], types: Mapping[int, ColumnType]
) -> dict[int, tuple[int, list[str]]]:
    """For each column, how many cells do not fit its type, and some of them."""
    fails = {
        at: f"c{at} IS NOT NULL AND NOT ({kind.test.replace(CELL, f'c{at}')})"
        for at, kind in types.items()
        if kind.test
    }
    counts = dict.fromkeys(types, 0)
    examples: dict[int, dict[str, None]] = {at: {} for at in types}
    for source in sources if fails else ():
        counting = ", ".join(f"count(CASE WHEN {fail} THEN 1 END)" for fail in fails.values())
        for at, count in zip(fails, connection.sql(f"SELECT {counting} FROM {source}").fetchall()[0], strict=True):
            counts[at] += count
            if count and len(examples[at]) < _MOST_MISFITS:
                # In the order of their hashes, which is always the same and yet draws from the whole file.
                odd = f"SELECT DISTINCT left(c{at}, 200) AS cell FROM {source} WHERE {fails[at]}"
                found = connection.sql(f"FROM ({odd}) ORDER BY hash(cell) LIMIT {_MOST_MISFITS}").fetchall()
                examples[at] |= dict.fromkeys(cell for (cell,) in found)
    return {at: (counts[at], list(examples[at])) for at in types}
