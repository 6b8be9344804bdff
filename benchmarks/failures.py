"""What a script is told when things go wrong, and what is kept of sends at the same time."""

from benchmarks import peers
from benchmarks.bench import Bench, table

_CASES = {"cut": "A stream cut short", "capped": "The token cap", "status-401": "A bad key", "status-503": "Overload"}
_AT_ONCE = 16


def failures(bench: Bench) -> None:
    rows: dict[str, list[object]] = {}
    for model in _CASES:
        for each in bench.senders(model, "hi", None):
            rows.setdefault(each.name, []).append(bench.run(each._replace(prints="", status=None)).status)
    jobs = bench.file("jobs.txt", [f"{number}\n" for number in range(_AT_ONCE)])
    for each in bench.senders("wait-300", "hi", None):
        *command, prompt = each.command
        follow = each._replace(command=[*command, *peers.FOLLOWING[each.name], prompt], prints="", status=None)
        bench.run(each if each.name in ("mods", "llm") else follow)
        bench.run(follow._replace(command=["xargs", "-P", str(_AT_ONCE), "-I{}", *follow.command], stdin=jobs))
        is_usable = bench.run(follow).answers
        rows[each.name].append(max(0, bench.stats()["questions"] - 2) if is_usable else "chat unusable")
    header = ["", *_CASES.values(), f"Of {_AT_ONCE} turns at once, in the next request"]
    table("Exit statuses, and lost turns", header, [[name, *cells] for name, cells in rows.items()])
