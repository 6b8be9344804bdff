"""Look-ups through the commands and the library."""

import gc
import json
import os
import signal
import subprocess
import time
from decimal import Decimal

import duckdb
import pytest

import aitools
from aitools.core import messages
from aitools.embedded.prompts import is_query_due
from aitools.providers.client import Client
from aitools.store.sqlite import MemoryStore
from tests.server import Say, error
from tests.shell import finish

SALES = "id,region,amount\n" + "".join(f"{n},{['north', 'south'][n % 2]},{n}.10\n" for n in range(5000))
TOTAL = str(sum(Decimal(f"{n}.10") for n in range(5000)))
SUM = "SELECT sum(amount) AS total FROM data"
LOG = "".join(f"2024-05-01T10:{n // 60 % 60:02}:{n % 60:02}Z INFO served request {n} in 5ms\n" for n in range(3000))
LOG = LOG.replace("INFO served request 1500 ", "ERROR lost request 1500 ")
PROSE = "It was a long story, and nobody could say where it was going.\n" * 3000


def query(sql=SUM):
    return Say(calls=[("query_data", {"sql": sql})])


def tools(seen):
    return sorted(tool["function"]["name"] for tool in seen.body.get("tools", ()))


def kept(ai):
    return sorted((ai.home / "cache" / "data").glob("*"))


def test_a_large_table_is_queried_by_default_and_again_in_follow_ups_and_retries(ai, server):
    server.script(query(), "the sum")
    ran = ai("send", "how much?", stdin=SALES)
    assert (ran.out, ran.err) == ("the sum\n", "")
    first = server.requests[0]
    assert tools(first) == ["query_data", "search_data"]
    assert "CREATE TABLE data ( -- 5000 rows" in first.texts[-1]
    assert "only an outline" in first.texts[-1] and "unusual_rows" not in first.texts[-1]
    assert messages.estimate_tokens(first.raw.decode()) < 1500
    assert server.last.texts[-1] == f"total\n{TOTAL}"
    assert {path.stat().st_mode & 0o777 for path in kept(ai)[0].iterdir()} == {0o600}

    server.script(query("SELECT count(*) FROM data WHERE region = 'north'"), "half")
    ran = ai("send", "-v", "--output", "json", "and the north?")
    assert server.last.texts[-1].endswith("\n2500")
    assert "calling query_data" in ran.err
    assert ran.json["tool_calls"][0]["name"] == "query_data"
    server.script(query("SELECT max(id) FROM data"), "again")
    ai("send", "--retry")
    assert server.last.texts[-1].endswith("\n4999")
    assert "sum(amount)" in ai("chat", "show").out


def test_an_answer_from_the_outline_alone_is_pointed_out(ai, server):
    server.script("a guess", query(), "the sum")
    assert ["ran no query" in ai("send", "-v", "q", stdin=SALES).err for _ in range(2)] == [True, False]


def test_a_failed_question_is_retried_from_its_kept_data(ai, server):
    server.script(error(401, "bad key"), query(), "the sum")
    ai("send", "how much?", stdin=SALES, status=3)
    ai("send", "--retry")
    assert TOTAL in server.last.texts[-1]


@pytest.mark.parametrize(
    ("data", "flags", "sign", "has_tools"),
    [
        (SALES[:2000], [], SALES[:2000], True),
        (SALES, ["-f", "text"], SALES, False),
        (SALES, ["-p", "max_data=100000"], SALES, True),
        (SALES[:9000], ["-p", "context_window=3000"], "CREATE TABLE", True),
        (SALES, ["--fields", "id,amount"], "id BIGINT, -- 0 to 4999\n  amount", True),
        (json.dumps([{"n": n, "user": {"id": n}} for n in range(9000)], indent=1), [], '"user.id" BIGINT', True),
        (LOG, [], "kind INTEGER", True),
        (LOG[:500], ["-f", "logs"], LOG[:500], False),
        (PROSE, [], PROSE, False),
        (PROSE, ["-f", "query"], "stdin has 3,000 lines", True),
    ],
    ids=range(10),
)
def test_what_is_sent_depends_on_size_and_kind(ai, server, data, flags, sign, has_tools):
    request = ai("send", "--dry-run", *flags, "q", stdin=data).json
    assert sign in request["messages"][-1]["content"]
    assert ("tools" in request) == has_tools
    assert (server.requests, kept(ai)) == ([], [])


