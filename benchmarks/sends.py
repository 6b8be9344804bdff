"""One send at a time: cold, streamed, from the library, with history and with a tool."""

import shlex
import shutil
import sys
from pathlib import Path

from benchmarks import peers
from benchmarks.bench import HERE, Bench, Contender, ms, table, target, times

QUESTION = "which are unusual"
_PRODUCER_SECONDS = 0.5
_TURNS = 200
_CALLS = 200


def listing(bench: Bench) -> Path:
    """As from `ps aux`, but the same on every machine."""
    row = "www-data {:6} 0.{} 1.2 215432 48212 ?     S    09:14  0:03 /usr/sbin/worker --queue jobs-{}\n"
    header = "USER        PID %CPU %MEM  VSZ   RSS TTY   STAT START  TIME COMMAND\n"
    return bench.file("ps.txt", [header, *(row.format(100 + 7 * n, n % 10, n) for n in range(150))])


def send(bench: Bench) -> None:
    data = listing(bench)
    bare = Contender("bare script", [sys.executable, HERE / "bare_send.py", bench.url, QUESTION], bench.home(), data)
    empty = Contender("empty Python", [sys.executable, "-c", ""], bench.home(), prints="")
    found = bench.race([*bench.senders("instant", QUESTION, data), bare, empty], 21)
    ours = found["ai-send"].seconds
    notes = [target("ai-send over the bare script", ours / found[bare.name].seconds, most=1.25)]
    notes += [target("llm over ai-send", found["llm"].seconds / ours, least=5)] if "llm" in found else []
    times("One send, with 150 lines piped in", found, "ai-send", "\n".join(notes))


def first_byte(bench: Bench) -> None:
    # The input is no table, since a script gets the answer about a table only once it is known to hold no query.
    data = bench.file("notes.txt", (f"Worker {n} has finished the jobs that were in its queue.\n" for n in range(150)))
    at_once = bench.senders("drip", QUESTION, data)
    script = f'(sleep {_PRODUCER_SECONDS}; cat {shlex.quote(str(data))}) | "$@"'
    waiting = [each._replace(command=["sh", "-c", script, "sh", *each.command], stdin=None) for each in at_once]
    ready, slow = bench.race(at_once, 5), bench.race(waiting, 5, warm=False)
    rows = [
        (
            name,
            ms(each.first_byte),
            f"{each.first_byte / ready['ai-send'].first_byte:.2f}x",
            ms(slow[name].first_byte - _PRODUCER_SECONDS),
        )
        for name, each in ready.items()
    ]
    header = ["", "From the start", "Against ai-send", f"From the end of a producer that takes {_PRODUCER_SECONDS} s"]
    table(
        "Time to the first byte of the answer", header, rows, "The server sends the rest 300 ms after the first word."
    )


def library(bench: Bench) -> None:
    calls = {"aitools.complete": (sys.executable, "import aitools", "aitools.complete('hi').text")}
    opened = "import aitools; chat = aitools.Chat.open('work')"
    calls["aitools Chat.send, saved"] = sys.executable, opened, "chat.send('hi', history=False).text"
    if "llm" in bench.peers:
        python = str(bench.peers["llm"].with_name("python"))
        calls["llm's library"] = python, "import llm; model = llm.get_model('instant')", "model.prompt('hi').text()"
    more = bench.scaled(_CALLS)
    contenders = [
        Contender(f"{name} {count}", [python, "-c", f"{setup}\nfor _ in range({count}): print({call})"], bench.home())
        for name, (python, setup, call) in calls.items()
        for count in (1, 1 + more)
    ]
    bench.race(contenders[::2], 1, warm=False)
    found = bench.race(contenders, 3, warm=False)
    first = {name: found[f"{name} 1"].seconds for name in calls}
    further = {name: (found[f"{name} {1 + more}"].seconds - first[name]) / more for name in calls}
    rows = [
        (name, ms(first[name]), f"{first[name] / first['aitools.complete']:.2f}x", f"{further[name] * 1000:.1f} ms")
        for name in calls
    ]
    table("The library", ["", "A script with one call", "Against aitools.complete", "Each further call"], rows)


