"""What a run has done and used: its records and requests, and the meter's tokens and dollars."""

import threading
import time

from aitools.batch.tasks import Answer
from aitools.core.errors import Status
from aitools.core.messages import Usage
from aitools.core.values import counted, describe_cost
from aitools.costs.meter import CostMeter


class RunTotals:
    """The figures of a run so far. `status` is the highest among the records that failed."""

    def __init__(self, meter: CostMeter) -> None:
        self.records = self.failed = self.repeats = self.resumed = self.masked = 0
        self.requests = self.asked_again = 0  # the latter are records that their pack left with no answer
        self.compared = self.agreed = 0  # of a sample, with the answers that its records get alone
        self.status = Status.OK
        self._meter = meter
        self._started = time.monotonic()
        self._lock = threading.Lock()  # the workers count requests

    @property
    def usage(self) -> Usage:
        return self._meter.usage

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

    def count_requests(self, count: int) -> None:
        with self._lock:
            self.requests += count

    def count_asked_again(self, count: int) -> None:
        with self._lock:
            self.asked_again += count

    def progress(self) -> str:
        failed = f" ({self.failed:,} failed)" if self.failed else ""
        return f"{self.records:,} done{failed}, {self.records / self.seconds:,.1f}/s, {self._meter.summary()}"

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
            describe_cost(usage.cost if self._meter.calls else 0),
            f"{self.seconds:,.1f} s",
        ]
        return ", ".join(parts)

    def agreement(self) -> str:
        share = self.agreed / self.compared
        return f"{self.agreed:,} of {self.compared:,} answers ({share:.0%}) agree with those to each record alone"
