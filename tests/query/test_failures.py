"""Look-ups on any machine, whose fault a failure is, and erasure that cannot fail in silence."""

import os
import shutil
import signal
import subprocess
import sys
import time

import duckdb
import pytest

import aitools
from aitools.tables import sql
from tests.query.test_sending import LOG, PROSE, SALES, TOTAL, kept, query
from tests.server import Say
from tests.shell import finish

WITHOUT_ROOT = "setpriv --bounding-set -dac_override,-dac_read_search,-sys_resource " if os.geteuid() == 0 else ""
SMALL_FILES = "trap '' XFSZ; ulimit -f 200; "  # as on a full disk
LARGE_GROUPING = "SELECT count(*) FROM (SELECT md5(id || '-' || range), max(region) FROM data, range(800) GROUP BY 1)"
ERASERS = ["ai-chat undo", "ai-chat rm work", "ai-reset --purge", "ai-chat prune --older-than 0.01s"]

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")


def at_start(ai, code):
    """The environment in which every Python process runs `code` first."""
    return {"PYTHONPATH": str(ai.write("site/sitecustomize.py", code).parent)}


def in_worker(ai, code):
    return at_start(ai, f"import os, sys\nif 'aitools.kept.lookup_worker' in sys.orig_argv:\n    {code}\n")


def cpus(ai, count):
    """DuckDB believes SLURM's variable, and we ask Python."""
    return at_start(ai, f"import os\nos.cpu_count = lambda: {count}\n") | {"SLURM_CPUS_ON_NODE": str(count)}


@pytest.mark.parametrize("count", [12, 32, 64, 256])
def test_a_large_grouping_works_with_any_number_of_cpus(ai, server, count):
    server.script(query(LARGE_GROUPING))
    ran = ai("send", "q", stdin=SALES, env=cpus(ai, count))
    assert (ran.out, ran.err, server.last.texts[-1]) == ("ok\n", "", "count_star()\n4000000")


@on_linux
def test_the_commands_own_process_starts_few_threads_too(ai, server):
    ai.write("sales.csv", SALES)
    server.script(query())
    ai.sh("ulimit -d 900000; ai-send q < sales.csv", env=cpus(ai, 256))
    assert TOTAL in server.last.texts[-1]


@on_linux
def test_large_stacks_do_not_use_up_a_look_ups_memory(ai, server):
    ai("send", "q", stdin=SALES)
    server.script(query())
    ai.sh("ulimit -S -s 500000; ai-send q", env=cpus(ai, 64))
    assert TOTAL in server.last.texts[-1]


@pytest.mark.parametrize(
    ("crash", "cause"),
    [
        ("os.kill(os.getpid(), 9)", "killed by signal 9"),
        ("os._exit(127)", "exited with status 127"),
        ("sys.modules['duckdb'] = None", "import of duckdb halted"),
    ],
)
def test_a_crash_ends_the_send_and_a_retry_runs_the_look_up_again(ai, server, crash, cause):
    server.script(Say(calls=query().calls * 3))
    ran = ai("send", "q", stdin=SALES, env=in_worker(ai, crash), status=5)
    assert (ran.out, cause in ran.err, "--retry" in ran.err, len(server.requests)) == ("", True, True, 1)
    assert ai("send", "--retry").out == "ok\n"
    assert server.last.texts[-3:] == [f"total\n{TOTAL}"] * 3


