"""One loop cuts a stream into groups, for --pack, --window, --every and the parts of a --split.

The loop reads the stream, waits for a live one, and holds what has been read. A rule looks at the items ahead, and says
how many of them make the next group.
"""

import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from queue import Empty, Queue
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")

MAX_FREE_PER_COUNTED = 32  # Without this limit, a long run of items that cost nothing would be held as one group.
_MAX_QUEUED = 256  # The thread that reads a live stream stays this many items ahead at most.
_NO_ITEM: Any = object()


class GroupTimeouts(NamedTuple):
    """A group of a live stream ends `total` seconds after its first item, or once no item has come for `silence`."""

    total: float
    silence: float = math.inf


class Lookahead(Generic[T]):
    """A Lookahead holds the items that have been read and are in no group yet, and reads more when a rule needs them.

    To a rule, the stream seems to end at a time-out, or at a fault in the input.
    """

    def __init__(
        self, items: Iterator[Any], prepare: Callable[[Any], T] | None, timeouts: GroupTimeouts | None
    ) -> None:
        self.error: Exception | None = None
        self._held: list[T] = []
        self._prepare, self._deadline = prepare, 0.0
        self._timeouts = timeouts or GroupTimeouts(math.inf)
        self._arrivals = _with_timeouts(items, self._seconds_left) if timeouts else (item for item in items)

    def __iter__(self) -> Iterator[T]:
        yield from self._held
        while self._read():
            yield self._held[-1]

    def first(self, count: int) -> list[T]:
        """Return the first `count` items, or all of them if there are fewer."""
        while len(self._held) < count and self._read():
            pass
        return self._held[:count]

    def begin_group(self) -> bool:
        """Wait for the first item of a group, and tell whether there is one."""
        has_item = bool(self._held) or self._read()
        self._deadline = time.monotonic() + self._timeouts.total
        return has_item

    def take(self, count: int) -> list[T]:
        group, self._held = self._held[:count], self._held[count:]
        return group

    def close(self) -> None:
        self._arrivals.close()

    def _read(self) -> bool:
        if self.error:
            return False
        try:
            item = next(self._arrivals, _NO_ITEM)
            if item is _NO_ITEM:
                return False
            self._held.append(self._prepare(item) if self._prepare else item)
        except Exception as error:
            self.error = error
        return not self.error

    def _seconds_left(self) -> float | None:
        if not self._held:
            return None
        return max(0, min(self._timeouts.silence, self._deadline - time.monotonic()))


def groups(
    items: Iterator[Any],
    length: Callable[[Lookahead[T]], int],
    *,
    prepare: Callable[[Any], T] | None = None,
    timeouts: GroupTimeouts | None = None,
) -> Iterator[list[T]]:
    """Yield the items in consecutive groups, each as long as the rule `length` says.

    Each item first passes through `prepare`, at the moment when the rule asks for it. An error in the input is raised
    only after the items before it have been yielded, so that those are still answered.
    """
    with closing(Lookahead(items, prepare, timeouts)) as ahead:
        while ahead.begin_group():
            yield ahead.take(length(ahead))
    if ahead.error:
        raise ahead.error


class GroupLimits(Generic[T]):
    """This rule allows a group `count` items with `tokens` between them. Both may be lowered while it is in use.

    An item that costs nothing is not counted, and one that is too large by itself is a group of its own.
    """

    def __init__(self, count: float = math.inf, tokens: float = math.inf) -> None:
        self.count, self.tokens = count, tokens

    def cost(self, item: T, /) -> float:
        """Return the tokens that an item adds to its group."""
        return 1

    def belong_together(self, previous: T, item: T) -> bool:
        return True

    def length(self, ahead: Lookahead[T]) -> int:
        length = counted = 0
        tokens, previous = 0.0, None
        for item in ahead:
            if previous is not None and not self.belong_together(previous, item):
                break
            if cost := self.cost(item):
                if counted and tokens + cost > self.tokens:
                    break
                counted, tokens = counted + 1, tokens + cost
            length, previous = length + 1, item
            if counted >= self.count or tokens >= self.tokens or length >= MAX_FREE_PER_COUNTED * self.count:
                break
        return length


def _with_timeouts(items: Iterator[Any], seconds_left: Callable[[], float | None]) -> Generator[Any, None, None]:
    """Yield the items, and `_NO_ITEM` whenever the next one has not come within `seconds_left()`."""
    arrivals: Queue[Any] = Queue(_MAX_QUEUED)
    is_wanted = True

    def read() -> None:
        try:
            while is_wanted:
                arrivals.put(next(items))
        except BaseException as error:
            arrivals.put(error)

    threading.Thread(target=read, daemon=True).start()
    try:
        while True:
            try:
                arrival = arrivals.get(timeout=seconds_left())
            except Empty:
                arrival = _NO_ITEM
            if isinstance(arrival, StopIteration):
                return
            if isinstance(arrival, BaseException):
                raise arrival
            yield arrival
    finally:
        is_wanted = False
        while not arrivals.empty():  # The thread may be waiting for room in the queue.
            arrivals.get()
