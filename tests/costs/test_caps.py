import json
import threading
import time

import pytest

import aitools
from aitools.core.values import counted
from aitools.store.ledger import Hold
from tests.costs.conftest import CENT, set_global, total
from tests.providers.support import add
from tests.server import Raw, Say, error
from tests.shell import finish

RECORDS = "".join(f"record {number}\n" for number in range(150))


def slowly(request):
    return Say([0.01, "ok"], usage=CENT)


@pytest.mark.parametrize(
    ("kind", "count"), [("sqlite", 16), ("postgres", 16), ("pgbouncer", 4), ("json", 4), ("own", 2)]
)
def test_processes_stop_at_one_budget_and_can_resume(paid, server, use_store, kind, count):
    use_store(kind)
    set_global(budget="1/day")
    server.default = slowly
    records = paid.write("records", RECORDS)
    running = [paid.start("map", "--resume", f"resume{number}", "q", records) for number in range(count)]
    for ran in [finish(process, status=6) for process in running]:
        assert "was spent today" in ran.err
        assert "ai-param set budget 2/day --global" in ran.err
    sent = len(server.requests)
    assert 95 <= sent <= 100
    assert total(paid) == (sent, sent / 100)
    left = [
        aitools.map("q", RECORDS.splitlines(), resume=paid.folder / f"resume{n}", dry_run=True) for n in range(count)
    ]
    assert sum(150 - each.preview.requests for each in left) == sent


def test_a_capped_run_prints_its_answers_and_goes_on_where_it_stopped(paid, server):
    line = ["map", "--resume", "kept", "--verbose", "q", paid.write("records", RECORDS)]
    ran = paid(*line, "-p", "max_cost=0.205", "-j", "1", status=6)
    assert (ran.out, len(server.requests)) == ("ok\n" * 20, 20)
    assert "20 records, 20 requests, 400 tokens in and 800 out, $0.20," in ran.err
    assert "-p max_cost=0.42" in ran.err
    assert (paid(*line).out, len(server.requests)) == ("ok\n" * 150, 150)


@pytest.mark.parametrize(
    "line",
    [
        "ai-send q",
        "ai-send --temp -c work -p budget=9/day q",
        "AITOOLS_BUDGET=9/month ai-send q",
        """echo '[{"role": "user", "content": "q"}]' | ai-send --messages""",
        "echo q > p.md; ai-send -P ./p.md",
        "seq 9 | ai-map --pack 3 q",
        "seq 9 | ai-grep q",
        "seq 3000 | ai-send --split -p context_window=1000 q",
        "ai-provider check",
    ],
)
def test_nothing_escapes_the_global_budget(paid, server, line):
    aitools.Chat.open("work").params["budget"] = "9/day"
    aitools.complete("q")
    set_global(budget="0.011/day")
    ran = paid.sh(line, status=6)
    assert (ran.out, len(server.requests)) == ("", 1)
    assert "$0.01 was spent today" in ran.err


def test_a_chats_budget_counts_that_chat_alone_and_follows_a_rename(paid):
    work = aitools.Chat.open("work")
    work.params["budget"] = "0.015/month"
    aitools.complete("q"), aitools.Chat.open("home").send("q"), work.send("q", save=False)
    paid("chat", "mv", "work", "job")
    assert "ai-param set budget 0.038/month -c job" in paid("send", "-c", "job", "q", status=6).err
    assert aitools.Chat.open("home").send("q").text == "ok"


def test_max_cost_holds_over_a_tool_loop(paid, server):
    server.default = Say(calls=[("tick", {})], usage=CENT)

    def tick():
        return 1

    # Input is free here, so that the round at which the cap stops the loop does not depend on our estimate of it.
    with pytest.raises(aitools.CapError, match=r"\$0.03 was spent so far"):
        aitools.run_tools("q", [tick], params={"max_cost": 0.039, "price": "0/250"})
    assert len(server.requests) == 3


