"""Finds and hashes every word of a batch of lines with numpy, so that Python looks only at the lines that are new."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from aitools.pipe.logs import kinds

Places = NDArray[np.intp]
Hashes = NDArray[np.uint64]
Sizes = NDArray[np.float64]

_LETTER, _VARYING = 1, 2
_CLASSES = bytes(
    0 if not kinds.words(byte) else _LETTER + _VARYING * (byte in kinds.VARYING)
    for byte in (bytes([code]) for code in range(256))
)
_ANY_VARYING = np.uint64(int.from_bytes(bytes([_VARYING] * 8)))
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_MOST_DIGITS = 15


@cache
def _weights() -> Hashes:
    """A number for each place of a word in its line."""
    return _mixed(_mixed(np.arange(1, kinds.LONGEST_LINE + 1, dtype=np.uint64))) | np.uint64(1)


def _mixed(hashes: Hashes) -> Hashes:
    hashes = hashes * _ODD
    return hashes ^ (hashes >> np.uint64(29))


def _eights(data: bytes) -> Hashes:
    """For each place in the data, the eight bytes from there as one number."""
    return np.ndarray(len(data) - 7, "<u8", data, strides=(1,))


class Scan:
    """Words are numbered through the whole batch. They are those of `kinds.words`."""

    def __init__(self, lines: list[bytes]) -> None:
        self.lines = lines
        self._data = kinds.glued(b"\n".join([b"", *lines, b" " * _MOST_DIGITS]))
        self._bytes = np.frombuffer(self._data, np.uint8)
        classes = self._data.translate(_CLASSES)
        is_letter = np.frombuffer(classes, np.uint8) != 0
        edges = np.flatnonzero(is_letter[1:] != is_letter[:-1]) + 1
        self._starts, self._ends = edges[::2].copy(), edges[1::2].copy()
        self._line_starts = np.flatnonzero(self._bytes == ord("\n")) + 1
        self.first_words = np.searchsorted(self._starts, self._line_starts)
        self.hashes, self._is_varying = self._hash(self._starts, self._ends, _eights(classes))

    def _hash(self, starts: Places, ends: Places, classes: Hashes) -> tuple[Hashes, NDArray[np.bool_]]:
        eights, lengths = _eights(self._data), ends - starts
        masks = _FIRST_BYTES.take(lengths, mode="clip")
        hashes, found = _mixed(eights[starts] | ~masks), classes[starts] & masks
        longer, offset = np.flatnonzero(lengths > 8), 8
        while len(longer):
            left, at = lengths[longer] - offset, starts[longer] + offset
            masks = _FIRST_BYTES.take(left, mode="clip")
            hashes[longer] = _mixed(hashes[longer] ^ (eights[at] | ~masks))
            found[longer] |= classes[at] & masks
            longer, offset = longer[left > 8], offset + 8
        return hashes, (found & _ANY_VARYING) != 0

    def outlines(self) -> Hashes:
        """For each line, a hash of its indentation and its `kinds.outline`."""
        counts = np.diff(self.first_words)
        places = np.arange(len(self.hashes)) - np.repeat(self.first_words[:-1], counts)
        terms = (self.hashes * ~self._is_varying + np.uint64(1)) * _weights()[places]
        totals = np.concatenate((np.zeros(1, np.uint64), np.cumsum(terms)))[self.first_words]
        starts = self._line_starts[:-1]
        indents = (self._bytes[starts] <= ord(" ")) * (1 + (self._bytes[starts + 3] == ord(" ")))
        hashes: Hashes = np.diff(totals) + indents.astype(np.uint64)
        return hashes

    def word(self, number: int) -> bytes:
        return self._data[self._starts[number] : self._ends[number]]

    def decimals(self, words: Places) -> tuple[Sizes, Places, Hashes]:
        """The number that each word begins with, how long that is, and the next eight bytes of the word."""
        starts = self._starts[words]
        sizes, divisors = np.zeros(len(words)), np.ones(len(words))
        lengths = np.zeros(len(words), np.intp)
        is_going, is_fraction = np.ones(len(words), np.bool_), np.zeros(len(words), np.bool_)
        for offset in range(_MOST_DIGITS):
            codes = self._bytes[starts + offset]
            is_digit = is_going & (codes - np.uint8(ord("0")) < 10)
            is_point = is_going & (codes == ord(".")) & ~is_fraction & bool(offset)
            if not (is_going := is_digit | is_point).any():
                break
            sizes = np.where(is_digit, sizes * 10 + (codes - np.uint8(ord("0"))), sizes)
            divisors[is_digit & is_fraction] *= 10
            is_fraction |= is_point
            lengths += is_going
        after = starts + lengths
        rests = _eights(self._data)[after] & _FIRST_BYTES.take(self._ends[words] - after, mode="clip")
        return sizes / divisors, lengths, rests


def groups(keys: Hashes | Places) -> Iterator[Places]:
    """The places of equal keys, each group in order, and the groups by their first place."""
    if (keys == keys[0]).all():
        return iter([np.arange(len(keys))])
    order = np.argsort(keys, kind="stable")
    edges = [0, *(np.flatnonzero(np.diff(keys[order])) + 1).tolist(), len(keys)]
    return iter(sorted((order[start:end] for start, end in pairwise(edges)), key=lambda places: int(places[0])))
