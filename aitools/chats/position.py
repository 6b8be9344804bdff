"""This module keeps each caller's active chat and thread, and selects those that a command uses."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from aitools.chats.threads import Chat, Thread
from aitools.config import files
from aitools.core import codec
from aitools.core.errors import StoreError, UsageError, unknown
from aitools.core.events import Notice, Notify
from aitools.core.stored import DEFAULT_CHAT, MAIN_THREAD
from aitools.process import callers
from aitools.process.callers import Process
from aitools.store import choose
from aitools.store.choose import open_store

Notes = dict[str, dict[str, Any]]
"""For a process's id and a key: its own `value`, if it has one, and the `entries` that its branches left."""

_KEPT = 32  # entries of ended branches, in one note
_NAMED = 4  # values of one entry: two would show that it is ambiguous, and the others serve the error

_CHAT = ""  # the key of the active chat; a thread's key is its chat's name

_SUGGESTED = 1000  # threads whose names are offered

held: ContextVar[Mapping[str, str | None]] = ContextVar("held")
"""While `talk` runs, its own values for AITOOLS_CHAT and AITOOLS_THREAD."""


# How a chat or thread passes between processes, by notes on the callers that they have in common.
#
# A command notes a value on each of its callers, saying through which child, or *branch*, it came. The next command
# takes the nearest caller's latest value. But a branch that runs beside it is none of its business, and of several that
# ran side by side and have ended, none is the latest.


class NoteEntry(NamedTuple):
    branch: str
    sender: str  # the command that wrote it
    values: list[str]  # more than one if it was ambiguous inside the branch
    code: int  # the same for copies of one script; 0 if the branch is the command itself
    is_job: bool  # a script, subshell or program, rather than one command line
    began: int  # when the branch did. This and the next two are on the clock of `callers.now`.
    noted: int
    seen: int  # when the branch was last known to run
    has_ended: bool
    inherited: str | None  # the first value, if the branch began with a follow-up
    since: float  # when it first wrote, in seconds since 1970
    caller: str  # its name then, which an `exec` changes
    pipes: list[int]  # that the branch's output goes through


class Found(NamedTuple):
    values: list[str]  # more than one if it is ambiguous
    rivals: list[NoteEntry]  # of branches that run or ran beside this command's

    def shared_since(self) -> float | None:
        """Since when another branch has used the value as its own, if one has."""
        value = self.values[0]
        return min((each.since for each in self.rivals if value in (each.inherited, *each.values)), default=None)


class _Level(NamedTuple):
    caller: Process
    branch: Process
    code: int
    is_job: bool
    stdin: int | None  # the branch's, if it is a pipe


def _look_up_note(notes: Notes, chain: Sequence[Process], key: str, default: str) -> Found:
    """The value for `chain[0]`, whose callers are the rest."""
    pending: list[str] = []  # of commands in flight, which might be meant as well as whatever came before them
    rivals: list[NoteEntry] = []
    for level in _levels(chain):
        note = notes.get(level.caller.id, {}).get(key, {})
        entries = [_refreshed(NoteEntry(*each)) for each in note.get("entries", ())]
        others = [each for each in entries if each.branch != level.branch.id]
        upstream = [each for each in others if level.stdin in each.pipes]  # earlier stages of the branch's pipeline
        visible = [each for each in others if each in upstream or not _is_apart(each, others, level)]
        rivals += [
            each for each in entries if each not in visible or (each not in upstream and _is_beside(each, level))
        ]
        ended = [each for each in visible if each.has_ended or each in upstream]
        pending += _values([each for each in visible if each not in ended])
        if ended or "value" in note:
            settled = _values(_overlapping(ended)) if ended else [note["value"]]
            return Found(list(dict.fromkeys([*settled, *pending])), rivals)
    return Found(list(dict.fromkeys([default, *pending])), rivals)


