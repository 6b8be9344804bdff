"""A quiet run of ai-watch is timed beside a plain send, and the command is tried over simulated weeks and a year.

The first is the scenario `watch`. The others take minutes, and run apart: `python -m benchmarks.watch SEED...`.
"""

import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

from benchmarks.bench import Bench, Contender, table, target, times
from benchmarks.sends import QUESTION, listing
from tests.server import Server
from tests.watching import weeks

_STEP = 600
_LARGE_LINES = 10_000_000


def quiet_run(bench: Bench) -> None:
    """Time runs that find nothing in a large log with eight days of history, with and without new lines."""
    chance, env = random.Random(0), bench.home()
    now = int(time.time()) // _STEP * _STEP - weeks.DAY  # This leaves room for the lines that are to come.
    days = bench.scaled(8) * weeks.DAY
    lines_each = max(1, bench.scaled(_LARGE_LINES) * 60 // days)

    def minutes(start: int, end: int) -> Iterator[str]:
        for at in range(start, end, 60):
            stamp = f"{datetime.fromtimestamp(at, UTC):%FT%R}"
            for number in range(lines_each):
                request = f"GET /item/{chance.randrange(9999)} 200 took={chance.lognormvariate(4, 0.3):.0f}ms"
                yield f"{stamp}:{60 * number // lines_each:02}Z INFO {request}\n"

    log = bench.file("app.log", minutes(now - days, now))
    command = ["ai-watch", "does this need a person?", str(log)]
    first = bench.run(Contender("first run", command, env, prints=""))

    def grow() -> None:
        nonlocal now
        with log.open("a") as file:
            file.writelines(minutes(now, now := now + _STEP))

    send = Contender("ai-send", ["ai-send", QUESTION], bench.home(), listing(bench))
    idle = Contender("no new line", command, env, prints="")
    busy = Contender("ten minutes of new lines", command, env, prints="", before=grow)
    before = bench.stats()["requests"]
    found = bench.race([send, idle, busy], 21)
    asked = bench.stats()["requests"] - before - (bench.scaled(21) + 1)
    notes = [target(each.name, found[each.name].seconds / found[send.name].seconds, most=2) for each in (idle, busy)]
    notes.append(f"- The first run took {first.seconds:.1f} s. Requests in all the others: {asked}.")
    times(
        f"A quiet run of ai-watch, on a log of {log.stat().st_size / 1e6:,.0f} MB", found, send.name, "\n".join(notes)
    )


@contextmanager
def _watched() -> Iterator[tuple[Path, Server]]:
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
