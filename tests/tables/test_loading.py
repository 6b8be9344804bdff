"""No value changes on the way into a table."""

import csv
import io
import json
import random
import re
from datetime import date, datetime, timedelta
from decimal import Decimal

import duckdb
import pytest

from aitools.core import messages
from aitools.tables import json_records, reader, staging
from aitools.tables.records import Hints
from tests.query.helpers import Loaded, decimals


def table(rows, delimiter=",", end="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=end).writerows(rows)
    return text.getvalue()


def column(cells, delimiter=",", name="amount"):
    return Loaded(table([["name", name], *(["x", cell] for cell in cells)], delimiter), input="csv")


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1", "-20", "", " 3 "], "BIGINT", [1, -20, None, 3]),
        (["0.1", "2.25", "3", ".5"], "DECIMAL(18,2)", decimals("0.1", "2.25", "3", "0.5")),
        (["1,5", "1.234,56"], "DECIMAL(18,2)", decimals("1.5", "1234.56")),
        (["1,234,567", "950"], "BIGINT", [1234567, 950]),
        (["1\xa0234,5", "7,25"], "DECIMAL(18,2)", decimals("1234.5", "7.25")),
        (["$1,200.50", "-$3.00", "($4.10)"], "DECIMAL(18,2)", decimals("1200.5", "-3", "-4.1")),
        (["12%", "5-", "7%"], "VARCHAR", None),
        (["12.5-", "\N{MINUS SIGN}3"], "DECIMAL(18,1)", decimals("-12.5", "-3")),
        (["1" * 30, "2"], "HUGEINT", [int("1" * 30), 2]),
        (["1.5e-27", "2"], "DOUBLE", [1.5e-27, 2]),
        (["1.2345E+3", "1e-02"], "DECIMAL(38,2)", decimals("1234.5", "0.01")),
        (["\uff11\uff0e\uff15", "2"], "DECIMAL(18,1)", decimals("1.5", "2")),
        (["true", "FALSE"], "BOOLEAN", [True, False]),
        (["2024-01-05", "13/02/2024", "1 Mar 2024"], "DATE", [date(2024, 1, 5), date(2024, 2, 13), date(2024, 3, 1)]),
        (["1/2/2024", "2/13/2024"], "DATE", [date(2024, 1, 2), date(2024, 2, 13)]),
        (["2024-01-05T10:00", "2024-01-06"], "TIMESTAMP", [datetime(2024, 1, 5, 10), datetime(2024, 1, 6)]),
        (["007", "8", "9"], "VARCHAR", None),
        (["1" * 40, "2"], "VARCHAR", None),
        (["+4915112345678", "+4915112345679"], "VARCHAR", None),
        (["192.168.100.200", "10.100.200.100"], "VARCHAR", None),
        (["12e3", "45e1"], "VARCHAR", None),
        (["$1", "€2", "$3"], "VARCHAR", None),
        (["1.5", "2,5"], "VARCHAR", None),
        (["2024-02-30", "2024-02-28"], "VARCHAR", None),
        (["13/01/2024", "01/13/2024"], "VARCHAR", None),
        (["1.2.10", "1.2.11"], "VARCHAR", None),
        (["1", "2", "<5"], "VARCHAR", None),
        (["1", "2", "12a", "n/a"], "VARCHAR", None),
        (["21", "22", "X"], "VARCHAR", None),
        (["1", "2", "3", "inf"], "VARCHAR", None),
        (["1", "2", "3", "admin", "guest"], "VARCHAR", None),
        (["1", "2", *["open"] * 9], "VARCHAR", None),
        (["n/a", "-"], "VARCHAR", None),
        (["true", "false", "true", "maybe"], "VARCHAR", None),
    ],
)
def test_a_column_has_a_type_only_if_every_cell_fits(cells, kind, values):
    loaded = column(cells)
    assert loaded.types["amount"] == kind
    assert [value for (value,) in loaded.sql("SELECT amount FROM data")] == (values or cells)


