"""A stream has no position, so its new lines are those that follow its overlap with the last run's input."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import blake2s
from typing import NamedTuple

A_TIME = re.compile(rb"\d\d:\d\d:\d\d|\b[12]\d{9}")  # Text that has one is not written twice.
_SIZE = 8  # bytes in the digest of a line
_REMEMBERED_LINES = 20_000  # They keep the state small, and are far more than it takes to find an overlap.
_HEADER_LINES = 2  # A command may put so many lines of its own, such as "-- Logs begin at", above those of the log.
_SURE_OVERLAP = 10  # So many repeated lines show that each input is meant to reach back into the one before.


class Seen(NamedTuple):
    """Seen is what is remembered of a stream's last input. It holds none of its text."""

    tail: str = ""  # the digests of its last lines, in hexadecimal
    lines: int = 0
    expects_overlap: bool = False
    unfinished: str = ""  # This is the digest of a last line that had no end, and was left for the next run.


class Overlap(NamedTuple):
    """An Overlap says which lines of an input are new."""

    is_new: list[bool]
    seen: Seen
    has_gap: bool


def digests_of(lines: Iterable[bytes], key: bytes) -> Iterator[bytes]:
    """Yield a hash of each line. It has a key, so that a password in the line cannot be guessed from it."""
    keyed = blake2s(key=key, digest_size=_SIZE)
    for line in lines:
        hashed = keyed.copy()
        hashed.update(line.rstrip(b"\r\n"))
        yield hashed.digest()


def overlap(seen: Seen, digests: bytes, *, has_times: bool, is_whole: bool) -> Overlap:
    """Compare the `digests` of an input's lines with the last input. Unless it `is_whole`, its last line has no end."""
    tail, count = bytes.fromhex(seen.tail), len(digests) // _SIZE
    if not count:
        return Overlap([], seen, False)
    # The last input may have ended in half a line, or in a line of the command's own.
    skipped = _shared_lines(tail, digests, seen.lines) or _shared_lines(tail[:-_SIZE], digests, seen.lines - 1)
    is_new = [False] * skipped + [True] * (count - skipped)
    if has_times and not skipped:  # Lines with times are the same lines in any order, such as the newest first.
        earlier = Counter(_split(tail))
        for index, digest in enumerate(_split(digests)):
            is_new[index], earlier[digest] = earlier[digest] <= 0, earlier[digest] - 1
    repeated, unfinished = is_new.count(False), ""
    if repeated and is_new[-1] and not is_whole and digests[-_SIZE:].hex() != seen.unfinished:
        is_new[-1], unfinished, digests = False, digests[-_SIZE:].hex(), digests[:-_SIZE]
    expects_overlap = repeated >= _SURE_OVERLAP and any(is_new)
    now = Seen(digests[-_SIZE * _REMEMBERED_LINES :].hex(), len(digests) // _SIZE, expects_overlap, unfinished)
    return Overlap(is_new, now, seen.expects_overlap and not repeated)


def _shared_lines(tail: bytes, digests: bytes, most: int) -> int:
    """Return how many first lines lead up to the end of the earlier input, which had `most` lines."""
    end = min(len(digests), _SIZE * (most + _HEADER_LINES))
    exact = _SIZE * most  # An input that only grows has its old lines in their old places.
    if tail and digests[:exact].endswith(tail) and len(digests) >= exact:
        return most
    while tail and (start := digests.rfind(tail[-_SIZE:], 0, end)) >= 0:
        end = start + _SIZE
        header = _SIZE * _HEADER_LINES if end > _SIZE * (_HEADER_LINES + _SURE_OVERLAP) else 0
        if not start % _SIZE and tail.endswith(digests[max(header, end - len(tail)) : end]):
            return end // _SIZE
        end -= 1
    body = tail[_SIZE * _HEADER_LINES :]  # This input may reach further back than the last one did.
    start = digests.find(body) if len(body) >= _SIZE * _SURE_OVERLAP else -1
    return (start + len(body)) // _SIZE if start >= 0 else 0


def _split(digests: bytes) -> list[bytes]:
    return [digests[start : start + _SIZE] for start in range(0, len(digests), _SIZE)]
