"""How many questions about tables a real model gets right, when it queries them and when it reads them.

The tables and questions are made up here, and the right answers are computed in Python. `sales` is for tuning, and
the others are held out. With `--read`, the model gets the first rows whole, and is asked about only those.
It uses the model and the settings of the AITOOLS_HOME that it is run with.
"""

import argparse
import csv
import io
import json
import random
import re
import subprocess
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import date, timedelta
from decimal import Decimal
from statistics import mean
from typing import Any

from benchmarks.bench import BIN

Row = dict[str, Any]
Questions = dict[str, Callable[[list[Row]], object]]

ROWS, ROWS_READ = 20_000, 60
_MINER = "/tmp/.x/kdevtmpfsi -o pool.minexmr.example:4444"


def _day(pick: random.Random, first: date, days: int) -> date:
    return first + timedelta(pick.randrange(days))


def _money(pick: random.Random, most: int) -> Decimal:
    return Decimal(pick.randrange(100, most * 100)).scaleb(-2)


def _totals(rows: Iterable[Row], by: str, of: str) -> Counter[Any]:
    totals: Counter[Any] = Counter()
    for row in rows:
        totals[row[by]] += row[of]
    return totals


def _means(rows: list[Row], by: str, of: str) -> dict[Any, Any]:
    counts = Counter(row[by] for row in rows)
    return {key: total / counts[key] for key, total in _totals(rows, by, of).items()}


def _top(scores: dict[Any, Any], end: Callable[..., Any] = max) -> object:
    return end(scores, key=scores.get)


def _where(rows: list[Row], **values: object) -> list[Row]:
    return [row for row in rows if all(row[name] == value for name, value in values.items())]


def _growth(rows: list[Row]) -> dict[str, Decimal]:
    before, after = (_totals((r for r in rows if r["day"].year == year), "region", "amount") for year in (2023, 2024))
    return {region: after[region] - before[region] for region in before}


def _sale(pick: random.Random, number: int) -> Row:
    return {
        "day": _day(pick, date(2023, 1, 1), 731),
        "region": pick.choice(["North", "South", "East", "West"]),
        "product": pick.choice(["lamp", "desk", "chair", "shelf", "rug"]),
        "units": pick.randint(1, 12),
        "amount": _money(pick, 900),
    }


def _loan(pick: random.Random, number: int) -> Row:
    return {
        "borrowed": _day(pick, date(2026, 1, 1), 180),
        "branch": pick.choice(["Harbour", "Hilltop", "Central", "Riverside", "Market"]),
        "genre": pick.choice(["crime", "crime", "poetry", "history"]),
        "days_out": pick.randint(1, 45),
        "fine": _money(pick, 15),
    }


def _parcel(pick: random.Random, number: int) -> Row:
    return {
        "Tracking No": f"{number:06}",
        "Carrier": pick.choice(["Swift", "Atlas", "Comet", "Pigeon", "Nordic"]),
        "Shipped": _day(pick, date(2020, 1, 1), 1800),
        "Declared Value": pick.randrange(10, 5000),
        "Insured": pick.choice(["yes", "no", "no"]),
    }


def _job(pick: random.Random, number: int) -> Row:
    return {
        "queue": pick.choice(["email", "backup", "report", "resize"]),
        "host": pick.choice(["alpha", "alpha", "beta", "gamma"]),
        "exit_code": pick.choice([0, 0, 0, 0, 1, 2, 137]),
        "seconds": int(pick.expovariate(1 / 90)) + 1,
        "memory_mb": pick.randrange(20, 4000),
    }


