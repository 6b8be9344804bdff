import csv
import io
import json
import random

import pytest

from aitools.core.errors import UsageError
from aitools.tables.glance import is_plain_table
from aitools.tables.reader import read
from aitools.tables.records import Hints
from tests.input.helpers import pipeline, records, rendered
from tests.tables.printing import DELIMITED, PRINTERS, aligned, delimited

CSV = "id,name,total\n007,José,1.50\n8,Ann Lee,20\n"
ROWS = [{"id": "007", "name": "José", "total": "1.50"}, {"id": "8", "name": "Ann Lee", "total": "20"}]


def cells(text, **options):
    found = records(text, **options)
    return [list(found[0]), *(list(row.values()) for row in found)]


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        *(CSV.replace(",", delimiter) for delimiter in (";", "\t", "|", ", ")),
        *(CSV.replace("\n", end) for end in ("\r\n", "\r", ",\n", "\n\n", "\n,,\n", "\n  \n")),
        CSV.rstrip(),
        "sep=;\n" + CSV.replace(",", ";"),
        f"```csv\n{CSV}```",
    ],
)
def test_csv_gives_the_same_cells_however_it_was_saved(text):
    assert records(text, size=5) == ROWS


@pytest.mark.parametrize(
    "title", ["Sales\n\n", "Sales,,\n,,\n", "Sales\nExported,2024-01-02\n", "Sales\n# regions: north, south, east\n"]
)
def test_a_title_is_kept_and_is_not_the_header(title):
    found = records(title + CSV)
    assert (found[0], found[-2:]) == ("Sales", ROWS)


def test_decimal_commas_do_not_pass_for_separators():
    assert records("item;price, net\nink;1,50\npen;2,00\n")[0] == {"item": "ink", "price, net": "1,50"}


def test_repeated_names_ragged_rows_and_quoted_newlines_lose_nothing():
    notices = []
    assert records('id,id,note\n1,2,"a\n""b"""\n3\n4,5,6,7\n', notices=notices) == [
        {"id": "1", "id_2": "2", "note": 'a\n"b"'},
        {"id": "3"},
        {"id": "4", "id_2": "5", "note": "6", "column4": "7"},
    ]
    assert "line 5 has more cells" in notices[0].text


def test_a_stray_quote_swallows_no_rows():
    assert cells('id\tname\n1\t"Big" Al\n2\t"open\n3\tCy\n')[1:] == [["1", '"Big" Al'], ["2", '"open'], ["3", "Cy"]]
    with pytest.raises(UsageError, match="line 3"):
        records('id,name\n1,a\n2,"b,c\n3,d\n', input="csv")


def test_a_first_row_of_data_is_not_taken_for_names():
    assert records("1,Ann\n2,Bob\n") == ["1,Ann", "2,Bob"]
    assert cells("1,Ann\n2,Bob\n", input="csv") == [["column1", "column2"], ["1", "Ann"], ["2", "Bob"]]
    assert cells("a@example.com\nb@example.com\n", input="csv") == [["column1"], ["a@example.com"], ["b@example.com"]]


@pytest.mark.parametrize(
    "text",
    [
        "The parcel never came,Ann\nGreat service,Bob\nWrong size sent,Cy\n",
        "12 High St,Leeds\n4 Mill Lane,York\n",
        "Ann,Paris\nBob,Oslo\nCy,Rome\nDi,Bern\n",
        "Great product,Ann\nToo small,Bob\n",
        "user,login\nadmin,logout\nuser,logout\n",
        "thanks,Ann\nGood,Bob\nBad,Cy\nFine,Di\n",
        "Good\nArrived late\nToo small; sent it back\nLoved it\n",
    ],
)
def test_a_first_row_that_may_be_data_is_a_header_only_in_a_csv_file_and_with_a_warning(text):
    lines, notices = text.splitlines(), []
    assert records(text) == lines
    assert [",".join(row) for row in cells(text, input="csv", notices=notices)] == lines
    assert [(notice.level, lines[0] in notice.text, "--no-header" in notice.text) for notice in notices] == [
        ("warning", True, True)
    ]
    assert [",".join(row) for row in cells(text, input="csv", header=False)[1:]] == lines
    assert [",".join(row) for row in cells(text, input="csv", header=True)] == lines


