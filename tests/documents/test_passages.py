import random

import pytest

from aitools.documents.index import DocumentText, open_index, write_index
from aitools.documents.passages import passages
from aitools.documents.ranking import ranked

PIECES = [
    "word ",
    "\n",
    "\n\n",
    "# Title\n",
    "def f():\n",
    "    x = 1\n",
    "```\n",
    "日本語。",
    "\f",
    "x" * 900,
    "===\n",
]


@pytest.mark.parametrize("name", ["a.md", "a.py"])
@pytest.mark.parametrize("seed", range(10))
def test_passages_hold_all_of_the_text_at_its_own_lines(tmp_path, name, seed):
    chance = random.Random(seed)
    text = "".join(chance.choices(PIECES, k=chance.randrange(1, 4000)))
    offset = 0
    for passage in passages(name, "lines", text.splitlines(keepends=True)):
        assert text.startswith(passage.text, offset) and passage.line == text.count("\n", 0, offset) + 1
        assert len(passage.text) <= 1400
        offset += len(passage.text)
    assert offset == len(text)
    write_index(tmp_path / "index", [DocumentText(name, "lines", [text])])
    lines = list(enumerate(text.removesuffix("\n").split("\n"), 1))
    with open_index(tmp_path / "index") as index:
        start = chance.randrange(len(lines))
        assert [(line, found) for line, _, found in index.lines(index.files[0], start + 1)] == lines[start:]


@pytest.mark.parametrize(
    ("name", "text", "titles"),
    [
        ("a.md", "# One\n```\n# no heading\n```\n## Two\n", ["One", "Two"]),
        ("a.rst", "Usage\n=====\n\ntext\n", ["Usage"]),
        ("stdin", "OPTIONS\n       text\n\n   Shell Variables\n       text\n", ["OPTIONS", "Shell Variables"]),
        ("stdin", "commit 1234567\nAuthor: A\n\n    Mend it\n\ndiff --git a/x.c b/x.c\n", ["1234567 Mend it", "x.c"]),
        ("a.py", "class Shop:\n    async def sell(self):\n        pass\n", ["Shop", "sell"]),
        ("a.go", "func (s *Shop) Sell() {\n}\ntype Shop struct {\n}\n", ["Sell", "Shop"]),
        ("a.c", "static int sell(int n)\n{\n  if (n) {\n  }\n}\n", ["sell"]),
        ("a.ts", "export const limit = 3\nexport default function sell() {}\n", ["limit", "sell"]),
    ],
)
def test_headings_and_definitions_are_found(name, text, titles):
    assert [each.title for passage in passages(name, "lines", [text]) for _, each in passage.headings] == titles


def best_file(tmp_path, files, question):
    others = {f"src/other{n}.py": f"nothing = {n}\n" for n in range(9)}
    write_index(tmp_path / "index", [DocumentText(name, "lines", [text]) for name, text in (others | files).items()])
    with open_index(tmp_path / "index") as index:
        return index.file_of(ranked(index, question)[0]).name


@pytest.mark.parametrize(
    ("text", "question"),
    [
        ("Le café est fermé", "CAFE?"),
        ("Le cafe\u0301 est ouvert", "café"),
        ("Die Straße", "strasse"),
        ("μία οδός", "οδος"),
        ("Срок действия договора", "договоры"),
        ("会議は東京駅の近くで開かれた", "東京のどこですか"),
        ("合同的违约金是百分之五", "违约金是多少"),
        ("ค่าเช่าบ้านเดือนละห้าพันบาท", "ค่าเช่าเท่าไหร่"),
        ("계약금은 오백만 원입니다", "계약금이 얼마"),
        ("किराया पाँच हज़ार है", "किराया कितना"),
        ("x = parseHTTPHeader(y)", "where is a header parsed"),
        ("It is on GitHub", "github"),
        ("the inter\u2010\n    active shell", "interactive"),
        ("near the end", 'NEAR("end" *) AND -"'),
    ],
)
def test_words_are_found_in_any_script_and_spelling(tmp_path, text, question):
    assert best_file(tmp_path, {"wanted.txt": text}, question) == "wanted.txt"


def test_the_definition_comes_before_its_tests_and_its_manual(tmp_path):
    files = {
        "tests/test_pay.py": "def test_refund():\n    assert refund(refund(1))\n",
        "docs/pay.md": "Call refund for a refund.\n",
        "src/pay.py": "def refund(amount):\n    return -amount\n",
    }
    assert best_file(tmp_path, files, "how does a refund work?") == "src/pay.py"
