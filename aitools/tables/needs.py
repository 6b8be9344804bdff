"""A query needs its columns to have the types that they had when it was written, whatever another day's cells suggest.

Its needs guide the choice of types when a table is loaded, and are then compared with the types that were chosen.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

NUMERIC = "DECIMAL|DOUBLE|FLOAT|U?(?:TINY|SMALL|BIG|HUGE)?INT(?:EGER)?$"  # This matches the names of number types.

# These say how a column's cells are spelt. Saved queries hold them, so they must not be reworded.
DECIMAL_MARKS = {".": "decimal point", ",": "decimal comma"}
DATE_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
WORD_FOR_NULL = "a word for no value"
UNIT = "in "  # The unit or the currency follows.
# A header that repeats a name gives `amount` and `amount_2`, and a query could mean either.
HAS_TWIN = "with a numbered twin"


class Need(NamedTuple):
    """A Need is a column's SQL type, with what is known of how its cells are spelt."""

    type: str
    spelling: tuple[str, ...] = ()

    @property
    def family(self) -> str:
        """Return the name of the types among which a query gives the same figures."""
        if re.match(NUMERIC, self.type):
            return "number"
        if self.type in ("TIMESTAMPTZ", "TIMESTAMP WITH TIME ZONE"):  # A zone can move a time to another day.
            return "TIMESTAMPTZ"
        return "TIMESTAMP" if self.type.startswith("TIMESTAMP") else self.type

    @property
    def scale(self) -> int:
        """Return the number of decimal places that the type has."""
        return int(self.type.partition(",")[2].rstrip(")") or 0)

    @property
    def unit(self) -> str:
        return next((remark for remark in self.spelling if remark.startswith(UNIT)), "")

    @property
    def has_twin(self) -> bool:
        return HAS_TWIN in self.spelling

    def choice(self, remarks: Mapping[str, str]) -> str:
        """Return the key of the one among DECIMAL_MARKS or DATE_ORDERS that the cells follow, or an empty string."""
        return next((key for key, remark in remarks.items() if remark in self.spelling), "")

    def is_met_by(self, found: "Need") -> bool:
        return self.family == found.family and self.unit == found.unit

    def __str__(self) -> str:
        return ", ".join([self.type, *self.spelling])


TableNeeds = Mapping[str, Need]
"""TableNeeds holds the needs of one table, by the names of its columns."""

Needs = Mapping[str, TableNeeds]
"""Needs holds all that a query needs, by the names of its tables."""


def of_table(needs: Needs, name: str) -> TableNeeds:
    """Return what is needed of a table. If only one table is needed, any may stand in for it."""
    return needs.get(name) or (next(iter(needs.values())) if len(needs) == 1 else {})


def of_column(needs: TableNeeds, name: str) -> Need | None:
    """Return what is needed of a column. SQL ignores the case of its name."""
    return next((need for needed, need in needs.items() if needed.lower() == name.lower()), None)
