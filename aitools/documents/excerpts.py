"""An excerpt is a stretch of a file under a header that says where it is. The best ones are packed into a budget."""

from collections.abc import Iterable, Iterator
from itertools import chain, takewhile

from aitools.core.messages import estimate_tokens
from aitools.core.text import excerpt
from aitools.documents.index import Index, IndexedFile
from aitools.documents.passages import FilePassage
from aitools.documents.ranking import ranked

# This matches [src/app.py:10-42], [book.pdf page 7] and [report.docx, converted lines 10-42].
HEADER = r"(?m)^\[(?P<file>.+?)(?:(?::|, converted lines )(?P<first>\d+)(?:-(?P<last>\d+))?| page (?P<page>\d+))\]"

_MAX_MISFITS = 8  # After so many passages that were too long for the room left, the rest are not tried.
_SHOWN_SECTIONS = 2
_MAX_NAME_LENGTH = 1000
_SPREAD_PASSAGES = 64  # With nothing else to go by, the model sees the two ends and samples from between them.


def header(file: IndexedFile, first: int, last: int, page: int) -> str:
    name, lines = excerpt(file.name, _MAX_NAME_LENGTH), f"{first}-{last}" if last > first else first
    if file.numbering == "pages":
        return f"[{name} page {page}]"
    return f"[{name}:{lines}]" if file.numbering == "lines" else f"[{name}, converted lines {lines}]"


def best_excerpts(index: Index, question: str, tokens: int, seen: str = "", *, fills: bool = False) -> str:
    """Return the passages that best match a question within `tokens`, less those that are in the text `seen`.

    If it `fills`, any room that the matches leave goes to other passages.
    """
    chosen: dict[int, FilePassage] = {}
    misfits = 0
    for number in chain(ranked(index, question), _spread(index.passage_count) if fills else ()):
        if number in chosen or (passage := index.passage(number)).text.strip() in seen:
            continue
        cost = _cost(index, number, passage, chosen)
        if cost <= tokens:
            chosen[number], tokens = passage, tokens - cost
        elif (misfits := misfits + 1) > _MAX_MISFITS:
            break
    return "".join(_written(file, run) for file, run in _runs(index, chosen))


def _spread(count: int) -> Iterator[int]:
    """Yield the numbers of all passages, in an order whose every start is spread over the whole."""
    yield from (1, count) if count else ()
    parts = 2
    while parts <= _SPREAD_PASSAGES and count:
        yield from (1 + count * at // parts for at in range(1, parts, 2))
        parts *= 2
    yield from range(1, count + 1)


def _cost(index: Index, number: int, passage: FilePassage, chosen: dict[int, FilePassage]) -> int:
    """Return the tokens that a passage adds. It needs a header unless it joins a run, and saves one if it joins two."""
    file = index.file_of(number)
    near = (each for each in (number - 1, number + 1) if each in chosen and file.first <= each <= file.last)
    joined = sum(_belong_together(passage, chosen[each]) for each in near)
    return estimate_tokens(passage.text) + (1 - joined) * estimate_tokens(_headline(file, [passage]) + "\n\n")


def _belong_together(one: FilePassage, other: FilePassage) -> bool:
    return one.page == other.page and one.section == other.section


def _runs(index: Index, chosen: dict[int, FilePassage]) -> list[tuple[IndexedFile, list[FilePassage]]]:
    """Join neighbours into runs. The best file comes first, and each file's runs are in its own order."""
    by_file: dict[IndexedFile, list[list[FilePassage]]] = {index.file_of(number): [] for number in chosen}
    for number in sorted(chosen):
        runs = by_file[index.file_of(number)]
        if not (runs and number - 1 in chosen and _belong_together(chosen[number - 1], chosen[number])):
            runs.append([])
        runs[-1].append(chosen[number])
    return [(file, run) for file, runs in by_file.items() for run in runs]


def _written(file: IndexedFile, run: list[FilePassage]) -> str:
    text = "".join(passage.text for passage in run)
    if file.numbering == "pages":  # The header says the same.
        text = text.removeprefix(f"[page {run[0].page}]\n")
    return f"{_headline(file, run)}\n{text.rstrip()}\n"


def _headline(file: IndexedFile, run: list[FilePassage]) -> str:
    """Return the header of a run, with the titles of those sections that began above it."""
    start = run[0]
    titles = [title for title in start.section.split("\n") if title][-_SHOWN_SECTIONS:]
    if titles and titles[-1] in start.text:
        titles.pop()
    last = start.line + "".join(passage.text for passage in run).rstrip().count("\n")
    return f"{header(file, start.line, last, start.page)} {' > '.join(titles)}".rstrip()


def read_lines(index: Index, file: IndexedFile, first: int, last: int, size: int, column: int = 0) -> str:
    """Return a range of lines within `size` bytes, and say where to go on if that is not all of them.

    The first of them is given from the character `column` on.
    """
    shown: list[tuple[int, int, str]] = []
    remark = ""
    for line, page, whole in takewhile(lambda found: found[0] <= last, index.lines(file, first)):
        text = whole if shown else whole[column:]
        length = len(text.encode()) + len(f"{line}: \n")
        if length > size and shown:
            remark = f"[There is more; go on with from_line {line}.]"
            break
        if length > size:
            text = text.encode()[:size].decode(errors="ignore")
            remark = f"[The line is longer; go on with from_line {line} and from_column {column + len(text) + 1}.]"
        shown.append((line, page, text))
        if remark:
            break
        size -= length
    return "".join(_numbered(file, shown)) + remark


def _numbered(file: IndexedFile, lines: Iterable[tuple[int, int, str]]) -> Iterator[str]:
    """Yield lines under their headers, each with its number if that is its number in the user's file."""
    by_page: dict[int, list[tuple[int, str]]] = {}
    for line, page, text in lines:
        by_page.setdefault(page, []).append((line, text))
    for page, own in by_page.items():
        yield header(file, own[0][0], own[-1][0], page) + "\n"
        yield from (f"{line}: {text}\n" if file.numbering == "lines" else f"{text}\n" for line, text in own)
