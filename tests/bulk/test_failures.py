"""A run gets past bad and slow records, and stops when nothing succeeds."""

import threading
import time

import pytest

import aitools
from tests.bulk.replies import by_record, numbers, record_of, shout
from tests.server import Raw, Say, completion, error

RECORDS = numbers(2000).split()


@pytest.mark.parametrize("bad", [range(1), range(5, 13), range(50)], ids=str)
def test_rejected_records_are_named_and_passed_wherever_they_stand(ai, server, bad):
    server.default = by_record({f"n{number}": error(400, "bad text") for number in bad})
    ran = ai("map", "q", stdin=numbers(60), status=3)
    assert ran.out.splitlines() == ["" if number in bad else f"N{number}" for number in range(60)]
    assert f"line {bad[0] + 1}: " in ran.err and "stopped" not in ran.err


@pytest.mark.parametrize("pack", [1, 4])
@pytest.mark.parametrize(
    ("reply", "status"), [(error(400, "bad setting"), 3), (Say("half", finish="length"), 5), ("", 5), ("Perhaps.", 5)]
)
def test_a_run_in_which_nothing_succeeds_stops_early(ai, server, reply, status, pack):
    server.default = reply
    with pytest.raises(aitools.AitoolsError, match="stopped") as raised:
        list(aitools.grep("q", RECORDS, pack=pack))
    assert raised.value.status == status and len(server.requests) < 100


def test_each_resumed_run_gets_further_past_records_that_fail(ai, server, tmp_path):
    server.default = by_record(dict.fromkeys(RECORDS[:30], Say("half", finish="length")))
    with pytest.raises(aitools.IncompleteError, match="stopped"):
        list(aitools.map("q", RECORDS[:40], jobs=1, resume=tmp_path / "job"))
    found = list(aitools.map("q", RECORDS[:40], jobs=1, resume=tmp_path / "job"))
    assert [result.text for result in found[30:]] == [record.upper() for record in RECORDS[30:40]]


def test_quick_failures_among_slow_answers_are_no_outage(ai, server):
    server.default = lambda seen: error(503, "down") if int(record_of(seen)[1:]) % 4 else Say([0.05, "ok"])
    assert sum(not each.error for each in aitools.map("q", RECORDS[:80], params={"retries": 0})) == 20


def test_an_error_of_the_whole_run_leaves_finished_answers_printed_and_kept(ai, server):
    refused = threading.Event()
    replies = {"n1": Say([refused, 0.2, "N1"]), "n3": Say([refused, 0.4, "N3"])}
    replies["n2"] = lambda seen: server.wait_for(4) or refused.set() or error(401, "bad key")
    server.default = by_record(replies)
    assert ai("map", "-j", 3, "--resume", "job", "q", stdin=numbers(9), status=3).out == "N0\nN1\n"
    server.default, before = shout, len(server.requests)
    assert ai("map", "--resume", "job", "q", stdin=numbers(4)).out == numbers(4).upper()
    assert list(map(record_of, server.requests[before:])) == ["n2"]


def test_a_slow_record_holds_up_no_other(ai, server):
    last_came = threading.Event()
    server.default = by_record({"n0": Say([last_came, "N0"]), "n199": lambda seen: last_came.set() or "N199"})
    started = time.monotonic()
    assert [result.text for result in aitools.map("q", RECORDS[:200], jobs=2)] == numbers(200).upper().split()
    assert time.monotonic() - started < 50


def test_more_jobs_than_file_descriptors_still_succeed(ai, server):
    server.default = lambda seen: Say([0.5, shout(seen)])
    ran = ai.sh("ulimit -n 256; seq 400 | ai-map -v -j 400 -p retries=0 q")
    assert ran.out.split() == [str(number) for number in range(1, 401)] and "ulimit -n" in ran.err


def test_the_providers_rate_is_kept_to_without_a_storm_of_refusals(ai, server):
    windows, refused = {}, []

    def limited(seen):
        with server.lock:
            second, elapsed = divmod(time.monotonic(), 1)
            used = windows[second] = windows.get(second, 0) + 1
        stated = {"limit": 20, "remaining": max(0, 20 - used), "reset": f"{(1 - elapsed) * 1000 + 1:.0f}ms"}
        headers = {f"x-ratelimit-{name}-requests": str(value) for name, value in stated.items()}
        if used > 20:
            refused.append(seen)
            return Raw({"error": "slow down"}, 429, headers)
        reply = completion(Say(shout(seen)), seen.body, 0)
        return Raw(reply.body, headers=reply.headers | headers)

    server.default = limited
    assert ai("map", "-j", 16, "q", stdin=numbers(60)).out == numbers(60).upper()
    assert len(refused) <= 16
