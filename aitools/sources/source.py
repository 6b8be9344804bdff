"""A source is one named input in a known format. The format is told by its first bytes and by its name."""

import os
import re
import select
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

from aitools.core.errors import UsageError

STDIN = "-"
CHUNK_BYTES = 1 << 16
COMPRESSED = ("gzip", "bzip2", "xz", "zstd")
PACKED = (*COMPRESSED, "zip", "tar", "ole", "sqlite", "mime")  # These never leave this package.
_HEAD_BYTES = 512  # This much of a file's start holds any signature. That of tar is the furthest in.

# Each row has the bytes that a format begins with, any pattern that the start must match too, and the format.
_SIGNATURES: list[tuple[bytes, bytes | None, str]] = [
    (b"\x1f\x8b\x08", None, "gzip"),
    (b"BZh", rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)", "bzip2"),
    (b"\xfd7zXZ\0", None, "xz"),
    (b"\x28\xb5\x2f\xfd", None, "zstd"),
    (b"P*M\x18", None, "zstd"),  # pzstd begins with a frame that is to be skipped.
    (b"PK\x03\x04", None, "zip"),
    (b"PK\x05\x06", None, "zip"),  # This one is empty.
    (b"\xd0\xcf\x11\xe0\xa1\xb1", None, "ole"),  # This holds xls, and any Office file with a password.
    (b"SQLite format 3\0", None, "sqlite"),
    (b"PAR1\x15", None, "parquet"),
    (b"%PDF-", rb"%PDF-\d", "application/pdf"),
    (b"\x89PNG\r\n\x1a\n", None, "image/png"),
    (b"\xff\xd8\xff", None, "image/jpeg"),
    (b"GIF8", rb"GIF8[79]a.{0,8}[\x00\x80-\xff]", "image/gif"),  # The signature alone could begin a sentence.
    (b"RIFF", rb"RIFF....WEBP", "image/webp"),
]
_TAR_SIGNATURES, _TAR_OFFSET = (b"ustar\0", b"ustar  \0"), 257
_FORMAT_OF_SUFFIX = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".yaml": "yaml",
    ".yml": "yaml",
    ".html": "html",
    ".htm": "html",
    ".xhtml": "html",
    ".eml": "mime",
    ".mbox": "mime",
}
_MAIL_FIELDS = (b"\nmessage-id:", b"\nreceived:", b"\nmime-version:", b"\nreturn-path:")  # Only programs write these.
_MAIL_SAMPLE_BYTES = 1 << 14
# In an mbox, a line such as "From ann@example.com Mon Jan  4 09:30:00 2027" stands above each message's header.
# This matches what follows "From ".
MBOX_LINE = rb"""(?ix:
      [^\n]{0,200}? (?:mon|tue|wed|thu|fri|sat|sun),?[ ] [^\n]{0,20} \d:\d\d [^\n]{0,40} \n (?= >?[\w-]+[: ] )
    | [^\n]{0,200} \n (?= [\w-]+:[^\n]{0,1000} \n (?:[ \t]|[\w-]+:) )  # with no date, two header lines must follow
)"""

_MAX_HELD_OPEN = 64  # macOS lets a process have only 256 open files.
_TICK_NANOSECONDS = 20_000_000  # Linux stamps files by a clock that moves in steps of up to half of this.
_COARSE_TICK_NANOSECONDS = 2_000_000_000  # FAT stamps them to two seconds, and some other systems to one.

_held_open: set[int] = set()


class Source(NamedTuple):
    """A Source is a file, a pipe, a member of an archive, a sheet, or a table of a database.

    Its `format` says what `chunks` gives:

    - csv, tsv, json, jsonl, yaml or html: text as it came, whose name or start suggests that format;
    - text: anything else as it came;
    - parquet, pdf or image: the file as it came;
    - mail: JSON Lines, with a record for each message;
    - word: the text of a Word file, as Markdown.

    A sheet, and a table of a database, are csv and have a `part`.
    """

    path: str  # This is as it was given, with the path inside a folder or an archive, and without a suffix like .gz.
    chunks: Callable[[], Iterator[bytes]]  # Each call starts anew, unless `is_pipe`.
    format: str = "text"
    part: str = ""  # This is the name of the sheet or table.
    header: bool | None = None  # This is True if the first row surely holds the names, and all others are rows.
    encoding: str | None = None  # This is set for text that was made here, to which --encoding does not apply.
    media_type: str = ""  # An image and a PDF have one.
    size: int | None = None  # This is the size as it is stored, which for a sheet or table is that of its file.
    length: int | None = None  # This is how many bytes `chunks` gives, if that is known.
    identity: str | None = None  # This changes whenever the content may have. With None, nobody can tell.
    file: str | None = None  # This is the path of a regular file that holds just what `chunks` gives.
    is_pipe: bool = False
    compressed_path: str = ""  # This is `path` with its suffix like .gz, if it has lost one.

    @property
    def name(self) -> str:
        """Return what a message calls this source, such as "book.xlsx (Sales)"."""
        name = "stdin" if self.path == STDIN else self.path or "the data"
        return f"{name} ({self.part})" if self.part else name

    @property
    def stored_path(self) -> str:
        """Return the path by which other programs know the file."""
        return self.compressed_path or self.path

    @property
    def has_name(self) -> bool:
        return self.path not in ("", STDIN)

    def start(self, count: int) -> bytes:
        """Return the first `count` bytes, or all if there are fewer."""
        content = bytearray()
        for chunk in self.chunks():
            content += chunk
            if len(content) >= count:
                break
        return bytes(memoryview(content)[:count])

    def converted(self, format: str, chunks: Callable[[], Iterator[bytes]]) -> "Source":
        """Return a source of the same origin, whose `chunks` give UTF-8 text that is made of this one."""
        return self._replace(format=format, chunks=chunks, encoding="utf-8", length=None, file=None)

    def unreadable(self, reason: object) -> UsageError:
        return UsageError(f"cannot read {self.name}: {reason}")

    def damaged(self, cause: object) -> UsageError:
        return self.unreadable(f"it is damaged or cut off ({cause})")

    def encrypted(self) -> UsageError:
        return self.unreadable("it is encrypted; save a copy without the password")


