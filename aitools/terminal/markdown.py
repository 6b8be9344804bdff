"""This module renders Markdown while it arrives, by appending alone: nothing is ever drawn again."""

import io
import re
from itertools import groupby
from typing import TYPE_CHECKING

from aitools.terminal.console import (
    BLUE,
    BOLD,
    CYAN,
    DIM,
    GREEN,
    ITALIC,
    MAGENTA,
    PLAIN,
    RED,
    STRUCK,
    UNDERLINE,
    YELLOW,
    Style,
    cells,
    has_colour,
    paint,
    visible,
)

if TYPE_CHECKING:
    from rich.console import JustifyMethod
    from rich.table import Table as Grid
    from rich.text import Text

_LONGEST_WORD = 32  # with this much room left, a word is shown before its end is known
# Spaces, a character of a script that is written without spaces, or a word.
_PIECE = r"([ \t]+)|([^\x00-\u2e7f])|[\x00-\x08\n-\x1f!-\u2e7f]+"

Span = tuple[str, Style]

_LONGEST = 300  # characters to wait for a closing mark

_OPENING = re.compile(r"`+|(?<![^\s(\[\"'\u2013\u2014\u201c\u3000-\u9fff\uff00-\uffef])(?:\*+|~+|\[)")
_CODE = re.compile(r"(`+)(?!`)(.+?)(?<!`)\1(?!`)")
_LINK = re.compile(r"\[([^\[\]]+)\]\((?=[^\s()]*[:/.#])((?:[^\s()]|\([^\s()]*\))+)\)")
_LINK_START = re.compile(r"\[[^\[\]]*(?:\](?:\(\S*)?)?")
_EMPHASIS = re.compile(r"(\*{1,3}|~~)(?![\s*~/.,)])(.+?)(?<![\s*~/\\(])\1(?![*~/A-Za-z0-9_])")
_EMPHASIS_START = re.compile(r"~|(?:\*{1,3}|~~)(?:[^\s*~/.,)].*)?")
_INLINE_STYLES = {"*": ITALIC, "**": BOLD, "***": BOLD + ITALIC, "~~": STRUCK}

_LONGEST_LINE = 500  # a longer one is data rather than code, and some lexers take quadratic time

_CODE_STYLES = {  # by the start of a token's type; the first that fits wins
    "Comment.Preproc": MAGENTA,
    "Comment": DIM,
    "Keyword": MAGENTA,
    "Operator.Word": MAGENTA,
    "Literal.String": GREEN,
    "Literal.Number": YELLOW,
    "Name.Builtin": CYAN,
    "Name.Variable": CYAN,
    "Name.Attribute": CYAN,
    "Name.Tag": CYAN,
    "Name.Decorator": YELLOW,
    "Name.Function": BOLD + BLUE,
    "Name.Class": BOLD + BLUE,
    "Generic.Inserted": GREEN,
    "Generic.Deleted": RED,
    "Generic.Subheading": CYAN,
    "Generic.Heading": BOLD,
    "Generic.Prompt": DIM,
}

_SAMPLE_ROWS = 10  # are held back to size the columns by; later rows appear as they come
_NARROWEST = 8
_BETWEEN = 3
_CELL_PIECE = r"\\\||`[^`]*`|."

_LONGEST_MARKS = 200
_LONGEST_ROW = 10_000
_BAR, _BULLET, _DASH = "\u2502", "\u2022", "\u2500"

_ONLY_MARKS = re.compile(r"[\s>#*+_`~\d.)-]*")
_BEFORE_FENCE = r"([ \t>]*(?:(?:[-*+]|\d+[.)]) +)?)"
_NEEDS_WHOLE_LINE = re.compile(_BEFORE_FENCE + r"(?:```|~~~)|[ \t]*\|")
_FENCE = re.compile(_BEFORE_FENCE + r"(`{3,}(?!.*`)|~{3,}(?!.*~))(.*)")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *")
_TABLE_RULE = re.compile(r"[ \t]*(?:\| *:?-+:? *)+\|?[ \t]*")
_MARKS = re.compile(r"(?P<quote>(?: {0,3}>(?: |$))*)(?P<indent>[ \t]*)(?P<mark>(?:[-*+]|\d{1,9}[.)]|#{1,6}) +(?=\S))?")


