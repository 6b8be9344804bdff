"""A position is a caller's active chat and thread. It is kept in a file on this host, never in a store.

A command cannot change its caller's environment, so the position passes between processes through notes:

- A *caller* is an ancestor of the command, such as a shell, a script or `make`. A *branch* is one child of a caller,
  with everything that the child starts.
- A command that chooses a chat or thread adds an entry to the note of each of its callers. The entry names the branch
  through which the command descends from that caller.
- A later command looks at its callers, the nearest first, and takes the value of the branch that ended last.
- It ignores a concurrent script, which is having a conversation of its own.
- If the last branches overlapped in time and chose different values, the position is ambiguous, and the user must say
  which one is meant.
"""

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
from aitools.core.records import DEFAULT_CHAT, MAIN_THREAD
from aitools.process import callers
from aitools.process.callers import Process
from aitools.store import choose
from aitools.store.choose import open_store

Notes = dict[str, dict[str, Any]]
"""Notes are indexed by process id, then by key. A note holds the process's own `value` and its branches' `entries`."""

_ACTIVE_CHAT_KEY = ""  # The key of a chat's current thread is the chat's name, which is never empty.
_MAX_ENDED_ENTRIES = 32  # A long-lived shell's note must not grow with every command.
_MAX_ENTRY_VALUES = 4  # Two values prove an ambiguity. The others are only listed in the error message.
_MAX_SUGGESTED_THREADS = 1000  # This bounds the scan behind completions and "did you mean".

held: ContextVar[Mapping[str, str | None]] = ContextVar("held")
"""While `talk` runs, this holds the values that it uses for AITOOLS_CHAT and AITOOLS_THREAD."""


class NoteEntry(NamedTuple):
    """A NoteEntry tells a caller what one of its branches chose. It is stored as a list, so the field order is fixed.

    The times `began`, `noted` and `seen` are on the clock of `callers.now`.
    """

    branch: str  # the process id of the caller's child
    writer: str  # the process id of the command that wrote the entry
    values: list[str]  # more than one if the choice was ambiguous inside the branch
    script_hash: int  # equal for copies of one script, and 0 if the branch is the command itself
    is_job: bool  # true for a script, subshell or program, and false for a single command line
    began: int  # when the branch started
    noted: int  # when the entry was last written
    seen: int  # when the branch was last known to be running
    has_ended: bool
    inherited: str | None  # the branch's first value, if it began with a follow-up
    since: float  # when the entry was first written, in seconds since 1970
    caller_name: str  # the name at the time of writing, since an `exec` changes it
    pipes: list[int]  # the inodes of the pipes that the branch's output goes through


class Found(NamedTuple):
    """Found is the result of looking up a key in the notes."""

    values: list[str]  # more than one if the result is ambiguous
    rivals: list[NoteEntry]  # the entries of branches that run or ran concurrently with this command

    def shared_since(self) -> float | None:
        """Return the time at which a rival first used the same value, or None if no rival has."""
        value = self.values[0]
        return min((each.since for each in self.rivals if value in (each.inherited, *each.values)), default=None)


class _Level(NamedTuple):
    """A level is one of this command's callers, with the branch that leads from that caller to the command."""

    caller: Process
    branch: Process
    script_hash: int  # as in NoteEntry
    is_job: bool  # as in NoteEntry
    stdin_pipe: int | None  # the inode of the branch's stdin, if that is a pipe


def _look_up_note(notes: Notes, chain: Sequence[Process], key: str, default: str) -> Found:
    """Find the value of `key` for the command `chain[0]`, at the nearest caller that has a settled one."""
    settled = [default]
    pending: list[str] = []  # The user may mean a command that is still running, or whatever came before it.
    rivals: list[NoteEntry] = []
    for level in _levels(chain):
        note = notes.get(level.caller.id, {}).get(key, {})
        finished, running, concurrent = _classify([_refreshed(each) for each in _entries(note)], level)
        pending += _values(running)
        rivals += concurrent
        if finished or "value" in note:
            settled = _values(_latest(finished)) if finished else [note["value"]]
            break
    return Found(list(dict.fromkeys([*settled, *pending])), rivals)


def _classify(entries: list[NoteEntry], level: _Level) -> tuple[list[NoteEntry], list[NoteEntry], list[NoteEntry]]:
    """Return the finished entries that this command may follow, the running ones that it may follow, and its rivals."""
    finished: list[NoteEntry] = []
    running: list[NoteEntry] = []
    rivals: list[NoteEntry] = []
    siblings = [entry for entry in entries if entry.branch != level.branch.id]
    for entry in entries:
        if entry.branch == level.branch.id:
            rivals.append(entry)  # Its writer is in our own branch, and a nearer level has already passed over it.
        elif level.stdin_pipe in entry.pipes:
            finished.append(entry)  # An earlier stage of our pipeline comes before us, even if it is still running.
        elif _is_independent(entry, siblings, level):
            rivals.append(entry)
        else:
            (finished if entry.has_ended else running).append(entry)
            if _may_continue(entry, level):
                rivals.append(entry)
    return finished, running, rivals


