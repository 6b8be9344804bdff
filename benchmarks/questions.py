"""How many questions about tables a real model gets right, when it queries them and when it reads them.

The tables and questions are made up here, and the right answers are computed in Python. `sales` is the one on which
the outline's wording was tuned. With `--read`, the model gets the first rows whole, and is asked about only those.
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


def _trip(pick: random.Random, number: int) -> Row:
    return {
        "date": _day(pick, date(2025, 1, 1), 120),
        "city": pick.choice(["Lisbon", "Oslo", "Vienna", "Dublin", "Prague"]),
        "km": Decimal(pick.randrange(5, 400)).scaleb(-1),
        "fare": _money(pick, 80),
        "payment": pick.choice(["card", "card", "cash", "voucher"]),
    }


def _employee(pick: random.Random, number: int) -> Row:
    return {
        "Staff ID": f"{number:05}",
        "Department": pick.choice(["Legal", "Support", "Research", "Finance", "Design"]),
        "Hired": _day(pick, date(2018, 1, 1), 2500),
        "Annual Salary": pick.randrange(31_000, 140_000),
        "Remote": pick.choice(["yes", "no", "no"]),
    }


def _request(pick: random.Random, number: int) -> Row:
    return {
        "service": pick.choice(["search", "billing", "login", "upload"]),
        "method": pick.choice(["GET", "GET", "POST", "DELETE"]),
        "status": pick.choice([200, 200, 200, 200, 404, 500, 503]),
        "latency_ms": int(pick.expovariate(1 / 300)) + 5,
        "bytes": pick.randrange(100, 90_000),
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
_TRIPS: Questions = {
    "What do all the fares add up to?": lambda t: sum(r["fare"] for r in t),
    "How many trips were paid in cash in Oslo?": lambda t: len(_where(t, city="Oslo", payment="cash")),
    "Which city has the highest total fare?": lambda t: _top(_totals(t, "city", "fare")),
    "What is the average distance of a trip in Vienna?": lambda t: mean(r["km"] for r in _where(t, city="Vienna")),
    "How many trips were longer than 25 km?": lambda t: sum(r["km"] > 25 for r in t),
    "How many trips took place in February?": lambda t: sum(r["date"].month == 2 for r in t),
    "What was the highest fare in Dublin?": lambda t: max(r["fare"] for r in _where(t, city="Dublin")),
    "How many km were driven in Prague in total?": lambda t: sum(r["km"] for r in _where(t, city="Prague")),
    "Which city has the lowest average fare?": lambda t: _top(_means(t, "city", "fare"), min),
    "What percentage of trips were paid by card?": lambda t: 100 * mean(r["payment"] == "card" for r in t),
}
_STAFF: Questions = {
    "What is the total payroll?": lambda t: sum(r["Annual Salary"] for r in t),
    "How many people in Support work remotely?": lambda t: len(_where(t, Department="Support", Remote="yes")),
    "Which department has the highest average salary?": lambda t: _top(_means(t, "Department", "Annual Salary")),
    "What is the average salary in Legal?": lambda t: mean(r["Annual Salary"] for r in _where(t, Department="Legal")),
    "How many people earn more than 100,000?": lambda t: sum(r["Annual Salary"] > 100_000 for r in t),
    "How many were hired in 2021?": lambda t: sum(r["Hired"].year == 2021 for r in t),
    "What is the lowest salary in Design?": lambda t: min(r["Annual Salary"] for r in _where(t, Department="Design")),
    "What do the remote staff cost in total?": lambda t: sum(r["Annual Salary"] for r in _where(t, Remote="yes")),
    "Which department has the smallest payroll?": lambda t: _top(_totals(t, "Department", "Annual Salary"), min),
    "How many people were hired before 2020?": lambda t: sum(r["Hired"].year < 2020 for r in t),
}
_REQUESTS: Questions = {
    "How many bytes were sent in all?": lambda t: sum(r["bytes"] for r in t),
    "How many requests ended with a 5xx status?": lambda t: sum(r["status"] >= 500 for r in t),
    "Which service is slowest on average?": lambda t: _top(_means(t, "service", "latency_ms")),
    "What is the average latency of POSTs?": lambda t: mean(r["latency_ms"] for r in _where(t, method="POST")),
    "How many requests took more than half a second?": lambda t: sum(r["latency_ms"] > 500 for r in t),
    "How many GET requests went to billing?": lambda t: len(_where(t, method="GET", service="billing")),
    "How long did the slowest login take?": lambda t: max(r["latency_ms"] for r in _where(t, service="login")),
    "How many bytes did successful requests send?": lambda t: sum(r["bytes"] for r in _where(t, status=200)),
    "Which service sent the most bytes?": lambda t: _top(_totals(t, "service", "bytes")),
    "What percentage of requests got a 404?": lambda t: 100 * mean(r["status"] == 404 for r in t),
}
TABLES = {
    "sales": (_sale, _SALES),
    "trips": (_trip, _TRIPS),
    "staff": (_employee, _STAFF),
    "requests": (_request, _REQUESTS),
}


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
    return dict(json.loads(ran.stdout)) if not ran.returncode else {"text": "", "error": ran.stderr.strip()}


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
            reply = _ask("which are unusual", "".join(_processes()))
            verdicts.append("kdevtmpfsi" in reply["text"])
            print(json.dumps({"right": verdicts[-1], **reply}), flush=True)
            continue
        make, questions = TABLES[name]
        pick, text = random.Random(name), io.StringIO()
        rows = [make(pick, number) for number in range(ROWS_READ if given.read else ROWS)]
        csv.writer(text, lineterminator="\n").writerows([rows[0], *(row.values() for row in rows)])
        options = ["-p", "max_tokens=300", *["-f", "text"] * given.read]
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