class Flow:
    """`first` starts the line and `hanging` each further row; both take `indent` columns.

    A word that is too long for a row is left to the terminal, so that a path or URL can be copied whole.
    Unless `eager`, every word waits until it is known to fit.
    """

    def __init__(self, width: int, first: str = "", hanging: str = "", indent: int = 0, *, eager: bool = True) -> None:
        self._width = width
        self._ample = _LONGEST_WORD if eager else width + 1
        self._hanging, self._indent = (hanging, indent) if indent <= width // 2 else ("", 0)
        self._column = indent
        self._ready: list[tuple[str, Style]] = [(first, PLAIN)]
        self._held: list[tuple[str, Style]] = []  # spaces, then the start of a word that may not fit after them
        self._gap = self._word = 0
        self._is_placed = False  # whether the current word already has its row

    def add(self, text: str, style: Style = PLAIN) -> str:
        """Take more text, and give what can be shown now."""
        for match in re.finditer(_PIECE, text):
            spaces, alone = match.groups()
            is_wide = alone and cells(alone) > 1
            if spaces or is_wide:
                self._end_word()
            if spaces:
                self._held.append((spaces.replace("\t", "    "), style))
                self._gap += len(self._held[-1][0])
                continue
            self._held.append((match[0], style))
            self._word += cells(match[0])
            self._place()
            if is_wide:
                self._end_word()
        return self._take()

    def end(self) -> str:
        self._end_word()
        return self._take() + "\n"

    def _place(self) -> None:
        room = self._width - self._column - self._gap
        if self._is_placed or room >= self._ample or self._column == self._indent:
            self._release()
        elif self._word > room:
            self._ready.append(("\n" + self._hanging, PLAIN))
            self._held = [piece for piece in self._held if piece[0].strip(" ")]
            self._column, self._gap = self._indent, 0
            self._release()

    def _end_word(self) -> None:
        if self._word:
            self._release()
        self._is_placed = False

    def _release(self) -> None:
        self._ready += self._held
        self._column += self._gap + self._word
        if self._column > self._width:
            self._column = (self._column - 1) % self._width + 1
        self._held, self._gap, self._word, self._is_placed = [], 0, 0, True

    def _take(self) -> str:
        ready, self._ready = self._ready, []
        runs = groupby(ready, key=lambda piece: piece[1])
        return "".join(paint("".join(text for text, _ in run), style) for style, run in runs)


def wrap(text: str, width: int) -> list[str]:
    """The rows of a text that is all there."""
    flow = Flow(width, eager=False)
    return (flow.add(text) + flow.end()).split("\n")[:-1]


# Markdown within a line: code, emphasis and links.
#
# This is stricter than CommonMark, because answers are full of globs, paths and markup: a mark is taken away only where
# it can be nothing else. Underscores, backslashes, HTML and entities are always text, and a link shows its target.


class Inline:
    """One line's text, which may come in pieces."""

    def __init__(self, style: Style = PLAIN) -> None:
        self._style = style
        self._text = " "  # the last character that was dealt with, then what is held back

    def feed(self, text: str, *, last: bool = False) -> list[Span]:
        """The spans that are now certain."""
        text, done = self._text + text, 1
        spans: list[Span] = []
        while opening := _OPENING.search(text, done):
            start = opening.start()
            spans.append((text[done:start], self._style))
            ahead = text[start : start + _LONGEST]
            may_grow = not last and len(ahead) < _LONGEST
            whole = {"`": _CODE, "[": _LINK}.get(ahead[0], _EMPHASIS).match(ahead)
            if whole and (whole.end() < len(ahead) or (last and len(ahead) < _LONGEST)):
                spans += self._styled(whole)
                done = start + whole.end()
            elif may_grow and (ahead[0] == "`" or _LINK_START.fullmatch(ahead) or _EMPHASIS_START.fullmatch(ahead)):
                self._text = text[start - 1 :]
                return spans
            else:
                spans.append((opening[0], self._style))
                done = opening.end()
        self._text = text[-1]
        return [*spans, (text[done:], self._style)]

    def _styled(self, whole: re.Match[str]) -> list[Span]:
        style = self._style
        if whole.re is _CODE:
            return [(whole[2] if has_colour() else whole[0], style + CYAN)]
        if whole.re is _LINK:
            label, target = whole[1], (whole[2], style + UNDERLINE)
            return (
                [target] if label == whole[2] else [*_parse_inline(label, style), (" (", style), target, (")", style)]
            )
        mark, inner = whole.groups()
        if mark == "*" and " " not in inner:  # as likely a glob, such as *test*
            return [(whole[0], style + ITALIC)]
        spans = _parse_inline(inner, style + _INLINE_STYLES[mark])
        # Many terminals cannot strike text out, and without its marks it would say the opposite.
        return [(mark, style), *spans, (mark, style)] if mark == "~~" else spans


def _parse_inline(text: str, style: Style = PLAIN) -> list[Span]:
    return Inline(style).feed(text, last=True)


