"""Files with the same column names are one table, with a column `file`."""

import csv
import gzip
import io
import json
import random
import sqlite3
from contextlib import closing
from decimal import Decimal

import duckdb
import pytest

from aitools.core.messages import estimate_tokens
from tests.ask.test_files import write
from tests.query.test_sending import query
from tests.sources import made

BOTH_FORMS = pytest.mark.parametrize("form", ["auto", "query"])  # Under auto, these small files go whole.


@pytest.fixture
def ask(ai, server):
    """Write files to the folder `daily`, and return the rows that each query of them gives."""

    def run(files, *queries, form="query", arguments=("daily",)):
        write(ai, {f"daily/{name}": content for name, content in files.items()})
        server.script(*map(query, queries), "ok")
        run.err = ai("send", "--temp", "-f", form, "how much?", *arguments).err
        results = [seen.texts[-1].split("\n[On the table")[0] for seen in server.requests[-len(queries) :]]
        return [[line.split("\t") for line in text.splitlines()[1:]] for text in results]

    return run


def as_csv(names, rows, **dialect):
    writer = csv.DictWriter(text := io.StringIO(), names, **{"lineterminator": "\n", **dialect})
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_parquet(folder, select):
    duckdb.sql(f"COPY ({select}) TO '{folder / 'made.parquet'}'")
    return (folder / "made.parquet").read_bytes()


@pytest.mark.parametrize(("form", "most_rows"), [("auto", 6), ("query", 6), ("auto", 4000)])
def test_daily_files_are_matched_by_name_however_each_was_saved(ask, form, most_rows):
    chance, files, expected = random.Random(most_rows), {}, []
    for day in range(1, 31):
        rows = [
            {
                "id": day * 10_000 + number,
                "customer": chance.choice(["Ann", "Lee, Bob", 'Cy "C"', "Di;Do", "Ed\nEl", ""][: 1 + day % 6]),
                "amount": Decimal(chance.randrange(100, 10**6)).scaleb(-2),
            }
            for number in range(chance.randint(2, most_rows))
        ]
        text = as_csv(
            chance.choice([["id", "customer", "amount"], ["amount", "id", "customer"]]),
            rows,
            delimiter=chance.choice(",,;"),
            quoting=chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            lineterminator=chance.choice(["\n", "\r\n"]),
        )
        variants = {
            3: text.rstrip(),
            4: "\ufeff" + text,
            5: text.encode("utf-16"),
            6: text.replace("amount", "Amount"),
            7: f"Sales of day {day}\n\n{text}",
            8: gzip.compress(text.encode()),
        }
        files[f"day{day}.csv"] = variants.get(day % 10, text)
        names = [row["customer"] for row in rows if row["customer"]]
        sums = len(rows), sum(row["id"] for row in rows), sum(row["amount"] for row in rows)
        expected.append([f"daily/day{day}.csv", *map(str, (*sums, len(names), len("".join(names))))])
    files["day31.csv"] = "id,customer,amount\n"
    figures = "file, count(*), sum(id), sum(amount), count(customer), coalesce(sum(length(customer)), 0)"
    assert ask(files, f"SELECT {figures} FROM daily GROUP BY 1 ORDER BY min(id)", form=form) == [expected]


@BOTH_FORMS
def test_files_of_different_formats_are_one_table(ask, form):
    files = {
        "a.csv": "item,amount\nbolt,1.50\nnut,2\n",
        "b.tsv": "amount\titem\n3\tbolt\n4\t\n",
        "c.json": '[{"item": "bolt", "amount": 5.125}, {"Item": "nut", "amount": 6}]',
        "d.jsonl": '{"amount": 7, "item": "bolt"}\n',
        "e.yaml": "- item: bolt\n  amount: 8\n- item: nut\n  amount: 9\n",
        "f.xlsx": made.xlsx({"Sheet1": [["Item", "Amount"], ["bolt", 10], ["nut", 11.5]]}),
    }
    figures = "SELECT sum(amount), count(item), count(DISTINCT file) FROM daily"
    assert ask(files, figures, form=form) == [[["67.125", "10", "6"]]]


@pytest.mark.parametrize("others", [{}, {"c.csv": "password,amount,day\nzz9Pl4ralZ,4.5,2026-01-03\n"}])
def test_parquet_files_are_matched_by_name_and_masked(ai, ask, others):
    files = {
        "a.parquet": as_parquet(ai.folder, "SELECT 1 AS amount, DATE '2026-01-01' AS day, 'hunter2Abc' AS password"),
        "b.parquet": as_parquet(ai.folder, "SELECT 's3cr3tXyz' AS password, DATE '2026-01-02' AS day, 2.5 AS Amount"),
    }
    [rows] = ask(files | others, "SELECT file, amount * 2, day(day), password[:7] FROM daily")
    expected = [["daily/a.parquet", "2.0", "1"], ["daily/b.parquet", "5.0", "2"], ["daily/c.csv", "9.0", "3"]]
    assert rows == [[*row, "MASKED_"] for row in expected[: 2 + len(others)]]