def test_a_window_that_only_a_refusal_shows_turns_a_table_into_an_outline(ai, server):
    server.script(error(400, "This model's maximum context length is 4096 tokens. However, you requested 9000 tokens"))
    ai("send", "q", stdin=SALES[:12000])
    assert "CREATE TABLE" in server.last.texts[-1]
    assert ai("chat", "show").out.count("ok") == 1


def test_a_log_is_searched_by_time_and_queried_by_kind(ai, server):
    search = {"pattern": "error", "context": 1, "since": "2024-05-01T10:20:00Z"}
    kinds = "SELECT count(*), min(time) FROM data GROUP BY kind ORDER BY 1"
    server.script(Say(calls=[("search_data", search), ("query_data", {"sql": kinds})]))
    ai("send", "-f", "logs", "q", stdin=LOG)
    found, counted = server.last.texts[-2:]
    lines = LOG.splitlines()
    assert found == f"data: 1 matching line\n1500- {lines[1499]}\n1501: {lines[1500]}\n1502- {lines[1501]}"
    assert counted.splitlines()[1:] == ["1\t2024-05-01 10:25:00", "2999\t2024-05-01 10:00:00"]


def test_attached_files_are_tables_that_can_be_joined(ai, server):
    regions = ai.write("Re'gions; 2024.csv", "region;manager\nnorth;Ann\nsouth;Bob\n")
    notes = ai.write("notes.txt", "Amounts are in euros.\n")
    join = "SELECT manager, count(*) FROM sales JOIN re_gions_2024 USING (region) GROUP BY 1 ORDER BY 1"
    server.script(query(join))
    ai("send", "-a", ai.write("sales.csv", SALES), "-a", regions, "-a", notes, "who?")
    assert server.last.texts[-1].splitlines()[1:] == ["Ann\t2500", "Bob\t2500"]
    assert "Amounts are in euros." in server.requests[0].raw.decode()


def test_parquet_keeps_its_types_and_is_masked(ai, server):
    rows = (
        "(1.10, '007', 'hunter2-Xq9', [1, 2], DATE '2024-01-02', INTERVAL 3 DAY), (NULL, NULL, NULL, NULL, NULL, NULL)"
    )
    duckdb.connect().execute(
        f"COPY (FROM (VALUES {rows}) t(price, code, password, tags, day, wait)) TO '{ai.folder}/t.parquet'"
    )
    server.script(query("SELECT price * 2, code, password[:7], tags->>1, year(day) FROM data"))
    ai.sh("cat t.parquet | ai-send q")
    assert server.last.texts[-1].splitlines()[1:] == ["2.20\t007\tMASKED_\t2\t2024", "\t".join(["NULL"] * 5)]
    assert not ai.files_holding("hunter2")
    assert "Parquet" in ai.sh("head -c 60 t.parquet | ai-send q", status=2).err


def test_no_query_can_uncover_a_secret_and_placeholders_can_be_compared(ai, server):
    data = "user,password\n" + "".join(f"u{n},hunter{n % 3}-Xq9z\n" for n in range(50))

    def by_placeholder(seen):
        hidden = seen.texts[-1].split()[-1][::-1]
        return query(f"SELECT count(*) AS password, 1 AS n FROM data WHERE password = '{hidden}'")

    server.script(query("SELECT reverse(password) FROM data LIMIT 1"), by_placeholder)
    ai("send", "-f", "query", "q", stdin=data)
    assert server.requests[1].texts[-1].endswith("_DEKSAM")
    assert server.last.texts[-1] == "password\tn\n17\t1"
    assert not ai.files_holding("Xq9z")


def test_look_ups_work_beside_the_users_tools_and_with_a_checked_answer(ai, server):
    own = ai.write("rate.py", "def rate():\n    return 'two to one'\n")
    server.script(Say(calls=[("query_data", {"sql": SUM}), ("rate", {})]), '{"total": 1}', query(), "yes")
    ran = ai("send", "--tool", own, "--json", "q", stdin=SALES)
    assert server.last.texts[-2:] == [f"total\n{TOTAL}", "two to one"]
    assert (ran.json, "rate" in ran.err, "query_data" in ran.err) == ({"total": 1}, True, False)
    ai("send", "--test", "is it large?")
    assert TOTAL in server.last.texts[-1]


