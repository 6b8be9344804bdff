import random
import re

import pytest

from aitools.core.errors import LimitError
from tests.pipe.helpers import rendered

PYTHON = 'Traceback (most recent call last):\n  File "a.py", line 3, in f\n    g()\n{}: boom\n'
JAVA = "java.io.IOException: closed\n\tat a.B.c(B.java:1)\nCaused by: a.{}\n\t... 3 more\n"


def summary(text, **options):
    return rendered(text, "logs", **options).splitlines()


def test_each_kind_is_shown_once_with_its_count_and_span():
    legend, *lines = summary(
        "Jan 31 23:59:58 sshd[91]: closed 10.0.0.1\nJan 31 23:59:59 disk  failed\n"
        "Feb  1 00:00:07 sshd[102]: closed 10.0.3.77\n"
        "saved 3f2a9c\nsaved deadbeef\n"
    )
    assert "5 lines" in legend
    assert lines == [
        "[x2 to Feb  1 00:00:07] Jan 31 23:59:58 sshd[91]: closed 10.0.0.1",
        "Jan 31 23:59:59 disk  failed",
        "[x2 lines 4-5] saved 3f2a9c",
    ]


def test_a_log_with_nothing_to_collapse_is_unchanged():
    text = "user 1 logged in\nuser 1 logged out\njob exit code 0\njob exit code 1\n"
    assert rendered(text, "logs") == text


@pytest.mark.parametrize("position", [0, 12_345, 19_999])
@pytest.mark.parametrize(
    ("template", "usual", "odd"),
    [
        ('10.0.0.{} "GET /a/{} HTTP/1.1" {} 17', (200, 304, 404), 500),
        ('{{"job":{},"ms":{},"exitCode":{}}}', (0,), 137),
        ("worker {} request {} -> {}", (200, 201, 204), 500),
        ("task {} in {} ms gave {}", (0,), 1),
        ("query {} of {} took {} ms", range(100, 900), 30000),
    ],
)
def test_one_odd_number_survives_as_a_whole_line(template, usual, odd, position):
    chance = random.Random(0)
    verdicts = chance.choices(usual, k=20_000)
    verdicts[position] = odd
    lines = [template.format(chance.randrange(256), chance.randrange(10**5), verdict) for verdict in verdicts]
    found = summary("\n".join(lines))
    assert len(found) < 12
    [shown] = [line for line in found if line.endswith(lines[position])]
    assert "x20000" not in shown or any(line.startswith("~") for line in found)


def test_codes_are_listed_even_in_a_short_log():
    assert summary("a 1 -> 200\na 2 -> 503\na 3 -> 200\n")[-1] == "~ 200 x2, 503 x1"


@pytest.mark.parametrize("trace", [PYTHON, JAVA])
def test_a_stack_trace_stays_with_its_line(trace):
    usual, odd = (f"ERROR request 7 failed\n{trace.format(name)}" for name in ("Timeout", "Denied"))
    text = rendered((usual + "INFO ok\n") * 9000 + odd, "logs")
    assert text.endswith(f"] {usual}[x9000 lines 6-54000] INFO ok\n{odd}")


def test_indented_lines_that_are_no_trace_still_collapse():
    assert summary("  tick 1\n" * 50)[1:] == ["[x50 lines 1-50]   tick 1"]
    assert summary("ERROR down\n" + " INFO up 1\n" * 50)[1:] == ["ERROR down", "[x50 lines 2-51]  INFO up 1"]


def test_times_are_not_listed_as_values():
    assert len(summary("2024-01-02T10:00:00Z up\n2024-01-02T10:00:30Z up\n" * 50)) == 2


def test_too_many_distinct_lines_are_refused():
    chance = random.Random(0)
    with pytest.raises(LimitError, match=r"too many distinct lines.*--split"):
        summary("".join("".join(chance.choices("ghijk", k=20)) + "\n" for _ in range(999)), max_input=5000)


def test_a_log_may_be_far_larger_than_max_input():
    assert summary("tick 1\n" * 200_000, max_input=1000)[1] == "[x200000 lines 1-200000] tick 1"


def test_counts_add_up_for_any_log_however_it_arrives():
    chance = random.Random(0)
    words = "Jan Mon 1 07 200 a1 ab abcd - : . 10:00:00 10.0.0.1 h1.a.com status = ( [ , é PM -5 0x1f \x0b"
    for _ in range(150):
        shapes = [["x", *chance.choices([*words.split(" "), " ", " ", " "], k=chance.randrange(12))] for _ in range(4)]
        lines = [re.sub("1", lambda _: str(chance.randrange(999)), "".join(chance.choice(shapes))) for _ in range(60)]
        text = rendered("\n".join(lines), "logs")
        assert text == rendered("\r\n".join(lines), "logs", size=11)
        shown = [line for line in text.split("\n")[:-1] if not line.startswith(("Collapsed", "~"))]
        assert sum(int(line[2:].split()[0]) if line[0] == "[" else 1 for line in shown) == len(lines)
        assert all(re.sub(r"^\[x.*?\] ", "", line) in lines for line in shown)
