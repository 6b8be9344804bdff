import re
import shutil
import time
from contextlib import suppress
from functools import partial

import pytest

import aitools
from aitools.core.messages import Usage
from aitools.store.choose import default_store
from aitools.store.ledger import PRICED, UNKNOWN, UsageEntry
from tests.costs.conftest import set_global, total
from tests.providers import real
from tests.server import Raw, error
from tests.store.test_released_formats import STORED, write_format_1


@pytest.mark.parametrize("kind", ["sqlite", "json", "own", "postgres"])
def test_every_call_is_counted_without_its_text_and_outlives_its_chat(paid, use_store, kind):
    use_store(kind)
    work = aitools.Chat.open("work")
    work.send("q"), work.send("private words", save=False), aitools.complete("private words")
    list(aitools.map("private words", ["a", "b"]))
    work.store.close()
    paid("chat", "rm", "work")
    rows = paid("chat", "usage", "--by", "chat", "--json").json
    assert [(row["chat"], row["calls"], row["cost"]) for row in rows] == [(None, 3, 0.03), ("work", 2, 0.02)]
    assert (total(paid, "-c", "work"), paid.files_holding("private words")) == ((2, 0.02), [])


def test_a_refusal_is_free_and_a_broken_try_is_counted(paid, server):
    server.script(error(503, "busy"), Raw((None,)))
    assert 0.01 < aitools.complete("q").usage.cost < 0.012
    [row] = paid("chat", "usage", "--json").json
    assert (row["calls"], row["estimated_calls"]) == (2, 1)


def test_the_result_of_a_split_costs_all_its_parts(paid, server):
    result = aitools.complete("q", data="some words\n" * 900, split=True, params={"context_window": 1000})
    assert len(server.requests) > 3
    assert result.usage.cost == pytest.approx(len(server.requests) / 100)


def test_an_export_that_comes_back_is_not_counted_twice(paid):
    paid("send", "q")
    exported = paid("chat", "export").out
    paid("chat", "import", "--name", "copy", stdin=exported)
    assert total(paid) == (1, 0.01)
    paid.env["AITOOLS_STORE"] = f"json:{paid.folder}/elsewhere"
    paid("chat", "import", stdin=exported)
    assert total(paid) == (1, 0.01)


@pytest.mark.parametrize("kind", ["sqlite", "json"])
def test_the_usage_of_format_1_outlives_its_chat_too(ai, kind):
    if kind == "sqlite":
        write_format_1(ai.home / "chats.db")
    else:
        ai.env["AITOOLS_STORE"] = f"json:{(ai.folder / 'chats').mkdir() or ai.folder / 'chats'}"
        shutil.copy(STORED / "work.json", ai.folder / "chats")
    before = ai("chat", "usage", "--json").json
    ai("chat", "rm", "work")
    assert ai("chat", "usage", "--json").json == before
    assert [(row["calls"], row["input"], row["cost"]) for row in before] == [(5, 328, None)]


def test_a_store_with_no_ledger_counts_in_its_chats_and_takes_no_budget(paid):
    class Own:
        inner = aitools.MemoryStore()

        def __getattr__(self, name):
            return getattr(self.inner, name.replace("ledger", "nothing"))

    chat = aitools.Chat.open("work", store=Own())
    chat.send("q")
    assert [(spend.calls, spend.usage.cost) for spend in chat.store.spending("work")] == [(1, 0.01)]
    with pytest.raises(aitools.UsageError, match="has no ledger"):
        chat.send("q", params={"budget": "1/day"})


@pytest.fixture
def history(ai):
    ledger = aitools.open_store().ledger
    days = {"2020-01-05": 1.5, "2020-01-20": 2.5, "2020-02-01": 1.0, time.strftime("%Y-%m-%d"): None}
    with ledger.locked():
        for day, cost in days.items():
            ledger.add([UsageEntry(day, "a", "p:m", PRICED if cost else UNKNOWN, 1, Usage(10, 5, 2, cost))])
    return ai