def test_new_data_is_never_mistaken_for_the_old(ai, server):
    ai("chat", "new", "work")
    ai("send", "q", stdin=SALES)
    server.script(query("SELECT (SELECT count(*) FROM data), (SELECT count(*) FROM data_2)"))
    ai("send", "-f", "query", "q", stdin="name,age\nAnn,30\n")
    assert server.last.texts[-1].endswith("\n1\t5000")
    server.script(query("SELECT name FROM data"))
    ai("send", "q", stdin="name,age\nBob,40\n")
    assert server.last.texts[-1] == "name\nBob"
    ai("send", "q", stdin="Dear Bob,\nthank you.\n")
    assert tools(server.last) == []


def test_a_provider_with_no_tools_gets_the_whole_or_a_digest_or_nothing(ai, server):
    ai("provider", "add", "plain", "--url", server.url, "--without", "tools")
    ai("send", "-m", "plain:m", "q", stdin=SALES)
    assert SALES in server.last.texts[-1]
    small = ["-m", "plain:m", "-p", "context_window=4000"]
    ai("send", *small, "q", stdin=LOG)
    assert ("It leaves out" in server.last.texts[-1], tools(server.last)) == (True, [])
    assert "no tools" in ai("send", *small, "q", stdin=SALES, status=6).err


def test_a_model_that_turns_out_to_have_no_tools_gets_the_whole(ai, server):
    server.script(error(400, "m does not support tools"))
    ai("send", "q", stdin=SALES)
    assert (SALES in server.last.texts[-1], tools(server.last), kept(ai)) == (True, [], [])


@pytest.mark.parametrize(
    "erase", ["ai-chat undo", "ai-chat rm work", "ai-reset --purge", "AITOOLS_STORE=json: ai-chat undo"]
)
def test_erasing_the_turn_erases_its_data(ai, erase):
    env = {"AITOOLS_STORE": "json:"} if "json" in erase else {}
    ai.write("sales.csv", SALES)
    ai.sh("ai-chat new work; ai-send q < sales.csv; ls home/aitools/cache/data/*/0.duckdb && " + erase, env=env)
    assert kept(ai) == []


def test_data_stays_while_a_fork_or_another_store_refers_to_it(ai, server):
    ai.write("sales.csv", SALES)
    server.script("ok", "ok", query())
    ai.sh(
        "set -e; AITOOLS_STORE=json: ai-send -c default q < sales.csv; ai-chat new work; ai-send q < sales.csv;"
        "ai-chat fork copy; ai-chat rm work; ai-send -c copy q"
    )
    assert (TOTAL in server.last.texts[-1], len(kept(ai))) == (True, 2)


def test_a_temporary_send_leaves_nothing(ai, server):
    server.script(query())
    ai("send", "--temp", "q", stdin=SALES)
    assert (TOTAL in server.last.texts[-1], kept(ai)) == (True, [])


def test_data_expires_and_a_follow_up_then_says_so(ai, server):
    ai("send", "q", stdin=SALES)
    os.utime(kept(ai)[0] / "tables.json", (0, time.time() - 8 * 86400))
    assert "no longer kept" in ai("send", "and?", status=2).err
    assert (kept(ai), len(server.requests)) == ([], 1)


def test_the_oldest_data_makes_room(ai):
    ai("send", "-f", "query", "q", stdin=PROSE)
    [old] = kept(ai)
    ai("send", "-f", "query", "-p", "max_kept=500K", "q", stdin=PROSE)
    assert (len(kept(ai)), old.exists()) == (1, False)


def test_what_a_killed_run_left_is_cleared_by_the_next_and_a_running_one_is_spared(ai):
    process = ai.start("send", "-f", "query", "q", stdin=subprocess.PIPE)
    process.stdin.write(SALES.encode() * 30)
    process.stdin.flush()
    ai("send", "--temp", "hello")
    assert kept(ai)
    process.send_signal(signal.SIGKILL)
    finish(process, status=-9)
    ai("send", "--temp", "hello")
    assert kept(ai) == []


@pytest.mark.parametrize("source", ["echo name,age; yes Ann,30", "yes '2024-05-01 10:00:00 INFO tick'"])
def test_endless_input_is_refused_at_the_limit(ai, server, source):
    assert "max_kept" in ai.sh(f"({source}) | ai-send -p max_kept=2M q", status=6).err
    assert (server.requests, kept(ai)) == ([], [])


