"""Two tools to try: `ai-tool add examples/myfuncs.py`, then `ai-send "What time is it?"`."""

import random
from datetime import datetime


def get_current_time() -> str:
    """Get the current date and time."""
    return datetime.now().strftime("%H:%M on %A, %d %B %Y")


def get_random_number(low: int, high: int) -> int:
    """Get a random whole number between low and high.

    Args:
        low: The smallest number allowed.
        high: The largest number allowed.
    """
    return random.randint(low, high)
