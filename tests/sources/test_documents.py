import itertools
import json
import random

import pytest

from aitools.core.errors import LimitError, UsageError
from aitools.core.events import ignore
from aitools.sources.documents import NO_TEXT, as_text
from tests.sources.made import contents, docx, finder, mbox, message, paragraph, pdf, read


def text_of(path, notify=ignore):
    [source] = finder().find(path)
    return b"".join(as_text(source, notify).chunks()).decode()


def mails(sources):
    return [json.loads(line) for text in contents(sources).values() for line in text.splitlines()]


def test_a_pdfs_text_has_its_page_numbers_and_names_pages_with_none(write):
    notices = []
    text = text_of(write("r.pdf", pdf(["one", "", "", "four"])), notices.append)
    assert text == f"[page 1]\none\n\n[page 2: {NO_TEXT}]\n\n[page 3: {NO_TEXT}]\n\n[page 4]\nfour\n\n"
    assert "pages 2-3 have no text" in notices[0].text
    with pytest.raises(UsageError, match=r"cut\.pdf: it is damaged"):
        text_of(write("cut.pdf", pdf(["one"])[:60]))


def test_a_page_gives_the_text_that_a_reader_sees(write):
    page = """<!DOCTYPE html><meta charset="windows-1252"><title>Café</title><style>p {}</style><script>x()</script>
        <h2>Prices <!-- no --></h2><p>It is <b>ch</b>eap &amp;
        good.<br>Yes <img alt="a cup"><ul><li><p>one</p><li>two</ul>
        <table><tr><th>a<th>b<th>c<tr><td>1<td><td><div>3</div></table><pre>if x:\n    <i>y</i> = 1</pre>"""
    expected = "Café\n\n## Prices\n\nIt is cheap & good.\nYes a cup\n\n- one\n\n- two\n\na | b | c\n1 | | 3\n\n"
    assert text_of(write("page", page.encode("cp1252"))) == expected + "if x:\n    y = 1\n"
    assert text_of(write("deep.html", "<span>" * 20_000 + "deep")) == "deep\n"


def test_a_word_file_keeps_its_headings_numbers_tables_and_notes(write):
    def item(text, level):
        return paragraph(text, f'<w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="1"/></w:numPr>')

    def level(style, label):
        return f'<w:lvl><w:numFmt w:val="{style}"/><w:lvlText w:val="{label}"/></w:lvl>'

    wide = f'<w:tc><w:tcPr><w:gridSpan w:val="2"/></w:tcPr>{paragraph("wide")}</w:tc>'
    cells = f"<w:tc>{paragraph('a|b')}{paragraph('c')}</w:tc><w:tc>{paragraph('d')}</w:tc>"
    changed = "<w:del><w:r><w:delText>old</w:delText></w:r></w:del><w:ins><w:r><w:t>new</w:t></w:r></w:ins>"
    content = docx(
        paragraph("Terms", '<w:pStyle w:val="berschrift2"/>')
        + "".join([item("First", 0), item("Inner", 1), item("Second", 0), item("Again", 1)])
        + f"<w:tbl><w:tblPr/><w:tr>{wide}</w:tr><w:tr>{cells}</w:tr></w:tbl>"
        + f'<w:p>{changed}<w:r><w:footnoteReference w:id="2"/></w:r></w:p>',
        styles='<w:style w:styleId="berschrift2"><w:name w:val="heading 2"/></w:style>',
        numbering=f'<w:abstractNum w:abstractNumId="0">{level("decimal", "%1.")}{level("lowerRoman", "%1(%2)")}'
        '</w:abstractNum><w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>',
        footnotes=f'<w:footnote w:id="2">{paragraph("A note.")}</w:footnote>',
    )
    assert list(filter(None, read(write("w.docx", content))["w.docx"].splitlines())) == [
        *["## Terms", "1. First", "  1(i) Inner", "2. Second", "  2(i) Again"],
        *["| wide |  |", "| --- | --- |", "| a\\|b c | d |", "new[footnote 2]", "[footnote 2]: A note."],
    ]