@pytest.mark.parametrize(
    ("cells", "delimiter", "name", "remark"),
    [
        (["01/02/2024", "03/04/2024"], ",", "day", "day or the month first"),
        (["1.234", "950"], ";", "amount", "decimals or thousands"),
        (["1,234", "950"], "\t", "amount", "decimals or thousands"),
        (["3.10", "3.1"], ",", "version", "'3.10'"),
        (["250.0", "250.00"], ",", "icdCode", "'250.00'"),
        (["2024.1", "2024.2", "2024.10"], ",", "tax_period", "'2024.1' is not '2024.10'"),
        (["2024.9", "2024.10", "2024.11"], ",", "period", "'2024.1' is not '2024.10'"),
        (["3.9", "NULL", "3.10"], ",", "python", "'3.1' is not '3.10'"),
        (["1.99", "1.100"], ",", "build", "'1.1' is not '1.100'"),
        (["9", "10", *["<5"] * 5], ",", "amount", "5 cells like '<5'; the others as numbers"),
        (["05/11/25", "06/11/25"], ",", "day", "day or the month first"),
        (["13.01.02", "13.01.28", "13.02.15"], ",", "day", "day or the year first"),
        (["25-11-01", "25-11-04"], ",", "day", "day or the year first"),
        (["3 Okt 2025", "4 Dez 2025", "5 Nov 2025"], ",", "day", "do not sort by time"),
        (["30 ms", "5 ms", "2 s"], ",", "amount", "which drops or rounds those cells"),
        (["1,5", "2,25", "<1"], ";", "amount", "1 cells like '<1'; the others as numbers: TRY_CAST(replace(amount"),
    ],
)
def test_what_could_be_read_two_ways_stays_text_and_the_outline_says_so(cells, delimiter, name, remark):
    loaded = column(cells, delimiter, name)
    assert loaded.sql(f"SELECT {name} FROM data") == [(cell,) for cell in cells]
    assert remark in loaded.outline


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("net_amount", ["1.5", "1.50"], 1),
        ("q1", ["1.5", "1.50", "2.05"], 2),
        ("q1", ["1.5", "1.50", "-2"], 2),
        ("q1", ["1.5", "2.50", "3", "3.0", "3.00"], 3),
        ("q1", ["1.5", "2.25", "10"], 3),
        ("q1", ["1.50", "2.25", "10"], 3),
        ("q1", [*["1.5"] * 3000, "1.50", "2.05"], 2),
        ("period", [*["1.1"] * 3000, "1.10"], 2),
    ],
    ids=["name", "hundredths", "sign", "zeros", "none padded", "all padded", "late sign", "late merge"],
)
def test_two_spellings_are_one_number_only_in_a_quantity(name, cells, values, monkeypatch):
    monkeypatch.setattr(staging, "_CHUNK", 8000)
    loaded = column(cells, name=name)
    assert loaded.types[name] == ("VARCHAR" if name == "period" else "DECIMAL(18,2)")
    assert loaded.sql(f"SELECT count(DISTINCT {name}) FROM data") == [(values,)]


