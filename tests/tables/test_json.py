import json
import random

import pytest

from aitools.core import codec
from aitools.core.errors import LimitError, UsageError
from aitools.tables.reader import read
from aitools.tables.records import JSON_FORMATS, Hints
from tests.input.helpers import pieces, pipeline, records, rendered

ROWS = [{"id": 1, "tags": {"a": "x"}}, {"id": 2, "tags": {"a": "y"}}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def random_value(chance, depth=0):
    def text():
        return "".join(chance.choices('ab .,"\\\t\n[]{}é😀\u2028', k=chance.randrange(5)))

    kinds = [text, lambda: chance.randrange(-(10**30), 10**30), lambda: chance.choice([None, True, 0, 1.5, "null"])]
    if depth < 3:
        kinds += [
            lambda: [random_value(chance, depth + 1) for _ in range(chance.randrange(4))],
            lambda: {text(): random_value(chance, depth + 1) for _ in range(chance.randrange(4))},
        ]
    return chance.choice(kinds)()


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROWS),
        "\n" + json.dumps(ROWS, indent=2).replace("\n", "\r\n") + "\n\n",
        json.dumps(ROWS, indent=2).replace("\n", "\r"),
        LINES,
        LINES.replace("\n", ""),
        LINES.replace("\n", "\n  \n"),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
        "\n".join(json.dumps([row], indent=2) for row in ROWS),
        json.dumps({"Reservations": ROWS}),
        json.dumps({"data": {"repository": {"nodes": ROWS}}}, indent=1),
        f"```json\n{LINES}```\n",
    ],
)
def test_records_are_found_however_they_are_wrapped(text):
    assert records(text, size=7) == ROWS


def test_a_line_that_holds_a_list_is_one_record():
    assert records(f"{json.dumps(ROWS)}\n" * 2) == [ROWS, ROWS]


@pytest.mark.parametrize(
    ("rest", "fields", "count"),
    [({"user": "Ann"}, (), 1), ({"user": "Ann"}, ["user"], 1), ({"user": "Ann"}, ["id"], 2), ({"total": 2}, (), 2)],
)
def test_a_line_is_not_unwrapped_if_its_other_fields_would_be_lost(rest, fields, count):
    found = read([json.dumps({**rest, "items": ROWS})], 1000, Hints(fields=fields, sends_records_only=True))
    assert len(list(found.rows)) == count


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("size", [7, 900])
def test_an_array_over_the_limit_is_read_item_by_item(indent, size):
    chance = random.Random(size)
    rows = [{"id": index, "v": random_value(chance, 2)} for index in range(300)]
    text = json.dumps(rows, indent=indent)
    assert [row.value for row in read(pieces(text + text, size), 1000, Hints()).rows] == rows + rows
    found = pipeline(max_input=1000).records(iter(pieces(text.encode(), size)), Hints()).rows
    assert [json.loads(row.original.text) for row in found] == rows
    with pytest.raises(UsageError, match="after item 299"):
        list(read(pieces(text.rstrip("]}\n "), size), 1000, Hints()).rows)


def test_an_indented_array_is_not_json_lines_whatever_its_file_is_called():
    assert [row.value for row in read([json.dumps(ROWS, indent=1)], 1000, Hints(candidates=("jsonl",))).rows] == ROWS


def test_a_reply_with_a_message_is_still_a_wrapper():
    assert records(json.dumps({"message": "ok", "data": ROWS}), fields=["id"]) == [{"id": 1}, {"id": 2}]


def test_the_rest_of_a_wrapper_is_kept():
    wrapper = {"kind": "List", "items": ROWS, "metadata": {"continue": "abc"}}
    assert records(json.dumps(wrapper)) == [*ROWS, 'Beside the records: {"kind":"List","metadata":{"continue":"abc"}}']


@pytest.mark.parametrize("value", [{"name": "pod", "containers": ROWS}, {"added": ROWS, "removed": ROWS}, {"a": 1}])
def test_an_object_that_only_contains_lists_is_one_record(value):
    assert records(json.dumps(value, indent=2)) == [value]


def test_numbers_keep_their_spelling_and_repeated_keys_their_values():
    numbers = ["1.10", "1e400", "-0", "NaN", "-Infinity", "1" * 30, "9" * 5000]
    text = "{" + ",".join(f'"n":{number}' for number in numbers) + "}"
    assert rendered(text, "table") == "n\tn_2\tn_3\tn_4\tn_5\tn_6\tn_7\n" + "\t".join(numbers) + "\n"


@pytest.mark.parametrize("text", [LINES, json.dumps(ROWS), json.dumps({"total": 2, "items": ROWS})])
def test_a_comment_above_the_records_is_none_of_them(text):
    found = read([f"// exported today\n{text}"], 1000, Hints())
    assert [row.value for row in found.rows] == ROWS
    assert "// exported today" in found.other_lines[0]