def add_note(notes: Notes, chain: Sequence[Process], key: str, value: str, *, is_inherited: bool) -> None:
    """Make a value that of `chain[0]`, and tell its callers."""
    own, now, values, inherited = chain[0], callers.now(), [value], value if is_inherited else None
    notes.setdefault(own.id, {})[key] = {"value": value}
    for caller, branch, code, is_job, stdin in list(_levels(chain))[1:]:
        note = notes.setdefault(caller.id, {}).setdefault(key, {})
        stored = [NoteEntry(*each) for each in note.get("entries", ())]
        entries = [_refreshed(each) for each in stored if stdin not in each.pipes]  # a pipeline's last stage wins
        pipes = callers.pipes_after(branch, caller)
        times = branch.started, now, now, False
        entry = NoteEntry(branch.id, own.id, values, code, is_job, *times, inherited, time.time(), caller.name, pipes)
        if earlier := next((each for each in entries if each.branch == branch.id), None):
            entries.remove(earlier)
            entry = earlier._replace(sender=own.id, values=values, noted=now)
        dropped = [each for each in entries if each.has_ended][:-_KEPT]
        entries = [*(each for each in entries if each not in dropped), entry]
        note["entries"] = list(map(list, entries))
        values = _values(_overlapping(entries))[-_NAMED:]


def _pin_note(notes: Notes, chain: Sequence[Process], key: str, value: str) -> bool:
    """Give a value to the callers below the one that it came from, so that it stays theirs. True if there were any."""
    changed = False
    for process in chain:
        if key in notes.get(process.id, {}):
            break
        notes.setdefault(process.id, {})[key] = {"value": value}
        changed |= process is not chain[0]
    return changed


def _replace_note(note: dict[str, Any], old: str, new: str) -> None:
    if note.get("value") == old:
        note["value"] = new
    for entry in note.get("entries", ()):
        values = NoteEntry(*entry).values
        values[:] = [new if value == old else value for value in values]


def _levels(chain: Sequence[Process]) -> Iterator[_Level]:
    # A shell may `exec` its last command, so a process can itself hold the notes of the commands before it.
    yield _Level(chain[0], chain[0], 0, False, None)
    code, is_job = 0, False
    for branch, caller in pairwise(chain):
        if branch is not chain[0]:
            is_line = _is_command_line(branch) and branch.words != caller.words
            if not (is_line and is_job):  # `sh -c './script FILE'` is that script
                code = crc32(os.fsencode(" ".join(branch.words[: 3 if _is_command_line(branch) else 2]))) or 1
            is_job |= not is_line
        yield _Level(caller, branch, code, is_job, callers.pipe_of(branch.pid, 0))


def _is_apart(entry: NoteEntry, others: list[NoteEntry], level: _Level) -> bool:
    """Whether an entry is the business of a branch beside this command's, and not something to follow up."""
    is_twin = bool(level.code) and entry.code == level.code
    # A copy of a script that began with a follow-up, as this one does. Copies in a plain loop do follow each other.
    if is_twin and entry.inherited and any(each.code == level.code and not each.has_ended for each in others):
        return True
    if _is_parallel_build(entry.caller):
        return False  # the lines of a recipe are branches of their own, so any of them might be this one's last
    if level.code and entry.code and _is_fan_out(entry.caller, level.caller.pid):
        return True
    if entry.code and not entry.has_ended and (entry.is_job or not callers.is_running(entry.sender)):
        return True
    # A branch starts with its caller's value. Without /proc, it might be a later stage of the entry's pipeline.
    return bool(level.code) and 0 < level.branch.started < entry.noted and (is_twin or callers.HAS_PROC)


def _is_beside(entry: NoteEntry, level: _Level) -> bool:
    """Whether an entry's branch may go on with its thread, so that this command's turn must not be in it."""
    if _is_parallel_build(entry.caller):
        return entry.seen > level.branch.started
    return bool(entry.code) and not entry.has_ended


def _overlapping(entries: list[NoteEntry]) -> list[NoteEntry]:
    """The last entry, and those whose branches ran at the same time as its own."""
    *earlier, last = entries
    return [*(each for each in earlier if each.seen > last.began > 0 or _is_parallel_build(each.caller)), last]


def _refreshed(entry: NoteEntry) -> NoteEntry:
    if entry.has_ended:
        return entry
    if callers.is_running(entry.branch):
        return entry._replace(seen=callers.now() + 1)
    return entry._replace(has_ended=True)


def _values(entries: list[NoteEntry]) -> list[str]:
    return list(dict.fromkeys(value for entry in entries for value in entry.values))


def _is_command_line(process: Process) -> bool:
    option = process.words[1] if len(process.words) > 2 else ""
    return process.program in callers.SHELLS and option.startswith("-") and option.endswith("c")


def _is_fan_out(name: str, pid: int) -> bool:
    return name in ("xargs", "parallel") or os.environ.get("PARALLEL_PID") == str(pid)


