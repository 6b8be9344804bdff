"""Secrets that span lines or blocks, and the promises that hold for any input."""

import csv
import io
import json
import random
import re
import shlex
import threading
import time

import pytest

from aitools.secrets import masker as masking
from aitools.secrets.masker import Masker
from tests.input.helpers import records, restored
from tests.secrets.corpus import HARMLESS, KEY, KEY_LINES, SECRETS, S, encoded, made_up

PIECES = [form.replace("§", secret) for form, secret in SECRETS] + HARMLESS + [KEY]


def shown(text):
    """With § for each placeholder. It is the same whole, and line by line."""
    masked = Masker().mask(text)
    assert "".join(Masker().stream(text.splitlines(keepends=True))) == masked
    return re.sub(r"MASKED_\w{12}", "§", masked)


@pytest.mark.parametrize(
    "around",
    [
        "{}\n",
        "{}\r\n",
        "+{}\n",
        "    {}\n",
        '    "{}\\n"\n',
        "2024-01-15T10:00:00Z web/1 | {}\n",
        '{{"log":"{}\\n","id":"' + "3f9a1c07" * 8 + '"}}\n',
    ],
)
def test_each_line_of_a_private_key_is_masked_whatever_stands_around_it(around):
    lines = [*KEY.splitlines(), made_up(64)]
    text = "".join(map(around.format, lines))
    assert shown(text) == "".join(around.format("§" if line in KEY_LINES else line) for line in lines)
    masker = Masker()
    assert (restored(masker, masker.mask(text)), masker.count) == (text, 1)


def test_a_key_that_is_cut_short_takes_no_prose_with_it():
    begin = KEY.splitlines()[0]
    assert shown(f"{begin}\n{KEY_LINES[0]}\ndone\n\nthe end was cut\n") == f"{begin}\n§\ndone\n\nthe end was cut\n"


@pytest.mark.parametrize(
    "form",
    [
        "user,password\nann,§\n\n\nnot a row\nbob,§,extra\n",
        "user,password\nann,§\n\nid,role,password\n1,admin,§\n",
        "user,password\nann,§\n==> b.csv <==\nid,name\n1,ann\n",
        "user,password\nann,§\n\n id | password\n----+---\n  1 | §\n(1 row)\nthis | stays\n",
        'note,password\n"two\nlines, here",§\nx,§\n',
        'user\tnote\tpassword\nann\t"open\tNULL\nbob\tx\t§\n',
        'user,note,password\nann,"open,NULL\nbob,x,§\n',
        "@@ -1,2 +1,2 @@\n-user,password\n-ann,§\n+id,user,password\n+1,ann,§\n",
        "@@ -5,2 +5,3 @@ user,password\n ann,§\n+bob,§\n",
        "kind: Secret\ndata:\n  a.conf: |\n    §\n    §\n  b: §\ntype: Opaque\n",
        'id,body\n1,"{""password"": ""§""}"\n2,plain\n',
        '  ~ password = "§" -> "§"\n',
    ],
)
def test_a_structure_is_followed_to_its_end_and_no_further(form):
    text = re.sub("§", lambda _: "Zq7" + made_up(9), form)
    assert shown(text) == form


@pytest.mark.parametrize(
    "form",
    [
        "Who,,Login,\nid,name,user,password\n1,ann,a,§\n",
        'id,"Full\nname",password\n1,ann,§\n',
        "id,Created (UTC+01:00),password\n1,today,§\n",
        "id,1) name,x=y,e@mail,password\n1,ann,2,a,§\n",
        "id\tname (a, b, c, d)\tpassword\n1\tann\t§\n",
        "id,Password\xa0\n1,§\n",
        '"password"\n"§"\n',
        "id;Kennwort\n1;§\n",
        "id,Contraseña\n1,§\n",
        "id,Пароль\n1,§\n",
    ],
)
def test_a_password_column_is_masked_whatever_else_its_header_holds(form):
    assert shown(form.replace("§", "swordfish")) == form