def _is_independent(entry: NoteEntry, siblings: list[NoteEntry], level: _Level) -> bool:
    """Tell whether a concurrent sibling wrote the entry, so that this command must not continue its thread."""
    is_same_script = bool(level.script_hash) and entry.script_hash == level.script_hash
    # Concurrent copies of a script that begins with a follow-up all start from the caller's thread. Copies in a plain
    # loop do follow each other, so this holds only while some copy is running.
    if is_same_script and entry.inherited and _is_any_running(siblings, level.script_hash):
        return True
    # Each line of a recipe is a branch of its own, so any entry might come from the previous line of our recipe.
    if _is_parallel_build(entry.caller_name):
        return False
    # Scripts under xargs or parallel are independent even when they happen not to overlap.
    if level.script_hash and entry.script_hash and _is_fan_out(entry.caller_name, level.caller.pid):
        return True
    if _is_background_script(entry):
        return True
    # A script keeps the value that its caller had when the script started, so it ignores later entries. Without /proc
    # we cannot rule out an earlier stage of our own pipeline, so we then ignore only copies of the same script.
    is_later = 0 < level.branch.started < entry.noted
    return bool(level.script_hash) and is_later and (is_same_script or callers.HAS_PROC)


def _is_any_running(entries: list[NoteEntry], script_hash: int) -> bool:
    return any(entry.script_hash == script_hash and not entry.has_ended for entry in entries)


def _is_background_script(entry: NoteEntry) -> bool:
    """Tell whether the entry's branch is still running, and is more than a shell around the one command."""
    return bool(entry.script_hash) and not entry.has_ended and (entry.is_job or not callers.is_running(entry.writer))


def _may_continue(entry: NoteEntry, level: _Level) -> bool:
    """Tell whether the entry's branch may send again on its thread, so that this command's turn must stay out of it."""
    if _is_parallel_build(entry.caller_name):
        return entry.seen > level.branch.started
    return bool(entry.script_hash) and not entry.has_ended


def _add_note(notes: Notes, chain: Sequence[Process], key: str, value: str, *, is_inherited: bool) -> None:
    """Set the value of `key` for the command `chain[0]`, and add an entry to the note of each of its callers."""
    command, now, values = chain[0], callers.now(), [value]
    notes.setdefault(command.id, {})[key] = {"value": value}
    for level in islice(_levels(chain), 1, None):
        entry = NoteEntry(
            branch=level.branch.id,
            writer=command.id,
            values=values,
            script_hash=level.script_hash,
            is_job=level.is_job,
            began=level.branch.started,
            noted=now,
            seen=now,
            has_ended=False,
            inherited=value if is_inherited else None,
            since=time.time(),
            caller_name=level.caller.name,
            pipes=callers.pipes_after(level.branch, level.caller),
        )
        note = notes.setdefault(level.caller.id, {}).setdefault(key, {})
        # The last stage of a pipeline wins, so the entries of the earlier stages are dropped.
        entries = [_refreshed(each) for each in _entries(note) if level.stdin_pipe not in each.pipes]
        entries = _with_entry(entries, entry)
        note["entries"] = list(map(list, entries))
        values = _values(_latest(entries))[-_MAX_ENTRY_VALUES:]  # An ambiguity here passes on to the next caller.


def _with_entry(entries: list[NoteEntry], new: NoteEntry) -> list[NoteEntry]:
    """Return the entries with `new` last, merged with its branch's earlier entry, and without the oldest ended ones."""
    if earlier := next((entry for entry in entries if entry.branch == new.branch), None):
        new = earlier._replace(writer=new.writer, values=new.values, noted=new.noted)
    others = [entry for entry in entries if entry is not earlier]
    dropped = [entry for entry in others if entry.has_ended][:-_MAX_ENDED_ENTRIES]
    return [*(entry for entry in others if entry not in dropped), new]


def _pin_note(notes: Notes, chain: Sequence[Process], key: str, value: str) -> bool:
    """Give the value to each process below the nearest one with a note, and tell whether any of those is a caller."""
    changed = False
    for process in chain:
        if key in notes.get(process.id, {}):
            break
        notes.setdefault(process.id, {})[key] = {"value": value}
        changed |= process is not chain[0]
    return changed


