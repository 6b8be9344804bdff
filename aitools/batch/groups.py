"""Gathers records into groups, by their number or by the clock."""

import threading
import time
from collections.abc import Iterable, Iterator
from queue import Empty, Queue

from aitools.batch.sources import Item
from aitools.core.tokens import estimate
from aitools.pipe.readers.records import Original, Record

_QUEUED = 256


def grouped(items: Iterator[Item], count: int | None, seconds: float | None, tokens: int | None) -> Iterator[Item]:
    """A group ends at `count` records, `seconds` after its first, before it passes `tokens`, or with its file."""
    arrivals: Queue[Item | BaseException | None] = Queue(_QUEUED)

    def read() -> None:
        try:
            for item in items:
                arrivals.put(item)
            arrivals.put(None)
        except BaseException as error:
            arrivals.put(error)

    threading.Thread(target=read, daemon=True).start()
    group: list[Item] = []
    size, deadline = 0, 0.0
    while True:
        try:
            arrival = arrivals.get(timeout=max(0, deadline - time.monotonic()) if group and seconds else None)
        except Empty:
            yield _joined(group)
            continue
        if not isinstance(arrival, Item):
            break
        cost = estimate(arrival.record.text) if tokens else 0
        if group and (arrival.source is not group[0].source or (tokens and size + cost > tokens)):
            yield _joined(group)
        if not group:
            size, deadline = 0, time.monotonic() + (seconds or 0)
        group.append(arrival)
        size += cost
        if len(group) == count:
            yield _joined(group)
    if group:
        yield _joined(group)
    if arrival:
        raise arrival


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
