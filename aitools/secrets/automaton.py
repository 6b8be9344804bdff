"""The automaton finds many byte strings in one pass.

Two libraries do this, equally fast. ahocorasick-rs has no wheel for Python 3.15, and daachorse none for Linux on Arm.
"""

import atexit
import os
import sys
import threading
from collections.abc import Callable, Sequence

Hit = tuple[int, int, int]
"""A Hit is the index of a pattern, and the offsets at which it starts and ends in the text."""

# A daemon thread that is inside the library when Python ends aborts the process, so exiting takes this lock for good.
_searching = threading.RLock()
atexit.register(_searching.acquire)
os.register_at_fork(before=_searching.acquire, after_in_parent=_searching.release, after_in_child=_searching.release)


class Automaton:
    """An Automaton searches for fixed patterns. With `is_for_long_text`, it builds slower and searches faster."""

    def __init__(self, patterns: Sequence[bytes], *, is_for_long_text: bool = False) -> None:
        with _searching:
            self._find = _finder(list(patterns), is_for_long_text)

    def find(self, text: bytes) -> list[Hit]:
        """Return every hit, overlapping ones too, in the order of their ends."""
        with _searching:
            return self._find(text)


if sys.version_info >= (3, 15):
    from daachorse import DoubleArrayAhoCorasick

    def _finder(patterns: list[bytes], is_for_long_text: bool) -> Callable[[bytes], list[Hit]]:
        automaton = DoubleArrayAhoCorasick(patterns)
        return lambda text: [(index, start, end) for start, end, index in automaton.find_overlapping(text)]

else:
    from ahocorasick_rs import BytesAhoCorasick, Implementation

    def _finder(patterns: list[bytes], is_for_long_text: bool) -> Callable[[bytes], list[Hit]]:
        automaton = BytesAhoCorasick(patterns, implementation=Implementation.DFA if is_for_long_text else None)
        return lambda text: automaton.find_matches_as_indexes(text, overlapping=True)
