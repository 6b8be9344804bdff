"""Which chat and thread a send goes to."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from zlib import crc32

import pytest

from aitools.chats.position import Position
from aitools.process import callers
from tests.server import Say
from tests.shell import finish

# A shell that runs each line it is given, and says when that is done.
OBEY = 'while read -r line; do eval "$line" </dev/null; echo "done $?"; done'


class Tty:
    def __init__(self, ai):
        self.terminal = ai.terminal(f"stty -echo; {OBEY}")

    def run(self, line):
        self.terminal.type(line + "\n")
        self.terminal.expect("done 0")

    def close(self):
        self.terminal.type("exit\n")
        self.terminal.finish()


class Job:
    """A session with no terminal, whose parent has a scheduler's name."""

    def __init__(self, ai, scheduler="cron"):
        parent = ai.folder / scheduler
        if not parent.exists():
            shutil.copy(shutil.which("bash"), parent)
        line = [parent, "-c", 'setsid -w bash -c "$0"; true', OBEY]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(line, env=ai.env, cwd=ai.folder, start_new_session=True, bufsize=0, **pipes)

    def run(self, line):
        self.process.stdin.write(f"{{ {line}; }} >/dev/null\n".encode())
        assert self.process.stdout.readline() == b"done 0\n"

    def close(self):
        finish(self.process)


needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="imitates a scheduler with setsid")


def test_data_beside_a_prompt_starts_a_thread_that_follow_ups_stay_on(ai, server):
    ai("send", "q", stdin="yesterday")
    assert "-C" in ai("send", "-v", "q", stdin="today").err
    ai("send", "why?")
    ai("send", stdin="and how?")
    ai("send", "-C", "compare", stdin="more")
    assert "today" in server.last.texts[0]
    assert server.last.texts[2:6] == ["why?", "ok", "and how?", "ok"]
    assert b"yesterday" not in server.last.raw
    assert "yesterday" in ai("chat", "show").out


def test_a_named_chat_keeps_one_thread_until_asked(ai, server):
    ai("chat", "new", "work")
    ai("send", "q", stdin="first")
    ai("send", "q", stdin="second")
    assert len(server.last.texts) == 3
    ai("send", "--new", "fresh")
    ai("send", "more")
    assert server.last.texts == ["fresh", "ok", "more"]


def test_a_send_that_is_not_saved_does_not_move_the_position(ai, server):
    ai("send", "one")
    ai("send", "--no-save", "q", stdin="data")
    assert len(server.last.texts) == 1
    ai("send", "two")
    assert server.last.texts == ["one", "ok", "two"]


@needs_linux
def test_two_terminals_and_two_jobs_never_carry_each_others_data(ai, server):
    callers = {"tty1": Tty(ai), "tty2": Tty(ai), "job1": Job(ai), "job2": Job(ai, "systemd")}
    for name, caller in callers.items():
        caller.run(f"ai-send hello-{name}")
    callers["job1"].run("ai-chat new nightly")
    for line in ("echo data-{0} | ai-send about-{0}", "timeout 60 nohup ai-send more-{0} | cat"):
        for name, caller in callers.items():
            caller.run(line.format(name))
    for request, name in zip(server.requests, [*callers] * 3, strict=True):
        assert [each for each in callers if each.encode() in request.raw] == [name]
    assert [len(request.texts) for request in server.requests[-4:]] == [3] * 4
    late = [Tty(ai), Job(ai)]
    for caller in late:
        caller.run('ai-send alone && [ "$(ai-chat current)" = default ]')
        assert server.last.texts == ["alone"]
    for caller in [*callers.values(), *late]:
        caller.close()
    assert ai("chat", "current").out == "default\n"


@needs_linux
def test_a_new_terminal_starts_in_the_chat_last_chosen_in_one_and_nobody_else_does(ai):
    def is_in(caller, chat):
        caller.run(f'[ "$(ai-chat current)" = {chat} ]')
        caller.close()

    old, chooser = Tty(ai), Tty(ai)
    old.run("ai-chat current")
    chooser.run("ai-chat new work")
    is_in(chooser, "work")
    is_in(Tty(ai), "work")
    is_in(old, "default")
    is_in(Job(ai), "default")
    assert ai("chat", "current").out == "default\n"


