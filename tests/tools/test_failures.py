"""Whatever goes wrong in a call goes back to the model, and no process is left."""

import os
import signal
import sys

import pytest

from tests.server import Say
from tests.shell import finish
from tests.tools.helpers import add_python, add_script, all_gone, call, pids_in

TROUBLE = """
    import datetime, itertools, os, signal, sys, threading, time
    def add(a: int, b: int): return a + b
    def raises(): raise KeyError("gone")
    def exits(): sys.exit(3)
    def crashes():
        print("last words", file=sys.stderr)
        os.kill(os.getpid(), signal.SIGKILL)
    def floods():
        while True: print("spam" * 100)
    def huge(): return "x" * 50_000_000
    def endless(): return itertools.count()
    def prints(): print("printed")
    def prints_and_returns():
        os.write(1, b'{"value": "forged"}\\n')
        return "returned"
    def odd(): return {"day": datetime.date(2020, 1, 2), "set": {2, 1}, "nan": float("nan"), 3: b"\\xff"}
    def surrogate(): return "a\\udcffb"
    def reads(): return sys.stdin.read() or "nothing on stdin"
    def silent(): pass
    def lingers():
        threading.Thread(target=time.sleep, args=(1000,)).start()
        return "answered"
"""
FAMILY = """
    sleep 1000 & echo $! >> pids
    (trap '' TERM; exec sleep 1000) & echo $! >> pids
    echo $$ >> pids
    echo so far
    wait
"""


def test_each_kind_of_trouble_becomes_a_useful_result(ai, server):
    add_python(ai, TROUBLE)
    cases = [
        ("nope", {}, "no tool named 'nope'; there are: add,"),
        ("add", '{"a": 1,', "not valid JSON"),
        ("add", "[1, 2]", "must be a JSON object"),
        ("add", {"a": "one", "b": 2}, "a: 'one' is not of type 'integer'"),
        ("add", {"a": True, "b": 2}, "a: True is not of type 'integer'"),
        ("add", {"a": 1}, "'b' is a required property"),
        ("add", {"a": 1, "b": 2, "c": 3}, "'c' was unexpected"),
        ("add", {"b": 1, "a": 10**30}, str(10**30 + 1)),
        ("raises", {}, "KeyError: 'gone' (funcs.py, line 4)"),
        ("exits", {}, "sys.exit(3)"),
        ("crashes", {}, "killed by signal 9"),
        ("crashes", {}, "last words"),
        ("floods", {}, "stopped after more than 4 MiB"),
        ("huge", {}, "xxxx"),
        ("endless", {}, "there were too many"),
        ("prints", {}, "printed"),
        ("prints_and_returns", {}, "returned"),
        ("odd", {}, r'{"day":"2020-01-02","set":[1,2],"nan":"nan","3":"\\xff"}'),
        ("surrogate", {}, "a\ufffdb"),
        ("silent", {}, "no output"),
        ("lingers", {}, "answered"),
    ]
    results = call(ai, server, *(case[:2] for case in cases), options=["-p", "tool_output_limit=1000"])
    for (name, _, expected), result in zip(cases, results, strict=True):
        assert expected in result, name
        assert len(result) < 1300, name


def test_a_tool_cannot_read_the_pipeline_or_write_to_it(ai, server):
    add_python(ai, TROUBLE)
    server.script(Say(calls=[("reads", {}), ("prints", {})]), "finished")
    assert ai.sh("echo data | ai-send -q -n go; cat").out == "finished\n"
    assert server.last.texts[-2:] == ["nothing on stdin", "printed\n"]


def test_calls_of_one_reply_run_at_the_same_time_and_keep_their_order(ai, server):
    source = """
        import os, time
        def meet(number: int):
            open(f"here-{number}", "w").close()
            while not all(os.path.exists(f"here-{other}") for other in range(4)):
                time.sleep(0.01)
            time.sleep((3 - number) / 10)
            return number
    """
    add_python(ai, source)
    assert call(ai, server, *[("meet", {"number": number}) for number in range(4)]) == ["0", "1", "2", "3"]


