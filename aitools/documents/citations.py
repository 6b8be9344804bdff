"""What a model was shown of a document is read back from its messages, and compared with the places that it cites."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from aitools.documents.excerpts import HEADER
from aitools.documents.index import Index, IndexedFile, inverse_frequency
from aitools.documents.terms import STEM_LENGTH, words

_RANGE = r"L?(?P<first>\d{1,9})(?:[ ]?[-\u2013][ ]?L?(?P<last>\d{1,9}))?"
_CITED_LINES = rf"(?<![\w./@+-])(?P<file>[\w./@+-]++)[`*]*(?::|#(?=L)|,? \(?(?:on |at )?lines? ){_RANGE}"
_CITED_PAGES = rf"(?i)\b(?:pages?|pp?\.) ?{_RANGE}"
# This matches a line as a search gives it.
_FOUND_LINE = r"(?m)^(?P<file>[^\t\n]+?)(?:(?::|\t|, converted line )(?P<first>\d+)| page (?P<page>\d+))(?:[:-] |\t|$)"
_END_OF_DATA = r"(?m)^</data[\w-]*>"

_CLOSE_LINES = 8  # The place of an answer is a paragraph or a short function at most.
_LINE_COST = 0.2  # Of two places with the same words, the shorter is taken.
_ANSWER_WEIGHT = 2  # What the answer adds to the question's words is what must be found again.


class Place(NamedTuple):
    """A Place is a range of a file's lines, or of its pages."""

    file: str
    first: int
    last: int
    is_pages: bool


def unseen_citations(indexes: Sequence[Index], answer: str, shown: Sequence[str]) -> list[str]:
    """Return the citations in an answer whose place is in none of the `shown` texts."""
    places = [_place(found) for text in shown for form in (HEADER, _FOUND_LINE) for found in re.finditer(form, text)]
    unseen = []
    for found, files, is_pages in _citations(indexes, answer):
        names = {file.name for file in files}
        near = [place for place in places if place.file in names and place.is_pages == is_pages]
        ends = (int(found["first"]), int(found["last"] or found["first"]))
        is_shown = all(any(place.first <= end <= place.last for place in near) for end in ends)
        # The text itself may name a place, as a stack trace or a table of contents does.
        if not is_shown and not any(re.search(rf"{re.escape(found[0])}(?![\d-])", text) for text in shown):
            unseen.append(found[0])
    return list(dict.fromkeys(unseen))


def _citations(indexes: Sequence[Index], answer: str) -> Iterator[tuple[re.Match[str], list[IndexedFile], bool]]:
    """Yield each citation with the files that it could mean, and whether it is of pages."""
    files = [file for index in indexes for file in index.files]
    suffixes = {file.name.rpartition(".")[2] for file in files if "." in file.name}
    for found in re.finditer(_CITED_LINES, answer):
        name = found["file"].removeprefix("./")
        meant = [file for file in files if re.search(rf"(?:^|[/ ]){re.escape(name)}$", file.name)]
        if meant or ("." in name and name.rpartition(".")[2] in suffixes):  # Such a file may have been made up.
            yield found, meant, False
    if paged := [file for file in files if file.numbering == "pages"]:
        yield from ((found, paged, True) for found in re.finditer(_CITED_PAGES, answer))


def _place(found: re.Match[str]) -> Place:
    first = int(found["page"] or found["first"])
    return Place(found["file"], first, int(found.groupdict().get("last") or first), bool(found["page"]))


def closest_place(answer: str, question: str, shown: Iterable[str]) -> str:
    """Return the few lines of the `shown` excerpts that have most in common with an answer, or nothing if none has."""
    lines = [line for text in shown for line in _lines(excerpts_in(text))]
    counts = Counter(stem for *_, stems in lines for stem in stems)
    asked = _stems(question)
    weights = {
        stem: inverse_frequency(counts[stem], len(lines)) * (1 if stem in asked else _ANSWER_WEIGHT)
        for stem in asked | _stems(answer)
    }
    best, place = 0.0, ""
    for start, (header, first, _) in enumerate(lines):
        found: set[str] = set()
        for other, last, stems in lines[start : start + _CLOSE_LINES]:
            found |= stems & weights.keys()
            score = sum(weights[stem] for stem in found) - _LINE_COST * (last - first)
            if other is header and score > best:
                best, place = score, _narrowed(header, first, last)
    return place


def _narrowed(header: re.Match[str], first: int, last: int) -> str:
    """Return the place in a header, with these lines for its own."""
    place = header[0].strip("[]")
    return (
        place if header["page"] else place.rstrip("0123456789-") + (f"{first}-{last}" if last > first else f"{first}")
    )


def _lines(excerpts: str) -> Iterator[tuple[re.Match[str], int, set[str]]]:
    """Yield each line of the excerpts, as its header, its number and its stems."""
    headers = list(re.finditer(HEADER, excerpts))
    for header, end in zip(headers, [*(each.start() for each in headers[1:]), len(excerpts)], strict=False):
        for number, line in enumerate(excerpts[header.end() : end].split("\n")[1:], int(header["first"] or 1)):
            yield header, number, _stems(line)


def _stems(text: str) -> set[str]:
    return {word[:STEM_LENGTH] for word in words(text)}


def excerpts_in(text: str) -> str:
    """Return the part of a message that holds excerpts, or nothing."""
    start = re.search(HEADER, text)
    return re.split(_END_OF_DATA, text[start.start() :])[0] if start else ""


def share_shown(indexes: Sequence[Index], shown: Iterable[str]) -> float:
    """Return about what share of the documents' characters the `shown` texts hold."""
    excerpts = {excerpt for text in shown for excerpt in re.split(r"(?m)^(?=\[.+\d\])", excerpts_in(text))}
    length = sum(len(re.sub(r"(?m)^\d+: ", "", excerpt.partition("\n")[2])) for excerpt in excerpts)
    return min(1.0, length / max(1, sum(index.size for index in indexes)))
