"""A kept document is searched and read here. Only its index is needed, so these look-ups run in this process."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from aitools.core.messages import BYTES_PER_TOKEN
from aitools.documents.excerpts import best_excerpts, read_lines
from aitools.documents.index import Index, IndexedFile, open_index
from aitools.kept.lines import LineTable
from aitools.process.scope import CallError

_SEARCH_TOKENS = 2500  # A model that searches does so several times, so each result is smaller than the first request.
_REMARK_BYTES = 500  # So much of a result is left for its headers, and for the remark on where to go on.
_NO_MATCH = "No passage has any of these words. Try others, or a pattern."
_NOT_SEARCHED = "\n[Earlier texts were not searched. To search one, give it as `table`: {}]"


@contextmanager
def opened(databases: Sequence[Path]) -> Iterator[list[Index]]:
    with ExitStack() as stack:
        yield [stack.enter_context(open_index(LineTable(each).index)) for each in databases]


def excerpts(databases: Sequence[Path], question: str, tokens: int, seen: str = "", *, fills: bool = False) -> str:
    """Return the best passages of each document, within an equal share of `tokens`."""
    with opened(databases) as indexes:
        return "".join(best_excerpts(index, question, tokens // len(indexes), seen, fills=fills) for index in indexes)


def search(documents: Mapping[str, Path], newest: Sequence[str], arguments: dict[str, Any], size: int) -> str:
    """Search the document that is named as `table`, or else the `newest` ones."""
    if (named := arguments.get("table")) and named not in documents:
        raise CallError(f"words are sought only in {', '.join(documents)}; for {named!r}, give a pattern")
    databases = [documents[name] for name in ([named] if named else newest)]
    found = excerpts(databases, arguments["words"], min(_SEARCH_TOKENS, size // (BYTES_PER_TOKEN + 1))) or _NO_MATCH
    others = [name for name, database in documents.items() if database not in databases]
    return found + (_NOT_SEARCHED.format(", ".join(others)) if others and not named else "")


def read(documents: Mapping[str, Path], arguments: dict[str, Any], size: int) -> str:
    with opened(list(documents.values())) as indexes:
        index, file = _file(indexes, arguments.get("file") or "")
        first, last = int(arguments.get("from_line") or 1), int(arguments.get("to_line") or file.lines)
        if arguments.get("from_page") or arguments.get("to_page"):
            if file.numbering != "pages":
                raise CallError(f"{file.name} has no pages; use from_line and to_line")
            first_page = int(arguments.get("from_page") or 1)
            first = max(first, index.first_line_of_page(file, first_page))
            last = index.first_line_of_page(file, int(arguments.get("to_page") or first_page) + 1) - 1
        column = max(0, int(arguments.get("from_column") or 1) - 1)
        if text := read_lines(index, file, first, last, size - _REMARK_BYTES, column):
            return text
    length = f"{file.pages} pages" if file.numbering == "pages" else f"{file.lines} lines"
    raise CallError(f"there is nothing in that range; {file.name} has {length}")


def _file(indexes: Sequence[Index], name: str) -> tuple[Index, IndexedFile]:
    """Return the file of this name in the newest document that has one. A document of one file needs no name."""
    for index in indexes:
        found = index.files_called(name) if name else index.files
        if len(found) == 1:
            return index, found[0]
        if found:
            raise CallError(f"name one file, such as {found[0].name} or {found[1].name}")
    close = get_close_matches(name, [file.name for index in indexes for file in index.files], cutoff=0.4)
    raise CallError(f"there is no file named {name!r}" + (f"; the nearest are {', '.join(close)}" if close else ""))
