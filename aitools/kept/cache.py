"""The cache has a folder of kept data for each question, until that expires or its turn is erased.

A run holds a lock on each folder that it makes or reads. A folder is marked as saved once a stored turn refers to
it. So a folder that is neither locked nor saved is wanted by nobody, as after --temp or a run that was killed.
"""

import os
import re
import shutil
import time
import weakref
from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from aitools.config import files
from aitools.core import codec
from aitools.core.errors import LimitError, StoreError, UsageError
from aitools.core.events import Notice, Notify
from aitools.core.records import new_id
from aitools.core.values import counted, show_size
from aitools.store.protocol import Store

_LIFETIME_SECONDS = 7 * 24 * 3600
_TABLES, _OWNER, _SAVED, _PLACEHOLDERS = "tables.json", "owner", "saved", "placeholders"
_NAME = "[0-9a-f]+"
_LOADED = "loaded-"


class Loaded(NamedTuple):
    """This is all that loading a dataset has given, which a later question about the same files can reuse."""

    tables: list[str]
    text: str  # This is the outline or the digest.
    has_outliers: bool
    size: int
    warnings: list[str]


class Kept:
    """A Kept is one folder of the cache. While it is open, nothing but an erasure removes the folder."""

    def __init__(self, folder: Path, lock: files.Lock) -> None:
        self.folder, self.id = folder, folder.name
        # This also runs when the object is dropped or the program ends, so that unsaved data is never left behind.
        self.close = weakref.finalize(self, _release, folder, lock)

    @property
    def tables(self) -> dict[str, Path]:
        """Return each table's database file, by the table's name."""
        names = self._listing().get("tables", ())
        return {name: self.folder / f"{number}.duckdb" for number, name in enumerate(names)}

    @property
    def is_whole(self) -> bool:
        """Tell whether no file is missing or cut short. DuckDB checks a database, but not plain lines."""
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

    def add_placeholders(self, placeholders: bytes) -> None:
        files.write_whole(self.folder / _PLACEHOLDERS, placeholders, durable=False)

    def placeholders(self) -> bytes:
        """Return the placeholders that the tables hold, one after another."""
        with suppress(OSError):
            return (self.folder / _PLACEHOLDERS).read_bytes()
        return b""

    def offer(self, loaded: Mapping[str, Loaded]) -> None:
        """Let later questions reuse what was loaded here, by its key."""
        for key, each in loaded.items():
            files.write_cached(self.folder / f"{_LOADED}{key}", each._asdict())

    def save(self, store: Store) -> None:
        """Make the folder last as long as `store` does, now that a turn there refers to it."""
        files.write_whole(self.folder / _OWNER, _identity(store).encode(), durable=False)
        if store.is_in_memory:
            weakref.finalize(store, _release, self.folder, _share(self.folder))
        else:
            files.write_whole(self.folder / _SAVED, b"", durable=False)

    def reopened(self) -> "Kept":
        """Open the folder once more, to be closed apart from this."""
        return Kept(self.folder, _share(self.folder))

    def discard(self) -> None:
        with suppress(OSError):  # The next send or erasure tries again, and reports it.
            _remove(self.folder)

    def _listing(self) -> dict[str, Any]:
        return files.read_cached(self.folder / _TABLES) or {}


def create(name: str = "") -> Kept:
    """Open a new folder, or the one that is called `name`."""
    folder = files.kept_dir() / (name or new_id())
    files.make_folder(folder.parent)
    with files.lock(folder.parent, is_folder=True):  # Until it is locked, another run could take it for abandoned.
        folder.mkdir(0o700, exist_ok=bool(name))
        return Kept(folder, _share(folder))


def for_job(job: bytes, store: Store) -> Kept:
    """Open the folder that all tries at a job share. It lasts until it is discarded, or `store` has an erasure."""
    from hashlib import blake2s

    found = create(blake2s(job + _identity(store).encode(), digest_size=16).hexdigest())
    found.save(store)
    return found


def find(name: str) -> Kept | None:
    """Open the data that a turn refers to, unless it is gone. The name may come from an imported chat."""
    if not re.fullmatch(_NAME, name):
        return None
    folder = files.kept_dir() / name
    try:
        found = Kept(folder, _share(folder))
    except OSError:
        return None
    return found if found.is_whole and not _is_expired(folder) else None


def reuse(key: str, into: Kept) -> Loaded | None:
    """Add to a folder the tables that another has loaded under `key`, if there is one.

    The files are linked, so they take no more room, and either turn can be erased without the other.
    """
    for note in files.kept_dir().glob(f"*/{_LOADED}{key}"):
        if not (stored := files.read_cached(note)) or not (other := find(note.parent.name)):
            continue
        with closing(other):
            loaded, first = Loaded(**stored), len(into.tables)
            try:
                for number, name in enumerate(loaded.tables, first):
                    _link(other.tables[name], into.folder / f"{number}.duckdb")
            except (OSError, KeyError):  # It is being built or erased just now, or the file system has no links.
                for number in range(first, first + len(loaded.tables)):
                    for path in into.folder.glob(f"{number}.*"):
                        path.unlink()
                continue
        for name in loaded.tables:
            into.add_table(name)
        return loaded
    return None


