"""Each table of a SQLite database is read as CSV, all from one snapshot, without a change to the file or its folder."""

import os
import sqlite3
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from urllib.parse import quote

from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify
from aitools.sources.cells import csv_block, csv_header, texts_of
from aitools.sources.source import Source, file_source, identity_of
from aitools.sources.spool import no_room

SIDE_FILES = ("-wal", "-journal")  # A file with one of these after the database's name holds a part of its state.

_BUSY_SECONDS = 10
_TRIES = 5  # A database that is opened and closed by turns may change under this many readings in a row.
_WAL_MODE_OFFSET, _WAL_MODE = 18, b"\x02"
_BATCH_ROWS = 2000
_BATCH_BYTES = 1 << 20
_MAX_HEX_BYTES = 32  # A blob of up to this size may be an id or a hash, by which tables are joined.
_TABLES = r"SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY rowid"
_INDEX_TABLES = "SELECT name FROM pragma_table_list WHERE type = 'shadow'"  # These hold a full-text index.


def tables(source: Source, head: bytes, side_files: Mapping[str, Source], notify: Notify) -> list[Source]:
    """Return a source for each table. `side_files` has those that lie beside a database in an archive."""
    database = _Database(source, head, side_files)
    names, identity = database.table_names(notify), database.identity
    parts = (source._replace(part=name, header=True, identity=identity and f"{identity}/{name}") for name in names)
    return [part.converted("csv", partial(database.rows, part.part)) for part in parts]


class _Database:
    """A _Database takes its snapshot when the first rows are wanted, so listing its tables costs little."""

    def __init__(self, source: Source, head: bytes, side_files: Mapping[str, Source]) -> None:
        self._source, self._side_files = source, side_files
        self._path = source.file and os.path.realpath(source.file)
        self._is_in_wal_mode = head.startswith(_WAL_MODE, _WAL_MODE_OFFSET)
        self._copy: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        self.identity = source.identity
        for side in filter(lambda each: each.size, self._on_disk(SIDE_FILES).values()):
            self.identity = self.identity and side.identity and f"{self.identity}+{side.identity}"

    def table_names(self, notify: Notify) -> list[str]:
        with self._reporting_errors():
            if self._path and not self._needs_recovery():
                with suppress(sqlite3.DatabaseError), self._opened() as connection:  # It may have changed meanwhile.
                    return self._names(connection, notify)
            return self._names(self._snapshot(), notify)

    def rows(self, table: str) -> Iterator[bytes]:
        with self._reporting_errors():
            with self._lock:
                cursor = self._snapshot().execute(f"SELECT * FROM {_quoted(table)}")
            yield csv_header([column[0] for column in cursor.description])
            count = 1  # This grows for as long as the rows prove to be short.
            while True:
                with self._lock:
                    rows = cursor.fetchmany(count)
                if not rows:
                    return
                yield (block := csv_block(texts_of(column, _text) for column in zip(*rows, strict=True)))
                size = len(block) + sum(len(value) for value in rows[-1] if isinstance(value, bytes)) * len(rows)
                count = max(1, min(2 * count, _BATCH_ROWS, count * _BATCH_BYTES // size))

    def _names(self, connection: sqlite3.Connection, notify: Notify) -> list[str]:
        names = [name for (name,) in connection.execute(_TABLES)]
        with suppress(sqlite3.OperationalError):  # SQLite before 3.37 has no such list.
            index_tables = {name for (name,) in connection.execute(_INDEX_TABLES)}
            names = [name for name in names if name not in index_tables]
        for name in names[:]:
            try:
                connection.execute(f"SELECT * FROM {_quoted(name)} LIMIT 0")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                    raise
                names.remove(name)  # It needs an extension or a function that only its own program has.
                notify(Notice("warning", f"{self._source.name}: left out the table {name}: {error}"))
        return names

    def _snapshot(self) -> sqlite3.Connection:
        """Return a copy of the database. Copying is quick, so a writer is not kept waiting while the rows are read."""
        if self._copy:
            return self._copy
        copy = _connect("")  # SQLite keeps this in memory, or if it grows in a temporary file with no name.
        weakref.finalize(self, copy.close)
        for _ in range(_TRIES):
            before = self._state()
            with self._opened() as connection:
                is_locked = not self._needs_recovery() and not self._is_at_rest()
                connection.execute("BEGIN")
                connection.execute(_TABLES).fetchone()  # This takes the lock, with a limit on the wait.
                connection.backup(copy)
            if is_locked or self._state() == before:
                self._copy = copy
                return copy
        raise self._source.unreadable("it kept changing while it was being read; try again")

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        if self._path and not self._needs_recovery():
            # To read a database in WAL mode, SQLite would make two files beside it and leave them there.
            how = "immutable=1" if self._is_at_rest() else "mode=ro"
            with closing(_connect(f"file://{quote(os.fsencode(self._path))}?{how}")) as connection:
                yield connection
            return
        with tempfile.TemporaryDirectory() as folder:
            for suffix, file in {"": self._source, **self._side_files, **self._on_disk(SIDE_FILES)}.items():
                with open(os.path.join(folder, f"db{suffix}"), "wb") as copy:
                    copy.writelines(file.chunks())
            with closing(_connect(f"file://{quote(os.fsencode(os.path.abspath(folder)))}/db")) as connection:
                yield connection

    def _is_at_rest(self) -> bool:
        """Tell whether the database is in WAL mode, and no program has it open."""
        return self._is_in_wal_mode and not self._on_disk(("-wal",))

    def _needs_recovery(self) -> bool:
        """Tell whether the database has a log that no program has open, as after a crash or a copy."""
        return self._on_disk(("-wal", "-shm")).keys() == {"-wal"}

    def _on_disk(self, suffixes: tuple[str, ...]) -> dict[str, Source]:
        found = {}
        for suffix in suffixes if self._path else ():
            with suppress(FileNotFoundError):
                found[suffix] = file_source(path := f"{self._path}{suffix}", os.stat(path))
        return found

    def _state(self) -> object:
        """Return a value that changes when the database's own file does."""
        if not self._path:
            return None
        status = os.stat(self._path)
        return identity_of(status) or (status.st_size, status.st_ctime_ns)

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The higher bits only give details.
            if code == sqlite3.SQLITE_FULL:
                raise no_room(error) from None
            is_damage = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
            raise (self._source.damaged if is_damage else self._source.unreadable)(error) from None
        except FileNotFoundError as error:
            raise UsageError(f"cannot read {self._source.name}: {error.strerror}") from None
        except OSError as error:
            raise no_room(error) from None


def _connect(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, _BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
    connection.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
    connection.execute("PRAGMA trusted_schema = OFF")
    return connection


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _text(value: object) -> str:
    """Return a value as a cell. A blob that holds text is given as text, so that a secret in it is masked."""
    if not isinstance(value, bytes):
        return "" if value is None else str(value)
    with suppress(UnicodeDecodeError):
        if not (text := value.decode()) or "".join(text.split()).isprintable():
            return text
    return f"x'{value.hex()}'" if len(value) <= _MAX_HEX_BYTES else f"[{len(value)} bytes]"
