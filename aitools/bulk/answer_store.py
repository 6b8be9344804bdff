"""The store of answers keeps each answer that has been paid for, so that it need not be asked for again.

Within a run, an answer serves the repeats of its record. Given a file, it also serves a later run of the same job. That
file is the user's own with --resume, and lies in the cache for a --split.
"""

import os
import sqlite3
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from hashlib import blake2s
from typing import Any

from aitools.ask.agent import Agent
from aitools.bulk.packing import Task
from aitools.core import codec
from aitools.core.errors import AitoolsError, UsageError
from aitools.core.params import API_PREFIX, PARAMS
from aitools.secrets.masker import Masker
from aitools.sources.source import STDIN

_MAY_CHANGE = ("max_tokens", "service_tier")  # Changing one of these parameters is a reason to resume.

_MAX_BYTES_IN_MEMORY = 1 << 20
_ENTRY_BYTES = 200  # An answer in memory takes about this much, apart from its text.
_MAX_FAILURES = 1000  # Older failures are forgotten, so that memory stays flat.
# The file for answers that overflow memory has no name, so it goes when the process ends. It may grow to 1 GiB.
_SPILL_SCHEMA = """
PRAGMA page_size = 4096; PRAGMA max_page_count = 262144; PRAGMA cache_size = -512; PRAGMA journal_mode = OFF;
CREATE TABLE answers (key BLOB PRIMARY KEY, answer TEXT) WITHOUT ROWID;
"""

