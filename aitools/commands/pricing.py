"""What the commands that choose a model say about its price."""

from collections.abc import Iterator
from contextlib import contextmanager

from aitools.core.params import Params
from aitools.terminal.console import Console


@contextmanager
def minding_price(level: Params, console: Console) -> Iterator[None]:
    """Warn if the block takes away the price that was set at this level."""
    before = level.get("price")
    yield
    if before and "price" not in level:
        console.warn(f"price ({before}) was for the earlier model, and is now unset")