def test_thousands_of_calls_in_one_reply_are_answered_quickly_and_in_order(ai, server):
    add_python(ai, "def known(): pass")
    before = os.times()
    results = call(ai, server, *[(f"nope{number}", {}) for number in range(5000)], ("known", {}), options=["-q"])
    assert os.times().children_user - before.children_user < 10
    assert [text.split("'")[1] for text in results[:-1]] == [f"nope{number}" for number in range(5000)]


def test_an_interrupt_among_many_calls_leaves_on_record_just_those_that_ran(ai, server):
    add_script(ai, "echo $$ >> pids; exec sleep 1000", "--trust")
    server.script(Say(calls=[("job", {})] * 40))
    process = ai.start("send", "-q", "go")
    pids = pids_in(ai.folder / "pids", 32)
    process.terminate()
    finish(process, status=-signal.SIGTERM)
    all_gone(pids)
    shown = ai("chat", "show").out
    assert (shown.count("started, no result"), shown.count("not run")) == (32, 8)


def test_a_time_out_ends_the_children_too(ai, server):
    add_script(ai, FAMILY, "--trust")
    (result,) = call(ai, server, ("job", {}), options=["-p", "tool_timeout=2"])
    assert "timed out after 2 s" in result
    assert "so far" in result
    all_gone(pids_in(ai.folder / "pids", 3))


def test_a_background_child_neither_holds_up_the_result_nor_stays(ai, server):
    add_script(ai, "sleep 1000 & echo $! > pids; echo started", "--trust")
    assert call(ai, server, ("job", {})) == ["started\n"]
    all_gone(pids_in(ai.folder / "pids", 1))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process_and_a_usable_chat(ai, server, number):
    strays = "setsid sleep 1000 & echo $! >> pids\n(timeout 1000 sleep 1000 & echo $! >> pids)\n"
    on_linux = sys.platform == "linux"
    add_script(ai, (strays if on_linux else "") + FAMILY, "--trust", name="slow_job")
    server.script(Say(calls=[("slow_job", {})]))
    process = ai.start("send", "go")
    pids = pids_in(ai.folder / "pids", 5 if on_linux else 3)
    process.send_signal(number)
    finish(process, status=-number)
    all_gone(pids)
    assert "slow_job" in ai("chat", "show").out
    assert ai("send", "again").out == "ok\n"


def test_a_model_that_never_stops_calling_ends_with_a_usable_chat(ai, server):
    add_python(ai, "def again(): return 'more'")
    server.script(*[Say(calls=[("again", {})])] * 3)
    assert "max_interactions" in ai("send", "-p", "max_interactions=3", "go", status=5).err
    assert ai("send", "hello").out == "ok\n"


def test_keys_and_the_stores_address_are_withheld(ai, server):
    names = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AITOOLS_STORE", "COLOUR"]
    env = dict.fromkeys(names, "v") | {"AITOOLS_STORE": f"sqlite:{ai.folder}/chats.db"}
    ai.env |= env
    source = f"import os\ndef seen(): return ' '.join(name for name in {names} if name in os.environ)"
    add_python(ai, source)
    assert call(ai, server, ("seen", {})) == ["COLOUR"]
    add_python(ai, source, "--keep-env", "OPENAI_API_KEY")
    assert call(ai, server, ("seen", {})) == ["OPENAI_API_KEY COLOUR"]


def test_structured_results_go_through_the_formatter(ai, server):
    add_python(ai, "def rows(): return [{'name': 'a', 'size': 1}, {'name': 'b', 'size': 2}]")
    add_script(ai, """echo '[{"name": "c", "size": 1.10}]'""", "--trust")
    both = ("rows", {}), ("job", {})
    assert call(ai, server, *both)[1] == '[{"name": "c", "size": 1.10}]\n'
    rows, job = call(ai, server, *both, options=["-f", "table"])
    assert rows.split() == ["name", "size", "a", "1", "b", "2"]
    assert job.startswith("name\tsize\nc\t1.1")
