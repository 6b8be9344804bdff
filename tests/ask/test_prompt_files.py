import dataclasses
import shutil
from pathlib import Path

import pydantic
import pytest

import aitools
from aitools.ask.checks import read_schema
from tests.server import Say, error

EXAMPLES = Path(__file__).parents[2] / "examples" / "prompts"
REVIEW = """#!/usr/bin/env -S ai-send -P
---
description: Review a diff
system: You review {var.language}.
schema: verdict approve|reject, reason
tool: [checks.py]
attach: rules.txt
vars: {language: Python, country: no}
params: {max_tokens: 300}
---
Review this for {var.country}.
---
Be brief.
"""
VERDICT = '{"verdict": "approve", "reason": "fine"}'


def team(ai, folder="team"):
    ai.write(f"{folder}/checks.py", 'def lint() -> str:\n    """Lint."""\n    return "clean"\n')
    ai.write(f"{folder}/rules.txt", "No globals.")
    return ai.write(f"{folder}/review", REVIEW, 0o755)


def test_a_copy_of_a_folder_sends_the_same_requests_whatever_chat_is_active(ai, server):
    team(ai)
    server.default = lambda seen: VERDICT if seen.texts[-1] == "clean" else Say(calls=[("lint", {})])
    assert ai.sh("echo diff | team/review").json["verdict"] == "approve"
    shutil.move(ai.folder / "team", ai.folder / "else where")
    ai.write("own.py", 'def own() -> str:\n    """Own."""\n    return ""\n')
    ran = ai.sh(
        "ai-chat new work -s Terraform; ai-param set --global system Global; ai-param set --global seed 1;"
        "ai-tool add --global own.py >/dev/null; ln -s 'else where/review' link; echo diff | ./link >/dev/null;"
        "ai-chat list --json"
    )
    first, _, again, last = server.requests
    assert again.body == first.body and last.texts[-1] == "clean"
    assert first.texts[0] == "You review Python." and "Review this for no.\n---\nBe brief." in first.texts[-1]
    assert sum(row["turns"] for row in ran.json) == 0


def test_the_command_line_wins_and_adds_words(ai, server):
    team(ai)
    ai.sh("team/review --var language=Go -p max_tokens=9 -x -c work and the tests", status=5)
    assert (server.requests[0].texts[0], server.last.body["max_tokens"]) == ("You review Go.", 9)
    assert "Be brief.\\n\\nand the tests" in server.last.raw.decode() and "response_format" not in server.last.body
    assert "and the tests" in ai("chat", "show", "work", "--full").out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(ai, server, encoding):
    ai.write("p.md", "---\r\nsystem: Brief é.\r\n---\r\nOne.\r\nTwo.\r\n".encode(encoding))
    ai("send", "-P", "./p.md")
    assert server.last.texts == ["Brief é.", "One.\nTwo."]


def test_a_bare_name_is_never_looked_up_in_the_working_directory(ai, server):
    ai.write("hello", "here")
    assert "./hello" in ai("send", "-P", "hello", status=2).err
    ai.write("home/aitools/prompts/hello.md", "saved")
    ai("send", "-P", "hello")
    assert [each.texts for each in server.requests] == [["saved"]]
    assert "hello" in ai.sh("_AITOOLS_COMPLETE=bash ai-send 'ai-send -P he' he").out.split()


def test_help_shows_the_description_and_the_variables(ai):
    team(ai)
    shown = ai.sh("team/review -h").out
    assert "Review a diff" in shown and "language  default: Python" in shown


@pytest.mark.parametrize(
    ("front", "said"),
    [
        ("sytem: x", "line 3: no key named 'sytem'; did you mean 'system'"),
        ("temperature: 1", "line 3: no key named 'temperature'; parameters go under params"),
        ("system: a: b", "line 3: this is not valid YAML"),
        ("vars: [a", "line 3: this is not valid YAML"),
        ("system: {var.x}", "line 3: a value that starts with a variable needs quotes"),
        ("system: Be {var.mood}", "line 3: the variable 'mood' has no value"),
        ("description: again", "line 3: this key is given twice"),
        ("output: yaml", "line 3: output must be one of text, json, events"),
        ("split: perhaps", "line 3: split must be true or false"),
        ("choices: {yes: sure}", "line 3: choices must be a list"),
        ("model: fake:big-CLOUD", "line 3: a prompt file may not set model"),
        ("params:\n  seed: x", "line 4: seed must be"),
        ("params: {mask_secrets: false}", "line 3: a prompt file may not change mask_secrets"),
        ("params: {MaskSecrets: off}", "may not change mask_secrets"),
        ("params: {price: 0/0}", "line 3: price is for the user"),
        ("yes: true", "line 3: yes is for the user"),
        ("model: openai:gpt", "line 3: a prompt file may not set model"),
        ("params: {fallback: [openai:gpt]}", "may not set fallback"),
        ("params: {api.url: 'http://127.0.0.1:1'}", "may not set api.url"),
        ("params: {api.max_tokens: 99999}", "may not set api.max_tokens"),
    ],
)
def test_a_mistake_is_status_2_with_its_line(ai, server, front, said):
    ai.write("p", f"---\ndescription: d\n{front}\n---\nq\n")
    assert said in ai("send", "-P", "./p", status=2).err
    assert server.requests == []