def _link(database: Path, target: Path) -> None:
    """Link all the files of a table. The lock keeps a table of lines from becoming a database meanwhile."""
    with files.lock(database.with_suffix(".lock")):
        for path in database.parent.glob(f"{database.stem}.*"):
            if path.suffix != ".lock":
                os.link(path, target.with_suffix(path.suffix))


def clear_stale(notify: Notify) -> None:
    """Remove what has expired, and what killed runs left. Warn if some of it stays."""
    try:
        _clear(())
    except StoreError as error:
        notify(Notice("warning", f"kept data that is no longer wanted remains in the cache: {error}"))


def referred_to(store: Store) -> set[str]:
    """Return the folders that turns in `store` refer to but that it does not own, as after it was moved or copied.

    Call this before an erasure, since only those turns show whose the data is.
    """
    # The erasure goes on without this, so that a damaged chat can be erased. `clear_erased` reports what matters.
    with suppress(OSError, UsageError):
        if others := {folder.name for folder in _folders() if not _is_owned(folder, store)}:
            return others & store.kept_ids()
    return set()


def clear_erased(store: Store, referred: Collection[str]) -> None:
    """Remove stale data, and that of the turns erased from `store`. `referred` comes from `referred_to`."""
    # The folders are listed first. A folder gets its owner only after its turn is stored, so none in use is lost.
    owned: set[str] = set()
    with suppress(OSError):  # `_clear` reports it.
        owned = {folder.name for folder in _folders() if folder.name in referred or _is_owned(folder, store)}
    _clear(owned - store.kept_ids() if owned else ())


def _clear(erased: Collection[str]) -> None:
    """Remove the `erased` folders and the stale ones. If one cannot be removed, go on with the others."""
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
    except (FileNotFoundError, NotADirectoryError):  # Nothing was ever kept.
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
        for folder in sorted(sizes, key=_time_kept):
            with suppress(OSError):  # If this one stays, newer data is removed instead.
                if total > limit and _remove_if_idle(folder):
                    total -= sizes[folder]


def too_much(limit: int) -> LimitError:
    """Return the error for an input that is larger than the cache may be."""
    return LimitError(
        f"the input is over max_kept ({show_size(limit)}); send less, or raise it with '-p max_kept=SIZE'"
    )


def _identity(store: Store) -> str:
    """Return the name by which a folder knows its store, since several stores may share one cache."""
    return str(store.location)


def _folders() -> list[Path]:
    """List the cache's own folders. The system may put something beside them, such as .DS_Store or lost+found."""
    return [folder for folder in files.kept_dir().iterdir() if re.fullmatch(_NAME, folder.name)]


def _is_owned(folder: Path, store: Store) -> bool:
    """Tell whether a folder belongs to `store`. An owner that is gone has moved, if `store` has its file name."""
    try:
        owner = (folder / _OWNER).read_text(errors="replace")
    except OSError:
        return False
    identity = _identity(store)
    is_gone = os.path.isabs(owner) and not os.path.exists(owner)
    return owner == identity or (is_gone and os.path.basename(owner) == os.path.basename(identity))


def _is_saved(folder: Path) -> bool:
    return os.path.exists(folder / _SAVED)


def _time_kept(folder: Path) -> float:
    """Return when a folder's data was loaded, or the present time if it is still being loaded."""
    for name in (_TABLES, _SAVED):
        with suppress(OSError):
            return (folder / name).stat().st_mtime
    return time.time()


def _is_expired(folder: Path) -> bool:
    return _time_kept(folder) < time.time() - _LIFETIME_SECONDS


def _size(folder: Path) -> int:
    try:
        return sum(each.st_size // each.st_nlink for each in map(os.stat, folder.iterdir()))  # Folders share files.
    except OSError:  # Another run is changing it, and will make its own room.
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
    """Unlock a folder, and remove it if no turn refers to it and no other run has it open."""
    lock.close()
    if not _is_saved(folder):
        with suppress(OSError):  # The next send or erasure tries again, and reports it.
            _remove_if_idle(folder)


def _remove_if_idle(folder: Path) -> bool:
    """Remove a folder unless a run has it open, and tell whether it is gone."""
    with suppress(FileNotFoundError), files.Lock(folder, is_folder=True) as lock:
        if not lock.try_acquire():
            return False
        _remove(folder)
    return True


def _remove(folder: Path) -> None:
    """Remove a folder, and raise an OSError if any of it stays."""
    with suppress(OSError):
        (folder / _SAVED).unlink()  # This goes first, so that the next run finishes the job after a kill.
    shutil.rmtree(folder, ignore_errors=True)  # This goes on past files that another run is removing meanwhile.
    if os.path.lexists(folder):
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
