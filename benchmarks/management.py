"""The commands that ask no model, and tab completion."""

import shlex
import sys
from functools import partial

from aitools.commands.boundary import COMPLETE_VARIABLE
from benchmarks.bench import HERE, Bench, Contender, Environment, ms, table, target, times

_BARE = "bare script"
_COMMANDS = {  # each with what must be done, untimed, before it
    "ai-send --help": "",
    "ai-map --help": "",
    "ai-chat list": "",
    "ai-chat current": "",
    "ai-chat new --no-use": "",
    "ai-chat use work": "",
    "ai-chat show": "",
    "ai-chat threads": "",
    "ai-chat search unusual": "",
    "ai-chat export": "",
    "ai-chat usage": "",
    "ai-chat rm gone": "ai-chat new gone --no-use",
    "ai-chat undo -c spare": "ai-send -c spare hi",
    "ai-reset -c spare": "ai-send -c spare hi",
    "ai-param": "",
    "ai-param set temperature 0.2": "",
    "ai-state": "",
    "ai-state set count 1": "",
    "ai-tool list": "",
    "ai-provider list": "",
}
_OF_PEERS = {"aichat": ["--list-sessions"], "mods": ["--list", "--raw"], "llm": ["logs", "list"]}
_TYPED = {"ai-chat ": "list", "ai-chat use w": "work", "ai-send --te": "--temp", "ai-param set te": "temperature"}
_AT_ONCE = ["ai-chat", "ai-chat show | head", "ai-chat threads | head", "ai-chat search disk | head", "ai-send --new q"]
_THROUGHOUT = [
    "! ai-chat search nowhere",
    "ai-chat show",
    "ai-chat export > big.json",
    "ai-chat import --name copy big.json",
    "ai-chat rm copy",
    "ai-chat fork copy --no-use",
    "ai-reset -c copy",
    "ai-chat prune -c big --older-than 1ms",
]


def management(bench: Bench) -> None:
    env = _used_home(bench)
    ours = [Contender(line, shlex.split(line), env, prints="") for line in _COMMANDS]
    ours = [
        each._replace(before=partial(bench.do, env, *shlex.split(step))) if step else each
        for each, step in zip(ours, _COMMANDS.values(), strict=True)
    ]
    theirs = []
    for sender in bench.senders("instant", "hi", None)[1:]:
        bench.run(sender)
        options = _OF_PEERS[sender.name]
        command = [str(bench.peers[sender.name]), *options]
        theirs.append(Contender(shlex.join([sender.name, *options]), command, sender.env, prints=""))
    _against_bare(bench, "Management commands", ours, theirs)


def completion(bench: Bench) -> None:
    env = _used_home(bench) | {COMPLETE_VARIABLE: "bash"}
    ours = [
        Contender(f"{line}TAB", [line.split()[0], line, line.rpartition(" ")[2]], env, prints=offer)
        for line, offer in _TYPED.items()
    ]
    theirs = []
    if "llm" in bench.peers:
        typed = {"_LLM_COMPLETE": "bash_complete", "COMP_WORDS": "llm --he", "COMP_CWORD": "1"}
        theirs.append(Contender("llm --heTAB", [bench.peers["llm"]], bench.home() | typed, prints="--help"))
    _against_bare(bench, "Tab completion", ours, theirs)


def many_threads(bench: Bench) -> None:
    count = bench.scaled(500_000)
    homes = {"small": _seeded_home(bench, 5), "big": _seeded_home(bench, count)}
    rows, ratios = [], []
    for line in _AT_ONCE:
        found = bench.race([Contender(name, ["sh", "-c", line], env, prints="") for name, env in homes.items()], 9)
        small, big = found["small"], found["big"]
        ratios.append(big.seconds / small.seconds)
        cells = ms(small.seconds), ms(big.seconds), f"{ratios[-1]:.2f}x", f"{big.cpu / small.cpu:.2f}x"
        rows.append((line.replace("|", "\\|"), *cells, f"{big.megabytes:.0f} MB"))
    header = ["", "5 threads", f"{count:,} threads", "Ratio", "Of CPU time", "Peak"]
    table("A SQLite store of many threads", header, rows, target("The worst ratio", max(ratios), most=2))


def whole_store(bench: Bench) -> None:
    count = bench.scaled(500_000)
    env = _seeded_home(bench, count)
    found = {
        line: bench.run(Contender(line, ["sh", "-c", f"({line}) >/dev/null"], env, prints="")) for line in _THROUGHOUT
    }
    rows = [(line, f"{each.cpu:.1f} s", f"{each.megabytes:.0f} MB") for line, each in found.items()]
    peak = target("The most MB", max(each.megabytes for each in found.values()), most=150)
    table(f"Commands that go through {count:,} threads", ["", "CPU", "Peak"], rows, peak)


def _seeded_home(bench: Bench, threads: int) -> Environment:
    env = bench.home() | {"AITOOLS_CHAT": "big"}
    bench.do(env, sys.executable, HERE / "seed.py", str(threads), "1")
    return env


def _used_home(bench: Bench) -> Environment:
    env = bench.home()
    bench.do(env, "ai-chat", "new", "work")
    bench.converse(env, "work", "which are unusual", 20)
    return env


def _against_bare(bench: Bench, title: str, ours: list[Contender], theirs: list[Contender]) -> None:
    imports = "import click, orjson, platformdirs, sqlite3"
    found = bench.race([Contender(_BARE, [sys.executable, "-c", imports], bench.home(), prints=""), *ours, *theirs], 9)
    worst = max(ours, key=lambda each: found[each.name].seconds).name
    ratio = found[worst].seconds / found[_BARE].seconds
    times(title, found, _BARE, f"The bare script is `{imports}`.", target(f"Our slowest, `{worst}`", ratio, most=1.5))
