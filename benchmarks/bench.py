"""Runs commands in a cleared environment, in turns, and measures them."""

import compileall
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import aitools
from benchmarks import peers
from benchmarks.server import ANSWER

BIN = Path(sys.executable).parent
HERE = Path(__file__).parent
LAST_WORD = ANSWER.split()[-1]  # answers are counted by it, since under xargs -P their pieces are shuffled together

Environment = dict[str, str]


class Contender(NamedTuple):
    name: str
    command: Sequence[str | Path]
    env: Environment
    stdin: Path | None = None
    prints: str = LAST_WORD  # what must be in its output, so that a failure is never taken for speed
    status: int | None = 0  # None accepts any
    before: Callable[[], object] = lambda: None  # not timed


class Measure(NamedTuple):
    seconds: float
    first_byte: float
    cpu: float
    megabytes: float
    answers: int
    status: int


class Bench:
    def __init__(self, folder: Path, url: str, programs: dict[str, Path], effort: float) -> None:
        self.folder, self.url, self.peers, self._effort = folder, url, programs, effort

    def scaled(self, count: int) -> int:
        return max(1, round(count * self._effort))

    def home(self) -> Environment:
        """The whole environment of a new user, whose model is `bench:instant` in every tool."""
        home = Path(tempfile.mkdtemp(dir=self.folder))
        settings = {"version": 1, "params": {"model": "bench:instant"}, "providers": {"bench": {"url": self.url}}}
        (home / "aitools").mkdir(0o700)
        (home / "aitools/settings.json").write_text(json.dumps(settings))
        own = {"HOME": str(home), "AITOOLS_HOME": str(home / "aitools"), "OLLAMA_HOST": self.url.removesuffix("/v1")}
        return {"PATH": f"{BIN}:/usr/bin:/bin", "LANG": "C.UTF-8", **own, **peers.configure(home, self.url)}

    def file(self, name: str, lines: Iterable[str]) -> Path:
        with (path := self.folder / name).open("w") as file:
            file.writelines(lines)
        return path

    def senders(self, model: str, prompt: str, stdin: Path | None) -> list[Contender]:
        """Ours and each peer, asking the same."""
        commands = {"ai-send": ["ai-send", "-m", f"bench:{model}"]}
        commands |= {name: peers.asking(name, path, model) for name, path in self.peers.items()}
        return [Contender(name, [*command, prompt], self.home(), stdin) for name, command in commands.items()]

    def stats(self) -> dict[str, int]:
        """The server's count of requests, and the bytes and questions of the last."""
        import http.client

        connection = http.client.HTTPConnection(self.url.split("/")[2])
        connection.request("GET", "/stats")
        return dict(json.load(connection.getresponse()))

    def race(self, contenders: Sequence[Contender], rounds: int, *, warm: bool = True) -> dict[str, Measure]:
        """Each contender's medians. They take turns, so that a busy moment falls on all alike."""
        found: dict[str, list[Measure]] = {each.name: [] for each in contenders}
        for each in contenders if warm else ():
            self.run(each)
        for turn in range(self.scaled(rounds)):
            start = turn % len(contenders)
            for each in [*contenders[start:], *contenders[:start]]:
                found[each.name].append(self.run(each))
        return {name: Measure(*map(statistics.median_low, zip(*runs, strict=True))) for name, runs in found.items()}

    def run(self, contender: Contender, *, stalled_for: float | None = None) -> Measure:
        """One run. With `stalled_for`, nothing is read from the command, and it is ended after that long."""
        contender.before()
        with open(contender.stdin or os.devnull, "rb") as stdin, tempfile.TemporaryFile(dir=self.folder) as stderr:
            start = time.perf_counter()
            streams = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": stderr}
            process = subprocess.Popen(
                contender.command, env=contender.env, cwd=self.folder, process_group=0, **streams
            )  # type: ignore[call-overload]
            try:
                if stalled_for:
                    time.sleep(stalled_for)
                    process.terminate()
                out = process.stdout.read(1)
                first_byte = time.perf_counter() - start
                out += process.stdout.read()
                _, status, used = os.wait4(process.pid, 0)
                seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
            finally:
                process.stdout.close()
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
            stderr.seek(0)
            if contender.status not in (None, process.returncode) or contender.prints.encode() not in out:
                raise SystemExit(f"{contender.name} ended with {process.returncode}: {out[:300]} {stderr.read(2000)!r}")
        megabytes = used.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
        cpu = used.ru_utime + used.ru_stime
        return Measure(seconds, first_byte, cpu, megabytes, out.count(LAST_WORD.encode()), process.returncode)

    def do(self, env: Environment, *command: str | Path, stdin: Path | None = None) -> None:
        """A step of preparation."""
        self.run(Contender(str(command[0]), command, env, stdin, prints=""))

    def converse(self, env: Environment, chat: str, prompt: str, turns: int) -> None:
        """Give one of our chats a history, in one process."""
        script = f"import aitools; chat = aitools.Chat.open({chat!r})\nfor _ in range({turns}): chat.send({prompt!r})"
        self.do(env, sys.executable, "-c", script)


@contextmanager
def serving(programs: dict[str, Path], effort: float) -> Iterator[Bench]:
    """A bench in a scratch folder, with the scripted server running."""
    compileall.compile_dir(Path(aitools.__file__).parent, quiet=1)  # each command's first, untimed run does the rest
    command = [sys.executable, str(HERE / "server.py")]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={}) as server,
    ):
        assert server.stdout
        yield Bench(Path(folder), f"http://127.0.0.1:{int(server.stdout.readline())}/v1", programs, effort)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], *notes: str) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n## {title}\n", *("| " + " | ".join(map(str, line)) + " |" for line in lines), sep="\n")
    print(*(f"\n{note}" for note in notes), sep="\n", end="\n" * bool(notes), flush=True)


def ms(seconds: float) -> str:
    return f"{seconds * 1000:,.0f} ms"


def times(title: str, found: dict[str, Measure], base: str, *notes: str) -> None:
    rows = [
        (name, ms(each.seconds), ms(each.cpu), f"{each.seconds / found[base].seconds:.2f}x")
        for name, each in found.items()
    ]
    table(title, ["", "Median", "CPU", f"Against {base}"], rows, *notes)


def target(what: str, value: float, *, least: float | None = None, most: float | None = None) -> str:
    is_met = value >= least if least is not None else most is not None and value <= most
    bound = f"at least {least:g}" if least is not None else f"at most {most:g}"
    return f"- {what}: {value:,.2f} (target: {bound}; {'met' if is_met else '**missed**'})"
