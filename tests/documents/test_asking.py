import json
import random
import re
import time

import pytest

import aitools
from aitools.core.messages import estimate_tokens
from aitools.embedded.engine import EmbeddedAdapter
from aitools.protocols.openai import ChatCompletionsAdapter
from tests.server import Say, error
from tests.sources.made import docx, paragraph, pdf

FILLER = "Nothing of note happened on that day, and the weather stayed as it had been before."
FACTS = {700: "The lighthouse keeper is called Ansgar.", 2100: "The ferry leaves at dawn from the northern pier."}
BOOK = "".join(f"{FACTS.get(line, FILLER)}\n" for line in range(1, 3001))
SMALL = ("-p", "context_window=8000")
KEEPER = "who keeps the lighthouse?"


def sent(request):
    return "\n".join(filter(None, request.texts))


def calls(*made):
    return Say(calls=list(made))


def tree(ai):
    for number in range(40):
        ai.write(f"src/m{number}.py", f"def step{number}(value):\n    return value + {number}\n\n\n" * 80)
    ai.write("src/net/backoff.py", "import time\n\n\ndef retry_later(tries):\n    time.sleep(2**tries)\n")


def assert_true_headers(text, files):
    found = re.findall(r"(?m)^\[(\S+):(\d+)(?:-(\d+))?\].*\n((?:(?!\[|</data).*\n)*)", text)
    assert found
    for name, first, last, excerpt in found:
        assert excerpt.splitlines() == files(name).splitlines()[int(first) - 1 : int(last or first)]


def test_text_goes_whole_while_it_fits_the_window(ai, server):
    ai("send", KEEPER, stdin=BOOK)
    assert BOOK in sent(server.last) and "tools" not in server.last.body


@pytest.mark.parametrize("flags", [SMALL, ("-f", "query")])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_long_text_is_sent_as_its_best_passages(ai, server, flags, end):
    ran = ai("send", "-v", "-p", "digest_size=1000", *flags, KEEPER, stdin=BOOK.replace("\n", end))
    text = sent(server.last)
    assert FACTS[700] in text and "stdin has 3,000 lines" in text and estimate_tokens(text) < 1100
    assert_true_headers(text, lambda _: BOOK)
    assert re.search(r"read about [12]% of the text", ran.err)


def test_a_refusal_that_shows_the_window_turns_text_into_passages(ai, server):
    server.script(error(400, "This model's maximum context length is 8000 tokens", code="context_length_exceeded"))
    assert ai("send", KEEPER, stdin=BOOK).out == "ok\n"
    assert FACTS[700] in sent(server.last) and len(sent(server.last)) < len(BOOK) / 10


def test_a_model_without_tools_is_not_given_passages(ai, server):
    server.default = error(400, "registry.ollama.ai/library/m does not support tools")
    ai("send", *SMALL, KEEPER, stdin=BOOK, status=6)


def test_a_source_tree_keeps_its_tables_and_takes_in_its_settings(ai, server):
    tree(ai)
    ai.write("src/package.json", json.dumps({"name": "shop", "retry": {"tries": 4}}, indent=1))
    ai.write("src/prices.csv", "item,price\n" + "".join(f"thing{n},{n}\n" for n in range(3000)))
    server.script(
        calls(("query_data", {"sql": "SELECT sum(price), (SELECT count(DISTINCT file) FROM src) FROM prices"}))
    )
    ai("send", "where is retry handled?", "src")
    text = sent(server.requests[0])
    assert "[src/net/backoff.py:1-5]" in text and "[src/package.json:1-6]" in text and "CREATE TABLE prices" in text
    assert_true_headers(text, lambda name: (ai.folder / name).read_text())
    assert server.last.texts[-1].endswith("4498500\t42")


def test_a_follow_up_gets_passages_of_its_own(ai, server):
    ai("send", "-f", "query", "-p", "digest_size=500", "lighthouse keeper?", stdin=BOOK)
    assert FACTS[2100] not in sent(server.last)
    ai("send", "when does the ferry leave, and who keeps the lighthouse?")
    assert FACTS[2100] in server.last.texts[-1] and sent(server.last).count(FACTS[700]) == 1


def test_unchanged_files_are_indexed_once(ai, server):
    ai.write("book.txt", BOOK)
    time.sleep(0.05)  # A file that has only just changed could change again unseen.
    ai("send", *SMALL, KEEPER, "book.txt")
    ai("send", *SMALL, "when does the ferry leave?", "book.txt")
    assert FACTS[2100] in server.last.texts[-1]
    assert [path.stat().st_nlink for path in ai.home.rglob("*.index")] == [2, 2]


