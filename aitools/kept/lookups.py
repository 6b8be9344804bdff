"""The look-ups are the tools by which the model queries and searches the data of a thread.

Most sends with a small table make no query, so nothing is loaded or imported for one until the model calls.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import ToolStarted
from aitools.core.messages import Message, Querying, ToolCall, ToolSpec
from aitools.core.params import Params
from aitools.core.records import WholeTable
from aitools.core.toolbox import Outcome, Toolbox
from aitools.kept import wording
from aitools.kept.wording import PRINT, QUERY, SEARCH
from aitools.secrets.restore import holds_placeholder

if TYPE_CHECKING:
    from aitools.kept.cache import Kept
    from aitools.kept.lookup_calls import LookupCalls, Table
    from aitools.kept.row_job import QueryTables
    from aitools.kept.saved import FinalQuery


class TurnData(NamedTuple):
    """A TurnData is what one turn has to look things up in: its kept data, and the whole tables in its messages."""

    kept: "Kept | None"
    whole: Sequence[WholeTable] = ()
    messages: Sequence[Message] = ()

    def tables(self) -> list[tuple[str, "Table"]]:
        """Return each table with its name, and the kept ones first."""
        sent = "".join(message.text for message in self.messages) if self.whole else ""
        whole: dict[str, list[tuple[WholeTable, str]]] = {}
        for table in self.whole:
            whole.setdefault(table.name, []).append((table, sent[table.start : table.end]))
        return [*(self.kept.tables.items() if self.kept else ()), *whole.items()]


class Lookups:
    """This is a toolbox of the look-ups over `data`, which is newest first, beside the user's `own` tools.

    If it `prints`, it also takes the final query, whose rows are to be shown in the form `output`.
    """

    def __init__(
        self,
        data: Sequence[TurnData],
        params: Params,
        own: Toolbox | None,
        *,
        prints: bool = False,
        output: str | None = None,
    ) -> None:
        self._data, self._params, self._own, self._output = data, params, own, output
        latest, *earlier = (turn.tables() for turn in data)
        self._tables = _by_distinct_names([*latest, *chain.from_iterable(earlier)])
        newest = dict(islice(self._tables.items(), len(latest)))
        whole = [name for name, table in newest.items() if isinstance(table, list)]
        unions = [name for name, table in newest.items() if isinstance(table, list) and len(table) > 1]
        self._documents = {name: path for name, table in newest.items() if (path := _as_document(table))}
        others = {name: table for name, table in newest.items() if name not in self._documents}
        self._outlined = [name for name, table in others.items() if not _is_digested(table)]
        has_outline = len(others) > len(whole)
        query = wording.query_tool(
            whole, unions, list(self._documents), has_outline=has_outline, has_earlier=bool(earlier)
        )
        self._specs = [query, *self._searches(prints), *([PRINT] if prints else [])]
        self._names = frozenset(spec.name for spec in self._specs)
        self.querying = Querying(
            self._names,
            QUERY.name,
            is_log=not self._outlined,
            is_due=len(self._outlined) > len(whole) and not self._documents,
            is_optional=not (data[0].kept or prints),
            define=lambda: "".join(
                [self._calls.definitions if whole else "", *map(wording.DOCUMENT_TABLE.format, self._documents)]
            ),
            has_passages=bool(self._documents),
        )
        self.specs = [*self._specs, *self._own_specs()]

    @property
    def documents(self) -> list[Path]:
        """Return the databases of the documents that the question is about."""
        return list(self._documents.values())

    def _searches(self, prints: bool) -> list[ToolSpec]:
        """Return the look-ups beside the query. A model that has read all of the data has no need to search it."""
        if prints or not self._documents:
            return [SEARCH] if self._data[0].kept else []
        from aitools.kept.document_calls import opened

        with opened(self.documents) as indexes:
            has_pages = any(file.pages for index in indexes for file in index.files)
        return wording.document_tools(has_pages=has_pages, has_other_tables=len(self._tables) > 1)

    def run(self, calls: Sequence[ToolCall]) -> Generator[ToolStarted | Outcome, None, None]:
        others = [call for call in calls if self._own and call.name not in self._names]
        if self._own and others:  # These go first, since they may have questions for the user.
            yield from self._own.run(others)
        if lookups := [call for call in calls if not self._own or call.name in self._names]:
            with closing(self._calls.run(lookups)) as happenings:
                yield from happenings

    @property
    def final(self) -> "FinalQuery | None":
        """Return the query that the model has ended with, if it has."""
        return self._calls.final if "_calls" in vars(self) else None

    def tables(self) -> "QueryTables":
        """Return all the tables, opened so that they outlast this toolbox."""
        from aitools.kept.row_job import QueryTables

        kept = [turn.kept for turn in self._data if turn.kept]
        with_secrets = {each.folder for each in kept if each.placeholders()}
        masked = frozenset(
            name
            for name, table in self._tables.items()
            if (
                any(holds_placeholder(text) for _, text in table)
                if isinstance(table, list)
                else table.parent in with_secrets
            )
        )
        return QueryTables(
            self._calls.databases, [each.reopened() for each in (*kept, *self._calls.kept)], self._outlined, masked
        )

    def close(self) -> None:
        """Stop the look-ups, but leave the user's own toolbox open."""
        if "_calls" in vars(self):
            self._calls.close()

    def _own_specs(self) -> Sequence[ToolSpec]:
        specs = self._own.specs if self._own else ()
        for spec in specs:
            if spec.name in self._names:
                raise UsageError(f"your tool {spec.name!r} has the name of a look-up; rename it, or use '-f text'")
        return specs

    @cached_property
    def _calls(self) -> "LookupCalls":
        from aitools.kept.lookup_calls import LookupCalls

        return LookupCalls(self._specs, self._tables, self._outlined, list(self._documents), self._params, self._output)


def _by_distinct_names(tables: list[tuple[str, "Table"]]) -> dict[str, "Table"]:
    """Let a name mean the first table that has it, NAME_2 the second, and so on."""
    _, *names = codec.distinct([wording.OUTLIERS, *(name for name, _ in tables)])
    return dict(zip(names, (table for _, table in tables), strict=True))


def _as_document(table: "Table") -> Path | None:
    if isinstance(table, list):
        return None
    from aitools.kept.lines import LineTable

    return table if LineTable(table).index.exists() else None


def _is_digested(table: "Table") -> bool:
    """Tell whether a table is a log. A digest says what is in a log, but an outline does not say what is in a table."""
    if isinstance(table, list):
        return False
    from aitools.kept.lines import LineTable

    return LineTable(table).is_digested
