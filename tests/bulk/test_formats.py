import csv
import gzip
import io
import json
import select
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import aitools
from tests.bulk.replies import record_of
from tests.sources.made import PNG, docx, mbox, message, paragraph, pdf, tarred, xlsx, zipped

TICKETS = 'id,body\n1,"Hello,\nmy invoice is wrong"\n2,app crashes\n'
SECRET = "hunter2hunter2"


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def sent(server):
    return sorted(map(record_of, server.requests))


@pytest.mark.parametrize(
    "line",
    [
        "cat t | {ai}",
        "{ai} t",
        "{ai} <(cat t)",
        "gzip < t | {ai}",
        "(head -1 t; sleep 0.5; tail -n +2 t) | {ai}",
        "tar c t | {ai}",
    ],
)
def test_csv_with_a_sure_header_is_rows_however_it_comes(ai, server, line):
    ai.write("t", TICKETS)
    out = ai.sh(line.format(ai="ai-map q")).out
    assert (out, len(server.requests)) == ('id,body,answer\n1,"Hello,\nmy invoice is wrong",ok\n2,app crashes,ok\n', 2)


@pytest.mark.parametrize(
    "text", ["Hello, world\nGood morning, all\n", "1,2\n3,4\n", "Ann,Paris\nBob,Oslo\n", "name\nAnn\n"]
)
def test_lines_with_no_sure_header_stay_lines(ai, server, text):
    assert (ai("map", "q", stdin=text.encode()).out, sent(server)) == ("ok\nok\n", sorted(text.splitlines()))


@pytest.mark.parametrize(
    ("text", "line"),
    [("a\n", "ok\n"), ("Hello, world\n", "ok\n"), ("INFO: up\n", "ok\n"), ("id,body\n1,a\n", "id,body,answer\n")],
)
def test_a_live_input_is_answered_before_more_comes(ai, text, line):
    with ai.start("map", "q", stdin=subprocess.PIPE) as process:
        process.stdin.write(text.encode())
        process.stdin.flush()
        assert select.select([process.stdout], [], [], 30)[0]
        assert process.stdout.readline() == line.encode()


@pytest.mark.parametrize("argument", ["all.mbox", "< all.mbox", "mails", "mails/*.eml", "mails.zip"])
def test_each_message_is_a_row(ai, server, argument):
    messages = {f"mails/{number}.eml": message(f"Text {number}\nmore", attachment=bytes(5000)) for number in range(3)}
    for name, content in {**messages, "all.mbox": mbox(messages.values()), "mails.zip": zipped(messages)}.items():
        ai.write(name, content)
    server.default = '{"topic": "bill"}'
    found = rows(ai.sh(f"ai-map --schema topic --output csv classify {argument}").out)
    assert [(row["subject"], row["text"], row["topic"]) for row in found] == [
        ("Hello", f"Text {number}\nmore", "bill") for number in range(3)
    ]
    assert found[0]["file"].endswith(("all.mbox", "(standard input)", "mails/0.eml"))
    assert len(server.requests) == 3 and all(len(seen.raw) < 2000 for seen in server.requests)


def test_a_document_or_an_image_is_one_record_and_grep_prints_its_name(ai, server):
    files = {"in/a.pdf": pdf(["one"]), "in/b.docx": docx(paragraph("one") + paragraph("two")), "in/c.png": PNG}
    for name, content in files.items():
        ai.write(name, content)
    server.default = "yes"
    for command in ("ai-grep q in", "ai-grep q in/*", "ai-grep --files q in"):
        assert ai.sh(command).out.split() == list(files)
    assert len(server.requests) == 9
    assert ai.sh("ai-map q < in/a.pdf; ai-grep --input lines q in/a.pdf").out == "yes\n[page 1]\none\n"


def test_a_pdf_or_a_page_that_does_not_fit_goes_as_its_text(ai, server):
    ai.write("long.pdf", pdf([f"Sheet {number}" for number in range(1, 21)]))
    ai.write("page.html", f"<script>{'x = 1; ' * 9000}</script><p>Seen")
    ai("map", "--files", "-p", "context_window=8000", "q", "long.pdf", "page.html")
    long, page = sent(server)
    assert ("[page 20]\nSheet 20" in long, page) == (True, "File: page.html\n\nSeen")


def database(*statements):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(";".join(statements))
        return connection.serialize()


WITH_SECRET = {
    "t.env.gz": gzip.compress(f"password={SECRET}\n".encode()),
    "t.tar": tarred({"settings": f"password={SECRET}\n"}),
    "t.xlsx": xlsx({"S": [["user", "password"], ["ann", SECRET]]}),
    "t.db": database("CREATE TABLE t (user, password)", f"INSERT INTO t VALUES ('ann', '{SECRET}')"),
    "t.docx": docx(paragraph(f"password: {SECRET}")),
    "t.eml": message(f"Hello\npassword: {SECRET}\nBye"),
    "t.pdf": pdf([f"password: {SECRET}"]),
    "t.yaml": f"- user: ann\n  password: {SECRET}\n".encode(),
}


