"""Lock files for chats."""

from contextlib import AbstractContextManager
from pathlib import Path

from aitools.config import files


def named_lock(folder: Path, purpose: str, name: str) -> AbstractContextManager[None]:
    """A lock file outlives its chat, so it is named by a hash."""
    from hashlib import sha256

    return files.lock(folder / f"{purpose}-{sha256(name.encode()).hexdigest()[:24]}")