def test_variables_in_the_body_must_be_given_and_known(ai):
    ai.write("p", "#!/bin/false\n\nTo {var.language}.")
    assert "line 3: the variable 'language'" in ai("send", "-P", "./p", status=2).err
    assert "did you mean 'language'" in ai("send", "-P", "./p", "--var", "langauge=x", status=2).err


def test_a_file_can_tighten_a_cap_and_not_loosen_it(ai, server):
    ai.write("p", "---\nmodel: fake:other\nparams: {max_tokens: 300}\n---\nq")
    for own in (100, 900):
        ai("send", "-P", "./p", env={"AITOOLS_MAX_TOKENS": str(own)})
    assert [(each.body["model"], each.body["max_tokens"]) for each in server.requests] == [
        ("other", 100),
        ("other", 300),
    ]


def test_the_library_sends_what_the_command_does(ai, server):
    path, server.default = team(ai), VERDICT
    ai("send", "-P", path, "--var", "language=Go", "more", stdin="diff\n")
    assert aitools.complete("more", prompt_file=path, vars={"language": "Go"}, data="diff\n").value["reason"] == "fine"
    assert server.requests[0].body == server.last.body


def test_front_matter_below_a_comment_is_not_taken_for_the_prompt(ai, server):
    ai.write("p", "#!/usr/bin/env -S ai-send -P\n# Owner: data team\n\n---\nfields: [name]\n---\nq")
    assert "line 4: the front matter must come first" in ai("send", "-P", "./p", status=2).err
    titled = ai.write("p", "# Title\n---\nSay {var.word}.")
    aitools.complete(prompt_file=titled, vars={"word": "hi"})
    assert server.last.texts == ["# Title\n---\nSay hi."]
    with pytest.raises(aitools.UsageError, match="has no value"):
        aitools.complete(prompt_file=titled, vars={"word": None})


@pytest.mark.parametrize("front", ["attach: rules.txt", "tool: lookup.py", "split: true", "window: 5"])
def test_the_library_refuses_an_option_that_it_would_ignore(ai, front):
    with pytest.raises(aitools.UsageError, match="line 2: no key named"):
        aitools.map("", ["record"], prompt_file=ai.write("p", f"---\n{front}\n---\nq"))


def test_the_library_reads_each_type_of_value_in_a_file(ai, server):
    front = f"fields: a,\nlimit: 1\nencoding: utf-8\nby_kind: no\nresume: {ai.folder}/kept"
    records = [{"a": "one", "b": "hidden"}, {"a": "two"}]
    assert len(list(aitools.map("", records, prompt_file=ai.write("p", f"---\n{front}\n---\nq")))) == 1
    assert "one" in server.last.texts[-1] and "hidden" not in server.last.texts[-1]
    assert (ai.folder / "kept").exists()
    assert aitools.complete(prompt_file=ai.write("p", "---\nuntil: 1h\ndry_run: yes\ntemp: true\n---\nq")).preview


def test_a_schema_may_be_written_as_yaml(ai, server):
    ai.write("p", "---\nschema:\n  type: object\n  maxProperties: 1\n  properties: {a: {enum: [yes, '1']}}\n---\nq")
    server.default = '{"a": "yes"}'
    ai("send", "-P", "./p")
    assert '"maxProperties":1,"properties":{"a":{"enum":["yes","1"]}}' in server.last.texts[-1]


def test_a_system_message_from_a_file(ai, server):
    ai.write("system.md", "\ufeffBe brief.\r\n")
    assert "@system.md" in ai("send", "-s", "system.md", "q", status=2).err
    assert "sytem.md" in ai("send", "-s", "@sytem.md", "q", status=2).err
    for given in ("@system.md", "@all be brief"):
        ai("send", "--temp", "-s", given, "q")
    assert [each.texts[0] for each in server.requests] == ["Be brief.", "@all be brief"]


def test_a_system_message_from_another_chat_is_named_on_a_terminal(ai):
    shown = ai.terminal("ai-chat new work -q -s Terraform; ai-send q; ai-send -s own q").finish()
    assert shown.count("the system message of chat 'work'") == 1


def test_the_short_form_of_a_schema():
    assert read_schema("name, age int, mood good|not bad, tags [str], note: what it is for") == {
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "age": {"type": "integer"},
            "mood": {"type": "string", "enum": ["good", "not bad"]},
            "tags": {"type": "array", "items": {"type": "string"}},
            "note": {"type": "string", "description": "what it is for"},
        },
        "required": ["name", "age", "mood", "tags", "note"],
        "additionalProperties": False,
    }
    assert list(read_schema("a: one, two\nb float\n")["properties"]) == ["a", "b"]


@pytest.mark.parametrize("text", ["age integr", "a, a", "age: int", ",", "gone.json", "dir/schema", "a b|"])
def test_what_is_no_short_form(text):
    with pytest.raises(aitools.UsageError):
        read_schema(text)


