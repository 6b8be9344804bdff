"""Chats in PostgreSQL, for many hosts at once."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from aitools.core.errors import StoreError, UsageError, missing_extra
from aitools.core.version import FORMAT_VERSION, check_format
from aitools.store.sql import SCHEMA, SqlStore

try:
    import psycopg
except ImportError as error:
    raise missing_extra("postgres", "the PostgreSQL store") from error

_CONNECT_SECONDS = 10
_LOCK = "pg_advisory_lock(hashtextextended(%s, 0))"


class PostgresStore(SqlStore):
    """Chats in the database at `url`, in tables whose names start with `ai_`. They are created on first use."""

    where = "the PostgreSQL store"  # never the URL, which may hold a password
    _for_update = " FOR NO KEY UPDATE"

    def __init__(self, url: str) -> None:
        super().__init__()
        try:
            self._settings: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:
            raise UsageError("the store's URL is not valid; write postgresql://USER:PASSWORD@HOST/DATABASE") from None
        self._settings.setdefault("connect_timeout", _CONNECT_SECONDS)
        self._connection: psycopg.Connection[Any] | None = None

    @contextmanager
    def lock_state(self, name: str) -> Iterator[None]:
        # On a connection of its own, because an advisory lock keeps out other sessions, not other threads.
        with _translated():
            connection = self._connect()
        with connection:
            with _translated():
                connection.execute(f"SELECT {_LOCK}", [f"aitools state {name}"])
            yield

    def scrub(self) -> bool:
        return True  # the server's own files are its administrator's

    def close(self) -> None:
        with self._busy:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _execute(self, statement: str, values: Sequence[Any]) -> list[Any]:
        with _translated():
            if self._connection and self._connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                # Servers and firewalls drop a connection that lay idle while the model thought.
                with suppress(psycopg.OperationalError):
                    return _run(self._connection, statement, values)
                self.close()
            self._connection = self._connection or self._prepared(self._connect())
            return _run(self._connection, statement, values)

    def _roll_back(self) -> None:
        self.close()

    def _connect(self) -> "psycopg.Connection[Any]":
        return psycopg.connect(autocommit=True, client_encoding="utf8", **self._settings)

    def _prepared(self, connection: "psycopg.Connection[Any]") -> "psycopg.Connection[Any]":
        def is_new() -> bool:
            listed = (
                "SELECT 1 FROM pg_tables WHERE tablename = 'ai_format' AND schemaname = ANY (current_schemas(false))"
            )
            return not _run(connection, listed, ())

        if is_new():
            connection.execute(f"SELECT {_LOCK}", ["aitools schema"])
            if is_new():
                version = f"CREATE TABLE ai_format AS SELECT {FORMAT_VERSION} AS version"
                _run(connection, ";".join([*SCHEMA, version]), ())
            connection.execute("SELECT pg_advisory_unlock_all()")
        check_format(_run(connection, "SELECT max(version) FROM ai_format", ())[0][0], self.where)
        return connection


def _run(connection: "psycopg.Connection[Any]", statement: str, values: Sequence[Any]) -> list[Any]:
    cursor = connection.execute(statement.replace("?", "%s").encode(), values or None)
    return cursor.fetchall() if cursor.description else []


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        cause = re.sub(r"\s+", " ", str(error).partition("\n")[0])
        raise StoreError(f"cannot use {PostgresStore.where}: {cause}; check the server and AITOOLS_STORE") from error
