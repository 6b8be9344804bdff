"""These functions say where our private files are, write them whole or not at all, and lock them."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any
from zlib import crc32

from aitools.core import codec
from aitools.core.errors import LimitError, StoreError, UsageError

_SPOOLED_IN_MEMORY_BYTES = 16 << 20  # Most input is smaller, and so needs no TMPDIR.


def config_dir() -> Path:
    """Return the folder of settings, keys and trust."""
    return _folder("user_config_path")


def data_dir() -> Path:
    """Return the folder of the default store."""
    return _folder("user_data_path")


def state_dir() -> Path:
    """Return the folder of what belongs to this host alone: positions and locks."""
    return _folder("user_state_path", "state")


def cache_dir() -> Path:
    """Return the folder of what can be made again: models, learned windows and tool descriptions."""
    return _folder("user_cache_path", "cache")


def kept_dir() -> Path:
    """Return the folder of the data that is kept for look-ups."""
    return cache_dir() / "data"


def model_cache(topic: str, origin: str) -> Path:
    """Return the cache file for what was learned about the model at `origin`, such as its window."""
    return cache_dir() / topic / f"{crc32(origin.encode()):08x}.json"


def _folder(platform_attribute: str, below_home: str = "") -> Path:
    """Return a folder under AITOOLS_HOME if that is set, or else the platform's usual one."""
    if home := os.environ.get("AITOOLS_HOME"):
        return Path(home, below_home).expanduser().absolute()
    import platformdirs

    folder: Path = getattr(platformdirs.PlatformDirs("aitools"), platform_attribute)
    return folder


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a full disk or a read-only folder as our error."""
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror}; make room, or set AITOOLS_HOME elsewhere") from error


def make_folder(folder: Path) -> None:
    """Create a folder with mode 0700, and its missing parents too, which `mkdir` would leave open."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def open_private(path: Path, flags: int) -> int:
    """Open a file and return its descriptor. If the file or its folder is missing, create it for this user alone."""
    make_folder(path.parent)
    return os.open(path, flags | os.O_CREAT, 0o600)


def write_whole(path: Path, content: bytes, *, locked: bool = False, durable: bool = True) -> None:
    """Replace a file in one step.

    A caller that holds the file's lock gets a fixed draft name, so a killed writer's draft is used up by the next.
    """
    draft = _draft(path) if locked else _draft(path, os.urandom(4).hex())
    with writing(path):
        try:
            with open(open_private(draft, os.O_WRONLY | os.O_TRUNC), "wb") as file:
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(path)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise


def remove(path: Path) -> None:
    """Remove a file whose lock is held, with any draft that a killed writer left."""
    with writing(path):
        _draft(path).unlink(missing_ok=True)
        path.unlink(missing_ok=True)


def _draft(path: Path, mark: str = "draft") -> Path:
    """Return the hidden name under which a file is written before it replaces `path`."""
    return path.with_name(f".{path.name}.{mark}")


class Lock:
    """A Lock is an advisory lock on a file or folder, which the kernel frees if its holder dies.

    Each instance is a holder of its own, so it keeps out other threads as well as other processes. It starts unlocked.
    """

    _descriptor: int | None = None

    def __init__(self, path: Path, *, is_folder: bool = False) -> None:
        """Open a lock file, creating it if need be, or a folder. A folder that cannot be opened raises OSError."""
        self._holder_pid = os.getpid()
        if is_folder:
            self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        else:
            with writing(path):
                self._descriptor = open_private(path, os.O_RDWR)

    def acquire(self, *, shared: bool = False) -> "Lock":
        """Wait for the lock, and return it."""
        self._flock(fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        return self

    def try_acquire(self, *, shared: bool = False) -> bool:
        """Take the lock if that needs no waiting, and tell whether it was taken."""
        try:
            self._flock((fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def release(self) -> None:
        self._flock(fcntl.LOCK_UN)

    def close(self) -> None:
        """Release the lock and close its file. In a forked child, the parent keeps the lock."""
        if self._descriptor is None:
            return
        if os.getpid() == self._holder_pid:  # Closing alone would leave the lock to any child forked meanwhile.
            self.release()
        descriptor, self._descriptor = self._descriptor, None
        os.close(descriptor)

    def __enter__(self) -> "Lock":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def _flock(self, operation: int) -> None:
        assert self._descriptor is not None, "the lock was closed"
        fcntl.flock(self._descriptor, operation)


@contextmanager
def lock(path: Path, *, is_folder: bool = False) -> Iterator[None]:
    """Hold an exclusive lock on a file or folder for the length of a `with` block."""
    with Lock(path, is_folder=is_folder) as held:
        held.acquire()
        yield


def named_lock(folder: Path, purpose: str, name: str) -> AbstractContextManager[None]:
    """Lock one `name` for one `purpose`. The lock file outlives the chat that it is for, so it is named by a hash."""
    from hashlib import sha256

    return lock(folder / f"{purpose}-{sha256(name.encode()).hexdigest()[:24]}")


def read_object(path: Path) -> dict[str, Any] | None:
    """Return the JSON object in a file, or None if there is no file."""
    try:
        document = codec.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise UsageError(f"{path} is damaged ({error}); mend it or move it away") from error
    if not isinstance(document, dict):
        raise UsageError(f"{path} is damaged (it holds no JSON object); mend it or move it away")
    return document


def read_cached(path: Path) -> dict[str, Any] | None:
    """Return the JSON object in a file whose loss does no harm, or None if it is missing or damaged."""
    try:
        return read_object(path)
    except UsageError:
        return None


def write_cached(path: Path, document: dict[str, Any]) -> None:
    """Write something that can be made again, and ignore a failure to do so."""
    try:
        write_whole(path, codec.dumpb(document), durable=False)
    except StoreError:
        return


@contextmanager
def spool() -> Iterator[IO[bytes]]:
    """Yield a file for input that must be read twice. It is in memory, or if it grows large, nameless in TMPDIR."""
    import tempfile

    try:
        with tempfile.SpooledTemporaryFile(_SPOOLED_IN_MEMORY_BYTES) as file:
            yield file
    except BrokenPipeError:  # This comes from our output, and ends the command quietly.
        raise
    except OSError as error:
        raise LimitError(
            f"cannot keep a copy of the input in {tempfile.tempdir or 'TMPDIR'}: {error.strerror}; "
            "make room there, or set TMPDIR elsewhere"
        ) from None
