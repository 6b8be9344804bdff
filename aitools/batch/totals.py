"""What a run has done and used: the one place that counts its records, requests and tokens, and puts them in words."""

import threading
import time
from collections.abc import Sequence

from aitools.batch.tasks import Answer
from aitools.core.errors import Status
from aitools.core.messages import Usage, total_usage


class RunTotals:
    """The figures of a run so far. `status` is the highest among the records that failed."""

    def __init__(self) -> None:
        self.records = self.failed = self.repeats = self.resumed = self.masked = 0
        self.requests = self.asked_again = 0  # the latter are records that their pack left with no answer
        self.compared = self.agreed = 0  # of a sample, with the answers that its records get alone
        self.usage = Usage()
        self.status = Status.OK
        self._unsaved: list[Usage] = []
        self._started = time.monotonic()
        self._lock = threading.Lock()  # the workers count requests

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def count_answer(self, answer: Answer) -> None:
        self.records += 1
        self.repeats += answer.origin == "repeat"
        self.resumed += answer.origin == "resumed"
        self.masked += answer.had_secrets
        if answer.error:
            self.failed, self.status = self.failed + 1, max(self.status, answer.error.status)

    def count_requests(self, usages: Sequence[Usage]) -> None:
        """Those of one question. With no usage, it was a request that failed."""
        with self._lock:
            self.requests += len(usages) or 1
            self.usage = total_usage([self.usage, *usages] if self.usage != Usage() else usages)
            self._unsaved += usages

    def count_asked_again(self, count: int) -> None:
        with self._lock:
            self.asked_again += count

    def take_unsaved(self) -> list[Usage]:
        with self._lock:
            usages, self._unsaved = self._unsaved, []
        return usages

    def progress(self) -> str:
        failed = f" ({self.failed:,} failed)" if self.failed else ""
        tokens = self.usage.input + self.usage.output
        return f"{self.records:,} done{failed}, {self.records / self.seconds:,.1f}/s, {tokens:,} tokens"

    def summary(self) -> str:
        usage = self.usage
        details = {
            "repeated": self.repeats,
            "answered earlier": self.resumed,
            "asked again alone": self.asked_again,
            "failed": self.failed,
        }
        among = ", ".join(f"{count:,} {what}" for what, count in details.items() if count)
        cached = f" ({usage.cached:,} cached)" if usage.cached else ""
        parts = [
            counted(self.records, "record") + (f" ({among})" if among else ""),
            counted(self.requests, "request"),
            f"{usage.input:,} tokens in{cached} and {usage.output:,} out",
            "cost unknown" if usage.cost is None else f"${usage.cost:.4f}",
            f"{self.seconds:,.1f} s",
        ]
        return ", ".join(parts)

    def agreement(self) -> str:
        share = self.agreed / self.compared
        return f"{self.agreed:,} of {self.compared:,} answers ({share:.0%}) agree with those to each record alone"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
