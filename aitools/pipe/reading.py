"""How one call reads its input. What a chat may keep, such as `input` and `format`, is a parameter instead."""

from collections.abc import Sequence
from typing import NamedTuple


class Reading(NamedTuple):
    encoding: str | None = None
    fields: Sequence[str] = ()  # the only ones to send
    header: bool | None = None  # whether a table's first row holds its names; None to go by its looks


AS_IT_IS = Reading()
