"""ai-query --sql: saved queries on another day's data, the forms of output, and the guards."""

import json
import random
import signal
import subprocess

import duckdb
import pytest

from aitools.kept import row_text, saved
from aitools.kept.saved import FinalQuery
from aitools.tables.csv_cells import safe_cell
from aitools.tables.needs import Need
from tests.query.test_rows import prints, rows
from tests.query.test_sending import LOG, SALES, kept
from tests.shell import finish

TODAY = "id;due;net amount;memo\n007;25/03/2026;1.234,50;a\n012;26/03/2026;2,25;b\n"
REPORT = """SELECT max(id) AS id, min(due) AS due, sum("net amount") AS total FROM orders WHERE id LIKE '%'"""
ENDLESS = "SELECT range AS n FROM range(1e15::BIGINT)"


@pytest.fixture
def report(ai, server):
    """This saves a report, and then leaves the user with no provider."""
    ai.write("orders.csv", TODAY)
    server.script(prints(REPORT))
    assert rows(ai("query", "--save", "r.sql", "the totals", "orders.csv"))[1] == ["012", "2026-03-25", "1236.75"]
    ai.sh('rm -r "$AITOOLS_HOME"')
    return ai


def test_a_saved_query_is_plain_sql_under_its_question_and_needs(report):
    assert (report.folder / "r.sql").read_text().splitlines() == [
        "-- the totals",
        "--",
        "-- needs: orders.id VARCHAR",
        "-- needs: orders.due DATE, day first",
        '-- needs: orders."net amount" DECIMAL(18,2), decimal comma',
        "",
        REPORT,
    ]
    report.write("next day.csv", TODAY.replace("memo", "remark"))
    for given in ("-a orders='next day.csv'", "'next day.csv'", "< orders.csv"):
        assert report.sh(f"ai-query --sql r.sql {given}").out == "id,due,total\n012,2026-03-25,1236.75\n"
    assert kept(report) == []


@pytest.mark.parametrize(
    ("tomorrow", "expected"),
    [
        ("9;03/04/2026;1.234;a\n10;04/03/2026;2;b\n", ["9", "2026-03-04", "1236.00"]),
        ("9;2026-04-03;0,125;a\n10;2026-04-04;2,5;b\n", ["9", "2026-04-03", "2.625"]),
        (";;;a\n;;;b\n", ["", "", ""]),
        ("1;;;a\n2;;;b\n", ["2", "", ""]),
        ("1;01/02/2026;n/a;a\n2;01/02/2026;3;b\n", ["2", "2026-02-01", "3.00"]),
        ("", ["", "", ""]),
    ],
)
def test_columns_keep_their_types_whatever_the_next_file_suggests(report, tomorrow, expected):
    report.write("orders.csv", TODAY.partition("007")[0] + tomorrow)
    ran = report("query", "--sql", "r.sql", "orders.csv")
    assert (rows(ran)[1], "NULL" in ran.err) == (expected, "n/a" in tomorrow)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("net amount", "gross", "net amount"),
        ("3,00", "three", "net amount"),
        ("/2026", "", "due"),
        ("/2026", "/2026 10:00", "due"),
    ],
)
def test_a_renamed_or_retyped_column_is_status_2(report, old, new, named):
    ran = report("query", "--sql", "r.sql", stdin=(TODAY + "013;27/03/2026;3,00;c\n").replace(old, new), status=2)
    assert (ran.out, named in ran.err) == ("", True)


@pytest.mark.parametrize("header", ["item,amount,amount", "item,Amount,amount", "item,amount,amount_2"])
def test_a_needed_name_that_is_newly_repeated_or_no_longer_is_status_2(bare, header):
    once, twice = "item,amount\na,5\nb,6\n", f"{header}\na,100,5\nb,200,6\n"
    for written_for, other, total, change in ((once, twice, "11", "now has"), (twice, once, "300", "no longer has")):
        bare("query", "--save", "r.sql", "--sql", "SELECT sum(amount) AS total FROM data", stdin=written_for)
        assert rows(bare("query", "--sql", "r.sql", stdin=written_for))[1] == [total]
        ran = bare("query", "--sql", "r.sql", stdin=other, status=2)
        assert (ran.out, f"{change} amount_2" in ran.err.lower()) == ("", True)


def test_another_repeated_name_or_the_added_column_of_files_does_not_stop_a_saved_query(bare):
    for name in ("a.csv", "days/1.csv", "days/2.csv"):
        bare.write(name, "file,n,x,x\np,1,2,3\nq,4,5,6\n" if "/" in name else "file,n,x\np,1,2\nq,4,5\n")
    bare("query", "--save", "r.sql", "--sql", "SELECT max(file) AS last, sum(n) AS n FROM a", "a.csv")
    assert rows(bare("query", "--sql", "r.sql", "days"))[1] == ["q", "10"]


def test_another_unit_or_a_missing_table_is_status_2(bare):
    bare("query", "--save", "r.sql", "--sql", "SELECT sum(price) FROM data", stdin="item,price\na,$5\nb,$6\n")
    assert "in €" in bare("query", "--sql", "r.sql", stdin="item,price\na,€5\nb,€6\n", status=2).err
    assert "in $" in bare("query", "--sql", "r.sql", stdin="item,price\na,5\nb,6\n", status=2).err
    assert "-a data=FILE" in bare("query", "--sql", "r.sql", status=2).err


