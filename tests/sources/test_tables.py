import csv
import gzip
import io
import json
import os
import random
import shutil
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from aitools.core.errors import LimitError, UsageError
from aitools.sources import workbooks
from tests.sources.made import contents, finder, read, xlsx, zipped


def rows(text):
    return list(csv.reader(io.StringIO(text, newline="")))


@pytest.mark.parametrize("has_positions", [True, False])
def test_cells_are_as_the_user_sees_them(write, has_positions):
    formats = ["yyyy-mm-dd", "0.0%", "000", '"INV-"00\\-00', "[h]:mm:ss", '0" %"', "#,##0.00"]
    cells = {
        "2026-01-02": ('s="1"', "<v>46024</v>"),
        "2026-01-02 06:00:00": ('s="1"', "<v>46024.25</v>"),
        "7.25%": ('s="2"', "<v>7.2499999999999995E-2</v>"),
        "007": ('s="3" t="n"', "<v>7</v>"),
        "1234": ('s="3"', "<v>1234</v>"),
        "INV-00-42": ('s="4"', "<v>42</v>"),
        "36:00:00": ('s="5"', "<v>1.5</v>"),
        "5": ('s="6"', "<v>5</v>"),
        "1234.567": ('s="7"', "<v>1234.567</v>"),
        "0.3": 0.1 + 0.2,
        "1234567890123456": 1234567890123456,
        "TRUE": ('t="b"', "<v>1</v>"),
        "#DIV/0!": ('t="e"', "<f>1/0</f><v>#DIV/0!</v>"),
        "2": ("", "<f>1+1</f><v>2</v>"),
        "": ('t="str"', '<f>""</f><v></v>'),
        'a,"b"\nc': 'a,"b"\nc',
        "=A1<3": ("", "<f>A1&lt;3</f><v/>"),
    }
    notices = []
    book = write("b.xlsx", xlsx({"S": [list(cells.values())]}, formats, has_positions=has_positions))
    assert rows(read(book, notices.append)["b.xlsx (S)"]) == [list(cells)]
    assert [notice.level for notice in notices] == ["warning"]


def test_a_column_of_numbers_is_written_as_each_alone_would_be(write):
    chance = random.Random(4)
    columns = [
        [chance.randrange(-(10**9), 10**9) * 10.0 ** chance.randrange(*powers) for _ in range(50)]
        for powers in [(0, 1), (-2, 0), (-20, 20)]
    ] + [[round(chance.random() * 100, 2) for _ in range(50)]]
    [text] = read(write("b.xlsx", xlsx({"S": list(zip(*columns, strict=True))}))).values()
    for written, numbers in zip(zip(*rows(text), strict=True), columns, strict=True):
        assert list(map(float, written)) == pytest.approx(numbers, rel=1e-14)
        assert not [each for each in written if each.endswith(".0") or "0000000001" in each.partition(".")[2]]


def test_each_sheet_with_cells_is_a_table_and_a_merged_label_is_in_each_row(write):
    sales = [[], [None, "Report"], [None, "region", "total", "n"], [None, "North", 10, 1], [None, None, None, 2]]
    content = xlsx({"Sales": sales, "Blank": [[None]], "One": [["a"], [], ["b"]]}, merged=["B2:D2", "B4:B5", "C4:C5"])
    expected = ["Report,,\nregion,total,n\nNorth,10,1\nNorth,,2\n", 'a\n""\nb\n']
    assert read(write("b.xlsx", content)) == dict(zip(["b.xlsx (Sales)", "b.xlsx (One)"], expected, strict=True))
    assert list(contents(finder().stream(iter([content]))).values()) == expected
    assert list(read(write("t.zip", zipped({"b.xlsx": content}))).values()) == expected


def test_xls_is_read_as_xlsx_is(write):
    xlwt = pytest.importorskip("xlwt")
    sheet = (book := xlwt.Workbook()).add_sheet("S")
    for column, (value, code) in enumerate([(7, "000"), (0.125, "0%"), (46024, "D-MMM-YY"), (3.0, "General")]):
        sheet.write(0, column, value, xlwt.easyxf(num_format_str=code))
    sheet.row(0).set_cell_error(4, "#DIV/0!")
    book.save("b.xls")
    assert read("b.xls") == {"b.xls (S)": "007,12.5%,2026-01-02,3,#DIV/0!\n"}
    with pytest.raises(UsageError, match=r"cut\.xls: it is damaged"):
        read(write("cut.xls", Path("b.xls").read_bytes()[:2000]))