@pytest.mark.parametrize(
    "form",
    [
        "Report,Q1,2024\nid,name,password\n1,ann,§\n2,bob,later\n",
        "id,name,note\n1,ann,b\nid,name,password\n1,ann,§\n",
        "# export\nid, name, password\n1, ann, §\n",
        "id,Password (min. 8 chars)\n1,§\n",
        "id,name,password,age\n1,Ray,,§,3\n",  # moved by an unquoted comma
        "who,a,b,topic\nann,,,billing\nbob,x,y,password\ncy,x,y,login\n",
        "senha: incorreta\nsenha=§\n",
    ],
)
def test_under_a_doubtful_name_only_what_looks_secret_is_masked(form):
    assert shown(form.replace("§", S)) == form


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_long_column_is_masked_as_its_cells_are_one_by_one(end):
    chance = random.Random(0)
    others = ["", "NULL", "your-apiKey1", "myKey1-here", "sk1-xxxxxxxx", "2024-01-15T10Z", "MASKED_3f9a1c07be42"]
    text = form = "id,password,note" + end
    for number in range(4000):
        row = chance.choice(["{},{},a"] * 500 + ['{},"{}",a', '{},{},"a,b"', "{}, {} ,a", "{},{}"]) + end
        other = chance.choice(others) if chance.random() < 0.1 else None
        secret = chance.choice(["swordfish", f"Zq7{number}made", f"Zq7-{number}_up!"])
        text += row.format(number, secret if other is None else other)
        form += row.format(number, "§" if other is None else other)
    masker = Masker()
    masked = masker.mask(text)
    assert re.sub(r"MASKED_(?!3f9a1c07be42)\w{12}", "§", masked) == form
    assert restored(masker, masked) == text


def in_quotes(quote):
    return lambda value: (quote, value.replace(quote, quote * 2), quote)


SPELLINGS = {
    "ODBC": (";", "PWD=", lambda value: ("{", value.replace("}", "}}"), "}")),
    "ADO.NET": (";", "Password=", lambda value: ("", value.replace(";", ""), "")),
    "ADO.NET in double quotes": ("; ", "Password=", in_quotes('"')),
    "ADO.NET in single quotes": (";", "Password=", in_quotes("'")),
    "libpq": (" ", "password=", lambda value: ("", re.sub(r"([' \\])", r"\\\1", value), "")),
    "libpq in quotes": (" ", "password=", lambda value: ("'", re.sub(r"(['\\])", r"\\\1", value), "'")),
}


def passphrases(chance):
    """Words and signs that mean something in one syntax or another. A last word makes each a password."""
    parts = ["the", "plum", "Tree", "of", "7", " ", " ", ";", "{", "}", "'", '"', "\\", "&", "#", ",", "é"]
    return ["Zq " + "".join(chance.choices(parts, k=chance.randint(1, 8))) + made_up(4) for _ in range(150)]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_password_is_masked_to_its_end_wherever_it_stands_in_a_connection_string(spelling):
    chance = random.Random(0)
    separator, keyword, spell = SPELLINGS[spelling]
    for password in passphrases(chance):
        opener, value, closer = spell(password)
        pairs = ["host=db", "user=app", "port=1433", f"{keyword}{opener}§{closer}"]
        form = separator.join(chance.sample(pairs, len(pairs))) + "\n"
        assert shown(form.replace("§", value)) == form


@pytest.mark.parametrize("command", ["set -gx DB_PASSWORD {}\n", "gh secret set NAME --body {} --repo me/app\n"])
def test_a_quoted_argument_is_masked_to_its_end(command):
    for password in passphrases(random.Random(0)):
        assert shown(command.format(shlex.quote(password))) == command.format("'§'")


def test_few_random_values_pass_for_names():
    masked = Masker().mask("".join(f"secret: {made_up(12)}\n" for _ in range(2000)))
    assert masked.count("MASKED_") > 0.97 * 2000


def test_a_table_with_mac_line_ends_may_have_newlines_in_its_cells():
    blocks = ['id,note,password\r1,"a\n', 'b",swordfish\r2,c,marlin\r']
    assert re.sub(r"MASKED_\w{12}", "§", "".join(Masker().stream(blocks))) == 'id,note,password\r1,"a\nb",§\r2,c,§\r'


def test_colours_in_a_json_string_neither_hide_a_name_nor_go():
    form = json.dumps({"log": "login \x1b[3mpassword\x1b[0m\x1b[2m=\x1b[0m%s \x1b[3muser\x1b[0m=ann\n"})
    assert shown(form % S) == form % "§"


def test_only_the_secret_among_kubernetes_items_is_masked():
    item = "- apiVersion: v1\n  data:\n    a: {}\n  kind: {}\n".format
    text = item(encoded("one"), "Secret") + item(encoded("two"), "ConfigMap") + item(encoded("six"), "Secret")
    masked = Masker().mask(text)
    assert [encoded(word) in masked for word in ("one", "two", "six")] == [False, True, False]


def test_aligned_columns_are_read_as_the_same_cells():
    text = "NAME     PASSWORD  ROLE       AGE\nann lee  x1y2z3    team lead  5\nbob                ops        17\n"
    rows = records(Masker().mask(text))
    assert [(row["NAME"], row["PASSWORD"][:7], row["ROLE"]) for row in rows] == [
        ("ann lee", "MASKED_", "team lead"),
        ("bob", "", "ops"),
    ]


