"""gzip, bzip2, xz and zstd are decompressed as streams, of any number of members."""

import queue
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Protocol

from aitools.sources.source import Source

_SUFFIXES = {"gz": "", "bz2": "", "xz": "", "zst": "", "zstd": "", "tgz": ".tar", "tbz2": ".tar", "txz": ".tar"}
_FIRST_PIECE_BYTES = 1 << 16  # Pieces start small, since many files may be open side by side, or read only in part.
_PIECE_BYTES = 1 << 20  # A thread waits for the interpreter's lock after each piece, so it needs large ones.
_THREAD_AFTER_BYTES = 8 << 20  # Less than this is not worth a thread.
_PIECES_AHEAD = 4
_MAX_XZ_MEMORY_BYTES = 1 << 28  # `xz -9` needs a quarter of this, but a file may ask for gigabytes.


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


def inner_path(path: str) -> str:
    """Return a path without the suffix that says how it is compressed."""
    stem, _, suffix = path.rpartition(".")
    return stem + _SUFFIXES[suffix.lower()] if stem and suffix.lower() in _SUFFIXES else path


def decompressed(source: Source, watch: Callable[[float], None] = lambda ratio: None) -> Iterator[bytes]:
    """Yield what is inside a compressed source.

    The rest of a long one is decompressed by a thread, a little ahead, and `watch` is told by how much it has grown.
    """
    taken = length = 0

    def take() -> Iterator[bytes]:
        nonlocal taken
        for data in _gathered(source):
            taken += len(data)
            yield data

    pieces = _pieces(source, take())
    for piece in pieces:
        yield piece
        if (length := length + len(piece)) > _THREAD_AFTER_BYTES:
            break
    else:
        return
    for piece in _ahead(pieces):
        watch((length := length + len(piece)) / taken)
        yield piece


def _pieces(source: Source, chunks: Iterator[bytes]) -> Iterator[bytes]:
    new_decompressor, failure = _codec(source.format)
    member: _Decompressor | None = None
    length = 0
    for data in chunks:
        while data or (member and not member.needs_input):
            if not member and not (data := data.lstrip(b"\0")):  # Tapes and xz pad the space after a member.
                break
            member = member or new_decompressor()
            try:
                piece = member.decompress(data, _PIECE_BYTES if length > _THREAD_AFTER_BYTES else _FIRST_PIECE_BYTES)
            except failure as error:
                raise _failure(source, error) from None
            data, member = (member.unused_data, None) if member.eof else (b"", member)
            if piece:
                length += len(piece)
                yield piece
    if member:
        raise _failure(source, "it ends too early")


def _gathered(source: Source) -> Iterator[bytes]:
    """Yield a file's chunks in ever larger pieces, and those of a pipe as they arrive."""
    held: list[bytes] = []
    size = total = 0
    for chunk in source.chunks():
        held.append(chunk)
        size, total = size + len(chunk), total + len(chunk)
        if source.is_pipe or total < _PIECE_BYTES or size >= _PIECE_BYTES // 4:
            yield b"".join(held)
            held, size = [], 0
    yield b"".join(held)


def _failure(source: Source, cause: object) -> Exception:
    if source.is_pipe:
        cause = f"{cause}; if it is several files joined by cat, name the files instead"
    return source.damaged(cause)


def _codec(format: str) -> tuple[Callable[[], _Decompressor], type[Exception]]:
    """Return what makes a decompressor for one member, and the error that it raises for bad data."""
    if format == "gzip":
        from isal import igzip_lib  # This is about three times as fast as zlib.

        return lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP), igzip_lib.IsalError  # type: ignore[return-value]
    if format == "bzip2":
        import bz2

        return bz2.BZ2Decompressor, OSError
    if format == "xz":
        import lzma

        return lambda: lzma.LZMADecompressor(memlimit=_MAX_XZ_MEMORY_BYTES), lzma.LZMAError
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdDecompressor, zstd.ZstdError


def _ahead(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Yield pieces that a thread takes from `pieces` in advance."""
    ready: queue.Queue[bytes | Exception | None] = queue.Queue(_PIECES_AHEAD)
    is_wanted = True

    def fill() -> None:
        try:
            for piece in pieces:
                ready.put(piece)
                if not is_wanted:
                    return
            ready.put(None)
        except Exception as error:
            ready.put(error)

    threading.Thread(target=fill, daemon=True).start()  # A read from a pipe cannot be called off.
    try:
        while (piece := ready.get()) is not None:
            if isinstance(piece, Exception):
                raise piece
            yield piece
    finally:
        is_wanted = False
        while not ready.empty():  # The thread may be waiting for room.
            ready.get()
