"""The masker hides whatever the reader takes for a secret's column, and leaves the table as it was."""

import json
import random
import re
from contextlib import suppress
from functools import partial

import pytest

from aitools.core.errors import UsageError
from aitools.secrets.masker import Masker
from aitools.tables.reader import read
from aitools.tables.records import Hints
from tests.input.helpers import pipeline, rendered
from tests.tables.printing import DELIMITED, PRINTERS, aligned, delimited

LAYOUTS = {
    **PRINTERS,
    "bars": partial(delimited, delimiter="|"),
    "single-spaced": partial(aligned, gap=" "),
    "declared": lambda rows: "sep=:\n" + delimited(rows, ":"),
}
QUOTING = [*DELIMITED, "bars", "declared"]
SECRET_NAMES = ["PASSWORD", "DB_PASS", "API_KEY"]
NAMES = ["NAME", "HOST:PORT", "TIME+", "GRÖSSE", "%CPU", "ROLE", "NOTE", "SIZE(MB)", "A/B"]
QUOTED_NAMES = ["x=y", "Full\nname", 'Size (5" box)', "price, net", "at 10:00", "{a}"]
WORDS = ["ann", "Zoë", "db:5432", "x", "ops", "a-very-long-value-indeed", "12"]
SIGNS = {"aligned": [" b"], "underlined": [" b"], "psql": [" | b", "|b", " b"], "markdown": [" | b", "|"]}
SIGNS["mysql"] = [" | b", "|b", "\nb", " |\nb", "\n\nb"]
SIGNS |= dict.fromkeys(QUOTING, (",", ";", "\t", "|", '"', "\n", "\nb,c,d\n", " b", ',"'))


def make(layout, chance, most_rows=9):
    """Return a table's text, perhaps with a second header, and its rows. Each secret holds `zq`."""
    names = chance.sample(NAMES + (QUOTED_NAMES if layout in QUOTING else []), chance.randint(1, 3))
    names = [*names, "ID", chance.choice(SECRET_NAMES)]

    def cell(name):
        if name in SECRET_NAMES:
            return chance.choice(["zqab", "zqswordfish", "zq7" + "Xk9w" * chance.randint(1, 8)])
        if name == "ID":
            return str(chance.randrange(10 ** chance.randint(1, 5)))
        return chance.choice(WORDS) + (chance.choice(SIGNS.get(layout, [""])) if chance.random() < 0.3 else "")

    text, rows = chance.choice(["", "", "Staff\n\n"]) if layout != "declared" else "", []
    for _ in range(1 if layout == "declared" else chance.randint(1, 2)):
        chance.shuffle(names)
        section = [{name: cell(name) for name in names} for _ in range(chance.randint(3, most_rows))]
        text += LAYOUTS[layout]([names, *(list(row.values()) for row in section)])
        rows += section
    return text, rows


def in_blocks(text, chance):
    lines, size = text.splitlines(keepends=True), chance.choice([1, 2, 3, 7, 1000, 1000])
    return ["".join(lines[start : start + size]) for start in range(0, len(lines), size)]


def rows_of(text, hints):
    return [record.value for record in read([text], 1 << 20, hints).rows if isinstance(record.value, dict)]


def secrets_in(rows):
    return [value for row in rows for name, value in row.items() if name in SECRET_NAMES]


def check_masking(layout, seed, is_flawed, most_rows=9):
    chance = random.Random(f"{layout}{seed}")
    text, rows = make(layout, chance, most_rows)
    for _ in range(2 if is_flawed else 0):
        flaws = ['"', '"', ",", "\n", "|"] if layout in QUOTING else [" | ", "      "]
        before, flaw = chance.choice([("ann|ops|Zoë|db:", chance.choice(flaws)), (r"(?<=\n)\d|$", "the end\n")])
        offset = chance.choice([word.start() for word in re.finditer(f"{before}|$", text)])
        text = text[:offset] + flaw + text[offset:]
    hints = Hints(file="a.csv" if layout in QUOTING else "")
    blocks = in_blocks(text, chance)
    masked = "".join(Masker().stream(blocks, lambda: hints))
    found = rows_of(masked, hints)
    assert not [value for value in secrets_in(found) if "zq" in value], masked
    if not is_flawed and secrets_in(plain := rows_of(text, hints)) == secrets_in(rows):
        assert "zq" not in masked, masked
        assert all(re.fullmatch(r"MASKED_\w{12}", value) for value in secrets_in(found)), masked
        assert [row["ID"] for row in found] == [row["ID"] for row in plain], masked
        return 1
    return 0


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_secrets_column_holds_only_placeholders_and_the_rows_stay(layout):
    assert sum(check_masking(layout, seed, is_flawed=False) for seed in range(40)) >= 25


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_flaw_lets_a_secret_through_under_its_name(layout):
    for seed in range(25):
        with suppress(UsageError):  # TSV with stray quotes is refused.
            check_masking(layout, seed, is_flawed=True)


