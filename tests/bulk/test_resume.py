import signal
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest

from tests.bulk.replies import by_record, numbers, record_of, shout
from tests.server import Say, error
from tests.shell import finish

RESUME = ("map", "--resume", "job")
RELEASED_JOBS = {  # the arguments, the input and the output of the runs that wrote the files in format1/
    "lines.txt": (["-s", "Be terse.", "q"], "a\n\nb\na\n", "1\n\n2\n3\n"),
    "named.csv": (["--json", "is {city} big?"], "id,city\n1,Lyon\n2,Graz\n", "id,city,answer\n1,Lyon,1\n2,Graz,2\n"),
    "rows.csv": (["-p", "temperature=0", "q"], "id,city\n1,Lyon\n2,Graz\n", "id,city,answer\n1,Lyon,1\n2,Graz,2\n"),
    "objects.jsonl": (["--schema", '{"type": "integer"}', "q"], '{"a": 1.10}\n{"a": ["é"]}\n', "1\n2\n"),
    "groups.txt": (["--window", "2", "q"], "a\nb\nc\n", "1\n2\n"),
}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_goes_on_without_paying_twice(ai, server, number):
    server.default = by_record(dict.fromkeys(["n3", "n9"], Say([threading.Event()])))
    path = ai.write("in.txt", numbers(12))
    process = ai.start(*RESUME, "-j", 2, "q", path)
    server.wait_for(10)
    assert "another ai-map has it" in ai(*RESUME, "q", path, status=2).err
    process.send_signal(number)
    finish(process, status=-number)
    assert {file.stat().st_mode & 0o777 for file in ai.folder.glob("job*")} == {0o600}
    server.default = shout
    assert ai(*RESUME, "q", path).out == numbers(12).upper()
    assert sorted(map(record_of, server.requests[10:])) == ["n10", "n11", "n3", "n9"]
    assert [file.name for file in ai.folder.glob("job*")] == ["job"]


def test_only_failed_records_are_asked_again_and_equal_records_keep_their_own_answers(ai, server):
    server.script("first", Say("cut", finish="length"), "third", "second")
    ai(*RESUME, "--no-dedup", "-j", 1, "q", stdin="a\na\na\n", status=5)
    ran = ai(*RESUME, "--no-dedup", "-p", "max_tokens=99", "q", stdin="a\na\na\n")
    assert (ran.out, ran.err, len(server.requests)) == ("first\nsecond\nthird\n", "", 4)


@pytest.mark.parametrize(
    ("arguments", "aspect"),
    [
        (["other"], "prompt"),
        (["-m", "fake:n", "q"], "model"),
        (["-s", "Be terse.", "q"], "system message"),
        (["--json", "q"], "schema"),
        (["-p", "temperature=1", "q"], "set of parameters"),
    ],
)
def test_another_job_is_refused(ai, server, arguments, aspect):
    ai(*RESUME, "q", stdin="a\n")
    assert f"another {aspect}" in ai(*RESUME, *arguments, stdin="a\n", status=2).err
    assert ai(*RESUME, "q", stdin="a\n").out == "ok\n" and len(server.requests) == 1


def test_a_file_with_no_answers_yet_takes_any_job(ai, server):
    server.script(error(404, "no such model"))
    ai.write("job", "")
    ai(*RESUME, "-m", "fake:typo", "q", stdin="a\n", status=3)
    assert ai(*RESUME, "q", stdin="a\n").out == "ok\n"
    assert (ai.folder / "job").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("options", [[], ["--no-dedup"]])
def test_an_answer_is_found_by_its_record_wherever_that_stands(ai, server, options):
    server.default = shout
    ai(*RESUME, "q", stdin="a\nb\nc\n")
    ran = ai(*RESUME, *options, "q", stdin="c\nnew\nb\na\nb\n")
    assert (ran.out, ran.err) == ("C\nNEW\nB\nA\nB\n", "")
    assert len(server.requests) == 4 + ("--no-dedup" in options)


def test_a_dry_run_counts_only_what_is_left_and_changes_nothing(ai, server):
    ai(*RESUME, "--limit", 12, "q", stdin=numbers(40))
    before = (ai.folder / "job").read_bytes()
    assert "28 requests" in ai(*RESUME, "--dry-run", "q", stdin=numbers(40)).err
    assert (ai.folder / "job").read_bytes() == before and len(server.requests) == 12


def test_grep_resumes_and_its_file_is_no_other_commands(ai, server):
    server.default = by_record({"n1": "yes"}, "no")
    ai("grep", "--resume", "job", "q", stdin=numbers(3))
    assert ai("grep", "--resume", "job", "-v", "q", stdin=numbers(4)).out == "n0\nn2\nn3\n"
    assert "another schema" in ai(*RESUME, "q", stdin=numbers(3), status=2).err
    assert len(server.requests) == 4


@pytest.mark.parametrize("name", RELEASED_JOBS)
def test_a_file_of_the_first_release_is_still_whole(ai, server, name):
    arguments, text, out = RELEASED_JOBS[name]
    with closing(sqlite3.connect(ai.folder / "job")) as database:
        database.executescript((Path(__file__).parent / "format1" / f"{name}.sql").read_text())
    path = ai.write(name, text)
    assert ai(*RESUME, "--dry-run", *arguments, path).err.startswith("ai-map: 0 requests")
    assert ai(*RESUME, *arguments, path).out == out and not server.requests


def test_the_file_holds_no_secret_and_the_answer_is_still_whole(ai, server):
    server.default = lambda seen: f'{{"line": "{record_of(seen)}"}}'
    runs = [ai(*RESUME, "--json", "q", stdin="DB_PASSWORD=hunter2hunter2\n").out for _ in range(2)]
    assert runs == ['{"line":"DB_PASSWORD=hunter2hunter2"}\n'] * 2 and len(server.requests) == 1
    assert b"hunter2" not in (ai.folder / "job").read_bytes()


def test_any_other_file_is_left_as_it_is(ai, server):
    with closing(sqlite3.connect(ai.folder / "mine.db")) as database:
        database.execute("CREATE TABLE mine (x)")
    for path in (ai.folder / "mine.db", ai.write("notes.txt", "x")):
        before = path.read_bytes(), path.stat().st_mode
        assert "not written by" in ai("map", "--resume", path, "q", stdin="a\n", status=2).err
        assert (path.read_bytes(), path.stat().st_mode) == before
    assert not server.requests


def test_a_resumed_sample_is_the_same_sample(ai, server):
    ai.sh("for n in 1 2; do seq 1000 | ai-map --sample 3 --resume job q; done")
    assert len(server.requests) == 3