class Order(pydantic.BaseModel):
    total: int

    @pydantic.field_validator("total")
    @classmethod
    def is_even(cls, total):
        assert total % 2 == 0, "it must be even"
        return total


@dataclasses.dataclass
class Basket:
    orders: list[Order]


def test_a_class_as_a_schema_gives_an_instance(ai, server):
    server.script('{"total": 1}', '{"total": 2}', '{"orders": [{"total": 4}]}')
    assert aitools.complete("q", schema=Order).value == Order(total=2)
    assert "it must be even" in server.last.texts[-1]
    assert aitools.complete("q", schema=Basket).value == Basket([Order(total=4)])


def test_a_variable_cannot_turn_the_system_message_into_a_file(ai, server):
    ai.write("private", "PRIVATE")
    file = ai.write("p", '---\nsystem: "{var.role}"\n---\nq')
    aitools.complete(prompt_file=file, vars={"role": "@private"})
    assert server.last.texts == ["@private", "q"]


def test_an_empty_file_is_no_system_message(ai, server):
    ai.write("empty", "\n")
    assert "empty is empty" in ai("send", "-s", "@empty", "q", status=2).err


def test_a_refused_parameter_is_traced_to_its_line(ai, server):
    server.script(error(400, "Unsupported parameter: 'temperature'", param="temperature"))
    ai.write("p", "---\nparams: {temperature: 0.2}\n---\nq")
    assert "temperature is set in ./p, line 2" in ai("send", "-P", "./p", status=3).err


@pytest.mark.parametrize("name", ["commit", "review", "check-log"])
def test_an_example_gives_no_answer_without_data(ai, server, name):
    assert "stdin" in ai("send", "-P", EXAMPLES / name, "-p", "price=0/0", status=2).err
    assert not server.requests


@pytest.mark.parametrize("value", ["{state.k}", "{{state.k}} é", "{state.missing}", "{data} {prompt} {var.b} {id}"])
@pytest.mark.parametrize("system", ['"In {var.a} for {state.env}"', '"@system.txt"'])
@pytest.mark.parametrize("command", ["send", "map"])
def test_a_variables_value_stays_text_in_every_template(ai, server, command, system, value):
    ai("chat", "new", "c", "--state", '{"k": "private", "env": "prod"}')
    ai.write("system.txt", "In {var.a} for {state.env}")
    layout = '{context_format: "{var.a}: {data}; {prompt}"}'
    ai.write("p", f"---\nsystem: {system}\nparams: {layout}\n---\nAsk {{var.a}}")
    ran = ai(command, "-P", "./p", "-c", "c", "--var", f"a={value}", stdin="row")
    assert (ran.out, ran.err) == ("ok\n", "")
    assert server.last.texts == [f"In {value} for prod", f"{value}: row; Ask {value}"]


def test_two_values_make_no_placeholder_but_the_file_may_let_one_choose_its_key(ai, server):
    ai("chat", "new", "c", "--state", '{"k": "private", "env": "prod"}')
    path = ai.write("p", '---\nsystem: "{var.a}{var.b} {state.{var.key}}"\n---\nAsk')
    aitools.Chat.open("c").send(prompt_file=path, vars={"a": "{state.", "b": "k}", "key": "env"})
    assert server.last.texts == ["{state.k} prod", "Ask"]


@pytest.mark.parametrize(
    ("command", "setting"),
    [
        *(("send", f"{key}: VALUE") for key in ("attach", "tool", "schema", "system", "format", "model", "encoding")),
        *(("map", f"{key}: VALUE") for key in ("resume", "chat", "choices")),
        ("send", "attach: [p, VALUE]"),
        ("send", "params: {context_format: VALUE}"),
        ("send", 'attach: "{var.a}"\nvars: {a: VALUE}'),
    ],
)
def test_a_nul_in_a_setting_is_status_2_with_its_line(ai, server, command, setting):
    ai.write("p", "---\n" + setting.replace("VALUE", '"@a\\0.py"') + "\n---\nAsk")
    ran = ai(command, "-P", "./p", stdin="row", status=2)
    assert "./p, line 2: a setting cannot hold a NUL" in ran.err
    assert (ran.out, server.requests) == ("", [])


@pytest.mark.parametrize("key", ["attach", "tool", "schema"])
@pytest.mark.parametrize("name", ["\\ud800", "\\U99999999", "\\U00110000", "a" * 5000], ids=lambda name: name[:10])
def test_a_path_that_no_file_can_have_is_status_2(ai, server, key, name):
    ai.write("p", f'---\n{key}: "{name}.py"\n---\nAsk')
    assert (ai("send", "-P", "./p", status=2).out, server.requests) == ("", [])


@pytest.mark.parametrize(("command", "key"), [("send", "attach"), ("send", "tool"), ("map", "resume")])
def test_a_path_that_is_left_blank_names_no_file(ai, command, key):
    ai.write("p", f"---\n{key}:\n---\nAsk")
    assert ai(command, "-P", "./p", stdin="row").out == "ok\n"
    assert not (ai.folder / "None").exists()
