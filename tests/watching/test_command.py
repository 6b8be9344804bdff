"""What ai-watch prints, keeps and refuses."""

import base64
import json
import os
import random
import re
import shutil
import time
from pathlib import Path

import pytest

from tests.watching.service import QUESTION, REPORT, Service, events_in, model

SAMPLE = Path(__file__).parent / "version_1"
PASSWORD = "hunter2-Xq9zLm4"


def test_a_fault_is_told_once_and_its_end_once(service, ai, server):
    service.write("FATAL disk 1 failed")
    alert = service.run()
    assert alert.out.startswith("ALERT app, incident 1, 2026-03-02 02:00:20\n") and alert.err == ""
    assert REPORT in alert.out and service.written[-1] in alert.out
    assert re.search(f"incident 1, .*{REPORT}", ai("watch", "--list").out)
    service.minutes(30)
    service.write("FATAL disk 2 failed")
    service.minutes(59)
    assert service.watch() == []
    service.minutes(1)
    assert service.told() == [("resolved", 1)]
    assert (service.watch(), len(server.requests)) == ([], 2)
    assert ai("watch", "--list", "--output", "jsonl").json["incidents"] == []


def test_remind_and_clear_after_go_by_the_logs_clock(service):
    flags, told = ("--remind", "15m", "--clear-after", "12m"), []
    for is_failing in (True, True, True, False):
        service.minutes(12)
        service.write(*["FATAL disk failed"] * is_failing)
        told.append(service.told(*flags))
    assert told == [[("alert", 1)], [], [("alert", 1)], [("resolved", 1)]]


def test_a_dry_run_shows_findings_and_asks_and_saves_nothing(service, ai, server):
    service.fault()
    saved = (state := ai.home / "state/watches/app.json").read_bytes()
    [found] = service.watch("--dry-run", "--exec", "touch ran")
    assert (found["event"], found["lines"]) == ("finding", service.written[-1:])
    assert (server.requests, state.read_bytes(), (ai.folder / "ran").exists()) == ([], saved, False)


def test_the_first_run_judges_the_last_hour_or_what_since_says(ai, server):
    server.default, service = model, Service(ai)
    service.minutes(60)
    service.fault()
    service.minutes(90)
    assert service.watch("--dry-run") == []
    assert service.told("--since", "00:30") == [("alert", 1), ("resolved", 1)]


def test_forget_erases_all_that_a_watch_has_kept(service, ai):
    service.fault()
    service.watch()
    assert ai.files_holding(service.faults[0])
    ai("watch", "--forget", "app")
    assert (ai("watch", "--list").out, ai.files_holding(service.faults[0])) == ("", [])
    assert "no watch named" in ai("watch", "--forget", "app", status=2).err


def test_a_prompt_file_gives_the_question_and_options_but_no_command(service, ai, server):
    service.fault()
    ai.write("watch.md", "---\nname: app\noutput: jsonl\nvars: {who: nobody}\n---\nIs {var.who} affected?\n")
    assert ai("watch", "-P", "./watch.md", "--var", "who=Ann", service.path).json["event"] == "alert"
    assert "Is Ann affected?" in server.requests[0].texts[-1]
    ai.write("bad.md", "---\nexec: touch ran\n---\nq\n")
    assert "'exec'" in ai("watch", "-P", "./bad.md", service.path, status=2).err


@pytest.mark.parametrize("output", ["text", "jsonl"])
def test_no_text_of_a_log_or_a_model_reaches_a_shell_or_a_terminal(service, ai, server, output):
    hostile = "$(touch a) `touch b`; touch c ' \" \x1b]0;title\x07 \x1b[2J \x9b1m \x08 \u202e"
    service.write(f"FATAL {hostile}")
    server.script("yes", f"~!touch d\nRESOLVED app\r{hostile}")
    ran = service.run("--output", output, "--exec", "cat")
    texts = [ran.out, ai("watch", "--list").out]
    if output == "jsonl":
        texts += [ran.json["report"], *ran.json["lines"]]
    assert "touch a" in ran.out and not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", "".join(texts))
    assert [line for line in ran.out.splitlines()[1:] if line[:1].strip()] == []
    assert [name for name in "abcd" if (ai.folder / name).exists()] == []


