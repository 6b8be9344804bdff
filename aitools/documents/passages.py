"""A text is cut into passages along its own structure: pages, headings, definitions, paragraphs and lines."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from aitools.core.text import has_mac_line_ends

Numbering = Literal["lines", "pages", "converted"]
"""A place in a file is known by its line or by its page. The lines of converted text are not those of the file."""

_PROSE_CHARACTERS = 400  # This is a few sentences. The ranking joins neighbours where more belongs together.
_CODE_CHARACTERS = 700  # A shorter piece of a function says too little.
_PIECE_CHARACTERS = 1 << 18  # So much is searched for headings at once.
_MAX_TITLE_LENGTH = 100
_PAGE = 0  # This is the level of a page's mark, which is above every heading.

_CODE_SHARE = 0.2  # Files are a source tree if this share of them are code.
_CODE_SUFFIXES = """
    .asm .bash .c .cc .cjs .clj .cpp .cs .cts .cxx .dart .el .erl .ex .exs .f90 .fish .fs .go .groovy .h .hh .hpp .hs
    .java .jl .js .jsx .kt .kts .lisp .lua .m .mjs .ml .mm .mts .nim .php .pl .pm .proto .ps1 .py .pyi .pyx .r .rb .rs
    .scala .scm .sh .sol .sql .svelte .swift .tf .ts .tsx .v .vue .zig .zsh