@pytest.mark.parametrize("layout", ["aligned", "single-spaced", "underlined"])
@pytest.mark.parametrize("is_flawed", [False, True])
def test_rows_that_are_taken_in_batches_are_masked_alike(layout, is_flawed):
    for seed in range(6):
        check_masking(layout, seed, is_flawed, most_rows=80)


@pytest.mark.parametrize("seed", [205, 321, 495, 1069])
@pytest.mark.parametrize("is_flawed", [False, True])
def test_columns_with_one_space_between_that_arrive_a_line_at_a_time(seed, is_flawed):
    check_masking("single-spaced", seed, is_flawed)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "shape",
    [
        lambda rows: [["user", "password"], *rows],
        lambda rows: {"range": "A1:B9", "values": [["user", "password"], *rows]},
        lambda rows: {"columns": ["user", "password"], "data": rows},
        lambda rows: {"columns": [{"name": "user", "type": "text"}, {"name": "password"}], "rows": rows},
        lambda rows: {"password": {str(number): row[1] for number, row in enumerate(rows)}},
        lambda rows: {"password": [row[1] for row in rows]},
        lambda rows: [{"user": {"S": user}, "password": {"S": password}} for user, password in rows],
    ],
)
def test_a_secret_column_is_masked_in_every_shape_of_json(shape, indent):
    masked = Masker().mask(json.dumps(shape([["ann", "swordfish"]] * 300), indent=indent))
    assert json.loads(re.sub(r"MASKED_\w{12}", "§", masked)) == shape([["ann", "§"]] * 300)


@pytest.mark.parametrize(
    "form",
    [
        "name,old_value,new_value\nhost,h1,h2\ndb_password,«marlin»,«swordfish»\n",
        'field,prod,stage,dev\nuser,a,b,c\npassword,«swordfish»,"«Zq7,xKw93v»",\n',
        " setting  | prod | stage\n----------+------+------\n password | «Zq7xKw93v» | «marlin»\n",
        "id,password\n1,«%Autumn31%»\n2,«$parrow»\n3,«<Zq7xK>»\n4,«***ab1»\n5,«/a/b»\n6,****\n7,${DB_PASS}\n8,NULL\n",
        "id,passwords\n1,«[Zq7xKw93v]»\n2,[]\n",
        'id,"Admin\nPassword"\n1,«swordfish»\n',
        'id,"Password\n(case sensitive)",Password (last changed)\n1,«swordfish»,Monday\n',
        "id,PasswordText,Kennwort alt,login_totp\n1,«Zq7xKw93v»,«Zq8xKw93v»,«Zq9xKw93v»\n",
        "Password\n«Zq7xKw93v»\n«swordfish»\n",
        "user password role\nann «Zq7xKw93v» dev\nbob «swordfish» ops\n",
    ],
)
def test_just_the_marked_cells_are_masked(form):
    masked = Masker().mask(re.sub("[«»]", "", form))
    assert re.sub(r"MASKED_\w{12}", "§", masked) == re.sub("«.*?»", "§", form)


