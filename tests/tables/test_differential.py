"""Tables with known figures give those figures in every format, with all their flaws, masked or not."""

import csv
import io
import json
import os
import random
import statistics
import string
import unicodedata
from datetime import date, timedelta
from decimal import Decimal

import duckdb
import pytest

from tests.query.test_sending import query

REGIONS = ["North", "Köln", "São Paulo"]
FIGURES = """
SELECT count(*), count(amount), sum(amount)::VARCHAR, sum(amount * qty)::VARCHAR, sum(amount / 100), median(amount),
  count(DISTINCT region), max(day), count(owner), count(DISTINCT owner)
FROM sales LEFT JOIN cards ON card = token
"""


def made_up(pick):
    """Return sales and the cards that most of them were paid with."""
    tokens = ["tok_" + "".join(pick.choices(string.ascii_letters + string.digits, k=16)) for _ in range(12)]
    cards = [{"owner": f"owner{n % 7}", "token": token} for n, token in enumerate(tokens[:-2])]
    sales = [
        {
            "region": pick.choice(REGIONS),
            "day": date(2025, 10, 13) + timedelta(pick.randrange(120) if n else 0),
            "card": pick.choice(tokens),
            "qty": pick.randrange(1, 10**9),
            "amount": None if n % 17 == 5 else Decimal(pick.randrange(-9000, 90000)).scaleb(-2),
        }
        for n in range(pick.randrange(40, 260))
    ]
    return sales, cards


def figures(sales, cards):
    paid = [sale for sale in sales if sale["amount"] is not None]
    amounts = [sale["amount"] for sale in paid]
    owners = [card["owner"] for sale in sales for card in cards if card["token"] == sale["card"]]
    sums = [sum(amounts), sum(sale["amount"] * sale["qty"] for sale in paid), sum(amounts) / 100]
    found = [len(sales), len(paid), *sums, statistics.median(amounts), len({sale["region"] for sale in sales})]
    return [*found, max(sale["day"] for sale in sales), len(owners), len(set(owners))]


def flawed(sales, pick):
    """Return the sales with several spellings of each region, and a row of totals at one end."""
    spellings = [str, str, "{} ".format, lambda text: unicodedata.normalize("NFD", text)]
    rows = [sale | {"region": pick.choice(spellings)(sale["region"])} for sale in sales]
    sums = {name: sum(sale[name] or 0 for sale in sales) for name in ("qty", "amount")}
    totals = {"region": "Total", "day": None, "card": None} | sums
    return [*rows, totals] if pick.random() < 0.7 else [totals, *rows]


def spelt(rows, pick, point="."):
    """Return the rows as text, with marks for the missing amounts and short dates."""
    day_form = pick.choice(["%d.%m.%y", "%Y.%m.%d.", "%d %b %Y", "%Y-%m-%d"])

    def cell(name, value):
        if value is None:
            return pick.choice(["n/a", "NaN", "#DIV/0!"]) if name == "amount" else ""
        if isinstance(value, Decimal):
            return str(value).replace(".", point)
        return value.strftime(day_form) if isinstance(value, date) else str(value)

    return [{name: cell(name, value) for name, value in row.items()} for row in rows]


def delimited(delimiter, point=".", end="\n"):
    """Return a writer of two exports joined by `cat`, with units, and the columns of the second in another order."""

    def write(rows, pick):
        rows, names, text = spelt(rows, pick, point), list(rows[0]), io.StringIO()
        if "amount" not in names:
            parts = [(names, rows)]
        else:
            units = {"region": "", "day": "", "card": "", "qty": "pcs", "amount": "EUR"}
            parts = [(names, [units, *rows[:20]]), (names, rows[20:30]), (names[::-1], rows[30:])]
        for order, part in parts:
            writer = csv.DictWriter(text, order, delimiter=delimiter, lineterminator=end)
            writer.writeheader()
            writer.writerows(part)
        return text.getvalue()

    return write


