"""A store of your own needs just `get` and `save`. This one keeps chats in a `shelve` file.

PYTHONPATH=examples AITOOLS_STORE=python:shelf_store:Shelf ai-send hello
"""

import fcntl
import shelve
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


class Shelf:
    def __init__(self) -> None:
        self.folder = Path.home() / "chat-shelf"
        self.folder.mkdir(0o700, exist_ok=True)

    def get(self, id: str) -> dict[str, Any] | None:
        with self._open() as shelf:
            return shelf.get(id)

    def save(self, id: str, data: dict[str, Any]) -> None:
        with self._open() as shelf:
            shelf[id] = data

    @contextmanager
    def _open(self) -> Iterator[shelve.Shelf[dict[str, Any]]]:
        # aitools keeps writers of one chat apart, but a shelf allows only one user at a time for all of them.
        with open(self.folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with shelve.open(str(self.folder / "chats")) as shelf:
                yield shelf
