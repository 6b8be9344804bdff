"""Answers are saved so that a repeat costs no request: within one run, and in the file behind --resume."""

import os
import sqlite3
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from aitools.ask.agent import Agent
from aitools.bulk.job import job_digests
from aitools.core import codec
from aitools.core.errors import AitoolsError, UsageError
from aitools.input import stdin

_MOST_BYTES = 1 << 20  # in memory
_ENTRY_BYTES = 200
_MOST_FAILURES = 1000
# With no name, the file is private and is gone when the process ends. It may grow to 1 GiB.
_SETUP = """
PRAGMA page_size = 4096; PRAGMA max_page_count = 262144; PRAGMA cache_size = -512; PRAGMA journal_mode = OFF;
CREATE TABLE answers (key BLOB PRIMARY KEY, answer TEXT) WITHOUT ROWID;
"""

_APPLICATION = int.from_bytes(b"aimp")
_VERSION = 1
_FOREIGN = "was not written by this version of ai-map; give --resume a new file"
_SIGNATURE = b"SQLite format 3\0"
_SQLITE_SUFFIXES = ("", "-wal", "-shm", "-journal")  # SQLite also writes and deletes these beside the file
_STREAMS = {0: "the input", 1: "the output", 2: "stderr"}
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {_VERSION};
CREATE TABLE job (aspect TEXT, digest BLOB);
CREATE TABLE answers (position INTEGER, request BLOB, answer TEXT);
COMMIT;
"""
# Made whenever a file is opened for a run, since older files lack them.
_ADDITIONS = """
CREATE TABLE IF NOT EXISTS failures (request BLOB, position INTEGER, PRIMARY KEY (request, position)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_request_in_order ON answers (request, position);
"""
_TAKEN = "CREATE TEMP TABLE taken (request BLOB PRIMARY KEY, position INTEGER, answer INTEGER) WITHOUT ROWID"
_NEXT = """SELECT position, rowid, answer FROM answers WHERE request = ? AND (position, rowid) > (?, ?) AND rowid <= ?
ORDER BY position, rowid LIMIT 1"""


# The answers of this run, so that a repeat costs no request. Memory stays flat, since most of them go to disk.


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


# The file behind --resume: each answer, masked, under a hash of its request. It holds no record and no prompt.
#
# It is an SQLite file, so a kill leaves it whole, and finding an answer takes no memory however many there are.


def refuse_other_uses(path: str, inputs: Sequence[str]) -> None:
    """Refuse a resume file that the run also reads or prints to, under any name. Each use would ruin the other."""
    uses = {_identity(each): "an input" for each in inputs if each != stdin.PATH}
    uses |= {_identity(descriptor): name for descriptor, name in _STREAMS.items()}
    uses.pop(None, None)
    for suffix in _SQLITE_SUFFIXES:
        if use := uses.get(_identity(os.path.realpath(path) + suffix)):
            raise UsageError(f"--resume writes to {path}{suffix}, which is also {use}; give it a file of its own")


def _identity(file: str | int) -> tuple[int, int] | str | None:
    """What all the names of a regular file share, even if it has yet to be made. None for anything else."""
    try:
        status = os.stat(file)
    except OSError:
        return os.path.realpath(file) if isinstance(file, str) else None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


class ResumeFile:
    """A `dry` one changes nothing. With `shares`, one answer serves all equal requests; otherwise each has its own."""

    def __init__(self, path: str, agent: Agent, prompt: str, *, shares: bool, dry: bool) -> None:
        self._path, self._shares = path, shares
        self._lock = threading.Lock()
        with ExitStack() as opened, self._using():
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            opened.callback(os.close, descriptor)
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise UsageError(f"--resume needs a regular file, and {path} is none")
            if not _SIGNATURE.startswith(os.read(descriptor, len(_SIGNATURE))):
                raise UsageError(f"{path} {_FOREIGN}")
            self._db = sqlite3.connect(os.path.abspath(path), timeout=0, isolation_level=None, check_same_thread=False)
            opened.callback(self._db.close)
            self._db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")  # held until the end
            self._adopt(descriptor, job_digests(agent, prompt), dry)
            self._earlier = self._one("SELECT max(rowid) FROM answers") or 0
            self._has_failures = bool(self._one("SELECT 1 FROM failures"))
            self._descriptor, self._opened = descriptor, opened.pop_all()

    def find(self, position: int, request: bytes) -> str | None:
        """The answer that an earlier run got to this request, wherever its record stood. Positions must rise."""
        if not self._earlier:
            return None
        with self._using():
            if not self._shares:
                return self._take(position, request)
            query = "SELECT answer FROM answers WHERE request = ? AND rowid <= ?"
            in_place = self._one(f"{query} AND position = ? ORDER BY rowid DESC", request, self._earlier, position)
            return in_place or self._one(query, request, self._earlier) or None

    def keep(self, position: int, request: bytes, answer: str) -> None:
        with self._using():
            self._db.execute("INSERT INTO answers VALUES (?, ?, ?)", (position, request, codec.scrub(answer)))
            if self._has_failures:
                self._db.execute("DELETE FROM failures WHERE request = ? AND position = ?", (request, position))

    def note_failure(self, position: int, request: bytes) -> bool:
        """Whether this request has failed before."""
        with self._using():
            is_known = self._has_failures and self._one("SELECT 1 FROM failures WHERE request = ?", request)
            self._db.execute("INSERT OR IGNORE INTO failures VALUES (?, ?)", (request, position))
        return bool(is_known)

    def close(self) -> None:
        with self._using(), self._opened:
            # A later command of the pipeline, such as tee, cannot be seen beforehand.
            if os.pread(self._descriptor, len(_SIGNATURE), 0) != _SIGNATURE:
                raise UsageError(f"another program overwrote {self._path}; give --resume a file of its own")

    def _adopt(self, descriptor: int, job: dict[str, bytes], dry: bool) -> None:
        """Take the file for this job. Any other file is left as it is."""
        if not self._one("SELECT count(*) FROM sqlite_master"):
            os.fchmod(descriptor, 0o600)
            self._db.executescript(_SCHEMA)
        if (self._one("PRAGMA application_id"), self._one("PRAGMA user_version")) != (_APPLICATION, _VERSION):
            raise UsageError(f"{self._path} {_FOREIGN}")
        earlier = dict(self._db.execute("SELECT aspect, digest FROM job"))
        changed = [aspect for aspect in job if earlier.get(aspect) != job[aspect]]
        if changed and self._one("SELECT 1 FROM answers"):
            raise UsageError(
                f"{self._path} holds answers for another {changed[0]}; delete it, or give --resume a new file"
            )
        if dry:
            self._db.executescript(f"{_TAKEN}; BEGIN; {_ADDITIONS}")  # never committed
            return
        os.fchmod(descriptor, 0o600)
        self._db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {_TAKEN}; {_ADDITIONS}")
        if changed:
            self._db.execute("DELETE FROM job")
            self._db.executemany("INSERT INTO job VALUES (?, ?)", job.items())

    def _take(self, position: int, request: bytes) -> str | None:
        """Equal records get their answers in turn. One that failed in this place does not take the next one's."""
        if self._one("SELECT 1 FROM failures WHERE request = ? AND position = ?", request, position):
            return None
        last = self._db.execute("SELECT position, answer FROM taken WHERE request = ?", [request]).fetchone()
        if not (found := self._db.execute(_NEXT, (request, *(last or (-1, 0)), self._earlier)).fetchone()):
            return None
        self._db.execute("REPLACE INTO taken VALUES (?, ?, ?)", (request, *found[:2]))
        return str(found[2])

    def _one(self, query: str, *values: object) -> Any:
        return (self._db.execute(query, values).fetchone() or [None])[0]

    @contextmanager
    def _using(self) -> Iterator[None]:
        """A failure is a UsageError, which stops the run: answers that cannot be kept would be paid for twice."""
        try:
            with self._lock:
                yield
        except OSError as error:
            raise UsageError(f"cannot use {self._path} for --resume: {error.strerror}") from None
        except sqlite3.Error as error:
            cause = (
                "another ai-map has it, or an ai-grep"
                if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"
                else error
            )
            raise UsageError(f"cannot use {self._path} for --resume: {cause}") from None
