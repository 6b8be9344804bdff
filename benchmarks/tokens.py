"""Tokens that the formatters save, counted by a real tokenizer, and the speed of `logs` beside Drain3.

    pip install 'tokenizers>=1' drain3
    python benchmarks/tokens.py [FOLDER] [--tokenizer HUB_REPO_OR_FILE]

FOLDER holds NAME.log files in the style of Loghub (https://github.com/logpai/loghub). Where there is a NAME.events,
it gives the kind of event of each line. Data that is generated here is always measured too. The exit status is 1 if
a target is missed.
"""

import argparse
import json
import os
import random
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from aitools.core.params import resolve
from aitools.core.tokens import estimate
from aitools.pipe.prepare import Pipeline
from aitools.pipe.secrets.masker import Masker

Count = Callable[[str], int]
Log = tuple[str, list[str], list[str] | None]  # a name, the lines, and the kind of event of each

EVENTS = {
    "web": [
        '{ip} - - [{apache}] "GET /api/orders/{n} HTTP/1.1" 200 {n} "-" "curl/8.5.0"',
        '{ip} - - [{apache}] "GET /static/app.{hex}.js HTTP/1.1" 304 0 "-" "Mozilla/5.0 (X11; Linux x86_64)"',
        '{ip} - - [{apache}] "POST /api/login HTTP/1.1" 401 {n} "-" "curl/8.5.0"',
        '{ip} - - [{apache}] "GET /api/orders/{n} HTTP/1.1" 404 {n} "-" "curl/8.5.0"',
        '{ip} - - [{apache}] "GET /api/orders/{n} HTTP/1.1" 502 {n} "-" "curl/8.5.0"',
    ],
    "service": [
        '{{"time":"{iso}","level":"info","msg":"charge accepted","trace":"{uuid}","ms":{n}}}',
        '{{"time":"{iso}","level":"info","msg":"cache miss","trace":"{uuid}","key":"user:{n}"}}',
        '{{"time":"{iso}","level":"warn","msg":"charge declined","trace":"{uuid}","ms":{n}}}',
        '{{"time":"{iso}","level":"error","msg":"charge failed","trace":"{uuid}","ms":{n}}}',
    ],
    "syslog": [
        "{syslog} web1 sshd[{n}]: Accepted publickey for {user} from {ip} port {n} ssh2",
        "{syslog} web1 systemd[1]: Started session-{n}.scope - Session {n} of User {user}.",
        "{syslog} web1 sshd[{n}]: Failed password for {user} from {ip} port {n} ssh2",
        "{syslog} web1 dockerd[{n}]: container {hex} exited with code 0",
        "{syslog} web1 dockerd[{n}]: container {hex} exited with code 137",
        "{syslog} web1 kernel: Out of memory: Killed process {n} (java) total-vm:{n}kB",
    ],
}


def formatted(text: str, name: str) -> str:
    return Pipeline(resolve([{"format": name}]), Masker()).text(text)


def generated_log(name: str, size: int) -> Log:
    chance = random.Random(name)
    templates = EVENTS[name]
    kinds = chance.choices(range(len(templates)), [4.0**-rank for rank in range(len(templates))], k=size)
    lines = []
    for index, kind in enumerate(kinds):
        moment = datetime(2024, 2, 28) + timedelta(seconds=97 * index)
        template = templates[kind].replace("{n}", "{}")
        line = template.format(
            *(chance.randrange(10, 60000) for _ in range(3)),
            apache=f"{moment:%d/%b/%Y:%H:%M:%S} +0000",
            iso=f"{moment:%FT%T}.{chance.randrange(1000):03}Z",
            syslog=f"{moment:%b %e %T}",
            ip="10." + ".".join(str(chance.randrange(256)) for _ in range(3)),
            hex=chance.randbytes(6).hex(),
            uuid=uuid.UUID(bytes=chance.randbytes(16)),
            user=chance.choice(["root", "deploy", "backup"]),
        )
        lines.append(line)
    return f"{name} (generated)", lines, [str(kind) for kind in kinds]


def folder_logs(folder: Path) -> Iterator[Log]:
    for path in sorted(folder.glob("*.log")):
        labels = path.with_suffix(".events")
        lines = path.read_text(errors="replace").removesuffix("\n").split("\n")
        yield path.stem, lines, labels.read_text().split() if labels.exists() else None


