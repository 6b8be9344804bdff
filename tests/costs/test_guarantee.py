"""A cap holds whatever the answers turn out to be, and does not stand in the way of those that it can pay for."""

import json
import threading
import time
import zlib
from contextlib import suppress

import pytest

import aitools
from aitools.config import settings
from aitools.core.events import ignore
from aitools.costs.meter import CostMeter
from aitools.providers.client import Client
from tests.bulk.replies import record_of
from tests.costs.conftest import set_global, total
from tests.protocols.wires import WIRES
from tests.providers.support import HELLO, add
from tests.server import Raw, Say, Server, error
from tests.shell import finish

PRICE = "1/10"
GROWING = "short\n" * 40 + "long\n" * 200


def limit_of(seen):
    return seen.body.get("max_tokens") or seen.body["max_completion_tokens"]


class Vendor:
    """Writes as many tokens as `length` gives for a request, keeps to its limit, and adds up the bill at `PRICE`."""

    def __init__(self, length=lambda seen: 6000 if "long" in seen.texts[-1] else 1):
        self.length, self.bill, self.lock = length, 0, threading.Lock()

    def __call__(self, seen):
        wanted = self.length(seen)
        limit = limit_of(seen)
        usage = {"prompt_tokens": len(seen.texts[-1]) // 4, "completion_tokens": min(wanted, limit)}
        with self.lock:
            self.bill += (usage["prompt_tokens"] + 10 * usage["completion_tokens"]) / 1e6
        is_cut = wanted > limit
        return Say([0.01, "half" if is_cut else "whole"], finish="length" if is_cut else "stop", usage=usage)


@pytest.fixture
def vendor(ai, server):
    set_global(price=PRICE)
    server.default = Vendor()
    return server.default


@pytest.mark.parametrize("jobs", [1, 8, 32])
@pytest.mark.parametrize(("cap", "dollars"), [("max_cost=0.1", 0.1), ("budget=0.1/day", 0.1), ("max_cost=2", 2)])
def test_answers_that_suddenly_grow_stay_within_the_cap(ai, vendor, jobs, cap, dollars):
    ran = ai("map", "--no-dedup", "-j", jobs, "-p", cap, "q", ai.write("records", GROWING), status=6)
    assert 0.9 * dollars < vendor.bill <= dollars
    assert total(ai)[1] == pytest.approx(vendor.bill)
    # With many jobs, a short record whose thread is slow to start may find the money gone.
    assert set(ran.out.split()) == {"whole"} and (jobs > 1 or ran.out.count("whole") > 40)
    assert "To raise the cap" in ran.err


def test_eight_processes_whose_answers_grow_stay_within_one_budget(ai, vendor):
    set_global(budget="1/day")
    records = ai.write("records", GROWING)
    for process in [ai.start("map", "--no-dedup", "-j", 32, "q", records) for _ in range(8)]:
        assert "half" not in finish(process, status=6).out
    assert 0.9 < vendor.bill <= 1


def test_eight_lone_sends_stay_within_one_budget(ai, vendor):
    set_global(budget="0.2/day")
    ended = [finish(process, status=None) for process in [ai.start("send", "--temp", "long") for _ in range(8)]]
    assert sorted(ran.status for ran in ended) == [0] * 3 + [6] * 5
    assert vendor.bill <= 0.2


@pytest.mark.parametrize("cap", ["max_cost=0.5", "budget=0.5/day"])
def test_a_fallback_whose_answers_grow_stays_within_the_cap(ai, server, cap):
    spare = Server()
    add("spare", spare.url)
    add("fake", server.url)
    set_global(price=PRICE, fallback=["spare:m"], retries=0)
    server.default, spare.default = error(503, "busy"), Vendor()
    ai("map", "--no-dedup", "-j", 32, "-p", cap, "q", ai.write("records", GROWING), status=6)
    spare.stop()
    assert 0.45 < spare.default.bill <= 0.5


def test_a_long_answer_among_short_ones_is_asked_again_with_a_higher_limit(ai, server, vendor):
    records = "".join(f"short {number}\n" for number in range(60)) + "long\n"
    ran = ai("map", "-j", 32, "-p", "max_cost=0.1", "q", ai.write("records", records))
    assert (ran.out, ran.err) == ("whole\n" * 61, "")
    first, second = (seen.body["max_tokens"] for seen in server.requests if record_of(seen) == "long")
    assert first < 6000 < second


def test_a_distant_cap_cuts_no_answer(ai, server, vendor):
    vendor.length = lambda seen: 100_000
    assert ai("send", "-p", "budget=50/day", "q").out == "whole\n"
    assert ai("map", "-p", "budget=50/day", "q", stdin="a\nb\n").out == "whole\nwhole\n"


@pytest.mark.parametrize("cap", ["max_cost=1", "budget=1/day"])
def test_far_from_the_cap_all_jobs_are_open_at_once(ai, server, vendor, cap):
    together, answer = threading.Barrier(32), server.default

    def reply(seen):
        if seen is not server.requests[0]:  # The first goes alone, to show what an answer costs.
            with suppress(threading.BrokenBarrierError):
                together.wait(30)
        return answer(seen)

    server.default = reply
    ai("map", "-j", 32, "-p", cap, "q", ai.write("records", "".join(f"{number}\n" for number in range(33))))
    assert not together.broken


@pytest.mark.parametrize("protocol", WIRES)
def test_every_protocol_carries_the_limit(ai, server, protocol):
    add("own", server.root if protocol == "ollama" else server.url, protocol=protocol)
    set_global(price="0/10")
    server.default = WIRES[protocol].reply("ok")
    ai("send", "-p", "max_cost=0.05", "q")
    assert b":5000" in server.last.raw


@pytest.mark.parametrize(
    ("most", "refusal"),
    [
        (16384, "max_tokens is too large: {0}. This model supports at most 16384 completion tokens."),
        (8192, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
        (65536, "It has a maxOutputTokens value of {0} but the range is from 1 (inclusive) to 65537 (exclusive)."),
        (4000, "max_completion_tokens is out of range"),
        (16384, "Invalid request"),
    ],
)
def test_a_limit_that_the_model_refuses_is_lowered_and_remembered(ai, server, vendor, most, refusal):
    server.default = lambda seen: error(400, refusal.format(limit_of(seen))) if limit_of(seen) > most else "ok"
    assert ai("send", "-p", "max_cost=50", "q").out == "ok\n"
    before = len(server.requests)
    ai("send", "-p", "max_cost=50", "q")
    assert (len(server.requests), limit_of(server.last)) == (before + 1, most)


@pytest.mark.parametrize(
    ("status", "refusal"),
    [
        (400, "This model's maximum context length is 8192 tokens. However, you requested {0} tokens."),
        (
            400,
            "'max_tokens' or 'max_completion_tokens' is too large: {0}. This model's maximum context length is 8192 "
            "tokens and your request has 50 input tokens",
        ),
        (413, "Request too large on tokens per minute (TPM): Limit 8192, Requested {0}"),
        (402, "This request requires more credits, or fewer max_tokens. You can only afford 8100."),
        (429, "Requests have exceeded the token rate limit of your current tier. Retry after 0 seconds."),
    ],
)
def test_a_limit_that_does_not_fit_beside_the_input_is_lowered_for_that_request(ai, server, vendor, status, refusal):
    def reply(seen):
        requested = seen.body["max_tokens"] + 50
        return error(status, refusal.format(requested)) if requested > 8192 else "ok"

    server.default = reply
    assert ai("send", "-p", "max_cost=50", "q").out == "ok\n"
    server.default = "ok"
    ai("send", "-p", "max_cost=50", "q")
    assert server.last.body["max_tokens"] == 128_000


def test_a_small_window_leaves_the_answer_nearly_all_of_it(ai, server, vendor):
    server.script(error(400, "Requested token count exceeds the model's maximum context length of 4096 tokens."))
    ai("send", "-p", "max_cost=50", "q")
    assert 4000 < limit_of(server.last) < 4096


@pytest.mark.parametrize("reply", [Raw((None,)), Say([None]), Say([5, "late"])])
def test_requests_that_are_billed_but_never_answered_stay_within_the_cap(ai, server, vendor, reply):
    server.default = lambda seen: vendor(seen) and reply
    ai("map", "--no-dedup", "-p", "max_cost=0.2", "-p", "timeout=1", "q", stdin="long\n" * 8, status=6)
    assert vendor.bill <= 0.2


def test_a_lost_connection_still_leaves_money_for_another_try(ai, server, vendor):
    server.script(Raw((None,)))
    assert ai("send", "-p", "max_cost=0.1", "q").out == "whole\n"


def test_a_request_that_is_lost_after_minutes_counts_as_minutes_of_writing(ai, server, vendor, monkeypatch):
    clock = time.time

    def after_five_minutes(seen):
        monkeypatch.setattr(time, "time", lambda: clock() + 300)
        return Raw((None,))

    server.script(after_five_minutes)
    assert aitools.complete("q", params={"max_cost": 1}).text == "whole"
    assert limit_of(server.requests[0]) > 99_000 > 40_000 > limit_of(server.last)


def test_an_answer_that_a_filter_stops_costs_what_the_provider_reports(ai, server, vendor):
    server.default = Say("", finish="content_filter", usage={"prompt_tokens": 100, "completion_tokens": 10})
    ai("map", "-p", "max_cost=0.1", "q", stdin="a\nb\nc\nd\n", status=3)
    assert total(ai) == (4, 0.0008)


def test_a_request_after_the_end_of_its_run_keeps_no_money_set_aside(vendor):
    params = settings.resolve({"max_cost": 0.1, "deadline": 1})
    meter = CostMeter(params, ignore)
    meter.close()
    for _ in range(2):  # The first takes all of the cap, so the second would wait for any that it kept.
        with pytest.raises(aitools.CapError, match="the run has ended"):
            list(Client(params, ignore, meter=meter).stream(HELLO))


def test_a_run_that_ends_early_counts_every_request_that_it_sent(ai, server, vendor):
    set_global(budget="0.3/day")
    server.default = lambda seen: Say([0.05, "yes"], usage={"prompt_tokens": 10, "completion_tokens": 2000})
    records = ai.write("records", "".join(f"{number}\n" for number in range(50)))
    while (ran := ai("grep", "-q", "q", records, status=None)).status == 0:
        assert total(ai)[0] >= len(server.requests)
    assert ran.status == 6 and server.requests, ran.err
    assert len(server.requests) * 0.02 <= 0.3


def test_a_slow_question_leaves_some_of_a_budget_to_others(ai, server, vendor):
    set_global(budget="1/day")
    server.script(Say([release := threading.Event(), "ok"]))
    slow = ai.start("send", "--temp", "q")
    server.wait_for(1)
    assert ai("send", "--temp", "-p", "deadline=30", "q").out == "whole\n"
    release.set()
    finish(slow)


def test_text_that_is_spelt_byte_by_byte_is_set_aside_for(ai, server, vendor):
    ai("send", "-p", "max_cost=0.025", "-f", "text", "q", stdin="\u1230\u120b\u121d" * 3000, status=6)
    assert not server.requests


def test_an_input_that_is_too_long_is_still_an_overflow(ai, server, vendor):
    server.default = WIRES["chat"].overflow()
    assert "maximum context length is 512" in ai("send", "-p", "max_cost=50", "q", status=6).err
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("setting", "status"),
    [("api.max_tokens=50000", 6), ("api.max_tokens=null", 2), ("api.options.num_predict=-1", 2), ("api.model=big", 2)],
)
def test_no_raw_field_lifts_the_limit(ai, server, vendor, setting, status):
    ai("send", "-p", "max_cost=0.1", "-p", setting, "q", status=status)
    assert not server.requests


def test_several_choices_share_the_limit(ai, server, vendor):
    ai("send", "-p", "max_cost=0.1", "-p", "api.n=4", "q")
    assert 2400 < server.last.body["max_tokens"] < 2500


def test_a_provider_that_charges_more_than_the_price_is_capped_by_what_it_reports(ai, server, vendor):
    server.default = Say([0.01, "ok"], usage={"prompt_tokens": 1000, "completion_tokens": 100, "cost": 0.04})
    ai("map", "--no-dedup", "-j", 32, "-p", "max_cost=0.1", "q", ai.write("records", GROWING), status=6)
    assert len(server.requests) == 2


def pdf_of(pages, line):
    """A small file that holds much text, since all pages share one compressed stream."""
    stream = zlib.compress(b"BT /F1 8 Tf 20 780 Td 10 TL " + b"(%s) ' " % line.encode() * 40 + b"ET")
    kids = b" ".join(b"%d 0 R" % (5 + number) for number in range(pages))
    page = b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents 3 0 R/Resources<</Font<</F1 4 0 R>>>>>>"
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[%s]/Count %d>>" % (kids, pages),
        b"<</Length %d/Filter/FlateDecode>>stream\n%s\nendstream" % (len(stream), stream),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        *[page] * pages,
    ]
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % numbered for numbered in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer<</Root 1 0 R>>\n%%EOF\n"


def test_a_pdf_is_counted_by_its_pages(ai, server, vendor):
    path = ai.write("long.pdf", pdf_of(300, "the quick brown fox jumps over the lazy dog and runs far away"))
    estimate = aitools.complete(
        "q", attachments=[path], dry_run=True, params={"context_window": 1_000_000}
    ).preview.tokens
    assert 300 * (1500 + 400) < estimate < 300 * (1500 + 700)
    assert (
        "could exceed the max_cost"
        in ai("send", "-a", path, "-p", "max_cost=0.1", "-p", "context_window=1000000", "q", status=6).err
    )
    whole = ai("send", "-f", "text", "-a", path, "-p", "context_window=128000", "q", status=6)
    assert "context_window is 128,000" in whole.err
    assert not server.requests
    server.default = "ok"
    ai("send", "-a", ai.write("short.pdf", pdf_of(2, "hello")), "-p", "max_cost=0.1", "q")
    assert "file_data" in json.dumps(server.last.body)
