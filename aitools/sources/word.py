"""A Word file becomes Markdown, with its headings, lists and tables. Its XML is read as a stream."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from aitools.core.errors import LimitError
from aitools.sources.archives import ArchiveTree
from aitools.sources.source import Source

BODY = "word/document.xml"

_STYLES, _NUMBERING = "word/styles.xml", "word/numbering.xml"
_MAX_XML_BYTES = 100 << 20  # This is some ten thousand pages.
_MAX_BLOCK_BYTES = 1 << 23  # A paragraph or a row is held in memory, where it takes ten times the size of its XML.
_MAX_DEPTH = 200
_CHARACTERS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Tracked deletions and moves are no longer there, a fallback repeats a text box, and the others hold only settings.
_UNSEEN = {"del", "moveFrom", "Fallback", "pPr", "rPr", "tcPr", "trPr"}
_NOTES = {"footnote": "footnotes", "endnote": "endnotes", "comment": "comments"}
_BODY_TEXT_LEVEL = 9
_MAX_SPAN = 63  # A table in Word has at most this many columns.
_ROMAN = {100: "c", 90: "xc", 50: "l", 40: "xl", 10: "x", 9: "ix", 5: "v", 4: "iv", 1: "i"}


class _Level(NamedTuple):
    """A _Level says how the paragraphs on one level of a list are numbered."""

    style: str = "bullet"
    label: str = ""  # In "%1.%2", each number stands for the count on that level.
    first: int = 1


def markdown(archive: ArchiveTree) -> Iterator[bytes]:
    """Yield the text of a Word file, and then its notes and comments, and its pages' headers and footers."""
    margins = [name for name in sorted(archive.entries(("word",))) if re.fullmatch(r"(?:head|foot)er\d*\.xml", name)]
    names = [BODY, *(f"word/{name}.xml" for name in _NOTES.values()), *(f"word/{name}" for name in margins)]
    _require_small(archive.origin, _length(archive, names) <= _MAX_XML_BYTES)
    _require_small(archive.origin, _length(archive, [_STYLES, _NUMBERING]) <= _MAX_BLOCK_BYTES)  # These are held whole.
    try:
        writer = _Writer(archive)
        for name in names:
            for block in _blocks(archive, name, {"p", "tr", "tblPr", *_NOTES}):
                if text := writer.block(block):
                    yield text.encode()
    except ParseError as error:
        raise archive.origin.damaged(error) from None


def _blocks(archive: ArchiveTree, name: str, tags: set[str]) -> Iterator[Element]:
    """Yield the outermost elements with one of `tags` in a member, if there is such a member, and let go of each."""
    parser: XMLPullParser[Element] = XMLPullParser(["start", "end"])
    member = archive.member(name)
    path: list[Element] = []
    open_blocks = held = 0
    for chunk in member.chunks() if member else ():
        parser.feed(chunk)
        held += len(chunk)
        for event, element in parser.read_events():  # type: ignore[misc]
            assert isinstance(element, Element)
            if event == "start":
                element.tag = element.tag.rpartition("}")[2]
                open_blocks += element.tag in tags
                path.append(element)
                _require_small(archive.origin, len(path) <= _MAX_DEPTH)
                continue
            path.pop()
            open_blocks -= element.tag in tags
            if path and not open_blocks:
                if element.tag in tags:
                    yield element
                del path[-1][:]
                held = 0
        _require_small(archive.origin, held <= _MAX_BLOCK_BYTES)
    if member:
        parser.close()


def _length(archive: ArchiveTree, names: list[str]) -> int:
    return sum(member.length or 0 for member in map(archive.member, names) if member)


def _require_small(source: Source, is_small: bool) -> None:
    if not is_small:
        raise LimitError(f"cannot read {source.name}: it is far longer, or more deeply nested, than a real document")


def _attribute(element: Element | None, name: str = "val") -> str:
    found = (value for key, value in element.items() if key.endswith(f"}}{name}")) if element is not None else ()
    return next(iter(found), "")


def _number(element: Element | None, default: int) -> int:
    value = _attribute(element)
    return int(value) if re.fullmatch("[0-9]{1,6}", value) else default


