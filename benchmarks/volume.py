"""Much input: bulk work, its memory, and input that is too big."""

import signal
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from benchmarks import peers
from benchmarks.bench import LAST_WORD, Bench, Contender, ms, table, target
from benchmarks.server import SLOW_RECORD

_PROMPT = "label this"
_UNSAVED = {"aichat": [], "mods": ["--no-cache"], "llm": ["--no-log"]}  # or they lose records to a locked database
_PRICE = "price=0.25/2"
_DISTANT_CAPS = ("max_cost=100", "budget=100/day")
_STALL_SECONDS = 4
_LOG_LINES_PER_MB = 10_000


def bulk(bench: Bench) -> None:
    _bulk(bench, 1500, 32, 50, {"aichat": 1500, "mods": 320, "llm": 32})
    _bulk(bench, 6400, 32, 50, {})  # In a longer run, the time to start counts for less.
    _bulk(bench, 2560, 128, 300, {"aichat": 2560, "mods": 384})


def fewer_requests(bench: Bench) -> None:
    jobs = {
        "500 requests a minute": (["ai-map", "-m", "bench:limited"], 250),
        "The same, with --pack 40": (["ai-map", "-m", "bench:limited", "--pack", "40"], 10_000),
        "50 ms replies, but 3 s for one in 100": (["ai-map", "-m", "bench:uneven"], 500),
        "ai-grep --by-kind": (["ai-grep", "--by-kind", "-vc"], 100_000),
    }
    rows, rates = [], []
    for name, (command, size) in jobs.items():
        count, before = bench.scaled(size), bench.stats()
        prints = str(count) if command[0] == "ai-grep" else LAST_WORD
        each = bench.run(Contender(name, [*command, _PROMPT], bench.home(), _records(bench, count), prints))
        requests, refused = (bench.stats()[key] - before[key] for key in ("requests", "refused"))
        rates.append(count / each.seconds)
        rows.append((name, f"{count:,}", requests, refused, ms(each.seconds), ms(each.cpu), f"{rates[-1]:,.1f}"))
    header = ["", "Records", "Requests", "Refused", "Time", "CPU", "Records a second"]
    table("Fewer requests", header, rows, target("Packed over alone", rates[1] / rates[0], least=35))