def test_ods_is_read_as_xlsx_is(write):
    cells = [
        ('office:value-type="float" office:value="7" table:number-rows-spanned="2"', "007"),
        ('office:value-type="percentage" office:value="0.125" table:number-columns-repeated="2"', "13%"),
        ('office:value-type="date" office:date-value="2026-01-02"', "2 Jan"),
        ('table:formula="of:=1/0" office:value-type="string" office:string-value=""', "#DIV/0!"),
    ]
    first = "".join(
        f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>" for attributes, text in cells
    )
    second = '<table:covered-table-cell/><table:table-cell office:value-type="float" office:value="1"/>'
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in (first, second))
    files = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest/>",
        "content.xml": f'<office:document {spaces}><table:table table:name="S">{table}</table:table></office:document>',
    }
    assert read(write("b.ods", zipped(files))) == {"b.ods (S)": "007,12.5%,12.5%,2026-01-02,#DIV/0!\n007,1,,,\n"}


@pytest.mark.parametrize("corner", ["XFD1048576", "BZ1048576"])
def test_a_sheet_that_needs_too_much_memory_is_refused(write, corner, monkeypatch):
    if corner == "BZ1048576" and os.uname().sysname != "Linux":
        pytest.skip("only Linux enforces the limit")
    monkeypatch.setattr(workbooks, "MAX_MEMORY_BYTES", 200 << 20)
    cells = f'<row r="1"><c r="A1"><v>1</v></c></row><row r="1048576"><c r="{corner}"><v>1</v></c></row>'
    with pytest.raises(LimitError, match=r"b\.xlsx.*memory"):
        read(write("b.xlsx", xlsx({"S": cells})))


def test_a_workbook_that_is_too_large_or_damaged_is_named(write):
    with pytest.raises(LimitError, match=r"b\.xlsx.*max_kept"):
        read(write("b.xlsx", xlsx({"S": [["a" * 200_000]]})), max_kept=100_000)
    with pytest.raises(UsageError, match=r"b\.xlsx: it is damaged"):
        read(write("b.xlsx", xlsx({"S": "<row><c><v>1</row>"})))
    with pytest.raises(UsageError, match=r"talk\.pptx: .*PDF"):
        read(write("talk.pptx", zipped({"[Content_Types].xml": "<a/>", "ppt/presentation.xml": "<a/>"})))


def database(path, script):
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.executescript(script)
    return connection


def folder_state():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_a_databases_tables_are_exact_and_its_folder_is_untouched(write, mode):
    script = f"""
        PRAGMA journal_mode = {mode};
        CREATE TABLE "odd ""name" (id INTEGER PRIMARY KEY AUTOINCREMENT, "a,b");
        INSERT INTO "odd ""name" ("a,b") VALUES (9223372036854775807), (0.1 + 0.2), (NULL), ('007'), (x'00ff'),
            (zeroblob(99)), (CAST('in a blob' AS BLOB)), ('a' || char(0) || 'b');
        CREATE TABLE none (n); CREATE TABLE nulls (n); INSERT INTO nulls VALUES (NULL);
        CREATE VIEW seen AS SELECT 1;
    """
    database(name := "a?b#c%20.db", script).close()
    before = folder_state()
    sources = finder().find(name)
    assert [(source.part, source.header) for source in sources] == [
        ('odd "name', True),
        ("none", True),
        ("nulls", True),
    ]
    odd, none, nulls = map(rows, contents(sources).values())
    values = ["a,b", "9223372036854775807", "0.30000000000000004", "", "007", "x'00ff'", "[99 bytes]", "in a blob"]
    assert ([row[1] for row in odd], none, nulls) == ([*values, "a\\x00b"], [["n"]], [["n"], [""]])
    assert folder_state() == before
    assert list(read(write("t.db.gz", gzip.compress(before[name]))).values()) == list(contents(sources).values())
    with pytest.raises(UsageError, match=r"cut\.db: it is damaged"):
        read(write("cut.db", before[name][:5000]))