@pytest.mark.parametrize(
    "text",
    [
        "amount\n1.50\n20\n",
        "Betrag\r\n1,50 €\r\n20,00 €\r\n",
        " amount \n--------\n   1.50\n       \n  20.00\n(3 rows)\n",
        "| item | amount |\n|---|--:|\n| ink | 1.50 |\n| pen | 20 |\n",
    ],
    ids=["csv", "decimal commas", "psql", "markdown"],
)
def test_a_lone_column_and_a_boxed_table_can_be_summed(text):
    assert Loaded(text).sql("SELECT sum(COLUMNS('amount|Betrag')) FROM data") == [(Decimal("21.5"),)]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("28.11.25", "2025-11-28"),
        ("28/11/25", "2025-11-28"),
        ("11/28/25", "2025-11-28"),
        ("28-Nov-25", "2025-11-28"),
        ("99-11-28", "1999-11-28"),
        ("2019.04.19.", "2019-04-19"),
        ("2019. 4. 19.", "2019-04-19"),
        ("19. 4. 2019", "2019-04-19"),
        ("Friday, November 28, 2025", "2025-11-28"),
        ("28 NOV 2025", "2025-11-28"),
        ("9/25/2025, 1:00 PM", "2025-09-25 13:00:00"),
        ("9/25/25 12:30:05\u202fam", "2025-09-25 00:30:05"),
        ("28.11.2025 9:05:00.25", "2025-11-28 09:05:00.25"),
        ("9999-12-31 23:59:59.999", "9999-12-31 23:59:59.999"),
        ("2024-01-05 10:00:00.123456789", "2024-01-05 10:00:00.123456789"),
        ("2024-01-05T10:00:00.123456789+01:00", "2024-01-05 09:00:00.123456789+00"),
        ("2024-01-05T10:00:00.1234567Z", "2024-01-05 10:00:00.1234567+00"),
        ("2024-01-05 10:00:00+02", "2024-01-05 08:00:00+00"),
        ("2024-01-05 10:00:00 UTC", "2024-01-05 10:00:00+00"),
        ("Fri, 28 Nov 2025 10:00:00 -0130", "2025-11-28 11:30:00+00"),
    ],
)
def test_dates_are_read_as_banks_and_shops_export_them(cell, value):
    loaded = column([cell])
    assert (loaded.types["amount"] != "VARCHAR", loaded.sql("SELECT amount::VARCHAR FROM data")) == (True, [(value,)])


@pytest.mark.parametrize("marks", [["n/a"], ["#DIV/0!", "#N/A"], ["NaN", "-", "?", "k.A.", "\\N", "<none>"], ["offen"]])
@pytest.mark.parametrize(
    ("cells", "most"), [(["9", "10,5"], Decimal("10.5")), (["9.1.2024", "10.1.2024"], date(2024, 1, 10))]
)
def test_a_mark_for_a_missing_value_is_null_and_still_to_be_seen(marks, cells, most):
    loaded = column([*marks, *cells, ""], ";")
    assert loaded.sql("SELECT count(*), count(amount), max(amount) FROM data") == [(len(marks) + 3, 2, most)]
    assert loaded.sql("SELECT amount_missing FROM data") == [(mark,) for mark in [*marks, None, None, None]]
    assert f"{len(marks)} cells like" in loaded.outline


def test_numbers_that_come_only_after_many_marks_are_numbers():
    assert column(["n/a"] * 900 + ["9", "10"]).sql("SELECT max(amount) FROM data") == [(10,)]


@pytest.mark.parametrize("clean_rows", [0, 900])
def test_what_cannot_be_seen_parts_no_value_and_case_is_pointed_out(clean_rows):
    loaded = column(["Köln"] * clean_rows + ["Köln", "Köln ", " Köln", "Köln\xa0", "Ko\u0308ln", "KÖLN", " ", "é\0x"])
    groups = loaded.sql("SELECT amount, count(*) FROM data GROUP BY 1")
    assert dict(groups) == {"Köln": clean_rows + 5, "KÖLN": 1, None: 1, "é\0x": 1}
    assert "only in case, as 'KÖLN' and 'Köln'" in loaded.outline


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("diagnosis", ['"250"', '"250.0"', '"250.00"'], ["250", "250.0", "250.00"]),
        ("diagnosis", ['"250"', '"250.0"', '"n/a"'], ["250", "250.0", "n/a"]),
        ("code", ["250", "250.0", "250.10"], decimals("250", "250", "250.1")),
        ("paid", ['"2.5"', '"3.05"', '"4"'], decimals("2.5", "3.05", "4")),
        ("amount", ['"2.5"', '"2.50"'], decimals("2.5", "2.5")),
    ],
)
def test_quoted_json_numbers_that_would_merge_are_codes(name, cells, values):
    assert Loaded("".join(f'{{"{name}": {cell}}}\n' for cell in cells)).sql("FROM data") == [(each,) for each in values]