@pytest.mark.parametrize(
    "text",
    [
        "Customer Name,Order Status\nAnn,Late\n",
        "order_ref,agentId\na,b\n",
        "name,fruit,origin\nAnn,Lime,Peru\n",
        "fruit,stock\nlime,4\n",
        "product,2023\nink,5\n",
        "satz,sprache\nGuten Tag,de\nGood day,en\n",
        "#id,name\n1,Ann\n",
        "# id,name\n1,Ann\n2,Bob\n",
    ],
)
def test_a_header_is_known_by_a_sure_sign(text):
    assert [",".join(row) for row in cells(text, input="csv")] == text.splitlines()


@pytest.mark.parametrize("odd", ["Too small; sent it back", "Late, but fine", "a|b", "name, address wrong", "x;y,z"])
@pytest.mark.parametrize("kind", ["csv", "tsv"])
def test_a_delimiter_in_the_only_column_divides_nothing(odd, kind):
    rows = ["Good", "Arrived late", odd, "Loved it", "Never again"]
    assert records("\r\n".join(["review", *rows]), input=kind) == [{"review": row} for row in rows]


@pytest.mark.parametrize("end", ["\n", ",\n"])
@pytest.mark.parametrize("values", ["N/A 1.5e+3 -2 7 8", "2024-01-02 2024-01-03", "ann@example.com bob@example.com"])
def test_a_name_above_numbers_dates_or_addresses_is_a_column(values, end):
    assert records(end.join(["seen", *values.split(), ""])) == [{"seen": value} for value in values.split()]


@pytest.mark.parametrize("delimiter", ",;|")
def test_a_tsv_file_may_have_another_delimiter(delimiter):
    assert records(CSV.replace(",", delimiter), input="tsv") == ROWS


def test_quotes_that_would_swallow_rows_are_named():
    text, notices = 'id\ttext\n1\t"Never again\n2\tfine\n3\the said wow"\n4\tlast\n', []
    with pytest.raises(UsageError, match=r"line 2 opens a quote.*line 4"):
        records(text)
    assert len(records(text, input="csv", notices=notices)) == 2
    assert "line 2 opens a quote" in notices[0].text


@pytest.mark.parametrize("padding", ["", " "])
def test_a_decomposed_accent_leaves_columns_as_they_are(padding):
    text = f"Pre\u0301nom  {padding}Age  Ville\nZoe\u0308     {padding}31   Lyon\nAnn     4    Oslo\n"
    assert cells(text) == [["Pre\u0301nom", "Age", "Ville"], ["Zoe\u0308", "31", "Lyon"], ["Ann", "4", "Oslo"]]
    assert rendered(text, fields=["Prénom"]) == "Prénom\nZoe\u0308\nAnn\n"


def test_a_cell_that_lines_up_with_a_word_of_its_name_does_not_split_it():
    text = "Filesystem  Use% Mounted on\n/dev/sda1    24% /\n/dev/sdb1    88% /mnt/My Docs\n"
    assert rendered(text, fields=["Mounted on"]) == "Mounted on\n/\n/mnt/My Docs\n"


def test_a_named_field_shows_which_row_is_the_header():
    assert rendered("fruit,colour\nlime,green\n", fields=["colour"]) == "colour\ngreen\n"


def test_a_header_with_no_rows_is_not_lost():
    assert rendered("id,name\n", "table", input="csv") == "id\tname\n"
    assert records("a,b\n", input="csv", header=True) == ["a,b"]


def test_the_dialect_and_the_original_rows_are_available():
    found = read(['Title\r\nid;note\r\n1;"a\r\nb"\r\n2;c'], 1000, Hints())
    assert (found.header, found.head, found.dialect) == (("id", "note"), "Title\r\nid;note\r\n", (";", "\r\n", False))
    assert [(row.text, row.line) for row in found.rows] == [('1;"a\r\nb"\r\n', 3), ("2;c", 5)]