def test_any_number_of_secrets_are_known_again_where_they_stand_alone():
    secrets = [f"{made_up(6)}7x{sign}{made_up(4)}" for sign in ("", "-", "/+") for _ in range(200)]
    masker = Masker()
    masker.mask("".join(f"DB_PASSWORD={secret}\n" for secret in [*secrets, "postgres"]))
    bare = masker.mask("".join(f"postgres saw ({secret}), a\\n{secret}\n" for secret in secrets))
    assert re.sub(r"MASKED_\w{12}", "§", bare) == "postgres saw (§), a\\n§\n" * len(secrets)


def test_a_block_is_answered_before_the_next_is_asked_for():
    def live():
        yield KEY.partition("\n")[0] + "\n"
        raise AssertionError("asked too soon")

    assert next(Masker().stream(live())).startswith("-----BEGIN")


def test_memory_is_bounded_and_keeps_the_first_and_latest_secrets(monkeypatch):
    monkeypatch.setattr(masking, "_GENERATION_SECRETS", 300)
    masker = Masker()
    lines = [f"DB_PASSWORD=Zq7x{number}made\n" for number in range(2000)]
    masked = list(masker.stream(lines))
    known = [restored(masker, line) in lines for line in masked]
    assert all(known[:100] + known[-100:])
    assert sum(known) < 700


def test_one_thread_streams_while_others_restore(monkeypatch):
    monkeypatch.setattr(masking, "_GENERATION_SECRETS", 300)
    masker, answers = Masker(), set()
    prompt = masker.mask(f"DB_PASSWORD={S}")
    reader = threading.Thread(target=lambda: list(masker.stream(f"DB_PASS=x{n}made\n" for n in range(1000))))
    reader.start()
    while reader.is_alive() or not answers:
        answers.add(restored(masker, prompt))
    assert answers == {f"DB_PASSWORD={S}"}


def shape(value):
    inner = value.values() if isinstance(value, dict) else value
    return list(map(shape, inner)) if isinstance(value, dict | list) else type(value)


@pytest.mark.parametrize("seed", range(4))
def test_masking_keeps_lines_and_syntax_and_can_be_undone(seed):
    chance = random.Random(seed)

    def piece():
        text = chance.choice(PIECES)
        at = chance.randrange(len(text))
        return chance.choice([text, text, text[:at], text[at:], text[:at] + chance.choice("\"\\',\n é") + text[at:]])

    for _ in range(100):
        names = chance.sample(["a", "password", "name", "value", "token"], 3)
        value = {name: chance.choice([piece(), [piece(), 5], {"password": piece()}, 7]) for name in names}
        document = json.dumps(value, indent=chance.choice([None, 2]), ensure_ascii=chance.random() < 0.5)
        sheet = io.StringIO()
        csv.writer(sheet).writerows([names, *([piece() for _ in names] for _ in range(2))])
        masked = []
        for text in (document, sheet.getvalue(), f"{piece()}\n{piece()} \ud800"):
            masker = Masker()
            masked.append(masker.mask(text))
            assert re.findall("\r\n|\r|\n", masked[-1]) == re.findall("\r\n|\r|\n", text)
            assert restored(masker, masked[-1]).split() == text.split()  # aligned columns may have been widened
        assert shape(json.loads(masked[0])) == shape(value)
        assert [len(row) for row in csv.reader(io.StringIO(masked[1], newline=""))] == [3, 3, 3]


@pytest.mark.parametrize(
    "unit",
    [
        "password=",
        'password="',
        "://a:",
        "sk-",
        "eyJ",
        "curl ",
        "signature=",
        '"sensitive": true,',
        "data:\n",
        "data: {a: b, ",
        "password%3D",
        '"\\"key',
    ],
)
def test_time_is_linear_in_a_run_of_anchors(unit):
    def seconds(size):
        start = time.process_time()
        Masker().mask(unit * (size // len(unit)))
        return time.process_time() - start

    seconds(100)
    Masker().mask("long " * 8000)  # the automata for long texts are built once, at their first use
    assert seconds(80_000) < 24 * seconds(10_000) + 0.05


@pytest.mark.parametrize(
    "text",
    ["password: &pw {}\n", "secret: !!str {}\n", "x: &db_password {}\n", "x: &t '{}'\nprod:\n  password: *t\n"],
)
def test_a_secret_in_yaml_is_masked_behind_an_anchor_or_a_tag(text):
    assert re.sub(r"MASKED_\w{12}", "{}", Masker().mask(text.format("Zq81kkLm3x"))) == text