ODD_JSON = [
    '{"id": 1, "price": 0.12345678901234567890123}',
    '{"id": 123456789012345678901234567890, "price": 0.30000000000000004}',
    '{"id": 1, "late": true}',
    '{"id": 1, "user": {"name": "x", "late": 1}}',
    '{"id": 1, "user": 5}',
    '{"id": {"deep": 1}}',
    '{"id": 1, "id": 2}',
    '{"id": 1, "ID": 2}',
    '{"id": 1, "gap": "250.0"}',
    '{"id": 1, "gap": [1]}',
    '{"id": 1, "user": {"name": "\\ud83d"}}',
    '{"id": 1, "price": NaN}',
    '{"id": 1}{"id": 2}',
    '{"id": 1, "pri',
    "a warning",
    "[1, 2]",
    "",
]


@pytest.mark.parametrize("odd", ODD_JSON)
def test_json_lines_that_bypass_the_reader_give_the_same_table(odd, monkeypatch):
    monkeypatch.setattr(staging, "_BATCH", 500)
    lines = [
        f'{{"id": {n}, "price": {n}.25, "user": {{"name": "é{n}"}}, "tags": [{n}], "gap": null}}' for n in range(99)
    ]
    text = "\n".join([*lines[:70], odd, *lines[70:]])
    direct, read = Loaded(text, lines=5), Loaded(text)
    assert (direct.outline, direct.notices) == (read.outline, read.notices)
    assert [direct.sql(f"FROM {name}") for name in ("data", "apart")] == [read.sql("FROM data"), read.sql("FROM apart")]


def test_regular_json_lines_are_not_parsed_in_python(monkeypatch):
    parsed, parse = [], json_records._parse
    monkeypatch.setattr(json_records, "_parse", lambda lines: parsed.extend(lines) or parse(lines))
    loaded = Loaded("".join(f'{{"n": {n}, "x": {n / 7}, "o": {{"t": "a"}}}}\n' for n in range(500)), lines=10)
    assert (loaded.sql("SELECT sum(n) FROM data"), len(parsed)) == ([(sum(range(500)),)], 10)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("inner", [[], [{"id": 1}, {"id": 2}], '}, {"id"'])
def test_an_array_that_is_cut_into_lines_keeps_its_items(indent, inner, monkeypatch):
    text = json.dumps([{"id": n, "inner": inner} for n in range(300)], indent=indent)
    whole = Loaded(text).sql("FROM data")
    monkeypatch.setattr(staging, "_BATCH", 500)
    assert (Loaded(text, lines=50).sql("FROM data"), len(whole)) == (whole, 300)


def test_a_very_wide_table_has_a_short_outline():
    loaded = Loaded(table([[f"c{n}" for n in range(400)], *[[f"{n}.5", "n/a" if n else "1"] * 200 for n in range(9)]]))
    assert (len(loaded.types), messages.estimate_tokens(loaded.outline) < 1400) == (600, True)


def test_versions_sort_as_the_outline_says():
    loaded = column(["3.9", "3.11", "NULL", "3.10"], name="python")
    key = re.search(r"sort by (.*?);", loaded.outline)[1]
    assert loaded.sql(f"SELECT arg_max(python, {key}) FROM data") == [("3.11",)]


@pytest.mark.parametrize("nulls", [1, 500])
def test_the_word_null_is_no_value_among_numbers(nulls):
    loaded = column([*["NULL"] * nulls, "99", "100"], "\t")
    assert loaded.sql("SELECT count(amount), max(amount) FROM data") == [(2, 100)]


def test_the_word_null_is_no_value_in_any_column_of_mysql():
    rule = "+------+------+\n"
    text = f"{rule}| name | n    |\n{rule}| NULL |   99 |\n| Ann  | NULL |\n| Bob  |  100 |\n{rule}"
    assert Loaded(text).sql("FROM data") == [(None, 99), ("Ann", None), ("Bob", 100)]
    assert next(reader.read([text], 1000, Hints()).rows).value == {"name": "NULL", "n": "99"}


