"""A record on its way to an answer, and how records are dealt out to the workers: one request's worth at a time."""

import time
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from aitools.batch.prompt import Subject
from aitools.batch.sources import Item
from aitools.core.errors import AitoolsError
from aitools.core.tokens import estimate

_SILENCE_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 5  # of a pack that a slow trickle keeps open
_TASK_BYTES = 700
_RIDERS = 32  # for each record that is asked, so many that need no request may go along
_NUMBER_TOKENS = 5

Origin = Literal["asked", "repeat", "resumed", "none"]


class Answer(NamedTuple):
    item: Item
    text: str = ""
    value: Any = None  # the checked answer: parsed JSON, a verdict or a choice
    error: AitoolsError | None = None
    origin: Origin = "asked"
    had_secrets: bool = False


class Task:
    """Until it has an `answer`, it needs a request of its own, unless it `is_repeat` of one that is under way."""

    __slots__ = ("answer", "fingerprint", "is_repeat", "item", "key", "position", "subject")

    def __init__(self, position: int, item: Item) -> None:
        self.position, self.item = position, item
        self.subject = Subject("")
        self.key = b""  # equal for tasks that share an answer
        self.fingerprint = b""  # its name in a resume file
        self.is_repeat = False
        self.answer: Answer | None = None

    @property
    def needs_request(self) -> bool:
        return not (self.answer or self.is_repeat)

    def finish(self, answer: Answer) -> None:
        self.answer, self.subject = answer, Subject("")  # which may be a whole file


def size_of(tasks: list[Task]) -> int:
    """About the bytes that they take while they wait to be printed."""
    return sum(_TASK_BYTES + 3 * len(task.item.record.text) + task.is_repeat * len(task.subject.text) for task in tasks)


class Chunker:
    """Cuts the input into runs of tasks, of which at most `count` need a request, with at most `tokens` between them.

    Both may be lowered as it goes.
    """

    def __init__(self, count: int, tokens: int) -> None:
        self.count, self.tokens = count, tokens

    def chunks(self, items: Iterator[Item], plan: Callable[[Item], Task], *, is_live: bool) -> Iterator[list[Task]]:
        """An input that `is_live` may fall silent, and then nothing waits for it."""
        if is_live and self.count == 1:
            yield from ([plan(item)] for item in items)
            return
        chunk: list[Task] = []
        asked = tokens = 0
        deadline = 0.0
        arrivals: Iterator[Item | None] = items
        if is_live:
            from aitools.batch.groups import with_timeouts

            arrivals = with_timeouts(
                items, lambda: min(_SILENCE_SECONDS, deadline - time.monotonic()) if chunk else None
            )
        try:
            for item in arrivals:
                task = plan(item) if item else None
                cost = self._cost(task) if task and task.needs_request else 0
                if not task or (asked and cost and tokens + cost > self.tokens):
                    yield chunk
                    chunk, asked, tokens = [], 0, 0
                if not task:
                    continue
                if not chunk:
                    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
                chunk.append(task)
                asked, tokens = asked + task.needs_request, tokens + cost
                if asked >= self.count or tokens >= self.tokens or len(chunk) >= _RIDERS * self.count:
                    yield chunk
                    chunk, asked, tokens = [], 0, 0
        except Exception:  # the records before a fault in the input are still answered
            yield chunk
            raise
        yield chunk

    def _cost(self, task: Task) -> int:
        if self.count == 1 or task.subject.packed is None:
            return self.tokens
        return estimate(task.subject.text) + _NUMBER_TOKENS
