"""The pool does work in many threads, and hands back the results in the order of the items."""

import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from contextvars import ContextVar
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

AHEAD = 8  # results held for each job while they wait for a slow reader
_AHEAD_OF_SLOW = 128  # and while they wait for a slow item
_MOST_BYTES = 16 << 20
_TICK_SECONDS = 0.2
_END: Any = object()
_turn: ContextVar[int] = ContextVar("turn", default=0)  # the number of the item that this thread works on
_jobs: ContextVar[int] = ContextVar("jobs", default=0)


def current_jobs() -> int:
    """Return how many items are worked on at once in this thread's pool, or 0 in a thread that is no worker."""
    return _jobs.get()


def in_order(
    items: Iterable[T],
    work: Callable[[T], R],
    jobs: int,
    tick: Callable[[], None],
    ahead: int = AHEAD,
    size: Callable[[T], int] | None = None,
) -> Generator[R, None, None]:
    """Yield `work(item)` for each item, `jobs` at a time, and read no more than `ahead * jobs` items in advance.

    Given the `size` of an item in bytes, the workers go much further while it is a slow item that holds up the results.
    An exception in `work` or in `items` stops new work at once, and is raised in its place in the order.
    `tick` is called in the caller's thread a few times a second, also while nothing happens.
    """
    window = _Window(ahead * jobs, _AHEAD_OF_SLOW * jobs if size else 0)
    pool = _WorkerPool(items, work, jobs, window, size or (lambda item: 0))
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
        while True:
            place = wait(pool.places)
            window.stretch(place.empty())
            done, freed = wait(place)
            window.stretch(False)
            if done is _END:
                return
            if isinstance(done, BaseException):
                raise done
            yield done
            window.free(freed)
    finally:
        window.close()


class OrderedLock:
    """Of the workers of `in_order` that wait for it, the one with the earliest item gets it next."""

    def __init__(self) -> None:
        self._changing = threading.Lock()
        self._waiting: dict[threading.Event, int] = {}
        self._is_held = False

    def __enter__(self) -> None:
        with self._changing:
            if not self._is_held:
                self._is_held = True
                return
            self._waiting[given := threading.Event()] = _turn.get()
        try:
            given.wait()
        except BaseException:
            with self._changing:
                has_it = self._waiting.pop(given, None) is None
            if has_it:
                self.__exit__()
            raise

    def __exit__(self, *error: object) -> None:
        with self._changing:
            self._is_held = bool(self._waiting)
            if self._waiting:
                first = min(self._waiting, key=self._waiting.__getitem__)
                del self._waiting[first]
                first.set()


class _Window:
    """The items that have been read, and not yet handed on. One thread at a time adds, and one other frees."""

    def __init__(self, usual: int, stretched: int) -> None:
        self._usual, self._stretched = usual, stretched
        self._added = self._freed = self._added_bytes = self._freed_bytes = 0
        self._is_stretched = self.is_closed = False
        self._changed = threading.Event()

    def wait_for_room(self) -> bool:
        """False once it is closed."""
        while self._is_full():
            self._changed.wait()
            self._changed.clear()
        return not self.is_closed

    def add(self, size: int) -> None:
        self._added += 1
        self._added_bytes += size

    def free(self, size: int) -> None:
        self._freed += 1
        self._freed_bytes += size
        self._changed.set()

    def stretch(self, is_wanted: bool) -> None:
        self._is_stretched = is_wanted
        if is_wanted:
            self._changed.set()

    def close(self) -> None:
        self.is_closed = True
        self._changed.set()

    def _is_full(self) -> bool:
        held = self._added - self._freed
        if self.is_closed or held < self._usual:
            return False
        is_light = self._added_bytes - self._freed_bytes < _MOST_BYTES
        return not (self._is_stretched and is_light and held < self._stretched)


class _WorkerPool(Generic[T, R]):
    """The workers take turns at reading, so that an input which is silent holds up no answer."""

    def __init__(
        self, items: Iterable[T], work: Callable[[T], R], jobs: int, window: _Window, size: Callable[[T], int]
    ) -> None:
        self.places: SimpleQueue[SimpleQueue[Any]] = SimpleQueue()  # one for each item's result and size, in order
        self._items, self._work, self._unstarted = iter(items), work, jobs - 1
        self._window, self._size, self._jobs = window, size, jobs
        self._reading, self._turns = threading.Lock(), count()

    def add_worker(self) -> None:
        # A daemon, since neither a read from a pipe nor a request can be called off.
        threading.Thread(target=self._run_worker, daemon=True).start()

    def _run_worker(self) -> None:
        _jobs.set(self._jobs)
        self._work_until_closed()
        # An error that the work has kept refers to this pool, and must not keep the input and its reader alive.
        self._items = iter(())

    def _work_until_closed(self) -> None:
        while True:
            place: SimpleQueue[Any] = SimpleQueue()
            try:
                with self._reading:
                    if (item := self._take(place)) is _END:
                        return
                    self._window.add(size := self._size(item))
                    _turn.set(next(self._turns))
                    self._unstarted -= 1
                    may_add = self._unstarted >= 0
                if may_add:
                    with suppress(RuntimeError):  # a container may allow fewer threads; those there are carry on
                        self.add_worker()
                place.put((self._work(item), size))
            except BaseException as error:
                self._window.close()
                place.put((error, 0))
                return

    def _take(self, place: SimpleQueue[Any]) -> Any:
        if not self._window.wait_for_room():
            return _END
        self.places.put(place)
        item = next(self._items, _END)
        if item is _END:
            self._window.close()
            place.put((_END, 0))
        return _END if self._window.is_closed else item