def test_no_block_of_a_second_result_joins_the_first():
    text = "id|amount\n" + "1|2\n" * 198 + "(198 rows)\nid|refund\n" + "7|100\n" * 99
    loaded = Loaded(text, lines=10)
    assert loaded.sql("SELECT count(*), sum(amount), (SELECT count(*) FROM apart) FROM data") == [(198, 396, 100)]


def test_a_lone_column_shows_no_delimiter_to_settle_a_mark_by():
    assert Loaded('amount\n"1,234"\n950\n').types == {"amount": "VARCHAR"}


def test_one_column_settles_the_decimal_mark_of_another():
    assert Loaded("name;price;count\na;1,5;1.200\nb;2,25;950\n").sql("SELECT sum(count) FROM data") == [(2150,)]


def test_times_with_zones_keep_their_instants():
    loaded = column(["2024-01-05T10:00:00+05:30", "2024-01-05T10:00:00Z", "2024-01-05 10:00:00-0100"])
    assert loaded.sql("SELECT epoch(amount) % 86400 / 3600 FROM data") == [(4.5,), (10,), (11,)]


@pytest.mark.parametrize(
    ("usual", "last", "kind"),
    [
        ("7", "1.5", "DECIMAL(18,1)"),
        ("7", "007", "VARCHAR"),
        ("1.5e+1", "1.5e-3", "DECIMAL(38,4)"),
        ("", "5", "BIGINT"),
        ("01/02/2024", "13/02/2024", "DATE"),
    ],
)
def test_the_last_row_counts_as_much_as_the_first(usual, last, kind, monkeypatch):
    monkeypatch.setattr(staging, "_CHUNK", 2000)
    assert column([usual] * 3000 + [last]).types["amount"] == kind


WORDS = [
    "plain",
    "two words",
    'say "hi"',
    "a,b;c",
    "line\nbreak",
    "crlf\r\ninside",
    "  indented",
    "é漢",
    "NULL",
    "\\",
    "#",
]