def test_any_csv_survives():
    chance = random.Random(0)
    for _ in range(300):
        header = ["id", "name", "note", "size"][: chance.randrange(2, 5)]
        rows = [
            [str(index), *("".join(chance.choices('ab ,;\t"\né0', k=chance.randrange(6))) for _ in header[1:])]
            for index in range(chance.randrange(1, 8))
        ]
        file = io.StringIO()
        csv.writer(file, delimiter=chance.choice(",;\t"), quoting=chance.choice([0, 1])).writerows([header, *rows])
        assert cells(file.getvalue()) == [header, *rows], file.getvalue()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "CONTAINER ID   IMAGE     STATUS                   PORTS     NAMES\n"
            "4c01db0b339c   nginx     Up 2 hours               80/tcp    web\n"
            "d7886598dbe2   redis:7   Exited (0) 3 days ago              cache\n",
            "CONTAINER ID|IMAGE|STATUS|PORTS|NAMES/4c01db0b339c|nginx|Up 2 hours|80/tcp|web"
            "/d7886598dbe2|redis:7|Exited (0) 3 days ago||cache",
        ),
        (
            "NAME    RESTARTS      NOMINATED NODE   AGE\napi-1   3 (2m ago)    <none>           5d\n",
            "NAME|RESTARTS|NOMINATED NODE|AGE/api-1|3 (2m ago)|<none>|5d",
        ),
        (
            "USER   PID    VSZ TTY  COMMAND\nroot     1   1280 ?    init  splash\nann    212      0 tty1 sh\n"
            "bob    300 1234567890 ? java -jar x\n",
            "USER|PID|VSZ|TTY|COMMAND/root|1|1280|?|init  splash/ann|212|0|tty1|sh/bob|300|1234567890|?|java -jar x",
        ),
        (
            "Filesystem  Size Use% Mounted on\ntmpfs        12G   0% /My Volume\nsda1        252G  24% /\n",
            "Filesystem|Size|Use%|Mounted on/tmpfs|12G|0%|/My Volume/sda1|252G|24%|/",
        ),
        (
            "         total   used  shared\nMem:      3861    222      11\nSwap:     2097      0\n",
            "column1|total|used|shared/Mem:|3861|222|11/Swap:|2097|0|",
        ),
        ("name    kind\n------- ----\nink     a b\n", "name|kind/ink|a b"),
        (
            "NAME      CITY    AGE\n山田 太郎         30\nAnn       Oslo    4\n",
            "NAME|CITY|AGE/山田 太郎||30/Ann|Oslo|4",
        ),
    ],
)
def test_aligned_columns_give_their_cells(text, expected):
    assert "/".join(map("|".join, cells(text))) == expected


@pytest.mark.parametrize(
    "text",
    [
        " id | name  | total \n----+-------+-------\n  7 | a|b   |  1.50\n  8 | Ann + |      \n"
        "(2 rows)\n\nTime: 0.4 ms\n",
        "+----+-------+-------+\n| id | name  | total |\n+----+-------+-------+\n|  7 | a|b   |  1.50 |\n"
        "|  8 | Ann + |       |\n+----+-------+-------+\n2 rows in set (0.00 sec)\n",
        "┌────┬───────┬───────┐\n│ id │ name  │ total │\n├────┼───────┼───────┤\n│ 7  │ a|b   │ 1.50  │\n"
        "│ 8  │ Ann + │       │\n└────┴───────┴───────┘\n",
        "| id | name | total |\r\n|--:|:--|:-:|\r\n| 7 | a\\|b | 1.50 |\r\n\r\n| 8 | Ann + | |\r\n",
        "```markdown\nid|name|total\n-|-|-\n7|a\\|b|1.50\n8|Ann +|\n```\n",
    ],
    ids=["psql", "mysql", "sqlite3", "markdown", "tight"],
)
def test_a_boxed_table_gives_its_cells(text):
    assert cells(text, size=7) == [["id", "name", "total"], ["7", "a|b", "1.50"], ["8", "Ann +", ""]]


@pytest.mark.parametrize(
    "text",
    [
        " note | grade \n------+-------\n a   +| A+\n  b   | \n c    | 山   +\n      | y\n(2 rows)\n",
        "+------+-------+\n| note | grade |\n+------+-------+\n| a\n b | A+    |\n| c    | 山\ny  |\n",
    ],
    ids=["psql", "mysql"],
)
def test_a_boxed_row_of_several_lines_is_one_record(text):
    assert cells(text)[1:] == [["a\n b", "A+"], ["c", "山\ny"]]


@pytest.mark.parametrize(
    ("text", "row"),
    [
        (" a     | b     \n-------+-------\n x | y | p | q\n", ["x | y", "p | q"]),
        ("+-------+----+\n| a     | b  |\n+-------+----+\n| x | y | 山 |\n", ["x | y", "山"]),
        ("+---+----+\n| a | b  |\n+---+----+\n| x | \ny |\n", ["x", "\ny"]),
        ("  a  |  b  \n-----+-----\n abc.| e f.\n.d   |.g.\n(1 row)\n", ["abcd", "e fg."]),
        ("a|b\n1|10\n(1 row)\nTime: 0.4 ms\n", ["1", "10"]),
    ],
    ids=["psql bars", "mysql bars", "mysql line end first", "psql wrapped", "psql unaligned"],
)
def test_a_database_shells_row_gives_its_cells(text, row):
    assert cells(text) == [["a", "b"], row]