def descriptor_chunks(descriptor: int = 0, name: str = "stdin") -> Iterator[bytes]:
    """Yield what a descriptor gives, as soon as it arrives and until its end. `name` is for error messages."""
    while True:
        try:
            chunk = os.read(descriptor, CHUNK_BYTES)
        except BlockingIOError:  # A parent may have left the pipe non-blocking.
            select.select([descriptor], [], [])
            continue
        except OSError as error:
            raise UsageError(f"cannot read {name}: {error.strerror}") from error
        if not chunk:
            return
        yield chunk


def file_chunks(path: str | os.PathLike[str]) -> Iterator[bytes]:
    """Yield the content of a file or a named pipe."""
    name = os.fspath(path)
    try:
        if len(_held_open) >= _MAX_HELD_OPEN and os.path.isfile(path):
            yield from _reopened_chunks(name)
            return
        with open(path, "rb", buffering=0) as file:
            _held_open.add(descriptor := file.fileno())
            try:
                yield from descriptor_chunks(descriptor, name)
            finally:
                _held_open.discard(descriptor)
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from error


def _reopened_chunks(path: str) -> Iterator[bytes]:
    """Yield a file's content without holding it open, so that any number of files can be read side by side."""
    status, offset = os.stat(path), 0
    while chunk := read_at(path, status, offset, CHUNK_BYTES):
        offset += len(chunk)
        yield chunk


def read_at(path: str, status: os.stat_result, offset: int, count: int) -> bytes:
    """Return `count` bytes from `offset` in the file at `path`, which must still be the one that had `status`."""
    with open(path, "rb", buffering=0) as file:
        if not os.path.samestat(status, os.fstat(file.fileno())):
            raise UsageError(f"cannot read {path}: it was replaced while it was being read; try again")
        return os.pread(file.fileno(), count, offset)


def identity_of(status: os.stat_result) -> str | None:
    """Return a text that differs after any later change to a file, or None if there can be no such text."""
    changed = status.st_ctime_ns
    tick = _TICK_NANOSECONDS if changed % 1_000_000_000 else _COARSE_TICK_NANOSECONDS
    # A second edit within the same tick would leave the times as they are. Files in /proc have no size, nor true times.
    if time.time_ns() - changed < tick or not status.st_size:
        return None
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{changed}"


def file_source(path: str, status: os.stat_result) -> Source:
    """Return the source for a regular file, whose format is still to be told."""
    size = status.st_size or None
    return Source(path, partial(file_chunks, path), size=size, length=size, identity=identity_of(status), file=path)


def identified(source: Source, *, finds_mail: bool) -> tuple[Source, bytes]:
    """Return a source with its format, and its first bytes."""
    chunks, head = source.chunks(), b""
    for chunk in chunks:
        head += chunk
        if len(head) >= _HEAD_BYTES or (source.is_pipe and (b"\n" in head or b"\r" in head or signature(head))):
            break
    if source.is_pipe:
        source = source._replace(chunks=partial(chain, [head], chunks))
    found = signature(head) or _text_format(source.path, head)
    if "/" in found:
        return source._replace(format="image" if found.startswith("image") else "pdf", media_type=found), head
    return source._replace(format="text" if found == "mime" and not finds_mail else found), head


def signature(head: bytes) -> str | None:
    """Return the binary format that begins with `head`, which for an image or a PDF is its media type."""
    if head.startswith(_TAR_SIGNATURES, _TAR_OFFSET):
        return "tar"
    for start, pattern, name in _SIGNATURES:
        if head.startswith(start) and (not pattern or re.match(pattern, head, re.DOTALL)):
            return name
    return None


def holds_compressed(content: bytes) -> bool:
    """Tell whether a compressed file begins anywhere in `content`."""
    return any(start in content for start, _, name in _SIGNATURES if name in COMPRESSED)


def _text_format(path: str, head: bytes) -> str:
    if named := _FORMAT_OF_SUFFIX.get(os.path.splitext(path)[1].lower()):
        return named
    start = head[:_MAIL_SAMPLE_BYTES].removeprefix(b"\xef\xbb\xbf").lower()
    if start.lstrip().startswith((b"<!doctype html", b"<html")):
        return "html"
    return "mime" if _is_mail(start) else "text"


def _is_mail(start: bytes) -> bool:
    """Tell whether text, in lower case, begins with the header of a message that a mail program has written."""
    header = b"\n" + start.replace(b"\r", b"").partition(b"\n\n")[0]
    if b"\nfrom:" not in header:
        return False
    if start.startswith(b"from "):
        # A patch from `git format-patch` has this fixed date, and is wanted as it is.
        return bool(re.match(b"from " + MBOX_LINE, start)) and b" mon sep 17 00:00:00 2001\n" not in header
    return any(field in header for field in _MAIL_FIELDS) and bool(re.match(rb"[\w-]+:", start))
