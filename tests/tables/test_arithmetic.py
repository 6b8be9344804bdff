"""The obvious SQL gives the right number."""

import random
import statistics
from datetime import date, datetime
from decimal import ROUND_HALF_UP, Decimal

import duckdb
import pytest

from aitools.tables import arithmetic


@pytest.fixture(scope="module")
def connection():
    with duckdb.connect() as opened:
        opened.execute(
            "CREATE TABLE t AS SELECT x::DECIMAL(18,1) AS x, (x / 10 + 1000)::DECIMAL(9,2)::DOUBLE AS d, x > 4 AS high,"
            " 4000000000000 AS big, DATE '2024-01-01' + (x * 2)::INT AS day, 'é' || x AS name,"
            " 123456.78::DECIMAL(18,2) AS price, 1000.12345678::DECIMAL(18,8) AS qty, 1.2345::DECIMAL(18,4) AS fx,"
            " 1234.12345678901234567::DECIMAL(38,17) AS long FROM (VALUES (3.5), (4.0), (4.5), (5.0)) AS v(x)"
        )
        yield opened


def rows(connection, query):
    return arithmetic.run(connection, query, lambda result: result.fetchall())


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("median(x)", 4.25),
        ("MEDIAN(DISTINCT x)", 4.25),
        ("median(x) FILTER (high)", 4.75),
        ("median(x) OVER ()", 4.25),
        ("t.x.median()", 4.25),
        ("d.sum()", 4001.7),
        ("quantile_cont(x, 0.25)", 3.875),
        ("quantile_cont(x, [0.25, 0.5])", [3.875, 4.25]),
        ("quantile_cont(x, 0.25) OVER (ORDER BY x ROWS BETWEEN CURRENT ROW AND 9 FOLLOWING)", 3.875),
        ("percentile_cont(0.25) WITHIN GROUP (ORDER BY x)", 3.875),
        ("percentile_cont(0.25) WITHIN GROUP (ORDER BY x DESC)", 4.625),
        ("percentile_disc(0.5) WITHIN GROUP (ORDER BY x)", 4),
        ("mad(x) FILTER (high)", 0.25),
        ("list_median(list(x))", 4.25),
        ("median(d)", 1000.425),
        ("mad(d)", 0.05),
        ("median(day)", datetime(2024, 1, 9, 12)),
        ("median(name)", "é4.0"),
        ("sum(x)", Decimal("17.0")),
        ("sum(high)", 2),
        ("round(1.15 / 2, 2)", 0.58),
        ("ROUND(-2.01 / 2, 2)", -1.01),
        ("round((200.01 / 200 - 1) * 100, 2)", 0.01),
        ("round(0.574999999999 / 1, 2)", 0.57),
        ("round(big * 1000 / 1, 2)", 4e15),
        ("round(avg(d), 2)", 1000.43),
        ("round(median(d), 2)", 1000.43),
        ("round(avg(d) OVER (), 2)", 1000.43),
        ("round((SELECT avg(d) FROM t), 2)", 1000.43),
        ("(2.01 / 2)::DECIMAL(9, 2)", Decimal("1.01")),
        ("'1.005'::NUMERIC(9, 2)", Decimal("1.01")),
        ("fx.round(3)", Decimal("1.235")),
        ("round(big, -13)", 0),
        ("round(NULL, 2)", None),
        ("sum(d - 1000) < 2", True),
        ("sum(d) FILTER (x < 5)", 3001.2),
        ("sum(x / 100)", 0.17),
        ("sum(price) / 100", 4938.2712),
        ("sum(price) / 10 / 10 / 10 / 10 / 10 / 10 / 10 / 10", 0.0049382712),
        pytest.param(f"sum({' + '.join('x' * 300)})", 5100, id="deep"),
        ("sum(x - x)", 0),
        ("sum(d - d)", 0),
        ("sum(d) FILTER (false)", None),
        ("sum(d * 'inf'::DOUBLE)", float("inf")),
        ("avg(d)", 1000.425),
        ("avg(day)", datetime(2024, 1, 9, 12)),
        ("sum(big * big)", 4 * 4000000000000**2),
        ("sum(price * qty * fx)", 4 * Decimal("123456.78") * Decimal("1000.12345678") * Decimal("1.2345")),
        ("sum(long * long)", pytest.approx(4 * 1234.12345678901234567**2, rel=1e-14)),
        ("sum(long * long * long)", pytest.approx(4 * 1234.12345678901234567**3, rel=1e-14)),
        ("min(day + 2 * x::INT)", date(2024, 1, 16)),
    ],
)
def test_an_expression_has_its_true_value(connection, expression, value):
    assert rows(connection, f"SELECT {expression} FROM t")[0] == (value,)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT high, median(x) AS m FROM t GROUP BY ALL HAVING m > 4 ORDER BY median(x);", [(True, 4.75)]),
        ("WITH m AS (SELECT median(x) AS m FROM t) SELECT count(*) FROM t, m WHERE x < m -- half", [(2,)]),
        ("SELECT sum(sum(x)) OVER (ORDER BY high) FROM t GROUP BY high ORDER BY 1", [(7.5,), (17,)]),
        ("SELECT sum(COLUMNS('^(x|big)$')) FROM t", [(17, 16000000000000)]),
        ('SELECT "sum(x)" FROM (SELECT sum(x) FROM t)', [(17,)]),
        ("PIVOT (SELECT high, x FROM t) ON high IN (false, true) USING median(x)", [(3.75, 4.75)]),
        ("SELECT unnest(quantile_cont(x, [0.25, 0.5])) FROM t", [(3.875,), (4.25,)]),
        ("SELECT x FROM t WHERE x > (SELECT median(u.x) FROM t AS u WHERE u.high = t.high) ORDER BY 1", [(4,), (5,)]),
        ("SELECT x FROM t QUALIFY x > median(x) OVER (PARTITION BY high) ORDER BY x DESC", [(5,), (4,)]),
        ("SELECT round(100 * sum(x) / sum(sum(x)) OVER ()) FROM t GROUP BY high ORDER BY 1", [(44,), (56,)]),
        ("SELECT DISTINCT median(max(x)) OVER () FROM t GROUP BY x", [(4.25,)]),
        ("SELECT DISTINCT median(max(day)) OVER () FROM t GROUP BY x", [(datetime(2024, 1, 9, 12),)]),
        ("SELECT median(NULL), median((SELECT max(x) FROM t))", [(None, 5)]),
        ("SELECT sum(long) * sum(long) > 1, count(*) * INTERVAL 1 DAY > INTERVAL 3 DAY FROM t", [(True, True)]),
        ("SELECT round(x / 700, 2), count(*) FROM t GROUP BY round(x / 700, 2)", [(0.01, 4)]),
        ("SELECT round(big / 4e12 * 1.005, 2) AS r, round(r / 2, 2) FROM t GROUP BY ALL", [(1.01, 0.51)]),
        ("SELECT 1 AS a, 2 AS a", [(1, 2)]),
        ("SELECT column_name FROM (DESCRIBE SELECT sum(x) FROM t)", [("sum(x)",)]),
        ("SELECT DISTINCT sum(d) FROM t GROUP BY ROLLUP (big) ORDER BY sum(d)", [(4001.7,)]),
    ],
)
def test_it_holds_wherever_the_expression_stands(connection, query, expected):
    assert rows(connection, query) == expected