def test_a_count_of_rows_ends_a_lone_column_only_if_it_is_right():
    assert cells("amount\n10\n20\n(2 rows)\n") == [["amount"], ["10"], ["20"]]
    assert cells("note\n(5 rows)\nx\n", input="csv") == [["note"], ["(5 rows)"], ["x"]]


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("id|n\n1|10\n(1 row)\n", "id|m\n7|99\n", "csv"),
        ("id  n \n--  --\n1   10\n", "id  m \n--  --\n7   99\n", "columns"),
    ],
    ids=["psql", "sqlite3"],
)
def test_a_second_result_gives_no_rows_to_the_first(first, second, kind):
    assert records(first + second) == (first + second).splitlines()
    assert records(first + second, input=kind) == [{"id": "1", "n": "10"}, *second.splitlines()]


@pytest.mark.parametrize(
    "text",
    [
        "+----+-----+\n| id | n   |\n+----+-----+\n| 1  | abc |\n|    | d   |\n"
        "+----+-----+\n| 2  | e   |\n+----+-----+",
        "id  n  \n--  ---\n1   abc\n    d  \n\n2   e  \n\n3   f  \n\n4   g  \n\n5   h  ",
    ],
    ids=["table", "column"],
)
def test_rows_that_sqlite3_wrapped_are_not_guessed_at(text):
    assert records(text) == text.split("\n")
    with pytest.raises(UsageError, match="several lines"):
        records(text, input="columns")


def test_a_masked_cell_of_several_lines_stays_in_its_row():
    text = " id | password \n----+----------\n  1 | hunter22+\n    | swordfis\n(1 row)\n"
    [record] = pipeline().records(text, Hints()).rows
    assert record.original.value == {"id": "1", "password": "hunter22\nswordfis"}


@pytest.mark.parametrize(
    "header",
    [["id", 'Size (5" box)'], ["city", "2023", "2024"], ["Land", "2024", "2023"], ["product", "2023"]],
    ids=str,
)
def test_a_name_may_be_a_year_or_hold_a_quote(header):
    rows = [header, *([name, *["5"] * (len(header) - 1)] for name in ("Oslo", "Rome"))]
    file = io.StringIO()
    csv.writer(file).writerows(rows)
    assert cells(file.getvalue()) == rows


def test_what_stands_around_a_boxed_table_is_no_row_of_it():
    rows = [{"a": str(n), "b": "-"} for n in range(9)]
    other = ["| c | d |", "|---|---|", "| 1 | 2 |"]
    text = "\n".join(["# Stock", "", "| a | b |", "|---|---|", *(f"| {n} | - |" for n in range(9)), "", *other])
    assert records(text) == ["# Stock", *rows, *other]


def test_the_originals_of_boxed_rows_are_unmasked():
    head, row = " user | password \n------+----------\n", " ann  | hunter22\n"
    found = pipeline().records(head + row + "(1 row)\n", Hints())
    [record] = found.rows
    assert (found.original_head, record.original) == (head, ({"user": "ann", "password": "hunter22"}, row))
    assert record.value["password"].startswith("MASKED_")


def test_a_row_that_could_be_cut_in_two_ways_stays_whole():
    rows = "".join(f"job {index}     ok      fine\n" for index in range(9))
    assert records(f"NAME      STATE   NOTE\n{rows}a very long name is bad x\n")[-1] == "a very long name is bad x"


def test_any_aligned_table_is_read_rightly_or_kept_whole():
    chance, right = random.Random(0), 0
    makers = [
        lambda: str(chance.randrange(10 ** chance.randrange(1, 7))),
        lambda: chance.choice(["a", "web-1", "running", "postgres"]),
        lambda: chance.choice(["", "up", "2 days ago", "Exited (0)"]),
    ]
    for _ in range(300):
        header = ["NAME", *chance.sample(["PID", "STATUS", "LAST SEEN", "%CPU", "AGE"], chance.randrange(1, 5))]
        kinds = [1, *(chance.randrange(3) for _ in header[1:])]
        table = [header, *([makers[kind]() for kind in kinds] for _ in range(chance.randrange(2, 9)))]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        pads = [str.ljust if kind else str.rjust for kind in kinds]
        gap = " " * chance.randrange(2, 4)
        lines = [gap.join(pad(*pair) for pad, *pair in zip(pads, row, widths, strict=True)) for row in table]
        found = records("\n".join(lines))
        if found != lines:
            right += 1
            for record, row, line in zip(found, table[1:], lines[1:], strict=True):
                assert record in (dict(zip(header, row, strict=True)), line), "\n".join(lines)
    assert right > 260