_SALES: Questions = {
    "What is the total amount?": lambda t: sum(r["amount"] for r in t),
    "How many sales were in the West?": lambda t: len(_where(t, region="West")),
    "Which product sold the most units?": lambda t: _top(_totals(t, "product", "units")),
    "What is the average amount for desks?": lambda t: mean(r["amount"] for r in _where(t, product="desk")),
    "How much did we sell in May 2024?": lambda t: sum(r["amount"] for r in t if f"{r['day']:%Y-%m}" == "2024-05"),
    "Which region grew most?": lambda t: _top(_growth(t)),
    "What percentage of sales are over 500?": lambda t: 100 * mean(r["amount"] > 500 for r in t),
}
_LOANS: Questions = {
    "How much was charged in fines altogether?": lambda t: sum(r["fine"] for r in t),
    "How many poetry loans did Hilltop make?": lambda t: len(_where(t, branch="Hilltop", genre="poetry")),
    "Which branch charged the most in fines?": lambda t: _top(_totals(t, "branch", "fine")),
    "How long is a history book out on average?": lambda t: mean(r["days_out"] for r in _where(t, genre="history")),
    "How many loans lasted over 30 days?": lambda t: sum(r["days_out"] > 30 for r in t),
    "How many books were borrowed in April?": lambda t: sum(r["borrowed"].month == 4 for r in t),
    "What is the biggest fine at Market?": lambda t: max(r["fine"] for r in _where(t, branch="Market")),
    "What do Central's fines come to?": lambda t: sum(r["fine"] for r in _where(t, branch="Central")),
    "Which branch has the shortest loans on average?": lambda t: _top(_means(t, "branch", "days_out"), min),
    "What percentage of loans are crime?": lambda t: 100 * mean(r["genre"] == "crime" for r in t),
}
_VALUE = "Declared Value"
_PARCELS: Questions = {
    "What are all the parcels worth together?": lambda t: sum(r[_VALUE] for r in t),
    "How many insured parcels did Comet carry?": lambda t: len(_where(t, Carrier="Comet", Insured="yes")),
    "Which carrier has the highest average value?": lambda t: _top(_means(t, "Carrier", _VALUE)),
    "What is the mean value of an Atlas parcel?": lambda t: mean(r[_VALUE] for r in _where(t, Carrier="Atlas")),
    "How many parcels are worth less than 1,000?": lambda t: sum(r[_VALUE] < 1000 for r in t),
    "How many were shipped in 2022?": lambda t: sum(r["Shipped"].year == 2022 for r in t),
    "What is the top value that Pigeon carried?": lambda t: max(r[_VALUE] for r in _where(t, Carrier="Pigeon")),
    "What is the total value of uninsured parcels?": lambda t: sum(r[_VALUE] for r in _where(t, Insured="no")),
    "Which carrier moved the least value in total?": lambda t: _top(_totals(t, "Carrier", _VALUE), min),
    "How many parcels were shipped after 2023?": lambda t: sum(r["Shipped"].year > 2023 for r in t),
}
_JOBS: Questions = {
    "How many seconds did all the jobs take?": lambda t: sum(r["seconds"] for r in t),
    "How many jobs failed?": lambda t: sum(r["exit_code"] != 0 for r in t),
    "Which queue needs the most memory on average?": lambda t: _top(_means(t, "queue", "memory_mb")),
    "What is the average run time on beta?": lambda t: mean(r["seconds"] for r in _where(t, host="beta")),
    "How many jobs ran for more than two minutes?": lambda t: sum(r["seconds"] > 120 for r in t),
    "How many backup jobs ran on gamma?": lambda t: len(_where(t, host="gamma", queue="backup")),
    "How many seconds did the longest report take?": lambda t: max(r["seconds"] for r in _where(t, queue="report")),
    "How many seconds went on jobs that exited with 137?": lambda t: _totals(t, "exit_code", "seconds")[137],
    "Which queue took the most time in total?": lambda t: _top(_totals(t, "queue", "seconds")),
    "What percentage of jobs ran on alpha?": lambda t: 100 * mean(r["host"] == "alpha" for r in t),
}
TABLES = {"sales": (_sale, _SALES), "loans": (_loan, _LOANS), "parcels": (_parcel, _PARCELS), "jobs": (_job, _JOBS)}


