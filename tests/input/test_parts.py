import csv
import io
import itertools
import json
import random

import pytest

from aitools.core.messages import estimate_tokens
from tests.input.helpers import parts, records

ROWS = [{"id": str(index), "note": f"line one\nline two {index}"} for index in range(300)]
CSV = "id,note\n" + "".join(f'{row["id"]},"{row["note"]}"\n' for row in ROWS)


def cut(text, tokens=200, **options):
    found = list(parts(text, tokens, **options))
    costs = list(map(estimate_tokens, found))
    assert len(found) > 1
    assert max(costs) <= tokens
    assert sum(costs) > 0.6 * tokens * (len(found) - 1)
    return found


@pytest.mark.parametrize(
    ("text", "end"),
    [
        ("some words here\n\n" * 500, "\n"),
        ("error\n  at a\n  at b\n" * 500, "at b\n"),
        (json.dumps(ROWS, indent=2), "},\n"),
        (json.dumps(ROWS), "},"),
        ("x" * 9000, "x"),
    ],
)
def test_text_is_cut_at_its_boundaries_and_nothing_is_lost(text, end):
    found = cut(text)
    assert "".join(found) == text
    assert all(part.endswith(end) for part in found[:-1])
    assert cut(text, size=17) == found


def test_each_part_of_a_csv_file_has_the_header_and_whole_rows():
    assert [row for part in cut(CSV) for row in csv.DictReader(io.StringIO(part))] == ROWS


@pytest.mark.parametrize("delimiter", [",", "\t", "   "])
def test_a_first_row_of_plain_words_is_not_repeated(delimiter):
    chance, words = random.Random(0), ["user", "city", "name", "lime", "pear", "Oslo"]
    for _ in range(20):
        text = "".join(delimiter.join(chance.choices(words, k=3)) + "\n" for _ in range(200))
        assert "".join(cut(text)) == text


def test_the_user_may_say_whether_there_is_a_header():
    text = "".join(f"{name},{name[::-1]}\n" for name in map("".join, itertools.product("ghijk", repeat=4)))
    assert all(part.startswith("gggg,gggg\n") for part in cut(text, header=True))
    assert "".join(cut(CSV, header=False)) == CSV


def test_each_part_of_aligned_columns_has_the_header():
    header, rows = "NAME     SIZE\n", "".join(f"disk{index:<4} {index:4}\n" for index in range(300))
    found = cut(header + rows)
    assert all(part.startswith(header) for part in found)
    assert "".join(part.removeprefix(header) for part in found) == rows


def test_each_part_is_formatted_by_itself():
    assert [row for part in cut(CSV, format="json") for row in json.loads(part)] == ROWS
    tables = [part.split() for part in cut(CSV, fields=["id"])]
    assert {table[0] for table in tables} == {"id"}
    assert [cell for table in tables for cell in table[1:]] == [row["id"] for row in ROWS]


def test_a_record_larger_than_a_part_is_cut_rather_than_dropped():
    assert "".join(cut('{"a":1}\n' + json.dumps({"a": "word " * 900}), format="table")).count("word") == 900


@pytest.mark.parametrize("format", ["text", "json", "table"])
@pytest.mark.parametrize("line", ["plain words\n", '{"a":1}\n'])
def test_parts_come_lazily_from_input_of_any_size(format, line):
    found = parts(itertools.repeat(line * 100), 100, format, max_input=5000)
    assert len(list(itertools.islice(found, 200))) == 200


def test_each_row_of_a_part_stands_under_its_own_header():
    found = cut("id,size\n" + "1,200\n" * 300 + "size,id\n" + "200,1\n" * 300)
    rows = [row for part in found for row in records(part)]
    assert (len(found) > 2, rows) == (True, [{"id": "1", "size": "200"}] * 600)
