import json
import os
import re
import shutil
import signal
import threading
import time
from hashlib import blake2s

import pytest

from tests.bulk.replies import calls
from tests.server import Say, error
from tests.shell import finish

LINES = "".join(f"line {number} of the input\n" for number in range(600))
SMALL = ("-p", "context_window=2000")
RELEASED_JOB = (  # These are the last release's hashes for the prompt "q" and the model fake:m, with nothing else set.
    "c7d79fa7bfbc3852523ac94558ca9c1471654d9ffcb1636b7912d354d749e4f873ea9ac5a0954515f4cc162311fed1fa"
    "ac654459e3593cd2cab03a8e20ac5d97ac654459e3593cd2cab03a8e20ac5d97da9a903df7e1da93f80334333a9ecd95"
)


def data_of(request):
    return re.search(r"<data>\n(.*)</data>", request.texts[-1], re.S)[1]


def parts_of(requests):
    found = [(re.search(r"is part (\d+) of", each.texts[-1]), each) for each in requests]
    return [data_of(each) for _, each in sorted(((int(n[1]), each) for n, each in found if n), key=lambda x: x[0])]


def window_of(characters, answered, message="maximum context length is 1000 tokens"):
    def reply(seen):
        if len(seen.texts[-1]) > characters:
            return error(400, message, code="context_length_exceeded")
        answered.append(seen)
        return "fine"

    return reply


def test_every_line_is_in_one_part_and_the_answers_are_merged_in_order(ai, server):
    server.default = lambda seen: "merged" if "Combine" in seen.texts[-1] else data_of(seen).splitlines()[0]
    ran = ai("send", "--split", *SMALL, "what is here?", stdin=LINES)
    parts = parts_of(server.requests)
    assert (ran.out, ran.err) == ("merged\n", "")
    assert len(parts) > 3 and "".join(parts) == LINES
    assert re.findall(r"line \d+ of the input", data_of(server.last)) == [part.splitlines()[0] for part in parts]
    assert calls(ai) == len(parts) + 1


def test_parts_are_asked_at_the_same_time(ai, server):
    barrier = threading.Barrier(3, timeout=30)
    server.script(*[lambda seen: f"met {barrier.wait()}"] * 3)
    ai("send", "--split", *SMALL, "q", stdin=LINES)
    assert data_of(server.last).count("met") == 3


def test_input_that_fits_is_sent_as_it_would_be_without_split(ai):
    for data in ("name,age\nann,1\n\nbob,2\n", "name,age\n", "a\n\n  b"):
        plain = ai("send", "--dry-run", "q", stdin=data).json
        assert ai("send", "--dry-run", "--split", "q", stdin=data).json == plain


def test_only_the_merge_has_the_history_the_tools_and_the_expectation(ai, server):
    ai("send", "earlier")
    tool = ai.write("t.py", 'def now() -> str:\n    """The time."""\n    return "noon"\n')
    server.default = "no"
    ai("send", "--split", "-C", "--test", "--tool", tool, *SMALL, "any errors?", stdin=LINES, status=1)
    *parts, merge = server.requests[1:]
    assert all(len(each.texts) == 1 and "tools" not in each.body and "yes or no" not in each.texts[0] for each in parts)
    assert merge.texts[0] == "earlier" and merge.body["tools"] and merge.texts[-1].endswith("yes or no.")


def test_long_answers_are_merged_in_several_rounds(ai, server):
    server.default = lambda seen: "short" if "Combine" in seen.texts[-1] else "word " * 350
    assert ai("send", "--split", *SMALL, "q", stdin=LINES).out == "short\n"
    assert sum("one shorter answer" in each.texts[-1] for each in server.requests) > 1
    assert "word" not in data_of(server.last)


def test_answers_that_never_get_shorter_end_with_status_6(ai, server):
    server.default = lambda seen: data_of(seen)
    ran = ai("send", "--split", *SMALL, "repeat it", stdin=LINES, status=6)
    assert ran.out == "" and "too long to merge" in ran.err


def test_too_many_parts_are_refused_before_any_request(ai, server):
    ran = ai.sh("yes | ai-send --split -p context_window=2000 -p max_parts=5 q", status=6)
    assert "max_parts=50" in ran.err and not server.requests


def test_a_failed_part_gives_its_status_and_what_was_spent_is_counted(ai, server):
    server.default = lambda seen: Say("cut", finish="length") if "is part 2 " in seen.texts[-1] else "fine"
    ran = ai("send", "--split", *SMALL, "q", stdin=LINES, status=5)
    assert ran.out == "" and "part 2 of" in ran.err
    assert calls(ai) >= 2


