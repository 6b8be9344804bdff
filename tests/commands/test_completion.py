import random
import shlex
import shutil
from importlib import import_module

import pytest

from aitools import Chat
from aitools.commands import completion

ODD_NAMES = ["my chat", "it's", 'q"uote!', "sub$(touch ran)", "tick`touch ran`", "b\\ack;*", "co:lon=x", "日本 語"]
SHELLS = {
    "bash": ("bash --norc -i", 'PS1=read"y> "; eval "$(ai-chat shell-init bash)"'),
    "zsh": ("zsh -f -i", 'bindkey -e; PS1=read"y> "; eval "$(ai-chat shell-init zsh)"'),
    "fish": (
        "fish --no-config -i",
        "function fish_prompt; echo read'y> '; end; ai-chat shell-init fish | source",
    ),
}


def offered(line):
    program, *before, typed = completion.split(line).words
    offer = completion.complete(import_module(f"aitools.commands.{program[3:]}").cli, before, typed)
    return list(offer.words) or ("files" if offer.files else [])


def ask(ai, line, **env):
    return ai(line.split()[0][3:], line, env={"_AITOOLS_COMPLETE": "fish", **env})


def snapshot(ai):
    return {path: path.is_file() and (path.stat().st_mtime_ns, path.stat().st_size) for path in ai.folder.rglob("*")}


@pytest.fixture
def furnished(ai):
    ai.write("funcs.py", 'def roll(sides: int) -> int:\n    """Roll."""\n    return 4\n')
    ai.sh("""set -e; ai-send -c work -t legal -m fake:used hi; ai-tool add -c work funcs.py; ai-tool add --global echo
        ai-state set -c work limits.cpu 4; ai-state set -c work "$(printf 'l\\033x')" 1""")
    return ai


def test_live_names_and_options_are_offered(furnished):
    expected = {
        "ai-chat us": ["use", "usage"],
        "ai-chat use ": ["default", "work"],
        "ai-chat rm default w": ["work"],
        "ai-chat mv work w": [],
        "ai-chat use work -t l": ["legal"],
        "ai-chat show work --thread l": ["legal"],
        "ai-chat --js": ["--json"],
        "ai-chat talk --no-t": ["--no-tools"],
        "ai-chat import ": "files",
        "ai-send -qcwork --thread=l": ["--thread=legal"],
        "ai-send -t l": [],
        "ai-send -m fa": ["fake:"],
        "ai-send -m fake:": ["fake:m", "fake:used"],
        "ai-send -f t": ["text", "table"],
        "ai-send -f ./": "files",
        "ai-send -i js": ["json", "jsonl"],
        "ai-send -p temp": ["temperature="],
        "ai-send -p OnFull=s": ["OnFull=summarize"],
        "ai-send -p nonsense=": [],
        "ai-send --encoding cp125": [f"cp125{digit}" for digit in range(9)],
        "ai-send -s --ch": [],
        "ai-send -- --ch": [],
        "ai-send hi < ": "files",
        "ai-param get max_i": ["max_input", "max_interactions"],
        "ai-param set -c work stream ": ["true", "false"],
        "ai-param set context_format ": "files",
        "ai-param -c w": ["work"],
        "ai-state get -c work l": ["limits"],
        "ai-state get -c work limits.": ["limits.cpu"],
        "ai-tool rm -c work ": ["echo", "roll"],
        "ai-tool rm --global ": ["echo"],
        "ai-tool run -c work roll ": ["sides="],
        "ai-tool add ": "files",
        "ai-provider use ant": ["anthropic"],
        "ai-provider rm fa": ["fake"],
        "ai-grep --chat w": ["work"],
        "ai-map prompt ": "files",
    }
    assert {line: offered(line) for line in expected} == expected


@pytest.mark.parametrize("store", ["sqlite:", "json:"])
def test_completion_writes_nothing_and_loads_nothing_heavy(ai, store):
    for prepare in ("true", "ai-send -c work hi"):
        ai.sh(prepare, env={"AITOOLS_STORE": store})
        before = snapshot(ai)
        for line in ("ai-send -t ", "ai-send -m fake:", "ai-tool rm ", "ai-reset --purge -c "):
            ran = ask(ai, line, AITOOLS_STORE=store, PYTHONPROFILEIMPORTTIME="1")
            assert "aitools.store.choose" in ran.err
            assert not [name for name in ("httpx", "pydantic", "rich", "prompt_toolkit") if name in ran.err]
        assert snapshot(ai) == before
    assert ran.out == "words\ndefault\t\nwork\t\n"


def test_a_damaged_store_or_settings_file_is_passed_over_in_silence(ai):
    ai.write("home/aitools/chats.db", "junk" * 100)
    ai.write("home/aitools/settings.json", "{")
    for line in ("ai-chat use ", "ai-send -m "):
        ran = ask(ai, line)
        assert (ran.out, ran.err) == ("words\n", "")


def test_lines_are_split_as_a_shell_does():
    chance = random.Random(8)
    for _ in range(500):
        words = ["".join(chance.choices("a '\"\\$`;é", k=chance.randint(0, 6))) for _ in range(3)]
        assert completion.split(shlex.join(words)) == (words, "")
    assert completion.split('a "b \\" \\c') == (["a", 'b " \\c'], '"')


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_works_in_a_real_shell_and_names_stay_text(furnished, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    for name in ODD_NAMES:
        Chat.open(name)
    expected = {f"ai-chat use {name[:2].rstrip(chr(92))}\t": ["use", name] for name in ODD_NAMES}
    expected |= {
        "ai-chat use 'my \t": ["use", "my chat"],
        "ai-chat use my\\ c\t": ["use", "my chat"],
        'ai-chat use "su\t': ["use", "sub$(touch ran)"],
        'ai-chat use "q\t': ["use", 'q"uote!'],
        "ai-chat use 'it\t": ["use", "it's"],
        "ai-chat thr\t--js\t": ["threads", "--json"],
        "ai-send --chat=wo\t-t le\t": ["--chat=work", "-t", "legal"],
        "ai-send -m fa\tu\t": ["-m", "fake:used"],
        "ai-send -p on_\ts\t": ["-p", "on_full=summarize"],
        "ai-send -a fun\t": ["-a", "funcs.py"],
        "ai-send --attach=fun\t": ["--attach=funcs.py"],
        "ai-send fun\t": ["fun"],
    }
    furnished.write("words", '#!/bin/sh\nshift; printf "%s\\n" "$@" > got; echo "words""-done"\n', 0o755)
    start, enable = SHELLS[shell]
    terminal = furnished.terminal(f"exec {start}", size=(50, 200))
    try:
        terminal.type(f"{enable}; ./words first\n")
        got = {}
        for keys in ["", *expected]:
            if keys:
                terminal.type(f"{keys}\x01./words \r")
            terminal.expect("words-done")
            terminal.expect("ready>")
            got[keys] = (furnished.folder / "got").read_text().splitlines()
    finally:
        terminal.process.kill()
    assert got == {"": [""], **expected}
    assert not (furnished.folder / "ran").exists()