@pytest.mark.parametrize(
    "form",
    [
        "NAME  HOST:PORT  TIME+  Größe  PASSWORD\nann   db:5432    0:01   12     §\n",
        "ID USER PASSWORD\n 1 ann  §\n 2 bob  §\n",
        "sep=:\nuser:password:role\nann:§:dev\n",
        "id,note,password\n1,a,§\nid,password,note\n2,§,b\n",
        "id,note,password\n1,a,§id,password,note\n2,§,b\n",
        "id,note\n1,a\n\ufeffID,Password,Note\n2,§,b\n",
        'id,note,password\n1,"open,§\n2,b,§\n',
        'id,note,password\n1,"a,§\n2,b,§\n3,c",§\n',
        "id,note,password\n1,a,§,§\n",
        "+---+--------+-----------+\n| n | note   | password  |\n+---+--------+-----------+\n| 1 | a |\nb  | § |\n",
    ],
)
def test_all_that_could_be_the_secret_is_masked(form):
    text = form.replace("§", "swordfish")
    for blocks in ([text], text.splitlines(keepends=True)):
        assert re.sub(r"MASKED_\w{12}", "§", "".join(Masker().stream(blocks))) == form


def test_a_cell_that_looks_like_the_end_of_its_row_stays_in_it():
    rows = [["id", "note", "password"], ["1", "a | b |\n| c", "swordfish"], ["2", "a long note that fits", "marlin"]]
    found = rows_of(Masker().mask(PRINTERS["mysql"](rows)), Hints())
    assert [(row["note"], row["password"][:7]) for row in found] == [(row[1], "MASKED_") for row in rows[1:]]


def test_the_masker_is_told_what_the_reader_is():
    text = "We ask for a name, password, and email\nann, swordfish, none\n"
    assert ("swordfish" in rendered(text), "swordfish" in rendered(text, "json", header=True)) == (True, False)


def test_a_column_of_random_tokens_is_masked_whole():
    chance = random.Random(0)
    tokens = [f"tok_{chance.getrandbits(64):016x}" for _ in range(50)] + ["tok_onlyplainwords"]
    assert "tok_" not in Masker().mask("id,token\n" + "".join(f"1,{token}\n" for token in tokens))


def test_the_originals_of_a_widened_table_are_cut_as_they_came():
    rows = [["NAME", "PASSWORD", "ROLE", "AGE"], ["ann lee", "x1y2z3", "", "5"], ["bob", "hunter", "team lead", "17"]]
    found = pipeline().records(aligned(rows), Hints()).rows
    assert [list(record.original.value.values()) for record in found] == rows[1:]


def test_a_text_that_names_no_secret_loads_no_layout(ai):
    script = "from aitools.secrets.masker import Masker; import sys; Masker().mask('id,monkey\\n1,author\\n')"
    ai.write("check.py", script + "\nassert not [name for name in sys.modules if 'aitools.tables' in name]\n")
    ai.sh("python check.py")


@pytest.mark.parametrize("is_csv_first", [True, False])
def test_a_secret_has_one_placeholder_however_csv_and_json_escape_it(is_csv_first):
    secrets = ['zq"7xKw93', "zq\\7xKw93", "zq\\\\7xKw93", "Zürich7xKw93", "zq/7xKw93", "password"]
    table = delimited([["id", "password"], *(["1", secret] for secret in secrets)], ",")
    records = "".join(json.dumps({"password": secret}).replace("/", "\\/") + "\n" for secret in secrets)
    masker, texts = Masker(), [table, records] if is_csv_first else [records, table]
    masked = list(map(masker.mask, texts))
    first, second = (re.findall(r"MASKED_\w{12}", text) for text in masked)
    assert (first, len(set(first)), masker.count) == (second, len(secrets), len(secrets))
    assert list(map(masker.restorer(masked).restore, masked)) == texts
    assert [masker.secret_of(placeholder[7:]).as_cell() for placeholder in first] == secrets


@pytest.mark.parametrize("gap", ["", ",,\n", ",,\nKeys,,\n"])
def test_a_second_table_of_the_same_width_has_its_own_secret_column_masked(gap):
    first = "Site,User,Password\n" + "a,ann,Hunter2xyz!\n" * 5
    masked = Masker().mask(f"{first}{gap}Service,API key,\nx,S3cretPass99,\ny,Tr0ub4dor&3,\n")
    assert not re.search("Hunter2|S3cret|Tr0ub", masked)