def carried(server):
    """For each request, by its last word in capitals, all such words in its questions."""
    found = [re.findall(r"\b[A-Z]+\d*\b", " ".join(request.texts[::2])) for request in server.requests]
    return {words[-1]: " ".join(words) for words in found}


# `meet NAME COUNT` waits until that many have called it, and `await FILE` until the file is there.
SYNC = """
await() { for _ in $(seq 3000); do [ -e "$1" ] && return; sleep 0.02; done; exit 9; }
meet() { mkdir -p "$1"; n=1; until mkdir "$1/$n" 2>/dev/null; do n=$((n+1)); done; await "$1/$2"; }
"""
FOLLOW_UPS = """
echo OLD | ai-send about
echo A | ai-send about | cat
x=$(timeout 60 ai-send B)
(nohup ai-send C | cat)
for word in D E; do sh -c "ai-send $word; true"; done
echo F | xargs ai-send
ai-chat new work | cat
ai-send G
"""


@pytest.mark.parametrize("caller", ["terminal", "bash", "dash", "zsh", "setsid"])
def test_one_caller_follows_itself_up(ai, server, caller):
    if caller == "terminal":
        ai.terminal(f"set -m; {FOLLOW_UPS}").finish()
    elif caller == "setsid":  # this process is the program, and starts each line in a session of its own
        for line in FOLLOW_UPS.splitlines():
            ai.sh(line)
    elif shutil.which(caller):
        ai.write("lines", FOLLOW_UPS)
        ai.sh(f'exec {caller} -c "$(cat lines)"')  # the shell becomes its own last command
    else:
        pytest.skip(f"no {caller}")
    assert (carried(server)["F"], carried(server)["G"]) == ("A B C D E F", "G")
    assert "G" in ai("chat", "show", "work").out


@needs_linux
def test_a_pipeline_of_sends_is_followed_up_at_its_last_stage(ai, server):
    ai.sh("""
        echo OLD | ai-send about
        echo A | ai-send about | while read -r line; do ai-send -n B; done
        ai-send C | cat | ai-send D
        ai-send E; true""")
    assert [carried(server)[word] for word in "BCE"] == ["A B", "A B C", "D E"]


COPIES = {
    "xargs": "printf '%s\\n' 1 2 3 | xargs -P3 -n1 ./copy",
    "xargs and sh": "printf '%s\\n' 1 2 3 | xargs -P3 -n1 sh -c \"$(cat copy)\" sh",
    "&": "for n in 1 2 3; do ./copy $n & done; wait",
    "& in turn": "for n in 1 2 3; do ./copy $n & await first/$n; done; wait",
    "subshells": "for n in 1 2 3; do (set -- $n; . ./copy) & await first/$n; done; wait",
    "make": "printf 'all: 1 2 3\\n1 2 3:\\n\\t./copy $@\\n' >Makefile; make -j3",
}


@pytest.mark.parametrize(
    ("start", "first"),
    [*((start, "ai-send A$1") for start in COPIES), *((start, "echo A$1 | ai-send about") for start in ("xargs", "&"))],
)
def test_copies_of_a_script_each_go_on_with_their_own_thread(ai, server, start, first):
    ai.write("copy", f"#!/bin/sh\n{SYNC}\nset -e; {first}; meet first 3; ai-send B$1; meet second 3", 0o755)
    error = ai.sh(f"{SYNC}\necho OLD | ai-send about\n{COPIES[start]}\nai-send UNCLEAR", status=2).err
    assert ("-t" in error, "--new" in error) == (True, True)
    inherited = "" if "|" in first else "OLD "
    assert [carried(server)[f"B{n}"] for n in "123"] == [f"{inherited}A{n} B{n}" for n in "123"]


