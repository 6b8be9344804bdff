"""A table that goes whole can be queried too, and is loaded only when it is."""

import json

import pytest

import aitools
from tests.query.test_sending import LOG, SALES, SUM, TOTAL, kept, query, tools
from tests.server import error

ROWS = [(n, ["north", "south"][n % 2], f"{n}.10") for n in range(1, 21)]
SMALL = "id,region,amount\n" + "".join(f"{n},{region},{amount}\n" for n, region, amount in ROWS)
LAYOUTS = {
    "csv": SMALL,
    "crlf": SMALL.replace("\n", "\r\n"),
    "tsv": SMALL.replace(",", "\t"),
    "aligned": "".join(f"{a:>4}  {b:8}{c:>8}\n" for a, b, c in [("ID", "REGION", "AMOUNT"), *ROWS]),
    "markdown": "| id | region | amount |\n|---|---|---|\n" + "".join(f"| {a} | {b} | {c} |\n" for a, b, c in ROWS),
    "jsonl": "".join(f'{{"id": {a}, "region": "{b}", "amount": {c}}}\n' for a, b, c in ROWS),
}


def result(server):
    return server.last.texts[-1].splitlines()[1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_small_table_goes_whole_and_is_summed_exactly(ai, server, layout):
    server.script(query(), "the sum")
    ran = ai("send", "how much?", stdin=LAYOUTS[layout])
    assert (ran.out, ran.err) == ("the sum\n", "")
    assert LAYOUTS[layout].splitlines()[-1] in server.requests[0].texts[-1]
    assert tools(server.requests[0]) == ["query_data"]
    assert "the table data" in server.requests[0].body["tools"][0]["function"]["description"]
    assert result(server) == "212.00"
    assert kept(ai) == []


def test_the_first_result_tells_what_the_text_does_not_show(ai, server):
    server.script(query(), query(), "the sum")
    ai("send", "how much?", stdin=SMALL + "Total,,212.00\n")
    first, second = (seen.texts[-1].splitlines() for seen in server.requests[1:])
    assert first[:2] == second == ["total", "212.00"]
    assert "1 totals row" in first[2]


def test_with_no_query_nothing_is_loaded_or_written(ai, server):
    ran = ai("send", "anything odd?", stdin=SMALL, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert tools(server.last) == ["query_data"]
    assert "duckdb" not in ran.err and "query.keeper" not in ran.err
    assert not (ai.home / "cache" / "data").exists()


def test_follow_ups_retries_and_imported_chats_query_it_from_the_stored_turn(ai, server):
    ai("chat", "new", "work")
    ai("send", "anything odd?", stdin=SMALL)
    for arguments in [("and the sum?",), ("--retry",)]:
        server.script(query(), "the sum")
        ai("send", *arguments)
        assert result(server) == "212.00"
        assert server.last.body["tools"] == server.requests[0].body["tools"]
    ai.write("chat.json", ai("chat", "export").out)
    ai("chat", "import", "chat.json", "--name", "copy")
    server.script(query("SELECT count(*) FROM data"), "twenty")
    ai("send", "-c", "copy", "how many?")
    assert result(server) == "20"


def test_attached_tables_are_joined_under_their_files_names(ai, server):
    ai.write("Sales 2026.csv", SMALL)
    ai.write("regions.csv", "region;manager\nnorth;Ann\nsouth;Bob\n")
    ai.write("notes.txt", "Ann is away.\n")
    server.script(query("SELECT sum(amount) FROM sales_2026 JOIN regions USING (region) WHERE manager = 'Ann'"), "ok")
    ai("send", "-a", "Sales 2026.csv", "-a", "notes.txt", "-a", "regions.csv", "what did Ann sell?")
    assert "the tables sales_2026, regions" in server.last.body["tools"][0]["function"]["description"]
    assert result(server) == "111.00"


def test_a_whole_table_is_joined_with_a_kept_log_and_with_earlier_data(ai, server):
    ai("send", "-t", "work", "how much?", stdin=SALES)
    server.script(query("SELECT (SELECT sum(amount) FROM data_2), count(*) FROM data"), "ok")
    ai("send", "-t", "work", "and this?", stdin=SMALL)
    assert result(server) == f"{TOTAL}\t20"
    ai.write("app.log", LOG)
    server.script(query("SELECT count(*) FROM data JOIN app ON id = line"), "ok")
    ai("send", "-a", "app.log", "which?", stdin=SMALL)
    assert result(server) == "20"
    assert tools(server.last) == ["query_data", "search_data"]


@pytest.mark.parametrize(
    ("options", "data", "sql", "expected"),
    [
        (["--no-header"], SMALL.partition("\n")[2], "SELECT sum(column3) FROM data", "212.00"),
        (["--fields", "amount,region"], SMALL + "21,,1.00\n", SUM, "213.00"),
        (["-i", "csv"], "amount\n1\n2\n", SUM, "3"),
        (["-p", "context_format={prompt} {{}} {data}"], SMALL, SUM, "212.00"),
        (["--test"], SMALL, SUM, "212.00"),
    ],
)
def test_the_query_sees_the_table_as_the_options_read_it(ai, server, options, data, sql, expected):
    server.script(query(sql), "yes")
    ai("send", *options, "how much?", stdin=data)
    assert result(server) == expected


@pytest.mark.parametrize(
    ("options", "data"),
    [
        ([], "Dear Ann,\n\nthe parcel came, thanks.\n"),
        ([], "".join(LOG.splitlines(True)[:20])),
        ([], '{"name": "app", "port": 80}'),
        (["-f", "text"], SMALL),
        (["-i", "lines"], SMALL),
        (["-p", "max_interactions=1"], SMALL),
    ],
)
def test_no_tool_is_offered_for_what_is_no_table_or_could_not_be_queried(ai, server, options, data):
    ai("send", *options, "what is this?", stdin=data)
    assert tools(server.last) == []


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "tiny does not support tools"),
        error(404, "No endpoints found that support tool use"),
        error(422, "Extra inputs are not permitted"),
    ],
)
def test_a_model_that_refuses_the_tool_gets_the_table_without_it(ai, server, refusal):
    server.script(refusal, "by reading")
    assert ai("send", "how much?", stdin=SMALL).out == "by reading\n"
    assert [tools(seen) for seen in server.requests] == [["query_data"], []]
    assert server.last.texts == server.requests[0].texts


def test_an_answer_that_fails_its_check_is_asked_for_again_with_the_schema_enforced(ai, server):
    server.script("about 200", '{"total": 212}')
    assert ai("send", "--schema", "total int", "how much?", stdin=SMALL).json == {"total": 212}
    assert tools(server.last) == [] and server.last.body["response_format"]["type"] == "json_schema"


def test_the_users_own_tool_keeps_the_name(ai, server):
    ai.write("own.py", 'def query_data(sql: str) -> str:\n    """Ask the warehouse."""\n    return "mine"\n')
    server.script(query(), "ok")
    ai("send", "-y", "--tool", "own.py", "how much?", stdin=SMALL)
    assert server.last.texts[-1] == "mine"


def test_the_library_queries_a_list_of_records(ai, server):
    server.script(query(), "the sum")
    records = [json.loads(line) for line in LAYOUTS["jsonl"].splitlines()]
    assert aitools.complete("how much?", data=records).text == "the sum"
    assert result(server) == "212.0"