def _is_parallel_build(name: str) -> bool:
    if name not in ("make", "gmake", "gnumake"):
        return name == "ninja"
    flags = os.environ.get("MAKEFLAGS", "").partition(" -- ")[0].split()
    return any(flag.startswith(("-j", "--jobserver")) and flag != "-j1" for flag in flags)


# Each caller's active chat and thread. Positions are files on this host, never in a store.


class Position:
    """This process's position. Unless `settle` is false, its chat is written down, so that others cannot move it."""

    def __init__(self, *, settle: bool = True) -> None:
        self._callers = callers.find_callers()
        self._folder = files.state_dir() / "positions" / _short(os.environ.get(choose.VARIABLE, ""))
        self._path = self._notes_path(self._callers.realm)
        self._read()
        last = files.read_cached(self._folder / "terminal.json") if self._callers.is_terminal else None
        self.chats = _look_up_note(self._notes, self._chain, _CHAT, str((last or {}).get("chat", DEFAULT_CHAT))).values
        """The active chat, or the several that overlapping commands chose."""
        if settle and self._pin():
            with suppress(StoreError), self.edit():
                self._pin()

    def threads(self, chat: str) -> Found:
        """The current thread of a chat, or the several that overlapping sends went to."""
        return _look_up_note(self._notes, self._chain, chat, self._first_thread(chat))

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
        add_note(self._notes, self._chain, chat, thread, is_inherited=is_inherited)

    def redirect(self, old: str, new: str | None) -> None:
        """Move every position on this host along with a renamed chat, or off a removed one."""
        with files.lock(self._folder / "lock"):
            if (files.read_cached(self._folder / "terminal.json") or {}).get("chat") == old:
                _write(self._folder / "terminal.json", {"chat": new or DEFAULT_CHAT})
            for path in self._folder.glob("*.notes"):
                stored = files.read_cached(path) or {}
                before = codec.dumpb(stored)
                for by_key in stored.get("notes", {}).values():
                    _replace_note(by_key.get(_CHAT, {}), old, new or DEFAULT_CHAT)
                    threads = by_key.get(old) if old == DEFAULT_CHAT else by_key.pop(old, None)
                    by_key.update({new: threads} if new and threads else {})
                if codec.dumpb(stored) != before:
                    _write(path, stored)

    def _notes_path(self, realm: str) -> Path:
        return self._folder / f"{_short(realm)}.notes"

    def _read(self) -> bool:
        stored = files.read_cached(self._path) or files.read_cached(self._notes_path(self._callers.former_realm)) or {}
        self._notes: Notes = stored.get("notes", {})
        self._leaders: dict[str, int] = stored.get("leaders", {})  # when each session's leader started
        self._chain = list(self._callers.chain)
        session = self._callers.session
        if self._callers.has_lost_leader and str(session) in self._leaders:  # its id is not reused while it has members
            self._chain.append(Process(session, 0, self._leaders[str(session)], "", ()))
        self._leaders |= {str(session): each.started for each in self._chain[1:] if each.pid == session}
        return bool(stored)

    def _pin(self) -> bool:
        return len(self.chats) == 1 and _pin_note(self._notes, self._chain, _CHAT, self.chats[0])

    def _first_thread(self, chat: str) -> str:
        if chat != DEFAULT_CHAT:
            return MAIN_THREAD
        from hashlib import sha256

        # Derived, not drawn, so that all the commands of a caller agree on it before any has written.
        digest = sha256(os.fsencode(f"{self._callers.realm} {self._chain[-1].id}")).hexdigest()[:12]
        return f"{'terminal' if self._callers.is_terminal else 'job'}-{digest}"

    def _forget_ended(self) -> None:
        ended = self._notes.keys() - {process.id for process in self._chain}
        ended = {each for each in ended if not callers.is_running(each)}
        lost = {f"{session}@{started}" for session, started in self._leaders.items()} & ended
        live = callers.live_sessions() if lost else set()
        for each in ended:
            session = callers.pid_of(each)
            if each not in lost or session not in live or callers.find_process(session):
                del self._notes[each]
                if each in lost:
                    del self._leaders[str(session)]

    def _remove_foreign_files(self) -> None:
        oldest = time.time() - callers.FOREIGN_SECONDS
        for path in self._folder.iterdir():
            with suppress(OSError):
                if path.name not in ("lock", "terminal.json") and path.stat().st_mtime < oldest:
                    path.unlink()


