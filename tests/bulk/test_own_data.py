"""What ai-map and ai-grep take for records, and how the user's own text comes back."""

import json

import pytest

from tests.bulk.replies import record_of
from tests.bulk.test_fields import mapped

NO_HEADER = "The parcel never came,Ann\nGreat service,Bob\nWrong size sent,Cy\n"
FRENCH = "id;name;review\r\n1;José Müller;Très bon \u2013 5 €\r\n"


def test_a_semicolon_in_the_only_column_costs_no_row(ai, server):
    rows = ["Good", "Arrived late", '"Fine, thanks"', "Too small; sent it back", "Loved it", "Never again"]
    out = ai("map", "q", ai.write("a.csv", "\r\n".join(["review", *rows, ""]))).out
    assert (len(server.requests), out) == (6, "review,answer\r\n" + "".join(f"{row},ok\r\n" for row in rows))


@pytest.mark.parametrize("command", ["map", "grep"])
def test_a_doubtful_first_row_is_a_header_with_a_warning_until_the_user_settles_it(ai, server, command):
    server.default, path = "yes", ai.write("a.csv", NO_HEADER)
    assert "--no-header" in ai(command, "q", path).err
    assert len(server.requests) == 2
    assert ai(command, "--no-header", "q", path).out.replace(",yes", "") == NO_HEADER
    assert len(server.requests) == 5
    assert ai(command, "--header", "q", stdin=NO_HEADER).out.replace(",yes", "").replace(",answer", "") == NO_HEADER
    assert len(server.requests) == 7


def test_a_comment_is_not_the_header(ai, server):
    path = ai.write("a.csv", "# regions: north, south, east\nid,name,qty\n1,bolt,4\n2,nut,5\n")
    out = ai("map", "what is {name}?", path).out
    assert out == "# regions: north, south, east\nid,name,qty,answer\n1,bolt,4,ok\n2,nut,5,ok\n"


def test_stray_quotes_stop_the_run_before_it_spends(ai, server):
    path = ai.write("a.tsv", 'id\ttext\n0\tfirst\n1\t"Never again\n2\tfine\n3\the said wow"\n4\tlast\n')
    assert "line 3 opens a quote" in ai("map", "q", path, status=2).err
    assert not server.requests


@pytest.mark.parametrize(
    "lines",
    [
        ['[{"a":"x"},{"a":"y"}]', "", '[{"a":"z"},{"a":"w"}]', ""],
        ['{"user":"ann","messages":[{"a":"x"},{"a":"y"}]}'],
        ["", '{"a":"x"}', "cut {"],
    ],
)
def test_a_line_of_json_lines_is_one_record_and_keeps_its_place(ai, server, lines):
    server.default, text = record_of, "\n".join([*lines, ""])
    assert ai("map", "q", ai.write("a.jsonl", text)).out == ai("map", "q", stdin=text).out == text


def test_what_stands_around_the_items_is_not_dropped_in_silence(ai, server):
    ran = ai("map", "q", stdin=json.dumps({"customer": "Ann", "items": [{"a": 1}, {"a": 2}]}, indent=1))
    assert (ran.out, '{"customer":"Ann"}' in ran.err) == ("ok\nok\n", True)


@pytest.mark.parametrize("output", ["csv", "jsonl"])
def test_cells_that_cannot_be_decoded_stop_the_run(ai, server, output):
    ran = ai("map", "--output", output, "q", ai.write("a.csv", FRENCH.encode("cp1252")), status=2)
    assert (ran.raw, server.requests, "line 2" in ran.err, "--encoding" in ran.err) == (b"", [], True, True)


@pytest.mark.parametrize(
    ("encoding", "options"), [("cp1252", ["--encoding", "cp1252"]), ("utf-16", []), ("utf-8-sig", [])]
)
def test_a_table_comes_back_in_its_own_encoding(ai, server, encoding, options):
    server.default = "été"
    ran = ai("map", *options, "q", ai.write("a.csv", FRENCH.encode(encoding)))
    assert ran.raw == FRENCH.replace("review", "review;answer").replace("€", "€;été").encode(encoding)


def test_an_answer_that_the_encoding_cannot_hold_is_spelt_out(ai, server):
    server.default = "山"
    ran = ai("map", "--encoding", "cp1252", "q", ai.write("a.csv", FRENCH.encode("cp1252")))
    assert ran.raw.endswith(b"\x80;\\u5c71\r\n") and "--output jsonl" in ran.err


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_cells_come_back_unmasked_and_uncleaned(ai, end):
    rows = ["id,note", "1,\x1b[1mbold", '2,"DB_PASSWORD=tulipwood9\nmore"', '3,"a\rb"']
    out = mapped(ai.write("a.csv", end.join([*rows, ""])), "ABC")
    assert out == "".join(f"{row},{answer}{end}" for row, answer in zip(rows, ["answer", *"ABC"], strict=True))


@pytest.mark.parametrize("indent", [None, 1])
def test_jsonl_output_has_the_users_own_values(ai, indent):
    values = [{"id": 1, "password": "tulipwood9"}, {"id": 2}]
    out = mapped(ai.write("a.json", json.dumps(values, indent=indent)), "AB", "jsonl")
    assert [json.loads(line)["input"] for line in out.splitlines()] == values


def test_text_output_can_be_read_back(ai):
    assert mapped(ai.write("a.txt", "a\nb\n"), ["C:\\new", "C:\new"]) == "C:\\\\new\nC:\\new\n"


def test_every_property_of_a_combined_schema_has_a_column(ai):
    schema = {
        "$defs": {"base": {"properties": {"a": {}}, "allOf": [{"$ref": "#/$defs/base"}]}},
        "allOf": [{"$ref": "#/$defs/base"}, {"properties": {"b": {}}}],
        "oneOf": [{"properties": {"b": {}}}, {"properties": {"c": {}}}],
    }
    assert mapped(ai.write("a.csv", "id\n1\n"), [{"a": 2, "b": 3, "c": 4}], schema=schema) == "id,a,b,c\n1,2,3,4\n"


def test_a_file_that_is_also_the_output_is_refused(ai, server):
    ai.write("x.csv", "id\n1\n")
    assert "x.csv is also the output" in ai.sh("ai-map q x.csv > x.csv", status=2).err


JOINED = "Sales\n\nid,debit,credit\n,EUR,EUR\n1,10,0\n2,20,0\nSales\n\ncredit,id,debit\n5,3,30\nEnd of report\n"


def test_only_the_rows_of_joined_files_are_asked_about_and_they_come_back_under_one_header(ai, server):
    out = ai("map", "is {debit} much?", ai.write("a.csv", JOINED)).out
    assert out == "Sales\n\nid,debit,credit,answer\n,EUR,EUR,\n1,10,0,ok\n2,20,0,ok\n3,30,5,ok\nEnd of report,,,\n"
    assert sorted(request.texts[-1].split('"')[1] for request in server.requests) == ["10", "20", "30"]


def test_a_match_is_printed_under_its_own_header(ai, server):
    server.default = "yes"
    out = ai("grep", "q", ai.write("a.csv", JOINED)).out
    assert out == "Sales\n\nid,debit,credit\n1,10,0\n2,20,0\ncredit,id,debit\n5,3,30\n"
