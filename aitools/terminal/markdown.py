"""Markdown is rendered while it arrives, only by appending: what has been shown is never drawn again.

A Markdown library needs a whole block before it can draw any of it, so the Renderer classifies each line itself, and
holds text back only until its meaning is certain. Inline styles the prose and Flow wraps it. rich draws tables and
colours code, and is imported only when one of those appears.
"""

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

_AMPLE_ROOM = 32  # With this much room left in a row, a word is shown before its end is known.
# A piece is a run of spaces, one character of a script that is written without spaces, or a word.
_PIECE = r"([ \t]+)|([^\x00-\u2e7f])|[\x00-\x08\n-\x1f!-\u2e7f]+"

Span = tuple[str, Style]

_MAX_SPAN_LENGTH = 300  # We wait this long for a closing mark, and then show the opening one as text.

_OPENING = re.compile(
    r"""
    `+                                                             # Code may open anywhere.
    | (?<![^\s(\["'\u2013\u2014\u201c\u3000-\u9fff\uff00-\uffef])  # After a space, bracket, quote, dash or CJK text,
      (?:\*+|~+|\[)                                                # so may emphasis or a link.
    """,
    re.VERBOSE,
)
_CODE = re.compile(r"(`+)(?!`)(.+?)(?<!`)\1(?!`)")
_LINK = re.compile(
    r"""
    \[ ([^\[\]]+) \]                  # [the docs]
    \( (?=[^\s()]*[:/.\#])            # The target must look like an address, unlike that of handlers[0](event).
    ((?:[^\s()]|\([^\s()]*\))+) \)    # (https://example.com/Python_(language))
    """,
    re.VERBOSE,
)
_LINK_START = re.compile(r"\[[^\[\]]*(?:\](?:\(\S*)?)?")
_EMPHASIS = re.compile(
    r"""
    (\*{1,3}|~~) (?![\s*~/.,)])    # The mark opens, as in **bold**, but not in *.py or **/src.
    (.+?)
    (?<![\s*~/\\(]) \1             # The same mark closes, but not in src/* or count(*),
    (?![*~/A-Za-z0-9_])            # and not inside a word or path.
    """,
    re.VERBOSE,
)
_EMPHASIS_START = re.compile(r"~|(?:\*{1,3}|~~)(?:[^\s*~/.,)].*)?")
_INLINE_STYLES = {"*": ITALIC, "**": BOLD, "***": BOLD + ITALIC, "~~": STRUCK}

_MAX_CODE_LINE = 500  # A longer line is data rather than code, and some lexers take quadratic time on it.

