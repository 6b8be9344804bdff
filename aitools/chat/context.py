"""Which turns a request carries. Pure: sizes are estimated tokens, and turns come newest first."""

from collections.abc import Iterable
from typing import NamedTuple

from aitools.core.records import Turn

TRIM_TO = 0.6
"""Providers cache by prefix, and every trim loses the cache. So a trim frees room for many turns at once."""

REFILL_TO = 0.85


class Fit(NamedTuple):
    turns: list[Turn]  # oldest first
    floor: int  # turns up to this `seq` are left out, but for the pinned one


def fit(newest_first: Iterable[Turn], floor: int, budget: float, pinned: Turn | None, share: float = TRIM_TO) -> Fit:
    """All the turns above `floor` if they fit `budget`, and else the newest that fit its `share`.

    `pinned` is carried wherever it lies, and costs nothing.
    """
    taken: list[tuple[Turn, int]] = []
    total = 0
    for turn in newest_first:
        if turn.seq <= floor:
            break
        total += 0 if pinned and turn.id == pinned.id else turn.size
        taken.append((turn, total))
        if total > budget:
            # The last exchange is what a follow-up is about, so it may use the whole budget.
            limit = max(budget * share, taken[0][1] if taken[0][1] <= budget else 0)
            floor = next(turn.seq for turn, total in taken if total > limit)
            break
    turns = [turn for turn, _ in reversed(taken) if turn.seq > floor]
    return Fit([pinned, *turns] if pinned and pinned.seq <= floor else turns, floor)


def answer_room(window: int, max_tokens: int | None) -> int:
    """The part of a window that is kept free for the answer."""
    return min(max_tokens, window // 2) if max_tokens else min(window // 4, 4096)


def cut_text(text: str, size: int) -> str:
    """At most `size` bytes of `text`, and a mark where that is not all of it."""
    raw = text.encode()
    if len(raw) <= size:
        return text
    return f"{raw[:size].decode(errors='ignore')}\n[cut: only the first {size} bytes are shown]"