def test_a_request_that_max_tokens_could_take_past_the_cap_is_not_sent(paid, server):
    paid("send", "-p", "max_cost=0.1", "-p", "max_tokens=1000", "q", status=6)
    assert not server.requests


def test_a_fallback_is_capped_at_its_own_price(ai, server):
    add("openai", server.url, key_command="echo key")
    add("vllm", server.url)
    server.script(error(503, "busy"))
    flags = {"model": "fake:m", "price": "0/0", "retries": 0, "max_cost": 0}
    with pytest.raises(aitools.CapError):
        aitools.complete("q", params=flags | {"fallback": "openai:gpt-6-luna"})
    with pytest.raises(aitools.UsageError, match="the price of vllm:m is unknown"):
        aitools.complete("q", params=flags | {"fallback": "vllm:m"})
    assert len(server.requests) == 1


@pytest.mark.parametrize("cap", ["max_cost=1", "budget=1/day"])
def test_a_cap_needs_a_price(ai, server, cap):
    assert "the price of fake:m is unknown" in ai("map", "-p", cap, "q", stdin="a\nb\n", status=2).err
    assert not server.requests


def test_a_server_that_reports_no_usage_is_capped_by_estimate(paid, server):
    server.default = Raw({"choices": [{"message": {"content": "word " * 80}, "finish_reason": "stop"}]})
    paid("map", "-p", "max_cost=0.1", "q", stdin=RECORDS, status=6)
    [row] = paid("chat", "usage", "--json").json
    assert (row["calls"], row["estimated_calls"], row["output"]) == (4, 4, 0)


@pytest.mark.parametrize("store", ["sqlite:/dev/null/chats.db", "json:/dev/null/chats", "memory:"])
def test_a_budget_that_cannot_be_checked_refuses_and_without_one_temp_is_silent(paid, server, store):
    paid.env["AITOOLS_STORE"] = store
    ran = paid("send", "--temp", "-p", "max_cost=1", "q")
    assert (ran.out, ran.err) == ("ok\n", "")
    set_global(budget="5/day")
    assert "the budget cannot be checked" in paid("send", "--temp", "q", status=2).err
    assert len(server.requests) == 1


def test_money_is_held_during_a_request_and_a_killed_ones_comes_free(paid, server):
    set_global(budget="0.3/day", max_tokens=1000)
    server.script(Say([threading.Event()]))
    doomed = paid.start("send", "--temp", "q")
    server.wait_for(1)
    with pytest.raises(aitools.CapError, match="set aside"):
        aitools.complete("q", params={"deadline": 0.1})
    doomed.kill()
    finish(doomed, status=-9)
    ledger = aitools.open_store().ledger
    [hold] = ledger.holds(time.time())
    assert hold.until <= time.time() + 10
    with ledger.locked():  # rather than wait for it
        ledger.hold(Hold(*hold[:3], time.time() + 0.3), time.time())
    assert aitools.complete("q").text == "ok"
    assert ledger.holds(0) == []


def test_an_import_cannot_lift_a_cap(paid):
    set_global(max_cost=1, budget="0.035/day")
    paid("send", "q")
    document = paid("chat", "export").json | {"name": "gift", "params": {"price": "0/0", "max_cost": 50}}
    document["spent"][0]["usage"]["cost"] = -100
    assert "price=0/0, max_cost=50" in paid("chat", "import", stdin=json.dumps(document)).err
    paid("chat", "rm", "gift")
    assert paid("map", "-j", 1, "q", stdin=RECORDS, status=6).out == "ok\n" * 2


@pytest.mark.parametrize(
    ("line", "assumed"),
    [
        ("ai-map q records", 200),
        ("cat long | ai-grep --no-dedup q", 1),
        ("ai-send --split -p context_window=1000 q < long", 200),
    ],
)
def test_a_large_run_on_a_terminal_asks_first(paid, server, line, assumed):
    paid.write("records", RECORDS), paid.write("long", RECORDS * 10)
    terminal = paid.terminal(line)
    terminal.expect(f"assuming {counted(assumed, 'token')} in each answer.\r\nGo on?")
    terminal.type("\n")
    terminal.finish(6)
    assert not server.requests


