import datetime
import json
import re

import pytest

import aitools
from aitools.ask import keywords, option_table
from aitools.bulk import library
from aitools.commands import boundary, grep, query, send
from aitools.commands import map as map_command
from aitools.terminal.console import Console

VALUES = {
    "prompt": "q",
    "data": "row",
    "schema": "a",
    "choices": "a,b",
    "input": "csv",
    "format": "text",
    "output": "csv",
    "since": "2h",
    "until": "1h",
    "encoding": "utf-8",
    "prompt_file": "./empty",
    **dict.fromkeys(["chat", "thread", "attach", "tool", "fields", "resume", "sql"], "a"),
    **dict.fromkeys(["window", "every", "pack"], 2),
}
COMMANDS = {
    "send": (send.cli, keywords.ON_THREAD, lambda prompt="", **given: aitools.Chat.open().send(prompt, **given)),
    "map": (map_command.cli, library.MAP, lambda **given: aitools.map("q", ["row"], **given)),
    "grep": (grep.cli, library.GREP, lambda **given: aitools.grep("q", ["row"], **given)),
    "query": (query.cli, keywords.FOR_ROWS, lambda prompt="", **given: aitools.query(prompt, **given)),
}
ROUTES = ["command line", "command's file", "keywords", "library's file"]


def can_give(route, keyword_set, name):
    option = option_table.by_name(keyword_set.sections).get(name)
    is_send = keyword_set is keywords.ON_THREAD
    if keyword_set is keywords.FOR_ROWS and name == "prompt":
        return route in ("command line", "keywords")
    match route:
        case "command line":
            return bool(option) or (is_send and name == "prompt")
        case "keywords":
            return name in keyword_set.keywords or (is_send and name in ("prompt", "attach", "messages"))
        case _:
            return option and name != "prompt_file" and (route == "command's file" or not option.needs_command)


def cases():
    for conflict in option_table.CONFLICTS:
        names = conflict.first.split()[0], conflict.second
        for command, (_, keyword_set, _) in COMMANDS.items():
            for route in ROUTES:
                if route == "keywords" and names == ("messages", "prompt"):  # Each would be the first argument.
                    continue
                if all(can_give(route, keyword_set, name) for name in names):
                    yield pytest.param(conflict, command, route, id=f"{command}, {route}: {' and '.join(names)}")


def as_arguments(name):
    value = [str(VALUES[name])] if name in VALUES else []
    return value if name == "prompt" else [option_table.as_flag(name), *value]


def as_keyword(name):
    spelt = {
        "messages": ("prompt", [{"role": "user", "content": "q"}]),
        "attach": ("attachments", ["a"]),
        "tools": ("tools", [print]),
    }
    return spelt.get(name, (name, VALUES.get(name, True)))


@pytest.mark.parametrize(("conflict", "command", "route"), list(cases()))
def test_every_route_refuses_a_conflict(ai, server, capfd, monkeypatch, conflict, command, route):
    monkeypatch.chdir(ai.folder)
    cli, _, function = COMMANDS[command]
    names = conflict.first.split()[0], conflict.second
    ai.write("empty", "")
    ai.write("p", "---\n" + "".join(f"{name}: {VALUES.get(name, 'true')}\n" for name in names) + "---\nq")
    if route.startswith("command"):
        typed = [word for name in names for word in as_arguments(name)] if route == "command line" else ["-P", "./p"]
        assert boundary.invoke(cli, typed if command in ("send", "query") else [*typed, "q"], Console("ai")) == 2
        said = capfd.readouterr().err.removeprefix("ai: ").strip()
    else:
        with pytest.raises(aitools.UsageError) as raised:
            function(**dict(map(as_keyword, names)) if route == "keywords" else {"prompt_file": "./p"})
        said = str(raised.value)
    first, second = (name.replace("_", ".") for name in names)
    assert re.fullmatch(f".*{first}.* cannot be used with .*{second}.*", said)
    assert said.endswith(conflict.reason)
    assert server.requests == []


def test_every_conflict_is_between_options_that_can_be_given():
    assert {case.values[0] for case in cases()} == set(option_table.CONFLICTS)


@pytest.mark.parametrize(
    ("typed", "keyword_set"),
    [
        (keywords.Keywords, keywords.WITHOUT_CHAT),
        (keywords.ThreadKeywords, keywords.ON_THREAD),
        (keywords.QueryKeywords, keywords.FOR_ROWS),
        (library.MapKeywords, library.MAP),
        (library.GrepKeywords, library.GREP),
    ],
)
def test_the_keyword_types_are_those_of_the_table(typed, keyword_set):
    assert typed.__annotations__.keys() == keyword_set.keywords
    for option in option_table.by_name(keyword_set.sections).values():
        if option.keyword in keyword_set.keywords:
            hint = typed.__annotations__[option.keyword]
            assert (hint is bool, hint is int) == (option.takes.form == "switch", option.takes.form == "count")


@pytest.mark.parametrize(("name", "value"), [("jobs", 0), ("jobs", 513), ("pack", "x"), ("limit", -1)])
def test_every_route_refuses_a_wrong_value(ai, name, value):
    path = ai.write("p", f"---\n{name}: {value}\n---\nq")
    assert name in ai("map", f"--{name}={value}", "q", stdin="row", status=2).err
    assert f"line 2: {name} must be a whole number" in ai("map", "-P", path, stdin="row", status=2).err
    for given in ({name: value}, {"prompt_file": path}):
        with pytest.raises(aitools.UsageError, match=f"{name} must be a whole number"):
            aitools.map("q", ["row"], **given)


def test_a_choice_in_a_file_may_hold_a_comma(ai, server):
    server.default = "yes, sure"
    path = ai.write("p", "---\nchoices: ['yes, sure', no]\n---\nq")
    assert ai("send", "-P", path).out.strip() == aitools.complete(prompt_file=path).value == "yes, sure"


def test_a_retry_leaves_out_what_a_file_says_about_the_data(ai, server):
    path = ai.write("p", "---\nfields: a\nformat: json\n---\nq")
    ai("send", "-P", path, "-c", "work", stdin=json.dumps([{"a": 1, "b": 2}]))
    ai("send", "-P", path, "-c", "work", "--retry")
    aitools.Chat.open("work").send(prompt_file=path, retry=True)
    assert [seen.texts for seen in server.requests] == [server.requests[0].texts] * 3


@pytest.mark.parametrize("flags", [["-c", "work"], ["-t", "main"], ["-C"], ["--new"]])
def test_a_files_temp_holds_in_whichever_chat_is_named(ai, server, flags):
    ai.sh("ai-chat new work; ai-send earlier")
    ai("send", "-P", ai.write("p", "---\ntemp: true\n---\nq"), *flags, stdin="private words")
    assert b"private words" in server.last.raw and b"earlier" not in server.last.raw
    assert ai.files_holding("private words") == []


def test_a_date_is_the_start_of_that_day(ai, server):
    log = "".join(f"2026-03-0{day} 12:00:00 INFO day {day}\n" for day in (1, 2, 3))
    aitools.complete("q", data=log, since=datetime.date(2026, 3, 2))
    assert b"day 2" in server.last.raw and b"day 1" not in server.last.raw


def test_a_keyword_wins_over_a_files_temp(ai):
    chat, path = aitools.Chat.open("work"), ai.write("p", "---\ntemp: true\n---\nq")
    chat.send(prompt_file=path)
    chat.send("kept", prompt_file=path, save=True)
    assert [turn.prompt for turn in chat.thread().turns()] == ["q\n\nkept"]
