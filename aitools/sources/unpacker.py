"""The unpacker opens folders, patterns and packed files, down to the sources in them, within one limit on it all."""

import glob
import math
import os
import re
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain, islice
from typing import TYPE_CHECKING, NamedTuple

from aitools.core.errors import LimitError, UsageError
from aitools.core.events import Notice, Notify
from aitools.core.params import Params
from aitools.core.values import show_size
from aitools.sources import compressed
from aitools.sources.ignores import Parts
from aitools.sources.source import COMPRESSED, STDIN, Source, file_source, identified
from aitools.sources.spool import Extent, Spool
from aitools.sources.trees import MAX_FILES, FolderTree, LeftOut, Tree, natural_order, too_deep, too_many

if TYPE_CHECKING:
    from aitools.sources.archives import ArchiveTree

MAX_NESTING = 8  # Each archive and each compression is one level, so a tar.gz is two.

_SUSPECT_RATIO = 100  # Real data rarely shrinks as much, so such a file is measured before more of it is passed on.
_MIN_JUDGED_BYTES = 1 << 14  # A shorter start is judged as if it were this long, since it may be of a live pipe.
_HOLE = rb"\A\0+|\0{32,}"  # A text file has a run of NULs where a crash or a truncation has cost it some lines.
_WORKBOOK_MEMBERS = ("xl/workbook.xml", "xl/workbook.bin")
_ODS_TYPE = b"application/vnd.oasis.opendocument.spreadsheet"
_WIDE_MARKS = (b"\xff\xfe", b"\xfe\xff")  # Text in UTF-16 begins with one of these, and is full of NULs.
_CONTROLS = bytes({*range(32)} - {*b"\a\b\t\n\v\f\r\x1b\x1e"})
_CONTROL_SHARE = 0.05  # Random bytes have nearly twice this share of control characters.


class _Visit(NamedTuple):
    """A _Visit says how a file was reached."""

    left_out: LeftOut
    depth: int = 0  # It lies inside this many archives and compressions.
    is_named: bool = True  # The user has named it, so it is refused rather than left out if it cannot be read.
    tree: Tree | None = None  # This is the folder or archive that holds it.
    parts: Parts = ()

    def deeper(self) -> "_Visit":
        return self._replace(depth=self.depth + 1)

    def beside(self, suffixes: Iterable[str]) -> dict[str, Source]:
        """Return the files in the same tree whose names are this one's with one of `suffixes`."""
        if not self.tree:
            return {}
        folder, name = self.parts[:-1], self.parts[-1]
        entries = self.tree.entries(folder)
        return {
            each: self.tree.source((*folder, name + each)) for each in suffixes if entries.get(name + each) == "file"
        }


