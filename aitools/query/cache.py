"""The cache has a folder of kept data for each question, until that expires or its turn is erased.

A run holds a lock on each folder that it makes or reads. A folder is marked as saved once a stored turn refers to
it. So a folder that is neither locked nor saved is wanted by nobody, as after --temp or a run that was killed.
"""

import os
import re
import shutil
import time
import weakref
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from aitools.config import files
from aitools.core import codec
from aitools.core.errors import LimitError, StoreError, UsageError
from aitools.core.stored import new_id
from aitools.core.values import counted, show_size
from aitools.store.protocol import Store

LIFETIME = 7 * 24 * 3600
_TABLES, _OWNER, _SAVED = "tables.json", "owner", "saved"
_NAME = "[0-9a-f]+"


class Kept:
    """One folder, which nothing but erasure removes while this is open."""

    def __init__(self, folder: Path, lock: files.Lock) -> None:
        self.folder, self.id = folder, folder.name
        # Also runs when the object is dropped or the program ends, so that unsaved data is never left behind.
        self.close = weakref.finalize(self, _release, folder, lock)

    @property
    def tables(self) -> dict[str, Path]:
        """Each table's database file."""
        names = self._listing().get("tables", ())
        return {name: self.folder / f"{number}.duckdb" for number, name in enumerate(names)}

    @property
    def is_whole(self) -> bool:
        """Whether no file is missing or cut short. DuckDB checks a database, but nothing else checks plain lines."""
        sizes, databases = self._listing().get("sizes", {}), self.tables.values()
        changed = {Path(name).stem for name, size in sizes.items() if _file_size(self.folder / name) != size}
        # A table of lines gives up its first files when it becomes a database.
        return bool(databases) and all(each.stem not in changed or os.path.exists(each) for each in databases)

    @property
    def next_database(self) -> Path:
        return self.folder / f"{len(self.tables)}.duckdb"

    def add_table(self, name: str) -> None:
        """List the table that was put in `next_database`."""
        sizes = {path.name: _file_size(path) for path in self.folder.glob("[0-9]*.*")}
        listing = codec.dumpb({"tables": [*self.tables, name], "sizes": sizes})
        with open(files.open_private(self.folder / _TABLES, os.O_WRONLY | os.O_TRUNC), "wb") as file:
            file.write(listing)

    def save(self, store: Store) -> None:
        """Let it last as long as `store` does, now that a turn there refers to it."""
        files.write_whole(self.folder / _OWNER, _identity(store).encode(), durable=False)
        if store.is_in_memory:
            weakref.finalize(store, _release, self.folder, _share(self.folder))
        else:
            files.write_whole(self.folder / _SAVED, b"", durable=False)

    def discard(self) -> None:
        with suppress(OSError):  # the next send or erasure tries again, and reports it
            _remove(self.folder)

    def _listing(self) -> dict[str, Any]:
        return files.read_cached(self.folder / _TABLES) or {}


def create(name: str = "") -> Kept:
    """A new folder, or with a `name` the one that has it."""
    folder = files.kept_dir() / (name or new_id())
    files.make_folder(folder.parent)
    with files.lock(folder.parent, is_folder=True):  # Until it is locked, another run could take it for abandoned.
        folder.mkdir(0o700, exist_ok=bool(name))
        return Kept(folder, _share(folder))


def for_job(job: bytes, store: Store) -> Kept:
    """The folder that each try at this job shares. It lasts until it is discarded, or anything in `store` is erased."""
    from hashlib import blake2s

    found = create(blake2s(job + _identity(store).encode(), digest_size=16).hexdigest())
    found.save(store)
    return found


def find(name: str) -> Kept | None:
    """The data that a turn refers to, unless it is gone. The name may come from an imported chat."""
    if not re.fullmatch(_NAME, name):
        return None
    folder = files.kept_dir() / name
    try:
        found = Kept(folder, _share(folder))
    except OSError:
        return None
    return found if found.is_whole and not _is_expired(folder) else None


def clear_stale() -> None:
    """Remove what has expired, and what killed runs left. Raises a StoreError if some of it stays."""
    _clear(())