def test_a_late_copy_under_xargs_does_not_follow_up_one_that_has_ended(ai, server):
    ai.write("copy", "#!/bin/sh\nai-send A$1; ai-send B$1", 0o755)
    ai.sh("seq 3 | xargs -P2 -n1 ./copy; true")
    assert [carried(server)[f"B{n}"] for n in "123"] == [f"A{n} B{n}" for n in "123"]


@pytest.mark.parametrize("first", ["ai-chat new chat$1; ai-send A$1", "ai-send --new A$1"])
def test_copies_keep_their_own_named_chats_and_new_threads(ai, server, first):
    ai.write("copy", f"#!/bin/sh\n{SYNC}\n{first}; meet first 2; ai-send B$1", 0o755)
    ai.sh("ai-chat new work; ./copy 1 & ./copy 2 & wait; ai-chat list && ! ai-send X && ai-chat use work && ai-send C")
    assert [carried(server)[word] for word in ("B1", "B2", "C")] == ["A1 B1", "A2 B2", "C"]


def test_a_job_in_the_background_and_its_caller_leave_each_other_alone(ai, server):
    ai.write("job", f"#!/bin/sh\n{SYNC}\nawait go; ai-send J; echo K | ai-send about; meet sent 2; await end", 0o755)
    ai.sh(f"""{SYNC}
        echo A | ai-send about
        ./job &
        ai-send B; ai-chat new other; touch go; meet sent 2
        ai-send -c default C; touch end; wait""")
    assert carried(server)["C"] == "A B C"
    assert carried(server)["J"] == ("A J" if callers.HAS_PROC else "J")


@pytest.mark.parametrize("first", ["echo A$@ | ai-send about", "ai-send A$@"])
def test_under_parallel_make_a_follow_up_is_refused_and_under_plain_make_it_works(ai, server, first):
    ai.write("sync", SYNC)
    meet = '[ -z "$(MEET)" ] || { . ./sync; meet $(MEET) 2; }'
    ai.write("Makefile", f"all: 1 2\n1 2:\n\t{first}\n\t{meet}\n\tai-send B$@\n")
    gate = threading.Barrier(2)
    server.script(*[lambda request: f"ok {gate.wait(60)}"] * 2)
    assert ai.sh("make -k -j2 MEET=met", status=2).err.count("with -t, or start another with --new") == 2
    assert len(server.requests) == 2
    ai.sh("ai-send --new X; make 1; make -j2 2")
    assert carried(server)["B1"].endswith("A1 B1") and carried(server)["B2"].endswith("A2 B2")


def test_after_overlapping_sends_only_what_needs_the_thread_is_refused(ai, server):
    gate = threading.Event()
    server.script(Say([gate, "late"]))
    ai.write("a", "A")
    with (ai.folder / "a").open() as data:
        slow = ai.start("send", "about", stdin=data)
    server.wait_for(1)
    ai("send", "about", stdin="B")
    assert "--new" in ai("send", "X", status=2).err
    gate.set()
    finish(slow)
    for refused in (["send", "X"], ["send", "--retry"], ["send", "-C", "X"], ["chat", "undo"]):
        assert "--new" in ai(*refused, status=2).err
    ai.sh("set -e; ai-send --temp T; true | ai-send -r X; ai-param; ai-state; ai-chat show; echo r | ai-map M")
    threads = ai("chat", "threads", "--json").json
    assert [row["active"] for row in threads] == [False, False]
    ai("send", "-t", threads[0]["name"], "C")
    ai("send", "--new", "D")
    ai("send", "E")
    assert (carried(server)["C"], carried(server)["E"], "X" in carried(server)) == ("A C", "D E", False)


def test_follow_ups_side_by_side_all_stay_on_the_callers_thread(ai, server):
    ai.sh("echo A | ai-send about; ai-send B & ai-send C & wait; ai-send D")
    assert carried(server)["D"] in ("A B C D", "A C B D")


