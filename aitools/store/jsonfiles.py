"""A folder with one JSON file for each chat."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from aitools.config import files
from aitools.core import codec
from aitools.store.documents import Document, DocumentStore, document_id


class JsonStore(DocumentStore):
    """Chats as JSON files in `folder`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).expanduser().absolute()
        self._locks = self._folder / ".locks"

    def names(self) -> list[str]:
        named = ((unquote(path.stem), path) for path in self._folder.glob("*.json"))
        return sorted(name for name, path in named if path == self._path(name))

    def _path(self, name: str) -> Path:
        return self._folder / f"{document_id(name)}.json"

    def _where(self, name: str) -> str:
        return f"chat {name!r} in {self._path(name)}"

    def _get(self, name: str) -> Any:
        return files.read_object(self._path(name))

    def _put(self, name: str, document: Document | None) -> None:
        if document is None:
            files.remove(self._path(name))
        else:
            files.write_whole(self._path(name), codec.dumpb(document, indent=True), locked=True)