def test_a_word_file_that_is_damaged_or_a_bomb_is_named(write):
    with pytest.raises(UsageError, match=r"w\.docx: it is damaged"):
        read(write("w.docx", docx("<w:p>")))
    for body in (paragraph("a" * 200_000), "<w:p>" * 1000 + "</w:p>" * 1000):
        with pytest.raises(LimitError, match=r"w\.docx"):
            read(write("w.docx", docx(body)), max_kept=100_000)


def test_a_message_is_its_headers_its_text_and_the_names_of_its_attachments(write):
    content = message("Grüße\n", "Überweisung " * 9, attachment=bytes(9999))
    expected = {
        "from": "Zoë <zoe@example.com>",
        "to": "help@example.com",
        "cc": "",
        "date": "2027-01-04T09:30:00+01:00",
        "subject": ("Überweisung " * 9).strip(),
        "text": "Grüße",
        "attachments": ["invoice.pdf"],
    }
    for name, data in [("m.eml", content), ("1700000000.M1.host", content.replace(b"\n", b"\r\n"))]:
        assert mails(finder().find(write(name, data))) == [expected]


@pytest.mark.parametrize(
    ("rest", "text"),
    [
        (b"\ncaf\xe9", "café"),
        (b"Content-Type: text/plain; charset=nonsense\n\ncaf\xc3\xa9", "café"),
        (b"Content-Type: text/plain; charset=koi8-r\nContent-Transfer-Encoding: quoted-printable\n\n=C4=\n=C1", "да"),
        (b"Content-Type: text/html\n\n<style>p {}</style><p>a&amp;b</p>", "a&b"),
        (b"Content-Type: multipart/mixed; boundary=missing\n\nbroken", "broken"),
        (
            b"Content-Type: multipart/alternative; boundary=b\n\n--b\n\nit\n--b\nContent-Type: text/html\n\nx\n--b--",
            "it",
        ),
        (b"Content-Type: message/rfc822\n\nFrom: b@example.com\nReceived: x\n\ninner", "From: b@example.com\n\ninner"),
    ],
)
def test_the_text_of_a_message_is_decoded(write, rest, text):
    [record] = mails(finder().find(write("m.eml", b"From: Ren\xc3\xa9e <a@b\nDate: soon\n" + rest)))
    assert (record["from"], record["date"], record["text"]) == ("Renée <a@b", "soon", text)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_an_mbox_is_cut_only_between_messages_wherever_its_chunks_end(line_end):
    plain = b"From: a@example.com\n\n>From here\nFrom 9:30 on, we are\nopen: all day\n"
    content, chance = mbox([message("one"), plain, message("three")] * 5).replace(b"\n", line_end), random.Random(5)
    for _ in range(20):
        cuts = [0, *sorted(chance.sample(range(200, len(content)), 40)), len(content)]
        chunks = (content[start:end] for start, end in itertools.pairwise(cuts))
        texts = [record["text"] for record in mails(finder().stream(chunks))]
        assert texts == ["one", "From here\nFrom 9:30 on, we are\nopen: all day", "three"] * 5


def test_spoilt_mail_never_crashes(write):
    content, chance = message("Grüße", "Überweisung", attachment=b"abc"), random.Random(6)
    for _ in range(300):
        spoilt = bytearray(content)
        for _ in range(8):
            spoilt[chance.randrange(len(content))] = chance.choice(b"\n\r\0\xff=?;:*\"'% a")
        assert len(mails(finder().find(write("m.eml", spoilt)))) == 1


@pytest.mark.parametrize(
    "text",
    [
        "From 1a2b3c Mon Sep 17 00:00:00 2001\nFrom: Ann <a@example.com>\nSubject: [PATCH] Fix\n\n---\n",
        "From: London\nTo: Paris\nDate: today\n\nA ticket\n",
        "HTTP/1.1 200 OK\nMIME-Version: 1.0\n",
        "BZh is no archive\n",
    ],
)
def test_text_that_only_begins_like_another_format_is_text(text):
    assert [source.format for source in finder().stream(iter([text.encode()]))] == ["text"]
