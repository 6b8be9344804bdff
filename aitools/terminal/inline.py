"""Markdown within a line: code, emphasis and links.

This is stricter than CommonMark, because answers are full of globs, paths and markup: a mark is taken away only where
it can be nothing else. Underscores, backslashes, HTML and entities are always text, and a link shows its target.
"""

import re

from aitools.terminal.screen import BOLD, CYAN, ITALIC, PLAIN, STRUCK, UNDERLINE, Style, has_colour

Span = tuple[str, Style]

_LONGEST = 300  # characters to wait for a closing mark

_OPENING = re.compile(r"`+|(?<![^\s(\[\"'\u2013\u2014\u201c\u3000-\u9fff\uff00-\uffef])(?:\*+|~+|\[)")
_CODE = re.compile(r"(`+)(?!`)(.+?)(?<!`)\1(?!`)")
_LINK = re.compile(r"\[([^\[\]]+)\]\((?=[^\s()]*[:/.#])((?:[^\s()]|\([^\s()]*\))+)\)")
_LINK_START = re.compile(r"\[[^\[\]]*(?:\](?:\(\S*)?)?")
_EMPHASIS = re.compile(r"(\*{1,3}|~~)(?![\s*~/.,)])(.+?)(?<![\s*~/\\(])\1(?![*~/A-Za-z0-9_])")
_EMPHASIS_START = re.compile(r"~|(?:\*{1,3}|~~)(?:[^\s*~/.,)].*)?")
_STYLES = {"*": ITALIC, "**": BOLD, "***": BOLD + ITALIC, "~~": STRUCK}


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
            return [target] if label == whole[2] else [*parse(label, style), (" (", style), target, (")", style)]
        mark, inner = whole.groups()
        if mark == "*" and " " not in inner:  # as likely a glob, such as *test*
            return [(whole[0], style + ITALIC)]
        spans = parse(inner, style + _STYLES[mark])
        # Many terminals cannot strike text out, and without its marks it would say the opposite.
        return [(mark, style), *spans, (mark, style)] if mark == "~~" else spans


def parse(text: str, style: Style = PLAIN) -> list[Span]:
    return Inline(style).feed(text, last=True)
