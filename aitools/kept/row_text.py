"""DuckDB spells the rows of a result, since Python would be ten times slower, round some values, and refuse others."""

import re
from collections.abc import Sequence

from aitools.core import codec
from aitools.kept.database import Refusal
from aitools.tables import csv_cells
from aitools.tables.arithmetic import Relation
from aitools.tables.needs import NUMERIC
from aitools.tables.sql import literal

DELIMITERS = {"csv": ",", "tsv": "\t"}
ZONED = "TIMESTAMP WITH TIME ZONE"
_HARMLESS = f"{NUMERIC}|BOOLEAN$|DATE$|TIME"  # No value of these types needs quotes, or starts like a formula.


def types_of(result: Relation) -> list[str]:
    """Return the name of each column's type. That of a list of decimals or of times must not pass for theirs."""
    return ["LIST" if name.endswith("]") else name for name in map(str, result.types)]


def require_fit(result: Relation, output: str | None) -> None:
    """Refuse a result that cannot be shown in the form `output`."""
    if output == "chart" and not any(re.match(NUMERIC, name) for name in types_of(result)):
        raise Refusal("a chart needs a column of numbers, after a label or a time, and the result has none")


def header(names: Sequence[str], output: str) -> str:
    """Return what stands above the rows, which only CSV and TSV have."""
    if delimiter := DELIMITERS.get(output):
        return delimiter.join(csv_cells.safe_cell(name, delimiter) for name in names) + "\n"
    return ""


def as_lines(result: Relation, output: str) -> Relation:
    """Return each row as one text: in CSV, TSV or JSON, or for `lines` its cells as they are, with tabs between."""
    columns = [(f"#{number}", name) for number, name in enumerate(types_of(result), 1)]
    if output == "jsonl":
        keys = [literal(codec.dumps(name) + ":") for name in codec.distinct(result.columns)]
        members = [f"{key}, coalesce({_json(*column)}, 'null')" for key, column in zip(keys, columns, strict=True)]
        return result.project("concat('{', " + ", ',', ".join(members) + ", '}')")
    texts = as_texts(result)
    cells = [column for column, _ in columns]
    if delimiter := DELIMITERS.get(output):
        cells = [column if re.match(_HARMLESS, name) else _safe_cell(column, delimiter) for column, name in columns]
        if len(cells) == 1:  # Readers of CSV skip a blank line.
            return texts.project(f"""coalesce(nullif({cells[0]}, ''), '""')""")
    separator = literal(delimiter or "\t")
    return texts.project(f"concat({f', {separator}, '.join(cells)})")


def as_texts(result: Relation) -> Relation:
    """Return each cell as text, or as NULL."""
    return result.project(", ".join(_text(f"#{number}", name) for number, name in enumerate(types_of(result), 1)))


def as_values(result: Relation) -> Relation:
    """Return the cells for Python. A time with a zone comes in UTC without it, since DuckDB would need pytz."""
    columns = enumerate(types_of(result), 1)
    cells = (f"timezone('UTC', #{number})" if name == ZONED else f"#{number}" for number, name in columns)
    return result.project(", ".join(cells))


def _text(column: str, type_name: str) -> str:
    text = f"CAST({column} AS VARCHAR)"
    if type_name == ZONED:
        return rf"regexp_replace({text}, '(:.*[-+]..)$', '\1:00')"
    if re.fullmatch(r"DECIMAL\((\d+),\1\)", type_name):  # Such a type has no digit before its point.
        return f"replace({text}, '.', '0.')"
    return text


def _json(column: str, type_name: str) -> str:
    """Return SQL for a cell in JSON. Numbers do not go through `to_json`, which would round them."""
    text = _text(column, type_name)
    if type_name in ("DOUBLE", "FLOAT"):
        return f"if(isfinite({column}), {text}, to_json({text})::VARCHAR)"
    if re.match(NUMERIC, type_name):
        return text
    if type_name == "JSON":  # A line end can stand only between its tokens.
        return f"translate({text}, chr(10) || chr(13), '')"
    if type_name.startswith("TIMESTAMP"):
        return f"to_json(replace({text}, ' ', 'T'))::VARCHAR"
    return f"to_json({column})::VARCHAR"


def _safe_cell(text: str, delimiter: str) -> str:
    """Return SQL that does to a text what `csv_cells.safe_cell` does."""
    formula, needing_quotes = csv_cells.FORMULA, csv_cells.needing_quotes(delimiter)
    is_number = f"regexp_full_match({text}, {literal(csv_cells.SIGNED_NUMBER)})"
    defused = f"if(regexp_matches({text}, {literal(formula)}) AND NOT {is_number}, '''' || {text}, {text})"
    quoted = f"""'"' || replace({defused}, '"', '""') || '"'"""
    careful = f"if(regexp_matches({defused}, {literal(needing_quotes)}), {quoted}, {defused})"
    # Most cells need no care, which one search shows.
    return f"if(regexp_matches({text}, {literal(f'{formula}|{needing_quotes}')}), {careful}, {text})"