def drawn(left, between, right, rules):
    """Return a writer of aligned or boxed tables. `rules` has the indexes of the lines that get a rule above them."""

    def write(rows, pick):
        lines = [[name.upper() for name in rows[0]], *(list(row.values()) for row in spelt(rows, pick))]
        shown = [[unicodedata.normalize("NFC", cell) for cell in line] for line in lines]
        widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
        padded = [
            [cell + " " * (width - len(seen)) for cell, seen, width in zip(*pair, widths, strict=True)]
            for pair in zip(lines, shown, strict=True)
        ]
        text = [left + between.join(line) + right for line in padded]
        rule = left + between.join("-" * width for width in widths) + right
        for index in rules:
            corner = "|" if rules == [1] and right else "+"
            text.insert(len(text) if index is None else index, rule.replace(" ", "-").replace("|", corner))
        return "\n".join(text) + "\n"

    return write


def json_objects(rows, pick):
    def value(name, item):
        if item is None:
            return pick.choice(["null", '"n/a"']) if name == "amount" else "null"
        return str(item) if isinstance(item, int | Decimal) else json.dumps(str(item))

    return ["{" + ", ".join(f'"{name}": {value(name, item)}' for name, item in row.items()) + "}" for row in rows]


def json_lines(rows, pick):
    lines = json_objects(rows, pick)
    return "\n".join([*lines[:5], "WARN retrying the export", *lines[5:], ""])


def parquet(number_type):
    def write(rows, pick):
        types = {"day": "DATE", "qty": "BIGINT", "amount": number_type}
        cells = ", ".join(f"TRY_CAST(row->>'{name}' AS {types.get(name, 'VARCHAR')}) AS {name}" for name in rows[0])
        return duckdb.connect().sql(f"SELECT {cells} FROM unnest($1) AS t(row)", params=[json_objects(rows, pick)])

    return write


WRITERS = {
    "commas": delimited(","),
    "semicolons": delimited(";", ",", "\r\n"),
    "tabs": delimited("\t"),
    "aligned": drawn("", "   ", "", []),
    "psql": drawn(" ", " | ", "", [1]),
    "mysql": drawn("| ", " | ", " |", [0, 2, None]),
    "markdown": drawn("| ", " | ", " |", [1]),
    "json": lambda rows, pick: "[\n" + ",\n".join(json_objects(rows, pick)) + "\n]\n",
    "json lines": json_lines,
    "parquet": parquet("DECIMAL(12,2)"),
    "parquet of doubles": parquet("DOUBLE"),
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "1"))))
@pytest.mark.parametrize("is_masked", [True, False])
@pytest.mark.parametrize("form", WRITERS)
def test_known_figures_come_out_of_every_format(ai, server, form, is_masked, seed):
    pick = random.Random(f"{form} {is_masked} {seed}")
    sales, cards = made_up(pick)
    for name, rows in {"sales": flawed(sales, pick), "cards": cards}.items():
        written = WRITERS[form](rows, pick)
        if isinstance(written, str):
            (ai.folder / name).write_bytes(written.encode())
        else:
            written.write_parquet(str(ai.folder / name))
    server.script(query(FIGURES), "ok")
    flags = ["-f", pick.choice(["auto", "query"]), *([] if is_masked else ["-p", "mask_secrets=false"])]
    ai("send", *flags, "-a", "sales", "-a", "cards", "what are the figures?")
    assert server.last.texts[-1].startswith("count_star()"), server.last.texts[-1]
    cells = server.last.texts[-1].splitlines()[1].split("\t")
    found = [date.fromisoformat(cell) if cell.count("-") == 2 else Decimal(cell) for cell in cells]
    expected = figures(sales, cards)
    if form == "parquet of doubles":  # A double has too few digits for this sum of products.
        expected[3] = pytest.approx(expected[3], rel=Decimal("1e-13"))
    assert found == expected
    assert bool(ai.files_holding(cards[0]["token"])) <= (not is_masked)