def test_the_model_searches_reads_and_queries(ai, server):
    ai.write("notes/book.txt", BOOK)
    server.script(
        calls(
            ("search_data", {"words": "ferries leaving"}),
            ("search_data", {"pattern": "pier"}),
            ("read_data", {"file": "book.txt", "from_line": 2100, "to_line": 2101}),
            ("read_data", {}),
            ("read_data", {"file": "boook.txt"}),
            ("read_data", {"from_line": 4000}),
            ("query_data", {"sql": "SELECT file, line FROM book WHERE text LIKE '%Ansgar%'"}),
        )
    )
    ai("send", *SMALL, "-p", "max_data=2000", "-p", "digest_size=300", KEEPER, "notes/book.txt")
    words, pattern, lines, start, misspelt, beyond, query = server.last.texts[-7:]
    assert FACTS[2100] in words and pattern.endswith(f"notes/book.txt:2100: {FACTS[2100]}")
    assert lines == f"[notes/book.txt:2100-2101]\n2100: {FACTS[2100]}\n2101: {FILLER}\n"
    assert start.endswith("go on with from_line 18.]")
    assert "nearest are notes/book.txt" in misspelt and "has 3000 lines" in beyond
    assert query.endswith("notes/book.txt\t700")


def test_one_endless_line_is_searched_and_read_in_pieces(ai, server):
    line = "".join(f"function f{n}(a){{return a+{n}}};" for n in range(9000)) + "function chargeCard(a){pay(a)};"
    ai.write("app.min.js", line)
    server.script(calls(("read_data", {"from_line": 1, "from_column": 101})))
    ai("send", *SMALL, "-p", "max_data=2000", "where is a card charged?", "app.min.js")
    assert "function chargeCard" in sent(server.requests[0]) and "[app.min.js:1]" in sent(server.requests[0])
    assert f"1: {line[100:1600]}\n" in server.last.texts[-1] and "from_column 1601" in server.last.texts[-1]


def test_a_pdf_is_cited_and_read_by_its_pages(ai, server):
    pages = [FILLER] * 300
    pages[9], pages[216] = "[page 3]", FACTS[700]
    ai.write("book.pdf", pdf(pages))
    looks = calls(("read_data", {"from_page": 250, "to_page": 251}), ("search_data", {"pattern": "Ansgar"}))
    server.script(looks, "Ansgar (page 217, page 251, page 97).")
    ran = ai("send", *SMALL, "-p", "digest_size=300", KEEPER, "book.pdf")
    assert f"[book.pdf page 217]\n{FACTS[700]}" in sent(server.requests[0])
    read, found = server.last.texts[-2:]
    assert re.findall(r"book.pdf page (\d+)", read) == ["250", "251"] and "book.pdf page 217: " in found
    assert "cites page 97, which" in ran.err


def test_the_lines_of_a_word_file_do_not_pass_for_its_own(ai, server):
    ai.write("book.docx", docx("".join(map(paragraph, BOOK.splitlines()))))
    ai("send", *SMALL, KEEPER, "book.docx")
    assert FACTS[700] in sent(server.last) and "[book.docx, converted lines " in sent(server.last)


def test_a_diff_is_outlined_by_its_files(ai, server):
    diff = "".join(f"diff --git a/{n}.c b/{n}.c\n@@ -1 +1 @@\n" + f"+call_{n}();\n" * 2000 for n in ("pay", "ship"))
    ai("send", *SMALL, "what changed in shipping?", stdin=diff)
    assert "pay.c (1), ship.c (2003)" in sent(server.last) and "+call_ship();" in sent(server.last)


@pytest.mark.parametrize(
    ("answer", "unseen"),
    [
        ("See src/net/backoff.py:4 and `backoff.py:4-5`, at 10:30 on localhost:80.", None),
        ("See src/net/backoff.py:44.", "src/net/backoff.py:44"),
        ("See backoff.py, line 44.", "backoff.py, line 44"),
        ("See backoff.py#L44-L45.", "backoff.py#L44-L45"),
        ("See **backoff.py**:44.", "backoff.py**:44"),
        ("See src/retry.py:4.", "src/retry.py:4"),
    ],
)
def test_a_place_that_was_never_shown_gets_a_warning(ai, server, answer, unseen):
    tree(ai)
    server.default = answer
    for question in (("where is retry handled?", "src"), ("and how?",)):
        warning = f"ai-send: warning: the answer cites {unseen}, which the model was never shown\n"
        assert ai("send", *question).err == (warning if unseen else "")