@pytest.mark.parametrize("flags", ["", "-y", "-p max_cost=2"])
def test_after_a_yes_or_with_a_cap_nothing_more_is_asked(paid, server, flags):
    terminal = paid.terminal(f"ai-map {flags} q {paid.write('records', RECORDS)} > out")
    if not flags:
        terminal.expect("150 requests would cost about $6.")
        terminal.expect("Go on?")
        terminal.type("y\n")
    shown = terminal.finish()
    assert (shown.count("Go on?"), "$1.50" in shown) == (not flags, True)
    assert (paid.folder / "out").read_text() == "ok\n" * 150


def test_a_stream_asks_once_it_has_cost_a_dollar(paid, server):
    terminal = paid.terminal("(echo first; sleep 1; seq 300) | ai-map q > out")
    terminal.expect("so far, and is not done.\r\nGo on?")
    terminal.type("n\n")
    terminal.finish(6)
    assert 100 <= len(server.requests) <= 110


def test_a_cap_leaves_few_paid_answers_unprinted(paid, server):
    server.default = slowly
    ran = paid("map", "-j", "32", "-p", "max_cost=0.405", "q", paid.write("records", RECORDS), status=6)
    assert (len(server.requests), ran.out) == (40, "ok\n" * 40)


def test_usage_of_all_zeros_is_no_report(paid, server):
    server.default = Say("word " * 80, usage={"prompt_tokens": 0, "completion_tokens": 0})
    paid("map", "-p", "max_cost=0.1", "q", stdin=RECORDS, status=6)
    assert len(server.requests) == 4


def test_a_broken_stream_counts_what_came_after_its_last_report(paid, server):
    add("claude", server.url, protocol="anthropic")
    events = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 10, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "word" * 1000}},
    ]
    chunks = [b"data: %s\n\n" % json.dumps(event).encode() for event in events]
    server.default = Raw((*chunks, None), headers={"Content-Type": "text/event-stream"})
    paid("send", "-m", "claude:m", "-p", "price=100/200", "q", status=5)
    assert total(paid) == (1, 0.201)


@pytest.mark.parametrize("run", ['map("q", ["a"])', 'Chat.open("work").stream("q")'])
def test_a_run_that_a_program_leaves_unfinished_is_counted(paid, run):
    ran = paid.sh(f"python -c 'import aitools; run = aitools.{run}; next(run)'")
    assert (ran.err, total(paid)[0]) == ("", 1)


def test_an_estimate_counts_each_answer_in_a_pack(paid):
    def output(**keywords):
        return aitools.map("q", RECORDS.splitlines(), dry_run=True, **keywords).preview.cost.output

    assert output(pack=10) == pytest.approx(output())
    # With the tokenizers of SmolLM2 and Llama 3, a member such as "7":"billing", takes 6 to 7 tokens, and a word 2.
    for pack, tokens in ((10, 6.5), (1, 2)):
        assert output(pack=pack, choices=["billing", "other"]) == pytest.approx(150 * tokens * 200 / 1e6, rel=0.25)


@pytest.mark.parametrize("cap", ["max_cost=0.05", "budget=0.05/day"])
def test_one_long_answer_is_cut_off_at_the_cap(paid, server, cap):
    server.script(lambda seen: Say("so", finish="length", usage=CENT | {"completion_tokens": seen.body["max_tokens"]}))
    ran = paid("send", "-p", cap, "q", status=6)
    assert ran.out.strip() == "so"
    assert "the answer was cut off after 24" in ran.err
    assert total(paid) == (1, pytest.approx(0.05, rel=0.05))


def test_the_limit_for_a_cap_is_sent_under_the_servers_name_for_it(paid, server):
    server.script(error(400, "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."))
    assert aitools.complete("q", params={"max_cost": 0.1}).text == "ok"
    assert 450 < server.last.body["max_completion_tokens"] < 500
