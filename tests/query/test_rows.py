"""ai-query with a model: the final query, its statuses, secrets, and the turn that is stored."""

import csv
import io
import json
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import aitools
from aitools.core.messages import estimate_tokens
from tests.providers.conftest import wire  # noqa: F401
from tests.query.test_sending import LOG, SALES, TOTAL, kept, query, tools
from tests.server import Say
from tests.sources.made import xlsx

BY_REGION = "SELECT region, sum(amount) AS total FROM data GROUP BY 1 ORDER BY 1"
REGIONS = "region,total\nnorth,6247750.00\nsouth,6250250.00\n"
PASSWORDS = {"ann": "zebra-Quartz-91", "bob": 'it\'s"a",z0z', "cy": "Apple77pie-and-custard", "di": "00123456"}


def as_csv(rows):
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


USERS = as_csv([("name", "password"), *PASSWORDS.items()])


def prints(sql=BY_REGION):
    return Say(calls=[("print_rows", {"sql": sql})])


def rows(ran):
    return list(csv.reader(io.StringIO(ran.out, newline="")))


def placeholder(seen, name):
    return next(word for word in seen.texts[-1].replace("'", " ").split(name)[-1].split() if "MASKED_" in word)[-19:]


def test_a_csv_joined_to_a_workbook_gives_exact_sums_in_one_small_request(ai, server):
    sales = [(f"{n % 1500:05}", f"2026-01-{n % 28 + 1:02}", Decimal(n * 7919 % 100_000) / 100) for n in range(6000)]
    ai.write("sales.csv", as_csv([("customer", "day", "amount"), *sales]))
    ai.write(
        "customers.xlsx", xlsx({"Sheet1": [["id", "name"], *([f"{n:05}", f"Firm {n}, Ltd"] for n in range(1500))]})
    )
    sums = Counter()
    for customer, _, amount in sales:
        sums[customer] += amount
    server.script(
        prints("SELECT id, name, sum(amount) FROM sales JOIN customers ON id = customer GROUP BY ALL ORDER BY 1")
    )
    ran = ai("query", "revenue for each customer", "sales.csv", "customers.xlsx")
    assert rows(ran)[1:] == [[key, f"Firm {int(key)}, Ltd", f"{total:.2f}"] for key, total in sorted(sums.items())]
    assert (len(server.requests), ran.err) == (1, "")
    assert tools(server.last) == ["print_rows", "query_data", "search_data"]
    assert estimate_tokens(json.dumps([server.last.texts, server.last.body["tools"]])) < 2000


def test_each_protocol_ends_at_the_query_and_can_follow_up(bare, server, wire):  # noqa: F811
    def calling(name, sql):
        return wire.reply(calls=[(name, {"sql": sql})])

    server.script(calling("query_data", "FROM data LIMIT 1"), calling("print_rows", BY_REGION))
    server.script(calling("print_rows", "SELECT sum(amount) AS total FROM data"), wire.reply("so it is"))
    ran = bare.sh(
        'ai-query "by region" < t.csv && ai-query "and in all?" && ai-send "why?"',
        env={"AITOOLS_MODEL": "p:m", "T": str(bare.write("t.csv", SALES))},
    )
    assert (ran.out, len(server.requests)) == (f"{REGIONS}total\n{TOTAL}\nso it is\n", 4)
    assert b"6247750" not in server.last.raw and b"GROUP BY 1" in server.last.raw


def test_the_model_mends_an_error_that_only_running_shows(ai, server):
    server.script(prints("SELECT region::INT FROM data"), prints("SELECT nothing FROM data"), prints())
    assert ai("query", "by region", stdin=SALES).out == REGIONS
    assert "Conversion Error" in server.requests[1].texts[-1] and "has: id, region, amount" in server.last.texts[-1]


@pytest.mark.parametrize(
    ("reply", "reason", "requests"),
    [
        ("There is no column for colours.", "no column for colours", 1),
        (prints("SELECT colour FROM data"), "colour", 4),
        (prints("DROP VIEW data"), "only one SELECT", 4),
        (Say(calls=[("print_rows", {"sql": "SELECT 1"})] * 2), "max_interactions", 5),
        ("```sql\nSELECT 1\n```", "did not call print_rows", 2),
    ],
)
def test_no_query_that_runs_is_status_5_with_the_reason(ai, server, reply, reason, requests):
    server.default = reply
    ran = ai("query", "-p", "max_interactions=5", "--save", "q.sql", "by colour", stdin=SALES, status=5)
    assert (ran.out, reason in ran.err, len(server.requests)) == ("", True, requests)
    assert not (ai.folder / "q.sql").exists()