def test_half_a_surrogate_pair_stays_an_escape():
    assert rendered('{"a":"x\\ud83d"}', "table") == "a\nx\\ud83d\n"


@pytest.mark.parametrize(
    "text", ["[INFO] up\n[WARN] down", "[1] done\n[2] done", "[section]\na=1", "{\nfoo\n}", "// a\nb"]
)
def test_text_that_only_begins_like_json_is_lines(text):
    notices = []
    assert records(text, notices=notices) == text.split("\n")
    assert not notices


def test_a_broken_line_is_kept_with_a_warning_or_refused_if_the_kind_was_named():
    text, notices = '{"a":1}\n{"a":\n{"a":3}\n', []
    assert records(text, notices=notices) == [{"a": 1}, '{"a":', {"a": 3}]
    assert "line 2" in notices[0].text
    with pytest.raises(UsageError, match="line 2"):
        records(text, input="jsonl")


def test_a_broken_first_line_does_not_take_the_others_with_it():
    text = '{"a":\n{"a":2}\n{"a":3}\n'
    assert records(text) == text.splitlines()


@pytest.mark.parametrize("depth", [250, 100_000])
def test_deep_nesting_is_refused(depth):
    with pytest.raises(LimitError, match="nested"):
        records("[" * depth + "]" * depth)


def test_records_know_their_text_and_line():
    found = read(['{"total": 2, "items": [\n {"a": 1.0} ,\n\n {"a":\n 2}]}'], 1000, Hints())
    assert [(row.text, row.line) for row in found.rows] == [('{"a": 1.0}', 2), ('{"a":\n 2}', 4)]


@pytest.mark.parametrize("line", ["plain, text\n", '{"a": 1}\n', "[INFO] up\n", '{\n "a": 1\n}\n'])
def test_live_input_is_not_read_ahead(line):
    source = iter([line] * 3)
    rows = read(source, 1000, Hints(candidates=JSON_FORMATS)).rows
    assert [next(rows).text, next(rows).text] == [line, line]
    assert list(source) == [line]


def test_table_flattens_and_tells_empty_from_null_from_missing():
    rows = [{"a": {"b": ""}, "c": [{"d": None}], "e": [1, 2]}, {"c": [{"d": "null"}], "e": "x\ty"}, {"a": {"b": "z"}}]
    assert rendered(json.dumps(rows), "table") == 'a.b\tc.0.d\te\n""\tnull\t[1,2]\n\t"null"\t"x\\ty"\nz\n'


def test_rare_keys_do_not_each_get_a_column():
    table = rendered(json.dumps([{"id": index, f"k{index}": 1} for index in range(500)]), "table")
    assert table.splitlines()[:2] == ["id\tother", '0\t{"k0":1}']


def test_fields_are_picked_through_objects_and_lists():
    pods = [{"metadata": {"name": "a", "labels": {"k8s.io/app": "x"}}, "containers": [{"image": "i"}, {"image": "j"}]}]
    fields = ["metadata.labels.k8s.io/app", "containers.1.image", "containers.image"]
    assert rendered(json.dumps(pods), fields=fields) == "\t".join(fields) + '\nx\tj\t["i","j"]\n'


def test_a_field_may_first_appear_late():
    assert records('{"a":1}\n' * 500 + '{"b":2}\n', fields=["b"])[-1] == {"b": 2}


@pytest.mark.parametrize(("text", "message"), [(LINES, "did you mean 'tags.a'"), ("one\ntwo\n", "plain lines")])
def test_an_unknown_field_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        rendered(text, fields=["tag.a"])


def test_any_records_survive_reading_and_writing():
    chance = random.Random(1)
    for _ in range(200):
        rows = [{"id": index, "v": random_value(chance)} for index in range(chance.randrange(1, 5))]
        style = {"indent": chance.choice([None, 2]), "ensure_ascii": chance.random() < 0.5}
        text = chance.choice([json.dumps(rows, **style), "\n".join(json.dumps(row, **style) for row in rows)])
        assert records(text, size=chance.randrange(1, 50)) == rows
        header, *table = rendered(text, "table").removesuffix("\n").split("\n")
        assert len(table) == len(rows)
        assert all(row.count("\t") <= header.count("\t") for row in table)


def test_codec_round_trips_any_value():
    chance = random.Random(2)
    for _ in range(300):
        value = random_value(chance)
        text = codec.dumps(value, indent=chance.random() < 0.5)
        assert codec.loads(text) == json.loads(text) == value
        assert codec.exact_reader()(text, 0) == (value, len(text))


def test_distinct_names_never_collide():
    chance = random.Random(3)
    for _ in range(300):
        names = chance.choices(["a", "a_2", "a_3", "a_2_2", ""], k=6)
        result = codec.distinct(names)
        assert len(set(result)) == len(names)
        assert all(result[names.index(name)] == name for name in names)
