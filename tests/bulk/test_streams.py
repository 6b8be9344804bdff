"""A run's own files and streams: ones that clash, and a reader that has gone."""

import socket
import subprocess
import sys

import pytest

from tests.bulk.replies import record_of
from tests.shell import finish

CLASHES = {
    "--resume o q in > o": "the output",
    "--resume o q in >> o": "the output",
    "--resume o q in --dry-run > o": "the output",
    "--resume o q in > soft": "the output",
    "--resume soft q in > o": "the output",
    "--resume hard q in > o": "the output",
    "--resume /dev/stdout q in > o": "the output",
    "--resume job q in > job-wal": "the output",
    "--resume o q in 2> o": "stderr",
    "--resume o q < o": "the input",
    "--resume o q in hard": "an input",
    "--resume in q in": "an input",
    "--resume new --files q in ./new": "an input",
}


@pytest.mark.parametrize("command", ["map", "grep"])
@pytest.mark.parametrize("arguments", CLASHES)
def test_a_resume_file_with_another_use_is_refused(ai, server, command, arguments):
    ran = ai.sh(f"echo a > in; touch o; ln -s o soft; ln o hard; ai-{command} {arguments}", status=2)
    written = (ai.folder / "o").read_text()
    said, rest = (written, ran.err) if CLASHES[arguments] == "stderr" else (ran.err, written)
    assert f"which is also {CLASHES[arguments]};" in said
    assert (ran.out, rest, server.requests, (ai.folder / "in").read_text()) == ("", "", [], "a\n")


def test_answers_that_are_kept_survive_the_refusal(ai, server):
    ai.sh("echo a > in; ai-map --resume o q in")
    ai.sh("ai-map --resume o q in >> o", status=2)
    assert ai.sh("ai-map --resume o q in").out == "ok\n" and len(server.requests) == 1


def test_a_resume_file_that_another_program_overwrites_is_reported(ai):
    process = ai.start("map", "--resume", "o", "q", stdin=subprocess.PIPE, bufsize=0)
    process.stdin.write(b"a record\n")
    with (ai.folder / "o").open("ab") as as_tee_does:
        line = process.stdout.readline()
        as_tee_does.truncate(0)
        as_tee_does.write(line)
    assert "another program overwrote o" in finish(process, status=2).err


def test_a_resume_file_among_the_piped_paths_fails_alone(ai, server):
    ran = ai.sh("echo a > in; printf 'in\\no\\n' | ai-map --files --resume o q", status=2)
    assert ran.out == "ok\n\n" and "ai-map: o: " in ran.err and len(server.requests) == 1


# There, poll sees nothing unless it is asked for an event, gives POLLHUP for a closed pipe, and refuses devices.
AS_ON_MACOS = """
import os, select, stat

class Poll:
    real = select.poll

    def register(self, descriptor, events):
        self.descriptor, self.events = descriptor, events

    def poll(self, timeout):
        if stat.S_ISCHR(os.fstat(self.descriptor).st_mode):
            return [(self.descriptor, select.POLLNVAL)]
        inner = Poll.real()
        inner.register(self.descriptor, select.POLLRDHUP)
        return [(self.descriptor, select.POLLHUP)] if self.events and inner.poll(timeout) else []

select.poll = Poll
"""


@pytest.fixture(params=["", AS_ON_MACOS], ids=["here", "as on macOS"])
def grep(request, ai, server):
    if request.param and sys.platform != "linux":
        pytest.skip("the simulation is built on Linux's poll")
    server.default = lambda seen: "yes" if record_of(seen) == "bad" else "no"
    return ai.write("grep.py", f"{request.param}\nfrom aitools.commands.grep import main\nmain()")


def test_a_closed_pipe_ends_the_run_although_nothing_more_matches(ai, grep):
    ran = ai.sh(f"(echo bad; yes good) | python {grep} wrong? | head -1; echo ${{PIPESTATUS[1]}}")
    assert (ran.out, ran.err) == ("bad\n141\n", "")


def test_a_device_is_never_taken_for_a_closed_pipe(ai, server, grep):
    assert ai.sh(f"(seq 20; echo bad) | python {grep} wrong? > /dev/null").err == ""
    assert len(server.requests) == 21


def test_a_socket_ends_the_run_only_once_its_reader_has_gone(ai, grep):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        streams = {"stdin": subprocess.PIPE, "stdout": theirs, "stderr": subprocess.PIPE}
        process = subprocess.Popen([sys.executable, grep, "wrong?"], env=ai.env, bufsize=0, **streams)
        ours.shutdown(socket.SHUT_WR)
        ours.settimeout(60)
        for _ in range(2):
            process.stdin.write(b"bad\n")
            assert ours.recv(100) == b"bad\n"
    process.wait(60)
    assert finish(process, status=-13).err == ""