def _redirect_notes(notes: Notes, old: str, new: str | None) -> None:
    """Replace the chat `old` by `new` in every note, or by the default chat if `new` is None."""
    active = new or DEFAULT_CHAT
    for by_key in notes.values():
        note = by_key.get(_ACTIVE_CHAT_KEY, {})
        if note.get("value") == old:
            note["value"] = active
        for entry in _entries(note):
            entry.values[:] = [active if value == old else value for value in entry.values]
        # The default chat always exists, so callers keep their threads in it.
        threads = by_key.get(old) if old == DEFAULT_CHAT else by_key.pop(old, None)
        if new and threads:
            by_key[new] = threads


def _levels(chain: Sequence[Process]) -> Iterator[_Level]:
    """Yield a level for the command `chain[0]` itself, and then one for each of its callers, the nearest first."""
    # A shell may `exec` its last command, so a process can itself hold the notes of the commands before it.
    yield _Level(chain[0], chain[0], 0, False, None)
    script_hash, is_job = 0, False
    for branch, caller in pairwise(chain):
        if branch is not chain[0]:
            # A subshell of `sh -c` shows the same words as its parent, but it is a job.
            is_line = _is_command_line(branch) and branch.words != caller.words
            if not (is_line and is_job):  # `sh -c './script FILE'` keeps the hash of that script.
                script_hash = _script_hash(branch)
            is_job |= not is_line
        yield _Level(caller, branch, script_hash, is_job, callers.pipe_of(branch.pid, 0))


def _script_hash(process: Process) -> int:
    """Hash `bash SCRIPT` or `sh -c LINE` to a nonzero number, without the arguments that differ between copies."""
    words = process.words[: 3 if _is_command_line(process) else 2]
    return crc32(os.fsencode(" ".join(words))) or 1


def _latest(entries: list[NoteEntry]) -> list[NoteEntry]:
    """Return the last entry, preceded by those whose branches may have run at the same time as its own."""
    *earlier, last = entries
    return [*(each for each in earlier if each.seen > last.began > 0 or _is_parallel_build(each.caller_name)), last]


def _refreshed(entry: NoteEntry) -> NoteEntry:
    """Return the entry with `seen` and `has_ended` brought up to date."""
    if entry.has_ended:
        return entry
    if callers.is_running(entry.branch):
        return entry._replace(seen=callers.now() + 1)  # It also overlaps a branch that began in this very tick.
    return entry._replace(has_ended=True)


def _entries(note: dict[str, Any]) -> list[NoteEntry]:
    return [NoteEntry(*stored) for stored in note.get("entries", ())]


def _values(entries: list[NoteEntry]) -> list[str]:
    return list(dict.fromkeys(value for entry in entries for value in entry.values))


def _is_command_line(process: Process) -> bool:
    """Tell whether the process is a shell that runs one line, as in `sh -c LINE` or `bash -lc LINE`."""
    option = process.words[1] if len(process.words) > 2 else ""
    return process.program in callers.SHELLS and option.startswith("-") and option.endswith("c")


def _is_fan_out(name: str, pid: int) -> bool:
    """Tell whether a caller is xargs or GNU parallel, which may show under the name of its interpreter."""
    return name in ("xargs", "parallel") or os.environ.get("PARALLEL_PID") == str(pid)


def _is_parallel_build(name: str) -> bool:
    """Tell whether a caller is ninja, or make with more than one job."""
    if name not in ("make", "gmake", "gnumake"):
        return name == "ninja"
    flags = os.environ.get("MAKEFLAGS", "").partition(" -- ")[0].split()
    return any(flag.startswith(("-j", "--jobserver")) and flag != "-j1" for flag in flags)