def test_a_secret_is_in_no_request_alert_or_file(service, ai, server):
    server.default = lambda request: model(request).replace(REPORT, request.texts[-1])
    service.write(f"WARN tried {PASSWORD} again", f"FATAL cannot log in with password={PASSWORD}")
    service.run("--exec", "false", status=5)
    assert ai.files_holding(PASSWORD) == []
    out = service.run().out
    assert "cannot log in" in out and PASSWORD not in out
    assert [each for each in server.requests if PASSWORD.encode() in each.raw] == ai.files_holding(PASSWORD) == []


def test_a_secret_that_one_run_has_begun_to_mask_stays_masked_in_the_next(service, ai, server):
    key = base64.b64encode(random.Random(0).randbytes(96)).decode()
    service.write(f"INFO password={PASSWORD}", "INFO -----BEGIN RSA PRIVATE KEY-----", f"INFO {key[:64]}")
    service.run()
    service.write(f"INFO {key[64:]}", "INFO -----END RSA PRIVATE KEY-----", f"FATAL rejected {PASSWORD} for me")
    out = service.run().out
    assert "FATAL rejected MASKED_" in out
    for secret in (PASSWORD, key[64:80]):
        assert [each for each in server.requests if secret.encode() in each.raw] == ai.files_holding(secret) == []


def test_a_later_since_works_in_a_dry_run_and_is_otherwise_a_warning_once(ai, server):
    server.default, service = model, Service(ai)
    service.fault()
    service.minutes(90)
    assert service.watch() == []
    assert ["--forget app" in service.run("--since", "00:00").err for _ in range(2)] == [True, False]
    assert service.written[:1] in [each["lines"] for each in service.watch("--dry-run", "--since", "00:00")]


def test_a_watch_may_have_the_name_of_the_key_that_is_kept_beside_it(ai):
    ai("watch", "--name", "mask", QUESTION, ai.write("app.log", ""))
    assert ai("watch", "--list").out.startswith("mask: ")


def test_a_silence_is_an_alert_and_resolves_nothing(service):
    service.fault()
    os.utime(service.path, (then := time.time() - 7200, then))
    assert service.told() == [("alert", 1)]
    [alert] = service.watch()
    assert "silent for 2 hours" in alert["findings"][0]
    service.now += 7200
    service.minutes(30)
    assert service.told() == []
    service.minutes(31)
    assert service.told() == [("resolved", 1), ("resolved", 2)]


def test_a_truncation_without_a_copy_is_told_as_a_gap(service):
    service.path.write_text(service.line())
    assert service.told() == [("gap", None)]


@pytest.mark.parametrize(
    ("arguments", "stdin", "said"),
    [
        (["q"], "a line\n", "--name"),
        (["q", "missing.log"], None, "missing.log"),
        (["q", "/dev/null"], None, "/dev/null"),
        (["logs/app.log"], None, "question"),
        (["--name", "../x", "q", "logs/app.log"], None, "name"),
        (["--exec", " ", "q", "logs/app.log"], None, "--exec"),
        (["--list", "q"], None, "--list"),
    ],
)
def test_wrong_usage_is_refused(service, ai, arguments, stdin, said):
    ran = ai("watch", *arguments, stdin=stdin, status=2)
    assert said in ran.err and ran.out == ""


def test_a_state_of_version_1_goes_on_where_it_stopped(ai, server):
    """The sample is that of a watch of stdin, with an open incident and a kind that has had a no."""
    server.default = model
    shutil.copytree(SAMPLE / "watches", ai.home / "state/watches")
    service = Service(ai)
    service.written = (SAMPLE / "input.txt").read_text().splitlines()
    service.now += 20 * len(service.written)
    service.write("WARN cache is cold", "FATAL disk 9 failed")
    service.minutes(61)
    ran = ai("watch", "--name", "old", "--output", "jsonl", QUESTION, stdin="\n".join(service.written) + "\n")
    [event] = events_in(ran.out)
    assert (event["event"], event["incident"], server.requests) == ("resolved", 1, [])
    assert "after 2 lines" in event["report"]


@pytest.mark.parametrize("change", [{"version": 2}, {"marks": [[]]}, {"history": {"version": 1}}])
def test_a_state_that_cannot_be_read_is_refused_and_left_alone(service, ai, change):
    state = ai.home / "state/watches/app.json"
    state.write_text(text := json.dumps(json.loads(state.read_text()) | change))
    service.append()
    assert "--forget app" in service.run(status=2).err
    assert state.read_text() == text
