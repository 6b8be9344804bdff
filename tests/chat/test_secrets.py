import json
import re

import pytest

from tests.secrets.corpus import LONG as RANDOM
from tests.secrets.corpus import SECRETS
from tests.server import Say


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