class Position:
    """A Position reads and changes the active chat and the current threads of this process's callers.

    Unless `settle` is false, the active chat is pinned to the callers, so that a choice elsewhere cannot move them.
    """

    def __init__(self, *, settle: bool = True) -> None:
        self._callers = callers.find_callers()
        self._folder = files.state_dir() / "positions" / _checksum(os.environ.get(choose.VARIABLE, ""))
        self._path = self._notes_path(self._callers.realm)
        self._read()
        last = files.read_cached(self._folder / "terminal.json") if self._callers.is_terminal else None
        self.chats = _look_up_note(
            self._notes, self._chain, _ACTIVE_CHAT_KEY, str((last or {}).get("chat", DEFAULT_CHAT))
        ).values
        """This is the active chat alone, or the several chats that overlapping commands chose."""
        if settle and self._pin():
            with suppress(StoreError), self.edit():
                self._pin()

    def threads(self, chat: str) -> Found:
        """Return the current thread of a chat, or the several that overlapping sends went to."""
        return _look_up_note(self._notes, self._chain, chat, self._first_thread(chat))

    def has_thread(self, chat: str) -> bool:
        """Tell whether any command of these callers has noted a thread in the chat."""
        return any(chat in self._notes.get(process.id, {}) for process in self._chain)

    def choose(self, chat: str, thread: str | None) -> None:
        """Make a chat active, on `thread` or else on `main`. In the default chat the caller keeps its own thread."""
        with self.edit():
            self.note(_ACTIVE_CHAT_KEY, chat)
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
        """Lock, reread and finally save the notes, so that commands which start together see each other's changes."""
        with files.lock(self._folder / "lock"):
            if not self._read():
                self._remove_stale_files()
            self._forget_ended()
            yield
            _write(self._path, {"notes": self._notes, "leaders": self._leaders})

    def note(self, chat: str, thread: str, *, is_inherited: bool = False) -> None:
        """Make a thread current, inside `edit`. `is_inherited` marks a follow-up's thread, or a copy made for one."""
        _add_note(self._notes, self._chain, chat, thread, is_inherited=is_inherited)

    def redirect(self, old: str, new: str | None) -> None:
        """Move every position on this host along with a renamed chat, or off a removed one."""
        with files.lock(self._folder / "lock"):
            if (files.read_cached(self._folder / "terminal.json") or {}).get("chat") == old:
                _write(self._folder / "terminal.json", {"chat": new or DEFAULT_CHAT})
            for path in self._folder.glob("*.notes"):
                stored = files.read_cached(path) or {}
                before = codec.dumpb(stored)
                _redirect_notes(stored.get("notes", {}), old, new)
                if codec.dumpb(stored) != before:
                    _write(path, stored)

    def _notes_path(self, realm: str) -> Path:
        return self._folder / f"{_checksum(realm)}.notes"

    def _read(self) -> bool:
        """Load the notes, and tell whether any were stored."""
        stored = files.read_cached(self._path) or files.read_cached(self._notes_path(self._callers.former_realm)) or {}
        self._notes: Notes = stored.get("notes", {})
        self._leaders: dict[str, int] = stored.get("leaders", {})  # the start time of each session's leader
        self._chain = list(self._callers.chain)
        session = self._callers.session
        # A job that outlives its session's leader still uses that one's notes. The id is not reused while the job runs.
        if self._callers.has_lost_leader and str(session) in self._leaders:
            self._chain.append(Process(session, 0, self._leaders[str(session)], "", ()))
        self._leaders |= {str(session): each.started for each in self._chain[1:] if each.pid == session}
        return bool(stored)

    def _pin(self) -> bool:
        """Pin the active chat to the callers, unless it is ambiguous, and tell whether that needs saving."""
        return len(self.chats) == 1 and _pin_note(self._notes, self._chain, _ACTIVE_CHAT_KEY, self.chats[0])

    def _first_thread(self, chat: str) -> str:
        """Return the thread that this caller is on before any command has noted one."""
        if chat != DEFAULT_CHAT:
            return MAIN_THREAD
        from hashlib import sha256

        # The name is a hash and not random, so that all the commands of a caller agree on it before any has written.
        digest = sha256(os.fsencode(f"{self._callers.realm} {self._chain[-1].id}")).hexdigest()[:12]
        return f"{'terminal' if self._callers.is_terminal else 'job'}-{digest}"

    def _forget_ended(self) -> None:
        """Drop the notes of ended processes, but keep those of a session's leader while the session has members."""
        others = self._notes.keys() - {process.id for process in self._chain}
        ended = {process_id for process_id in others if not callers.is_running(process_id)}
        ended_leaders = ended & {f"{session}@{started}" for session, started in self._leaders.items()}
        for process_id in ended - ended_leaders:
            del self._notes[process_id]
        live_sessions = callers.live_sessions() if ended_leaders else set()
        for process_id in ended_leaders:
            session = callers.pid_of(process_id)
            # If a process has the leader's pid again, then the live session is a new one.
            if session not in live_sessions or callers.find_process(session):
                del self._notes[process_id], self._leaders[str(session)]

    def _remove_stale_files(self) -> None:
        """Remove the files that earlier boots, other hosts and other CI jobs left long ago."""
        oldest = time.time() - callers.FOREIGN_SECONDS
        for path in self._folder.iterdir():
            with suppress(OSError):
                if path.name not in ("lock", "terminal.json") and path.stat().st_mtime < oldest:
                    path.unlink()


def _checksum(text: str) -> str:
    return f"{crc32(os.fsencode(text)):08x}"