def test_parts_that_overflow_are_cut_again_with_their_header(ai, server):
    rows = [f"{number},name {number}\n" for number in range(900)]
    server.default = window_of(1500, answered := [])
    ai("send", "--split", "-p", "context_window=6000", "q", stdin="id,name\n" + "".join(rows))
    parts = parts_of(answered)
    assert all(part.startswith("id,name\n") for part in parts)
    assert sorted(row for part in parts for row in part.splitlines(True)[1:]) == sorted(rows)


def test_parts_that_overflow_a_shared_window_are_then_asked_one_at_a_time(ai, server):
    busy, both = threading.Lock(), threading.Barrier(2, timeout=30)
    exceeded = error(500, "Context size has been exceeded.")

    def alone(seen):
        if not busy.acquire(blocking=False):
            return exceeded
        threading.Event().wait(0.02)
        busy.release()
        return "fine"

    server.script(*[lambda seen: [both.wait(), exceeded][1]] * 2)
    server.default = alone
    server.pages["/props"] = {"default_generation_settings": {"n_ctx": 2000}}
    assert ai("send", "--split", "q", stdin=LINES).out == "fine\n"


def test_the_command_offered_after_an_overflow_works(ai, server):
    server.default = window_of(3000, answered := [])
    command = ai("send", "-f", "text", "what is here?", stdin=LINES, status=6).err.splitlines()[-1]
    assert ai.sh(command).out == "fine\n"
    assert sorted("".join(parts_of(answered)).splitlines()) == sorted(LINES.splitlines())
    assert server.last.texts[-1].endswith("what is here?")


def test_retry_with_no_kept_data_says_what_to_do(ai):
    ai("send", "hi")
    assert "give the data again" in ai("send", "--retry", "--split", status=2).err


def test_split_needs_a_prompt(ai, server):
    assert "needs a prompt" in ai("send", "--split", *SMALL, stdin=LINES, status=2).err
    assert not server.requests


def test_dry_run_shows_the_first_part_as_it_would_be_sent(ai, server):
    ran = ai("send", "--split", "--dry-run", "--test", *SMALL, "q", stdin=LINES)
    assert not server.requests
    server.default = "yes"
    ai("send", "--split", "--test", *SMALL, "q", stdin=LINES)
    assert ran.json in [each.body for each in server.requests]
    assert f"first of {len(server.requests) - 1} parts" in ran.err


def test_a_secret_stays_masked_through_the_merge_and_is_put_back_at_the_end(ai, server):
    server.default = lambda seen: " ".join(re.findall(r"MASKED_\w+", seen.texts[-1])) or "none"
    ran = ai("send", "--split", *SMALL, "q", stdin=LINES + "DB_PASSWORD=hunter2hunter2\n")
    assert ran.out == "hunter2hunter2\n"
    assert "hunter2" not in json.dumps([each.body for each in server.requests])
    assert not ai.files_holding("hunter2")


def test_a_terminal_shows_progress(ai, server):
    release = threading.Event()
    server.default = Say([release, "fine"])
    ai.write("in.txt", LINES)
    terminal = ai.terminal("ai-send --split -p context_window=2000 q < in.txt")
    terminal.expect("0% 0 of ")
    release.set()
    assert "\r\x1b[Kfine" in terminal.finish()


def test_input_that_only_seemed_to_fit_is_split_after_all(ai, server):
    for options in ([], ["--temp", "-m", "fake:other"]):
        server.default = window_of(3000, answered := [])
        assert ai("send", "--split", *options, "q", stdin=LINES).out == "fine\n"
        assert sorted("".join(parts_of(answered)).splitlines()) == sorted(LINES.splitlines())


def kept(ai):
    return list(ai.home.glob("cache/data/*"))


def failing_at(words, answer="fine"):
    return lambda seen: error(400, "bad text") if words in seen.texts[-1] else answer


@pytest.mark.parametrize("words", ["line 599 ", "an answer about each part"])
def test_a_failed_split_pays_only_for_the_rest_and_then_keeps_nothing(ai, server, words):
    server.default = failing_at(words, "partial note, DB_PASSWORD=hunter2hunter2")
    ai("send", "--split", *SMALL, "q", stdin=LINES, status=3)
    parts, before = len(parts_of(server.requests)), len(server.requests)
    assert parts > 2 and kept(ai) and ai.files_holding("partial note") and not ai.files_holding("hunter2")
    server.default = "fine"
    assert ai("send", "--split", *SMALL, "q", stdin=LINES).out == "fine\n"
    assert len(server.requests) - before == 1 + words.startswith("line")
    assert server.last.texts[-1].count("partial note") == parts - words.startswith("line")
    assert not kept(ai)


