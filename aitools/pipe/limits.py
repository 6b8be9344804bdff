"""Holding text in memory, up to `max_input`."""

from collections.abc import Iterable, Iterator

from aitools.core.errors import LimitError
from aitools.core.values import show_size

WAYS_OUT = "use '-f query' for a table or to search text, '-f logs' for a log, --split to ask in parts"
MOST_CHARACTERS_PER_TOKEN = 8
_CHUNK = 1 << 16


def too_big(what: str, limit: int, ways_out: str = WAYS_OUT) -> LimitError:
    return LimitError(f"{what} is over {show_size(limit)}; {ways_out}, or raise the limit with '-p max_input=SIZE'")


def to_bytes(text: str) -> bytes:
    """UTF-8. Half a surrogate pair, which an escape in JSON can give, is written as that escape."""
    return text.encode(errors="backslashreplace")


def gather(pieces: Iterable[str], limit: int, what: str = "the input", ways_out: str = WAYS_OUT) -> str:
    """Join `pieces`, reading no further than `limit` bytes."""
    return b"".join(_hold(pieces, limit, what, ways_out)).decode()


def checked(pieces: Iterable[str], limit: int) -> Iterator[str]:
    """`pieces` again, once it is known that they fit: a refusal should not wait for parsing."""
    held = _hold(pieces, limit, "the input", WAYS_OUT)[::-1]
    while held:
        yield held.pop().decode()


def _hold(pieces: Iterable[str], limit: int, what: str, ways_out: str) -> list[bytearray]:
    held = [bytearray()]  # as text, a single emoji would make every character take four bytes
    size = 0
    for piece in map(to_bytes, pieces):
        size += len(piece)
        if size > limit:
            raise too_big(what, limit, ways_out)
        if len(held[-1]) > _CHUNK:
            held.append(bytearray())
        held[-1] += piece
    return held