def test_no_rows_is_status_1_with_the_header_and_one_model_call_is_enough(ai, server):
    server.script(prints("FROM data WHERE id < 0"))
    ran = ai("query", "-v", "-p", "max_interactions=1", "odd ones", stdin=SALES, status=1)
    assert ran.out == "id,region,amount\n" and "\nFROM data WHERE id < 0\n" in ran.err


@pytest.mark.parametrize(
    "line",
    [
        "ai-query",
        "ai-query t.csv",
        "ai-query 'how many?'",
        "ai-query q nothing.csv",
        "true | ai-query q",
        "ai-query --save t.csv q < t.csv",
        "ai-query --save no/q.sql q t.csv",
        "ai-query --sql 'FROM t' 'how many' t.csv",
    ],
)
def test_wrong_usage_is_status_2_before_any_request(ai, server, line):
    ai.write("t.csv", SALES)
    assert (ai.sh(line, status=2).out, server.requests, (ai.folder / "t.csv").read_text()) == ("", [], SALES)


def test_a_dry_run_and_empty_input_with_r_send_nothing(ai, server):
    assert len(ai("query", "--dry-run", "by region", stdin=SALES).json["tools"]) == 3
    assert ai.sh("true | ai-query -r 'by region'").out == ""
    assert (server.requests, kept(ai)) == ([], [])


def test_tickets_are_picked_labelled_and_counted(ai, server):
    texts = ['a bill, "twice"', "a bug\nin two lines", "a bill; again", "closed"]
    ai.write("t.csv", as_csv([("id", "body"), *((f"00{n}", text) for n, text in enumerate(texts))]))

    def reply(seen):
        asked = seen.texts[-1]
        if "count by" in asked:
            return prints(
                "SELECT answer, count(*) AS n, max(body) AS body, max(id) AS id FROM data GROUP BY 1 ORDER BY 1"
            )
        return prints("FROM t WHERE body <> 'closed'") if "open" in asked else "billing" if "a bill" in asked else "bug"

    server.default = reply
    line = 'ai-query "open ones" t.csv | ai-map --choices billing,bug "topic?" | ai-query "count by answer"'
    found = rows(ai.sh(f"set -o pipefail; {line}"))
    assert found[1:] == [["billing", "2", texts[2], "002"], ["bug", "1", texts[1], "001"]]


@pytest.mark.parametrize("given", ["users.csv", "-a users=- < users.csv", "-a users=<(cat users.csv)"])
def test_figures_and_cells_are_those_of_the_real_secrets(ai, server, given):
    ai.write("users.csv", USERS)
    server.script(
        prints("SELECT password::DATE FROM users"), prints("SELECT *, length(password) FROM users ORDER BY 2")
    )
    ran = ai.sh(f"ai-query 'by password' {given}")
    assert rows(ran)[1:] == [
        [name, word, str(len(word))] for name, word in sorted(PASSWORDS.items(), key=lambda p: p[1])
    ]
    assert "MASKED_" in server.last.texts[-1]
    for secret in ("Quartz", "Apple77", "z0z"):
        assert secret.encode() not in server.last.raw and ai.files_holding(secret) == []


def test_a_placeholder_in_the_query_finds_its_secret_and_is_never_saved_silently(ai, server):
    def find(seen):
        return prints(f"SELECT name FROM data WHERE password = '{seen.texts[-1].splitlines()[1]}'")

    server.script(query("SELECT password FROM data WHERE name = 'bob'"), find)
    ran = ai("query", "--save", "q.sql", "who shares with bob, or has zebra-Quartz-91?", stdin=USERS)
    saved = (ai.folder / "q.sql").read_text()
    assert (ran.out, "in place of a secret" in ran.err, "z0z" in saved, "Quartz" in saved) == (
        "name\nbob\n",
        True,
        False,
        False,
    )
    assert ai("query", "--sql", "q.sql", stdin=USERS.replace("bob", "rob")).out == "name\nrob\n"
    assert "not in this input" in ai("query", "--sql", "q.sql", stdin=USERS.replace("z0z", "z1z"), status=2).err


