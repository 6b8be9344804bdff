"""What the digest of a log keeps, and its speed beside Drain3.

    pip install drain3
    python -m benchmarks.logs [--seeds FIRST LAST] [--ci FOLDER] [--events FOLDER] [--planted FOLDER] [--megabytes N]

In the folder for --ci, NAME.log is a failed job and NAME.json its evidence: a list of items, each a list of spellings.
In that for --events, NAME.events gives the kind of event of each line of NAME.log, as Loghub does.
Incidents are planted in each NAME.log of the folder for --planted, once for each of the seeds.
Without --planted, the seeds are those of generated logs.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import islice, product
from pathlib import Path
from random import Random

import numpy as np

from aitools.core.messages import estimate_tokens
from aitools.core.params import resolve
from aitools.input.pipeline import Pipeline
from aitools.logs.parser import Parser
from aitools.secrets.masker import Masker
from benchmarks.bench import HERE, Bench, Contender
from tests.logs import incidents, services

_LINES_PER_MB = 8770
_QUIET = 8  # logs for each seed
_ROOM = 30_000
_PLANTED = {
    "burst": lambda change: incidents.rate_of("no space left", change) and change.is_up,
    "slow": lambda change: change.subject.field == "took" and incidents.number_rose(change, 3),
    "leak": lambda change: change.subject.field == "threads" and incidents.number_rose(change, 2),
    "new": lambda change: incidents.value_rose("b42", change),
    "nan": incidents.INCIDENTS["nan"],
}


def digest(log: str | Path, tokens: int = 6000) -> str:
    return Pipeline(resolve([{"format": "logs", "digest_size": tokens}]), Masker(enabled=False)).text(log)


def measure_incidents(seeds: range) -> None:
    sources: dict[str, tuple[dict, Callable[[str, str | None], incidents.Case]]] = {
        "formats": (incidents.INCIDENTS, incidents.generate),
        "other formats": (incidents.INCIDENTS, partial(incidents.generate, formats=incidents.OTHER_FORMATS)),
        "many kinds": (services.INCIDENTS, services.generate),
        "days and nights": (
            services.INCIDENTS,
            lambda seed, one: services.generate(seed, one, Random(seed).randint(1, 7)),
        ),
        "weekends": (
            services.INCIDENTS,
            lambda seed, one: services.generate(seed, one, Random(seed).randint(3, 14), has_weekends=True),
        ),
    }
    for name, (planted, generate) in sources.items():
        missed: Counter[str | None] = Counter()
        for seed, (number, incident) in product(seeds, enumerate([*planted, *[None] * _QUIET])):
            case = generate(f"{name} {seed} {number}", incident)
            missed[incident] += not incidents.is_shown(case, incidents.reported(case.text))
        count, quiet, alarms = len(seeds) * len(planted), len(seeds) * _QUIET, missed.pop(None)
        print(
            f"{name}: {count - missed.total()} of {count} incidents shown,"
            f" {quiet - alarms} of {quiet} quiet logs without a change; missed {dict(+missed)}",
            flush=True,
        )


def plant(lines: list[str], times: list[int], incident: str, chance: Random) -> incidents.Case:
    """Plant an incident in a real log. New lines take the times of real ones, so they follow its bursts and pauses."""
    first = chance.randrange(len(lines) // 5, len(lines) * 4 // 5)
    span, added = range(first, first + len(lines) // 20), {}

    def line(index: int, message: str) -> str:
        """Return the start of a real line, up to the end of its time, and then the message."""
        stamp = re.match(r".*?\d\d:\d\d:\d\d(?:[.,]\d+)?(?: \d{4})?\]?", lines[index])
        return f"{stamp[0] if stamp else ''} {message}"

    for index in range(0, len(lines), 5):
        hit = incident if index in span or (index > first and incident == "leak") else None
        took = 40 * chance.lognormvariate(0, 0.3) * (7 if hit == "slow" else 1)
        threads = 100 + chance.randrange(9) + (index - first if hit == "leak" else 0)
        loss = "nan" if hit == "nan" else f"{chance.gauss(0.4, 0.03):.3f}"
        values = f"build={'b42' if hit == 'new' else 'b41'} took={took:.0f}ms threads={threads} loss={loss}"
        added[index] = [line(index, f"INFO probe answered {values}")]
    if incident == "burst":
        added[first] = [line(first, "ERROR disk write failed: no space left on device")] * 30
    text = "".join(f"{one}\n" for index, real in enumerate(lines) for one in (real, *added.get(index, ())))
    near = (
        times[first - len(lines) // 10 : first + len(lines) // 10]
        if incident == "leak"
        else times[first - 10 : first + 11]
    )
    return incidents.Case(text, incident, "real", _PLANTED[incident], (min(near), max(near)))


def measure_planted(folder: Path, seeds: range) -> None:
    for log in sorted(folder.glob("*.log")):
        parser, missed = Parser(), Counter()
        times = np.concatenate([batch.times for batch in parser.batches([log.read_text()])])
        # The lines are put in time order, since a sample may have been pasted together from several files.
        times, lines = zip(
            *sorted(zip(parser.final_times(times).tolist(), log.read_text().splitlines(), strict=True)), strict=True
        )
        for seed, incident in product(seeds, _PLANTED):
            case = plant(lines, times, incident, Random(f"{log.stem} {seed} {incident}"))
            missed[incident] += not incidents.is_shown(case, incidents.reported(case.text, 6000))
        count = len(seeds) * len(_PLANTED)
        print(f"{log.stem}: {count - missed.total()} of {count} planted incidents shown; missed {dict(+missed)}")


def measure_evidence(folder: Path) -> None:
    for tokens in (6000, 2000):
        kept = [
            any(spelling in text for spelling in item)
            for log in sorted(folder.glob("*.log"))
            for text in [digest(log, tokens)]
            for item in json.loads(log.with_suffix(".json").read_text())
        ]
        print(f"CI logs in {tokens} tokens: {sum(kept)} of {len(kept)} items of evidence kept")


def measure_events(folder: Path) -> None:
    for log in sorted(folder.glob("*.log")):
        lines, labels = log.read_text().splitlines(), log.with_suffix(".events").read_text().split()
        for tokens in (6000, _ROOM):
            text = digest(log, tokens)
            kept = {label for line, label in zip(lines, labels, strict=True) if line.rstrip() in text}
            print(f"{log.stem}: {len(kept)} of {len(set(labels))} kinds of event in {estimate_tokens(text)} tokens")


def measure_speed(megabytes: int) -> None:
    """Drain3 parses a tenth of the log, and its time is multiplied by ten."""
    from drain3 import TemplateMiner
    from drain3.template_miner_config import TemplateMinerConfig

    count = megabytes * _LINES_PER_MB
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([sys.executable, HERE / "server.py"], **pipes) as server,
    ):
        bench = Bench(Path(folder), f"http://127.0.0.1:{int(server.stdout.readline())}/v1", {}, 1)
        log = bench.file("day.log", (f"{line}\n" for line in incidents.pool_outage(count)))
        ours = bench.run(Contender("ai-send", ["ai-send", "-f", "logs", "what went wrong?"], bench.home(), log))
        miner, start = TemplateMiner(config=TemplateMinerConfig()), time.process_time()
        with log.open() as lines:
            for line in islice(lines, count // 10):
                miner.add_log_message(line)
        theirs = 10 * (time.process_time() - start)
        print(
            f"{log.stat().st_size / 1e6:.0f} MB: ai-send {ours.cpu:.1f} s of CPU and {ours.megabytes:.0f} MB of memory;"
            f" Drain3 {theirs:.1f} s, {theirs / ours.cpu:.1f} times as long"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs=2, metavar=("FIRST", "LAST"))
    parser.add_argument("--ci", type=Path, metavar="FOLDER")
    parser.add_argument("--events", type=Path, metavar="FOLDER")
    parser.add_argument("--planted", type=Path, metavar="FOLDER")
    parser.add_argument("--megabytes", type=int, metavar="N")
    given = parser.parse_args()
    seeds = range(given.seeds[0], given.seeds[1] + 1) if given.seeds else range(1)
    if given.planted:
        measure_planted(given.planted, seeds)
    elif given.seeds:
        measure_incidents(seeds)
    if given.ci:
        measure_evidence(given.ci)
    if given.events:
        measure_events(given.events)
    if given.megabytes:
        measure_speed(given.megabytes)
    if not any(vars(given).values()):
        parser.error("name something to measure")


if __name__ == "__main__":
    main()
