"""Private files that are written whole or not at all, and locks between processes."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from aitools.core import codec
from aitools.core.errors import StoreError, UsageError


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
    return path.with_name(f".{path.name}.{mark}")


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Hold a lock against other processes and threads. The kernel frees it if its holder dies."""
    with writing(path):
        descriptor = open_private(path, os.O_RDWR)
    holder = os.getpid()
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        if os.getpid() == holder:  # closing alone would leave it to any child that was forked meanwhile
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def read_object(path: Path) -> dict[str, Any] | None:
    """The JSON object in a file, or None if there is no file."""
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
    """As `read_object`, for a file whose loss does no harm."""
    try:
        return read_object(path)
    except UsageError:
        return None


def write_cached(path: Path, document: dict[str, Any]) -> None:
    """Keep something that can be made again, if there is anywhere to keep it."""
    try:
        write_whole(path, codec.dumpb(document), durable=False)
    except StoreError:
        return
