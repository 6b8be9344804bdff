"""A progress bar on the last line of the terminal, which gives way to anything else that is written."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_DELAY_SECONDS = 0.3  # work that is over sooner needs no bar
_BAR_WIDTH = 20
_ERASE = "\r\x1b[K"


class ProgressBar:
    """Until it is closed, it is among the `indicators`, and stands in for `sys.stderr`, where a library may write."""

    def __init__(self, indicators: list[Callable[[], None]]) -> None:
        self._lock = threading.RLock()
        self._due = time.monotonic() + _DELAY_SECONDS
        self._is_drawn = self._line_is_taken = False
        self._indicators, self._stderr, sys.stderr = indicators, sys.stderr, self
        indicators.append(self.clear)

    def show(self, text: str, share: float | None = None) -> None:
        """Draw `text`, after a bar if the `share` that is done is known."""
        if self._line_is_taken or time.monotonic() < self._due:
            return
        if share is not None:
            share = min(share, 1)
            text = f"[{'#' * int(share * _BAR_WIDTH):-<{_BAR_WIDTH}}] {share:4.0%} {text}"
        with self._lock, suppress(OSError):
            self._is_drawn = True
            self._put(_ERASE + text[: (os.get_terminal_size(2).columns or 80) - 1])

    def clear(self) -> None:
        if self._is_drawn:
            with self._lock, suppress(OSError):
                self._is_drawn = False
                self._put(_ERASE)

    def write(self, text: str) -> int:
        with self._lock:
            self.clear()
            if text:  # a model's download draws a bar of its own
                self._line_is_taken = not text.endswith(("\n", "\r"))
            return self._stderr.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stderr, name)

    def close(self) -> None:
        sys.stderr = self._stderr
        self._indicators.remove(self.clear)
        self.clear()

    def _put(self, text: str) -> None:
        self._stderr.write(text)
        self._stderr.flush()
