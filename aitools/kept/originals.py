"""A log's lines are queried after cleaning, and printed as they came, with colours, CRLF and stray bytes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice, tee

from aitools.config import files
from aitools.core.events import ignore
from aitools.core.text import clean
from aitools.input.attached import Input
from aitools.input.decode import STRAY, as_it_came, decode_exactly, marked_encoding, spell_strays
from aitools.tables.records import split

_CHANGED_BY_CLEANING = f"[\r\x1b\b]|{STRAY}"
_BATCH_LINES = 20_000


def are_clean(items: Sequence[Input]) -> bool:
    """Tell whether the lines of these inputs are byte for byte those of their table."""
    for item in items:
        encoding, pieces = _decoded(item)
        for text in pieces:
            if text.isascii() and not any(sign in text for sign in "\r\x1b\b"):  # This is quicker than the pattern.
                continue
            if encoding != "utf-8" or re.search(_CHANGED_BY_CLEANING, text):
                return False
    return True


class Originals:
    """Originals finds a line as it came by the hash of its cleaned text. It holds a copy of them until it is closed.

    A query need not select a line's number. So lines that differ only in what cleaning removes are given in turn.
    """

    def __init__(self, items: Sequence[Input], stack: ExitStack) -> None:
        import numpy as np

        self._copy = stack.enter_context(files.spool())
        hashes, sizes = [np.zeros(0, np.int64)], [np.zeros(1, np.int64)]
        for item in items:
            pairs = _pairs(item)
            while batch := list(islice(pairs, _BATCH_LINES)):
                hashes.append(np.array([hash(cleaned) for cleaned, _ in batch], np.int64))
                sizes.append(np.array([len(original) for _, original in batch], np.int64))
                self._copy.write(b"".join(original for _, original in batch))
        self._offsets = np.concatenate(sizes).cumsum()
        self._hashes = np.concatenate(hashes)
        self._order = self._hashes.argsort(kind="stable")
        self._hashes.sort()
        self._turns = np.zeros(len(self._hashes) + 1, np.int32)  # At the first of equal hashes, how many were given.

    def of(self, lines: bytes) -> bytes:
        """Return whole cleaned lines as they came. One that is none of ours, as after `upper(text)`, is unchanged."""
        texts = lines.decode().split("\n")[:-1]
        hashes = [hash(text.rstrip("\r")) for text in texts]
        starts, ends = self._hashes.searchsorted(hashes, "left"), self._hashes.searchsorted(hashes, "right")
        found = []
        for text, start, end in zip(texts, starts.tolist(), ends.tolist(), strict=True):
            if start == end:
                found.append(f"{text}\n".encode())
                continue
            index = self._order[start + self._turns[start] % (end - start)]
            self._turns[start] += 1
            self._copy.seek(offset := int(self._offsets[index]))
            found.append(self._copy.read(int(self._offsets[index + 1]) - offset))
        return b"".join(found)


def _pairs(item: Input) -> Iterator[tuple[str, bytes]]:
    """Yield each line cleaned and without its end, together with its bytes. Cleaning keeps the number of lines."""
    encoding, pieces = _decoded(item)
    exact, to_clean = tee(pieces)
    limit = item.pipeline.params["max_input"]
    cleaned = split(clean(spell_strays(to_clean, encoding, ignore)), limit)
    for text, original in zip(cleaned, split(exact, limit), strict=False):
        yield (
            text.rstrip("\r\n"),
            as_it_came(original if original.endswith(("\n", "\r")) else f"{original}\n", encoding),
        )


def _decoded(item: Input) -> tuple[str, Iterator[str]]:
    """Return an input's encoding, and its text with each byte that is not of that encoding kept."""
    data, named = item.data(), item.pipeline.reading.encoding
    if not item.source:
        return "utf-8", iter([data] if isinstance(data, str) else [])
    first = next(data, b"")
    return marked_encoding(first, named) or named or "utf-8", decode_exactly(chain([first], data), named, ignore)
