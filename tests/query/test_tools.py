"""What a look-up gives, and all that it cannot reach."""

import json
import sys
import time

import pytest

from aitools.core.messages import ToolCall
from aitools.core.toolbox import Outcome
from aitools.kept.lookups import Lookups, TurnData
from tests.query.helpers import Loaded

TABLE = "id,name\n" + "".join(f"{n},name {n}\n" for n in range(3000))


def call(loaded, *calls):
    """The outcomes, in the order of the calls. A call is SQL, or the arguments of a search."""
    made = [
        ToolCall(str(at), *(("search_data", json.dumps(each)) if isinstance(each, dict) else sql_call(each)))
        for at, each in enumerate(calls)
    ]
    happened = Lookups([TurnData(loaded.kept)], loaded.params, None).run(made)
    return sorted((each for each in happened if isinstance(each, Outcome)), key=lambda each: int(each.call.id))


def sql_call(sql):
    return "query_data", json.dumps({"sql": sql})


def test_a_cut_result_says_how_many_rows_there_were_and_an_error_names_the_columns():
    cut, odd, wrong = call(
        Loaded(TABLE, tool_output_limit=400),
        "SELECT * FROM data ORDER BY id DESC;",
        "SELECT NULL a, '' a, 'x' || chr(9) c, 0.10 d, TIMESTAMPTZ '2024-01-01 01:00:00+01' e",
        "SELECT nmae FROM data",
    )
    assert "of 3000 rows" in cut.value.splitlines()[0]
    assert (cut.value.splitlines()[2], len(cut.value) <= 400) == ("2999\tname 2999", True)
    assert odd.value.splitlines()[1] == 'NULL\t""\t"x\\t"\t0.10\t2024-01-01 00:00:00+00'
    assert (wrong.is_error, "Table data has: id, name" in wrong.value) == (True, True)


def test_a_search_of_a_table_counts_all_and_numbers_the_rows():
    many, ranged, bad = call(
        Loaded(TABLE), {"pattern": "NAME 1"}, {"pattern": "name 1", "from_line": 2000}, {"pattern": "('"}
    )
    assert many.value.splitlines()[:3] == ["data: 1111 matching rows; the first 100 follow", "id\tname", "2: 1\tname 1"]
    assert ranged.value == "data: 1 matching row\nid\tname\n2000: 1999\tname 1999"
    assert bad.is_error


def test_odd_names_get_their_quotes_only_in_a_query_that_is_wrong_without():
    loaded = Loaded("name,%CPU,a,b,a-b\nx,97.3,5,2,100\n", input="csv")
    mended, right = call(loaded, "SELECT max(%CPU), min(\"%CPU\"), '%CPU' FROM data", "SELECT a-b FROM data")
    assert (mended.value.splitlines()[1], right.value.splitlines()[1]) == ("97.3\t97.3\t%CPU", "3")


def test_a_match_deep_in_a_long_line_is_shown():
    [found] = call(Loaded("start\n" + "hay " * 9000 + "needle " + "hay " * 9000), {"pattern": "needle"})
    assert ("\n2: [part of 72007 characters] " in found.value, "needle" in found.value) == (True, True)


def test_sql_reaches_no_other_file_no_network_and_no_extension(bare, server):
    private, made = bare.write("private.csv", "word\nswordfish\n"), bare.folder / "made"
    loaded = Loaded(TABLE)
    database = loaded.kept.tables["data"]
    before = database.read_bytes()
    attempts = [
        f"FROM read_text('{private}')",
        f"FROM '{private}'",
        f"FROM glob('{bare.folder}/*')",
        f"FROM read_text('{database.parent}/../../../../../private.csv')",
        f"FROM read_csv('{server.root}/private.csv')",
        f"COPY data TO '{made}'",
        f"ATTACH '{made}'",
        f"FROM query('COPY data TO ''{made}''')",
        "SELECT 1; DELETE FROM _0.kept",
        "SET enable_external_access = true",
        f"INSTALL httpfs FROM '{server.root}'",
        "LOAD httpfs",
        "SELECT getenv('HOME')",
    ]
    for outcome in call(loaded, *attempts):
        assert outcome.is_error, outcome
        assert "swordfish" not in outcome.value
    assert (made.exists(), server.gets, database.read_bytes() == before) == (False, [], True)


def test_a_query_cannot_outlive_its_time():
    start = time.monotonic()
    [outcome] = call(Loaded(TABLE, tool_timeout=2), "SELECT sum(hash(range)) FROM range(1000000000000)")
    assert (outcome.is_error, "timed out" in outcome.value, time.monotonic() - start < 15) == (True, True, True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_one_large_value_cannot_outgrow_the_memory():
    [outcome] = call(Loaded(TABLE), "SELECT length(repeat(name || 'x', 200000000)) FROM data LIMIT 1")
    assert (outcome.is_error, "memory" in outcome.value) == (True, True)


@pytest.mark.parametrize("names", ["line,text", "rowid,unparsed", "number,time", "kept,apart"])
def test_columns_that_are_named_like_ours_are_searched_as_any_are(names):
    [found] = call(Loaded(f"{names}\n70,red\n8,blue\n9,70 shades\n", input="csv"), {"pattern": "70"})
    assert found.value.splitlines() == [
        "data: 2 matching rows",
        names.replace(",", "\t"),
        "1: 70\tred",
        "3: 9\t70 shades",
    ]


def test_what_is_kept_apart_can_be_queried_and_searched():
    loaded = Loaded('item,amount\na,1\n"b"x,,,\nc,4\nTotal,5\n')
    rows, found = call(loaded, "SELECT role, line FROM apart.data", {"pattern": "total"})
    assert rows.value.splitlines()[1:] == ["misfit\t3", "totals\tNULL"]
    assert "apart.data: 1 matching row" in found.value


def test_the_outline_names_the_masked_columns(ai):
    ran = ai("send", "--dry-run", "-f", "query", "q", stdin="user,password\nann,hunter2-Xq9z\nbob,correct-Horse7\n")
    lines = ran.json["messages"][-1]["content"].splitlines()
    assert [line.split()[0] for line in lines if "masked: 2 cells" in line] == ["password"]