def generated_records() -> dict[str, list[dict[str, Any]]]:
    chance = random.Random(0)
    pods = [
        {
            "metadata": {"name": f"api-{chance.randbytes(3).hex()}", "namespace": chance.choice(["shop", "billing"])},
            "spec": {"nodeName": f"node-{index % 7}", "containers": [{"name": "app", "image": "shop/api:1.4"}]},
            "status": {"phase": chance.choice(["Running", "Pending"]), "restartCount": chance.randrange(5)},
        }
        for index in range(200)
    ]
    orders = [
        {
            "id": 1000 + index,
            "country": chance.choice(["France", "Japan", "Brazil"]),
            "product": chance.choice(["desk lamp", "kettle", "chair"]),
            "quantity": chance.randrange(1, 9),
            "total": chance.randrange(100, 90000) / 100,
            "paid": chance.random() < 0.9,
        }
        for index in range(200)
    ]
    return {"pods": pods, "orders": orders}


def measure_tables(count: Count) -> bool:
    print(f"{'records':24}{'indented JSON / table':>24}{'estimate / real':>18}")
    ratios = []
    for name, records in generated_records().items():
        indented = json.dumps(records, indent=2)
        table = formatted(indented, "table")
        ratios.append(count(indented) / count(table))
        print(f"{name + ' (generated)':24}{ratios[-1]:23.1f}x{estimate(table) / count(table):18.2f}")
    return min(ratios) >= 2


def measure_logs(logs: list[Log], count: Count) -> bool:
    from drain3 import TemplateMiner  # type: ignore[import-untyped]
    from drain3.template_miner_config import TemplateMinerConfig  # type: ignore[import-untyped]

    print(
        f"\n{'log':24}{'raw / logs':>12}{'kinds kept':>12}{'by Drain3':>12}{'speed / Drain3':>16}"
        f"{'estimate / real':>18}"
    )
    ratios, shares, speeds = [], [], []
    for name, lines, labels in logs:
        text = "\n".join(lines) + "\n"
        summary = formatted(text, "logs")
        miner = TemplateMiner(config=TemplateMinerConfig())
        clusters = [miner.add_log_message(line)["cluster_id"] for line in lines]
        kept = ["", ""]
        if labels:
            shown = {label for line, label in zip(lines, labels, strict=True) if f"{line}\n" in summary}
            examples = set(dict(zip(clusters[::-1], labels[::-1], strict=True)).values())
            shares.append(len(shown) / len(set(labels)))
            kept = [f"{len(found)}/{len(set(labels))}" for found in (shown, examples)]
        repeats = max(1, 40_000 // len(lines))
        start = time.process_time()
        formatted(text * repeats, "logs")
        middle = time.process_time()
        for line in lines * repeats:
            miner.add_log_message(line)
        speeds.append((time.process_time() - middle) / (middle - start))
        ratios.append(count(text) / count(summary))
        accuracy = estimate(text) / count(text)
        print(f"{name:24}{ratios[-1]:11.1f}x{kept[0]:>12}{kept[1]:>12}{speeds[-1]:15.1f}x{accuracy:18.2f}")
    print(f"{'median':24}{statistics.median(ratios):11.1f}x{'':24}{statistics.median(speeds):15.1f}x")
    return statistics.median(ratios) >= 10 and min(shares, default=1) >= 0.95 and statistics.median(speeds) >= 1


def measure_needles() -> bool:
    chance = random.Random(0)
    print("\none planted among 100,000 lines")
    survived = []
    for template, usual, odd in (
        ('10.0.0.{} "GET /item/{} HTTP/1.1" {} 512', (200, 200, 304, 404), 500),
        ("job {} took {} ms, exit code {}", (0,), 137),
        ("worker {} request {} -> {}", (200, 201, 204), 500),
    ):
        verdicts = [*chance.choices(usual, k=61_234), odd, *chance.choices(usual, k=38_765)]
        lines = [template.format(chance.randrange(256), chance.randrange(10**5), verdict) for verdict in verdicts]
        survived.append(lines[61_234] in formatted("\n".join(lines), "logs"))
        print(f"  {'kept' if survived[-1] else 'LOST'}: {lines[61_234]}")
    return all(survived)


def main() -> int:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    given = list(folder_logs(arguments.folder)) if arguments.folder else []
    if arguments.folder and not given:
        parser.error(f"{arguments.folder} holds no .log file")
    load = Tokenizer.from_file if os.path.isfile(arguments.tokenizer) else Tokenizer.from_pretrained
    tokenizer = load(arguments.tokenizer).compile()

    def count(text: str) -> int:
        return len(tokenizer.encode(text))

    with tempfile.TemporaryDirectory() as os.environ["AITOOLS_HOME"]:  # for the masking key
        met = [measure_tables(count), measure_logs([generated_log(name, 2000) for name in EVENTS], count)]
        met += [measure_logs(given, count)] if given else []
        met.append(measure_needles())
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