def spelt(amount, style):
    return {"plain": f"{amount}", "commas": f"{amount:,}"}.get(style) or f"{amount:,}".translate(
        str.maketrans({".": ",", ",": "." if style == "points" else ""})
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_table_has_the_readers_cells_and_exact_sums(seed, monkeypatch):
    monkeypatch.setattr(staging, "_CHUNK", 12000)
    pick = random.Random(seed)
    delimiter, end = pick.choice(",;\t|"), pick.choice(["\n", "\r\n"])
    style = ["plain", "commas", "points", "decimal comma"][seed % 4]
    amounts = [Decimal(pick.randrange(-(10**9), 10**9)).scaleb(-2) for _ in range(600)] + [Decimal("0.12345")]
    days = [date(2024, 1, 13) + timedelta(pick.randrange(400)) for _ in amounts]
    lines = [table([["code", "amount", "day", "note"]], delimiter, end)]
    for number, (amount, day) in enumerate(zip(amounts, days, strict=True)):
        form = pick.choice(["%Y-%m-%d", "%d/%m/%Y", "%d %b %Y", "%d.%m.%Y"])
        row = [f"{number:04}", spelt(amount, style), day.strftime(form), pick.choice(WORDS[: 2 + seed])]
        odd = pick.randrange(150) if number > 20 else None
        row = {0: row[:3], 1: [*row, "extra"], 2: [*row, "", ""]}.get(odd, row)
        lines.append(table([row], delimiter, end) + {3: end, 4: delimiter * 3 + end}.get(odd, ""))
    text = "".join(lines)
    loaded = Loaded(text, lines=pick.choice([1, 7, 40]))
    records = [record.value for record in reader.read([text], 1 << 20, Hints()).rows]
    names = list(loaded.types)
    expected = [
        tuple({**record, "amount": amount, "day": day}.get(name) or None for name in names)
        for record, amount, day in zip(records, amounts, days, strict=True)
    ]
    assert set(names) == {name for record in records for name in record}
    assert loaded.sql("SELECT * FROM data") == expected
    assert loaded.sql("SELECT sum(amount) FROM data") == [(sum(amounts),)]


@pytest.mark.parametrize("seed", range(6))
def test_broken_rows_are_read_as_the_reader_reads_them(seed):
    pick = random.Random(seed)
    delimiter = ",\t"[seed % 2]
    pieces = ["a", "b c", " ", '"', '""', '"q"', delimiter, delimiter, "\n", "\r\n", "\r", "\xa0"]
    good = f"x{delimiter}y{delimiter}z\n"
    noise = ["".join(pick.choices(pieces, k=pick.randrange(8))) + "\n" + good * pick.randrange(4) for _ in range(300)]
    text = f"name{delimiter}city{delimiter}note\n" + good * 120 + "".join(noise)
    loaded = Loaded(text, lines=pick.choice([1, 2, 3]))
    records = [record.value for record in reader.read([text], 1 << 20, Hints()).rows]
    assert loaded.sql("SELECT * FROM data") == [
        tuple(
            re.sub("^ (?! )", "", record.get(name, "").replace("\xa0", " ")).rstrip(" ") or None
            for name in loaded.types
        )
        for record in records
        if isinstance(record, dict)
    ]
    assert loaded.sql("SELECT text FROM apart") == [(record,) for record in records if isinstance(record, str)]


def test_a_warning_names_the_true_line():
    loaded = Loaded("name,city\n" + "a,b\n" * 500 + "a,b,c\n", lines=10)
    assert "line 502 " in loaded.notices[0].text


@pytest.mark.parametrize("as_lines", [True, False])
def test_nested_json_keeps_every_value(as_lines):
    pick = random.Random(1)
    prices = [Decimal(pick.randrange(10**12)).scaleb(-2) for _ in range(500)]
    records = [
        f'{{"id": "{n:03}", "user": {{"name": "{"u" * (n % 3)}", "geo": {{"zip": null}}}}, "price": {price},'
        f' "tags": [{{"n": {n}}}]{", " * (n == 499)}{json.dumps({"late": True})[1:-1] * (n == 499)}}}'
        for n, price in enumerate(prices)
    ]
    loaded = Loaded("\n".join(records) if as_lines else '{"next": "p2", "items": [' + ",\n".join(records) + "]}")
    assert list(loaded.types) == ["id", "user.name", "user.geo.zip", "price", "tags", "late"]
    assert loaded.sql("SELECT * FROM data") == [
        (f"{n:03}", "u" * (n % 3), None, price, f'[{{"n":{n}}}]', n == 499 or None) for n, price in enumerate(prices)
    ]
    assert loaded.sql("SELECT sum(price), sum((tags->0->>'n')::INT) FROM data") == [(sum(prices), sum(range(500)))]
    assert ('"next":"p2"' in loaded.outline) != as_lines


def test_json_records_that_hold_nothing_still_count():
    assert Loaded('[{"a": 1}, {}, {"a": null}]').sql("FROM data") == [(1,), (None,), (None,)]
    assert Loaded("[]").sql("FROM data") == []


def test_json_with_ids_for_keys_loses_nothing_and_its_outline_stays_small():
    loaded = Loaded("\n".join(json.dumps({f"k{n}": f"v{n}"}) for n in range(320)))
    assert loaded.sql("SELECT other FROM data WHERE other IS NOT NULL")[-1] == ('{"k319":"v319"}',)
    assert messages.estimate_tokens(loaded.outline) < 1400
    assert "more columns" in loaded.outline


def test_a_document_with_several_lists_says_how_to_reach_them():
    loaded = Loaded(json.dumps({"users": [{"id": n} for n in range(50)], "orders": [{"sum": 2}] * 70}))
    assert 'like [{"sum":"UBIGINT"}]; unnest(orders::JSON[]) gives' in loaded.outline
    assert loaded.sql("SELECT sum((o->>'sum')::INT) FROM (SELECT unnest(orders::JSON[]) AS o FROM data)") == [(140,)]


@pytest.mark.parametrize("name", ["conversion_rate", "release_cost", "cross_section_area", "cover"])
def test_a_name_that_only_contains_a_word_for_versions_holds_numbers(name):
    assert column(["9.5", "10.25"], name=name).sql(f"SELECT max({name}) FROM data") == [(Decimal("10.25"),)]


@pytest.mark.parametrize("name", ["packages", "entries"])
def test_an_object_with_ids_for_keys_stays_whole(name):
    items = {f"p{n}": {"size": n} for n in range(400)}
    loaded = Loaded(json.dumps({"name": "x", "packages": items} if name == "packages" else items))
    assert f"400 entries; join json_each({name})" in loaded.outline
    assert loaded.sql(f"SELECT count(key), sum((value->>'size')::INT) FROM data, json_each({name})") == [(400, 79800)]


@pytest.mark.parametrize(
    ("text", "query", "expected"),
    [
        (
            json.dumps({"results": [{"a": n} for n in range(500)], "errors": [{"why": "no such user"}] * 40}),
            "SELECT len(errors::JSON[]) FROM kept",
            40,
        ),
        ("".join(f"# note {n}\n" for n in range(19)) + "id,amount\n" + "1,2\n" * 50, "SELECT count(*) FROM kept", 19),
    ],
    ids=["wrapper", "title"],
)
def test_much_beside_the_rows_is_a_table_of_its_own(text, query, expected):
    loaded = Loaded(text)
    assert "data_rest" in loaded.outline
    assert loaded.sql(query, "data_rest") == [(expected,)]


def test_the_year_that_was_assumed_for_a_log_is_told():
    loaded = Loaded("".join(f"Mar  5 14:02:0{n} box cron: ran\n" for n in range(9)), input="lines")
    [(first,)] = loaded.sql("SELECT min(time) FROM data")
    assert f"starts at '{first}'" in loaded.outline


def test_a_later_date_settles_the_order_of_a_logs_earlier_ones():
    loaded = Loaded("".join(f"{day}/04/2026 10:00:00 up\n" for day in (11, 12, 13)), input="lines")
    assert loaded.sql("SELECT DISTINCT month(time) FROM data") == [(4,)]


def test_odd_names_stay_text():
    names = ["id", "ID", 'x"); DROP TABLE kept; --', "order", "two\nlines", "<cell>", "rowid"]
    loaded = Loaded(table([names, *[["a"] * 6 + ["1"]] * 20]), input="csv")
    assert list(loaded.types) == ["id", "ID_2", names[2], "order", "two lines", "<cell>", "rowid"]
    assert '"order" VARCHAR' in loaded.outline


def test_the_outline_is_sql_that_shows_ranges_values_gaps_and_extremes():
    rows = [[n, "north" if n % 4 else "south\n);", "" if n == 5 else 9000 if n == 77 else n % 9] for n in range(200)]
    loaded = Loaded("Sales 2024\n\n" + table([["id", "region", "amount"], *rows, ["", "Total", 1]]))
    for part in ["Sales 2024", "201 rows", "0 to 9000; NULL in 1 rows", "'north' (150)", "77 | north | 9000"]:
        assert part in loaded.outline
    assert "may hold totals" in loaded.outline
    assert len(duckdb.extract_statements(loaded.outline)) == 1


def test_text_is_a_table_of_all_its_lines():
    lines = ['A "quoted" start', "", "  indented, with a comma", "tab\there", "the end"]
    assert Loaded("\r\n".join(lines)).sql("FROM data") == list(enumerate(lines, 1))


def test_a_log_has_times():
    text = "".join(f"2024-05-01T10:00:{second:02}Z INFO tick\n  more\n" for second in range(20))
    assert Loaded(text).sql("SELECT time FROM data WHERE line = 8") == [(datetime(2024, 5, 1, 10, 0, 3),)]
