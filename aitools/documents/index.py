"""The index is one SQLite file with a document's passages, its files and headings, and the words in each of those."""

import math
import os
import sqlite3
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from aitools.config import files
from aitools.core.errors import IncompleteError
from aitools.documents.passages import FilePassage, FileSection, Numbering, passages
from aitools.documents.terms import searchable

Field = Literal["words", "titles", "names"]
"""A Field is what is searched: the words of passages, the headings that begin in them, or the names of files."""

_VERSION = 1
_BATCH_PASSAGES = 2000
_SEARCHED_SECTIONS = 2  # A passage is found by the titles of this many of the sections that it lies in.
_LEAST_IDF = 1e-6  # FTS5 gives this to a term that is in over half of the rows.
_SCHEMA = f"""
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY;
    PRAGMA user_version = {_VERSION};
    CREATE TABLE files (name TEXT, numbering TEXT, first INTEGER, last INTEGER, lines INTEGER, pages INTEGER,
                        size INTEGER);
    CREATE TABLE passages (line INTEGER, page INTEGER, section TEXT, text TEXT);
    CREATE TABLE headings (passage INTEGER, line INTEGER, page INTEGER, level INTEGER, title TEXT);
    CREATE INDEX headings_by_passage ON headings (passage);
    CREATE VIRTUAL TABLE words USING fts5(text, content = '', tokenize = 'porter ascii');
    CREATE VIRTUAL TABLE titles USING fts5(text, content = '', tokenize = 'porter ascii');
    CREATE VIRTUAL TABLE names USING fts5(text, content = '', tokenize = 'porter ascii');
    INSERT INTO words (words, rank) VALUES ('hashsize', {8 << 20});
"""


class DocumentText(NamedTuple):
    """A DocumentText is a file that is to be indexed. Its blocks are cleaned and masked."""

    name: str
    numbering: Numbering
    blocks: Iterable[str]


class IndexedFile(NamedTuple):
    """An IndexedFile has the passages from the number `first` to `last`, and `size` characters."""

    name: str
    numbering: Numbering
    first: int
    last: int
    lines: int
    pages: int
    size: int


def write_index(path: Path, texts: Iterable[DocumentText]) -> None:
    os.close(files.open_private(path, os.O_WRONLY))
    try:
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(_SCHEMA)
            count = 0
            for text in texts:
                count = _add_file(connection, text, count)
            connection.commit()
    except sqlite3.OperationalError as error:  # This is a full disk, which the caller knows how to report.
        raise OSError(str(error)) from None


def _add_file(connection: sqlite3.Connection, text: DocumentText, count: int) -> int:
    """Add a file after the `count` passages that there are, and return their new count."""
    cut, first, size, last = passages(*text), count + 1, 0, FilePassage(0, 0, "", "")
    while batch := list(enumerate(islice(cut, _BATCH_PASSAGES), count + 1)):
        _add_passages(connection, batch)
        count, last = batch[-1]
        size += sum(len(passage.text) for _, passage in batch)
    file = IndexedFile(text.name, text.numbering, first, count, last.last_line, last.page, size)
    if size:
        connection.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?)", file)
        name = searchable(os.path.splitext(text.name)[0])
        connection.execute("INSERT INTO names (rowid, text) VALUES (?, ?)", (first, name))
    return count


def _add_passages(connection: sqlite3.Connection, batch: list[tuple[int, FilePassage]]) -> None:
    words, titles, headings = [], [], []
    for number, (_, page, section, text, own) in batch:
        words.append((number, searchable(" ".join([*section.split("\n")[-_SEARCHED_SECTIONS:], text]))))
        if own:
            titles.append((number, searchable(" ".join([heading.title for _, heading in own]))))
            headings += [(number, line, page, *heading) for line, heading in own]
    connection.executemany("INSERT INTO passages VALUES (?, ?, ?, ?)", [passage[:4] for _, passage in batch])
    connection.executemany("INSERT INTO headings VALUES (?, ?, ?, ?, ?)", headings)
    connection.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", words)
    connection.executemany("INSERT INTO titles (rowid, text) VALUES (?, ?)", titles)


def inverse_frequency(count: int, total: int) -> float:
    """Return BM25's weight for a term that is in `count` of `total` texts."""
    return math.log(1 + (total - count + 0.5) / (count + 0.5))


