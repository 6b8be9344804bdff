"""The data that is kept for look-ups: a folder in the cache for each question, and when it goes.

A run holds a lock on each folder that it makes or reads. A folder is marked as saved once a stored turn refers to
it. So a folder that is neither locked nor saved is wanted by nobody, as after --temp or a run that was killed.
"""

import fcntl
import os
import re
import shutil
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aitools.config import files, paths
from aitools.core import codec
from aitools.core.errors import LimitError
from aitools.core.records import new_id
from aitools.core.values import show_size
from aitools.store.protocol import Store
from aitools.store.scan import scanner

LIFETIME = 7 * 24 * 3600
_TABLES, _OWNER, _SAVED = "tables.json", "owner", "saved"


class Kept:
    """One folder, which nothing but erasure removes while this is open."""

    def __init__(self, folder: Path, lock: int) -> None:
        self.folder, self.id = folder, folder.name
        # Also runs when the object is dropped or the program ends, so that unsaved data is never left behind.
        self.close = weakref.finalize(self, _release, folder, lock)

    @property
    def tables(self) -> dict[str, Path]:
        """Each table's database file."""
        names = (files.read_cached(self.folder / _TABLES) or {}).get("tables", ())
        return {name: self.folder / f"{number}.duckdb" for number, name in enumerate(names)}

    @property
    def next_database(self) -> Path:
        return self.folder / f"{len(self.tables)}.duckdb"

    def add_table(self, name: str) -> None:
        """List the table that was put in `next_database`."""
        listing = codec.dumpb({"tables": [*self.tables, name]})
        with open(files.open_private(self.folder / _TABLES, os.O_WRONLY | os.O_TRUNC), "wb") as file:
            file.write(listing)

    def save(self, store: Store) -> None:
        """Let it last as long as `store` does, now that a turn there refers to it."""
        files.write_whole(self.folder / _OWNER, _identity(store).encode(), durable=False)
        if getattr(store, "is_in_memory", False):
            weakref.finalize(store, _release, self.folder, _lock(self.folder, fcntl.LOCK_SH))
        else:
            files.write_whole(self.folder / _SAVED, b"", durable=False)

    def discard(self) -> None:
        _remove(self.folder)


def create(name: str = "") -> Kept:
    """A new folder, or with a `name` the one that has it."""
    folder = paths.kept_dir() / (name or new_id())
    files.make_folder(folder.parent)
    with _locked(folder.parent):  # or another run could take it for abandoned before it is locked
        folder.mkdir(0o700, exist_ok=bool(name))
        return Kept(folder, _lock(folder, fcntl.LOCK_SH))


def for_job(job: bytes, store: Store) -> Kept:
    """The folder that each try at this job shares. It lasts until it is discarded, or anything in `store` is erased."""
    from hashlib import blake2s

    found = create(blake2s(job + _identity(store).encode(), digest_size=16).hexdigest())
    found.save(store)
    return found


def find(name: str) -> Kept | None:
    """The data that a turn refers to, unless it is gone. The name may come from an imported chat."""
    if not re.fullmatch("[0-9a-f]+", name):
        return None
    folder = paths.kept_dir() / name
    try:
        found = Kept(folder, _lock(folder, fcntl.LOCK_SH))
    except OSError:
        return None
    return found if (folder / _TABLES).exists() and not _is_expired(folder) else None


def clear_stale() -> None:
    """Remove what has expired, and what killed runs left."""
    with suppress(OSError), _locked(paths.kept_dir()):
        for folder in _folders():
            if _is_expired(folder) or not (folder / _SAVED).exists():
                _remove_if_idle(folder)


def clear_erased(store: Store) -> None:
    """Remove the data of the turns that were erased from `store`."""
    # Listed first: a folder gets its owner only after its turn is stored, so a send in flight loses nothing.
    if owned := [folder for folder in _folders() if _owner(folder) == _identity(store)]:
        wanted = scanner(store).kept_ids()
        for folder in owned:
            if folder.name not in wanted:
                _remove(folder)


def make_room(own: Kept, limit: int) -> None:
    """Remove the oldest data until all of it is within `limit` bytes."""
    sizes = {folder: _size(folder) for folder in _folders()}
    if sizes.get(own.folder, 0) > limit:
        raise too_much(limit)
    total = sum(sizes.values())
    with _locked(paths.kept_dir()):
        for folder in sorted(sizes, key=_loaded):
            if total > limit and _remove_if_idle(folder):
                total -= sizes[folder]


def too_much(limit: int) -> LimitError:
    return LimitError(
        f"the input is over max_kept ({show_size(limit)}); send less, or raise it with '-p max_kept=SIZE'"
    )


def _identity(store: Store) -> str:
    """Several stores may share one cache. A store that a user wrote is known by its class."""
    return str(getattr(store, "location", type(store).__qualname__))


def _folders() -> list[Path]:
    try:
        return list(paths.kept_dir().iterdir())
    except OSError:
        return []


def _owner(folder: Path) -> str:
    try:
        return (folder / _OWNER).read_text()
    except OSError:
        return ""


def _loaded(folder: Path) -> float:
    for name in (_TABLES, _SAVED):
        with suppress(OSError):
            return (folder / name).stat().st_mtime
    return time.time()


def _is_expired(folder: Path) -> bool:
    return _loaded(folder) < time.time() - LIFETIME


def _size(folder: Path) -> int:
    try:
        return sum(path.stat().st_size for path in folder.iterdir())
    except OSError:  # another run is changing it, and will make its own room
        return 0


def _lock(folder: Path, mode: int) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, mode)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


@contextmanager
def _locked(folder: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    descriptor = _lock(folder, mode)
    try:
        yield
    finally:
        os.close(descriptor)


def _release(folder: Path, lock: int) -> None:
    os.close(lock)
    if not (folder / _SAVED).exists():
        _remove_if_idle(folder)


def _remove_if_idle(folder: Path) -> bool:
    with suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
        _remove(folder)
        return True
    return False


def _remove(folder: Path) -> None:
    with suppress(OSError):
        (folder / _SAVED).unlink()  # first, so that the next run finishes the job if this one is killed
    shutil.rmtree(folder, ignore_errors=True)
