"""Staged rows are loaded into a table, where a column gets a type only if every cell fits it."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from aitools.core import codec
from aitools.core.text import excerpt
from aitools.tables import column_types, conventions, totals
from aitools.tables.column_types import CELL, FILLED, QUANTITY_CELL, TEXT, TIDIED, TIDY, ColumnType, Marks
from aitools.tables.conventions import Convention
from aitools.tables.needs import (
    DATE_ORDERS,
    DECIMAL_MARKS,
    HAS_TWIN,
    NUMERIC,
    WORD_FOR_NULL,
    Need,
    TableNeeds,
    of_column,
)
from aitools.tables.sql import APART, FILE, TABLE, Connection, distinct_names, identifier, literal, quoted

_SAMPLE_ROWS, _SAMPLE_CELLS = 400, 20_000
_MOST_MISFITS = 50  # distinct ones of a column that are looked at in one round
_MOST_ROUNDS = 8
_NARROW = 100  # Up to this many columns, a test for each is quicker than taking the rows apart.
_CHECKED_SHARE = 0.3  # of the time that loading takes
_POINT_IS_DECIMAL = Marks(True, None)
# These give the name, and the index of the convention, for a staged row's number of its file.
_FILE_NAME, _CONVENTION = "getvariable('files')[file]", "getvariable('conventions')[file]"


class RawColumn(NamedTuple):
    """A RawColumn is a staged column, with what its input says about it."""

    name: str
    declared: ColumnType | None = None  # It is checked too, if it has a test.
    note: str = ""
    is_quoted: bool = False  # Its cells are JSON strings, which a program would not write for 250 and 250.0 alike.
    is_bare: bool = False  # Its cells are JSON numbers, which are numbers however they are spelt.
    need: Need | None = None  # A saved query was written for this.


class StagedFile(NamedTuple):
    """A StagedFile is one of a table's several files."""

    name: str
    marks: Marks = _POINT_IS_DECIMAL
    is_json: bool = False


class Staged(NamedTuple):
    """Staged is a table that is ready to be loaded. A source is SQL for some rows, in the columns c0, c1 and so on.

    If there are `files`, the rows come in their order, and a last column `file` has the number of each one's, from 1.
    """

    columns: Sequence[RawColumn]
    sources: Sequence[str]
    apart: Sequence[str] = ()  # the sources of what is no row, each with its role, line and text
    marks: Marks = _POINT_IS_DECIMAL
    is_json: bool = False
    may_have_totals: bool = True
    files: Sequence[StagedFile] = ()


class TypedColumn(NamedTuple):
    """A TypedColumn is a column with its type, whose note says what the model must know about it."""

    name: str
    type: ColumnType
    missing: ColumnType | None = None  # the type of a second column, if this one has marks for a missing value


class LoadedTable(NamedTuple):
    columns: list[TypedColumn]
    doubt: str  # about a row that was kept though it may hold totals
    files: int = 0  # If it is made of several, its last column names each row's.


class TableFacts(NamedTuple):
    """TableFacts is what a stored table's types do not show. It is kept as the comment of TABLE."""

    is_json: bool = False
    spellings: Mapping[str, Sequence[str]] = {}  # These and the notes are by the names of the columns.
    notes: Mapping[str, str] = {}
    with_gaps: Sequence[str] = ()  # In these columns, some cells were made NULL.
    doubt: str = ""


def load(
    connection: Connection, staged: Staged, progress: Callable[[float], None], needs: TableNeeds | None = None
) -> LoadedTable:
    """Load the rows into TABLE, and what is no row into APART. The columns get the types in `needs` if they can."""
    if needs:
        staged = _with_needs(staged, needs)
    if staged.files:
        _set_list(connection, "files", codec.distinct([file.name for file in staged.files]), "VARCHAR")
    _load_apart(connection, staged)
    columns, counts = _load_rows(connection, staged, progress, needs or {})
    found = totals.FoundTotals({}, [])
    if staged.may_have_totals:
        found = totals.find(connection, has_files=bool(staged.files))
    if found.roles:
        # Only numbers show which rows are totals, but such a row's label or average may have spoilt a column's type.
        connection.execute(f"DROP TABLE {TABLE}")
        sources = _set_apart(connection, staged, counts, found.roles)
        columns, _ = _load_rows(connection, staged._replace(sources=sources), lambda share: None, needs or {})
    doubt = totals.doubt(connection, found.doubtful, has_files=bool(staged.files))
    facts = _facts(columns, doubt, staged)
    connection.execute(f"COMMENT ON TABLE {TABLE} IS {literal(codec.dumps(facts._asdict()))}")
    connection.execute("CHECKPOINT")
    return LoadedTable(columns, doubt, len(staged.files))


