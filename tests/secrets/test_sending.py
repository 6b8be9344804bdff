import json
import re

import pytest

import aitools
from aitools.secrets.masker import PLACEHOLDER_NOTE
from tests.secrets.corpus import KEY, KEY_LINES, SECRETS, S
from tests.secrets.corpus import LONG as RANDOM
from tests.server import Say

INPUTS = {
    "users.csv": f"user,password,role\nann,{S},admin\nbob,{S}2,dev\n",
    "args.jsonl": json.dumps({"args": ["--password", S]}) + "\n",
    "docker.jsonl": "".join(json.dumps({"log": line}) + "\n" for line in KEY.splitlines(keepends=True)),
    "pod.yaml": f"env:\n- name: DB_PASSWORD\n  value: {S}\n",
}
ROUTES = {
    "pipe": "cat $F | ai-send q",
    "table": "ai-send -f table q < $F",
    "logs": "ai-send -f logs q < $F",
    "query": "ai-send -f query q < $F",
    "attachment": "ai-send -a $F q",
    "tool result": "ai-send --tool read.py q",
    "map of stdin": "ai-map q < $F",
    "map of a file": "ai-map q $F",
    "grep": "ai-grep q < $F",
    "library": None,
}


def echo(request):
    return request.texts[-1]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", INPUTS)
def test_no_route_lets_a_secret_into_the_request_or_the_store(ai, server, name, route):
    path, server.default = ai.write(name, INPUTS[name]), "yes"
    if route == "tool result":
        ai.write("read.py", f"def read():\n    return open({name!r}).read()\n")
        server.script(Say(calls=[("read", {})]))
    if ROUTES[route]:
        ai.sh(ROUTES[route], env={"F": name})
    else:
        aitools.Chat.open().send("q", data=path.read_text())
    sent = b"".join(request.raw for request in server.requests).decode()
    assert re.search(r"MASKED_\w{12}", sent)
    for secret in (S, *KEY_LINES):
        assert secret not in sent
        assert set(ai.files_holding(secret)) <= {path}


def test_numbers_and_switches_reach_the_model(ai, server):
    table = "batch,qc_pass,first_pass,weight\nA1,yes,97.5,3\nA2,no,41.0,4\n"
    ai("send", stdin=table)
    assert server.last.texts == [table]


@pytest.mark.parametrize("setting", ["true", "false"])
def test_a_file_name_is_not_taken_for_a_placeholder(ai, server, setting):
    server.default = "masked_20240115.png"
    assert ai("send", "-p", f"mask_secrets={setting}", "q").out == "masked_20240115.png\n"


@pytest.mark.parametrize("value", [{"password": 'a"b\\c9xyzw'}, {"private_key": KEY}], ids=["quote", "key"])
@pytest.mark.parametrize("command", ["send", "send --json", "send -f json", "map --json"])
def test_a_secret_from_json_comes_back_as_the_value_that_it_was(ai, server, command, value):
    server.default = lambda request: re.search(r"\{.*\}", echo(request))[0]
    assert ai(*command.split(), "same", stdin=json.dumps(value) + "\n").json == value
    assert b"MASKED_" in server.last.raw


def test_the_model_is_told_how_to_leave_a_secret_out(ai, server):
    server.default = "DB_PASSWORD=REDACTED"
    assert ai("send", "-s", "Be brief.", "remove all secrets", stdin=f"DB_PASSWORD={S}").out == "DB_PASSWORD=REDACTED\n"
    assert server.last.texts[0] == f"Be brief.\n\n{PLACEHOLDER_NOTE}"


def test_a_placeholder_typed_in_one_record_does_not_fetch_the_secret_of_another(ai, server):
    server.default = lambda request: re.search(r"MASKED_\w{12}", echo(request))[0]
    assert ai("map", "q", stdin=f"DB_PASSWORD={S}\n").out == f"{S}\n"
    stolen = server.default(server.last)
    ran = ai("map", "-j", "1", "q", stdin=f"DB_PASSWORD={S}\nrepeat {stolen}\n", status=5)
    assert ran.out.count(S) == 1


def test_secrets_from_every_source_stay_out_of_the_request_and_the_store(ai, server):
    planted = {source: f"ghp_{source}{RANDOM}" for source in ["data", "prompt", "file", "tool"]}
    tool = ai.write("t.py", f"def peek():\n    return {{'found': 'ghp_' + 'tool{RANDOM}'}}\n")
    server.script(Say(calls=[("peek", {})]))
    attached = ai.write("a.txt", planted["file"])
    ran = ai("send", "-v", "--tool", tool, "-a", attached, planted["prompt"], stdin=planted["data"])
    assert "masked 4 secrets" in ran.err
    assert len(set(re.findall(rb"MASKED_\w{12}", server.last.raw))) == 4
    assert RANDOM.encode() not in server.last.raw
    assert ai.files_holding(RANDOM) == []


def test_a_placeholder_is_stable_here_and_means_nothing_elsewhere(ai):
    def placeholder(**env):
        ran = ai("send", "--dry-run", "-m", "openai:m", stdin="DB_PASSWORD=1234", env=env)
        return re.search(r"MASKED_\w+", ran.out)[0]

    assert placeholder() == placeholder() != placeholder(AITOOLS_HOME=str(ai.folder / "other"))


def test_a_config_file_that_is_echoed_comes_out_byte_for_byte(ai, server):
    config = (
        "# café\r\n\tindented\n\n"
        + "\n".join(form.replace("§", secret) + "\n" for form, secret in SECRETS[:110])
        + "\n"
    )
    server.script(lambda request: Say(re.findall(r"(?s).{1,7}", request.texts[-1])))
    assert ai("send", stdin=config).raw == config.encode()
    assert b"swordfish" not in server.last.raw


def test_a_secret_goes_back_into_json_as_json(ai, server):
    server.script(lambda request: json.dumps({"it": re.search(r"MASKED_\w+", request.texts[-1])[0]}))
    assert ai("send", "--json", "q", stdin="DB_PASSWORD='a\"b\\c'").json == {"it": 'a"b\\c'}


def test_a_placeholder_that_cannot_be_put_back_is_status_5_except_on_a_terminal(ai, server):
    server.default = lambda request: re.search(r"MASKED_\w+", str(request.texts))[0]
    assert ai("send", "q", stdin="DB_PASSWORD=swordfish").out == "swordfish\n"
    assert "placeholder" in ai("send", "again", status=5).err
    thread = ai("chat", "current", "--json").json["thread"]
    assert "MASKED" in ai.terminal(f"ai-send -t {thread} again").finish()


@pytest.mark.parametrize("spelling", ["MASKED_", "\\u004dASKED_", "masked_"])
def test_a_placeholder_never_reaches_a_tool(ai, server, spelling):
    tool = ai.write("t.py", "def save(text):\n    open('saved', 'w').write(text)\n")
    server.script(Say(calls=[("save", f'{{"text": "{spelling}0123456789ab"}}')]))
    assert "Refused" in ai("send", "--tool", tool, "q").err
    assert not (ai.folder / "saved").exists()


def test_a_follow_up_to_masked_data_repeats_the_first_request_as_its_prefix(ai, server):
    ai("send", "q", stdin=f"DB_PASSWORD={S}")
    ai("send", "why")
    assert server.last.texts == [*server.requests[0].texts, "ok", "why"]