def _write(path: Path, content: dict[str, Any]) -> None:
    files.write_whole(path, codec.dumpb(content), locked=True, durable=False)


def select(chat: str | None, thread: str | None) -> Thread:
    """Return the thread that the flags, variables or position select. An unknown name is an error."""
    selection = Selection(chat, thread)
    selection.require()
    return selection.thread


class Selection:
    """A Selection is the chat and thread that a command uses, which may not exist yet.

    A flag wins over a variable, and a variable over the caller's position.
    """

    def __init__(self, chat: str | None, thread: str | None, *, settle: bool = True) -> None:
        chat, thread = _flag_or_variable(chat, "AITOOLS_CHAT"), _flag_or_variable(thread, "AITOOLS_THREAD")
        self.position = Position(settle=settle)
        self.chat_is_named, self.named_thread = chat is not None, thread
        if chat is None and len(self.position.chats) > 1:
            raise UsageError(
                f"commands that ran side by side chose different chats ({', '.join(self.position.chats)}).\n"
                "Name one with -c, or make one active with 'ai-chat use'."
            )
        self.chat = Chat(open_store(), self.position.chats[0] if chat is None else chat)
        self._current_names = self.position.threads(self.chat.name).values
        self.is_ambiguous = thread is None and len(self._current_names) > 1
        if thread is None:
            thread = fresh_name() if self.is_ambiguous else self._current_names[0]
        self.thread = self.chat.thread(thread)
        """This thread supplies the parameters. If the position is ambiguous, it is a new and empty one."""

    def current_thread(self) -> Thread:
        """Return the thread whose history is meant, or raise UsageError if the position is ambiguous."""
        names = [self.named_thread] if self.named_thread else self.position.threads(self.chat.name).values
        if len(names) > 1:
            used = [name for name in names if self.chat.thread(name).exists]
            raise UsageError(
                f"sends from here ran side by side, so it is not clear which this one follows ({', '.join(used)}).\n"
                "Name the thread with -t, or start another with --new."
            )
        return self.chat.thread(names[0])

    def describe(self) -> str:
        """Name the chat for a message, with the thread if the user named one."""
        return (f"thread {self.named_thread!r} of " if self.named_thread else "") + f"chat {self.chat.name!r}"

    def require(self, *, thread: bool = True) -> None:
        """Raise UsageError if the chat does not exist or, with `thread`, if the named thread does not."""
        if self.chat_is_named:
            Chat.load(self.chat.name, store=self.chat.store)
        elif not self.chat.exists and self.chat.name != DEFAULT_CHAT:
            raise UsageError(f"the active chat {self.chat.name!r} is gone; choose another with 'ai-chat use NAME'")
        if thread and self._thread_is_missing():
            raise unknown("thread", self.thread.name, recent_threads(self.chat), "'ai-chat threads' lists them")

    def announce(self, notify: Notify) -> None:
        """Tell the user of the chat or thread that a saved send will create, because a flag or variable names it."""
        if self.chat_is_named and self.chat.name != DEFAULT_CHAT and not self.chat.exists:
            notify(Notice("note", f"new chat {self.chat.name!r}"))
            return
        self.require(thread=False)
        if self._thread_is_missing():
            notify(Notice("note", f"new thread {self.thread.name!r} in chat {self.chat.name!r}"))

    def _thread_is_missing(self) -> bool:
        return self.named_thread not in (None, MAIN_THREAD, *self._current_names) and not self.thread.exists


def recent_threads(chat: Chat, limit: int = _MAX_SUGGESTED_THREADS) -> list[str]:
    """Return the names of a chat's threads, the latest first."""
    return [each.name for each in islice(chat.store.scan_threads(chat.name, newest_first=True), limit)]


def is_generated_name(thread: str) -> bool:
    """Tell whether a thread's name came from `fresh_name` or from a position, rather than from the user."""
    return re.fullmatch(r"\d{4}-[0-9a-f]{8}|(terminal|job)-[0-9a-f]{12}", thread) is not None


def fresh_name(prefix: str = "") -> str:
    """Return a new name made of the month, the day and random digits, such as `0104-9f3ac2d1`."""
    return f"{prefix}{time.strftime('%m%d')}-{os.urandom(4).hex()}"


def active_chat() -> str | None:
    """Return the name of the active chat, or None if it is ambiguous."""
    names = [name] if (name := _flag_or_variable(None, "AITOOLS_CHAT")) else Position().chats
    return names[0] if len(names) == 1 else None


def _flag_or_variable(flag: str | None, variable: str) -> str | None:
    if flag is not None:
        return flag
    return held.get(os.environ).get(variable) or None
