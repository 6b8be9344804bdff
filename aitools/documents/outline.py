"""The outline of a document says how large it is, and lists as many of its files or headings as there is room for."""

from collections import Counter
from collections.abc import Sequence

from aitools.core.messages import estimate_tokens
from aitools.core.text import excerpt
from aitools.core.values import counted
from aitools.documents.index import Index, IndexedFile

_MAX_ENTRY_LENGTH = 120
_MAX_DEPTH = 4


def outline(index: Index, tokens: int) -> str:
    files = index.files
    if len(files) == 1:
        return f"{excerpt(files[0].name, _MAX_ENTRY_LENGTH)} has {_length(files[0])}.{_headings(index, tokens)}\n"
    where = f" in {excerpt(index.folder, _MAX_ENTRY_LENGTH)}" if index.folder else ""
    names = [file.name.removeprefix(index.folder) for file in files]
    with_lengths = [f"{name} ({_length(file)})" for name, file in zip(names, files, strict=True)]
    choices = [*(_folders(names, depth) for depth in range(1, _MAX_DEPTH + 1)), names, with_lengths]
    return f"{counted(len(files), 'file')}{where}: {_most_detailed(choices, tokens)}\n"


def _length(file: IndexedFile) -> str:
    return counted(file.pages, "page") if file.numbering == "pages" else counted(file.lines, "line")


def _folders(names: Sequence[str], depth: int) -> list[str]:
    """List the folders down to a depth, the largest first and each with its number of files, and then the top files."""
    counts = Counter("/".join(name.split("/")[:-1][:depth]) for name in names if "/" in name)
    return [f"{folder}/ ({count})" for folder, count in counts.most_common()] + [n for n in names if "/" not in n]


def _headings(index: Index, tokens: int) -> str:
    file = index.files[0]
    by_level: dict[int, list[tuple[int, str]]] = {}
    for line, page, (level, title) in index.headings(file):
        if len(own := by_level.setdefault(level, [])) <= tokens:  # No more could be listed.
            own.append((line, f"{title} ({page or line})"))
    choices, shown = [], list[tuple[int, str]]()
    for level in sorted(by_level):
        shown = sorted(shown + by_level[level])
        choices.append([entry for _, entry in shown])
    # A lone title above all else is no outline, and in the diff of one commit the files are wanted.
    choices = [choice for choice in choices if len(choice) > 1]
    unit = "page" if file.numbering == "pages" else "line"
    return f" Its parts, each with its {unit}: {_most_detailed(choices, tokens)}" if choices else ""


def _most_detailed(choices: Sequence[Sequence[str]], tokens: int) -> str:
    """Return the last of the lists that fits in `tokens`, or else as much of the first as does."""
    for entries in reversed(choices):
        if len(entries) <= tokens and len(listed := _fitting(entries, tokens)) == len(entries):
            return ", ".join(listed)
    return ", ".join([*_fitting(choices[0], tokens), "and more"])


def _fitting(entries: Sequence[str], tokens: int) -> list[str]:
    listed = []
    for entry in entries:
        entry = excerpt(entry, _MAX_ENTRY_LENGTH)
        if (tokens := tokens - estimate_tokens(entry + ",")) < 0:
            break
        listed.append(entry)
    return listed