class _Writer:
    """A _Writer writes one block after another, and counts the items of lists as Word does when it shows them."""

    def __init__(self, archive: ArchiveTree) -> None:
        self._styles = {_attribute(each, "styleId"): each for each in _blocks(archive, _STYLES, {"style"})}
        self._levels: dict[tuple[str, int], _Level] = {}
        self._lists: dict[str, tuple[str, str]] = {}  # Each has its definition, and the name of its counts.
        self._counts: dict[str, Counter[int]] = {}
        self._rows = 0
        for each in _blocks(archive, _NUMBERING, {"abstractNum", "num"}):
            self._add_numbering(each)

    def block(self, element: Element) -> str:
        if element.tag == "tblPr":
            self._rows = 0
            return "\n"
        if element.tag == "tr":
            cells = self._cells(element)
            self._rows += 1
            return f"| {' | '.join(cells)} |\n" + (f"|{' --- |' * len(cells)}\n" if self._rows == 1 else "")
        text, gap = self._text(element).rstrip(), "\n" if self._rows else ""
        if element.tag in _NOTES and text:
            text = f"[{element.tag} {_attribute(element, 'id')}]: {text.lstrip()}"
        if text:
            self._rows = 0
        return f"{gap}{text}\n\n" if text else ""

    def _cells(self, row: Element) -> list[str]:
        cells = [""] * min(_number(row.find("trPr/gridBefore"), 0), _MAX_SPAN)
        for cell in (each for child in row for each in ([child] if child.tag == "tc" else child.findall(".//tc"))):
            cells.append(" ".join(self._text(cell).split()).replace("|", "\\|"))
            cells += [""] * (min(_number(cell.find("tcPr/gridSpan"), 1), _MAX_SPAN) - 1)
        return cells

    def _text(self, element: Element) -> str:
        tag = element.tag
        if tag == "t":
            return element.text or ""
        if tag.removesuffix("Reference") in _NOTES and tag not in _NOTES:
            return f"[{tag.removesuffix('Reference')} {_attribute(element, 'id')}]"
        text = _CHARACTERS.get(tag) or "".join([self._text(child) for child in element if child.tag not in _UNSEEN])
        return f"{self._marks(element)}{text}\n" if tag == "p" and text.strip() else text

    def _marks(self, paragraph: Element) -> str:
        """Return what stands before a paragraph's text: the marks of a heading, and its number or bullet."""
        settings, style = [paragraph], _attribute(paragraph.find("pPr/pStyle"))
        while style in self._styles and self._styles[style] not in settings:
            settings.append(self._styles[style])
            style = _attribute(settings[-1].find("basedOn"))

        def setting(path: str) -> Element | None:
            return next((found for each in settings if (found := each.find(path)) is not None), None)

        named = re.fullmatch(r"heading ([1-9])|title", _attribute(setting("name")).lower())
        level = int(named[1] or 1) - 1 if named else _number(setting("pPr/outlineLvl"), _BODY_TEXT_LEVEL)
        label = self._label(_attribute(setting("pPr/numPr/numId")), _number(setting("pPr/numPr/ilvl"), 0))
        return f"{'#' * (level + 1)} {label.lstrip()}" if level < _BODY_TEXT_LEVEL else label

    def _label(self, list_id: str, depth: int) -> str:
        if list_id not in self._lists or depth >= _BODY_TEXT_LEVEL:
            return ""
        definition, counted_as = self._lists[list_id]
        counts = self._counts.setdefault(counted_as, Counter())
        counts[depth] += 1
        for deeper in range(depth + 1, _BODY_TEXT_LEVEL):
            counts[deeper] = 0

        def number(found: re.Match[str]) -> str:
            level = self._levels.get((definition, at := int(found[1]) - 1), _Level())
            return _spelt(level.first + max(counts[at], 1) - 1, level.style)

        own = self._levels.get((definition, depth), _Level())
        return "  " * depth + ("-" if own.style == "bullet" else re.sub("%([1-9])", number, own.label)) + " "

    def _add_numbering(self, element: Element) -> None:
        if element.tag == "num":
            list_id, definition = _attribute(element, "numId"), _attribute(element.find("abstractNumId"))
            starts_anew = element.find("lvlOverride/startOverride") is not None
            self._lists[list_id] = definition, f"list {list_id}" if starts_anew else definition
        for depth, level in enumerate(element.findall("lvl")):
            style, label = _attribute(level.find("numFmt")), _attribute(level.find("lvlText"))
            self._levels[_attribute(element, "abstractNumId"), depth] = _Level(
                style, label, _number(level.find("start"), 1)
            )


def _spelt(number: int, style: str) -> str:
    """Return the number of a list's item in a style such as lowerLetter or upperRoman."""
    text = str(number)
    if style.endswith("Letter") and 0 < number <= len(letters := "abcdefghijklmnopqrstuvwxyz"):
        text = letters[number - 1]
    elif style.endswith("Roman") and 0 < number < 4 * max(_ROMAN):
        text = ""
        for value, digits in _ROMAN.items():
            count, number = divmod(number, value)
            text += digits * count
    return text.upper() if style.startswith("upper") else text
