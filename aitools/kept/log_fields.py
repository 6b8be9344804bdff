"""The fields of a JSON or `key=value` log are columns of a view over its lines.

Loading every field would take longer than the digest did. So a look-up extracts and types only those that it names.
"""

import re
from collections.abc import Mapping, Sequence

from aitools.logs.keys import BEFORE_KEY, QUOTED_VALUE, FieldKey
from aitools.logs.templates import UNIT
from aitools.tables.column_types import CELL, TEXT, ColumnType
from aitools.tables.load import RawColumn, choose_types
from aitools.tables.needs import Need, TableNeeds, of_column
from aitools.tables.sql import Connection, identifier, literal, quoted

_NAMES_ALL = r"(?i)\b(?:describe|summarize|show|columns|unpivot)\b|#\d"  # Such SQL uses columns without their names.
_PLAIN_VALUE = r"""[^\s"',;|()\[\]{}]+"""
# A bare value ends at a space, at the next key, or at a bracket that it did not open.
_BARE_VALUE = r"(?:\([^\s()]*\)|\[[^\[\]]*\]|\{[^{}]*\}|\S)*?"
_VALUE = rf"({QUOTED_VALUE}|'[^']*'|[-+]?[\d.,]+ (?:{UNIT})|{_BARE_VALUE})(?:[,;|][\w.-]+=|[,;)\]}}]*(?:\s|$))"
_UNIT_WORD = rf"^(?:{UNIT})(?:$|[,;|)\]}}])"
_UNQUOTED = (
    "CASE WHEN value ^@ '\"' THEN coalesce(try(value ->> '$'), value)"
    " WHEN value LIKE '''%''' THEN value[2:-2] ELSE nullif(value, '') END"
)
_MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "µs": 1e-3, "μs": 1e-3, "ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000}
_MILLISECONDS |= {
    name + plural: _MILLISECONDS[name[0]] for name in ("sec", "second", "min", "minute", "hour") for plural in ("", "s")
}
_BYTES = {"B": 1, "bytes": 1, "kB": 1000} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("KMGT", 1)
    for suffix, base in (("B", 1000), ("i", 1024), ("iB", 1024))
}


def create_view(
    connection: Connection,
    view: str,
    table: str,
    fields: Mapping[str, Sequence[FieldKey]],
    query: str,
    needs: TableNeeds,
) -> str:
    """Define `view` as a log's lines with their fields. Return what the model must know of those that `query` names."""
    values = {name: f"coalesce({', '.join(map(_extraction, keys))})" for name, keys in fields.items()}
    named = [name for name in fields if re.search(_NAMES_ALL, query) or _is_named(name, query)]
    source, notes = f"{table} AS lines", ""
    if named:
        cells = quoted(f"cells of {view}")
        extracted = ", ".join(f"{values[name]} AS c{index}" for index, name in enumerate(named))
        connection.execute(f"CREATE OR REPLACE TABLE {cells} AS SELECT {extracted} FROM {table}")
        source += f" POSITIONAL JOIN {cells} AS cells"
        raw = [
            RawColumn(name, is_bare=all(key.is_number for key in fields[name]), need=of_column(needs, name))
            for name in named
        ]
        for index, (name, column) in enumerate(zip(named, choose_types(connection, [cells], raw), strict=True)):
            chosen = column.type
            if chosen.name == TEXT.name and raw[index].need != Need(TEXT.name):
                chosen = _quantity(connection, cells, f"c{index}") or chosen
            values[name] = chosen.value.replace(CELL, f"cells.c{index}")
            if chosen.note:
                notes += f"\n[{identifier(name)} {chosen.name}: {chosen.note}]"
    columns = ", ".join(f"{value} AS {quoted(name)}" for name, value in values.items())
    connection.execute(f"CREATE OR REPLACE VIEW {quoted(view)} AS SELECT lines.*, {columns} FROM {source}")
    return notes


def _is_named(name: str, query: str) -> bool:
    return bool(re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", query.replace('""', '"')))


def _extraction(key: FieldKey) -> str:
    """Return SQL for a field's text in a line, or NULL if the line lacks it."""
    if key.is_json:
        pointer = "".join("/" + part.replace("~", "~0").replace("/", "~1") for part in key.path)
        return f"try(json_extract_string(if(text ^@ '{{', text, text[strpos(text, '{{'):]), {literal(pointer)}))"
    name, escaped = f"{key.path[0]}=", re.escape(f"{key.path[0]}=")
    outside_quotes = f'^(?:(?:[^"]|{QUOTED_VALUE})*?{BEFORE_KEY})?'
    exact = f"regexp_extract(text, {literal(outside_quotes + escaped + _VALUE)}, 1)"
    # That pattern is slow, so a plain value between spaces is cut out without it, unless it may be inside another.
    cut, following = (f"split_part(split_part(text, {literal(' ' + name)}, 2), ' ', {word})" for word in (1, 2))
    has_unit = f"regexp_matches({following}, {literal(_UNIT_WORD)})"
    is_inside = f"contains(text, '=\"') AND regexp_matches(text, {literal('=' + QUOTED_VALUE[:-1] + escaped)})"
    is_plain = f"regexp_full_match({cut}, {literal(_PLAIN_VALUE)}) AND NOT {has_unit}"
    return (
        f"CASE WHEN NOT contains(text, {literal(name)}) THEN NULL WHEN {is_plain} AND NOT ({is_inside}) THEN {cut}"
        f" ELSE list_transform([{exact}], lambda value: {_UNQUOTED})[1] END"
    )


def _quantity(connection: Connection, table: str, column: str) -> ColumnType | None:
    """Return a type for a column of durations or sizes in mixed units, such as 800µs, 2m3s, PT1.5S or 512Mi."""
    plain = f"if({CELL} ^@ 'PT', lower({CELL}[3:]), replace({CELL}, ' ', ''))"
    cell = plain.replace(CELL, column)
    for scales, note in (
        (_MILLISECONDS, "in milliseconds"),
        (_BYTES, "in bytes, with 1,000 in a KB and 1,024 in a KiB"),
    ):
        part = rf"([0-9]+(?:\.[0-9]+)?)({'|'.join(sorted(scales, key=len, reverse=True))})"
        has_misfit = f"EXISTS (FROM {table} WHERE NOT regexp_full_match({cell}, '(?:{part})+|0'))"
        # A lone `m` may mean thousandths or metres.
        has_sure_unit = f"EXISTS (FROM {table} WHERE NOT regexp_full_match({cell}, '[0-9.]+m?'))"
        if connection.sql(f"SELECT NOT {has_misfit} AND {has_sure_unit}").fetchall()[0][0]:
            number, unit = (f"regexp_extract(part, '{part}', {group})" for group in (1, 2))
            size = f"{number}::DOUBLE * MAP {scales!r}[{unit}]"
            parts = f"list_transform(regexp_extract_all({plain}, '{part}'), lambda part: {size})"
            return ColumnType("DOUBLE", value=f"if({CELL} = '0', 0, round(list_sum({parts}), 6))", note=note)
    return None