def test_any_names_and_question_survive_saving_and_a_wrong_need_is_refused(bare):
    needs = {"a b": {'x"y.z, w': Need("TIMESTAMP WITH TIME ZONE", ("month first",)), "é": Need("BIGINT")}, "t": {}}
    assert saved.parse(FinalQuery("FROM t", needs, "needs: x\rDROP\n\nthis").text(), "").needs == needs
    for wrong in ("t.a INT); SELECT (1", "t.a DECIMAL(99,2)"):
        assert "line 1" in bare("query", "--sql", f"-- needs: {wrong}\nSELECT 1", status=2).err


CELLS = """SELECT '007' AS id, 12345678901234567890.10 AS big, .5 AS half, DATE '2026-03-04' AS day, NULL AS nothing,
'=1+1' AS "@f", 'a,"b"' || chr(10) AS text, -3 AS n; -- a remark"""


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (
            "csv",
            'id,big,half,day,nothing,\'@f,text,n\n007,12345678901234567890.10,0.5,2026-03-04,,\'=1+1,"a,""b""\n",-3\n',
        ),
        (
            "tsv",
            'id\tbig\thalf\tday\tnothing\t\'@f\ttext\tn\n007\t12345678901234567890.10\t0.5\t2026-03-04\t\t\'=1+1\t"a,""b""\n"\t-3\n',
        ),
        ("lines", '007\t12345678901234567890.10\t0.5\t2026-03-04\t\t=1+1\ta,"b"\n\t-3\n'),
        (
            "jsonl",
            '{"id":"007","big":12345678901234567890.10,"half":0.5,"day":"2026-03-04","nothing":null,"@f":"=1+1",'
            '"text":"a,\\"b\\"\\n","n":-3}\n',
        ),
    ],
)
def test_each_output_spells_cells_exactly(bare, output, expected):
    assert bare("query", "--output", output, "--sql", CELLS).out == expected


@pytest.mark.parametrize("output", ["csv", "tsv"])
def test_duckdb_writes_a_cell_as_ai_map_does(output):
    chance, delimiter = random.Random(1), row_text.DELIMITERS[output]
    cells = [
        "".join(chance.choices("a1.-+=@,;|\"' \t\r\n\xa0\u3000\uff1d%e", k=chance.randint(0, 4))) for _ in range(5000)
    ]
    found = row_text.as_lines(duckdb.sql("SELECT unnest(?), 1", params=[cells]), output).fetchall()
    assert found == [(f"{safe_cell(cell, delimiter)}{delimiter}1",) for cell in cells]


def test_the_input_decides_the_default_output(bare):
    record = {"id": "007", "tags": ["a"], "n": 1}
    assert bare("query", "--sql", "FROM data LIMIT 1", stdin=json.dumps([record, record])).json == record
    assert bare("query", "--sql", "FROM data WHERE line = 1", stdin=LOG).out == LOG.splitlines(True)[0]
    assert bare("query", "--sql", "SELECT count(text) AS n FROM data", stdin=LOG).out == "n\n3000\n"
    assert bare("query", "--sql", "SELECT a FROM data", stdin="a,b\n,1\nx,2\n").out == 'a\n""\nx\n'
    assert bare("query", "--sql", "SELECT b FROM data", stdin="a,b\n", status=1).out == "b\n"
    entries = "".join(
        f'{{"time": "2026-01-01T00:00:{n:02}Z",  "level": "info", "msg": "m", "n": {n}}}\n' for n in range(30)
    )
    assert bare("query", "--sql", "SELECT text FROM data WHERE n < 1", stdin=entries).out == entries.splitlines(True)[0]


@pytest.mark.parametrize("output", ["", "--output csv", "--output lines", "--output chart"])
def test_a_terminal_gets_no_control_characters_and_a_table_that_fits(bare, output):
    sql = "SELECT chr(27) || ']0;x' || chr(7) AS a, repeat('long ', 20) AS b, 5 AS n"
    shown = bare.terminal(f'ai-query {output} --sql "{sql}"', env={"TERM": "dumb"}, size=(24, 50)).finish()
    assert "\\x1b]0;x" in shown and "\x1b" not in shown
    assert output.endswith(("csv", "lines")) or max(map(len, shown.splitlines())) <= 50


def test_a_table_sets_numbers_flush_right(bare):
    ran = bare("query", "--output", "table", "--sql", "FROM (VALUES ('a', 1.5), (NULL, 100)) AS t(Name, n)")
    assert ran.out == "Name      n\na       1.5\n      100.0\n"


