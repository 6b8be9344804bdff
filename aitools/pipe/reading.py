"""How one call reads its input. What a chat may keep, such as `input` and `format`, is a parameter instead."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self

When = str | datetime | timedelta
"""A time, or an age."""


class Reading(NamedTuple):
    encoding: str | None = None
    fields: Sequence[str] = ()  # the only ones to send
    header: bool | None = None  # whether a table's first row holds its names; None to go by its looks
    since: When | None = None  # only the lines of a log from then on
    until: When | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """From a command's options or a call's keywords, which have the same names."""
        return cls(**{name: given[name] for name in cls._fields if name in given})

    @property
    def is_narrowed(self) -> bool:
        return self.since is not None or self.until is not None


AS_IT_IS = Reading()
