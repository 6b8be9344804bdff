"""ai-watch over simulated weeks, and a quiet run beside a plain send.

The weeks need no model or peer: `python -m benchmarks.watch SEED...` runs them alone.
"""

import json
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.bench import table
from tests.server import Server
from tests.watching import weeks

_STEP = 600


@contextmanager
def _watched() -> Iterator[tuple[Path, Any]]:
    """Yield a folder that is the library's home, and the scripted server that is its model."""
    server = Server()
    server.default = weeks.model
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, {"AITOOLS_HOME": folder}, clear=True):
        settings = {"version": 1, "params": {"model": "fake:m"}, "providers": {"fake": {"url": server.url}}}
        Path(folder, "settings.json").write_text(json.dumps(settings))
        try:
            yield Path(folder), server
        finally:
            server.stop()


def _simulated(seed: int, incidents: Sequence[tuple[int, int, str]], days: int = 7, step: int = _STEP) -> list[object]:
    with _watched() as (folder, server):
        end = weeks.MONDAY + days * weeks.DAY
        events = list(weeks.simulate(folder / "app.log", seed, weeks.MONDAY, end, incidents, step))
        size = sum(path.stat().st_size for path in (folder / "state" / "watches").iterdir())
    alerts = [time for time, event in events if event.event == "alert"]
    delays = [
        min((time // step - start // step for time in alerts if time > start), default=-1) for start, *_ in incidents
    ]
    resolved = sum(event.event == "resolved" for _, event in events)
    counts = (len(incidents), len(alerts), resolved, max(delays, default="-"), len(server.requests))
    return [seed, days, *counts, f"{size / 1e6:.2f} MB"]


def simulated_weeks(seeds: Sequence[int]) -> None:
    """Watch a week with five incidents and a quiet one for each seed, and then a year at one run in six hours."""
    rows = [_simulated(seed, plan) for seed in seeds for plan in (weeks.plan(seed), ())]
    rows.append(_simulated(seeds[0], (), 365, 6 * weeks.HOUR))
    header = ["Seed", "Days", "Incidents", "Alerts", "Resolved", "Most runs until an alert", "Requests", "State"]
    table("Watching a log", header, rows)


if __name__ == "__main__":
    simulated_weeks([int(seed) for seed in sys.argv[1:]] or [101, 102, 103])