def _with_needs(staged: Staged, needs: TableNeeds) -> Staged:
    pairs = zip(distinct_names(column.name for column in staged.columns), staged.columns, strict=True)
    return staged._replace(columns=[column._replace(need=of_column(needs, name)) for name, column in pairs])


def _facts(columns: Sequence[TypedColumn], doubt: str, staged: Staged) -> TableFacts:
    # Only the input's own columns can be twins, and not those that were added after them.
    own = {column.name.lower() for column in columns[: len(staged.columns)]}
    spellings = {}
    for name, column_type, _ in columns:
        remarks = [remark for remark in column_type.spelling if remark != HAS_TWIN]  # An empty column has its need's.
        if f"{name.lower()}_2" in own:
            remarks.append(HAS_TWIN)
        if remarks:
            spellings[name] = remarks
    notes = {column.name: column.type.note for column in columns if column.type.note}
    return TableFacts(staged.is_json, spellings, notes, [column.name for column in columns if column.missing], doubt)


def _load_apart(connection: Connection, staged: Staged) -> None:
    file = f", {FILE} VARCHAR" if staged.files else ""
    connection.execute(f"CREATE TABLE {APART} (role VARCHAR, line BIGINT, text VARCHAR{file})")
    for source in staged.apart:
        connection.execute(f"INSERT INTO {APART} SELECT c0, c1, c2{_and_file(staged)} FROM {source}")


def _set_list(connection: Connection, variable: str, values: Sequence[object], type_name: str) -> None:
    """Give SQL a list, as JSON, which DuckDB reads far faster than thousands of literals."""
    connection.execute(f"SET VARIABLE {variable} = {literal(codec.dumps(values))}::JSON::{type_name}[]")


def _and_file(staged: Staged) -> str:
    """Return SQL that adds the name of a row's file to a list of cells, if there are several files."""
    return f", {_FILE_NAME}" if staged.files else ""


def _load_rows(
    connection: Connection, staged: Staged, progress: Callable[[float], None], needs: TableNeeds
) -> tuple[list[TypedColumn], list[int]]:
    """Make the table. Return its columns, and the number of rows from each source."""
    if staged.files:
        typed = _choose_for_files(connection, staged)
    else:
        typed = choose_types(connection, staged.sources, staged.columns, staged.marks)
    cells = list(enumerate(typed))
    for index, (name, _, missing) in enumerate(typed):
        if missing:
            cells.append((index, TypedColumn(f"{name}_missing", missing)))
        elif f"{name}_missing" in needs and all(column.name != f"{name}_missing" for column in typed):
            cells.append((index, TypedColumn(f"{name}_missing", ColumnType(value="NULL"))))
    if staged.files:
        cells.append((0, TypedColumn(FILE, ColumnType(value=_FILE_NAME))))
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
            numbers = {role: [number for number in own if own[number] == role] for role in set(own.values())}
            cases = " ".join(f"WHEN number IN {tuple(each)} THEN '{role}'" for role, each in numbers.items())
            counted = f"(SELECT *, row_number() OVER () AS number FROM {source})"
            numbered = f"(SELECT * EXCLUDE (number), CASE {cases} END AS role FROM {counted})"
            text = f"concat_ws(', ', {', '.join(cells)}){_and_file(staged)}"
            connection.execute(f"INSERT INTO {APART} SELECT role, NULL, {text} FROM {numbered} WHERE role NOTNULL")
            source = f"(SELECT * EXCLUDE (role) FROM {numbered} WHERE role IS NULL)"
        sources.append(source)
        start += count
    return sources


