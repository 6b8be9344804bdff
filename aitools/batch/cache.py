"""The answers of this run, so that a repeat costs no request. Memory stays flat, since most of them go to disk."""

import threading
from typing import TYPE_CHECKING

from aitools.core import codec
from aitools.core.errors import AitoolsError

if TYPE_CHECKING:
    import sqlite3

_MOST_BYTES = 1 << 20  # in memory
_ENTRY_BYTES = 200
_MOST_FAILURES = 1000
# With no name, the file is private and is gone when the process ends. It may grow to 1 GiB.
_SETUP = """
PRAGMA page_size = 4096; PRAGMA max_page_count = 262144; PRAGMA cache_size = -512; PRAGMA journal_mode = OFF;
CREATE TABLE answers (key BLOB PRIMARY KEY, answer TEXT) WITHOUT ROWID;
"""


class AnswerCache:
    """Answers as the model gave them, and so with no secret. A key that has failed `tries` times keeps its error."""

    def __init__(self, tries: int) -> None:
        self._tries = tries
        self._lock = threading.Lock()
        self._recent: dict[bytes, str] = {}
        self._size = 0
        self._failures: dict[bytes, tuple[int, AitoolsError]] = {}
        self._db: sqlite3.Connection | None = None

    def get(self, key: bytes) -> str | AitoolsError | None:
        with self._lock:
            if (answer := self._recent.get(key)) is not None:
                return answer
            if self._db and (row := self._db.execute("SELECT answer FROM answers WHERE key = ?", [key]).fetchone()):
                return str(row[0])
            count, error = self._failures.get(key, (0, None))
            return error if count >= self._tries else None

    def put(self, key: bytes, answer: str) -> None:
        with self._lock:
            self._recent[key] = codec.scrub(answer)
            self._size += len(answer) + _ENTRY_BYTES
            if self._size > _MOST_BYTES:
                self._spill()

    def put_failure(self, key: bytes, error: AitoolsError) -> None:
        with self._lock:
            count, _ = self._failures.pop(key, (0, None))
            self._failures[key] = count + 1, error
            if len(self._failures) > _MOST_FAILURES:
                del self._failures[next(iter(self._failures))]

    def close(self) -> None:
        with self._lock:
            self._forget()

    def _spill(self) -> None:
        import sqlite3

        try:
            if not self._db:
                self._db = sqlite3.connect("", check_same_thread=False)
                self._db.executescript(_SETUP)
            with self._db:
                self._db.executemany("REPLACE INTO answers VALUES (?, ?)", sorted(self._recent.items()))
        except sqlite3.Error:  # the file or its disk is full; starting afresh only has old repeats asked again
            self._forget()
        self._recent, self._size = {}, 0

    def _forget(self) -> None:
        if self._db:
            self._db.close()
            self._db = None
