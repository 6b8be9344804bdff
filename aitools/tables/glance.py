"""A glance knows a plain table at once, which spares a short send the time that the readers take to load."""

_LINES = 8  # This many lines show a pattern.
_WORDS_IN_NAME = 3  # A clause of a sentence has more.
_SIGNS_IN_NAME = str.maketrans("", "", ' _-./%#+"')


def is_plain_table(text: str) -> bool:
    """Tell whether a text starts with names above rows that are divided alike. If not, only the reader can tell."""
    heading, *rows = text.split("\n", _LINES)[:-1] or [""]
    if len(rows) < 2 or not heading.lstrip(' "%')[:1].isalpha():
        return False
    for delimiter in ",\t;":
        names = heading.rstrip().split(delimiter)
        if len(names) > 1 and all(row.count(delimiter) == len(names) - 1 for row in rows):
            return all(map(_is_name, names))
    names = heading.split()
    is_padded = "  " in heading.strip() and heading.isupper() and all(map(_is_name, names))
    return is_padded and all(2 * len(_edges(heading) & _edges(row)) >= len(names) + 2 for row in rows)


def _is_name(cell: str) -> bool:
    letters = cell.translate(_SIGNS_IN_NAME)
    return letters.isalnum() and letters[0].isalpha() and cell[0] != " " and cell.count(" ") < _WORDS_IN_NAME


def _edges(line: str) -> set[int]:
    """Return the offsets at which the words of a line start and end."""
    edges, offset = set(), 0
    for word in line.split(" "):
        edges |= {offset, offset + len(word)} if word else set()
        offset += len(word) + 1
    return edges
