"""What the digest of a log keeps, and its speed beside Drain3.

    pip install drain3
    python -m benchmarks.logs [--seeds FIRST LAST] [--ci FOLDER] [--events FOLDER] [--megabytes N]

In the folder for --ci, NAME.log is a failed job and NAME.json its evidence: a list of items, each a list of spellings.
In that for --events, NAME.events gives the kind of event of each line of NAME.log, as Loghub does.
"""

import argparse
import json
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

from aitools.core.messages import estimate_tokens
from aitools.core.params import resolve
from aitools.input.pipeline import Pipeline
from aitools.secrets.masker import Masker
from benchmarks.bench import HERE, Bench, Contender
from tests.logs import incidents, services

_LINES_PER_MB = 8770
_QUIET = 8  # logs for each seed
_ROOM = 30_000


def digest(log: str | Path, tokens: int = 6000) -> str:
    return Pipeline(resolve([{"format": "logs", "digest_size": tokens}]), Masker(enabled=False)).text(log)


def measure_incidents(seeds: range) -> None:
    sources: dict[str, tuple[tuple[str, ...], Callable[[str, str | None], incidents.Case]]] = {
        "formats": (incidents.INCIDENTS, incidents.generate),
        "other formats": (incidents.INCIDENTS, partial(incidents.generate, formats=incidents.OTHER_FORMATS)),
        "many kinds": (services.INCIDENTS, services.generate),
        "days and nights": (
            services.INCIDENTS,
            lambda seed, one: services.generate(seed, one, Random(seed).randint(2, 7)),
        ),
    }
    for name, (planted, generate) in sources.items():
        missed: Counter[str | None] = Counter()
        for seed, (number, incident) in product(seeds, enumerate([*planted, *[None] * _QUIET])):
            case = generate(f"{name} {seed} {number}", incident)
            missed[incident] += not incidents.is_shown(case, digest(case.text, 2000))
        count, quiet, alarms = len(seeds) * len(planted), len(seeds) * _QUIET, missed.pop(None)
        print(
            f"{name}: {count - missed.total()} of {count} incidents shown,"
            f" {quiet - alarms} of {quiet} quiet logs without a change; missed {dict(+missed)}",
            flush=True,
        )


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
    parser.add_argument("--megabytes", type=int, metavar="N")
    given = parser.parse_args()
    if given.seeds:
        measure_incidents(range(given.seeds[0], given.seeds[1] + 1))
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