class Highlighter:
    def __init__(self, language: str) -> None:
        self._lexer = None
        self._opening = ""  # the line on which a string or comment began that has not ended
        if language and has_colour():
            from rich.syntax import Syntax

            self._lexer = Syntax("", language.lower()).lexer

    def line(self, line: str) -> str:
        """`line`, which ends in a newline, with colours and otherwise exactly as it is."""
        if not self._lexer or len(line) > _LONGEST_LINE:
            return line
        skip, pieces, kind = len(self._opening), [], ""
        for _, token, text in self._lexer.get_tokens_unprocessed(self._opening + line):
            if text[skip:]:
                kind = ".".join(token)
                pieces.append((text[skip:], _style(kind)))
            skip = max(0, skip - len(text))
        is_open = kind.startswith(("Literal.String", "Comment.Multiline"))
        self._opening = (self._opening or line) if is_open else ""
        if "".join(text for text, _ in pieces) != line:  # some lexers drop or add text
            return line
        return "".join(paint(text.removesuffix("\n"), style) for text, style in pieces) + "\n"


def _style(kind: str) -> Style:
    return next((style for start, style in _CODE_STYLES.items() if kind.startswith(start)), PLAIN)


class Table:
    def __init__(self, header: str, rule: str, width: int) -> None:
        from rich.console import Console

        self._console = Console(file=io.StringIO(), width=width, height=1, force_terminal=True, color_system="standard")
        self._header = _row(header, BOLD)
        self._justify = dict(enumerate(_justify(cell.plain) for cell in _row(rule, PLAIN)))
        self._rows: list[list[Text]] = []
        self._wanted: list[int] = []
        self._has_begun = False

    def add(self, line: str) -> str:
        self._rows.append(_row(line, PLAIN))
        return self.flush() if self._has_begun or len(self._rows) >= _SAMPLE_ROWS else ""

    def flush(self) -> str:
        """Draw the rows that were held back."""
        from rich.text import Text

        rows, self._rows = self._rows, []
        if self._has_begun and not rows:
            return ""
        for row in (self._header, *rows):
            self._wanted += [2] * (len(row) - len(self._wanted))
            self._wanted[: len(row)] = map(max, self._wanted, (cell.cell_len for cell in row))
        self._header += [Text()] * (len(self._wanted) - len(self._header))
        widths = _share(self._wanted, self._console.width - _BETWEEN * (len(self._wanted) - 1))
        with self._console.capture() as drawn:
            self._console.print(self._grid(rows, widths) if widths else self._records(rows), crop=False)
        self._has_begun = True
        return "".join(line.rstrip(" ") + "\n" for line in drawn.get().removesuffix("\n").split("\n"))

    def _grid(self, rows: "list[list[Text]]", widths: list[int]) -> "Grid":
        from rich import box
        from rich.table import Table as Grid

        grid = Grid(box=box.MINIMAL, show_edge=False, pad_edge=False, show_header=not self._has_begun, header_style="")
        for index, (title, width) in enumerate(zip(self._header, widths, strict=True)):
            grid.add_column(title, width=width, justify=self._justify.get(index, "left"), overflow="fold")
        for row in rows:
            grid.add_row(*row)
        return grid

    def _records(self, rows: "list[list[Text]]") -> "Text":
        """With too many columns for the terminal, each cell gets a line."""
        from rich.text import Text

        lines = []
        for row in rows or [[]]:
            filled = row + [Text()] * (len(self._header) - len(row))
            lines += [*(title + ": " + cell for title, cell in zip(self._header, filled, strict=True)), Text()]
        return Text("\n").join(lines)


def _row(line: str, style: Style) -> "list[Text]":
    from rich.text import Text

    cells: list[list[str]] = [[]]
    for piece in re.findall(_CELL_PIECE, line.strip().removeprefix("|")):
        if piece == "|":
            cells.append([])
        else:
            cells[-1].append(piece.replace("\\|", "|"))
    texts = ("".join(pieces).strip().replace("\t", " ") for pieces in (cells if cells[-1] else cells[:-1]))
    return [Text.from_ansi("".join(paint(*span) for span in _parse_inline(text, style))) for text in texts]


def _justify(rule: str) -> "JustifyMethod":
    return "left" if not rule.endswith(":") else "center" if rule.startswith(":") else "right"


def _share(wanted: list[int], room: int) -> list[int] | None:
    """Narrow the widest columns until all fit. None if that would leave them unreadable."""
    for most in range(max(room, 0), _NARROWEST - 1, -1):
        if sum(min(width, most) for width in wanted) <= room:
            return [min(width, most) for width in wanted]
    return None


# Renders Markdown while it arrives, by appending alone: what has been shown is never drawn again.
#
# A Markdown library needs a whole block before it can draw any of it, so lines are told apart here. rich is loaded at
# the first table or code block, which is long after the request has gone.