@pytest.mark.parametrize(
    "text",
    [
        "Hello, world\nGoodbye, moon",
        "Dear Ann,\nThe user, as I said, has left.\nYours, Bob",
        "2024-01-02 10:00:00,123 INFO up\n2024-01-02 10:00:01,456 WARN down",
        "total 8\n-rw-r--r--  1 ann staff   12 Jan  2 10:00 a\n-rw-r--r--  1 ann staff  512 Jan  2 10:00 b",
        "bin    games    lib\netc    include  sbin",
        "MemTotal:     246811 kB\nMemFree:      242737 kB",
        "def f(name, size):\n    return g(name, 2)",
        "| name | size |\n|------|------|\n| ink  | 2    |\n\nSome words\non that table.",
        "| name | size |\n| text | int  |\n|------|------|\n| ink  | 2    |",
        "+------+\n| name |\n+------+\n| ink  |\n+------+\n| two  |\n| pens |\n+------+",
        "Summary\nAll went well\nNothing broke",
        "Output\n2024-01-02 10:00:00 started\n2024-01-02 10:00:01 stopped",
        "Scores\n------\n1\n2\n3\n4\n5",
        "1\n2\n3",
        "Widget,2000,1950\nGadget,30,40",
        "Fixes since v1.2\n----------------\n  * one thing  here\n  * and another",
        "seed, 0xdeadbeef\n0, 0x1f\n1, 0x2e",
        "Alice   Paris\nBob     Oslo",
        "name: a\nport: 80",
        "INFO  server started\nWARN  disk full\nINFO  took 5 ms",
    ],
)
def test_what_is_not_surely_a_table_stays_lines(text):
    assert records(text) == text.split("\n")


@pytest.mark.parametrize("kind", ["auto", "csv", "tsv", "columns", "json"])
def test_no_text_crashes_a_reader_or_loses_a_word(kind):
    chance = random.Random(kind)
    marks = [",", ";", "\t", " ", "   ", "\n", "\n", "\r\n", '"', "[", "{", "---", "NAME", "id", "7", "山"]
    for _ in range(500):
        words = [f"W{letter}x" for letter in "abcdefgh"[: chance.randrange(1, 9)]]
        text = "".join(word + "".join(chance.choices(marks, k=chance.randrange(1, 4))) for word in words)
        try:
            output = json.dumps(records(text, input=kind))
        except UsageError:
            assert kind != "auto"
        else:
            assert all(word in output for word in words), repr(text)


SALES = [["ID", "DEBIT", "CREDIT"], ["1", "10", "0"], ["2", "200", "0"], ["3", "30", "5"]]
REORDERED = [["CREDIT", "ID", "DEBIT"], ["7", "4", "40000"], ["0", "5", "50"]]
BOTH = [dict(zip(table[0], row, strict=True)) for table in (SALES, REORDERED) for row in table[1:]]


def roles(text, **hints):
    return [(record.role, record.value) for record in read([text], 1 << 20, Hints(**hints)).rows]


@pytest.mark.parametrize("title", ["", "Sales\n\n"])
@pytest.mark.parametrize("layout", PRINTERS)
def test_the_rows_under_a_later_header_are_matched_by_name(layout, title):
    text = "".join(title + PRINTERS[layout](table) for table in (SALES, SALES, REORDERED))
    found = records(text)
    assert found == [*title.split(), *BOTH[:3], *BOTH]
    assert list(found[-1]) == SALES[0]


@pytest.mark.parametrize("joint", ["", "\ufeff", "\n\ufeff", "\n\n==> b.csv <==\n"])
@pytest.mark.parametrize("layout", DELIMITED)
def test_files_may_be_joined_with_a_mark_or_with_no_line_end(layout, joint):
    text = PRINTERS[layout](SALES).rstrip() + joint + PRINTERS[layout](REORDERED)
    found = pipeline().records(text, Hints()).rows
    assert [(row.value, row.original.value) for row in found if row.role == "row"] == list(zip(BOTH, BOTH, strict=True))


