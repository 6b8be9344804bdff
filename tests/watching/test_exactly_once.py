"""The command judges each line once, through rotations, kills and failures."""

import random
import shlex
import signal
import sys
import threading

import pytest

import aitools
from aitools.watching.state import StateFile
from tests.server import Say, error
from tests.shell import finish
from tests.watching.rotating import needs_logrotate
from tests.watching.service import QUESTION, events_in, model

# This is ai-watch, but it is killed once it has run so many lines of the code that saves or delivers anything.
KILLED = """
import os, signal, sys
from aitools.commands.watch import main
left = int(sys.argv.pop(1))
def trace(frame, event, value):
    global left
    if not frame.f_code.co_filename.endswith(("watching/run.py", "config/files.py", "commands/watch.py")):
        return None
    if (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return trace
sys.settrace(trace)
main()
"""


def lines_judged():
    return sum(pulse.lines for pulse in StateFile("app").load().pulses.values())


def times_alerted(service, events):
    alerts = [" ".join(each["lines"]) for each in events if each["event"] == "alert"]
    return [sum(fault in alert for alert in alerts) for fault in service.faults]


def assert_all_judged_once(service, events):
    assert times_alerted(service, events) == [1] * len(service.faults)
    assert "gap" not in [each["event"] for each in events]
    assert lines_judged() == len(service.written)


@pytest.mark.parametrize(
    "steps",
    [
        "fault",
        "fault rename fault",
        "fault rename compress fault",
        "fault rename fault rename compress fault",
        "fault copytruncate fault",
        "fault copytruncate fault grow grow grow grow",
        "fault run replace",
        "next_is_fault half run append",
    ],
)
def test_each_fault_is_told_once_whatever_happens_to_the_file(service, steps):
    events = []
    for step in [*steps.split(), "run"]:
        events += service.watch() if step == "run" else getattr(service, step)() or []
    assert aitools.watch(QUESTION, service.path, name="app") == []
    assert_all_judged_once(service, events)


@needs_logrotate
@pytest.mark.parametrize("settings", ["dateext compress delaycompress create", "copytruncate compress"])
def test_each_fault_is_told_once_under_the_real_logrotate(service, settings):
    events = []
    for rotations in (1, 2):
        for _ in range(rotations):
            service.fault()
            service.logrotate(*settings.split())
        events += service.watch()
    assert_all_judged_once(service, events)


@needs_logrotate
def test_copies_in_another_folder_are_followed_if_it_is_named(service, ai):
    (old := ai.folder / "old").mkdir()
    events = []
    for _ in range(3):
        service.minutes(5)
        service.fault()
        service.logrotate(f"olddir {old}", "create", "compress", "delaycompress")
        events += [each._asdict() for each in aitools.watch(QUESTION, service.path, old, name="app")]
    assert_all_judged_once(service, events)


@pytest.mark.parametrize("seed", range(2))
def test_no_mix_of_rotations_and_kills_loses_a_fault_or_counts_a_line_twice(service, ai, seed):
    chance, events, kills = random.Random(seed), [], 0
    steps = ["append", "half", "rename", "copytruncate", "compress", "replace"]
    for _ in range(8):
        service.fault()
        for step in chance.choices(steps, k=2):
            getattr(service, step)()
        command = [sys.executable, "-c", KILLED, chance.randrange(1000), *service.arguments("--output", "jsonl")]
        ran = ai.sh(f"exec {shlex.join(map(str, command))}", status=None)
        assert (ran.status in (0, -signal.SIGKILL), ran.err) == (True, "")
        events, kills = events + events_in(ran.out), kills + bool(ran.status)
    service.append()
    events += service.watch()
    assert kills and all(times_alerted(service, events))
    assert "gap" not in [each["event"] for each in events]
    assert lines_judged() == len(service.written)


def test_a_notifier_that_fails_gets_the_alert_again_and_the_model_is_paid_once(service, ai, server):
    service.fault()
    assert "--exec" in service.run("--exec", "exit 3", status=5).err
    service.rename()
    assert service.watch("--exec", "cat >> got") == []
    assert_all_judged_once(service, events_in((ai.folder / "got").read_text()))
    assert len(server.requests) == 2


@pytest.mark.parametrize("trouble", ["provider", "cap", "state", "stdout"])
def test_a_failure_loses_no_line_and_resolves_nothing(service, ai, server, trouble):
    service.fault()
    events = service.watch()
    service.minutes(70)
    service.fault()
    server.default = error(503, "down") if trouble == "provider" else model
    before, flags, after, status = {
        "provider": ("", "-p retries=0", "", 4),
        "cap": ("", "-p price=1000/1000 -p max_cost=0.0001", "", 6),
        "state": ("ulimit -f 0;", "", "", 5),  # No file can grow, as on a full disk.
        "stdout": ("", "", "> /dev/full", 5),
    }[trouble]
    arguments = shlex.join(map(str, service.arguments("--output", "jsonl", *flags.split())))
    failed = ai.sh(f"{before} ai-watch {arguments} {after}", status)
    assert failed.err and (failed.out == "" or trouble == "state")
    assert [each.number for each in StateFile("app").load().incidents] == [1]
    server.default = model
    service.rename()
    assert_all_judged_once(service, events + service.watch())


def test_a_run_that_finds_another_at_work_leaves_its_lines_for_the_next(service, ai, server):
    service.fault()
    server.script(Say([gate := threading.Event(), "yes"]))
    first = ai.start("watch", *service.arguments("--output", "jsonl"))
    server.wait_for(1)
    service.fault()
    assert service.watch() == []
    gate.set()
    assert_all_judged_once(service, events_in(finish(first).out) + service.watch())


def piped(service, first, *flags, status=0):
    text = "".join(f"{line}\n" for line in service.written[first:])
    ran = service.ai("watch", "--name", "pipe", "--output", "jsonl", *flags, QUESTION, stdin=text, status=status)
    return events_in(ran.out)


def test_stdin_skips_the_overlap_and_tells_of_a_gap(service):
    assert piped(service, 0) == []
    service.fault()
    events = piped(service, -50)
    service.minutes(1)
    assert (times_alerted(service, events), piped(service, -50)) == ([1], [])
    service.minutes(20)
    assert [each["event"] for each in piped(service, -50)] == ["gap"]


@pytest.mark.parametrize("trouble", ["provider", "busy"])
def test_a_fault_on_stdin_is_kept_when_its_run_cannot_judge_it(service, server, trouble):
    piped(service, 0)
    service.fault()
    if trouble == "provider":
        server.script(error(503, "down"))
        piped(service, -1, "-p", "retries=0", status=4)
    else:
        with StateFile("pipe").lock().acquire():
            assert piped(service, -1) == []
    service.append(1)
    assert times_alerted(service, piped(service, -1)) == [1]
