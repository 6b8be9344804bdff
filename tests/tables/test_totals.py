"""A row of totals is kept apart, and a row of data never is."""

import random
from decimal import Decimal

import pytest

from aitools.tables import staging
from tests.query.helpers import Loaded


def loaded_from(lines):
    return Loaded(lines.replace(" / ", "\n") + "\n", input="csv")


@pytest.mark.parametrize(
    ("lines", "rows", "total", "apart"),
    [
        ("item,amount / a,1 / b,2 / c,4 / Total,7", 3, 7, 1),
        ("item,amount / GRAND TOTAL:,7 / a,1 / b,2 / c,4", 3, 7, 1),
        ("item,amount / a,1 / b,2 / c,4 / ,7", 3, 7, 1),
        ("item,amount / a,1 / b,2 / Summe,3 / Printed on Monday,", 2, 3, 2),
        ("item,amount / a,33 / b,33 / c,33 / Total,100", 3, 99, 1),
        ("item,amount / a,100.25 / b,200.30 / Total,301", 2, "300.55", 1),
        ("item,amount / a,101 / b,202 / c,1404 / Total sales,1707", 3, 1707, 1),
        ("item,amount / a,1 / b,2 / c,9 / Average,4 / Total,12 / Count,3", 3, 12, 3),
        ("item,amount / a,1 / b,2 / Subtotal,3 / c,4 / Subtotal,4 / Total,7", 3, 7, 3),
        ("item,amount / a,10 / b,20 / Subtotal,30 / Tax,6 / Total,36", 3, 36, 2),
        ("item,amount / a,1 / b,2 / c,2 / North total,5 / d,4 / e,4 / f,1 / South total,9", 6, 14, 2),
        ("id,item,price,amount / 1,a,2,10 / 2,b,3,20 / 3,c,3,40 / Total,3 items,2.6667,70", 3, 70, 1),
        ("country,people,amount / a,1201,17 / b,3407,29 / c,5003,31 / World,9611,77", 3, 77, 1),
        ("day,item,amount / 2024-01-01,a,10.25 / 2024-01-02,b,20.5 / 2024-01-03,c,1 / ,Kaikki,31.75", 3, "31.75", 1),
        ("item,amount / a,11 / b,25 / c,70 / d,5 / Total,111 / Median,18 / Largest,70 / Least,5", 4, 111, 4),
        ("item,amount / a,11 / b,25 / c,70 / d,5 / Min,5 / Max,70 / Total,111", 4, 111, 3),
        ("item,amount / a,11 / b,25 / c,70 / d,0 / Total,106 / Max,70", 4, 106, 2),
        ("item,who,amount / a,x,11 / b,y,25 / c,z,70 / Total,,106 / Paid,,50 / Open,,56", 3, 106, 3),
        ("item,amount / In, / a,90 / b,50 / Total in,140 / Out, / c,30 / d,45 / Total out,75 / Net,65", 6, 215, 3),
        (
            "item,amount / a,900 / b,500 / Total sales,1400 / c,300 / d,45 / Total goods,345 / Gross,1055"
            " / e,10 / f,20 / g,70 / Total other,100 / Before tax,955 / Tax,200 / Net,755",
            8,
            2045,
            6,
        ),
        (
            "day,item,amount / 2024-01-01,a,10 / 2024-01-02,b,20 / 2024-01-03,c,4 / ,Übertrag,34 / ,Vortrag,34"
            " / 2024-01-04,d,5 / ,Total,39",
            4,
            39,
            3,
        ),
        ("year,amount / 2020,10 / 2021,25 / 2022,31 / ,66", 3, 66, 1),
        ("rowid,index,part,amount / a,1,x,1 / b,1,y,2 / Total,2,,3", 2, 3, 1),
    ],
)
def test_totals_are_kept_apart(lines, rows, total, apart):
    loaded = loaded_from(lines)
    figures = "SELECT count(*), sum(amount), (SELECT count(*) FROM apart) FROM data"
    assert loaded.sql(figures) == [(rows, Decimal(total), apart)]
    assert "may hold totals" not in loaded.outline


def test_totals_are_found_in_any_chunk_of_a_long_input(monkeypatch):
    monkeypatch.setattr(staging, "_CHUNK", 2000)
    loaded = Loaded("item,amount\n" + "a,3\n" * 3000 + "Total,9000\n", lines=200)
    assert loaded.sql("SELECT count(*), sum(amount) FROM data") == [(3000, 9000)]


def test_a_totals_row_spoils_no_type_and_is_given_as_it_came():
    loaded = loaded_from("id,price,amount / 1,2,10 / 2,3,20 / 3,3,40 / Total (3),2.6667,70")
    assert loaded.types == dict.fromkeys(["id", "price", "amount"], "BIGINT")
    assert loaded.sql("FROM apart") == [("totals", None, "id: Total (3), price: 2.6667, amount: 70")]
    assert "amount: 70" in loaded.outline