def test_the_library_raises_a_crash(ai, server, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", in_worker(ai, "os._exit(1)")["PYTHONPATH"])
    server.script(query())
    with pytest.raises(aitools.IncompleteError, match="a look-up failed"):
        aitools.complete("q", data=SALES)
    assert (len(server.requests), kept(ai)) == (1, [])


def test_mistakes_in_sql_go_back_to_the_model(ai, server):
    mistakes = [
        "SELEC",
        "FROM nothing",
        "SELECT region::INT FROM data",
        "FROM 'x.csv'",
        "SELECT now() AT TIME ZONE 'x'",
    ]
    mistakes += ["SELECT error('IO Error: No space left on device')", "SELECT \ud800"]
    server.script(Say(calls=[call for each in mistakes for call in query(each).calls]))
    ran = ai("send", "q", stdin=SALES)
    assert (ran.out, ran.err) == ("ok\n", "")
    assert all(text.endswith("Correct the call and try again.") for text in server.last.texts[-len(mistakes) :])


@pytest.mark.parametrize("data", [SALES, LOG], ids=["table", "log"])
def test_a_read_only_cache_ends_the_send(ai, server, data):
    ai("send", "q", stdin=data)
    kept(ai)[0].chmod(0o500)
    server.script(query("SELECT count(*) FROM data"))
    ran = ai.sh(WITHOUT_ROOT + "ai-send q", status=5)
    kept(ai)[0].chmod(0o700)
    assert (ran.out, "Permission denied" in ran.err, len(server.requests)) == ("", True, 2)


@pytest.mark.parametrize(
    ("data", "text"),
    [(SALES, "SELECT count(DISTINCT md5(id || '-' || range)) FROM data, range(5000)"), (LOG * 3, "FROM data")],
    ids=["spilling", "building a log's table"],
)
def test_a_full_disk_ends_the_send(ai, server, data, text):
    ai("send", "q", stdin=data)
    server.script(query(text))
    ran = ai.sh(SMALL_FILES + "ai-send --no-save q", status=6)
    assert (ran.out, "Make room" in ran.err, len(server.requests)) == ("", True, 2)


@pytest.mark.parametrize("start", [0, 20_000])
def test_a_damaged_database_ends_the_send(ai, server, start):
    ai("send", "q", stdin=SALES)
    database = kept(ai)[0] / "0.duckdb"
    database.write_bytes(database.read_bytes()[:start].ljust(database.stat().st_size, b"x"))
    server.script(query(), query())
    ran = ai("send", "q", status=5)
    assert (ran.out, "--new" in ran.err, len(server.requests)) == ("", True, 2)
    ai("send", "--new", "q", stdin=SALES)
    assert TOTAL in server.last.texts[-1]


@pytest.mark.parametrize(
    ("data", "harm"),
    [(SALES, "rm 0.duckdb"), (SALES, ": > tables.json"), (LOG, "rm 0.parsed"), (LOG, "echo line > 0.lines")],
    ids=range(4),
)
def test_a_missing_or_short_file_is_found_before_anything_is_paid(ai, server, data, harm):
    ai("send", "q", stdin=data)
    ran = ai.sh(f"(cd {kept(ai)[0]}; {harm}); ai-send q", status=2)
    assert ("no longer kept" in ran.err, len(server.requests)) == (True, 1)


def test_data_that_was_listed_without_its_sizes_still_opens(ai, server):
    ai("send", "q", stdin=LOG)
    (kept(ai)[0] / "tables.json").write_text('{"tables":["data"]}')
    server.script(query("SELECT count(*) FROM data"))
    ai("send", "q")
    assert server.last.texts[-1].endswith("\n3000")


def test_data_that_is_erased_during_a_send_ends_it(ai, server):
    def erase_first(seen):
        shutil.rmtree(kept(ai)[0])
        return query()

    server.script(erase_first)
    ran = ai("send", "q", stdin=SALES, status=5)
    assert (ran.out, "erased meanwhile" in ran.err, len(server.requests)) == ("", True, 1)


def test_a_refused_memory_limit_makes_no_noise(ai, server):
    """A lower hard limit makes Linux refuse ours, as macOS always does."""
    ai("send", "q", stdin=SALES)
    refusing = f"ulimit -d 800000; {WITHOUT_ROOT}ai-send -p tool_timeout=1 q"
    server.script(query("SELECT sum(hash(range)) FROM range(1000000000000)"), "ok", query())
    assert ai.sh(refusing).err == ""
    assert server.last.texts[-1] == "the look-up timed out after 1 s and was stopped"
    ran = ai.sh(refusing.replace("=1", "=60"), env=in_worker(ai, "os._exit(3)"), status=5)
    assert ran.err.splitlines()[0] == "ai-send: a look-up failed: its process exited with status 3"


@pytest.fixture
def little_memory(monkeypatch):
    """A file of 80 MB then stands for one that is larger than the real limit."""
    monkeypatch.setitem(sql._SETTINGS, "memory_limit", "64MB")


def test_a_parquet_row_group_may_be_larger_than_the_memory(ai, server, little_memory):
    columns = ", ".join(f"repeat(md5((range + {n})::VARCHAR), 3) AS c{n}" for n in range(4))
    options = "ROW_GROUP_SIZE 1000000, COMPRESSION uncompressed, DATA_PAGE_SIZE_LIMIT 1000000"
    path = ai.folder / "one.parquet"
    duckdb.connect().execute(f"COPY (SELECT {columns} FROM range(200000)) TO '{path}' ({options})")
    assert path.stat().st_size > 64_000_000
    aitools.complete("q", data=path)
    assert "200000 rows" in server.last.texts[-1]


def test_a_parquet_page_that_is_larger_than_the_memory_is_not_called_damaged(ai, server, little_memory):
    path = ai.folder / "one.parquet"
    duckdb.connect().execute(f"COPY (SELECT repeat('x', 80000000) AS body) TO '{path}'")
    with pytest.raises(aitools.LimitError, match="smaller row groups"):
        aitools.complete("q", data=path)
    assert (server.requests, kept(ai)) == ([], [])


@pytest.fixture
def work(ai):
    """The chat `work`, with one turn whose data is kept."""
    ai("chat", "new", "work")
    ai("send", "-f", "query", "q", stdin=PROSE)
    return ai


@pytest.mark.parametrize("erase", ERASERS)
def test_an_erasure_says_that_a_read_only_cache_keeps_the_data(work, erase):
    [folder] = kept(work)
    folder.chmod(0o500)
    ran = work.sh(WITHOUT_ROOT + erase, status=5)
    assert (ran.out, f"could not be cleared: cannot remove {folder}" in ran.err) == ("", True)
    folder.chmod(0o700)
    work("reset", "--purge")
    assert (kept(work), work.files_holding("long story")) == ([], [])


@pytest.mark.parametrize("closed", ["cache", "cache/data", "cache/data/*"])
def test_an_erasure_says_that_it_cannot_look_into_the_cache(work, closed):
    [folder] = work.home.glob(closed)
    folder.chmod(0)
    ran = work.sh(WITHOUT_ROOT + "ai-reset --purge", status=5)
    folder.chmod(0o700)
    assert "Permission denied" in ran.err


@pytest.mark.parametrize("erase", ERASERS)
@pytest.mark.parametrize("move", ["mv", "cp -a"])
def test_an_erasure_finds_the_data_after_the_home_moved(work, move, erase):
    work.sh(f"{move} home/aitools moved && AITOOLS_HOME=$PWD/moved {erase}")
    assert list(work.folder.glob("moved/cache/data/*")) == []
    assert len(kept(work)) == (0 if move == "mv" else 1)


@pytest.mark.parametrize("scheme", ["sqlite", "json"])
def test_a_renamed_store_erases_the_data_of_hidden_turns_and_no_other(ai, scheme):
    ai.write("story.txt", PROSE)
    ask = "ai-send -f query q < story.txt"
    ai.sh(f"set -e; {ask}; export AITOOLS_STORE={scheme}:one; ai-chat new stays; {ask}")
    others = kept(ai)
    ai.sh(f"set -e; export AITOOLS_STORE={scheme}:one; ai-chat new work; {ask}; ai-reset; mv one two")
    ai("reset", "-c", "work", "--purge", env={"AITOOLS_STORE": f"{scheme}:two"})
    assert (len(others), kept(ai)) == (2, others)


def test_a_moved_home_erases_data_that_no_turn_refers_to(work):
    """Such are the answers about the parts of a --split."""
    shutil.copytree(kept(work)[0], work.home / "cache/data/abc123")
    work.sh("mv home/aitools moved && AITOOLS_HOME=$PWD/moved ai-chat rm work")
    assert list(work.folder.glob("moved/cache/data/*")) == []


@pytest.mark.parametrize("erase", ERASERS)
def test_an_erasure_takes_what_a_killed_run_left(ai, erase):
    ai.sh("ai-chat new work; ai-send hello; mkdir -p home/aitools/cache/data")
    process = ai.start("send", "-f", "query", "q", stdin=subprocess.PIPE)
    process.stdin.write(SALES.encode() * 30)
    process.stdin.flush()
    process.send_signal(signal.SIGKILL)
    finish(process, status=-9)
    assert kept(ai)
    stray = ai.write("home/aitools/cache/data/.DS_Store", "")
    ai.sh(erase)
    assert kept(ai) == [stray]


def test_a_send_warns_of_expired_data_that_it_cannot_remove(work):
    [folder] = kept(work)
    os.utime(folder / "tables.json", (0, time.time() - 8 * 86400))
    folder.chmod(0o500)
    ran = work.sh(WITHOUT_ROOT + "ai-send --temp hello")
    folder.chmod(0o700)
    assert (ran.out, f"cannot remove {folder}" in ran.err) == ("ok\n", True)


@pytest.mark.parametrize("command", ["ai-send --temp --since 10:15 q", "ai-chat import -"])
def test_no_room_for_a_copy_of_the_input_is_status_6(ai, server, command):
    ai.write("app.log", LOG * 120)
    ran = ai.sh(f"{SMALL_FILES}cat app.log | {command}", env={"TMPDIR": str(ai.folder)}, status=6)
    assert (ran.out, "set TMPDIR elsewhere" in ran.err, server.requests) == ("", True, [])
