import itertools
import json
import random
import re

import pytest

from aitools.secrets.masker import Masker
from tests.input.helpers import restored
from tests.secrets.corpus import SECRETS

VALUE = "a\"b\\c'd@e&f"
SPELLINGS = {
    "DB_PASSWORD=§": VALUE,
    '{"password": "§"}': json.dumps(VALUE)[1:-1],
    '{"a": "{\\"password\\": \\"§\\"}"}': json.dumps(json.dumps(VALUE)[1:-1])[1:-1],
    'user,password\nann,"§"': VALUE.replace('"', '""'),
    "password: '§'": VALUE.replace("'", "''"),
    "postgres://me:§@db": "a%22b%5Cc%27d%40e%26f",
    "<password>§</password>": VALUE.replace("&", "&amp;"),
}


def placeholder_in(text):
    return re.search(r"MASKED_\w{12}", text)[0]


@pytest.mark.parametrize(("origin", "place"), list(itertools.product(SPELLINGS, repeat=2)))
def test_a_secret_is_spelt_as_its_new_place_needs(origin, place):
    masker = Masker()
    placeholder = placeholder_in(masker.mask(origin.replace("§", SPELLINGS[origin])))
    assert restored(masker, place.replace("§", placeholder)) == place.replace("§", SPELLINGS[place])


@pytest.mark.parametrize(
    ("answer", "spelt"),
    [("export PW='§'", "a\"b\\c'\\''d@e&f"), ("connect('§')", "a\"b\\\\c\\'d@e&f"), ('It is "§".', VALUE)],
)
def test_quotes_in_a_shell_in_code_and_in_prose(answer, spelt):
    masker = Masker()
    placeholder = placeholder_in(masker.mask(f"DB_PASSWORD={VALUE}"))
    assert restored(masker, answer.replace("§", placeholder)) == answer.replace("§", spelt)


@pytest.mark.parametrize("seed", range(10))
def test_a_streamed_answer_comes_back_whole_however_it_is_cut(seed):
    chance, masker = random.Random(seed), Masker()
    texts = [form.replace("§", secret) + "\nMASK" for form, secret in chance.sample(SECRETS, 40)]
    masked = "\n".join(map(masker.mask, texts))
    cuts = [0, *sorted(chance.sample(range(len(masked)), len(masked) // 3)), len(masked)]
    restorer = masker.restorer([masked])
    pieces = [restorer.feed(masked[start:end]) for start, end in itertools.pairwise(cuts)]
    assert "".join(pieces) + restorer.flush() == "\n".join(texts)


def test_a_placeholder_that_a_model_has_respelt_still_comes_back():
    masker = Masker()
    placeholder = placeholder_in(masker.mask("DB_PASSWORD=swordfish"))
    assert restored(masker, f"{placeholder.upper()} {placeholder.replace('_', chr(92) + '_')}") == "swordfish swordfish"


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("MASKED_0123456789ab", True),
        ("masked\\_0123456789AB", True),
        ("MASKED_0123456a", True),
        ("masked_20240115.png", False),
        ("MASKED_202401151030.png", False),
        ("masked_20240115103000", False),
    ],
)
def test_what_counts_as_a_placeholder(text, holds):
    assert (Masker().holds_placeholder(text), Masker(enabled=False).holds_placeholder(text)) == (holds, False)