def test_a_damaged_parquet_file_is_named(ai):
    sound = as_parquet(ai.folder, "FROM range(1000)")
    write(ai, {"daily/a.parquet": sound, "daily/b.parquet": sound[:6] + b"\xff" * 50 + sound[56:]})
    assert "cannot read daily/b.parquet as Parquet" in ai("send", "how many?", "daily", status=2).err


@pytest.mark.parametrize("count", [2, 1500])
@pytest.mark.parametrize("suffix", ["yaml", "json", "jsonl"])
def test_dumps_of_records_are_one_table(ask, suffix, count):
    def dump(restarts):
        pods = [{"metadata": {"name": f"web-{n}", "note": "x" * 150}, "restarts": n} for n in restarts]
        if suffix == "jsonl":
            return "".join(json.dumps(pod) + "\n" for pod in pods)
        if suffix == "json":
            return json.dumps({"apiVersion": "v1", "items": pods, "kind": "List"}, indent=1)
        items = "".join(f"\n- metadata:\n    name: web-{n}\n  restarts: {n}" for n in restarts)
        return f"apiVersion: v1\nitems:{items or ' []'}\nkind: List\n"

    restarts = [range(count), range(7, 8), range(0), range(count)]
    files = {f"{n}.{suffix}.gz": gzip.compress(dump(each).encode()) for n, each in enumerate(restarts)}
    figures = """SELECT count("metadata.name"), count(*), sum(restarts), count(DISTINCT file) FROM pods"""
    expected = [str(2 * count + 1), str(2 * count + 1), str(count * (count - 1) + 7), "3"]
    assert ask(files, figures, form="auto", arguments=("-a", "pods=daily/*.gz")) == [[expected]]


def test_long_json_documents_are_grouped_by_their_records(ask):
    document = json.dumps({"items": [{"name": "x" * 100, "size": 1}] * 3000})
    assert ask({"a.json": document, "b.json": document}, "SELECT sum(size) FROM daily") == [[["6000"]]]


@BOTH_FORMS
def test_each_files_totals_and_title_are_kept_apart_under_its_name(ask, form):
    files = {
        "a.csv": "Monday\n\nitem,amount\nbolt,10\nnut,20\npin,35\nTotal,65\n",
        "b.csv": "item,amount\nbolt,1\nnut,2\npin,4\n",
        "c.csv": "amount,item\n5,bolt\n6,nut\n11,Total\n",
        "d.csv": "item,amount\nbolt,100\nTotal,100\n",
        "e.csv": "item,amount\nTotal,0\n",
    }
    totals, apart = ask(files, "SELECT sum(amount) FROM daily", "SELECT file, role FROM apart.daily", form=form)
    assert totals == [["183"]]
    assert apart == [["daily/a.csv", "title"], *([f"daily/{name}.csv", "totals"] for name in "acde")]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["n,v\n1,1.50\n2,1.234\n", "n;v\n3;2,50\n4;1.234\n"], ["1.500", "1.234", "2.500", "1234.000"]),
        (["n;v\n1;1.50\n", "n;v\n2;2,50\n", "n;v\n3;7\n"], ["1.50", "2.50", "7.00"]),
        (["n;v\n1;1,50\n", "n;v\n2;1.234\n"], ["1.50", "1234.00"]),
        (["n;v\n1;1.50\n", "n;v\n2,5;1.234\n"], ["1.50", "1234.00"]),
        (["n,v\n1,1.50\n", "n;v\n2;1.234\n"], None),
        (['n,v\n1,"1,50"\n', "n,v\n2,1.234\n"], None),
        (["n,v\n1,$5\n", "n;v\n2;5 €\n"], None),
        (["n,v\n1,1.5\n", "n;v\n2;\n"], ["1.5", "NULL"]),
        (["n,v\n1,1.5\n1,2\n1,n/a\n", "n;v\n2;2,5\n"], ["1.5", "2.0", "NULL", "2.5"]),
        (["n,v\n1,007\n", "n;v\n2;12\n"], None),
        (["n,v\n1,01/02/2026\n", "n,v\n2,13/02/2026\n"], ["2026-02-01", "2026-02-13"]),
        (["n,v\n1,1/13/2026\n1,1/2/2026\n", "n,v\n2,14/1/2026\n"], ["2026-01-13", "2026-01-02", "2026-01-14"]),
        (["n,v\n1,1/13/2026\n", "n,v\n2,14/1/2026\n", "n,v\n3,1/2/2026\n"], None),
        (["n,v\n1,1/13/2026\n", "n;v\n2;1/2/2026\n"], None),
    ],
)
def test_no_file_is_read_by_anothers_way_of_writing_numbers_or_dates(ask, texts, values):
    [rows] = ask({f"{n}.csv": text for n, text in enumerate(texts)}, "SELECT v, typeof(v) = 'VARCHAR' FROM daily")
    if values:
        assert rows == [[value, "false"] for value in values]
    else:
        assert {is_text for _, is_text in rows} == {"true"}


