import json
import random

import pytest
import yaml

from aitools.core import codec
from aitools.core.errors import LimitError, UsageError
from aitools.tables import reader
from aitools.tables.records import Hints

PODS = """apiVersion: v1
items:
- kind: Pod
  metadata:
    name: web  # the first
- kind: Pod
  metadata: {name: db}
kind: List
"""


def read(text, **hints):
    return reader.read([text], 1 << 25, Hints(**hints))


def values(text, **hints):
    return [row.value for row in read(text, **hints).rows]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_items_of_a_list_are_records_with_their_own_lines(line_end):
    found = read(PODS.replace("\n", line_end))
    rows = list(found.rows)
    assert [(row.line, row.value["metadata"]["name"]) for row in rows] == [(3, "web"), (6, "db")]
    assert "".join(row.text for row in rows).splitlines() == PODS.splitlines()[2:7]
    assert found.beside == {"apiVersion": "v1", "kind": "List"}


def test_each_document_is_a_record():
    text = "# about\n---\na: 1\nb: 2\n---\n---\n# nothing\n--- # two\na: |\n  ---\nb: 4\n...\n"
    assert values(text) == [{"a": 1, "b": 2}, {"a": "---\n", "b": 4}]


def test_scalars_stay_as_written():
    text = "[no, 1.10, 007, 0x1F, 1_000, 12:30, 2026-01-02, 12e345, 5, '5', !!str 5, True, ~, !Ref a, {1.10: a, no: b}]"
    written = '["no",1.10,"007","0x1F","1_000","12:30","2026-01-02","12e345",5,"5","5",true,null,"!Ref a"'
    assert codec.dumps(values(text, format="yaml")) == written + ',{"1.10":"a","no":"b"}]'


def test_versions_stay_apart_in_a_table_and_prices_are_numbers(ai):
    ai.write("t.yaml", "- {version: 1.10, price: 1.10}\n- {version: 1.1, price: 2.5}\n")
    found = ai("query", "--sql", "SELECT list(version ORDER BY version) AS v, sum(price) AS p FROM t", "t.yaml").json
    assert found == {"v": ["1.1", "1.10"], "p": 3.6}


def test_aliases_and_merges_are_expanded():
    text = "- &a {x: 1, y: 1}\n- &b {y: 2, z: 2}\n- {x: 3, <<: [*a, *b]}\n- {x: *masked}\n"
    assert values(text, file="t.yml")[2:] == [{"x": 3, "y": 1, "z": 2}, {"x": "*masked"}]


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20)),
        "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(20)),
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(300)),
        "a: " + "[" * 100_000,
    ],
    ids=["aliases", "merges", "deep aliases", "deep lists"],
)
def test_a_bomb_is_refused(text):
    with pytest.raises(LimitError):
        values(text, format="yaml")


@pytest.mark.parametrize("text", ["a: 1\n b: 2\n", "a:\n  b: {{ .Values.b }}\n", "a: \x01\n"])
def test_what_is_not_valid_is_lines_unless_it_was_named_as_yaml(text):
    notices = []
    assert (values(text, file="t.yaml", notify=notices.append), len(notices)) == (text.splitlines(), 1)
    with pytest.raises(UsageError, match="not valid YAML"):
        values(text, format="yaml")


@pytest.mark.parametrize(
    "text",
    [
        "From: ann@example.com\nReceived: by a\n  for: b\nSubject: hi\n\nbody\n",
        "INFO: started\nERROR:\n  cause: disk\nINFO: stopped\n",
        "Shopping:\n- milk\n- eggs\n",
        "---\ntitle: Post\nauthor:\n  name: Ann\n---\nSome prose.\n",
        "Name:         web\nContainers:\n  app:\n",
    ],
)
def test_prose_logs_and_headers_are_not_yaml_and_do_not_load_it(ai, text):
    assert read(text).format != "json"
    ran = ai("send", "q", stdin=text.encode(), env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "yaml" not in {row.rpartition("|")[2].strip() for row in ran.err.splitlines()}


def test_yaml_gives_the_records_that_the_same_json_gives():
    chance = random.Random(1)

    def value(depth):
        if not depth or chance.random() < 0.4:
            return chance.choice([1, -2.5, None, True, "no", "1", "a: b", "é😀", "two\nlines\n", "---", "", "#x"])
        children = [value(depth - 1) for _ in range(chance.randrange(4))]
        return children if chance.random() < 0.5 else dict(zip("abc", children, strict=False))

    for _ in range(200):
        document = {"items": [{"k": value(3)} for _ in range(3)], "rest": value(0)}
        style = {"default_flow_style": chance.choice([True, False, None]), "allow_unicode": chance.random() < 0.5}
        assert values(yaml.safe_dump(document, **style), format="yaml") == values(json.dumps(document))