@pytest.mark.parametrize("form", ["auto", "query"])
def test_an_earlier_send_gives_its_data_but_no_placeholder_passes_for_a_value(ai, server, form):
    ai("send", "-c", "default", "-t", "t", "-f", form, "look", stdin=USERS)
    server.script(prints("SELECT name FROM data ORDER BY 1 LIMIT 1"), prints("SELECT max(length(password)) FROM data"))
    assert ai("query", "-t", "t", "the first name").out == "name\nann\n"
    assert ai("query", "-t", "t", "the longest password", status=5).out == ""
    assert ai("query", "-t", "t", "--sql", "SELECT count(*) AS n FROM data").out == "n\n4\n"
    assert ai("query", "-t", "t", "--sql", "SELECT data::VARCHAR FROM data", status=5).out == ""


@pytest.mark.parametrize("given", ["app.log", "-a app=- < app.log"])
@pytest.mark.parametrize("asked", ["'the failures'", '--sql "$Q"'])
def test_the_lines_of_a_log_come_byte_for_byte(ai, server, given, asked):
    odd = [
        b"2024-05-01T11:00:00Z \x1b[31mERROR\x1b[0m lost db\r\n",
        b"2024-05-01T11:00:00Z \x1b[35mERROR\x1b[0m lost db\n",
        b"2024-05-01T11:00:01Z ERROR lost caf\xe9 \xe2\x82\xac\t \n",
        b'2024-05-01T11:00:02Z ERROR lost "login", password=hunter2-Xy9\n',
    ]
    ai.write("app.log", LOG.encode() + b"".join(odd).removesuffix(b"\n"))
    server.script(prints(sql := "SELECT text FROM app WHERE text LIKE '%ERROR lost%' AND hour(time) = 11"))
    assert ai.sh(f"ai-query {asked} {given}", env={"Q": sql}).raw == b"".join(odd)
    assert not any(b"hunter2" in seen.raw for seen in server.requests) and ai.files_holding("hunter2") == []


def test_a_prompt_file_is_a_report_that_cannot_choose_where_to_save(ai, server):
    ai.write("t.csv", SALES)
    ai.write("p", "---\noutput: tsv\n---\nby {var.what}")
    server.script(prints(BY_REGION.replace("data", "t")))
    assert ai("query", "-P", "./p", "--var", "what=region", "t.csv").out == REGIONS.replace(",", "\t")
    assert "by region" in server.last.texts[-1] and kept(ai) == []
    ai.write("p", "---\nsave: q.sql\n---\nq")
    assert "save is for the user" in ai("query", "-P", "./p", "t.csv", status=2).err


def test_ai_send_names_ai_query_only_if_its_answer_follows_a_cut_result(ai, server):
    server.script(query("FROM data"), "here they are", query("FROM data"), query(), "the sum")
    assert "ai-query" in ai("send", "all rows as CSV", stdin=SALES).err
    assert ai("send", "how much?", stdin=SALES).err == ""


def test_the_library_yields_exact_values_lazily(ai, server):
    data = [
        {"id": "007", "price": Decimal("1.10"), "day": "2026-03-04", "at": "2026-03-04T10:00:00+01:00", "tags": [1]}
    ]
    server.script(prints("SELECT *, id FROM data"))
    found = aitools.query("all of it", data=data * 2, save=ai.folder / "q.sql")
    row = {**data[0], "day": date(2026, 3, 4), "at": datetime(2026, 3, 4, 9, tzinfo=UTC), "id_2": "007"}
    assert (found.columns, found.sql, list(found)) == (list(row), "SELECT *, id FROM data", [row, row])
    assert list(aitools.query(sql=ai.folder / "q.sql", data=data * 2)) == [row, row]
    endless = aitools.query(sql="SELECT range AS n FROM range(1e15::BIGINT), data", data=SALES)
    assert next(endless).keys() == {"n"}
    endless.close()
    assert (list(endless), kept(ai), len(server.requests)) == ([], [], 1)
    with pytest.raises(aitools.IncompleteError, match="ok"):
        aitools.query("by colour", data=SALES)