_CODE_STYLES = {  # A token takes the style of the first key with which its Pygments type starts.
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

_SAMPLE_ROWS = 10  # This many rows are held back to size a table's columns. Later rows appear as they come.
_MIN_COLUMN_WIDTH = 8  # Text that is wrapped any narrower is unreadable.
_COLUMN_GAP = len(" | ")
_CELL_PIECE = r"\\\||`[^`]*`|."  # An escaped bar and a span of code are single pieces, so their bars end no cell.

# These limits keep an endless line from being held back for ever.
_MAX_MARKS_LENGTH = 200  # for a fence, a rule, or the marks before a line's text
_MAX_ROW_LENGTH = 10_000  # for a table's row
_CODE_INDENT = 4  # Outside a list or quote, a line that is indented this far is code.
_MAX_RULE_WIDTH = 80
_BAR, _BULLET, _DASH = "\u2502", "\u2022", "\u2500"

_ONLY_MARKS = re.compile(r"[\s>#*+_`~\d.)-]*")
_BEFORE_FENCE = r"([ \t>]*(?:(?:[-*+]|\d+[.)]) +)?)"
_NEEDS_WHOLE_LINE = re.compile(_BEFORE_FENCE + r"(?:```|~~~)|[ \t]*\|")
_FENCE = re.compile(_BEFORE_FENCE + r"(`{3,}(?!.*`)|~{3,}(?!.*~))(.*)")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *")
_TABLE_RULE = re.compile(r"[ \t]*(?:\| *:?-+:? *)+\|?[ \t]*")
_MARKS = re.compile(  # These come before a line's text, as in ">   1. text".
    r"""
    (?P<quote> (?:[ ]{0,3} > (?:[ ]|$))* )
    (?P<indent> [ \t]* )
    (?P<mark> (?:[-*+] | \d{1,9}[.)] | \#{1,6}) [ ]+ (?=\S) )?    # a bullet, a number or a heading
    """,
    re.VERBOSE,
)


class Flow:
    """A Flow wraps one line of text as it arrives.

    `first` starts the first row and `hanging` each further one, and both take `indent` columns. A word that is too long
    for a row is left to the terminal, so that a path or URL can be copied whole. Unless `eager`, every word waits until
    it is known to fit.
    """

    def __init__(self, width: int, first: str = "", hanging: str = "", indent: int = 0, *, eager: bool = True) -> None:
        self._width = width
        self._ample = _AMPLE_ROOM if eager else width + 1
        self._hanging, self._indent = (hanging, indent) if indent <= width // 2 else ("", 0)
        self._column = indent
        self._ready: list[Span] = [(first, PLAIN)]
        self._held: list[Span] = []  # spaces, then the start of a word that may not fit after them
        self._gap = self._word = 0  # the widths of the held spaces and of the held word
        self._has_row = False  # whether the current word already has its row

    def add(self, text: str, style: Style = PLAIN) -> str:
        """Take more text, and return what can be shown now."""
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
            self._fit_word()
            if is_wide:
                self._end_word()
        return self._take()

    def end(self) -> str:
        self._end_word()
        return self._take() + "\n"

    def _fit_word(self) -> None:
        """Release the held word on this row or on a new one, or keep holding it if it may yet fit."""
        room = self._width - self._column - self._gap
        if self._has_row or room >= self._ample or self._column == self._indent:
            self._release()
        elif self._word > room:
            self._ready.append(("\n" + self._hanging, PLAIN))
            self._held = [piece for piece in self._held if piece[0].strip(" ")]
            self._column, self._gap = self._indent, 0
            self._release()

    def _end_word(self) -> None:
        if self._word:
            self._release()
        self._has_row = False

    def _release(self) -> None:
        """Make the held text ready to show, and advance the column."""
        self._ready += self._held
        self._column += self._gap + self._word
        if self._column > self._width:  # The terminal has wrapped a long word.
            self._column = (self._column - 1) % self._width + 1
        self._held, self._gap, self._word, self._has_row = [], 0, 0, True

    def _take(self) -> str:
        ready, self._ready = self._ready, []
        runs = groupby(ready, key=lambda piece: piece[1])
        return "".join(paint("".join(text for text, _ in run), style) for style, run in runs)


def wrap(text: str, width: int) -> list[str]:
    """Wrap a complete text into rows."""
    flow = Flow(width, eager=False)
    return (flow.add(text) + flow.end()).split("\n")[:-1]


class Inline:
    """Inline styles the code, emphasis and links in one line, which may arrive in pieces.

    It is stricter than CommonMark, because answers are full of globs, paths and markup: a mark is removed only where it
    can be nothing else. Underscores, backslashes, HTML and entities are always text, and a link shows its target.
    """

    def __init__(self, style: Style = PLAIN) -> None:
        self._style = style
        self._text = " "  # the last character that was dealt with, then what is held back

    def feed(self, text: str, *, last: bool = False) -> list[Span]:
        """Take more text, and return the spans whose style is now certain. `last` marks the end of the line."""
        text, done = self._text + text, 1
        spans: list[Span] = []
        while opening := _OPENING.search(text, done):
            start = opening.start()
            spans.append((text[done:start], self._style))
            ahead = text[start : start + _MAX_SPAN_LENGTH]
            may_grow = not last and len(ahead) < _MAX_SPAN_LENGTH
            whole = {"`": _CODE, "[": _LINK}.get(ahead[0], _EMPHASIS).match(ahead)
            # A match is certain only once the next character is known, since that may extend the closing mark.
            if whole and (whole.end() < len(ahead) or (last and len(ahead) < _MAX_SPAN_LENGTH)):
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
            if label == whole[2]:
                return [target]
            return [*_parse_inline(label, style), (" (", style), target, (")", style)]
        mark, inner = whole.groups()
        if mark == "*" and " " not in inner:  # This may be a glob, such as *test*, so its marks stay.
            return [(whole[0], style + ITALIC)]
        spans = _parse_inline(inner, style + _INLINE_STYLES[mark])
        # Many terminals cannot strike text out, and without its marks it would say the opposite.
        return [(mark, style), *spans, (mark, style)] if mark == "~~" else spans


def _parse_inline(text: str, style: Style = PLAIN) -> list[Span]:
    return Inline(style).feed(text, last=True)


class Highlighter:
    """A Highlighter colours a code block one line at a time."""

    def __init__(self, language: str) -> None:
        self._lexer = None
        self._opening = ""  # the line on which a string or comment began that has not ended
        if language and has_colour():
            from rich.syntax import Syntax

            self._lexer = Syntax("", language.lower()).lexer

    def line(self, line: str) -> str:
        """Add colours to a line that ends in a newline, and change nothing else."""
        if not self._lexer or len(line) > _MAX_CODE_LINE:
            return line
        # The line that opened a string or comment is lexed again first, which puts the lexer into the right state.
        skip, pieces, token_type = len(self._opening), [], ""
        for _, token, text in self._lexer.get_tokens_unprocessed(self._opening + line):
            if text[skip:]:
                token_type = ".".join(token)
                pieces.append((text[skip:], _token_style(token_type)))
            skip = max(0, skip - len(text))
        is_open = token_type.startswith(("Literal.String", "Comment.Multiline"))
        self._opening = (self._opening or line) if is_open else ""
        if "".join(text for text, _ in pieces) != line:  # Some lexers drop or add text.
            return line
        return "".join(paint(text.removesuffix("\n"), style) for text, style in pieces) + "\n"


def _token_style(token_type: str) -> Style:
    return next((style for start, style in _CODE_STYLES.items() if token_type.startswith(start)), PLAIN)


class Table:
    """A Table draws a Markdown table as its rows arrive, with the columns sized by the rows seen so far."""

    def __init__(self, header: str, rule: str, width: int) -> None:
        from rich.console import Console

        self._console = Console(file=io.StringIO(), width=width, height=1, force_terminal=True, color_system="standard")
        self._header = _row(header, BOLD)
        self._justify = dict(enumerate(_justify(cell.plain) for cell in _row(rule, PLAIN)))
        self._rows: list[list[Text]] = []
        self._wanted: list[int] = []  # the width of each column's widest cell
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
        widths = _fit_widths(self._wanted, self._console.width - _COLUMN_GAP * (len(self._wanted) - 1))
        with self._console.capture() as drawn:
            self._console.print(self._grid(rows, widths) if widths else self._vertical(rows), crop=False)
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

    def _vertical(self, rows: "list[list[Text]]") -> "Text":
        """Put each cell on a line of its own, for a table that has too many columns for the terminal."""
        from rich.text import Text

        lines = []
        for row in rows or [[]]:
            filled = row + [Text()] * (len(self._header) - len(row))
            lines += [*(title + ": " + cell for title, cell in zip(self._header, filled, strict=True)), Text()]
        return Text("\n").join(lines)


def _row(line: str, style: Style) -> "list[Text]":
    """Split a table's line into styled cells."""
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
    if not rule.endswith(":"):
        return "left"
    return "center" if rule.startswith(":") else "right"


def _fit_widths(wanted: list[int], room: int) -> list[int] | None:
    """Narrow the widest columns until all fit. Return None if that would leave them unreadable."""
    for limit in range(max(room, 0), _MIN_COLUMN_WIDTH - 1, -1):
        if sum(min(width, limit) for width in wanted) <= room:
            return [min(width, limit) for width in wanted]
    return None


class Renderer:
    """A Renderer turns pieces of Markdown into terminal text, whose only control sequences are our own styles."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._carriage_return = ""  # a carriage return whose line feed may be in the next piece
        self._line = ""  # the start of a line that may yet be prose, code or a table's row
        self._prose: tuple[Inline, Flow] | None = None  # set while a line of prose is open
        self._is_verbatim = False  # true if the rest of this line is shown as it comes
        self._code: tuple[re.Pattern[str], Highlighter] | None = None  # the closing fence, and the colours
        self._header: str | None = None  # a line that starts a table if a rule follows
        self._table: Table | None = None
        self._in_list = False

    def feed(self, text: str) -> str:
        """Take more Markdown, and return what can be shown now."""
        text = self._carriage_return + text
        self._carriage_return = "\r" if text.endswith("\r") else ""
        *lines, rest = visible(text.removesuffix("\r")).split("\n")
        return "".join([*(self._add(line, ends=True) for line in lines), self._add(rest, ends=False)])

    def end(self) -> str:
        """Return all that was held back, and end the line."""
        is_open = self._line or self._prose or self._is_verbatim or self._carriage_return
        return (self._add(visible(self._carriage_return), ends=True) if is_open else "") + self._end_table()

    def _add(self, text: str, *, ends: bool) -> str:
        """Take text within one line, and return what can be shown. `ends` says that a newline follows it."""
        if self._is_verbatim:
            return self._verbatim(text, ends)
        if self._prose:
            return self._add_prose(text, *self._prose, ends=ends)
        self._line += text
        if not ends and self._must_wait():
            return ""
        line, self._line = self._line, ""
        if self._code:
            return self._code_line(line, *self._code) if ends else self._verbatim(line, ends)
        if ends and line.lstrip().startswith("|"):
            return self._table_line(line)
        table = self._end_table()
        divider = self._divider(line) if ends else ""
        return table + (divider or self._begin_line(line, ends))

    def _add_prose(self, text: str, inline: Inline, flow: Flow, *, ends: bool) -> str:
        shown = "".join(flow.add(*span) for span in inline.feed(text, last=ends))
        if not ends:
            return shown
        self._prose = None
        return shown + flow.end()

    def _must_wait(self) -> bool:
        """Tell whether more of the line is needed before any of it can be shown."""
        line = self._line
        if self._code:
            return len(line) < _MAX_CODE_LINE
        if _NEEDS_WHOLE_LINE.match(line):
            return len(line) < _MAX_ROW_LENGTH
        return len(line) <= _MAX_MARKS_LENGTH and bool(_ONLY_MARKS.fullmatch(line))

    def _begin_line(self, line: str, ends: bool) -> str:
        """Start a line of prose with its quote bars, bullet or heading style, or a line of indented code."""
        marks = _MARKS.match(line)
        assert marks
        quote, indent, mark = f"{_BAR} " * marks["quote"].count(">"), marks["indent"].expandtabs(4), marks["mark"] or ""
        if line.strip():  # A blank line does not end a list.
            starts_item = bool(mark) and not mark.startswith("#") and len(indent) < _CODE_INDENT
            self._in_list = starts_item or (self._in_list and bool(indent))
        if len(indent) >= _CODE_INDENT and not (self._in_list or quote):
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

    def _verbatim(self, text: str, ends: bool) -> str:
        """Show this text and the rest of its line unchanged."""
        self._is_verbatim = not ends
        return text + "\n" if ends else text

    def _divider(self, line: str) -> str:
        """Draw a horizontal rule or open a code block, if the line is either. Otherwise return no text."""
        if len(line) <= _MAX_MARKS_LENGTH and (fence := _FENCE.fullmatch(line)):
            before, marks, label = fence[1], fence[2], fence[3].strip()
            # The closing fence may be indented three columns further than the opening one, and may be longer.
            margin = rf"([ \t{'>' if '>' in before else ''}]{{0,{len(before) + 3}}})"
            self._code = re.compile(rf"{margin}{marks}+\s*"), Highlighter(label.partition(" ")[0])
            return self._rule(before, label)
        return self._rule("", "") if len(line) <= _MAX_MARKS_LENGTH and _RULE.fullmatch(line) else ""

    def _rule(self, before: str, label: str) -> str:
        start = f"{_DASH * 2} {label} " if label else _DASH * 3
        room = min(self._width, _MAX_RULE_WIDTH) - cells(before.expandtabs() + start)
        return before + paint(start + _DASH * room, DIM) + "\n"

    def _code_line(self, line: str, closing: re.Pattern[str], highlighter: Highlighter) -> str:
        """Show a line of code, or close its block. Code is neither indented nor wrapped, so it can be copied."""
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
        """Return a table's held rows, or as plain text the held line that turned out to be no header."""
        table, header, self._table, self._header = self._table, self._header, None, None
        if table:
            return table.flush()
        return "" if header is None else header + "\n"


def render(text: str, width: int) -> str:
    renderer = Renderer(width)
    return renderer.feed(text) + renderer.end()
