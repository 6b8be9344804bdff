"""Formatting must not part a secret from what shows it to be one."""

import base64
import json
import random
from pathlib import Path

import pytest

from aitools.core.params import resolve
from aitools.pipe.masking import Masker
from aitools.pipe.render import render, render_value
from tests.pipe.helpers import parts, rendered

SECRET = "tulipwood"
KEY_LINES = base64.encodebytes(random.Random(0).randbytes(570)).decode()
KEY = f"-----BEGIN PRIVATE KEY-----\n{KEY_LINES}-----END PRIVATE KEY-----\n"
RANDOM = "q8Zk3Lw9Xv2Bn7Rt5Yp1"


@pytest.fixture
def encoder(tmp_path):
    path = Path(tmp_path, "hex.py")
    path.write_text("def format(records):\n    return repr(records).encode().hex()\n")
    return str(path)


@pytest.mark.parametrize("format", ["text", "json", "table"])
@pytest.mark.parametrize(
    ("text", "secret"),
    [
        (f"user,password\nann,{SECRET}\n", SECRET),
        (f'user;Password\nann;"a ""{SECRET}"" b"\n', SECRET),
        (f"USER   API_KEY\nann    {SECRET}\n", SECRET),
        (f"name,value\nDB_PASSWORD,{SECRET}\nPORT,80\n", SECRET),
        (json.dumps([{"db": {"password": SECRET}}]), SECRET),
        (json.dumps([{"token": RANDOM}]), RANDOM),
        (json.dumps([{"key": KEY}]), KEY_LINES[80:120]),
        (f"before\n{KEY}after\n", KEY_LINES[80:120]),
    ],
)
def test_secrets_are_masked_whole_or_in_parts(format, text, secret):
    for output in (rendered(text, format, size=20), "".join(parts(text, 60, format, size=20))):
        assert secret not in output
        assert "MASKED_" in output


@pytest.mark.parametrize(
    "value",
    [
        {"env": [{"name": "DB_PASSWORD", "value": SECRET}]},
        {"args": ["--password", SECRET]},
        {"script": f"cd /\nDB_PASSWORD={SECRET}\nrun"},
        {"password": [SECRET]},
    ],
)
def test_a_secret_is_known_by_its_neighbours(value, encoder):
    for format in ("text", "table"):
        assert SECRET not in render_value(value, resolve([{"format": format}]), Masker())
    assert SECRET not in bytes.fromhex(rendered(json.dumps([value]), encoder)).decode()


def test_a_script_sees_no_secret_in_plain_lines(encoder):
    seen = bytes.fromhex(rendered(f"DB_PASSWORD={SECRET}\n{KEY}", encoder)).decode()
    assert SECRET not in seen
    assert KEY_LINES[80:120] not in seen


def test_picking_fields_does_not_unmask_them():
    assert SECRET not in rendered(json.dumps([{"name": "DB_PASSWORD", "value": SECRET}]), fields=["value"])


def test_logs_show_no_secret_as_a_value_or_as_a_line_of_a_key():
    output = rendered("login password=hunter1\nlogin password=hunter2\n" * 50 + KEY, "logs", size=20)
    assert "hunter" not in output
    assert not any(line in output for line in KEY_LINES.split())


def test_a_masked_table_is_restored_byte_for_byte():
    text, masker = 'Accounts\r\n\r\nuser,password\r\n"a\r\nb","x""y"\r\n\r\nbob,bob\r\n,\r\n', Masker()
    masked = render([text], resolve([]), (), masker)
    assert masked.count("MASKED_") == 2
    assert masker.restore(masked) == text


def test_only_the_secret_in_a_cell_is_masked():
    output = rendered(f"name,value\nrun,app --password={SECRET} --fast\n")
    assert "run,app --password=MASKED_" in output
    assert output.endswith(" --fast\n")


def test_nothing_is_masked_when_masking_is_off():
    text = f"user,password\nann,{SECRET}\n"
    assert SECRET in render([text], resolve([{"format": "table"}]), (), Masker(enabled=False))
