"""Every query, whoever wrote it, runs on a Database: the kept tables, read-only, with no file or network access."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb

from aitools.core import codec
from aitools.kept.lines import LineTable
from aitools.kept.wording import OUTLIERS
from aitools.tables import arithmetic, sql
from aitools.tables.load import TableFacts
from aitools.tables.needs import Need, Needs, of_table
from aitools.tables.sql import APART, identifier, literal, quoted

_MAX_COLUMNS_LISTED = 40
_WHOLE_ROWS_ADVICE = (
    "\nFor the rows with the highest value, use SELECT * ... ORDER BY ... DESC LIMIT 3. For totals, use GROUP BY."
)
# A query can cause these by itself. Any other error, such as a damaged file or a full disk, is not its fault.
QUERY_ERRORS = (
    duckdb.ProgrammingError,
    duckdb.DataError,
    duckdb.NotSupportedError,
    duckdb.PermissionException,
    duckdb.TransactionException,
)


class Refusal(Exception):
    """A query or a search is wrong. The message says how to correct it."""


class Database:
    """A Database attaches the files in `tables` under their names. Work that outgrows memory goes to `spill`."""

    def __init__(self, tables: Mapping[str, str], spill: str, max_spill_bytes: int) -> None:
        self.connection = connection = sql.connect(":memory:", spill)
        self.full_names: dict[str, str] = {}
        self._paths = tables
        connection.execute(f"CREATE SCHEMA {APART}")
        for number, path in enumerate(tables.values()):
            connection.execute(f"ATTACH {literal(path)} AS _{number} (READ_ONLY)")
        for number, name in enumerate(tables):
            self.full_names[name] = f"_{number}.main.{sql.TABLE}"
            connection.execute(f"CREATE VIEW {quoted(name)} AS FROM {self.full_names[name]}")
            if self._has_apart(name):
                apart = f"_{number}.main.{APART}"
                connection.execute(f"CREATE VIEW {APART}.{quoted(name)} AS FROM {apart}")
                if connection.sql(f"FROM {apart} LIMIT 1").fetchall():
                    self.full_names[f"{APART}.{name}"] = apart
        self._use_clock_of_logs()
        connection.execute(f"SET max_temp_directory_size = '{max_spill_bytes}B'")
        connection.execute("SET enable_external_access = false; SET lock_configuration = true")

    def _use_clock_of_logs(self) -> None:
        """Work in the zone that the logs name, so that their times compare rightly with those that carry a zone."""
        logs = (LineTable(Path(path)).facts() for path in self._paths.values())
        offsets = {facts.offset for facts in logs if facts and facts.offset is not None}
        if len(offsets) == 1 and (offset := offsets.pop()):
            hours, minutes = divmod(abs(offset) // 60, 60)
            self.connection.execute(f"SET TimeZone = 'GMT{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}'")

    def prepare(self, query: str, outlined: Sequence[str] = (), needs: Needs | None = None) -> tuple[str, str]:
        """Make the views that a query uses, and refuse all but one SELECT. Return it, with notes on a log's fields.

        The `outlined` tables are searched for unusual rows.
        """
        connection, notes = self.connection, ""
        if OUTLIERS in query.lower():  # The view takes a pass over the data, so it is made only on demand.
            from aitools.tables.outline import create_outliers_view

            create_outliers_view(connection, OUTLIERS, {name: self.full_names[name] for name in outlined})
        for name, path in self._paths.items():
            if (facts := LineTable(Path(path)).facts()) and facts.fields:
                from aitools.kept.log_fields import create_view

                wanted = of_table(needs or {}, name)
                notes += create_view(connection, name, self.full_names[name], facts.fields, query, wanted)
        query = self._with_quoted_names(query)
        if not self._is_one_select(query):
            raise Refusal("only one SELECT can run in a call: the data is read-only, and PIVOT needs its IN list")
        return _without_semicolons(query), notes

    def is_lines(self, table: str) -> bool:
        """Tell whether a table holds the lines of a log or a text."""
        if self._has_apart(table):
            return False
        found = self.connection.sql(f"FROM {self.full_names[table]}")
        return found.columns[:2] == ["line", "text"] and found.types[:2] == ["BIGINT", "VARCHAR"]

    def facts(self, table: str) -> TableFacts:
        if comment := self._comments[self._database(table), sql.TABLE]:
            return TableFacts(**codec.loads(comment))
        log = LineTable(Path(self._paths[table])).facts() if table in self._paths else None
        return TableFacts(is_json=bool(log and log.fields and all(keys[0].is_json for keys in log.fields.values())))

    def columns(self, table: str) -> dict[str, Need]:
        """Return the columns that a query finds under a table's name, which for a log include its fields."""
        found = self.connection.sql(f"FROM {'.'.join(map(quoted, table.split('.')))}")
        spellings = self.facts(table).spellings
        return {
            name: Need(str(column_type), tuple(spellings.get(name, ())))
            for name, column_type in zip(found.columns, found.types, strict=True)
        }

    def needs(self, query: str, printed: Sequence[str]) -> Needs:
        """Return the tables that a query names, each with those of its columns that are named or `printed`."""
        try:
            nodes = list(_nodes(arithmetic.syntax_tree(self.connection, query)))
        except RecursionError:
            raise Refusal("the query is nested too deeply") from None
        tables = {node["table_name"].lower() for node in nodes if node.get("type") == "BASE_TABLE"}
        names = {name for node in nodes for key in ("column_names", "using_columns") for name in node.get(key, ())}
        names = {name.lower() for name in (*names, *printed)}
        return {
            table: {name: need for name, need in self.columns(table).items() if name.lower() in names}
            for table in self._paths
            if table.lower() in tables
        }

    def explain(self, error: duckdb.Error) -> str:
        """Return DuckDB's message, with the names of the tables and columns, which are often what was got wrong."""
        message = str(error).partition("\n\nLINE")[0].partition("\n\tCandidate functions")[0].strip()
        # DuckDB suggests ANY_VALUE, which would put some other row's cell beside a MAX.
        message = re.sub(r"\nEither add it .*ANY_VALUE.*", _WHOLE_ROWS_ADVICE, message)
        if isinstance(error, duckdb.BinderException | duckdb.CatalogException | duckdb.ParserException):
            message += "".join(f"\n{self.describe(name)}" for name in self.full_names)
        return message

    def describe(self, table: str) -> str:
        columns = list(self.columns(table))[:_MAX_COLUMNS_LISTED]
        return f"Table {'.'.join(map(identifier, table.split('.')))} has: {', '.join(map(identifier, columns))}"

    @cached_property
    def _comments(self) -> dict[tuple[str, str], str | None]:
        """Return the comment of each stored table, by the names of its database and of itself."""
        found = self.connection.sql("SELECT database_name, table_name, comment FROM duckdb_tables()").fetchall()
        return {(database, table): comment for database, table, comment in found}

    def _has_apart(self, table: str) -> bool:
        """Tell whether a table has one beside it for what is no row. Lines have none, nor has an earlier release's."""
        return (self._database(table), APART) in self._comments

    def _database(self, table: str) -> str:
        return self.full_names[table].partition(".")[0]

    def _is_one_select(self, query: str) -> bool:
        return [each.type for each in self.connection.extract_statements(query)] == [duckdb.StatementType.SELECT]

    def _with_quoted_names(self, query: str) -> str:
        """Put quotes around column names that are not identifiers, if the query fails without them.

        A small model leaves the quotes out, and does so again however it is told.
        """
        names = {name for table in self.full_names for name in self.columns(table)}
        odd = [name for name in names if not name.isidentifier() and re.search("[A-Za-z]", name) and name in query]
        if not odd:
            return query
        try:
            if self._is_one_select(query):
                self.connection.execute(f"DESCRIBE {query}").fetchall()
        except (duckdb.BinderException, duckdb.ParserException):
            bare = "|".join(map(re.escape, sorted(odd, key=len, reverse=True)))
            pattern = rf"""'[^']*'|"[^"]*"|`[^`]*`|(?<!\w)({bare})(?!\w)"""
            return re.sub(pattern, lambda found: quoted(found[1]) if found[1] else found[0], query)
        return query


def _without_semicolons(query: str) -> str:
    """Blank out the semicolons around one statement, which is to stand inside another."""
    text = bytearray(query.encode())
    for offset, _ in duckdb.tokenize(query) if ";" in query else ():
        if text.startswith(b";", offset):
            text[offset] = ord(" ")
    return text.decode()


def _nodes(part: Any) -> Iterator[dict[str, Any]]:
    """Yield every node in a part of a syntax tree."""
    if isinstance(part, dict):
        yield part
    if isinstance(part, dict | list):
        for item in part.values() if isinstance(part, dict) else part:
            yield from _nodes(item)
