"""One command's writes to the ledger. They are gathered, so that bulk work pays for few transactions."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from aitools.core.errors import AitoolsError
from aitools.core.records import new_id
from aitools.store.choose import default_store
from aitools.store.ledger import Hold, Ledger, UsageEntry, ledger_of
from aitools.store.protocol import Store

HOLD_SECONDS = 10  # how long a killed process's hold lasts
_RENEW_SECONDS = 2
_WRITE_SECONDS = 0.25
_RETRY_SECONDS = 5


class Journal:
    """With no `store`, it uses the default one. `held` gives the dollars to keep set aside for a budget."""

    def __init__(self, store: Store | None, chat: str, held: Callable[[], float] = lambda: 0) -> None:
        self._store, self._opened = store, ExitStack()
        self._chat, self._held = chat, held
        self.owner = new_id()
        self._unwritten: dict[tuple[str, ...], UsageEntry] = {}
        self._adding, self._writing = threading.Lock(), threading.Lock()
        self._closed = threading.Event()
        self._writer: threading.Thread | None = None
        self._renew_at: float | None = None  # None while nothing is held

    @property
    def store(self) -> Store:
        if self._store is None:
            self._store = self._opened.enter_context(default_store())
        return self._store

    def add(self, entry: UsageEntry) -> None:
        with self._adding:
            self._unwritten[entry.key] = entry.plus(self._unwritten.get(entry.key))
        self._keep_writing()

    def write(self, reserve: Callable[[Ledger], float] = lambda ledger: 0) -> float:
        """Bring the entries and the hold up to date. Then `reserve` sees the ledger, and may set more dollars aside."""
        with self._writing:
            # Before the entries, so that a call which ends meanwhile is not missed by both.
            held = 0 if self._closed.is_set() else self._held()
            with self._adding:
                entries, self._unwritten = list(self._unwritten.values()), {}
            try:
                ledger = ledger_of(self.store)
                with ledger.locked():
                    ledger.add(entries)
                    more, now = reserve(ledger), time.time()
                    if held + more or self._renew_at:
                        ledger.hold(Hold(self.owner, self._chat, held + more, now + HOLD_SECONDS), now)
            except BaseException:
                for entry in entries:
                    self.add(entry)
                raise
            self._renew_at = time.monotonic() + _RENEW_SECONDS if held + more else None
        if more:
            self._keep_writing()
        return more

    def close(self) -> None:
        self._closed.set()
        if self._writer:
            self._writer.join()
        with self._opened:
            if self._unwritten or self._renew_at:
                self.write()

    def _keep_writing(self) -> None:
        with self._adding:
            if not (self._writer or self._closed.is_set()):
                writer = threading.Thread(target=self._write_until_closed, daemon=True)
                try:
                    writer.start()
                except RuntimeError:  # a container may allow no more threads; `close` still writes
                    return
                self._writer = writer

    def _write_until_closed(self) -> None:
        pause = _WRITE_SECONDS
        while not self._closed.wait(pause):
            renew_at = self._renew_at
            try:
                if self._unwritten or (renew_at and renew_at < time.monotonic()):
                    self.write()
                pause = _WRITE_SECONDS
            except AitoolsError:  # `close` reports it, if it lasts
                pause = _RETRY_SECONDS
