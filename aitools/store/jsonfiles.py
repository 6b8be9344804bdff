"""A folder with one JSON file for each chat."""

import os
import weakref
from pathlib import Path
from urllib.parse import unquote

from aitools.config import files
from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.store.document_ledger import LEDGER_ID
from aitools.store.documents import Document, DocumentStore, document_id


class _OpenFile:
    """A chat's file with what it holds. While it is open no other file can get its inode, so a new one always shows."""

    document: Document

    def __init__(self, path: Path) -> None:
        self.path, self.file = path, path.open("rb")
        weakref.finalize(self, self.file.close)
        self._stamp = _stamp(os.fstat(self.file.fileno()))

    def is_current(self, path: Path) -> bool:
        return path == self.path and _stamp(path.stat()) == self._stamp


class JsonStore(DocumentStore):
    """Chats as JSON files in `folder`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).expanduser().absolute()
        self.location = str(self._folder.resolve())
        self._locks = self._folder / ".locks"
        self._ledger_path = self._folder / f"{LEDGER_ID}.json"
        self._last: _OpenFile | None = None

    def close(self) -> None:
        self._last = None

    def names(self) -> list[str]:
        named = ((unquote(path.stem), path) for path in self._folder.glob("*.json"))
        return sorted(name for name, path in named if path == self._path(name))

    def _path(self, name: str) -> Path:
        return self._folder / f"{document_id(name)}.json"

    def _where(self, name: str) -> str:
        return f"chat {name!r} in {self._path(name)}"

    def _load_ledger(self) -> Document | None:
        return files.read_object(self._ledger_path)

    def _put_ledger(self, document: Document) -> None:
        files.write_whole(self._ledger_path, codec.dumpb(document, indent=True), locked=True)

    def _load(self, name: str) -> Document | None:
        path, last = self._path(name), self._last
        try:
            if not (last and last.is_current(path)):
                last = _OpenFile(path)
                last.document = self._parse(name, last.file.read())
                self._last = last
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
        return last.document

    def _put(self, name: str, document: Document | None) -> None:
        path, self._last = self._path(name), None
        if document is None:
            files.remove(path)
            return
        files.write_whole(path, codec.dumpb(document, indent=True), locked=True)
        with files.writing(path):
            written = _OpenFile(path)
        written.document = document
        self._last = written


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns  # the last two show an edit by hand
