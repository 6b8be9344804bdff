"""`aitools.query` takes its keywords and gives its rows here."""

from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any, Self

from aitools.ask import rows
from aitools.ask.agent import collect
from aitools.ask.keywords import FOR_ROWS, notify_of
from aitools.ask.rows import RowStream
from aitools.ask.send_options import query_options
from aitools.chats.querying import as_send, prepared_by
from aitools.chats.sending import send
from aitools.config import settings
from aitools.core import codec
from aitools.core.events import Preview
from aitools.core.messages import Usage
from aitools.core.shutdown import closed_at_exit


class QueryRows:
    """This iterator computes a query's rows as they are read. Closing it, or dropping it, ends the query.

    Each row is a dict by the names in `columns`. After a dry run there are none, and the request is in `preview`.
    """

    def __init__(self, question: str, keywords: Mapping[str, Any]) -> None:
        self.sql = ""
        self.columns: list[str] = []
        self.usage = Usage()
        self.preview: Preview | None = None
        self._rows: Generator[dict[str, Any], None, None] | None = None
        given = FOR_ROWS.merge({"prompt": question, "data": keywords.get("data")}, keywords)
        options = query_options({**given, "output": "values"})._replace(notify=notify_of(keywords))
        assert options.rows
        if options.rows.sql is not None:
            prepared = rows.with_inputs(rows.read_query(options.rows.sql), options, settings.resolve(options.params))
        else:
            result = collect(send(None, as_send(options)))
            self.usage, self.preview = result.usage, result.preview
            if result.preview:
                return
            prepared = prepared_by(result)
        stream = RowStream(prepared, options.rows, options.notify)
        self.sql, self.columns = prepared.query.sql, codec.distinct(stream.heading.columns)
        self._rows = closed_at_exit(_dicts(stream, self.columns))
        next(self._rows)  # Only a generator that has started does its closing.

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> dict[str, Any]:
        if not self._rows:
            raise StopIteration
        return next(self._rows)

    def close(self) -> None:
        if self._rows:
            self._rows.close()


def _dicts(stream: RowStream, columns: list[str]) -> Generator[dict[str, Any], None, None]:
    """Yield an empty dict at once, and then each row."""
    with closing(stream):
        yield {}
        for batch in stream.batches():
            assert isinstance(batch, list)
            yield from (dict(zip(columns, row, strict=True)) for row in batch)