@pytest.mark.parametrize("options", [[], ["--files"]])
def test_a_secret_is_masked_in_every_format(ai, server, options):
    for name, content in WITH_SECRET.items():
        ai.write(name, content)
    ai("map", *options, "--output", "jsonl", "--no-dedup", "q", *WITH_SECRET)
    assert [("MASKED_" in text, SECRET in text) for text in sent(server)] == [(True, False)] * len(WITH_SECRET)


def test_fields_choose_among_the_sheets_and_tables_of_a_file(ai):
    ai.write("b.xlsx", xlsx({"Notes": [["note"], ["x"]], "Data": [["Reviews"], [], ["id", "review"], [1, "good"]]}))
    ai.write("s.db", database("CREATE TABLE a (n)", "CREATE TABLE b (review)", "INSERT INTO b VALUES ('bad')"))
    assert ai("map", "is {review} good?", "b.xlsx").out.splitlines()[-2:] == ["id,review,answer", "1,good,ok"]
    assert rows(ai("map", "is {review} good?", "s.db").out) == [{"review": "bad", "answer": "ok"}]


def test_tables_are_matched_by_name_and_an_empty_file_or_the_resume_file_is_skipped(ai, server):
    for name, content in {"d/0.csv": "", "d/1.csv": "id,city\n1,Lyon\n", "d/2.csv": "city,id\nGraz,2\n"}.items():
        ai.write(name, content)
    for arguments in ("d/*.csv", "d", "'d/*.csv'"):
        assert ai.sh(f"ai-map --resume d/job q {arguments}").out == "id,city,answer\n1,Lyon,ok\n2,Graz,ok\n"
    assert len(server.requests) == 2


def test_yaml_is_its_items_and_grep_prints_them_as_they_came(ai, server):
    text = "kind: List\nitems:\n- name: web  # first\n  ready: no\n- name: db\n  ready: yes\n"
    server.default = lambda seen: json.loads(record_of(seen))["ready"]
    assert ai("grep", "-v", "q", stdin=text.encode()).out == "- name: web  # first\n  ready: no\n"


def test_a_span_of_time_keeps_the_line_numbers_and_a_file_outside_it_has_no_match(ai, server):
    def log(day):
        return "".join(f"2026-03-0{day} 10:00:{second:02} step\n  detail\n" for second in range(30)).encode()

    ai.write("app.log", log(2))
    ai.write("app.log.1.gz", gzip.compress(log(1)))
    server.default = "yes"
    span = ("--since", "2026-03-01 10:00:28", "--until", "2026-03-01 10:00:28")
    found = ai("grep", "-n", *span, "q", "app.log", "app.log.1.gz").out
    assert found == "app.log.1.gz:57:2026-03-01 10:00:28 step\napp.log.1.gz:58:  detail\n"
    ai("grep", *span, "q", "app.log", status=1)
    assert len(list(aitools.map("q", ai.folder / "app.log", since="2026-03-02 10:00:25"))) == 10


def test_a_span_of_time_chooses_messages_by_their_date(ai, server):
    old = message("old: 2027-01-04 09:00:00").replace(b"Mon, 04 Jan 2027", b"Fri, 01 Jan 2027")
    ai.write("all.mbox", mbox([message("new"), old, message("newer")]))
    ai("map", "--since", "2027-01-03", "{text}", "all.mbox")
    assert sorted(seen.texts[-1] for seen in server.requests) == ["new", "newer"]


def test_a_damaged_file_is_named_before_any_request(ai, server):
    ai.write("a.log", "line\n")
    ai.write("b.log.gz", gzip.compress(b"line\n")[:-4])
    assert "b.log.gz: it is damaged" in ai("map", "q", "a.log", "b.log.gz", status=2).err and not server.requests


@pytest.mark.parametrize("name", ["t.env.gz", "t.docx", "t.pdf", "t.xlsx"])
def test_split_takes_the_text_of_any_format(ai, server, name):
    ai("send", "--split", "q", stdin=WITH_SECRET[name])
    assert "password" in server.last.texts[-1] and SECRET not in server.last.texts[-1]


def test_the_library_opens_a_folder_among_its_records(ai, server):
    paths = [ai.write("in/a.txt", "one\ntwo\n"), ai.write("in/b.eml", message("three"))]
    assert [result.input for result in aitools.map("q", ["text", Path(ai.folder, "in")])] == ["text", *paths]