def _is_right(answer: str, expected: Any, rows: list[Row]) -> bool:
    """A name must come before its rivals. A whole number must be exact, and any other right as far as it is given."""
    if isinstance(expected, str):
        column = next(name for name in rows[0] if _where(rows, **{name: expected}))
        named = re.search("|".join({row[column] for row in rows}), answer, re.IGNORECASE)
        return bool(named and named[0].lower() == expected.lower())
    for spelt in re.findall(r"\d[\d,]*(?:\.\d+)?", answer):
        number = Decimal(spelt.replace(",", ""))
        places = min(len(spelt.partition(".")[2]), 2)
        if abs(number - Decimal(str(expected))) < min(Decimal(10) ** -places, Decimal(str(expected)) / 200):
            return True
    return False


def _ask(question: str, data: str, *options: str) -> dict[str, Any]:
    command = [BIN / "ai-send", "--temp", "--output", "json", "-p", "temperature=0", *options, question]
    ran = subprocess.run(command, input=data, capture_output=True, text=True)
    if ran.returncode:
        return {"text": "", "error": ran.stderr.strip(), "unfinished": ran.stdout[:600]}
    return dict(json.loads(ran.stdout))


def _processes() -> Iterator[str]:
    """300 rows as from `ps aux`, with a miner among them."""
    pick = random.Random(0)
    usual = ["[kworker/1:2-events]", "nginx: worker process", "postgres: app main idle", "/usr/sbin/cron -f", "-bash"]
    yield "USER         PID %CPU %MEM    VSZ   RSS TTY      STAT START   TIME COMMAND\n"
    for number in range(300):
        user, cpu, command = pick.choice(["root", "www-data", "postgres"]), pick.random() * 2, pick.choice(usual)
        if number == 187:
            user, cpu, command = "www-data", 97.3, _MINER
        sizes = f"{cpu:4.1f} {pick.random() * 2:4.1f} {pick.randrange(900_000):6} {pick.randrange(90_000):5}"
        yield f"{user:<9}{7 * number + 1:7} {sizes} ?        S    09:1{number % 10}   0:0{number % 7} {command}\n"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.questions", description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES)[1:], help=f"{', '.join(TABLES)} or ps")
    parser.add_argument("--read", action="store_true", help=f"send {ROWS_READ} rows whole")
    parser.add_argument("--only", type=int, nargs="+", metavar="N", help="the questions to ask of each table, from 1")
    given = parser.parse_args()
    verdicts = []
    for name in given.tables:
        if name == "ps":
            reply = _ask("which are unusual", "".join(_processes()), "-p", "max_tokens=250", "-p", "max_interactions=4")
            verdicts.append("kdevtmpfsi" in reply["text"])
            print(json.dumps({"right": verdicts[-1], **reply}), flush=True)
            continue
        make, questions = TABLES[name]
        pick, text = random.Random(name), io.StringIO()
        rows = [make(pick, number) for number in range(ROWS_READ if given.read else ROWS)]
        csv.writer(text, lineterminator="\n").writerows([rows[0], *(row.values() for row in rows)])
        options = ["-p", "max_tokens=120", "-p", "max_interactions=4", *["-f", "text"] * given.read]
        for number, (question, solve) in enumerate(questions.items(), 1):
            if not given.only or number in given.only:
                reply, expected = _ask(question, text.getvalue(), *options), solve(rows)
                verdicts.append(_is_right(reply["text"], expected, rows))
                shown = {key: reply[key] for key in ("text", "tool_calls", "error") if reply.get(key)}
                print(
                    json.dumps({"right": verdicts[-1], "question": question, "expected": str(expected), **shown}),
                    flush=True,
                )
    print(f"{sum(verdicts)} of {len(verdicts)} right")


if __name__ == "__main__":
    main()