def test_a_full_disk_is_status_6(ai):
    ai.write("sales.csv", SALES * 5)
    ran = ai.sh("trap '' XFSZ; ulimit -f 200; ai-send --temp q < sales.csv", status=6)
    assert ("cannot keep the data" in ran.err, kept(ai)) == (True, [])


def test_an_interrupt_while_loading_ends_quietly_and_leaves_nothing(ai):
    process = ai.start("send", "-a", ai.write("sales.csv", SALES + SALES.partition("\n")[2] * 150), "q")
    while not list(ai.home.glob("cache/data/*/0.duckdb")):
        assert process.poll() is None
        time.sleep(0.01)
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    ran = finish(process, status=None)
    assert (ran.status in (130, -signal.SIGINT), ran.err, kept(ai)) == (True, "", [])


def test_a_terminal_shows_progress_the_choice_and_the_queries(ai, server):
    ai.write("rows.csv", f"Ann,{'x' * 500}\n" * 10000)
    server.script(query("SELECT count(*) FROM data"))
    shown = ai.terminal("(echo name,note; cat rows.csv; sleep 3; cat rows.csv) | ai-send q").finish()
    for part in ["reading data", "outline", "calling query_data"]:
        assert part in shown


def test_the_library_queries_values_and_a_store_in_memory_takes_its_data_along(ai, server):
    server.script(query("SELECT sum(n) FROM data"), "a", "b", query(), "c")
    aitools.complete("q", data=[{"n": n} for n in range(20000)])
    assert (server.last.texts[-1].endswith("\n199990000"), kept(ai)) == (True, [])
    chat = aitools.Chat.open("work", store=MemoryStore())
    chat.send("q", data=ai.write("sales.csv", SALES))
    chat.send("and?")
    assert TOTAL in server.last.texts[-1]
    del chat
    gc.collect()
    assert kept(ai) == []


def test_a_call_is_expected_for_an_outline_and_for_two_repairs(ai, server, monkeypatch):
    expected, stream = [], Client.stream

    def watched(self, request):
        expected.append(is_query_due(request))
        return stream(self, request)

    monkeypatch.setattr(Client, "stream", watched)
    server.script(*[query("SELECT nothing")] * 3, query(), "done")
    aitools.complete("q", data=SALES)
    assert expected == [True, True, True, False, False]
    assert "tool_choice" not in server.requests[0].body
    expected.clear()
    server.script("a", "b", "c", "d", '{"n": 1}')
    chat = aitools.Chat.open("work")
    chat.send("q", data=SALES)
    chat.send("why?")
    chat.send("q", data=LOG)
    chat.send("q", data=SALES)
    chat.send("how many?", schema="n int")
    assert expected == [True, False, False, True, True]


def test_rows_with_a_number_far_from_the_rest_are_in_a_view(ai, server):
    rows = [f"job {n},{n % 10}.5,{n % 7}\n" for n in range(400)]
    rows[17], rows[200] = "it's odd,3.5,-90\n", "miner,970.5,\n"
    unusual = query("SELECT source, cells, why FROM unusual_rows")
    server.script(unusual, "done")
    ai("send", "-f", "query", "which are unusual", stdin="name,%CPU,o'clock\n" + "".join(rows))
    assert "unusual_rows" in server.requests[0].texts[-1]
    assert server.last.texts[-1].splitlines()[1:] == [
        "data\tname: miner, %CPU: 970.5\t%CPU is 970.5 where the mean is 7.415",
        "data\tname: it's odd, %CPU: 3.5, o'clock: -90\to'clock is -90 where the mean is 2.75689",
    ]
    rows[0], rows[1] = "a,n/a,1\n", "b,1.5,1e308\n"
    server.script(query("SELECT cells FROM unusual_rows"), "done")
    ai("send", "-f", "query", "-a", ai.write("unusual_rows.csv", "name,%CPU,n\n" + "".join(rows)), "which?")
    assert [line.split(",")[0][6:] for line in server.last.texts[-1].splitlines()[1:]] == ["b", "miner", "it's odd"]
    server.script(query("SELECT count(*) FROM unusual_rows"), "none")
    ai("send", "which are unusual", stdin=LOG)
    assert server.last.texts[-1].endswith("\n0")