def _choose_for_files(connection: Connection, staged: Staged) -> list[TypedColumn]:
    """Return a type for each column that holds over all files. Their cells are asked for conventions only in doubt."""
    assumed = [Convention(file.marks, file.is_json) for file in staged.files]
    found = _by_convention(connection, staged, assumed)
    types = [(index, column.type) for typed in found for index, column in enumerate(typed)]
    if any(each.is_mixed or each.decimal_mark == "," for _, each in types):
        indexes = {index for index, each in types if each.is_mixed or each.name != TEXT.name}
        shown = conventions.shown_by_files(connection, _all_of(staged.sources), indexes, assumed)
        found = found if shown == assumed else _by_convention(connection, staged, shown)
    return found[0] if len(found) == 1 else list(map(_joined, zip(*found, strict=True)))


def _by_convention(connection: Connection, staged: Staged, of_files: Sequence[Convention]) -> list[list[TypedColumn]]:
    """Choose the types for the files of each convention."""
    distinct = list(dict.fromkeys(of_files))
    if len(distinct) == 1:
        return [choose_types(connection, staged.sources, staged.columns, distinct[0].marks)]
    _set_list(connection, "conventions", list(map(distinct.index, of_files)), "INT")
    columns = list(map(_without_convention, staged.columns))
    return [
        choose_types(connection, [f"(FROM {_all_of(staged.sources)} WHERE {_CONVENTION} = {index})"], columns, marks)
        for index, (marks, _, _) in enumerate(distinct)
    ]


def _without_convention(column: RawColumn) -> RawColumn:
    """Return a column whose need names no decimal mark or order of dates, since that cannot hold for all the files."""
    if not column.need:
        return column
    named = [*DECIMAL_MARKS.values(), *DATE_ORDERS.values()]
    spelling = tuple(remark for remark in column.need.spelling if remark not in named)
    return column._replace(need=Need(column.need.type, spelling))


def _joined(columns: Sequence[TypedColumn]) -> TypedColumn:
    """Return one column for all files, given how it was typed for those of each convention."""
    types = [column.type for column in columns]
    joined = conventions.joined(types, _CONVENTION) or conventions.as_text(types)
    marks = {index: column.missing for index, column in enumerate(columns) if column.missing}
    if not marks or joined.name == TEXT.name:
        return TypedColumn(columns[0].name, joined)
    cases = " ".join(f"WHEN {index} THEN {missing.value}" for index, missing in marks.items())
    return TypedColumn(columns[0].name, joined, marks[min(marks)]._replace(value=f"CASE {_CONVENTION} {cases} END"))


def _all_of(sources: Sequence[str]) -> str:
    return f"({' UNION ALL '.join(f'FROM {source}' for source in sources)})"


class _Misfits(NamedTuple):
    """_Misfits has the number of a column's cells that do not fit a type, and some of those with their counts."""

    total: int
    counts: dict[str, int]


def choose_types(
    connection: Connection, sources: Sequence[str], columns: Sequence[RawColumn], marks: Marks = _POINT_IS_DECIMAL
) -> list[TypedColumn]:
    """Return a type for each column that all of its cells fit."""
    source = _all_of(sources)
    samples = _samples(connection, sources[0], columns)
    tried, misfits = _converge(connection, source, columns, samples, marks)
    marked = _with_missing_values(connection, source, tried, misfits)
    _settle_words(columns, tried, marked)
    typed, suspects = [], {}
    for index, name in enumerate(distinct_names(column.name for column in columns)):
        _, declared, note, is_quoted, is_bare, need = columns[index]
        typed.append(_typed(name, note, tried[index], misfits[index], has_marks=index in marked))
        numbers = set(samples.get(index, ())).difference(misfits[index].counts)
        is_open = not (declared or is_bare or need)
        if is_open and column_types.may_be_labels(name, numbers, typed[-1].type, is_quoted=is_quoted):
            suspects[index] = typed[-1].type.value
    for index, cell, has_merges, is_padded in _spellings(connection, source, suspects):
        if is_padded or (has_merges and columns[index].is_quoted):
            typed[index] = _as_labels(typed[index], cell)
    return [_widened(each, column.need) for each, column in zip(typed, columns, strict=True)]


def _samples(connection: Connection, source: str, columns: Sequence[RawColumn]) -> dict[int, list[str]]:
    """Return the first filled cells of each column that has no declared type."""
    indexes = [index for index, column in enumerate(columns) if not column.declared]
    count = min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(columns) + 10)
    rows = connection.sql(f"FROM {source} LIMIT {count}").fetchall() if indexes else []
    return {index: [row[index] for row in rows if row[index] is not None] for index in indexes}


