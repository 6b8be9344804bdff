"""Renders Markdown while it arrives, by appending alone: what has been shown is never drawn again.

A Markdown library needs a whole block before it can draw any of it, so lines are told apart here. rich is loaded at
the first table or code block, which is long after the request has gone.
"""

import re
from typing import TYPE_CHECKING

from aitools.terminal.flow import Flow
from aitools.terminal.highlight import LONGEST_LINE, Highlighter
from aitools.terminal.inline import Inline
from aitools.terminal.safe import visible
from aitools.terminal.screen import BOLD, CYAN, DIM, MAGENTA, PLAIN, UNDERLINE, cells, paint

if TYPE_CHECKING:
    from aitools.terminal.table import Table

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
            return len(line) < LONGEST_LINE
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
            from aitools.terminal.table import Table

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
