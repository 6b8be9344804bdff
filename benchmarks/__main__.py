"""Measures aitools beside aichat, mods and llm against a loopback server, and prints Markdown tables.

Read the figures as ratios from one run. A full run takes a quarter of an hour or more; keep the machine otherwise idle.
"""

import argparse
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

import aitools
from benchmarks import costs, failures, management, peers, rows, sends, tables, volume, watch
from benchmarks.bench import HERE, Bench, serving

SCENARIOS = {
    "send": sends.send,
    "first-byte": sends.first_byte,
    "management": management.management,
    "completion": management.completion,
    "library": sends.library,
    "long-chat": sends.long_chat,
    "big-store": sends.big_store,
    "many-threads": management.many_threads,
    "whole-store": management.whole_store,
    "tool": sends.tool_round,
    "prompt-file": sends.prompt_file,
    "large-input": volume.large_input,
    "large-table": tables.large_table,
    "table-formats": tables.table_formats,
    "wide-table": tables.wide_table,
    "files": tables.files,
    "saved-query": rows.saved_query,
    "bulk": volume.bulk,
    "fewer-requests": volume.fewer_requests,
    "caps": costs.caps,
    "memory": volume.memory,
    "failures": failures.failures,
    "watch": watch.quiet_run,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"{', '.join(SCENARIOS)}; by default all")
    parser.add_argument("--peers", type=Path, default=HERE / ".peers", metavar="FOLDER", help="where to install them")
    parser.add_argument("--no-peers", action="store_true", help="measure aitools alone")
    parser.add_argument("--effort", type=float, default=1, help="scales the rounds and the sizes; 1 is the real thing")
    given = parser.parse_args()
    if unknown := [name for name in given.scenarios if name not in SCENARIOS]:
        parser.error(f"no scenario named {unknown[0]!r}; there are {', '.join(SCENARIOS)}")
    programs = {} if given.no_peers else peers.install(given.peers.resolve())
    with serving(programs, given.effort) as bench:
        print(_setting(bench))
        for name in given.scenarios or SCENARIOS:
            start = time.monotonic()
            SCENARIOS[name](bench)
            print(f"({name} took {time.monotonic() - start:.0f} s)", file=sys.stderr)


def _setting(bench: Bench) -> str:
    versions = [f"aitools {aitools.__version__}"]
    for name, path in bench.peers.items():
        said = subprocess.check_output([path, "--version"], env=bench.home(), stdin=subprocess.DEVNULL, text=True)
        versions.append(f"{name} {said.split()[-1]}")
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}"
    return f"{', '.join(versions)}; Python {platform.python_version()} on {machine}."


if __name__ == "__main__":
    main()
