"""Each caller's active chat and thread. Positions are files on this host, never in a store."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from zlib import crc32

from aitools.chat import notes
from aitools.config import callers, files, paths, processes
from aitools.config.processes import Process
from aitools.core import codec
from aitools.core.errors import StoreError
from aitools.core.records import DEFAULT_CHAT, MAIN_THREAD
from aitools.store import choose

_CHAT = ""  # the key of the active chat; a thread's key is its chat's name


class Position:
    """This process's position. Unless `settle` is false, its chat is written down, so that others cannot move it."""

    def __init__(self, *, settle: bool = True) -> None:
        self._callers = callers.find()
        self._folder = paths.state_dir() / "positions" / _short(os.environ.get(choose.VARIABLE, ""))
        self._path = self._notes_path(self._callers.realm)
        self._read()
        last = files.read_cached(self._folder / "terminal.json") if self._callers.is_terminal else None
        self.chats = notes.look_up(self._notes, self._chain, _CHAT, str((last or {}).get("chat", DEFAULT_CHAT))).values
        """The active chat, or the several that overlapping commands chose."""
        if settle and self._pin():
            with suppress(StoreError), self.edit():
                self._pin()

    def threads(self, chat: str) -> notes.Found:
        """The current thread of a chat, or the several that overlapping sends went to."""
        return notes.look_up(self._notes, self._chain, chat, self._first_thread(chat))

    def has_thread(self, chat: str) -> bool:
        return any(chat in self._notes.get(process.id, {}) for process in self._chain)

    def choose(self, chat: str, thread: str | None) -> None:
        """Make a chat active. With no thread named, `default` stays on this position's own."""
        with self.edit():
            self.note(_CHAT, chat)
            if thread or chat != DEFAULT_CHAT:
                self.note(chat, thread or MAIN_THREAD)
            if self._callers.is_terminal:
                _write(self._folder / "terminal.json", {"chat": chat})

    def follow(self, chat: str, thread: str) -> None:
        """Make a thread the current one of its chat."""
        with self.edit():
            self.note(chat, thread)

    @contextmanager
    def edit(self) -> Iterator[None]:
        """Look and `note` in one step, so that of the commands that start together each sees what the last one did."""
        with files.lock(self._folder / "lock"):
            if not self._read():
                self._remove_foreign_files()
            self._forget_ended()
            yield
            _write(self._path, {"notes": self._notes, "leaders": self._leaders})

    def note(self, chat: str, thread: str, *, is_inherited: bool = False) -> None:
        """As `follow`, within `edit`. A follow-up's thread `is_inherited`, and so is a copy that is made for one."""
        notes.add(self._notes, self._chain, chat, thread, is_inherited=is_inherited)

    def redirect(self, old: str, new: str | None) -> None:
        """Move every position on this host along with a renamed chat, or off a removed one."""
        with files.lock(self._folder / "lock"):
            if (files.read_cached(self._folder / "terminal.json") or {}).get("chat") == old:
                _write(self._folder / "terminal.json", {"chat": new or DEFAULT_CHAT})
            for path in self._folder.glob("*.notes"):
                stored = files.read_cached(path) or {}
                before = codec.dumpb(stored)
                for by_key in stored.get("notes", {}).values():
                    notes.replace(by_key.get(_CHAT, {}), old, new or DEFAULT_CHAT)
                    threads = by_key.get(old) if old == DEFAULT_CHAT else by_key.pop(old, None)
                    by_key.update({new: threads} if new and threads else {})
                if codec.dumpb(stored) != before:
                    _write(path, stored)

    def _notes_path(self, realm: str) -> Path:
        return self._folder / f"{_short(realm)}.notes"

    def _read(self) -> bool:
        stored = files.read_cached(self._path) or files.read_cached(self._notes_path(self._callers.former_realm)) or {}
        self._notes: notes.Notes = stored.get("notes", {})
        self._leaders: dict[str, int] = stored.get("leaders", {})  # when each session's leader started
        self._chain = list(self._callers.chain)
        session = self._callers.session
        if self._callers.has_lost_leader and str(session) in self._leaders:  # its id is not reused while it has members
            self._chain.append(Process(session, 0, self._leaders[str(session)], "", ()))
        self._leaders |= {str(session): each.started for each in self._chain[1:] if each.pid == session}
        return bool(stored)

    def _pin(self) -> bool:
        return len(self.chats) == 1 and notes.pin(self._notes, self._chain, _CHAT, self.chats[0])

    def _first_thread(self, chat: str) -> str:
        if chat != DEFAULT_CHAT:
            return MAIN_THREAD
        from hashlib import sha256

        # Derived, not drawn, so that all the commands of a caller agree on it before any has written.
        digest = sha256(os.fsencode(f"{self._callers.realm} {self._chain[-1].id}")).hexdigest()[:12]
        return f"{'terminal' if self._callers.is_terminal else 'job'}-{digest}"

    def _forget_ended(self) -> None:
        ended = self._notes.keys() - {process.id for process in self._chain}
        ended = {each for each in ended if not processes.is_running(each)}
        lost = {f"{session}@{started}" for session, started in self._leaders.items()} & ended
        live = processes.live_sessions() if lost else set()
        for each in ended:
            session = processes.pid_of(each)
            if each not in lost or session not in live or processes.find(session):
                del self._notes[each]
                if each in lost:
                    del self._leaders[str(session)]

    def _remove_foreign_files(self) -> None:
        oldest = time.time() - processes.FOREIGN_SECONDS
        for path in self._folder.iterdir():
            with suppress(OSError):
                if path.name not in ("lock", "terminal.json") and path.stat().st_mtime < oldest:
                    path.unlink()


def _short(text: str) -> str:
    return f"{crc32(os.fsencode(text)):08x}"


def _write(path: Path, content: dict[str, Any]) -> None:
    files.write_whole(path, codec.dumpb(content), locked=True, durable=False)
