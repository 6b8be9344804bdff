"""A log's level and fields are columns of its table."""

import json
import random
from array import array

import duckdb
import pytest

from aitools.kept.lines import LineTable
from aitools.kept.log_fields import create_view
from aitools.logs.keys import FieldKey
from tests.query.helpers import Loaded
from tests.server import Say

RECORDS = [
    {
        "time": f"2024-03-05T10:{number // 60:02}:{number % 60:02}Z",
        "level": "error" if number % 100 == 0 else "info",
        "msg": 'moved to host=other, "again"',
        "host": f"web-{number % 3}",
        "status": 9 if number % 2 else 10,
        "price": 0.25,
        "took": "1.5s" if number == 7 else "900ms",
        "code": "007",
        "text": "own",
        "value": "a part",
        "part": 1,
    }
    | ({"rare": 5} if number == 2345 else {})
    for number in range(3000)
]


def as_pairs(record):
    return " ".join(f"{key}={json.dumps(value) if ' ' in str(value) else value}" for key, value in record.items())


WRITERS = {
    "JSON": json.dumps,
    "JSON after a prefix": lambda record: f"{record['time']} stdout F {json.dumps(record)}",
    "pairs": as_pairs,
}


def ask(ai, server, lines, *queries):
    """Send a log, and return the rows that each query gives."""
    server.script(Say(calls=[("query_data", {"sql": query}) for query in queries]))
    ai("send", "-f", "logs", "q", stdin="".join(f"{line}\n" for line in lines))
    return [[row.split("\t") for row in text.splitlines()[1:]] for text in server.last.texts[-len(queries) :]]


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_the_obvious_sql_is_right(ai, server, write):
    lines = [*map(write, RECORDS), "  at a.trace(line)"]
    hosts, totals, longest, errors = ask(
        ai,
        server,
        lines,
        "SELECT host, count(*) FROM data GROUP BY 1 ORDER BY 1",
        "SELECT max(status), sum(price), min(code), sum(rare), min(msg), min(text_2) FROM data",
        "SELECT line, took FROM data ORDER BY took DESC LIMIT 1",
        "SELECT count(*), max(time) FROM data WHERE level = 'ERROR'",
    )
    assert hosts == [["web-0", "1000"], ["web-1", "1000"], ["web-2", "1000"], ["NULL", "1"]]
    assert totals == [["10", "750.00", "007", "5", RECORDS[0]["msg"], "own"]]
    assert longest == [["8", "1500.0"], ["[took DOUBLE: in milliseconds]"]]
    assert errors == [["30", "2024-03-05 10:48:20"]]
    assert '"host"' in server.requests[0].texts[-1] and "time_2" not in server.requests[0].texts[-1]


def test_a_unit_counts_even_after_a_space(ai, server):
    pair = ("took=900 ms size=900 KB mem=512Mi wait=PT0.5S n=7 s=1", "took=2 s, size=2 MB mem=1Gi wait=PT1M n=8 s=1")
    lines = [f"10:00:{number % 60:02} done {pair[number % 2]}" for number in range(2000)]
    [rows] = ask(ai, server, lines, "SELECT avg(took), max(size), max(mem), max(wait), max(n) FROM data")
    assert list(map(float, rows[0])) == [1450, 2e6, 1 << 30, 60_000, 8]


def test_a_key_is_text_to_sql_and_a_value_ends_where_it_should(ai, server):
    odd = json.dumps({"it's": {'a"/b': 4}, "Line": 1})
    lines = [f"10:00:{number % 60:02} (a=1, f=g(x),b='c d') loss={number} {odd}" for number in range(2000)]
    lines[-1] = lines[-1].replace("1999", "nan")
    [rows] = ask(ai, server, lines, 'SELECT DISTINCT a, f, b, "it\'s.a""/b" + Line_2, max(loss) OVER () FROM data')
    assert rows[0] == ["1", "g(x)", "c d", "5", "1998"] and "made NULL" in rows[1][0]


def test_any_value_comes_back_from_a_line_of_pairs():
    chance = random.Random(0)
    pieces = ["a", "b=", " a=", " b=1", '"', "\\", " ", ",", "é", "(", "]", "'", "{"]
    rows = [["".join(chance.choices(pieces, k=chance.randint(1, 5))) for _ in "ab"] for _ in range(500)]
    lines = [f"a={json.dumps(a)} c=3 b={json.dumps(b)}" for a, b in rows]
    connection = duckdb.connect()
    connection.execute("CREATE TABLE kept AS SELECT unnest(?) AS text", [lines])
    create_view(connection, "data", "kept", {name: [FieldKey((name,), is_json=False)] for name in "ab"}, "", {})
    assert connection.sql("SELECT a, b FROM data").fetchall() == list(map(tuple, rows))


def test_odd_lines_are_loaded_as_they_are():
    lines = [f"2024-03-05 10:00:00 INFO {text}" for text in ["a\0b", '"', "a\rb", "x" * 9000]] + ["", "NULL", "nan"]
    assert Loaded("\n".join(lines), input="lines").sql("SELECT text FROM data") == [(line,) for line in lines]


def test_a_log_without_levels_or_fields_has_no_such_columns(ai, server):
    [rows] = ask(ai, server, [f"Mar  5 10:00:00 gate cron[{number}]: up" for number in range(3000)], "DESCRIBE data")
    assert [row[0] for row in rows] == ["line", "text", "time", "kind"]


def test_a_log_that_an_earlier_release_kept_is_loaded(tmp_path):
    (tmp_path / "0.lines").write_text("12/04/2026 10:00:00 a\r\n\n13/04/2026 10:00:00 b\n")
    (tmp_path / "0.kinds").write_bytes(array("I", [1, 0, 2]).tobytes())
    (tmp_path / "0.timed").touch()
    LineTable(tmp_path / "0.duckdb").build(lambda: None)
    assert duckdb.connect(tmp_path / "0.duckdb").sql(
        "SELECT line, text[-1], time::DATE::TEXT, kind FROM kept"
    ).fetchall() == [
        (1, "a", "2026-04-12", 1),
        (2, "", "2026-04-12", None),
        (3, "b", "2026-04-13", 2),
    ]
