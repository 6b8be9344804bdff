"""When to stop a run: it gets past bad records, however many stand together, but not on while nothing succeeds."""

import threading
from collections.abc import Callable
from itertools import count, takewhile

from aitools.core.errors import AitoolsError, IncompleteError, TemporaryError

_OUTAGE = 8  # temporary failures in a row, each of which has had its retries
_STREAK = 20  # other failures in a row
_REMEMBERED = 4096


class Breaker:
    """Counts failures in a row, in the order in which their requests began: a failure is often quicker than an answer.

    `probe` asks about a harmless record, and tells whether that worked. Threads share a breaker.
    """

    def __init__(self, jobs: int, probe: Callable[[], bool]) -> None:
        self.error: AitoolsError | None = None  # why the run must stop
        self._jobs, self._probe = jobs, probe
        self._lock = threading.Lock()
        self._numbers = count()
        self._failures: dict[int, bool] = {}  # by the request's number: whether it counts

    def begin(self) -> int:
        """A number for a request, unless the run has been stopped. It waits while a probe is out."""
        with self._lock:
            if self.error:
                raise self.error
            return next(self._numbers)

    def stop(self, error: AitoolsError) -> None:
        self.error = self.error or error

    def failed(self, number: int, error: AitoolsError | None) -> None:
        """With no `error`, this failure says nothing of the run: it neither adds to a streak nor ends one."""
        with self._lock:
            failures = self._failures
            failures[number] = error is not None
            if len(failures) > _REMEMBERED:
                del failures[next(iter(failures))]
            if self.error or not error:
                return
            sides = (takewhile(failures.__contains__, side) for side in (count(number, -1), count(number + 1)))
            streak = sum(failures[each] for side in sides for each in side)
            if streak < max(self._jobs, _OUTAGE if isinstance(error, TemporaryError) else _STREAK):
                return
            # A refusal is free, so it is worth finding out whose fault it is. A useless answer is paid for.
            if not isinstance(error, TemporaryError | IncompleteError) and self._probe():
                failures.clear()
                return
            advice = "try again later" if isinstance(error, TemporaryError) else "mend the cause, and run it again"
            self.error = type(error)(
                f"stopped, since {streak} requests in a row failed; {advice}.\n"
                "If the records are at fault, a further run with the same --resume FILE gets past them."
            )