class Renderer:
    """`feed` and `end` return text for the terminal, in which the only control sequences are our own styles."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._return = ""  # a carriage return whose line feed may be in the next piece
        self._line = ""  # the start of a line whose kind is not known yet
        self._prose: tuple[Inline, Flow] | None = None
        self._is_verbatim = False  # the rest of this line is shown as it comes
        self._code: tuple[re.Pattern[str], Highlighter] | None = None  # the closing fence, and the colours
        self._header: str | None = None  # a line that starts a table if a rule follows
        self._table: Table | None = None
        self._in_list = False

    def feed(self, text: str) -> str:
        text = self._return + text
        self._return = "\r" if text.endswith("\r") else ""
        *lines, rest = visible(text.removesuffix("\r")).split("\n")
        return "".join([*(self._add(line, ends=True) for line in lines), self._add(rest, ends=False)])

    def end(self) -> str:
        """All that was held back, up to the end of a line."""
        is_open = self._line or self._prose or self._is_verbatim or self._return
        return (self._add(visible(self._return), ends=True) if is_open else "") + self._end_table()

    def _add(self, text: str, *, ends: bool) -> str:
        if self._is_verbatim:
            self._is_verbatim = not ends
            return text + "\n" * ends
        if self._prose:
            inline, flow = self._prose
            self._prose = None if ends else self._prose
            return "".join(flow.add(*span) for span in inline.feed(text, last=ends)) + (flow.end() if ends else "")
        self._line += text
        if not ends and self._must_wait():
            return ""
        line, self._line = self._line, ""
        if self._code:
            return self._code_line(line, *self._code) if ends else self._verbatim(line, ends)
        if ends and line.lstrip().startswith("|"):
            return self._table_line(line)
        return self._end_table() + ((ends and self._divider(line)) or self._begin(line, ends))

    def _must_wait(self) -> bool:
        line = self._line
        if self._code:
            return len(line) < _LONGEST_LINE
        if _NEEDS_WHOLE_LINE.match(line):
            return len(line) < _LONGEST_ROW
        return len(line) <= _LONGEST_MARKS and bool(_ONLY_MARKS.fullmatch(line))

    def _begin(self, line: str, ends: bool) -> str:
        marks = _MARKS.match(line)
        assert marks
        quote, indent, mark = f"{_BAR} " * marks["quote"].count(">"), marks["indent"].expandtabs(4), marks["mark"] or ""
        if line.strip():
            self._in_list = bool(mark and mark[0] != "#" and len(indent) < 4) or (self._in_list and bool(indent))
        if len(indent) >= 4 and not (self._in_list or quote):
            return self._verbatim(line, ends)
        style = PLAIN
        if mark.startswith("#"):
            style, mark = BOLD + MAGENTA + (UNDERLINE if mark.count("#") == 1 else PLAIN), ""
        elif mark.startswith(("-", "*")):
            mark = _BULLET + mark[1:]
        margin = paint(quote, DIM) + indent
        flow = Flow(self._width, margin + paint(mark, CYAN), margin + " " * len(mark), len(quote + indent + mark))
        self._prose = Inline(style), flow
        return flow.add("") + self._add(line[marks.end() :], ends=ends)

    def _verbatim(self, line: str, ends: bool) -> str:
        self._is_verbatim = True
        return self._add(line, ends=ends)

    def _divider(self, line: str) -> str:
        """A rule or the start of a code block, if the line is one."""
        if len(line) <= _LONGEST_MARKS and (fence := _FENCE.fullmatch(line)):
            before, marks, label = fence[1], fence[2], fence[3].strip()
            margin = rf"([ \t{'>' if '>' in before else ''}]{{0,{len(before) + 3}}})"
            self._code = re.compile(rf"{margin}{marks}+\s*"), Highlighter(label.partition(" ")[0])
            return self._rule(before, label)
        return self._rule("", "") if len(line) <= _LONGEST_MARKS and _RULE.fullmatch(line) else ""

    def _rule(self, before: str, label: str) -> str:
        start = f"{_DASH * 2} {label} " if label else _DASH * 3
        return before + paint(start + _DASH * (min(self._width, 80) - cells(before.expandtabs() + start)), DIM) + "\n"

    def _code_line(self, line: str, closing: re.Pattern[str], highlighter: Highlighter) -> str:
        """Code is neither indented nor wrapped, so that it can be copied."""
        if fence := closing.fullmatch(line):
            self._code = None
            return self._rule(fence[1], "")
        return highlighter.line(line + "\n")

    def _table_line(self, line: str) -> str:
        if self._table:
            return self._table.add(line)
        if self._header is not None and _TABLE_RULE.fullmatch(line):
            self._table, self._header = Table(self._header, line, self._width), None
            return ""
        shown, self._header = self._end_table(), line
        return shown

    def _end_table(self) -> str:
        table, header, self._table, self._header = self._table, self._header, None, None
        return table.flush() if table else "" if header is None else header + "\n"


def render(text: str, width: int) -> str:
    renderer = Renderer(width)
    return renderer.feed(text) + renderer.end()
