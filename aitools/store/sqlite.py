"""`SqliteStore`, the default store, keeps chats in one SQLite file. `MemoryStore` keeps the same tables in memory."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

from aitools.config import files
from aitools.config.files import named_lock
from aitools.core.errors import AitoolsError, StoreError, UsageError
from aitools.core.records import new_id
from aitools.store import sql_store
from aitools.store.sql_store import Executed, SqlStore

_WAIT_SECONDS = 120  # A writer waits this long for others, since a large import or VACUUM takes a while.
_SCRUB_WAIT_SECONDS = 2  # A reader may never let go, and the next erasure tries again, so this wait is short.
_OLDEST_SQLITE = (3, 26)


class SqliteStore(SqlStore):
    """A SqliteStore keeps chats in the SQLite file at `path`, which the first write creates."""

    _begin = "BEGIN IMMEDIATE"

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self._path = Path(path).expanduser().absolute()
        self.location = str(self._path.resolve())
        self._locks = self._path.with_name(f"{self._path.name}.locks")
        self._connection: sqlite3.Connection | None = None
        self._copy: sqlite3.Connection | None = None
        self._closer: weakref.finalize[..., SqliteStore] | None = None
        self.where = str(self._path)

    def lock_state(self, name: str) -> AbstractContextManager[None]:
        return named_lock(self._locks, "state", name)

    def scrub(self) -> bool:
        if not self._exists():
            return True
        # secure_delete clears freed pages, but moving rows between pages can leave stale copies in the ones in use.
        try:
            self._sql("VACUUM")
            self._sql(f"PRAGMA busy_timeout = {_SCRUB_WAIT_SECONDS * 1000}")
            [(blocked, _, _)] = self._sql("PRAGMA wal_checkpoint(TRUNCATE)")
        except StoreError:
            blocked = True
        self._sql(f"PRAGMA busy_timeout = {_WAIT_SECONDS * 1000}")
        return not blocked

    def close(self) -> None:
        with self._connection_lock:
            for connection in filter(None, (self._connection, self._copy)):
                connection.close()
            self._connection = self._copy = None

    def _execute(self, statement: str, values: Sequence[Any]) -> Executed:
        reading = statement.startswith("SELECT")
        if not self._connection and reading and not self._exists():
            return Executed([], 0)
        try:
            try:
                self._connection = self._connection or self._open()
            except sqlite3.OperationalError:
                # Even a reader makes files beside the database. If it cannot, and no log is pending, it can do without.
                log = Path(f"{self._path}-wal")
                if not reading or (log.exists() and log.stat().st_size):
                    raise
                return self._read_only(statement, values)
            return _run(self._connection, statement, values)
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def _read_only(self, statement: str, values: Sequence[Any]) -> Executed:
        """Run a query on a database in a folder where nothing can be written."""
        if not self._copy:
            with closing(_connect(f"{self._path.as_uri()}?immutable=1")) as frozen:
                if not self._missing_steps(frozen):
                    return _run(frozen, statement, values)
                # An older format cannot be upgraded where it lies, so a nameless temporary copy is.
                self._copy = _connect("")
                frozen.backup(self._copy)
            self._upgrade(self._copy)
        return _run(self._copy, statement, values)

    def _roll_back(self) -> None:
        if self._connection:
            self._connection.rollback()

    def _exists(self) -> bool:
        try:
            return self._path.stat().st_size > 0
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError as error:
            raise StoreError(f"cannot read the store {self.where}: {error.strerror}") from error

    def _open(self) -> sqlite3.Connection:
        """Connect to the database, after creating or upgrading it if need be."""
        if not self._exists():
            self._create()
        connection = _connect(self.where)
        try:
            self._upgrade(connection)
        except BaseException:
            connection.close()
            raise
        # Closing folds the log into the file, which is then whole for whoever copies it.
        if self._closer:
            self._closer.detach()
        self._closer = weakref.finalize(self, _close, connection, self._connection_lock)
        return connection

    def _missing_steps(self, connection: sqlite3.Connection) -> list[str]:
        """Return the statements that would bring the database to the current format."""
        [(version,)] = connection.execute("PRAGMA user_version")
        return sql_store.upgrade_schema(version or None, self.where)

    def _upgrade(self, connection: sqlite3.Connection) -> None:
        if self._missing_steps(connection):
            connection.execute("BEGIN IMMEDIATE")
            for statement in self._missing_steps(connection):  # Another process may have upgraded it first.
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {sql_store.SCHEMA_VERSION}")
            connection.execute("COMMIT")

    def _create(self) -> None:
        """Build the file under another name, because processes that switch one file to WAL at once fail."""
        with files.lock(self._locks / "create"), files.writing(self._path):
            if self._exists():
                return
            draft = self._locks / "draft"
            # SQLite would play the log of a store that was moved away into the new one.
            for leftover in (*self._locks.glob("draft*"), Path(f"{self.where}-wal"), Path(f"{self.where}-shm")):
                leftover.unlink(missing_ok=True)
            os.close(files.open_private(draft, os.O_WRONLY))
            connection = _connect(str(draft))
            connection.executescript(
                f"BEGIN; {'; '.join(sql_store.CREATE_SCHEMA)}; PRAGMA user_version = {sql_store.SCHEMA_VERSION}; COMMIT"
            )
            connection.execute("PRAGMA journal_mode = WAL")
            connection.close()
            draft.replace(self._path)

    def _explain(self, error: sqlite3.Error) -> AitoolsError:
        """Turn the driver's error into ours, which says what to do next."""
        if type(error) is sqlite3.DatabaseError:
            import shlex

            return UsageError(
                f"{self.where} is damaged ({error}) and was left untouched. Restore it, or start afresh with:\n"
                f"  {shlex.join(['mv', self.where, f'{self.where}.damaged'])}\n"
                "Until then, AITOOLS_STORE=memory: works without it."
            )
        advice = "check its disk and permissions, or use --temp if no budget is set"
        return StoreError(f"cannot use the store {self.where}: {error}; {advice}")


class MemoryStore(SqlStore):
    """A MemoryStore keeps chats for as long as the object lives."""

    is_in_memory = True
    where = "memory"

    def __init__(self) -> None:
        super().__init__()
        self.location = f"memory:{new_id()}"
        self._connection = _connect(":memory:")
        self._connection.executescript(";".join(sql_store.CREATE_SCHEMA))
        weakref.finalize(self, _close, self._connection, self._connection_lock)
        self._state_locks: dict[str, threading.Lock] = {}

    @contextmanager
    def lock_state(self, name: str) -> Iterator[None]:
        with self._state_locks.setdefault(name, threading.Lock()):
            yield

    def _execute(self, statement: str, values: Sequence[Any]) -> Executed:
        return _run(self._connection, statement, values)

    def _roll_back(self) -> None:
        self._connection.rollback()


def _run(connection: sqlite3.Connection, statement: str, values: Sequence[Any]) -> Executed:
    cursor = connection.execute(statement, values)
    return Executed(cursor.fetchall(), cursor.rowcount)


def _connect(target: str) -> sqlite3.Connection:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise StoreError(f"SQLite {sqlite3.sqlite_version} is older than 3.26; upgrade it, or set AITOOLS_STORE=json:")
    connection = sqlite3.connect(target, timeout=_WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
    for setting in ("secure_delete = ON", "foreign_keys = ON", "synchronous = NORMAL"):
        connection.execute(f"PRAGMA {setting}")
    return connection


def _close(connection: sqlite3.Connection, lock: AbstractContextManager[bool]) -> None:
    with lock:
        connection.close()
