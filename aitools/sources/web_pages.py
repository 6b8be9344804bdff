"""HTML becomes the text that a reader would see, with its headings, lists and tables marked as in Markdown."""

import re
from collections.abc import Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode

_UNSEEN = {"script", "style", "template", "svg", "noscript", "iframe"}
_LINES = {"br", "div", "dd", "dt", "li", "tr", "option", "caption", "summary", "figcaption"}
_PARAGRAPHS = {"p", "pre", "title", "table", "ul", "ol", "dl", "blockquote", "hr", "form", "figure", "address"}
_SECTIONS = {"article", "aside", "details", "fieldset", "footer", "header", "main", "nav", "section"}
_HEADINGS = {f"h{level}": "#" * level + " " for level in range(1, 7)}
_MARKS = {**_HEADINGS, "li": "- ", "sup": "^"}
_CELLS = ("td", "th")


def html_text(html: str) -> str:
    root = LexborHTMLParser(html).root
    page = _Page()
    for node, is_start in _walk(root) if root else ():
        if node.is_text_node:
            page.write(node.text_content or "")
        elif is_start:
            page.start(node)
        else:
            page.end(node.tag or "")
    return page.text()


def _walk(root: LexborNode) -> Iterator[tuple[LexborNode, bool]]:
    """Yield each node at its start, and each element at its end too. A page may be nested too deeply for recursion."""
    stack = [(root, True)]
    while stack:
        node, is_start = stack.pop()
        if node.is_text_node or (node.is_element_node and node.tag not in _UNSEEN):
            yield node, is_start
            if is_start and node.is_element_node:
                stack.append((node, False))
                stack += reversed([(child, True) for child in node.iter(include_text=True)])


class _Page:
    """A _Page gathers text. The space or the line ends between two pieces are settled when the second comes."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._line_ends, self._has_space, self._mark = 0, False, ""
        self._open_pre = 0
        self._cells: list[int] = []  # For each row that is open, this counts its cells so far.

    def start(self, node: LexborNode) -> None:
        tag = node.tag or ""
        self._break(tag)
        self._mark = _MARKS.get(tag, self._mark)
        if tag == "pre":
            self._open_pre += 1
        elif tag == "tr":
            self._cells.append(0)
        elif tag in _CELLS and self._cells:
            if self._cells[-1]:
                self.write(" | ")
            self._cells[-1] += 1
        elif tag == "img":
            self.write(f" {node.attributes.get('alt') or ''} ")

    def end(self, tag: str) -> None:
        self._break(tag)
        if tag in _MARKS:
            self._mark = ""
        elif tag == "pre":
            self._open_pre -= 1
        elif tag == "tr":
            self._cells.pop()

    def write(self, text: str) -> None:
        words = text if self._open_pre else " ".join(text.split())
        if words:
            gap = "\n" * self._line_ends or (" " if self._has_space or text[0].isspace() > self._open_pre else "")
            self._pieces += [gap, self._mark, words]
            self._line_ends, self._has_space, self._mark = 0, False, ""
        self._has_space |= text[-1:].isspace() and not self._open_pre

    def text(self) -> str:
        return re.sub(r"\n{3,}", "\n\n", "".join(self._pieces)).strip() + "\n"

    def _break(self, tag: str) -> None:
        is_paragraph = tag in _PARAGRAPHS or tag in _SECTIONS or tag in _HEADINGS
        if not is_paragraph and tag not in _LINES:
            return
        # A row of data stays on one line. A row's first cell may hold a whole page, as it does in mail.
        if self._cells and self._cells[-1] > 1 and tag not in ("tr", "table"):
            self._has_space = True
        else:
            self._line_ends = max(self._line_ends, 2 if is_paragraph else 1)
