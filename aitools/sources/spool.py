"""Formats whose parts are found by offset are read through a window on their file, or on a copy that has no name."""

import io
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

from aitools.core.errors import LimitError
from aitools.sources.source import CHUNK_BYTES, Source, read_at


class Extent(NamedTuple):
    """An Extent is a range of bytes in a file. Any number of threads may read it, and it holds no file open."""

    read_at: Callable[[int, int], bytes]  # This takes an offset and a count.
    start: int
    length: int

    def read(self, offset: int, count: int) -> bytes:
        return self.read_at(self.start + offset, min(count, self.length - offset)) if offset < self.length else b""

    def chunks(self) -> Iterator[bytes]:
        return (self.read(offset, CHUNK_BYTES) for offset in range(0, self.length, CHUNK_BYTES))


class ExtentFile(io.RawIOBase):
    """An ExtentFile reads an extent as a file. `check` sees the size of each read before it is made."""

    def __init__(self, extent: Extent, check: Callable[[int], None]) -> None:
        self._extent, self._check = extent, check
        self._offset = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        offset += (0, self._offset, self._extent.length)[whence]
        if offset < 0:
            raise OSError("an offset lies before the start")
        self._offset = offset
        return offset

    def read(self, size: int = -1) -> bytes:
        left = max(0, self._extent.length - self._offset)
        self._check(count := left if size < 0 else min(size, left))
        data = self._extent.read(self._offset, count)
        self._offset += len(data)
        return data


class Spool:
    """A Spool holds any number of copies in one temporary file with no name, which goes when the last extent does."""

    def __init__(self) -> None:
        self._length = 0
        self._lock = threading.RLock()

    def extent(self, source: Source) -> Extent:
        """Return a source's bytes as an extent, which takes a copy unless they are a file."""
        if source.file and source.length:
            return Extent(partial(_read_file, source, os.stat(source.file)), 0, source.length)
        return self.add(source.chunks())

    def add(self, chunks: Iterable[bytes]) -> Extent:
        with self._lock:
            start = self._length
            try:
                for chunk in chunks:
                    rest = memoryview(chunk)
                    while rest:
                        written = os.pwrite(self._descriptor, rest, self._length)
                        rest, self._length = rest[written:], self._length + written
            except OSError as error:
                raise no_room(error) from None
            return Extent(self._read_at, start, self._length - start)

    def _read_at(self, offset: int, count: int) -> bytes:
        return os.pread(self._descriptor, count, offset)

    @cached_property
    def _descriptor(self) -> int:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file.fileno()


def no_room(error: Exception) -> LimitError:
    """Return the error for a temporary copy that could not be written."""
    cause = getattr(error, "strerror", error)
    folder = tempfile.tempdir or "TMPDIR"
    return LimitError(f"cannot unpack the input in {folder}: {cause}; make room there, or set TMPDIR elsewhere")


def _read_file(source: Source, status: os.stat_result, offset: int, count: int) -> bytes:
    assert source.file
    try:
        return read_at(source.file, status, offset, count)
    except OSError as error:
        raise source.unreadable(error.strerror) from None