def memory(bench: Bench) -> None:
    few, many = bench.scaled(100_000), bench.scaled(1_000_000)
    mapping = Contender("ai-map", ["ai-map", "-j", "32", _PROMPT], bench.home())
    found, sent = {}, {}

    def measure(name: str, contender: Contender, stall: float | None = None) -> None:
        before = bench.stats()["requests"]
        found[name] = bench.run(contender, stalled_for=stall)
        sent[name] = bench.stats()["requests"] - before

    for count in (few, many):
        lines = bench.file(
            "repeats.txt",
            (line for number, line in enumerate(_log(count * 3 // 4)) for _ in range(1 + (number % 3 == 0))),
        )
        packing = mapping._replace(command=["ai-map", "--pack", "40", _PROMPT], stdin=lines)
        measure(f"{count:,} records, a quarter of them repeats, in packs of 40", packing)
    measure(f"{few:,} records", mapping._replace(stdin=_records(bench, few)))
    stalled = mapping._replace(stdin=_records(bench, 100_000), prints="", status=-signal.SIGTERM)
    measure("100,000 records, and a reader that reads nothing", stalled, _STALL_SECONDS)
    slow_first = bench.file("slow.txt", chain([f"{SLOW_RECORD}\n"], _log(100_000)))
    measure("100,000 records, the first never answered", stalled._replace(stdin=slow_first), _STALL_SECONDS)
    endless = mapping._replace(command=["sh", "-c", "seq inf | ai-map q | head -3"])
    measure("`seq inf \\| ai-map q \\| head -3`", endless)
    rows = [
        (name, f"{each.megabytes:.1f} MB", f"{sent[name]:,}", ms(each.seconds), ms(each.cpu))
        for name, each in found.items()
    ]
    base, larger, *_ = (each.megabytes for each in found.values())
    notes = f"The two that stall are ended after {_STALL_SECONDS} s.", target("Growth", larger / base, most=1.1)
    table("The memory of ai-map", ["", "Peak", "Requests", "Time", "CPU"], rows, *notes)


def large_input(bench: Bench) -> None:
    rows, refusals = [], []
    for megabytes, rounds in ((5, 3), (50, 1)):
        log = bench.file("big.log", _log(megabytes * _LOG_LINES_PER_MB))
        ours, *theirs = bench.senders("instant", "what went wrong?", log)
        ours = ours._replace(name="ai-send -f text", command=[*ours.command, "-f", "text"])
        if megabytes == 50:
            ours = ours._replace(prints="", status=6)
        contenders = [ours, *(each._replace(prints="", status=None) for each in theirs)]
        for name, each in bench.race(contenders, rounds, warm=megabytes < 50).items():
            outcome = "answered" if each.answers else f"status {each.status}"
            rows.append((f"A log of {megabytes} MB", name, outcome, ms(each.seconds), f"{each.megabytes:.0f} MB"))
            refusals += [each] if name == ours.name and ours.status else []
    endless = bench.run(Contender("yes", ["sh", "-c", "yes | ai-send q"], bench.home(), prints="", status=6))
    rows.append(("`yes`", "ai-send", "status 6", ms(endless.seconds), f"{endless.megabytes:.0f} MB"))
    seconds, peak = (max(each[field] for each in [endless, *refusals]) for field in (0, 3))
    notes = target("Seconds to refuse", seconds, most=2), target("MB to refuse", peak, most=150)
    floor = "A peak cannot be measured below the size of the process that measures it, about 25 MB."
    table("Large input", ["Input", "", "Outcome", "Time", "Peak memory"], rows, floor, "\n".join(notes))


def _bulk(bench: Bench, count: int, jobs: int, delay: int, counts: dict[str, int]) -> None:
    """The slow peers get fewer records, in one run, so that the whole takes minutes and not an hour."""
    model, limit = f"wait-{delay}", jobs / delay * 1000
    sizes = {"ai-map": bench.scaled(count)}
    command = ["ai-map", "-j", str(jobs), "-m", f"bench:{model}", _PROMPT]
    fast = [Contender("ai-map", command, bench.home(), _records(bench, sizes["ai-map"]))]
    for cap in _DISTANT_CAPS:
        label = f"ai-map -p {cap}"
        sizes[label] = sizes["ai-map"]
        fast.append(fast[0]._replace(name=label, command=[*command, "-p", _PRICE, "-p", cap], env=bench.home()))
    slow: list[Contender] = []
    for name in (name for name in counts if name in bench.peers):
        asking = [*peers.asking(name, bench.peers[name], model), *_UNSAVED[name]]
        label, env = f"{name} under xargs -P", bench.home()
        bench.do(env, *asking, _PROMPT)
        sizes[label] = bench.scaled(counts[name])
        xargs = ["xargs", "-P", str(jobs), "-I{}", *asking, f"{_PROMPT}: {{}}"]
        contender = Contender(label, xargs, env, _records(bench, sizes[label]), status=None)
        (fast if counts[name] == count else slow).append(contender)
    found = bench.race(fast, 3, warm=False) | {each.name: bench.run(each) for each in slow}
    rates = {name: each.answers / each.seconds for name, each in found.items()}
    rows = [
        (
            name,
            f"{each.answers:,} of {sizes[name]:,}",
            f"{rates[name]:,.0f}",
            f"{rates[name] / limit:.0%}",
            f"{rates['ai-map'] / rates[name]:.2f}x",
            f"{each.cpu / sizes[name] * 1000:,.2f} ms",
        )
        for name, each in found.items()
    ]
    ours, theirs = rates["ai-map"], [rate for name, rate in rates.items() if not name.startswith("ai-map")]
    slowest = min(rate for name, rate in rates.items() if name.startswith("ai-map"))
    notes = [target("Share of the limit, with or without a cap", slowest / limit, least=0.9)]
    if theirs and jobs <= 32:
        notes.append(f"The limit itself is {limit / max(theirs):.2f} times the best peer's rate.")
        notes.append(target("ai-map over the best peer", ours / max(theirs), least=2))
    header = ["", "Answered", "Records a second", f"Of the limit ({limit:.0f})", "ai-map's lead", "CPU for each"]
    table(f"Bulk: {count:,} records, {jobs} at once, with {delay} ms replies", header, rows, *notes)


def _records(bench: Bench, count: int) -> Path:
    return bench.file(f"records-{count}.txt", _log(count))


def _log(count: int) -> Iterator[str]:
    """Lines of 100 bytes."""
    events = ("order accepted for customer", "payment declined for customer", "cache miss on the profile of")
    for number in range(count):
        when = f"2025-03-01T{number // 3600 % 24:02}:{number // 60 % 60:02}:{number % 60:02}Z"
        yield (
            f"{when} INFO shop worker-{number % 8} {events[number % 3]} {number:07} after ".ljust(92)
            + f"{number % 977:4} ms\n"
        )
