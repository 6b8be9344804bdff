"""A service writes a log on a clock of its own, and the installed ai-watch watches it."""

import json
import random
from datetime import UTC, datetime

from tests.watching.rotating import LogFiles
from tests.watching.weeks import MONDAY

QUESTION = "does this need a person?"
REPORT = "Something is wrong."


def model(request):
    """Say yes to whatever is fatal or silent."""
    text = request.texts[-1]
    if "yes or no" not in text:
        return REPORT
    return "yes" if "FATAL" in text or "silent for" in text else "no"


class Service(LogFiles):
    """It writes a routine line every 20 seconds. `watch` runs the command, and returns its events."""

    def __init__(self, ai):
        (folder := ai.folder / "logs").mkdir()
        super().__init__(folder)
        self.ai, self.now, self.coming, self.faults = ai, MONDAY, [], []

    def line(self):
        self.now += 20
        text = self.coming.pop(0) if self.coming else f"INFO served page {len(self.written)}"
        self.written.append(f"{datetime.fromtimestamp(self.now, UTC):%FT%TZ} {text}")
        return self.written[-1] + "\n"

    def write(self, *texts):
        self.coming += texts
        self.append(len(texts))

    def minutes(self, count):
        self.append(3 * count)

    def next_is_fault(self):
        """Make the next line a fault that is unlike any other."""
        chance = random.Random(len(self.faults))
        self.faults.append(" ".join(["FATAL", *("".join(chance.choices("ghklmnoprstu", k=6)) for _ in range(4))]))
        self.coming.append(self.faults[-1])

    def fault(self):
        self.next_is_fault()
        self.append(1)

    def arguments(self, *flags):
        return ["--name", "app", *flags, QUESTION, self.path]

    def run(self, *flags, status=0):
        return self.ai("watch", *self.arguments(*flags), status=status)

    def watch(self, *flags):
        ran = self.run("--output", "jsonl", *flags)
        assert ran.err == ""
        return events_in(ran.out)

    def told(self, *flags):
        """Run the command, and return the name and the incident of each event."""
        return [(each["event"], each["incident"]) for each in self.watch(*flags)]


def events_in(text):
    return [json.loads(line) for line in text.splitlines()]