def test_a_question_that_needs_every_word_is_status_6_and_can_be_retried_in_parts(ai, server):
    server.script(calls(("needs_whole_input", {})))
    ran = ai("send", *SMALL, "summarise", stdin=BOOK, status=6)
    assert (ran.out, "--split" in ran.err) == ("", True)
    assert ai("send", *SMALL, "--retry", "--split").out == "ok\n"
    assert sum(sent(request).count(FILLER) for request in server.requests[1:]) == BOOK.count(FILLER)


def test_split_takes_a_folder_and_puts_small_files_together(ai, server):
    for number in range(30):
        ai.write(f"notes/{number}.txt", f"{FILLER}\n" * 20)
    ai.write("notes/a.pdf", pdf([FACTS[700]]))
    ai.write("notes/b.docx", docx(paragraph(FACTS[2100])))
    ai("send", *SMALL, "--split", "sum it up", "notes")
    every = "".join(map(sent, server.requests))
    assert 2 < len(server.requests) < 8 and every.count(FILLER) == 600
    assert f"File: notes/a.pdf\n[page 1]\n{FACTS[700]}" in every and f"File: notes/b.docx\n{FACTS[2100]}" in every


def test_no_secret_is_indexed_and_erasing_the_turn_erases_the_index(ai, server):
    secret = "hq7x2m9v4k1z8w3r"
    tree(ai)
    ai.write("src/a.md", f"The lighthouse opens to {secret}.\n")
    key = "-----BEGIN PRIVATE KEY-----\n" + "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7\n" * 5
    ai.write("src/z.txt", f"{key}-----END PRIVATE KEY-----\npassword = {secret}\n\n{FACTS[700]}\n")
    server.script(calls(("search_data", {"words": secret[:9]}), ("search_data", {"pattern": "Ansgar"})))
    ai("send", KEEPER, "src")
    assert "opens to MASKED_" in sent(server.requests[0]) and "src/z.txt:10: " in server.last.texts[-1]
    assert not ai.files_holding(secret[3:]) and not ai.files_holding("MIIEvQ") and "No passage" in server.last.texts[-2]
    assert [path.stat().st_mode & 0o077 for path in ai.home.rglob("*.index")] == [0]
    ai("reset", "--purge")
    assert not ai.files_holding("Ansgar")


def test_the_rows_of_a_document_can_be_printed_afterwards(ai, server):
    ai("send", *SMALL, KEEPER, stdin=BOOK)
    server.script(calls(("print_rows", {"sql": "SELECT text FROM data WHERE line = 2100"})))
    assert ai("query", "the line on the ferry").out == f"{FACTS[2100]}\n"


def test_the_library_asks_in_the_same_way(ai, server):
    aitools.complete(KEEPER, data=BOOK, params={"context_window": 8000})
    assert FACTS[700] in sent(server.last) and len(sent(server.last)) < len(BOOK) / 10


def test_since_narrows_each_table_and_leaves_text_alone(ai, server):
    ai.write("sales.csv", "at,amount\n2026-01-01 10:00:00,1\n2026-03-01 10:00:00,2\n")
    ai.write("refunds.csv", "when,reason\n2026-01-01 10:00:00,late\n2026-03-02 10:00:00,broken\n")
    ai.write("notes.md", "# Notes\n\nWe opened on 2025-01-01 09:00:00.\n")
    ran = ai("send", "-v", "--since", "2026-02-01", "how is it going?", "sales.csv", "refunds.csv", "notes.md")
    text = sent(server.last)
    assert "at,amount\n2026-03-01 10:00:00,2\n" in text and "when,reason\n2026-03-02 10:00:00,broken\n" in text
    assert "We opened" in text and "2026-01-01" not in text and "do not apply to notes.md" in ran.err
    assert "tables sales, refunds" in str(server.last.body["tools"])


@pytest.mark.parametrize("again", [("--split", "summarise it"), ("--retry", "--split")])
def test_split_on_a_follow_up_reads_all_of_the_kept_text(ai, server, again):
    ai("send", *SMALL, KEEPER, stdin=BOOK)
    server.script(calls(("needs_whole_input", {})))
    ai("send", *SMALL, "summarise it", status=6)
    ai("send", *SMALL, *again)
    parts = [sent(request) for request in server.requests[2:-1]]
    assert sum(part.count(FILLER) for part in parts) == BOOK.count(FILLER) and "summarise it" in parts[0]