PROGRAM = """
import subprocess, sys
for line in sys.argv[1:]:
    subprocess.run(line, shell=True, start_new_session=True, check=True)
"""


def test_another_program_starts_afresh_and_can_join_with_continue(ai, server):
    ai.write("program.py", PROGRAM)
    ai.sh("""
        python program.py 'echo A | ai-send about' 'ai-send B' 'ai-chat new hr' 'ai-send H'
        python program.py 'ai-send -C C' 'ai-send D'
        python program.py 'ai-send E'
        ai-send F""")
    assert [carried(server)[word] for word in "BDEF"] == ["A B", "A B C D", "E", "F"]


@needs_linux
@pytest.mark.parametrize(("scheduler", "start"), [("crond", "sh -c"), ("sshd", "setsid -w sh -c")])
def test_jobs_of_one_scheduler_share_nothing_even_in_one_session(ai, server, scheduler, start):
    shutil.copy(shutil.which("bash"), ai.folder / scheduler)
    ai.write(
        "jobs", f"{start} 'echo A | ai-send about; ai-send B; ai-chat new hr; ai-send H'; {start} 'ai-send C'; true"
    )
    ai.sh(f"ai-send OLD; ./{scheduler} jobs; ai-send D")
    assert [carried(server)[word] for word in "BCD"] == ["A B", "C", "OLD D"]


def test_jobs_of_one_runner_are_told_apart(ai, server):
    for job, word in [("1", "A"), ("2", "B"), ("1", "C")]:
        ai("send", word, env={"BUILD_TAG": job})
    assert (carried(server)["B"], carried(server)["C"]) == ("B", "A C")


def test_a_tool_follows_up_on_nobody_and_moves_nobody(ai, server):
    ai("tool", "add", ai.write("t.py", "import os\ndef ask():\n    return os.system('ai-send T; ai-chat new inner')\n"))
    server.script(Say(calls=[("ask", {})]))
    ai("send", "about", stdin="A")
    ai("send", "B")
    assert server.requests[1].texts == ["T"]
    assert carried(server)["B"] == "A B"


@needs_linux
def test_a_job_keeps_its_terminals_position_after_that_has_closed(ai, server):
    ai.write("job", f"#!/bin/sh\n{SYNC}\nawait go; ai-send B", 0o755)
    ai.terminal("ai-chat new work; ai-send --new A; trap '' HUP; ./job >/dev/null 2>&1 </dev/null &").finish()
    ai("send", "OTHER")
    ai.write("go", "")
    server.wait_for(3)
    assert carried(server)["B"] == "A B"


@needs_linux
def test_a_containers_script_follows_itself_and_each_exec_in_it_is_alone(ai, server):
    if subprocess.run(["unshare", "--pid", "--fork", "--mount-proc", "true"], capture_output=True).returncode:
        pytest.skip("cannot make a pid namespace")
    ai.write("init", f"{SYNC}\necho A | ai-send about; touch up; await go; ai-send B; true")
    ai.sh(f"""{SYNC}
        unshare --pid --fork --mount-proc setsid bash init & await up
        enter() {{ nsenter -t $(pgrep -P $!) -p -m --wd="$PWD" "$@"; }}  # its parent is then pid 0, as with docker exec
        enter setsid sh -c 'echo C | ai-send about; ai-send D; true'
        enter setsid ai-send E
        enter ai-send F
        touch go; wait""")
    assert [carried(server)[word] for word in "BDEF"] == ["A B", "C D", "E", "F"]


def test_a_process_does_not_get_the_notes_of_an_earlier_one_with_its_pid(ai, server):
    ai("send", "about", stdin="A")
    [path] = ai.home.glob("state/positions/*/*.notes")
    own = callers.find_process(os.getpid())
    path.write_text(path.read_text().replace(own.id, own._replace(started=own.started - 1).id))
    ai("send", "B")
    assert carried(server)["B"] == "B"


