"""How a chat or thread passes between processes, by notes on the callers that they have in common.

A command notes a value on each of its callers, saying through which child, or *branch*, it came. The next command
takes the nearest caller's latest value. But a branch that runs beside it is none of its business, and of several that
ran side by side and have ended, none is the latest.
"""

import os
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple
from zlib import crc32

from aitools.config import processes
from aitools.config.processes import Process

Notes = dict[str, dict[str, Any]]
"""For a process's id and a key: its own `value`, if it has one, and the `entries` that its branches left."""

_KEPT = 32  # entries of ended branches, in one note
_NAMED = 4  # values of one entry: two would show that it is ambiguous, and the others serve the error


class NoteEntry(NamedTuple):
    branch: str
    sender: str  # the command that wrote it
    values: list[str]  # more than one if it was ambiguous inside the branch
    code: int  # the same for copies of one script; 0 if the branch is the command itself
    is_job: bool  # a script, subshell or program, rather than one command line
    began: int  # when the branch did. This and the next two are on the clock of `processes.now`.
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


def look_up(notes: Notes, chain: Sequence[Process], key: str, default: str) -> Found:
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


def add(notes: Notes, chain: Sequence[Process], key: str, value: str, *, is_inherited: bool) -> None:
    """Make a value that of `chain[0]`, and tell its callers."""
    own, now, values, inherited = chain[0], processes.now(), [value], value if is_inherited else None
    notes.setdefault(own.id, {})[key] = {"value": value}
    for caller, branch, code, is_job, stdin in list(_levels(chain))[1:]:
        note = notes.setdefault(caller.id, {}).setdefault(key, {})
        stored = [NoteEntry(*each) for each in note.get("entries", ())]
        entries = [_refreshed(each) for each in stored if stdin not in each.pipes]  # a pipeline's last stage wins
        pipes = processes.pipes_after(branch, caller)
        times = branch.started, now, now, False
        entry = NoteEntry(branch.id, own.id, values, code, is_job, *times, inherited, time.time(), caller.name, pipes)
        if earlier := next((each for each in entries if each.branch == branch.id), None):
            entries.remove(earlier)
            entry = earlier._replace(sender=own.id, values=values, noted=now)
        dropped = [each for each in entries if each.has_ended][:-_KEPT]
        entries = [*(each for each in entries if each not in dropped), entry]
        note["entries"] = list(map(list, entries))
        values = _values(_overlapping(entries))[-_NAMED:]


def pin(notes: Notes, chain: Sequence[Process], key: str, value: str) -> bool:
    """Give a value to the callers below the one that it came from, so that it stays theirs. True if there were any."""
    changed = False
    for process in chain:
        if key in notes.get(process.id, {}):
            break
        notes.setdefault(process.id, {})[key] = {"value": value}
        changed |= process is not chain[0]
    return changed


def replace(note: dict[str, Any], old: str, new: str) -> None:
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
        yield _Level(caller, branch, code, is_job, processes.pipe_of(branch.pid, 0))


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
    if entry.code and not entry.has_ended and (entry.is_job or not processes.is_running(entry.sender)):
        return True
    # A branch starts with its caller's value. Without /proc, it might be a later stage of the entry's pipeline.
    return bool(level.code) and 0 < level.branch.started < entry.noted and (is_twin or processes.HAS_PROC)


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
    if processes.is_running(entry.branch):
        return entry._replace(seen=processes.now() + 1)
    return entry._replace(has_ended=True)


def _values(entries: list[NoteEntry]) -> list[str]:
    return list(dict.fromkeys(value for entry in entries for value in entry.values))


def _is_command_line(process: Process) -> bool:
    option = process.words[1] if len(process.words) > 2 else ""
    return process.program in processes.SHELLS and option.startswith("-") and option.endswith("c")


def _is_fan_out(name: str, pid: int) -> bool:
    return name in ("xargs", "parallel") or os.environ.get("PARALLEL_PID") == str(pid)


def _is_parallel_build(name: str) -> bool:
    if name not in ("make", "gmake", "gnumake"):
        return name == "ninja"
    flags = os.environ.get("MAKEFLAGS", "").partition(" -- ")[0].split()
    return any(flag.startswith(("-j", "--jobserver")) and flag != "-j1" for flag in flags)
