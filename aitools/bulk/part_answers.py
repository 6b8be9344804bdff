"""The answers about the parts of a --split are kept until it succeeds, so that a retry pays only for the rest.

They lie among the kept data, masked. No turn refers to them, so any erasure in their store takes them along.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from aitools.ask.agent import Agent
from aitools.bulk.job import digest, job_digests
from aitools.config import files
from aitools.core.errors import StoreError
from aitools.core.messages import Message
from aitools.query import cache
from aitools.store.protocol import Store


class PartAnswers:
    """Keeping them only saves money, so a cache that cannot be written is no error."""

    def __init__(self, agent: Agent, prompt: str, parts: Sequence[str], store: Store) -> None:
        job = b"".join([*job_digests(agent, prompt).values(), *map(digest, parts)])
        self._kept: cache.Kept | None = None
        with suppress(OSError, StoreError):
            self._kept = cache.for_job(job, store)

    def find(self, asked: Sequence[Message]) -> str | None:
        found = files.read_cached(self._path(self._kept, asked)) if self._kept else None
        return found.get("answer") if found else None

    def keep(self, asked: Sequence[Message], answer: str) -> None:
        if self._kept and self._kept.folder.exists():  # or it has been erased meanwhile
            files.write_cached(self._path(self._kept, asked), {"answer": answer})

    def discard(self) -> None:
        if self._kept:
            self._kept.discard()

    def _path(self, place: cache.Kept, asked: Sequence[Message]) -> Path:
        return place.folder / f"{digest([message.text for message in asked]).hex()}.json"
