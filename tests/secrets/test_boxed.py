"""Tables from database shells, whose cells may hold bars and line ends."""

import re

import pytest

from aitools.secrets.masker import Masker

RULE = "+----+-----------+-------------+\n"
MYSQL = RULE + "| id | note      | password    |\n" + RULE
LAST = "|  9 | x         | «swordfish»   |\n" + RULE + "after | it\n"
PSQL = " id |   note    |  password   \n----+-----------+-------------\n"
COLUMNS = "id  note   password            \n--  -----  --------------------\n"
FORMS = {
    "mysql line end": MYSQL + "|  1 | two\nlines | «Hunter2xyzB» |\n" + LAST,
    "mysql empty lines": MYSQL + "|  1 | \n\n$ a\nb   | «Hunter2xyzB» |\n" + LAST,
    "mysql many lines": MYSQL + "|  1 | a\nb\nc\nd\ne | «hunter»      |\n" + LAST,
    "mysql bars and line end": MYSQL + "|  1 | a | b\nc d | «hunter»      |\n" + LAST,
    "mysql like a row": MYSQL + "|  1 | a | ? |\nc | «hunter»      |\n" + LAST,
    "mysql bar begins a line": MYSQL + "|  1 | a\n|       | «hunter»      |\n" + LAST,
    "mysql bar before line end": MYSQL + "|  1 | a | b | \n  | «hunter»      |\n" + LAST,
    "mysql too wide": MYSQL + "|  1 | a longer\nnote than fits | «hunter»      |\n" + LAST,
    "mysql in secret": MYSQL + "|  1 | x         | «Hunter2»\n«xyz» |\n" + LAST,
    "mysql bars": MYSQL + "|  1 | a|b       | «Hunter|xyzC» |\n|  2 | a | b     | «Hunt | xyzC» |\n" + LAST,
    "mysql row cut short": MYSQL + "|  1 | cut\n" + LAST,
    "psql bars": PSQL + "  1 | a | b     | «hunter»\n  2 | x         | «ab|Xk29fjq7»\n  3 | x         | «ab | cd»\n",
    "psql line ends": PSQL + "  1 | one      +| «Hunter2»    +\n    | two       | «xyz»\n  2 | x         | «abc+»\n",
    "psql wrapped": PSQL + "  1 | abcdefghi.| «Hunter2xyzB».\n    |.j         |.«tail»\n",
    "psql expanded": "-[ RECORD 1 ]-----\nnote     | a\npassword | «ab|cd»\n         | «efgh»\nrole     | admin\n",
    "psql names": "    name     | value \n-------------+-------\n db_password | «abcd» +\n             | «efgh»\n",
    "unaligned": "id|note|password\n1|two\nlines|«hunter»\n2|x|«Hunter»|«xyzC»\n3|x|«hunter»\n",
    "sqlite3 table": MYSQL + "| 1  | two       | «Hunter2xyzB» |\n|    | lines     | «tail»        |\n" + RULE + LAST,
    "sqlite3 box": "┌──────┬──────────┐\n│ note │ password │\n├──────┼──────────┤\n│ a |  │ «ab | cd»  │\n",
    "sqlite3 column": COLUMNS
    + "1   two    «Hunter2xyzB»\n    lines  «tail»\n\n2   x      «hunter»\n\nThat is all of them\n",
    "sqlite3 second": "id  note   role\n--  -----  ----\n1   x      boss\n" + COLUMNS + "2   x      «hunter»\n",
}


@pytest.mark.parametrize("end", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_secret_cells_are_masked_whole_and_nothing_else_is(form, end):
    form = form.replace("\n", end)
    text = re.sub("[«»]", "", form)
    masked = Masker().mask(text)
    assert re.sub(r"MASKED_\w{12}", "§", masked) == re.sub("«.*?»", "§", form)
    assert "".join(Masker().stream(text.splitlines(keepends=True))) == masked
    assert Masker().mask(masked) == masked
