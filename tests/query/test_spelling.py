"""A secret has one spelling in all of a question's tables and in the prompt, so joins and filters find it."""

import random
import string

import pytest

from tests.query.test_sending import query
from tests.query.test_whole_tables import result

JOIN = "SELECT count(*) FROM payments JOIN cards ON card = {}"
ALPHABETS = {
    "mixed": string.ascii_letters + string.digits,
    "hex": "0123456789abcdef",
    "small letters": string.ascii_lowercase,
}


def tokens(count, alphabet=ALPHABETS["mixed"], length=16, prefix=""):
    chance = random.Random(count)
    return list({prefix + "".join(chance.choices(alphabet, k=length)): None for _ in range(count)})


def write(ai, made, name="token"):
    ai.write("cards.csv", f"{name},owner\n" + "".join(f"{token},user{n}\n" for n, token in enumerate(made)))
    ai.write("payments.csv", "id,card,amount\n" + "".join(f"{n},{token},5\n" for n, token in enumerate(made)))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("count", "form"), [(300, "auto"), (300, "query"), (160_000, "auto")])
def test_a_join_on_a_masked_column_finds_every_row(ai, server, count, form, order):
    write(ai, made := tokens(count, prefix="tok_"))
    first, second = ["payments.csv", "cards.csv"][::order]
    server.script(query(JOIN.format("token")), "ok")
    ran = ai("send", "-f", form, "-a", first, "-a", second, "how many?")
    assert (result(server), ran.err) == (str(count), "")
    assert made[0].encode() not in server.last.raw
    assert not ai.files_holding(made[0])


@pytest.mark.parametrize("alphabet", ALPHABETS)
def test_generated_keys_that_happen_to_look_ordinary_are_joined_too(ai, server, alphabet):
    write(ai, made := tokens(400, ALPHABETS[alphabet], length=8), "password")
    server.script(query(JOIN.format("password")), "ok")
    ai("send", "-a", "payments.csv", "-a", "cards.csv", "how many?")
    assert result(server) == str(len(made))


def test_a_table_is_joined_to_itself_wherever_the_parent_stands(ai, server):
    made = tokens(150_000)
    parents = random.Random(1).choices(made, k=len(made))
    server.script(query("SELECT count(*) FROM data a JOIN data b ON a.parent = b.token"), "ok")
    ai("send", "how many?", stdin="token,parent\n" + "".join(map("{},{}\n".format, made, parents)))
    assert result(server) == str(len(made))


def test_ordinary_passwords_do_not_hide_equal_words_and_amounts(ai, server):
    passwords = [
        "postgres",
        "12345678",
        "sunshine",
        "dragon",
        "letmein",
        "iloveyou1",
        *(f"pass{n}word" for n in range(9)),
    ]
    rows = "".join(f"postgres,{password},12345678\n" for password in passwords)
    server.script(query("SELECT sum(amount) FROM data WHERE engine = 'postgres'"), "ok")
    ai("send", "how much on postgres?", stdin=f"engine,password,amount\n{rows}")
    assert result(server) == str(12345678 * len(passwords))


@pytest.mark.parametrize("form", ["auto", "query"])
def test_a_prompt_spells_a_secret_as_the_table_does_also_in_a_follow_up(ai, server, form):
    write(ai, made := tokens(300, prefix="tok_"))
    ai("chat", "new", "work")
    for number, attached in [(100, ["-f", form, "-a", "cards.csv"]), (200, [])]:
        ai("send", *attached, f"who owns '{made[number]}', and not tok_Zz99Zz99Zz99?")
        asked = server.last.texts[-1].rpartition("who owns '")[2]
        placeholder = asked.partition("'")[0]
        assert placeholder.startswith("MASKED_") and "tok_Zz99Zz99Zz99" in asked
        server.script(query(f"SELECT owner FROM cards WHERE token = '{placeholder}'"), "ok")
        ai("send", "--retry")
        assert result(server) == f"user{number}"