def _short(text: str) -> str:
    return f"{crc32(os.fsencode(text)):08x}"


def _write(path: Path, content: dict[str, Any]) -> None:
    files.write_whole(path, codec.dumpb(content), locked=True, durable=False)


def select(chat: str | None, thread: str | None) -> Thread:
    """`Selection.thread`, where a name that is unknown is an error."""
    selection = Selection(chat, thread)
    selection.require()
    return selection.thread


class Selection:
    """A chat and a thread, which may not exist yet, and how they were arrived at."""

    def __init__(self, chat: str | None, thread: str | None, *, settle: bool = True) -> None:
        chat, thread = _named(chat, "AITOOLS_CHAT"), _named(thread, "AITOOLS_THREAD")
        self.position = Position(settle=settle)
        self.chat_is_named, self.named_thread = chat is not None, thread
        if chat is None and len(self.position.chats) > 1:
            raise UsageError(
                f"commands that ran side by side chose different chats ({', '.join(self.position.chats)}).\n"
                "Name one with -c, or make one active with 'ai-chat use'."
            )
        self.chat = Chat(open_store(), self.position.chats[0] if chat is None else chat)
        self._standing = self.position.threads(self.chat.name).values
        self.is_ambiguous = thread is None and len(self._standing) > 1
        name = fresh_name() if self.is_ambiguous else self._standing[0] if thread is None else thread
        self.thread = self.chat.thread(name)
        """For its parameters. If it is not clear which thread is meant, this is an unused one."""

    def current_thread(self) -> Thread:
        """The thread whose history is meant. If that is not clear, it is an error."""
        names = [self.named_thread] if self.named_thread else self.position.threads(self.chat.name).values
        if len(names) > 1:
            used = [name for name in names if self.chat.thread(name).exists]
            raise UsageError(
                f"sends from here ran side by side, so it is not clear which this one follows ({', '.join(used)}).\n"
                "Name the thread with -t, or start another with --new."
            )
        return self.chat.thread(names[0])

    def describe(self) -> str:
        """In words: the chat, or the thread if one was named."""
        return (f"thread {self.named_thread!r} of " if self.named_thread else "") + f"chat {self.chat.name!r}"

    def require(self, *, thread: bool = True) -> None:
        if self.chat_is_named:
            Chat.load(self.chat.name, store=self.chat.store)
        elif not self.chat.exists and self.chat.name != DEFAULT_CHAT:
            raise UsageError(f"the active chat {self.chat.name!r} is gone; choose another with 'ai-chat use NAME'")
        if thread and self._thread_is_missing():
            raise unknown("thread", self.thread.name, recent_threads(self.chat), "'ai-chat threads' lists them")

    def announce(self, notify: Notify) -> None:
        """For a send that will be saved, which creates what a flag or variable names."""
        if self.chat_is_named and self.chat.name != DEFAULT_CHAT and not self.chat.exists:
            notify(Notice("note", f"new chat {self.chat.name!r}"))
            return
        self.require(thread=False)
        if self._thread_is_missing():
            notify(Notice("note", f"new thread {self.thread.name!r} in chat {self.chat.name!r}"))

    def _thread_is_missing(self) -> bool:
        return self.named_thread not in (None, MAIN_THREAD, *self._standing) and not self.thread.exists


def recent_threads(chat: Chat, most: int = _SUGGESTED) -> list[str]:
    """The latest first."""
    return [each.name for each in islice(chat.store.scan_threads(chat.name, newest_first=True), most)]


def is_made_up(thread: str) -> bool:
    """Whether it is a name from `fresh_name` or a position, rather than from the user."""
    return re.fullmatch(r"\d{4}-[0-9a-f]{8}|(terminal|job)-[0-9a-f]{12}", thread) is not None


def fresh_name(prefix: str = "") -> str:
    return f"{prefix}{time.strftime('%m%d')}-{os.urandom(4).hex()}"


def active_chat() -> str | None:
    """Its name, or None if it is not clear."""
    names = [name] if (name := _named(None, "AITOOLS_CHAT")) else Position().chats
    return names[0] if len(names) == 1 else None


def _named(flag: str | None, variable: str) -> str | None:
    return held.get(os.environ).get(variable) or None if flag is None else flag
