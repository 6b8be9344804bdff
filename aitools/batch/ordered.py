"""Does work in many threads, and hands back the results in the order of the items."""

import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from aitools.config.presets import LOCAL

Item = TypeVar("Item")
Done = TypeVar("Done")

AHEAD = 8  # results held for each job while they wait for a slow one, or for a slow reader
_TICK_SECONDS = 0.2
_END: Any = object()


def usable_jobs(model: str, wanted: int) -> int:
    """The embedded model has one engine and one window: requests would overflow it together, or time out in line."""
    return 1 if model.partition(":")[0] == LOCAL else wanted


def in_order(
    items: Iterable[Item], work: Callable[[Item], Done], jobs: int, tick: Callable[[], None], ahead: int = AHEAD
) -> Generator[Done, None, None]:
    """Yield `work(item)` for each item, `jobs` at a time, and read no more than `ahead * jobs` items in advance.

    An exception in `work` or in `items` stops new work at once, and is raised in its place in the order.
    `tick` is called in the caller's thread a few times a second, also while nothing happens.
    """
    crew = _Crew(items, work, jobs, ahead * jobs)
    next_tick = time.monotonic() + _TICK_SECONDS

    def wait(queue: SimpleQueue[Any]) -> Any:
        nonlocal next_tick
        while True:
            if time.monotonic() >= next_tick:
                tick()
                next_tick = time.monotonic() + _TICK_SECONDS
            try:
                return queue.get(timeout=_TICK_SECONDS)
            except Empty:
                continue

    try:
        crew.hire()
        while (done := wait(wait(crew.places))) is not _END:
            if isinstance(done, BaseException):
                raise done
            yield done
            crew.room.put(None)
    finally:
        crew.is_stopped = True
        crew.room.put(None)


class _Crew(Generic[Item, Done]):
    """The workers take turns at reading, so that an input which is silent holds up no answer."""

    def __init__(self, items: Iterable[Item], work: Callable[[Item], Done], jobs: int, room: int) -> None:
        self.places: SimpleQueue[SimpleQueue[Any]] = SimpleQueue()  # one for each item's result, in order
        self.room: SimpleQueue[None] = SimpleQueue()  # a semaphore, but in C
        self.is_stopped = False
        self._items, self._work, self._vacancies = iter(items), work, jobs - 1
        self._reading = threading.Lock()
        for _ in range(room):
            self.room.put(None)

    def hire(self) -> None:
        # A daemon, since neither a read from a pipe nor a request can be called off.
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while True:
            place: SimpleQueue[Any] = SimpleQueue()
            try:
                with self._reading:
                    if (item := self._take(place)) is _END:
                        return
                    self._vacancies -= 1
                    has_vacancy = self._vacancies >= 0
                if has_vacancy:
                    with suppress(RuntimeError):  # a container may allow fewer threads; those there are carry on
                        self.hire()
                place.put(self._work(item))
            except BaseException as error:
                self.is_stopped = True
                place.put(error)
                return

    def _take(self, place: SimpleQueue[Any]) -> Any:
        if not self.is_stopped:
            self.room.get()
        if self.is_stopped:
            return _END
        self.places.put(place)
        if (item := next(self._items, _END)) is _END:
            self.is_stopped = True
            place.put(_END)
        return _END if self.is_stopped else item