def _converge(
    connection: Connection, source: str, columns: Sequence[RawColumn], samples: dict[int, list[str]], marks: Marks
) -> tuple[dict[int, ColumnType], dict[int, _Misfits]]:
    """Propose types from the samples, add the cells that do not fit to those, and repeat until no type changes."""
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
        if not any(misfits[index].total for index in changed):  # The same samples would give the same types.
            break
        for index in changed.keys() & samples.keys():
            samples[index] += misfits[index].counts
    return checked, misfits


def _settle_words(columns: Sequence[RawColumn], tried: dict[int, ColumnType], marked: dict[int, int]) -> None:
    """Note where a word marks a missing value. For a saved query that knows of none, it may stand for a number."""
    for index in [index for index, words in marked.items() if words]:
        if (need := columns[index].need) and WORD_FOR_NULL not in need.spelling:
            del marked[index]
        else:
            tried[index] = tried[index]._replace(spelling=(*tried[index].spelling, WORD_FOR_NULL))


def _widened(column: TypedColumn, need: Need | None) -> TypedColumn:
    """Return a column with the type that is needed, where that holds all the values of the one that it has."""
    found = Need(column.type.name).family
    if need and ((found, need.type) == ("number", "DOUBLE") or (found, need.family) == ("DATE", "TIMESTAMP")):
        return column._replace(
            type=column.type._replace(name=need.type, value=f"CAST({column.type.value} AS {need.type})")
        )
    return column


def _cells(source: str, expressions: Mapping[int, str]) -> str:
    """Return SQL for each filled `cell` of some columns, with the column's `index` and its expression's `result`.

    Columns share few expressions, and DuckDB would take quadratic time over one for each column.
    """
    numbers = {expression: number for number, expression in enumerate(dict.fromkeys(expressions.values()))}
    cases = " ".join(f"WHEN {number} THEN {each.replace(CELL, 'cell')}" for each, number in numbers.items())
    lists = (
        f"unnest({list(expressions)}) AS index, unnest({[numbers[each] for each in expressions.values()]}) AS number"
    )
    cells = f"SELECT {lists}, unnest([{', '.join(f'c{index}' for index in expressions)}]) AS cell FROM {source}"
    return f"(SELECT index, cell, CASE number {cases} END AS result FROM ({cells}) WHERE cell NOTNULL)"


def _propose_all(columns: Sequence[RawColumn], samples: Mapping[int, list[str]], marks: Marks) -> dict[int, ColumnType]:
    def proposed(marks: Marks) -> dict[int, ColumnType]:
        return {index: _propose(columns[index], cells, marks) for index, cells in samples.items()}

    # Where one column shows how this file writes decimals, that settles 1.234 in another. If that goes against what is
    # usual in the format, it only raises a doubt, since "1,2" may as well be a list.
    first = proposed(marks)
    seen = {each.decimal_mark for each in first.values()} - {""}

    def settled(mark: str, is_usual: bool | None) -> bool | None:
        return mark in seen if len(seen) == 1 and is_usual in (None, mark in seen) else None

    shown = Marks(settled(".", marks.is_point_decimal), settled(",", marks.is_comma_decimal), marks.may_be_stored)
    return proposed(shown) if seen and shown != marks else first


def _propose(column: RawColumn, cells: list[str], marks: Marks) -> ColumnType:
    if column.is_bare:
        return column_types.propose("", cells, _POINT_IS_DECIMAL._replace(may_be_stored=True), column.need)
    return column_types.propose(column.name, cells, marks, column.need)


def _find_misfits(connection: Connection, source: str, types: Mapping[int, ColumnType]) -> dict[int, _Misfits]:
    """Check every cell of these columns against its type, in one pass."""
    found = {index: _Misfits(0, {}) for index in types}
    tests = {index: each.test for index, each in types.items() if each.test}
    if not tests:
        return found
    if len(tests) <= _NARROW:  # Nearly all rows fit, and need not be taken apart.
        fits = " AND ".join(f"(c{index} ISNULL OR {test.replace(CELL, f'c{index}')})" for index, test in tests.items())
        source = f"(FROM {source} WHERE NOT ({fits}))"
    cells = f"FROM {_cells(source, tests)} WHERE NOT result"
    counted = f"SELECT index, left(cell, 200) AS cell, count(*) AS count FROM ({cells}) GROUP BY ALL"
    # The order of the hashes is always the same, and yet draws from the whole input.
    some = f"SELECT index, sum(count), min_by((cell, count), hash(cell), {_MOST_MISFITS}) FROM ({counted}) GROUP BY 1"
    return found | {index: _Misfits(total, dict(pairs)) for index, total, pairs in connection.sql(some).fetchall()}