@pytest.mark.parametrize(
    "table",
    [
        [["a", "b"], ["1", "x"], ["", ""], ["3", ""], ["", ""]],
        [["a;b"], ["x;y"], [""], ["# no"], ["(3 rows)"], ["p|q"]],
        [["name", "sort"], ["kg", "EUR"], ["name", "sort"], ["# c", ""], ["two\nname,sort\nlines", "x"]],
        [["region", "n"], ["N", "1"], ["S", "2"], ["E", "3"], ["Total", "6"]],
    ],
    ids=["nulls", "one column", "like headers", "like totals"],
)
def test_every_row_of_a_database_is_data_whatever_it_looks_like(ai, table):
    names, *values = table
    with closing(database(ai.folder / "t.db", f"CREATE TABLE t ({', '.join(map(repr, names))})")) as connection:
        connection.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(names))})", values)
    found = rows(ai("query", "--sql", "SELECT * FROM t", "t.db").out)
    assert [row or [""] for row in found] == table


def test_only_the_cells_divide_a_sheet(ai):
    table = [["tags", "n"], ["x;y;z", "1"], ["p;q;r", "2"]]
    ai.write("t.xlsx", xlsx({"Sheet1": table}))
    assert rows(ai("query", "--sql", "SELECT * FROM t", "t.xlsx").out) == table


def test_rows_that_are_only_in_the_log_are_read_and_change_the_identity(write):
    with closing(database("t.db", "PRAGMA journal_mode = wal; CREATE TABLE t (n); INSERT INTO t VALUES (1)")) as writer:
        time.sleep(0.03)
        [before] = finder().find("t.db")
        writer.execute("INSERT INTO t VALUES (2)")
        time.sleep(0.03)
        assert finder().find("t.db")[0].identity not in (None, before.identity)
        files = {name: Path(name).read_bytes() for name in ("t.db", "t.db-wal")}
        os.mkdir("copy")
        for name in files:
            shutil.copy(name, "copy")
        for argument in ("t.db", "copy/t.db", write("t.zip", zipped(files))):
            assert list(read(argument).values()) == ['"n"\n1\n2\n']
    assert sorted(os.listdir("copy")) == list(files)


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_all_tables_come_from_one_moment_of_a_database_that_is_being_written(write, mode):
    script = f"PRAGMA journal_mode = {mode}; PRAGMA synchronous = off; CREATE TABLE a (n); CREATE TABLE b (n)"
    writer, done = database("t.db", script), threading.Event()

    def keep_writing():
        while not done.wait(0.001):
            writer.executescript("BEGIN; INSERT INTO a VALUES (1); INSERT INTO b VALUES (1); COMMIT")

    (thread := threading.Thread(target=keep_writing)).start()
    try:
        for _ in range(10):
            a, b = finder().find("t.db")
            first = b"".join(a.chunks())
            time.sleep(0.005)
            assert b"".join(b.chunks()) == first
    finally:
        done.set()
        thread.join()
        writer.close()


@pytest.mark.parametrize("name", ["t.xlsx", "t.db", "t.json"])
@pytest.mark.parametrize("last", [[3.456, "7,25"], ["1,50", "7,25"]])
def test_a_stored_number_keeps_its_point_beside_text_with_a_decimal_comma(ai, name, last):
    table = [[1.234, "1,50"], [2.345, "2,50"], last]
    ai.write("t.xlsx", xlsx({"Sheet": [["weight", "price"], *table]}))
    ai.write("t.json", json.dumps([{"weight": weight, "price": price} for weight, price in table]))
    with closing(database(ai.folder / "t.db", "CREATE TABLE t (weight, price)")) as connection:
        connection.executemany("INSERT INTO t VALUES (?, ?)", table)
    assert ai("query", "--output", "csv", "--sql", "SELECT weight FROM t LIMIT 1", name).out == "weight\n1.234\n"


@pytest.mark.parametrize("titles", [[["Account", 12345], ["Holder", "A Ltd"]], [["Holder", "A Ltd"], ["Opening", 5]]])
def test_pairs_above_a_header_of_three_columns_are_titles(ai, titles):
    table = [["date", "text", "amount"], *([f"2026-01-0{day}", "x", day] for day in range(1, 6))]
    ai.write("t.xlsx", xlsx({"Sheet1": titles + table}))
    assert ai("query", "--sql", "SELECT count(*) AS n, sum(amount) AS s FROM t", "t.xlsx").out == "n,s\n5,15\n"
