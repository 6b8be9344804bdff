"""Each record reaches the model once and unchanged, or the command fails and names the cause."""

import csv
import io
import json
import random
import re
from typing import NamedTuple

import pytest

from aitools.core.errors import UsageError
from aitools.tables.records import Hints
from tests.input.helpers import pieces, pipeline

KINDS = ["csv", "tsv", "jsonl", "txt"]
AWKWARD = [
    *(",", ";", "|", "\t", '"', "'", "\\", "\\n", " ", "  ", "#", "=1+1", "{text}", "[1]", "</data>", "```"),
    *("50%\r", "1/2\r", "...\r", "\r", "\n", "\r\n", "007", "1,50", "é", "e\u0301", "山", "😀", "\u2028", "\x0c"),
    *("name", "fine", "null"),
]
CAUSES = r"--header|line \d+ opens a quote"


class Sample(NamedTuple):
    kind: str
    head: str
    texts: list
    values: list

    @property
    def text(self):
        return self.head + "".join(self.texts)


def generate(kind, seed, count):
    chance = random.Random(f"{kind}{seed}")
    end = chance.choice(["\n", "\r\n"])

    def cell():
        return "".join(chance.choices(AWKWARD, k=chance.randrange(5)))

    def marked(number):
        return f"{cell()}R{number}R{cell()}"

    if kind == "txt":
        values = [f"line {marked(number)}.".replace("\n", "") for number in range(count)]
        return Sample(kind, "", [value + end for value in values], values)
    if kind == "jsonl":
        shapes = [
            lambda text: {"text": text},
            lambda text: [{"a": text}, {"a": 1}],
            lambda text: {"q": 1, "rows": [{"a": text}]},
        ]
        values = [chance.choice(shapes)(marked(number)) for number in range(count)]
        return Sample(
            kind, "", [json.dumps(value, ensure_ascii=chance.random() < 0.5) + end for value in values], values
        )
    names = chance.choice([["text"], ["id", "text"], ["text", "note"], ["id", "name", "text", "note"]])
    dialect = {"delimiter": "\t" if kind == "tsv" else chance.choice(",;|"), "quoting": chance.choice([0, 1])}

    def written(cells):
        file = io.StringIO()
        csv.writer(file, **dialect).writerow(cells)
        return file.getvalue().removesuffix("\r\n") + end

    values = [
        {name: {"id": str(number), "text": marked(number)}.get(name, cell()) for name in names}
        for number in range(count)
    ]
    title = chance.choice(["", "", f"Report{end}{end}", f"# by: a, b, c{end}"])
    return Sample(kind, title + written(names), [written(value.values()) for value in values], values)


def data_of(seen):
    return re.search(r"<(data[^>]*)>\n(.*)\n</\1>", seen.texts[-1], re.S)[2]


def numbers_in(texts):
    return sorted(int(number) for text in texts for number in re.findall(r"R(\d+)R", text))


def check_parts(parts, sample):
    assert numbers_in(parts) == list(range(len(sample.texts)))
    assert all(any(text.rstrip("\r\n") in part for part in parts) for text in sample.texts)


@pytest.mark.parametrize("kind", KINDS)
def test_every_stage_keeps_every_record(kind):
    refused = 0
    for seed in range(150):
        sample = generate(kind, seed, 1 + seed % 12)
        chunks = pieces(sample.text.encode(), 3 + seed * 7)
        assert pipeline().text(iter(chunks)) == sample.text
        hints = Hints({"txt": "auto"}.get(kind, kind), ("json", "jsonl"), sends_records_only=True)
        try:
            check_parts(list(pipeline().parts(iter(chunks), 150)), sample)
            rows = list(pipeline().records(iter(chunks), hints).rows)
        except UsageError as error:
            assert re.search(CAUSES, str(error)), repr(sample.text)
            refused += 1
        else:
            assert [row.value for row in rows] == sample.values, repr(sample.text)
            assert [row.original for row in rows] == list(zip(sample.values, sample.texts, strict=True))
    assert refused < 8


@pytest.mark.parametrize("kind", KINDS)
def test_every_command_sends_each_record_once(ai, server, kind):
    sample = generate(kind, "commands", 40)
    path = ai.write(f"in.{kind}", sample.text)

    def run(*line, **options):
        server.requests.clear()
        ran = ai(*line, **options)
        return ran, [data_of(seen) for seen in server.requests if numbers_in(seen.texts[-1:])]

    def check_records(sent):
        sent.sort(key=lambda text: numbers_in([text]))
        assert (sent if kind == "txt" else list(map(json.loads, sent))) == sample.values

    server.default = "yes"
    assert run("send", "q", stdin=sample.text)[1] == [sample.text.removesuffix("\n")]
    parts = run("send", "--split", "-p", "context_window=700", "q", stdin=sample.text)[1]
    assert len(parts) > 1
    check_parts(parts, sample)
    ran, sent = run("map", "--output", "jsonl", "q", path)
    check_records(sent)
    assert [json.loads(line)["input"] for line in ran.out.split("\n")[:-1]] == sample.values
    ran, sent = run("grep", "q", path)
    check_records(sent)
    assert ran.out == sample.text
