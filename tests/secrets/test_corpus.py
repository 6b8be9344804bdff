import json
import re
from hashlib import blake2s

from aitools.config.files import config_dir
from aitools.secrets.masker import Masker
from tests.input.helpers import restored
from tests.secrets.corpus import HARMLESS, SECRETS


def placeholder(secret):
    """Stored chats and resume files hold these, so the recipe must not change."""
    key = (config_dir() / "mask.key").read_bytes()
    return "MASKED_" + blake2s(secret.encode(), key=key, digest_size=6).hexdigest()


def line_by_line(text):
    return "".join(Masker().stream(text.splitlines(keepends=True)))


def test_the_corpus_is_large():
    assert min(len(set(SECRETS)), len(set(HARMLESS))) >= 150


def test_exactly_the_secret_is_masked_however_it_arrives_and_comes_back():
    for form, secret in SECRETS:
        masker, text = Masker(), form.replace("§", secret)
        masked = masker.mask(text)
        value = masker.secret_of(re.findall("MASKED_(.{12})", masked)[0]).spelt
        assert secret in (value, json.dumps(value)[1:-1], value.replace('"', '""'))
        assert masked == form.replace("§", placeholder(value))
        assert (masker.mask(masked), masker.count, restored(masker, masked)) == (masked, 1, text)
        assert line_by_line(text) == masked


def test_a_secret_is_masked_in_a_json_string_as_it_is_outside():
    for form, secret in SECRETS:
        if "\r" not in form:
            masker, text = Masker(), json.dumps({"out": form.replace("§", secret)}, ensure_ascii=False)
            masked = masker.mask(text)
            assert secret not in json.loads(masked)["out"]
            assert restored(masker, masked) == text


def test_no_look_alike_is_masked():
    for text in HARMLESS:
        assert Masker().mask(text) == line_by_line(text) == text
        assert "MASKED" not in Masker().mask(json.dumps({"out": text}))
