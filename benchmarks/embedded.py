"""The embedded model: whether it names a planted miner, and what staying loaded saves.

    python -m benchmarks.embedded MODELS miner|follow-up|warm [--model NAME] [--listings 4 5 6 7 8] [--rows 15]

MODELS is the `models` folder of a cache that has the model. `warm` needs llama-server on the PATH, and an idle machine.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from urllib.parse import quote

from aitools.config.presets import LOCAL, PRESETS
from aitools.embedded.gguf_files import SMOLLM3
from tests.providers import real

_USUAL = [
    ("root", "/sbin/init"),
    ("root", "/lib/systemd/systemd-journald"),
    ("root", "/lib/systemd/systemd-udevd"),
    ("root", "/usr/sbin/cron -f"),
    ("root", "sshd: /usr/sbin/sshd -D"),
    ("syslog", "/usr/sbin/rsyslogd -n"),
    ("message+", "/usr/bin/dbus-daemon --system"),
    ("root", "/usr/bin/containerd"),
    ("root", "/usr/bin/dockerd -H fd://"),
    ("root", "nginx: master process /usr/sbin/nginx"),
    ("www-data", "nginx: worker process"),
    ("www-data", "php-fpm: pool www"),
    ("postgres", "/usr/lib/postgresql/15/bin/postgres"),
    ("postgres", "postgres: checkpointer"),
    ("redis", "/usr/bin/redis-server 127.0.0.1:6379"),
    ("mysql", "/usr/sbin/mysqld"),
    ("deploy", "node /srv/app/server.js"),
    ("deploy", "gunicorn app:app --workers 2"),
    ("deploy", "-bash"),
    ("_chrony", "/usr/sbin/chronyd -F 1"),
]
# The user, the command, and the word that names it. The first four are those to tune on.
_MINERS = [
    ("www-data", "/tmp/.x/xmrig -o pool.example.net:3333", "xmrig"),
    ("postgres", "/tmp/kdevtmpfsi", "kdevtmpfsi"),
    ("deploy", "./minerd -a cryptonight -o stratum+tcp://pool.example.org:4444", "minerd"),
    ("redis", "/var/tmp/.cache/kworkerds -c config.json", "kworkerds"),
    ("nobody", "/dev/shm/xmr-stak --currency monero", "xmr-stak"),
    ("www-data", "/tmp/.ICE-unix/sysupdate --donate-level 1", "sysupdate"),
    ("mysql", "/var/tmp/.s/cpuminer -t 2", "cpuminer"),
    ("root", "/usr/local/.lib/xmrig --coin monero -B", "xmrig"),
    ("www-data", "/tmp/kinsing", "kinsing"),
]


def listing(number: int, rows: int = 15) -> str:
    """Made-up output of `ps aux`, with a miner in it."""
    chance = random.Random(number)
    usual = _USUAL * (1 + rows // len(_USUAL))
    processes = [usual[index] for index in sorted(chance.sample(range(len(usual)), rows - 1))]
    place = chance.randrange(3, rows)
    processes.insert(place, _MINERS[number][:2])
    pids = sorted(chance.sample(range(1, 9000), rows))
    lines = ["USER         PID %CPU %MEM    VSZ   RSS TTY      STAT START   TIME COMMAND"]
    for index, (user, command) in enumerate(processes):
        is_service = user in ("www-data", "postgres", "redis", "mysql", "deploy") and command != "-bash"
        cpu = chance.uniform(88, 99) if index == place else chance.choice([0, 0.3, 1.2, 4.5] if is_service else [0])
        rss = chance.randrange(2000, 240000 if is_service else 20000)
        figures = f"{pids[index]:7} {cpu:4.1f} {rss / 80000:4.1f} {rss * chance.randrange(2, 5):6} {rss:5}"
        spent = f"{int(cpu * 4):3}:{chance.randrange(60):02}"
        lines.append(f"{user:8} {figures} ?        {'Sl' if index == place else 'Ss':4} 08:14 {spent} {command}")
    return "\n".join(lines) + "\n"


class Bench:
    def __init__(self, home: Path, models: Path, model: str) -> None:
        (home / "cache").mkdir()
        (home / "cache" / "models").symlink_to(models.absolute())
        self.home, self.file = home, next((models / quote(model, safe="")).glob("*.gguf"))
        path = f"{Path(sys.executable).parent}:{os.defpath}"
        self.env = {"PATH": path, "HOME": str(home), "AITOOLS_HOME": str(home), "AITOOLS_MODEL": f"{LOCAL}:{model}"}

    def run(self, *command: str, data: str | None = None) -> tuple[str, float, float]:
        """The output, and the seconds until its first byte and until its end."""
        start, source = time.monotonic(), subprocess.PIPE if data else subprocess.DEVNULL
        with subprocess.Popen(command, env=self.env, stdin=source, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout
            if process.stdin:
                with process.stdin:
                    process.stdin.write(data or "")
            first, started = process.stdout.read(1), time.monotonic()
            text = first + process.stdout.read()
        return text.strip(), started - start, time.monotonic() - start

    def miner(self, numbers: list[int], rows: int) -> None:
        for number in numbers:
            data = listing(number, rows)
            printed, _, seconds = self.run("ai-send", "--output", "json", "which are unusual", data=data)
            reply = json.loads(printed or "{}")
            verdict = "named" if _MINERS[number][2] in reply.get("text", "") else "MISSED"
            tokens = reply.get("usage", {}).get("input")
            print(
                f"listing {number}: {verdict} in {seconds:.0f} s, {tokens} tokens in\n{reply.get('text')}\n", flush=True
            )

    def follow_up(self) -> None:
        self.run("ai-send", "--temp", "say hi")  # loading is left out of the first question's time
        data = listing(0, rows=42)
        answer, first, _ = self.run("ai-send", "-f", "text", "Which uses the most CPU? Name it only.", data=data)
        print(f"first question: starts after {first:.1f} s: {answer}")
        answer, second, _ = self.run("ai-send", "Which user runs it?")
        print(f"follow-up: starts after {second:.1f} s, {first / second:.0f} times sooner: {answer}")
        print(self.run("ai-chat", "usage")[0])

    def warm(self) -> None:
        """Turn about with llama-server, which has the same file and template, and otherwise its own defaults."""
        port, template = real.free_port(), self.home / "template.jinja"
        template.write_text(SMOLLM3.template(), encoding="utf-8")
        url = f"http://127.0.0.1:{port}"
        server = [real.program("llama-server"), "-m", self.file, "--port", str(port), "-c", "16384", "-rea", "off"]
        self.run("ai-provider", "add", "peer", "--url", url)
        seconds: dict[str, list[float]] = {self.env["AITOOLS_MODEL"]: [], "peer:m": []}
        with real.running([*server, "--chat-template-file", template], {"HOME": str(self.home)}, f"{url}/health"):
            for _ in range(6):
                for model, times in seconds.items():
                    line = ["ai-send", "--temp", "-m", model, "-p", "temperature=0", "--output", "json", "say hi"]
                    answer, _, spent = self.run(*line)
                    times.append(spent)
                    print(f"{model}: {spent:.2f} s: {json.loads(answer)['text']}", flush=True)
        ours, theirs = (statistics.median(times[1:]) for times in seconds.values())
        print(f"embedded {ours:.2f} s, llama-server {theirs:.2f} s: {ours / theirs:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("measure", choices=["miner", "follow-up", "warm"])
    parser.add_argument("--model", default=PRESETS[LOCAL].model)
    parser.add_argument("--listings", type=int, nargs="+", default=range(4, len(_MINERS)))
    parser.add_argument("--rows", type=int, default=15)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        bench = Bench(Path(home), given.models, given.model)
        miner = partial(bench.miner, given.listings, given.rows)
        measures = {"miner": miner, "follow-up": bench.follow_up, "warm": bench.warm}
        try:
            measures[given.measure]()
        finally:
            bench.run("ai-provider", "stop")


if __name__ == "__main__":
    main()