@BOTH_FORMS
def test_a_column_named_file_is_kept(ask, server, form):
    files = {"a.csv": "file,size\nx.txt,1\ny.txt,3\n", "b.csv": "size,file\n2,z.txt\n"}
    assert ask(files, "FROM daily WHERE size = 2", form=form) == [[["z.txt", "2", "daily/b.csv"]]]
    assert "2 files, which file_2 names" in server.last.raw.decode()


def test_warnings_and_errors_name_their_file_and_line(ai, ask):
    rows = "".join(f"{n},name {n}\n" for n in range(10_000))
    files = {"a.csv": f"id,name\n{rows}", "b.csv": f"id,name\n{rows}1,Lee,Bob\n", "c.csv": b"id,name\n1,Ren\xe9\n"}
    assert ask(files, "SELECT count(*) FROM daily") == [[["20002"]]]
    assert "daily/b.csv: line 10002 has more cells" in ask.err and "daily/c.csv: bytes that are not" in ask.err
    write(ai, {"daily/d.csv": f"id,name\n{rows}\0\n"})
    assert "daily/d.csv: the input is binary" in ai("send", "-f", "query", "how many?", "daily", status=2).err


def test_hundreds_of_files_take_few_descriptors_and_a_short_outline(ai, server):
    write(ai, {f"daily/{n}.csv": f"item,amount\nbolt,{n}\nnut,2\nTotal,{n + 2}\n" for n in range(400)})
    server.script(query("SELECT sum(amount) FROM daily"), "ok")
    ai.sh("ulimit -n 100; ai-send -f query 'how much?' daily")
    assert server.last.texts[-1].splitlines()[1] == str(sum(range(2, 402)))
    sent = "".join(server.requests[0].texts)
    assert "800 rows of 400 files" in sent and estimate_tokens(sent) < 2000


def test_many_tables_go_in_one_short_list_and_can_be_joined(ai, server):
    with closing(sqlite3.connect(ai.folder / "shop.db")) as shop:
        shop.executescript("".join(f"CREATE TABLE t{n} AS SELECT 1 AS id, {n} AS v{n};" for n in range(22)))
    server.script(query("SELECT v3 + v21 FROM t3 JOIN t21 USING (id)"), "ok")
    ai("send", "-f", "query", "how much?", "shop.db")
    assert server.last.texts[-1].splitlines()[1] == "24"
    sent = "".join(server.requests[0].texts)
    assert "CREATE TABLE t21 (id BIGINT, v21 BIGINT); -- 1 rows" in sent and estimate_tokens(sent) < 1000


def test_a_saved_query_runs_over_several_files(ai):
    write(ai, {"daily/a.csv": "item,amount\nbolt,1.50\n", "daily/b.csv": "amount;item\n2,25;nut\n"})
    ran = ai("query", "--sql", "SELECT file, item, amount FROM daily", "daily")
    assert ran.out == "file,item,amount\ndaily/a.csv,bolt,1.50\ndaily/b.csv,nut,2.25\n"


def test_a_series_that_gains_a_column_stays_one_table_and_one_that_renames_it_does_not(ai):
    write(ai, {f"daily/sales-{day}.csv": f"day,shop,amount\n{day},a,1\n" for day in (1, 3)})
    write(ai, {"daily/sales-2.csv": "day,shop,amount,coupon\n2,a,5,x\n"})
    assert ai("query", "--sql", "SELECT day, coupon FROM daily", "daily").out == "day,coupon\n1,\n2,x\n3,\n"
    write(ai, {"daily/sales-2.csv": "day,shop,price\n2,a,5\n"})
    assert "sales_2 has" in ai("query", "--sql", "SELECT sum(amount) FROM sales", "daily", status=2).err


@pytest.mark.parametrize("argument", ["daily", "daily/*.csv"])
def test_a_file_with_a_hole_is_named_and_not_left_out(ai, argument):
    write(ai, {"daily/a.csv": "n,m\n1,2\n", "daily/b.csv": "n,m\n3,4\n" + "\0" * 300})
    assert "daily/b.csv" in ai("query", "--sql", "FROM daily", "-a", argument, status=2).err


def test_a_table_that_lacks_one_of_its_folders_files_does_not_bear_the_folders_name(ai):
    write(ai, {"daily/mon.csv": "k,amount\na,1\n", "daily/tue.csv": "k,amount\na,2\n", "daily/wed.csv": "k,amt\na,4\n"})
    assert "wed has" in ai("query", "--sql", "SELECT sum(amount) FROM daily", "daily", status=2).err
