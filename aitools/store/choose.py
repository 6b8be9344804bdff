"""This module opens the store that AITOOLS_STORE names, and loads no other."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, cast

from aitools.config import files
from aitools.core.errors import UsageError
from aitools.store.protocol import Store

if TYPE_CHECKING:
    from aitools.store.document_store import Backend


VARIABLE = "AITOOLS_STORE"
_FORMS = "sqlite:FILE, json:DIR, memory:, postgresql://... or python:MODULE:FACTORY"
_shared: dict[object, Store] = {}


def open_store(url: str | None = None) -> Store:
    """The store at `url`, else at AITOOLS_STORE, else the default."""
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
    """For one call. The calls of a process share an SQL store, since connecting takes longer than all else in one."""
    place = os.environ.get(VARIABLE), files.data_dir()
    store = _shared.get(place) or open_store()
    if not hasattr(store, "close_soon"):
        with closing(store):
            yield store
        return
    _shared[place] = store
    try:
        yield store
    finally:
        store.close_soon()


def as_store(store: "Store | Backend") -> Store:
    """A full store as it is, and an object with `get` and `save` adapted to be one."""
    if hasattr(store, "begin") and hasattr(store, "turns"):
        return cast(Store, store)
    if not (hasattr(store, "get") and hasattr(store, "save")):
        raise UsageError(f"a {type(store).__name__} is no store: it needs get(id) and save(id, data)")
    from aitools.store.document_store import GetSaveStore

    return GetSaveStore(store)


def _from_factory(name: str) -> "Store | Backend":
    module, _, factory = name.partition(":")
    try:
        return cast("Store | Backend", getattr(import_module(module), factory)())
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UsageError(f"cannot load the store python:{name} ({cause}); is MODULE on PYTHONPATH?") from error