def test_notes_of_ended_processes_and_other_hosts_are_cleaned_up(ai):
    folder = Position()._folder
    os.utime(ai.write(folder / "other-host.notes", "{}"), (0, 0))
    Position()._path.unlink()
    for _ in range(3):
        ai.sh("ai-chat use default; true")
    [path] = folder.glob("*.notes")
    stored = json.loads(path.read_text())
    assert len([each for each in stored["notes"] if not callers.is_running(each)]) == 2  # the last shell and command
    assert len(stored["leaders"]) <= 2


# Linux's ps rounds down both the boot time and the time since, so unlike macOS's it lags the clock by up to a second.
WITHOUT_PROC = """
import pathlib, sys, time
from aitools.process import callers
callers.HAS_PROC = False
if sys.platform == "linux":
    boot = int(pathlib.Path("/proc/stat").read_text().partition("btime")[2].split()[0])
    callers.now = lambda: boot + int(time.clock_gettime(time.CLOCK_BOOTTIME))
from aitools.commands.send import main
main()"""


def test_without_proc_the_same_is_found_with_ps(ai, server):
    ai.write("bin/ai-send", f"#!{sys.executable}{WITHOUT_PROC}", 0o755)
    ai.write("copy", f"#!/bin/sh\n{SYNC}\nai-send A$1; meet first 2; x=$(ai-send B$1 | cat)", 0o755)
    ai.write("program.py", PROGRAM)
    lines = "echo OLD | ai-send about; python program.py 'ai-send P' 'ai-send Q'; ./copy 1 & ./copy 2 & wait; ai-send X"
    ai.sh(f"PATH=$PWD/bin:$PATH; {lines}", status=2)
    assert [carried(server)[word] for word in ("Q", "B1", "B2")] == ["P Q", "OLD A1 B1", "OLD A2 B2"]


def test_a_send_never_falls_back_to_default_when_the_active_chat_is_gone(ai, server):
    ai.env["AITOOLS_STORE"] = "json:"
    ai("chat", "new", "private")
    (ai.home / "chats" / "private.json").unlink()
    assert "'private' is gone" in ai("send", "q", status=2).err
    assert server.requests == []


def as_on_macos(ai, *, has_boot_id=True):
    """Make `ai-send` do without /proc, on a host whose name and boot are in the variables NAME and BOOT."""
    ai.write("bin/sysctl", f"#!/bin/sh\ncat {ai.folder}/boot", 0o755)
    script = f"""
import os, pathlib
from aitools.process import callers
pathlib.Path("boot").write_text(os.environ["BOOT"] if {has_boot_id} else "")
callers.HAS_PROC, callers._BOOT_ID_FILE, callers._BOOT_ID_COMMAND = False, "/none", ["bin/sysctl"]
uname = os.uname()
os.uname = lambda: os.uname_result([uname[0], os.environ["NAME"], *uname[2:]])
from aitools.commands.send import main
main()"""
    ai.write("bin/ai-send", f"#!{sys.executable}{script}", 0o755)
    return lambda word, name, boot: ai.sh(f"NAME={name} BOOT={boot} bin/ai-send {word}")


def test_a_position_outlasts_the_hosts_name_and_is_not_another_hosts(ai, server):
    send = as_on_macos(ai)
    send("A", "laptop.local", "boot-1")
    send("B", "dhcp-17", "boot-1")
    send("C", "dhcp-17", "boot-2")
    send("D", "laptop.local", "boot-1")
    assert [carried(server)[word] for word in "BCD"] == ["A B", "C", "A B D"]


def test_a_position_that_was_stored_under_the_hosts_name_is_found(ai, server):
    as_on_macos(ai, has_boot_id=False)("A", "laptop.local", "")
    released_name = f"{crc32(b'laptop.local     '):08x}.notes"
    assert [path.name for path in ai.home.glob("state/positions/*/*.notes")] == [released_name]
    send = as_on_macos(ai)
    send("B", "laptop.local", "boot-1")
    send("C", "dhcp-17", "boot-1")
    assert carried(server)["C"] == "A B C"