def test_a_chart_has_bars_from_zero_or_a_line_over_time(bare):
    def chart(sql, status=0):
        return bare("query", "--output", "chart", "--sql", sql, status=status).out.splitlines()

    _, up, down, none = chart("FROM (VALUES ('up', 30), ('down', -10), ('none', NULL)) AS t(label, n)")
    assert (up.count("█"), down.count("█"), none) == (51, 17, "none") and up.index("█") == down.rindex("█") + 1
    title, top, *_, bottom, _, times = chart(
        "SELECT DATE '2026-01-01' + range::INT AS day, if(range = 500, 9, 1) AS n FROM range(999)"
    )
    assert (title, top[:3], bottom[:3], times.split()) == ("n by day", "9 ┤", "1 ┤", ["2026-01-01", "2028-09-25"])
    assert len(top[3:].strip()) in (1, 2)
    assert (chart("SELECT 'a'", 2), chart("SELECT 'a' AS a, 1 AS n WHERE false", 1)) == ([], ["n by a"])


@pytest.fixture(params=["model", "sql"])
def asking(request, ai, server):
    """This gives the arguments that have a query run, as the model's or as the user's own."""
    ai.write("t.csv", SALES)

    def arguments(sql):
        server.default = prints(sql)
        return ["query", "the rows", "t.csv"] if request.param == "model" else ["query", "--sql", sql, "t.csv"]

    return arguments


def test_a_failure_midway_is_status_5(ai, asking):
    ran = ai(*asking("SELECT if(range < 3e6, range, error('late')) FROM range(4000000)"), status=5)
    assert "late" in ran.err and ran.out.endswith("\n")


def test_a_late_product_does_not_overflow(ai, asking):
    ran = ai(*asking("SELECT range * if(range < 299999, 1, 9e18::BIGINT) FROM range(300000)"))
    assert ran.out.splitlines()[-1] == str(299_999 * 9 * 10**18)


def test_a_closed_pipe_ends_an_endless_query_and_leaves_nothing(ai, asking):
    process = ai.start(*asking(ENDLESS), "--temp", stderr=subprocess.DEVNULL)
    with process.stdout:
        assert process.stdout.readline() == b"n\n"
    assert (process.wait(60), kept(ai)) == (-signal.SIGPIPE, [])


def test_ctrl_c_ends_a_query_that_has_stopped_giving_rows(ai, asking):
    process = ai.start(*asking(f"{ENDLESS} WHERE n < 300000 OR hash(n) = 1"), "--temp", "-p", "tool_timeout=600")
    process.stdout.read(100_000)
    process.send_signal(signal.SIGINT)
    assert (finish(process, status=-signal.SIGINT).err, kept(ai)) == ("", [])


@pytest.mark.parametrize(
    "sql",
    [
        "FROM read_text('private.txt')",
        "FROM 'private.txt'",
        "COPY t TO 'out.csv'",
        "FROM read_csv('URL/x.csv')",
        "SET enable_external_access = true; FROM read_text('private.txt')",
    ],
)
def test_no_query_reaches_a_file_or_the_network(ai, server, asking, sql):
    ai.write("private.txt", "classified")
    ran = ai(*asking(sql.replace("URL", server.root)), "-p", "max_interactions=1", status=None)
    assert (ran.status in (2, 5), ran.out, (ai.folder / "out.csv").exists()) == (True, "", False)
    assert not any("x.csv" in seen.path for seen in server.gets) and "classified" not in ran.err


def test_a_query_is_held_to_its_time_and_memory(bare):
    assert (
        "tool_timeout" in bare("query", "-p", "tool_timeout=0.3", "--sql", f"{ENDLESS} WHERE hash(n) = 1", status=6).err
    )
    assert (
        "memory" in bare("query", "--sql", "SELECT length(repeat('x', 2000000000 + range)) FROM range(2)", status=6).err
    )


@pytest.mark.parametrize("zone", ["+01:00", "-03:30", "+00:00"])
def test_a_logs_times_compare_rightly_with_times_that_carry_a_zone(bare, zone):
    bare.write("app.log", "".join(f"2026-03-01T1{hour}:00:00{zone} INFO job {hour} done\n" for hour in range(10)))
    bare.write("deploys.csv", f"name,at\nv1,2026-03-01T17:30:00{zone}\n")
    sql = 'SELECT count(*) AS n, min("at") AS since FROM app, deploys WHERE time >= "at"'
    assert bare("query", "--sql", sql, "app.log", "deploys.csv").out == f"n,since\n2,2026-03-01 17:30:00{zone}\n"


def test_a_saved_query_refuses_times_that_have_gained_a_zone(bare):
    bare("query", "--save", "r.sql", "--sql", "SELECT t::DATE FROM data", stdin="id,t\n1,2026-03-01 23:00:00\n")
    assert "ZONE" in bare("query", "--sql", "r.sql", stdin="id,t\n1,2026-03-01 23:00:00-05:00\n", status=2).err


def test_a_list_in_one_cell_changes_no_other_column(bare):
    table = 'lines,price\n"1,2",1.459\n4,1.529\n7,1.499\n'
    assert bare("query", "--sql", "SELECT price FROM data LIMIT 1", stdin=table).out == "price\n1.459\n"


def test_a_lone_null_survives_a_pipeline(bare):
    assert bare("query", "--sql", "SELECT count(*) AS n FROM data", stdin='amt\n1\n""\n2\n\n3\n').out == "n\n4\n"