def _with_missing_values(
    connection: Connection, source: str, types: Mapping[int, ColumnType], misfits: Mapping[int, _Misfits]
) -> dict[int, int]:
    """Return the columns of numbers or dates whose misfits all mark a missing value, each with its count of words."""
    worded = {}  # A word is a mark only among more numbers than there are cells with it.
    for index, (total, counts) in misfits.items():
        is_ordered = total and re.match(f"{NUMERIC}|DATE|TIME", types[index].name)
        if is_ordered and total == sum(counts.values()) and (words := column_types.words_among(counts)) is not None:
            worded[index] = sum(counts[word] for word in words)
    if unsure := {index: f"{FILLED} NOTNULL" for index, count in worded.items() if count}:
        counting = f"SELECT index, count_if(result) FROM {_cells(source, unsure)} GROUP BY 1"
        for index, filled in connection.sql(counting).fetchall():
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
        chosen = TIDIED._replace(note=f"{misfits.total} cells had odd spaces or accents, which were evened out")
    elif misfits.total and tried.name in (TEXT.name, "JSON"):
        chosen = TIDIED._replace(note=tried.note)
    elif misfits.total:
        remark = f"text because of {misfits.total} cells like {examples}"
        if re.match(NUMERIC, tried.name) and not all(map(str.isdigit, misfits.counts)):
            remark += f"; the others as numbers: TRY_{tried.value.replace(CELL, identifier(name))}"
            if re.search("[0-9]", examples):
                remark += ", which drops or rounds those cells, so convert them too or say that they are left out"
        chosen = TIDIED._replace(note=remark, is_mixed=bool(re.search("[0-9]", "".join(misfits.counts))))
    return TypedColumn(name, chosen._replace(note="; ".join(filter(None, [note, chosen.note]))), missing)


def _spellings(connection: Connection, source: str, values: Mapping[int, str]) -> list[tuple[Any, ...]]:
    """Look for signs that columns of decimals hold versions or codes. `values` has the SQL for each one's numbers.

    Return each one's index, a cell that ends in a zero, whether two spellings are one number, and whether only some
    cells are padded. A program that prints numbers pads all of them or none, so 3.10 beside 3.9 may not be a number.
    """
    if not values:
        return []
    cells = _cells(source, {index: f"({value})::VARCHAR" for index, value in values.items()})
    numbers = f"SELECT DISTINCT index, {FILLED.replace(CELL, 'cell')} AS cell, result FROM {cells} WHERE result NOTNULL"
    query = f"""
        SELECT index, max((places, cell)) FILTER (cell LIKE '%.%0')[2] AS padded, count(*) > count(DISTINCT result),
            max(places) FILTER (cell LIKE '%.%0') > min(nullif(places, 0))
                AND NOT bool_or(regexp_matches(cell, '{QUANTITY_CELL}'))
        FROM (SELECT *, length(split_part(cell, '.', 2)) AS places FROM ({numbers}))
        GROUP BY index HAVING padded NOTNULL
    """
    return connection.sql(query).fetchall()


def _as_labels(column: TypedColumn, cell: str) -> TypedColumn:
    """Return a column of numbers as text, since `cell` is another value than it would be without its last zeros."""
    name = identifier(column.name)
    parts = f"string_split({FILLED.replace(CELL, name) if FILLED in column.type.value else name}, '.')"
    note = (
        f"kept as text, so that {literal(cell.rstrip('0').rstrip('.'))} is not {literal(cell)}; versions and periods"
        f" sort by TRY_CAST({parts} AS BIGINT[]); if they are quantities, TRY_CAST it AS {column.type.name}"
    )
    return TypedColumn(column.name, TIDIED._replace(note=note))