_APPLICATION = int.from_bytes(b"aimp")
_VERSION = 1
_FOREIGN = "was not written by this version of ai-map; give --resume a new file"
_SIGNATURE = b"SQLite format 3\0"
_SQLITE_SUFFIXES = ("", "-wal", "-shm", "-journal")  # SQLite also writes and deletes these beside the file.
_STREAMS = {0: "the input", 1: "the output", 2: "stderr"}
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {_VERSION};
CREATE TABLE job (aspect TEXT, digest BLOB);
CREATE TABLE answers (position INTEGER, request BLOB, answer TEXT);
COMMIT;
"""
# These are made whenever a file is opened, since the files of the first release lack them.
_ADDITIONS = """
CREATE TABLE IF NOT EXISTS failures (request BLOB, position INTEGER, PRIMARY KEY (request, position)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_request_in_order ON answers (request, position);
"""
# For each request, this holds the position and rowid of the last answer that was handed out in this run.
_TAKEN = "CREATE TEMP TABLE taken (request BLOB PRIMARY KEY, position INTEGER, answer INTEGER) WITHOUT ROWID"
_NEXT = """SELECT position, rowid, answer FROM answers WHERE request = ? AND (position, rowid) > (?, ?) AND rowid <= ?
ORDER BY position, rowid LIMIT 1"""


def digest(value: object) -> bytes:
    """Return a hash of a JSON value. Stored files hold these hashes, so their form must not change."""
    return blake2s(codec.dumpb(value), digest_size=16).digest()


def job_digests(agent: Agent, prompt: str) -> dict[str, bytes]:
    """Return a hash of each thing that the answers depend on, besides the data."""
    masker, check = agent.masker(), agent.check
    sent = [name for name in agent.params if name.startswith(API_PREFIX) or PARAMS[name].to_provider]
    aspects = {
        "prompt": masker.mask(prompt),
        "model": agent.client.model,
        "system message": masker.mask(agent.system),
        "schema": check and (check.stricter_schema or check.schema),
        "set of tools": [spec.name for spec in agent.toolbox.specs] if agent.toolbox else None,
        "set of parameters": [[name, agent.params.get(name)] for name in sorted(sent) if name not in _MAY_CHANGE],
    }
    return {aspect: digest(value) for aspect, value in aspects.items()}


class AnswerStore:
    """An AnswerStore holds what the model said about each task, with no secret in it. Threads may share it.

    Repeats are found by a task's `key`, and share an error once that key has failed `tries` times. Memory stays flat,
    since all but the latest of their answers go to disk. An earlier run's answers are found in `file`, by a task's
    `fingerprint`. A file that fails raises a UsageError, unless it `is_optional`.
    """

    def __init__(self, file: "AnswerFile | None" = None, *, is_optional: bool = False, tries: int = 1) -> None:
        self._file, self._tries = file, tries
        self._tolerating = suppress(UsageError) if is_optional else nullcontext()
        self._lock = threading.Lock()
        self._recent: dict[bytes, str] = {}
        self._recent_bytes = 0
        self._spilled: sqlite3.Connection | None = None
        self._failures: dict[bytes, tuple[int, AitoolsError]] = {}

    @property
    def has_file(self) -> bool:
        return bool(self._file)

    def find_earlier(self, task: Task) -> str | None:
        """Return the answer that an earlier run got for this task. Tasks must come in the order of the input."""
        with self._tolerating:
            return self._file.find(task.index, task.fingerprint) if self._file else None
        return None

    def find_repeat(self, key: bytes) -> str | AitoolsError | None:
        """Return the answer or the error that this run has for a key."""
        with self._lock:
            if (answer := self._recent.get(key)) is not None:
                return answer
            query = "SELECT answer FROM answers WHERE key = ?"
            if self._spilled and (row := self._spilled.execute(query, [key]).fetchone()):
                return str(row[0])
            count, error = self._failures.get(key, (0, None))
            return error if count >= self._tries else None

    def keep(self, task: Task, said: str, masker: Masker) -> None:
        """Keep a new answer for the task's repeats, and for a later run. `masker` hides a secret that it made up."""
        if task.key:
            self.keep_for_repeats(task.key, said)
        if self._file and task.fingerprint:
            with self._tolerating:
                self._file.keep(task.index, task.fingerprint, masker.mask(said))

    def keep_for_repeats(self, key: bytes, said: str) -> None:
        with self._lock:
            self._recent[key] = codec.scrub(said)
            self._recent_bytes += len(said) + _ENTRY_BYTES
            if self._recent_bytes > _MAX_BYTES_IN_MEMORY:
                self._spill()

    def keep_failure(self, task: Task, error: AitoolsError, *, fails_repeats: bool) -> bool:
        """Note that a task has failed, and tell whether it failed in an earlier run too."""
        if task.key and fails_repeats:
            with self._lock:
                count, _ = self._failures.pop(task.key, (0, None))
                self._failures[task.key] = count + 1, error
                if len(self._failures) > _MAX_FAILURES:
                    del self._failures[next(iter(self._failures))]
        with self._tolerating:
            return bool(self._file and task.fingerprint and self._file.note_failure(task.index, task.fingerprint))
        return False

    def close(self) -> None:
        with self._lock:
            self._drop_spilled()
        if self._file:
            with self._tolerating:
                self._file.close()

    def _spill(self) -> None:
        """Move the answers in memory to disk. If that is full, drop them all: old repeats are then asked again."""
        try:
            if not self._spilled:
                self._spilled = sqlite3.connect("", check_same_thread=False)
                self._spilled.executescript(_SPILL_SCHEMA)
            with self._spilled:
                self._spilled.executemany("REPLACE INTO answers VALUES (?, ?)", sorted(self._recent.items()))
        except sqlite3.Error:
            self._drop_spilled()
        self._recent, self._recent_bytes = {}, 0

    def _drop_spilled(self) -> None:
        if self._spilled:
            self._spilled.close()
            self._spilled = None


class AnswerFile:
    """An AnswerFile holds each answer of one `job` under a hash of its request, and neither a record nor the prompt.

    It is an SQLite file, so a kill leaves it whole, and finding an answer takes no memory however many there are.
    With `shares`, one answer serves all equal requests, and otherwise each has its own. A `dry` file is not changed.
    """

    def __init__(self, path: str, job: dict[str, bytes], *, shares: bool, dry: bool) -> None:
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
            # In this mode the lock is held until the file is closed.
            self._db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
            self._claim(descriptor, job, dry)
            self._last_earlier_row = self._one("SELECT max(rowid) FROM answers") or 0
            self._has_failures = bool(self._one("SELECT 1 FROM failures"))
            self._descriptor, self._opened = descriptor, opened.pop_all()

    def find(self, index: int, request: bytes) -> str | None:
        """Return the answer that an earlier run got to this request, wherever its record stood. `index` must rise."""
        if not (last := self._last_earlier_row):
            return None
        with self._using():
            if not self._shares:
                return self._take(index, request)
            query = "SELECT answer FROM answers WHERE request = ? AND rowid <= ?"
            at_index = self._one(f"{query} AND position = ? ORDER BY rowid DESC", request, last, index)
            return at_index or self._one(query, request, last) or None

    def keep(self, index: int, request: bytes, answer: str) -> None:
        with self._using():
            self._db.execute("INSERT INTO answers VALUES (?, ?, ?)", (index, request, codec.scrub(answer)))
            if self._has_failures:
                self._db.execute("DELETE FROM failures WHERE request = ? AND position = ?", (request, index))

    def add_earlier(self, request: bytes, answer: str) -> None:
        """Take in an answer of an earlier run that kept it elsewhere. Call this before any new answer is kept."""
        self.keep(0, request, answer)
        with self._using():
            self._last_earlier_row = self._one("SELECT max(rowid) FROM answers") or 0

    def note_failure(self, index: int, request: bytes) -> bool:
        """Note that a request has failed, and tell whether it has failed before."""
        with self._using():
            is_known = self._has_failures and self._one("SELECT 1 FROM failures WHERE request = ?", request)
            self._db.execute("INSERT OR IGNORE INTO failures VALUES (?, ?)", (request, index))
        return bool(is_known)

    def close(self) -> None:
        with self._using(), self._opened:
            # A later command of the pipeline, such as tee, cannot be seen beforehand.
            if os.pread(self._descriptor, len(_SIGNATURE), 0) != _SIGNATURE:
                raise UsageError(f"another program overwrote {self._path}; give --resume a file of its own")

    def _claim(self, descriptor: int, job: dict[str, bytes], dry: bool) -> None:
        """Set the file up for this job. Refuse a file of another job or program, and leave it as it is."""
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
            self._db.executescript(f"{_TAKEN}; BEGIN; {_ADDITIONS}")  # This is never committed.
            return
        os.fchmod(descriptor, 0o600)
        self._db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {_TAKEN}; {_ADDITIONS}")
        if changed:
            self._db.execute("DELETE FROM job")
            self._db.executemany("INSERT INTO job VALUES (?, ?)", job.items())

    def _take(self, index: int, request: bytes) -> str | None:
        """Hand out the answers to equal requests in turn. A record that failed at `index` takes no other's."""
        if self._one("SELECT 1 FROM failures WHERE request = ? AND position = ?", request, index):
            return None
        last = self._db.execute("SELECT position, answer FROM taken WHERE request = ?", [request]).fetchone()
        if not (found := self._db.execute(_NEXT, (request, *(last or (-1, 0)), self._last_earlier_row)).fetchone()):
            return None
        self._db.execute("REPLACE INTO taken VALUES (?, ?, ?)", (request, *found[:2]))
        return str(found[2])

    def _one(self, query: str, *values: object) -> Any:
        """Return the first value that a query gives, or None."""
        return (self._db.execute(query, values).fetchone() or [None])[0]

    @contextmanager
    def _using(self) -> Iterator[None]:
        """Hold the lock, and turn a failure into a UsageError, since answers that are lost are paid for twice."""
        try:
            with self._lock:
                yield
        except OSError as error:
            raise UsageError(f"cannot use {self._path} for --resume: {error.strerror}") from None
        except sqlite3.Error as error:
            is_busy = getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"
            cause = "another ai-map has it, or an ai-grep" if is_busy else error
            raise UsageError(f"cannot use {self._path} for --resume: {cause}") from None


def refuse_other_uses(path: str, inputs: Sequence[str]) -> None:
    """Refuse a resume file that the run also reads or prints to, under any name. Each use would ruin the other."""
    uses = {_identity(each): "an input" for each in inputs if each != STDIN}
    uses |= {_identity(descriptor): name for descriptor, name in _STREAMS.items()}
    uses.pop(None, None)
    for suffix in _SQLITE_SUFFIXES:
        if use := uses.get(_identity(os.path.realpath(path) + suffix)):
            raise UsageError(f"--resume writes to {path}{suffix}, which is also {use}; give it a file of its own")


def _identity(file: str | int) -> tuple[int, int] | str | None:
    """Return what all names of a regular file share, even if it has yet to be made. Anything else gives None."""
    try:
        status = os.stat(file)
    except OSError:
        return os.path.realpath(file) if isinstance(file, str) else None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
