import json

import pytest

from aitools.ask import checks
from tests.server import Say

SCHEMA = json.dumps({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]})


@pytest.mark.parametrize("text", ['{"n": 123456789012345678901234567890}', "[1.10]", '"text"', "null"])
def test_json_is_printed_as_the_model_wrote_it(ai, server, text):
    server.script(f"```json\n{text}\n```")
    assert ai("send", "--json", "q").out == text + "\n"


def test_a_schema_gets_one_retry_that_says_what_was_wrong(ai, server):
    server.script('{"n": "one"}', '{"n": 1}')
    assert ai("send", "--schema", ai.write("s.json", "\ufeff" + SCHEMA), "q").json == {"n": 1}
    assert "$.n" in server.last.texts[-1]
    assert server.last.body["response_format"]["json_schema"]["schema"]["required"] == ["n"]


@pytest.mark.parametrize(
    "reply", ["prose", "{}", '{"n": NaN}', Say('{"n": 1}', finish="length"), Say("{", finish=None)]
)
def test_stdout_gets_valid_json_or_nothing(ai, server, reply):
    server.default = reply
    assert ai("send", "--schema", SCHEMA, "q", status=5).out == ""
    assert len(server.requests) <= 2


def test_a_schema_never_fetches_a_reference(ai, server):
    server.default = "{}"
    assert "refers to" in ai("send", "--schema", json.dumps({"$ref": f"{server.root}/s"}), "q", status=2).err
    assert server.gets == []


@pytest.mark.parametrize(("reply", "status", "out"), [("Yes.", 0, "Yes.\n"), ("no", 1, "no\n"), ("It depends.", 5, "")])
def test_a_verdict_is_the_status(ai, server, reply, status, out):
    server.default = reply
    assert ai("send", "--test", "fine?", stdin="data", status=status).out == out
    assert server.last.texts[0].endswith("yes or no.")


def test_an_unclear_verdict_is_asked_for_again_with_a_schema(ai, server):
    server.script("No, wait. It does say that. Yes.", '{"answer": "yes"}')
    assert ai("send", "--test", "fine?", stdin="data").out == "yes\n"
    assert server.last.body["response_format"]["json_schema"]["schema"]["properties"]["answer"]["enum"] == ["yes", "no"]


def test_an_empty_pipe_cannot_be_judged(ai, server):
    assert "nothing to judge" in ai("send", "--test", "fine?", stdin="", status=2).err
    assert server.requests == []


@pytest.mark.parametrize(
    "text",
    [
        "YES",
        "**Yes**",
        "Yes, it is.",
        "yes\nbecause",
        "Answer: yes",
        "Yes - all are",
        *(
            "Yes it is",
            "The answer is yes.",
            "Ja",
            "Yes\u3002",
            "Oui.",
            "Yes, there are no errors.",
            '{"answer": "yes"}',
        ),
    ],
)
def test_ways_to_say_yes(text):
    assert checks.VERDICT.read(text, str)[1] is True


@pytest.mark.parametrize(
    "text",
    [
        "No idea",
        "Yes and no",
        "yes/no",
        "Not sure",
        "No-one knows",
        "Yesterday",
        "I say no",
        *(
            "No, wait. It does say that. Yes.",
            "No, wait. It does say that.",
            "Yes. Actually, no.",
            "Yes, or no?",
            "Yes, if it is mounted; otherwise not.",
            "No, I cannot tell.",
            "Yes\n\nFinal answer: no",
        ),
    ],
)
def test_what_is_no_verdict(text):
    with pytest.raises(checks.Unmet):
        checks.VERDICT.read(text, str)


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("Run:\n```sh\nls\n\n  pwd\n```\nor\n```\nno\n```", "ls\n\n  pwd\n"),
        ("````md\n```\ninner\n```\n````", "```\ninner\n```\n"),
        ("1. Do:\n   ~~~\n   a\n     b\n   ~~~\n", "a\n  b\n"),
        ("```md\nRun:\n```sh\nls\n```\nDone.\n```\nEnjoy!", "Run:\n```sh\nls\n```\nDone.\n"),
        ("find . -type f | wc -l", "find . -type f | wc -l\n"),
        ("`git commit -m 'Fix the bug.'`", "git commit -m 'Fix the bug.'\n"),
        ("```inline``` first\n```\nreal\n```", "real\n"),
    ],
)
def test_code_is_the_first_block_alone(ai, server, reply, code):
    server.script(reply)
    assert ai("send", "-x", "q").out == code


@pytest.mark.parametrize(
    "reply",
    [
        "I would rather not.",
        "Use ls -l",
        "sorry, no",
        "> ```\n> ls\n> ```",
        "```sh\nrm -r /tmp/half",
        "```md\nRun\n```\nls -l\n```\nDone\n```",
    ],
)
def test_prose_or_an_unfinished_block_never_passes_for_code(ai, server, reply):
    server.default = reply
    assert ai("send", "-x", "q", status=5).out == ""
