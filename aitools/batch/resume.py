"""The file behind --resume: each answer, masked, under a hash of its request. It holds no record and no prompt.

It is an SQLite file, so a kill leaves it whole, and finding an answer takes no memory however many there are.
"""

import os
import sqlite3
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from hashlib import blake2s
from typing import Any

from aitools.chat.agent import Agent
from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import Notice
from aitools.core.messages import Message
from aitools.core.params import API_PREFIX, PARAMS

_APPLICATION = int.from_bytes(b"aimp")
_VERSION = 1
_FOREIGN = "was not written by this version of ai-map; give --resume a new file"
_SIGNATURE = b"SQLite format 3\0"
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {_VERSION};
CREATE TABLE job (aspect TEXT, digest BLOB);
CREATE TABLE answers (position INTEGER, request BLOB, answer TEXT);
CREATE INDEX by_position ON answers (position);
CREATE INDEX by_request ON answers (request);
COMMIT;
"""
_FREE = ("max_tokens", "service_tier")


class ResumeFile:
    def __init__(self, path: str, agent: Agent, prompt: str) -> None:
        self._path, self._notify = path, agent.notify
        self._lock = threading.Lock()
        self._input_has_changed = False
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
            self._adopt(descriptor, _job(agent, prompt))
            self._earlier = self._one("SELECT max(rowid) FROM answers") or 0
            self._opened = opened.pop_all()

    def find(self, position: int, asked: Sequence[Message]) -> str | None:
        """The answer that an earlier run got to this request."""
        if not self._earlier:
            return None
        request = _digest([message.text for message in asked])
        with self._using():
            rows = dict(self._db.execute("SELECT request, answer FROM answers WHERE position = ?", [position]))
            if rows and request not in rows and not self._input_has_changed:
                self._input_has_changed = True
                news = f"the input has changed since {self._path} was written; records that differ are asked again"
                self._notify(Notice("warning", news))
            if request in rows or not self._input_has_changed:  # equal records have an answer each
                return rows.get(request)
            moved = self._one("SELECT answer FROM answers WHERE request = ? AND rowid <= ?", request, self._earlier)
            return str(moved) if moved else None

    def keep(self, position: int, asked: Sequence[Message], answer: str) -> None:
        row = position, _digest([message.text for message in asked]), codec.scrub(answer)
        with self._using():
            self._db.execute("INSERT INTO answers VALUES (?, ?, ?)", row)

    def close(self) -> None:
        with self._using():
            self._opened.close()

    def _adopt(self, descriptor: int, job: dict[str, bytes]) -> None:
        """Take the file for this job. Any other file is left as it is."""
        if not self._one("SELECT count(*) FROM sqlite_master"):
            os.fchmod(descriptor, 0o600)
            self._db.executescript(_SCHEMA)
        if (self._one("PRAGMA application_id"), self._one("PRAGMA user_version")) != (_APPLICATION, _VERSION):
            raise UsageError(f"{self._path} {_FOREIGN}")
        earlier = dict(self._db.execute("SELECT aspect, digest FROM job"))
        changed = [aspect for aspect, digest in job.items() if earlier.get(aspect) != digest]
        if changed and self._one("SELECT 1 FROM answers"):
            raise UsageError(
                f"{self._path} holds answers for another {changed[0]}; delete it, or give --resume a new file"
            )
        os.fchmod(descriptor, 0o600)
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        if changed:
            self._db.execute("DELETE FROM job")
            self._db.executemany("INSERT INTO job VALUES (?, ?)", job.items())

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
            cause = "another ai-map has it" if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY" else error
            raise UsageError(f"cannot use {self._path} for --resume: {cause}") from None


def _job(agent: Agent, prompt: str) -> dict[str, bytes]:
    """What the answers depend on, besides the records. Changing one of `_FREE` is a reason to resume."""
    masker = agent.masker()
    sent = [name for name in agent.params if name.startswith(API_PREFIX) or PARAMS[name].to_provider]
    aspects = {
        "prompt": masker.mask(prompt),
        "model": agent.client.model,
        "system message": masker.mask(agent.system),
        "schema": agent.check and agent.check.schema,
        "set of tools": [spec.name for spec in agent.toolbox.specs] if agent.toolbox else None,
        "set of parameters": [[name, agent.params[name]] for name in sorted(sent) if name not in _FREE],
    }
    return {aspect: _digest(value) for aspect, value in aspects.items()}


def _digest(value: object) -> bytes:
    return blake2s(codec.dumpb(value), digest_size=16).digest()
