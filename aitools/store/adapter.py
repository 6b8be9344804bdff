"""Makes a store of any object that has `get(id)` and `save(id, data)`."""

from collections.abc import Callable
from typing import Any, Protocol

from aitools.config import paths
from aitools.core import codec
from aitools.core.errors import StoreError
from aitools.core.version import FORMAT_VERSION, check_format
from aitools.store.document_ledger import LEDGER_ID
from aitools.store.documents import Document, DocumentStore, document_id
from aitools.store.locks import named_lock

_INDEX = "@index"  # no chat's id holds an @
_REMOVED = {"version": FORMAT_VERSION, "removed": True}


class Backend(Protocol):
    def get(self, id: str, /) -> dict[str, Any] | None:
        """What was last saved under `id`, or None."""

    def save(self, id: str, data: dict[str, Any], /) -> object: ...


class GetSaveStore(DocumentStore):
    """Chats in `backend`, which can neither list nor delete: an index is kept in it, and removed chats are emptied."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.location = type(backend).__qualname__
        self._locks = paths.state_dir() / "locks"
        self._last: tuple[str, bytes, Document] | None = None

    def names(self) -> list[str]:
        index = self._call(self._backend.get, _INDEX) or {"version": FORMAT_VERSION, "chats": []}
        check_format(index.get("version"), self._where(_INDEX))
        return sorted(index["chats"])

    def _where(self, name: str) -> str:
        return f"{name!r} in the store {type(self._backend).__name__}"

    def close(self) -> None:
        self._last = None

    def _load(self, name: str) -> Document | None:
        stored = self._call(self._backend.get, document_id(name))
        if stored is None or stored == _REMOVED:
            return None
        content, last = codec.dumpb(stored), self._last
        if not last or last[:2] != (name, content):
            self._last = last = name, content, self._parse(name, content)
        return last[2]

    def _put(self, name: str, document: Document | None) -> None:
        content = codec.dumpb(document or _REMOVED)
        self._call(self._backend.save, document_id(name), codec.loads(content))  # a copy, which the backend may keep
        self._last = (name, content, document) if document else None
        with named_lock(self._locks, "index", ""):
            names = set(self.names())
            if (name in names) != bool(document):
                self._call(self._backend.save, _INDEX, {"version": FORMAT_VERSION, "chats": sorted(names ^ {name})})

    def _load_ledger(self) -> Document | None:
        document: Document | None = self._call(self._backend.get, LEDGER_ID)
        return document

    def _put_ledger(self, document: Document) -> None:
        self._call(self._backend.save, LEDGER_ID, document)

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise StoreError(f"the store {type(self._backend).__name__} failed on {arguments[0]!r}: {cause}") from error