@pytest.mark.parametrize(
    ("lines", "rest"),
    [
        ("item,amount / a,1 / b,2 / c,4 / d,7", 7),
        ("item,amount / d,7 / a,1 / b,2 / c,4", 7),
        ("item,amount / a,1 / b,2 / c,4 / Total Recall,7", 7),
        ("item,amount / rent,901.25 / food,312.5 / fun,41 / salary,1254.75", "1254.75"),
        ("id,item,qty,amount / 1,a,3,9.99 / 2,b,4,13.32 / 3,c,5,16.65 / 4,d,12,39.96", "39.96"),
        ("day,note,amount / 2024-01-01,a,10.25 / 2024-01-02,b,20.5 / 2024-01-03,c,1 / 2024-01-04,,31.75", "31.75"),
        ("id,item,amount / 1,a,10 / 2,b,20 / 3,c,40 / 4,,70", 70),
        ("note,amount / x,1 / ,2 / ,4 / ,7", 7),
        ("item,amount / a,1 / b,2 / c,4 / Total,9", 7),
        ("firm,amount / Shell,1 / BP,2 / Total,3 / Eni,7", 10),
        ("item,amount / a,1 / b,2 / c,4 / d,8 / e,3 / Total (9 rows),31", 18),
        ("item,who,amount / a,x,1 / b,x,2 / c,y,4 / d,y,8 / e,y,3 / Yhteensä,,31 / Suurin,,9", 18),
        (f"item,amount / {'a,10 / ' * 12}Yhteensä,123", 120),
        (f"day,amount / {'2024-01-01,10 / ' * 6}Yhteensä,75", 60),
        ("item,amount / a,1 / b,2 / c,4 / a,7", 7),
        ("sex,amount / m,1 / f,2 / Total,4 / m,5 / f,6 / Total,11", 14),
    ],
)
def test_a_row_that_may_be_data_stays_and_is_pointed_out(lines, rest):
    loaded = loaded_from(lines)
    assert loaded.sql("SELECT count(*) FROM data") == [(lines.count(" / "),)]
    where = loaded.outline.partition(", add ")[2].partition("\n")[0]
    assert loaded.sql(f"SELECT sum(amount) FROM data {where}") == [(Decimal(rest),)]


@pytest.mark.parametrize(
    "lines",
    [
        "item,amount / a,1 / b,2 / c,3",
        "item,amount / a,1 / b,2 / c,4 / Total Recall,9",
        "item,who,amount / a,x,1 / b,x,2 / c,,3 / d,y,8 / e,y,3 / f,y,3 / g,,4",
        "rating,amount / Good,10 / Poor,30 / Average,20",
        "item,amount / a,0 / b,0 / c,0 / d,0 / ,0",
    ],
)
def test_ordinary_rows_raise_no_doubt(lines):
    loaded = loaded_from(lines)
    assert (loaded.sql("FROM apart"), "totals" in loaded.outline) == ([], False)


@pytest.mark.parametrize("seed", range(4))
def test_subtotals_at_two_levels_are_found_throughout_a_long_table(seed):
    pick = random.Random(seed)
    lines, amounts = [], []
    for region in "abc":
        start = len(amounts)
        for city in range(pick.randint(2, 6)):
            own = [pick.randrange(-99, 9999) for _ in range(pick.randint(1, 30))]
            lines += [f"{region},{region}{city},{amount}" for amount in own] + [f",{region}{city} Total,{sum(own)}"]
            amounts += own
        lines.append(f"{region} Total,,{sum(amounts[start:])}")
    lines.append(f"Grand Total,,{sum(amounts)}")
    loaded = loaded_from(" / ".join(["region,city,amount", *(lines[::-1] if seed % 2 else lines)]))
    assert loaded.sql("SELECT count(*), sum(amount) FROM data") == [(len(amounts), sum(amounts))]


def test_sums_that_are_carried_forward_are_found_without_a_last_total():
    pick, lines, total = random.Random(1), ["day,item,amount"], 0
    for page in range(4):
        lines += [f",To next page,{total}", lines[0], f",From last page,{total}"] if page else []
        amounts = [pick.randrange(100, 9999) for _ in range(30)]
        lines += [f"2024-01-{day:02},thing,{amount}" for day, amount in enumerate(amounts, 1)]
        total += sum(amounts)
    assert loaded_from(" / ".join(lines)).sql("SELECT count(*), sum(amount) FROM data") == [(120, total)]


def test_a_row_below_a_sure_total_stays():
    loaded = loaded_from("item,amount / a,1001 / b,2002 / c,4004 / Total,7007 / d,12")
    assert loaded.sql("SELECT count(*), sum(amount) FROM data") == [(4, 7019)]


def test_small_numbers_with_empty_cells_lose_no_row_by_chance():
    for seed in range(25):
        pick = random.Random(seed)
        lines = [f"n{row},{pick.choice([*'xyzxyz', ''])},{pick.randint(0, 6)}" for row in range(pick.randint(3, 14))]
        assert loaded_from(" / ".join(["item,who,amount", *lines])).sql("FROM apart") == []


@pytest.mark.parametrize("lines", [1, 7, 1000])
@pytest.mark.parametrize("count", [3, 300])
@pytest.mark.parametrize(
    "text",
    [
        "Account,1\nOpening,5.00\n\n{0}Account,2,\nOpening,,9.00\n\n{0}",
        "Opening,,5.00\n{0}Opening,,9.00\n{0}",
        "{0}{0}\nBy shop\nshop,visits,amount\nx,3,50.00\n",
        "{0}{0},,\nshop,amount,\nx,50.00,\n",
    ],
)
def test_titles_between_tables_and_a_summary_below_are_no_rows(text, count, lines):
    loaded = Loaded(text.format("day,shop,amount\n" + "2024-05-01,x,1.50\n" * count), lines=lines)
    assert loaded.sql("SELECT count(*), sum(amount) FROM data") == [(2 * count, 3 * count)]
    assert loaded.types["day"] == "DATE"
