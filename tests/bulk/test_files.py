import json
import os
import socket

import pytest

from tests.bulk.replies import each, record_of
from tests.sources.made import PNG, pdf

PDF = pdf(["A report"])


@pytest.fixture(autouse=True)
def documents(ai):
    for name, content in {"docs/a.py": "x = 1\ny = 2\n", "docs/b c.py": "z = 3\n", "r.pdf": PDF, "p.png": PNG}.items():
        ai.write(name, content)


def test_each_file_is_one_request_with_its_name(ai, server):
    server.default = record_of
    ran = ai.sh("find docs -name '*.py' | sort | ai-map --files --output jsonl 'review this file'")
    assert [(row["input"], row["output"]) for row in map(json.loads, ran.out.splitlines())] == [
        ("docs/a.py", "File: docs/a.py\n\nx = 1\ny = 2"),
        ("docs/b c.py", "File: docs/b c.py\n\nz = 3"),
    ]


def test_images_and_pdfs_follow_the_prompt_and_a_changed_one_is_asked_again(ai, server):
    command = ("map", "--files", "-j", 1, "--resume", "job", "--output", "csv", "summarise", "r.pdf", "p.png")
    assert ai(*command).out == "input,answer\nr.pdf,ok\np.png,ok\n"
    assert [[part["type"] for part in seen.texts[0]] for seen in server.requests] == [
        ["text", "file"],
        ["text", "image_url"],
    ]
    ai.write("r.pdf", pdf(["Another"]))
    ai(*command)
    assert len(server.requests) == 3


def test_a_file_that_cannot_be_sent_fails_alone(ai, server):
    for name, content in {
        "big.png": PNG * 200,
        "cut.pdf": PDF[:50],
        "program": b"\x7fELF\0\0\0\1",
        "empty.txt": "",
    }.items():
        ai.write(name, content)
    names = ["missing.txt", "cut.pdf", "big.png", "program", "empty.txt", "r.pdf"]
    ran = ai("map", "--files", "-p", "max_input=1k", "q", *names, status=6)
    assert ran.out == "\n\n\n\n\nok\n" and len(server.requests) == 1
    assert [name for name in names if f"ai-map: {name}: " in ran.err] == names[:4]


def test_grep_prints_names_exactly(ai, server):
    server.default = lambda seen: "yes" if "z = 3" in seen.texts[-1] else "no"
    odd = ai.write(os.fsdecode(b"docs/caf\xe9\n.py"), "z = 3\n").name
    assert ai("grep", "--files", "q", "docs/a.py", "docs/b c.py").out == "docs/b c.py\n"
    assert ai.sh("find docs -name '[ac]*' -print0 | ai-grep -0 -Z q").raw == b"docs/" + os.fsencode(odd) + b"\0"
    assert ai("grep", "--files", "-c", "q", "docs/a.py", "docs/b c.py").out == "1\n"
    assert "add -0" in ai.sh("find docs -print0 | ai-grep --files q", status=2).err


def test_text_files_are_packed_and_masked_and_a_pdf_goes_alone(ai, server):
    ai.write("env", "DB_PASSWORD=hunter2hunter2\n")
    server.default = lambda seen: (
        each(lambda text: text.split()[-1])(seen) if isinstance(seen.texts[-1], str) else "pdf"
    )
    ran = ai("map", "--files", "--pack", 9, "q", "docs/a.py", "env", "r.pdf")
    assert ran.out == "2\nDB_PASSWORD=hunter2hunter2\npdf\n" and len(server.requests) == 2
    assert not any(b"hunter2" in seen.raw for seen in server.requests)


@pytest.mark.parametrize(
    "command",
    ["find docs -print0 | ai-map summarise", "ai-map --files --by-kind q r.pdf", "ai-map --files --window 2 q r.pdf"],
)
def test_what_cannot_work_for_whole_files_stops_before_any_request(ai, server, command):
    assert "--files" in ai.sh(command, status=2).err and not server.requests


@pytest.mark.parametrize(
    ("command", "warns"),
    [
        ("ls docs/* | ai-map 'suggest a better file name'", True),
        ("ls docs/* | ai-map -i lines 'review this file'", False),
        ("ai-map 'Translate this document title to French' docs/a.py", False),
        ("printf 'docs\\nplain words\\n' | ai-map summarise", False),
    ],
)
def test_names_and_lines_can_still_be_asked_about(ai, server, command, warns):
    ran = ai.sh(command)
    assert ran.out == "ok\nok\n" and ("--files" in ran.err) == warns


def test_a_file_that_is_also_the_output_fails_alone(ai, server):
    ai.write("a.txt", "a")
    assert "b.txt: it is also the output" in ai.sh("ai-map --files q a.txt b.txt > b.txt", status=2).err
    assert len(server.requests) == 1


@pytest.mark.parametrize(("command", "out"), [("map", "\nyes\n"), ("grep", "docs/a.py\n")])
@pytest.mark.parametrize(
    ("name", "kind"), [("fifo", "pipe"), ("link", "pipe"), ("socket", "socket"), ("/dev/zero", "device")]
)
@pytest.mark.parametrize("line", ["{ai} {name} docs/a.py", "printf '%s\\n' {name} docs/a.py | {ai}"])
def test_what_is_no_regular_file_fails_alone(ai, server, monkeypatch, command, out, name, kind, line):
    server.default = "yes"
    monkeypatch.chdir(ai.folder)
    os.mkfifo("fifo")
    os.symlink("fifo", "link")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    ran = ai.sh(line.format(ai=f"ai-{command} --files q", name=name), status=2)
    assert ran.out == out and f"{name}: it is a {kind}, not a regular file" in ran.err
    assert [record_of(seen) for seen in server.requests] == ["File: docs/a.py\n\nx = 1\ny = 2"]


def test_the_output_of_a_command_can_stand_for_a_file(ai, server):
    assert ai.sh("ai-map --files q <(echo made)").out == "ok\n"
    assert record_of(server.last).endswith("made")