def test_kept_parts_serve_no_other_question_and_go_with_their_turn(ai, server):
    server.default = failing_at("line 599 ", "partial note")
    script = f'ask() {{ ai-send --split {" ".join(SMALL)} "$@" < in.txt; }}'
    ai.write("in.txt", LINES)
    ai.sh(f"{script}; ask --temp q", status=3)
    assert not ai.files_holding("partial note")
    each = len(server.requests)
    ai.sh(f"{script}; ask q; ask other; ai-chat undo")
    assert len(server.requests) == 3 * each and not ai.files_holding("partial note")


def test_a_secret_of_the_data_is_masked_where_the_prompt_names_it(ai, server):
    ai("send", "--split", *SMALL, "who has hunter2hunter2?", stdin=LINES + "DB_PASSWORD=hunter2hunter2\n")
    assert len(server.requests) > 2 and not any(b"hunter2" in each.raw for each in server.requests)


def test_equal_parts_are_each_asked_about(ai, server):
    ai("send", "--split", *SMALL, "q", stdin="the same line again\n" * 900)
    assert "".join(parts_of(server.requests)) == "the same line again\n" * 900


def test_parts_that_are_open_when_another_fails_are_kept(ai, server):
    both = threading.Barrier(2, timeout=30)

    def reply(seen):
        if re.search("is part [12] ", seen.texts[-1]):
            both.wait()
        return error(401, "bad key") if "is part 1 " in seen.texts[-1] else Say([0.5, "late note"])

    server.default = reply
    assert "part 1 of" in ai("send", "--split", *SMALL, "q", stdin=LINES, status=3).err
    server.default, before = "fine", len(server.requests)
    ai("send", "--split", *SMALL, "q", stdin=LINES)
    assert not any("is part 2 " in each.texts[-1] for each in server.requests[before:])


def test_a_split_runs_beside_an_equal_one_and_outlives_a_kill(ai, server):
    server.default = lambda seen: Say([threading.Event()]) if "line 599 " in seen.texts[-1] else "partial note"
    with ai.write("in.txt", LINES).open() as data:
        first = ai.start("send", "--split", *SMALL, "q", stdin=data)
    deadline = time.monotonic() + 60
    while not (ai.files_holding("partial note") and any("line 599 " in each.texts[-1] for each in server.requests)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    server.default = failing_at("line 599 ")
    assert "bad text" in ai("send", "--split", *SMALL, "q", stdin=LINES, status=3).err
    first.kill()
    finish(first, status=-signal.SIGKILL)
    server.default = "fine"
    ai("send", "--split", *SMALL, "q", stdin=LINES)
    assert "partial note" in server.last.texts[-1]


def test_kept_parts_that_are_damaged_are_asked_again(ai, server):
    server.default = failing_at("line 599 ", "partial note")
    ai("send", "--split", *SMALL, "q", stdin=LINES, status=3)
    (file,) = ai.files_holding("partial note")
    file.write_bytes(file.read_bytes()[:200])
    server.default = "fine"
    assert ai("send", "--split", *SMALL, "q", stdin=LINES).out == "fine\n"
    assert not kept(ai)


def test_kept_parts_expire_after_a_week(ai, server):
    server.default = failing_at("line 599 ", "partial note")
    ai("send", "--split", *SMALL, "q", stdin=LINES, status=3)
    (file,) = ai.files_holding("partial note")
    for path in file.parent.iterdir():
        os.utime(path, (0, time.time() - 8 * 24 * 3600))
    ai("send", "--temp", "hi")
    assert not ai.files_holding("partial note")


def released_hash(value):
    return blake2s(json.dumps(value, separators=(",", ":")).encode(), digest_size=16).digest()


def test_a_split_that_the_last_release_left_unfinished_is_continued(ai, server):
    server.default = failing_at("an answer about each part")
    ai("send", "--split", *SMALL, "q", stdin=LINES, status=3)
    asked, (folder,) = server.requests[:-1], kept(ai)
    owner = (folder / "owner").read_bytes()
    shutil.rmtree(folder)
    # That release named the folder by the job, the parts and the store, and each answer's file by its request.
    job = bytes.fromhex(RELEASED_JOB) + b"".join(map(released_hash, parts_of(asked)))
    folder = folder.with_name(blake2s(job + owner, digest_size=16).hexdigest())
    ai.write(folder / "owner", owner)
    ai.write(folder / "saved", "")
    for each in asked[1:]:
        ai.write(folder / f"{released_hash(each.texts).hex()}.json", '{"answer":"old note"}')
    before = len(server.requests)
    ai("send", "--split", *SMALL, "q", stdin=LINES, status=3)
    assert [each.body for each in server.requests[before:-1]] == [asked[0].body]
    server.default = "fine"
    assert ai("send", "--split", *SMALL, "q", stdin=LINES).out == "fine\n"
    assert len(server.requests) == before + 3 and server.last.texts[-1].count("old note") == len(asked) - 1
    assert not kept(ai)