def test_usage_adds_up_months_and_never_shows_an_unknown_cost_as_nothing(history):
    assert [line.split() for line in history("chat", "usage", "--by", "month").out.splitlines()] == [
        ["MONTH", "CALLS", "INPUT", "CACHED", "OUTPUT", "COST"],
        ["2020-01", "2", "20", "4", "10", "$4.00"],
        ["2020-02", "1", "10", "2", "5", "$1.00"],
        [time.strftime("%Y-%m"), "1", "10", "2", "5", "unknown"],
        ["total", "4", "40", "8", "20", "$5.00+unknown"],
    ]
    [row] = history("chat", "usage", "--by", "model", "--json").json
    assert (row["cost"], row["known_cost"], row["unpriced_calls"]) == (None, 5, 1)
    shown = history.terminal("ai-chat usage --by month").finish()
    assert re.findall("█+", shown) == ["█" * 8, "█" * 2]
    assert "no price was known for p:m" in shown


@pytest.mark.parametrize(("since", "days"), [("2020-01-20", 3), ("2020-02", 2), ("7d", 1), ("today", 1)])
def test_since_takes_a_day_a_month_or_an_age(history, since, days):
    assert len(history("chat", "usage", "--since", since, "--json").json) == days


@pytest.mark.parametrize(
    ("since", "why"), [("30", "'30' is ambiguous"), ("6M", "'6M' is ambiguous"), ("2020-13", "takes")]
)
def test_since_guesses_nothing(ai, since, why):
    assert f"--since {why}" in ai("chat", "usage", "--since", since, status=2).err


def test_a_dry_run_shows_dollars_and_what_it_assumes(ai):
    assert "the cost is unknown" in ai("send", "--dry-run", "q").err
    ran = ai("map", "--dry-run", "-p", "price=1000/2000", "-p", "max_tokens=50", "q", stdin="a\nb\n")
    tokens = int(re.search(r"about (\d+) tokens", ran.err)[1])
    assert f"${tokens / 1000:g}" in ran.err
    assert "$0.20 for output, assuming 50 tokens in each answer" in ran.err


TICKETS = [
    f"Order {4100 + n} arrived {n % 9 + 2} days late, and the box was damaged. I want a refund." for n in range(6)
]
INPUTS = {
    "prose": " ".join(TICKETS * 3),
    "log": "".join(f"2026-03-01 10:0{n}:1{n} WARN disk sda{n} is {80 + n}% full\n" for n in range(10)),
    "table": "name,age,city\n" + "".join(f"Ann {n},{30 + n},Lisbon\n" for n in range(40)),
}


@pytest.mark.xdist_group("real")
def test_a_dry_runs_input_cost_is_near_the_real_one(bare, tmp_path):
    with real.llama_server(tmp_path, real.TINY) as url:
        bare("provider", "add", "real", "--url", url)
        set_global(model="real:m", price="1000/0", max_tokens=2)

        def ratio(run):
            estimate, before = run(True).preview.cost.input, total(bare)[1]
            with suppress(aitools.IncompleteError):  # the answers are cut off
                run(False)
            return estimate / (total(bare)[1] - before)

        def mapped(is_dry):
            list(results := aitools.map("Is this a complaint?", TICKETS, dry_run=is_dry))
            return results

        ratios = {"records": ratio(mapped)}
        for name, data in INPUTS.items():
            ratios[name] = ratio(partial(lambda data, dry: aitools.complete("Sum up.", data=data, dry_run=dry), data))
    print(ratios)
    assert all(0.75 <= each <= 1.25 for each in ratios.values()), ratios


def test_calls_in_a_row_share_a_connection_which_an_idle_program_lets_go(paid, monkeypatch):
    monkeypatch.setattr("aitools.store.sql_store._LINGER_SECONDS", 0.2)
    log = paid.home / "chats.db-wal"
    aitools.complete("q")
    with default_store() as first, default_store() as second:
        assert first is second
    for _ in range(1000):
        if not log.exists():
            break
        time.sleep(0.01)
    assert not log.exists()


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_the_calls_of_a_parent_and_of_its_forked_child_are_all_counted(paid, use_store, kind):
    use_store(kind)
    script = "import aitools, os; aitools.complete('q'); child = os.fork(); aitools.complete('q')"
    assert paid.sh(f'python -W ignore -c "{script}; os.wait() if child else os._exit(0)"').err == ""
    assert total(paid) == (3, 0.03)


def test_a_budget_in_memory_covers_all_the_calls_of_its_process(paid, server, monkeypatch):
    monkeypatch.setenv("AITOOLS_STORE", "memory:")
    with pytest.raises(aitools.CapError):
        for _ in range(5):
            aitools.complete("q", params={"budget": "0.025/day"})
    assert len(server.requests) == 2
