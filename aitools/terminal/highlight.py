"""Colours a code block one line at a time."""

from aitools.terminal.screen import BLUE, BOLD, CYAN, DIM, GREEN, MAGENTA, PLAIN, RED, YELLOW, Style, has_colour, paint

LONGEST_LINE = 500  # a longer one is data rather than code, and some lexers take quadratic time

_STYLES = {  # by the start of a token's type; the first that fits wins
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


class Highlighter:
    def __init__(self, language: str) -> None:
        self._lexer = None
        self._opening = ""  # the line on which a string or comment began that has not ended
        if language and has_colour():
            from rich.syntax import Syntax

            self._lexer = Syntax("", language.lower()).lexer

    def line(self, line: str) -> str:
        """`line`, which ends in a newline, with colours and otherwise exactly as it is."""
        if not self._lexer or len(line) > LONGEST_LINE:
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
    return next((style for start, style in _STYLES.items() if kind.startswith(start)), PLAIN)
