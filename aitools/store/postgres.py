"""This store keeps chats in PostgreSQL, for many hosts at once.

Nothing outlasts a transaction, neither a lock nor a prepared statement, so a pooler may swap the server's connection.
"""

import os
import random
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from aitools.core.errors import StoreError, UsageError, missing_extra
from aitools.store import sql_store
from aitools.store.sql_store import Executed, SqlStore

try:
    import psycopg
except ImportError as error:
    raise missing_extra("postgres", "the PostgreSQL store") from error

_CONNECT_SECONDS = 10
# The pause between tries for a lock doubles, so that a short wait ends soon and a long one loads the server little.
_FIRST_PAUSE_SECONDS = 0.002
_LONGEST_PAUSE_SECONDS = 0.1


class PostgresStore(SqlStore):
    """A PostgresStore keeps chats in the database at `url`. Its tables, named `ai_*`, are created on first use."""

    where = "the PostgreSQL store"  # Messages never show the URL, which may hold a password.
    _begin = "BEGIN ISOLATION LEVEL READ COMMITTED"  # What is read after a lock must be up to date.
    _lock_ledger = "SELECT pg_advisory_xact_lock(hashtextextended('aitools ledger', 0))"
    _for_update = " FOR NO KEY UPDATE"

    def __init__(self, url: str) -> None:
        super().__init__()
        try:
            self._settings: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:
            raise UsageError("the store's URL is not valid; write postgresql://USER:PASSWORD@HOST/DATABASE") from None
        self.location = " ".join(str(self._settings.get(key)) for key in ("host", "port", "dbname", "user", "options"))
        self._settings.setdefault("connect_timeout", _CONNECT_SECONDS)
        self._connection: psycopg.Connection[Any] | None = None

    @contextmanager
    def lock_state(self, name: str) -> Iterator[None]:
        # The lock needs its own connection, because an advisory lock keeps out other sessions, not other threads.
        with _translated():
            connection = self._connect()
        holder = os.getpid()
        try:
            with _translated():
                _begin_locked(connection, f"aitools state {name}")
            yield
        finally:
            if os.getpid() == holder:  # A forked child shares the socket, and must leave it alone.
                with suppress(psycopg.Error):
                    connection.rollback()  # A pooler would discard a connection that was closed in mid-transaction.
                connection.close()

    def close(self) -> None:
        with self._connection_lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _execute(self, statement: str, values: Sequence[Any]) -> Executed:
        with _translated():
            if self._connection and self._connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                # Servers and firewalls drop a connection that lay idle while the model thought.
                with suppress(psycopg.OperationalError):
                    return _run(self._connection, statement, values)
                self.close()
            self._connection = self._connection or self._upgraded(self._connect())
            return _run(self._connection, statement, values)

    def _roll_back(self) -> None:
        self.close()

    def _connect(self) -> "psycopg.Connection[Any]":
        return psycopg.connect(autocommit=True, prepare_threshold=None, client_encoding="utf8", **self._settings)

    def _upgraded(self, connection: "psycopg.Connection[Any]") -> "psycopg.Connection[Any]":
        """Create or upgrade the tables if need be, and return the connection. Close it if that fails."""
        try:
            if self._missing_steps(connection):
                _begin_locked(connection, "aitools schema")
                for statement in self._missing_steps(connection):  # Another process may have upgraded it first.
                    _run(connection, statement, ())
                _run(connection, "UPDATE ai_format SET version = ?", [sql_store.SCHEMA_VERSION])
                connection.commit()
        except BaseException:
            connection.close()
            raise
        return connection

    def _missing_steps(self, connection: "psycopg.Connection[Any]") -> list[str]:
        """Return the statements that would bring the database to the current format."""
        listed = "SELECT 1 FROM pg_tables WHERE tablename = 'ai_format' AND schemaname = ANY (current_schemas(false))"
        if not _run(connection, listed, ()).rows:
            return [*sql_store.CREATE_SCHEMA, "CREATE TABLE ai_format AS SELECT 0 AS version"]
        return sql_store.upgrade_schema(
            _run(connection, "SELECT max(version) FROM ai_format", ()).rows[0][0], self.where
        )


def _begin_locked(connection: "psycopg.Connection[Any]", name: str) -> None:
    """Begin a transaction that holds a lock. Waiting inside one could use up a pool that the holder still needs."""
    pause = _FIRST_PAUSE_SECONDS
    while True:
        connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0")
        if _run(connection, "SELECT pg_try_advisory_xact_lock(hashtextextended(?, 0))", [name]).rows[0][0]:
            return
        connection.rollback()
        time.sleep(random.uniform(0, pause))
        pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)


def _run(connection: "psycopg.Connection[Any]", statement: str, values: Sequence[Any]) -> Executed:
    cursor = connection.execute(statement.replace("?", "%s").encode(), values or None)
    return Executed(cursor.fetchall() if cursor.description else [], cursor.rowcount)


@contextmanager
def _translated() -> Iterator[None]:
    """Report the driver's errors as StoreError."""
    try:
        yield
    except psycopg.Error as error:
        cause = re.sub(r"\s+", " ", str(error).partition("\n")[0])
        raise StoreError(f"cannot use {PostgresStore.where}: {cause}; check the server and AITOOLS_STORE") from error
