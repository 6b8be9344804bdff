"""Holding text in memory, up to `max_input`."""

from collections.abc import Iterable

from aitools.core.errors import LimitError
from aitools.core.values import show_size

WAYS_OUT = "use '-f logs' for a log, --split to ask in parts, or raise the limit with '-p max_input=SIZE'"


def too_big(what: str, limit: int, ways_out: str = WAYS_OUT) -> LimitError:
    return LimitError(f"{what} is over {show_size(limit)} (max_input); {ways_out}")


def gather(pieces: Iterable[str], limit: int, what: str = "the input") -> str:
    """Join `pieces`, reading no further than `limit` bytes."""
    held = bytearray()  # as text, a single emoji would make every character take four bytes
    for piece in pieces:
        held += piece.encode(errors="replace")
        if len(held) > limit:
            raise too_big(what, limit)
    return held.decode()
