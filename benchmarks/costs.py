"""What counting and caps add to a send, and to bulk work."""

import sys

from benchmarks.bench import HERE, Bench, Contender, table, target
from benchmarks.sends import QUESTION, listing

_MODEL = "openai:gpt-6-luna"  # so that the price comes from the table
_SEED = """
import sys, time
from aitools import Usage, open_store
from aitools.store.ledger import PRICED, UsageEntry
ledger, now, count = open_store().ledger, time.time(), int(sys.argv[1])
days = [time.strftime("%Y-%m-%d", time.localtime(now - 86400 * back)) for back in range(60)]
call = Usage(900, 40, 0, 0.0001)
with ledger.locked():
    ledger.add(UsageEntry(days[n % 60], f"chat{n // 60 % 20}", sys.argv[2], PRICED, 1, call) for n in range(count))
"""


def caps(bench: Bench) -> None:
    data, count = listing(bench), bench.scaled(1_000_000)

    def user(*budget: str) -> dict[str, str]:
        env = bench.home() | {"OPENAI_API_KEY": "none", "AITOOLS_MODEL": _MODEL}
        bench.do(env, "ai-provider", "add", "openai", "--url", bench.url, "--protocol", "chat")
        for amount in budget:
            bench.do(env, "ai-param", "set", "--global", "budget", amount)
        return env

    used = user("500/month")
    bench.do(used, sys.executable, "-c", _SEED, str(count), _MODEL)
    users = {"No cap": user(), "A budget": user("500/month"), f"A budget, after {count:,} calls": used}
    bare = Contender("bare", [sys.executable, HERE / "bare_send.py", bench.url, QUESTION], bench.home(), data)
    sends = bench.race([bare, *(Contender(name, ["ai-send", QUESTION], env, data) for name, env in users.items())], 15)
    records = bench.file("priced.txt", (f"record {number}\n" for number in range(bench.scaled(3000))))
    runs = bench.race([Contender(name, ["ai-map", "q"], env, records) for name, env in users.items()], 1, warm=False)
    rows = [
        (
            name,
            f"{sends[name].seconds / sends['bare'].seconds:.2f}x",
            f"{sends[name].cpu / sends['bare'].cpu:.2f}x",
            f"{runs[name].answers / runs[name].seconds:,.0f}",
            f"{runs[name].answers / runs[name].cpu:,.0f}",
        )
        for name in users
    ]
    limits = dict.fromkeys(users, 1.5) | {"No cap": 1.25}
    notes = [target(name, sends[name].seconds / sends["bare"].seconds, most=most) for name, most in limits.items()]
    header = ["", "A send over the bare script", "In CPU time", "ai-map's requests a second", "For a second of CPU"]
    table("Counting and caps", header, rows, "\n".join(notes))
