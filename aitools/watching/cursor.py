"""A cursor gives each line of a log's files once, however they are renamed, compressed, copied and truncated.

It keeps a mark for each file, which knows the file by its start and by the bytes before the position. Each file takes
the furthest mark that fits its content, and is read from there. Where content cannot tell, a line is read again rather
than lost.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from hashlib import blake2s
from typing import NamedTuple

from aitools.core.errors import UsageError
from aitools.input.decode import marked_encoding
from aitools.logs.stamps import HOUR
from aitools.sources.compressed import decompressed
from aitools.sources.source import COMPRESSED, Source, read_at, signature
from aitools.watching.overlap import A_TIME
from aitools.watching.rotations import WatchedLog

_WINDOW = 2048  # So many bytes at the start, and before the position, tell a file from others.
_LEAST_DATED = 256  # Fewer bytes may be written twice within one second.
_CHUNK_BYTES = 1 << 20
_LONGEST_LINE = 16 << 20  # A longer one is cut, which bounds memory.
_UNFINISHED_SECONDS = HOUR  # A last line that has waited so long for its end is all that its writer left.
_MOST_HOLES = 2
_SPARE_MARKS = 16  # So many are kept of files that are gone, since they may come back under another name.


class Mark(NamedTuple):
    """A Mark says how far some content was read. It holds none of that content."""

    log: str
    offset: int
    digest: str
    is_dated: bool  # The content has times, so any other file that has it is a copy.
    is_live: bool  # The file was the one being written.
    stored: str = ""  # This is a compressed file's size and time, which save unpacking it on every run.


class RotationRace(Exception):
    """The files were rotated while they were read, so they must be read again."""


class _File:
    """A _File gives the content of a plain or a compressed file, as it was when its status was taken."""

    def __init__(self, log: str, path: str, status: os.stat_result) -> None:
        self.log, self.path, self.status = log, path, status
        self.head = self._read(0, _WINDOW)
        self.format = signature(self.head)
        self.stored = f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}" if self.format in COMPRESSED else ""

    def _read(self, offset: int, count: int) -> bytes:
        try:
            return read_at(self.path, self.status, offset, max(0, min(count, self.status.st_size - offset)))
        except (UsageError, FileNotFoundError):
            raise RotationRace from None
        except OSError as error:
            raise UsageError(f"cannot read {self.path}: {error.strerror}") from None

    def _stored_chunks(self, offset: int) -> Iterator[bytes]:
        while chunk := self._read(offset, _CHUNK_BYTES):
            offset += len(chunk)
            yield chunk

    def chunks(self, offset: int) -> Iterator[bytes]:
        """Yield the content from an offset on. A damaged file ends in a UsageError."""
        if not self.stored:
            yield from self._stored_chunks(offset)
            return
        for chunk in decompressed(Source(self.path, partial(self._stored_chunks, 0), str(self.format))):
            if offset < len(chunk):
                yield chunk[offset:]
            offset = max(0, offset - len(chunk))

    def windows(self, offsets: Sequence[int]) -> dict[int, tuple[bytes, bytes]]:
        """Return the start of the content, and the bytes before an offset, for each of these that is within it."""
        if not self.stored:
            within = (offset for offset in offsets if offset <= self.status.st_size)
            return {at: (self.head[:at], self._read(max(0, at - _WINDOW), min(at, _WINDOW))) for at in within}
        found, head, held, end = {}, b"", b"", 0
        with suppress(UsageError):
            for chunk in self.chunks(0) if offsets else ():
                head, held, end = (head + chunk[:_WINDOW])[:_WINDOW], held[-_WINDOW:] + chunk, end + len(chunk)
                for offset in offsets:
                    if end - len(chunk) < offset <= end:
                        found[offset] = head[:offset], held[: len(held) - (end - offset)][-_WINDOW:]
                if len(found) == len(offsets):
                    break
        return found

    def size_within(self, other: "_File") -> int:
        """Return the size of the content if a plain file begins with all of it, and otherwise 0."""
        size = 0 if self.stored else self.status.st_size
        try:
            for chunk in self.chunks(0) if self.stored else ():
                if not size and not other.head.startswith(chunk[:_WINDOW]):
                    return 0
                size += len(chunk)
        except UsageError:
            return 0
        return size if size and other.windows([size]) == self.windows([size]) else 0


class FileCursor:
    """A FileCursor reads what is new in some logs. Once all is read, `marks` has the new position."""

    def __init__(
        self, logs: Sequence[WatchedLog], marks: Sequence[Mark], key: bytes, now: float, encoding: str | None = None
    ) -> None:
        self.marks: list[Mark] = []
        self.gaps: list[str] = []
        self.written: dict[str, float] = {}  # This has the time at which each log's files were last changed.
        self._key, self._now, self._encoding, self._free = key, now, encoding, list(marks)
        self._known = {mark.log for mark in marks}  # These logs have been read as text before.
        self._copied: set[Mark] = set()  # The content of these is still in some file, even if that took another mark.
        self._listed = {log: log.files() for log in logs}
        self._starts: dict[str, list[tuple[_File, Mark | None, bool]]] = {}
        for log, listed in self._listed.items():
            if listed:
                self.written[log.path] = min(now, max(status.st_mtime for _, status in listed))
                self._starts[log.path] = list(self._claims(log, self._opened(log, listed)))

    def read(self, log: str) -> Iterator[bytes | str]:
        """Yield a log's new lines in blocks, the oldest first. Before those of each file comes its encoding."""
        starts = self._starts[log]
        for index, (file, mark, is_live) in enumerate(starts):
            if mark and mark.stored and mark.stored == file.stored:
                self.marks.append(mark)
                continue
            has_successor = any(later.status.st_size for later, _, _ in starts[index + 1 :])
            is_finished = has_successor or self._now - file.status.st_mtime > _UNFINISHED_SECONDS
            yield from self._read_on(file, mark, is_live=is_live, is_finished=is_finished)

    def finish(self) -> None:
        """Check that no rotation has got in the way, and note the files that are gone with what they had left."""
        for log, listed in self._listed.items():
            now = log.files()
            if [(path, status.st_ino) for path, status in now] != [(path, status.st_ino) for path, status in listed]:
                raise RotationRace
            if any(after.st_size < before.st_size for (_, after), (_, before) in zip(now, listed, strict=True)):
                raise RotationRace
        lost = {mark.log for mark in self._free if mark.is_live and mark not in self._copied} & self.written.keys()
        self.gaps += [
            f"{log} was truncated or replaced, and no rotated copy was found. Any lines that were added to the old"
            " file since the last run are gone."
            for log in sorted(lost)
        ]
        self.marks += [mark for mark in self._free if mark.log not in self.written][:_SPARE_MARKS]
        spare = [mark for mark in self._free if mark.is_dated and mark.log in self.written]
        self.marks += [mark._replace(is_live=False) for mark in spare[:_SPARE_MARKS]]

    def _opened(self, log: WatchedLog, listed: list[tuple[str, os.stat_result]]) -> list[_File]:
        """Return those of a log's files that can be read as text. A log that was named must be such a file itself."""
        files = []
        for path, status in listed:
            try:
                file = _File(log.path, path, status)
            except UsageError:
                if path == listed[-1][0]:
                    raise
                continue  # If the position is in this copy, that shows as a gap.
            is_text = log.path in self._known or self._encoding or not _is_binary(file.head)
            if file.stored or (not file.format and is_text):
                files.append(file)
            elif log.is_named and path == log.path:
                raise UsageError(f"{path} is {file.format or 'binary'}, and no log; pipe in a command that prints it")
        return files

    def _claims(self, log: WatchedLog, files: list[_File]) -> Iterator[tuple[_File, Mark | None, bool]]:
        """Yield each file that is to be read, with its mark, and whether it is the one being written."""
        unchanged = {file: mark for file in files for mark in self._free if file.stored and mark.stored == file.stored}
        self._free = [mark for mark in self._free if mark not in unchanged.values()]
        is_live_known = any(mark.is_live and mark.log == log.path for mark in self._free)
        for file in files:
            # In the middle of a rotation, the last file is a copy. Some logs have only files with a date in their name.
            is_live = file is files[-1] and not file.stored
            if file in unchanged:
                yield file, unchanged[file], False
            elif is_live or not (copied := self._as_copy(file, files[-1])):
                yield file, self._claim(file, is_newest=file.path == log.path and is_live_known), is_live
            else:
                self.marks.append(copied)

    def _claim(self, file: _File, *, is_newest: bool) -> Mark | None:
        """Take the furthest of the free marks that fits a file. Equal text without times may have been written anew."""
        marks = [one for one in self._free if one.is_dated or (one.log == file.log and (one.is_live or not is_newest))]
        offsets = {mark.offset for mark in marks if mark.offset}
        digests = {self._digest(at, *windows) for at, windows in file.windows(sorted(offsets)).items()}
        fitting = [mark for mark in marks if mark.digest in digests]
        if not (mark := max(fitting, key=lambda mark: (mark.offset, not mark.is_live), default=None)):
            return None
        self._free.remove(mark)
        self._copied.update(one for one in fitting if one.is_dated)
        return mark

    def _as_copy(self, file: _File, live: _File) -> Mark | None:
        """Return a mark at the end of a file whose lines are all still in the live one, as before a truncation."""
        if live.stored or not (size := file.size_within(live)):
            return None
        mark = self._mark(file, size, *live.windows([size])[size], is_live=False)
        if not (mark.is_dated or live.status.st_mtime_ns < file.status.st_mtime_ns):
            return None
        self._free = [one for one in self._free if one != mark]
        return mark

    def _read_on(self, file: _File, mark: Mark | None, *, is_live: bool, is_finished: bool) -> Iterator[bytes | str]:
        """Yield a file's encoding and its whole lines from a mark on, and leave a mark after them."""
        offset = mark.offset if mark else 0
        head, tail = file.windows([offset]).get(offset, (b"", b"")) if offset else (b"", b"")
        yield (encoding := marked_encoding(head or file.head, self._encoding) or self._encoding or "utf-8")
        newline = "\n\n".encode(encoding)[len("\n".encode(encoding)) :]  # The first may come after a byte-order mark.
        try:
            for block in _whole_lines(file.chunks(offset), newline, is_finished or bool(file.stored)):
                head, tail = (head + block[:_WINDOW])[:_WINDOW], (tail + block[-_WINDOW:])[-_WINDOW:]
                offset += len(block)
                yield block
        except UsageError as error:
            if not file.stored:
                raise
            self.gaps.append(f"Some lines are gone: {error}")
        if offset or file.stored:
            self.marks.append(self._mark(file, offset, head, tail, is_live=is_live))

    def _mark(self, file: _File, offset: int, head: bytes, tail: bytes, *, is_live: bool) -> Mark:
        is_dated = offset >= _LEAST_DATED and A_TIME.search(tail) is not None
        return Mark(file.log, offset, self._digest(offset, head, tail), is_dated, is_live, file.stored)

    def _digest(self, offset: int, head: bytes, tail: bytes) -> str:
        """Return a hash with a key, so that a password in those bytes cannot be guessed from it."""
        return blake2s(b"%d %b%b" % (offset, head, tail), key=self._key, digest_size=16).hexdigest()


def _whole_lines(chunks: Iterator[bytes], newline: bytes, is_finished: bool) -> Iterator[bytes]:
    """Yield blocks that end where a line does. What follows the last line end is yielded only if it `is_finished`."""
    held = b""
    for chunk in chunks:
        held += chunk
        end = held.rfind(newline) + len(newline) if newline in held else len(held) if len(held) > _LONGEST_LINE else 0
        if end:
            yield held[:end]
            held = held[end:]
    if held and is_finished:
        yield held


def _is_binary(head: bytes) -> bool:
    """Tell whether a file has NULs that are neither UTF-16 nor the holes that a truncation or a crash leaves."""
    return len(re.findall(b"\0+", head)) > _MOST_HOLES and not marked_encoding(head, None)