def test_a_later_header_may_add_or_lack_columns_and_change_case_or_delimiter():
    assert records("id,a,b\n1,2,3\nB;ID\n4;5\nid,c,a,b\n6,7,8,9\n") == [
        {"id": "1", "a": "2", "b": "3"},
        {"id": "5", "b": "4"},
        {"id": "6", "a": "8", "b": "9", "c": "7"},
    ]


def test_a_row_that_holds_some_of_the_names_is_a_row():
    text = "name,type,label\nid,int,Number\nname,text,label\ntype,,name\n"
    assert [role for role, _ in roles(text, format="csv")] == ["row"] * 3
    assert [role for role, _ in roles("word\nsome\nword\n", format="csv")] == ["row"] * 2
    assert [role for role, _ in roles("amount\n1\n2\n3\n4\namount\n5\n")].count("row") == 5


@pytest.mark.parametrize("units", [["", "kg", "cm"], ["-", "°C", "m/s"], ["(name)", "[g]", ""]], ids=str)
@pytest.mark.parametrize("layout", ["csv", "tsv", "aligned", "mysql", "markdown"])
def test_units_under_the_header_are_no_row(layout, units):
    text = PRINTERS[layout]([["probe", "mass", "reach"], units, ["ann", "61", "170"], ["bob", "80", "182"]])
    assert [role for role, _ in roles(text + text)] == ["units", "row", "row", "header", "header", "row", "row"]


@pytest.mark.parametrize("first", ["Cy,absent,sick", "Cy,n/a,n/a", ",n/a,NaN", "Cy,,"])
def test_a_first_row_with_missing_values_is_no_row_of_units(first):
    assert roles(f"name,mass,size\n{first}\nAnn,61,170\nBob,80,182\n")[0][0] == "row"


@pytest.mark.parametrize("footer", ["End of the report", "# made on Monday, by hand", ",,\nSource: the shop's books,,"])
@pytest.mark.parametrize("rows", ["1,5,6\n2,7,8\n3\nA4,,\n", "Ann,5,6\nBob,7,8\nCy\nDi Lee van Dam,,\n"])
def test_a_footer_is_kept_apart_but_a_short_row_is_a_row(rows, footer):
    found = roles(f"id,mass,size\n{rows}{footer}\n")
    assert [role for role, _ in found] == ["row"] * 4 + ["note"]
    assert found[-1][1] == footer.splitlines()[-1]


@pytest.mark.parametrize("hints", [{}, {"format": "tsv"}, {"file": "a.tsv"}], ids=str)
def test_even_tabs_win_over_commas_in_a_key(hints):
    text = "freq,unit,place\t2021 \t2022 \nA,KG,north\t1 \t5 p\nA,KG,south\t: \t7 \n"
    assert read([text], 1000, Hints(**hints)).header == ("freq,unit,place", "2021", "2022")


@pytest.mark.parametrize("names", ["Vorname,Ort", "col1,col2"])
def test_a_file_named_csv_has_a_header_unless_that_is_plainly_data(names):
    text = f"{names}\nAnn,Oslo\nBob,Rome\n"
    assert read([text], 1000, Hints(file="D.CSV")).header == tuple(names.split(","))
    assert read(["1,Ann\n2,Bob\n"], 1000, Hints(file="d.csv")).header == ("column1", "column2")


def test_a_block_that_may_hold_more_than_rows_is_left_to_the_reader():
    found = read([delimited(SALES) + delimited(REORDERED)], 1000, Hints())
    blocks = ["8,9,0\n", "8,9,0\nid,debit,credit\n", '"CREDIT",ID,DEBIT\n', "8,9,0\nThe end,,\n"]
    assert list(map(found.columns_of, blocks)) == [found.header, None, None, None]
    list(found.rows)
    assert found.columns_of(blocks[0]) == tuple(REORDERED[0])


def test_a_row_that_a_placeholder_has_pushed_out_of_line_is_still_cut():
    text = aligned([["NAME", "CARD", "ROLE"], *[["ann lee", "x", "team lead"]] * 5, ["bob ray", "t0k", "ops"]])
    masked = text.replace("t0k", "MASKED_3f9a1c07be42")
    assert cells(masked)[-1] == ["bob ray", "MASKED_3f9a1c07be42", "ops"]


def test_a_glance_sees_only_tables():
    assert is_plain_table(aligned(SALES)) and is_plain_table(delimited(SALES))
    assert not any(map(is_plain_table, ["", "one line\n", "Hello, world\nGoodbye, moon\nSee you, sun\n"]))
