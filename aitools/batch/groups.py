"""Changes which items there are: gathers them into groups, by their number or by the clock, or takes a sample."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from queue import Empty, Queue

from aitools.batch.sources import Item
from aitools.core.tokens import estimate
from aitools.pipe.readers.records import Original, Record

_QUEUED = 256


def with_timeouts(items: Iterator[Item], patience: Callable[[], float | None]) -> Iterator[Item | None]:
    """The items, and None whenever the next has not come within `patience()` seconds."""
    arrivals: Queue[Item | BaseException] = Queue(_QUEUED)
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
            seconds = patience()
            try:
                arrival = arrivals.get(timeout=seconds and max(0, seconds))
            except Empty:
                yield None
                continue
            if isinstance(arrival, StopIteration):
                return
            if isinstance(arrival, BaseException):
                raise arrival
            yield arrival
    finally:
        is_wanted = False
        while not arrivals.empty():  # so that the thread can end
            arrivals.get()


def grouped(items: Iterator[Item], count: int | None, seconds: float | None, tokens: int | None) -> Iterator[Item]:
    """A group ends at `count` records, `seconds` after its first, before it passes `tokens`, or with its file."""
    group: list[Item] = []
    size, deadline = 0, 0.0

    def patience() -> float | None:
        return deadline - time.monotonic() if group and seconds else None

    try:
        for item in with_timeouts(items, patience):
            if item is None:
                yield _joined(group)
                continue
            cost = estimate(item.record.text) if tokens else 0
            if group and (item.source is not group[0].source or (tokens and size + cost > tokens)):
                yield _joined(group)
            if not group:
                size, deadline = 0, time.monotonic() + (seconds or 0)
            group.append(item)
            size += cost
            if len(group) == count:
                yield _joined(group)
    except Exception:  # the records before a fault in the input are still answered
        if group:
            yield _joined(group)
        raise
    if group:
        yield _joined(group)


def sampled(items: Iterator[Item], count: int, seed: int | bytes | None) -> Iterator[Item]:
    """`count` of those that are not blank, each as likely as another, in their order. It reads them all first."""
    import heapq
    import random

    chance = random.Random(seed)
    numbered = enumerate(item for item in items if not item.is_blank)
    yield from (item for _, item in sorted(heapq.nsmallest(count, numbered, key=lambda _: chance.random())))


def _joined(group: list[Item]) -> Item:
    """The group as one item. This empties the list."""
    records = [item.record for item in group]
    own = [record.original for record in records]
    original = Original([each.value for each in own], _lines(each.text for each in own))
    text = _lines(record.text for record in records)
    joined = Item(group[0].source, Record([record.value for record in records], text, records[0].line, original), True)
    group.clear()
    return joined


def _lines(texts: Iterable[str]) -> str:
    return "".join(text if text.endswith(("\n", "\r")) else f"{text}\n" for text in texts)