def referred_to(store: Store) -> set[str]:
    """The data that turns in `store` refer to, but which is not known to be its own, as after it was moved or copied.

    Call this before an erasure, since only those turns show whose the data is.
    """
    # The erasure goes on without this, so that a damaged chat can be erased. `clear_erased` reports what matters.
    with suppress(OSError, UsageError):
        if others := {folder.name for folder in _folders() if not _is_owned(folder, store)}:
            return others & store.kept_ids()
    return set()


def clear_erased(store: Store, referred: Collection[str]) -> None:
    """As `clear_stale`, and the data of the turns that were erased from `store`. `referred` is from `referred_to`."""
    # Listed first: a folder gets its owner only after its turn is stored, so a send in flight loses nothing.
    owned: set[str] = set()
    with suppress(OSError):  # `_clear` reports it
        owned = {folder.name for folder in _folders() if folder.name in referred or _is_owned(folder, store)}
    _clear(owned - store.kept_ids() if owned else ())


def _clear(erased: Collection[str]) -> None:
    """One folder that cannot be removed does not save the others."""
    failures: dict[Path, OSError] = {}
    try:
        with files.lock(files.kept_dir(), is_folder=True):
            for folder in _folders():
                try:
                    if folder.name in erased:
                        _remove(folder)
                    elif _is_expired(folder) or not _is_saved(folder):
                        _remove_if_idle(folder)
                except OSError as error:
                    failures[folder] = error
    except (FileNotFoundError, NotADirectoryError):  # nothing was ever kept
        return
    except OSError as error:
        failures[files.kept_dir()] = error
    if failures:
        (folder, cause), *others = failures.items()
        more = f" and {counted(len(others), 'other folder')}" if others else ""
        raise StoreError(f"cannot remove {folder}{more}: {cause.strerror or cause}")


def make_room(own: Kept, limit: int) -> None:
    """Remove the oldest data until all of it is within `limit` bytes."""
    sizes = {folder: _size(folder) for folder in _folders()}
    if sizes.get(own.folder, 0) > limit:
        raise too_much(limit)
    total = sum(sizes.values())
    with files.lock(files.kept_dir(), is_folder=True):
        for folder in sorted(sizes, key=_loaded):
            with suppress(OSError):  # newer data goes in its place
                if total > limit and _remove_if_idle(folder):
                    total -= sizes[folder]


def too_much(limit: int) -> LimitError:
    return LimitError(
        f"the input is over max_kept ({show_size(limit)}); send less, or raise it with '-p max_kept=SIZE'"
    )


def _identity(store: Store) -> str:
    """Several stores may share one cache. A store that a user wrote is known by its class."""
    return str(store.location)


def _folders() -> list[Path]:
    """Only ours: the system may put something beside them, such as .DS_Store or lost+found."""
    return [folder for folder in files.kept_dir().iterdir() if re.fullmatch(_NAME, folder.name)]


def _is_owned(folder: Path, store: Store) -> bool:
    """A store that is no longer at its path is taken to have moved, if `store` has the same file name."""
    try:
        owner = (folder / _OWNER).read_text(errors="replace")
    except OSError:
        return False
    identity = _identity(store)
    is_gone = os.path.isabs(owner) and not os.path.exists(owner)
    return owner == identity or (is_gone and os.path.basename(owner) == os.path.basename(identity))


def _is_saved(folder: Path) -> bool:
    return os.path.exists(folder / _SAVED)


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


def _file_size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None


def _share(folder: Path) -> files.Lock:
    """Take a shared lock on a folder, which marks it as in use."""
    return files.Lock(folder, is_folder=True).acquire(shared=True)


def _release(folder: Path, lock: files.Lock) -> None:
    lock.close()
    if not _is_saved(folder):
        with suppress(OSError):  # the next send or erasure tries again, and reports it
            _remove_if_idle(folder)


def _remove_if_idle(folder: Path) -> bool:
    """Remove a folder unless a run has it open, and tell whether it is gone."""
    with suppress(FileNotFoundError), files.Lock(folder, is_folder=True) as lock:
        if not lock.try_acquire():
            return False
        _remove(folder)
    return True


def _remove(folder: Path) -> None:
    """Raises an OSError if any of it stays."""
    with suppress(OSError):
        (folder / _SAVED).unlink()  # first, so that the next run finishes the job if this one is killed
    shutil.rmtree(folder, ignore_errors=True)  # all that can go does, whatever another run is removing meanwhile
    if os.path.lexists(folder):
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
