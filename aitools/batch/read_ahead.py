"""Reads the start of an input before any of it is worked on, so that the whole can be estimated."""

import threading
import time
from collections.abc import Callable, Iterator

from aitools.batch.sources import Item

_MOST_ITEMS = 50_000
_MOST_CHARACTERS = 16 << 20
_MOST_SECONDS = 2
_SILENCE_SECONDS = 0.25


class ReadAhead:
    """`start` holds the items that came at once. Iterating gives all of them, and raises any error in its turn."""

    def __init__(self, items: Iterator[Item], tick: Callable[[], None]) -> None:
        self._items, self._read = items, list[Item]()
        self._error: BaseException | None = None
        self._is_wanted, self.is_whole = True, False
        self._reader = threading.Thread(target=self._fill, daemon=True)  # a read from a pipe cannot be called off
        self._reader.start()
        seen, until = 0, time.monotonic() + _MOST_SECONDS
        while self._reader.is_alive() and time.monotonic() < until:
            self._reader.join(_SILENCE_SECONDS)
            tick()
            if not self._read:
                until = time.monotonic() + _MOST_SECONDS
            elif seen == len(self._read):
                break
            seen = len(self._read)
        self._is_wanted = False
        self.start = self._read[:]

    def __iter__(self) -> Iterator[Item]:
        yield from self.start
        self._reader.join()
        late, self._read, self.start = self._read[len(self.start) :], [], []
        yield from late
        if self._error:
            raise self._error
        yield from self._items

    def _fill(self) -> None:
        characters = 0
        try:
            for item in self._items:
                self._read.append(item)
                characters += len(item.record.text)
                if not self._is_wanted or len(self._read) >= _MOST_ITEMS or characters > _MOST_CHARACTERS:
                    return
            self.is_whole = True
        except BaseException as error:
            self._error = error
