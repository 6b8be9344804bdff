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

AHEAD = 8  # Each job may hold this many results while they wait for a slow reader.
_AHEAD_OF_SLOW_ITEM = 128  # It may hold this many while they wait for a slow item, so that the other jobs go on.
_MAX_HELD_BYTES = 16 << 20  # The results that wait for a slow item may take no more memory than this.
_TICK_SECONDS = 0.2  # Ticks are frequent enough for progress to look live.
_END: Any = object()
_index: ContextVar[int] = ContextVar("index", default=0)  # This is the index of the item that a worker is working on.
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
    An exception in `work` or in `items` stops new work at once, and is raised after the results before it.
    `tick` is called in the caller's thread a few times a second, also while nothing happens.
    """
    backlog = _Backlog(ahead * jobs, _AHEAD_OF_SLOW_ITEM * jobs if size else 0)
    pool = _WorkerPool(items, work, jobs, backlog, size or (lambda item: 0))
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
            slot = wait(pool.slots)
            backlog.stretch(slot.empty())
            done, freed = wait(slot)
            backlog.stretch(False)
            if done is _END:
                return
            if isinstance(done, BaseException):
                raise done
            yield done
            backlog.free(freed)
    finally:
        backlog.close()


class OrderedLock:
    """An OrderedLock goes next to the waiting worker of `in_order` that has the earliest item."""

    def __init__(self) -> None:
        self._changing = threading.Lock()
        self._waiting: dict[threading.Event, int] = {}
        self._is_held = False

    def __enter__(self) -> None:
        with self._changing:
            if not self._is_held:
                self._is_held = True
                return
            self._waiting[given := threading.Event()] = _index.get()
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
            self._hand_on()

    def give_way(self) -> None:
        """Let workers with earlier items, who have come since this one took the lock, have it first."""
        with self._changing:
            if min(self._waiting.values(), default=_index.get()) >= _index.get():
                return
            self._waiting[given := threading.Event()] = _index.get()
            self._hand_on()
        given.wait()  # Only a worker gets here, so no KeyboardInterrupt can end this wait.

    def _hand_on(self) -> None:
        self._is_held = bool(self._waiting)
        if self._waiting:
            first = min(self._waiting, key=self._waiting.__getitem__)
            del self._waiting[first]
            first.set()


class _Backlog:
    """A _Backlog counts the items that have been read and not yet handed on, and holds up reading at a limit.

    The limit is `usual`, or `stretched` while the oldest item is the cause. One thread at a time adds, and one frees.
    """

    def __init__(self, usual: int, stretched: int) -> None:
        self._usual, self._stretched = usual, stretched
        self._added = self._freed = self._added_bytes = self._freed_bytes = 0
        self._is_stretched = self.is_closed = False
        self._changed = threading.Event()

    def wait_for_room(self) -> bool:
        """Wait until another item may be read. Return False if the backlog has been closed."""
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
        is_light = self._added_bytes - self._freed_bytes < _MAX_HELD_BYTES
        return not (self._is_stretched and is_light and held < self._stretched)


class _WorkerPool(Generic[T, R]):
    """The workers take turns at reading, so that an input which is silent holds up no answer."""

    def __init__(
        self, items: Iterable[T], work: Callable[[T], R], jobs: int, backlog: _Backlog, size: Callable[[T], int]
    ) -> None:
        self.slots: SimpleQueue[SimpleQueue[Any]] = SimpleQueue()  # Each item has a slot for its result and size.
        self._items, self._work, self._unstarted = iter(items), work, jobs - 1
        self._backlog, self._size, self._jobs = backlog, size, jobs
        self._reading, self._indexes = threading.Lock(), count()

    def add_worker(self) -> None:
        # It is a daemon, since neither a read from a pipe nor a request can be called off.
        threading.Thread(target=self._run_worker, daemon=True).start()

    def _run_worker(self) -> None:
        _jobs.set(self._jobs)
        self._work_until_closed()
        # An error that the work has kept refers to this pool, and must not keep the input and its reader alive.
        self._items = iter(())

    def _work_until_closed(self) -> None:
        while True:
            slot: SimpleQueue[Any] = SimpleQueue()
            try:
                with self._reading:
                    if (item := self._take(slot)) is _END:
                        return
                    self._backlog.add(size := self._size(item))
                    _index.set(next(self._indexes))
                    self._unstarted -= 1
                    may_add = self._unstarted >= 0
                if may_add:
                    with suppress(RuntimeError):  # A container may allow fewer threads, and then those carry on.
                        self.add_worker()
                slot.put((self._work(item), size))
            except BaseException as error:
                self._backlog.close()
                slot.put((error, 0))
                return

    def _take(self, slot: SimpleQueue[Any]) -> Any:
        """Queue `slot` for the next item's result, and return that item, or `_END` if there is no more work."""
        if not self._backlog.wait_for_room():
            return _END
        self.slots.put(slot)
        item = next(self._items, _END)
        if item is _END:
            self._backlog.close()
            slot.put((_END, 0))
        return _END if self._backlog.is_closed else item
