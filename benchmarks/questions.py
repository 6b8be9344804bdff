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
from collections.abc import Callable, Iterable
from datetime import date, timedelta
from decimal import Decimal
from statistics import mean
from typing import Any

from benchmarks.bench import BIN

Row = dict[str, Any]
Questions = dict[str, Callable[[list[Row]], object]]

ROWS, ROWS_READ = 20_000, 60
_READ = ["-f", "text", "-s", "Give only the answer, in one sentence."]  # or it lists rows until it is cut off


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


def _flight(pick: random.Random, number: int) -> Row:
    return {
        "departed": _day(pick, date(2025, 1, 1), 365),
        "airline": pick.choice(["Kestrel", "Bluejet", "Aurora", "Zephyr", "Condor"]),
        "destination": pick.choice(["Oslo", "Lisbon", "Lisbon", "Vienna", "Dublin"]),
        "passengers": pick.randint(20, 220),
        "delay_min": int(pick.expovariate(1 / 25)),
    }


def _invoice(pick: random.Random, number: int) -> Row:
    return {
        "Invoice": f"INV-{number:05}",
        "Supplier": pick.choice(["Birch", "Granite", "Meadow", "Falcon", "Orchid"]),
        "Issue Date": _day(pick, date(2021, 1, 1), 1461),
        "Net Amount": _money(pick, 3000),
        "Status": pick.choice(["paid", "paid", "open", "overdue"]),
    }


def _call(pick: random.Random, number: int) -> Row:
    return {
        "team": pick.choice(["billing", "repairs", "returns", "onboarding"]),
        "language": pick.choice(["English", "English", "French", "German"]),
        "wait_s": int(pick.expovariate(1 / 70)) + 1,
        "talk_s": pick.randrange(30, 1500),
        "rating": pick.choice([1, 2, 3, 4, 4, 5, 5]),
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
_PEOPLE, _DELAY = "passengers", "delay_min"
_FLIGHTS: Questions = {
    "How many people flew in all?": lambda t: sum(r[_PEOPLE] for r in t),
    "How many flights did Aurora make to Oslo?": lambda t: len(_where(t, airline="Aurora", destination="Oslo")),
    "Which airline carried the most passengers?": lambda t: _top(_totals(t, "airline", _PEOPLE)),
    "What is the average delay to Vienna?": lambda t: mean(r[_DELAY] for r in _where(t, destination="Vienna")),
    "How many flights were more than an hour late?": lambda t: sum(r[_DELAY] > 60 for r in t),
    "How many flights left in September?": lambda t: sum(r["departed"].month == 9 for r in t),
    "What was Zephyr's worst delay?": lambda t: max(r[_DELAY] for r in _where(t, airline="Zephyr")),
    "How many passengers went to Dublin?": lambda t: _totals(t, "destination", _PEOPLE)["Dublin"],
    "Which airline is the most punctual on average?": lambda t: _top(_means(t, "airline", _DELAY), min),
    "What percentage of flights go to Lisbon?": lambda t: 100 * mean(r["destination"] == "Lisbon" for r in t),
}
_NET, _ISSUED = "Net Amount", "Issue Date"
_INVOICES: Questions = {
    "What do all the invoices add up to?": lambda t: sum(r[_NET] for r in t),
    "How many of Falcon's invoices are overdue?": lambda t: len(_where(t, Supplier="Falcon", Status="overdue")),
    "Which supplier billed us the most?": lambda t: _top(_totals(t, "Supplier", _NET)),
    "How large is the average invoice from Birch?": lambda t: mean(r[_NET] for r in _where(t, Supplier="Birch")),
    "How many invoices are for more than 2,500?": lambda t: sum(r[_NET] > 2500 for r in t),
    "How much were we billed in 2023?": lambda t: sum(r[_NET] for r in t if r[_ISSUED].year == 2023),
    "What is the largest open invoice?": lambda t: max(r[_NET] for r in _where(t, Status="open")),
    "How much is still unpaid?": lambda t: sum(r[_NET] for r in t if r["Status"] != "paid"),
    "Which supplier sent the fewest invoices?": lambda t: _top(Counter(r["Supplier"] for r in t), min),
    "How many invoices date from before 2022?": lambda t: sum(r[_ISSUED].year < 2022 for r in t),
}
_CALLS: Questions = {
    "How many seconds did callers spend waiting altogether?": lambda t: sum(r["wait_s"] for r in t),
    "How many calls got the lowest rating?": lambda t: len(_where(t, rating=1)),
    "Which team has the best average rating?": lambda t: _top(_means(t, "team", "rating")),
    "How long does a French call last on average?": lambda t: _means(t, "language", "talk_s")["French"],
    "How many callers waited longer than three minutes?": lambda t: sum(r["wait_s"] > 180 for r in t),
    "How many German calls did repairs take?": lambda t: len(_where(t, language="German", team="repairs")),
    "What was the longest wait for billing, in seconds?": lambda t: max(r["wait_s"] for r in _where(t, team="billing")),
    "How many seconds did the returns team talk?": lambda t: _totals(t, "team", "talk_s")["returns"],
    "Which team handled the most calls?": lambda t: _top(Counter(r["team"] for r in t)),
    "What percentage of calls are rated 4 or better?": lambda t: 100 * mean(r["rating"] >= 4 for r in t),
}
TABLES = {
    "sales": (_sale, _SALES),
    "flights": (_flight, _FLIGHTS),
    "invoices": (_invoice, _INVOICES),
    "calls": (_call, _CALLS),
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
    if ran.returncode:
        return {"text": "", "error": ran.stderr.strip(), "unfinished": ran.stdout[:600]}
    return dict(json.loads(ran.stdout))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.questions", description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES)[1:], help=", ".join(TABLES))
    parser.add_argument("--read", action="store_true", help=f"send {ROWS_READ} rows whole")
    parser.add_argument("--only", type=int, nargs="+", metavar="N", help="the questions to ask of each table, from 1")
    given = parser.parse_args()
    verdicts = []
    for name in given.tables:
        make, questions = TABLES[name]
        pick, text = random.Random(name), io.StringIO()
        rows = [make(pick, number) for number in range(ROWS_READ if given.read else ROWS)]
        csv.writer(text, lineterminator="\n").writerows([rows[0], *(row.values() for row in rows)])
        options = ["-p", "max_tokens=120", "-p", "max_interactions=4", *_READ * given.read]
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
