"""A zip or tar archive is read as a tree of files. Nothing is ever written to the paths that it names."""

import lzma
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import IO, cast

from aitools.sources import compressed
from aitools.sources.ignores import Parts
from aitools.sources.source import CHUNK_BYTES, Source
from aitools.sources.spool import Extent, ExtentFile
from aitools.sources.trees import MAX_FILES, MAX_FOLDER_DEPTH, EntryType, Tree, too_deep, too_many

_MAX_READ_BYTES = MAX_FILES * 256  # Only a list of members is read in one piece, and one entry is rarely longer.
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    struct.error,
    EOFError,
    OSError,
    ValueError,
)
_ENCRYPTED_FLAG = 0x1
_LOCAL_HEADER = struct.Struct("<26xHH")  # This gives the lengths of the two fields between it and a member's data.
_STREAMED_METHODS = {zipfile.ZIP_BZIP2: "bzip2", 93: "zstd", 95: "xz"}


class ArchiveTree(Tree):
    """An ArchiveTree is a tree that was listed when it was opened. `length` is what all its files unpack to."""

    def __init__(self, origin: Source, extent: Extent) -> None:
        super().__init__(origin.path)
        self.origin, self.length = origin, 0
        self._extent = extent
        self._folders: dict[Parts, dict[str, EntryType]] = {(): {}}
        self._files: dict[Parts, Source] = {}
        self._count = 0

    def entries(self, folder: Parts) -> Mapping[str, EntryType]:
        return self._folders.get(folder, {})

    def source(self, file: Parts) -> Source:
        return self._files[file]

    def member(self, name: str) -> Source | None:
        return self._files.get(tuple(name.split("/")))

    def _add(self, name: str, entry_type: EntryType, length: int, chunks: Callable[[], Iterator[bytes]]) -> None:
        """Add an entry. A later one of the same name replaces an earlier one, as it does when they are extracted."""
        parts = tuple(part for part in name.replace("\\", "/").split("/") if part not in ("", ".", ".."))
        self._count += 1
        if len(parts) > MAX_FOLDER_DEPTH:
            raise too_deep(self.path)
        if max(self._count, len(self._folders)) > MAX_FILES:
            raise too_many(self.path)
        for depth, part in enumerate(parts):
            self._folders.setdefault(parts[:depth], {})[part] = entry_type if depth == len(parts) - 1 else "folder"
        if entry_type == "file":
            path = "/".join([self.path, *parts] if self.origin.has_name else parts)
            identity = self.origin.identity and f"{self.origin.identity}/{name}"
            self._files[parts] = Source(path, chunks, size=length, length=length, identity=identity)
            self.length += length

    def _open(self) -> IO[bytes]:
        def check(size: int) -> None:
            if size > _MAX_READ_BYTES:
                raise too_many(self.origin.name)

        return cast(IO[bytes], ExtentFile(self._extent, check))

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except NotImplementedError as error:
            raise self.origin.unreadable(f"{str(error).lower()}; unpack it, and name the folder") from None
        except _DAMAGE as error:
            raise self.origin.damaged(error or "it ends too early") from None


class ZipTree(ArchiveTree):
    def __init__(self, origin: Source, extent: Extent) -> None:
        super().__init__(origin, extent)
        with self._reporting_damage():
            self._zip = zipfile.ZipFile(self._open())
        for member in self._zip.infolist():
            is_link = stat.S_ISLNK(member.external_attr >> 16)
            entry_type: EntryType = "folder" if member.filename.endswith(("/", "\\")) else "link" if is_link else "file"
            self._add(_spelt(member), entry_type, member.file_size, partial(self._chunks, member))

    def _chunks(self, member: zipfile.ZipInfo) -> Iterator[bytes]:
        if member.flag_bits & _ENCRYPTED_FLAG:
            raise self.origin.encrypted()
        with self._reporting_damage():
            if member.compress_type in _STREAMED_METHODS:
                yield from self._streamed(member)
                return
            with self._zip.open(member) as file:
                # zipfile unpacks all that it reads of LZMA at once, so that is read in small steps.
                step = file.MIN_READ_SIZE if member.compress_type == zipfile.ZIP_LZMA else CHUNK_BYTES  # type: ignore[attr-defined]
                yield from iter(partial(file.read, step), b"")

    def _streamed(self, member: zipfile.ZipInfo) -> Iterator[bytes]:
        """Yield a member that zipfile cannot unpack, or would unpack all at once, however much that is."""
        fields = _LOCAL_HEADER.unpack(self._extent.read(member.header_offset, _LOCAL_HEADER.size))
        start = member.header_offset + _LOCAL_HEADER.size + sum(fields)
        data = Extent(self._extent.read, start, member.compress_size)
        left = member.file_size
        for piece in compressed.decompressed(Source(self.path, data.chunks, _STREAMED_METHODS[member.compress_type])):
            if (left := left - len(piece)) < 0:
                raise zipfile.BadZipFile(f"{member.filename} is longer than it is said to be")
            yield piece


def _spelt(member: zipfile.ZipInfo) -> str:
    """Return a member's name. macOS and Linux write it in UTF-8 without saying so, and zipfile then takes cp437."""
    try:
        return member.filename.encode("cp437").decode()
    except UnicodeError:
        return member.filename


class TarTree(ArchiveTree):
    def __init__(self, origin: Source, extent: Extent) -> None:
        super().__init__(origin, extent)
        regular: dict[str, tarfile.TarInfo] = {}
        with self._reporting_damage(), tarfile.TarFile(fileobj=self._open()) as archive:
            for member in archive:
                # A hard link is only tar's way to store a file's content once.
                content = regular.get(member.linkname, member) if member.islnk() else member
                if content.isreg():
                    regular[member.name] = content
                self._add(member.name, _entry_type(content), content.size, partial(self._chunks, content))
            # tarfile stops without a word at a header that is bad or missing.
            if extent.read(archive.offset, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("its end is missing")

    def _chunks(self, member: tarfile.TarInfo) -> Iterator[bytes]:
        with self._reporting_damage(), tarfile.TarFile(fileobj=self._open()) as archive:
            file = archive.extractfile(member)
            assert file
            yield from iter(partial(file.read, CHUNK_BYTES), b"")


def _entry_type(member: tarfile.TarInfo) -> EntryType:
    if member.issym() or member.islnk():
        return "link"
    return "folder" if member.isdir() else "file" if member.isreg() else "special file"
