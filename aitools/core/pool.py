"""Does work in many threads, and hands back the results in the order of the items."""

import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

AHEAD = 8  # results held for each job while they wait for a slow one, or for a slow reader
_TICK_SECONDS = 0.2
_END: Any = object()


def in_order(
    items: Iterable[T], work: Callable[[T], R], jobs: int, tick: Callable[[], None], ahead: int = AHEAD
) -> Generator[R, None, None]:
    """Yield `work(item)` for each item, `jobs` at a time, and read no more than `ahead * jobs` items in advance.

    An exception in `work` or in `items` stops new work at once, and is raised in its place in the order.
    `tick` is called in the caller's thread a few times a second, also while nothing happens.
    """
    pool = _WorkerPool(items, work, jobs, ahead * jobs)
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
        pool.add_worker()
        while (done := wait(wait(pool.places))) is not _END:
            if isinstance(done, BaseException):
                raise done
            yield done
            pool.room.put(None)
    finally:
        pool.is_stopped = True
        pool.room.put(None)


class _WorkerPool(Generic[T, R]):
    """The workers take turns at reading, so that an input which is silent holds up no answer."""

    def __init__(self, items: Iterable[T], work: Callable[[T], R], jobs: int, room: int) -> None:
        self.places: SimpleQueue[SimpleQueue[Any]] = SimpleQueue()  # one for each item's result, in order
        self.room: SimpleQueue[None] = SimpleQueue()  # a semaphore, but in C
        self.is_stopped = False
        self._items, self._work, self._unstarted = iter(items), work, jobs - 1
        self._reading = threading.Lock()
        for _ in range(room):
            self.room.put(None)

    def add_worker(self) -> None:
        # A daemon, since neither a read from a pipe nor a request can be called off.
        threading.Thread(target=self._run_worker, daemon=True).start()

    def _run_worker(self) -> None:
        while True:
            place: SimpleQueue[Any] = SimpleQueue()
            try:
                with self._reading:
                    if (item := self._take(place)) is _END:
                        return
                    self._unstarted -= 1
                    may_add = self._unstarted >= 0
                if may_add:
                    with suppress(RuntimeError):  # a container may allow fewer threads; those there are carry on
                        self.add_worker()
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