def test_yaml_with_comments_in_a_tree_is_text_and_dumps_stay_a_table(ai, server):
    for number in range(60):
        tasks = "".join(f"- name: step {number}.{step}\n  url: 'http://h/#{step}'\n" for step in range(20))
        ai.write(f"roles/r{number}.yml", tasks + ("  # pinned, since zebra breaks on 2.0\n" if number == 41 else ""))
        ai.write(f"dumps/d{number}.yml", f"# exported tonight\n{tasks}")
    ai("send", "-p", "max_data=2000", "why is zebra pinned?", "roles")
    assert "zebra breaks on 2.0" in sent(server.last) and "[roles/r41.yml:" in sent(server.last)
    ai("send", "-p", "max_data=2000", "how many steps?", "dumps")
    assert "CREATE TABLE dumps" in sent(server.last)


def test_the_pdfs_of_an_indexed_folder_are_indexed_too_but_a_scan_goes_as_it_is(ai, server):
    ai.write("papers/book.txt", BOOK.replace(FACTS[700], FILLER))
    ai.write("papers/short.pdf", pdf([FACTS[700]]))
    ai.write("papers/scan.pdf", pdf([""]))
    ai("send", KEEPER, "papers")
    assert f"[papers/short.pdf page 1]\\n{FACTS[700]}" in str(server.last.body)
    assert re.findall(r"'filename': '(.*?)'", str(server.last.body)) == ["scan.pdf"]


def test_pdfs_leave_room_for_each_other(ai, server):
    for number in range(9):
        ai.write(f"papers/{number}.pdf", pdf([f"{FILLER} {number}"] * 20))
    ai("send", *SMALL, KEEPER, "papers")
    assert all(f"{FILLER} {number}" in str(server.last.body) for number in range(9))


def test_html_is_source_in_a_source_tree_and_text_elsewhere(ai, server):
    page = "<html><body>\n" + f"<p>\n{FILLER}</p>\n" * 400 + "<script>function zebra() {}</script><p>Okapi</p>\n"
    tree(ai)
    ai.write("src/index.html", page)
    ai("send", "where is zebra defined?", "src")
    assert "function zebra" in sent(server.last)
    ai.write("site/index.html", page)
    ai.write("site/book.txt", BOOK)
    server.script(calls(("search_data", {"pattern": "okapi"})))
    ai("send", "where is the zebra?", "site")
    assert "<p>" not in sent(server.last) and "site/index.html, converted line " in server.last.texts[-1]


@pytest.mark.parametrize("stamp", ["13/03/2026, 10:{:02} - Ann: ", "[10:{:02}:00] <ann> ", "2026-03-13 10:{:02}:00 "])
def test_what_people_wrote_is_a_document_though_it_has_times(ai, server, stamp):
    chance = random.Random(1)
    words = f"{FILLER} {FACTS[2100]}".split() + [first + second for first in "bdfgmp" for second in ("ay", "un", "ot")]
    said = [FACTS[700] if line == 700 else " ".join(chance.choices(words, k=12)) for line in range(1500)]
    ai("send", *SMALL, KEEPER, stdin="".join(f"{stamp.format(n // 25)}{text}\n" for n, text in enumerate(said)))
    assert FACTS[700] in sent(server.last) and "needs_whole_input" in str(server.last.body["tools"])
    ai("send", *SMALL, KEEPER, stdin="".join(f"{stamp.format(n // 25)}{FILLER}\n" for n in range(1500)))
    assert "needs_whole_input" not in str(server.last.body["tools"])


def test_a_question_without_spaces_may_stand_beside_a_file(ai, server):
    ai.write("lease.txt", "通知期是三个月。\n")
    ai("send", "通知期是多久", "lease.txt")
    assert "三个月" in sent(server.last)


def test_since_does_not_go_by_the_times_inside_a_diff(ai, server):
    diff = "commit 0123abcd\n\n    Add a log\n\n" + "".join(f"+2020-01-0{day} 10:00:00 up\n" for day in range(1, 8))
    assert "to git itself" in ai("send", "--since", "2020-01-04", "what changed?", stdin=diff, status=2).err
    assert not server.requests


def test_a_small_model_is_asked_for_the_scope_first_and_its_answer_gets_a_source(ai, server, monkeypatch):
    monkeypatch.setattr(ChatCompletionsAdapter, "ask_for_scope", EmbeddedAdapter.ask_for_scope)
    given = {"data": BOOK, "params": {"context_window": 8000}}
    server.script("topic", "It is Ansgar.", "topic", "Ansgar", "whole")
    assert aitools.complete(KEEPER, **given).text == "It is Ansgar.\n\nClosest passage: stdin:700"
    assert server.requests[0].texts[-1] == KEEPER and FILLER not in sent(server.requests[0])
    assert aitools.complete(KEEPER, choices=["Ansgar", "Berit"], **given).text == "Ansgar"
    with pytest.raises(aitools.LimitError, match="--split"):
        aitools.complete("summarise", **given)
    assert len(server.requests) == 5
