import random
import re

import pytest
from click import unstyle

from aitools.terminal.console import cells
from aitools.terminal.markdown import Renderer, render

FRAGMENTS = (
    *(
        "word",
        "other",
        "x",
        "42",
        "a/b_c",
        "日本語",
        "é",
        " ",
        " ",
        " ",
        "\n",
        "\n",
        "\n\n",
        "\r\n",
        "\r",
        "\t",
        "    ",
    ),
    *("*", "**", "`", "```", "~~", "~~~", "_", "[", "](", "http://h/p", ")", "<b>", "&#27;", "\\", "|", "!"),
    *("\n# ", "\n- ", "\n1. ", "\n> ", "\n```py\n", "\n```\n", "\n| a | b |\n|---|--:|\n", "\n| ", "\n---\n"),
    *("\x1b[2J", "\x1b]0;t\x07", "\x9b8m", "\u202e"),
)


def plain(text, width=80):
    return unstyle(render(text, width))


def in_pieces(text, chance, width=80):
    renderer, shown = Renderer(width), []
    while text:
        size = chance.randint(1, 7)
        shown.append(renderer.feed(text[:size]))
        text = text[size:]
    return "".join(shown) + renderer.end()


def soups(count=600):
    chance = random.Random(8)
    for _ in range(count):
        yield "".join(chance.choices(FRAGMENTS, k=chance.randint(1, 60))), chance


@pytest.mark.parametrize(
    "text",
    [
        "rm *.log *.tmp and src/**/*.py or **/test/** here",
        "find . -name *test* and a*b*c, 2 * 3 * 4, 2**8 and 3**2",
        "pkg/__init__.py, __main__, _private_ and snake_case_name",
        "def f(*args, **kwargs) and g(*more, **options)",
        "*/5 * * * * run",
        "<div>List<String></div> <!-- note --> <script>x</script>",
        "&amp; &#27;[2J &#x9b; &lt;",
        r"C:\Users\_me\*.txt and \[x\]",
        "table[i](x), [1] and [0](arg)",
        "[label]: https://example.com/a",
        "![alt](https://example.com/a.png)",
        "~/a ~/b and ~~gone~~",
        "#!/bin/sh",
        "+ added",
        "an `open tick and **open bold",
        "| not a table",
        "    indented `code` **as is**",
    ],
)
def test_what_only_looks_like_markup_is_kept(text):
    assert plain(text) == text + "\n"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("## Title", "Title"),
        ("a **b** *c d* ***e*** `f`", "a b c d e f"),
        ("**Note:** use **`**kwargs`** here", "Note: use **kwargs here"),
        ("``a ` b``", "a ` b"),
        ("[docs](https://h/a_(b)) [http://h](http://h)", "docs (https://h/a_(b)) http://h"),
        ("- a\n  * b\n3. c", "• a\n  • b\n3. c"),
        ("> a\n>\n> > b", "│ a\n│ \n│ │ b"),
        ("a\r\nb", "a\nb"),
    ],
)
def test_markup_becomes_style(text, shown):
    assert plain(text) == shown + "\n"


def test_items_wrap_under_their_text_and_long_words_stay_whole():
    url = "https://example.com/" + "a" * 30
    assert plain(f"- one two three four five {url} six", 20) == f"• one two three four\n  five\n  {url} six\n"


def test_wide_characters_wrap_by_the_room_they_take():
    assert [cells(line) for line in plain("語" * 25, 21).splitlines()] == [20, 20, 10]


def test_code_is_coloured_and_otherwise_untouched():
    code = 'def f(*a, **b):\n\t"""One\n\tif two"""\n\n\treturn "' + "x " * 60 + '"  # `c`\n'
    shown = render(f"```python\n{code}```\n**after**", 80)
    assert code in unstyle(shown)
    assert "\x1b[35mdef\x1b[0m" in shown
    assert "\x1b[35mif" not in shown
    assert shown.endswith("\x1b[1mafter\x1b[0m\n")


@pytest.mark.parametrize("opening", ["```", "```nonsense", "~~~sh", "1. ```sh", "````md\n```"])
def test_any_fence_protects_its_content(opening):
    assert "\n# a **b**\n- c\n" in plain(f"{opening}\n# a **b**\n- c\n")


def test_a_table_is_aligned_and_keeps_every_cell():
    shown = plain("| n | 名前 |\n|--:|---|\n| 1 | `a|b` |\n| 22 | c \\| d | extra |")
    assert shown.splitlines() == [" n │ 名前  │", "───┼───────┼──────", " 1 │ a|b   │", "22 │ c | d │ extra"]


@pytest.mark.parametrize("columns", [2, 4, 30])
def test_a_table_fits_the_terminal(columns):
    def row(cell):
        return "|" + f" {cell} |" * columns + "\n"

    shown = plain(row("head") + row("---") + row("Q" * 50) * 15, 60)
    assert max(map(cells, shown.splitlines())) <= 60
    assert shown.count("Q") == 50 * 15 * columns


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        ("", "MARK "),
        ("", "MARK語"),
        ("**never closed ", "MARK "),
        ("[`", "MARK "),
        ("", "- MARK\n"),
        ("```python\n", "MARK = 1\n"),
        ("```json\n", '"MARK", '),
        ("| a |\n|---|\n", "| MARK |\n"),
    ],
)
def test_a_long_block_appears_before_it_ends(start, piece):
    renderer = Renderer(80)
    shown = renderer.feed(start) + "".join(renderer.feed(piece) for _ in range(200))
    assert unstyle(shown).count("MARK") >= 199


def test_where_the_stream_is_cut_makes_no_difference():
    for text, chance in soups():
        assert unstyle(in_pieces(text, chance)) == plain(text), repr(text)


def test_no_letter_or_digit_is_ever_lost():
    for text, chance in soups():
        shown = unstyle(in_pieces(text, chance, width=chance.choice([10, 40, 200])))
        for character in "wxo4日é<&":
            assert shown.count(character) >= text.count(character), repr(text)


def test_our_styles_are_the_only_control_sequences():
    for text, chance in soups():
        shown = re.sub(r"\x1b\[(?:(?:[0-49]|3[1-6]);?)+m", "", in_pieces(text, chance))
        assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", shown), repr(text)


def test_no_color_leaves_out_colours_and_keeps_the_ticks(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    shown = render("# T\n- `a`\n```python\ndef f(): pass\n```\n| `b` |\n|---|\n| c |", 80)
    assert not re.search(r"[\[;]3\d[;m]", shown)
    assert "`a`" in shown