def test_names_and_errors_are_those_of_the_query_as_written(connection):
    query = 'SELECT median(x), sum(d) AS "it\'s", sum(big * big) FROM t'
    assert arithmetic.run(connection, query, lambda result: (result.fetchall(), result.columns))[1] == [
        "median(x)",
        "it's",
        "sum((big * big))",
    ]
    with pytest.raises(duckdb.BinderException, match=r"sum\(VARCHAR\)"):
        rows(connection, "SELECT sum(name) FROM t")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("sql_type", ["DECIMAL(18,2)", "DOUBLE"])
def test_amounts_that_cancel_out_have_exact_sums_and_medians(connection, seed, sql_type):
    pick = random.Random(seed)
    amounts = [Decimal(pick.randrange(-(10**7), 10**7)).scaleb(-2) for _ in range(1000)]
    cells = f"SELECT unnest(string_split('{' '.join(map(str, amounts))}', ' '))::{sql_type} AS x"
    [found] = rows(connection, f"SELECT sum(x), sum(x / 100), avg(x), median(x) FROM ({cells})")
    total = sum(amounts)
    assert [Decimal(str(value)) for value in found] == [total, total / 100, total / 1000, statistics.median(amounts)]


@pytest.mark.parametrize("digits", [3, 7, 12])
def test_quotients_and_averages_are_rounded_as_decimals_are(connection, digits):
    pick = random.Random(digits)
    amounts = [Decimal(pick.randrange(-(10**digits), 10**digits)).scaleb(-2) for _ in range(2000)]
    cells = f"SELECT unnest(string_split('{' '.join(map(str, amounts))}', ' '))::DECIMAL(18,2) AS x"
    pair = "FROM (SELECT unnest([x, 0.01]) AS y)"
    rounded = f"round(x / 2, 2), round(x / 0.4, 2), (x / 6)::DECIMAL(18,2), (SELECT round(avg(y), 2) {pair})"
    for x, *found in rows(connection, f"SELECT x, {rounded}, (SELECT round(median(y), 2) {pair}) FROM ({cells})"):
        exact = [x / 2, x / Decimal("0.4"), x / 6, *[(x + Decimal("0.01")) / 2] * 2]
        assert [Decimal(str(each)) for each in found] == [each.quantize(x, ROUND_HALF_UP) for each in exact]