class Unpacker:
    """An Unpacker finds the sources inside things. Its methods are those of `Finder`, which loads it when needed."""

    def __init__(self, params: Params, notify: Notify, *, takes_images: bool) -> None:
        self._params, self._notify, self._takes_images = params, notify, takes_images
        self._spool = Spool()
        self._unpacked_bytes = self._files = 0

    def file(self, source: Source, head: bytes) -> list[Source]:
        """Return the sources in a packed file that the user has named."""
        left_out = LeftOut()
        if source.is_pipe and source.path == STDIN:
            source = _redirected(source, head) or source
        return self._reported(source.name, self._unpacked(source, head, _Visit(left_out)), left_out)

    def folder(self, path: str) -> list[Source]:
        left_out = LeftOut()
        return self._reported(path, self._tree(FolderTree(path), _Visit(left_out)), left_out, is_required=True)

    def pattern(self, pattern: str) -> list[Source]:
        """Return the sources in what a pattern matches. As in a shell, that includes links and what git ignores."""
        paths = list(islice(glob.iglob(os.path.expanduser(pattern), recursive=True), MAX_FILES + 1))
        if len(paths) > MAX_FILES:
            raise too_many(pattern)
        if not paths:
            raise UsageError(f"cannot read {pattern}: no file has that name, or matches it as a pattern")
        visit = _Visit(LeftOut(), is_named=False)
        return self._reported(pattern, self._matched(paths, "**" in pattern, visit), visit.left_out, is_required=True)

    def _matched(self, paths: list[str], is_recursive: bool, visit: _Visit) -> Iterator[Source]:
        for path in sorted(paths, key=natural_order):
            if os.path.isfile(path):
                yield from self._opened(file_source(path, os.stat(path)), visit)
            elif not os.path.isdir(path):
                visit.left_out["special file"] += 1
            elif not is_recursive:  # Otherwise the pattern itself says which of the folder's files are wanted.
                yield from self._tree(FolderTree(path), visit)

    def _reported(
        self, name: str, found: Iterable[Source], left_out: LeftOut, is_required: bool = False
    ) -> list[Source]:
        """Return the sources of one argument, and tell the user what was left out of it."""
        sources = list(found)
        others = [source for source in sources if source.format != "image"]
        if others and len(others) < len(sources) and not self._takes_images:  # These are mostly icons and logos.
            left_out["image"], sources = len(sources) - len(others), others
        if not sources and (is_required or left_out):
            why = f" but {left_out}; name a file to have it read" if left_out else ""
            raise UsageError(f"cannot read {name}: there is nothing in it{why}")
        if left_out:
            self._notify(Notice("note", f"{name}: left out {left_out}"))
        return sources

    def _tree(self, tree: Tree, visit: _Visit) -> Iterator[Source]:
        files = list(tree.walk(visit.left_out))  # Too many files are refused before any is opened.
        self._files += len(files)
        if self._files > MAX_FILES:
            raise too_many(tree.path)
        for file in files:
            yield from self._opened(tree.source(file), visit._replace(is_named=False, tree=tree, parts=file))

    def _opened(self, source: Source, visit: _Visit) -> Iterator[Source]:
        source, head = identified(source, finds_mail=self._params["input"] == "auto")
        if not head:
            if not visit.is_named:
                visit.left_out["empty file"] += 1
        elif visit.is_named or source.format != "text" or not _is_binary(source.path, head):
            yield from self._unpacked(source, head, visit)
        else:
            visit.left_out["binary file"] += 1

    def _unpacked(self, source: Source, head: bytes, visit: _Visit) -> Iterable[Source]:
        if visit.depth > MAX_NESTING:
            raise too_deep(source.name)
        if source.format in COMPRESSED:
            return self._opened(self._decompressed(source, head), visit.deeper())
        if source.format in ("zip", "tar"):
            return self._archive(source, visit)
        if source.format == "ole":
            return self._office_file(source, visit)
        if source.format == "sqlite":
            from aitools.sources import databases

            side_files = {} if source.file else visit.beside(databases.SIDE_FILES)
            return databases.tables(self._bounded(source), head, side_files, self._notify)
        if source.format == "mime":
            from aitools.sources import mail

            return [source.converted("mail", partial(mail.records, source))]
        return [source]

    def _decompressed(self, source: Source, head: bytes) -> Source:
        """Return what is inside a compressed source.

        Decompressing is many times faster than all that is then done with the text. So once a file shows that it may
        well unpack past the limit, it is first decompressed only to be counted, and a bomb is refused in seconds.
        """
        is_suspect = _reaches(source, [head], max(len(head), _MIN_JUDGED_BYTES) * _SUSPECT_RATIO)
        if is_suspect and source.is_pipe:
            source = self._counted_ahead(source)
        is_measured = source.is_pipe

        def watch(ratio: float) -> None:
            nonlocal is_measured
            if not is_measured and (ratio > _SUSPECT_RATIO or ratio * (source.length or 0) > self._params["max_kept"]):
                is_measured = True
                deque(inner.chunks(), 0)

        inner = self._limited(source._replace(chunks=partial(compressed.decompressed, source, watch)))
        if is_suspect:
            watch(math.inf)
        path = compressed.inner_path(source.path)
        return inner._replace(path=path, compressed_path=source.stored_path, length=None, file=None)

    def _counted_ahead(self, pipe: Source) -> Source:
        """Hold as much of a compressed pipe as a bomb would need to pass the limit, and refuse it if that does."""
        rest, ahead, limit = pipe.chunks(), list[bytes](), self._params["max_kept"]
        size = 0
        for chunk in rest:
            ahead.append(chunk)
            if (size := size + len(chunk)) > min(limit // _SUSPECT_RATIO, self._params["max_input"]):
                break
        if _reaches(pipe, ahead, limit + 1):
            self._check(pipe, limit + 1)
        return pipe._replace(chunks=partial(chain, ahead, rest))

    def _archive(self, source: Source, visit: _Visit) -> Iterable[Source]:
        from aitools.sources import archives, word

        source, extent = self._seekable(source)
        if source.format == "tar":
            archive: ArchiveTree = archives.TarTree(source, extent)
            self._check(source, archive.length)
            self._count(source, max(0, archive.length - extent.length))  # Sparse files and links unpack to more.
            return self._tree(archive, visit.deeper())
        archive = archives.ZipTree(source, extent)
        declared = archive.member("mimetype")
        is_workbook = any(map(archive.member, _WORKBOOK_MEMBERS)) or bool(
            declared and declared.start(len(_ODS_TYPE)) == _ODS_TYPE
        )
        if not is_workbook and not archive.member(word.BODY):
            # Slides, books and programs are zip files too, but what is in them is not meant to be read.
            is_document = declared or archive.member("[Content_Types].xml")
            if is_document or not (visit.is_named or source.path.lower().endswith(".zip")):
                return _unsupported(source, visit)
        self._count(source, archive.length)
        if is_workbook:
            return self._sheets(source)
        if archive.member(word.BODY):
            return [source.converted("word", partial(word.markdown, archive))]
        return self._tree(archive, visit.deeper())

    def _office_file(self, source: Source, visit: _Visit) -> Iterable[Source]:
        """Return the sheets of an xls workbook. Other Office files of its age are stored in the same way."""
        from xlrd import compdoc  # type: ignore[import-untyped]

        source, extent = self._seekable(source)
        try:
            with open(os.devnull, "w") as log:
                streams = {each.name for each in compdoc.CompDoc(extent.read(0, extent.length), log).dirlist}
        except Exception as error:  # xlrd reports damage in many ways.
            raise source.damaged(error) from None
        if "EncryptedPackage" in streams:
            raise source.encrypted()
        is_workbook = streams & {"Workbook", "Book"} and not streams & {"WordDocument", "PowerPoint Document"}
        return self._sheets(source) if is_workbook else _unsupported(source, visit)

    def _sheets(self, source: Source) -> list[Source]:
        from aitools.sources import workbooks

        return workbooks.sheets(source, self._spool, partial(self._check, source), self._notify)

    def _seekable(self, source: Source) -> tuple[Source, Extent]:
        extent = self._spool.extent(self._bounded(source))
        return source._replace(chunks=extent.chunks, is_pipe=False), extent

    def _bounded(self, source: Source) -> Source:
        """Return a source that may be copied, since it ends at the limit even if it is an endless pipe."""
        return source._replace(chunks=partial(_counted, source.chunks, partial(self._check, source)))

    def _limited(self, source: Source) -> Source:
        """Return a source whose bytes count against the limit, but only once however often they are read."""
        counted = 0

        def reach(length: int) -> None:
            nonlocal counted
            if length > counted:
                more, counted = length - counted, length
                self._count(source, more)

        return source._replace(chunks=partial(_counted, source.chunks, reach))

    def _count(self, source: Source, length: int) -> None:
        self._unpacked_bytes += length
        self._check(source, self._unpacked_bytes)

    def _check(self, source: Source, length: int) -> None:
        if length > (limit := self._params["max_kept"]):
            problem = f"the input unpacks to more than max_kept ({show_size(limit)})"
            raise LimitError(f"cannot read {source.name}: {problem}; send less, or raise it with -p")


def _counted(chunks: Callable[[], Iterator[bytes]], reach: Callable[[int], None]) -> Iterator[bytes]:
    """Yield chunks, and tell `reach` of their total length before each is passed on."""
    length = 0
    for chunk in chunks():
        reach(length := length + len(chunk))
        yield chunk


def _reaches(source: Source, start: list[bytes], length: int) -> bool:
    """Tell whether the start of a compressed source unpacks to `length` bytes or more."""
    with suppress(UsageError):  # The start is not whole.
        pieces = compressed.decompressed(source._replace(chunks=partial(iter, start)))
        return any(total >= length for total in accumulate(map(len, pieces)))
    return False


def _redirected(source: Source, head: bytes) -> Source | None:
    """Return stdin as the file that a shell has opened for it, if it is one, since a file can be read again."""
    try:
        path = os.readlink("/proc/self/fd/0")
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and os.path.samestat(status, os.fstat(0)) and os.pread(0, len(head), 0) == head:
            return file_source(path, status)._replace(path=STDIN, format=source.format)
    except OSError:
        return None
    return None


def _is_binary(path: str, head: bytes) -> bool:
    """Tell whether the start of a file has stray NULs, or more control characters than text has."""
    if head.startswith(_WIDE_MARKS):
        return False
    text = re.sub(_HOLE, b"", head) if b"\0" in head else head
    if not text:  # Only its name tells a truncated log from a disk's image.
        return ".log" not in os.path.basename(path)
    has_nuls = b"\0" in text or (text != head and b"\n" not in text)
    return has_nuls or len(text.translate(None, _CONTROLS)) < (1 - _CONTROL_SHARE) * len(text)


def _unsupported(source: Source, visit: _Visit) -> list[Source]:
    if visit.is_named:
        raise source.unreadable("of Office's formats, only workbooks and docx can be read; save it as PDF or docx")
    visit.left_out["binary file"] += 1
    return []
