"""Files of every format reach ai-send as tables, logs and texts, under names that a person would guess."""

import gzip
import json
import os
import sqlite3
import time
from contextlib import closing

import pytest

import aitools
from tests.query.test_sending import SALES, SUM, TOTAL, kept, query
from tests.query.test_whole_tables import SMALL, result
from tests.server import error
from tests.sources import made

BOOK = made.xlsx(
    {
        "Sales": [["Sales in 2026"], [], ["region", "amount"], ["north", 10.5], ["south", 4.25], ["north", 1]],
        "Regions": [["region", "manager"], ["north", "Ann"], ["south", "Bob"]],
    }
)
ANNS = "SELECT sum(amount) FROM sales JOIN regions USING (region) WHERE manager = 'Ann'"


def write(ai, files):
    for name, content in files.items():
        (ai.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (ai.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def sent(server):
    return server.requests[0].raw.decode()


def tables(ai, server, *arguments, **options):
    server.script(
        query("SELECT string_agg(view_name, ' ') FROM duckdb_views WHERE NOT internal AND schema_name = 'main'")
    )
    ai("send", *arguments, **options)
    return sorted(result(server).split())


def test_paths_beside_one_quoted_prompt_are_attached_and_no_other_words_are(ai, server):
    write(ai, {"notes.txt": "Ann is away.\n", "test/a.txt": "unwanted\n", "make/b.txt": "unwanted\n"})
    ai("send", "notes.txt", "who is away?")
    assert "Ann is away." in sent(server) and server.last.texts[-1].endswith("who is away?")
    ai("send", "--temp", "explain", "make", "test")
    assert "unwanted" not in server.last.raw.decode()
    assert "notes.txt is a file" in ai("send", "who is away?", "notes.txt", "missing.txt", status=2).err


@pytest.mark.parametrize("form", ["auto", "query"])
@pytest.mark.parametrize("is_piped", [False, True])
def test_a_workbook_is_a_table_for_each_sheet(ai, server, form, is_piped):
    write(ai, {"book.xlsx": BOOK})
    server.script(query(ANNS), "ok")
    ai.sh(f"ai-send -f {form} 'what did Ann sell?' {'<' * is_piped} book.xlsx")
    assert float(result(server)) == 11.5
    assert "Sales in 2026" in sent(server)


def test_a_database_in_use_and_a_packed_table_are_joined(ai, server):
    write(ai, {"sales.csv.gz": gzip.compress(SALES.encode())})
    with closing(sqlite3.connect(ai.folder / "shop.db", isolation_level=None)) as shop:
        shop.executescript("PRAGMA journal_mode = WAL; CREATE TABLE regions (region, manager)")
        shop.executescript("INSERT INTO regions VALUES ('north', 'Ann'), ('south', 'Ann'); BEGIN; DELETE FROM regions")
        server.script(query(ANNS), "ok")
        ai("send", "what did Ann sell?", "shop.db", "sales.csv.gz")
    assert result(server) == TOTAL


@pytest.mark.parametrize(
    ("files", "arguments", "names"),
    [
        (["daily/2026-01-01.csv", "daily/2026-01-02.csv"], ["daily/"], ["daily"]),
        (["x/2026-01-01.csv", "x/2026-01-02.csv"], ["-a", "x/*.csv"], ["x"]),
        (["Sales-01.csv", "sales-02.csv"], ["Sales-01.csv", "sales-02.csv"], ["sales"]),
        (["a.csv", "b.csv"], ["-a", "a.csv", "-a", "b.csv"], ["a", "b"]),
        (["a.csv", "b.csv"], ["-a", "both=*.csv"], ["both"]),
        (["n=1.csv"], ["-a", "n=1.csv"], ["n_1"]),
        (["[a].csv", "a.csv"], ["-a", "[a].csv"], ["a"]),
        (["2026.csv"], ["2026.csv"], ["data_2026"]),
    ],
)
def test_tables_are_named_after_their_files(ai, server, files, arguments, names):
    write(ai, dict.fromkeys(files, SMALL))
    assert tables(ai, server, "how much is it?", *arguments) == names


def test_sheets_without_names_and_pipes_get_names_too(ai, server):
    rows = [["region", "amount"], ["north", 1], ["south", 2]]
    write(ai, {"one.xlsx": made.xlsx({"Sheet1": rows}), "two.xlsx": made.xlsx({"Sheet1": rows, "Feb": rows})})
    assert tables(ai, server, "-a", "one.xlsx", "-a", "two.xlsx", "q") == ["feb", "one", "two_sheet1"]
    write(ai, {"a.csv": SMALL})
    ai.sh("bash -c 'ai-send -f query -a <(cat a.csv) q'")
    assert "CREATE TABLE data (" in server.last.raw.decode()


def test_an_empty_file_is_skipped_among_others_and_a_damaged_one_is_named(ai, server):
    write(ai, {"a.py": "x = 1\n", "__init__.py": "", "cut.csv.gz": gzip.compress(SALES.encode())[:-200]})
    ai("send", "-a", "__init__.py", "-a", "a.py", "q")
    assert "x = 1" in sent(server)
    assert "__init__.py: it is empty" in ai("send", "-a", "__init__.py", "q", status=2).err
    assert "cut.csv" in ai("send", "how much is it?", "a.py", "cut.csv.gz", status=2).err
    assert len(server.requests) == 1


def test_a_pdf_goes_as_it_is_if_it_can_and_otherwise_as_text_with_its_pages(ai, server):
    pages = [f"The valve of type {number} is green." for number in range(1, 301)]
    write(ai, {"short.pdf": made.pdf(pages[:2]), "long.pdf": made.pdf(pages)})
    ai.sh("ai-send --temp 'what colour?' < short.pdf")
    assert "application/pdf" in server.last.raw.decode()
    ai("provider", "add", "plain", "--url", server.url, "--without", "pdf")
    for arguments in [["long.pdf"], ["-m", "plain:m", "short.pdf"], ["-p", "context_window=2000", "short.pdf"]]:
        ai("send", "--temp", "what colour?", *arguments)
        assert "[page 2]\\nThe valve of type 2 is green." in server.last.raw.decode()
    server.script(error(400, "This model's maximum context length is 2000 tokens. However, you requested 9000 tokens"))
    ai("send", "--temp", "what colour?", "short.pdf")
    assert "[page 2]" in server.last.raw.decode()


def test_a_web_page_goes_as_it_came_unless_only_its_text_fits(ai, server):
    page = "<html><style>" + "p { margin: 0 }\n" * 2000 + "</style><p>The shop is <b>closed</b>.</p></html>"
    ai("send", "--temp", "is it open?", stdin=page)
    assert "<b>closed</b>" in server.last.texts[-1]
    ai("send", "--temp", "-p", "context_window=4000", "is it open?", stdin=page)
    assert "The shop is closed." in server.last.texts[-1] and "margin" not in server.last.texts[-1]


SECRET = "Xk29fjq1LmZ8"
WITH_SECRETS = {
    "a.csv.gz": gzip.compress(f"user,password\nann,{SECRET}\n".encode()),
    "a.zip": made.zipped({"app.env": f"DB_PASSWORD={SECRET}\n"}),
    "a.xlsx": made.xlsx({"Users": [["user", "password"], ["ann", SECRET]]}),
    "a.docx": made.docx(made.paragraph(f"DB_PASSWORD={SECRET}")),
    "a.pdf": made.pdf([f"DB_PASSWORD={SECRET}"]),
    "a.eml": made.message(f"DB_PASSWORD={SECRET}\n"),
    "a.yaml": f"users:\n- name: ann\n  password: {SECRET}\n- name: bob\n".encode(),
}


@pytest.mark.parametrize("name", WITH_SECRETS)
def test_a_secret_is_masked_in_every_format(ai, server, name):
    write(ai, {name: WITH_SECRETS[name]})
    ai("send", "what is in it?", name)
    assert "MASKED_" in server.last.texts[-1] and SECRET not in sent(server) and "base64" not in sent(server)


def test_prompt_files_and_the_library_take_the_same_attachments(ai, server):
    write(ai, {"job/in/a.csv": SMALL, "job/sum": "---\nattach: [orders=in/*.csv]\n---\nHow much?\n"})
    assert tables(ai, server, "-P", "job/sum") == ["orders"]
    assert "the file in/a.csv" in sent(server) and str(ai.folder) not in sent(server)
    write(ai, {"book.xlsx": BOOK})
    server.script(query(ANNS), "ok")
    aitools.complete("what did Ann sell?", attachments=[[ai.folder / "book.xlsx"]])
    assert float(result(server)) == 11.5


class TestReuse:
    def ask(self, ai, server, *options, expected=TOTAL):
        """Ask for the sum, and return whether DuckDB had to load anything before the request."""
        time.sleep(0.03)  # A file that has only just changed could change again unseen.
        server.script(query(SUM.replace("data", "sales")), "ok")
        ran = ai("send", *options, "how much is it?", "sales.csv", env={"PYTHONPROFILEIMPORTTIME": "1"})
        assert result(server) == expected
        return "duckdb" in ran.err

    def test_an_unchanged_file_is_not_loaded_again_and_a_changed_one_is(self, ai, server):
        write(ai, {"sales.csv": SALES})
        assert [self.ask(ai, server) for _ in range(3)] == [True, False, False]
        assert server.requests[0].texts == server.requests[-2].texts
        assert self.ask(ai, server, "--temp") and self.ask(ai, server, "--fields", "amount")
        before = os.stat(ai.folder / "sales.csv")
        write(ai, {"sales.csv": SALES.replace("0,north,0.10", "0,north,1.10", 1)})
        os.utime(ai.folder / "sales.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
        assert self.ask(ai, server, expected=f"{float(TOTAL) + 1:.2f}")

    def test_either_turn_can_be_erased_without_the_other(self, ai, server):
        write(ai, {"sales.csv": SALES})
        self.ask(ai, server, "-c", "first")
        assert not self.ask(ai, server, "-c", "second")
        ai("chat", "rm", "first")
        server.script(query(SUM.replace("data", "sales")), "ok")
        ai("send", "-c", "second", "and again?")
        assert result(server) == TOTAL
        ai("chat", "rm", "second")
        assert kept(ai) == []

    def test_data_is_read_again_where_there_is_a_secret_to_put_back_or_to_spell_alike(self, ai, server):
        write(ai, {"sales.csv": SALES + f"5000,{SECRET},0.00\n", "app.env": f"API_KEY={SECRET}\n"})
        self.ask(ai, server)
        for _ in range(2):
            assert self.ask(ai, server, "-a", "app.env")
            assert SECRET not in json.dumps(server.last.body)