def long_chat(bench: Bench) -> None:
    turns, contenders = bench.scaled(_TURNS), []
    for each in bench.senders("instant", "and what about the next one?", None):
        *command, prompt = each.command
        follow = each._replace(command=[*command, *peers.FOLLOWING[each.name], prompt])
        if each.name == "ai-send":
            bench.converse(each.env, "long", str(prompt), turns)
        elif each.name == "llm":  # in one process, to save time
            lines = bench.file("talk.txt", [f"{prompt}\n"] * turns + ["exit\n"])
            bench.do(each.env, bench.peers["llm"], "chat", "-m", "instant", stdin=lines)
        else:
            for step in [each if each.name == "mods" else follow, *[follow] * (turns - 1)]:
                bench.run(step)
        bench.run(follow)
        if bench.stats()["bytes"] < turns * len(str(prompt)):
            raise SystemExit(f"{each.name} did not send its history")
        contenders.append(follow)
    times(f"A follow-up in a chat of {turns} turns", bench.race(contenders, 7, warm=False), "ai-send")


def big_store(bench: Bench) -> None:
    turns, threads = bench.scaled(50_000), bench.scaled(10_000)
    rows, notes = [], []
    for name, shape in {f"A chat of {2 * turns:,} messages": (1, turns), f"{threads:,} threads": (threads, 1)}.items():
        big = Contender("big", ["ai-send", "-c", "big", "go on"], bench.home())
        bench.do(big.env, sys.executable, HERE / "seed.py", *map(str, shape))
        bench.run(big)
        size = bench.stats()["bytes"]
        found = bench.race([big, _into_empty_store(bench, size)], 21)
        ratio = found["big"].seconds / found["empty"].seconds
        rows.append((name, f"{size:,} bytes", ms(found["big"].seconds), ms(found["empty"].seconds), f"{ratio:.2f}x"))
        notes.append(target(name, ratio, most=1.15))
    header = ["", "Request", "Median", "An empty store, with a request as big", "Ratio"]
    table("A send into a big SQLite store", header, rows, "\n".join(notes))


def tool_round(bench: Bench) -> None:
    tool = bench.file("clock.py", ['def now() -> str:\n    """The time."""\n    return "noon"\n'])
    plain = [each for each in bench.senders("instant", "what time is it?", None) if each.name in ("ai-send", "llm")]
    ours = Contender("ai-send, one tool call", ["ai-send", "--no-history", "what time is it?"], bench.home())
    bench.do(ours.env, "ai-tool", "add", tool)
    calling = [ours]
    if "llm" in bench.peers:
        command = [*peers.asking("llm", bench.peers["llm"], "instant"), "--functions", str(tool), "what time is it?"]
        calling.append(Contender("llm, one tool call", command, bench.home()))
    found = bench.race([plain[0]._replace(command=ours.command), *plain[1:], *calling], 9)
    ratio = found[ours.name].seconds / found["ai-send"].seconds
    times("A tool round", found, "ai-send", target("A tool round over a plain send", ratio, most=2.5))


def prompt_file(bench: Bench) -> None:
    front = "---\ndescription: A check\nsystem: You watch {var.host}.\nvars: {host: a server}\n---\n"
    data, file = listing(bench), bench.file("check.md", [front, QUESTION])
    plain = Contender("ai-send", ["ai-send", QUESTION], bench.home(), data)
    ours = Contender("ai-send -P", ["ai-send", "-P", file], bench.home(), data)
    found = bench.race([plain, ours], 21)
    ratio = found[ours.name].seconds / found[plain.name].seconds
    times("A prompt file", found, plain.name, target("A prompt file over a plain send", ratio, most=1.25))


def _into_empty_store(bench: Bench, size: int) -> Contender:
    """A send of `size` bytes to a chat that exists and has no turn, each time."""
    env, sentence = bench.home(), "What do you make of the alert from the storage host? "
    home = Path(env["AITOOLS_HOME"])
    prompt = bench.file("prompt.txt", [sentence] * max(1, (size - 120) // len(sentence)))
    sending = Contender("empty", ["ai-send", "-c", "empty"], env, prompt)
    bench.run(sending)  # so that it, too, has learnt what there is to learn of the model
    bench.do(env, "ai-reset", "-c", "empty", "--purge")
    kept = shutil.copytree(home, home.with_name("kept"))

    def restore() -> None:
        shutil.rmtree(home)
        shutil.copytree(kept, home)

    return sending._replace(before=restore)
