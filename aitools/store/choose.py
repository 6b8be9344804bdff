"""These functions open the store that AITOOLS_STORE names, without importing any other, or adapt a user's own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, cast
from weakref import WeakValueDictionary

from aitools.config import files
from aitools.core.errors import UsageError
from aitools.store.protocol import Store

if TYPE_CHECKING:
    from aitools.store.document_store import Backend


VARIABLE = "AITOOLS_STORE"
_FORMS = "sqlite:FILE, json:DIR, memory:, postgresql://... or python:MODULE:FACTORY"
_shared: dict[object, Store] = {}
# Chats that are opened on one object share its adapter, so that they know of each other's locks.
_adapters: WeakValueDictionary[int, Store] = WeakValueDictionary()


def open_store(url: str | None = None) -> Store:
    """Open the store at `url`, or else the one that AITOOLS_STORE names, or else the default."""
    url = url or os.environ.get(VARIABLE) or "sqlite:"
    scheme, colon, rest = url.partition(":")
    match scheme.lower() + colon:
        case "sqlite:":
            from aitools.store.sqlite import SqliteStore

            return SqliteStore(rest or files.data_dir() / "chats.db")
        case "memory:":
            from aitools.store.sqlite import MemoryStore

            return MemoryStore()
        case "json:":
            from aitools.store.document_store import JsonStore

            return JsonStore(rest or files.data_dir() / "chats")
        case "postgresql:" | "postgres:":
            from aitools.store.postgres import PostgresStore

            return PostgresStore(url)
        case "python:":
            return as_store(_from_factory(rest))
    raise UsageError(f"{VARIABLE} must be one of {_FORMS}")


@contextmanager
def default_store() -> Iterator[Store]:
    """Lend the default store to one call. Calls share a store that has a connection, since connecting is slow."""
    key = os.environ.get(VARIABLE), files.data_dir()
    store = _shared.get(key) or open_store()
    if store.has_connection:
        _shared[key] = store
    try:
        yield store
    finally:
        store.close_soon()


def as_store(given: "Store | Backend") -> Store:
    """Return a `Store` as it is, and adapt any other object that has the methods of one, or just `get` and `save`."""
    if isinstance(given, Store):
        return given
    return _adapters.get(id(given)) or _adapters.setdefault(id(given), _adapt(given))


def _adapt(given: "Backend") -> Store:
    if hasattr(given, "begin") and hasattr(given, "turns"):
        return _DuckTypedStore(given)  # type: ignore[abstract]
    if not (hasattr(given, "get") and hasattr(given, "save")):
        raise UsageError(f"a {type(given).__name__} is no store: it needs get(id) and save(id, data)")
    from aitools.store.document_store import GetSaveStore

    return GetSaveStore(given)


class _DuckTypedStore(Store):
    """This adapter gives the defaults of `Store` to an object that has its abstract methods but is no subclass."""

    def __init__(self, given: object) -> None:
        self._given = given
        self.location = type(given).__qualname__
        names = {name for name in vars(Store) if not name.startswith("_") and hasattr(given, name)}
        if "scan_threads" not in names:  # Then methods with these common names have some purpose of their own.
            names -= {"scan", "totals", "create_from"}
        for name in names:
            setattr(self, name, getattr(given, name))


def _from_factory(name: str) -> "Store | Backend":
    """Call the factory that is named as MODULE:FACTORY."""
    module, _, factory = name.partition(":")
    try:
        return cast("Store | Backend", getattr(import_module(module), factory)())
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UsageError(f"cannot load the store python:{name} ({cause}); is MODULE on PYTHONPATH?") from error