"""
CODE_SUFFIXES = frozenset(_CODE_SUFFIXES.split())

# Each pattern begins with a line end, which lets the search skip from line to line.
_DEFINITION = r"""(?x)\n(?P<indent>[ \t]{0,8}+)(?=[a-zA-Z_\#])(?:
      (?:(?:export|default|pub(?:\(\w+\))?|public|private|protected|internal|static|final|abstract|sealed|open|data
           |async|unsafe|local|typedef)[ ])*+
      (?:def[p]?|class|func|function\*?|fn|fun|sub|module|defmodule|interface|trait|struct|enum|object|type|impl|record)
      [ ](?:\([^()\n]*+\)[ ]|self\.)?(?P<name>[^\W\d][\w:$]*+)(?![ ][a-z]++[ ][a-z]++[ ])   # def name, func (r *T) Name
    | (?<=\n)(?:export[ ])?(?:const|let|var)[ ](?P<constant>[\w$]++)[^=\n]{0,40}+=        # const name =
    | (?<=\n)(?:\#define[ ]|(?=[A-Z_0-9]++(?::[^=\n]++)?[ ]?=))(?P<capitals>\w++)         # NAME =, #define NAME
    | (?:(?<=\n)|(?=public[ ]|private[ ]|protected[ ]|static[ ]))                          # int name(int x) {
      (?:[\w:<>,*&\[\]]++[ ]){0,6}+\**+(?P<function>[\w:]++)\([^;\n]*+(?:(?<=\{)|(?<=\))(?=\r?\n[ \t]*+\{))
)"""
_HEADING = r"""(?x)\n(?:
      (?P<fence>```)
    | (?P<hashes>\#{1,6})[ ]+(?P<markdown>\S.*)
    | [ ]?(?P<signs>(?:=[ ]?){1,6})(?P<wiki>[^=\s][^=\n]*+)(?:=[ ]?)++(?=\r?\n)            # == Title ==
    | commit[ ](?P<commit>[0-9a-f]{7,12})[0-9a-f]*+.*+(?=(?:(?:\n\w.*+){1,6}\n\n[ ]{4}(?P<subject>.*+))?)
    | diff[ ]--(?:git[ ].*[ ]"?b/|cc[ ])(?P<changed>.*)
    | (?P<underlined>[\w`:].{2,99}+)\n(?P<rule>={3,}|-{3,}|~{3,}|\^{3,}|\*{3,})(?=\r?\n)
    | (?P<capitals>[A-Z][A-Z ,&/-]{2,60}+)(?=\r?\n)                                        # a section of a man page
    | (?<=\n\n)[ ]{3}(?P<indented>[A-Z][^\n.]{2,60}+)(?=\r?\n[ ]{4})                       # and its subsection
    | (?P<number>\d{1,2}(?:\.\d{1,2}){1,3})\.?[ ]+(?P<numbered>[A-Z][^\n.]{2,70}+)(?=\r?\n) # 3.2 Title
)"""
_FIRST_WORD = re.compile(r"(?m)^([ \t]*+)\w")
_PAGE_MARK = r"\n\[page (\d+)(?:\]|: no text)"
_LEVELS = {"commit": 1, "capitals": 1, "changed": 2, "indented": 2}
_RULES = "*=-~^"  # Underlines usually rank in this order.
_SENTENCE_ENDS = (". ", "\u3002", "? ", "! ", "; ", ";", "},", " ", "\uff0c", ",")


class FileSection(NamedTuple):
    """A FileSection is what a heading begins. In source code it is a definition, and in a diff a commit or a file."""

    level: int
    title: str


class FilePassage(NamedTuple):
    """A FilePassage is a stretch of a file. Those of one file, joined, are its text."""

    line: int
    page: int  # This is 0 in a file that has no pages.
    section: str  # These are the titles of the sections that it begins in, outermost first and a line for each.
    text: str
    headings: tuple[tuple[int, FileSection], ...] = ()  # These begin in it, each at the given line.

    @property
    def last_line(self) -> int:
        return self.line + self.text.count("\n", 0, -1)


def is_code(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in CODE_SUFFIXES


def is_source_tree(names: Sequence[str]) -> bool:
    return len(names) > 1 and sum(map(is_code, names)) >= _CODE_SHARE * len(names)


def passages(name: str, numbering: Numbering, blocks: Iterable[str]) -> Iterator[FilePassage]:
    """Yield the passages of a file, whose text comes in blocks."""
    cutter = _Cutter(is_code(name), has_pages=numbering == "pages")
    for piece in _pieces(blocks):
        yield from cutter.cut(piece)


def _pieces(blocks: Iterable[str]) -> Iterator[str]:
    """Join blocks into long pieces, whose lines all end in a newline."""
    held, is_mac = "", None
    for block in blocks:
        if is_mac is None:
            is_mac = "\r" in block and has_mac_line_ends(block)
        held += block.replace("\r", "\n") if is_mac else block
        if len(held) > _PIECE_CHARACTERS:
            yield held.replace("\r\n", "\n")
            held = ""
    yield held.replace("\r\n", "\n")


class _Cutter:
    """A _Cutter cuts the pieces of one file, and knows the line, the page and the sections that it has reached."""

    def __init__(self, is_code: bool, *, has_pages: bool) -> None:
        self._is_code, self._has_pages = is_code, has_pages
        self._size = _CODE_CHARACTERS if is_code else _PROSE_CHARACTERS
        self._line, self._page, self._marked_pages = 1, 0, 0
        self._open: list[FileSection] = []
        self._section = ""
        self._is_fenced = False

    def cut(self, text: str) -> Iterator[FilePassage]:
        marks = sorted([*self._pages(text), *(_definitions(text) if self._is_code else self._headings(text))])
        marks.reverse()
        start = 0
        while start < len(text):
            end = self._end(text, start, marks)
            if self._is_code and (first := _FIRST_WORD.search(text, start, end)):
                self._leave(len(first[1]) + 1)
            section, headings = self._section, []
            while marks and marks[-1][0] < end:
                offset, heading = marks.pop()
                self._enter(heading)
                section = self._section if offset == start else section
                if heading.level != _PAGE:
                    headings.append((self._line + text.count("\n", start, offset), heading))
            yield FilePassage(self._line, self._page, section, text[start:end], tuple(headings))
            self._line += text.count("\n", start, end)
            start = end

    def _end(self, text: str, start: int, marks: list[tuple[int, FileSection]]) -> int:
        """Return where a passage ends: at the next page, at a heading unless it would be tiny, or at a pause."""
        most = start + 2 * self._size
        for offset, heading in reversed(marks):
            if offset > most:
                break
            if offset > start + (0 if heading.level == _PAGE else self._size // 3):
                return offset
        return len(text) if len(text) <= most else _pause(text, start + self._size * 2 // 3, most)

    def _enter(self, heading: FileSection) -> None:
        if heading.level == _PAGE:
            self._page += 1
            return
        self._leave(heading.level)
        self._open.append(heading)
        self._section = f"{self._section}\n{heading.title}" if self._open[1:] else heading.title

    def _leave(self, level: int) -> None:
        """End the sections of this level and below. In code, any line does so that is indented no further."""
        while self._open and self._open[-1].level >= level:
            self._open.pop()
            self._section = self._section.rpartition("\n")[0]

    def _pages(self, text: str) -> Iterator[tuple[int, FileSection]]:
        for found in re.finditer(_PAGE_MARK, "\n" + text) if self._has_pages else ():
            if int(found[1]) == self._marked_pages + 1:  # Any other is part of a page's own text.
                self._marked_pages += 1
                yield found.start(), FileSection(_PAGE, "")

    def _headings(self, text: str) -> Iterator[tuple[int, FileSection]]:
        for found in re.finditer(_HEADING, "\n" + text):
            if found["fence"]:
                self._is_fenced = not self._is_fenced
            elif not self._is_fenced:
                level, title = _heading(found)
                yield found.start(), FileSection(level, title.strip()[:_MAX_TITLE_LENGTH])


def _heading(found: re.Match[str]) -> tuple[int, str]:
    if found["hashes"]:
        return len(found["hashes"]), found["markdown"]
    if found["signs"]:
        return found["signs"].count("="), found["wiki"]
    if found["rule"]:
        return _RULES.index(found["rule"][0]) + 1, found["underlined"]
    if found["number"]:
        return found["number"].count(".") + 1, f"{found['number']} {found['numbered']}"
    if found["commit"]:
        return _LEVELS["commit"], f"{found['commit']} {found['subject'] or ''}"
    assert found.lastgroup
    return _LEVELS[found.lastgroup], found[found.lastgroup]


def _definitions(text: str) -> Iterator[tuple[int, FileSection]]:
    for found in re.finditer(_DEFINITION, "\n" + text):
        name = found["name"] or found["constant"] or found["capitals"] or found["function"]
        yield _with_comments(text, found.start()), FileSection(len(found["indent"]) + 1, name.rstrip(":"))


def _with_comments(text: str, start: int) -> int:
    """Return the start of the comments and decorators that stand right above the line at `start`."""
    while start:
        above = text.rfind("\n", 0, start - 1) + 1
        if not text[above:start].lstrip().startswith(("#", "//", "/*", "*", "@", "--")):
            break
        start = above
    return start


def _pause(text: str, least: int, most: int) -> int:
    """Return the end of the first paragraph between two offsets, or else of a line, a sentence or a word."""
    for mark in ("\n\n", "\n", *_SENTENCE_ENDS):
        if (at := text.find(mark, least, most)) >= 0:
            return at + len(mark)
    # This does not cut through a name or a placeholder, unless there is nothing else.
    sign = re.compile(r"[^0-9A-Za-z_]").search(text, least, most)
    return sign.end() if sign else most