class Index:
    """An Index reads what `write_index` has written. Passages are known by their numbers, which start at 1."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._row_counts: dict[Field, int] = {}

    @cached_property
    def files(self) -> list[IndexedFile]:
        return list(map(IndexedFile._make, self._connection.execute("SELECT * FROM files")))

    @property
    def passage_count(self) -> int:
        return self.files[-1].last if self.files else 0

    @cached_property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @cached_property
    def folder(self) -> str:
        """Return the folder that all the files are in, with its slash."""
        names = [file.name for file in self.files] or [""]
        folder, last = min(names), max(names)
        while folder and not (folder.endswith("/") and last.startswith(folder)):
            folder = folder[:-1]
        return folder

    def file_of(self, number: int) -> IndexedFile:
        return self.files[bisect_right(self._firsts, number) - 1]

    def files_called(self, name: str) -> list[IndexedFile]:
        """Return the file of this name, or else those whose paths end in it."""
        exact = [file for file in self.files if file.name == name]
        return exact or [file for file in self.files if file.name.endswith("/" + name.removeprefix("./"))]

    def passage(self, number: int) -> FilePassage:
        return next(self.passages(number, number))

    def passages(self, first: int, last: int) -> Iterator[FilePassage]:
        rows = self._connection.execute("SELECT * FROM passages WHERE rowid BETWEEN ? AND ?", (first, last))
        return (FilePassage(*row) for row in rows)

    def lines(self, file: IndexedFile, start: int = 1) -> Iterator[tuple[int, int, str]]:
        """Yield the number, the page and the text of each line of a file, from the line `start` on."""
        numbers = range(file.first, file.last + 1)
        skipped = bisect_left(numbers, start, key=lambda number: self.passage(number).line)
        begun: list[str] = []  # A long line lies in several passages.
        for passage in self.passages(file.first + max(0, skipped - 1), file.last):
            *whole, rest = passage.text.split("\n")
            for line, text in enumerate(whole, passage.line):
                if line >= start:
                    yield line, passage.page, "".join([*begun, text]) if begun else text
                begun = []
            begun += [rest] if rest else []
        if begun and file.lines >= start:
            yield file.lines, file.pages, "".join(begun)

    def first_line_of_page(self, file: IndexedFile, page: int) -> int:
        """Return the line at which a page begins, or one past the end if there is no such page."""
        numbers = range(file.first, file.last + 1)
        at = bisect_left(numbers, page, key=lambda number: self.passage(number).page)
        return self.passage(numbers[at]).line if at < len(numbers) else file.lines + 1

    def headings(self, file: IndexedFile) -> Iterator[tuple[int, int, FileSection]]:
        """Yield each heading of a file, with its line and its page."""
        query = "SELECT line, page, level, title FROM headings WHERE passage BETWEEN ? AND ?"
        for line, page, level, title in self._connection.execute(query, (file.first, file.last)):
            yield line, page, FileSection(level, title)

    def count(self, query: str, most: int) -> int:
        """Return how many passages match a query, counting no further than `most`."""
        found = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)"
        return int(self._connection.execute(found, (query, most)).fetchone()[0])

    def matches(self, field: Field, phrase: str) -> dict[int, float]:
        """Return how well each row matches a phrase. That is BM25, without the weight for the phrase's rarity.

        It is 1 for one match in a row of average length. A file's row has the number of its first passage.
        """
        query = f"SELECT rowid, -bm25({field}) FROM {field} WHERE {field} MATCH ?"
        if not (found := self._connection.execute(query, (phrase,)).fetchall()):
            return {}
        idf = math.log((self._row_count(field) - len(found) + 0.5) / (len(found) + 0.5))
        return {number: score / (idf if idf > 0 else _LEAST_IDF) for number, score in found}

    def _row_count(self, field: Field) -> int:
        if field not in self._row_counts:
            self._row_counts[field] = self._connection.execute(f"SELECT count(*) FROM {field}_docsize").fetchone()[0]
        return self._row_counts[field]

    @cached_property
    def _firsts(self) -> list[int]:
        return [file.first for file in self.files]


@contextmanager
def open_index(path: Path) -> Iterator[Index]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as connection:
            if connection.execute("PRAGMA user_version").fetchone()[0] != _VERSION:
                raise sqlite3.DatabaseError("another release has written it")
            yield Index(connection)
    except sqlite3.DatabaseError as error:
        raise IncompleteError(f"cannot read the index of the text ({error}); give the text again, with --new") from None
